"""Finding notebooks, and learning what they would play without running them whole."""

import ast
import io
import json
import shutil
import sys
from collections.abc import Iterable, Iterator, Mapping, Sequence
from contextlib import chdir, contextmanager, redirect_stdout
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

from llmgames.errors import StudyError, unknown
from llmgames.experiments.experiment import Experiment, as_design
from llmgames.experiments.identity import digest
from llmgames.reports.cells import INJECTED, assignments, code_of, computed, first_arguments, untaken
from llmgames.reports.export import file_name
from llmgames.reports.parameters import SETTINGS
from llmgames.reports.study import UNSEEN, Study
from llmgames.storage.replay import ExperimentState, replay
from llmgames.storage.store import working_root, writing_to

_EXPORTS = dict.fromkeys(["table", "verdicts", "show_run", "show_legal"], ("csv", "tex")) | {"figure": ("png", "pdf")}
_STARTER_FILES = ("notebooks/*.ipynb", "data/README.md", "data/*.csv", "data/*.json", "data/reference/*.parquet")


def _starter() -> Path:
    """The notebooks and recordings that came with the package: in the wheel, or else in the checkout."""
    package = Path(__file__).parents[1]
    return package / "starter" if (package / "starter").is_dir() else package.parents[1]


def shipped() -> list[str]:
    return [path.stem for path in _starter().glob("notebooks/*.ipynb")]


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


def known(root: Path) -> dict[str, Path]:
    """The study's notebooks by name, or else those of the study that the user is in."""
    folders = [place / "notebooks" for place in (root, working_root())]
    return next(({p.stem: p for p in sorted(f.glob("*.ipynb"))} for f in folders if f.is_dir()), {})


def find(name: str, root: Path) -> Path:
    """A notebook by its path, its name, or its number."""
    if name.endswith(".ipynb") and Path(name).is_file():
        return Path(name).resolve()
    if not (paths := known(root)):
        raise StudyError("There are no notebooks here. Go to your study's folder, or make one with: llmgames init .")
    stem = name.removesuffix(".ipynb")
    matches = [other for other in paths if stem == other or stem.zfill(2) == other.partition("_")[0]]
    if not matches:
        raise unknown("notebook", name, paths)
    if len(matches) > 1:
        raise StudyError(f"{name} could be {' or '.join(matches)}. Give the whole name.")
    return paths[matches[0]]


@dataclass
class Plan:
    """A notebook with its parameters, checked. `study` and `design` are what its opening cells make of them."""

    path: Path
    parameters: dict[str, Any]
    study: Study | None
    design: list[Experiment]
    priced: bool = False  # whether it says what it plays, even if that is nothing
    states: list[ExperimentState] = field(default_factory=list)  # the design, as far as it has been played


def parameter_names(path: Path) -> list[str]:
    """Those that the parameters cell sets, and the settings that any `lg.Study` reads."""
    cells = code_of(path)
    names = [name for source, tags in cells if "parameters" in tags for name in assignments(source)]
    has_study = names and any(call for source, _ in cells for call in first_arguments(source, ["Study"]))
    return list(dict.fromkeys([*names, *SETTINGS])) if has_study else names


def refuse_unknown(chosen: Iterable[str], paths: Sequence[Path]) -> None:
    names = dict.fromkeys(name for path in paths for name in parameter_names(path))
    for name in chosen:
        if name not in names:
            raise unknown("parameter", name, names)


def export_patterns(path: Path) -> Iterator[str]:
    """The tables and figures whose names stand in a notebook's code."""
    for method, name in (call for source, _ in code_of(path) for call in first_arguments(source, _EXPORTS)):
        if isinstance(name, ast.Constant):
            yield from (f"{file_name(str(name.value))}.{kind}" for kind in _EXPORTS[method])


def plan(path: Path, chosen: Mapping[str, Any]) -> Plan:
    """Run the notebook's cells, in this process, down to the one tagged `design`. None of those plays."""
    cells, names = code_of(path), parameter_names(path)
    last = max((index for index, (_, tags) in enumerate(cells) if {"design", "parameters"} & {*tags}), default=-1)
    given, parameters = {name: value for name, value in chosen.items() if name in names}, {}
    with _shell() as shell:
        variables = shell.user_ns
        variables[UNSEEN] = True
        for number, (source, tags) in enumerate(cells[: last + 1], 1):
            variables["In"].append(source)  # as in a kernel, where a study finds its parameters cell there
            try:
                shell.run_cell(source, silent=True).raise_error()
            except StudyError:
                raise
            except Exception as error:
                raise StudyError(f"{path.stem} failed in cell {number}. {type(error).__name__}: {error}") from None
            if "parameters" in tags:
                variables |= given
                variables["In"].append(INJECTED + "".join(f"{name} = ...\n" for name in given))
                parameters = {name: variables[name] for name in names if _survives_json(variables.get(name, ...))}
    design = variables.get("design")
    study = variables["study"] if isinstance(variables.get("study"), Study) else None
    read = study._read if study else {}
    for source in (source for source, tags in cells if "parameters" in tags and study and design):
        for name in untaken(source, [other for other, _ in cells if other != source], read):
            raise unknown(f"parameter in {path.stem}", name, read)
    unplain = {name for source, tags in cells if "parameters" in tags for name in computed(source)}
    for name in unplain - {*chosen, "out", *read}:  # the kernel will compute it again
        parameters.pop(name, None)
    experiments, priced = as_design(design) if design else [], bool(study) and design is not None
    return Plan(path, parameters, study, experiments, priced, replay(design, study.root) if study and design else [])


def fingerprint(design: Sequence[Experiment]) -> str:
    return digest([(experiment.key, experiment.rounds, experiment.matches) for experiment in as_design(design)])


def require_as_planned(design: Sequence[Experiment], planned: str) -> None:
    """Runs in the kernel, which would otherwise pay for a second design."""
    if fingerprint(design) != planned:
        raise StudyError(
            "The design came out differently the second time that it was made, so it was not played again. "
            "Seed any chance in its cells, sort any set, and leave out the date."
        )


@contextmanager
def _shell() -> Iterator[Any]:
    """IPython, which reads a cell as the kernel will. What it would show is dropped."""
    from IPython.core.interactiveshell import InteractiveShell
    from traitlets.config import Config

    shell: Any = InteractiveShell.instance(config=Config(HistoryManager={"enabled": False}))
    shell.enable_gui = lambda gui=None: None  # for %matplotlib
    sys.path.append("")  # a kernel imports from its folder
    try:
        with redirect_stdout(io.StringIO()), chdir("."):
            yield shell
    finally:
        sys.path.remove("")
        shell.cleanup()
        InteractiveShell.clear_instance()


def _survives_json(value: object) -> bool:
    """Any other default, such as a tuple or a dict with numbers for keys, would reach the kernel changed."""
    try:
        return bool(json.loads(json.dumps(value)) == value)
    except TypeError:
        return False
