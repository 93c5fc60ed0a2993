"""Crossed designs: what each factor does to a move's share, and how many matches it takes to show."""

from bisect import bisect_left
from numbers import Real

import numpy as np
import pandas as pd
from scipy import optimize, special

from llmgames import table
from llmgames.errors import StudyError, unknown, warn
from llmgames.stats import design
from llmgames.stats.design import NOBODY, By, columns_of, names
from llmgames.stats.groups import Play, Row, groups, labelled, of_games
from llmgames.stats.uncertainty import UNKNOWN, Interval, most_draws, tail_of, widest, with_holm
from llmgames.table import codes_of

FURTHEST = 8  # standard errors, beyond which a p-value is given as 1e-15


def effects(
    moves: pd.DataFrame, move: str, factors: By, *, over: str | None = None, by: By | None = None, level: float = 0.95
) -> pd.DataFrame:
    """How each of `factors`, which are columns, changes the share of `move`, averaged over all the other factors.

    A row for each `factor` and `level` but its `baseline`, which is the level that comes first in the table: `move`,
    `effect`, `low`, `high`, `p_holm` (corrected for all rows) and `units`. The independent units are matches. With
    `over="wording"` they are that column's values, and the interval speaks of wordings in general, not only of those
    tried. A level with one unit is untested, and has no `p_holm`.
    """
    factors, tail = names(factors), tail_of(level)
    columns = factors + ([] if over is None else names(over))
    if not factors or len({*columns, *names(by)}) < len(columns) + len(names(by)):
        raise StudyError("Name at least one factor, and give each column one part: in factors, in over= or in by=.")
    moves = table.checked(moves)
    labels = design.roles_of(moves, factors) if by is None else columns_of(moves, names(by))
    named, codes = columns_of(moves, columns), design.other_factors(moves, columns)
    codes = codes.assign(**{name: codes_of(named[[name]]) for name in factors})
    levels = {name: named[name].iloc[codes[name].drop_duplicates().index].tolist() for name in factors}
    for factor in factors:
        if len(levels[factor]) < 2:
            raise StudyError(f"The factor {factor!r} has one level in this table, so it has no effect. Leave it out.")
    cells, chosen = codes_of(codes), {} if over is None else {"unit": codes_of(named[names(over)])}
    grid, group = codes.groupby(cells).first(), codes_of(labels)

    # Each level is read apart, so that a draw which two of them share is in both.
    parts: dict[int, tuple[Row, list[pd.DataFrame]]] = {}
    games = {}
    for label, play in groups(moves, pd.DataFrame({"group": group, "cell": codes_of(codes[factors])}), any_seats=True):
        games[play.game], first = list(play.legal), play.source[play.own][0]
        own = parts.setdefault(label["group"], ({name: labels[name].iloc[first] for name in labels}, []))[1]
        own.append(_match_shares(play, move, cell=cells, **chosen))
    rows = []
    for label, own in parts.values():
        shares = pd.concat(own, ignore_index=True)
        for factor in factors:
            for code in range(1, len(levels[factor])):
                pair = _comparable(shares, grid, factor, code, factors)
                kinds = ["unit"] if over else ["match", "person"] if pair["person"].nunique() > 1 else ["match"]
                effect, test = widest([_difference(pair, unit, tail) for unit in kinds])
                about = {"factor": factor, "level": code, "baseline": 0, "move": str(move)}
                rows.append(labelled(label, about | effect.named("effect") | test))
    found = of_games(pd.DataFrame(rows), games)
    for factor, estimates in found.groupby("factor", sort=False)["effect"]:
        if estimates.isna().all():
            raise StudyError(
                f"No two levels of {factor!r} have valid moves under the same other factors and in one group of by=. "
                "If it is confounded with one of those, leave that one out, or play the cells that are missing."
            )
    for column in ("level", "baseline"):
        values = [levels[factor][code] for factor, code in zip(found["factor"], found[column], strict=True)]
        found[column] = pd.Series(values, dtype=object).where(pd.notna, None)  # objects, so that 2 does not become 2.0
    return with_holm(found).drop(columns="p_value")


