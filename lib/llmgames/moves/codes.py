"""Rows as integer codes. Grouping them with NumPy is many times quicker than with pandas, on tables of any size."""

from collections.abc import Hashable
from typing import Any

import numpy as np
import pandas as pd

Arrays = dict[str, np.ndarray]  # of one length


def codes_of(table: pd.DataFrame, *columns: Hashable) -> np.ndarray:
    """A number for each distinct row of these `columns`, or of all, from 0 in order of appearance.

    A column that the table lacks counts as missing in every row.
    """
    chosen = [table[name] for name in columns if name in table] if columns else [cells for _, cells in table.items()]
    return joint_codes(*map(_numbered, chosen)) if chosen else np.zeros(len(table), int)


def _numbered(cells: pd.Series) -> np.ndarray:
    if isinstance(cells.dtype, pd.CategoricalDtype):
        return cells.cat.codes.to_numpy(int) + 1
    if cells.dtype == "int64" and (numbers := cells.to_numpy()).view("uint64").max(initial=0) <= len(numbers):
        return numbers  # as unsigned, a negative one is too large
    return pd.factorize((cells.astype(str) if cells.dtype == "O" else cells).array)[0] + 1  # a level may be a list


def joint_codes(*codes: np.ndarray) -> np.ndarray:
    """A number for each combination of these codes, none of which is negative, from 0 in order of appearance."""
    combined, size = np.zeros(len(codes[0]), int), 1
    for more in codes:
        if (levels := int(more.max(initial=0)) + 1) == 1:
            continue
        if size * levels > 2**62:
            combined, size = pd.factorize(combined)[0], len(combined)
        combined *= levels
        combined += more
        size *= levels
    if size == 1:
        return combined
    if size > 4 * len(combined):
        return pd.factorize(combined)[0]
    # A table of all the possible codes is several times quicker than hashing them.
    rows, first = np.arange(len(combined)), np.full(size, len(combined))
    np.minimum.at(first, combined, rows)
    if size < len(combined) / 100:
        return first.argsort().argsort()[combined]
    first = first[combined]
    return (np.cumsum(first == rows) - 1)[first]


def first_rows(codes: np.ndarray) -> np.ndarray:
    """Where each code first stands, if they count from 0 in order of appearance."""
    return np.flatnonzero(np.diff(np.maximum.accumulate(codes), prepend=-1))


def sorted_levels(values: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """The distinct values in order, and each one's position among them. Rows of play need no sorting."""
    steps = np.diff(values, prepend=values[:1] - 1)
    if (steps < 0).any():
        return np.unique(values, return_inverse=True)
    is_new = steps > 0
    return values[is_new], np.cumsum(is_new) - 1


def varies_within(codes: np.ndarray, within: np.ndarray) -> np.ndarray:
    """For each row: do the rows with its code of `within` have several `codes`?"""
    some = np.zeros(within.max(initial=0) + 1, codes.dtype)
    some[within] = codes
    return np.bincount(within, codes != some[within])[within] > 0


def means_by(values: np.ndarray, codes: np.ndarray, weights: np.ndarray | None = None) -> np.ndarray:
    """The mean for each code. That of equal values is exact, so that what never varies is seen not to."""
    some = np.zeros(codes.max(initial=-1) + 1)
    some[codes] = values
    deviations = values - some[codes]
    return some + np.bincount(codes, deviations if weights is None else deviations * weights) / np.bincount(
        codes, weights
    )


def max_within(values: np.ndarray, within: np.ndarray) -> np.ndarray:
    """For each row: the largest of the `values` that have its code of `within`. Missing values are passed over."""
    found = np.full(within.max(initial=0) + 1, np.nan)
    np.fmax.at(found, within, values.astype(float))
    return found[within]


def count_distinct(codes: np.ndarray) -> int:
    """How many distinct codes there are."""
    return len(pd.unique(codes))


def rows_by_code(codes: np.ndarray) -> list[np.ndarray]:
    """The rows that have each code."""
    return np.split(np.argsort(codes, kind="stable"), np.cumsum(np.bincount(codes))[:-1])


def take_rows(columns: Arrays, rows: np.ndarray) -> Arrays:
    return {name: values[rows] for name, values in columns.items()}


def codes_and_cells(table: pd.DataFrame, *columns: str) -> tuple[np.ndarray, list[tuple[Any, ...]]]:
    """Each row's code, and the cells that each code stands for."""
    codes = codes_of(table, *columns)
    return codes, list(zip(*(cells_at(table, name, first_rows(codes)) for name in columns), strict=True))


def cells_at(table: pd.DataFrame, column: str, rows: np.ndarray) -> list[Any]:
    """With None for a cell, or a column, that is missing."""
    if column not in table:
        return [None] * len(rows)
    cells = table[column].array.take(rows)
    return [None if missing else cell for cell, missing in zip(cells.tolist(), cells.isna(), strict=True)]
