"""The moves table: a row per player per round. Play and files produce it, and statistics read it."""

import io
import json
from collections import Counter
from collections.abc import Sequence
from functools import cache, lru_cache
from typing import Any, NamedTuple

import numpy as np
import pandas as pd

from llmgames.errors import StudyError
from llmgames.games import GAMES, Game, payoffs_of
from llmgames.moves.codes import cells_at, codes_and_cells, codes_of, first_rows, joint_codes, varies_within

COLUMNS = ["game", "condition", "match", "round", "seat", "player", "move", "payoff"]
PROVENANCE_COLUMNS = ["draw", "player_id", "void", "attempts", "other_move"]
MATCH = ["condition", "match"]
ROUND = [*MATCH, "round"]
FACTOR_NAMES, MATCH_ENDING = DESIGN_COLUMNS = ["factor_names", "match_ending"]
BY_ROUNDS, BY_GAME, BY_VOID = "rounds", "game", "void"  # what ended a match
SYMMETRIC, ASYMMETRIC, ONE_PLAYER = "symmetric", "asymmetric", "one-player"
GAME_COLUMNS = ["legal_moves", "game_type", "game_payoffs"]
UNNAMED = "(unnamed seat"  # how the player of a file begins, if the file gives none
MOST_MOVES_IN_FULL = 10
UNANSWERED, INAPPLICABLE = "unanswered", "inapplicable"
_EMPTY = "(empty)"  # the key in `legal_answers` that gives those reasons


def with_game_columns(moves: pd.DataFrame, game: Game) -> pd.DataFrame:
    """Give a new table its column types, and what statistics must know of its game.

    That is plain text on every row, since nothing else survives pd.concat and CSV: `legal_moves`, a JSON list,
    `game_type` and `game_payoffs`. A game with a move that CSV would lose, such as "None", also gets `quoted_move`.
    """
    move = "str" if game.name in GAMES else pd.CategoricalDtype(game.moves)
    counts = dict.fromkeys(["match", "round", "seat"], "int64")
    moves = cast(moves, {**counts, "game": "str", "player": "str", "move": move, "payoff": "float64"})
    game_type = ONE_PLAYER if game.payoffs is None else SYMMETRIC if game.payoffs2 is None else ASYMMETRIC
    for column, text in zip(
        GAME_COLUMNS, [json.dumps(game.moves, ensure_ascii=False), game_type, _paid(game)], strict=True
    ):
        moves[column] = pd.Categorical.from_codes(np.zeros(len(moves), dtype="int8"), [text])
    if lost := _lost_in_csv(game.moves):
        moves["quoted_move"] = moves["move"].astype("str").map({move: f"'{move}'" for move in lost}).astype("str")
    return moves


def cast(table: pd.DataFrame, types: dict[str, Any]) -> pd.DataFrame:
    """As `astype`, which takes the whole frame apart, and so is slow."""
    return table.assign(**{name: table[name].astype(kind) for name, kind in types.items() if table[name].dtype != kind})


def validate(moves: pd.DataFrame) -> pd.DataFrame:
    """Return the table if statistics can trust it, with moves spelt as their games do and one name a player."""
    if not isinstance(moves, pd.DataFrame):
        raise StudyError("Expected a moves table, as lg.play and lg.read_moves return.")
    if missing := [column for column in COLUMNS if column not in moves]:
        raise StudyError(f"This is not a moves table: it lacks {', '.join(missing)}. lg.read_moves builds one.")
    if moves.empty:
        raise StudyError("The moves table has no rows. Check the filter that made it.")
    moves = unify_player_names(_respelt(moves) if "legal_moves" in moves else moves)
    _refuse_repeats(moves)
    return moves


