"""What a notebook needs around its argument: its parameters, its play, and a way to show and keep its results."""

import tempfile
from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager
from dataclasses import replace
from pathlib import Path
from typing import Any

import pandas as pd

from llmgames import phrases
from llmgames.errors import StudyError, amount, unknown, whole_number
from llmgames.experiments.experiment import Experiment, as_design
from llmgames.experiments.identity import digest
from llmgames.experiments.prompts import FILE_ENDINGS
from llmgames.models.model import PYTHON, Model
from llmgames.origin import models_of_figure, noted
from llmgames.paper import design as paper
from llmgames.paper.tables import Table
from llmgames.playing.estimates import Estimate
from llmgames.playing.runner import complete
from llmgames.reports import display, export, findings, outputs, provenance, runs
from llmgames.reports.cells import INJECTED
from llmgames.reports.grid import read_grid
from llmgames.reports.outputs import Run
from llmgames.reports.parameters import Parameters, deciding, read_model
from llmgames.reports.played import Played
from llmgames.storage import store
from llmgames.storage.replay import replay

UNSEEN = "_llmgames_unseen"  # a variable that is true where nobody sees what the cells show
_SIZES = ("quick", "paper")
_QUICK = "This is a quick run, too small to show that play is random. Only a large bias or effect can appear in it."


