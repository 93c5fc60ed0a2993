"""A Python object as a model: a LangChain chat model or runnable, or a function of the messages."""

import asyncio
import inspect
import time
from collections.abc import Iterator
from contextlib import contextmanager
from functools import cache, cached_property, reduce
from threading import Event, Thread
from typing import Any

from langchain_core.caches import BaseCache, InMemoryCache
from langchain_core.callbacks import UsageMetadataCallbackHandler
from langchain_core.globals import get_llm_cache, set_llm_cache
from langchain_core.language_models import BaseLanguageModel
from langchain_core.messages import AIMessage, BaseMessage
from langchain_core.messages.ai import add_usage
from langchain_core.runnables import Runnable, RunnableLambda

from llmgames.errors import StudyError
from llmgames.models import wire
from llmgames.models.backend import Backend, OnBilledFailure, Way
from llmgames.models.model import Model
from llmgames.models.prices import Pricing
from llmgames.models.question import Question, Row
from llmgames.models.runnables import Description, for_reading
from llmgames.models.services import check_honoured, without_secrets

_ENDINGS = ("finish_reason", "stop_reason", "done_reason")


class Chat(Backend):
    lesson = "its settings"

    def __init__(self, model: Model) -> None:
        super().__init__(model)
        chat = model.chat
        if isinstance(getattr(chat, "__self__", None), Runnable) and chat.__name__ in ("invoke", "ainvoke"):
            chat = chat.__self__
        self._description = Description(chat)
        self._runnable = chat if isinstance(chat, Runnable) else _as_runnable(getattr(chat, "invoke", chat))
        lambdas = [part for part in self._description.parts if isinstance(part, RunnableLambda)]
        self._has_function = bool(lambdas) or self._runnable is not chat
        self._is_async = any(not hasattr(part, "func") for part in lambdas)
        self.may_cut_prompts = self._description.bare  # only then are the counts those of our prompt
        self._capped = any(chosen.keys() & wire.CAPS for chosen in self._description.chosen_anywhere())

    @property
    def capped_by_user(self) -> bool:
        return self._capped

    @cached_property
    def pricing(self) -> Pricing:
        settings = self._description.settings
        one_model = sum(isinstance(part, BaseLanguageModel) for part in self._description.parts) == 1
        name = settings.get("model", self.model.name) if one_model else self.model.name
        return Pricing(self.model.price, str(name), self.model.address, settings.get("service_tier"))

    def join(self, way: Way) -> None:
        if self.model.chat is not None:  # two objects in one design may bear one name
            self.resume(way.fields.setdefault("settings", self._description.settings))

    def resume(self, settings: dict[str, Any]) -> None:
        if self.model.chat is not None and (changes := self._description.changes_since(settings)):
            raise StudyError(
                f"{self.model.name!r} already names a model with other settings: {'; '.join(changes)}. "
                "One player must be one model. Restore them, or give this object another name."
            )

    def check(self) -> None:
        if self.model.chat is None:
            raise StudyError(f"The store lacks replies of {self.model}, which is a Python object. Pass it as chat=.")
        if any(isinstance(getattr(part, "cache", None), BaseCache) for part in self._description.named):
            raise StudyError(f"{self.model} has a cache of its own, which would repeat one draw. Remove its cache=.")
        for chosen in [self._description.settings, *self._description.chosen_anywhere()]:
            if chosen.keys() & {"seed", "random_seed"}:
                raise StudyError(
                    f"{self.model} has a fixed seed, which would make every draw the same. Remove its seed=."
                )
        for chosen in self._description.chosen_anywhere():
            check_honoured({}, str(chosen.get("model") or chosen.get("model_name")), chosen)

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

    def ask(self, question: Question, seed: int) -> Row:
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
        return for_reading(self._runnable)

    def _ask(self, runnable: Runnable, question: Question) -> Row:
        calls, started = _Calls(), time.perf_counter()
        settings = (self._description if runnable is self._runnable else Description(runnable)).settings
        try:
            invoke = runnable.ainvoke if self._is_async else runnable.invoke
            reply = _awaited(invoke(wire.messages(self.model, question), {"callbacks": [calls]}))
            if self._has_function:  # a model that it keeps out of sight shows its cap only when it is called
                self._capped |= calls.capped or not calls.messages
            if not isinstance(reply, str | BaseMessage):
                raise TypeError(f"it must return text or a message, not {type(reply).__name__}")
            return self._answer(self._as_response(reply, calls), question, settings, started)
        except Exception as error:
            if calls.messages:
                self._on_billed_failure(self._bill(self._as_response("", calls)))
            said = without_secrets(str(error), list(self._description.secrets()))[:500].rstrip(".")
            raise StudyError(f"its chat object failed ({type(error).__name__}: {said}).") from None

    def _as_response(self, reply: str | BaseMessage, calls: "_Calls") -> dict[str, Any]:
        """The chat-completions form of a reply."""
        message = AIMessage(reply) if isinstance(reply, str) else reply
        last = calls.messages[-1] if calls.messages else message
        # A chain's parser leaves only the text, so the thinking is in the model's own message.
        said, facts = last if isinstance(reply, str) and reply == last.text else message, last.response_metadata
        choice = {
            "message": {**said.additional_kwargs, "content": said.content or ""},
            "finish_reason": next(filter(None, map(facts.get, _ENDINGS)), "stop"),
            "logprobs": message.response_metadata.get("logprobs"),
        }
        served = facts.get("model_name") if self._description.bare else None
        return facts | {"choices": [choice], "usage": calls.usage(message), "model": served}


