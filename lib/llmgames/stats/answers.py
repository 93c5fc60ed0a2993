"""Any column as what a statistic needs: choices with the answers that nobody gave, or amounts with their range."""

import json
import re
from collections.abc import Callable
from functools import cache
from numbers import Real
from typing import Any, NamedTuple

import numpy as np
import pandas as pd

from llmgames.errors import StudyError
from llmgames.games import GAMES
from llmgames.moves import table
from llmgames.moves.codes import Arrays, codes_and_cells, codes_of, joint_codes, max_within
from llmgames.stats.design import Codes, columns_of, keep_rows

Limits = tuple[float, float]
MOST_CHOICES = 10_000
_STAND_INS = {"game": "(unnamed game)", "condition": "all", "player": f"{table.UNNAMED})"}  # for plain rows


class Range(NamedTuple):
    """The least and the most that an amount could be, which are missing if nothing is known."""

    least: float
    most: float
    stated: bool  # by an ask, a matrix or the user, and not only seen

    @property
    def is_known(self) -> bool:
        return self.least < self.most  # false if either is missing

    @property
    def span(self) -> float:
        return self.most - self.least


def as_moves_table(moves: pd.DataFrame) -> pd.DataFrame:
    """Make a moves table of plain rows, which have `match`, `round` and `seat`, alone or joined to rows of play.

    A seat is taken to have been asked for each column that it ever fills, with no word of what was legal. Anything
    but such a table is returned as it is, for the statistic to take or refuse.
    """
    if not isinstance(moves, pd.DataFrame) or moves.empty or not {"match", "round", "seat"} <= {*moves}:
        return moves
    is_plain = ~table.has_value(moves, "legal_moves") & ~table.has_value(moves, "legal_answers")
    lacking = [name for name in table.COLUMNS if name not in moves]
    if is_plain.any() and not lacking:
        has_no_rules = ~moves["game"].isin(GAMES) if "legal_answers" in moves else moves["game"].isna()
        is_plain &= has_no_rules.to_numpy()
    moves = moves.assign(**dict.fromkeys(lacking, np.nan))
    if not is_plain.any():
        return moves

    for name, stand_in in _STAND_INS.items():
        blank = is_plain & moves[name].isna().to_numpy()
        if blank.any():
            moves[name] = moves[name].astype(object).mask(blank, stand_in).infer_objects()

    seat = joint_codes(codes_of(moves, "condition", "seat")[is_plain])
    ever_filled = moves[is_plain].notna().groupby(seat).any()
    asks_of_seat = [json.dumps(dict.fromkeys(map(str, ever_filled.columns[row]))) for row in ever_filled.to_numpy()]
    legal_answers = moves.reindex(columns=["legal_answers"]).to_numpy(object, copy=True).ravel()
    legal_answers[is_plain] = np.array(asks_of_seat, object)[seat]
    return moves.assign(legal_answers=pd.Categorical(legal_answers))


# Choices


def with_column_as_move(moves: pd.DataFrame, column: str, *, same_choices: bool = False) -> pd.DataFrame:
    """Give the rows that were asked for `column`, with it as their `move`, and its choices as their `legal_moves`.

    Where the choices differ within a condition they are joined, unless the statistic needs the `same_choices`.
    """
    moves = as_moves_table(moves)
    if column == "move" and "legal_answers" not in moves:
        return moves
    moves = table.validate(moves)
    cells = columns_of(moves, [column])[column]
    context = moves.reindex(columns=["game", "legal_answers", "legal_moves", "void"]).reset_index(drop=True)

    # Each distinct kind of row is read once.
    kind, kinds = codes_and_cells(context.assign(cell=cells), *context, "cell")
    choices_seen = cache(lambda game: _choices_seen(cells[context["game"] == game], column))
    readings = [_read_choice(column, choices_seen, *row) for row in kinds]
    was_asked = np.array([choices is not None for _, choices in readings])[kind]
    if not was_asked.any():
        raise table.no_moves_error(moves) if column == "move" else StudyError(f"No row has a value of {column!r}.")
    move, choices = (pd.Categorical(values)[kind[was_asked]] for values in zip(*readings, strict=True))

    moves = keep_rows(moves, was_asked).drop(columns=["quoted_move", "game_payoffs", column], errors="ignore")
    return moves.assign(
        move=move,
        legal_moves=_choices_of_condition(choices, codes_of(moves, "condition"), column, same_choices),
        # Every row now counts as a function's, so that a game's name or matrix says nothing of these moves.
        legal_answers=context["legal_answers"][was_asked].astype(object).fillna("{}").astype("category").array,
    )


