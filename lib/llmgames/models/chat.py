"""A Python object as a model: a LangChain chat model or runnable, or a function of the messages."""

import asyncio
import inspect
import json
import os
import re
import time
from collections.abc import Iterator
from contextlib import contextmanager
from functools import cache, cached_property
from threading import Event, Thread
from typing import Any

from langchain_core.caches import BaseCache, InMemoryCache
from langchain_core.callbacks import BaseCallbackHandler
from langchain_core.globals import get_llm_cache, set_llm_cache
from langchain_core.language_models import BaseLanguageModel
from langchain_core.messages import AIMessage, BaseMessage
from langchain_core.messages.ai import add_usage
from langchain_core.runnables import Runnable, RunnableBinding, RunnableLambda
from pydantic import SecretStr

from llmgames.errors import StudyError
from llmgames.models import wire
from llmgames.models.backend import Answer, Backend, OnBilledFailure
from llmgames.models.model import Model
from llmgames.models.prices import Pricing
from llmgames.models.question import Question
from llmgames.models.services import without_secrets

# Some classes leave these out of the parameters that they declare.
_USUAL_SETTINGS = ("model", "temperature", "top_p", "top_k", "seed", "num_predict")
_ENDINGS = ("finish_reason", "stop_reason", "done_reason")
# Secrets, and what cannot change an answer.
_NOT_KEPT = re.compile(r"key|secret|passw|auth|credential|header|(^|_)token$|url|_base$|stream|timeout|retries", re.I)


class Chat(Backend):
    def __init__(self, model: Model) -> None:
        super().__init__(model)
        runnable = _as_runnable(model.chat)
        self._parts = list(_parts(runnable))
        is_async = any(isinstance(part, RunnableLambda) and not hasattr(part, "func") for part in self._parts)
        self._invoke = runnable.ainvoke if is_async else runnable.invoke
        # A chain may add to a prompt, shorten it or choose among models, so only a bare model is held to its counts.
        self._bare = self.may_cut_prompts = all(map(_has_settings, self._parts))
        self._settings: dict[str, Any] = {}
        for place, part in enumerate(filter(_has_settings, reversed(self._parts))):
            prefix = f"{place + 1}." if place and not self._bare else ""
            self._settings |= {prefix + name: value for name, value in _settings_of(part).items()}
        for config in (vars(part).get("config") for part in self._parts):
            if isinstance(config, dict):
                self._settings |= _kept(config.get("configurable", {}))
        self.own_settings, self.lesson = self._settings, "its settings"

    @cached_property
    def pricing(self) -> Pricing:
        one_model = sum(isinstance(part, BaseLanguageModel) for part in self._parts) == 1
        name = self._settings.get("model", self.model.name) if one_model else self.model.name
        return Pricing(self.model.price, str(name), self.model.address)

    def follow(self, identity: dict[str, Any], settings: dict[str, Any]) -> None:
        if self.model.chat is not None and settings != self._settings:
            now = self._settings
            changed = [name for name in settings | now if settings.get(name) != now.get(name)]
            changes = (f"{name} was {settings.get(name)!r}, and is {now.get(name)!r}" for name in changed)
            raise StudyError(
                f"{self.model.name!r} already names a model with other settings: {'; '.join(changes)}. "
                "One player must be one model. Restore them, or give this object another name."
            )

    def check(self) -> None:
        if self.model.chat is None:
            raise StudyError(f"The store lacks replies of {self.model}, which is a Python object. Pass it as chat=.")
        if any(isinstance(getattr(part, "cache", None), BaseCache) for part in self._parts):
            raise StudyError(f"{self.model} has a cache of its own, which would repeat one draw. Remove its cache=.")
        if any(name.rpartition(".")[2] in ("seed", "random_seed") for name in self._settings):
            raise StudyError(f"{self.model} has a fixed seed, which would make every draw the same. Remove its seed=.")

    @contextmanager
    def connected(self, stopping: Event, on_billed_failure: OnBilledFailure) -> Iterator[None]:
        self._on_billed_failure = on_billed_failure
        # A model may be hidden inside a function, where only replacing the global cache reaches it.
        users_cache = get_llm_cache()
        set_llm_cache(_NoCache())
        try:
            yield
        finally:
            set_llm_cache(users_cache)

    def ask(self, question: Question, seed: int) -> Answer:
        calls, started = _Calls(), time.perf_counter()
        try:
            reply = _awaited(self._invoke(wire.messages(self.model, question), {"callbacks": [calls]}))
            if not isinstance(reply, str | BaseMessage):
                raise TypeError(f"it must return text or a message, not {type(reply).__name__}")
            return self._answer(self._as_response(reply, calls.messages), question, self._settings, started)
        except Exception as error:
            if calls.messages:
                self._on_billed_failure(self._bill(self._as_response("", calls.messages)))
            said = without_secrets(str(error), list(_secrets(self._parts)))[:500].rstrip(".")
            raise StudyError(f"its chat object failed ({type(error).__name__}: {said}).") from None

    def _as_response(self, reply: str | BaseMessage, calls: list[BaseMessage]) -> dict[str, Any]:
        """The chat-completions form of a reply, with the usage of every model's call that it took."""
        message = AIMessage(reply) if isinstance(reply, str) else reply
        calls = calls or [message]
        facts, usage = calls[-1].response_metadata, add_usage(None, None)
        for call in calls:
            usage = add_usage(usage, getattr(call, "usage_metadata", None))
        prompt_details = usage.get("input_token_details", {})
        choice = {
            "message": {**message.additional_kwargs, "content": message.text},
            "finish_reason": next(filter(None, map(facts.get, _ENDINGS)), "stop"),
            "logprobs": message.response_metadata.get("logprobs"),
        }
        counts = {
            "prompt_tokens": usage["input_tokens"],
            "completion_tokens": usage["output_tokens"] if usage["input_tokens"] else None,
            "prompt_tokens_details": {
                "cached_tokens": prompt_details.get("cache_read"),
                "cache_write_tokens": prompt_details.get("cache_creation"),
            },
            "completion_tokens_details": {"reasoning_tokens": usage.get("output_token_details", {}).get("reasoning")},
            "cost": (facts.get("token_usage") or {}).get("cost") if len(calls) == 1 else None,
        }
        return facts | {"choices": [choice], "usage": counts, "model": facts.get("model_name") if self._bare else None}


