"""The battery for randomness, against enumeration and the failures that it is meant to find."""

from itertools import groupby, product

import numpy as np
import pandas as pd
import pytest
from scipy import stats as scipy_stats

import llmgames as lg
from llmgames import phrases, stats
from llmgames.stats import sequences as chance
from simulated import independent, lockstep, moves_table
from test_public_data import DATA


def flips(*sequences):
    rows = [(match, at, 1, flip) for match, text in enumerate(sequences, 1) for at, flip in enumerate(text, 1)]
    return pd.DataFrame(rows, columns=["match", "round", "seat", "move"])


def battery(*sequences):
    return stats.randomness(flips(*sequences)).set_index("test")


@pytest.mark.parametrize(("kinds", "length"), [(2, 10), (3, 6)])
def test_expected_values_and_the_longest_run_agree_with_enumeration(kinds, length):
    every = list(product(range(kinds), repeat=length))
    longest = np.array([max(len(list(run)) for _, run in groupby(each)) for each in every])
    pairs = longest[:, None] + longest
    for total in (3, 6, 10):
        exact = min(1, 2 * min((pairs <= total).mean(), (pairs >= total).mean()))
        assert chance.longest_runs(total, np.array([length] * 2), kinds) == pytest.approx((pairs.mean(), exact))
    distances = [np.abs(np.bincount(each, minlength=kinds) / length - 1 / kinds).sum() / 2 for each in every]
    assert chance.mean_distance(length, kinds) == pytest.approx(np.mean(distances))


def test_the_longest_run_of_a_long_sequence_is_as_schilling_gives():
    assert chance.longest_runs(20, np.array([10**6]), 2)[0] == pytest.approx(np.log2(10**6) + 1 / 3, abs=0.01)


def test_a_worked_example():
    found = battery("HHHTHTTHHH")
    assert found.loc["balance", "observed"] == pytest.approx(0.2)
    assert found.loc["balance", "p_value"] == pytest.approx(scipy_stats.binomtest(7, 10).pvalue)
    assert found.loc[["switching", "longest run"], "observed"].tolist() == pytest.approx([4 / 9, 3])
    assert found.loc["first move"].drop("condition").isna().all()
    assert phrases.readable(found.reset_index())["Observed"][3] == "3"


@pytest.mark.parametrize(
    ("sequences", "test"),
    [
        (["HHTT" * 50], "repeats at lag 2"),
        (["HHTT" * 50], "patterns of 4"),
        (["HHHTHTTHTTTHH" * 15], "repeats at lags 4 to 32"),
        (["RPS" * 20], "patterns of 2"),
        (["123456", "654321", "246135", "531642"] * 3, "too even overall"),
        (["HT", "HH"] * 10, "first move"),
    ],
)
def test_each_failure_is_found_by_its_test(sequences, test):
    assert battery(*sequences).loc[test, "p_holm"] < 0.01


def test_no_test_reaches_from_one_match_into_the_next():
    assert battery("HH", "HH", "TT").loc[["switching", "longest run"], "observed"].tolist() == [0, 2]


@pytest.mark.parametrize("seed", range(4))
def test_names_of_moves_order_of_rows_and_a_copying_seat_add_nothing(seed):
    random = np.random.default_rng(seed)
    play = lockstep(random, 3, 40)
    alone = stats.randomness(moves_table(play[..., :1]))
    relabelled = stats.randomness(moves_table((play[..., :1] + 1) % 3).sample(frac=1, random_state=seed))
    pd.testing.assert_frame_equal(relabelled, alone)
    assert (stats.randomness(moves_table(play))["p_value"] >= alone["p_value"]).all()


def test_seats_with_opposite_biases_do_not_cancel():
    random = np.random.default_rng(0)
    play = np.concatenate([independent(random, 1, 200, shares, 1) for shares in [(0.7, 0.3), (0.3, 0.7)]], axis=2)
    assert stats.randomness(moves_table(play, lg.Game("coin", ["H", "T"])))["p_holm"][0] < 0.001


def test_one_choice_is_refused_until_the_others_are_given():
    heads = flips("H" * 30)
    with pytest.raises(lg.StudyError, match=r"pd\.Categorical"):
        stats.randomness(heads)
    assert stats.randomness(heads.assign(move=pd.Categorical(heads["move"], ["H", "T"])))["p_holm"][0] < 0.001


@pytest.mark.skipif(not DATA.is_dir(), reason="needs the public data in ../shared/data, beside the checkout")
@pytest.mark.parametrize("name", ["stable", "adaptive"])
def test_the_people_of_brockbank_and_vul_are_detected(name):
    people = pd.read_csv(DATA / f"brockbank_{name}.csv.gz").assign(seat=1).rename(columns={"bot": "condition"})
    assert (stats.randomness(people, column="person_move").groupby("condition")["p_holm"].min() < 0.001).all()
