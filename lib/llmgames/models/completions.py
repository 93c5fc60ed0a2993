"""The chat-completions format: what a model is sent, and the one reader of a response's text, ending and usage."""

import json
from collections.abc import Sequence
from typing import Any, Literal, NamedTuple

from llmgames.models.model import CONSTRAINTS, PYTHON
from llmgames.models.services import DIALECTS

PRICED_TOKENS = ("prompt_tokens", "cached_tokens", "completion_tokens", "cache_write_tokens")
CAPS = ("max_tokens", "max_completion_tokens", "max_output_tokens", "max_new_tokens", "num_predict", "n_predict")
_READING_TOKENS = 256
_TEXT_FIELDS = ("text", "thinking", "reasoning", "reasoning_content", "summary")  # of a block in a content list

Message = dict[str, str]
Row = dict[str, Any]  # a reply, as some or all of the store's columns

BLOCKED = "prompt_blocked"  # the `finish_reason` where a content filter refused the prompt. The reply is empty
_NORMAL_STOPS = {"", "stop", "end_turn", "stop_sequence", "eos", "eos_token", "complete", "completed", "end"}


def is_whole(finish_reason: str | None) -> bool:
    """Whether a reply ended because the model had finished. Any ending that is not known to mean that is a cut."""
    return (finish_reason or "").lower() in _NORMAL_STOPS


class NumberRange(NamedTuple):
    """The numbers that are legal: from `low` to `high`, with at most so many `decimals`."""

    low: float
    high: float
    decimals: int | None  # None where `low` is the only legal number, which is then written in full


class Query(NamedTuple):
    """`messages` lack the model's own system prompt, and `labels` are the legal moves as the model writes them.

    `wants` is the form of reply that a player may be held to: one label, JSON with a weight for each, or any text.
    A `reading` asks the model what it chose in its last reply. That is no draw, so it is not sampled as one. Its last
    label is the word for no choice. `numbers` is a grammar for any that are legal, and the most tokens that one takes.
    """

    messages: Sequence[Message]
    labels: Sequence[str]
    form: Literal["move", "weights", "fields", "text"] = "move"
    asks_what_was_chosen: bool = False
    number_range: NumberRange | None = None
    schema: dict[str, Any] | None = None  # the JSON schema of the `fields`

    @property
    def text(self) -> str:
        return "\n\n".join(message["content"] for message in self.messages)


class NoReply(Exception):
    """A response that holds no reply. Its argument is the response's own error, or a description."""


def default_fields(identity: dict[str, Any]) -> list[str]:
    """Of top_p, temperature and seed, those that a model sends by default, in the order in which it gives them up."""
    samplers = [name for name in ("top_p", "temperature") if identity.get(name) == 1]
    return [name for name in [*samplers, "seed"] if name not in identity.get("extra_body", {})]


def refused_fields(identity: dict[str, Any], settings: dict[str, Any]) -> list[str]:
    """The fields that a server refused, from a model's identity and the settings that are stored with its reply."""
    if identity["endpoint"] == PYTHON:
        return []
    unsent = [name for name in default_fields(identity) if name not in settings]
    return unsent + settings.get("refused", [])


def without_constraints(fields: dict[str, Any]) -> dict[str, Any]:
    """A draw's fields, without what would keep a model from saying what it chose.

    `top_p` goes too, since some services refuse it at temperature 0.
    """
    free = {name: value for name, value in fields.items() if name not in {*CONSTRAINTS, "logit_bias", "top_p"}}
    low_caps = [name for name in CAPS if isinstance(free.get(name), int) and 0 < free[name] < _READING_TOKENS]
    return free | dict.fromkeys(low_caps, _READING_TOKENS)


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


def read_reply(response: Any) -> Row:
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


def encodable(text: str) -> str:
    """Spell out any lone surrogate, which is half of an emoji that no file or request can hold."""
    return text if text.isascii() else text.encode(errors="backslashreplace").decode()
