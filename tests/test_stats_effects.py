"""Effects of factors, against answers worked out another way, and at the edges of a design."""

from itertools import product

import numpy as np
import pandas as pd
import pytest
from pytest import approx
from scipy.stats import binom, ttest_1samp
from statsmodels.formula.api import ols
from statsmodels.stats.power import NormalIndPower
from statsmodels.stats.proportion import confint_proportions_2indep, proportion_effectsize

from llmgames import Game, StudyError, stats
from llmgames.moves import table
from simulated import PD, crossed, moves_table

pytestmark = pytest.mark.filterwarnings("error", "ignore::ResourceWarning")  # the latter are other tests'


def design(cells, *factors):
    """A dilemma match for each string of moves in each cell, played by both seats alike."""
    rows = [
        {"condition": str(cell), "match": match, "round": number, "seat": seat, "move": None if move == "-" else move}
        | dict(zip(factors, cell, strict=True))
        for cell, matches in cells.items()
        for match, moves in enumerate(matches, 1)
        for number, move in enumerate(moves, 1)
        for seat in (1, 2)
    ]
    moves = pd.DataFrame(rows).assign(game="pd", player="model")
    return table.with_game_columns(moves.assign(payoff=moves["move"].map({"C": 3, "D": 1})), PD)


def only(rows):
    [row] = rows.itertuples()
    return row


def match_shares(moves, *columns):
    return moves.assign(y=moves["move"].eq("C") * 1.0).groupby([*columns, "match"], as_index=False)["y"].mean()


def test_unequal_cells_weigh_alike_and_the_interval_is_that_of_a_robust_regression():
    chances, sizes = np.array([[0.3, 0.5], [0.4, 0.7]]), np.array([[20, 90], [60, 30]])
    moves = crossed(np.random.default_rng(0), chances[None], sizes, rounds=10, keep=0.8)
    rows = stats.effects(moves, "C", ["order", "wording"])
    assert list(rows) == ["factor", "level", "baseline", "move", "effect", "low", "high", "p_holm", "units"]
    assert rows[["factor", "level", "units"]].to_numpy().tolist() == [["order", 1, 200], ["wording", 1, 200]]
    fit = ols("y ~ I(order - 0.5) * I(wording - 0.5)", match_shares(moves, "order", "wording")).fit(cov_type="HC2")
    assert rows["effect"].tolist() == approx(fit.params[1:3].tolist())
    assert rows[["low", "high"]].to_numpy() == approx(fit.conf_int()[1:3].to_numpy(), abs=0.005)


def test_over_wordings_is_a_paired_t_interval_and_allows_for_effects_that_differ():
    chances = np.array([[0.3, 0.4, 0.5, 0.6, 0.4, 0.5], [0.6, 0.4, 0.7, 0.5, 0.6, 0.5]])
    moves = crossed(np.random.default_rng(0), chances[None], 50, rounds=10)
    fixed, general = (only(stats.effects(moves, "C", "order", over=over)) for over in (None, "wording"))
    cells = match_shares(moves, "order", "wording").pivot_table("y", "wording", "order")
    paired = ttest_1samp(cells[1] - cells[0], 0)
    assert (general.low, general.high) == approx(tuple(paired.confidence_interval()), abs=0.015)
    assert general.p_holm == approx(paired.pvalue, rel=0.05)
    assert (fixed.units, general.units) == (600, 6) and general.low < 0 < fixed.low


def test_a_factor_within_matches_is_paired():
    moves = design({("a",): ["C" * n + "D" * (40 - n) for n in range(2, 38, 3)]}, "arm")
    moves.loc[(moves["seat"] == 2) & (moves["round"] > 36), "move"] = "C"
    row = only(stats.effects(moves, "C", "seat"))
    assert (row.level, row.effect, row.units) == (2, approx(0.1), 12) and row.low > 0


