"""The failures that a user can cause or mend, and the checks on the numbers and text files that a user gives."""

import inspect
import math
import warnings
from collections.abc import Iterable
from difflib import get_close_matches
from numbers import Integral, Real
from pathlib import Path


class StudyError(Exception):
    """A failure that you can mend. Its message names the cause and the fix.

    An exception in your own game, bot or reader keeps its own type and traceback.

    Examples
    --------
    >>> try:
    ...     lg.play("pd", [model, "grim"], "PD1", offline=True)
    ... except lg.StudyError as error:
    ...     print(error)
    """

    def _render_traceback_(self) -> list[str]:
        # IPython's hook: a notebook shows the message, and not the frames of the package.
        return [f"StudyError: {self}"]


def unknown(kind: str, name: object, known: Iterable[str]) -> StudyError:
    """Make the error for a name that is not one of `known`, with the nearest one as a hint."""
    choices = {choice.casefold(): choice for choice in known}
    nearest = get_close_matches(str(name).casefold(), choices, n=1)
    hint = f" Did you mean {choices[nearest[0]]!r}?" if nearest else ""
    return StudyError(f"Unknown {kind} {name!r}.{hint} Choose from: {', '.join(choices.values())}.")


def warn(message: str) -> None:
    """Issue a warning that points at the user's own line, and not into the package."""
    frame = inspect.currentframe()
    level = 1
    while frame and frame.f_globals.get("__name__", "").startswith("llmgames."):
        frame = frame.f_back
        level += 1
    warnings.warn(message, stacklevel=level)


def whole_number(name: str, value: object, least: int = 1, most: float = math.inf) -> int:
    """Return the setting `name` as an int, or raise if it is not a whole number from `least` to `most`."""
    if isinstance(value, bool) or not isinstance(value, Integral) or int(value) < least:
        raise StudyError(f"{name} must be a whole number of at least {least}, not {value!r}.")
    if int(value) > most:
        raise StudyError(f"{name} may be at most {most:,}, not {int(value):,}.")
    return int(value)


def non_negative(name: str, value: object, most: float = math.inf) -> float:
    """Return the setting `name` as a float, or raise if it is not a finite number from 0 to `most`."""
    if isinstance(value, bool) or not isinstance(value, Real) or not 0 <= float(value) <= most or math.isinf(value):
        allowed = "of at least 0" if math.isinf(most) else f"from 0 to {most:g}"
        raise StudyError(f"{name} must be a number {allowed}, not {value!r}.")
    return float(value)


def read_text(path: Path) -> str:
    """Read a file that a person typed, whatever its encoding and line ends."""
    try:
        content = path.read_bytes()
    except OSError as error:
        raise StudyError(f"Cannot read {path}: {error.strerror}. Check the path.") from None
    encoding = encoding_of(content)
    lines = content.decode(encoding).splitlines() if encoding else []
    text = "\n".join(lines).strip()
    if not text:
        raise StudyError(f"{path} is empty, or is not text. Save it as plain text.")
    return text


def encoding_of(content: bytes) -> str | None:
    """Name the encoding of a file that a person saved, or return None if it is not text.

    UTF-8 wins whenever it fits, since by their looks alone a few symbols lose to their garbling in Windows-1252.
    """
    from charset_normalizer import from_bytes  # slow to load, and every module imports this one

    fitting = [match.encoding for match in from_bytes(content, cp_isolation=["utf_8", "utf_16", "cp1252"], threshold=1)]
    return "utf-8-sig" if "utf_8" in fitting else next(iter(fitting), None)
