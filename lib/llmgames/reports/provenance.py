"""What was run, read from the stored replies."""

import json
import platform
from collections import Counter
from collections.abc import Iterator, Sequence
from importlib.metadata import version
from typing import Any, NamedTuple

import pandas as pd

from llmgames.models import wire
from llmgames.models.manner import manner_of
from llmgames.models.model import CONSTRAINTS
from llmgames.models.services import SERVICES
from llmgames.paper import design as paper
from llmgames.playing.guards import repeated_ids
from llmgames.playing.precedent import Precedent
from llmgames.storage.policy import policy_of
from llmgames.storage.records import replies_of
from llmgames.storage.replay import ExperimentState

_PACKAGES = ("llmgames", "langchain-openai", "xllamacpp", "pandas", "numpy", "scipy", "statsmodels", "matplotlib")
_NOT_SENT = {"precision", "gpu", "refused", "signature"}  # stored among the settings, and reported apart
_ROUND = ["key", "match", "round"]
# Each entry is one sampler, under the names that servers give it.
_SAMPLERS = [("temperature",), ("top_p",), ("top_k",), ("min_p",), ("repeat_penalty", "repetition_penalty")]


def versions() -> dict[str, str]:
    return {"Python": platform.python_version(), **{package: version(package) for package in _PACKAGES}}


def model_replies(states: Sequence[ExperimentState]) -> pd.DataFrame:
    replies = replies_of(states)
    return replies[replies["endpoint"] != "bot"]


def what_was_run(states: Sequence[ExperimentState], policy: pd.DataFrame | None = None) -> pd.DataFrame:
    """A row a fact, and a column a model. `policy` is that of the states, if it is at hand."""
    legal = (policy_of(states) if policy is None else policy)[["condition", "match", "round", "seat", "legal"]]
    legal = legal.drop_duplicates(list(legal)[:-1], keep=False)  # experiments may share a condition
    columns = {name: facts(own) for name, own in by_model(model_replies(states).merge(legal, how="left"))}
    return pd.DataFrame(columns).rename_axis("Model")


def by_model(replies: pd.DataFrame) -> Iterator[tuple[str, pd.DataFrame]]:
    """Each model's name and replies, with `void` true where any model left the round without an answer."""
    marked = replies.assign(void=_void(replies))
    for (model, endpoint), own in marked.groupby(["model", "endpoint"], sort=False):
        twins = replies.loc[replies["model"] == model, "endpoint"].nunique() > 1
        yield f"{model} at {endpoint}" if twins else model, own


def _void(replies: pd.DataFrame) -> pd.Series:
    """A draw may have several rows, its steps and attempts, and a round is void if none of some draw's holds a move."""
    moved = replies.groupby([*_ROUND, "seat", "ask"], dropna=False)["move"].transform("count") > 0
    return ~moved.groupby([replies[column] for column in _ROUND]).transform("all")


class Troubles(NamedTuple):
    asked: int  # answers that needed a follow-up question
    empty: int  # replies drawn again
    unread: int  # the same, as formats 1 and 2 did with whatever they could not read
    void: int
    rounds: int


def troubles(replies: pd.DataFrame) -> Troubles:
    followed_up, older = replies["question"].notna(), replies["format"] < 3
    asked = len(replies[followed_up].drop_duplicates([*_ROUND, "seat", "ask"]))
    redrawn, first = (replies["attempt"] > 1) & ~followed_up, ~replies.duplicated(_ROUND)
    void = replies["void"] if "void" in replies else _void(replies)
    return Troubles(asked, (redrawn & ~older).sum(), (redrawn & older).sum(), void[first].sum(), first.sum())


def settings_sent(replies: pd.DataFrame) -> dict[str, list[str]]:
    sent: dict[str, dict[str, None]] = {}
    for _, settings, _ in _manners(_draws(replies)):
        for name, value in settings.items():
            shown = "one per draw" if name == "seed" else value if isinstance(value, str) else json.dumps(value)
            sent.setdefault(name, {})[shown] = None
    return {name: list(values) for name, values in sent.items() if name not in _NOT_SENT}


