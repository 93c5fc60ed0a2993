"""How often each move is played, and how often each way that a round can end."""

from collections.abc import Iterator, Mapping
from functools import cache, partial
from itertools import product

import numpy as np
import pandas as pd
import scipy
from scipy import special

from llmgames.errors import StudyError, non_negative, unknown, whole_number
from llmgames.moves import table
from llmgames.moves.codes import count_distinct
from llmgames.stats.answers import with_column_as_move
from llmgames.stats.design import By, group_labels
from llmgames.stats.groups import MISSING, Group, for_each_group, groups
from llmgames.stats.intervals import (
    UNKNOWN,
    Interval,
    critical_z,
    net_interval,
    share_columns,
    share_interval,
    tail_probability,
    with_holm,
)
from llmgames.stats.means import Mean, mean_of, shares_of
from llmgames.stats.results import ResultRow, with_games, with_labels, with_method, without_needless_cut_short

MANY_MOVES = 10  # with more, the corrected p-value of `uniformity` is doubled


def shares(moves: pd.DataFrame, by: By | None = None, *, column: str = "move", level: float = 0.95) -> pd.DataFrame:
    """How often each move, or each choice of any column, is given.

    Every answer weighs the same, and the match is the unit of error. Matches that a void cut short are weighted as in
    `average`. The interval is Korn and Graubard's (1998): Clopper and Pearson's at the effective sample size
    p(1-p)/variance, times (z/t)^2 for the variance's degrees of freedom. The variance is clustered by match within
    line-ups of players, with Bell and McCaffrey's (2002) correction, and also by person in a file whose people played
    several matches. The size is at most that of independent answers, and at most the matches times one more than the
    rounds that depart from the commonest play. So ten matches of nothing but Rock are ten draws, and give 69-100%.
    That cap grows by p(1-p) over the variance within line-ups, if they differ. The interval leaves no room for a rare
    kind of match that was not seen. That of `average`, on a Boolean column, does.

    A single match has no other to be measured by, so its row describes only that match. Its variance is the larger of
    the equal-weighted cosine estimate (Lazarus, Lewis, Stock and Watson, 2018), with floor(0.4 T^(2/3)) terms for T
    rounds, and that of a Markov chain. Its size is at most d(1 + s(s-1)), where d is half its changes of move, kept
    between T/20 and T/5, and s counts the streaks of exceptions.

    Parameters
    ----------
    moves : DataFrame
        A moves table, as `lg.play` and `lg.read_moves` return.
    by : str or list of str, optional
        Columns whose groups are kept apart, or [] to pool the table. By default, conditions and unlike seats are.
    column : str
        The column of choices. Seats that were not asked for it are left out.
    level : float
        The confidence of the intervals.

    Returns
    -------
    DataFrame
        A row for each group and `move`, those that nobody gave among them: its `share`, `low`, `high`, the `n` valid
        answers, `matches`, and the `missing` answers.
        For a game that is a function, `cut_short` counts the matches that a void cut short.

    Notes
    -----
    The cap on the sample size is our own rule. Without it, one slip would make three locked matches look like hundreds
    of draws.

    Where no ask lists a column's choices, they are the values that it holds in each `game`. To count one that nobody
    made, use `pd.Categorical`.

    Examples
    --------
    >>> lg.stats.shares(moves)[["move", "n", "matches"]]
      move    n  matches
    0    R  240        4
    1    P  240        4
    2    S  240        4
    """

    def rows(group: Group) -> Iterator[ResultRow]:
        missing = int((group.asked & ~group.answered).sum())
        cut_short = count_distinct(group.unit[group.cut_short])
        for move, share in move_shares(group).items():
            yield {"move": move, **share_columns(share, level), "missing": missing, "cut_short": cut_short}

    result = for_each_group(with_column_as_move(moves, column), by, rows, any_seats=True)
    result.attrs["column"] = column
    return with_method(without_needless_cut_short(result, moves), "shares")


