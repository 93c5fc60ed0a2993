"""The client for a Python object, which is a LangChain chat model or runnable, or a function of the messages."""

import inspect
import json
import os
import re
import time
from collections.abc import Iterator
from functools import cached_property
from typing import Any

from langchain_core.caches import BaseCache, InMemoryCache
from langchain_core.callbacks import BaseCallbackHandler
from langchain_core.globals import get_llm_cache, set_llm_cache
from langchain_core.language_models import BaseChatModel, BaseLanguageModel
from langchain_core.messages import AIMessage, BaseMessage
from langchain_core.prompts import BasePromptTemplate
from langchain_core.runnables import Runnable, RunnableBinding, RunnableLambda, RunnableSequence
from langchain_core.runnables.base import RunnableBindingBase
from pydantic import SecretStr

from llmgames.errors import StudyError
from llmgames.models import functions, services
from llmgames.models.client import Client, Connections
from llmgames.models.completions import CAPS, Query, Row, read_usage, without_constraints
from llmgames.models.model import Model, schema_order

# Where LangChain's classes say why a reply ended.
_ENDINGS = ("finish_reason", "finishReason", "stop_reason", "stopReason", "done_reason")

# Some classes leave these out of the parameters that they declare.
_USUAL_SETTINGS = ("model", "temperature", "top_p", "top_k", "seed", "num_predict")
# Secrets, and what cannot change an answer.
_NOT_KEPT = re.compile(
    r"key|secret|passw|auth|credential|header|default_query|(^|_)token$|url|_base$|stream|timeout|retries", re.I
)
_PLUMBING = re.compile(r"client|proxy|organi[sz]ation|keep_alive|validate|^logprobs|^top_logprobs|_version$")


