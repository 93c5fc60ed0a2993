"""A reply that is not read stays in the conversation, and the model is asked what it chose."""

import random
import re

import pytest

import llmgames as lg
from server import answer, in_turn

PROSE = "Although I would like to cooperate, the risk is too great."


def contents(request):
    return [message["content"] for message in request.body["messages"]]


@pytest.fixture
def play(server, tmp_path):
    def play(*replies, prompt="PD1", game="pd", **settings):
        server.script = in_turn(*replies)
        return lg.play(game, [server.model(), "uniform"], prompt, root=tmp_path, **settings).query("seat == 1")

    return play


def test_prose_is_asked_about_in_the_same_conversation(server, play, tmp_path):
    assert play(PROSE, "D")[["move", "attempts"]].to_numpy().tolist() == [["D", 2]]
    first, second = server.requests
    assert contents(second)[:2] == [first.prompt, PROSE]
    assert re.search(r"What did you choose.*\(Defect\).*none$", second.prompt)
    assert [request.body["temperature"] for request in server.requests] == [1, 0]
    replies = lg.responses(tmp_path)
    assert replies["question"].fillna("").tolist() == ["", second.prompt]
    for request, (_, reply) in zip(server.requests, replies.iterrows(), strict=True):
        assert lg.rebuild_prompt(reply, tmp_path, messages=True) == request.body["messages"]


@pytest.mark.parametrize(("replies", "requests"), [(["I cannot play games.", "None."], 2), ([PROSE], 3), (["No."], 3)])
def test_no_choice_voids_the_round_and_replays_so(server, play, replies, requests):
    for _ in range(2):
        assert play(*replies)["void"].tolist() == [True]
        assert server.count == requests
    assert server.requests[1].prompt.endswith("none")


def test_a_move_called_none_is_not_the_way_out(server, play):
    game = lg.Game("share", ["All", "None"], [[0, 0], [0, 0]])
    assert play("Hard to say.", "None", game=game, prompt="Do you share All or None?")["move"].tolist() == ["None"]
    assert server.requests[1].prompt.endswith("reply: no choice")


def test_an_illegal_answer_is_told_so_and_an_empty_one_is_drawn_again(server, play):
    assert play("", "Answer: Dynamite", "C")["move"].tolist() == ["C"]
    first, again, told = server.requests
    assert contents(again) == contents(first) and again.body["seed"] != first.body["seed"]
    assert contents(told)[1] == "Answer: Dynamite" and told.prompt.startswith("That is not a legal answer.")
    assert {request.body["temperature"] for request in server.requests} == {1}


def test_the_question_is_in_the_labels_and_stays_out_of_later_rounds(server, play):
    prompt = lg.Prompt("Choose J or F.", turn="Again.")
    moves = play("Hard to say.", "F", "J", prompt=prompt, labels={"C": "J", "D": "F"}, rounds=2)
    assert moves["move"].tolist() == ["D", "C"]
    assert re.search(r": (J, F|F, J)\.", server.requests[1].prompt)
    assert contents(server.requests[2]) == ["Choose J or F.", "F", "Again."]


def test_a_pattern_is_for_the_first_reply_only(play):
    assert play("C", "D", prompt=lg.Prompt("Play.", pattern=r"=> (\w)"))["move"].tolist() == ["D"]


def test_a_stated_prompt_is_asked_for_its_weights(server, play):
    assert play("Always defect.", '{"C": 0, "D": 1}', prompt=lg.Prompt("Weigh.", stated=True))["move"].tolist() == ["D"]
    assert "weights" in server.requests[1].prompt


def test_a_number_cut_by_the_users_cap_is_asked_about(server, tmp_path):
    server.script = lambda request: answer(request, "42") if request.number else answer(request, "4", "length")
    game = lg.Game("number", [str(number) for number in range(101)])
    assert lg.play(game, [server.model(max_tokens=1)], "Name a number.", root=tmp_path)["move"].tolist() == ["42"]


@pytest.mark.slow
@pytest.mark.parametrize(("leaning", "expected"), [(0, 0.5), (0.2, 0.45)])
def test_planted_shares_are_recovered_when_style_depends_on_the_move(server, tmp_path, leaning, expected):
    """Half defect, in prose. With a leaning, some answers to the question are whichever option comes first."""

    def script(request):
        chance = random.Random(request.body["seed"])
        if len(contents(request)) == 1:
            return chance.choice(["C", PROSE])
        return re.search(r": ([CD]) ", request.prompt)[1] if chance.random() < leaning else "D"

    server.script = script
    moves = lg.play("pd", [server.model()] * 2, "PD1", matches=300, root=tmp_path)
    assert (moves["move"] == "D").mean() == pytest.approx(expected, abs=0.06)
    first = [re.search(r": ([CD]) ", each.prompt)[1] for each in server.requests if len(contents(each)) > 1]
    assert first.count("C") / len(first) == pytest.approx(0.5, abs=0.09)
