"""Who played whom, and when.

`plays` has a row per player per round, indexed by the file's row. Its `match` is one number across all conditions.
"""

import numpy as np
import pandas as pd

from llmgames.analysis.reading.cells import joined, move_codes, players_in, ranks, round_numbers
from llmgames.analysis.reading.columns import Fields
from llmgames.errors import StudyError

_NAME_THE_MATCH = "Name the column, or columns, that tell matches apart, as in columns={'match': ['session', 'group']}."


def _group(plays: pd.DataFrame, field: pd.DataFrame, within: str) -> pd.Series:
    return plays.groupby([plays[within], *(ranks(cells) for _, cells in field.items())]).ngroup()


def _frame(fields: Fields) -> pd.DataFrame:
    plays = pd.DataFrame({"condition": 0}, index=next(iter(fields.values())).index)
    if "condition" in fields:
        plays["condition"] = pd.factorize(joined(fields["condition"]))[0]
    if "round" in fields:
        plays["round"] = round_numbers(fields["round"])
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


def from_row_per_round(fields: Fields, meanings: dict[str, int]) -> pd.DataFrame:
    plays = _frame(fields)
    if "match" not in plays:
        plays["match"] = _matches_from_restarts(plays, ["condition"])
    if "round" not in plays:
        plays["round"] = plays.groupby("match").cumcount()
    return pd.concat(
        plays.assign(
            seat=seat, player=players_in(fields, f"player{seat}"), move=move_codes(fields[f"move{seat}"], meanings)
        )
        for seat in (1, 2)
    )


def from_row_per_player(fields: Fields, meanings: dict[str, int]) -> pd.DataFrame:
    plays = _frame(fields).assign(player=players_in(fields, "player"), move=move_codes(fields["move"], meanings))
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


def check_matches(plays: pd.DataFrame, round_id: np.ndarray, seat_id: np.ndarray) -> None:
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
