"""What was run, and how it differs from the paper's play."""

import platform
from collections.abc import Sequence
from importlib.metadata import version

import pandas as pd

from llmgames.models.model import PYTHON
from llmgames.paper import design as paper
from llmgames.playing.live import repeated_ids
from llmgames.playing.resuming import clients_for, departures
from llmgames.reports.played import PLACE, Played
from llmgames.reports.usage import ROUND, Usage

_PACKAGES = ("llmgames", "langchain-openai", "xllamacpp", "pandas", "numpy", "scipy", "statsmodels", "matplotlib")


def versions() -> dict[str, str]:
    return {"Python": platform.python_version(), **{package: version(package) for package in _PACKAGES}}


def what_was_run(played: Played) -> pd.DataFrame:
    """A row a fact, and a column a model."""
    legal = played.legal[[*PLACE, "legal"]].drop_duplicates(PLACE, keep=False)  # experiments may share a condition
    usage = Usage(played.replies.merge(legal, how="left"))
    return pd.DataFrame({name: _facts(own) for name, own in usage.by_model()}).rename_axis("Model")


def _facts(usage: Usage) -> dict[str, str]:
    replies, sent = usage.replies, {name: " or ".join(values) for name, values in usage.sent.items()}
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
        "Moves that needed a follow-up question": f"{usage.asked:,}",
        "Empty replies drawn again": f"{usage.empty:,}",
        **({"Unread replies drawn again": f"{usage.unread:,}"} if usage.unread else {}),
        "Repeated response ids": f"{repeated_ids(replies['response_id']):,}",
        "Void rounds": f"{usage.void:,} of {usage.rounds:,}",
        "Probability on legal moves": _legal_share(replies.drop_duplicates([*ROUND, "seat"])["legal"]),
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
    """From the paper, and from what the user asked for. `resized` names the counts that are not the paper's."""
    design, usage = [state.experiment for state in played.states], Usage(played.replies)
    others = usage.replies.loc[usage.replies["served_model"] != paper.MODEL, "model"].unique().tolist()
    notes = paper.differences(design, others, usage.constrained > 0, resized)
    if usage.dropped:
        notes.append(f"Settings that the server refused, and that were dropped: {usage.dropped}.")
    if samplers := usage.unsettable:
        notes.append(f"Samplers that no request can set on this server, and that may delete rare moves: {samplers}.")
    notes += departures(played.states, clients_for(played.states))
    if (usage.replies["endpoint"] == PYTHON).any():
        notes.append("A Python object played, and what it sent to any model is not recorded.")
    return notes
