"""A user's function with all that it holds: its closure, its defaults, and the globals that it names."""

import copy
import dis
import random
import re
import sysconfig
from collections import deque
from collections.abc import Callable, Iterator, Mapping
from contextlib import suppress
from functools import cache, partial
from pathlib import Path
from types import CellType, CodeType, FunctionType, GeneratorType, MethodType, ModuleType
from typing import Any

import numpy as np

from llmgames.errors import StudyError

_LIBRARIES = (*(sysconfig.get_path(name) for name in ("stdlib", "purelib", "platlib")), str(Path(__file__).parents[1]))
_PLAIN = (str, bytes, int, float, complex, range, type(None))
_COLLECTIONS = (list, tuple, deque, set, frozenset)
GENERATORS = (random.Random, np.random.Generator, np.random.RandomState)


def name_of(function: Any) -> str:
    return getattr(function, "__name__", type(function).__name__)


def unwrapped(function: Any) -> Any:
    return unwrapped(function.func) if isinstance(function, partial) else function


def without_addresses(text: str) -> str:
    return re.sub(r" at 0x\w+", "", text)


def is_own_scope(variables: Mapping[str, Any]) -> bool:
    """Whether these are the globals of the user's own code, and not of a library."""
    return not str(variables.get("__file__")).startswith(_LIBRARIES)


def is_named(function: Any) -> bool:
    """Whether its name says which function this is."""
    return isinstance(function, FunctionType) and function.__name__ != "<lambda>" and not function.__closure__


def constants_of(function: Any) -> Any:
    """Its code and the plain values that it holds. Lists and dicts are left out, since it may keep a log in one."""
    plain = {name: part for name, part in _held(function).items() if isinstance(part, (*_PLAIN, tuple))}
    return described([getattr(function, "__code__", None), plain])


def described(value: Any, within: tuple[int, ...] = ()) -> Any:
    """JSON that is the same for two values if they act alike, as far as can be seen from outside a library."""
    if isinstance(value, _PLAIN):
        return repr(value)
    if isinstance(value, CodeType):
        return [value.co_code.hex(), value.co_names, [described(constant) for constant in value.co_consts]]
    if isinstance(value, np.ndarray | np.generic):
        return described(value.tolist())
    if id(value) in within:
        return "itself"
    parts = [[name, described(part, (*within, id(value)))] for name, part in _held(value).items()]
    if not (parts or callable(value) or isinstance(value, ModuleType)):
        return without_addresses(repr(value))
    return [name_of(value), described(value.__code__) if _is_own(value) else None, parts]


def renewer(function: Callable[..., Any]) -> Callable[[], Callable[..., Any]]:
    """Gives copies of `function` that share no memory with it, or with each other."""
    found = list(reached(function))
    if any(isinstance(value, GeneratorType) for value in found):
        raise StudyError(
            f"{name_of(function)} holds a generator, whose place cannot be reset for each match. "
            "Work its move out from the history, or keep its memory in a list."
        )
    shared = {id(value): value for value in found if _is_shared(value)}
    return partial(_copied, function, found, shared)


def _copied(function: Any, reached: list[Any], shared: dict[int, Any]) -> Any:
    """deepcopy passes functions by, so each is made anew here, and then filled with copies of what it held."""
    memo = dict(shared)
    scopes: dict[int, dict[str, Any]] = {}
    cells: dict[int, CellType] = {}
    functions = [value for value in reached if _is_own(value)]
    for old in functions:
        scope = scopes.setdefault(id(old.__globals__), dict(old.__globals__))
        closure = tuple(cells.setdefault(id(cell), CellType()) for cell in old.__closure__ or ())
        memo[id(old)] = FunctionType(old.__code__, scope, old.__name__, None, closure)
    for old in functions:
        new = memo[id(old)]
        new.__defaults__, new.__kwdefaults__ = copy.deepcopy((old.__defaults__, old.__kwdefaults__), memo)
        vars(new).update(copy.deepcopy(vars(old), memo))
        new.__globals__.update(copy.deepcopy(_globals_of(old), memo))
        for cell in old.__closure__ or ():
            with suppress(ValueError):  # a variable that is not set yet
                cells[id(cell)].cell_contents = copy.deepcopy(cell.cell_contents, memo)
    for value in filter(_is_own_object, reached):
        vars(copy.deepcopy(value, memo)).update(copy.deepcopy(_attributes(value), memo))
    return copy.deepcopy(function, memo)


def reached(value: Any, seen: set[int] | None = None) -> Iterator[Any]:
    seen = set() if seen is None else seen
    if id(value) not in seen and not isinstance(value, _PLAIN):
        seen.add(id(value))
        yield value
        for part in _held(value).values():
            yield from reached(part, seen)


def _held(value: Any) -> dict[str, Any]:
    if _is_own(value):
        held = {f"default {n}": default for n, default in enumerate(value.__defaults__ or ())}
        for name, cell in zip(value.__code__.co_freevars, value.__closure__ or (), strict=True):
            with suppress(ValueError):
                held[name] = cell.cell_contents
        return held | (value.__kwdefaults__ or {}) | vars(value) | _globals_of(value)
    if isinstance(value, partial):
        return {"function": value.func} | _held(value.args) | dict(sorted(value.keywords.items()))
    if isinstance(value, MethodType):
        return {"function": value.__func__, "self": value.__self__}
    if isinstance(value, Mapping):
        return {repr(name): part for name, part in value.items()}
    if isinstance(value, _COLLECTIONS):
        return {str(n): part for n, part in enumerate(sorted(value, key=repr) if isinstance(value, set) else value)}
    return _attributes(value) if _is_own_object(value) else {}


def _globals_of(function: FunctionType) -> dict[str, Any]:
    return {name: function.__globals__[name] for name in _names(function.__code__) if name in function.__globals__}


def _attributes(value: Any) -> dict[str, Any]:
    """A list in the body of its class is a memory too."""
    of_class = {name: part for name, part in vars(type(value)).items() if not name.startswith("__")}
    return {name: part for name, part in of_class.items() if isinstance(part, list | dict | set)} | vars(value)


@cache
def _names(code: CodeType) -> tuple[str, ...]:
    inner = (name for constant in code.co_consts if isinstance(constant, CodeType) for name in _names(constant))
    return (*(step.argval for step in dis.get_instructions(code) if step.opname.endswith("_GLOBAL")), *inner)


def _is_own(value: Any) -> bool:
    """Whether this is a function that the user wrote."""
    return isinstance(value, FunctionType) and is_own_scope(value.__globals__)


def _is_own_object(value: Any) -> bool:
    methods = (method for kind in type(value).__mro__ for method in vars(kind).values())
    return hasattr(value, "__dict__") and any(map(_is_own, methods))


def _is_shared(value: Any) -> bool:
    """A copied random generator would give every match the same luck, and a module or a client cannot be copied."""
    if isinstance(value, GENERATORS):
        return True
    if _is_own(value) or _is_own_object(value) or isinstance(value, (Mapping, partial, MethodType, *_COLLECTIONS)):
        return False
    try:
        return copy.deepcopy(value) is value
    except (TypeError, copy.Error):
        return True
