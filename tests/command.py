"""Running the command as a user does, and reading what it wrote."""

import json
import shutil
import subprocess
from pathlib import Path
from tempfile import NamedTemporaryFile

import nbformat
import pytest
from nbformat.v4 import new_code_cell, new_notebook

from processes import start

CHECKOUT = Path(__file__).parents[1]
_COMMAND = """import os, sys
os.chdir(sys.argv.pop(1))
for number in 1, 2:  # more than a pipe holds
    os.dup2(os.open(sys.argv.pop(1), os.O_WRONLY), number)
import llmgames.__main__"""


def llmgames(*arguments, cwd, succeeds=True):
    with NamedTemporaryFile("r", encoding="utf-8") as out, NamedTemporaryFile("r", encoding="utf-8") as err:
        with start(_COMMAND, Path(cwd).resolve(), out.name, err.name, *arguments) as process:
            process.communicate()
        result = subprocess.CompletedProcess(arguments, process.returncode, out.read(), err.read())
    assert (result.returncode == 0) == succeeds, result.stderr
    return result


def empty_study(folder):
    """The notebooks, and no recording."""
    shutil.copytree(CHECKOUT / "notebooks", folder / "notebooks")
    return folder


def write_notebook(path, parameters, design, *cells):
    tagged = [
        new_code_cell(code, metadata={"tags": [tag]}) for tag, code in (("parameters", parameters), ("design", design))
    ]
    path.parent.mkdir(parents=True, exist_ok=True)
    nbformat.write(new_notebook(cells=[*tagged, *map(new_code_cell, cells)]), path)
    return path


def tiny_study(folder):
    """A user's own notebook, `10_tiny`, which plays 120 draws and takes little time to run."""
    names = ["model", "base_url", "temperature", "seed", "budget", "root", "out", "label", "price", "api_key_env"]
    parameters = "".join(f"{name} = None\n" for name in names)
    design = """
import llmgames as lg
study = lg.Study(globals())
design = [lg.Experiment("pd", [study.model] * 2, "PD1", rounds=6, matches=10, seed=study.seed)]
"""
    table = 'study.table("moves", study.play(design), "Every move.")'
    write_notebook(folder / "notebooks/10_tiny.ipynb", parameters + "concurrency = 2\n%colors nocolor", design, table)
    return folder


def contents(folder, pattern="*"):
    return {path.relative_to(folder): path.read_bytes() for path in folder.rglob(pattern) if path.is_file()}


def error_outputs(notebook):
    cells = json.loads(notebook.read_bytes())["cells"]
    return [output for cell in cells for output in cell.get("outputs", []) if output["output_type"] == "error"]


def typeset(folder, lines):
    """Run LaTeX on an article of these lines, and return its complaints of things that do not fit."""
    program = shutil.which("pdflatex") or pytest.skip("needs pdflatex on PATH")
    preamble = r"\documentclass{article}\usepackage{booktabs,graphicx,longtable}\begin{document}"
    article = [preamble, *lines, r"\end{document}"]
    (folder / "article.tex").write_text("\n".join(article))
    command = [program, "-interaction=nonstopmode", "-halt-on-error", "-draftmode", "article.tex"]
    result = subprocess.run(command, cwd=folder, capture_output=True, encoding="latin-1", timeout=120)
    assert result.returncode == 0, result.stdout[-1000:]
    return [line for line in result.stdout.splitlines() if "Overfull" in line or "too large" in line]
