"""Figures of how amounts are spread."""

from typing import Any

import numpy as np
import pandas as pd
from matplotlib.axes import Axes
from matplotlib.figure import Figure
from matplotlib.ticker import MaxNLocator

from llmgames import table
from llmgames.codes import codes_of, firsts, joint, taken
from llmgames.plots.canvas import TYPE, canvas, finish, wrapped
from llmgames.plots.rows import Columns, require, series_of
from llmgames.stats import design
from llmgames.stats.answers import Limits, amounts, completed, range_of

_MOST_STEPS = 25


def histogram(
    moves: pd.DataFrame, column: str, *, title: str | None = None, panel: Columns | None = None,
    line: float | None = None, line_label: str | None = None, limits: Limits | None = None, ax: Axes | None = None,
) -> Figure:  # fmt: skip
    """How often each amount in a `column` of `moves` was given, over its legal range or `limits`, under `title`.

    `panel` names the columns whose groups each get a panel: by default, those of `lg.stats.average`. On the axes `ax`
    each gets a colour. `line` is an amount to mark, and `line_label` its name in the legend.
    """
    require(moves, column, panel)
    moves = completed(moves)
    rows = amounts(moves, column, limits)
    given = ~np.isnan(rows["value"])
    moves, rows = table.named_apart(moves[given]), taken(rows, given)
    require(moves)
    labels = design.labels_of(moves, panel)
    rows["group"] = group = codes_of(labels)
    if (draw := table.copies(moves)) is not None:
        rows = taken(rows, firsts(joint(group, draw)))
    series = series_of(labels.iloc[firsts(group)], list(labels))
    across = 1 if len(series) < 5 else 2
    figure, all_axes = canvas(ax, 1.7 + 1.6 * -(-len(series) // across), 1 if ax else len(series), across)
    key: dict[str, Any] = {}
    for place, (name, chosen, style) in enumerate(series):
        axes, own = ax or all_axes[place], taken(rows, chosen[rows["group"]])
        # A panel spans its own legal range, since a pie of 10 would vanish on the scale of 1,000.
        edges = _edges(own if range_of(own)[2] and not ax else rows)
        colour = (style if ax else series[0][2])["color"]
        bars = axes.hist(own["value"], edges, color=colour, alpha=0.5, edgecolor="white", linewidth=0.5)[2]
        if line is not None:
            key[line_label or ""] = axes.axvline(line, color="black", linestyle="--")
        if ax:
            key[name if len(series) > 1 else ""] = bars
        else:
            axes.set_title(wrapped(name, 60 // across), size=TYPE, loc="left", parse_math=False)
        axes.set_ylabel("Count", size=TYPE)
        axes.yaxis.set_major_locator(MaxNLocator(4, integer=True))
        axes.xaxis.set_major_locator(MaxNLocator(10 // across, integer=True, steps=[1, 2, 5, 10]))
    for axes in all_axes[-across:]:
        axes.set_xlabel(column, size=TYPE)
    return finish(figure, ax, f"How is {column} spread?" if title is None else title, key)


def _edges(rows: dict[str, np.ndarray]) -> list[float]:
    """Bars are centred on round numbers, which are the answers most often given."""
    least, most, _ = range_of(rows)
    whole = bool((rows["value"] % 1 == 0).all()) and most - least >= 1
    if least == most:
        return [least - 0.5, most + 0.5]
    centres = MaxNLocator(_MOST_STEPS, integer=whole, steps=[1, 2, 5, 10]).tick_values(least, most)
    half = (centres[1] - centres[0]) / 2
    return [*np.subtract(centres, half), centres[-1] + half]
