"""From answers to a weighted mean and its variance: between matches, or within one match if there is no other.

A share is the mean of answers that are 1 or 0. `df` is short for degrees of freedom. intervals.py takes the `Mean` that
is estimated here, and gives its interval.
"""

from dataclasses import dataclass, field
from functools import cache
from typing import NamedTuple

import numpy as np
import pandas as pd
from scipy import fft

from llmgames.moves.codes import Arrays, first_rows, joint_codes, means_by
from llmgames.stats.design import NOBODY, Codes, Mask
from llmgames.stats.groups import MISSING, Grid, Group

# One match counts as a fresh draw for every two changes of move, within these numbers of rounds a draw.
ASSUMED_STREAKS = 5, 20
NO_CLUSTERS = np.zeros(0)


class VarianceEstimate(NamedTuple):
    """One estimate of a mean's variance. If it was taken between clusters, the arrays have an entry for each."""

    variance: float  # the square of the standard error
    df: float
    clusters: Codes = NO_CLUSTERS  # which pair the two sides of a difference
    weights: np.ndarray = NO_CLUSTERS  # these sum to 1
    residuals: np.ndarray = NO_CLUSTERS  # weighted and corrected, so that their squares sum to the variance


@dataclass(frozen=True, eq=False)
class Mean:
    """The mean of `n` answers in so many `matches`, with all that its interval needs."""

    estimate: float
    n: int
    matches: int  # or the other units that `over=` named
    # Clustered by "units" and perhaps by "people", or for a single match by "cosines" and by "markov".
    variances: dict[str, VarianceEstimate] = field(default_factory=dict)
    max_effective_size: float = 1  # the cap on its effective sample size, if it is a share
    stratum_offsets: tuple[float, float] = (0, 0)  # the lowest and the highest mean of a stratum, less the estimate
    answer_variance: float = 0  # in a single match, the variance of the answers themselves
    asymmetry: float = 0  # in a single match, how much further the answers reach above the mean than below it


NO_ANSWERS = Mean(np.nan, n=0, matches=0)


def mean_of(group: Group, values: np.ndarray, counted: Mask) -> Mean:
    """Estimate the mean of a group's `values` where `counted`. Both are grids, or both have one entry a round."""
    if not counted.any():
        return NO_ANSWERS
    return _sample_of_group(group, counted).mean(values[counted])


def shares_of(group: Group, choices: Codes, counted: Mask, n_choices: int) -> list[Mean]:
    """Estimate the share of each code from 0 up to `n_choices`, among a group's `choices` where `counted`."""
    if not counted.any():
        return [NO_ANSWERS] * n_choices
    sample = _sample_of_group(group, counted)
    chosen = choices[counted]
    share_of = cache(lambda code: sample.mean(chosen == code))
    # In a game of many moves most are never seen, and those share one Mean.
    return [share_of(code if seen else MISSING) for code, seen in enumerate(np.bincount(chosen, minlength=n_choices))]


def sample_of(answers: Arrays, *, equal_units: bool, of_shares: bool = False) -> "Sample":
    """Make a sample in which each stratum weighs the same, and with `equal_units` so does each unit within one.

    `answers` has each answer's `weight`, `stratum` and `unit`, its `round` if they are `of_shares`, and may have its
    `person`.
    """
    weights = answers["weight"]
    strata = answers["stratum"]
    people = answers.get("person")
    if equal_units:
        weights = equal_totals(weights, joint_codes(strata, answers["unit"]))
        people = None
    rounds = joint_codes(answers["round"], strata) if of_shares else None
    return Sample(equal_totals(weights, strata), strata, answers["unit"], people, rounds)


def equal_totals(weights: np.ndarray, cells: Codes) -> np.ndarray:
    """Scale weights so that they sum to 1 within each of the `cells`."""
    return weights / np.bincount(cells, weights)[cells]


