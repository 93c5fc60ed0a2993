"""How a notebook shows things.

Each output has HTML for JupyterLab and plain text for nbval. A report's page draws most of them again, with links and
downloads, so those also carry their *content*: a dict in the output's metadata, whose `role` says what it is.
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
from llmgames.study.played import FORCED_BELOW, PlayedExperiments, round_result, who_played

# A notebook and a report's page draw with the same macros, so that they look alike.
_TEMPLATES = jinja2.Environment(loader=jinja2.PackageLoader("llmgames.reports"), autoescape=True, trim_blocks=True)
_MACROS: Any = _TEMPLATES.get_template("content.html").module
_FORCED_CONDITIONS_TO_MENTION = 0.1  # a finding says so if play was forced in this share of its conditions


def install(shell: Any) -> None:
    """Make a cell that ends in a table of statistics show it well, and one that ends in a figure show it once."""
    pd.set_option("display.html.use_mathjax", False)
    formatter = shell.display_formatter.mimebundle_formatter
    formatter.for_type(pd.DataFrame, _format_statistics)
    formatter.for_type_by_name("matplotlib.figure", "Figure", _format_figure)


def paragraph(text: str, role: str = "text") -> None:
    """Show a paragraph. Pages leave out one whose role is "aside", since it speaks to whoever runs the notebook."""
    html = f"<small>{escape(text)}</small>" if role == "aside" else escape(text)
    _show(f"<p>{html}</p>", text, role=role, text=text)


def differences(notes: list[str]) -> None:
    """Show a list of the ways in which play differs from the paper's."""
    _show(_MACROS.differences(notes), "\n".join(notes), role="differences", notes=notes)


def table(content: dict[str, Any]) -> None:
    """Show a table from its `caption`, and the text in its `head` and `rows`."""
    lines = ["|".join(row) for row in [content["head"], *content["rows"]]]
    _show(_MACROS.table(content), "\n".join([content["caption"], *lines]), **content)


