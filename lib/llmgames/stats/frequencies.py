"""How often each move is played."""

from collections.abc import Iterator, Mapping

import numpy as np
import pandas as pd
import scipy
from scipy import special

from llmgames import table
from llmgames.errors import StudyError, amount, unknown, whole_number
from llmgames.stats.answers import as_moves
from llmgames.stats.design import By, labels_of
from llmgames.stats.groups import Play, Row, groups, labelled, of_games, tabulate
from llmgames.stats.results import tied
from llmgames.stats.uncertainty import UNKNOWN, Interval, Mean, bonferroni, share_row, shares_of, tail_of, with_holm

__all__ = ["band", "rolling", "shares", "uniformity"]


def shares(moves: pd.DataFrame, by: By | None = None, *, column: str = "move", level: float = 0.95) -> pd.DataFrame:
    """A row per group and `move`: its `share` of the `n` valid moves, `low`, `high`, `matches` and `missing` moves.

    The moves are the choices in `column`, those that nobody gave among them. Seats that were not asked are left out.
    """

    def rows(play: Play) -> Iterator[Row]:
        missing = int((play.drawn & ~play.played).sum())
        for move, share in move_shares(play).items():
            yield {"move": move} | share_row(share, level) | {"missing": missing}

    return tabulate(as_moves(moves, column), by, rows, any_seats=True)


def uniformity(
    moves: pd.DataFrame, by: By | None = None, *, column: str = "move", target: Mapping[str, float] | None = None
) -> pd.DataFrame:
    """Are all moves in `column` equally common, or as common as a `target` such as {"H": 0.7, "T": 0.3} says?

    A row per group of `by`: `p_value`, `p_holm` (corrected for all rows), `n` and `matches`. A group too small to test
    has no p-value. `distance`, with `low` and `high`, is the share of moves that would have to change to meet the
    target. A large p-value does not show that play meets it. A small `high` does.
    """

    def rows(play: Play) -> Iterator[Row]:
        play.require_choice()
        each, wanted = list(move_shares(play).values()), _wanted_shares(target, play.legal)
        p_value = np.nan
        if each[0].spreads:
            p_value = min(1.0, _tests(each) * min(share.p_value(aim) for share, aim in zip(each, wanted, strict=True)))
            if len(each) > 3:  # with three moves, every set of them is one move or all the others
                p_value = bonferroni([p_value, _whole_p(play, each, wanted)])
        size = {"n": each[0].n, "matches": each[0].matches}
        yield {"p_value": p_value} | distance(each, 0.95, wanted).named("distance") | size

    return with_holm(tabulate(as_moves(moves, column, alike=True), by, rows, any_seats=True))


def rolling(moves: pd.DataFrame, by: By | None = None, *, window: int = 20) -> pd.DataFrame:
    """For plots: a row per group, `measure` (each move, and "ties") and `round`, with `share` and `n`.

    `share` covers the `window` rounds that end at `round`, pooled over matches. Rows begin at the first full window;
    shorter play gives its last round alone. These are descriptions with no interval: `change` tests a drift.
    """
    window, moves, curves, games = whole_number("window", window), table.checked(moves), [], []
    for label, play in groups(moves, labels_of(moves, by)):
        games.append((play.game, play.legal))
        rounds, position = np.unique(play.round, return_inverse=True)
        start = np.searchsorted(rounds, rounds - window, side="right")
        full = rounds >= min(rounds[0] + window - 1, rounds[-1])
        valid = play.played.sum(axis=1)
        series = {move: ((play.played & (play.moves == at)).sum(axis=1), valid) for at, move in enumerate(play.legal)}
        if play.has_opponent:
            series["ties"] = tied(play), play.complete
        for measure, counts in series.items():
            totals = np.array([np.r_[0, np.bincount(position, count).cumsum()] for count in counts])
            hits, n = (totals[:, 1:] - totals[:, start])[:, full]
            curve = {"measure": measure, "round": rounds[full], "share": hits / np.where(n, n, np.nan)}
            curves.append(pd.DataFrame(labelled(label, curve | {"n": n.astype(int)})))
    return of_games(pd.concat(curves, ignore_index=True), games)


