"""The matches in a file: who played whom, and when.

The work is done on `plays`, a table of integers with a row per player per round. `condition` and `match` count from 0
across the whole file, `seat` counts from 1, and `move` is a position in the game. `row` is the row of the file, and
`player` is its name for the player, or "".
"""

import pandas as pd

from llmgames.errors import StudyError
from llmgames.games import Game
from llmgames.moves.columns import MISSING, Columns, MoveReader, join_columns, round_numbers, sort_keys, whole_numbers
from llmgames.moves.files import MAX_ROWS, check_size

MOST_SEATS = 7  # more are far likelier to be a laboratory's whole session than one game
_PLACE = ["match", "round", "seat"]
_NAME_THE_MATCH = "Name the column, or columns, that tell matches apart, as in columns={'match': ['session', 'group']}."
_NAME_THE_PARTNER = "If the partner's move is on the same row, pass columns={'move1': ..., 'move2': ...}."


def find_plays(columns: Columns, reader: MoveReader, game: Game) -> pd.DataFrame:
    """Build the file's `plays`, checked and sorted by match, round and seat. Each seat is in all its match's rounds."""
    plays = _seated_rows(columns, reader, game)
    plays["player"] = pd.Categorical.from_codes(*pd.factorize(plays["player"]))
    plays = plays.reset_index(names="row").sort_values(_PLACE, ignore_index=True)

    _refuse_copies(plays)
    players_in_match = plays.groupby("match")["seat"].transform("max")
    players_in_round = plays.groupby(["match", "round"])["seat"].transform("size")
    if game.payoffs is not None:
        _refuse_lone_players(plays, players_in_match)
    _refuse_new_partners(plays, players_in_round)

    incomplete = plays[players_in_round < players_in_match]
    plays = _one_row_per_move(plays)
    return plays if incomplete.empty else _with_absent_players(plays, incomplete)


def rounds_from_one(plays: pd.DataFrame) -> pd.Series:
    """Renumber the rounds of `plays` where the file counts from 0, or counts on from one match into the next.

    Otherwise the file's numbers stay, so that a match that starts late is seen to.
    """
    matches = plays.groupby("match")
    condition = matches["condition"].first()
    first = matches["round"].min()
    last = matches["round"].max()

    # The matches vote, since one practice round called 0 does not make a file count from 0.
    votes = first.eq(0).astype(int) - first.eq(1)
    majority = votes.groupby(condition).transform("sum")
    from_zero = majority.where(majority != 0, votes.sum()) > 0  # the whole file breaks a tie
    start = (first + from_zero).clip(lower=1)

    # A condition counts on if each of its matches starts at 1, or just where another ended.
    after_an_end = pd.MultiIndex.from_arrays([condition, last + 1])
    follows_another = pd.MultiIndex.from_arrays([condition, first]).isin(after_an_end)
    counts_on = (start.eq(1) | follows_another).groupby(condition).transform("all")
    shift = start.mask(counts_on, 1) - first
    return plays["round"] + plays["match"].map(shift)


# Placing each row in its match, round and seat


def _seated_rows(columns: Columns, reader: MoveReader, game: Game) -> pd.DataFrame:
    """Give a match, a round and a seat to each cell of moves. `move` is still a list, which may be a whole match."""
    plays = _stated_places(columns)
    counted_by = None  # the column, if any, which shows that each row is a single round
    if "round" in columns:
        counted_by = "round"
    elif "move1" in columns and "match" in columns and not plays["match"].is_unique:
        counted_by = "match"

    seats = []  # those that one row of the file holds
    for suffix in [""] if "move" in columns else ["1", "2"]:
        moves, whole_matches = reader.read(join_columns(columns[f"move{suffix}"]), counted_by)
        player = join_columns(columns[f"player{suffix}"]) if f"player{suffix}" in columns else ""
        seats.append({"move": moves, "player": player})
        if whole_matches and "round" not in columns:
            plays["round"] = 1  # until it is unpacked, a whole match is seated as one round is

    if game.payoffs is None:
        return _seat_one_player(plays.assign(**seats[0]), columns)
    if "round" not in plays and "match" not in plays:
        raise StudyError(
            "With no round column, these rows could be one long match or many one-shot games. "
            "Add one, or name it in columns={'round': ...}."
        )
    if len(seats) == 1:
        return _seat_players(plays.assign(**seats[0]), columns, game)
    _add_rounds(plays, within=["match"])
    _add_matches(plays, within=["condition"])
    return pd.concat([plays.assign(seat=1, **seats[0]), plays.assign(seat=2, **seats[1])])


def _stated_places(columns: Columns) -> pd.DataFrame:
    """Read the condition of each row of the file, and its round and match if the file has them."""
    plays = pd.DataFrame({"condition": 0}, index=next(iter(columns.values())).index)
    if "condition" in columns:
        plays["condition"] = pd.factorize(join_columns(columns["condition"]))[0]
    if "round" in columns:
        plays["round"] = round_numbers(columns["round"])
    if "match" in columns:
        plays["match"] = plays.groupby(["condition", *sort_keys(columns["match"])]).ngroup()
        _refuse_mistyped_matches(plays, columns["match"])
    return plays


