"""What a report says was run, against what a server was sent."""

import json

import llmgames as lg
from llmgames.reports import methods, provenance
from llmgames.reports.played import Played
from llmgames.storage.replay import replay
from server import failure, in_turn, seeded_move

COIN = lg.Game("coin", ["H", "T"])


def described(design, root):
    lg.play_all(design, root, concurrency=1)
    played = Played(replay(design, root))
    facts = provenance.what_was_run(played).iloc[:, 0]
    return facts, methods.paragraph(played.replies, design), provenance.differences(played)


def test_steps_are_not_re_asking_and_one_player_is_not_void(server, tmp_path):
    # The first game takes a second attempt, the second is void, and the third goes smoothly.
    server.script = in_turn("Hmm", "no", "H", "Hmm", "no", "no", "no", "Hmm", "T")
    prompt = lg.Prompt("Think about a coin.", then=["Now say H or T."])
    facts, text, _ = described([lg.Experiment(COIN, [server.model()], prompt, matches=3)], tmp_path)
    assert facts[["Replies", "Void rounds"]].tolist() == ["9", "1 of 3"]
    assert "We played 3 one-shot games of “coin” alone." in text and "replies: 1 of 3." in text
    assert "several steps" in text


def test_a_dropped_field_is_listed_and_one_left_out_by_choice_is_not(server, tmp_path):
    refusal = failure(400, "Unsupported parameter: 'top_p' is not supported with this model.")
    server.script = lambda request: refusal if "top_p" in request.body else seeded_move(request)
    model = server.model(extra_body={"seed": None})
    facts, text, notes = described([lg.Experiment("rps", [model, "uniform"], "P1", rounds=2)], tmp_path)
    assert facts["Settings sent"].startswith("temperature 1.0; top_k 0;")
    assert facts["Refused, and dropped"] == "top_p"
    assert "Refused by the server, and so not sent: top_p." in text
    assert "1 match of 2 rounds of Rock-Paper-Scissors against bots. Prompts of Vidler and Walsh (2025): P1." in text
    assert any(note.endswith("dropped: top_p.") for note in notes)


def test_a_function_is_said_to_have_no_settings_and_its_stated_draws_to_be_ours(tmp_path):
    agent = lg.Model("agent", chat=lambda messages: json.dumps({"H": 1, "T": 3}))

    def make(side):
        prompt = lg.Prompt("Give weights for {{ side }}.", values={"side": side}, stated=True)
        return lg.Experiment(COIN, [agent], prompt, matches=2)

    facts, text, _ = described(lg.cross(make, side=["heads", "tails"]), tmp_path)
    assert facts[["Settings sent", "Left to the server"]].tolist() == ["none", "not known"]
    assert "temperature" not in text
    assert "For 4 moves the model stated probabilities, and llmgames made the draw" in text
    assert "We varied side (heads, tails)." in text


def test_play_with_no_model_claims_no_replies(tmp_path):
    assert methods.paragraph(lg.responses(tmp_path)).startswith("No model was played.")