def facts(replies: pd.DataFrame) -> dict[str, str]:
    """What one model's replies say of it."""
    sent, counts, endpoint = settings_sent(replies), troubles(replies), replies["endpoint"].iloc[0]
    heeded = sent.keys() - _ignored(replies)
    left = ", ".join(names[0] for names in _SAMPLERS if not heeded & {*names})
    systems, days = {player.get("system") for player, _, _ in _manners(replies)}, replies["time"].str[:10]
    legal = replies.drop_duplicates([*_ROUND, "seat"]).get("legal", pd.Series()).dropna()
    if len(sent.get("grammar", ())) > 1:
        sent["grammar"] = ["for each set of legal answers"]
    return {
        "Endpoint": endpoint,
        "Served as": ", ".join(replies["served_model"].dropna().unique()) or "not reported",
        **_engine(replies),
        "Settings sent": "; ".join(f"{name} {' or '.join(values)}" for name, values in sent.items()) or "none",
        "Left to the server": "not known" if endpoint == "python" else left or "no sampler",
        "System prompt": " / ".join(sorted(filter(None, systems))) or "none sent",
        "Dates (UTC)": " to ".join(dict.fromkeys([days.min(), days.max()])),
        "Replies": f"{len(replies):,}",
        "Moves that needed a follow-up question": f"{counts.asked:,}",
        "Empty replies drawn again": f"{counts.empty:,}",
        **({"Unread replies drawn again": f"{counts.unread:,}"} if counts.unread else {}),
        "Repeated response ids": f"{repeated_ids(replies['response_id']):,}",
        "Void rounds": f"{counts.void:,} of {counts.rounds:,}",
        "Probability on legal moves": _legal_share(legal),
        "Prompt tokens": _total(replies["prompt_tokens"]),
        "Cached tokens": _total(replies["cached_tokens"]),
        "Reply tokens": _total(replies["completion_tokens"]),
        "Cost": "unknown" if replies["cost"].isna().any() else f"${replies['cost'].sum():,.4f}",
    } | ({"Refused, and dropped": dropped} if (dropped := _dropped(replies)) else {})


def _draws(replies: pd.DataFrame) -> pd.DataFrame:
    """Without the readings, whose settings are not the player's."""
    return replies[~replies["reading"].isin([True])]


def _engine(replies: pd.DataFrame) -> dict[str, str]:
    """The precision and the processor of an embedded model."""
    if not replies["model"].iloc[0].startswith("local:"):
        return {}
    precisions, processors = set(), set()
    for player, settings, _ in _manners(replies):
        precisions.add(manner_of(player, settings).get("precision", "the GGUF file's"))
        processors.add(settings.get("gpu", "not recorded") or "none")
    return {"Precision": " or ".join(sorted(precisions)), "GPU": " or ".join(sorted(processors))}


def _ignored(replies: pd.DataFrame) -> set[str]:
    """The fields that the server of these replies is known to take, and not to use."""
    marks, endpoints = {*replies["fingerprint"].dropna()}, {*replies["endpoint"]}
    known = (each for each in SERVICES.values() if each.get("fingerprint") in marks or each["url"] in endpoints)
    return {name for service in known for name in service.get("ignores", [])}


def _manners(replies: pd.DataFrame) -> Iterator[tuple[dict[str, Any], dict[str, Any], int]]:
    """For each seat of each experiment: its model as it was asked for, any settings sent, and to how many replies."""
    settings = replies["settings"].str.replace(r'"seed": ?-?\d+', '"seed": 0', regex=True)  # each draw has its own
    for (design, seat, sent), count in Counter(zip(replies["design"], replies["seat"], settings, strict=True)).items():
        yield json.loads(design)["players"][seat - 1], json.loads(sent), count


def _dropped(replies: pd.DataFrame) -> str:
    """The fields that a model would have been sent, and was not, since its server refused them."""
    replies = _draws(replies)
    missing: Counter[str] = Counter()
    for player, settings, count in _manners(replies):
        missing.update(dict.fromkeys(wire.dropped(player, settings), count))
    return ", ".join(name if n == len(replies) else f"{name} ({n:,} of the replies)" for name, n in missing.items())


def _total(counts: pd.Series) -> str:
    if counts.isna().all():
        return "not reported"
    return f"{'at least ' if counts.isna().any() else ''}{counts.sum():,.0f}"


def _legal_share(legal: pd.Series) -> str:
    return "not known" if legal.empty else f"median {legal.median():.1%}, from {legal.min():.1%} to {legal.max():.1%}"


def constrained(replies: pd.DataFrame) -> int:
    """How many draws a grammar or a schema limited."""
    return sum(count for _, settings, count in _manners(_draws(replies)) if CONSTRAINTS & settings.keys())


def differences(states: Sequence[ExperimentState], resized: Sequence[str]) -> list[str]:
    """From the paper, and from what the user asked for. `resized` names the counts that are not the paper's."""
    design, replies = [state.experiment for state in states], model_replies(states)
    others = replies.loc[replies["served_model"] != paper.MODEL, "model"].unique().tolist()
    unheeded = _ignored(replies)
    ignored, dropped = ", ".join(names[0] for names in _SAMPLERS if names[0] in unheeded), _dropped(replies)
    notes = {
        f"Settings that the server refused, and that were dropped: {dropped}.": dropped,
        f"Samplers that no request can set on this server, and that may delete rare moves: {ignored}.": ignored,
        **dict.fromkeys(Precedent(states).notices([model for one in design for model in one.models.values()]), True),
        "A Python object played, and what it sent to any model is not recorded.": "python" in {*replies["endpoint"]},
    }
    return paper.differences(design, others, constrained(replies) > 0, resized) + [
        note for note in notes if notes[note]
    ]
