"""Designs that would measure nothing, seats that would not know themselves, and stores that are another's."""

import shutil

import pandas as pd
import pytest

import llmgames as lg
import test_format_2
from server import answer

OWN = "This is a Dilemma, so choose C or D."


@pytest.mark.parametrize(
    ("text", "cause"),
    [
        ("A Dilemma for {stakes}.", r"would send \{stakes\} as it stands"),
        ("A Dilemma for {{ stakes }}, after {history}.", r"would send \{history\}"),
        ("A Dilemma. {{ number }}", "same players, rules and messages"),
        ("A Dilemma for {{ 'much' if stakes > 5 else 'little' }}.", "same players, rules and messages"),
    ],
)
def test_a_factor_that_reaches_no_message_is_refused_before_play(server, tmp_path, text, cause):
    def make(stakes):
        return lg.Experiment("pd", [server.model()] * 2, lg.Prompt(text, values={"stakes": stakes}), rounds=3)

    with pytest.raises(lg.StudyError, match=cause):
        lg.play_all(lg.cross(make, stakes=[10, 100]), tmp_path)
    assert server.count == 0


@pytest.mark.parametrize("when", ["round == 40", "last and last.own == 'D' and last.other == 'C'"])
def test_cells_that_differ_only_now_and_then_are_let_through(server, tmp_path, when):
    def make(stakes):
        prompt = lg.Prompt(f"Play. {{% if {when} %}}{{{{ stakes }}}}{{% endif %}}", values={"stakes": stakes})
        return lg.Experiment("pd", [server.model()] * 2, prompt, rounds=40)

    assert lg.estimate(lg.cross(make, stakes=[10, 100]), tmp_path)["draws"].tolist() == [80, 80]


@pytest.mark.parametrize(("prompt", "rounds", "told"), [(OWN, 2, True), (OWN, 1, False), ("PD1", 2, False)])
def test_a_seat_is_told_who_it_is_where_a_history_names_it(server, tmp_path, prompt, rounds, told):
    lg.play("pd", [server.model()] * 2, prompt, rounds=rounds, root=tmp_path, concurrency=1)
    assert ["You are Player_2." in request.prompt for request in server.requests] == [False, told] * rounds
    assert lg.rebuild_prompt(lg.responses(tmp_path).iloc[-1], tmp_path) == server.requests[-1].prompt


def test_a_model_whose_stored_seats_were_not_told_goes_on_so_in_that_design(server, tmp_path):
    def cell(text, rounds):
        return lg.Experiment("pd", [server.model()] * 2, text, rounds=rounds)

    lg.play_all([cell(OWN, 2)], tmp_path)
    (file,) = tmp_path.rglob("*.parquet")
    pd.read_parquet(file).loc[:, :"provider"].assign(format=2).to_parquet(file)
    server.requests.clear()
    lg.play_all([cell(OWN, 3), cell(f"{OWN} Now.", 2)], tmp_path)
    assert len(server.requests) == 6 and not any("You are" in request.prompt for request in server.requests)
    lg.play_all([cell(f"{OWN} Please.", 2)], tmp_path)
    assert "You are Player_" in server.requests[-1].prompt


@pytest.mark.parametrize("folders", [("a", "b"), ("notebooks", "b"), ("notebooks/a", "notebooks/b")])
def test_sibling_studies_have_their_own_stores(server, tmp_path, monkeypatch, folders):
    (tmp_path / "notebooks").mkdir()
    for folder in folders:
        (tmp_path / folder).mkdir(exist_ok=True)
        monkeypatch.chdir(tmp_path / folder)
        assert lg.responses().empty
        lg.play("pd", [server.model()] * 2, "PD1")
    assert server.count == 4 and len(list((tmp_path / folders[1]).glob("data/responses/*.parquet"))) == 1


def test_replies_that_a_release_stored_further_up_are_not_paid_for_again(server, tmp_path, monkeypatch):
    shutil.copytree(test_format_2.FIXTURE / "store", tmp_path / "data/responses")
    for folder in "notebooks", "mine":
        (tmp_path / folder).mkdir()
    monkeypatch.chdir(tmp_path / "mine")
    server.script = lambda request: answer(request, "C")
    assert len(lg.responses()) == len(lg.responses(tmp_path))
    lg.play_all(test_format_2.design(server.url, rounds=4))
    assert server.count == 4
    assert lg.rebuild_prompt(lg.responses().query("format == 4").iloc[-1]).startswith("Move in 4")