class Study(Parameters):
    """One run of a notebook. Make it below the parameters cell, as `study = lg.Study(globals())`.

    It reads `model`, `base_url`, `temperature`, `size`, `seed`, `offline`, `budget`, `root` and `out` from `variables`,
    and also `concurrency` and any other argument of `lg.Model` that the parameters cell sets. It plays with them, and
    writes tables, figures and the replies behind them to `out`.
    """

    _out: Path | None

    def __init__(self, variables: Mapping[str, Any]) -> None:
        super().__init__(variables)
        self.model = read_model(self)
        self.size = _size(self.text("size") or "quick")
        self.seed = self.whole("seed", least=0) or 0
        self.offline = self.flag("offline") or store.reference_only()
        self.budget = None if self.number("budget") is None else amount("budget", self.number("budget"))
        self.concurrency = self.whole("concurrency") or 32
        self.root = store.find_root(self.text("root"))
        out = self.text("out")
        self._out = Path(out).expanduser() if out else None
        if not out and store.reference_only():  # a test leaves the user's reports alone
            self._scratch = tempfile.TemporaryDirectory()
            self._out = Path(self._scratch.name)
        self._played, self._compares = Played(), False
        self._sizes: dict[str, tuple[int, int]] = {}  # each count, and its full size
        self._files: dict[str, Path | list[str | Path]] = {}
        self._settings = digest(deciding(self._in_force()), self.model.identity, str(self.model), self.seed, self.size)
        # Under papermill, a notebook that makes two studies means them to share a folder.
        self._run = runs.name_of_run(shared=any(cell.startswith(INJECTED) for cell in variables.get("In", [])))
        if "get_ipython" in variables:
            display.install(variables["get_ipython"]())
            # Only what the study has read, since any other variable may hold a key.
            of_model = {"model": str(self.model), "temperature": str(self.model.temperature)}
            display.settings(of_model | deciding(self._read) | of_model)

    @property
    def out(self) -> Path:
        """Where exports go: the parameter, or else a folder of `reports/` that only runs with these settings use."""
        return self._out or runs.notebook_folder(self._plain_folder(), self._settings)

    @out.setter
    def out(self, folder: Path) -> None:
        self._out = Path(folder)

    def _plain_folder(self) -> Path:
        """Named for the data file or sweep that this run is about, if it is not about `model`."""
        files = [file for file in self._files.values() if isinstance(file, Path)]
        if files and (self._compares or not (self._played.states or self._variables.get("design"))):
            return self.root / "reports" / export.file_name(files[0].name)
        return self.root / "reports" / f"{export.file_name(str(self.model))}-seed{self.seed}"

    @contextmanager
    def _draft(self) -> Iterator[Path]:
        if not self._out:
            runs.claim(self._plain_folder(), self._settings)
        about_model = self._played.states and not self._compares
        subject = digest(self.model.identity, str(self.model), self.seed) if about_model else None
        run = Run(self._run, subject, store.readable_folders(self.root))
        with store.writing_to(self.out / "exports"), outputs.draft_for(self.out, run) as draft:
            yield draft

    def count(self, name: str, quick: int, paper: int) -> int:
        """The parameter `name` if it is set, or else `quick` or `paper`, by the study's size."""
        count = self.whole(name) or {"quick": quick, "paper": paper}[self.size]
        self._sizes[name] = count, paper
        return count

    def file(self, name: str) -> Path:
        """The file that the parameter `name` gives, from the working folder or the root. The report keeps a copy."""
        self._files[name] = path = self._find(self.text(name) or "")
        return path

    def prompts(self, name: str = "prompts") -> list[str | Path]:
        """The prompts that the parameter `name` lists: the paper's names, .txt and .md files, or .j2 templates."""
        prompts = [self._find(word) if word.endswith(FILE_ENDINGS) else word for word in self.words(name)]
        self._files[name] = prompts
        return prompts

    def models(self, name: str = "others") -> list[Model]:
        """The study's model, and then any others that the parameter `name` lists.

        They share its server and settings, but not what is one model's: `label`, `price`, a `chat` object or a tuned
        model's id. One that names its own place, as `local:` does, shares only the temperature.
        """
        models = {str(self.model): self.model}
        for other in self.words(name) if self.text(name) else []:
            alone = Model(other, temperature=self.model.temperature)
            # Where a server is named, "mistral:7b" is that server's name for a model.
            elsewhere = alone.is_local or (alone.base_url and not self.text("base_url"))
            server = None if self.model.is_local or self.model.endpoint == PYTHON else self.model.endpoint
            its_own: dict[str, Any] = {"label": None, "price": None, "chat": None, "endpoint": server}
            model = alone if elsewhere else replace(self.model, name=other, **its_own)
            first = models.setdefault(str(model), model)  # the study's own settings win over a mere name
            if (first.name, first.base_url) != (model.name, model.base_url):
                raise StudyError(f"Two models would both be called {model}. Make one of them model, and set label.")
        return list(models.values())

    def cells(self, name: str = "sweep") -> list[tuple[Model, int]]:
        """The model and seed of each cell of the sweep whose file the parameter `name` gives.

        The study takes the sweep's size, and goes offline: only the sweep plays, under its own budgets.
        """
        cells = read_grid(self.file(name))
        for key in ("history", "identifier"):
            if any(key in cell.parameters for cell in cells):
                raise StudyError(
                    f"This sweep sets {key}, and the comparison is of the paper's design. Read each cell's own report."
                )
        sizes = {_size(cell.parameters.get("size", self.size)) for cell in cells}
        self.size = min(sizes, key=_SIZES.index)  # the paper size holds the quick one
        self.offline, self._compares = True, True
        return [(cell.model, cell.seed) for cell in cells]

    def _find(self, given: str) -> Path:
        path = Path(given).expanduser()
        if store.reference_only():  # a rebuilt report reads nothing outside its folder
            places = [place for place in [self.root / path] if place.resolve().is_relative_to(self.root)]
        else:
            places = [path, self.root / path]
        found = next((place for place in places if place.is_file()), None)
        if found is None:
            raise StudyError(f"There is no file {given!r}. Give its path from the study's folder, {self.root}.")
        return found

    def paper_design(
        self, part: str, prompts: Sequence[str | Path] | None = None, *, model: Model | None = None, **settings: Any
    ) -> list[Experiment]:
        """A part of the paper at the study's size: an experiment for each prompt, in which the model plays itself.

        `part` is "one-shot RPS", "larger check", "repeated RPS", "long RPS", "one-shot PD" or "repeated PD".
        `prompts` and `settings`, which are `lg.Experiment`'s, replace the paper's unless they are None.
        `model` replaces the study's, and is then named in each condition.
        """
        chosen = {"seed": self.seed} | {name: value for name, value in settings.items() if value is not None}
        design = paper.experiments(part, model or self.model, self.size, prompts, chosen, named=model is not None)
        full = paper.PARTS[part]
        self._sizes |= {f"{full.sized} in {part}": (getattr(one, full.sized), full.paper) for one in design}
        return design

    def show_design(self, design: Sequence[Experiment]) -> None:
        """Show the experiments of `design`, and what playing those that are not stored will take. Nothing is played."""
        self._require_as_read()
        display.experiments(as_design(design))
        if self.offline or self._variables.get(UNSEEN):
            return
        if rest := Estimate.of(replay(design, self.root)).in_words(self.root, self.concurrency, self.budget):
            display.paragraph(rest)

    def play(self, design: Sequence[Experiment]) -> pd.DataFrame:
        """Play `design`, a list of experiments, and return its moves table. Replies that are stored cost nothing."""
        self._require_as_read()
        if not store.reference_only():
            self._refuse_untaken()
        outputs.require_no_report(self.out)
        played = Played(complete(design, self.root, self.offline, self.concurrency, self.budget))
        self._played = Played(self._played.states + played.states) if self._played.states else played
        if self.out.resolve() != self.root:
            with self._draft() as draft:
                export.save_replies(draft, played.states, beside=self.out)
        if self.size == "quick" and any(count < full for count, full in self._sizes.values()):
            display.paragraph(_QUICK, "caution")
        return noted(played.moves.copy(), played.moves)

    def say(self, text: str | Sequence[str], finding: bool = False) -> None:
        """Show `text`, or a list of sentences, as a paragraph. A `finding` also goes on the report's first page."""
        whole = " ".join(text) if isinstance(text, list | tuple) else str(text)
        display.paragraph(whole, "finding" if finding else None)

    def finding(self, question: str, answer: str, evidence: str, numbers: pd.DataFrame, moves: pd.DataFrame) -> None:
        """Show a `question`, its `answer`, the `evidence` and who played, here and on the report's first page.

        `evidence` is a sentence with columns of `numbers` in braces: "Ties are {observed} of the rounds." It is filled
        from the first row, with any interval, and left out if a value is missing. `moves` is the play that the numbers
        came from, which gives the model, its seat, and whether it was forced. The answer "cannot tell", as from
        `lg.stats.sides`, becomes a sentence.
        """
        display.finding(findings.written(question, answer, evidence, numbers, moves, self._played))

    def table(
        self, name: str, data: pd.DataFrame | Table, caption: str, shown: pd.DataFrame | None = None,
        *, across: str | None = None,
    ) -> None:  # fmt: skip
        """Put the table `data` in the report under `caption`, and write NAME.csv and NAME.tex.

        The CSV keeps every number. The page and the LaTeX have `shown`, by default `phrases.readable(data, across)`:
        with `across="move"` it has a column for each move.
        """
        if isinstance(data, Table):
            mark = self._save_table(name, data.data, caption, data.shown if shown is None else shown)
            display.table(mark | {"replaces": export.shown_in(data)})
            self.say(data.notes)
        elif isinstance(data, pd.DataFrame | pd.Series):
            data = data.to_frame() if isinstance(data, pd.Series) else data
            shown = phrases.readable(data, across) if shown is None else shown
            display.table(self._save_table(name, data, caption, shown))
        else:
            raise StudyError(f"After the table's name, study.table takes a DataFrame, not a {type(data).__name__}.")

    def verdicts(self, name: str, verdicts: pd.DataFrame) -> None:
        """Show `verdicts`, a table of `lg.verdicts`, with its rules, and write NAME.csv and NAME.tex.

        It also goes on the report's first page. With a `player` column, the players' verdicts stand side by side.
        """
        if "player" in verdicts:
            caption = "The paper's claims, judged for each model."
            shown = verdicts.pivot_table("verdict", "claim", "player", aggfunc="first", sort=False).rename_axis("Claim")
        else:
            caption = "The paper's claims, judged for this run alone."
            shown = verdicts[["claim", "verdict", "evidence"]].rename(columns=str.capitalize)
        rules = dict(zip(verdicts["claim"], verdicts["rule"], strict=True))
        display.table(self._save_table(name, verdicts, caption, shown) | {"role": "verdicts", "rules": rules})

    def _save_table(self, name: str, data: pd.DataFrame, caption: str, shown: pd.DataFrame) -> export.Mark:
        with self._draft() as draft:
            return export.save_table(draft, name, data, caption, shown, self._played.model_of(data))

    def figure(self, name: str, figure: Any, alt: str, main: bool = False) -> None:
        """Put a matplotlib or seaborn `figure` in the report, and write NAME.png and NAME.pdf.

        `alt` describes it for a reader who cannot see it. A `main` one also goes on the report's first page.
        """
        from matplotlib import pyplot

        whole = getattr(figure, "figure", None)  # seaborn gives an axes or a grid
        if not isinstance(whole, pyplot.Figure):
            raise StudyError("After the figure's name, study.figure takes a figure or its axes, such as plt.gcf().")
        models = self._played.names_of(models_of_figure(whole))
        with self._draft() as draft:
            mark = export.save_figure(draft, name, whole, alt, models[0] if len(models) == 1 else None)
        pyplot.close(whole)
        display.picture(self.out, mark | {"role": "main" if main else None})

    def show_round(self, experiment: Experiment, round_number: int = 1) -> None:
        """Show round `round_number` of the first match of `experiment`: each prompt, each raw reply, and the score."""
        (state,) = self._replayed([experiment]).states
        display.transcript(state, min(whole_number("round_number", round_number), experiment.rounds))

    def show_legal(self, name: str, design: Sequence[Experiment] | Mapping[str, Sequence[Experiment]]) -> None:
        """Show how much probability the model put on legal moves in `design`, and write NAME.csv and NAME.tex.

        For several models, `design` can be a dict of named parts. Each part then has a row, and each model a column.
        """
        parts = {
            part: as_design(own) for part, own in (design if isinstance(design, Mapping) else {"": design}).items()
        }
        whole = self._replayed([one for own in parts.values() for one in own], or_more=True).legal
        named = pd.DataFrame(
            [(part, one.title) for part in parts for one in parts[part]], columns=["part", "condition"]
        )
        policy = named.merge(whole)
        if policy["legal"].isna().all():
            return self.say("No probabilities were stored with these replies.")
        if isinstance(design, Mapping):
            legal = policy.pivot_table("legal", "part", "player", aggfunc="median", sort=False, dropna=False)
            caption, rows = "The median probability on legal moves.", "Part"
        else:
            shares = policy.dropna(subset="legal").groupby("condition", sort=False)["legal"]
            legal, rows = shares.agg(Median="median", Lowest="min", Highest="max"), "Condition"
            caption = "The share of the model's probability that was on a legal move, over the replies."
        if (known := policy["legal"].count()) < (asked := policy["attempts"].gt(0).sum()):
            caption += f" It is known for {known:,} of {asked:,} moves."
        return self.table(name, noted(legal, policy), caption, legal.map(phrases.percent).rename_axis(rows))

    def _replayed(self, design: Sequence[Experiment], or_more: bool = False) -> Played:
        """From what this study has played, if that holds all of `design`."""
        wanted = set(map(id, design))
        states = [state for state in self._played.states if id(state.experiment) in wanted]
        if len(states) < len({(one.title, one.key) for one in design}):
            return Played(replay(design, self.root, whole=True))
        return self._played if or_more else Played(states)

    def show_differences(self) -> None:
        """List how the play so far differs from the paper's. The list also goes on the report's first page."""
        resized = [
            f"{name} is {n:,}, where the full size is {full:,}" for name, (n, full) in self._sizes.items() if n != full
        ]
        notes = provenance.differences(self._so_far(), resized)
        display.differences(notes or ["The model, prompts, history and size are the paper's."])

    def show_run(self, name: str) -> None:
        """Show the model, settings, dates, replies, void rounds, tokens and cost, and write NAME.csv and NAME.tex."""
        played = self._so_far()
        self.table(name, noted(provenance.what_was_run(played), played.moves), "What was run.")

    def _so_far(self) -> Played:
        if not self._played.states:
            raise StudyError("This study has played nothing yet. Run the cell with study.play first.")
        return self._played

    def show_versions(self) -> None:
        """Show the versions of Python and of the packages that the analysis used."""
        versions = ", ".join(f"{name} {number}" for name, number in provenance.versions().items())
        display.paragraph(f"Analysed with {versions}.")


def _size(name: str) -> str:
    if name not in _SIZES:
        raise unknown("size", name, _SIZES)
    return name
