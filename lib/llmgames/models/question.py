"""What a player is asked in one request."""

from collections.abc import Sequence
from typing import Any, Literal, NamedTuple

Message = dict[str, str]
Row = dict[str, Any]  # a reply, as some or all of the store's columns

BLOCKED = "prompt_blocked"  # the `finish_reason` where a content filter refused the prompt. The reply is empty
_NORMAL_STOPS = {"", "stop", "end_turn", "stop_sequence", "eos", "eos_token", "complete", "completed", "end"}


def is_whole(finish_reason: str | None) -> bool:
    """Whether a reply ended because the model had finished. Any ending that is not known to mean that is a cut."""
    return (finish_reason or "").lower() in _NORMAL_STOPS


class Question(NamedTuple):
    """`messages` lack the model's own system prompt, and `labels` are the legal moves as the model writes them.

    `wants` is the form of reply that a player may be held to: one label, JSON with a weight for each, or any text.
    A `reading` asks the model what it chose in its last reply. That is no draw, so it is not sampled as one. Its last
    label is the word for no choice. `numbers` is a grammar for any that are legal, and the most tokens that one takes.
    """

    messages: Sequence[Message]
    labels: Sequence[str]
    wants: Literal["move", "weights", "fields", "text"] = "move"
    reading: bool = False
    numbers: tuple[str, int] | None = None
    schema: dict[str, Any] | None = None  # the JSON schema of the `fields`

    @property
    def text(self) -> str:
        return "\n\n".join(message["content"] for message in self.messages)
