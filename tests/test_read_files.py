"""A file as people really save it reads as the clean one does, or gets a message that names the cause."""

import re
import unicodedata
import zipfile
from pathlib import Path

import openpyxl
import pandas as pd
import pytest

import large_file
import llmgames as lg
from llmgames.moves import files
from llmgames.moves.table import with_game_columns
from test_read import COLUMNS, GAME_COLUMNS, PD, PROVENANCE_COLUMNS

HEADER = "round,player1,player2,move1,move2\n"
CLEAN = HEADER + "1,José,NA,C,D\n2,José,NA,D,\n1,Zoë Müller,007,C,C\n"
ROWS = [line.split(",") for line in CLEAN.splitlines()]


@pytest.fixture
def read(tmp_path):
    def read(content, **options):
        path = tmp_path / "play.csv"
        path.write_bytes(content.encode() if isinstance(content, str) else content)
        return lg.read_moves(path, "pd", **options)

    return read


def assert_clean(moves):
    assert moves["player"].tolist() == ["José", "NA", "José", "NA", "Zoë Müller", "007"]
    assert moves["move"].fillna("-").tolist() == list("CDD-CC")
    assert moves["match"].tolist() == [1, 1, 1, 1, 2, 2]


def workbook(path, **sheets):
    book = openpyxl.Workbook()
    for name, rows in sheets.items():
        page = book.create_sheet(name)
        for row in rows:
            page.append(row)
    book.save(path)
    return path


SAVED = {
    "clean": CLEAN,
    "semicolons": CLEAN.replace(",", ";"),
    "tabs": CLEAN.replace(",", "\t"),
    "bars": CLEAN.replace(",", "|"),
    "sep line": "sep=;\n" + CLEAN.replace(",", ";"),
    "title": '"Pilot" study; by round, player1 first, and, so, on, at, length\n\n' + CLEAN,
    "empty rows": "\n" + CLEAN.replace("\n", "\n,,,,\n\n"),
    "windows": CLEAN.replace("\n", "\r\n").encode("cp1252"),
    "old mac": CLEAN.replace("\n", "\r"),
    "byte-order mark": "\n".join(",".join(f'"{cell}"' for cell in row) for row in ROWS).encode("utf-8-sig"),
    "unicode text": CLEAN.replace(",", "\t").encode("utf-16"),
    "split accents": unicodedata.normalize("NFD", CLEAN),
    "padded": CLEAN.replace(",", " , "),
    "trailing separators": CLEAN.replace("C\n", "C,,\n"),
    "short row": CLEAN.replace("D,\n", "D\n"),
    "two files joined": CLEAN.replace("1,Zoë", f"\ufeff{HEADER}1,Zoë"),
    "long reasoning": CLEAN.replace("move2", "move2,why").replace("C,D", 'C,D,"' + "Well, so;\n" * 15_000 + '"'),
}


@pytest.mark.parametrize("way", SAVED)
def test_ways_to_save_text(read, way):
    assert_clean(read(SAVED[way]))


def test_parquet(tmp_path):
    pd.DataFrame(ROWS[1:], columns=ROWS[0]).astype({"round": "float64"}).to_parquet(tmp_path / "play.parquet")
    assert_clean(lg.read_moves(str(tmp_path / "play.parquet"), "pd"))


def test_a_workbook_with_notes_a_title_and_numbers(tmp_path):
    rows = [["Pilot"], [], ROWS[0], [1, "José", "NA", 1.0, 0], [], [2.0, "José", "NA", False, None], ROWS[3]]
    path = workbook(tmp_path / "play.xlsx", notes=[["Round", "One turn of the game"]], play=rows)
    assert_clean(lg.read_moves(path, "pd", labels={1: "C", 0: "D"}))
    with pytest.raises(lg.StudyError, match="Row 4 has '1' in column 'move1'"):
        lg.read_moves(path, "pd")


def test_two_sheets_of_play_need_a_choice(tmp_path):
    path = workbook(tmp_path / "play.xlsx", monday=ROWS[:2], tuesday=ROWS)
    with pytest.raises(lg.StudyError, match="sheet='monday'"):
        lg.read_moves(path, "pd")
    with pytest.raises(lg.StudyError, match="Did you mean 'tuesday'"):
        lg.read_moves(path, "pd", sheet="tusday")
    assert_clean(lg.read_moves(path, "pd", sheet="tuesday"))