def band(n: int) -> tuple[float, float]:
    """The paper's band, as (low, high): the shares that it counts as uniform among `n` moves of Rock-Paper-Scissors.

    It assumes independent moves, so it raises false alarms on repeated play. `uniformity` does not.
    """
    arm = float(-special.ndtri(0.05 / 2 / 3) * np.sqrt(2 / 9 / whole_number("n", n)))
    return max(1 / 3 - arm, 0.0), min(1 / 3 + arm, 1.0)


def move_shares(play: Play) -> dict[str, Mean]:
    return dict(zip(play.legal, shares_of(play, play.moves, play.played, len(play.legal)), strict=True))


def distance(each: list[Mean], level: float, target: np.ndarray) -> Interval:
    """Total variation from the target, bounded through simultaneous intervals, which stay valid at zero."""
    if not each[0].n:
        return UNKNOWN
    value, low, high = np.array([share.as_share(1 - 2 * tail_of(level) / _tests(each)) for share in each]).T - target
    # What some moves have above their target, the others lack.
    least = max(low.clip(min=0).sum(), (-high).clip(min=0).sum())
    most = min(high.clip(min=0).sum(), (-low).clip(min=0).sum(), 1 - target.min())
    return Interval(min(np.abs(value).sum() / 2, most), least, most)


def _tests(each: list[Mean]) -> int:
    return len(each) if len(each) > 2 else 1  # two shares are one test


def _whole_p(play: Play, each: list[Mean], target: np.ndarray) -> float:
    """Pearson's test of all the shares at once, with Rao and Scott's two corrections for dependent draws."""
    tested = np.flatnonzero(target)
    shares, aims, n = np.array([each[code].value for code in tested]), target[tested], each[0].n
    if len(tested) < 2:
        return 1
    # How many directions the errors take: fewer than the moves, if a match or a streak favours several at once.
    rounds = np.nonzero(play.played)[0]
    blocks = np.arange(n) * round(each[0].spreads[0].freedom + 1) // n
    unit = pd.factorize(play.unit[rounds] if each[0].matches > 2 else blocks)[0]
    by_unit = scipy.sparse.csr_array((np.ones(n), (unit, play.moves[play.played])), (unit.max() + 1, len(target)))
    counts = by_unit[:, tested]
    sizes = np.bincount(unit).astype(float)
    cross = np.outer(counts.T @ sizes, shares)
    scatter = (counts.T @ counts).toarray() - cross - cross.T + sizes @ sizes * np.outer(shares, shares)
    scatter /= np.sqrt(np.outer(aims, aims))
    seen = np.trace(scatter) ** 2 / max((scatter**2).sum(), 1e-12)
    directions = np.clip((len(sizes) * seen - 2) / max(len(sizes) - 1 - seen, 1e-9), 1, len(aims) - 1)  # Huynh, Feldt

    def p_at(draws: float, freedom: float) -> float:
        pearson = draws * ((shares - aims) ** 2 / aims).sum() - 1 / (draws * aims.min())  # less half a step, if sparse
        return special.fdtrc(directions, directions * freedom, max(pearson, 0) / (len(aims) - 1))

    ceiling = min(sum(share.most_draws for share in each if share.value), n)
    p_values, binomial = [p_at(ceiling, n)], (shares * (1 - shares) / aims).sum()
    for spreads in zip(*(each[code].spreads for code in tested), strict=True):
        variance, freedom = np.array(spreads).T
        if variance.any():
            p_values.append(p_at(binomial / (variance / aims).sum(), np.average(freedom, weights=variance)))
    return max(p_values)


def _wanted_shares(target: Mapping[str, float] | None, legal: tuple[str, ...]) -> np.ndarray:
    if target is None:
        return np.full(len(legal), 1 / len(legal))
    if not isinstance(target, Mapping | pd.Series):
        raise StudyError(f"target must be a dict with a probability for each of {', '.join(legal)}, not {target!r}.")
    wanted = np.zeros(len(legal))
    for move, share in target.items():
        if str(move) not in legal:
            raise unknown("move in target", move, legal)
        wanted[legal.index(str(move))] = amount(f"The target of {move!r}", share, most=1)
    if abs(wanted.sum() - 1) > 0.011:  # three times 0.33 will do
        raise StudyError(f"The probabilities in target sum to {wanted.sum():.3g}. They must sum to 1.")
    return wanted / wanted.sum()
