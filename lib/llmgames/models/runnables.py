"""What can be seen of a LangChain runnable or a function, and whether it is the one that gave a stored reply."""

import json
import os
import re
import sys
from collections.abc import Iterator
from typing import Any

from langchain_core.language_models import BaseChatModel, BaseLanguageModel
from langchain_core.prompts import BasePromptTemplate
from langchain_core.runnables import Runnable, RunnableBinding, RunnableLambda, RunnableSequence
from langchain_core.runnables.base import RunnableBindingBase
from pydantic import SecretStr

from llmgames.models import functions, wire
from llmgames.models.manner import schema_order

SIGNATURE = "signature"  # among the stored settings: which of them the user chose, and digests of code and prompts
# Some classes leave these out of the parameters that they declare.
_USUAL_SETTINGS = ("model", "temperature", "top_p", "top_k", "seed", "num_predict")
# Secrets, and what cannot change an answer.
_NOT_KEPT = re.compile(
    r"key|secret|passw|auth|credential|header|default_query|(^|_)token$|url|_base$|stream|timeout|retries", re.I
)
_PLUMBING = re.compile(r"client|proxy|organi[sz]ation|keep_alive|validate|^logprobs|^top_logprobs|_version$")


def parts_of(value: object) -> Iterator[Runnable]:
    """A runnable, and those that it is made of. A function is one part, whatever it calls."""
    if isinstance(value, Runnable):
        yield value
        value = {} if isinstance(value, RunnableLambda) else vars(value)
    if isinstance(value, dict | list):
        for item in value.values() if isinstance(value, dict) else value:
            yield from parts_of(item)


def _has_settings(part: object) -> bool:
    return isinstance(part, BaseLanguageModel | RunnableBinding)


class Description:
    """`settings` are what is stored with each reply of `chat`. `named` adds the runnables that its functions name."""

    def __init__(self, chat: Any) -> None:
        self.parts = list(parts_of(chat))
        # A chain may add to a prompt, shorten it or choose among models.
        self.bare = bool(self.parts) and all(map(_has_settings, self.parts))
        self._declared: dict[str, Any] = {}  # by each class, whether or not the user set them
        self.chosen: dict[str, Any] = {}
        for place, part in enumerate(filter(_has_settings, reversed(self.parts))):
            prefix = f"{place + 1}." if place and not self.bare else ""
            self._declared |= {prefix + name: value for name, value in _declared(part).items()}
            self.chosen |= {prefix + name: value for name, value in _chosen(part).items()}
        for config in (getattr(part, "config", None) for part in self.parts):
            if isinstance(config, dict):
                self._declared |= (configured := _kept(config.get("configurable", {})))
                self.chosen |= configured
        found = list(functions.reached(tuple(_functions(self.parts)) if self.parts else chat, _inside))
        self.named = self.parts + [
            part for _, value in found if isinstance(value, Runnable) for part in parts_of(value)
        ]
        public = (pair for pair in found if callable(pair[1]) or not _NOT_KEPT.search(pair[0]))
        signature = {
            "chosen": sorted(self.chosen),
            # Each version of Python compiles differently, so code is compared only within one.
            f"code in Python {sys.version_info.major}.{sys.version_info.minor}": functions.code_fingerprint(public),
            "prompt": functions.fingerprint(_templates(self.parts)),
        }
        self.settings = self.chosen | self._declared | {SIGNATURE: signature}

    def chosen_anywhere(self) -> Iterator[dict[str, Any]]:
        """What the user set on each model that can be seen, with any nested fields."""
        for chosen in [self.chosen, *map(_chosen, filter(_has_settings, self.named))]:
            yield chosen | {
                name: item for value in chosen.values() if isinstance(value, dict) for name, item in value.items()
            }

    def secrets(self) -> Iterator[str]:
        """The key of a model that cannot be seen most likely came from the environment."""
        yield from (value for name, value in os.environ.items() if re.search("KEY|TOKEN|SECRET", name))
        for part in self.named:
            yield from (value.get_secret_value() for value in vars(part).values() if isinstance(value, SecretStr))
            for name in "default_headers", "default_query":
                yield from map(str, (getattr(part, name, None) or {}).values())

    def changes_since(self, stored: dict[str, Any]) -> list[str]:
        """A setting that only one side has is a change if a user chose it, and otherwise a library's upgrade."""
        now, signature = self.settings, stored.get(SIGNATURE, {})
        if signature:
            compared = {*signature["chosen"], *self.chosen, *(stored.keys() & now.keys())} - {SIGNATURE}
        else:  # such replies hold only what the classes declared
            compared = stored.keys() | (self.chosen.keys() & self._declared.keys())
        changes = [
            f"{name} was {stored.get(name)!r}, and is {now.get(name)!r}"
            for name in sorted(compared)
            if stored.get(name) != now.get(name) or schema_order(stored.get(name)) != schema_order(now.get(name))
        ]
        edited = (name for name, value in now[SIGNATURE].items() if signature.get(name, value) != value)
        return changes + [f"its {name.split()[0]} was edited" for name in edited if name != "chosen"]


