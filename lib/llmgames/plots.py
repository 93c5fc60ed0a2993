"""Figures. Each takes a table and an optional axes, computes no statistics, and returns the figure.

The title is the question that the figure answers. Where a table has them, `low` and `high` are drawn as the interval
of its value, and `band_low` and `band_high` as a grey band. Whatever a label holds is drawn as text, in any script
that an installed font has.
"""

import textwrap
from collections.abc import Collection, Sequence
from functools import partial
from itertools import cycle
from typing import Any
from unicodedata import east_asian_width

import numpy as np
import pandas as pd
from matplotlib import pyplot
from matplotlib.axes import Axes
from matplotlib.figure import Figure
from matplotlib.text import Text
from matplotlib.ticker import MaxNLocator, PercentFormatter

from llmgames import phrases
from llmgames.errors import StudyError, unknown
from llmgames.fonts import supply_letters
from llmgames.games import GAMES, RPS

__all__ = ["effects", "intervals", "lines", "outcomes", "shares", "triangle"]

Columns = str | Sequence[str]

# Okabe and Ito's colours are kept for moves. Other series take Paul Tol's, and differ in shape too.
_COLOURS = {"R": "#D55E00", "P": "#0072B2", "S": "#009E73", "C": "#56B4E9", "D": "#E69F00", "ties": "#222222"}
_OTHERS = ("#332288", "#CC6677", "#999933", "#44AA99", "#882255", "#777777")
_SHAPES = "os^vPX*"
_NAMES = {move: name for game in GAMES.values() for move, name in zip(game.moves, game.names, strict=True)}
_WIDTH, _TYPE = 7.2, 12
_MOST_WRITTEN = 5  # a heat map of more moves has no room for numbers in its cells
_LINE: dict[str, Any] = {"color": "#555555", "linestyle": "--", "linewidth": 1.2, "zorder": 1.5}
_BAND: dict[str, Any] = {"color": "#E2E2E2", "linewidth": 0, "zorder": 0}
_MARK: dict[str, Any] = {"marker": "D", "linestyle": "", "color": "black", "fillstyle": "none", "zorder": 4}


def shares(
    table: pd.DataFrame, *, title: str = "How often is each move played?", label: Columns = "condition",
    ax: Axes | None = None,
) -> Figure:  # fmt: skip
    """A `table` of `lg.stats.shares`, under `title`, against uniform play. A `paper` column is drawn too.

    `label` names the columns that label a group of rows, and `ax` is an axes to draw on in place of a new figure.
    """
    _require(table, "move", label)
    counts = {len(legal) for legal in _games(table, {*_labels(table, "move")}).values()}
    counts = counts or {*table["move"].groupby(_labels(table, label).to_numpy()).nunique()}
    uniform = 1 / max(counts) if len(counts) == 1 and max(counts) > 1 else None  # unlike games share no such line
    return intervals(
        table, "share", title=title, xlabel="Share of moves, with 95% interval", label=label, colour="move",
        line=uniform, line_label="Uniform play", mark="paper" if "paper" in table else None,
        limits=(0, 1), ax=ax,
    )  # fmt: skip


def effects(
    table: pd.DataFrame, *, title: str = "What changes the move's share?", label: Columns | None = None,
    ax: Axes | None = None,
) -> Figure:  # fmt: skip
    """A `table` of `lg.stats.effects`, under `title`, in a new figure or on the axes `ax`.

    `label` names the columns that label a row: by default, all before `effect`.
    """
    _require(table, "effect")
    figure = intervals(
        table, "effect", title=title, xlabel="Change from the factor's first level, in points, with its interval",
        label=label or list(table)[: list(table).index("effect")], line=0, line_label="No effect", percent=False, ax=ax,
    )  # fmt: skip
    (ax or figure.axes[0]).xaxis.set_major_formatter(PercentFormatter(1, symbol=""))
    return figure


