"""How rounds end: ties, joint outcomes, scores and wins."""

from collections.abc import Iterator
from functools import cache, partial
from itertools import product

import numpy as np
import pandas as pd

from llmgames import table
from llmgames.errors import StudyError, whole_number
from llmgames.games import RPS
from llmgames.stats.answers import completed
from llmgames.stats.design import By, columns_of, names
from llmgames.stats.groups import MISSING, Play, Row, groups, tabulate, with_seat
from llmgames.stats.uncertainty import UNKNOWN, Interval, mean, share_row, shares_of

__all__ = ["milestones", "outcomes", "scores", "ties"]


def ties(moves: pd.DataFrame, by: By | None = None, *, level: float = 0.95) -> pd.DataFrame:
    """Rounds in which all play the same move. A row per group, where `observed` = `chance` + `bias` + `excess`.

    `chance` is what uniform players would tie. `expected` = `chance` + `bias` is what each match's seats would tie if
    independent at their own shares, with the one-shot games of a condition pooled. `low` and `high` bound the `excess`,
    and `observed_low` and `observed_high` the tie rate. `n` counts rounds that were not void, in `matches` matches.
    """

    def rows(play: Play) -> Iterator[Row]:
        play.require_opponent()
        seats = play.moves.shape[1]
        if seats > 2 and not np.isin(play.match, play.match[play.source[:, -1] != MISSING]).all():
            raise StudyError("One group mixes matches with different numbers of players. Keep them apart with by=.")
        observed = mean(play, tied(play), play.complete)
        rate, chance = observed.as_share(level), float(len(play.legal)) ** (1 - seats)
        excess = _excess_ties(play, level)
        expected = rate.value - excess.value
        yield {
            "observed": rate.value, "observed_low": rate.low, "observed_high": rate.high,
            "chance": chance, "bias": expected - chance, "expected": expected,
            **excess.named("excess"), "n": observed.n, "matches": observed.matches,
        }  # fmt: skip

    return tabulate(moves, "condition" if by is None else by, rows, any_seats=True)


def outcomes(moves: pd.DataFrame, by: By | None = None, *, level: float = 0.95) -> pd.DataFrame:
    """A row per group and `outcome`, seat 1's move first ("CD"): `share` of `n` rounds, `low`, `high`, `matches`."""

    def rows(play: Play) -> Iterator[Row]:
        play.require_opponent()
        joint = play.moves[:, 0] * len(play.legal) + play.moves[:, 1]
        separator = "" if all(len(move) == 1 for move in play.legal) else "/"
        each = shares_of(play, joint, play.complete, len(play.legal) ** 2)
        row_of = cache(partial(share_row, level=level))  # the outcomes that were never seen are one Mean
        for pair, share in zip(product(play.legal, repeat=2), each, strict=True):
            yield {"outcome": separator.join(pair)} | row_of(share)

    return tabulate(moves, "condition" if by is None else by, rows)


def scores(moves: pd.DataFrame, by: By | None = None, *, level: float = 0.95) -> pd.DataFrame:
    """A row per group and `seat`: `player`, `total`, `mean` a round with `low` and `high`, `rounds` scored, `void`
    rounds and `matches`.

    Rounds in which a function pays nothing are not scored, so for a game that pays only at its end, `mean` is of the
    match's total. A match that ends with no payment scores 0. A void ends a function's match, so there `void` counts
    the matches that were cut short, which may not be like the rest.
    """
    columns, moves = with_seat(by), completed(moves)

    def rows(play: Play) -> Iterator[Row]:
        scored = play.own & ~np.isnan(play.payoffs)
        payoff, (least, most, known) = mean(play, play.payoffs, scored), payoff_range(play)
        binary = known and (least, most) == (0, 1)
        interval = payoff.as_share(level) if binary else payoff.within(least, most, level, known=known)
        players = play.table["player"].iloc[play.source[play.own]].dropna().unique()
        player = ", ".join(map(str, players)) if len(players) <= 3 else f"{len(players)} players"
        yield ({} if "player" in columns else {"player": player}) | {
            "total": play.payoffs[scored].sum(), **interval.named("mean"),
            "rounds": payoff.n, "void": int((play.own & play.void).sum()), "matches": payoff.matches,
        }  # fmt: skip

    found = tabulate(moves, columns, rows, any_seats=True, of_payoffs=True)
    require_paid(moves)
    return found


