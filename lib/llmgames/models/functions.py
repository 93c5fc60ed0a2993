"""A user's function with all that it refers to, and a digest that tells it from others.

A function or class is the user's *own* unless it comes from an installed library. Only those are looked into.
"""

import ast
import hashlib
import inspect
import re
import site
import sys
import sysconfig
from collections import defaultdict, deque
from collections.abc import Callable, Iterable, Iterator, Mapping
from functools import lru_cache, partial
from pathlib import Path
from types import CodeType, FunctionType, MethodType, ModuleType
from typing import Any, NamedTuple

import numpy as np

PLAIN = (str, bytes, int, float, complex, range, type(None))
COLLECTIONS = (list, tuple, deque, set, frozenset)
_LIBRARIES = (
    sysconfig.get_path("stdlib"),
    *site.getsitepackages(),
    site.getusersitepackages(),
    str(Path(__file__).parents[1]),
)

Definition = ast.FunctionDef | ast.AsyncFunctionDef | ast.Lambda


def name_of(function: Any) -> str:
    """Give the name of a function, or that of a callable object's class."""
    return getattr(function, "__name__", type(function).__name__)


def unwrapped(function: Any) -> Any:
    """Give the function inside any partials."""
    return unwrapped(function.func) if isinstance(function, partial) else function


def without_addresses(text: str) -> str:
    """Strip a repr of its memory addresses, which differ from run to run."""
    return re.sub(r" at 0x\w+", "", text)


def is_named(function: Any) -> bool:
    """Whether its name says which function this is, as that of a lambda or a closure does not."""
    return isinstance(function, FunctionType) and function.__name__ != "<lambda>" and not function.__closure__


def fingerprint(function: Any) -> str:
    """Hash a bot's source and every value that it refers to."""
    return _digest((name, _described(value)) for name, value in reachable(function, contents))


def code_fingerprint(function: Any) -> str:
    """Hash a function's source and constants. Its lists, dicts and counters may change as it is used."""
    return source_digest(value for _, value in reachable(function, constants))


def source_digest(values: Iterable[Any]) -> str:
    """Hash the user's own functions, the text and the numbers among some values."""
    return _digest(_described(value) for value in values if is_own(value) or isinstance(value, str | int | float))


def reachable(start: Any, inside: Callable[[Any], dict[str, Any]]) -> Iterator[tuple[str, Any]]:
    """Find each value that `start` leads to, with its holder's name for it. `inside` gives what one value holds."""
    waiting = [("", start)]
    seen = {}
    while waiting:
        name, value = waiting.pop()
        if isinstance(value, PLAIN):
            yield name, value
        elif id(value) not in seen:
            seen[id(value)] = value  # which keeps its id from being used again
            yield name, value
            waiting += inside(value).items()


def contents(value: Any) -> dict[str, Any]:
    """Give all that a value holds, by name. A library's functions and objects are not looked into."""
    if is_own(value):
        return _variables(value) | vars(value)
    if isinstance(value, partial):
        return {"function": value.func, "arguments": value.args} | dict(sorted(value.keywords.items()))
    if isinstance(value, MethodType):
        return {"function": value.__func__, "self": value.__self__}
    if isinstance(value, Mapping):
        return {repr(name): item for name, item in value.items()}
    if isinstance(value, COLLECTIONS):
        ordered = sorted(value, key=repr) if isinstance(value, set | frozenset) else value
        return {str(index): item for index, item in enumerate(ordered)}
    return _methods(value) | _attributes(value) if _is_own_object(value) else {}


def constants(value: Any) -> dict[str, Any]:
    """Give what a value holds that stays the same as it is used, and so no lists, dicts, attributes or counters."""
    if is_own(value):
        counters = _source_of(value.__code__).assigned
        return {name: item for name, item in _variables(value).items() if name not in counters}
    if isinstance(value, partial | MethodType | tuple):
        return contents(value)
    return _methods(value) | {"wrapped": inspect.getattr_static(value, "__wrapped__", None)}


# Describing values


def _digest(descriptions: Iterable[Any]) -> str:
    return hashlib.sha256(ascii(list(descriptions)).encode()).hexdigest()[:16]


