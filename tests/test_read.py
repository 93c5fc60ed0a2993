"""From a layout to the moves table. `test_read_files.py` covers the ways in which a file is saved."""

import io

import numpy as np
import pandas as pd
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

import llmgames as lg
from llmgames.moves.table import with_game_columns
from simulated import PD, RPS

COLUMNS = ["game", "condition", "match", "round", "seat", "player", "move", "payoff"]
PROVENANCE_COLUMNS = ["draw", "player_id", "void", "attempts", "other_move"]
GAME_COLUMNS = ["legal_moves", "game_type", "game_payoffs"]
HUNT = lg.Game("hunt", {"S": "Stag", "H": "Hare", "N": "Nap"}, [[4, -1, 0], [3, 2.5, 3], [0, 0.25, 1]])
SEXES = lg.Game("sexes", ["J", "F"], [[10, 1], [0, 7]], payoffs2=[[7, 2], [3, 10]])
DIE = lg.Game("die", list("123456"))
COIN = lg.Game("coin", {"H": "Heads", "T": "Tails"})


def frame(text):
    """Rows are separated by spaces."""
    return pd.read_csv(io.StringIO("\n".join(text.split())), dtype="str", keep_default_na=False)


def read(text, game="pd", **options):
    return lg.read_moves(frame(text), game, **options)


def played(moves):
    """Each match as a score sheet, such as 'CD C-', where - is a missing move."""
    written = moves.astype({"move": "str"}).fillna({"move": "-"})
    rounds = written.groupby(["condition", "match", "round"], sort=False)["move"].agg("".join)
    return rounds.groupby(["condition", "match"], sort=False).agg(" ".join).tolist()


def test_a_row_per_round_becomes_a_row_per_player_scored_by_our_game():
    moves = read("round,player1,player2,move1,move2,payoff1 1,Ann,Bo,C,D,99 2,Ann,Bo,D,,99")
    expected = {
        "game": "pd",
        "condition": "all",
        "match": 1,
        "round": [1, 1, 2, 2],
        "seat": [1, 2, 1, 2],
        "player": ["Ann", "Bo", "Ann", "Bo"],
        "move": ["C", "D", "D", None],
        "payoff": [0, 10, None, None],
    }
    pd.testing.assert_frame_equal(moves.drop(columns=PROVENANCE_COLUMNS), with_game_columns(pd.DataFrame(expected), PD))
    assert moves["void"].tolist() == [False, False, True, True]
    assert moves["other_move"].fillna("-").tolist() == list("DC-D")
    assert moves[["draw", "player_id", "attempts"]].isna().all(axis=None)


def test_only_a_game_of_two_has_an_other_move():
    moves = read("match,round,player,move 1,1,A,R 1,1,B,S 1,1,C, 2,1,A,R 2,1,B,P", "rps")
    assert moves["other_move"].fillna("-").tolist() == list("---PR")
    assert moves["void"].tolist() == [True] * 3 + [False] * 2
    assert read("move 3 4", DIE)["other_move"].isna().all()


