"""From answers to a weighted mean and its variance: between matches, or within one match if there is no other."""

from dataclasses import dataclass, field
from functools import cache
from typing import NamedTuple

import numpy as np
import pandas as pd
from scipy import fft

from llmgames.moves.codes import Arrays, first_rows, joint_codes, means_by
from llmgames.stats.design import NOBODY, balanced, strangers_apart
from llmgames.stats.groups import MISSING, Group

# One match counts as a fresh draw for every two changes of move, within these numbers of rounds a draw.
ASSUMED_STREAKS = 5, 20
NO_CLUSTERS = np.zeros(0)


class Spread(NamedTuple):
    """One estimate of a mean's variance. If it was taken between clusters, the arrays have an entry for each."""

    variance: float
    freedom: float
    clusters: np.ndarray = NO_CLUSTERS  # their codes, which pair the two sides of a difference
    weights: np.ndarray = NO_CLUSTERS  # these sum to 1
    errors: np.ndarray = NO_CLUSTERS  # their squares sum to the variance


@dataclass(frozen=True, eq=False)
class Mean:
    """A mean of `n` answers in so many `matches`, with its variance by each way of clustering them."""

    value: float
    n: int
    matches: int
    spreads: dict[str, Spread] = field(default_factory=dict)
    most_draws: float = 1  # the largest effective sample size that it may be given as a share
    offsets: tuple[float, float] = (0, 0)  # the lowest and the highest mean of a stratum, less the mean of all
    scatter: float = 0  # in one match, the variance of the answers
    lean: float = 0  # and how much further they reach above the mean than below it


class Clustering:
    """The cluster-robust variance of a stratified mean, with Bell and McCaffrey's (2002) correction for few clusters.

    A cell is a cluster's part of a stratum. Its residual is taken from the stratum's mean, or from the mean of all if
    the stratum has no other cell. `rows` gives the answer that each entry of `clusters` stands for.
    """

    def __init__(self, clusters: np.ndarray, rows: np.ndarray | slice, weights: np.ndarray, strata: np.ndarray) -> None:
        cluster, self.clusters = pd.factorize(clusters)
        self.rows, weights, strata = rows, weights[rows], strata[rows]
        self.cell = joint_codes(strata, cluster) if strata.any() else cluster
        first = first_rows(self.cell)
        self.cluster, self.stratum = cluster[first], strata[first]
        self.cell_weights = np.bincount(self.cell, weights)
        shares = self.cell_weights / self.cell_weights.sum()
        self.weights = np.bincount(self.cluster, shares)
        self.size = float(1 / (self.weights @ self.weights))  # Kish's effective number of clusters

        totals, lone = np.bincount(self.stratum, shares), np.bincount(self.stratum) == 1
        self.lone = lone[self.stratum]
        leverage = np.where(self.lone, shares, shares / totals[self.stratum])
        self.correction = 1 / np.sqrt(np.maximum(1 - leverage, 1e-12))
        # Satterthwaite's degrees of freedom, from the weights alone.
        squares = np.bincount(self.stratum, shares**2)
        freedom = np.where(lone, np.maximum(1 - totals, 1e-12), np.maximum(totals**2 / squares - 1, 1))
        self.freedom = max(min(squares.sum() ** 2 / (squares**2 / freedom).sum(), self.size - 1), 1)

    def spread(self, residuals: np.ndarray, offsets: np.ndarray) -> Spread:
        """`residuals` are weighted, and from the strata's means. `offsets` are those means less the mean of all."""
        cells = np.bincount(self.cell, residuals[self.rows])
        if self.lone.any():
            cells += self.lone * offsets[self.stratum] * self.cell_weights
        cells *= self.correction
        errors = np.bincount(self.cluster, cells) if len(cells) > len(self.clusters) else cells
        return Spread(float(errors @ errors), self.freedom, self.clusters, self.weights, errors)


