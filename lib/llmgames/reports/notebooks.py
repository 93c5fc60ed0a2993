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

OF_PAPER = ("01_one_shot_rps", "02_repeated_rps", "03_long_rps", "04_prisoners_dilemma")
_STARTER_FILES = ("notebooks/*.ipynb", "data/README.md", "data/*.csv", "data/*.json", "data/reference/*.parquet")
_OF_COMMAND = ("root", "offline", "budget")  # they hold whether or not a notebook lists them


def starter() -> Path:
    """The folder of the notebooks and recordings that came with the package: in the wheel, or else the checkout."""
    package = Path(__file__).parents[1]
    return package / "starter" if (package / "starter").is_dir() else package.parents[1]


def init(folder: Path) -> tuple[int, int]:
    """Copy the notebooks and reference data into a folder. Returns how many files were copied, and left alone."""
    sources = [source for pattern in _STARTER_FILES for source in sorted(starter().glob(pattern))]
    copied = 0
    for source in sources:
        target = folder / source.relative_to(starter())
        if not target.exists():
            with writing_to(target):
                shutil.copyfile(source, target)
            copied += 1
    return copied, len(sources) - copied


def known(root: Path) -> dict[str, Path]:
    """The study's notebooks by name, or else those of the study that the user is in."""
    for folder in root / "notebooks", working_root() / "notebooks":
        if folder.is_dir():
            return {path.stem: path for path in sorted(folder.glob("*.ipynb"))}
    return {}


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


def tagged(cell: Any, tag: str) -> bool:
    return tag in cell.metadata.get("tags", [])


class Notebook:
    """A notebook's cells, and those of the `chosen` parameters that it takes."""

    def __init__(self, path: Path, chosen: Mapping[str, Any]) -> None:
        self.name = path.stem
        try:
            self.document = nbformat.read(path, as_version=4)
            cells = [cell for cell in self.document.cells if not tagged(cell, "injected-parameters")]
        except (OSError, ValueError, AttributeError, nbformat.ValidationError):
            raise StudyError(f"{path} is not a notebook that can be read. Open and save it in JupyterLab.") from None
        self.document.cells = cells
        listing = [place for place, cell in enumerate(cells) if tagged(cell, "parameters")]
        self._defaults = {name: value for place in listing for name, value in assignments(cells[place].source).items()}
        has_study = any("Study(" in cell.source for cell in cells)
        self.parameter_names = list(dict.fromkeys([*self._defaults, *(SETTINGS if listing and has_study else ())]))
        self.chosen = {name: value for name, value in chosen.items() if name in self.parameter_names}
        self._injected = nbformat.v4.new_code_cell(metadata={"tags": ["injected-parameters"]})
        if listing:
            cells.insert(listing[-1] + 1, self._injected)
        if self.document.nbformat_minor < 5:  # whose cells have no ids
            del self._injected["id"]

    def inject(self, parameters: Mapping[str, Any]) -> None:
        """Set some parameters in a cell below the defaults, as papermill does."""
        lines = [f"{name} = {value!r}\n" for name, value in parameters.items() if name in self.parameter_names]
        self._injected.source = INJECTED + "".join(lines)

    def cells_to_design(self) -> list[Any]:
        """The cells down to the last one that is tagged `design`."""
        cells = self.document.cells
        return cells[: max((place + 1 for place, cell in enumerate(cells) if tagged(cell, "design")), default=0)]

    def recorded(self, read: Mapping[str, Any]) -> dict[str, Any]:
        """The parameters that a report keeps. A computed one may be a key, so it is kept only if a study `read` it."""
        values = dict(read)
        for name, expression in self._defaults.items():
            with suppress(ValueError, TypeError):
                if survives_json(default := ast.literal_eval(expression)):
                    values[name] = default
        values = {name: values[name] for name in self._defaults if name in values} | self.chosen
        return {name: value for name, value in values.items() if name not in ("root", "out")}  # one computer's


def with_parameters(paths: Sequence[Path], chosen: Mapping[str, Any]) -> list[Notebook]:
    """Each notebook with those of the chosen parameters that it has. A parameter that none has is refused."""
    notebooks = [Notebook(path, chosen) for path in dict.fromkeys(paths)]
    names = dict.fromkeys(name for notebook in notebooks for name in notebook.parameter_names)
    for name in chosen:
        if name not in names and name not in _OF_COMMAND:
            raise unknown("parameter", name, names)
    pages = ["index", *(notebook.name for notebook in notebooks)]
    for name in pages:
        if pages.count(name) > 1:
            raise StudyError(f"Two pages of the report would be called {name}.html. Rename a notebook.")
    return notebooks
