"""The columns of play in a sheet: which they are, and what their cells mean as names, numbers and moves."""

import json
import re
from collections.abc import Mapping
from functools import lru_cache
from typing import Any

import numpy as np
import pandas as pd
import pyarrow as pa

from llmgames.errors import StudyError, unknown
from llmgames.games import GAMES, Game
from llmgames.moves.files import Sheet, as_text, heading_key

_IN_BOTH_LAYOUTS = ("condition", "match", "round")
_PER_ROUND = ("move1", "move2", "player1", "player2")
_PER_PLAYER = ("move", "player", "seat")
_LAYOUTS = _PER_ROUND, _PER_PLAYER  # each is known by its first column
NAMES = (*_IN_BOTH_LAYOUTS, *_PER_ROUND, *_PER_PLAYER)
MISSING = -1  # in place of a move's position in its game

# 1.0 and 1,00 are 1, and R writes 1e+05. But 1.000 and 1,000 are 1 in some countries and a thousand in others.
_WHOLE_NUMBER = r"(?:[+-]?[0-9]{1,15}(?:[.,]0{1,2})?|[0-9](?:\.[0-9]+)?[eE]\+0[0-9])"
_ANY_NUMBER = re.compile(r"[+-]?\d+([.,]\d+|([ ,.']\d{3})+)?")
_NOTHING = r"[-–—.?]*|[#<]?n[/.]?a[.>]?|nan|null|missing|unknown|#[a-z/0]+[!?]"  # the last are Excel's errors
_EASILY_MISSED = "[\\s\u200b-\u200f\u2060\ufeff]|\\.0?$"  # spaces, invisible marks, and the end of 1.0
_TOTAL = re.compile(r"(grand )?(totals?|sum|mean|average):?", re.IGNORECASE)
_LIST = re.compile(r"c?[\[(](.+)[\])]", re.DOTALL)  # as Python, JSON, numpy and R write one
_OTREE_WIDE = re.compile(r"\w+\.\d+\.player\.\w+")  # the app, the round, and the field

Columns = dict[str, pd.DataFrame]  # for each of our NAMES, the text of the one or more columns that hold it


# Which columns hold the play


def find_columns(sheet: Sheet, named: dict[str, list[str]], game: Game) -> Columns:
    """Find the columns of play: those that the user `named`, and those that bear one of our names.

    Rows that are all blank are dropped, and rows that cannot be placed in a match are refused.
    """
    if not any(sheet.keys):
        raise StudyError("The data is empty. It needs a header, then a row per round or a row per player.")
    _refuse_otree_wide(sheet, named)
    columns = _columns_of_layout(sheet, named)
    if "move" not in columns:
        _check_two_seats(columns, sheet.keys, named, game)

    # In a bare column of die rolls, a blank is a missing move. Anywhere else, it is a row of something other than play.
    is_bare_column = game.payoffs is None and len(columns) == 1
    is_play = sheet.text.ne("").any(axis=1) | is_bare_column
    if not is_play.any():
        raise StudyError("The data has a header but no rows. Check the export that made it.")
    if not is_play.all():
        columns = {name: cells[is_play] for name, cells in columns.items()}
    _refuse_totals(columns)
    _refuse_blanks(columns)
    return columns


def check_spellings(columns: Columns) -> None:
    """Refuse two spellings of a condition's or a match's name, which would split it in two without a sign."""
    for name in "condition", "match":
        for heading, cells in columns.get(name, {}).items():
            distinct = cells.drop_duplicates()
            if name == "match" and not whole_numbers(distinct).hasnans:
                continue  # they are read as numbers, however they are spelt
            plain = distinct.str.normalize("NFKC").str.lower()
            plain = plain.str.replace(_EASILY_MISSED, "", regex=True)
            if not plain.is_unique:
                row = plain.duplicated().idxmax()
                other = plain.eq(plain[row]).idxmax()
                raise StudyError(
                    f"Row {row} has {cells[row]!r} in column {heading!r}, and row {other} has {cells[other]!r}. "
                    f"Spell them alike if they are one {name}, and further apart if they are two."
                )


