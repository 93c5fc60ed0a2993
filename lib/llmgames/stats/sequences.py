"""Tests for the ways in which people and models are known to fail at being random, and what chance gives."""

from collections.abc import Callable, Iterator
from functools import cache, partial
from typing import NamedTuple

import numpy as np
import pandas as pd
from scipy import fft, special

from llmgames.stats.answers import with_column_as_move
from llmgames.stats.design import By, Codes
from llmgames.stats.groups import Group, for_each_group
from llmgames.stats.intervals import bonferroni, with_holm
from llmgames.stats.results import ResultRow, with_method

LONGEST_RUN = 64  # a run is counted up to this length, which chance never reaches
_EXACT_UP_TO = 512  # moves. Beyond them, the chance of no long run falls by the same factor at every move
_SMALLEST_P = 1e-15
# These count events whose chance is the same whatever came before, so they hold even if an answer can end the match.
_TESTS_FOR_ANY_LENGTH = ("balance", "first move", "switching", "repeats")


class Sequences(NamedTuple):
    """One seat's moves, match after match. Those of one match are a sequence."""

    moves: Codes  # from 0
    position: np.ndarray  # of each move in its own sequence, from 0
    n_choices: int


class TestResult(NamedTuple):
    """What one test finds in one seat's sequences. A test that has too little play gives None in its place."""

    observed: float
    expected: float  # by chance
    p_value: float
    n: int  # its weight, when the seats are averaged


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
    tests = for_each_group(with_column_as_move(moves, column, same_choices=True), by, _test_rows, any_seats=True)
    return with_method(with_holm(tests), "randomness")


def _test_rows(group: Group) -> Iterator[ResultRow]:
    """Yield a group's row for each of the TESTS."""
    group.require_two_choices()
    seats = []
    for seat in np.flatnonzero(group.answered.any(axis=0)):
        answered = group.answered[:, seat]
        match = group.match[answered]
        position = np.arange(len(match)) - np.searchsorted(match, match)
        seats.append(Sequences(group.moves[answered, seat], position, len(group.legal_moves)))

    for name, test in TESTS.items():
        row = {"test": name, "observed": np.nan, "expected": np.nan, "p_value": np.nan}
        applies = name.startswith(_TESTS_FOR_ANY_LENGTH) or not group.is_open_ended
        # Two fair seats may copy each other, so each is tested alone, and the smallest p-value is corrected.
        results = [result for result in map(test, seats) if result] if applies else []
        if results:
            observed, expected, p_values, n = np.array(results).T
            row.update(observed=observed @ n / n.sum(), expected=expected @ n / n.sum(), p_value=bonferroni(p_values))
        yield row


# The tests


def _balance(seat: Sequences, first_only: bool = False) -> TestResult | None:
    """Test whether the choices are equally common, among all moves or among each sequence's first."""
    counts = np.bincount(seat.moves[seat.position == 0] if first_only else seat.moves, minlength=seat.n_choices)
    n = counts.sum()
    if n < 2:
        return None
    distance = np.abs(counts / n - 1 / seat.n_choices).sum() / 2
    return TestResult(distance, mean_distance(n, seat.n_choices), _uneven_p(counts, seat.n_choices), n)


def _repeats(seat: Sequences, lags: range) -> TestResult | None:
    """Test how often a move equals the one so many `lags` back, and report the lag that is furthest from chance."""
    chance = 1 / seat.n_choices
    results = []
    for lag in lags:
        in_one_sequence = seat.position[lag:] >= lag
        n = int(np.count_nonzero(in_one_sequence))
        if n:
            repeats = int(np.count_nonzero(in_one_sequence & (seat.moves[lag:] == seat.moves[:-lag])))
            results.append(TestResult(repeats / n, chance, _binomial_p(repeats, n, chance), n))
    return _least_likely(results) if results else None


def _switching(seat: Sequences) -> TestResult | None:
    """Test how often a move differs from the last."""
    stays = _repeats(seat, range(1, 2))
    return stays._replace(observed=1 - stays.observed, expected=1 - stays.expected) if stays else None