@pytest.mark.parametrize(
    ("text", "matches"),
    [
        ("round,move1,move2 0,C,C 1,C,D 0,D,D 1,D,C", ["CC CD", "DD DC"]),
        ("round,move1,move2 11,C,C 12,C,D 11,D,D 1,D,C", ["CC CD", "DD", "DC"]),
        ("round,move1,move2 1,C,C 1,C,D", ["CC", "CD"]),
        ("condition,round,move1,move2 a,1,C,C b,1,D,D a,2,C,D b,2,D,C", ["CC CD", "DD DC"]),
        ("match,move1,move2 x,C,C y,D,D x,C,D", ["CC CD", "DD"]),
        ("match,round,move1,move2 10,10,C,C 9,1,D,D 10,9,C,D", ["DD", "CD CC"]),
        ("match,round,move1,move2 1.1,1,C,C 1.10,1,D,D", ["CC", "DD"]),
        ("match,round,move1,move2 1,99999,C,C 1.0,1e+05,D,D", ["CC DD"]),
        ("round,player,move 1,Bo,C 1,Ann,D 2,Ann,C 2,Bo,D 1,Cy,C 1,Bo,C", ["CD DC", "CC"]),
        ("round,player,move 1,gpt,C 1,gpt,D 2,gpt,D 2,gpt,D", ["CD DD"]),
        ("round,move 1,C 1,D 2,D 2,D", ["CD DD"]),
        ("round,seat,move 1,1,C 1,0,D 1,1,D 1,0,D", ["DC", "DD"]),
        ("round,seat,move 1,A,C 2,A,C 1,B,D 2,B,C", ["CD CC"]),
        ("match,player,move 1,Ann,C 1,Ann,D 1,Bo,D 1,Bo,D", ["CD DD"]),
        ("match,round,player,move 1,1,Ann,C 1,1,Bo,D 1,2,Bo,C", ["CD -C"]),
        ("match,round,move1,move2 1,1,C,C １,２,C,D", ["CC CD"]),
        ("match,round,move1,move2 practice,1,D,D 1,1,C,C 1,2,C,D", ["DD", "CC CD"]),
        ("match,move 1,C 2,D 1,D 2,D", ["CD", "DD"]),
        ("match,player,move 1,gpt,C 1,gpt,D 2,gpt,D 2,Bo,C", ["CD", "DC"]),
        ("move1,move2 CCD,DDC C,D CCD,DDC", ["CD CD DC", "CD", "CD CD DC"]),
        ("move1,move2 ['C'],['D'] ['C'],['C']", ["CD", "CC"]),
        ("match,move1,move2 9,CC,DD 2,D,D", ["DD", "CD CD"]),
        ("match,player,move 0,gpt,CCD 0,gpt,DDC 1,Bo,C 1,gpt,D", ["CD CD DC", "CD"]),
        ("match,seat,move 1,2,CC 1,1,DC", ["DC CC"]),
        ("player,move Ann,CC Bo,DC", ["CD CC"]),
        ("round,move1,move2 1,['C'],['D'] 2,['D'],['D']", ["CD DD"]),
    ],
)
def test_layouts(text, matches):
    assert played(read(text)) == matches


@pytest.mark.parametrize(
    ("matches", "expected"),
    [
        ({"a1": [11, 12, 15], "a2": [11, 12]}, [11, 12, 15, 11, 12]),
        ({"a1": [1, 2], "a2": [5, 6]}, [1, 2, 5, 6]),
        ({"a1": [0, 1], "a2": [0, 1, 2], "a3": [5], "b4": [10]}, [1, 2, 1, 2, 3, 6, 11]),
        ({"a1": [0], "a2": [1, 2], "a3": [1, 2]}, [1, 1, 2, 1, 2]),
        ({"a1": [0, 1], "a2": [0, 1], "b3": [1, 2]}, [1, 2, 1, 2, 1, 2]),
        ({"a1": [1, 2], "a2": [3, 4, 5], "a3": [6]}, [1, 2, 1, 2, 3, 1]),
        ({"a1": [0, 1], "a2": [2, 3]}, [1, 2, 1, 2]),
        ({"a1": [6, 7], "a2": [8, 9]}, [6, 7, 8, 9]),
        ({"a1": [1, 2], "b1": [3, 4]}, [1, 2, 3, 4]),
    ],
)
def test_rounds_keep_their_numbers_unless_they_count_from_0_or_run_on(matches, expected):
    rows = " ".join(f"{name[0]},{name[1]},{number},C,C" for name, rounds in matches.items() for number in rounds)
    assert read(f"condition,match,round,move1,move2 {rows}").query("seat == 1")["round"].tolist() == expected


def test_our_own_table_keeps_its_rounds_however_it_was_filtered(tmp_path):
    moves = lg.play("pd", ["uniform"] * 2, rounds=4, matches=2, root=tmp_path).query("(round > 2) == (match == 2)")
    assert lg.read_moves(moves, "pd")["round"].tolist() == moves["round"].tolist()


