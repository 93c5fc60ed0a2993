"""The field's own opponents: OpenSpiel's RoShamBo bots and Axelrod's strategies. Both are optional extras."""

import random
from collections.abc import Callable, Sequence

from llmgames.games import Game

Bot = Callable[[Sequence[tuple[str, ...]], random.Random], str]


def openspiel_bot(name: str, rounds: int) -> Bot:
    raise NotImplementedError


def axelrod_bot(name: str, game: Game) -> Bot:
    raise NotImplementedError
