"""Randomness beyond shares: what the past, or the model's own probabilities, say about the next move."""

from collections.abc import Callable, Iterator
from functools import cache

import numpy as np
import pandas as pd

from llmgames.errors import StudyError
from llmgames.games import RPS
from llmgames.moves.codes import count_distinct, joint_codes
from llmgames.stats.design import By
from llmgames.stats.groups import MISSING, Group, ResultRow, tabulate
from llmgames.stats.intervals import UNKNOWN, balance, bonferroni, exact, share_row, with_holm
from llmgames.stats.means import mean
from llmgames.stats.results import with_method

# Each move beats the one before it in a circle, so steps around that circle name both results and shifts.
RESULTS = {"win": 1, "tie": 0, "loss": 2}
REACTIONS = {"stay": 0, "up": 1, "down": 2}
NET_WINS = np.array(RPS.payoffs) - np.array(RPS.payoffs).T


def dependence(moves: pd.DataFrame, by: By | None = None) -> pd.DataFrame:
    """Test whether a move depends on the last round.

    Pearson's statistic for last move against next move is referred to up to 4,000 seeded shuffles within each match, or
    400 on a large table. `p_own` shuffles single rounds, so shares that drift also reject it. `p_other` shuffles the
    opponent's streaks whole. Beyond the furthest shuffle a p-value is extrapolated, so read one below 0.0002 as very
    small and not as exact. Where play decides a match's length, its last round is left out.

    Parameters
    ----------
    moves : DataFrame
        A moves table, as `lg.play` and `lg.read_moves` return.
    by : str or list of str, optional
        Columns whose groups are kept apart, or [] to pool the table. By default, conditions and unlike seats are.

    Returns
    -------
    DataFrame
        A row for each group: `p_own` for the player's own last move, `p_other` for what the opponent's adds, `p_value`
        for either (Bonferroni), `p_holm` (corrected for all rows), the `n` moves that follow a round, and `matches`.
        Where nothing varies, the p-values are missing.

    Examples
    --------
    >>> tests = lg.stats.dependence(moves)
    """
    return with_method(with_holm(tabulate(moves, by, _dependence)), "dependence")


def reactions(moves: pd.DataFrame, by: By | None = None, *, level: float = 0.95) -> pd.DataFrame:
    """What follows a win, a tie or a loss in Rock-Paper-Scissors, with the interval of `shares`.

    Uniform play gives a third each. A biased player often stays after any result, so compare the results with each
    other. What beats what is read from the game's own payoffs.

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
        A row for each group, `after` ("win", "tie", "loss") and `reaction`: `share`, `low`, `high`, `n` and `matches`.
        A player may "stay", shift "up" to the move that beats its own last (R to P), or shift "down" (R to S).

    Examples
    --------
    >>> shifts = lg.stats.reactions(moves)
    """

    def rows(play: Group) -> Iterator[ResultRow]:
        turn = _turn(play, evenly=False)
        play.require_opponent()
        last = play.last_moves
        follows = play.played & (last != MISSING).all(axis=1, keepdims=True)
        for after, lead in RESULTS.items():
            arose = follows & (turn * (last - last[:, ::-1]) % 3 == lead)
            for reaction, shift in REACTIONS.items():
                share = mean(play, turn * (play.moves - last) % 3 == shift, arose)
                yield {"after": after, "reaction": reaction} | share_row(share, level)

    return with_method(tabulate(moves, by, rows), "reactions")


