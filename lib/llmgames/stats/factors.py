"""Crossed designs: what each factor does to a share or an amount."""

from collections import defaultdict
from collections.abc import Callable

import numpy as np
import pandas as pd
import scipy
from scipy import special

from llmgames.codes import Columns, codes_of, count, firsts, joint, means_by, taken, varies
from llmgames.errors import StudyError, warn
from llmgames.stats import design
from llmgames.stats.answers import Limits
from llmgames.stats.design import By, columns_of, names
from llmgames.stats.groups import Row, groups, labelled, of_games, records
from llmgames.stats.uncertainty import UNKNOWN, Interval, Spread, t_arm, tail_of, unseen, widest, wilson, with_holm
from llmgames.stats.units import amounts_in, joined_range, match_means, measured, merged, most_draws_of

__all__ = ["effects"]

FURTHEST = 8  # standard errors, beyond which a p-value is given as 1e-15
Bounds = Callable[[float], tuple[float, float]]  # an interval, by its number of standard errors


def effects(
    moves: pd.DataFrame, move: str, factors: By, *, column: str = "move", over: str | None = None,
    by: By | None = None, limits: Limits | None = None, level: float = 0.95,
) -> pd.DataFrame:  # fmt: skip
    """How each of `factors`, which are columns, changes the share of `move`, averaged over all the other factors.

    `move` is one of the choices in `column`. Or it names a column of numbers, and the effect is then the change in
    that column's mean, in its own units. The result then has `amount` in place of `move`.

    A row for each `factor` and `level` but its `baseline`, which is the level that comes first in the table: `move`,
    `effect`, `low`, `high`, `p_holm` (corrected for all rows) and `units`. The independent units are matches. With
    `over="wording"` they are that column's values, and the interval speaks of wordings in general, not only of those
    tried. A level with one unit is untested, and has no `p_holm`.
    """
    factors, tail = names(factors), tail_of(level)
    columns = factors + names(over)
    if not factors or len({*columns, *names(by)}) < len(columns) + len(names(by)):
        raise StudyError("Name at least one factor, and give each column one part: in factors, in over= or in by=.")
    moves, given = measured(moves, move, column, limits)
    labels = design.roles_of(moves, factors) if by is None else columns_of(moves, by)
    named = columns_of(moves, columns)
    codes = design.other_factors(moves, columns, "move" if given is None else move)
    codes |= {name: codes_of(named, name) for name in factors}
    levels = {name: named[name].iloc[firsts(codes[name])].tolist() for name in factors}
    for factor in factors:
        if len(levels[factor]) < 2:
            raise StudyError(f"The factor {factor!r} has one level in this table, so it has no effect. Leave it out.")
    cells, group = joint(*codes.values()), codes_of(labels)
    grid = taken(codes, firsts(cells))
    chosen = {} if over is None else {"unit": codes_of(named, *names(over))}

    # Each level is read apart, so that a draw which two of them share is in both.
    parts, games, rows = defaultdict(list), [], []
    subject = {"move" if given is None else "amount": str(move)}
    apart = pd.DataFrame({"group": group, "cell": codes_of(named, *factors)})
    for label, play in groups(moves, apart, any_seats=True, values=amounts_in(given)):
        games.append((play.game, play.legal))
        parts[label["group"]].append(match_means(play, move, given, cell=cells, **chosen))
    for label, own in zip(records(labels, group), parts.values(), strict=True):
        means = {name: np.concatenate([part[name] for part in own]) for name in own[0]}
        for factor in factors:
            for code in range(1, len(levels[factor])):
                pair = _comparable(means, grid, factor, code, factors)
                kinds = ["unit"] if over else ["match", "person"] if count(pair["person"]) > 1 else ["match"]
                effect, test = widest([_difference(pair | {"unit": pair[unit]}, tail) for unit in kinds])
                about = {"factor": factor, "level": code, "baseline": 0}
                rows.append(labelled(label, about | subject | effect.named("effect") | test))
    found = of_games(pd.DataFrame(rows), games)
    for factor, estimates in found.groupby("factor", sort=False)["effect"]:
        if estimates.isna().all():
            raise StudyError(
                f"No two levels of {factor!r} have valid moves under the same other factors and in one group of by=. "
                "If it is confounded with one of those, leave that one out, or play the cells that are missing."
            )
    for name in ("level", "baseline"):
        values = [levels[factor][code] for factor, code in zip(found["factor"], found[name], strict=True)]
        found[name] = pd.Series(values, dtype=object).where(pd.notna, None)  # objects, so that 2 does not become 2.0
    return with_holm(found).drop(columns="p_value")


def _comparable(means: Columns, grid: Columns, factor: str, code: int, named: list[str]) -> Columns:
    """The rows of two levels that have a counterpart at the other level, so that nothing else differs between them.

    Each lies on the `side` of its level, and in the `stratum` of the other factors.
    """
    pair = taken(means, np.isin(grid[factor][means["cell"]], [0, code]))
    levels = taken(grid, pair["cell"])
    side = (levels[factor] == code).astype(int)
    others = [levels[name] for name in names([*named, *design.crossed(levels, side)]) if name != factor]
    stratum = joint(np.zeros_like(side), *others)
    paired = "unit" in pair and varies(side, pair["unit"]).any()
    kept = varies(side, joint(stratum, pair["unit"]) if paired else stratum)
    if kept.any() and not kept.all():
        warn(f"Some cells have no valid moves, so the effect of {factor!r} leaves out those that they would face.")
    return taken(pair | {"side": side, "stratum": stratum}, kept)


