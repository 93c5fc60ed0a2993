"""Executed notebooks as self-contained HTML pages, and a first page that gives their answers."""

import base64
import html
import re
import shlex
from collections import Counter
from collections.abc import Iterator, Sequence
from dataclasses import replace
from pathlib import Path
from typing import Any, NamedTuple
from urllib.parse import quote, unquote, urlsplit

from nbconvert.filters import Highlight2HTML, markdown2html, strip_ansi
from pygments.formatters import HtmlFormatter
from turbohtml.clean import Policy, Sanitizer

from llmgames.experiments.experiment import Experiment
from llmgames.models.model import ROUNDED, Model
from llmgames.paper import design as paper
from llmgames.phrases import joined
from llmgames.reports import methods, notebooks
from llmgames.reports.conversations import MOST_REPLIES, Conversation, conversations, held_in
from llmgames.reports.export import TEMPLATES, Mark
from llmgames.reports.notebooks import Plan
from llmgames.storage.records import replies_of, responses

# What a cell shows may hold a reply that no one escaped, as a styled DataFrame does.
_TEXT_ONLY = replace(
    Policy.relaxed(),
    tags=Policy.relaxed().tags - {"a", "img"} | {"details", "summary"},
    attributes={**Policy.relaxed().attributes, "div": frozenset({"data-colour", "data-own"})},
    remove_with_content=frozenset({"style"}),
)
_PAPER, _FURTHER, _OWN = _PARTS = "The paper's experiments", "Further studies", "Your own studies"
_OWN_DATA = "05_your_own_data"


class Page:
    """An executed notebook, and the folder of what it exported."""

    def __init__(self, plan: Plan, notebook: Any, exports: Path) -> None:
        self.name, self.design, self.cells, self.exports = plan.path.stem, plan.design, notebook.cells, exports
        outputs = [output for cell in self.cells for output in cell.get("outputs", [])]
        for metadata in (output.get("metadata", {}) for output in outputs):
            if not all((exports / name).exists() for name in metadata.get("llmgames", {}).get("files", [])):
                del metadata["llmgames"]  # the notebook exports to a folder of its own, so show what Lab would
        self._marks = [mark for output in outputs if (mark := output.get("metadata", {}).get("llmgames"))]
        prose = "".join(markdown2html(cell.source) for cell in self.cells if cell.cell_type == "markdown")
        self.title = next(iter(re.findall(r"<h1.*?>(.*?)<a class=.anchor-link", prose)), None)
        self.contents = re.findall(r'<h2 id="(.*?)">(.*?)<a class=.anchor-link', prose)
        states, holds_no_more = held_in(exports, plan.states)
        self.conversations = conversations(states)
        listed = {one.file for one in self.conversations}
        self.other_files = sorted({path.name for path in exports.glob("data/reference/*.parquet")} - listed)
        replies = replies_of(states) if holds_no_more else responses(exports)
        replies = replies.query("endpoint != 'bot'")
        self.models = _models(plan.design) or replies["model"].unique().tolist()
        self.methods = methods.paragraph(replies, plan.design)
        self.judges = bool(self.marks("verdicts") or self.marks("differences"))
        self.has_replies = bool(self.conversations or self.other_files)

    @property
    def part(self) -> str:
        if self.name in (*paper.NOTEBOOKS, paper.COMPARISON):
            return _PAPER
        return _FURTHER if self.name in notebooks.shipped() and self.name != _OWN_DATA else _OWN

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

    def conversations_of(self, row: Sequence[str]) -> list[Conversation]:
        """Those with a prompt that a row of a table names."""
        words = set(re.findall(r"[\w.-]*\w", " ".join(row)))
        return [one for one in self.conversations if one.prompt in words]


def _models(design: Sequence[Experiment]) -> list[str]:
    """One name for each model, whatever the settings that a design plays it with."""
    labels: dict[str, set[str]] = {}
    for model in (model for experiment in design for model in experiment.models.values()):
        labels.setdefault(model.name.removesuffix(f":{ROUNDED}"), set()).add(str(model).removesuffix(f":{ROUNDED}"))
    return [each.pop() if len(each) == 1 else str(Model(name)) for name, each in labels.items()]


class Group(NamedTuple):
    """The studies of one part that the same models played."""

    models: tuple[str, ...]
    pages: list[Page]

    @property
    def heading(self) -> str:
        return joined(self.models) if self.models else "Play from a file, or by bots"

    @property
    def verdicts(self) -> Counter[str]:
        """How many claims have each verdict, if they were judged for one model."""
        marks = [mark for page in self.pages for mark in page.marks("verdicts") if "Verdict" in mark["head"]]
        return Counter(row[mark["head"].index("Verdict")] for mark in marks for row in mark["rows"])

    @property
    def differences(self) -> list[str]:
        """Those that all its studies share."""
        first, *others = [notes for page in self.pages if (notes := page.lines("differences"))] or [[]]
        return [note for note in first if all(note in notes for notes in others)]


def _parts(pages: Sequence[Page]) -> dict[str, list[Group]]:
    parts: dict[str, dict[tuple[str, ...], list[Page]]] = {part: {} for part in _PARTS}
    for page in pages:
        parts[page.part].setdefault(tuple(page.models), []).append(page)
    return {part: [Group(*each) for each in groups.items()] for part, groups in parts.items() if groups}


def _title(pages: Sequence[Page]) -> str:
    if all(page.part == _OWN for page in pages):
        return html.unescape(re.sub("<.*?>", "", pages[0].title or "")) or pages[0].name
    models = {model for page in pages for model in page.models}
    return f"How does {models.pop()} play?" if len(models) == 1 else "How do these language models play?"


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
    named = [f"{page.name}\n{page.methods}\n" for page in pages]
    (folder / "methods.txt").write_text("\n".join(named), "utf-8")
    shared = {"pages": pages, "style": HtmlFormatter().get_style_defs(".highlight")}

    def render(template: str, file: str, **values: Any) -> None:
        (folder / file).write_text(templates.get_template(template).render(shared | values), "utf-8")

    render("index.html", "index.html", heading=_title(pages), parts=_parts(pages))
    for page in pages:
        render("notebook.html", f"{page.name}.html", page=page)
        if page.has_replies:
            render("prompts.html", f"{page.name}.prompts.html", page=page, most=MOST_REPLIES)