def picture(png: bytes, caption: str, role: str, files: list[str]) -> None:
    """Show a figure. One that was saved to `files` is drawn for print, and so is shown at half its size."""
    from IPython.display import display

    width = int.from_bytes(png[16:20])  # where a PNG's header gives it
    metadata = {
        "image/png": {"alt": caption, "width": width // 2 if files else width},
        "llmgames": {"role": role, "caption": caption, "files": files},
    }
    display({"image/png": base64.b64encode(png).decode(), "text/plain": caption}, raw=True, metadata=metadata)


def finding(
    question: str, answer: str, evidence: str, numbers: pd.DataFrame, moves: pd.DataFrame, played: PlayedExperiments
) -> None:
    """Show a question, its answer, the evidence filled from `numbers`, whether play was forced, and who played."""
    if not (isinstance(numbers, pd.DataFrame) and isinstance(moves, pd.DataFrame)):
        raise StudyError("A finding takes two DataFrames last: its numbers, and the moves that they came from.")
    row = numbers.head(1)
    for column in "file", "player", "seat":  # keep only the moves that this row is about
        if column in moves and column in row and row[column].notna().any():
            moves = moves[moves[column] == row[column].item()]
    if moves.empty:
        raise StudyError("These numbers were not computed from these moves. Run the cells again, in order.")

    details = played.details_of(moves)
    legal = details[details["has_grammar"].eq(True)].set_index("condition")["legal"].astype(float).dropna()
    if answer in ("cannot tell", UNDECIDED):
        answer = UNDECIDED
    elif legal.median() < FORCED_BELOW:
        answer = f"In forced play: {answer[:1].lower()}{answer[1:]}"
    parts = {
        "question": question,
        "answer": answer,
        "evidence": f"{_filled(evidence, row)} {_caveat_on_forcing(legal)}".strip(),
        "credit": who_played(moves, details),
    }
    text = " ".join(filter(None, parts.values())) + "."
    _show(_MACROS.finding(parts), text, **parts, role="finding", text=text)


def experiments(design: Sequence[Experiment]) -> None:
    """Show a row for each group of experiments that have the same players, game and size."""
    shared = ["Players", "Game", "Matches each", "Rounds"]
    rows = pd.DataFrame(
        [
            (
                " v ".join(experiment.player_names),
                experiment.game_name,
                experiment.matches,
                experiment.rounds,
                experiment,
            )
            for experiment in design
        ],
        columns=[*shared, "Experiments"],
    )
    rows = rows.groupby(shared, sort=False, as_index=False).agg(_experiment_names)
    _show(rows.to_html(index=False, border=0), rows.to_csv(sep="|", index=False))


def one_round(state: ExperimentState, number: int) -> None:
    """Show a round of the first match: the messages that are new in it, and how it ended."""
    number = min(number, len(state.matches[0].rounds))
    messages = transcript_of(state, 1, range(number, number + 1))
    result = f"Round {number}: {round_result(state, number)}."
    html = messages._repr_html_() if len(messages) else ""
    plain = [f"Seat {message.seat}, {message.role}:\n{message.text}\n" for message in messages.itertuples()]
    _show(f"{html}<p>{escape(result)}</p>", "\n".join([*plain, result]))


def _show(html: str, plain: str, **content: Any) -> None:
    """Add an output to the running cell, with any `content` from which a report's page can draw it again."""
    from IPython.display import display

    display(_mime_bundle(html, plain), raw=True, metadata={"llmgames": content} if content else {})


def _mime_bundle(html: str, plain: str) -> dict[str, str]:
    # JupyterLab typesets what stands between two dollar signs, unless they are in different elements.
    # A macro gives Markup, whose own `replace` would escape the tags.
    return {"text/html": str(html).replace("$", "<span>$</span>"), "text/plain": plain}


def _format_statistics(table: pd.DataFrame) -> dict[str, str] | None:
    """Format the numbers of a table of statistics. Its rows and headings stay, so that what is seen can be typed."""
    text = formatted(table)
    return None if text is None else _mime_bundle(text._repr_html_(), text.to_string(max_rows=60))


def _format_figure(figure: Any) -> dict[str, str]:
    from matplotlib import pyplot

    pyplot.close(figure)  # or the end of the cell would draw it again
    return {"text/plain": figure.get_suptitle() or repr(figure)}


def _filled(sentence: str, row: pd.DataFrame) -> str:
    """Fill a sentence's braces with the row's values and their intervals. Returns "" if one of them is missing."""
    format_specs = {column: spec for _, column, spec, _ in Formatter().parse(sentence) if column}
    for column in format_specs:
        if column not in row:
            raise unknown("column", column, map(str, row))
    as_text = formatted(row)
    values = {}
    for column, spec in format_specs.items():
        if not row[column].count():
            return ""
        if spec or as_text is None or column not in as_text:  # a spec such as ".2f" needs the number itself
            values[column] = row[column].iloc[0]
        else:
            values[column] = as_text[column].iloc[0]
    return sentence.format_map(values)


def _caveat_on_forcing(legal: pd.Series) -> str:
    """Say that play was forced, if much of it was. `legal` has each move's probability on legal moves, by condition."""
    median = legal.median()
    if median < FORCED_BELOW:
        share = percent(median) if median < FORCED_BELOW - 0.005 else f"{median:.1%}"  # never rounded up to the limit
        return (
            f"The model was forced, with only {share} of its probability on legal moves, and may play otherwise when "
            "free."
        )
    is_forced = legal.groupby("condition").median() < FORCED_BELOW
    if is_forced.mean() >= _FORCED_CONDITIONS_TO_MENTION:
        return (
            f"In {is_forced.sum():,} of {len(is_forced):,} conditions the model was forced, with under "
            f"{FORCED_BELOW:.0%} of its probability on legal moves."
        )
    return ""


def _experiment_names(group: pd.Series) -> str:
    """List some experiments by name. Those that `cross` made are given by their factors' levels, which is shorter."""
    names = []
    crossed = []  # the factors of each experiment that is named by nothing else
    for experiment in group:
        if not experiment.factors:
            names.append(experiment.prompt_name or experiment.title)
        elif experiment.condition is None or experiment.condition.partition("=")[0] in experiment.factors:
            crossed.append(experiment.factors)
        else:
            names.append(experiment.title)
    for factor in dict.fromkeys(chain(*crossed)):
        levels = dict.fromkeys(str(factors[factor]) for factors in crossed if factor in factors)
        names.append(f"{factor}={', '.join(levels)}")
    count = f"{len(group):,} in all"
    text = "; ".join(names)
    if len(crossed) > 1:
        text += f" ({count})"
    return shorten(text, 300, placeholder=f" … {count}")
