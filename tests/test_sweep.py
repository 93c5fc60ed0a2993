"""Sweeps on one computer and on a real Dask cluster on loopback."""

import io
import os
import subprocess
import sys
import threading
import time
from contextlib import suppress

import psutil
import pytest

import llmgames as lg
from command import contents, empty_study, llmgames, tiny_study
from llmgames.cli import main
from llmgames.reports.run import folder_name
from llmgames.study.parameters import read_sweep
from server import failure, seeded_move

KEY = "sk-made-up-0123456789"


def sweep_in(folder, server, lines):
    common = f'notebooks = ["10"]\nbase_url = "{server.url}"\n'
    (tiny_study(folder) / "sweep.toml").write_text(common + lines)
    return folder


def cells_in(folder):
    """The model and seed of each cell of the folder's s.toml."""
    return lg.Study({"model": "m", "sweep": "s.toml", "root": folder}).cells()


def test_the_grid_is_every_model_temperature_and_seed(tmp_path):
    (tmp_path / "s.toml").write_text(
        'models = ["a", {model = "b", temperature = "None", price = {input = 1, output = 2}}]\n'
        "temperatures = [0.5, 1]\nseeds = [0, 1]",
        "utf-8-sig",
    )
    cells = cells_in(tmp_path)
    expected = [("a", 0.5), ("a", 1), ("b", None)]
    assert [(m.name, m.temperature, seed) for m, seed in cells] == [(*e, s) for e in expected for s in (0, 1)]
    assert len({folder_name(cell) for cell in read_sweep(tmp_path / "s.toml")}) == 6
    assert cells[-1][0].price["output"] == 2


def test_a_sweep_with_other_settings_has_other_folders(tmp_path):
    names = []
    for line in "", "budget = 3", "size = 'quick'", "notebooks = ['04']":
        (tmp_path / "s.toml").write_text(f"models = ['m']\n{line}")
        names += [folder_name(cell) for cell in read_sweep(tmp_path / "s.toml")]
    assert names[0] == names[1] and len({*names}) == 3


def test_unlike_cells_of_one_model_get_unlike_labels(tmp_path):
    (tmp_path / "s.toml").write_text('models = ["m", {model = "m", system = "Be bold.", seed = 7}]')
    (first, second), seeds = zip(*cells_in(tmp_path), strict=True)
    assert str(first) != str(second)
    assert seeds == (0, 7)


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("", "is empty"),
        ("models = []", "no cells"),
        ("models = [a]", "not TOML"),
        ("models = [1.10]", "Put it in quotes"),
        ('models = [{model = "a", label = 2.0}]', "Put it in quotes"),
        ('models = "a"\nsedes = [1]', "Unknown parameter 'sedes'"),
    ],
)
def test_a_bad_file_is_refused(tmp_path, capsys, text, message):
    (empty_study(tmp_path) / "s.toml").write_text(text)
    assert main(["sweep", str(tmp_path / "s.toml"), "--root", str(tmp_path)]) == 1
    assert message in capsys.readouterr().err


@pytest.mark.slow
def test_each_cell_has_its_own_budget_and_a_failed_one_stops_no_other(server, tmp_path):
    # A cell is 120 replies at a cent each, so two cannot share one budget.
    lines = 'models = ["broken", "a", "b"]\nbudget = 1.5\nprice = {input = 0, output = 10000}'
    study = sweep_in(tmp_path, server, lines)
    server.script = lambda request: failure(404) if request.body["model"] == "broken" else seeded_move(request)
    result = llmgames("sweep", "sweep.toml", "--jobs", 2, cwd=study, succeeds=False)

    assert "1 of 3 cells failed" in result.stderr
    assert "no such model" in result.stderr.splitlines()[-1]
    assert len(list(study.glob("reports/sweep/*/index.html"))) == 2
    assert "To play: 120 requests" in llmgames("sweep", "sweep.toml", "--estimate", cwd=study).stdout


@pytest.mark.slow
def test_a_prefix_and_a_gateways_header_reach_each_cell(server, tmp_path, monkeypatch):
    (tmp_path / "s.toml").write_text('models = ["ollama:llama3.2:1b"]')
    assert cells_in(tmp_path)[0][0].identity == lg.Model("ollama:llama3.2:1b").identity

    monkeypatch.setenv("TEAM_TOKEN", KEY)
    study = sweep_in(tmp_path, server, 'models = ["1.10"]\nheaders_env = { X-Team = "TEAM_TOKEN" }')
    llmgames("sweep", "sweep.toml", cwd=study)
    assert {(request.body["model"], request.headers["x-team"]) for request in server.requests} == {("1.10", KEY)}
    assert not [path for path, content in contents(study).items() if KEY.encode() in content]


