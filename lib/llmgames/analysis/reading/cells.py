"""What a cell means: a round, a move or a name."""

import re
from collections.abc import Mapping
from typing import Any

import numpy as np
import pandas as pd

from llmgames.analysis.reading.columns import Fields
from llmgames.analysis.reading.files import as_text
from llmgames.errors import StudyError, unknown
from llmgames.games import Game

MISSING = -1  # in place of a move's position in its game
# 1.0 and 1,00 are 1, and R writes 1e+05. But 1.000 and 1,000 are 1 in some countries and a thousand in others.
_WHOLE_NUMBER = r"[+-]?[0-9]{1,15}(?:[.,]0{1,2})?|[0-9](?:\.[0-9]+)?[eE]\+0[0-9]"


def joined(field: pd.DataFrame) -> pd.Series:
    first, *others = (cells for _, cells in field.items())
    for cells in others:
        first = first + " / " + cells
    return first


def ranks(cells: pd.Series) -> pd.Series:
    """Number the distinct cells: by size if all are whole numbers, and otherwise in order of appearance."""
    codes, distinct = pd.factorize(cells)
    if not np.isnan(numbers := _whole_numbers(distinct)).any():
        codes = np.unique(numbers, return_inverse=True)[1][codes]
    return pd.Series(codes, index=cells.index)


def _whole_numbers(cells: pd.Index) -> np.ndarray:
    """NaN where a cell is anything else."""
    numbers = cells.where(cells.str.fullmatch(f"(?:{_WHOLE_NUMBER})")).str.replace(",", ".").astype("float64")
    return np.where(numbers % 1 == 0, numbers, np.nan)


def round_numbers(field: pd.DataFrame) -> pd.Series:
    numbers = {}
    for heading, cells in field.items():
        codes, distinct = pd.factorize(cells)
        if (rounds := pd.Series(_whole_numbers(distinct)[codes], index=cells.index)).hasnans:
            row = rounds.isna().idxmax()
            raise StudyError(
                f"Row {row} has {cells[row][:60]!r} in column {heading!r}, where a round needs a whole number. "
                "Write it in plain digits, or delete the row if it is not play."
            )
        numbers[heading] = rounds.astype("int64")
    first, *others = numbers.values()
    return first.groupby([first, *others]).ngroup() if others else first  # as in block, then trial


def _label_key(label: object) -> str:
    text = as_text(label).casefold()
    if re.fullmatch(_WHOLE_NUMBER, text):
        return as_text(float(text.replace(",", ".")))
    return {"true": "1", "false": "0"}.get(text, text)  # as in Python, where {1: "C"} and {True: "C"} are one dict


def meanings_of(game: Game, labels: Mapping[Any, str | None]) -> dict[str, int]:
    """Each way to write a move, with the move's position in the game."""
    initials = [name[0].casefold() for name in game.names]
    ours = {letter: at for at, letter in enumerate(initials) if letter.isalpha() and initials.count(letter) == 1}
    ours |= {_label_key(word): at for words in (game.names, game.moves) for at, word in enumerate(words)}
    theirs: dict[str, int] = {}
    for label, move in labels.items():
        if move is not None and _label_key(move) not in ours:
            raise StudyError(f"labels maps the file's moves to ours. {unknown('move', move, game.moves)}")
        meaning = MISSING if move is None else ours[_label_key(move)]
        if theirs.setdefault(_label_key(label), meaning) != meaning:
            raise StudyError(f"labels gives {label!r} two meanings. Labels must differ by more than case and spaces.")
    return {"": MISSING} | ours | theirs


def move_codes(field: pd.DataFrame, meanings: dict[str, int]) -> np.ndarray:
    codes, distinct = pd.factorize(joined(field))
    positions = []
    for code, label in enumerate(distinct):
        if (key := _label_key(label)) not in meanings:
            shown = repr(label[:60])
            raise StudyError(
                f"Row {field.index[(codes == code).argmax()]} has {shown} in column {' / '.join(field)!r}, which is "
                f"not one of the moves ({', '.join(filter(None, meanings))}). Say which it is with "
                f"labels={{{shown}: ...}}, or pass labels={{{shown}: None}} if it means that no move was made."
            )
        positions.append(meanings[key])
    return np.array(positions, dtype="int16")[codes]


def players_in(fields: Fields, name: str) -> pd.Series | str:
    return joined(fields[name]) if name in fields else ""
