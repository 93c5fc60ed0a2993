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
_FINISH_REASON_FIELDS = ("finish_reason", "finishReason", "stop_reason", "stopReason", "done_reason")

# Some classes leave these out of the parameters that they declare.
_USUAL_SETTINGS = ("model", "temperature", "top_p", "top_k", "seed", "num_predict")
# Secrets, and what cannot change an answer.
_NOT_STORED = re.compile(
    r"key|secret|passw|auth|credential|header|default_query|(^|_)token$|url|_base$|stream|timeout|retries", re.I
)
# Fields of LangChain's classes that only say how to reach a model, or what to report of a reply.
_PLUMBING = re.compile(r"client|proxy|organi[sz]ation|keep_alive|validate|^logprobs|^top_logprobs|_version$")


class ChatClient(Client):
    """Calls the object, and puts its reply in the chat-completions format, so that it is read as a server's is."""

    def __init__(self, model: Model) -> None:
        super().__init__(model)
        chat = model.chat
        if isinstance(getattr(chat, "__self__", None), Runnable) and chat.__name__ in ("invoke", "ainvoke"):
            chat = chat.__self__  # chat=model.invoke stands for the model, whose settings can then be seen
        self._inspection = _Inspection(chat)
        self._runnable = chat
        if not isinstance(chat, Runnable):
            function = getattr(chat, "invoke", chat)
            self._runnable = RunnableLambda(lambda messages: self._awaited(function(messages)))
        lambdas = [part for part in self._inspection.parts if isinstance(part, RunnableLambda)]
        self._has_function = bool(lambdas) or self._runnable is not chat
        self._is_async = any(not hasattr(part, "func") for part in lambdas)  # an async lambda has only `afunc`
        self._capped = any(settings.keys() & CAPS for settings in self._inspection.user_settings_by_model())
        self.may_cut_prompts = self._inspection.is_bare_model  # only then do its counts measure our prompt

    @property
    def capped_by_user(self) -> bool:
        return self._capped

    @cached_property
    def pricing(self) -> services.Pricing:
        """The user's price, or else the list price of the model inside the object, if it holds just one."""
        settings = self._inspection.settings
        models = [part for part in self._inspection.parts if isinstance(part, BaseLanguageModel)]
        name = settings.get("model", self.model.name) if len(models) == 1 else self.model.name
        return services.Pricing(self.model.price, str(name), self.model.address, settings.get("service_tier"))

    def adopt_stored_settings(self, stored_model: Model, settings: dict[str, Any]) -> None:
        changes = self._inspection.changes_since(settings)
        if changes and self.model.chat is not None:
            raise StudyError(
                f"{self.model.name!r} already names a model with other settings: {'; '.join(changes)}. "
                "One player must be one model. Restore them, or give this object another name."
            )

    def require_same_player(self, namesake: Client) -> None:
        if isinstance(namesake, ChatClient) and namesake.model.chat is not None:
            self.adopt_stored_settings(namesake.model, namesake._inspection.settings)

    def check(self) -> None:
        """Raise if the object is missing, would repeat one draw, or has a setting that its service ignores."""
        if self.model.chat is None:
            raise StudyError(f"The store lacks replies of {self.model}, which is a Python object. Pass it as chat=.")
        if any(isinstance(getattr(part, "cache", None), BaseCache) for part in self._inspection.reachable_parts):
            raise StudyError(f"{self.model} has a cache of its own, which would repeat one draw. Remove its cache=.")
        for settings in [self._inspection.settings, *self._inspection.user_settings_by_model()]:
            if settings.keys() & {"seed", "random_seed"}:
                raise StudyError(
                    f"{self.model} has a fixed seed, which would make every draw the same. Remove its seed=."
                )
        addresses = [getattr(part, "openai_api_base", None) for part in self._inspection.parts]
        service = services.service_at(next(filter(None, addresses), ""))
        for settings in self._inspection.user_settings_by_model():
            services.require_honoured(service, str(settings.get("model") or settings.get("model_name")), settings)

    def connect(self, connections: Connections) -> None:
        super().connect(connections)
        # A model may be hidden inside a function, where only replacing the global cache reaches it.
        connections.callback(set_llm_cache, get_llm_cache())
        set_llm_cache(_NoCache())

    def ask(self, query: Query, seed: int) -> Row:
        """Get one reply. The object cannot be given a seed. Asked what it chose, it answers at temperature 0."""
        if not query.asks_what_was_chosen or self._greedy_runnable is self._runnable:
            return self._call(self._runnable, query)
        try:
            return self._call(self._greedy_runnable, query)
        except StudyError:  # it may refuse temperature 0
            row = self._call(self._runnable, query)
            self._greedy_runnable = self._runnable
            return row

    @cached_property
    def _greedy_runnable(self) -> Runnable:
        return _greedy_copy(self._runnable)

    def _call(self, runnable: Runnable, query: Query) -> Row:
        """Invoke a runnable once. If it fails, bill what its models had said by then, and raise StudyError."""
        recorder = _CallRecorder()
        started = time.perf_counter()
        inspection = self._inspection if runnable is self._runnable else _Inspection(runnable)
        invoke = runnable.ainvoke if self._is_async else runnable.invoke
        try:
            reply = self._awaited(invoke(self._messages(query), {"callbacks": [recorder]}))
            if self._has_function:  # a model that it keeps out of sight shows its cap only when it is called
                self._capped |= recorder.capped or not recorder.messages
            if not isinstance(reply, str | BaseMessage):
                raise TypeError(f"it must return text or a message, not {type(reply).__name__}")
            usage = _total_usage(recorder.messages or [reply])
            return self._row(self._as_response(reply, recorder.messages), usage, query, inspection.settings, started)
        except Exception as error:
            if recorder.messages:
                self._connections.bill(self.model, self._with_cost(_total_usage(recorder.messages)))
            if _is_filter_refusal(error):
                return self._blocked_row(query, inspection.settings)
            said = services.without_secrets(str(error), self._inspection.secrets())[:500].rstrip(".")
            raise StudyError(f"its chat object failed ({type(error).__name__}: {said}).") from None

    def _awaited(self, reply: Any) -> Any:
        """Wait for the reply of an async function. Any other reply is returned as it is."""
        return self._connections.wait_for(reply) if inspect.iscoroutine(reply) else reply

    def _as_response(self, reply: str | BaseMessage, inner_replies: list[BaseMessage]) -> dict[str, Any]:
        """Put a reply in the chat-completions format. `inner_replies` are those of the chat models in the object."""
        returned = AIMessage(reply) if isinstance(reply, str) else reply
        last = inner_replies[-1] if inner_replies else returned
        # A chain's parser leaves only the text, so thinking and commentary are told apart in the model's own message.
        message = last if reply == last.text else returned
        metadata = last.response_metadata
        endings = [(metadata.get("incomplete_details") or {}).get("reason"), *map(metadata.get, _FINISH_REASON_FIELDS)]
        if metadata.get("status") in ("incomplete", "failed"):  # the Responses API need not give a reason
            endings.append(metadata["status"])
        choice = {
            "message": {**message.additional_kwargs, "content": message.content or ""},
            "finish_reason": next(filter(None, endings), "stop"),
            "logprobs": returned.response_metadata.get("logprobs"),
        }
        served = metadata.get("model_name") if self._inspection.is_bare_model else None
        return metadata | {"choices": [choice], "model": served}