def test_two_sheets_of_one_column_need_a_choice(tmp_path):
    path = workbook(tmp_path / "rolls.xlsx", monday=[["move"], [1]], tuesday=[["move"], [2]])
    with pytest.raises(lg.StudyError, match="sheet='monday'"):
        lg.read_moves(path, lg.Game("die", ["1", "2"]))


def test_kept_numbers_are_numbers_and_codes_stay_text(read):
    moves = read("round,move1,move2,stake,code\n1,C,C,2.5E+00,007\n2,C,C,,12\n", keep=["stake", "code"])
    assert moves["stake"].fillna(-1).tolist() == [2.5, 2.5, -1, -1]
    assert moves["code"].tolist() == ["007", "007", "12", "12"]


def test_rows_keep_their_order_across_batches(read, monkeypatch):
    monkeypatch.setattr(files, "ROWS_AT_ONCE", 2)
    assert_clean(read(CLEAN))


def test_our_own_export_reads_back_equal(read):
    rows = [
        ["pd", "=b", 1, 1, 1, "@bot", "C", 0, "PD1", "2", 7],
        ["pd", "=b", 1, 1, 2, "'tis", "D", 10, "PD1", "2", 7],
        ["pd", "=B", 1, 1, 1, "-1", None, None, None, "3", 0],
        ["pd", "=B", 1, 1, 2, "+1", "D", None, None, "3", 0],
    ]
    moves = with_game_columns(pd.DataFrame(rows, columns=[*COLUMNS, "prompt", "sample", "seed"]), PD)
    moves = moves.assign(order="DC", wording=[1, 1, 2, 2], heat=1e-05, persona=True, number="1234567890")
    expected = lg.read_moves(moves, "pd")
    pd.testing.assert_frame_equal(expected[list(moves)], moves)
    exported = moves.replace(r"^([=+\-@])", r"'\1", regex=True).to_csv(index=False)
    assert "'@bot" in exported
    pd.testing.assert_frame_equal(read(exported), expected)
    pd.testing.assert_frame_equal(read(moves.to_csv()), expected)
    released = moves.drop(columns=GAME_COLUMNS)
    pd.testing.assert_frame_equal(read(released.to_csv(index=False)), expected, check_like=True)


def test_a_played_table_reads_back_equal_but_for_its_draws(read, tmp_path):
    moves = lg.play("pd", [lg.Model("m", chat=lambda _: "C"), "uniform"], "PD1", rounds=3, matches=2, root=tmp_path)
    again = read(moves.to_csv(index=False))
    assert again["draw"].isna().all() and again["attempts"].count() == 6
    pd.testing.assert_frame_equal(again.drop(columns="draw"), moves.drop(columns="draw"))
    again.to_stata(tmp_path / "moves.dta")
    same = [*COLUMNS, *PROVENANCE_COLUMNS]
    pd.testing.assert_frame_equal(lg.read_moves(tmp_path / "moves.dta", "pd")[same], again[same])


@pytest.mark.parametrize("game", ["pd", lg.Game("own", ["C", "D"])])
def test_a_table_that_was_read_goes_to_stata(tmp_path, game):
    data = pd.DataFrame({"round": [1, 1], "seat": [1, 2], "player": ["A", "B"], "move": ["C", "D"]})
    lg.read_moves(data, game).to_stata(tmp_path / "moves.dta")
    assert pd.read_stata(tmp_path / "moves.dta")["move"].tolist() == ["C", "D"]


WRITERS = {
    "play.csv": lambda data, path: data.to_csv(path, index=False, sep=";", encoding="utf-16"),
    "play.parquet": pd.DataFrame.to_parquet,
    "play.xlsx": lambda data, path: workbook(
        path, subjects=[["ann@example.org"]], play=[list(data), *data.values.tolist()]
    ),
    "play.json": lambda data, path: data.to_json(path, orient="records"),
    "columns.JSON": pd.DataFrame.to_json,
    "play.jsonl": lambda data, path: data.to_json(path, orient="records", lines=True),
    "play.ndjson": lambda data, path: data.to_json(path, orient="records", lines=True, force_ascii=False),
    "play.dta": lambda data, path: data.astype({"round": "float32", "move1": "category"}).to_stata(path, version=118),
}