def uniformity(
    moves: pd.DataFrame, by: By | None = None, *, column: str = "move", target: Mapping[str, float] | None = None
) -> pd.DataFrame:
    """Test whether all moves are equally common, or as common as a target says.

    The test is Pearson's, with half a step's correction for continuity, or the binomial test for two moves. The first
    moves of a matrix game that was played here are independent by construction. Any others get Rao and Scott's (1984)
    second-order correction and an F distribution, from the variances and the cap on the sample size that `shares` uses.
    With over ten moves that p-value is doubled, since it would raise 9% of false alarms where matches favour half of
    them. A large p-value does not show that play meets the target. A small `high` does.

    Parameters
    ----------
    moves : DataFrame
        A moves table, as `lg.play` and `lg.read_moves` return.
    by : str or list of str, optional
        Columns whose groups are kept apart, or [] to pool the table. By default, conditions and unlike seats are.
    column : str
        The column of choices, which must be the same on every row.
    target : dict, optional
        A probability for each move, such as {"H": 0.7, "T": 0.3}.

    Returns
    -------
    DataFrame
        A row for each group: `p_value`, which is missing with too little play, `p_holm` (corrected for all rows),
        `distance` with `low` and `high`, `n` and `matches`. The distance is the total variation: the share of moves
        that would have to change. Near 0 it is too high. Its bounds come from Bonferroni intervals of the shares.

    Examples
    --------
    >>> test = lg.stats.uniformity(dilemma, target={"C": 0.7, "D": 0.3})
    """

    def rows(group: Group) -> Iterator[ResultRow]:
        group.require_two_choices()
        observed = list(move_shares(group).values())
        expected = _target_shares(target, group.legal_moves)
        any_share = observed[0]  # all have the same answers and clusters
        p_value = np.nan
        if any_share.variances:
            if _are_independent_draws(group):
                observed = [
                    Mean(share.estimate, share.n, share.matches, max_effective_size=share.n) for share in observed
                ]
            p_value = _goodness_of_fit_p(group, observed, expected)
        distance = total_variation(observed, expected, level=0.95)
        yield {"p_value": p_value, **distance.as_columns("distance"), "n": any_share.n, "matches": any_share.matches}

    tests = for_each_group(with_column_as_move(moves, column, same_choices=True), by, rows, any_seats=True)
    return with_method(with_holm(tests), "uniformity")


def ties(moves: pd.DataFrame, by: By | None = None, *, level: float = 0.95) -> pd.DataFrame:
    """How often all seats play the same move, taken apart as `observed` = `chance` + `bias` + `excess`.

    `chance` is what uniform players would tie. `expected` = `chance` + `bias` is what each match's seats would tie if
    they were independent at their own shares. One-shot games pool their shares within a condition, prompts and players.
    An `excess` shows that the seats move together, and no motive: two copies of a model may simply move alike.

    The rate has the interval of `shares`. So has the excess, rescaled from -1 to 1, as the mean of each round's
    influence on it. That allows for the error in the shares, and for a bias of 1/T in a match of T rounds.

    Parameters
    ----------
    moves : DataFrame
        A moves table, as `lg.play` and `lg.read_moves` return.
    by : str or list of str, optional
        Columns whose groups are kept apart, or [] to pool the table. By default, conditions are.
    level : float
        The confidence of the intervals.

    Returns
    -------
    DataFrame
        A row for each group: `observed` with `observed_low` and `observed_high`, `chance`, `bias`, `expected`,
        `excess` with `low` and `high`, the `n` rounds that were not void, and `matches`.

    Examples
    --------
    >>> lg.stats.ties(dilemma)["chance"].tolist()
    [0.5]
    """

    def rows(group: Group) -> Iterator[ResultRow]:
        group.require_opponent()
        seats = group.moves.shape[1]
        full_matches = group.match[group.table_rows[:, -1] != MISSING]
        if seats > 2 and not np.isin(group.match, full_matches).all():
            raise StudyError("One group mixes matches with different numbers of players. Keep them apart with by=.")
        tied = mean_of(group, group.tied, group.all_moved)
        observed, low, high = share_interval(tied, level)
        chance = float(len(group.legal_moves)) ** (1 - seats)
        excess = _excess_ties(group, level)
        expected = observed - excess.estimate
        yield {
            "observed": observed,
            "observed_low": low,
            "observed_high": high,
            "chance": chance,
            "bias": expected - chance,
            "expected": expected,
            **excess.as_columns("excess"),
            "n": tied.n,
            "matches": tied.matches,
        }

    return with_method(for_each_group(moves, "condition" if by is None else by, rows, any_seats=True), "ties")