class _CallRecorder(BaseCallbackHandler):
    """Keeps the message of each chat model that is called, since a chain may return only the text of the last."""

    def __init__(self) -> None:
        self.messages: list[BaseMessage] = []
        self.capped = False  # whether any of the calls had a cap on its tokens

    def on_chat_model_start(self, *_: Any, **details: Any) -> None:
        self.capped |= bool((details.get("metadata") or {}).get("ls_max_tokens"))
        self.capped |= any(map((details.get("invocation_params") or {}).get, CAPS))

    def on_llm_end(self, response: Any, **_: Any) -> None:
        self.messages += [first.message for first, *_ in response.generations if hasattr(first, "message")]


class _NoCache(InMemoryCache):
    """A cache that stays empty, so that each draw reaches the model."""

    def update(self, *_: Any, **__: Any) -> None:
        """Keep nothing."""


def _is_filter_refusal(error: Exception) -> bool:
    """Whether an object's error says that a content filter refused the prompt."""
    if isinstance(error, NameError | LookupError | AttributeError):  # a slip in code that reads a filter's results
        return False
    status = getattr(error, "status_code", None) or 400
    return services.failure_kind(status, f"{error} {getattr(error, 'code', '')}") == "filter"


def _total_usage(messages: list[Any]) -> Row:
    """Sum the store's token counts over some calls. The cost is known only if each call reported its own."""
    usages = [read_usage(_usage_of(message)) for message in messages]
    total = {}
    for name in usages[0]:
        known = [usage[name] for usage in usages if usage[name] is not None]
        total[name] = sum(known) if known else None
    if any(usage["cost"] is None for usage in usages):
        total["cost"] = None
    return total


