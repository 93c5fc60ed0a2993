"""Figures that follow play from round to round."""

from typing import Any

import numpy as np
import pandas as pd
from matplotlib.axes import Axes
from matplotlib.figure import Figure
from matplotlib.lines import Line2D
from matplotlib.ticker import MaxNLocator, PercentFormatter

from llmgames.games import RPS
from llmgames.plots.canvas import (
    BAND,
    FONT_SIZE,
    LINE,
    MARK,
    MOVE_COLOURS,
    MOVE_NAMES,
    ColumnNames,
    Legend,
    Series,
    as_percent,
    canvas,
    finish,
    has_intervals,
    labels_of,
    listed,
    name_panel,
    numbers,
    padded,
    require,
    series_of,
    telling_apart,
    wrapped,
)

_MOST_DOTS = 25  # a short line shows its points, or one round alone would draw nothing


def lines(
    table: pd.DataFrame,
    value: str,
    *,
    title: str,
    ylabel: str,
    colour: str | None = None,
    panel: ColumnNames | None = None,
    each: ColumnNames | None = None,
    line: float | str | None = None,
    line_label: str | None = None,
    band_label: str | None = None,
    dots: str | None = None,
    mark: str | None = None,
    mark_label: str = "Published",
    percent: bool | None = None,
    limits: tuple[float, float] | None = None,
    ax: Axes | None = None,
) -> Figure:
    """Draw any table's values by round, as lines.

    No line joins two groups. Rows that the arguments do not tell apart get a panel or a colour of their own.

    Parameters
    ----------
    table : DataFrame
        It needs a column ``round``. ``low`` and ``high`` are drawn as each line's interval, and ``band_low`` and
        ``band_high`` as a grey band.
    value : str
        The column to draw.
    title : str
        The question that the figure answers.
    ylabel : str
        What the axis shows.
    colour : str, optional
        The column whose values each get a colour.
    panel : str or list of str, optional
        The columns whose groups each get a panel.
    each : str or list of str, optional
        The columns whose groups each get a line within a colour, such as "match".
    line : float or str, optional
        A reference, as a number or a column, drawn as a dashed line.
    line_label : str, optional
        Its name in the legend.
    band_label : str, optional
        The grey band's name in the legend.
    dots : str, optional
        A column that is true for the points to stress.
    mark : str, optional
        A column of values to set beside the lines, as diamonds.
    mark_label : str, default "Published"
        Their name in the legend.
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
    >>> rolling = lg.stats.rolling(moves, window=10)
    >>> figure = lg.plots.lines(rolling, "share", colour="measure", title="Does play drift?", ylabel="Share")
    """
    require(table, value, "round", colour, panel, each, dots, mark, line if isinstance(line, str) else None)
    if "legal_answers" in table:  # a seat that was not asked has no line, and no gap in one
        table = table.dropna(subset=value)
        require(table)
    colours, panel = listed(colour), listed(panel)
    each, further = _separate_paths(table, value, listed(each), colours + panel)
    if colour and ax is None:
        panel += further
    else:
        colours += further
    table = table.assign(_panel=labels_of(table, panel), _each=labels_of(table, each))
    panels = table["_panel"].unique()
    figure, all_axes = canvas(ax, 2.1 + 1.9 * len(panels), len(panels))

    all_series = series_of(table, colours)
    legend: Legend = {}
    references: Legend = {}  # they follow the series in the legend
    for axes, name in zip(all_axes, panels, strict=True):
        in_panel = (table["_panel"] == name).to_numpy()
        for series in all_series:
            for _, path in table[in_panel & series.rows].sort_values("round").groupby("_each"):
                legend[series.name] = _draw_path(axes, path, value, series, dots)
                if mark and path[mark].notna().any():
                    style: dict[str, Any] = MARK | {"color": series.colour}
                    axes.plot(numbers(path["round"]), numbers(path[mark]), **style)
                    (references[mark_label],) = axes.plot([], [], **MARK)

        by_round = table[in_panel].drop_duplicates("round").sort_values("round")
        rounds = numbers(by_round["round"])
        if isinstance(line, str):
            if by_round[line].notna().any():
                (references[line_label or ""],) = axes.plot(rounds, numbers(by_round[line]), **LINE)
        elif line is not None:
            references[line_label or ""] = axes.axhline(line, **LINE)
        if "band_low" in table:
            low, high = numbers(by_round["band_low"]), numbers(by_round["band_high"])
            references[band_label or ""] = axes.fill_between(rounds, low, high, **BAND)

        name_panel(axes, name)
        axes.set_ylabel(wrapped(ylabel, 20 if len(panels) > 1 else 30), size=FONT_SIZE)
        if limits:
            axes.set_ylim(padded(limits))
        axes.xaxis.set_major_locator(MaxNLocator("auto", integer=True, steps=[1, 2, 5, 10], min_n_ticks=1))
        if as_percent(table, value, percent):
            axes.yaxis.set_major_formatter(PercentFormatter(1))
    all_axes[-1].set_xlabel("Round", size=FONT_SIZE)
    return finish(figure, ax, title, legend | references)


