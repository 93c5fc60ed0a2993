"""Play a design: replay what the store holds, draw the rest, and return the moves table."""

import builtins
import json
import sys
import threading
from collections.abc import Callable, Sequence
from contextlib import ExitStack
from dataclasses import fields
from pathlib import Path
from typing import Any

import pandas as pd
from tqdm import tqdm

from llmgames.errors import StudyError, amount, unknown, whole_number
from llmgames.experiments.experiment import AnyPrompt, Experiment, Player
from llmgames.games import Game
from llmgames.models.kinds import backend_for
from llmgames.models.model import Model
from llmgames.playing import command
from llmgames.playing.consent import announce, require_consent
from llmgames.playing.estimates import Estimate
from llmgames.playing.guards import repeated_ids
from llmgames.playing.ledger import Ledger, require_budget
from llmgames.playing.live import LiveModel, unstored
from llmgames.playing.precedent import Precedent
from llmgames.playing.scheduler import Scheduler
from llmgames.storage.replay import ExperimentState, replay
from llmgames.storage.store import find_root, reference_only
from llmgames.storage.tables import moves_of

MOST_CONCURRENCY = 1000  # each request in flight has a thread and a connection
RESUME = "Every reply so far is stored: run the same command again to resume."


def play(
    game: str | Game | Callable[..., Any],
    players: Sequence[Player],
    prompt: AnyPrompt | Sequence[AnyPrompt] = None,
    *,
    root: str | Path | None = None,
    offline: bool = False,
    concurrency: int = 32,
    budget: float | None = None,
    **settings: Any,
) -> pd.DataFrame:
    """Make one experiment, play it, and return its moves table.

    `game`, `players`, `prompt` and the `settings`, such as `rounds` and `matches`, are those of `lg.Experiment`.
    `root`, `offline`, `concurrency` and `budget` are those of `lg.play_all`.
    """
    known = [field.name for field in fields(Experiment)]
    for name in settings:
        if name not in known:
            raise unknown("argument", name, [*known, "root", "offline", "concurrency", "budget"])
    return play_all([Experiment(game, players, prompt, **settings)], root, offline, concurrency, budget)


def play_all(
    design: Sequence[Experiment],
    root: str | Path | None = None,
    offline: bool = False,
    concurrency: int = 32,
    budget: float | None = None,
) -> pd.DataFrame:
    """Play `design`, a list of experiments, all at once, and return their moves table.

    Replies are stored under `root`, and only those that it lacks are requested; `offline` makes that an error.
    `concurrency` caps the requests in flight to each endpoint. `budget` caps, in dollars, all play under `root`.
    """
    return moves_of(complete(design, find_root(root), offline, concurrency, budget))


def complete(
    design: Sequence[Experiment],
    root: Path,
    offline: bool,
    concurrency: int,
    budget: float | None,
    *,
    announced: bool = False,
) -> list[ExperimentState]:
    """Replay a design and play what it lacks. A caller that has `announced` the cost has also asked for consent."""
    concurrency = whole_number("concurrency", concurrency, most=MOST_CONCURRENCY)
    budget = None if budget is None else amount("budget", budget)
    terms = command.current or command.Command(run="")
    budget = min((limit for limit in (budget, terms.budget) if limit is not None), default=None)
    offline, announced = offline or terms.offline or reference_only(), announced or terms.approved
    states = replay(design, root, whole=offline)
    precedent = Precedent(states)
    _point_out_missing_logprobs(states)
    if offline:
        terms.played += states
        return states
    for state in states:
        if state.finished and state.recording.journal.exists() and state.recording.open():
            state.recording.close()  # a crash came between the last reply and the fold
    if unfinished := [state for state in states if not state.finished]:
        rest, needed = Estimate.of(states), _models_needed(unfinished)
        require_budget(rest.dollars, budget)
        require_keys(unfinished)
        precedent.require_one_manner(needed)
        for notice in precedent.notices(needed):
            print(notice, file=sys.stderr)
        if not announced:
            announce(rest, root, concurrency, budget)
            if budget is None:
                require_consent(rest)
        _draw_the_rest(unfinished, precedent, root, concurrency, budget, rest.requests)
    terms.played += states
    return states


