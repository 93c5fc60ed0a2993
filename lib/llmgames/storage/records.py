"""Looking into the store: its replies, and the prompts that drew them."""

import json
from collections.abc import Iterable, Sequence
from pathlib import Path
from typing import Any

import pandas as pd

from llmgames.errors import StudyError
from llmgames.experiments.asks import after_exchange, after_message
from llmgames.experiments.experiment import Experiment
from llmgames.experiments.markup import spoken
from llmgames.experiments.procedures import as_sent
from llmgames.experiments.prompter import Prompter, script_of
from llmgames.experiments.reader import follow_ups
from llmgames.models.question import Message, Row
from llmgames.storage import store
from llmgames.storage.draws import after_question
from llmgames.storage.recording import Files, files_under, gather
from llmgames.storage.replay import ExperimentState, replay

_FIRST_COLUMNS = ["model", "prompt", "match", "round", "seat", "reply", "move", "step", "attempt"]


def responses(root: str | Path | None = None, design: Sequence[Experiment] | None = None) -> pd.DataFrame:
    """List the stored replies.

    Parameters
    ----------
    root : str or Path, optional
        The study's folder. By default the working folder, or from notebooks/ the one above.
    design : list of Experiment, optional
        Give only the replies that these use, with their `condition`.

    Returns
    -------
    DataFrame
        A row for each reply, with the raw text in `reply` and what was first read from it in `move`.

    Examples
    --------
    >>> moves = lg.play("pd", [model, "grim"], "PD1", rounds=2)
    >>> lg.responses()["reply"].tolist()
    ['C', 'C']
    """
    if design is not None:
        return replies_of(replay(design, root))
    files = files_under(store.find_root(root))
    keys = {key for stems in files.values() for key in stems}
    return _frame([row for key in sorted(keys) for row in sorted(_stored(files, key), key=store.Draw.of)])


def replies_of(states: Sequence[ExperimentState]) -> pd.DataFrame:
    """The replies that some replayed experiments used."""
    own = [sorted(state.replies(), key=store.Draw.of) for state in states]
    conditions = [state.experiment.title for state, rows in zip(states, own, strict=True) for _ in rows]
    return _frame([row for rows in own for row in rows]).assign(condition=pd.array(conditions, "str"))


def rebuild_prompt(reply: pd.Series, root: str | Path | None = None, *, messages: bool = False) -> Any:
    """Write again the exact prompt that drew a stored reply. It does not need the game's function.

    Parameters
    ----------
    reply : Series
        One row of `lg.responses`.
    root : str or Path, optional
        The study's folder that it came from.
    messages : bool
        Give the whole list of messages, the system prompt and any conversation included.

    Returns
    -------
    str or list of dict
        The text of the last message that the model was sent, or all the messages.

    Examples
    --------
    >>> moves = lg.play("pd", [model, "grim"], "Choose C or D.", identifier=False)
    >>> lg.rebuild_prompt(lg.responses().iloc[0]).splitlines()[0]
    'Choose C or D.'
    """
    if not isinstance(reply, pd.Series | dict) or "design" not in reply:
        raise StudyError("rebuild_prompt takes one row of the store, such as lg.responses().iloc[0].")
    if reply["endpoint"] == "bot":
        raise StudyError(f"{reply['model']} is a bot, and was sent no prompt.")
    this: Row = {"step": 1} | {name: None if pd.isna(value) else value for name, value in reply.items()}
    identity, seat = json.loads(this["design"]), int(this["seat"])
    # Even a first ask may share its start with another that was answered before it.
    alone = (this["round"], this["step"], this["attempt"]) == (1, 1, 1) and not this.get("past_before")
    stored = [] if alone else _stored(files_under(store.find_root(root)), this["key"])
    rows = sorted((row for row in stored if (row["match"], row["seat"]) == (this["match"], seat)), key=store.Draw.of)
    try:
        attempts = _attempts_up_to(this, rows)
        if "moves" in identity["game"]:
            sent = as_sent(_prompted(identity, this, rows), this)
        else:
            sent = _listed(this, rows) if this.get("messages") else _conversation(this, rows)
        sent += follow_ups(attempts)
    except KeyError:
        raise StudyError("This reply's match is not stored under this root. Pass the root that it came from.") from None
    if system := identity["players"][seat - 1].get("system"):
        sent.insert(0, {"role": "system", "content": system})
    return sent if messages else sent[-1]["content"]


