"""Which of a kernel's variables were computed from which study, so that an earlier run's results are never exported.

Cells can be run in any order, so after each one we note what it read and what it set.
"""

import ast
import dis
import re
import sys
import uuid
from collections.abc import Iterator, Mapping
from difflib import get_close_matches
from types import CodeType, FunctionType, ModuleType
from typing import Any

from llmgames.errors import StudyError, unknown
from llmgames.reports.parameters import INJECTED, SETTINGS, Parameters, assignments

_AGAIN = "Run the cells again in order, from the one that makes the study."
_LOADS = ("LOAD_NAME", "LOAD_GLOBAL")
_WRAPPERS = re.compile(r"^\s*%%(time|capture)\b.*|%time +")  # magics that run the code inside them


class Lineage:
    """One for each kernel."""

    def __init__(self, shell: Any) -> None:
        self._shell, self._variables = shell, shell.user_ns
        self._name = uuid.uuid4().hex
        self._before = dict(self._variables)
        self._sources: dict[str, set[Parameters]] = {}
        self._latest: Parameters | None = None
        self._made: set[Parameters] = set()  # in the running cell
        self._inputs: dict[str, Any] = {}  # what the latest study's cell took from those above, such as a game
        shell.events.register("post_run_cell", self._note_cell)

    def begin(self, study: Parameters) -> None:
        self._latest, self._made, self._inputs = study, {study}, {}

    def _note_cell(self, result: Any) -> None:
        if not (result and result.info.store_history):
            return
        read, stored = self._names_in_cell()
        if self._made:
            taken = {name: self._variables.get(name) for name in read}
            self._inputs = {name: value for name, value in taken.items() if value is not None and not callable(value)}
        sources = self._made | {study for name in read for study in self._sources.get(name, ())}
        for name in stored & self._variables.keys():
            value = self._variables[name]
            if result.success or value is not self._before.get(name):  # a cell that failed set only some
                # A size worked out beside the study, as by `study.count`, serves the next study as well.
                size = isinstance(value, int) and any(name not in study._read for study in self._made)
                self._sources[name] = set() if size or callable(value) or isinstance(value, ModuleType) else sources
        self._before, self._made = dict(self._variables), set()

    def _names_in_cell(self) -> tuple[list[str], set[str]]:
        """The variables that the running cell takes from earlier cells, and those that it sets."""
        source = self._shell.transform_cell(_WRAPPERS.sub("", self._shell.history_manager.input_hist_raw[-1]))
        try:
            code = compile(source, "cell", "exec", ast.PyCF_ALLOW_TOP_LEVEL_AWAIT)
        except SyntaxError:
            return [], set()
        read, stored = [], set()
        for step in self._steps(code, followed=set()):
            if step.opname in ("STORE_NAME", "STORE_GLOBAL"):
                stored.add(step.argval)
            elif step.opname in _LOADS and step.argval not in stored:
                read.append(step.argval)
        return read, stored

    def _steps(self, code: CodeType, followed: set[FunctionType]) -> Iterator[dis.Instruction]:
        """The instructions in order, with those of comprehensions and of the notebook's functions that they name."""
        for step in dis.get_instructions(code):
            yield step
            named = self._variables.get(step.argval) if step.opname in _LOADS else None
            if isinstance(step.argval, CodeType) and step.argval.co_name.startswith("<"):
                yield from self._steps(step.argval, followed)
            elif isinstance(named, FunctionType) and named.__globals__ is self._variables and named not in followed:
                followed.add(named)
                yield from self._steps(named.__code__, followed)

    def parameter_names(self) -> list[str]:
        """Those that the parameters cell sets, with any that papermill added."""
        cells = [cell for cell in self._variables["In"] if _is_parameters(cell) or cell.startswith(INJECTED)]
        return [name for cell in cells for name in assignments(cell) if not self.is_result(name)]

    def is_result(self, name: str) -> bool:
        return bool(self._sources.get(name))

    def results_among_settings(self) -> list[str]:
        """Those that only happen to have a setting's name, as a figure's `label` may. Says which are in doubt."""
        stored, cells = self._names_in_cell()[1], _since_parameters(self._variables)
        earlier = [name for name in SETTINGS if name in self._variables and name not in stored]
        for name in earlier:
            if self.is_result(name):
                print(f"{name} came from a cell that uses results, so it is not taken as a setting.", file=sys.stderr)
            elif cells and not cells[0].startswith(INJECTED) and all(name not in assignments(c) for c in cells):
                print(
                    f"{name} is left from an earlier cell, and counts as a setting until: del {name}", file=sys.stderr
                )
        return [name for name in earlier if self.is_result(name)]

    def name_of_run(self) -> str:
        """Each study is a run of its own, except under papermill, where a notebook that makes two means to."""
        cells = self._variables["In"]
        straight_through = any(cell.startswith(INJECTED) for cell in cells) and len({*cells}) == len(cells)
        return self._name if straight_through else uuid.uuid4().hex

    def require_fresh(self, study: Parameters) -> None:
        """Refuse a study whose parameters have changed, and a cell that uses what a replaced study gave."""
        read, stored = self._names_in_cell()
        for name, value in (self._inputs | study._read).items() if study is self._latest else ():
            now = self._variables.get(name)
            reused = self.is_result(name) or name in stored  # as the `prompt` of a loop over the results
            if not reused and now is not value and repr(now) != repr(value):
                raise StudyError(f"{name} has changed since the study was made. {_AGAIN}")
        held = [value for name, value in self._variables.items() if not name.startswith("_")]
        current = {study, *(value for value in held if isinstance(value, Parameters))}
        for name in read:
            if not self._sources.get(name, set()) <= current and not isinstance(self._variables.get(name), Parameters):
                raise StudyError(f"{name} is left from an earlier run, with a study since replaced. {_AGAIN}")


def _is_parameters(cell: str) -> bool:
    return bool(re.search(r"^(model|seed) = ", cell, re.MULTILINE))


def _since_parameters(variables: Mapping[str, Any]) -> list[str]:
    """The parameters cell as it was last run, and the cells that have run since."""
    cells = variables.get("In", [])
    places = [place for place, cell in enumerate(cells) if _is_parameters(cell)]
    return cells[places[-1] :] if places else []


def refuse_unused(variables: Mapping[str, Any], known: Mapping[str, Any]) -> None:
    """In JupyterLab, a misspelt name in the parameters cell leaves the right one at its default or its last value."""
    parameters, *later = _since_parameters(variables) or [""]
    used = {*re.findall(r"\w+", "\n".join(later)), *known}
    for name in assignments(parameters) if later else ():
        if not {name, name.removesuffix("s")} & used and get_close_matches(name, known, cutoff=0.8):
            raise unknown("parameter", name, known)
