"""Anyone's record of play, with a row per round or a row per player, as a moves table."""

import re
from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np
import pandas as pd
import pyarrow as pa

from llmgames import table
from llmgames.analysis.files import Sheet, Source, as_text, heading_key, read_sheet
from llmgames.errors import StudyError, unknown
from llmgames.games import GAMES, Game, as_game

_SHARED = ("condition", "match", "round")
_PER_ROUND = ("move1", "move2", "player1", "player2")
_PER_PLAYER = ("move", "player", "seat")
_NAMES = (*_SHARED, *_PER_ROUND, *_PER_PLAYER)
_FROM_PLAY = ("prompt", "sample", "seed")
_MISSING = -1  # in place of a move's position in its game
# 1.0 and 1,00 are 1, and R writes 1e+05. But 1.000 and 1,000 are 1 in some countries and a thousand in others.
_WHOLE_NUMBER = r"[+-]?[0-9]{1,15}(?:[.,]0{1,2})?|[0-9](?:\.[0-9]+)?[eE]\+0[0-9]"
_NAME_THE_MATCH = "Name the column, or columns, that tell matches apart, as in columns={'match': ['session', 'group']}."

Fields = dict[str, pd.DataFrame]  # our name for a thing -> the text of the file's columns that hold it


def read_moves(
    source: Source,
    game: str | Game,
    *,
    columns: Mapping[str, str | Sequence[str]] | None = None,
    labels: Mapping[Any, str | None] | None = None,
    keep: str | Sequence[str] | None = None,
    sheet: str | None = None,
) -> pd.DataFrame:
    """Read a CSV, TSV, .xlsx or parquet file, or a DataFrame, into a moves table scored by `game`.

    `columns` maps our names to the file's: `condition`, `match` and `round`, with `move1`, `move2`, `player1` and
    `player2` for a row per round, or `move`, `player` and `seat` for a row per player. A list of columns may name one
    thing. `labels` maps the file's moves to ours, or to None for a missing move. `keep` carries other columns along.
    `sheet` chooses among the sheets of a workbook.
    """
    game = as_game(game)
    for argument, given, example in ("columns", columns, "'move': 'choice'"), ("labels", labels, "'J': 'C'"):
        if not isinstance(given, Mapping | None):
            raise StudyError(f"{argument} must be a dict, such as {{{example}}}, not {given!r}.")
    meanings = _meanings(game, labels or {})
    named = {heading_key(ours): _listed(theirs) for ours, theirs in (columns or {}).items()}
    if strays := [name for name in named if name not in _NAMES]:
        raise StudyError(f"columns maps our names to the file's. {unknown('name', strays[0], _NAMES)}")
    kept = _listed(keep)
    headings = [*_NAMES, "game", "payoff", *_FROM_PLAY, *kept, *(name for names in named.values() for name in names)]
    found = read_sheet(source, {heading_key(heading) for heading in headings}, sheet)

    fields = _fields(found, named)
    _check_rows(fields)
    if found.keys >= set(table.COLUMNS):  # one of our own tables, in which every spelling is meant
        if len(games := found.text[_position(found, "game")].unique()) > 1 and GAMES.keys() & set(games):
            raise StudyError(f"The data mixes the games {' and '.join(games)}. Read the rows of one game at a time.")
        kept = [*(name for name in _FROM_PLAY if name in found.keys), *kept]
    else:
        _check_spellings(fields)
    plays = _from_row_per_player(fields, meanings) if "move" in fields else _from_row_per_round(fields, meanings)
    conditions = _joined(fields["condition"]).astype("category") if "condition" in fields else None
    extras = {f"source_{name}" if name in table.COLUMNS else name: _kept_column(found, name) for name in kept}
    del found, fields  # the file's text is as large as the table that is about to be built
    plays["player"] = pd.Categorical.from_codes(*pd.factorize(plays["player"]))
    plays = plays.iloc[np.lexsort([plays[name] for name in ("seat", "round", "match")])]
    pa.default_memory_pool().release_unused()

    moves = _moves_table(plays, conditions, game)
    rows = moves.pop("row")
    for name, cells in extras.items():
        moves[name] = cells.reindex(rows).array
    return moves


