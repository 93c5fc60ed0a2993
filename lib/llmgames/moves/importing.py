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

from llmgames.errors import StudyError, unknown
from llmgames.games import GAMES, Game, as_game
from llmgames.moves import files, table
from llmgames.moves.codes import first_rows, joint_codes
from llmgames.moves.columns import (
    MISSING,
    NAMES,
    Columns,
    MoveReader,
    check_spellings,
    find_columns,
    join_columns,
    whole_numbers,
)
from llmgames.moves.files import Sheet, Source, as_text, heading_key, is_moves_table, read_sheet
from llmgames.moves.matches import MOST_SEATS, find_plays, rounds_from_one

_EMPTY_SEAT = MISSING - 1  # in a match that has fewer players than another
_NUMBER = r"-?(0|[1-9][0-9]{0,18})(\.[0-9]+)?([eE][+-][0-9]{2})?"  # and not a code such as 007
_DECIMAL_COMMA = r"-?\d+,(\d\d?|\d{4,})"
_ALWAYS_TEXT = ("prompt", "sample", "number")  # a prompt called 2 is still a name


def read_moves(
    source: Source,
    game: str | Game,
    *,
    columns: Mapping[str, str | Sequence[str] | None] | None = None,
    labels: Mapping[Any, str | None] | None = None,
    keep: str | Sequence[str] | None = None,
    sheet: str | None = None,
) -> pd.DataFrame:
    """Read a record of a matrix game, played by people, models or bots, into a moves table.

    Data that could be misread raises ``lg.StudyError``, which names the row and says how to mend it.

    Parameters
    ----------
    source : path or DataFrame
        A file in CSV, TSV, .xlsx, parquet, .json, .jsonl, Stata's .dta or z-Tree's .xls. It has a row per round or
        a row per player. If it has no round column, a cell may hold a whole match, as ``CCDC`` or ``['C', 'D']``.
        A saved moves table of one game needs no other argument than its game. It keeps its rounds and its other
        columns, but ``draw`` is emptied, since the file may have been edited.
    game : "rps", "pd" or Game
        Scores the moves, whatever the file says that the players earned.
    columns : dict, optional
        Maps our names to a heading of the file, to a list of headings that name one thing together, or to None to
        ignore a column. A column that already has our name, in any case and with any spaces, needs no entry.

        - ``move1``, ``move2``, ``player1`` and ``player2`` are for a row per round.
        - ``move``, ``player`` and ``seat`` are for a row per player. With no seat, players sit in order of appearance.
        - ``condition`` is "all" if there is none.
        - With no ``match``, a new one begins where the round starts again.
        - With no ``round``, rows count in order within their match.
    labels : dict, optional
        Maps the file's words to the game's moves, or to None for a missing move, which a blank always is. The game's
        own moves, their names and their initials need none, in either case. 1, 1.0 and True are one label.
    keep : str or list of str, optional
        Other columns to carry along. One that has a name of ours gets a prefix, as in ``source_match``. From CSV and
        Excel, it is numeric if every cell looks like 12, 2.5 or 1e-05 (or 2,5 between semicolons), Boolean if every
        cell is True or False, and otherwise text.
    sheet : str, optional
        Which sheet of a workbook to read, if several look like play.

    Returns
    -------
    DataFrame
        A row per player per round, as from ``lg.play``. Matches and seats are numbered from 1: in numeric order if
        they were whole numbers, and otherwise in order of appearance. A player with no row in some round has a
        missing move there, which makes the round void. ``draw``, ``player_id`` and ``attempts`` are missing.

    Notes
    -----
    The format is told by a file's content, but for these, which need their endings: .json (a list of flat records, or
    an object of columns; flatten others with ``pd.json_normalize``), .jsonl or .ndjson (a record a line), and .dta (a
    labelled value is read as its label). Save Excel's older .xls as .xlsx. Workbooks are far slower to read.

    CSV may have commas, semicolons, tabs or bars between cells, in UTF-8, UTF-16 or Windows-1252. Other 8-bit encodings
    garble names, so save them as UTF-8, which JSON must be. The header must be in the first 100 rows. Titles, Excel's
    ``sep=`` line, repeated headers and empty rows are skipped. So is the apostrophe that reports put before a leading
    =, +, - or @. The limits are 5,000,000 rows, 10,000,000 moves and 500 MB, unpacked.

    Rounds keep their numbers and gaps, so that no statistic takes round 11 for an opening. There are three exceptions,
    which are judged within each condition:

    - If more matches start at 0 than at 1, all rounds go up by 1. In a tie, the whole file decides.
    - A match that starts below 1 then starts at 1.
    - If each match starts at 1 or right after another ends, as in periods 1-10 and 11-20, each starts at 1.

    ``columns={"round": None}`` counts rows instead. With no match column, a new match must start at round 1 or below,
    or at the condition's first or lowest round.

    Examples
    --------
    >>> data = pd.DataFrame({"period": [1, 2], "Ann": ["J", "J"], "Bo": ["J", "F"]})
    >>> columns = {"round": "period", "move1": "Ann", "move2": "Bo"}
    >>> moves = lg.read_moves(data, "pd", columns=columns, labels={"J": "C", "F": "D"})
    >>> moves[["round", "seat", "move", "payoff"]]
       round  seat move  payoff
    0      1     1    C     3.0
    1      1     2    C     3.0
    2      2     1    C     0.0
    3      2     2    D    10.0
    """
    game = as_game(game)
    if not isinstance(labels, Mapping | None):
        raise StudyError(f"labels must be a dict, such as {{'J': 'C'}}, not {labels!r}.")
    reader = MoveReader(game, labels or {})
    named = _named_columns(columns)
    kept = _as_headings(keep)

    # Read the file as text, and find the columns of play.
    wanted = set(NAMES).union(kept, *named.values())
    data = read_sheet(source, set(map(heading_key, wanted)), sheet)
    play_columns = find_columns(data, named, game)
    is_saved_table = is_moves_table(data.keys)  # then every column, spelling and round is meant
    saved_header = data.header if is_saved_table else []
    if is_saved_table:
        _check_game(data, game, translated=bool(labels))
        kept = _added_columns(data) + kept
        if "quotedmove" in data.keys and not named:  # on the way, pandas may have lost a move such as "None"
            quoted = data.column("quoted_move").str[1:-1]
            play_columns["move"] = play_columns["move"].mask(quoted != "", quoted, axis=0)
    else:
        check_spellings(play_columns)

    # Work out who played whom, and when.
    plays = find_plays(play_columns, reader, game)
    if not is_saved_table or "round" not in play_columns or plays["round"].min() < 1:
        plays["round"] = rounds_from_one(plays)

    # Take all else that is needed from the file's text, and free it: it is as large as the table that comes next.
    conditions = _condition_names(play_columns)
    carried = {name: _kept_column(data, name) for name in kept}
    recorded = _recorded_by_play(data) if is_saved_table else {}
    if not isinstance(source, pd.DataFrame):
        used = set(saved_header).union(kept, *play_columns.values())
        files.note_read(Path(source).expanduser(), data.name, used)
    del data, play_columns
    pa.default_memory_pool().release_unused()

    # Score the moves, and add the file's other columns.
    moves = _scored_table(plays, conditions, game)
    carried = {f"source_{name}" if name in moves else name: cells for name, cells in carried.items()}
    order = dict.fromkeys([*table.COLUMNS, *saved_header, *carried, *moves])
    added = {name: cells.reindex(plays["row"]).array for name, cells in (carried | recorded).items()}
    moves = moves.drop(columns=list(recorded), errors="ignore").join(pd.DataFrame(added)).filter(order)
    return table.cast(moves, dict.fromkeys(table.empty_text_columns(moves), "category"))


