"""The moves table: a row per player per round. Play and files produce it, and statistics read it."""

import io
import json
from functools import cache, lru_cache
from typing import Any

import numpy as np
import pandas as pd

from llmgames.errors import StudyError
from llmgames.games import GAMES, Game, payoffs_of

COLUMNS = ["game", "condition", "match", "round", "seat", "player", "move", "payoff"]
ORIGIN = ["draw", "player_id", "void", "attempts", "other_move"]
MATCH = ["condition", "match"]
ROUND = [*MATCH, "round"]
SYMMETRIC, ASYMMETRIC, ONE_PLAYER = "symmetric", "asymmetric", "one-player"
OF_GAME = ["legal_moves", "game_type", "game_payoffs"]
UNNAMED = "(unnamed seat"  # how the player of a file begins, if the file gives none
MOST_MOVES_IN_FULL = 10


def typed(moves: pd.DataFrame, game: Game) -> pd.DataFrame:
    """Give a new table its column types, and what statistics must know of its game.

    That is plain text on every row, since nothing else survives pd.concat and CSV: `legal_moves`, a JSON list,
    `game_type` and `game_payoffs`. A game with a move that CSV would lose, such as "None", also gets `quoted_move`.
    """
    move = "str" if game.name in GAMES else pd.CategoricalDtype(game.moves)
    counts = dict.fromkeys(["match", "round", "seat"], "int64")
    moves = moves.astype({**counts, "game": "str", "player": "str", "move": move, "payoff": "float64"})
    game_type = ONE_PLAYER if game.payoffs is None else SYMMETRIC if game.payoffs2 is None else ASYMMETRIC
    for column, text in zip(OF_GAME, [json.dumps(game.moves, ensure_ascii=False), game_type, _paid(game)], strict=True):
        moves[column] = pd.Categorical.from_codes(np.zeros(len(moves), dtype="int8"), [text])
    if lost := _lost_in_csv(game.moves):
        moves["quoted_move"] = moves["move"].astype("str").map({move: f"'{move}'" for move in lost}).astype("str")
    return moves


def checked(moves: pd.DataFrame) -> pd.DataFrame:
    """Return the table if statistics can trust it, with moves spelt as their games do and one name a player."""
    if not isinstance(moves, pd.DataFrame):
        raise StudyError("Expected a moves table, as lg.play and lg.read_moves return.")
    if missing := [column for column in COLUMNS if column not in moves]:
        raise StudyError(f"This is not a moves table: it lacks {', '.join(missing)}. lg.read_moves builds one.")
    if moves.empty:
        raise StudyError("The moves table has no rows. Check the filter that made it.")
    moves = named_apart(_respelt(moves) if "legal_moves" in moves else moves)
    repeats = moves[moves.duplicated([*ROUND, "seat"], keep=False)]
    if (draw := copies(repeats)) is not None:
        repeats = repeats[~repeats[[*ROUND, "seat"]].assign(draw=draw).duplicated().to_numpy()]
    if len(repeats := repeats[repeats.duplicated([*ROUND, "seat"])]):
        first = repeats.iloc[0]
        raise StudyError(
            f"Seat {first['seat']} has two rows for round {first['round']} of match {first['match']} in condition "
            f"{first['condition']!r}. Drop the copy, or give each experiment its own condition."
        )
    return moves


def legal_moves(moves: pd.DataFrame) -> tuple[str, ...]:
    """The moves of the game that these rows of a checked table play, in the game's order."""
    games = rules(moves).drop_duplicates()
    if (games["legal_moves"].isna() & games["legal_answers"].notna()).any():
        raise no_moves(moves)
    each = [
        GAMES[game].moves if game in GAMES and pd.isna(asked) else listed(_carried(text, game, "moves"))
        for game, text, asked in games[["game", "legal_moves", "legal_answers"]].to_numpy()
    ]
    if len({frozenset(legal) for legal in each}) > 1:
        names = sorted(map(str, games["game"].unique()))
        raise StudyError(
            f"One group mixes {'the games' if names[1:] else 'forms of'} {' and '.join(names)}, whose moves differ. "
            "Add 'game' or 'condition' to by=, or filter the table."
        )
    if strays := sorted(set(moves["move"].dropna().unique()) - set(each[0]), key=str):
        raise StudyError(f"{strays[0]!r} is not one of {', '.join(each[0])}. lg.read_moves translates other labels.")
    return each[0]


