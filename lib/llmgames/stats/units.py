"""Play boiled down to a mean for each independent unit, which effects and the planning of a study both start from."""

import numpy as np
import pandas as pd

from llmgames import table
from llmgames.codes import Columns, firsts, joint, means_by, taken
from llmgames.errors import unknown
from llmgames.stats.answers import Limits, amounts, as_moves, completed, names_amounts, range_of
from llmgames.stats.design import NOBODY, strangers_apart
from llmgames.stats.groups import Play
from llmgames.stats.uncertainty import most_draws

# How the rows of a unit join. Shares have `hits`. Amounts have the ends of their range, and of what was seen.
_JOINED = {"hits": np.add, "n": np.add, "least": np.minimum, "most": np.maximum, "lowest": np.fmin, "highest": np.fmax}


def measured(moves: pd.DataFrame, move: str, column: str, limits: Limits | None) -> tuple[pd.DataFrame, Columns | None]:
    """The checked rows that were asked, and their amounts if `move` names a column."""
    if not names_amounts(moves, move, column):
        return table.checked(as_moves(moves, column)), None
    moves = table.checked(completed(moves))
    given = amounts(moves, move, limits)
    return moves[given["counted"]], taken(given, given["counted"])


def amounts_in(given: Columns | None) -> np.ndarray | None:
    return None if given is None else given["value"]


def match_means(play: Play, move: str, given: Columns | None, **labels: np.ndarray) -> Columns:
    """For each match and each of its `labels`, which have an entry a row of the table, the columns of `_JOINED`."""
    if given is None and str(move) not in play.legal:
        raise unknown("move", move, play.legal)
    counted = play.played if given is None else play.own & ~np.isnan(play.payoffs)
    at = play.source[counted]
    rows = taken(labels, at)
    rows["match"], person = play.unit[np.nonzero(counted)[0]], play.person[counted]
    rows["person"] = strangers_apart(person, rows["match"]) if (person != NOBODY).any() else person
    if given is None:
        found = dict.fromkeys(["mean", "hits"], (play.moves[counted] == play.legal.index(str(move))).astype(float))
    else:
        found = dict.fromkeys(["mean", "lowest", "highest"], play.payoffs[counted])
        found |= {end: given[end][at] for end in ("least", "most")}
    return merged(rows | found | {"n": np.ones(len(at))}, *rows)


def merged(rows: Columns, *keys: str) -> Columns:
    """One row for all that have the same `keys`."""
    code = joint(*(rows[key] - rows[key].min(initial=0) for key in keys))
    joined = taken(rows, firsts(code)) | {"mean": means_by(rows["mean"], code)}
    order = np.argsort(code, kind="stable")
    starts = firsts(code[order])
    return joined | {name: _JOINED[name].reduceat(rows[name][order], starts) for name in _JOINED if name in rows}


def joined_range(means: Columns) -> tuple[float, float, bool]:
    return range_of(means | {"value": np.r_[means["lowest"], means["highest"]]})


def most_draws_of(hits: np.ndarray, n: np.ndarray, units: np.ndarray | int) -> np.ndarray:
    """The ceiling of a share, whose exceptions are the rarer of its hits and misses."""
    return most_draws(n, units, np.minimum(hits, n - hits))
