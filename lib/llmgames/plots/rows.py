"""From a table's rows to what is drawn: their labels, their series and their numbers."""

from collections.abc import Collection, Sequence
from itertools import cycle
from numbers import Real
from typing import Any

import numpy as np
import pandas as pd

from llmgames.errors import StudyError, unknown
from llmgames.games import GAMES
from llmgames.phrases.tables import holds_amounts

Columns = str | Sequence[str]

# Okabe and Ito's colours are kept for moves. Other series take Paul Tol's, and differ in shape too.
COLOURS = {"R": "#D55E00", "P": "#0072B2", "S": "#009E73", "C": "#56B4E9", "D": "#E69F00", "ties": "#222222"}
_OTHERS = ("#332288", "#CC6677", "#999933", "#44AA99", "#882255", "#777777")
_SHAPES = "os^vPX*"
NAMES = {move: name for game in GAMES.values() for move, name in zip(game.moves, game.names, strict=True)}
_SEATS = ("player", "seat")


def require(table: pd.DataFrame, *wanted: Columns | None) -> None:
    if table.empty:
        raise StudyError("The table to draw has no rows. Check the filter that made it.")
    for column in (name for columns in wanted for name in listed(columns)):
        if column not in table:
            raise unknown("column", column, map(str, table.columns))


def listed(columns: Columns | None) -> list[str]:
    return [columns] if isinstance(columns, str) else list(columns or [])


def labels_of(table: pd.DataFrame, columns: Columns | None) -> pd.Series:
    """Each row's cells as one text. A number that could be taken for another column's is given its name."""
    columns = listed(columns)

    def word(column: str, cell: object) -> str:
        if not isinstance(cell, Real) or pd.isna(cell):
            return str(cell)
        named = column == "seat" or (len(columns) > 1 and column != "level")
        return f"{column} " * named + str(cell).removesuffix(".0" if column == "seat" else "")

    def text(row: np.ndarray) -> str:
        # Where only some groups are split by seat or player, the others have none.
        cells = [(c, cell) for c, cell in zip(columns, row, strict=True) if c not in _SEATS or pd.notna(cell)]
        return ", ".join(word(*cell) for cell in cells)

    return pd.Series([text(row) for row in table[columns].to_numpy(object)], table.index, dtype="str")


def grouping(table: pd.DataFrame, first: str) -> list[str]:
    """The columns that a statistic grouped by, which stand before its `first`, and a `condition` added later."""
    leading = list(table.columns[: list(table).index(first)])
    return [name for name in table.columns if name in leading and name != "player_id" or name == "condition"]


def apart(table: pd.DataFrame, value: str, columns: Columns | None, within: Columns | None = None) -> list[str]:
    """`columns`, and as many more as it takes to give each row a place of its own `within` a colour, move or round."""
    columns, fixed = listed(columns), listed(within)
    # Measurements differ from row to row too, and name nothing. They are the numbers from `value` on.
    texts = table.select_dtypes(exclude="number").columns
    spare = dict.fromkeys([*table.filter(["condition", *_SEATS, "match"]), *grouping(table, value), *texts])
    places = labels_of(table, [*columns, *fixed])
    for name in spare:
        if places.is_unique:
            break
        finer = labels_of(table, [*columns, name, *fixed])
        if finer.nunique() > places.nunique():
            columns, places = [*columns, name], finer
    if not places.is_unique:
        raise StudyError(
            f"Two rows would be drawn in one place ({places[places.duplicated()].iloc[0]}), and no column tells them "
            'apart. Drop the copy, or name each part before you join them, as in table.assign(part="first").'
        )
    return columns


def series_of(table: pd.DataFrame, colour: Columns | None) -> list[tuple[str, np.ndarray, dict[str, Any]]]:
    """Each series' name in the legend, its rows and its style."""
    labels = labels_of(table, colour)
    names = names_of(table, labels.unique())
    return [
        (
            names.get(label, label),
            (labels == label).to_numpy(),
            {"color": COLOURS[label] if names else ink, "marker": shape},
        )
        for label, ink, shape in zip(labels.unique(), cycle(_OTHERS), cycle(_SHAPES))
    ]


def games_with(table: pd.DataFrame, moves: set[str]) -> list[tuple[str, list[str]]]:
    """Of the games that a statistic noted on its table, those that have these moves."""
    return [(name, legal) for name, legal in table.attrs.get("games", []) if moves <= {*legal}]


def names_of(table: pd.DataFrame, labels: Collection[str]) -> dict[str, str]:
    """The full names of labels that are moves of the paper's games, and else nothing: S may be a user's Stag."""
    moves = {*labels} - {"ties"}
    if games := games_with(table, moves):
        known = all(name in GAMES and legal == [*GAMES[name].moves] for name, legal in games)
    else:  # a table from elsewhere has only its letters to go by, and one is too few
        known = len(moves) != 1 and any(moves <= {*game.moves} for game in GAMES.values())
    return NAMES | {"ties": "Ties"} if known else {}


def as_percent(table: pd.DataFrame, value: str, percent: bool | None) -> bool:
    """As the caller says, or else unless the column holds amounts."""
    if percent is not None:
        return percent
    paid = value in ("mean", "total", "payoff")
    return not (paid or holds_amounts(table, value) or (np.abs(numbers(table[value])) > 1 + 1e-9).any())


def numbers(column: pd.Series) -> np.ndarray:
    return column.to_numpy(dtype=float, na_value=np.nan)
