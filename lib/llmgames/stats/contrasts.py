"""Differences: between two conditions, and between early and late rounds."""

from collections import defaultdict
from collections.abc import Hashable, Iterator
from dataclasses import replace

import numpy as np
import pandas as pd

from llmgames import table
from llmgames.codes import Columns, codes_of, joint, taken
from llmgames.errors import StudyError, unknown, warn, whole_number
from llmgames.stats import design
from llmgames.stats.design import By, columns_of, names
from llmgames.stats.frequencies import distance, move_shares
from llmgames.stats.groups import Play, Row, groups, labelled, of_games, records, tabulate
from llmgames.stats.results import tied, won
from llmgames.stats.uncertainty import Interval, Mean, mean

__all__ = ["change", "compare", "slowing"]


def compare(
    moves: pd.DataFrame, column: str, first: Hashable, second: Hashable, by: By | None = None, *, level: float = 0.95
) -> pd.DataFrame:
    """Compare the rows whose `column` is `first` with those where it is `second`, within each group of `by`, if any.

    A row per `measure` (each move's share, "ties", and "distance" from uniform): `first`, `second`, their `difference`
    (second minus first) with `low` and `high`, and `matches` on the side with fewer. A group with one side is left out.
    Both sides get the same mix of the design's other factors. A side of one match cannot show how matches vary, and
    gives no interval.
    """
    moves = table.checked(moves)
    compared = columns_of(moves, [column])[column]
    for value in (first, second):
        if not (compared == value).any():
            raise unknown(f"value of {column}", value, map(repr, compared.drop_duplicates().head(20).tolist()))
    if first == second or column in names(by):
        raise StudyError(f"Compare two different values of {column!r}, and leave that column out of by=.")
    # Whole matches are kept, so that a side which is one player still sees its opponent.
    moves = moves[compared.isin([first, second]).groupby(table.match_codes(moves)).transform("any").to_numpy()]
    labels = design.roles_of(moves, [column]) if by is None else columns_of(moves, by)
    labels = labels.drop(columns=column, errors="ignore")
    others, group = design.other_factors(moves, [column]), codes_of(labels)
    # Sides are paired by code, since a label that is missing does not equal itself.
    sides: dict[int, dict[Hashable, Play]] = defaultdict(dict)
    for part, play in groups(moves, pd.DataFrame({"group": group, "value": moves[column].array})):
        sides[part["group"]][part["value"]] = play
    rows, games = [], []
    for label, side in zip(records(labels, group), sides.values(), strict=True):
        if first in side and second in side:
            games.append((side[first].game, side[first].legal))
            one, other = _within_factors(side[first], side[second], others, column)
            units, other_units = (np.unique(play.unit[play.played.any(axis=1)]) for play in (one, other))
            # Sides that share a match or a draw may be correlated in any way, so the worst is assumed.
            correlation = -1 if np.isin(units, other_units).any() else 0
            for row in contrast({"first": one, "second": other}, level, correlation=correlation):
                untold = row["matches"] == 1 and not np.array_equal(units, other_units)
                rows.append(labelled(label, row | ({"low": np.nan, "high": np.nan} if untold else {})))
    if not rows:
        raise StudyError(f"No group has both {first!r} and {second!r}. Take a column out of by=.")
    return of_games(pd.DataFrame(rows), games)


def change(moves: pd.DataFrame, split: int = 100, by: By | None = None, *, level: float = 0.95) -> pd.DataFrame:
    """Rounds up to and including `split` against the rounds after it.

    A row per group and `measure` (each move's share, "ties", and "distance" from uniform): `early`, `late`, their
    `difference` (late minus early) with `low` and `high`, and `matches`. A side with no rounds gives missing values.
    A match weighs the same on both sides, so one that ended by `split` is left out.
    """
    split = whole_number("split", split)

    def rows(play: Play) -> Iterator[Row]:
        early, late = play.during(play.round <= split), play.during(play.round > split)
        early, late = _same_mix([early, late], [early.match, late.match]) or (early, late)
        return contrast({"early": early, "late": late}, level, correlation=None)

    return tabulate(moves, by, rows)


