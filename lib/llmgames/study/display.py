"""How a notebook shows things.

Each output has HTML for JupyterLab and plain text for nbval. One that a report's page draws again, with links and
downloads, also has a *mark*: its content as data, in the output's metadata. A mark's `role` says what it is.
"""

import base64
from collections.abc import Sequence
from html import escape
from itertools import chain
from string import Formatter
from textwrap import shorten
from typing import Any

import jinja2
import pandas as pd

from llmgames.errors import StudyError, unknown
from llmgames.experiments.experiment import Experiment
from llmgames.phrases import UNDECIDED, formatted, percent
from llmgames.replay.states import ExperimentState
from llmgames.replay.transcripts import transcript_of
from llmgames.study.played import FORCED, PlayedExperiments, credit, result_of

Mark = dict[str, Any]
_TEMPLATES = jinja2.Environment(loader=jinja2.PackageLoader("llmgames.reports"), autoescape=True, trim_blocks=True)
_WORTH_SAYING = 0.1  # the share of conditions with forced play that a finding mentions


def show(html: str, plain: str, mark: Mark | None = None) -> None:
    from IPython.display import display

    display(_bundle(html, plain), raw=True, metadata={"llmgames": mark} if mark else {})


def _bundle(html: str, plain: str) -> dict[str, str]:
    # JupyterLab typesets what stands between two dollar signs, unless they are in different elements.
    return {"text/html": html.replace("$", "<span>$</span>"), "text/plain": plain}


def _macros() -> Any:
    return _TEMPLATES.get_template("marks.html").module


def paragraph(text: str, role: str = "text") -> None:
    """Show a paragraph. Pages leave out one whose role is "aside", since it speaks to whoever runs the notebook."""
    html = f"<small>{escape(text)}</small>" if role == "aside" else escape(text)
    show(f"<p>{html}</p>", text, {"role": role, "text": text})


def differences(notes: list[str]) -> None:
    show(str(_macros().differences(notes)), "\n".join(notes), {"role": "differences", "notes": notes})


def table(mark: Mark) -> None:
    lines = ["|".join(row) for row in [mark["head"], *mark["rows"]]]
    show(str(_macros().table(mark)), "\n".join([mark["caption"], *lines]), mark)


