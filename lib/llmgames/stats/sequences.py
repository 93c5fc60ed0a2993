"""Tests for the ways in which people and models are known to fail at being random, and what chance gives."""

from collections.abc import Callable, Iterator
from functools import cache, partial
from typing import NamedTuple

import numpy as np
import pandas as pd
from scipy import fft, special

from llmgames.stats.answers import as_moves
from llmgames.stats.design import By
from llmgames.stats.groups import Group, ResultRow, tabulate
from llmgames.stats.intervals import bonferroni, with_holm
from llmgames.stats.results import with_method

LONGEST = 64  # a run is counted up to this length, which chance never reaches
_EXACT_UP_TO = 512  # moves. Beyond them, the chance of no long run falls by the same factor at every move
_SMALLEST_P = 1e-15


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
    """Test whether each seat's answers could be independent draws with equal chances. Passing does not show it.

    A sequence is one seat's answers in one match. The tests, what each observes, and the source of its p-value:

    - balance, first move: the share of moves that would have to change for all to be equally common. Binomial for two
      moves, and otherwise Pearson's statistic.
    - switching, repeats at a lag: the share of moves that differ from the last, or equal the one so far back. Binomial.
    - longest run: its length, as a mean over sequences. The exact distribution of their sum.
    - patterns: the chance that two stretches of so many moves are the same. Pearson's, for each way to cut them.
    - too even: the chance that two moves of a block of ten, or of a sequence, are the same. Pearson's lower tail.

    Pearson's statistic is referred to the gamma distribution with its exact first three moments, since chi-squared is
    far off when most patterns go unseen. Seats are tested one at a time, and `observed` is their mean. A test of
    several seats, cuts or lags has Bonferroni's correction, and shows the least likely lag. Where play decides how long
    a match lasts, the last three kinds of test do not hold, and are left out.

    Parameters
    ----------
    moves : DataFrame
        A moves table, as `lg.play` and `lg.read_moves` return.
    by : str or list of str, optional
        Columns whose groups are kept apart, or [] to pool the table. By default, conditions and unlike seats are.
    column : str
        The column of choices, which must be the same on every row.

    Returns
    -------
    DataFrame
        A row for each group and `test`: what was `observed`, what chance gives as `expected`, `p_value`, and `p_holm`
        (corrected for all rows). They are missing for a test that was left out, or that has too little play.

    Examples
    --------
    >>> tests = lg.stats.randomness(moves)
    """
    return with_method(
        with_holm(tabulate(as_moves(moves, column, alike=True), by, _rows, any_seats=True)), "randomness"
    )


def _rows(play: Group) -> Iterator[ResultRow]:
    play.require_choice()
    seats = []
    for seat in np.flatnonzero(play.played.any(axis=0)):
        own = play.played[:, seat]
        match = play.match[own]
        place = np.arange(len(match)) - np.searchsorted(match, match)
        seats.append(Sequences(play.moves[own, seat], place, len(play.legal)))
    for name, test in TESTS.items():
        row = dict.fromkeys(["observed", "expected", "p_value"], np.nan)
        holds = name in ANY_LENGTH or not play.open_ended
        # Two fair seats may copy each other, so each is tested alone, and the smallest p-value is corrected.
        if holds and (results := [result for result in map(test, seats) if result]):
            observed, expected, p_values, n = np.array(results).T
            row = {"observed": observed @ n / n.sum(), "expected": expected @ n / n.sum()}
            row["p_value"] = bonferroni(p_values)
        yield {"test": name} | row


def _balance(seat: Sequences, first: bool = False) -> Result | None:
    counts = np.bincount(seat.moves[seat.place == 0] if first else seat.moves, minlength=seat.kinds)
    if (n := counts.sum()) < 2:
        return None
    distance = np.abs(counts / n - 1 / seat.kinds).sum() / 2
    return Result(distance, mean_distance(n, seat.kinds), uneven_p(counts, seat.kinds), n)


def _repeats(seat: Sequences, lags: range) -> Result | None:
    """At the lag that is furthest from chance. At any one lag, repeats are binomial."""
    results = []
    for lag in lags:
        follows = seat.place[lag:] >= lag
        if n := int(np.count_nonzero(follows)):
            hits = int(np.count_nonzero(follows & (seat.moves[lag:] == seat.moves[:-lag])))
            results.append(Result(hits / n, 1 / seat.kinds, binomial_p(hits, n, 1 / seat.kinds), n))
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
    expected, p_value = longest_runs(longest.clip(max=LONGEST).sum(), lengths, seat.kinds)
    return Result(longest.mean(), expected / len(lengths), p_value, len(lengths))


