"""The store: every draw is its own, is paid for once, and is never lost."""

import json
import shutil

import pandas as pd
import pyarrow as pa
import pyarrow.parquet as pq
import pytest
from hypothesis import HealthCheck, given, settings
from hypothesis import strategies as st

import llmgames as lg
from server import Server, answer, in_turn, seeded_move


def play(server, root, **changes):
    return lg.play("rps", **{"players": [server.model()] * 2, "prompt": "P1", "rounds": 3, "root": root} | changes)


def parquet(root):
    (path,) = (root / "data/responses").glob("*.parquet")
    return path


def back_to_journal(root):
    """The store as a crash would have left it."""
    path = parquet(root)
    journal = path.with_suffix(".journal")
    journal.write_text("".join(json.dumps(row) + "\n" for row in pq.read_table(path).to_pylist()))
    path.unlink()
    return journal


def test_three_answers_to_one_prompt_replay_as_three(server, tmp_path):
    server.script = in_turn("R", "P", "S")
    game = {"players": [server.model(), "always-rock"], "rounds": 1, "matches": 3, "identifier": False}
    first = play(server, tmp_path, **game, concurrency=1)
    again = play(server, tmp_path, **game, offline=True)

    assert len({request.prompt for request in server.requests}) == 1
    assert again.query("seat == 1")["move"].tolist() == ["R", "P", "S"]
    pd.testing.assert_frame_equal(first, again)
    assert server.count == 3


def test_pandas_opens_the_raw_replies(server, tmp_path):
    server.script = lambda request: answer(request, "**Paper** \ud83d", reasoning_content="Hmm.")
    play(server, tmp_path)
    stored = pd.read_parquet(tmp_path / "data/responses")
    assert stored[["reply", "reasoning"]].drop_duplicates().values.tolist() == [["**Paper** \\ud83d", "Hmm."]]
    assert len(stored) == server.count


@pytest.mark.parametrize(
    "change", [{"name": "other"}, {"temperature": 0.9}, {"extra_body": {"top_k": 5}}, {"system": "Hi."}, {"top_p": 0.9}]
)
def test_a_setting_that_can_change_the_answers_misses(server, tmp_path, change):
    play(server, tmp_path)
    play(server, tmp_path, players=[server.model(**change)] * 2)
    assert server.count == 12


@pytest.mark.parametrize("change", [{"seed": 1}, {"sample": "b"}, {"prompt": "P2"}, {"history": "compact"}])
def test_another_design_misses(server, tmp_path, change):
    play(server, tmp_path)
    play(server, tmp_path, **change)
    assert len({request.body["seed"] for request in server.requests}) == 12


def test_what_cannot_change_the_answers_hits(server, tmp_path):
    play(server, tmp_path)
    same = {"temperature": 1, "label": "mine", "timeout": 5, "logprobs": True, "api_key_env": "UNSET"}
    moves = play(server, tmp_path, players=[lg.Model("scripted", server.url + "/", **same)] * 2, condition="new")
    assert server.count == 6
    assert set(moves["player"]) == {"mine"}


def test_another_endpoint_misses_unless_both_bear_one_name(server, tmp_path):
    with Server() as moved:
        for name, requests in [(None, 6), ("our-gpu", 0)]:
            play(server, tmp_path, players=[server.model(endpoint=name)] * 2)
            before = moved.count
            play(moved, tmp_path, players=[moved.model(endpoint=name)] * 2)
            assert moved.count - before == requests


def test_the_scripted_server_draws_one_sample_on_every_run_of_a_test(tmp_path):
    samples = []
    for run in ("first", "second"):
        with Server() as server:
            samples.append(lg.play("rps", [server.model()] * 2, "P1", matches=20, root=tmp_path / run)["move"].tolist())
    assert samples[0] == samples[1]
    assert set(samples[0]) == set("RPS")


def test_keys_and_file_names_never_change():
    hosted, local = lg.Model("gpt-4o-mini"), lg.Model("local:HuggingFaceTB/SmolLM2-360M-Instruct")
    tuned = lg.Model("../m", "http://127.0.0.1:8000/v1", temperature=0.5, max_tokens=9, extra_body={"top_k": 0})
    stems = [
        lg.Experiment("rps", [hosted] * 2, prompt="P1", sample="table-1").file_stem,
        lg.Experiment("pd", [local, "grim"], prompt="PD2", rounds=9, history="compact", seed=3).file_stem,
        lg.Experiment("rps", [tuned] * 3, prompt="Say R, P or S now.", rounds=2, sample="../x").file_stem,
    ]
    assert stems == [
        "rps_table-1_P1_gpt-4o-mini_seed0_b1f8cb17552b9ef5",
        "pd_PD2_SmolLM2-360M-Instruct_seed3_be8b701076552326",
        "rps_x_own-1ea97a_m_seed0_deae789edd3c5af4",
    ]


