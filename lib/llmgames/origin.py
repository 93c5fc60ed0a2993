"""Whose play a table is. A moves table says so in its rows, and what is computed from one carries a note of them."""

from collections import defaultdict
from collections.abc import Callable
from functools import wraps
from typing import Any, ParamSpec, TypeVar

import numpy as np
import pandas as pd

Arguments = ParamSpec("Arguments")
Result = TypeVar("Result")
_UNKNOWN = {"": ""}  # stands for rows that do not say
_ON_FIGURE = "_llmgames_models"
_NUMBERS: defaultdict[frozenset[str], set[float]] = defaultdict(set)  # those that were computed from some models' play


def models_in(table: pd.DataFrame) -> dict[str, str]:
    """The `player` of each model's `player_id`. Play that may be anyone's, such as a file's, is under ""."""
    if not {"player_id", "player", "attempts"} <= {*table.columns}:
        note = table.attrs.get("models", _UNKNOWN)
        # pandas gives one table's note to a difference of two. With several models about, the numbers must bear it out.
        doubtful = len({name.partition(" (")[0] for names in _NUMBERS for name in names} - {""}) > 1
        return _UNKNOWN if doubtful and not _numbers(table) <= _NUMBERS.get(frozenset(note.values()), set()) else note
    players = table.loc[table["attempts"].notna(), ["player_id", "player"]].drop_duplicates().dropna()  # a bot has none
    return dict(players.to_numpy().tolist()) | (_UNKNOWN if table["player_id"].hasnans else {})


def noted(result: pd.DataFrame, *sources: pd.DataFrame) -> pd.DataFrame:
    """pandas keeps the note through a filter, and drops it where tables with unlike notes are joined."""
    note = result.attrs["models"] = {key: name for source in sources for key, name in models_in(source).items()}
    if any(note):
        _NUMBERS[frozenset(note.values())] |= _numbers(result)
    return result


def _numbers(table: pd.DataFrame) -> set[float]:
    values = table.select_dtypes("float").to_numpy(float, na_value=np.nan)
    return {*pd.unique(values[~np.isnan(values)]).tolist()}


def models_of_figure(figure: Any) -> dict[str, str]:
    return vars(figure).get(_ON_FIGURE, _UNKNOWN)


def noting(statistic: Callable[Arguments, Result]) -> Callable[Arguments, Result]:
    """Makes the tables or the figure that a function returns carry a note of the play that it was given."""

    @wraps(statistic)
    def call(*arguments: Arguments.args, **named: Arguments.kwargs) -> Result:
        result = statistic(*arguments, **named)
        sources = [given for given in (*arguments, *named.values()) if isinstance(given, pd.DataFrame)]
        if hasattr(result, "savefig"):  # several tables may be drawn on one figure's axes
            vars(result)[_ON_FIGURE] = (
                vars(result).get(_ON_FIGURE, {}) | noted(pd.DataFrame(), *sources).attrs["models"]
            )
        parts: Any = result if isinstance(result, list) else [result]
        for part in parts:
            if isinstance(table := part.data if hasattr(type(part), "notes") else part, pd.DataFrame):
                noted(table, *sources)
        return result

    return call
