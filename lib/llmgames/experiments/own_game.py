"""A game that the user wrote as a function, as an experiment's key knows it."""

import json
from collections.abc import Callable
from functools import partial
from typing import Any

from llmgames.errors import StudyError
from llmgames.models.functions import name_of, unwrapped

MOST_SEATS = 100


def identity_of(game: Callable[..., Any]) -> dict[str, Any]:
    """Its name and a partial's arguments. Its code is left out, since each draw is named by its own messages."""
    arguments: dict[str, Any] = {}
    layer = game
    while isinstance(layer, partial):
        if layer.args:
            raise StudyError("The match is a game's first argument, so give partial the others by name.")
        arguments, layer = layer.keywords | arguments, layer.func
    name = name_of(unwrapped(game))
    return {"name": name, "arguments": {key: _as_json(name, key, value) for key, value in arguments.items()}}


def _as_json(game: str, name: str, value: Any) -> Any:
    try:
        return json.loads(json.dumps(value, allow_nan=False, default=lambda item: item.tolist()))
    except (AttributeError, TypeError, ValueError):
        raise StudyError(
            f"The argument {name} of {game} names its stored replies, so it may hold only text, numbers, lists and "
            f"dicts, and not {value!r:.60}. Pass a name for it, and look that up in the function."
        ) from None
