"""What a notebook needs around its argument: its parameters, its play, and a way to show and keep its results."""

import base64
import shutil
import tempfile
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any

import pandas as pd
from filelock import FileLock

from llmgames.errors import StudyError, amount, unknown
from llmgames.experiments.experiment import Experiment
from llmgames.models.model import Model
from llmgames.playing.runner import complete, moves_of
from llmgames.reports import export, provenance
from llmgames.reports.grid import read_grid
from llmgames.reports.parameters import Parameters, read_model, refuse_misspelt
from llmgames.storage import store
from llmgames.storage.records import rebuild_prompt
from llmgames.storage.replay import ExperimentState, replay

_SIZES = ("quick", "paper")


class Study(Parameters):
    """Made below a notebook's parameters cell, as `lg.Study(globals())`.

    Whatever it shows is escaped. Tables, figures and the replies behind them are also written to `out`.
    """

    def __init__(self, variables: Mapping[str, Any]) -> None:
        super().__init__(variables)
        refuse_misspelt(variables.get("In", []))
        self.model = read_model(self)
        self.size = _size(self.text("size") or "quick")
        self.seed = self.whole("seed", least=0) or 0
        self.offline = self.flag("offline") or store.reference_only()
        self.budget = None if self.number("budget") is None else amount("budget", self.number("budget"))
        self.concurrency = self.whole("concurrency") or 32
        self.root = store.find_root(self.text("root"))
        self.out = self._out_folder()
        self._played: dict[str, ExperimentState] = {}
        self._resized: dict[str, str] = {}
        self._files: dict[str, Path | list[str | Path]] = {}

    def _out_folder(self) -> Path:
        if chosen := self.text("out"):
            return Path(chosen).expanduser()
        if store.reference_only():  # a test leaves the user's reports alone
            self._scratch = tempfile.TemporaryDirectory()
            return Path(self._scratch.name)
        return self.root / "reports" / f"{export.file_name(str(self.model))}-seed{self.seed}"

    def count(self, name: str, quick: int, paper: int) -> int:
        """The parameter if it is set, or else the number for the study's size."""
        count = self.whole(name) or {"quick": quick, "paper": paper}[self.size]
        if count != paper:
            self._resized[name] = f"{name} is {count:,}, where the full size is {paper:,}"
        return count

    def file(self, name: str) -> Path:
        """The file that a parameter names, from the working folder or the root. The report keeps a copy."""
        self._files[name] = path = self._find(self.text(name) or "")
        return path

    def prompts(self, name: str = "prompts") -> list[str | Path]:
        """The prompts that a parameter lists: the paper's names, or .txt and .md files."""
        prompts = [self._find(word) if word.endswith((".txt", ".md")) else word for word in self.words(name)]
        self._files[name] = prompts
        return prompts

    def cells(self, name: str = "sweep") -> list[tuple[Model, int]]:
        """The model and seed of each cell of the sweep whose file a parameter names.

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
        self.offline = True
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

    def _copy_files(self, report: Path, folder: str) -> dict[str, Any]:
        """Copy the files that parameters name into a report. Returns those parameters, naming the copies."""

        def copied(item: str | Path, subfolder: str) -> str:
            if isinstance(item, str):
                return item
            (report / subfolder).mkdir(parents=True, exist_ok=True)
            shutil.copyfile(item, report / subfolder / item.name)
            return f"{subfolder}/{item.name}"

        return {
            name: [copied(item, f"{folder}/{name}") for item in value]
            if isinstance(value, list)
            else copied(value, f"{folder}/{name}")
            for name, value in self._files.items()
        }

    def play(self, design: Sequence[Experiment]) -> pd.DataFrame:
        """`lg.play_all` with the notebook's parameters."""
        played = complete(design, self.root, self.offline, self.concurrency, self.budget)
        evidence = store.reference_folder(self.out)
        for state in played:
            self._played[state.experiment.title] = state
            stem, used = state.experiment.file_stem, state.replies()
            if used and self.out.resolve() != self.root:
                with store.writing_to(evidence / stem), FileLock(evidence / ".lock"):  # notebooks share experiments
                    rows = store.read(evidence, stem) | {store.Draw.of(row): row for row in used}
                    store.write(evidence / f"{stem}.parquet", rows.values())
        return moves_of(played)

    def say(self, text: str, finding: bool = False) -> None:
        """Show a paragraph. A `finding` also goes on the report's first page."""
        _show(f"<p>{export.escape(text)}</p>", text, "finding" if finding else None)

    def table(self, name: str, data: pd.DataFrame, caption: str, shown: pd.DataFrame | None = None) -> None:
        """Show a table, and write NAME.csv and NAME.tex. With `shown`, people see that and the CSV keeps `data`."""
        self._table(name, data, caption, shown, None)

    def verdicts(self, name: str, verdicts: pd.DataFrame) -> None:
        """Show a table of `lg.verdicts`, which also goes on the report's first page."""
        caption = "The paper's claims, judged for this run alone."
        shown = verdicts[["claim", "verdict", "evidence"]].rename(columns=str.capitalize)
        self._table(name, verdicts, caption, shown, "verdicts")
        rules = "".join(f"<li>{export.escape(f'{r.claim}: {r.rule}')}</li>" for r in verdicts.itertuples())
        _show(f"<details open><summary>The rules</summary><ul>{rules}</ul></details>", "\n".join(verdicts["rule"]))

    def _table(self, name: str, data: pd.DataFrame, caption: str, shown: pd.DataFrame | None, role: str | None) -> None:
        text = export.as_text(data if shown is None else shown)
        with store.writing_to(self.out / name):
            export.write_table(self.out, name, data, text)
        _show(export.table_html(text, caption), f"{caption}\n{text.to_csv(sep='|', index=False)}", role)

    def figure(self, name: str, figure: Any, alt: str, main: bool = False) -> None:
        """Show a figure, and write NAME.png and NAME.pdf. A `main` one also goes on the report's first page."""
        from IPython.display import display
        from matplotlib import pyplot

        with store.writing_to(self.out / name):
            png = export.write_figure(self.out, name, figure)
        pyplot.close(figure)
        metadata = {"image/png": {"alt": alt}, "llmgames": "figure" if main else None}
        display({"image/png": base64.b64encode(png).decode(), "text/plain": alt}, raw=True, metadata=metadata)

    def show_round(self, experiment: Experiment, round_number: int = 1) -> None:
        """Show one round of the first match in full: each prompt, each raw reply, and the score."""
        (state,) = replay([experiment], self.root, whole=True)
        round_number = min(round_number, experiment.rounds)
        lines, last_prompt = [], None
        for row in state.replies():
            if (row["match"], row["round"]) == (1, round_number) and row["endpoint"] != "bot":
                prompt = rebuild_prompt(pd.Series(row), self.root)
                sent = " the same text." if prompt == last_prompt else f":\n\n{prompt}\n"
                lines += [f"Seat {row['seat']} was sent{sent}"]
                lines += [f"It replied {row['reply'][:1000]!r}, read as {row['move'] or 'no move'}.\n"]
                last_prompt = prompt
        moves = state.matches[0].rounds[round_number - 1]
        played = [str(move) for move in moves]
        score = " to ".join(f"{payoff:g}" for payoff in experiment.rules.score(played)) if all(moves) else ""
        lines.append(f"Round {round_number}: " + (f"{' v '.join(played)} pays {score}." if score else "void."))
        text = "\n".join(lines)
        _show(f'<pre style="white-space:pre-wrap">{export.escape(text)}</pre>', text)

    def show_differences(self) -> None:
        """List how the play so far differs from the paper's. The list also goes on the report's first page."""
        notes = provenance.differences(list(self._played.values()), list(self._resized.values()))
        notes = notes or ["The model, prompts, history and size are the paper's."]
        items = "".join(f"<li>{export.escape(note)}</li>" for note in notes)
        _show(f"<p>How this run differs from the paper's:</p><ul>{items}</ul>", "\n".join(notes), "differences")

    def show_run(self, name: str) -> None:
        """Show what was run: model, settings, dates, replies, void rounds, tokens and cost."""
        caption = "What was run. A reply that is not a move is asked again, which can bias the shares."
        self.table(name, provenance.what_was_run(list(self._played.values())), caption)

    def show_versions(self) -> None:
        self.say(
            "Analysed with " + ", ".join(f"{name} {number}" for name, number in provenance.versions().items()) + "."
        )


def _size(name: str) -> str:
    if name not in _SIZES:
        raise unknown("size", name, _SIZES)
    return name


def _show(html: str, plain: str, role: str | None = None) -> None:
    """nbval compares the plain text, and `role` tells the report's first page what to take."""
    from IPython.display import display

    display({"text/html": html, "text/plain": plain}, raw=True, metadata={"llmgames": role} if role else {})
