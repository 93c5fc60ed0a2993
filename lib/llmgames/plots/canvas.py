"""What every figure shares: its axes, title, legend and fonts, and how a table's rows get their labels and colours."""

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

ColumnNames = str | Sequence[str] | None
Legend = dict[str, Any]  # what is drawn beside each name. An entry with no name is left out
Style = dict[str, Any]  # keyword arguments for Matplotlib

FONT_SIZE = 12
LINE_STYLE: Style = {"color": "#555555", "linestyle": "--", "linewidth": 1.2, "zorder": 1.5}
BAND_STYLE: Style = {"color": "#E2E2E2", "linewidth": 0, "zorder": 0}
MARK_STYLE: Style = {"marker": "D", "linestyle": "", "color": "black", "fillstyle": "none", "zorder": 4}

MOVE_NAMES = {move: name for game in GAMES.values() for move, name in zip(game.moves, game.names, strict=True)}
# Okabe and Ito's colours are kept for moves. Other groups take Paul Tol's, and differ in shape too.
MOVE_COLOURS = {"R": "#D55E00", "P": "#0072B2", "S": "#009E73", "C": "#56B4E9", "D": "#E69F00", "ties": "#222222"}
_OTHER_COLOURS = ("#332288", "#CC6677", "#999933", "#44AA99", "#882255", "#777777")
_MARKERS = "os^vPX*"

_WIDTH_INCHES = 7.2
# It draws a box for any letter. Naming it stops Matplotlib from warning of each letter whenever the figure is saved.
_BOX_FONT = "Last Resort High-Efficiency"


# Starting and finishing a figure


def start_figure(ax: Axes | None, height: float, panels: int = 1, across: int = 1) -> tuple[Figure, list[Axes]]:
    """Make a figure, `height` inches tall, with an axes for each panel. Given the caller's `ax`, use that instead."""
    if ax:
        if panels > 1:
            raise StudyError(f"One axes cannot hold {panels} panels. Leave out ax=, or pass the rows of one panel.")
        return ax.get_figure(root=True), [ax]  # type: ignore[return-value]
    figure = pyplot.figure(figsize=(_WIDTH_INCHES, height))
    figure.set_layout_engine("constrained", w_pad=0.08, h_pad=0.08)
    down = math.ceil(panels / across)
    for place in range(panels):
        axes = figure.add_subplot(down, across, place + 1)
        axes.spines[["top", "right"]].set_visible(False)
        axes.tick_params(labelsize=FONT_SIZE - 1)
    return figure, figure.axes


def finish_figure(figure: Figure, ax: Axes | None, title: str, legend: Legend) -> Figure:
    """Add the title and the legend, to the caller's `ax` or else to the whole figure, and make it ready to save."""
    title = wrapped(title, 56)
    legend = {wrapped(name, 36): handle for name, handle in legend.items() if name}
    if ax:
        ax.set_title(title, size=FONT_SIZE + 1)
        if legend:
            ax.legend(legend.values(), legend, fontsize=FONT_SIZE - 2)
    else:
        figure.suptitle(title, size=FONT_SIZE + 2, weight="bold")
        if legend:
            _add_legend_below(figure, legend)

    texts = (ax or figure).findobj(Text)
    for text in texts:
        text.set_parse_math(False)  # a label's dollar signs are not mathematics
    supply_letters(texts)
    vars(figure)["savefig"] = partial(save_with_fonts, figure)
    if "inline" in pyplot.get_backend():
        # Jupyter asks a cell's result for its HTML, and afterwards draws every figure that is still open.
        vars(figure)["_repr_html_"] = partial(pyplot.close, figure)
    return figure


def _add_legend_below(figure: Figure, legend: Legend) -> None:
    """Put the legend under the panels, with as many entries to a line as fit."""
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
    """Break a label into lines of at most `width` letters. A Chinese or Japanese letter takes the room of two."""
    text = str(label)
    wide_letters = sum(east_asian_width(letter) in "WF" for letter in text)
    mean_width = 1 + wide_letters / max(len(text), 1)
    return textwrap.fill(text, round(width / mean_width))


