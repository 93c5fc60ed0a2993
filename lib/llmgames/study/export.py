"""Tables, figures and the replies behind them, as files for a manuscript. Whatever text they hold stays text."""

import re
from collections.abc import Sequence
from io import BytesIO
from pathlib import Path
from typing import Any

import pandas as pd

from llmgames import store
from llmgames.asks.identity import Draw
from llmgames.replay.states import ExperimentState
from llmgames.study.folder import file_name

_FORMULA_STARTS = ("=", "+", "-", "@", "\t", "\r")
_PAGE_WIDTH = 81  # in digits of \footnotesize, in the article class
_LONGEST_WORD = 16  # in the same digits. A longer word may break anywhere
_PADDING = 2  # in the same digits, for each column
_MOST_ROWS = 60  # more would shrink past reading
_LATEX_SIGNS = str.maketrans(
    {sign: f"\\{sign}" for sign in "&%$#_{}"}
    # At the start of a row, LaTeX takes [ or * as part of the line break before it. Its default font lacks the rest.
    | {"[": "{[}", "*": "{*}", "\\": r"\textbackslash{}", "~": r"\textasciitilde{}", "^": r"\textasciicircum{}"}
    | {sign: f"${sign}$" for sign in "<>|"}
    | {"−": "$-$", "≤": r"$\le$", "≥": r"$\ge$", "≈": r"$\approx$"}
)
# A manuscript may put the file inside a table of its own, which then gives the caption.
_LATEX_FLOAT = r"""\ifinner\def\tableend{}\else\def\tableend{\end{table}}
\begin{table}[htbp]\centering
\caption{%(caption)s}\label{%(label)s}\smallskip
\fi
{\footnotesize\setlength{\tabcolsep}{3pt}\sbox0{%%
%(tabular)s}%%
\ifdim\wd0>\linewidth\sbox0{\resizebox{\linewidth}{!}{\usebox0}}\fi
\ifdim\dimexpr\ht0+\dp0>.85\textheight\sbox0{\resizebox*{!}{.85\textheight}{\usebox0}}\fi
\usebox0}
\tableend
"""


def save_replies(folder: Path, states: Sequence[ExperimentState]) -> None:
    """Add the replies that some experiments used to the folder's `data/reference/`."""
    reference = store.reference_folder(folder)
    for state in states:
        if replies := state.replies():
            stem = state.experiment.file_stem
            rows = store.read(reference, stem) | {Draw.of(row): row for row in replies}
            store.write(reference / f"{stem}.parquet", rows.values())


def as_text(table: pd.DataFrame) -> dict[str, Any]:
    """Return a table's headings and rows as text, under `head` and `rows`."""
    text = flattened(table).astype(object).map(_text_cell)
    return {"head": [str(column) for column in text], "rows": text.to_numpy().tolist()}


def flattened(table: pd.DataFrame) -> pd.DataFrame:
    """Turn a table's index into columns, unless it only counts the rows, and join its rows of headings into one."""
    only_counts_rows = not any(table.index.names) and pd.api.types.is_integer_dtype(table.index)
    table = table.reset_index(drop=only_counts_rows, allow_duplicates=True)
    headings = [" ".join(map(str, name)).strip() if isinstance(name, tuple) else name for name in table]
    return table.set_axis(headings, axis="columns")


def save_table(folder: Path, name: str, data: pd.DataFrame, caption: str, text: dict[str, Any]) -> list[str]:
    """Write flattened `data` as CSV, and the `text` that `as_text` gave as LaTeX. Returns the files' names."""
    name = file_name(name)
    csv = folder / f"{name}.csv"
    tex = folder / f"{name}.tex"
    cells = data.astype(object).map(_csv_cell).rename(columns=_csv_cell)
    with store.writing_to(csv):
        cells.to_csv(csv, index=False, lineterminator="\n")
        tex.write_text(_latex(f"tab:{name}", caption, **text), "utf-8")
    return [csv.name, tex.name]


def screen_png(figure: Any) -> bytes:
    """Draw a figure as a PNG for the screen."""
    _keep_dollars_as_text(figure)
    png = BytesIO()
    figure.savefig(png, format="png", dpi=100, metadata={"Software": None})
    return png.getvalue()


def save_figure(folder: Path, name: str, figure: Any, model_line: str) -> list[str]:
    """Write a figure as PNG and PDF, with any `model_line` in a strip above it. Returns the files' names."""
    from matplotlib.transforms import Bbox

    from llmgames.plots.canvas import save_with_fonts, supply_letters

    png = folder / f"{file_name(name)}.png"
    pdf = png.with_suffix(".pdf")
    label = figure.text(0.99, 1, model_line, ha="right", va="bottom", size=9, color="#444444", in_layout=False)
    supply_letters([label])
    _keep_dollars_as_text(figure)
    with_strip = {"bbox_inches": Bbox([[0, 0], figure.get_size_inches() + (0, 0.2)])} if model_line else {}
    with store.writing_to(png):
        figure.savefig(png, dpi=200, metadata={"Software": None}, **with_strip)
        figure.set_layout_engine("none")  # it is laid out now, and doing so again is half of each save
        save_with_fonts(figure, pdf, metadata={"CreationDate": None}, **with_strip)
    label.remove()
    return [png.name, pdf.name]