def _described(value: Any) -> Any:
    """Describe a value in the same way in every run. What it holds is described in its own turn."""
    if is_own(value):
        return _source_of(value.__code__).text
    if isinstance(value, PLAIN):
        return repr(value)
    if isinstance(value, np.ndarray | np.generic):
        return repr(value.tolist())
    if isinstance(value, ModuleType) or callable(value) or contents(value):
        return [name_of(value), len(contents(value)), *map(_described, _methods(value).values())]
    return without_addresses(repr(value))


# Reading a function's source


class _Source(NamedTuple):
    """What is known of one function's code."""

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
    definition = _definition_of(file, code)
    if definition is None:
        literals = [item for item in code.co_consts if isinstance(item, PLAIN)]
        text = f"lambda {literals} {code.co_names}" if code.co_name == "<lambda>" else code.co_name
        return _Source(text, _names_in(code), set())
    nodes = list(ast.walk(definition))
    variables = {node.id for node in nodes if isinstance(node, ast.Name)}  # and so no attribute of the same name
    assigned = {name for node in nodes if isinstance(node, ast.Global | ast.Nonlocal) for name in node.names}
    text = ast.unparse(definition).replace('"', "'")  # versions of Python choose different quotes
    return _Source(text, [name for name in _names_in(code) if name in variables], assigned)


def _definition_of(file: str, code: CodeType) -> Definition | None:
    """Find the `def` or `lambda` that some code was compiled from, in the text of its file."""
    on_its_line = _definitions(file).get(code.co_firstlineno, [])
    for node in on_its_line:
        if getattr(node, "name", None) == code.co_name:
            return node
    # Several lambdas may share a line, so each is known by where its body starts.
    starts = {(line, column) for line, _, column, _ in code.co_positions()}
    lambdas = [node for node in on_its_line if isinstance(node, ast.Lambda)]
    for node in lambdas:
        if len(lambdas) == 1 or (node.body.lineno, node.body.col_offset) in starts:
            return node
    return None


@lru_cache(maxsize=64)
def _definitions(file: str) -> dict[int, list[Definition]]:
    """List the functions in a file or a notebook's cell, without their docstrings, by their first line."""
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
    """List the names in some code and in its inner functions, which `inspect.getclosurevars` leaves out."""
    inner = [name for item in code.co_consts if isinstance(item, CodeType) for name in _names_in(item)]
    return sorted({*code.co_names, *inner})


# Looking into functions and objects


def globals_of(function: FunctionType) -> dict[str, Any]:
    """Give the variables of its module that a function names."""
    names = _source_of(function.__code__).globals
    return {name: function.__globals__[name] for name in names if name in function.__globals__}


def _variables(function: FunctionType) -> dict[str, Any]:
    """Give a function's defaults, its closure, and the globals that it names."""
    parameters = inspect.signature(function, follow_wrapped=False).parameters.values()
    defaults = {
        parameter.name: parameter.default for parameter in parameters if parameter.default is not parameter.empty
    }
    return defaults | dict(inspect.getclosurevars(function).nonlocals) | globals_of(function)


def _members(value: Any) -> dict[str, Any]:
    """Give what an object's class and its parents define."""
    return {name: member for kind in reversed(type(value).__mro__) for name, member in vars(kind).items()}


def _methods(value: Any) -> dict[str, FunctionType]:
    return {name: member for name, member in _members(value).items() if is_own(member)}


def _attributes(value: Any) -> dict[str, Any]:
    """Give an object's attributes, with any list, dict or set in the body of its class."""
    of_class = {
        name: item
        for name, item in _members(value).items()
        if not name.startswith("__") and isinstance(item, list | dict | set)
    }
    return of_class | vars(value)


def is_own(value: Any) -> bool:
    """Whether this is a function that the user wrote, and not a library's."""
    return isinstance(value, FunctionType) and not str(value.__globals__.get("__file__")).startswith(_LIBRARIES)


def is_own_class(value: Any) -> bool:
    """Whether this is a class that the user wrote, and not a library's."""
    if not isinstance(value, type):
        return False
    file = getattr(sys.modules.get(value.__module__), "__file__", None)
    if file is None:  # as in a notebook, and in a module that is built into Python
        return value.__module__ == "__main__"
    return not file.startswith(_LIBRARIES)


def _is_own_object(value: Any) -> bool:
    return hasattr(value, "__dict__") and bool(_methods(value))
