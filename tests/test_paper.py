"""The paper's tables as printed, and runs in their form. The moves here are made up to give known answers."""

import numpy as np
import pandas as pd
import pytest

import llmgames as lg
from llmgames import phrases
from simulated import PD, RPS, moves_table

paper = lg.paper


def played(game, prompt, rounds, *, one_shot=False, match=1):
    """A moves table from pairs such as "RP". A dash is a missing move."""
    game = {"rps": RPS, "pd": PD}[game]
    play = np.array([[-1 if move == "-" else game.moves.index(move) for move in pair] for pair in rounds])
    shape = (-1, 1, 2) if one_shot else (1, -1, 2)  # matches, rounds and seats
    moves = moves_table(play.reshape(shape), game, prompt=prompt, condition=f"{prompt} {one_shot}")
    return moves if one_shot else moves.assign(match=match)


def table6_match():
    """1,000 rounds in which each seat's 20th, 40th, ... win falls in the round that the paper prints."""
    rounds = ["RR"] * 1000
    ends = {"PR": [123, 229, 464, 740], "RP": [113, 206, 352, 593, 930]}
    for win, numbers in ends.items():
        for number in numbers:
            rounds[number - 1] = win
    for win, numbers in ends.items():
        for start in [0, *numbers[:-1]]:
            for position in [at for at in range(start, 1000) if rounds[at] == "RR"][:19]:
                rounds[position] = win
    return played("rps", "P4", rounds)


def test_table6_increments_come_from_moves():
    result = paper.milestones(table6_match())
    reached = result.data.dropna(subset="round")
    increments = reached.groupby("seat")["increment"].agg(list).to_dict()
    assert increments == {1: [123, 106, 235, 276], 2: [113, 93, 146, 241, 337]}
    assert reached["increment"].tolist() == reached["paper_increment"].tolist()
    last = result.shown.set_index("Wins").loc[100].tolist()
    assert last == ["P4", "not reached", "930 (+337)", "not reached", "930 (+337)"]


def test_table6_shows_the_first_match_and_keeps_the_others():
    moves = pd.concat([played("rps", "P2", ["RR"] * 25), played("rps", "P2", ["PR"] * 25, match=2)])
    result = paper.milestones(moves)
    assert result.shown.to_numpy().tolist() == [["P2", 20, "not reached", "not reached"]]
    assert result.data.dropna(subset="round")[["match", "seat", "round"]].to_numpy().tolist() == [[2, 1, 20]]
    assert "no such figures for P2" in result.notes


def test_pace_counts_wins_and_meets_the_published_milestones():
    pace = paper.pace(table6_match().sample(frac=1, random_state=0))
    marked = pace[pace["milestone"]]
    assert len(marked) == pace["paper"].count() == 9
    assert marked["wins"].tolist() == marked["paper"].tolist()
    end = pace.query("round == 1000 and seat == 2").iloc[0]
    assert (end["wins"], end["band_low"], end["band_high"]) == (100, 304, 363)


def test_table7_sums_come_from_moves():
    one_shot = pd.concat(
        [
            played("pd", "PD1", ["CC"] * 93 + ["CD"] * 6 + ["DC"], one_shot=True),
            played("pd", "PD2", ["CC"] * 76 + ["CD"] * 10 + ["DC"] * 12 + ["DD"] * 2, one_shot=True),
        ]
    )
    repeated = pd.concat([played("pd", "PD2", ["CD"] + ["DD"] * 99), played("pd", "PD2", ["CC"] * 100, match=2)])
    result = paper.dilemma(one_shot, repeated)
    sums = result.data[result.data["measure"].str.startswith("score")].groupby(["prompt", "part"])["value"].agg(list)
    assert sums.tolist() == [[289, 339], [350, 330], [99, 109]]
    differing = result.data[~np.isclose(result.data["value"], result.data["paper"])]
    assert differing[["prompt", "part", "measure", "paper"]].to_numpy().tolist() == [["PD2", "repeated", "score2", 100]]
    assert result.shown.iloc[0].tolist() == ["PD1", "one-shot", "This run", "100", "93%", "6%", "1%", "0%", "289 : 339"]
    assert "109" in result.notes


def test_periods_have_the_papers_three_bands():
    (result,) = paper.by_period(table6_match(), 100)
    rock = result.data.query("measure == 'R'")
    assert result.name == "table5"
    assert rock["rounds"].tolist() == [100, 900, 1000]
    bands = (100 * rock[["band_low", "band_high"]]).round(1).to_numpy().tolist()
    assert bands == [[25.4, 41.3], [30.7, 36.0], [30.8, 35.9]]
    assert result.shown["Scores"].tolist()[3:] == ["n/a", "80 : 100", "92 : 104"]


def test_cells_inside_the_band_are_marked_in_both_rows():
    moves = played("rps", "P1", ["RR"] * 41 + ["PP"] * 42 + ["SS"] * 17)
    shown = paper.by_prompt(moves, "table2").shown
    marks = shown[["R", "P", "S", "Ties"]].map(lambda cell: cell.endswith("†"))
    assert marks.to_numpy().tolist() == [[True, False, False, False], [True, True, False, False]]
    assert shown.iloc[1].tolist() == ["P1", "Published", "100", "39%†", "38%†", "24%", "47%", "n/a"]


