"""The figures that the README quotes, against the notebooks' outputs, which nbval checks against the recordings."""

import json
import re

import pandas as pd
import pytest

from command import CHECKOUT

FINDINGS = re.findall(r"^- \*\*.*?\]\(notebooks/(\S+?)\)", (CHECKOUT / "README.md").read_text("utf-8"), re.S | re.M)
FIGURE = re.compile(r"[-+]?\d+%? \([-+]?\d+(?:–| to )[-+]?\d+\)|\d+%|all \d+")


def figures(text):
    return {*FIGURE.findall(" ".join(text.split()))}


@pytest.mark.parametrize("notebook", FINDINGS)
def test_each_figure_of_a_finding_is_one_that_its_notebook_concludes(notebook):
    bullets = re.split(r"^- ", (CHECKOUT / "README.md").read_text("utf-8"), flags=re.M)
    quoted = figures(next(bullet for bullet in bullets if f"(notebooks/{notebook})" in bullet).partition("\n\n")[0])
    cells = json.loads((CHECKOUT / "notebooks" / notebook).read_bytes())["cells"]
    marks = [output.get("metadata", {}).get("llmgames", {}) for cell in cells for output in cell.get("outputs", [])]
    assert set() < quoted <= figures(" ".join(mark["text"] for mark in marks if mark.get("role") == "finding"))


def test_the_readme_has_five_findings_at_most():
    assert 0 < len(FINDINGS) <= 5


def test_the_list_of_recordings_is_complete_and_the_data_is_small():
    replies = pd.read_parquet(CHECKOUT / "data/reference", columns=["served_model"]).value_counts()
    page = (CHECKOUT / "data/README.md").read_text("utf-8")
    listed = re.findall(r"\| (\S+) \| `(\w+)` \| .* \| ([\d,]+) \|", page)
    assert {(f"local:{name}@{revision}",): int(n.replace(",", "")) for name, revision, n in listed} == replies.to_dict()
    assert sum(path.stat().st_size for path in CHECKOUT.glob("data/reference/*")) < 20e6
