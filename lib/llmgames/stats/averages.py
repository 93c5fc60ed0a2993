"""Means of amounts, the table of whole matches, and where an interval lies."""

import json
from collections.abc import Sequence

import numpy as np
import pandas as pd

from llmgames.moves import table as moves_table
from llmgames.moves.codes import (
    Arrays,
    codes_and_cells,
    codes_of,
    count_distinct,
    first_rows,
    joint_codes,
    max_within,
    take_rows,
    varies_within,
)
from llmgames.stats import design, intervals
from llmgames.stats.answers import Limits, amounts_of, as_moves_table, known_range
from llmgames.stats.design import By, columns_of
from llmgames.stats.groups import counted_from, framed, labelled, split
from llmgames.stats.intervals import Interval
from llmgames.stats.means import sample_of
from llmgames.stats.results import PLAIN_T, is_plain, with_method


def average(
    table: pd.DataFrame,
    column: str,
    by: By | None = None,
    *,
    over: By | None = None,
    strata: By = (),
    limits: Limits | None = None,
    method: str | None = None,
    level: float = 0.95,
) -> pd.DataFrame:
    """The mean of a column of numbers, such as an offer, or of Booleans.

    Every answer weighs the same, and the match is the unit of error. Where a void cut matches short, each round is
    weighted by the inverse of the share of its condition's matches that no void had yet ended (Kaplan and Meier's).

    The interval is the Bayesian bootstrap (Rubin, 1981) of the matches, with half a match added at each end of the
    range, which leaves room for a kind of match that was not seen. Its quantiles come from a saddlepoint
    approximation, or a normal one past 5,000 distinct matches, so nothing is random. With one Boolean a match it is
    Jeffreys' interval. Otherwise each bound reaches at least Student's one-sided bound, which matters for steady values
    near an end of the range. With no range it is Student's, with Bell and McCaffrey's (2002) clustered variance, and a
    column that never varies gets none. Nor does a single match. Where a file's people played several matches, the
    interval also holds the one with each person as a unit.

    Parameters
    ----------
    table : DataFrame
        A moves table, or any table. With no column `match`, each row is a unit.
    column : str
        The column of numbers. Seats that were not asked for it are left out.
    by : str or list of str, optional
        Columns whose groups are kept apart, or [] to pool the table. By default, conditions and unlike seats are.
    over : str or list of str, optional
        Other units, which then weigh the same. Use "wording" to speak of wordings in general.
    strata : str or list of str, optional
        Columns whose values get equal weight, however many answers each has.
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
        A row for each group: the mean under the name `column`, `low`, `high` and `n` units. For a column that a game
        asked for, `missing` counts the asks with no answer.
        For a game that is a function, `cut_short` counts the matches that a void cut short.

    Examples
    --------
    >>> gifts = pd.DataFrame({"gift": [50] * 40})
    >>> lg.stats.average(gifts, "gift", limits=(0, 100)).round(1)
       gift   low  high   n
    0  50.0  47.3  52.7  40
    """
    intervals.tail_of(level)
    plain = is_plain(method)
    had_conditions, was_asked = "condition" in table, column in moves_table.asked_columns(table)
    of_functions = design.has_functions(table)
    table = as_moves_table(table)
    rows = amounts_of(table, column, limits)
    match = moves_table.match_codes(table) if "match" in table else np.arange(len(table))
    rows["cut"], rows["weight"] = design.censoring(table, match)
    if not (counted := rows["counted"]).all():
        table, rows, match = table[counted], take_rows(rows, counted), match[counted]
    table = moves_table.unify_player_names(table)
    labels = design.group_labels(table, by)
    labels = labels if had_conditions else labels.drop(columns="condition", errors="ignore")
    group, draw = codes_of(labels), moves_table.draw_codes(table)
    rows["match"], rows["stratum"] = moves_table.merge_linked_matches(match, draw), codes_of(columns_of(table, strata))
    rows["unit"] = rows["match"]
    if over is not None:
        units = columns_of(table, over)
        rows["unit"] = codes_of(units.assign(match=rows["match"]) if "match" in units else units)
    elif {"match", "player"} <= {*table} and (person := design.people(table, joint_codes(match))) is not None:
        rows["person"] = person[:, None]
    kept = np.ones(len(table), bool) if draw is None else _without_copies(rows, match, joint_codes(group, draw))

    found = []
    for label, at in split(labels, group):
        own = take_rows(rows, at[kept[at]])
        interval, n = _estimate(own, over is not None, plain, level)
        row = interval.named(column) | {"n": n}
        if was_asked:
            row["missing"] = int(np.isnan(own["value"]).sum())
        found.append(labelled(label, row | {"cut_short": count_distinct(own["match"][own["cut"]])}))
    result = with_method(design.counting_cuts(framed(found), of_functions), PLAIN_T if plain else "average")
    is_share = rows["probability"].any()
    result.attrs |= {"amounts": [] if is_share else [column], "shares": [column] if is_share else []}
    return result


