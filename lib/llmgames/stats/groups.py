"""The moves table as arrays, one group at a time. Most refusals of a table's shape are here."""

from collections.abc import Callable, Iterable, Iterator
from dataclasses import dataclass, fields, replace
from functools import cache, cached_property, reduce
from typing import Any

import numpy as np
import pandas as pd

from llmgames.errors import StudyError
from llmgames.games import GAMES, Game
from llmgames.moves import table
from llmgames.moves.codes import codes_of, first_rows, joint_codes, rows_by_code, sorted_levels
from llmgames.stats import design
from llmgames.stats.design import By

ResultRow = dict[str, Any]
MISSING = -1


@dataclass(frozen=True)
class Group:
    """The rounds in which a group has a seat, in order of play. Grids have a row a round and a column a seat.

    They hold every seat that the table has, so that a group of one seat still sees its opponent.
    """

    table: pd.DataFrame  # all of it, checked
    rules: list[table.Rules]  # of every game that the group plays
    legal: tuple[str, ...]
    match: np.ndarray  # a code that is unique in the whole table
    unit: np.ndarray  # the same, but one for all the matches that share a draw
    stratum: np.ndarray  # a code for what the design fixed, so that matches are measured against their like
    weight: np.ndarray
    cut: np.ndarray  # did a void cut this match short?
    round: np.ndarray
    source: np.ndarray  # grid of positions in the table, or MISSING
    moves: np.ndarray  # grid of positions in `legal`, or MISSING
    payoffs: np.ndarray  # grid, or of the amounts that stand in their place
    void: np.ndarray  # grid
    person: np.ndarray  # grid of codes for a file's people, if they played several matches, or NOBODY
    own: np.ndarray  # grid: does this seat belong to the group, in a round that is no copy?
    drawn: np.ndarray  # grid: and is its draw no copy? One draw can meet two opponents

    def during(self, rounds: np.ndarray) -> "Group":
        given = {field.name: getattr(self, field.name) for field in fields(self)}
        arrays: ResultRow = {name: value[rounds] for name, value in given.items() if isinstance(value, np.ndarray)}
        return replace(self, **arrays)

    @cached_property
    def first_rows(self) -> np.ndarray:
        """For each round, the position in the table of the group's first seat."""
        seat = np.where(self.own.any(axis=1), self.own.argmax(axis=1), (self.source != MISSING).argmax(axis=1))
        return self.source[np.arange(len(seat)), seat]

    @cached_property
    def open_ended(self) -> bool:
        """Whether play decided the length of these matches."""
        if not any(rules.is_function for rules in self.rules):
            return False
        needed = [*table.ROUND, "void", "legal_answers", table.MATCH_ENDING]
        return design.open_ended(self.table.filter(needed).iloc[self.first_rows])

    @property
    def game(self) -> str:
        return " and ".join(dict.fromkeys(str(rules.game) for rules in self.rules))

    @property
    def alone(self) -> bool:
        return all(rules.game_type == table.ONE_PLAYER for rules in self.rules)

    @cached_property
    def played(self) -> np.ndarray:
        """Grid: the group's valid moves."""
        return self.drawn & (self.moves != MISSING)

    @cached_property
    def complete(self) -> np.ndarray:
        """The group's rounds in which every seat's move is known."""
        return (self.moves != MISSING).all(axis=1) & self.own.any(axis=1)

    @cached_property
    def tied(self) -> np.ndarray:
        return self.complete & (self.moves == self.moves[:, :1]).all(axis=1)

    @cached_property
    def has_opponent(self) -> bool:
        return bool(((self.source != MISSING).sum(axis=1) > 1).any())

    @cached_property
    def valid(self) -> np.ndarray:
        """The rounds that were not void. With one seat in the table, only its payoff can tell."""
        moved = self.moves != MISSING
        return moved.all(axis=1) | (moved & (self.alone | ~np.isnan(self.payoffs))).any(axis=1)

    @cached_property
    def run_start(self) -> np.ndarray:
        """For each round, where its unbroken run of rounds begins."""
        breaks = np.r_[True, (np.diff(self.match) != 0) | (np.diff(self.round) != 1)]
        return np.maximum.accumulate(np.where(breaks, np.arange(len(breaks)), 0))

    @cached_property
    def previous(self) -> np.ndarray:
        """The last round that the players saw, or MISSING. Histories skip void rounds, but not rounds filtered out."""
        latest = np.maximum.accumulate(np.where(self.valid, np.arange(len(self.valid)), MISSING))
        before = np.r_[MISSING, latest[:-1]]
        return np.where(before >= self.run_start, before, MISSING)

    @cached_property
    def last_moves(self) -> np.ndarray:
        return np.where(self.previous[:, None] == MISSING, MISSING, self.moves[self.previous])

    @cached_property
    def pool(self) -> np.ndarray:
        """A code from 0 for each match. A lone round has no shares of its own, so one-shot games alike share one."""
        _, match, lengths = np.unique(self.match, return_inverse=True, return_counts=True)
        if (lone := lengths[match] == 1).any():
            seats = codes_of(self.table.iloc[self.source[lone].ravel()], "condition", "prompt", "player_id")
            match[lone] = len(lengths) + joint_codes(*seats.reshape(lone.sum(), -1).T)
        return np.unique(match, return_inverse=True)[1]

    def require_payoffs(self) -> None:
        if self.alone:
            raise StudyError(
                f"This statistic needs an opponent, and {self.game!r} is a game of one player. "
                "shares, uniformity, randomness, dependence and effects take such a game."
            )

    def require_opponent(self) -> None:
        self.require_payoffs()
        if not self.has_opponent:
            raise StudyError(
                "This statistic needs the opponent's moves, and the table has one seat. "
                "Pass the whole table: by=['condition', 'seat'] keeps the seats apart."
            )

    def require_choice(self) -> None:
        if len(self.legal) < 2:
            raise StudyError(
                f"Chance needs at least two choices, and the table knows only of {', '.join(self.legal) or 'none'}. "
                "Give them all, as in pd.Categorical(flips, ['H', 'T'])."
            )

    def require_moves_of(self, game: Game) -> None:
        if self.legal != game.moves:
            raise StudyError(
                f"This statistic is for games with the moves {', '.join(game.moves)}, and {self.game!r} is not one. "
                "Filter the table by its game column."
            )


