"""Numbers as people read them: in a cell, a table or a sentence that stays true when the data changes."""

import re
from collections.abc import Iterable
from functools import partial
from typing import Any

import numpy as np
import pandas as pd

from llmgames.errors import StudyError, unknown
from llmgames.games import GAMES
from llmgames.moves.codes import count_distinct
from llmgames.moves.table import asked_columns, independent_match_codes

__all__ = [
    "answer", "detected", "each", "favourites", "joined", "judged", "p_value", "percent", "points", "readable", "scope",
    "tally", "ties",
]  # fmt: skip

UNDECIDED = "This run cannot tell."
# How the columns of lg.stats are read.
_SHARES = {
    "share", "distance", "observed", "expected", "chance", "early", "late", "first", "second", "one_shot", "repeated",
    "win_rate", "error_rate", "band_low", "band_high", "shift", "without", "with", "seen",
}  # fmt: skip
_POINTS = {"difference", "effect", "excess", "bias", "gain"}
_P_VALUE = re.compile(r"(.+_)?p_(value|holm|own|other|serial|seats)")
_DETAIL = re.compile(r"(.+_)?p_(value|own|other)|band_.+|in_band|missing|gamma|dependence_(n|matches)")
_HEADINGS = {
    "n": "n", "p_holm": "p", "dependence_p_holm": "p, dependence", "same_as": "Cannot be told from",
    "paper": "Published", "paper_first": "Published first", "paper_second": "Published second",
}  # fmt: skip


def percent(share: Any, low: Any = None, high: Any = None) -> Any:
    """Write a share as a percentage.

    Parameters
    ----------
    share : float or Series
        From 0 to 1.
    low, high : float or Series, optional
        The ends of its interval.

    Returns
    -------
    str or Series
        The text, or a column of texts for a column. A missing number is "n/a".

    Examples
    --------
    >>> phrases.percent(0.54, 0.4, 0.68)
    '54% (40–68)'
    """

    def text(share: float, low: float, high: float) -> str:
        places = _places(low, high)
        interval = f" ({100 * low:.{places}f}–{100 * high:.{places}f})" if _known(low, high) else ""
        rounded = f"{100 * share:.{places}f}"
        if 0 < share < 1 and float(rounded) in (0, 100):  # nearly always is not always
            rounded = "<1" if share < 0.5 else ">99"
        return f"{rounded}%{interval}"

    return _cell_by_cell(text, share, low, high)


def points(difference: Any, low: Any = None, high: Any = None) -> Any:
    """Write a difference of shares in percentage points.

    Parameters
    ----------
    difference : float or Series
        From -1 to 1.
    low, high : float or Series, optional
        The ends of its interval.

    Returns
    -------
    str or Series
        The text, or a column of texts for a column. A missing number is "n/a".

    Examples
    --------
    >>> phrases.points(0.12, -0.03, 0.25)
    '+12 (-3 to +25)'
    """

    def text(difference: float, low: float, high: float) -> str:
        def signed(value: float) -> str:
            rounded = f"{100 * value:+.{_places(low, high)}f}"
            return rounded if float(rounded) else rounded[1:]

        return signed(difference) + (f" ({signed(low)} to {signed(high)})" if _known(low, high) else "")

    return _cell_by_cell(text, difference, low, high)


def _amount(value: Any, low: Any = None, high: Any = None, *, sign: str = "") -> Any:
    """An amount in its own units, as "42.5 (38.1 to 46.9)", to the places that its interval calls for."""

    def text(value: float, low: float, high: float) -> str:
        if not (_known(low, high) and 0 < high - low < np.inf):
            return f"{value:{sign},.0f}" if abs(value) >= 100 else f"{value:{sign}.3g}"
        places = max(1 - int(np.floor(np.log10((high - low) / 5))), 0)
        centre, least, most = (f"{number:{sign}z,.{places}f}" for number in (value, low, high))
        return f"{centre} ({least} to {most})"

    return _cell_by_cell(text, value, low, high)


def p_value(p: Any) -> Any:
    """Write a p-value to three places.

    Parameters
    ----------
    p : float or Series
        The p-value.

    Returns
    -------
    str or Series
        The text, or a column of texts for a column. A missing number is "n/a".

    Examples
    --------
    >>> phrases.p_value(0.0002)
    '<0.001'
    """
    return _cell_by_cell(lambda p: "<0.001" if p < 0.001 else f"{p:.3f}", p)


def _mean(value: Any, low: Any = None, high: Any = None) -> Any:
    """A mean payoff as "0.25", or with its interval as "0.25 (0.10 to 0.40)"."""

    def text(value: float, low: float, high: float) -> str:
        return f"{value:z.2f}" + (f" ({low:z.2f} to {high:z.2f})" if _known(low, high) else "")

    return _cell_by_cell(text, value, low, high)


