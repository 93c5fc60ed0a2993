"""How each model was used, as its stored replies show it, and how that differs from the paper's play."""

import json
import platform
from collections import Counter
from collections.abc import Iterator, Sequence
from functools import cached_property
from importlib.metadata import version
from typing import Any, NamedTuple

import pandas as pd

from llmgames.codes import distinct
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


class _Batch(NamedTuple):
    """Draws that were asked for alike."""

    identity: dict[str, Any]  # the model's
    settings: dict[str, Any]
    replies: int


class Usage:
    """The facts of some models' stored replies."""

    def __init__(self, replies: pd.DataFrame) -> None:
        self.replies = replies
        followed_up, older = replies["question"].notna(), replies["format"] < 3
        self.followed_up = len(replies[followed_up].drop_duplicates(["key", "match", "round", "seat", "ask"]))
        redrawn = (replies["attempt"] > 1) & ~followed_up
        self.empty = (redrawn & ~older).sum()
        self.unread = (redrawn & older).sum()  # formats 1 and 2 also drew again what they could not read

    def by_model(self) -> Iterator[tuple[str, "Usage"]]:
        groups = list(self.replies.groupby(["model", "endpoint"], sort=False))
        places = Counter(model for (model, _), _ in groups)
        for (model, endpoint), own in groups:
            yield f"{model} at {endpoint}" if places[model] > 1 else model, Usage(own)

    @cached_property
    def _batches(self) -> list[_Batch]:
        draws = self.replies[~self.replies["reading"].eq(True)]  # a request that only reads has settings of its own
        settings = draws["settings"].str.replace(r'"seed": ?-?\d+', '"seed": 0', regex=True)  # each draw has its own
        codes, kinds = distinct(draws.assign(settings=settings), "design", "seat", "settings")
        sizes = Counter(codes.tolist())
        return [
            _Batch(json.loads(design)["players"][seat - 1], json.loads(sent), sizes[code])
            for code, (design, seat, sent) in enumerate(kinds)
        ]

    @property
    def endpoint(self) -> str:
        return self.replies["endpoint"].iloc[0]

    @property
    def is_local(self) -> bool:
        return self.replies["model"].iloc[0].startswith(LOCAL)

    @property
    def served_as(self) -> str:
        return ", ".join(self.replies["served_model"].dropna().unique())

    @property
    def dates(self) -> str:
        return " to ".join(dict.fromkeys(time[:10] for time in self.replies["time"].agg(["min", "max"])))

    @property
    def system_prompts(self) -> str:
        return " / ".join(sorted({batch.identity.get("system", "") for batch in self._batches} - {""}))

    @property
    def precision(self) -> str:
        manners = (variant_of(batch.identity, batch.settings) for batch in self._batches)
        return " or ".join(sorted({manner.get("precision", "the GGUF file's") for manner in manners}))

    @property
    def gpu(self) -> str:
        return " or ".join(sorted({batch.settings.get("gpu", "not recorded") or "none" for batch in self._batches}))

    @cached_property
    def sent(self) -> dict[str, list[str]]:
        """The values that each setting took."""
        sent: dict[str, dict[str, None]] = {}
        for name, value in (setting for batch in self._batches for setting in batch.settings.items()):
            shown = "one per draw" if name == "seed" else value if isinstance(value, str) else json.dumps(value)
            sent.setdefault(name, {})[shown] = None
        return {name: list(values) for name, values in sent.items() if name not in _NOT_SENT}

    @property
    def dropped(self) -> str:
        """The fields that were not sent, since the server refused them."""
        missing: Counter[str] = Counter()
        for batch in self._batches:
            missing.update(dict.fromkeys(refused_fields(batch.identity, batch.settings), batch.replies))
        draws = sum(batch.replies for batch in self._batches)
        return ", ".join(name if n == draws else f"{name} ({n:,} of the replies)" for name, n in missing.items())

    @property
    def constrained(self) -> int:
        """How many draws a grammar or a schema limited."""
        return sum(batch.replies for batch in self._batches if CONSTRAINTS & batch.settings.keys())

    @cached_property
    def ignored(self) -> set[str]:
        """The fields that the server is known to take, and not to use."""
        marks, endpoints = ({*self.replies[name].dropna().unique()} for name in ("fingerprint", "endpoint"))
        known = (each for each in SERVICES.values() if each.get("fingerprint") in marks or each["url"] in endpoints)
        return {name for service in known for name in service.get("ignores", [])}

    @property
    def left_to_server(self) -> str | None:
        """The samplers that kept the server's defaults. None if that is not known."""
        heeded = self.sent.keys() - self.ignored
        return None if self.endpoint == PYTHON else ", ".join(names[0] for names in _SAMPLERS if not heeded & {*names})


def versions() -> dict[str, str]:
    return {"Python": platform.python_version(), **{package: version(package) for package in _PACKAGES}}


def what_was_run(played: Played) -> pd.DataFrame:
    """A row for each fact, and a column for each model."""
    rows = played.rows.assign(key=[played.design[place].key for place in played.rows["experiment"]])
    place = ["key", "match", "round", "seat"]
    facts = {}
    for name, usage in Usage(played.replies).by_model():
        facts[name] = _facts(usage, rows.merge(usage.replies[place]).drop_duplicates(place))
    return pd.DataFrame(facts).rename_axis("Model")


def _facts(usage: Usage, rows: pd.DataFrame) -> dict[str, str]:
    """Of one model, from its replies and its rows of play."""
    replies, rounds = usage.replies, rows.drop_duplicates(["key", "match", "round"])
    sent = {name: " or ".join(values) for name, values in usage.sent.items()}
    if len(usage.sent.get("grammar", ())) > 1:
        sent["grammar"] = "for each set of legal answers"
    return {
        "Endpoint": usage.endpoint,
        "Served as": usage.served_as or "not reported",
        **({"Precision": usage.precision, "GPU": usage.gpu} if usage.is_local else {}),
        "Settings sent": "; ".join(f"{name} {values}" for name, values in sent.items()) or "none",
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
    replies, usage = played.replies, Usage(played.replies)
    others = replies.loc[replies["served_model"] != paper.MODEL, "model"].unique().tolist()
    notes = paper.differences(played.design, others, usage.constrained > 0, resized)
    if usage.dropped:
        notes.append(f"Settings that the server refused, and that were dropped: {usage.dropped}.")
    if samplers := ", ".join(names[0] for names in _SAMPLERS if names[0] in usage.ignored):
        notes.append(f"Samplers that no request can set on this server, and that may delete rare moves: {samplers}.")
    notes += departures(played.states, clients_for(played.states))
    if (replies["endpoint"] == PYTHON).any():
        notes.append("A Python object played, and what it sent to any model is not recorded.")
    return notes