def _read_choice(
    column: str, choices_seen: Callable, game: str, legal_answers: str, legal_moves: str, void: bool, cell: Any
) -> tuple[str | None, str | None]:
    """Give a row's `cell` as one of its choices, and those choices as JSON. Both are None if the row was not asked."""
    asks = table.parse_legal_answers(legal_answers)
    why_empty = table.why_empty(legal_answers, column)
    is_matrix_move = legal_answers is None and column == "move"
    was_not_asked = column not in asks and not is_matrix_move
    if cell is None and (why_empty == table.INAPPLICABLE or was_not_asked):
        return None, None

    legal = asks.get(column)
    holds_moves = column in ("move", "other_move")
    if legal is not None:
        choices = _choices_of_ask(legal, column)
    elif holds_moves and legal_moves:
        choices = table.parse_legal_moves(legal_moves)
    elif holds_moves and game in GAMES and not any(asks.values()):
        choices = GAMES[game].moves
    else:
        choices = choices_seen(game)
    answered = legal is not None and not void and not why_empty
    return table.restore_answer(cell, choices, answered=answered), _as_json(choices)


def _choices_of_ask(legal: Any, column: str) -> tuple[str, ...]:
    """List the `legal` answers of an ask, which must be a list, or a range of not too many whole numbers."""
    if isinstance(legal, list):
        return tuple(legal)
    if not _is_range(legal):
        held = "free text" if legal == "text" else "answers of its own kind"
        raise StudyError(f"{column!r} holds {held}, and not choices. Code it into a new column of choices.")
    if "step" in legal:
        numbers = range(legal["low"], legal["high"] + 1, legal["step"])
        if len(numbers) <= MOST_CHOICES:
            return tuple(map(str, numbers))
    raise StudyError(f"{column!r} holds amounts, and not choices. Use average, or cut it into a new column.")


def _choices_seen(cells: pd.Series, column: str) -> tuple[str, ...]:
    """List the choices of a column that no ask describes: its categories, or else its values, with numbers first."""
    if isinstance(cells.dtype, pd.CategoricalDtype):
        values = list(cells.cat.categories)
    elif pd.api.types.infer_dtype(cells) == "boolean":
        values = [False, True]
    else:
        values = sorted(cells.dropna().unique(), key=lambda value: (0, value) if _is_number(value) else (1, str(value)))
    if len(values) > MOST_CHOICES:
        raise StudyError(f"{column!r} has over {MOST_CHOICES:,} values, so it holds no choices. Use average.")
    return tuple(dict.fromkeys(str(value).removesuffix(".0" if _is_number(value) else "") for value in values))


def _choices_of_condition(choices: pd.Categorical, condition: Codes, column: str, same_choices: bool) -> pd.Categorical:
    """Give each row all the `choices` that any row of its condition had, as JSON."""
    pair, pairs = codes_and_cells(pd.DataFrame({"condition": condition, "choices": choices}), "condition", "choices")
    by_condition: dict[int, dict[str, None]] = {}  # sets that keep their order
    for code, text in pairs:
        offered = dict.fromkeys(table.parse_legal_moves(text))
        so_far = by_condition.setdefault(code, offered)
        if same_choices and so_far != offered:
            raise StudyError(
                f"The legal answers of {column!r} differ from row to row, and so does what chance gives. "
                "Keep the rows that have one value of legal_answers, or use shares."
            )
        so_far.update(offered)
    return pd.Categorical([_as_json(tuple(by_condition[code])) for code, _ in pairs])[pair]