def _without_copies(rows: Arrays, match: np.ndarray, draw: np.ndarray) -> np.ndarray:
    """Which rows to keep, so that a draw counts once in its group."""
    value = pd.factorize(rows["value"])[0] + 1
    alike = joint_codes(draw, value, rows["stratum"])
    if not varies_within(value, joint_codes(draw, match)).any():
        return moves_table.is_first_copy(match, alike)
    # In long form a draw has several values in one match, some of which may be equal.
    place = pd.Series(alike).groupby(joint_codes(alike, match)).cumcount().to_numpy()
    return moves_table.is_first_copy(match, alike, place)


def _estimate(rows: Arrays, equal_units: bool, plain: bool, level: float) -> tuple[Interval, int]:
    """One group's interval, and the number of units that it rests on."""
    strata = count_distinct(rows["stratum"])
    if (missing := np.isnan(rows["value"])).any():
        rows = take_rows(rows, ~missing)
    if count_distinct(rows["stratum"]) < strata:
        return intervals.UNKNOWN, count_distinct(rows["unit"])
    sample = sample_of(rows, equal_units=equal_units)
    mean = sample.mean(rows["value"])
    if mean.matches == 1:
        return Interval(mean.value), 1
    if plain:
        return intervals.clustered_t([(sample, rows["value"])], level).interval._replace(value=mean.value), mean.matches
    return intervals.amount(mean, known_range(rows), level), min(len(each.clusters) for each in mean.spreads.values())


def by_match(moves: pd.DataFrame) -> pd.DataFrame:
    """A row for each seat in each match, for questions about whole matches. The statistics take it as it is.

    Parameters
    ----------
    moves : DataFrame
        A moves table, as `lg.play` and `lg.read_moves` return.

    Returns
    -------
    DataFrame
        The columns of `moves`, each with the last value that the seat had, but for these. `round` is 1. `rounds` counts
        the rounds played. `payoff` is the total, which is missing if a void ended a function's match. `void` says
        whether any round was void. A column of `moves` that was called `rounds` is now `planned_rounds`. In a
        condition where some match of a function ran out of rounds, the range of `rounds` is 1 to that limit.

    Examples
    --------
    >>> whole = lg.stats.by_match(dilemma)
    >>> len(whole), whole["rounds"].unique().tolist()
    (8, [30])
    >>> totals = lg.stats.average(whole, "payoff")
    """
    moves = moves_table.validate(as_moves_table(moves)).reset_index(drop=True)
    number, match = counted_from(moves, "round", 0), moves_table.match_codes(moves)
    seat = joint_codes(match, codes_of(moves, "seat"))
    cut, ends = design.censoring(moves, match)[0], amounts_of(moves, "payoff", None, every=True)
    once = first_rows(joint_codes(seat, number))  # without copies
    rows = once[np.lexsort((number[once], seat[once]))]
    seat = seat[rows]
    last = rows[np.r_[first_rows(seat)[1:], len(rows)] - 1]

    whole = moves.iloc[rows].groupby(seat).last().rename(columns={"rounds": "planned_rounds"})
    rounds = np.bincount(seat)
    whole = whole.assign(round=1, payoff=match_totals(moves)[last], void=np.bincount(seat, _void(moves)[rows]) > 0)
    whole.insert(list(whole).index("round") + 1, "rounds", rounds)
    # The ranges of a total and of a length are written as if they had been asked for, which is where statistics look.
    least, most = np.where(ends["stated"][last], [ends["least"][last], ends["most"][last]], np.nan) * rounds
    condition = codes_of(whole, "condition")
    ran_out = moves_table.cell_equals(whole, moves_table.MATCH_ENDING, moves_table.BY_ROUNDS)
    shows_limit = max_within(ran_out & moves_table.has_value(whole, "legal_answers"), condition) > 0
    ranges = pd.DataFrame({"least": least, "most": most, "longest": max_within(rounds, condition) * shows_limit})
    whole["legal_answers"] = _legal_answers(moves.iloc[rows], seat, ranges)
    if cut.any():
        whole = design.with_cuts(whole, cut[last])
    if "rounds" in moves and moves_table.FACTOR_NAMES in whole:
        names = whole[moves_table.FACTOR_NAMES].astype("str")
        whole[moves_table.FACTOR_NAMES] = names.str.replace('"rounds"', '"planned_rounds"')
    return whole.drop(columns="game_payoffs", errors="ignore").reset_index(drop=True)


