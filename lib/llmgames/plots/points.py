"""Figures of points with their intervals."""

import math

import numpy as np
import pandas as pd
from matplotlib.axes import Axes
from matplotlib.figure import Figure
from matplotlib.ticker import PercentFormatter

from llmgames.errors import StudyError
from llmgames.plots.canvas import (
    BAND,
    FONT_SIZE,
    LINE,
    MARK,
    ColumnNames,
    Legend,
    as_percent,
    canvas,
    finish,
    games_with,
    grouped_by,
    groups_of,
    has_intervals,
    labels_of,
    move_names,
    name_panel,
    numbers,
    padded,
    require,
    series_of,
    telling_apart,
    wrapped,
)

_MOST_COLOURS = 6  # moves that can each have a row and a colour
_SHARES = "Share of moves, with 95% interval"


def shares(
    table: pd.DataFrame,
    *,
    title: str = "How often is each move played?",
    label: ColumnNames | None = None,
    ax: Axes | None = None,
) -> Figure:
    """Draw each move's share, with its interval, against uniform play.

    More than six moves stand along the bottom, with a panel for each group.

    Parameters
    ----------
    table : DataFrame
        From ``lg.stats.shares``. A ``paper`` column is drawn too.
    title : str, optional
        The question that the figure answers.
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
    require(table, "move", "share", label)
    label = telling_apart(table, "share", label or grouped_by(table, "move"), within="move")
    if table["move"].nunique() > _MOST_COLOURS:
        return _shares_of_many_moves(table, title, label, ax)
    return intervals(
        table,
        "share",
        title=title,
        xlabel=_SHARES,
        label=label,
        colour="move",
        line=_uniform_share(table, label),
        line_label="Uniform play",
        mark="paper" if "paper" in table else None,
        limits=(0, 1),
        ax=ax,
    )


def _uniform_share(table: pd.DataFrame, label: ColumnNames) -> float | None:
    """Each move's share in uniform play. Games of unlike sizes have none in common."""
    moves = set(labels_of(table, "move"))
    sizes = {len(legal) for _, legal in games_with(table, moves)}
    shown = {group["move"].nunique() for _, group in groups_of(table, label)}
    # The table may have been filtered, so its games' sizes count. But one may have just these moves, and another more.
    if not sizes or (len(sizes) > 1 and shown <= sizes):
        sizes = shown
    return 1 / max(sizes) if len(sizes) == 1 and max(sizes) > 1 else None


def _shares_of_many_moves(table: pd.DataFrame, title: str, label: ColumnNames, ax: Axes | None) -> Figure:
    """Each group has a panel, or on the caller's one axes, a colour."""
    panels = groups_of(table, None if ax else label)
    across = 1 if len(panels) < 5 else 2
    figure, all_axes = canvas(ax, 1.9 + 1.7 * math.ceil(len(panels) / across), len(panels), across)
    heights = table.filter(["share", "high", "paper"]).astype(float).fillna(0)
    top = heights.to_numpy().max() or 1
    legend: Legend = {}
    for axes, (name, panel) in zip(all_axes, panels, strict=True):
        position, moves = pd.factorize(labels_of(panel, "move"))
        size = np.clip(300 / across / len(panel), 2.5, 7)
        all_series = series_of(panel, label if ax else None)
        for place, series in enumerate(all_series):
            part = panel[series.rows]
            x = position[series.rows] + _offset(place, len(all_series))
            if has_intervals(table):
                axes.vlines(x, numbers(part["low"]), numbers(part["high"]), series.colour, lw=size / 3, alpha=0.5)
            y = numbers(part["share"])
            (legend[series.name],) = axes.plot(x, y, linestyle="", markersize=size, zorder=3, **series.style)
            if "paper" in table:
                (legend["Published"],) = axes.plot(x, numbers(part["paper"]), **MARK)
        uniform = _uniform_share(panel, label)
        if uniform:
            legend["Uniform play"] = axes.axhline(uniform, **LINE)
        _write_moves_below(axes, moves, across)
        axes.set(xlim=(-1, len(moves)), ylim=padded((0, max(top, uniform or 0))))
        axes.yaxis.set_major_formatter(PercentFormatter(1, decimals=0 if top > 0.2 else None))
        name_panel(axes, name, across)
    set_ylabel = ax.set_ylabel if ax else figure.supylabel
    set_ylabel(wrapped(_SHARES, 20 * len(panels)), size=FONT_SIZE)
    return finish(figure, ax, title, legend)


