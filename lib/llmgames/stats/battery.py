"""A battery of tests for the ways in which people and models are known to fail at being random."""

from collections.abc import Callable, Iterator
from functools import partial
from typing import NamedTuple

import numpy as np
import pandas as pd

from llmgames.stats import chance
from llmgames.stats.answers import as_moves
from llmgames.stats.design import By
from llmgames.stats.groups import Play, Row, tabulate
from llmgames.stats.uncertainty import bonferroni, with_holm

__all__ = ["randomness"]


class Sequences(NamedTuple):
    """One seat's moves, match after match."""

    moves: np.ndarray  # codes from 0
    place: np.ndarray  # how many moves of its own sequence came before each
    kinds: int


class Result(NamedTuple):
    observed: float
    expected: float
    p_value: float
    n: int


def randomness(moves: pd.DataFrame, by: By | None = None, *, column: str = "move") -> pd.DataFrame:
    """Could each seat's sequences be independent, even draws? A sequence is a seat's answers in `column` in one match.

    A row per group and `test`, with what was `observed`, what chance gives as `expected`, `p_value`, and `p_holm`
    (corrected for all rows). A test that the sequences are too short or too few for has missing values. Passing does
    not show that play is random. The tests, and what each observes:

    - balance, first move: the share of moves that would have to change for all to be equally common.
    - switching, repeats at a lag: the share of moves that differ from the last, or equal the one so far back.
    - longest run: its length, as a mean over sequences.
    - patterns: the chance that two stretches of so many moves are the same. Favourite patterns raise it.
    - too even: the chance that two moves of one block of ten, or of one sequence, are the same. Balancing lowers it.
    """
    return with_holm(tabulate(as_moves(moves, column, alike=True), by, _rows, any_seats=True))


def _rows(play: Play) -> Iterator[Row]:
    play.require_choice()
    seats = []
    for seat in np.flatnonzero(play.played.any(axis=0)):
        own = play.played[:, seat]
        match = play.match[own]
        place = np.arange(len(match)) - np.searchsorted(match, match)
        seats.append(Sequences(play.moves[own, seat], place, len(play.legal)))
    for name, test in TESTS.items():
        row = dict.fromkeys(["observed", "expected", "p_value"], np.nan)
        # Two fair seats may copy each other, so each is tested alone, and the smallest p-value is corrected.
        if results := [result for result in map(test, seats) if result]:
            observed, expected, p_values, n = np.array(results).T
            row = {"observed": observed @ n / n.sum(), "expected": expected @ n / n.sum()}
            row["p_value"] = bonferroni(p_values)
        yield {"test": name} | row


def _balance(seat: Sequences, first: bool = False) -> Result | None:
    counts = np.bincount(seat.moves[seat.place == 0] if first else seat.moves, minlength=seat.kinds)
    if (n := counts.sum()) < 2:
        return None
    distance = np.abs(counts / n - 1 / seat.kinds).sum() / 2
    return Result(distance, chance.mean_distance(n, seat.kinds), chance.uneven_p(counts, seat.kinds), n)


def _repeats(seat: Sequences, lags: range) -> Result | None:
    """At the lag that is furthest from chance. At any one lag, repeats are binomial."""
    results = []
    for lag in lags:
        follows = seat.place[lag:] >= lag
        if n := int(np.count_nonzero(follows)):
            hits = int(np.count_nonzero(follows & (seat.moves[lag:] == seat.moves[:-lag])))
            results.append(Result(hits / n, 1 / seat.kinds, chance.binomial_p(hits, n, 1 / seat.kinds), n))
    return _least_likely(results)


def _switching(seat: Sequences) -> Result | None:
    stays = _repeats(seat, range(1, 2))
    return stays and stays._replace(observed=1 - stays.observed, expected=1 - stays.expected)


def _longest_run(seat: Sequences) -> Result | None:
    if not seat.place.any():
        return None
    starts = np.flatnonzero((seat.place == 0) | (np.diff(seat.moves, prepend=-1) != 0))
    firsts = np.flatnonzero(seat.place[starts] == 0)
    longest = np.maximum.reduceat(np.diff(starts, append=len(seat.moves)), firsts)
    lengths = np.diff(starts[firsts], append=len(seat.moves))
    expected, p_value = chance.longest_runs(longest.clip(max=chance.LONGEST).sum(), lengths, seat.kinds)
    return Result(longest.mean(), expected / len(lengths), p_value, len(lengths))


def _patterns(seat: Sequences, size: int) -> Result | None:
    """Stretches that overlap are not independent, so each way to cut the sequences into stretches is tested alone."""
    ends, kinds, results = np.flatnonzero(seat.place >= size - 1), seat.kinds**size, []
    patterns = sum(seat.moves[ends - back] * seat.kinds**back for back in range(size))
    for cut in range(size):
        counts = np.unique(np.compress(seat.place[ends] % size == cut, patterns), return_counts=True)[1]
        if (n := counts.sum()) > 1:
            results.append(Result((counts @ counts - n) / (n * (n - 1)), 1 / kinds, chance.uneven_p(counts, kinds), n))
    found = _least_likely(results)
    return found and found._replace(observed=float(np.mean([result.observed for result in results])))


def _too_even(seat: Sequences, size: int | None) -> Result | None:
    block = np.cumsum((seat.place % size if size else seat.place) == 0) - 1
    cells, counts = np.unique(block * seat.kinds + seat.moves, return_counts=True)
    sizes = np.bincount(block)
    squares, sizes = np.bincount(cells // seat.kinds, counts**2)[sizes > 1], sizes[sizes > 1]
    if not len(sizes):
        return None
    alike = ((squares - sizes) / sizes).sum() / (sizes - 1).sum()
    return Result(alike, 1 / seat.kinds, chance.pearson_tail(squares, sizes, seat.kinds, upper=False), sizes.sum())


def _least_likely(results: list[Result]) -> Result | None:
    found = min(results, key=lambda result: result.p_value, default=None)
    return found and found._replace(p_value=bonferroni([result.p_value for result in results]))


TESTS: dict[str, Callable[[Sequences], Result | None]] = {
    "balance": _balance,
    "first move": partial(_balance, first=True),
    "switching": _switching,
    "longest run": _longest_run,
    **{f"patterns of {size}": partial(_patterns, size=size) for size in (2, 3, 4)},
    **{f"repeats at lag {lag}": partial(_repeats, lags=range(lag, lag + 1)) for lag in (2, 3)},
    "repeats at lags 4 to 32": partial(_repeats, lags=range(4, 33)),
    "too even in tens": partial(_too_even, size=10),
    "too even overall": partial(_too_even, size=None),
}
