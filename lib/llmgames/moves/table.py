"""The moves table: a row per player per round. Play and files produce it, and statistics read it.

Users join, filter and save these tables, and only plain cells survive pd.concat and CSV. So every row carries, as text,
what statistics must know of its game, and `validate` undoes what pd.read_csv did to its moves.
"""

import io
import json
from collections import Counter, defaultdict
from collections.abc import Sequence
from functools import cache, lru_cache
from typing import Any, NamedTuple

import numpy as np
import pandas as pd

from llmgames.errors import StudyError
from llmgames.games import GAMES, Game, payoffs_of
from llmgames.moves.codes import cells_at, codes_and_cells, codes_of, first_rows, joint_codes, varies_within

COLUMNS = ["game", "condition", "match", "round", "seat", "player", "move", "payoff"]  # every moves table has these
PROVENANCE_COLUMNS = ["draw", "player_id", "void", "attempts", "other_move"]
GAME_COLUMNS = ["legal_moves", "game_type", "game_payoffs"]
FACTOR_NAMES, MATCH_ENDING = DESIGN_COLUMNS = ["factor_names", "match_ending"]
MATCH = ["condition", "match"]  # the columns that name one match
ROUND = [*MATCH, "round"]

BY_ROUNDS, BY_GAME, BY_VOID = "rounds", "game", "void"  # the values of `match_ending`
SYMMETRIC, ASYMMETRIC, ONE_PLAYER = "symmetric", "asymmetric", "one-player"  # the values of `game_type`
UNANSWERED, INAPPLICABLE = "unanswered", "inapplicable"  # why an ask's column is empty in a round that is not void
_WHY_EMPTY = "(empty)"  # the key in `legal_answers` that gives those reasons
UNNAMED = "(unnamed seat"  # how a player's name begins, if a file gives none
MOST_MOVES_IN_FULL = 10  # for a game with more, `game_payoffs` holds only the range of the payoffs


# Making a table


def with_game_columns(moves: pd.DataFrame, game: Game) -> pd.DataFrame:
    """Give a new table its column types, and add `legal_moves` (a JSON list), `game_type` and `game_payoffs`.

    A game with a move that CSV would lose, such as "None", also gets `quoted_move`.
    """
    move_type = "str" if game.name in GAMES else pd.CategoricalDtype(game.moves)
    counts = dict.fromkeys(["match", "round", "seat"], "int64")
    moves = cast(moves, {**counts, "game": "str", "player": "str", "move": move_type, "payoff": "float64"})

    game_type = SYMMETRIC if game.payoffs2 is None else ASYMMETRIC
    if game.payoffs is None:
        game_type = ONE_PLAYER
    texts = json.dumps(game.moves, ensure_ascii=False), game_type, _payoffs_cell(game)
    for column, text in zip(GAME_COLUMNS, texts, strict=True):
        moves[column] = pd.Categorical.from_codes(np.zeros(len(moves), dtype="int8"), [text])

    if quoted := {move: f"'{move}'" for move in _lost_in_csv(game.moves)}:
        moves["quoted_move"] = moves["move"].astype("str").map(quoted).astype("str")
    return moves


def cast(table: pd.DataFrame, types: dict[str, Any]) -> pd.DataFrame:
    """Change the types of some columns. `DataFrame.astype` takes the whole frame apart, and so is slow."""
    return table.assign(**{name: table[name].astype(kind) for name, kind in types.items() if table[name].dtype != kind})


def empty_text_columns(table: pd.DataFrame) -> list[str]:
    """Name the columns of text that hold none. Stata has no place for those, unless they are made categories."""
    return [name for name, kind in table.dtypes.items() if kind == "str" and not table[name].count()]