def _write_moves_below(axes: Axes, moves: pd.Index, across: int) -> None:
    """Numbers can be read between the ticks. Words cannot, so as many as fit are written."""
    are_words = pd.to_numeric(moves, errors="coerce").hasnans
    most_ticks = 36 if are_words else 11
    ticks = range(0, len(moves), across * math.ceil(len(moves) / most_ticks))
    rotation = 90 if are_words and moves.str.len().max() > 1 else 0
    axes.set_xticks(ticks, moves[ticks], rotation=rotation, parse_math=False)


def _offset(place: int, count: int) -> float:
    """Where one of `count` series stands, so that they lie side by side."""
    return (place - (count - 1) / 2) * 0.8 / count


def effects(
    table: pd.DataFrame, *, title: str | None = None, label: ColumnNames | None = None, ax: Axes | None = None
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
    require(table, "effect", label)
    if "move" in table and "amount" in table:
        raise StudyError("Shares and amounts have no scale in common. Draw their effects one table at a time.")
    if "amount" in table:
        column, measure, unit, subject = "amount", "mean", "", "amount"
    else:
        column, measure, unit, subject = "move", "share of", ", in points", "the move"
    subjects = labels_of(table, column).unique() if column in table else []
    if len(subjects) == 1:
        subject = move_names(table, subjects).get(subjects[0], subjects[0])

    label = label or [name for name in grouped_by(table, "effect") if name not in (column, "baseline")]
    label = telling_apart(table, "effect", label, within=list(table.filter([column, "baseline"])))
    rows = labels_of(table, label)
    if "baseline" in table:
        rows += " (from " + table["baseline"].astype(object).map(str) + ")"
    if len(subjects) > 1:
        rows += f", {measure} " + labels_of(table, column)

    figure = intervals(
        table.assign(_row=rows),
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
    require(table, value, label, colour, mark)
    label = telling_apart(table, value, label, within=colour)
    position, names = pd.factorize(labels_of(table, label))
    all_series = series_of(table, colour)
    tick_labels = [wrapped(name, 24) for name in names]
    most_lines = max(text.count("\n") + 1 for text in tick_labels)
    row_height = max(0.2 * len(all_series) + 0.16, 0.2 * (most_lines + 1))
    figure, (axes,) = canvas(ax, 2.1 + row_height * len(names))

    legend: Legend = {}
    for place, series in enumerate(all_series):
        part = table[series.rows]
        x = numbers(part[value])
        y = position[series.rows] + _offset(place, len(all_series))
        if has_intervals(table):
            axes.hlines(y, numbers(part["low"]), numbers(part["high"]), color=series.colour, linewidth=2)
        (legend[series.name],) = axes.plot(x, y, linestyle="", markersize=7, zorder=3, **series.style)
        if mark:
            axes.plot(numbers(part[mark]), y, **MARK)
        for height in y[np.isnan(x)]:
            from_left = axes.get_yaxis_transform()
            axes.text(
                0.02, height, "no data", transform=from_left, va="center", color=series.colour, size=FONT_SIZE - 2
            )

    if mark and table[mark].notna().any():
        (legend[mark_label],) = axes.plot([], [], **MARK)
    if line is not None:
        legend[line_label or ""] = axes.axvline(line, **LINE)
    if "band_low" in table:
        positions, first_rows = np.unique(position, return_index=True)
        low = numbers(table["band_low"])[first_rows]
        high = numbers(table["band_high"])[first_rows]
        legend["The paper's band, at this size"] = axes.barh(positions, high - low, height=1, left=low, **BAND)

    axes.set_yticks(range(len(names)), tick_labels, parse_math=False)
    axes.set_yticks(np.arange(len(names) - 1) + 0.5, minor=True)
    axes.grid(axis="y", which="minor", color="#CCCCCC", linewidth=0.6)
    axes.tick_params(axis="y", which="both", length=0)
    axes.set(ylim=(len(names) - 0.5, -0.5), xlim=padded(limits))
    axes.set_xlabel(wrapped(xlabel, 52), size=FONT_SIZE)
    if as_percent(table, value, percent):
        axes.xaxis.set_major_formatter(PercentFormatter(1))
    return finish(figure, ax, title, legend)
