"""The chat-completions format: what we send, and what we keep of the answer."""

from typing import Any

from llmgames.models.model import PYTHON, Model
from llmgames.models.question import Message, Question

PRICED_TOKENS = ("prompt_tokens", "cached_tokens", "completion_tokens", "cache_write_tokens")
# Why a reply ended, in each service's words.
_BROKEN_OFF = ("error", "abort", "aborted", "insufficient_system_resource")
_CAPPED = ("length", "max_tokens", "model_length")
_WITHHELD = ("content_filter", "refusal", "safety", "prohibited_content")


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
    return [] if identity["endpoint"] == PYTHON else [name for name in defaults(identity) if name not in settings]


def read_answer(body: Any) -> dict[str, Any]:
    """The store's columns from a response."""
    try:
        choice = body["choices"][0]
        message = choice.get("message") or {}
        content = message.get("content") or message.get("refusal") or ""
        if isinstance(content, list):
            content = "".join(part.get("text", "") for part in content if part.get("type") == "text")
        ending = str(choice.get("finish_reason") or "").lower()
    except (LookupError, TypeError, AttributeError):
        raise NoAnswer("the response holds no answer") from None
    withheld = ending.startswith(_WITHHELD)
    if choice.get("error") or ending in _BROKEN_OFF or not (content or (message and ending) or withheld):
        raise NoAnswer(choice.get("error") or f"the reply was broken off, with the finish reason {ending or None}")
    return {
        "reply": _text(content),
        "refused": bool(message.get("refusal")) or withheld,
        "reasoning": _text(message.get("reasoning_content") or message.get("reasoning")),
        "finish_reason": "length" if ending in _CAPPED else _text(choice.get("finish_reason")),
        "served_model": _text(body.get("model")),
        "provider": _text(body.get("provider")),
        "fingerprint": _text(body.get("system_fingerprint")),
        "response_id": _text(body.get("id")),
    }


def read_usage(body: Any) -> dict[str, Any]:
    """Token counts, and the cost if the server reports one."""
    prompt = _count(body, "prompt_tokens") or None  # no prompt has 0 tokens, so that server does not count
    reasoning = _count(body, "completion_tokens_details", "reasoning_tokens")
    completion = _count(body, "completion_tokens")
    # Some services leave reasoning out of the completion's count, and bill it all the same.
    if prompt and completion is not None:
        apart = completion + reasoning if reasoning and reasoning > completion else 0
        completion = max(completion, apart, (_count(body, "total_tokens") or 0) - prompt)
    cost = _number(body, "cost")
    if cost is not None and _number(body, "is_byok"):  # on the user's own key, OpenRouter's cost is only its fee
        cost += _number(body, "cost_details", "upstream_inference_cost") or 0
    return {
        "prompt_tokens": prompt,
        "cached_tokens": _count(body, "prompt_tokens_details", "cached_tokens"),
        "cache_write_tokens": _count(body, "prompt_tokens_details", "cache_write_tokens"),
        "completion_tokens": completion,
        "reasoning_tokens": reasoning,
        "cost": cost,
    }


def _text(value: object) -> str | None:
    # Half an emoji is valid JSON, and would make the parquet file unwritable.
    return None if value is None else str(value).encode(errors="backslashreplace").decode()


def _number(body: Any, *path: str) -> float | None:
    for name in ("usage", *path):
        body = body.get(name) if isinstance(body, dict) else None
    return float(body) if isinstance(body, int | float) and 0 <= body < 2**31 else None


def _count(body: Any, *path: str) -> int | None:
    number = _number(body, *path)
    return None if number is None else int(number)
