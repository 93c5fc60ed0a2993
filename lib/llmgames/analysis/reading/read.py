"""Anyone's record of play, with a row per round or a row per player, as a moves table."""

from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np
import pandas as pd
import pyarrow as pa

from llmgames import table
from llmgames.analysis.reading.cells import MISSING, joined, meanings_of
from llmgames.analysis.reading.columns import NAMES, check_rows, check_spellings, find_fields, position_of
from llmgames.analysis.reading.files import Sheet, Source, as_text, heading_key, read_sheet
from llmgames.analysis.reading.seating import check_matches, from_row_per_player, from_row_per_round
from llmgames.errors import StudyError, unknown
from llmgames.games import GAMES, Game, as_game

_FROM_PLAY = ("prompt", "sample", "seed")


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
    meanings = meanings_of(game, labels or {})
    named = {heading_key(ours): _listed(theirs) for ours, theirs in (columns or {}).items()}
    if strays := [name for name in named if name not in NAMES]:
        raise StudyError(f"columns maps our names to the file's. {unknown('name', strays[0], NAMES)}")
    kept = _listed(keep)
    headings = [*NAMES, "game", "payoff", *_FROM_PLAY, *kept, *(name for names in named.values() for name in names)]
    found = read_sheet(source, {heading_key(heading) for heading in headings}, sheet)

    fields = find_fields(found, named)
    check_rows(fields)
    if found.keys >= set(table.COLUMNS):  # one of our own tables, in which every spelling is meant
        if len(games := found.text[position_of(found, "game")].unique()) > 1 and GAMES.keys() & set(games):
            raise StudyError(f"The data mixes the games {' and '.join(games)}. Read the rows of one game at a time.")
        kept = [*(name for name in _FROM_PLAY if name in found.keys), *kept]
    else:
        check_spellings(fields)
    plays = from_row_per_player(fields, meanings) if "move" in fields else from_row_per_round(fields, meanings)
    conditions = joined(fields["condition"]).astype("category") if "condition" in fields else None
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


def _kept_column(found: Sheet, name: str) -> pd.Series:
    position = position_of(found, name)
    if found.originals is not None:
        return found.originals[position]
    cells = found.text[position].mask(found.text[position] == "")
    # Codes such as 007 are not numbers, and a prompt or a sample called 2 is still a name.
    numeric = cells.dropna().str.fullmatch(r"-?(0|[1-9][0-9]{0,18})(\.[0-9]+)?").all()
    return pd.to_numeric(cells) if numeric and name not in ("prompt", "sample") else cells


def _moves_table(plays: pd.DataFrame, conditions: pd.Series | None, game: Game) -> pd.DataFrame:
    """The moves table of sorted `plays`, with each move's `row` in the file."""
    match, round_, seat = (plays[name].to_numpy() for name in ("match", "round", "seat"))
    opens_round = np.append(True, (np.diff(match) != 0) | (np.diff(round_) != 0))
    round_id = opens_round.cumsum() - 1
    seats = plays.groupby("match")["seat"].max().to_numpy()
    seats_before = seats.cumsum() - seats
    check_matches(plays, round_id, seat_id := seats_before[match] + seat - 1)

    # Every seat gets a row in every round of its match, so a row left out of the file is a missing move.
    width = seats[match[opens_round]]
    starts = width.cumsum() - width
    slot = starts[round_id] + seat - 1
    move, row = np.full(width.sum(), MISSING, dtype="int16"), np.zeros(width.sum(), dtype="int64")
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
    payoffs[count_in_round(MISSING) > 0] = np.nan
    return payoffs