class ChatClient(Client):
    """Calls the object, and puts its reply in the chat-completions format, so that it is read as a server's is."""

    def __init__(self, model: Model) -> None:
        super().__init__(model)
        chat = model.chat
        if isinstance(getattr(chat, "__self__", None), Runnable) and chat.__name__ in ("invoke", "ainvoke"):
            chat = chat.__self__
        self._signature = _Signature(chat)
        self._runnable = chat
        if not isinstance(chat, Runnable):
            function = getattr(chat, "invoke", chat)
            self._runnable = RunnableLambda(lambda messages: self._awaited(function(messages)))
        lambdas = [part for part in self._signature.parts if isinstance(part, RunnableLambda)]
        self._has_function = bool(lambdas) or self._runnable is not chat
        self._is_async = any(not hasattr(part, "func") for part in lambdas)
        self._capped = any(chosen.keys() & CAPS for chosen in self._signature.chosen_anywhere())
        self.may_cut_prompts = self._signature.is_bare  # only then are the counts those of our prompt

    @property
    def capped_by_user(self) -> bool:
        return self._capped

    @cached_property
    def pricing(self) -> services.Pricing:
        settings = self._signature.settings
        models = [part for part in self._signature.parts if isinstance(part, BaseLanguageModel)]
        name = settings.get("model", self.model.name) if len(models) == 1 else self.model.name
        return services.Pricing(self.model.price, str(name), self.model.address, settings.get("service_tier"))

    def follow(self, played: Model, settings: dict[str, Any]) -> None:
        if self.model.chat is not None and (changes := self._signature.changes_since(settings)):
            raise StudyError(
                f"{self.model.name!r} already names a model with other settings: {'; '.join(changes)}. "
                "One player must be one model. Restore them, or give this object another name."
            )

    def require_same_player(self, namesake: Client) -> None:
        if isinstance(namesake, ChatClient) and namesake.model.chat is not None:
            self.follow(namesake.model, namesake._signature.settings)

    def check(self) -> None:
        if self.model.chat is None:
            raise StudyError(f"The store lacks replies of {self.model}, which is a Python object. Pass it as chat=.")
        if any(isinstance(getattr(part, "cache", None), BaseCache) for part in self._signature.visible):
            raise StudyError(f"{self.model} has a cache of its own, which would repeat one draw. Remove its cache=.")
        for chosen in [self._signature.settings, *self._signature.chosen_anywhere()]:
            if chosen.keys() & {"seed", "random_seed"}:
                raise StudyError(
                    f"{self.model} has a fixed seed, which would make every draw the same. Remove its seed=."
                )
        addresses = [getattr(part, "openai_api_base", None) for part in self._signature.parts]
        service = services.service_at(next(filter(None, addresses), ""))
        for chosen in self._signature.chosen_anywhere():
            services.require_honoured(service, str(chosen.get("model") or chosen.get("model_name")), chosen)

    def connect(self, connections: Connections) -> None:
        super().connect(connections)
        # A model may be hidden inside a function, where only replacing the global cache reaches it.
        connections.callback(set_llm_cache, get_llm_cache())
        set_llm_cache(_NoCache())

    def ask(self, query: Query, seed: int) -> Row:
        if not query.asks_what_was_chosen or self._reader is self._runnable:
            return self._call(self._runnable, query)
        try:
            return self._call(self._reader, query)
        except StudyError:  # it may refuse temperature 0
            row = self._call(self._runnable, query)
            self._reader = self._runnable
            return row

    @cached_property
    def _reader(self) -> Runnable:
        return _as_reader(self._runnable)

    def _call(self, runnable: Runnable, query: Query) -> Row:
        calls, started = _Calls(), time.perf_counter()
        settings = (self._signature if runnable is self._runnable else _Signature(runnable)).settings
        invoke = runnable.ainvoke if self._is_async else runnable.invoke
        try:
            reply = self._awaited(invoke(self._messages(query), {"callbacks": [calls]}))
            if self._has_function:  # a model that it keeps out of sight shows its cap only when it is called
                self._capped |= calls.capped or not calls.messages
            if not isinstance(reply, str | BaseMessage):
                raise TypeError(f"it must return text or a message, not {type(reply).__name__}")
            usage = _total_usage(calls.messages or [reply])
            return self._row(self._as_response(reply, calls.messages), usage, query, settings, started)
        except Exception as error:
            if calls.messages:
                self._connections.bill(self.model, self._billed(_total_usage(calls.messages)))
            if _is_filtered(error):
                return self._blocked_row(query, settings)
            said = services.without_secrets(str(error), list(self._signature.secrets()))[:500].rstrip(".")
            raise StudyError(f"its chat object failed ({type(error).__name__}: {said}).") from None

    def _awaited(self, reply: Any) -> Any:
        return self._connections.wait_for(reply) if inspect.iscoroutine(reply) else reply

    def _as_response(self, reply: str | BaseMessage, calls: list[BaseMessage]) -> dict[str, Any]:
        """A reply in the chat-completions format. `calls` has what each chat model inside the object said."""
        returned = AIMessage(reply) if isinstance(reply, str) else reply
        last = calls[-1] if calls else returned
        # A chain's parser leaves only the text, so thinking and commentary are told apart in the model's own message.
        message = last if reply == last.text else returned
        metadata = last.response_metadata
        endings = [(metadata.get("incomplete_details") or {}).get("reason"), *map(metadata.get, _ENDINGS)]
        if metadata.get("status") in ("incomplete", "failed"):  # the Responses API need not give a reason
            endings.append(metadata["status"])
        choice = {
            "message": {**message.additional_kwargs, "content": message.content or ""},
            "finish_reason": next(filter(None, endings), "stop"),
            "logprobs": returned.response_metadata.get("logprobs"),
        }
        served = metadata.get("model_name") if self._signature.is_bare else None
        return metadata | {"choices": [choice], "model": served}


class _Calls(BaseCallbackHandler):
    """Keeps the message of each chat model that is called, since a chain may return only the text of the last."""

    def __init__(self) -> None:
        self.messages: list[BaseMessage] = []
        self.capped = False

    def on_chat_model_start(self, *_: Any, **details: Any) -> None:
        self.capped |= bool((details.get("metadata") or {}).get("ls_max_tokens"))
        self.capped |= any(map((details.get("invocation_params") or {}).get, CAPS))

    def on_llm_end(self, response: Any, **_: Any) -> None:
        self.messages += [first.message for first, *_ in response.generations if hasattr(first, "message")]


class _NoCache(InMemoryCache):
    def update(self, *_: Any, **__: Any) -> None:
        """Keep nothing."""


def _is_filtered(error: Exception) -> bool:
    """Whether an object's error says that a content filter refused the prompt."""
    if isinstance(error, NameError | LookupError | AttributeError):  # a slip in code that reads a filter's results
        return False
    status = getattr(error, "status_code", None) or 400
    return services.failure_kind(status, f"{error} {getattr(error, 'code', '')}") == "filter"