def payoffs(moves: pd.DataFrame, order: tuple[str, ...]) -> list[np.ndarray]:
    """For each game in these rows, what it pays by seat, own move and other's move, with the moves in this `order`.

    A large game gives only each seat's least and most.
    """
    each = []
    for name, legal, _, text, asked in rules(moves).drop_duplicates().to_numpy():
        if pd.notna(asked) and pd.isna(text):
            raise StudyError(
                f"This statistic needs a matrix of payoffs, and {name!r} is a function that pays in its own way. "
                "Use scores, dependence or randomness."
            )
        legal, text = (
            (GAMES[name].moves, _paid(GAMES[name])) if name in GAMES and pd.isna(asked) else (listed(legal), text)
        )
        try:
            paid = np.array(json.loads(_carried(text, name, "payoffs")), float)[[0, -1]]
            at = [legal.index(move) for move in order]
            each.append(paid[:, at][:, :, at] if len(legal) <= MOST_MOVES_IN_FULL else paid)
        except (TypeError, ValueError, IndexError):
            raise StudyError(f"game_payoffs of {name!r} was edited. lg.read_moves(table, game) restores it.") from None
    return each


def rules(moves: pd.DataFrame) -> pd.DataFrame:
    """What each row says of its game. `legal_answers` only marks a function's rows, whose name tells nothing."""
    about = moves.reindex(columns=["game", *OF_GAME, "legal_answers"])
    return about.assign(
        legal_answers=pd.Categorical.from_codes(about["legal_answers"].notna().to_numpy(int) - 1, ["{}"])
    )


def matrix_known(moves: pd.DataFrame) -> np.ndarray:
    """For each row: was it paid by a matrix that the table knows?"""
    about = rules(moves)
    carried = about["game_payoffs"].notna() & (about["game_payoffs"] != "[]")
    return (carried | (about["game"].isin(GAMES) & about["legal_answers"].isna())).to_numpy(bool)


@lru_cache(maxsize=4096)
def asks(text: Any) -> dict[str, Any]:
    """A cell of `legal_answers`: for each name that was asked, a list of texts, a range or "text"."""
    try:
        return {} if pd.isna(text) else {**json.loads(text)}
    except (TypeError, ValueError):
        raise StudyError(f"legal_answers was edited, and now holds {text!r:.80}. Restore it, or drop it.") from None


def asked(moves: pd.DataFrame) -> list[str]:
    """The columns that a function's asks filled."""
    texts = moves["legal_answers"].dropna().unique() if "legal_answers" in moves else []
    return list(dict.fromkeys(name for text in texts for name, legal in asks(text).items() if legal))


def no_moves(moves: pd.DataFrame) -> StudyError:
    held = f": they hold {', '.join(asked(moves)[:6])}" if asked(moves) else ""
    return StudyError(
        f"This statistic reads a game's moves from the column move, and these rows have none{held}. "
        "Give shares, uniformity, randomness or effects a column= of choices, and average a column of amounts. "
        "If only some games have moves, filter the table."
    )


def voided(moves: pd.DataFrame) -> np.ndarray:
    """For each row: was its round void? A function's round may also pay nothing by design."""
    flag = moves.reindex(columns=["void", "legal_answers"])
    return np.where(flag.notna().all(axis=1), flag["void"].isin([True]), moves["payoff"].isna())


