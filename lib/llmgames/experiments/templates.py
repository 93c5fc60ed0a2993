"""Jinja templates that reach no file and no Python, give the same text every time, and always end."""

import traceback
from collections.abc import Collection, Iterator, Mapping, Sequence, Sized
from functools import lru_cache
from typing import Any

import jinja2
from jinja2 import meta, nodes
from jinja2.runtime import LoopContext
from jinja2.sandbox import ImmutableSandboxedEnvironment
from jinja2.utils import Cycler
from jinja2.visitor import NodeTransformer

from llmgames.errors import StudyError, unknown

MOST_CHARACTERS = 20_000_000  # of all that one rendering builds, which is several times the largest context
_STEP = 50  # what an operation or a loop's pass counts as, in characters
_TOO_MUCH = f"it does not end, or builds more than {MOST_CHARACTERS:,} characters"
_BUILT_IN_FIELDS = {name for kind in (str, list, dict, float, LoopContext, Cycler) for name in dir(kind)}
_BUILT_IN_FIELDS |= {"index0", "depth0", "grouper", "list"}  # of a loop and of a group, which their classes do not list


class _Meter:
    def __init__(self) -> None:
        self.left = MOST_CHARACTERS

    def spend(self, characters: float) -> None:
        self.left -= int(characters)
        if self.left < 0:
            raise OverflowError(_TOO_MUCH)


@jinja2.pass_context
def _metered(context: Any, value: Any, use: str) -> Any:
    if use == "loop" or isinstance(value, Iterator):  # as text, an iterator is its address in memory
        value = list(value)
    size = len(value) if isinstance(value, Sized) and not isinstance(value, jinja2.Undefined) else 0
    if use == "argument":  # a number there is a width or a count, as in center(80)
        _Meter().spend(abs(value) if isinstance(value, int) else 0)
    else:
        context["_meter"].spend(_STEP * size if use == "loop" else _STEP + size)
    return value


class _Metering(NodeTransformer):
    """Passes each loop, and each operation that can make something larger, through the meter."""

    def generic_visit(self, node: nodes.Node, *args: Any, **kwargs: Any) -> nodes.Node:
        node = super().generic_visit(node)
        if isinstance(node, nodes.For):
            node.iter = self._wrapped(node.iter, "loop")
        if isinstance(node, nodes.Filter | nodes.Call) and not _is_format(node):
            node.args = [self._wrapped(argument, "argument") for argument in node.args]
            for keyword in node.kwargs:
                keyword.value = self._wrapped(keyword.value, "argument")
        grows = isinstance(node, nodes.Filter | nodes.Call | nodes.Concat | nodes.Add | nodes.Mod)
        return self._wrapped(node, "result") if grows else node

    def visit_CallBlock(self, node: nodes.Node) -> nodes.Node:
        raise jinja2.TemplateSyntaxError("a prompt cannot use this tag", node.lineno)

    visit_Include = visit_Import = visit_FromImport = visit_Extends = visit_CallBlock

    def _wrapped(self, node: Any, use: str) -> nodes.Filter:
        return nodes.Filter(node, "_metered", [nodes.Const(use)], [], None, None, lineno=node.lineno)


def _is_format(node: Any) -> bool:
    """A number given to `format` is printed, and is no width."""
    return "format" in (getattr(node, "name", None), getattr(node.node, "attr", None))


class _Undefined(jinja2.StrictUndefined):
    """Fails inside a printed list too, as after a misspelt `map(attribute=...)`."""

    __repr__ = jinja2.StrictUndefined._fail_with_undefined_error


class _Sandbox(ImmutableSandboxedEnvironment):
    intercepted_binops = frozenset({"*", "**"})

    def call_binop(self, context: Any, operator: str, left: Any, right: Any) -> Any:
        """These can outgrow memory in one step, so they pay first."""
        for item, times in ((left, right), (right, left))[: 1 if operator == "**" else 2]:
            if isinstance(times, int) and isinstance(item, Sized):
                context["_meter"].spend(len(item) * max(times, 0))
            elif isinstance(times, int) and isinstance(item, int):
                context["_meter"].spend(_STEP * item.bit_length() * (abs(times) if operator == "**" else 1))
        return super().call_binop(context, operator, left, right)


