"""Averages of probabilities, net wins and the sides of intervals, against SciPy and worked examples."""

import numpy as np
import pandas as pd
import pytest
from scipy import stats

import llmgames as lg
from llmgames.stats import average, net_wins, sides


def test_an_average_of_many_probabilities_nears_students_interval():
    for size in 500, 6000:
        values = np.linspace(0.1, 0.9, size)
        row = average(pd.DataFrame({"condition": "a", "p": values}), "p", level=0.9).iloc[0]
        low, high = stats.ttest_1samp(values, 0).confidence_interval(0.9)
        assert (row.low, row.high) == pytest.approx((low, high), abs=(high - low) / 100)
        assert (row.p, row.n) == (pytest.approx(values.mean()), size)


@pytest.mark.parametrize("hits", [0, 3, 10])
def test_an_average_of_counts_has_jeffreys_interval(hits):
    row = average(pd.DataFrame({"hit": np.arange(10) < hits}), "hit", by=()).iloc[0]
    low, high = stats.beta.interval(0.95, hits + 0.5, 10.5 - hits)
    assert (row.low, row.high) == pytest.approx((min(low, hits / 10), max(high, hits / 10)))


def test_more_draws_of_the_same_wordings_do_not_narrow_an_interval_over_wordings():
    few = pd.DataFrame({"wording": [1, 2, 3, 4], "p": [0.46, 0.7, 0.8, 0.86]})
    pd.testing.assert_frame_equal(average(pd.concat([few] * 50), "p", (), over="wording"), average(few, "p", ()))


def test_strata_weigh_equally_and_an_empty_one_leaves_no_answer():
    table = pd.DataFrame({"asked": [*"RRRRRRPP"], "p": [0.9] * 6 + [0.1] * 2})
    assert average(table, "p", (), strata="asked")["p"].item() == pytest.approx(0.5)
    table.loc[6:, "p"] = np.nan
    assert average(table, "p", (), strata="asked")[["p", "low", "high"]].isna().all(axis=None)


@pytest.mark.parametrize("noise", [0, 1e-9])
def test_units_that_agree_leave_room_for_others_that_were_not_seen(noise):
    row = average(pd.DataFrame({"p": [0.7, 0.7, 0.7 + noise]}), "p", ()).iloc[0]
    means = np.random.default_rng(0).dirichlet([0.5, 3, 0.5], 100_000) @ [0, 0.7, 1]
    assert (row.low, row.high) == pytest.approx(np.quantile(means, [0.025, 0.975]), abs=0.01)


def test_one_unit_has_no_interval():
    found = average(pd.DataFrame({"match": 1, "p": [0.8, 0.9]}), "p", (), over="match")
    assert sides(found, 1 / 3).item() == "cannot tell"


@pytest.mark.parametrize(("values", "column"), [([np.inf], "p"), (["R"], "p"), ([], "p"), ([0.5], "q")])
def test_an_average_refuses_what_is_not_a_column_of_numbers(values, column):
    with pytest.raises(lg.StudyError, match="column"):
        average(pd.DataFrame({"p": values}), column, ())


@pytest.mark.parametrize(("game", "first", "second"), [("rps", "PPPSRR", "RRRRR-"), ("pd", "DDDCCC", "CCCDC-")])
def test_net_wins_are_wins_minus_losses_in_the_rounds_scored(game, first, second):
    rounds = pd.DataFrame({"round": range(1, 7), "move1": [*first], "move2": [*second]})
    found = net_wins(lg.read_moves(rounds, game, labels={"-": None}))
    assert found["net"].tolist() == pytest.approx([0.4, -0.4])
    assert found[["rounds", "void"]].to_numpy().tolist() == [[5, 1]] * 2
    assert found["low"][0] == pytest.approx(-found["high"][1])


def test_sides_of_intervals():
    table = pd.DataFrame({"low": [0.6, 0.1, 0.51, 0.3, np.nan], "high": [0.9, 0.4, 0.54, 0.7, np.nan]})
    assert sides(table, 0.5, 0.05).tolist() == ["above", "below", "near", "cannot tell", "cannot tell"]
    assert sides(table, 0.5, words=["up", "down"]).tolist() == ["up", "down", "up", "cannot tell", "cannot tell"]
