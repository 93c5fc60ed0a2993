"""`llmgames run` and plain papermill on the shipped notebooks, against a scripted server."""

import json
import shutil
import subprocess
import sys
from pathlib import Path

import pandas as pd
import pytest

import llmgames as lg
from command import contents, empty_study, error_outputs, llmgames, tiny_study, write_notebook
from llmgames.cli import main
from llmgames.reports import notebooks
from server import answer, failure, seeded_move


@pytest.fixture
def study(tmp_path, monkeypatch):
    monkeypatch.chdir(empty_study(tmp_path / "my étude"))
    return tmp_path / "my étude"


def papermill(notebook, *parameters, cwd):
    pairs = [word for name, value in parameters for word in ("-p", name, value)]
    command = [sys.executable, "-m", "papermill", f"notebooks/{notebook}.ipynb", "out.ipynb", *pairs]
    return subprocess.run(command, cwd=cwd, capture_output=True, text=True)


@pytest.mark.slow
def test_a_long_match_at_its_own_size_and_history_then_every_table_at_quick_size(server, study, capsys):
    entries = []

    def script(request):
        entries.append(request.prompt.count("'round'"))
        usage = {"prompt_tokens": 100 + 47 * entries[-1]}
        move = seeded_move(request)
        request.body["messages"][-1]["content"] = ""  # counting 140 million tokens would take most of this test
        return answer(request, move, usage=usage)

    server.script, server.keep = script, False
    # Plain papermill re-executes one table first. The command then finds its replies in the store.
    settings = [("model", "m"), ("base_url", server.url), ("size", "paper"), ("prompts", "P4")]
    settings += [("price", '{"input": 0, "output": 0}')]
    result = papermill("03_long_rps", *settings, cwd=study)
    assert result.returncode == 0, result.stderr
    assert lg.responses(study)["prompt"].value_counts().to_dict() == {"P4": 2000}
    assert (study / "reports/m-seed0/table5.tex").exists()
    assert entries.count(998) == 2

    command = ["run", "--model", "m", "--base-url", server.url]
    assert main([*command, "--size", "paper", "--estimate"]) == 0
    assert "To play: 9,600 requests" in "".join(capsys.readouterr())
    result = llmgames(*command, "--size", "quick", cwd=study)
    assert result.stderr.count("To play: ") == result.stderr.count("To play: 1,040 requests") == 1
    assert result.stdout.splitlines()[0].split() == ["Condition", "n", "R", "P", "S"]
    (own,) = study.glob("reports/runs/m-seed0-*/index.html")
    assert result.stdout.splitlines()[-1] == f"Report: {own}"
    assert len(lg.responses(study)) == 2000 + 1040
    assert {f"table{number}.csv" for number in range(1, 8)} <= {path.name for path in (study / "reports").iterdir()}


@pytest.mark.slow
def test_plain_papermill_refuses_a_misspelt_parameter_before_any_request(server, study):
    result = papermill("01_one_shot_rps", ("model", "m"), ("base_url", server.url), ("promts", "P1"), cwd=study)
    assert result.returncode
    assert "Unknown parameter 'promts'. Did you mean 'prompts'?" in error_outputs(study / "out.ipynb")[0]["evalue"]
    assert server.count == 0


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        (["--size", "huge"], "Unknown size 'huge'"),
        (["-p", "promts", "P1"], "Did you mean 'prompts'"),
        (["01", "-p", "prompts", "P1,P9"], "Unknown prompt 'P9'"),
        (["01", "-p", "prompts", "P1,P1"], "each once"),
        (["-p", "prompts", "P1"], "P1 states the moves and payoffs of rps"),
        (["-p", "rounds", "0"], "rounds must be a whole number of at least"),
        (["-p", "rounds", "ten"], "rounds must be a whole number"),
        (["-p", "offline", "maybe"], "true or false"),
        (["-p", "temperature", "0,7"], "temperature must be a number"),
        (["-p", "extra_body", "top_k=0"], "extra_body must be a dict"),
        (["-p", "api_key_env", "NO_SUCH_KEY"], "NO_SUCH_KEY is not set"),
        (["-p", "price", '{"input": 4, "output": 4}'], "needs a budget"),
        (["--offline"], "offline"),
        (["05_long"], "Unknown notebook"),
        (["--root", ""], "--root is empty"),
        (["--out", "."], "a folder of its own"),
        (["--from", "nowhere"], "--from takes"),
    ],
)
@pytest.mark.slow
def test_a_mistake_gets_one_line_before_any_request(server, study, capsys, arguments, message):
    assert main(["run", *arguments, "--model", "m", "--base-url", server.url]) == 1
    (line,) = capsys.readouterr().err.splitlines()
    assert message in line
    assert server.count == 0
    assert not (study / "reports").exists()


@pytest.mark.slow
def test_the_estimate_sends_nothing_and_counts_a_shared_experiment_once(study, capsys):
    assert main(["run", "--model", "anthropic:m", "--size", "paper", "--estimate"]) == 0
    lines = capsys.readouterr().out.splitlines()
    assert [line.split()[1] for line in lines[1:6]] == ["3,400", "1,400", "6,000", "800", "11,600"]
    assert lines[6].startswith("To play: 11,600 requests")
    assert "one request a draw" in lines[-1]
    assert [path.name for path in study.iterdir()] == ["notebooks"]


def test_text_parameters_mean_what_they_say():
    study = lg.Study(
        {"model": "m", "base_url": "None", "offline": "false", "temperature": "1e-3", "top_p": "None", "seed": "7"}
        | {"extra_body": "{'top_k': 0, 'seed': None}", "a": "P2, P4", "b": '["P2", "P4"]', "c": "[P2,P4]"}
    )
    assert study.model == lg.Model("m", temperature=0.001, top_p=None, extra_body={"top_k": 0, "seed": None})
    assert (study.offline, study.seed) == (False, 7)
    assert study.words("a") == study.words("b") == study.words("c") == ["P2", "P4"]