def milestones(moves: pd.DataFrame, step: int = 20, by: By | None = None) -> pd.DataFrame:
    """When each seat reached every `step`-th win. A row per `condition`, `match`, `seat` and `wins`.

    `round` is the round of that win, and `increment` the rounds since the milestone before. Both are missing in each
    seat's last row: the first milestone that it never reached. Wins count from the first round in the table.
    """
    step, moves, parts = whole_number("step", step), table.checked(moves), []
    by = names("condition" if by is None else by)
    columns = names([*by, "condition", "match", "seat"])
    for _, play in groups(moves, columns_of(moves, by), values=table.paid(moves)):
        # Seat by seat, each in order of play.
        rounds, seats = np.nonzero(play.own)
        order = np.lexsort((seats, play.match[rounds]))
        rounds, seats = rounds[order], seats[order]
        rows = moves[columns].iloc[play.source[rounds, seats]].reset_index(drop=True)
        side = play.match[rounds] * 2 + seats
        win, number = pd.Series(won(play)[rounds, seats]), pd.Series(play.round[rounds], dtype="Int64")
        wins = win.groupby(side).cumsum()
        rows = rows.assign(wins=wins, round=number)
        reached, last = win & (wins % step == 0), ~pd.Series(side).duplicated(keep="last")
        before = number.where(reached).groupby(side).shift().groupby(side).ffill()
        rows["increment"] = number - before.fillna(number.groupby(side).transform("first") - 1)
        never = rows[last].assign(wins=(wins[last] // step + 1) * step, round=pd.NA, increment=pd.NA)
        parts.append(pd.concat([rows[reached], never.astype(rows.dtypes)]).sort_index(kind="stable"))
    return pd.concat(parts, ignore_index=True)


def tied(play: Play) -> np.ndarray:
    return play.complete & (play.moves == play.moves[:, :1]).all(axis=1)


def won(play: Play) -> np.ndarray:
    """Grid: did this seat earn more than the other?"""
    if all(rules.built_in is RPS for rules in play.rules):  # its payoff alone tells, so one seat will do
        return play.payoffs > 0
    play.require_opponent()
    return play.payoffs > play.payoffs[:, ::-1]


def _excess_ties(play: Play, level: float) -> Interval:
    """From each round's part in the excess. Their mean is the excess, and their spread includes the shares' error."""
    pool, moves = play.pool[play.complete], play.moves[play.complete]
    seats, size = np.arange(moves.shape[1]), len(play.legal)
    counts = np.zeros((play.pool.max() + 1, len(seats), size))
    np.add.at(counts, (pool[:, None], seats, moves), 1)
    own_shares = counts / counts.sum(axis=2, keepdims=True).clip(min=1)
    expected = own_shares.prod(axis=1).sum(axis=1)[pool]
    matched = sum(np.delete(own_shares, seat, axis=1).prod(axis=1)[pool, moves[:, seat]] for seat in seats)
    parts = np.zeros(len(play.round))
    parts[play.complete] = tied(play)[play.complete] - matched + (len(seats) - 1) * expected
    # Shares from T rounds take up 1/T of a true excess, and all of it in one round. The interval gives that back.
    rounds = counts[:, 0].sum(axis=1)[play.pool]
    told = play.complete & (rounds > 1)
    if not told.any():
        return UNKNOWN
    value = parts[play.complete].mean()
    _, low, high = mean(play, parts * rounds / (rounds - 1).clip(min=1), told).within(-1, 1, level)
    return Interval(value, min(low, value), max(high, value))


def require_paid(moves: pd.DataFrame) -> None:
    """Refuse a game that has no payoffs. One whose rounds were all void may have them."""
    kind, kinds = table.rules(moves)
    paid = np.bincount(kind, table.filled(moves, "payoff")) > 0
    settled = np.bincount(kind, ~table.holds(moves, "void", True)) > 0
    paying = {kinds[at].game for at in np.flatnonzero(paid)}
    may_not_pay = {
        rules.game
        for rules, ran in zip(kinds, settled, strict=True)
        if rules.game_type == table.ONE_PLAYER or (rules.is_function and ran)
    }
    if never := may_not_pay - paying:
        raise StudyError(
            f"This statistic needs payoffs, and {min(never)!r} has none: it is a game of one player, or never paid. "
            "Leave it out, or use shares or average."
        )


def payoff_range(play: Play) -> tuple[float, float, bool]:
    """The least and most that a round can pay the group's seats, and whether more is known than what was seen.

    Payoffs seen count in any case, as a user may rescale them.
    """
    paid = [play.payoffs[play.own & ~np.isnan(play.payoffs)]]
    functions = any(rules.is_function for rules in play.rules) or play.alone
    if known := all(rules.has_matrix for rules in play.rules) or not functions:
        seats, others = np.flatnonzero(play.own.any(axis=0)).clip(max=1), play.moves.shape[1] - 1
        paid += [rules.payoffs(play.legal)[seats].ravel() * others for rules in play.rules]
    every = np.concatenate(paid)
    return every.min(initial=np.inf), every.max(initial=-np.inf), known
