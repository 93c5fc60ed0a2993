"""Statistics of users' own games: the table carries the game, and unlike seats are kept apart."""

import io
from functools import partial

import numpy as np
import pandas as pd
import pytest
from pytest import approx
from scipy.stats import beta, binomtest

import llmgames as lg
from llmgames import Game, StudyError, stats
from simulated import COLUMNS, PD, RPS, independent, moves_table, written

pytestmark = pytest.mark.filterwarnings("error", "ignore::ResourceWarning")  # the latter are other tests'

DIE, COIN = Game("die", list("123456")), Game("coin", ["H", "T"])
SEXES = Game("sexes", ["C", "D"], [[10, 0], [0, 7]], [[7, 0], [0, 10]])
HUNT = Game("hunt", ["S", "H"], [[4, 0], [3, 3]])
SPELLINGS = [
    list("123456"), ["S", "H"], ["None", "Half", "All"], ["NA", "null", "nan", "EU"], ["1", "01", "1.0", "2.50"],
    ["True", "false"], ['a,"b"', "[c]", "石"], ["D", "C"], ["S", "P", "R"],
]  # fmt: skip


def statistics(game):
    """Every statistic that takes the game, as a function of the table."""
    each = [
        stats.shares, stats.uniformity, stats.dependence, stats.fidelity, partial(stats.rolling, window=3),
        partial(stats.change, split=3), partial(stats.compare, column="arm", first=0, second=1, by="condition"),
        partial(stats.effects, move=game.moves[0], factors="arm", by="condition"),
    ]  # fmt: skip
    if game.payoffs:
        each += [stats.ties, stats.outcomes, stats.scores, stats.slowing, partial(stats.milestones, step=2)]
        each += [stats.cooperation, stats.strategies] * ({*game.moves} == {*"CD"})
        each += [stats.reactions, stats.exploitability] * ({*game.moves} == {*"RPS"})
    return each


def played(random, game, condition):
    """Four matches with missing moves, in which the game's last move is never played."""
    play = random.integers(-1, len(game.moves) - 1, (4, 6, 2 if game.payoffs else 1))
    moves = moves_table(play, game, condition=condition, **{f"p_{move}": 0.1 for move in game.moves})
    return moves.assign(arm=moves["match"] % 2)


def through_csv(moves):
    return pd.read_csv(io.StringIO(moves.to_csv(index=False)))


def through_parquet(moves):
    return pd.read_parquet(io.BytesIO(moves.to_parquet()))


@pytest.mark.slow
@pytest.mark.parametrize("seed", range(len(SPELLINGS) + 4))
def test_every_statistic_survives_concat_filters_csv_and_parquet(seed):
    random, legal = np.random.default_rng(seed), SPELLINGS[seed % len(SPELLINGS)]
    payoffs = RPS.payoffs if "R" in legal else random.integers(0, 9, (len(legal),) * 2)
    game = Game("own", legal, payoffs if seed < len(SPELLINGS) else None)
    alone = played(random, game, "own")
    beside = pd.concat([played(random, PD, "pd"), alone, played(random, Game("own", ["3", "4"], np.eye(2)), "twin")])
    journeys = [through_csv(alone), through_parquet(beside) if seed % 2 else through_csv(through_csv(beside))]
    for statistic in statistics(game):
        expected = statistic(alone)
        for moves in journeys:
            pd.testing.assert_frame_equal(statistic(moves[moves["condition"] == "own"]), expected)
    assert {stats.matches_needed(moves[moves["condition"] == "own"], legal[0]) for moves in journeys} == {
        stats.matches_needed(alone, legal[0])
    }
    for moves in [beside, through_csv(beside), through_parquet(beside)]:
        shares = stats.shares(moves).query("condition == 'own'").reset_index(drop=True)
        pd.testing.assert_frame_equal(shares, stats.shares(alone))


def test_a_die_that_shows_only_3_and_4_is_not_uniform_after_a_csv():
    rolls = through_csv(written("34" * 50, game=DIE))
    assert stats.uniformity(rolls)["distance"][0] == approx(2 / 3)


def test_games_with_different_moves_are_not_pooled():
    with pytest.raises(StudyError, match="mixes the games hunt and rps"):
        stats.shares(pd.concat([written("S", "S", game=HUNT), written("S", "S", match=2)]))


def test_a_table_that_does_not_carry_its_game_is_read_by_name_or_refused():
    rocks, stags = written("RR", "RR", condition="rps"), written("SS", "SS", game=HUNT)
    assert stats.shares(through_csv(rocks[COLUMNS]))["move"].tolist() == ["R", "P", "S"]
    assert stats.shares(pd.concat([rocks[COLUMNS], stags]))["move"].tolist() == ["R", "P", "S", "S", "H"]
    with pytest.raises(StudyError, match="does not list the moves of 'hunt'"):
        stats.shares(stags[COLUMNS])
    assert (stats.scores(stags.drop(columns="game_payoffs"))["mean"] == stags["payoff"].mean()).all()
    with pytest.raises(StudyError, match="was edited"):
        stats.scores(stags.assign(game_payoffs="[1]"))
    mended = lg.read_moves(through_csv(stags[COLUMNS]), HUNT)
    assert stats.shares(mended)["move"].tolist() == ["S", "H"]