def _attempts_up_to(reply: Row, rows: list[Row]) -> list[Row]:
    """A reply, after the earlier attempts at the same answer."""
    attempts = [reply]
    while (later := attempts[0])["attempt"] > 1:
        place = later["round"], later["step"], later["attempt"] - 1
        before = [row for row in rows if (row["round"], row["step"], row["attempt"]) == place]
        by_past = {after_question(row["past"], later["question"]): row for row in before}
        attempts.insert(0, (by_past | {row["past"]: row for row in before})[later["past"]])
    return attempts


def _conversation(reply: Row, rows: list[Row]) -> list[Message]:
    """An ask in a seat's conversation keeps its new text, and a digest of the conversation before it."""
    exchanges = {
        after_exchange(row["past_before"], row["text"], said): (row, said)
        for row in rows
        if row["text"] is not None
        for said in (row["move"], row["reply"], spoken(row["reply"]))  # a seat remembers its answer or its reply
    }
    newest_first = [{"role": "user", "content": reply["text"]}]
    while reply["past_before"]:
        reply, said = exchanges[reply["past_before"]]
        newest_first += [{"role": "assistant", "content": said}, {"role": "user", "content": reply["text"]}]
    return newest_first[::-1]


def _listed(reply: Row, rows: list[Row]) -> list[Message]:
    """A list of messages keeps a digest of the start that it shares with an earlier one, and the messages after it."""
    earlier: dict[str, tuple[str, Message]] = {}
    for row in rows:
        before = row["past_before"]
        for message in json.loads(row["messages"] or "[]"):
            after = after_message(before, message["role"], message["content"])
            earlier[after], before = (before, message), after
    newest_first, before = json.loads(reply["messages"])[::-1], reply["past_before"]
    while before:
        before, message = earlier[before]
        newest_first.append(message)
    return newest_first[::-1]


def _prompted(identity: dict[str, Any], reply: Row, rows: list[Row]) -> list[Message]:
    """Each draw of a matrix game keeps the last round's moves, and a digest of the rounds before."""
    by_past = {row["past"]: row for row in rows}
    rounds, pasts = [], [reply["past"]]
    while len(pasts) < reply["round"]:
        rounds.append(json.loads(by_past[pasts[-1]]["last_round"]))
        pasts.append(by_past[pasts[-1]]["past_before"])
    on_course, step = set(pasts), int(reply["step"])
    said: dict[int, dict[int, str]] = {}  # a step's last attempt is the one that was passed on
    for row in (row for row in rows if row["past"] in on_course):
        said.setdefault(row["round"], {})[row["step"]] = row["reply"]
    steps = {number: [*replies.values()] for number, replies in said.items()}
    steps[reply["round"]] = [said[reply["round"]][earlier] for earlier in range(1, step)]
    prompter = Prompter(script_of(identity, int(reply["seat"])), int(reply["match"]), bool(reply.get("told_seat")))
    return prompter.messages(rounds[::-1], steps, step)


def _stored(files: Files, key: str) -> Iterable[Row]:
    """A reply that is in both folders counts once, and two replies to one draw both count. Copies add their matches."""
    firsts = [stems[key][0] for stems in files.values() if key in stems]
    if not firsts:
        return []
    stem = min(reversed(firsts), key=lambda stem: (not stem.endswith(key), len(stem)))
    rows = [row for folder in files for row in store.read(folder, stem).values()]
    if any(copy != stem for stems in files.values() for copy in stems.get(key, [])):
        rows += gather(files, stem, key)[1]
    return {(store.Draw.of(row), row["time"]): row for row in rows}.values()


def _frame(rows: Sequence[Row]) -> pd.DataFrame:
    columns = list(dict.fromkeys([*_FIRST_COLUMNS, *store.SCHEMA.names]))
    return store.as_table(rows).select(columns).to_pandas()
