"""Each statistic against play small enough to work out on paper, or against another implementation."""

import numpy as np
import pandas as pd
import pytest
from pytest import approx
from scipy.stats import binomtest

import simulated
from llmgames import Game, StudyError, stats
from simulated import RPS, independent, moves_table, written


@pytest.fixture
def random():
    return np.random.default_rng(0)


def only(rows):
    (row,) = rows.itertuples()
    return row


@pytest.mark.parametrize(("n", "printed"), [(200, (25.4, 41.3)), (1800, (30.7, 36.0)), (2000, (30.8, 35.9))])
def test_band_is_the_papers(n, printed):
    assert tuple(round(100 * edge, 1) for edge in stats.band(n)) == printed


def test_shares_count_every_valid_move_even_in_a_void_round():
    shares = stats.shares(written("RRP-", "RPPR"))
    assert shares["share"].tolist() == approx([4 / 7, 3 / 7, 0])
    assert shares[["n", "missing"]].drop_duplicates().to_numpy().tolist() == [[7, 1]]


def test_one_shot_games_that_never_vary_get_the_exact_binomial_interval_of_the_games():
    moves = moves_table(np.zeros((20, 1, 2), int))
    rock, paper, _ = stats.shares(moves).itertuples()
    assert (rock.low, rock.high) == approx(binomtest(20, 20).proportion_ci())
    assert (paper.low, paper.high) == approx(binomtest(0, 20).proportion_ci())


def test_a_seat_that_mirrors_the_other_adds_no_certainty(random):
    moves = moves_table(simulated.lockstep(random, 200, 1))
    both, one = (stats.shares(rows).eval("high - low") for rows in (moves, moves.query("seat == 1")))
    assert both.tolist() == approx(one.tolist(), rel=0.02)


def test_one_stray_move_does_not_make_three_locked_matches_certain():
    play = np.zeros((3, 100, 2), int)
    play[0, 50, 0] = 1
    assert stats.shares(moves_table(play))["low"][0] < 0.6


def test_too_little_play_says_nothing():
    assert np.isnan(only(stats.uniformity(written("RR", "RR"))).p_value)
    assert only(stats.uniformity(moves_table(np.zeros((3, 100, 2), int)))).p_value > 0.05


def test_holm_corrects_over_the_rows_that_were_tested(random):
    parts = [moves_table(independent(random, 100, 1, (rock, 0.7 - rock, 0.3)), condition=rock) for rock in (0.6, 0.5)]
    tests = stats.uniformity(pd.concat([*parts, written("-", "-")]))
    assert (tests["p_holm"] / tests["p_value"]).tolist() == approx([2, 1, np.nan], nan_ok=True)


def test_ties_come_apart_into_chance_bias_and_excess():
    row = only(stats.ties(written("RRRP-", "RRPPR")))
    assert (row.observed, row.expected, row.n) == approx((3 / 4, 3 / 4 * 1 / 2 + 1 / 4 * 1 / 2, 4))
    assert (row.chance, row.bias, row.excess) == approx((1 / 3, 1 / 6, 1 / 4))


def test_expected_ties_follow_each_match_but_pool_one_shot_games():
    two_locks = np.array([0, 1])[:, None, None].repeat(2, axis=2)
    assert only(stats.ties(moves_table(two_locks.repeat(5, axis=1)))).expected == approx(1)
    assert only(stats.ties(moves_table(two_locks))).expected == approx(0.5)


def test_shared_bias_is_no_excess_and_lockstep_is(random):
    biased = only(stats.ties(moves_table(independent(random, 1, 1000, (0.8, 0.15, 0.05)))))
    assert biased.observed_low > 0.6 and biased.low < 0 < biased.high
    assert only(stats.ties(moves_table(simulated.lockstep(random, 1, 100)))).low > 0.5


def test_three_players_tie_when_all_agree_and_score_against_each_other():
    moves = written("RRPP", "RRPS", "RSPR")
    row = only(stats.ties(moves))
    assert (row.observed, row.chance, row.expected) == approx((1 / 2, 1 / 9, 1 / 8 + 1 / 32))
    assert stats.scores(moves)["total"].tolist() == [2, 2, 1]
    assert stats.shares(moves)["share"].tolist() == approx([6 / 12, 4 / 12, 2 / 12])


def test_scores_leave_out_void_rounds():
    scores = stats.scores(written("PPS-", "RRRR"))
    assert scores[["seat", "total", "rounds", "void"]].to_numpy().tolist() == [[1, 2, 3, 1], [2, 1, 3, 1]]
    assert scores["mean"].tolist() == approx([2 / 3, 1 / 3])


def test_a_users_game_shows_its_unplayed_moves():
    hunt = Game("hunt", ["Stag", "Hare"], [[4, 0], [3, 3]])
    moves = written(["Stag"] * 4, ["Stag"] * 4, game=hunt)
    assert stats.shares(moves).set_index("move")["share"].to_dict() == {"Stag": 1, "Hare": 0}
    assert stats.outcomes(moves)["outcome"].tolist() == ["Stag/Stag", "Stag/Hare", "Hare/Stag", "Hare/Hare"]


