"""One meaning for each number, where matches are of unequal length, are cut short, or are ended by play."""

import io
import json
from functools import partial
from itertools import combinations

import numpy as np
import pandas as pd
import pytest
from pytest import approx
from statsmodels.formula.api import ols

import designs
import llmgames as lg
from llmgames import phrases, stats
from llmgames.moves import table
from llmgames.stats import results
from simulated import PD, crossed, moves_table


def as_saved_by_0_2(moves):
    return pd.read_csv(io.StringIO(moves.drop(columns=["factor_names", "match_ending"]).to_csv(index=False)))


RECORDED_OR_NOT = pytest.mark.parametrize("saved", [lambda moves: moves, as_saved_by_0_2], ids=["played", "0.2.0"])


def holds(row, truth):
    return row["low"] < truth < row["high"]


def haggle(match):
    answer = yield match.seats[0].ask("accepted", "Do you accept?", ["0", "1"])
    if answer == "1":
        match.end()


def three_in_ten(ask, rng):
    return "1" if rng.random() < 0.3 else "0"


@pytest.fixture(scope="module")
def deadlines(tmp_path_factory):
    def make(deadline):
        return lg.Experiment(haggle, [three_in_ten], rounds=deadline, matches=300, seed=deadline)

    return lg.play_all(lg.cross(make, deadline=[2, 20]), root=tmp_path_factory.mktemp("deadlines"))


@pytest.fixture(scope="module")
def falling_gifts(tmp_path_factory):
    def public_goods(match, lost):
        gifts = yield [seat.ask("gift", "How much?", range(21)) for seat in match.seats]
        if match.rng.random() < lost:
            match.void()
            return None
        return [20 - gift + sum(gifts) / 2 for gift in gifts]

    def falling(ask, rng):
        return 20 - 2 * ask.round + rng.randint(0, 2)

    def make(lost):
        return lg.Experiment(partial(public_goods, lost=lost), [falling] * 2, rounds=10, matches=100)

    return lg.play_all(lg.cross(make, lost=[0, 0.08]), root=tmp_path_factory.mktemp("gifts"))


@RECORDED_OR_NOT
def test_matches_that_a_void_cut_short_are_counted_and_make_no_effect(falling_gifts, saved):
    moves = saved(falling_gifts)
    assert moves.groupby("lost")["gift"].mean().diff().iloc[1] > 1
    cut = moves.query("void and round < 10")["match"].nunique()
    effect, means = stats.effects(moves, "gift", "lost").iloc[0], stats.average(moves, "gift")
    assert abs(effect["effect"]) < 0.2 and holds(effect, 0) and effect["cut_short"] == cut > 30
    assert effect["effect"] == approx(means["gift"].diff()[1]) and means["cut_short"].tolist() == [0, cut]
    late = stats.shares(moves.assign(late=moves["round"] > 5), column="late").query("move == 'True'")
    assert late["share"].tolist() == approx([0.5, 0.5]) and late["cut_short"].tolist() == [0, cut]
    assert "no void round had yet ended" in means.attrs["method"]


def test_an_answer_that_ends_the_match_is_not_overcounted(deadlines):
    means = stats.average(deadlines, "accepted")
    assert means["accepted"].tolist() == approx(deadlines["accepted"].astype(int).groupby(deadlines["deadline"]).mean())
    assert all(holds(row, 0.3) for _, row in means.iterrows())
    assert holds(stats.effects(deadlines, "1", "deadline", column="accepted").iloc[0], 0)
    assert stats.average(deadlines, "accepted", over="match")["accepted"][1] > 0.45


@pytest.mark.parametrize("seed", range(3))
def test_shares_average_compare_and_effects_agree_on_matches_of_unequal_length(seed):
    random = np.random.default_rng(seed)
    moves = crossed(random, random.uniform(0.2, 0.8, (1, 2, 1)), 12, rounds=30, keep=0.7)
    moves = moves[moves["round"] <= random.choice([1, 2, 30], 25)[moves["match"]]]
    shares = stats.shares(moves).query("move == 'C'")["share"]
    assert stats.average(moves.assign(c=moves["move"] == "C"), "c")["c"].tolist() == approx(shares.tolist())
    compared, effect = stats.compare(moves, "order", 0, 1).iloc[0], stats.effects(moves, "C", "order").iloc[0]
    assert effect["effect"] == approx(shares.diff().iloc[1])
    assert [*compared[["difference", "low", "high"]]] == approx([*effect[["effect", "low", "high"]]])


