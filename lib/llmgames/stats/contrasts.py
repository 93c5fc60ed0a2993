"""Differences in play: between two conditions, and between early and late rounds."""

from collections import defaultdict
from collections.abc import Hashable, Iterator
from dataclasses import replace

import numpy as np
import pandas as pd

from llmgames.errors import StudyError, unknown, warn, whole_number
from llmgames.moves import table
from llmgames.moves.codes import Arrays, codes_of, take_rows
from llmgames.stats import design
from llmgames.stats.design import By, columns_of, names
from llmgames.stats.frequencies import distance, move_shares
from llmgames.stats.groups import Group, ResultRow, groups, labelled, of_games, records, tabulate
from llmgames.stats.intervals import Interval, share_difference
from llmgames.stats.means import Mean, mean
from llmgames.stats.payoffs import won
from llmgames.stats.results import with_method


def compare(
    moves: pd.DataFrame,
    column: str,
    first: Hashable,
    second: Hashable,
    by: By | None = None,
    *,
    strata: By = (),
    level: float = 0.95,
) -> pd.DataFrame:
    """How the moves differ between two values of a column.

    The weights and the interval of each share are those of `effects`: every answer weighs the same within a cell of
    the other factors, and every cell the same. The interval is Newcombe's (1998), at each side's effective sample size,
    with a match that is on both sides paired. That of the distance joins the two sides' intervals by square-and-add.
    A side of one match cannot show how matches vary, and gives no interval unless both sides are in that match.

    Parameters
    ----------
    moves : DataFrame
        A moves table, as `lg.play` and `lg.read_moves` return.
    column : str
        The column that tells the two sides apart.
    first, second : object
        Its values on the two sides.
    by : str or list of str, optional
        Columns whose groups are kept apart. By default, seats that differ in player or role are. A group with only one
        side is left out.
    strata : str or list of str, optional
        Further columns to balance, such as the factors of a table that records none.
    level : float
        The confidence of the intervals.

    Returns
    -------
    DataFrame
        A row for each `measure` (each move's share, "ties", and "distance" from uniform): `first`, `second`, their
        `difference` (second minus first) with `low` and `high`, and `matches` on the side with fewer.
        For a game that is a function, `cut_short` counts the matches that a void cut short.

    Examples
    --------
    >>> lg.stats.compare(moves, "seat", 1, 2)["measure"].tolist()
    ['R', 'P', 'S', 'ties', 'distance']
    """
    moves = table.validate(moves)
    compared = columns_of(moves, [column])[column]
    for value in (first, second):
        if not (compared == value).any():
            raise unknown(f"value of {column}", value, map(repr, compared.drop_duplicates().head(20).tolist()))
    if first == second or column in names(by):
        raise StudyError(f"Compare two different values of {column!r}, and leave that column out of by=.")
    # Whole matches are kept, so that a side which is one player still sees its opponent.
    kept = compared.isin([first, second]).groupby(table.match_codes(moves)).transform("any").to_numpy()
    moves = moves if kept.all() else design.with_censoring(moves)[kept]
    labels = design.roles_of(moves, [column]) if by is None else columns_of(moves, by)
    labels = labels.drop(columns=column, errors="ignore")
    others, group = design.other_factors(moves, [column], strata), codes_of(labels)
    # Sides are paired by code, since a label that is missing does not equal itself.
    sides: dict[int, dict[Hashable, Group]] = defaultdict(dict)
    for part, play in groups(moves, pd.DataFrame({"group": group, "value": moves[column].array})):
        sides[part["group"]][part["value"]] = play

    rows, games = [], []
    for label, side in zip(records(labels, group), sides.values(), strict=True):
        if first not in side or second not in side:
            continue
        games.append((side[first].game, side[first].legal))
        one, other = _balanced([side[first], side[second]], others, names(strata), column)
        units, other_units = (np.unique(play.unit[play.played.any(axis=1)]) for play in (one, other))
        cut_short = len(np.union1d(one.unit[one.cut], other.unit[other.cut]))
        # Where sides that share a match cannot be paired, they may be correlated in any way, so the worst is assumed.
        correlation = -1 if np.isin(units, other_units).any() else 0
        for row in contrast({"first": one, "second": other}, level, correlation):
            if row["matches"] == 1 and not np.array_equal(units, other_units):
                row |= {"low": np.nan, "high": np.nan}
            rows.append(labelled(label, row | {"cut_short": cut_short}))
    if not rows:
        raise StudyError(f"No group has both {first!r} and {second!r}. Take a column out of by=.")
    result = design.counting_cuts(pd.DataFrame(rows), design.has_functions(moves))
    return with_method(of_games(result, games), "compare")


def change(moves: pd.DataFrame, split: int = 100, by: By | None = None, *, level: float = 0.95) -> pd.DataFrame:
    """How late play differs from early play.

    A match weighs the same on both sides, with Mantel and Haenszel's weight, so one that ended by `split` is left out.
    Where play decides a match's length that would select on the early moves, so there every answer weighs the same.
    The interval is that of `compare`, paired by match. The two periods of a single match are taken as independent.

    Parameters
    ----------
    moves : DataFrame
        A moves table, as `lg.play` and `lg.read_moves` return.
    split : int
        The last of the early rounds. Choose it before you look at the data.
    by : str or list of str, optional
        Columns whose groups are kept apart, or [] to pool the table. By default, conditions and unlike seats are.
    level : float
        The confidence of the intervals.

    Returns
    -------
    DataFrame
        A row for each group and `measure` (each move's share, "ties", and "distance" from uniform): `early`, `late`,
        their `difference` (late minus early) with `low` and `high`, and `matches`.

    Examples
    --------
    >>> drift = lg.stats.change(moves, split=15)
    """
    split = whole_number("split", split)

    def rows(play: Group) -> Iterator[ResultRow]:
        early, late = play.during(play.round <= split), play.during(play.round > split)
        if not play.open_ended:
            early, late = _same_matches(early, late)
        return contrast({"early": early, "late": late}, level, None)

    return with_method(tabulate(moves, by, rows), "change")


