"""A match: turns over players. It knows no model and no store."""

import random
from collections.abc import Callable, Sequence
from enum import Enum
from typing import Protocol

from llmgames.errors import StudyError
from llmgames.experiments.digests import digest
from llmgames.games import Game

Round = tuple[str | None, ...]


class Wait(Enum):
    """What a seat answers while its move has yet to be drawn."""

    WAIT = "wait"


class Seat(Protocol):
    def move(self, match: "Match") -> str | Wait | None: ...


class Match:
    """A seat sees only finished rounds, so none can know another's move of the same round."""

    def __init__(self, number: int, length: int, seats: Sequence[Seat]) -> None:
        self.number, self.length, self.seats = number, length, seats
        self.rounds: list[Round] = []
        self.past = self.past_before = ""  # running digests of the finished rounds, and of all but the last
        self._moves: dict[int, str | None] = {}

    @property
    def finished(self) -> bool:
        return len(self.rounds) == self.length

    def advance(self) -> None:
        """Play on, until the match ends or a seat must wait."""
        while not self.finished:
            for index, seat in enumerate(self.seats):
                if index not in self._moves and not isinstance(move := seat.move(self), Wait):
                    self._moves[index] = move
            if len(self._moves) < len(self.seats):
                return
            self.rounds.append(tuple(self._moves.pop(index) for index in range(len(self.seats))))
            self.past_before, self.past = self.past, digest(self.past, self.rounds[-1])


class BotSeat:
    """Seats a function of the history and a generator. It sees its own move first, and no void round."""

    def __init__(self, name: str, bot: Callable[..., str], game: Game, seat: int, seed: str) -> None:
        self._name, self._game, self._index = name, game, seat - 1
        self._bot = bot
        self._generator = random.Random(seed)
        self._history: list[tuple[str | None, ...]] = []
        self._rounds_read = 0

    def move(self, match: Match) -> str:
        index = self._index
        for moves in match.rounds[self._rounds_read :]:
            if None not in moves:
                self._history.append((moves[index], *moves[:index], *moves[index + 1 :]))
        self._rounds_read = len(match.rounds)
        move = self._bot(self._history, self._generator)
        if move not in self._game.moves:
            raise StudyError(
                f"{self._name} played {move!r} in round {len(match.rounds) + 1}. "
                f"It must return one of {', '.join(self._game.moves)}."
            )
        return str(move)