def legal_answers_cell(legal: dict[str, Any], unanswered: Sequence[str] = (), inapplicable: Sequence[str] = ()) -> str:
    """Write a cell of `legal_answers`, from the `legal` answers of each name that a seat was asked in one round.

    Two kinds of name are empty in a round that is not void: an ask that got no legal answer, which the game dealt with,
    and a field that did not apply.
    """
    if reasons := dict.fromkeys(unanswered, UNANSWERED) | dict.fromkeys(inapplicable, INAPPLICABLE):
        legal = legal | {_WHY_EMPTY: reasons}
    return json.dumps(legal, ensure_ascii=False)


def _payoffs_cell(game: Game) -> str:
    """Write a cell of `game_payoffs`: one matrix for all seats, or one for each.

    Every row of a file repeats it, so a large matrix shrinks to its range.
    """
    if game.payoffs is None:
        return "[]"
    seats = (1, 2) if game.payoffs2 else (1,)
    matrices = [payoffs_of(game, seat) for seat in seats]
    if len(game.moves) > MOST_MOVES_IN_FULL:
        matrices = [((min(map(min, matrix)), max(map(max, matrix))),) for matrix in matrices]
    return json.dumps(matrices, separators=(",", ":"))


# Checking a table that a user gives


def validate(moves: pd.DataFrame) -> pd.DataFrame:
    """Return the table if statistics can trust it, with moves spelt as their games do and one name for each player."""
    if not isinstance(moves, pd.DataFrame):
        raise StudyError("Expected a moves table, as lg.play and lg.read_moves return.")
    if missing := [column for column in COLUMNS if column not in moves]:
        raise StudyError(f"This is not a moves table: it lacks {', '.join(missing)}. lg.read_moves builds one.")
    if moves.empty:
        raise StudyError("The moves table has no rows. Check the filter that made it.")
    if "legal_moves" in moves:
        moves = _restore_moves(moves)
    moves = unify_player_names(moves)
    _refuse_repeated_rows(moves)
    return moves


def unify_player_names(moves: pd.DataFrame) -> pd.DataFrame:
    """Give each `player_id` one name of its own in `player`, whatever separate designs called it."""
    if "player" not in moves or not has_value(moves, "player_id").any():
        return moves
    codes, players = codes_and_cells(moves, "condition", "player_id", "player")
    with_ids = [(condition, player_id, name) for condition, player_id, name in players if player_id is not None]

    # A player gets its longest name. But two names within one condition are the user's own labels for its seats.
    names_in_condition = Counter((condition, player_id) for condition, player_id, _ in with_ids)
    labelled = {player_id for (_, player_id), names in names_in_condition.items() if names > 1}
    longest = {player_id: name for _, player_id, name in sorted(with_ids, key=lambda player: len(str(player[2])))}
    renamed = {(player_id, old): old if player_id in labelled else longest[player_id] for _, player_id, old in with_ids}

    # Players who would share a name are told apart by the start of their ids.
    bearers = defaultdict(set)
    for (player_id, _), new in renamed.items():
        bearers[new].add(player_id)
    for (player_id, old), new in renamed.items():
        if len(bearers[new]) > 1:
            renamed[player_id, old] = f"{new} [{str(player_id)[1:7]}]"

    if all(new == old for (_, old), new in renamed.items()):
        return moves
    names = [renamed.get((player_id, old), old) for _, player_id, old in players]
    return moves.assign(player=pd.array(names, dtype="str").take(codes))


def _refuse_repeated_rows(moves: pd.DataFrame) -> None:
    """Refuse a seat with two rows for one round, unless they are copies of one draw."""
    place = codes_of(moves, *ROUND, "seat")
    rows = np.flatnonzero(np.bincount(place)[place] > 1)  # those that share their place
    if not len(rows):
        return
    draw = draw_codes(moves.iloc[rows])
    if draw is not None:
        rows = rows[first_rows(joint_codes(place[rows], draw))]
    repeats = np.delete(rows, first_rows(joint_codes(place[rows])))
    if len(repeats):
        first = moves.iloc[repeats[0]]
        raise StudyError(
            f"Seat {first['seat']} has two rows for round {first['round']} of match {first['match']} in condition "
            f"{first['condition']!r}. Drop the copy, or give each experiment its own condition."
        )