def test_milestones_end_with_the_first_one_never_reached():
    moves = written("PRPP-PR", "RRRSRRP")
    rows = stats.milestones(moves.assign(round=moves["round"] + 100), step=1).fillna(0)
    assert rows[["seat", "wins", "round", "increment"]].to_numpy().tolist() == [
        [1, 1, 101, 1], [1, 2, 103, 2], [1, 3, 106, 3], [1, 4, 0, 0],
        [2, 1, 104, 4], [2, 2, 107, 3], [2, 3, 0, 0],
    ]  # fmt: skip


def test_milestones_keep_pooled_matches_apart():
    moves = pd.concat([written("PPP", "RRR", condition=seed, prompt="P1") for seed in "ab"])
    rows = stats.milestones(moves, 2, by="prompt").dropna()
    assert rows[["condition", "wins", "round"]].to_numpy().tolist() == [["a", 2, 2], ["b", 2, 2]]


def test_a_perfect_cycle_passes_uniformity_and_fails_the_rest():
    moves = written("RPS" * 33, "PSR" * 33)
    assert only(stats.uniformity(moves)).p_value > 0.9
    assert only(stats.dependence(moves)).p_value < 0.001
    assert only(stats.exploitability(moves)).low > 1 / 3


def test_dependence_tells_who_follows_whom(random):
    leader, follower = stats.dependence(moves_table(simulated.reacting(random, 1, 200)), by="seat").itertuples()
    assert follower.p_other < 0.001 and leader.p_value > 0.05 and follower.p_own > 0.05


def test_dependence_is_not_fooled_by_matches_with_different_shares(random):
    play = np.concatenate([independent(random, 5, 50, np.roll((0.8, 0.1, 0.1), turn)) for turn in range(3)])
    assert only(stats.dependence(moves_table(play))).p_value > 0.05
    assert np.isnan(only(stats.dependence(moves_table(simulated.locked(random, 10, 20)))).p_value)


def test_the_predictor_never_sees_the_move_that_it_answers():
    # It knows nothing in round 1, answers Rock twice with Paper, and then loses to Scissors.
    row = only(stats.exploitability(written("RRRS", "RRRS")))
    assert (row.gain, row.win_rate) == approx(((0 + 1 + 1 - 1) / 4, (1 / 3 + 2) / 4))


@pytest.mark.parametrize("order", ["RPS", "SPR"])
def test_reactions_name_the_direction_of_a_shift(order):
    game = Game("mine", list(order), [[RPS.score([own, other])[0] for other in order] for own in order])
    rows = stats.reactions(written("RRP-R", "SPPSS", game=game), by="seat").query("seat == 1 and share == 1")
    assert rows[["after", "reaction"]].to_numpy().tolist() == [["win", "stay"], ["tie", "down"], ["loss", "up"]]


def test_rounds_filtered_out_are_not_bridged():
    assert only(stats.dependence(written("RPSRP", "RPSRP").query("round != 3"))).n == 4


def test_change_and_slowing_find_a_stalemate(random):
    play = independent(random, 1, 400)
    play[:, 200:] = 0
    rows = stats.change(moves_table(play), split=200).set_index("measure")
    assert rows["late"].tolist() == approx([1, 0, 0, 1, 2 / 3])
    assert rows.loc["R", "early"] == approx((play[:, :200] == 0).mean())
    assert (rows.loc[["R", "ties"], "low"] > 0.3).all() and rows.loc["distance", "low"] > 0.1
    assert only(stats.slowing(moves_table(play))).high < 0


def test_compare_is_second_minus_first_and_pairs_the_seats_of_a_match():
    shared = pd.concat(written("R" * n + "P" * (20 - n), "R" * (n + 5) + "P" * (15 - n), match=n) for n in range(5, 16))
    apart = shared.assign(match=2 * shared["match"] + shared["seat"])
    together, separate = (stats.compare(moves, "seat", 1, 2).iloc[0] for moves in (shared, apart))
    assert (together["first"], together["second"], together["difference"]) == approx((0.5, 0.75, 0.25))
    assert separate["low"] < together["low"] < together["high"] < separate["high"]


@pytest.mark.parametrize("label", [np.nan, [1, 2]])
def test_compare_keeps_a_group_whose_label_is_missing_or_a_list(label):
    seats = {"a": ("RRRP", "RRRP"), "b": ("RPPP", "RPPP")}
    moves = pd.concat(written(*seats[arm], condition=f"{arm}{at}", arm=arm) for at in (0, 1) for arm in seats)
    moves["top_p"] = [0.5] * 16 + [label] * 16
    rock = stats.compare(moves, "arm", "a", "b", by="top_p").query("measure == 'R'")
    assert rock["difference"].tolist() == [-0.5, -0.5]


