"""What a notebook needs around its argument: its parameters, its play, and a way to show and keep its results."""

import sys
import tempfile
import uuid
from collections.abc import Callable, Mapping, Sequence
from dataclasses import replace
from functools import cache
from pathlib import Path
from typing import TYPE_CHECKING, Any

import pandas as pd

from llmgames import phrases
from llmgames.errors import StudyError, amount, unknown, whole_number
from llmgames.experiments.digests import digest
from llmgames.experiments.experiment import Experiment, as_design
from llmgames.experiments.prompts import FILE_ENDINGS
from llmgames.models.model import PYTHON, Model
from llmgames.origin import noted
from llmgames.playing.estimates import describe
from llmgames.playing.runner import complete
from llmgames.reports import display, export, provenance, runs
from llmgames.reports.exports import Exports, require_no_report
from llmgames.reports.grid import read_grid
from llmgames.reports.lineage import Lineage, refuse_unused
from llmgames.reports.paper_design import PARTS, recorded_ten_times
from llmgames.reports.parameters import Parameters, deciding, read_model, refuse_misspelt
from llmgames.reports.roster import Roster
from llmgames.storage import store
from llmgames.storage.policy import policy_of
from llmgames.storage.replay import ExperimentState, replay
from llmgames.storage.tables import moves_of

if TYPE_CHECKING:
    from llmgames.paper import Table

_SIZES = ("quick", "paper")
_PLAIN = str | int | float | list | tuple | dict | Path
_QUICK = "This is a quick run, too small to show that play is random. Only a large bias or effect can appear in it."


