"""The course of one match: a game's function, run round after round over whatever answers its asks."""

import math
from collections import deque
from collections.abc import Callable, Generator, Sequence
from contextlib import suppress
from enum import Enum
from numbers import Real
from typing import Any, NamedTuple, Protocol

from llmgames.errors import StudyError
from llmgames.experiments import mistakes
from llmgames.experiments.match import Ask, Line, Match, Round, Setup


class Wait(Enum):
    """What a player says while its answer has yet to be drawn."""

    WAIT = "wait"


class Answer(NamedTuple):
    value: Any  # None if there was no legal one
    reply: str = ""


class Answerer(Protocol):
    def answer(self, ask: Ask) -> Answer | Wait: ...


class Course:
    def __init__(self, game: Callable[[Match], Any], setup: Setup, number: int, answerers: Sequence[Answerer]) -> None:
        self.number, self.answerers, self._game = number, answerers, game
        self._match = Match(setup, number, len(answerers))
        self.rounds: list[Round] = self._match._played
        self.finished = False
        self._round: Generator[Any, Any, Any] | None = None
        self._waiting: dict[int, deque[tuple[int, Ask]]] = {}  # by seat, each with its place in what was yielded
        self._answers: list[Any] = []
        self._listed, self._turns = False, 0

    @property
    def lines(self) -> list[Line]:
        """Those of all its rounds, the one in play included."""
        in_play = [] if self.finished else [seat._line for seat in self._match.seats]
        return [line for played in self.rounds for line in played.lines] + in_play

    def advance(self) -> None:
        """Play on, until the match ends or every seat that is asked must wait."""
        try:
            while not self.finished and self._collect():
                self._resume()
        except Exception as error:
            mistakes.explain(error, self._match)
            raise

    def _collect(self) -> bool:
        """Whether all that was yielded has its answer. None is passed on before then, so no seat sees another's."""
        for seat, asks in list(self._waiting.items()):
            while asks:
                place, ask = asks[0]
                if not ask._step:
                    ask._step = ask._owner._steps = ask._owner._steps + 1
                    ask._begin()
                    ask._owner._line.pasts += ask._past
                if isinstance(answer := self.answerers[seat - 1].answer(ask), Wait):
                    break
                asks.popleft()
                if answer.value is None:
                    asks.clear()
                else:
                    ask._end(*answer)
                    self._answers[place] = answer.value
            if not asks:
                del self._waiting[seat]
        return not self._waiting

    def _resume(self) -> None:
        if self._round is not None and None in self._answers:
            self._void(self._round)
            return
        try:
            if self._round is None:
                self._match._begin_round()
                self._round = mistakes.generator(self._game(self._match), self._game, self._match)
                asked = next(self._round)
            else:
                asked = self._round.send(self._answers if self._listed else self._answers[0])
        except StopIteration as ending:
            mistakes.check_yielded(self._match)
            self._end_round(ending.value, void=False)
        else:
            self._queue(asked)

    def _void(self, running: Generator[Any, Any, Any]) -> None:
        """The function gets no answer, and cannot go on with a default in its place."""
        with suppress(RuntimeError):  # it caught being closed, and asked again
            running.close()
        if self._match._setup.has_state:
            self._match.end()
        self._end_round(None, void=True)

    def _queue(self, asked: Any) -> None:
        self._listed = isinstance(asked, list | tuple)
        asks = list(asked) if self._listed else [asked]
        self._answers = [None] * len(asks)
        for place, ask in enumerate(asks):
            if (
                not isinstance(ask, Ask)
                or ask._yielded
                or ask._owner._match is not self._match
                or ask.round != self._match.round
            ):
                raise mistakes.not_an_ask(ask, self._round)
            queue = self._waiting.setdefault(ask.seat, deque())
            queue.append((place, ask))
            ask._yielded, ask._turn = True, self._turns + len(queue)
        self._turns += max(map(len, self._waiting.values()), default=0)

    def _end_round(self, payoffs: Any, void: bool) -> None:
        match = self._match
        if payoffs is not None:
            for seat, payoff in zip(match.seats, _checked(payoffs, len(match.seats)), strict=True):
                seat._line.payoff = payoff
        match._end_round(void)
        self._round, self._answers = None, []
        if match._ended or match.round == match.rounds:
            self.finished, self.answerers = True, ()
            del self._match  # with its conversations and bots, which a large experiment has no room to keep


def _checked(payoffs: Any, seats: int) -> list[float]:
    each = payoffs.tolist() if hasattr(payoffs, "tolist") else payoffs
    each = list(each) if isinstance(each, list | tuple | Generator) else [each] * (seats == 1)
    if len(each) != seats or not all(isinstance(payoff, Real) and math.isfinite(payoff) for payoff in each):
        raise StudyError(
            f"The round must return None, or {seats} payoff{'s' * (seats > 1)}: a number for each seat, in order. "
            f"It returned {payoffs!r:.80}."
        )
    return [float(payoff) for payoff in each]
