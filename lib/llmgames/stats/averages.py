"""Averages of what is not a count of moves, and where an interval lies."""

from collections.abc import Iterator, Sequence

import numpy as np
import pandas as pd
from scipy import special

from llmgames.errors import StudyError, unknown
from llmgames.stats.groups import By, Play, Row, codes_of, labelled, names, tabulate
from llmgames.stats.uncertainty import UNKNOWN, Interval, exact_bounds, mean, tail_of

NO_SPREAD = 1e-7  # the rounding of a probability in single precision


def average(
    table: pd.DataFrame, column: str, by: By = "condition", *, over: By = (), strata: By = (), level: float = 0.95
) -> pd.DataFrame:
    """The mean of a `column` of numbers from 0 to 1, such as `p_R` of `lg.policy`, with `low`, `high` and `n` units.

    A row per group of `by`. Each row of `table` is an independent unit, unless `over` names the columns that are: use
    `over="match"` for repeated play, and `over="wording"` to speak of wordings in general. The values of `strata` get
    equal weight, however many units each has. The interval, at the confidence `level`, is Student's, which needs two
    units in each stratum, or Clopper and Pearson's if every unit is 0 or 1. If the units all agree, it leaves room for
    others too rare to have been seen.
    """
    tail, by, over, strata = tail_of(level), names(by), names(over), names(strata)
    for name in (column, *by, *over, *strata):
        if name not in table:
            raise unknown("column", name, map(str, table.columns))
    numeric = len(table) and pd.api.types.is_numeric_dtype(table[column])
    if not numeric or not table[column].astype(float).dropna().round(9).between(0, 1).all():
        raise StudyError(f"The column {column!r} must hold numbers from 0 to 1, such as probabilities.")
    values = pd.DataFrame({"value": table[column].to_numpy(float, na_value=np.nan), "stratum": codes_of(table[strata])})
    values["unit"] = codes_of(table[over]) if over else values.index
    rows = []
    for _, own in values.groupby(codes_of(table[by])):
        units = own.groupby(["stratum", "unit"])["value"].mean()
        label = {name: table[name].iloc[own.index[0]] for name in by}
        rows.append(labelled(label, _stratified(units, tail).named(column) | {"n": units.count()}))
    return pd.DataFrame(rows)


def _stratified(units: pd.Series, tail: float) -> Interval:
    strata = units.groupby("stratum")
    value, sizes = strata.mean().mean(skipna=False), strata.count()
    if np.isnan(value):
        return UNKNOWN
    draws = len(sizes) / (1 / sizes).mean()
    if units.dropna().isin([0, 1]).all():
        return Interval(value, *exact_bounds(value, draws, tail))
    error = np.sqrt((strata.var() / sizes).sum(skipna=False)) / len(sizes)
    if error < NO_SPREAD:  # units that agree show only that others are rare, and not how far off those lie
        unseen = 1 - tail ** (1 / draws)
        return Interval(value, value * (1 - unseen), value + unseen * (1 - value))
    arm = -special.stdtrit(sizes.min() - 1, tail) * error
    return Interval(value, *np.clip([value - arm, value + arm], 0, 1))


def net_wins(moves: pd.DataFrame, by: By = "condition", *, level: float = 0.95) -> pd.DataFrame:
    """Wins minus losses a round, from -1 to 1, in a game of two players. A win is a higher payoff than the other's.

    A row per group of `by` and `seat`, with `net`, `low` and `high`, the `rounds` scored, `void` rounds and `matches`.
    """

    def rows(play: Play) -> Iterator[Row]:
        play.require_opponent()
        lead = np.sign(play.payoffs - play.payoffs[:, ::-1])
        # With a tie as half a win, the mean is a share, and has a share's interval.
        halves = mean(play, (lead + 1) / 2, play.own & ~np.isnan(lead))
        net = Interval(*(2 * bound - 1 for bound in halves.as_share(level)))
        yield net.named("net") | {"rounds": halves.n, "void": int(play.own.sum()) - halves.n, "matches": halves.matches}

    return tabulate(moves, [*names(by), "seat"], rows, pools=False)


def sides(
    table: pd.DataFrame, of: float = 0, margin: float = 0, words: Sequence[str] = ("above", "below", "near")
) -> pd.Series:
    """For each row of `table`, a word for where its interval, from `low` to `high`, lies against the value `of`.

    `words` are for above it, below it and, if there is a `margin`, wholly within that distance of it, which comes
    first. Any other interval, or none, is "cannot tell".
    """
    low, high = table["low"] - of, table["high"] - of
    found = pd.Series("cannot tell", table.index)
    for word, holds in zip(words, (low > 0, high < 0, (low > -margin) & (high < margin)), strict=False):
        found[holds] = word
    return found
