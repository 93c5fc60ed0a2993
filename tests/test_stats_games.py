"""Statistics of users' own games: the table carries the game, and unlike seats are not pooled in silence."""

import io
from functools import partial

import numpy as np
import pandas as pd
import pytest
from pytest import approx
from scipy.stats import binomtest

import llmgames as lg
from llmgames import Game, StudyError, stats
from llmgames.games import PD
from llmgames.table import COLUMNS
from simulated import independent, moves_table, written

pytestmark = [pytest.mark.filterwarnings("error"), pytest.mark.usefixtures("cheap_collections")]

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


@pytest.mark.parametrize("seed", range(len(SPELLINGS) + 4))
def test_every_statistic_survives_concat_filters_csv_and_parquet(seed):
    random, legal = np.random.default_rng(seed), SPELLINGS[seed % len(SPELLINGS)]
    game = Game("own", legal, random.integers(0, 9, (len(legal),) * 2) if seed < len(SPELLINGS) else None)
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


def test_a_table_that_does_not_list_its_moves_is_read_by_name_or_categories_and_else_says_so():
    rocks, stags = written("RR", "RR", condition="rps"), written("SS", "SS", game=HUNT)
    assert stats.shares(through_csv(rocks[COLUMNS]))["move"].tolist() == ["R", "P", "S"]
    assert stats.shares(pd.concat([rocks[COLUMNS], stags]))["move"].tolist() == ["R", "P", "S", "S", "H"]
    assert stats.shares(stags[COLUMNS])["move"].tolist() == ["S", "H"]
    with pytest.raises(StudyError, match="only one of the moves of 'hunt'"):
        stats.shares(through_csv(stags[COLUMNS]))
    with pytest.warns(UserWarning, match="does not list the moves of 'hunt'"):
        stats.shares(through_csv(written("SH", "SS", game=HUNT)[COLUMNS]))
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


@pytest.mark.parametrize(("game", "apart"), [(PD, "player"), (SEXES, "seat")])
def test_unlike_seats_are_pooled_only_with_one_warning_that_names_the_way_out(game, apart):
    moves = moves_table(independent(np.random.default_rng(0), 8, 6, (0.5, 0.5)), game, 4, p_C=0.5, p_D=0.5, seed=0)
    moves = through_csv(moves.assign(arm=moves["match"] % 2, player=["model", "bot" if game == PD else "model"] * 48))
    of_both_seats = [stats.ties, stats.outcomes, stats.scores, stats.milestones]
    for statistic in statistics(game):
        if getattr(statistic, "func", statistic) in of_both_seats:
            statistic(moves)
            continue
        with pytest.warns(UserWarning, match=f'by="{apart}"') as caught:
            statistic(moves)
        assert [warning.filename for warning in caught] == [__file__]
        statistic(moves, by=["condition", apart])


def test_a_bot_is_pooled_as_before_and_people_are_pooled_in_silence():
    moves = lg.play("rps", [lambda history, random: "R", "uniform"], rounds=10)
    with pytest.warns(UserWarning, match='by="player"'):
        assert stats.shares(moves)["n"][0] == 20
    assert stats.shares(written("RP", "RS").assign(player=["Ann", "Bo"] * 2))["n"][0] == 4


def test_one_shot_ties_pooled_over_prompts_get_a_warning(tmp_path, recwarn):
    design = [lg.Experiment("rps", ["uniform"] * 2, prompt, matches=5) for prompt in ("P1", "P2")]
    moves = lg.play_all(design, tmp_path)
    lg.stats.ties(moves, by="prompt")
    lg.stats.ties(lg.play_all([lg.Experiment("rps", ["uniform"] * 2, p, rounds=5) for p in ("P1", "P2")], tmp_path), ())
    assert not recwarn
    with pytest.warns(UserWarning, match="Add 'prompt' to by="):
        lg.stats.ties(moves, by=())
