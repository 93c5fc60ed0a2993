"""Numbers as people read them: in a cell, a table or a sentence that stays true when the data changes."""

import re
from collections.abc import Callable, Iterable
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

# What the columns of lg.stats hold, by their names.
_SHARES = {
    "share", "distance", "observed", "expected", "chance", "early", "late", "first", "second", "one_shot", "repeated",
    "win_rate", "error_rate", "band_low", "band_high", "shift", "without", "with", "seen",
}  # fmt: skip
_POINTS = {"difference", "effect", "excess", "bias", "gain"}
_SIZES = {"n", "matches", "cut_short"}
_P_VALUE = re.compile(r"(.+_)?p_(value|holm|own|other|serial|seats)")
_LEFT_OUT_OF_REPORTS = re.compile(r"(.+_)?p_(value|own|other)|band_.+|in_band|missing|gamma|dependence_(n|matches)")
_HEADINGS = {
    "n": "n", "p_holm": "p", "dependence_p_holm": "p, dependence", "same_as": "Cannot be told from",
    "paper": "Published", "paper_first": "Published first", "paper_second": "Published second",
}  # fmt: skip


# One number, or a column of them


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

    def write(share: float, low: float, high: float) -> str:
        places = _decimal_places(low, high)
        rounded = f"{100 * share:.{places}f}"
        if 0 < share < 1 and float(rounded) in (0, 100):  # nearly always is not always
            rounded = "<1" if share < 0.5 else ">99"
        if _is_interval(low, high):
            return f"{rounded}% ({100 * low:.{places}f}–{100 * high:.{places}f})"
        return f"{rounded}%"

    return _cell_by_cell(write, share, low, high)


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

    def write(difference: float, low: float, high: float) -> str:
        def signed(value: float) -> str:
            rounded = f"{100 * value:+.{_decimal_places(low, high)}f}"
            return rounded if float(rounded) else rounded[1:]  # zero has no sign

        return _with_interval(signed, difference, low, high)

    return _cell_by_cell(write, difference, low, high)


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


def _amount(value: Any, low: Any = None, high: Any = None, *, sign: str = "") -> Any:
    """Write an amount in its own units, as "42.5 (38.1 to 46.9)". A `sign` of "+" is written before what is above 0."""

    def write(value: float, low: float, high: float) -> str:
        if _is_interval(low, high) and 0 < high - low < np.inf:
            # Enough places for two digits of a fifth of the interval's width.
            places = max(1 - int(np.floor(np.log10((high - low) / 5))), 0)
            return _with_interval(lambda number: f"{number:{sign}z,.{places}f}", value, low, high)
        return f"{value:{sign},.0f}" if abs(value) >= 100 else f"{value:{sign}.3g}"

    return _cell_by_cell(write, value, low, high)


def _payoff(value: Any, low: Any = None, high: Any = None) -> Any:
    """Write a mean payoff as "0.25", or with its interval as "0.25 (0.10 to 0.40)"."""
    return _cell_by_cell(partial(_with_interval, "{:z.2f}".format), value, low, high)


def _with_interval(write: Callable[[float], str], value: float, low: float, high: float) -> str:
    """Write a value as "2 (1 to 3)", or alone if it has no interval."""
    return f"{write(value)} ({write(low)} to {write(high)})" if _is_interval(low, high) else write(value)


def _is_interval(low: float, high: float) -> bool:
    return pd.notna(low) and pd.notna(high)


def _decimal_places(low: float, high: float) -> int:
    """Give a percentage one decimal place if its interval is so narrow that whole numbers could hide it."""
    return int(_is_interval(low, high) and 0 < high - low < 0.015)


def _cell_by_cell(write: Callable, *columns: Any) -> Any:
    """Call `write` on single numbers, or on each row of columns. Where the first is missing, the text is "n/a"."""
    write_rows = np.frompyfunc(lambda *row: "n/a" if pd.isna(row[0]) else write(*row), len(columns), 1)
    return write_rows(*columns)


# Tables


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
    if across is not None and (across not in table or not _value_column(table)):
        raise StudyError(f"across={across!r} needs a table with that column, and a value followed by low and high.")
    text = formatted(table)
    if text is None:
        return table
    value = _value_column(table)  # the user names that of `average`, so it stays whatever it is called
    text = text[[name for name in text if name == value or not _LEFT_OUT_OF_REPORTS.fullmatch(name)]]
    if "cut_short" in table and not table["cut_short"].any():
        text = text.drop(columns="cut_short")
    if across is not None:
        return _spread_across(table, text, across)
    sizes_last = sorted(text, key=lambda name: name in _SIZES)
    return text[sizes_last].rename(columns=partial(_heading, table))


