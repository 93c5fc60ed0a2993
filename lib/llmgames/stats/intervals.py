"""Intervals and tests for a share, an amount, and the difference of two. docs/statistics.md has their calibration.

Throughout, `tail` is the probability beyond each bound (0.025 for a 95% interval), `z` is the normal quantile that
leaves that tail, `df` is degrees of freedom, and a `size` is an effective sample size.
"""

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
from llmgames.stats.means import Mean, Sample, VarianceEstimate, kish_size

LARGEST_Z = 8  # beyond this, a p-value is given as 1e-15
NORMAL_FROM = 5_000  # distinct matches, with which the bootstrap's distribution is taken to be normal


class Interval(NamedTuple):
    """An estimate and its confidence bounds, which are missing if it has none."""

    estimate: float
    low: float = np.nan
    high: float = np.nan

    def as_columns(self, name: str) -> dict[str, float]:
        """Give the cells of a result's row, with the estimate under this `name`."""
        return {name: self.estimate, "low": self.low, "high": self.high}

    def as_net(self) -> "Interval":
        """Rescale a share, which runs from 0 to 1, to run from -1 to 1."""
        return Interval(*(2 * bound - 1 for bound in self))

    def minus(self, other: "Interval", correlation: float = 0) -> "Interval":
        """Subtract another interval by Newcombe's (1998) square-and-add. At a `correlation` of -1, margins add up."""

        def combined(margin: float, other_margin: float) -> float:
            return np.sqrt(margin**2 + other_margin**2 - 2 * correlation * margin * other_margin)

        difference = self.estimate - other.estimate
        below = combined(self.estimate - self.low, other.high - other.estimate)
        above = combined(self.high - self.estimate, other.estimate - other.low)
        return Interval(difference, difference - below, difference + above)


class Difference(NamedTuple):
    """The second of two means less the first."""

    interval: Interval
    units: int  # the clusters that it rests on
    p_value: Callable[[], float] = lambda: np.nan  # called only when wanted, since it may take a search


class ComparedMean(NamedTuple):
    """One of the two means in a `moderated_difference`."""

    estimate: float
    error: VarianceEstimate
    effective_clusters: float
    range: Range


UNKNOWN = Interval(np.nan)


def tail_probability(level: float) -> float:
    """Give the probability beyond each bound of an interval. A `level` that is no confidence level is refused."""
    if not isinstance(level, Real) or not 0.5 <= level < 1:
        raise StudyError(f"level must be at least 0.5 and below 1, such as 0.95, not {level!r}.")
    return (1 - level) / 2


def critical_z(tail: float) -> float:
    """Give the normal quantile that has this probability above it."""
    return -special.ndtri(tail)


def critical_t(df: float | np.ndarray, tail: float) -> float:
    """Give the quantile of Student's t that has this probability above it."""
    return -special.stdtrit(df, tail)


def normal_tail(z: float) -> float:
    """Give the probability that a standard normal variate is above `z`."""
    return special.ndtr(-z)


# A share


def share_interval(share: Mean, level: float) -> Interval:
    """Give Korn and Graubard's (1998) interval: Clopper and Pearson's, at the effective sample size."""
    tail = tail_probability(level)
    if not share.n:
        return UNKNOWN
    if share.matches > 1:
        return clopper_pearson(share.estimate, _korn_graubard_size(share, critical_z(tail)), tail)

    # In one match, the degrees of freedom lower the tail probability and not the sample size.
    candidates = [clopper_pearson(share.estimate, share.max_effective_size, tail)]
    binomial_variance = share.estimate * (1 - share.estimate)
    if binomial_variance:
        least_variance = binomial_variance / share.n / 100  # a perfect cycle has none
        for error in share.variances.values():
            size = binomial_variance / max(error.variance, least_variance)
            candidates.append(clopper_pearson(share.estimate, size, normal_tail(critical_t(error.df, tail))))
    return _enclosing(candidates)


def share_columns(share: Mean, level: float) -> dict[str, float]:
    """Give the cells of a result's row for a share: `share`, `low`, `high`, `n` and `matches`."""
    return share_interval(share, level).as_columns("share") | {"n": share.n, "matches": share.matches}


def net_interval(rescaled: Mean, level: float) -> Interval:
    """Give the interval of a quantity from -1 to 1, from the mean of its values `rescaled` to run from 0 to 1."""
    if rescaled.matches == 1:
        return amount_interval(rescaled, Range(0, 1, stated=True), level).as_net()
    return share_interval(rescaled, level).as_net()


