"""Numbers as people read them: in a cell, a table or a sentence. A formatter takes numbers or whole columns."""

import re
from collections.abc import Iterable
from functools import partial
from typing import Any

import numpy as np
import pandas as pd

from llmgames.errors import StudyError, unknown
from llmgames.games import GAMES
from llmgames.table import asked, matches

__all__ = [
    "detected", "each", "favourites", "judged", "p_value", "percent", "points", "readable", "scope", "tally", "ties",
]  # fmt: skip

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
    """A share as "54%", or with its interval from `low` to `high` as "54% (40–68)"."""

    def text(share: float, low: float, high: float) -> str:
        places = _places(low, high)
        interval = "" if pd.isna(low) or pd.isna(high) else f" ({100 * low:.{places}f}–{100 * high:.{places}f})"
        rounded = f"{100 * share:.{places}f}"
        if 0 < share < 1 and float(rounded) in (0, 100):  # nearly always is not always
            rounded = "<1" if share < 0.5 else ">99"
        return f"{rounded}%{interval}"

    return _each(text, share, low, high)


def points(difference: Any, low: Any = None, high: Any = None) -> Any:
    """A difference of shares in points, as "+12", or with its interval from `low` to `high` as "+12 (-3 to +25)"."""

    def text(difference: float, low: float, high: float) -> str:
        def signed(value: float) -> str:
            rounded = f"{100 * value:+.{_places(low, high)}f}"
            return rounded if float(rounded) else rounded[1:]

        return signed(difference) + ("" if pd.isna(low) or pd.isna(high) else f" ({signed(low)} to {signed(high)})")

    return _each(text, difference, low, high)


def _amount(value: Any, low: Any = None, high: Any = None, *, sign: str = "") -> Any:
    """An amount in its own units, as "42.5 (38.1 to 46.9)", to the places that its interval calls for."""

    def text(value: float, low: float, high: float) -> str:
        if pd.isna(low) or pd.isna(high) or not 0 < high - low < np.inf:
            return f"{value:{sign},.0f}" if abs(value) >= 100 else f"{value:{sign}.3g}"
        places = max(1 - int(np.floor(np.log10((high - low) / 5))), 0)
        centre, least, most = (f"{number:{sign}z,.{places}f}" for number in (value, low, high))
        return f"{centre} ({least} to {most})"

    return _each(text, value, low, high)


def holds_amounts(table: pd.DataFrame, name: str) -> bool:
    """Whether the table says that this column is in units of its own, and so is never a percentage."""
    of_effects, of_tests = name == "effect" and "amount" in table, name in ("observed", "expected") and "test" in table
    return of_effects or of_tests or name in table.attrs.get("amounts", ()) or name in asked(table)


def p_value(p: Any) -> Any:
    """A p-value as "0.049" or "<0.001"."""
    return _each(lambda p: "<0.001" if p < 0.001 else f"{p:.3f}", p)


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
        if write := _formatter(table, name, main or "" if name == "paper" else name):
            text[name] = write(table[name], *(table[bound] for bound in bounds))
            text = text.drop(columns=bounds)
        elif name in ("n", "matches", "missing"):  # counts, made floats by a row that has none
            text[name] = _each("{:.0f}".format, table[name])
    return text


def _value_column(table: pd.DataFrame) -> str | None:
    """In lg.stats, `low` and `high` follow the column whose interval they are."""
    triples = zip(table, table.columns[1:], table.columns[2:], strict=False)
    name = next((str(name) for name, *bounds in triples if bounds == ["low", "high"]), "")
    return name if name and pd.api.types.is_float_dtype(table[name]) and _formatter(table, name) else None


def _formatter(table: pd.DataFrame, column: str, name: str | None = None) -> Any:
    """How to write a `column`, which may be read as if it had another `name`."""
    name, values = column if name is None else name, table[column]
    if name == "effect" and {"move", "amount"} <= {*table}:  # effects on shares and on amounts, joined
        return lambda *columns: _amount(*columns, sign="+").where(table["amount"].notna(), points(*columns) + " points")
    if holds_amounts(table, name):
        return partial(_amount, sign="+" * (name == "effect"))
    if name in ("mean", "net"):
        return lambda *columns: _each(lambda mean, *ends: f"{mean:.2f}" + _span(*ends), *columns)
    if (values.abs() > 1).any():  # someone's own column, under one of our names
        return None
    if name.removeprefix("paper_") in _SHARES:
        return percent
    return points if name in _POINTS else p_value if _P_VALUE.fullmatch(name) else None


def _span(low: float = np.nan, high: float = np.nan) -> str:
    return "" if pd.isna(low) or pd.isna(high) else f" ({low:.2f} to {high:.2f})"


