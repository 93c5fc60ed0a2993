"""What every client does to get one reply from a model, and which client serves which model.

There are three: for a server (server.py), a `local:` model (local/engine.py) and a Python object (chat.py).
"""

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


def client_for(model: Model) -> "Client":
    """Make the client that serves a model."""
    if model.address == PYTHON:
        from llmgames.models.chat import ChatClient  # only a Python object pays for importing LangChain

        return ChatClient(model)
    from llmgames.models.local.engine import EmbeddedClient
    from llmgames.models.server import ServerClient

    return EmbeddedClient(model) if model.is_local else ServerClient(model)


class Client(ABC):
    """Asks one model. Making one loads nothing and sends nothing.

    Play calls `adopt_stored_settings`, `check` and `connect`, and then `ask` for each reply, from many threads.
    """

    slots: int | None = None  # the most requests that it can take at once
    may_cut_prompts = False  # whether it may do so silently, so that its token counts must be watched
    served_model: str | None = None  # which model will answer, if `connect` can tell
    template_tokens = 7  # what its chat template adds to a prompt

    def __init__(self, model: Model) -> None:
        self.model = model
        self._extra_body = dict(model.extra_body or {})

    @cached_property
    def pricing(self) -> Pricing:
        """The model's price: the user's, or else the list price."""
        return Pricing(self.model.price, self.model.bare_name, self.model.address, self._extra_body.get("service_tier"))

    @property
    def capped_by_user(self) -> bool:
        """Whether the user set a cap on a reply's tokens."""
        return bool(self.model.max_tokens or any(map(self._extra_body.get, CAPS)))

    @abstractmethod
    def adopt_stored_settings(self, stored_model: Model, settings: dict[str, Any]) -> None:
        """Go on with the `settings` of a stored reply, or raise if they show that another player gave it.

        `stored_model` gave the reply. It is this model, perhaps at another temperature or with another system prompt.
        """

    def describe_old_settings(self) -> list[str]:
        """Describe each way in which the adopted settings differ from those that a new study would have."""
        return []

    def require_same_player(self, namesake: "Client") -> None:  # noqa: B027
        """Raise if another client with this name and endpoint serves a different model."""

    @abstractmethod
    def check(self) -> None:
        """Raise if the model cannot be played as it is described, as when its key is missing."""

    def connect(self, connections: "Connections") -> None:
        """Get ready to ask. Nothing is paid for."""
        self._connections = connections

    def require_fits_context(self, query: Query) -> None:  # noqa: B027
        """Raise if it is known, with no request, that a query does not fit the model's context."""

    def same_model(self, stored: str, served: str) -> bool:
        """Whether two values of `served_model` name one model."""
        return plain_name(stored) == plain_name(served)

    @abstractmethod
    def ask(self, query: Query, seed: int) -> Row:
        """Get one reply, as the store's columns. A failed request raises StudyError, and is never a reply."""

    def _messages(self, query: Query) -> list[Message]:
        """List all that the model is sent: its own system prompt, and then the query's messages."""
        system = [{"role": "system", "content": self.model.system}] if self.model.system else []
        return [*system, *map(dict, query.messages)]

    def _row(self, response: Any, usage: Row, query: Query, settings: dict[str, Any], started: float) -> Row:
        """Make the store's columns for a response in the chat-completions format. Raises NoReply if it holds none."""
        row = read_reply(response)
        reached_cap = row["finish_reason"] == "length"
        if reached_cap and completes_a_constraint(row["reply"], query.labels, settings):
            row["finish_reason"] = "stop"
        return {
            **row,
            **self._with_cost(usage, response.get("service_tier")),
            "settings": json.dumps(settings),
            "prompt_characters": len(query.text),
            "latency": round(time.perf_counter() - started, 3),
        }

    def _blocked_row(self, query: Query, settings: dict[str, Any]) -> Row:
        """Make the store's columns for a prompt that a content filter refused: an empty reply, which cost nothing."""
        response = {"choices": [{"message": {"content": ""}, "finish_reason": BLOCKED}]}
        return self._row(response, read_usage({"cost": 0}), query, settings, time.perf_counter())

    def _with_cost(self, usage: Row, tier: str | None = None) -> Row:
        """Add the time to a reply's `usage`, and its cost at that time if the server reported none."""
        now = datetime.now(UTC)
        cost = usage["cost"]
        if cost is None and (usage["prompt_tokens"] or self.pricing.free):
            prompt, cached, completion, written = (usage[name] or 0 for name in PRICED_TOKENS)
            cost = self.pricing.dollars(prompt, cached, completion, written, tier=tier, when=now)
        return usage | {"cost": cost, "time": now.isoformat(timespec="milliseconds")}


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
        """Print a sentence above the progress bar, unless this call to play has already printed it."""
        if sentence not in self._said:
            self._said.add(sentence)
            tqdm.write(sentence, sys.stderr)


@cache
def _event_loop(process_id: int) -> asyncio.AbstractEventLoop:
    """Start the event loop on which requests run, in a thread of its own.

    A process has one, since the connections of a user's async client belong to the loop that opened them.
    """
    loop = asyncio.new_event_loop()
    Thread(target=loop.run_forever, daemon=True).start()
    return loop
