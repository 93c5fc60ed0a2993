"""Draws against the probabilities that the model gave for them."""

from collections.abc import Iterator
from functools import cache

import numpy as np
import pandas as pd

from llmgames.errors import StudyError
from llmgames.stats.groups import By, Play, Row, names, tabulate, warn_if_pooled
from llmgames.stats.uncertainty import UNKNOWN, Interval, exact_bounds, simulated_p, with_holm


def fidelity(table: pd.DataFrame, by: By = "condition") -> pd.DataFrame:
    """Are moves independent draws from their stored probabilities? Takes a moves table with `p_R`, `p_P`, ... added.

    A row per group and `move`: its `observed` share with `low` and `high`, the `expected` share, their `p_value`,
    `p_holm` (corrected for all rows) and `n`. Two tests are the same on all of a group's rows: `p_serial`, that a
    seat's successive draws are uncorrelated, and `p_seats`, that the two seats' draws are. Probabilities are rescaled
    to sum to 1, and a draw that lacks any is left out.
    """

    @cache
    def stored(legal: tuple[str, ...]) -> np.ndarray:
        columns = [f"p_{move}" for move in legal]
        if missing := [column for column in columns if column not in table]:
            raise StudyError(f"The table lacks {', '.join(missing)}. Add a column of probabilities for each move.")
        values = table[columns].apply(pd.to_numeric, errors="coerce").to_numpy(dtype=float, na_value=np.nan)
        if (~((values >= 0) & (values <= 1 + 1e-6)) & table[columns].notna().to_numpy()).any():
            raise StudyError(f"{', '.join(columns)} must be probabilities from 0 to 1, not logarithms or percentages.")
        return values

    tests = tabulate(table, by, lambda play: _fidelity(play, stored(play.legal)[play.source]), pools=False)
    warn_if_pooled(table[table.filter(regex="^p_").notna().any(axis=1)], names(by))  # a bot has no probabilities
    return with_holm(tests)


def _fidelity(play: Play, stored: np.ndarray) -> Iterator[Row]:
    known, size = play.played & (stored.sum(axis=2) > 0), len(play.legal)
    chances = stored[known] / stored[known].sum(axis=1, keepdims=True)
    drawn, n = np.eye(size)[play.moves[known]], len(chances)
    residuals = np.zeros(stored.shape)
    residuals[known] = drawn - chances
    # Each test weighs a draw's residual by something settled before that draw, so redrawing it alone is a fair null.
    earlier, opposite = np.zeros(stored.shape), np.zeros(stored.shape)
    for seat in (0, 1):
        rounds = np.flatnonzero(known[:, seat])
        earlier[rounds[1:], seat] = residuals[rounds[:-1], seat]
    opposite[:, 1] = residuals[:, 0]
    weights = np.stack([*(np.tile(move, (n, 1)) for move in np.eye(size)), earlier[known], opposite[known]], axis=2)
    weights -= np.einsum("dm,dmt->dt", chances, weights)[:, None]

    def statistics(codes: np.ndarray) -> np.ndarray:
        return np.abs(weights[np.arange(n), codes].sum(axis=1))

    def redrawn(random: np.random.Generator, replicates: int) -> np.ndarray:
        return statistics((random.random((replicates, n, 1)) > chances.cumsum(axis=1)[:, :-1]).sum(axis=2))

    p_values = np.full(size + 2, np.nan)
    if n:
        p_values = simulated_p(statistics(play.moves[known][None])[0], redrawn, n)
        p_values[size:][~weights[:, :, size:].any(axis=(0, 1))] = np.nan
    for code, move in enumerate(play.legal):
        share = drawn[:, code].mean() if n else np.nan
        observed = Interval(share, *exact_bounds(share, n, 0.025)) if n else UNKNOWN
        yield {
            "move": move, **observed.named("observed"), "expected": chances[:, code].mean() if n else np.nan,
            "p_value": p_values[code], "p_serial": p_values[-2], "p_seats": p_values[-1], "n": n,
        }  # fmt: skip
