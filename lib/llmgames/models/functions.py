"""A user's function with all that it refers to: a digest that tells it from others, and fresh copies of it."""

import ast
import copy
import hashlib
import inspect
import random
import re
import sysconfig
from collections import defaultdict, deque
from collections.abc import Callable, Iterable, Iterator, Mapping
from functools import lru_cache, partial
from pathlib import Path
from types import CellType, CodeType, FunctionType, GeneratorType, MethodType, ModuleType
from typing import Any, NamedTuple

import numpy as np

from llmgames.errors import StudyError

_LIBRARIES = (*map(sysconfig.get_path, ("stdlib", "purelib", "platlib")), str(Path(__file__).parents[1]))
_PLAIN = (str, bytes, int, float, complex, range, type(None))
_COLLECTIONS = (list, tuple, deque, set, frozenset)
_RANDOM_GENERATORS = (random.Random, np.random.Generator, np.random.RandomState)
Definition = ast.FunctionDef | ast.AsyncFunctionDef | ast.Lambda


def name_of(function: Any) -> str:
    return getattr(function, "__name__", type(function).__name__)


def unwrapped(function: Any) -> Any:
    """The function inside any partials."""
    return unwrapped(function.func) if isinstance(function, partial) else function


def without_addresses(text: str) -> str:
    """A repr without the memory addresses that differ from run to run."""
    return re.sub(r" at 0x\w+", "", text)


def is_named(function: Any) -> bool:
    """Whether its name says which function this is, as that of a lambda or a closure does not."""
    return isinstance(function, FunctionType) and function.__name__ != "<lambda>" and not function.__closure__


def fingerprint(function: Any) -> str:
    """A digest of a bot's source and of every value that it refers to."""
    return _digest((name, _described(value)) for name, value in reachable(function, contents))


def code_fingerprint(function: Any) -> str:
    """A digest of a function's source and constants. Its lists, dicts and counters may change as it is used."""
    return source_digest(value for _, value in reachable(function, constants))


def source_digest(values: Iterable[Any]) -> str:
    """A digest of the user's own functions, the text and the numbers among some values."""
    return _digest(_described(value) for value in values if _is_own(value) or isinstance(value, str | int | float))


def _digest(descriptions: Iterable[Any]) -> str:
    return hashlib.sha256(ascii(list(descriptions)).encode()).hexdigest()[:16]


def _described(value: Any) -> Any:
    if _is_own(value):
        return _source_of(value.__code__).text
    if isinstance(value, _PLAIN):
        return repr(value)
    if isinstance(value, np.ndarray | np.generic):
        return repr(value.tolist())
    if isinstance(value, ModuleType) or callable(value) or contents(value):
        return [name_of(value), len(contents(value)), *map(_described, _methods(value).values())]
    return without_addresses(repr(value))


def reachable(start: Any, inside: Callable[[Any], dict[str, Any]]) -> Iterator[tuple[str, Any]]:
    """Each value that `start` leads to, under its holder's name for it. `inside` gives what one value holds."""
    waiting, seen = [("", start)], {}
    while waiting:
        name, value = waiting.pop()
        if isinstance(value, _PLAIN):
            yield name, value
        elif id(value) not in seen:
            seen[id(value)] = value  # which keeps its id from being used again
            yield name, value
            waiting += inside(value).items()


def contents(value: Any) -> dict[str, Any]:
    """All that a value holds, by name. A library's functions and objects are not looked into."""
    if _is_own(value):
        return _variables(value) | vars(value)
    if isinstance(value, partial):
        return {"function": value.func, "arguments": value.args} | dict(sorted(value.keywords.items()))
    if isinstance(value, MethodType):
        return {"function": value.__func__, "self": value.__self__}
    if isinstance(value, Mapping):
        return {repr(name): item for name, item in value.items()}
    if isinstance(value, _COLLECTIONS):
        ordered = sorted(value, key=repr) if isinstance(value, set | frozenset) else value
        return {str(index): item for index, item in enumerate(ordered)}
    return _methods(value) | _attributes(value) if _is_own_object(value) else {}


