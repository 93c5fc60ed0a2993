"""The command reads a design as the kernel will, so that what is priced is what is played."""

import sys
from pathlib import Path

import pytest

import llmgames as lg
from command import contents, llmgames, write_notebook
from llmgames.cli import main
from llmgames.reports.notebooks import plan
from llmgames.reports.outputs import read_manifest

PARAMETERS = '''model = base_url = root = out = None
pays = {1: "one dollar"}
order = ("C", "D")
rules = """A Dilemma: C or D.
% of the pot is not known.
!Answer with one letter."""
'''
DESIGN = """%matplotlib inline
import llmgames as lg
from wording import ENDING
study = lg.Study(globals())
folder = %pwd
display(rules)
design = [lg.Experiment("pd", [study.model] * 2, f"{rules} {pays} {order} {ENDING}", matches=2)]
"""


@pytest.mark.slow
def test_the_kernel_plays_what_the_command_planned(server, tmp_path):
    write_notebook(tmp_path / "notebooks/10.ipynb", PARAMETERS, DESIGN, "study.play(design)")
    (tmp_path / "wording.py").write_text("ENDING = 'Go.'")
    llmgames("run", "10", "--model", "m", "--base-url", server.url, cwd=tmp_path)
    assert server.count == 4
    expected = "\n% of the pot is not known.\n!Answer with one letter. {1: 'one dollar'} ('C', 'D') Go."
    assert expected in server.requests[0].prompt


@pytest.mark.slow
def test_a_design_that_comes_out_differently_each_time_is_not_paid_for_twice(server, tmp_path):
    design = DESIGN.replace("from wording import ENDING", "import os; ENDING = os.getpid()")
    write_notebook(tmp_path / "notebooks/10.ipynb", PARAMETERS, design, "study.play(design)")
    result = llmgames("run", "10", "--model", "m", "--base-url", server.url, cwd=tmp_path, succeeds=False)
    assert "came out differently" in result.stderr
    assert server.count == 4


def test_planning_leaves_this_process_as_it_was(tmp_path, capsys):
    from IPython import get_ipython

    before = (sys.modules["__main__"], sys.excepthook, list(sys.path), Path.cwd(), get_ipython())
    planned = plan(write_notebook(tmp_path / "n.ipynb", "x = 1", "%%time\n%cd ..\nprint(x)"), {"x": "2"})
    assert planned.parameters == {"x": "2"}
    assert (sys.modules["__main__"], sys.excepthook, sys.path, Path.cwd(), get_ipython()) == before
    assert capsys.readouterr().out == ""


@pytest.mark.parametrize(("code", "cause"), [("nowhere", "NameError"), ("if", "SyntaxError"), ("%nope", "UsageError")])
def test_a_fault_in_a_design_cell_is_named(tmp_path, code, cause):
    with pytest.raises(lg.StudyError, match=f"n failed in cell 2. {cause}"):
        plan(write_notebook(tmp_path / "n.ipynb", "x = 1", code), {})


@pytest.mark.parametrize(
    ("code", "warned"),
    [("study = lg.Study(globals()); design = []", False), ("study = lg.Study(globals())", True), ("study = 'A'", True)],
)
def test_only_a_notebook_that_may_play_unpriced_is_pointed_out(tmp_path, capsys, code, warned):
    path = write_notebook(tmp_path / "own.ipynb", "model = 'ollama:m'", f"import llmgames as lg\n{code}")
    assert main(["run", str(path), "--root", str(tmp_path), "--estimate"]) == 0
    assert ("is not counted" in capsys.readouterr().out) == warned


@pytest.mark.slow
def test_a_key_that_the_parameters_cell_looks_up_reaches_no_file(tmp_path, monkeypatch):
    monkeypatch.setenv("MY_KEY", "sk-secret")
    monkeypatch.setenv("MY_MODEL", "ollama:m")
    parameters = "import os\nmodel = os.environ['MY_MODEL']\nkey = os.environ['MY_KEY']\nmost = 3\nroot = out = None"
    design = "import llmgames as lg\nstudy = lg.Study(globals())\ndesign = []"
    path = write_notebook(tmp_path / "own.ipynb", parameters, design, "assert len(key) == 9")
    llmgames("run", path, "--root", tmp_path, cwd=tmp_path)
    assert not [name for name, content in contents(tmp_path / "reports").items() if b"sk-secret" in content]
    assert read_manifest(tmp_path / "reports")["notebooks"] == {"own": {"model": "ollama:m", "most": 3}}


def test_a_notebook_may_not_take_the_first_pages_name(tmp_path, capsys):
    path = write_notebook(tmp_path / "index.ipynb", "x = 1", "")
    assert main(["run", str(path), "--root", str(tmp_path)]) == 1
    assert "Rename the notebook" in capsys.readouterr().err


def test_a_reworded_namesake_in_another_notebook_is_estimated_and_needs_its_own_budget(server, tmp_path, capsys):
    design = """import llmgames as lg
study = lg.Study(globals())
def game(match):
    yield match.seats[0].ask("move", "WORDING", "rps")
design = [lg.Experiment(game, [study.model], matches=60)]"""
    parameters = "model = base_url = root = out = None\nprice = {'input': 0, 'output': 5000}"
    paths = [
        str(write_notebook(tmp_path / f"{name}.ipynb", parameters, design.replace("WORDING", f"{name} R, P or S?")))
        for name in ("Play", "Pick")
    ]
    command = ["run", *paths, "--root", str(tmp_path), "--model", "m", "--base-url", server.url]
    assert main([*command, "--estimate"]) == 0
    assert "To play: 120 requests" in capsys.readouterr().out
    assert main(command) == 1
    assert "$1.20" in capsys.readouterr().err and server.count == 0
