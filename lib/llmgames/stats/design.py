"""What a table's rows say of its design: who played, which seats differ, and what else was varied."""

import re
from collections.abc import Sequence

import numpy as np
import pandas as pd

from llmgames import table
from llmgames.errors import StudyError, unknown
from llmgames.table import codes_of

By = str | Sequence[str]
OTHERS = "(others)"
NOBODY = -1
# The columns that record play, or only tell one sample from the next.
_NO_FACTORS = {
    *table.COLUMNS, *table.ORIGIN, *table.OF_GAME, "legal_answers", "quoted_move", "number", "legal", "seed", "sample",
}  # fmt: skip


def names(by: By | None) -> list[str]:
    return [] if by is None else list(dict.fromkeys(by)) if isinstance(by, list | tuple) else [str(by)]


def columns_of(moves: pd.DataFrame, columns: list[str]) -> pd.DataFrame:
    for column in columns:
        if column not in moves:
            raise unknown("column", column, map(str, moves.columns))
    return moves[columns].reset_index(drop=True)


def labels_of(moves: pd.DataFrame, by: By | None) -> pd.DataFrame:
    """The labels of each row's group: the columns in `by`, or else its condition and whatever tells its seat apart."""
    if by is not None:
        return columns_of(moves, names(by))
    labels = moves.filter(["condition"]).reset_index(drop=True)
    if not {"match", "seat", "player"} <= {*moves}:
        return labels
    match = codes_of(moves.filter(table.MATCH))
    for name, values in _traits(moves, match).items():
        group = codes_of(labels)
        # The matches of a file may each have a prompt of their own, which is no difference between seats.
        unlike = _varies(values, group if name == "player" else group * len(match) + match)
        if unlike.any():
            labels[name] = values.where(np.isin(group, group[unlike]) | ~_varies(values, group))
    return labels


def roles_of(moves: pd.DataFrame, compared: list[str]) -> pd.DataFrame:
    """Labels that keep unlike seats apart across conditions, where the `compared` columns do not.

    Those are the players if the same ones meet throughout. Otherwise a seat is what stays the same.
    """
    match, labels = codes_of(moves[table.MATCH]), pd.DataFrame(index=range(len(moves)))
    cell, traits = codes_of(columns_of(moves, compared)) * len(match) + match, _traits(moves, match)
    players = traits["player"]
    met = pd.Series(codes_of(players.to_frame())).groupby(codes_of(moves[["condition"]])).transform("nunique")
    if _varies(players, cell).any() and (met == players.nunique()).all():
        labels["player"] = players
    cell = codes_of(labels.assign(cell=cell))
    if any(_varies(values, cell).any() for _, values in traits.items()):
        labels["seat"] = moves["seat"].to_numpy()
    return labels


def other_factors(moves: pd.DataFrame, named: list[str], measured: str = "move") -> pd.DataFrame:
    """Codes for all but the `named` columns that set conditions apart, and for each row's player and opponents."""
    condition, match = codes_of(moves[["condition"]]), codes_of(moves[table.MATCH])
    seat, answers = (
        codes_of(moves[["condition", "seat"]]),
        ["move", "other_move", "payoff", measured, *table.asked(moves)],
    )
    columns = [name for name in moves if name not in {*_NO_FACTORS, *answers} and not str(name).startswith("p_")]
    found = {name: codes_of(moves[[name]]) for name in ["game", *columns] if name not in named}
    found = {name: codes for name, codes in found.items() if codes.any() and not _varies(codes, seat).any()}
    player = codes_of(_traits(moves, match)[["player"]])
    seating = {"player": player, "other players": _lineups(player, match)}
    # Where play never varies, a column that was worked out from it looks like a factor, and would hide every effect.
    # It is known by this: the play gives its value, and so does the rest of the design.
    for name in reversed([name for name in found if name != "game"]):
        if not _varies(found[name], codes_of(moves.filter(dict.fromkeys(answers)))).any():
            sample = codes_of(moves.filter(["seed", "sample"]))
            rest = found | seating | {name: sample * _varies(condition, sample)}  # unless it only names a condition
            design = pd.concat([columns_of(moves, [*named, "seat"]), pd.DataFrame(rest)], axis=1)
            if not _varies(found[name], codes_of(design)).any():
                del found[name]
    found |= seating | ({} if "condition" in named else {"condition": condition})
    return pd.DataFrame({name: codes for name, codes in found.items() if codes.any()}, index=range(len(moves)))