def _listed(names: object) -> list[str]:
    if names is None:
        return []
    return [as_text(name) for name in (names if pd.api.types.is_list_like(names) else [names])]  # type: ignore[attr-defined]


# Which column holds what


def _position(found: Sheet, name: str) -> int:
    alike = [position for position, heading in enumerate(found.header) if heading_key(heading) == heading_key(name)]
    if not alike:
        raise unknown("column", name, filter(None, found.header))
    exact = [position for position in alike if found.header[position] == name] or alike
    if any(not found.text[position].equals(found.text[exact[0]]) for position in exact[1:]):
        raise StudyError(f"Columns {exact[0] + 1} and {exact[-1] + 1} are both called {name!r}. Rename one.")
    return exact[0]


def _fields(found: Sheet, named: dict[str, list[str]]) -> Fields:
    present = found.keys
    if not any(present):
        raise StudyError("The data is empty. It needs a header, then a row per round or a row per player.")
    layouts = [names for names in (_PER_ROUND, _PER_PLAYER) if named.keys() & set(names)]
    layouts = layouts or [names for names in (_PER_ROUND, _PER_PLAYER) if names[0] in present]
    headings = {name: [name] for name in (*_SHARED, *(layouts[0] if layouts else ())) if name in present} | named
    fields = {
        name: pd.DataFrame({found.header[at]: found.text[at] for at in (_position(found, one) for one in theirs)})
        for name, theirs in headings.items()
        if theirs  # None, or an empty list, sets aside a column that happens to have one of our names
    }
    if len(layouts) != 1 or not ("move" in fields or {"move1", "move2"} <= fields.keys()):
        raise StudyError(
            f"Cannot tell which columns hold the moves, among {str(found.header)[:600]}. For a row per round, pass "
            "columns={'move1': ..., 'move2': ...}. For a row per player, pass columns={'move': ...}, but not both."
        )
    if "move" not in fields:
        for stem in "move", "player":
            if (odd := present & {f"{stem}0", f"{stem}3"}) and f"{stem}1" not in named:
                raise StudyError(
                    f"There is a column {min(odd)!r}, so it is not clear which are seats 1 and 2. Pass columns="
                    f"{{'{stem}1': ..., '{stem}2': ...}}. Three players or more need a row per player."
                )
        if list(fields["move1"]) == list(fields["move2"]):
            raise StudyError(f"move1 and move2 are both {list(fields['move1'])}. Name each seat's own in columns=.")
    if found.text.empty:
        raise StudyError("The data has a header but no rows. Check the export that made it.")
    if "round" not in fields and not ("match" in fields and fields.keys() & {"move1", "player", "seat"}):
        raise StudyError(
            "With no round column, these rows could be one long match or many one-shot games. "
            f"Add one, or name it in columns={{'round': ...}}. The columns are {str(found.header)[:600]}."
        )
    return fields


def _kept_column(found: Sheet, name: str) -> pd.Series:
    position = _position(found, name)
    if found.originals is not None:
        return found.originals[position]
    cells = found.text[position].mask(found.text[position] == "")
    # Codes such as 007 are not numbers, and a prompt or a sample called 2 is still a name.
    numeric = cells.dropna().str.fullmatch(r"-?(0|[1-9][0-9]{0,18})(\.[0-9]+)?").all()
    return pd.to_numeric(cells) if numeric and name not in ("prompt", "sample") else cells


def _check_rows(fields: Fields) -> None:
    last = {name: field.iloc[-1] for name, field in fields.items()}
    if not any(cells.ne("").any() for name, cells in last.items() if name.startswith("move")):
        for cells in last.values():
            if totals := [cell for cell in cells if re.fullmatch(r"(?i)(grand )?(totals?|sum|mean|average):?", cell)]:
                raise StudyError(f"Row {cells.name} has {totals[0]!r} and no moves, so it is not play. Delete it.")
    for name in (*_SHARED, "seat"):
        for heading, cells in fields.get(name, {}).items():
            if (blank := cells == "").any():
                raise StudyError(f"Row {blank.idxmax()} has no {name} in column {heading!r}. Fill it in, or delete it.")


