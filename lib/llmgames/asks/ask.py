"""An ask is messages and a reader. This holds the asks of a game's function, and the sheet that takes their answers."""

import json
import math
import random
from abc import ABC, abstractmethod
from collections.abc import Generator, Iterator, Mapping
from contextlib import suppress
from dataclasses import dataclass, field
from numbers import Real
from typing import Any, NamedTuple

from llmgames.asks.identity import digest, digest_after_exchange, digest_after_message
from llmgames.asks.reader import Reader
from llmgames.errors import StudyError
from llmgames.models.completions import Message, Query, Row, encodable

_ROLES = ("system", "developer", "user", "assistant")


class Answer(NamedTuple):
    """What a player gave. `value` is None if it was no legal answer, and `reply` is the text that it came from."""

    value: Any
    reply: str = ""
    void: bool = False


@dataclass(slots=True)
class Line:
    """One seat's part in one round, which becomes a row of the moves table."""

    values: dict[str, Any] = field(default_factory=dict)  # by column, whether asked or noted
    readers: dict[str, Reader] = field(default_factory=dict)  # of the columns that were asked
    replies: list[Row] = field(default_factory=list)
    ask_digests: str = ""  # the `past` of each of its asks, joined
    payoff: float | None = None
    unanswered: tuple[str, ...] = ()  # the columns that follow_up=False left empty
    inapplicable: tuple[str, ...] = ()  # the fields that did not apply

    def open(self, reader: Reader) -> None:
        """Add an ask's columns, empty. Only one that went unanswered may be asked again."""
        for name, column in reader.columns().items():
            if name in self.values:
                if name not in self.unanswered:
                    raise StudyError(f"A seat already has {name!r}. Give each ask its own name, or its own round.")
                self.unanswered = tuple(other for other in self.unanswered if other != name)
            self.readers[name], self.values[name] = column, None

    def fill(self, reader: Reader, value: Any) -> None:
        """Put an ask's answer in its columns."""
        if value is None:
            self.unanswered += tuple(reader.columns())
        else:
            values = reader.by_column(value)
            self.values |= values
            self.inapplicable += tuple(name for name in values if values[name] is None)


class Round(NamedTuple):
    """A round that has ended, with a line for each seat."""

    lines: list[Line]
    void: bool


class ScoreSheet:
    """The record of one match: its `rounds` so far, their `moves`, and the `lines` of the round in play."""

    def __init__(self, match: int, most_rounds: int) -> None:
        self.match, self.most_rounds = match, most_rounds
        self.rounds: list[Round] = []
        self.moves: list[tuple[Any, ...]] = []
        self.lines: list[Line] = []
        self._digests = [""]

    def pay(self, payoffs: Any) -> None:
        """Enter what the game's function returned for the round in play."""
        seats = len(self.lines)
        each = payoffs.tolist() if hasattr(payoffs, "tolist") else payoffs
        if isinstance(each, list | tuple | Generator):
            each = list(each)
        elif seats == 1:  # a lone player's payoff needs no list
            each = [each]
        else:
            each = []
        scored = [payoff for payoff in each if payoff is not None]
        if len(each) != seats or not all(isinstance(payoff, Real) and math.isfinite(payoff) for payoff in scored):
            raise StudyError(
                f"The round must return None, or {seats} payoff{'s' * (seats > 1)}: a number for each seat, in order, "
                f"or None for one that is not scored. It returned {payoffs!r:.80}."
            )
        for line, payoff in zip(self.lines, each, strict=True):
            line.payoff = None if payoff is None else float(payoff)

    def end_round(self, void: bool) -> None:
        self.rounds.append(Round(self.lines, void))
        self.moves.append(tuple(line.values.get("move") for line in self.lines))
        self.lines = []

    def past(self, rounds: int) -> str:
        """A running digest of the `move` column, over the first so many rounds."""
        for moves in self.moves[len(self._digests) - 1 : rounds]:
            self._digests.append(digest(self._digests[-1], [None if move is None else str(move) for move in moves]))
        return self._digests[rounds]


