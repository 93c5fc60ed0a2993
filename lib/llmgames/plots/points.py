"""Figures of values with their intervals."""

from typing import Any

import numpy as np
import pandas as pd
from matplotlib.axes import Axes
from matplotlib.figure import Figure
from matplotlib.ticker import PercentFormatter

from llmgames.errors import StudyError
from llmgames.plots.canvas import BAND, LINE, MARK, TYPE, canvas, finish, padded, wrapped
from llmgames.plots.rows import (
    Columns,
    apart,
    as_percent,
    games_with,
    grouping,
    labels_of,
    names_of,
    numbers,
    require,
    series_of,
)

_MOST_ROWS = 6  # moves that can each have a row and a colour
_SHARES = "Share of moves, with 95% interval"


def shares(
    table: pd.DataFrame, *, title: str = "How often is each move played?", label: Columns | None = None,
    ax: Axes | None = None,
) -> Figure:  # fmt: skip
    """A `table` of `lg.stats.shares`, under `title`, against uniform play. A `paper` column is drawn too.

    `label` names the columns that label a group of rows: by default, all that the statistic grouped by. `ax` is an
    axes to draw on in place of a new figure. More than six moves stand along the bottom, with a panel for each group.
    """
    require(table, "move", "share", label)
    label = apart(table, "share", label or grouping(table, "move"), within="move")
    if table["move"].nunique() > _MOST_ROWS:
        return _spread(table, title, label, ax)
    return intervals(
        table, "share", title=title, xlabel=_SHARES, label=label, colour="move", line=_uniform(table, label),
        line_label="Uniform play", mark="paper" if "paper" in table else None, limits=(0, 1), ax=ax,
    )  # fmt: skip


def _uniform(table: pd.DataFrame, label: Columns) -> float | None:
    """Each move's share in uniform play. Unlike games have none in common."""
    moves = {*labels_of(table, "move")}
    sizes = {len(legal) for _, legal in games_with(table, moves)}
    listed = {*table["move"].groupby(labels_of(table, label).to_numpy()).nunique()}
    # A game may have just these moves, and another these and more. Or the table may have been filtered.
    counts = listed if not sizes or (len(sizes) > 1 and listed <= sizes) else sizes
    return 1 / max(counts) if len(counts) == 1 and max(counts) > 1 else None


