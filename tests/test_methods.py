"""What a report's methods say was run, against what a server was sent."""

import json
from functools import partial

import pytest

import llmgames as lg
from command import CHECKOUT
from llmgames.playing.budget import Command
from llmgames.replay.states import replay
from llmgames.study import methods
from llmgames.study.played import PlayedExperiments
from server import failure, in_turn, seeded_move

COIN = lg.Game("coin", ["H", "T"])


def described(design, root):
    lg.play_all(design, root, concurrency=1)
    played = PlayedExperiments(replay(design, root))
    facts = methods.what_was_run(played).iloc[:, 0]
    return facts, " ".join(methods.paragraphs(played)), methods.differences(played)


def test_steps_are_not_re_asking_and_one_player_is_not_void(server, tmp_path):
    # The first game takes a second attempt, the second is void, and the third goes smoothly.
    server.script = in_turn("Hmm", "no", "H", "Hmm", "no", "no", "no", "Hmm", "T")
    prompt = lg.Prompt("Think about a coin.", then=["Now say H or T."])
    facts, text, _ = described([lg.Experiment(COIN, [server.model()], prompt, matches=3)], tmp_path)
    assert facts[["Replies", "Void rounds"]].tolist() == ["9", "1 of 3"]
    assert "1 condition: 3 one-shot games of “coin” with one player." in text and "Of 3 rounds, 1 was void." in text
    assert "several steps" in text


def test_a_dropped_field_is_listed_and_one_left_out_by_choice_is_not(server, tmp_path):
    refusal = failure(400, "Unsupported parameter: 'top_p' is not supported with this model.")
    server.script = lambda request: refusal if "top_p" in request.body else seeded_move(request)
    model = server.model(extra_body={"seed": None})
    facts, text, notes = described([lg.Experiment("rps", [model, "uniform"], "P1", rounds=2)], tmp_path)
    assert facts["Settings sent"].startswith("temperature 1.0; top_k 0;")
    assert facts["Refused, and dropped"] == "top_p"
    assert "The server refused top_p," in text
    assert "1 match of 2 rounds of Rock-Paper-Scissors against bots." in text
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


def test_the_methods_give_the_design_and_credit_the_paper_with_its_own_prompts_alone(tmp_path):
    model = lg.Model("m", chat=lambda messages: "C")
    design = [lg.Experiment("pd", [model] * 2, prompt, seed=7) for prompt in ("PD1", "PD2")]
    design.append(lg.Experiment("pd", [model, "uniform"], "PD1", rounds=2, history="compact", seed=7))
    _, text, _ = described(design, tmp_path)
    for sentence in (
        "We took the prompt PD1 from Vidler and Walsh (2025). We rebuilt the prompt PD2 from their description.",
        "own move in the order C, D, were [[3, 0], [10, 1]].",
        "Each one-shot prompt ended with an identifier",
        "only the moves of every earlier round",
        "The seed was 7.",
    ):
        assert sentence in text


def test_matches_that_end_in_their_first_round_are_not_one_shot_games(tmp_path):
    def haggle(match):
        yield match.seats[0].ask("deal", "Deal?", ["yes", "no"])
        match.end()

    _, text, _ = described(
        [lg.Experiment(haggle, [lg.Model("m", chat=lambda _: "yes")], rounds=3, matches=2)], tmp_path
    )
    assert "2 matches of up to 3 rounds" in text and "one-shot" not in text


def test_voids_are_given_for_each_condition(server, tmp_path):
    server.script = in_turn("H", "H", "H", "no", "no", "no")
    design = [lg.Experiment(COIN, [server.model()], f"{arm}: H or T?", matches=2, condition=arm) for arm in "AB"]
    lg.play_all(design[:1], tmp_path, concurrency=1)
    _, text, _ = described(design, tmp_path)
    table = methods.conditions(PlayedExperiments(replay(design, tmp_path)))
    assert table.set_index("Condition")["Void rounds"].to_dict() == {"A": "0 of 2", "B": "1 of 2"}
    assert "“B”, lost 50%." in text


def test_forced_play_is_given_for_each_condition():
    study = lg.Study({"model": "local:HuggingFaceTB/SmolLM2-360M-Instruct", "size": "quick"})
    played = PlayedExperiments(
        replay(study.paper_design("repeated PD")[:1] + study.paper_design("one-shot RPS")[:1], CHECKOUT)
    )
    assert ["forced" in cell for cell in methods.conditions(played)["On legal moves"]] == [True, False]
    assert "In 1 of 2 conditions play was forced" in " ".join(methods.paragraphs(played))


@pytest.mark.slow
def test_a_local_models_own_cap_is_stated_and_our_schema_and_unmeasured_forcing_are_not_passed_off(tmp_path):
    def send(match):
        yield match.seats[0].ask("turn", 'Reply as {"sent": 0 to 9}.', {"sent": range(10)})

    model = lg.Model("local:HuggingFaceTB/SmolLM2-135M-Instruct", max_tokens=60)
    _, text, _ = described([lg.Experiment(send, [model])], tmp_path)
    assert "the cap was 60 tokens" in text and "json_schema" not in text
    assert "In 1 condition it is not known how likely a legal answer was" in text


def test_a_pilot_is_not_counted_beside_the_run_that_holds_it(tmp_path):
    sizes = [lg.Experiment(COIN, [lg.Model("m", chat=lambda _: "H")], "H or T?", matches=n) for n in (2, 5, 3)]
    lg.play_all(sizes[1:2], tmp_path)
    played = PlayedExperiments(state for experiment in sizes for state in replay([experiment], tmp_path))
    assert "1 condition: 5 one-shot games" in methods.paragraphs(played)[0]


def test_with_no_play_only_the_analysis_is_described():
    (text,) = methods.paragraphs(PlayedExperiments([]), ["Shares have A's (1998).", "Means have B's."])
    assert text.startswith("We used llmgames") and text.endswith(". Shares have A's (1998). Means have B's.")


def test_a_judge_is_described_as_one_and_its_calls_count_each_text_once(tmp_path, monkeypatch):
    monkeypatch.setattr(Command, "current", terms := Command("test"))
    player, judge = lg.Model("m", chat=lambda _: "H"), lg.Model("j", chat=lambda _: "yes")
    lg.play(COIN, [player], "H or T?", root=tmp_path)
    for texts in ["a", "b"], ["a", "b", "c"]:
        lg.judge(texts, judge, "Is it kind?", ["yes", "no"], root=tmp_path)
    played = PlayedExperiments(terms.played)
    design, _, of_judge, _ = methods.paragraphs(played)
    assert "1 condition: 1 one-shot game" in design and "j judged 3 texts, asked of each: “Is it kind?”" in design
    assert "gave 3 replies" in of_judge and played.models == [player]


def test_a_users_game_that_is_called_judge_is_described_as_a_game(tmp_path):
    def judge(match, question):
        yield match.seats[0].ask("verdict", question, ["yes", "no"])

    juror, player = lg.Model("juror", chat=lambda _: "yes"), lg.Model("m", chat=lambda _: "H")
    design = [lg.Experiment(partial(judge, question="Guilty?"), [juror]), lg.Experiment(COIN, [player], "H or T?")]
    _, text, _ = described(design, tmp_path)
    assert "We played 2 conditions: 2 one-shot games of “judge” and “coin”" in text and "judged" not in text
    assert PlayedExperiments(replay(design, tmp_path)).models == [juror, player]