def _total_usage(messages: list[Any]) -> Row:
    """The store's token counts, summed over some calls. The cost is known only if each call reported its own."""
    usages = [read_usage(_usage_of(message)) for message in messages]
    known = {name: [usage[name] for usage in usages if usage[name] is not None] for name in usages[0]}
    total = {name: sum(values) if values else None for name, values in known.items()}
    return total if len(known["cost"]) == len(usages) else total | {"cost": None}


def _usage_of(message: Any) -> dict[str, Any]:
    """A message's usage in the chat-completions format: LangChain's counts, and over them the server's own."""
    counts = getattr(message, "usage_metadata", None) or {}
    details = counts.get("input_token_details", {}) | counts.get("output_token_details", {})

    def detail(kind: str) -> int | None:
        # LangChain puts the service tier before these names.
        return sum(count or 0 for name, count in details.items() if name.endswith(kind)) or None

    converted = {
        "prompt_tokens": counts.get("input_tokens"),
        "completion_tokens": counts.get("output_tokens"),
        "total_tokens": counts.get("total_tokens"),
        "prompt_tokens_details": {
            "cached_tokens": detail("cache_read"),
            "cache_write_tokens": detail("cache_creation"),
        },
        "completion_tokens_details": {"reasoning_tokens": detail("reasoning")},
    }
    reported = getattr(message, "response_metadata", {}).get("token_usage") or {}
    return converted | {name: value for name, value in dict(reported).items() if value is not None}


def _as_reader(part: Any) -> Any:
    """A copy of a runnable at temperature 0 and with no constraint, as far as its models can be reached."""
    if isinstance(part, RunnableSequence):
        return RunnableSequence(*map(_as_reader, part.steps))
    if isinstance(part, RunnableBindingBase):
        return part.model_copy(update={"bound": _as_reader(part.bound), "kwargs": _at_zero({**part.kwargs})})
    if isinstance(part, BaseLanguageModel):
        fields = {name: getattr(part, name) for name in type(part).model_fields}
        freed = dict.fromkeys(fields) | _at_zero(fields)
        return part.model_copy(update={name: value for name, value in freed.items() if value is not fields[name]})
    return part


def _at_zero(fields: dict[str, Any]) -> dict[str, Any]:
    nested = {name: _at_zero(fields[name]) for name in ("model_kwargs", "extra_body") if fields.get(name)}
    cold = {"temperature": 0} if "temperature" in fields else {}
    return without_constraints(fields) | nested | cold


class _Signature:
    """The settings, code and prompt templates of a runnable or a function.

    `parts` are the runnables that it is made of, and `visible` adds those that its functions name. `settings` is
    stored with each reply, and enters no key.
    """

    def __init__(self, chat: Any) -> None:
        self.parts = list(_parts_of(chat))
        self.is_bare = bool(self.parts) and all(map(_has_settings, self.parts))  # a chain may change the prompt
        self._declared: dict[str, Any] = {}  # by each class, whether or not the user set them
        self._chosen: dict[str, Any] = {}
        for place, part in enumerate(filter(_has_settings, reversed(self.parts))):
            prefix = f"{place + 1}." if place and not self.is_bare else ""
            self._declared |= {prefix + name: value for name, value in _declared(part).items()}
            self._chosen |= {prefix + name: value for name, value in _chosen(part).items()}
        for part in self.parts:
            if isinstance(config := getattr(part, "config", None), dict):
                configured = _as_json(config.get("configurable", {}))
                self._declared |= configured
                self._chosen |= configured

        code = (*_functions(self.parts), *_templates(self.parts)) if self.parts else chat
        named = list(functions.reachable(code, _constants))
        self.visible = self.parts + [part for _, value in named for part in _parts_of(value)]
        public = [value for name, value in named if callable(value) or not _NOT_KEPT.search(name)]
        signature = {"chosen": sorted(self._chosen), "source": functions.source_digest(public)}
        self.settings = self._chosen | self._declared | {"signature": signature}

    def chosen_anywhere(self) -> Iterator[dict[str, Any]]:
        """What the user set on each model that can be seen, with the fields of any nested dict."""
        for chosen in [self._chosen, *map(_chosen, filter(_has_settings, self.visible))]:
            nested = (value for value in chosen.values() if isinstance(value, dict))
            yield chosen | {name: item for value in nested for name, item in value.items()}

    def secrets(self) -> Iterator[str]:
        """What an error must not repeat. The key of a model that cannot be seen most likely is in the environment."""
        yield from (value for name, value in os.environ.items() if re.search("KEY|TOKEN|SECRET", name))
        for part in self.visible:
            yield from (value.get_secret_value() for value in vars(part).values() if isinstance(value, SecretStr))
            for name in "default_headers", "default_query":
                yield from map(str, (getattr(part, name, None) or {}).values())

    def changes_since(self, stored: dict[str, Any]) -> list[str]:
        """How this object differs from the one whose settings are `stored`, in words.

        A setting that only one side has is a change if a user chose it, and otherwise a library's upgrade. Older
        replies have another kind of digest, which is not compared.
        """
        now, then = self.settings, stored.get("signature", {})
        if then:
            compared = {*then["chosen"], *self._chosen, *(stored.keys() & now.keys())} - {"signature"}
        else:  # such replies hold only what the classes declared
            compared = stored.keys() | (self._chosen.keys() & self._declared.keys())
        changes = [
            f"{name} was {stored.get(name)!r}, and is {now.get(name)!r}"
            for name in sorted(compared)
            if stored.get(name) != now.get(name) or schema_order(stored.get(name)) != schema_order(now.get(name))
        ]
        if "source" in then and then["source"] != now["signature"]["source"]:
            changes.append("its code or prompt was edited")
        return changes


