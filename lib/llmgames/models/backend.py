"""The protocol for getting one reply from a model. A new kind is a subclass, and a line in `kinds`."""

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

from llmgames.models import wire
from llmgames.models.model import Model
from llmgames.models.prices import Pricing
from llmgames.models.question import Question, Row
from llmgames.models.services import plain_name

OnBilledFailure = Callable[[Row], None]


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
    lesson: object = None  # what later play should `resume` from, if anything. The ledger keeps a reply when it changes
    template_tokens = 7  # what its chat template adds to a prompt

    def __init__(self, model: Model) -> None:
        self.model, self.way = model, Way()

    @cached_property
    def pricing(self) -> Pricing:
        model = self.model
        return Pricing(model.price, model.bare_name, model.address, (model.extra_body or {}).get("service_tier"))

    @property
    def capped_by_user(self) -> bool:
        return bool(self.model.max_tokens or any((self.model.extra_body or {}).get(name) for name in wire.CAPS))

    def join(self, way: Way) -> None:
        """Be played as the design's other models of this name and endpoint are."""
        self.way = way

    def follow(self, settings: dict[str, Any]) -> None:
        """Go on as a stored reply of this design was played, or refuse it as another player's."""
        self.resume(settings)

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
        return plain_name(stored) == plain_name(served)

    @abstractmethod
    def connected(self, stopping: Event, on_billed_failure: OnBilledFailure) -> AbstractContextManager[None]:
        """Questions are asked inside this. Once `stopping` is set, no further try starts."""

    @abstractmethod
    def ask(self, question: Question, seed: int) -> Row:
        """A failed request raises StudyError, and is never an answer."""

    def _answer(self, body: Any, question: Question, settings: dict[str, Any], started: float) -> Row:
        """The columns for a response in the chat-completions format. Raises wire.NoAnswer if it holds none."""
        answer = wire.read_answer(body)
        cut = answer["finish_reason"] == "length"
        if cut and wire.completes_a_constraint(answer["reply"], question.labels, settings):
            answer["finish_reason"] = "stop"
        return {
            **answer,
            **self._bill(body),
            "settings": json.dumps(settings),
            "prompt_characters": len(question.text),
            "latency": round(time.perf_counter() - started, 3),
        }

    def _bill(self, body: Any) -> Row:
        usage = wire.read_usage(body)
        if usage["cost"] is None and (usage["prompt_tokens"] or self.pricing.free):
            prompt, cached, completion, written = (usage[name] or 0 for name in wire.PRICED_TOKENS)
            usage["cost"] = self.pricing.dollars(prompt, cached, completion, written, body.get("service_tier"))
        return usage | {"time": datetime.now(UTC).isoformat(timespec="milliseconds")}
