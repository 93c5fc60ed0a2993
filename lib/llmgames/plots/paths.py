"""Figures that follow play from round to round."""

from typing import Any

import numpy as np
import pandas as pd
from matplotlib.axes import Axes
from matplotlib.figure import Figure
from matplotlib.ticker import MaxNLocator, PercentFormatter

from llmgames.games import RPS
from llmgames.plots.canvas import BAND, LINE, MARK, TYPE, canvas, finish, padded, wrapped
from llmgames.plots.rows import (
    COLOURS,
    NAMES,
    Columns,
    apart,
    as_percent,
    labels_of,
    listed,
    numbers,
    require,
    series_of,
)


def lines(
    table: pd.DataFrame, value: str, *, title: str, ylabel: str, colour: str | None = None,
    panel: Columns | None = None, each: Columns | None = None, line: float | str | None = None,
    line_label: str | None = None, band_label: str | None = None, dots: str | None = None, mark: str | None = None,
    mark_label: str = "Published", percent: bool | None = None, limits: tuple[float, float] | None = None,
    ax: Axes | None = None,
) -> Figure:  # fmt: skip
    """A `table`'s `value` by round: a line for each `colour`, or for `each` match within it, and an axes a `panel`.

    `line` is a reference, as a number or a column. `dots` names a column that is true for the points to stress, and
    `mark` one with values to set beside the lines. `percent` shows percentages: by default, of all but amounts.
    `limits` fixes the axis, and `ax` is an axes to draw on. `title` and `ylabel` head the figure and its axis.
    `line_label`, `mark_label` and `band_label`, which is for the columns `low` and `high`, go in the legend.
    """
    require(table, value, "round", colour, panel, each, dots, mark, line if isinstance(line, str) else None)
    if "legal_answers" in table:  # a seat that was not asked has no line, and no gap in one
        require(table := table.dropna(subset=value))
    each, more = _paths(table, value, each, [*listed(colour), *listed(panel)])
    colours = listed(colour)
    if colour and ax is None:
        panel = [*listed(panel), *more]
    else:
        colours += more
    table = table.assign(_panel=labels_of(table, panel), _each=labels_of(table, each))
    panels = table["_panel"].unique()
    figure, all_axes = canvas(ax, 2.1 + 1.9 * len(panels), len(panels))
    key: dict[str, Any] = {}
    references: dict[str, Any] = {}
    for axes, heading in zip(all_axes, panels, strict=True):
        here = (table["_panel"] == heading).to_numpy()
        for name, chosen, style in series_of(table, colours):
            for _, part in table[here & chosen].sort_values("round").groupby("_each"):
                along, y = numbers(part["round"]), numbers(part[value])
                # A short line needs its points, or one round alone would draw nothing.
                stressed = part[dots].to_numpy(bool) if dots else np.full(len(part), len(part) <= 25)
                (key[name],) = axes.plot(along, y, markevery=stressed.tolist(), alpha=0.85, **style)
                if {"low", "high"} <= {*table}:
                    low, high = numbers(part["low"]), numbers(part["high"])
                    axes.fill_between(along, low, high, color=style["color"], alpha=0.15, linewidth=0)
                if mark and part[mark].notna().any():
                    axes.plot(along, numbers(part[mark]), **MARK | {"color": style["color"]})
                    (references[mark_label],) = axes.plot([], [], **MARK)
        steps = table[here].drop_duplicates("round").sort_values("round")
        if isinstance(line, str) and steps[line].notna().any():
            (references[line_label or ""],) = axes.plot(numbers(steps["round"]), numbers(steps[line]), **LINE)
        elif not isinstance(line, str | None):
            references[line_label or ""] = axes.axhline(line, **LINE)
        if "band_low" in table:
            along, low, high = (numbers(steps[column]) for column in ("round", "band_low", "band_high"))
            references[band_label or ""] = axes.fill_between(along, low, high, **BAND)
        axes.set_title(wrapped(heading, 60), size=TYPE, loc="left", parse_math=False)
        axes.set_ylabel(wrapped(ylabel, 20 if len(panels) > 1 else 30), size=TYPE)
        if limits:
            axes.set_ylim(padded(limits))
        axes.xaxis.set_major_locator(MaxNLocator("auto", integer=True, steps=[1, 2, 5, 10], min_n_ticks=1))
        if as_percent(table, value, percent):
            axes.yaxis.set_major_formatter(PercentFormatter(1))
    all_axes[-1].set_xlabel("Round", size=TYPE)
    return finish(figure, ax, title, key | references)


def triangle(
    table: pd.DataFrame, *, title: str = "Where do the move probabilities go?", colour: str | None = None,
    ax: Axes | None = None,
) -> Figure:  # fmt: skip
    """The path of `p_R`, `p_P` and `p_S`, as `lg.policy` gives them, in round order. A corner is one move for certain.

    `colour` names a column of `table` with a path for each value, `title` heads it, and `ax` is an axes to draw on.
    """
    columns = [f"p_{move}" for move in RPS.moves]
    require(table, columns, colour)
    each, more = _paths(table, "p_R", None, listed(colour)) if "round" in table else ([], [])
    corners = np.array([[0, 0], [1, 0], [0.5, 3**0.5 / 2]])
    figure, (axes,) = canvas(ax, 6.4)
    axes.fill(*corners.T, facecolor="none", edgecolor="#555555")
    for move, corner, shift in zip(RPS.moves, corners, (-0.05, -0.05, 0.04), strict=True):
        at = (corner[0], corner[1] + shift)
        axes.annotate(NAMES[move], at, color=COLOURS[move], size=TYPE + 1, weight="bold", ha="center", va="center")
    key: dict[str, Any] = {}
    for name, chosen, style in series_of(table, [*listed(colour), *more]):
        for _, part in table[chosen].groupby(labels_of(table[chosen], each).to_numpy()):
            path = (part.sort_values("round") if "round" in part else part)[columns].dropna().to_numpy() @ corners
            (key[name],) = axes.plot(*path.T, linewidth=0.9, markersize=4, alpha=0.7, **style)
            axes.plot(*path[:1].T, marker="o", markersize=13, fillstyle="none", color="black", zorder=3)
    (key["First round"],) = axes.plot([], [], "o", markersize=13, fillstyle="none", color="black")
    (key["Uniform play"],) = axes.plot(*corners.mean(axis=0), "k+", markersize=14, markeredgewidth=2)
    axes.set(aspect="equal", xlim=(-0.1, 1.1), ylim=(-0.1, 0.95))
    axes.set_axis_off()
    return finish(figure, ax, title, key)


def _paths(table: pd.DataFrame, value: str, each: Columns | None, shown: list[str]) -> tuple[list[str], list[str]]:
    """So that no line joins two groups: the columns that give like lines, and those that a reader must tell apart."""
    more = apart(table, value, None, within=["round", *listed(each), *shown])
    return [*listed(each), *{"match"} & {*more}], [name for name in more if name != "match"]
