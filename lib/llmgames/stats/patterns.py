"""Randomness beyond shares: what the past, or the model's own probabilities, say about the next move."""

from collections.abc import Callable, Iterator
from functools import cache

import numpy as np
import pandas as pd

from llmgames.errors import StudyError
from llmgames.games import RPS
from llmgames.moves.codes import count_distinct, joint_codes
from llmgames.stats.design import By, Codes, Mask
from llmgames.stats.groups import MISSING, Group, for_each_group
from llmgames.stats.intervals import UNKNOWN, bonferroni, clopper_pearson, net_interval, share_columns, with_holm
from llmgames.stats.means import mean_of
from llmgames.stats.results import ResultRow, with_method

# Each move beats the one before it in a circle, so steps around that circle name both results and shifts.
RESULTS = {"win": 1, "tie": 0, "loss": 2}
REACTIONS = {"stay": 0, "up": 1, "down": 2}
NET_WINS = np.array(RPS.payoffs) - np.array(RPS.payoffs).T  # 1, 0 or -1, by own move and other's move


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

    Notes
    -----
    "The last round" is the last that the players saw, here and in `reactions` and `cooperation`. It skips void rounds,
    but not rounds that you filtered out.

    Examples
    --------
    >>> tests = lg.stats.dependence(moves)
    """
    return with_method(with_holm(for_each_group(moves, by, _dependence_rows)), "dependence")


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

    def rows(group: Group) -> Iterator[ResultRow]:
        direction = _direction_of_wins(group, equal_stakes=False)
        group.require_opponent()
        last = group.last_moves
        follows_a_round = group.answered & (last != MISSING).all(axis=1, keepdims=True)
        lead = direction * (last - last[:, ::-1]) % 3
        shift = direction * (group.moves - last) % 3
        for result, its_lead in RESULTS.items():
            for reaction, its_shift in REACTIONS.items():
                share = mean_of(group, shift == its_shift, follows_a_round & (lead == its_lead))
                yield {"after": result, "reaction": reaction} | share_columns(share, level)

    return with_method(for_each_group(moves, by, rows), "reactions")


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

    def rows(group: Group) -> Iterator[ResultRow]:
        net_wins = _direction_of_wins(group, equal_stakes=True) * NET_WINS
        # These are by round, seat and the predictor's reply.
        expected_gain = _forecasts(group) @ net_wins.T
        is_best = np.isclose(expected_gain, expected_gain.max(axis=2, keepdims=True))
        reply = is_best / is_best.sum(axis=2, keepdims=True)  # an even mix of the best, so that no draw is needed
        actual_gain = net_wins.T[group.moves]

        gains = (reply * actual_gain).sum(axis=2)
        gain = net_interval(mean_of(group, (gains + 1) / 2, group.answered), level)
        wins = mean_of(group, (reply * (actual_gain > 0)).sum(axis=2), group.answered)
        yield gain.as_columns("gain") | {"win_rate": wins.estimate, "n": wins.n, "matches": wins.matches}

    return with_method(for_each_group(moves, by, rows), "exploitability")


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
    def probabilities_of(legal: tuple[str, ...]) -> np.ndarray:
        columns = [f"p_{move}" for move in legal]
        if missing := [column for column in columns if column not in table]:
            raise StudyError(f"The table lacks {', '.join(missing)}. Add a column of probabilities for each move.")
        values = table[columns].apply(pd.to_numeric, errors="coerce").to_numpy(float, na_value=np.nan)
        in_range = (values >= 0) & (values <= 1 + 1e-6)
        if (table[columns].notna().to_numpy() & ~in_range).any():
            raise StudyError(f"{', '.join(columns)} must be probabilities from 0 to 1, not logarithms or percentages.")
        return _at_temperature(values, table["temperature"]) if "temperature" in table else values

    tests = for_each_group(
        table, by, lambda group: _fidelity_rows(group, probabilities_of(group.legal_moves)[group.table_rows])
    )
    return with_method(with_holm(tests), "fidelity")


# Rock-Paper-Scissors


def _direction_of_wins(group: Group, *, equal_stakes: bool) -> int:
    """Give 1 if a game's wins go round the circle of R, P and S as usual, and -1 if they go the other way.

    Any other game is refused. With `equal_stakes`, so is one whose wins, ties or losses are not all worth the same.
    """
    group.require_moves_of(RPS)
    group.require_several_players()
    games = [rules.payoffs(group.legal_moves) for rules in group.rules]  # each has a matrix for each seat
    for direction in (1, -1):
        results = direction * NET_WINS
        is_circle = all((np.sign(first - second.T) == results).all() for first, second in games)
        stakes_differ = any(
            np.ptp(matrix[results == result]) for game in games for matrix in game for result in (-1, 0, 1)
        )
        if is_circle and not (equal_stakes and stakes_differ):
            return direction
    stakes = ", all for the same stakes" if equal_stakes else ""
    raise StudyError(
        f"This statistic needs a game in which each move beats one and loses to one{stakes}, and the payoffs of "
        f"{group.game!r} are not such. Keep games apart with by=, or use dependence and scores."
    )


def _forecasts(group: Group) -> np.ndarray:
    """Forecast how likely each move is, by round, seat and move, from the seat's earlier moves in the match.

    The forecast is the sum of three shares: overall, after the same own move, and after the same move of the other.
    """
    forecasts = np.zeros((*group.moves.shape, 3))
    for seat in (0, 1):
        chosen = pd.DataFrame(group.moves[:, [seat]] == np.arange(3), dtype=int)
        for context in (0, group.last_moves[:, seat], group.last_moves[:, 1 - seat]):
            same_context = group.pooled_match * 4 + context  # a last move is one of three, or MISSING
            tally = (chosen.groupby(same_context).cumsum() - chosen).to_numpy()
            forecasts[:, seat] += tally / (tally.sum(axis=1, keepdims=True) + 1)  # a short tally weighs less
    return forecasts


# Dependence on the last round


def _dependence_rows(group: Group) -> Iterator[ResultRow]:
    """Yield the one row of `dependence` for a group."""
    if group.is_open_ended:  # the round that ended a match could have stood nowhere else, so it cannot be shuffled
        match_goes_on = np.r_[np.diff(group.match) == 0, False]
        group = group.select_rounds(match_goes_on | (group.round == group.round.min()))
    later = np.flatnonzero((group.previous_round != MISSING)[group.not_void])  # the rounds that follow another
    group = group.select_rounds(group.not_void)
    match = np.unique(group.match, return_inverse=True)[1]
    n_codes = len(group.legal_moves) + 1  # MISSING becomes the last code
    moves = group.moves % n_codes
    responses = np.where(group.answered, group.moves, MISSING) % n_codes  # the group's own moves alone

    p_own = _p_own(moves, responses, match, later, n_codes)
    p_of_seats = []
    for seat in (0, 1):
        # The seat's own last move is held fixed, so that the test is of what the opponent's adds.
        strata = match[later] * n_codes + moves[later - 1, seat]
        p_of_seats.append(_p_other(moves[later - 1, 1 - seat], responses[later, seat], strata, match[later], n_codes))
    p_other = bonferroni(p_of_seats)
    yield {
        "p_own": p_own,
        "p_other": p_other,
        "p_value": bonferroni([p_own, p_other]),
        "n": int(group.answered[later].sum()),
        "matches": count_distinct(group.unit[later]),
    }


def _p_own(moves: Codes, responses: Codes, match: Codes, later: np.ndarray, n_codes: int) -> float:
    """Test whether a seat's response in the `later` rounds depends on its own last move, by shuffling single rounds.

    The statistic is Pearson's, against each match's own shares, summed over seats. With nothing to test, give NaN.
    """
    expected_by_seat = {}
    for seat in (0, 1):
        before = _shares_in_stratum(moves[:, seat], match, n_codes)[later]
        after = _shares_in_stratum(responses[:, seat], match, n_codes)[later]
        if _both_vary(before, after):
            expected_by_seat[seat] = (before.T @ after).ravel()
    if not expected_by_seat:
        return np.nan

    def pearson(orders: np.ndarray) -> np.ndarray:
        replicates = len(orders)
        earlier = orders[:, later - 1]
        following = orders[:, later]
        total = np.zeros(replicates)
        for seat, expected in expected_by_seat.items():
            pairs = moves[:, seat][earlier] * n_codes + responses[:, seat][following]
            pairs += np.arange(replicates)[:, None] * n_codes**2  # each replicate has a table of its own
            counts = np.bincount(pairs.ravel(), minlength=replicates * n_codes**2).reshape(replicates, -1)
            total += ((counts - expected) ** 2 / (expected + 1)).sum(axis=1)  # + 1 tames rare cells
        return total

    return _permutation_p(pearson, match, cost=max(len(match), n_codes**2 // 10))


def _p_other(other_moves: Codes, responses: Codes, strata: Codes, match: Codes, n_codes: int) -> float:
    """Test whether one seat's responses depend on the opponent's last moves, within strata. With no test, give NaN.

    The opponent's streaks are shuffled whole. Broken up, they would make two sticky players look as if they answered
    each other.
    """
    before = _shares_in_stratum(other_moves, strata, n_codes)
    after = _shares_in_stratum(responses, strata, n_codes)
    if not _both_vary(before, after):
        return np.nan
    expected = before.T @ after
    residuals = np.eye(n_codes)[responses] - after
    varying_moves = np.flatnonzero(residuals.any(axis=0))
    running_residuals = np.cumsum(np.r_[np.zeros((1, n_codes)), residuals], axis=0)
    streak_starts = np.flatnonzero(np.diff(match * n_codes + other_moves, prepend=-1))
    streak_lengths = np.diff(streak_starts, append=len(match))

    def pearson(orders: np.ndarray) -> np.ndarray:
        replicates = len(orders)
        streak_ends = np.c_[np.zeros(replicates, int), streak_lengths[orders].cumsum(axis=1)]
        cells = other_moves[streak_starts][orders] + np.arange(replicates)[:, None] * n_codes
        total = np.zeros(replicates)
        for move in varying_moves:
            by_streak = np.diff(running_residuals[streak_ends, move])
            by_cell = np.bincount(cells.ravel(), by_streak.ravel(), replicates * n_codes)
            total += (by_cell.reshape(-1, n_codes) ** 2 / (expected[:, move] + 1)).sum(axis=1)
        return total

    return _permutation_p(pearson, match[streak_starts], cost=len(streak_starts) * len(varying_moves))


def _shares_in_stratum(codes: Codes, strata: Codes, n_codes: int) -> np.ndarray:
    """Give each entry the shares of all the codes in its stratum."""
    stratum = joint_codes(strata)
    counts = np.bincount(stratum * n_codes + codes, minlength=count_distinct(stratum) * n_codes).reshape(-1, n_codes)
    return (counts / counts.sum(axis=1, keepdims=True))[stratum]


def _both_vary(before: np.ndarray, after: np.ndarray) -> bool:
    """Whether, in some stratum, neither of two sets of shares is all on one move."""
    return bool(((before.max(axis=1) < 1) & (after.max(axis=1) < 1)).any())


# Fidelity to the model's probabilities


def _at_temperature(probabilities: np.ndarray, column: pd.Series) -> np.ndarray:
    """Move each row's probabilities from a temperature of 1 to its own. They are left to be rescaled."""
    temperature = pd.to_numeric(column, errors="coerce").to_numpy(float, na_value=np.nan)
    known = probabilities.sum(axis=1) > 0
    if not (temperature[known] >= 0).all():
        raise StudyError(
            "The temperature of some draws is unknown, or another sampler such as top_p changed them, so their "
            "probabilities are not the stored ones. Play with temperature= alone. If you know it, fill that column."
        )
    tempered = probabilities.copy()
    tempered[known] /= probabilities[known].max(axis=1, keepdims=True)
    tempered[known] **= 1 / temperature[known, None].clip(min=1e-9)
    return tempered


