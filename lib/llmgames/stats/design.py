"""What a table's rows say of its design: who played, which seats differ, what was varied, and how matches ended."""

import json
import re
from collections.abc import Sequence

import numpy as np
import pandas as pd

from llmgames.errors import StudyError, unknown
from llmgames.moves import table
from llmgames.moves.codes import (
    Arrays,
    codes_and_cells,
    codes_of,
    count_distinct,
    first_rows,
    joint_codes,
    max_within,
    rows_by_code,
    varies_within,
)

By = str | Sequence[str]  # the name of a column, or several
Codes = np.ndarray  # whole numbers that label rows: two rows with one code have the same match, player, stratum...
Mask = np.ndarray  # Booleans that pick out rows

OTHERS = "(others)"  # the one name under which a file's many people are pooled
NOBODY = -1  # the code of a player who is not one of a file's people
_WEIGHT = "(censoring weight)"  # a column that no result shows


# Groups


def column_names(by: By | None) -> list[str]:
    """Turn an argument that names no column, one or several into a list without repeats."""
    if by is None:
        return []
    return list(dict.fromkeys(by)) if isinstance(by, list | tuple) else [str(by)]


def columns_of(moves: pd.DataFrame, by: By | None) -> pd.DataFrame:
    """Take the columns that the user named, and refuse a name that the table lacks."""
    columns = column_names(by)
    for column in columns:
        if column not in moves:
            raise unknown("column", column, map(str, moves.columns))
    return moves[columns].reset_index(drop=True)


def group_labels(moves: pd.DataFrame, by: By | None) -> pd.DataFrame:
    """Label each row with its group: the columns in `by`, or else its condition and whatever tells its seat apart."""
    if by is not None:
        return columns_of(moves, by)
    labels = moves.filter(["condition"]).reset_index(drop=True)
    if not {"match", "seat", "player"} <= {*moves}:
        return labels
    match = codes_of(moves, *table.MATCH)
    traits = _seat_traits(moves, match)
    for name in traits:
        group_code = codes_of(labels)
        trait = codes_of(traits, name)
        # The matches of a file may each have a prompt of their own, which is no difference between seats.
        seats_differ = varies_within(trait, group_code if name == "player" else joint_codes(group_code, match))
        if seats_differ.any():
            is_split = np.isin(group_code, group_code[seats_differ])
            labels[name] = traits[name].where(is_split | ~varies_within(trait, group_code))
    return labels


def role_labels(moves: pd.DataFrame, compared: list[str]) -> pd.DataFrame:
    """Label the rows so that unlike seats stay apart across conditions, where the `compared` columns do not part them.

    The label is the player if the same ones meet throughout. Otherwise it is the seat, which is what stays the same.
    """
    match = table.match_codes(moves)
    pooled = joint_codes(codes_of(columns_of(moves, compared)), match)  # the rows of a match that would be pooled
    traits = _seat_traits(moves, match)
    player = codes_of(traits, "player")
    condition = codes_of(moves, "condition")
    all_meet = count_distinct(joint_codes(condition, player)) == (condition.max() + 1) * (player.max() + 1)

    labels = pd.DataFrame(index=range(len(moves)))
    if all_meet and varies_within(player, pooled).any():
        labels["player"] = traits["player"]
        pooled = joint_codes(pooled, player)
    if varies_within(codes_of(traits), pooled).any():
        labels["seat"] = moves["seat"].to_numpy()
    return labels


def has_unlike_roles(moves: pd.DataFrame, match: Codes) -> Mask:
    """For each row: do its condition's seats differ in their payoffs, or in what they are asked in some round?"""
    asymmetric = table.cell_equals(moves, "game_type", table.ASYMMETRIC)
    asks_code, distinct_asks = codes_and_cells(moves, "legal_answers")
    roles = np.array([_role(text) for (text,) in distinct_asks], object)
    role = pd.factorize(roles)[0][asks_code]
    if not role.any():
        return asymmetric
    finished = ~table.cell_equals(moves, "void", True)  # a void round stops before all are asked
    round_code = joint_codes(match, codes_of(moves, "round"))
    asked_differently = varies_within(role[finished], round_code[finished])
    condition = codes_of(moves, "condition")
    return asymmetric | np.isin(condition, condition[finished][asked_differently])


def _role(legal_answers: str) -> str:
    """Sum up what a seat was asked in a round, as a text that is equal for seats with the same role.

    Numbers in names are left out: seats that each fine all the others are asked alike, under unlike names.
    """
    asks = [
        f"{re.sub('[0-9]+', '', name)} {sorted(legal) if isinstance(legal, list) else legal}"
        for name, legal in table.parse_legal_answers(legal_answers).items()
    ]
    return str(sorted(asks))


