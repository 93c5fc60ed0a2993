"""What a cell of moves holds: one move, or a whole match."""

import json
import re
from collections.abc import Callable, Mapping
from functools import lru_cache
from typing import Any

import pandas as pd
import pyarrow as pa

from llmgames.errors import StudyError, unknown
from llmgames.games import GAMES, Game
from llmgames.reading.cells import WHOLE_NUMBER
from llmgames.reading.files import as_text

MISSING = -1  # in place of a move's position in its game
Meaning = Callable[[str], int | None]  # from a word to its move's position, or None if it is no move
_NOT_ONE = "That is not one move. Mend it, or if it is a whole match,"
_LIST = re.compile(r"c?[\[(](.+)[\])]", re.DOTALL)  # as Python, JSON, numpy and R write one
_NUMBER = re.compile(r"[+-]?\d+([.,]\d+|([ ,.']\d{3})+)?")


def _key(label: object) -> str:
    text = as_text(label).casefold()
    if re.fullmatch(WHOLE_NUMBER, text):
        return as_text(float(text.replace(",", ".")))
    return {"true": "1", "false": "0"}.get(text, text)  # as in Python, where {1: "C"} and {True: "C"} are one dict


def meaning_in(game: Game, labels: Mapping[Any, str | None]) -> Meaning:
    initials = [name[0].casefold() for name in game.names]
    ours = {letter: at for at, letter in enumerate(initials) if letter.isalpha() and initials.count(letter) == 1}
    ours |= {_key(word): at for words in (game.names, game.moves) for at, word in enumerate(words)}
    ours |= {move: at for at, move in enumerate(game.moves)}  # exactly as written, for a game with both 01 and 1
    theirs: dict[str, int] = {}
    for label, move in labels.items():
        if (position := MISSING if move is None else ours.get(_key(move))) is None:
            raise StudyError(f"labels maps the file's moves to ours. {unknown('move', move, game.moves)}")
        if theirs.setdefault(_key(label), position) != position:
            raise StudyError(f"labels gives {label!r} two meanings. Labels must differ by more than case and spaces.")
    ours[""] = MISSING
    return lru_cache(1024)(lambda word: theirs.get(_key(word), ours.get(word, ours.get(_key(word)))))


def _words(cell: str, meaning: Meaning) -> list[str]:
    """The cell's moves, as they are written."""
    if meaning(cell) is not None:
        return [cell]
    inside = listed[1].strip().removesuffix(",") if (listed := _LIST.fullmatch(cell)) else cell
    # numpy leaves out the commas.
    words = re.split(r"[,;|]|(?<=')\s+(?=')" if re.search("[,;|']", inside) else r"\s+", inside)
    if not listed and len(words) == 1:
        return list(cell)
    words = [word.strip() for word in words]
    return ["" if word in ("None", "null", "nan") and meaning(word) is None else _unquoted(word) for word in words]


@lru_cache(1024)
def _unquoted(word: str) -> str:
    if re.fullmatch(r'"(\\u[0-9a-f]{4}|[\w ])*"', word):
        return json.loads(word)
    return re.sub(r"^np\.\w+\((.*)\)$", r"\1", word).strip("'\"")


def read_cells(cells: pd.Series, meaning: Meaning, game: Game, *, counted_by: str | None) -> tuple[pd.Series, bool]:
    """A list of positions for each cell, and whether any is written as a whole match.

    `counted_by` names the column, if any, which shows that a row is a single round.
    """

    def fault(advice: str) -> StudyError:
        return StudyError(f"Row {cells.eq(cell).idxmax()} has {cell[:60]!r} in column {cells.name!r}. {advice}")

    codes, distinct = pd.factorize(cells)
    matches = {cell: list(map(meaning, _words(cell, meaning))) for cell in distinct}
    lengths = set(map(len, matches.values()))
    numeric = any(map(_NUMBER.fullmatch, game.moves))  # then 150 is an amount, and never the moves 1, 5 and 0
    for cell, match in matches.items():
        if numeric and len(match) > 1 and _NUMBER.fullmatch(cell):
            raise fault(
                f"That is not one move of {game.name!r}. Mend it, pass labels={{{cell[:60]!r}: None}} if no move was "
                "made, or if it is a whole match, write it as a list in brackets."
            )
        if None in match:
            word = _words(cell, meaning)[match.index(None)] if _LIST.fullmatch(cell) else cell
            raise fault(f"{word[:60]!r} is not one of {', '.join(game.moves)}. {_advice(word[:60], matches)}")
        if len(match) > 1 and counted_by:
            raise fault(f"{_NOT_ONE} pass columns={{{counted_by!r}: None}}.")
        # HH among single tosses is a slip, and a spreadsheet drops the 0 of 011.
        doubtful = len(lengths) > 1 and (cell[:1].isdigit() or (game.payoffs is None and 1 in lengths))
        if doubtful and len(match) > 1 and not _LIST.fullmatch(cell):
            raise fault(f"{_NOT_ONE} write it as a list in brackets.")
    lists = pd.arrays.ArrowExtensionArray(pa.array(list(matches.values()), pa.list_(pa.int16())).take(codes))
    return pd.Series(lists, index=cells.index), None in map(meaning, distinct)


def _advice(word: str, matches: dict[str, list[int | None]]) -> str:
    for name, game in GAMES.items():
        meaning = meaning_in(game, {})
        unread = sum(None in map(meaning, _words(cell, meaning)) for cell in matches)
        if unread < sum(None in match for match in matches.values()) / 2:
            return f'The file looks like another game: pass game="{name}", or else translate it with labels=.'
    return (
        f"Say which it is with labels={{{word!r}: ...}}, or pass labels={{{word!r}: None}} if it means that no move "
        "was made. For a whole match such as 'JFFJ', label each letter."
    )
