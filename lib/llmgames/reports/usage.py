"""How each model was used, as its stored replies show it, and how that differs from the paper's play."""

import json
import platform
from collections import Counter
from collections.abc import Sequence
from importlib.metadata import version

import pandas as pd

from llmgames.models.completions import refused_fields
from llmgames.models.model import CONSTRAINTS, LOCAL, PYTHON, variant_of
from llmgames.models.services import SERVICES
from llmgames.paper import design as paper
from llmgames.playing.live import repeated_ids
from llmgames.playing.runner import clients_for, departures
from llmgames.reports.played import Played

_PACKAGES = ("llmgames", "langchain-openai", "xllamacpp", "pandas", "numpy", "scipy", "statsmodels", "matplotlib")
_NOT_SENT = {"precision", "gpu", "refused", "signature"}  # stored among the settings, and reported apart
# Each entry is one sampler, under the names that servers give it.
_SAMPLERS = [("temperature",), ("top_p",), ("top_k",), ("min_p",), ("repeat_penalty", "repetition_penalty")]


class Usage:
    """The facts of one model's stored replies."""

    def __init__(self, replies: pd.DataFrame) -> None:
        self.replies = replies
        self.endpoint = replies["endpoint"].iloc[0]
        self.is_local = replies["model"].iloc[0].startswith(LOCAL)
        self.served_as = ", ".join(replies["served_model"].dropna().unique())
        self.dates = " to ".join(dict.fromkeys(time[:10] for time in replies["time"].agg(["min", "max"])))

        is_follow_up = replies["question"].notna()
        self.followed_up = len(replies[is_follow_up].drop_duplicates(["key", "match", "round", "seat", "ask"]))
        redrawn = replies[(replies["attempt"] > 1) & ~is_follow_up]
        self.unread = sum(redrawn["format"] < 3)  # formats 1 and 2 also drew again what they could not read
        self.empty = len(redrawn) - self.unread

        draws = replies[~replies["reading"].eq(True)]  # a request that only reads has settings of its own
        unseeded = draws["settings"].str.replace(r'"seed": ?-?\d+', '"seed": "one per draw"', regex=True)
        values: dict[str, dict[str, None]] = {}
        refused: Counter[str] = Counter()
        systems, precisions, gpus = set(), set(), set()
        self.caps: set[int] = set()  # on a reply's tokens, as the user set them
        self.constrained = 0  # the draws that a grammar or a schema limited
        for (design, seat, stored), count in draws.groupby(["design", "seat", unseeded], sort=False).size().items():
            identity, settings = json.loads(design)["players"][seat - 1], json.loads(stored)
            for name, value in settings.items():
                values.setdefault(name, {})[value if isinstance(value, str) else json.dumps(value)] = None
            refused.update(dict.fromkeys(refused_fields(identity, settings), count))
            self.caps.update(filter(None, [(identity | identity.get("extra_body", {})).get("max_tokens")]))
            systems.add(identity.get("system", ""))
            precisions.add(variant_of(identity, settings).get("precision", "the GGUF file's"))
            gpus.add(settings.get("gpu", "not recorded") or "none")
            if CONSTRAINTS & settings.keys():
                self.constrained += count
        self.sent = {name: " or ".join(own) for name, own in values.items() if name not in _NOT_SENT}
        for name in "grammar", "json_schema":
            if len(values.get(name, ())) > 1:
                self.sent[name] = "for each set of legal answers"
        self.dropped = ", ".join(  # since the server refused them
            name if count == len(draws) else f"{name} ({count:,} of the replies)" for name, count in refused.items()
        )
        self.system_prompts = " / ".join(sorted(systems - {""}))
        self.precision = " or ".join(sorted(precisions))
        self.gpu = " or ".join(sorted(gpus))

        self.ignored = set()  # the fields that the server is known to take, and not to use
        fingerprints = {*replies["fingerprint"].dropna()}
        for service in SERVICES.values():
            if service["url"] == self.endpoint or service.get("fingerprint") in fingerprints:
                self.ignored.update(service.get("ignores", []))
        heeded = self.sent.keys() - self.ignored
        samplers = ", ".join(names[0] for names in _SAMPLERS if heeded.isdisjoint(names))
        self.left_to_server = None if self.endpoint == PYTHON else samplers  # None if that is not known


