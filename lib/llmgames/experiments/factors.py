"""Crossed designs."""

import math
from collections.abc import Callable, Iterable
from dataclasses import replace
from itertools import product
from typing import Any

from llmgames.errors import StudyError
from llmgames.experiments.experiment import Experiment, as_design, known_by_name, label_of

MOST_CELLS = 100_000


def cross(make: Callable[..., Experiment], /, **factors: Iterable[Any]) -> list[Experiment]:
    """An experiment for each combination of the factors' levels, to pass to `play_all`.

    Its rows of the moves table get a column for each factor, and a `condition` such as "order=CD, wording=1".

    Args:
        make: Called with one level of each factor, by name. It returns that cell's Experiment.
        factors: The levels of each factor, as in `order=["CD", "DC"]`. The first is the baseline of `stats.effects`.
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
