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
from llmgames.experiments import prompts
from llmgames.experiments.prompter import Prompter, SeatPrompt, seat_prompt_of
from llmgames.experiments.prompts import Prompt
from llmgames.games import Game, as_game, check_players, relabelled
from llmgames.models import functions
from llmgames.models.completions import Message, Row

if TYPE_CHECKING:
    from llmgames.experiments.experiment import Experiment

MOST_SEATS = 100
_STEP_READER = Reader(Text(), before_move=True)  # of a prompt's steps before the move


class Procedure(ABC):
    """All that differs between the two kinds of game. Making one checks the experiment's arguments that concern it."""

    name: str
    prompt_names: list[str | None]  # for each seat
    matrix: Game | None = None
    seat_prompts: Mapping[int, SeatPrompt] = {}  # for each model's seat, its prompt with every file read

    @abstractmethod
    def identity(self) -> dict[str, Any]:
        """Give the procedure's part of the experiment's identity."""

    @abstractmethod
    def function(self, told_seat: bool) -> Callable[[Match], Any]:
        """Give the generator function that plays a round. With `told_seat`, a prompt may add "You are Player_1"."""

    def stored_prompt(self, seat: int) -> str | None:
        """Give the store's `prompt` column for a seat's replies. A game that is a function is its own prompt."""
        return self.prompt_names[seat - 1] if self.matrix else self.name


class FunctionProcedure(Procedure):
    """A game that the user wrote."""

    def __init__(self, experiment: "Experiment") -> None:
        self._game: Any = experiment.game
        self._history = experiment.history
        self.name = functions.name_of(functions.unwrapped(self._game))
        seats = whole_number("The number of players", len(experiment.players), most=MOST_SEATS)
        self.prompt_names = [None] * seats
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


class MatrixProcedure(Procedure):
    """A game of simultaneous moves, whose prompts write the messages."""

    matrix: Game

    def __init__(self, experiment: "Experiment") -> None:
        labels = experiment.labels
        self._experiment = experiment
        self.matrix = as_game(experiment.game)  # type: ignore[arg-type]
        self.name = self.matrix.name
        check_players(self.matrix, len(experiment.players))
        if labels is not None and not (isinstance(labels, Mapping) and set(labels) == set(self.matrix.moves)):
            raise StudyError(f"labels must be a dict with one label for each of {', '.join(self.matrix.moves)}.")
        prompts.rounds_shown(experiment.history)  # which refuses an unknown form
        self._as_shown = relabelled(self.matrix, labels) if labels else self.matrix
        resolved = self._resolved_prompts()
        self.prompt_names = [name for name, _ in resolved]
        self._contents = [content for _, content in resolved]

    def _resolved_prompts(self) -> list[tuple[str | None, prompts.PromptContent | None]]:
        """Give the name and content of each seat's prompt. One that all the models share is every seat's."""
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
        resolved = {
            seat: prompts.resolve(given[seat - 1], self.matrix, relabelled=bool(experiment.labels))
            for seat in experiment.models or seats  # among bots alone, a prompt only labels the rows
            if given[seat - 1] is not None
        }
        name, content = next(iter(resolved.values()), (None, None))
        if all(other == content for _, other in resolved.values()):
            return [(name, content)] * len(seats)
        return [resolved.get(seat, (None, None)) for seat in seats]

    def identity(self) -> dict[str, Any]:
        """Give the game and the prompt, and None for each setting that would change no message."""
        experiment, contents = self._experiment, self._contents
        templates = [Prompt(**content) for content in contents if isinstance(content, dict)]
        has_plain_prompt = not templates or any(isinstance(content, str) for content in contents)
        history = experiment.history
        if history == "compact" and not has_plain_prompt:  # a template writes the history in its own way
            history = "paper"
        one_shot = experiment.rounds == 1
        states_rounds = any("rounds" in prompts.variables_of(template) for template in templates)
        return {
            "game": {name: value for name, value in vars(self.matrix).items() if value is not None},
            "prompt": contents[0] if all(content == contents[0] for content in contents) else contents,
            "history": None if one_shot else history,
            "identifier": bool(experiment.identifier) if one_shot and has_plain_prompt else None,
            "labels": dict(experiment.labels) if experiment.labels else None,
            "rounds": experiment.rounds if states_rounds else None,
        }

    @cached_property
    def seat_prompts(self) -> dict[int, SeatPrompt]:  # type: ignore[override]
        identity = self._experiment.identity
        return {seat: seat_prompt_of(identity, seat, self.matrix) for seat in self._experiment.models}

    @cached_property
    def longest_round(self) -> tuple[str, ...] | None:
        """The moves that take most room in a history."""
        return next((seat_prompt.longest_round for seat_prompt in self.seat_prompts.values()), None)

    def fingerprints(self, matches: int, salt: str) -> Iterator[Hashable]:
        """Give the rules, and then a digest of each request of some invented matches."""
        yield self.matrix.moves, self.matrix.payoffs, self.matrix.payoffs2
        for seat_prompt in self.seat_prompts.values():
            for messages in seat_prompt.invented_requests(self._experiment.rounds, matches, salt):
                yield digest(seat_prompt.prompt.pattern, seat_prompt.prompt.stated, messages)

    def function(self, told_seat: bool) -> Callable[[Match], Any]:
        game = self.matrix
        move_of_label = dict(zip(self._as_shown.moves, game.moves, strict=True))
        # For each seat, a reader for each of its asks in a round. A bot has one ask, and gives the move itself.
        readers = {seat: [Reader(choices_of(game))] for seat in range(1, len(self.prompt_names) + 1)}
        for seat, seat_prompt in self.seat_prompts.items():
            prompt = seat_prompt.prompt
            move_reader = Reader(
                choices_of(self._as_shown), pattern=prompt.pattern, stated=prompt.stated, move_of_label=move_of_label
            )
            readers[seat] = [_STEP_READER for _ in prompt.then] + [move_reader]

        def play_round(match: Match) -> Generator[Any, Any, Any]:
            yield [MatrixAsk(self, match, seat, reader, told_seat) for seat in readers for reader in readers[seat]]
            moves = [line.values["move"] for line in match.sheet.lines]
            return game.score(moves) if game.payoffs else None

        return play_round


