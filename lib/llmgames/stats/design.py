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

By = str | Sequence[str]
OTHERS = "(others)"
NOBODY = -1
_WEIGHT = "(censoring weight)"  # a column that no result shows


def names(by: By | None) -> list[str]:
    if by is None:
        return []
    return list(dict.fromkeys(by)) if isinstance(by, list | tuple) else [str(by)]


def columns_of(moves: pd.DataFrame, by: By | None) -> pd.DataFrame:
    columns = names(by)
    for column in columns:
        if column not in moves:
            raise unknown("column", column, map(str, moves.columns))
    return moves[columns].reset_index(drop=True)


def group_labels(moves: pd.DataFrame, by: By | None) -> pd.DataFrame:
    """The labels of each row's group: the columns in `by`, or else its condition and whatever tells its seat apart."""
    if by is not None:
        return columns_of(moves, by)
    labels = moves.filter(["condition"]).reset_index(drop=True)
    if not {"match", "seat", "player"} <= {*moves}:
        return labels
    match = codes_of(moves, *table.MATCH)
    traits = _traits(moves, match)
    for name in traits:
        group, trait = codes_of(labels), codes_of(traits, name)
        # The matches of a file may each have a prompt of their own, which is no difference between seats.
        if (unlike := varies_within(trait, group if name == "player" else joint_codes(group, match))).any():
            labels[name] = traits[name].where(np.isin(group, group[unlike]) | ~varies_within(trait, group))
    return labels


def roles_of(moves: pd.DataFrame, compared: list[str]) -> pd.DataFrame:
    """Labels that keep unlike seats apart across conditions, where the `compared` columns do not.

    Those are the players if the same ones meet throughout. Otherwise a seat is what stays the same.
    """
    match, labels = table.match_codes(moves), pd.DataFrame(index=range(len(moves)))
    cell, traits = joint_codes(codes_of(columns_of(moves, compared)), match), _traits(moves, match)
    player, condition = codes_of(traits, "player"), codes_of(moves, "condition")
    all_meet = count_distinct(joint_codes(condition, player)) == (condition.max() + 1) * (player.max() + 1)
    if all_meet and varies_within(player, cell).any():
        labels["player"], cell = traits["player"], joint_codes(cell, player)
    if varies_within(codes_of(traits), cell).any():
        labels["seat"] = moves["seat"].to_numpy()
    return labels


def other_factors(moves: pd.DataFrame, named: list[str], strata: By = ()) -> Arrays:
    """Codes for all that the design varied but the `named` columns.

    That is the factors which the table records, the `strata`, the game, the prompt, each row's player and opponents,
    and the condition. No other column counts, so adding one changes no result.
    """
    match = table.match_codes(moves)
    columns = ["game", *recorded_factors(moves), *columns_of(moves, strata)]
    found = {name: codes_of(moves, name) for name in columns}
    prompt = codes_of(moves, "prompt")
    if (
        prompt.any() and not varies_within(prompt, codes_of(moves, "condition", "seat")).any()
    ):  # a file may have one a match
        found["prompt"] = prompt
    player = codes_of(_players(moves, match).to_frame())
    found.setdefault("player", player)
    found["other players"] = company(player, joint_codes(match, player), match)
    found["condition"] = codes_of(moves, "condition")
    return {name: codes for name, codes in found.items() if name not in named and codes.any()}


def recorded_factors(moves: pd.DataFrame) -> list[str]:
    """The columns that the experiments named as their factors. A seed or a sample only tells one run from the next."""
    texts = moves[table.FACTOR_NAMES].dropna().unique() if table.FACTOR_NAMES in moves else []
    try:
        recorded = [name for text in texts for name in json.loads(text)]
    except (TypeError, ValueError):
        raise StudyError(f"{table.FACTOR_NAMES} was edited. Restore it, or drop it and pass strata=.") from None
    return [name for name in names(recorded) if name in moves and name not in ("seed", "sample")]


def cells_of(factors: Arrays, side: np.ndarray, named: list[str]) -> tuple[np.ndarray, list[str]]:
    """A code for each row's cell of the `factors` that a comparison balances, and their names.

    Those are the `named`, and any with a level on both sides. One that changes with the side is part of the comparison.
    """
    crossed = [name for name, codes in factors.items() if name in named or varies_within(side, codes).any()]
    return joint_codes(np.zeros(len(side), int), *(factors[name] for name in crossed)), crossed


