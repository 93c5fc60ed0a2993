"""The kinds of answer that a question can have. Each knows its legal values, and how a model may write one."""

import json
import math
import random
import re
from abc import ABC, abstractmethod
from collections.abc import Iterator
from dataclasses import dataclass, field
from decimal import Decimal
from functools import cached_property, lru_cache
from numbers import Real
from typing import Any

from llmgames.errors import StudyError
from llmgames.experiments.digests import digest
from llmgames.games import GAMES, Game, as_game
from llmgames.models.grammars import numbers_between

MOST_CHOICES = 10_000
_NUMBER = r"(?:(?:[1-9]\d{0,2}(?:,\d{3}){1,9}|\d{1,30})(?:\.\d{1,30})?|\.\d{1,30})"
_AMOUNT = re.compile(rf"([-−+]?)[$€£]?({_NUMBER}) ?(?:[$€£]|points?|dollars?|euros?|tokens?|coins?|units?)?", re.I)
_OTHER_SPELLINGS = {"rock": "✊ 👊 🪨", "paper": "✋ 📄", "scissors": "scissor ✌ ✂"}


def number_in(text: str) -> Decimal | None:
    """The number that all of `text` is, as in "8.0", "$1,000" or "30 points"."""
    found = _AMOUNT.fullmatch(text)
    return Decimal(found[1].replace("−", "-") + found[2].replace(",", "")) if found else None


class Answers(ABC):
    """A new kind is a subclass, and a line in `answers_of`."""

    dtype = "str"  # of its column in the moves table
    labels: tuple[str, ...] = ()  # a local model is held to one of these, or to the grammar
    grammar: tuple[str, int] | None = None

    @property
    @abstractmethod
    def given(self) -> Any:
        """As a bot sees them."""

    @property
    @abstractmethod
    def as_json(self) -> Any:
        """As the store and the moves table keep them.

        Statistics take a list for the texts that the column can hold, and a dict with `low` and `high` for a range of
        amounts. Any other form is left for the user to code.
        """

    @classmethod
    @abstractmethod
    def from_json(cls, stored: Any) -> "Answers | None":
        """None unless `stored` is this kind's `as_json`."""

    @abstractmethod
    def checked(self, value: Any) -> Any:
        """A bot's answer in its proper type, or None if it is not legal."""

    @abstractmethod
    def named(self, text: str) -> Any:
        """The legal value that all of `text` names, or None."""

    @abstractmethod
    def pick(self, rng: random.Random) -> Any:
        """An even draw. Of the generator's methods, only random() gives the same stream in every Python."""

    @abstractmethod
    def listed(self, seed: str) -> str:
        """In words, for a follow-up question."""

    def written(self, value: Any) -> str:
        return str(value)

    def mentions(self, text: str) -> Iterator[re.Match[str]]:
        """The places in `text` that may name a value."""
        return re.finditer(rf"-?{_NUMBER}", text)

    def could_go_on(self, text: str) -> bool:
        """Whether `text` may be the start of a longer legal answer."""
        return True


@dataclass(frozen=True)
class Choices(Answers):
    """One of some texts, each of which may also have a longer name."""

    values: tuple[str, ...]
    names: tuple[str, ...]
    game: Game | None = field(default=None, compare=False)  # if these are its moves

    @property
    def given(self) -> list[str]:
        return list(self.values)

    as_json = given

    @classmethod
    def from_json(cls, stored: Any) -> "Choices | None":
        return cls(tuple(stored), tuple(stored)) if isinstance(stored, list) else None

    @property
    def labels(self) -> tuple[str, ...]:  # type: ignore[override]
        return self.values

    @cached_property
    def spellings(self) -> dict[str, str]:
        pairs = [*zip(self.names, self.values, strict=True), *zip(self.values, self.values, strict=True)]
        own = {word.casefold(): value for word, value in pairs}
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

    def checked(self, value: Any) -> str | None:
        return str(value) if isinstance(value, str) and self.spellings.get(value.casefold()) == value else None

    def named(self, text: str) -> str | None:
        if (value := self.spellings.get(text.casefold())) is not None:
            return value
        return None if (number := number_in(text)) is None else self._by_number.get(number)

    def pick(self, rng: random.Random) -> str:
        return self.values[int(rng.random() * len(self.values))]

    def listed(self, seed: str) -> str:
        """Shuffled, since order alone can decide a small model's answer."""
        pairs = zip(self.values, self.names, strict=True)
        shown = [value if value == name else f"{value} ({name})" for value, name in pairs]
        return "one of these: " + ", ".join(sorted(shown, key=lambda text: digest(seed, text)))

    def mentions(self, text: str) -> Iterator[re.Match[str]]:
        return self._mention.finditer(text)

    def could_go_on(self, text: str) -> bool:
        start, own = text.casefold(), self.named(text)
        return any(word.startswith(start) and value != own for word, value in self.spellings.items())


