"""The embedded model, live: SmolLM2-135M-Instruct is downloaded, converted and served."""

import json
import os
import subprocess
import sys
import urllib.error
import urllib.request
from functools import partial

import pandas as pd
import pytest

import llmgames as lg
from command import CHECKOUT
from llmgames.models.local import weights
from llmgames.models.local.engine import engine_for
from llmgames.models.local.weights import convert
from tiny import tiny_files, write

NAME = "local:HuggingFaceTB/SmolLM2-135M-Instruct"
MODEL = lg.Model(NAME)
pytestmark = pytest.mark.slow


def test_a_short_live_game_is_stored_and_replays(tmp_path):
    moves = lg.play("rps", [MODEL] * 2, prompt="P2", rounds=3, root=tmp_path)
    replies = lg.responses(tmp_path)

    assert moves["move"].tolist() == replies["reply"].tolist()
    assert replies["served_model"].str.fullmatch(NAME + "@[0-9a-f]{40}").all()
    assert json.loads(replies["settings"][0]).items() >= {"top_k": 0, "top_p": 1, "min_p": 0}.items()
    assert (replies["prompt_tokens"] - replies["cached_tokens"])[1:].max() < 60  # a round is evaluated once
    pd.testing.assert_frame_equal(
        moves, lg.play("rps", [MODEL] * 2, prompt="P2", rounds=3, root=tmp_path, offline=True)
    )


# From transformers 5.27.1 in float32, on the same chat. A wrong permutation or tokenizer gives plausible other numbers.
@pytest.mark.parametrize(
    ("game", "prompt", "tokens", "probabilities"),
    [
        ("rps", "P1", 118, {"R": 0.0840, "P": 0.0072, "S": 0.0066}),
        ("rps", "P3c", 129, {"R": 0.0193, "P": 0.0800, "S": 0.0071}),
        ("pd", "PD1", 162, {"C": 0.0642, "D": 0.0052}),
    ],
)
def test_the_converted_model_agrees_with_transformers(tmp_path, game, prompt, tokens, probabilities):
    design = [lg.Experiment(game, [MODEL] * 2, prompt=prompt, identifier=False)]
    lg.play_all(design, tmp_path)
    draw = lg.policy(design, tmp_path).iloc[0]

    assert lg.responses(tmp_path)["prompt_tokens"][0] == tokens
    assert {move: draw[f"p_{move}"] * draw["legal"] for move in probabilities} == pytest.approx(probabilities, rel=0.08)


def test_words_can_be_moves(tmp_path):
    game = lg.Game("hunt", ["Stag", 'Ha"re'], [[4, 0], [3, 3]])
    moves = lg.play(game, [MODEL] * 2, prompt="Stag or hare? Answer with one word.", matches=2, root=tmp_path)
    assert moves["move"].tolist() == lg.responses(tmp_path)["reply"].tolist()


def test_a_history_that_cannot_fit_is_refused_before_the_first_request(tmp_path):
    design = [lg.Experiment("rps", [MODEL] * 2, prompt="P1", rounds=rounds, seed=rounds) for rounds in (2, 1000)]
    with pytest.raises(lg.StudyError, match=r"Round 1000 .* holds 8,192. Use history=\"compact\""):
        lg.play_all(design, tmp_path)
    assert lg.responses(tmp_path).empty


def test_a_prompt_is_counted_first_only_if_it_may_not_fit(tmp_path, monkeypatch):
    def ask(match, text):
        yield match.seats[0].ask("move", text, "rps")

    engine, counted = engine_for(NAME), []
    count_tokens = engine.count_tokens
    monkeypatch.setattr(engine, "count_tokens", lambda messages: counted.append(messages) or count_tokens(messages))
    lg.play(partial(ask, text="Choose R, P or S."), [MODEL], matches=3, root=tmp_path)
    assert not counted
    with pytest.raises(lg.StudyError, match=r"needs 9,0\d\d tokens, and the model's context holds 8,192"):
        lg.play(partial(ask, text="1" * 9000), [MODEL], root=tmp_path)


def test_the_engine_answers_nobody_without_its_key():
    request = urllib.request.Request(engine_for(NAME).url + "/chat/completions", b"{}")
    with pytest.raises(urllib.error.HTTPError, match="401"):
        urllib.request.build_opener(urllib.request.ProxyHandler({})).open(request)


def test_other_weights_under_one_name_may_not_extend_an_experiment(tmp_path):
    convert(write(tmp_path, tiny_files()), path := tmp_path / "mine.gguf", "F32")
    program = (
        f"import llmgames as lg; lg.play('pd', [lg.Model({f'local:{path}'!r})] * 2, 'PD1', root={str(tmp_path)!r})"
    )
    subprocess.run([sys.executable, "-c", program], check=True, timeout=300)  # the engine must let the process end
    with path.open("ab") as file:
        file.write(b"\0")
    with pytest.raises(lg.StudyError, match="Cannot extend.*One player must be one model"):
        lg.play("pd", [lg.Model(f"local:{path}")] * 2, "PD1", matches=2, root=tmp_path)


@pytest.mark.parametrize(
    ("files", "message"),
    [
        ({}, "has no config.json"),
        (dict.fromkeys(["config.json", "tokenizer.json", "tokenizer_config.json"], '{"model_type": "gpt2"}'), "Llama"),
        (dict.fromkeys(["config.json", "tokenizer.json", "tokenizer_config.json"], '{"model_type": "llama"}'), "kind"),
    ],
)
def test_a_folder_that_would_convert_wrongly_is_refused(tmp_path, files, message):
    for name, text in files.items():
        (tmp_path / name).write_text(text)
    with pytest.raises(lg.StudyError, match=f"{message}.*GGUF"):
        weights.fetch(f"local:{tmp_path}")


def test_a_file_that_is_missing_or_no_model_is_refused(tmp_path):
    with pytest.raises(lg.StudyError, match="There is no model at"):
        engine_for(f"local:{tmp_path / 'notes.gguf'}")
    (tmp_path / "notes.gguf").write_text("notes")
    with pytest.raises(lg.StudyError, match="could not load"):
        engine_for(f"local:{tmp_path / 'notes.gguf'}")


def test_a_model_that_cannot_be_downloaded_gets_a_short_message(server, tmp_path):
    command = [sys.executable, "-m", "llmgames", "run", "04", "--model", "local:nobody/nothing", "--root", tmp_path]
    hub = {"HF_ENDPOINT": server.url, "HF_HOME": str(tmp_path)}
    result = subprocess.run(command, env=os.environ | hub, cwd=CHECKOUT, capture_output=True, text=True)
    assert result.returncode == 1
    said = result.stderr.splitlines()[-1]
    assert said.startswith("llmgames: 04_prisoners_dilemma failed in cell")
    assert ". Could not download nobody/nothing" in said
    assert "Traceback" not in result.stderr


@pytest.mark.parametrize("shape", [{"matches": 20, "sample": "table-1"}, {"rounds": 10, "sample": "table-2"}])
def test_the_estimate_is_near_a_real_tokenizers_count(tmp_path, shape):
    design = [lg.Experiment("rps", [lg.Model("local:HuggingFaceTB/SmolLM2-360M-Instruct")] * 2, "P2", **shape)]
    counted = lg.responses(CHECKOUT, design)["prompt_tokens"].sum()
    assert lg.estimate(design, tmp_path)["tokens"][0] == pytest.approx(counted, rel=0.15)
