"""The chat-completions format: what we send, and what we keep of the answer."""

import json
from collections.abc import Sequence
from typing import Any

from llmgames.models.model import CONSTRAINTS, PYTHON, Model
from llmgames.models.question import Message, Question
from llmgames.models.services import DIALECTS

PRICED_TOKENS = ("prompt_tokens", "cached_tokens", "completion_tokens", "cache_write_tokens")
CAPS = ("max_tokens", "max_completion_tokens", "max_output_tokens", "max_new_tokens", "num_predict", "n_predict")
_READING_TOKENS = 256
_TEXT_FIELDS = ("text", "thinking", "reasoning", "reasoning_content", "summary")  # of a block in a content list


class NoAnswer(Exception):
    """Its argument is the response's own error, or a description."""


def messages(model: Model, question: Question) -> list[Message]:
    system = [{"role": "system", "content": model.system}] if model.system else []
    return [*system, *map(dict, question.messages)]


def defaults(identity: dict[str, Any]) -> list[str]:
    """The fields that this model sends and that its user did not choose, in the order that they are given up."""
    samplers = [name for name in ("top_p", "temperature") if identity.get(name) == 1]
    return [name for name in [*samplers, "seed"] if name not in identity.get("extra_body", {})]


def dropped(identity: dict[str, Any], settings: dict[str, Any]) -> list[str]:
    """The fields that the server refused, from a model's identity and the settings stored with its reply."""
    if identity["endpoint"] == PYTHON:
        return []
    return [name for name in defaults(identity) if name not in settings] + settings.get("refused", [])


def for_reading(fields: dict[str, Any]) -> dict[str, Any]:
    """A draw's fields, without what would keep a model from saying what it chose."""
    free = {name: value for name, value in fields.items() if name not in {*CONSTRAINTS, "logit_bias"}}
    low = [name for name in CAPS if isinstance(free.get(name), int) and 0 < free[name] < _READING_TOKENS]
    return free | dict.fromkeys(low, _READING_TOKENS)


def completes_a_constraint(reply: str, labels: Sequence[str], sent: dict[str, Any]) -> bool:
    """Whether a grammar or schema had nothing to add to a reply, so that reaching the cap did not cut it."""
    if not CONSTRAINTS & sent.keys():
        return False
    if [label for label in labels if label.startswith(reply)] == [reply]:
        return True
    try:
        return isinstance(json.loads(reply), dict | list | str)
    except (ValueError, RecursionError):
        return False


def read_answer(body: Any) -> dict[str, Any]:
    """The store's columns from a response."""
    try:
        choice = body["choices"][0]
        message = choice.get("message") or {}
        content = message.get("content") or message.get("refusal") or ""
        reasoning = message.get("reasoning_content") or message.get("reasoning")
        if isinstance(content, list):
            content, thinking = _blocks(content)
            reasoning = thinking or reasoning
        ending = str(choice.get("finish_reason") or "").lower()
    except (LookupError, TypeError, AttributeError):
        raise NoAnswer("the response holds no answer") from None
    withheld = ending.startswith(tuple(DIALECTS["withheld"]))
    if choice.get("error") or ending in DIALECTS["broken_off"] or not (content or (message and ending) or withheld):
        raise NoAnswer(choice.get("error") or f"the reply was broken off, with the finish reason {ending or None}")
    return {
        "reply": _text(content),
        "refused": bool(message.get("refusal")) or withheld,
        "reasoning": _text(_words(reasoning) or None),
        "finish_reason": "length" if ending in DIALECTS["capped"] else _text(choice.get("finish_reason")),
        "tokens": choice.get("logprobs"),  # of which the store keeps one
        "served_model": _text(body.get("model")),
        "provider": _text(body.get("provider")),
        "fingerprint": _text(body.get("system_fingerprint")),
        "response_id": _text(body.get("id")),
    }


def _blocks(content: list[Any]) -> tuple[str, str]:
    """The answer and the thinking in a content list."""
    answer, thinking = [], []
    for block in content:
        kind = "text" if isinstance(block, str) else "thinking" if block.get("thought") else block.get("type")
        if kind == "text":
            answer.append(block)
        elif kind in _TEXT_FIELDS:
            thinking.append(block)
    return _words(answer), "\n\n".join(filter(None, map(_words, thinking)))


def _words(block: Any) -> str:
    if isinstance(block, dict):
        block = [block.get(name) for name in _TEXT_FIELDS]
    return "".join(map(_words, block)) if isinstance(block, list) else block if isinstance(block, str) else ""


def read_usage(body: Any) -> dict[str, Any]:
    """Token counts, and the cost if the server reports one."""
    prompt = _count(body, "prompt_tokens") or None  # no prompt has 0 tokens, so that server does not count
    reasoning = _count(body, "completion_tokens_details.reasoning_tokens")
    completion = _count(body, "completion_tokens")
    # Some services leave reasoning out of the completion's count, and bill it all the same.
    if prompt and completion is not None:
        apart = completion + reasoning if reasoning and reasoning > completion else 0
        completion = max(completion, apart, (_count(body, "total_tokens") or 0) - prompt)
    cached = [count for path in DIALECTS["cached_tokens"] if (count := _count(body, path)) is not None]
    cost, only_a_fee, upstream = (_number(body, path) for path in ("cost", *DIALECTS["upstream_cost"]))
    if cost is not None and only_a_fee:
        cost += upstream or 0
    return {
        "prompt_tokens": prompt,
        "cached_tokens": max(cached, default=None),
        "cache_write_tokens": _count(body, "prompt_tokens_details.cache_write_tokens"),
        "completion_tokens": completion,
        "reasoning_tokens": reasoning,
        "cost": cost,
    }


def _text(value: object) -> str | None:
    # Half an emoji is valid JSON, and would make the parquet file unwritable.
    return None if value is None else str(value).encode(errors="backslashreplace").decode()


def _number(body: Any, path: str) -> float | None:
    for name in ("usage", *path.split(".")):
        body = body.get(name) if isinstance(body, dict) else None
    return float(body) if isinstance(body, int | float) and 0 <= body < 2**31 else None


def _count(body: Any, path: str) -> int | None:
    number = _number(body, path)
    return None if number is None else int(number)
