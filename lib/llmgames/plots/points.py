"""Figures of points with their intervals."""

import math

import numpy as np
import pandas as pd
from matplotlib.axes import Axes
from matplotlib.figure import Figure
from matplotlib.ticker import PercentFormatter

from llmgames.errors import StudyError
from llmgames.plots.canvas import (
    BAND_STYLE,
    FONT_SIZE,
    LINE_STYLE,
    MARK_STYLE,
    ColumnNames,
    Legend,
    colour_groups,
    finish_figure,
    floats,
    games_with,
    grouping_columns,
    has_intervals,
    identifying_columns,
    move_names,
    name_panel,
    padded,
    require_columns,
    row_labels,
    shows_percent,
    split_by_label,
    start_figure,
    wrapped,
)

_MOST_COLOURS = 6  # moves that can each have a row and a colour
_SHARES_TITLE = "How often is each move played?"


def shares(
    table: pd.DataFrame,
    *,
    title: str = _SHARES_TITLE,
    label: ColumnNames = None,
    ax: Axes | None = None,
) -> Figure:
    """Draw each move's share, with its interval, against uniform play.

    More than six moves stand along the bottom, with a panel for each group.

    Parameters
    ----------
    table : DataFrame
        From ``lg.stats.shares``. A ``paper`` column is drawn too.
    title : str, optional
        The question that the figure answers. For shares of another ``column`` than the move, the default names it.
    label : str or list of str, optional
        The columns that label a group of rows. By default, all that the statistic grouped by.
    ax : Axes, optional
        An axes to draw on, in place of a new figure.

    Returns
    -------
    matplotlib.figure.Figure

    Examples
    --------
    >>> figure = lg.plots.shares(lg.stats.shares(moves, by="seat"))
    """
    require_columns(table, "move", "share", label)
    label = identifying_columns(table, "share", label or grouping_columns(table, "move"), within="move")
    axis_label = "Share of moves, with 95% interval"
    asked = table.attrs.get("column", "move")
    if asked != "move":
        axis_label = f"Share of each {asked}, with 95% interval"
        if title == _SHARES_TITLE:
            title = f"How often is each {asked} given?"
    if table["move"].nunique() > _MOST_COLOURS:
        return _shares_of_many_moves(table, title, axis_label, label, ax)
    return intervals(
        table,
        "share",
        title=title,
        xlabel=axis_label,
        label=label,
        colour="move",
        line=_uniform_share(table, label),
        line_label="Uniform play",
        mark="paper" if "paper" in table else None,
        limits=(0, 1),
        ax=ax,
    )


def effects(
    table: pd.DataFrame, *, title: str | None = None, label: ColumnNames = None, ax: Axes | None = None
) -> Figure:
    """Draw each factor's effect, with its interval, against no effect.

    Parameters
    ----------
    table : DataFrame
        From ``lg.stats.effects``.
    title : str, optional
        The question that the figure answers. By default it names the move or the amount that changes.
    label : str or list of str, optional
        The columns that label a row. By default, all before ``effect``. Each row also names its baseline.
    ax : Axes, optional
        An axes to draw on, in place of a new figure.

    Returns
    -------
    matplotlib.figure.Figure

    Examples
    --------
    >>> figure = lg.plots.effects(lg.stats.effects(moves, "R", ["seat"]))
    """
    require_columns(table, "effect", label)
    if "move" in table and "amount" in table:
        raise StudyError("Shares and amounts have no scale in common. Draw their effects one table at a time.")

    # What changes is the mean of an amount or the share of a move. A column of the table says which one.
    if "amount" in table:
        column = subject = "amount"
        measure = "mean"
        unit = ""
    else:
        column = "move"
        subject = "the move"
        measure = "share of"
        unit = ", in points"
    subjects = row_labels(table, column).unique() if column in table else []
    if len(subjects) == 1:
        (subject,) = subjects
        subject = move_names(table, subjects).get(subject, subject)

    written_after = list(table.filter([column, "baseline"]))
    label = label or [name for name in grouping_columns(table, "effect") if name not in written_after]
    labels = row_labels(table, identifying_columns(table, "effect", label, within=written_after))
    if "baseline" in table:
        labels += " (from " + table["baseline"].astype(object).map(str) + ")"
    if len(subjects) > 1:
        labels += f", {measure} " + row_labels(table, column)

    figure = intervals(
        table.assign(_row=labels),
        "effect",
        title=f"What changes the {measure} {subject}?" if title is None else title,
        xlabel=f"Change in the {measure} {subject}{unit}, with its interval",
        label="_row",
        line=0,
        line_label="No effect",
        percent=False,
        ax=ax,
    )
    if column == "move":
        (ax or figure.axes[0]).xaxis.set_major_formatter(PercentFormatter(1, symbol=""))
    return figure