def clopper_pearson(share: float, size: float, tail: float) -> Interval:
    """Give Clopper and Pearson's exact binomial interval, for counts that need not be whole."""
    successes = share * size
    failures = (1 - share) * size
    low = special.betaincinv(successes, failures + 1, tail) if successes > 0 else 0.0
    high = 1 - special.betaincinv(failures, successes + 1, tail) if failures > 0 else 1.0
    return Interval(share, float(np.fmax(low, 0)), float(np.fmin(high, 1)))  # in the furthest tails SciPy gives NaN


def _korn_graubard_size(share: Mean, z: float) -> float:
    """Give the smallest effective sample size that any of a share's variances implies, and at most its cap."""
    sizes = [
        _effective_size(share.estimate, error.variance) * _df_adjustment(error.df, z)
        for error in share.variances.values()
    ]
    return min([share.max_effective_size, *sizes])


def _effective_size(share: float, variance: float) -> float:
    """Give the number of independent draws with which this share would have this variance."""
    binomial_variance = share * (1 - share)
    return binomial_variance / variance if variance and binomial_variance > 0 else np.inf


def _df_adjustment(df: float, z: float) -> float:
    """Give Korn and Graubard's factor (z/t)^2, for an effective size whose variance has few degrees of freedom."""
    return (z / critical_t(df, normal_tail(z))) ** 2


def _wilson(share: float, size: float, z: float) -> Interval:
    """Give Wilson's score interval."""
    centre = share * size + z**2 / 2
    margin = z * np.sqrt(size * max(share * (1 - share), 0) + z**2 / 4)
    return Interval(share, (centre - margin) / (size + z**2), (centre + margin) / (size + z**2))


# An amount


def amount_interval(mean: Mean, limits: Range, level: float) -> Interval:
    """Give the Bayesian bootstrap's interval of a mean, or Student's if nothing is known of its range.

    A range that was only seen may be too short, so the interval is then no narrower than Student's.
    """
    tail = tail_probability(level)
    if mean.matches == 1:
        return _one_match_interval(mean, limits, tail)
    candidates = []
    for error in mean.variances.values():
        if limits.is_known:
            candidates.append(_bayesian_bootstrap(mean, error, limits, tail))
        if not limits.stated and not _is_rounding_error(error.variance, mean.estimate):
            candidates.append(_student(mean.estimate, error, tail))
    return _enclosing(candidates) if candidates else Interval(mean.estimate)


def _student(estimate: float, error: VarianceEstimate, tail: float) -> Interval:
    """Give Student's t interval."""
    margin = critical_t(error.df, tail) * error.variance**0.5
    return Interval(estimate, estimate - margin, estimate + margin)


def _bayesian_bootstrap(mean: Mean, error: VarianceEstimate, limits: Range, tail: float) -> Interval:
    """Give quantiles of the clusters' mean, when each one's weight is multiplied by a Dirichlet variate (Rubin, 1981).

    Each cluster has the parameter 1. Each end of the range has 1/2, with the weight of the average answer's cluster.
    Strata are first moved to a common mean, and each end is moved with the stratum that is furthest from it.
    """
    lowest_offset, highest_offset = mean.stratum_offsets
    least = limits.least - highest_offset
    most = limits.most - lowest_offset
    span = most - least
    cluster_means = mean.estimate + error.residuals * np.sqrt(1 - error.weights) / error.weights
    scaled = ((cluster_means - least) / span).clip(0, 1).round(12)

    # Clusters with the same mean and weight are taken together, and their parameters add up. The two ends come last.
    alike = joint_codes(pd.factorize(scaled)[0], pd.factorize(error.weights.round(15))[0])
    distinct = first_rows(alike)
    end_weight = error.weights @ error.weights
    values = np.r_[scaled[distinct], 0, 1]
    weights = np.r_[error.weights[distinct], end_weight, end_weight]
    shapes = np.r_[np.bincount(alike), 0.5, 0.5]
    low = most - span * _upper_quantile(1 - values, weights, shapes, tail)
    high = least + span * _upper_quantile(values, weights, shapes, tail)

    # Steady values near one end are pulled away from it by the half match at the other, and would be covered only 81%
    # of the time. So each bound reaches at least Student's one-sided bound, unless every value is at an end.
    if np.isin(scaled, (0, 1)).all():
        error = error._replace(variance=0)
    one_sided = _student(mean.estimate, error, 2 * tail)
    low = min(low, one_sided.low)
    high = max(high, one_sided.high)
    return Interval(mean.estimate, max(low, limits.least), min(high, limits.most))


