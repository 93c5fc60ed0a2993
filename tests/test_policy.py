"""Probabilities from a server's log-probabilities."""

import json
import math

import pandas as pd
import pytest

import llmgames as lg
from server import answer


def policy(server, root, candidates, game="rps", prompt="P1"):
    top = [{"token": token, "logprob": math.log(p) if p else -9999} for token, p in candidates.items()]
    server.script = lambda request: answer(
        request, top[0]["token"], logprobs={"content": [top[0] | {"top_logprobs": top}]}
    )
    design = [lg.Experiment(game, [server.model(logprobs=True), "uniform"], prompt=prompt)]
    lg.play_all(design, root)
    return lg.policy(design, root)


def test_a_moves_spellings_add_up_and_other_words_count_against_legal(server, tmp_path):
    table = policy(server, tmp_path, {"R": 0.4, " rock": 0.1, "Sure": 0.2, "Sc": 0.2, "S": 0.1, "P": 0})
    assert table.loc[0, ["p_R", "p_P", "p_S", "legal"]].tolist() == pytest.approx([0.625, 0, 0.375, 0.8], abs=1e-3)
    assert table.loc[1, ["p_R", "legal"]].isna().all()  # the bot
    assert server.requests[0].body["top_logprobs"] == 20


def test_the_drawn_token_counts_once_though_a_server_gives_it_two_values(server, tmp_path):
    top = [{"token": move, "logprob": math.log(1 / 3)} for move in "RPS"]
    drawn = {"token": "R", "logprob": -1.1, "top_logprobs": top}
    server.script = lambda request: answer(request, "R", logprobs={"content": [drawn]})
    design = [lg.Experiment("rps", [server.model(logprobs=True), "uniform"], "P1")]
    lg.play_all(design, tmp_path)
    assert lg.policy(design, tmp_path).loc[0, "p_R"] == pytest.approx(1 / 3)


def test_moves_that_the_first_token_cannot_tell_apart_get_no_probability(server, tmp_path):
    game = lg.Game("space", ["Scissors", "Spock"], [[0, 0], [1, 0]])
    table = policy(server, tmp_path, {"Spock": 0.5, "S": 0.5}, game, "Scissors or Spock, which is it?")
    assert table.loc[0, ["p_Scissors", "p_Spock"]].isna().all()


def test_moves_that_the_server_did_not_list_leave_the_others_unknown(server, tmp_path):
    ten, prompt = lg.Game("ten", list("ABCDEFGHIJ"), [[0] * 10] * 10), "Choose a letter from A to J."
    table = policy(server, tmp_path, dict.fromkeys("ABC", 0.1), ten, prompt)
    assert table.loc[0, ["p_A", "p_J", "legal"]].isna().all()
    table = policy(server, tmp_path / "other", {"A": 0.6, "B": 0.399, "x": 0.0001}, ten, prompt)
    assert table.loc[0, ["p_A", "p_J", "temperature"]].tolist() == pytest.approx([0.6, 0, 1], abs=1e-3)


@pytest.mark.parametrize("candidates", [{"R": 1}, {"R": 1, "P": 1, "S": 1}])
def test_a_placeholder_is_no_certainty(server, tmp_path, candidates):
    assert policy(server, tmp_path, candidates).loc[0, ["p_R", "legal"]].isna().all()


def test_a_server_that_gives_none_leaves_them_missing(server, tmp_path):
    design = [lg.Experiment("pd", [server.model()] * 2, prompt="PD1")]
    lg.play_all(design, tmp_path)
    assert lg.policy(design, tmp_path)[["p_C", "p_D", "legal"]].isna().all(axis=None)


OTHER_TOKEN = {"R": 0.001, "S": 0.002, "Rock": 0}


def spoken(server, root, tokens, holder, *, reply=None, sent=None, prompt="P1", **message):
    """Play a reply whose token number `holder` has the policy. Every other token has misleading runners-up."""
    content = []
    for number, token in enumerate(tokens, 1):
        candidates = {token: 0.7, "R": 0.2, " S": 0.1} if number == holder else {token: 0.99} | OTHER_TOKEN
        top = [{"token": text, "logprob": math.log(p) if p else -9999} for text, p in candidates.items()]
        content.append(top[0] | {"top_logprobs": top})
    text = reply or "".join(tokens)
    server.script = lambda request: answer(request, text, logprobs={"content": content[:sent]}, **message)
    design = [lg.Experiment("rps", [server.model(logprobs=True), "uniform"], prompt=prompt)]
    lg.play_all(design, root)
    return design


