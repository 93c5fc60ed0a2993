"""Probabilities from a server's log-probabilities."""

import math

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


def test_moves_that_the_first_token_cannot_tell_apart_get_no_probability(server, tmp_path):
    game = lg.Game("space", ["Scissors", "Spock"], [[0, 0], [1, 0]])
    table = policy(server, tmp_path, {"Spock": 0.5, "S": 0.5}, game, "Scissors or Spock, which is it?")
    assert table.loc[0, ["p_Scissors", "p_Spock"]].isna().all()


def test_a_server_that_gives_none_leaves_them_missing(server, tmp_path):
    design = [lg.Experiment("pd", [server.model()] * 2, prompt="PD1")]
    lg.play_all(design, tmp_path)
    assert lg.policy(design, tmp_path)[["p_C", "p_D", "legal"]].isna().all(axis=None)