class Sample:
    """How some answers are weighted and clustered. Each argument has an entry an answer.

    `units` are independent of each other: matches, unless the caller chose others. `people` are a second clustering,
    and have a column for each person who had a part in the answer. `rounds` are needed only for shares.
    """

    def __init__(
        self,
        weights: np.ndarray,
        strata: np.ndarray,
        units: np.ndarray,
        people: np.ndarray | None = None,
        rounds: np.ndarray | None = None,
    ) -> None:
        self.weights, self.strata, self.units = weights / weights.sum(), joint_codes(strata), units
        self.relative = weights / weights.max()  # all 1 if they are equal, so that equal counts give equal shares
        self.rounds = None if rounds is None else joint_codes(rounds)
        if self.rounds is not None:
            self.round_sizes, self.round_strata = np.bincount(self.rounds), self.strata[first_rows(self.rounds)]
        self.stratum_weights = np.bincount(self.strata, self.weights)
        # A match with nobody of a file in it has one code in both clusterings.
        anonymous = strangers_apart(np.full(len(units), NOBODY), units)
        self.clusterings = {"units": Clustering(anonymous, slice(None), self.weights, self.strata)}
        if people is not None and (people != NOBODY).any():
            persons = strangers_apart(people, units[:, None]).ravel()
            if np.ptp(persons):
                rows = np.arange(len(units)).repeat(people.shape[1])
                self.clusterings["people"] = Clustering(persons, rows, self.weights, self.strata)
        self.replicated = np.bincount(self.clusterings["units"].stratum) > 1  # or a stratum has no mean of its own
        self.matches = len(self.clusterings["units"].clusters)

    def centres(self, values: np.ndarray) -> tuple[float, np.ndarray]:
        """The mean of all, and of each stratum. That of equal values is exact, so what never varies is seen not to."""
        value = np.clip(self.relative @ values / self.relative.sum(), values.min(), values.max())
        return float(value), means_by(values, self.strata, self.weights) if self.strata.any() else np.array([value])

    def mean(self, values: np.ndarray) -> Mean:
        values = values.astype(float)
        value, centres = self.centres(values)
        if self.matches == 1:
            return Mean(value, len(values), 1)
        residuals = self.weights * (values - (centres[self.strata] if len(centres) > 1 else value))
        spreads = {name: each.spread(residuals, centres - value) for name, each in self.clusterings.items()}
        most_draws = 1 if self.rounds is None else self._most_draws(values, value, residuals)
        offsets = np.r_[centres[self.replicated] - value, 0]
        return Mean(value, len(values), self.matches, spreads, most_draws, (offsets.min(), offsets.max()))

    def _most_draws(self, values: np.ndarray, value: float, residuals: np.ndarray) -> float:
        """The largest effective sample size that these values may have as a share."""
        assert self.rounds is not None
        # Play that hardly varies cannot show how dependent it is: with no exception, a match is one draw.
        clusters = min(each.size for each in self.clusterings.values())
        exceptions = _exceptions(np.bincount(self.rounds, values) / self.round_sizes, self.round_strata)
        answers = 1 / (self.weights @ self.weights)
        draws = min(answers, clusters * (1 + exceptions))
        # Values that vary less within their strata than a share does are worth more. As in Agresti and Caffo's (2000)
        # interval, one exception is added to those seen.
        within = answers * (residuals @ residuals) + 1 / draws
        return draws * max(value * (1 - value) / within, 1)


