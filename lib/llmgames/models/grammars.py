"""llama.cpp's grammars for a label, for stated weights, and for the numbers in a range."""

import json
import math
from collections.abc import Iterator
from fractions import Fraction
from functools import lru_cache

from llmgames.models.question import Question

Digits = list[tuple[str, str]]  # the least and the most that each digit may be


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
