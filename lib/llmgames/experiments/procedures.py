"""The two ways in which a game is put to its players: a function that writes its own asks, or a matrix and a prompt."""

import json
import random
from abc import ABC, abstractmethod
from collections.abc import Callable, Generator, Hashable, Iterator, Mapping
from functools import cached_property
from typing import TYPE_CHECKING, Any

from llmgames.asks.answers import Text, choices_of
from llmgames.asks.ask import Answer, Ask
from llmgames.asks.identity import digest, game_identity
from llmgames.asks.match import Match
from llmgames.asks.reader import Reader, sent_back
from llmgames.errors import StudyError, whole_number
from llmgames.experiments import prompter, prompts
from llmgames.experiments.prompter import Prompter, Script
from llmgames.experiments.prompts import Prompt
from llmgames.games import Game, as_game, check_players, relabelled
from llmgames.models import functions
from llmgames.models.completions import Message, Row

if TYPE_CHECKING:
    from llmgames.experiments.experiment import Experiment

MOST_SEATS = 100
_STEP = Reader(Text(), before_move=True)  # of a prompt's steps before the move


class Procedure(ABC):
    """All that differs between the two kinds of game. Making one checks the experiment's arguments that concern it."""

    name: str
    void_ends_match: bool
    prompt_names: list[str | None]  # for each seat
    matrix: Game | None = None
    seat_prompts: Mapping[int, Script] = {}  # for each model's seat, its prompt with every file read

    @abstractmethod
    def identity(self) -> dict[str, Any]:
        """Its part of the experiment's key."""

    @abstractmethod
    def function(self, told_seat: bool) -> Callable[[Match], Any]:
        """The generator function that plays one round. With `told_seat`, a prompt may add "You are Player_1"."""

    @abstractmethod
    def stored_prompt(self, seat: int) -> str | None:
        """The store's `prompt` column for a seat's replies."""


class FunctionProcedure(Procedure):
    """A game that the user wrote."""

    void_ends_match = True  # the function may have left its state half changed

    def __init__(self, experiment: "Experiment") -> None:
        self._game: Any = experiment.game
        self._history = experiment.history
        self.name = functions.name_of(functions.unwrapped(self._game))
        self.prompt_names = [None] * whole_number("The number of players", len(experiment.players), most=MOST_SEATS)
        if experiment.prompt is not None or experiment.labels is not None:
            raise StudyError(f"{self.name} writes its own text, so it takes no prompt and no labels.")
        if self._history not in ("paper", "none"):
            raise StudyError(
                f'In a game that is a function, leave history out, or make it "none", not {self._history!r}. '
                "With seat.tell, the function can then write a history of its own."
            )

    def identity(self) -> dict[str, Any]:
        return {"game": game_identity(self._game), "history": self._history}

    def function(self, told_seat: bool) -> Callable[[Match], Any]:
        return self._game

    def stored_prompt(self, seat: int) -> str:
        return self.name