def _printable(value: Any) -> Any:
    if not isinstance(value, jinja2.Undefined) and callable(value):
        raise TypeError("it prints a function. Add () after it")
    return value


_JINJA = _Sandbox(undefined=_Undefined, keep_trailing_newline=True, optimized=False, finalize=_printable)
_JINJA.filters["_metered"] = _metered
del _JINJA.filters["random"], _JINJA.globals["lipsum"]  # a stored prompt must be written again exactly


@lru_cache(maxsize=1024)
def variables(source: str) -> set[str]:
    """The names that a template takes from outside."""
    try:
        return meta.find_undeclared_variables(_Metering().visit(_JINJA.parse(source)).set_environment(_JINJA))
    except jinja2.TemplateSyntaxError as error:
        raise _mistake(source, error.lineno, str(error.message)) from None
    except RecursionError:
        raise _mistake(source, 1, "it is nested too deeply") from None


def check_all(sources: Sequence[str], given: Collection[str], values: Mapping[str, Any], fields: Sequence[str]) -> None:
    if taken := sorted({*given} & values.keys()):
        raise StudyError(f"Every template is given {taken[0]!r}, so values cannot set it. Choose another name.")
    for source in sources:
        _check(source, [*given, *values], dict.fromkeys([*fields, *_keys_in([*values.values()])]))


def _keys_in(value: Any) -> list[str]:
    if isinstance(value, dict):
        return [*value, *_keys_in([*value.values()])]
    return [key for item in value for key in _keys_in(item)] if isinstance(value, list) else []


def _check(source: str, known: Collection[str], fields: Collection[str]) -> None:
    """Refuse a misspelt variable, filter or field, even in a branch that is seldom taken."""
    tree = _JINJA.parse(source)
    # Jinja takes a name that is set inside an `if` for one from outside.
    own = {name.name for name in tree.find_all(nodes.Name) if name.ctx == "store"}
    strangers = variables(source) - own - set(known)
    made = {keyword.key for keyword in tree.find_all(nodes.Keyword)} | {ref.attr for ref in tree.find_all(nodes.NSRef)}
    made |= {constant.value for constant in tree.find_all(nodes.Const)}
    for node in tree.find_all((nodes.Name, nodes.Filter, nodes.Test, nodes.Getattr)):
        if isinstance(node, nodes.Name) and node.name in strangers:
            raise _mistake(source, node.lineno, f"{unknown('variable', node.name, known)} Or add it to values")
        if isinstance(node, nodes.Filter | nodes.Test) and node.name not in _JINJA.filters | _JINJA.tests:
            raise _mistake(source, node.lineno, f"there is no filter or test {node.name!r}")
        if isinstance(node, nodes.Getattr) and node.attr not in {*fields, *made, *_BUILT_IN_FIELDS}:
            raise _mistake(source, node.lineno, str(unknown("field", node.attr, fields)))


def render(source: str, values: Mapping[str, Any]) -> str:
    meter, pieces = _Meter(), []
    try:
        for piece in _compiled(source).generate(values, _meter=meter):
            meter.spend(len(piece))
            pieces.append(piece)
    except Exception as error:  # a template's expressions can raise whatever Python's can
        lines = [line for frame, line in traceback.walk_tb(error.__traceback__) if _is_template(frame)]
        cause = _TOO_MUCH if isinstance(error, MemoryError | RecursionError) else str(error)
        if cause.startswith("'None' has no"):
            cause += ". There is no last round yet, so put that inside {% if last %}"
        raise _mistake(source, lines[-1] if lines else 1, f"in round {values['round']}, {cause}") from None
    if not (text := "".join(pieces)).strip():
        raise _mistake(source, 1, f"in round {values['round']} it gives no text")
    return text


def _is_template(frame: Any) -> bool:
    return frame.f_code.co_filename == "<template>"


@lru_cache(maxsize=1024)
def _compiled(source: str) -> jinja2.Template:
    return _JINJA.from_string(_Metering().visit(_JINJA.parse(source)).set_environment(_JINJA))


def _mistake(source: str, line: int, cause: str) -> StudyError:
    text = source.split("\n")[line - 1 :][:1]
    return StudyError(f"Mend line {line} of the template, {''.join(text).strip()[:80]!r}: {cause.rstrip('.')}.")