@pytest.mark.parametrize("cell", ["150", "101", "2,5", "1,000", "1 000", "１５０"])
def test_a_number_that_is_no_move_is_not_split_into_digits(cell):
    guess = lg.Game("guess", [str(number) for number in range(101)], np.eye(101))
    with pytest.raises(lg.StudyError, match=f"Row 1 has '{cell}'.*not one move of 'guess'"):
        lg.read_moves(pd.DataFrame({"move1": [cell], "move2": cell}), guess)


def test_a_list_of_columns_names_one_thing():
    moves = read(
        "model,heat,lab,pair,block,trial,a,b m,0,1,11,2,1,D,D m,0,1,11,1,2,C,D m,0,11,1,1,1,C,C",
        columns={"condition": ["model", "heat"], "match": ["lab", "pair"], "round": ["block", "trial"]}
        | {"move1": "a", "move2": "b", "player1": ["model", "lab"]},
    )
    assert played(moves) == ["CD DD", "CC"]
    assert moves.loc[0, ["condition", "player"]].tolist() == ["m / 0", "m / 1"]


def test_a_row_per_subject_with_the_partners_move_holds_each_match_twice():
    columns = {"match": ["id", "game"], "round": "period", "player1": "id", "move1": "choice", "move2": "other"}
    moves = read("id,game,period,choice,other 1,1,1,c,d 1,1,2,d,d 2,1,1,d,c 2,1,2,d,d", columns=columns)
    assert played(moves) == ["CD DD", "DC DD"]
    assert moves["player"].unique().tolist() == ["1", "(unnamed seat 2)", "2"]


def test_results_as_fairgame_writes_them():
    first = ["['OptionA', 'OptionB']", "['OptionA']"]
    second = ["['OptionB', 'OptionB']", "['OptionA']"]
    data = pd.DataFrame({"language": ["en", "fr"], "agent1_strategies": first, "agent2_strategies": second})
    columns = {"condition": "language", "move1": "agent1_strategies", "move2": "agent2_strategies"}
    assert played(lg.read_moves(data, "pd", columns=columns, labels={"OptionA": "D", "OptionB": "C"})) == [
        "DC CC",
        "DD",
    ]


def test_none_may_be_part_of_a_matchs_name():
    moves = read("memory,pair,round,move1,move2 none,1,1,C,C full,1,1,D,D", columns={"match": ["memory", "pair"]})
    assert played(moves) == ["CC", "DD"]


def test_a_column_with_one_of_our_names_can_be_set_aside():
    assert played(read("condition,round,move1,move2 a,1,C,C b,2,D,D", columns={"condition": None})) == ["CC DD"]


def test_three_players_are_scored_against_each_other():
    moves = read("round,player,move 1,A,R 1,B,S 1,C,S 2,A,R 2,B, 2,C,P", "rps")
    np.testing.assert_array_equal(moves["payoff"], [2, 0, 0, np.nan, np.nan, np.nan])


def test_an_absent_player_is_not_confused_with_a_real_one():
    moves = read("round,player1,move1,move2 1,2,C,C 1,player2,C,C 1,NA,C,C 1,None,C,C")
    assert moves.query("seat == 1")["player"].tolist() == ["2", "player2", "NA", "None"]
    assert set(moves.query("seat == 2")["player"]) == {"(unnamed seat 2)"}


def test_headings_names_and_initials_match_whatever_their_case_and_spaces():
    data = pd.DataFrame({" ROUND": [1, 2], "Move 1": [" rock ", "s"], "their_choice": ["PAPER", "Scissors"]})
    assert played(lg.read_moves(data, "rps", columns={"Move2": "Their Choice"})) == ["RP SS"]


def test_a_users_game_keeps_the_move_that_nobody_played():
    assert lg.stats.shares(read("round,move1,move2 1,stag,h", HUNT))["move"].tolist() == ["S", "H", "N"]


@pytest.mark.parametrize("labels", [{1: "C", 0: "D"}, {"1": "cooperate", "0": "d"}, {True: "C", False: "D"}])
@pytest.mark.parametrize("cells", [[1, 0, None], [True, False, None], ["1.0", "0,0", ""], ["TRUE", "false", " "]])
def test_numeric_labels(labels, cells):
    data = pd.DataFrame({"round": [1, 2, 3], "move1": cells, "move2": "C"})
    assert played(lg.read_moves(data, "pd", labels=labels)) == ["CC DC -C"]


