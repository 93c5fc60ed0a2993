"""What was run, and how that differs from the paper, read from the stored replies."""

import json
import platform
from collections.abc import Sequence
from importlib.metadata import version

import pandas as pd

from llmgames.experiments.prompts import PAPER_PROMPTS
from llmgames.playing.guards import repeated_ids
from llmgames.storage.policy import policy_of
from llmgames.storage.records import replies_of
from llmgames.storage.replay import ExperimentState

_PAPER_MODEL = "gpt-4o-mini-2024-07-18"
_PACKAGES = ("llmgames", "langchain-openai", "xllamacpp", "pandas", "numpy", "scipy", "statsmodels", "matplotlib")
_CONSTRAINTS = {"grammar", "response_format", "structured_outputs"}
# Each entry is one sampler, under the names that servers give it.
_SAMPLERS = [("temperature",), ("top_p",), ("top_k",), ("min_p",), ("repeat_penalty", "repetition_penalty")]


def versions() -> dict[str, str]:
    return {"Python": platform.python_version(), **{package: version(package) for package in _PACKAGES}}


def model_replies(states: Sequence[ExperimentState]) -> pd.DataFrame:
    replies = replies_of(states)
    return replies[replies["endpoint"] != "bot"]


def what_was_run(states: Sequence[ExperimentState]) -> pd.DataFrame:
    """A row a fact, and a column a model."""
    replies, policy = model_replies(states), policy_of(states)
    draws = replies.merge(policy[["condition", "match", "round", "seat", "payoff", "legal"]])
    columns = {
        model if draws["endpoint"].nunique() == 1 else f"{model} at {endpoint}": _facts(own)
        for (model, endpoint), own in draws.groupby(["model", "endpoint"], sort=False)
    }
    return pd.DataFrame(columns).rename_axis("Model")


def _facts(replies: pd.DataFrame) -> dict[str, str]:
    sent: dict[str, dict[str, None]] = {}
    for settings in replies["settings"]:
        for name, value in json.loads(settings).items():
            shown = "one per draw" if name == "seed" else value if isinstance(value, str) else json.dumps(value)
            sent.setdefault(name, {})[shown] = None
    seats = replies[["design", "seat"]].drop_duplicates().itertuples(index=False)
    systems = {json.loads(design)["players"][seat - 1].get("system") for design, seat in seats}
    rounds = replies.drop_duplicates(["condition", "match", "round"])
    days = replies["time"].str[:10]
    return {
        "Endpoint": replies["endpoint"].iloc[0],
        "Served as": ", ".join(replies["served_model"].dropna().unique()) or "not reported",
        "Settings sent": "; ".join(f"{name} {' or '.join(values)}" for name, values in sent.items()),
        "Left to the server": ", ".join(names[0] for names in _SAMPLERS if not sent.keys() & names) or "no sampler",
        "System prompt": " / ".join(sorted(filter(None, systems))) or "none sent",
        "Dates (UTC)": " to ".join(dict.fromkeys([days.min(), days.max()])),
        "Replies": f"{len(replies):,}",
        "Replies asked again": f"{(replies['attempt'] > 1).sum():,}",
        "Repeated response ids": f"{repeated_ids(replies['response_id']):,}",
        "Void rounds": f"{rounds['payoff'].isna().sum():,} of {len(rounds):,}",
        "Probability on legal moves": _legal_share(replies["legal"].dropna()),
        "Prompt tokens": _total(replies["prompt_tokens"]),
        "Cached tokens": _total(replies["cached_tokens"]),
        "Reply tokens": _total(replies["completion_tokens"]),
        "Cost": "unknown" if replies["cost"].isna().any() else f"${replies['cost'].sum():,.4f}",
    }


def _total(counts: pd.Series) -> str:
    if counts.isna().all():
        return "not reported"
    return f"{'at least ' if counts.isna().any() else ''}{counts.sum():,.0f}"


def _legal_share(legal: pd.Series) -> str:
    return "not stored" if legal.empty else f"median {legal.median():.1%}, from {legal.min():.1%} to {legal.max():.1%}"


def differences(states: Sequence[ExperimentState], resized: Sequence[str]) -> list[str]:
    """`resized` names the counts that are not the paper's."""
    design, replies = [state.experiment for state in states], model_replies(states)
    models = [model for experiment in design for model in experiment.models.values()]
    others = ", ".join(replies.loc[replies["served_model"] != _PAPER_MODEL, "model"].unique())
    histories = sorted({experiment.history for experiment in design if experiment.rounds > 1} - {"paper"})
    prompts = {experiment.prompt_name for experiment in design if experiment.models}
    rebuilt = [name for name, prompt in PAPER_PROMPTS.items() if name in prompts and "reconstructed" in prompt]
    constrained = any(_CONSTRAINTS & json.loads(settings).keys() for settings in replies["settings"])
    notes = {
        f"Another model: {others}. The paper's is {_PAPER_MODEL}, so no result here tests its numbers.": others,
        "Constrained replies: a grammar or schema limited them. The paper's model answered freely.": constrained,
        "A local model's chat template may add a system message of its own, as SmolLM2's does.": any(
            model.is_local and not model.system for model in models
        ),
        "Other settings than the paper's temperature of 1 with no system prompt.": any(
            (model.temperature, model.top_p, model.system) != (1, 1, None) or model.extra_body for model in models
        ),
        f"Another history ({', '.join(histories)}). That changes play, so these matches cannot be compared with "
        "those played on the paper's full history.": histories,
        f"Another size: {'; '.join(resized)}.": resized,
        "Prompts that are not the paper's.": prompts - PAPER_PROMPTS.keys(),
        f"Rebuilt from the paper's description: {', '.join(rebuilt)}.": rebuilt,
        "One-shot games without the identifier.": any(e.rounds == 1 and not e.identifier for e in design),
    }
    return [note for note, applies in notes.items() if applies]