@pytest.mark.parametrize("name", WRITERS)
def test_each_format_reads_and_its_extract_has_only_what_was_read(tmp_path, name):
    data = pd.DataFrame(ROWS[1:], columns=ROWS[0]).assign(arm="-x", email="ann@example.org", condition="Ann's clinic")
    WRITERS[name](data, source := tmp_path / name)
    assert_clean(moves := lg.read_moves(source, "pd", columns={"condition": None}, keep="arm"))
    files.write_extract(source, extract := tmp_path / f"sent {name}")
    pd.testing.assert_frame_equal(lg.read_moves(extract, "pd", columns={"condition": None}, keep="arm"), moves)
    assert files.read_sheet(extract, {"round", "move1"}).header == [*ROWS[0], "arm"]
    assert name != "play.xlsx" or openpyxl.load_workbook(extract).sheetnames == ["play"]


def test_an_extract_holds_no_formula(tmp_path):
    (tmp_path / "play.csv").write_text("round,player1,move1,move2\n1,=1+1,-1,1\n")
    book = openpyxl.load_workbook(workbook(tmp_path / "play.xlsx", play=[ROWS[0], [1, "=1+1", "Bo", -1, 1]]))
    book["play"]["B2"].data_type = "s"
    book.save(tmp_path / "play.xlsx")
    for name in "play.csv", "play.xlsx":
        lg.read_moves(tmp_path / name, "pd", labels={1: "C", -1: "D"})
        files.write_extract(tmp_path / name, tmp_path / f"sent {name}")
        assert lg.read_moves(tmp_path / f"sent {name}", "pd", labels={1: "C", -1: "D"})["player"][0] == "=1+1"
    assert (tmp_path / "sent play.csv").read_text().endswith("1,'=1+1,-1,1\n")


@pytest.mark.parametrize(
    ("name", "content", "message"),
    [
        ("a.json", '{"move": "C"}\n{"move": "D"}', r"\.jsonl \(a record a line\)"),
        ("a.json", '{"rounds": [{"move1": "C", "move2": "D"}]}', "json_normalize"),
        ("a.json", "3", "not a table"),
        ("a.json", "[]", "empty"),
        ("a.jsonl", "", "empty"),
        ("a.dta", "round,move", "not a table"),
        ("a.dta", "", "not a table"),
        ("a.xls", "240105_1030\t1\tglobals\tPeriod\tNumPeriods\n", "no subjects table"),
    ],
)
def test_what_is_no_table_in_its_format_is_refused(tmp_path, name, content, message):
    (tmp_path / name).write_text(content)
    with pytest.raises(lg.StudyError, match=message):
        lg.read_moves(tmp_path / name, "pd")


def test_a_session_as_ztree_writes_it(tmp_path):
    lines = []
    for period, choices in enumerate(["00", "10", "1-"]):
        lines += ["1 globals Period NumPeriods", f"1 globals {period} 2", "1 subjects Period Subject Group Choice"]
        lines += [f"1 subjects {period} {subject} 1 {choice}" for subject, choice in enumerate(choices, 1)]
    lines += ["2 subjects Period Subject Group Age", "2 subjects 1 1 1 23", "2 session Subject FinalProfit"]
    path = tmp_path / "240105_1030.xls"
    path.write_bytes("".join(f"240105_1030 {line}\r\n" for line in lines).replace(" ", "\t").encode())
    layout = {"match": ["Session", "Treatment", "Group"], "round": "Period", "player": "Subject", "move": "Choice"}
    moves = lg.read_moves(path, "pd", columns=layout, labels={1: "C", 0: "D"})
    assert (moves["move"].fillna("-").tolist(), moves["round"].tolist()) == (list("CDC-"), [1, 1, 2, 2])
    files.write_extract(path, sent := tmp_path / "sent.xls")
    pd.testing.assert_frame_equal(lg.read_moves(sent, "pd", columns=layout, labels={1: "C", 0: "D"}), moves)
    with pytest.raises(lg.StudyError, match="Row 9 has '1' in column 'Choice'"):
        lg.read_moves(path, "pd", columns=layout)
    with pytest.raises(lg.StudyError, match=r"among \['Session', 'Treatment', 'Table', 'Period'"):
        lg.read_moves(path, "pd")


