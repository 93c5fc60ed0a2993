"""A match with stand-ins for its models, for previews, estimates and checks. They never give a move to a table."""

import random
import sys
import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from datetime import date, datetime
from typing import Any

import numpy as np

from llmgames.errors import StudyError
from llmgames.experiments import functions
from llmgames.experiments.answers import Text
from llmgames.experiments.course import Answer, Course
from llmgames.experiments.match import Ask

_CLOCKS = {"time", "time_ns", "monotonic", "monotonic_ns", "perf_counter", "perf_counter_ns", "now", "today", "utcnow"}
_GLOBAL_GENERATOR = random.random.__self__  # type: ignore[attr-defined]
_FIX = (
    "so it would pay again at every run. Take all chance from match.rng, or in a bot from rng, and keep what changes "
    "in match.state."
)


class StandIn:
    """Answers for any seat, and keeps a list. Free text takes `words`, and a history may be the `longest`."""

    def __init__(self, seed: int = 0, words: int = 3, longest: bool = False) -> None:
        self._rng, self._text, self.longest = random.Random(seed), " ".join(["word"] * max(words, 1)), longest
        self.answered: list[tuple[Ask, Answer]] = []

    def answer(self, ask: Ask) -> Answer:
        form = ask._form
        if isinstance(form.answers, Text):
            answer = Answer(self._text, self._text)
        else:
            value = ask._stand_in(self._rng, self.longest)
            label = next((shown for shown, meant in (form.meanings or {}).items() if meant == value), value)
            answer = Answer(value, form.answers.written(label))
        self.answered.append((ask, answer))
        return answer

    def play(self, course: Course) -> None:
        """A function may fail on invented text, and not on what a model would say. The rehearsal then ends there."""
        try:
            course.advance()
        except Exception as error:
            if isinstance(error, StudyError) or not any(isinstance(a._form.answers, Text) for a, _ in self.answered):
                raise


def refuse_unrepeatable(name: str, signs: Callable[[int], str], matches: int) -> None:
    """Rehearse a few matches for mistakes, and the first one twice."""
    with _watching(name):
        first = signs(1)
    if signs(1) != first:
        raise StudyError(f"{name} played differently when it was run again on the same answers, {_FIX}")
    for number in range(2, min(matches, 3) + 1):
        signs(number)


@contextmanager
def own_chance(name: str, again: Callable[[], object], watched: bool) -> Iterator[None]:
    """Refuse what draws from a global generator. Another thread may have, so it is done `again` under watch."""
    before = watched and (random.getstate(), _numpy_state())
    yield
    if watched and before != (random.getstate(), _numpy_state()):
        with _watching(name):
            again()


@contextmanager
def _watching(name: str) -> Iterator[None]:
    used, before, profiler = set(), _numpy_state(), sys.getprofile()

    def watch(frame: Any, event: str, called: Any) -> None:
        if event == "c_call":
            owner = getattr(called, "__self__", None)
            if owner is _GLOBAL_GENERATOR:
                used.add("the global generator of random")
            elif called.__name__ in _CLOCKS and any(owner is clock for clock in (time, date, datetime)):
                used.update(["the clock"] * functions.is_own_scope(frame.f_globals))

    if profiler is None:  # a profiler's own hook could not be put back
        sys.setprofile(watch)
    try:
        yield
    finally:
        if profiler is None:
            sys.setprofile(None)
    used.update(["NumPy's global generator"] * (before != _numpy_state()))
    if used:
        raise StudyError(f"{name}, or a bot in it, uses {min(used)}, {_FIX}")


def _numpy_state() -> Any:
    _, key, *rest = np.random.get_state()
    return key.tobytes(), rest  # type: ignore[attr-defined]