def groups(
    moves: pd.DataFrame, labels: pd.DataFrame, *, any_seats: bool = False, values: np.ndarray | None = None
) -> Iterator[tuple[ResultRow, Group]]:
    """Each group's labels and play, in order of appearance. `labels` has a row for each of the checked `moves`.

    A statistic of payoffs or other amounts gives them as `values`, and then takes games that have no moves.
    """
    match, group = table.match_codes(moves), codes_of(labels)
    number, seat = counted_from(moves, "round", 0), counted_from(moves, "seat", 1) - 1
    round_of, source = _seating(match, number, seat, any_seats)
    (kind, kinds), void = table.codes_and_rules(moves), table.void_rows(moves)
    if values is None and not all(rules.has_moves for rules in kinds):
        raise table.no_moves_error(moves)
    move_codes, move_names = pd.factorize(moves["move"])
    payoffs = moves["payoff"].to_numpy(dtype=float, na_value=np.nan) if values is None else values
    draw, person, lineup = table.draw_codes(moves), design.people(moves, match), design.lineups(moves, match)
    unit, (cut, weight) = table.merge_linked_matches(match, draw), design.censoring(moves, match)
    own = drawn = np.ones(len(moves), bool)
    if draw is not None:
        met = joint_codes(*np.where(source == MISSING, 0, draw[source] + 1).T)[round_of]
        own = table.is_first_copy(match, group, draw, met, pd.factorize(payoffs)[0] + 1)
        drawn = table.is_first_copy(match, group, draw)
    # Thousands of groups may share one answer.
    legal_in = cache(lambda seen: _legal([kinds[code] for code in seen]))
    recoded = cache(lambda legal: np.r_[pd.Index(legal, object).get_indexer(move_names.astype(object)), MISSING])
    for code, (label, rows) in enumerate(split(labels, group)):
        if draw is not None:  # a match that is all copies goes, and one that began as another keeps its history
            rows = rows[np.isin(match[rows], match[rows[own[rows]]])]
        used, position = sorted_levels(round_of[rows])
        grid, counted = source[used], own[rows]
        grid[position[counted], seat[rows[counted]]] = rows[counted]
        grid = grid[:, : max(2, np.flatnonzero((grid != MISSING).any(axis=0))[-1] + 1)]
        absent, some_row = grid == MISSING, reduce(np.maximum, grid.T)  # far quicker than max(axis=1)
        seen = tuple(np.unique(kind[grid[~absent]])) if len(kinds) > 1 else (0,)
        legal, written = legal_in(seen), np.where(absent, MISSING, move_codes[grid])
        played = recoded(legal)[written]
        if legal and len(strays := written[(played == MISSING) & (written != MISSING)]):
            stray = move_names.tolist()[strays[0]]
            raise StudyError(f"{stray!r} is not one of {', '.join(legal)}. lg.read_moves translates other labels.")
        inside = ~absent & (group[grid] == code)
        yield label, Group(
            table=moves,
            rules=[kinds[at] for at in seen],
            legal=legal,
            match=match[some_row],
            unit=unit[some_row],
            stratum=lineup[some_row],
            weight=weight[some_row],
            cut=cut[some_row],
            round=number[some_row],
            source=grid,
            moves=played,
            payoffs=np.where(absent, np.nan, payoffs[grid]),
            void=~absent & void[grid],
            person=np.broadcast_to(design.NOBODY, grid.shape) if person is None else person[grid],
            own=inside & own[grid],
            drawn=inside & drawn[grid],
        )  # fmt: skip


