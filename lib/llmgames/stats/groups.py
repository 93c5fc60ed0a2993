"""The moves table as arrays, one group at a time. Most refusals of a table's shape are here.

A *group* is the rows that one row of a result describes, such as a condition. A *grid* is an array with a row for each
round and a column for each seat. A *copy* is a row whose draw another row holds too, as when a run of 40 matches is
joined to the same run extended to 50.
"""

from collections.abc import Callable, Iterable, Iterator
from dataclasses import dataclass, fields, replace
from functools import cache, cached_property, reduce

import numpy as np
import pandas as pd

from llmgames.errors import StudyError
from llmgames.games import GAMES, Game
from llmgames.moves import table
from llmgames.moves.codes import codes_of, first_rows, joint_codes, rows_by_code, sorted_levels
from llmgames.stats import design
from llmgames.stats.design import By, Codes, Mask
from llmgames.stats.results import ResultRow, result_table, with_games, with_labels

Grid = np.ndarray
MISSING = -1  # in place of a position. As an index it takes the last entry, so what it picks must be masked


@dataclass(frozen=True)
class Group:
    """The rounds in which a group has a seat, in order of play.

    Its grids hold every seat that the table has, so that a group of one seat still sees its opponent.
    """

    table: pd.DataFrame  # all of it, and not only this group's rows
    rules: list[table.Rules]  # of every game that the group plays
    legal_moves: tuple[str, ...]

    # These have an entry for each round.
    round: np.ndarray  # its number
    match: Codes  # unique in the whole table
    unit: Codes  # the independent unit: its match, or one code for all the matches that share a draw
    stratum: Codes  # what the design fixed, so that matches are measured against their like
    weight: np.ndarray
    cut_short: Mask  # did a void cut its match short?

    table_rows: Grid  # the seat's position in `table`, or MISSING
    moves: Grid  # a position in `legal_moves`, or MISSING
    payoffs: Grid  # or the amounts that a statistic put in their place
    void: Grid
    person: Grid  # a code for each of a file's people, if they played several matches, or NOBODY
    in_group: Grid  # does this seat belong to the group, in a round that is no copy?
    asked: Grid  # and is its own draw no copy? One draw can meet two opponents, in two rounds that both count

    def select_rounds(self, rounds: Mask) -> "Group":
        """Give the same group with only these rounds."""
        values = {field.name: getattr(self, field.name) for field in fields(self)}
        arrays: dict = {name: value[rounds] for name, value in values.items() if isinstance(value, np.ndarray)}
        return replace(self, **arrays)

    @property
    def game(self) -> str:
        """The name of the group's game, or the names of its games."""
        return " and ".join(dict.fromkeys(str(rules.game) for rules in self.rules))

    @property
    def is_one_player(self) -> bool:
        return all(rules.game_type == table.ONE_PLAYER for rules in self.rules)

    @cached_property
    def has_opponent(self) -> bool:
        """Whether the table holds a second seat in some round."""
        return bool(((self.table_rows != MISSING).sum(axis=1) > 1).any())

    @cached_property
    def is_open_ended(self) -> bool:
        """Whether play decided the length of these matches."""
        if not any(rules.is_function for rules in self.rules):
            return False
        needed = [*table.ROUND, "void", "legal_answers", table.MATCH_ENDING]
        return design.is_open_ended(self.table.filter(needed).iloc[self.row_of_round])

    @cached_property
    def answered(self) -> Grid:
        """Where the group gave a legal move. These are the answers that a share counts."""
        return self.asked & (self.moves != MISSING)

    @cached_property
    def scored(self) -> Grid:
        """Where the group has a payoff. These are the answers that a mean counts."""
        return self.in_group & ~np.isnan(self.payoffs)

    @cached_property
    def all_moved(self) -> Mask:
        """The group's rounds in which every seat's move is known."""
        return (self.moves != MISSING).all(axis=1) & self.in_group.any(axis=1)

    @cached_property
    def tied(self) -> Mask:
        """The group's rounds in which every seat played the same move."""
        return self.all_moved & (self.moves == self.moves[:, :1]).all(axis=1)

    @cached_property
    def not_void(self) -> Mask:
        """The rounds that were not void. With one seat in the table, only its payoff can tell."""
        moved = self.moves != MISSING
        return moved.all(axis=1) | (moved & (self.is_one_player | ~np.isnan(self.payoffs))).any(axis=1)

    @cached_property
    def row_of_round(self) -> np.ndarray:
        """For each round, the position in the table of the group's first seat, or else of any seat."""
        any_seat = (self.table_rows != MISSING).argmax(axis=1)
        seat = np.where(self.in_group.any(axis=1), self.in_group.argmax(axis=1), any_seat)
        return self.table_rows[np.arange(len(seat)), seat]

    @cached_property
    def run_start(self) -> np.ndarray:
        """For each round, the position at which its unbroken run of rounds begins."""
        starts_run = np.r_[True, (np.diff(self.match) != 0) | (np.diff(self.round) != 1)]
        return np.maximum.accumulate(np.where(starts_run, np.arange(len(starts_run)), 0))

    @cached_property
    def previous_round(self) -> np.ndarray:
        """For each round, the position of the last one that the players saw, or MISSING.

        Histories skip void rounds, but not rounds that were filtered out.
        """
        latest = np.maximum.accumulate(np.where(self.not_void, np.arange(len(self.round)), MISSING))
        previous = np.r_[MISSING, latest[:-1]]
        return np.where(previous >= self.run_start, previous, MISSING)

    @cached_property
    def last_moves(self) -> Grid:
        """The moves of the `previous_round`, or MISSING."""
        return np.where(self.previous_round[:, None] == MISSING, MISSING, self.moves[self.previous_round])

    @cached_property
    def pooled_match(self) -> Codes:
        """For each round, a code from 0 for the rounds from which its seats' own shares are estimated.

        Those are its match. A lone round has no shares of its own, so one-shot games that are alike count as one match.
        """
        _, match, lengths = np.unique(self.match, return_inverse=True, return_counts=True)
        one_shot = lengths[match] == 1
        if one_shot.any():
            seats = codes_of(self.table.iloc[self.table_rows[one_shot].ravel()], "condition", "prompt", "player_id")
            match[one_shot] = len(lengths) + joint_codes(*seats.reshape(one_shot.sum(), -1).T)
        return np.unique(match, return_inverse=True)[1]

    def require_several_players(self) -> None:
        if self.is_one_player:
            raise StudyError(
                f"This statistic needs an opponent, and {self.game!r} is a game of one player. "
                "shares, uniformity, randomness, dependence and effects take such a game."
            )

    def require_opponent(self) -> None:
        self.require_several_players()
        if not self.has_opponent:
            raise StudyError(
                "This statistic needs the opponent's moves, and the table has one seat. "
                "Pass the whole table: by=['condition', 'seat'] keeps the seats apart."
            )

    def require_two_choices(self) -> None:
        if len(self.legal_moves) < 2:
            raise StudyError(
                "Chance needs at least two choices, and the table knows only of "
                f"{', '.join(self.legal_moves) or 'none'}. Give them all, as in pd.Categorical(flips, ['H', 'T'])."
            )

    def require_moves_of(self, game: Game) -> None:
        if self.legal_moves != game.moves:
            raise StudyError(
                f"This statistic is for games with the moves {', '.join(game.moves)}, and {self.game!r} is not one. "
                "Filter the table by its game column."
            )


