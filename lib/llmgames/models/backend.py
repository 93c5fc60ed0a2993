"""The one protocol for whatever answers a prompt. A new kind is a subclass, and a line in `backend_for`."""

import json
import time
from abc import ABC, abstractmethod
from collections.abc import Callable
from contextlib import AbstractContextManager
from dataclasses import dataclass, field
from datetime import UTC, datetime
from functools import cached_property
from threading import Event
from typing import Any

from llmgames.errors import StudyError
from llmgames.models import wire
from llmgames.models.logprobs import read_logprobs
from llmgames.models.manner import schema_order
from llmgames.models.model import PYTHON, Model
from llmgames.models.prices import Pricing
from llmgames.models.question import Question

Answer = dict[str, Any]  # columns of the store
OnBilledFailure = Callable[[Answer], None]


@dataclass
class Way:
    """How one model is played in all of a design, at whatever temperature and with whatever prompt."""

    fields: dict[str, Any] = field(default_factory=dict)  # in place of our defaults. None leaves one out
    refused: list[str] = field(default_factory=list)  # those that are left out since the server refused them
    proven: bool = False  # whether the server has ever answered to these fields


class Backend(ABC):
    """Making one loads nothing and sends nothing. Once connected, it is safe to share between threads."""

    slots: int | None = None  # the most requests that it can take at once
    may_cut_prompts = False  # silently, so that its token counts must be watched
    served_model: str | None = None  # if `load` can tell who will answer
    room_for_text = 1  # tokens to set aside for each free reply in a conversation
    own_settings: dict[str, Any] | None = None  # those that the model's identity does not hold
    lesson: object = None  # what later play should `follow`, if anything. The ledger keeps a reply when it changes
    template_tokens = 7  # what its chat template adds to a prompt
    _trims_logprobs = False

    def __init__(self, model: Model) -> None:
        self.model, self.way = model, Way()

    @cached_property
    def pricing(self) -> Pricing:
        model = self.model
        return Pricing(model.price, model.bare_name, model.address, (model.extra_body or {}).get("service_tier"))

    @property
    def capped_by_user(self) -> bool:
        return bool(self.model.max_tokens or any((self.model.extra_body or {}).get(name) for name in wire.CAPS))

    def recognise(self, settings: dict[str, Any]) -> None:
        """Refuse a stored reply of this seat, if its settings show that it is another player's."""
        ours = self.model.extra_body or {}
        shared = ours.keys() & settings.keys()
        then, now = (schema_order({name: fields[name] for name in shared}) for fields in (settings, ours))
        if then != now:
            raise StudyError(
                f"The stored replies of {self.model} had a JSON schema's properties in the order {then}, and now it "
                f"is {now}. A model writes them in that order, so it plays differently. Restore the order, or give "
                "the experiment a new sample or seed."
            )

    def follow(self, identity: dict[str, Any], settings: dict[str, Any]) -> None:  # noqa: B027
        """Set `way` to that of a reply that the design holds, from this model under any `identity`."""

    def resume(self, settings: dict[str, Any]) -> None:  # noqa: B027
        """Learn from a reply with this identity, anywhere in the study, or refuse to go on from it."""

    def departures(self) -> list[str]:
        """How following the stored replies differs from playing afresh."""
        return []

    def check(self) -> None:  # noqa: B027
        """Raise if something that play needs is missing, such as a key."""

    def load(self) -> None:  # noqa: B027
        """Do what is slow and free, before any model is paid."""

    def make_room(self, longest: Question) -> None:  # noqa: B027
        """Get ready for questions up to this one, or raise if it cannot fit."""

    def same_model(self, stored: str, served: str) -> bool:
        return stored.removeprefix("models/") == served.removeprefix("models/")

    @abstractmethod
    def connected(self, stopping: Event, on_billed_failure: OnBilledFailure) -> AbstractContextManager[None]:
        """Questions are asked inside this. Once `stopping` is set, no further try starts."""

    @abstractmethod
    def ask(self, question: Question, seed: int) -> Answer:
        """A failed request raises StudyError, and is never an answer."""

    def _answer(self, body: Any, question: Question, settings: dict[str, Any], started: float) -> Answer:
        """The columns for a response in the chat-completions format. Raises wire.NoAnswer if it holds none."""
        answer = wire.read_answer(body)
        cut = answer["finish_reason"] == "length"
        if cut and wire.completes_a_constraint(answer["reply"], question.labels, settings):
            answer["finish_reason"] = "stop"
        return {
            **answer,
            **self._bill(body),
            **read_logprobs(body, answer, question, trim=self._trims_logprobs),
            "settings": json.dumps(settings),
            "prompt_characters": len(question.text),
            "latency": round(time.perf_counter() - started, 3),
        }

    def _bill(self, body: Any) -> Answer:
        usage = wire.read_usage(body)
        if usage["cost"] is None and (usage["prompt_tokens"] or self.pricing.free):
            prompt, cached, completion, written = (usage[name] or 0 for name in wire.PRICED_TOKENS)
            usage["cost"] = self.pricing.dollars(prompt, cached, completion, written, body.get("service_tier"))
        return usage | {"time": datetime.now(UTC).isoformat(timespec="milliseconds")}


def backend_for(model: Model) -> Backend:
    if model.is_local:
        from llmgames.models.embedded import Embedded

        return Embedded(model)
    if model.address == PYTHON:
        from llmgames.models.chat import Chat

        return Chat(model)
    from llmgames.models.endpoint import Endpoint

    return Endpoint(model)
