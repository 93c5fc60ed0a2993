"""Differences: between two conditions, and between early and late rounds."""

from collections.abc import Hashable, Iterator

import numpy as np
import pandas as pd

from llmgames import table
from llmgames.errors import StudyError, unknown, whole_number
from llmgames.stats.frequencies import distance, move_shares
from llmgames.stats.groups import By, Play, Row, groups, labelled, names, of_games, require_columns, tabulate
from llmgames.stats.results import tied, won
from llmgames.stats.uncertainty import Interval, mean


def compare(
    moves: pd.DataFrame, column: str, first: Hashable, second: Hashable, by: By = (), *, level: float = 0.95
) -> pd.DataFrame:
    """Compare the rows whose `column` is `first` with those where it is `second`, within each group of `by`, if any.

    A row per `measure` (each move's share, "ties", and "distance" from uniform): `first`, `second`, their `difference`
    (second minus first) with `low` and `high`, and `matches` on the side with fewer. A group with one side is left out.
    """
    moves = require_columns(moves, [column])
    for value in (first, second):
        if not (moves[column] == value).any():
            raise unknown(f"value of {column}", value, map(repr, moves[column].drop_duplicates().head(20).tolist()))
    if first == second or column in names(by):
        raise StudyError(f"Compare two different values of {column!r}, and leave that column out of by=.")
    # Whole matches are kept, so that a side which is one player still sees its opponent.
    wanted = moves[column].isin([first, second]).groupby([moves[name].to_numpy() for name in table.MATCH], dropna=False)
    sides: dict[tuple, dict[Hashable, Play]] = {}
    for label, play in groups(moves[wanted.transform("any").to_numpy()], [*names(by), column]):
        value = label.pop(column)
        sides.setdefault(tuple(label.items()), {})[value] = play
    rows, games = [], {}
    for key, side in sides.items():
        if first in side and second in side:
            games[side[first].game] = list(side[first].legal)
            apart = not np.isin(side[first].match, side[second].match).any()
            contrast = _contrast({"first": side[first], "second": side[second]}, level, independent=apart)
            rows += [labelled(dict(key), row) for row in contrast]
    if not rows:
        raise StudyError(f"No group has both {first!r} and {second!r}. Take a column out of by=.")
    return of_games(pd.DataFrame(rows), games)


def change(moves: pd.DataFrame, split: int = 100, by: By = "condition", *, level: float = 0.95) -> pd.DataFrame:
    """Rounds up to and including `split` against the rounds after it.

    A row per group and `measure` (each move's share, "ties", and "distance" from uniform): `early`, `late`, their
    `difference` (late minus early) with `low` and `high`, and `matches`. A side with no rounds gives missing values.
    """
    split = whole_number("split", split)

    def rows(play: Play) -> Iterator[Row]:
        return _contrast({"early": play.during(play.round <= split), "late": play.during(play.round > split)}, level)

    return tabulate(moves, by, rows)


def slowing(moves: pd.DataFrame, by: By = "condition", *, level: float = 0.95) -> pd.DataFrame:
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
        difference = late.as_share(level).minus(early.as_share(level)).named("difference")
        yield {"early": early.value, "late": late.value} | difference | {"matches": min(early.matches, late.matches)}

    return tabulate(moves, by, rows)


def _contrast(sides: dict[str, Play], level: float, *, independent: bool = True) -> Iterator[Row]:
    one, other = sides.values()
    if {*one.legal} != {*other.legal} or one.alone != other.alone:
        raise StudyError(f"{one.game!r} and {other.game!r} differ in moves or seats. Compare two runs of one game.")
    before, after = (_measures(play, level) for play in (one, other))
    matches = min(len(np.unique(play.match[play.played.any(axis=1)])) for play in (one, other))
    for measure in before:
        values = dict(zip(sides, (before[measure].value, after[measure].value), strict=True))
        difference = after[measure].minus(before[measure], independent=independent)
        yield {"measure": measure} | values | difference.named("difference") | {"matches": matches}


def _measures(play: Play, level: float) -> dict[str, Interval]:
    each = move_shares(play)
    ties = {} if play.alone else {"ties": mean(play, tied(play), play.complete).as_share(level)}
    uneven = {"distance": distance(list(each.values()), level, np.full(len(each), 1 / len(each)))}
    return {move: share.as_share(level) for move, share in each.items()} | ties | uneven
