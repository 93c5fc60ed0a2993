"""Rows as integer codes. Grouping them with NumPy is many times quicker than with pandas, on tables of any size.

An array of *codes* has a whole number for each row of a table, and rows with equal codes form a group. In the examples,
lists stand for arrays.
"""

from collections.abc import Hashable
from typing import Any

import numpy as np
import pandas as pd

Arrays = dict[str, np.ndarray]  # named columns of one length

_LARGEST_CODE = 2**62  # to stay within int64


def codes_of(table: pd.DataFrame, *columns: Hashable) -> np.ndarray:
    """Number the distinct rows of these `columns`, or of all columns, from 0 in order of appearance.

    A column that the table lacks counts as missing in every row.

    Example: a column of ["D", "C", "D"] gives [0, 1, 0].
    """
    chosen = [table[name] for name in columns if name in table] if columns else [cells for _, cells in table.items()]
    if not chosen:
        return np.zeros(len(table), int)
    return joint_codes(*map(_codes_of_column, chosen))


def codes_and_cells(table: pd.DataFrame, *columns: str) -> tuple[np.ndarray, list[tuple[Any, ...]]]:
    """Number the distinct rows of these `columns`, and list the cells that each code stands for.

    Example: a column of ["D", "C", "D"] gives [0, 1, 0] and [("D",), ("C",)].
    """
    codes = codes_of(table, *columns)
    cells = [cells_at(table, name, first_rows(codes)) for name in columns]
    return codes, list(zip(*cells, strict=True))


def cells_at(table: pd.DataFrame, column: str, rows: np.ndarray) -> list[Any]:
    """List a column's cells in some rows, with None where a cell, or the whole column, is missing.

    Example: rows [0, 2] of a column of ["C", "D", NaN] give ["C", None].
    """
    if column not in table:
        return [None] * len(rows)
    cells = table[column].array.take(rows)
    return [None if missing else cell for cell, missing in zip(cells.tolist(), cells.isna(), strict=True)]


def joint_codes(*codes: np.ndarray) -> np.ndarray:
    """Number the combinations of several arrays of codes, none negative, from 0 in order of appearance.

    Example: joint_codes([5, 5, 7, 5], [0, 1, 0, 0]) gives [0, 1, 2, 0].
    """
    combined = np.zeros(len(codes[0]), int)  # each array is one digit of this number
    possible = 1  # how many values it could take
    for digit in codes:
        base = int(digit.max(initial=0)) + 1
        if base == 1:
            continue
        if possible * base > _LARGEST_CODE:
            combined = pd.factorize(combined)[0]
            possible = len(combined)
        combined *= base
        combined += digit
        possible *= base
    if possible == 1:
        return combined

    # Three ways to one result. A table of all the possible codes, if small, is several times quicker than hashing.
    if possible > 4 * len(combined):
        return pd.factorize(combined)[0]
    rows = np.arange(len(combined))
    first_row_of_code = np.full(possible, len(combined))
    np.minimum.at(first_row_of_code, combined, rows)
    if possible < len(combined) / 100:  # so few that ranking them costs nothing
        return first_row_of_code.argsort().argsort()[combined]
    first_row = first_row_of_code[combined]
    return (np.cumsum(first_row == rows) - 1)[first_row]


def first_rows(codes: np.ndarray) -> np.ndarray:
    """Find the first row of each group. The codes must count from 0 in order of appearance.

    Example: first_rows([0, 0, 1, 0, 2]) gives [0, 2, 4].
    """
    return np.flatnonzero(np.diff(np.maximum.accumulate(codes), prepend=-1))


def rows_by_code(codes: np.ndarray) -> list[np.ndarray]:
    """List the rows of each group.

    Example: rows_by_code([0, 1, 0]) gives [[0, 2], [1]].
    """
    group_ends = np.cumsum(np.bincount(codes))
    return np.split(np.argsort(codes, kind="stable"), group_ends[:-1])


def count_distinct(codes: np.ndarray) -> int:
    """Count the groups.

    Example: count_distinct([4, 4, 9]) gives 2.
    """
    return len(pd.unique(codes))


def sorted_levels(values: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Sort the distinct values, and give each row's position among them.

    Example: sorted_levels([30, 10, 30]) gives [10, 30] and [1, 0, 1].
    """
    steps = np.diff(values, prepend=values[:1] - 1)
    if (steps < 0).any():
        return np.unique(values, return_inverse=True)
    is_new = steps > 0  # rows of play are in order already, which saves the sorting
    return values[is_new], np.cumsum(is_new) - 1


def varies_within(codes: np.ndarray, within: np.ndarray) -> np.ndarray:
    """Say for each row whether its group of `within` holds several different `codes`.

    Example: varies_within([1, 2, 3, 3], within=[0, 0, 1, 1]) gives [True, True, False, False].
    """
    one_of_group = np.zeros(within.max(initial=0) + 1, codes.dtype)
    one_of_group[within] = codes
    return np.bincount(within, codes != one_of_group[within])[within] > 0


def max_within(values: np.ndarray, within: np.ndarray) -> np.ndarray:
    """Give each row the largest of the `values` in its group of `within`, passing over missing values.

    Example: max_within([1, 5, 2, NaN], within=[0, 0, 1, 1]) gives [5, 5, 2, 2].
    """
    largest = np.full(within.max(initial=0) + 1, np.nan)
    np.fmax.at(largest, within, values.astype(float))
    return largest[within]


def means_by(values: np.ndarray, codes: np.ndarray, weights: np.ndarray | None = None) -> np.ndarray:
    """Take each group's mean. The mean of equal values is exact, so that what never varies is seen not to.

    Example: means_by([1, 3, 7], codes=[0, 0, 1]) gives [2, 7].
    """
    one_of_group = np.zeros(codes.max(initial=-1) + 1)
    one_of_group[codes] = values
    deviations = values - one_of_group[codes]
    if weights is not None:
        deviations = deviations * weights
    return one_of_group + np.bincount(codes, deviations) / np.bincount(codes, weights)


def take_rows(columns: Arrays, rows: np.ndarray) -> Arrays:
    """Select the same rows, by position or by a mask, from every column.

    Example: take_rows({"seat": [1, 2, 1]}, [0, 2]) gives {"seat": [1, 1]}.
    """
    return {name: values[rows] for name, values in columns.items()}


def _codes_of_column(cells: pd.Series) -> np.ndarray:
    """Give equal cells equal codes, which are small and not negative, but in no set order.

    Example: the categories ["D", NaN, "C"] give [2, 0, 1], since pandas codes a missing value as -1.
    """
    if isinstance(cells.dtype, pd.CategoricalDtype):
        return cells.cat.codes.to_numpy(int) + 1
    if cells.dtype == "int64":
        numbers = cells.to_numpy()
        if numbers.view("uint64").max(initial=0) <= len(numbers):  # as unsigned, a negative one is too large
            return numbers
    if cells.dtype == "O":  # a factor's level may be a list, which cannot be hashed
        cells = cells.astype(str)
    return pd.factorize(cells.array)[0] + 1
