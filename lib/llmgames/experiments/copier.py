"""Copies of a user's bot that share no memory with it or with each other, so that matches are independent.

A bot's memory may be in any function, object or class of the user's that it leads to. Functions and objects are
copied. A class is not, since the game's instances would be no instances of the copy: its attributes are copied, and
stand in for its own during each call of the bot.
"""

import copy
import io
import pickle
import random
from collections.abc import Callable, MutableMapping
from functools import partial
from threading import RLock
from types import CellType, FunctionType, GeneratorType, MethodType
from typing import Any

import numpy as np

from llmgames.errors import StudyError
from llmgames.models.functions import COLLECTIONS, PLAIN, globals_of, is_own, is_own_class, name_of

_RANDOM_GENERATORS = (random.Random, np.random.Generator, np.random.RandomState)
# The ways in which a class wraps a function, each with the attributes that it is made from.
_WRAPPERS = {
    MethodType: ["__func__", "__self__"],
    classmethod: ["__func__"],
    staticmethod: ["__func__"],
    property: ["fget", "fset", "fdel"],
}
_CONTAINERS = (MutableMapping, partial, *_WRAPPERS, *COLLECTIONS)
_CLASSES_LOCK = RLock()  # held while the user's classes have a match's attributes in place of their own

Attributes = dict[str, Any]


class BotCopier(pickle.Pickler):
    """Pickles a bot once, and unpickles it for each match. The bytes never leave memory.

    Pickle meets every value that the bot holds, wherever it is kept, so none is copied or shared unseen. It sets
    functions and classes aside, so the memory of each of the user's is pickled after the bot.
    """

    def __init__(self, bot: Callable[..., Any]) -> None:
        self._name = name_of(bot)
        self._set_aside: dict[int, Any] = {}  # by id
        self._code: list[Any] = []  # the user's functions and classes among those
        self._file = io.BytesIO()
        super().__init__(self._file, protocol=4)  # a later one hands out the buffers of arrays, which would be shared
        with _CLASSES_LOCK:
            self.dump(bot)
            for code in self._code:  # which grows, as one function leads to another
                self.dump(_memory_of(code) if is_own(code) else (_attributes_of(code), code.__bases__))

    def persistent_id(self, value: Any) -> int | None:
        """Tell pickle to set a value aside, by giving its id."""
        if id(value) not in self._set_aside:
            if _is_copied(value):
                return None
            kind = type(value)
            if kind is GeneratorType or kind.__module__ == "itertools":  # Python 3.14 cannot copy those either
                raise StudyError(
                    f"{self._name} holds a {kind.__name__}, whose place cannot be reset for each match. "
                    "Work its move out from the history, or keep its memory in a list."
                )
            self._set_aside[id(value)] = value
            if is_own(value) or is_own_class(value):
                self._code.append(value)
        return id(value)

    def reducer_override(self, value: Any) -> Any:
        """Tell pickle to make a method or a property again from its parts."""
        parts = _WRAPPERS.get(type(value))
        return (type(value), tuple(getattr(value, name) for name in parts)) if parts else NotImplemented

    def fresh_copy(self) -> Callable[..., Any]:
        """Make a copy of the bot as it was before any play."""
        functions = _empty_copies(list(filter(is_own, self._code)))
        unpickler = _Unpickler(self._file.getvalue(), self._set_aside | functions)
        bot = unpickler.load()
        classes = {}
        for code in self._code:
            if id(code) in functions:
                _fill(functions[id(code)], unpickler.load())
            else:
                classes[code], _ = unpickler.load()
        return partial(_call_with_attributes, classes, bot) if classes else bot


class _Unpickler(pickle.Unpickler):
    """Reads pickled values in turn, and puts back what was set aside."""

    def __init__(self, pickled: bytes, set_aside: dict[int, Any]) -> None:
        super().__init__(io.BytesIO(pickled))
        self._set_aside = set_aside

    def persistent_load(self, key: int) -> Any:
        return self._set_aside[key]


def _is_copied(value: Any) -> bool:
    """Whether each match gets its own copy of a value.

    A copied random generator would give every match the same luck, and a module or a client cannot be copied.
    """
    if isinstance(value, (type, *_RANDOM_GENERATORS)):
        return False
    if isinstance(value, PLAIN + _CONTAINERS) or is_own_class(type(value)):
        return True
    try:
        return copy.deepcopy(value) is not value
    except (TypeError, copy.Error):
        return False


# Functions


def _memory_of(function: FunctionType) -> tuple[Any, ...]:
    """Give all that a function holds apart from its code."""
    closure = [cell.cell_contents for cell in function.__closure__ or ()]
    return function.__defaults__, function.__kwdefaults__, vars(function), globals_of(function), closure


def _empty_copies(functions: list[FunctionType]) -> dict[int, FunctionType]:
    """Copy the code of each function, by its id. Their memories come later, since they may refer to each other.

    Functions that shared a module, or a variable of a closure, share its copy.
    """
    modules: dict[int, dict[str, Any]] = {}
    cells: dict[int, CellType] = {}
    copies = {}
    for function in functions:
        module = modules.setdefault(id(function.__globals__), dict(function.__globals__))
        closure = tuple(cells.setdefault(id(cell), CellType()) for cell in function.__closure__ or ())
        copies[id(function)] = FunctionType(function.__code__, module, function.__name__, closure=closure)
    return copies


def _fill(function: FunctionType, memory: tuple[Any, ...]) -> None:
    """Give an empty copy of a function what `_memory_of` took."""
    function.__defaults__, function.__kwdefaults__, function.__dict__, variables, closure = memory
    function.__globals__.update(variables)
    for cell, value in zip(function.__closure__ or (), closure, strict=True):
        cell.cell_contents = value


# Classes


def _attributes_of(kind: type) -> Attributes:
    """Give what the body of a class defines or has gained, without Python's own entries, such as `__dict__`."""
    return {name: item for name, item in vars(kind).items() if not name.startswith("__") or is_own(item)}


def _call_with_attributes(classes: dict[type, Attributes], bot: Callable[..., Any], *arguments: Any) -> Any:
    """Call a copy of a bot while the user's classes have that copy's attributes."""
    with _CLASSES_LOCK:
        _exchange_attributes(classes)
        try:
            return bot(*arguments)
        finally:
            _exchange_attributes(classes)


def _exchange_attributes(classes: dict[type, Attributes]) -> None:
    """Give each class the attributes in `classes`, and put there those that it had."""
    for kind, attributes in classes.items():
        classes[kind] = _attributes_of(kind)
        for name in classes[kind].keys() - attributes.keys():
            delattr(kind, name)
        for name, item in attributes.items():
            type.__setattr__(kind, name, item)  # an enum would refuse `setattr`