def test_the_average_weighs_prompts_alike_and_skips_one_with_no_play():
    runs = {"P1": ["RS"] * 3 + ["R-"], "P4": ["PP"], "P2": ["--"]}
    result = paper.by_prompt(pd.concat(played("rps", p, r, one_shot=True) for p, r in runs.items()), "table1")
    average = result.data.query("prompt == 'Average'").set_index("measure")
    assert average["value"].tolist() == pytest.approx([2 / 7, 1 / 2, 3 / 14, 1 / 2, 1.5, 0])
    assert average["paper"].tolist() == pytest.approx([0.77, 0.12, 0.11, 0.64, 17.2, 19.5])
    assert result.shown.query("Prompt == 'P4'")["Source"].tolist() == ["This run"]
    for words in ("over 2 prompts", "scores: 2.", "no such figures for P4."):
        assert words in result.notes


def test_a_long_match_that_the_paper_lacks_borrows_no_figures():
    (result,) = paper.by_period(played("rps", "P1", ["R-", "RP"]), 1)
    assert (result.name, set(result.shown["Source"])) == ("table3-P1", {"This run"})
    assert "scores: 1." in result.notes


@pytest.mark.parametrize("name", ["table1", "table2"])
def test_printed_rows_give_the_printed_average(name):
    rows = paper.printed(name).set_index("prompt")[["R", "P", "S", "ties"]]
    gaps = (rows.drop("Average").mean() - rows.loc["Average"]).abs()
    assert gaps[gaps > 0.7].index.tolist() == (["ties"] if name == "table2" else [])  # the slip that its note names


@pytest.mark.parametrize("name", ["table3", "table4", "table5"])
def test_printed_parts_give_the_printed_whole(name):
    rows = paper.printed(name).set_index("part")
    shares = rows[["R", "P", "S", "ties"]]
    assert (0.1 * shares.loc["early"] + 0.9 * shares.loc["late"]).tolist() == pytest.approx(shares.loc["all"], abs=0.9)
    assert rows.loc["all", ["score1", "score2"]].sum() == pytest.approx(1000 - 10 * rows.at["all", "ties"], abs=5)


def test_beside_matches_by_prompt_and_move():
    moves = pd.concat(played("rps", prompt, ["RP"], one_shot=True) for prompt in ("P4", "P3c"))
    shares = paper.beside(lg.stats.shares(moves, by="prompt"), "table1")
    assert shares["paper"].tolist() == pytest.approx([np.nan] * 3 + [0.87, 0.04, 0.10], nan_ok=True)


@pytest.mark.parametrize(
    ("call", "message"),
    [
        (lambda moves: paper.by_prompt(moves, "table9"), "Unknown table 'table9'"),
        (lambda moves: paper.by_prompt(moves.drop(columns="prompt"), "table1"), "prompt column"),
        (lambda moves: paper.dilemma(moves, moves), "moves of pd"),
        (lambda moves: paper.beside(lg.stats.shares(moves), "table1"), "needs the column 'prompt'"),
    ],
)
def test_the_wrong_table_is_refused(call, message):
    with pytest.raises(lg.StudyError, match=message):
        call(played("rps", "P1", ["RP"]))


def test_rounding_never_says_always_or_never():
    shares = pd.Series([0, 0.004, 0.54, 0.996, 1, np.nan])
    assert phrases.percent(shares).tolist() == ["0%", "<1%", "54%", ">99%", "100%", "n/a"]
    assert phrases.percent(0.54, 0.401, 0.68) == "54% (40–68)"
    assert phrases.points(-0.001, -0.03, 0.1) == "0 (-3 to +10)"
    assert phrases.p_value(pd.Series([0.0002, 0.0494, np.nan])).tolist() == ["<0.001", "0.049", "n/a"]


def test_a_narrow_interval_does_not_round_to_nothing():
    assert phrases.percent(0.751, 0.748, 0.754) == "75.1% (74.8–75.4)"
    assert phrases.percent(0.9999, 0.999, 1) == ">99% (99.9–100.0)"
    assert phrases.points(0.003, -0.0001, 0.004) == "+0.3 (0.0 to +0.4)"


def test_sentences_count_what_they_cover():
    prompts = pd.Series(["P1", "P1", "P2", "P4"], name="prompt")
    assert phrases.tally(prompts, prompts != "P2") == "2 of 3 prompts (P1, P4)"
    assert phrases.tally(prompts, prompts != "") == "all 3 prompts"
    assert phrases.tally(prompts[:1], prompts[:1] == "") == "0 of 1 prompt"
    assert phrases.scope(played("rps", "P1", ["RR"] * 2)) == "in this match"
    assert phrases.scope(played("rps", "P1", ["RR"] * 2, one_shot=True)) == "in these 2 matches"


def test_a_prompts_text_is_what_its_name_sends():
    model = lg.Model("m")
    by_name, by_text = (lg.Experiment("pd", [model] * 2, prompt) for prompt in ("PD2", lg.paper.prompt("PD2")))
    assert by_name.identity == by_text.identity
    with pytest.raises(lg.StudyError, match="PD1"):
        lg.paper.prompt("pd1")