def slowing(moves: pd.DataFrame, by: By | None = None, *, level: float = 0.95) -> pd.DataFrame:
    """Do wins slow? Gaps between milestones vary by chance, so this compares the halves of each match.

    A row per group: a player's wins a round in the `early` and `late` halves, their `difference` (late minus early)
    with `low` and `high`, and `matches`. Wins slow if `high` is below zero.
    """

    def rows(play: Play) -> Iterator[Row]:
        start, end = np.searchsorted(play.match, play.match), np.searchsorted(play.match, play.match, "right")
        is_late = np.arange(len(start)) >= (start + end) / 2
        wins, scored = won(play), play.own & ~np.isnan(play.payoffs)
        halves = (~is_late & (end - start > 1), is_late)
        early, late = (mean(play.during(half), wins[half], scored[half]) for half in halves)
        difference = late.as_share(level).minus(early.as_share(level), _reversal(early, late)).named("difference")
        yield {"early": early.value, "late": late.value} | difference | {"matches": min(early.matches, late.matches)}

    return tabulate(moves, by, rows, of_payoffs=True)


def contrast(sides: dict[str, Play], level: float, *, correlation: float | None) -> Iterator[Row]:
    """The second side less the first. For two periods of the same matches, a `correlation` of None is measured."""
    one, other = sides.values()
    if {*one.legal} != {*other.legal} or one.alone != other.alone:
        raise StudyError(f"{one.game!r} and {other.game!r} differ in moves or seats. Compare two runs of one game.")
    (before, earlier), (after, later) = (_measures(play, level) for play in (one, other))
    correlations = {
        name: _reversal(earlier[name], later[name]) if correlation is None else correlation for name in earlier
    }
    matches = min(each[one.legal[0]].matches for each in (earlier, later))
    for measure in before:
        values = dict(zip(sides, (before[measure].value, after[measure].value), strict=True))
        difference = after[measure].minus(before[measure], correlations.get(measure, min(correlations.values())))
        yield {"measure": measure} | values | difference.named("difference") | {"matches": matches}


def _measures(play: Play, level: float) -> tuple[dict[str, Interval], dict[str, Mean]]:
    each = move_shares(play)
    uneven = distance(list(each.values()), level, np.full(len(each), 1 / len(each)))
    each |= {} if play.alone else {"ties": mean(play, tied(play), play.complete)}
    return {measure: share.as_share(level) for measure, share in each.items()} | {"distance": uneven}, each


def _reversal(early: Mean, late: Mean) -> float:
    """The correlation of two periods over matches, if that is negative. A positive one is not relied on."""
    if early.errors is None or late.errors is None or early.matches == 1:
        return 0
    if early.matches != late.matches:
        return -1
    return min(early.errors @ late.errors / max(np.linalg.norm(early.errors) * np.linalg.norm(late.errors), 1e-300), 0)


def _within_factors(one: Play, other: Play, factors: Columns, column: str) -> list[Play]:
    rows = np.concatenate([play.codes(np.arange(len(play.table))) for play in (one, other)])
    levels, second = taken(factors, rows), np.arange(len(rows)) >= len(one.round)
    crossed = design.crossed(levels, second)
    cell = joint(np.zeros_like(rows), *(levels[name] for name in crossed))
    if not cell.any() or not (one.played.any() and other.played.any()):
        return [one, other]
    cells = [cell[~second], cell[second]]
    plays = [
        replace(play, stratum=play.stratum * len(cell) + own) for play, own in zip((one, other), cells, strict=True)
    ]
    if not (mixed := _same_mix(plays, cells)):
        raise StudyError(
            f"The two values of {column!r} have no valid moves under the same {' and '.join(crossed)}, so their "
            "effects cannot be told apart. Play the cells that are missing."
        )
    if sum(len(play.round) for play in mixed) < len(cell):
        warn(f"Some cells have valid moves for only one value of {column!r}, so the comparison leaves them out.")
    return mixed


def _same_mix(plays: list[Play], cells: list[np.ndarray]) -> list[Play]:
    """The two sides, weighted so that a cell has the same part in both, as by Mantel and Haenszel. [] if none can."""
    size = max(cell.max(initial=0) for cell in cells) + 1
    first, second = (
        np.bincount(cell, play.drawn.sum(axis=1), size) * (np.bincount(cell, play.played.sum(axis=1), size) > 0)
        for play, cell in zip(plays, cells, strict=True)
    )
    if not (shared := first * second > 0).any():
        return []
    weights = [shared * facing / (first + second).clip(min=1) for facing in (second, first)]
    return [
        replace(play, weight=(weight / weight.max())[cell]).during(shared[cell])
        for play, cell, weight in zip(plays, cells, weights, strict=True)
    ]