def matches_needed(
    moves: pd.DataFrame, move: str, effect: float = 0.1, power: float = 0.8, *, level: float = 0.95
) -> int:
    """How many matches each of two arms needs, for `effects` to find a change in the share of `move`.

    `moves` is a pilot, with matches as long as those planned. `effect` is the change from the pilot's share, such as
    0.1 for a rise of ten points or -0.1 for a fall. `power` is the chance that the interval, at the confidence `level`,
    then excludes 0. The answer is for the wordings that are played, and is only as sure as the pilot is large.
    """
    from statsmodels.stats.power import TTestIndPower  # slow to import

    alpha = 2 * tail_of(level)
    if not isinstance(effect, Real) or not 0.001 <= abs(float(effect)) <= 1:
        raise StudyError(f"effect must be a change of share from 0.001 to 1, up or down, such as 0.1, not {effect!r}.")
    if not isinstance(power, Real) or not alpha < power < 1:
        raise StudyError(f"power must be above {alpha:.2g} and below 1, such as 0.8, not {power!r}.")
    moves = table.checked(moves)
    if unlike := list(design.roles_of(moves, [])):
        raise StudyError(f"The pilot's seats differ, and so would their needs. Keep the rows of one {unlike[0]}.")
    [(_, play)] = groups(moves, columns_of(moves, []), any_seats=True)
    pilot = _merged(_match_shares(play, move, condition=codes_of(moves[["condition"]])), ["match"], condition="first")
    if len(pilot) < 2:
        raise StudyError("A pilot needs at least two matches with valid moves, to show how matches vary. Play more.")
    if pilot["condition"].is_unique:
        pilot["condition"] = 0
    shares = pilot.groupby("condition")["share"]
    share = shares.transform("mean")
    # A match is worth so many independent moves, here and at the changed share.
    variance = ((pilot["share"] - share) ** 2).sum() / (len(pilot) - len(shares))
    worth = _most_draws(pilot["hits"].sum(), pilot["n"].sum(), len(pilot)) / len(pilot)
    if spread := (share * (1 - share)).mean():
        worth = spread / max(variance, spread / worth)
    before = share.clip(max(0, -effect), min(1, 1 - effect))
    spreads = [(arm * (1 - arm)).mean() for arm in (before, before + effect)]
    if min(spreads) < 1e-9:  # an arm that never varies counts each match as one draw
        worth = 1
    size = abs(effect) / np.sqrt(max(sum(spreads) / 2, 1e-9) / worth)

    # With fewer matches than these, the interval of a share of 0 or 1 is by itself wider than the effect.
    fewest = max(2, int(special.ndtri(alpha / 2) ** 2 / worth / abs(effect)) + 1)
    # "Not below", since the power is NaN where it is too near 1 to compute.
    return bisect_left(range(10**9), True, fewest, key=lambda n: not TTestIndPower().power(size, n, alpha) < power)


def _match_shares(play: Play, move: str, **labels: np.ndarray) -> pd.DataFrame:
    """For each match and each of its `labels`, which have an entry a row of the table: `hits` of `n`, as a `share`."""
    if str(move) not in play.legal:
        raise unknown("move", move, play.legal)
    rows = {name: codes[play.source[play.played]] for name, codes in labels.items()}
    rows["match"], person = play.unit[np.nonzero(play.played)[0]], play.person[play.played]
    rows["person"] = np.where((person == NOBODY) & (person != NOBODY).any(), NOBODY - 1 - rows["match"], person)
    hits = pd.DataFrame(rows | {"hit": play.moves[play.played] == play.legal.index(str(move))})
    return hits.groupby(list(rows), as_index=False)["hit"].agg(share="mean", hits="sum", n="size")


def _merged(shares: pd.DataFrame, keys: list[str], **kept: str) -> pd.DataFrame:
    return shares.groupby(keys, as_index=False).agg({"share": "mean", "hits": "sum", "n": "sum"} | kept)


