"""One run of the study: check every notebook, say what it costs, play, and report."""

import os
import sys
from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager
from pathlib import Path
from typing import Any

import pandas as pd

from llmgames import phrases, stats
from llmgames.paper.design import NOTEBOOKS
from llmgames.playing.consent import announce
from llmgames.playing.estimates import ASSUMPTIONS, describe, estimate_rest
from llmgames.playing.ledger import require_budget
from llmgames.playing.runner import check_affordable, complete
from llmgames.reports import notebooks
from llmgames.reports.notebooks import Plan
from llmgames.reports.study import Study
from llmgames.storage.neighbours import near_misses
from llmgames.storage.replay import ExperimentState, replay
from llmgames.storage.tables import moves_of

_MOST_CONDITIONS, _MOST_MOVES = 8, 3  # that fit a terminal


def plan_all(names: Sequence[str], chosen: Mapping[str, Any], root: Path) -> list[Plan]:
    """Each notebook takes those of the chosen parameters that it has."""
    paths = list(dict.fromkeys(notebooks.find(name, root) for name in names or NOTEBOOKS))
    notebooks.refuse_unknown(chosen, paths)
    return [notebooks.plan(path, {**chosen, "root": str(root)}) for path in paths]


def replayed(plans: Sequence[Plan]) -> Iterator[tuple[Plan, Study, list[ExperimentState]]]:
    """An experiment that two notebooks share counts for the first."""
    seen = set()
    for plan in plans:
        fresh = [e for e in plan.design if (e.key, e.rounds, e.matches) not in seen]
        seen |= {(e.key, e.rounds, e.matches) for e in fresh}
        if plan.study and fresh:
            yield plan, plan.study, replay(fresh, plan.study.root)


def estimate(plans: Sequence[Plan], root: Path) -> str:
    parts = {plan.path.stem: states for plan, _, states in replayed(plans)}
    study = next((plan.study for plan in plans if plan.study), None)
    return describe_rest(parts, root, study.concurrency if study else 1, study.budget if study else None)


def describe_rest(
    parts: Mapping[str, Sequence[ExperimentState]], root: Path, concurrency: int, budget: float | None
) -> str:
    """What is still to play: a row for each notebook or cell, and then the whole in words."""
    states = [state for own in parts.values() for state in own]
    if not (whole := describe(states, root, concurrency, budget)):
        return "Nothing to play: the store holds every reply that the designs need."
    rests = {name: estimate_rest(own)[["draws", "tokens", "dollars"]].sum(skipna=False) for name, own in parts.items()}
    rows = pd.DataFrame(rests | {"Total": sum(rests.values())}).T.set_axis(["Requests", "Tokens", "Dollars"], axis=1)
    table = rows.to_string(formatters=["{:,.0f}".format, "{:,.0f}".format, "{:,.4f}".format], na_rep="unknown")
    return "\n".join([table, *near_misses(states, root), whole, ASSUMPTIONS])


def play(plans: Sequence[Plan]) -> None:
    """Play in this process, where Ctrl-C arrives and one engine serves all. The notebooks then replay."""
    dollars, unfinished, wanted = 0.0, [], []
    for plan, study, states in replayed(plans):
        if study.offline:
            for experiment in states:
                experiment.require_finished()
        elif not all(experiment.finished for experiment in states):
            dollars += check_affordable(states, study.budget)["dollars"].sum()
            unfinished.append((plan, study))
            wanted += states
    for _, study in unfinished:
        require_budget(dollars, study.budget)
    for _, study in unfinished[:1]:
        announce(wanted, study.root, study.concurrency, study.budget)
    for plan, study in unfinished:
        print(f"Playing {plan.path.stem}", file=sys.stderr)
        _glimpse(complete(plan.design, study.root, False, study.concurrency, study.budget, announced=True))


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
