"""Who earns most, when players met each other unequally often."""

from dataclasses import replace

import numpy as np
import pandas as pd

from llmgames import table
from llmgames.codes import codes_of, firsts, joint, varies
from llmgames.errors import StudyError, warn
from llmgames.stats import design
from llmgames.stats.answers import completed
from llmgames.stats.design import By, columns_of
from llmgames.stats.groups import MISSING, Play, Row, counted_from, groups, labelled, split
from llmgames.stats.results import payoff_range, require_paid
from llmgames.stats.uncertainty import mean, tail_of

__all__ = ["leaderboard"]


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
    labels, rows = columns_of(moves, by), []
    for label, at in split(labels, codes_of(labels)):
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
    match, seat = table.match_codes(moves), counted_from(moves, "seat", 1)
    opponents, alone = design.company(player, joint(match, seat), match), ~varies(player, match)
    met_others = np.bincount(player, ~alone) > 0
    counted = ~alone | ~met_others[player] | np.bincount(player, alone).all()
    symmetric = all(rules.has_matrix and rules.game_type != table.ASYMMETRIC for rules in table.rules(moves)[1])
    factors = design.other_factors(moves, [])
    varied = [codes for name, codes in factors.items() if name not in ("player", "other players", "condition")]
    setting = joint(seat * (not symmetric), *varied)
    two_roles = design.unlike_roles(moves, match).any() and seat.max() == 2
    sides = {" (from seat 1)": slice(0, 1), " (from seat 2)": slice(1, 2)} if two_roles else {"": slice(None)}

    rows = []
    labels = pd.DataFrame({"player": np.where(counted, player, MISSING)})
    for label, play in groups(moves, labels, any_seats=True, values=table.paid(moves)):
        if (own := label["player"]) != MISSING:
            scored = play.own & ~np.isnan(play.payoffs)
            row = {"player": everyone[own]} | _standing(play, scored, opponents, setting, level)
            lacking = []
            for where, seats in sides.items():
                at_table = play.source[scored[:, seats].any(axis=1)]
                met = player[at_table[at_table != MISSING]]
                lacking += [name + where for name in everyone.delete(np.r_[own, met])]
            rows.append(row | {"not_met": _listed(lacking) if seat.max() > 1 else ""})
    return rows


def _standing(play: Play, scored: np.ndarray, others: np.ndarray, setting: np.ndarray, level: float) -> Row:
    """For each row of the table, `others` has a code for its opponents, and `setting` for its role and factors."""
    rounds, opponents = np.nonzero(scored)[0], others[play.source[scored]]
    cell = joint(opponents, play.codes(setting)[rounds])
    shared_by = np.bincount(opponents[firsts(cell)])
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
