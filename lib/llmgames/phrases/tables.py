"""Tables of statistics as people read them."""

import re
from functools import partial
from typing import Any

import pandas as pd

from llmgames.errors import StudyError
from llmgames.phrases.numbers import amount, cell_by_cell, mean, p_value, percent, points
from llmgames.table import asked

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


def holds_amounts(table: pd.DataFrame, name: str) -> bool:
    """Whether the table says that this column is in units of its own, and so is never a percentage."""
    of_effects = name == "effect" and "amount" in table
    of_tests = name in ("observed", "expected") and "test" in table
    return of_effects or of_tests or name in table.attrs.get("amounts", ()) or name in asked(table)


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
        elif name in ("n", "matches", "missing"):  # counts, made floats by a row that has none
            text[name] = cell_by_cell("{:.0f}".format, table[name])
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
        return lambda *columns: amount(*columns, sign="+").where(table["amount"].notna(), points(*columns) + " points")
    if holds_amounts(table, name):
        return partial(amount, sign="+" * (name == "effect"))
    if name in ("mean", "net"):
        return mean
    if (table[column].abs() > 1).any():  # someone's own column, under one of our names
        return None
    if name.removeprefix("paper_") in _SHARES:
        return percent
    return points if name in _POINTS else p_value if _P_VALUE.fullmatch(name) else None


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
