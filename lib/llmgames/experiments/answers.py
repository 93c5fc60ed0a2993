"""The move in a reply, read in the way that its prompt asks for."""

import math
import random
import re

from llmgames.experiments.objects import Fields, objects_in
from llmgames.experiments.prompts import Prompt
from llmgames.experiments.replies import parse_move
from llmgames.experiments.thinking import without_thinking
from llmgames.games import Game

Weights = dict[str, float]
_NUMBER = re.compile(r"-?[0-9]+(\.[0-9]+)?([eE][+-]?[0-9]+)?")


def read_answer(
    reply: str, prompt: str | Prompt, game: Game, truncated: bool, seed: str
) -> tuple[str | None, Weights | None]:
    """The move or None, and the stated shares that it was drawn from, if any."""
    if isinstance(prompt, str) or not (prompt.pattern or prompt.stated):
        return parse_move(reply, game, truncated=truncated), None
    answer = without_thinking(reply) or ""
    if prompt.pattern:
        found = re.findall(prompt.pattern, answer)
        # In a reply that was cut off, the last match need not be the model's last word.
        answer = found[-1] if found and (not truncated or found[-1] == answer.strip()) else ""
    if not prompt.stated:
        return _move_named(answer, game), None
    if (shares := _shares(answer, game, truncated)) is None:
        return None, None
    return random.Random(seed).choices(list(shares), list(shares.values()))[0], shares


def _move_named(word: str, game: Game) -> str | None:
    word = word.strip().casefold()
    spellings = zip(game.moves, game.names, strict=True)
    return next((move for move, name in spellings if word in (move.casefold(), name.casefold())), None)


def _shares(answer: str, game: Game, truncated: bool) -> Weights | None:
    """From the last JSON object. If it holds two sets of weights, one may be the opponent's, so neither counts."""
    objects = list(objects_in(answer))
    if not objects:
        return None
    _, end, fields = objects[-1]
    if "{" in answer[end:] or (truncated and answer[end:].strip()):  # it need not be the model's last word
        return None
    found = _weights_in(fields, game)
    if len(found) != 1 or len(found[0]) != len(game.moves) or (weights := dict(found[0])).keys() != set(game.moves):
        return None
    total = sum(weights.values())
    if min(weights.values()) < 0 or not 0 < total < math.inf:
        return None
    return {move: weights[move] / total for move in game.moves}


def _weights_in(fields: Fields, game: Game, depth: int = 5) -> list[list[tuple[str | None, float]]]:
    """The numbers in each object that weighs a move, this one and those inside it. Text beside them is ignored."""
    numbers = [(name, value) for name, value in fields if isinstance(value, str) and _NUMBER.fullmatch(value)]
    own = [(_move_named(name, game), float(value)) for name, value in numbers]
    nested = [value for _, value in fields if isinstance(value, tuple) and depth]
    inner = [found for value in nested for found in _weights_in(value, game, depth - 1)]
    return [own, *inner] if any(move for move, _ in own) else inner