def for_each_group(
    moves: pd.DataFrame,
    by: By | None,
    statistic: Callable[[Group], Iterable[ResultRow]],
    *,
    any_seats: bool = False,
    of_payoffs: bool = False,
) -> pd.DataFrame:
    """Check a moves table, apply a `statistic` to each of its groups, and gather the rows under the groups' labels."""
    moves = table.validate(moves)
    payoffs = table.scored_payoffs(moves) if of_payoffs else None
    rows = []
    games = []
    for labels, group in groups(moves, design.group_labels(moves, by), any_seats=any_seats, values=payoffs):
        rows += [with_labels(labels, row) for row in statistic(group)]
        games.append((group.game, group.legal_moves))
    return with_games(result_table(rows), games)


def groups(
    moves: pd.DataFrame, labels: pd.DataFrame, *, any_seats: bool = False, values: np.ndarray | None = None
) -> Iterator[tuple[ResultRow, Group]]:
    """Yield each group of a validated table with its labels, in order of appearance. `labels` has a row for each row.

    A third seat is refused unless the statistic takes `any_seats`. A statistic of payoffs or other amounts gives them
    as `values`, and then takes games that have no moves.
    """
    # Read the table once, into arrays with an entry for each row.
    match = table.match_codes(moves)
    group_code = codes_of(labels)
    round_number = whole_numbers(moves, "round", least=0)
    seat = whole_numbers(moves, "seat", least=1) - 1
    round_code, all_rounds = _lay_out_rounds(match, round_number, seat, any_seats)
    rules_code, all_rules = table.codes_and_rules(moves)
    void = table.void_rows(moves)
    if values is None:
        if not all(rules.has_moves for rules in all_rules):
            raise table.no_moves_error(moves)
        values = moves["payoff"].to_numpy(float, na_value=np.nan)
    read_moves = _move_reader(moves["move"], all_rules)
    draw = table.draw_codes(moves)
    person = design.person_codes(moves, match)
    lineup = design.lineup_codes(moves, match)
    unit = table.merge_linked_matches(match, draw)
    cut_short, weight = design.censoring(moves, match)

    # Within a group, each draw counts once, and so does each meeting of draws in a round.
    is_new_round = is_new_draw = np.ones(len(moves), bool)
    if draw is not None:
        draws_by_round = np.where(all_rounds == MISSING, 0, draw[all_rounds] + 1)
        meeting = joint_codes(*draws_by_round.T)[round_code]
        is_new_round = table.is_first_copy(match, group_code, draw, meeting, pd.factorize(values)[0] + 1)
        is_new_draw = table.is_first_copy(match, group_code, draw)

    for code, (group_labels, rows) in enumerate(split_rows(labels, group_code)):
        if draw is not None:  # a match that is all copies goes, and one that began as another keeps its history
            rows = rows[np.isin(match[rows], match[rows[is_new_round[rows]]])]
        grid = _grid_of_rows(all_rounds, rows, round_code[rows], seat[rows], is_new_round[rows])
        present = grid != MISSING
        some_row = reduce(np.maximum, grid.T)  # of each round. This is far quicker than max(axis=1)
        rules_played = tuple(np.unique(rules_code[grid[present]])) if len(all_rules) > 1 else (0,)
        legal_moves, move_grid = read_moves(grid, rules_played)
        belongs = present & (group_code[grid] == code)
        yield group_labels, Group(
            table=moves,
            rules=[all_rules[index] for index in rules_played],
            legal_moves=legal_moves,
            round=round_number[some_row],
            match=match[some_row],
            unit=unit[some_row],
            stratum=lineup[some_row],
            weight=weight[some_row],
            cut_short=cut_short[some_row],
            table_rows=grid,
            moves=move_grid,
            payoffs=np.where(present, values[grid], np.nan),
            void=present & void[grid],
            person=np.broadcast_to(design.NOBODY, grid.shape) if person is None else person[grid],
            in_group=belongs & is_new_round[grid],
            asked=belongs & is_new_draw[grid],
        )  # fmt: skip