def constants(value: Any) -> dict[str, Any]:
    """What a value holds that is no state, as lists, dicts, attributes and counters may be."""
    if _is_own(value):
        counters = _source_of(value.__code__).assigned
        return {name: item for name, item in _variables(value).items() if name not in counters}
    if isinstance(value, partial | MethodType | tuple):
        return contents(value)
    return _methods(value) | {"wrapped": inspect.getattr_static(value, "__wrapped__", None)}


class _Source(NamedTuple):
    text: str  # with no comments or docstrings. Where there is no source, the function's name
    globals: list[str]  # the names that it may look up in its module
    assigned: set[str]  # those that it declares global or nonlocal


def _source_of(code: CodeType) -> _Source:
    try:
        file = "".join(inspect.findsource(code)[0])
    except OSError:  # as after exec, or at Python's own prompt
        file = ""
    return _source_in(file, code)


@lru_cache(maxsize=1024)
def _source_in(file: str, code: CodeType) -> _Source:
    candidates = _definitions(file).get(code.co_firstlineno, [])
    # Several lambdas may share a line, so each is known by where its body starts.
    starts = {(line, column) for line, _, column, _ in code.co_positions()}
    lambdas = [node for node in candidates if isinstance(node, ast.Lambda)]
    found = [node for node in candidates if getattr(node, "name", None) == code.co_name]
    found += [node for node in lambdas if (node.body.lineno, node.body.col_offset) in starts or len(lambdas) == 1]
    if not found:
        literals = [item for item in code.co_consts if isinstance(item, _PLAIN)]
        text = f"lambda {literals} {code.co_names}" if code.co_name == "<lambda>" else code.co_name
        return _Source(text, _names_in(code), set())
    nodes = list(ast.walk(found[0]))
    variables = {node.id for node in nodes if isinstance(node, ast.Name)}  # and so no attribute of the same name
    assigned = {name for node in nodes if isinstance(node, ast.Global | ast.Nonlocal) for name in node.names}
    text = ast.unparse(found[0]).replace('"', "'")  # versions of Python choose different quotes
    return _Source(text, [name for name in _names_in(code) if name in variables], assigned)


@lru_cache(maxsize=64)
def _definitions(file: str) -> dict[int, list[Definition]]:
    """The functions in a file or a notebook's cell, without their docstrings, by their first line."""
    try:
        tree = ast.parse(file)
    except SyntaxError:  # the file is being edited
        return {}
    by_line = defaultdict(list)
    for node in ast.walk(tree):
        if isinstance(node, Definition):
            decorators = getattr(node, "decorator_list", [])
            by_line[(decorators[0] if decorators else node).lineno].append(node)
        if isinstance(node, ast.FunctionDef | ast.AsyncFunctionDef) and ast.get_docstring(node):
            node.body = node.body[1:] or [ast.Pass()]
    return by_line


def _names_in(code: CodeType) -> list[str]:
    """With those of inner functions and comprehensions, which `inspect.getclosurevars` leaves out."""
    inner = [name for item in code.co_consts if isinstance(item, CodeType) for name in _names_in(item)]
    return sorted({*code.co_names, *inner})


def _globals_of(function: FunctionType) -> dict[str, Any]:
    names = _source_of(function.__code__).globals
    return {name: function.__globals__[name] for name in names if name in function.__globals__}


def _variables(function: FunctionType) -> dict[str, Any]:
    """A function's defaults, its closure, and the globals that it names."""
    parameters = inspect.signature(function, follow_wrapped=False).parameters.values()
    defaults = {each.name: each.default for each in parameters if each.default is not each.empty}
    return defaults | dict(inspect.getclosurevars(function).nonlocals) | _globals_of(function)


