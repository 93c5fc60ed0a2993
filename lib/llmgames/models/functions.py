"""A user's function with all that it refers to: a digest that tells it from others, and fresh copies of it.

A function or class is the user's *own* unless it comes from an installed library. Only those are looked into.
"""

import ast
import copy
import hashlib
import inspect
import io
import pickle
import random
import re
import sys
import sysconfig
import weakref
from collections import defaultdict, deque
from collections.abc import Callable, Iterable, Iterator, Mapping, MutableMapping
from functools import lru_cache, partial
from pathlib import Path
from threading import RLock
from types import BuiltinFunctionType, CellType, CodeType, FunctionType, GeneratorType, MethodType, ModuleType
from typing import Any, NamedTuple

import numpy as np

from llmgames.errors import StudyError

_LIBRARIES = (*map(sysconfig.get_path, ("stdlib", "purelib", "platlib")), str(Path(__file__).parents[1]))
_PLAIN = (str, bytes, int, float, complex, range, type(None))
_COLLECTIONS = (list, tuple, deque, set, frozenset)
_RANDOM_GENERATORS = (random.Random, np.random.Generator, np.random.RandomState)
_NEVER_COPIED = (type, FunctionType, BuiltinFunctionType, CodeType, weakref.ref)
# The ways in which a class wraps a function, each with the attributes that it is made from.
_WRAPPERS = {
    MethodType: ["__func__", "__self__"],
    classmethod: ["__func__"],
    staticmethod: ["__func__"],
    property: ["fget", "fset", "fdel"],
}
_IMMUTABLE_CLASS = 1 << 8  # CPython's flag for a class such as `int`
_CLASSES_LOCK = RLock()  # held while the user's classes have a match's attributes in place of their own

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
    return _digest(_described(value) for value in values if _is_own(value) or isinstance(value, str | int | float))


def reachable(start: Any, inside: Callable[[Any], dict[str, Any]]) -> Iterator[tuple[str, Any]]:
    """Find each value that `start` leads to, with its holder's name for it. `inside` gives what one value holds."""
    waiting = [("", start)]
    seen = {}
    while waiting:
        name, value = waiting.pop()
        if isinstance(value, _PLAIN):
            yield name, value
        elif id(value) not in seen:
            seen[id(value)] = value  # which keeps its id from being used again
            yield name, value
            waiting += inside(value).items()


def contents(value: Any) -> dict[str, Any]:
    """Give all that a value holds, by name. A library's functions and objects are not looked into."""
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
    """Give what a value holds that stays the same as it is used, and so no lists, dicts, attributes or counters."""
    if _is_own(value):
        counters = _source_of(value.__code__).assigned
        return {name: item for name, item in _variables(value).items() if name not in counters}
    if isinstance(value, partial | MethodType | tuple):
        return contents(value)
    return _methods(value) | {"wrapped": inspect.getattr_static(value, "__wrapped__", None)}


class BotCopier:
    """Makes copies of a bot that share no memory with it or with each other, so that matches are independent.

    A bot's memory may be in any function, object or class of the user's that it leads to. Functions and objects are
    copied. A class is not, since the game's instances would be no instances of the copy: its attributes are copied, and
    stand in for its own during each call of the bot.
    """

    def __init__(self, bot: Callable[..., Any]) -> None:
        with _CLASSES_LOCK:
            values = [value for _, value in reachable(bot, _leads_to) if not isinstance(value, _PLAIN)]
            shared = list(filter(_is_shared, values))
            for kind in map(type, shared):
                if kind is GeneratorType or kind.__module__ == "itertools":  # Python 3.14 cannot copy those either
                    raise StudyError(
                        f"{name_of(bot)} holds a {kind.__name__}, whose place cannot be reset for each match. "
                        "Work its move out from the history, or keep its memory in a list."
                    )
            self._functions = list(filter(_is_own, values))
            memories = list(map(_memory_of, self._functions))
            classes = {kind: _class_attributes(kind) for kind in filter(_is_own_class, values)}
            self._snapshot = _Snapshot((bot, memories, classes), shared)

    def fresh_copy(self) -> Callable[..., Any]:
        """Make a copy of the bot as it was before any play."""
        # Functions may refer to each other, so all are made empty and then filled. Those that shared a module or a
        # variable of a closure share its copy.
        modules: dict[int, dict[str, Any]] = {}
        cells: dict[int, CellType] = {}
        functions = {}
        for old in self._functions:
            module = modules.setdefault(id(old.__globals__), dict(old.__globals__))
            closure = tuple(cells.setdefault(id(cell), CellType()) for cell in old.__closure__ or ())
            functions[id(old)] = FunctionType(old.__code__, module, old.__name__, closure=closure)
        bot, memories, classes = self._snapshot.restore(functions)
        for new, memory in zip(functions.values(), memories, strict=True):
            new.__defaults__, new.__kwdefaults__, new.__dict__, variables, closure = memory
            new.__globals__.update(variables)
            for cell, value in zip(new.__closure__ or (), closure, strict=True):
                cell.cell_contents = value
        return partial(_call_with_attributes, classes, bot) if classes else bot


# Describing values


def _digest(descriptions: Iterable[Any]) -> str:
    return hashlib.sha256(ascii(list(descriptions)).encode()).hexdigest()[:16]


def _described(value: Any) -> Any:
    """Describe a value in the same way in every run. What it holds is described in its own turn."""
    if _is_own(value):
        return _source_of(value.__code__).text
    if isinstance(value, _PLAIN):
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
        literals = [item for item in code.co_consts if isinstance(item, _PLAIN)]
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


def _globals_of(function: FunctionType) -> dict[str, Any]:
    """Give the variables of its module that a function names."""
    names = _source_of(function.__code__).globals
    return {name: function.__globals__[name] for name in names if name in function.__globals__}