def _seat_traits(moves: pd.DataFrame, match: Codes) -> pd.DataFrame:
    """Collect what can make the seats of a match unlike. `seat` is missing where the seats have one role."""
    traits = {"player": _player_names(moves, match).array}
    if "prompt" in moves:
        traits["prompt"] = moves["prompt"].array
    unlike = has_unlike_roles(moves, match)
    if unlike.any():
        traits["seat"] = moves["seat"].convert_dtypes().where(unlike).array
    return pd.DataFrame(traits)


# Factors


def other_factors(moves: pd.DataFrame, named: list[str], strata: By = ()) -> Arrays:
    """Give the codes of every factor that the design varied, but for the `named` columns.

    Those are the factors which the table records, the `strata`, the game, the prompt, each row's player and opponents,
    and the condition. No other column counts, so adding one changes no result.
    """
    match = table.match_codes(moves)
    columns = ["game", *_recorded_factors(moves), *columns_of(moves, strata)]
    factors = {name: codes_of(moves, name) for name in columns}
    prompt = codes_of(moves, "prompt")
    # A file may have a prompt for each match, which is then no factor.
    if prompt.any() and not varies_within(prompt, codes_of(moves, "condition", "seat")).any():
        factors["prompt"] = prompt
    player = codes_of(_player_names(moves, match).to_frame())
    factors.setdefault("player", player)
    factors["other players"] = opponent_codes(player, joint_codes(match, player), match)
    factors["condition"] = codes_of(moves, "condition")
    return {name: codes for name, codes in factors.items() if name not in named and codes.any()}


def comparison_strata(factors: Arrays, side: Codes, named: list[str]) -> tuple[Codes, list[str]]:
    """Give each row's stratum in a comparison of two sides, and the names of the `factors` that make the strata.

    Those are the `named`, and any with a level on both sides. One that changes with the side is part of the comparison.
    """
    crossed = [name for name, codes in factors.items() if name in named or varies_within(side, codes).any()]
    return joint_codes(np.zeros(len(side), int), *(factors[name] for name in crossed)), crossed


def _recorded_factors(moves: pd.DataFrame) -> list[str]:
    """List the columns that the experiments named as factors. A seed or a sample only tells one run from the next."""
    if table.FACTOR_NAMES not in moves:
        return []
    try:
        recorded = [name for text in moves[table.FACTOR_NAMES].dropna().unique() for name in json.loads(text)]
    except (TypeError, ValueError):
        raise StudyError(f"{table.FACTOR_NAMES} was edited. Restore it, or drop it and pass strata=.") from None
    return [name for name in column_names(recorded) if name in moves and name not in ("seed", "sample")]


# Players


def opponent_codes(player: Codes, entrant: Codes, match: Codes, *, with_self: bool = False) -> Codes:
    """Give each row a code for the set of other players in its match, or `with_self` for the set of them all.

    The rows that share a code of `entrant` count as one player.
    """
    hashes = pd.util.hash_array(player + 1)
    match_hash = np.zeros(match.max() + 1, "uint64")  # a sum of hashes names a set, whatever its order
    once = first_rows(entrant)
    np.add.at(match_hash, match[once], hashes[once])
    return pd.factorize(match_hash[match] if with_self else match_hash[match] - hashes)[0]


def lineup_codes(moves: pd.DataFrame, match: Codes) -> Codes:
    """Give each row a code for who sat where in its match. The design fixed that, so it is a stratum and not noise."""
    if not table.has_value(moves, "player_id").any():
        return np.zeros(len(moves), int)
    seated = codes_of(moves, "player_id", "seat")
    return opponent_codes(seated, joint_codes(match, seated), match, with_self=True)


def person_codes(moves: pd.DataFrame, match: Codes) -> Codes | None:
    """Give each row the code of its person in a file, or NOBODY. None means that no person played several matches."""
    if table.has_value(moves, "player_id").all():
        return None
    is_person = _is_sampled_person(moves, match) & ~is_unnamed(moves)
    person = codes_of(moves, "player")
    if not varies_within(match[is_person], person[is_person]).any():
        return None
    return np.where(is_person, person, NOBODY)


def is_unnamed(moves: pd.DataFrame) -> Mask:
    """For each row: is its player's name missing, or one that was made up for a file that gave none?"""
    codes, players = pd.factorize(moves["player"])
    made_up = players.astype(str).str.startswith(table.UNNAMED)
    return np.r_[made_up, True][codes]  # a missing name has the code -1, which takes the last entry


def require_self_play(moves: pd.DataFrame) -> None:
    """Refuse a table with several players, since the paper's results are of one model against itself."""
    if "player_id" in moves and moves["player_id"].nunique() > 1:
        raise StudyError(
            "The paper's results are about one model against itself, and this table has several players. "
            "Keep the matches of one model against itself, or use lg.stats, which keeps players apart."
        )


