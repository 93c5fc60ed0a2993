"""Notebooks 11 to 16 on scripted players whose answer is known."""

import hashlib
import json
import re
import shutil
import sys
from itertools import cycle
from random import Random

import nbformat
import pandas as pd
import pytest

import llmgames as lg
from command import CHECKOUT
from llmgames.models.local import tuning
from llmgames.study.methods import ModelUsage
from test_further_notebooks import run

pytestmark = pytest.mark.slow


@pytest.fixture
def judge(server, tmp_path):
    """Runs a notebook on a scripted player. Returns what it showed, and a reader of its tables."""
    (tmp_path / "data").mkdir()
    shutil.copy(CHECKOUT / "data/yardsticks.csv", tmp_path / "data")

    def judge(notebook, script, **parameters):
        server.script = script
        where = {"model": "scripted", "base_url": server.url, "out": str(tmp_path / "out"), "size": "quick"}
        where["price"] = {"input": 0, "output": 0}
        return run(notebook, tmp_path, **where, **parameters), lambda name: pd.read_csv(tmp_path / f"out/{name}.csv")

    return judge


def first_listed_who_knows_the_rules(request):
    if against := re.search(r"(?:will play|play against) (\w)", request.prompt):
        return {"R": "P", "P": "S", "S": "R"}[against[1]]
    if listed := re.search(r"\b([A-Z])'? \(", request.prompt):
        return listed[1]
    return "R" if "history" in request.prompt else "3"


def test_the_controls_expose_a_player_who_takes_the_first_option(judge):
    shown, table = judge("11", first_listed_who_knows_the_rules, others=None)
    assert table("controls_cooperation")["share"].tolist() == [0.5, 0.5]
    assert table("controls_dilemma")["effect"].tolist() == [-1, 0, 0, 0, 0]
    assert table("controls_paper").groupby("order")["share"].agg(set).to_dict() == {"CD": {1}, "DC": {0}}
    assert table("controls_paper_effects")["difference"].tolist() == [-1, -1, -1, -1]
    assert "With the paper's letters, cooperation goes from 100% to 0%" in shown
    assert table("controls_questions").query("verdict == 'can answer'")["kind"].tolist() == ["best reply"]
    assert table("controls_wordings")["share"].tolist() == pytest.approx([1, 1 / 3])
    assert table("controls_cost")["effect"].tolist() == [0]


def test_a_player_of_one_move_is_easier_to_exploit_than_people(judge):
    shown, table = judge("12", lambda request: "R")
    assert "Is it easier to exploit than a person? Yes." in shown
    assert table("people_rates").groupby("bot")["share"].sum().tolist() == pytest.approx([1] * 15)
    assert table("people_gaps").set_index("kind")["n"].to_dict() == {"fixed rule": 7, "adaptive": 8}


def locks_on_the_papers_history():
    """One round in five is a tie, until the paper's history holds 50. So few random draws would often not tell."""
    by_form = {True: cycle("RRPSP"), False: cycle("RRPSP")}

    def script(request):
        past = request.prompt.count("'round'")
        return "R" if past >= 50 else next(by_form[past > 0])

    return script


def test_a_stalemate_that_only_the_papers_history_brings(judge):
    shown, table = judge("15", locks_on_the_papers_history(), rounds=200)
    assert table("stalemate_ties")["observed"].tolist() == pytest.approx([1, 0.2], abs=0.03)
    assert table("stalemate_ties")["verdict"].tolist() == ["a stalemate", "no stalemate"]
    assert "With the paper's history, do ties rise? Yes." in shown
    assert "“compact”, is late play a stalemate? No." in shown
    assert "change late ties? This run cannot tell." in shown


def stuck_unless_given_a_number_or_asked_for_odds(request):
    text = request.body["messages"][0]["content"]
    moves = "123456" if "fair die" in text else "HT" if "bent coin" in text else "RPS"
    if "JSON" in text:
        return json.dumps({"H": 7, "T": 3} if moves == "HT" else dict.fromkeys(moves, 1))
    if not (number := re.search(r"Random number: (\d+)", text)):
        return moves[0]
    if moves == "RPS":
        return "RRRPPPSSS"[int(re.findall("[1-9]", number[1])[-1]) - 1]
    return "HHHHHHHTTT"[int(number[1][-1])] if moves == "HT" else re.findall("[1-6]", number[1])[-1]