def outcomes(moves: pd.DataFrame, by: By | None = None, *, level: float = 0.95) -> pd.DataFrame:
    """How often each pair of moves ends a round, with the interval of `shares`.

    Parameters
    ----------
    moves : DataFrame
        A moves table, as `lg.play` and `lg.read_moves` return.
    by : str or list of str, optional
        Columns whose groups are kept apart, or [] to pool the table. By default, conditions are.
    level : float
        The confidence of the intervals.

    Returns
    -------
    DataFrame
        A row for each group and `outcome`, with seat 1's move first: `share`, `low`, `high`, `n` rounds and `matches`.

    Examples
    --------
    >>> lg.stats.outcomes(dilemma)["outcome"].tolist()
    ['CC', 'CD', 'DC', 'DD']
    """

    def rows(group: Group) -> Iterator[ResultRow]:
        group.require_opponent()
        legal = group.legal_moves
        outcome = group.moves[:, 0] * len(legal) + group.moves[:, 1]
        outcome_shares = shares_of(group, outcome, group.all_moved, len(legal) ** 2)
        columns = cache(partial(share_columns, level=level))  # the outcomes that were never seen are one Mean
        separator = "" if all(len(move) == 1 for move in legal) else "/"
        for pair, share in zip(product(legal, repeat=2), outcome_shares, strict=True):
            yield {"outcome": separator.join(pair)} | columns(share)

    return with_method(for_each_group(moves, "condition" if by is None else by, rows), "outcomes")


def rolling(moves: pd.DataFrame, by: By | None = None, *, window: int = 20) -> pd.DataFrame:
    """Shares in a moving window of rounds, for plots. They have no interval: `change` tests a drift.

    Parameters
    ----------
    moves : DataFrame
        A moves table, as `lg.play` and `lg.read_moves` return.
    by : str or list of str, optional
        Columns whose groups are kept apart, or [] to pool the table. By default, conditions and unlike seats are.
    window : int
        The rounds in a window. Rows begin at the first full one, and shorter play gives its last round alone.

    Returns
    -------
    DataFrame
        A row for each group, `measure` (each move, and "ties") and `round`: the `share` of the `n` answers in the
        window that ends there, pooled over matches.

    Examples
    --------
    >>> curves = lg.stats.rolling(moves, window=10)
    """
    window = whole_number("window", window)
    moves = table.validate(moves)
    curves = []
    games = []
    for labels, group in groups(moves, group_labels(moves, by)):
        games.append((group.game, group.legal_moves))
        # For each measure and round: how many answers were such, and how many there were.
        answers = group.answered.sum(axis=1)
        measures = {
            move: ((group.answered & (group.moves == code)).sum(axis=1), answers)
            for code, move in enumerate(group.legal_moves)
        }
        if group.has_opponent:
            measures["ties"] = group.tied, group.all_moved

        rounds, position = np.unique(group.round, return_inverse=True)
        window_start = np.searchsorted(rounds, rounds - window, side="right")
        is_full = rounds >= min(rounds[0] + window - 1, rounds[-1])
        for measure, counts in measures.items():
            running = np.array([np.r_[0, np.bincount(position, count).cumsum()] for count in counts])
            hits, n = (running[:, 1:] - running[:, window_start])[:, is_full]
            share = hits / np.where(n, n, np.nan)
            curve = {"measure": measure, "round": rounds[is_full], "share": share, "n": n.astype(int)}
            curves.append(pd.DataFrame(with_labels(labels, curve)))
    return with_games(pd.concat(curves, ignore_index=True), games)