def _refuse_repeats(moves: pd.DataFrame) -> None:
    """A seat has one row a round, not counting copies of its draw."""
    place = codes_of(moves, *ROUND, "seat")
    shared = np.flatnonzero(np.bincount(place)[place] > 1)
    if not len(shared):
        return
    if (draw := draw_codes(moves.iloc[shared])) is not None:
        shared = shared[first_rows(joint_codes(place[shared], draw))]
    if len(repeats := np.delete(shared, first_rows(joint_codes(place[shared])))):
        first = moves.iloc[repeats[0]]
        raise StudyError(
            f"Seat {first['seat']} has two rows for round {first['round']} of match {first['match']} in condition "
            f"{first['condition']!r}. Drop the copy, or give each experiment its own condition."
        )


class Rules(NamedTuple):
    """What a row says of its game. What it does not say is None."""

    game: str
    legal_moves: str | None
    game_type: str | None
    game_payoffs: str | None
    is_function: bool  # then its name tells nothing, even if it is "rps"

    @property
    def built_in(self) -> Game | None:
        return None if self.is_function else GAMES.get(self.game)

    @property
    def has_moves(self) -> bool:
        return self.legal_moves is not None or not self.is_function

    @property
    def has_matrix(self) -> bool:
        return self.built_in is not None or self.game_payoffs not in (None, "[]")

    @property
    def moves(self) -> tuple[str, ...]:
        return self.built_in.moves if self.built_in else parse_legal_moves(self._carried(self.legal_moves, "moves"))

    def payoffs(self, order: tuple[str, ...]) -> np.ndarray:
        """By seat, own move and other's move, in this `order`. A large game gives only each seat's least and most."""
        if self.is_function and self.game_payoffs is None:
            raise StudyError(
                f"This statistic needs a matrix of payoffs, and {self.game!r} is a function that pays in its own way. "
                "Use scores, dependence or randomness."
            )
        text = _paid(self.built_in) if self.built_in else self._carried(self.game_payoffs, "payoffs")
        try:
            paid = np.array(json.loads(text), float)[[0, -1]]
            at = [self.moves.index(move) for move in order]
            return paid[:, at][:, :, at] if len(self.moves) <= MOST_MOVES_IN_FULL else paid
        except (TypeError, ValueError, IndexError):
            raise StudyError(
                f"game_payoffs of {self.game!r} was edited. lg.read_moves(table, game) restores it."
            ) from None

    def _carried(self, text: str | None, what: str) -> str:
        if text is None:
            raise StudyError(
                f"The table does not list the {what} of {self.game!r}. lg.read_moves(table, game) adds them."
            )
        return str(text)


def codes_and_rules(moves: pd.DataFrame) -> tuple[np.ndarray, list[Rules]]:
    """The distinct rules in a table, and each row's position among them."""
    is_function = has_value(moves, "legal_answers")
    kind = joint_codes(codes_of(moves, "game", *GAME_COLUMNS), is_function)
    first = first_rows(kind)
    said = zip(*(cells_at(moves, name, first) for name in ["game", *GAME_COLUMNS]), is_function[first], strict=True)
    return kind, list(map(Rules._make, said))


def legal_answers_cell(asked: dict[str, Any], unanswered: Sequence[str] = (), inapplicable: Sequence[str] = ()) -> str:
    """Write a cell of `legal_answers`, from the legal answers of each name that a seat was asked in one round.

    Two kinds of name are empty in a round that is not void: an ask that got no legal answer, which the game dealt with,
    and a field that did not apply.
    """
    empty = dict.fromkeys(unanswered, UNANSWERED) | dict.fromkeys(inapplicable, INAPPLICABLE)
    return json.dumps(asked | ({_EMPTY: empty} if empty else {}), ensure_ascii=False)


def parse_legal_answers(text: Any) -> dict[str, Any]:
    """Read a cell of `legal_answers`: for each name that was asked, a list of texts, a range or "text"."""
    return {name: legal for name, legal in _parsed(text).items() if name != _EMPTY}


def why_empty(text: Any, name: str) -> str | None:
    """UNANSWERED or INAPPLICABLE, if this cell of `legal_answers` says so of the ask `name`."""
    return _parsed(text).get(_EMPTY, {}).get(name)


