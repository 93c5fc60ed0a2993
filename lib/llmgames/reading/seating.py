"""Who played whom, and when.

`plays` has a row per player per round, with its `row` in the file. Its `match` counts from 0 across all conditions.
"""

import numpy as np
import pandas as pd

from llmgames.codes import codes_of, firsts
from llmgames.errors import StudyError
from llmgames.games import Game
from llmgames.reading.cells import joined, round_numbers, sort_keys, whole_numbers
from llmgames.reading.columns import Fields
from llmgames.reading.files import MAX_ROWS, check_size
from llmgames.reading.moves import Meaning, read_cells

MOST_SEATS = 7  # more are far likelier to be a laboratory's whole session than one game
_NAME_THE_MATCH = "Name the column, or columns, that tell matches apart, as in columns={'match': ['session', 'group']}."
_NAME_THE_PARTNER = "If the partner's move is on the same row, pass columns={'move1': ..., 'move2': ...}."


def seated(fields: Fields, meaning: Meaning, game: Game) -> pd.DataFrame:
    """The file's `plays`, checked, and sorted by match, round and seat."""
    plays = pd.DataFrame({"condition": 0}, index=next(iter(fields.values())).index)
    if "condition" in fields:
        plays["condition"] = pd.factorize(joined(fields["condition"]))[0]
    if "round" in fields:
        plays["round"] = round_numbers(fields["round"])
    if "match" in fields:
        plays["match"] = plays.groupby(["condition", *sort_keys(fields["match"])]).ngroup()
        _check_strays(plays, fields["match"])
    alone = game.payoffs is None
    rows_share_a_match = "move1" in fields and "match" in fields and not plays["match"].is_unique
    counted_by = "round" if "round" in fields else "match" if rows_share_a_match else None
    sides = []
    for side in [""] if "move" in fields else ["1", "2"]:
        moves, whole = read_cells(joined(fields[f"move{side}"]), meaning, game, counted_by=counted_by)
        player = fields.get(f"player{side}")
        sides.append({"move": moves, "player": "" if player is None else joined(player)})
        if whole and "round" not in fields:
            plays["round"] = 1  # until it is unpacked, a whole match is seated as one round is
    if "round" not in plays and "match" not in plays and not alone:
        raise StudyError(
            "With no round column, these rows could be one long match or many one-shot games. "
            "Add one, or name it in columns={'round': ...}."
        )
    if len(sides) == 2:
        _complete(plays, ["condition"], within=["match"])
        plays = pd.concat(plays.assign(seat=seat, **side) for seat, side in enumerate(sides, 1))
    else:
        plays = plays.assign(**sides[0])
        plays = _seat_alone(plays, fields) if alone else _seat_players(plays, fields, symmetric=game.payoffs2 is None)
    plays = plays.assign(player=pd.Categorical.from_codes(*pd.factorize(plays["player"])))
    plays = _sorted(plays.reset_index(names="row"))
    _check_matches(plays, alone)
    return _unpacked(plays)


def from_one(plays: pd.DataFrame) -> np.ndarray:
    """The rounds of `plays`, moved only where the file counts from 0, or counts on from one match into the next.

    Otherwise the file's numbers stay, so that a match that starts late is seen to.
    """
    matches = plays.groupby("match")
    condition, first, last = matches["condition"].min(), matches["round"].min(), matches["round"].max()
    # The matches vote, since one practice round called 0 does not make a file count from 0.
    votes = first.eq(0).astype(int) - first.eq(1)
    lead = votes.groupby(condition).transform("sum")
    from_zero = lead.where(lead != 0, votes.sum()) > 0  # the whole file breaks a tie
    start = (first + from_zero).clip(lower=1)
    ends = pd.MultiIndex.from_arrays([condition, last + 1])
    follows = pd.MultiIndex.from_arrays([condition, first]).isin(ends)
    runs_on = (start.eq(1) | follows).groupby(condition).transform("all")
    return (plays["round"] + plays["match"].map(start.mask(runs_on, 1) - first)).to_numpy()


def _first(plays: pd.DataFrame, faulty: pd.Series | np.ndarray) -> pd.Series:
    return plays.loc[plays.loc[faulty, "row"].idxmin()]


def opens(plays: pd.DataFrame, *keys: str) -> np.ndarray:
    """Marks each row of sorted `plays` whose `keys` differ from those of the row above."""
    return np.append(True, np.any([np.diff(plays[key]) != 0 for key in keys], axis=0))


def _sorted(plays: pd.DataFrame) -> pd.DataFrame:
    return plays.iloc[np.lexsort([plays[key] for key in ("seat", "round", "match")])].reset_index(drop=True)


def _check_strays(plays: pd.DataFrame, field: pd.DataFrame) -> None:
    """Among numbers, a match called "practice" is like the rest. A slip such as 1O takes rows from one of them."""
    for heading, cells in field.items():
        if 0 < (stray := whole_numbers(cells).isna()).mean() <= 0.5:
            matches = plays.groupby("match")
            if (matches["round"].min() if "round" in plays else matches.size()).nunique() > 1:
                row = stray.idxmax()
                raise StudyError(f"Row {row} has {cells[row]!r} in column {heading!r}. Give its match a number.")