def _keep_dollars_as_text(figure: Any) -> None:
    """Stop Matplotlib from setting what stands between two dollar signs as mathematics."""
    from matplotlib.text import Text

    for text in figure.findobj(Text):
        text.set_parse_math(False)
    for axes in figure.axes:
        for axis in axes.xaxis, axes.yaxis:
            if axis.get_scale() != "linear":  # Matplotlib writes its powers of ten as mathematics
                for tick in axis.get_ticklabels(which="both"):
                    tick.set_parse_math(True)


def _text_cell(value: Any) -> str:
    if pd.api.types.is_scalar(value) and pd.isna(value):
        return "n/a"
    if isinstance(value, float):
        return f"{value:,.0f}" if value.is_integer() or abs(value) >= 1000 else f"{value:.3g}"
    return str(value)


def _csv_cell(value: Any) -> Any:
    if isinstance(value, float):
        return float(f"{value:.10g}")  # platforms differ in the digits after these
    if isinstance(value, str) and value.startswith(_FORMULA_STARTS):
        return f"'{value}"  # the apostrophe stops a spreadsheet from running it
    return value


def _latex(label: str, caption: str, head: list[str], rows: list[list[str]]) -> str:
    """Write a table whose cells wrap. LaTeX shrinks one that is still too large, and breaks a long one over pages."""
    caption = _escaped(re.sub(r"^Table \d+\. ", "", caption))  # LaTeX numbers it
    is_long = len(rows) > _MOST_ROWS
    widths = _column_widths(list(zip(head, *rows, strict=True)))
    # A table that runs over pages cannot shrink as a whole, so each of its cells shrinks by this factor.
    shrink = max(1, sum(widths) / _PAGE_WIDTH) if is_long else 1

    def cell(text: str) -> str:
        # Ragged on the right by hand, since LaTeX's own command takes over the one that ends a row.
        text = rf"\rightskip 0pt plus 1fil\relax {_escaped(text)}"
        if shrink == 1:
            return text
        return rf"\resizebox{{\linewidth}}{{!}}{{\parbox[t]{{{shrink:.2f}\linewidth}}{{{text}}}}}"

    styled = pd.DataFrame(rows, columns=head).style.hide().format(cell).format_index(cell, axis="columns")
    shares = [width / _PAGE_WIDTH / shrink - 0.0005 for width in widths]  # so that three places round down
    layout = "".join(rf"p{{\dimexpr {share:.3f}\linewidth-2\tabcolsep\relax}}" for share in shares)
    if is_long:
        body = styled.to_latex(column_format=layout, hrules=True, environment="longtable", caption=caption, label=label)
        return rf"{{\footnotesize\setlength{{\tabcolsep}}{{{3 / shrink:.2f}pt}}{body}}}"
    tabular = styled.to_latex(column_format=layout, hrules=True).strip()
    return _LATEX_FLOAT % {"caption": caption, "label": label, "tabular": tabular}


def _column_widths(columns: Sequence[Sequence[str]]) -> list[float]:
    """Give each column room for its longest word, and share the rest of the page among those with longer cells."""
    least_widths = []
    shortfalls = []  # what each column would need besides, for no cell to wrap
    for cells in columns:
        longest_word = max(map(_width, " ".join(cells).split()), default=0)
        least = _PADDING + min(longest_word, _LONGEST_WORD)
        least_widths.append(least)
        shortfalls.append(_PADDING + max(map(_width, cells)) - least)
    spare = max(_PAGE_WIDTH - sum(least_widths), _PAGE_WIDTH / 4)  # better smaller than a word a line
    share = min(1, spare / (sum(shortfalls) or 1))
    return [least + share * shortfall for least, shortfall in zip(least_widths, shortfalls, strict=True)]


def _width(text: str) -> float:
    """Estimate how many digits wide a text is in print."""
    wide = re.findall(r"[A-Zmw%&#@+=<>−≤≥≈]", text)
    narrow = re.findall(r"[ijlfrt.,:;()' -]", text)
    return len(text) + 0.6 * len(wide) - 0.25 * len(narrow)


def _escaped(text: str) -> str:
    """Write text as LaTeX, without control characters. A word that is too long for a column may break anywhere."""
    words = []
    for word in re.split("(?<=[ -])", " ".join(text.split())):  # LaTeX already breaks after a space or a hyphen
        between_letters = r"\allowbreak{}" if _width(word.strip()) > _LONGEST_WORD else ""
        words.append(between_letters.join(letter.translate(_LATEX_SIGNS) for letter in word if letter.isprintable()))
    return "".join(words)
