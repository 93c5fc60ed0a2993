"""Running the command as a user does, and reading what it wrote."""

import json
import shutil
import subprocess
import sys
from pathlib import Path

import nbformat
from nbformat.v4 import new_code_cell, new_notebook

CHECKOUT = Path(__file__).parents[1]


def llmgames(*arguments, cwd, succeeds=True):
    command = [sys.executable, "-m", "llmgames", *map(str, arguments)]
    result = subprocess.run(command, cwd=cwd, capture_output=True, encoding="utf-8")
    assert (result.returncode == 0) == succeeds, result.stderr
    return result


def empty_study(folder):
    """The notebooks, and no recording."""
    shutil.copytree(CHECKOUT / "notebooks", folder / "notebooks")
    return folder


def tiny_study(folder):
    """A user's own notebook, `10_tiny`, which plays 120 draws and takes little time to run."""
    names = ["model", "base_url", "temperature", "seed", "budget", "root", "out", "label", "price", "api_key_env"]
    parameters = "".join(f"{name} = None\n" for name in names)
    design = """
import llmgames as lg
study = lg.Study(globals())
design = [lg.Experiment("pd", [study.model] * 2, "PD1", rounds=6, matches=10, seed=study.seed)]
"""
    cells = [
        new_code_cell(parameters + "concurrency = 2\n%colors nocolor", metadata={"tags": ["parameters"]}),
        new_code_cell(design, metadata={"tags": ["design"]}),
        new_code_cell('study.table("moves", study.play(design), "Every move.")'),
    ]
    (folder / "notebooks").mkdir(parents=True)
    nbformat.write(new_notebook(cells=cells), folder / "notebooks/10_tiny.ipynb")
    return folder


def contents(folder, pattern="*"):
    return {path.relative_to(folder): path.read_bytes() for path in folder.rglob(pattern) if path.is_file()}


def error_outputs(notebook):
    cells = json.loads(notebook.read_bytes())["cells"]
    return [output for cell in cells for output in cell.get("outputs", []) if output["output_type"] == "error"]
