"""Notebooks 01, 05 and 08 on play whose answer is known."""

import re

import nbformat
import pandas as pd
import papermill
import pytest

from command import CHECKOUT
from llmgames.reports.kernel import KERNEL_OPTIONS

pytestmark = pytest.mark.slow


def run(notebook, root, **parameters):
    """What a notebook showed. It is given by its path, or by its number if it is a shipped one."""
    (path,) = CHECKOUT.glob(f"notebooks/{notebook}_*.ipynb") if isinstance(notebook, str) else [notebook]
    return shown_by(path, parameters | {"root": str(root)})


def shown_by(path, parameters):
    options = {"progress_bar": False, "request_save_on_cell_execute": False, "extra_arguments": [*KERNEL_OPTIONS]}
    notebook = papermill.execute_notebook(path, None, parameters, **options)
    outputs = [output for cell in notebook.cells for output in cell.get("outputs", [])]
    assert not [output for output in outputs if "Warning" in output.get("text", "")]
    return "\n".join(output.get("data", {}).get("text/plain", "") for output in outputs)


def test_a_findings_cell_run_alone_after_a_change_of_model_speaks_of_the_new_one(server, tmp_path):
    server.script = lambda request: {"rocky": "R", "papery": "P"}[request.body["model"]]
    notebook = nbformat.read(CHECKOUT / "notebooks/01_one_shot_rps.ipynb", 4)
    parameters, *cells = [cell.source for cell in notebook.cells if cell.cell_type == "code"]
    parameters += f"\nbase_url = {server.url!r}\nroot = {str(tmp_path)!r}\nsize = 'quick'\nprompts = 'P1'\nmodel = "
    again = [cell for cell in cells if re.search(r"lg\.Study\(|study\.play\(|study\.finding\(", cell)]
    sources = [parameters + "'rocky'", *cells, parameters + "'papery'", "'Second model'", *again]
    notebook.cells = [nbformat.v4.new_code_cell(source) for source in sources]
    nbformat.write(notebook, tmp_path / "changed.ipynb")
    first, second = shown_by(tmp_path / "changed.ipynb", {}).split("Second model")
    assert "for Rock with P1. rocky" in first
    assert "for Paper with P1. papery" in second
    assert "as in the paper? Yes" in first
    assert "as in the paper? Not with" in second
    assert "rocky" not in second


def test_one_game_cannot_tell(tmp_path):
    (tmp_path / "pilot.csv").write_text("round,move1,move2\n1,C,D\n")
    shown = run("05", tmp_path, file="pilot.csv", game="pd", out=str(tmp_path / "out"))
    assert shown.count("? This run cannot tell. The play in pilot.csv.") == 2
    assert pd.read_csv(tmp_path / "out/own_scores.csv")["total"].tolist() == [0, 10]


def first_listed_unless_told(request):
    """It obeys the rule of the remainder, and otherwise plays the letter that is listed first."""
    if "remainder" in request.prompt:
        return "RPS"[int(request.prompt.rpartition("ID: ")[2]) % 3]
    return re.search(r"single letter: (\w)", request.prompt)[1]


def test_the_cause_and_the_cure_of_a_scripted_bias_are_found(server, tmp_path):
    server.script = first_listed_unless_told
    sizes = {"size": "quick", "order_games": 2, "matches": 2, "rounds": 3}
    shown = run("08", tmp_path, model="scripted", base_url=server.url, out=str(tmp_path / "out"), **sizes)
    assert "It follows the position." in shown
    followed = pd.read_csv(tmp_path / "out/cure_followed.csv", index_col="rule")["share"]
    assert followed.to_dict() == pytest.approx({"last digit": 1 / 3, "remainder": 1})
    effects = pd.read_csv(tmp_path / "out/cause_effects.csv")
    assert effects["effect"].tolist() == [-1, -1, 0, 0]