def shares(design, root):
    return lg.policy(design, root).loc[0, ["p_R", "p_P", "p_S", "legal"]].tolist()


PAPER = [
    (["P"], 1),
    ([" Paper", "."], 1),
    (["**P", "**"], 1),
    (["P", " (", "Paper", ")"], 1),
    (["**", "P", "**"], 2),
    (["\n", "P"], 2),
    ([" ", "Pa", "per"], 2),
    (["S", "ure", ".\nMove:", " Paper"], 4),
    (["Paper", " beats", " Rock", ".\nAnswer:", " Paper", "."], 5),
    (["<think>", "Paper", "?</think>", "P"], 4),
    (['{"why": "', "Paper", ' wins", "move": "', "P", '"}'], 4),
]


@pytest.mark.parametrize(("tokens", "holder"), PAPER)
def test_the_probabilities_are_those_of_the_token_that_holds_the_move(server, tmp_path, tokens, holder):
    design = spoken(server, tmp_path, tokens, holder)
    assert shares(design, tmp_path) == pytest.approx([0.2, 0.7, 0.1, 1], abs=1e-3)
    stored = lg.responses(tmp_path, design).iloc[0]
    assert stored["move_token"] == holder
    assert dict(json.loads(stored["logprobs"]))[tokens[holder - 1]] == pytest.approx(math.log(0.7), abs=1e-3)


@pytest.mark.parametrize(("tokens", "holder"), PAPER)
def test_the_first_tokens_candidates_count_only_if_it_held_the_move(server, tmp_path, tokens, holder):
    """This is all that format 1 kept."""
    found = shares(spoken(server, tmp_path, tokens, holder, sent=1), tmp_path)
    assert found == pytest.approx([0.2, 0.7, 0.1, 1] if holder == 1 else [math.nan] * 4, abs=1e-3, nan_ok=True)


def test_tokens_may_spell_more_than_the_reply(server, tmp_path):
    tokens = ["<think>", "P", "</think>", "P", "<|STOP|>"]
    design = spoken(server, tmp_path, tokens, 4, reply="P", reasoning="P")
    assert shares(design, tmp_path) == pytest.approx([0.2, 0.7, 0.1, 1], abs=1e-3)


def test_a_pattern_decides_which_token_holds_the_move(server, tmp_path):
    prompt = lg.Prompt("Play.", then=["Now!"], pattern=r"=> (\w)")
    design = spoken(server, tmp_path, ["P", ". =>", " P"], 3, prompt=prompt)
    assert shares(design, tmp_path) == pytest.approx([0.2, 0.7, 0.1, 1], abs=1e-3)


def test_a_move_that_no_candidate_spells_has_no_probabilities(server, tmp_path):
    assert pd.isna(shares(spoken(server, tmp_path, ["✋"], 1), tmp_path)).all()


def test_a_move_that_took_a_question_has_no_probabilities(server, tmp_path):
    top = [{"token": move, "logprob": math.log(1 / 3)} for move in "RPS"]
    said = {"content": [top[0] | {"top_logprobs": top}]}
    server.script = lambda request: answer(request, "R" if request.number else "R is tempting", logprobs=said)
    design = [lg.Experiment("rps", [server.model(logprobs=True), "uniform"], "P1")]
    assert lg.play_all(design, tmp_path).loc[0, "move"] == "R"
    assert pd.isna(shares(design, tmp_path)).all()


def test_a_reply_that_was_no_move_shows_only_how_much_was_legal(server, tmp_path):
    found = shares(spoken(server, tmp_path, ["Hello", "!"], 1), tmp_path)
    assert found == pytest.approx([math.nan] * 3 + [0.3], abs=1e-3, nan_ok=True)


@pytest.mark.parametrize(("reply", "stated"), [('{"R": 1, "P": 3, "S": 0}', [0.25, 0.75, 0]), ("P", [math.nan] * 3)])
def test_a_stated_prompt_gives_its_shares_and_never_a_tokens(server, tmp_path, reply, stated):
    design = spoken(server, tmp_path, [reply], 1, prompt=lg.Prompt("Weigh them.", stated=True))
    assert shares(design, tmp_path) == pytest.approx([*stated, math.nan], nan_ok=True)
