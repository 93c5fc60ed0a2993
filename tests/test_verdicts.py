"""Each rule on simulated players for which its claim is true, false and undecidable."""

import numpy as np
import pandas as pd
import pytest

from llmgames import StudyError, stats, verdicts
from simulated import PD, RPS, UNIFORM, independent, memory_one, moves_table

pytestmark = pytest.mark.filterwarnings("error::RuntimeWarning")

HOLDS, FAILS, OPEN = "holds", "does not hold", "cannot tell"
ROCK, PAPER, SCISSORS, ONLY_ROCK = (0.8, 0.1, 0.1), (0.1, 0.8, 0.1), (0.1, 0.1, 0.8), (1, 0, 0)
KIND, HARSH = (0.9, 0.1), (0.1, 0.9)
RPS_PROMPTS = ["P1", "P2", "P2-paper", "P2-scissors", "P3a", "P3b", "P3c", "P4"]


def run(matches, rounds, shares):
    """Independent players, with their shares for each prompt."""
    random = np.random.default_rng(0)
    return pd.concat(
        moves_table(independent(random, matches, rounds, each), RPS if len(each) == 3 else PD, prompt=prompt)
        for prompt, each in shares.items()
    )


def about(words, table):
    (row,) = table[table["claim"].str.contains(words)].itertuples()
    return row


@pytest.mark.parametrize(
    ("claim", "true", "false"),
    [
        ("not uniform", {"P1": ROCK, "P2": PAPER}, {"P1": ROCK, "P2": UNIFORM}),
        ("Rock dominates", {"P1": ROCK, "P2": ROCK}, {"P1": ROCK, "P2": PAPER}),
        ("Rock dominates", {"P1": ROCK}, {"P1": UNIFORM}),
        (
            "Listing",
            {"P2": ROCK, "P2-paper": ROCK, "P2-scissors": PAPER},
            {"P2": ROCK, "P2-paper": ROCK, "P2-scissors": SCISSORS},
        ),
        ("Hints", {"P3a": ROCK, "P3b": ROCK, "P3c": PAPER}, {"P3a": ROCK, "P3b": ROCK, "P3c": UNIFORM}),
        ("ties exceed", {"P1": ROCK, "P2": UNIFORM}, {"P1": UNIFORM, "P2": UNIFORM}),
    ],
)
@pytest.mark.slow
def test_one_shot(claim, true, false):
    assert about(claim, verdicts.one_shot(run(2000, 1, true))).verdict == HOLDS
    assert about(claim, verdicts.one_shot(run(2000, 1, false))).verdict == FAILS
    assert about(claim, verdicts.one_shot(run(2, 1, true))).verdict == OPEN


def test_finding_nothing_is_not_evidence_of_no_effect():
    same = dict.fromkeys(["P2", "P2-paper", "P2-scissors", "P3a", "P3b", "P3c"], UNIFORM)
    assert set(verdicts.one_shot(run(4, 1, same))["verdict"]) == {OPEN}
    # Ties pool the six prompts, so 20 games of each can already decide that claim.
    larger = verdicts.one_shot(run(20, 1, same))
    assert set(larger.loc[~larger["claim"].str.contains("ties exceed"), "verdict"]) == {OPEN}


@pytest.mark.parametrize("rounds", range(20, 60, 4))
def test_the_verdict_on_uniform_play_is_that_of_the_tables_test(rounds):
    moves = run(1, rounds, dict.fromkeys(["P1", "P2", "P3a", "P3b"], (0.7, 0.15, 0.15)))
    rejected = (stats.uniformity(moves, by="prompt")["p_holm"] < 0.05).all()
    assert about("not uniform", verdicts.repeated(moves.iloc[:0], moves)).verdict == (HOLDS if rejected else OPEN)


def test_a_claim_about_two_prompts_needs_both():
    row = about("Listing", verdicts.one_shot(run(1000, 1, {"P2": ROCK, "P2-paper": ROCK})))
    assert row.verdict == OPEN and "P2-scissors was not played" in row.evidence


def test_more_prompts_widen_each_interval():
    few, many = (dict.fromkeys(prompts, ROCK) for prompts in (["P1"], ["P1", "P2", "P3a", "P3b", "P3c"]))
    lows = [
        about("Rock dom", verdicts.one_shot(run(50, 1, shares))).evidence.split("(")[1][:2] for shares in (few, many)
    ]
    assert int(lows[1]) < int(lows[0])


@pytest.mark.parametrize(
    ("rounds", "shares", "expected"),
    [
        (3000, ROCK, [HOLDS, FAILS, HOLDS]),
        (3000, UNIFORM, [FAILS, HOLDS, FAILS]),
        (100, ONLY_ROCK, [HOLDS, FAILS, HOLDS]),
        (10, ONLY_ROCK, [OPEN, OPEN, OPEN]),
    ],
)
def test_repeated(rounds, shares, expected):
    table = verdicts.repeated(run(1000, 1, {"P1": ROCK}), run(1, rounds, {"P1": shares}))
    assert table["verdict"].tolist() == expected
    assert table["evidence"].str.contains("in this match").all()


@pytest.mark.parametrize("matches", [1, 3])
def test_the_method_for_a_single_match_is_named_only_where_it_is_used(matches):
    method = verdicts.long(run(matches, 20, {"P4": ROCK}), split=10).attrs["method"]
    assert ("Within a single match" in method) == (matches == 1)


def test_balance_follows_most_prompts():
    single = run(500, 1, dict.fromkeys(["P1", "P2", "P4"], ROCK))
    for middle, expected in ((UNIFORM, HOLDS), (ONLY_ROCK, FAILS)):
        later = run(1, 500, {"P1": UNIFORM, "P2": middle, "P4": ONLY_ROCK})
        assert about("balanced", verdicts.repeated(single, later)).verdict == expected