def padded(limits: tuple[float, float] | None) -> tuple[float, float] | None:
    """Widen an axis's limits a little, to leave room for a point that lies on one."""
    if not limits:
        return None
    low, high = limits
    margin = 0.04 * (high - low)
    return low - margin, high + margin


# Reading the table


def require_columns(table: pd.DataFrame, *wanted: ColumnNames) -> None:
    """Refuse a table that has no rows, or lacks one of these columns."""
    if table.empty:
        raise StudyError("The table to draw has no rows. Check the filter that made it.")
    for columns in wanted:
        for column in column_list(columns):
            if column not in table:
                raise unknown("column", column, map(str, table.columns))


def column_list(columns: ColumnNames) -> list[str]:
    """Turn an argument that names one column, several or none into a list."""
    return [columns] if isinstance(columns, str) else list(columns or [])


def floats(table: pd.DataFrame, column: str) -> np.ndarray:
    """Read a column of any numeric type as floats, with NaN for what is missing."""
    return table[column].to_numpy(dtype=float, na_value=np.nan)


def has_intervals(table: pd.DataFrame) -> bool:
    """Whether the table gives the ends of an interval for each row."""
    return "low" in table and "high" in table


def shows_percent(table: pd.DataFrame, value: str, percent: bool | None) -> bool:
    """Whether an axis shows percentages. Unless the caller's `percent` says, it does for all but amounts."""
    if percent is not None:
        return percent
    if value in ("mean", "total", "payoff") or holds_amounts(table, value):
        return False
    beyond_one = np.abs(floats(table, value)) > 1 + 1e-9
    return not beyond_one.any()


# Labels


def row_labels(table: pd.DataFrame, columns: ColumnNames) -> pd.Series:
    """Label each row with its cells in these columns, as in "P1, seat 2"."""
    columns = column_list(columns)
    labels = [_row_label(columns, cells) for cells in table[columns].to_numpy(object)]
    return pd.Series(labels, table.index, dtype="str")


def _row_label(columns: list[str], cells: np.ndarray) -> str:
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


def split_by_label(table: pd.DataFrame, columns: ColumnNames) -> list[tuple[Any, pd.DataFrame]]:
    """Split a table by its labels in these columns, into pairs of a label and its rows, in order of appearance."""
    return list(table.groupby(row_labels(table, columns).to_numpy(), sort=False))


def grouping_columns(table: pd.DataFrame, before: str) -> list[str]:
    """Find the columns that a statistic grouped by. They stand `before` its own, but for a `condition` added later."""
    leading = set(table.columns[: list(table).index(before)]) - {"player_id"}
    return [name for name in table.columns if name in leading or name == "condition"]


def identifying_columns(table: pd.DataFrame, value: str, chosen: ColumnNames, within: ColumnNames) -> list[str]:
    """Add to the `chosen` columns until no two rows would be drawn in one place.

    Rows that differ in the columns `within`, such as the colour, the move or the round, are apart already.
    """
    chosen = column_list(chosen)
    within = column_list(within)
    # The numbers from `value` on are no candidates. They are measurements, which tell rows apart but name nothing.
    usual = table.filter(["condition", "player", "seat", "match"])
    texts = table.select_dtypes(exclude="number")
    candidates = dict.fromkeys([*usual, *grouping_columns(table, value), *texts])
    places = row_labels(table, chosen + within)
    for candidate in candidates:
        if places.is_unique:
            break
        finer = row_labels(table, [*chosen, candidate, *within])
        if finer.nunique() > places.nunique():
            chosen.append(candidate)
            places = finer
    if not places.is_unique:
        raise StudyError(
            f"Two rows would be drawn in one place ({places[places.duplicated()].iloc[0]}), and no column tells them "
            'apart. Drop the copy, or name each part before you join them, as in table.assign(part="first").'
        )
    return chosen


# Colours, and the names of moves


class ColourGroup(NamedTuple):
    """The rows of a table that are drawn in one colour."""

    name: str  # in the legend
    rows: np.ndarray  # a mask over the table
    colour: str
    style: Style  # that colour, and the shape of its points


