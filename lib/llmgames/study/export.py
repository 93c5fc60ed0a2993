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
_PAGE_WIDTH, _LONGEST_WORD = 81, 16  # in digits of \footnotesize, in the article class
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
    """A table's headings and rows as text, under `head` and `rows`."""
    text = flat(table).astype(object).map(_cell)
    return {"head": [str(column) for column in text], "rows": text.to_numpy().tolist()}


def flat(table: pd.DataFrame) -> pd.DataFrame:
    """The table with a meaningful index as columns, and one row of headings."""
    only_counts_rows = not any(table.index.names) and pd.api.types.is_integer_dtype(table.index)
    table = table.reset_index(drop=only_counts_rows, allow_duplicates=True)
    headings = [" ".join(map(str, name)).strip() if isinstance(name, tuple) else name for name in table]
    return table.set_axis(headings, axis="columns")


def _cell(value: Any) -> str:
    if pd.api.types.is_scalar(value) and pd.isna(value):
        return "n/a"
    if isinstance(value, float):
        return f"{value:,.0f}" if value.is_integer() or abs(value) >= 1000 else f"{value:.3g}"
    return str(value)


def save_table(folder: Path, name: str, data: pd.DataFrame, shown: dict[str, Any]) -> list[str]:
    """Write `data`, which is `flat`, as CSV, and the text in `shown` as LaTeX. Returns the files' names."""
    name = file_name(name)
    cells = data.astype(object).map(_csv_cell).rename(columns=_csv_cell)
    with store.writing_to(folder / f"{name}.csv"):
        cells.to_csv(folder / f"{name}.csv", index=False, lineterminator="\n")
        (folder / f"{name}.tex").write_text(_latex(name, shown["caption"], shown["head"], shown["rows"]), "utf-8")
    return [f"{name}.csv", f"{name}.tex"]


def _csv_cell(value: Any) -> Any:
    """Floats are cut where platforms start to differ. An apostrophe stops a spreadsheet from running a formula."""
    if isinstance(value, float):
        return float(f"{value:.10g}")
    return f"'{value}" if isinstance(value, str) and value.startswith(_FORMULA_STARTS) else value


def _latex(name: str, caption: str, head: list[str], rows: list[list[str]]) -> str:
    """A table whose cells wrap. LaTeX shrinks one that is still too large, and breaks a long one over pages."""
    caption, label = _escaped(re.sub(r"^Table \d+\. ", "", caption)), f"tab:{name}"  # LaTeX numbers it
    is_long = len(rows) > _MOST_ROWS
    widths = _widths(list(zip(head, *rows, strict=True)))
    # A table that runs over pages cannot shrink as a whole, so each of its cells does.
    excess = max(1, sum(widths) / _PAGE_WIDTH) if is_long else 1

    def cell(text: str) -> str:
        # Ragged on the right by hand, since LaTeX's own command takes over the one that ends a row.
        text = rf"\rightskip 0pt plus 1fil\relax {_escaped(text)}"
        return (
            rf"\resizebox{{\linewidth}}{{!}}{{\parbox[t]{{{excess:.2f}\linewidth}}{{{text}}}}}" if excess > 1 else text
        )

    styled = pd.DataFrame(rows, columns=head).style.hide().format(cell).format_index(cell, axis="columns")
    shares = [width / _PAGE_WIDTH / excess - 0.0005 for width in widths]
    layout = "".join(rf"p{{\dimexpr {share:.3f}\linewidth-2\tabcolsep\relax}}" for share in shares)
    if is_long:
        body = styled.to_latex(column_format=layout, hrules=True, environment="longtable", caption=caption, label=label)
        return rf"{{\footnotesize\setlength{{\tabcolsep}}{{{3 / excess:.2f}pt}}{body}}}"
    tabular = styled.to_latex(column_format=layout, hrules=True).strip()
    return _LATEX_FLOAT % {"caption": caption, "label": label, "tabular": tabular}


def _widths(columns: Sequence[Sequence[str]]) -> list[float]:
    """Each column gets room for its longest word, and what is left of the page goes to those with longer cells."""
    longest_words = [max(map(_length, " ".join(column).split()), default=0) for column in columns]
    least = [2 + min(length, _LONGEST_WORD) for length in longest_words]
    wanted = [2 + max(map(_length, column)) - width for column, width in zip(columns, least, strict=True)]
    room = max(_PAGE_WIDTH - sum(least), _PAGE_WIDTH / 4)  # better smaller than a word a line
    share = min(1, room / (sum(wanted) or 1))
    return [width + share * more for width, more in zip(least, wanted, strict=True)]


def _length(text: str) -> float:
    """Roughly how many digits wide a text is."""
    wide, narrow = re.findall(r"[A-Zmw%&#@+=<>−≤≥≈]", text), re.findall(r"[ijlfrt.,:;()' -]", text)
    return len(text) + 0.6 * len(wide) - 0.25 * len(narrow)


def _escaped(text: str) -> str:
    """Text as LaTeX, without control characters. A word that is too long for a column may break anywhere."""
    parts = []
    for part in re.split("(?<=[ -])", " ".join(text.split())):  # LaTeX already breaks after a space or a hyphen
        joint = r"\allowbreak{}" if _length(part.strip()) > _LONGEST_WORD else ""
        parts.append(joint.join(letter.translate(_LATEX_SIGNS) for letter in part if letter.isprintable()))
    return "".join(parts)


def picture_of(figure: Any) -> bytes:
    """A figure as a PNG for the screen."""
    _keep_dollars_as_text(figure)
    png = BytesIO()
    figure.savefig(png, format="png", dpi=100, metadata={"Software": None})
    return png.getvalue()


def save_figure(folder: Path, name: str, figure: Any, line: str) -> list[str]:
    """Write a figure as PNG and PDF, with any `line` of text in a strip above it. Returns the files' names."""
    from matplotlib.transforms import Bbox

    from llmgames.plots.canvas import save_with_fonts, supply_letters

    png, pdf = (f"{file_name(name)}.{kind}" for kind in ("png", "pdf"))
    credit = figure.text(0.99, 1, line, ha="right", va="bottom", size=9, color="#444444")
    credit.set_in_layout(False)
    supply_letters([credit])
    _keep_dollars_as_text(figure)
    area = {"bbox_inches": Bbox([[0, 0], figure.get_size_inches() + (0, 0.2)])} if line else {}
    with store.writing_to(folder / png):
        figure.savefig(folder / png, dpi=200, metadata={"Software": None}, **area)
        figure.set_layout_engine("none")  # it is laid out now, and doing so again is half of each save
        save_with_fonts(figure, folder / pdf, metadata={"CreationDate": None}, **area)
    credit.remove()
    return [png, pdf]


def _keep_dollars_as_text(figure: Any) -> None:
    from matplotlib.text import Text

    for text in figure.findobj(Text):
        text.set_parse_math(False)
    for axis in (axis for axes in figure.axes for axis in (axes.xaxis, axes.yaxis) if axis.get_scale() != "linear"):
        for tick in axis.get_ticklabels(which="both"):  # Matplotlib writes their powers of ten as mathematics
            tick.set_parse_math(True)
