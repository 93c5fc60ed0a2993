"""Running the command as a user does, and reading what it wrote."""

import json
import shutil
import subprocess
import sys
from pathlib import Path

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


def contents(folder, pattern="*"):
    return {path.relative_to(folder): path.read_bytes() for path in folder.rglob(pattern) if path.is_file()}


def error_outputs(notebook):
    cells = json.loads(notebook.read_bytes())["cells"]
    return [output for cell in cells for output in cell.get("outputs", []) if output["output_type"] == "error"]