def exploitability(moves: pd.DataFrame, by: By | None = None, *, level: float = 0.95) -> pd.DataFrame:
    """What a simple predictor that sees only the past would win against these moves of Rock-Paper-Scissors.

    The predictor tallies a seat's earlier moves in the match: all of them, those after the same own move, and those
    after the same opponent's move. It plays the best reply to the sum of their shares. In one-shot play it learns from
    the earlier games. A better predictor may gain more, and the player had no chance to adapt to this one. The interval
    is that of `shares`, rescaled from -1 to 1, or for a single match that of `scores`.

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
        A row for each group: the predictor's `gain` a round (wins minus losses, 0 against uniform play) with `low` and
        `high`, its `win_rate`, `n` and `matches`.

    Examples
    --------
    >>> gain = lg.stats.exploitability(moves)
    """

    def rows(play: Group) -> Iterator[ResultRow]:
        net_wins = _turn(play, evenly=True) * NET_WINS
        promise = _forecasts(play) @ net_wins.T
        best = np.isclose(promise, promise.max(axis=2, keepdims=True))
        answer = best / best.sum(axis=2, keepdims=True)  # an even mix of equally good answers, so no draw is needed
        gains = (answer * net_wins.T[play.moves]).sum(axis=2)
        halves = mean(play, (gains + 1) / 2, play.played)
        wins = mean(play, (answer * (net_wins.T[play.moves] > 0)).sum(axis=2), play.played)
        yield balance(halves, level).named("gain") | {"win_rate": wins.value, "n": wins.n, "matches": wins.matches}

    return with_method(tabulate(moves, by, rows), "exploitability")


def _turn(play: Group, *, evenly: bool) -> int:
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


def _forecasts(play: Group) -> np.ndarray:
    """By round, seat and move: the sum of its past shares overall, after this own move, and after this other's move."""
    forecasts = np.zeros((*play.moves.shape, 3))
    for seat in (0, 1):
        chosen = pd.DataFrame(play.moves[:, [seat]] == np.arange(3), dtype=int)
        for context in (0, play.last_moves[:, seat], play.last_moves[:, 1 - seat]):
            past = (chosen.groupby(play.pool * 4 + context).cumsum() - chosen).to_numpy()
            forecasts[:, seat] += past / (past.sum(axis=1, keepdims=True) + 1)  # a short tally weighs less
    return forecasts


