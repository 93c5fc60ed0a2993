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
from llmgames.stats import design
from llmgames.stats.answers import Limits, amounts_of, as_moves_table, known_range
from llmgames.stats.design import By, Codes, Mask, columns_of
from llmgames.stats.groups import split_rows, whole_numbers
from llmgames.stats.intervals import UNKNOWN, Interval, amount_interval, clustered_t, tail_probability
from llmgames.stats.means import sample_of
from llmgames.stats.results import (
    PLAIN_T,
    is_plain_t,
    result_table,
    with_labels,
    with_method,
    without_needless_cut_short,
)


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

    Notes
    -----
    The range of the column is the first of these that applies. `scores` and `effects` find it in the same way.

    - `limits`, if it is given.
    - For the answers to an ask, its legal answers.
    - For `payoff`, what the matrix can pay. For a function, 0 and all that was paid in the condition.
    - For Booleans, or values that all lie from 0 to 1, that range, and the mean is shown as a percentage. Numbers that
      are all 0 or all 1 count only if the column is called `share`, `p` or `p_...`.
    - Otherwise it is unknown, as for a note.

    The weights for matches that a void cut short assume that voids are unrelated to what would have been played, and
    that some match reached each round.

    Both safeguards of the interval rest on simulation: the bootstrap alone covers 81% for steady values near an end of
    the range.

    Examples
    --------
    >>> gifts = pd.DataFrame({"gift": [50] * 40})
    >>> lg.stats.average(gifts, "gift", limits=(0, 100)).round(1)
       gift   low  high   n
    0  50.0  47.3  52.7  40
    """
    tail_probability(level)  # which refuses a bad level, even if no group gets an interval
    plain_t = is_plain_t(method)
    counts_missing = column in moves_table.asked_columns(table)

    # Keep the rows that were asked. `answers` is a dict of arrays with an entry for each, and gains more below.
    asked, answers = _asked_rows(as_moves_table(table), column, limits)
    labels = design.group_labels(asked, by)
    if "condition" not in table:  # it was only filled in
        labels = labels.drop(columns="condition", errors="ignore")
    group_code = codes_of(labels)

    # Tables that were joined may hold one row twice. Such copies share a `draw`, and count once.
    draw = moves_table.draw_codes(asked)
    answers["independent_match"] = moves_table.merge_linked_matches(answers["match"], draw)
    answers["stratum"] = codes_of(columns_of(asked, strata))
    answers |= _clusters(asked, answers, over)
    is_original = np.ones(len(asked), bool) if draw is None else _is_original(answers, joint_codes(group_code, draw))

    rows = []
    for group_labels, members in split_rows(labels, group_code):
        of_group = take_rows(answers, members[is_original[members]])
        interval, units = _estimate(of_group, level, equal_units=over is not None, plain_t=plain_t)
        row = {"low": interval.low, "high": interval.high, "n": units}
        if counts_missing:
            row["missing"] = int(np.isnan(of_group["value"]).sum())
        row["cut_short"] = count_distinct(of_group["independent_match"][of_group["cut_short"]])
        rows.append(with_labels(group_labels | {column: interval.estimate}, row))

    result = without_needless_cut_short(result_table(rows), table)
    result.attrs = {"amounts": [], "shares": []}  # so that a share is shown as a percentage
    result.attrs["shares" if answers["is_share"].any() else "amounts"] = [column]
    return with_method(result, PLAIN_T if plain_t else "average")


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
    round_number = whole_numbers(moves, "round", least=0)
    match = moves_table.match_codes(moves)
    cut_short, _ = design.censoring(moves, match)
    payoffs = amounts_of(moves, "payoff", limits=None, may_be_empty=True)

    # Put the rows in order: each seat of each match, round by round, without copies.
    seat = joint_codes(match, codes_of(moves, "seat"))
    rows = first_rows(joint_codes(seat, round_number))
    rows = rows[np.lexsort((round_number[rows], seat[rows]))]
    seat = seat[rows]
    rounds = np.bincount(seat)
    last_rows = rows[rounds.cumsum() - 1]
    in_order = moves.iloc[rows]

    # Make one row of each seat's rows.
    matches = in_order.groupby(seat).last().rename(columns={"rounds": "planned_rounds"})
    matches = matches.assign(
        round=1, payoff=match_totals(moves)[last_rows], void=np.bincount(seat, _is_void(moves)[rows]) > 0
    )
    matches.insert(list(matches).index("round") + 1, "rounds", rounds)

    # The ranges of a total and of a length are written as if they had been asked for, which is where statistics look.
    ranges = _ranges_of_matches(matches, take_rows(payoffs, last_rows), rounds)
    matches["legal_answers"] = _last_legal_answers(in_order, seat, ranges)

    if cut_short.any():
        matches = design.mark_cut_short(matches, cut_short[last_rows])
    if "rounds" in moves and moves_table.FACTOR_NAMES in matches:
        factor_names = matches[moves_table.FACTOR_NAMES].astype("str")
        matches[moves_table.FACTOR_NAMES] = factor_names.str.replace('"rounds"', '"planned_rounds"')
    return matches.drop(columns="game_payoffs", errors="ignore").reset_index(drop=True)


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
    low = table["low"] - of
    high = table["high"] - of
    is_near = (low > -margin) & (high < margin)
    result = pd.Series("cannot tell", table.index)
    for word, applies in zip(words, (low > 0, high < 0, is_near), strict=False):
        result[applies] = word
    return result


def match_totals(moves: pd.DataFrame) -> np.ndarray:
    """Give each seat's total payoff, on its last row of a match. It is missing on the other rows.

    A function's match that ended in a void round has no total, nor has a seat that was not scored.
    """
    round_number = whole_numbers(moves, "round", least=0)
    seat = joint_codes(moves_table.match_codes(moves), codes_of(moves, "seat"))
    rows = first_rows(joint_codes(seat, round_number))  # without copies
    totals = pd.Series(moves_table.scored_payoffs(moves)[rows]).groupby(seat[rows]).sum(min_count=1).to_numpy()
    is_last = round_number == max_within(round_number, seat)
    unfinished = _is_void(moves) & moves_table.has_value(moves, "legal_answers")
    return np.where(is_last & ~unfinished, totals[seat], np.nan)


# The stages of `average`


def _asked_rows(table: pd.DataFrame, column: str, limits: Limits | None) -> tuple[pd.DataFrame, Arrays]:
    """Give the rows that were asked, and their arrays of `amounts_of`, with `match`, `cut_short` and `weight`."""
    answers = amounts_of(table, column, limits)
    answers["match"] = moves_table.match_codes(table) if "match" in table else np.arange(len(table))
    answers["cut_short"], answers["weight"] = design.censoring(table, answers["match"])
    was_asked = answers["was_asked"]
    if not was_asked.all():
        table = table[was_asked]
        answers = take_rows(answers, was_asked)
    return moves_table.unify_player_names(table), answers


def _clusters(table: pd.DataFrame, answers: Arrays, over: By | None) -> Arrays:
    """Give each answer's `unit`, which is its match unless `over` names others, and its `person` if that matters."""
    match = answers["independent_match"]
    if over is not None:
        units = columns_of(table, over)
        return {"unit": codes_of(units.assign(match=match) if "match" in units else units)}
    person = design.person_codes(table, joint_codes(answers["match"])) if {"match", "player"} <= {*table} else None
    return {"unit": match} if person is None else {"unit": match, "person": person[:, None]}


