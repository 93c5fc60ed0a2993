"""Any column as what a statistic needs: choices with the answers that nobody gave, or amounts with their range."""

import json
import re
from functools import cache
from numbers import Real
from typing import Any, NamedTuple

import numpy as np
import pandas as pd

from llmgames.errors import StudyError
from llmgames.games import GAMES
from llmgames.moves import table
from llmgames.moves.codes import Arrays, codes_and_cells, codes_of, joint_codes, max_within
from llmgames.stats.design import columns_of, with_censoring

Limits = tuple[float, float]
MOST_CHOICES = 10_000


class Range(NamedTuple):
    """The least and the most that an amount could be, which are missing if nothing is known."""

    least: float
    most: float
    stated: bool  # by an ask, a matrix or the user, and not only seen


def as_moves_table(moves: pd.DataFrame) -> pd.DataFrame:
    """A moves table from plain rows, which have `match`, `round` and `seat`, alone or joined to rows of play.

    A seat is taken to have been asked for each column that it ever fills, with no word of what was legal.
    """
    if not isinstance(moves, pd.DataFrame) or moves.empty or not {"match", "round", "seat"} <= {*moves}:
        return moves
    plain = ~table.has_value(moves, "legal_moves") & ~table.has_value(moves, "legal_answers")
    lacking = [name for name in table.COLUMNS if name not in moves]
    if plain.any() and not lacking:
        plain &= (~moves["game"].isin(GAMES) if "legal_answers" in moves else moves["game"].isna()).to_numpy()
    moves = moves.assign(**dict.fromkeys(lacking, np.nan))
    if not plain.any():
        return moves
    for name, text in {"game": "(unnamed game)", "condition": "all", "player": f"{table.UNNAMED})"}.items():
        if (blank := plain & moves[name].isna().to_numpy()).any():
            moves[name] = moves[name].astype(object).mask(blank, text).infer_objects()
    seat = joint_codes(codes_of(moves, "condition", "seat")[plain])
    filled = moves[plain].notna().groupby(seat).any()
    asked = np.array([json.dumps(dict.fromkeys(map(str, filled.columns[row]))) for row in filled.to_numpy()], object)
    legal = moves.reindex(columns=["legal_answers"]).to_numpy(object, copy=True).ravel()
    legal[plain] = asked[seat]
    return moves.assign(legal_answers=pd.Categorical(legal))


def as_moves(moves: pd.DataFrame, column: str, *, alike: bool = False) -> pd.DataFrame:
    """The rows that were asked for `column`, with it as their `move`, and its choices as their `legal_moves`.

    Where the choices differ within a condition they are joined, unless the statistic needs them `alike`.
    """
    moves = as_moves_table(moves)
    if column == "move" and "legal_answers" not in moves:
        return moves
    moves = table.validate(moves)
    given = columns_of(moves, [column])[column]
    about = moves.reindex(columns=["game", "legal_answers", "legal_moves", "void"]).reset_index(drop=True)
    kind, kinds = codes_and_cells(about.assign(given=given), *about, "given")
    seen = cache(lambda game: _seen(given[about["game"] == game], column))
    read = [_choice(column, seen, *row) for row in kinds]
    kept = np.array([legal is not None for _, legal in read])[kind]
    if not kept.any():
        raise table.no_moves_error(moves) if column == "move" else StudyError(f"No row has a value of {column!r}.")
    move, legal = (pd.Categorical(each)[kind[kept]] for each in zip(*read, strict=True))
    moves = moves if kept.all() else with_censoring(moves)[kept]
    moves = moves.drop(columns=["quoted_move", "game_payoffs", column], errors="ignore")
    moves = moves.assign(move=move, legal_moves=_joined(legal, codes_of(moves, "condition"), column, alike))
    return moves.assign(legal_answers=about["legal_answers"][kept].astype(object).fillna("{}").astype("category").array)


def _choice(column: str, seen: Any, game: str, asked: str, of_game: str, void: bool, cell: Any) -> tuple[Any, Any]:
    """A cell as one of its legal answers, and those as JSON. Both are None in a row that was not asked."""
    asks = table.parse_legal_answers(asked)
    why_empty = table.why_empty(asked, column)
    if cell is None and why_empty == table.INAPPLICABLE:
        return None, None
    if (legal := asks.get(column)) is not None:
        choices = _choices(legal, column)
    elif cell is None and column not in asks and (asked is not None or column != "move"):
        return None, None
    elif column in ("move", "other_move") and (of_game or (game in GAMES and not any(asks.values()))):
        choices = table.parse_legal_moves(of_game) if of_game else GAMES[game].moves
    else:
        choices = seen(game)
    return table.restore_answer(cell, choices, answered=legal is not None and not void and not why_empty), _as_json(
        choices
    )


