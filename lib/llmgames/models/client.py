"""How one reply is got from a model. There is a client for a server, for a `local:` model and for a Python object."""

import asyncio
import json
import os
import sys
import time
from abc import ABC, abstractmethod
from collections.abc import Callable, Coroutine
from contextlib import ExitStack
from datetime import UTC, datetime
from functools import cache, cached_property
from threading import Event, Thread
from typing import Any

from tqdm import tqdm

from llmgames.models.completions import (
    BLOCKED,
    CAPS,
    PRICED_TOKENS,
    Message,
    Query,
    Row,
    completes_a_constraint,
    read_reply,
    read_usage,
)
from llmgames.models.model import PYTHON, Model
from llmgames.models.services import Pricing, plain_name


class Connections(ExitStack):
    """What the clients of one call to play share. Leaving it closes what they opened.

    `bill` is told of each request that was paid for and gave no reply. Once `stopping` is set, no further try starts.
    """

    def __init__(self, bill: Callable[[Model, Row], None]) -> None:
        super().__init__()
        self.bill = bill
        self.stopping = Event()
        self.sdk_clients: dict[object, Any] = {}
        self._loop = _event_loop(os.getpid())
        self._said: set[str] = set()

    def wait_for(self, coroutine: Coroutine[Any, Any, Any]) -> Any:
        """Run a coroutine from any thread, even inside a kernel's own event loop."""
        return asyncio.run_coroutine_threadsafe(coroutine, self._loop).result()

    def say_once(self, sentence: str) -> None:
        if sentence not in self._said:
            self._said.add(sentence)
            tqdm.write(sentence, sys.stderr)


@cache
def _event_loop(process: int) -> asyncio.AbstractEventLoop:
    """One for each process, since the connections of a user's async client belong to the loop that opened them."""
    loop = asyncio.new_event_loop()
    Thread(target=loop.run_forever, daemon=True).start()
    return loop


class Client(ABC):
    """Asks one model. Making one loads nothing and sends nothing. Once connected, threads may share it."""

    slots: int | None = None  # the most requests that it can take at once
    may_cut_prompts = False  # silently, so that its token counts must be watched
    served_model: str | None = None  # if `connect` can tell who will answer
    template_tokens = 7  # what its chat template adds to a prompt

    def __init__(self, model: Model) -> None:
        self.model = model

    @cached_property
    def pricing(self) -> Pricing:
        model = self.model
        return Pricing(model.price, model.bare_name, model.address, (model.extra_body or {}).get("service_tier"))

    @property
    def capped_by_user(self) -> bool:
        """Whether the user set a cap on a reply's tokens."""
        return bool(self.model.max_tokens or any(map((self.model.extra_body or {}).get, CAPS)))

    @abstractmethod
    def follow(self, played: Model, settings: dict[str, Any]) -> None:
        """Go on with the `settings` of a stored reply, or refuse it as another player's.

        `played` gave the reply. It is this model, perhaps at another temperature or with another system prompt.
        """

    def require_same_player(self, namesake: "Client") -> None:  # noqa: B027
        """Refuse another client of this name and endpoint, if it is another model."""

    def departures(self) -> list[str]:
        """How following the stored replies differs from playing afresh, in words."""
        return []

    @abstractmethod
    def check(self) -> None:
        """Raise if the model cannot be played as it is described, as when its key is missing."""

    def connect(self, connections: Connections) -> None:
        """Get ready to ask. Nothing is paid for."""
        self._connections = connections

    def require_room(self, query: Query) -> None:  # noqa: B027
        """Raise if it is known, with no request, that this question does not fit the model's context."""

    def same_model(self, stored: str, served: str) -> bool:
        """Whether two values of `served_model` name one model."""
        return plain_name(stored) == plain_name(served)

    @abstractmethod
    def ask(self, query: Query, seed: int) -> Row:
        """One reply, as the store's columns. A failed request raises StudyError, and is never a reply."""

    def _messages(self, query: Query) -> list[Message]:
        """The question's messages, after the model's own system prompt."""
        system = [{"role": "system", "content": self.model.system}] if self.model.system else []
        return [*system, *map(dict, query.messages)]

    def _row(self, response: Any, usage: Row, query: Query, settings: dict[str, Any], started: float) -> Row:
        """The columns for a response in the chat-completions format. Raises NoReply if it holds none."""
        row = read_reply(response)
        reached_cap = row["finish_reason"] == "length"
        if reached_cap and completes_a_constraint(row["reply"], query.labels, settings):
            row["finish_reason"] = "stop"
        return {
            **row,
            **self._billed(usage, response.get("service_tier")),
            "settings": json.dumps(settings),
            "prompt_characters": len(query.text),
            "latency": round(time.perf_counter() - started, 3),
        }

    def _blocked_row(self, query: Query, settings: dict[str, Any]) -> Row:
        """The columns for a prompt that a content filter refused: an empty reply, which cost nothing."""
        response = {"choices": [{"message": {"content": ""}, "finish_reason": BLOCKED}]}
        return self._row(response, read_usage({"cost": 0}), query, settings, time.perf_counter())

    def _billed(self, usage: Row, tier: str | None = None) -> Row:
        """`usage` with the time, and with the cost at that time if the server reported none."""
        now, cost = datetime.now(UTC), usage["cost"]
        if cost is None and (usage["prompt_tokens"] or self.pricing.free):
            prompt, cached, completion, written = (usage[name] or 0 for name in PRICED_TOKENS)
            cost = self.pricing.dollars(prompt, cached, completion, written, tier=tier, when=now)
        return usage | {"cost": cost, "time": now.isoformat(timespec="milliseconds")}


def client_for(model: Model) -> Client:
    """The client that serves a model."""
    if model.address == PYTHON:
        from llmgames.models.chat import ChatClient  # only a Python object pays for importing LangChain

        return ChatClient(model)
    from llmgames.models.local.engine import EmbeddedClient
    from llmgames.models.server import ServerClient

    return EmbeddedClient(model) if model.is_local else ServerClient(model)