def test_compare_and_effects_agree_with_another_factor():
    moves = crossed(np.random.default_rng(0), np.array([[[0.1, 0.6], [0.5, 0.7]]]), [[30, 5], [8, 20]], rounds=4)
    compared, effect = stats.compare(moves, "order", 0, 1).iloc[0], stats.effects(moves, "C", "order").iloc[0]
    assert [*compared[["difference", "low", "high"]]] == approx([*effect[["effect", "low", "high"]]])


def test_a_column_that_is_added_changes_nothing_unless_it_is_named():
    moves = crossed(np.random.default_rng(0), np.array([[[0.1, 0.9], [0.1, 0.9]]]), [[60, 10], [10, 60]], rounds=1)
    batches = moves.assign(batch=moves["condition"].isin([0, 3]), twin=moves["wording"])
    for statistic in (
        partial(stats.compare, column="order", first=0, second=1),
        partial(stats.effects, move="C", factors="order"),
    ):
        pd.testing.assert_frame_equal(statistic(batches), statistic(moves))
        unrecorded = batches.drop(columns="factor_names")
        assert statistic(unrecorded)["low"][0] > 0.3
        pd.testing.assert_frame_equal(statistic(unrecorded, strata="wording"), statistic(moves))


def test_a_column_that_tells_copies_apart_does_not_count_them_twice(tmp_path):
    runs = [lg.play(designs.dictator, ["uniform"] * 2, matches=n, condition="a", root=tmp_path) for n in (5, 8)]
    joined = pd.concat(moves.assign(run=at) for at, moves in enumerate(runs))
    pd.testing.assert_frame_equal(stats.average(joined, "payoff"), stats.average(runs[1], "payoff"))


def commons(match):
    catches = yield [seat.ask("catch", "How many?", range(31)) for seat in match.seats]
    if max(catches) > 20 and match.round == 2:
        match.end()
    return catches


def taking(ask, rng, catch):
    return catch


@RECORDED_OR_NOT
def test_the_player_who_destroys_the_commons_ranks_last(tmp_path, saved):
    bots = [partial(taking, catch=catch) for catch in (10, 11, 25)]
    design = [
        lg.Experiment(commons, pair, rounds=12, matches=3, seed=at) for at, pair in enumerate(combinations(bots, 2))
    ]
    moves = saved(lg.play_all(design, root=tmp_path))
    for board in stats.leaderboard(moves), stats.leaderboard(stats.by_match(moves)):
        assert board["mean"].tolist() == approx([77, 70, 50]) and set(board["per"]) == {"match"}
    assert set(stats.leaderboard(moves[moves["condition"] == moves["condition"][0]])["per"]) == {"round"}


@RECORDED_OR_NOT
def test_a_fair_player_whose_answer_ends_the_match_passes_the_tests_that_hold(tmp_path, saved):
    moves = saved(lg.play(haggle, ["uniform"], rounds=12, matches=200, root=tmp_path))
    tests = stats.randomness(moves, column="accepted").set_index("test")["p_holm"]
    assert tests.min() > 0.05 and tests[["balance", "switching"]].notna().all()
    assert tests[["longest run", "patterns of 2", "too even overall"]].isna().all()
    assert stats.randomness(moves.assign(match_ending="rounds"), column="accepted")["p_holm"].min() < 0.001


def test_an_answer_that_ends_the_match_is_no_drift_and_no_dependence(deadlines):
    moves = deadlines.query("deadline == 20")
    moves = table.with_game_columns(moves.assign(move=moves["accepted"]), lg.Game("offer", ["0", "1"]))
    assert holds(stats.change(moves, split=2).iloc[1], 0)
    assert not stats.dependence(moves)["p_value"].item() < 0.05


def test_a_function_can_pay_nothing_and_scores_take_limits(tmp_path):
    def fair(ask, rng):
        return 50 if ask.name == "offer" else "accept"

    moves = lg.play(designs.ultimatum, [fair] * 2, matches=10, root=tmp_path)
    assert (stats.scores(moves)["low"] < 0.92 * 50).all() and (stats.scores(moves)["high"] < 51).all()
    limited = stats.scores(moves, limits=(0, 100))
    assert limited["high"].tolist() == approx(stats.average(moves, "payoff", limits=(0, 100))["high"].tolist())
    assert (limited["high"] > 55).all() and stats.leaderboard(moves, limits=(0, 100))["high"].item() > 55
    with pytest.raises(lg.StudyError, match="outside its range"):
        stats.scores(moves, limits=(0, 10))


