"""What a report may replace in its folder, what a kill leaves there, and rebuilding one."""

import json
import os
import shlex
import shutil
import signal
import subprocess
import sys
import time
from pathlib import Path

import pytest

import llmgames as lg
from command import contents, llmgames, tiny_study, write_notebook
from llmgames.cli import main
from llmgames.reports import notebooks, outputs
from server import Server


@pytest.fixture
def study(tmp_path, monkeypatch):
    monkeypatch.chdir(tiny_study(tmp_path))
    return tmp_path


def manifest(files):
    """As the first release wrote it."""
    return json.dumps({"notebooks": {"10_tiny": {}}, "versions": {"llmgames": "0.1.0"}, "files": list(files)})


def put(folder, files):
    for name, text in files.items():
        (folder / name).parent.mkdir(parents=True, exist_ok=True)
        (folder / name).write_text(text)


def report(text, names):
    return dict.fromkeys(names, text) | {"run.json": manifest(names)}


def visible(folder):
    return {p.as_posix(): text.decode() for p, text in contents(folder).items() if not p.parts[0].startswith(".")}


@pytest.mark.parametrize(
    ("out", "files", "named"),
    [
        ("notebooks", {}, "10_tiny.ipynb"),
        ("paper", {"moves.tex": "mine"}, "moves.tex"),
        ("paper", {"index.html": "mine"}, "index.html"),
        ("paper", {"methods.txt/part.txt": "mine"}, "methods.txt"),
        ("paper", {"data": "mine"}, "holds data"),
        ("paper", {"run.json": '{"files": ["notes.txt"]}', "notes.txt": "mine"}, "run.json"),
        ("paper", {"run.json": "[1"}, "run.json"),
        ("paper", {"run.json": manifest([3])}, "run.json"),
        ("paper", report("old", ["index.html"]) | {"moves.csv": "mine"}, "moves.csv"),
        ("notebooks/10_tiny.ipynb/report", {}, "not a folder"),
    ],
)
def test_a_clash_is_refused_before_play(server, study, capsys, out, files, named):
    put(study / out, files)
    before = contents(study)
    assert main(["run", "10", "--model", "m", "--base-url", server.url, "--out", out]) == 1
    assert named in capsys.readouterr().err
    assert (server.count, contents(study)) == (0, before)


def test_names_are_foreseen_as_far_as_the_code_gives_them(tmp_path):
    code = """study.table("a b", t)\nstudy.figure(\n 'shares', f)\nstudy.table(name)\nstudy.table(f"{name}")"""
    path = write_notebook(tmp_path / "n.ipynb", "", code)
    assert list(notebooks.export_patterns(path)) == ["a-b.csv", "a-b.tex", "shares.png", "shares.pdf"]


def test_only_the_last_reports_files_are_replaced(tmp_path):
    out, others = tmp_path / "reports", {"main.tex": "mine", "m-seed0/t.csv": "Lab's", "sweep/a/run.json": "{}"}
    put(tmp_path, {"outside.txt": "mine"})
    put(out, others | report("old", ["index.html", "t.csv", "stale.csv"]) | {".draft-ab3_9xyz/t.csv": "killed"})
    put(out, {"run.json": manifest(["index.html", "t.csv", "stale.csv", "../outside.txt", "m-seed0"])})
    new = report("new", ["index.html", "t.csv", "data/a.parquet"])
    with outputs.draft_for(out) as draft:
        put(draft, new)
    assert visible(out) == others | new
    assert (tmp_path / "outside.txt").exists()
    assert not [path for path in out.glob(".*") if path.is_dir()]


def test_a_clash_that_could_not_be_foreseen_still_loses_nothing(tmp_path):
    put(tmp_path, before := report("old", ["index.html"]) | {"t[1].csv": "mine"})
    with pytest.raises(lg.StudyError, match=r"t\[1\].csv"), outputs.draft_for(tmp_path) as draft:
        put(draft, report("new", ["index.html", "t[1].csv"]))
    assert visible(tmp_path) == before


@pytest.mark.skipif(os.name != "posix", reason="kills a process group")
@pytest.mark.slow
def test_a_kill_while_files_are_moved_leaves_one_whole_report(tmp_path):
    names = ["index.html", *(f"{number}.csv" for number in range(1500))]
    put(out := tmp_path / "out", report("old", names))
    put(tmp_path / "new", new := report("new", names))
    code = "with outputs.draft_for(Path('out')) as draft: shutil.copytree('new', draft, dirs_exist_ok=True)"
    imports = "import shutil\nfrom pathlib import Path\nfrom llmgames.reports import outputs\n"
    with subprocess.Popen([sys.executable, "-c", imports + code], cwd=tmp_path, start_new_session=True) as process:
        while (out / "0.csv").read_text() == "old":
            time.sleep(0.001)
        os.killpg(process.pid, signal.SIGKILL)
    deadline = time.monotonic() + 30
    while (out / ".finished-report").exists() and time.monotonic() < deadline:
        time.sleep(0.05)
    assert visible(out) == new