def _is_original(answers: Arrays, draw: Codes) -> Mask:
    """For each answer: is it the one among its copies that counts, so that a draw counts once in its group?"""
    match = answers["match"]
    value_code = pd.factorize(answers["value"])[0] + 1
    alike = joint_codes(draw, value_code, answers["stratum"])
    if not varies_within(value_code, joint_codes(draw, match)).any():
        return moves_table.is_first_copy(match, alike)
    # In long form a draw has several values in one match, some of which may be equal.
    occurrence = pd.Series(alike).groupby(joint_codes(alike, match)).cumcount().to_numpy()
    return moves_table.is_first_copy(match, alike, occurrence)


def _estimate(answers: Arrays, level: float, *, equal_units: bool, plain_t: bool) -> tuple[Interval, int]:
    """Give the interval of one group's mean, and the number of units that it rests on."""
    strata = count_distinct(answers["stratum"])
    missing = np.isnan(answers["value"])
    if missing.any():
        answers = take_rows(answers, ~missing)
    if count_distinct(answers["stratum"]) < strata:  # a stratum with no answer cannot have its equal weight
        return UNKNOWN, count_distinct(answers["unit"])

    sample = sample_of(answers, equal_units=equal_units)
    mean = sample.mean(answers["value"])
    if mean.matches == 1:
        return Interval(mean.estimate), 1
    if plain_t:
        interval = clustered_t([(sample, answers["value"])], level).interval
        return interval._replace(estimate=mean.estimate), mean.matches
    fewest_clusters = min(len(error.clusters) for error in mean.variances.values())
    return amount_interval(mean, known_range(answers), level), fewest_clusters


# The stages of `by_match`


def _is_void(moves: pd.DataFrame) -> Mask:
    """For each row: was its round void? In a table that never pays, only the column `void` can say so."""
    if "void" in moves or "legal_answers" in moves:
        return moves_table.cell_equals(moves, "void", True)
    return moves_table.void_rows(moves)


def _ranges_of_matches(matches: pd.DataFrame, payoffs: Arrays, rounds: np.ndarray) -> pd.DataFrame:
    """Give the `least` and `most` that each seat could total, and the `longest` that its match could last, or 0."""
    least, most = np.where(payoffs["stated"], [payoffs["least"], payoffs["most"]], np.nan) * rounds
    condition = codes_of(matches, "condition")
    ran_out = moves_table.cell_equals(matches, moves_table.MATCH_ENDING, moves_table.BY_ROUNDS)
    shows_limit = max_within(ran_out & moves_table.has_value(matches, "legal_answers"), condition) > 0
    return pd.DataFrame({"least": least, "most": most, "longest": max_within(rounds, condition) * shows_limit})


def _last_legal_answers(moves: pd.DataFrame, seat: Codes, ranges: pd.DataFrame) -> pd.Categorical:
    """Write `legal_answers` for each seat, whose rows are in order: each ask's when last answered, and the `ranges`."""
    asks_code, distinct_asks = codes_and_cells(moves, "legal_answers")
    answered_asks = [
        {
            name: json.dumps(legal)
            for name, legal in moves_table.parse_legal_answers(text).items()
            if not moves_table.why_empty(text, name)
        }
        for (text,) in distinct_asks
    ]
    latest = pd.DataFrame(answered_asks, dtype="category").iloc[asks_code].groupby(seat).last()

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
