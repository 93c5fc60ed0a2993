"""Draws against the probabilities that the model gave for them."""

from collections.abc import Iterator
from functools import cache

import numpy as np
import pandas as pd

from llmgames.errors import StudyError
from llmgames.stats.design import By
from llmgames.stats.groups import Play, Row, tabulate
from llmgames.stats.uncertainty import UNKNOWN, Interval, exact_bounds, simulated_p, with_holm

__all__ = ["fidelity"]


def fidelity(table: pd.DataFrame, by: By | None = None) -> pd.DataFrame:
    """Are moves independent draws from their stored probabilities? Takes a moves table with `p_R`, `p_P`, ... added.

    A row per group and `move`: its `observed` share with `low` and `high`, the `expected` share, their `p_value`,
    `p_holm` (corrected for all rows) and `n`. Two tests are the same on all of a group's rows: `p_serial`, that a
    seat's successive draws are uncorrelated, and `p_seats`, that the two seats' draws are. Probabilities are rescaled
    to sum to 1, and a draw that lacks any is left out. They are taken to be as at temperature 1, and are moved to each
    row's `temperature`, if the table has that column.
    """

    @cache
    def stored(legal: tuple[str, ...]) -> np.ndarray:
        columns = [f"p_{move}" for move in legal]
        if missing := [column for column in columns if column not in table]:
            raise StudyError(f"The table lacks {', '.join(missing)}. Add a column of probabilities for each move.")
        values = table[columns].apply(pd.to_numeric, errors="coerce").to_numpy(dtype=float, na_value=np.nan)
        if (~((values >= 0) & (values <= 1 + 1e-6)) & table[columns].notna().to_numpy()).any():
            raise StudyError(f"{', '.join(columns)} must be probabilities from 0 to 1, not logarithms or percentages.")
        return _tempered(values, table["temperature"]) if "temperature" in table else values

    return with_holm(tabulate(table, by, lambda play: _fidelity(play, stored(play.legal)[play.source])))


def _tempered(chances: np.ndarray, temperature: pd.Series) -> np.ndarray:
    heat, known = pd.to_numeric(temperature, errors="coerce").to_numpy(float, na_value=np.nan), chances.sum(axis=1) > 0
    if not (heat[known] >= 0).all():
        raise StudyError(
            "The temperature of some draws is unknown, or another sampler such as top_p changed them, so their "
            "probabilities are not the stored ones. Play with temperature= alone. If you know it, fill that column."
        )
    tempered = chances.copy()
    tempered[known] /= chances[known].max(axis=1, keepdims=True)
    tempered[known] **= 1 / heat[known, None].clip(min=1e-9)
    return tempered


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
        observed, expected = UNKNOWN, np.nan
        if n:
            share, expected = drawn[:, code].mean(), chances[:, code].mean()
            observed = Interval(share, *exact_bounds(share, n, 0.025))
        yield {
            "move": move, **observed.named("observed"), "expected": expected,
            "p_value": p_values[code], "p_serial": p_values[-2], "p_seats": p_values[-1], "n": n,
        }  # fmt: skip
