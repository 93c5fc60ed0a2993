"""Tables and figures as files for a manuscript. Whatever text they hold stays text.

Saving one gives its mark: the metadata from which a report's page draws it.
"""

import html
import re
from pathlib import Path
from typing import Any

import jinja2
import pandas as pd

from llmgames.reports import latex

Mark = dict[str, Any]
TEMPLATES = jinja2.Environment(
    loader=jinja2.PackageLoader("llmgames.reports"), autoescape=jinja2.select_autoescape(), trim_blocks=True
)
_FORMULA_STARTS = ("=", "+", "-", "@", "\t", "\r")


def file_name(text: str) -> str:
    return re.sub(r"[^\w-]+", "-", text)[:80].strip("-") or "unnamed"


def escape(text: object) -> str:
    # JupyterLab typesets what stands between two dollar signs, unless they are in different elements.
    return html.escape(str(text)).replace("$", "<span>$</span>")


def shown_in(value: object) -> list[int]:
    """The numbers of the cells whose result was this very object."""
    from IPython import get_ipython

    results = shell.user_ns["Out"] if (shell := get_ipython()) else {}
    return [number for number, result in results.items() if result is value]


def save_table(
    folder: Path,
    name: str,
    data: pd.DataFrame,
    caption: str,
    shown: pd.DataFrame | None = None,
    model: str | None = None,
) -> Mark:
    """Write `data` as CSV and `shown` as LaTeX. Both name the `model`, unless the table does so itself."""
    name, flat = file_name(name), _flat(data)
    text = _flat(data if shown is None else shown).astype(object).map(_cell)
    head, rows = [str(column) for column in text], text.to_numpy().tolist()
    named = model and "model" not in {str(column).casefold() for column in flat}
    cells = (flat.assign(model=model) if named else flat).astype(object).map(_defused).rename(columns=_defused)
    cells.to_csv(folder / f"{name}.csv", index=False, lineterminator="\n")
    source = latex.table(name, head, rows, f"{caption} Model: {model}." if named else caption)
    (folder / f"{name}.tex").write_text(source, "utf-8")
    files = [f"{name}.csv", f"{name}.tex"]
    return {"caption": caption, "head": head, "rows": rows, "files": files, "replaces": shown_in(data)}


def table_html(mark: Mark) -> str:
    return TEMPLATES.get_template("table.html").render(mark=mark)


def table_text(mark: Mark) -> str:
    return "\n".join([mark["caption"], *map("|".join, [mark["head"], *mark["rows"]])])


def _flat(table: pd.DataFrame) -> pd.DataFrame:
    flat = table.reset_index(drop=not any(table.index.names) and pd.api.types.is_integer_dtype(table.index))
    return flat.set_axis([" ".join(map(str, c)).strip() if isinstance(c, tuple) else c for c in flat], axis="columns")


def _cell(value: Any) -> str:
    if pd.api.types.is_scalar(value) and pd.isna(value):
        return "n/a"
    if isinstance(value, float):
        return f"{value:,.0f}" if value.is_integer() or abs(value) >= 1000 else f"{value + 0:.3g}"
    return str(value)


def _defused(value: Any) -> Any:
    """A spreadsheet would run such a cell as a formula. Floats are cut where platforms start to differ."""
    if isinstance(value, float):
        return float(f"{value:.10g}")
    return f"'{value}" if isinstance(value, str) and value.startswith(_FORMULA_STARTS) else value


def save_figure(folder: Path, name: str, figure: Any, alt: str) -> Mark:
    from matplotlib.text import Text

    from llmgames.fonts import save_with_fonts

    png, pdf = (f"{file_name(name)}.{kind}" for kind in ("png", "pdf"))
    for text in figure.findobj(Text):
        text.set_parse_math(False)
    figure.savefig(folder / png, dpi=200, metadata={"Software": None})
    figure.set_layout_engine("none")  # it is laid out now, and doing so again is half of each save
    save_with_fonts(figure, folder / pdf, metadata={"CreationDate": None})
    return {"alt": alt, "files": [png, pdf], "replaces": shown_in(figure)}
