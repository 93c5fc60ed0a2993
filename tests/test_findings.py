"""The figures that the README quotes, against the notebooks' outputs, which nbval checks against the recordings."""

import json
import re

import pandas as pd
import pytest

from command import CHECKOUT

SECTION = (CHECKOUT / "README.md").read_text("utf-8").partition("## Findings")[2].partition("\n## ")[0]
ENTRIES = re.findall(r"^(?:- .*(?:\n  .*)*|\| \[.*)", SECTION, re.M)  # each bullet, and each row of the table
FINDINGS = {re.search(r"\(notebooks/(\S+?)\)", entry)[1]: entry for entry in ENTRIES}
FIGURE = re.compile(r"[-+]?[\d.]+%? \([-+]?[\d.]+(?:–| to )[-+]?[\d.]+\)|\d+%|all \d+")


def figures(text):
    return {*FIGURE.findall(" ".join(text.split()))}


@pytest.mark.parametrize("notebook", FINDINGS)
def test_each_figure_of_a_finding_is_one_that_its_notebook_concludes(notebook):
    quoted = figures(FINDINGS[notebook])
    cells = json.loads((CHECKOUT / "notebooks" / notebook).read_bytes())["cells"]
    marks = [output.get("metadata", {}).get("llmgames", {}) for cell in cells for output in cell.get("outputs", [])]
    assert set() < quoted <= figures(" ".join(mark["text"] for mark in marks if mark.get("role") == "finding"))


def test_the_readme_has_a_few_findings_each_from_a_notebook_of_its_own():
    assert 0 < len(FINDINGS) == len(ENTRIES) <= 9


def test_the_list_of_recordings_is_complete_and_the_data_is_small():
    replies = pd.read_parquet(CHECKOUT / "data/reference", columns=["served_model"]).value_counts()
    page = (CHECKOUT / "data/README.md").read_text("utf-8")
    listed = re.findall(r"\| (\S+) \| `(\w+)` \| .* \| ([\d,]+) \|", page)
    assert {(f"local:{name}@{revision}",): int(n.replace(",", "")) for name, revision, n in listed} == replies.to_dict()
    assert sum(path.stat().st_size for path in CHECKOUT.glob("data/reference/*")) < 20e6