QUALTRICS = [
    ["StartDate", "ResponseId", "Q1", "partner", "condition"],
    ["Start Date", "Response ID", "Do you cooperate,\nor defect?", "partner", "condition"],
    [f'{{"ImportId":"{name}"}}' for name in ("startDate", "_recordId", "QID1", "partner", "condition")],
    ["2024-01-05 10:30:00", "R_1kXq7", "Cooperate", "Defect", "calm"],
    ["2024-01-05 10:31:00", "R_9bTz2", "Defect", "Defect", "calm"],
]
SURVEY = {"match": "ResponseId", "move1": "Q1", "move2": "partner"}


def delimited(path, rows, **options):
    pd.DataFrame(rows).to_csv(path, header=False, index=False, **options)
    return path


QUALTRICS_EXPORTS = {
    "csv": lambda folder: delimited(folder / "survey.csv", QUALTRICS),
    "tsv": lambda folder: delimited(folder / "survey.tsv", QUALTRICS, sep="\t", encoding="utf-16"),
    "xlsx, with no import ids": lambda folder: workbook(folder / "survey.xlsx", Sheet0=QUALTRICS[:2] + QUALTRICS[3:]),
    "by way of pandas": lambda folder: pd.read_csv(delimited(folder / "survey.csv", QUALTRICS)),
    "already cleaned": lambda folder: delimited(folder / "survey.csv", QUALTRICS[:1] + QUALTRICS[3:]),
}


@pytest.mark.parametrize("export", QUALTRICS_EXPORTS)
def test_a_qualtrics_export_reads_without_its_further_headers(tmp_path, export):
    moves = lg.read_moves(QUALTRICS_EXPORTS[export](tmp_path), "pd", columns=SURVEY, keep="ResponseId")
    assert moves["move"].tolist() == list("CDDD")
    assert moves["ResponseId"].tolist() == ["R_1kXq7"] * 2 + ["R_9bTz2"] * 2
    assert set(moves["condition"]) == {"calm"}


def test_a_qualtrics_export_keeps_its_row_numbers(tmp_path):
    path = delimited(tmp_path / "survey.csv", [*QUALTRICS, ["", "R_4mWc8", "Pass", "Defect", "calm"]])
    with pytest.raises(lg.StudyError, match="Row 6 has 'Pass'"):
        lg.read_moves(path, "pd", columns=SURVEY)


OTREE_FIELDS = ["player.id_in_group", "player.cooperate", "group.id_in_subsession", "subsession.round_number"]
OTREE_WIDE = (
    f"participant.code,session.code,{','.join(f'prisoner.{n}.{field}' for n in (1, 2) for field in OTREE_FIELDS)}\n"
    "k3v9a1xq,m2c8w0zt,1,1,1,1,1,0,1,2\n"
    "p7d2n5hb,m2c8w0zt,2,0,1,1,2,0,1,2\n"
)


@pytest.mark.parametrize(
    "columns",
    [
        None,
        {"round": "subsession.round_number", "player": "participant.code", "move": "player.cooperate"},
        {"match": "session.code", "move": ["prisoner.1.player.cooperate", "prisoner.2.player.cooperate"]},
    ],
)
def test_otrees_wide_export_is_named(read, columns):
    with pytest.raises(lg.StudyError, match="oTree's wide export.*export of the one app"):
        read(OTREE_WIDE, columns=columns, labels={1: "C", 0: "D"})


def test_one_round_of_otrees_wide_export_reads(read):
    columns = {"match": "prisoner.1.group.id_in_subsession", "move": "prisoner.1.player.cooperate"}
    assert read(OTREE_WIDE, columns=columns, labels={1: "C", 0: "D"})["move"].tolist() == ["C", "D"]


RECORD = '{"round": 1, "move1": "C", "move2": "D"}'