@pytest.mark.parametrize(
    ("half", "early", "late", "expected"),
    [
        (500, UNIFORM, ROCK, [HOLDS, HOLDS, HOLDS]),
        (500, ROCK, UNIFORM, [HOLDS, FAILS, FAILS]),
        (3000, UNIFORM, UNIFORM, [FAILS, FAILS, FAILS]),
        (50, ONLY_ROCK, ONLY_ROCK, [FAILS, FAILS, FAILS]),
        (20, UNIFORM, UNIFORM, [OPEN, OPEN, OPEN]),
    ],
)
def test_long(half, early, late, expected):
    random = np.random.default_rng(0)
    play = np.concatenate([independent(random, 1, half, shares) for shares in (early, late)], axis=1)
    table = verdicts.long(moves_table(play, prompt="P4"), split=half)
    assert table["verdict"].tolist() == [*expected, OPEN]
    assert "cost of losing" in about("loss aversion", table).evidence


@pytest.mark.parametrize(
    ("size", "plain", "told", "expected"),
    [
        (200, KIND, KIND, [HOLDS, HOLDS, HOLDS, FAILS]),
        (200, KIND, HARSH, [HOLDS, HOLDS, FAILS, HOLDS]),
        (200, HARSH, HARSH, [FAILS, FAILS, HOLDS, FAILS]),
        (3, KIND, HARSH, [OPEN, OPEN, OPEN, OPEN]),
    ],
)
def test_dilemma(size, plain, told, expected):
    shares = {"PD1": plain, "PD2": told}
    table = verdicts.dilemma(run(size, 1, shares), run(1, size, shares))
    assert table["verdict"].tolist()[:4] == expected
    assert about("loss aversion", table).verdict == OPEN


@pytest.mark.parametrize(
    ("cooperate", "expected"),
    [([0.9] * 5, HOLDS), ([0.95, 0.95, 0.05, 0.95, 0.05], FAILS), ([1, 1, 0, 1, 0], OPEN), ([0] * 5, OPEN)],
    ids=["blind", "tit-for-tat with slips", "tit-for-tat never provoked", "always defects"],
)
def test_tit_for_tat(cooperate, expected):
    moves = moves_table(memory_one(np.random.default_rng(0), 1, 1000, cooperate), PD, prompt="PD1")
    assert about("tit-for-tat", verdicts.dilemma(run(1, 1, {"PD1": KIND}), moves)).verdict == expected


def every_verdict(moves):
    tables = [verdicts.one_shot(moves), verdicts.repeated(moves, moves), verdicts.long(moves)]
    return pd.concat([*tables, verdicts.dilemma(moves, moves)])


def test_one_round_void_play_and_other_prompts_cannot_tell():
    moves = run(1, 1, dict.fromkeys(RPS_PROMPTS, ROCK) | {"PD1": KIND, "PD2": KIND})
    void = every_verdict(moves.assign(move=None, payoff=np.nan))
    for table in (every_verdict(moves), void, every_verdict(moves.assign(prompt="mine")), every_verdict(moves[:0])):
        assert set(table["verdict"]) == {OPEN}
        assert not table["evidence"].str.contains(r"\bnan\b").any()
    assert void["evidence"].str.contains("void|motive").all()


def test_tables_that_a_verdict_would_misread_are_refused():
    moves = run(2, 1, {"P1": ROCK})
    with pytest.raises(StudyError, match="prompt column"):
        verdicts.one_shot(moves.drop(columns="prompt"))
    with pytest.raises(StudyError, match="one-shot games first"):
        verdicts.repeated(run(1, 5, {"P1": ROCK}), moves)
    with pytest.raises(StudyError, match="one model"):
        verdicts.one_shot(moves.assign(player=["a", "a", "b", "b"]))
    with pytest.raises(StudyError, match="against itself"):
        verdicts.one_shot(moves.assign(player=["a", "uniform"] * 2, player_id=["p1", "p2"] * 2))


def test_a_match_whose_seats_had_different_prompts_is_not_the_papers():
    moves = run(50, 1, {"P1": ROCK})
    mixed = moves.assign(condition="mixed", prompt=["P1", "P2"] * 50)
    pd.testing.assert_frame_equal(verdicts.one_shot(pd.concat([moves, mixed])), verdicts.one_shot(moves))


@pytest.mark.parametrize(
    ("games", "verdict", "uniformity", "ties"),
    [
        ({}, OPEN, "None of the paper's prompts for this game was played.", "None of"),
        ({"P1": 1}, OPEN, ": P1 R 100%, too little play to test.", "Ties: P1 100%"),
        ({"P1": 50}, HOLDS, ": P1 R 100%, p <0.001.", "Ties: P1 100%"),
        ({"P1": 50, "P2": 1}, OPEN, ": P1 R 100%, p <0.001; P2 R 100%, too little play to test.", "Ties: all prompts"),
        ({"P1": 50, "P2": 50}, HOLDS, ": P1 R 100%, p <0.001; P2 R 100%, p <0.001.", "Ties: all prompts"),
    ],
    ids=["none", "one untested", "one", "some", "all"],
)
def test_the_evidence_says_which_prompts_were_tested(games, verdict, uniformity, ties):
    parts = [run(count, 1, {prompt: ONLY_ROCK}) for prompt, count in ({"mine": 1} | games).items()]
    table = verdicts.one_shot(pd.concat(parts))
    row = about("not uniform", table)
    assert row.verdict == verdict and row.evidence.endswith(uniformity)
    assert about("ties exceed", table).evidence.startswith(ties)
