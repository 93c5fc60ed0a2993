"""A table as LaTeX that fits an article's page, and needs only `booktabs`. Sizes here are counted in characters."""

import math
import re
from collections.abc import Iterator, Sequence

import pandas as pd

_PAGE_WIDTH, _PAGE_LINES = 81, 44  # digits of \footnotesize in the article class, with room for a caption
_GAP = 2  # between columns
_LONGEST_WORD = 16
_WIDE = re.compile(r"[A-Zmw%&#@+=<>−≤≥≈]")
_NARROW = re.compile(r"[ijlfrt.,:;()' -]")
_MOST_FLOATS = 8  # LaTeX gives up when many wait for a place
_SIGNS = str.maketrans(
    {sign: f"\\{sign}" for sign in "&%$#_{}"}
    # At the start of a row, LaTeX takes [ or * as part of the line break before it. Its default font lacks the rest.
    | {"[": "{[}", "*": "{*}", "\\": r"\textbackslash{}", "~": r"\textasciitilde{}", "^": r"\textasciicircum{}"}
    | {sign: f"${sign}$" for sign in "<>|"}
    | {"−": "$-$", "≤": r"$\le$", "≥": r"$\ge$", "≈": r"$\approx$"}
)
# A manuscript may put the file inside a table of its own, which then gives the caption.
_FLOAT = r"""\ifinner\def\tableend{}\else\def\tableend{\end{table}}
\begin{table}[htbp]\centering
\caption{%(caption)s}\label{tab:%(label)s}\smallskip
\fi
{\footnotesize\setlength{\tabcolsep}{3pt}%%
%(tabular)s}
\tableend
"""
Rows = Sequence[Sequence[str]]


def table(name: str, head: Sequence[str], rows: Rows, caption: str) -> str:
    """Cells wrap, and what is still too wide or too long for a page is continued in further tables."""
    caption = re.sub(r"^Table \d+\. ", "", caption)  # LaTeX numbers it
    floats: list[str] = []
    for columns in _side_by_side(list(zip(head, *rows, strict=True))):
        widths = _widths(columns)
        top, *body = zip(*columns, strict=True)
        for page in _pages(body, widths):
            styled = pd.DataFrame(page, columns=top).style.hide().format(_cell).format_index(_cell, axis="columns")
            layout = "".join(_column(width / _PAGE_WIDTH) for width in widths)
            parts = {
                "caption": _escaped(f"Continued. {caption}" if floats else caption),
                "label": f"{name}-{len(floats) + 1}" if floats else name,
                "tabular": styled.to_latex(column_format=layout, hrules=True).strip(),
            }
            floats.append(_FLOAT % parts)
    return ("\\ifinner\\else\\clearpage\\fi\n" if len(floats) > _MOST_FLOATS else "\n").join(floats)


def _length(text: str) -> float:
    return len(text) + len(_WIDE.findall(text)) * 0.6 - len(_NARROW.findall(text)) * 0.25


def _narrowest(column: Sequence[str]) -> float:
    return _GAP + min(max(map(_length, " ".join(column).split()), default=0), _LONGEST_WORD)


def _side_by_side(columns: Rows) -> Iterator[Rows]:
    """As many columns as fit, each time after the first, which names the rows."""
    block = list(columns[:1])
    for column in columns[1:]:
        if sum(map(_narrowest, [*block, column])) > _PAGE_WIDTH:
            yield block
            block = block[:1]
        block.append(column)
    if block:
        yield block


def _widths(columns: Rows) -> list[float]:
    """Each column gets its longest word, and the room that is left goes to those whose cells are longer."""
    least = [_narrowest(column) for column in columns]
    more = [_GAP + max(map(_length, column)) - width for column, width in zip(columns, least, strict=True)]
    share = min(1, (_PAGE_WIDTH - sum(least)) / (sum(more) or 1))
    return [width + share * extra for width, extra in zip(least, more, strict=True)]


def _pages(rows: Rows, widths: Sequence[float]) -> Iterator[Rows]:
    page: list[Sequence[str]] = []
    used = 0
    for row in rows:
        lines = max(math.ceil((_length(cell) + _GAP) / width) for cell, width in zip(row, widths, strict=True))
        if page and used + lines > _PAGE_LINES:
            yield page
            page, used = [], 0
        page.append(row)
        used += lines
    yield page


def _column(share: float) -> str:
    return rf"p{{\dimexpr {math.floor(share * 1000) / 1000}\linewidth-2\tabcolsep\relax}}"


def _cell(text: str) -> str:
    """Ragged on the right, by hand, since LaTeX's own command takes over the one that ends a row."""
    return rf"\rightskip 0pt plus 1fil\relax {_escaped(text)}"


def _escaped(text: str) -> str:
    """A word that is too long for a column may break anywhere."""
    joints = ((word, r"\allowbreak{}" if _length(word) > _LONGEST_WORD else "") for word in text.split())
    return " ".join(joint.join(letter.translate(_SIGNS) for letter in word) for word, joint in joints)
