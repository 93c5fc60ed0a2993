"""Who has played in a study, and so which model an exported table may be labelled with."""

from collections.abc import Sequence

import pandas as pd

from llmgames.experiments.experiment import Experiment
from llmgames.origin import models_in

_KEYS = ["player_id", "player", "condition"]


class Roster:
    def __init__(self) -> None:
        self._seats = pd.DataFrame(columns=[*_KEYS, "model", "unique"])

    def add(self, design: Sequence[Experiment], moves: pd.DataFrame) -> None:
        # A title that we made holds the experiment's key. One such as "control" could be any model's.
        seats = pd.DataFrame(
            [
                (one.title, seat, str(one.models[seat]) if seat in one.models else None, one.key[:8] in one.title)
                for one in design
                for seat in range(1, len(one.players) + 1)
            ],
            columns=["condition", "seat", "model", "unique"],
        )
        self._seats = pd.concat([self._seats, moves[[*_KEYS, "seat"]].drop_duplicates().merge(seats)])

    def model_of(self, table: pd.DataFrame) -> str | None:
        """The one model whose play this is. None if there are several, or if the table cannot show it."""
        noted, seats = models_in(table), self._seats
        rows = table.reset_index(allow_duplicates=True)
        rows = rows.loc[:, rows.columns.isin(_KEYS) & ~rows.columns.duplicated()].astype("str").drop_duplicates()
        # Where a statistic splits only some groups by player, the other rows name none.
        rows = rows.drop(columns=[name for name in rows if rows[name].hasnans and "" not in noted])
        ours = noted.keys() <= {*seats["player_id"]}
        if ours:
            seats = seats[seats["player_id"].isin(noted) | seats["model"].isna()]
        if len(rows.columns):
            found = rows.merge(seats.astype(dict.fromkeys(_KEYS, "str")), how="left")
            if found["unique"].notna().all() and (ours or list(rows) != ["condition"] or found["unique"].all()):
                return _only({*found["model"].dropna()})
        if "player" in rows and "player_id" not in rows and not {*rows["player"]} <= {*noted.values()}:
            return None
        names = dict(zip(seats["player_id"], seats["model"], strict=True))
        return _only({names.get(key, name) for key, name in noted.items()})


def _only(models: set[str]) -> str | None:
    return next(iter(models)) or None if len(models) == 1 else None
