"""Intervals and p-values that allow for dependence between rounds and between seats."""

from collections.abc import Callable
from dataclasses import dataclass
from numbers import Real
from typing import NamedTuple

import numpy as np
import pandas as pd
from scipy import fft, special

from llmgames.errors import StudyError
from llmgames.stats.groups import Play

# Play that never varies hides how long its streaks are. One match then counts as a fresh draw every so many rounds.
ASSUMED_STREAK = 5


class Interval(NamedTuple):
    value: float
    low: float
    high: float

    def named(self, name: str) -> dict[str, float]:
        return {name: self.value, "low": self.low, "high": self.high}

    def minus(self, other: "Interval", *, independent: bool = True) -> "Interval":
        """Newcombe's difference. Without independence the errors may add up, so the arms do."""
        combine = np.hypot if independent else np.add
        value = self.value - other.value
        down = combine(self.value - self.low, other.high - other.value)
        up = combine(self.high - self.value, other.value - other.low)
        return Interval(value, value - down, value + up)


UNKNOWN = Interval(np.nan, np.nan, np.nan)


@dataclass(frozen=True)
class Mean:
    """A mean, with each estimate of its variance. The one that gives the widest interval decides."""

    value: float
    n: int
    matches: int
    variances: tuple[tuple[float, float], ...] = ()  # each with its degrees of freedom
    most_draws: float = 0  # the data is never taken to be worth more independent draws than this

    def as_share(self, level: float = 0.95) -> Interval:
        """Clopper and Pearson's interval at the effective sample size, after Korn and Graubard."""
        tail = tail_of(level)
        if not self.n:
            return UNKNOWN
        bounds = [
            exact_bounds(self.value, draws, special.ndtr(special.stdtrit(freedom, tail)))
            for draws, freedom in self._effective_draws()
        ]
        return Interval(self.value, min(low for low, _ in bounds), max(high for _, high in bounds))

    def p_value(self, share: float) -> float:
        """The two-sided test that `as_share` inverts."""
        if not self.n:
            return np.nan
        tails = []
        for draws, freedom in self._effective_draws():
            hits, misses = self.value * draws, (1 - self.value) * draws
            above = special.betainc(hits, misses + 1, share) if hits else 1
            below = special.betainc(misses, hits + 1, 1 - share) if misses else 1
            tails.append(special.stdtr(freedom, special.ndtri(min(above, below, 0.5))))
        return 2 * max(tails)

    def within(self, least: float, most: float, level: float = 0.95) -> Interval:
        """A t interval for a bounded quantity, with room for an extreme value too rare to have been seen."""
        tail = tail_of(level)
        if not self.n:
            return UNKNOWN
        arm = max(
            (-special.stdtrit(freedom, tail) * variance**0.5 for variance, freedom in self.variances), default=np.inf
        )
        unseen = 1 - tail ** (1 / self.most_draws)
        low = self.value - max(arm, unseen * (self.value - least))
        high = self.value + max(arm, unseen * (most - self.value))
        return Interval(self.value, max(low, least), min(high, most))

    def _effective_draws(self) -> list[tuple[float, float]]:
        spread = self.value * (1 - self.value)
        # A variance of zero is luck or a perfect cycle, and its degrees of freedom still count.
        measured = [(spread / max(variance, spread / self.n / 100), df) for variance, df in self.variances if spread]
        return [(self.most_draws, np.inf), *measured]