def _check_spellings(fields: Fields) -> None:
    """A slip in a condition's or a match's name would split it in two without a sign."""
    for name in "condition", "match":
        for heading, cells in fields.get(name, {}).items():
            distinct = cells.drop_duplicates()
            distinct = distinct[~distinct.str.isdigit()]  # of which there may be a million
            plain = distinct.str.normalize("NFKC").str.lower().str.replace(r"\s|\.$", "", regex=True)
            if (alike := plain.duplicated()).any():
                row, other = alike.idxmax(), plain.eq(plain[alike.idxmax()]).idxmax()
                raise StudyError(
                    f"Row {row} has {cells[row]!r} in column {heading!r}, and row {other} has {cells[other]!r}. "
                    f"Spell them alike if they are one {name}, and further apart if they are two."
                )


# What a cell means


def _joined(field: pd.DataFrame) -> pd.Series:
    first, *others = (cells for _, cells in field.items())
    for cells in others:
        first = first + " / " + cells
    return first


def _ranks(cells: pd.Series) -> pd.Series:
    """Number the distinct cells: by size if all are whole numbers, and otherwise in order of appearance."""
    codes, distinct = pd.factorize(cells)
    if not np.isnan(numbers := _whole_numbers(distinct)).any():
        codes = np.unique(numbers, return_inverse=True)[1][codes]
    return pd.Series(codes, index=cells.index)


def _whole_numbers(cells: pd.Index) -> np.ndarray:
    """NaN where a cell is anything else."""
    numbers = cells.where(cells.str.fullmatch(f"(?:{_WHOLE_NUMBER})")).str.replace(",", ".").astype("float64")
    return np.where(numbers % 1 == 0, numbers, np.nan)


def _rounds(field: pd.DataFrame) -> pd.Series:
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


def _meanings(game: Game, labels: Mapping[Any, str | None]) -> dict[str, int]:
    """Each way to write a move, with the move's position in the game."""
    initials = [name[0].casefold() for name in game.names]
    ours = {letter: at for at, letter in enumerate(initials) if letter.isalpha() and initials.count(letter) == 1}
    ours |= {_label_key(word): at for words in (game.names, game.moves) for at, word in enumerate(words)}
    theirs: dict[str, int] = {}
    for label, move in labels.items():
        if move is not None and _label_key(move) not in ours:
            raise StudyError(f"labels maps the file's moves to ours. {unknown('move', move, game.moves)}")
        meaning = _MISSING if move is None else ours[_label_key(move)]
        if theirs.setdefault(_label_key(label), meaning) != meaning:
            raise StudyError(f"labels gives {label!r} two meanings. Labels must differ by more than case and spaces.")
    return {"": _MISSING} | ours | theirs


def _moves(field: pd.DataFrame, meanings: dict[str, int]) -> np.ndarray:
    codes, distinct = pd.factorize(_joined(field))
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


def _players(fields: Fields, name: str) -> pd.Series | str:
    return _joined(fields[name]) if name in fields else ""


# Who played whom, and when. `plays` has a row per player per round, indexed by the file's row, and its `match` is
# one number across all conditions.


def _group(plays: pd.DataFrame, field: pd.DataFrame, within: str) -> pd.Series:
    return plays.groupby([plays[within], *(_ranks(cells) for _, cells in field.items())]).ngroup()


def _frame(fields: Fields) -> pd.DataFrame:
    plays = pd.DataFrame({"condition": 0}, index=next(iter(fields.values())).index)
    if "condition" in fields:
        plays["condition"] = pd.factorize(_joined(fields["condition"]))[0]
    if "round" in fields:
        plays["round"] = _rounds(fields["round"])
    if "match" in fields:
        plays["match"] = _group(plays, fields["match"], within="condition")
    return plays