def as_one_group(moves: pd.DataFrame, *, any_seats: bool = False, values: np.ndarray | None = None) -> Group:
    [(_, play)] = groups(moves, design.columns_of(moves, []), any_seats=any_seats, values=values)
    return play


def _seating(match: np.ndarray, number: np.ndarray, seat: np.ndarray, any_seats: bool) -> tuple[np.ndarray, np.ndarray]:
    """Each row's round, in order of play, and the grid that holds the row of each round and seat."""
    seats = seat.max() + 1
    if seats > 2 and not any_seats:
        raise StudyError(
            "This statistic is for two players, and the table has a third seat. "
            "Leave those matches out, or use shares, uniformity, randomness, ties, scores, average or effects."
        )
    rounds, round_of = sorted_levels(match * (number.max() + 1) + number)
    if seats > 100 and len(rounds) * (seats - 1) > 100 * len(seat):
        raise StudyError(f"The table has a seat {seats:,}. Count each match's seats from 1, and name people in player.")
    source = np.full((len(rounds), max(2, seats)), MISSING)
    source[round_of, seat] = np.arange(len(seat))
    return round_of, source


def tabulate(
    moves: pd.DataFrame,
    by: By | None,
    rows: Callable[[Group], Iterable[ResultRow]],
    *,
    any_seats: bool = False,
    of_payoffs: bool = False,
) -> pd.DataFrame:
    """The rows of every group, each under its group's labels."""
    moves, found, games = table.validate(moves), [], []
    values = table.scored_payoffs(moves) if of_payoffs else None
    for label, play in groups(moves, design.group_labels(moves, by), any_seats=any_seats, values=values):
        found += [labelled(label, row) for row in rows(play)]
        games.append((play.game, play.legal))
    return of_games(framed(found), games)


def records(labels: pd.DataFrame, group: np.ndarray) -> list[ResultRow]:
    """The labels of each group, where `group` holds their codes."""
    first = first_rows(group)
    cells = {str(name): labels[name].array.take(first).tolist() for name in labels}
    return [{name: values[at] for name, values in cells.items()} for at in range(len(first))]


def split(labels: pd.DataFrame, group: np.ndarray) -> Iterator[tuple[ResultRow, np.ndarray]]:
    """The labels of each group, and its rows."""
    return zip(records(labels, group), rows_by_code(group), strict=True)


def framed(rows: list[ResultRow]) -> pd.DataFrame:
    """A result's rows as a table. Only some groups may have a `seat`, which must not turn seat 1 into 1.0."""
    result = pd.DataFrame(rows)
    return result.astype({"seat": "Int64"}) if "seat" in result and result["seat"].isna().any() else result


def with_seat(by: By | None) -> list[str]:
    return design.names([*design.names("condition" if by is None else by), "seat"])


def of_games(result: pd.DataFrame, games: list[tuple[str, tuple[str, ...]]]) -> pd.DataFrame:
    """Note whose moves a result names, so that a plot does not take another game's S for Scissors."""
    result.attrs["games"] = [[name, list(legal)] for name, legal in dict.fromkeys(games)]
    return result


def labelled(label: ResultRow, row: ResultRow) -> ResultRow:
    if clash := label.keys() & row.keys():
        raise StudyError(f"The result has its own column {min(clash)!r}. Leave it out of by=, or rename it.")
    return label | row


def _legal(rules: list[table.Rules]) -> tuple[str, ...]:
    """The moves of a group's games. The paper's moves always come in the paper's order."""
    offered = [each.moves for each in rules] if all(each.has_moves for each in rules) else [()]
    if len({frozenset(legal) for legal in offered}) > 1:
        names = sorted({str(each.game) for each in rules})
        raise StudyError(
            f"One group mixes {'the games' if names[1:] else 'forms of'} {' and '.join(names)}, whose moves "
            "differ. Add 'game' or 'condition' to by=, or filter the table."
        )
    return next((game.moves for game in GAMES.values() if {*game.moves} == {*offered[0]}), offered[0])


def counted_from(moves: pd.DataFrame, column: str, least: int) -> np.ndarray:
    values = pd.to_numeric(moves[column], errors="coerce").to_numpy(dtype=float, na_value=np.nan)
    if not ((values >= least) & (values == np.floor(values))).all():
        raise StudyError(f"Every {column} must be a whole number, counted from 1. lg.read_moves builds such a table.")
    return values.astype(np.int64)
