"""A Python object as a model: a LangChain chat model or runnable, or a function of the messages."""

import asyncio
import inspect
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
from langchain_core.runnables import Runnable, RunnableLambda, RunnableSequence
from langchain_core.runnables.base import RunnableBindingBase
from pydantic import SecretStr

from llmgames.errors import StudyError
from llmgames.models import wire
from llmgames.models.backend import Answer, Backend, OnBilledFailure
from llmgames.models.model import Model
from llmgames.models.prices import Pricing
from llmgames.models.question import Question
from llmgames.models.runnables import Description, has_settings, parts_of
from llmgames.models.services import without_secrets

_ENDINGS = ("finish_reason", "stop_reason", "done_reason")


class Chat(Backend):
    def __init__(self, model: Model) -> None:
        super().__init__(model)
        self._runnable = _as_runnable(model.chat)
        self._parts = list(parts_of(self._runnable))
        self._is_async = any(isinstance(part, RunnableLambda) and not hasattr(part, "func") for part in self._parts)
        # A chain may add to a prompt, shorten it or choose among models, so only a bare model is held to its counts.
        self._bare = self.may_cut_prompts = all(map(has_settings, self._parts))
        self._description = Description(_unwrapped(model.chat), self._parts)
        self.own_settings = self._settings = self._description.settings
        self.lesson = "its settings"
        chosen = self._description.chosen
        nested = [inner for value in chosen.values() if isinstance(value, dict) for inner in value]
        self._capped = any(name.rpartition(".")[2] in wire.CAPS for name in [*chosen, *nested])

    @property
    def capped_by_user(self) -> bool:
        return self._capped

    @cached_property
    def pricing(self) -> Pricing:
        one_model = sum(isinstance(part, BaseLanguageModel) for part in self._parts) == 1
        name = self._settings.get("model", self.model.name) if one_model else self.model.name
        return Pricing(self.model.price, str(name), self.model.address, self._settings.get("service_tier"))

    def recognise(self, settings: dict[str, Any]) -> None:
        self.resume(settings)

    def resume(self, settings: dict[str, Any]) -> None:
        if self.model.chat is not None and (changes := self._description.changes_since(settings)):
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
        if question.reading and self._reader is not self._runnable:
            try:
                return self._ask(self._reader, question)
            except StudyError:  # it may refuse that temperature
                answer = self._ask(self._runnable, question)
                self._reader = self._runnable
                return answer
        return self._ask(self._runnable, question)

    @cached_property
    def _reader(self) -> Runnable:
        return _for_reading(self._runnable)

    def _ask(self, runnable: Runnable, question: Question) -> Answer:
        calls, started = _Calls(), time.perf_counter()
        settings = (
            self._settings if runnable is self._runnable else Description(runnable, [*parts_of(runnable)]).settings
        )
        try:
            invoke = runnable.ainvoke if self._is_async else runnable.invoke
            reply = _awaited(invoke(wire.messages(self.model, question), {"callbacks": [calls]}))
            if any(
                isinstance(part, RunnableLambda) for part in self._parts
            ):  # a function's model shows its cap only when it is called
                self._capped |= calls.capped or not calls.messages
            if not isinstance(reply, str | BaseMessage):
                raise TypeError(f"it must return text or a message, not {type(reply).__name__}")
            return self._answer(self._as_response(reply, calls.messages), question, settings, started)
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
        # LangChain puts the service tier before the names of these.
        details = {**usage.get("input_token_details", {}), **usage.get("output_token_details", {})}
        read, written, thought = (
            sum(count for name, count in details.items() if name.endswith(kind) and isinstance(count, int)) or None
            for kind in ("cache_read", "cache_creation", "reasoning")
        )
        raw = (facts.get("token_usage") or {}) if len(calls) == 1 else {}
        # A chain's parser leaves only the text, so the thinking is in the model's own message.
        said = calls[-1] if isinstance(reply, str) and reply == calls[-1].text else message
        choice = {
            "message": {**said.additional_kwargs, "content": said.content or ""},
            "finish_reason": next(filter(None, map(facts.get, _ENDINGS)), "stop"),
            "logprobs": message.response_metadata.get("logprobs"),
        }
        counts = {
            "prompt_tokens": usage["input_tokens"],
            "completion_tokens": usage["output_tokens"] if usage["input_tokens"] else None,
            "prompt_tokens_details": {"cached_tokens": read, "cache_write_tokens": written},
            "completion_tokens_details": {"reasoning_tokens": thought},
            **{name: raw.get(name) for name in ("cost", "is_byok", "cost_details", "prompt_cache_hit_tokens")},
        }
        return facts | {"choices": [choice], "usage": counts, "model": facts.get("model_name") if self._bare else None}


class _Calls(BaseCallbackHandler):
    """Collects each chat model's reply, since a chain may return only the text of the last."""

    def __init__(self) -> None:
        self.messages: list[BaseMessage] = []
        self.capped = False

    def on_chat_model_start(self, *_: Any, **details: Any) -> None:
        self.capped |= bool((details.get("metadata") or {}).get("ls_max_tokens"))
        self.capped |= any((details.get("invocation_params") or {}).get(name) for name in wire.CAPS)

    def on_llm_end(self, response: Any, **_: Any) -> None:
        self.messages += [first.message for first, *_ in response.generations if hasattr(first, "message")]


class _NoCache(InMemoryCache):
    def update(self, *_: Any, **__: Any) -> None:
        """Keep nothing."""


def _unwrapped(chat: Any) -> Any:
    """A runnable's `invoke` stands for the runnable."""
    is_method = isinstance(getattr(chat, "__self__", None), Runnable) and chat.__name__ in ("invoke", "ainvoke")
    return chat.__self__ if is_method else chat


def _as_runnable(chat: Any) -> Runnable:
    if isinstance(chat := _unwrapped(chat), Runnable):
        return chat
    function = getattr(chat, "invoke", chat)
    return RunnableLambda(lambda messages: _awaited(function(messages)))


def _for_reading(part: Any) -> Any:
    """A copy at temperature 0 and with no constraint on its reply, as far as its models can be reached."""
    if isinstance(part, RunnableSequence):
        return RunnableSequence(*map(_for_reading, part.steps))
    if isinstance(part, RunnableBindingBase):
        return part.model_copy(update={"bound": _for_reading(part.bound), "kwargs": _at_zero({**part.kwargs})})
    if isinstance(part, BaseLanguageModel):
        fields = {name: getattr(part, name) for name in type(part).model_fields}
        freed = dict.fromkeys(fields) | _at_zero(fields)
        return part.model_copy(update={name: value for name, value in freed.items() if value is not fields[name]})
    return part


def _at_zero(fields: dict[str, Any]) -> dict[str, Any]:
    inner = {name: _at_zero(fields[name]) for name in ("model_kwargs", "extra_body") if fields.get(name)}
    return wire.for_reading(fields) | inner | ({"temperature": 0} if "temperature" in fields else {})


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
