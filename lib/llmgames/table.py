"""The moves table: a row per player per round. Play and files produce it, and statistics read it."""

import io
import json
from collections import Counter
from functools import cache

import numpy as np
import pandas as pd

from llmgames.errors import StudyError, warn
from llmgames.games import GAMES, Game

COLUMNS = ["game", "condition", "match", "round", "seat", "player", "move", "payoff"]
ORIGIN = ["draw", "player_id", "void", "attempts", "other_move"]
MATCH = ["condition", "match"]
ROUND = [*MATCH, "round"]
SYMMETRIC, ASYMMETRIC, ONE_PLAYER = "symmetric", "asymmetric", "one-player"


def typed(moves: pd.DataFrame, game: Game) -> pd.DataFrame:
    """Give a new table its column types, and what statistics must know of its game.

    That is plain text on every row, since nothing else survives pd.concat and CSV: `legal_moves`, a JSON list, and
    `game_type`. A game with a move that CSV would lose, such as "None", also gets `quoted_move`.
    """
    move = "str" if game.name in GAMES else pd.CategoricalDtype(game.moves)
    counts = dict.fromkeys(["match", "round", "seat"], "int64")
    moves = moves.astype({**counts, "game": "str", "player": "str", "move": move, "payoff": "float64"})
    game_type = ONE_PLAYER if game.payoffs is None else SYMMETRIC if game.payoffs2 is None else ASYMMETRIC
    for column, text in ("legal_moves", json.dumps(game.moves, ensure_ascii=False)), ("game_type", game_type):
        moves[column] = pd.Categorical.from_codes(np.zeros(len(moves), dtype="int8"), [text])
    if lost := _lost_in_csv(game.moves):
        moves["quoted_move"] = moves["move"].astype("str").map({move: f"'{move}'" for move in lost}).astype("str")
    return moves


def checked(moves: pd.DataFrame) -> pd.DataFrame:
    """Return the table if statistics can trust it, with its moves spelt as their games spell them."""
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
    return _respelt(moves) if "legal_moves" in moves else moves


def legal_moves(moves: pd.DataFrame) -> tuple[str, ...]:
    """The moves of the game that these rows of a checked table play, in the game's order."""
    games = moves.reindex(columns=["game", "legal_moves"]).drop_duplicates().to_numpy()
    each = []
    for name, text in games:
        if name in GAMES:
            each.append(GAMES[name].moves)
        else:
            each.append(_listed(text) if pd.notna(text) else _unlisted(moves[moves["game"].isin([name])]))
    if len({frozenset(legal) for legal in each}) > 1:
        raise StudyError(
            f"One group mixes the games {' and '.join(sorted(str(name) for name, _ in games))}, whose moves differ. "
            "Add 'game' or 'condition' to by=, or filter the table."
        )
    if strays := sorted(set(moves["move"].dropna().unique()) - set(each[0]), key=str):
        raise StudyError(f"{strays[0]!r} is not one of {', '.join(each[0])}. lg.read_moves translates other labels.")
    return each[0]


def _listed(text: str) -> tuple[str, ...]:
    try:
        legal = json.loads(text)
    except (TypeError, ValueError):
        legal = None
    if not isinstance(legal, list) or not all(isinstance(move, str) for move in legal):
        raise StudyError(f"""legal_moves must be text that lists the game's moves, as '["S", "H"]', not {text!r}.""")
    return tuple(legal)


def _unlisted(moves: pd.DataFrame) -> tuple[str, ...]:
    """The moves of a user's game whose rows have no `legal_moves`, as in tables from before that column."""
    name, played = moves["game"].iloc[0], moves["move"]
    if isinstance(played.dtype, pd.CategoricalDtype):
        return tuple(played.cat.categories)
    fix = "lg.read_moves(table, game) adds them."
    if played.nunique() < 2:
        raise StudyError(f"The table shows only one of the moves of {name!r}, and does not list the others. {fix}")
    warn(f"The table does not list the moves of {name!r}, so these numbers are wrong if one was never played. {fix}")
    return tuple(sorted(played.dropna().unique(), key=str))


def _respelt(moves: pd.DataFrame) -> pd.DataFrame:
    """Undo pd.read_csv, which makes the move "3" a number and the move "None" a missing value."""
    played = moves["move"]
    if "quoted_move" in moves:
        quoted = moves["quoted_move"].astype("str").str[1:-1]
        played = played.astype(object)
        lost = quoted.notna() & (played.isna() | (played.map(_as_read) == quoted.map(_as_read)))
        played = played.mask(lost.to_numpy(), quoted.to_numpy())
    for text in moves["legal_moves"].dropna().unique():
        legal = _listed(text)
        changed = ((moves["legal_moves"] == text) & played.notna() & ~played.isin(legal)).to_numpy(dtype=bool)
        if changed.any():
            spelling, played = {_as_read(move): move for move in legal}, played.astype(object)
            played[changed] = [spelling.get(_as_read(cell), cell) for cell in played[changed]]
    return moves.assign(move=played)


def _as_read(cell: object) -> str:
    """One spelling for all that pd.read_csv may make of a cell: "3", 3 and 3.0, or "true" and True."""
    try:
        return repr(float(str(cell)))
    except ValueError:
        return str(cell).casefold()


@cache
def _lost_in_csv(legal: tuple[str, ...]) -> list[str]:
    """The moves that pd.read_csv takes for a missing value, or for another move, as it does "01" and "1"."""
    read = pd.read_csv(io.StringIO(pd.DataFrame([legal]).to_csv(index=False)))
    spellings = Counter(map(_as_read, legal))
    return [
        move
        for move, cell in zip(legal, read.astype(object).iloc[0], strict=True)
        if pd.isna(cell) or _as_read(cell) != _as_read(move) or _as_read(cell) == "nan" or spellings[_as_read(move)] > 1
    ]