def company(player: np.ndarray, entrant: np.ndarray, match: np.ndarray, *, own: bool = False) -> np.ndarray:
    """A code for the other players in each row's match, in any order, or for all with its `own`.

    The rows that share a code of `entrant` count as one player.
    """
    marks, total = pd.util.hash_array(player + 1), np.zeros(match.max() + 1, "uint64")  # a sum of marks names a set
    np.add.at(total, match[first_rows(entrant)], marks[first_rows(entrant)])
    return pd.factorize(total[match] if own else total[match] - marks)[0]


def lineups(moves: pd.DataFrame, match: np.ndarray) -> np.ndarray:
    """A code for who sat where in each row's match. The design fixed that, so it is no source of noise."""
    if not table.has_value(moves, "player_id").any():
        return np.zeros(len(moves), int)
    seated = codes_of(moves, "player_id", "seat")
    return company(seated, joint_codes(match, seated), match, own=True)


def people(moves: pd.DataFrame, match: np.ndarray) -> np.ndarray | None:
    """A code for each of a file's sampled people, or NOBODY, if any of them played several matches."""
    if table.has_value(moves, "player_id").all():
        return None
    known, person = _sampled(moves, match) & ~unnamed(moves), codes_of(moves, "player")
    return np.where(known, person, NOBODY) if varies_within(match[known], person[known]).any() else None


def strangers_apart(person: np.ndarray, match: np.ndarray) -> np.ndarray:
    """These codes of `people`, with NOBODY as a new person in each match."""
    return np.where(person == NOBODY, NOBODY - 1 - match, person)


def unlike_roles(moves: pd.DataFrame, match: np.ndarray) -> np.ndarray:
    """For each row: do its condition's seats differ in their payoffs, or in what they are asked in some round?"""
    asymmetric = table.cell_equals(moves, "game_type", table.ASYMMETRIC)
    kind, kinds = codes_and_cells(moves, "legal_answers")
    role = pd.factorize(np.array([_role(text) for (text,) in kinds], object))[0][kind]
    if not role.any():
        return asymmetric
    whole = ~table.cell_equals(moves, "void", True)  # a void round stops before all are asked
    condition, round_of = codes_of(moves, "condition"), joint_codes(match, codes_of(moves, "round"))
    unlike = varies_within(role[whole], round_of[whole])
    return asymmetric | np.isin(condition, condition[whole][unlike])


def _role(legal_answers: str) -> str:
    """Numbers in names are left out: seats that each fine all the others are asked alike, under unlike names."""
    asks = table.parse_legal_answers(legal_answers).items()
    return str(
        sorted(f"{re.sub('[0-9]+', '', name)} {sorted(to) if isinstance(to, list) else to}" for name, to in asks)
    )


def require_self_play(moves: pd.DataFrame) -> None:
    if "player_id" in moves and moves["player_id"].nunique() > 1:
        raise StudyError(
            "The paper's results are about one model against itself, and this table has several players. "
            "Keep the matches of one model against itself, or use lg.stats, which keeps players apart."
        )


def _traits(moves: pd.DataFrame, match: np.ndarray) -> pd.DataFrame:
    """What can make the seats of a match unlike. `seat` is missing where the seats have one role."""
    traits = {"player": _players(moves, match)} | ({"prompt": moves["prompt"]} if "prompt" in moves else {})
    if (unlike := unlike_roles(moves, match)).any():
        traits["seat"] = moves["seat"].convert_dtypes().where(unlike)
    return pd.DataFrame({name: cells.array for name, cells in traits.items()})


def _players(moves: pd.DataFrame, match: np.ndarray) -> pd.Series:
    sampled = _sampled(moves, match)
    return moves["player"].astype("str").mask(sampled, OTHERS) if sampled.any() else moves["player"]


