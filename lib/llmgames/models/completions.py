"""The chat-completions format: what a model is sent, and the one reader of a response's text, ending and usage."""

import json
from collections.abc import Sequence
from typing import Any, Literal, NamedTuple

from llmgames.models.model import CONSTRAINTS, PYTHON
from llmgames.models.services import DIALECTS

Message = dict[str, str]
Row = dict[str, Any]  # a reply, as some or all of the store's columns

# The columns that a price applies to, in the order in which `Pricing.dollars` takes them.
PRICED_TOKENS = ("prompt_tokens", "cached_tokens", "completion_tokens", "cache_write_tokens")
# The names that servers and LangChain's classes give to the cap on a reply's tokens.
CAPS = ("max_tokens", "max_completion_tokens", "max_output_tokens", "max_new_tokens", "num_predict", "n_predict")
BLOCKED = "prompt_blocked"  # the `finish_reason` where a content filter refused the prompt. The reply is empty

_NORMAL_STOPS = {"", "stop", "end_turn", "stop_sequence", "eos", "eos_token", "complete", "completed", "end"}
_TOKENS_TO_STATE_CHOICE = 256  # the lowest cap under which a model is asked what it chose
_TEXT_FIELDS = ("text", "thinking", "reasoning", "reasoning_content", "summary")  # of a block in a content list


class NumberRange(NamedTuple):
    """The numbers that are legal: from `low` to `high`, with at most so many `decimals`."""

    low: float
    high: float
    decimals: int | None  # None where `low` is the only legal number, which is then written in full


class Query(NamedTuple):
    """The content of one request: the messages, and the replies that are legal, to which a local model is held.

    Attributes
    ----------
    messages
        The conversation, without the model's own system prompt.
    labels
        The legal moves, as the model writes them.
    form
        The form of reply: one label or number, JSON with a weight for each label, JSON with fields, or any text.
    asks_what_was_chosen
        Whether it asks the model what it chose in its last reply. The choice is made, so this goes at temperature 0.
        The last label is then the word for having chosen nothing.
    number_range
        Any numbers that are legal, beside the labels.
    schema
        The JSON schema of the fields.
    """

    messages: Sequence[Message]
    labels: Sequence[str]
    form: Literal["move", "weights", "fields", "text"] = "move"
    asks_what_was_chosen: bool = False
    number_range: NumberRange | None = None
    schema: dict[str, Any] | None = None

    @property
    def text(self) -> str:
        """The text of all the messages together."""
        return "\n\n".join(message["content"] for message in self.messages)


class NoReply(Exception):
    """A response that holds no reply. Its argument is the response's own error, or a description."""


def encodable(text: str) -> str:
    """Spell out any lone surrogate, which is half of an emoji that no file or request can hold."""
    return text if text.isascii() else text.encode(errors="backslashreplace").decode()


def is_whole(finish_reason: str | None) -> bool:
    """Whether a reply ended because the model had finished. Any ending that is not known to mean that is a cut."""
    return (finish_reason or "").lower() in _NORMAL_STOPS


def default_fields(identity: dict[str, Any]) -> list[str]:
    """List which of top_p, temperature and seed a model sends by default, and not by the user's choice.

    Only these may be left out if a server refuses them, and they are given up in this order.
    """
    samplers = [name for name in ("top_p", "temperature") if identity.get(name) == 1]
    return [name for name in [*samplers, "seed"] if name not in identity.get("extra_body", {})]


def refused_fields(identity: dict[str, Any], settings: dict[str, Any]) -> list[str]:
    """List the fields that a server refused, from a model's identity and the settings stored with its reply."""
    if identity["endpoint"] == PYTHON:
        return []
    unsent = [name for name in default_fields(identity) if name not in settings]
    return unsent + settings.get("refused", [])


