"""Looking into the store: its replies, and the prompts that drew them."""

import json
from collections.abc import Iterable, Sequence
from pathlib import Path
from typing import Any

import pandas as pd
import pyarrow as pa

from llmgames.errors import StudyError
from llmgames.experiments.experiment import Experiment
from llmgames.experiments.follow_up import continued
from llmgames.experiments.prompter import Prompter
from llmgames.storage import store
from llmgames.storage.recording import Files, files_under, gather
from llmgames.storage.replay import ExperimentState, replay

_FIRST_COLUMNS = ["model", "prompt", "match", "round", "seat", "reply", "move", "step", "attempt"]


def responses(root: str | Path | None = None, design: Sequence[Experiment] | None = None) -> pd.DataFrame:
    """The stored replies, a row each, with the raw text in `reply` and the move that was read from it in `move`.

    Args:
        root: The study's folder. By default the working folder, or from notebooks/ the one above.
        design: A list of experiments. Then only the replies that they use are given, with their `condition`.
    """
    if design is not None:
        return replies_of(replay(design, root))
    files = files_under(store.find_root(root))
    keys = {key for stems in files.values() for key in stems}
    return _frame(row for key in keys for row in _stored(files, key))


def replies_of(states: Sequence[ExperimentState]) -> pd.DataFrame:
    frames = [_frame(state.replies()).assign(condition=state.experiment.title) for state in states]
    return pd.concat(frames, ignore_index=True)


def rebuild_prompt(reply: pd.Series, root: str | Path | None = None, *, messages: bool = False) -> Any:
    """The exact prompt that drew a reply: the text of the last message that the model was sent.

    Args:
        reply: One row of `responses`.
        root: The study's folder that it came from.
        messages: Give the whole list of messages instead, the system prompt and any conversation included.
    """
    if not isinstance(reply, pd.Series | dict) or "design" not in reply:
        raise StudyError("rebuild_prompt takes one row of the store, such as lg.responses().iloc[0].")
    if reply["endpoint"] == "bot":
        raise StudyError(f"{reply['model']} is a bot, and was sent no prompt.")
    identity, seat, step = json.loads(reply["design"]), int(reply["seat"]), int(reply.get("step", 1))
    rows = (
        _stored(files_under(store.find_root(root)), reply["key"])
        if max(reply["round"], step, reply["attempt"]) > 1
        else []
    )
    rows = [row for row in rows if (row["match"], row["seat"]) == (reply["match"], seat)]
    by_past = {row["past"]: row for row in rows}
    rounds, pasts = [], [reply["past"]]
    while len(pasts) < reply["round"] and pasts[-1] in by_past:
        rounds.append(json.loads(by_past[pasts[-1]]["last_round"]))
        pasts.append(by_past[pasts[-1]]["past_before"])
    on_course = set(pasts)
    said: dict[int, dict[int, str]] = {}  # a step's last attempt is the one that was passed on
    for row in sorted((row for row in rows if row["past"] in on_course), key=store.Draw.of):
        said.setdefault(row["round"], {})[row["step"]] = row["reply"]
    this = [row for row in rows if (row["past"], row["step"]) == (reply["past"], step)]
    attempts = sorted(
        {row["attempt"]: row for row in this if row["attempt"] <= reply["attempt"]}.values(), key=store.Draw.of
    )
    if pasts[-1] or 1 < reply["attempt"] != len(attempts) or len(said.get(reply["round"], ())) < step - 1:
        raise StudyError("This reply's match is not stored under this root. Pass the root that it came from.")
    prompter = Prompter(
        identity, int(reply["match"]), seat, told_seat=bool(pd.notna(told := reply.get("told_seat")) and told)
    )
    first = prompter.question(rounds[::-1], {n: [*s.values()] for n, s in said.items()}, step)
    sent = continued(first.messages, attempts)
    if system := identity["players"][seat - 1].get("system"):
        sent.insert(0, {"role": "system", "content": system})
    return sent if messages else sent[-1]["content"]


def _stored(files: Files, key: str) -> Iterable[store.Row]:
    """A reply that is in both folders counts once, and two replies to one draw both count. Copies add their matches."""
    firsts = [stems[key][0] for stems in files.values() if key in stems]
    if not firsts:
        return []
    stem = min(reversed(firsts), key=lambda stem: (not stem.endswith(key), len(stem)))
    rows = [row for folder in files for row in store.read(folder, stem).values()] + gather(files, stem, key)[1]
    return {(store.Draw.of(row), row["time"]): row for row in rows}.values()


def _frame(rows: Iterable[store.Row]) -> pd.DataFrame:
    ordered = sorted(rows, key=lambda row: (row["key"], store.Draw.of(row)))
    columns = list(dict.fromkeys([*_FIRST_COLUMNS, *store.SCHEMA.names]))
    return pa.Table.from_pylist(ordered, store.SCHEMA).select(columns).to_pandas()
