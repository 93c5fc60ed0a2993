"""The Prisoner's Dilemma: when players cooperate, and which strategies fit."""

from collections.abc import Iterator
from dataclasses import replace
from itertools import accumulate, compress

import numpy as np
import pandas as pd
from scipy import special

from llmgames.errors import StudyError, unknown, whole_number
from llmgames.games import PD
from llmgames.moves.codes import count_distinct
from llmgames.stats.design import NOBODY, By
from llmgames.stats.groups import MISSING, Grid, Group, for_each_group
from llmgames.stats.intervals import clopper_pearson, share_columns
from llmgames.stats.means import mean_of
from llmgames.stats.results import ResultRow, with_method

OUTCOMES = ("CC", "CD", "DC", "DD")  # of a round, with the player's own move first
NEW_MATCH = len(OUTCOMES)  # the code in place of an outcome, where there was no last round
# Each strategy is a machine that starts in its first state. A state is a move, and the next state after each outcome.
STRATEGIES = {
    "ALLD": [("D", (0, 0, 0, 0))],
    "ALLC": [("C", (0, 0, 0, 0))],
    "GRIM": [("C", (0, 1, 1, 1)), ("D", (1, 1, 1, 1))],
    "TFT": [("C", (0, 1, 0, 1)), ("D", (0, 1, 0, 1))],
    "WSLS": [("C", (0, 1, 1, 0)), ("D", (0, 1, 1, 0))],
    "T2": [("C", (0, 1, 1, 1)), ("D", (2, 2, 2, 2)), ("D", (0, 0, 0, 0))],
}
DECISIVE_RATIO = 20  # a strategy is ruled out for a player when another makes the moves this much likelier


def cooperation(moves: pd.DataFrame, by: By | None = None, *, level: float = 0.95) -> pd.DataFrame:
    """How often players of the dilemma cooperate after each outcome, with the interval of `shares`.

    Parameters
    ----------
    moves : DataFrame
        A moves table, as `lg.play` and `lg.read_moves` return.
    by : str or list of str, optional
        Columns whose groups are kept apart, or [] to pool the table. By default, conditions and unlike seats are.
    level : float
        The confidence of the intervals.

    Returns
    -------
    DataFrame
        A row for each group and `state`: `share`, `low`, `high`, `n` and `matches`. The states are "first", and the
        last round from the player's own view: "CD" is after it cooperated and the other defected.

    Examples
    --------
    >>> lg.stats.cooperation(dilemma)["state"].tolist()
    ['first', 'CC', 'CD', 'DC', 'DD']
    """

    def rows(group: Group) -> Iterator[ResultRow]:
        last_outcome = _last_outcomes(group)
        is_first = (group.previous_round == MISSING) & (group.round[group.run_start] <= 1)
        states = {"first": is_first[:, None]} | {name: last_outcome == code for code, name in enumerate(OUTCOMES)}
        cooperated = group.moves == PD.moves.index("C")
        for state, in_state in states.items():
            yield {"state": state} | share_columns(mean_of(group, cooperated, group.answered & in_state), level)

    return with_method(for_each_group(moves, by, rows), "cooperation")


def strategies(moves: pd.DataFrame, seat: int | None = None, unit: str = "match", by: By | None = None) -> pd.DataFrame:
    """The share of players who follow each strategy: Dal Bó and Fréchette's (2011) strategy frequency estimation.

    Each unit follows one strategy and slips at a common rate, and the shares maximise the likelihood. The strategies
    are ALLD, ALLC, GRIM (C until either defects), TFT (C, then the other's last move), WSLS (C at first, and after CC
    or DD) and T2 (as GRIM, but D only twice). The shares sum to 1 even if none fits, so read `error_rate` first.

    The interval is our own cautious rule. A strategy is ruled out for a unit when another makes its moves 20 times
    likelier. `low` is the exact binomial lower bound on the units that have only this strategy left, and `high` the
    upper bound on those for which it is not ruled out.

    Parameters
    ----------
    moves : DataFrame
        Whole matches of a game with the moves C and D. One-shot play gives missing shares.
    seat : {None, 1, 2}
        The one seat to fit, or None for both.
    unit : {"match", "player"}
        What follows one strategy: a seat of a match, or a person.
    by : str or list of str, optional
        Columns whose groups are kept apart, or [] to pool the table. By default, conditions and unlike seats are.

    Returns
    -------
    DataFrame
        A row for each group and `strategy`: `share`, `low`, `high`, and `same_as`, which names the strategies that the
        data cannot tell from it. How those split their joint share means nothing. `error_rate` is how often a move
        departs from its strategy, `gamma` is that on the authors' scale, and `n` counts the units.

    Notes
    -----
    On the authors' treatment D5R32 it gives ALLD 0.920, TFT 0.080 and gamma 0.362, as the R package stratEst does.

    Examples
    --------
    >>> fit = lg.stats.strategies(dilemma)
    """
    if unit not in ("match", "player"):
        raise unknown("unit", unit, ("match", "player"))

    def rows(group: Group) -> Iterator[ResultRow]:
        if seat is not None:
            if whole_number("seat", seat) > 2:
                raise StudyError(f"seat must be 1, 2, or None for both, not {seat}.")
            group = replace(group, asked=group.asked & (np.arange(2) == seat - 1))
        departs = _departures(group)[group.answered]

        rounds, seats = np.nonzero(group.answered)
        if unit == "player":
            unit_code, units = pd.factorize(group.table["player"].iloc[group.table_rows[group.answered]])
            independent_units = len(units)
        else:
            unit_code, units = pd.factorize(group.match[rounds] * 2 + seats)
            independent_units = count_distinct(group.unit[rounds])  # the two seats of a match may mirror each other
        if MISSING in unit_code:
            raise StudyError("unit='player' needs a name for every player. Choose the named seat with seat=.")
        people = np.unique(group.person[group.answered])
        if len(people) > 1 and NOBODY not in people:  # and so may one person's matches
            independent_units = min(independent_units, len(people))

        mistakes = np.array([np.bincount(unit_code, column, len(units)) for column in departs.T]).T
        return _strategy_rows(mistakes, np.bincount(unit_code), independent_units)

    return with_method(for_each_group(moves, "condition" if by is None and seat else by, rows), "strategies")