def for_reading(part: Any) -> Any:
    """A copy at temperature 0 and with no constraint on its reply, as far as its models can be reached."""
    if isinstance(part, RunnableSequence):
        return RunnableSequence(*map(for_reading, part.steps))
    if isinstance(part, RunnableBindingBase):
        return part.model_copy(update={"bound": for_reading(part.bound), "kwargs": _at_zero({**part.kwargs})})
    if isinstance(part, BaseLanguageModel):
        fields = {name: getattr(part, name) for name in type(part).model_fields}
        freed = dict.fromkeys(fields) | _at_zero(fields)
        return part.model_copy(update={name: value for name, value in freed.items() if value is not fields[name]})
    return part


def _at_zero(fields: dict[str, Any]) -> dict[str, Any]:
    inner = {name: _at_zero(fields[name]) for name in ("model_kwargs", "extra_body") if fields.get(name)}
    return wire.for_reading(fields) | inner | ({"temperature": 0} if "temperature" in fields else {})


def _declared(part: Any) -> dict[str, Any]:
    if isinstance(part, RunnableBinding):
        return _kept(part.kwargs)
    usual = {name: getattr(part, name, None) for name in _USUAL_SETTINGS}
    return _kept(usual | (part.asdict() if hasattr(part, "asdict") else {}) | {"_type": None})


def _chosen(part: Any) -> dict[str, Any]:
    if isinstance(part, RunnableBinding):
        return _kept(part.kwargs)
    fields = type(part).model_fields
    given = {
        name: getattr(part, name)
        for name in sorted(part.model_fields_set & fields.keys() - BaseChatModel.model_fields.keys())
        if not _PLUMBING.search(name) and not name.startswith("_")
    }
    return _kept({name: value for name, value in given.items() if value != fields[name].get_default()})


def _kept(settings: Any) -> dict[str, Any]:
    """As JSON, without secrets. What is unset is left out, so that a class may gain settings."""

    def public(pairs: list[tuple[str, Any]]) -> dict[str, Any]:
        return {name: value for name, value in pairs if value not in (None, {}, []) and not _NOT_KEPT.search(name)}

    return json.loads(json.dumps(dict(settings), default=lambda _: None, skipkeys=True), object_pairs_hook=public)


def _templates(parts: list[Runnable]) -> list[str]:
    prompts = (part for part in parts if isinstance(part, BasePromptTemplate))
    messages = (message for prompt in prompts for message in getattr(prompt, "messages", [prompt]))
    return [str(getattr(getattr(m, "prompt", m), "template", None) or getattr(m, "content", "")) for m in messages]


def _functions(parts: list[Runnable]) -> list[Any]:
    return [getattr(part, "func", None) or part.afunc for part in parts if isinstance(part, RunnableLambda)]


def _inside(value: object) -> dict[str, Any]:
    """Of a runnable that a function names, its functions, settings and prompts."""
    if not isinstance(value, Runnable):
        return functions.fixed(value)
    parts = list(parts_of(value))
    settings = [json.dumps(_chosen(part)) for part in parts if _has_settings(part)]
    return functions.held([*_functions(parts), *settings, *_templates(parts)])
