"""Pages made from given outputs, with no kernel."""

import re

from nbformat.v4 import new_code_cell, new_markdown_cell, new_notebook, new_output

import llmgames as lg
from llmgames.replay.states import replay
from llmgames.reports import pages
from llmgames.study import played

FINDING = {"role": "finding", "question": "Is it so?", "answer": "Yes.", "evidence": "", "credit": "m"}


def page(name, *contents, prose="# Title", cells=(), models=()):
    outputs = [
        new_output("display_data", {"text/plain": "as in Lab"}, metadata={"llmgames": content}) for content in contents
    ]
    notebook = new_notebook(cells=[new_markdown_cell(prose), *cells, new_code_cell("1", outputs=outputs)])
    conditions = {"head": ["Condition", "Void rounds"], "rows": [["hot", "1 of 2"]]}
    play = {"models": list(models), "methods": ["We played."], "conditions": conditions, "transcripts": []}
    return pages.Page(name, notebook, {}, play)


def written(folder, *made):
    pages.write(made, folder)
    names = ["index", *(each.name for each in made)]
    return [" ".join((folder / f"{name}.html").read_text("utf-8").partition("<body>")[2].split()) for name in names]


def test_a_report_of_one_notebook_takes_its_title(tmp_path):
    index, _ = written(tmp_path, page("n", {"text": "Said.", "role": "finding"}, prose="# Trust & *talk*"))
    assert "<h1>Trust &amp; talk</h1>" in index and "Said." in index


def test_the_first_page_opens_with_the_model_the_answers_and_the_papers_tables(tmp_path):
    (tmp_path / "table1.csv").touch()
    table = {"role": "table", "name": "table1", "caption": "C", "head": ["a"], "rows": [], "files": ["table1.csv"]}
    made = page("10_mine", FINDING, table, models="b"), page("01_one_shot_rps", FINDING, table, models="a")
    index, _, first = written(tmp_path, *made)
    opening = index.partition("<h2")[0]
    assert re.findall(r"Played by \w|Is it so\? <b>Yes.|>Table \d", opening) == [
        *("Played by a", ">Table 1", "Is it so? <b>Yes."),
        *("Played by b", "Is it so? <b>Yes."),
    ]
    assert "01_one_shot_rps.html#table1" in opening and 'id="table1"' in first
    assert re.findall("<h2>(.*?)<", index) == ["The paper&#39;s experiments", "Your own studies"]


def test_a_finding_links_the_notebooks_that_it_cites_if_the_report_has_them(tmp_path):
    cites = FINDING | {"evidence": "In 11 games <b>. See notebooks 08 and 11."}
    for html in written(tmp_path, page("01_a", cites), page("11_b"))[:2]:
        assert 'In 11 games &lt;b&gt;. See notebooks 08 and <a href="11_b.html">11</a>.' in html


def test_a_page_leaves_out_what_speaks_to_the_runner_and_moves_the_methods(tmp_path):
    cells = [
        new_markdown_cell("Run All Cells.", metadata={"tags": ["remove-cell"]}),
        new_markdown_cell("We *tuned*\nit & more.", metadata={"tags": ["methods"]}),
    ]
    index, html = written(tmp_path, page("n", {"role": "aside", "text": "To play: 3"}, cells=cells))
    assert "Run All" not in html and "To play" not in html and "as in Lab" not in html
    assert html.count("tuned") == html.partition('id="study-methods"')[2].count("tuned") == index.count("tuned") == 1
    expected = "# n\n\nWe tuned it & more.\n\nWe played.\n\nCondition | Void rounds\nhot | 1 of 2\n"
    assert (tmp_path / "methods.txt").read_text() == expected


def test_a_page_links_to_nothing_that_the_report_lacks(tmp_path):
    prose = "[a](n.ipynb) [b](other.ipynb) [c](../docs/x.md) [d](https://example.org/n.ipynb)"
    elsewhere = {"role": "main", "caption": "Saved elsewhere", "files": ["f.png", "f.pdf"]}
    _, html = written(tmp_path, page("n", elsewhere, prose=prose))
    assert '<a href="n.html">a</a> <a>b</a> <a>c</a> <a href="https://example.org/n.ipynb">d</a>' in html
    assert "f.png" not in html


def test_a_transcript_holds_a_whole_match_and_grows_no_faster_than_its_rounds(tmp_path, monkeypatch):
    model, sizes = lg.Model("m", chat=lambda messages: "RPS"[len(messages[-1]["content"]) % 3]), []
    for rounds in 20, 80:
        design = [lg.Experiment("rps", [model, "cycle"], "P1", rounds=rounds, condition="the long one")]
        lg.play_all(design, tmp_path)
        (state,) = replay(design, tmp_path)
        shown = played.first_match(state)
        assert (shown["title"], len(shown["rounds"]), shown["rounds_left_out"]) == ("the long one", rounds, 0)
        sizes.append(sum(len(message["text"]) for each in shown["rounds"] for message in each["messages"]))
    assert sizes[1] < 4.2 * sizes[0]
    sent = lg.transcript(design, tmp_path).query("role == 'user'")["text"].tolist()
    last = shown["rounds"][-1]["messages"][0]
    assert last["starts_alike"] and "'round': 79" in last["text"]
    opening, _, ending = sent[-1].rpartition(last["text"])
    assert sent[-2].startswith(opening) and sent[-2].endswith(ending)

    monkeypatch.setattr(played, "_MOST_REPLIES", 30)
    assert played.first_match(state)["rounds_left_out"] == 50
