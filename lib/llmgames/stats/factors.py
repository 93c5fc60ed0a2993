"""Crossed designs: what each factor does to a share or an amount, and how many matches it takes to show that."""

from bisect import bisect_left
from collections import defaultdict
from functools import reduce
from numbers import Real

import numpy as np
import pandas as pd
from scipy import special

from llmgames.errors import StudyError, unknown, warn
from llmgames.moves import table
from llmgames.moves.codes import Arrays, codes_of, count_distinct, first_rows, joint_codes, take_rows, varies_within
from llmgames.stats import design, intervals
from llmgames.stats.answers import Limits, Range, amounts_of, as_moves, as_moves_table, known_range, names_amounts
from llmgames.stats.design import By, columns_of, names
from llmgames.stats.groups import Group, as_one_group, groups, labelled, of_games, records
from llmgames.stats.intervals import Difference, Interval, Side
from llmgames.stats.means import Mean, Sample, Spread, sample_of
from llmgames.stats.results import EFFECTS_ON_AMOUNTS, EFFECTS_ON_SHARES, PLAIN_T, is_plain, with_method


def effects(
    moves: pd.DataFrame,
    move: str,
    factors: By,
    *,
    column: str = "move",
    over: str | None = None,
    by: By | None = None,
    strata: By = (),
    limits: Limits | None = None,
    method: str | None = None,
    level: float = 0.95,
) -> pd.DataFrame:
    """How each factor changes the share of a move, or the mean of an amount.

    An effect is the mean at a level less that at the factor's baseline, which is the level that comes first in the
    table. Every answer weighs the same, so with one factor it is the difference of what `shares` or `average` gives.
    With other factors it is the plain mean of those differences over their cells. The other factors are those named,
    those that the table records, the game, the prompt, the players and the condition. One that you did not name, and
    that has no value at both levels, is part of what is compared. A cell with answers at only one of the two levels is
    left out, with a warning. Matches that a void cut short are weighted as in `average`.

    The variance is clustered by match within cells, with Bell and McCaffrey's (2002) correction, and a match that is
    at both levels is paired. Where a file's people played several matches it is also clustered by person, and the
    wider interval stands.

    A share or a Boolean gets Newcombe's (1998) hybrid score interval at each level's effective sample size. An amount
    gets Welch's interval with moderated variances (Smyth, 2004): each level has one more match, whose standard
    deviation is a quarter of the range. Each bound reaches at least that of Newcombe's interval for the two means as
    shares of the range, at the sample sizes that those variances imply, which are at least the matches. That matters
    near an end of the range, as when gifts are all or nothing. Elsewhere the interval leaves little room for a rare
    kind of match that was not seen. With no range it is Welch's. The test inverts the interval.

    Parameters
    ----------
    moves : DataFrame
        A moves table, as `lg.play` and `lg.read_moves` return.
    move : str
        One of the choices in `column`, or the name of a column of numbers.
    factors : str or list of str
        The columns whose effects are wanted.
    column : str
        The column of choices.
    over : str, optional
        A column whose values are the units, and weigh the same. With "wording", the interval speaks of wordings in
        general and not only of those tried, so more wordings narrow it and more matches hardly do.
    by : str or list of str, optional
        Columns whose groups are kept apart. By default, seats that differ in player or role are.
    strata : str or list of str, optional
        Further columns to balance, such as the factors of a table that records none.
    limits : (float, float), optional
        The least and the most that the amount could be, where no ask gives them.
    method : {None, "t"}
        "t" gives the plain interval: Student's, with statsmodels' cluster-robust standard error. It leaves no room
        for values that were not seen, so it covers too seldom when a few matches differ from the rest.
    level : float
        The confidence of the intervals.

    Returns
    -------
    DataFrame
        A row for each `factor` and `level` but its `baseline`: `move` or `amount`, `effect`, `low`, `high`, `p_holm`
        (corrected for all rows) and `units`. A level with one unit is untested.
        For a game that is a function, `cut_short` counts the matches that a void cut short.

    Examples
    --------
    >>> def make(opponent):
    ...     return lg.Experiment("pd", ["tit-for-tat", opponent], rounds=10, matches=5)
    >>> played = lg.play_all(lg.cross(make, opponent=["always-cooperate", "always-defect"]))
    >>> lg.stats.effects(played.query("seat == 1"), "C", "opponent")["effect"].round(2).tolist()
    [-0.9]
    """
    intervals.tail_of(level)
    factors, plain = names(factors), is_plain(method)
    columns = factors + names(over)
    if not factors or len({*columns, *names(by)}) < len(columns) + len(names(by)):
        raise StudyError("Name at least one factor, and give each column one part: in factors, in over= or in by=.")
    of_functions = design.has_functions(moves)
    moves, given, of_shares = _measured(moves, move, column, limits)
    labels = design.roles_of(moves, factors) if by is None else columns_of(moves, by)
    named = columns_of(moves, columns)
    codes = design.other_factors(moves, columns, strata) | {name: codes_of(named, name) for name in factors}
    levels = {name: named[name].iloc[first_rows(codes[name])].tolist() for name in factors}
    for factor in factors:
        if len(levels[factor]) < 2:
            raise StudyError(f"The factor {factor!r} has one level in this table, so it has no effect. Leave it out.")
    cells, group = joint_codes(*codes.values()), codes_of(labels)
    grid = take_rows(codes, first_rows(cells))
    units = None if over in (None, "match") else codes_of(named, *names(over))

    # Each level is read apart, so that a draw which two of them share is in both.
    parts, cuts, games, rows = defaultdict(list), defaultdict(list), [], []
    apart = pd.DataFrame({"group": group, "cell": codes_of(named, *factors)})
    for label, play in groups(moves, apart, any_seats=True, values=None if given is None else given["value"]):
        games.append((play.game, play.legal))
        answers = _answers(play, move, given)
        answers["unit"] = answers["match"] if units is None else units[answers["row"]]
        parts[label["group"]].append(answers | {"cell": cells[answers["row"]]})
        cuts[label["group"]].append(np.c_[play.unit[play.cut], cells[play.first_rows[play.cut]]])

    subject = {"move" if given is None else "amount": str(move)}
    for label, own, cut in zip(records(labels, group), parts.values(), cuts.values(), strict=True):
        cut_match, cut_cell = np.concatenate(cut).T  # also of matches that ended before any answer
        answers = {name: np.concatenate([part[name] for part in own]) for name in own[0]}
        for factor in factors:
            for code in range(1, len(levels[factor])):
                pair = _comparable(answers, grid, factor, code, [*factors, *names(strata)], over is not None)
                found = _difference(pair, None if of_shares else given, over is not None, plain, level)
                row = {"factor": factor, "level": code, "baseline": 0} | subject | found.interval.named("effect")
                cut_short = count_distinct(cut_match[np.isin(grid[factor][cut_cell], [0, code])])
                row |= {"p_value": found.p_value(), "units": found.units, "cut_short": cut_short}
                rows.append(labelled(label, row))
    result = of_games(pd.DataFrame(rows), games)
    for factor, estimates in result.groupby("factor", sort=False)["effect"]:
        if estimates.isna().all():
            raise StudyError(
                f"No two levels of {factor!r} have valid moves under the same other factors and in one group of by=. "
                "If it is confounded with one of those, leave that one out, or play the cells that are missing."
            )
    for name in ("level", "baseline"):
        values = [levels[factor][code] for factor, code in zip(result["factor"], result[name], strict=True)]
        result[name] = pd.Series(values, dtype=object).where(pd.notna, None)  # objects, so that 2 does not become 2.0
    result = design.counting_cuts(intervals.with_holm(result).drop(columns="p_value"), of_functions)
    return with_method(result, PLAIN_T if plain else EFFECTS_ON_SHARES if of_shares else EFFECTS_ON_AMOUNTS)