def _known(low: float, high: float) -> bool:
    return pd.notna(low) and pd.notna(high)


def _places(low: float, high: float) -> int:
    """A decimal place for a narrow interval, which whole numbers could show as no uncertainty at all."""
    return int(_known(low, high) and 0 < high - low < 0.015)


def _cell_by_cell(text: Any, *columns: Any) -> Any:
    cells = np.frompyfunc(lambda *row: "n/a" if pd.isna(row[0]) else text(*row), len(columns), 1)
    return cells(*columns)


def holds_amounts(table: pd.DataFrame, name: str) -> bool:
    """Whether the table says that this column is in units of its own, and so is never a percentage."""
    of_effects = name == "effect" and "amount" in table
    of_tests = name in ("observed", "expected") and "test" in table
    return of_effects or of_tests or name in table.attrs.get("amounts", ()) or name in asked_columns(table)


def holds_shares(table: pd.DataFrame, name: str) -> bool:
    """Whether the table says that this column is a mean of Booleans or of fractions."""
    return name in table.attrs.get("shares", ())


def formatted(table: pd.DataFrame) -> pd.DataFrame | None:
    """A table of statistics with each number as text and each interval beside its value. None for any other table."""
    names = [*table.columns]
    if not table.columns.is_unique or not all(isinstance(name, str) for name in names):
        return None
    main = _value_column(table)
    if not (main or "observed_low" in names or any(map(_P_VALUE.fullmatch, names))):
        return None
    text = table.copy()
    for name in table.select_dtypes("float"):
        bounds = ["low", "high"] if name == main else [f"{name}_low", f"{name}_high"]
        bounds = bounds if {*bounds} <= {*names} else []
        read_as = main if name == "paper" else name  # the published value is of the same kind as ours
        if read_as and (write := _formatter(table, name, read_as)):
            text[name] = write(table[name], *(table[bound] for bound in bounds))
            text = text.drop(columns=bounds)
        elif name in ("n", "matches", "missing", "cut_short"):  # counts, made floats by a row that has none
            text[name] = _cell_by_cell("{:.0f}".format, table[name])
    return text


def _value_column(table: pd.DataFrame) -> str | None:
    """In lg.stats, `low` and `high` follow the column whose interval they are."""
    triples = zip(table, table.columns[1:], table.columns[2:], strict=False)
    name = next((str(name) for name, *bounds in triples if bounds == ["low", "high"]), "")
    return name if name and pd.api.types.is_float_dtype(table[name]) and _formatter(table, name) else None


def _formatter(table: pd.DataFrame, column: str, read_as: str | None = None) -> Any:
    """How to write a `column`, which may be read as if it had another name."""
    name = read_as or column
    if name == "effect" and {"move", "amount"} <= {*table}:  # effects on shares and on amounts, joined
        return lambda *columns: _amount(*columns, sign="+").where(table["amount"].notna(), points(*columns) + " points")
    if holds_amounts(table, name):
        return partial(_amount, sign="+" * (name == "effect"))
    if name in ("mean", "net") and not holds_shares(table, name):
        return _mean
    if not (table[column].abs() > 1).any():  # or it is someone's own column, under one of our names
        if name in _POINTS:
            return points
        if name.removeprefix("paper_") in _SHARES or holds_shares(table, name):
            return percent
        if _P_VALUE.fullmatch(name):
            return p_value
    # A table of averages that has lost its attrs, as in a merge, still shows its intervals.
    at = list(table).index(name)
    return _amount if list(table)[at + 1 : at + 4] == ["low", "high", "n"] else None


def readable(table: pd.DataFrame, across: str | None = None) -> pd.DataFrame:
    """A table of `lg.stats` as a report shows it: percentages, intervals in brackets, and headings.

    Parameters
    ----------
    table : DataFrame
        A result. A table with no statistics in it comes back as it is.
    across : str, optional
        A column, such as "move", each of whose values becomes a heading over the numbers and their intervals.

    Returns
    -------
    DataFrame
        The text to show.

    Examples
    --------
    >>> list(phrases.readable(lg.stats.shares(moves), across="move"))
    ['Condition', 'n', 'R', 'P', 'S']
    """
    text, main = formatted(table), _value_column(table)
    if across is not None and (across not in table or not main):
        raise StudyError(f"across={across!r} needs a table with that column, and a value followed by low and high.")
    if text is None:
        return table
    text = text[[name for name in text if not _DETAIL.fullmatch(name)]]
    if "cut_short" in table and not table["cut_short"].any():
        text = text.drop(columns="cut_short")
    if across is None:
        return text[sorted(text, key=lambda name: name in ("n", "matches", "cut_short"))].rename(
            columns=partial(_heading, table)
        )
    numbers = [name for name in table.select_dtypes("float") if _formatter(table, name)]
    labels = [name for name in table.columns[: table.columns.get_loc(numbers[0])] if name != across and name in text]
    if labels and "n" in text and (text.groupby(labels, dropna=False)["n"].nunique() <= 1).all():
        labels.append("n")
    groups = [rows for _, rows in text.groupby(labels, sort=False, dropna=False)] if labels else [text]
    spread = [
        {_heading(table, name): rows[name].iloc[0] for name in labels}
        | dict(zip(rows[across], rows[main], strict=True))
        for rows in groups
    ]
    return pd.DataFrame(spread)


