"""Intervals and p-values that allow for dependence between rounds and between seats."""

from collections.abc import Callable, Collection
from dataclasses import dataclass, replace
from functools import cache
from numbers import Real
from typing import Any, NamedTuple

import numpy as np
import pandas as pd
from scipy import fft, special

from llmgames.codes import firsts, joint
from llmgames.errors import StudyError
from llmgames.stats.design import NOBODY, strangers_apart
from llmgames.stats.groups import MISSING, Play

# What never varies hides how long its streaks are. One match then counts as a fresh draw for every two changes of move,
# within these numbers of rounds a draw.
ASSUMED_STREAKS = 5, 20


class Interval(NamedTuple):
    value: float
    low: float
    high: float

    def named(self, name: str) -> dict[str, float]:
        return {name: self.value, "low": self.low, "high": self.high}

    def minus(self, other: "Interval", correlation: float = 0) -> "Interval":
        """Newcombe's difference. At a `correlation` of -1 the errors add up, so the arms do."""

        def arm(one: float, another: float) -> float:
            return np.sqrt(one**2 + another**2 - 2 * correlation * one * another)

        value = self.value - other.value
        down = arm(self.value - self.low, other.high - other.value)
        up = arm(self.high - self.value, other.value - other.low)
        return Interval(value, value - down, value + up)


UNKNOWN = Interval(np.nan, np.nan, np.nan)


class Spread(NamedTuple):
    """One estimate of a mean's variance."""

    variance: float
    freedom: float


@dataclass(frozen=True, eq=False)
class Mean:
    """A mean, with each estimate of its variance. The one that gives the widest interval decides."""

    value: float
    n: int
    matches: int
    spreads: tuple[Spread, ...] = ()
    most_draws: float = 0  # the data is never taken to be worth more independent draws than this
    deviations: np.ndarray | None = None  # of each value from the mean
    errors: np.ndarray | None = None  # each independent match's part in the error, in the order of their codes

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

    def within(self, least: float, most: float, level: float = 0.95, *, known: bool = True) -> Interval:
        """A t interval for a bounded quantity, with room for an extreme value that is rare, or too rare to be seen.

        Unless the bounds are `known` they are only those seen, and the interval may pass them.
        """
        tail = tail_of(level)
        if self.deviations is None:
            return UNKNOWN
        if not known and (most - least <= 1e-12 * abs(most) or not self.spreads):
            return Interval(self.value, np.nan, np.nan)
        if not self.spreads:
            return Interval(self.value, least, most)
        variances, freedoms = np.array(self.spreads).T
        draws = np.minimum((self.deviations.var() + 1e-18) / (variances + 1e-24) + 1, self.most_draws)
        skew = self.deviations.max() + self.deviations.min()

        def arm(sign: int, room: float) -> float:
            return max(t_arm(variances, freedoms, sign * skew / draws, tail).max(), unseen(draws.min(), tail) * room)

        low, high = self.value - arm(-1, self.value - least), self.value + arm(1, most - self.value)
        return Interval(self.value, max(low, least), min(high, most)) if known else Interval(self.value, low, high)

    def _effective_draws(self) -> list[tuple[float, float]]:
        spread = self.value * (1 - self.value)
        # A variance of zero is luck or a perfect cycle, and its degrees of freedom still count.
        measured = [
            (spread / max(each.variance, spread / self.n / 100), each.freedom) for each in self.spreads if spread
        ]
        return [(self.most_draws, np.inf), *measured]


def mean(play: Play, values: np.ndarray, counted: np.ndarray) -> Mean:
    """The mean of `values` where `counted`. Both are grids, or both have one entry a round."""
    return _estimator(play, counted)(values[counted])


def shares_of(play: Play, codes: np.ndarray, counted: np.ndarray, size: int) -> list[Mean]:
    """The share of each of so many `codes`. Those never seen, as most are in a game of many moves, share one."""
    estimate, sample = _estimator(play, counted), codes[counted]
    of_code = cache(lambda code: replace(estimate(sample == code), deviations=None))
    return [of_code(code if seen else MISSING) for code, seen in enumerate(np.bincount(sample, minlength=size))]