@pytest.mark.parametrize("seed", range(12))
def test_the_test_rejects_exactly_when_the_interval_excludes_zero(seed):
    random, over = np.random.default_rng(seed), [None, "wording"][seed % 2]
    moves = crossed(random, random.uniform(0.3, 0.7, (1, 2, 3)), random.integers(1, 9, (2, 3)), rounds=1 + seed % 3)
    p_value = only(stats.effects(moves, "C", "order", over=over)).p_holm
    if p_value < 0.49:
        for factor, excluded in (1.01, True), (0.99, False):
            row = only(stats.effects(moves, "C", "order", over=over, level=1 - p_value * factor))
            assert (row.low > 0 or row.high < 0) == excluded
    row, turned = (only(stats.effects(rows, "C", "order", over=over)) for rows in (moves, moves[::-1]))
    assert (turned.effect, turned.low, turned.p_holm) == approx((-row.effect, -row.high, row.p_holm), abs=1e-6)
    assert -1 <= row.low < row.effect < row.high <= 1


@pytest.mark.parametrize("over", [None, "wording"])
@pytest.mark.parametrize(("first", "second", "effect"), [("CC", "CC", 0), ("DD", "CC", 1), ("CD", "CD", 0)])
def test_play_that_never_varies_still_has_an_interval(first, second, effect, over):
    cells = {(arm, wording): [moves] * 5 for arm, moves in enumerate([first, second]) for wording in range(6)}
    row = only(stats.effects(design(cells, "arm", "wording"), "C", "arm", over=over))
    assert row.effect == effect and row.low <= effect <= row.high and row.high - row.low > 0.1
    assert (row.p_holm < 0.05) == (effect == 1)


def test_one_unit_on_a_side_is_untested():
    lone = design({("a", 1): ["C" * 50], ("b", 1): ["D" * 50] * 9}, "arm", "wording")
    one_wording = design({("a", 1): ["C"] * 30, ("b", 1): ["D"] * 30}, "arm", "wording")
    for rows in stats.effects(lone, "C", "arm"), stats.effects(one_wording, "C", "arm", over="wording"):
        assert rows[["effect", "low", "high"]].to_numpy().tolist() == [[-1, -1, 1]] and rows["p_holm"].isna().all()


def test_one_match_a_cell_is_measured_against_the_other_cells():
    cells = {(arm, n): ["C" * (5 + 20 * arm + n) + "D" * (30 - 20 * arm - n)] for arm in (0, 1) for n in range(5)}
    arm, *wordings = stats.effects(design(cells, "arm", "wording"), "C", ["arm", "wording"]).itertuples()
    assert arm.effect == approx(20 / 35) and arm.low > 0.3 and all(row.low < 0 < row.high for row in wordings)


@pytest.mark.parametrize("options", [{"factors": ["arm", "wording"]}, {"factors": "arm", "over": "wording"}])
def test_an_empty_cell_does_not_pass_its_wordings_level_off_as_an_effect(options):
    cells = {(arm, wording): ["CD", "DD"] for arm in "ab" for wording in (1, 2)}
    moves = design(cells | {("a", 3): ["CC"] * 2, ("b", 3): ["--"] * 2}, "arm", "wording")
    with pytest.warns(UserWarning, match="leaves out"):
        assert stats.effects(moves, "C", **options)["effect"][0] == 0


def test_levels_keep_their_values_and_the_first_in_the_table_is_the_baseline():
    cells = {(cost, who): ["CD", "C-"] for cost in (5, 0) for who in ("monk", None, ("a", "b"))}
    moves = design(cells, "cost", "who")
    moves["who"] = moves["who"].map(lambda who: list(who) if isinstance(who, tuple) else who)
    rows = stats.effects(moves, "C", ["cost", "who"])
    assert list(map(repr, rows["level"])) == ["0", "None", "['a', 'b']"] and (rows["effect"] == 0).all()
    assert rows["baseline"].tolist() == [5, "monk", "monk"] and set(rows["move"]) == {"C"}


def test_a_group_that_lacks_a_level_has_no_effect():
    moves = design({("m", "a"): "CD", ("m", "b"): "CC", ("n", "b"): "CD"}, "model", "arm")
    rows = stats.effects(moves, "C", "arm", by="model").set_index("model")
    assert rows.loc["m", "effect"] == 0.5 and rows.loc["n", ["effect", "low", "p_holm"]].isna().all()


