"""What names a game, a player and a draw. Stored replies are found by these names, so they never change."""

import hashlib
import json
from collections import Counter, defaultdict
from collections.abc import Callable, Mapping, Sequence
from functools import partial
from textwrap import shorten
from typing import Any, NamedTuple

from llmgames.errors import StudyError
from llmgames.models import functions
from llmgames.models.completions import Row
from llmgames.models.model import Model

Player = Model | str | Callable[..., Any]


class Draw(NamedTuple):
    """With the experiment's key, this names one reply.

    `step` counts the seat's asks in the round, and `attempt` the requests for that ask. `past` is a digest of what
    the seat was sent, so that a changed prompt never gets an old reply.
    """

    match: int
    round: int
    seat: int
    step: int
    attempt: int
    past: str

    @classmethod
    def of(cls, row: Row) -> "Draw":
        return cls(row["match"], row["round"], row["seat"], row["step"], row["attempt"], row["past"])

    @property
    def place(self) -> tuple[int, int, int]:
        """Which ask of its match it answers."""
        return self.round, self.seat, self.step

    @property
    def without_past(self) -> "Draw":
        """What it has in common with a reply to other messages at the same point."""
        return self._replace(past="")

    @property
    def seed_parts(self) -> tuple[object, ...]:
        """What its seeds are made from. A first step's is as in format 1, which had no steps."""
        name = self.match, self.round, self.seat, self.attempt, self.past
        return (*name, self.step) if self.step > 1 else name


def digest(*parts: object) -> str:
    """A short hash of JSON values."""
    return hashlib.sha256(json.dumps(parts, sort_keys=True, separators=(",", ":")).encode()).hexdigest()[:16]


def digest_below(below: int, *parts: object) -> int:
    """A whole number from 0 that depends on `parts` alone, such as a request's seed."""
    return int(digest(*parts), 16) % below


def game_identity(game: Callable[..., Any]) -> dict[str, Any]:
    """What a key holds of a game's function. Its code is left out, since each draw is named by its own messages."""
    arguments: dict[str, Any] = {}
    layer = game
    while isinstance(layer, partial):
        if layer.args:
            raise StudyError("The match is a game's first argument, so give partial the others by name.")
        arguments, layer = layer.keywords | arguments, layer.func
    name = functions.name_of(functions.unwrapped(game))
    return {"name": name, "arguments": {key: _as_json(name, key, value) for key, value in arguments.items()}}


def _as_json(game: str, name: str, value: Any) -> Any:
    try:
        return json.loads(json.dumps(value, allow_nan=False, default=lambda item: item.tolist()))
    except (AttributeError, TypeError, ValueError):
        raise StudyError(
            f"The argument {name} of {game} names its stored replies, so it may hold only text, numbers, lists and "
            f"dicts, and not {value!r:.60}. Pass a name for it, and look that up in the function."
        ) from None


def name_of(player: Player) -> str:
    return functions.name_of(player) if callable(player) else str(player)


def player_identity(player: Player) -> dict[str, Any]:
    """What an experiment's key holds of a player."""
    if isinstance(player, Model):
        return player.identity
    return {"function" if callable(player) else "bot": name_of(player)}


def _id_of(player: Player, variant: Mapping[str, Any]) -> str:
    """A digest of all that makes the player what it is. A model's stored replies give its `variant`."""
    return "p" + digest(player_identity(player), functions.fingerprint(player) if callable(player) else variant)


def ids_and_names(seated: Sequence[tuple[Player, Mapping[str, Any]]]) -> list[tuple[str, str]]:
    """The id and name of each player and its variant. Namesakes add how they differ, as in "m (temperature=0.5)"."""
    plain = [(_id_of(player, variant), name_of(player)) for player, variant in seated]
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


def _traits(player: Player, variant: Mapping[str, Any]) -> dict[str, str]:
    traits = player_identity(player) | dict(variant)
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


def digest_after_exchange(before: str, text: str, answer: str) -> str:
    """The digest of a seat's conversation, from that of all but its last question and answer."""
    return digest(before, text, answer)


def digest_after_message(before: str, role: str, content: str) -> str:
    """The digest of a list of messages, from that of all but its last."""
    return digest("message", before, role, content)


def digest_after_question(past: str, question: str | None) -> str:
    """The `past` of an attempt that a user's `read` led to, from that of the attempt before."""
    return digest("follow-up", past, question)