def test_rolling_covers_the_window_that_ends_at_each_round():
    curves = stats.rolling(written("RRPP", "RP-P"), window=2).pivot(index="round", columns="measure", values="share")
    assert curves["R"].to_dict() == approx({2: 3 / 4, 3: 1 / 3, 4: 0})
    assert curves["ties"].to_dict() == {2: 0.5, 3: 0, 4: 1}


def test_fidelity_tells_wrong_shares_from_repeated_and_shared_draws(random):
    def tests(play):
        return stats.fidelity(moves_table(play, p_R=0.2, p_P=0.2, p_S=0.2)).iloc[0][["p_value", "p_serial", "p_seats"]]

    assert (tests(independent(random, 100, 1)) > 0.01).all()
    assert tests(independent(random, 100, 1, (0.6, 0.2, 0.2)))["p_value"] < 0.001
    assert tests(independent(random, 50, 1).repeat(2, axis=0))["p_serial"] < 0.001
    assert tests(simulated.lockstep(random, 100, 1))["p_seats"] < 0.001


def test_fidelity_uses_each_draws_own_probability_and_skips_the_unknown():
    moves = written("RP", "PR", p_R=[0.9, 0.5, 0.1, np.nan], p_P=[0.1, 0.5, 0.9, 0.5], p_S=0.0)
    rock = stats.fidelity(moves).iloc[0]
    assert (rock["observed"], rock["expected"], rock["n"]) == approx((1 / 3, 0.5, 3))


@pytest.mark.parametrize("size", [(200, 1), (1, 200), (10, 20)])
@pytest.mark.parametrize("used", [np.arange(50), np.arange(0, 100, 2)], ids=["lower half", "odd numbers"])
def test_uniformity_sees_a_departure_that_is_spread_over_many_moves(random, size, used):
    number = Game("number", [str(n) for n in range(1, 101)])
    assert only(stats.uniformity(moves_table(random.choice(used, (*size, 1)), number))).p_value < 0.001
    assert only(stats.uniformity(moves_table(random.choice(100, (*size, 1)), number))).p_value > 0.05


@pytest.mark.slow
def test_more_long_matches_do_not_hide_a_strict_cycle():
    cycles = np.broadcast_to((np.arange(13_000) % 3)[:, None], (12, 13_000, 2))
    assert (stats.dependence(moves_table(cycles, per_condition=1))["p_holm"] < 1e-6).all()


def test_two_players_in_streaks_of_their_own_are_not_said_to_answer_each_other(random):
    tests = stats.dependence(moves_table(simulated.streaky(random, 20, 100, 0.9), per_condition=1))
    assert (tests["p_own"] < 0.01).all() and (tests["p_other"] < 0.05).sum() <= 3


@pytest.mark.slow
def test_wrong_probabilities_are_found_however_many_groups_there_are():
    moves = moves_table(np.zeros((20, 100, 1), int), Game("die", list("123456")), per_condition=1)
    tests = stats.fidelity(moves.assign(**{f"p_{face}": 1 / 6 for face in "123456"}))
    assert (tests.query("move == '1'")["p_holm"] < 1e-6).all()


@pytest.mark.parametrize(("heat", "shares"), [(0.5, (25 / 38, 9 / 38, 4 / 38)), (0, (1, 0, 0))])
def test_fidelity_judges_a_draw_at_its_temperature(random, heat, shares):
    moves = moves_table(independent(random, 500, 1, shares), p_R=0.5, p_P=0.3, p_S=0.2)
    honest = stats.fidelity(moves.assign(temperature=heat))
    assert honest["expected"].tolist() == approx(shares) and (honest["p_holm"] > 0.05).all()
    assert stats.fidelity(moves.assign(temperature=1))["p_holm"][0] < 0.001
    for unknown in (np.nan, "hot"):
        with pytest.raises(StudyError, match="temperature of some draws is unknown"):
            stats.fidelity(moves.assign(temperature=unknown))


def test_one_sticky_match_is_covered(random):
    rock = stats.shares(moves_table(simulated.streaky(random, 200, 100, 0.95), per_condition=1)).query("move == 'R'")
    assert ((rock["low"] < 1 / 3) & (rock["high"] > 1 / 3)).mean() >= 0.93


def test_two_seats_locked_on_different_moves_are_not_many_draws():
    one = written("R" * 100, "P" * 100)
    for moves in one, pd.concat([one, written("P" * 100, "R" * 100, match=2)]):
        rock = stats.shares(moves).iloc[0]
        assert rock.low < 0.2 and rock.high > 0.8


@pytest.mark.slow
def test_a_rare_large_loss_is_allowed_for_whether_or_not_it_was_seen(random):
    chicken = Game("chicken", ["Y", "N"], [[0, -1], [1, -100]])
    rows = stats.scores(moves_table(independent(random, 200 * 100, 1, (0.85, 0.15)), chicken, per_condition=100))
    assert ((rows["low"] <= -2.25) & (rows["high"] >= -2.25)).mean() >= 0.93
