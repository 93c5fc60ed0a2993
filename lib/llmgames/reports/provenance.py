"""What was run, and how that differs from the paper, read from the stored replies."""

import json
import platform
from collections import Counter
from collections.abc import Iterator, Sequence
from importlib.metadata import version
from typing import Any

import pandas as pd

from llmgames.experiments.experiment import Experiment
from llmgames.experiments.prompts import PAPER_PROMPTS
from llmgames.models import wire
from llmgames.models.manner import manner_of
from llmgames.models.model import CONSTRAINTS
from llmgames.models.services import SERVICES
from llmgames.playing.guards import repeated_ids
from llmgames.playing.precedent import Precedent
from llmgames.reports.export import TEMPLATES
from llmgames.storage.draws import ATTEMPTS
from llmgames.storage.policy import policy_of
from llmgames.storage.records import replies_of
from llmgames.storage.replay import ExperimentState

_PAPER_MODEL = "gpt-4o-mini-2024-07-18"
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


def what_was_run(states: Sequence[ExperimentState]) -> pd.DataFrame:
    """A row a fact, and a column a model."""
    legal = policy_of(states)[["condition", "match", "round", "seat", "legal"]]
    return pd.DataFrame(facts(model_replies(states).merge(legal))).rename_axis("Model")


def methods(replies: pd.DataFrame, design: Sequence[Experiment] = ()) -> str:
    """A paragraph for a paper, from the models' `replies`. Only the `design` knows its factors."""
    factors = pd.DataFrame([dict(experiment.factors or {}) for experiment in design], dtype=object)
    levels = {name: factors[name].dropna().map(str).unique() for name in factors}
    text = TEMPLATES.get_template("methods.txt").render(
        replies=replies,
        models=facts(replies),
        sizes=_sizes(replies).to_dict("records"),
        factors=levels,
        attempts=ATTEMPTS,
        versions=versions(),
    )
    return " ".join(text.split())


def _sizes(replies: pd.DataFrame) -> pd.DataFrame:
    """A row for each game, players and size, with the prompts of the experiments that share them."""
    sizes = []
    for _, rows in replies.groupby("key"):
        design = json.loads(rows["design"].iloc[0])
        players = tuple(seat.get("model") or f"the bot {next(iter(seat.values()))}" for seat in design["players"])
        history = design.get("history", "") if isinstance(design.get("prompt"), str) else ""  # a template has its own
        for rounds, matches in rows.groupby("match")["round"].max().value_counts().items():
            sizes.append((design["game"]["name"], players, rounds, matches, history, rows["prompt"].iloc[0]))
    alike = ["game", "players", "rounds", "matches", "history"]
    return pd.DataFrame(sizes, columns=[*alike, "prompts"]).groupby(alike, as_index=False).agg(sorted)


def facts(replies: pd.DataFrame) -> dict[str, dict[str, str]]:
    """What its replies say of each model."""
    # A draw may have several rows, its steps and attempts, and a round is void if none of some draw's holds a move.
    moved = replies.groupby([*_ROUND, "seat", "ask"], dropna=False)["move"].transform("count") > 0
    marked = replies.assign(void=~moved.groupby([replies[column] for column in _ROUND]).transform("all"))
    return {
        model if replies["endpoint"].nunique() == 1 else f"{model} at {endpoint}": _facts(own)
        for (model, endpoint), own in marked.groupby(["model", "endpoint"], sort=False)
    }


