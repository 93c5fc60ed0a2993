"""The moves table as arrays, one group at a time. Every refusal of a table's shape is here."""

from collections.abc import Callable, Iterable, Iterator, Sequence
from dataclasses import dataclass, replace
from functools import cache, cached_property
from typing import Any

import numpy as np
import pandas as pd

from llmgames import table
from llmgames.errors import StudyError, unknown, warn
from llmgames.games import GAMES, Game

By = str | Sequence[str]
Row = dict[str, Any]
MISSING = -1


@dataclass(frozen=True)
class Play:
    """The rounds in which a group has a seat, in order of play. Grids have a row a round and a column a seat.

    They hold every seat that the table has, so that a group of one seat still sees its opponent.
    """

    game: str
    legal: tuple[str, ...]
    alone: bool  # is it a game of one player?
    match: np.ndarray  # a code that is unique in the whole table
    round: np.ndarray
    source: np.ndarray  # grid of positions in the table, or MISSING
    moves: np.ndarray  # grid of positions in `legal`, or MISSING
    payoffs: np.ndarray  # grid
    own: np.ndarray  # grid: does this seat belong to the group?

    def during(self, rounds: np.ndarray) -> "Play":
        arrays = {name: getattr(self, name)[rounds] for name in ("match", "round", "source", "moves", "payoffs", "own")}
        return replace(self, **arrays)

    @cached_property
    def played(self) -> np.ndarray:
        """Grid: the group's valid moves."""
        return self.own & (self.moves != MISSING)

    @cached_property
    def complete(self) -> np.ndarray:
        """The rounds in which every seat's move is known."""
        return (self.moves != MISSING).all(axis=1)

    @cached_property
    def has_opponent(self) -> bool:
        return bool(((self.source != MISSING).sum(axis=1) > 1).any())

    @cached_property
    def valid(self) -> np.ndarray:
        """The rounds that were not void. With one seat in the table, only its payoff can tell."""
        return self.complete | (self.played & (self.alone | ~np.isnan(self.payoffs))).any(axis=1)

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
        """A code from 0 for each match, except that one-shot games share one: a lone round has no shares of its own."""
        _, match, lengths = np.unique(self.match, return_inverse=True, return_counts=True)
        return np.unique(np.where(lengths[match] == 1, MISSING, match), return_inverse=True)[1]

    def require_payoffs(self) -> None:
        if self.alone:
            raise StudyError(
                f"This statistic needs an opponent or payoffs, and {self.game!r} is a game of one player, which has "
                "neither. shares, uniformity, dependence and effects take such a game."
            )

    def require_opponent(self) -> None:
        self.require_payoffs()
        if not self.has_opponent:
            raise StudyError(
                "This statistic needs the opponent's moves, and the table has one seat. "
                "Pass the whole table, with by=['condition', 'seat'] to keep the seats apart."
            )

    def require_moves_of(self, game: Game) -> None:
        if self.legal != game.moves:
            raise StudyError(
                f"This statistic is for games with the moves {', '.join(game.moves)}, and {self.game!r} is not one. "
                "Filter the table by its game column."
            )


def names(by: By) -> list[str]:
    return list(dict.fromkeys(by)) if isinstance(by, list | tuple) else [str(by)]


def require_columns(moves: pd.DataFrame, columns: list[str]) -> pd.DataFrame:
    """The checked table, if it has these columns."""
    moves = table.checked(moves)
    for column in columns:
        if column not in moves:
            raise unknown("column", column, map(str, moves.columns))
    return moves


def codes_of(columns: pd.DataFrame) -> np.ndarray:
    """A number for each distinct row, from 0 in order of appearance."""
    if columns.columns.empty:
        return np.zeros(len(columns), dtype=int)
    text = {name: str for name, kind in columns.dtypes.items() if kind == "O"}  # a factor's level may be a list
    return columns.astype(text).groupby(list(columns), sort=False, dropna=False).ngroup().to_numpy()