def crossed(factors: pd.DataFrame, side: np.ndarray) -> list[str]:
    """The `factors` with a level on both sides. One that changes with the side is part of what is compared."""
    return [name for name in factors if np.isin(factors[name][side], factors[name][~side]).any()]


def lineups(moves: pd.DataFrame, match: np.ndarray) -> np.ndarray:
    """A code for who sat where in each row's match. The design fixed that, so it is no source of noise."""
    if not _played(moves).any():
        return np.zeros(len(moves), int)
    return _lineups(codes_of(moves[["player_id", "seat"]]), match, own=True)


def people(moves: pd.DataFrame, match: np.ndarray) -> np.ndarray | None:
    """A code for each of a file's sampled people, or NOBODY, if any of them played several matches."""
    if _played(moves).all():
        return None
    person = pd.factorize(moves["player"])[0]
    person[~_sampled(moves, match) | unnamed(moves)] = NOBODY
    known = person != NOBODY
    return person if _varies(match[known], person[known]).any() else None


def asymmetric(moves: pd.DataFrame) -> np.ndarray:
    return moves.reindex(columns=["game_type"])["game_type"].isin([table.ASYMMETRIC]).to_numpy()


def unlike_roles(moves: pd.DataFrame, match: np.ndarray) -> np.ndarray:
    """For each row: do its condition's seats differ in their payoffs, or in what they are asked in some round?"""
    if "legal_answers" not in moves:
        return asymmetric(moves)
    kind, kinds = table.distinct(moves[["legal_answers"]])
    role = pd.factorize(kinds["legal_answers"].astype(object).map(_role))[0][kind]
    if not role.any():
        return asymmetric(moves)
    about = moves.reindex(columns=["condition", "round", "void"])
    whole = ~about["void"].isin([True]).to_numpy()  # a void round stops before all are asked
    unlike = _varies(role[whole], codes_of(about[["round"]].assign(match=match))[whole])
    condition = codes_of(about[["condition"]])
    return asymmetric(moves) | np.isin(condition, condition[whole][unlike])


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
    traits = moves.filter(["player", "prompt"]).reset_index(drop=True)
    if (sampled := _sampled(moves, match)).any():
        traits["player"] = traits["player"].astype("str").mask(sampled, OTHERS)
    if (unlike := unlike_roles(moves, match)).any():
        traits["seat"] = moves["seat"].reset_index(drop=True).convert_dtypes().where(unlike)
    return traits


def _sampled(moves: pd.DataFrame, match: np.ndarray) -> np.ndarray:
    """Is this row's player one of a file's many? One who sits in every match of a condition is part of its design."""
    if not (filed := ~_played(moves)).any():
        return filed
    condition, player = codes_of(moves.filter(["condition"])), codes_of(moves[["player"]])
    entrant = pd.factorize(condition * len(match) + player)[0]
    sat = np.bincount(pd.unique(entrant * len(match) + match) // len(match))
    played = np.bincount(pd.unique(condition * len(match) + match) // len(match))
    return filed & ((sat[entrant] < played[condition]) | unnamed(moves))


def _played(moves: pd.DataFrame) -> np.ndarray:
    return moves["player_id"].notna().to_numpy() if "player_id" in moves else np.zeros(len(moves), bool)


def unnamed(moves: pd.DataFrame) -> np.ndarray:
    codes, found = pd.factorize(moves["player"])
    return np.r_[found.astype(str).str.startswith(table.UNNAMED), True][codes]


def _lineups(player: np.ndarray, match: np.ndarray, *, own: bool = False) -> np.ndarray:
    """A code for the set of players in each row's match. Without `own` it is for the others, if there are any."""
    marks = pd.Series(pd.util.hash_array(player + 1) >> 8, dtype="int64")  # a sum of these names a set, in any order
    once = ~pd.Series(match * len(match) + player).duplicated()
    return pd.factorize(marks.where(once, 0).groupby(match).transform("sum") - (0 if own else marks))[0]


def _varies(values: pd.Series | np.ndarray, within: np.ndarray) -> np.ndarray:
    """For each row: do the rows with its code of `within` have several values? An array is taken to hold codes."""
    codes = codes_of(values.to_frame()) if isinstance(values, pd.Series) else values
    if not codes.any():
        return codes > 0
    within, found = pd.factorize(within)
    some = np.zeros(len(found), int)
    some[within] = codes
    return np.bincount(within, codes != some[within])[within] > 0