def _sampled(moves: pd.DataFrame, match: np.ndarray) -> np.ndarray:
    """Is this row's player one of a file's many? One who sits in every match of a condition is part of its design."""
    if not (filed := ~table.has_value(moves, "player_id")).any():
        return filed
    condition, entrant = codes_of(moves, "condition"), codes_of(moves, "condition", "player")
    sittings = np.sort(entrant * len(match) + match)
    sat = np.bincount(sittings[np.diff(sittings, prepend=-1) > 0] // len(match))
    played = np.bincount(condition[first_rows(match)])
    return filed & ((sat[entrant] < played[condition]) | unnamed(moves))


def unnamed(moves: pd.DataFrame) -> np.ndarray:
    codes, found = pd.factorize(moves["player"])
    return np.r_[found.astype(str).str.startswith(table.UNNAMED), True][codes]


def has_functions(moves: pd.DataFrame) -> bool:
    """Whether some rows are of a game that is a function, whose matches a void can end."""
    return isinstance(moves, pd.DataFrame) and bool(table.has_value(moves, "legal_answers").any())


def censoring(moves: pd.DataFrame, match: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """For each row: did a void cut its match short, and what weight makes up for the matches that were?

    The weight is the inverse of Kaplan and Meier's estimate, within the condition, of the share of matches that no
    void had ended before the row's round. Without it, voids would shift the mix of rounds towards the early ones.
    """
    cut, weights = table.cell_equals(moves, table.MATCH_ENDING, table.BY_VOID), np.ones(len(moves))
    if _WEIGHT in moves:
        return cut, moves[_WEIGHT].to_numpy()
    unrecorded = table.cell_equals(moves, "void", True) & ~table.has_value(moves, table.MATCH_ENDING)
    if not {"match", "round"} <= {*moves} or not (cut.any() or unrecorded.any()):
        return cut, weights
    number, condition = _rounds(moves), codes_of(moves, "condition")
    last = max_within(number, match)
    # A table that does not record it shows it: the match's last round is void, and others went on.
    cut = cut | np.isin(match, match[unrecorded & (number == last) & (last < max_within(number, condition))])
    for rows in rows_by_code(condition):
        if cut[rows].any():
            matches = rows[first_rows(joint_codes(match[rows]))]
            times, ended = np.unique(last[matches[cut[matches]]], return_counts=True)
            at_risk = len(matches) - np.searchsorted(np.sort(last[matches]), times)
            surviving = np.r_[1, np.cumprod(1 - ended / at_risk)]
            weights[rows] = 1 / surviving[np.searchsorted(times, number[rows])]
    return cut, weights


def with_censoring(moves: pd.DataFrame) -> pd.DataFrame:
    """The table with its `censoring` written into it, so that dropping rows cannot change that."""
    cut, weights = censoring(moves, table.match_codes(moves))
    return with_cuts(moves, cut).assign(**{_WEIGHT: weights}) if cut.any() else moves


def with_cuts(moves: pd.DataFrame, cut: np.ndarray) -> pd.DataFrame:
    """The table, recording that a void cut short the matches of these rows."""
    ending = moves.reindex(columns=[table.MATCH_ENDING]).to_numpy(object).ravel()
    return moves.assign(**{table.MATCH_ENDING: pd.Categorical(np.where(cut, table.BY_VOID, ending))})


def counting_cuts(result: pd.DataFrame, of_functions: bool) -> pd.DataFrame:
    """A result without its column `cut_short`, unless its games are such that a void can end a match."""
    return result if of_functions or result["cut_short"].any() else result.drop(columns="cut_short")


def open_ended(moves: pd.DataFrame) -> bool:
    """Whether play decided the length of these matches.

    Where the table does not record that, matches of unequal length are taken to show it, unless their game is a matrix.
    """
    if table.cell_equals(moves, table.MATCH_ENDING, table.BY_GAME).any():
        return True
    unrecorded = table.has_value(moves, "legal_answers") & ~table.has_value(moves, table.MATCH_ENDING)
    if not unrecorded.any():
        return False
    match = table.match_codes(moves)
    last = max_within(_rounds(moves), match)[unrecorded & ~censoring(moves, match)[0]]
    return bool(len(last) and np.ptp(last))


def balanced(weights: np.ndarray, strata: np.ndarray, units: np.ndarray | None = None) -> np.ndarray:
    """These weights, scaled so that each stratum has the same total, and so has each of the `units` within one."""
    if units is not None:
        cell = joint_codes(strata, units)
        weights = weights / np.bincount(cell, weights)[cell]
    return weights / np.bincount(strata, weights)[strata]


def _rounds(moves: pd.DataFrame) -> np.ndarray:
    return pd.to_numeric(moves["round"], errors="coerce").to_numpy(float, na_value=0)