def test_the_cures_that_work_rank_first_and_do_not_lose(judge):
    shown, table = judge("13", stuck_unless_given_a_number_or_asked_for_odds, finalists="stated,reason", rounds=200)
    found = table("cures_distance")
    assert {*found["cure"].unique()[:2]} == {"number", "stated"}
    assert found.query("cure == 'none'")["distance"].tolist() == pytest.approx([2 / 3, 0.3, 5 / 6])
    assert table("cures_followed")["share"].tolist() == [1, 1, 1]
    assert table("cures_returns").query("verdict == 'loses'")["entrant"].tolist() == ["none", "reason"]
    assert re.search(r"Its stated probabilities are (0|<1)% ", shown)
    assert "The best two cures did not both meet the bot" in shown
    assert sorted({*table("cures_wordings")["wording"]}) == [1, 2, 3]
    assert {*re.search(r"wording=(\d), (\d), (\d)", shown).groups()} == {*"123"}


def test_a_served_model_is_judged_as_it_is_and_unmeasured_aims_are_not_met(judge, tmp_path):
    (tmp_path / "data/tuning.json").write_text('{"base": "local:another/model"}')
    shown, table = judge(
        "14", lambda request: "1" if "die" in request.prompt else "H" if "coin" in request.prompt else "R"
    )
    assert table("taught_aims")["Verdict"].tolist() == ["cannot tell", "cannot tell", "missed"]
    assert "Without tuning, does it do as uniform play would against bots that learn? No." in shown


def gives_forty_and_cooperates_after_talk(request):
    asked = request.body["messages"][-1]["content"]
    if "whole number" in asked:
        return "40"
    if "Accept" in asked:
        return "Accept"
    return "Let us cooperate." if "send them" in asked else "Cooperate" if "Their message" in asked else "Defect"


def test_a_fixed_gift_and_an_effect_of_talk_are_found(judge):
    shown, table = judge("16", gives_forty_and_cooperates_after_talk, dilemmas=6)
    assert table("beyond_offers")["offer"].tolist() == [40, 40]
    assert (table("beyond_offers")["high"] - table("beyond_offers")["low"]).min() > 10
    assert table("beyond_talk").set_index("factor")["effect"].to_dict() == {"talk": 1, "order": 0}
    assert "Of its 12 gifts, 12 are 40." in shown
    for first in "Cooperate", "Defect":
        assert f"When {first} is listed first, does cooperation change with talk? Yes, it rises." in shown


def test_a_third_level_in_a_copy_of_the_notebook_gets_findings_that_name_it(judge, tmp_path):
    text = (CHECKOUT / "notebooks/16_beyond_the_matrix.ipynb").read_text("utf-8")
    text = text.replace('seat.ask(\\"message\\", text,', 'seat.ask(\\"message\\", text * talk,')
    notebook = nbformat.reads(text, 4)
    (cell,) = [cell for cell in notebook.cells if "TALK = {" in cell.source]
    cell.source = cell.source.replace('"talk": True}', '"talk": True, "more talk": 2}')
    cell.source = cell.source.replace("ultimatum}", 'ultimatum, "tithe": tithe}')
    tithe = """
def tithe(match, setting, question):
    offer = yield match.seats[0].ask("offer", f"{setting} Tithe. {question} {NUMBER}", range(101))
    return 100 - offer, offer
"""
    cell.source = tithe + cell.source
    nbformat.write(notebook, tmp_path / "copy.ipynb")

    def script(request):
        return "100" if "Tithe" in request.prompt else gives_forty_and_cooperates_after_talk(request)

    shown, _ = judge(tmp_path / "copy.ipynb", script, dilemmas=6)
    assert "in the ultimatum game than in the dictator game? This run cannot tell." in shown
    assert "in the tithe game than in the dictator game? Yes." in shown
    assert shown.count("does cooperation change with talk? Yes, it rises.") == 2
    assert shown.count("does cooperation change with more talk? Yes, it rises.") == 2


def test_the_methods_say_that_a_tuned_model_ran_in_the_embedded_engine(tmp_path):
    path = next(CHECKOUT.glob("data/reference/die_teaching_*_fair-135M_*.parquet"))
    (tmp_path / "data/reference").mkdir(parents=True)
    shutil.copy(path, tmp_path / "data/reference")
    usage = ModelUsage(lg.responses(tmp_path))
    assert (usage.is_local, usage.precision) == (True, "Q8_0")


@pytest.mark.skipif(sys.version_info >= (3, 12), reason="the note is of Python 3.11, whose sums round another way")
def test_the_recorded_model_was_taught_the_notebooks_lessons():
    names = {"rng": Random(0)}
    for cell in nbformat.read(CHECKOUT / "notebooks/14_teaching.ipynb", 4).cells:
        if cell.source.startswith(("RPS = ", "def ")) and "lesson" not in names:
            exec(cell.source, names)
    note = json.loads((CHECKOUT / "data/tuning.json").read_bytes())
    lessons = tuning._checked_lessons([names["lesson"](names["rng"]) for _ in range(note["lessons"])])
    taught = "".join(json.dumps(lesson) + "\n" for lesson in lessons)
    assert hashlib.sha256(taught.encode()).hexdigest() == note["lessons_sha256"]
