"""A store of format 3. It must always open whole and replay, so never write tests/format_3 again.

Its replies are scripted. `messages.json` holds what the server was sent.
"""

import json
import shutil
from functools import partial
from pathlib import Path

import pandas as pd
import pytest

import llmgames as lg
import test_format_2
from server import answer

FIXTURE = Path(__file__).parent / "format_3"


def market(match, most):
    first, second, _ = match.seats
    first.tell(f"Your luck is {match.rng.random():.6f}.")
    said, price = yield [first.ask("said", "Talk.", str), first.ask("price", "Price?", lg.Number(0, most))]
    second.tell(said)
    count = yield second.ask("count", f"Count, at {price}?", range(0, most + 1, 2))
    moves = yield [seat.ask("move", "Move?", "pd") for seat in match.seats]
    return price, count, moves.count("C")


def design(url="http://127.0.0.1:1/v1", rounds=2):
    model = lg.Model("scripted", url, endpoint="fixture", system="Be brief.")
    return [
        lg.Experiment(partial(market, most=10), [model, model, "uniform"], rounds=rounds, matches=2),
        lg.Experiment(partial(market, most=4), [model, model, "uniform"], rounds=2, history="none"),
        lg.Experiment("pd", [model] * 2, "Say C or D now.", rounds=3),
    ]


@pytest.fixture
def root(tmp_path):
    return shutil.copytree(FIXTURE / "store", tmp_path / "data/responses").parents[1]


def test_it_replays_to_the_same_table(root):
    moves, expected = lg.play_all(design(), root, offline=True), pd.read_csv(FIXTURE / "moves.csv", dtype="str")
    assert "True" in set(expected["void"]) and "2" in set(expected["attempts"])
    assert moves[expected.columns].to_csv(index=False) == expected.to_csv(index=False)


def test_every_reply_opens_with_every_column(root):
    expected = json.loads((FIXTURE / "replies.json").read_bytes())
    assert json.loads(lg.responses(root)[list(expected[0])].to_json(orient="records", double_precision=15)) == expected


def test_its_messages_are_rebuilt_as_they_were_sent(root):
    rebuilt = {
        row["response_id"]: lg.rebuild_prompt(row, root, messages=True) for _, row in lg.responses(root).iterrows()
    }
    assert rebuilt == json.loads((FIXTURE / "messages.json").read_bytes())


def test_a_longer_match_pays_only_for_its_new_round(root, server):
    server.script = lambda request: "C" if request.prompt.endswith("Move?") else "2"
    lg.play_all(design(server.url, rounds=3), root)
    assert server.count == 10


def test_an_unread_reply_of_format_2_is_followed_up_where_play_had_stopped(server, tmp_path):
    shutil.copytree(test_format_2.FIXTURE / "store", tmp_path / "data/responses")
    experiment = test_format_2.design(server.url)[4]
    file = tmp_path / f"data/responses/{experiment.file_stem}.parquet"
    rows = pd.read_parquet(file).head(1)
    rows.assign(reply="Hard to say.", move=rows["move"].mask([True])).to_parquet(file)
    server.script = lambda request: answer(request, "D")
    assert lg.play_all([experiment], tmp_path)[["move", "attempts"]].to_numpy().tolist() == [["D", 2], ["D", 1]]
    assert server.requests[0].body["messages"][-2]["content"] == "Hard to say."


def test_a_match_that_stopped_before_a_follow_up_resumes(root, server):
    server.script = lambda request: "C" if "Move?" in str(request.body["messages"][-3:]) else "2"
    experiment = design(server.url)[0]
    file = root / f"data/responses/{experiment.file_stem}.parquet"
    rows = pd.read_parquet(file)
    stop = rows.query("attempt == 2 and question.notna()").iloc[0]
    kept = rows[rows.index < stop.name]
    kept.to_parquet(file)

    moves = lg.play_all([experiment], root)
    stored = lg.responses(root, [experiment])
    assert moves["match"].nunique() == 2 and set(stored["format"]) == {3, 4}
    assert len(stored.query("format == 4")) == server.count
    assert set(stored.query("format == 3")["response_id"]) == set(kept["response_id"])
    sent = {request.body["seed"]: request.body["messages"] for request in server.requests}
    before = json.loads((FIXTURE / "messages.json").read_bytes())[stop["response_id"]]
    assert sent[json.loads(stop["settings"])["seed"]][:-1] == before[:-1]