def band(n: int) -> tuple[float, float]:
    """The shares that the paper counts as uniform: 1/3 ± 2.394 sqrt((2/9)/n), which gives its three printed bands.

    It assumes independent moves, so it raises false alarms on repeated play. `uniformity` does not.

    Parameters
    ----------
    n : int
        The number of moves of Rock-Paper-Scissors.

    Returns
    -------
    (float, float)
        The least and the greatest such share.

    Examples
    --------
    >>> [round(edge, 3) for edge in lg.stats.band(200)]
    [0.254, 0.413]
    """
    z = critical_z(0.05 / 2 / 3)  # two-sided at 5%, with Bonferroni's correction for three moves
    margin = float(z * np.sqrt(2 / 9 / whole_number("n", n)))
    return max(1 / 3 - margin, 0.0), min(1 / 3 + margin, 1.0)


def move_shares(group: Group) -> dict[str, Mean]:
    """Estimate the share of each legal move among a group's answers."""
    means = shares_of(group, group.moves, group.answered, len(group.legal_moves))
    return dict(zip(group.legal_moves, means, strict=True))


def total_variation(observed: list[Mean], target: np.ndarray, level: float) -> Interval:
    """Give the total variation distance of some shares from their target.

    Its bounds come from simultaneous intervals of the shares, which stay valid at a distance of zero.
    """
    if not observed[0].n:
        return UNKNOWN
    tests = len(observed) if len(observed) > 2 else 1  # two shares are one test
    bonferroni_level = 1 - 2 * tail_probability(level) / tests
    gap, low_gap, high_gap = np.array([share_interval(share, bonferroni_level) for share in observed]).T - target
    # What some moves have above their target, the others lack.
    low = max(low_gap.clip(min=0).sum(), (-high_gap).clip(min=0).sum())
    high = min(high_gap.clip(min=0).sum(), (-low_gap).clip(min=0).sum(), 1 - target.min())
    return Interval(min(np.abs(gap).sum() / 2, high), low, high)


def _target_shares(target: Mapping[str, float] | None, legal: tuple[str, ...]) -> np.ndarray:
    """Check the user's `target=`, and give it as a share for each legal move. With none, all are equal."""
    if target is None:
        return np.full(len(legal), 1 / len(legal))
    if not isinstance(target, Mapping | pd.Series):
        raise StudyError(f"target must be a dict with a probability for each of {', '.join(legal)}, not {target!r}.")
    expected = np.zeros(len(legal))
    for move, share in target.items():
        if str(move) not in legal:
            raise unknown("move in target", move, legal)
        expected[legal.index(str(move))] = non_negative(f"The target of {move!r}", share, most=1)
    total = expected.sum()
    if abs(total - 1) > 0.011:  # three times 0.33 will do
        raise StudyError(f"The probabilities in target sum to {total:.3g}. They must sum to 1.")
    return expected / total


def _are_independent_draws(group: Group) -> bool:
    """Whether these are first moves of a matrix game that was played here, so that no seat had seen anything."""
    if (group.round > 1).any() or any(rules.is_function for rules in group.rules):
        return False
    return "player_id" in group.table and not group.table["player_id"].iloc[group.row_of_round].hasnans


def _goodness_of_fit_p(group: Group, means: list[Mean], target: np.ndarray) -> float:
    """Test all the shares at once by Pearson's statistic, with Rao and Scott's two corrections if they have variances.

    The test is made at each effective sample size that the shares allow, and the largest p-value stands.
    """
    tested = np.flatnonzero(target)
    observed = np.array([means[code].estimate for code in tested])
    expected = target[tested]
    n_moves = len(tested)
    if observed.sum() < 1 - 1e-9:  # a move was played that the target rules out
        return 0.0
    if n_moves < 2:
        return 1.0
    any_share = means[0]
    numerator_df = _rao_scott_df(group, any_share, tested, observed, expected) if any_share.variances else n_moves - 1

    def p_value(size: float, df: float) -> float:
        if n_moves == 2:  # the binomial test, which Clopper and Pearson's interval inverts
            successes, failures = observed * size
            upper_tail = special.betainc(successes, failures + 1, expected[0]) if successes else 1
            lower_tail = special.betainc(failures, successes + 1, expected[1]) if failures else 1
            return 2 * special.stdtr(df, special.ndtri(min(upper_tail, lower_tail, 0.5)))
        continuity = 1 / (size * expected.min())  # half a step, which matters if counts are sparse
        pearson = size * ((observed - expected) ** 2 / expected).sum() - continuity
        return special.fdtrc(numerator_df, numerator_df * df, max(pearson, 0) / (n_moves - 1))

    # Every move that was seen can show how dependent the draws are, but the two shares of a coin are one.
    caps = [share.max_effective_size for share in means if share.estimate]
    cap = sum(caps) if n_moves > 2 else max(caps)
    p_values = [p_value(min(cap, any_share.n), df=1e9)]

    # Rao and Scott's first correction divides the sample size by the mean design effect.
    binomial_variance = (observed * (1 - observed) / expected).sum()
    for name in any_share.variances:
        errors = [means[code].variances[name] for code in tested]
        variances, dfs = np.array([(error.variance, error.df) for error in errors]).T
        if variances.any():
            size = binomial_variance / (variances / expected).sum()
            p_values.append(p_value(size, np.average(dfs, weights=variances)))

    # With many moves, a few that matches favour together give a heavier tail than the correction allows for.
    penalty = 2 if any_share.variances and n_moves > MANY_MOVES else 1
    return min(max(p_values) * penalty, 1.0)


