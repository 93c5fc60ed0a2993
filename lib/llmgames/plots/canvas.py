"""What every figure shares: its size, fonts, title and legend, and the labels and colours of its series."""

import math
import textwrap
from collections.abc import Collection, Sequence
from contextlib import suppress
from functools import partial
from itertools import cycle
from numbers import Real
from typing import Any, NamedTuple
from unicodedata import east_asian_width

import matplotlib
import numpy as np
import pandas as pd
from matplotlib import font_manager, ft2font, pyplot
from matplotlib.axes import Axes
from matplotlib.backends.backend_pdf import PdfPages
from matplotlib.figure import Figure
from matplotlib.text import Text

from llmgames.errors import StudyError, unknown, warn
from llmgames.games import GAMES
from llmgames.phrases import holds_amounts

FONT_SIZE = 12
LINE: dict[str, Any] = {"color": "#555555", "linestyle": "--", "linewidth": 1.2, "zorder": 1.5}
BAND: dict[str, Any] = {"color": "#E2E2E2", "linewidth": 0, "zorder": 0}
MARK: dict[str, Any] = {"marker": "D", "linestyle": "", "color": "black", "fillstyle": "none", "zorder": 4}
_WIDTH = 7.2  # inches
# It draws a box for any letter. Naming it stops Matplotlib from warning of each letter whenever the figure is saved.
_BOXES = "Last Resort High-Efficiency"

Legend = dict[str, Any]  # what is drawn beside each name. An entry with no name is left out

ColumnNames = str | Sequence[str]

# Okabe and Ito's colours are kept for moves. Other series take Paul Tol's, and differ in shape too.
MOVE_COLOURS = {"R": "#D55E00", "P": "#0072B2", "S": "#009E73", "C": "#56B4E9", "D": "#E69F00", "ties": "#222222"}
MOVE_NAMES = {move: name for game in GAMES.values() for move, name in zip(game.moves, game.names, strict=True)}
_OTHER_COLOURS = ("#332288", "#CC6677", "#999933", "#44AA99", "#882255", "#777777")
_MARKERS = "os^vPX*"


def canvas(ax: Axes | None, height: float, panels: int = 1, across: int = 1) -> tuple[Figure, list[Axes]]:
    """A new figure with an axes for each panel, or else the caller's `ax` and its figure."""
    if ax is not None:
        if panels > 1:
            raise StudyError(f"One axes cannot hold {panels} panels. Leave out ax=, or pass the rows of one panel.")
        return ax.get_figure(root=True), [ax]  # type: ignore[return-value]
    figure = pyplot.figure(figsize=(_WIDTH, height))
    figure.set_layout_engine("constrained", w_pad=0.08, h_pad=0.08)
    down = math.ceil(panels / across)
    all_axes = [figure.add_subplot(down, across, place + 1) for place in range(panels)]
    for axes in all_axes:
        axes.spines[["top", "right"]].set_visible(False)
        axes.tick_params(labelsize=FONT_SIZE - 1)
    return figure, all_axes


def finish(figure: Figure, ax: Axes | None, title: str, legend: Legend) -> Figure:
    """Add the title and the legend: to the caller's axes if there is one, and else to the whole figure."""
    legend = {wrapped(name, 36): handle for name, handle in legend.items() if name}
    if ax is None:
        figure.suptitle(wrapped(title, 56), size=FONT_SIZE + 2, weight="bold")
        if legend:
            _legend_below(figure, legend)
    else:
        ax.set_title(wrapped(title, 56), size=FONT_SIZE + 1)
        if legend:
            ax.legend(legend.values(), legend, fontsize=FONT_SIZE - 2)
    texts = (ax or figure).findobj(Text)
    for text in texts:
        text.set_parse_math(False)
    supply_letters(texts)
    vars(figure)["savefig"] = partial(save_with_fonts, figure)
    if "inline" in pyplot.get_backend():
        # Jupyter asks a cell's result for its HTML, and afterwards draws every figure that is still open.
        vars(figure)["_repr_html_"] = partial(pyplot.close, figure)
    return figure