def mean(play: Play, values: np.ndarray, counted: np.ndarray) -> Mean:
    """The mean of `values` where `counted`. Both are grids, or both have one entry a round."""
    if values.ndim == 1:
        values, counted = values[:, None], counted[:, None]
    sample, used = values[counted].astype(float), counted.any(axis=1)
    if not len(sample):
        return Mean(np.nan, 0, 0)
    value = float(sample.mean())
    # Summing over seats first is what allows for any dependence between them.
    errors = np.where(counted, values - value, 0).sum(axis=1)[used] / len(sample)
    starts = np.flatnonzero(np.diff(play.match[used], prepend=-1))
    codes, lengths = play.match[used][starts], np.diff(starts, append=len(errors))
    whole_lengths = np.searchsorted(play.match, codes, "right") - np.searchsorted(play.match, codes)
    # The nudge is for 1,000 rounds, whose power falls just short of 100 in floating point.
    terms = np.minimum((0.4 * whole_lengths ** (2 / 3) + 1e-9).astype(int), lengths // 2)
    variances = [_within_matches(errors, starts, lengths, terms)] if terms.any() else []
    if len(codes) > 1:
        weights = np.add.reduceat(counted.sum(axis=1)[used], starts) / len(sample)
        units = 1 / (weights**2).sum()  # fewer than the matches, if some are much longer
        variances.append(((np.add.reduceat(errors, starts) ** 2 / (1 - weights)).sum(), max(units - 1, 1)))
    else:
        units = max(lengths[0] / ASSUMED_STREAK, 1)
    # A handful of exceptions says little about how they cluster, so each adds only so much to what the data is worth.
    exceptions = len(sample) - np.unique(sample.round(12), return_counts=True)[1].max()
    most_draws = min(len(sample), units * (1 + exceptions)) if variances else 1
    return Mean(value, len(sample), len(codes), tuple(variances), most_draws)


def _within_matches(
    errors: np.ndarray, starts: np.ndarray, lengths: np.ndarray, terms: np.ndarray
) -> tuple[float, float]:
    """The equal-weighted cosine estimate of long-run variance, summed over matches, and its degrees of freedom."""
    variance = 0.0
    for length in np.unique(lengths[terms > 0]):
        chosen = (lengths == length) & (terms > 0)
        cosines = fft.dct(errors[starts[chosen, None] + np.arange(length)], norm="ortho")[:, 1:]
        kept = np.arange(length - 1) < terms[chosen, None]
        variance += length * ((cosines**2 * kept).sum(axis=1) / terms[chosen]).sum()
    sizes = lengths[terms > 0].astype(float)
    return variance, sizes.sum() ** 2 / (sizes**2 / terms[terms > 0]).sum()


def share_row(share: Mean, level: float) -> dict[str, float]:
    return share.as_share(level).named("share") | {"n": share.n, "matches": share.matches}


def exact_bounds(share: float, draws: float, tail: float) -> tuple[float, float]:
    """Clopper and Pearson's bounds, for counts that need not be whole."""
    hits, misses = share * draws, (1 - share) * draws
    low = special.betaincinv(hits, misses + 1, tail) if hits else 0.0
    high = 1 - special.betaincinv(misses, hits + 1, tail) if misses else 1.0
    return float(np.fmax(low, 0)), float(np.fmin(high, 1))  # in the furthest tails SciPy's inverse gives NaN


def tail_of(level: float) -> float:
    if not isinstance(level, Real) or not 0.5 <= level < 1:
        raise StudyError(f"level must be at least 0.5 and below 1, such as 0.95, not {level!r}.")
    return (1 - level) / 2


def with_holm(tests: pd.DataFrame) -> pd.DataFrame:
    """Add `p_holm`: `p_value` corrected for all the tests in the table."""
    from statsmodels.stats.multitest import multipletests  # here, so that only a test waits for it

    tested = tests["p_value"].dropna()
    adjusted = pd.Series(multipletests(tested, method="holm")[1] if len(tested) else [], tested.index, dtype=float)
    tests.insert(list(tests).index("p_value") + 1, "p_holm", adjusted)
    return tests


def simulated_p(
    observed: np.ndarray, simulate: Callable[[np.random.Generator, int], np.ndarray], size: int
) -> np.ndarray:
    """How often chance reaches each observed statistic. `simulate` returns a row of statistics for each replicate.

    Seeded, so one table always gives one answer. It stops early once no p-value can be small, and sooner on large data.
    """
    random, reached, done = np.random.default_rng(0), np.zeros(len(observed)), 0
    batch, limit = int(np.clip(200_000 // size, 1, 200)), np.clip(5_000_000 // size, 400, 4_000)
    while done < limit and reached.min() < 50:
        reached += (simulate(random, batch) >= observed - 1e-9).sum(axis=0)
        done += batch
    return (reached + 1) / (done + 1)