def _seat_one_player(plays: pd.DataFrame, columns: Columns) -> pd.DataFrame:
    """Give each player of a game for one its own matches. With no match or round column, each row is a match."""
    if "match" not in columns and "round" not in columns:
        plays["match"] = plays.groupby(["condition", plays.index]).ngroup()
    _add_rounds(plays, within=["match", "player"])
    _add_matches(plays, within=["condition", "player"])
    plays["match"] = plays.groupby(["match", *sort_keys(plays[["player"]])]).ngroup()
    return plays.assign(seat=1)


def _seat_players(plays: pd.DataFrame, columns: Columns, game: Game) -> pd.DataFrame:
    """Give a seat, a round and a match to each row of a file that has a row per player."""
    if game.payoffs2 is not None:
        _require_numbered_seats(columns)
    if "match" not in columns and "round" not in columns and len(plays) > 2:
        raise StudyError(f"Each row is one player's whole match, but nothing says who met whom. {_NAME_THE_MATCH}")

    if "seat" in columns:
        plays["seat"] = plays.groupby(sort_keys(columns["seat"])).ngroup()
        _add_rounds(plays, within=["match", "seat"])
        _add_matches(plays, within=["condition", "seat"])
    else:
        if "round" not in plays and plays["match"].value_counts().eq(2).all():
            plays["round"] = 1  # one-shot games, whatever the players are called
        _add_rounds(plays, within=["match", "player"])
        _add_matches(plays, within=["condition"], rounds_repeat=True)
        plays["seat"] = _seats_by_appearance(plays)
    plays["seat"] = plays.groupby("match")["seat"].rank(method="dense").astype("int64")
    _refuse_crowds(plays, columns)
    return plays


def _seats_by_appearance(plays: pd.DataFrame) -> pd.Series:
    """Number the players of each match in the order of their first rows."""
    # In self-play both seats have one name, and only their order within the round tells them apart.
    namesake = plays.groupby(["match", "round", "player"]).cumcount()
    seats = plays.groupby(["match", "player", namesake], sort=False).ngroup()
    rounds_of_seat = seats.groupby(seats).transform("size")
    rounds_of_match = plays.groupby("match")["round"].transform("nunique")
    doubtful = (namesake > 0) & (rounds_of_seat < rounds_of_match)
    if doubtful.any():
        row = doubtful.idxmax()
        raise StudyError(
            f"Row {row} is a further row for {plays.at[row, 'player'] or 'an unnamed player'!r} in round "
            f"{plays.at[row, 'round']}, which other rounds lack. Delete it if it is a copy, or add a seat column."
        )
    return seats


def _add_rounds(plays: pd.DataFrame, within: list[str]) -> None:
    """If there is no round, add it by counting rows."""
    if "round" not in plays:
        plays["round"] = plays.groupby(within).cumcount()


def _add_matches(plays: pd.DataFrame, within: list[str], *, rounds_repeat: bool = False) -> None:
    """If there is no match, add it. One begins wherever the round starts again, among rows that are alike `within`."""
    if "match" in plays:
        return
    rounds = plays.groupby(within)["round"]
    restarts = rounds.diff() < 0 if rounds_repeat else rounds.diff() <= 0
    # A fall to any other round is more likely a copied row, or a file sorted by something else.
    number = plays["round"]
    can_open = (number <= 1) | (number == rounds.transform("min")) | (number == rounds.transform("first"))
    doubtful = restarts & ~can_open
    if doubtful.any():
        row = doubtful.idxmax()
        raise StudyError(
            f"Row {row} goes back to round {number[row]}, which could be a new match, "
            f"a copy or a row out of order. Put each match's rows together and in order, or else: {_NAME_THE_MATCH}"
        )
    match_number = restarts.groupby([plays[name] for name in within]).cumsum()
    if "seat" in within:
        matches_of_seat = match_number.groupby([plays["condition"], plays["seat"]]).transform("max")
        surplus = match_number > matches_of_seat.groupby(plays["condition"]).transform("min")
        if surplus.any():
            raise StudyError(
                f"By row {surplus.idxmax()}, one seat has begun more matches than another. {_NAME_THE_MATCH}"
            )
    plays["match"] = plays.groupby(["condition", match_number]).ngroup()


def _one_row_per_move(plays: pd.DataFrame) -> pd.DataFrame:
    """Unpack each row's list of moves. A list of several is a whole match, and its rounds count from 0."""
    lengths = plays["move"].list.len().astype("int64")
    check_size(lengths.sum(), 2 * MAX_ROWS, "moves")
    moves = plays["move"].list.flatten().to_numpy("int16")
    if lengths.max() == 1:
        return plays.assign(move=moves)
    short = lengths < lengths.groupby(plays["match"]).transform("max")
    if short.any():
        raise StudyError(
            f"In row {_first_in_file(plays, short)['row']}, a player has fewer moves than the partner. "
            "Mark each missing move in its place, as in ['C', None, 'D']."
        )
    plays = plays.drop(columns="move").loc[plays.index.repeat(lengths)]
    plays = plays.assign(round=plays.groupby(level=0).cumcount(), move=moves)
    return plays.sort_values(_PLACE, ignore_index=True)