def _usage_of(message: Any) -> dict[str, Any]:
    """Put a message's usage in the chat-completions format. The server's own counts win over LangChain's."""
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


def _greedy_copy(part: Any) -> Any:
    """Copy a runnable at temperature 0 and with no constraint, as far as its models can be reached."""
    if isinstance(part, RunnableSequence):
        return RunnableSequence(*map(_greedy_copy, part.steps))
    if isinstance(part, RunnableBindingBase):
        return part.model_copy(update={"bound": _greedy_copy(part.bound), "kwargs": _greedy_fields({**part.kwargs})})
    if isinstance(part, BaseLanguageModel):
        fields = {name: getattr(part, name) for name in type(part).model_fields}
        greedy = dict.fromkeys(fields) | _greedy_fields(fields)  # a field that was taken out becomes None
        return part.model_copy(update={name: value for name, value in greedy.items() if value is not fields[name]})
    return part


def _greedy_fields(fields: dict[str, Any]) -> dict[str, Any]:
    """Copy a model's fields at temperature 0 and with no constraint, in their nested dicts too."""
    greedy = without_constraints(fields)
    for name in "model_kwargs", "extra_body":
        if fields.get(name):
            greedy[name] = _greedy_fields(fields[name])
    if "temperature" in fields:
        greedy["temperature"] = 0
    return greedy


class _Inspection:
    """What can be learnt about the user's object without calling it: its models, settings, code and prompt templates.

    None of that is in an experiment's key, so an edited object would find its old replies. Each reply therefore keeps
    these `settings`, and `changes_since` compares them.

    Attributes
    ----------
    parts
        The runnables that it is made of: for `prompt | model`, the chain, the prompt and the model. A plain function
        has none.
    reachable_parts
        Those, and the runnables that its functions refer to, such as a model in a global variable.
    is_bare_model
        Whether it is only a chat model, perhaps with bound settings. A chain may change the prompt.
    settings
        Those of its `parts`. Under "signature" it also has the names of those that the user set ("chosen"), and a
        digest of its code and templates ("source").
    """

    def __init__(self, chat: Any) -> None:
        self.parts = list(_parts_of(chat))
        self.is_bare_model = bool(self.parts) and all(map(_is_model_or_binding, self.parts))

        # Gather the settings, from the last model back. In a chain, those of earlier models are "2.temperature" etc.
        self._declared: dict[str, Any] = {}  # what LangChain's classes report, whoever set it
        self._set_by_user: dict[str, Any] = {}
        for number, part in enumerate(filter(_is_model_or_binding, reversed(self.parts)), 1):
            prefix = f"{number}." if number > 1 and not self.is_bare_model else ""
            self._declared |= {prefix + name: value for name, value in _declared_settings(part).items()}
            self._set_by_user |= {prefix + name: value for name, value in _user_settings(part).items()}
        for part in self.parts:
            config = getattr(part, "config", None)  # from `with_config`
            if isinstance(config, dict):
                configured = _as_json(config.get("configurable", {}))
                self._declared |= configured
                self._set_by_user |= configured

        # Follow the user's code to each function, constant and runnable that it refers to.
        code = (*_functions_in(self.parts), *_templates_in(self.parts)) if self.parts else chat
        referred_to = list(functions.reachable(code, _constants))
        self.reachable_parts = self.parts + [part for _, value in referred_to for part in _parts_of(value)]
        not_secret = [value for name, value in referred_to if callable(value) or not _NOT_STORED.search(name)]

        signature = {"chosen": sorted(self._set_by_user), "source": functions.source_digest(not_secret)}
        self.settings = self._set_by_user | self._declared | {"signature": signature}

    def user_settings_by_model(self) -> Iterator[dict[str, Any]]:
        """Yield what the user set on the whole object, and then on each reachable model.

        The fields of a nested dict, such as `extra_body`, are also copied to the top level.
        """
        models = filter(_is_model_or_binding, self.reachable_parts)
        for settings in [self._set_by_user, *map(_user_settings, models)]:
            nested = (value for value in settings.values() if isinstance(value, dict))
            yield settings | {name: item for value in nested for name, item in value.items()}

    def secrets(self) -> Iterator[str]:
        """Yield what an error must not repeat. The key of a hidden model is most likely in the environment."""
        yield from (value for name, value in os.environ.items() if re.search("KEY|TOKEN|SECRET", name))
        for part in self.reachable_parts:
            yield from (value.get_secret_value() for value in vars(part).values() if isinstance(value, SecretStr))
            for name in "default_headers", "default_query":
                yield from map(str, (getattr(part, name, None) or {}).values())

    def changes_since(self, stored: dict[str, Any]) -> list[str]:
        """Describe each way in which this object differs from the one whose settings are `stored`.

        A setting that only one side has counts only if the user set it, since an upgrade of LangChain may add or drop
        others. Code is compared only if the stored signature has a "source", which those of older releases lack.
        """
        current = self.settings
        stored_signature = stored.get("signature", {})
        if stored_signature:
            on_both_sides = stored.keys() & current.keys() - {"signature"}
            compared = {*stored_signature["chosen"], *self._set_by_user, *on_both_sides}
        else:  # the oldest replies have no signature, and hold only what the classes declared
            compared = stored.keys() | (self._set_by_user.keys() & self._declared.keys())
        changes = []
        for name in sorted(compared):
            then, now = stored.get(name), current.get(name)
            if then != now or schema_order(then) != schema_order(now):
                changes.append(f"{name} was {then!r}, and is {now!r}")
        if "source" in stored_signature and stored_signature["source"] != current["signature"]["source"]:
            changes.append("its code or prompt was edited")
        return changes