# What each row says of its game


class Rules(NamedTuple):
    """What a row says of its game: the cells of `game` and `GAME_COLUMNS`, with None for those that it lacks."""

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
        return self.built_in.moves if self.built_in else parse_legal_moves(self._require(self.legal_moves, "moves"))

    def payoffs(self, order: tuple[str, ...]) -> np.ndarray:
        """Give the payoffs as an array by seat, own move and other's move, with the moves in this `order`.

        A large game gives only each seat's least and most.
        """
        if self.is_function and self.game_payoffs is None:
            raise StudyError(
                f"This statistic needs a matrix of payoffs, and {self.game!r} is a function that pays in its own way. "
                "Use scores, dependence or randomness."
            )
        text = _payoffs_cell(self.built_in) if self.built_in else self._require(self.game_payoffs, "payoffs")
        try:
            by_seat = np.array(json.loads(text), float)[[0, -1]]  # a lone matrix serves both seats
            positions = [self.moves.index(move) for move in order]
            return by_seat[:, positions][:, :, positions] if len(self.moves) <= MOST_MOVES_IN_FULL else by_seat
        except (TypeError, ValueError, IndexError):
            raise StudyError(
                f"game_payoffs of {self.game!r} was edited. lg.read_moves(table, game) restores it."
            ) from None

    def _require(self, cell: str | None, what: str) -> str:
        if cell is None:
            raise StudyError(
                f"The table does not list the {what} of {self.game!r}. lg.read_moves(table, game) adds them."
            )
        return str(cell)


def codes_and_rules(moves: pd.DataFrame) -> tuple[np.ndarray, list[Rules]]:
    """Number the distinct rules in a table's rows, and list the rules that each code stands for."""
    is_function = has_value(moves, "legal_answers")
    columns = ["game", *GAME_COLUMNS]
    codes = joint_codes(codes_of(moves, *columns), is_function)
    rows = first_rows(codes)
    cells = [cells_at(moves, name, rows) for name in columns]
    return codes, list(map(Rules, *cells, is_function[rows]))


@lru_cache(maxsize=256)
def parse_legal_moves(text: str) -> tuple[str, ...]:
    """Read a cell of `legal_moves`."""
    try:
        legal = json.loads(text)
    except (TypeError, ValueError):
        legal = None
    if not isinstance(legal, list) or not all(isinstance(move, str) for move in legal):
        raise StudyError(f"""legal_moves must be text that lists the game's moves, as '["S", "H"]', not {text!r}.""")
    return tuple(legal)


def parse_legal_answers(text: Any) -> dict[str, Any]:
    """Read a cell of `legal_answers`: for each name that was asked, a list of texts, a range or "text"."""
    return {name: legal for name, legal in _legal_answers_json(text).items() if name != _WHY_EMPTY}


def why_empty(text: Any, name: str) -> str | None:
    """Return UNANSWERED or INAPPLICABLE, if this cell of `legal_answers` says so of the ask `name`."""
    return _legal_answers_json(text).get(_WHY_EMPTY, {}).get(name)


def asked_columns(moves: pd.DataFrame) -> list[str]:
    """Name the columns that hold the answers to a function's asks."""
    texts = moves["legal_answers"].dropna().unique() if "legal_answers" in moves else []
    names = [name for text in texts for name, legal in parse_legal_answers(text).items() if legal]
    return list(dict.fromkeys(names))


def no_moves_error(moves: pd.DataFrame) -> StudyError:
    """Make the error for a statistic of moves that was given a game with other answers."""
    asked = ", ".join(asked_columns(moves)[:6])
    held = f": they hold {asked}" if asked else ""
    return StudyError(
        f"This statistic reads a game's moves from the column move, and these rows have none{held}. "
        "Give shares, uniformity, randomness or effects a column= of choices, and average a column of amounts. "
        "If only some games have moves, filter the table."
    )


