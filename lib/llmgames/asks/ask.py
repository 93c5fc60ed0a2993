"""An ask, which is some messages and a reader of the reply, and the score sheet that takes its answer.

A game's function makes a `TextAsk`, which goes on a seat's conversation, or a `MessagesAsk`, which has its own.
"""

import json
import math
import random
from abc import ABC, abstractmethod
from collections.abc import Generator, Iterator, Mapping
from contextlib import suppress
from dataclasses import dataclass, field
from itertools import takewhile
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
        """Add an ask's columns, empty. Only a column that went unanswered may be asked again."""
        for name, column in reader.columns().items():
            if name in self.unanswered:
                self.unanswered = tuple(other for other in self.unanswered if other != name)
            elif name in self.values:
                raise StudyError(f"A seat already has {name!r}. Give each ask its own name, or its own round.")
            self.readers[name] = column
            self.values[name] = None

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
    """The record of one match: its `rounds` so far, their `moves`, and each seat's line in the round in play."""

    def __init__(self, match: int, most_rounds: int) -> None:
        self.match = match  # its number, from 1
        self.most_rounds = most_rounds
        self.rounds: list[Round] = []
        self.moves: list[tuple[Any, ...]] = []
        self.lines: list[Line] = []
        self._digests = [""]  # of the moves, after no round, after one, and so on

    def pay(self, returned: Any) -> None:
        """Enter the payoffs that the game's function returned for the round in play."""
        seats = len(self.lines)
        payoffs = returned.tolist() if hasattr(returned, "tolist") else returned  # NumPy's numbers and arrays
        is_list = isinstance(payoffs, list | tuple | Generator)
        payoffs = list(payoffs) if is_list else [payoffs]  # a lone player's payoff needs no list
        legal = all(payoff is None or (isinstance(payoff, Real) and math.isfinite(payoff)) for payoff in payoffs)
        if len(payoffs) != seats or not legal:
            noun = "payoffs" if seats > 1 else "payoff"
            raise StudyError(
                f"The round must return None, or {seats} {noun}: a number for each seat, in order, "
                f"or None for one that is not scored. It returned {returned!r:.80}."
            )
        for line, payoff in zip(self.lines, payoffs, strict=True):
            line.payoff = None if payoff is None else float(payoff)

    def end_round(self, void: bool) -> None:
        self.rounds.append(Round(self.lines, void))
        self.moves.append(tuple(line.values.get("move") for line in self.lines))
        self.lines = []

    def digest_of_moves(self, rounds: int) -> str:
        """Give a digest of the `move` column over the first so many rounds."""
        for moves in self.moves[len(self._digests) - 1 : rounds]:
            as_text = [None if move is None else str(move) for move in moves]
            self._digests.append(digest(self._digests[-1], as_text))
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

    has_own_messages = False  # if so, it need not wait for the answers to the seat's earlier asks
    bot_gets_history = False  # whether a bot is given the past moves, and not the ask
    # `step` and `past` are part of the `Draw` under which each of its replies is stored.
    step = 0  # its place among the seat's asks in the round, from 1. It is 0 until the ask is yielded
    past = ""  # a digest of its messages and legal answers, or in a matrix game of the earlier moves
    wave = 0  # from 1. A match's asks of one wave can be sent together, once those of the wave before are answered
    begun = False  # whether its columns are open and its messages settled
    answer: Answer | None = None
    replies: tuple[Row, ...] = ()  # the stored attempts at its answer

    def __init__(
        self, sheet: ScoreSheet, seat: int, reader: Reader, text: str, facts: dict[str, Any], memory: dict[Any, Any]
    ) -> None:
        self.name = reader.name
        self.text = text
        self.facts = facts
        self.memory = memory
        self.seat = seat
        self.round = len(sheet.rounds) + 1
        self.reader = reader
        self.sheet = sheet
        self.line = sheet.lines[seat - 1]

    @property
    def answers(self) -> Any:
        return self.reader.answers.for_bots

    def __repr__(self) -> str:
        return f"<Ask {self.name!r} of seat {self.seat}>"

    @abstractmethod
    def begin(self) -> None:
        """Settle its messages and its `past`, now that the seat's earlier asks are answered."""

    @abstractmethod
    def messages(self, row: Row | None = None) -> list[Message]:
        """Give all that a model is sent, or that it was sent for a stored `row`."""

    @abstractmethod
    def new_messages(self, shown: set[object]) -> list[Message]:
        """Give the messages that the seat's earlier asks did not send.

        A transcript starts with `shown` empty, and passes it to each ask, which adds to it.
        """

    @abstractmethod
    def to_store(self) -> Row:
        """Give the columns from which `lg.rebuild_prompt` writes its messages again."""

    @abstractmethod
    def remember(self, answer: Answer) -> None:
        """Keep what the seat's later asks will send of this one."""

    def query(self) -> Query:
        """Make the query of its first attempt."""
        return self.reader.query(self.messages())

    def add_reply(self, row: Row) -> None:
        """Take a stored attempt at its answer."""
        self.replies += (row,)
        self.line.replies.append(row)

    def invent(self, rng: random.Random, text: str, longest: bool) -> Answer:
        """Make up an answer, with `text` for any free text. `longest` is for the move that takes most room later."""
        value = self.reader.answers.pick(rng, text)
        return Answer(value, self.reader.answers.to_text(value))


