"""What a game's function is given: a match, its seats, and the asks that it yields."""

import copy
import random
import sys
from dataclasses import dataclass, field
from functools import cached_property
from typing import Any, NamedTuple

from llmgames.errors import StudyError
from llmgames.experiments.answers import answers_of
from llmgames.experiments.digests import digest
from llmgames.experiments.follow_up import Form
from llmgames.models.question import Message, Row

MOST_ASKS = 10_000  # in one round


@dataclass(slots=True)
class Line:
    """One seat's part in one round."""

    values: dict[str, Any] = field(default_factory=dict)  # by the name that was asked or noted
    forms: dict[str, Form] = field(default_factory=dict)
    replies: tuple[Row, ...] = ()
    pasts: str = ""  # of its asks
    payoff: float | None = None


class Round(NamedTuple):
    lines: list[Line]
    void: bool


class Setup(NamedTuple):
    """What all of an experiment's matches share."""

    key: str
    rounds: int
    remembers: bool  # whether a conversation lasts beyond its round
    has_state: bool  # which a void round may leave half changed, so that the match must end
    taken: frozenset[str]  # the names that no ask or note may have


class Match:
    """`seats` has one for each player. `round` counts from 1 up to `rounds`, and `state` lasts for the match."""

    def __init__(self, setup: Setup, number: int, players: int) -> None:
        self._setup, self._number = setup, number
        self.seats = _Seats(Seat(self, seat) for seat in range(1, players + 1))
        self.round, self.rounds = 0, setup.rounds
        self.state: dict[Any, Any] = {}
        self._played: list[Round] = []
        self._moves: list[tuple[Any, ...]] = []
        self._digests = [""]
        self._asks: list[Ask] = []  # made in this round
        self._ended = False

    @cached_property
    def rng(self) -> random.Random:
        """The match's own chance, which is the same in every replay."""
        return random.Random(digest("match", self._setup.key, self._number))

    def end(self) -> None:
        """Make this round the last."""
        self._ended = True

    def _begin_round(self) -> None:
        self.round, self._asks = self.round + 1, []
        for seat in self.seats:
            seat._line, seat._steps = Line(), 0
            if not self._setup.remembers:
                seat._last = None

    def _end_round(self, void: bool) -> None:
        self._played.append(Round([seat._line for seat in self.seats], void))
        self._moves.append(tuple(seat._line.values.get("move") for seat in self.seats))

    def _past(self, rounds: int) -> str:
        """A running digest of the `move` column, over the first so many rounds."""
        for moves in self._moves[len(self._digests) - 1 : rounds]:
            self._digests.append(digest(self._digests[-1], [None if move is None else str(move) for move in moves]))
        return self._digests[rounds]


class _Seats(tuple["Seat", ...]):
    """Knows where it was last gone through, so that a failure to unpack it can be told from other errors."""

    read_at: tuple[Any, int] | None = None

    def __iter__(self) -> Any:
        frame = sys._getframe(1)
        self.read_at = frame.f_code, frame.f_lineno
        return super().__iter__()

    def __getitem__(self, index: Any) -> Any:
        if isinstance(index, int) and not -len(self) <= index < len(self):
            raise StudyError(f"match.seats[{index}] needs more players than the {len(self)} that it was given.")
        return super().__getitem__(index)


class _Exchange(NamedTuple):
    before: Any  # the conversation's earlier exchange, or None
    text: str
    answer: str
    heard: str  # a digest of the conversation up to here


def heard_after(before: str, text: str, answer: str) -> str:
    return digest(before, text, answer)


