"""Executed notebooks as self-contained HTML pages, and a first page that gives their answers."""

import base64
import re
import shlex
from collections.abc import Iterator, Sequence
from dataclasses import replace
from pathlib import Path
from typing import Any
from urllib.parse import quote, unquote, urlsplit

import pandas as pd
from nbconvert.filters import Highlight2HTML, markdown2html, strip_ansi
from pygments.formatters import HtmlFormatter
from turbohtml.clean import Policy, Sanitizer

from llmgames.reports import provenance
from llmgames.reports.export import TEMPLATES, Mark
from llmgames.reports.notebooks import Plan
from llmgames.storage.records import rebuild_prompt, responses

# What a cell shows may hold a reply that no one escaped, as a styled DataFrame does.
_TEXT_ONLY = replace(
    Policy.relaxed(),
    tags=Policy.relaxed().tags - {"a", "img"} | {"details", "summary"},
    attributes={**Policy.relaxed().attributes, "div": frozenset({"data-colour", "data-own"})},
    remove_with_content=frozenset({"style"}),
)
_ROUNDS_SHOWN = 3  # enough to show the form of a history


class Page:
    """An executed notebook, and the folder of what it exported."""

    def __init__(self, plan: Plan, notebook: Any, exports: Path) -> None:
        self.name, self.design, self.cells, self.exports = plan.path.stem, plan.design, notebook.cells, exports
        self.models = list(dict.fromkeys(str(model) for e in plan.design for model in e.models.values()))
        outputs = [output for cell in self.cells for output in cell.get("outputs", [])]
        for metadata in (output.get("metadata", {}) for output in outputs):
            if not all((exports / name).exists() for name in metadata.get("llmgames", {}).get("files", [])):
                del metadata["llmgames"]  # the notebook exports to a folder of its own, so show what Lab would
        self._marks = [mark for output in outputs if (mark := output.get("metadata", {}).get("llmgames"))]
        prose = "".join(markdown2html(cell.source) for cell in self.cells if cell.cell_type == "markdown")
        self.title = next(iter(re.findall(r"<h1.*?>(.*?)<a class=.anchor-link", prose)), None)
        self.contents = re.findall(r'<h2 id="(.*?)">(.*?)<a class=.anchor-link', prose)
        self.replies = _model_replies(exports)
        self.prompts = list(self.replies["prompt"].unique())

    def marks(self, role: str) -> list[Mark]:
        return [mark for mark in self._marks if mark.get("role") == role]

    def lines(self, role: str) -> list[str]:
        return [line for mark in self.marks(role) for line in mark["text"].splitlines()]

    def outputs(self, cell: Any) -> Iterator[Any]:
        """Each thing once: not a result that was later dressed for the report, nor pyplot's copy of a figure."""
        dressed = {number for mark in self._marks for number in mark.get("replaces", [])}
        seen = [output.data for output in cell.outputs if output.get("execution_count") in dressed]
        for output in cell.outputs:
            if output.get("data") not in seen or "llmgames" in output.get("metadata", {}):
                yield output
            if "image/png" in output.get("data", {}):
                seen.append(output.data)

    def prompts_named(self, row: Sequence[str]) -> list[str]:
        words = set(re.findall(r"[\w.-]*\w", " ".join(row)))
        return [prompt for prompt in self.prompts if prompt in words]

    def experiments(self, prompt: str) -> Iterator[dict[str, Any]]:
        """For each experiment with this prompt, what was sent and replied early in its first match."""
        design = {experiment.key: experiment for experiment in self.design}
        for key, rows in self.replies[self.replies["prompt"] == prompt].groupby("key", sort=False):
            first = rows[rows["match"] == 1]
            shown = first[first["round"].isin([1, min(_ROUNDS_SHOWN, first["round"].max())])]
            yield {
                "title": design[key].title if key in design else f"Experiment {key[:8]}",
                "file": next(self.exports.glob(f"data/reference/*{key}.parquet")).name,
                "replies": len(rows),
                "exchanges": [
                    (row, rebuild_prompt(row, self.exports, messages=True)) for row in shown.to_dict("records")
                ],
            }


def _model_replies(folder: Path) -> pd.DataFrame:
    return responses(folder).query("endpoint != 'bot'").sort_values(["game", "prompt"], kind="stable")


def write(pages: Sequence[Page], folder: Path) -> None:
    """nbconvert's own page loads scripts from the network, so only its filters are used."""

    def relink(link: re.Match[str]) -> str:
        """A link to a notebook leads to its page. One to a file that the report lacks becomes plain text."""
        address = urlsplit(link[1])
        if address.scheme or not address.path:
            return link[0]
        name = Path(unquote(address.path)).stem
        return f' href="{quote(name)}.html"' if name in [page.name for page in pages] else ""

    templates = TEMPLATES.overlay()
    templates.filters = templates.filters | {
        "markdown": lambda source: re.sub(r' href="(.*?)"', relink, markdown2html(source)),
        "code": Highlight2HTML("python"),
        "plain": strip_ansi,
        "clean": Sanitizer(_TEXT_ONLY).sanitize,
        "png": lambda name: base64.b64encode((folder / name).read_bytes()).decode(),
        "shell": shlex.quote,
    }
    replies = _model_replies(folder)
    methods = provenance.methods(replies, [experiment for page in pages for experiment in page.design])
    (folder / "methods.txt").write_text(methods + "\n", "utf-8")

    def render(template: str, file: str, **values: Any) -> None:
        style = HtmlFormatter().get_style_defs(".highlight")
        (folder / file).write_text(templates.get_template(template).render(values, pages=pages, style=style), "utf-8")

    render("index.html", "index.html", models=provenance.facts(replies), methods=methods)
    for page in pages:
        render("notebook.html", f"{page.name}.html", page=page)
        if page.prompts:
            render("prompts.html", f"{page.name}.prompts.html", page=page)
