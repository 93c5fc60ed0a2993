"""The mistakes that people make in a game's function, each as an error that says where and what to do."""

import linecache
import re
import traceback
from collections.abc import Generator
from pathlib import Path
from typing import Any

from llmgames.errors import StudyError
from llmgames.experiments.match import Ask, Match
from llmgames.models.functions import name_of, unwrapped

_YIELD = "answer = yield seat.ask(...)"


def generator(returned: Any, game: Any, match: Match) -> Generator[Any, Any, Any]:
    if not isinstance(returned, Generator):
        check_yielded(match)
        code = getattr(unwrapped(game), "__code__", None)
        where = f", from {_line(code.co_filename, code.co_firstlineno)}," if code else ""
        raise StudyError(f"{name_of(unwrapped(game))}{where} has no yield. Ask with: {_YIELD}")
    return returned


def check_yielded(match: Match) -> None:
    for ask in match._asks:
        if not ask._yielded:
            raise StudyError(f"The ask {ask.name!r} in {_line(*ask._made_at)} was never yielded. Write: {_YIELD}")


def not_an_ask(value: Any, running: Any) -> StudyError:
    while isinstance(running.gi_yieldfrom, Generator):
        running = running.gi_yieldfrom
    where = _line(running.gi_code.co_filename, running.gi_frame.f_lineno)
    if isinstance(value, Ask):
        return StudyError(f"{value!r}, in {where}, is from before. Make a new ask each time: {_YIELD}")
    return StudyError(
        f"The yield in {where} gave {value!r:.60}. Yield seat.ask(...), or a list of asks in square brackets. "
        "seat.tell needs no yield, another function's asks need yield from, and payoffs need return."
    )


def explain(error: Exception, match: Match) -> None:
    """Raise what the error is a sign of, if that is known. Otherwise it keeps its own traceback."""
    where = f"In round {match.round} of match {match._number}"
    frame, line = list(traceback.walk_tb(error.__traceback__))[-1]
    expected = re.search(r"values to unpack \(expected (at least )?(\d+)", str(error))
    try:
        if expected and match.seats.read_at == (frame.f_code, line):
            raise StudyError(
                f"{_line(frame.f_code.co_filename, line)} expects {expected[1] or ''}{expected[2]} players, "
                f"and the experiment has {len(match.seats)}."
            )
        if "Ask" in str(error):
            check_yielded(match)
    except StudyError as cause:
        raise StudyError(f"{where}: {cause}") from None
    if isinstance(error, StudyError):
        raise StudyError(f"{where}: {error}") from None
    error.add_note(f"{where}. No stored reply is lost: mend this, and play resumes.")


def _line(file: str, number: int) -> str:
    source = linecache.getline(file, number).strip()[:100]
    name = f" of {Path(file).name}" if Path(file).is_file() else ""  # a notebook's cell has no file to look in
    return f"line {number}{name}" + (f" ({source})" if source else "")
