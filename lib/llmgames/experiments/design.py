"""Crossed designs, and the check that their cells differ in what is sent."""

import math
from collections import defaultdict
from collections.abc import Callable, Collection, Hashable, Iterable, Iterator, Sequence
from dataclasses import replace
from itertools import product
from typing import Any

from llmgames.errors import StudyError
from llmgames.experiments.experiment import Experiment, as_design, known_by_name, label_of
from llmgames.experiments.identity import digest
from llmgames.experiments.prompter import check_braces, invented_requests
from llmgames.experiments.rehearsal import Lineup

MOST_CELLS = 100_000
_SALT = "one for all cells"
_MATCHES_TRIED = 30


def cross(make: Callable[..., Experiment], /, **factors: Iterable[Any]) -> list[Experiment]:
    """Make an experiment for each combination of the factors' levels.

    Parameters
    ----------
    make : callable
        Called with one level of each factor, by name. It returns that cell's lg.Experiment.
    **factors
        The levels of each factor, as in `order=["CD", "DC"]`. The first is the baseline of `lg.stats.effects`.

    Returns
    -------
    list of Experiment
        To pass to `lg.play_all`. Their rows get a column for each factor, and a `condition` such as "order=CD".

    Examples
    --------
    >>> design = lg.cross(lambda rival: lg.Experiment("pd", [model, rival], "PD1"), rival=["grim", "uniform"])
    >>> [cell.condition for cell in design]
    ['rival=grim', 'rival=uniform']
    """
    if not callable(make) or not factors:
        raise StudyError("Give a function and at least one factor, as in lg.cross(make, order=['CD', 'DC']).")
    levels = {name: _levels(name, given) for name, given in factors.items()}
    if math.prod(map(len, levels.values())) > MOST_CELLS:
        raise StudyError(f"A crossed design may have {MOST_CELLS:,} cells. Use fewer factors or levels.")
    # A column of numbers and text together, as from [0.5, None], could be neither sorted nor saved as parquet.
    as_text = {name for name, given in levels.items() if any(isinstance(label_of(level), str) for level in given)}
    cells: dict[str, Experiment] = {}
    for combination in product(*levels.values()):
        chosen = dict(zip(levels, combination, strict=True))
        made = make(**chosen)
        if not isinstance(made, Experiment):
            raise StudyError(f"make must return one lg.Experiment, and it returned a {type(made).__name__}.")
        named = [f"{name}={label_of(level)}" for name, level in chosen.items()]
        condition = ", ".join(named if made.condition is None else [made.title, *named])
        labels = {name: str(label_of(level)) if name in as_text else level for name, level in chosen.items()}
        cell = replace(made, factors={**made.factors, **labels}, condition=condition)
        if twin := cells.get(cell.key):
            raise StudyError(
                f"The cells {twin.title!r} and {cell.title!r} are the same experiment, and would share their draws. "
                "Use every factor in make: in the prompt, a player or the game. More rounds or matches only extend an "
                "experiment, so give such cells each a sample= of its own." + known_by_name(cell)
            )
        cells[cell.key] = cell
    return as_design(list(cells.values()))


def _levels(name: str, given: object) -> list[Any]:
    # A set has no first level, and text would be taken apart into letters.
    levels = list(given) if isinstance(given, Iterable) and not isinstance(given, str | set | frozenset) else []
    if not levels:
        raise StudyError(f"Give the levels of {name} as a list of at least one, such as {name}=['a', 'b'].")
    return levels


def refuse_idle_factors(design: Sequence[Experiment], new: Collection[str]) -> None:
    """Refuse cells that would be sent the same messages, and so be paid for and measure nothing.

    `new` has the keys of the experiments with no stored reply. The others were paid for, and must replay.
    """
    played = [experiment for experiment in design if experiment.models]
    for experiment in played:
        if experiment.key in new:
            for script in experiment.scripts.values():
                check_braces(script)
    alike = [[(experiment, _fingerprints(experiment)) for experiment in played]]
    while alike:  # a group is split by each fingerprint in turn, so unlike cells part at once
        groups = defaultdict(list)
        for experiment, fingerprints in alike.pop():
            groups[next(fingerprints, None)].append((experiment, fingerprints))
        for fingerprint, group in groups.items():
            if len(group) > 1 and any(experiment.key in new for experiment, _ in group):
                if fingerprint is None:
                    raise StudyError(
                        f"{group[0][0].title!r} and {group[1][0].title!r} have the same players, rules and messages, "
                        "so any difference between them would be chance. Use every factor in what is sent: in a "
                        "template, as {{ name }}. To repeat an experiment, give each its own seed= or sample=."
                    )
                alike.append(group)


def _fingerprints(experiment: Experiment) -> Iterator[Hashable]:
    """Values that are equal for two experiments that send the same requests: the settings, then invented matches."""
    identity, game = experiment.identity, experiment.matrix
    settings = experiment.rounds, experiment.seed, identity.get("sample"), identity.get("labels")
    yield digest(identity["players"], settings)
    if game is None:
        yield from map(Lineup(experiment, salt=_SALT).fingerprint, range(1, _MATCHES_TRIED + 1))
        return
    yield game.moves, game.payoffs, game.payoffs2
    for script in experiment.scripts.values():
        for messages in invented_requests(script, experiment.rounds, _MATCHES_TRIED, _SALT):
            yield digest(script.prompt.pattern, script.prompt.stated, messages)