def intervals(
    table: pd.DataFrame, value: str, *, title: str, xlabel: str, label: Columns = "condition",
    colour: str | None = None, line: float | None = None, line_label: str | None = None, mark: str | None = None,
    mark_label: str = "Published", percent: bool = True, limits: tuple[float, float] | None = None,
    ax: Axes | None = None,
) -> Figure:  # fmt: skip
    """A `table`'s `value`, a point a row, with intervals. Rows with one `label` stand together, told by `colour`.

    `value`, `label`, `colour` and `mark` name columns. `line` is a reference for all rows, and `mark` holds one for
    each. `percent` shows shares as percentages, `limits` fixes the axis, and `ax` is an axes to draw on.
    `title` and `xlabel` head the figure and its axis, and `line_label` and `mark_label` are for the legend.
    """
    _require(table, value, label, colour, mark)
    row, names = pd.factorize(_labels(table, label))
    series = _series(table, colour)
    height = max(0.2 * len(series) + 0.16, 0.2 * max(_wrapped(name, 24).count("\n") + 2 for name in names))
    figure, (axes,) = _canvas(ax, 2.1 + height * len(names))
    key: dict[str, Any] = {}
    for place, (name, chosen, style) in enumerate(series):
        part, y = table[chosen], row[chosen] + (place - (len(series) - 1) / 2) * 0.8 / len(series)
        if {"low", "high"} <= {*table}:
            axes.hlines(y, _numbers(part["low"]), _numbers(part["high"]), color=style["color"], linewidth=2)
        (key[name],) = axes.plot(_numbers(part[value]), y, linestyle="", markersize=7, zorder=3, **style)
        if mark:
            axes.plot(_numbers(part[mark]), y, **_MARK)
        for unseen in y[part[value].isna()]:
            place_at = axes.get_yaxis_transform()
            axes.text(0.02, unseen, "no data", transform=place_at, va="center", color=style["color"], size=_TYPE - 2)
    if mark and table[mark].notna().any():
        (key[mark_label],) = axes.plot([], [], **_MARK)
    if line is not None:
        key[line_label or ""] = axes.axvline(line, **_LINE)
    if "band_low" in table:
        first = ~pd.Series(row).duplicated().to_numpy()
        low, high = _numbers(table["band_low"])[first], _numbers(table["band_high"])[first]
        key["The paper's band, at this size"] = axes.barh(row[first], high - low, 1, low, **_BAND)
    axes.set_yticks(range(len(names)), [_wrapped(name, 24) for name in names], parse_math=False)
    axes.set_yticks(np.arange(len(names) - 1) + 0.5, minor=True)
    axes.grid(axis="y", which="minor", color="#CCCCCC", linewidth=0.6)
    axes.tick_params(axis="y", which="both", length=0)
    axes.set(ylim=(len(names) - 0.5, -0.5), xlim=_padded(limits))
    axes.set_xlabel(_wrapped(xlabel, 52), size=_TYPE)
    if percent:
        axes.xaxis.set_major_formatter(PercentFormatter(1))
    return _finish(figure, ax, title, key)


