"""One reply from one model: what all clients share, and the one reader of a response's text, ending and usage.

There is a client for a server, for a `local:` model and for a Python object. Each gives its response in the
chat-completions format.
"""

import asyncio
import json
import os
import sys
import time
from abc import ABC, abstractmethod
from collections.abc import Callable, Coroutine, Sequence
from contextlib import ExitStack
from datetime import UTC, datetime
from functools import cache, cached_property
from threading import Event, Thread
from typing import Any

from tqdm import tqdm

from llmgames.models.model import CONSTRAINTS, PYTHON, Model
from llmgames.models.question import BLOCKED, Message, Question, Row
from llmgames.models.services import DIALECTS, Pricing, plain_name

PRICED_TOKENS = ("prompt_tokens", "cached_tokens", "completion_tokens", "cache_write_tokens")
CAPS = ("max_tokens", "max_completion_tokens", "max_output_tokens", "max_new_tokens", "num_predict", "n_predict")
_READING_TOKENS = 256
_TEXT_FIELDS = ("text", "thinking", "reasoning", "reasoning_content", "summary")  # of a block in a content list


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

    def require_room(self, question: Question) -> None:  # noqa: B027
        """Raise if it is known, with no request, that this question does not fit the model's context."""

    def same_model(self, stored: str, served: str) -> bool:
        """Whether two values of `served_model` name one model."""
        return plain_name(stored) == plain_name(served)

    @abstractmethod
    def ask(self, question: Question, seed: int) -> Row:
        """One reply, as the store's columns. A failed request raises StudyError, and is never a reply."""

    def _messages(self, question: Question) -> list[Message]:
        """The question's messages, after the model's own system prompt."""
        system = [{"role": "system", "content": self.model.system}] if self.model.system else []
        return [*system, *map(dict, question.messages)]

    def _row(self, response: Any, usage: Row, question: Question, settings: dict[str, Any], started: float) -> Row:
        """The columns for a response in the chat-completions format. Raises NoReply if it holds none."""
        row = _read_reply(response)
        reached_cap = row["finish_reason"] == "length"
        if reached_cap and _completes_a_constraint(row["reply"], question.labels, settings):
            row["finish_reason"] = "stop"
        return {
            **row,
            **self._billed(usage, response.get("service_tier")),
            "settings": json.dumps(settings),
            "prompt_characters": len(question.text),
            "latency": round(time.perf_counter() - started, 3),
        }

    def _blocked_row(self, question: Question, settings: dict[str, Any]) -> Row:
        """The columns for a prompt that a content filter refused: an empty reply, which cost nothing."""
        response = {"choices": [{"message": {"content": ""}, "finish_reason": BLOCKED}]}
        return self._row(response, read_usage({"cost": 0}), question, settings, time.perf_counter())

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


class NoReply(Exception):
    """A response that holds no reply. Its argument is the response's own error, or a description."""


def unchosen_fields(identity: dict[str, Any]) -> list[str]:
    """Of top_p, temperature and seed, those that a model sends by default, in the order in which it gives them up."""
    samplers = [name for name in ("top_p", "temperature") if identity.get(name) == 1]
    return [name for name in [*samplers, "seed"] if name not in identity.get("extra_body", {})]


def refused_fields(identity: dict[str, Any], settings: dict[str, Any]) -> list[str]:
    """The fields that a server refused, from a model's identity and the settings that are stored with its reply."""
    if identity["endpoint"] == PYTHON:
        return []
    unsent = [name for name in unchosen_fields(identity) if name not in settings]
    return unsent + settings.get("refused", [])


def for_reading(fields: dict[str, Any]) -> dict[str, Any]:
    """A draw's fields, without what would keep a model from saying what it chose.

    `top_p` goes too, since some services refuse it at temperature 0.
    """
    free = {name: value for name, value in fields.items() if name not in {*CONSTRAINTS, "logit_bias", "top_p"}}
    low_caps = [name for name in CAPS if isinstance(free.get(name), int) and 0 < free[name] < _READING_TOKENS]
    return free | dict.fromkeys(low_caps, _READING_TOKENS)


def _completes_a_constraint(reply: str, labels: Sequence[str], sent: dict[str, Any]) -> bool:
    """Whether a grammar or schema had nothing to add to a reply, so that reaching the cap did not cut it."""
    if not CONSTRAINTS & sent.keys():
        return False
    if [label for label in labels if label.startswith(reply)] == [reply]:
        return True
    try:
        return isinstance(json.loads(reply), dict | list | str)
    except (ValueError, RecursionError):
        return False