@lru_cache(maxsize=4096)
def _legal_answers_json(text: Any) -> dict[str, Any]:
    try:
        return {} if pd.isna(text) else {**json.loads(text)}
    except (TypeError, ValueError):
        raise StudyError(f"legal_answers was edited, and now holds {text!r:.80}. Restore it, or drop it.") from None


# An array with a value for each row


def has_value(moves: pd.DataFrame, column: str) -> np.ndarray:
    """Say for each row whether it has a value in this column, which the table may lack."""
    return moves[column].notna().to_numpy() if column in moves else np.zeros(len(moves), bool)


def cell_equals(moves: pd.DataFrame, column: str, value: object) -> np.ndarray:
    """Say for each row whether it has this `value` in this column, which the table may lack."""
    return moves[column].isin([value]).to_numpy(bool) if column in moves else np.zeros(len(moves), bool)


def void_rows(moves: pd.DataFrame) -> np.ndarray:
    """Say for each row whether its round was void.

    A missing payoff shows it in a matrix game. A function's round may pay nothing by design, so there `void` decides.
    """
    unpaid = ~has_value(moves, "payoff")
    has_flag = has_value(moves, "void") & has_value(moves, "legal_answers")
    return np.where(has_flag, cell_equals(moves, "void", True), unpaid) if has_flag.any() else unpaid


def scored_payoffs(moves: pd.DataFrame) -> np.ndarray:
    """Give each row's payoff. A match that ran its course and never paid, as a failed bargain, ends in a payoff of 0.

    A seat that its game never pays is not scored, and keeps its missing payoffs.
    """
    payoff = moves["payoff"].to_numpy(dtype=float, na_value=np.nan)
    unpaid = np.isnan(payoff) & ~void_rows(moves)
    if not unpaid.any():
        return payoff
    match = match_codes(moves)
    rounds = pd.Series(moves["round"].to_numpy())
    never_paid = pd.Series(unpaid).groupby(match).transform("all")
    is_last_round = rounds == rounds.groupby(match).transform("max")
    is_scored = pd.Series(~np.isnan(payoff)).groupby(codes_of(moves, "game", "seat")).transform("any")
    return np.where(never_paid & is_last_round & is_scored, 0, payoff)


def match_codes(moves: pd.DataFrame) -> np.ndarray:
    """Give each row a code for its match."""
    if "match" in moves and moves["match"].hasnans:
        raise StudyError("Some rows have no match, so it is not known which are independent. Number every match.")
    return codes_of(moves, *MATCH)


def independent_match_codes(moves: pd.DataFrame) -> np.ndarray:
    """Give each row a code for its match, counting matches that share a draw as one."""
    return merge_linked_matches(codes_of(moves, *MATCH), draw_codes(moves))


def draw_codes(moves: pd.DataFrame) -> np.ndarray | None:
    """Give each row a code that only copies of its draw share, or return None if the table holds no draw twice."""
    is_drawn = has_value(moves, "draw") & has_value(moves, "player_id")  # a file's own column `draw` may mean a tie
    if not is_drawn.any() or moves["draw"][is_drawn].is_unique:
        return None
    draw = codes_of(moves, "draw")
    condition = codes_of(moves, "condition")
    # Two stores give one experiment's draws the same names. Runs that disagree on an answer are no copies.
    answers = codes_of(moves, "move", *asked_columns(moves))
    disagrees = is_drawn & varies_within(answers, joint_codes(draw, is_drawn))
    may_be_copy = is_drawn & ~np.isin(condition, condition[disagrees])
    unshared_codes = len(draw) + np.arange(len(draw))
    return np.where(may_be_copy, draw, unshared_codes)