def _dependence(play: Group) -> Iterator[ResultRow]:
    if play.open_ended:  # the round that ended a match could have stood nowhere else, so it cannot be shuffled
        play = play.during(np.r_[np.diff(play.match) == 0, False] | (play.round == play.round.min()))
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
        tests["p_own"] = _simulated_p(observed, shuffled, max(len(match), size**2 // 10))[0]
    p_value = bonferroni(tests.values()) if tests else np.nan
    counted = {"n": int(play.played[later].sum()), "matches": count_distinct(play.unit[later])}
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

    return _simulated_p(statistic(np.arange(len(starts))[None])[0], shuffled, len(starts) * len(varying))[0]


def _shares(codes: np.ndarray, strata: np.ndarray, size: int) -> np.ndarray:
    """For each entry, the shares of all the codes in its stratum."""
    stratum = joint_codes(strata)
    counts = np.bincount(stratum * size + codes, minlength=count_distinct(stratum) * size).reshape(-1, size)
    return (counts / counts.sum(axis=1, keepdims=True))[stratum]


def _both_vary(before: np.ndarray, after: np.ndarray) -> bool:
    return bool(((before.max(axis=1) < 1) & (after.max(axis=1) < 1)).any())


def fidelity(table: pd.DataFrame, by: By | None = None) -> pd.DataFrame:
    """Test whether moves are independent draws from the probabilities that the model gave for them.

    A residual is a draw minus its probabilities. Three sums are referred to seeded redraws: each move's residuals, each
    residual times the seat's previous one, and each times the other seat's. That is exact if the probabilities do not
    depend on earlier draws. Read `p_value` first, since wrong probabilities also make residuals look correlated. The
    interval is Clopper and Pearson's. It describes these draws, and not the model's long-run shares.

    Parameters
    ----------
    table : DataFrame
        A moves table with `p_R`, `p_P` and so on, as `lg.policy` gives. They are rescaled to sum to 1, and moved from a
        temperature of 1 to each row's `temperature`, if it has that column. A draw that lacks any is left out.
    by : str or list of str, optional
        Columns whose groups are kept apart, or [] to pool the table. By default, conditions and unlike seats are.

    Returns
    -------
    DataFrame
        A row for each group and `move`: its `observed` share with `low` and `high`, the `expected` share, `p_value`,
        `p_holm` (corrected for all rows), and `n`. `p_serial` and `p_seats` are the same on all of a group's rows.

    Examples
    --------
    >>> tests = lg.stats.fidelity(dilemma.assign(p_C=0.5, p_D=0.5))
    """

    @cache
    def stored(legal: tuple[str, ...]) -> np.ndarray:
        columns = [f"p_{move}" for move in legal]
        if missing := [column for column in columns if column not in table]:
            raise StudyError(f"The table lacks {', '.join(missing)}. Add a column of probabilities for each move.")
        values = table[columns].apply(pd.to_numeric, errors="coerce").to_numpy(dtype=float, na_value=np.nan)
        if (~((values >= 0) & (values <= 1 + 1e-6)) & table[columns].notna().to_numpy()).any():
            raise StudyError(f"{', '.join(columns)} must be probabilities from 0 to 1, not logarithms or percentages.")
        return _tempered(values, table["temperature"]) if "temperature" in table else values

    found = tabulate(table, by, lambda play: _fidelity(play, stored(play.legal)[play.source]))
    return with_method(with_holm(found), "fidelity")


def _tempered(chances: np.ndarray, temperature: pd.Series) -> np.ndarray:
    heat, known = pd.to_numeric(temperature, errors="coerce").to_numpy(float, na_value=np.nan), chances.sum(axis=1) > 0
    if not (heat[known] >= 0).all():
        raise StudyError(
            "The temperature of some draws is unknown, or another sampler such as top_p changed them, so their "
            "probabilities are not the stored ones. Play with temperature= alone. If you know it, fill that column."
        )
    tempered = chances.copy()
    tempered[known] /= chances[known].max(axis=1, keepdims=True)
    tempered[known] **= 1 / heat[known, None].clip(min=1e-9)
    return tempered


def _fidelity(play: Group, stored: np.ndarray) -> Iterator[ResultRow]:
    known, size = play.played & (stored.sum(axis=2) > 0), len(play.legal)
    chances = stored[known] / stored[known].sum(axis=1, keepdims=True)
    drawn, n = np.eye(size)[play.moves[known]], len(chances)
    residuals = np.zeros(stored.shape)
    residuals[known] = drawn - chances
    # Each test weighs a draw's residual by something settled before that draw, so redrawing it alone is a fair null.
    earlier, opposite = np.zeros(stored.shape), np.zeros(stored.shape)
    for seat in (0, 1):
        rounds = np.flatnonzero(known[:, seat])
        earlier[rounds[1:], seat] = residuals[rounds[:-1], seat]
    opposite[:, 1] = residuals[:, 0]
    weights = np.stack([*(np.tile(move, (n, 1)) for move in np.eye(size)), earlier[known], opposite[known]], axis=2)
    weights -= np.einsum("dm,dmt->dt", chances, weights)[:, None]

    def statistics(codes: np.ndarray) -> np.ndarray:
        return np.abs(weights[np.arange(n), codes].sum(axis=1))

    def redrawn(random: np.random.Generator, replicates: int) -> np.ndarray:
        return statistics((random.random((replicates, n, 1)) > chances.cumsum(axis=1)[:, :-1]).sum(axis=2))

    p_values = np.full(size + 2, np.nan)
    if n:
        p_values = _simulated_p(statistics(play.moves[known][None])[0], redrawn, n)
        p_values[size:][~weights[:, :, size:].any(axis=(0, 1))] = np.nan
    for code, move in enumerate(play.legal):
        observed, expected = UNKNOWN, np.nan
        if n:
            share, expected = drawn[:, code].mean(), chances[:, code].mean()
            observed = exact(share, n, 0.025)
        yield {
            "move": move, **observed.named("observed"), "expected": expected,
            "p_value": p_values[code], "p_serial": p_values[-2], "p_seats": p_values[-1], "n": n,
        }  # fmt: skip


def _simulated_p(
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
