"""Intervals and tests for a share, an amount, and the difference of two. docs/statistics.md has their calibration."""

from collections.abc import Callable, Collection
from functools import partial
from numbers import Real
from typing import NamedTuple

import numpy as np
import pandas as pd
import scipy
from scipy import special

from llmgames.errors import StudyError
from llmgames.moves.codes import first_rows, joint_codes
from llmgames.stats.answers import Range
from llmgames.stats.means import Mean, Sample, Spread

FURTHEST = 8  # standard errors, beyond which a p-value is given as 1e-15
NORMAL_FROM = 5_000  # distinct matches, with which the bootstrap's distribution is taken to be normal


class Interval(NamedTuple):
    value: float
    low: float = np.nan
    high: float = np.nan

    def named(self, name: str) -> dict[str, float]:
        return {name: self.value, "low": self.low, "high": self.high}

    def minus(self, other: "Interval", correlation: float = 0) -> "Interval":
        """Newcombe's (1998) square-and-add difference. At a `correlation` of -1 the errors add up, so the arms do."""

        def arm(one: float, another: float) -> float:
            return np.sqrt(one**2 + another**2 - 2 * correlation * one * another)

        value = self.value - other.value
        down = arm(self.value - self.low, other.high - other.value)
        up = arm(self.high - self.value, other.value - other.low)
        return Interval(value, value - down, value + up)


class Difference(NamedTuple):
    """The second of two means less the first."""

    interval: Interval
    units: int  # the clusters that it rests on
    p_value: Callable[[], float] = lambda: np.nan  # called only when wanted, since it may take a search


class Side(NamedTuple):
    """One of two amounts that are compared."""

    value: float
    spread: Spread
    clusters: float  # Kish's effective number
    within: Range


UNKNOWN = Interval(np.nan)


def share(mean: Mean, level: float) -> Interval:
    """Korn and Graubard's (1998) interval: Clopper and Pearson's, at the effective sample size."""
    tail = tail_of(level)
    if not mean.n:
        return UNKNOWN
    if mean.matches > 1:
        return exact(mean.value, _draws(mean, -special.ndtri(tail)), tail)
    # In one match, the degrees of freedom lower the tail probability and not the sample size.
    bounds = [exact(mean.value, mean.most_draws, tail)]
    for spread in mean.spreads.values():
        if binomial := mean.value * (1 - mean.value):
            draws = binomial / max(spread.variance, binomial / mean.n / 100)  # a perfect cycle has no variance
            bounds.append(exact(mean.value, draws, special.ndtr(special.stdtrit(spread.freedom, tail))))
    return _enclosing(bounds)


def share_row(mean: Mean, level: float) -> dict[str, float]:
    return share(mean, level).named("share") | {"n": mean.n, "matches": mean.matches}


def balance(halves: Mean, level: float) -> Interval:
    """The interval of a quantity from -1 to 1, from the mean of its values rescaled to run from 0 to 1."""
    found = amount(halves, Range(0, 1, True), level) if halves.matches == 1 else share(halves, level)
    return Interval(*(2 * bound - 1 for bound in found))


def amount(mean: Mean, within: Range, level: float) -> Interval:
    """The Bayesian bootstrap of the matches, with half a match at each end of the range. Student's with no range.

    A range that was only seen may be too short, so the interval is then no narrower than Student's.
    """
    tail = tail_of(level)
    if mean.matches == 1:
        return _one_match(mean, within, tail)
    bounds = []
    for spread in mean.spreads.values():
        if within.least < within.most:
            bounds.append(_bayesian_bootstrap(mean, spread, within, tail))
        if not within.stated and spread.variance**0.5 > 1e-12 * abs(mean.value):
            bounds.append(_student(mean.value, spread.variance, spread.freedom, tail))
    return _enclosing(bounds) if bounds else Interval(mean.value)


def share_difference(first: Mean, second: Mean, level: float, correlation: float = 0) -> Difference:
    """Newcombe's (1998) hybrid score interval, at each side's effective sample size, and the test that it inverts.

    Clusters that are on both sides are paired. A side of one match has no clusters, so `correlation` then stands in.
    """

    def unpaired(z: float) -> Interval:
        before, after = (_wilson(side.value, _draws(side, z), z) for side in (first, second))
        return after.minus(before, correlation)

    def paired(spreads: tuple[Spread, Spread], whole: Spread, z: float) -> Interval:
        bounds = []
        for side, own in zip((first, second), spreads, strict=True):
            draws = min(_effective_size(side.value, own.variance * _pairing(spreads, whole)), side.most_draws)
            bounds.append(_wilson(side.value, draws * _for_freedom(whole.freedom, z), z))
        return bounds[1].minus(bounds[0])

    tail = tail_of(level)
    if not (first.n and second.n):
        return Difference(UNKNOWN, first.matches + second.matches)
    if min(first.matches, second.matches) == 1:
        return _tested(unpaired, tail, first.matches + second.matches)
    found = []
    for spreads in _clusterings(first, second):
        whole = _of_difference(*spreads)
        found.append(_tested(partial(paired, spreads, whole), tail, len(whole.clusters)))
    return _widest(found)