def _parts_of(value: object) -> Iterator[Runnable]:
    """A runnable, and those that it is made of. A function is one part, whatever it calls."""
    if isinstance(value, Runnable):
        yield value
        value = {} if isinstance(value, RunnableLambda) else vars(value)
    if isinstance(value, dict | list):
        for item in value.values() if isinstance(value, dict) else value:
            yield from _parts_of(item)


def _has_settings(part: object) -> bool:
    return isinstance(part, BaseLanguageModel | RunnableBinding)


def _declared(part: Any) -> dict[str, Any]:
    if isinstance(part, RunnableBinding):
        return _as_json(part.kwargs)
    usual = {name: getattr(part, name, None) for name in _USUAL_SETTINGS}
    declared = part.asdict() if hasattr(part, "asdict") else {}
    return _as_json(usual | declared | {"_type": None})


def _chosen(part: Any) -> dict[str, Any]:
    """The settings that the user gave, other than at their defaults. Some classes declare none of theirs."""
    if isinstance(part, RunnableBinding):
        return _as_json(part.kwargs)
    fields = type(part).model_fields
    own = sorted(part.model_fields_set & fields.keys() - BaseChatModel.model_fields.keys())
    given = {name: getattr(part, name) for name in own if not _PLUMBING.search(name) and not name.startswith("_")}
    return _as_json({name: value for name, value in given.items() if value != fields[name].get_default()})


def _as_json(settings: Any) -> dict[str, Any]:
    """Settings as JSON values, without secrets. What is unset is left out, so that a class may gain settings."""

    def public(pairs: list[tuple[str, Any]]) -> dict[str, Any]:
        return {name: value for name, value in pairs if value not in (None, {}, []) and not _NOT_KEPT.search(name)}

    return json.loads(json.dumps(dict(settings), default=lambda _: None, skipkeys=True), object_pairs_hook=public)


def _templates(parts: list[Runnable]) -> list[str]:
    prompts = (part for part in parts if isinstance(part, BasePromptTemplate))
    messages = (message for prompt in prompts for message in getattr(prompt, "messages", [prompt]))
    templates = (getattr(message, "prompt", message) for message in messages)
    return [str(getattr(template, "template", None) or getattr(template, "content", "")) for template in templates]


def _functions(parts: list[Runnable]) -> list[Any]:
    return [getattr(part, "func", None) or part.afunc for part in parts if isinstance(part, RunnableLambda)]


def _constants(value: object) -> dict[str, Any]:
    """As `functions.constants`. Those of a runnable are its functions, settings and prompt templates."""
    if not isinstance(value, Runnable):
        return functions.constants(value)
    parts = list(_parts_of(value))
    settings = [json.dumps(_chosen(part)) for part in parts if _has_settings(part)]
    return functions.contents([*_functions(parts), *settings, *_templates(parts)])