@cache
def _as_json(choices: tuple[str, ...]) -> str:
    return json.dumps(choices, ensure_ascii=False)


# Amounts


def amounts_of(moves: pd.DataFrame, column: str, limits: Limits | None, *, may_be_empty: bool = False) -> Arrays:
    """Read a column of numbers or Booleans, as these arrays with an entry for each row.

    value
        The number, which is missing where there is no answer.
    least, most
        The range that it could have had, which is missing if that is not known.
    stated
        Whether an ask, a matrix or the user gave that range, so that it was not only seen.
    was_asked
        Whether the row was asked for the column, even if it gave no answer.
    is_share
        The same on every row: whether the column holds Booleans, or only its values put it from 0 to 1.
    """
    cells = columns_of(moves, [column])[column]
    numbers = cells if pd.api.types.is_numeric_dtype(cells) else pd.to_numeric(cells.astype(object), errors="coerce")
    value = numbers.to_numpy(float, na_value=np.nan)
    holds_times = cells.dtype.kind in "mM"
    if cells.empty or holds_times or (cells.notna() & ~np.isfinite(value)).any():
        raise StudyError(
            f"The column {column!r} must hold numbers. For choices, use shares or effects with column={column!r}."
        )
    is_payoff = column == "payoff" and {*table.COLUMNS} <= {*moves}
    if is_payoff:
        value = table.scored_payoffs(moves)

    asks_code, distinct_asks = codes_and_cells(moves, "legal_answers")
    answered = ~np.isnan(value)
    was_asked = np.array([_was_asked(text, column) for (text,) in distinct_asks])[asks_code] | answered
    if not (may_be_empty or was_asked.any()):
        raise StudyError(f"No row has a value in the column {column!r}. Check the filter that made the table.")

    # The range comes from the user, or else the asks, or else the matrix, or else from the values being shares.
    legal = [table.parse_legal_answers(text).get(column) for (text,) in distinct_asks]
    is_share = pd.api.types.infer_dtype(cells) == "boolean"
    if limits is not None:
        ends = checked_limits(limits)
    elif any(legal):
        ends = np.array(list(map(_limits_of_ask, legal)), float)[asks_code]
    elif is_payoff:
        ends = _limits_of_matrices(moves, value)
    else:
        is_share |= bool((np.abs(value[answered] - 0.5) <= 0.5 + 1e-9).all()) and not _may_be_an_amount(cells)
        ends = np.array([0.0, 1.0]) if is_share else np.full(2, np.nan)
    amounts = with_range(value, ends, column, codes_of(moves, "condition") if is_payoff else None)
    return amounts | {"was_asked": was_asked, "is_share": np.full(len(value), is_share)}


def with_range(value: np.ndarray, ends: np.ndarray, column: str, paid_in: Codes | None = None) -> Arrays:
    """Give the arrays `value`, `least`, `most` and `stated`, from the two `ends` of all rows or of each.

    Ends may be missing. A function can always pay nothing. So for payoffs, whose conditions are `paid_in`, ends that
    are missing become those of 0 and all that was paid in the condition.
    """
    least, most = np.broadcast_to(ends, (len(value), 2)).T
    outside = (value < least - 1e-9) | (value > most + 1e-9)
    if outside.any():
        row = outside.argmax()
        raise StudyError(
            f"The column {column!r} holds {value[row]:g}, outside its range of {least[row]:g} to {most[row]:g}. "
            "Pass the least and the most that it could be, as limits=(low, high)."
        )
    stated = ~np.isnan(least)
    if paid_in is not None and not stated.all():
        least = np.where(stated, least, np.fmin(-max_within(-value, paid_in), 0))
        most = np.where(stated, most, np.fmax(max_within(value, paid_in), 0))
    return {"value": value, "least": least, "most": most, "stated": stated}