def paid(moves: pd.DataFrame) -> np.ndarray:
    """Each row's payoff. A match that ran its course and never paid, as a failed bargain, ends in a payoff of 0."""
    payoff, void = moves["payoff"].to_numpy(dtype=float, na_value=np.nan), voided(moves)
    if not (unpaid := np.isnan(payoff) & ~void).any():
        return payoff
    match, number = codes_of(moves[MATCH]), pd.Series(moves["round"].to_numpy())
    never = pd.Series(unpaid).groupby(match).transform("all") & (number == number.groupby(match).transform("max"))
    pays = pd.Series(~np.isnan(payoff)).groupby(codes_of(moves[["game"]])).transform("any")
    return np.where(never & pays, 0, payoff)


def spelt(cell: Any, legal: tuple[str, ...], *, answered: bool) -> str | None:
    """A cell as the legal answer that it was before pd.read_csv. `answered` says that it cannot have been empty."""
    if (isinstance(cell, str) and cell in legal) or (pd.isna(cell) and not answered):
        return cell if isinstance(cell, str) else None
    meant = _blank_in_csv(legal) if pd.isna(cell) else _spellings(legal).get(_as_read(cell), [])
    if len(meant) > 1:
        raise StudyError(
            f"pd.read_csv has made {' and '.join(map(repr, meant))} the same. Save the table as parquet, or read "
            "that column with converters={name: lambda text: text or None}."
        )
    if not meant and pd.notna(cell):
        raise StudyError(f"{cell!r} is not one of {', '.join(legal):.200}. Put recoded answers in a new column.")
    return meant[0] if meant else None


def distinct(columns: pd.DataFrame) -> tuple[np.ndarray, pd.DataFrame]:
    """Each row's code, and the first row with each code."""
    codes = codes_of(columns)
    return codes, columns.iloc[np.flatnonzero(np.diff(np.maximum.accumulate(codes), prepend=-1))].reset_index(drop=True)


def codes_of(columns: pd.DataFrame) -> np.ndarray:
    """A number for each distinct row, from 0 in order of appearance."""
    codes = np.zeros(len(columns), dtype=int)
    for _, column in columns.items():
        plain = column.astype(str) if column.dtype == "O" else column  # a factor's level may be a list
        own, levels = pd.factorize(plain, use_na_sentinel=False)
        if len(levels) > 1:
            codes = pd.factorize(codes * len(levels) + own)[0] if codes.any() else own
    return codes


def named_apart(moves: pd.DataFrame) -> pd.DataFrame:
    """The table with one `player` text for each `player_id`, whatever separate designs called it."""
    if not {"player", "player_id"} <= {*moves} or moves["player_id"].isna().all():
        return moves
    columns = moves.reindex(columns=["condition", "player_id", "player"])
    kind = codes_of(columns)
    kinds = columns.iloc[np.unique(kind, return_index=True)[1]].reset_index(drop=True).dropna(subset="player_id")
    ids, given = kinds["player_id"].astype(str), kinds["player"].astype(str)
    # Two names for one player within a condition are the user's own labels for its seats.
    labelled = ids.isin(ids[kinds.duplicated(["condition", "player_id"])])
    names = given.where(
        labelled, ids.map(dict(sorted(zip(ids, given, strict=True), key=lambda pair: len(str(pair[1])))))
    )
    names = names.mask(ids.groupby(names).transform("nunique") > 1, names + " [" + ids.str[1:7] + "]")
    if names.equals(given):
        return moves
    renamed = names.reindex(kind).to_numpy()
    return moves.assign(player=moves["player"].astype("str").mask(pd.notna(renamed), renamed))


def copies(moves: pd.DataFrame) -> np.ndarray | None:
    """A code for each row that only copies of its draw share, or None if the table holds no draw twice."""
    if not {"draw", "player_id"} <= {*moves}:  # a file's own column of that name may well mean a tie
        return None
    draw = pd.factorize(moves["draw"].where(moves["player_id"].notna().to_numpy()))[0]
    known = draw >= 0
    if not known.any() or draw.max() + 1 == known.sum():
        return None
    # Two stores give one experiment's draws the same names. Runs that disagree on a move are no copies.
    clash = (
        known
        & (
            pd.Series(codes_of(moves.filter(dict.fromkeys(["move", *asked(moves)])))).groupby(draw).transform("nunique")
            > 1
        ).to_numpy()
    )
    condition = codes_of(moves.filter(["condition"]))
    return np.where(known & ~np.isin(condition, condition[clash]), draw, len(draw) + np.arange(len(draw)))