def _longest_run(seat: Sequences) -> TestResult | None:
    """Test the length of each sequence's longest run of one move, summed over the sequences."""
    if not seat.position.any():
        return None
    run_starts = np.flatnonzero((seat.position == 0) | (np.diff(seat.moves, prepend=-1) != 0))
    run_lengths = np.diff(run_starts, append=len(seat.moves))
    first_runs = np.flatnonzero(seat.position[run_starts] == 0)
    longest = np.maximum.reduceat(run_lengths, first_runs)
    sequence_lengths = np.add.reduceat(run_lengths, first_runs)
    expected_sum, p_value = longest_runs(longest.clip(max=LONGEST_RUN).sum(), sequence_lengths, seat.n_choices)
    return TestResult(longest.mean(), expected_sum / len(longest), p_value, len(longest))


def _patterns(seat: Sequences, length: int) -> TestResult | None:
    """Test whether all patterns of so many moves are equally common.

    Stretches that overlap are not independent, so each way to cut the sequences into stretches is tested alone.
    """
    n_patterns = seat.n_choices**length
    ends = np.flatnonzero(seat.position >= length - 1)
    pattern = sum(seat.moves[ends - back] * seat.n_choices**back for back in range(length))
    results = []
    for offset in range(length):
        _, counts = np.unique(np.compress(seat.position[ends] % length == offset, pattern), return_counts=True)
        n = counts.sum()
        if n > 1:
            chance_of_same = (counts @ counts - n) / (n * (n - 1))
            results.append(TestResult(chance_of_same, 1 / n_patterns, _uneven_p(counts, n_patterns), n))
    if not results:
        return None
    return _least_likely(results)._replace(observed=float(np.mean([result.observed for result in results])))