def _comparable(shares: pd.DataFrame, grid: pd.DataFrame, factor: str, code: int, named: list[str]) -> pd.DataFrame:
    """The rows of two levels that have a counterpart at the other level, so that nothing else differs between them.

    Each lies on the `side` of its level, in the `stratum` of the other factors, and in the `cell` of both.
    """
    cells = grid[grid.index.isin(shares["cell"]) & grid[factor].isin([0, code])]
    side = cells[factor] == code
    others = [name for name in names([*named, *design.crossed(cells, side.to_numpy())]) if name != factor]
    places = pd.DataFrame({"side": side.astype(int), "stratum": codes_of(cells[others])})
    pair = shares.join(places, on="cell", how="inner")
    pair["cell"] = 2 * pair["stratum"] + pair["side"]
    paired = "unit" in pair and (pair.groupby("unit")["side"].nunique() == 2).any()
    kept = pair[pair.groupby(["stratum", "unit"] if paired else "stratum")["side"].transform("nunique") == 2]
    if 0 < len(kept) < len(pair):
        warn(f"Some cells have no valid moves, so the effect of {factor!r} leaves out those that they would face.")
    return kept


def _difference(rows: pd.DataFrame, unit: str, tail: float) -> tuple[Interval, Row]:
    """Newcombe's interval for the two sides' shares, at their effective sample sizes, and the test that it inverts."""
    from statsmodels.stats.proportion import confint_proportions_2indep  # slow to import

    pair = _merged(rows, ["cell", "side", "stratum", unit]).rename(columns={unit: "unit"})
    test = {"p_value": np.nan, "units": pair["unit"].nunique()}
    if pair.empty:
        return UNKNOWN, test
    side, strata = (pair["side"] > 0).to_numpy(int), pair["stratum"].nunique()
    cell = pair.groupby("cell")["share"]
    size = cell.transform("size").to_numpy()
    shares = np.bincount(side, pair["share"] / size / strata).round(12)
    effect = shares[1] - shares[0]
    units = pair.groupby(side)["unit"].nunique().to_numpy()
    if units.min() < 2:
        return Interval(effect, -1, 1), test

    # A cell of one unit has no spread of its own, so it is measured against the other cells of its side.
    centre = np.where(size > 1, cell.transform("mean"), shares[side])
    cell_freedom = np.where(size > 1, size - 1, 1 - 1 / strata)
    errors = (2 * side - 1) * (pair["share"] - centre) / np.sqrt(size * cell_freedom) / strata
    variance = (errors.groupby(pair["unit"]).sum() ** 2).sum()  # summing first pairs a unit that is on both sides
    # Satterthwaite's degrees of freedom, as Bell and McCaffrey take them: from the design alone.
    freedom = (1 / size**2).sum() ** 2 / (1 / size**3 / cell_freedom).sum()
    freedom = min(freedom, pair["unit"].nunique() - 1, units.sum() - 2)
    ceiling = _most_draws(np.bincount(side, pair["hits"]), np.bincount(side, pair["n"]), units)
    binomial = (shares * (1 - shares) / units).sum()
    measured = units * binomial / variance if binomial and variance else np.inf

    def bounds(z: float) -> tuple[float, float]:
        beyond = special.ndtr(-z)
        draws = np.minimum(ceiling, measured) * (z / special.stdtrit(freedom, beyond)) ** 2
        hits = shares * draws
        return confint_proportions_2indep(hits[1], draws[1], hits[0], draws[0], method="newcomb", alpha=2 * beyond)

    def clearance(z: float) -> float:
        return bounds(z)[0] if effect > 0 else -bounds(z)[1]

    if clearance(FURTHEST) >= 0:
        z = FURTHEST
    else:
        z = optimize.brentq(clearance, 1e-6, FURTHEST, xtol=1e-7) if clearance(1e-6) > 0 else 0
    return Interval(effect, *bounds(-special.ndtri(tail))), test | {"p_value": 2 * special.ndtr(-z)}


def _most_draws(hits: np.ndarray, n: np.ndarray, units: np.ndarray | int) -> np.ndarray:
    return most_draws(n, units, np.minimum(hits, n - hits))