def _measured(
    moves: pd.DataFrame, move: str, column: str, limits: Limits | None
) -> tuple[pd.DataFrame, Arrays | None, bool]:
    """The checked rows that were asked, their amounts if `move` names a column, and whether their mean is a share."""
    if not names_amounts(moves, move, column):
        return table.validate(as_moves(moves, column)), None, True
    moves = table.validate(as_moves_table(moves))
    given = amounts_of(moves, move, limits)
    is_boolean = bool(given["probability"].any() and not (given["value"] % 1 > 0).any())
    if not given["counted"].all():
        moves, given = design.with_censoring(moves)[given["counted"]], take_rows(given, given["counted"])
    return moves, given, is_boolean


def _answers(play: Group, move: str, given: Arrays | None) -> Arrays:
    """Each answer's `value`, which is 1 or 0 for a move, with its `row` of the table and what a Sample needs."""
    if given is None and str(move) not in play.legal:
        raise unknown("move", move, play.legal)
    counted = play.played if given is None else play.own & ~np.isnan(play.payoffs)
    rounds = np.nonzero(counted)[0]
    values = play.moves[counted] == play.legal.index(str(move)) if given is None else play.payoffs[counted]
    return {
        "value": values.astype(float),
        "row": play.source[counted],
        "round": reduce(np.maximum, play.source.T)[rounds],
        "match": play.unit[rounds],
        "person": play.person[counted][:, None],
        "weight": play.weight[rounds],
    }