def _too_even(seat: Sequences, block_length: int | None) -> TestResult | None:
    """Test whether the choices are more even than chance leaves them, in blocks of moves or else in whole sequences."""
    position_in_block = seat.position % block_length if block_length else seat.position
    block = np.cumsum(position_in_block == 0) - 1
    cells, counts = np.unique(block * seat.n_choices + seat.moves, return_counts=True)
    sizes = np.bincount(block)
    squares = np.bincount(cells // seat.n_choices, counts**2)[sizes > 1]
    sizes = sizes[sizes > 1]
    if not len(sizes):
        return None
    chance_of_same = ((squares - sizes) / sizes).sum() / (sizes - 1).sum()
    p_value = _pearson_tail(squares, sizes, seat.n_choices, upper=False)
    return TestResult(chance_of_same, 1 / seat.n_choices, p_value, sizes.sum())


def _least_likely(results: list[TestResult]) -> TestResult:
    """Give the result with the smallest p-value, with Bonferroni's correction for all of them."""
    least_likely = min(results, key=lambda result: result.p_value)
    return least_likely._replace(p_value=bonferroni([result.p_value for result in results]))


TESTS: dict[str, Callable[[Sequences], TestResult | None]] = {
    "balance": _balance,
    "first move": partial(_balance, first_only=True),
    "switching": _switching,
    "longest run": _longest_run,
    **{f"patterns of {length}": partial(_patterns, length=length) for length in (2, 3, 4)},
    **{f"repeats at lag {lag}": partial(_repeats, lags=range(lag, lag + 1)) for lag in (2, 3)},
    "repeats at lags 4 to 32": partial(_repeats, lags=range(4, 33)),
    "too even in tens": partial(_too_even, block_length=10),
    "too even overall": partial(_too_even, block_length=None),
}


# What independent, even draws give


def mean_distance(n: int, n_choices: int) -> float:
    """Give the total variation from even shares that `n` draws have on average.

    That is de Moivre's formula for a binomial's mean absolute deviation, summed over the choices and halved.
    """
    chance = 1 / n_choices
    above_mean = n // n_choices + 1  # the least count that is above the mean
    its_probability = special.bdtrc(above_mean - 1, n, chance) - special.bdtrc(min(above_mean, n), n, chance)
    return n_choices * above_mean * (1 - chance) * its_probability / n


def longest_runs(total: int, lengths: np.ndarray, n_choices: int) -> tuple[float, float]:
    """Give the expected sum of the longest runs in sequences of these `lengths`, and the exact p-value of a `total`."""
    # The distribution of the longest run, for each length of sequence.
    lengths, counts = np.unique(lengths, return_counts=True)
    exact_cdf = _longest_run_cdf(n_choices)
    decay = (exact_cdf[-1] / exact_cdf[-2].clip(min=1e-300)).clip(0, 1)
    further_moves = (lengths[:, None] - _EXACT_UP_TO).clip(min=0)
    cdf = exact_cdf[lengths.clip(max=_EXACT_UP_TO)] * decay**further_moves
    pmf = np.diff(cdf, prepend=0, append=1)
    runs = np.arange(LONGEST_RUN + 1)
    means = pmf @ runs
    expected = counts @ means
    variance = counts @ (pmf @ runs**2 - means**2)

    # The sum's distribution is a convolution. It is taken round a circle that is wide enough to hold both tails.
    half_width = fft.next_fast_len(int(12 * max(variance, 0) ** 0.5) + LONGEST_RUN)
    circular_pmf = fft.irfft((fft.rfft(pmf, 2 * half_width) ** counts[:, None]).prod(axis=0))
    sums = np.arange(-half_width, half_width) + round(expected)
    chances = circular_pmf[sums % (2 * half_width)]
    tail = min(chances[sums <= total].sum(), chances[sums >= total].sum())
    return expected, float(np.clip(2 * tail, _SMALLEST_P, 1))


@cache
def _longest_run_cdf(n_choices: int) -> np.ndarray:
    """Tabulate the chance that no run is longer than r, with a row for each length of sequence and a column each r."""
    cdf = np.ones((_EXACT_UP_TO + 1, LONGEST_RUN))
    r = np.arange(LONGEST_RUN)
    for length in range(1, len(cdf)):
        # A first run of r + 1 ends here if it follows a shorter sequence with none, and begins with a switch.
        before = length - r - 1
        begins = np.where(before > 0, cdf[before.clip(min=0), r] * (1 - 1 / n_choices), before == 0)
        cdf[length] = cdf[length - 1] - begins * float(n_choices) ** -r
        cdf[length, 0] = 0
    return cdf.clip(0, 1)


def _binomial_p(successes: int, n: int, chance: float) -> float:
    """Give the two-sided p-value of the binomial test, as twice the smaller tail."""
    return min(1, 2 * min(special.bdtr(successes, n, chance), special.bdtrc(successes - 1, n, chance)))


def _uneven_p(counts: np.ndarray, n_choices: int) -> float:
    """Test whether some of the choices are too common. `counts` may leave out those never seen."""
    if n_choices == 2:
        return _binomial_p(counts.max(), counts.sum(), chance=0.5)
    return _pearson_tail(np.array([counts @ counts]), np.array([counts.sum()]), n_choices, upper=True)


def _pearson_tail(squares: np.ndarray, sizes: np.ndarray, n_choices: float, *, upper: bool) -> float:
    """Give a tail of Pearson's statistic, summed over samples of these `sizes`, whose squared counts sum to `squares`.

    Chi-squared is far off where most choices go unseen, so this is the gamma with the exact first three moments.
    """
    n = sizes.astype(float)
    df = float(n_choices - 1)
    above_mean = (n_choices * (squares - n) / n - (n - 1)).sum()
    half_step = (n_choices / n).mean()  # the correction for continuity, since counts are whole
    above_mean += -half_step if upper else half_step
    variance = (2 * df * (n - 1) / n).sum()
    third_moment = (4 * df * (n - 1) * (df - 1 + 2 * (n - 2)) / n**2).sum()
    if not third_moment:  # pairs of coins, which are not skewed
        return special.ndtr((-above_mean if upper else above_mean) / variance**0.5)
    shape = 4 * variance**3 / third_moment**2
    scale = third_moment / (2 * variance)
    gamma_tail = special.gammaincc if upper else special.gammainc
    return gamma_tail(shape, max(shape + above_mean / scale, 0))