def as_one_group(moves: pd.DataFrame) -> Group:
    """Read the whole of a validated table as a single group."""
    [(_, group)] = groups(moves, design.columns_of(moves, []))
    return group


def labels_by_group(labels: pd.DataFrame, group_code: Codes) -> list[ResultRow]:
    """List the labels of each group, given the `labels` and the `group_code` of each row."""
    rows = first_rows(group_code)
    columns = {str(name): labels[name].array.take(rows).tolist() for name in labels}
    return [{name: cells[code] for name, cells in columns.items()} for code in range(len(rows))]


def split_rows(labels: pd.DataFrame, group_code: Codes) -> Iterator[tuple[ResultRow, np.ndarray]]:
    """Pair the labels of each group with the positions of its rows."""
    return zip(labels_by_group(labels, group_code), rows_by_code(group_code), strict=True)


def whole_numbers(moves: pd.DataFrame, column: str, least: int) -> np.ndarray:
    """Read a column that counts, such as `round`, and refuse anything but whole numbers from `least` up."""
    values = pd.to_numeric(moves[column], errors="coerce").to_numpy(float, na_value=np.nan)
    if not ((values >= least) & (values == np.floor(values))).all():
        raise StudyError(f"Every {column} must be a whole number, counted from 1. lg.read_moves builds such a table.")
    return values.astype(np.int64)


