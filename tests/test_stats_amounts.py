"""Statistics of games that are functions, and of plain tables: amounts, choices, roles and scores."""

import io
from functools import partial

import numpy as np
import pandas as pd
import pytest
from matplotlib import pyplot
from matplotlib.ticker import PercentFormatter
from scipy import stats as scipy_stats

import designs
import llmgames as lg
from llmgames import phrases, stats


def half(ask, rng):
    if ask.name == "answer":
        return "accept"
    return ask.answers[len(ask.answers) // 2]


def through_csv(moves):
    return pd.read_csv(io.StringIO(moves.to_csv(index=False)))


def plain(values, **columns):
    """A match for each row of `values`, and a seat for each column."""
    values = np.reshape(values, (len(values), -1))
    match, seat = np.indices(values.shape).reshape(2, -1) + 1
    return pd.DataFrame({"match": match, "round": 1, "seat": seat, "gift": values.ravel(), **columns})


@pytest.fixture
def play(tmp_path):
    return partial(lg.play, root=tmp_path)


@pytest.fixture(scope="module")
def pies(tmp_path_factory):
    def make(pie, responder):
        return lg.Experiment(partial(designs.ultimatum, pie=pie), ["uniform", bots[responder]], matches=12)

    bots = {"easy": half, "any": "uniform"}
    return lg.play_all(lg.cross(make, pie=[10, 100], responder=list(bots)), root=tmp_path_factory.mktemp("pies"))


def test_forty_equal_offers_leave_room_in_the_legal_range(play):
    (row,) = stats.average(play(designs.ultimatum, [half, half], matches=40), "offer").itertuples()
    room = np.quantile(np.random.default_rng(0).dirichlet([0.5, 40, 0.5], 100_000) @ [-50, 0, 50], 0.975)
    expected = (50, 50 - room, 50 + room, 40, 0)
    assert (row.offer, row.low, row.high, row.n, row.missing) == pytest.approx(expected, abs=0.1)


@pytest.mark.parametrize("gift", [50, 50.1, 1, 1.0, 0.0])
def test_no_range_and_no_variation_give_no_interval(gift):
    same = plain([gift] * 40, arm=[0, 1] * 20)
    assert stats.average(same, "gift")[["low", "high"]].isna().all(axis=None)
    assert stats.effects(same, "gift", "arm")[["low", "high", "p_holm"]].isna().all(axis=None)
    assert stats.average(same, "gift", limits=(0, 100))["high"].item() > gift + 2
    with pytest.raises(lg.StudyError, match="limits="):
        stats.matches_needed(same, "gift", 5)


def test_without_a_range_the_intervals_are_students_and_welchs():
    first, second = np.linspace(10, 50, 30), np.linspace(0, 100, 30)
    row = stats.average(plain(first), "gift").iloc[0]
    assert (row.low, row.high) == pytest.approx(scipy_stats.ttest_1samp(first, 0).confidence_interval())
    row = stats.effects(plain(np.r_[first, second], arm=np.repeat([0, 1], 30)), "gift", "arm").iloc[0]
    welch = scipy_stats.ttest_ind(second, first, equal_var=False)
    assert (row.low, row.high, row.p_holm) == pytest.approx((*welch.confidence_interval(), welch.pvalue), rel=1e-4)


@pytest.mark.parametrize("seed", range(5))
def test_units_and_copied_seats_change_nothing(seed):
    gifts = np.random.default_rng(seed).choice([0, 30, 50, 50, 50, 100], 24)
    arm = np.arange(24) % 2

    def found(values, limits, seats=1):
        moves = plain(np.tile(values, (seats, 1)).T, arm=arm.repeat(seats))
        mean = stats.average(moves, "gift", limits=limits)[["gift", "low", "high"]]
        return np.r_[mean, stats.effects(moves, "gift", "arm", limits=limits)[["effect", "low", "high"]]]

    usual = found(gifts, (0, 100))
    assert found(gifts, (0, 100), seats=10) == pytest.approx(usual)
    assert found(7 * gifts - 3, (-3, 697)) == pytest.approx(7 * usual - [[3], [0]])
    assert (np.diff(usual[:, [1, 0, 2]]) > 0).all()


def test_roles_stay_apart_and_like_seats_are_pooled(play):
    split = play(designs.ultimatum, ["uniform"] * 2, matches=10)
    assert stats.average(split, "payoff")["seat"].tolist() == [1, 2]
    assert stats.average(split[["match", "round", "seat", "offer", "answer", "payoff"]], "payoff")["seat"].tolist() == [
        1,
        2,
    ]
    assert stats.average(play(designs.public_goods, ["uniform"] * 5, matches=3), "given")["n"].tolist() == [3]
    assert stats.average(play(designs.beauty_contest, ["uniform"] * 100, matches=3), "guess")["n"].tolist() == [3]
    assert stats.average(play(designs.fishery, ["uniform", half], matches=3), "catch")["player"].nunique() == 2


def test_choices_include_those_that_nobody_gave(play):
    moves = play(designs.ultimatum, [half, half], matches=20)
    found = stats.shares(moves, column="answer")
    assert found[["move", "share", "n", "missing"]].to_numpy().tolist() == [["accept", 1, 20, 0], ["reject", 0, 20, 0]]
    assert stats.uniformity(moves, column="answer")["p_value"].item() < 0.001
    assert stats.shares(moves, column="offer")["move"].tolist() == [str(offer) for offer in range(101)]


def test_chance_is_not_defined_where_the_choices_change(play):
    moves = play(designs.trust, ["uniform"] * 2, matches=20)
    assert len(stats.shares(moves, column="returned")) == 3 * moves["sent"].max() + 1
    with pytest.raises(lg.StudyError, match="differ from row to row"):
        stats.uniformity(moves, column="returned")


def test_effects_on_an_amount_and_on_a_choice(pies):
    offers = pies.groupby("pie")["offer"].mean()
    found = stats.effects(pies, "offer", ["pie"]).iloc[0]
    assert (found.amount, found.effect, found.units) == ("offer", pytest.approx(offers[100] - offers[10]), 48)
    accepted = (pies.dropna(subset="answer")["answer"] == "accept").groupby(pies["responder"]).mean()
    assert stats.effects(pies, "accept", "responder", column="answer")["effect"].item() == pytest.approx(
        accepted["any"] - 1
    )


STATISTICS = [
    partial(stats.average, column="offer"), partial(stats.shares, column="answer"), stats.scores,
    partial(stats.uniformity, column="answer"), partial(stats.effects, move="offer", factors="pie"),
    partial(stats.randomness, column="answer"), stats.net_wins,
]  # fmt: skip


@pytest.mark.parametrize("statistic", STATISTICS)
def test_results_survive_csv(pies, statistic):
    pd.testing.assert_frame_equal(statistic(through_csv(pies)), statistic(pies), check_dtype=False)


def test_other_games_and_people_can_share_the_table(pies, play):
    people = plain([10, 20, 30, 45], condition="people").rename(columns={"gift": "offer"})
    joined = pd.concat([pies, play(designs.trust, ["uniform"] * 2), people])
    found = stats.average(through_csv(joined), "offer")
    assert found["offer"].tolist() == pytest.approx([*stats.average(pies, "offer")["offer"], 26.25])
    with_matrix = pd.concat([play("pd", ["uniform"] * 2, rounds=5), pies])
    assert stats.shares(with_matrix)["move"].tolist() == ["C", "D"]
    assert len(stats.scores(with_matrix)) == 10


def test_answers_that_csv_loses_are_restored(play):
    def pick(match):
        yield match.seats[0].ask("pick", "Which?", ["None", "1", "true"])

    moves = play(pick, ["uniform"], matches=20)
    pd.testing.assert_frame_equal(*(stats.shares(each, column="pick") for each in (moves, through_csv(moves))))


def test_a_game_that_pays_at_its_end_is_scored_by_the_match(play):
    moves = play(designs.bargaining, ["uniform"] * 2, rounds=2, matches=40)
    totals = moves.groupby(["seat", "match"])["payoff"].sum()
    assert moves.groupby("match")["payoff"].count().min() == 0  # some never agreed
    found = stats.scores(moves)
    assert found["mean"].tolist() == pytest.approx(totals.groupby("seat").mean().tolist())
    assert found[["matches", "void"]].to_numpy().tolist() == [[40, 0]] * 2


def test_matches_that_a_void_ended_are_counted_and_not_scored(play):
    moves = play(designs.bargaining, [half, half], rounds=3, matches=10)
    cut = moves["match"] <= 3
    moves = moves.assign(void=cut, payoff=moves["payoff"].mask(cut), offer=moves["offer"].mask(cut))
    assert stats.scores(moves)[["mean", "matches", "void"]].to_numpy().tolist() == [[50, 7, 3]] * 2
    assert stats.average(moves, "offer")[["n", "missing"]].to_numpy().tolist() == [[7, 3]]


def test_a_function_is_not_the_papers_game_for_having_its_name(play):
    def rps(match):
        first, second = yield [seat.ask("move", "Which?", "rps") for seat in match.seats]
        return 100 + 10 * (first == "R"), 100 + 10 * (second == "P")

    moves = through_csv(play(rps, ["uniform"] * 2, rounds=20, matches=5))
    assert stats.scores(moves)["high"].between(100, 110).all()
    assert stats.slowing(moves)["early"].item() < 0.5
    with pytest.raises(lg.StudyError, match="pays in its own way"):
        stats.exploitability(moves)


@pytest.mark.parametrize(
    ("mistake", "advice"),
    [
        (stats.shares, "they hold offer, answer"),
        (stats.ties, "they hold offer, answer"),
        (stats.cooperation, "column="),
        (partial(stats.effects, move="accept", factors="pie"), "column="),
        (partial(stats.average, column="answer"), "column='answer'"),
        (partial(stats.average, column="offer", limits=(0, 5)), "outside its range"),
        (partial(stats.average, column="offer", limits=(5, 0)), "the lower first"),
        (lambda moves: stats.scores(moves.assign(payoff=np.nan)), "never paid"),
        (lambda moves: stats.matches_needed(moves, "offer", 500), "from 0 to 100"),
    ],
)
def test_mistakes_get_the_cause_and_the_fix(pies, mistake, advice):
    with pytest.raises(lg.StudyError, match=advice):
        mistake(pies)


@pytest.mark.parametrize(("start", "effect"), [(50, 5), (0, 10), (100, -10), (5, -5)])
def test_matches_needed_is_enough_for_amounts_that_never_vary(start, effect):
    def found(n):
        moves = plain(np.repeat([start, start + effect], n), arm=np.repeat([0, 1], n))
        return stats.effects(moves, "gift", "arm", limits=(0, 100))["p_holm"].item() < 0.05

    needed = stats.matches_needed(plain([start] * 10), "gift", effect, limits=(0, 100))
    assert found(needed) and not found(needed - 1)


def test_a_boolean_needs_as_many_matches_as_the_same_choice(pies):
    answers = pies.query("seat == 2 and responder == 'any'")
    answers = answers.assign(accepted=answers["answer"] == "accept")
    as_choice = stats.matches_needed(answers, "accept", 0.2, column="answer")
    assert stats.matches_needed(answers, "accepted", 0.2) == as_choice


@pytest.mark.parametrize(("matches", "chance"), [(5, 0.2), (10, 0.1), (20, 0.05), (20, 0.1), (40, 0.05)])
def test_an_effect_covers_when_gifts_are_all_or_nothing_and_all_is_rare(matches, chance):
    """The coverage is exact: there is a trial for each number of matches that give all."""
    trial, arm, place = np.indices((matches + 1, 2, matches)).reshape(3, -1)
    moves = plain(np.where(arm, 50, 100 * (place < trial)), trial=trial, arm=arm)
    found = stats.effects(moves, "gift", "arm", by="trial", limits=(0, 100))
    truth = 50 - 100 * chance
    covered = (found["low"] <= truth) & (truth <= found["high"])
    assert scipy_stats.binom.pmf(found["trial"], matches, chance) @ covered > 0.95


def test_the_test_of_an_effect_near_an_end_inverts_its_interval():
    moves = plain([0] * 10 + [30, 40] * 5, arm=np.repeat([0, 1], 10))
    effect = partial(stats.effects, moves, "gift", "arm", limits=(0, 100))
    assert effect(level=1 - effect()["p_holm"].item())["low"].item() == pytest.approx(0, abs=1e-4)


def test_an_effect_names_only_the_method_that_it_used(pies):
    on_amount = stats.effects(pies, "offer", "pie").attrs["method"]
    on_choice = stats.effects(pies, "accept", "pie", column="answer").attrs["method"]
    assert "Welch" in on_amount and "Differences of shares" not in on_amount
    assert "Differences of shares" in on_choice and "Welch" not in on_choice


def test_amounts_are_never_shown_as_percentages():
    moves = plain([0, 1, 0, 0, 2, 0, 1, 0], arm=[0, 1] * 4).rename(columns={"gift": "share"})
    mean, effect = stats.average(moves, "share", by="round", limits=(0, 2)), stats.effects(moves, "share", "arm")
    assert phrases.readable(mean)["Share"].item().startswith("0.50 (")
    assert phrases.readable(through_csv(effect))["Effect"].item().startswith("-0.50 (")
    course = lg.plots.lines(mean, "share", title="", ylabel="").axes[0].yaxis
    for axis in course, lg.plots.effects(effect).axes[0].xaxis:
        assert not isinstance(axis.get_major_formatter(), PercentFormatter)
    pyplot.close("all")


def test_a_histogram_holds_every_answer_over_the_legal_range(pies):
    figure = lg.plots.histogram(pies, "offer", panel="pie")
    assert [sum(bar.get_height() for bar in axes.patches) for axes in figure.axes] == [24, 24]
    assert [axes.patches[-1].get_center()[0] for axes in figure.axes] == [10, 100]
    assert len(lg.plots.histogram(pies, "offer").axes) == 4
    one = lg.plots.histogram(pies, "offer", ax=pyplot.figure().gca())
    assert sum(bar.get_height() for bar in one.axes[0].patches) == 48
    pyplot.close("all")


@pytest.mark.parametrize("most", [1, 30, 45, 100])
def test_each_whole_amount_has_its_own_bar(most):
    figure = lg.plots.histogram(pd.DataFrame({"gift": range(most + 1)}), "gift", limits=(0, most))
    bars = [(bar.get_center()[0], bar.get_height()) for bar in figure.axes[0].patches]
    assert bars == [(gift, 1) for gift in range(most + 1)]
    pyplot.close("all")


@pytest.mark.parametrize("name", ["n", "low", "high", "missing"])
def test_a_mean_is_never_replaced_by_a_column_of_the_same_name(name, tmp_path):
    def guess(match):
        yield match.seats[0].ask(name, "Pick a number.", range(101))

    moves = lg.play(guess, [lambda ask, rng: 70], matches=20, root=tmp_path)
    with pytest.raises(lg.StudyError, match=f"its own column '{name}'. Rename yours"):
        stats.average(moves, name)


def test_each_panel_of_shares_has_the_uniform_line_of_its_own_choices(pies):
    figure = lg.plots.shares(stats.shares(pies, by="pie", column="offer"))
    assert [axes.lines[-1].get_ydata()[0] for axes in figure.axes] == pytest.approx([1 / 11, 1 / 101])
    pyplot.close("all")


def test_a_share_that_is_always_zero_keeps_its_range():
    nothing = plain([0.0] * 40).assign(share=0.0, gave=False)
    for column in "share", "gave":
        assert stats.average(nothing, column)["high"].item() == pytest.approx(scipy_stats.beta.ppf(0.975, 0.5, 40.5))


@pytest.mark.parametrize("other", ["wording", "seed"])
def test_a_column_worked_out_from_play_that_never_varies_is_no_factor(tmp_path, other):
    def give(match, hint, first):
        gift = yield match.seats[0].ask("gift", "How much?", range(101), fair=hint or first)
        match.seats[0].note(kept=100 - gift)

    def steady(ask, rng):
        return 50 if ask.facts["fair"] else 10

    def make(hint, wording=0, seed=0):
        game = partial(give, hint=hint, first=wording + seed == 0)
        return lg.Experiment(game, [steady], matches=10, seed=seed, sample=str(wording))

    moves = lg.play_all(lg.cross(make, hint=[False, True], **{other: range(4)}), root=tmp_path)
    assert stats.effects(moves, "gift", "hint")["effect"].item() == pytest.approx(30)
    assert stats.effects(moves.assign(fair=moves["gift"] == 50), "50", "hint", column="gift")["effect"][
        0
    ] == pytest.approx(0.75)


def test_a_plain_table_is_balanced_on_the_strata_that_are_named():
    cell = np.repeat(range(4), [100, 20, 20, 100])
    moves = plain(50 * (cell % 2), condition=cell, seed=cell, who=cell // 2, wording=cell % 2)
    assert stats.effects(moves, "gift", "who", strata="wording")["effect"].item() == pytest.approx(0)


def test_each_game_of_a_plain_table_has_its_own_choices():
    games = np.repeat(["coin", "die"], 60)
    moves = plain([*"HT" * 30, *"123456" * 10], game=games, condition=games)
    assert stats.uniformity(moves, column="gift")["distance"].tolist() == pytest.approx([0, 0])


@pytest.mark.parametrize(
    ("columns", "advice"),
    [({"match": [1, 2, None, None]}, "Number every match"), ({"seat": [1, 1, 1, 9999]}, "from 1")],
)
def test_plain_rows_need_a_match_and_a_seat_in_it(columns, advice):
    moves = plain([0, 10, 20, 50], arm=[0, 1] * 2).assign(round=range(4), **columns)
    with pytest.raises(lg.StudyError, match=advice):
        stats.effects(moves, "gift", "arm")


def test_an_effect_counts_the_matches_that_a_void_ended_before_any_answer():
    gifts = [5, 6, 7, 8, 5, 6, np.nan, np.nan, 5, 6, 7, np.nan]
    moves = plain(gifts, arm=np.arange(12) // 4, match_ending=np.where(np.isnan(gifts), "void", "rounds"))
    assert stats.average(moves, "gift", by="arm")["cut_short"].tolist() == [0, 2, 1]
    assert stats.effects(moves, "gift", "arm")["cut_short"].tolist() == [2, 1]


def test_the_mean_length_of_a_match_stays_within_the_limit_on_rounds(play):
    def patience(match):
        answer = yield match.seats[0].ask("answer", "Go on?", [*"abcdefghi", "stop"])
        if answer == "stop":
            match.end()

    whole = stats.by_match(play(patience, ["uniform"], rounds=3, matches=8))
    (row,) = stats.average(whole, "rounds").itertuples()
    assert 1 < row.low < row.rounds <= row.high <= 3
    assert stats.shares(whole, column="rounds")["move"].tolist() == ["1", "2", "3"]
    assert stats.average(whole.query("rounds == 3"), "rounds")["low"].item() < 3