def _members(value: Any) -> dict[str, Any]:
    """What an object's class and its parents define."""
    return {name: member for kind in reversed(type(value).__mro__) for name, member in vars(kind).items()}


def _methods(value: Any) -> dict[str, FunctionType]:
    return {name: member for name, member in _members(value).items() if _is_own(member)}


def _attributes(value: Any) -> dict[str, Any]:
    """An object's attributes. A list in the body of its class is a memory too."""
    of_class = {name: item for name, item in _members(value).items() if not name.startswith("__")}
    return {name: item for name, item in of_class.items() if isinstance(item, list | dict | set)} | vars(value)


def _is_own(value: Any) -> bool:
    """Whether this is a function that the user wrote, and not a library's."""
    return isinstance(value, FunctionType) and not str(value.__globals__.get("__file__")).startswith(_LIBRARIES)


def _is_own_object(value: Any) -> bool:
    return hasattr(value, "__dict__") and bool(_methods(value))


def renewer(function: Any) -> Callable[[], Callable[..., Any]]:
    """A maker of copies of a bot that share no memory with it or with each other, so that matches are independent."""
    bot = function.__call__ if _is_own_object(function) else function
    values = [value for _, value in reachable(bot, contents) if not isinstance(value, _PLAIN)]
    if any(isinstance(value, GeneratorType) for value in values):
        raise StudyError(
            f"{name_of(function)} holds a generator, whose place cannot be reset for each match. "
            "Work its move out from the history, or keep its memory in a list."
        )
    shared = {id(value): value for value in values if _is_shared(value)}
    functions = {value: list(_globals_of(value)) for value in values if _is_own(value)}
    methods = [value for value in values if isinstance(value, MethodType) and _is_own(value.__func__)]
    return partial(_fresh_copy, bot, functions, methods, list(filter(_is_own_object, values)), shared)


def _is_shared(value: Any) -> bool:
    """A copied random generator would give every match the same luck, and a module or a client cannot be copied."""
    if isinstance(value, _RANDOM_GENERATORS):
        return True
    if _is_own(value) or _is_own_object(value) or isinstance(value, (Mapping, partial, MethodType, *_COLLECTIONS)):
        return False
    try:
        return copy.deepcopy(value) is value
    except (TypeError, copy.Error):
        return True


def _fresh_copy(
    bot: Any, functions: dict[Any, list[str]], methods: list[MethodType], objects: list[Any], shared: dict[int, Any]
) -> Any:
    """deepcopy passes functions by, so each is made anew here, and then filled with copies of what it held."""
    copies = dict(shared)  # deepcopy's memo
    modules: dict[int, dict[str, Any]] = {}
    cells: dict[int, CellType] = {}
    for old in functions:
        module = modules.setdefault(id(old.__globals__), dict(old.__globals__))
        closure = tuple(cells.setdefault(id(cell), CellType()) for cell in old.__closure__ or ())
        copies[id(old)] = FunctionType(old.__code__, module, old.__name__, None, closure)
    for method in methods:
        copies[id(method)] = MethodType(copies[id(method.__func__)], copy.deepcopy(method.__self__, copies))
    for old, global_names in functions.items():
        new = copies[id(old)]
        new.__defaults__, new.__kwdefaults__ = copy.deepcopy((old.__defaults__, old.__kwdefaults__), copies)
        vars(new).update(copy.deepcopy(vars(old), copies))
        for name in global_names:
            new.__globals__[name] = copy.deepcopy(old.__globals__[name], copies)
        for cell in old.__closure__ or ():
            cells[id(cell)].cell_contents = copy.deepcopy(cell.cell_contents, copies)
    for value in objects:
        if (new := copy.deepcopy(value, copies)) is not value:  # an enum's member is its own copy
            vars(new).update({name: MethodType(copies[id(old)], new) for name, old in _methods(value).items()})
            vars(new).update(copy.deepcopy(_attributes(value), copies))
    return copy.deepcopy(bot, copies)
