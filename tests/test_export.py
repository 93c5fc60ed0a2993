"""Tables as CSV and as LaTeX, which is measured on an article's page."""

import csv
import random
import re

import pandas as pd
import pytest

from command import typeset
from llmgames.reports import export


def test_text_stays_text_in_csv_and_latex(tmp_path):
    table = pd.DataFrame({"=name": ["=1+1", "[a] 5% of $x_1 & <b>\n\n\\input{f}"], "gain": [-0.5, None]})
    mark = export.save_table(tmp_path, "../t", table, "Table 2. 100% {sure}.", model="=m")

    assert mark["files"] == ["t.csv", "t.tex"]
    with (tmp_path / "t.csv").open(newline="") as file:
        assert list(csv.reader(file))[:2] == [["'=name", "gain", "model"], ["'=1+1", "-0.5", "'=m"]]
    latex = (tmp_path / "t.tex").read_text()
    assert r"\caption{100\% \{sure\}. Model: =m.}" in latex
    assert r"{[}a] 5\% of \$x\_1 \& $<$b$>$ \textbackslash{}input\{f\} & " in latex and "n/a" in latex


def test_a_table_that_names_its_models_keeps_them(tmp_path):
    export.save_table(tmp_path, "t", pd.DataFrame({"model": ["a", "b"]}), "Two.", model="c")
    assert (tmp_path / "t.csv").read_text() == "model\na\nb\n"


@pytest.mark.slow
def test_any_table_fits_the_page_and_keeps_every_cell(tmp_path):
    rng = random.Random(0)
    kinds = ["86% (80–90)", "-0.000123", "DD (Nash)", "CCDCDD", "local:Owner/A-Model@a10cc1512eabd3dde888204e902eca88"]
    kinds += ["≥ 5† _^~#\\", "A sentence that says quite a lot about the play, at some length. " * 3]
    for number in range(12):
        columns = {f"head {n}": rng.choice(kinds) for n in range(rng.choice([1, 3, 9, 20]))}
        table = pd.DataFrame(columns, index=range(rng.choice([0, 4, 60])))
        export.save_table(tmp_path, f"t{number}", table.assign(last="¶"), "A caption. " * 20)
        assert (tmp_path / f"t{number}.tex").read_text().count("¶") == len(table)
    assert typeset(tmp_path, [rf"\input{{t{number}}}\clearpage" for number in range(12)]) == []


def test_a_manuscript_may_still_put_the_file_in_its_own_table(tmp_path):
    export.save_table(tmp_path, "t", pd.DataFrame({"a": [1]}), "Ours.")
    assert typeset(tmp_path, [r"\begin{table}\centering\caption{Mine}\input{t}\end{table}", r"\input{t}"]) == []
    assert re.findall(r"ignorespaces (\w+)", (tmp_path / "article.aux").read_text()) == ["Mine", "Ours"]


def test_a_figure_keeps_its_dollars_as_text_and_its_powers_of_ten_as_mathematics(tmp_path):
    from matplotlib.figure import Figure

    axes = Figure().add_subplot(yscale="log", title="$1, $100", ylim=(1, 1000))
    export.save_figure(tmp_path, "f", axes.figure, "Stakes.", "m")
    assert not axes.title.get_parse_math()
    assert {tick.get_parse_math() for tick in axes.get_yticklabels()} == {True}
