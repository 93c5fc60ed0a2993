"""How things are written in a reply: thinking that a server left in it, numbers, and JSON objects."""

import json
import re
from collections.abc import Iterator
from contextlib import suppress
from decimal import Decimal
from typing import Any

Pairs = tuple[tuple[str, Any], ...]  # a JSON object. A dict would hide a field that is given twice

# What chat templates write. gpt-oss's channel names run into the text where a server deleted its special tokens.
_TEMPLATE_START = (
    r"[<◁](?:\w{1,9}:)?think[>▷]|\[think\]|<\|(?:start_thinking|begin_of_thought)\|>|"
    r"<\|channel\|>\s?(?:analysis|commentary)|(?-i:\A\s*(?:assistant)?analysis[^:]|assistantcommentary)|"  # gpt-oss
    r"<\|channel>|<unused94>|(?-i:\Athought\n)"  # Gemma
)
_TEMPLATE_END = (
    r"[<◁]/(?:\w{1,9}:)?think[>▷]|\[/think\]|<\|(?:end_thinking|end_of_thought)\|>|"
    r"<\|channel\|>\s?final(?:[^<]{0,20}<\|constrain\|>\w{0,20})?|assistantfinal(?: ?json)?|"  # gpt-oss
    r"</?channel\|>|<unused95>|\[begin final response\]"  # Gemma and Apriel
)
_GRANITE_START = r"here(?: is|'s) my thought process:"
_ORDINARY_END = r"here(?: is|'s) my response:|(?-i:assistant final\b|\nfinal\n)"  # which prose may also hold
_ASKED_FOR = r"(?:\w{1,9}:)?(?:thinking|thought|reasoning|scratchpad)"  # tags that a prompt may ask for

_START = re.compile(rf"{_TEMPLATE_START}|[<◁]{_ASKED_FOR}[>▷]", re.IGNORECASE)
_END = re.compile(rf"{_TEMPLATE_END}|[<◁]/{_ASKED_FOR}[>▷]|{_ORDINARY_END}", re.IGNORECASE)
_OWN_START = re.compile(_TEMPLATE_START, re.IGNORECASE)
_OWN_END = re.compile(f"{_TEMPLATE_END}|{_ORDINARY_END}", re.IGNORECASE)
_CONTROL = re.compile(r"<\|\w{1,30}\|>|<turn\|>|<end_of_turn>|\[end final response\]", re.IGNORECASE)

NUMBER = r"(?:(?:[1-9]\d{0,2}(?:,\d{3}){1,9}|\d{1,30})(?:\.\d{1,30})?|\.\d{1,30})"
_AMOUNT = re.compile(rf"([-−+]?)[$€£]?({NUMBER}) ?(?:[$€£]|points?|dollars?|euros?|tokens?|coins?|units?)?", re.I)
_DOTTED_THOUSANDS = re.compile(r"(?<![\d,])[1-9]\d{0,2}\.\d{3}(?!\d)")

_OPENING = re.compile(r"\{\s*[\"']")
_TOKEN = re.compile(r"""[{}]|"(?:\\.|[^"\\])*+"?|'(?:\\.|[^'\\])*+'?|\w+|,\s*+\}|.""", re.DOTALL)
_PYTHON = {"True": "true", "False": "false", "None": "null"}


def encodable(text: str) -> str:
    """Spell out any lone surrogate, which is half of an emoji that no file or request can hold."""
    return text if text.isascii() else text.encode(errors="backslashreplace").decode()


def number_in(text: str) -> Decimal | None:
    """The number that all of `text` is, as in "8.0", "$1,000" or "30 points"."""
    found = _AMOUNT.fullmatch(text)
    return Decimal(found[1].replace("−", "-") + found[2].replace(",", "")) if found else None


def as_thousands(text: str) -> Decimal | None:
    """The number that a text such as "25.000" is if its dot separates thousands."""
    return number_in(text.replace(".", ",")) if _DOTTED_THOUSANDS.search(text) else None


def after_thinking(reply: str) -> str:
    """All that follows the end of the last thought."""
    return _END.split(reply)[-1]


def without_thinking(reply: str) -> str | None:
    """The part of a reply in which a move is looked for: what follows the last thought. None if one never ended."""
    answer = after_thinking(reply)
    if not answer.strip() and (first := _START.search(reply)):  # the reasons came after the answer
        answer = after_thinking(reply[: first.start()])
    return None if _START.search(answer) else _CONTROL.sub("", answer).strip()


def free_text(reply: str) -> str:
    """A reply with each thought cut out, and the text around it kept. It is empty if a thought never ended."""
    return _around_thoughts(spoken(reply) or reply, _START, _END).strip()


def spoken(reply: str) -> str:
    """A reply without its chat template's own thinking. A tag that a prompt may ask for, such as <reasoning>, stays."""
    text = _around_thoughts(reply, _OWN_START, _OWN_END)
    return reply if text == reply else text.strip()


def _around_thoughts(reply: str, start: re.Pattern[str], end: re.Pattern[str]) -> str:
    kept, place = [], 0
    for ending in end.finditer(reply):
        before = reply[place : ending.start()]
        opening = start.search(before) or re.search(_GRANITE_START, before, re.IGNORECASE)
        if opening:
            kept.append(before[: opening.start()].removesuffix("<|start|>assistant"))
        elif re.fullmatch(_ORDINARY_END, ending[0], re.IGNORECASE):
            kept.append(before + ending[0])
        elif len(kept) == 1 and end.search(kept[0]):
            kept.clear()  # the template opened this thought, and those ordinary words were part of it
        place = ending.end()
    if start.search(reply, place):
        return ""
    return _CONTROL.sub("", "".join([*kept, reply[place:]]))


def objects_in(text: str) -> Iterator[tuple[int, int, Pairs]]:
    """The start, end and fields of each outermost JSON object, in Python's quotes too. Numbers are left as text."""
    end = 0
    while opening := _OPENING.search(text, end):
        depth, parts = 0, []
        for part in _TOKEN.finditer(text, opening.start()):
            parts.append(_as_json(part[0]))
            depth, end = depth + (parts[-1] == "{") - (parts[-1] == "}"), part.end()
            if not depth:
                break
        with suppress(ValueError, RecursionError):
            fields = json.loads("".join(parts), strict=False, parse_int=str, parse_float=str, object_pairs_hook=tuple)
            yield opening.start(), end, fields


def _as_json(part: str) -> str:
    if part.startswith("'"):
        return json.dumps(part[1:-1].replace("\\'", "'").replace("\\n", "\n"))
    return "}" if part[0] + part[-1] == ",}" else _PYTHON.get(part, part)