class _Calls(UsageMetadataCallbackHandler):
    """Also keeps each chat model's reply, since a chain may return only the text of the last."""

    def __init__(self) -> None:
        super().__init__()
        self.messages: list[BaseMessage] = []
        self.capped = False

    def on_chat_model_start(self, *_: Any, **details: Any) -> None:
        self.capped |= bool((details.get("metadata") or {}).get("ls_max_tokens"))
        self.capped |= any((details.get("invocation_params") or {}).get(name) for name in wire.CAPS)

    def on_llm_end(self, response: Any, **details: Any) -> None:
        super().on_llm_end(response, **details)
        self.messages += [first.message for first, *_ in response.generations if hasattr(first, "message")]

    def usage(self, reply: BaseMessage) -> dict[str, Any]:
        """That of every call, in the chat-completions form."""
        # The handler passes over a reply that names no model, or that came from no call.
        missed = [each for each in self.messages if not each.response_metadata.get("model_name")]
        rest = (getattr(each, "usage_metadata", None) for each in (missed if self.messages else [reply]))
        usage = reduce(add_usage, [*self.usage_metadata.values(), *rest], add_usage(None, None))
        assert usage
        # LangChain puts the service tier before the names of these.
        details = {**usage.get("input_token_details", {}), **usage.get("output_token_details", {})}
        read, written, thought = (
            sum(count for name, count in details.items() if name.endswith(kind) and isinstance(count, int)) or None
            for kind in ("cache_read", "cache_creation", "reasoning")
        )
        # It leaves out a server's cost, and some servers' cache hits.
        bills = [wire.read_usage({"usage": m.response_metadata.get("token_usage")}) for m in self.messages or [reply]]
        costs = [bill["cost"] for bill in bills]
        read = read or sum(bill["cached_tokens"] or 0 for bill in bills) or None
        return {
            "prompt_tokens": usage["input_tokens"],
            "completion_tokens": usage["output_tokens"] if usage["input_tokens"] else None,
            "prompt_tokens_details": {"cached_tokens": read, "cache_write_tokens": written},
            "completion_tokens_details": {"reasoning_tokens": thought},
            "cost": None if None in costs else sum(costs),
        }


class _NoCache(InMemoryCache):
    def update(self, *_: Any, **__: Any) -> None:
        """Keep nothing."""


def _as_runnable(function: Any) -> Runnable:
    return RunnableLambda(lambda messages: _awaited(function(messages)))


def _awaited(reply: Any) -> Any:
    return asyncio.run_coroutine_threadsafe(reply, _loop()).result() if inspect.iscoroutine(reply) else reply


@cache
def _loop() -> asyncio.AbstractEventLoop:
    """One for the process, since an async client's connections belong to the loop that opened them."""
    loop = asyncio.new_event_loop()
    Thread(target=loop.run_forever, daemon=True).start()
    return loop