def _variables(function: FunctionType) -> dict[str, Any]:
    """Give a function's defaults, its closure, and the globals that it names."""
    parameters = inspect.signature(function, follow_wrapped=False).parameters.values()
    defaults = {
        parameter.name: parameter.default for parameter in parameters if parameter.default is not parameter.empty
    }
    return defaults | dict(inspect.getclosurevars(function).nonlocals) | _globals_of(function)


def _members(value: Any) -> dict[str, Any]:
    """Give what an object's class and its parents define."""
    return {name: member for kind in reversed(type(value).__mro__) for name, member in vars(kind).items()}


def _methods(value: Any) -> dict[str, FunctionType]:
    return {name: member for name, member in _members(value).items() if _is_own(member)}


def _attributes(value: Any) -> dict[str, Any]:
    """Give an object's attributes, with any list, dict or set in the body of its class."""
    of_class = {
        name: item
        for name, item in _members(value).items()
        if not name.startswith("__") and isinstance(item, list | dict | set)
    }
    return of_class | vars(value)


def _is_own(value: Any) -> bool:
    """Whether this is a function that the user wrote, and not a library's."""
    return isinstance(value, FunctionType) and not str(value.__globals__.get("__file__")).startswith(_LIBRARIES)


def _is_own_class(value: Any) -> bool:
    if not isinstance(value, type) or value.__flags__ & _IMMUTABLE_CLASS:
        return False
    file = getattr(sys.modules.get(value.__module__), "__file__", "")  # a notebook has none
    return not str(file).startswith(_LIBRARIES)


def _is_own_object(value: Any) -> bool:
    return hasattr(value, "__dict__") and bool(_methods(value))


# Copying a bot


def _memory_of(function: FunctionType) -> tuple[Any, ...]:
    """Give all that a function holds apart from its code, in the order in which `fresh_copy` unpacks it."""
    closure = [cell.cell_contents for cell in function.__closure__ or ()]
    return function.__defaults__, function.__kwdefaults__, vars(function), _globals_of(function), closure


class _Snapshot(pickle.Pickler):
    """A value of which deep copies can be made, with other functions in place of those that it holds.

    `copy.deepcopy` cannot do that, since from Python 3.14 it never looks a function up in its memo. The bytes never
    leave memory. What is `shared`, cannot be pickled or has its own way to be copied is set aside, by its id.
    """

    def __init__(self, value: Any, shared: Iterable[Any]) -> None:
        self._shared = {id(item): item for item in shared}
        self._set_aside: dict[int, Any] = {}
        self._file = io.BytesIO()
        super().__init__(self._file)
        self.dump(value)

    def persistent_id(self, value: Any) -> int | None:
        if id(value) in self._shared or isinstance(value, _NEVER_COPIED) or hasattr(type(value), "__deepcopy__"):
            self._set_aside[id(value)] = value
            return id(value)
        return None

    def reducer_override(self, value: Any) -> Any:
        parts = _wrapped_by(value)
        return (type(value), tuple(parts.values())) if parts else NotImplemented

    def restore(self, functions: dict[int, FunctionType]) -> Any:
        """Make a copy of the value. `functions` has the replacements, by the id of the function that each replaces."""
        copies = self._shared | functions
        set_aside = self._set_aside

        class Unpickler(pickle.Unpickler):
            def persistent_load(self, key: int) -> Any:
                return copies[key] if key in copies else copy.deepcopy(set_aside[key], copies)

        return Unpickler(io.BytesIO(self._file.getvalue())).load()


def _leads_to(value: Any) -> dict[str, Any]:
    """Give all through which a bot can reach a memory from this value: what it holds, and its class."""
    if _is_own_class(value):
        return _class_attributes(value) | {"__bases__": value.__bases__}
    return contents(value) | _wrapped_by(value) | {"__class__": type(value)}


def _wrapped_by(value: Any) -> dict[str, Any]:
    """Give the parts of a method or a property, and nothing for any other value."""
    return {name: getattr(value, name) for name in _WRAPPERS.get(type(value), ())}


def _class_attributes(kind: type) -> dict[str, Any]:
    """Give what the body of a class defines or has gained, without Python's own entries, such as `__dict__`."""
    return {name: item for name, item in vars(kind).items() if not name.startswith("__") or _is_own(item)}


def _is_shared(value: Any) -> bool:
    """Whether every copy of a bot is to have this very value.

    A copied random generator would give every match the same luck, and a module or a client cannot be copied.
    """
    if isinstance(value, _RANDOM_GENERATORS):
        return True
    if (
        _is_own(value)
        or _is_own_object(value)
        or isinstance(value, (MutableMapping, partial, *_WRAPPERS, *_COLLECTIONS))
    ):
        return False
    try:
        return copy.deepcopy(value) is value
    except (TypeError, copy.Error):
        return True


def _call_with_attributes(classes: dict[type, dict[str, Any]], bot: Callable[..., Any], *arguments: Any) -> Any:
    """Call a copy of a bot while the user's classes have that copy's attributes."""
    with _CLASSES_LOCK:
        _exchange_attributes(classes)
        try:
            return bot(*arguments)
        finally:
            _exchange_attributes(classes)


def _exchange_attributes(classes: dict[type, dict[str, Any]]) -> None:
    """Give each class the attributes in `classes`, and put there those that it had."""
    for kind, attributes in classes.items():
        classes[kind] = _class_attributes(kind)
        for name in classes[kind].keys() - attributes.keys():
            delattr(kind, name)
        for name, item in attributes.items():
            type.__setattr__(kind, name, item)  # an enum would refuse `setattr`
