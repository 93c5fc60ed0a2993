"""What a report may replace in its folder, and rebuilding one."""

import json
import shlex
import shutil
from pathlib import Path

import pytest

import llmgames as lg
from command import contents, llmgames, tiny_study
from llmgames.cli import main
from llmgames.reports import pages
from llmgames.study import folder
from server import Server


@pytest.fixture
def study(tmp_path, monkeypatch):
    monkeypatch.chdir(tiny_study(tmp_path))
    return tmp_path


def manifest(files):
    """As the first release wrote it."""
    return json.dumps({"notebooks": {"10_tiny": {}}, "versions": {"llmgames": "0.1.0"}, "files": list(files)})


def put(place, files):
    for name, text in files.items():
        (place / name).parent.mkdir(parents=True, exist_ok=True)
        (place / name).write_text(text)


def report(text, names):
    return dict.fromkeys(names, text) | {"run.json": manifest(names)}


@pytest.mark.parametrize(
    ("out", "files", "named"),
    [
        ("notebooks", {}, "10_tiny.ipynb"),
        ("paper", {"moves.tex": "mine"}, "moves.tex"),
        ("paper", {"index.html": "mine"}, "index.html"),
        ("paper", report("old", ["index.html"]) | {".git/HEAD": "mine"}, ".git/HEAD"),
        ("paper", {"run.json": '{"files": ["notes.txt"]}', "notes.txt": "mine"}, "run.json"),
        ("paper", {"run.json": "[1"}, "run.json"),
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


@pytest.mark.slow
def test_two_notebooks_may_share_replies_but_not_a_tables_name(server, study):
    first = (study / "notebooks/10_tiny.ipynb").read_text()
    other = first.replace("rounds=6, matches=10", "rounds=7, matches=1")
    (study / "notebooks/11_other.ipynb").write_text(other)
    arguments = ["run", "10", "11", "--model", "1.10", "--base-url", server.url, "--out", "reports"]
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
        ('"seed": null', '"sede": 1'),
        ('"seed": null', '"seed": '),
    ],
)
@pytest.mark.slow
def test_a_manifest_edited_by_hand_is_named(sent, study, capsys, before, after):
    path = shutil.copytree(sent, study / "sent") / "run.json"
    path.write_text(path.read_text().replace(before, after))
    assert main(["run", "--from", "sent"]) == 1
    assert str(Path("sent/run.json")) in capsys.readouterr().err


def test_a_report_replaces_all_of_an_earlier_one_and_nothing_beside_it(tmp_path):
    put(tmp_path / "out", report("old", ["index.html", "stale.csv"]) | {".DS_Store": "", ".report.lock": ""})
    put(tmp_path, {"outside.txt": "mine", "out/run.json": manifest(["index.html", "stale.csv", "../outside.txt"])})
    put(tmp_path / "draft", new := report("new", ["index.html", "data/a.parquet"]))
    folder.publish(tmp_path / "draft", tmp_path / "out")
    assert {name.as_posix(): text.decode() for name, text in contents(tmp_path / "out").items()} == new
    assert {path.name for path in tmp_path.iterdir()} == {"out", "outside.txt"}


def test_a_file_that_was_added_during_play_is_not_lost(tmp_path):
    put(tmp_path / "out", report("old", ["index.html"]) | {"notes.txt": "mine"})
    put(tmp_path / "draft", report("new", ["index.html"]))
    before = contents(tmp_path)
    with pytest.raises(lg.StudyError, match="notes.txt"):
        folder.publish(tmp_path / "draft", tmp_path / "out")
    assert contents(tmp_path) == before


def test_an_earlier_releases_report_moves_whole_and_the_users_files_stay(tmp_path):
    old = report("edited", ["index.html", "data/reference/a.parquet", "../outside.txt"])
    put(tmp_path / "reports", old | {"notes.txt": "mine", "data/mine.csv": "mine"})
    own = folder.archive_loose_report(tmp_path / "reports")
    assert own.parent == tmp_path / "reports/runs"
    assert folder.files_in(own) == ["data/reference/a.parquet", "index.html", "run.json"]
    left = [name for name in folder.files_in(tmp_path) if "/runs/" not in name]
    assert left == ["outside.txt", "reports/data/mine.csv", "reports/notes.txt"]


def test_the_list_of_reports_replaces_no_page_of_the_users(tmp_path):
    put(tmp_path, {"index.html": "mine", "run.json": '{"files": ["index.html"]}'})
    assert not folder.archive_loose_report(tmp_path) and not pages.write_list(tmp_path)
    assert (tmp_path / "index.html").read_text() == "mine"