def _difference(rows: Columns, tail: float) -> tuple[Interval, Row]:
    """The second side's mean less the first's, and the test that its interval inverts."""
    pair = merged(rows, "side", "stratum", "unit")
    side, unit, cell = pair["side"], pd.factorize(pair["unit"])[0], joint(pair["side"], pair["stratum"])
    test, of_shares = {"p_value": np.nan, "units": count(unit)}, "hits" in pair
    if not len(side):
        return UNKNOWN, test
    size, strata = np.bincount(cell)[cell], count(pair["stratum"])
    cell_means = means_by(pair["mean"], cell)
    means = means_by(cell_means, side[firsts(cell)])
    means = means.round(12) if of_shares else means
    effect, units = means[1] - means[0], np.bincount(side[firsts(joint(side, unit))])
    if units.min() < 2:
        return Interval(effect, *((-1, 1) if of_shares else (np.nan, np.nan))), test

    # A cell of one unit has no spread of its own, so it is measured against the other cells of its side.
    centre = np.where(size > 1, cell_means[cell], means[side])
    cell_freedom = np.where(size > 1, size - 1, 1 - 1 / strata)
    errors = (2 * side - 1) * (pair["mean"] - centre) / np.sqrt(size * cell_freedom) / strata
    by_unit = np.bincount(unit, errors)  # summing first pairs a unit that is on both sides
    # Satterthwaite's degrees of freedom, as Bell and McCaffrey take them: from the design alone.
    freedom = (1 / size**2).sum() ** 2 / (1 / size**3 / cell_freedom).sum()
    spread = Spread((by_unit**2).sum(), min(freedom, len(by_unit) - 1, units.sum() - 2))
    if of_shares:
        bounds = _share_bounds(pair, means, units, spread)
    else:
        if (parts := np.bincount(side, errors**2)).any():  # Welch's, since one side may hardly vary
            spread = spread._replace(freedom=min(spread.freedom, 1 / ((parts / parts.sum()) ** 2 / (units - 1)).sum()))
        draws = np.minimum(strata**2 / np.bincount(side, 1 / size**2), units)
        sides = [taken(pair, side == own) for own in (0, 1)]
        ranges = np.array([joined_range(own) for own in sides])
        if not ranges[:, 2].all() and all(own["highest"].max() == own["lowest"].min() for own in sides):
            return Interval(effect, np.nan, np.nan), test
        # Two sides that each have rare low values lean opposite ways, and do not cancel unless their units are paired.
        apart = [by_unit] if len(by_unit) < units.sum() else [errors[side == own] for own in (0, 1)]
        bounds = _amount_bounds(means, draws, spread, np.array([own.max() + own.min() for own in apart]), ranges)

    def clearance(z: float) -> float:
        return bounds(z)[0] if effect > 0 else -bounds(z)[1]

    if clearance(FURTHEST) >= 0:
        z = FURTHEST
    else:
        z = scipy.optimize.brentq(clearance, 1e-6, FURTHEST, xtol=1e-7) if clearance(1e-6) > 0 else 0
    return Interval(effect, *bounds(-special.ndtri(tail))), test | {"p_value": 2 * special.ndtr(-z)}


def _share_bounds(pair: Columns, shares: np.ndarray, units: np.ndarray, spread: Spread) -> Bounds:
    """Newcombe's interval, at the two sides' effective sample sizes."""
    ceiling = most_draws_of(np.bincount(pair["side"], pair["hits"]), np.bincount(pair["side"], pair["n"]), units)
    binomial = (shares * (1 - shares) / units).sum()
    effective = units * binomial / spread.variance if binomial and spread.variance else np.inf

    def bounds(z: float) -> tuple[float, float]:
        draws = np.minimum(ceiling, effective) * (z / special.stdtrit(spread.freedom, special.ndtr(-z))) ** 2
        return wilson(shares[1], draws[1], z).minus(wilson(shares[0], draws[0], z))[1:]

    return bounds


def _amount_bounds(
    means: np.ndarray, draws: np.ndarray, spread: Spread, leans: np.ndarray, ranges: np.ndarray
) -> Bounds:
    """A t interval, with room for values that were not seen. The two sides' rooms add as in Newcombe's."""
    (least, most, known), effect = ranges.T, means[1] - means[0]
    floor, ceiling = (least[1] - most[0], most[1] - least[0]) if known.all() else (-np.inf, np.inf)

    def bounds(z: float) -> tuple[float, float]:
        tail = special.ndtr(-z)
        below, above = np.array([means - least, most - means]) * unseen(draws, tail)
        down = max(t_arm(*spread, -leans.min(), tail), np.hypot(below[1], above[0]))
        up = max(t_arm(*spread, leans.max(), tail), np.hypot(above[1], below[0]))
        return max(effect - down, floor), min(effect + up, ceiling)

    return bounds