def _patterns(seat: Sequences, size: int) -> Result | None:
    """Stretches that overlap are not independent, so each way to cut the sequences into stretches is tested alone."""
    ends, kinds, results = np.flatnonzero(seat.place >= size - 1), seat.kinds**size, []
    patterns = sum(seat.moves[ends - back] * seat.kinds**back for back in range(size))
    for cut in range(size):
        counts = np.unique(np.compress(seat.place[ends] % size == cut, patterns), return_counts=True)[1]
        if (n := counts.sum()) > 1:
            results.append(Result((counts @ counts - n) / (n * (n - 1)), 1 / kinds, uneven_p(counts, kinds), n))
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
    return Result(alike, 1 / seat.kinds, pearson_tail(squares, sizes, seat.kinds, upper=False), sizes.sum())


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
# These count events whose chance is the same whatever came before, so they hold even if an answer can end the match.
ANY_LENGTH = {name for name in TESTS if name.startswith(("balance", "first move", "switching", "repeats"))}


def binomial_p(hits: int, n: int, chance: float) -> float:
    """Twice the smaller tail."""
    return min(1, 2 * min(special.bdtr(hits, n, chance), special.bdtrc(hits - 1, n, chance)))


def mean_distance(n: int, kinds: int) -> float:
    """The total variation from even shares that `n` draws have on average, by de Moivre's formula."""
    chance, above = 1 / kinds, n // kinds + 1
    at = special.bdtrc(above - 1, n, chance) - special.bdtrc(min(above, n), n, chance)
    return kinds * above * (1 - chance) * at / n


def uneven_p(counts: np.ndarray, kinds: int) -> float:
    """Are some of so many `kinds` too common? `counts` may leave out those never seen."""
    if kinds == 2:
        return binomial_p(counts.max(), counts.sum(), 0.5)
    return pearson_tail(np.array([counts @ counts]), np.array([counts.sum()]), kinds, upper=True)


def pearson_tail(squares: np.ndarray, sizes: np.ndarray, kinds: float, *, upper: bool) -> float:
    """A tail of Pearson's statistic, summed over samples of these `sizes`, whose squared counts sum to `squares`.

    Chi-squared is far off where most kinds go unseen, so this is the gamma with the exact first three moments.
    """
    n, free = sizes.astype(float), float(kinds - 1)
    excess = (kinds * (squares - n) / n - (n - 1)).sum()
    excess += (-1 if upper else 1) * (kinds / n).mean()  # half a step, since counts are whole
    variance = (2 * free * (n - 1) / n).sum()
    third = (4 * free * (n - 1) * (free - 1 + 2 * (n - 2)) / n**2).sum()
    if not third:  # pairs of coins, which are not skewed
        return special.ndtr((-excess if upper else excess) / variance**0.5)
    shape, scale = 4 * variance**3 / third**2, third / (2 * variance)
    return (special.gammaincc if upper else special.gammainc)(shape, max(shape + excess / scale, 0))


def longest_runs(total: int, lengths: np.ndarray, kinds: int) -> tuple[float, float]:
    """The expected sum of the longest runs in sequences of these `lengths`, and the exact p-value of their `total`."""
    lengths, counts = np.unique(lengths, return_counts=True)
    table, runs = _no_longer_run(kinds), np.arange(LONGEST + 1)
    beyond = (lengths[:, None] - _EXACT_UP_TO).clip(min=0)
    below = table[lengths.clip(max=_EXACT_UP_TO)] * (table[-1] / table[-2].clip(min=1e-300)).clip(0, 1) ** beyond
    each = np.diff(below, prepend=0, append=1)
    means = each @ runs
    expected, variance = counts @ means, counts @ (each @ runs**2 - means**2)
    # The sum's distribution is a convolution. It is taken round a circle that is wide enough to hold both tails.
    half = fft.next_fast_len(int(12 * max(variance, 0) ** 0.5) + LONGEST)
    chances = fft.irfft((fft.rfft(each, 2 * half) ** counts[:, None]).prod(axis=0))
    sums = np.arange(-half, half) + round(expected)
    chances = chances[sums % (2 * half)]
    tail = min(chances[sums <= total].sum(), chances[sums >= total].sum())
    return expected, float(np.clip(2 * tail, _SMALLEST_P, 1))


@cache
def _no_longer_run(kinds: int) -> np.ndarray:
    """By a sequence's length and by r: the chance that no run is longer than r."""
    table, r = np.ones((_EXACT_UP_TO + 1, LONGEST)), np.arange(LONGEST)
    for length in range(1, len(table)):
        # A first run of r + 1 ends here if it follows a shorter sequence with none, and begins with a switch.
        before = length - r - 1
        begins = np.where(before > 0, table[before.clip(min=0), r] * (1 - 1 / kinds), before == 0)
        table[length] = table[length - 1] - begins * float(kinds) ** -r
        table[length, 0] = 0
    return table.clip(0, 1)
