"""`llmgames run` and plain papermill on the shipped notebooks, against a scripted server."""

import io
import json
import os
import shutil
import signal
import subprocess
import sys
import threading
import time
from pathlib import Path

import pandas as pd
import pytest

import llmgames as lg
from command import contents, empty_study, error_outputs, llmgames, tiny_study, write_notebook
from llmgames.cli import main
from llmgames.reports import notebooks
from llmgames.study import folder
from server import answer, failure, seeded_move

FREE = '{"input": 0, "output": 0}'
PARAMETERS = "model = base_url = root = out = price = None"
STUDY = "import llmgames as lg\nstudy = lg.Study(globals())\n"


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
    settings += [("price", '{"input": 0, "output": 0}'), ("out", "mine")]
    result = papermill("03_long_rps", *settings, cwd=study)
    assert result.returncode == 0, result.stderr
    assert lg.responses(study)["prompt"].value_counts().to_dict() == {"P4": 2000}
    assert (study / "mine/table5.tex").exists()
    assert entries.count(998) == 2

    command = ["run", "--model", "m", "--base-url", server.url]
    assert main([*command, "--size", "paper", "--estimate"]) == 0
    assert "To play: 9,600 requests" in "".join(capsys.readouterr())
    result = llmgames(*command, "--size", "quick", cwd=study)
    assert result.stderr.count("To play: ") == result.stderr.count("To play: 1,040 requests") == 1
    assert "?" in result.stdout.splitlines()[0]  # a first finding
    (own,) = study.glob("reports/runs/m-seed0-*/index.html")
    assert result.stdout.splitlines()[-1] == f"Report: {own}"
    assert len(lg.responses(study)) == 2000 + 1040
    assert {f"table{number}.csv" for number in range(1, 8)} <= {path.name for path in own.parent.iterdir()}


@pytest.mark.slow
def test_the_estimate_sends_nothing_and_counts_a_shared_experiment_once(study, capsys):
    assert main(["run", "--model", "anthropic:m", "--size", "paper", "--estimate"]) == 0
    lines = capsys.readouterr().out.splitlines()
    assert [line.split()[1] for line in lines[1:6]] == ["3,400", "1,400", "6,000", "800", "11,600"]
    assert lines[6].startswith("To play: 11,600 requests")
    assert "one request a draw" in lines[-1]
    assert [path.name for path in study.iterdir()] == ["notebooks"]


@pytest.mark.slow
def test_a_failed_run_leaves_the_last_report_in_place(server, tmp_path):
    study = tiny_study(tmp_path)
    arguments = ["run", "10", "--model", "m", "--base-url", server.url, "--out", "reports", "--budget", 1]
    arguments += ["-p", "price", FREE]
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
    llmgames("run", "10", "--offline", "--out", "sent", "-p", "file", tmp_path / "lab.xlsx", cwd=tmp_path)
    copy = pd.read_excel(tmp_path / "sent/inputs/10_lab/file/lab.xlsx", sheet_name=None)
    assert {name: list(sheet) for name, sheet in copy.items()} == {"play": ["round", "a", "b", "arm"]}
    assert not [name for name, content in contents(tmp_path / "sent").items() if str(tmp_path).encode() in content]

    (tmp_path / "lab.xlsx").unlink()
    llmgames("run", "--from", "sent", "--out", "rebuilt", cwd=tmp_path)
    assert contents(tmp_path / "rebuilt", "t.*") == contents(tmp_path / "sent", "t.*") != {}


