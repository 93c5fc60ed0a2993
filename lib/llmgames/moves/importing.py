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
from llmgames.moves.columns import MISSING, NAMES, MoveReader, check_spellings, find_columns, joined, whole_numbers
from llmgames.moves.files import Sheet, Source, as_text, heading_key, is_moves_table, read_sheet
from llmgames.moves.matches import MOST_SEATS, find_plays, rounds_from_one

_EMPTY_SEAT = MISSING - 1  # in a match that has fewer players than another
_NUMBER = r"-?(0|[1-9][0-9]{0,18})(\.[0-9]+)?([eE][+-][0-9]{2})?"  # and not a code such as 007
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
    kept = _listed(keep)
    wanted = set(NAMES).union(kept, *named.values())
    data = read_sheet(source, {heading_key(heading) for heading in wanted}, sheet)

    found = find_columns(data, named, game)
    is_ours = is_moves_table(data.keys)  # then every column, spelling and round is meant
    our_header = data.header if is_ours else []
    if is_ours:
        _check_game(data, game, translated=bool(labels))
        kept = _added_columns(data) + kept
        if "quotedmove" in data.keys and not named:  # on the way, pandas may have lost a move such as "None"
            quoted = data.column("quoted_move").str[1:-1]
            found["move"] = found["move"].mask(quoted != "", quoted, axis=0)
    else:
        check_spellings(found)

    plays = find_plays(found, reader, game)
    if not is_ours or "round" not in found or plays["round"].min() < 1:
        plays["round"] = rounds_from_one(plays)
    conditions = joined(found["condition"]).unique() if "condition" in found else pd.array(["all"], dtype="str")
    carried = {name: _kept_column(data, name) for name in kept}
    recorded = _recorded_by_play(data) if is_ours else {}
    if not isinstance(source, pd.DataFrame):
        used = set(our_header).union(kept, *found.values())
        files.note_read(Path(source).expanduser(), data.name, used)
    del data, found  # the file's text is as large as the table that is about to be built
    pa.default_memory_pool().release_unused()

    moves = _moves_table(plays, conditions, game)
    carried = {f"source_{name}" if name in moves else name: cells for name, cells in carried.items()}
    order = dict.fromkeys([*table.COLUMNS, *our_header, *carried, *moves])
    added = {name: cells.reindex(plays["row"]).array for name, cells in (carried | recorded).items()}
    moves = moves.drop(columns=list(recorded), errors="ignore").join(pd.DataFrame(added)).filter(order)
    # Stata has no place for a column of text that holds none.
    empty = [name for name in moves.select_dtypes("str") if moves[name].isna().all()]
    return moves.astype(dict.fromkeys(empty, "category"))


def _named_columns(columns: object) -> dict[str, list[str]]:
    """The user's `columns`, with a list of headings for each of our names."""
    if not isinstance(columns, Mapping | None):
        raise StudyError(f"columns must be a dict, such as {{'move': 'choice'}}, not {columns!r}.")
    named = {heading_key(ours): _listed(theirs) for ours, theirs in (columns or {}).items()}
    for name in named:
        if name not in NAMES:
            raise StudyError(f"columns maps our names to the file's. {unknown('name', name, NAMES)}")
    return named


def _listed(names: Any) -> list[str]:
    if names is None:
        return []
    if pd.api.types.is_list_like(names):
        return [as_text(name) for name in names]
    return [as_text(names)]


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
    """The columns of a saved moves table that reading does not make afresh, such as its factors."""
    made = {heading_key(name) for name in [*table.COLUMNS, *table.GAME_COLUMNS, "quoted_move"]}
    added = []
    for name in data.header:
        is_pandas_index = re.fullmatch(r"|unnamed:\d+", heading_key(name))
        if (
            heading_key(name) not in made
            and name not in table.PROVENANCE_COLUMNS + table.DESIGN_COLUMNS
            and not is_pandas_index
        ):
            added.append(name)
    return added


def _recorded_by_play(data: Sheet) -> dict[str, pd.Series]:
    """What a saved moves table knows of its players and design. Not its draws, since it may have been edited."""
    known = {}
    if "player_id" in data.header:
        known["player_id"] = data.column("player_id").replace("", np.nan)
    if "attempts" in data.header:
        known["attempts"] = whole_numbers(data.column("attempts")).astype("Int64")
    for name in table.DESIGN_COLUMNS:
        if name in data.header:
            known[name] = data.column(name).replace("", np.nan).astype("category")
    return known


def _kept_column(data: Sheet, name: str) -> pd.Series:
    """A column with its source's own type, or else as Booleans, numbers or text."""
    if data.originals is not None:
        return data.originals[data.position(name)]
    cells = data.column(name)
    cells = cells.mask(cells == "")
    if cells.isin(["True", "False"]).all():
        return cells == "True"
    numbers = cells
    # Where semicolons separate cells, a comma marks decimals. Alone, 1,200 could still be either.
    if data.kind == ";" and cells.str.fullmatch(r"-?\d+,(\d\d?|\d{4,})").any() and not cells.str.count(r"\.").any():
        numbers = cells.str.replace(",", ".")
    if name not in _ALWAYS_TEXT and numbers.dropna().str.fullmatch(_NUMBER).all():
        return pd.to_numeric(numbers)
    return cells


def _moves_table(plays: pd.DataFrame, conditions: Any, game: Game) -> pd.DataFrame:
    """The moves table of sorted `plays`, given the name of each condition."""
    seat = plays["seat"].to_numpy() - 1
    round_id = np.cumsum(seat == 0) - 1  # every round has its seat 1
    # A row for each round, and a column for each seat.
    rounds = np.full((round_id[-1] + 1, max(seat.max() + 1, 2)), _EMPTY_SEAT, dtype="int16")
    rounds[round_id, seat] = plays["move"]
    is_void = (rounds == MISSING).any(axis=1)
    is_for_two = (rounds != _EMPTY_SEAT).sum(axis=1) == 2
    other_move = np.where(is_for_two[round_id], rounds[round_id, np.where(seat == 0, 1, 0)], MISSING)

    # The brackets keep an unnamed player apart from a real one called 2, or "player2".
    unnamed = [f"{table.UNNAMED} {number})" for number in range(1, MOST_SEATS + 1)]
    names = pd.array([*unnamed, *plays["player"].cat.categories], dtype="str")
    player = np.where(plays["player"] == "", seat, plays["player"].cat.codes.astype("int32") + len(unnamed))

    move_names = pd.array(game.moves, dtype="str")
    no_text = pd.array([], dtype="str").take(np.full(len(plays), -1), allow_fill=True)
    moves = {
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
    typed = table.with_game_columns(pd.DataFrame(moves, copy=False), game)
    return typed.assign(other_move=typed["other_move"].astype(typed["move"].dtype))


def _payoffs(game: Game, rounds: np.ndarray) -> np.ndarray:
    """Each seat's payoff in each round, or NaN if it is void. Rounds that are alike are scored once."""
    frame = pd.DataFrame(rounds)
    outcome = frame.groupby(list(frame), sort=False).ngroup()
    distinct = rounds[outcome.drop_duplicates().index]
    payoffs = np.full(distinct.shape, np.nan)
    for number, positions in enumerate(distinct.tolist()):
        if MISSING not in positions:
            played = [game.moves[position] for position in positions if position != _EMPTY_SEAT]
            payoffs[number, : len(played)] = game.score(played)
    return payoffs[outcome]