class MatrixProcedure(Procedure):
    """A game of simultaneous moves, whose prompts write the messages."""

    void_ends_match = False
    matrix: Game

    def __init__(self, experiment: "Experiment") -> None:
        game: Any = experiment.game
        self._experiment, self.matrix = experiment, as_game(game)
        self.name, labels = self.matrix.name, experiment.labels
        check_players(self.matrix, len(experiment.players))
        if labels is not None and not (isinstance(labels, Mapping) and {*labels} == {*self.matrix.moves}):
            raise StudyError(f"labels must be a dict with one label for each of {', '.join(self.matrix.moves)}.")
        prompts.window(experiment.history)
        self._as_shown = relabelled(self.matrix, labels) if labels else self.matrix
        named = self._resolved_prompts()
        self.prompt_names, self._prompts = [name for name, _ in named], [kept for _, kept in named]

    def _resolved_prompts(self) -> list[tuple[str | None, prompts.Kept | None]]:
        """The name and content of each seat's. One that all the models share is every seat's, however it was given."""
        experiment = self._experiment
        seats = range(1, len(experiment.players) + 1)
        given: Any = experiment.prompt if isinstance(experiment.prompt, tuple) else [experiment.prompt] * len(seats)
        if len(given) != len(seats):
            raise StudyError(
                f"A list of prompts needs one for each of the {len(seats)} seats, and this has {len(given)}. Give a "
                "bot's seat None. To compare prompts, make an experiment for each."
            )
        if any(given[seat - 1] is None for seat in experiment.models):
            raise StudyError("A model needs a prompt: one of the paper's, such as 'P1' or 'PD1', or your own text.")
        named = {
            seat: prompts.resolve(given[seat - 1], self.matrix, bool(experiment.labels))
            for seat in experiment.models or seats
            if given[seat - 1] is not None
        }
        first = next(iter(named.values()), (None, None))
        shared = all(kept == first[1] for _, kept in named.values())
        return [first if shared else named.get(seat, (None, None)) for seat in seats]

    def identity(self) -> dict[str, Any]:
        experiment, kept = self._experiment, self._prompts
        templates = [Prompt(**each) for each in kept if isinstance(each, dict)]
        plain = not templates or any(isinstance(each, str) for each in kept)
        history = experiment.history if plain or experiment.history != "compact" else "paper"  # a template has its own
        states_rounds = any("rounds" in prompts.variables_of(each) for each in templates)
        return {
            "game": {name: value for name, value in vars(self.matrix).items() if value is not None},
            "prompt": kept[0] if all(each == kept[0] for each in kept) else kept,
            "history": history if experiment.rounds > 1 else None,
            "identifier": bool(experiment.identifier) if experiment.rounds == 1 and plain else None,
            "labels": dict(experiment.labels) if experiment.labels else None,
            "rounds": experiment.rounds if states_rounds else None,
        }

    @cached_property
    def seat_prompts(self) -> dict[int, Script]:  # type: ignore[override]
        identity = self._experiment.identity
        return {seat: prompter.seat_prompt_of(identity, seat, self.matrix) for seat in self._experiment.models}

    @cached_property
    def longest_round(self) -> tuple[str, ...] | None:
        """The moves that take most room in a history."""
        return next((script.longest_round for script in self.seat_prompts.values()), None)

    def fingerprints(self, matches: int, salt: str) -> Iterator[Hashable]:
        """The rules, and then a digest of each request of some invented matches."""
        yield self.matrix.moves, self.matrix.payoffs, self.matrix.payoffs2
        for script in self.seat_prompts.values():
            for messages in prompter.invented_requests(script, self._experiment.rounds, matches, salt):
                yield digest(script.prompt.pattern, script.prompt.stated, messages)

    def function(self, told_seat: bool) -> Callable[[Match], Any]:
        game, bots_reader = self.matrix, Reader(choices_of(self.matrix))
        shown, meanings = choices_of(self._as_shown), dict(zip(self._as_shown.moves, game.moves, strict=True))
        readers = {seat: [bots_reader] for seat in range(1, len(self.prompt_names) + 1)}
        for seat, script in self.seat_prompts.items():
            move = Reader(shown, pattern=script.prompt.pattern, stated=script.prompt.stated, move_of_label=meanings)
            readers[seat] = [*[_STEP] * (script.steps - 1), move]

        def play_round(match: Match) -> Generator[Any, Any, Any]:
            yield [MatrixAsk(self, match, seat, reader, told_seat) for seat in readers for reader in readers[seat]]
            moves = [line.values["move"] for line in match.sheet.lines]
            return game.score(moves) if game.payoffs else None

        return play_round

    def stored_prompt(self, seat: int) -> str | None:
        return self.prompt_names[seat - 1]


class MatrixAsk(Ask):
    """A move, or a step of the prompt before it. Its draws are named by the moves so far."""

    by_history = True

    def __init__(self, procedure: MatrixProcedure, match: Match, seat: int, reader: Reader, told_seat: bool) -> None:
        self._procedure, self._script, self._told_seat = procedure, procedure.seat_prompts.get(seat), told_seat
        if self._script and seat not in match.state:
            match.state[seat] = {"prompter": Prompter(self._script, match.sheet.match, told_seat), "said": {}}
        super().__init__(match.sheet, seat, reader, "", {}, match.state.get(seat, {}))

    def begin(self) -> None:
        self.past = self.sheet.past(self.round - 1) if self._procedure.seat_prompts else ""

    def _as_written(self) -> list[Message]:
        return self.memory["prompter"].messages(self.sheet.moves[: self.round - 1], self.memory["said"], self.step)

    def messages(self, row: Row | None = None) -> list[Message]:
        return as_sent(self._as_written(), row)

    def new_messages(self, shown: set[object]) -> list[Message]:
        return as_sent(self._as_written()[-2:], next(iter(self.replies), None))

    def to_store(self) -> Row:
        before = self.sheet.moves[self.round - 2 : self.round - 1]
        return {
            "past_before": self.sheet.past(max(self.round - 2, 0)),
            "last_round": json.dumps(before[0]) if before else None,
            "told_seat": self._told_seat if self._script and self._script.must_name_seat else None,
        }

    def remember(self, answer: Answer) -> None:
        if self._script and (self._script.steps > 1 or self._script.prompt.turn):
            said = self.replies[-1]["reply"] if self.replies else answer.reply
            self.memory["said"].setdefault(self.round, []).append(said)

    def invent(self, rng: random.Random, text: str, longest: bool) -> Answer:
        if self.reader.before_move:
            return Answer(text, text)
        moves = self._procedure.longest_round if longest else None
        move = moves[self.seat - 1] if moves else choices_of(self._procedure.matrix).pick(rng)
        return Answer(move, self._script.labels[move] if self._script else move)


def as_sent(messages: list[Message], row: Row | None) -> list[Message]:
    """A prompter's messages as they go out, or as they went out for a stored `row`."""
    return [
        message | {"content": sent_back(message["content"], row)} if message["role"] == "assistant" else message
        for message in messages
    ]
