"""Pages made from given outputs, with no kernel."""

import re
from dataclasses import replace
from pathlib import Path

from nbformat.v4 import new_code_cell, new_markdown_cell, new_notebook, new_output

import llmgames as lg
from llmgames.reports import conversations, pages
from llmgames.reports.notebooks import Plan
from llmgames.storage.replay import replay

YES, NO, OPEN = "holds", "does not hold", "cannot tell"


def written(folder, mark, prose="# Title"):
    output = new_output("display_data", {"text/plain": "as in Lab"}, metadata={"llmgames": mark})
    notebook = new_notebook(cells=[new_markdown_cell(prose), new_code_cell("1", outputs=[output])])
    pages.write([pages.Page(Plan(Path("n.ipynb"), {}, None, []), notebook, folder)], folder)
    return [" ".join((folder / name).read_text("utf-8").split()) for name in ("index.html", "n.html")]


def test_the_first_page_counts_the_verdicts(tmp_path):
    rows = [[str(number), verdict] for number, verdict in enumerate([YES, YES, NO, OPEN, OPEN, OPEN])]
    mark = {"role": "verdicts", "caption": "", "head": ["Claim", "Verdict"], "rows": rows, "files": []}
    index, _ = written(tmp_path, mark)
    assert re.findall(r": (\d)\.", index.partition("Claims of the paper")[2])[:3] == ["2", "1", "3"]


def test_a_users_own_report_takes_its_notebooks_title(tmp_path):
    index, _ = written(tmp_path, {"text": "Said.", "role": "finding"}, "# Trust & *talk*")
    assert "<h1>Trust &amp; talk</h1>" in index and "Your own studies" in index


def test_each_study_stands_in_its_part_under_the_model_that_played_it(tmp_path):
    def page(name, model):
        design = [lg.Experiment("rps", [lg.Model(model)] * 2, "P1")]
        notebook = new_notebook(cells=[new_markdown_cell(f"# Study {name[:2]}")])
        return pages.Page(Plan(Path(f"{name}.ipynb"), {}, None, design), notebook, tmp_path)

    played = {"10_mine": "b", "01_one_shot_rps": "a", "12_people": "b", "06_opponents": "a", "15_stalemate": "b"}
    pages.write([page(*each) for each in played.items()], tmp_path)
    headings = re.findall(r"<h[1-4].*?>([^<]+)<", (tmp_path / "index.html").read_text("utf-8"))
    assert headings[:13] == [
        "How do these language models play?",
        *("The paper&#39;s experiments", "Played by a", "Study 01"),
        *("Further studies", "Played by b", "Study 12", "Study 15", "Played by a", "Study 06"),
        *("Your own studies", "Played by b", "Study 10"),
    ]


def test_a_transcript_holds_a_whole_match_and_grows_no_faster_than_its_rounds(tmp_path, monkeypatch):
    model, sizes = lg.Model("m", chat=lambda messages: "RPS"[len(messages[-1]["content"]) % 3]), []
    for rounds in 20, 80:
        design = [lg.Experiment("rps", [model, "cycle"], "P1", rounds=rounds, condition="the long one")]
        lg.Study({"model": model, "root": tmp_path, "out": tmp_path / str(rounds)}).play(design)
        played = replay(design, tmp_path)
        states, holds_no_more = conversations.held_in(tmp_path / str(rounds), played)
        (shown,) = conversations.conversations(states)
        assert holds_no_more
        assert (shown.title, len(shown.rounds), shown.more) == ("the long one", rounds, 0)
        sizes.append(sum(len(message.text) for each in shown.rounds for message in each.messages))
    assert sizes[1] < 4.2 * sizes[0]
    sent, last = lg.transcript(design, tmp_path).query("role == 'user'")["text"].tolist(), shown.rounds[-1].messages[0]
    assert last.opens_alike and "'round': 79" in last.text
    opening, _, ending = sent[-1].rpartition(last.text)
    assert sent[-2].startswith(opening) and sent[-2].endswith(ending)

    assert conversations.held_in(tmp_path / "20", played) == ([], False)  # only the start of this match is there
    shorter = replay([replace(design[0], rounds=20)], tmp_path)
    assert conversations.held_in(tmp_path / "80", shorter) == (shorter, False)
    monkeypatch.setattr(conversations, "MOST_REPLIES", 30)
    assert conversations.conversations(states)[0].more == 50


def test_a_page_links_to_nothing_that_the_report_lacks(tmp_path):
    prose = "[a](n.ipynb) [b](other.ipynb) [c](../docs/x.md) [d](https://example.org/n.ipynb)"
    _, page = written(tmp_path, {"alt": "Saved elsewhere", "files": ["f.png", "f.pdf"]}, prose)
    assert '<a href="n.html">a</a> <a>b</a> <a>c</a> <a href="https://example.org/n.ipynb">d</a>' in page
    assert "as in Lab" in page and "f.png" not in page