def amount_difference(first: Mean, second: Mean, ranges: list[Range], level: float) -> Difference:
    """Welch's interval and its test, or with ranges the `moderated_difference`. Clusters on both sides are paired."""
    tail, value, found = tail_of(level), second.value - first.value, []
    for spreads in _clusterings(first, second):
        whole = _of_difference(*spreads)
        units = len(whole.clusters)
        if all(within.least < within.most for within in ranges):
            sides = [
                Side(mean.value, own, 1 / (own.weights @ own.weights), within)
                for mean, own, within in zip((first, second), spreads, ranges, strict=True)
            ]
            paired = whole if units < sum(len(own.clusters) for own in spreads) else None
            found.append(_tested(partial(moderated_difference, sides, paired), tail, units))
        elif whole.variance**0.5 <= 1e-12 * max(abs(first.value), abs(second.value)):
            return Difference(Interval(value), units)
        else:
            found.append(t_test(value, whole.variance, whole.freedom, tail, units))
    return _widest(found)


def moderated_difference(sides: list[Side], paired: Spread | None, z: float) -> Interval:
    """Welch's interval with moderated variances (Smyth, 2004), widened to Newcombe's (1998) where that reaches further.

    Each side gets one more cluster, whose standard deviation is a quarter of its range. That is too little for a mean
    at an end of the range, where all that was not seen lies on one side. Newcombe's interval allows for it. It takes
    each mean as a share of its range, at the sample size that its variance implies, which is at least its clusters.
    `paired` is the variance of the difference, if the sides share clusters.
    """
    priors = [((side.within.most - side.within.least) / 4) ** 2 / side.clusters for side in sides]
    spreads = [_moderated(side.spread, prior) for side, prior in zip(sides, priors, strict=True)]
    whole = _welch(*spreads) if paired is None else _moderated(paired, sum(priors))
    bounds = []
    for side, own in zip(sides, spreads, strict=True):
        least, span = side.within.least, side.within.most - side.within.least
        part = (side.value - least) / span
        draws = max(part * (1 - part) * span**2 / own.variance * _for_freedom(whole.freedom, z), side.clusters)
        _, low, high = _wilson(part, draws / _pairing(spreads, whole), z)
        bounds.append(Interval(side.value, least + span * low, least + span * high))
    newcombe = bounds[1].minus(bounds[0])
    return _enclosing([newcombe, _student(newcombe.value, whole.variance, whole.freedom, special.ndtr(-z))])


def clustered_t(sides: list[tuple[Sample, np.ndarray]], level: float) -> Difference:
    """The plain interval of one sample's mean, or of the second's less the first's: statsmodels' clustered regression.

    The regression has a mean for each stratum of each side. Those are taken out first, so that it has two columns.
    """
    from statsmodels.regression.linear_model import WLS  # slow to import

    columns, absorbed = [], 0
    for side, (sample, values) in enumerate(sides):
        value, centres = sample.centres(values)
        absorbed += sample.replicated.sum() - sample.replicated.all()
        outcome = values - (sample.replicated * (centres - value))[sample.strata]
        columns.append((outcome, np.full(len(values), side), sample.weights * len(values), sample.units))
    outcome, second, weights, units = map(np.concatenate, zip(*columns, strict=True))
    units = joint_codes(units - units.min())
    regressors = np.c_[np.ones(len(outcome)), second][:, : len(sides)]
    fit = WLS(outcome, regressors, weights).fit(cov_type="cluster", cov_kwds={"groups": units})
    variance = max(fit.cov_params()[-1, -1], 0) * fit.df_resid / max(fit.df_resid - absorbed, 1)
    if variance**0.5 <= 1e-12 * np.abs(outcome).max():
        return Difference(Interval(fit.params[-1]), units.max() + 1)
    return t_test(fit.params[-1], variance, units.max(), tail_of(level), units.max() + 1)


def t_test(value: float, variance: float, freedom: float, tail: float, units: int) -> Difference:
    p_value = 2 * special.stdtr(freedom, -abs(value) / variance**0.5)
    return Difference(_student(value, variance, freedom, tail), units, lambda: p_value)