def _comparable(answers: Arrays, grid: Arrays, factor: str, code: int, named: list[str], over: bool) -> Arrays:
    """The answers at two levels that have a counterpart at the other level, so that nothing else differs.

    Each lies on the `side` of its level, and in the `stratum` of the other factors. `grid` has each cell's levels.
    """
    chosen = np.isin(grid[factor], [0, code])[answers["cell"]]
    pair = answers if chosen.all() else take_rows(answers, chosen)
    cell, cells = pd.factorize(pair["cell"])
    levels = take_rows(grid, cells)
    sides = (levels[factor] == code).astype(int)
    del levels[factor]
    side, stratum = sides[cell], design.cells_of(levels, sides, named)[0][cell]
    paired = over and varies_within(side, pair["unit"]).any()
    kept = varies_within(side, joint_codes(stratum, pair["unit"]) if paired else stratum)
    pair = pair | {"side": side, "stratum": stratum}
    if kept.all():
        return pair
    if kept.any():
        warn(f"Some cells have no valid moves, so the effect of {factor!r} leaves out those that they would face.")
    return take_rows(pair, kept)


def _difference(pair: Arrays, given: Arrays | None, equal_units: bool, plain: bool, level: float) -> Difference:
    """The second side's mean less the first's. `given` has the ranges of an amount, and is None for a share."""
    if not len(pair["side"]):
        return Difference(intervals.UNKNOWN, 0)
    sides = [take_rows(pair, pair["side"] == side) for side in (0, 1)]
    samples = [sample_of(rows, equal_units=equal_units, of_shares=given is None) for rows in sides]
    values = [rows["value"] for rows in sides]
    first, second = map(Sample.mean, samples, values)
    if min(first.matches, second.matches) < 2:
        bounds = (-1, 1) if given is None else ()
        return Difference(Interval(second.value - first.value, *bounds), count_distinct(pair["unit"]))
    if plain:
        return intervals.clustered_t(list(zip(samples, values, strict=True)), level)
    if given is None:
        return intervals.share_difference(first, second, level)
    whole = known_range(given, pair["row"])
    ranges = [known_range(given, rows["row"]) if whole.stated else whole for rows in sides]
    return intervals.amount_difference(first, second, ranges, level)


