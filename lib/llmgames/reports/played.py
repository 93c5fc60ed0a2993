"""What a study has played, and so what may be said of whose play a table is."""

from collections.abc import Sequence
from functools import cached_property
from itertools import accumulate
from typing import Any

import pandas as pd

from llmgames.experiments.experiment import Experiment
from llmgames.models.model import variant_of
from llmgames.origin import models_in
from llmgames.phrases import joined
from llmgames.storage.policy import legal_share
from llmgames.storage.records import replies_of
from llmgames.storage.replay import ExperimentState
from llmgames.storage.tables import moves_of, settings_by_seat

PLACE = ["condition", "match", "round", "seat"]
_KEYS = ["player_id", "player", "condition"]


class Played:
    """Some replayed experiments. Each table is made when it is first wanted, and once."""

    def __init__(self, states: Sequence[ExperimentState] = ()) -> None:
        self.states = list({(state.experiment.title, state.experiment.key): state for state in states}.values())

    @cached_property
    def moves(self) -> pd.DataFrame:
        return moves_of(self.states)

    @cached_property
    def replies(self) -> pd.DataFrame:
        return replies_of(self.states)

    @cached_property
    def legal(self) -> pd.DataFrame:
        """Whose each row is, and how much probability its model had on legal answers, where that is known."""
        shares = [legal_share(line) for state in self.states for line in state.lines]
        return self.moves[[*PLACE, "player_id", "player", "attempts"]].assign(legal=shares)

    @cached_property
    def seats(self) -> pd.DataFrame:
        """A row for each seat of each experiment. A bot has no `model`."""
        columns = ["seat", "seats", "unique", "model", "precision", "held"]
        if not self.states:
            return pd.DataFrame(columns=[*_KEYS, *columns])
        first_rows = accumulate((len(state.lines) for state in self.states), initial=0)
        starts, seated = dict(zip(self.states, first_rows, strict=False)), list(settings_by_seat(self.states))
        named = self.moves[_KEYS].iloc[[starts[state] + seat - 1 for state, seat, _ in seated]]
        about = [(seat, *_about(state.experiment, seat, settings)) for state, seat, settings in seated]
        return named.reset_index(drop=True).join(pd.DataFrame(about, columns=columns))

    def model_of(self, table: pd.DataFrame) -> str | None:
        """The one model whose play this is. None if there are several, or if the table cannot show it."""
        noted, seats = models_in(table), self.seats
        rows = table.reset_index(allow_duplicates=True)
        rows = rows.loc[:, rows.columns.isin(_KEYS) & ~rows.columns.duplicated()].astype("str").drop_duplicates()
        # Where a statistic splits only some groups by player, the other rows name none.
        rows = rows.drop(columns=[name for name in rows if rows[name].hasnans and "" not in noted])
        ours = noted.keys() <= {*seats["player_id"]}
        if ours:
            seats = seats[seats["player_id"].isin(noted) | seats["model"].isna()]
        if len(rows.columns) and (ours or "" in noted):
            found = rows.merge(seats.astype(dict.fromkeys(_KEYS, "str")), how="left")
            if found["unique"].notna().all() and (ours or list(rows) != ["condition"] or found["unique"].all()):
                return _only({*found["model"].dropna()})
        if "player" in rows and "player_id" not in rows and not {*rows["player"]} <= {*noted.values()}:
            return None
        return _only({*self.names_of(noted)})

    def names_of(self, noted: dict[str, str]) -> list[str]:
        """Models by their `player_id`. A namesake of one of ours, with other settings, must not pass for it."""
        names = dict(zip(self.seats["player_id"], self.seats["model"], strict=True))
        strangers = {key: f"{name} [{key[1:7]}]" if name in names.values() else name for key, name in noted.items()}
        return list(dict.fromkeys(names.get(key, name) for key, name in strangers.items()))

    def credit(self, moves: pd.DataFrame) -> str:
        """Who played these rows: each model, with its precision and its seat, or else the file that they are from."""
        seats = self._seats_in(moves)
        if seats.empty:
            models = [name for name in self.names_of(models_in(moves)) if name]
            others = map(str, moves["file" if "file" in moves else "player"].dropna().unique()[:5])
            return joined(models) if models else f"The play {'in' if 'file' in moves else 'of'} {joined(others)}"
        parts = []
        for model, own in seats.groupby("model", sort=False):
            precisions = [precision for precision in own["precision"].dropna().unique() if precision not in model]
            parts.append(", ".join([model, *precisions, *_where(own)]))
        return "; ".join(parts)

    def legal_shares(self, moves: pd.DataFrame) -> pd.Series:
        """For each of these rows that a grammar held, by condition: how much probability was on legal answers."""
        held = self._seats_in(moves).query("held")[["condition", "seat"]]
        if held.empty:
            return pd.Series(dtype=float)
        rows = self.legal.merge(held).merge(moves.filter(PLACE).drop_duplicates())
        return rows.set_index("condition")["legal"].dropna()

    def _seats_in(self, moves: pd.DataFrame) -> pd.DataFrame:
        keys = ["player_id", "condition", "seat"]
        seats = self.seats.dropna(subset="model")
        if not {*keys} <= {*moves} or seats.empty:
            return seats[:0]
        return seats.merge(moves[keys].dropna().drop_duplicates().astype(seats[keys].dtypes))


def _about(one: Experiment, seat: int, settings: dict[str, Any]) -> tuple[object, ...]:
    model = one.models.get(seat)
    unique = one.key[:8] in one.title  # a title that we made holds the key. One such as "control" could be any model's
    precision = variant_of(model.identity, settings).get("precision") if model and settings else None
    held = bool(model and model.is_local and "grammar" not in (model.extra_body or {}))
    return len(one.players), unique, model and str(model), precision, held


def _where(seats: pd.DataFrame) -> list[str]:
    """The seats that one model took, if that is the same in all its games of several players."""
    shared = seats[seats["seats"] > 1]
    taken = shared.groupby("condition")["seat"].transform("size") == shared["seats"]
    if shared.empty or (not taken.all() and shared["seat"].nunique() > 1):
        return []
    if not taken.all():
        return [f"in seat {shared['seat'].iloc[0]}"]
    return ["in both seats" if shared["seats"].max() == 2 else "in every seat"]


def _only(models: set[str]) -> str | None:
    return next(iter(models)) or None if len(models) == 1 else None