def _heading(table: pd.DataFrame, name: str) -> str:
    in_points = name in _POINTS and not holds_amounts(table, name)
    return _HEADINGS.get(name, name.replace("_", " ").capitalize()) + ", points" * in_points


def answer(found: pd.Series, every: str, some: str, none: str = UNDECIDED) -> str:
    """Choose one of three sentences, by how many of some checks came true.

    Parameters
    ----------
    found : Series of bool
        The checks.
    every, some, none : str
        The sentences for all of them, only some, and none.

    Returns
    -------
    str
        The one that fits.

    Examples
    --------
    >>> phrases.answer(pd.Series([True, False]), "Yes.", "With some prompts.")
    'With some prompts.'
    """
    return none if not found.any() else every if found.all() else some


def each(table: pd.DataFrame, column: str, by: str = "prompt") -> str:
    """List a column of a result in words, as "73% (63–82) for P1 and 43% (33–53) for P2".

    Parameters
    ----------
    table : DataFrame
        A table of `lg.stats`.
    column : str
        The column of numbers.
    by : str
        The column that names each row.

    Returns
    -------
    str
        The list.

    Examples
    --------
    >>> listed = phrases.each(lg.stats.shares(moves), "share", by="move")
    """
    text = formatted(table)
    cells = (table if text is None else text)[column]
    return joined(f"{cell} for {name}" for cell, name in zip(cells, table[by], strict=True))


def detected(what: str, table: pd.DataFrame, by: str = "prompt", side: str | None = None) -> str:
    """A sentence on the groups in which something is detected.

    A group with no test is said to have none, and is never counted as a negative.

    Parameters
    ----------
    what : str
        The sentence's subject.
    table : DataFrame
        A table of `lg.stats`.
    by : str
        The column that names the groups.
    side : {None, "above", "below", "either"}
        The side of 0 on which an interval must lie. With None, `p_holm` must be below 0.05.

    Returns
    -------
    str
        The sentence.

    Examples
    --------
    >>> phrases.detected("A bias", pd.DataFrame({"prompt": ["P1", "P2"], "p_holm": [0.01, 0.02]}))
    'A bias is detected for both prompts.'
    """
    tested = table["p_holm" if side is None or "p_holm" in table else "low"].notna()
    found, reverse = _found(table[tested], side)
    if not tested.any():
        return f"{what} could not be tested, so this run cannot tell."
    labels = _labelled(table[by])
    untested = ~labels.isin(labels[tested])
    names = labels[tested].rename(f"tested {by}" if untested.any() else by)
    hits, total = names[found].nunique(), names.nunique()
    if hits:
        claim, doubt = f"is detected for {_among(names, found)}", ", and not ruled out for the rest" * (hits < total)
    else:
        every = names.iloc[0] if total == 1 else f"{'any' if total > 2 else 'either'} of the {total:,} {names.name}s"
        claim, doubt = f"is not detected for {every}", ", which does not rule it out"
    if reverse.any():
        doubt = f". The reverse is detected for {_among(names, reverse)}"
    unknowable = f" With no test, this run cannot tell for {tally(labels, untested)}." if untested.any() else ""
    return f"{what} {claim}{doubt}.{unknowable}"


def _labelled(names: pd.Series) -> pd.Series:
    """A group with no name, such as a bot's among prompts, is still a group."""
    return names.astype(object).fillna(f"no {names.name}")


def _found(table: pd.DataFrame, side: str | None) -> tuple[pd.Series, pd.Series]:
    """The rows that show the thing, and those that show its reverse."""
    never = pd.Series(False, index=table.index)
    if side is None:
        return table["p_holm"] < 0.05, never
    above, below = table["low"] > 0, table["high"] < 0
    sides = {"above": (above, below), "below": (below, above), "either": (above | below, never)}
    if side not in sides:
        raise unknown("side", side, sides)
    return sides[side]


def _among(names: pd.Series, chosen: pd.Series) -> str:
    return tally(names, chosen) if names.nunique() > 1 else names.iloc[0]