def _fidelity_rows(group: Group, stored: np.ndarray) -> Iterator[ResultRow]:
    """Yield the rows of `fidelity` for a group, whose `stored` probabilities are by round, seat and move."""
    known = group.answered & (stored.sum(axis=2) > 0)
    probabilities = stored[known] / stored[known].sum(axis=1, keepdims=True)
    n, n_moves = probabilities.shape
    drawn = np.eye(n_moves)[group.moves[known]]
    residuals = np.zeros(stored.shape)
    residuals[known] = drawn - probabilities
    scores = _test_scores(residuals, known)
    scores -= np.einsum("dm,dmt->dt", probabilities, scores)[:, None]  # each draw's expected score is then 0

    def statistics(moves: Codes) -> np.ndarray:
        return np.abs(scores[np.arange(n), moves].sum(axis=1))

    def redrawn(random: np.random.Generator, replicates: int) -> np.ndarray:
        return statistics((random.random((replicates, n, 1)) > probabilities.cumsum(axis=1)[:, :-1]).sum(axis=2))

    p_values = np.full(n_moves + 2, np.nan)
    if n:
        p_values = _monte_carlo_p(statistics(group.moves[known][None])[0], redrawn, cost=n)
        has_nothing_to_test = ~scores[:, :, n_moves:].any(axis=(0, 1))
        p_values[n_moves:][has_nothing_to_test] = np.nan
    for code, move in enumerate(group.legal_moves):
        observed = clopper_pearson(drawn[:, code].mean(), n, tail=0.025) if n else UNKNOWN
        yield {
            "move": move,
            **observed.as_columns("observed"),
            "expected": probabilities[:, code].mean() if n else np.nan,
            "p_value": p_values[code],
            "p_serial": p_values[-2],
            "p_seats": p_values[-1],
            "n": n,
        }