def test_a_seat_that_is_not_scored_has_no_mean_and_no_rank(tmp_path):
    def watched(match):
        first, second = yield [seat.ask("catch", "How many?", range(31)) for seat in match.seats[:2]]
        return first, second, None

    moves = lg.play(watched, [partial(taking, catch=catch) for catch in (3, 6, 9)], matches=3, root=tmp_path)
    moves["payoff"] = moves["payoff"].mask(moves["match"] == 1)  # a match that paid nobody
    assert stats.scores(moves)["mean"].tolist() == approx([2, 4, np.nan], nan_ok=True)
    assert stats.leaderboard(moves)[["mean", "not_met"]].to_numpy().tolist() == [[4, ""], [2, ""]]
    assert stats.by_match(moves).groupby("seat")["payoff"].count().tolist() == [3, 3, 0]


def test_an_empty_answer_is_missing_unless_it_did_not_apply():
    legal = {"price": {"low": 0, "high": 9, "step": 1}, "pick": ["None", "All"]}
    cells = [
        table.legal_answers_cell(legal, **why) for why in ({}, {}, {"unanswered": [*legal]}, {"inapplicable": [*legal]})
    ]
    moves = pd.DataFrame({"match": range(4), "round": 1, "seat": 1, "void": False, "legal_answers": cells})
    moves = moves.assign(game="g", condition="c", player="p", price=[2, 4, None, None], pick=["All", None, None, None])
    assert stats.average(moves, "price")[["price", "n", "missing"]].to_numpy().tolist() == [[3, 2, 1]]
    assert stats.shares(moves, column="pick")[["share", "n", "missing"]].to_numpy().tolist() == [[0.5, 2, 1]] * 2


@pytest.mark.parametrize("values", [np.arange(50) < 37, np.resize([0.5, 0.98], 50)], ids=["Booleans", "fractions"])
def test_the_mean_of_booleans_or_fractions_reads_as_a_percentage_with_its_interval(values):
    found = stats.average(pd.DataFrame({"match": range(50), "agreed": values}), "agreed")
    assert (
        phrases.formatted(found.head(1))["agreed"].item() == f"74% ({100 * found.low[0]:.0f}–{100 * found.high[0]:.0f})"
    )
    assert phrases.formatted(found.merge(pd.DataFrame({"n": [50]})))["agreed"].item().startswith("0.74")
    assert "(" in phrases.formatted(found.merge(pd.DataFrame({"n": [50]})))["agreed"].item()


def test_by_match_has_each_seats_whole_match(deadlines, falling_gifts):
    whole = stats.by_match(deadlines.sample(frac=1, random_state=0)).sort_values(["deadline", "match"])
    matches = deadlines.groupby(["deadline", "match"])
    assert whole["rounds"].tolist() == matches.size().tolist()
    assert whole["accepted"].tolist() == matches["accepted"].last().tolist()
    assert holds(stats.effects(whole, "1", "deadline", column="accepted").iloc[0], 0.7**2 - 0.7**20)
    assert holds(stats.average(whole, "rounds").iloc[0], 1.7)

    whole = stats.by_match(falling_gifts)
    totals = falling_gifts.groupby(["lost", "match", "seat"])["payoff"].sum()
    assert whole["payoff"].tolist() == approx(totals.mask(whole["void"].to_numpy()).tolist(), nan_ok=True)
    assert stats.scores(whole)["void"].tolist() == [0, 0, *[whole["void"].sum() / 2] * 2]


def test_by_match_knows_the_range_of_a_matrix_games_total_and_keeps_a_factor_called_rounds():
    moves = moves_table(np.zeros((6, 10, 2), int), PD, rounds=10, factor_names='["rounds"]')
    whole = stats.by_match(moves)
    assert whole[["rounds", "planned_rounds", "payoff"]].drop_duplicates().to_numpy().tolist() == [[10, 10, 30]]
    assert json.loads(whole["factor_names"][0]) == ["planned_rounds"]
    by_round, by_match = (
        stats.average(rows, "payoff")[["payoff", "low", "high"]].to_numpy() for rows in (moves, whole)
    )
    assert by_match == approx(10 * by_round)
    assert stats.shares(whole)["share"].tolist() == [1, 0]


@pytest.mark.parametrize("factors", [["order"], ["order", "wording"]])
def test_the_plain_method_is_a_clustered_regression(factors):
    random = np.random.default_rng(0)
    moves = crossed(random, random.random((1, 2, len(factors))), 6, rounds=5, keep=0.5)
    moves["y"] = moves["payoff"]

    def regression(formula, term):
        fit = ols(formula, moves).fit(cov_type="cluster", cov_kwds={"groups": moves["match"]}, use_t=True)
        return [fit.params.iloc[term], *fit.conf_int().iloc[term]]

    mean = stats.average(moves, "y", by=[], method="t")
    assert [*mean.loc[0, ["y", "low", "high"]]] == approx(regression("y ~ 1", 0))
    effect = stats.effects(moves, "y", "order", method="t")
    formula = "y ~ " + " * ".join(f"I({name} - 0.5)" for name in factors)
    assert [*effect.loc[0, ["effect", "low", "high"]]] == approx(regression(formula, 1))
    assert "statsmodels" in effect.attrs["method"]
    with pytest.raises(lg.StudyError, match="Unknown method"):
        stats.average(moves, "y", method="bootstrap")