def lines(
    table: pd.DataFrame, value: str, *, title: str, ylabel: str, colour: str | None = None,
    panel: Columns | None = None, each: Columns | None = None, line: float | str | None = None,
    line_label: str | None = None, band_label: str | None = None, dots: str | None = None, mark: str | None = None,
    mark_label: str = "Published", percent: bool = True, limits: tuple[float, float] | None = None,
    ax: Axes | None = None,
) -> Figure:  # fmt: skip
    """A `table`'s `value` by round: a line for each `colour`, or for `each` match within it, and an axes a `panel`.

    `line` is a reference, as a number or a column. `dots` names a column that is true for the points to stress, and
    `mark` one with values to set beside the lines. `percent` shows shares as percentages, `limits` fixes the axis, and
    `ax` is an axes to draw on. `title` and `ylabel` head the figure and its axis. `line_label`, `mark_label` and
    `band_label`, which is for the columns `low` and `high`, go in the legend.
    """
    _require(table, value, "round", colour, panel, each, dots, mark, line if isinstance(line, str) else None)
    table = table.assign(_panel=_labels(table, panel), _each=_labels(table, each))
    panels = table["_panel"].unique()
    figure, all_axes = _canvas(ax, 2.1 + 1.9 * len(panels), len(panels))
    key: dict[str, Any] = {}
    references: dict[str, Any] = {}
    for axes, heading in zip(all_axes, panels, strict=True):
        here = (table["_panel"] == heading).to_numpy()
        for name, chosen, style in _series(table, colour):
            for _, part in table[here & chosen].sort_values("round").groupby("_each"):
                along, y = _numbers(part["round"]), _numbers(part[value])
                # A short line needs its points, or one round alone would draw nothing.
                stressed = part[dots].to_numpy(bool) if dots else np.full(len(part), len(part) <= 25)
                (key[name],) = axes.plot(along, y, markevery=stressed.tolist(), alpha=0.85, **style)
                if {"low", "high"} <= {*table}:
                    low, high = _numbers(part["low"]), _numbers(part["high"])
                    axes.fill_between(along, low, high, color=style["color"], alpha=0.15, linewidth=0)
                if mark and part[mark].notna().any():
                    axes.plot(along, _numbers(part[mark]), **_MARK | {"color": style["color"]})
                    (references[mark_label],) = axes.plot([], [], **_MARK)
        steps = table[here].drop_duplicates("round").sort_values("round")
        if isinstance(line, str) and steps[line].notna().any():
            (references[line_label or ""],) = axes.plot(_numbers(steps["round"]), _numbers(steps[line]), **_LINE)
        elif not isinstance(line, str | None):
            references[line_label or ""] = axes.axhline(line, **_LINE)
        if "band_low" in table:
            along, low, high = (_numbers(steps[column]) for column in ("round", "band_low", "band_high"))
            references[band_label or ""] = axes.fill_between(along, low, high, **_BAND)
        axes.set_title(_wrapped(heading, 60), size=_TYPE, loc="left", parse_math=False)
        axes.set_ylabel(_wrapped(ylabel, 20 if len(panels) > 1 else 30), size=_TYPE)
        if limits:
            axes.set_ylim(_padded(limits))
        axes.xaxis.set_major_locator(MaxNLocator("auto", integer=True, steps=[1, 2, 5, 10], min_n_ticks=1))
        if percent:
            axes.yaxis.set_major_formatter(PercentFormatter(1))
    all_axes[-1].set_xlabel("Round", size=_TYPE)
    return _finish(figure, ax, title, key | references)