def _with_absent_players(plays: pd.DataFrame, incomplete: pd.DataFrame) -> pd.DataFrame:
    """Add a missing move, from no row of the file, for each seat that is absent from an `incomplete` round."""
    seats = plays.drop_duplicates(["match", "seat"])[["condition", "match", "seat", "player"]]
    expected = incomplete[["match", "round"]].drop_duplicates().merge(seats, on="match")
    plays = pd.concat([plays, expected.assign(move=MISSING, row=0)])
    return plays.drop_duplicates(_PLACE).sort_values(_PLACE, ignore_index=True)


# Files that could be misread


def _refuse_mistyped_matches(plays: pd.DataFrame, text: pd.DataFrame) -> None:
    """Refuse a word among numbered matches if the matches differ in where they start, or else in length.

    A match called "practice" is like the rest, whereas a typo such as 1O takes rows from another.
    """
    for heading, cells in text.items():
        is_word = whole_numbers(cells).isna()
        if not 0 < is_word.mean() <= 0.5:
            continue
        matches = plays.groupby("match")
        starts_or_lengths = matches["round"].min() if "round" in plays else matches.size()
        if starts_or_lengths.nunique() > 1:
            row = is_word.idxmax()
            raise StudyError(f"Row {row} has {cells[row]!r} in column {heading!r}. Give its match a number.")


def _require_numbered_seats(columns: Columns) -> None:
    seats = set(whole_numbers(join_columns(columns["seat"]))) if "seat" in columns else None
    if seats not in ({1, 2}, {0, 1}):
        raise StudyError(
            "The seats of this game have different payoffs, so each row must say which it is in. Name a column "
            f"that holds 1 and 2, or 0 and 1, in columns={{'seat': ...}}. {_NAME_THE_PARTNER}"
        )


def _refuse_crowds(plays: pd.DataFrame, columns: Columns) -> None:
    """Refuse a match of over three players, unless the file names both match and seat."""
    most = plays["seat"].max()
    allowed = MOST_SEATS if "match" in columns and "seat" in columns else 3
    if most > allowed:
        advice = f"{_NAME_THE_MATCH} {_NAME_THE_PARTNER}"
        if most <= MOST_SEATS:
            advice += " If they did all play each other, name both match and seat."
            advice += " The player's column will do as the seat."
        raise StudyError(
            f"Row {plays['seat'].eq(4).idxmax()} would be a fourth player in one match, of up to {most}. They may be "
            f"a pool of subjects who met in pairs. {advice}"
        )


def _refuse_copies(plays: pd.DataFrame) -> None:
    """Refuse two rows for one seat in one round. `plays` must be sorted."""
    copies = plays[_PLACE].eq(plays[_PLACE].shift()).all(axis=1)
    if copies.any():
        copy = _first_in_file(plays, copies)
        original = plays.loc[copy.name - 1]
        raise StudyError(
            f"Row {copy['row']} repeats round {copy['round']} of row {original['row']}, in the same match and seat. "
            f"Delete it if it is a copy, or else: {_NAME_THE_MATCH}"
        )


def _refuse_lone_players(plays: pd.DataFrame, players_in_match: pd.Series) -> None:
    alone = players_in_match < 2
    if alone.any():
        raise StudyError(
            f"The match at row {_first_in_file(plays, alone)['row']} has only one player. Players who meet need the "
            "same condition and match, and a round or seat column if they have no names of their own. "
            + _NAME_THE_PARTNER
        )


def _refuse_new_partners(plays: pd.DataFrame, players_in_round: pd.Series) -> None:
    """Refuse a seat that changes its player, and a match with more seats than ever play in one round."""
    seated = plays.groupby(["match", "seat"])[["row", "player"]].transform("first")
    most_at_once = players_in_round.groupby(plays["match"]).transform("max")
    newcomers = (plays["seat"] > most_at_once) | (plays["player"] != seated["player"])
    if newcomers.any():
        new = _first_in_file(plays, newcomers)
        old = seated.loc[new.name]
        change = "as a new player" if old["row"] == new["row"] else f"where row {old['row']} has {old['player']!r}"
        raise StudyError(
            f"Row {new['row']} has {new['player']!r} {change}, but partners must stay the same within a match. "
            f"Spell a player's name alike in every row, or else: {_NAME_THE_MATCH} If partners change every round, "
            "add the round's column to that list."
        )


def _first_in_file(plays: pd.DataFrame, faulty: pd.Series) -> pd.Series:
    """Pick the faulty play that stands highest in the file, for a message to name."""
    return plays.loc[plays.loc[faulty, "row"].idxmin()]
