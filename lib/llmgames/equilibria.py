"""The Nash equilibria of a game for two, by vertex enumeration."""

from collections.abc import Sequence
from itertools import product

import numpy as np
from nashpy.polytope import build_halfspaces, non_trivial_vertices
from numpy.typing import ArrayLike

from llmgames.errors import StudyError, warn

MOST_UNDOMINATED = 10  # the work grows exponentially, and takes a few seconds here
Mix = dict[str, float]


def solve(name: str, moves: Sequence[str], first: ArrayLike, second: ArrayLike) -> list[tuple[Mix, Mix]]:
    """Every extreme equilibrium. Each seat's payoffs have a row for its own move."""
    payoffs = [np.array(first, dtype=float), np.array(second, dtype=float)]
    kept = _undominated(payoffs)
    if (left := max(map(len, kept))) > MOST_UNDOMINATED:
        raise StudyError(
            f"{name!r} leaves a seat {left} moves that no other move dominates, and equilibria can be listed for at "
            f"most {MOST_UNDOMINATED}. nashpy.Game(...).lemke_howson(0) finds one equilibrium of a larger game."
        )
    # Nashpy's own pairing works out seat 2's vertices again for each of seat 1's, which takes minutes.
    vertices = [_vertices(payoffs[1 - seat], kept[seat], kept[1 - seat]) for seat in (0, 1)]
    found = [
        (one, two)
        for (one, (plays1, answers1)), (two, (plays2, answers2)) in product(*(each.items() for each in vertices))
        if plays1 <= answers2 and plays2 <= answers1
    ]
    # If two equilibria share one seat's mix, every blend of them is one too.
    if any(len({pair[seat] for pair in found}) < len(found) for seat in (0, 1)):
        warn(f"Ties in its payoffs give {name!r} infinitely many equilibria. Those listed are their corners.")
    return [
        (dict(zip(moves, one, strict=True)), dict(zip(moves, two, strict=True)))
        for one, two in sorted(found, key=lambda pair: (-np.count_nonzero(pair), pair), reverse=True)
    ]


def _undominated(payoffs: list[np.ndarray]) -> list[np.ndarray]:
    """Each seat's moves, less those that always earn less than some other, which no equilibrium plays."""
    kept, before = [np.arange(len(own)) for own in payoffs], 0
    while before != (before := sum(map(len, kept))):
        for seat in (0, 1):
            own = payoffs[seat][np.ix_(kept[seat], kept[1 - seat])]
            kept[seat] = kept[seat][[not (own > row).all(axis=1).any() for row in own]]
    return kept


def _vertices(payoffs: np.ndarray, mixed: np.ndarray, answers: np.ndarray) -> dict[tuple[float, ...], tuple[set, set]]:
    """The corner mixes of one seat, each with the moves that it plays and the best answers to it under `payoffs`."""
    table = payoffs[np.ix_(answers, mixed)]
    table = 1 + (table - table.min()) / (np.ptp(table) or 1)  # the polytope is bounded only if all are positive
    if len(mixed) == 1:  # a point, which Qhull does not take
        corners = [(np.ones(1), {*np.flatnonzero(table == table.max())})]
    else:
        corners = list(non_trivial_vertices(build_halfspaces(table)))
    vertices = {}
    for weights, tight in corners:
        mix = np.zeros(len(payoffs))
        mix[mixed] = np.abs(weights / weights.sum()).round(12)
        best = {answer for position, answer in enumerate(answers) if position in tight}
        vertices[tuple(mix.tolist())] = {*np.flatnonzero(mix)}, best
    return vertices