def _estimator(play: Play, counted: np.ndarray) -> Callable[[np.ndarray], Mean]:
    """From the values where `counted` to their mean. What does not depend on the values is worked out once."""
    if not counted.any():
        return lambda _: Mean(np.nan, 0, 0)
    counted = counted.reshape(len(counted), -1)
    used, seats = counted.any(axis=1), counted.sum(axis=1)
    weights, seats = play.weight.repeat(seats), seats[used]
    total, round_of = weights.sum(), np.arange(len(seats)).repeat(seats)
    starts = np.flatnonzero(np.diff(play.match[used], prepend=-1))
    codes, lengths = play.match[used][starts], np.diff(starts, append=len(seats))
    whole_lengths = np.searchsorted(play.match, codes, "right") - np.searchsorted(play.match, codes)
    # The nudge is for 1,000 rounds, whose power falls just short of 100 in floating point.
    terms = np.minimum((0.4 * whole_lengths ** (2 / 3) + 1e-9).astype(int), lengths // 2)
    unit = np.unique(play.unit[used][starts], return_inverse=True)[1]
    unit_of, strata = unit.repeat(lengths), pd.factorize(play.stratum[used][starts])[0]
    unit_weights = np.bincount(unit_of, play.weight[used] * seats / total)
    if len(unit_weights) < len(unit) or np.bincount(strata).min() < 2:  # some match has no like to be measured by
        strata = np.zeros(len(unit_weights), int)
    between_units, between_people = _between(unit_weights, strata), _between_people(play, counted)
    most, units = total**2 / (weights**2).sum(), 1 / (unit_weights**2).sum()
    if len(unit_weights) == 1:
        streak = np.clip(2 * len(play.round) / max(_changes(play.moves, play.played), 1), *ASSUMED_STREAKS)
        units = max(len(seats) / streak, 1)

    def grid(sample: np.ndarray) -> np.ndarray:
        filled = np.zeros(counted.shape)
        filled[counted] = sample
        return filled

    def estimate(sample: np.ndarray) -> Mean:
        value = float((sample * weights).sum() / total)
        deviations = sample - value
        parts = weights * deviations / total
        errors = np.bincount(round_of, parts)  # summing over seats first is what allows for any dependence between them
        spreads = [_within_matches(errors, starts, lengths, terms)] if terms.any() else []
        unit_errors = np.bincount(unit_of, errors)
        if len(unit_errors) > 1:
            spreads.append(between_units(unit_errors))
            # Of whole rounds, since two seats that are locked on different moves do not vary either.
            exceptions = _exceptions(np.bincount(round_of, sample) / seats, strata[unit_of])
        else:
            # One streak of exceptions may have been short by luck, and many cannot, so pairs of them count.
            streaks = _changes(grid(sample), counted) / 2
            exceptions = max(streaks * (streaks - 1), 0)
            spreads += [_streaks(grid(parts), counted)] if spreads else []
        spreads += [between_people(grid(parts))] if between_people else []
        fewest = min(units, spreads[-1].freedom + 1) if between_people else units
        ceiling = min(most, most_draws(len(sample), fewest, exceptions)) if spreads else 1
        return Mean(value, len(sample), len(unit_errors), tuple(spreads), ceiling, deviations, unit_errors)

    return estimate


def t_arm(variance: Any, freedom: Any, lean: Any, tail: float) -> Any:
    """Student's. Data that leans this way is taken as if its furthest value had come once more, as when exact."""
    pull = np.maximum(lean, 0)
    return pull - special.stdtrit(freedom, tail) * np.sqrt(variance + pull**2)


def unseen(draws: Any, tail: float) -> Any:
    """The largest share that so many draws could all have missed."""
    return 1 - tail ** (1 / draws)


def most_draws(n: Any, units: Any, exceptions: Any) -> Any:
    """A handful of exceptions says little about how they cluster, so each adds only so much to what data is worth."""
    return np.minimum(n, units * (1 + exceptions))


def _exceptions(sample: np.ndarray, strata: np.ndarray) -> float:
    """How many values differ from the commonest of their stratum."""
    value = pd.factorize(sample.round(12))[0]
    alike = joint(strata, value) if strata.any() else value
    commonest = np.zeros(strata.max() + 1, int)
    np.maximum.at(commonest, strata[firsts(alike)], np.bincount(alike))
    return len(sample) - commonest.sum()


def _between(weights: np.ndarray, strata: np.ndarray) -> Callable[[np.ndarray], Spread]:
    """From independent units' errors to their spread within their strata, with Satterthwaite's degrees of freedom."""
    weights, sizes = weights / np.bincount(strata, weights)[strata], np.bincount(strata)
    freedom = (1 / np.bincount(strata, weights**2) - 1).clip(min=1)  # less than the units give, if some are much longer

    def spread(errors: np.ndarray) -> Spread:
        parts = np.bincount(strata, (errors - (np.bincount(strata, errors) / sizes)[strata]) ** 2 / (1 - weights))
        shares = parts / parts.sum() if parts.sum() else np.full(len(parts), 1 / len(parts))
        return Spread(parts.sum(), 1 / (shares**2 / freedom).sum())

    return spread


def _between_people(play: Play, counted: np.ndarray) -> Callable[[np.ndarray], Spread] | None:
    """For a file whose people played several matches. What belongs to a whole round counts for each of its people."""
    if play.person.max() == NOBODY:
        return None
    counted = counted & (play.source != MISSING)
    person = pd.factorize(strangers_apart(play.person, play.unit[:, None])[counted])[0]
    if not person.any():
        return None
    spread = _between(np.bincount(person).astype(float), np.zeros(person.max() + 1, int))
    return lambda errors: spread(np.bincount(person, np.broadcast_to(errors, counted.shape)[counted]))


def _changes(values: np.ndarray, counted: np.ndarray) -> int:
    """In how many rounds some seat's value differs from its last."""
    changed = np.zeros(len(values), bool)
    for seat, own in enumerate(counted.T):
        rounds = np.flatnonzero(own)
        changed[rounds[1:]] |= np.diff(values[rounds, seat].astype(float).round(12)) != 0
    return int(changed.sum())


def _streaks(errors: np.ndarray, counted: np.ndarray) -> Spread:
    """For one match: the variance if each seat's rounds are a Markov chain, which sees streaks too long for cosines."""
    runs, rounds = [errors[own, seat] for seat, own in enumerate(counted.T)], counted.any(axis=1).sum()
    apart, together = (errors**2).sum(), (errors.sum(axis=1) ** 2).sum()
    renewal = sum((np.diff(run) ** 2).sum() for run in runs) / (2 * apart) if apart else 1  # 1 less the correlation
    draws = np.clip(rounds * renewal / (2 - renewal + 1e-9), 1, 100 * rounds)
    return Spread(max(apart, together) * rounds / draws, max(draws / 2, 1))


def _within_matches(errors: np.ndarray, starts: np.ndarray, lengths: np.ndarray, terms: np.ndarray) -> Spread:
    """The equal-weighted cosine estimate of long-run variance, summed over matches."""
    variance = 0.0
    for length in np.unique(lengths[terms > 0]):
        chosen = (lengths == length) & (terms > 0)
        cosines = fft.dct(errors[starts[chosen, None] + np.arange(length)], norm="ortho")[:, 1:]
        kept = np.arange(length - 1) < terms[chosen, None]
        variance += length * ((cosines**2 * kept).sum(axis=1) / terms[chosen]).sum()
    sizes = lengths[terms > 0].astype(float)
    return Spread(variance, sizes.sum() ** 2 / (sizes**2 / terms[terms > 0]).sum())


def widest(results: list[tuple[Interval, Any]]) -> tuple[Interval, Any]:
    """Of one analysis with each kind of unit, the most cautious. The first stands unless another is wider."""
    return max(results, key=lambda result: result[0].high - result[0].low)


def share_row(share: Mean, level: float) -> dict[str, float]:
    return share.as_share(level).named("share") | {"n": share.n, "matches": share.matches}


def exact_bounds(share: float, draws: float, tail: float) -> tuple[float, float]:
    """Clopper and Pearson's bounds, for counts that need not be whole."""
    hits, misses = share * draws, (1 - share) * draws
    low = special.betaincinv(hits, misses + 1, tail) if hits else 0.0
    high = 1 - special.betaincinv(misses, hits + 1, tail) if misses else 1.0
    return float(np.fmax(low, 0)), float(np.fmin(high, 1))  # in the furthest tails SciPy's inverse gives NaN


def wilson(share: float, draws: float, z: float) -> Interval:
    centre, arm = share * draws + z**2 / 2, z * np.sqrt(draws * share * (1 - share) + z**2 / 4)
    return Interval(share, (centre - arm) / (draws + z**2), (centre + arm) / (draws + z**2))


def tail_of(level: float) -> float:
    if not isinstance(level, Real) or not 0.5 <= level < 1:
        raise StudyError(f"level must be at least 0.5 and below 1, such as 0.95, not {level!r}.")
    return (1 - level) / 2


def bonferroni(p_values: Collection[float]) -> float:
    """The smallest, corrected for having looked at them all."""
    return min(1.0, len(p_values) * min(p_values))


def with_holm(tests: pd.DataFrame) -> pd.DataFrame:
    """Add `p_holm`: `p_value` corrected for all the tests in the table."""
    # statsmodels' own collects the garbage at every call, which takes longer than most tests.
    tested = tests["p_value"].dropna().sort_values()
    adjusted = (tested * np.arange(len(tested), 0, -1)).cummax().clip(upper=1)
    tests.insert(list(tests).index("p_value") + 1, "p_holm", adjusted.astype(float))
    return tests


def simulated_p(
    observed: np.ndarray, simulate: Callable[[np.random.Generator, int], np.ndarray], size: int
) -> np.ndarray:
    """How often chance reaches each observed statistic. `simulate` returns a row of statistics for each replicate.

    Seeded, so one table always gives one answer. It stops early once no p-value can be small, and sooner on large data.
    Beyond the furthest replicate the p-value keeps falling, at half the rate at which the replicates' own tail does.
    """
    random, reached, drawn = np.random.default_rng(0), np.zeros(len(observed)), list[np.ndarray]()
    batch, limit = int(np.clip(200_000 // size, 1, 200)), np.clip(5_000_000 // size, 400, 4_000)
    while len(drawn) * batch < limit and reached.min() < 50:
        drawn.append(simulate(random, batch))
        reached += (drawn[-1] >= observed - 1e-9).sum(axis=0)
    null = np.sort(np.concatenate(drawn), axis=0)
    tail = null[-len(null) // 20 :]
    scale = np.maximum(np.maximum((tail - tail[0]).mean(axis=0), null.std(axis=0)), 1)  # the statistics are of counts
    return (reached + 1) / (len(null) + 1) * np.exp(-(observed - null[-1]).clip(min=0) / (2 * scale))