@pytest.mark.parametrize("moves", range(4))
def test_the_next_run_finishes_what_a_power_cut_stopped(tmp_path, monkeypatch, moves):
    put(tmp_path, report("old", ["index.html", "a.csv", "stale.csv"]))
    put(tmp_path / ".finished-report", new := report("new", ["index.html", "a.csv", "z.csv"]))
    steps = iter([Path.replace] * moves)
    with monkeypatch.context() as patch, pytest.raises(StopIteration):
        patch.setattr(Path, "replace", lambda *paths: next(steps)(*paths))
        outputs._move_in(tmp_path)
    assert visible(tmp_path).get("index.html") == ("new" if moves == 3 else None)

    outputs.refuse_clashes(tmp_path, ["*.csv"])
    with pytest.raises(ZeroDivisionError), outputs.draft_for(tmp_path):
        _ = 1 / 0
    assert visible(tmp_path) == new


@pytest.mark.slow
def test_two_notebooks_may_share_replies_but_not_a_tables_name(server, study):
    first = (study / "notebooks/10_tiny.ipynb").read_text()
    other = first.replace("rounds=6, matches=10", "rounds=7, matches=1")
    (study / "notebooks/11_other.ipynb").write_text(other)
    arguments = ["run", "10", "11", "--model", "1.10", "--base-url", server.url]
    assert "both write moves.csv" in llmgames(*arguments, cwd=study, succeeds=False).stderr

    (study / "notebooks/11_other.ipynb").write_text(other.replace(r"\"moves\"", r"\"more\""))
    llmgames(*arguments, cwd=study)
    assert len(lg.responses(study / "reports")) == server.count == 122
    assert {request.body["model"] for request in server.requests} == {"1.10"}


@pytest.fixture(scope="module")
def sent(tmp_path_factory):
    """The report of a notebook that its reader lacks."""
    author = tiny_study(tmp_path_factory.mktemp("author"))
    with Server() as server:
        llmgames("run", "10", "--model", "m", "--base-url", server.url, "--out", "reports", cwd=author)
    return author / "reports"


@pytest.mark.slow
def test_a_strangers_notebook_runs_only_by_the_command_that_names_it(sent, tmp_path, monkeypatch, capsys):
    received = shutil.copytree(sent, tmp_path / "her report")
    (received / "notebooks").mkdir()
    shutil.copy(received / "10_tiny.ipynb", received / "notebooks")
    monkeypatch.chdir(received)  # where that folder would pass for the reader's own
    assert main(["run", "--from", ".", "--out", "../rebuilt"]) == 1
    assert not (tmp_path / "rebuilt").exists()

    monkeypatch.chdir(tmp_path)
    assert main(["run", "--from", "her report", "--out", "hers"]) == 1
    llmgames(*shlex.split(capsys.readouterr().err.rpartition("run: llmgames")[2]), cwd=tmp_path)
    for pattern in ("*.csv", "*.tex", "methods.txt"):
        assert contents(tmp_path / "hers", pattern) == contents(sent, pattern) != {}


@pytest.mark.parametrize(
    ("before", "after"),
    [
        ('"notebooks"', '"books"'),
        ('"10_tiny": {', '"10_tiny": [], "x": {'),
        ('"files": [', '"files": 3, "x": ['),
        ('"seed": null', '"seed": [1]'),
        ('"seed": null', '"sede": 1'),
        ('"seed": null', '"seed": 1'),
        ('"seed": null', '"seed": '),
    ],
)
@pytest.mark.slow
def test_a_manifest_edited_by_hand_is_named(sent, study, capsys, before, after):
    path = shutil.copytree(sent, study / "sent") / "run.json"
    path.write_text(path.read_text().replace(before, after))
    assert main(["run", "--from", "sent"]) == 1
    assert str(Path("sent/run.json")) in capsys.readouterr().err


@pytest.mark.slow
def test_a_rebuilt_notebook_reads_the_reports_replies_wherever_it_names_no_root(server, tmp_path):
    design = """import llmgames as lg
study = lg.Study(globals())
design = [lg.Experiment("pd", [study.model] * 2, "PD1", matches=2)]"""
    cells = "study.play(design)", 'study.table("said", lg.responses(design=design)[["reply"]], "Replies.")'
    for person in ("author", "reader"):
        write_notebook(tmp_path / person / "notebooks/10.ipynb", "model = base_url = root = out = None", design, *cells)
    llmgames("run", "10", "--model", "m", "--base-url", server.url, "--out", "../sent", cwd=tmp_path / "author")
    llmgames("run", "--from", "../sent", "--out", "../rebuilt", cwd=tmp_path / "reader")
    assert len((tmp_path / "rebuilt/said.csv").read_text().splitlines()) == 5
