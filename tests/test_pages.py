"""Pages made from given outputs, with no kernel."""

import re
from pathlib import Path

import pytest
from nbformat.v4 import new_code_cell, new_markdown_cell, new_notebook, new_output

from llmgames.reports import pages
from llmgames.reports.notebooks import Plan

YES, NO, OPEN = "holds", "does not hold", "cannot tell"


def written(folder, mark, prose="# Title"):
    output = new_output("display_data", {"text/plain": "as in Lab"}, metadata={"llmgames": mark})
    notebook = new_notebook(cells=[new_markdown_cell(prose), new_code_cell("1", outputs=[output])])
    pages.write([pages.Page(Plan(Path("n.ipynb"), {}, None, []), notebook, folder)], folder)
    return [" ".join((folder / name).read_text("utf-8").split()) for name in ("index.html", "n.html")]


@pytest.mark.parametrize(
    ("verdicts", "sentences"),
    [
        ([OPEN], "The data cannot tell."),
        ([OPEN] * 3, "The data cannot tell for any of them."),
        ([YES], "Here 1 holds and none fails."),
        ([NO] * 2, "Here none holds and 2 fail. This play does not bear out “0” or “1”."),
        ([NO] * 5, "Here none holds and 5 fail. This play does not bear out “0”, “1”, “2” or “3”, among others."),
        (
            [YES, YES, NO, OPEN, OPEN],
            "Here 2 hold and 1 fails. The data cannot tell for the other 2. This play does not bear out “2”.",
        ),
    ],
)
def test_the_first_page_counts_the_verdicts(tmp_path, verdicts, sentences):
    rows = [[str(number), verdict] for number, verdict in enumerate(verdicts)]
    mark = {"role": "verdicts", "caption": "", "head": ["Claim", "Verdict"], "rows": rows, "files": []}
    index, _ = written(tmp_path, mark)
    assert re.search(rf"judges {len(rows)} of its claims about gpt-4o-mini\. (.*?) ?</p>", index)[1] == sentences


def test_a_page_links_to_nothing_that_the_report_lacks(tmp_path):
    prose = "[a](n.ipynb) [b](other.ipynb) [c](../docs/x.md) [d](https://example.org/n.ipynb)"
    _, page = written(tmp_path, {"alt": "Saved elsewhere", "files": ["f.png", "f.pdf"]}, prose)
    assert '<a href="n.html">a</a> <a>b</a> <a>c</a> <a href="https://example.org/n.ipynb">d</a>' in page
    assert "as in Lab" in page and "f.png" not in page