class OneMatch:
    """The answers of a single match, which can be measured only against its own other rounds."""

    def __init__(self, play: Group, counted: np.ndarray) -> None:
        self.counted = counted[counted.any(axis=1)]
        rounds = len(self.counted)
        whole = np.count_nonzero(play.match == play.match[counted.any(axis=1)][0])
        # The nudge is for 1,000 rounds, whose power falls just short of 100 in floating point.
        self.terms = min(int(0.4 * whole ** (2 / 3) + 1e-9), rounds // 2)
        streak = np.clip(2 * len(play.round) / max(_changes(play.moves, play.played), 1), *ASSUMED_STREAKS)
        self.fresh_draws = max(rounds / streak, 1)

    def mean(self, values: np.ndarray) -> Mean:
        value, n = float(values.mean()), len(values)
        deviations = values - value
        if not self.terms:
            return Mean(value, n, 1)
        errors = np.zeros(self.counted.shape)
        errors[self.counted] = deviations / n
        spreads = {"cosines": self._cosines(errors), "streaks": self._streaks(errors)}
        # One streak of exceptions may have been short by luck, and many cannot, so pairs of them count.
        streaks = _changes(errors * n, self.counted) / 2
        most_draws = min(n, self.fresh_draws * (1 + max(streaks * (streaks - 1), 0)))
        lean = deviations.max() + deviations.min()
        return Mean(value, n, 1, spreads, most_draws, scatter=deviations.var(), lean=lean)

    def _cosines(self, errors: np.ndarray) -> Spread:
        """The equal-weighted cosine estimate of long-run variance (Lazarus, Lewis, Stock and Watson, 2018)."""
        by_round = errors.sum(axis=1)  # summing over seats first allows for any dependence between them
        cosines = fft.dct(by_round, norm="ortho")[1 : self.terms + 1]
        return Spread(len(by_round) * (cosines**2).mean(), self.terms)

    def _streaks(self, errors: np.ndarray) -> Spread:
        """The variance if each seat's rounds are a Markov chain, which sees streaks too long for the cosines."""
        rounds = len(errors)
        apart, together = (errors**2).sum(), (errors.sum(axis=1) ** 2).sum()
        steps = sum((np.diff(errors[own, seat]) ** 2).sum() for seat, own in enumerate(self.counted.T))
        renewal = steps / (2 * apart) if apart else 1  # 1 less the correlation of successive rounds
        draws = np.clip(rounds * renewal / (2 - renewal + 1e-9), 1, 100 * rounds)
        return Spread(max(apart, together) * rounds / draws, max(draws / 2, 1))


def sample_of(rows: Arrays, *, equal_units: bool, of_shares: bool = False) -> Sample:
    """The sample of some answers, in which each stratum weighs the same, and with `equal_units` each unit within it."""
    weights = balanced(rows["weight"], rows["stratum"], rows["unit"] if equal_units else None)
    people = None if equal_units else rows.get("person")
    rounds = joint_codes(rows["round"], rows["stratum"]) if of_shares else None
    return Sample(weights, rows["stratum"], rows["unit"], people, rounds)


def mean(play: Group, values: np.ndarray, counted: np.ndarray) -> Mean:
    """The mean of `values` where `counted`. Both are grids, or both have one entry a round."""
    if not counted.any():
        return Mean(np.nan, 0, 0)
    return _sample(play, counted).mean(values[counted])


def shares_of(play: Group, codes: np.ndarray, counted: np.ndarray, size: int) -> list[Mean]:
    """The share of each of so many `codes`. Those never seen, as most are in a game of many moves, share one Mean."""
    if not counted.any():
        return [Mean(np.nan, 0, 0)] * size
    sample, given = _sample(play, counted), codes[counted]
    share_of = cache(lambda code: sample.mean(given == code))
    return [share_of(code if seen else MISSING) for code, seen in enumerate(np.bincount(given, minlength=size))]


def _sample(play: Group, counted: np.ndarray) -> Sample | OneMatch:
    grid = counted.reshape(len(counted), -1)
    rounds = np.nonzero(grid)[0]
    units = play.unit[rounds]
    if not np.ptp(units):
        return OneMatch(play, grid)
    # What belongs to a whole round, such as a tie, counts for each of its people.
    people = play.person[rounds] if counted.ndim == 1 else play.person[counted][:, None]
    return Sample(play.weight[rounds], play.stratum[rounds], units, people, rounds)


def _exceptions(values: np.ndarray, strata: np.ndarray) -> int:
    """How many values differ from the commonest of their stratum."""
    value = pd.factorize(values.round(12))[0]
    if not strata.any():
        return len(values) - np.bincount(value).max()
    alike = joint_codes(strata, value)
    commonest = np.zeros(strata.max() + 1, int)
    np.maximum.at(commonest, strata[first_rows(alike)], np.bincount(alike))
    return len(values) - commonest.sum()


def _changes(values: np.ndarray, counted: np.ndarray) -> int:
    """In how many rounds some seat's value differs from its last."""
    changed = np.zeros(len(values), bool)
    for seat, own in enumerate(counted.T):
        rounds = np.flatnonzero(own)
        changed[rounds[1:]] |= np.diff(values[rounds, seat].astype(float).round(12)) != 0
    return int(changed.sum())
