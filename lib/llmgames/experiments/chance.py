"""Refusing a game's function whose chance is not its match's own, since it would pay again at every run."""

import pickle
import random
import sys
import time
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from datetime import date, datetime
from typing import Any

import numpy as np

from llmgames.errors import StudyError
from llmgames.models import functions

_CLOCKS = {"time", "time_ns", "monotonic", "monotonic_ns", "perf_counter", "perf_counter_ns", "now", "today", "utcnow"}
_GLOBAL_GENERATOR = random.random.__self__  # type: ignore[attr-defined]
_FIX = (
    "so it would pay again at every run. Take all chance from match.rng, or in a bot from rng, and keep what changes "
    "in match.state."
)


class Chance:
    """Watches these functions of the game `name`: its own, and its bots'."""

    def __init__(self, name: str, watched: Sequence[Callable[..., Any]]) -> None:
        self._name, self._watched = name, bool(watched)
        held = (value for _, value in functions.reached(watched) if isinstance(value, functions.GENERATORS))
        self._held = [each for each in held if each is not _GLOBAL_GENERATOR and type(each) is not random.SystemRandom]

    def refuse_unrepeatable(self, signs: Callable[[int], str], matches: int) -> None:
        """Rehearse a few matches for mistakes, and the first one twice."""
        with self._closely():
            first = signs(1)
        if signs(1) != first:
            raise StudyError(f"{self._name} played differently when it was run again on the same answers, {_FIX}")
        for number in range(2, min(matches, 3) + 1):
            signs(number)

    @contextmanager
    def in_play(self, again: Callable[[], object]) -> Iterator[None]:
        """Another thread may have drawn from a generator too, so what is in doubt is done `again`."""
        before = self._watched and (random.getstate(), self._states())
        yield
        if self._watched and before != (random.getstate(), self._states()):
            with self._closely():
                again()

    def _states(self) -> dict[str, Any]:
        _, key, *rest = np.random.get_state()
        return {
            "NumPy's global generator": (key.tobytes(), rest),  # type: ignore[attr-defined]
            "a random generator that outlasts the match": pickle.dumps(self._held),
        }

    @contextmanager
    def _closely(self) -> Iterator[None]:
        used, before, profiler = set(), self._states(), sys.getprofile()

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
        if used := used | {name for name, state in self._states().items() if state != before[name]}:
            raise StudyError(f"{self._name}, or a bot in it, uses {min(used)}, {_FIX}")