def _columns_of_layout(sheet: Sheet, named: dict[str, list[str]]) -> Columns:
    """Tell whether the sheet has a row per round or a row per player, and take the columns of that layout."""
    keys = sheet.keys
    layouts = [layout for layout in _LAYOUTS if named.keys() & layout]
    if not layouts:
        layouts = [layout for layout in _LAYOUTS if layout[0] in keys]
    expected = _IN_BOTH_LAYOUTS + (layouts[0] if layouts else ())
    headings = {name: [name] for name in expected if name in keys} | named
    columns = {}
    for name, theirs in headings.items():
        if theirs:  # None sets aside a column that happens to have one of our names
            columns[name] = pd.DataFrame({cells.name: cells for cells in map(sheet.column, theirs)})

    has_moves = "move" in columns or {"move1", "move2"} <= columns.keys()
    if len(layouts) != 1 or not has_moves:
        nested = " Records that are nested need pd.json_normalize first." if sheet.kind.startswith("json") else ""
        raise StudyError(
            f"Cannot tell which columns hold the moves, among {str(sheet.header)[:600]}. For a row per round, pass "
            "columns={'move1': ..., 'move2': ...}. For a row per player, pass columns={'move': ...}, but not both."
            + nested
        )
    return columns


def _refuse_otree_wide(sheet: Sheet, named: dict[str, list[str]]) -> None:
    """Refuse oTree's wide export, with its columns for every round, unless the user names one round's moves."""
    wide = [heading for heading in sheet.header if _OTREE_WIDE.fullmatch(heading)]
    moves = named.get("move") or named.get("move1") or list(sheet.keys & {"move", "move1"})
    if wide and (len(moves) != 1 or heading_key(moves[0]) not in sheet.keys):
        raise StudyError(
            f"This is oTree's wide export of all apps, with a set of columns for each round, such as {wide[-1]!r}. "
            "Read the export of the one app instead, from oTree's Data page, which has a row per player per round. "
            "For a single round, name its columns in full in columns=."
        )


def _check_two_seats(columns: Columns, keys: set[str], named: dict[str, list[str]], game: Game) -> None:
    """Check that a file with a row per round holds the moves of exactly two seats."""
    if game.payoffs is None:
        raise StudyError("A game with no payoffs has one player. Name one column, in columns={'move': ...}.")
    for stem in "move", "player":
        other_seats = keys & {f"{stem}0", f"{stem}3"}
        if other_seats and f"{stem}1" not in named:
            raise StudyError(
                f"There is a column {min(other_seats)!r}, so it is not clear which are seats 1 and 2. Pass columns="
                f"{{'{stem}1': ..., '{stem}2': ...}}. Three players or more need a row per player."
            )
    if list(columns["move1"]) == list(columns["move2"]):
        raise StudyError(f"move1 and move2 are both {list(columns['move1'])}. Name each seat's own in columns=.")


def _refuse_totals(columns: Columns) -> None:
    """Refuse a last row that has no moves and says "Total", or the like."""
    last_row = {name: cells.iloc[-1] for name, cells in columns.items()}
    if any(cells.ne("").any() for name, cells in last_row.items() if name.startswith("move")):
        return
    for cells in last_row.values():
        if totals := list(filter(_TOTAL.fullmatch, cells)):
            raise StudyError(f"Row {cells.name} has {totals[0]!r} and no moves, so it is not play. Delete it.")


def _refuse_blanks(columns: Columns) -> None:
    """Refuse a row that lacks its condition, match, round or seat, if the file has such a column."""
    for name in (*_IN_BOTH_LAYOUTS, "seat"):
        for heading, cells in columns.get(name, {}).items():
            # "none" is a fair name for a condition, or for a treatment that is part of a match's name.
            if name == "condition":
                nothing = ""
            elif columns[name].shape[1] > 1:
                nothing = _NOTHING
            else:
                nothing = f"{_NOTHING}|none"
            blank = cells.drop_duplicates().str.fullmatch(nothing, case=False)
            if blank.any():
                row = blank.idxmax()
                raise StudyError(f"Row {row} has no {name}: {heading!r} is {cells[row]!r}. Fill it in, or delete it.")


# Cells as names and numbers