def _facts(replies: pd.DataFrame) -> dict[str, str]:
    sent: dict[str, dict[str, None]] = {}
    for settings in _draws(replies)["settings"].unique():
        for name, value in json.loads(settings).items():
            shown = "one per draw" if name == "seed" else value if isinstance(value, str) else json.dumps(value)
            sent.setdefault(name, {})[shown] = None
    endpoint = replies["endpoint"].iloc[0]
    sent = {name: values for name, values in sent.items() if name not in _NOT_SENT}
    ignored = _ignored(replies)
    left = ", ".join(names[0] for names in _SAMPLERS if not (sent.keys() - ignored) & {*names})
    followed_up = replies["question"].notna()
    asked_about = replies[followed_up].drop_duplicates([*_ROUND, "seat", "ask"])
    redrawn, older = (replies["attempt"] > 1) & ~followed_up, replies["format"] < 3
    systems = {player.get("system") for player, _ in _players(replies)}
    rounds, days = replies.drop_duplicates(_ROUND), replies["time"].str[:10]
    legal = replies.drop_duplicates([*_ROUND, "seat"]).get("legal", pd.Series()).dropna()
    return {
        "Endpoint": endpoint,
        "Served as": ", ".join(replies["served_model"].dropna().unique()) or "not reported",
        **_engine(replies),
        "Settings sent": "; ".join(f"{name} {' or '.join(values)}" for name, values in sent.items()) or "none",
        "Left to the server": "not known" if endpoint == "python" else left or "no sampler",
        "System prompt": " / ".join(sorted(filter(None, systems))) or "none sent",
        "Dates (UTC)": " to ".join(dict.fromkeys([days.min(), days.max()])),
        "Replies": f"{len(replies):,}",
        "Moves that needed a follow-up question": f"{len(asked_about):,}",
        "Empty replies drawn again": f"{(redrawn & ~older).sum():,}",
        **({"Unread replies drawn again": f"{unread:,}"} if (unread := (redrawn & older).sum()) else {}),
        "Repeated response ids": f"{repeated_ids(replies['response_id']):,}",
        "Void rounds": f"{rounds['void'].sum():,} of {len(rounds):,}",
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
    for player, own in _players(replies):
        for settings in map(json.loads, own["settings"]):
            precisions.add(manner_of(player, settings).get("precision", "the GGUF file's"))
            processors.add(settings.get("gpu", "not recorded") or "none")
    return {"Precision": " or ".join(sorted(precisions)), "GPU": " or ".join(sorted(processors))}


def _ignored(replies: pd.DataFrame) -> set[str]:
    """The fields that the server of these replies is known to take, and not to use."""
    marks, endpoints = {*replies["fingerprint"].dropna()}, {*replies["endpoint"]}
    known = (each for each in SERVICES.values() if each.get("fingerprint") in marks or each["url"] in endpoints)
    return {name for service in known for name in service.get("ignores", [])}


def _players(replies: pd.DataFrame) -> Iterator[tuple[dict[str, Any], pd.DataFrame]]:
    """Each seat of each experiment: its model's settings as they were asked for, and its replies."""
    for (design, seat), own in replies.groupby(["design", "seat"]):
        yield json.loads(design)["players"][seat - 1], own


def _dropped(replies: pd.DataFrame) -> str:
    """The fields that a model would have been sent, and was not, since its server refused them."""
    replies = _draws(replies)
    rows = ((player, json.loads(settings)) for player, own in _players(replies) for settings in own["settings"])
    missing = Counter(name for player, settings in rows for name in wire.dropped(player, settings))
    return ", ".join(name if n == len(replies) else f"{name} ({n:,} of the replies)" for name, n in missing.items())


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
    constrained = any(CONSTRAINTS & json.loads(settings).keys() for settings in _draws(replies)["settings"])
    ignored = ", ".join(names[0] for names in _SAMPLERS if names[0] in _ignored(replies))
    dropped = _dropped(replies)
    notes = {
        f"Another model: {others}. The paper's is {_PAPER_MODEL}, so no result here tests its numbers.": others,
        "Constrained replies: a grammar or schema limited them. The paper's model answered freely.": constrained,
        "A local model's chat template may add a system message of its own, as SmolLM2's does.": any(
            model.is_local and not model.system for model in models
        ),
        "Other settings than the paper's temperature of 1 with no system prompt.": any(
            (model.temperature, model.top_p, model.system) != (1, 1, None) or model.extra_body for model in models
        ),
        f"Settings that the server refused, and that were dropped: {dropped}.": dropped,
        f"Samplers that no request can set on this server, and that may delete rare moves: {ignored}.": ignored,
        **dict.fromkeys(Precedent(states).notices(models), True),
        "A Python object played, and what it sent to any model is not recorded.": "python" in {*replies["endpoint"]},
        f"Another history ({', '.join(histories)}). That changes play, so these matches cannot be compared with "
        "those played on the paper's full history.": histories,
        f"Another size: {'; '.join(resized)}.": resized,
        "Prompts that are not the paper's.": prompts - PAPER_PROMPTS.keys(),
        f"Rebuilt from the paper's description: {', '.join(rebuilt)}.": rebuilt,
        "One-shot games without the identifier.": any(e.rounds == 1 and not e.identifier for e in design),
    }
    return [note for note, applies in notes.items() if applies]
