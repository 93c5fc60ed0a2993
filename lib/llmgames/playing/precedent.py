"""One rule: a model that has stored replies in a design goes on as it was played, in all of that design."""

import json
from collections import defaultdict
from collections.abc import Collection, Iterator, Sequence
from typing import Any

from llmgames.errors import StudyError
from llmgames.models.backend import Backend, Way
from llmgames.models.kinds import backend_for
from llmgames.models.manner import manner_of
from llmgames.models.model import Model
from llmgames.storage.replay import ExperimentState

_UNTOLD = "with no seat told which player of the history it is, where new studies tell it"


class Precedent:
    """A backend for each model of a design, which follows the stored replies. Making one refuses another player's."""

    def __init__(self, states: Sequence[ExperimentState]) -> None:
        self.backends: dict[Model, Backend] = {}
        ways: dict[tuple[str, str], Way] = defaultdict(Way)
        self._untold = {model for state in states if not state.told_seat for model in state.experiment.models.values()}
        self._manners: dict[tuple[str, str], dict[str, str]] = {}  # each with an experiment that was played so
        for state in states:
            for model in state.experiment.models.values():
                if model not in self.backends:
                    self.backends[model] = backend = backend_for(model)
                    backend.join(ways[model.place])
            for model, settings in _latest_settings(state):
                self.backends[model].follow(settings)
                manners = self._manners.setdefault(model.place, {})
                manners.setdefault(_in_words(manner_of(model.identity, settings)), state.experiment.title)

    def require_one_manner(self, models: Collection[Model]) -> None:
        for model in models:
            if len(manners := self._manners.get(model.place, {})) > 1:
                ways = " and ".join(f"{manner} in {title!r}" for manner, title in manners.items())
                raise StudyError(
                    f"{model} was played {ways}, so its new replies cannot match all of this design. "
                    "Play those as two designs, or give every experiment a new seed or sample."
                )

    def notices(self, models: Collection[Model]) -> list[str]:
        """A sentence for each of these models that is not played as it would be in a new study."""
        sentences = (
            f"{model} is played as its stored replies were: {', and '.join(departures)}. "
            "To start afresh, give every experiment of the design a new seed or sample."
            for model in models
            if (departures := self.backends[model].departures() + [_UNTOLD] * (model in self._untold))
        )
        return list(dict.fromkeys(sentences))


def _latest_settings(state: ExperimentState) -> Iterator[tuple[Model, dict[str, Any]]]:
    """Those of each model's latest draw at each step. A reading has settings of its own."""
    rows = (row for row in state.recording.rows.values() if not row.get("reading"))
    models = state.experiment.models
    for (seat, _), settings in {(row["seat"], row["step"]): row["settings"] for row in rows}.items():
        if seat in models:
            yield models[seat], json.loads(settings or "{}")


def _in_words(manner: dict[str, Any]) -> str:
    if "precision" in manner:
        return f"at {manner['precision']}"
    return "with neutral samplers" if "neutral_samplers" in manner else "with the server's own samplers"
