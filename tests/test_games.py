"""Games: what each seat earns, whom they seat, and their equilibria."""

import math
import warnings

import nashpy
import numpy as np
import pytest

from llmgames import Experiment, Game, StudyError, play
from simulated import PD, RPS

SEXES = Game("sexes", ["J", "F"], [[10, 1], [2, 7]], payoffs2=[[7, 3], [4, 10]])
DIE = Game("die", list("123456"))


def test_each_seat_earns_its_own_payoffs():
    assert [SEXES.score(moves) for moves in ("JJ", "JF", "FJ", "FF")] == [(10, 7), (1, 3), (2, 4), (7, 10)]


@pytest.mark.parametrize("game", [RPS, PD])
def test_the_papers_games_have_names(game, tmp_path):
    by_name, in_full = (play(each, ["uniform"] * 2, rounds=50, root=tmp_path) for each in (game.name, game))
    assert by_name.equals(in_full)


def test_the_transpose_is_the_same_symmetric_game():
    assert Game("pd", {"C": "Cooperate", "D": "Defect"}, [[3, 0], [10, 1]], [[3, 10], [0, 1]]) == PD


def test_a_game_of_one_player_pays_nothing():
    assert [math.isnan(payoff) for payoff in DIE.score(["3"])] == [True]
    with pytest.raises(StudyError, match="one player"):
        DIE.equilibria()


@pytest.mark.parametrize(("game", "allowed"), [(DIE, [1]), (SEXES, [2]), ("rps", [2, 3])])
def test_a_game_seats_only_so_many(game, allowed):
    for players in range(5):
        if players in allowed:
            Experiment(game, ["uniform"] * players)
        else:
            with pytest.raises(StudyError, match=f"not {players}"):
                Experiment(game, ["uniform"] * players)


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ((["a", "b"], [[1, 0], [0, 1]], [[1, 0], [0]]), "payoffs2 of 'g' must be 2 rows of 2"),
        ((["a", "b"], [[(1, 1), (0, 0)], [(0, 0), (1, 1)]]), "payoffs of 'g' must be 2 rows of 2"),
        ((["a", "b"], None, [[1, 0], [0, 1]]), "Give seat 1's"),
        (([str(move) for move in range(1000)],), "at most 500"),
    ],
)
def test_a_bad_game_is_refused(arguments, message):
    with pytest.raises(StudyError, match=message):
        Game("g", *arguments)


def test_the_equilibria_of_known_games():
    sexes = Game("sexes", ["J", "F"], [[10, 0], [0, 7]], payoffs2=[[7, 0], [0, 10]])
    chances = [(one["J"], two["J"]) for one, two in sexes.equilibria()]
    assert np.allclose(chances, [(1, 1), (0, 0), (10 / 17, 7 / 17)])
    assert PD.equilibria() == [({"C": 0, "D": 1}, {"C": 0, "D": 1})]
    assert RPS.equilibria() == [(pytest.approx(dict.fromkeys("RPS", 1 / 3)),) * 2]


def test_infinitely_many_equilibria_are_given_by_their_corners():
    with pytest.warns(UserWarning, match="infinitely many") as caught:
        found = Game("idle", ["a", "b"], [[0, 0], [0, 0]]).equilibria()
    assert (len(caught), len(found)) == (1, 4)


def test_a_large_game_is_solved_by_dominance_or_refused():
    moves = [str(move) for move in range(100)]
    [(one, two)] = Game("lowest", moves, -np.arange(100)[:, None] * np.ones(100)).equilibria()
    assert one["0"] == two["0"] == 1
    with pytest.raises(StudyError, match="at most 10"):
        Game("meet", moves, np.eye(100)).equilibria()


@pytest.mark.parametrize("seed", range(40))
def test_equilibria_are_best_answers_and_none_is_missed(seed):
    random, size = np.random.default_rng(seed), 2 + seed % 3
    first, second = random.integers(-1, 2 if seed % 2 else 1000, (2, size, size))  # odd seeds are full of ties
    with warnings.catch_warnings(action="ignore"):
        found = Game("g", list("abcd")[:size], first, second).equilibria()
        known = list(nashpy.Game(first, second).support_enumeration())
    mixes = np.array([[list(mix.values()) for mix in pair] for pair in found])
    for one, two in mixes:
        assert one @ first @ two == pytest.approx((first @ two).max(), abs=1e-7)
        assert one @ second @ two == pytest.approx((one @ second).max(), abs=1e-7)
    assert all(np.isclose(mixes, pair).all(axis=(1, 2)).any() for pair in known)
