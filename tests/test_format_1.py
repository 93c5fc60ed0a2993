"""A store written by the first release. It must always open whole and replay, so never write tests/format_1 again.

Its replies are scripted, apart from those of the `local:` model. `prompts.json` holds what the server was sent.
"""

import json
import shutil
from pathlib import Path

import pandas as pd
import pytest

import llmgames as lg
from server import answer

FIXTURE = Path(__file__).parent / "format_1"


def copycat(history, rng):
    return history[-1][1] if history and rng.random() < 0.5 else "R"


def design(url="http://127.0.0.1:1/v1", rounds=4):
    plain = lg.Model("scripted", url, endpoint="fixture")
    tuned = lg.Model(
        "scripted", url, endpoint="fixture", temperature=0.5, top_p=None, max_tokens=9, system="Be brief.",
        extra_body={"top_k": 0}, price={"input": 1, "output": 2},
    )  # fmt: skip
    local = lg.Model("local:HuggingFaceTB/SmolLM2-135M-Instruct")
    hunt = lg.Game("hunt", {"S": "Stag", "H": "Hare"}, [[4, 0], [3, 2.5]])
    relabelled = {"prompt": "Choose J or F, s'il vous plaît.", "labels": {"C": "J", "D": "F"}}
    return [
        lg.Experiment("rps", [plain] * 2, "P2", matches=3, sample="table-1"),
        lg.Experiment("rps", [tuned] * 2, "P3c", matches=2, identifier=False, seed=7),
        lg.Experiment("rps", [plain] * 2, "P1", rounds=rounds),
        lg.Experiment("rps", [plain, copycat, "uniform"], "P4", rounds=4, history="compact"),
        lg.Experiment("rps", [plain, "openspiel:greenberg"], "P1", rounds=4, history="none"),
        lg.Experiment("pd", ["tit-for-tat", tuned], **relabelled, rounds=4, history="last-2"),
        lg.Experiment(hunt, [plain, tuned], "Hunt the stag (S) or the hare (H)?", rounds=3),
        lg.Experiment("pd", [local] * 2, "PD2", rounds=2),
    ]


@pytest.fixture
def root(tmp_path):
    return shutil.copytree(FIXTURE / "store", tmp_path / "data/responses").parents[1]


def test_it_replays_to_the_same_moves(root):
    moves = lg.play_all(design(), root, offline=True)
    expected = pd.read_csv(FIXTURE / "moves.csv")
    moves["player"] = moves["player"].str.partition(" (")[0]  # namesakes say how they differ
    assert expected["move"].isna().any()  # a void round
    pd.testing.assert_frame_equal(moves[expected.columns], expected, check_dtype=False)


def test_every_reply_opens_with_every_column(root):
    expected = json.loads((FIXTURE / "replies.json").read_bytes())
    assert json.loads(lg.responses(root)[list(expected[0])].to_json(orient="records", double_precision=15)) == expected


def test_its_prompts_are_rebuilt_as_they_were_sent(root):
    replies = lg.responses(root).query("endpoint == 'fixture'")
    rebuilt = {reply["response_id"]: lg.rebuild_prompt(reply, root) for _, reply in replies.iterrows()}
    assert rebuilt == json.loads((FIXTURE / "prompts.json").read_bytes())


def test_a_longer_match_pays_only_for_its_new_round(root, server):
    before = len(lg.responses(root))
    server.script = lambda request: answer(request, "R")
    lg.play_all(design(server.url, rounds=5), root)
    assert server.count == 2
    assert len(lg.responses(root)) == before + 2
    assert not list(root.rglob("*.journal"))


def test_its_ledger_still_counts_against_a_budget(root, server):
    with pytest.raises(lg.StudyError, match="earlier runs included"):
        lg.play("rps", [server.model(price={"input": 1, "output": 1})] * 2, "P1", root=root, budget=0.0001)
    assert server.count == 0
