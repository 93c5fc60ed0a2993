"""One rule: a model that has stored replies in a design goes on as it was played, in all of that design."""

import json
from collections import defaultdict
from collections.abc import Collection, Iterator, Sequence
from typing import Any

from llmgames.errors import StudyError
from llmgames.models.client import Client, client_for
from llmgames.models.model import Model, variant_of
from llmgames.models.question import BLOCKED
from llmgames.storage.replay import ExperimentState

_UNTOLD = "with no seat told which player of the history it is, where new studies tell it"


def clients_for(states: Sequence[ExperimentState]) -> dict[Model, Client]:
    """A client for each model of a design, set as its stored replies were drawn. Another player's are refused."""
    models = dict.fromkeys(model for state in states for model in state.experiment.models.values())
    clients = {model: client_for(model) for model in models}
    first_at: dict[tuple[str, str], Client] = {}
    for model, client in clients.items():
        client.require_same_player(first_at.setdefault(model.place, client))
    stored = [(model, settings) for state in states for model, settings in _latest_settings(state)]
    for model, settings in stored:
        clients[model].follow(model, settings)
    # A model with no replies of its own follows its namesake at another temperature, so that the two are comparable.
    latest_at = {model.place: (model, settings) for model, settings in stored}
    for model in clients.keys() - dict(stored).keys():
        if model.place in latest_at:
            clients[model].follow(*latest_at[model.place])
    return clients


def require_one_variant(states: Sequence[ExperimentState], models: Collection[Model]) -> None:
    """Refuse to play more of a model that this design holds at two precisions, or with two kinds of sampler."""
    variants: dict[tuple[str, str], dict[str, str]] = defaultdict(dict)  # each with an experiment that was played so
    for state in states:
        for model, settings in _latest_settings(state):
            variants[model.place].setdefault(_in_words(variant_of(model.identity, settings)), state.experiment.title)
    for model in models:
        if len(variants[model.place]) > 1:
            ways = " and ".join(f"{variant} in {title!r}" for variant, title in variants[model.place].items())
            raise StudyError(
                f"{model} was played {ways}, so its new replies cannot match all of this design. "
                "Play those as two designs, or give every experiment a new seed or sample."
            )


def departures(states: Sequence[ExperimentState], clients: dict[Model, Client]) -> list[str]:
    """A sentence for each of these clients' models that is not played as it would be in a new study."""
    untold = {model for state in states if not state.told_seat for model in state.experiment.models.values()}
    sentences = []
    for model, client in clients.items():
        differences = client.departures() + ([_UNTOLD] if model in untold else [])
        if differences:
            sentences.append(f"{model} is played as its stored replies were: {', and '.join(differences)}.")
    return list(dict.fromkeys(sentences))


def _latest_settings(state: ExperimentState) -> Iterator[tuple[Model, dict[str, Any]]]:
    """The settings of each seat's latest draw. A follow-up question that only reads a reply has settings of its own."""
    draws = (row for row in state.recording.rows.values() if not row["reading"] and row["finish_reason"] != BLOCKED)
    latest = {row["seat"]: row["settings"] for row in draws}
    for seat, model in state.experiment.models.items():
        if seat in latest:
            yield model, json.loads(latest[seat] or "{}")


def _in_words(variant: dict[str, Any]) -> str:
    if "precision" in variant:
        return f"at {variant['precision']}"
    return "with neutral samplers" if "neutral_samplers" in variant else "with the server's own samplers"