def slowing(moves: pd.DataFrame, by: By | None = None, *, level: float = 0.95) -> pd.DataFrame:
    """Whether wins become rarer: a player's wins a round in the two halves of each match.

    The interval is that of `change`. With both seats of Rock-Paper-Scissors pooled, fewer wins and more ties are the
    same finding. Where play decides a match's length, the halves depend on the wins, so there is no interval.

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
        A row for each group: `early`, `late`, their `difference` (late minus early) with `low` and `high`, and
        `matches`. Wins slow if `high` is below zero.

    Examples
    --------
    >>> halves = lg.stats.slowing(moves)
    """

    def rows(play: Group) -> Iterator[ResultRow]:
        start, end = np.searchsorted(play.match, play.match), np.searchsorted(play.match, play.match, "right")
        is_late = np.arange(len(start)) >= (start + end) / 2
        wins, scored = won(play), play.own & ~np.isnan(play.payoffs)
        halves = (~is_late & (end - start > 1), is_late)
        early, late = (mean(play.during(half), wins[half], scored[half]) for half in halves)
        difference = share_difference(early, late, level).interval
        difference = Interval(difference.value) if play.open_ended else difference
        row = {"early": early.value, "late": late.value} | difference.named("difference")
        yield row | {"matches": min(early.matches, late.matches)}

    return with_method(tabulate(moves, by, rows, of_payoffs=True), "slowing")


def contrast(sides: dict[str, Group], level: float, correlation: float | None) -> Iterator[ResultRow]:
    """The rows of `compare`: the second side less the first.

    `correlation` is that of the two sides' errors where they cannot be paired. With None, as for two periods of the
    same matches, it is 0 for one match and the worst for several.
    """
    one, other = sides.values()
    if {*one.legal} != {*other.legal} or one.alone != other.alone:
        raise StudyError(f"{one.game!r} and {other.game!r} differ in moves or seats. Compare two runs of one game.")
    (before, uneven_before), (after, uneven_after) = _measures(one, level), _measures(other, level)
    matches = min(each[one.legal[0]].matches for each in (before, after))

    def row(measure: str, first: float, second: float, difference: Interval) -> ResultRow:
        values = dict(zip(sides, (first, second), strict=True))
        return {"measure": measure} | values | difference.named("difference") | {"matches": matches}

    for measure, share in before.items():
        difference = share_difference(share, after[measure], level, correlation or 0).interval
        yield row(measure, share.value, after[measure].value, difference)
    if correlation is None:
        correlation = -1 if matches > 1 else 0
    yield row("distance", uneven_before.value, uneven_after.value, uneven_after.minus(uneven_before, correlation))


def _measures(play: Group, level: float) -> tuple[dict[str, Mean], Interval]:
    """The share of each move and of ties, and the distance from uniform."""
    each = move_shares(play)
    uneven = distance(list(each.values()), level, np.full(len(each), 1 / len(each)))
    return each | ({} if play.alone else {"ties": mean(play, play.tied, play.complete)}), uneven


def _balanced(plays: list[Group], factors: Arrays, named: list[str], column: str) -> list[Group]:
    """The two sides, weighted so that each cell of the other `factors` has an equal part in both."""
    if not all(play.played.any() for play in plays):
        return plays
    rows = np.concatenate([play.first_rows for play in plays])
    second = np.arange(len(rows)) >= len(plays[0].round)
    cell, crossed = design.cells_of(take_rows(factors, rows), second, named)
    cells = [cell[~second], cell[second]]
    totals = [
        np.bincount(own, play.weight * play.played.sum(axis=1), cell.max() + 1)
        for play, own in zip(plays, cells, strict=True)
    ]
    shared = totals[0] * totals[1] > 0
    if not shared.any():
        raise StudyError(
            f"The two values of {column!r} have no valid moves under the same {' and '.join(crossed)}, so their "
            "effects cannot be told apart. Play the cells that are missing."
        )
    if not shared.all():
        warn(f"Some cells have valid moves for only one value of {column!r}, so the comparison leaves them out.")
    return [
        replace(play, stratum=own, weight=play.weight / np.where(shared, total, 1)[own]).during(shared[own])
        for play, own, total in zip(plays, cells, totals, strict=True)
    ]


def _same_matches(early: Group, late: Group) -> tuple[Group, Group]:
    """The two periods, weighted so that a match has the same part in both. As they are if no match is in both."""
    size = max(early.match.max(initial=0), late.match.max(initial=0)) + 1
    before, after = (np.bincount(play.match, play.played.sum(axis=1), size) for play in (early, late))
    if not (shared := before * after > 0).any():
        return early, late
    total = (before + after).clip(min=1)
    return (
        replace(early, weight=(after / total)[early.match]).during(shared[early.match]),
        replace(late, weight=(before / total)[late.match]).during(shared[late.match]),
    )