def known_range(amounts: Arrays, rows: np.ndarray | slice = slice(None)) -> Range:
    """Give the range that holds those of all these `rows` of `amounts_of`. It is missing if that of any row is."""
    least = amounts["least"][rows].min(initial=np.inf)
    most = amounts["most"][rows].max(initial=-np.inf)
    return Range(least, most, stated=bool(least < most and amounts["stated"][rows].all()))


def range_of(amounts: Arrays) -> tuple[float, float, bool]:
    """Give the least and most that some amounts could be, and whether that is known. If not, give those seen."""
    known = known_range(amounts)
    if known.is_known:
        return known.least, known.most, True
    return amounts["value"].min(), amounts["value"].max(), False


def checked_limits(limits: Any) -> np.ndarray:
    """Give the user's `limits=` as an array, or refuse them."""
    ends = list(limits) if isinstance(limits, tuple | list | np.ndarray) else []
    if len(ends) != 2 or not all(map(_is_number, ends)) or not ends[0] < ends[1]:
        raise StudyError(f"limits must be two finite numbers, the lower first, such as (0, 100), not {limits!r}.")
    return np.array(ends, float)


def _was_asked(legal_answers: str | None, column: str) -> bool:
    """Whether a row with this cell of `legal_answers` was asked for a column. One that lists no asks always was."""
    if legal_answers is None:
        return True
    applies = table.why_empty(legal_answers, column) != table.INAPPLICABLE
    return applies and column in table.parse_legal_answers(legal_answers)


def _may_be_an_amount(cells: pd.Series) -> bool:
    """Whether a column that is all 0, or all 1, may be an amount and not a share.

    Forty gifts of 0 say nothing of their range. Only its name can show that such a column of numbers is a share.
    """
    return not re.fullmatch("share|p|p_.+", str(cells.name)) and set(cells.dropna().unique()) in ({0}, {1})


def _limits_of_ask(legal: Any) -> Limits:
    """Give the least and most of an ask's `legal` answers, which are missing unless all are numbers."""
    if _is_range(legal):
        return legal["low"], legal["high"]
    if not isinstance(legal, list):
        return np.nan, np.nan
    numbers = pd.to_numeric(legal, errors="coerce")
    return numbers.min(), numbers.max()


def _limits_of_matrices(moves: pd.DataFrame, payoffs: np.ndarray) -> np.ndarray:
    """Give the least and most that each row's matrix can pay its seat. Payoffs seen count too: users may rescale."""
    rules_code, all_rules = table.codes_and_rules(moves)
    ends = np.full((len(all_rules), 2, 2), np.nan)  # by rules, matrix and end
    for code, rules in enumerate(all_rules):
        if rules.has_matrix:
            matrices = rules.payoffs(rules.moves)
            ends[code] = np.c_[matrices.min(axis=(1, 2)), matrices.max(axis=(1, 2))]
    if np.isnan(ends).all():
        return ends[0, 0]

    # A seat plays the matrix once against each opponent.
    seat = pd.to_numeric(moves["seat"], errors="coerce").to_numpy(float, na_value=1)
    opponents = (max_within(seat, codes_of(moves, "condition")) - 1).clip(min=1)
    matrix = (seat > 1).astype(int)
    least, most = ends[rules_code, matrix].T * opponents

    same_matrix = 2 * rules_code + matrix
    lowest = -max_within(-payoffs, same_matrix)
    highest = max_within(payoffs, same_matrix)
    return np.c_[np.where(lowest < least, lowest, least), np.where(highest > most, highest, most)]


def _is_range(legal: Any) -> bool:
    return isinstance(legal, dict) and {"low", "high"} <= legal.keys()


def _is_number(value: Any) -> bool:
    return isinstance(value, Real) and bool(np.isfinite(float(value)))
