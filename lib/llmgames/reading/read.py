"""Anyone's record of play, in any of the usual layouts, as a moves table."""

import json
import re
from collections.abc import Mapping, Sequence
from contextlib import suppress
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd
import pyarrow as pa

from llmgames import table
from llmgames.codes import firsts, joint
from llmgames.errors import StudyError, unknown
from llmgames.games import GAMES, Game, as_game
from llmgames.reading import extracts
from llmgames.reading.cells import joined, whole_numbers
from llmgames.reading.columns import NAMES, check_rows, check_spellings, find_fields, position_of
from llmgames.reading.files import Sheet, Source, as_text, heading_key, read_sheet
from llmgames.reading.moves import MISSING, meaning_in
from llmgames.reading.seating import MOST_SEATS, from_one, opens, seated

# The columns that are made afresh, and the index that pandas writes, with no heading or an invented one.
_NOT_CARRIED = re.compile(
    "|".join([*table.COLUMNS, *map(heading_key, table.OF_GAME), "quotedmove", "", r"unnamed:\d+"])
)


def read_moves(
    source: Source,
    game: str | Game,
    *,
    columns: Mapping[str, str | Sequence[str]] | None = None,
    labels: Mapping[Any, str | None] | None = None,
    keep: str | Sequence[str] | None = None,
    sheet: str | None = None,
) -> pd.DataFrame:
    """Read `source`, a file or a DataFrame, into a moves table scored by `game`.

    The file may be CSV, TSV, .xlsx, parquet, .json, .jsonl, Stata's .dta or z-Tree's .xls.
    `columns` maps our names to the file's: `condition`, `match` and `round`, with `move1`, `move2`, `player1` and
    `player2` for both players on a row, or `move`, `player` and `seat` for a row per player. A list of columns may name
    one thing. With no round column, a cell may hold a whole match, as `CCDC` or `['C', 'D']`. `labels` maps the file's
    moves to ours, or to None for a missing move. `keep` carries other columns along. `sheet` names a workbook's sheet.
    """
    game = as_game(game)
    for argument, given, example in ("columns", columns, "'move': 'choice'"), ("labels", labels, "'J': 'C'"):
        if not isinstance(given, Mapping | None):
            raise StudyError(f"{argument} must be a dict, such as {{{example}}}, not {given!r}.")
    meaning = meaning_in(game, labels or {})
    named = {heading_key(ours): _listed(theirs) for ours, theirs in (columns or {}).items()}
    if strays := [name for name in named if name not in NAMES]:
        raise StudyError(f"columns maps our names to the file's. {unknown('name', strays[0], NAMES)}")
    kept = _listed(keep)
    headings = [*NAMES, *kept, *(name for names in named.values() for name in names)]
    found = read_sheet(source, {heading_key(heading) for heading in headings}, sheet)

    fields = find_fields(found, named, alone=game.payoffs is None)
    check_rows(fields)
    ours = found.header if found.keys >= set(table.COLUMNS) else []
    origin: dict[str, pd.Series] = {}
    if ours:  # one of our own tables, in which every column and spelling is meant
        _check_game(found, game, translated=bool(labels))
        others = [name for name in ours if name not in table.ORIGIN]
        kept = [*(name for name in others if not _NOT_CARRIED.fullmatch(heading_key(name))), *kept]
        origin = _origin(found)
        if "quotedmove" in found.keys and not named:  # on the way, pandas may have lost a move such as "None"
            quoted = found.text[position_of(found, "quoted_move")].str[1:-1]
            fields["move"] = fields["move"].mask(quoted != "", quoted, axis=0)
    else:
        check_spellings(fields)
    plays = seated(fields, meaning, game)
    if not ours or "round" not in fields or plays["round"].min() < 1:
        plays["round"] = from_one(plays)
    conditions = joined(fields["condition"]).astype("category") if "condition" in fields else None
    extras = {name: _kept_column(found, name) for name in kept}
    if not isinstance(source, pd.DataFrame):
        used = [*ours, *kept, *(heading for field in fields.values() for heading in field)]
        extracts.note(Path(source).expanduser(), found.name, used)
    del found, fields  # the file's text is as large as the table that is about to be built
    pa.default_memory_pool().release_unused()

    moves = _moves_table(plays, conditions, game)
    rows = moves.pop("row")
    carried = {f"source_{name}" if name in moves else name: cells.reindex(rows).array for name, cells in extras.items()}
    moves = moves.assign(**{name: cells.reindex(rows).array for name, cells in origin.items()})
    order = dict.fromkeys([*table.COLUMNS, *ours, *carried, *moves])
    moves = moves.join(pd.DataFrame(carried)).filter(order)
    # Stata has no place for a column of text that holds none.
    return moves.astype({name: "category" for name in moves.select_dtypes("str") if moves[name].isna().all()})


def _listed(names: object) -> list[str]:
    if names is None:
        return []
    return [as_text(name) for name in (names if pd.api.types.is_list_like(names) else [names])]  # type: ignore[attr-defined]


