"""Crossed designs: what each factor does to a share or an amount, and how many matches it takes to show that.

A *cell* is one combination of the levels of all the factors. An effect sets two *sides* against each other: a factor's
baseline and another of its levels. Its *strata* are the combinations of the other factors' levels.
"""

from bisect import bisect_left
from collections import defaultdict
from collections.abc import Iterator
from functools import reduce
from numbers import Real
from typing import NamedTuple

import numpy as np
import pandas as pd
from scipy import special

from llmgames.errors import StudyError, unknown, warn
from llmgames.moves import table
from llmgames.moves.codes import Arrays, codes_of, count_distinct, first_rows, joint_codes, take_rows, varies_within
from llmgames.stats import design, intervals
from llmgames.stats.answers import Limits, Range, amounts_of, as_moves_table, known_range, with_column_as_move
from llmgames.stats.design import By, Codes, column_names, columns_of
from llmgames.stats.groups import Group, groups, labels_by_group
from llmgames.stats.intervals import ComparedMean, Difference, Interval, critical_t, critical_z, tail_probability
from llmgames.stats.means import Mean, Sample, VarianceEstimate, sample_of
from llmgames.stats.results import (
    EFFECTS_ON_AMOUNTS,
    EFFECTS_ON_SHARES,
    PLAIN_T,
    ResultRow,
    is_plain_t,
    with_games,
    with_labels,
    with_method,
    without_needless_cut_short,
)

BASELINE = 0  # the code of a factor's first level