@cache
def _as_json(choices: tuple[str, ...]) -> str:
    return json.dumps(choices, ensure_ascii=False)


def _choices(legal: Any, column: str) -> tuple[str, ...]:
    if isinstance(legal, list):
        return tuple(legal)
    if not _is_range(legal):
        held = "free text" if legal == "text" else "answers of its own kind"
        raise StudyError(f"{column!r} holds {held}, and not choices. Code it into a new column of choices.")
    if "step" in legal and len(whole := range(legal["low"], legal["high"] + 1, legal["step"])) <= MOST_CHOICES:
        return tuple(map(str, whole))
    raise StudyError(f"{column!r} holds amounts, and not choices. Use average, or cut it into a new column.")


def _is_range(legal: Any) -> bool:
    return isinstance(legal, dict) and {"low", "high"} <= legal.keys()


def _seen(given: pd.Series, column: str) -> tuple[str, ...]:
    """Where no ask lists the choices, the column's categories do, or else all its values in one game."""
    if isinstance(given.dtype, pd.CategoricalDtype):
        values = list(given.cat.categories)
    elif pd.api.types.infer_dtype(given) == "boolean":
        values = [False, True]
    else:
        values = sorted(given.dropna().unique(), key=lambda value: (0, value) if _is_number(value) else (1, str(value)))
    if len(values) > MOST_CHOICES:
        raise StudyError(f"{column!r} has over {MOST_CHOICES:,} values, so it holds no choices. Use average.")
    return tuple(dict.fromkeys(str(value).removesuffix(".0" if _is_number(value) else "") for value in values))


def _joined(legal: pd.Categorical, condition: np.ndarray, column: str, alike: bool) -> pd.Categorical:
    pair, pairs = codes_and_cells(pd.DataFrame({"condition": condition, "legal": legal}), "condition", "legal")
    offered: dict[int, dict[str, None]] = {}
    for code, text in pairs:
        own = dict.fromkeys(table.parse_legal_moves(text))
        if alike and offered.get(code, own).keys() != own.keys():
            raise StudyError(
                f"The legal answers of {column!r} differ from row to row, and so does what chance gives. "
                "Keep the rows that have one value of legal_answers, or use shares."
            )
        offered.setdefault(code, {}).update(own)
    return pd.Categorical([_as_json(tuple(offered[code])) for code, _ in pairs])[pair]


def names_amounts(moves: pd.DataFrame, name: str, column: str) -> bool:
    """Whether `name` is a column, and not one of the choices in `column`."""
    if column != "move" or not isinstance(moves, pd.DataFrame) or name not in moves:
        return False
    return not any(
        name in table.parse_legal_moves(text) for text in moves.get("legal_moves", pd.Series()).dropna().unique()
    )


def amounts_of(moves: pd.DataFrame, column: str, limits: Limits | None, *, every: bool = False) -> Arrays:
    """For each row: its `value`, its `least` and `most`, whether those are `stated`, and whether it is `counted`.

    A row that was asked counts even with no answer. Unless `every` row is wanted, a column with none is refused.
    `probability` marks a column of Booleans, or one that only its values put from 0 to 1.
    """
    given = columns_of(moves, [column])[column]
    numbers = given if pd.api.types.is_numeric_dtype(given) else pd.to_numeric(given.astype(object), errors="coerce")
    value = numbers.to_numpy(float, na_value=np.nan)
    if not len(given) or given.dtype.kind in "mM" or (given.notna() & ~np.isfinite(value)).any():
        raise StudyError(
            f"The column {column!r} must hold numbers. For choices, use shares or effects with column={column!r}."
        )
    is_payoff = column == "payoff" and {*table.COLUMNS} <= {*moves}
    value = table.scored_payoffs(moves) if is_payoff else value
    kind, kinds = codes_and_cells(moves, "legal_answers")
    asks, answered = [table.parse_legal_answers(text) for (text,) in kinds], ~np.isnan(value)
    counted = np.array([_was_asked(text, column) for (text,) in kinds])[kind] | answered
    if not (every or counted.any()):
        raise StudyError(f"No row has a value in the column {column!r}. Check the filter that made the table.")

    probability = pd.api.types.infer_dtype(given) == "boolean"
    if limits is not None:
        ends = checked_limits(limits)
    elif any(each.get(column) for each in asks):
        ends = np.array([_range(each.get(column)) for each in asks], float)[kind]
    elif is_payoff:
        ends = _matrix_ranges(moves, value)
    else:
        probability |= bool((np.abs(value[answered] - 0.5) <= 0.5 + 1e-9).all()) and not _may_be_an_amount(given)
        ends = np.array([0.0, 1.0]) if probability else np.full(2, np.nan)
    rows = with_range(value, ends, column, codes_of(moves, "condition") if is_payoff else None)
    return rows | {"counted": counted, "probability": np.full(len(value), probability)}


