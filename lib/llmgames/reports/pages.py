"""Executed notebooks as HTML pages that run no script and load nothing, and a first page that gives their answers."""

import base64
import re
import shlex
from collections.abc import Iterable, Sequence
from contextlib import suppress
from dataclasses import dataclass, replace
from datetime import datetime
from functools import cached_property
from pathlib import Path
from typing import Any
from urllib.parse import quote, unquote, urlsplit

import jinja2
from markupsafe import Markup, escape
from nbconvert import HTMLExporter
from nbconvert.filters import markdown2html
from nbconvert.preprocessors import TagRemovePreprocessor
from pygments.formatters import HtmlFormatter
from turbohtml.clean import Policy, Sanitizer

from llmgames.errors import StudyError
from llmgames.reports import notebooks
from llmgames.study import folder

_RELAXED = Policy.relaxed()
# What a cell shows may hold a reply that no one escaped, as a styled DataFrame does.
_TEXT_ONLY = replace(
    _RELAXED,
    tags=_RELAXED.tags - {"a", "img"} | {"details", "summary"},
    attributes={**_RELAXED.attributes, "div": frozenset({"data-colour", "data-own"})},
    remove_with_content=frozenset({"style"}),
)
_TEMPLATES = Path(__file__).with_name("templates")
_PAPER = "The paper's experiments"
_FURTHER = "Further studies"
_OWN = "Your own studies"
_SECTIONS = (_PAPER, _FURTHER, _OWN)  # of the first page
_CITATION = r"\b[Nn]otebooks? \d\d(?:(?:,| and| or) \d\d)*\b"  # such as "notebooks 08 and 13"
_LIST_MARKER = b'<ul id="reports-of-llmgames">'  # only our own list of reports has this


@dataclass
class Page:
    """An executed notebook, with its parameters and the description of its `play` that `finish_notebook` gave."""

    name: str
    notebook: Any
    parameters: dict[str, Any]
    play: dict[str, Any]

    @cached_property
    def title(self) -> str:
        heading = re.search(r"<h1.*?>(.*?)<a class=.anchor-link", _prose(self.notebook.cells))
        return Markup(heading[1]).striptags() if heading else self.name

    @cached_property
    def authors_methods(self) -> Markup:
        """What the author wrote in the cells that are tagged `methods`."""
        return _prose(cell for cell in self.notebook.cells if notebooks.has_tag(cell, "methods"))

    @property
    def section(self) -> str:
        """The heading under which the first page lists it."""
        if self.name in (*notebooks.PAPER_NOTEBOOKS, "09_model_comparison"):
            return _PAPER
        is_shipped = (notebooks.starter_folder() / "notebooks" / f"{self.name}.ipynb").exists()
        return _FURTHER if is_shipped and self.name != "05_your_own_data" else _OWN

    def content(self, role: str) -> list[dict[str, Any]]:
        """Return the content of each output that the study showed in a role, such as "finding". See `study.display`."""
        cells = (cell for cell in self.notebook.cells if not notebooks.has_tag(cell, "remove-cell"))
        outputs = (output for cell in cells for output in cell.get("outputs", []))
        contents = (output.get("metadata", {}).get("llmgames", {}) for output in outputs)
        return [content for content in contents if content.get("role") == role]

    @property
    def paper_tables(self) -> list[dict[str, Any]]:
        """Its tables that stand beside the paper's Tables 1 to 7, whose names they have."""
        if self.section != _PAPER:
            return []
        return [table for table in self.content("table") if re.fullmatch(r"table\d", table["name"])]

    @property
    def methods_text(self) -> str:
        """Its part of `methods.txt`."""
        by_author = [Markup(paragraph).striptags() for paragraph in self.authors_methods.split("</p>")]
        conditions = self.play["conditions"]
        table = "\n".join(" | ".join(row) for row in [conditions["head"], *conditions["rows"]])
        return "\n\n".join(filter(None, [f"# {self.name}", *by_author, *self.play["methods"], table])) + "\n"