@dataclass
class Conversation:
    """What a seat has been asked and told, and what it answered. `messages` only grows, so its asks share it."""

    told: list[str] = field(default_factory=list)  # since its last question
    unanswered: list[str] = field(default_factory=list)  # a question whose reply was empty
    messages: list[Message] = field(default_factory=list)
    digest: str = ""


class TextAsk(Ask):
    """The next question in a seat's own conversation. Its draws are named by that, and by its legal answers."""

    conversation: Conversation

    def begin(self) -> None:
        conversation = self.conversation
        self._question = "\n\n".join([*conversation.unanswered, *conversation.told, self.text])
        self._digest_before = conversation.digest
        self._messages_before = len(conversation.messages)
        self.past = digest(self._digest_before, self._question, self.reader.answers.as_json)
        conversation.unanswered, conversation.told = [], []

    def messages(self, row: Row | None = None) -> list[Message]:
        return [*self.conversation.messages[: self._messages_before], {"role": "user", "content": self._question}]

    def new_messages(self, shown: set[object]) -> list[Message]:
        count = self._messages_before
        position = id(self.conversation), count  # the same as the last ask's, if that got an empty reply
        last_answer = [] if position in shown else self.conversation.messages[count - 1 : count]
        shown.add(position)
        return [*last_answer, {"role": "user", "content": self._question}]

    def to_store(self) -> Row:
        return _ask_columns(self.reader) | {"text": self._question, "past_before": self._digest_before}

    def remember(self, answer: Answer) -> None:
        conversation = self.conversation
        keeps_reply = self.reader.keeps_reply or answer.value is None
        said = answer.reply if keeps_reply else self.reader.answers.to_text(answer.value)
        if answer.value is None and not said.strip():  # services refuse an empty turn, so the question joins the next
            conversation.unanswered = [self._question]
            return
        conversation.messages += [{"role": "user", "content": self._question}, {"role": "assistant", "content": said}]
        conversation.digest = digest_after_exchange(self._digest_before, self._question, said)


@dataclass(slots=True, eq=False)
class Link:
    """The last message of a list. Lists share their starts, so a long match takes room in step with its length."""

    before: "Link | None"
    message: Message
    digest: str  # of the list
    length: int  # of the list
    stored: bool = False  # whether the row of some reply holds this message

    def backwards(self) -> Iterator["Link"]:
        """Go through the list, from this last message to its first."""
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
        """Copy a list of messages, and give its last link. It shares its start with any earlier list that it can."""
        # Most games change only the end of a list, and comparing two is far quicker than following the links.
        shared = min(len(messages), len(self._longest))
        step_back = 1
        while messages[:shared] != self._longest[:shared]:
            shared = max(shared - step_back, 0)
            step_back *= 2
        last: Any = self._longest_links[shared - 1] if shared else None
        new_links = []
        for message in messages[shared:]:
            last = self._link(last, message)
            new_links.append(last)
        if len(messages) >= len(self._longest):
            self._longest[shared:] = [link.message for link in new_links]
            self._longest_links[shared:] = new_links
        return last

    def _link(self, before: Link | None, message: Any) -> Link:
        """Find or make the link that puts a message after `before`."""
        with suppress(LookupError, TypeError):  # it is new, or is no message
            return self._links[before, message["role"], message["content"]]
        shaped = isinstance(message, Mapping) and message.keys() == {"role", "content"}
        if not (shaped and message["role"] in _ROLES and isinstance(message["content"], str)):
            raise StudyError(
                'A message is a dict with a "role" (system, user or assistant) and text as its "content", and not '
                f"{message!r:.80}."
            )
        role, content = message["role"], encodable(message["content"])
        list_digest = digest_after_message(before.digest if before else "", role, content)
        link = Link(before, {"role": role, "content": content}, list_digest, before.length + 1 if before else 1)
        self._links[before, role, message["content"]] = link
        return link


class MessagesAsk(Ask):
    """A list of messages that the game wrote. Its draws are named by those, and by its legal answers."""

    has_own_messages = True
    last: Link  # the end of its list

    def begin(self) -> None:
        self.past = digest(self.last.digest, self.reader.answers.as_json)

    def messages(self, row: Row | None = None) -> list[Message]:
        return [link.message for link in self.last.backwards()][::-1]

    def new_messages(self, shown: set[object]) -> list[Message]:
        new: list[Message] = []
        for link in self.last.backwards():
            if link in shown and new:  # the last message is given even if it was sent before
                break
            shown.add(link)
            new.append(link.message)
        return new[::-1]

    def to_store(self) -> Row:
        new = self._unstored()
        last_stored = new[0].before if new else self.last
        return _ask_columns(self.reader) | {
            "messages": json.dumps([link.message for link in new], ensure_ascii=False),
            "past_before": last_stored.digest if last_stored else "",
        }

    def add_reply(self, row: Row) -> None:
        super().add_reply(row)
        for link in self._unstored():
            link.stored = True

    def remember(self, answer: Answer) -> None:
        """Keep nothing, since the game keeps its own messages."""

    def _unstored(self) -> list[Link]:
        """List the links at the end of its list that no earlier reply's row holds, oldest first."""
        return list(takewhile(lambda link: not link.stored, self.last.backwards()))[::-1]


def _ask_columns(reader: Reader) -> Row:
    """Give the store's `ask` and `answers`."""
    return {"ask": reader.name, "answers": json.dumps(reader.answers.as_json, ensure_ascii=False)}