def match_totals(moves: pd.DataFrame) -> np.ndarray:
    """Each seat's total payoff, on its last row of a match and missing on the others.

    A function's match that ended in a void round has no total, nor has a seat that was not scored.
    """
    number = counted_from(moves, "round", 0)
    seat = joint_codes(moves_table.match_codes(moves), codes_of(moves, "seat"))
    once = first_rows(joint_codes(seat, number))  # without copies
    paid = pd.Series(moves_table.scored_payoffs(moves)[once]).groupby(seat[once]).sum(min_count=1).to_numpy()
    unfinished = _void(moves) & moves_table.has_value(moves, "legal_answers")
    return np.where((number == max_within(number, seat)) & ~unfinished, paid[seat], np.nan)


def _void(moves: pd.DataFrame) -> np.ndarray:
    """For each row: was its round void? In a table that never pays, only the column `void` can say so."""
    flagged = moves_table.cell_equals(moves, "void", True)
    return flagged if "void" in moves or "legal_answers" in moves else moves_table.void_rows(moves)


def _legal_answers(moves: pd.DataFrame, seat: np.ndarray, ranges: pd.DataFrame) -> pd.Categorical:
    """For each seat, whose rows are in order: each name's legal answers when last asked, and its known `ranges`."""
    kind, kinds = codes_and_cells(moves, "legal_answers")
    offered = [
        {
            name: json.dumps(legal)
            for name, legal in moves_table.parse_legal_answers(text).items()
            if not moves_table.why_empty(text, name)
        }
        for (text,) in kinds
    ]
    latest = pd.DataFrame(offered, dtype="category").iloc[kind].groupby(seat).last()
    kind = joint_codes(codes_of(latest), codes_of(ranges))
    cells = []
    for row in first_rows(kind):
        legal = {str(name): json.loads(text) for name, text in latest.iloc[row].dropna().items()}
        least, most, longest = ranges.iloc[row]
        if not np.isnan(least):
            legal["payoff"] = {"low": least, "high": most}
        if longest:
            legal["rounds"] = {"low": 1, "high": int(longest), "step": 1}
        cells.append(moves_table.legal_answers_cell(legal))
    return pd.Categorical(cells)[kind]


def sides(
    table: pd.DataFrame, of: float = 0, margin: float = 0, words: Sequence[str] = ("above", "below", "near")
) -> pd.Series:
    """A word for where each interval of a result lies.

    Parameters
    ----------
    table : DataFrame
        Any result with the columns `low` and `high`.
    of : float
        The value to set each interval against.
    margin : float
        An interval that lies wholly within this distance of `of` is near it, even if it is also above or below.
    words : sequence of str
        The words for above, below and near.

    Returns
    -------
    Series
        A word for each row. Any other interval, or none, is "cannot tell".

    Examples
    --------
    >>> lg.stats.sides(pd.DataFrame({"low": [0.6, 0.3], "high": [0.9, 0.7]}), of=0.5).tolist()
    ['above', 'cannot tell']
    """
    low, high = table["low"] - of, table["high"] - of
    found = pd.Series("cannot tell", table.index)
    for word, holds in zip(words, (low > 0, high < 0, (low > -margin) & (high < margin)), strict=False):
        found[holds] = word
    return found
