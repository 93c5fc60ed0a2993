"""Jinja templates that reach no file and no Python, and give the same text every time."""

import traceback
from collections.abc import Callable, Iterator, Mapping
from functools import lru_cache, wraps
from typing import Any

import jinja2
from jinja2 import meta
from jinja2.sandbox import ImmutableSandboxedEnvironment

from llmgames.errors import StudyError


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


def render(source: str, values: Mapping[str, Any]) -> str:
    """The template's text. Any failure is an error that gives its line."""
    try:
        text = _compiled(source).render(values)
    except Exception as error:  # a template's expressions can raise whatever Python's can
        frames = traceback.extract_tb(error.__traceback__)
        line = next((frame.lineno for frame in reversed(frames) if frame.filename == "<template>"), None)
        cause = str(error)
        if cause.startswith("'None' has no"):
            cause += ". There is no last round yet, so put that inside {% if last %}"
        raise _mistake(source, line or 1, f"in round {values['round']}, {cause}") from None
    if not text.strip():
        raise _mistake(source, 1, f"in round {values['round']} it gives no text")
    return text


@lru_cache(maxsize=1024)
def _compiled(source: str) -> jinja2.Template:
    return _JINJA.from_string(source)


def _mistake(source: str, line: int, cause: str) -> StudyError:
    text = source.split("\n")[line - 1 :][:1]
    return StudyError(f"Mend line {line} of the template, {''.join(text).strip()[:80]!r}: {cause.rstrip('.')}.")