class Seat:
    """A player's place, counted from 1 by `number`. It sees only what it is asked and told, and its own answers."""

    def __init__(self, match: Match, number: int) -> None:
        self._match, self.number = match, number
        self._told: list[str] = []
        self._last: _Exchange | None = None
        self._line, self._steps = Line(), 0
        self._memory: dict[Any, Any] = {}

    def __repr__(self) -> str:
        return f"<seat {self.number}>"

    def ask(self, name: str, text: str, answers: Any, **facts: Any) -> "Ask":
        """A question to yield, which gives its answer.

        Args:
            name: The answer's column in the moves table.
            text: All that a model is sent, after what it has been told.
            answers: A list of texts, a range, lg.Number(low, high), str for free text, or "pd", "rps" or an lg.Game.
            facts: For bots, who cannot read the text.
        """
        if not isinstance(text, str) or not text.strip():
            raise StudyError(f"The text of the ask {name!r} must be text, not {text!r:.80}.")
        ask = Ask(self, self._checked(name), text, Form(answers_of(answers), name), facts)
        frame = sys._getframe(1)
        ask._made_at = frame.f_code.co_filename, frame.f_lineno
        self._match._asks.append(ask)
        if len(self._match._asks) > MOST_ASKS:
            raise StudyError(f"A round may have {MOST_ASKS:,} asks. End the loop, or let each pass of it be a round.")
        return ask

    def tell(self, text: str) -> None:
        """Put `text` before this seat's next question, in the same message."""
        if not isinstance(text, str):
            raise StudyError(f"seat.tell takes text, not {text!r:.80}.")
        self._told += [text] * bool(text)

    def note(self, **columns: Any) -> None:
        """Add `columns` to this seat's row for the round."""
        for name, value in columns.items():
            if self._checked(name) in self._line.forms:
                raise StudyError(f"{name!r} was asked of seat {self.number}, so a note needs another name.")
            self._line.values[name] = copy.deepcopy(value)

    def _checked(self, name: str) -> str:
        if not isinstance(name, str) or not name:
            raise StudyError(f"An ask's name is the name of its column, such as 'offer', not {name!r:.80}.")
        if name in self._match._setup.taken:
            raise StudyError(f"The moves table has a column or a factor {name!r} already. Choose another name.")
        return name


class Ask:
    """What a bot is given: `name`, `text`, `answers`, `facts`, `seat`, `round`, and its own `memory` for the match."""

    _made_at = ("", 0)
    _yielded = False
    _counts = True  # whether its reply is read
    _step, _past = 0, ""  # with the match, the round and the seat, these name its draws
    _turn = 0  # how many replies it must wait for, one after another

    def __init__(self, seat: Seat, name: str, text: str, form: Form, facts: dict[str, Any]) -> None:
        self._owner, self._form = seat, form
        self.name, self.text, self.facts = name, text, facts
        self.seat, self.round, self.memory = seat.number, seat._match.round, seat._memory

    @property
    def answers(self) -> Any:
        return self._form.answers.given

    def __repr__(self) -> str:
        return f"<Ask {self.name!r} of seat {self.seat}>"

    def _begin(self) -> None:
        """Its turn has come, so its messages are settled."""
        seat = self._owner
        if self.name in seat._line.values:
            raise StudyError(
                f"Seat {self.seat} already has {self.name!r} in this round. Give each ask its own name, or let each "
                "be a round."
            )
        self._before, self._said = seat._last, "\n\n".join([*seat._told, self.text])
        self._heard = seat._last.heard if seat._last else ""
        self._past = digest(self._heard, self._said, self._form.answers.as_json)
        seat._told = []
        seat._line.forms[self.name], seat._line.values[self.name] = self._form, None

    def _messages(self) -> list[Message]:
        newest_first, exchange = [{"role": "user", "content": self._said}], self._before
        while exchange:
            newest_first += [
                {"role": "assistant", "content": exchange.answer},
                {"role": "user", "content": exchange.text},
            ]
            exchange = exchange.before
        return newest_first[::-1]

    def _kept(self) -> Row:
        """What the store needs to write its messages again."""
        return {"ask": self.name, "text": self._said, "answers": self._form.answers.as_json, "past_before": self._heard}

    def _stored(self, row: Row) -> Any:
        """The answer in a row of the store, or None."""
        return None if row["move"] is None else self._form.answers.named(row["move"])

    def _stand_in(self, rng: random.Random, longest: bool) -> Any:
        return self._form.answers.pick(rng)

    def _end(self, answer: Any, reply: str) -> None:
        written = self._form.answers.written(answer)
        self._owner._last = _Exchange(self._before, self._said, written, heard_after(self._heard, self._said, written))
        self._owner._line.values[self.name] = answer
