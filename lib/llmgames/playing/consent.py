"""Saying what play will take before it starts. This is the one place that asks a question."""

import builtins
import os
import sys
from pathlib import Path

from llmgames.errors import StudyError
from llmgames.playing.estimates import Estimate
from llmgames.storage.neighbours import near_misses
from llmgames.storage.replay import ExperimentState

_MANY_REQUESTS, _MANY_TOKENS = 1000, 1_000_000


def announce(rest: Estimate, root: Path, concurrency: int, budget: float | None) -> None:
    notices = [*map(_changes, rest.states), *near_misses(rest.states, root), rest.in_words(root, concurrency, budget)]
    for sentence in filter(None, notices):
        print(sentence, file=sys.stderr)


def require_consent(unbudgeted: Estimate) -> None:
    """Much play at an unknown cost needs the user's word: a budget, a price, or at a terminal a yes."""
    unpriced = unbudgeted.unpriced()
    much = unpriced.requests > _MANY_REQUESTS or unpriced.tokens > _MANY_TOKENS
    if not much or not (_in_notebook() or _person_at_terminal()):
        return
    if not _in_notebook():
        print("Nothing limits an unknown cost. Play? [y/N] ", end="", file=sys.stderr, flush=True)
        if sys.stdin.readline().strip().casefold() in ("y", "yes"):
            return
    raise StudyError(
        "Nothing was sent, since this is much play at an unknown cost. Give the model a price, which is "
        '{"input": 0, "output": 0} if it is free, or set a budget if its server reports each cost.'
    )


def _changes(state: ExperimentState) -> str:
    experiment, changed = state.experiment, state.changed_asks()
    if changed and experiment.matrix is None:
        names = ", ".join(dict.fromkeys(repr(ask.name) for ask in changed))
        return (
            f"In {experiment.title!r}, the messages or legal answers of {names} have changed since {len(changed):,} "
            "stored replies. Those are asked again, with what follows from them. The old replies stay stored."
        )
    if changed and any(map(callable, experiment.players)):
        return (
            f"A function in {experiment.title!r} moves differently than in the stored match, so later "
            "rounds are paid for again. Unless you changed it, take all its chance from the rng argument."
        )
    return ""


def _in_notebook() -> bool:
    """A notebook may be run with nobody there, so it is refused and not asked."""
    return hasattr(builtins, "get_ipython") and getattr(builtins.get_ipython(), "kernel", None) is not None


def _person_at_terminal() -> bool:
    if os.environ.get("CI") or os.environ.get("LLMGAMES_ACCOUNT"):  # the latter marks a sweep's cell
        return False
    try:
        # A job in the background would be suspended for reading.
        return sys.stdin.isatty() and sys.stderr.isatty() and (os.name == "nt" or os.tcgetpgrp(0) == os.getpgrp())
    except (AttributeError, OSError, ValueError):  # a stream is missing or closed
        return False
