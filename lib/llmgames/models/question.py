"""What a player is asked in one request, and llama.cpp's grammars that hold a reply to it."""

import json
import math
from collections.abc import Iterator, Sequence
from fractions import Fraction
from functools import lru_cache
from typing import Any, Literal, NamedTuple

Message = dict[str, str]
Row = dict[str, Any]  # a reply, as some or all of the store's columns

BLOCKED = "prompt_blocked"  # the `finish_reason` where a content filter refused the prompt. The reply is empty
_NORMAL_STOPS = {"", "stop", "end_turn", "stop_sequence", "eos", "eos_token", "complete", "completed", "end"}

Digits = list[tuple[str, str]]  # the least and the most that each digit may be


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


def grammar_for(question: Question) -> tuple[str, int]:
    """The grammar for the wanted form of reply, and the most tokens that such a reply can take."""
    if question.wants == "move":
        forms = [(_quoted(label), len(label.encode())) for label in question.labels]
        forms += [question.numbers] if question.numbers else []
        return "root ::= " + " | ".join(form for form, _ in forms), max(tokens for _, tokens in forms)
    moves = question.labels[: -1 if question.reading else None]
    keys, escape = [f"{_quoted(move)}: " for move in moves], f" | {_quoted(question.labels[-1])}" * question.reading
    pairs = ' ", " '.join(f"{_quoted(key)} weight" for key in keys)
    grammar = f'root ::= "{{" {pairs} "}}"{escape}\nweight ::= ("0" | [1-9] [0-9]{{0,2}}) ("." [0-9]{{1,4}})?'
    return grammar, sum(len(f"{key}999.9999, ".encode()) for key in keys) + 1


def _quoted(text: str) -> str:
    return json.dumps(text, ensure_ascii=False)


@lru_cache(maxsize=256)
def numbers_between(low: float, high: float, decimals: int) -> tuple[str, int]:
    """Alternatives for the numbers with up to so many decimals, and the most tokens that one takes with its ending."""
    first, last = (Fraction(str(end)) * 10**decimals for end in (low, high))
    least, most = math.ceil(first), math.floor(last)
    forms = [f'"-" {form}' for form in _unsigned(max(-most, 1), -least, decimals)]
    forms += _unsigned(max(least, 0), most, decimals)
    return " | ".join(forms), len(str(max(-least, most))) + decimals + 3


def _unsigned(least: int, most: int, decimals: int) -> Iterator[str]:
    for width in range(decimals + 1, max(len(str(most)), decimals + 1) + 1):
        start, end = max(least, 10 ** (width - 1) if width > decimals + 1 else 0), min(most, 10**width - 1)
        if start <= end:
            yield from (_spelt(digits, decimals) for digits in _spans(f"{start:0{width}}", f"{end:0{width}}"))


def _spans(start: str, end: str) -> Iterator[Digits]:
    zeros, nines = "0" * len(start[1:]), "9" * len(start[1:])
    if (start[1:], end[1:]) == (zeros, nines):
        yield [(start[0], end[0])] + [("0", "9")] * len(zeros)
    elif start[0] == end[0]:
        yield from ([(start[0], start[0]), *rest] for rest in _spans(start[1:], end[1:]))
    else:
        yield from _spans(start, start[0] + nines)
        if int(end[0]) - int(start[0]) > 1:
            yield from _spans(f"{int(start[0]) + 1}{zeros}", f"{int(end[0]) - 1}{nines}")
        yield from _spans(end[0] + zeros, end)


def _spelt(digits: Digits, decimals: int) -> str:
    """Decimals that may be zeros may be left out."""
    whole, rest, optional = len(digits) - decimals, "", True
    for place in reversed(range(len(digits))):
        least, most = digits[place]
        optional = optional and place >= whole and least == "0"
        rest = '"." ' * (place == whole) + f"[{least}-{most}] {rest}".strip()
        rest = f"({rest})?" if optional else rest
    return rest
