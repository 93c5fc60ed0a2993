"""Looking into the store: its replies, and the prompts that drew them."""

import json
from collections.abc import Iterable, Sequence
from pathlib import Path
from typing import Any

import pandas as pd

from llmgames.errors import StudyError
from llmgames.experiments.experiment import Experiment
from llmgames.experiments.follow_up import continued
from llmgames.experiments.match import heard_after
from llmgames.experiments.prompter import Prompter, script_of
from llmgames.models.question import Message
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
    return _frame([row for key in sorted(keys) for row in sorted(_stored(files, key), key=store.Draw.of)])


def replies_of(states: Sequence[ExperimentState]) -> pd.DataFrame:
    own = [sorted(state.replies(), key=store.Draw.of) for state in states]
    conditions = [state.experiment.title for state, rows in zip(states, own, strict=True) for _ in rows]
    return _frame([row for rows in own for row in rows]).assign(condition=pd.array(conditions, "str"))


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
    identity, seat, this = json.loads(reply["design"]), int(reply["seat"]), store.Draw.of({"step": 1, **reply})
    alone = (this.round, this.step, this.attempt) == (1, 1, 1)
    stored = [] if alone else _stored(files_under(store.find_root(root)), reply["key"])
    rows = sorted((row for row in stored if (row["match"], row["seat"]) == (this.match, seat)), key=store.Draw.of)
    same = {row["attempt"]: row for row in rows if store.Draw.of(row)._replace(attempt=this.attempt) == this}
    try:
        first = _prompted(identity, reply, rows) if "moves" in identity["game"] else _conversation(reply, rows)
        sent = continued(first, [same[attempt] for attempt in range(1, this.attempt + 1)] if this.attempt > 1 else [])
    except KeyError:
        raise StudyError("This reply's match is not stored under this root. Pass the root that it came from.") from None
    if system := identity["players"][seat - 1].get("system"):
        sent.insert(0, {"role": "system", "content": system})
    return sent if messages else sent[-1]["content"]


def _conversation(reply: Any, rows: list[store.Row]) -> list[Message]:
    """Each ask of a game's function keeps its new text, and a digest of the conversation before it."""
    answered = [row for row in rows if row["move"] is not None]
    by_digest = {heard_after(row["past_before"], row["text"], row["move"]): row for row in answered}
    newest_first = [{"role": "user", "content": reply["text"]}]
    while reply["past_before"]:
        reply = by_digest[reply["past_before"]]
        newest_first += [{"role": "assistant", "content": reply["move"]}, {"role": "user", "content": reply["text"]}]
    return newest_first[::-1]


def _prompted(identity: dict[str, Any], reply: Any, rows: list[store.Row]) -> list[Message]:
    """Each draw of a matrix game keeps the last round's moves, and a digest of the rounds before."""
    by_past = {row["past"]: row for row in rows}
    rounds, pasts = [], [reply["past"]]
    while len(pasts) < reply["round"]:
        rounds.append(json.loads(by_past[pasts[-1]]["last_round"]))
        pasts.append(by_past[pasts[-1]]["past_before"])
    on_course, step = set(pasts), int(reply.get("step", 1))
    said: dict[int, dict[int, str]] = {}  # a step's last attempt is the one that was passed on
    for row in (row for row in rows if row["past"] in on_course):
        said.setdefault(row["round"], {})[row["step"]] = row["reply"]
    steps = {number: [*replies.values()] for number, replies in said.items()}
    steps[reply["round"]] = [said[reply["round"]][earlier] for earlier in range(1, step)]
    told_seat = bool(pd.notna(told := reply.get("told_seat")) and told)
    prompter = Prompter(script_of(identity, int(reply["seat"])), int(reply["match"]), told_seat)
    return prompter.messages(rounds[::-1], steps, step)


def _stored(files: Files, key: str) -> Iterable[store.Row]:
    """A reply that is in both folders counts once, and two replies to one draw both count. Copies add their matches."""
    firsts = [stems[key][0] for stems in files.values() if key in stems]
    if not firsts:
        return []
    stem = min(reversed(firsts), key=lambda stem: (not stem.endswith(key), len(stem)))
    rows = [row for folder in files for row in store.read(folder, stem).values()]
    if any(copy != stem for stems in files.values() for copy in stems.get(key, [])):
        rows += gather(files, stem, key)[1]
    return {(store.Draw.of(row), row["time"]): row for row in rows}.values()


def _frame(rows: Sequence[store.Row]) -> pd.DataFrame:
    columns = list(dict.fromkeys([*_FIRST_COLUMNS, *store.SCHEMA.names]))
    return store.as_table(rows).select(columns).to_pandas()
