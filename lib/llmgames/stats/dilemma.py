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
from llmgames.stats.groups import MISSING, Group, ResultRow, tabulate
from llmgames.stats.intervals import exact, share_row
from llmgames.stats.means import mean
from llmgames.stats.results import with_method

STATES = ("CC", "CD", "DC", "DD")  # own move first
NEW_MATCH = len(STATES)
# Each strategy is a machine that starts in its first state. A state is a move, and the next state after each of STATES.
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

    def rows(play: Group) -> Iterator[ResultRow]:
        last = _last_states(play)
        first = (play.previous == MISSING) & (play.round[play.run_start] <= 1)
        visits = {"first": first[:, None]} | {state: last == code for code, state in enumerate(STATES)}
        for state, visited in visits.items():
            yield {"state": state} | share_row(mean(play, play.moves == 0, play.played & visited), level)

    return with_method(tabulate(moves, by, rows), "cooperation")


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

    Examples
    --------
    >>> fit = lg.stats.strategies(dilemma)
    """
    if unit not in ("match", "player"):
        raise unknown("unit", unit, ("match", "player"))

    def rows(play: Group) -> Iterator[ResultRow]:
        if seat is not None:
            if whole_number("seat", seat) > 2:
                raise StudyError(f"seat must be 1, 2, or None for both, not {seat}.")
            play = replace(play, drawn=play.drawn & (np.arange(2) == seat - 1))
        wrong = _mistakes(play)[play.played]
        rounds, seats = np.nonzero(play.played)
        if unit == "player":
            units, found = pd.factorize(play.table["player"].iloc[play.source[play.played]])
        else:
            units, found = pd.factorize(play.match[rounds] * 2 + seats)
        if (units == MISSING).any():
            raise StudyError("unit='player' needs a name for every player. Choose the named seat with seat=.")
        mistakes = np.array([np.bincount(units, column, len(found)) for column in wrong.T]).T
        # The two seats of one match may mirror each other, so they are worth one draw.
        draws = len(found) if unit == "player" else count_distinct(play.unit[rounds])
        if (people := np.unique(play.person[play.played])).min(initial=0) != NOBODY and len(people) > 1:
            draws = min(draws, len(people))  # and so may one person's matches
        return _strategy_rows(mistakes, np.bincount(units), draws)

    return with_method(tabulate(moves, "condition" if by is None and seat else by, rows), "strategies")


def _last_states(play: Group) -> np.ndarray:
    """Grid of positions in STATES, or NEW_MATCH where no last round is known."""
    play.require_moves_of(PD)
    play.require_opponent()
    last = play.last_moves
    return np.where((last == MISSING).any(axis=1, keepdims=True), NEW_MATCH, 2 * last + last[:, ::-1])


def _mistakes(play: Group) -> np.ndarray:
    """By round, seat and strategy: is the move other than the strategy's?"""
    last = _last_states(play)
    if (play.round[play.run_start] > 1).any():
        raise StudyError(
            "A strategy's move depends on the whole match, and these rounds start late or have gaps. "
            "Pass whole matches, with rounds numbered from 1."
        )
    # A void round is in nobody's history, so the machines wait through it.
    fresh = np.r_[True, play.valid[:-1]] | (play.previous == MISSING)
    wrong = np.zeros((*play.moves.shape, len(STRATEGIES)), bool)
    for column, machine in enumerate(STRATEGIES.values()):
        plays = np.array([PD.moves.index(move) for move, _ in machine])
        after = [(*following, 0) for _, following in machine]
        for seat in (0, 1):
            states = list(accumulate(last[fresh, seat].tolist(), lambda now, seen: after[now][seen], initial=0))  # noqa: B023
            wrong[:, seat, column] = plays[states][fresh.cumsum()] != play.moves[:, seat]
    return wrong


def _strategy_rows(mistakes: np.ndarray, choices: np.ndarray, draws: int) -> Iterator[ResultRow]:
    if choices.max(initial=0) < 2:  # with one move each, a slip and another strategy look alike
        shares, error = np.full(len(STRATEGIES), np.nan), np.nan
        plausible = np.ones((1, len(STRATEGIES)), bool)
        mistakes = np.zeros(plausible.shape)
    else:
        # The second fit starts from the right error rate, so that no early guess breaks a tie between strategies.
        shares, error = _fit_mixture(mistakes, choices, _fit_mixture(mistakes, choices, 0.1)[1])
        cost = -special.logit(max(error, 1 / (choices.sum() + 1)))  # having seen no slip does not make one impossible
        plausible = (mistakes - mistakes.min(axis=1, keepdims=True)) * cost < np.log(DECISIVE_RATIO)
    certain = plausible & (plausible.sum(axis=1, keepdims=True) == 1)
    for column, name in enumerate(STRATEGIES):
        differs = (mistakes != mistakes[:, [column]]) & (plausible | plausible[:, [column]])
        alike = ~differs.any(axis=0) & plausible[:, column].any() & (np.arange(len(STRATEGIES)) != column)
        yield {
            "strategy": name,
            "share": shares[column],
            "low": np.fmin(shares[column], exact(certain[:, column].mean(), draws, 0.025).low),
            "high": np.fmax(shares[column], exact(plausible[:, column].mean(), draws, 0.025).high),
            "same_as": ", ".join(compress(STRATEGIES, alike)),
            "error_rate": error,
            "gamma": np.inf if error == 0.5 else -1 / special.logit(error),
            "n": len(choices),
        }


def _fit_mixture(mistakes: np.ndarray, choices: np.ndarray, error: float) -> tuple[np.ndarray, float]:
    """The shares and the error rate of greatest likelihood, by expectation-maximisation."""
    distinct, counts = np.unique(np.c_[mistakes, choices], axis=0, return_counts=True)
    wrong = distinct[:, :-1]
    extra = wrong - wrong.min(axis=1, keepdims=True)
    shares = np.full(len(STRATEGIES), 1 / len(STRATEGIES))
    for _ in range(10_000):
        weights = shares * (error / (1 - error)) ** extra + 1e-300
        weights *= (counts / weights.sum(axis=1))[:, None]
        before = np.r_[shares, error]
        shares, error = weights.sum(axis=0) / counts.sum(), min(0.5, (weights * wrong).sum() / choices.sum())
        if np.abs(np.r_[shares, error] - before).max() < 1e-9:
            break
    return shares.round(12), round(error, 12)
