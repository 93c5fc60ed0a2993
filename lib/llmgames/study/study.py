"""What a notebook needs around its argument: its parameters, its play, and a way to show and keep its results."""

from collections.abc import Mapping, Sequence
from dataclasses import replace
from pathlib import Path
from typing import Any

import pandas as pd

from llmgames import paper, phrases, store
from llmgames.errors import StudyError, unknown, whole_number
from llmgames.experiments.experiment import Experiment, as_design
from llmgames.experiments.prompts import FILE_ENDINGS
from llmgames.models.model import PYTHON, Model
from llmgames.paper import Table
from llmgames.playing.budget import Command
from llmgames.playing.estimates import Estimate
from llmgames.playing.runner import play_to_end
from llmgames.replay.moves import moves_table
from llmgames.replay.states import ExperimentState, replay
from llmgames.study import display, export, folder, methods
from llmgames.study.parameters import ModelParameters, affecting_results, read_sweep
from llmgames.study.played import PlayedExperiments, model_line, model_names

_SIZES = ("quick", "paper")
_QUICK_CAUTION = "This is a quick run. Only a large bias or effect can appear in it."


class Study(ModelParameters):
    """One run of a notebook: it reads the parameters, plays with them, and shows the results.

    It reads `model`, `base_url`, `temperature`, `size`, `seed`, `offline`, `budget`, `root` and `out`, and also
    `concurrency` and any other argument of `lg.Model` that the parameters cell sets. It writes tables, figures and the
    replies behind them only if `out` names a folder, as it does under `llmgames run`.

    Parameters
    ----------
    variables : dict
        The notebook's variables. Below the parameters cell, write `study = lg.Study(globals())`.

    Notes
    -----
    A study reads its parameters once, so a loop over models makes a new one each time. A model's setting counts only in
    the parameters cell, or in a later cell that sets `model`.

    At its first play or table, it refuses an unused name that resembles a parameter. It also shows each one that it has
    read, except in a report, which has them in `run.json`.

    Examples
    --------
    >>> study = lg.Study({"model": model, "size": "quick", "seed": "3"})
    >>> study.seed
    3
    """

    def __init__(self, variables: Mapping[str, Any]) -> None:
        super().__init__(variables)
        self.size = _checked_size(self.text("size") or "quick")
        self.seed = self.whole("seed", least=0) or 0
        self.offline = self.flag("offline") or store.reference_only()
        self.budget = self.number("budget")
        self.concurrency = self.whole("concurrency") or 32
        self.root = store.find_root(self.text("root"))
        out = self.text("out")
        self.out = Path(out).expanduser() if out else None
        self._states: list[ExperimentState] = []  # all that has been played
        if Command.current:  # `llmgames run` chooses the folder, and keeps all the play in its kernel
            self.out = Command.current.out
            self._states = Command.current.played
        if self.out:
            folder.reserve_for_exports(self.out)

        self.files: dict[str, Path | list[str | Path]] = {}  # by parameter, for the report to copy
        self._counts: dict[str, tuple[int, int]] = {}  # by name: the count in this run, and at the paper's size
        self._played_by_length: dict[int, PlayedExperiments] = {}  # the last result of `_played`
        self._parameters_shown: set[str] = set()
        self._settings = affecting_results({name: variables.get(name) for name in self._names_in_cell})
        # By an experiment's id: the experiment, kept so that its id is not used again, and the `_settings` when a
        # study of this notebook first saw it. Each study takes this over from the one before.
        self._first_seen = getattr(variables.get("study"), "_first_seen", {})
        if "get_ipython" in variables:
            display.install(variables["get_ipython"]())

    def count(self, name: str, quick: int, paper: int) -> int:
        """Read a count that follows the study's `size` unless it is set.

        Parameters
        ----------
        name : str
            The parameter's name.
        quick, paper : int
            The count at each size.

        Returns
        -------
        int

        Examples
        --------
        >>> lg.Study({"model": model, "size": "quick"}).count("matches", quick=10, paper=40)
        10
        """
        count = self.whole(name) or {"quick": quick, "paper": paper}[self.size]
        self._counts[name] = count, paper
        return count

    def file(self, name: str) -> Path:
        """Find the file that a parameter names, from the working folder or the root. A report keeps a copy.

        Parameters
        ----------
        name : str
            The parameter's name.

        Returns
        -------
        Path

        Examples
        --------
        >>> moves = lg.read_moves(study.file("file"), "rps")  # doctest: +SKIP
        """
        path = self._find_file(self.text(name) or "")
        self.files[name] = path
        return path

    def prompts(self, name: str = "prompts") -> list[str | Path]:
        """Read a list of prompts: the paper's names, .txt and .md files, or .j2 templates. A report copies the files.

        Parameters
        ----------
        name : str
            The parameter's name.

        Returns
        -------
        list of str or Path

        Examples
        --------
        >>> lg.Study({"model": model, "prompts": "P1,P2"}).prompts()
        ['P1', 'P2']
        """
        prompts = [self._find_file(word) if word.endswith(FILE_ENDINGS) else word for word in self.words(name)]
        self.files[name] = prompts
        return prompts

    def models(self, name: str = "others") -> list[Model]:
        """Read a list of further models.

        They share the server and settings of the study's model, but not what is one model's: `label`, `price`, a
        `chat` object or a tuned model's id. One that names its own place, as `local:` does, shares only the
        temperature. To give each a price, use a sweep.

        Parameters
        ----------
        name : str
            The parameter's name.

        Returns
        -------
        list of Model
            The study's model, and then the others.

        Examples
        --------
        >>> len(lg.Study({"model": "ollama:llama3.2", "others": "ollama:qwen3"}).models())
        2
        """
        models = {str(self.model): self.model}
        others = self.words(name) if self.text(name) else []
        for model in map(self._other_model, others):
            namesake = models.setdefault(str(model), model)  # the study's own settings win over a mere name
            if (namesake.name, namesake.base_url) != (model.name, model.base_url):
                raise StudyError(f"Two models would both be called {model}. Make one of them model, and set label.")
        return list(models.values())

    def cells(self, name: str = "sweep") -> list[tuple[Model, int]]:
        """Read the cells of a sweep. The study takes its size and goes offline: only the sweep plays.

        Parameters
        ----------
        name : str
            The parameter that names the sweep's file.

        Returns
        -------
        list of (Model, int)
            The model and seed of each cell.

        Examples
        --------
        >>> for player, seed in study.cells("sweep"):  # doctest: +SKIP
        ...     design += study.paper_design("one-shot RPS", model=player, seed=seed)
        """
        cells = read_sweep(self.file(name))
        for key in ("history", "identifier"):
            if any(key in cell.parameters for cell in cells):
                raise StudyError(
                    f"This sweep sets {key}, and the comparison is of the paper's design. Read each cell's own report."
                )
        sizes = {_checked_size(cell.parameters.get("size", self.size)) for cell in cells}
        self.size = min(sizes, key=_SIZES.index)  # the paper size holds the quick one
        self.offline = True
        return [(cell.model, cell.seed) for cell in cells]

    def paper_design(
        self, part: str, prompts: Sequence[str | Path] | None = None, *, model: Model | None = None, **settings: Any
    ) -> list[Experiment]:
        """Make a part of the paper at the study's size, with the model playing itself.

        Parameters
        ----------
        part : str
            "one-shot RPS", "larger check", "repeated RPS", "long RPS", "one-shot PD" or "repeated PD".
        prompts : list, optional
            Prompts in place of the paper's.
        model : Model, optional
            A model in place of the study's. It is then named in each condition.
        **settings
            Arguments of `lg.Experiment`. They replace the paper's unless they are None.

        Returns
        -------
        list of Experiment
            One for each prompt.

        Examples
        --------
        >>> [experiment.title for experiment in study.paper_design("one-shot PD", matches=2)]
        ['PD1, one-shot', 'PD2, one-shot']
        """
        given = {name: value for name, value in settings.items() if value is not None}
        settings = {"seed": self.seed} | given
        design = paper.design_of_part(part, model or self.model, self.size, prompts, settings, named=model is not None)
        in_paper = paper.PARTS[part]
        for experiment in design:
            self._counts[f"{in_paper.unit} in {part}"] = getattr(experiment, in_paper.unit), in_paper.paper
        return design

    def show_design(self, design: Sequence[Experiment]) -> None:
        """Show some experiments, and what playing those that are not stored will take. Nothing is played.

        Parameters
        ----------
        design : list of Experiment

        Examples
        --------
        >>> study.show_design(study.paper_design("one-shot PD", matches=2))
        """
        self._refuse_outdated(design)
        display.experiments(as_design(design))
        if self.offline or Command.current:  # the command gives one estimate for all its notebooks
            return
        estimate = Estimate.of(replay(design, self.root))
        if cost := estimate.in_words(self.root, self.concurrency, self.budget):
            display.paragraph(cost, role="aside")

    def play(self, design: Sequence[Experiment]) -> pd.DataFrame:
        """Play some experiments under the study's budget. Replies that are stored cost nothing.

        Parameters
        ----------
        design : list of Experiment

        Returns
        -------
        DataFrame
            The moves table, with a row for each seat in each round.

        Examples
        --------
        >>> moves = study.play(study.paper_design("one-shot PD", matches=2))
        """
        self._refuse_outdated(design)
        self._show_parameters()
        states = play_to_end(design, self.root, self.offline, self.concurrency, self.budget)
        if not Command.current:  # which keeps all play itself, and saves its replies at the end
            self._states += states
            if self.out:
                export.save_replies(self.out, states)
        if self.size == "quick" and any(count < full for count, full in self._counts.values()):
            display.paragraph(_QUICK_CAUTION, role="caution")
        played = self._played()
        return played.moves.copy() if played.states == states else moves_table(states)

    def say(self, text: str | Sequence[str], finding: bool = False) -> None:
        """Show a paragraph. It stays plain text, whatever it holds.

        Parameters
        ----------
        text : str or list of str
            The paragraph, or its sentences.
        finding : bool
            Also put it on the report's first page.

        Examples
        --------
        >>> study.say(phrases.favourites(lg.stats.shares(moves, by="prompt")))
        """
        paragraph = " ".join(text) if isinstance(text, list | tuple) else str(text)
        display.paragraph(paragraph, role="finding" if finding else "text")

    def finding(self, question: str, answer: str, evidence: str, numbers: pd.DataFrame, moves: pd.DataFrame) -> None:
        """Show a question, its answer, the evidence and who played, here and on the report's first page.

        Compute `answer` and `numbers` from `moves` in the same cell, so that they agree in whatever order cells run.

        Parameters
        ----------
        question : str
            It should make sense to someone who has read nothing else.
        answer : str
            A few words. "cannot tell", as from `lg.stats.sides`, becomes a sentence.
        evidence : str
            A sentence with columns of `numbers` in braces. It is left out if one of their values is missing.
        numbers : DataFrame
            Its first row fills `evidence`, with any intervals.
        moves : DataFrame
            The play that the numbers came from. It gives the model, its seat, and whether it was forced.

        Examples
        --------
        >>> rock = lg.stats.shares(moves).query("move == 'R'")
        >>> answer = lg.stats.sides(rock, of=0.5, words=["Yes.", "No."]).item()
        >>> study.finding("Are most moves Rock?", answer, "{share} are.", rock, moves)
        """
        display.finding(question, answer, evidence, numbers, moves, self._played())

    def table(
        self, name: str, data: pd.DataFrame | Table, caption: str, shown: pd.DataFrame | None = None,
        *, across: str | None = None,
    ) -> None:  # fmt: skip
        """Show a table as the report will. With `out`, write NAME.csv and NAME.tex.

        Parameters
        ----------
        name : str
            The files' name.
        data : DataFrame, Series, or a table of `lg.paper`
            The CSV keeps every number of it.
        caption : str
        shown : DataFrame, optional
            What the page and the LaTeX have. By default it is `phrases.readable(data, across)`.
        across : str, optional
            A column whose values become headings. With "move", each move has a column.

        Notes
        -----
        The caption names the models in the table's rows, or else all that the notebook has played. If that is one
        model, it is also the CSV's last column. Text that a spreadsheet would take for a formula starts with an
        apostrophe.

        In LaTeX, a large table shrinks to fit the page, and one of over 60 rows runs over pages. Any other may go
        inside your own `table` environment, with your own caption.

        Examples
        --------
        >>> study.table("shares", lg.stats.shares(moves), "Shares of moves, with 95% intervals.", across="move")
        """
        if isinstance(data, pd.Series):
            data = data.to_frame()
        if isinstance(data, Table):
            self._show_table(name, data.data, caption, data.shown if shown is None else shown)
            self.say(data.notes)
        elif isinstance(data, pd.DataFrame):
            self._show_table(name, data, caption, phrases.readable(data, across) if shown is None else shown)
        else:
            raise StudyError(f"After the table's name, study.table takes a DataFrame, not a {type(data).__name__}.")

    def verdicts(self, name: str, verdicts: pd.DataFrame) -> None:
        """Show verdicts with their rules, here and on the report's first page. With `out`, write them as a table.

        Parameters
        ----------
        name : str
            The files' name.
        verdicts : DataFrame
            A table of `lg.verdicts`. With a `player` column, the players' verdicts stand side by side.

        Examples
        --------
        >>> study.verdicts("verdicts1", lg.verdicts.one_shot(one_shot))  # doctest: +SKIP
        """
        if "player" in verdicts:
            caption = "The paper's claims, judged for each model."
            shown = verdicts.pivot_table("verdict", "claim", "player", aggfunc="first", sort=False).rename_axis("Claim")
        else:
            caption = "The paper's claims, judged for this run alone."
            shown = verdicts[["claim", "verdict", "evidence"]].rename(columns=str.capitalize)
        rules = verdicts.set_index("claim")["rule"].to_dict()
        self._show_table(name, verdicts, caption, shown, role="verdicts", rules=rules)

    def figure(self, name: str, figure: Any, alt: str, main: bool = False) -> None:
        """Show a figure as the report will. With `out`, write NAME.png and NAME.pdf.

        Parameters
        ----------
        name : str
            The files' name.
        figure : Figure, Axes, or a seaborn grid
        alt : str
            A description for a reader who cannot see it.
        main : bool
            Also put it on the report's first page.

        Examples
        --------
        >>> study.figure("shares", lg.plots.shares(lg.stats.shares(moves)), "The share of each move.", main=True)
        """
        from matplotlib import pyplot

        figure = getattr(figure, "figure", None)  # seaborn gives an axes or a grid. A figure gives itself
        if not isinstance(figure, pyplot.Figure):
            raise StudyError("After the figure's name, study.figure takes a figure or its axes, such as plt.gcf().")
        if self.out:
            files = export.save_figure(self.out, name, figure, model_line(model_names(self._played().models)))
            png = (self.out / files[0]).read_bytes()
        else:
            files = []
            png = export.screen_png(figure)
        pyplot.close(figure)
        display.picture(png, alt, "main" if main else "figure", files)

    def show_round(self, experiment: Experiment, round_number: int = 1) -> None:
        """Show one round of an experiment's first match: each prompt, each raw reply, and the score.

        Parameters
        ----------
        experiment : Experiment
            One that has been played.
        round_number : int

        Examples
        --------
        >>> design = study.paper_design("one-shot PD", matches=2)
        >>> moves = study.play(design)
        >>> study.show_round(design[0])
        """
        (state,) = self._replayed([experiment]).states
        display.one_round(state, whole_number("round_number", round_number))

    def show_legal(self, name: str, design: Sequence[Experiment] | Mapping[str, Sequence[Experiment]]) -> None:
        """Show how much probability the model put on legal moves. With `out`, write it as a table.

        Parameters
        ----------
        name : str
            The files' name.
        design : list of Experiment, or a dict of such lists
            Experiments that have been played. With a dict, each part has a row, and each model a column.

        Examples
        --------
        >>> design = study.paper_design("one-shot PD", matches=2)
        >>> moves = study.play(design)
        >>> study.show_legal("legal", design)
        """
        parts = design if isinstance(design, Mapping) else {"": design}
        pairs = [(part, experiment) for part in parts for experiment in as_design(parts[part])]
        conditions = pd.DataFrame(
            [(part, experiment.title) for part, experiment in pairs], columns=["part", "condition"]
        )
        moves = conditions.merge(self._replayed([experiment for _, experiment in pairs]).details)
        known = moves["legal"].count()
        asked = moves["attempts"].count()
        if not known:
            self.say("No probabilities were stored with these replies.")
            return

        if isinstance(design, Mapping):
            legal = moves.pivot_table("legal", "part", "player", aggfunc="median", sort=False, dropna=False)
            caption = "The median probability on legal moves."
        else:
            by_condition = moves.dropna(subset="legal").groupby("condition", sort=False)["legal"]
            legal = by_condition.agg(Median="median", Lowest="min", Highest="max")
            caption = "The share of the model's probability that was on a legal move, over the replies."
        if known < asked:
            caption += f" It is known for {known:,} of {asked:,} moves."
        self.table(name, legal, caption, legal.map(phrases.percent).rename_axis(index=str.capitalize))

    def show_differences(self) -> None:
        """List how the play so far differs from the paper's, here and on the report's first page.

        Examples
        --------
        >>> moves = study.play(study.paper_design("one-shot PD", matches=2))
        >>> study.show_differences()
        """
        resized = [
            f"{name} is {count:,}, where the full size is {full:,}"
            for name, (count, full) in self._counts.items()
            if count != full
        ]
        notes = methods.differences(self._played(required=True), resized)
        display.differences(notes or ["The model, prompts, history and size are the paper's."])

    def show_run(self, name: str) -> None:
        """Show each model's settings, dates, replies, void rounds, tokens and cost. With `out`, write it as a table.

        Parameters
        ----------
        name : str
            The files' name.

        Examples
        --------
        >>> moves = study.play(study.paper_design("one-shot PD", matches=2))
        >>> study.show_run("run")
        """
        self.table(name, methods.what_was_run(self._played(required=True)), "What was run.")

    def show_versions(self) -> None:
        """Show the versions of Python and of the packages that the analysis used.

        Examples
        --------
        >>> study.show_versions()
        """
        versions = ", ".join(f"{name} {number}" for name, number in methods.versions().items())
        display.paragraph(f"Analysed with {versions}.")

    def _find_file(self, name: str) -> Path:
        """Find a file from the working folder, or else from the root."""
        path = Path(name).expanduser()
        from_root = self.root / path
        candidates = [path, from_root]
        if store.reference_only():  # a rebuilt report reads nothing outside its folder
            candidates = [from_root] if from_root.resolve().is_relative_to(self.root) else []
        for candidate in candidates:
            if candidate.is_file():
                return candidate
        raise StudyError(f"There is no file {name!r}. Give its path from the study's folder, {self.root}.")

    def _other_model(self, name: str) -> Model:
        """Make a further model from its name, with the settings of the study's model that can be shared."""
        alone = Model(name, temperature=self.model.temperature)
        # Where a server is named, "mistral:7b" is that server's name for a model.
        if alone.is_local or (alone.base_url and not self.text("base_url")):
            return alone
        has_no_server = self.model.is_local or self.model.endpoint == PYTHON
        endpoint = None if has_no_server else self.model.endpoint
        return replace(self.model, name=name, label=None, price=None, chat=None, endpoint=endpoint)

    def _refuse_outdated(self, design: Sequence[Experiment]) -> None:
        """Refuse a study or a design that is left over from other parameters, as after a design cell that failed."""
        if Command.current:  # a clean run leaves nothing over
            return
        self._refuse_changed()
        ids_to_pay_for = {id(experiment) for experiment in as_design(design) if experiment.models}
        notebooks_design = self._variables.get("design")
        if not isinstance(notebooks_design, list):
            return
        for experiment in notebooks_design:
            _, settings_then = self._first_seen.setdefault(id(experiment), (experiment, self._settings))
            if id(experiment) in ids_to_pay_for and settings_then != self._settings:
                raise StudyError(
                    "This design was made before the parameters changed. Run the cell that makes it again."
                )

    def _show_parameters(self) -> None:
        """Refuse a misspelt parameter, and show those not yet shown. An unread one is not, since it may be a key."""
        self._refuse_misspelt()
        values = affecting_results(self.values_read | {"model": self.model, "temperature": self.model.temperature})
        new = [f"{name} = {value}" for name, value in values.items() if name not in self._parameters_shown]
        self._parameters_shown.update(values)
        # A report shows them otherwise, without this computer's paths.
        if new and "get_ipython" in self._variables and not Command.current:
            display.paragraph(f"Parameters read: {'; '.join(new)}.", role="aside")

    def _played(self, required: bool = False) -> PlayedExperiments:
        """Return what the study has played, or under the command all that its kernel has.

        Its tables are slow to make, so it is kept until there is more play.
        """
        length = len(self._states)
        if required and not length:
            raise StudyError("This study has played nothing yet. Run the cell with study.play first.")
        if length not in self._played_by_length:
            self._played_by_length = {length: PlayedExperiments(self._states)}
        return self._played_by_length[length]

    def _replayed(self, design: Sequence[Experiment]) -> PlayedExperiments:
        """Return a design as it was played in this run, or else replay it from the store."""
        by_id = {id(state.experiment): state for state in self._states}
        if any(id(experiment) not in by_id for experiment in design):
            return PlayedExperiments(replay(design, self.root, require_finished=True))
        states = [by_id[id(experiment)] for experiment in design]
        return self._played() if states == self._played().states else PlayedExperiments(states)

    def _show_table(self, name: str, data: pd.DataFrame, caption: str, shown: pd.DataFrame, **content: Any) -> None:
        """Show a table, with any further `content` for a report's page. With `out`, save it under its models' names."""
        self._show_parameters()
        text = export.as_text(shown)
        files = []
        if self.out:
            data = export.flattened(data)
            model_columns = data.loc[:, [str(column).casefold() == "model" for column in data]]
            if len(model_columns.columns):
                models = model_columns.iloc[:, 0].dropna().astype(str).unique().tolist()
                if len(models) > 1:
                    models = []  # its rows name them
            else:
                models = self._played().models_behind(data)
                if len(models) == 1:
                    data = data.assign(model=models[0])
            if models:
                caption += f" {model_line(models)}."
            files = export.save_table(self.out, name, data, caption, text)
        display.table({"role": "table", "name": name, "caption": caption, "files": files, **text, **content})


def _checked_size(name: str) -> str:
    if name not in _SIZES:
        raise unknown("size", name, _SIZES)
    return name