def _check_game(found: Sheet, game: Game, *, translated: bool) -> None:
    """S is Stag in one game and Scissors in another."""
    games = sorted(set(found.text[position_of(found, "game")].unique()) - {""})
    listed = "legalmoves" in found.keys
    if len(games) > 1 and (listed or GAMES.keys() & games):
        raise StudyError(f"The data mixes the games {' and '.join(games)}. Read the rows of one game at a time.")
    for legal in found.text[position_of(found, "legal_moves")].unique() if listed and not translated else ():
        with suppress(ValueError, TypeError):  # a blank, or a cell that was edited, says nothing
            if not set(json.loads(legal)) <= set(game.moves):
                raise StudyError(f"The data's game has the moves {legal}. Pass that game, or translate with labels=.")


def _origin(found: Sheet) -> dict[str, pd.Series]:
    """What one of our own tables knows of its players. Its draws are left out, since a file may have been edited."""
    text = {name: found.text[position_of(found, name)] for name in ("player_id", "attempts") if name in found.header}
    return {
        name: whole_numbers(cells).astype("Int64") if name == "attempts" else cells.mask(cells == "")
        for name, cells in text.items()
    }


def _kept_column(found: Sheet, name: str) -> pd.Series:
    position = position_of(found, name)
    if found.originals is not None:
        return found.originals[position]
    cells = found.text[position].mask(found.text[position] == "")
    if cells.isin(["True", "False"]).all():
        return cells == "True"
    # Codes such as 007 are not numbers, and a prompt or a sample called 2 is still a name.
    numeric = cells.dropna().str.fullmatch(r"-?(0|[1-9][0-9]{0,18})(\.[0-9]+)?([eE][+-][0-9]{2})?").all()
    return pd.to_numeric(cells) if numeric and name not in ("prompt", "sample", "number") else cells


def _moves_table(plays: pd.DataFrame, conditions: pd.Series | None, game: Game) -> pd.DataFrame:
    """The moves table of sorted `plays`, with each move's `row` in the file."""
    match, seat = plays["match"].to_numpy(), plays["seat"].to_numpy() - 1
    opens_round = opens(plays, "match", "round")
    round_id = opens_round.cumsum() - 1
    rounds, matches = plays.loc[opens_round, ["match", "round"]], plays[opens(plays, "match")]

    def by_seat(ids: np.ndarray, values: Any, absent: int) -> np.ndarray:
        grid = np.full((ids.max() + 1, seat.max() + 1), absent, dtype="int32")
        grid[ids, seat] = values
        return grid

    # The brackets keep a stand-in apart from a real player called 2, or "player2".
    names = [*(f"{table.UNNAMED} {at + 1})" for at in range(MOST_SEATS)), *plays["player"].cat.categories]
    code = np.where(plays["player"] == "", seat, plays["player"].cat.codes.astype("int32") + MOST_SEATS)
    player = by_seat(match, code, -1)
    # Every seat gets a row in every round of its match, so a row left out of the file is a missing move.
    taken = player[rounds["match"]] >= 0
    move, row = by_seat(round_id, plays["move"], MISSING), by_seat(round_id, plays["row"], 0)
    at, seat = np.nonzero(taken)
    match = rounds["match"].to_numpy()[at]
    other = np.where(taken.sum(axis=1)[at] == 2, move[at, np.minimum(seat ^ 1, move.shape[1] - 1)], MISSING)
    unknown_text = pd.array([], dtype="str").take(np.full(len(at), -1), allow_fill=True)
    moves = {
        "game": game.name,
        "condition": "all" if conditions is None else conditions.loc[matches["row"]].astype("str").array.take(match),
        "match": matches.groupby("condition").cumcount().to_numpy()[match] + 1,
        "round": rounds["round"].to_numpy()[at],
        "seat": seat + 1,
        "player": pd.array(names, dtype="str").take(player[match, seat]),
        "move": pd.array(game.moves, dtype="str").take(move[taken], allow_fill=True),
        "payoff": _payoffs(game, move, taken)[taken],
        "draw": unknown_text,
        "player_id": unknown_text,
        "void": (taken & (move == MISSING)).any(axis=1)[at],
        "attempts": pd.arrays.IntegerArray(np.zeros(len(at), dtype="int64"), mask=np.ones(len(at), dtype=bool)),
        "other_move": pd.array(game.moves, dtype="str").take(other, allow_fill=True),
        "row": row[taken],
    }
    typed = table.typed(pd.DataFrame(moves, copy=False), game)
    return typed.assign(other_move=typed["other_move"].astype(typed["move"].dtype))


def _payoffs(game: Game, move: np.ndarray, taken: np.ndarray) -> np.ndarray:
    """Each seat's payoff in each round. Rounds that are alike are scored once."""
    kind = joint(*taken.T, *(move - MISSING).T)
    payoffs = np.full((kind.max() + 1, move.shape[1]), np.nan)
    for at in firsts(kind):
        if MISSING not in (played := move[at, taken[at]]):
            payoffs[kind[at], taken[at]] = game.score([game.moves[position] for position in played])
    return payoffs[kind]
