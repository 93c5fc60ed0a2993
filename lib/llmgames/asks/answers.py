"""The kinds of answer that an ask can have. Each knows its legal values, and how a model may write one."""

import json
import math
import random
import re
from abc import ABC, abstractmethod
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from decimal import Decimal
from functools import cached_property, lru_cache
from numbers import Real
from typing import Any

from llmgames.asks.identity import digest
from llmgames.errors import StudyError
from llmgames.games import GAMES, Game, as_game
from llmgames.models.completions import NumberRange, encodable

MOST_CHOICES = 10_000
_OTHER_SPELLINGS = {"rock": "✊ 👊 🪨", "paper": "✋ 📄", "scissors": "scissor ✌ ✂"}
_LARGEST_WHOLE = 2**53  # above this, a float cannot hold every whole number

_NUMBER = r"(?:(?:[1-9]\d{0,2}(?:,\d{3}){1,9}|\d{1,30})(?:\.\d{1,30})?|\.\d{1,30})"  # "1,000", "8", "8.0", ".5"
_AMOUNT = re.compile(
    rf"""
    (?P<sign> [-−+]? ) [$€£]? (?P<digits> {_NUMBER} )                       # "-$30"
    [ ]? (?: [$€£] | points? | dollars? | euros? | tokens? | coins? | units? )?   # "30 points"
    """,
    re.IGNORECASE | re.VERBOSE,
)
_DOTTED_THOUSANDS = re.compile(r"(?<![\d,])[1-9]\d{0,2}\.\d{3}(?!\d)")  # "25.000"


class Answers(ABC):
    """The legal answers of an ask. A new kind is a subclass, and a line in `answers_of`."""

    dtype = "str"  # of its column in the moves table
    labels: tuple[str, ...] = ()  # a local model is held to one of these, or to `number_range`
    number_range: NumberRange | None = None

    @property
    @abstractmethod
    def for_bots(self) -> Any:
        """The legal answers as a bot finds them in `ask.answers`."""

    @property
    @abstractmethod
    def as_json(self) -> Any:
        """The legal answers as the store and the moves table keep them.

        Statistics take a list for the texts that the column can hold, and a dict with `low` and `high` for a range of
        amounts. Any other form is left for the user to code.
        """

    @property
    @abstractmethod
    def schema(self) -> dict[str, Any]:
        """The JSON schema to which a local model is held when the answer is a field."""

    @abstractmethod
    def validate(self, value: Any) -> Any:
        """Give a Python value in the answer's own type, or None if it is not legal."""

    @abstractmethod
    def pick(self, rng: random.Random, text: str = "") -> Any:
        """Draw an answer evenly, or give `text` as free text."""

    @abstractmethod
    def in_words(self, seed: str) -> str:
        """Say what is legal, for a follow-up question."""

    def parse(self, text: str) -> Any:
        """Give the legal value that all of `text` names, or None."""
        return None if self.may_be_thousands(text) else self.validate(number_in(text))

    def to_text(self, value: Any) -> str:
        """Write a value as the store and a seat's conversation keep it."""
        return str(value)

    def from_text(self, text: str) -> Any:
        """Give back the value that `to_text` wrote."""
        return self.parse(text)

    def coerce(self, returned: Any) -> Any:
        """Give the legal value that a user's `read` returned, or None. It may give a number as text, or the reverse."""
        value = self.validate(returned)
        if value is None and (isinstance(returned, str | bool) or _is_number(returned)):
            return self.parse(str(returned).strip())
        return value

    def may_be_thousands(self, text: str) -> bool:
        """Whether `text` is a number such as "25.000", which is also legal if its dot separates thousands."""
        number = number_in(text.replace(".", ",")) if _DOTTED_THOUSANDS.search(text) else None
        return number is not None and self._covers(number)

    def _covers(self, number: Decimal) -> bool:
        """Whether a number is among the legal ones, or between them."""
        return False

    def mentions(self, text: str) -> Iterator[re.Match[str]]:
        """Find the words in `text` that may name a value."""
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
    def for_bots(self) -> list[str]:
        return list(self.values)

    as_json = for_bots

    @property
    def schema(self) -> dict[str, Any]:
        return {"enum": self.for_bots}

    @property
    def labels(self) -> tuple[str, ...]:  # type: ignore[override]
        return self.values

    @cached_property
    def spellings(self) -> dict[str, str]:
        """The value that each way of writing one stands for, in lower case."""
        words = zip(self.names + self.values, self.values * 2, strict=True)
        own = {word.casefold(): value for word, value in words}
        others = {other: own[word] for word in own for other in _OTHER_SPELLINGS.get(word, "").split()}
        return others | own

    @cached_property
    def _by_number(self) -> dict[Decimal, str | None]:
        """The values that are numbers, so that "8.0" names "8". It is None where two share one, as "01" and "1" do."""
        by_number: dict[Decimal, str | None] = {}
        for word, value in self.spellings.items():
            if (number := number_in(word)) is not None:
                by_number[number] = value if by_number.get(number, value) == value else None
        return by_number

    @cached_property
    def _mention(self) -> re.Pattern[str]:
        """A pattern for any spelling that stands as a word of its own, and so not for the "s" of "it's"."""
        longest_first = sorted(self.spellings, key=len, reverse=True)
        words = "|".join(map(re.escape, longest_first))
        return re.compile(rf"(?<![^\W_])(?<!\w['’])(?:{words})(?![^\W_])", re.IGNORECASE)

    def validate(self, value: Any) -> str | None:
        choice = self.spellings.get(value.casefold()) if isinstance(value, str) else None
        return choice if choice == value else None  # and not `value`, which may be an enum's member

    def parse(self, text: str) -> str | None:
        if (value := self.spellings.get(text.casefold())) is not None:
            return value
        number = number_in(text)
        return None if number is None or self.may_be_thousands(text) else self._by_number.get(number)

    def _covers(self, number: Decimal) -> bool:
        return number in self._by_number

    def pick(self, rng: random.Random, text: str = "") -> str:
        return pick_evenly(self.values, rng)

    def in_words(self, seed: str) -> str:
        """List the choices shuffled, since order alone can decide a small model's answer."""
        pairs = zip(self.values, self.names, strict=True)
        shown = [value if value == name else f"{value} ({name})" for value, name in pairs]
        return "one of these: " + ", ".join(sorted(shown, key=lambda text: digest(seed, text)))

    def mentions(self, text: str) -> Iterator[re.Match[str]]:
        return self._mention.finditer(text)

    def could_go_on(self, text: str) -> bool:
        start, named = text.casefold(), self.parse(text)
        return any(word.startswith(start) and value != named for word, value in self.spellings.items())


