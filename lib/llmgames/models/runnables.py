"""What can be seen of a LangChain runnable or a function, and whether it is the one that gave a stored reply."""

import hashlib
import json
import re
import sys
from collections.abc import Iterator
from typing import Any

from langchain_core.language_models import BaseChatModel, BaseLanguageModel
from langchain_core.prompts import BasePromptTemplate
from langchain_core.runnables import Runnable, RunnableBinding, RunnableLambda

from llmgames.models.code import words_of
from llmgames.models.manner import schema_order

SIGNATURE = "signature"  # among the stored settings: which of them the user chose, and digests of code and prompts
# Some classes leave these out of the parameters that they declare.
_USUAL_SETTINGS = ("model", "temperature", "top_p", "top_k", "seed", "num_predict")
# Secrets, and what cannot change an answer.
_NOT_KEPT = re.compile(r"key|secret|passw|auth|credential|header|(^|_)token$|url|_base$|stream|timeout|retries", re.I)
_PLUMBING = re.compile(r"client|proxy|organi[sz]ation|keep_alive|validate|^logprobs|^top_logprobs|_version$")


def parts_of(value: object) -> Iterator[Runnable]:
    """A runnable, and those that it is made of."""
    if isinstance(value, Runnable):
        yield value
        value = vars(value) | {"deps": None}  # LangChain fills this in only once it is looked at
    if isinstance(value, dict | list):
        for item in value.values() if isinstance(value, dict) else value:
            yield from parts_of(item)


def has_settings(part: object) -> bool:
    return isinstance(part, BaseLanguageModel | RunnableBinding)


class Description:
    """`settings` are what is stored with each reply of `chat`, which is made of these `parts`."""

    def __init__(self, chat: Any, parts: list[Runnable]) -> None:
        self._declared: dict[str, Any] = {}  # by each class, whether or not the user set them
        self.chosen: dict[str, Any] = {}
        bare = all(map(has_settings, parts))
        for place, part in enumerate(filter(has_settings, reversed(parts))):
            prefix = f"{place + 1}." if place and not bare else ""
            self._declared |= {prefix + name: value for name, value in _declared(part).items()}
            self.chosen |= {prefix + name: value for name, value in _chosen(part).items()}
        for config in (vars(part).get("config") for part in parts):
            if isinstance(config, dict):
                self._declared |= (configured := _kept(config.get("configurable", {})))
                self.chosen |= configured
        # Each version of Python compiles differently, so code is compared only within one.
        functions = tuple(_functions(parts)) if isinstance(chat, Runnable) else (chat,)
        digests = {
            f"code in Python {sys.version_info.major}.{sys.version_info.minor}": _digest(
                words_of(functions, _inside, _NOT_KEPT)
            ),
            "prompt": _digest(text for part in parts for text in _templates(part)),
        }
        self.settings = self.chosen | self._declared | {SIGNATURE: {"chosen": sorted(self.chosen), **digests}}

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


def _declared(part: Any) -> dict[str, Any]:
    if isinstance(part, RunnableBinding):
        return _kept(part.kwargs)
    return _kept({**{name: getattr(part, name, None) for name in _USUAL_SETTINGS}, **part._identifying_params})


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


def _templates(part: Any) -> Iterator[str]:
    if isinstance(part, BasePromptTemplate):
        for message in getattr(part, "messages", [part]):
            text = getattr(getattr(message, "prompt", message), "template", None) or getattr(message, "content", "")
            yield str(text)


def _functions(parts: list[Runnable]) -> list[Any]:
    return [vars(part).get("func") or part.afunc for part in parts if isinstance(part, RunnableLambda)]


def _inside(value: object) -> list[Any] | None:
    """What matters in a runnable that a function names."""
    if not isinstance(value, Runnable):
        return None
    parts = list(parts_of(value))
    settings = [json.dumps(_chosen(part)) for part in parts if has_settings(part)]
    return [*_functions(parts), *settings, *(text for part in parts for text in _templates(part))]


def _digest(words: Iterator[str]) -> str:
    return hashlib.sha256(json.dumps(list(words)).encode()).hexdigest()[:16]
