"""Second copies of an experiment's file, files edited by hand, and experiments that are nearly a stored one."""

import json
import shutil

import pandas as pd
import pytest

import llmgames as lg
from server import answer
from test_store import back_to_journal, parquet, play

COPIES = ["{} (conflicted copy)", "{} 2", "Copy of {}", "{}.sync-conflict-20260101-ABCDEF1", "ana", "ana/{}"]


def record(server, root, move, **size):
    server.script = lambda request: move
    play(server, root, **size)
    return parquet(root)


def bring(source, root, name="{} (1)"):
    target = root / "data/responses" / f"{name.format(source.stem)}.parquet"
    target.parent.mkdir(parents=True, exist_ok=True)
    return shutil.copy(source, target)


def by_match(moves):
    return moves.groupby("match")["move"].sum().tolist()


@pytest.mark.parametrize("name", COPIES)
@pytest.mark.slow
def test_a_copy_adds_the_matches_that_the_first_lacks(server, tmp_path, name):
    ours = tmp_path / "ours"
    record(server, ours, "R", matches=1)
    copy = bring(record(server, tmp_path / "theirs", "P", matches=2), ours, name)
    before = copy.read_bytes()
    assert by_match(play(server, ours, matches=2, offline=True)) == ["RRRRRR", "PPPPPP"]
    assert by_match(lg.responses(ours)) == ["RRRRRR", "PPPPPP"]

    server.script = lambda request: "S"
    assert by_match(play(server, ours, matches=2, rounds=4)) == ["RRRRRRSS", "PPPPPPSS"]
    assert by_match(lg.responses(ours)) == ["RRRRRRSS", "PPPPPPSS"]
    assert (server.count, copy.read_bytes()) == (6 + 12 + 4, before)
    copy.unlink()
    assert by_match(play(server, ours, matches=2, rounds=4, offline=True)) == ["RRRRRRSS", "PPPPPPSS"]


def test_no_match_is_stitched_from_two_files_even_where_its_moves_agree(server, tmp_path):
    record(server, tmp_path / "ours", "R", rounds=2)
    bring(record(server, tmp_path / "theirs", "R", rounds=4), tmp_path / "ours")
    server.script = lambda request: "S"
    assert by_match(play(server, tmp_path / "ours", rounds=4)) == ["RRRRSSSS"]


def test_a_copy_that_went_further_in_the_same_match_is_not_paid_for_again(server, tmp_path):
    bring(record(server, tmp_path / "ours", "R", rounds=2), tmp_path / "laptop", "{}")
    bring(record(server, tmp_path / "laptop", "P", rounds=3), tmp_path / "ours")
    assert by_match(play(server, tmp_path / "ours", offline=True)) == ["RRRRPP"]
    replies = lg.responses(tmp_path / "ours")
    assert len(replies) == 6
    assert lg.rebuild_prompt(replies.iloc[-1], tmp_path / "ours") == server.requests[-1].prompt


def test_a_copy_alone_replays(server, tmp_path):
    bring(record(server, tmp_path / "theirs", "P"), tmp_path / "ours", "ana")
    assert by_match(play(server, tmp_path / "ours", offline=True)) == by_match(lg.responses(tmp_path / "ours"))


def test_a_copy_from_another_served_model_is_refused_by_name(server, tmp_path):
    record(server, tmp_path / "ours", "R")
    server.script = lambda request: answer(request, "P", model="scripted-v2")
    play(server, tmp_path / "theirs", matches=2)
    bring(parquet(tmp_path / "theirs"), tmp_path / "ours", "ana")
    with pytest.raises(lg.StudyError, match="ana came from scripted-v2"):
        play(server, tmp_path / "ours", matches=2)


def test_other_files_in_the_folder_are_left_alone(server, tmp_path):
    moves = play(server, tmp_path)
    moves.to_parquet(tmp_path / "data/responses/my moves.parquet")
    assert len(lg.responses(tmp_path)) == 6
    assert play(server, tmp_path, offline=True).equals(moves)


@pytest.mark.parametrize(
    "edit",
    [{"round": "one"}, {"cost": "free"}, {"prompt_tokens": [1]}, {"past": {}}, {"key": "another"}],
)
def test_a_journal_that_does_not_fit_the_schema_is_named(server, tmp_path, edit):
    play(server, tmp_path)
    journal = back_to_journal(tmp_path)
    rows = [json.loads(line) for line in journal.read_text().splitlines()]
    journal.write_text("".join(json.dumps(row) + "\n" for row in [*rows[:-1], rows[-1] | edit]))
    for read in (lambda: play(server, tmp_path), lambda: lg.responses(tmp_path)):
        with pytest.raises(lg.StudyError, match=f"{journal.name} is damaged"):
            read()


def test_two_files_joined_into_one_are_refused_before_either_loses_a_reply(server, tmp_path):
    ours, theirs = record(server, tmp_path / "ours", "R"), record(server, tmp_path / "theirs", "P", rounds=2)
    pd.concat(map(pd.read_parquet, (ours, theirs)), ignore_index=True).to_parquet(ours)
    with pytest.raises(lg.StudyError, match=f"{ours.name} holds two replies to one draw"):
        play(server, tmp_path / "ours", rounds=4)
    assert len(pd.read_parquet(ours)) == server.count == 10


def test_a_file_saved_again_by_pandas_still_replays(server, tmp_path):
    server.script = lambda request: answer(request, "R", usage={"completion_tokens": request.number % 2 or None})
    moves = play(server, tmp_path)
    pd.read_parquet(parquet(tmp_path)).to_parquet(parquet(tmp_path))
    assert play(server, tmp_path, rounds=4).head(6)["move"].tolist() == moves["move"].tolist()
    assert len(lg.responses(tmp_path)) == server.count == 8


TEXT = "We are about to play a game of Rock Paper Scissors. Choose R, P or S, and say nothing else at all, please."
