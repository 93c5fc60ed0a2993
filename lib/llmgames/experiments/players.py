"""Who a player is, and what a table calls it."""

import json
from collections import Counter, defaultdict
from collections.abc import Callable, Mapping, Sequence
from functools import partial
from textwrap import shorten
from typing import Any

from llmgames.experiments.digests import digest
from llmgames.models import functions
from llmgames.models.model import Model

Player = Model | str | Callable[..., Any]


def name_of(player: Player) -> str:
    return functions.name_of(player) if callable(player) else str(player)


def identity_of(player: Player) -> dict[str, Any]:
    """What an experiment's key holds of a player."""
    if isinstance(player, Model):
        return player.identity
    return {"function" if callable(player) else "bot": name_of(player)}


def id_of(player: Player, manner: Mapping[str, Any]) -> str:
    """A digest of all that makes the player what it is. A model's stored replies give its `manner`."""
    return "p" + digest(identity_of(player), functions.fingerprint(player) if callable(player) else manner)


def told_apart(seated: Sequence[tuple[Player, Mapping[str, Any]]]) -> list[tuple[str, str]]:
    """The id and name of each player in its manner. Namesakes add how they differ, as in "m (temperature=0.5)"."""
    plain = [(id_of(player, manner), name_of(player)) for player, manner in seated]
    namesakes: dict[str, dict[str, dict[str, str]]] = defaultdict(dict)
    for (player_id, name), seat in dict(zip(plain, seated, strict=True)).items():
        namesakes[name][player_id] = _traits(*seat)
    names = {}
    for name, traits in namesakes.items():
        shared = set.intersection(*(set(own.items()) for own in traits.values()))
        for player_id, own in traits.items():
            differences = [f"{trait}={_short(text)}" for trait, text in own.items() if (trait, text) not in shared]
            names[player_id, name] = f"{name} ({', '.join(differences)})" if differences else name
    taken = Counter(names.values())
    return [(each[0], names[each] + f" [{each[0][1:7]}]" * (taken[names[each]] > 1)) for each in plain]


def _traits(player: Player, manner: Mapping[str, Any]) -> dict[str, str]:
    traits = identity_of(player) | dict(manner)
    if isinstance(player, partial):
        given = player.keywords | ({"arguments": player.args} if player.args else {})
        traits |= {"function": player.func} | given
    return {name: _text(value) for name, value in traits.items()}


def _text(value: Any) -> str:
    if isinstance(value, float):
        return repr(float(value)).removesuffix(".0")
    if callable(value):
        return functions.name_of(value)
    return value if isinstance(value, str) else json.dumps(value, ensure_ascii=False, default=functions.name_of)


def _short(text: str) -> str:
    return shorten(text, 60, placeholder="…") if " " in text else text[:60]