def formatted(table: pd.DataFrame) -> pd.DataFrame | None:
    """Write each number of a table of statistics as text, with its interval beside it. Any other table gives None."""
    if not table.columns.is_unique or not all(isinstance(name, str) for name in table):
        return None
    value = _value_column(table)
    if not (value or "observed_low" in table or any(map(_P_VALUE.fullmatch, table))):
        return None
    text = table.copy()
    for name in table.select_dtypes("float"):
        ends = ["low", "high"] if name == value else [f"{name}_low", f"{name}_high"]
        if not set(ends) <= set(table):
            ends = []
        format_as = value if name == "paper" else name  # the published value is of the same kind as ours
        if format_as and (write := _formatter(table, name, format_as)):
            text[name] = write(table[name], *(table[end] for end in ends))
            text = text.drop(columns=ends)
        elif name in _SIZES or name == "missing":  # counts, made floats by a row that has none
            text[name] = _cell_by_cell("{:.0f}".format, table[name])
    return text


def holds_amounts(table: pd.DataFrame, name: str) -> bool:
    """Whether the table says that this column is in units of its own, and so is never a percentage."""
    of_effects = name == "effect" and "amount" in table
    of_tests = name in ("observed", "expected") and "test" in table
    return of_effects or of_tests or name in table.attrs.get("amounts", ()) or name in asked_columns(table)


def _value_column(table: pd.DataFrame) -> str:
    """Name the column of numbers whose interval is `low` and `high`: in lg.stats they follow it. If none, give ""."""
    triples = zip(table, table.columns[1:], table.columns[2:], strict=False)
    name = next((str(name) for name, *following in triples if following == ["low", "high"]), "")
    return name if name and pd.api.types.is_float_dtype(table[name]) and _formatter(table, name, name) else ""


def _formatter(table: pd.DataFrame, column: str, format_as: str) -> Callable | None:
    """Choose the function that turns a `column` of numbers, and any ends of its intervals, into text.

    Shares, amounts and p-values are all floats, so the choice goes by the name `format_as`. That is the column's own,
    except that `paper` is written like our own value. None means that it holds no statistic, but perhaps a factor.
    """
    if format_as == "effect" and "move" in table and "amount" in table:
        # Two tables of effects were joined. A row that names an `amount` is in its units, and the others in points.
        return lambda *columns: _amount(*columns, sign="+").where(table["amount"].notna(), points(*columns) + " points")
    if holds_amounts(table, format_as):
        return partial(_amount, sign="+" if format_as == "effect" else "")
    is_mean_of_shares = format_as in table.attrs.get("shares", ())  # of Booleans or of fractions
    if format_as in ("mean", "net") and not is_mean_of_shares:
        return _payoff
    if not (table[column].abs() > 1).any():  # with a larger value, it is a user's column that has one of our names
        if format_as in _POINTS:
            return points
        if format_as.removeprefix("paper_") in _SHARES or is_mean_of_shares:
            return percent
        if _P_VALUE.fullmatch(format_as):
            return p_value
    # A result of `average` that has lost its attrs, as in a merge, is known by the three columns after the mean.
    following = list(table.loc[:, format_as:])[1:4]
    return _amount if following == ["low", "high", "n"] else None


def _spread_across(table: pd.DataFrame, text: pd.DataFrame, across: str) -> pd.DataFrame:
    """Give each group of a table one row of its `text`, with a column for each value of `across`."""
    value = _value_column(table)
    first_number = next(name for name in table.select_dtypes("float") if _formatter(table, name, name))
    leading = table.columns[: table.columns.get_loc(first_number)]
    labels = [name for name in leading if name != across and name in text]
    if labels and "n" in text and (text.groupby(labels, dropna=False)["n"].nunique() <= 1).all():
        labels.append("n")  # each group has just one
    groups = text.groupby(labels, sort=False, dropna=False) if labels else [((), text)]
    spread = []
    for _, rows in groups:
        label_cells = {_heading(table, name): rows[name].iloc[0] for name in labels}
        spread.append(label_cells | dict(zip(rows[across], rows[value], strict=True)))
    return pd.DataFrame(spread)


def _heading(table: pd.DataFrame, name: str) -> str:
    """Turn a column's name into its heading in a report."""
    if name in _HEADINGS:
        return _HEADINGS[name]
    asked = table.attrs.get("column", name) if name == "move" else name  # shares of any answer are under `move`
    heading = asked.replace("_", " ").capitalize()
    return f"{heading}, points" if name in _POINTS and not holds_amounts(table, name) else heading