def test_labels_outrank_our_own_initials():
    assert played(read("round,move1,move2 1,S,P", "rps", labels={"S": "R"})) == ["RP"]


@pytest.mark.parametrize("word", ["NA", "None", "nan", "N/A", "null"])
def test_a_word_for_nothing_is_never_a_move(word):
    text = f"round,move1,move2 1,Nap,{word}"
    with pytest.raises(lg.StudyError, match=f"Row 1 has '{word}'.*labels={{'{word}': None}}"):
        read(text, HUNT)
    assert played(read(text, HUNT, labels={word: None})) == ["N-"]


def test_keep_carries_columns_along_and_never_over_ours():
    data = pd.DataFrame({"round": [2, 1], "match": 1, "move1": "C", "move2": "D", "Paid": [True, False], "game": 7})
    moves = lg.read_moves(data.set_axis(["x", "x"]), "pd", keep=["paid", "game"])
    assert list(moves) == [*COLUMNS, "paid", "source_game", *PROVENANCE_COLUMNS, *GAME_COLUMNS]
    assert moves["paid"].tolist() == [False, False, True, True]
    assert moves.loc[0, ["game", "source_game"]].tolist() == ["pd", 7]


def test_a_named_index_counts_as_columns():
    assert played(lg.read_moves(frame("round,move1,move2 1,C,D 2,D,D").set_index("round"), "pd")) == ["CD DD"]


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("round,move1,move2 1,C,C 2,C,J", r"Row 2 has 'J' in column 'move2'.*labels=\{'J': \.\.\.\}"),
        ("round,move1,move2 1,C,C two,C,C", "Row 2 has 'two' in column 'round'.*whole number"),
        ("round,move1,move2 999,C,C 1.000,C,C", "Row 2 has '1.000'"),
        ("round,move1,move2 1.5,C,C", "Row 1 has '1.5'"),
        ("match,round,move1,move2 1,1,C,C ,2,C,C", "Row 2 has no match"),
        ("condition,round,move1,move2 a,1,C,C a,2,C,C Total,3,,", "Row 3 has 'Total' and no moves"),
        ("condition,round,move1,move2 calm,1,C,C Calm,2,C,C", "Row 2 has 'Calm'.*row 1 has 'calm'"),
        ("round,player2,move1,move2 1,Bo,C,C 2,Cy,C,C", "Row 2 has 'Cy' where row 1 has 'Bo'.*'match'"),
        ("match,round,player,move 1,1,A,C 1,1,B,C 1,2,A,C 1,2,Cy,C", "Row 4 has 'Cy' as a new player"),
        ("match,round,move1,move2 1,1,C,C 1,2,C,C 1,1,D,D", "Row 3 repeats round 1 of row 1"),
        ("round,move1,move2 1,C,C 2,C,C 2,C,C 3,C,C", "Row 3 goes back to round 2"),
        ("round,move1,move2 1,C,C 1,D,D 2,C,C 2,D,D", "Row 4 goes back to round 2"),
        ("round,seat,move 1,1,C 1,1,C 1,2,D", "By row 2, one seat has begun more matches"),
        ("round,player,move 1,A,C 1,B,C 1,C,C 1,D,C", "Row 4 would be a fourth player"),
        ("round,player,move 1,A,C 1,B,C 1,B,C 2,A,C 2,B,C", "Row 3 is a further row for 'B'"),
        ("match,round,player,move 1,1,A,C 1,2,A,C", "row 1 has only one player"),
        ("move1,move2 C,C", "no round column"),
        ("match,move 1,C 1,C 1,D 1,D", "only one player.*a round or seat column"),
        ("match,round,move1,move2 1,1,C,C n/a,2,C,C", "Row 2 has no match: 'match' is 'n/a'"),
        ("match,move1,move2 a,C,C #REF!,C,C", "Row 2 has no match"),
        ("round,seat,move 1,1,C 1,-,C", "Row 2 has no seat"),
        ("match,round,move1,move2 10,1,C,C 1O,2,C,C 10,3,C,C", "Row 2 has '1O' in column 'match'"),
        ("match,move1,move2 10,C,C 10,C,C 1O,C,C", "Row 3 has '1O' in column 'match'"),
        ("match,round,move1,move2 g1,1,C,C g１,2,C,C", "Spell them alike"),
        ("match,round,move1,move2 a,1,C,C a\u200b,2,C,C", "Spell them alike"),
        ("condition,round,move1,move2 1,1,C,C １,2,C,C", "Spell them alike"),
        ("condition,round,move1,move2 1,1,C,C 1.0,2,C,C", "Spell them alike"),
        ("round,move1,move2 1,C,C 2,CC,DD", r"Row 2 has 'CC'.*columns=\{'round': None\}"),
        ("match,move1,move2 1,C,C 1,CC,DD", r"Row 2 has 'CC'.*columns=\{'match': None\}"),
        ("move1,move2 CC,DD CCD,DD", "In row 2, a player has fewer moves"),
        ("move1,move2 CC,", "In row 1, a player has fewer moves"),
        ("match,move 1,CC 1,D", "In row 2, a player has fewer moves"),
        ("move1,move2 JFJ,FFF", "Row 1 has 'JFJ'.*label each letter"),
        ("move1,move2 [C;X],[C;C]", r"labels=\{'X': \.\.\.\}"),
        ("move1,move2 [],[]", r"Row 1 has '\[\]'"),
        ("player,move A,CC B,CD C,DD", "nothing says who met whom"),
        ("round,move1,move2 1,Rock,Paper", 'game="rps"'),
        ("round,a,b 1,C,C", r"which columns hold the moves, among \['round', 'a', 'b'\]"),
        ("round,move,move1,move2 1,C,C,C", "which columns hold the moves"),
        ("round,move1,move2,move3 1,C,C,C", "column 'move3'.*a row per player"),
        ("round,player0,player1,move1,move2 1,A,B,C,C", "column 'player0'"),
        ("round,move1,move2,Move_2,MOVE2 1,C,C,C,C 2,C,J,C,C", "Row 2 has 'J' in column 'move2'"),
        ("round,move1,Move_2,MOVE2 1,C,C,D", "Columns 3 and 4 are both called 'move2'"),
        ("round,move1,move2", "no rows"),
        ("game,condition,match,round,seat,player,move,payoff pd,a,1,1,1,x,C,0 rps,b,1,1,1,x,R,0", "mixes the games"),
    ],
)
def test_doubtful_data_is_refused_with_the_row_and_the_value(text, message):
    with pytest.raises(lg.StudyError, match=message):
        read(text)


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"columns": {"move1": "mvoe1"}}, "Unknown column 'mvoe1'. Did you mean 'move1'"),
        ({"columns": {"answer": "move1"}}, "maps our names to the file's"),
        ({"columns": {"move2": "move1"}}, "move1 and move2 are both"),
        ({"columns": {"move": "move1", "move2": "move2"}}, "but not both"),
        ({"columns": ["move1"]}, "columns must be a dict"),
        ({"labels": {"C": "J"}}, "maps the file's moves to ours"),
        ({"labels": {"j": "C", "J": "D"}}, "two meanings"),
        ({"keep": "age"}, "Unknown column 'age'"),
        ({"game": "chess"}, "Unknown game"),
    ],
)
def test_wrong_arguments_are_refused(options, message):
    with pytest.raises(lg.StudyError, match=message):
        read("round,move1,move2 1,C,D", **options)


