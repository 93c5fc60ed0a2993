"""Executed notebooks as self-contained HTML pages, and a first page that gives their answers."""

from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any


def write(executed: Mapping[str, Any], models: Mapping[str, Sequence[str]], folder: Path) -> None:
    """nbconvert's own page loads scripts from the network, so only its filters are used."""
    import jinja2
    from nbconvert.filters import Highlight2HTML, markdown2html, strip_ansi
    from pygments.formatters import HtmlFormatter

    templates = jinja2.Environment(loader=jinja2.PackageLoader("llmgames.reports"), autoescape=True, trim_blocks=True)
    templates.filters |= {"markdown": markdown2html, "code": Highlight2HTML("python"), "plain": strip_ansi}
    templates.globals["code_style"] = HtmlFormatter().get_style_defs(".highlight")
    summaries = [_summary(name, notebook, models[name]) for name, notebook in executed.items()]
    for summary, notebook in zip(summaries, executed.values(), strict=True):
        page = templates.get_template("notebook.html").render(summary, cells=notebook.cells)
        (folder / summary["page"]).write_text(page, "utf-8")
    lists = [summary["notes"] for summary in summaries if summary["notes"]]
    shared = [note for note in (lists[0] if lists else []) if all(note in notes for notes in lists)]
    index = templates.get_template("index.html").render(notebooks=summaries, shared_notes=shared)
    (folder / "index.html").write_text(index, "utf-8")


def _summary(name: str, notebook: Any, models: Sequence[str]) -> dict[str, Any]:
    lines = (line for cell in notebook.cells if cell.cell_type == "markdown" for line in cell.source.splitlines())
    summary: dict[str, Any] = {role: [] for role in ("finding", "verdicts", "figure", "differences")}
    for output in (output for cell in notebook.cells for output in cell.get("outputs", [])):
        summary.get(output.get("metadata", {}).get("llmgames"), []).append(output)
    summary["notes"] = [note for output in summary["differences"] for note in output.data["text/plain"].split("\n")]
    title = next((line[2:] for line in lines if line.startswith("# ")), name)
    return summary | {"page": f"{name}.html", "title": title, "models": models}