class Response(NamedTuple):
    """The response variable: whether an answer is a certain move, or else a column of amounts."""

    moves: pd.DataFrame  # the validated rows that were asked for it
    name: str  # of the move or the column
    amounts: Arrays | None  # as `amounts_of` gives them, or None for a move
    is_share: bool  # true of a move, and of a column of Booleans

    def split(self, labels: pd.DataFrame) -> Iterator[tuple[ResultRow, Group]]:
        """Split the rows into groups by their `labels`."""
        values = None if self.amounts is None else self.amounts["value"]
        return groups(self.moves, labels, any_seats=True, values=values)

    def answers(self, group: Group) -> Arrays:
        """Give a group's answers, as arrays with an entry for each."""
        if self.amounts is not None:
            counted = group.scored
            values = group.payoffs[counted]
        elif str(self.name) in group.legal_moves:
            counted = group.answered
            values = group.moves[counted] == group.legal_moves.index(str(self.name))
        else:
            raise unknown("move", self.name, group.legal_moves)
        rounds = np.nonzero(counted)[0]
        return {
            "value": values.astype(float),  # 1 or 0 for a move
            "row": group.table_rows[counted],
            "round": reduce(np.maximum, group.table_rows.T)[rounds],  # one of its rows serves as a round's code
            "unit": group.unit[rounds],
            "person": group.person[counted][:, None],
            "weight": group.weight[rounds],
        }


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

    Notes
    -----
    Reaching at least Newcombe's bounds is our own rule. Welch's interval alone covers 65% when gifts are all or
    nothing, and all is rare.

    Examples
    --------
    >>> def make(opponent):
    ...     return lg.Experiment("pd", ["tit-for-tat", opponent], rounds=10, matches=5)
    >>> played = lg.play_all(lg.cross(make, opponent=["always-cooperate", "always-defect"]))
    >>> lg.stats.effects(played.query("seat == 1"), "C", "opponent")["effect"].round(2).tolist()
    [-0.9]
    """
    tail_probability(level)
    factors = column_names(factors)
    plain_t = is_plain_t(method)
    columns = factors + column_names(over)
    all_columns = columns + column_names(by)
    if not factors or len(set(all_columns)) < len(all_columns):
        raise StudyError("Name at least one factor, and give each column one part: in factors, in over= or in by=.")
    response = _read_response(moves, move, column, limits)
    asked = response.moves

    # Code the design: each row's group, level of each factor, and cell.
    labels = design.role_labels(asked, factors) if by is None else columns_of(asked, by)
    group_code = codes_of(labels)
    named = columns_of(asked, columns)
    level_codes = design.other_factors(asked, columns, strata) | {name: codes_of(named, name) for name in factors}
    levels = {name: named[name].iloc[first_rows(level_codes[name])].tolist() for name in factors}
    for factor in factors:
        if len(levels[factor]) < 2:
            raise StudyError(f"The factor {factor!r} has one level in this table, so it has no effect. Leave it out.")
    cell = joint_codes(*level_codes.values())
    levels_of_cell = take_rows(level_codes, first_rows(cell))
    units = None if over in (None, "match") else codes_of(named, *column_names(over))

    # Each level is read apart, so that a draw which two of them share is in both.
    parts_by_group = defaultdict(list)
    games = []
    for key, part in response.split(pd.DataFrame({"group": group_code, "levels": codes_of(named, *factors)})):
        games.append((part.game, part.legal_moves))
        parts_by_group[key["group"]].append(_answers_in_cells(response, part, cell, units))

    # In each group, set each level of each factor against its baseline.
    rows = []
    balanced_on = factors + column_names(strata)
    equal_units = over is not None
    for group_labels, parts in zip(labels_by_group(labels, group_code), parts_by_group.values(), strict=True):
        answers, cuts = map(_concatenate, zip(*parts, strict=True))
        for factor in factors:
            for code in range(1, len(levels[factor])):
                compared = _comparable_answers(answers, levels_of_cell, factor, code, balanced_on, equal_units)
                effect = _difference(compared, response, level, equal_units, plain_t)
                is_compared = np.isin(levels_of_cell[factor][cuts["cell"]], [BASELINE, code])
                row = {
                    "factor": factor,
                    "level": code,
                    "baseline": BASELINE,
                    "move" if response.amounts is None else "amount": str(move),
                    **effect.interval.as_columns("effect"),
                    "p_value": effect.p_value(),
                    "units": effect.units,
                    "cut_short": count_distinct(cuts["match"][is_compared]),
                }
                rows.append(with_labels(group_labels, row))

    result = without_needless_cut_short(with_games(_table_of_effects(rows, levels), games), moves)
    if plain_t:
        return with_method(result, PLAIN_T)
    return with_method(result, EFFECTS_ON_SHARES if response.is_share else EFFECTS_ON_AMOUNTS)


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
    tail = tail_probability(level)
    if not isinstance(power, Real) or not 2 * tail < power < 1:
        raise StudyError(f"power must be above {2 * tail:.2g} and below 1, such as 0.8, not {power!r}.")
    response = _read_response(moves, move, column, limits)
    if response.is_share and not (isinstance(effect, Real) and 0.001 <= abs(float(effect)) <= 1):
        raise StudyError(f"effect must be a change of share from 0.001 to 1, up or down, such as 0.1, not {effect!r}.")
    if roles := list(design.role_labels(response.moves, [])):
        raise StudyError(f"The pilot's seats differ, and so would their needs. Keep the rows of one {roles[0]}.")

    # Estimate the variance of one match, within the pilot's conditions.
    [(_, group)] = response.split(columns_of(response.moves, []))
    answers = response.answers(group)
    values = answers["value"]
    if count_distinct(answers["unit"]) < 2:
        raise StudyError("A pilot needs at least two matches with valid moves, to show how matches vary. Play more.")
    condition = codes_of(response.moves, "condition")[answers["row"]]
    sample = Sample(
        answers["weight"], condition, answers["unit"], rounds=answers["round"] if response.is_share else None
    )
    pilot = sample.mean(values)
    if response.amounts is None or response.is_share:
        ends = Range(np.nan, np.nan, stated=False)
        match_variance, fewest = _variance_at_changed_share(pilot, sample, values, effect, tail)
    else:
        ends = known_range(response.amounts, answers["row"])
        _check_effect(effect, ends if ends.is_known else Range(values.min(), values.max(), stated=False))
        match_variance = pilot.variances["units"].variance * pilot.matches
        fewest = 2

    def is_enough(n: int) -> bool:
        standard_error = np.sqrt(2 * match_variance / n)
        if ends.is_known:
            df = 2 * n  # moderation adds a match to each side
            margin = _moderated_margin(pilot.estimate, effect, match_variance, n, ends, tail)
        else:
            df = 2 * n - 2
            margin = critical_t(df, tail) * standard_error
        return abs(effect) > margin + special.stdtrit(df, power) * standard_error

    return bisect_left(range(10**9), True, lo=fewest, key=is_enough)


def _read_response(moves: pd.DataFrame, name: str, column: str, limits: Limits | None) -> Response:
    """Read the response that the user named: one of the choices in `column`, or else a column of numbers."""
    if not _is_column_of_amounts(moves, name, column):
        return Response(table.validate(with_column_as_move(moves, column)), name, amounts=None, is_share=True)
    moves = table.validate(as_moves_table(moves))
    amounts = amounts_of(moves, name, limits)
    is_boolean = bool(amounts["is_share"].any() and not (amounts["value"] % 1 > 0).any())
    counted = amounts["was_asked"]
    if not counted.all():
        amounts = take_rows(amounts, counted)
    return Response(design.keep_rows(moves, counted), name, amounts, is_share=is_boolean)


def _is_column_of_amounts(moves: pd.DataFrame, name: str, column: str) -> bool:
    """Whether `name` is a column of the table, and not one of the choices in `column`."""
    if column != "move" or not isinstance(moves, pd.DataFrame) or name not in moves:
        return False
    move_lists = moves.get("legal_moves", pd.Series()).dropna().unique()
    return not any(name in table.parse_legal_moves(text) for text in move_lists)


# The stages of `effects`


def _answers_in_cells(response: Response, group: Group, cell: Codes, units: Codes | None) -> tuple[Arrays, Arrays]:
    """Give a group's answers with the `cell` of each, and the `match` and `cell` of its rounds that were cut short.

    A match may have been cut short before any answer. `cell`, and any `units` but matches, have a code for each row.
    """
    answers = response.answers(group)
    answers["cell"] = cell[answers["row"]]
    if units is not None:
        answers["unit"] = units[answers["row"]]
    cuts = {"match": group.unit[group.cut_short], "cell": cell[group.row_of_round[group.cut_short]]}
    return answers, cuts


def _concatenate(parts: tuple[Arrays, ...]) -> Arrays:
    return {name: np.concatenate([part[name] for part in parts]) for name in parts[0]}


def _comparable_answers(
    answers: Arrays, levels_of_cell: Arrays, factor: str, code: int, balanced_on: list[str], equal_units: bool
) -> Arrays:
    """Keep the answers at a factor's baseline, or at its level `code`, that have a counterpart at the other level.

    Then nothing else differs between the two. Each answer gets its `side`, which is 0 or 1, and its `stratum`.
    """
    at_either_level = np.isin(levels_of_cell[factor], [BASELINE, code])[answers["cell"]]
    if not at_either_level.all():
        answers = take_rows(answers, at_either_level)

    # Sides and strata are found for the cells, which are far fewer than the answers.
    cell, cells = pd.factorize(answers["cell"])
    levels = take_rows(levels_of_cell, cells)
    side_of_cell = (levels.pop(factor) == code).astype(int)
    stratum_of_cell, _ = design.comparison_strata(levels, side_of_cell, balanced_on)
    side = side_of_cell[cell]
    stratum = stratum_of_cell[cell]
    answers = answers | {"side": side, "stratum": stratum}

    units_are_paired = equal_units and varies_within(side, answers["unit"]).any()
    has_counterpart = varies_within(side, joint_codes(stratum, answers["unit"]) if units_are_paired else stratum)
    if has_counterpart.all():
        return answers
    if has_counterpart.any():
        warn(f"Some cells have no valid moves, so the effect of {factor!r} leaves out those that they would face.")
    return take_rows(answers, has_counterpart)


def _difference(answers: Arrays, response: Response, level: float, equal_units: bool, plain_t: bool) -> Difference:
    """Estimate the mean of the answers on side 1, less that of those on side 0."""
    if not len(answers["side"]):
        return Difference(intervals.UNKNOWN, units=0)
    sides = [take_rows(answers, answers["side"] == side) for side in (0, 1)]
    samples = [(sample_of(side, equal_units=equal_units, of_shares=response.is_share), side["value"]) for side in sides]
    first, second = (sample.mean(values) for sample, values in samples)

    if min(first.matches, second.matches) < 2:  # untested, though shares can differ by no more than 1
        bounds = (-1, 1) if response.is_share else ()
        return Difference(Interval(second.estimate - first.estimate, *bounds), count_distinct(answers["unit"]))
    if plain_t:
        return intervals.clustered_t(samples, level)
    if response.amounts is None or response.is_share:
        return intervals.share_difference(first, second, level)
    joint_range = known_range(response.amounts, answers["row"])
    ranges = [known_range(response.amounts, side["row"]) if joint_range.stated else joint_range for side in sides]
    return intervals.amount_difference(first, second, ranges, level)


def _table_of_effects(rows: list[ResultRow], levels: dict[str, list]) -> pd.DataFrame:
    """Make the result of `effects`, with `levels` in place of their codes and Holm's p-values in place of the raw."""
    result = pd.DataFrame(rows)
    for factor, estimates in result.groupby("factor", sort=False)["effect"]:
        if estimates.isna().all():
            raise StudyError(
                f"No two levels of {factor!r} have valid moves under the same other factors and in one group of by=. "
                "If it is confounded with one of those, leave that one out, or play the cells that are missing."
            )
    for name in ("level", "baseline"):
        values = [levels[row["factor"]][row[name]] for row in rows]
        result[name] = pd.Series(values, dtype=object).where(pd.notna, None)  # objects, so that 2 does not become 2.0
    return intervals.with_holm(result).drop(columns="p_value")