@pytest.mark.parametrize(
    ("call", "message"),
    [
        (lambda moves: stats.effects(moves, "C", ["arm", "twin"]), "confounded"),
        (lambda moves: stats.effects(moves, "C", "arm", over="arm"), "one part"),
        (lambda moves: stats.effects(moves, "C", []), "at least one factor"),
        (lambda moves: stats.effects(moves, "C", "arms"), "Did you mean 'arm'"),
        (lambda moves: stats.effects(moves, "R", "arm"), "Choose from: C, D"),
        (lambda moves: stats.effects(moves, "C", "game"), "one level"),
        (lambda moves: stats.matches_needed(moves, "C", effect=10), "such as 0.1"),
        (lambda moves: stats.matches_needed(moves, "C", effect=0), "such as 0.1"),
        (lambda moves: stats.matches_needed(moves, "C", power=80), "such as 0.8"),
        (lambda moves: stats.matches_needed(moves.head(2), "C"), "at least two matches"),
    ],
)
def test_a_design_that_cannot_answer_is_refused(call, message):
    with pytest.raises(StudyError, match=message):
        call(design({("a", "x"): "CD", ("b", "y"): "CC"}, "arm", "twin"))


@pytest.mark.parametrize(("share", "effect"), [(0.5, 0.1), (0.8, 0.1), (0.8, -0.1)])
def test_one_draw_a_match_needs_the_textbooks_number(share, effect):
    pilot = moves_table((np.arange(1000) >= 1000 * share).astype(int).repeat(2).reshape(-1, 1, 2), PD)
    textbook = NormalIndPower().solve_power(abs(proportion_effectsize(share, share + effect)), alpha=0.05, power=0.8)
    needed = stats.matches_needed(pilot, "C", effect)
    assert isinstance(needed, int) and needed == approx(textbook, rel=0.03)


def test_a_pilot_that_never_varied_does_not_promise_that_two_matches_will_do():
    assert stats.matches_needed(design({("a",): ["CCCC"] * 10}, "arm"), "C") > 50


def test_enough_matches_for_an_arm_that_would_never_vary():
    nearly = ["C" * n + "D" * (50 - n) for n in (44, 45, 46)]
    needed = stats.matches_needed(design({("a",): nearly}, "arm"), "C", 0.1)
    study = design({("a",): (nearly * needed)[:needed], ("b",): ["C" * 50] * needed}, "arm")
    assert only(stats.effects(study, "C", "arm")).low > 0


def test_longer_matches_need_fewer_and_differences_between_conditions_are_not_noise():
    random = np.random.default_rng(0)
    short, long = (crossed(random, np.array([[[0.2], [0.8]]]), 200, rounds=rounds) for rounds in (1, 10))
    assert stats.matches_needed(short, "C") == approx(10 * stats.matches_needed(long, "C"), rel=0.25)


@pytest.mark.parametrize("sizes", [(2, 2), (2, 3), (3, 3), (4, 4), (2, 10)])
def test_a_few_fair_tosses_an_arm_raise_few_false_alarms(sizes):
    heads = np.array(list(product(*(range(size + 1) for size in sizes))))
    arm, toss = np.repeat([0, 1], sizes), np.r_[range(sizes[0]), range(sizes[1])]
    trial = np.arange(len(heads)).repeat(len(arm))
    tosses = (toss >= heads[:, arm]).astype(int).reshape(-1, 1, 1)
    moves = moves_table(tosses, Game("coin", ["C", "D"]), arm=np.tile(arm, len(heads)), trial=trial)
    rows = stats.effects(moves, "C", "arm", by="trial")
    assert binom.pmf(heads, sizes, 0.5).prod(axis=1) @ ((rows["low"] > 0) | (rows["high"] < 0)) <= 0.05


def test_shares_of_independent_tosses_get_newcombes_interval():
    tosses = np.r_[np.arange(400) >= 12, np.arange(600) >= 60].astype(int).reshape(-1, 1, 1)
    row = only(stats.effects(moves_table(tosses, Game("coin", ["C", "D"]), arm=np.arange(1000) >= 400), "C", "arm"))
    assert (row.low, row.high) == approx(confint_proportions_2indep(60, 600, 12, 400, method="newcomb"), abs=2e-4)
