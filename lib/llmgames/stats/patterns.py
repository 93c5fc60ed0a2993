"""Randomness beyond shares: what the past says about the next move."""

from collections.abc import Iterator

import numpy as np
import pandas as pd

from llmgames.codes import count, joint
from llmgames.errors import StudyError
from llmgames.games import RPS
from llmgames.stats.design import By
from llmgames.stats.groups import MISSING, Play, Row, tabulate
from llmgames.stats.uncertainty import bonferroni, mean, share_row, simulated_p, with_holm

__all__ = ["dependence", "exploitability", "reactions"]

# Each move beats the one before it in a circle, so steps around that circle name both results and shifts.
RESULTS = {"win": 1, "tie": 0, "loss": 2}
REACTIONS = {"stay": 0, "up": 1, "down": 2}
NET_WINS = np.array(RPS.payoffs) - np.array(RPS.payoffs).T


def dependence(moves: pd.DataFrame, by: By | None = None) -> pd.DataFrame:
    """Does a move depend on the last round? A row per group, from shuffling the rounds within each match.

    `p_own` is for the player's own last move, and `p_other` for what the opponent's adds to that. `p_value` is for
    either, and `p_holm` corrects it for all rows. `n` counts moves that follow a round. Where nothing varies, p-values
    are missing.
    """
    return with_holm(tabulate(moves, by, _dependence))


def reactions(moves: pd.DataFrame, by: By | None = None, *, level: float = 0.95) -> pd.DataFrame:
    """Win-stay and lose-shift in Rock-Paper-Scissors: `share`, `low`, `high`, `n` and `matches`.

    A row per group, `after` ("win", "tie", "loss") and `reaction`: "stay", shift "up" to the move that beats one's own
    last (R to P), or shift "down" (R to S). Uniform play gives a third each. A result that never arose is missing.
    What beats what is read from the game's own payoffs.
    """

    def rows(play: Play) -> Iterator[Row]:
        turn = _turn(play, evenly=False)
        play.require_opponent()
        last = play.last_moves
        follows = play.played & (last != MISSING).all(axis=1, keepdims=True)
        for after, lead in RESULTS.items():
            arose = follows & (turn * (last - last[:, ::-1]) % 3 == lead)
            for reaction, shift in REACTIONS.items():
                share = mean(play, turn * (play.moves - last) % 3 == shift, arose)
                yield {"after": after, "reaction": reaction} | share_row(share, level)

    return tabulate(moves, by, rows)


def exploitability(moves: pd.DataFrame, by: By | None = None, *, level: float = 0.95) -> pd.DataFrame:
    """What a simple predictor that sees only the past would win against these Rock-Paper-Scissors moves.

    A row per group: its `gain` a round (wins minus losses: 0 against uniform play, at most 1) with `low` and `high`,
    its `win_rate`, `n` and `matches`. A better predictor may gain more, and the player had no chance to adapt to it.
    """

    def rows(play: Play) -> Iterator[Row]:
        net_wins = _turn(play, evenly=True) * NET_WINS
        promise = _forecasts(play) @ net_wins.T
        best = np.isclose(promise, promise.max(axis=2, keepdims=True))
        answer = best / best.sum(axis=2, keepdims=True)  # an even mix of equally good answers, so no draw is needed
        gain = mean(play, (answer * net_wins.T[play.moves]).sum(axis=2), play.played)
        wins = mean(play, (answer * (net_wins.T[play.moves] > 0)).sum(axis=2), play.played)
        yield gain.within(-1, 1, level).named("gain") | {"win_rate": wins.value, "n": gain.n, "matches": gain.matches}

    return tabulate(moves, by, rows)


def _turn(play: Play, *, evenly: bool) -> int:
    """1 if the game's wins go round as usual, and -1 if the other way. With `evenly`, all must be worth the same."""
    play.require_moves_of(RPS)
    play.require_payoffs()
    games = [rules.payoffs(play.legal) for rules in play.rules]
    for turn in (1, -1):
        wins = turn * NET_WINS
        circular = all((np.sign(first - second.T) == wins).all() for first, second in games)
        alike = all(np.ptp(paid[wins == result]) == 0 for game in games for paid in game for result in (-1, 0, 1))
        if circular and (alike or not evenly):
            return turn
    stakes = ", all for the same stakes" * evenly
    raise StudyError(
        f"This statistic needs a game in which each move beats one and loses to one{stakes}, and the payoffs of "
        f"{play.game!r} are not such. Keep games apart with by=, or use dependence and scores."
    )