def require_keys(states: Sequence[ExperimentState]) -> None:
    """And all else that the models which will be asked need."""
    for model in _models_needed(states):
        backend_for(model).check()


def _models_needed(states: Sequence[ExperimentState]) -> dict[Model, list[ExperimentState]]:
    needed: dict[Model, list[ExperimentState]] = {}
    for state in states:
        for model in dict.fromkeys(state.experiment.models[seat] for seat in state.seats_needed()):
            needed.setdefault(model, []).append(state)
    return needed


def _draw_the_rest(
    states: list[ExperimentState], precedent: Precedent, root: Path, concurrency: int, budget: float | None, draws: int
) -> None:
    for state in states:
        state.check_bots()
    states[0].recording.check_writable()
    needed = _models_needed(states)
    ledger, stopping = Ledger(root, budget, [precedent.backends[model] for model in needed]), threading.Event()
    scheduler = Scheduler(ledger, concurrency, stopping)
    try:
        with ExitStack() as cleanup:
            ledger.check_writable()
            live = {model: LiveModel(precedent.backends[model], played, ledger) for model, played in needed.items()}
            for model in live.values():
                cleanup.enter_context(model.connected(stopping))
            # Plain text on stderr shows in a terminal and in JupyterLab alike, with no widget to install.
            with tqdm(total=draws, unit="move", mininterval=1, smoothing=0.05, ncols=80, disable=not draws) as bar:
                scheduler.run(states, live, bar.update)
    except KeyboardInterrupt as interrupt:
        sentence = f"Stopped. {_what_is_kept(states, scheduler) or RESUME}"
        if hasattr(builtins, "get_ipython"):
            vars(interrupt)["_render_traceback_"] = lambda: [sentence]  # IPython shows this in place of the frames
        else:
            print(sentence, file=sys.stderr)
        raise
    except StudyError as error:
        raise StudyError(f"{error} {_what_is_kept(states, scheduler)}".strip()) from None
    _point_out(states, list(live.values()))


def _what_is_kept(states: Sequence[ExperimentState], scheduler: Scheduler) -> str:
    journals = {state.recording.journal for state in states}
    if held := sum(journal in journals for journal, _ in list(unstored)):
        return (
            f"Paid replies that could not be stored: {held:,}. They are lost when Python exits. "
            "Until then, the same call stores them and resumes. The others are stored."
        )
    if scheduler.abandoned:
        return f"Replies dropped in flight: {scheduler.abandoned:,}. The others are stored: run it again to resume."
    return RESUME if any(state.recording.rows for state in states) else ""


def _point_out(states: Sequence[ExperimentState], live: Sequence[LiveModel]) -> None:
    if repeats := repeated_ids(row["response_id"] for state in states for row in state.replies()):
        print(
            f"{repeats:,} replies repeat another's id. If the server caches responses, they are not independent "
            "draws: turn that off, and choose a new seed.",
            file=sys.stderr,
        )
    watches = {model.model.place: model.readability for model in live if model.readability.unreadable}
    for watch in watches.values():
        print(
            "Some replies were not read as moves. Each took an extra request: a follow-up question, or a new draw if "
            f"it was empty. {watch.advice()}",
            file=sys.stderr,
        )


def _point_out_missing_logprobs(states: Sequence[ExperimentState]) -> None:
    lacking = {
        str(model): None
        for state in states
        for seat, model in state.experiment.models.items()
        if model.logprobs and not model.is_local and model.chat is None
        for row in state.recording.rows.values()
        if row["seat"] == seat and not row["logprobs"] and "logprobs" not in json.loads(row["settings"] or "{}")
    }
    if lacking:
        print(
            f"Stored replies of {', '.join(lacking)} were drawn before logprobs=True was set, and are not asked for "
            "again, so they have no probabilities. To draw new ones, choose a new seed or sample.",
            file=sys.stderr,
        )