def _test_scores(residuals: np.ndarray, known: Mask) -> np.ndarray:
    """Give what each known draw would add to each test of `fidelity`, by draw, move drawn and test.

    There is a test for each move, then one with the seat's previous residual, and one with the other seat's. Each
    weighs a draw by something that was settled before it, so redrawing it alone is a fair null.
    """
    previous = np.zeros(residuals.shape)
    for seat in (0, 1):
        rounds = np.flatnonzero(known[:, seat])
        previous[rounds[1:], seat] = residuals[rounds[:-1], seat]
    other_seat = np.zeros(residuals.shape)
    other_seat[:, 1] = residuals[:, 0]
    of_moves = [np.tile(indicator, (known.sum(), 1)) for indicator in np.eye(residuals.shape[2])]
    return np.stack([*of_moves, previous[known], other_seat[known]], axis=2)


# P-values by simulation


def _permutation_p(statistic: Callable, match: Codes, cost: int) -> float:
    """Give how often shuffling entries within their `match` reaches the observed statistic.

    `statistic` takes an array with an order of the entries in each row, and gives a value for each.
    """

    def shuffled(random: np.random.Generator, replicates: int) -> np.ndarray:
        orders = np.argsort(match + random.random((replicates, len(match))), axis=1)
        return statistic(orders)[:, None]

    as_played = np.arange(len(match))[None]
    return _monte_carlo_p(statistic(as_played), shuffled, cost)[0]