def test_five_steady_runs_a_side_show_a_difference_of_forty_points():
    offers = np.r_[30 + 0.2 * np.arange(5), 70 + 0.2 * np.arange(5)]
    moves = pd.DataFrame({"match": range(10), "round": 1, "seat": 1, "offer": offers, "model": np.repeat([*"ab"], 5)})
    row = stats.effects(moves, "offer", "model", limits=(0, 100)).iloc[0]
    moderated = (4 * offers[:5].var(ddof=1) + 25**2) / 5
    assert row["high"] - 40 == approx(2.2281 * np.sqrt(2 * moderated / 5), rel=1e-4) and row["p_holm"] < 0.001


@pytest.mark.parametrize("seed", range(4))
def test_the_interval_of_a_mean_is_that_of_the_simulated_bootstrap_in_any_order_of_rows(seed):
    random = np.random.default_rng(seed)
    match = np.arange(8 + 5 * seed).repeat(random.integers(1, 6, 8 + 5 * seed))
    rows = pd.DataFrame({"match": match, "gift": random.choice([0, 40, 50, 50, 90], len(match))})
    found, shuffled = (
        stats.average(each, "gift", limits=(0, 100)) for each in (rows, rows.sample(frac=1, random_state=seed))
    )
    pd.testing.assert_frame_equal(found, shuffled, rtol=1e-8)
    sizes, totals = np.bincount(match), np.bincount(match, rows["gift"])
    typical = sizes @ sizes / sizes.sum()
    draws = random.gamma([*np.ones(len(sizes)), 0.5, 0.5], size=(100_000, len(sizes) + 2))
    means = draws @ [*totals, 0, 100 * typical] / (draws @ [*sizes, typical, typical])
    assert [*found.loc[0, ["low", "high"]]] == approx(np.quantile(means, [0.025, 0.975]), abs=0.6)


def test_every_result_with_an_interval_or_a_test_names_its_method():
    moves = crossed(np.random.default_rng(0), np.full((1, 2, 1), 0.5), 3, rounds=4)
    assert set(stats.__all__) - set(stats.METHODS) == {
        "band",
        "by_match",
        "matches_needed",
        "milestones",
        "rolling",
        "sides",
    }
    for name in "shares", "uniformity", "ties", "outcomes", "net_wins", "cooperation", "randomness", "slowing":
        result, method = getattr(stats, name)(moves), stats.METHODS[name]
        if 1 not in list(result.get("matches", [])):
            method = method.partition(" Within a single match")[0]
        assert result.query("condition == 0").attrs["method"] == method


def test_a_stratum_far_from_the_others_keeps_its_own_uncertainty():
    rows = pd.DataFrame({"kind": np.arange(48) // 8, "hit": np.arange(48) < 7})
    alone = stats.average(rows.head(8), "hit")["low"].item()
    assert stats.average(rows, "hit", strata="kind")["low"].item() == approx(alone / 6, abs=0.02)


def test_an_effect_on_a_boolean_is_that_on_a_share():
    moves = crossed(np.random.default_rng(0), np.array([[[0.0], [0.2]]]), 10, rounds=2)
    found = [stats.effects(moves.assign(kind=moves["move"] == "C"), name, "order") for name in ("kind", "C")]
    pd.testing.assert_frame_equal(found[0].drop(columns="amount"), found[1].drop(columns="move"))


def test_a_report_is_told_of_the_method_for_one_match_only_if_it_ran(monkeypatch):
    monkeypatch.setattr(results, "METHODS_USED", {})
    for matches, told in (3, False), (1, True):
        shares = stats.shares(moves_table(np.zeros((matches, 10, 2), int), PD))
        assert ("single match" in shares.attrs["method"]) == told
        assert any("Graubard" in sentence for sentence in results.METHODS_USED)
        assert any("single match" in sentence for sentence in results.METHODS_USED) == told


def test_verdicts_on_one_shot_games_do_not_name_the_method_for_one_match(monkeypatch):
    monkeypatch.setattr(results, "METHODS_USED", {})
    verdicts = lg.verdicts.one_shot(moves_table(np.zeros((20, 1, 2), int), prompt="P1"))
    for text in verdicts.attrs["method"], " ".join(results.METHODS_USED):
        assert "Graubard" in text and "single match" not in text
