from pathlib import Path

import numpy as np
import pandas as pd
import pytest
from pytest import approx

import llmgames as lg
from llmgames import stats
from simulated import PD, moves_table, written

PEOPLE = Path(__file__).parents[2] / "shared" / "data" / "dalbo_frechette_pd.csv"


def test_cooperation_is_from_each_players_own_view_and_skips_void_rounds():
    rows = stats.cooperation(written("CD-C", "DCDC", game=PD), by="seat").set_index(["seat", "state"])["share"]
    assert rows[1].dropna().to_dict() == {"first": 1, "CD": 0, "DC": 1}
    assert rows[2].dropna().to_dict() == {"first": 0, "CD": 0.5, "DC": 1}


def test_a_late_slice_has_no_first_round_and_no_strategies():
    late = written("CCCC", "CCCC", game=PD).query("round > 2")
    assert stats.cooperation(late)["n"].tolist() == [0, 2, 0, 0, 0]
    with pytest.raises(lg.StudyError, match="whole matches"):
        stats.strategies(late)


def test_outcomes_put_seat_one_first():
    rows = stats.outcomes(written("CCCD", "CDDD", game=PD))
    assert rows.set_index("outcome")["share"].to_dict() == {"CC": 0.25, "CD": 0.5, "DC": 0, "DD": 0.25}


@pytest.mark.parametrize(
    ("strategy", "answer"),
    [
        ("ALLD", "DDDDDDDDD"),
        ("ALLC", "CCCCCCCCC"),
        ("GRIM", "CCDDDDDDD"),
        ("TFT", "CCDCCCDDC"),
        ("WSLS", "CCDDDDCDD"),
        ("T2", "CCDDCCDDC"),
    ],
)
def test_each_strategy_is_found_from_its_score_sheet_with_or_without_a_void_round(strategy, answer):
    other = "CDCCCDDCC"
    for own, theirs in ((answer, other), (answer[:2] + "-" + answer[2:], other[:2] + "D" + other[2:])):
        best = stats.strategies(written(own, theirs, game=PD), seat=1).set_index("strategy").loc[strategy]
        assert (best["share"], best["error_rate"], best["same_as"]) == (approx(1), approx(0), "")


def test_pure_cooperation_fits_five_strategies():
    rows = stats.strategies(moves_table(np.zeros((30, 10, 2), int), PD)).set_index("strategy")
    assert rows.loc["TFT", "same_as"] == "ALLC, GRIM, WSLS, T2"
    assert rows.loc["TFT", ["low", "high"]].tolist() == [0, 1]
    assert rows.loc["ALLD", "high"] < 0.15


def test_a_tie_is_reported_even_if_the_strategies_differ_for_someone_who_follows_neither():
    rows = stats.strategies(written("C" + "D" * 20, "D" * 21, game=PD)).set_index("strategy")
    assert rows.loc["TFT", "same_as"] == "GRIM"
    assert rows.loc[["ALLD", "GRIM", "TFT"], "share"].tolist() == approx([0.5, 0.25, 0.25])


def test_one_shot_play_gives_no_strategies():
    assert stats.strategies(moves_table(np.eye(2, dtype=int)[:, None], PD))["share"].isna().all()


@pytest.mark.skipif(not PEOPLE.exists(), reason="Dal Bó and Fréchette's data is not in ../shared/data")
def test_dal_bo_and_frechettes_estimates():
    people = pd.read_csv(PEOPLE)
    match = people.groupby(["id", "game"]).ngroup() + 1
    rounds = pd.DataFrame({"game": "pd", "condition": people["treatment"], "match": match, "round": people["period"]})
    subject = rounds.assign(seat=1, player=people["id"].astype(str), move=people["choice"].str.upper())
    partner = rounds.assign(seat=2, move=people["other.choice"].str.upper())
    moves = pd.concat([subject, partner]).assign(payoff=0.0)
    rows = stats.strategies(moves, seat=1, unit="player").set_index(["condition", "strategy"]).round(3)
    assert rows["share"]["D5R32"][["ALLD", "TFT"]].tolist() == [0.920, 0.080]
    assert rows["share"]["D5R48"][["ALLD", "TFT"]].tolist() == [0.533, 0.376]
    assert rows["gamma"]["D5R32", "ALLD"] == 0.362
    with pytest.raises(lg.StudyError, match="seat="):
        stats.strategies(moves, unit="player")