@pytest.mark.parametrize(
    "cell",
    [
        "CDC",
        "c d c",
        "Cooperate, Defect, Cooperate",
        "C;D;C",
        "101",
        "[1, 0.0, True]",
        "[C, D, C]",
        "['Go left', 'D', 'C']",
        "['Go left' 'D'\n 'C']",
        '["\\u5408\\u4f5c","D","C"]',
        'c("C", "D", "C")',
        "[np.str_('C'), np.int64(0), np.str_('C')]",
        ["C", "D", "C"],
        ("C", "D", "C"),
        np.array([1, 0, 1]),
    ],
    ids=repr,
)
def test_ways_to_write_a_whole_match(cell):
    data = pd.DataFrame({"move1": [cell], "move2": "DDC"})
    assert played(lg.read_moves(data, "pd", labels={1: "C", 0: "D", "Go left": "C", "合作": "C"})) == ["CD DD CC"]


@pytest.mark.parametrize("cell", ["['C', None, 'D']", '["C", null, "D"]', "[C, nan, D]", "C,,D", ["C", None, "D"]])
def test_a_missing_move_keeps_its_place_in_a_whole_match(cell):
    assert played(lg.read_moves(pd.DataFrame({"move1": [cell], "move2": "DDC"}), "pd")) == ["CD -D DC"]