class _Calls(BaseCallbackHandler):
    """Collects each chat model's reply, since a chain may return only the text of the last."""

    def __init__(self) -> None:
        self.messages: list[BaseMessage] = []

    def on_llm_end(self, response: Any, **_: Any) -> None:
        self.messages += [first.message for first, *_ in response.generations if hasattr(first, "message")]


class _NoCache(InMemoryCache):
    def update(self, *_: Any, **__: Any) -> None:
        """Keep nothing."""


def _as_runnable(chat: Any) -> Runnable:
    if isinstance(chat, Runnable):
        return chat
    if isinstance(getattr(chat, "__self__", None), Runnable) and chat.__name__ in ("invoke", "ainvoke"):
        return chat.__self__
    function = getattr(chat, "invoke", chat)
    return RunnableLambda(lambda messages: _awaited(function(messages)))


def _awaited(reply: Any) -> Any:
    return asyncio.run_coroutine_threadsafe(reply, _loop()).result() if inspect.iscoroutine(reply) else reply


@cache
def _loop() -> asyncio.AbstractEventLoop:
    """One for the process, since an async client's connections belong to the loop that opened them."""
    loop = asyncio.new_event_loop()
    Thread(target=loop.run_forever, daemon=True).start()
    return loop


def _secrets(parts: list[Runnable]) -> Iterator[str]:
    """A model inside a function cannot be seen, but its key most likely came from the environment."""
    yield from (value for name, value in os.environ.items() if re.search("KEY|TOKEN|SECRET", name))
    for part in parts:
        yield from (value.get_secret_value() for value in vars(part).values() if isinstance(value, SecretStr))
        yield from map(str, (vars(part).get("default_headers") or {}).values())


def _parts(value: object) -> Iterator[Runnable]:
    """A runnable, and those that it is made of."""
    if isinstance(value, Runnable):
        yield value
        value = vars(value) | {"deps": None}  # LangChain fills this in only once it is looked at
    if isinstance(value, dict | list):
        for item in value.values() if isinstance(value, dict) else value:
            yield from _parts(item)


def _has_settings(part: object) -> bool:
    return isinstance(part, BaseLanguageModel | RunnableBinding)


def _settings_of(part: Any) -> dict[str, Any]:
    if isinstance(part, RunnableBinding):
        return _kept(part.kwargs)
    return _kept({**{name: getattr(part, name, None) for name in _USUAL_SETTINGS}, **part._identifying_params})


def _kept(settings: Any) -> dict[str, Any]:
    """As JSON, without secrets. What is unset is left out, so that a class may gain settings."""

    def public(pairs: list[tuple[str, Any]]) -> dict[str, Any]:
        return {name: value for name, value in pairs if value not in (None, {}, []) and not _NOT_KEPT.search(name)}

    return json.loads(json.dumps(dict(settings), default=lambda _: None), object_pairs_hook=public)
