"""A store of format 4. It must always open whole and replay, so never write tests/format_4 again.

Its replies are scripted. `messages.json` holds what the server was sent.
"""

import json
import shutil
from pathlib import Path

import pandas as pd
import pytest

import llmgames as lg

FIXTURE = Path(__file__).parent / "format_4"
TEXTS = ["I trust them.", "It ends soon."]


def even(reply):
    if int(reply.split()[-1]) % 2:
        raise ValueError("Make it even.")
    return reply.split()[-1]


def fair(match):
    first, second = match.seats
    talk = match.state.setdefault("talk", [{"role": "system", "content": "You sell."}])
    talk.append({"role": "user", "content": f"Turn {match.round}?"})
    turn = yield first.ask("turn", talk, {"why": str, "price": range(101), "move": "pd"})
    talk.append({"role": "assistant", "content": first.reply})
    count = yield second.ask("count", f"Count, at {turn['price']}?", range(9), read=even)
    yield second.ask("last", "Last word?", ["yes", "no"], follow_up=False)
    return count, None


def design(url="http://127.0.0.1:1/v1", rounds=3):
    model = lg.Model("scripted", url, endpoint="fixture", system="Be brief.")
    return [
        lg.Experiment(fair, [model, model], rounds=rounds, matches=2),
        lg.Experiment("pd", [model, "grim"], lg.Prompt("Plan.", then=["Move."], turn="Plan again."), rounds=2),
    ]


def judged(root, url="http://127.0.0.1:1/v1", **settings):
    return lg.judge(
        TEXTS, lg.Model("scripted", url, endpoint="fixture"), "Trust?", ["yes", "no"], root=root, **settings
    )


@pytest.fixture
def root(tmp_path):
    return shutil.copytree(FIXTURE / "store", tmp_path / "data/responses").parents[1]


def test_it_replays_to_the_same_table(root):
    moves, expected = lg.play_all(design(), root, offline=True), pd.read_csv(FIXTURE / "moves.csv", dtype="str")
    assert "2" in set(expected["attempts"])
    assert moves[expected.columns].to_csv(index=False) == expected.to_csv(index=False)
    assert judged(root, offline=True).tolist() == ["yes", "no"]


def test_every_reply_opens_with_every_column(root):
    expected = json.loads((FIXTURE / "replies.json").read_bytes())
    assert json.loads(lg.responses(root)[list(expected[0])].to_json(orient="records", double_precision=15)) == expected


def test_its_messages_are_rebuilt_as_they_were_sent(root):
    rebuilt = {
        row["response_id"]: lg.rebuild_prompt(row, root, messages=True) for _, row in lg.responses(root).iterrows()
    }
    assert rebuilt == json.loads((FIXTURE / "messages.json").read_bytes())


def test_a_longer_match_pays_only_for_its_new_round(root, server):
    server.script = lambda request: '{"why": "", "price": 2, "move": "D"}' if "Turn" in request.prompt else "2"
    lg.play_all(design(server.url, rounds=4), root)
    assert server.count == 6
