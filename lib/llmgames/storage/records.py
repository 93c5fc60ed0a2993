"""Looking into the store: its replies, and the prompts that drew them."""

import json
from collections.abc import Iterable, Sequence
from pathlib import Path

import pandas as pd
import pyarrow as pa

from llmgames.errors import StudyError
from llmgames.experiments.experiment import Experiment
from llmgames.experiments.prompts import Prompter
from llmgames.storage import store
from llmgames.storage.replay import ExperimentState, replay


def responses(root: str | Path | None = None, design: Sequence[Experiment] | None = None) -> pd.DataFrame:
    """Every stored reply under `root`, with its raw text in `reply`.

    With a `design`, only the replies that its matches use, and their `condition`.
    """
    return _frame(_stored(store.find_root(root), "*")) if design is None else replies_of(replay(design, root))


def replies_of(states: Sequence[ExperimentState]) -> pd.DataFrame:
    frames = [_frame(state.replies()).assign(condition=state.experiment.title) for state in states]
    return pd.concat(frames, ignore_index=True)


def rebuild_prompt(reply: pd.Series, root: str | Path | None = None) -> str:
    """The exact prompt that drew one row of `responses`."""
    if not isinstance(reply, pd.Series | dict) or "design" not in reply:
        raise StudyError("rebuild_prompt takes one row of the store, such as lg.responses().iloc[0].")
    if reply["endpoint"] == "bot":
        raise StudyError(f"{reply['model']} is a bot, and was sent no prompt.")
    rows = _stored(store.find_root(root), f"*_{reply['key']}") if reply["round"] > 1 else []
    by_past = {row["past"]: row for row in rows if row["match"] == reply["match"]}
    rounds, past = [], reply["past"]
    while past:
        if past not in by_past:
            raise StudyError("This reply's match is not stored under this root. Pass the root that it came from.")
        rounds.append(json.loads(by_past[past]["last_round"]))
        past = by_past[past]["past_before"]
    return Prompter(json.loads(reply["design"]), int(reply["match"]), int(reply["seat"])).write(rounds[::-1])


def _stored(root: Path, pattern: str) -> Iterable[store.Row]:
    """A reply that is in both folders counts once. Two replies to one draw both count."""
    rows: dict[object, store.Row] = {}
    for folder in store.readable_folders(root):
        stems = {path.stem for suffix in ("parquet", "journal") for path in folder.glob(f"{pattern}.{suffix}")}
        for stem in sorted(stem for stem in stems if not stem.startswith(".")):
            rows |= {(stem, draw, row["time"]): row for draw, row in store.read(folder, stem).items()}
    return rows.values()


def _frame(rows: Iterable[store.Row]) -> pd.DataFrame:
    ordered = sorted(rows, key=lambda row: (row["key"], store.Draw.of(row)))
    return pa.Table.from_pylist(ordered, store.SCHEMA).to_pandas()