@pytest.mark.slow
def test_a_dead_kernel_gets_one_line(tmp_path):
    path = write_notebook(tmp_path / "own.ipynb", "x = 1", "", "import os; os._exit(1)")
    said = llmgames("run", path, "--offline", cwd=tmp_path, succeeds=False).stderr.splitlines()
    assert said == ["Running own", said[-1]] and "own failed in cell 3. Its kernel died" in said[-1]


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


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        (["-p", "promts", "P1"], "Did you mean 'prompts'"),
        (["-p", "offline", "maybe"], "true or false"),
        (["05_long"], "Unknown notebook"),
        (["--root", ""], "--root is empty"),
        (["--out", "."], "a folder of its own"),
        (["--from", "nowhere"], "--from takes"),
        pytest.param(["-p", "rounds", "ten"], "rounds must be a whole number", marks=pytest.mark.slow),
        pytest.param(["01", "-p", "api_key_env", "NO_SUCH_KEY"], "NO_SUCH_KEY is not set", marks=pytest.mark.slow),
        pytest.param(["-p", "price", '{"input": 4, "output": 4}'], "needs a budget", marks=pytest.mark.slow),
        pytest.param(["01", "--offline"], "offline", marks=pytest.mark.slow),
    ],
)
def test_a_mistake_gets_one_line_before_any_request(server, study, capsys, arguments, message):
    assert main(["run", *arguments, "--model", "m", "--base-url", server.url]) == 1
    (line,) = [line for line in capsys.readouterr().err.splitlines() if not line.startswith("Running")]
    assert message in line
    assert server.count == 0
    assert not (study / "reports").exists()


@pytest.mark.slow
def test_plain_papermill_refuses_a_misspelt_parameter_before_any_request(server, study):
    result = papermill("01_one_shot_rps", ("model", "m"), ("base_url", server.url), ("promts", "P1"), cwd=study)
    assert result.returncode
    assert "Unknown parameter 'promts'. Did you mean 'prompts'?" in error_outputs(study / "out.ipynb")[0]["evalue"]
    assert server.count == 0


@pytest.mark.slow
def test_each_run_keeps_its_own_report_and_the_list_has_the_newest_first(server, tmp_path):
    study = tiny_study(tmp_path)
    arguments = ["run", "10", "--model", "m", "--base-url", server.url, "--budget", 1, "-p", "price", FREE]

    def run(*more):
        return Path(llmgames(*arguments, *more, cwd=study).stdout.splitlines()[-1].removeprefix("Report: ")).parent

    earlier = {"notebooks": {"10": {}}, "versions": {"llmgames": "0.2.0"}, "files": ["index.html"]}
    (study / "reports").mkdir()
    (study / "reports/run.json").write_text(json.dumps(earlier))
    (study / "reports/index.html").write_text("an earlier release's report")
    first = run()
    (moved,) = study.glob("reports/runs/earlier-*")
    assert (moved / "index.html").read_text() == "an earlier release's report"
    assert run("-p", "concurrency", 1) == first
    shutil.rmtree(study / "data")  # so the same parameters get other replies
    second = run()
    assert {path.name for path in study.glob("reports/*")} == {"index.html", "runs"}
    assert {*study.glob("reports/runs/*")} == {moved, first, second} and first != second
    listed = (study / "reports/index.html").read_text("utf-8")
    assert listed.index(f"runs/{second.name}/index.html") < listed.index(f"runs/{first.name}/index.html")
    assert moved.name in listed


@pytest.mark.slow
def test_play_that_goes_around_the_study_is_in_the_report_which_rebuilds(server, tmp_path):
    design = STUDY + 'design = [lg.Experiment("pd", [study.model] * 2, "PD1", matches=2)]'
    cells = [
        "moves = lg.play_all(design)",
        'more = lg.play("rps", [study.model, "cycle"], "P1", rounds=3)',
        'study.table("said", lg.responses(design=design)[["reply"]], "Replies.")',
    ]
    for person in ("author", "reader"):
        write_notebook(tmp_path / person / "notebooks/10.ipynb", PARAMETERS, design, *cells)
    llmgames("run", "10", "--model", "m", "--base-url", server.url, "--out", "../sent", cwd=tmp_path / "author")
    assert len(lg.responses(tmp_path / "sent")) == server.count == 7
    assert "gave 7 replies" in (tmp_path / "sent/methods.txt").read_text("utf-8")

    llmgames("run", "--from", "../sent", "--out", "../rebuilt", cwd=tmp_path / "reader")
    assert contents(tmp_path / "rebuilt", "*.csv") == contents(tmp_path / "sent", "*.csv") != {}
    assert server.count == 7


@pytest.mark.slow
def test_an_estimate_sends_nothing_even_if_a_cell_above_the_design_plays(server, tmp_path, capsys):
    pilot = STUDY + 'lg.play("rps", [study.model, "cycle"], "P1", matches=25)\ndesign = []'
    path = write_notebook(tmp_path / "own.ipynb", PARAMETERS, pilot)
    command = ["run", str(path), "--root", str(tmp_path), "--model", "m", "--base-url", server.url]
    assert main([*command, "--estimate"]) == 0
    said = capsys.readouterr()
    assert "To play: 25 requests" in said.out and "plays above its `design` cell" in said.err
    assert server.count == 0

    assert main(command) == 0
    assert server.count == 25