def test_a_target_is_tested_as_the_binomial_would_test_it():
    flips = moves_table((np.arange(200) >= 120).astype(int).reshape(-1, 1, 1), COIN)
    row = stats.uniformity(flips, target={"T": 0.3, "H": 0.7}).iloc[0]
    assert row.p_value == approx(2 * binomtest(120, 200, 0.7, "less").pvalue, rel=0.2)
    assert row.distance == approx(0.1) and 0 < row.low < 0.1 < row.high
    assert stats.uniformity(flips, target={"H": 0.6, "T": 0.4})["p_value"][0] == 1
    assert stats.uniformity(flips, target={"H": 1})["p_value"][0] == 0


@pytest.mark.parametrize(
    ("target", "message"),
    [({"H": 0.7}, "sum to 0.7"), ({"H": 70, "T": 30}, "from 0 to 1"), ({"X": 1}, "Unknown move"), ([0.7], "a dict")],
)
def test_a_bad_target_is_refused(target, message):
    with pytest.raises(StudyError, match=message):
        stats.uniformity(written("HT", game=COIN), target=target)


def test_one_game_is_not_tested_and_does_not_count_among_the_tests():
    moves = pd.concat([written("R", "R", condition="one"), moves_table(np.zeros((9, 1, 2), int))])
    one, nine = stats.uniformity(moves).itertuples()
    assert np.isnan(one.p_value) and np.isnan(one.p_holm) and nine.p_holm == nine.p_value


def test_one_players_rounds_are_not_void_for_want_of_a_payoff():
    row = stats.dependence(written("HT" * 30, game=COIN)).iloc[0]
    assert row.n == 59 and row.p_own < 0.01 and np.isnan(row.p_other)
    assert stats.change(written("HT" * 30, game=COIN), 30)["measure"].tolist() == ["H", "T", "distance"]


def test_a_statistic_that_means_nothing_for_one_player_says_why():
    for statistic in stats.ties, stats.outcomes, stats.scores, stats.milestones, stats.slowing, stats.cooperation:
        with pytest.raises(StudyError, match="game of one player"):
            statistic(through_csv(written("CD", game=Game("quiz", ["C", "D"]))))


@pytest.mark.slow
@pytest.mark.parametrize(
    ("game", "apart", "seats"), [(PD, "player", ["model", "bot"]), (PD, "prompt", ["a", "b"]), (SEXES, "seat", [1, 2])]
)
def test_every_statistic_of_moves_keeps_unlike_seats_apart_by_default(game, apart, seats):
    moves = moves_table(independent(np.random.default_rng(0), 8, 6, (0.5, 0.5)), game, 4, p_C=0.5, p_D=0.5)
    moves = through_csv(moves.assign(arm=moves["match"] % 2, **{apart: seats * 48}))
    of_rounds = [stats.ties, stats.outcomes, stats.scores, stats.milestones]
    for statistic in [*statistics(game), partial(stats.average, column="p_C")]:
        function = getattr(statistic, "func", statistic)
        if function in (stats.compare, stats.effects):
            by = ["player" if apart == "player" else "seat"]
        else:
            by = ["condition"] if function in of_rounds else ["condition", apart]
        pd.testing.assert_frame_equal(statistic(moves, by=None), statistic(moves, by=by), check_dtype=False)
    assert stats.shares(moves, by="condition")["n"].tolist() == [48] * 4
    with pytest.raises(StudyError, match="seats differ"):
        stats.matches_needed(moves, "C")


@pytest.mark.parametrize("size", [2, 11, 500])
def test_scores_know_what_a_round_can_pay_each_seat_from_a_short_text(size):
    first, second = np.ones((size, size)), np.ones((size, size))
    first[-1, 0], second[0, -1] = -100, 50
    moves = moves_table(np.zeros((20, 1, 2), int), Game("own", [f"m{n}" for n in range(size)], first, second))
    unseen = beta.ppf(0.975, 0.5, 20.5)
    stata = io.BytesIO()
    moves.to_stata(stata, write_index=False)
    for table in moves, through_csv(moves), through_parquet(moves), pd.read_stata(io.BytesIO(stata.getvalue())):
        assert stats.scores(table)[["low", "high"]].to_numpy() == approx(
            np.array([[1 - 101 * unseen, 1], [1, 1 + 49 * unseen]])
        )
    assert len(moves["game_payoffs"][0]) < 50


def test_reactions_and_the_predictor_follow_the_games_own_wins():
    reverse = Game("reverse", list("RPS"), np.array(RPS.payoffs).T)
    play = independent(np.random.default_rng(0), 3, 40, (0.6, 0.3, 0.1))
    mirrored = np.array([0, 2, 1])[play]  # with Paper and Scissors swapped, it is the usual game
    for statistic in stats.reactions, stats.exploitability:
        pd.testing.assert_frame_equal(statistic(moves_table(play, reverse)), statistic(moves_table(mirrored)))
        with pytest.raises(StudyError, match="beats one and loses to one"):
            statistic(moves_table(play, Game("agree", list("RPS"), np.eye(3))))
    with pytest.raises(StudyError, match="same stakes"):
        stats.exploitability(moves_table(play, Game("biased", list("RPS"), [[0, 0, 5], [1, 0, 0], [0, 1, 0]])))