@lru_cache(maxsize=4096)
def _parsed(text: Any) -> dict[str, Any]:
    try:
        return {} if pd.isna(text) else {**json.loads(text)}
    except (TypeError, ValueError):
        raise StudyError(f"legal_answers was edited, and now holds {text!r:.80}. Restore it, or drop it.") from None


def asked_columns(moves: pd.DataFrame) -> list[str]:
    """The columns that a function's asks filled."""
    texts = moves["legal_answers"].dropna().unique() if "legal_answers" in moves else []
    return list(dict.fromkeys(name for text in texts for name, legal in parse_legal_answers(text).items() if legal))


def no_moves_error(moves: pd.DataFrame) -> StudyError:
    held = f": they hold {', '.join(asked_columns(moves)[:6])}" if asked_columns(moves) else ""
    return StudyError(
        f"This statistic reads a game's moves from the column move, and these rows have none{held}. "
        "Give shares, uniformity, randomness or effects a column= of choices, and average a column of amounts. "
        "If only some games have moves, filter the table."
    )


def has_value(moves: pd.DataFrame, column: str) -> np.ndarray:
    """For each row: has it a value in this column, which the table may lack?"""
    return moves[column].notna().to_numpy() if column in moves else np.zeros(len(moves), bool)


def cell_equals(moves: pd.DataFrame, column: str, value: object) -> np.ndarray:
    return moves[column].isin([value]).to_numpy(bool) if column in moves else np.zeros(len(moves), bool)


def void_rows(moves: pd.DataFrame) -> np.ndarray:
    """For each row: was its round void? A function's round may also pay nothing by design."""
    flagged, unpaid = has_value(moves, "void") & has_value(moves, "legal_answers"), ~has_value(moves, "payoff")
    return np.where(flagged, cell_equals(moves, "void", True), unpaid) if flagged.any() else unpaid


def scored_payoffs(moves: pd.DataFrame) -> np.ndarray:
    """Each row's payoff. A match that ran its course and never paid, as a failed bargain, ends in a payoff of 0.

    A seat that its game never pays is not scored, and keeps its missing payoffs.
    """
    payoff, void = moves["payoff"].to_numpy(dtype=float, na_value=np.nan), void_rows(moves)
    if not (unpaid := np.isnan(payoff) & ~void).any():
        return payoff
    match, number = match_codes(moves), pd.Series(moves["round"].to_numpy())
    never_paid = pd.Series(unpaid).groupby(match).transform("all")
    last_round = number == number.groupby(match).transform("max")
    is_scored = pd.Series(~np.isnan(payoff)).groupby(codes_of(moves, "game", "seat")).transform("any")
    return np.where(never_paid & last_round & is_scored, 0, payoff)


def restore_answer(cell: Any, legal: tuple[str, ...], *, answered: bool) -> str | None:
    """A cell as the legal answer that it was before pd.read_csv. `answered` says that it cannot have been empty."""
    if (isinstance(cell, str) and cell in legal) or (cell is None and not answered):
        return cell
    meant = _blank_in_csv(legal) if cell is None else _spellings(legal).get(_as_read(cell), [])
    if len(meant) > 1:
        raise StudyError(
            f"pd.read_csv has made {' and '.join(map(repr, meant))} the same. Save the table as parquet, or read "
            "that column with converters={name: lambda text: text or None}."
        )
    if not meant and cell is not None:
        raise StudyError(f"{cell!r} is not one of {', '.join(legal):.200}. Put recoded answers in a new column.")
    return meant[0] if meant else None


