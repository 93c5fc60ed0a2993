"""The documented recipes for llama.cpp and Ollama, on the real programs, serving SmolLM2-135M-Instruct."""

import os
import re
import shlex
import shutil
import socket
import subprocess
import time
from contextlib import contextmanager
from dataclasses import replace
from urllib.request import ProxyHandler, build_opener

import pandas as pd
import pytest

import llmgames as lg
from command import CHECKOUT
from llmgames.models.local import weights
from llmgames.study.methods import ModelUsage

pytestmark = pytest.mark.slow
# Left to itself, so small a model seldom answers with a move.
ONE_MOVE = {"type": "json_schema", "json_schema": {"name": "move", "schema": {"enum": ["R", "P", "S"]}}}


def recipe(heading, port, folder):
    """The commands and the model under a heading of the manual, on a free port."""
    page = (CHECKOUT / "docs/your-own-model.md").read_text("utf-8")
    section = re.sub(r"127\.0\.0\.1:\d+", f"127.0.0.1:{port}", page.split(f"### {heading}\n")[1])
    section = section.replace(
        "PARAMETER num_ctx", r"PARAMETER num_thread 1\nPARAMETER num_ctx"
    )  # tests share the cores
    commands, python = re.findall(r"```\w+\n(.*?)```", section.replace("--port 8080", f"--port {port}"), re.DOTALL)[:2]
    shutil.copyfile(weights.fetch("local:HuggingFaceTB/SmolLM2-135M-Instruct:Q8_0")[0], folder / "model.gguf")
    variables = {"lg": lg}
    exec(python, variables)
    model = variables["model"]
    return commands.splitlines(), replace(model, extra_body={**(model.extra_body or {}), "response_format": ONE_MOVE})


@pytest.fixture
def port():
    with socket.socket() as free:
        free.bind(("127.0.0.1", 0))
        return free.getsockname()[1]


@contextmanager
def serving(command, folder, ready_url):
    environment = os.environ | {"HOME": str(folder), "OLLAMA_NO_CLOUD": "1", "LLAMA_ARG_THREADS": "1"}
    with subprocess.Popen(["env", *shlex.split(command)], cwd=folder, env=environment) as process:
        try:
            for _ in range(600):
                assert process.poll() is None
                try:
                    build_opener(ProxyHandler({})).open(ready_url, timeout=5).close()
                    break
                except OSError:
                    time.sleep(0.1)
            yield lambda line: subprocess.run(line, shell=True, cwd=folder, env=environment, check=True)
        finally:
            process.terminate()


def match(model, root, **changes):
    return lg.play("rps", [model, "cycle"], **{"prompt": "P1", "rounds": 3, "root": root} | changes)


def check_a_function_game(model, root):
    def lead_and_follow(match):
        first, second = match.seats
        led = yield first.ask("move", "Lead with R, P or S.", "rps")
        yield second.ask("move", f"They led {led}. Answer with R, P or S.", "rps")

    assert lg.play(lead_and_follow, [model] * 2, rounds=2, root=root)["move"].notna().all()


def check_replay(model, root, moves):
    replies = lg.responses(root)
    assert replies["move"].notna().any()
    assert (replies["prompt_tokens"] > 100).all()
    assert (replies["completion_tokens"] <= model.max_tokens).all()
    pd.testing.assert_frame_equal(match(model, root), moves)


@pytest.mark.skipif(not shutil.which("llama-server"), reason="needs llama-server on PATH")
def test_llama_cpp(port, tmp_path):
    (serve,), model = recipe("llama.cpp", port, tmp_path)
    with serving(serve, tmp_path, f"http://127.0.0.1:{port}/health"):
        moves = match(model, tmp_path)
        with pytest.raises(lg.StudyError, match="does not fit the model's context"):
            match(model, tmp_path, prompt="Choose R, P or S. " * 2000)
        check_a_function_game(model, tmp_path / "function")
    check_replay(model, tmp_path, moves)


@pytest.mark.skipif(not shutil.which("llama-server"), reason="needs llama-server on PATH")
def test_llama_cpps_own_samplers_are_overridden_and_its_own_cap_stops_play(port, tmp_path):
    (serve,), model = recipe("llama.cpp", port, tmp_path)
    with serving(f"{serve} --top-k 1 --min-p 0.9 --predict 8", tmp_path, f"http://127.0.0.1:{port}/health"):
        moves = match(replace(model, temperature=2), tmp_path, rounds=1, matches=25, identifier=False)
        assert moves.query("seat == 1")["move"].nunique() > 1
        endless = replace(model, max_tokens=None, extra_body={"grammar": 'root ::= "a" root'})
        with pytest.raises(lg.StudyError, match="cut after 8 tokens by a cap that you did not set"):
            match(endless, tmp_path)


@pytest.mark.skipif(not shutil.which("ollama"), reason="needs ollama on PATH")
def test_ollama(port, tmp_path):
    (serve, *setup), model = recipe("Ollama", port, tmp_path)
    with serving(serve, tmp_path, f"http://127.0.0.1:{port}/") as shell:
        for line in setup:
            shell(line)
        moves = match(model, tmp_path)
        check_a_function_game(model, tmp_path / "function")
        assert "top_k, min_p" in ModelUsage(lg.responses(tmp_path)).left_to_server
        with pytest.raises(lg.StudyError, match="does not know this model"):
            match(lg.Model("absent", model.base_url), tmp_path)

        shell(setup[0].replace("num_ctx 8192", "num_ctx 512"))
        shell(setup[1].replace("my-model", "small"))
        with pytest.raises(lg.StudyError, match="context"):
            match(replace(model, name="small"), tmp_path / "small", rounds=100)
        counted = lg.responses(tmp_path / "small")["prompt_tokens"]
        assert counted.diff().min() > 30  # every prompt that was used has its whole history
    check_replay(model, tmp_path, moves)