def without_constraints(fields: dict[str, Any]) -> dict[str, Any]:
    """Take from a request's fields what would keep a model from saying what it chose: a grammar, a bias, a low cap.

    `top_p` goes too, since some services refuse it at temperature 0.
    """
    free = {name: value for name, value in fields.items() if name not in {*CONSTRAINTS, "logit_bias", "top_p"}}
    for name in CAPS:
        if isinstance(free.get(name), int) and 0 < free[name] < _TOKENS_TO_STATE_CHOICE:
            free[name] = _TOKENS_TO_STATE_CHOICE
    return free


def completes_a_constraint(reply: str, labels: Sequence[str], sent: dict[str, Any]) -> bool:
    """Whether a grammar or schema had nothing to add to a reply, so that reaching the cap did not cut it."""
    if not CONSTRAINTS & sent.keys():
        return False
    if [label for label in labels if label.startswith(reply)] == [reply]:  # a label, and the start of no other
        return True
    try:
        return isinstance(json.loads(reply), dict | list | str)  # a number could have gone on
    except (ValueError, RecursionError):
        return False


def read_reply(response: Any) -> Row:
    """Read a response's text and ending into the store's columns. Raises NoReply if it holds no reply.

    Every spelling of a token cap becomes "length".
    """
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


def read_usage(usage: Any) -> Row:
    """Read a response's `usage` into the store's token counts, with the cost if the server reports one."""
    prompt = _count_at(usage, "prompt_tokens") or None  # no prompt has 0 tokens, so that server does not count
    reasoning = _count_at(usage, "completion_tokens_details.reasoning_tokens")
    completion = _count_at(usage, "completion_tokens")
    # Some services leave reasoning out of the completion's count, and bill it all the same.
    if prompt and completion is not None:
        if reasoning and reasoning > completion:
            completion += reasoning
        total = _count_at(usage, "total_tokens") or 0
        completion = max(completion, total - prompt)
    cached = [_count_at(usage, path) for path in DIALECTS["cached_tokens"]]
    cost = _number_at(usage, "cost")
    if cost is not None and _number_at(usage, "is_byok"):  # then it is only a gateway's fee on the user's own key
        cost += _number_at(usage, "cost_details.upstream_inference_cost") or 0
    return {
        "prompt_tokens": prompt,
        "cached_tokens": max((count for count in cached if count is not None), default=None),
        "cache_write_tokens": _count_at(usage, "prompt_tokens_details.cache_write_tokens"),
        "completion_tokens": completion,
        "reasoning_tokens": reasoning,
        "cost": cost,
    }


def _split_blocks(content: list[Any]) -> tuple[str, str]:
    """Split a content list into the answer and the thinking. Commentary, which may repeat the answer, is thinking."""
    answer, thinking = [], []
    for block in content:
        if isinstance(block, str):
            block = {"type": "text", "text": block}
        phase = block.get("phase") or (block.get("extras") or {}).get("phase")
        if block.get("type") == "text" and phase != "commentary" and not block.get("thought"):
            answer.append(_text_of(block))
        elif block.get("type") in _TEXT_FIELDS or block.get("thought"):
            thinking.append(_text_of(block))
    return "".join(answer), "\n\n".join(filter(None, thinking))


def _text_of(block: Any) -> str:
    """Join all the text in a block of content, however it is nested."""
    if isinstance(block, dict):
        block = [block.get(name) for name in _TEXT_FIELDS]
    if isinstance(block, list):
        return "".join(map(_text_of, block))
    return block if isinstance(block, str) else ""


def _storable(value: object) -> str | None:
    """Turn a value of a response into text for the store. Half an emoji is valid JSON, but not valid parquet."""
    return None if value is None else encodable(str(value))


def _number_at(usage: Any, path: str) -> float | None:
    """Look up a dotted path. Returns None unless a number is there that can be true, and fits the store's columns."""
    for name in path.split("."):
        usage = usage.get(name) if isinstance(usage, dict) else None
    return float(usage) if isinstance(usage, int | float) and 0 <= usage < 2**31 else None


def _count_at(usage: Any, path: str) -> int | None:
    number = _number_at(usage, path)
    return None if number is None else int(number)