def merge_linked_matches(match: np.ndarray, draw: np.ndarray | None) -> np.ndarray:
    """Give one code to all matches that share a draw: copies, and matches that began alike."""
    while draw is not None:
        least_of_draw = pd.Series(match).groupby(draw).transform("min")
        merged = least_of_draw.groupby(match).transform("min").to_numpy()
        if (merged == match).all():
            break
        match = merged
    return match


def is_first_copy(match: np.ndarray, *keys: np.ndarray) -> np.ndarray:
    """Mark one row to stand for all with the same `keys`: the longest match's, so that no match is pieced together."""
    match_length = np.bincount(match)[match]
    longest_first = np.lexsort((match, -match_length))
    copies = joint_codes(*(key[longest_first] for key in keys))
    return np.bincount(longest_first[first_rows(copies)], minlength=len(match)) > 0


# Undoing pd.read_csv, which makes the answer "3" a number and the answer "None" a missing value


def restore_answer(cell: Any, legal: tuple[str, ...], *, answered: bool) -> str | None:
    """Return the legal answer that a cell held before pd.read_csv. `answered` says that it cannot have been empty."""
    if cell is None:
        meant = [answer for answer, read in _after_csv(legal).items() if pd.isna(read)] if answered else []
    elif isinstance(cell, str) and cell in legal:
        return cell
    else:
        meant = _answers_by_csv_key(legal).get(_csv_key(cell), [])
        if not meant:
            raise StudyError(f"{cell!r} is not one of {', '.join(legal):.200}. Put recoded answers in a new column.")
    if len(meant) > 1:
        raise StudyError(
            f"pd.read_csv has made {' and '.join(map(repr, meant))} the same. Save the table as parquet, or read "
            "that column with converters={name: lambda text: text or None}."
        )
    return meant[0] if meant else None


def _restore_moves(moves: pd.DataFrame) -> pd.DataFrame:
    """Spell each cell of `move` as its game does."""
    codes, cells = codes_and_cells(moves, "move", "quoted_move", "legal_moves")
    restored = [_restore_move(*row) for row in cells]
    if moves["move"].dtype != "O" and restored == [move for move, _, _ in cells]:
        return moves
    return moves.assign(move=np.array(restored, object)[codes])


def _restore_move(move: Any, quoted_move: Any, legal_moves: Any) -> Any:
    if quoted_move is not None:
        unquoted = str(quoted_move)[1:-1]
        if move is None or _csv_key(move) == _csv_key(unquoted):
            return unquoted
    if legal_moves is None:
        return move
    legal = parse_legal_moves(str(legal_moves))
    if move is None or move in legal:
        return move
    return _answers_by_csv_key(legal).get(_csv_key(move), [move])[-1]


def _lost_in_csv(legal: tuple[str, ...]) -> list[str]:
    """List the moves that pd.read_csv takes for a missing value, or for another move, as it does "01" and "1"."""
    return [
        move
        for move, read in _after_csv(legal).items()
        if pd.isna(read) or _csv_key(read) != _csv_key(move) or len(_answers_by_csv_key(legal)[_csv_key(move)]) > 1
    ]


@cache
def _after_csv(legal: tuple[str, ...]) -> dict[str, Any]:
    """Map each answer to what it becomes when pandas writes it to CSV and reads it back."""
    read = pd.read_csv(io.StringIO(pd.DataFrame([legal]).to_csv(index=False)))
    return dict(zip(legal, read.astype(object).iloc[0], strict=True))


@lru_cache(maxsize=256)
def _answers_by_csv_key(legal: tuple[str, ...]) -> dict[str, list[str]]:
    answers = defaultdict(list)
    for answer in legal:
        answers[_csv_key(answer)].append(answer)
    return answers


def _csv_key(cell: object) -> str:
    """Give one spelling to all that pd.read_csv may make of a cell: "3", 3 and 3.0, or "true" and True."""
    try:
        return repr(float(str(cell)))
    except ValueError:
        return str(cell).casefold()
