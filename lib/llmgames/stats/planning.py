"""How many matches it takes to show an effect."""

from bisect import bisect_left
from numbers import Real

import numpy as np
import pandas as pd
from scipy import special

from llmgames.codes import Columns, codes_of, count, joint, means_by
from llmgames.errors import StudyError
from llmgames.stats import design
from llmgames.stats.answers import Limits
from llmgames.stats.groups import as_one_group
from llmgames.stats.uncertainty import tail_of, unseen
from llmgames.stats.units import amounts_in, joined_range, match_means, measured, merged, most_draws_of

__all__ = ["matches_needed"]


def matches_needed(
    moves: pd.DataFrame, move: str, effect: float = 0.1, power: float = 0.8, *, column: str = "move",
    limits: Limits | None = None, level: float = 0.95,
) -> int:  # fmt: skip
    """How many matches each of two arms needs, for `effects` to find a change in the share of `move`.

    `moves` is a pilot, with matches as long as those planned. `effect` is the change from the pilot's share, such as
    0.1 for a rise of ten points or -0.1 for a fall. `power` is the chance that the interval, at the confidence `level`,
    then excludes 0. The answer is for the wordings that are played, and is only as sure as the pilot is large.

    As in `effects`, `move` is a choice in `column`, or names a column of numbers. `effect` is then in its units.
    """
    from statsmodels.stats.power import TTestIndPower  # slow to import

    alpha = 2 * tail_of(level)
    if not isinstance(power, Real) or not alpha < power < 1:
        raise StudyError(f"power must be above {alpha:.2g} and below 1, such as 0.8, not {power!r}.")
    moves, given = measured(moves, move, column, limits)
    if given is None and not (isinstance(effect, Real) and 0.001 <= abs(float(effect)) <= 1):
        raise StudyError(f"effect must be a change of share from 0.001 to 1, up or down, such as 0.1, not {effect!r}.")
    if unlike := list(design.roles_of(moves, [])):
        raise StudyError(f"The pilot's seats differ, and so would their needs. Keep the rows of one {unlike[0]}.")
    play = as_one_group(moves, any_seats=True, values=amounts_in(given))
    pilot = merged(match_means(play, move, given, condition=codes_of(moves, "condition")), "match")
    if (matches := len(pilot["match"])) < 2:
        raise StudyError("A pilot needs at least two matches with valid moves, to show how matches vary. Play more.")
    condition = joint(pilot["condition"] * (count(pilot["condition"]) < matches))  # conditions of one match are pooled
    centres = means_by(pilot["mean"], condition)[condition]
    variance = ((pilot["mean"] - centres) ** 2).sum() / (matches - count(condition))
    if given is None:
        size, fewest = _share_to_find(pilot, centres, variance, effect, alpha)
    else:
        size, fewest = _amount_to_find(pilot, variance, effect, alpha, power)
    # "Not below", since the power is NaN where it is too near 1 to compute.
    return bisect_left(range(10**9), True, fewest, key=lambda n: not TTestIndPower().power(size, n, alpha) < power)


def _share_to_find(
    pilot: Columns, share: np.ndarray, variance: float, effect: float, alpha: float
) -> tuple[float, int]:
    """The effect in standard deviations of a match, and the fewest matches that could show it."""
    # A match is worth so many independent moves, here and at the changed share.
    worth = most_draws_of(pilot["hits"].sum(), pilot["n"].sum(), len(share)) / len(share)
    if spread := (share * (1 - share)).mean():
        worth = spread / max(variance, spread / worth)
    before = share.clip(max(0, -effect), min(1, 1 - effect))
    spreads = [(arm * (1 - arm)).mean() for arm in (before, before + effect)]
    if min(spreads) < 1e-9:  # an arm that never varies counts each match as one draw
        worth = 1
    size = abs(effect) / np.sqrt(max(sum(spreads) / 2, 1e-9) / worth)
    # With fewer matches than these, the interval of a share of 0 or 1 is by itself wider than the effect.
    return size, max(2, int(special.ndtri(alpha / 2) ** 2 / worth / abs(effect)) + 1)


def _amount_to_find(pilot: Columns, variance: float, effect: float, alpha: float, power: float) -> tuple[float, int]:
    """The same for an amount. The room for values that were not seen must be narrower than the effect found."""
    (least, most, known), centre = joined_range(pilot), pilot["mean"].mean()
    if not known and least == most:
        raise StudyError("Nothing varies in the pilot, and its range is not known. Give that as limits=(low, high).")
    if not isinstance(effect, Real) or not 1e-4 <= abs(float(effect)) / (most - least) <= (1 if known else 1e4):
        raise StudyError(
            f"effect must be a change in the amount, which runs from {least:g} to {most:g}, not {effect!r}."
        )
    behind, ahead = (centre - least, most - centre) if effect > 0 else (most - centre, centre - least)
    room = np.hypot(min(behind + abs(effect) * known, most - least), ahead)

    def clears(n: int) -> bool:
        return abs(effect) - room * unseen(n, alpha / 2) > special.ndtri(power) * np.sqrt(2 * variance / n)

    return abs(effect) / max(variance**0.5, abs(effect) / 100), bisect_left(range(10**9), True, 2, key=clears)