def _named_columns(columns: object) -> dict[str, list[str]]:
    """Check the user's `columns`, and give a list of headings for each of our names."""
    if not isinstance(columns, Mapping | None):
        raise StudyError(f"columns must be a dict, such as {{'move': 'choice'}}, not {columns!r}.")
    named = {heading_key(ours): _as_headings(theirs) for ours, theirs in (columns or {}).items()}
    for name in named:
        if name not in NAMES:
            raise StudyError(f"columns maps our names to the file's. {unknown('name', name, NAMES)}")
    return named


def _as_headings(names: Any) -> list[str]:
    """Make a list of what a user gave: None, one heading or several."""
    if names is None:
        return []
    if pd.api.types.is_list_like(names):
        return [as_text(name) for name in names]
    return [as_text(names)]


def _condition_names(columns: Columns) -> Any:
    """List the conditions in order of appearance, which is how `plays` numbers them."""
    return join_columns(columns["condition"]).unique() if "condition" in columns else pd.array(["all"], dtype="str")


def _kept_column(data: Sheet, name: str) -> pd.Series:
    """Read a column with its source's own type, or else as Booleans, numbers or text."""
    if data.originals is not None:
        return data.originals[data.position(name)]
    cells = data.column(name)
    cells = cells.mask(cells == "")
    if cells.isin(["True", "False"]).all():
        return cells == "True"
    numbers = cells
    # Where semicolons separate cells, a comma marks decimals. Alone, 1,200 could still be either.
    if data.kind == ";" and cells.str.fullmatch(_DECIMAL_COMMA).any() and not cells.str.count(r"\.").any():
        numbers = cells.str.replace(",", ".")
    if name not in _ALWAYS_TEXT and numbers.dropna().str.fullmatch(_NUMBER).all():
        return pd.to_numeric(numbers)
    return cells


