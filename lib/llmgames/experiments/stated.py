"""The weights that a reply states for the moves, from which the package draws one."""

import math
import re

from llmgames.experiments.answers import Choices
from llmgames.experiments.objects import Fields, objects_in

_NUMBER = re.compile(r"-?[0-9]+(\.[0-9]+)?([eE][+-]?[0-9]+)?")


def shares_in(answer: str, moves: Choices, truncated: bool) -> dict[str, float] | None:
    """From the last JSON object. If it holds two sets of weights, one may be the opponent's, so neither counts."""
    objects = list(objects_in(answer))
    if not objects:
        return None
    _, end, fields = objects[-1]
    if "{" in answer[end:] or (truncated and answer[end:].strip()):  # it need not be the model's last word
        return None
    found = _weights_in(fields, moves)
    if len(found) != 1 or len(found[0]) != len(moves.values) or (weights := dict(found[0])).keys() != set(moves.values):
        return None
    total = sum(weights.values())
    if min(weights.values()) < 0 or not 0 < total < math.inf:
        return None
    return {move: weights[move] / total for move in moves.values}


def _weights_in(fields: Fields, moves: Choices, depth: int = 5) -> list[list[tuple[str | None, float]]]:
    """The numbers in each object that weighs a move, this one and those inside it. Text beside them is ignored."""
    numbers = [(name, value) for name, value in fields if isinstance(value, str) and _NUMBER.fullmatch(value)]
    own = [(moves.named(name.strip()), float(value)) for name, value in numbers]
    nested = [value for _, value in fields if isinstance(value, tuple) and depth]
    inner = [found for value in nested for found in _weights_in(value, moves, depth - 1)]
    return [own, *inner] if any(move for move, _ in own) else inner