def _last_outcomes(group: Group) -> Grid:
    """Give the last round as each seat saw it: a position in OUTCOMES, or NEW_MATCH where none is known."""
    group.require_moves_of(PD)
    group.require_opponent()
    last = group.last_moves
    return np.where((last == MISSING).any(axis=1, keepdims=True), NEW_MATCH, 2 * last + last[:, ::-1])


def _departures(group: Group) -> np.ndarray:
    """For each round, seat and strategy: is the move other than the strategy's?"""
    last_outcome = _last_outcomes(group)
    if (group.round[group.run_start] > 1).any():
        raise StudyError(
            "A strategy's move depends on the whole match, and these rounds start late or have gaps. "
            "Pass whole matches, with rounds numbered from 1."
        )
    # A void round is in nobody's history, so the machines wait through it.
    advances = np.r_[True, group.not_void[:-1]] | (group.previous_round == MISSING)
    departs = np.zeros((*group.moves.shape, len(STRATEGIES)), bool)
    for column, machine in enumerate(STRATEGIES.values()):
        for seat in (0, 1):
            prescribed = _run_machine(machine, last_outcome[advances, seat].tolist())[advances.cumsum()]
            departs[:, seat, column] = prescribed != group.moves[:, seat]
    return departs


def _run_machine(machine: list, outcomes: list[int]) -> np.ndarray:
    """Give the move of a strategy's machine before any of the `outcomes`, and then after each."""
    move_in_state = np.array([PD.moves.index(move) for move, _ in machine])
    next_state = [(*after_outcomes, 0) for _, after_outcomes in machine]  # NEW_MATCH leads back to the first state
    return move_in_state[list(accumulate(outcomes, lambda state, outcome: next_state[state][outcome], initial=0))]


def _strategy_rows(mistakes: np.ndarray, n_moves: np.ndarray, independent_units: int) -> Iterator[ResultRow]:
    """Fit the strategies, and yield a row for each. Of each unit's `n_moves`, so many are `mistakes` under each one."""
    if n_moves.max(initial=0) < 2:  # with one move each, a slip and another strategy look alike
        shares = np.full(len(STRATEGIES), np.nan)
        error_rate = np.nan
        possible = np.ones((1, len(STRATEGIES)), bool)
        mistakes = np.zeros(possible.shape)
    else:
        # The second fit starts from the right error rate, so that no early guess breaks a tie between strategies.
        _, error_rate = _fit_mixture(mistakes, n_moves, error_rate=0.1)
        shares, error_rate = _fit_mixture(mistakes, n_moves, error_rate)
        # Having seen no slip does not make one impossible.
        log_odds_against_slip = -special.logit(max(error_rate, 1 / (n_moves.sum() + 1)))
        log_likelihood_ratio = (mistakes - mistakes.min(axis=1, keepdims=True)) * log_odds_against_slip
        possible = log_likelihood_ratio < np.log(DECISIVE_RATIO)
    certain = possible & (possible.sum(axis=1, keepdims=True) == 1)

    for column, name in enumerate(STRATEGIES):
        told_apart = (mistakes != mistakes[:, [column]]) & (possible | possible[:, [column]])
        same_as = ~told_apart.any(axis=0) & possible[:, column].any()
        same_as[column] = False
        low = clopper_pearson(certain[:, column].mean(), independent_units, tail=0.025).low
        high = clopper_pearson(possible[:, column].mean(), independent_units, tail=0.025).high
        yield {
            "strategy": name,
            "share": shares[column],
            "low": np.fmin(shares[column], low),
            "high": np.fmax(shares[column], high),
            "same_as": ", ".join(compress(STRATEGIES, same_as)),
            "error_rate": error_rate,
            "gamma": np.inf if error_rate == 0.5 else -1 / special.logit(error_rate),
            "n": len(n_moves),
        }


def _fit_mixture(mistakes: np.ndarray, n_moves: np.ndarray, error_rate: float) -> tuple[np.ndarray, float]:
    """Find the shares and error rate of greatest likelihood, by expectation-maximisation from this `error_rate`."""
    distinct_units, counts = np.unique(np.c_[mistakes, n_moves], axis=0, return_counts=True)
    mistakes = distinct_units[:, :-1]
    beyond_best = mistakes - mistakes.min(axis=1, keepdims=True)  # so that no unit's likelihoods all underflow
    shares = np.full(len(STRATEGIES), 1 / len(STRATEGIES))
    for _ in range(10_000):
        before = np.r_[shares, error_rate]
        # Expectation: how many of the units of each kind follow each strategy.
        followers = shares * (error_rate / (1 - error_rate)) ** beyond_best + 1e-300
        followers *= (counts / followers.sum(axis=1))[:, None]
        # Maximisation.
        shares = followers.sum(axis=0) / counts.sum()
        error_rate = min(0.5, (followers * mistakes).sum() / n_moves.sum())
        if np.abs(np.r_[shares, error_rate] - before).max() < 1e-9:
            break
    return shares.round(12), round(error_rate, 12)
