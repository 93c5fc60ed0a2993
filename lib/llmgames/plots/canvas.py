"""What every figure shares: its size, its type, its title and its legend."""

import textwrap
from functools import partial
from typing import Any
from unicodedata import east_asian_width

from matplotlib import pyplot
from matplotlib.axes import Axes
from matplotlib.figure import Figure
from matplotlib.text import Text

from llmgames.errors import StudyError
from llmgames.fonts import save_with_fonts, supply_letters

_WIDTH, TYPE = 7.2, 12
LINE: dict[str, Any] = {"color": "#555555", "linestyle": "--", "linewidth": 1.2, "zorder": 1.5}
BAND: dict[str, Any] = {"color": "#E2E2E2", "linewidth": 0, "zorder": 0}
MARK: dict[str, Any] = {"marker": "D", "linestyle": "", "color": "black", "fillstyle": "none", "zorder": 4}


def wrapped(text: object, width: int) -> str:
    wide = sum(east_asian_width(letter) in "WF" for letter in str(text))  # each takes the room of two letters
    return textwrap.fill(str(text), round(width / (1 + wide / max(len(str(text)), 1))))


def padded(limits: tuple[float, float] | None) -> tuple[float, float] | None:
    """Room for a point that lies on a limit."""
    return limits and (limits[0] - 0.04 * (limits[1] - limits[0]), limits[1] + 0.04 * (limits[1] - limits[0]))


def canvas(ax: Axes | None, height: float, panels: int = 1, across: int = 1) -> tuple[Figure, list[Axes]]:
    if ax is not None:
        if panels > 1:
            raise StudyError(f"One axes cannot hold {panels} panels. Leave out ax=, or pass the rows of one panel.")
        return ax.get_figure(root=True), [ax]  # type: ignore[return-value]
    figure = pyplot.figure(figsize=(_WIDTH, height))
    figure.set_layout_engine("constrained", w_pad=0.08, h_pad=0.08)
    all_axes = [figure.add_subplot(-(-panels // across), across, place + 1) for place in range(panels)]
    for axes in all_axes:
        axes.spines[["top", "right"]].set_visible(False)
        axes.tick_params(labelsize=TYPE - 1)
    return figure, all_axes


def finish(figure: Figure, ax: Axes | None, title: str, key: dict[str, Any]) -> Figure:
    """Add the title and the legend: to the caller's axes if there is one, and else to the whole figure."""
    key = {wrapped(name, 36): handle for name, handle in key.items() if name}
    if ax is None:
        figure.suptitle(wrapped(title, 56), size=TYPE + 2, weight="bold")
    else:
        ax.set_title(wrapped(title, 56), size=TYPE + 1)
    if key and ax is None:
        longest = max(len(line) for name in key for line in name.splitlines())
        across = min(len(key), max(1, 76 // (longest + 6)))
        figure.legend(key.values(), key, loc="outside lower center", ncols=across, frameon=False, fontsize=TYPE - 1)
    elif key and ax is not None:
        ax.legend(key.values(), key, fontsize=TYPE - 2)
    texts = (ax or figure).findobj(Text)
    for text in texts:
        text.set_parse_math(False)
    supply_letters(texts)
    vars(figure)["savefig"] = partial(save_with_fonts, figure)
    if "inline" in pyplot.get_backend():
        # Jupyter asks a cell's result for its HTML, and afterwards draws every figure that is still open.
        vars(figure)["_repr_html_"] = partial(pyplot.close, figure)
    return figure