def favourites(shares: pd.DataFrame, by: str = "prompt") -> str:
    """A sentence on the most frequent move in each group.

    Parameters
    ----------
    shares : DataFrame
        A table of `lg.stats.shares`.
    by : str
        The column that names the groups.

    Returns
    -------
    str
        The sentence.

    Examples
    --------
    >>> sentence = phrases.favourites(lg.stats.shares(moves, by="prompt"))
    """
    shares = shares.assign(**{by: _labelled(shares[by])})
    top = shares[shares["share"] == shares.groupby(by)["share"].transform("max")]
    top = top.drop_duplicates(by, keep=False)
    if top.empty:
        return "No move was more frequent than all the others."
    games = (game for game in GAMES.values() if {*game.moves} == {*shares["move"]})
    words = next((dict(zip(game.moves, game.names, strict=True)) for game in games), {})
    groups = shares[by].drop_duplicates()
    leads = [
        f"{words.get(move, move)} for {_among(groups, groups.isin(own[by]))}"
        for move, own in top.groupby("move", sort=False, observed=True)
    ]
    return f"The most frequent move was {joined(leads)}." + " No move led for the rest." * (len(top) < len(groups))


def ties(table: pd.DataFrame) -> str:
    """A sentence that sets the rate of ties against what independent players would give.

    Parameters
    ----------
    table : DataFrame
        A table of `lg.stats.ties`.

    Returns
    -------
    str
        The sentence.

    Examples
    --------
    >>> sentence = phrases.ties(lg.stats.ties(moves))
    """
    if table["observed"].isna().all():
        return "No round had valid moves in both seats, so none could tie."
    observed, expected, chance = (percent(table[name].mean()) for name in ("observed", "expected", "chance"))
    return (
        f"{'On average, ties' if table['observed'].count() > 1 else 'Ties'} made up {observed} of the rounds, where "
        f"independent players with the same shares would tie {expected}, and uniform players {chance}."
    )


def judged(verdicts: pd.DataFrame, claim: str, holds: str | None = None, fails: str | None = None) -> str:
    """A sentence that gives the verdict on one of the paper's claims.

    Parameters
    ----------
    verdicts : DataFrame
        A table of `lg.verdicts`.
    claim : str
        The first words of the claim.
    holds, fails : str, optional
        Sentences of your own for those two verdicts, such as the answers to a question.

    Returns
    -------
    str
        The sentence.

    Examples
    --------
    >>> phrases.judged(lg.verdicts.long(moves, split=15), "Ties come from", "Yes.", "No.")
    'This run cannot tell.'
    """
    rows = verdicts[verdicts["claim"].str.startswith(claim)]
    if len(rows) != 1:
        raise unknown("claim", claim, verdicts["claim"])
    quoted, verdict = f"paper's claim “{rows['claim'].iloc[0]}”", rows["verdict"].iloc[0]
    if holds and fails:
        return {"holds": holds, "does not hold": fails}.get(verdict, UNDECIDED)
    if verdict == "cannot tell":
        return f"This run cannot tell whether the {quoted} holds."
    return f"The {quoted} {verdict} here."


def joined(items: Iterable[str]) -> str:
    """Write a list in words.

    Parameters
    ----------
    items : iterable of str
        What to list.

    Returns
    -------
    str
        The list, or "nothing".

    Examples
    --------
    >>> phrases.joined(["a", "b", "c"])
    'a, b and c'
    """
    *others, last = [*items] or ["nothing"]
    return f"{', '.join(others)} and {last}" if others else last


def tally(names: pd.Series, chosen: pd.Series) -> str:
    """Say how many of a column's names have a chosen row.

    Parameters
    ----------
    names : Series
        The names. Its own name is the noun.
    chosen : Series of bool
        The rows that count.

    Returns
    -------
    str
        The count, with up to six of the names.

    Examples
    --------
    >>> prompts = pd.Series(["P1", "P2", "P4"], name="prompt")
    >>> phrases.tally(prompts, prompts != "P2")
    '2 of 3 prompts (P1, P4)'
    """
    names = _labelled(names)
    found, total, noun = names[chosen].unique(), names.nunique(), names.name
    if len(found) == total > 1:
        return f"all {total:,} {noun}s" if total > 2 else f"both {noun}s"
    separator = "; " if any("," in str(name) for name in found) else ", "
    named = f" ({separator.join(map(str, found))})" if 0 < len(found) <= 6 else ""
    return f"{len(found):,} of {total:,} {noun}{'s' * (total != 1)}{named}"


def scope(moves: pd.DataFrame) -> str:
    """Say how many matches a sentence about some moves is about.

    Parameters
    ----------
    moves : DataFrame
        A moves table, as `lg.play` and `lg.read_moves` return.

    Returns
    -------
    str
        "in this match", or their number.

    Examples
    --------
    >>> phrases.scope(moves)
    'in these 4 matches'
    """
    played = count_distinct(independent_match_codes(moves))
    return "in this match" if played == 1 else f"in these {played:,} matches"


def __dir__() -> list[str]:
    """So that Tab offers the public names alone."""
    return __all__
