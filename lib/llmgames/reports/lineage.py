"""Which of a kernel's variables were computed from which study, so that an earlier run's results are never exported.

Cells can be run in any order, so after each one we note what it read and what it set.
"""

import ast
import dis
import re
import sys
import uuid
from collections.abc import Iterable, Iterator, Mapping
from difflib import get_close_matches
from types import CodeType, ModuleType
from typing import Any

from llmgames.errors import StudyError, unknown
from llmgames.reports.parameters import INJECTED, Parameters, assigned_names

_AGAIN = "Run the cells again in order, from the one that makes the study."


class Lineage:
    """One for each kernel."""

    def __init__(self, shell: Any) -> None:
        self._variables = shell.user_ns
        self._name = uuid.uuid4().hex
        self._before = dict(self._variables)
        self._sources: dict[str, set[Parameters]] = {}
        self._latest: Parameters | None = None
        self._made: set[Parameters] = set()  # in the running cell
        self._inputs: dict[str, Any] = {}  # what the latest study's cell took from those above, such as a game
        shell.events.register("post_run_cell", self._note_cell)

    def begin(self, study: Parameters) -> None:
        self._latest, self._made = study, {study}
        read = {name: self._variables.get(name) for name in self._names_in_cell(functions=True)[0]}
        self._inputs = {name: value for name, value in read.items() if value is not None and not callable(value)}

    def _note_cell(self, result: Any) -> None:
        read, stored = self._names_in_cell() if result and result.info.store_history else ([], set())
        sources = self._made.union(*(self._sources.get(name, ()) for name in read))
        for name in stored & self._variables.keys():
            value = self._variables[name]
            if result.success or value is not self._before.get(name):  # a cell that failed set only some
                self._sources[name] = set() if callable(value) or isinstance(value, ModuleType) else sources
        self._before, self._made = dict(self._variables), set()

    def _names_in_cell(self, functions: bool = False) -> tuple[list[str], set[str]]:
        """The variables that the running cell takes from earlier cells, and those that it sets."""
        try:
            code = compile(self._variables["In"][-1], "cell", "exec", ast.PyCF_ALLOW_TOP_LEVEL_AWAIT)
        except SyntaxError:
            return [], set()
        read, stored = [], set()
        for step in _steps(code, functions):
            if step.opname in ("STORE_NAME", "STORE_GLOBAL"):
                stored.add(step.argval)
            elif step.opname in ("LOAD_NAME", "LOAD_GLOBAL") and step.argval not in stored:
                read.append(step.argval)
        return read, stored

    def is_result(self, name: str) -> bool:
        return bool(self._sources.get(name))

    def results_among(self, names: Iterable[str]) -> list[str]:
        """Those that only happen to have these names, as a figure's `label` may."""
        stored = self._names_in_cell()[1]
        results = [name for name in names if name in self._variables and self.is_result(name) and name not in stored]
        for name in results:
            print(f"{name} came from a cell that uses results, so it is not taken as a setting.", file=sys.stderr)
        return results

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


def _steps(code: CodeType, functions: bool) -> Iterator[dis.Instruction]:
    """The instructions in the order that they run, with those of comprehensions, and of `functions` if asked."""
    for step in dis.get_instructions(code):
        if isinstance(step.argval, CodeType) and (functions or step.argval.co_name.startswith("<")):
            yield from _steps(step.argval, functions)
        else:
            yield step


def refuse_unused(variables: Mapping[str, Any], known: Mapping[str, Any]) -> None:
    """In JupyterLab, a misspelt name in the parameters cell leaves the right one at its default or its last value."""
    cells = variables.get("In", [])
    places = [place for place, cell in enumerate(cells[:-1]) if re.search(r"^(model|seed) = ", cell, re.MULTILINE)]
    for place in places[-1:]:
        used = {*re.findall(r"\w+", "\n".join(cells[place + 1 :])), *known}
        for name in assigned_names(cells[place]):
            if not {name, name.removesuffix("s")} & used and get_close_matches(name, known, cutoff=0.8):
                raise unknown("parameter", name, known)