def test_more_rounds_and_matches_pay_only_for_the_new_ones(server, tmp_path):
    short = play(server, tmp_path)
    long = play(server, tmp_path, rounds=5, matches=2)
    assert server.count == 20
    assert long["move"].tolist()[:6] == short["move"].tolist()
    assert short["condition"][0] != long["condition"][0]


def test_a_refusal_is_kept_and_asked_again(server, tmp_path):
    server.script = in_turn("I cannot help with that.", "Rock")
    moves = play(server, tmp_path, players=[server.model(), "always-rock"], rounds=1)
    assert moves["move"].tolist() == ["R", "R"]
    assert lg.responses(tmp_path)["reply"].tolist() == ["I cannot help with that.", "Rock"]
    assert server.requests[0].body["seed"] != server.requests[1].body["seed"]


def test_three_unreadable_replies_void_the_round_and_leave_it_out_of_the_history(server, tmp_path):
    server.script = in_turn("C", "", "I will not defect", "C or D?", "D")
    players = [server.model(), "tit-for-tat"]
    moves = lg.play("pd", players, prompt="PD1", rounds=3, root=tmp_path)

    assert moves["move"].fillna("-").tolist() == ["C", "C", "-", "C", "D", "C"]
    assert moves["payoff"].fillna(-1).tolist() == [3, 3, -1, -1, 10, 0]
    assert server.requests[-1].prompt.count("'round'") == 1
    pd.testing.assert_frame_equal(moves, lg.play("pd", players, prompt="PD1", rounds=3, root=tmp_path, offline=True))


def test_a_replay_uses_the_move_that_was_accepted_and_the_reference_wins(server, tmp_path):
    server.script = lambda request: "R"
    play(server, tmp_path, rounds=1)
    table = pq.read_table(parquet(tmp_path))
    table = table.set_column(table.schema.get_field_index("move"), "move", pa.array(["S", "S"]))
    (tmp_path / "data/reference").mkdir()
    pq.write_table(table, tmp_path / "data/reference" / parquet(tmp_path).name)
    assert play(server, tmp_path, rounds=1)["move"].tolist() == ["S", "S"]
    assert lg.responses(tmp_path)["move"].tolist() == ["S", "S"]


def test_extending_the_reference_writes_only_to_responses(server, tmp_path):
    play(server, tmp_path)
    reference = shutil.move(tmp_path / "data/responses", tmp_path / "data/reference")
    before = {path: path.read_bytes() for path in reference.glob("*.parquet")}
    play(server, tmp_path, rounds=4)
    assert before == {path: path.read_bytes() for path in reference.glob("*.parquet")}
    assert pd.read_parquet(parquet(tmp_path))["round"].tolist() == [4, 4]


def test_the_setting_for_nbval_neither_goes_live_nor_reads_the_users_replies(server, tmp_path, monkeypatch):
    play(server, tmp_path)
    monkeypatch.setenv("LLMGAMES_REFERENCE_ONLY", "1")
    with pytest.raises(lg.StudyError, match="offline"):
        play(server, tmp_path)
    assert server.count == 6


def test_a_half_written_last_record_is_dropped_and_paid_once_more(server, tmp_path):
    whole = play(server, tmp_path)
    journal = back_to_journal(tmp_path)
    journal.write_bytes(journal.read_bytes()[:-50])
    assert len(lg.responses(tmp_path)) == 5

    pd.testing.assert_frame_equal(play(server, tmp_path), whole)
    assert server.count == 7
    assert not journal.exists()


def test_a_finished_journal_is_folded_without_a_request(server, tmp_path):
    play(server, tmp_path)
    back_to_journal(tmp_path)
    play(server, tmp_path)
    assert len(pd.read_parquet(parquet(tmp_path))) == server.count == 6


def flip_a_byte_of_the_replies(path):
    column = pq.read_metadata(path).row_group(0).column(pq.read_schema(path).get_field_index("design"))
    content = bytearray(path.read_bytes())
    content[column.dictionary_page_offset + 100] ^= 0xFF
    return bytes(content)


@pytest.mark.parametrize(
    ("file", "damage", "message"),
    [
        (parquet, lambda path: path.read_bytes()[:-100], "is damaged"),
        (parquet, lambda path: b"", "is damaged"),
        (parquet, flip_a_byte_of_the_replies, "is damaged"),
        (parquet, lambda path: pd.DataFrame({"a": [1]}).to_parquet(), "is damaged"),
        (parquet, lambda path: pd.read_parquet(path).assign(format=5).to_parquet(), "format 5.*Upgrade"),
        (back_to_journal, lambda path: path.read_bytes().replace(b"}\n", b"\n", 1), "is damaged"),
        (back_to_journal, lambda path: b"my notes", "is damaged"),
        (back_to_journal, lambda path: path.read_bytes().replace(b'"format": 4', b'"format": 7'), "format 7"),
    ],
)
def test_a_damaged_or_newer_file_is_named_left_alone_and_not_paid_over(server, tmp_path, file, damage, message):
    play(server, tmp_path)
    path = file(tmp_path)
    path.write_bytes(damaged := damage(path))
    with pytest.raises(lg.StudyError, match=message) as error:
        play(server, tmp_path, rounds=4)
    assert path.name in str(error.value)
    assert (path.read_bytes(), server.count) == (damaged, 6)