def colour_groups(table: pd.DataFrame, columns: ColumnNames) -> list[ColourGroup]:
    """Give each label in these columns a colour. A move of the paper's games has the same one in every figure."""
    labels = row_labels(table, columns)
    names = move_names(table, labels.unique())
    groups = []
    for label, other_colour, marker in zip(labels.unique(), cycle(_OTHER_COLOURS), cycle(_MARKERS)):
        rows = (labels == label).to_numpy()
        colour = MOVE_COLOURS[label] if names else other_colour
        groups.append(ColourGroup(names.get(label, label), rows, colour, {"color": colour, "marker": marker}))
    return groups


def move_names(table: pd.DataFrame, labels: Collection[str]) -> dict[str, str]:
    """Map letters to full names if the labels are moves of the paper's games. If not, map none: S may be a Stag."""
    moves = set(labels) - {"ties"}
    games = games_with(table, moves)
    if games:
        are_the_papers = all(name in GAMES and legal == list(GAMES[name].moves) for name, legal in games)
    else:  # a table from elsewhere has only its letters to go by, and one is too few
        are_the_papers = len(moves) != 1 and any(moves <= set(game.moves) for game in GAMES.values())
    return MOVE_NAMES | {"ties": "Ties"} if are_the_papers else {}


def games_with(table: pd.DataFrame, moves: set[str]) -> list[tuple[str, list[str]]]:
    """List the name and legal moves of each game that a statistic noted on its table, if it has all these `moves`."""
    return [(name, legal) for name, legal in table.attrs.get("games", []) if moves <= set(legal)]


# Fonts


def save_with_fonts(figure: Figure, fname: Any, **options: Any) -> None:
    """Save a figure with TrueType fonts, in place of the Type 3 that journals refuse."""
    # PdfPages embeds its fonts when it is closed, under the user's settings, and its pages must agree with them.
    settings: Any = {} if isinstance(fname, PdfPages) else {"pdf.fonttype": 42, "ps.fonttype": 42}
    with matplotlib.rc_context(settings):
        type(figure).savefig(figure, fname, **options)


def supply_letters(texts: list[Text]) -> None:
    """Give each text the fonts that have the letters its own lacks. They stay with it, whoever draws it later."""
    incomplete = list(filter(_letters_lacking, texts))
    if incomplete:
        families = _families_with(set().union(*map(_letters_lacking, incomplete)))
        for text in incomplete:
            text.set(fontfamily=text.get_fontfamily() + families, fontweight="normal")  # few have a bold


def _letters_lacking(text: Text) -> set[str]:
    """Find the letters of a text that its font cannot draw."""
    letters = text.get_text()
    if letters.isascii():
        return set()
    font = font_manager.get_font(font_manager.findfont(text.get_fontproperties()))
    return {letter for letter in letters if letter.isprintable() and not font.get_char_index(ord(letter))}


def _families_with(letters: set[str]) -> list[str]:
    """Choose installed fonts that have these letters between them, and warn of any letter that none has."""
    families = []
    for entry in sorted(font_manager.fontManager.ttflist, key=_font_order):
        if letters and entry.name != _BOX_FONT:
            with suppress(OSError, RuntimeError):  # a font that has been removed, or cannot be read
                font = ft2font.FT2Font(entry.fname)
                supplied = {letter for letter in letters if font.get_char_index(ord(letter))}
                if supplied:
                    families.append(entry.name)
                    letters -= supplied
    if letters:
        if _BOX_FONT in font_manager.get_font_names():
            families.append(_BOX_FONT)
        warn(
            f"Matplotlib knows no font with {''.join(sorted(letters)[:10])}, so the figure shows boxes. Install one, "
            "delete fontlist-*.json in matplotlib.get_cachedir(), and restart Python. For Chinese, Japanese and "
            "Korean that font is Noto Sans CJK: apt install fonts-noto-cjk."
        )
    return families


def _font_order(font: font_manager.FontEntry) -> tuple[bool, bool, str]:
    """Sort regular fonts first, and Matplotlib's own last: they are for mathematics, and have few of a script."""
    return font.fname.startswith(matplotlib.get_data_path()), "Regular" not in font.fname, font.fname