def _complete(plays: pd.DataFrame, streams: list[str], within: list[str], *, rounds_repeat: bool = False) -> None:
    """Add the round, by counting rows `within`, or the match, where each of `streams` lists its rounds in order."""
    if "round" not in plays:
        plays["round"] = plays.groupby(within).cumcount()
    if "match" in plays:
        return
    rounds = plays.groupby(streams)["round"]
    restart = rounds.diff() < 0 if rounds_repeat else rounds.diff() <= 0
    # A fall to any other round is more likely a copied row, or a file sorted by something else.
    expected = plays["round"].le(1) | plays["round"].eq(rounds.transform("min"))
    if (doubtful := restart & ~expected & plays["round"].ne(rounds.transform("first"))).any():
        row = doubtful.idxmax()
        raise StudyError(
            f"Row {row} goes back to round {plays.at[row, 'round']}, which could be a new match, "
            f"a copy or a row out of order. Put each match's rows together and in order, or else: {_NAME_THE_MATCH}"
        )
    count = restart.groupby([plays[name] for name in streams]).cumsum()
    if "seat" in streams:
        totals = count.groupby([plays["condition"], plays["seat"]]).transform("max")
        if (uneven := count > totals.groupby(plays["condition"]).transform("min")).any():
            raise StudyError(
                f"By row {uneven.idxmax()}, one seat has begun more matches than another. {_NAME_THE_MATCH}"
            )
    plays["match"] = plays.groupby(["condition", count]).ngroup()


def _seat_alone(plays: pd.DataFrame, fields: Fields) -> pd.DataFrame:
    if not fields.keys() & {"match", "round"}:
        plays["match"] = plays.groupby(["condition", plays.index]).ngroup()
    _complete(plays, ["condition", "player"], within=["match", "player"])
    return plays.assign(seat=1, match=plays.groupby(["match", *sort_keys(plays[["player"]])]).ngroup())


def _seat_players(plays: pd.DataFrame, fields: Fields, *, symmetric: bool) -> pd.DataFrame:
    if not symmetric and ("seat" not in fields or set(whole_numbers(joined(fields["seat"]))) not in ({1, 2}, {0, 1})):
        raise StudyError(
            "The seats of this game have different payoffs, so each row must say which it is in. Name a column that "
            f"holds 1 and 2, or 0 and 1, in columns={{'seat': ...}}. {_NAME_THE_PARTNER}"
        )
    if not fields.keys() & {"match", "round"} and len(plays) > 2:
        raise StudyError(f"Each row is one player's whole match, but nothing says who met whom. {_NAME_THE_MATCH}")
    if "seat" in fields:
        plays["seat"] = plays.groupby(sort_keys(fields["seat"])).ngroup()
        _complete(plays, ["condition", "seat"], within=["match", "seat"])
    else:
        if "round" not in plays and plays["match"].value_counts().eq(2).all():
            plays["round"] = 1  # one-shot games, whatever the players are called
        _complete(plays, ["condition"], within=["match", "player"], rounds_repeat=True)
        plays["seat"] = _seats_by_appearance(plays)
    plays["seat"] = plays.groupby("match")["seat"].rank(method="dense").astype("int64")
    if (seats := plays["seat"].max()) > (MOST_SEATS if fields.keys() >= {"match", "seat"} else 3):
        raise StudyError(
            f"Row {plays['seat'].eq(4).idxmax()} would be a fourth player in one match, of up to {seats}. They may be "
            f"a pool of subjects who met in pairs. {_NAME_THE_MATCH} {_NAME_THE_PARTNER}"
            + " If they did all play each other, name both match and seat. The player's column will do as the seat."
            * int(seats <= MOST_SEATS)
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


def _check_matches(plays: pd.DataFrame, alone: bool) -> None:
    if (copies := ~opens(plays, "match", "round", "seat")).any():
        copy = _first(plays, copies)
        raise StudyError(
            f"Row {copy.row} repeats round {copy['round']} of row {plays.at[copy.name - 1, 'row']}, in the same "
            f"match and seat. Delete it if it is a copy, or else: {_NAME_THE_MATCH}"
        )
    if not alone and (single := plays.groupby("match")["seat"].transform("max") < 2).any():
        raise StudyError(
            f"The match at row {_first(plays, single).row} has only one player. Players who meet need the same "
            f"condition and match, and a round or seat column if they have no names of their own. {_NAME_THE_PARTNER}"
        )
    round_id, seat_id = opens(plays, "match", "round").cumsum(), codes_of(plays, "match", "seat")
    sat_down = firsts(seat_id)[seat_id]  # the first row of each row's seat
    names = plays["player"].array
    most_at_once = pd.Series(np.bincount(round_id)[round_id]).groupby(plays["match"]).transform("max")
    if (newcomers := plays["seat"].gt(most_at_once) | (names != names[sat_down])).any():
        new = _first(plays, newcomers)
        old = plays.loc[sat_down[new.name]]
        change = f"where row {old.row} has {old.player!r}" if old.row != new.row else "as a new player"
        raise StudyError(
            f"Row {new.row} has {new.player!r} {change}, but partners must stay the same within a match. "
            f"{_NAME_THE_MATCH} If partners change every round, add the round's column to that list."
        )


def _unpacked(plays: pd.DataFrame) -> pd.DataFrame:
    """From a list of moves on each row to one."""
    lengths = plays["move"].list.len().astype("int64")
    check_size(lengths.sum(), 2 * MAX_ROWS, "moves")
    moves = plays.pop("move").list.flatten().to_numpy("int16")
    if lengths.max() > 1:
        if (short := lengths < lengths.groupby(plays["match"]).transform("max")).any():
            raise StudyError(
                f"In row {_first(plays, short).row}, a player has fewer moves than the partner. "
                "Mark each missing move in its place, as in ['C', None, 'D']."
            )
        plays = plays.loc[plays.index.repeat(lengths)]
        return _sorted(plays.assign(round=plays.groupby(level=0).cumcount(), move=moves))
    return plays.assign(move=moves)