def _legend_below(figure: Figure, legend: Legend) -> None:
    longest = max(len(line) for name in legend for line in name.splitlines())
    fitting = max(1, 76 // (longest + 6))  # the figure is 76 letters wide, and an entry's symbol takes 6
    across = min(len(legend), fitting)
    figure.legend(
        legend.values(), legend, loc="outside lower center", ncols=across, frameon=False, fontsize=FONT_SIZE - 1
    )


def name_panel(axes: Axes, name: object, across: int = 1) -> None:
    """Write a panel's name above its left corner."""
    axes.set_title(wrapped(name, 60 // across), size=FONT_SIZE, loc="left", parse_math=False)


def wrapped(label: object, width: int) -> str:
    """A label in lines of at most `width` letters. A Chinese or Japanese letter takes the room of two."""
    text = str(label)
    wide = sum(east_asian_width(letter) in "WF" for letter in text)
    mean_width = 1 + wide / max(len(text), 1)
    return textwrap.fill(text, round(width / mean_width))


def padded(limits: tuple[float, float] | None) -> tuple[float, float] | None:
    """An axis's limits, with room for a point that lies on one."""
    if not limits:
        return None
    low, high = limits
    margin = 0.04 * (high - low)
    return low - margin, high + margin


def save_with_fonts(figure: Figure, fname: Any, **options: Any) -> None:
    """`Figure.savefig`, with TrueType fonts in place of the Type 3 that journals refuse."""
    # PdfPages embeds its fonts when it is closed, under the user's settings, and its pages must agree with them.
    with matplotlib.rc_context({} if isinstance(fname, PdfPages) else {"pdf.fonttype": 42, "ps.fonttype": 42}):
        type(figure).savefig(figure, fname, **options)


def supply_letters(texts: list[Text]) -> None:
    """Give each text the fonts that have the letters its own lacks. They stay with it, whoever draws it later."""
    lacking = {text: letters for text in texts if (letters := _letters_lacking(text))}
    if not lacking:
        return
    missing = set().union(*lacking.values())
    families = []
    for entry in sorted(font_manager.fontManager.ttflist, key=_preference):
        if missing and entry.name != _BOXES:
            with suppress(OSError, RuntimeError):  # a font that has been removed, or cannot be read
                font = ft2font.FT2Font(entry.fname)
                found = {letter for letter in missing if font.get_char_index(ord(letter))}
                if found:
                    families.append(entry.name)
                    missing -= found
    if missing:
        if _BOXES in font_manager.get_font_names():
            families.append(_BOXES)
        warn(
            f"Matplotlib knows no font with {''.join(sorted(missing)[:10])}, so the figure shows boxes. Install one, "
            "delete fontlist-*.json in matplotlib.get_cachedir(), and restart Python. For Chinese, Japanese and "
            "Korean that font is Noto Sans CJK: apt install fonts-noto-cjk."
        )
    for text in lacking:
        text.set(fontfamily=[*text.get_fontfamily(), *families], fontweight="normal")  # few have a bold


def _preference(font: font_manager.FontEntry) -> tuple[bool, bool, str]:
    """Matplotlib's own fonts come last, since they are for mathematics, and have only a few letters of a script."""
    return font.fname.startswith(matplotlib.get_data_path()), "Regular" not in font.fname, font.fname


def _letters_lacking(text: Text) -> set[str]:
    if text.get_text().isascii():
        return set()
    font = font_manager.get_font(font_manager.findfont(text.get_fontproperties()))
    return {letter for letter in text.get_text() if letter.isprintable() and not font.get_char_index(ord(letter))}


class Series(NamedTuple):
    """The rows that are drawn in one colour."""

    name: str  # in the legend
    rows: np.ndarray  # true for each of them
    colour: str
    marker: str

    @property
    def style(self) -> dict[str, Any]:
        return {"color": self.colour, "marker": self.marker}


def series_of(table: pd.DataFrame, colour: ColumnNames | None) -> list[Series]:
    """A series for each label of the `colour` columns. A move of the paper's games has the same colour everywhere."""
    labels = labels_of(table, colour)
    names = move_names(table, labels.unique())
    series = []
    for label, other_colour, marker in zip(labels.unique(), cycle(_OTHER_COLOURS), cycle(_MARKERS)):
        rows = (labels == label).to_numpy()
        if names:
            series.append(Series(names[label], rows, MOVE_COLOURS[label], marker))
        else:
            series.append(Series(label, rows, other_colour, marker))
    return series


def require(table: pd.DataFrame, *wanted: ColumnNames | None) -> None:
    """Refuse a table that has no rows, or lacks one of these columns."""
    if table.empty:
        raise StudyError("The table to draw has no rows. Check the filter that made it.")
    for columns in wanted:
        for column in listed(columns):
            if column not in table:
                raise unknown("column", column, map(str, table.columns))


def listed(columns: ColumnNames | None) -> list[str]:
    return [columns] if isinstance(columns, str) else list(columns or [])


def labels_of(table: pd.DataFrame, columns: ColumnNames | None) -> pd.Series:
    """Each row's cells in these columns, as one text."""
    names = listed(columns)
    labels = [_label(names, row) for row in table[names].to_numpy(object)]
    return pd.Series(labels, table.index, dtype="str")


def _label(columns: list[str], cells: np.ndarray) -> str:
    words = []
    for column, cell in zip(columns, cells, strict=True):
        if column in ("player", "seat") and pd.isna(cell):
            continue  # where only some groups are split by seat or player, the others have none
        is_number = isinstance(cell, Real) and pd.notna(cell)
        if is_number and column == "seat":
            words.append(f"seat {cell}".removesuffix(".0"))
        elif is_number and len(columns) > 1 and column != "level":  # it could be taken for another column's
            words.append(f"{column} {cell}")
        else:
            words.append(str(cell))
    return ", ".join(words)


def groups_of(table: pd.DataFrame, columns: ColumnNames | None) -> list[tuple[Any, pd.DataFrame]]:
    """Each label of these columns with its rows, in order of appearance."""
    return list(table.groupby(labels_of(table, columns).to_numpy(), sort=False))


def grouped_by(table: pd.DataFrame, first: str) -> list[str]:
    """The columns that a statistic grouped by, which stand before its `first`, and a `condition` added later."""
    leading = set(table.columns[: list(table).index(first)]) - {"player_id"}
    return [name for name in table.columns if name in leading or name == "condition"]


def telling_apart(
    table: pd.DataFrame, value: str, columns: ColumnNames | None, within: ColumnNames | None = None
) -> list[str]:
    """`columns`, and as many more as it takes to give each row a place of its own `within` a colour, move or round."""
    chosen = listed(columns)
    # Measurements differ from row to row too, and name nothing. They are the numbers from `value` on.
    usual = table.filter(["condition", "player", "seat", "match"])
    texts = table.select_dtypes(exclude="number")
    candidates = dict.fromkeys([*usual, *grouped_by(table, value), *texts])
    places = labels_of(table, chosen + listed(within))
    for name in candidates:
        if places.is_unique:
            break
        finer = labels_of(table, [*chosen, name, *listed(within)])
        if finer.nunique() > places.nunique():
            chosen.append(name)
            places = finer
    if not places.is_unique:
        raise StudyError(
            f"Two rows would be drawn in one place ({places[places.duplicated()].iloc[0]}), and no column tells them "
            'apart. Drop the copy, or name each part before you join them, as in table.assign(part="first").'
        )
    return chosen


def games_with(table: pd.DataFrame, moves: set[str]) -> list[tuple[str, list[str]]]:
    """Of the games that a statistic noted on its table, the name and the moves of those that have these moves."""
    return [(name, legal) for name, legal in table.attrs.get("games", []) if moves <= set(legal)]


def move_names(table: pd.DataFrame, labels: Collection[str]) -> dict[str, str]:
    """The full names of labels that are moves of the paper's games, and else nothing: S may be a user's Stag."""
    moves = set(labels) - {"ties"}
    games = games_with(table, moves)
    if games:
        known = all(name in GAMES and legal == list(GAMES[name].moves) for name, legal in games)
    else:  # a table from elsewhere has only its letters to go by, and one is too few
        known = len(moves) != 1 and any(moves <= set(game.moves) for game in GAMES.values())
    return MOVE_NAMES | {"ties": "Ties"} if known else {}


def as_percent(table: pd.DataFrame, value: str, percent: bool | None) -> bool:
    """Whether to show percentages: as the caller says, or else unless the column holds amounts."""
    if percent is not None:
        return percent
    if value in ("mean", "total", "payoff") or holds_amounts(table, value):
        return False
    return not (np.abs(numbers(table[value])) > 1 + 1e-9).any()


def has_intervals(table: pd.DataFrame) -> bool:
    return "low" in table and "high" in table


def numbers(column: pd.Series) -> np.ndarray:
    """A column of any numeric type as floats, with NaN for what is missing."""
    return column.to_numpy(dtype=float, na_value=np.nan)