class Ask(ABC):
    """One question to one seat. A bot is given it, and may use these.

    Attributes
    ----------
    name, text, answers, facts
        As they were given to `seat.ask`. Of a list of messages, `text` is the last.
    seat, round : int
        Counted from 1.
    memory : dict
        The bot's own, which lasts for the match.
    """

    independent = False  # whether its messages are settled before the seat's earlier asks are answered
    by_history = False  # whether a bot is given the past moves in its place
    # With the match, the round and the seat, the next two name its draws.
    step = 0  # its place among the seat's asks in the round, from 1. It is 0 until the ask is yielded
    past = ""  # a digest of its messages and legal answers, or in a matrix game of the earlier moves
    wave = 0  # how many replies it must wait for, one after another
    begun = False
    answer: Answer | None = None
    replies: tuple[Row, ...] = ()  # the stored attempts at its answer

    def __init__(
        self, sheet: ScoreSheet, seat: int, reader: Reader, text: str, facts: dict[str, Any], memory: dict[Any, Any]
    ) -> None:
        self.sheet, self.seat, self.reader = sheet, seat, reader
        self.name, self.text, self.facts, self.memory = reader.name, text, facts, memory
        self.round, self.line = len(sheet.rounds) + 1, sheet.lines[seat - 1]

    @property
    def answers(self) -> Any:
        return self.reader.answers.given

    def __repr__(self) -> str:
        return f"<Ask {self.name!r} of seat {self.seat}>"

    @abstractmethod
    def begin(self) -> None:
        """Settle its messages and its `past`, now that the seat's earlier asks are answered."""

    @abstractmethod
    def messages(self, row: Row | None = None) -> list[Message]:
        """All that a model is sent, or that it was sent for a stored `row`."""

    @abstractmethod
    def new_messages(self, shown: set[object]) -> list[Message]:
        """Those that the seat's earlier asks did not send. `shown` starts empty, and is kept up to date."""

    @abstractmethod
    def to_store(self) -> Row:
        """The columns from which `lg.rebuild_prompt` writes its messages again."""

    @abstractmethod
    def remember(self, answer: Answer) -> None:
        """Keep what the seat's later asks will send of this one."""

    def query(self) -> Query:
        """Its first request."""
        return self.reader.query(self.messages())

    def add_reply(self, row: Row) -> None:
        """Take a stored attempt at its answer."""
        self.replies += (row,)
        self.line.replies.append(row)

    def invent(self, rng: random.Random, text: str, longest: bool) -> Answer:
        """A stand-in's answer, with `text` for any free text. `longest` wants the one that takes most room later."""
        value = self.reader.answers.pick(rng, text)
        return Answer(value, self.reader.answers.written(value))


@dataclass
class Conversation:
    """What a seat has been asked and told, and what it answered. `messages` only grows, so its asks share it."""

    told: list[str] = field(default_factory=list)
    unanswered: list[str] = field(default_factory=list)  # a question whose reply was empty
    messages: list[Message] = field(default_factory=list)
    digest: str = ""


class TextAsk(Ask):
    """The next question in a seat's own conversation. Its draws are named by that, and by its legal answers."""

    conversation: Conversation

    def begin(self) -> None:
        conversation = self.conversation
        self._sent = "\n\n".join([*conversation.unanswered, *conversation.told, self.text])
        self._before, self._length = conversation.digest, len(conversation.messages)
        self.past = digest(self._before, self._sent, self.reader.answers.as_json)
        conversation.unanswered, conversation.told = [], []

    def messages(self, row: Row | None = None) -> list[Message]:
        return [*self.conversation.messages[: self._length], {"role": "user", "content": self._sent}]

    def new_messages(self, shown: set[object]) -> list[Message]:
        place = id(self.conversation), self._length
        last_answer = [] if place in shown else self.conversation.messages[self._length - 1 : self._length]
        shown.add(place)
        return [*last_answer, {"role": "user", "content": self._sent}]

    def to_store(self) -> Row:
        return _named(self.reader) | {"text": self._sent, "past_before": self._before}

    def remember(self, answer: Answer) -> None:
        conversation = self.conversation
        whole = self.reader.keeps_reply or answer.value is None
        said = answer.reply if whole else self.reader.answers.written(answer.value)
        if answer.value is None and not said.strip():  # services refuse an empty turn, so the question joins the next
            conversation.unanswered = [self._sent]
        else:
            conversation.messages += [{"role": "user", "content": self._sent}, {"role": "assistant", "content": said}]
            conversation.digest = digest_after_exchange(self._before, self._sent, said)