def _upper_quantile(values: np.ndarray, weights: np.ndarray, shapes: np.ndarray, tail: float) -> float:
    """Give an upper quantile of the mean of `values` from 0 to 1, when each weight is multiplied by Gamma(shape).

    The mean is below t when the sum of weight * (value - t) * Gamma(shape) is below 0. The chance of that comes from
    Barndorff-Nielsen's saddlepoint approximation. Nothing is drawn, so neither a seed nor the rows' order matters.
    """
    if np.isin(values, (0, 1)).all() and np.ptp(weights) < 1e-12:  # Jeffreys' interval
        return special.betaincinv(shapes @ values, shapes @ (1 - values), 1 - tail)
    z = critical_z(tail)
    centre = np.average(values, weights=shapes * weights)
    if len(values) > NORMAL_FROM:
        return min(centre + z * np.sqrt(shapes @ (weights * (values - centre)) ** 2) / (shapes @ weights), 1)

    def r_star_less_z(bound: float) -> float:
        """Barndorff-Nielsen's r* is the normal quantile of the chance that the mean is below this `bound`."""
        terms = weights * (values - bound)
        terms /= terms.max()
        if shapes @ terms > -1e-6 * np.sqrt(shapes @ terms**2):  # at the centre, r* is 0
            return -z
        # The cumulant generating function is K(s) = -sum(shape * log(1 - s * term)), and the saddlepoint has K'(s) = 0.
        saddlepoint = scipy.optimize.brentq(lambda s: shapes @ (terms / (1 - s * terms)), 0, 1 - 0.2 / shapes.sum())
        signed_root = np.sqrt(2 * shapes @ np.log1p(-saddlepoint * terms))
        wald = saddlepoint * np.sqrt(shapes @ (terms / (1 - saddlepoint * terms)) ** 2)
        return signed_root + np.log(wald / signed_root) / signed_root - z

    nearly_one = 1 - 1e-9 * (1 - centre)
    if nearly_one < 1 and r_star_less_z(nearly_one) > 0:
        return scipy.optimize.brentq(r_star_less_z, centre, nearly_one, xtol=1e-10)
    return 1


def _one_match_interval(mean: Mean, limits: Range, tail: float) -> Interval:
    """Give a t interval for an amount in one match, with room for an extreme value that is rare or was not seen."""
    if not (mean.variances and limits.is_known):
        return Interval(mean.estimate, limits.least, limits.most) if limits.stated else Interval(mean.estimate)
    variances, dfs = np.array([(error.variance, error.df) for error in mean.variances.values()]).T
    sizes = np.minimum((mean.answer_variance + 1e-18) / (variances + 1e-24) + 1, mean.max_effective_size)
    unseen_share = 1 - tail ** (1 / sizes.min())  # the largest share that so many draws could all have missed

    def margin(asymmetry: float, room: float) -> float:
        shift = np.maximum(asymmetry / sizes, 0)  # as if the furthest value on this side had come once more
        t_margins = shift + critical_t(dfs, tail) * np.sqrt(variances + shift**2)
        return max(t_margins.max(), unseen_share * room)

    low = mean.estimate - margin(-mean.asymmetry, mean.estimate - limits.least)
    high = mean.estimate + margin(mean.asymmetry, limits.most - mean.estimate)
    if limits.stated:
        return Interval(mean.estimate, max(low, limits.least), min(high, limits.most))
    return Interval(mean.estimate, low, high)


# The difference of two


def share_difference(first: Mean, second: Mean, level: float, correlation: float = 0) -> Difference:
    """Give Newcombe's (1998) hybrid score interval, at each side's effective sample size, and the test that it inverts.

    Clusters that are on both sides are paired. A side of one match has no clusters, so `correlation` then stands in.
    """

    def unclustered(z: float) -> Interval:
        before, after = (_wilson(share.estimate, _korn_graubard_size(share, z), z) for share in (first, second))
        return after.minus(before, correlation)

    def clustered(errors: list[VarianceEstimate], of_difference: VarianceEstimate, z: float) -> Interval:
        pairing = _pairing_factor(errors, of_difference)
        sides = []
        for share, error in zip((first, second), errors, strict=True):
            size = min(_effective_size(share.estimate, error.variance * pairing), share.max_effective_size)
            sides.append(_wilson(share.estimate, size * _df_adjustment(of_difference.df, z), z))
        return sides[1].minus(sides[0])

    tail = tail_probability(level)
    matches = first.matches + second.matches
    if not (first.n and second.n):
        return Difference(UNKNOWN, matches)
    if min(first.matches, second.matches) == 1:
        return _with_inverted_test(unclustered, tail, matches)
    candidates = []
    for errors in _errors_by_clustering(first, second):
        of_difference = _variance_of_difference(*errors)
        interval_at = partial(clustered, errors, of_difference)
        candidates.append(_with_inverted_test(interval_at, tail, len(of_difference.clusters)))
    return _widest(candidates)


