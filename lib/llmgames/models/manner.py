"""How a model was played, where its identity does not say: read from the settings that are stored with a reply."""

import re
from collections.abc import Iterator
from typing import Any

from llmgames.models.services import NEUTRAL

ROUNDED = "Q8_0"


def manner_of(identity: dict[str, Any], settings: dict[str, Any]) -> dict[str, Any]:
    """The facts beyond a model's identity that make it another player. They are alike in all replies played alike."""
    name, extra = identity.get("model", ""), identity.get("extra_body", {})
    manner: dict[str, Any] = {"schema_order": order} if (order := schema_order(extra)) else {}
    if name.startswith("local:"):
        if not re.search(r"\.gguf(@|$)", name):  # a GGUF file has one precision
            manner["precision"] = settings.get("precision", ROUNDED)  # replies that name none were all rounded
    elif name and identity.get("endpoint") != "python":
        ours = NEUTRAL.keys() - extra.keys()
        if not ours or ours & settings.keys():
            manner["neutral_samplers"] = True
    return manner


def schema_order(fields: Any) -> list[list[str]]:
    """A model writes a JSON schema's properties in their order, which neither a key nor `==` can see."""
    return list(_orders(fields))


def _orders(value: Any) -> Iterator[list[str]]:
    if isinstance(value, dict):
        if isinstance(properties := value.get("properties"), dict) and len(properties) > 1:
            yield list(properties)
        value = [value[name] for name in sorted(value)]
    if isinstance(value, list):
        for item in value:
            yield from _orders(item)
