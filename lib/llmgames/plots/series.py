"""From a table's rows to the series that are drawn: their labels, their colours and their numbers."""

from collections.abc import Collection, Sequence
from itertools import cycle
from numbers import Real
from typing import Any, NamedTuple

import numpy as np
import pandas as pd

from llmgames.errors import StudyError, unknown
from llmgames.games import GAMES
from llmgames.phrases import holds_amounts

ColumnNames = str | Sequence[str]

# Okabe and Ito's colours are kept for moves. Other series take Paul Tol's, and differ in shape too.
MOVE_COLOURS = {"R": "#D55E00", "P": "#0072B2", "S": "#009E73", "C": "#56B4E9", "D": "#E69F00", "ties": "#222222"}
MOVE_NAMES = {move: name for game in GAMES.values() for move, name in zip(game.moves, game.names, strict=True)}
_OTHER_COLOURS = ("#332288", "#CC6677", "#999933", "#44AA99", "#882255", "#777777")
_MARKERS = "os^vPX*"


class Series(NamedTuple):
    """The rows that are drawn in one colour."""

    name: str  # in the legend
    rows: np.ndarray  # true for each of them
    colour: str
    marker: str

    @property
    def style(self) -> dict[str, Any]:
        return {"color": self.colour, "marker": self.marker}


def series_of(table: pd.DataFrame, colour: ColumnNames | None) -> list[Series]:
    """A series for each label of the `colour` columns. A move of the paper's games has the same colour everywhere."""
    labels = labels_of(table, colour)
    names = move_names(table, labels.unique())
    series = []
    for label, other_colour, marker in zip(labels.unique(), cycle(_OTHER_COLOURS), cycle(_MARKERS)):
        rows = (labels == label).to_numpy()
        if names:
            series.append(Series(names[label], rows, MOVE_COLOURS[label], marker))
        else:
            series.append(Series(label, rows, other_colour, marker))
    return series


def require(table: pd.DataFrame, *wanted: ColumnNames | None) -> None:
    """Refuse a table that has no rows, or lacks one of these columns."""
    if table.empty:
        raise StudyError("The table to draw has no rows. Check the filter that made it.")
    for columns in wanted:
        for column in listed(columns):
            if column not in table:
                raise unknown("column", column, map(str, table.columns))


def listed(columns: ColumnNames | None) -> list[str]:
    return [columns] if isinstance(columns, str) else list(columns or [])


def labels_of(table: pd.DataFrame, columns: ColumnNames | None) -> pd.Series:
    """Each row's cells in these columns, as one text."""
    names = listed(columns)
    labels = [_label(names, row) for row in table[names].to_numpy(object)]
    return pd.Series(labels, table.index, dtype="str")


def _label(columns: list[str], cells: np.ndarray) -> str:
    words = []
    for column, cell in zip(columns, cells, strict=True):
        if column in ("player", "seat") and pd.isna(cell):
            continue  # where only some groups are split by seat or player, the others have none
        is_number = isinstance(cell, Real) and pd.notna(cell)
        if is_number and column == "seat":
            words.append(f"seat {cell}".removesuffix(".0"))
        elif is_number and len(columns) > 1 and column != "level":  # it could be taken for another column's
            words.append(f"{column} {cell}")
        else:
            words.append(str(cell))
    return ", ".join(words)


def groups_of(table: pd.DataFrame, columns: ColumnNames | None) -> list[tuple[Any, pd.DataFrame]]:
    """Each label of these columns with its rows, in order of appearance."""
    return list(table.groupby(labels_of(table, columns).to_numpy(), sort=False))


def grouped_by(table: pd.DataFrame, first: str) -> list[str]:
    """The columns that a statistic grouped by, which stand before its `first`, and a `condition` added later."""
    leading = set(table.columns[: list(table).index(first)]) - {"player_id"}
    return [name for name in table.columns if name in leading or name == "condition"]


def telling_apart(
    table: pd.DataFrame, value: str, columns: ColumnNames | None, within: ColumnNames | None = None
) -> list[str]:
    """`columns`, and as many more as it takes to give each row a place of its own `within` a colour, move or round."""
    chosen = listed(columns)
    # Measurements differ from row to row too, and name nothing. They are the numbers from `value` on.
    usual = table.filter(["condition", "player", "seat", "match"])
    texts = table.select_dtypes(exclude="number")
    candidates = dict.fromkeys([*usual, *grouped_by(table, value), *texts])
    places = labels_of(table, chosen + listed(within))
    for name in candidates:
        if places.is_unique:
            break
        finer = labels_of(table, [*chosen, name, *listed(within)])
        if finer.nunique() > places.nunique():
            chosen.append(name)
            places = finer
    if not places.is_unique:
        raise StudyError(
            f"Two rows would be drawn in one place ({places[places.duplicated()].iloc[0]}), and no column tells them "
            'apart. Drop the copy, or name each part before you join them, as in table.assign(part="first").'
        )
    return chosen


def games_with(table: pd.DataFrame, moves: set[str]) -> list[tuple[str, list[str]]]:
    """Of the games that a statistic noted on its table, the name and the moves of those that have these moves."""
    return [(name, legal) for name, legal in table.attrs.get("games", []) if moves <= set(legal)]


def move_names(table: pd.DataFrame, labels: Collection[str]) -> dict[str, str]:
    """The full names of labels that are moves of the paper's games, and else nothing: S may be a user's Stag."""
    moves = set(labels) - {"ties"}
    games = games_with(table, moves)
    if games:
        known = all(name in GAMES and legal == list(GAMES[name].moves) for name, legal in games)
    else:  # a table from elsewhere has only its letters to go by, and one is too few
        known = len(moves) != 1 and any(moves <= set(game.moves) for game in GAMES.values())
    return MOVE_NAMES | {"ties": "Ties"} if known else {}


def as_percent(table: pd.DataFrame, value: str, percent: bool | None) -> bool:
    """Whether to show percentages: as the caller says, or else unless the column holds amounts."""
    if percent is not None:
        return percent
    if value in ("mean", "total", "payoff") or holds_amounts(table, value):
        return False
    return not (np.abs(numbers(table[value])) > 1 + 1e-9).any()


def has_intervals(table: pd.DataFrame) -> bool:
    return "low" in table and "high" in table


def numbers(column: pd.Series) -> np.ndarray:
    """A column of any numeric type as floats, with NaN for what is missing."""
    return column.to_numpy(dtype=float, na_value=np.nan)
