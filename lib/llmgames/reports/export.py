"""Tables and figures as HTML and as files for a manuscript. Whatever text they hold stays text."""

import html
import io
import re
from pathlib import Path
from typing import Any

import pandas as pd

_FORMULA_STARTS = ("=", "+", "-", "@", "\t", "\r")


def file_name(text: str) -> str:
    return re.sub(r"[^\w-]+", "-", text)[:80].strip("-") or "unnamed"


def escape(text: object) -> str:
    # JupyterLab typesets what stands between two dollar signs, unless they are in different elements.
    return html.escape(str(text)).replace("$", "<span>$</span>")


def _cell(value: Any) -> str:
    if pd.api.types.is_scalar(value) and pd.isna(value):
        return "n/a"
    if isinstance(value, float):
        return f"{value:,.0f}" if value.is_integer() or abs(value) >= 1000 else f"{value + 0:.3g}"
    return str(value)


def as_text(table: pd.DataFrame) -> pd.DataFrame:
    """The table with every cell as it is shown, and a named index as columns."""
    return _flat(table).astype(object).map(_cell).rename(columns=str)


def _flat(table: pd.DataFrame) -> pd.DataFrame:
    flat = table.reset_index(drop=not any(table.index.names) and pd.api.types.is_integer_dtype(table.index))
    return flat.set_axis([" ".join(map(str, c)).strip() if isinstance(c, tuple) else c for c in flat], axis="columns")


def _prose(text: pd.DataFrame) -> list[bool]:
    return [text[column].str.len().max() > 40 for column in text]


def table_html(text: pd.DataFrame, caption: str) -> str:
    # Cells of prose wrap. Others do not, so that a number is never parted from its interval.
    wraps = _prose(text)
    styles = [
        "text-align:left;" + ("min-width:11em;overflow-wrap:anywhere" if wrap else "white-space:nowrap")
        for wrap in wraps
    ]
    head = "".join(f'<th scope="col" style="text-align:left">{escape(column)}</th>' for column in text)
    rows = "".join(
        "<tr>"
        + "".join(f'<td style="{s}">{escape(cell)}</td>' for cell, s in zip(row, styles, strict=True))
        + "</tr>\n"
        for row in text.itertuples(index=False)
    )
    kind = "prose" if wraps and wraps[-1] else "numbers"
    table = f'<table class="{kind}"><thead><tr>{head}</tr></thead>\n<tbody>{rows}</tbody></table>'
    return f'<p class="caption">{escape(caption)}</p><div class="table" style="overflow-x:auto">{table}</div>'


def write_table(folder: Path, name: str, data: pd.DataFrame, text: pd.DataFrame) -> None:
    flat = _flat(data).astype(object).map(_defused).rename(columns=_defused)
    flat.to_csv(folder / f"{file_name(name)}.csv", index=False, lineterminator="\n")
    one_line = text.replace(r"\s+", " ", regex=True)
    styler = one_line.style.hide().format(_braced, escape="latex").format_index(_braced, escape="latex", axis=1)
    prose = _prose(text)
    columns = "".join(rf"p{{{0.75 / sum(prose):.2f}\linewidth}}" if wraps else "l" for wraps in prose)
    (folder / f"{file_name(name)}.tex").write_text(styler.to_latex(hrules=True, column_format=columns), "utf-8")


def _defused(value: Any) -> Any:
    """A spreadsheet would run such a cell as a formula. Floats are cut where platforms start to differ."""
    if isinstance(value, float):
        return float(f"{value:.10g}")
    return f"'{value}" if isinstance(value, str) and value.startswith(_FORMULA_STARTS) else value


def _braced(text: Any) -> str:
    # At the start of a row, LaTeX takes [ or * as part of the line break before it. Its default font lacks < > and |.
    signs = {"[": "{[}", "*": "{*}", "<": r"\textless{}", ">": r"\textgreater{}", "|": r"\textbar{}"}
    return str(text).translate(str.maketrans(signs))


def write_figure(folder: Path, name: str, figure: Any) -> bytes:
    """Write the PNG and the PDF, and return a smaller PNG to show."""
    from matplotlib.text import Text

    for text in figure.findobj(Text):
        text.set_parse_math(False)
    figure.savefig(folder / f"{file_name(name)}.png", dpi=200, metadata={"Software": None})
    figure.set_layout_engine(None)  # it is laid out now, and doing so again is half of each save
    figure.savefig(folder / f"{file_name(name)}.pdf", metadata={"CreationDate": None})
    inline = io.BytesIO()
    figure.savefig(inline, format="png", dpi=120, metadata={"Software": None})
    return inline.getvalue()