def _matches_from_restarts(plays: pd.DataFrame, streams: list[str], *, rounds_repeat: bool = False) -> pd.Series:
    """Number the matches, where each of `streams` lists its rounds in the order of play."""
    rounds = plays.groupby(streams)["round"]
    step = rounds.diff()
    restart = step < 0 if rounds_repeat else step <= 0
    # A fall to any other round is more likely a copied row, or a file sorted by something else.
    expected = plays["round"].le(1) | plays["round"].eq(rounds.transform("min"))
    if (doubtful := restart & ~expected & plays["round"].ne(rounds.transform("first"))).any():
        row = doubtful.idxmax()
        raise StudyError(
            f"Row {row} goes back to round {plays.at[row, 'round']}, which could be a new match, a copy or a row out "
            f"of order. Put each match's rows together and in order, or else: {_NAME_THE_MATCH}"
        )
    count = restart.groupby([plays[name] for name in streams]).cumsum()
    totals = count.groupby([plays[name] for name in streams]).transform("max")
    if (uneven := count > totals.groupby(plays["condition"]).transform("min")).any():
        raise StudyError(f"By row {uneven.idxmax()}, one seat has begun more matches than another. {_NAME_THE_MATCH}")
    return plays.groupby([plays["condition"], count]).ngroup()


def _from_row_per_round(fields: Fields, meanings: dict[str, int]) -> pd.DataFrame:
    plays = _frame(fields)
    if "match" not in plays:
        plays["match"] = _matches_from_restarts(plays, ["condition"])
    if "round" not in plays:
        plays["round"] = plays.groupby("match").cumcount()
    return pd.concat(
        plays.assign(seat=seat, player=_players(fields, f"player{seat}"), move=_moves(fields[f"move{seat}"], meanings))
        for seat in (1, 2)
    )


def _from_row_per_player(fields: Fields, meanings: dict[str, int]) -> pd.DataFrame:
    plays = _frame(fields).assign(player=_players(fields, "player"), move=_moves(fields["move"], meanings))
    seated = "seat" in fields
    if seated:
        plays["seat"] = _group(plays, fields["seat"], within="condition")
    if "match" not in plays:
        streams = ["condition", "seat"] if seated else ["condition"]
        plays["match"] = _matches_from_restarts(plays, streams, rounds_repeat=not seated)
    if "round" not in plays:
        plays["round"] = plays.groupby(["match", "seat" if seated else "player"]).cumcount()
    if not seated:
        plays["seat"] = _seats_by_appearance(plays)
    plays["seat"] = plays.groupby("match")["seat"].rank(method="dense").astype("int64")
    if not seated and "match" not in fields and (crowd := plays["seat"] > 3).any():
        raise StudyError(
            f"Row {crowd.idxmax()} would be a fourth player in one match, but could be in another. {_NAME_THE_MATCH}"
        )
    return plays


def _seats_by_appearance(plays: pd.DataFrame) -> pd.Series:
    # In self-play both seats have one name, and only their order within the round tells them apart.
    namesake = plays.groupby(["match", "round", "player"]).cumcount()
    seats = plays.groupby(["match", "player", namesake], sort=False).ngroup()
    absent_at_times = seats.groupby(seats).transform("size") < plays.groupby("match")["round"].transform("nunique")
    if (doubtful := (namesake > 0) & absent_at_times).any():
        row = doubtful.idxmax()
        raise StudyError(
            f"Row {row} is a further row for {plays.at[row, 'player'] or 'an unnamed player'!r} in round "
            f"{plays.at[row, 'round']}, which other rounds lack. Delete it if it is a copy, or add a seat column."
        )
    return seats