def _scored_table(plays: pd.DataFrame, conditions: Any, game: Game) -> pd.DataFrame:
    """Build the moves table of sorted `plays`, given the name of each condition."""
    seat = plays["seat"].to_numpy() - 1
    round_id = np.cumsum(seat == 0) - 1  # every round has its seat 1
    # A row for each round, and a column for each seat.
    rounds = np.full((round_id[-1] + 1, max(seat.max() + 1, 2)), _EMPTY_SEAT, dtype="int16")
    rounds[round_id, seat] = plays["move"]
    is_void = (rounds == MISSING).any(axis=1)
    is_for_two = (rounds != _EMPTY_SEAT).sum(axis=1) == 2
    other_seat = np.where(seat == 0, 1, 0)
    other_move = np.where(is_for_two[round_id], rounds[round_id, other_seat], MISSING)

    # The brackets keep an unnamed player apart from a real one called 2, or "player2".
    unnamed = [f"{table.UNNAMED} {number})" for number in range(1, MOST_SEATS + 1)]
    names = pd.array([*unnamed, *plays["player"].cat.categories], dtype="str")
    player = np.where(plays["player"] == "", seat, plays["player"].cat.codes.astype("int32") + len(unnamed))

    move_names = pd.array(game.moves, dtype="str")
    no_text = pd.array([], dtype="str").take(np.full(len(plays), -1), allow_fill=True)
    columns = {
        "game": game.name,
        "condition": conditions.take(plays["condition"].to_numpy()),
        "match": plays["match"] - plays.groupby("condition")["match"].transform("min") + 1,
        "round": plays["round"],
        "seat": plays["seat"],
        "player": names.take(player),
        "move": move_names.take(plays["move"].to_numpy(), allow_fill=True),
        "payoff": _payoffs(game, rounds)[round_id, seat],
        "draw": no_text,
        "player_id": no_text,
        "void": is_void[round_id],
        "attempts": pd.Series(pd.NA, plays.index, dtype="Int64"),
        "other_move": move_names.take(other_move, allow_fill=True),
    }
    moves = table.with_game_columns(pd.DataFrame(columns, copy=False), game)
    return table.cast(moves, {"other_move": moves["move"].dtype})


def _payoffs(game: Game, rounds: np.ndarray) -> np.ndarray:
    """Score each seat in each round, with NaN if it is void. Rounds that are alike are scored once."""
    outcome = joint_codes(*(rounds.T - _EMPTY_SEAT))  # codes may not be negative
    distinct = rounds[first_rows(outcome)]
    payoffs = np.full(distinct.shape, np.nan)
    for number, positions in enumerate(distinct.tolist()):
        if MISSING not in positions:
            played = [game.moves[position] for position in positions if position != _EMPTY_SEAT]
            payoffs[number, : len(played)] = game.score(played)
    return payoffs[outcome]


# A moves table that was saved, and is read again


def _check_game(data: Sheet, game: Game, *, translated: bool) -> None:
    """Refuse a saved moves table of another game, since S is Stag in one game and Scissors in another."""
    games = sorted(set(data.column("game").unique()) - {""})
    lists_its_moves = "legalmoves" in data.keys
    if len(games) > 1 and (lists_its_moves or GAMES.keys() & games):
        raise StudyError(f"The data mixes the games {' and '.join(games)}. Read the rows of one game at a time.")
    if translated or not lists_its_moves:
        return
    for legal in data.column("legal_moves").unique():
        with suppress(ValueError, TypeError):  # a blank, or a cell that was edited, says nothing
            if not set(json.loads(legal)) <= set(game.moves):
                raise StudyError(f"The data's game has the moves {legal}. Pass that game, or translate with labels=.")


def _added_columns(data: Sheet) -> list[str]:
    """Name the columns of a saved moves table that reading does not make afresh, such as its factors."""
    remade = set(map(heading_key, [*table.COLUMNS, *table.GAME_COLUMNS, "quoted_move"]))
    added = []
    for name in data.header:
        is_ours = heading_key(name) in remade or name in table.PROVENANCE_COLUMNS + table.DESIGN_COLUMNS
        is_pandas_index = re.fullmatch(r"|unnamed:\d+", heading_key(name))
        if not is_ours and not is_pandas_index:
            added.append(name)
    return added


def _recorded_by_play(data: Sheet) -> dict[str, pd.Series]:
    """Read what a saved moves table knows of its players and design, but not its draws: it may have been edited."""
    known = {}
    if "player_id" in data.header:
        known["player_id"] = data.column("player_id").replace("", np.nan)
    if "attempts" in data.header:
        known["attempts"] = whole_numbers(data.column("attempts")).astype("Int64")
    for name in table.DESIGN_COLUMNS:
        if name in data.header:
            known[name] = data.column(name).replace("", np.nan).astype("category")
    return known
