"""A user's function with all that it holds: its closure, its defaults, and the globals that it names."""

import copy
import dis
import hashlib
import inspect
import random
import re
import sysconfig
from collections import deque
from collections.abc import Callable, Iterable, Iterator, Mapping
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
# These vary with the layout of the source, and with whether it ran in a notebook.
_LAYOUT = {"NOP", "RESUME", "PUSH_NULL", "PRECALL", "EXTENDED_ARG", "NOT_TAKEN"}
Parts = Callable[[Any], dict[str, Any]]  # what a value holds, by name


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


def held(value: Any) -> dict[str, Any]:
    """All that a value holds, as far as can be seen from outside a library."""
    if _is_own(value):
        return _variables(value) | vars(value)
    if isinstance(value, partial):
        return {"function": value.func, "arguments": value.args} | dict(sorted(value.keywords.items()))
    if isinstance(value, MethodType):
        return {"function": value.__func__, "self": value.__self__}
    if isinstance(value, Mapping):
        return {repr(name): part for name, part in value.items()}
    if isinstance(value, _COLLECTIONS):
        ordered = sorted(value, key=repr) if isinstance(value, set | frozenset) else value
        return {str(n): part for n, part in enumerate(ordered)}
    return _attributes(value) if _is_own_object(value) else {}


def fixed(value: Any) -> dict[str, Any]:
    """What a value holds that is no state, as lists, dicts, attributes and counters may be."""
    if _is_own(value):
        counters = {step.argval for step in _steps(value.__code__) if step.opname in ("STORE_GLOBAL", "STORE_DEREF")}
        return {name: part for name, part in _variables(value).items() if name not in counters}
    if isinstance(value, partial | MethodType | tuple):
        return held(value)
    return _methods(value) | {"wrapped": inspect.getattr_static(value, "__wrapped__", None)}


def reached(start: Any, parts: Parts = held) -> Iterator[tuple[str, Any]]:
    """Each value that `start` leads to, under the name that its holder has for it."""
    waiting, seen = [("", start)], {}
    while waiting:
        name, value = waiting.pop()
        if isinstance(value, _PLAIN):
            yield name, value
        elif id(value) not in seen:
            seen[id(value)] = value  # which keeps its id from being used again
            yield name, value
            waiting += parts(value).items()


def fingerprint(function: Any) -> str:
    """The same for two functions that act alike, with all that they hold."""
    return _digest((name, _in_words(value)) for name, value in reached(function))


def code_fingerprint(found: Iterable[tuple[str, Any]]) -> str:
    """Of the user's own code and the constants among what was reached. Moving or commenting it changes nothing."""
    return _digest(_in_words(value) for _, value in found if _is_own(value) or isinstance(value, str | int | float))


def renewer(function: Callable[..., Any]) -> Callable[[], Callable[..., Any]]:
    """Gives copies of `function` that share no memory with it, or with each other."""
    found = [value for _, value in reached(function) if not isinstance(value, _PLAIN)]
    if any(isinstance(value, GeneratorType) for value in found):
        raise StudyError(
            f"{name_of(function)} holds a generator, whose place cannot be reset for each match. "
            "Work its move out from the history, or keep its memory in a list."
        )
    shared = {id(value): value for value in found if _is_shared(value)}
    return partial(_copied, function, found, shared)


def _copied(function: Any, found: list[Any], shared: dict[int, Any]) -> Any:
    """deepcopy passes functions by, so each is made anew here, and then filled with copies of what it held."""
    memo = dict(shared)
    scopes: dict[int, dict[str, Any]] = {}
    cells: dict[int, CellType] = {}
    functions = [value for value in found if _is_own(value)]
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
    for value in filter(_is_own_object, found):
        vars(copy.deepcopy(value, memo)).update(copy.deepcopy(_attributes(value), memo))
    return copy.deepcopy(function, memo)


def _digest(words: Iterable[Any]) -> str:
    return hashlib.sha256(ascii(list(words)).encode()).hexdigest()[:16]


def _in_words(value: Any) -> Any:
    if _is_own(value):
        return [_word(step) for step in _steps(value.__code__)]
    if isinstance(value, np.ndarray | np.generic):
        return repr(value.tolist())
    if isinstance(value, ModuleType) or callable(value) or held(value):
        return [name_of(value), len(held(value)), *map(_in_words, _methods(value).values())]
    return repr(value) if isinstance(value, _PLAIN) else without_addresses(repr(value))


def _word(step: dis.Instruction) -> str:
    operand = None if step.opcode in dis.hasjrel or isinstance(step.argval, CodeType) else step.argval
    operand = sorted(map(repr, operand)) if isinstance(operand, frozenset) else operand
    return f"{step.opname.replace('METHOD', 'ATTR')} {operand!r}"


@cache
def _steps(code: CodeType) -> list[dis.Instruction]:
    own = [step for step in dis.get_instructions(code) if step.opname not in _LAYOUT]
    return own + [inner for step in own if isinstance(step.argval, CodeType) for inner in _steps(step.argval)]


def _variables(function: FunctionType) -> dict[str, Any]:
    parameters = inspect.signature(function, follow_wrapped=False).parameters.values()
    variables = {each.name: each.default for each in parameters if each.default is not each.empty}
    for name, cell in zip(function.__code__.co_freevars, function.__closure__ or (), strict=True):
        with suppress(ValueError):  # it is not set yet
            variables[name] = cell.cell_contents
    return variables | _globals_of(function)


def _globals_of(function: FunctionType) -> dict[str, Any]:
    names = (step.argval for step in _steps(function.__code__) if step.opname.endswith("_GLOBAL"))
    return {name: function.__globals__[name] for name in names if name in function.__globals__}


def _methods(value: Any) -> dict[str, FunctionType]:
    members = (pair for kind in reversed(type(value).__mro__) for pair in vars(kind).items())
    return {name: member for name, member in members if _is_own(member)}


def _attributes(value: Any) -> dict[str, Any]:
    """A list in the body of its class is a memory too."""
    of_class = {name: part for name, part in vars(type(value)).items() if not name.startswith("__")}
    return {name: part for name, part in of_class.items() if isinstance(part, list | dict | set)} | vars(value)


def _is_own(value: Any) -> bool:
    """Whether this is a function that the user wrote."""
    return isinstance(value, FunctionType) and is_own_scope(value.__globals__)


def _is_own_object(value: Any) -> bool:
    return hasattr(value, "__dict__") and bool(_methods(value))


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
