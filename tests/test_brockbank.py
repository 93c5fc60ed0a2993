"""Brockbank and Vul's bots: score sheets worked out from their rules, and the matches that people played."""

import random
import subprocess
import sys
from collections import Counter

import pandas as pd
import pytest

import llmgames as lg
from command import CHECKOUT
from llmgames.experiments.bots import BROCKBANK_NAMES as NAMES
from llmgames.experiments.bots import BrockbankBot

PUBLIC = CHECKOUT.parent / "shared" / "data"

# Past rounds, with the bot's move first, and the moves that its rule then picks.
SHEETS = {
    "prev_move_positive": {"": "RPS", "RS": "P", "RR": "P", "SR": "R"},
    "prev_move_negative": {"RS": "S", "PP": "R", "SR": "P"},
    "opponent_prev_move_positive": {"RS": "R", "RR": "P", "RP": "S"},
    "opponent_prev_move_nil": {"RS": "S", "RR": "R", "RP": "P"},
    "win_nil_lose_positive": {"RS": "R", "RR": "S", "RP": "P"},
    "win_positive_lose_negative": {"RS": "P", "RR": "R", "RP": "S"},
    "outcome_transition_dual_dependency": {"RS": "RPS", "SS RS": "S", "SS RR": "P", "RR RS": "P", "PP RP": "P"},
    "opponent_transitions": {"RR": "RPS", "RR RP": "R", "RR RP RP": "RS"},
    "opponent_courn_transitions": {"RR PR": "S", "RR SP": "P"},
    "opponent_prev_move": {"RR RP": "RPS", "RR RP SR": "S"},
    "bot_prev_move": {"RR PS": "RPS", "RR PS RP": "R"},
    "opponent_outcome_transitions": {"RR RP": "RPS", "RR RP SS": "P"},
    "opponent_bot_prev_move": {"RP SS PP": "RPS", "RP SS RP": "R"},
    "opponent_prev_two_moves": {"RR RP RS RP": "RPS", "RR RP RS RR RP": "R"},
    "opponent_outcome_prev_transition_dual": {"RR PP RS": "RPS", "RR PP RP SS": "R"},
}


@pytest.mark.parametrize("name", NAMES)
def test_score_sheet(name):
    picked = {past: set(BrockbankBot(name).favoured([tuple(pair) for pair in past.split()])) for past in SHEETS[name]}
    assert picked == {past: set(moves) for past, moves in SHEETS[name].items()}


def test_a_fixed_rule_is_followed_nine_times_in_ten():
    bot, rng = BrockbankBot("prev_move_positive"), random.Random(0)
    counts = Counter(bot([("R", "R")], rng) for _ in range(20_000))
    assert [counts[move] / 20_000 for move in "RPS"] == pytest.approx([0.05, 0.9, 0.05], abs=0.007)


def test_their_moves_never_change_since_stored_replies_answer_them(tmp_path):
    design = [lg.Experiment("rps", ["uniform", f"brockbank:{name}"], rounds=40) for name in NAMES]
    played = lg.play_all(design, tmp_path).query("seat == 2 and round > 37")
    assert played["move"].sum() == "RPSRSPPRRSSSPPPPSRPSRPRSPPPPSSRSPPRSPRSSSSPRP"


def test_an_adaptive_bot_exploits_a_habit(tmp_path):
    moves = lg.play("rps", ["cycle", "brockbank:opponent_transitions"], rounds=20, root=tmp_path)
    assert moves.query("seat == 2 and round > 2")["payoff"].sum() == 18


@pytest.mark.parametrize(
    ("game", "players", "advice"),
    [
        ("rps", ["uniform", "brockbank:prev_move_postive"], "Did you mean 'prev_move_positive'"),
        ("pd", ["uniform", "brockbank:bot_prev_move"], "whose moves are R, P, S"),
        ("rps", ["uniform", "uniform", "brockbank:bot_prev_move"], "one opponent"),
    ],
)
def test_a_seat_that_they_cannot_take(game, players, advice):
    with pytest.raises(lg.StudyError, match=advice):
        lg.Experiment(game, players)


@pytest.mark.skipif(not PUBLIC.is_dir(), reason="needs the public data in ../shared/data")
@pytest.mark.parametrize(("kind", "bots", "least", "most"), [("stable", 7, 0.89, 0.91), ("adaptive", 8, 1, 1)])
def test_they_account_for_the_moves_that_people_met(kind, bots, least, most):
    rounds = pd.read_csv(PUBLIC / f"brockbank_{kind}.csv.gz")
    agreed = {}
    for (name, _), match in rounds.groupby(["bot", "match"]):
        if match.notna().all(axis=None):
            bot, played = BrockbankBot(name), list(zip(match["bot_move"], match["person_move"], strict=True))
            agreed.setdefault(name, []).extend(own in bot.favoured(played[:n]) for n, (own, _) in enumerate(played))
    assert len(agreed) == bots
    assert all(least <= sum(each) / len(each) <= most for each in agreed.values())


YARDSTICKS = CHECKOUT / "data" / "yardsticks.csv"


@pytest.mark.slow
@pytest.mark.skipif(not PUBLIC.is_dir(), reason="needs the public data in ../shared/data")
def test_the_yardsticks_are_what_their_script_derives():
    script = [sys.executable, CHECKOUT / "data" / "summarise_yardsticks.py", PUBLIC]
    assert subprocess.run(script, capture_output=True, text=True, check=True).stdout == YARDSTICKS.read_text()


def test_the_yardsticks_have_the_rates_of_the_published_play():
    whole = pd.read_csv(YARDSTICKS, index_col=["rounds", "player", "bot"]).sort_index().loc[300]
    people = whole.loc["People"].loc[NAMES]
    assert people["matches"].sum() == 409
    wins = [665, 622, 579, 660, 413, 397, 341, 385, 449, 386, 412, 369, 341, 291, 312]
    assert (1000 * people["win"]).tolist() == pytest.approx(wins, abs=0.51)
    assert (1000 * people["loss"][7:]).tolist() == pytest.approx([331, 291, 342, 328, 369, 397, 412, 418], abs=0.51)
    theirs = whole.loc["GPT-4o", "win"][["prev_move_positive", "opponent_prev_move_nil"]]
    assert theirs.tolist() == pytest.approx([0.089, 0.551], abs=0.00051)