def join_columns(text: pd.DataFrame) -> pd.Series:
    """Join several columns that name one thing into one text for each row."""
    first, *others = (cells for _, cells in text.items())
    return first.str.cat(others, sep=" / ") if others else first


def whole_numbers(cells: pd.Series) -> pd.Series:
    """Read the cells as numbers, with NaN where one is not a whole number."""
    if cells.str.fullmatch("[0-9]{1,15}").all():  # as nearly always, and several times quicker
        return cells.astype("float64[pyarrow]").astype("float64")
    codes, distinct = pd.factorize(cells)
    plain = distinct.str.normalize("NFKC")  # a full-width １ is 1
    plain = plain.where(plain.str.fullmatch(_WHOLE_NUMBER))
    numbers = plain.str.replace(",", ".").astype("float64")
    return pd.Series(numbers.where(numbers % 1 == 0)[codes], index=cells.index)


def sort_keys(text: pd.DataFrame) -> list[np.ndarray]:
    """Give a key to sort each column: by size if its cells are all whole numbers, and otherwise by first appearance."""
    keys = []
    for _, cells in text.items():
        numbers = whole_numbers(cells)
        keys.append(pd.factorize(cells)[0] if numbers.hasnans else numbers.to_numpy())
    return keys


def round_numbers(text: pd.DataFrame) -> pd.Series:
    """Read each row's round. Several columns count in turn, as in block, then trial."""
    numbers = text.apply(whole_numbers)
    for heading, rounds in numbers.items():
        if rounds.hasnans:
            row = rounds.isna().idxmax()
            raise StudyError(
                f"Row {row} has {text.at[row, heading][:60]!r} in column {heading!r}, where a round needs a whole "
                "number. Write it in plain digits, or delete the row if it is not play."
            )
    if text.shape[1] > 1:
        return numbers.groupby(list(text)).ngroup()
    return numbers.iloc[:, 0].astype("int64")


# Cells as moves


class MoveReader:
    """Reads a file's words as a game's moves: by the user's labels, or else by a move, its name or its initial."""

    def __init__(self, game: Game, labels: Mapping[Any, str | None]) -> None:
        self.game = game
        self._spellings = _spellings_of(game)
        self._labels: dict[str, int] = {}
        for label, move in labels.items():
            meant = MISSING if move is None else self._spellings.get(_word_key(move))
            if meant is None:
                raise StudyError(f"labels maps the file's moves to ours. {unknown('move', move, game.moves)}")
            if self._labels.setdefault(_word_key(label), meant) != meant:
                raise StudyError(
                    f"labels gives {label!r} two meanings. Labels must differ by more than case and spaces."
                )
        self._spellings[""] = MISSING
        self.position = lru_cache(1024)(self._position)

    def _position(self, word: str) -> int | None:
        """Give the position in the game of the move that a word means, or MISSING, or None if it means nothing."""
        key = _word_key(word)
        if key in self._labels:
            return self._labels[key]
        return self._spellings.get(word, self._spellings.get(key))

    def words(self, cell: str) -> list[str]:
        """Split a cell into its moves, as they are written. It holds one, or a whole match."""
        if self.position(cell) is not None:
            return [cell]
        bracketed = _LIST.fullmatch(cell)
        inside = bracketed[1].strip().removesuffix(",") if bracketed else cell
        # numpy leaves out the commas between quoted words.
        separator = r"[,;|]|(?<=')\s+(?=')" if re.search("[,;|']", inside) else r"\s+"
        words = re.split(separator, inside)
        if len(words) == 1 and not bracketed:
            return list(cell)  # as in CCDC
        blanks = {word for word in ("None", "null", "nan") if self.position(word) is None}
        return ["" if word in blanks else _unquoted(word) for word in map(str.strip, words)]

    def positions(self, cell: str) -> list[int | None]:
        """Give the `position` of each of a cell's words."""
        return list(map(self.position, self.words(cell)))

    def read(self, cells: pd.Series, counted_by: str | None) -> tuple[pd.Series, bool]:
        """Read a column as a list of positions for each cell, and say whether any cell is written as a whole match.

        `counted_by` is "round" or "match" if that column shows that each row is a single round.
        """
        codes, distinct = pd.factorize(cells)
        by_cell = {cell: self.positions(cell) for cell in distinct}
        lengths = {len(moves) for moves in by_cell.values()}
        for cell in by_cell:
            fault = self._fault(cell, by_cell, lengths, counted_by)
            if fault:
                raise StudyError(f"Row {cells.eq(cell).idxmax()} has {cell[:60]!r} in column {cells.name!r}. {fault}")
        lists = pa.array(list(by_cell.values()), pa.list_(pa.int16())).take(codes)
        whole_matches = any(self.position(cell) is None for cell in distinct)
        return pd.Series(pd.arrays.ArrowExtensionArray(lists), index=cells.index), whole_matches

    def _fault(
        self, cell: str, by_cell: dict[str, list[int | None]], lengths: set[int], counted_by: str | None
    ) -> str | None:
        """Say why a cell cannot be trusted and how to mend it, or return None.

        `by_cell` has the positions that each cell of its column holds, and `lengths` how many that can be.
        """
        game = self.game
        moves = by_cell[cell]
        several = len(moves) > 1
        # Where moves are numbers, 150 is an amount, and never the moves 1, 5 and 0.
        if several and _ANY_NUMBER.fullmatch(cell) and any(map(_ANY_NUMBER.fullmatch, game.moves)):
            return (
                f"That is not one move of {game.name!r}. Mend it, pass labels={{{cell[:60]!r}: None}} if no move was "
                "made, or if it is a whole match, write it as a list in brackets."
            )
        if None in moves:
            word = self.words(cell)[moves.index(None)] if _LIST.fullmatch(cell) else cell
            return f"{word[:60]!r} is not one of {', '.join(game.moves)}. {_advice(word[:60], by_cell)}"
        if several and counted_by:
            return f"That is not one move. Mend it, or if it is a whole match, pass columns={{{counted_by!r}: None}}."
        if several and len(lengths) > 1 and not _LIST.fullmatch(cell):
            may_have_lost_a_zero = cell[:1].isdigit()  # a spreadsheet makes 011 into 11
            may_be_a_typo = game.payoffs is None and 1 in lengths  # HH among single tosses
            if may_have_lost_a_zero or may_be_a_typo:
                return "That is not one move. Mend it, or if it is a whole match, write it as a list in brackets."
        return None