def picture(png: bytes, mark: Mark) -> None:
    from IPython.display import display

    pixels = int.from_bytes(png[16:20])
    size = {"alt": mark["caption"], "width": pixels // 2 if mark["files"] else pixels}  # a file is drawn for print
    bundle = {"image/png": base64.b64encode(png).decode(), "text/plain": mark["caption"]}
    display(bundle, raw=True, metadata={"image/png": size, "llmgames": mark})


def finding(
    question: str, answer: str, evidence: str, numbers: pd.DataFrame, moves: pd.DataFrame, played: PlayedExperiments
) -> None:
    """Show a question, its answer, the evidence filled from `numbers`, whether play was forced, and who played."""
    if not (isinstance(numbers, pd.DataFrame) and isinstance(moves, pd.DataFrame)):
        raise StudyError("A finding takes two DataFrames last: its numbers, and the moves that they came from.")
    row = numbers.head(1)
    for name in ("file", "player", "seat"):
        if name in moves and name in row and row[name].notna().any():
            moves = moves[moves[name] == row[name].item()]
    if moves.empty:
        raise StudyError("These numbers were not computed from these moves. Run the cells again, in order.")
    answer = UNDECIDED if answer == "cannot tell" else answer
    rows = played.rows_among(moves)
    legal = rows[rows["held"].eq(True)].set_index("condition")["legal"].astype(float).dropna()
    forced = legal.groupby(level=0).median() < FORCED
    caveat = ""
    if (median := legal.median()) < FORCED:
        answer = answer if answer == UNDECIDED else f"In forced play: {answer[:1].lower()}{answer[1:]}"
        share = percent(median) if median < FORCED - 0.005 else f"{median:.1%}"
        caveat = (
            f"The model was forced, with only {share} of its probability on legal moves, and may play otherwise when "
            "free."
        )
    elif forced.mean() >= _WORTH_SAYING:
        caveat = (
            f"In {forced.sum():,} of {len(forced):,} conditions the model was forced, with under {FORCED:.0%} of its "
            "probability on legal moves."
        )
    evidence = f"{_filled(evidence, row)} {caveat}".strip()
    parts = {"question": question, "answer": answer, "evidence": evidence, "credit": credit(moves, rows)}
    text = " ".join(filter(None, parts.values())) + "."
    show(str(_macros().finding(parts)), text, parts | {"role": "finding", "text": text})


def _filled(sentence: str, row: pd.DataFrame) -> str:
    """The sentence with the row's values and their intervals, or nothing if a value that it needs is missing."""
    formats = {name: spec for _, name, spec, _ in Formatter().parse(sentence) if name}
    for name in formats:
        if name not in row:
            raise unknown("column", name, map(str, row))
    if formats and (row.empty or row[list(formats)].isna().any(axis=None)):
        return ""
    text = formatted(row)
    sources = {name: row if spec or text is None or name not in text else text for name, spec in formats.items()}
    return sentence.format_map({name: source[name].iloc[0] for name, source in sources.items()})


def experiments(design: Sequence[Experiment]) -> None:
    """Show a row for each set of experiments that have the same players, game and size."""
    alike: dict[tuple[str, str, int, int], list[Experiment]] = {}
    for one in design:
        alike.setdefault((" v ".join(one.player_names), one.game_name, one.matches, one.rounds), []).append(one)
    rows = pd.DataFrame(
        [(*shape, _names(group)) for shape, group in alike.items()],
        columns=["Players", "Game", "Matches each", "Rounds", "Experiments"],
    )
    show(rows.to_html(index=False, border=0), rows.to_csv(sep="|", index=False))


def _names(group: Sequence[Experiment]) -> str:
    """The experiments' names. Those that `cross` made are given by their factors' levels, which is far shorter."""
    crossed, names = [], []
    for one in group:
        if not one.factors:
            names.append(one.prompt_name or one.title)
        elif one.condition is None or one.condition.partition("=")[0] in one.factors:
            crossed.append(one.factors)
        else:
            names.append(one.title)
    for factor in dict.fromkeys(chain(*crossed)):
        levels = dict.fromkeys(str(cell[factor]) for cell in crossed if factor in cell)
        names.append(f"{factor}={', '.join(levels)}")
    count = f"{len(group):,} in all"
    text = "; ".join(names) + (f" ({count})" if len(crossed) > 1 else "")
    return shorten(text, 300, placeholder=f" … {count}")


def one_round(state: ExperimentState, number: int) -> None:
    """Show a round of the first match: the messages that are new in it, and how it ended."""
    number = min(number, len(state.matches[0].rounds))
    said = transcript_of(state, 1, range(number, number + 1))
    result = f"Round {number}: {result_of(state, number)}."
    plain = [f"Seat {row.seat}, {row.role}:\n{row.text}\n" for row in said.itertuples()]
    show(f"{said._repr_html_() if len(said) else ''}<p>{escape(result)}</p>", "\n".join([*plain, result]))


def install(shell: Any) -> None:
    """Make a cell that ends in a table of statistics show it well, and one that ends in a figure show it once."""
    pd.set_option("display.html.use_mathjax", False)
    formatter = shell.display_formatter.mimebundle_formatter
    formatter.for_type(pd.DataFrame, _statistics)
    formatter.for_type_by_name("matplotlib.figure", "Figure", _figure)


def _statistics(table: pd.DataFrame) -> dict[str, str] | None:
    """The rows and the names of the columns stay the table's own, so that what is seen can be typed."""
    text = formatted(table)
    return None if text is None else _bundle(text._repr_html_(), text.to_string(max_rows=60))


def _figure(figure: Any) -> dict[str, str]:
    from matplotlib import pyplot

    pyplot.close(figure)  # or the end of the cell would draw it again
    return {"text/plain": figure.get_suptitle() or repr(figure)}
