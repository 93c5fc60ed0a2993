"""How a notebook shows things. nbval compares the plain text, and a report's page reads the mark."""

import base64
import io
from typing import Any

import pandas as pd

from llmgames import phrases
from llmgames.reports.export import Mark, escape


def show(html: str, plain: str, mark: Mark | None = None) -> None:
    from IPython.display import display

    display({"text/html": html, "text/plain": plain}, raw=True, metadata={"llmgames": mark} if mark else {})


def paragraph(text: str, role: str | None = None) -> None:
    show(f"<p>{escape(text)}</p>", text, {"text": text, "role": role})


def saved(caption: str, mark: Mark) -> None:
    """For a table or figure that a cell above has shown already."""
    text = f"{caption} Saved as {' and '.join(mark['files'])}."
    show(f"<p><small>{escape(text)}</small></p>", text, mark)


def picture(figure: Any, alt: str, mark: Mark) -> None:
    from IPython.display import display

    png = io.BytesIO()
    figure.savefig(png, format="png", dpi=120, metadata={"Software": None})
    bundle = {"image/png": base64.b64encode(png.getvalue()).decode(), "text/plain": alt}
    display(bundle, raw=True, metadata={"image/png": {"alt": alt}, "llmgames": mark})


def install(shell: Any) -> None:
    """Make a cell that ends in one of our tables, or in a figure, show it well and once."""
    formatter = shell.display_formatter.mimebundle_formatter
    formatter.for_type(pd.DataFrame, _statistics)
    formatter.for_type_by_name("matplotlib.figure", "Figure", _figure)


def _statistics(table: pd.DataFrame) -> dict[str, str] | None:
    """The rows and the names of the columns stay the table's own, so that what is seen can be typed."""
    text = phrases.formatted(table)
    if text is None:
        return None
    return {"text/html": text._repr_html_(), "text/plain": text.to_string(max_rows=60)}  # type: ignore[operator]


def _figure(figure: Any) -> dict[str, str]:
    from matplotlib import pyplot

    pyplot.close(figure)  # or the end of the cell would draw it again
    return {"text/plain": figure.get_suptitle() or repr(figure)}