class MatrixAsk(Ask):
    """A move, or a step of the prompt before it. Its draws are named by the moves so far.

    A model's `memory` has its `prompter`, and what it `said` in each round if later messages must repeat that.
    """

    bot_gets_history = True

    def __init__(self, procedure: MatrixProcedure, match: Match, seat: int, reader: Reader, told_seat: bool) -> None:
        self._procedure = procedure
        self._seat_prompt = procedure.seat_prompts.get(seat)  # a bot has none
        self._told_seat = told_seat
        if self._seat_prompt and seat not in match.state:
            match.state[seat] = {"prompter": Prompter(self._seat_prompt, match.sheet.match, told_seat), "said": {}}
        super().__init__(match.sheet, seat, reader, text="", facts={}, memory=match.state.get(seat, {}))

    def begin(self) -> None:
        if self._procedure.seat_prompts:  # bots alone need none
            self.past = self.sheet.digest_of_moves(self.round - 1)

    def _as_written(self) -> list[Message]:
        past_moves = self.sheet.moves[: self.round - 1]
        return self.memory["prompter"].messages(past_moves, self.memory["said"], self.step)

    def messages(self, row: Row | None = None) -> list[Message]:
        return as_sent(self._as_written(), row)

    def new_messages(self, shown: set[object]) -> list[Message]:
        first_reply = self.replies[0] if self.replies else None
        return as_sent(self._as_written()[-2:], first_reply)  # the question, after any reply before it

    def to_store(self) -> Row:
        return {
            "past_before": self.sheet.digest_of_moves(max(self.round - 2, 0)),
            "last_round": json.dumps(self.sheet.moves[self.round - 2]) if self.round > 1 else None,
            "told_seat": self._told_seat if self._seat_prompt and self._seat_prompt.must_name_seat else None,
        }

    def remember(self, answer: Answer) -> None:
        if self._seat_prompt and (self._seat_prompt.steps > 1 or self._seat_prompt.prompt.turn):
            said = self.replies[-1]["reply"] if self.replies else answer.reply
            self.memory["said"].setdefault(self.round, []).append(said)

    def invent(self, rng: random.Random, text: str, longest: bool) -> Answer:
        if self.reader.before_move:
            return Answer(text, text)
        moves = self._procedure.longest_round if longest else None
        move = moves[self.seat - 1] if moves else choices_of(self._procedure.matrix).pick(rng)
        return Answer(move, self._seat_prompt.labels[move] if self._seat_prompt else move)


def as_sent(messages: list[Message], row: Row | None) -> list[Message]:
    """Give a prompter's messages as they go out, or as they went out for a stored `row`."""
    return [
        message | {"content": sent_back(message["content"], row)} if message["role"] == "assistant" else message
        for message in messages
    ]