def intervals(
    table: pd.DataFrame,
    value: str,
    *,
    title: str,
    xlabel: str,
    label: ColumnNames = "condition",
    colour: str | None = None,
    line: float | None = None,
    line_label: str | None = None,
    mark: str | None = None,
    mark_label: str = "Published",
    percent: bool | None = None,
    limits: tuple[float, float] | None = None,
    ax: Axes | None = None,
) -> Figure:
    """Draw any table's values, as a point for each row, with its interval.

    Parameters
    ----------
    table : DataFrame
        Its columns ``low`` and ``high`` are drawn as intervals, and ``band_low`` and ``band_high`` as a grey band.
    value : str
        The column to draw.
    title : str
        The question that the figure answers.
    xlabel : str
        What the axis shows.
    label : str or list of str, default "condition"
        The columns that label a row. Rows with one label stand together.
    colour : str, optional
        The column that tells such rows apart.
    line : float, optional
        A reference for all rows, drawn as a dashed line.
    line_label : str, optional
        Its name in the legend.
    mark : str, optional
        A column with a reference for each row, drawn as a diamond.
    mark_label : str, default "Published"
        Its name in the legend.
    percent : bool, optional
        Whether to show percentages. By default, all but amounts are shown so.
    limits : (float, float), optional
        The ends of the axis.
    ax : Axes, optional
        An axes to draw on, in place of a new figure.

    Returns
    -------
    matplotlib.figure.Figure

    Examples
    --------
    >>> payoffs = lg.stats.average(dilemma, "payoff", by="seat")
    >>> figure = lg.plots.intervals(payoffs, "payoff", label="seat", title="Who earns more?", xlabel="Mean payoff")
    """
    require_columns(table, value, label, colour, mark)
    label = identifying_columns(table, value, label, within=colour)
    position, names = pd.factorize(row_labels(table, label))
    groups = colour_groups(table, colour)
    tick_labels = [wrapped(name, 24) for name in names]
    most_lines = max(text.count("\n") + 1 for text in tick_labels)
    row_height = max(0.2 * len(groups) + 0.16, 0.2 * (most_lines + 1))  # in inches, for its points or for its label
    figure, (axes,) = start_figure(ax, 2.1 + row_height * len(names))

    legend: Legend = {}
    for place, group in enumerate(groups):
        rows = table[group.rows]
        x = floats(rows, value)
        y = position[group.rows] + _offset(place, len(groups))
        if has_intervals(table):
            axes.hlines(y, floats(rows, "low"), floats(rows, "high"), color=group.colour, linewidth=2)
        (legend[group.name],) = axes.plot(x, y, linestyle="", markersize=7, zorder=3, **group.style)
        if mark:
            axes.plot(floats(rows, mark), y, **MARK_STYLE)
        for height in y[np.isnan(x)]:
            from_left = axes.get_yaxis_transform()
            axes.text(0.02, height, "no data", transform=from_left, va="center", color=group.colour, size=FONT_SIZE - 2)

    # The references, which follow the colours in the legend.
    if mark and table[mark].notna().any():
        (legend[mark_label],) = axes.plot([], [], **MARK_STYLE)
    if line is not None:
        legend[line_label or ""] = axes.axvline(line, **LINE_STYLE)
    if "band_low" in table:
        positions, first_rows = np.unique(position, return_index=True)
        low = floats(table, "band_low")[first_rows]
        high = floats(table, "band_high")[first_rows]
        legend["The paper's band, at this size"] = axes.barh(positions, high - low, height=1, left=low, **BAND_STYLE)

    _label_rows(axes, tick_labels)
    axes.set(xlim=padded(limits))
    axes.set_xlabel(wrapped(xlabel, 52), size=FONT_SIZE)
    if shows_percent(table, value, percent):
        axes.xaxis.set_major_formatter(PercentFormatter(1))
    return finish_figure(figure, ax, title, legend)