def _parts_of(value: object) -> Iterator[Runnable]:
    """Yield a runnable, and those that it is made of. A function is one part, whatever it calls."""
    if isinstance(value, Runnable):
        yield value
        if not isinstance(value, RunnableLambda):
            value = vars(value)
    if isinstance(value, dict):
        value = list(value.values())
    if isinstance(value, list):
        for item in value:
            yield from _parts_of(item)


def _is_model_or_binding(part: object) -> bool:
    """Whether a runnable has settings: it is a model, or the wrapper that `model.bind(temperature=0)` returns."""
    return isinstance(part, BaseLanguageModel | RunnableBinding)


def _declared_settings(part: Any) -> dict[str, Any]:
    """Collect the settings that a model's class declares, whether or not the user set them."""
    if isinstance(part, RunnableBinding):
        return _as_json(part.kwargs)
    usual = {name: getattr(part, name, None) for name in _USUAL_SETTINGS}
    declared = part.asdict() if hasattr(part, "asdict") else {}
    return _as_json(usual | declared | {"_type": None})


def _user_settings(part: Any) -> dict[str, Any]:
    """Collect the settings that the user gave, other than at their defaults. Some classes declare none of theirs."""
    if isinstance(part, RunnableBinding):
        return _as_json(part.kwargs)
    fields = type(part).model_fields
    names = sorted(part.model_fields_set & fields.keys() - BaseChatModel.model_fields.keys())
    given = {name: getattr(part, name) for name in names if not _PLUMBING.search(name) and not name.startswith("_")}
    return _as_json({name: value for name, value in given.items() if value != fields[name].get_default()})


def _as_json(settings: Any) -> dict[str, Any]:
    """Turn settings into JSON values, with no secrets. What is unset is left out, so that a class may gain more."""

    def storable(pairs: list[tuple[str, Any]]) -> dict[str, Any]:
        return {name: value for name, value in pairs if value not in (None, {}, []) and not _NOT_STORED.search(name)}

    return json.loads(json.dumps(dict(settings), default=lambda _: None, skipkeys=True), object_pairs_hook=storable)


def _templates_in(parts: list[Runnable]) -> list[str]:
    """List the text of each prompt template among some runnables."""
    prompts = (part for part in parts if isinstance(part, BasePromptTemplate))
    messages = (message for prompt in prompts for message in getattr(prompt, "messages", [prompt]))
    templates = (getattr(message, "prompt", message) for message in messages)
    return [str(getattr(template, "template", None) or getattr(template, "content", "")) for template in templates]


def _functions_in(parts: list[Runnable]) -> list[Any]:
    """List the plain functions that some runnables wrap."""
    return [getattr(part, "func", None) or part.afunc for part in parts if isinstance(part, RunnableLambda)]


def _constants(value: object) -> dict[str, Any]:
    """Name what a value holds that is not state. For a runnable, that is its functions, settings and templates."""
    if not isinstance(value, Runnable):
        return functions.constants(value)
    parts = list(_parts_of(value))
    settings = [json.dumps(_user_settings(part)) for part in parts if _is_model_or_binding(part)]
    return functions.contents([*_functions_in(parts), *settings, *_templates_in(parts)])