class Sample:
    """How the answers of several matches are weighted, stratified and clustered. Each argument has an entry an answer.

    `units` are independent of each other: matches, unless the caller chose others. `people` are a second clustering,
    and have a column for each person who had a part in the answer. `rounds` are needed only for shares.
    """

    def __init__(
        self, weights: np.ndarray, strata: Codes, units: Codes, people: Codes | None = None, rounds: Codes | None = None
    ) -> None:
        self.weights = weights / weights.sum()
        self.relative_weights = weights / weights.max()  # all 1 if equal, so that equal counts give equal shares
        self.strata = joint_codes(strata)
        self.units = units
        self.rounds = None if rounds is None else joint_codes(rounds)
        if self.rounds is not None:
            self.round_sizes = np.bincount(self.rounds)
            self.round_strata = self.strata[first_rows(self.rounds)]

        # Units take the codes below NOBODY, and people those above. Where no person is known, the unit stands in.
        unit_clusters = NOBODY - 1 - units
        by_unit = Clustering(unit_clusters, slice(None), self.weights, self.strata)
        self.clusterings = {"units": by_unit}
        if people is not None and (people != NOBODY).any():
            person_clusters = np.where(people == NOBODY, unit_clusters[:, None], people).ravel()
            if np.ptp(person_clusters):
                answers = np.arange(len(units)).repeat(people.shape[1])
                self.clusterings["people"] = Clustering(person_clusters, answers, self.weights, self.strata)
        self.is_replicated = np.bincount(by_unit.stratum) > 1  # a stratum of one unit has no mean of its own
        self.matches = len(by_unit.clusters)

    def mean(self, values: np.ndarray) -> Mean:
        """Estimate the mean of the answers' `values`, and its variance by each clustering."""
        values = values.astype(float)
        estimate, stratum_means = self.weighted_means(values)
        if self.matches == 1:
            return Mean(estimate, len(values), matches=1)
        fitted = stratum_means[self.strata] if len(stratum_means) > 1 else estimate
        residuals = self.weights * (values - fitted)
        offsets = stratum_means - estimate
        variances = {name: clustering.variance(residuals, offsets) for name, clustering in self.clusterings.items()}
        max_size = self._max_effective_size(values, estimate, residuals)
        offsets = np.r_[offsets[self.is_replicated], 0]
        return Mean(estimate, len(values), self.matches, variances, max_size, (offsets.min(), offsets.max()))

    def weighted_means(self, values: np.ndarray) -> tuple[float, np.ndarray]:
        """Give the mean of all the values, and that of each stratum.

        The mean of equal values is exact, so that what never varies is seen not to.
        """
        overall = np.clip(self.relative_weights @ values / self.relative_weights.sum(), values.min(), values.max())
        by_stratum = means_by(values, self.strata, self.weights) if self.strata.any() else np.array([overall])
        return float(overall), by_stratum

    def _max_effective_size(self, values: np.ndarray, share: float, residuals: np.ndarray) -> float:
        """Cap the effective sample size of a share, at its clusters times one more than its exceptional rounds."""
        if self.rounds is None:
            return 1
        # Play that hardly varies cannot show how dependent it is: with no exception, a match is one draw.
        clusters = min(clustering.effective_clusters for clustering in self.clusterings.values())
        round_means = np.bincount(self.rounds, values) / self.round_sizes
        exceptions = _count_exceptions(round_means, self.round_strata)
        answers = kish_size(self.weights)
        size = min(answers, clusters * (1 + exceptions))
        # Values that vary less within their strata than a share does are worth more. As in Agresti and Caffo's (2000)
        # interval, one exception is added to those seen.
        variance_within_strata = answers * (residuals @ residuals) + 1 / size
        return size * max(share * (1 - share) / variance_within_strata, 1)


class Clustering:
    """The cluster-robust variance of a stratified mean, with Bell and McCaffrey's (2002) correction for few clusters.

    A cell is a cluster's part of a stratum. Its residual is taken from the stratum's mean, or from the mean of all if
    the stratum has no other cell. `answers` gives the answer that each entry of `clusters` stands for.
    """

    def __init__(self, clusters: Codes, answers: np.ndarray | slice, weights: np.ndarray, strata: Codes) -> None:
        self.answers = answers
        strata = strata[answers]
        cluster, self.clusters = pd.factorize(clusters)
        self.cell_of_answer = joint_codes(strata, cluster) if strata.any() else cluster

        # The cluster, the stratum and the weight of each cell.
        first = first_rows(self.cell_of_answer)
        self.cluster = cluster[first]
        self.stratum = strata[first]
        self.cell_weights = np.bincount(self.cell_of_answer, weights[answers])
        cell_shares = self.cell_weights / self.cell_weights.sum()
        self.cluster_weights = np.bincount(self.cluster, cell_shares)
        self.effective_clusters = kish_size(self.cluster_weights)

        # Bell and McCaffrey divide each residual by the root of one less its leverage.
        stratum_shares = np.bincount(self.stratum, cell_shares)
        has_one_cell = np.bincount(self.stratum) == 1
        self.is_only_cell = has_one_cell[self.stratum]
        leverage = np.where(self.is_only_cell, cell_shares, cell_shares / stratum_shares[self.stratum])
        self.correction = 1 / np.sqrt(np.maximum(1 - leverage, 1e-12))

        # Satterthwaite's degrees of freedom, from the weights alone.
        squares = np.bincount(self.stratum, cell_shares**2)
        stratum_df = np.where(
            has_one_cell, np.maximum(1 - stratum_shares, 1e-12), np.maximum(stratum_shares**2 / squares - 1, 1)
        )
        satterthwaite = squares.sum() ** 2 / (squares**2 / stratum_df).sum()
        self.df = max(min(satterthwaite, self.effective_clusters - 1), 1)

    def variance(self, residuals: np.ndarray, stratum_offsets: np.ndarray) -> VarianceEstimate:
        """Estimate the variance of a mean, as the sum of the squares of the clusters' corrected residuals.

        `residuals` are weighted, and from the strata's means. `stratum_offsets` are those means less the mean of all.
        """
        by_cell = np.bincount(self.cell_of_answer, residuals[self.answers])
        if self.is_only_cell.any():
            by_cell += self.is_only_cell * stratum_offsets[self.stratum] * self.cell_weights
        by_cell *= self.correction
        by_cluster = np.bincount(self.cluster, by_cell) if len(by_cell) > len(self.clusters) else by_cell
        return VarianceEstimate(
            float(by_cluster @ by_cluster), self.df, self.clusters, self.cluster_weights, by_cluster
        )


