"""Heat maps of the two seats' moves."""

from typing import Any

import numpy as np
import pandas as pd
from matplotlib import pyplot
from matplotlib.axes import Axes
from matplotlib.figure import Figure
from matplotlib.ticker import PercentFormatter

from llmgames import phrases
from llmgames.errors import StudyError
from llmgames.plots.canvas import TYPE, canvas, finish, wrapped
from llmgames.plots.rows import Columns, apart, grouping, labels_of, names_of, numbers, require

_MOST_WRITTEN = 5  # a heat map of more moves has no room for numbers in its cells


def outcomes(
    table: pd.DataFrame, *, title: str = "How do the rounds end?", panel: Columns | None = None,
    notes: dict[str, str] | None = None, ax: Axes | None = None,
) -> Figure:  # fmt: skip
    """Under `title`, a heat map of a `table` of `lg.stats.outcomes` for each `panel`, or one on the axes `ax`.

    By default a panel is a group of the statistic.
    A `paper` column, and `notes` by outcome, are written in. Above five moves, only the colours are drawn.
    """
    require(table, "outcome", "share", "low", "high", panel)
    panel = apart(table, "share", panel or grouping(table, "outcome"), within="outcome")
    panels = table.groupby(labels_of(table, panel).to_numpy(), sort=False)
    across = min(len(panels), 2)
    figure, all_axes = canvas(ax, 1.1 + 3.1 * -(-len(panels) // across), len(panels), across)
    for axes, (heading, part) in zip(all_axes, panels, strict=True):
        size = round(len(part) ** 0.5)
        if size**2 != len(part):
            raise StudyError("A panel needs each outcome once. Pass all the rows of its group.")
        moves = [tie[: len(tie) // 2] for tie in labels_of(part.iloc[:: size + 1], "outcome")]
        written, found = size <= _MOST_WRITTEN, numbers(part["share"].fillna(0)).reshape(size, size)
        style = {"vmax": 1, "edgecolor": "#BBBBBB", "linewidth": 1} if written else {"rasterized": True}
        mesh = axes.pcolormesh(found, vmin=0, cmap="Purples", **style)
        if not written:
            figure.colorbar(mesh, ax=axes, format=PercentFormatter(1))
        for place, row in enumerate(part.to_dict("records") if written else []):
            axes.text(
                place % size + 0.5, place // size + 0.5, _outcome_text(row, notes or {}), size=TYPE - size,
                color="white" if row["share"] > 0.5 else "#262626", ha="center", va="center",
            )  # fmt: skip
        names, ticks = names_of(part, moves), np.arange(0, size, -(-size // 10))
        for axis, seat in (axes.yaxis, 1), (axes.xaxis, 2):
            axis.set_ticks(ticks + 0.5, [names.get(moves[tick], moves[tick]) for tick in ticks], parse_math=False)
            axis.set_label_text(f"Seat {seat}", size=TYPE)
        pyplot.setp(axes.get_yticklabels(), rotation=90 * written, va="center")
        axes.set_ylim(size, 0)
        axes.spines[:].set_visible(False)
        axes.set_title(wrapped(heading, 30), size=TYPE, parse_math=False)
    if ax is None:
        figure.supxlabel("Shares of the rounds" + ", with 95% intervals" * written, size=TYPE - 1)
    return finish(figure, ax, title, {})


def _outcome_text(row: dict[Any, Any], notes: dict[str, str]) -> str:
    found = phrases.percent(row["share"], row["low"], row["high"]).replace(" ", "\n")
    published = f"published {phrases.percent(row['paper'])}" if pd.notna(row.get("paper")) else ""
    return "\n".join(filter(None, [notes.get(row["outcome"]), found, published]))
