"""What every figure shares: its size, its fonts, its title and its legend."""

import math
import textwrap
from contextlib import suppress
from functools import partial
from typing import Any
from unicodedata import east_asian_width

import matplotlib
from matplotlib import font_manager, ft2font, pyplot
from matplotlib.axes import Axes
from matplotlib.backends.backend_pdf import PdfPages
from matplotlib.figure import Figure
from matplotlib.text import Text

from llmgames.errors import StudyError, warn

FONT_SIZE = 12
LINE: dict[str, Any] = {"color": "#555555", "linestyle": "--", "linewidth": 1.2, "zorder": 1.5}
BAND: dict[str, Any] = {"color": "#E2E2E2", "linewidth": 0, "zorder": 0}
MARK: dict[str, Any] = {"marker": "D", "linestyle": "", "color": "black", "fillstyle": "none", "zorder": 4}
_WIDTH = 7.2  # inches
# It draws a box for any letter. Naming it stops Matplotlib from warning of each letter whenever the figure is saved.
_BOXES = "Last Resort High-Efficiency"

Legend = dict[str, Any]  # what is drawn beside each name. An entry with no name is left out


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