@pytest.mark.slow
def test_a_command_with_no_budget_spends_a_dollar_in_all(server, tmp_path):
    # Each call costs 40 cents, and none is in the design.
    plays = "for n in 0, 1:\n lg.play('rps', [study.model, 'cycle'], 'P1', matches=40, seed=FIRST + n)"
    for first in "0", "2":
        write_notebook(tmp_path / f"{first}.ipynb", PARAMETERS, STUDY + "design = []", plays.replace("FIRST", first))
    price = ["-p", "price", '{"input": 0, "output": 10000}']
    arguments = ["run", "0.ipynb", "2.ipynb", "--model", "m", "--base-url", server.url, *price]
    assert "budget" in llmgames(*arguments, cwd=tmp_path, succeeds=False).stderr
    assert 80 <= server.count <= 101


@pytest.mark.slow
def test_with_a_budget_a_notebook_runs_once_and_the_budget_holds_for_all_its_play(server, tmp_path):
    design = STUDY + "design = []\nprint('ran', file=open('ran.txt', 'a'), flush=True)"
    plays = "lg.play('rps', [study.model, 'cycle'], 'P1', matches=90, concurrency=1)"
    write_notebook(tmp_path / "own.ipynb", PARAMETERS, design, plays)
    arguments = ["--model", "m", "--base-url", server.url, "-p", "price", '{"input": 0, "output": 10000}']
    llmgames("run", "own.ipynb", *arguments, "--budget", 0.2, cwd=tmp_path, succeeds=False)
    assert (tmp_path / "ran.txt").read_text() == "ran\n"
    assert 0 < server.count <= 21


@pytest.mark.skipif(os.name != "posix", reason="sends a signal")
@pytest.mark.slow
def test_progress_is_shown_and_ctrl_c_keeps_the_replies_in_flight(server, tmp_path):
    pressed = threading.Event()
    server.script = lambda request: (request.number < 10 or pressed.wait(60)) and seeded_move(request)
    arguments = ["run", "10", "--model", "m", "--base-url", server.url, "--budget", "1", "-p", "price", FREE]
    command = [sys.executable, "-m", "llmgames", *arguments]
    with subprocess.Popen(command, cwd=tiny_study(tmp_path), stderr=subprocess.PIPE, text=True) as process:
        while server.count < 11:
            assert process.poll() is None
            time.sleep(0.05)
        process.send_signal(signal.SIGINT)
        time.sleep(1)
        pressed.set()
        said = process.communicate(timeout=120)[1]
    assert process.returncode == 130 and "/120" in said and "Traceback" not in said
    assert len(lg.responses(tmp_path)) == server.count < 120
    assert not (tmp_path / "reports").exists()


@pytest.mark.slow
def test_defaults_magics_and_the_users_modules_reach_both_kernels_unchanged(server, tmp_path):
    parameters = f'{PARAMETERS}\npays = {{1: "one dollar"}}\norder = ("C", "D")\nrules = """Dilemma\n% and\n!this."""'
    design = f"%matplotlib inline\nfrom wording import ENDING\n%cd ..\n{STUDY}"
    design += 'design = [lg.Experiment("pd", [study.model] * 2, f"{rules} {pays} {order} {ENDING}", matches=2)]'
    write_notebook(tmp_path / "study/notebooks/10.ipynb", parameters, design, "study.play(design)")
    (tmp_path / "study/wording.py").write_text("ENDING = 'Go.'")
    llmgames("run", "10", "--model", "m", "--base-url", server.url, cwd=tmp_path / "study")
    assert server.count == 4
    assert "\n% and\n!this. {1: 'one dollar'} ('C', 'D') Go." in server.requests[0].prompt