def test_digits_that_may_have_lost_a_zero_are_refused():
    with pytest.raises(lg.StudyError, match="Row 1 has '11'.*as a list"):
        read("move1,move2 11,10 101,110", labels={1: "C", 0: "D"})


def test_a_whole_match_keeps_its_rows_other_columns():
    moves = read("move1,move2,language CC,DD,en C,D,fr", keep="language")
    assert moves["language"].tolist() == ["en"] * 4 + ["fr"] * 2


@pytest.mark.parametrize("text", ["round,move1,move2 1,C,D 2,D,NA", "move1,move2 CCD,DDD", "round,move 1,Defect"])
def test_another_games_moves_suggest_that_game(text):
    with pytest.raises(lg.StudyError, match='game="pd"'):
        read(text, "rps")


def pool(subjects):
    rows = [(1, period, subject, "C") for period in (1, 2) for subject in range(subjects)]
    return pd.DataFrame(rows, columns=["session", "round", "player", "move"])


@pytest.mark.parametrize(
    "columns", [{}, {"match": "session"}, {"seat": "player"}, {"match": "session", "seat": "player"}]
)
@pytest.mark.parametrize("subjects", [8, 72])
def test_a_pool_of_subjects_is_not_one_match(columns, subjects):
    with pytest.raises(lg.StudyError, match=f"up to {subjects}.*pool of subjects.*'match'.*'move2'"):
        lg.read_moves(pool(subjects), "pd", columns=columns)


def test_a_small_pool_is_one_match_only_if_its_seats_are_named():
    with pytest.raises(lg.StudyError, match="pool of subjects.*both match and seat"):
        lg.read_moves(pool(4), "pd", columns={"match": "session"})
    assert played(lg.read_moves(pool(4), "pd", columns={"match": "session", "seat": "player"})) == ["CCCC CCCC"]


@pytest.mark.parametrize(
    "text",
    [
        "round,move1,move2 1,J,J 2,J,F 3,F,J",
        "move1,move2 JJF,JFJ",
        "round,seat,move 1,2,J 1,1,J 2,2,F 2,1,J 3,2,J 3,1,F",
        "match,seat,move 1,1,JFJ 1,0,JJF",
    ],
)
def test_each_seat_is_scored_by_its_own_payoffs(text):
    assert read(text, SEXES)["payoff"].tolist() == [10, 7, 1, 2, 0, 3]


@pytest.mark.parametrize(
    "text",
    [
        "round,player,move 1,Ann,J 1,Bo,F",
        "round,seat,move 1,column,J 1,row,F",
        "round,seat,move 1,17,J 1,4,F",
        "round,seat,move 1,1,J 1,2,F 1,3,F",
    ],
)
def test_unlike_seats_are_never_guessed(text):
    with pytest.raises(lg.StudyError, match="each row must say which"):
        read(text, SEXES)


@pytest.mark.parametrize(
    ("text", "matches"),
    [
        ("move 3 6 3.0", ["3", "6", "3"]),
        ("id,move a,3 b, c,1", ["3", "-", "1"]),
        ("player,move Ann,3 Bo,6 Ann,1", ["3", "6", "1"]),
        ("round,move 1,3 2,6 1,1", ["3 6", "1"]),
        ("match,move 2,3 1,6 2,1", ["6", "3 1"]),
        ("match,round,move 1,2,3 1,1,6", ["6 3"]),
        ("round,player,move 1,Ann,3 1,Bo,6 2,Ann,1 2,Bo,2", ["3 1", "6 2"]),
        ("match,player,move 1,Ann,3 1,Bo,6 1,Ann,1", ["3 1", "6"]),
        ("move [3;6] [1]", ["3 6", "1"]),
        ("move 3;6;1 1;1;2", ["3 6 1", "1 1 2"]),
    ],
)
def test_one_player(text, matches):
    moves = read(text, DIE)
    assert played(moves) == matches
    assert moves["seat"].eq(1).all() and moves["payoff"].isna().all()


