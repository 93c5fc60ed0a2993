"""How processor time and memory grow with a match's asks: python benchmarks/many_asks.py

Each form is played with 500 asks and with 5,000, by a function that answers at once, in a process of its own.
Ten times the time is linear. A conversation sends all its earlier messages with each request, so its play takes more.
A game's own list is compared with the last at each ask, to catch edits in place. That is one comparison of dicts for
each message of each ask, so there every step grows as a square, which shows from about a thousand rounds.
"""

import contextlib
import io
import resource
import sys
import tempfile
import time
from collections.abc import Generator
from concurrent.futures import ProcessPoolExecutor
from functools import partial
from typing import Any

import llmgames as lg

SIZES = 500, 5000
ANSWERS = ["yes", "no"]


def survey(match: Any, questions: int, lists: bool, at_once: bool) -> Generator[Any, Any, None]:
    def ask(number: int) -> Any:
        text = f"Question {number}?"
        return match.seats[0].ask(f"q{number}", [{"role": "user", "content": text}] if lists else text, ANSWERS)

    if at_once:
        yield [ask(number) for number in range(questions)]
    else:
        for number in range(questions):
            yield ask(number)


def diary(match: Any, own_messages: bool) -> Generator[Any, Any, None]:
    seat, text = match.seats[0], f"Round {match.round}?"
    talk = match.state.setdefault("talk", [])
    talk.append({"role": "user", "content": text})
    yield seat.ask("answer", talk if own_messages else text, ANSWERS)
    talk.append({"role": "assistant", "content": seat.reply})


FORMS = {
    "lists, at once": partial(survey, lists=True, at_once=True),
    "lists, in turn": partial(survey, lists=True, at_once=False),
    "texts, at once": partial(survey, lists=False, at_once=True),
    "texts, in turn": partial(survey, lists=False, at_once=False),
    "rounds of a conversation": partial(diary, own_messages=False),
    "rounds of its own messages": partial(diary, own_messages=True),
}


def measure(form: str) -> str:
    """A line with each step's ratio of processor time, and the process's peak memory."""
    game, model = FORMS[form], lg.Model("agreeable", chat=lambda messages: "yes")
    seconds = {}
    for size in (1, *SIZES):  # the first pays for the imports
        if game.func is survey:
            design = [lg.Experiment(partial(game, questions=size), [model])]
        else:
            design = [lg.Experiment(game, [model], rounds=size)]
        with tempfile.TemporaryDirectory() as root, contextlib.redirect_stderr(io.StringIO()):
            play, read = partial(lg.play_all, root=root), partial(lg.transcript, root=root)
            for step, call in {"preview": lg.preview, "play": play, "replay": play, "transcript": read}.items():
                started = time.process_time()
                call(design)
                seconds[step, size] = time.process_time() - started
    small, large = SIZES
    ratios = [f"{step} x{spent / seconds[step, small]:.0f}" for (step, size), spent in seconds.items() if size == large]
    peak = resource.getrusage(resource.RUSAGE_SELF).ru_maxrss / (2**20 if sys.platform == "darwin" else 2**10)
    return f"{form}: {', '.join(ratios)}; play took {seconds['play', large]:.0f} s, and the peak was {peak:.0f} MB"


if __name__ == "__main__":
    with ProcessPoolExecutor(1, max_tasks_per_child=1) as pool:
        for line in pool.map(measure, sys.argv[1:] or FORMS):
            print(line, flush=True)
