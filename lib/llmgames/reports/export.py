"""Tables, figures and the replies behind them, as files for a manuscript. Whatever text they hold stays text.

Saving one gives its mark: the metadata from which a report's page draws it.
"""

import re
from collections.abc import Sequence
from pathlib import Path
from typing import Any

import jinja2
import pandas as pd

from llmgames.reports import latex
from llmgames.storage import store
from llmgames.storage.replay import ExperimentState

Mark = dict[str, Any]
TEMPLATES = jinja2.Environment(
    loader=jinja2.PackageLoader("llmgames.reports"), autoescape=jinja2.select_autoescape(), trim_blocks=True
)
_FORMULA_STARTS = ("=", "+", "-", "@", "\t", "\r")


def file_name(text: str) -> str:
    return re.sub(r"[^\w-]+", "-", text)[:80].strip("-") or "unnamed"


def shown_in(value: object) -> list[int]:
    """The numbers of the cells whose result was this very object."""
    from IPython import get_ipython

    results = shell.user_ns["Out"] if (shell := get_ipython()) else {}
    return [number for number, result in results.items() if result is value]


def save_replies(folder: Path, states: Sequence[ExperimentState], beside: Path) -> None:
    """The replies that were used, with those of the same experiments that other notebooks left `beside` them."""
    for state in states:
        if replies := state.replies():
            stem = state.experiment.file_stem
            rows = store.read(store.reference_folder(beside), stem) | {store.Draw.of(row): row for row in replies}
            store.write(store.reference_folder(folder) / f"{stem}.parquet", rows.values())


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
    return {
        "caption": caption,
        "head": head,
        "rows": rows,
        "model": model if named else None,
        "files": files,
        "replaces": shown_in(data),
    }


def caption_of(mark: Mark) -> str:
    return (mark.get("caption") or mark.get("alt", "")) + (f" Model: {mark['model']}." if mark.get("model") else "")


TEMPLATES.filters["caption"] = caption_of


def table_html(mark: Mark) -> str:
    return TEMPLATES.get_template("table.html").render(mark=mark)


def table_text(mark: Mark) -> str:
    return "\n".join([caption_of(mark), *map("|".join, [mark["head"], *mark["rows"]])])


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


def save_figure(folder: Path, name: str, figure: Any, alt: str, model: str | None = None) -> Mark:
    """Both files name the `model`, in a strip above the figure."""
    from matplotlib.text import Text
    from matplotlib.transforms import Bbox

    from llmgames.plots.canvas import save_with_fonts, supply_letters

    png, pdf = (f"{file_name(name)}.{kind}" for kind in ("png", "pdf"))
    credit = figure.text(0.99, 1, model and f"Model: {model}", ha="right", va="bottom", size=9, color="#444444")
    credit.set_in_layout(False)
    supply_letters([credit])
    for text in figure.findobj(Text):
        text.set_parse_math(False)
    for axis in (axis for axes in figure.axes for axis in (axes.xaxis, axes.yaxis) if axis.get_scale() != "linear"):
        for tick in axis.get_ticklabels(which="both"):  # Matplotlib writes their powers of ten as mathematics
            tick.set_parse_math(True)
    area = {"bbox_inches": Bbox([[0, 0], figure.get_size_inches() + (0, 0.2)])} if model else {}
    figure.savefig(folder / png, dpi=200, metadata={"Software": None}, **area)
    figure.set_layout_engine("none")  # it is laid out now, and doing so again is half of each save
    save_with_fonts(figure, folder / pdf, metadata={"CreationDate": None}, **area)
    credit.remove()
    return {"alt": alt, "model": model, "files": [png, pdf], "replaces": shown_in(figure)}
