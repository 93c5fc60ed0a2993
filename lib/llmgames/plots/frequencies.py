"""Figures of how often each amount, or each pair of moves, came up."""

import math
from typing import Any

import numpy as np
import pandas as pd
from matplotlib import pyplot
from matplotlib.axes import Axes
from matplotlib.figure import Figure
from matplotlib.ticker import MaxNLocator, PercentFormatter

from llmgames.errors import StudyError
from llmgames.moves.codes import Arrays, codes_of, first_rows, joint_codes, take_rows
from llmgames.moves.table import draw_codes, unify_player_names
from llmgames.phrases import percent
from llmgames.plots.canvas import (
    FONT_SIZE,
    ColumnNames,
    Legend,
    colour_groups,
    finish_figure,
    floats,
    grouping_columns,
    identifying_columns,
    move_names,
    name_panel,
    require_columns,
    row_labels,
    split_by_label,
    start_figure,
    wrapped,
)
from llmgames.stats.answers import Limits, amounts_of, as_moves_table, range_of
from llmgames.stats.design import group_labels

_MOST_BARS = 25
_MOST_WHOLE_BARS = 100  # so that each amount from 0 to 100 has its own
_MOST_WRITTEN = 5  # a heat map of more moves has no room for numbers in its cells


def histogram(
    moves: pd.DataFrame,
    column: str,
    *,
    title: str | None = None,
    panel: ColumnNames = None,
    line: float | None = None,
    line_label: str | None = None,
    limits: Limits | None = None,
    ax: Axes | None = None,
) -> Figure:
    """Draw how often each amount was given, over its legal range.

    In a range of up to 100, each whole number has its own bar. Otherwise the bars are centred on round numbers, so the
    first and the last are half as wide within the range.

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
    require_columns(moves, column, panel)
    all_amounts, labels = _grouped_amounts(moves, column, panel, limits)
    groups = colour_groups(labels, list(labels))
    across = 1 if len(groups) < 5 else 2
    height = 1.7 + 1.6 * math.ceil(len(groups) / across)
    figure, all_axes = start_figure(ax, height, 1 if ax else len(groups), across)

    legend: Legend = {}
    for place, group in enumerate(groups):
        axes = ax or all_axes[place]
        amounts = take_rows(all_amounts, group.rows[all_amounts["group"]])
        # A panel spans its own legal range, since a pie of 10 would vanish on the scale of 1,000.
        _, _, has_legal_range = range_of(amounts)
        edges = _bar_edges(amounts if has_legal_range and not ax else all_amounts)
        colour = group.colour if ax else groups[0].colour
        _, _, bars = axes.hist(amounts["value"], edges, color=colour, alpha=0.5, edgecolor="white", linewidth=0.5)
        if line is not None:
            legend[line_label or ""] = axes.axvline(line, color="black", linestyle="--")
        if not ax:
            name_panel(axes, group.name, across)
        elif len(groups) > 1:
            legend[group.name] = bars
        axes.set_ylabel("Count", size=FONT_SIZE)
        axes.yaxis.set_major_locator(MaxNLocator(4, integer=True))
        axes.xaxis.set_major_locator(MaxNLocator(10 // across, integer=True, steps=[1, 2, 5, 10]))
    for axes in all_axes[-across:]:
        axes.set_xlabel(column, size=FONT_SIZE)
    return finish_figure(figure, ax, f"How is {column} spread?" if title is None else title, legend)


def outcomes(
    table: pd.DataFrame,
    *,
    title: str = "How do the rounds end?",
    panel: ColumnNames = None,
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
    require_columns(table, "outcome", "share", "low", "high", panel)
    panel = identifying_columns(table, "share", panel or grouping_columns(table, "outcome"), within="outcome")
    panels = split_by_label(table, panel)
    across = min(len(panels), 2)
    figure, all_axes = start_figure(ax, 1.1 + 3.1 * math.ceil(len(panels) / across), len(panels), across)

    for axes, (name, rows) in zip(all_axes, panels, strict=True):
        side = math.isqrt(len(rows))  # the number of moves
        if side**2 != len(rows):
            raise StudyError("A panel needs each outcome once. Pass all the rows of its group.")
        grid = np.nan_to_num(floats(rows, "share")).reshape(side, side)
        has_numbers = side <= _MOST_WRITTEN
        if has_numbers:
            axes.pcolormesh(grid, vmin=0, vmax=1, cmap="Purples", edgecolor="#BBBBBB", linewidth=1)
            _write_cells(axes, rows, side, notes or {})
        else:
            mesh = axes.pcolormesh(grid, vmin=0, cmap="Purples", rasterized=True)
            figure.colorbar(mesh, ax=axes, format=PercentFormatter(1))
        _write_moves(axes, rows, side)
        pyplot.setp(axes.get_yticklabels(), rotation=90 if has_numbers else 0, va="center")
        axes.set_ylim(side, 0)
        axes.spines[:].set_visible(False)
        axes.set_title(wrapped(name, 30), size=FONT_SIZE, parse_math=False)
    if not ax:
        caption = "Shares of the rounds, with 95% intervals" if has_numbers else "Shares of the rounds"
        figure.supxlabel(caption, size=FONT_SIZE - 1)
    return finish_figure(figure, ax, title, legend={})


def _grouped_amounts(
    moves: pd.DataFrame, column: str, by: ColumnNames, limits: Limits | None
) -> tuple[Arrays, pd.DataFrame]:
    """Collect the amounts that were given, each with the number of its `group`, and a row of labels for each group."""
    moves = as_moves_table(moves)
    amounts = amounts_of(moves, column, limits)
    answered = ~np.isnan(amounts["value"])
    moves = unify_player_names(moves[answered])
    require_columns(moves)
    labels = group_labels(moves, by)
    group = codes_of(labels)
    amounts = take_rows(amounts, answered) | {"group": group}
    draw = draw_codes(moves)
    if draw is not None:  # a draw that two conditions share counts once in a group
        amounts = take_rows(amounts, first_rows(joint_codes(group, draw)))
    return amounts, labels.iloc[first_rows(group)]


def _bar_edges(amounts: Arrays) -> list[float]:
    """Choose the edges of bars that are centred on round numbers, which are the answers most often given."""
    least, most, _ = range_of(amounts)
    if least == most:
        return [least - 0.5, most + 0.5]
    are_whole = most - least >= 1 and not np.any(amounts["value"] % 1)
    most_bars = _MOST_WHOLE_BARS if are_whole else _MOST_BARS
    centres = MaxNLocator(most_bars, integer=are_whole, steps=[1, 2, 5, 10]).tick_values(least, most)
    half_width = (centres[1] - centres[0]) / 2
    return [*np.subtract(centres, half_width), centres[-1] + half_width]


def _write_cells(axes: Axes, rows: pd.DataFrame, side: int, notes: dict[str, str]) -> None:
    """Write in each cell of a heat map its outcome's note, its share with its interval, and the paper's share."""
    cell: Any
    for place, cell in enumerate(rows.itertuples()):
        share = percent(cell.share, cell.low, cell.high)
        lines = [notes.get(cell.outcome), share.replace(" ", "\n")]
        if "paper" in rows and pd.notna(cell.paper):
            lines.append(f"published {percent(cell.paper)}")
        text = "\n".join(filter(None, lines))
        y, x = divmod(place, side)
        colour = "white" if cell.share > 0.5 else "#262626"
        axes.text(x + 0.5, y + 0.5, text, size=FONT_SIZE - side, color=colour, ha="center", va="center")


def _write_moves(axes: Axes, rows: pd.DataFrame, side: int) -> None:
    """Label both axes of a heat map with their seat, and with at most ten of the moves."""
    ties = row_labels(rows.iloc[:: side + 1], "outcome")  # on the diagonal, an outcome is one move written twice
    moves = [tie[: len(tie) // 2] for tie in ties]
    names = move_names(rows, moves)
    step = math.ceil(side / 10)
    labels = [names.get(move, move) for move in moves[::step]]
    for seat, axis in enumerate([axes.yaxis, axes.xaxis], 1):
        axis.set_ticks(np.arange(0.5, side, step), labels, parse_math=False)
        axis.set_label_text(f"Seat {seat}", size=FONT_SIZE)
