"""A bot in its seat for one match."""

import random
from collections.abc import Callable
from functools import cached_property
from typing import Any

from llmgames.errors import StudyError
from llmgames.experiments import bots
from llmgames.experiments.answers import Choices, Text
from llmgames.experiments.course import Answer
from llmgames.experiments.match import Ask
from llmgames.experiments.matrix import Move
from llmgames.games import Game


class BotSeat:
    """Seats a named bot, or the function that `renew` gives."""

    def __init__(self, name: str, renew: Callable[[], Callable[..., Any]] | None, seed: str) -> None:
        self._name, self._seed, self._own = name, seed, renew and renew()
        self._named: dict[tuple[str, ...], bots.Bot] = {}  # by the moves of the game that it was asked
        self._history: list[tuple[str, ...]] = []
        self._rounds_read = 0

    @cached_property
    def _rng(self) -> random.Random:
        return random.Random(self._seed)

    def answer(self, ask: Ask) -> Answer:
        legal = ask._form.answers
        if self._own:
            value = self._own(self._past(ask) if isinstance(ask, Move) else ask, self._rng)
        elif self._name == "uniform" or isinstance(legal, Text):
            value = legal.pick(self._rng)
        else:
            value = self._bot(ask)(self._past(ask), self._rng)
        if (checked := legal.checked(value)) is None:
            raise StudyError(
                f"The bot {self._name} answered {value!r:.60} to {ask.name!r}. It must return {legal.listed('')[:200]}."
            )
        return Answer(checked)

    def _past(self, ask: Ask) -> list[tuple[str, ...]]:
        """The `move` column of the rounds that were not void, with its own first."""
        match, index = ask._owner._match, ask.seat - 1
        for number in range(self._rounds_read, len(match._moves)):
            moves = match._moves[number]
            if not match._played[number].void and moves[index] is not None:
                others = (move for move in (*moves[:index], *moves[index + 1 :]) if move is not None)
                self._history.append((moves[index], *others))
        self._rounds_read = len(match._moves)
        return self._history

    def _bot(self, ask: Ask) -> bots.Bot:
        legal, match = ask._form.answers, ask._owner._match
        if not isinstance(legal, Choices) or len(legal.values) < 2:
            raise StudyError(
                f"The bot {self._name!r} plays the moves of a game, and cannot answer {ask.name!r}. "
                'Seat "uniform", or a function of the ask and a random generator.'
            )
        if legal.values not in self._named:
            game = legal.game or Game(f"the ask {ask.name}", legal.values)
            bots.check_bot(self._name, game, len(match.seats), ask.seat)
            self._named[legal.values] = bots.make_bot(self._name, game, match.rounds)
        elif not isinstance(ask, Move) and ask.round > 1 and bots.kind_of(self._name).reads != "nothing":
            last = self._past(ask)[-1:]
            if not last or len(last[0]) < min(2, len(match.seats)) or not {*last[0]} <= {*legal.values}:
                raise StudyError(
                    f"The bot {self._name!r} remembers the column 'move', and that does not hold the players' moves. "
                    f"Call the ask 'move' in place of {ask.name!r}, or note each seat's with seat.note(move=...)."
                )
        return self._named[legal.values]
