"""A store of format 2. It must always open whole and replay, so never write tests/format_2 again.

Its replies are scripted. `messages.json` holds what the server was sent.
"""

import json
import shutil
from pathlib import Path

import pandas as pd
import pytest

import llmgames as lg
from server import answer

FIXTURE = Path(__file__).parent / "format_2"


def design(url="http://127.0.0.1:1/v1", rounds=3, chat=None):
    model = lg.Model("scripted", url, endpoint="fixture", system="Be brief.")
    agent = lg.Model("agent", chat=chat, endpoint="python")
    sexes = lg.Game("sexes", ["C", "D"], [[10, 0], [0, 7]], payoffs2=[[7, 0], [0, 10]])
    coin = lg.Game("coin", ["C", "D"])
    seen = "{{ seat }} {{ round }} {{ moves }} {{ payoffs }} {{ history }} {{ last }} {{ number }} {{ mood }}"
    chatty = lg.Prompt("Rules.", then=["Move in {{ round }}."], turn="They chose {{ last.other }}.")
    return [
        lg.Experiment("pd", [model] * 2, chatty, rounds=rounds),
        lg.Experiment(sexes, [model] * 2, [lg.Prompt(seen, values={"mood": ["é", 1.5]}), "Say C or D now."], rounds=3),
        lg.Experiment("pd", [model, "grim"], lg.Prompt("Weigh {{ rounds }}.", turn="Again.", stated=True), rounds=3),
        lg.Experiment(coin, [model], lg.Prompt("Toss.", pattern=r"choose (\w)"), matches=2),
        lg.Experiment(coin, [model], "Toss a coin: C or D.", rounds=2),
        lg.Experiment("rps", [agent, "brockbank:bot_prev_move"], "P1", rounds=5),
    ]


@pytest.fixture
def root(tmp_path):
    return shutil.copytree(FIXTURE / "store", tmp_path / "data/responses").parents[1]


def test_it_replays_to_the_same_moves(root):
    moves = lg.play_all(design(), root, offline=True)
    expected = pd.read_csv(FIXTURE / "moves.csv", dtype={"number": "str"})
    assert expected["move"].isna().any()  # a void round
    pd.testing.assert_frame_equal(moves[expected.columns].astype("str"), expected.astype("str"))


def test_every_reply_opens_with_every_column(root):
    expected = json.loads((FIXTURE / "replies.json").read_bytes())
    assert json.loads(lg.responses(root)[list(expected[0])].to_json(orient="records", double_precision=15)) == expected


def test_its_messages_are_rebuilt_as_they_were_sent(root):
    replies = lg.responses(root).query("endpoint == 'fixture'")
    rebuilt = {reply["response_id"]: lg.rebuild_prompt(reply, root, messages=True) for _, reply in replies.iterrows()}
    assert rebuilt == json.loads((FIXTURE / "messages.json").read_bytes())


def test_a_longer_conversation_pays_only_for_its_new_round(root, server):
    server.script = lambda request: answer(request, "C")
    lg.play_all(design(server.url, rounds=4), root)
    assert server.count == 4