def _spellings_of(game: Game) -> dict[str, int]:
    """Map each word that needs no label to its move's position. A move wins over a name, and a name over an initial."""
    spellings = {}
    initials = [name[0].casefold() for name in game.names]
    for position, initial in enumerate(initials):
        if initial.isalpha() and initials.count(initial) == 1:
            spellings[initial] = position
    # Last come the moves exactly as they are written, for a game that has both 01 and 1.
    for words in map(_word_key, game.names), map(_word_key, game.moves), game.moves:
        spellings |= {word: position for position, word in enumerate(words)}
    return spellings


def _word_key(word: object) -> str:
    """Give one spelling to a word in any case, and for 1, 1.0 and True, which are one key of a dict."""
    text = as_text(word).casefold()
    if re.fullmatch(_WHOLE_NUMBER, text):
        return as_text(float(text.replace(",", ".")))
    return {"true": "1", "false": "0"}.get(text, text)


@lru_cache(1024)
def _unquoted(word: str) -> str:
    """Strip an item of a list of its quotes, and of any np.str_(...) around it."""
    if re.fullmatch(r'"(\\u[0-9a-f]{4}|[\w ])*"', word):
        return json.loads(word)
    return re.sub(r"^np\.\w+\((.*)\)$", r"\1", word).strip("'\"")


def _advice(word: str, by_cell: dict[str, list[int | None]]) -> str:
    """Say what to do about a word that is no move. One of the paper's games may read the column far better."""
    unread = sum(None in moves for moves in by_cell.values())
    for name, game in GAMES.items():
        other = MoveReader(game, {})
        if sum(None in other.positions(cell) for cell in by_cell) < unread / 2:
            return f'The file looks like another game: pass game="{name}", or else translate it with labels=.'
    return (
        f"Say which it is with labels={{{word!r}: ...}}, or pass labels={{{word!r}: None}} if it means that no move "
        "was made. For a whole match such as 'JFFJ', label each letter."
    )
