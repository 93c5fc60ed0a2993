"""What a cell means as a number or a name."""

import numpy as np
import pandas as pd

from llmgames.errors import StudyError

# 1.0 and 1,00 are 1, and R writes 1e+05. But 1.000 and 1,000 are 1 in some countries and a thousand in others.
WHOLE_NUMBER = r"(?:[+-]?[0-9]{1,15}(?:[.,]0{1,2})?|[0-9](?:\.[0-9]+)?[eE]\+0[0-9])"


def joined(field: pd.DataFrame) -> pd.Series:
    first, *others = (cells for _, cells in field.items())
    return first.str.cat(others, sep=" / ") if others else first


def whole_numbers(cells: pd.Series) -> pd.Series:
    """NaN where a cell is anything else."""
    if cells.str.fullmatch("[0-9]{1,15}").all():  # as nearly always, and several times quicker
        return cells.astype("float64[pyarrow]").astype("float64")
    codes, distinct = pd.factorize(cells)
    plain = distinct.str.normalize("NFKC")  # a full-width １ is 1
    numbers = plain.where(plain.str.fullmatch(WHOLE_NUMBER)).str.replace(",", ".").astype("float64")
    return pd.Series(np.where(numbers % 1 == 0, numbers, np.nan)[codes], index=cells.index)


def sort_keys(field: pd.DataFrame) -> list[np.ndarray]:
    """Each column's order: by size if its cells are all whole numbers, and otherwise by first appearance."""
    numbers = field.apply(whole_numbers)
    return [pd.factorize(field[name])[0] if numbers[name].hasnans else numbers[name].to_numpy() for name in field]


def round_numbers(field: pd.DataFrame) -> pd.Series:
    numbers = field.apply(whole_numbers)
    for heading, rounds in numbers.items():
        if rounds.hasnans:
            raise StudyError(
                f"Row {(row := rounds.isna().idxmax())} has {field.at[row, heading][:60]!r} in column {heading!r}, "
                "where a round needs a whole number. Write it in plain digits, or delete the row if it is not play."
            )
    # Several columns count in turn, as in block, then trial.
    return numbers.groupby(list(field)).ngroup() if field.shape[1] > 1 else numbers.iloc[:, 0].astype("int64")