@dataclass(frozen=True)
class Whole(Answers):
    """A whole number in a range that rises."""

    values: range
    dtype = "Int64"

    @property
    def given(self) -> range:
        return self.values

    @property
    def as_json(self) -> dict[str, int]:
        return {"low": self.values[0], "high": self.values[-1], "step": self.values.step}

    @classmethod
    def from_json(cls, stored: Any) -> "Whole | None":
        ours = isinstance(stored, dict) and stored.keys() == {"low", "high", "step"}
        return cls(range(stored["low"], stored["high"] + 1, stored["step"])) if ours else None

    @property
    def labels(self) -> tuple[str, ...]:  # type: ignore[override]
        return tuple(map(str, self.values)) if self.grammar is None else ()

    @property
    def grammar(self) -> tuple[str, int] | None:  # type: ignore[override]
        spelt_out = self.values.step > 1 and len(self.values) <= MOST_CHOICES
        return None if spelt_out else numbers_between(self.values[0], self.values[-1], decimals=0)

    def checked(self, value: Any) -> int | None:
        whole = _is_number(value) and value == int(value)
        return int(value) if whole and int(value) in self.values else None

    def named(self, text: str) -> int | None:
        return self.checked(number_in(text))

    def pick(self, rng: random.Random) -> int:
        return self.values[int(rng.random() * len(self.values))]

    def listed(self, seed: str) -> str:
        steps = f", in steps of {self.values.step}" if self.values.step > 1 else ""
        return f"a whole number from {self.values[0]} to {self.values[-1]}{steps}"

    def could_go_on(self, text: str) -> bool:
        return (number := number_in(text)) is None or 0 < abs(number) * 10 <= max(-self.values[0], self.values[-1])


@dataclass(frozen=True)
class Number(Answers):
    """The legal answers of an ask for any number from `low` to `high`, both included. The answer is a float."""

    low: float
    high: float
    dtype = "float64"

    def __post_init__(self) -> None:
        if not (_is_number(self.low) and _is_number(self.high) and self.low <= self.high):
            raise StudyError(
                f"lg.Number takes two finite numbers, the lower first, not {self.low!r} and {self.high!r}."
            )

    @property
    def given(self) -> "Number":
        return self

    @property
    def as_json(self) -> dict[str, float]:
        return {"low": float(self.low), "high": float(self.high)}

    @classmethod
    def from_json(cls, stored: Any) -> "Number | None":
        return cls(**stored) if isinstance(stored, dict) and stored.keys() == {"low", "high"} else None

    @property
    def grammar(self) -> tuple[str, int]:  # type: ignore[override]
        if self.low == self.high:
            return f'"{self.written(self.low)}"', len(self.written(self.low))
        return numbers_between(self.low, self.high, decimals=max(2, math.ceil(2 - math.log10(self.high - self.low))))

    def checked(self, value: Any) -> float | None:
        return float(value) if _is_number(value) and self.low <= float(value) <= self.high else None

    def named(self, text: str) -> float | None:
        return self.checked(number_in(text))

    def pick(self, rng: random.Random) -> float:
        return float(self.low + rng.random() * (self.high - self.low))

    def listed(self, seed: str) -> str:
        return f"a number from {self.written(self.low)} to {self.written(self.high)}"

    def written(self, value: Any) -> str:
        return f"{Decimal(repr(float(value))):f}".removesuffix(".0")


@dataclass(frozen=True)
class Text(Answers):
    """Whatever is said."""

    given, as_json = str, "text"

    @classmethod
    def from_json(cls, stored: Any) -> "Text | None":
        return cls() if stored == cls.as_json else None

    def checked(self, value: Any) -> str | None:
        return value if isinstance(value, str) else None

    def named(self, text: str) -> str:
        return text

    def pick(self, rng: random.Random) -> str:
        return ""

    def listed(self, seed: str) -> str:
        return "text"


def answers_of(given: Any) -> Answers:
    """From what a game gives to `seat.ask`."""
    if given is str:
        return Text()
    if isinstance(given, Number):
        return given
    if isinstance(given, range) and given and max(abs(given[0]), abs(given[-1])) < 2**53:
        return Whole(given if given.step > 0 else given[::-1])
    if isinstance(given, Game) or (isinstance(given, str) and given in GAMES):
        return choices_of(as_game(given))
    if isinstance(given, list | tuple) and 0 < len(given) <= MOST_CHOICES and all(isinstance(t, str) for t in given):
        return _choices(tuple(map(str, given)))
    raise StudyError(
        f"The answers of an ask are a list of 1 to {MOST_CHOICES:,} texts, a range that is not empty, "
        f'lg.Number(low, high), str, "pd", "rps" or an lg.Game, and not {given!r:.80}.'
    )


@lru_cache(maxsize=1024)
def stored_answers(text: str) -> Answers:
    """From the JSON text of `as_json`."""
    for kind in Answers.__subclasses__():
        if answers := kind.from_json(json.loads(text)):
            return answers
    raise ValueError(f"No kind of answer is stored as {text:.80}.")


@lru_cache(maxsize=64)
def choices_of(game: Game) -> Choices:
    return Choices(game.moves, game.names, game)


@lru_cache(maxsize=256)
def _choices(texts: tuple[str, ...]) -> Choices:
    if len({text.casefold() for text in texts}) < len(texts) or any(not t or t != t.strip() for t in texts):
        raise StudyError(f"The answers {list(texts)!r:.80} must differ by more than case, with no space around them.")
    return Choices(texts, texts)


def _is_number(value: Any) -> bool:
    return isinstance(value, Real | Decimal) and not isinstance(value, bool) and math.isfinite(value)