def amount_difference(first: Mean, second: Mean, ranges: list[Range], level: float) -> Difference:
    """Give the `moderated_difference` of two means and its test, or Welch's if their `ranges` are not known.

    Clusters that are on both sides are paired.
    """
    tail = tail_probability(level)
    estimate = second.estimate - first.estimate
    candidates = []
    for errors in _errors_by_clustering(first, second):
        of_difference = _variance_of_difference(*errors)
        units = len(of_difference.clusters)
        if all(limits.is_known for limits in ranges):
            sides = [
                ComparedMean(mean.estimate, error, kish_size(error.weights), limits)
                for mean, error, limits in zip((first, second), errors, ranges, strict=True)
            ]
            is_paired = units < sum(len(error.clusters) for error in errors)
            interval_at = partial(moderated_difference, sides, paired=of_difference if is_paired else None)
            candidates.append(_with_inverted_test(interval_at, tail, units))
        elif _is_rounding_error(of_difference.variance, first.estimate, second.estimate):
            return Difference(Interval(estimate), units)
        else:
            candidates.append(_t_test(estimate, of_difference, tail, units))
    return _widest(candidates)


def moderated_difference(sides: list[ComparedMean], z: float, paired: VarianceEstimate | None = None) -> Interval:
    """Give Welch's interval with moderated variances (Smyth, 2004), widened to Newcombe's (1998) where that is wider.

    Each side gets one more cluster, whose standard deviation is a quarter of its range. That is too little for a mean
    at an end of the range, where all that was not seen lies on one side. Newcombe's interval allows for it. It takes
    each mean as a share of its range, at the sample size that its variance implies, which is at least its clusters.
    `paired` is the variance of the difference, if the sides share clusters.
    """
    priors = [(side.range.span / 4) ** 2 / side.effective_clusters for side in sides]
    errors = [_moderated(side.error, prior) for side, prior in zip(sides, priors, strict=True)]
    of_difference = _welch(*errors) if paired is None else _moderated(paired, sum(priors))

    score_intervals = []
    for side, error in zip(sides, errors, strict=True):
        least = side.range.least
        span = side.range.span
        share = (side.estimate - least) / span
        size = share * (1 - share) * span**2 / error.variance * _df_adjustment(of_difference.df, z)
        size = max(size, side.effective_clusters) / _pairing_factor(errors, of_difference)
        _, low, high = _wilson(share, size, z)
        score_intervals.append(Interval(side.estimate, least + span * low, least + span * high))
    newcombe = score_intervals[1].minus(score_intervals[0])
    welch = _student(newcombe.estimate, of_difference, normal_tail(z))
    return _enclosing([newcombe, welch])


def clustered_t(sides: list[tuple[Sample, np.ndarray]], level: float) -> Difference:
    """Give the plain t interval of one sample's mean, or of the second's less the first's, by clustered regression.

    Each side is a sample and its values. The regression, which is statsmodels', has a mean for each stratum of each
    side. Those are taken out first, so that it has at most two columns.
    """
    from statsmodels.regression.linear_model import WLS  # slow to import

    columns = []
    absorbed_df = 0
    for side, (sample, values) in enumerate(sides):
        overall, stratum_means = sample.weighted_means(values)
        absorbed_df += sample.is_replicated.sum() - sample.is_replicated.all()
        outcome = values - (sample.is_replicated * (stratum_means - overall))[sample.strata]
        columns.append((outcome, np.full(len(values), side), sample.weights * len(values), sample.units))
    outcome, is_second, weights, units = map(np.concatenate, zip(*columns, strict=True))
    units = joint_codes(units - units.min())
    clusters = units.max() + 1

    regressors = np.c_[np.ones(len(outcome)), is_second][:, : len(sides)]
    fit = WLS(outcome, regressors, weights).fit(cov_type="cluster", cov_kwds={"groups": units})
    estimate = fit.params[-1]
    variance = max(fit.cov_params()[-1, -1], 0) * fit.df_resid / max(fit.df_resid - absorbed_df, 1)
    if _is_rounding_error(variance, np.abs(outcome).max()):
        return Difference(Interval(estimate), clusters)
    return _t_test(estimate, VarianceEstimate(variance, df=clusters - 1), tail_probability(level), clusters)


