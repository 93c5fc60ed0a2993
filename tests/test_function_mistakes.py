"""Each mistake in a game's function gets a clear error, before any request where a rehearsal can find it."""

import itertools
import random
import time
from functools import partial

import numpy as np
import pytest

import designs
import llmgames as lg
from server import in_turn

COUNT = itertools.count()
OWN_RNG, OWN_NUMPY_RNG = random.Random(0), np.random.default_rng(0)


def no_yield(match):
    match.seats[0].ask("gift", "How much?", range(9))


def no_ask(match):
    return 1, 2


def forgets_one(match):
    first = yield match.seats[0].ask("first", "How much?", range(9))
    second = match.seats[1].ask("second", "How much?", range(9))
    return first, 9 - second


def forgets_one_quietly(match):
    first = match.seats[0].ask("first", "How much?", range(9))
    yield match.seats[1].ask("second", f"They gave {first}.", range(9))


def yields_a_tell(match):
    yield match.seats[0].tell("Hello.")


def for_three(match):
    first, _, _ = match.seats
    yield first.ask("gift", "How much?", range(9))


def endless(match):
    for count in itertools.count():
        yield match.seats[0].ask(f"gift{count}", "How much?", range(9))


def twice(match):
    for _ in range(2):
        yield match.seats[0].ask("gift", "How much?", range(9))


def asking(text=lambda match: "How much?", name="gift", answers=range(9), payoffs=None, seat=0):
    def game(match):
        yield match.seats[seat].ask(name, str(text(match)), answers)
        return payoffs

    return game


@pytest.mark.parametrize(
    ("game", "message"),
    [
        (no_yield, "round 1 of match 1.*has no yield. Ask with: answer = yield"),
        (no_ask, "has no yield"),
        (forgets_one_quietly, "'first' was never yielded"),
        (yields_a_tell, "A yield gave None. .*seat.tell needs no yield"),
        (asking(payoffs=[1, 2, 3]), "2 payoffs: a number for each seat.*returned \\[1, 2, 3\\]"),
        (asking(payoffs=(1, "2")), "2 payoffs"),
        (asking(payoffs=(1, float("nan"))), "2 payoffs"),
        (asking(lambda match: random.random() < 2), "global generator of random.*match.rng.*match.state"),
        (asking(lambda match: np.random.random() < 2), "NumPy's global generator"),
        (asking(lambda match: OWN_RNG.random()), "played differently"),
        (asking(lambda match: OWN_NUMPY_RNG.random()), "played differently"),
        (asking(lambda match: time.time_ns()), "played differently"),
        (asking(lambda match: next(COUNT)), "played differently.*match.rng.*match.state"),
        (asking(lambda match: random.Random().random()), "played differently"),
        (endless, "10,000 asks"),
        (twice, "already has 'gift'"),
        (asking(name="payoff"), "has a column or a factor 'payoff'"),
        (asking(name="stakes"), "has a column or a factor 'stakes'"),
        (asking(answers=int), "a list of 1 to 10,000 texts, a range"),
        (asking(answers=[1, 2]), "a list of 1 to 10,000 texts, a range"),
        (asking(answers=["a", "A"]), "differ by more than case"),
    ],
)
def test_it_is_refused_before_any_request(server, tmp_path, game, message):
    with pytest.raises(lg.StudyError, match=message):
        lg.play(game, [server.model()] * 2, rounds=2, factors={"stakes": 1}, root=tmp_path)
    assert server.count == 0


@pytest.mark.parametrize(
    ("game", "error"), [(forgets_one, TypeError), (for_three, ValueError), (asking(seat=2), IndexError)]
)
def test_any_other_mistake_is_pythons_own_error_with_its_match_and_round(server, tmp_path, game, error):
    with pytest.raises(error, match="In round 1 of match 1"):
        lg.play(game, [server.model()] * 2, root=tmp_path)
    assert server.count == 0


@pytest.mark.parametrize(
    ("game", "settings", "message"),
    [
        (designs.dictator, {"prompt": "P1"}, "takes no prompt"),
        (designs.dictator, {"history": "last-5"}, "leave history out"),
        (partial(designs.dictator, pie={1}), {}, "argument pie .* only text, numbers"),
        (partial(designs.dictator, 10), {}, "by name"),
    ],
)
def test_an_experiment_that_cannot_be_is_refused(game, settings, message):
    with pytest.raises(lg.StudyError, match=message):
        lg.Experiment(game, ["uniform"] * 2, **settings)


