"""A matrix game as a game's function. Its prompt writes the messages, and its draws are named by the moves so far."""

import json
import random
from collections.abc import Generator, Mapping
from functools import cached_property
from typing import Any

from llmgames.experiments.answers import Text, choices_of
from llmgames.experiments.follow_up import Form
from llmgames.experiments.match import Ask, Match, Seat
from llmgames.experiments.prompter import Prompter, Script
from llmgames.games import Game
from llmgames.models.question import Message, Row

_ANY_TEXT = Form(Text())


class Matrix:
    """`scripts` has one for each model's seat. `shown` is the game in the words that models see."""

    def __init__(self, game: Game, shown: Game, scripts: Mapping[int, Script], told_seat: bool) -> None:
        self.game, self.scripts, self.told_seat = game, scripts, told_seat
        self._bots_form = Form(choices_of(game))
        meanings = dict(zip(shown.moves, game.moves, strict=True))
        self._forms = {
            seat: Form(choices_of(shown), "move", script.prompt.pattern, script.prompt.stated, meanings)
            for seat, script in scripts.items()
        }

    def __call__(self, match: Match) -> Generator[Any, Any, Any]:
        asks: list[Ask] = []
        for seat in match.seats:
            steps = self.scripts[seat.number].steps if seat.number in self.scripts else 1
            asks += [_Step(self, seat, _ANY_TEXT) for _ in range(steps - 1)]
            asks.append(Move(self, seat, self._forms.get(seat.number, self._bots_form)))
        yield asks
        return self.game.payoffs and self.game.score([seat._line.values["move"] for seat in match.seats])

    @cached_property
    def longest(self) -> tuple[str, ...] | None:
        """The round that takes most room in a history."""
        return next((script.longest_round for script in self.scripts.values()), None)


class Move(Ask):
    def __init__(self, matrix: Matrix, seat: Seat, form: Form) -> None:
        super().__init__(seat, "move", "", form, {})
        self._matrix, self._match = matrix, seat._match

    def _begin(self) -> None:
        self._past = self._match._past(self.round - 1) if self._matrix.scripts else ""
        if self._counts:
            self._owner._line.forms["move"], self._owner._line.values["move"] = self._form, None
        if (script := self._matrix.scripts.get(self.seat)) and not self.memory:
            self.memory |= {"prompter": Prompter(script, self._match._number, self._matrix.told_seat), "said": {}}

    def _messages(self) -> list[Message]:
        return self.memory["prompter"].messages(self._match._moves[: self.round - 1], self.memory["said"], self._step)

    def _kept(self) -> Row:
        script, before = self._matrix.scripts.get(self.seat), self._match._moves[self.round - 2 : self.round - 1]
        return {
            "past_before": self._match._past(max(self.round - 2, 0)),
            "last_round": json.dumps(before[0]) if before else None,
            "told_seat": self._matrix.told_seat if script and script.needs_telling else None,
        }

    def _stored(self, row: Row) -> Any:
        return row["move"]

    def _stand_in(self, rng: random.Random, longest: bool) -> Any:
        if longest and self._matrix.longest:
            return self._matrix.longest[self.seat - 1]
        return choices_of(self._matrix.game).pick(rng)

    def _end(self, answer: Any, reply: str) -> None:
        self._remember(reply)
        self._owner._line.values["move"] = answer

    def _remember(self, reply: str) -> None:
        if (script := self._matrix.scripts.get(self.seat)) and (script.steps > 1 or script.prompt.turn):
            self.memory["said"].setdefault(self.round, []).append(reply)


class _Step(Move):
    """A message before the one that asks for the move. Any reply will do, and is passed on whole."""

    _counts = False

    def _stored(self, row: Row) -> Any:
        return row["reply"] if row["reply"].strip() else None

    def _end(self, answer: Any, reply: str) -> None:
        self._remember(reply)