@pytest.mark.parametrize(
    ("text", "game", "message"),
    [
        ("move 3 12 6", DIE, "Row 2 has '12'.*not one move"),
        ("move 3 7", DIE, "Row 2 has '7'"),
        ("move H HH", COIN, "Row 2 has 'HH'.*not one move"),
        ("round,move1,move2 1,H,T", COIN, "has one player"),
    ],
)
def test_slips_of_one_player_are_refused(text, game, message):
    with pytest.raises(lg.StudyError, match=message):
        read(text, game)


@st.composite
def tables(draw, most_seats, games=(RPS, PD, HUNT)):
    """A game, and a moves table of it that is scored one round at a time."""
    game = draw(st.sampled_from(games))
    rows = []
    for match in range(1, draw(st.integers(1, 3)) + 1):
        players = draw(st.lists(st.sampled_from(["Ann", "NA", "007", "Zoë"]), min_size=2, max_size=most_seats))
        for round_ in range(1, draw(st.integers(1, 4)) + 1):
            moves = [draw(st.sampled_from([*game.moves, None])) for _ in players]
            payoffs = [None] * len(moves) if None in moves else game.score(moves)
            for seat, play in enumerate(zip(players, moves, payoffs, strict=True), 1):
                rows.append([game.name, "all", match, round_, seat, *play])
    return game, with_game_columns(pd.DataFrame(rows, columns=COLUMNS), game)


@pytest.mark.slow
@settings(derandomize=True, deadline=None, max_examples=25, database=None)
@given(tables(most_seats=4), st.integers(0, 99), st.integers(-3, 50))
def test_neither_the_order_of_rows_nor_counting_from_0_matters(drawn, seed, shift):
    game, moves = drawn
    theirs = moves.drop(columns=["game", "payoff"]).sample(frac=1, random_state=seed)
    theirs[["match", "seat"]] += shift
    theirs["round"] -= shift % 2
    pd.testing.assert_frame_equal(lg.read_moves(theirs, game)[list(moves)], moves)


@pytest.mark.slow
@settings(derandomize=True, deadline=None, max_examples=15, database=None)
@given(tables(most_seats=2, games=(RPS, PD, HUNT, SEXES)))
def test_all_layouts_give_one_table_with_no_match_column(drawn):
    game, moves = drawn
    per_round = moves.pivot(index=["match", "round"], columns="seat", values=["player", "move"])
    per_round.columns = [f"{name}{seat}" for name, seat in per_round.columns]
    pd.testing.assert_frame_equal(lg.read_moves(per_round.droplevel("match"), game)[list(moves)], moves)
    pd.testing.assert_frame_equal(lg.read_moves(moves[["round", "seat", "player", "move"]], game)[list(moves)], moves)
    whole = moves.astype({"move": object}).groupby(["match", "seat", "player"], as_index=False)["move"].agg(list)
    pd.testing.assert_frame_equal(lg.read_moves(whole, game)[list(moves)], moves)
    per_match = whole.astype({"move": "str"}).pivot(index="match", columns="seat", values=["player", "move"])
    per_match.columns = [f"{name}{seat}" for name, seat in per_match.columns]
    pd.testing.assert_frame_equal(lg.read_moves(per_match.reset_index(drop=True), game)[list(moves)], moves)


def test_a_name_that_is_spelt_in_two_ways_is_named_as_a_cause():
    with pytest.raises(lg.StudyError, match=r"'Bo' where row 1 has 'BO'.*Spell a player's name alike"):
        read("round,player1,player2,move1,move2 1,Ann,BO,C,D 2,Ann,Bo,D,D")
