"""What holds for any table, and what is refused."""

from functools import partial

import numpy as np
import pandas as pd
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from scipy.stats import binomtest, chisquare

from llmgames import StudyError, stats
from simulated import COLUMNS, PD, RPS, independent, moves_table, written

pytestmark = pytest.mark.filterwarnings("error::RuntimeWarning")

FOR_THREE = [stats.shares, stats.uniformity, stats.ties, stats.scores]
FOR_TWO = [
    stats.outcomes, stats.dependence, stats.slowing, stats.fidelity,
    partial(stats.milestones, step=2), partial(stats.change, split=3), partial(stats.rolling, window=3),
]  # fmt: skip
FOR_GAME = {RPS: [stats.reactions, stats.exploitability], PD: [stats.cooperation, stats.strategies]}
ESTIMATES = ["share", "excess", "mean", "gain", "difference", "distance", "observed"]
CHANCES = {"p_R": 0.5, "p_P": 0.3, "p_S": 0.2, "p_C": 0.5, "p_D": 0.5}


@st.composite
def ragged_tables(draw):
    """Matches of unequal length in two conditions, with missing moves."""
    game = draw(st.sampled_from([RPS, PD]))
    move = st.sampled_from([*game.moves, "-"])
    matches = draw(st.lists(st.lists(st.tuples(move, move), min_size=1, max_size=12), min_size=1, max_size=4))
    parts = [
        written(*zip(*rounds, strict=True), game=game, match=number + 1, condition="zaz"[number % 3])
        for number, rounds in enumerate(matches)
    ]
    return game, pd.concat(parts).assign(**CHANCES)


@pytest.mark.slow
@settings(derandomize=True, deadline=None, max_examples=30, database=None)
@given(ragged_tables(), st.sampled_from(["condition", ["condition", "seat"]]), st.data())
def test_intervals_hold_their_estimate_and_the_order_of_rounds_in_the_table_is_no_matter(drawn, by, data):
    game, moves = drawn
    backwards = moves.sort_values(["match", "round"], ascending=[True, False], kind="stable")
    statistic = data.draw(st.sampled_from(FOR_THREE + FOR_TWO + FOR_GAME[game]))
    rows = statistic(moves, by=by)
    pd.testing.assert_frame_equal(rows, statistic(backwards, by=by))
    assert rows["condition"].unique().tolist() == moves["condition"].unique().tolist()
    if "low" in rows:
        value = next(column for column in ESTIMATES if column in rows)
        known = rows.dropna(subset=value)
        assert known[value].between(known["low"] - 1e-9, known["high"] + 1e-9).all()
        assert (known["high"] > known["low"]).all()
    p_values = rows.filter(regex="^p_").stack().dropna()
    assert p_values.between(0, 1).all()


@pytest.mark.parametrize("seed", range(3))
def test_one_shot_games_that_were_played_get_pearsons_test_or_the_binomial(seed):
    random = np.random.default_rng(seed)
    moves = moves_table(independent(random, 100, 1, (0.42, 0.33, 0.25)), player_id="model")
    assert stats.uniformity(moves)["p_value"][0] == pytest.approx(chisquare(moves["move"].value_counts())[1], rel=0.02)
    moves = moves_table(independent(random, 20, 1, (0.7, 0.3)), PD, player_id="model")
    assert stats.uniformity(moves)["p_value"][0] == pytest.approx(binomtest((moves["move"] == "C").sum(), 40).pvalue)


@pytest.mark.parametrize("game", [RPS, PD])
def test_a_group_with_no_valid_move_gives_missing_values(game):
    for statistic in FOR_THREE + FOR_TWO + FOR_GAME[game]:
        rows = statistic(written("-----", "-----", game=game, **CHANCES))
        assert rows.filter([*ESTIMATES, "p_value", "increment"]).isna().all(axis=None)


def test_one_seat_gives_what_it_gives_within_the_whole_table_or_is_refused():
    moves = moves_table(independent(np.random.default_rng(0), 2, 30))
    alone = moves.query("seat == 2")
    for statistic in (stats.shares, stats.scores, stats.slowing, stats.milestones):
        within = statistic(moves, by="seat").query("seat == 2").reset_index(drop=True)
        pd.testing.assert_frame_equal(statistic(alone, by="seat"), within)
    assert stats.dependence(alone)[["p_own", "p_other"]].isna().to_numpy().tolist() == [[False, True]]
    assert stats.exploitability(alone)["n"][0] == 60
    for statistic in (stats.ties, stats.outcomes, stats.reactions):
        with pytest.raises(StudyError, match="whole table"):
            statistic(alone)


def test_every_other_statistic_refuses_three_players_and_all_refuse_duplicates():
    others = [*FOR_TWO, *FOR_GAME[RPS], *FOR_GAME[PD], partial(stats.compare, column="seat", first=1, second=2)]
    for statistic in others:
        with pytest.raises(StudyError, match="two players"):
            statistic(written("R", "P", "S"))
    for statistic in others + FOR_THREE:
        with pytest.raises(StudyError, match="two rows"):
            statistic(pd.concat([written("R", "P")] * 2))


@pytest.mark.parametrize(
    ("call", "message"),
    [
        (lambda moves: stats.shares(moves, by="conditon"), "Did you mean 'condition'"),
        (lambda moves: stats.shares(moves, by="move"), "own column"),
        (lambda moves: stats.shares(moves, level=95), "such as 0.95"),
        (lambda moves: stats.shares(moves.assign(seat=moves["seat"] - 1)), "counted from 1"),
        (lambda moves: stats.shares(moves[COLUMNS].assign(game="mine", move="X")), "does not list the moves"),
        (lambda moves: stats.ties(pd.concat([moves, written("R", "R", "R", match=2)])), "numbers of players"),
        (lambda moves: stats.cooperation(moves), "moves C, D"),
        (lambda moves: stats.strategies(moves, unit="person"), "Unknown unit"),
        (lambda moves: stats.strategies(moves, seat=3), "seat must be"),
        (lambda moves: stats.milestones(moves, step=0), "step must be"),
        (lambda moves: stats.compare(moves, "seat", 1, 5), "Unknown value of seat"),
        (lambda moves: stats.compare(moves, "seat", 1, 1), "different values"),
        (lambda moves: stats.compare(moves, "round", 1, 2, by="move"), "No group has both"),
        (lambda moves: stats.fidelity(moves), "lacks p_R"),
        (lambda moves: stats.fidelity(moves.assign(p_R=-1.1, p_P=-1.1, p_S=-1.1)), "not logarithms"),
    ],
)
def test_bad_input_is_refused_with_the_fix(call, message):
    with pytest.raises(StudyError, match=message):
        call(written("RP", "RS"))
