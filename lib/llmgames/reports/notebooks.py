"""Finding notebooks, and learning what they would play without running them whole."""

import json
import shutil
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from llmgames.errors import StudyError, unknown
from llmgames.experiments.experiment import Experiment, as_design
from llmgames.reports.parameters import assigned_names, without_magics
from llmgames.reports.study import Study
from llmgames.storage.store import find_root, writing_to

PAPER_NOTEBOOKS = ("01_one_shot_rps", "02_repeated_rps", "03_long_rps", "04_prisoners_dilemma")
_STARTER_FILES = ("notebooks/*.ipynb", "data/README.md", "data/*.csv", "data/reference/*.parquet")


def _starter() -> Path:
    """The notebooks and recordings that came with the package: in the wheel, or else in the checkout."""
    package = Path(__file__).parents[1]
    return package / "starter" if (package / "starter").is_dir() else package.parents[1]


def init(folder: Path) -> tuple[int, int]:
    """Copy the notebooks and reference data into a folder. Returns how many files were copied, and left alone."""
    sources = [source for pattern in _STARTER_FILES for source in sorted(_starter().glob(pattern))]
    copied = 0
    for source in sources:
        target = folder / source.relative_to(_starter())
        if not target.exists():
            with writing_to(target):
                shutil.copyfile(source, target)
            copied += 1
    return copied, len(sources) - copied


def find(name: str, root: Path) -> Path:
    """A notebook by its path, its name, or its number."""
    if name.endswith(".ipynb") and Path(name).is_file():
        return Path(name)
    folders = [place / "notebooks" for place in (root, find_root(None))]
    known = next(({p.stem: p for p in sorted(f.glob("*.ipynb"))} for f in folders if f.is_dir()), None)
    if not known:
        raise StudyError("There are no notebooks here. Go to your study's folder, or make one with: llmgames init .")
    stem = name.removesuffix(".ipynb")
    matches = [other for other in known if stem == other or stem.zfill(2) == other.partition("_")[0]]
    if not matches:
        raise unknown("notebook", name, known)
    if len(matches) > 1:
        raise StudyError(f"{name} could be {' or '.join(matches)}. Give the whole name.")
    return known[matches[0]]


@dataclass(frozen=True)
class Plan:
    """A notebook with its parameters, checked. `study` and `design` are what its opening cells make of them."""

    path: Path
    parameters: dict[str, Any]
    study: Study | None
    design: list[Experiment]


def parameter_names(path: Path) -> list[str]:
    return [name for source, tags in _code(path) if "parameters" in tags for name in assigned_names(source)]


def plan(path: Path, chosen: Mapping[str, Any]) -> Plan:
    """Run the notebook's cells, in this process, down to the one tagged `design`. None of those plays."""
    cells, names = _code(path), parameter_names(path)
    last = max((index for index, (_, tags) in enumerate(cells) if {"design", "parameters"} & {*tags}), default=-1)
    variables: dict[str, Any] = {"__name__": "__main__"}
    parameters: dict[str, Any] = {}
    for source, tags in cells[: last + 1]:
        exec(compile(without_magics(source), path.name, "exec"), variables)
        if "parameters" in tags:
            variables |= {name: value for name, value in chosen.items() if name in names}
            parameters = {name: variables[name] for name in names if _is_json(variables[name])}
    design = variables.get("design")
    return Plan(path, parameters, variables.get("study"), as_design(design) if design else [])


def _code(path: Path) -> list[tuple[str, Sequence[str]]]:
    try:
        cells = [cell for cell in json.loads(path.read_bytes())["cells"] if cell["cell_type"] == "code"]
    except (ValueError, KeyError, TypeError):
        raise StudyError(f"{path} is not a notebook that can be read. Open and save it in JupyterLab.") from None
    tagged = [("".join(cell["source"]), cell["metadata"].get("tags", [])) for cell in cells]
    return [(source, tags) for source, tags in tagged if "injected-parameters" not in tags]


def _is_json(value: object) -> bool:
    try:
        json.dumps(value)
    except TypeError:
        return False
    return True