def write(pages: Sequence[Page], draft: Path) -> None:
    """Write the pages and `methods.txt` into a folder that has the notebooks' tables and figures."""
    links = _Links(pages)
    # In each section, the pages of the same models stand together.
    models = [page.play["models"] for page in pages]
    pages = sorted(pages, key=lambda page: (_SECTIONS.index(page.section), models.index(page.play["models"])))

    templates = _templates()
    templates.filters["shell_quote"] = shlex.quote
    templates.globals |= {
        "pages": pages,
        "code_style": HtmlFormatter().get_style_defs(".highlight"),
        "link_citations": links.link_citations,
        "has_file": lambda name: (draft / name).exists(),
        "file_as_base64": lambda name: base64.b64encode((draft / name).read_bytes()).decode(),
    }

    def render(template: str, file: str, **values: Any) -> None:
        (draft / file).write_text(templates.get_template(template).render(values), "utf-8")

    exporter = _cell_exporter(templates.get_template("content.html").module, links)
    for page in pages:
        cells, _ = exporter.from_notebook_node(page.notebook, {"page": page.name})
        headings = re.findall(r'<h2 id="(.*?)">(.*?)<a class=.anchor-link', cells)
        render("notebook.html", f"{page.name}.html", page=page, cells=cells, headings=headings)
        if page.play["transcripts"]:
            render("prompts.html", f"{page.name}.prompts.html", page=page)
    render("index.html", "index.html", heading=_report_title(pages))
    (draft / "methods.txt").write_text("\n".join(page.methods_text for page in pages), "utf-8")


def write_list(reports: Path) -> bool:
    """List the reports in `reports`/runs, newest first. Returns False if a user's page is in the list's place."""
    index = reports / "index.html"
    if index.exists() and _LIST_MARKER not in index.read_bytes():
        return False
    runs = []
    for manifest in reports.glob(f"runs/*/{folder.MANIFEST}"):
        report = manifest.parent
        made = datetime.fromtimestamp(manifest.stat().st_mtime)
        with suppress(StudyError):
            runs.append((made, report.name, list(folder.read_manifest(report)["notebooks"])))
    index.write_text(_templates().get_template("list.html").render(runs=sorted(runs, reverse=True)), "utf-8")
    return True


class _Links:
    """Holds a report's `pages` by name, and makes links lead to them."""

    def __init__(self, pages: Sequence[Page]) -> None:
        self.pages = {page.name: page for page in pages}
        self._names_by_number = {name.partition("_")[0]: name for name in self.pages}

    def retarget(self, link: re.Match[str]) -> str:
        """Point an href to a notebook at its page. One to a file that the report lacks is dropped."""
        target = urlsplit(link[1])
        if target.scheme or not target.path:
            return link[0]
        name = Path(unquote(target.path)).stem
        return f' href="{quote(name)}.html"' if name in self.pages else ""

    def link_citations(self, text: str) -> Markup:
        """Turn text into HTML in which "notebook 11" or "notebooks 08 and 13" lead to those pages."""
        return Markup(re.sub(_CITATION, lambda citation: re.sub(r"\d\d", self._link, citation[0]), escape(text)))

    def _link(self, number: re.Match[str]) -> str:
        name = self._names_by_number.get(number[0])
        return f'<a href="{quote(name)}.html">{number[0]}</a>' if name else number[0]


def _templates() -> jinja2.Environment:
    return jinja2.Environment(loader=jinja2.FileSystemLoader(_TEMPLATES), autoescape=True, trim_blocks=True)


def _cell_exporter(macros: Any, links: _Links) -> HTMLExporter:
    """Set up nbconvert to turn a notebook's cells into HTML, with the study's outputs drawn by our `macros`."""
    return HTMLExporter(
        template_name="basic",
        template_file="cells.html.j2",
        extra_template_paths=[str(_TEMPLATES)],
        preprocessors=[TagRemovePreprocessor(remove_cell_tags={"remove-cell", "methods"}, enabled=True)],
        optimistic_validation=True,
        filters={
            "draw": lambda content, name: macros.draw(content, links.pages[name]),
            "retarget_links": lambda html: re.sub(r' href="(.*?)"', links.retarget, html),
            "text_only": Sanitizer(_TEXT_ONLY).sanitize,
        },
    )


def _prose(cells: Iterable[Any]) -> Markup:
    """Turn the Markdown cells among some cells into HTML."""
    return Markup("".join(markdown2html(cell.source) for cell in cells if cell.cell_type == "markdown"))


def _report_title(pages: Sequence[Page]) -> str:
    if len(pages) == 1 or all(page.section == _OWN for page in pages):
        return pages[0].title
    models = {model for page in pages for model in page.play["models"]}
    return f"How does {models.pop()} play?" if len(models) == 1 else "How do these language models play?"