@dataclass(slots=True, eq=False)
class Link:
    """The last message of a list. Lists share their starts, so a long match takes room in step with its length."""

    before: "Link | None"
    message: Message
    digest: str  # of the list
    length: int  # of the list
    stored: bool = False

    def backwards(self) -> Iterator["Link"]:
        link: Link | None = self
        while link:
            yield link
            link = link.before


class MessageTree:
    """All the lists of messages that a game has written for one seat."""

    def __init__(self) -> None:
        self._links: dict[tuple[Link | None, str, str], Link] = {}
        self._longest: list[Message] = []  # a copy of the longest list, and its links
        self._longest_links: list[Link] = []

    def add(self, messages: list[Any]) -> Link:
        """Copy a list of messages, sharing the start that it has in common with any earlier list."""
        # Most games change only the end of a list, and comparing two is far quicker than following the links.
        shared, step = min(len(messages), len(self._longest)), 1
        while messages[:shared] != self._longest[:shared]:
            shared, step = max(shared - step, 0), step * 2
        link: Any = self._longest_links[shared - 1] if shared else None
        new = [link := self._link(link, message) for message in messages[shared:]]
        if len(messages) >= len(self._longest):
            self._longest[shared:], self._longest_links[shared:] = [each.message for each in new], new
        return link

    def _link(self, before: Link | None, message: Any) -> Link:
        with suppress(LookupError, TypeError):
            return self._links[before, message["role"], message["content"]]
        shaped = isinstance(message, Mapping) and message.keys() == {"role", "content"}
        if not (shaped and message["role"] in _ROLES and isinstance(message["content"], str)):
            raise StudyError(
                'A message is a dict with a "role" (system, user or assistant) and text as its "content", and not '
                f"{message!r:.80}."
            )
        role, content = message["role"], encodable(message["content"])
        heard = digest_after_message(before.digest if before else "", role, content)
        link = Link(before, {"role": role, "content": content}, heard, before.length + 1 if before else 1)
        self._links[before, role, message["content"]] = link
        return link


class MessagesAsk(Ask):
    """A list of messages that the game wrote. Its draws are named by those, and by its legal answers."""

    independent = True
    last: Link

    def begin(self) -> None:
        self.past = digest(self.last.digest, self.reader.answers.as_json)

    def messages(self, row: Row | None = None) -> list[Message]:
        return [link.message for link in self.last.backwards()][::-1]

    def new_messages(self, shown: set[object]) -> list[Message]:
        new: list[Message] = []
        for link in self.last.backwards():
            if link in shown and new:
                break
            shown.add(link)
            new.append(link.message)
        return new[::-1]

    def to_store(self) -> Row:
        new, shared = self._unstored()
        messages = json.dumps([link.message for link in reversed(new)], ensure_ascii=False)
        return _named(self.reader) | {"messages": messages, "past_before": shared}

    def add_reply(self, row: Row) -> None:
        super().add_reply(row)
        for link in self._unstored()[0]:
            link.stored = True

    def remember(self, answer: Answer) -> None:
        """The game keeps its own messages."""

    def _unstored(self) -> tuple[list[Link], str]:
        """The links that no earlier reply's row holds, newest first, and the digest of those before them."""
        new: list[Link] = []
        for link in self.last.backwards():
            if link.stored:
                return new, link.digest
            new.append(link)
        return new, ""


def _named(reader: Reader) -> Row:
    return {"ask": reader.name, "answers": json.dumps(reader.answers.as_json, ensure_ascii=False)}