@pytest.mark.slow
def test_a_key_that_the_parameters_cell_looks_up_reaches_no_file(tmp_path, monkeypatch):
    monkeypatch.setenv("MY_KEY", "sk-secret")
    monkeypatch.setenv("MY_MODEL", "ollama:m")
    parameters = "import os\nmodel = os.environ['MY_MODEL']\nkey = os.environ['MY_KEY']\nmost = 3\nroot = out = None"
    table = "study.table('t', lg.play('rps', ['cycle'] * 2), str(len(key)))"
    path = write_notebook(tmp_path / "own.ipynb", parameters, STUDY, table)
    llmgames("run", path, "--offline", "--out", "report", cwd=tmp_path)
    assert not [name for name, content in contents(tmp_path / "report").items() if b"sk-secret" in content]
    assert folder.read_manifest(tmp_path / "report")["notebooks"] == {"own": {"model": "ollama:m", "most": 3}}


def test_a_notebook_may_not_take_the_first_pages_name(tmp_path, capsys):
    path = write_notebook(tmp_path / "index.ipynb", "x = 1", "")
    assert main(["run", str(path), "--root", str(tmp_path)]) == 1
    assert "Rename a notebook" in capsys.readouterr().err


@pytest.mark.slow
def test_a_reworded_namesake_in_another_notebook_is_estimated_too(server, tmp_path, capsys):
    design = f"""{STUDY}
def game(match):
    yield match.seats[0].ask("move", "WORDING", "rps")
design = [lg.Experiment(game, [study.model], matches=60)]"""
    parameters = PARAMETERS + "\nprice = {'input': 0, 'output': 5000}"
    paths = [
        str(write_notebook(tmp_path / f"{name}.ipynb", parameters, design.replace("WORDING", f"{name} R, P or S?")))
        for name in ("Play", "Pick")
    ]
    assert main(["run", *paths, "--root", str(tmp_path), "--model", "m", "--base-url", server.url]) == 1
    assert "$1.20" in capsys.readouterr().err and server.count == 0


@pytest.mark.parametrize(("more", "asked"), [([], True), (["--budget", "1"], False)])
@pytest.mark.slow
def test_much_play_at_an_unknown_price_is_asked_about_once(server, tmp_path, monkeypatch, capsys, more, asked):
    monkeypatch.setattr("llmgames.playing.budget._person_at_terminal", lambda: True)
    monkeypatch.setattr("sys.stdin", io.StringIO("yes\n"))
    server.script = lambda request: failure(404)  # which ends play as soon as it begins
    design = STUDY + 'design = [lg.Experiment("pd", [study.model] * 2, "PD1", matches=600)]'
    path = write_notebook(tmp_path / "own.ipynb", PARAMETERS, design, "study.play(design)")
    assert main(["run", str(path), "--root", str(tmp_path), "--model", "m", "--base-url", server.url, *more]) == 1
    assert (capsys.readouterr().err.count("[y/N]"), server.count > 0) == (asked, True)


@pytest.mark.slow
def test_notebook_05_refuses_a_misspelt_line_that_would_invert_its_result(study, capsys):
    path = study / "notebooks/05_your_own_data.ipynb"
    path.write_text(path.read_text("utf-8").replace("labels = None", "lables = {'C': 'D', 'D': 'C'}"), "utf-8")
    (study / "play.csv").write_text("round,move1,move2\n1,C,C\n")
    assert main(["run", "05", "--offline", "-p", "file", "play.csv", "-p", "game", "pd"]) == 1
    assert "Unknown parameter 'lables'. Did you mean 'labels'?" in capsys.readouterr().err


@pytest.mark.slow
def test_an_accepted_estimate_approves_no_play_that_it_did_not_count(server, tmp_path):
    design = STUDY + 'design = [lg.Experiment("pd", [study.model] * 2, "PD1")]'
    more = 'lg.play("rps", [study.model] * 2, "P1", matches=600)'
    write_notebook(tmp_path / "own.ipynb", PARAMETERS, design, "study.play(design)", more)
    result = llmgames("run", "own.ipynb", "--model", "m", "--base-url", server.url, cwd=tmp_path, succeeds=False)
    assert "unknown cost" in result.stderr and server.count == 2


@pytest.mark.slow
def test_the_command_itself_does_not_wait_for_pandas():
    code = "import sys, llmgames.cli, llmgames.reports.run; assert 'pandas' not in sys.modules"
    subprocess.run([sys.executable, "-c", code], check=True)