def outcomes(
    table: pd.DataFrame, *, title: str = "How do the rounds end?", panel: Columns = "condition",
    notes: dict[str, str] | None = None, ax: Axes | None = None,
) -> Figure:  # fmt: skip
    """Under `title`, a heat map of a `table` of `lg.stats.outcomes` for each `panel`, or one on the axes `ax`.

    A `paper` column, and `notes` by outcome, are written in. Above five moves, only the colours are drawn.
    """
    _require(table, "outcome", "share", "low", "high", panel)
    panels = table.groupby(_labels(table, panel).to_numpy(), sort=False)
    across = min(len(panels), 2)
    figure, all_axes = _canvas(ax, 1.1 + 3.1 * -(-len(panels) // across), len(panels), across)
    for axes, (heading, part) in zip(all_axes, panels, strict=True):
        size = round(len(part) ** 0.5)
        if size**2 != len(part) or part["outcome"].duplicated().any():
            raise StudyError("A panel needs each outcome once. Pass all the rows, and the columns of by= as panel=.")
        moves = [tie[: len(tie) // 2] for tie in _labels(part.iloc[:: size + 1], "outcome")]
        written, found = size <= _MOST_WRITTEN, _numbers(part["share"].fillna(0)).reshape(size, size)
        style = {"vmax": 1, "edgecolor": "#BBBBBB", "linewidth": 1} if written else {"rasterized": True}
        mesh = axes.pcolormesh(found, vmin=0, cmap="Purples", **style)
        if not written:
            figure.colorbar(mesh, ax=axes, format=PercentFormatter(1))
        for place, row in enumerate(part.to_dict("records") if written else []):
            axes.text(
                place % size + 0.5, place // size + 0.5, _outcome_text(row, notes or {}), size=_TYPE - size,
                color="white" if row["share"] > 0.5 else "#262626", ha="center", va="center",
            )  # fmt: skip
        names, ticks = _names(part, moves), np.arange(0, size, -(-size // 10))
        for axis, seat in (axes.yaxis, 1), (axes.xaxis, 2):
            axis.set_ticks(ticks + 0.5, [names.get(moves[tick], moves[tick]) for tick in ticks], parse_math=False)
            axis.set_label_text(f"Seat {seat}", size=_TYPE)
        pyplot.setp(axes.get_yticklabels(), rotation=90 * written, va="center")
        axes.set_ylim(size, 0)
        axes.spines[:].set_visible(False)
        axes.set_title(_wrapped(heading, 30), size=_TYPE, parse_math=False)
    if ax is None:
        figure.supxlabel("Shares of the rounds" + ", with 95% intervals" * written, size=_TYPE - 1)
    return _finish(figure, ax, title, {})


def triangle(
    table: pd.DataFrame, *, title: str = "Where do the move probabilities go?", colour: str | None = None,
    ax: Axes | None = None,
) -> Figure:  # fmt: skip
    """The path of `p_R`, `p_P` and `p_S`, as `lg.policy` gives them, in round order. A corner is one move for certain.

    `colour` names a column of `table` with a path for each value, `title` heads it, and `ax` is an axes to draw on.
    """
    columns = [f"p_{move}" for move in RPS.moves]
    _require(table, columns, colour)
    corners = np.array([[0, 0], [1, 0], [0.5, 3**0.5 / 2]])
    figure, (axes,) = _canvas(ax, 6.4)
    axes.fill(*corners.T, facecolor="none", edgecolor="#555555")
    for move, corner, shift in zip(RPS.moves, corners, (-0.05, -0.05, 0.04), strict=True):
        at = (corner[0], corner[1] + shift)
        axes.annotate(_NAMES[move], at, color=_COLOURS[move], size=_TYPE + 1, weight="bold", ha="center", va="center")
    key: dict[str, Any] = {}
    for name, chosen, style in _series(table, colour):
        part = table[chosen].dropna(subset=columns)
        path = (part.sort_values("round", kind="stable") if "round" in part else part)[columns].to_numpy() @ corners
        (key[name],) = axes.plot(*path.T, linewidth=0.9, markersize=4, alpha=0.7, **style)
        axes.plot(*path[:1].T, marker="o", markersize=13, fillstyle="none", color="black", zorder=3)
    (key["First round"],) = axes.plot([], [], "o", markersize=13, fillstyle="none", color="black")
    (key["Uniform play"],) = axes.plot(*corners.mean(axis=0), "k+", markersize=14, markeredgewidth=2)
    axes.set(aspect="equal", xlim=(-0.1, 1.1), ylim=(-0.1, 0.95))
    axes.set_axis_off()
    return _finish(figure, ax, title, key)


def _outcome_text(row: dict[Any, Any], notes: dict[str, str]) -> str:
    found = phrases.percent(row["share"], row["low"], row["high"]).replace(" ", "\n")
    published = f"published {phrases.percent(row['paper'])}" if pd.notna(row.get("paper")) else ""
    return "\n".join(filter(None, [notes.get(row["outcome"]), found, published]))


def _require(table: pd.DataFrame, *wanted: Columns | None) -> None:
    if table.empty:
        raise StudyError("The table to draw has no rows. Check the filter that made it.")
    for column in (name for columns in wanted for name in _listed(columns)):
        if column not in table:
            raise unknown("column", column, map(str, table.columns))


def _listed(columns: Columns | None) -> list[str]:
    return [columns] if isinstance(columns, str) else list(columns or [])


def _labels(table: pd.DataFrame, columns: Columns | None) -> pd.Series:
    return pd.Series([", ".join(map(str, row)) for row in table[_listed(columns)].to_numpy(object)], table.index)


def _series(table: pd.DataFrame, colour: str | None) -> list[tuple[str, np.ndarray, dict[str, Any]]]:
    """Each series' name in the legend, its rows and its style."""
    labels = _labels(table, colour)
    names = _names(table, labels.unique())
    return [
        (
            names.get(label, label),
            (labels == label).to_numpy(),
            {"color": _COLOURS[label] if names else ink, "marker": shape},
        )
        for label, ink, shape in zip(labels.unique(), cycle(_OTHERS), cycle(_SHAPES))
    ]


def _games(table: pd.DataFrame, moves: set[str]) -> dict[str, list[str]]:
    """Of the games that a statistic noted on its table, those that have these moves."""
    return {name: legal for name, legal in table.attrs.get("games", {}).items() if moves <= {*legal}}


def _names(table: pd.DataFrame, labels: Collection[str]) -> dict[str, str]:
    """The full names of labels that are moves of the paper's games, and else nothing: S may be a user's Stag."""
    moves = {*labels} - {"ties"}
    if games := _games(table, moves):
        known = games.keys() <= GAMES.keys()
    else:  # a table from elsewhere has only its letters to go by, and one is too few
        known = len(moves) != 1 and any(moves <= {*game.moves} for game in GAMES.values())
    return _NAMES | {"ties": "Ties"} if known else {}


def _numbers(column: pd.Series) -> np.ndarray:
    return column.to_numpy(dtype=float, na_value=np.nan)


def _wrapped(text: object, width: int) -> str:
    wide = sum(east_asian_width(letter) in "WF" for letter in str(text))  # each takes the room of two letters
    return textwrap.fill(str(text), round(width / (1 + wide / max(len(str(text)), 1))))


def _padded(limits: tuple[float, float] | None) -> tuple[float, float] | None:
    """Room for a point that lies on a limit."""
    return limits and (limits[0] - 0.04 * (limits[1] - limits[0]), limits[1] + 0.04 * (limits[1] - limits[0]))


def _canvas(ax: Axes | None, height: float, panels: int = 1, across: int = 1) -> tuple[Figure, list[Axes]]:
    if ax is not None:
        if panels > 1:
            raise StudyError(f"One axes cannot hold {panels} panels. Leave out ax=, or pass the rows of one panel.")
        return ax.get_figure(root=True), [ax]  # type: ignore[return-value]
    figure = pyplot.figure(figsize=(_WIDTH, height))
    figure.set_layout_engine("constrained", w_pad=0.08, h_pad=0.08)
    all_axes = [figure.add_subplot(-(-panels // across), across, place + 1) for place in range(panels)]
    for axes in all_axes:
        axes.spines[["top", "right"]].set_visible(False)
        axes.tick_params(labelsize=_TYPE - 1)
    return figure, all_axes


def _finish(figure: Figure, ax: Axes | None, title: str, key: dict[str, Any]) -> Figure:
    """Add the title and the legend: to the caller's axes if there is one, and else to the whole figure."""
    key = {_wrapped(name, 36): handle for name, handle in key.items() if name}
    if ax is None:
        figure.suptitle(_wrapped(title, 56), size=_TYPE + 2, weight="bold")
    else:
        ax.set_title(_wrapped(title, 56), size=_TYPE + 1)
    if key and ax is None:
        longest = max(len(line) for name in key for line in name.splitlines())
        across = min(len(key), max(1, 76 // (longest + 6)))
        figure.legend(key.values(), key, loc="outside lower center", ncols=across, frameon=False, fontsize=_TYPE - 1)
    elif key and ax is not None:
        ax.legend(key.values(), key, fontsize=_TYPE - 2)
    texts = (ax or figure).findobj(Text)
    for text in texts:
        text.set_parse_math(False)
    supply_letters(texts)
    if "inline" in pyplot.get_backend():
        # Jupyter asks a cell's result for its HTML, and afterwards draws every figure that is still open.
        vars(figure)["_repr_html_"] = partial(pyplot.close, figure)
    return figure