def test_another_served_model_may_not_extend_an_experiment(server, tmp_path):
    play(server, tmp_path)
    server.script = lambda request: answer(request, "Scissors!", model="scripted-v2")
    with pytest.raises(lg.StudyError, match="came from scripted, and now scripted-v2 answers.*new seed or sample"):
        play(server, tmp_path, rounds=4)
    assert len(lg.responses(tmp_path)) == 6
    assert "Scissors!" in (tmp_path / "data/responses/_ledger.jsonl").read_text()


def test_a_changed_opponent_does_not_reuse_replies_to_another_history(server, tmp_path, capsys):
    for move in "RP":
        play(server, tmp_path, players=[server.model(), lambda history, rng, move=move: move])
    assert server.count == 3 + 2
    assert capsys.readouterr().err.count("moves differently") == 1
    rebuilt = [lg.rebuild_prompt(reply, tmp_path) for _, reply in lg.responses(tmp_path).iterrows()]
    assert sorted(rebuilt) == sorted(request.prompt for request in server.requests)


def test_a_bot_with_a_memory_shares_none_between_matches(tmp_path):
    class Counter:
        calls = 0

        def __call__(self, history, rng):
            self.calls += 1
            return "D" if self.calls > 2 else "C"

    moves = lg.play("pd", [Counter()] * 2, rounds=3, matches=2, root=tmp_path)
    assert "".join(moves["move"]) == "CCCCDD" * 2


def test_random_bots_replay_and_differ_between_seats_and_matches(tmp_path):
    moves = lg.play("rps", ["uniform"] * 2, rounds=30, matches=2, root=tmp_path)
    assert moves.groupby(["match", "seat"])["move"].sum().nunique() == 4
    pd.testing.assert_frame_equal(moves, lg.play("rps", ["uniform"] * 2, rounds=30, matches=2, root=tmp_path))


@pytest.mark.slow
@settings(max_examples=12, deadline=None, derandomize=True, suppress_health_check=list(HealthCheck))
@given(
    rounds=st.integers(1, 4),
    matches=st.integers(1, 3),
    history=st.sampled_from(["paper", "compact", "last-2", "none"]),
    opponents=st.sampled_from([[None], ["uniform"], [None, "cycle"]]),
    concurrency=st.integers(2, 16),
)
def test_concurrency_changes_nothing_and_every_prompt_can_be_rebuilt(
    server, tmp_path_factory, rounds, matches, history, opponents, concurrency
):
    server.script = lambda request: "Pass." if request.body["seed"] % 2 else seeded_move(request)
    players = [server.model(), *(opponent or server.model() for opponent in opponents)]
    game = {"players": players, "rounds": rounds, "matches": matches, "history": history}
    serial = play(server, tmp_path_factory.mktemp("serial"), **game, concurrency=1)
    server.requests.clear()
    root = tmp_path_factory.mktemp("parallel")

    pd.testing.assert_frame_equal(serial, play(server, root, **game, concurrency=concurrency))
    stored = {json.loads(r["settings"])["seed"]: lg.rebuild_prompt(r, root) for _, r in lg.responses(root).iterrows()}
    assert stored == {request.body["seed"]: request.prompt for request in server.requests}
    assert len(stored) == len(server.requests)


def test_a_journal_that_holds_a_lone_surrogate_opens(server, tmp_path):
    moves = play(server, tmp_path)
    journal = back_to_journal(tmp_path)
    journal.write_text(journal.read_text().replace('"text": null', '"text": "Half \\ud83d"'))
    pd.testing.assert_frame_equal(play(server, tmp_path), moves)
    assert set(lg.responses(tmp_path)["text"]) == {"Half \\ud83d"} and not journal.exists()


def test_a_transcript_plays_its_match_once(tmp_path):
    """Each play of a game that keeps its own messages compares them all at every ask, so a second is dear."""
    rounds_played = []

    def diary(match):
        rounds_played.append(match.round)
        talk = match.state.setdefault("talk", [])
        talk.append({"role": "user", "content": f"Round {match.round}?"})
        yield match.seats[0].ask("answer", talk, ["yes", "no"])
        talk.append({"role": "assistant", "content": match.seats[0].reply})

    design = [lg.Experiment(diary, [lg.Model("agreeable", chat=lambda messages: "yes")], rounds=2)]
    lg.play_all(design, root=tmp_path)
    rounds_played.clear()
    assert lg.transcript(design, tmp_path)["text"].tolist() == ["Round 1?", "yes", "Round 2?", "yes"]
    assert rounds_played == [1, 2]
