"""How a notebook shows things. nbval compares the plain text, and a report's page reads the mark."""

import base64
import io
from collections.abc import Sequence
from itertools import chain
from textwrap import shorten
from typing import Any

import pandas as pd

from llmgames import phrases
from llmgames.experiments.experiment import Experiment
from llmgames.reports.export import Mark, escape, table_html, table_text
from llmgames.storage.replay import ExperimentState
from llmgames.storage.transcripts import transcript_of


def show(html: str, plain: str, mark: Mark | None = None) -> None:
    from IPython.display import display

    display({"text/html": html, "text/plain": plain}, raw=True, metadata={"llmgames": mark} if mark else {})


def paragraph(text: str, role: str | None = None) -> None:
    show(f"<p>{escape(text)}</p>", text, {"text": text, "role": role})


def table(mark: Mark) -> None:
    if mark["replaces"]:
        _saved(mark["caption"], mark)
    else:
        show(table_html(mark), table_text(mark), mark)


def _saved(caption: str, mark: Mark) -> None:
    """For a table or figure that a cell above has shown already."""
    text = f"{caption} Saved as {' and '.join(mark['files'])}."
    show(f"<p><small>{escape(text)}</small></p>", text, mark)


def picture(figure: Any, mark: Mark) -> None:
    from IPython.display import display

    alt = mark["alt"]
    if mark["replaces"]:
        _saved(alt, mark)
        return
    png = io.BytesIO()
    figure.savefig(png, format="png", dpi=120, metadata={"Software": None})
    bundle = {"image/png": base64.b64encode(png.getvalue()).decode(), "text/plain": alt}
    display(bundle, raw=True, metadata={"image/png": {"alt": alt}, "llmgames": mark})


def experiments(design: Sequence[Experiment]) -> None:
    """A row for each set of experiments that have the same players, game and size."""
    alike: dict[tuple[str, str, int, int], list[Experiment]] = {}
    for one in design:
        alike.setdefault((" v ".join(one.player_names), one.game_name, one.matches, one.rounds), []).append(one)
    rows = pd.DataFrame(
        [(*shape, _named(group)) for shape, group in alike.items()],
        columns=["Players", "Game", "Matches each", "Rounds", "Experiments"],
    )
    show(rows.to_html(index=False, border=0), rows.to_csv(sep="|", index=False))


def _named(group: Sequence[Experiment]) -> str:
    """Titles that `cross` made of factors are told by their levels, which is far shorter. The author's own stay."""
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


def transcript(state: ExperimentState, round_number: int) -> None:
    """A round of the first match, with the messages that are new in it, and how it ended."""
    rounds = state.matches[0].rounds
    number = min(round_number, len(rounds))
    said, (lines, void) = transcript_of(state, 1, range(number, number + 1)), rounds[number - 1]
    if state.experiment.matrix:
        result = " v ".join(str(line.values["move"]) for line in lines)
    else:
        each = (", ".join(f"{name} {value}" for name, value in line.values.items()) for line in lines)
        result = " v ".join(shorten(text, 80, placeholder="…") or "nothing" for text in each)
    if lines[0].payoff is not None:
        result += f" pays {' to '.join(f'{line.payoff:g}' for line in lines)}"
    result = f"Round {number}: {'void' if void else result}."
    plain = [f"Seat {row.seat}, {row.role}:\n{row.text}\n" for row in said.itertuples()]
    show(f"{said._repr_html_() if len(said) else ''}<p>{escape(result)}</p>", "\n".join([*plain, result]))


def install(shell: Any) -> None:
    """Make a cell that ends in one of our tables, or in a figure, show it well and once."""
    formatter = shell.display_formatter.mimebundle_formatter
    formatter.for_type(pd.DataFrame, _statistics)
    formatter.for_type_by_name("matplotlib.figure", "Figure", _figure)


def _statistics(table: pd.DataFrame) -> dict[str, str] | None:
    """The rows and the names of the columns stay the table's own, so that what is seen can be typed."""
    text = phrases.formatted(table)
    if text is None:
        return None
    return {"text/html": text._repr_html_(), "text/plain": text.to_string(max_rows=60)}


def _figure(figure: Any) -> dict[str, str]:
    from matplotlib import pyplot

    pyplot.close(figure)  # or the end of the cell would draw it again
    return {"text/plain": figure.get_suptitle() or repr(figure)}
