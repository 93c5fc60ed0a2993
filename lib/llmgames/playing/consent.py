"""Saying what play will take before it starts. This is the one place that asks a question."""

import os
import sys
from collections.abc import Sequence
from pathlib import Path

from llmgames.errors import StudyError
from llmgames.playing.estimates import describe, estimate_rest
from llmgames.storage.neighbours import near_misses
from llmgames.storage.replay import ExperimentState

_MANY_REQUESTS, _MANY_TOKENS = 1000, 1_000_000


def announce(states: Sequence[ExperimentState], root: Path, concurrency: int, budget: float | None) -> None:
    """No budget can guard play at an unknown price, so a person at a terminal is asked before much of it."""
    for sentence in filter(None, [*near_misses(states, root), describe(states, root, concurrency, budget)]):
        print(sentence, file=sys.stderr)
    if not states or not _person_at_terminal():
        return
    rest = estimate_rest(states)
    unpriced = rest[rest["dollars"].isna()]
    if unpriced["draws"].sum() > _MANY_REQUESTS or unpriced["tokens"].sum() > _MANY_TOKENS:
        print("No budget can limit an unknown cost. Play? [y/N] ", end="", file=sys.stderr, flush=True)
        if sys.stdin.readline().strip().casefold() not in ("y", "yes"):
            raise StudyError('Nothing was sent. With a price, even {"input": 0, "output": 0}, you are not asked.')


def _person_at_terminal() -> bool:
    if os.environ.get("CI") or os.environ.get("LLMGAMES_ACCOUNT"):  # the latter marks a sweep's cell
        return False
    try:
        # A job in the background would be suspended for reading.
        return sys.stdin.isatty() and sys.stderr.isatty() and (os.name == "nt" or os.tcgetpgrp(0) == os.getpgrp())
    except (AttributeError, OSError, ValueError):  # a stream is missing or closed
        return False