def exact(value: float, draws: float, tail: float) -> Interval:
    """Clopper and Pearson's interval, for counts that need not be whole."""
    hits, misses = value * draws, (1 - value) * draws
    low = special.betaincinv(hits, misses + 1, tail) if hits > 0 else 0.0
    high = 1 - special.betaincinv(misses, hits + 1, tail) if misses > 0 else 1.0
    return Interval(value, float(np.fmax(low, 0)), float(np.fmin(high, 1)))  # in the furthest tails SciPy gives NaN


def tail_of(level: float) -> float:
    if not isinstance(level, Real) or not 0.5 <= level < 1:
        raise StudyError(f"level must be at least 0.5 and below 1, such as 0.95, not {level!r}.")
    return (1 - level) / 2


def bonferroni(p_values: Collection[float]) -> float:
    """The smallest, corrected for having looked at them all."""
    return min(1.0, len(p_values) * min(p_values))


def with_holm(tests: pd.DataFrame) -> pd.DataFrame:
    """Add `p_holm`: `p_value` with Holm's (1979) correction for all the tests in the table."""
    # statsmodels' own collects the garbage at every call, which takes longer than most tests.
    tested = tests["p_value"].dropna().sort_values()
    adjusted = (tested * np.arange(len(tested), 0, -1)).cummax().clip(upper=1)
    tests.insert(list(tests).index("p_value") + 1, "p_holm", adjusted.astype(float))
    return tests


def _student(value: float, variance: float, freedom: float, tail: float) -> Interval:
    arm = -special.stdtrit(freedom, tail) * variance**0.5
    return Interval(value, value - arm, value + arm)


def _wilson(value: float, draws: float, z: float) -> Interval:
    centre = value * draws + z**2 / 2
    arm = z * np.sqrt(draws * max(value * (1 - value), 0) + z**2 / 4)
    return Interval(value, (centre - arm) / (draws + z**2), (centre + arm) / (draws + z**2))


def _effective_size(value: float, variance: float) -> float:
    """How many independent draws would give a share of this `value` this variance."""
    binomial = value * (1 - value)
    return binomial / variance if variance and binomial > 0 else np.inf


def _for_freedom(freedom: float, z: float) -> float:
    """Korn and Graubard's factor for an effective size whose variance has few degrees of freedom."""
    return (z / special.stdtrit(freedom, special.ndtr(-z))) ** 2


def _draws(mean: Mean, z: float) -> float:
    sizes = [
        _effective_size(mean.value, each.variance) * _for_freedom(each.freedom, z) for each in mean.spreads.values()
    ]
    return min([mean.most_draws, *sizes])


def _bayesian_bootstrap(mean: Mean, spread: Spread, within: Range, tail: float) -> Interval:
    """Quantiles of the clusters' weighted mean, when each weight is multiplied by a Dirichlet variate (Rubin, 1981).

    Each cluster has the parameter 1. Each end of the range has 1/2, with the weight of the average answer's cluster.
    Strata are first moved to a common mean, and each end is moved with the stratum that is furthest from it.
    """
    least, most = within.least - mean.offsets[1], within.most - mean.offsets[0]
    means = mean.value + spread.errors * np.sqrt(1 - spread.weights) / spread.weights
    scaled = ((means - least) / (most - least)).clip(0, 1).round(12)
    alike = joint_codes(pd.factorize(scaled)[0], pd.factorize(spread.weights.round(15))[0])
    first, typical = first_rows(alike), spread.weights @ spread.weights
    values = np.r_[scaled[first], 0, 1]
    weights = np.r_[spread.weights[first], typical, typical]
    shapes = np.r_[np.bincount(alike), 0.5, 0.5]
    low = most - (most - least) * _upper_quantile(1 - values, weights, shapes, tail)
    high = least + (most - least) * _upper_quantile(values, weights, shapes, tail)
    # Steady values near one end are pulled away from it by the half match at the other, and would be covered only 81%
    # of the time. So each bound reaches at least Student's one-sided bound.
    variance = 0 if np.isin(scaled, (0, 1)).all() else spread.variance
    student = _student(mean.value, variance, spread.freedom, 2 * tail)
    return Interval(mean.value, max(min(low, student.low), within.least), min(max(high, student.high), within.most))


