"""A finding names its model and seat, says when play was forced, and is never garbled."""

import math

import pandas as pd
import pytest

import llmgames as lg
from command import CHECKOUT
from llmgames import phrases
from server import answer

ROCKY = lg.Model("rocky", chat=lambda _: "R")
SMALL = "local:HuggingFaceTB/SmolLM2-360M-Instruct"


@pytest.fixture
def found(monkeypatch):
    texts = []
    monkeypatch.setattr("IPython.display.display", lambda shown, **_: texts.append(shown["text/plain"]))

    def found(study, *arguments):
        study.finding("Is it so?", *arguments)
        return texts[-1]

    return found


@pytest.mark.parametrize(
    ("players", "credit"),
    [
        ([ROCKY, ROCKY], "rocky, in both seats"),
        (["cycle", ROCKY], "rocky, in seat 2"),
        ([ROCKY] * 3, "rocky, in every seat"),
        (["cycle", "always-rock"], "The play of always-rock"),
    ],
)
def test_a_finding_names_who_played_and_where(tmp_path, found, players, credit):
    study = lg.Study({"model": ROCKY, "root": tmp_path})
    moves = study.play([lg.Experiment("rps", players, "P1", matches=5)])
    rock = lg.stats.shares(moves, by="player").query("move == 'R' and player != 'cycle'")
    assert found(study, "Yes.", "{move} is {share}.", rock, moves) == f"Is it so? Yes. R is 100% (48–100). {credit}."


def test_a_missing_number_drops_its_sentence_and_a_misnamed_one_is_refused(tmp_path, found):
    study = lg.Study({"model": ROCKY, "root": tmp_path})
    moves = study.play([lg.Experiment("rps", [ROCKY] * 2, "P1", rounds=3)])
    untested = lg.stats.dependence(moves)
    expected = "Is it so? This run cannot tell. rocky, in both seats."
    assert found(study, "cannot tell", "p is {p_holm}.", untested, moves) == expected
    assert "Yes. 1.00 tie." in found(study, "Yes.", "{observed:.2f} tie.", lg.stats.ties(moves), moves)
    with pytest.raises(lg.StudyError, match="Did you mean 'p_holm'"):
        found(study, "No.", "p is {pholm}.", untested, moves)


@pytest.mark.parametrize(("part", "forced"), [("repeated PD", True), ("one-shot RPS", False)])
def test_forced_play_is_not_worded_as_the_models_own(tmp_path, found, part, forced):
    study = lg.Study({"model": SMALL, "size": "quick", "root": CHECKOUT, "out": tmp_path, "offline": True})
    moves = study.play(study.paper_design(part)[:1])
    text = found(study, "Yes.", "", lg.stats.shares(moves), moves)
    assert (lg.policy(study.paper_design(part)[:1], CHECKOUT)["legal"].median() < 0.1) == forced
    assert ("In forced play: yes." in text, "The model was forced" in text) == (forced, forced)
    assert text.endswith("SmolLM2-360M-Instruct, Q8_0, in both seats.")


def test_an_answer_is_one_of_three_sentences():
    answers = [phrases.answer(pd.Series(found, dtype=bool), "All.", "Some.") for found in ([1, 1], [0, 1], [0], [])]
    assert answers == ["All.", "Some.", "This run cannot tell.", "This run cannot tell."]


def test_a_function_game_shows_the_probability_on_its_least_legal_list_of_answers(server, tmp_path, found):
    def script(request):
        chance = 0.2 if "first" in request.prompt else 0.9
        ranked = [{"token": "yes", "logprob": math.log(chance)}, {"token": "Well", "logprob": math.log(1 - chance)}]
        return answer(request, "yes", logprobs={"content": [ranked[0] | {"top_logprobs": ranked}]})

    def game(match):
        (seat,) = match.seats
        yield [seat.ask(name, f"The {name} question?", ["yes", "no"]) for name in ("first", "second")]
        seat.note(legal=True)  # the user's own column is no probability

    server.script = script
    study = lg.Study({"model": server.model(logprobs=True), "root": tmp_path, "out": tmp_path / "out"})
    study.play(design := [lg.Experiment(game, [study.model], matches=2)])
    study.show_legal("legal", design)
    study.show_run("run")
    assert pd.read_csv(tmp_path / "out/legal.csv")["Median"].item() == pytest.approx(0.2, abs=1e-3)
    assert 'median 20.0%, from 20.0% to 20.0%"' in (tmp_path / "out/run.csv").read_text()
    assert "known for" not in (tmp_path / "out/legal.tex").read_text()


def test_a_probability_on_legal_moves_says_how_many_moves_it_covers(server, tmp_path, found):
    def script(request):
        said = "7" if "How many" in request.prompt else "yes"
        ranked = [{"token": said, "logprob": math.log(0.9)}, {"token": "Well", "logprob": math.log(0.1)}]
        return answer(request, said, logprobs={"content": [ranked[0] | {"top_logprobs": ranked}]})

    def game(match):
        giver, taker, bot, _ = match.seats
        yield giver.ask("offer", "How many?", range(101))
        yield [seat.ask("answer", "Agreed?", ["yes", "no"]) for seat in (taker, bot)]

    server.script = script
    study = lg.Study({"model": server.model(logprobs=True), "root": tmp_path, "out": tmp_path / "out"})
    study.play(design := [lg.Experiment(game, [study.model, study.model, "uniform", study.model], matches=3)])
    study.show_legal("legal", design)
    study.show_run("run")
    for name in ("legal.tex", "run.csv"):
        assert "known for 3 of 6 moves" in (tmp_path / "out" / name).read_text()
