"""Finding a study's notebooks, and giving them their parameters."""

import ast
import shutil
from collections.abc import Mapping, Sequence
from contextlib import suppress
from pathlib import Path
from typing import Any

import nbformat

from llmgames.errors import StudyError, unknown
from llmgames.store import working_root, writing_to
from llmgames.study.parameters import INJECTED, SETTINGS, assignments, survives_json

PAPER_NOTEBOOKS = ("01_one_shot_rps", "02_repeated_rps", "03_long_rps", "04_prisoners_dilemma")
_STARTER_FILES = ("notebooks/*.ipynb", "data/README.md", "data/*.csv", "data/*.json", "data/reference/*.parquet")
_COMMAND_PARAMETERS = ("root", "offline", "budget")  # they hold whether or not a notebook lists them


def starter_folder() -> Path:
    """Find the notebooks and recordings that came with the package: in the wheel, or else in the checkout."""
    package = Path(__file__).parents[1]
    return package / "starter" if (package / "starter").is_dir() else package.parents[1]


def init(folder: Path) -> tuple[int, int]:
    """Copy the notebooks and reference data into a folder. Returns how many files were copied, and left alone."""
    sources = [source for pattern in _STARTER_FILES for source in sorted(starter_folder().glob(pattern))]
    copied = 0
    for source in sources:
        target = folder / source.relative_to(starter_folder())
        if not target.exists():
            with writing_to(target):
                shutil.copyfile(source, target)
            copied += 1
    return copied, len(sources) - copied


def in_study(root: Path) -> dict[str, Path]:
    """List by name the notebooks under `root`, or else those of the study that the user is in."""
    for folder in root / "notebooks", working_root() / "notebooks":
        if folder.is_dir():
            return {path.stem: path for path in sorted(folder.glob("*.ipynb"))}
    return {}


def find(name: str, root: Path) -> Path:
    """Find a notebook by its path, its name, or its number."""
    if name.endswith(".ipynb") and Path(name).is_file():
        return Path(name).resolve()
    paths = in_study(root)
    if not paths:
        raise StudyError("There are no notebooks here. Go to your study's folder, or make one with: llmgames init .")
    stem = name.removesuffix(".ipynb")
    number = stem.zfill(2)
    matches = [other for other in paths if other == stem or other.partition("_")[0] == number]
    if not matches:
        raise unknown("notebook", name, paths)
    if len(matches) > 1:
        raise StudyError(f"{name} could be {' or '.join(matches)}. Give the whole name.")
    return paths[matches[0]]


def load(paths: Sequence[Path], chosen: Mapping[str, Any]) -> list["Notebook"]:
    """Read some notebooks, each with those of the `chosen` parameters that it has. One that none has is refused."""
    notebooks = [Notebook(path, chosen) for path in dict.fromkeys(paths)]
    known = [name for notebook in notebooks for name in notebook.parameter_names]
    for name in chosen:
        if name not in known and name not in _COMMAND_PARAMETERS:
            raise unknown("parameter", name, known)
    pages = ["index", *(notebook.name for notebook in notebooks)]
    for name in pages:
        if pages.count(name) > 1:
            raise StudyError(f"Two pages of the report would be called {name}.html. Rename a notebook.")
    return notebooks


def has_tag(cell: Any, tag: str) -> bool:
    return tag in cell.metadata.get("tags", [])


class Notebook:
    """A notebook's `document`, the `parameter_names` that it takes, and the values that were `chosen` for those."""

    def __init__(self, path: Path, chosen: Mapping[str, Any]) -> None:
        self.name = path.stem
        try:
            self.document = nbformat.read(path, as_version=4)
            cells = [cell for cell in self.document.cells if not has_tag(cell, "injected-parameters")]
        except (OSError, ValueError, AttributeError, nbformat.ValidationError):
            raise StudyError(f"{path} is not a notebook that can be read. Open and save it in JupyterLab.") from None
        self.document.cells = cells

        self._defaults = {}
        for cell in cells:
            if has_tag(cell, "parameters"):
                self._defaults.update(assignments(cell.source))
        below_parameters = self._index_below("parameters")
        takes_settings = below_parameters and any("Study(" in cell.source for cell in cells)
        self.parameter_names = list(dict.fromkeys([*self._defaults, *(SETTINGS if takes_settings else ())]))
        self.chosen = {name: value for name, value in chosen.items() if name in self.parameter_names}

        self._injected = nbformat.v4.new_code_cell(metadata={"tags": ["injected-parameters"]})
        if self.document.nbformat_minor < 5:  # whose cells have no ids
            del self._injected["id"]
        if below_parameters:
            cells.insert(below_parameters, self._injected)

    def inject(self, parameters: Mapping[str, Any]) -> None:
        """Set some parameters in a cell below the defaults, as papermill does."""
        lines = [f"{name} = {value!r}\n" for name, value in parameters.items() if name in self.parameter_names]
        self._injected.source = INJECTED + "".join(lines)

    def cells_to_design(self) -> list[Any]:
        """Return the cells down to the last one that is tagged `design`."""
        return self.document.cells[: self._index_below("design")]

    def parameters_to_record(self, values_read: Mapping[str, Any]) -> dict[str, Any]:
        """Return the parameters that a report keeps: the defaults, and over them what was chosen.

        A default that is computed may be an API key, so it is kept only if it is among the values that a study read.
        """
        values = dict(values_read)
        for name, expression in self._defaults.items():
            with suppress(ValueError, TypeError):  # it is computed
                default = ast.literal_eval(expression)
                if survives_json(default):
                    values[name] = default
        values = {name: values[name] for name in self._defaults if name in values} | self.chosen
        return {name: value for name, value in values.items() if name not in ("root", "out")}  # one computer's paths

    def _index_below(self, tag: str) -> int:
        """Return the index after the last cell with a tag, or 0 if no cell has it."""
        return max((number for number, cell in enumerate(self.document.cells, 1) if has_tag(cell, tag)), default=0)