def independent(match: np.ndarray, draw: np.ndarray | None) -> np.ndarray:
    """These codes of matches, with one code for all that share a draw: copies, and matches that began alike."""
    while draw is not None:
        joined = pd.Series(match).groupby(draw).transform("min").groupby(match).transform("min").to_numpy()
        if (joined == match).all():
            break
        match = joined
    return match


def match_codes(moves: pd.DataFrame) -> np.ndarray:
    if "match" in moves and moves["match"].hasnans:
        raise StudyError("Some rows have no match, so it is not known which are independent. Number every match.")
    return codes_of(moves.filter(MATCH))


def matches(moves: pd.DataFrame) -> np.ndarray:
    """A code for each row's independent match."""
    return independent(codes_of(moves.filter(MATCH)), copies(moves))


def first_copies(match: np.ndarray, *keys: np.ndarray) -> np.ndarray:
    """Which rows stand for all with the same `keys`. The longest match's do, so that no match is pieced together."""
    order = np.lexsort((match, -np.bincount(match)[match]))
    return ~pd.DataFrame(np.column_stack(keys)).iloc[order].duplicated().sort_index().to_numpy()


def _paid(game: Game) -> str:
    """A matrix for all seats or one for each. Every row of a file repeats it, so a large one shrinks to its range."""
    seats = [] if game.payoffs is None else [payoffs_of(game, seat) for seat in ((1, 2) if game.payoffs2 else (1,))]
    if len(game.moves) > MOST_MOVES_IN_FULL:
        seats = [((min(map(min, paid)), max(map(max, paid))),) for paid in seats]
    return json.dumps(seats, separators=(",", ":"))


def _carried(text: str, game: str, what: str) -> str:
    if pd.isna(text):
        raise StudyError(f"The table does not list the {what} of {game!r}. lg.read_moves(table, game) adds them.")
    return text


def listed(text: str) -> tuple[str, ...]:
    try:
        legal = json.loads(text)
    except (TypeError, ValueError):
        legal = None
    if not isinstance(legal, list) or not all(isinstance(move, str) for move in legal):
        raise StudyError(f"""legal_moves must be text that lists the game's moves, as '["S", "H"]', not {text!r}.""")
    return tuple(legal)


def _respelt(moves: pd.DataFrame) -> pd.DataFrame:
    """Undo pd.read_csv, which makes the move "3" a number and the move "None" a missing value."""
    played = moves["move"]
    if "quoted_move" in moves:
        quoted = moves["quoted_move"].astype("str").str[1:-1]
        played = played.astype(object)
        lost = quoted.notna() & (played.isna() | (played.map(_as_read) == quoted.map(_as_read)))
        played = played.mask(lost.to_numpy(), quoted.to_numpy())
    for text in moves["legal_moves"].dropna().unique():
        legal = listed(text)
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


@lru_cache(maxsize=256)
def _spellings(legal: tuple[str, ...]) -> dict[str, list[str]]:
    found: dict[str, list[str]] = {}
    for answer in legal:
        found.setdefault(_as_read(answer), []).append(answer)
    return found


@cache
def _through_csv(legal: tuple[str, ...]) -> dict[str, Any]:
    read = pd.read_csv(io.StringIO(pd.DataFrame([legal]).to_csv(index=False)))
    return dict(zip(legal, read.astype(object).iloc[0], strict=True))


def _blank_in_csv(legal: tuple[str, ...]) -> list[str]:
    return [move for move, cell in _through_csv(legal).items() if pd.isna(cell)]


def _lost_in_csv(legal: tuple[str, ...]) -> list[str]:
    """The moves that pd.read_csv takes for a missing value, or for another move, as it does "01" and "1"."""
    return [
        move
        for move, cell in _through_csv(legal).items()
        if pd.isna(cell) or _as_read(cell) != _as_read(move) or len(_spellings(legal)[_as_read(move)]) > 1
    ]