@dataclass(frozen=True)
class Whole(Answers):
    """A whole number in a range that rises."""

    values: range
    dtype = "Int64"

    @property
    def for_bots(self) -> range:
        return self.values

    @property
    def as_json(self) -> dict[str, int]:
        return {"low": self.values[0], "high": self.values[-1], "step": self.values.step}

    @property
    def schema(self) -> dict[str, Any]:
        if self.number_range is None:
            return {"enum": list(self.values)}
        return {"type": "integer", "minimum": self.values[0], "maximum": self.values[-1]}

    @property
    def labels(self) -> tuple[str, ...]:  # type: ignore[override]
        return tuple(map(str, self.values)) if self.number_range is None else ()

    @property
    def number_range(self) -> NumberRange | None:  # type: ignore[override]
        # A range with gaps is given as its `labels`, unless those are too many.
        spelt_out = self.values.step > 1 and len(self.values) <= MOST_CHOICES
        return None if spelt_out else NumberRange(self.values[0], self.values[-1], decimals=0)

    def validate(self, value: Any) -> int | None:
        whole = _is_number(value) and value == int(value)
        return int(value) if whole and int(value) in self.values else None

    def _covers(self, number: Decimal) -> bool:
        return self.values[0] <= number <= self.values[-1]

    def pick(self, rng: random.Random, text: str = "") -> int:
        return pick_evenly(self.values, rng)

    def in_words(self, seed: str) -> str:
        steps = f", in steps of {self.values.step}" if self.values.step > 1 else ""
        return f"a whole number from {self.values[0]} to {self.values[-1]}{steps}"

    def could_go_on(self, text: str) -> bool:
        number = number_in(text)
        largest = max(-self.values[0], self.values[-1])
        return number is None or 0 < abs(number) * 10 <= largest  # there is room for another digit


@dataclass(frozen=True)
class Number(Answers):
    """The legal answers of an ask for any number in a range. The answer is a float.

    A `local:` model may write two decimals, or more if the range is narrower than 1. For whole numbers, use `range`.

    Parameters
    ----------
    low, high : float
        The ends of the range, which are both legal.

    Examples
    --------
    >>> def guess(match):
    ...     yield match.seats[0].ask("guess", "Name a number from 0 to 1.", lg.Number(0, 1))
    >>> print(lg.play(guess, ["uniform"], matches=5)["guess"].between(0, 1).all())
    True
    """

    low: float
    high: float
    dtype = "float64"

    def __post_init__(self) -> None:
        if not (_is_number(self.low) and _is_number(self.high) and self.low <= self.high):
            raise StudyError(
                f"lg.Number takes two finite numbers, the lower first, not {self.low!r} and {self.high!r}."
            )

    @property
    def for_bots(self) -> "Number":
        return self

    @property
    def as_json(self) -> dict[str, float]:
        return {"low": float(self.low), "high": float(self.high)}

    @property
    def schema(self) -> dict[str, Any]:
        return {"type": "number", "minimum": self.low, "maximum": self.high}

    @property
    def number_range(self) -> NumberRange:  # type: ignore[override]
        if self.low == self.high:
            return NumberRange(self.low, self.high, decimals=None)
        for_a_hundred_steps = math.ceil(2 - math.log10(self.high - self.low))
        return NumberRange(self.low, self.high, decimals=max(2, for_a_hundred_steps))

    def validate(self, value: Any) -> float | None:
        return float(value) if _is_number(value) and self.low <= float(value) <= self.high else None

    def from_text(self, text: str) -> float:
        return float(text)

    def _covers(self, number: Decimal) -> bool:
        return self.low <= number <= self.high

    def pick(self, rng: random.Random, text: str = "") -> float:
        return float(self.low + rng.random() * (self.high - self.low))

    def in_words(self, seed: str) -> str:
        return f"a number from {self.to_text(self.low)} to {self.to_text(self.high)}"

    def to_text(self, value: Any) -> str:
        return f"{Decimal(repr(float(value))):f}".removesuffix(".0")  # never with an exponent