def _monte_carlo_p(observed: np.ndarray, simulate: Callable, cost: int) -> np.ndarray:
    """Give how often chance reaches each observed statistic.

    `simulate` takes a random generator and a number of replicates, and gives a row of statistics for each. `cost` is
    about the number of entries that one replicate handles. The seed is fixed, so one table always gives one answer.
    """
    random = np.random.default_rng(0)
    batch_size = int(np.clip(200_000 // cost, 1, 200))
    most_replicates = np.clip(5_000_000 // cost, 400, 4_000)
    batches: list[np.ndarray] = []
    reached = np.zeros(len(observed))
    while len(batches) * batch_size < most_replicates and reached.min() < 50:  # after 50, no p-value can be small
        batches.append(simulate(random, batch_size))
        reached += (batches[-1] >= observed - 1e-9).sum(axis=0)
    null = np.sort(np.concatenate(batches), axis=0)
    p_values = (reached + 1) / (len(null) + 1)

    # Beyond the furthest replicate a p-value keeps falling, at half the rate at which the top 5% of replicates do.
    top = null[-len(null) // 20 :]
    scale = np.maximum((top - top[0]).mean(axis=0), null.std(axis=0)).clip(min=1)  # the statistics are of counts
    beyond = (observed - null[-1]).clip(min=0)
    return p_values * np.exp(-beyond / (2 * scale))
