"""The moves table: a row per player per round. Play and files produce it, and statistics read it."""

import pandas as pd

from llmgames.errors import StudyError
from llmgames.games import GAMES, Game

COLUMNS = ["game", "condition", "match", "round", "seat", "player", "move", "payoff"]
MATCH = ["condition", "match"]
ROUND = [*MATCH, "round"]


def typed(moves: pd.DataFrame, game: Game) -> pd.DataFrame:
    """Give a new table its column types.

    A table names its game and no more, so a user's game carries its moves as the categories of `move`.
    That is how statistics know of a move that was never played.
    """
    move = "str" if game.name in GAMES else pd.CategoricalDtype(game.moves)
    counts = dict.fromkeys(["match", "round", "seat"], "int64")
    return moves.astype({**counts, "game": "str", "player": "str", "move": move, "payoff": "float64"})


def checked(moves: pd.DataFrame) -> pd.DataFrame:
    """Return the table if statistics can trust it."""
    if not isinstance(moves, pd.DataFrame):
        raise StudyError("Expected a moves table, as lg.play and lg.read_moves return.")
    if missing := [column for column in COLUMNS if column not in moves]:
        raise StudyError(f"This is not a moves table: it lacks {', '.join(missing)}. lg.read_moves builds one.")
    if moves.empty:
        raise StudyError("The moves table has no rows. Check the filter that made it.")
    repeats = moves[moves.duplicated([*ROUND, "seat"])]
    if len(repeats):
        first = repeats.iloc[0]
        raise StudyError(
            f"Seat {first['seat']} has two rows for round {first['round']} of match {first['match']} in condition "
            f"{first['condition']!r}. Drop the copy, or give each experiment its own condition."
        )
    return moves


def legal_moves(moves: pd.DataFrame) -> tuple[str, ...]:
    """The moves of the game that these rows play, in the game's order."""
    games = sorted(moves["game"].unique())
    seen = set(moves["move"].dropna().unique())
    known = {GAMES[game].moves for game in games if game in GAMES}
    if len(known) > 1:
        raise StudyError(f"One group mixes the games {' and '.join(games)}. Add 'game' to by=, or filter the table.")
    if known:
        legal = known.pop()
        if strays := sorted(seen - set(legal), key=str):
            raise StudyError(f"{strays[0]!r} is not one of {', '.join(legal)}. lg.read_moves translates other labels.")
        return legal
    if isinstance(moves["move"].dtype, pd.CategoricalDtype):
        return tuple(moves["move"].cat.categories)
    return next((game.moves for game in GAMES.values() if seen <= set(game.moves)), tuple(sorted(seen)))