# The stages of `matches_needed`


def _variance_at_changed_share(
    pilot: Mean, sample: Sample, values: np.ndarray, effect: float, tail: float
) -> tuple[float, int]:
    """Give the mean variance of a match in the two conditions, and the fewest matches that could show the effect."""

    def binomial_variance(shares: np.ndarray) -> float:
        return np.bincount(sample.strata, sample.weights) @ (shares * (1 - shares))

    _, pilot_shares = sample.weighted_means(values)
    effective_size = min(pilot.max_effective_size, pilot.n)
    if variance := pilot.variances["units"].variance:
        effective_size = min(effective_size, binomial_variance(pilot_shares) / variance)

    shares = pilot_shares.clip(max(0, -effect), min(1, 1 - effect))  # moved so that the effect has room
    before = binomial_variance(shares)
    after = binomial_variance(shares + effect)
    draws_a_match = effective_size / pilot.matches if min(before, after) > 1e-9 and effective_size else 1
    # With fewer matches than these, the interval of a share of 0 or 1 is by itself wider than the effect.
    fewest = int(critical_z(tail) ** 2 / draws_a_match / abs(effect)) + 1
    return (before + after) / 2 / draws_a_match, max(2, fewest)


def _moderated_margin(mean: float, effect: float, match_variance: float, n: int, ends: Range, tail: float) -> float:
    """Give the margin of error of `effects`, with `n` matches at this `mean` and `n` at the changed one."""
    lower = np.clip(mean + min(effect, 0), ends.least, ends.most - abs(effect))  # so that the range holds both
    means = np.clip([lower, lower + abs(effect)], ends.least, ends.most)
    error = VarianceEstimate(match_variance / n, df=n - 1)
    difference = intervals.moderated_difference(
        [ComparedMean(mean, error, n, ends) for mean in means], critical_z(tail)
    )
    return difference.estimate - difference.low


def _check_effect(effect: float, ends: Range) -> None:
    """Refuse an effect on an amount that is out of all proportion to its range."""
    least, most, stated = ends
    if least == most:
        raise StudyError("Nothing varies in the pilot, and its range is not known. Give that as limits=(low, high).")
    if not isinstance(effect, Real) or not 1e-4 <= abs(float(effect)) / ends.span <= (1 if stated else 1e4):
        raise StudyError(
            f"effect must be a change in the amount, which runs from {least:g} to {most:g}, not {effect!r}."
        )