def fragile(mended):
    def game(match):
        said = yield match.seats[0].ask("said", "Say something.", str)
        return [1 / (mended or match.round != 40 or said != "Hello")]

    return game


def test_an_error_keeps_its_traceback_and_play_resumes_for_nothing(server, tmp_path):
    server.script = in_turn("Hello")
    with pytest.raises(ZeroDivisionError, match="In round 40 of match 1") as raised:
        lg.play(fragile(False), [server.model()], rounds=40, root=tmp_path)
    assert raised.traceback[-1].name == "game"
    assert len(lg.play(fragile(True), [server.model()], rounds=40, root=tmp_path)) == server.count == 40


def test_a_function_may_fail_on_stand_in_text(server, tmp_path):
    def flips(match):
        said = yield match.seats[0].ask("said", "Write a number in words or digits.", str)
        return [int(said)]

    server.script = in_turn("7")
    assert lg.play(flips, [server.model()], root=tmp_path)["payoff"].tolist() == [7]


@pytest.mark.parametrize("generator", [random, np.random])
def test_a_rare_draw_from_a_global_generator_is_caught_in_the_replay(server, tmp_path, generator):
    def rare(match):
        gift = yield match.seats[0].ask("gift", "How much?", range(10**6))
        return [generator.random() if gift == 7 else 0]

    server.script = in_turn("7")
    lg.play(rare, [server.model()], root=tmp_path)
    with pytest.raises(lg.StudyError, match="uses .*generator"):
        lg.play(rare, [server.model()], rounds=5, root=tmp_path)
    assert len(lg.responses(tmp_path)) == server.count == 1


@pytest.mark.slow
def test_another_threads_use_of_the_global_generator_is_not_blamed_on_the_game(server, tmp_path):
    server.script = lambda request: str(sum(random.random() for _ in range(2000)) > 1000 and 1 or 0)
    assert len(lg.play(designs.dictator, [server.model()] * 2, rounds=5, matches=30, root=tmp_path)) == 300


def test_closures_that_differ_only_inside_are_refused():
    with pytest.raises(lg.StudyError, match="functools.partial"):
        lg.cross(lambda most: lg.Experiment(asking(answers=range(most)), ["uniform"]), most=[5, 9])


def test_cells_that_differ_in_a_bots_arguments_are_told_to_take_a_sample():
    def make(least):
        return lg.Experiment(designs.ultimatum, ["uniform", partial(lambda ask, rng, least: "accept", least=least)])

    with pytest.raises(lg.StudyError, match="A bot is known by its name alone.*sample="):
        lg.cross(make, least=[10, 30])


def test_an_argument_that_changes_nothing_is_refused(server, tmp_path):
    def deaf(match, pie):
        yield match.seats[0].ask("gift", "How much of {pie}?", range(9))

    with pytest.raises(lg.StudyError, match="same players, rules and messages"):
        lg.play_all(lg.cross(lambda pie: lg.Experiment(partial(deaf, pie=pie), [server.model()]), pie=[1, 2]), tmp_path)


def forgetful(match):
    yield [seat.ask("choice", "C or D?", "pd") for seat in match.seats]


@pytest.mark.parametrize(
    ("game", "bot", "message"),
    [
        (designs.ultimatum, lambda ask, rng: "yes", "bot <lambda> answered 'yes' to 'answer'.*accept"),
        (designs.trust, lambda ask, rng: 1000, "answered 1000 to 'returned'.*whole number from 0"),
        (designs.trust, "grim", "'grim' plays the moves of a game, and cannot answer 'returned'"),
        (designs.talk, "cycle", "moves are R, P, S"),
        (forgetful, "tit-for-tat", "remembers the column 'move'"),
    ],
)
def test_a_bot_that_cannot_answer_is_named(server, tmp_path, game, bot, message):
    with pytest.raises(lg.StudyError, match=message):
        lg.play(game, [server.model(), bot], rounds=3, root=tmp_path)
    assert server.count == 0