def groups(moves: pd.DataFrame, by: By, *, any_seats: bool = False, pools: bool = True) -> Iterator[tuple[Row, Play]]:
    """Each group's labels and play, in order of appearance. `pools` is for a statistic that pools the seats' moves."""
    columns = names(by)
    moves = require_columns(moves, columns)
    match, group = codes_of(moves[table.MATCH]), codes_of(moves[columns])
    number, seat = _counts(moves, "round", least=0), _counts(moves, "seat", least=1) - 1
    if seat.max() > 1 and not any_seats:
        raise StudyError(
            "This statistic is for two players, and the table has a third seat. "
            "Only shares, ties, scores and effects take more: leave those matches out."
        )
    if pools:
        warn_if_pooled(moves, columns)
    span = number.max() + 1
    rounds, round_of = np.unique(match * span + number, return_inverse=True)
    source = np.full((len(rounds), max(2, seat.max() + 1)), MISSING)
    source[round_of, seat] = np.arange(len(moves))
    move_codes, move_names = pd.factorize(moves["move"])
    payoffs = moves["payoff"].to_numpy(dtype=float, na_value=np.nan)
    members = np.split(np.argsort(group, kind="stable"), np.cumsum(np.bincount(group))[:-1])
    labels = moves[columns].iloc[[rows[0] for rows in members]].to_dict("records") if columns else [{}]
    about = moves.filter(["game", "legal_moves", "game_type", "move"])
    kind = codes_of(about)
    kinds = about.iloc[np.unique(kind, return_index=True)[1]]
    game_of = cache(lambda seen: _game(kinds.iloc[list(seen)]))  # thousands of groups may share one answer
    for code, (label, rows) in enumerate(zip(labels, members, strict=True)):
        used = np.unique(round_of[rows])
        grid = source[used]
        grid = grid[:, : max(2, np.flatnonzero((grid != MISSING).any(axis=0))[-1] + 1)]
        absent = grid == MISSING
        game, legal, alone = game_of(tuple(np.unique(kind[grid[~absent]])))
        recode = np.array([legal.index(name) if name in legal else MISSING for name in move_names] + [MISSING])
        yield label, Play(
            game=game,
            legal=legal,
            alone=alone,
            match=rounds[used] // span,
            round=rounds[used] % span,
            source=grid,
            moves=np.where(absent, MISSING, recode[move_codes[grid]]),
            payoffs=np.where(absent, np.nan, payoffs[grid]),
            own=~absent & (group[grid] == code),
        )  # fmt: skip


def pools_players(moves: pd.DataFrame, by: list[str]) -> bool:
    """Does a group hold different players of one match? Only play counts, which has a `seed`: people are a sample."""
    if "seed" not in moves or moves["player"].nunique() < 2:
        return False
    played = moves[moves["seed"].notna()]
    return bool((played["player"].groupby(codes_of(played[names([*by, *table.MATCH])])).nunique() > 1).any())


def warn_if_pooled(moves: pd.DataFrame, by: list[str]) -> None:
    """Say so if a group of these columns pools unlike players, or seats whose roles differ."""
    if pools_players(moves, by):
        warn(
            "These numbers pool different players of one match, such as a model and its bot. "
            'Keep them apart with by="player", or by=["condition", "player"].'
        )
    elif "game_type" in moves:
        roles = moves[moves["game_type"] == table.ASYMMETRIC]
        if (roles["seat"].groupby(codes_of(roles[by])).nunique() > 1).any():
            warn(
                "These numbers pool two seats whose payoffs differ. "
                'Keep them apart with by="seat", or by=["condition", "seat"].'
            )


def tabulate(moves: pd.DataFrame, by: By, rows: Callable[[Play], Iterable[Row]], **options: bool) -> pd.DataFrame:
    """The rows of every group, each under its group's labels. The options are those of `groups`."""
    found, games = [], {}
    for label, play in groups(moves, by, **options):
        found += [labelled(label, row) for row in rows(play)]
        games[play.game] = list(play.legal)
    return of_games(pd.DataFrame(found), games)


def of_games(result: pd.DataFrame, games: dict[str, list[str]]) -> pd.DataFrame:
    """Note whose moves a result names, so that a plot does not take another game's S for Scissors."""
    result.attrs["games"] = games
    return result


def labelled(label: Row, row: Row) -> Row:
    if clash := label.keys() & row.keys():
        raise StudyError(f"The result has its own column {min(clash)!r}. Leave it out of by=, or rename it.")
    return label | row


def _game(rows: pd.DataFrame) -> tuple[str, tuple[str, ...], bool]:
    """The game's name and moves, and whether it has one player. The paper's moves always come in the paper's order."""
    legal = table.legal_moves(rows)
    legal = next((game.moves for game in GAMES.values() if set(game.moves) == set(legal)), legal)
    alone = "game_type" in rows and bool((rows["game_type"] == table.ONE_PLAYER).all())
    return " and ".join(map(str, rows["game"].unique())), legal, alone


def _counts(moves: pd.DataFrame, column: str, least: int) -> np.ndarray:
    values = pd.to_numeric(moves[column], errors="coerce").to_numpy(dtype=float, na_value=np.nan)
    if not ((values >= least) & (values == np.floor(values))).all():
        raise StudyError(f"Every {column} must be a whole number, counted from 1. lg.read_moves builds such a table.")
    return values.astype(np.int64)