def _spread(table: pd.DataFrame, title: str, label: Columns, ax: Axes | None) -> Figure:
    """Shares of many moves. Each group has a panel, or on the caller's one axes, a colour."""
    panels = table.groupby(labels_of(table, None if ax else label).to_numpy(), sort=False)
    across = 1 if len(panels) < 5 else 2
    figure, all_axes = canvas(ax, 1.9 + 1.7 * -(-len(panels) // across), len(panels), across)
    top, key = table.filter(["share", "high", "paper"]).astype(float).fillna(0).to_numpy().max() or 1, {}
    for axes, (heading, panel) in zip(all_axes, panels, strict=True):
        column, moves = pd.factorize(labels_of(panel, "move"))
        series = series_of(panel, label if ax else None)
        for place, (name, chosen, style) in enumerate(series):
            part, x = panel[chosen], column[chosen] + _offset(place, len(series))
            size = min(7, max(2.5, 300 / across / len(panel)))
            if {"low", "high"} <= {*table}:
                axes.vlines(x, numbers(part["low"]), numbers(part["high"]), style["color"], lw=size / 3, alpha=0.5)
            (key[name],) = axes.plot(x, numbers(part["share"]), linestyle="", markersize=size, zorder=3, **style)
            if "paper" in table:
                (key["Published"],) = axes.plot(x, numbers(part["paper"]), **MARK)
        if uniform := _uniform(panel, label):
            key["Uniform play"] = axes.axhline(uniform, **LINE)
        # Numbers can be read between the ticks. Words cannot, so as many as fit are written.
        words = pd.to_numeric(moves, errors="coerce").hasnans
        ticks = range(0, len(moves), across * -(-len(moves) // (36 if words else 11)))
        axes.set_xticks(ticks, moves[ticks], rotation=90 * (words and moves.str.len().max() > 1), parse_math=False)
        axes.set(xlim=(-1, len(moves)), ylim=padded((0, max(top, uniform or 0))))
        axes.yaxis.set_major_formatter(PercentFormatter(1, decimals=0 if top > 0.2 else None))
        axes.set_title(wrapped(heading, 60 // across), size=TYPE, loc="left", parse_math=False)
    (ax.set_ylabel if ax else figure.supylabel)(wrapped(_SHARES, 20 * len(panels)), size=TYPE)
    return finish(figure, ax, title, key)


def _offset(place: int, count: int) -> float:
    """Where one of `count` series stands, so that they lie side by side."""
    return (place - (count - 1) / 2) * 0.8 / count


def effects(
    table: pd.DataFrame, *, title: str | None = None, label: Columns | None = None, ax: Axes | None = None
) -> Figure:
    """A `table` of `lg.stats.effects`, in a new figure or on the axes `ax`. The axis and `title` name what changes.

    `label` names the columns that label a row: by default, all before `effect`. Each row also names its baseline.
    """
    require(table, "effect", label)
    if {"move", "amount"} <= {*table}:
        raise StudyError("Shares and amounts have no scale in common. Draw their effects one table at a time.")
    kind = "amount" if "amount" in table else "move"
    moves = labels_of(table, kind).unique() if kind in table else []
    measure, unit, several = ("mean", "", "amount") if kind == "amount" else ("share of", ", in points", "the move")
    move = names_of(table, moves).get(moves[0], moves[0]) if len(moves) == 1 else several
    leading = [name for name in grouping(table, "effect") if name not in (kind, "baseline")]
    rows = labels_of(table, apart(table, "effect", label or leading, within=[*table.filter([kind, "baseline"])]))
    if "baseline" in table:
        rows += " (from " + table["baseline"].astype(object).map(str) + ")"
    if len(moves) > 1:
        rows += f", {measure} " + labels_of(table, kind)
    figure = intervals(
        table.assign(_row=rows), "effect", title=f"What changes the {measure} {move}?" if title is None else title,
        xlabel=f"Change in the {measure} {move}{unit}, with its interval", label="_row", line=0,
        line_label="No effect", percent=False, ax=ax,
    )  # fmt: skip
    if kind == "move":
        (ax or figure.axes[0]).xaxis.set_major_formatter(PercentFormatter(1, symbol=""))
    return figure


def intervals(
    table: pd.DataFrame, value: str, *, title: str, xlabel: str, label: Columns = "condition",
    colour: str | None = None, line: float | None = None, line_label: str | None = None, mark: str | None = None,
    mark_label: str = "Published", percent: bool | None = None, limits: tuple[float, float] | None = None,
    ax: Axes | None = None,
) -> Figure:  # fmt: skip
    """A `table`'s `value`, a point a row, with intervals. Rows with one `label` stand together, told by `colour`.

    `value`, `label`, `colour` and `mark` name columns. `line` is a reference for all rows, and `mark` holds one for
    each. `percent` shows percentages: by default, of all but amounts. `limits` fixes the axis, and `ax` is an axes to
    draw on. `title` and `xlabel` head the figure and its axis, and `line_label` and `mark_label` are for the legend.
    """
    require(table, value, label, colour, mark)
    row, names = pd.factorize(labels_of(table, apart(table, value, label, within=colour)))
    series = series_of(table, colour)
    height = max(0.2 * len(series) + 0.16, 0.2 * max(wrapped(name, 24).count("\n") + 2 for name in names))
    figure, (axes,) = canvas(ax, 2.1 + height * len(names))
    key: dict[str, Any] = {}
    for place, (name, chosen, style) in enumerate(series):
        part, y = table[chosen], row[chosen] + _offset(place, len(series))
        if {"low", "high"} <= {*table}:
            axes.hlines(y, numbers(part["low"]), numbers(part["high"]), color=style["color"], linewidth=2)
        (key[name],) = axes.plot(numbers(part[value]), y, linestyle="", markersize=7, zorder=3, **style)
        if mark:
            axes.plot(numbers(part[mark]), y, **MARK)
        for unseen in y[part[value].isna()]:
            place_at = axes.get_yaxis_transform()
            axes.text(0.02, unseen, "no data", transform=place_at, va="center", color=style["color"], size=TYPE - 2)
    if mark and table[mark].notna().any():
        (key[mark_label],) = axes.plot([], [], **MARK)
    if line is not None:
        key[line_label or ""] = axes.axvline(line, **LINE)
    if "band_low" in table:
        first = ~pd.Series(row).duplicated().to_numpy()
        low, high = numbers(table["band_low"])[first], numbers(table["band_high"])[first]
        key["The paper's band, at this size"] = axes.barh(row[first], high - low, 1, low, **BAND)
    axes.set_yticks(range(len(names)), [wrapped(name, 24) for name in names], parse_math=False)
    axes.set_yticks(np.arange(len(names) - 1) + 0.5, minor=True)
    axes.grid(axis="y", which="minor", color="#CCCCCC", linewidth=0.6)
    axes.tick_params(axis="y", which="both", length=0)
    axes.set(ylim=(len(names) - 0.5, -0.5), xlim=padded(limits))
    axes.set_xlabel(wrapped(xlabel, 52), size=TYPE)
    if as_percent(table, value, percent):
        axes.xaxis.set_major_formatter(PercentFormatter(1))
    return finish(figure, ax, title, key)