@pytest.mark.parametrize(
    ("name", "content", "line"),
    [
        ("a.json", f"[\n{RECORD},\n{RECORD}\n{RECORD}\n]", 4),
        ("a.json", f"[\r\n{RECORD},\r\n{RECORD[:20]}", 3),
        ("a.json", f"// pilot\n[{RECORD}]", 1),
        ("a.jsonl", f"{RECORD}\n\n{RECORD[:-1]}\n{RECORD}\n", 3),
        ("a.jsonl", f"{RECORD}\n{RECORD[:25]}", 2),
    ],
)
def test_damaged_json_gets_its_line_number(tmp_path, name, content, line):
    (tmp_path / name).write_bytes(content.encode())
    with pytest.raises(lg.StudyError, match=f"damaged at line {line},"):
        lg.read_moves(tmp_path / name, "pd")


@pytest.mark.parametrize("end", ["\n", "\r\n", "\r"])
def test_json_lines_may_end_in_any_way(tmp_path, end):
    (tmp_path / "a.jsonl").write_bytes(((RECORD + end) * 2).encode("utf-8-sig"))
    assert lg.read_moves(tmp_path / "a.jsonl", "pd")["move"].tolist() == list("CDCD")


def test_a_kept_decimal_comma_is_a_number_unless_it_could_mark_thousands(read):
    moves = read("round;move1;move2;stake;pot\n1;C;C;2,5;1,200\n2;C;C;10;900\n", keep=["stake", "pot"])
    assert moves["stake"].tolist() == [2.5, 2.5, 10, 10]
    assert moves["pot"].tolist() == ["1,200", "1,200", "900", "900"]


def test_a_saved_table_keeps_its_record_of_the_design(read):
    design = {"factor_names": '["persona"]', "match_ending": "rounds", "persona": "monk"}
    again = read(read(CLEAN).assign(**design).to_csv(index=False))
    assert again[list(design)].drop_duplicates().to_dict("records") == [design]


@pytest.mark.parametrize("spellings", [["None", "NA", "Some"], ["01", "1", "true"], ["a,b", 'say "hi"', "[x]"]])
def test_our_own_export_keeps_moves_that_csv_could_lose(tmp_path, spellings):
    game = lg.Game("odd", spellings)
    moves = lg.read_moves(pd.DataFrame({"move": [*spellings, None]}), game)
    assert moves["move"].tolist()[:3] == spellings
    moves.to_csv(tmp_path / "moves.csv")
    pd.testing.assert_frame_equal(lg.read_moves(tmp_path / "moves.csv", game), moves)
    pd.testing.assert_frame_equal(lg.read_moves(pd.read_csv(tmp_path / "moves.csv"), game), moves)


def test_our_own_table_is_not_read_as_another_game():
    hunt = lg.Game("hunt", {"S": "Stag", "H": "Hare"}, [[4, 0], [3, 3]])
    moves = lg.read_moves(pd.DataFrame({"move1": ["SS"], "move2": "SS"}), hunt)
    with pytest.raises(lg.StudyError, match="has the moves"):
        lg.read_moves(moves, "rps")
    assert lg.read_moves(moves, "pd", labels={"S": "C"})["payoff"].eq(3).all()


def test_a_blank_in_the_only_column_is_a_missing_move_and_an_empty_line_is_not(tmp_path):
    (tmp_path / "rolls.csv").write_text('move\n2\n""\n1\n\n  \n')
    moves = lg.read_moves(tmp_path / "rolls.csv", lg.Game("die", ["1", "2"]))
    assert moves["move"].isna().tolist() == [False, True, False]


def test_lists_in_parquet(tmp_path):
    pd.DataFrame({"move1": [["C", None]], "move2": [["D", "D"]]}).to_parquet(tmp_path / "play.parquet")
    assert lg.read_moves(tmp_path / "play.parquet", "pd")["move"].fillna("-").tolist() == list("CD-D")


@pytest.mark.slow
def test_a_tournament_as_axelrod_writes_it(tmp_path):
    import axelrod

    path = str(tmp_path / "interactions.csv")
    tournament = axelrod.Tournament([axelrod.TitForTat(), axelrod.Alternator()], turns=4, repetitions=2)
    tournament.play(filename=path, progress_bar=False, build_results=False)
    moves = lg.read_moves(
        path, "pd", columns={"match": "Interaction index", "player": "Player name", "move": "Actions"}
    )
    sheets = moves.groupby(["match", "seat"])["move"].agg("".join).unstack().agg(" ".join, axis=1)
    assert sheets.tolist() == ["CCCC CCCC"] * 2 + ["CCDC CDCD"] * 2 + ["CDCD CDCD"] * 2


