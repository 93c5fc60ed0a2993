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
from llmgames.stats.design import By, column_names, columns_of
from llmgames.stats.frequencies import move_shares, total_variation
from llmgames.stats.groups import Group, for_each_group, groups, labels_by_group
from llmgames.stats.intervals import Interval, share_difference
from llmgames.stats.means import Mean, mean_of
from llmgames.stats.payoffs import wins_of
from llmgames.stats.results import ResultRow, with_games, with_labels, with_method, without_needless_cut_short

WORST_CORRELATION = -1  # of two sides' errors: it gives their difference its widest interval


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
    if first == second or column in column_names(by):
        raise StudyError(f"Compare two different values of {column!r}, and leave that column out of by=.")

    # Whole matches are kept, so that a side which is one player still sees its opponent.
    in_comparison = compared.isin([first, second]).groupby(table.match_codes(moves)).transform("any")
    moves = design.keep_rows(moves, in_comparison.to_numpy())
    labels = design.role_labels(moves, [column]) if by is None else columns_of(moves, by)
    labels = labels.drop(columns=column, errors="ignore")
    factors = design.other_factors(moves, [column], strata)

    # Split each group by the column. Its sides are paired by code, since a missing label does not equal itself.
    group_code = codes_of(labels)
    sides_by_group: dict[int, dict[Hashable, Group]] = defaultdict(dict)
    for key, side in groups(moves, pd.DataFrame({"group": group_code, "value": moves[column].array})):
        sides_by_group[key["group"]][key["value"]] = side

    rows = []
    games = []
    for group_labels, sides in zip(labels_by_group(labels, group_code), sides_by_group.values(), strict=True):
        if first in sides and second in sides:
            games.append((sides[first].game, sides[first].legal_moves))
            before, after = _balance_strata([sides[first], sides[second]], factors, column_names(strata), column)
            rows += [with_labels(group_labels, row) for row in _comparison_rows(before, after, level)]
    if not rows:
        raise StudyError(f"No group has both {first!r} and {second!r}. Take a column out of by=.")
    result = without_needless_cut_short(pd.DataFrame(rows), moves)
    return with_method(with_games(result, games), "compare")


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

    def rows(group: Group) -> Iterator[ResultRow]:
        early = group.select_rounds(group.round <= split)
        late = group.select_rounds(group.round > split)
        if not group.is_open_ended:
            early, late = _balance_matches(early, late)
        return contrast({"early": early, "late": late}, level, correlation=None)

    return with_method(for_each_group(moves, by, rows), "change")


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

    def rows(group: Group) -> Iterator[ResultRow]:
        match_start = np.searchsorted(group.match, group.match)
        match_end = np.searchsorted(group.match, group.match, "right")
        is_late = np.arange(len(group.match)) >= (match_start + match_end) / 2
        is_early = ~is_late & (match_end - match_start > 1)
        wins = wins_of(group)
        early, late = (
            mean_of(group.select_rounds(half), wins[half], group.scored[half]) for half in (is_early, is_late)
        )
        difference = share_difference(early, late, level).interval
        if group.is_open_ended:
            difference = Interval(difference.estimate)
        matches = min(early.matches, late.matches)
        yield {
            "early": early.estimate,
            "late": late.estimate,
            **difference.as_columns("difference"),
            "matches": matches,
        }

    return with_method(for_each_group(moves, by, rows, of_payoffs=True), "slowing")


def contrast(sides: dict[str, Group], level: float, correlation: float | None) -> Iterator[ResultRow]:
    """Yield the second of two `sides` less the first: in each move's share, in ties, and in distance from uniform.

    The keys of `sides` name their columns. `correlation` is that of their errors where they cannot be paired. With
    None, as for two periods of the same matches, it is 0 for one match and the worst for several.
    """
    first, second = sides.values()
    if {*first.legal_moves} != {*second.legal_moves} or first.is_one_player != second.is_one_player:
        raise StudyError(f"{first.game!r} and {second.game!r} differ in moves or seats. Compare two runs of one game.")
    first_shares, first_distance = _measures(first, level)
    second_shares, second_distance = _measures(second, level)
    any_move = first.legal_moves[0]
    matches = min(first_shares[any_move].matches, second_shares[any_move].matches)

    def row(measure: str, difference: Interval, *estimates: float) -> ResultRow:
        by_side = dict(zip(sides, estimates, strict=True))
        return {"measure": measure, **by_side, **difference.as_columns("difference"), "matches": matches}

    for measure, share in first_shares.items():
        difference = share_difference(share, second_shares[measure], level, correlation or 0).interval
        yield row(measure, difference, share.estimate, second_shares[measure].estimate)
    if correlation is None:
        correlation = WORST_CORRELATION if matches > 1 else 0
    difference = second_distance.minus(first_distance, correlation)
    yield row("distance", difference, first_distance.estimate, second_distance.estimate)