@pytest.mark.slow
def test_a_failed_run_leaves_the_last_report_in_place(server, tmp_path):
    study = tiny_study(tmp_path)
    arguments = ["run", "10", "--model", "m", "--base-url", server.url]
    llmgames(*arguments, cwd=study)
    report = contents(study / "reports")
    assert len(pd.read_csv(study / "reports/moves.csv")) == 120

    server.script = lambda request: failure(402)
    assert "no credit" in llmgames(*arguments, "--seed", 1, cwd=study, succeeds=False).stderr
    path = study / "notebooks/10_tiny.ipynb"
    notebook = json.loads(path.read_bytes())
    notebook["cells"][-1]["source"] = "1 / 0"
    path.write_text(json.dumps(notebook))
    assert "ZeroDivisionError" in llmgames(*arguments, "-p", "label", "new", cwd=study, succeeds=False).stderr
    assert contents(study / "reports") == report


@pytest.mark.slow
def test_each_run_keeps_its_own_report_and_the_latest_is_on_top(server, tmp_path):
    study = tiny_study(tmp_path)
    arguments = ["run", "10", "--model", "m", "--base-url", server.url]
    llmgames(*arguments, "--out", "reports", cwd=study)  # so it has no folder of its own, as in the first release
    first = (study / "reports/moves.csv").read_bytes()
    for same in [], ["-p", "concurrency", 1]:
        said = llmgames(*arguments, "-p", "temperature", 0.5, *same, cwd=study).stdout
    latest = Path(said.splitlines()[-1].removeprefix("Report: ")).with_name("moves.csv").read_bytes()
    assert (study / "reports/moves.csv").read_bytes() == latest != first
    assert sorted(contents(study / "reports/runs", "moves.csv").values()) == sorted([first, latest])


@pytest.mark.slow
def test_a_report_holds_only_the_columns_that_were_read_and_rebuilds(tmp_path):
    play = pd.DataFrame({"round": [1, 2], "a": "C", "b": "D", "arm": "x", "email": "ann@example.org"})
    with pd.ExcelWriter(tmp_path / "lab.xlsx") as book:
        play.to_excel(book, sheet_name="play", index=False)
        play[["email"]].to_excel(book, sheet_name="subjects")
    design = "import llmgames as lg\nstudy = lg.Study(globals())\nsource, design = study.file('file'), []"
    read = "moves = lg.read_moves(source, 'pd', columns={'move1': 'a', 'move2': 'b'}, keep='arm')"
    parameters = "model = 'm'\nfile = 'lab.xlsx'\nroot = out = offline = None"
    write_notebook(
        tmp_path / "notebooks/10_lab.ipynb", parameters, design, read, "study.table('t', moves, source.name)"
    )
    llmgames("run", "10", "--out", "sent", cwd=tmp_path)
    copy = pd.read_excel(tmp_path / "sent/inputs/10_lab/file/lab.xlsx", sheet_name=None)
    assert {name: list(sheet) for name, sheet in copy.items()} == {"play": ["round", "a", "b", "arm"]}
    assert not [name for name, content in contents(tmp_path / "sent").items() if str(tmp_path).encode() in content]

    (tmp_path / "lab.xlsx").unlink()
    llmgames("run", "--from", "sent", "--out", "rebuilt", cwd=tmp_path)
    assert contents(tmp_path / "rebuilt", "t.*") == contents(tmp_path / "sent", "t.*") != {}


@pytest.mark.slow
def test_a_dead_kernel_gets_one_line(tmp_path):
    path = write_notebook(tmp_path / "own.ipynb", "x = 1", "", "import os; os._exit(1)")
    said = llmgames("run", path, cwd=tmp_path, succeeds=False).stderr.splitlines()
    assert said == ["Running own", said[-1]] and said[-1].startswith("llmgames: The kernel of own died")


def test_a_name_that_nothing_in_the_notebook_takes_is_refused_before_play(server, tmp_path, capsys):
    path = tiny_study(tmp_path) / "notebooks/10_tiny.ipynb"
    path.write_text(path.read_text().replace("concurrency = 2", "round = 5"))
    assert main(["run", str(path), "--root", str(tmp_path), "--model", "m", "--base-url", server.url]) == 1
    assert "Unknown parameter in 10_tiny 'round'" in capsys.readouterr().err
    assert server.count == 0


@pytest.mark.slow
def test_init_copies_a_study_and_overwrites_nothing(tmp_path):
    (tmp_path / "notebooks").mkdir()
    (tmp_path / "notebooks/01_one_shot_rps.ipynb").write_text("mine")
    assert main(["init", str(tmp_path)]) == 0
    assert (tmp_path / "notebooks/01_one_shot_rps.ipynb").read_text() == "mine"
    shutil.rmtree(tmp_path / "notebooks")
    main(["init", str(tmp_path)])
    assert main(["run", "--root", str(tmp_path), "--estimate", "--offline"]) == 0
    assert len(pd.read_parquet(tmp_path / "data/reference", columns=["move"])) > 1000


def test_a_notebook_is_found_by_its_number_unless_two_share_it(tmp_path):
    (tmp_path / "notebooks").mkdir()
    for name in ("01_first", "09_ours", "09_yours"):
        (tmp_path / f"notebooks/{name}.ipynb").touch()
    assert notebooks.find("1", tmp_path).stem == "01_first"
    with pytest.raises(lg.StudyError, match="09_ours or 09_yours"):
        notebooks.find("09", tmp_path)