@pytest.mark.parametrize(
    ("content", "message"),
    [
        ("Title\n\n" + HEADER + '\n1,"A\nB",Bo,C,C\n2,"A\nB",Bo,C,X\n', "Row 6 has 'X'"),
        (HEADER + "1,Lee, Ann,Bo,C,D\n", "Row 2 has 'D' beyond the header's 5 columns"),
        (HEADER + '1,Ann,Bo,C,D\n2,"Ann,Bo,C,D\n3,Ann,Bo,C,D\n', "Row 3 has a quotation mark"),
        ("Title\nturn;a;b\n1;C;D\n", r"among \['turn', 'a', 'b'\]"),
        ("", "empty"),
        (HEADER, "no rows"),
        (bytes(range(256)) * 4, "not text"),
        (b"\xd0\xcf\x11\xe0 and so on", "Save it as plain .xlsx"),
        (b"PK\x03\x04 cut short", "damaged"),
        (b"PAR1 cut short", "damaged"),
    ],
)
def test_bad_files_are_refused(read, content, message):
    with pytest.raises(lg.StudyError, match=message):
        read(content)


def test_what_is_not_a_file_of_play_is_refused(tmp_path):
    with zipfile.ZipFile(tmp_path / "play.zip", "w") as archive:
        archive.writestr("play.csv", CLEAN)
    for source, message in [
        (tmp_path / "absent.csv", "Check the path"),
        (tmp_path, "Check the path"),
        (tmp_path / "play.zip", "not a table in CSV"),
        (ROWS, "not a list"),
    ]:
        with pytest.raises(lg.StudyError, match=message):
            lg.read_moves(source, "pd")


def test_too_many_bytes_are_refused_unread(tmp_path):
    with (tmp_path / "huge.csv").open("wb") as file:
        file.truncate(files.MAX_BYTES + 1)  # sparse, so it takes no space
    with pytest.raises(lg.StudyError, match="500,000,001 bytes, and the limit is 500,000,000"):
        lg.read_moves(tmp_path / "huge.csv", "pd")


def test_a_workbook_is_measured_unpacked(tmp_path, monkeypatch):
    path = workbook(tmp_path / "play.xlsx", play=ROWS)
    monkeypatch.setattr(files, "MAX_BYTES", path.stat().st_size)
    with pytest.raises(lg.StudyError, match="once unpacked"):
        lg.read_moves(path, "pd")


def test_the_limit_on_rows_is_exact(read, tmp_path, monkeypatch):
    data = pd.DataFrame(ROWS[1:], columns=ROWS[0])
    data.to_parquet(tmp_path / "play.parquet")
    monkeypatch.setattr(files, "MAX_ROWS", 3)
    assert_clean(read(CLEAN))
    monkeypatch.setattr(files, "MAX_ROWS", 2)
    for source in tmp_path / "play.csv", tmp_path / "play.parquet", data:
        with pytest.raises(lg.StudyError, match="the limit is 2. Split it"):
            lg.read_moves(source, "pd")


@pytest.mark.parametrize("layout", large_file.LAYOUTS)
def test_the_benchmarks_files_hold_the_rows_they_claim(tmp_path, layout):
    large_file.write(tmp_path / "play.csv", layout, rows=400)
    assert len(lg.read_moves(tmp_path / "play.csv", "rps")) == (400 if layout == "per-player" else 800)


def test_the_examples_in_the_docs(tmp_path, monkeypatch):
    """Each example is followed by what it prints, and each file is shown under its name."""
    page = (Path(__file__).parents[1] / "docs" / "your-own-data.md").read_text(encoding="utf-8")
    monkeypatch.chdir(tmp_path)
    for name, content in re.findall(r"`(\S+)`:\n\n```csv\n(.*?)```", page, re.DOTALL):
        Path(name).write_text(content, encoding="utf-8")
    examples = re.findall(r"```python\n(.*?)```\n\n```text\n(.*?)```", page, re.DOTALL)
    assert len(examples) == page.count("```python") > 0
    printed = []
    names = {"print": printed.append}
    for code, shown in examples:
        exec(code, names)
        assert str(printed.pop()).split() == shown.split()