def unify_player_names(moves: pd.DataFrame) -> pd.DataFrame:
    """The table with one `player` text for each `player_id`, whatever separate designs called it."""
    if "player" not in moves or not has_value(moves, "player_id").any():
        return moves
    kind, seated = codes_and_cells(moves, "condition", "player_id", "player")
    known = [(condition, key, name) for condition, key, name in seated if key is not None]
    # Two names for one player within a condition are the user's own labels for its seats.
    names_within = Counter((condition, key) for condition, key, _ in known)
    labelled = {key for (_, key), names in names_within.items() if names > 1}
    longest = {key: name for _, key, name in sorted(known, key=lambda row: len(str(row[2])))}
    named = {(key, name): name if key in labelled else longest[key] for _, key, name in known}
    # Players who would share a name are told apart by the start of their ids.
    bearers = Counter(new for _, new in {(key, new) for (key, _), new in named.items()})
    for (key, old), new in named.items():
        if bearers[new] > 1:
            named[key, old] = f"{new} [{str(key)[1:7]}]"
    if all(new == old for (_, old), new in named.items()):
        return moves
    players = [named.get((key, name), name) for _, key, name in seated]
    return moves.assign(player=pd.array(players, dtype="str").take(kind))


def draw_codes(moves: pd.DataFrame) -> np.ndarray | None:
    """A code for each row that only copies of its draw share, or None if the table holds no draw twice."""
    known = has_value(moves, "draw") & has_value(moves, "player_id")  # a file's own column called draw may mean a tie
    if not known.any() or moves["draw"][known].is_unique:
        return None
    draw, condition = codes_of(moves, "draw"), codes_of(moves, "condition")
    # Two stores give one experiment's draws the same names. Runs that disagree on a move are no copies.
    clash = known & varies_within(codes_of(moves, "move", *asked_columns(moves)), joint_codes(draw, known))
    return np.where(known & ~np.isin(condition, condition[clash]), draw, len(draw) + np.arange(len(draw)))


def merge_linked_matches(match: np.ndarray, draw: np.ndarray | None) -> np.ndarray:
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
    return codes_of(moves, *MATCH)


def independent_match_codes(moves: pd.DataFrame) -> np.ndarray:
    """A code for each row's independent match."""
    return merge_linked_matches(codes_of(moves, *MATCH), draw_codes(moves))


def is_first_copy(match: np.ndarray, *keys: np.ndarray) -> np.ndarray:
    """Which rows stand for all with the same `keys`. The longest match's do, so that no match is pieced together."""
    order = np.lexsort((match, -np.bincount(match)[match]))
    return np.bincount(order[first_rows(joint_codes(*(key[order] for key in keys)))], minlength=len(match)) > 0


def _paid(game: Game) -> str:
    """A matrix for all seats or one for each. Every row of a file repeats it, so a large one shrinks to its range."""
    if game.payoffs is None:
        return "[]"
    seats = [payoffs_of(game, seat) for seat in ((1, 2) if game.payoffs2 else (1,))]
    if len(game.moves) > MOST_MOVES_IN_FULL:
        seats = [((min(map(min, paid)), max(map(max, paid))),) for paid in seats]
    return json.dumps(seats, separators=(",", ":"))


@lru_cache(maxsize=256)
def parse_legal_moves(text: str) -> tuple[str, ...]:
    try:
        legal = json.loads(text)
    except (TypeError, ValueError):
        legal = None
    if not isinstance(legal, list) or not all(isinstance(move, str) for move in legal):
        raise StudyError(f"""legal_moves must be text that lists the game's moves, as '["S", "H"]', not {text!r}.""")
    return tuple(legal)


def _respelt(moves: pd.DataFrame) -> pd.DataFrame:
    """Undo pd.read_csv, which makes the move "3" a number and the move "None" a missing value."""
    kind, written = codes_and_cells(moves, "move", "quoted_move", "legal_moves")
    meant = [_meant(*cells) for cells in written]
    if moves["move"].dtype != "O" and meant == [move for move, _, _ in written]:
        return moves
    return moves.assign(move=np.array(meant, object)[kind])


def _meant(move: Any, quoted: Any, legal_moves: Any) -> Any:
    if quoted is not None and (move is None or _as_read(move) == _as_read(str(quoted)[1:-1])):
        return str(quoted)[1:-1]
    if legal_moves is None or move in (legal := parse_legal_moves(str(legal_moves))) or move is None:
        return move
    return _spellings(legal).get(_as_read(move), [move])[-1]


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