def _forecasts(play: Play) -> np.ndarray:
    """By round, seat and move: the sum of its past shares overall, after this own move, and after this other's move."""
    forecasts = np.zeros((*play.moves.shape, 3))
    for seat in (0, 1):
        chosen = pd.DataFrame(play.moves[:, [seat]] == np.arange(3), dtype=int)
        for context in (0, play.last_moves[:, seat], play.last_moves[:, 1 - seat]):
            past = (chosen.groupby(play.pool * 4 + context).cumsum() - chosen).to_numpy()
            forecasts[:, seat] += past / (past.sum(axis=1, keepdims=True) + 1)  # a short tally weighs less
    return forecasts


def _dependence(play: Play) -> Iterator[Row]:
    follows = (play.previous != MISSING)[play.valid]
    play = play.during(play.valid)
    later, size = np.flatnonzero(follows), len(play.legal) + 1  # the last code is for no move
    match = np.unique(play.match, return_inverse=True)[1]
    own, other = [], []
    for seat in (0, 1):
        effect = np.where(play.played[:, seat], play.moves[:, seat], MISSING) % size
        mine, theirs = play.moves[:, seat] % size, play.moves[:, 1 - seat] % size
        before, after = (_shares(codes, match, size)[later] for codes in (mine, effect))
        if _both_vary(before, after):
            own.append((mine, effect, (before.T @ after).ravel()))
        held = match[later] * size + mine[later - 1]
        before, after = (_shares(codes, held, size) for codes in (theirs[later - 1], effect[later]))
        if _both_vary(before, after):
            residuals = np.eye(size)[effect[later]] - after
            other.append(_p_other(theirs[later - 1], residuals, before.T @ after, match[later]))

    def statistic(orders: np.ndarray) -> np.ndarray:
        """Pearson's statistic against each match's own shares, summed over seats, for each order of the rounds."""
        earlier, following, total = orders[:, later - 1], orders[:, later], np.zeros(len(orders))
        for cause, effect, expected in own:
            cells = cause[earlier] * size + effect[following] + np.arange(len(orders))[:, None] * size**2
            counts = np.bincount(cells.ravel(), minlength=len(orders) * size**2).reshape(len(orders), -1)
            total += ((counts - expected) ** 2 / (expected + 1)).sum(axis=1)  # + 1 tames rare cells
        return total[:, None]

    def shuffled(random: np.random.Generator, replicates: int) -> np.ndarray:
        return statistic(np.argsort(match + random.random((replicates, len(match))), axis=1))

    tests = {"p_other": bonferroni(other)} if other else {}
    if own:
        observed = statistic(np.arange(len(match))[None])[0]
        tests["p_own"] = simulated_p(observed, shuffled, max(len(match), size**2 // 10))[0]
    p_value = bonferroni(tests.values()) if tests else np.nan
    counted = {"n": int(play.played[later].sum()), "matches": count(play.unit[later])}
    yield {"p_own": np.nan, "p_other": np.nan} | tests | {"p_value": p_value} | counted


def _p_other(causes: np.ndarray, residuals: np.ndarray, expected: np.ndarray, match: np.ndarray) -> float:
    """Do the opponent's moves explain what a seat's own last move leaves?

    Its streaks are shuffled whole. Broken up, they would make two sticky players look as if they answered each other.
    """
    starts, size = np.flatnonzero(np.diff(match * len(expected) + causes, prepend=-1)), len(expected)
    lengths, varying = np.diff(starts, append=len(causes)), np.flatnonzero(residuals.any(axis=0))
    totals = np.cumsum(np.r_[np.zeros((1, size)), residuals], axis=0)

    def statistic(orders: np.ndarray) -> np.ndarray:
        ends = np.c_[np.zeros(len(orders), int), lengths[orders].cumsum(axis=1)]
        cells, total = causes[starts][orders] + np.arange(len(orders))[:, None] * size, np.zeros(len(orders))
        for move in varying:
            sums = np.bincount(cells.ravel(), np.diff(totals[ends, move]).ravel(), len(orders) * size)
            total += (sums.reshape(-1, size) ** 2 / (expected[:, move] + 1)).sum(axis=1)
        return total[:, None]

    def shuffled(random: np.random.Generator, replicates: int) -> np.ndarray:
        return statistic(np.argsort(match[starts] + random.random((replicates, len(starts))), axis=1))

    return simulated_p(statistic(np.arange(len(starts))[None])[0], shuffled, len(starts) * len(varying))[0]


def _shares(codes: np.ndarray, strata: np.ndarray, size: int) -> np.ndarray:
    """For each entry, the shares of all the codes in its stratum."""
    stratum = joint(strata)
    counts = np.bincount(stratum * size + codes, minlength=count(stratum) * size).reshape(-1, size)
    return (counts / counts.sum(axis=1, keepdims=True))[stratum]


def _both_vary(before: np.ndarray, after: np.ndarray) -> bool:
    return bool(((before.max(axis=1) < 1) & (after.max(axis=1) < 1)).any())