class OneMatch:
    """The answers of a single match, which can be measured only against its own other rounds."""

    def __init__(self, group: Group, counted: Grid) -> None:
        has_answer = counted.any(axis=1)
        self.counted = counted[has_answer]
        rounds = len(self.counted)
        match_length = np.count_nonzero(group.match == group.match[has_answer][0])
        # The nudge is for 1,000 rounds, whose power falls just short of 100 in floating point.
        self.cosine_terms = min(int(0.4 * match_length ** (2 / 3) + 1e-9), rounds // 2)
        changes = max(_count_changes(group.moves, group.answered), 1)
        rounds_a_draw = np.clip(2 * len(group.round) / changes, *ASSUMED_STREAKS)
        self.fresh_draws = max(rounds / rounds_a_draw, 1)

    def mean(self, values: np.ndarray) -> Mean:
        """Estimate the mean of the answers' `values`, and its variance in two ways that allow for serial dependence."""
        estimate = float(values.mean())
        n = len(values)
        if not self.cosine_terms:
            return Mean(estimate, n, matches=1)
        deviations = values - estimate
        residuals = np.zeros(self.counted.shape)
        residuals[self.counted] = deviations / n
        # One streak of exceptions may have been short by luck, and many cannot, so pairs of them count.
        streaks = _count_changes(residuals * n, self.counted) / 2
        return Mean(
            estimate,
            n,
            matches=1,
            variances={"cosines": self._cosine_variance(residuals), "markov": self._markov_variance(residuals)},
            max_effective_size=min(n, self.fresh_draws * (1 + max(streaks * (streaks - 1), 0))),
            answer_variance=deviations.var(),
            asymmetry=deviations.max() + deviations.min(),
        )

    def _cosine_variance(self, residuals: Grid) -> VarianceEstimate:
        """Give the equal-weighted cosine estimate of long-run variance (Lazarus, Lewis, Stock and Watson, 2018)."""
        by_round = residuals.sum(axis=1)  # summing over seats first allows for any dependence between them
        cosines = fft.dct(by_round, norm="ortho")[1 : self.cosine_terms + 1]
        return VarianceEstimate(len(by_round) * (cosines**2).mean(), df=self.cosine_terms)

    def _markov_variance(self, residuals: Grid) -> VarianceEstimate:
        """Give the variance if each seat's rounds are a Markov chain, which sees streaks too long for the cosines."""
        rounds = len(residuals)
        seats_apart = (residuals**2).sum()
        seats_together = (residuals.sum(axis=1) ** 2).sum()
        squared_steps = sum((np.diff(residuals[given, seat]) ** 2).sum() for seat, given in enumerate(self.counted.T))
        # With a correlation of rho between successive rounds, T rounds are worth T (1 - rho) / (1 + rho).
        one_less_rho = squared_steps / (2 * seats_apart) if seats_apart else 1
        effective_rounds = np.clip(rounds * one_less_rho / (2 - one_less_rho + 1e-9), 1, 100 * rounds)
        variance = max(seats_apart, seats_together) * rounds / effective_rounds
        return VarianceEstimate(variance, df=max(effective_rounds / 2, 1))


def kish_size(weights: np.ndarray) -> float:
    """Give Kish's effective number of things that have these weights, which sum to 1."""
    return 1 / (weights @ weights)


def _sample_of_group(group: Group, counted: Mask) -> Sample | OneMatch:
    """Make the sample of a group's answers where `counted`, which is a grid or has one entry a round."""
    grid = counted.reshape(len(counted), -1)
    rounds = np.nonzero(grid)[0]
    units = group.unit[rounds]
    if not np.ptp(units):
        return OneMatch(group, grid)
    # What belongs to a whole round, such as a tie, counts for each of its people.
    people = group.person[rounds] if counted.ndim == 1 else group.person[counted][:, None]
    return Sample(group.weight[rounds], group.stratum[rounds], units, people, rounds)


def _count_exceptions(values: np.ndarray, strata: Codes) -> int:
    """Count the values that differ from the commonest of their stratum."""
    value_code = pd.factorize(values.round(12))[0]
    if not strata.any():
        return len(values) - np.bincount(value_code).max()
    alike = joint_codes(strata, value_code)
    commonest = np.zeros(strata.max() + 1, int)
    np.maximum.at(commonest, strata[first_rows(alike)], np.bincount(alike))
    return len(values) - commonest.sum()


def _count_changes(values: Grid, counted: Grid) -> int:
    """Count the rounds in which some seat's value differs from its last."""
    changed = np.zeros(len(values), bool)
    for seat, given in enumerate(counted.T):
        rounds = np.flatnonzero(given)
        changed[rounds[1:]] |= np.diff(values[rounds, seat].astype(float).round(12)) != 0
    return int(changed.sum())
