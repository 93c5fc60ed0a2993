"""Executed notebooks as HTML pages that run no script and load nothing, and a first page that gives their answers."""

import base64
import re
import shlex
from collections.abc import Sequence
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

# What a cell shows may hold a reply that no one escaped, as a styled DataFrame does.
_TEXT_ONLY = replace(
    Policy.relaxed(),
    tags=Policy.relaxed().tags - {"a", "img"} | {"details", "summary"},
    attributes={**Policy.relaxed().attributes, "div": frozenset({"data-colour", "data-own"})},
    remove_with_content=frozenset({"style"}),
)
_TEMPLATES = Path(__file__).with_name("templates")
_PAPER, _FURTHER, _OWN = _PARTS = "The paper's experiments", "Further studies", "Your own studies"
_IS_LIST = '<ul id="reports-of-llmgames">'


@dataclass
class Page:
    """An executed notebook, with its parameters and the record of its play that `record.finish` made."""

    name: str
    notebook: Any
    parameters: dict[str, Any]
    record: dict[str, Any]

    def _prose(self, tag: str | None = None) -> Markup:
        cells = (cell for cell in self.notebook.cells if cell.cell_type == "markdown")
        chosen = (cell for cell in cells if tag is None or notebooks.tagged(cell, tag))
        return Markup("".join(markdown2html(cell.source) for cell in chosen))

    @cached_property
    def title(self) -> str:
        heading = re.search(r"<h1.*?>(.*?)<a class=.anchor-link", self._prose())
        return Markup(heading[1]).striptags() if heading else self.name

    @cached_property
    def own_methods(self) -> Markup:
        """What the author wrote in the cell that is tagged `methods`."""
        return self._prose("methods")

    @property
    def part(self) -> str:
        if self.name in (*notebooks.OF_PAPER, "09_model_comparison"):
            return _PAPER
        is_shipped = (notebooks.starter() / "notebooks" / f"{self.name}.ipynb").exists()
        return _FURTHER if is_shipped and self.name != "05_your_own_data" else _OWN

    def marks(self, *roles: str) -> list[dict[str, Any]]:
        """What the study showed in these roles."""
        cells = (cell for cell in self.notebook.cells if not notebooks.tagged(cell, "remove-cell"))
        outputs = (output for cell in cells for output in cell.get("outputs", []))
        marks = (output.get("metadata", {}).get("llmgames", {}) for output in outputs)
        return [mark for mark in marks if mark.get("role") in roles]

    @property
    def paper_tables(self) -> list[dict[str, Any]]:
        """Its tables that stand beside the paper's Tables 1 to 7, whose names they have."""
        return [mark for mark in self.marks("table") if self.part == _PAPER and re.fullmatch(r"table\d", mark["name"])]

    @property
    def methods_text(self) -> str:
        own = [Markup(paragraph).striptags() for paragraph in self.own_methods.split("</p>")]
        conditions = self.record["conditions"]
        table = "\n".join(" | ".join(row) for row in [conditions["head"], *conditions["rows"]])
        return "\n\n".join(filter(None, [f"# {self.name}", *own, *self.record["methods"], table])) + "\n"


def _templates() -> jinja2.Environment:
    return jinja2.Environment(loader=jinja2.FileSystemLoader(_TEMPLATES), autoescape=True, trim_blocks=True)


def write(pages: Sequence[Page], draft: Path) -> None:
    """Write the pages and `methods.txt` into a folder that has the notebooks' tables and figures."""
    addresses = {page.name: f"{quote(page.name)}.html" for page in pages}
    by_number = {name.partition("_")[0]: address for name, address in addresses.items()}

    def relink(link: re.Match[str]) -> str:
        """A link to a notebook leads to its page. One to a file that the report lacks becomes plain text."""
        target = urlsplit(link[1])
        if target.scheme or not target.path:
            return link[0]
        address = addresses.get(Path(unquote(target.path)).stem)
        return f' href="{address}"' if address else ""

    def cited(text: str) -> Markup:
        """The text, in which "notebook 11" or "notebooks 08 and 13" lead to those pages."""

        def link(number: re.Match[str]) -> str:
            return f'<a href="{by_number[number[0]]}">{number[0]}</a>' if number[0] in by_number else number[0]

        citation = r"\b[Nn]otebooks? \d\d(?:(?:,| and| or) \d\d)*\b"
        return Markup(re.sub(citation, lambda found: re.sub(r"\d\d", link, found[0]), escape(text)))

    def embedded(name: str) -> str:
        return base64.b64encode((draft / name).read_bytes()).decode()

    templates = _templates()
    templates.filters["quoted"] = shlex.quote
    templates.globals |= {"cited": cited, "embedded": embedded, "holds": lambda name: (draft / name).exists()}
    players = [page.record["models"] for page in pages]
    pages = sorted(pages, key=lambda page: (_PARTS.index(page.part), players.index(page.record["models"])))
    shared = {"pages": pages, "style": HtmlFormatter().get_style_defs(".highlight")}

    def render(template: str, file: str, **values: Any) -> None:
        (draft / file).write_text(templates.get_template(template).render(shared | values), "utf-8")

    macros: Any = templates.get_template("marks.html").module
    exporter = HTMLExporter(
        template_name="basic",
        template_file="cells.html.j2",
        extra_template_paths=[str(_TEMPLATES)],
        preprocessors=[TagRemovePreprocessor(remove_cell_tags={"remove-cell", "methods"}, enabled=True)],
        optimistic_validation=True,
        filters={
            "marked": lambda mark, name: macros.marked(mark, next(page for page in pages if page.name == name)),
            "relink": lambda html: re.sub(r' href="(.*?)"', relink, html),
            "text_only": Sanitizer(_TEXT_ONLY).sanitize,
        },
    )
    for page in pages:
        cells, _ = exporter.from_notebook_node(page.notebook, {"page": page.name})
        contents = re.findall(r'<h2 id="(.*?)">(.*?)<a class=.anchor-link', cells)
        render("notebook.html", f"{page.name}.html", page=page, cells=cells, contents=contents)
        if page.record["transcripts"]:
            render("prompts.html", f"{page.name}.prompts.html", page=page)
    render("index.html", "index.html", heading=_heading(pages))
    (draft / "methods.txt").write_text("\n".join(page.methods_text for page in pages), "utf-8")


def _heading(pages: Sequence[Page]) -> str:
    if len(pages) == 1 or all(page.part == _OWN for page in pages):
        return pages[0].title
    models = {model for page in pages for model in page.record["models"]}
    return f"How does {models.pop()} play?" if len(models) == 1 else "How do these language models play?"


def write_list(reports: Path) -> bool:
    """List the reports in `reports`/runs, newest first, unless another page is in the list's place."""
    index = reports / "index.html"
    if index.exists() and _IS_LIST.encode() not in index.read_bytes():
        return False
    runs = []
    for path in reports.glob(f"runs/*/{folder.MANIFEST}"):
        with suppress(StudyError):
            made = datetime.fromtimestamp(path.stat().st_mtime)
            runs.append((made, path.parent.name, list(folder.read_manifest(path.parent)["notebooks"])))
    index.write_text(_templates().get_template("list.html").render(runs=sorted(runs, reverse=True)), "utf-8")
    return True
