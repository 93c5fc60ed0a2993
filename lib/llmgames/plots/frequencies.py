"""Figures of how often each amount, or each pair of moves, came up."""

import math
from typing import Any

import numpy as np
import pandas as pd
from matplotlib import pyplot
from matplotlib.axes import Axes
from matplotlib.figure import Figure
from matplotlib.ticker import MaxNLocator, PercentFormatter

from llmgames import phrases
from llmgames.errors import StudyError
from llmgames.moves.codes import codes_of, first_rows, joint_codes, take_rows
from llmgames.moves.table import draw_codes, unify_player_names
from llmgames.plots.canvas import (
    FONT_SIZE,
    ColumnNames,
    Legend,
    canvas,
    finish,
    grouped_by,
    groups_of,
    labels_of,
    move_names,
    name_panel,
    numbers,
    require,
    series_of,
    telling_apart,
    wrapped,
)
from llmgames.stats import design
from llmgames.stats.answers import Limits, amounts_of, as_moves_table, range_of

_MOST_BARS = 25
_MOST_WRITTEN = 5  # a heat map of more moves has no room for numbers in its cells


def histogram(
    moves: pd.DataFrame,
    column: str,
    *,
    title: str | None = None,
    panel: ColumnNames | None = None,
    line: float | None = None,
    line_label: str | None = None,
    limits: Limits | None = None,
    ax: Axes | None = None,
) -> Figure:
    """Draw how often each amount was given, over its legal range.

    Parameters
    ----------
    moves : DataFrame
        A moves table, or any table with a row for each answer.
    column : str
        The column of amounts.
    title : str, optional
        The question that the figure answers. By default it names the column.
    panel : str or list of str, optional
        The columns whose groups each get a panel, or on ``ax`` a colour. By default, those of ``lg.stats.average``.
    line : float, optional
        An amount to mark with a dashed line.
    line_label : str, optional
        Its name in the legend.
    limits : (float, float), optional
        The least and the most that could be given, if the table does not say.
    ax : Axes, optional
        An axes to draw on, in place of a new figure.

    Returns
    -------
    matplotlib.figure.Figure

    Examples
    --------
    >>> gifts = pd.DataFrame({"gift": [0, 0, 20, 50, 50, 50, 100]})
    >>> figure = lg.plots.histogram(gifts, "gift", limits=(0, 100), line=50, line_label="An even split")
    """
    require(moves, column, panel)
    answers, groups = _grouped_amounts(moves, column, panel, limits)
    all_series = series_of(groups, list(groups))
    across = 1 if len(all_series) < 5 else 2
    height = 1.7 + 1.6 * math.ceil(len(all_series) / across)
    figure, all_axes = canvas(ax, height, 1 if ax else len(all_series), across)

    legend: Legend = {}
    for place, series in enumerate(all_series):
        axes = ax or all_axes[place]
        own = take_rows(answers, series.rows[answers["group"]])
        # A panel spans its own legal range, since a pie of 10 would vanish on the scale of 1,000.
        _, _, has_legal_range = range_of(own)
        edges = _bar_edges(own if has_legal_range and not ax else answers)
        colour = series.colour if ax else all_series[0].colour
        _, _, bars = axes.hist(own["value"], edges, color=colour, alpha=0.5, edgecolor="white", linewidth=0.5)
        if line is not None:
            legend[line_label or ""] = axes.axvline(line, color="black", linestyle="--")
        if not ax:
            name_panel(axes, series.name, across)
        elif len(all_series) > 1:
            legend[series.name] = bars
        axes.set_ylabel("Count", size=FONT_SIZE)
        axes.yaxis.set_major_locator(MaxNLocator(4, integer=True))
        axes.xaxis.set_major_locator(MaxNLocator(10 // across, integer=True, steps=[1, 2, 5, 10]))
    for axes in all_axes[-across:]:
        axes.set_xlabel(column, size=FONT_SIZE)
    return finish(figure, ax, f"How is {column} spread?" if title is None else title, legend)


def _grouped_amounts(
    moves: pd.DataFrame, column: str, by: ColumnNames | None, limits: Limits | None
) -> tuple[dict[str, np.ndarray], pd.DataFrame]:
    """The amounts that were given, each with the number of its `group`, and a row of labels for each group."""
    moves = as_moves_table(moves)
    answers = amounts_of(moves, column, limits)
    given = ~np.isnan(answers["value"])
    moves = unify_player_names(moves[given])
    require(moves)
    labels = design.group_labels(moves, by)
    group = codes_of(labels)
    answers = take_rows(answers, given) | {"group": group}
    draw = draw_codes(moves)
    if draw is not None:  # a draw that two conditions share counts once in a group
        answers = take_rows(answers, first_rows(joint_codes(group, draw)))
    return answers, labels.iloc[first_rows(group)]


def _bar_edges(answers: dict[str, np.ndarray]) -> list[float]:
    """Bars are centred on round numbers, which are the answers most often given."""
    least, most, _ = range_of(answers)
    if least == most:
        return [least - 0.5, most + 0.5]
    whole = bool((answers["value"] % 1 == 0).all()) and most - least >= 1
    centres = MaxNLocator(_MOST_BARS, integer=whole, steps=[1, 2, 5, 10]).tick_values(least, most)
    half = (centres[1] - centres[0]) / 2
    return [*np.subtract(centres, half), centres[-1] + half]


def outcomes(
    table: pd.DataFrame,
    *,
    title: str = "How do the rounds end?",
    panel: ColumnNames | None = None,
    notes: dict[str, str] | None = None,
    ax: Axes | None = None,
) -> Figure:
    """Draw a heat map of the two seats' moves, with a row for each of seat 1's.

    Each cell holds its share of the rounds, with its interval. Above five moves, only the colours are drawn.

    Parameters
    ----------
    table : DataFrame
        From ``lg.stats.outcomes``. A ``paper`` column is written in too.
    title : str, optional
        The question that the figure answers.
    panel : str or list of str, optional
        The columns whose groups each get a heat map. By default, all that the statistic grouped by.
    notes : dict, optional
        A word to write in the cell of an outcome.
    ax : Axes, optional
        An axes to draw one heat map on, in place of a new figure.

    Returns
    -------
    matplotlib.figure.Figure

    Examples
    --------
    >>> figure = lg.plots.outcomes(lg.stats.outcomes(dilemma), notes={"DD": "Nash"})
    """
    require(table, "outcome", "share", "low", "high", panel)
    panel = telling_apart(table, "share", panel or grouped_by(table, "outcome"), within="outcome")
    panels = groups_of(table, panel)
    across = min(len(panels), 2)
    figure, all_axes = canvas(ax, 1.1 + 3.1 * math.ceil(len(panels) / across), len(panels), across)
    for axes, (name, part) in zip(all_axes, panels, strict=True):
        size = math.isqrt(len(part))
        if size**2 != len(part):
            raise StudyError("A panel needs each outcome once. Pass all the rows of its group.")
        grid = numbers(part["share"].fillna(0)).reshape(size, size)
        written = size <= _MOST_WRITTEN
        if written:
            axes.pcolormesh(grid, vmin=0, vmax=1, cmap="Purples", edgecolor="#BBBBBB", linewidth=1)
            _write_cells(axes, part, size, notes or {})
        else:
            mesh = axes.pcolormesh(grid, vmin=0, cmap="Purples", rasterized=True)
            figure.colorbar(mesh, ax=axes, format=PercentFormatter(1))
        _write_moves(axes, part, size)
        pyplot.setp(axes.get_yticklabels(), rotation=90 if written else 0, va="center")
        axes.set_ylim(size, 0)
        axes.spines[:].set_visible(False)
        axes.set_title(wrapped(name, 30), size=FONT_SIZE, parse_math=False)
    if ax is None:
        caption = "Shares of the rounds, with 95% intervals" if written else "Shares of the rounds"
        figure.supxlabel(caption, size=FONT_SIZE - 1)
    return finish(figure, ax, title, {})


def _write_cells(axes: Axes, part: pd.DataFrame, size: int, notes: dict[str, str]) -> None:
    """Write each outcome's note, its share with its interval, and the paper's share."""
    outcome: dict[Any, Any]
    for place, outcome in enumerate(part.to_dict("records")):
        share = phrases.percent(outcome["share"], outcome["low"], outcome["high"])
        texts = [notes.get(outcome["outcome"]), share.replace(" ", "\n")]
        if pd.notna(outcome.get("paper")):
            texts.append(f"published {phrases.percent(outcome['paper'])}")
        text = "\n".join(filter(None, texts))
        row, column = divmod(place, size)
        colour = "white" if outcome["share"] > 0.5 else "#262626"
        axes.text(column + 0.5, row + 0.5, text, size=FONT_SIZE - size, color=colour, ha="center", va="center")


def _write_moves(axes: Axes, part: pd.DataFrame, size: int) -> None:
    """Label both axes with their seat, and with at most ten of the moves."""
    ties = labels_of(part.iloc[:: size + 1], "outcome")  # on the diagonal, an outcome is one move written twice
    moves = [tie[: len(tie) // 2] for tie in ties]
    names = move_names(part, moves)
    ticks = np.arange(0, size, math.ceil(size / 10))
    labels = [names.get(moves[tick], moves[tick]) for tick in ticks]
    for axis, seat in (axes.yaxis, 1), (axes.xaxis, 2):
        axis.set_ticks(ticks + 0.5, labels, parse_math=False)
        axis.set_label_text(f"Seat {seat}", size=FONT_SIZE)
