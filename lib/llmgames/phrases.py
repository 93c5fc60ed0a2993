"""Numbers as people read them, in a table's cell or a sentence. Each formatter takes numbers or whole columns."""

from typing import Any

import numpy as np
import pandas as pd

from llmgames import table

__all__ = ["p_value", "percent", "points", "scope", "tally"]


def percent(share: Any, low: Any = None, high: Any = None) -> Any:
    """A share as "54%", or with its interval as "54% (40–68)"."""

    def text(share: float, low: float, high: float) -> str:
        places = _places(low, high)
        interval = "" if pd.isna(low) or pd.isna(high) else f" ({100 * low:.{places}f}–{100 * high:.{places}f})"
        rounded = f"{100 * share:.{places}f}"
        if 0 < share < 1 and float(rounded) in (0, 100):  # nearly always is not always
            rounded = "<1" if share < 0.5 else ">99"
        return f"{rounded}%{interval}"

    return _each(text, share, low, high)


def points(difference: Any, low: Any = None, high: Any = None) -> Any:
    """A difference of shares in percentage points, as "+12", or with its interval as "+12 (-3 to +25)"."""

    def text(difference: float, low: float, high: float) -> str:
        def signed(value: float) -> str:
            rounded = f"{100 * value:+.{_places(low, high)}f}"
            return rounded if float(rounded) else rounded[1:]

        return signed(difference) + ("" if pd.isna(low) or pd.isna(high) else f" ({signed(low)} to {signed(high)})")

    return _each(text, difference, low, high)


def p_value(p: Any) -> Any:
    return _each(lambda p: "<0.001" if p < 0.001 else f"{p:.3f}", p)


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
    matches = len(moves.drop_duplicates(table.MATCH))
    return "in this match" if matches == 1 else f"in these {matches:,} matches"


def _places(low: float, high: float) -> int:
    """A decimal place for a narrow interval, which whole numbers could show as no uncertainty at all."""
    return int(not (pd.isna(low) or pd.isna(high)) and 0 < high - low < 0.015)


def _each(text: Any, *columns: Any) -> Any:
    cells = np.frompyfunc(lambda *row: "n/a" if pd.isna(row[0]) else text(*row), len(columns), 1)
    return cells(*columns)