def _rao_scott_df(
    group: Group, any_share: Mean, tested: np.ndarray, observed: np.ndarray, expected: np.ndarray
) -> float:
    """Give the degrees of freedom of Rao and Scott's second correction, with Huynh and Feldt's for its bias.

    They are fewer than the moves less one if a match, or a stretch of the only match, favours several moves at once.
    """
    n = any_share.n
    if any_share.matches > 2:
        cluster = pd.factorize(group.unit[np.nonzero(group.answered)[0]])[0]
    else:
        stretches = round(next(iter(any_share.variances.values())).df + 1)
        cluster = np.arange(n) * stretches // n
    sizes = np.bincount(cluster).astype(float)
    clusters = len(sizes)
    entries = np.ones(n), (cluster, group.moves[group.answered])
    counts = scipy.sparse.csr_array(entries, shape=(clusters, len(group.legal_moves)))[:, tested]

    # The sums of products of the residuals, count - size * share, multiplied out so that the counts stay sparse.
    cross = np.outer(counts.T @ sizes, observed)
    products = (counts.T @ counts).toarray() - cross - cross.T + sizes @ sizes * np.outer(observed, observed)
    products /= np.sqrt(np.outer(expected, expected))
    satterthwaite = np.trace(products) ** 2 / max((products**2).sum(), 1e-12)
    huynh_feldt = (clusters * satterthwaite - 2) / max(clusters - 1 - satterthwaite, 1e-9)
    return np.clip(huynh_feldt, 1, len(tested) - 1)


def _excess_ties(group: Group, level: float) -> Interval:
    """Estimate how much more often the seats tie than they would if each were independent, at its own shares.

    The excess is the mean of each round's influence on it, whose spread includes the error in the shares.
    """
    counted = group.all_moved
    match = group.pooled_match[counted]
    moves = group.moves[counted]
    seats = np.arange(moves.shape[1])
    counts = np.zeros((group.pooled_match.max() + 1, len(seats), len(group.legal_moves)))  # by match, seat and move
    np.add.at(counts, (match[:, None], seats, moves), 1)
    seat_shares = counts / counts.sum(axis=2, keepdims=True).clip(min=1)

    expected = seat_shares.prod(axis=1).sum(axis=1)[match]
    # The chance that all the others would play the move that a seat played, summed over seats.
    others_follow = sum(np.delete(seat_shares, seat, axis=1).prod(axis=1)[match, moves[:, seat]] for seat in seats)
    influence = np.zeros(len(counted))
    influence[counted] = group.tied[counted] - others_follow + (len(seats) - 1) * expected

    # Shares from T rounds take up 1/T of a true excess, and all of it in one round. The interval gives that back.
    rounds = counts[:, 0].sum(axis=1)[group.pooled_match]
    informative = counted & (rounds > 1)
    if not informative.any():
        return UNKNOWN
    excess = influence[counted].mean()
    unbiased = influence * rounds / (rounds - 1).clip(min=1)
    _, low, high = net_interval(mean_of(group, (unbiased + 1) / 2, informative), level)
    return Interval(excess, min(low, excess), max(high, excess))