def _read_reply(response: Any) -> Row:
    """The store's columns for a response's text and ending. Every spelling of a token cap becomes "length"."""
    try:
        choice = response["choices"][0]
        message = choice.get("message") or {}
        content = message.get("content") or message.get("refusal") or ""
        reasoning = message.get("reasoning_content") or message.get("reasoning")
        if isinstance(content, list):
            content, thinking = _split_blocks(content)
            reasoning = thinking or reasoning
        ending = str(choice.get("finish_reason") or "").lower()
    except (LookupError, TypeError, AttributeError):
        raise NoReply("the response holds no answer") from None
    withheld = ending.startswith(tuple(DIALECTS["withheld"]))
    is_blank = not (content or withheld or (message and ending))
    if is_blank or choice.get("error") or ending in DIALECTS["broken_off"]:
        raise NoReply(choice.get("error") or f"the reply was broken off, with the finish reason {ending or None}")
    return {
        "reply": _storable(content),
        "refused": bool(message.get("refusal")) or withheld,
        "reasoning": _storable(_text_of(reasoning) or None),
        "finish_reason": "length" if ending in DIALECTS["capped"] else _storable(choice.get("finish_reason")),
        "tokens": choice.get("logprobs"),  # of which the store keeps one
        "served_model": _storable(response.get("model")),
        "provider": _storable(response.get("provider")),
        "fingerprint": _storable(response.get("system_fingerprint")),
        "response_id": _storable(response.get("id")),
    }


def _split_blocks(content: list[Any]) -> tuple[str, str]:
    """The answer and the thinking in a content list. Commentary, which may repeat the answer, is thinking."""
    answer, thinking = [], []
    for block in content:
        block = {"type": "text", "text": block} if isinstance(block, str) else block
        phase = block.get("phase") or (block.get("extras") or {}).get("phase")
        if block.get("type") == "text" and phase != "commentary" and not block.get("thought"):
            answer.append(_text_of(block))
        elif block.get("type") in _TEXT_FIELDS or block.get("thought"):
            thinking.append(_text_of(block))
    return "".join(answer), "\n\n".join(filter(None, thinking))


def _text_of(block: Any) -> str:
    if isinstance(block, dict):
        block = [block.get(name) for name in _TEXT_FIELDS]
    if isinstance(block, list):
        return "".join(map(_text_of, block))
    return block if isinstance(block, str) else ""


def _storable(value: object) -> str | None:
    # Half an emoji is valid JSON, and would make the parquet file unwritable.
    return None if value is None else str(value).encode(errors="backslashreplace").decode()


def read_usage(usage: Any) -> Row:
    """The store's token counts from a response's `usage`, and the cost if the server reports one."""
    prompt = _count(usage, "prompt_tokens") or None  # no prompt has 0 tokens, so that server does not count
    reasoning = _count(usage, "completion_tokens_details.reasoning_tokens")
    completion = _count(usage, "completion_tokens")
    # Some services leave reasoning out of the completion's count, and bill it all the same.
    if prompt and completion is not None:
        if reasoning and reasoning > completion:
            completion += reasoning
        completion = max(completion, (_count(usage, "total_tokens") or 0) - prompt)
    cached = [_count(usage, path) for path in DIALECTS["cached_tokens"]]
    cost = _number(usage, "cost")
    if cost is not None and _number(usage, "is_byok"):  # then it is only a gateway's fee on the user's own key
        cost += _number(usage, "cost_details.upstream_inference_cost") or 0
    return {
        "prompt_tokens": prompt,
        "cached_tokens": max((count for count in cached if count is not None), default=None),
        "cache_write_tokens": _count(usage, "prompt_tokens_details.cache_write_tokens"),
        "completion_tokens": completion,
        "reasoning_tokens": reasoning,
        "cost": cost,
    }


def _number(usage: Any, path: str) -> float | None:
    for name in path.split("."):
        usage = usage.get(name) if isinstance(usage, dict) else None
    return float(usage) if isinstance(usage, int | float) and 0 <= usage < 2**31 else None


def _count(usage: Any, path: str) -> int | None:
    number = _number(usage, path)
    return None if number is None else int(number)
