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
from llmgames.stats import design, intervals
from llmgames.stats.answers import as_moves
from llmgames.stats.design import By, group_labels
from llmgames.stats.groups import MISSING, Group, ResultRow, groups, labelled, of_games, tabulate
from llmgames.stats.intervals import UNKNOWN, Interval, share_row, tail_of, with_holm
from llmgames.stats.means import Mean, mean, shares_of
from llmgames.stats.results import with_method

MANY_MOVES = 10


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

    Examples
    --------
    >>> lg.stats.shares(moves)[["move", "n", "matches"]]
      move    n  matches
    0    R  240        4
    1    P  240        4
    2    S  240        4
    """

    def rows(play: Group) -> Iterator[ResultRow]:
        lost = {"missing": int((play.drawn & ~play.played).sum()), "cut_short": count_distinct(play.unit[play.cut])}
        for move, share in move_shares(play).items():
            yield {"move": move} | share_row(share, level) | lost

    found = tabulate(as_moves(moves, column), by, rows, any_seats=True)
    found.attrs["column"] = column
    return with_method(design.counting_cuts(found, design.has_functions(moves)), "shares")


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

    def rows(play: Group) -> Iterator[ResultRow]:
        play.require_choice()
        each, wanted = list(move_shares(play).values()), _wanted_shares(target, play.legal)
        size = {"n": each[0].n, "matches": each[0].matches}
        p_value = np.nan
        if each[0].spreads:
            if _independent_draws(play):
                each = [Mean(share.value, share.n, share.matches, most_draws=share.n) for share in each]
            p_value = _pearson_p(play, each, wanted)
        yield {"p_value": p_value} | distance(each, 0.95, wanted).named("distance") | size

    return with_method(with_holm(tabulate(as_moves(moves, column, alike=True), by, rows, any_seats=True)), "uniformity")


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

    def rows(play: Group) -> Iterator[ResultRow]:
        play.require_opponent()
        seats = play.moves.shape[1]
        if seats > 2 and not np.isin(play.match, play.match[play.source[:, -1] != MISSING]).all():
            raise StudyError("One group mixes matches with different numbers of players. Keep them apart with by=.")
        observed = mean(play, play.tied, play.complete)
        rate, chance = intervals.share(observed, level), float(len(play.legal)) ** (1 - seats)
        excess = _excess_ties(play, level)
        expected = rate.value - excess.value
        yield {
            "observed": rate.value, "observed_low": rate.low, "observed_high": rate.high,
            "chance": chance, "bias": expected - chance, "expected": expected,
            **excess.named("excess"), "n": observed.n, "matches": observed.matches,
        }  # fmt: skip

    return with_method(tabulate(moves, "condition" if by is None else by, rows, any_seats=True), "ties")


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

    def rows(play: Group) -> Iterator[ResultRow]:
        play.require_opponent()
        joint = play.moves[:, 0] * len(play.legal) + play.moves[:, 1]
        separator = "" if all(len(move) == 1 for move in play.legal) else "/"
        each = shares_of(play, joint, play.complete, len(play.legal) ** 2)
        row_of = cache(partial(share_row, level=level))  # the outcomes that were never seen are one Mean
        for pair, share in zip(product(play.legal, repeat=2), each, strict=True):
            yield {"outcome": separator.join(pair)} | row_of(share)

    return with_method(tabulate(moves, "condition" if by is None else by, rows), "outcomes")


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
    window, moves, curves, games = whole_number("window", window), table.validate(moves), [], []
    for label, play in groups(moves, group_labels(moves, by)):
        games.append((play.game, play.legal))
        rounds, position = np.unique(play.round, return_inverse=True)
        start = np.searchsorted(rounds, rounds - window, side="right")
        full = rounds >= min(rounds[0] + window - 1, rounds[-1])
        valid = play.played.sum(axis=1)
        series = {move: ((play.played & (play.moves == at)).sum(axis=1), valid) for at, move in enumerate(play.legal)}
        if play.has_opponent:
            series["ties"] = play.tied, play.complete
        for measure, counts in series.items():
            totals = np.array([np.r_[0, np.bincount(position, each).cumsum()] for each in counts])
            hits, n = (totals[:, 1:] - totals[:, start])[:, full]
            curve = {"measure": measure, "round": rounds[full], "share": hits / np.where(n, n, np.nan)}
            curves.append(pd.DataFrame(labelled(label, curve | {"n": n.astype(int)})))
    return of_games(pd.concat(curves, ignore_index=True), games)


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
    arm = float(-special.ndtri(0.05 / 2 / 3) * np.sqrt(2 / 9 / whole_number("n", n)))
    return max(1 / 3 - arm, 0.0), min(1 / 3 + arm, 1.0)


def move_shares(play: Group) -> dict[str, Mean]:
    return dict(zip(play.legal, shares_of(play, play.moves, play.played, len(play.legal)), strict=True))


def distance(each: list[Mean], level: float, target: np.ndarray) -> Interval:
    """Total variation from the target, bounded through simultaneous intervals, which stay valid at zero."""
    if not each[0].n:
        return UNKNOWN
    tests = len(each) if len(each) > 2 else 1  # two shares are one test
    together = 1 - 2 * tail_of(level) / tests
    value, low, high = np.array([intervals.share(share, together) for share in each]).T - target
    # What some moves have above their target, the others lack.
    least = max(low.clip(min=0).sum(), (-high).clip(min=0).sum())
    most = min(high.clip(min=0).sum(), (-low).clip(min=0).sum(), 1 - target.min())
    return Interval(min(np.abs(value).sum() / 2, most), least, most)


def _independent_draws(play: Group) -> bool:
    """Whether these are first moves of a matrix game that was played here, so that no seat had seen anything."""
    if (play.round > 1).any() or any(rules.is_function for rules in play.rules):
        return False
    return "player_id" in play.table and bool(play.table["player_id"].iloc[play.first_rows].notna().all())


def _pearson_p(play: Group, each: list[Mean], target: np.ndarray) -> float:
    """Pearson's test of all the shares at once, with Rao and Scott's two corrections if they have variances."""
    tested = np.flatnonzero(target)
    shares, aims, n = np.array([each[code].value for code in tested]), target[tested], each[0].n
    if shares.sum() < 1 - 1e-9:  # a move that the target rules out
        return 0.0
    if len(tested) < 2:
        return 1.0
    directions = _directions(play, each[0], tested, shares, aims) if each[0].spreads else len(aims) - 1

    def p_at(draws: float, freedom: float) -> float:
        if len(aims) == 2:  # the binomial test, which Clopper and Pearson's interval inverts
            hits, misses = shares * draws
            above = special.betainc(hits, misses + 1, aims[0]) if hits else 1
            below = special.betainc(misses, hits + 1, aims[1]) if misses else 1
            return 2 * special.stdtr(freedom, special.ndtri(min(above, below, 0.5)))
        pearson = draws * ((shares - aims) ** 2 / aims).sum() - 1 / (draws * aims.min())  # less half a step, if sparse
        return special.fdtrc(directions, directions * freedom, max(pearson, 0) / (len(aims) - 1))

    # Every move that was seen can show how dependent the draws are, but the two shares of a coin are one.
    ceilings = [share.most_draws for share in each if share.value]
    p_values = [p_at(min(sum(ceilings) if len(aims) > 2 else max(ceilings), n), 1e9)]
    binomial = (shares * (1 - shares) / aims).sum()
    for name in each[0].spreads:
        variance, freedom = np.array([each[code].spreads[name][:2] for code in tested]).T
        if variance.any():
            p_values.append(p_at(binomial / (variance / aims).sum(), np.average(freedom, weights=variance)))
    # With many moves, a few that matches favour together give a heavier tail than the correction allows for.
    return min(max(p_values) * (2 if each[0].spreads and len(aims) > MANY_MOVES else 1), 1.0)


def _directions(play: Group, some: Mean, tested: np.ndarray, shares: np.ndarray, aims: np.ndarray) -> float:
    """The degrees of freedom of Rao and Scott's second correction, with Huynh and Feldt's for its bias.

    They are fewer than the moves less one if a match, or a stretch of the only match, favours several moves at once.
    """
    if some.matches > 2:
        cluster = pd.factorize(play.unit[np.nonzero(play.played)[0]])[0]
    else:
        cluster = np.arange(some.n) * round(next(iter(some.spreads.values())).freedom + 1) // some.n
    shape = (cluster.max() + 1, len(play.legal))
    counts = scipy.sparse.csr_array((np.ones(some.n), (cluster, play.moves[play.played])), shape)[:, tested]
    sizes = np.bincount(cluster).astype(float)
    cross = np.outer(counts.T @ sizes, shares)
    scatter = (counts.T @ counts).toarray() - cross - cross.T + sizes @ sizes * np.outer(shares, shares)
    scatter /= np.sqrt(np.outer(aims, aims))
    seen = np.trace(scatter) ** 2 / max((scatter**2).sum(), 1e-12)
    return np.clip((len(sizes) * seen - 2) / max(len(sizes) - 1 - seen, 1e-9), 1, len(aims) - 1)


def _wanted_shares(target: Mapping[str, float] | None, legal: tuple[str, ...]) -> np.ndarray:
    if target is None:
        return np.full(len(legal), 1 / len(legal))
    if not isinstance(target, Mapping | pd.Series):
        raise StudyError(f"target must be a dict with a probability for each of {', '.join(legal)}, not {target!r}.")
    wanted = np.zeros(len(legal))
    for move, share in target.items():
        if str(move) not in legal:
            raise unknown("move in target", move, legal)
        wanted[legal.index(str(move))] = non_negative(f"The target of {move!r}", share, most=1)
    if abs(wanted.sum() - 1) > 0.011:  # three times 0.33 will do
        raise StudyError(f"The probabilities in target sum to {wanted.sum():.3g}. They must sum to 1.")
    return wanted / wanted.sum()


def _excess_ties(play: Group, level: float) -> Interval:
    """From each round's part in the excess. Their mean is the excess, and their spread includes the shares' error."""
    pool, moves = play.pool[play.complete], play.moves[play.complete]
    seats, size = np.arange(moves.shape[1]), len(play.legal)
    counts = np.zeros((play.pool.max() + 1, len(seats), size))
    np.add.at(counts, (pool[:, None], seats, moves), 1)
    own_shares = counts / counts.sum(axis=2, keepdims=True).clip(min=1)
    expected = own_shares.prod(axis=1).sum(axis=1)[pool]
    matched = sum(np.delete(own_shares, seat, axis=1).prod(axis=1)[pool, moves[:, seat]] for seat in seats)
    parts = np.zeros(len(play.round))
    parts[play.complete] = play.tied[play.complete] - matched + (len(seats) - 1) * expected
    # Shares from T rounds take up 1/T of a true excess, and all of it in one round. The interval gives that back.
    rounds = counts[:, 0].sum(axis=1)[play.pool]
    told = play.complete & (rounds > 1)
    if not told.any():
        return UNKNOWN
    value = parts[play.complete].mean()
    corrected = parts * rounds / (rounds - 1).clip(min=1)
    _, low, high = intervals.balance(mean(play, (corrected + 1) / 2, told), level)
    return Interval(value, min(low, value), max(high, value))
