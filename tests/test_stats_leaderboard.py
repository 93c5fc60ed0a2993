"""The leaderboard, whose ranks must not be the schedule's doing."""

from functools import partial
from itertools import combinations, permutations

import numpy as np
import pandas as pd
import pytest

import designs
import llmgames as lg
from llmgames import stats

BOTS = ["always-cooperate", "always-defect", "tit-for-tat"]
PAIRS = list(combinations(BOTS, 2))


@pytest.fixture
def tournament(tmp_path):
    def play(pairs, counts, game="pd", rounds=10):
        design = [
            lg.Experiment(game, pair, rounds=rounds, matches=int(count), condition=str(at), seed=at)
            for at, (pair, count) in enumerate(zip(pairs, counts, strict=True))
        ]
        return lg.play_all(design, root=tmp_path)

    return play


@pytest.mark.parametrize("seed", range(4))
def test_each_opponent_weighs_the_same_however_often_they_met(tournament, seed):
    moves = tournament(PAIRS, np.random.default_rng(seed).integers(1, 30, 3))
    truth = moves.groupby(["player", "condition"])["payoff"].mean().groupby("player").mean()
    board = stats.leaderboard(moves)
    assert board.set_index("player")["mean"].to_dict() == pytest.approx(truth.to_dict())
    assert board["mean"].is_monotonic_decreasing
    assert ((board["low"] < board["mean"]) & (board["mean"] < board["high"]) & (board["not_met"] == "")).all()


def test_a_player_that_met_only_some_is_said_to_have(tournament):
    with pytest.warns(UserWarning, match="met only some opponents"):
        board = stats.leaderboard(tournament(PAIRS[:2], [2, 2]))
    assert board.set_index("player")["not_met"].to_dict() == dict(zip(BOTS, ["", BOTS[2], BOTS[1]], strict=True))


def test_play_against_itself_counts_only_if_all_had_it(tournament):
    def means(selves):
        pairs = PAIRS + [(bot, bot) for bot in selves]
        return stats.leaderboard(tournament(pairs, [2] * len(pairs))).set_index("player")["mean"].to_dict()

    assert means(BOTS[:1]) == means([])
    reward = tournament([BOTS[:1] * 2], [1])["payoff"].mean()
    assert means(BOTS)[BOTS[0]] == pytest.approx((2 * means([])[BOTS[0]] + reward) / 3)


def giving(ask, rng, gift):
    return gift


def test_each_role_weighs_the_same_and_one_never_played_is_named(tournament):
    pairs = list(permutations([partial(giving, gift=10), partial(giving, gift=40)]))
    assert stats.leaderboard(tournament(pairs, [1, 20], designs.dictator, 1))["mean"].tolist() == pytest.approx(
        [65, 35]
    )
    with pytest.warns(UserWarning, match="only some"):
        board = stats.leaderboard(tournament(pairs[:1], [3], designs.dictator, 1))
    assert board["not_met"].str.extract(r"seat (\d)")[0].tolist() == ["2", "1"]


def test_many_seats_and_plain_tables(tournament):
    moves = tournament([["uniform"] * 3 + [partial(giving, gift=0)]], [6], designs.fishery, 2)
    board = stats.leaderboard(moves)
    assert board[["matches", "not_met"]].to_numpy().tolist() == [[6, ""]] * 2
    assert board["mean"].tolist() == pytest.approx([moves.query("seat < 4")["payoff"].mean(), 0])
    bare = stats.leaderboard(moves[["match", "round", "seat", "player", "payoff"]])
    pd.testing.assert_frame_equal(bare, board)


def test_unlike_games_are_ranked_apart(tournament):
    both = pd.concat(
        [
            tournament([["uniform", bot]], [2], game).assign(condition=game)
            for game, bot in [("pd", "grim"), ("rps", "cycle")]
        ]
    )
    with pytest.raises(lg.StudyError, match="by='game'"):
        stats.leaderboard(both)
    assert stats.leaderboard(both, by="game")["game"].tolist() == ["pd", "pd", "rps", "rps"]


def test_a_factor_that_some_pairs_met_more_often_does_not_reorder_it(tmp_path):
    bots = [partial(giving, gift=gift) for gift in (1, 2, 3)]

    def make(pair, pie):
        matches = 20 if pie == 1000 and 2 in pair else 2
        game = partial(designs.dictator, pie=pie)
        return lg.Experiment(game, [bots[at] for at in pair], matches=matches, sample=str(pair))

    moves = lg.play_all(lg.cross(make, pair=list(permutations(range(3), 2)), pie=[10, 1000]), root=tmp_path)
    assert stats.leaderboard(moves)["mean"].tolist() == pytest.approx([253.25, 252.5, 251.75])
