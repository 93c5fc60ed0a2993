"""Averages of what is not a count of moves, and where an interval lies."""

from collections.abc import Iterator, Sequence

import numpy as np
import pandas as pd

from llmgames.codes import Columns, codes_of, count, firsts, joint, means_by, taken
from llmgames.stats.answers import Limits, amounts, completed, range_of
from llmgames.stats.design import By, columns_of, labels_of, people, strangers_apart
from llmgames.stats.groups import MISSING, Play, Row, framed, labelled, split, tabulate, with_seat
from llmgames.stats.uncertainty import UNKNOWN, Interval, Mean, Spread, exact_bounds, mean, tail_of, widest
from llmgames.table import MATCH, asked, copies, first_copies, independent, match_codes, named_apart

__all__ = ["average", "net_wins", "sides"]

NO_SPREAD = 1e-7  # the rounding of a probability in single precision


def average(
    table: pd.DataFrame, column: str, by: By | None = None, *, over: By | None = None, strata: By = (),
    limits: Limits | None = None, level: float = 0.95,
) -> pd.DataFrame:  # fmt: skip
    """The mean of a `column` of numbers, such as an offer, in its own units, with `low`, `high` and `n` units.

    A row per group of `by`. The independent units, which weigh the same, are the matches of `table`, or its rows if it
    has no `match`. `over` names other units: use `over="wording"` to speak of wordings in general. The values of
    `strata` get equal weight, however many units each has. The interval, at the confidence `level`, leaves room for
    values that are too rare to have been seen. It needs two units in each stratum, unless all are at the range's ends.

    That room is the range of the asks, or `limits`, or 0 to 1 for a column of probabilities. With no range and no
    variation there is no interval. Seats that were not asked are left out, and `missing` counts asks with no answer.
    """
    tail_of(level)
    had_conditions, was_asked = "condition" in table, column in asked(table)
    table = completed(table)
    values = amounts(table, column, limits)
    table, values = named_apart(table[values["counted"]]), taken(values, values["counted"])
    labels, match, draw = labels_of(table, by), codes_of(table, *MATCH), copies(table)
    labels = labels if had_conditions else labels.drop(columns="condition", errors="ignore")
    group, values["stratum"] = codes_of(labels), codes_of(columns_of(table, strata))
    units = table.filter(["match"]) if over is None else columns_of(table, over)
    if "match" in units:
        units["match"] = independent(match_codes(table), draw)
    values["unit"] = codes_of(units) if len(units.columns) else np.arange(len(table))
    if over is None and {"match", "player"} <= {*table} and (person := people(table, match)) is not None:
        values["person"] = strangers_apart(person, match)
    kept = np.ones(len(table), bool)
    if draw is not None:  # a table in long form has several rows for a draw, which differ in some other column
        alike = joint(group, draw, pd.factorize(values["value"])[0] + 1, values["stratum"])
        new = ~pd.Series(codes_of(table)).duplicated()
        place = new.groupby(joint(alike, match)).cumsum().to_numpy()
        kept = new.to_numpy() & first_copies(match, alike, place)
    rows = []
    for label, at in split(labels, group):
        own = taken(values, at[kept[at]])
        kinds = ["unit", "person"] if "person" in own and np.ptp(own["person"]) else ["unit"]
        interval, n = widest([_over(own, kind, level) for kind in kinds])
        missing = {"missing": int(np.isnan(own["value"]).sum())} if was_asked else {}
        rows.append(labelled(label, interval.named(column) | {"n": n} | missing))
    found = framed(rows)
    found.attrs["amounts"] = [] if values["probability"].any() else [column]
    return found


def _over(rows: Columns, kind: str, level: float) -> tuple[Interval, int]:
    """The interval with this column's values as the units, and their number."""
    strata, rows = count(rows["stratum"]), taken(rows, ~np.isnan(rows["value"]))
    stratum, (unit, found) = joint(rows["stratum"]), pd.factorize(rows[kind])
    cell, n = joint(stratum, unit), len(found)
    units, place = means_by(rows["value"], cell), stratum[firsts(cell)]  # a unit has a mean in each of its strata
    if len(sizes := np.bincount(place)) < strata:
        return UNKNOWN, n
    centres, draws = means_by(units, place), min(strata / (1 / sizes).mean(), n)
    value, (least, most, known) = centres.mean(), range_of(rows)
    if known and np.isin(units, [least, most]).all():
        bounds = exact_bounds(np.clip((value - least) / (most - least), 0, 1), draws, tail_of(level))
        return Interval(value, *(least + (most - least) * bound for bound in bounds)), n
    if sizes.min() < 2:
        return Interval(value, np.nan, np.nan), n
    deviations = units - centres[place]
    errors = np.bincount(unit[firsts(cell)], deviations / np.sqrt(sizes * (sizes - 1))[place] / strata)
    # Amounts can vary in every match and fall to nothing in a rare one, so there a unit stays one draw.
    spread, ceiling = Spread((errors**2).sum(), sizes.min() - 1), draws
    if rows["probability"].any():
        deviations = rows["value"] - means_by(rows["value"], stratum)[stratum]
        if spread.variance >= NO_SPREAD**2:  # rows that cancel in every unit, as two locked seats may, are no draws
            # A unit may be worth several draws: up to the root of its rows, and less if they show little of the range.
            ceiling = min(np.sqrt(len(cell) * draws), draws + 2 * ((deviations - np.median(deviations)) ** 2).sum())
    return Mean(value, len(cell), n, (spread,), ceiling, deviations).within(least, most, level, known=known), n


def net_wins(moves: pd.DataFrame, by: By | None = None, *, level: float = 0.95) -> pd.DataFrame:
    """Wins minus losses a round, from -1 to 1, in a game of two players. A win is a higher payoff than the other's.

    A row per group of `by` and `seat`, with `net`, `low` and `high`, the `rounds` scored, `void` rounds and `matches`.
    """

    def rows(play: Play) -> Iterator[Row]:
        play.require_opponent()
        lead = np.sign(play.payoffs - play.payoffs[:, ::-1])
        # With a tie as half a win, the mean is a share, and has a share's interval.
        halves = mean(play, (lead + 1) / 2, play.own & ~np.isnan(lead))
        net = Interval(*(2 * bound - 1 for bound in halves.as_share(level)))
        void = int(play.own[(play.void | (play.source == MISSING)).any(axis=1)].sum())
        yield net.named("net") | {"rounds": halves.n, "void": void, "matches": halves.matches}

    return tabulate(moves, with_seat(by), rows, of_payoffs=True)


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