def _lay_out_rounds(match: Codes, round_number: np.ndarray, seat: Codes, any_seats: bool) -> tuple[Codes, Grid]:
    """Number the table's rounds in order of play. Give each row's round, and the grid of each round and seat's row."""
    seats = seat.max() + 1
    if seats > 2 and not any_seats:
        raise StudyError(
            "This statistic is for two players, and the table has a third seat. "
            "Leave those matches out, or use shares, uniformity, randomness, ties, scores, average or effects."
        )
    rounds, round_code = sorted_levels(match * (round_number.max() + 1) + round_number)
    # With people's own numbers for seats, the grid would be vast and almost empty.
    if seats > 100 and len(rounds) * (seats - 1) > 100 * len(seat):
        raise StudyError(f"The table has a seat {seats:,}. Count each match's seats from 1, and name people in player.")
    grid = np.full((len(rounds), max(2, seats)), MISSING)
    grid[round_code, seat] = np.arange(len(seat))
    return round_code, grid


def _grid_of_rows(all_rounds: Grid, rows: np.ndarray, round_code: Codes, seat: Codes, counts: Mask) -> Grid:
    """Take from `all_rounds` those in which a group has `rows`. The other arguments have an entry for each of these.

    Where a seat has several copies of a row, the one that `counts` takes its place. Unused seats are cut off.
    """
    rounds, position = sorted_levels(round_code)
    grid = all_rounds[rounds]
    grid[position[counts], seat[counts]] = rows[counts]
    seats = np.flatnonzero((grid != MISSING).any(axis=0))[-1] + 1
    return grid[:, : max(2, seats)]


def _move_reader(column: pd.Series, all_rules: list[table.Rules]) -> Callable:
    """Make a function that gives a group's legal moves, and its grid of moves as positions among those.

    The function takes the group's grid of rows, and the positions of its games in `all_rules`.
    """
    name_code, names = pd.factorize(column)

    @cache  # thousands of groups may play the same games
    def legal_positions(rules_played: tuple[int, ...]) -> tuple[tuple[str, ...], Codes]:
        legal = _legal_moves([all_rules[index] for index in rules_played])
        return legal, np.r_[pd.Index(legal, object).get_indexer(names.astype(object)), MISSING]

    def read_moves(grid: Grid, rules_played: tuple[int, ...]) -> tuple[tuple[str, ...], Grid]:
        legal, position_of_name = legal_positions(rules_played)
        written = np.where(grid == MISSING, MISSING, name_code[grid])
        moves = position_of_name[written]
        illegal = written[(moves == MISSING) & (written != MISSING)]
        if legal and len(illegal):
            name = names.tolist()[illegal[0]]
            raise StudyError(f"{name!r} is not one of {', '.join(legal)}. lg.read_moves translates other labels.")
        return legal, moves

    return read_moves


def _legal_moves(games: list[table.Rules]) -> tuple[str, ...]:
    """Give the moves that a group's games must all share. The paper's moves always come in the paper's order."""
    if not all(rules.has_moves for rules in games):
        return ()
    if len({frozenset(rules.moves) for rules in games}) > 1:
        names = sorted({str(rules.game) for rules in games})
        raise StudyError(
            f"One group mixes {'the games' if len(names) > 1 else 'forms of'} {' and '.join(names)}, whose moves "
            "differ. Add 'game' or 'condition' to by=, or filter the table."
        )
    legal = games[0].moves
    return next((game.moves for game in GAMES.values() if {*game.moves} == {*legal}), legal)
