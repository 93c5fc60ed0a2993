"""One run of the study: check every notebook, say what it costs, play, and report."""

import os
import sys
from collections import defaultdict
from collections.abc import Iterable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from pathlib import Path
from typing import Any, NamedTuple

import pandas as pd

from llmgames import phrases, stats
from llmgames.paper.design import NOTEBOOKS
from llmgames.playing.estimates import ASSUMPTIONS, Estimate, announce, require_consent
from llmgames.playing.ledger import require_budget
from llmgames.playing.runner import complete, require_keys
from llmgames.reports import notebooks
from llmgames.reports.notebooks import Plan
from llmgames.reports.study import Study
from llmgames.storage.replay import ExperimentState
from llmgames.storage.tables import moves_of

_MOST_CONDITIONS, _MOST_MOVES = 8, 3  # that fit a terminal


def plan_all(names: Sequence[str], chosen: Mapping[str, Any], root: Path) -> list[Plan]:
    """Each notebook takes those of the chosen parameters that it has."""
    paths = list(dict.fromkeys(notebooks.find(name, root) for name in names or NOTEBOOKS))
    notebooks.refuse_unknown(chosen, paths)
    return [notebooks.plan(path, {**chosen, "root": str(root)}) for path in paths]


class Part(NamedTuple):
    """The experiments that one notebook, or one cell of a sweep, would pay for."""

    name: str
    study: Study
    states: list[ExperimentState]


def parts_of(plans: Sequence[Plan]) -> list[Part]:
    """An experiment that two notebooks share counts for the first."""
    seen: set[object] = set()
    parts = []
    for plan in plans:
        named = {_shared_as(state): state for state in plan.states}
        if plan.study and (fresh := [state for name, state in named.items() if name not in seen]):
            parts.append(Part(plan.path.stem, plan.study, fresh))
        seen |= named.keys()
    return parts


def _shared_as(state: ExperimentState) -> object:
    """A key holds only the name of a user's function, and its namesake in another notebook may ask other things."""
    one = state.experiment
    return state if any(map(callable, [one.game, *one.players])) else (one.key, one.rounds, one.matches)


def _states(parts: Iterable[Part]) -> list[ExperimentState]:
    return [state for part in parts for state in part.states]


def estimate(parts: Sequence[Part], jobs: int | None = None) -> str:
    """What is still to play: a row for each name, and then the whole in words."""
    named = defaultdict(list)
    for part in parts:
        named[part.name].append(Estimate.of(part.states))
    rests = {name: Estimate.joined(own) for name, own in named.items()}
    rest = Estimate.joined(rests.values())
    if not rest.requests:
        return "Nothing to play: the store holds every reply that the designs need."
    rows = {
        name: (f"{own.requests:,}", f"{own.tokens:,}", f"{own.dollars:,.4f}" if own.priced else "unknown")
        for name, own in (rests | {"Total": rest}).items()
    }
    table = pd.DataFrame(rows, ["Requests", "Tokens", "Dollars"]).T.to_string()
    root, concurrency, budget = _terms(parts[0].study, jobs)
    return "\n".join([table, rest.in_words(root, concurrency, budget), ASSUMPTIONS])


def _terms(study: Study, jobs: int | None) -> tuple[Path, int, float | None]:
    """A sweep runs so many `jobs` at once. Each cell keeps its own budget, so the whole has none."""
    return study.root, study.concurrency * (jobs or 1), None if jobs else study.budget


def approve(parts: Sequence[Part], jobs: int | None = None) -> None:
    """Say what all the play will take, and refuse it unless what has no budget is cheap or has the user's word."""
    rests = [(Estimate.of(part.states), part.study.budget) for part in parts]
    unbudgeted = Estimate.joined(rest for rest, budget in rests if budget is None)
    require_budget(unbudgeted.dollars, None)
    announce(Estimate.joined(rest for rest, _ in rests), *_terms(parts[0].study, jobs))
    require_consent(unbudgeted.unpriced().requests, unbudgeted.unpriced().tokens)


def play(plans: Sequence[Plan]) -> None:
    """Play in this process, where Ctrl-C arrives and one engine serves all. The notebooks then replay."""
    owing = [part for part in parts_of(plans) if not all(state.finished for state in part.states)]
    for state in _states(part for part in owing if part.study.offline):
        state.require_finished()
    if owing:
        require_keys(_states(owing))
        approve(owing)
    for plan in plans:
        if (study := plan.study) and not all(state.finished for state in plan.states):
            print(f"Playing {plan.path.stem}", file=sys.stderr)
            terms = study.root, study.offline, study.concurrency, study.budget
            plan.states = complete(plan.design, *terms)
            _glimpse(plan.states)


def _glimpse(states: Sequence[ExperimentState]) -> None:
    """A first result, since the report comes only when every notebook has been played."""
    game = states[0].experiment.matrix
    if game and len(game.moves) <= _MOST_MOVES:
        moves = moves_of([state for state in states if state.experiment.matrix == game][:_MOST_CONDITIONS])
        print(phrases.readable(stats.shares(moves), across="move").to_string(index=False), flush=True)


@contextmanager
def environment(**variables: str) -> Iterator[None]:
    """Set variables for this process and the kernels that it starts."""
    before = {name: os.environ.get(name) for name in variables}
    os.environ.update(variables)
    try:
        yield
    finally:
        for name, value in before.items():
            del os.environ[name]
            if value is not None:
                os.environ[name] = value
