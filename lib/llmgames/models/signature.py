"""What can be seen of a `chat=` object, and whether it is the one that gave a stored reply."""

import json
import os
import re
from collections.abc import Iterator
from typing import Any

from langchain_core.language_models import BaseChatModel, BaseLanguageModel
from langchain_core.prompts import BasePromptTemplate
from langchain_core.runnables import Runnable, RunnableBinding, RunnableLambda
from pydantic import SecretStr

from llmgames.models import functions
from llmgames.models.model import schema_order

# Some classes leave these out of the parameters that they declare.
_USUAL_SETTINGS = ("model", "temperature", "top_p", "top_k", "seed", "num_predict")
# Secrets, and what cannot change an answer.
_NOT_KEPT = re.compile(
    r"key|secret|passw|auth|credential|header|default_query|(^|_)token$|url|_base$|stream|timeout|retries", re.I
)
_PLUMBING = re.compile(r"client|proxy|organi[sz]ation|keep_alive|validate|^logprobs|^top_logprobs|_version$")
_DIGESTS = {"source": "code", "templates": "prompt"}  # each digest in a signature, and what a message calls it


class Signature:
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

        code = tuple(_functions(self.parts)) if self.parts else chat
        named = list(functions.reachable(code, _constants))
        self.visible = self.parts + [part for _, value in named for part in _parts_of(value)]
        public = [value for name, value in named if callable(value) or not _NOT_KEPT.search(name)]
        signature = {
            "chosen": sorted(self._chosen),
            "source": functions.source_digest(public),
            "templates": functions.source_digest(_templates(self.parts)),
        }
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

        A setting that only one side has is a change if a user chose it, and otherwise a library's upgrade. A digest
        is compared only if it was stored.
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
        edited = [word for name, word in _DIGESTS.items() if name in then and then[name] != now["signature"][name]]
        return changes + [f"its {word} was edited" for word in edited]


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