def _player_names(moves: pd.DataFrame, match: Codes) -> pd.Series:
    """Give each row's player, with a file's many people pooled under one name."""
    sampled = _is_sampled_person(moves, match)
    return moves["player"].astype("str").mask(sampled, OTHERS) if sampled.any() else moves["player"]


def _is_sampled_person(moves: pd.DataFrame, match: Codes) -> Mask:
    """For each row: is its player one of a file's many? One in every match of a condition is part of its design."""
    from_file = ~table.has_value(moves, "player_id")
    if not from_file.any():
        return from_file
    condition = codes_of(moves, "condition")
    entrant = codes_of(moves, "condition", "player")
    pairs = np.sort(entrant * len(match) + match)  # one number for each entrant and match
    distinct_pairs = pairs[np.diff(pairs, prepend=-1) > 0]
    matches_of_entrant = np.bincount(distinct_pairs // len(match))
    matches_of_condition = np.bincount(condition[first_rows(match)])
    return from_file & ((matches_of_entrant[entrant] < matches_of_condition[condition]) | is_unnamed(moves))


# How matches ended


def censoring(moves: pd.DataFrame, match: Codes) -> tuple[Mask, np.ndarray]:
    """For each row: did a void cut its match short, and what weight makes up for the matches that were?

    The weight is the inverse of Kaplan and Meier's estimate, within the condition, of the share of matches that no
    void had ended before the row's round. Without it, voids would shift the mix of rounds towards the early ones.
    """
    cut_short = table.cell_equals(moves, table.MATCH_ENDING, table.BY_VOID)
    if _WEIGHT in moves:
        return cut_short, moves[_WEIGHT].to_numpy()
    weights = np.ones(len(moves))
    unrecorded_void = table.cell_equals(moves, "void", True) & ~table.has_value(moves, table.MATCH_ENDING)
    if not {"match", "round"} <= {*moves} or not (cut_short | unrecorded_void).any():
        return cut_short, weights

    round_number = _round_numbers(moves)
    last_round = max_within(round_number, match)
    condition = codes_of(moves, "condition")
    # A table that does not record it shows it: the match's last round is void, and others went on.
    ends_early = unrecorded_void & (round_number == last_round) & (last_round < max_within(round_number, condition))
    cut_short = cut_short | np.isin(match, match[ends_early])

    for rows in rows_by_code(condition):
        if cut_short[rows].any():
            matches = rows[first_rows(joint_codes(match[rows]))]  # one row of each
            lengths = last_round[matches]
            times, ended = np.unique(lengths[cut_short[matches]], return_counts=True)
            at_risk = len(matches) - np.searchsorted(np.sort(lengths), times)
            survival = np.r_[1, np.cumprod(1 - ended / at_risk)]
            weights[rows] = 1 / survival[np.searchsorted(times, round_number[rows])]
    return cut_short, weights


def keep_rows(moves: pd.DataFrame, kept: Mask) -> pd.DataFrame:
    """Keep some rows of a table. Its `censoring` is written into it first, so that dropping rows cannot change that."""
    if kept.all():
        return moves
    cut_short, weights = censoring(moves, table.match_codes(moves))
    if cut_short.any():
        moves = mark_cut_short(moves, cut_short).assign(**{_WEIGHT: weights})
    return moves[kept]


def mark_cut_short(moves: pd.DataFrame, cut_short: Mask) -> pd.DataFrame:
    """Record, in a copy of the table, that a void cut short the matches of these rows."""
    ending = moves.reindex(columns=[table.MATCH_ENDING]).to_numpy(object).ravel()
    return moves.assign(**{table.MATCH_ENDING: pd.Categorical(np.where(cut_short, table.BY_VOID, ending))})


def is_open_ended(moves: pd.DataFrame) -> bool:
    """Whether play decided the length of these matches.

    Where the table does not record that, matches of unequal length are taken to show it, unless their game is a matrix.
    """
    if table.cell_equals(moves, table.MATCH_ENDING, table.BY_GAME).any():
        return True
    unrecorded = table.has_value(moves, "legal_answers") & ~table.has_value(moves, table.MATCH_ENDING)
    if not unrecorded.any():
        return False
    match = table.match_codes(moves)
    cut_short, _ = censoring(moves, match)
    lengths = max_within(_round_numbers(moves), match)[unrecorded & ~cut_short]
    return count_distinct(lengths) > 1


def _round_numbers(moves: pd.DataFrame) -> np.ndarray:
    return pd.to_numeric(moves["round"], errors="coerce").to_numpy(float, na_value=0)
