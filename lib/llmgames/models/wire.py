"""The chat-completions format: what we send, and what we keep of the answer."""

import json
from typing import Any
from urllib.parse import urlsplit

from llmgames.models.model import Model
from llmgames.models.question import Message, Question

# llama.cpp's own defaults delete rare moves.
_NEUTRAL = {"top_k": 0, "min_p": 0, "repeat_penalty": 1}
# A constrained model's moves can rank far below the words that it would rather say.
_LOCAL_CANDIDATES = 200


def messages(model: Model, question: Question) -> list[Message]:
    system = [{"role": "system", "content": model.system}] if model.system else []
    return [*system, *question.messages]


def settings(model: Model, question: Question, seed: int) -> dict[str, Any]:
    """Every field of the request but the model's name and the messages."""
    host = urlsplit(model.address).hostname or ""
    # OpenAI's reasoning models reject max_tokens, and Ollama ignores its successor.
    cap = "max_completion_tokens" if host.endswith((".openai.com", ".azure.com")) else "max_tokens"
    fields: dict[str, Any] = {"temperature": model.temperature, "top_p": model.top_p, "seed": seed}
    fields[cap] = model.max_tokens
    extra = dict(model.extra_body or {})
    if model.is_local:
        fields |= _NEUTRAL
        if question.wants == "move":
            fields |= {"logprobs": True, "top_logprobs": _LOCAL_CANDIDATES}
        fields["grammar"], longest = _grammar(question)
        if question.wants == "text":
            extra.pop("grammar", None)  # it describes the last reply
        if "grammar" in extra:
            longest = 256
        else:
            fields["chat_template_kwargs"] = {"enable_thinking": False}  # thinking would use up the cap
        fields[cap] = model.max_tokens or longest
    elif model.logprobs:
        fields |= {"logprobs": True, "top_logprobs": 20}
    return {name: value for name, value in (fields | extra).items() if value is not None}


def _grammar(question: Question) -> tuple[str | None, int]:
    """llama.cpp's grammar for the wanted form of reply, and the most tokens that such a reply can take."""
    if question.wants == "text":
        return None, 512
    if question.wants == "move":
        longest = max(len(label.encode()) for label in question.labels)
        return "root ::= " + " | ".join(map(_quoted, question.labels)), longest
    keys = [f"{_quoted(label)}: " for label in question.labels]
    pairs = ' ", " '.join(f"{_quoted(key)} weight" for key in keys)
    grammar = f'root ::= "{{" {pairs} "}}"\nweight ::= ("0" | [1-9] [0-9]{{0,2}}) ("." [0-9]{{1,4}})?'
    return grammar, sum(len(f"{key}999.9999, ".encode()) for key in keys) + 1


def _quoted(text: str) -> str:
    return json.dumps(text, ensure_ascii=False)


def read_answer(body: Any) -> dict[str, Any]:
    """The store's columns from a response. Raises ValueError if it holds no answer."""
    try:
        choice = body["choices"][0]
        message = choice["message"]
        content = message.get("content") or message.get("refusal") or ""
        if isinstance(content, list):
            content = "".join(part.get("text", "") for part in content if part.get("type") == "text")
        finish_reason = choice.get("finish_reason")
    except (LookupError, TypeError, AttributeError):
        raise ValueError("the response holds no answer") from None
    if choice.get("error") or finish_reason in ("error", "abort") or not (content or finish_reason):
        raise ValueError(choice.get("error") or "the answer was broken off")
    return {
        "reply": _text(content),
        "refused": bool(message.get("refusal")) or finish_reason == "content_filter",
        "reasoning": _text(message.get("reasoning_content") or message.get("reasoning")),
        "finish_reason": _text(finish_reason),
        "served_model": _text(body.get("model")),
        "fingerprint": _text(body.get("system_fingerprint")),
        "response_id": _text(body.get("id")),
    }


def read_usage(body: Any) -> dict[str, int | None]:
    prompt = _count(body, "prompt_tokens") or None  # no prompt has 0 tokens, so that server does not count
    reasoning = _count(body, "completion_tokens_details", "reasoning_tokens")
    completion = _count(body, "completion_tokens")
    # Some services leave reasoning out of the completion's count, and bill it all the same.
    if prompt and completion is not None:
        apart = completion + reasoning if reasoning and reasoning > completion else 0
        completion = max(completion, apart, (_count(body, "total_tokens") or 0) - prompt)
    return {
        "prompt_tokens": prompt,
        "cached_tokens": _count(body, "prompt_tokens_details", "cached_tokens"),
        "completion_tokens": completion,
        "reasoning_tokens": reasoning,
    }


def _text(value: object) -> str | None:
    # Half an emoji is valid JSON, and would make the parquet file unwritable.
    return None if value is None else str(value).encode(errors="backslashreplace").decode()


def _count(body: Any, *path: str) -> int | None:
    for name in ("usage", *path):
        body = body.get(name) if isinstance(body, dict) else None
    return int(body) if isinstance(body, int | float) and 0 <= body < 2**31 else None