def readable(table: pd.DataFrame, across: str | None = None) -> pd.DataFrame:
    """A table of `lg.stats` as a report shows it: percentages, intervals in brackets, and headings.

    With `across`, each value of that column, such as each move, becomes a heading over the values and their intervals.
    A table with no statistics in it comes back as it is.
    """
    text, main = formatted(table), _value_column(table)
    if across is not None and (across not in table or not main):
        raise StudyError(f"across={across!r} needs a table with that column, and a value followed by low and high.")
    if text is None:
        return table
    text = text[[name for name in text if not _DETAIL.fullmatch(name)]]
    if across is None:
        return text[sorted(text, key=lambda name: name in ("n", "matches"))].rename(columns=partial(_heading, table))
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


def each(table: pd.DataFrame, column: str, by: str = "prompt") -> str:
    """A `column` of a `table` of `lg.stats`, labelled `by` another: "73% (63–82) for P1 and 43% (33–53) for P2"."""
    text = formatted(table)
    cells = (table if text is None else text)[column]
    return _joined(f"{cell} for {name}" for cell, name in zip(cells, table[by], strict=True))


def detected(what: str, table: pd.DataFrame, by: str = "prompt", side: str | None = None) -> str:
    """A sentence on the groups of `table`, named `by` a column, in which `what` is detected.

    That is where `p_holm` is below 0.05, or with `side` "above", "below" or "either", where the interval lies on that
    side of 0. A group with no test is said to have none, and is never counted as a negative.
    """
    tested = table["p_holm" if side is None or "p_holm" in table else "low"].notna()
    found, reverse = _found(table[tested], side)
    if not tested.any():
        return f"{what} could not be tested, so this run cannot tell."
    untested = ~table[by].isin(table.loc[tested, by])
    names = table.loc[tested, by].rename(f"tested {by}" if untested.any() else by)
    count, total = names[found].nunique(), names.nunique()
    if count:
        claim, doubt = f"is detected for {_among(names, found)}", ", and not ruled out for the rest" * (count < total)
    else:
        every = names.iloc[0] if total == 1 else f"{'any' if total > 2 else 'either'} of the {total:,} {names.name}s"
        claim, doubt = f"is not detected for {every}", ", which does not rule it out"
    if reverse.any():
        doubt = f". The reverse is detected for {_among(names, reverse)}"
    unknowable = f" With no test, this run cannot tell for {tally(table[by], untested)}." if untested.any() else ""
    return f"{what} {claim}{doubt}.{unknowable}"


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
    """A sentence on the most frequent move in each group, named `by` a column, of a table of `lg.stats.shares`."""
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
    return f"The most frequent move was {_joined(leads)}." + " No move led for the rest." * (len(top) < len(groups))


def ties(table: pd.DataFrame) -> str:
    """A sentence that sets the tie rate in a table of `lg.stats.ties` against what independent players would give."""
    if table["observed"].isna().all():
        return "No round had valid moves in both seats, so none could tie."
    observed, expected, chance = (percent(table[name].mean()) for name in ("observed", "expected", "chance"))
    return (
        f"{'On average, ties' if table['observed'].count() > 1 else 'Ties'} made up {observed} of the rounds, where "
        f"independent players with the same shares would tie {expected}, and uniform players {chance}."
    )


def judged(verdicts: pd.DataFrame, claim: str) -> str:
    """A sentence that gives the verdict, from a table of `lg.verdicts`, on the claim that starts with these words."""
    rows = verdicts[verdicts["claim"].str.startswith(claim)]
    if len(rows) != 1:
        raise unknown("claim", claim, verdicts["claim"])
    quoted, verdict = f"paper's claim “{rows['claim'].iloc[0]}”", rows["verdict"].iloc[0]
    return (
        f"This run cannot tell whether the {quoted} holds."
        if verdict == "cannot tell"
        else f"The {quoted} {verdict} here."
    )


def _joined(items: Iterable[str]) -> str:
    *others, last = [*items] or ["nothing"]
    return f"{', '.join(others)} and {last}" if others else last


def tally(names: pd.Series, chosen: pd.Series) -> str:
    """How many of a column's names have a `chosen` row: "2 of 7 prompts (P1, P4)". The column's name is the noun."""
    found, total, noun = names[chosen].unique(), names.nunique(), names.name
    if len(found) == total > 1:
        return f"all {total:,} {noun}s" if total > 2 else f"both {noun}s"
    named = f" ({'; '.join(map(str, found))})" if 0 < len(found) <= 6 else ""
    if not any("," in str(name) for name in found):
        named = named.replace(";", ",")
    return f"{len(found):,} of {total:,} {noun}{'s' * (total != 1)}{named}"


def scope(moves: pd.DataFrame) -> str:
    """What a sentence about these moves is about: "in this match", or "in these 7 matches"."""
    count = len({*matches(moves)})
    return "in this match" if count == 1 else f"in these {count:,} matches"


def _places(low: float, high: float) -> int:
    """A decimal place for a narrow interval, which whole numbers could show as no uncertainty at all."""
    return int(not (pd.isna(low) or pd.isna(high)) and 0 < high - low < 0.015)


def _each(text: Any, *columns: Any) -> Any:
    cells = np.frompyfunc(lambda *row: "n/a" if pd.isna(row[0]) else text(*row), len(columns), 1)
    return cells(*columns)