@dataclass(frozen=True)
class Text(Answers):
    """Free text: whatever is said is legal."""

    for_bots = str
    as_json = "text"
    schema = {"type": "string"}

    def validate(self, value: Any) -> str | None:
        return encodable(value) if isinstance(value, str) else None

    def parse(self, text: str) -> str:
        return encodable(text)

    def pick(self, rng: random.Random, text: str = "") -> str:
        return text

    def in_words(self, seed: str) -> str:
        return "text"


@dataclass(frozen=True)
class Fields(Answers):
    """Several answers at once, as a dict. A field whose value is None does not apply."""

    kinds: tuple[tuple[str, Answers], ...]  # by name, in the order in which a local model writes them

    @property
    def for_bots(self) -> dict[str, Any]:
        return {name: kind.for_bots for name, kind in self.kinds}

    @property
    def as_json(self) -> dict[str, Any]:
        return {"fields": [[name, kind.as_json] for name, kind in self.kinds]}

    @property
    def schema(self) -> dict[str, Any]:
        properties = {name: kind.schema for name, kind in self.kinds}
        return {"type": "object", "properties": properties, "required": list(properties), "additionalProperties": False}

    def validate(self, value: Any) -> dict[str, Any] | None:
        if not isinstance(value, Mapping):
            return None
        fields = {}
        for name, kind in self.kinds:
            if name not in value:
                return None
            fields[name] = kind.coerce(value[name])
            if fields[name] is None and value[name] is not None:
                return None
        return fields

    def pick(self, rng: random.Random, text: str = "") -> dict[str, Any]:
        return {name: kind.pick(rng, text) for name, kind in self.kinds}

    def in_words(self, seed: str) -> str:
        fields = (f"{json.dumps(name, ensure_ascii=False)} ({kind.in_words(seed)})" for name, kind in self.kinds)
        return f"one JSON object that has all of these fields: {', '.join(fields)}"

    def to_text(self, value: Any) -> str:
        return json.dumps(value, ensure_ascii=False)

    def from_text(self, text: str) -> dict[str, Any]:
        return json.loads(text)


def answers_of(given: Any) -> Answers:
    """Make the legal answers from what a game gave to `seat.ask`."""
    if isinstance(given, Mapping) and given and all(isinstance(name, str) and name for name in given):
        return Fields(tuple((name, _single_answer(kind)) for name, kind in given.items()))
    return _single_answer(given)


@lru_cache(maxsize=64)
def choices_of(game: Game) -> Choices:
    """Give the moves of a matrix game as legal answers."""
    return Choices(game.moves, game.names, game)


def number_in(text: str) -> Decimal | None:
    """Give the number that all of `text` is, as in "8.0", "$1,000" or "30 points"."""
    found = _AMOUNT.fullmatch(text)
    return Decimal(found["sign"].replace("−", "-") + found["digits"].replace(",", "")) if found else None


def pick_evenly(options: Sequence[Any], rng: random.Random) -> Any:
    """Draw one option. Unlike `rng.choice`, `rng.random` is promised to give the same stream in every Python."""
    return options[int(rng.random() * len(options))]


def _single_answer(given: Any) -> Answers:
    if given is str:
        return Text()
    if isinstance(given, Number):
        return given
    if isinstance(given, range) and given and max(abs(given[0]), abs(given[-1])) < _LARGEST_WHOLE:
        return Whole(given if given.step > 0 else given[::-1])
    if isinstance(given, Game) or (isinstance(given, str) and given in GAMES):
        return choices_of(as_game(given))
    is_texts = isinstance(given, list | tuple) and all(isinstance(text, str) for text in given)
    if is_texts and 0 < len(given) <= MOST_CHOICES:
        return _choices(tuple(map(str, given)))
    raise StudyError(
        f"The answers of an ask are a list of 1 to {MOST_CHOICES:,} texts, a range that is not empty, "
        f'lg.Number(low, high), str, "pd", "rps", an lg.Game, or a dict of names and those, and not {given!r:.80}.'
    )


@lru_cache(maxsize=256)
def _choices(texts: tuple[str, ...]) -> Choices:
    repeated = len({text.casefold() for text in texts}) < len(texts)
    if repeated or any(not text or text != text.strip() for text in texts):
        raise StudyError(f"The answers {list(texts)!r:.80} must differ by more than case, with no space around them.")
    return Choices(texts, texts)


def _is_number(value: Any) -> bool:
    return isinstance(value, Real | Decimal) and not isinstance(value, bool) and math.isfinite(value)
