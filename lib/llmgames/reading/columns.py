"""Which of a file's columns hold what."""

import re

import pandas as pd

from llmgames.errors import StudyError, unknown
from llmgames.reading.cells import whole_numbers
from llmgames.reading.files import Sheet, heading_key

_SHARED = ("condition", "match", "round")
_PER_ROUND = ("move1", "move2", "player1", "player2")
_PER_PLAYER = ("move", "player", "seat")
NAMES = (*_SHARED, *_PER_ROUND, *_PER_PLAYER)
_NOTHING = r"[-–—.?]*|[#<]?n[/.]?a[.>]?|nan|null|missing|unknown|#[a-z/0]+[!?]"  # the last are Excel's errors
_UNSEEN = "[\\s\u200b-\u200f\u2060\ufeff]|\\.0?$"

Fields = dict[str, pd.DataFrame]  # our name for a thing -> the text of the file's columns that hold it


def position_of(found: Sheet, name: str) -> int:
    alike = [position for position, heading in enumerate(found.header) if heading_key(heading) == heading_key(name)]
    if not alike:
        raise unknown("column", name, filter(None, found.header))
    exact = [position for position in alike if found.header[position] == name] or alike
    if any(not found.text[position].equals(found.text[exact[0]]) for position in exact[1:]):
        raise StudyError(f"Columns {exact[0] + 1} and {exact[-1] + 1} are both called {name!r}. Rename one.")
    return exact[0]


def find_fields(found: Sheet, named: dict[str, list[str]], *, alone: bool) -> Fields:
    present = found.keys
    if not any(present):
        raise StudyError("The data is empty. It needs a header, then a row per round or a row per player.")
    layouts = [names for names in (_PER_ROUND, _PER_PLAYER) if named.keys() & set(names)]
    layouts = layouts or [names for names in (_PER_ROUND, _PER_PLAYER) if names[0] in present]
    headings = {name: [name] for name in (*_SHARED, *(layouts[0] if layouts else ())) if name in present} | named
    fields = {
        name: pd.DataFrame({found.header[at]: found.text[at] for at in (position_of(found, one) for one in theirs)})
        for name, theirs in headings.items()
        if theirs  # None, or an empty list, sets aside a column that happens to have one of our names
    }
    if len(layouts) != 1 or not ("move" in fields or {"move1", "move2"} <= fields.keys()):
        raise StudyError(
            f"Cannot tell which columns hold the moves, among {str(found.header)[:600]}. For a row per round, pass "
            "columns={'move1': ..., 'move2': ...}. For a row per player, pass columns={'move': ...}, but not both."
            + " Records that are nested need pd.json_normalize first."
            * found.kind.startswith("json")
        )
    if "move" not in fields:
        if alone:
            raise StudyError("A game with no payoffs has one player. Name one column, in columns={'move': ...}.")
        for stem in "move", "player":
            if (odd := present & {f"{stem}0", f"{stem}3"}) and f"{stem}1" not in named:
                raise StudyError(
                    f"There is a column {min(odd)!r}, so it is not clear which are seats 1 and 2. Pass columns="
                    f"{{'{stem}1': ..., '{stem}2': ...}}. Three players or more need a row per player."
                )
        if list(fields["move1"]) == list(fields["move2"]):
            raise StudyError(f"move1 and move2 are both {list(fields['move1'])}. Name each seat's own in columns=.")
    # In a bare column of die rolls, a blank is a missing move. Anywhere else, it is a row of something other than play.
    filled = found.text.ne("").any(axis=1) | (alone and len(fields) == 1)
    if not filled.any():
        raise StudyError("The data has a header but no rows. Check the export that made it.")
    return fields if filled.all() else {name: field[filled] for name, field in fields.items()}


def check_rows(fields: Fields) -> None:
    last = {name: field.iloc[-1] for name, field in fields.items()}
    if not any(cells.ne("").any() for name, cells in last.items() if name.startswith("move")):
        for cells in last.values():
            if totals := [cell for cell in cells if re.fullmatch(r"(?i)(grand )?(totals?|sum|mean|average):?", cell)]:
                raise StudyError(f"Row {cells.name} has {totals[0]!r} and no moves, so it is not play. Delete it.")
    for name in (*_SHARED, "seat"):
        for heading, cells in fields.get(name, {}).items():
            # "none" is a fair name for a condition, or for a treatment that is part of a match's name.
            nothing = "" if name == "condition" else _NOTHING if fields[name].shape[1] > 1 else f"{_NOTHING}|none"
            if (blank := cells.str.fullmatch(nothing, case=False)).any():
                row = blank.idxmax()
                raise StudyError(f"Row {row} has no {name}: {heading!r} is {cells[row]!r}. Fill it in, or delete it.")


def check_spellings(fields: Fields) -> None:
    """A slip in a condition's or a match's name would split it in two without a sign."""
    for name in "condition", "match":
        for heading, cells in fields.get(name, {}).items():
            if name == "match" and not whole_numbers(cells).hasnans:
                continue  # they are read as numbers, however they are spelt
            distinct = cells.drop_duplicates()
            plain = distinct.str.normalize("NFKC").str.lower().str.replace(_UNSEEN, "", regex=True)
            if (alike := plain.duplicated()).any():
                row, other = alike.idxmax(), plain.eq(plain[alike.idxmax()]).idxmax()
                raise StudyError(
                    f"Row {row} has {cells[row]!r} in column {heading!r}, and row {other} has {cells[other]!r}. "
                    f"Spell them alike if they are one {name}, and further apart if they are two."
                )
