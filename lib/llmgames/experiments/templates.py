"""Jinja templates that reach no file and no Python, and give the same text every time."""

import traceback
from collections.abc import Callable, Collection, Iterator, Mapping, Sequence
from functools import lru_cache, wraps
from typing import Any

import jinja2
from jinja2 import meta, nodes
from jinja2.runtime import LoopContext
from jinja2.sandbox import ImmutableSandboxedEnvironment
from jinja2.utils import Cycler

from llmgames.errors import StudyError, unknown

MOST_CHARACTERS = 20_000_000  # in one message, which is several times the largest context
_TOO_MUCH = f"it does not end, or writes more than {MOST_CHARACTERS:,} characters"
_BUILT_IN_FIELDS = {name for kind in (str, list, dict, float, LoopContext, Cycler) for name in dir(kind)}
_BUILT_IN_FIELDS |= {"index0", "depth0", "grouper", "list"}  # of a loop and of a group, which their classes do not list


class _Undefined(jinja2.StrictUndefined):
    """Fails inside a printed list too, as after a misspelt `map(attribute=...)`."""

    __repr__ = jinja2.StrictUndefined._fail_with_undefined_error


def _listing(function: Callable[..., Any]) -> Callable[..., Any]:
    """As text, the iterator that a filter such as `map` gives is its address in memory."""

    @wraps(function)
    def listed(*arguments: Any, **options: Any) -> Any:
        result = function(*arguments, **options)
        return list(result) if isinstance(result, Iterator) else result

    return listed


def _printable(value: Any) -> Any:
    if not isinstance(value, jinja2.Undefined) and callable(value):
        raise TypeError("it prints a function. Add () after it")
    return value


_JINJA = ImmutableSandboxedEnvironment(
    undefined=_Undefined, keep_trailing_newline=True, optimized=False, finalize=_printable
)
_JINJA.filters = {name: _listing(function) for name, function in _JINJA.filters.items()}
del _JINJA.filters["random"], _JINJA.globals["lipsum"]  # a stored prompt must be written again exactly


@lru_cache(maxsize=1024)
def variables(source: str) -> set[str]:
    """The names that a template takes from outside."""
    try:
        return meta.find_undeclared_variables(_JINJA.parse(source))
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
    for tag in tree.find_all((nodes.Include, nodes.Import, nodes.FromImport, nodes.Extends)):
        raise _mistake(source, tag.lineno, "a prompt cannot use this tag")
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
    pieces, length = [], 0
    try:
        for piece in _compiled(source).generate(values):
            if (length := length + len(piece)) > MOST_CHARACTERS:
                raise MemoryError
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
    return _JINJA.from_string(source)


def _mistake(source: str, line: int, cause: str) -> StudyError:
    text = source.split("\n")[line - 1 :][:1]
    return StudyError(f"Mend line {line} of the template, {''.join(text).strip()[:80]!r}: {cause.rstrip('.')}.")