def matches_needed(
    moves: pd.DataFrame,
    move: str,
    effect: float = 0.1,
    power: float = 0.8,
    *,
    column: str = "move",
    limits: Limits | None = None,
    level: float = 0.95,
) -> int:
    """How many matches each of two conditions needs, for `effects` to find a change.

    This is the least n at which the effect exceeds the margin of its interval by t(power) standard errors, the usual
    approximation for a two-sample t test (Cochran and Cox, 1957). The variance of a match is the pilot's, within its
    conditions. For a share, that gives the draws that a match is worth, which are taken to hold at the changed share.
    If either share is 0 or 1, a match is one draw. A Boolean is a share. For an amount, the margin is that of
    `effects`, between the pilot's mean and the changed one.

    Parameters
    ----------
    moves : DataFrame
        A pilot, with matches as long as those planned. A small one gives a rough answer.
    move : str
        One of the choices in `column`, or the name of a column of numbers.
    effect : float
        The change to find, such as 0.1 for a rise of ten points, or in the units of an amount. Its sign matters: from
        a share of 80%, a fall takes more matches to show than a rise.
    power : float
        The chance that the interval then excludes 0.
    column : str
        The column of choices.
    limits : (float, float), optional
        The least and the most that the amount could be, where no ask gives them.
    level : float
        The confidence of the intervals.

    Returns
    -------
    int
        The matches for each condition, with the wordings that were played. No pilot tells how many wordings you need.

    Examples
    --------
    >>> needed = lg.stats.matches_needed(dilemma, "C", effect=0.1)
    """
    tail = intervals.tail_of(level)
    if not isinstance(power, Real) or not 2 * tail < power < 1:
        raise StudyError(f"power must be above {2 * tail:.2g} and below 1, such as 0.8, not {power!r}.")
    moves, given, of_shares = _measured(moves, move, column, limits)
    if of_shares and not (isinstance(effect, Real) and 0.001 <= abs(float(effect)) <= 1):
        raise StudyError(f"effect must be a change of share from 0.001 to 1, up or down, such as 0.1, not {effect!r}.")
    if unlike := list(design.roles_of(moves, [])):
        raise StudyError(f"The pilot's seats differ, and so would their needs. Keep the rows of one {unlike[0]}.")
    rows = _answers(as_one_group(moves, any_seats=True, values=None if given is None else given["value"]), move, given)
    if not len(rows["match"]) or not np.ptp(rows["match"]):
        raise StudyError("A pilot needs at least two matches with valid moves, to show how matches vary. Play more.")
    condition = codes_of(moves, "condition")[rows["row"]]
    sample = Sample(rows["weight"], condition, rows["match"], rounds=rows["round"] if of_shares else None)
    pilot = sample.mean(rows["value"])
    variance, within, fewest = pilot.spreads["units"].variance * pilot.matches, Range(np.nan, np.nan, False), 2
    if given is None or of_shares:
        variance, fewest = _at_changed_share(pilot, sample, rows["value"], effect, tail)
    else:
        within = known_range(given, rows["row"])
        _check_effect(effect, within if within.least < within.most else Range(*np.sort(rows["value"])[[0, -1]], False))

    def is_enough(n: int) -> bool:
        error, freedom = np.sqrt(2 * variance / n), 2 * n - 2
        margin = -special.stdtrit(freedom, tail) * error
        if within.least < within.most:
            lower = np.clip(pilot.value + min(effect, 0), within.least, within.most - abs(effect))
            means = np.clip([lower, lower + abs(effect)], within.least, within.most)
            sides = [Side(mean, Spread(variance / n, n - 1), n, within) for mean in means]
            found = intervals.moderated_difference(sides, None, -special.ndtri(tail))
            margin, freedom = found.value - found.low, 2 * n
        return abs(effect) > margin + special.stdtrit(freedom, power) * error

    return bisect_left(range(10**9), True, fewest, key=is_enough)


def _at_changed_share(pilot: Mean, sample: Sample, values: np.ndarray, effect: float, tail: float) -> tuple[float, int]:
    """The mean variance of a match in the two conditions, and the fewest matches that could show the effect."""
    shares = sample.centres(values)[1]

    def binomial(shares: np.ndarray) -> float:
        return sample.stratum_weights @ (shares * (1 - shares))

    draws = min(pilot.most_draws, pilot.n)
    if variance := pilot.spreads["units"].variance:
        draws = min(draws, binomial(shares) / variance)
    before = shares.clip(max(0, -effect), min(1, 1 - effect))
    arms = binomial(before), binomial(before + effect)
    worth = draws / pilot.matches if min(arms) > 1e-9 and draws else 1
    # With fewer matches than these, the interval of a share of 0 or 1 is by itself wider than the effect.
    fewest = int(special.ndtri(tail) ** 2 / worth / abs(effect)) + 1
    return sum(arms) / 2 / worth, max(2, fewest)


def _check_effect(effect: float, within: Range) -> None:
    least, most, stated = within
    if least == most:
        raise StudyError("Nothing varies in the pilot, and its range is not known. Give that as limits=(low, high).")
    if not isinstance(effect, Real) or not 1e-4 <= abs(float(effect)) / (most - least) <= (1 if stated else 1e4):
        raise StudyError(
            f"effect must be a change in the amount, which runs from {least:g} to {most:g}, not {effect!r}."
        )
