"""The move in a reply, read in the way that its prompt asks for."""

import json
import math
import random
import re

from llmgames.experiments.prompts import Prompt
from llmgames.experiments.replies import parse_move
from llmgames.experiments.thinking import without_thinking
from llmgames.games import Game

Weights = dict[str, float]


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
    """From the last JSON object, which must weigh each move once and nothing else. Text beside them is ignored."""
    objects = re.findall(r"\{[^{}]*\}", answer)
    if not objects or (truncated and not answer.rstrip().endswith("}")):
        return None
    try:
        fields = json.loads(objects[-1], parse_int=float, object_pairs_hook=list)
    except ValueError:
        return None
    pairs = [(_move_named(name, game), value) for name, value in fields if isinstance(value, float)]
    weights = dict(pairs)
    total = sum(weights.values())
    if len(pairs) != len(game.moves) or weights.keys() != set(game.moves):
        return None
    if min(weights.values()) < 0 or not 0 < total < math.inf:
        return None
    return {move: weights[move] / total for move in game.moves}