class Study(Parameters):
    """One run of a notebook. Make it below the parameters cell, as `study = lg.Study(globals())`.

    It reads `model`, `base_url`, `temperature`, `size`, `seed`, `offline`, `budget`, `root` and `out` from `variables`,
    and also `concurrency` and any other argument of `lg.Model` that is there. It plays with them, and writes tables,
    figures and the replies behind them to `out`. It refuses changed parameters, and an earlier run's results.
    """

    _out: Path | None

    def __init__(self, variables: Mapping[str, Any]) -> None:
        refuse_misspelt(variables.get("In", []))
        self._lineage = lineage = _lineage(shell) if (shell := _shell_of(variables)) else None
        results = lineage.results_among_settings() if lineage else []
        super().__init__({name: value for name, value in variables.items() if name not in results})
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
        self._variables, self._compares = variables, False  # from now on, parameters are read as they stand
        self._run = lineage.name_of_run() if lineage else uuid.uuid4().hex
        self._played: dict[str, ExperimentState] = {}
        self._sizes: dict[str, tuple[int, int]] = {}  # each count, and its full size
        self._files: dict[str, Path | list[str | Path]] = {}
        self._roster = Roster()
        plain = {name: variables.get(name) for name in (lineage.parameter_names() if lineage else variables)}
        chosen = {name: value for name, value in plain.items() if isinstance(value, _PLAIN) and name[:1] != "_"}
        self._settings = digest(deciding(chosen), self.model.identity, str(self.model), self.seed, self.size)
        if lineage:
            lineage.begin(self)

    @property
    def out(self) -> Path:
        """Where exports go: the parameter, or else a folder of `reports/` that only runs with these settings use."""
        return self._out or runs.notebook_folder(self._plain_folder(), self._settings)

    @out.setter
    def out(self, folder: Path) -> None:
        self._out = Path(folder)

    def _plain_folder(self) -> Path:
        source = self._source()
        name = export.file_name(source.name) if source else f"{export.file_name(str(self.model))}-seed{self.seed}"
        return self.root / "reports" / name

    def _source(self) -> Path | None:
        """The data file or sweep that this run is about, if it is not about `model`."""
        if not self._compares and (self._played or self._variables.get("design")):
            return None
        return next((file for file in self._files.values() if isinstance(file, Path)), None)

    def _exports(self) -> Exports:
        if not self._out:
            runs.claim(self._plain_folder(), self._settings)
            if not self.out.exists():
                print(f"Exports go to {self.out}, so that those of other settings stay.", file=sys.stderr)
        about_model = self._played and not self._compares
        subject = digest(self.model.identity, str(self.model), self.seed) if about_model else None
        return Exports(self.out, self.root, subject, self._run)

    def _require_fresh(self) -> None:
        if self._lineage:
            self._lineage.require_fresh(self)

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
        if part not in PARTS:
            raise unknown("part of the paper", part, PARTS)
        paper, player = PARTS[part], model or self.model
        chosen = {name: value for name, value in settings.items() if value is not None}
        shape: dict[str, Any] = {"seed": self.seed, "sample": paper.sample, paper.sized: getattr(paper, self.size)}
        if paper.kind == "long" and player.is_local:  # the paper's history is too long, or too slow, on a CPU
            shape["history"] = "compact"
        shape |= chosen
        whole_number(paper.sized, shape[paper.sized], least=2 if paper.sized == "rounds" else 1)
        self._sizes[f"{paper.sized} in {part}"] = shape[paper.sized], paper.paper
        design = []
        for prompt in paper.prompts if prompts is None else prompts:
            name = getattr(prompt, "name", prompt)
            condition = f"{model}, seed {shape['seed']}, {name}, {part}" if model else f"{name}, {paper.kind}"
            design.append(Experiment(paper.game, [player] * 2, prompt, condition=condition, **shape))
        if self.size == "paper" and "matches" not in chosen and all(map(recorded_ten_times, design)):
            return [replace(experiment, matches=10) for experiment in design]
        return design

    def show_design(self, design: Sequence[Experiment]) -> None:
        """Show the experiments of `design`, and what playing those that are not stored will take. Nothing is played."""
        self._require_fresh()
        display.experiments(as_design(design))
        if not self.offline and (rest := describe(replay(design, self.root), self.root, self.concurrency, self.budget)):
            display.paragraph(rest)

    def play(self, design: Sequence[Experiment]) -> pd.DataFrame:
        """Play `design`, a list of experiments, and return its moves table. Replies that are stored cost nothing."""
        self._require_fresh()
        refuse_unused(self._variables, self._read)
        require_no_report(self.out)
        played = complete(design, self.root, self.offline, self.concurrency, self.budget)
        self._played |= {state.experiment.title: state for state in played}
        self._exports().keep_replies(played)
        if self.size == "quick" and any(count < full for count, full in self._sizes.values()):
            display.paragraph(_QUICK, "caution")
        moves = moves_of(played)
        self._roster.add([state.experiment for state in played], moves)
        return noted(moves, moves)

    def say(self, text: str | Sequence[str], finding: bool = False) -> None:
        """Show `text`, or a list of sentences, as a paragraph. A `finding` also goes on the report's first page."""
        self._require_fresh()
        whole = " ".join(text) if isinstance(text, list | tuple) else str(text)
        display.paragraph(whole, "finding" if finding else None)

    def table(
        self, name: str, data: "pd.DataFrame | Table", caption: str, shown: pd.DataFrame | None = None,
        *, across: str | None = None,
    ) -> None:  # fmt: skip
        """Put the table `data` in the report under `caption`, and write NAME.csv and NAME.tex.

        The CSV keeps every number. The page and the LaTeX have `shown`, by default `phrases.readable(data, across)`:
        with `across="move"` it has a column for each move.
        """
        if isinstance(data, pd.DataFrame | pd.Series):
            data = data.to_frame() if isinstance(data, pd.Series) else data
            shown = phrases.readable(data, across) if shown is None else shown
            display.table(self._save_table(name, data, caption, shown))
        elif hasattr(data, "notes"):  # one of lg.paper's tables
            mark = self._save_table(name, data.data, caption, data.shown if shown is None else shown)
            display.table(mark | {"replaces": export.shown_in(data)})
            self.say(data.notes)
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
        mark = self._save_table(name, verdicts, caption, shown) | {"role": "verdicts", "rules": rules}
        display.show(export.table_html(mark), export.table_text(mark), mark)

    def _save_table(self, name: str, data: pd.DataFrame, caption: str, shown: pd.DataFrame) -> export.Mark:
        model = self._roster.model_of(data)
        return self._save(lambda draft: export.save_table(draft, name, data, caption, shown, model))

    def _save(self, write: Callable[[Path], export.Mark]) -> export.Mark:
        self._require_fresh()
        exports = self._exports()
        with store.writing_to(self.out / "exports"), tempfile.TemporaryDirectory() as draft:
            mark = write(Path(draft))
            exports.add(Path(draft))
        return mark

    def figure(self, name: str, figure: Any, alt: str, main: bool = False) -> None:
        """Put a matplotlib or seaborn `figure` in the report, and write NAME.png and NAME.pdf.

        `alt` describes it for a reader who cannot see it. A `main` one also goes on the report's first page.
        """
        from matplotlib import pyplot

        whole = getattr(figure, "figure", None)  # seaborn gives an axes or a grid
        if not isinstance(whole, pyplot.Figure):
            raise StudyError("After the figure's name, study.figure takes a figure or its axes, such as plt.gcf().")
        mark = self._save(lambda draft: export.save_figure(draft, name, whole, alt))
        mark["role"] = "main" if main else None
        pyplot.close(whole)
        display.picture(whole, mark)

    def show_round(self, experiment: Experiment, round_number: int = 1) -> None:
        """Show round `round_number` of the first match of `experiment`: each prompt, each raw reply, and the score."""
        self._require_fresh()
        (state,) = replay([experiment], self.root, whole=True)
        display.transcript(state, min(whole_number("round_number", round_number), experiment.rounds))

    def show_legal(self, name: str, design: Sequence[Experiment] | Mapping[str, Sequence[Experiment]]) -> None:
        """Show how much probability the model put on legal moves in `design`, and write NAME.csv and NAME.tex.

        For several models, `design` can be a dict of named parts. Each part then has a row, and each model a column.
        """
        parts = design if isinstance(design, Mapping) else {"": design}
        states = {part: replay(parts[part], self.root, whole=True) for part in parts}
        policy = pd.concat(policy_of(states[part]).assign(part=part) for part in parts)
        if policy["legal"].isna().all():
            return self.say("No probabilities were stored with these replies.")
        if isinstance(design, Mapping):
            legal = policy.pivot_table("legal", "part", "player", aggfunc="median", sort=False, dropna=False)
            caption, rows = "The median probability on legal moves.", "Part"
        else:
            known = policy.dropna(subset="legal").groupby("condition", sort=False)["legal"]
            legal, rows = known.agg(Median="median", Lowest="min", Highest="max"), "Condition"
            caption = "The share of the model's probability that was on a legal move, over the replies."
        noted(legal, *map(moves_of, states.values()))
        return self.table(name, legal, caption, legal.map(phrases.percent).rename_axis(rows))

    def show_differences(self) -> None:
        """List how the play so far differs from the paper's. The list also goes on the report's first page."""
        resized = [
            f"{name} is {n:,}, where the full size is {full:,}" for name, (n, full) in self._sizes.items() if n != full
        ]
        notes = provenance.differences(self._states(), resized)
        notes = notes or ["The model, prompts, history and size are the paper's."]
        items, text = "".join(f"<li>{export.escape(note)}</li>" for note in notes), "\n".join(notes)
        html = f"<p>How this run differs from the paper's:</p><ul>{items}</ul>"
        display.show(html, text, {"text": text, "role": "differences"})

    def show_run(self, name: str) -> None:
        """Show the model, settings, dates, replies, void rounds, tokens and cost, and write NAME.csv and NAME.tex."""
        caption = "What was run."
        self.table(name, noted(provenance.what_was_run(self._states()), moves_of(self._states())), caption)

    def _states(self) -> list[ExperimentState]:
        self._require_fresh()
        if not self._played:
            raise StudyError("This study has played nothing yet. Run the cell with study.play first.")
        return list(self._played.values())

    def show_versions(self) -> None:
        """Show the versions of Python and of the packages that the analysis used."""
        versions = ", ".join(f"{name} {number}" for name, number in provenance.versions().items())
        display.paragraph(f"Analysed with {versions}.")


def _size(name: str) -> str:
    if name not in _SIZES:
        raise unknown("size", name, _SIZES)
    return name


def _shell_of(variables: Mapping[str, Any]) -> Any:
    """The IPython shell whose variables these are, if any."""
    shell = variables["get_ipython"]() if "get_ipython" in variables else None
    return shell if shell and shell.user_ns is variables else None


@cache
def _lineage(shell: Any) -> Lineage:
    display.install(shell)
    return Lineage(shell)