def with_range(value: np.ndarray, ends: np.ndarray, column: str, paid_in: np.ndarray | None = None) -> Arrays:
    """Each `value` with its `least` and `most`, from the `ends` of all rows or of each, which may be missing.

    A function can always pay nothing. So for payoffs, whose conditions are `paid_in`, ends that are missing become
    those of 0 and all that was paid in the condition.
    """
    least, most = np.broadcast_to(ends, (len(value), 2)).T
    if (outside := (value < least - 1e-9) | (value > most + 1e-9)).any():
        at = outside.argmax()
        raise StudyError(
            f"The column {column!r} holds {value[at]:g}, outside its range of {least[at]:g} to {most[at]:g}. "
            "Pass the least and the most that it could be, as limits=(low, high)."
        )
    stated = ~np.isnan(least)
    if paid_in is not None and not stated.all():
        least = np.where(stated, least, np.fmin(-max_within(-value, paid_in), 0))
        most = np.where(stated, most, np.fmax(max_within(value, paid_in), 0))
    return {"value": value, "least": least, "most": most, "stated": stated}


def _was_asked(legal_answers: str | None, column: str) -> bool:
    if legal_answers is None:
        return True
    return (
        column in table.parse_legal_answers(legal_answers)
        and table.why_empty(legal_answers, column) != table.INAPPLICABLE
    )


def _may_be_an_amount(given: pd.Series) -> bool:
    """Forty gifts of 0 say nothing of their range. Only its name can show that such a column of numbers is a share."""
    return not re.fullmatch("share|p|p_.+", str(given.name)) and set(given.dropna().unique()) in ({0}, {1})


def known_range(rows: Arrays, at: np.ndarray | slice = slice(None)) -> Range:
    """The range of some of the rows that `amounts` gave."""
    least, most = rows["least"][at].min(initial=np.inf), rows["most"][at].max(initial=-np.inf)  # missing if any is
    return Range(least, most, bool(least < most and rows["stated"][at].all()))


def range_of(rows: Arrays) -> tuple[float, float, bool]:
    """The least and most that these rows could be, and whether that is known. If not, the range seen stands in."""
    if (least := rows["least"].min()) < (most := rows["most"].max()):  # false if any is missing
        return least, most, True
    return rows["value"].min(), rows["value"].max(), False


def _matrix_ranges(moves: pd.DataFrame, value: np.ndarray) -> np.ndarray:
    """For each row, what its matrix can pay its seat. Payoffs seen count too, as a user may rescale them."""
    kind, kinds = table.codes_and_rules(moves)
    ends = np.full((len(kinds), 2, 2), np.nan)  # by rules, seat and end
    for code, rules in enumerate(kinds):
        if rules.has_matrix:
            matrices = rules.payoffs(rules.moves)
            ends[code] = np.c_[matrices.min(axis=(1, 2)), matrices.max(axis=(1, 2))]
    if np.isnan(ends).all():
        return ends[0, 0]
    seat = pd.to_numeric(moves["seat"], errors="coerce").to_numpy(float, na_value=1)
    opponents = (max_within(seat, codes_of(moves, "condition")) - 1).clip(min=1)
    side = (seat > 1).astype(int)
    least, most = ends[kind, side].T * opponents
    lowest, highest = -max_within(-value, 2 * kind + side), max_within(value, 2 * kind + side)
    return np.c_[np.where(lowest < least, lowest, least), np.where(highest > most, highest, most)]


def _range(legal: Any) -> Limits:
    if _is_range(legal):
        return legal["low"], legal["high"]
    numbers = np.asarray(pd.to_numeric(legal, errors="coerce"), float) if isinstance(legal, list) else np.array(np.nan)
    return numbers.min(), numbers.max()


def checked_limits(limits: Any) -> np.ndarray:
    ends = list(limits) if isinstance(limits, tuple | list | np.ndarray) else []
    if len(ends) != 2 or not all(map(_is_number, ends)) or not ends[0] < ends[1]:
        raise StudyError(f"limits must be two finite numbers, the lower first, such as (0, 100), not {limits!r}.")
    return np.array(ends, float)


def _is_number(value: Any) -> bool:
    return isinstance(value, Real) and bool(np.isfinite(float(value)))