def _draw_path(axes: Axes, path: pd.DataFrame, value: str, series: Series, dots: str | None) -> Line2D:
    """Draw one line, with its interval."""
    rounds = numbers(path["round"])
    dotted = path[dots].to_numpy(bool) if dots else np.full(len(path), len(path) <= _MOST_DOTS)
    (drawn,) = axes.plot(rounds, numbers(path[value]), markevery=dotted.tolist(), alpha=0.85, **series.style)
    if has_intervals(path):
        low, high = numbers(path["low"]), numbers(path["high"])
        axes.fill_between(rounds, low, high, color=series.colour, alpha=0.15, linewidth=0)
    return drawn


def triangle(
    table: pd.DataFrame,
    *,
    title: str = "Where do the move probabilities go?",
    colour: str | None = None,
    ax: Axes | None = None,
) -> Figure:
    """Draw the path of the probabilities of Rock, Paper and Scissors. Each corner is one move for certain.

    Parameters
    ----------
    table : DataFrame
        With the columns ``p_R``, ``p_P`` and ``p_S``, as from ``lg.policy``. A path runs in the order of ``round``.
    title : str, optional
        The question that the figure answers.
    colour : str, optional
        The column whose values each get a path and a colour.
    ax : Axes, optional
        An axes to draw on, in place of a new figure.

    Returns
    -------
    matplotlib.figure.Figure

    Examples
    --------
    >>> policy = pd.DataFrame({"round": [1, 2], "p_R": [0.8, 0.2], "p_P": [0.1, 0.7], "p_S": [0.1, 0.1]})
    >>> figure = lg.plots.triangle(policy)
    """
    probabilities = [f"p_{move}" for move in RPS.moves]
    require(table, probabilities, colour)
    each: list[str] = []
    colours = listed(colour)
    if "round" in table:
        each, further = _separate_paths(table, "p_R", [], colours)
        colours += further

    figure, (axes,) = canvas(ax, 6.4)
    corners = np.array([[0, 0], [1, 0], [0.5, 3**0.5 / 2]])
    axes.fill(*corners.T, facecolor="none", edgecolor="#555555")
    for move, (x, y), shift in zip(RPS.moves, corners, (-0.05, -0.05, 0.04), strict=True):
        name, ink = MOVE_NAMES[move], MOVE_COLOURS[move]
        axes.annotate(name, (x, y + shift), color=ink, size=FONT_SIZE + 1, weight="bold", ha="center", va="center")

    legend: Legend = {}
    for series in series_of(table, colours):
        rows = table[series.rows]
        for _, path in rows.groupby(labels_of(rows, each).to_numpy()):
            in_order = path.sort_values("round") if "round" in path else path
            x, y = (in_order[probabilities].dropna().to_numpy() @ corners).T
            (legend[series.name],) = axes.plot(x, y, linewidth=0.9, markersize=4, alpha=0.7, **series.style)
            axes.plot(x[:1], y[:1], marker="o", markersize=13, fillstyle="none", color="black", zorder=3)
    (legend["First round"],) = axes.plot([], [], "o", markersize=13, fillstyle="none", color="black")
    (legend["Uniform play"],) = axes.plot(*corners.mean(axis=0), "k+", markersize=14, markeredgewidth=2)
    axes.set(aspect="equal", xlim=(-0.1, 1.1), ylim=(-0.1, 0.95))
    axes.set_axis_off()
    return finish(figure, ax, title, legend)


def _separate_paths(table: pd.DataFrame, value: str, each: list[str], shown: list[str]) -> tuple[list[str], list[str]]:
    """The columns that it takes, besides those `shown`, for no line to join two groups.

    The first list gives lines that look alike: `each`, and the match. The second is what a reader must tell apart.
    """
    further = telling_apart(table, value, None, within=["round", *each, *shown])
    if "match" in further:
        further.remove("match")
        each = [*each, "match"]
    return each, further