def _upper_quantile(values: np.ndarray, weights: np.ndarray, shapes: np.ndarray, tail: float) -> float:
    """Of that distribution, for `values` from 0 to 1. Nothing is drawn, so neither a seed nor the rows' order matters.

    The mean is below t when the sum of weight * (value - t) * Gamma(shape) is below 0. The chance of that comes from
    Barndorff-Nielsen's saddlepoint approximation.
    """
    if np.isin(values, (0, 1)).all() and np.ptp(weights) < 1e-12:  # Jeffreys' interval
        return special.betaincinv(shapes @ values, shapes @ (1 - values), 1 - tail)
    z, centre = -special.ndtri(tail), np.average(values, weights=shapes * weights)
    if len(values) > NORMAL_FROM:
        return min(centre + z * np.sqrt(shapes @ (weights * (values - centre)) ** 2) / (shapes @ weights), 1)

    def z_beyond(bound: float) -> float:
        terms = weights * (values - bound)
        terms /= terms.max()
        if shapes @ terms > -1e-6 * np.sqrt(shapes @ terms**2):  # at the centre
            return -z
        saddle = scipy.optimize.brentq(lambda s: shapes @ (terms / (1 - s * terms)), 0, 1 - 0.2 / shapes.sum())
        root = np.sqrt(2 * shapes @ np.log1p(-saddle * terms))
        wald = saddle * np.sqrt(shapes @ (terms / (1 - saddle * terms)) ** 2)
        return root + np.log(wald / root) / root - z

    top = 1 - 1e-9 * (1 - centre)
    return scipy.optimize.brentq(z_beyond, centre, top, xtol=1e-10) if top < 1 and z_beyond(top) > 0 else 1


def _one_match(mean: Mean, within: Range, tail: float) -> Interval:
    """A t interval for an amount in one match, with room for an extreme value that is rare or was not seen."""
    if not (mean.spreads and within.least < within.most):
        return Interval(mean.value, within.least, within.most) if within.stated else Interval(mean.value)
    variances, freedoms = np.array([spread[:2] for spread in mean.spreads.values()]).T
    draws = np.minimum((mean.scatter + 1e-18) / (variances + 1e-24) + 1, mean.most_draws)
    unseen = 1 - tail ** (1 / draws.min())  # the largest share that so many draws could all have missed

    def arm(sign: int, room: float) -> float:
        pull = np.maximum(sign * mean.lean / draws, 0)  # as if the furthest value on this side had come once more
        return max((pull - special.stdtrit(freedoms, tail) * np.sqrt(variances + pull**2)).max(), unseen * room)

    low = mean.value - arm(-1, mean.value - within.least)
    high = mean.value + arm(1, within.most - mean.value)
    if within.stated:
        return Interval(mean.value, max(low, within.least), min(high, within.most))
    return Interval(mean.value, low, high)


def _clusterings(first: Mean, second: Mean) -> list[tuple[Spread, Spread]]:
    """The two sides' spreads by each clustering. On a side with no people, its matches stand for them."""
    return [
        (first.spreads.get(name, first.spreads["units"]), second.spreads.get(name, second.spreads["units"]))
        for name in first.spreads | second.spreads
    ]


def _welch(first: Spread, second: Spread) -> Spread:
    """The variance of the difference of independent means, with Welch and Satterthwaite's degrees of freedom."""
    variance = first.variance + second.variance
    part = first.variance / variance if variance else 0.5
    return Spread(variance, 1 / (part**2 / first.freedom + (1 - part) ** 2 / second.freedom))


def _of_difference(first: Spread, second: Spread) -> Spread:
    cluster, clusters = pd.factorize(np.r_[first.clusters, second.clusters])
    apart = _welch(first, second)._replace(clusters=clusters)
    if len(clusters) == len(cluster):
        return apart
    errors = np.bincount(cluster, np.r_[-first.errors, second.errors])
    return Spread(float(errors @ errors), min(apart.freedom, max(first.freedom, second.freedom)), clusters)


def _moderated(spread: Spread, prior: float) -> Spread:
    variance = (spread.freedom * spread.variance + prior) / (spread.freedom + 1)
    return spread._replace(variance=variance, freedom=spread.freedom + 1)


def _pairing(spreads: Collection[Spread], whole: Spread) -> float:
    """The variance of a difference, over what it would be if its two sides were independent."""
    apart = sum(own.variance for own in spreads)
    return whole.variance / apart if apart else 1


def _tested(interval: Callable[[float], Interval], tail: float, units: int) -> Difference:
    return Difference(interval(-special.ndtri(tail)), units, partial(_inverted, interval))


def _inverted(interval: Callable[[float], Interval]) -> float:
    """The p-value at which an `interval`, given its number of standard errors, just reaches 0."""

    def clearance(z: float) -> float:
        value, low, high = interval(z)
        return low if value > 0 else -high

    if clearance(1e-6) <= 0:
        return 1.0
    z = FURTHEST if clearance(FURTHEST) >= 0 else scipy.optimize.brentq(clearance, 1e-6, FURTHEST, xtol=1e-7)
    return 2 * special.ndtr(-z)


def _enclosing(intervals: list[Interval]) -> Interval:
    return Interval(intervals[0].value, min(each.low for each in intervals), max(each.high for each in intervals))


def _widest(differences: list[Difference]) -> Difference:
    return max(differences, key=lambda each: each.interval.high - each.interval.low)
