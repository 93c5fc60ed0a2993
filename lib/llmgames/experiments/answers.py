"""The kinds of answer that a question can have. Each knows its legal values, and how a model may write one."""

import re
from abc import ABC, abstractmethod
from collections.abc import Iterator
from dataclasses import dataclass
from decimal import Decimal
from functools import cached_property
from typing import Any

from llmgames.experiments.digests import digest

_NUMBER = r"(?:(?:[1-9]\d{0,2}(?:,\d{3}){1,9}|\d{1,30})(?:\.\d{1,30})?|\.\d{1,30})"
_AMOUNT = re.compile(rf"([-−+]?)[$€£]?({_NUMBER}) ?(?:[$€£]|points?|dollars?|euros?|tokens?|coins?|units?)?", re.I)
_OTHER_SPELLINGS = {"rock": "✊ 👊 🪨", "paper": "✋ 📄", "scissors": "scissor ✌ ✂"}


def number_in(text: str) -> Decimal | None:
    """The number that all of `text` is, as in "8.0", "$1,000" or "30 points"."""
    found = _AMOUNT.fullmatch(text)
    return Decimal(found[1].replace("−", "-") + found[2].replace(",", "")) if found else None


class Answers(ABC):
    @abstractmethod
    def named(self, text: str) -> Any:
        """The legal value that all of `text` names, or None."""

    @abstractmethod
    def mentions(self, text: str) -> Iterator[re.Match[str]]:
        """The places in `text` that may name a value."""

    @abstractmethod
    def could_go_on(self, text: str) -> bool:
        """Whether `text` is the start of a longer legal answer."""

    @abstractmethod
    def listed(self, seed: str) -> str:
        """In words, for a follow-up question."""


@dataclass(frozen=True)
class Choices(Answers):
    """One of some texts, each of which may also have a longer name."""

    values: tuple[str, ...]
    names: tuple[str, ...]

    @cached_property
    def spellings(self) -> dict[str, str]:
        own = {
            word.casefold(): value
            for words in (self.names, self.values)
            for word, value in zip(words, self.values, strict=True)
        }
        return {other: own[word] for word in own for other in _OTHER_SPELLINGS.get(word, "").split()} | own

    @cached_property
    def _by_number(self) -> dict[Decimal, str | None]:
        """None for a number that two values have, as "01" and "1" do."""
        found: dict[Decimal, str | None] = {}
        for word, value in self.spellings.items():
            if (number := number_in(word)) is not None:
                found[number] = value if found.get(number, value) == value else None
        return found

    @cached_property
    def _mention(self) -> re.Pattern[str]:
        words = "|".join(map(re.escape, sorted(self.spellings, key=len, reverse=True)))
        return re.compile(rf"(?<![^\W_])(?<!\w['’])(?:{words})(?![^\W_])", re.IGNORECASE)

    def named(self, text: str) -> str | None:
        if (value := self.spellings.get(text.casefold())) is not None:
            return value
        return None if (number := number_in(text)) is None else self._by_number.get(number)

    def mentions(self, text: str) -> Iterator[re.Match[str]]:
        return self._mention.finditer(text)

    def could_go_on(self, text: str) -> bool:
        start, own = text.casefold(), self.named(text)
        return any(word.startswith(start) and value != own for word, value in self.spellings.items())

    def listed(self, seed: str) -> str:
        """Shuffled, since order alone can decide a small model's answer."""
        shown = [
            value if value == name else f"{value} ({name})" for value, name in zip(self.values, self.names, strict=True)
        ]
        return "one of these: " + ", ".join(sorted(shown, key=lambda text: digest(seed, text)))