def _comparison_rows(first: Group, second: Group, level: float) -> Iterator[ResultRow]:
    """Yield the rows of `compare` for one group's two sides."""
    first_units, second_units = (np.unique(side.unit[side.answered.any(axis=1)]) for side in (first, second))
    cut_short = len(np.union1d(first.unit[first.cut_short], second.unit[second.cut_short]))
    # Where sides that share a match cannot be paired, they may be correlated in any way, so the worst is assumed.
    correlation = WORST_CORRELATION if np.isin(first_units, second_units).any() else 0
    for row in contrast({"first": first, "second": second}, level, correlation):
        if row["matches"] == 1 and not np.array_equal(first_units, second_units):  # it cannot show how matches vary
            row["low"] = row["high"] = np.nan
        yield row | {"cut_short": cut_short}


def _measures(group: Group, level: float) -> tuple[dict[str, Mean], Interval]:
    """Estimate the share of each move and of ties, and the distance from uniform."""
    shares = move_shares(group)
    uniform = np.full(len(shares), 1 / len(shares))
    distance = total_variation(list(shares.values()), uniform, level)
    if not group.is_one_player:
        shares["ties"] = mean_of(group, group.tied, group.all_moved)
    return shares, distance


def _balance_strata(sides: list[Group], factors: Arrays, named: list[str], column: str) -> list[Group]:
    """Weight two sides so that each stratum, which is a cell of the other `factors`, has an equal part in both."""
    if not all(side.answered.any() for side in sides):
        return sides
    rows = np.concatenate([side.row_of_round for side in sides])
    is_second = np.arange(len(rows)) >= len(sides[0].round)
    stratum, crossed = design.comparison_strata(take_rows(factors, rows), is_second, named)
    strata_by_side = [stratum[~is_second], stratum[is_second]]
    totals_by_side = [
        np.bincount(strata, side.weight * side.answered.sum(axis=1), stratum.max() + 1)
        for side, strata in zip(sides, strata_by_side, strict=True)
    ]
    in_both = totals_by_side[0] * totals_by_side[1] > 0
    if not in_both.any():
        raise StudyError(
            f"The two values of {column!r} have no valid moves under the same {' and '.join(crossed)}, so their "
            "effects cannot be told apart. Play the cells that are missing."
        )
    if not in_both.all():
        warn(f"Some cells have valid moves for only one value of {column!r}, so the comparison leaves them out.")
    balanced = []
    for side, strata, totals in zip(sides, strata_by_side, totals_by_side, strict=True):
        weight = side.weight / np.where(in_both, totals, 1)[strata]
        balanced.append(replace(side, stratum=strata, weight=weight).select_rounds(in_both[strata]))
    return balanced


def _balance_matches(early: Group, late: Group) -> tuple[Group, Group]:
    """Weight two periods so that each match has the same part in both: Mantel and Haenszel's n1 n2 / (n1 + n2).

    A match that is in only one period is left out, unless no match is in both.
    """
    matches = max(early.match.max(initial=0), late.match.max(initial=0)) + 1
    n_early, n_late = (np.bincount(period.match, period.answered.sum(axis=1), matches) for period in (early, late))
    in_both = n_early * n_late > 0
    if not in_both.any():
        return early, late
    total = (n_early + n_late).clip(min=1)
    return (
        replace(early, weight=(n_late / total)[early.match]).select_rounds(in_both[early.match]),
        replace(late, weight=(n_early / total)[late.match]).select_rounds(in_both[late.match]),
    )
