"""Figures that follow play from round to round."""

import numpy as np
import pandas as pd
from matplotlib.axes import Axes
from matplotlib.figure import Figure
from matplotlib.lines import Line2D
from matplotlib.ticker import MaxNLocator, PercentFormatter

from llmgames.games import RPS
from llmgames.plots.canvas import (
    BAND_STYLE,
    FONT_SIZE,
    LINE_STYLE,
    MARK_STYLE,
    MOVE_COLOURS,
    MOVE_NAMES,
    ColourGroup,
    ColumnNames,
    Legend,
    Style,
    colour_groups,
    column_list,
    finish_figure,
    floats,
    has_intervals,
    identifying_columns,
    name_panel,
    padded,
    require_columns,
    row_labels,
    shows_percent,
    start_figure,
    wrapped,
)

_MOST_DOTS = 25  # a short line shows its points, or one round alone would draw nothing
_CORNERS = np.array([[0, 0], [1, 0], [0.5, 3**0.5 / 2]])  # of the triangle: Rock, Paper and Scissors
_RING_STYLE: Style = {"marker": "o", "linestyle": "", "markersize": 13, "fillstyle": "none", "color": "black"}


def lines(
    table: pd.DataFrame,
    value: str,
    *,
    title: str,
    ylabel: str,
    colour: str | None = None,
    panel: ColumnNames = None,
    each: ColumnNames = None,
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
    line_column = line if isinstance(line, str) else None
    require_columns(table, value, "round", colour, panel, each, dots, mark, line_column)
    if "legal_answers" in table:  # a seat that was not asked has no line, and no gap in one
        table = table.dropna(subset=value)
        require_columns(table)

    colour_columns = column_list(colour)
    panel_columns = column_list(panel)
    path_columns, unshown = _separate_paths(table, value, column_list(each), colour_columns + panel_columns)
    if colour and not ax:
        panel_columns += unshown
    else:
        colour_columns += unshown
    table = table.assign(_panel=row_labels(table, panel_columns), _path=row_labels(table, path_columns))
    panels = table["_panel"].unique()
    groups = colour_groups(table, colour_columns)

    figure, all_axes = start_figure(ax, 2.1 + 1.9 * len(panels), len(panels))
    legend: Legend = {}
    references: Legend = {}  # they follow the colours in the legend
    for axes, name in zip(all_axes, panels, strict=True):
        in_panel = (table["_panel"] == name).to_numpy()
        for group in groups:
            for _, path in table[in_panel & group.rows].sort_values("round").groupby("_path"):
                legend[group.name] = _draw_path(axes, path, value, group, dots)
                if mark and path[mark].notna().any():
                    style: Style = MARK_STYLE | {"color": group.colour}
                    axes.plot(floats(path, "round"), floats(path, mark), **style)
                    (references[mark_label],) = axes.plot([], [], **MARK_STYLE)
        references |= _draw_references(axes, table[in_panel], line, line_label or "", band_label or "")

        name_panel(axes, name)
        axes.set_ylabel(wrapped(ylabel, 20 if len(panels) > 1 else 30), size=FONT_SIZE)
        if limits:
            axes.set_ylim(padded(limits))
        axes.xaxis.set_major_locator(MaxNLocator("auto", integer=True, steps=[1, 2, 5, 10], min_n_ticks=1))
        if shows_percent(table, value, percent):
            axes.yaxis.set_major_formatter(PercentFormatter(1))
    all_axes[-1].set_xlabel("Round", size=FONT_SIZE)
    return finish_figure(figure, ax, title, legend | references)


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
    probabilities = ["p_R", "p_P", "p_S"]
    require_columns(table, probabilities, colour)
    path_columns = None
    colour_columns = column_list(colour)
    if "round" in table:
        path_columns, unshown = _separate_paths(table, "p_R", [], colour_columns)
        colour_columns += unshown

    figure, (axes,) = start_figure(ax, 6.4)
    axes.fill(*_CORNERS.T, facecolor="none", edgecolor="#555555")
    for move, (x, y), outwards in zip(RPS.moves, _CORNERS, (-0.05, -0.05, 0.04), strict=True):
        axes.annotate(
            MOVE_NAMES[move],
            (x, y + outwards),
            color=MOVE_COLOURS[move],
            size=FONT_SIZE + 1,
            weight="bold",
            ha="center",
            va="center",
        )

    legend: Legend = {}
    for group in colour_groups(table, colour_columns):
        rows = table[group.rows]
        for _, path in rows.groupby(row_labels(rows, path_columns).to_numpy()):
            if "round" in path:
                path = path.sort_values("round")
            # A point is the mean of the corners, weighted by the probabilities.
            x, y = (path[probabilities].dropna().to_numpy() @ _CORNERS).T
            (legend[group.name],) = axes.plot(x, y, linewidth=0.9, markersize=4, alpha=0.7, **group.style)
            axes.plot(x[:1], y[:1], zorder=3, **_RING_STYLE)
    (legend["First round"],) = axes.plot([], [], **_RING_STYLE)
    (legend["Uniform play"],) = axes.plot(*_CORNERS.mean(axis=0), "k+", markersize=14, markeredgewidth=2)
    axes.set(aspect="equal", xlim=(-0.1, 1.1), ylim=(-0.1, 0.95))
    axes.set_axis_off()
    return finish_figure(figure, ax, title, legend)


def _separate_paths(table: pd.DataFrame, value: str, each: list[str], shown: list[str]) -> tuple[list[str], list[str]]:
    """Find the columns that it takes, besides those `shown` by a colour or a panel, for no line to join two groups.

    The first list splits rows into lines that look alike: it is `each`, and the match. The second has the columns that
    a reader must be able to tell apart, which are still to be shown.
    """
    unshown = identifying_columns(table, value, [], within=["round", *each, *shown])
    if "match" in unshown:
        unshown.remove("match")
        each = [*each, "match"]
    return each, unshown


def _draw_path(axes: Axes, path: pd.DataFrame, value: str, group: ColourGroup, dots: str | None) -> Line2D:
    """Draw one line, with its interval."""
    rounds = floats(path, "round")
    has_dot = path[dots].to_numpy(bool) if dots else np.full(len(path), len(path) <= _MOST_DOTS)
    (drawn,) = axes.plot(rounds, floats(path, value), markevery=has_dot.tolist(), alpha=0.85, **group.style)
    if has_intervals(path):
        axes.fill_between(
            rounds, floats(path, "low"), floats(path, "high"), color=group.colour, alpha=0.15, linewidth=0
        )
    return drawn


def _draw_references(
    axes: Axes, panel: pd.DataFrame, line: float | str | None, line_label: str, band_label: str
) -> Legend:
    """Draw a panel's dashed line and grey band, if it has them, and return their entries in the legend."""
    by_round = panel.drop_duplicates("round").sort_values("round")
    rounds = floats(by_round, "round")
    legend: Legend = {}
    if isinstance(line, str):
        if by_round[line].notna().any():
            (legend[line_label],) = axes.plot(rounds, floats(by_round, line), **LINE_STYLE)
    elif line is not None:
        legend[line_label] = axes.axhline(line, **LINE_STYLE)
    if "band_low" in panel:
        legend[band_label] = axes.fill_between(
            rounds, floats(by_round, "band_low"), floats(by_round, "band_high"), **BAND_STYLE
        )
    return legend
