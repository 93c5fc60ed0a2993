"""What a function does, as words that change when it is edited and stay when it is moved or commented."""

import dis
import inspect
import re
import sysconfig
from collections.abc import Callable, Iterable, Iterator
from contextlib import suppress
from functools import partial
from types import CodeType, FunctionType, MethodType
from typing import Any

_LIBRARIES = tuple(sysconfig.get_path(name) for name in ("stdlib", "purelib", "platlib"))
# These vary with the layout of the source, and with whether it ran in a notebook.
_LAYOUT = {"NOP", "RESUME", "PUSH_NULL", "PRECALL", "EXTENDED_ARG", "NOT_TAKEN"}
_CONSTANT = str | int | float


def words_of(start: object, inside: Callable[[Any], Iterable[object] | None], hidden: re.Pattern[str]) -> Iterator[str]:
    """The user's own code that `start` reaches, and the constants that it names, but for those with `hidden` names.

    `inside` gives what matters in an object that it knows. Lists, dicts and attributes may be state, and are left out.
    """
    waiting: list[tuple[str, Any]] = [("", start)]
    seen: dict[int, object] = {}
    while waiting:
        name, value = waiting.pop()
        if isinstance(value, _CONSTANT):
            yield from [] if hidden.search(name) else [repr(value)]
        elif id(value) not in seen:
            seen[id(value)] = value
            if isinstance(value, FunctionType) and not value.__code__.co_filename.startswith(_LIBRARIES):
                steps = list(_instructions(value.__code__))
                yield from map(_word, steps)
                waiting += _named_by(value, steps).items()
            elif (known := value if isinstance(value, tuple) else inside(value)) is not None:
                waiting += [(name, item) for item in known]
            else:
                waiting += _behind(value).items()


def _behind(value: Any) -> dict[str, Any]:
    if isinstance(value, partial):
        return {"": (value.func, *value.args), **value.keywords}
    if isinstance(value, MethodType):
        return {"": (value.__func__, value.__self__)}
    methods = {name: member for name, member in vars(type(value)).items() if isinstance(member, FunctionType)}
    return methods | {"": inspect.getattr_static(value, "__wrapped__", None)}


def _named_by(function: FunctionType, steps: list[dis.Instruction]) -> dict[str, Any]:
    named = {step.argval: function.__globals__.get(step.argval) for step in steps if step.opname == "LOAD_GLOBAL"}
    for name, cell in zip(function.__code__.co_freevars, function.__closure__ or (), strict=True):
        with suppress(ValueError):  # it has no value yet
            named[name] = cell.cell_contents
    counters = {step.argval for step in steps if step.opname in ("STORE_GLOBAL", "STORE_DEREF")}
    parameters = inspect.signature(function, follow_wrapped=False).parameters.values()
    return {name: named[name] for name in named if name not in counters} | {p.name: p.default for p in parameters}


def _instructions(code: CodeType) -> Iterator[dis.Instruction]:
    for step in dis.get_instructions(code):
        if step.opname not in _LAYOUT:
            yield step
        if isinstance(step.argval, CodeType):
            yield from _instructions(step.argval)


def _word(step: dis.Instruction) -> str:
    operand = None if step.opcode in dis.hasjrel or isinstance(step.argval, CodeType) else step.argval
    operand = sorted(map(repr, operand)) if isinstance(operand, frozenset) else operand
    return f"{step.opname.replace('METHOD', 'ATTR')} {operand!r}"
