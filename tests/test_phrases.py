"""Computed sentences, for none, one, some and all, and tables as people read them."""

import numpy as np
import pandas as pd
import pytest

import llmgames as lg
from llmgames import phrases
from simulated import written

NAN = np.nan


def by_prompt(**columns):
    rows = pd.DataFrame(columns)
    return rows.assign(prompt=[*"ABC"][: len(rows)])


@pytest.mark.parametrize(
    ("p_values", "sentence"),
    [
        ([0.5, 0.5, 0.5], "Bias is not detected for any of the 3 prompts, which does not rule it out."),
        ([0.5, 0.01, 0.5], "Bias is detected for 1 of 3 prompts (B), and not ruled out for the rest."),
        ([0.01, 0.5, 0.01], "Bias is detected for 2 of 3 prompts (A, C), and not ruled out for the rest."),
        ([0.01, 0.01, 0.01], "Bias is detected for all 3 prompts."),
        ([0.01, 0.01], "Bias is detected for both prompts."),
        ([0.5, 0.5], "Bias is not detected for either of the 2 prompts, which does not rule it out."),
        ([0.01], "Bias is detected for A."),
        ([0.5], "Bias is not detected for A, which does not rule it out."),
        ([NAN], "Bias could not be tested, so this run cannot tell."),
        ([], "Bias could not be tested, so this run cannot tell."),
        (
            [0.01, NAN, 0.01],
            "Bias is detected for both tested prompts. With no test, this run cannot tell for 1 of 3 prompts (B).",
        ),
    ],
)
def test_detections(p_values, sentence):
    assert phrases.detected("Bias", by_prompt(p_holm=pd.Series(p_values, dtype=float))) == sentence


@pytest.mark.parametrize(("side", "named"), [("above", "(A)"), ("below", "(C)"), ("either", "(A, C)")])
def test_detections_by_an_interval(side, named):
    assert (
        named
        in phrases.detected("A rise", by_prompt(low=[0.1, -0.1, -0.3], high=[0.2, 0.1, -0.2]), side=side).split(".")[0]
    )


def test_an_interval_on_the_other_side_is_not_left_in_doubt():
    fall = by_prompt(low=[-0.3, -0.1], high=[-0.2, 0.1])
    assert phrases.detected("A rise", fall, side="above") == (
        "A rise is not detected for either of the 2 prompts. The reverse is detected for 1 of 2 prompts (A)."
    )


@pytest.mark.parametrize(
    ("groups", "sentence"),
    [
        ([(0.5, 0.5, 0)], "No move was more frequent than all the others."),
        ([(NAN, NAN, NAN)], "No move was more frequent than all the others."),
        ([(1, 0, 0)], "The most frequent move was Rock for A."),
        ([(1, 0, 0)] * 3, "The most frequent move was Rock for all 3 prompts."),
        (
            [(0, 1, 0), (0.5, 0.5, 0), (0, 0, 1)],
            "The most frequent move was Paper for 1 of 3 prompts (A) and Scissors for 1 of 3 prompts (C). "
            "No move led for the rest.",
        ),
    ],
)
def test_favourites(groups, sentence):
    rows = [
        (prompt, *pair) for prompt, own in zip("ABC", groups, strict=False) for pair in zip("RPS", own, strict=True)
    ]
    assert phrases.favourites(pd.DataFrame(rows, columns=["prompt", "move", "share"])) == sentence


def test_ties_are_set_against_independent_players():
    ties = by_prompt(observed=[0.6, 0.8, NAN], expected=[0.5, 0.7, NAN], chance=1 / 3)
    assert phrases.ties(ties) == (
        "On average, ties made up 70% of the rounds, where independent players with the same shares would tie 60%, "
        "and uniform players 33%."
    )
    assert phrases.ties(ties[:1]).startswith("Ties made up 60%")
    assert phrases.ties(ties[2:]).startswith("No round")


def test_a_verdict_in_words():
    verdicts = pd.DataFrame(
        {"claim": ["A rises", "B falls", "B stays"], "verdict": ["holds", "does not hold", "cannot tell"]}
    )
    assert [phrases.judged(verdicts, claim) for claim in ("A", "B f", "B s")] == [
        "The paper's claim “A rises” holds here.",
        "The paper's claim “B falls” does not hold here.",
        "This run cannot tell whether the paper's claim “B stays” holds.",
    ]
    with pytest.raises(lg.StudyError, match="Unknown claim"):
        phrases.judged(verdicts, "B")


def test_a_column_in_words():
    shares = by_prompt(share=[0.5, 0.25, NAN], low=[0.4, NAN, NAN], high=[0.6, NAN, NAN])
    assert phrases.each(shares[:1], "share") == "50% (40–60) for A"
    assert phrases.each(shares, "share") == "50% (40–60) for A, 25% for B and n/a for C"


def test_a_readable_table():
    change = pd.DataFrame(
        {
            "heat": [0.5, 0.5, 1.0],
            "measure": ["R", "P", "R"],
            "early": 0.2,
            "difference": [0.1, -0.1, 0],
            "low": -0.2,
            "high": 0.3,
        }
    )
    assert phrases.readable(change.assign(p_value=0.1, p_holm=0.2)).iloc[0].to_dict() == {
        "Heat": 0.5, "Measure": "R", "Early": "20%", "Difference, points": "+10 (-20 to +30)", "p": "0.200",
    }  # fmt: skip
    assert phrases.readable(change, across="measure").fillna("").to_dict("list") == {
        "Heat": [0.5, 1.0], "R": ["+10 (-20 to +30)", "0 (-20 to +30)"], "P": ["-10 (-20 to +30)", ""],
    }  # fmt: skip
    with pytest.raises(lg.StudyError, match="across='move'"):
        phrases.readable(change, across="move")


@pytest.mark.parametrize("name", ["gamma", "band_width", "p_own"])
def test_a_mean_is_shown_whatever_it_is_called(name):
    mean = lg.stats.average(pd.DataFrame({name: [50] * 40}), name, limits=(0, 100))
    assert phrases.readable(mean).iloc[0].tolist() == ["50.0 (47.3 to 52.7)", 40]


def test_shares_of_another_column_are_headed_by_what_was_asked():
    moves = written("RP", "SS").assign(final_answer=["yes", "no", "yes", "yes"])
    answers = lg.stats.shares(moves, by=[], column="final_answer")
    assert list(answers)[:2] == ["move", "share"]
    assert list(phrases.readable(answers))[:2] == ["Final answer", "Share"]
    assert list(phrases.readable(lg.stats.shares(moves, by=[])))[:2] == ["Move", "Share"]


@pytest.mark.parametrize("columns", [{"share": [0.5]}, {"difference": [2.5], "low": [1.0], "high": [4.0]}, {0: [1]}])
def test_someones_own_table_is_left_alone(columns):
    own = pd.DataFrame(columns)
    assert phrases.readable(own) is own


def test_a_tally_quotes_names_as_they_are():
    names = pd.Series(["a;b", "c", "d"], name="prompt")
    assert phrases.tally(names, names != "d") == "2 of 3 prompts (a;b, c)"


def test_a_group_with_no_name_is_counted():
    tests = pd.DataFrame({"prompt": ["P1", None], "p_holm": [0.5, 0.001]})
    assert phrases.detected("A bias", tests).startswith("A bias is detected for 1 of 2 prompts (no prompt)")
    assert phrases.tally(tests["prompt"], tests["p_holm"] < 1) == "both prompts"
    assert phrases.favourites(tests.assign(move="R", share=1.0)) == "The most frequent move was R for both prompts."