def _label_rows(axes: Axes, labels: list[str]) -> None:
    """Write the labels down the side, the first at the top, with a thin line between each two."""
    positions = np.arange(len(labels))
    axes.set_yticks(positions, labels, parse_math=False)
    axes.set_yticks(positions[:-1] + 0.5, minor=True)
    axes.grid(axis="y", which="minor", color="#CCCCCC", linewidth=0.6)
    axes.tick_params(axis="y", which="both", length=0)
    axes.set_ylim(len(labels) - 0.5, -0.5)


def _offset(place: int, count: int) -> float:
    """How far from its tick one of `count` colours is drawn, so that they lie side by side."""
    return (place - (count - 1) / 2) * 0.8 / count


def _uniform_share(table: pd.DataFrame, label: ColumnNames) -> float | None:
    """Work out each move's share in uniform play. There is none if the table's games differ in how many they have."""
    moves = set(row_labels(table, "move"))
    sizes = {len(legal) for _, legal in games_with(table, moves)}
    sizes_shown = {rows["move"].nunique() for _, rows in split_by_label(table, label)}
    # The table may have been filtered, so its games' sizes count. But one may have just these moves, and another more.
    if not sizes or (len(sizes) > 1 and sizes_shown <= sizes):
        sizes = sizes_shown
    return 1 / max(sizes) if len(sizes) == 1 and max(sizes) > 1 else None


def _shares_of_many_moves(table: pd.DataFrame, title: str, ylabel: str, label: ColumnNames, ax: Axes | None) -> Figure:
    """Draw shares with the moves along the bottom. Each label gets a panel, or on the caller's `ax` a colour."""
    panels = split_by_label(table, None if ax else label)
    across = 1 if len(panels) < 5 else 2
    figure, all_axes = start_figure(ax, 1.9 + 1.7 * math.ceil(len(panels) / across), len(panels), across)
    heights = table.filter(["share", "high", "paper"]).astype(float).fillna(0)
    top = heights.to_numpy().max() or 1

    legend: Legend = {}
    for axes, (name, panel) in zip(all_axes, panels, strict=True):
        position, moves = pd.factorize(row_labels(panel, "move"))
        size = np.clip(300 / across / len(panel), 2.5, 7)  # the more points, the smaller
        groups = colour_groups(panel, label if ax else None)
        for place, group in enumerate(groups):
            rows = panel[group.rows]
            x = position[group.rows] + _offset(place, len(groups))
            y = floats(rows, "share")
            if has_intervals(table):
                axes.vlines(x, floats(rows, "low"), floats(rows, "high"), group.colour, lw=size / 3, alpha=0.5)
            (legend[group.name],) = axes.plot(x, y, linestyle="", markersize=size, zorder=3, **group.style)
            if "paper" in table:
                (legend["Published"],) = axes.plot(x, floats(rows, "paper"), **MARK_STYLE)
        uniform = _uniform_share(panel, label)
        if uniform:
            legend["Uniform play"] = axes.axhline(uniform, **LINE_STYLE)

        _write_moves_below(axes, moves, across)
        axes.set(xlim=(-1, len(moves)), ylim=padded((0, max(top, uniform or 0))))
        axes.yaxis.set_major_formatter(PercentFormatter(1, decimals=0 if top > 0.2 else None))
        name_panel(axes, name, across)
    set_ylabel = ax.set_ylabel if ax else figure.supylabel
    set_ylabel(wrapped(ylabel, 20 * len(panels)), size=FONT_SIZE)
    return finish_figure(figure, ax, title, legend)


def _write_moves_below(axes: Axes, moves: pd.Index, across: int) -> None:
    """Label the bottom axis with some of the moves: a few if they are numbers, and as many as fit if they are words."""
    are_words = pd.to_numeric(moves, errors="coerce").hasnans
    most_ticks = 36 if are_words else 11
    ticks = range(0, len(moves), across * math.ceil(len(moves) / most_ticks))
    rotation = 90 if are_words and moves.str.len().max() > 1 else 0
    axes.set_xticks(ticks, moves[ticks], rotation=rotation, parse_math=False)