def by_model(played: Played) -> dict[str, Usage]:
    """Each model's usage. A name that answered at two endpoints is two models."""
    groups = list(played.replies.groupby(["model", "endpoint"], sort=False))
    places = Counter(model for (model, _), _ in groups)
    return {f"{model} at {endpoint}" if places[model] > 1 else model: Usage(own) for (model, endpoint), own in groups}


def versions() -> dict[str, str]:
    return {"Python": platform.python_version(), **{package: version(package) for package in _PACKAGES}}


def what_was_run(played: Played) -> pd.DataFrame:
    """A row for each fact, and a column for each model."""
    facts = {name: _facts(usage, played.rows) for name, usage in by_model(played).items()}
    return pd.DataFrame(facts).rename_axis("Model")


def _facts(usage: Usage, rows: pd.DataFrame) -> dict[str, str]:
    """Of one model, from its replies and from those of the `rows` of play that it answered."""
    replies, place = usage.replies, ["key", "match", "round", "seat"]
    rows = rows.merge(replies[place]).drop_duplicates(place)
    rounds = rows.drop_duplicates(["key", "match", "round"])
    return {
        "Endpoint": usage.endpoint,
        "Served as": usage.served_as or "not reported",
        **({"Precision": usage.precision, "GPU": usage.gpu} if usage.is_local else {}),
        "Settings sent": "; ".join(f"{name} {values}" for name, values in usage.sent.items()) or "none",
        "Left to the server": "not known" if usage.left_to_server is None else usage.left_to_server or "no sampler",
        "System prompt": usage.system_prompts or "none sent",
        "Dates (UTC)": usage.dates,
        "Replies": f"{len(replies):,}",
        "Moves that needed a follow-up question": f"{usage.followed_up:,}",
        "Empty replies drawn again": f"{usage.empty:,}",
        **({"Unread replies drawn again": f"{usage.unread:,}"} if usage.unread else {}),
        "Repeated response ids": f"{repeated_ids(replies['response_id']):,}",
        "Void rounds": f"{rounds['void'].sum():,} of {len(rounds):,}",
        "Probability on legal moves": _legal_share(rows["legal"]),
        "Prompt tokens": _total(replies["prompt_tokens"]),
        "Cached tokens": _total(replies["cached_tokens"]),
        "Reply tokens": _total(replies["completion_tokens"]),
        "Cost": "unknown" if replies["cost"].isna().any() else f"${replies['cost'].sum():,.4f}",
        **({"Refused, and dropped": usage.dropped} if usage.dropped else {}),
    }


def _total(counts: pd.Series) -> str:
    if counts.isna().all():
        return "not reported"
    return f"{'at least ' if counts.isna().any() else ''}{counts.sum():,.0f}"


def _legal_share(legal: pd.Series) -> str:
    if legal.isna().all():
        return "not known"
    partly = f", known for {legal.count():,} of {len(legal):,} moves" if legal.hasnans else ""
    return f"median {legal.median():.1%}, from {legal.min():.1%} to {legal.max():.1%}{partly}"


def differences(played: Played, resized: Sequence[str] = ()) -> list[str]:
    """How play differs from the paper's, and from what was asked for. `resized` names counts that are not its."""
    replies, usages = played.replies, by_model(played).values()
    others = replies.loc[replies["served_model"] != paper.MODEL, "model"].unique().tolist()
    notes = paper.differences(played.design, others, any(usage.constrained for usage in usages), resized)
    notes += departures(played.states, clients_for(played.states))
    for usage in usages:
        if usage.dropped:
            notes.append(f"Settings that the server refused, and that were dropped: {usage.dropped}.")
        if unset := ", ".join(names[0] for names in _SAMPLERS if names[0] in usage.ignored):
            notes.append(f"Samplers that no request can set on this server, and that may delete rare moves: {unset}.")
        if usage.endpoint == PYTHON:
            notes.append("A Python object played, and what it sent to any model is not recorded.")
    return list(dict.fromkeys(notes))