def _errors_by_clustering(first: Mean, second: Mean) -> list[list[VarianceEstimate]]:
    """Pair the two sides' variances, for each way of clustering. On a side with no people, its matches stand in."""
    return [
        [mean.variances.get(clustering, mean.variances["units"]) for mean in (first, second)]
        for clustering in first.variances | second.variances
    ]


def _variance_of_difference(first: VarianceEstimate, second: VarianceEstimate) -> VarianceEstimate:
    """Estimate the variance of a difference. A cluster that is on both sides has the difference of its residuals."""
    cluster, clusters = pd.factorize(np.r_[first.clusters, second.clusters])
    unpaired = _welch(first, second)
    if len(clusters) == len(cluster):
        return unpaired._replace(clusters=clusters)
    residuals = np.bincount(cluster, np.r_[-first.residuals, second.residuals])
    df = min(unpaired.df, max(first.df, second.df))
    return VarianceEstimate(float(residuals @ residuals), df, clusters)


def _welch(first: VarianceEstimate, second: VarianceEstimate) -> VarianceEstimate:
    """Give the variance of the difference of independent means, with Welch and Satterthwaite's degrees of freedom."""
    variance = first.variance + second.variance
    first_part = first.variance / variance if variance else 0.5
    df = 1 / (first_part**2 / first.df + (1 - first_part) ** 2 / second.df)
    return VarianceEstimate(variance, df)


def _moderated(error: VarianceEstimate, prior: float) -> VarianceEstimate:
    """Pool a variance with a `prior` one that has one degree of freedom (Smyth, 2004)."""
    return VarianceEstimate((error.df * error.variance + prior) / (error.df + 1), df=error.df + 1)


def _pairing_factor(errors: list[VarianceEstimate], of_difference: VarianceEstimate) -> float:
    """Give the variance of a difference, over what it would be if its two sides were independent."""
    if_independent = sum(error.variance for error in errors)
    return of_difference.variance / if_independent if if_independent else 1


# Tests


def bonferroni(p_values: Collection[float]) -> float:
    """Give the smallest of some p-values, corrected for having looked at them all. A missing one is no test."""
    tested = [p_value for p_value in p_values if not np.isnan(p_value)]
    return min(1.0, len(tested) * min(tested)) if tested else np.nan


def with_holm(tests: pd.DataFrame) -> pd.DataFrame:
    """Add `p_holm`: `p_value` with Holm's (1979) correction for all the tests in the table."""
    # statsmodels' own collects the garbage at every call, which takes longer than most tests.
    ascending = tests["p_value"].dropna().sort_values()
    adjusted = (ascending * np.arange(len(ascending), 0, -1)).cummax().clip(upper=1)
    tests.insert(list(tests).index("p_value") + 1, "p_holm", adjusted.astype(float))
    return tests


def _t_test(estimate: float, error: VarianceEstimate, tail: float, units: int) -> Difference:
    """Give Student's interval of an estimate, and the two-sided t test of whether it is 0."""
    p_value = 2 * special.stdtr(error.df, -abs(estimate) / error.variance**0.5)
    return Difference(_student(estimate, error, tail), units, lambda: p_value)


def _with_inverted_test(interval_at: Callable[[float], Interval], tail: float, units: int) -> Difference:
    """Give an interval, which is a function of z, and as its p-value the level at which it just reaches 0."""

    def gap_from_zero(z: float) -> float:
        estimate, low, high = interval_at(z)
        return low if estimate > 0 else -high

    def p_value() -> float:
        if gap_from_zero(1e-6) <= 0:
            return 1.0
        if gap_from_zero(LARGEST_Z) >= 0:
            return 2 * normal_tail(LARGEST_Z)
        return 2 * normal_tail(scipy.optimize.brentq(gap_from_zero, 1e-6, LARGEST_Z, xtol=1e-7))

    return Difference(interval_at(critical_z(tail)), units, p_value)


def _is_rounding_error(variance: float, *values: float) -> bool:
    """Whether a variance is so small, beside these values, that nothing really varies."""
    return variance**0.5 <= 1e-12 * max(map(abs, values))


def _enclosing(intervals: list[Interval]) -> Interval:
    """Give the shortest interval that holds all these intervals of one estimate."""
    estimates, lows, highs = zip(*intervals, strict=True)
    return Interval(estimates[0], min(lows), max(highs))


def _widest(differences: list[Difference]) -> Difference:
    return max(differences, key=lambda difference: difference.interval.high - difference.interval.low)