def _check_matches(plays: pd.DataFrame, round_id: np.ndarray, seat_id: np.ndarray) -> None:
    """`plays` is sorted, and the ids number its rounds and its seats across all matches."""

    def earliest(faulty: np.ndarray) -> int:
        return int(np.flatnonzero(faulty)[plays.index[faulty].argmin()])

    rows, players, seats = plays.index, plays["player"].array, plays["seat"].to_numpy()
    if (copies := np.append(False, (np.diff(round_id) == 0) & (np.diff(seats) == 0))).any():
        at = earliest(copies)
        raise StudyError(
            f"Row {rows[at]} repeats round {plays['round'].iloc[at]} of row {rows[at - 1]}, in the same match and "
            f"seat. Delete it if it is a copy, or else: {_NAME_THE_MATCH}"
        )
    first_in_seat = np.unique(seat_id, return_index=True)[1][seat_id]
    names = players.codes
    most_at_once = pd.Series(np.bincount(round_id)[round_id]).groupby(plays["match"].to_numpy()).transform("max")
    if (alone := plays.groupby("match")["seat"].transform("max").to_numpy() < 2).any():
        raise StudyError(
            f"The match at row {rows[earliest(alone)]} has only one player. Players who meet need the same condition "
            "and match. If the partner's move is on the same row, pass columns={'move1': ..., 'move2': ...}."
        )
    if (newcomer := (names != names[first_in_seat]) | (seats > most_at_once.to_numpy())).any():
        at = earliest(newcomer)
        before = first_in_seat[at]
        change = f"where row {rows[before]} has {players[before]!r}" if before != at else "as a new player"
        raise StudyError(
            f"Row {rows[at]} has {players[at]!r} {change}, but partners must stay the same within a match. "
            f"{_NAME_THE_MATCH} If partners change every round, add the round's column to that list."
        )


def _moves_table(plays: pd.DataFrame, conditions: pd.Series | None, game: Game) -> pd.DataFrame:
    """The moves table of sorted `plays`, with each move's `row` in the file."""
    match, round_, seat = (plays[name].to_numpy() for name in ("match", "round", "seat"))
    opens_round = np.append(True, (np.diff(match) != 0) | (np.diff(round_) != 0))
    round_id = opens_round.cumsum() - 1
    seats = plays.groupby("match")["seat"].max().to_numpy()
    seats_before = seats.cumsum() - seats
    _check_matches(plays, round_id, seat_id := seats_before[match] + seat - 1)

    # Every seat gets a row in every round of its match, so a row left out of the file is a missing move.
    width = seats[match[opens_round]]
    starts = width.cumsum() - width
    slot = starts[round_id] + seat - 1
    move, row = np.full(width.sum(), _MISSING, dtype="int16"), np.zeros(width.sum(), dtype="int64")
    move[slot], row[slot] = plays["move"], plays.index
    # The brackets keep a stand-in apart from a real player called 2, or "player2".
    names = plays["player"].cat.categories
    players = pd.array([*names, *(f"(unnamed seat {at + 1})" for at in range(seats.max()))], dtype="str")
    occupant = np.empty(seats.sum(), dtype="int32")
    occupant[seat_id] = np.where(plays["player"] == "", len(names) + seat - 1, plays["player"].cat.codes)
    opening = plays[["condition", "round"]].iloc[np.flatnonzero(np.diff(match, prepend=-1))]
    del round_id, seat_id, slot
    match, round_ = np.repeat(match[opens_round], width), np.repeat(round_[opens_round], width)
    seat = np.arange(len(move)) - np.repeat(starts, width) + 1
    moves = {
        "game": game.name,
        "condition": "all" if conditions is None else conditions.loc[opening.index].astype("str").array.take(match),
        "match": opening.groupby("condition").cumcount().to_numpy()[match] + 1,
        "round": round_ - opening["round"].to_numpy()[match] + 1,
        "seat": seat,
        "player": players.take(occupant[seats_before[match] + seat - 1]),
        "move": pd.array(game.moves, dtype="str").take(move, allow_fill=True),
        "payoff": _payoffs(game, move, starts, width),
        "row": row,
    }
    return table.typed(pd.DataFrame(moves, copy=False), game)


def _payoffs(game: Game, move: np.ndarray, starts: np.ndarray, width: np.ndarray) -> np.ndarray:
    """`Game.score` for all rounds at once. Each round begins at one of `starts`, and has `width` seats."""

    def count_in_round(position: int) -> np.ndarray:
        return np.repeat(np.add.reduceat(move == position, starts, dtype="int32"), width)

    payoffs = np.zeros(len(move))
    for position, against in enumerate(np.transpose(game.payoffs)):
        payoffs += against[move] * (count_in_round(position) - (move == position))
    payoffs[count_in_round(_MISSING) > 0] = np.nan
    return payoffs