@pytest.mark.slow
def test_a_killed_sweep_leaves_no_cell_that_spends(server, tmp_path):
    study, ended = sweep_in(tmp_path, server, 'models = ["a"]'), threading.Event()
    server.script = lambda request: ended.wait(60) and seeded_move(request)
    with subprocess.Popen([sys.executable, "-m", "llmgames", "sweep", "sweep.toml"], cwd=study) as sweep:
        while not server.in_flight:
            assert sweep.poll() is None
            time.sleep(0.05)
        (cell,) = psutil.Process(sweep.pid).children()
        sweep.kill()
        with suppress(psutil.NoSuchProcess):
            deadline = time.monotonic() + 20
            while cell.status() != psutil.STATUS_ZOMBIE:
                assert time.monotonic() < deadline
                time.sleep(0.05)
    ended.set()


@pytest.mark.slow
def test_a_cluster_that_loses_a_worker_plays_the_same_moves_as_one_computer(server, tmp_path, monkeypatch):
    distributed = pytest.importorskip("distributed", reason="needs the cluster extra")
    lines = 'models = ["a"]\nseeds = [0, 1]\napi_key_env = "MY_KEY"'
    alone, shared = (sweep_in(tmp_path / name, server, lines) for name in ("alone", "shared"))
    with monkeypatch.context() as environment:
        environment.setenv("MY_KEY", "the-laptops-own-key")
        llmgames("sweep", "sweep.toml", "--jobs", 2, cwd=alone)
    server.requests.clear()

    killed = threading.Event()
    server.script = lambda request: (request.number < 240 + 60 or killed.wait(200)) and seeded_move(request)
    with distributed.LocalCluster(n_workers=0, host="127.0.0.1", dashboard_address=None) as cluster:
        address = cluster.scheduler_address
        start = [sys.executable, "-m", "dask", "worker", address, "--nthreads=1", "--no-nanny", "--no-dashboard"]
        workers = [subprocess.Popen([*start, "--host=127.0.0.1"], env=os.environ | {"MY_KEY": KEY}) for _ in range(2)]
        try:
            cluster.wait_for_workers(2, timeout=120)
            command = [sys.executable, "-m", "llmgames", "sweep", "sweep.toml", "--scheduler", address]
            with subprocess.Popen(command, cwd=shared) as sweep:
                while server.in_flight < 3 or server.count < 240 + 60:  # until both cells are waiting
                    assert sweep.poll() is None
                    time.sleep(0.05)
                kernels = psutil.Process(workers[0].pid).children()
                workers[0].kill()
                psutil.wait_procs(kernels, timeout=5)
                killed.set()
                assert sweep.wait(300) == 0
        finally:
            killed.set()
            for worker in workers:
                worker.kill()
                worker.wait()

    tables = contents(shared / "reports", "moves.csv")
    assert len(tables) == 2
    assert tables == contents(alone / "reports", "moves.csv")
    assert len(lg.responses(shared)) == 240 <= len(server.requests) <= 240 + 2
    assert {request.headers["authorization"] for request in server.requests} == {f"Bearer {KEY}"}


def compared(folder, lines):
    (folder / "s.toml").write_text(lines)
    study = lg.Study({"model": "m", "size": "paper", "sweep": "s.toml", "root": folder})
    study.cells()
    return study


@pytest.mark.parametrize(
    ("lines", "size"),
    [
        ('models = ["a"]', "paper"),
        ('models = ["a"]\nsize = "quick"', "quick"),
        ('models = ["a", {model = "b", size = "quick"}]', "quick"),
    ],
)
def test_the_comparison_takes_the_sweeps_size_and_plays_nothing(tmp_path, lines, size):
    study = compared(tmp_path, lines)
    assert (study.size, study.offline) == (size, True)


def test_the_comparison_refuses_a_sweep_of_another_design(tmp_path):
    with pytest.raises(lg.StudyError, match="sets history"):
        compared(tmp_path, 'models = ["a"]\nhistory = "compact"')


@pytest.mark.slow
def test_a_large_sweep_at_an_unknown_price_is_asked_about_as_a_whole(server, tmp_path, monkeypatch, capsys):
    monkeypatch.setattr("llmgames.playing.budget._person_at_terminal", lambda: True)
    monkeypatch.setattr("sys.stdin", io.StringIO("no\n"))
    study = sweep_in(tmp_path, server, f'models = ["a"]\nseeds = {[*range(9)]}')
    assert main(["sweep", str(study / "sweep.toml"), "--root", str(study)]) == 1
    said = capsys.readouterr().err
    assert "To play: 1,080 requests" in said and "unknown cost" in said
    assert (sys.stdin.tell(), server.count) == (3, 0)
