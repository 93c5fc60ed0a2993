"""What a table's rows say of its design: who played, which seats differ, and what else was varied."""

import re
from collections.abc import Sequence

import numpy as np
import pandas as pd

from llmgames import table
from llmgames.codes import Columns, codes_of, count, distinct, firsts, joint, varies
from llmgames.errors import StudyError, unknown

By = str | Sequence[str]
OTHERS = "(others)"
NOBODY = -1
# The columns that record play, or only tell one sample from the next.
_NO_FACTORS = {
    *table.COLUMNS, *table.ORIGIN, *table.OF_GAME, "legal_answers", "quoted_move", "number", "legal", "seed", "sample",
}  # fmt: skip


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


def labels_of(moves: pd.DataFrame, by: By | None) -> pd.DataFrame:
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
        if (unlike := varies(trait, group if name == "player" else joint(group, match))).any():
            labels[name] = traits[name].where(np.isin(group, group[unlike]) | ~varies(trait, group))
    return labels


def roles_of(moves: pd.DataFrame, compared: list[str]) -> pd.DataFrame:
    """Labels that keep unlike seats apart across conditions, where the `compared` columns do not.

    Those are the players if the same ones meet throughout. Otherwise a seat is what stays the same.
    """
    match, labels = table.match_codes(moves), pd.DataFrame(index=range(len(moves)))
    cell, traits = joint(codes_of(columns_of(moves, compared)), match), _traits(moves, match)
    player, condition = codes_of(traits, "player"), codes_of(moves, "condition")
    all_meet = count(joint(condition, player)) == (condition.max() + 1) * (player.max() + 1)
    if all_meet and varies(player, cell).any():
        labels["player"], cell = traits["player"], joint(cell, player)
    if varies(codes_of(traits), cell).any():
        labels["seat"] = moves["seat"].to_numpy()
    return labels


def other_factors(moves: pd.DataFrame, named: list[str], measured: str = "move") -> Columns:
    """Codes for all but the `named` columns that set conditions apart, and for each row's player and opponents."""
    match = table.match_codes(moves)
    condition, seat = codes_of(moves, "condition"), codes_of(moves, "condition", "seat")
    play = ["move", "other_move", "payoff", measured, *table.asked(moves)]
    columns = [name for name in moves if name not in {*_NO_FACTORS, *play} and not str(name).startswith("p_")]
    found = {name: codes_of(moves, name) for name in ["game", *columns] if name not in named}
    found = {name: codes for name, codes in found.items() if codes.any() and not varies(codes, seat).any()}
    player = codes_of(_players(moves, match).to_frame())
    seating = {"player": player, "other players": company(player, joint(match, player), match)}
    # Where play never varies, a column that was worked out from it looks like a factor, and would hide every effect.
    # It is known by this: the play gives its value, and so does the rest of the design.
    for name in reversed([name for name in found if name != "game"]):
        if not varies(found[name], codes_of(moves, *play)).any():
            sample = codes_of(moves, "seed", "sample")
            rest = found | seating | {name: sample * varies(condition, sample)}  # unless it only names a condition
            if not varies(found[name], joint(codes_of(moves, *named, "seat"), *rest.values())).any():
                del found[name]
    found |= seating | ({} if "condition" in named else {"condition": condition})
    return {name: codes for name, codes in found.items() if codes.any()}


def crossed(factors: Columns, side: np.ndarray) -> list[str]:
    """The `factors` with a level on both sides. One that changes with the side is part of what is compared."""
    return [name for name, codes in factors.items() if varies(side, codes).any()]


def company(player: np.ndarray, entrant: np.ndarray, match: np.ndarray, *, own: bool = False) -> np.ndarray:
    """A code for the other players in each row's match, in any order, or for all with its `own`.

    The rows that share a code of `entrant` count as one player.
    """
    marks, total = pd.util.hash_array(player + 1), np.zeros(match.max() + 1, "uint64")  # a sum of marks names a set
    np.add.at(total, match[firsts(entrant)], marks[firsts(entrant)])
    return pd.factorize(total[match] if own else total[match] - marks)[0]


def lineups(moves: pd.DataFrame, match: np.ndarray) -> np.ndarray:
    """A code for who sat where in each row's match. The design fixed that, so it is no source of noise."""
    if not table.filled(moves, "player_id").any():
        return np.zeros(len(moves), int)
    seated = codes_of(moves, "player_id", "seat")
    return company(seated, joint(match, seated), match, own=True)


def people(moves: pd.DataFrame, match: np.ndarray) -> np.ndarray | None:
    """A code for each of a file's sampled people, or NOBODY, if any of them played several matches."""
    if table.filled(moves, "player_id").all():
        return None
    known, person = _sampled(moves, match) & ~unnamed(moves), codes_of(moves, "player")
    return np.where(known, person, NOBODY) if varies(match[known], person[known]).any() else None


def strangers_apart(person: np.ndarray, match: np.ndarray) -> np.ndarray:
    """These codes of `people`, with NOBODY as a new person in each match."""
    return np.where(person == NOBODY, NOBODY - 1 - match, person)


def unlike_roles(moves: pd.DataFrame, match: np.ndarray) -> np.ndarray:
    """For each row: do its condition's seats differ in their payoffs, or in what they are asked in some round?"""
    asymmetric = table.holds(moves, "game_type", table.ASYMMETRIC)
    kind, kinds = distinct(moves, "legal_answers")
    role = pd.factorize(np.array([_role(text) for (text,) in kinds], object))[0][kind]
    if not role.any():
        return asymmetric
    whole = ~table.holds(moves, "void", True)  # a void round stops before all are asked
    condition, round_of = codes_of(moves, "condition"), joint(match, codes_of(moves, "round"))
    unlike = varies(role[whole], round_of[whole])
    return asymmetric | np.isin(condition, condition[whole][unlike])


def _role(legal_answers: str) -> str:
    """Numbers in names are left out: seats that each fine all the others are asked alike, under unlike names."""
    asks = table.asks(legal_answers).items()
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
    if not (filed := ~table.filled(moves, "player_id")).any():
        return filed
    condition, entrant = codes_of(moves, "condition"), codes_of(moves, "condition", "player")
    sittings = np.sort(entrant * len(match) + match)
    sat = np.bincount(sittings[np.diff(sittings, prepend=-1) > 0] // len(match))
    played = np.bincount(condition[firsts(match)])
    return filed & ((sat[entrant] < played[condition]) | unnamed(moves))


def unnamed(moves: pd.DataFrame) -> np.ndarray:
    codes, found = pd.factorize(moves["player"])
    return np.r_[found.astype(str).str.startswith(table.UNNAMED), True][codes]
