"""Who earns most, when players met each other unequally often."""

from dataclasses import replace

import numpy as np
import pandas as pd

from llmgames import table
from llmgames.errors import StudyError, warn
from llmgames.stats import design
from llmgames.stats.answers import completed
from llmgames.stats.design import By, columns_of, names
from llmgames.stats.groups import MISSING, Play, Row, groups, labelled
from llmgames.stats.results import payoff_range, require_paid
from llmgames.stats.uncertainty import mean, tail_of
from llmgames.table import codes_of


def leaderboard(moves: pd.DataFrame, by: By | None = None, *, level: float = 0.95) -> pd.DataFrame:
    """Players ranked by their `mean` payoff a round, best first, with `low`, `high`, `matches` and `void` rounds.

    Each opponent weighs the same however often they met, and against it so does each level of a factor, and each seat
    where seats can differ. Play against itself counts only if every player had some. `not_met` names those whom a
    player never faced: its mean is then not like the others'. All conditions make one tournament, unless `by` is given.
    """
    tail_of(level)
    moves = table.checked(completed(moves))
    require_paid(moves)
    if design.unnamed(moves).any():
        raise StudyError("A leaderboard needs a name on every row. Fill the player column.")
    labels = columns_of(moves, names(by))
    rows = []
    for _, at in labels.groupby(codes_of(labels)).indices.items():
        label = {name: labels[name].iloc[at[0]] for name in labels}
        board = sorted(_standings(moves.iloc[at], level), key=lambda row: np.nan_to_num(-row["mean"], nan=np.inf))
        rows += [labelled(label, row) for row in board]
    found = pd.DataFrame(rows)
    if short := found.loc[found["not_met"] != "", "player"].unique().tolist():
        warn(f"{_listed(short)} met only some opponents, so the ranks may be the schedule's doing. See not_met.")
    return found


def _standings(moves: pd.DataFrame, level: float) -> list[Row]:
    if moves["game"].nunique() > 1:
        raise StudyError("The table mixes games, whose payoffs are not alike. Pass by='game', or filter it.")
    player, everyone = pd.factorize(moves["player"].astype(str))
    match, seat = codes_of(moves[table.MATCH]), moves["seat"].to_numpy(int)
    seated, seating = table.distinct(pd.DataFrame({"match": match, "seat": seat, "player": player}))
    # A sum of these names the others at the table, in any order.
    marks = pd.Series(pd.util.hash_array(seating["player"].to_numpy() + 1) >> 8, dtype="int64")
    others = marks.groupby(seating["match"]).transform("sum") - marks
    alone = seating.groupby("match")["player"].transform("nunique") == 1
    solitary = alone.groupby(seating["player"]).transform("all")
    counted = ~alone | solitary | (seating["player"][alone].nunique() == len(everyone))
    symmetric = table.matrix_known(moves).all() and not design.asymmetric(moves).any()
    opponents = pd.factorize(others)[0][seated]
    factors = design.other_factors(moves, []).drop(columns=["player", "other players", "condition"], errors="ignore")
    setting = codes_of(factors if symmetric else factors.assign(seat=seat))
    roles = design.unlike_roles(moves, match).any() and seat.max() == 2

    rows = []
    labels = pd.DataFrame({"player": np.where(counted.to_numpy()[seated], player, MISSING)})
    for label, play in groups(moves, labels, any_seats=True, values=table.paid(moves)):
        if (own := label["player"]) != MISSING:
            scored = play.own & ~np.isnan(play.payoffs)
            faced = [(scored, "")]
            if roles:
                faced = [(scored & (np.arange(2) == at), f" (from seat {at + 1})") for at in (0, 1)]
            met = [np.r_[own, player[play.source[grid.any(axis=1)[:, None] & (play.source >= 0)]]] for grid, _ in faced]
            lacking = [
                name + where for seen, (_, where) in zip(met, faced, strict=True) for name in everyone.delete(seen)
            ]
            row = {"player": everyone[own]} | _standing(play, scored, opponents, setting, level)
            rows.append(row | {"not_met": _listed(lacking) if seat.max() > 1 else ""})
    return rows


def _standing(play: Play, scored: np.ndarray, others: np.ndarray, setting: np.ndarray, level: float) -> Row:
    """For each row of the table, `others` has a code for its opponents, and `setting` for its role and factors."""
    rounds, opponents = np.nonzero(scored)[0], others[play.source[scored]]
    cell = codes_of(pd.DataFrame({"opponents": opponents, "setting": play.codes(setting)[rounds]}))
    shared_by = np.bincount(opponents[np.unique(cell, return_index=True)[1]])
    weight, stratum = np.zeros(len(scored)), np.zeros(len(scored), int)
    weight[rounds], stratum[rounds] = 1 / (np.bincount(cell)[cell] * shared_by[opponents]), cell
    payoff = mean(replace(play, weight=weight, stratum=stratum), play.payoffs, scored)
    # One slip can spoil a whole match, so the room for what was not seen goes by matches, however long they are.
    parts = np.bincount(play.unit[rounds], weight[rounds])
    payoff = replace(payoff, most_draws=parts.sum() ** 2 / max(parts @ parts, 1e-300))
    least, most, known = payoff_range(play)
    void = int((play.own & play.void).any(axis=1).sum())
    return payoff.within(least, most, level, known=known).named("mean") | {"matches": payoff.matches, "void": void}


def _listed(players: list[str]) -> str:
    return "; ".join(players[:5]) + f" and {len(players) - 5:,} more" * (len(players) > 5)
