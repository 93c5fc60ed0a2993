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
    """The name under which one reply is stored, within its experiment's file.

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
        """Give the draw that a stored row is the reply to."""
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
        parts = self.match, self.round, self.seat, self.attempt, self.past
        return (*parts, self.step) if self.step > 1 else parts


def digest(*parts: object) -> str:
    """Hash some JSON values to 16 hexadecimal digits."""
    text = json.dumps(parts, sort_keys=True, separators=(",", ":"))
    return hashlib.sha256(text.encode()).hexdigest()[:16]


def digest_below(limit: int, *parts: object) -> int:
    """Hash some JSON values to a whole number from 0 to below `limit`, such as a request's seed."""
    return int(digest(*parts), 16) % limit


def digest_after_exchange(before: str, question: str, answer: str) -> str:
    """Extend the digest of a seat's conversation by a question and its answer."""
    return digest(before, question, answer)


def digest_after_message(before: str, role: str, content: str) -> str:
    """Extend the digest of a list of messages by one message."""
    return digest("message", before, role, content)


def digest_after_question(past: str, question: str | None) -> str:
    """Extend an attempt's `past` by the follow-up question that a user's `read` led to."""
    return digest("follow-up", past, question)


def game_identity(game: Callable[..., Any]) -> dict[str, Any]:
    """Give what an experiment's key holds of a game's function: its name, and the arguments of any partial.

    Its code is left out, since each draw is named by its own messages.
    """
    arguments: dict[str, Any] = {}
    while isinstance(game, partial):
        if game.args:
            raise StudyError("The match is a game's first argument, so give partial the others by name.")
        arguments = game.keywords | arguments
        game = game.func
    name = functions.name_of(game)
    return {"name": name, "arguments": {key: _as_json(name, key, value) for key, value in arguments.items()}}


def player_identity(player: Player) -> dict[str, Any]:
    """Give what an experiment's key holds of a player."""
    if isinstance(player, Model):
        return player.identity
    return {"function" if callable(player) else "bot": name_of(player)}


def name_of(player: Player) -> str:
    return functions.name_of(player) if callable(player) else str(player)


def ids_and_names(seated: Sequence[tuple[Player, Mapping[str, Any]]]) -> list[tuple[str, str]]:
    """Give an id and a name to each pair of a player and the variant of it that its stored replies show.

    Different players of one name add how they differ, as in "m (temperature=0.5)", or else the start of their id.
    """
    keys = [(_id_of(player, variant), name_of(player)) for player, variant in seated]
    namesakes: dict[str, dict[str, dict[str, str]]] = defaultdict(dict)
    for (player_id, name), (player, variant) in dict(zip(keys, seated, strict=True)).items():
        namesakes[name][player_id] = _traits(player, variant)

    full_names = {}
    for name, traits_by_id in namesakes.items():
        shared = set.intersection(*(set(traits.items()) for traits in traits_by_id.values()))
        for player_id, traits in traits_by_id.items():
            differences = [f"{trait}={_short(text)}" for trait, text in traits.items() if (trait, text) not in shared]
            full_names[player_id, name] = f"{name} ({', '.join(differences)})" if differences else name

    bearers = Counter(full_names.values())
    for (player_id, name), full_name in full_names.items():
        if bearers[full_name] > 1:
            full_names[player_id, name] += f" [{player_id[1:7]}]"
    return [(player_id, full_names[player_id, name]) for player_id, name in keys]


def _as_json(game: str, argument: str, value: Any) -> Any:
    """Turn an argument of a game into plain JSON values. NumPy's numbers and arrays have `tolist`."""
    try:
        return json.loads(json.dumps(value, allow_nan=False, default=lambda item: item.tolist()))
    except (AttributeError, TypeError, ValueError):
        raise StudyError(
            f"The argument {argument} of {game} names its stored replies, so it may hold only text, numbers, lists and "
            f"dicts, and not {value!r:.60}. Pass a name for it, and look that up in the function."
        ) from None


def _id_of(player: Player, variant: Mapping[str, Any]) -> str:
    """Hash all that makes a player what it is: a function's code, or a model's settings."""
    return "p" + digest(player_identity(player), functions.fingerprint(player) if callable(player) else variant)


def _traits(player: Player, variant: Mapping[str, Any]) -> dict[str, str]:
    """Give all that may tell a player from another of its name, as text."""
    traits = player_identity(player) | dict(variant)
    if isinstance(player, partial):
        traits |= {"function": player.func} | player.keywords
        if player.args:
            traits["arguments"] = player.args
    return {name: _as_text(value) for name, value in traits.items()}


def _as_text(value: Any) -> str:
    if isinstance(value, float):
        return repr(float(value)).removesuffix(".0")
    if callable(value):
        return functions.name_of(value)
    return value if isinstance(value, str) else json.dumps(value, ensure_ascii=False, default=functions.name_of)


def _short(text: str) -> str:
    return shorten(text, 60, placeholder="…") if " " in text else text[:60]