# Sentences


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
    if not found.any():
        return none
    return every if found.all() else some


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
    shown, reverse = _detections(table[tested], side)
    if not tested.any():
        return f"{what} could not be tested, so this run cannot tell."
    all_names = _fill_names(table[by])
    untested = ~all_names.isin(all_names[tested])
    names = all_names[tested].rename(f"tested {by}" if untested.any() else by)

    total = names.nunique()
    if shown.any():
        sentence = f"{what} is detected for {_which(names, shown)}"
        doubt = ", and not ruled out for the rest" if names[shown].nunique() < total else ""
    else:
        any_of_them = f"{'any' if total > 2 else 'either'} of the {total:,} {names.name}s"
        sentence = f"{what} is not detected for {names.iloc[0] if total == 1 else any_of_them}"
        doubt = ", which does not rule it out"
    sentence += f". The reverse is detected for {_which(names, reverse)}" if reverse.any() else doubt
    if untested.any():
        sentence += f". With no test, this run cannot tell for {tally(all_names, untested)}"
    return f"{sentence}."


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
    shares = shares.assign(**{by: _fill_names(shares[by])})
    top = shares[shares["share"] == shares.groupby(by)["share"].transform("max")]
    top = top.drop_duplicates(by, keep=False)  # where two moves are level, neither leads
    if top.empty:
        return "No move was more frequent than all the others."
    full_names = {}
    for game in GAMES.values():
        if set(game.moves) == set(shares["move"]):
            full_names = dict(zip(game.moves, game.names, strict=True))
    groups = shares[by].drop_duplicates()
    leads = [
        f"{full_names.get(move, move)} for {_which(groups, groups.isin(rows[by]))}"
        for move, rows in top.groupby("move", sort=False, observed=True)
    ]
    the_rest = " No move led for the rest." if len(top) < len(groups) else ""
    return f"The most frequent move was {joined(leads)}.{the_rest}"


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
    groups = table["observed"].count()
    if not groups:
        return "No round had valid moves in both seats, so none could tie."
    observed, expected, chance = (percent(table[name].mean()) for name in ("observed", "expected", "chance"))
    return (
        f"{'On average, ties' if groups > 1 else 'Ties'} made up {observed} of the rounds, where "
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
    row = rows.iloc[0]
    if holds and fails:
        return {"holds": holds, "does not hold": fails}.get(row.verdict, UNDECIDED)
    if row.verdict == "cannot tell":
        return f"This run cannot tell whether the paper's claim “{row.claim}” holds."
    return f"The paper's claim “{row.claim}” {row.verdict} here."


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
    *others, last = list(items) or ["nothing"]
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
    names = _fill_names(names)
    chosen_names = list(map(str, names[chosen].unique()))
    count = len(chosen_names)
    total = names.nunique()
    noun = names.name if total == 1 else f"{names.name}s"
    if count == total > 1:
        return f"all {total:,} {noun}" if total > 2 else f"both {noun}"
    separator = "; " if "," in "".join(chosen_names) else ", "
    listed = f" ({separator.join(chosen_names)})" if 0 < count <= 6 else ""
    return f"{count:,} of {total:,} {noun}{listed}"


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
    matches = count_distinct(independent_match_codes(moves))
    return "in this match" if matches == 1 else f"in these {matches:,} matches"


def _detections(table: pd.DataFrame, side: str | None) -> tuple[pd.Series, pd.Series]:
    """Mark the rows that show an effect on this `side` of 0, and the rows that show its reverse."""
    no_rows = pd.Series(False, index=table.index)
    if side is None:
        return table["p_holm"] < 0.05, no_rows
    above = table["low"] > 0
    below = table["high"] < 0
    sides = {"above": (above, below), "below": (below, above), "either": (above | below, no_rows)}
    if side not in sides:
        raise unknown("side", side, sides)
    return sides[side]


def _fill_names(names: pd.Series) -> pd.Series:
    """Call a group that has no name "no prompt" or the like, so that it is counted. A bot among prompts is one."""
    return names.astype(object).fillna(f"no {names.name}")


def _which(names: pd.Series, chosen: pd.Series) -> str:
    """Say which groups are chosen: by a tally, or by its name if there is only one group."""
    return tally(names, chosen) if names.nunique() > 1 else names.iloc[0]


def __dir__() -> list[str]:
    """Have Tab offer the public names alone."""
    return __all__
