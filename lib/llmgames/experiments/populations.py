"""The field's own opponents: OpenSpiel's RoShamBo bots and Axelrod's strategies. Both are optional extras."""

import ctypes
import importlib
import math
import os
import random
from collections.abc import Callable, Sequence
from types import ModuleType

from llmgames.errors import StudyError, unknown
from llmgames.games import Game

TOURNAMENT_THROWS = 1000
OPENSPIEL_ACTIONS = "RPS"


def _extra(module: str, extra: str) -> ModuleType:
    try:
        return importlib.import_module(module)
    except ImportError as error:
        raise StudyError(
            f"The '{extra}:' bots need the {extra} extra ({error}). "
            f'In the checkout of llmgames, run: pip install ".[{extra}]"'
        ) from error


def _seed(rng: random.Random) -> int:
    return int(rng.random() * 2**31)


class OpenSpielPlayer:
    def __init__(self, name: str, rounds: int) -> None:
        pyspiel = _extra("pyspiel", "openspiel")
        if name not in pyspiel.roshambo_bot_names():
            raise unknown("OpenSpiel bot", name, sorted(pyspiel.roshambo_bot_names()))
        # The bots size their arrays by the length, so it cannot be hidden. They were tuned for the tournament's.
        throws = max(rounds, TOURNAMENT_THROWS)
        self._bot = pyspiel.make_roshambo_bot(0, name, throws)
        game = pyspiel.load_game(f"repeated_game(stage_game=matrix_rps(),num_repetitions={throws})")
        self._state = game.new_initial_state()

    def choose(self, rng: random.Random) -> str:
        # Every bot draws from the C library's one generator, which starts alike in every process. Left so, two
        # runs would share their luck, and a match would depend on those interleaved with it.
        if os.name == "posix":
            ctypes.CDLL(None).srandom(_seed(rng))
        return OPENSPIEL_ACTIONS[self._bot.step(self._state)]

    def record(self, own: str, other: str) -> None:
        self._state.apply_actions([OPENSPIEL_ACTIONS.index(own), OPENSPIEL_ACTIONS.index(other)])


class AxelrodPlayer:
    def __init__(self, name: str, game: Game) -> None:
        axelrod = _extra("axelrod", "axelrod")
        strategies = {strategy.name: strategy for strategy in axelrod.strategies}
        strategies |= {strategy.__name__: strategy for strategy in axelrod.strategies}
        if name not in strategies:
            raise unknown("Axelrod strategy", name, strategies)
        self._actions = {"C": axelrod.Action.C, "D": axelrod.Action.D}
        self._player, self._opponent = strategies[name](), axelrod.Player()
        sucker, temptation = game.score("CD")
        payoffs = axelrod.Game(r=game.score("CC")[0], s=sucker, t=temptation, p=game.score("DD")[0])
        # A match can be extended later, so no round is known to be its last.
        try:
            self._player.set_match_attributes(length=math.inf, game=payoffs)
        except ValueError as error:
            raise StudyError(
                f"Axelrod's {name!r} is not defined for the payoffs of {game.name!r}: it is, or consults, a "
                "zero-determinant strategy whose probabilities would leave 0 to 1. Choose another, or play "
                "lg.Game('axelrod-pd', {'C': 'Cooperate', 'D': 'Defect'}, [[3, 0], [5, 1]])."
            ) from error

    def choose(self, rng: random.Random) -> str:
        if not self._player.history:
            self._player.set_seed(_seed(rng))
        return str(self._player.strategy(self._opponent))

    def record(self, own: str, other: str) -> None:
        self._player.update_history(self._actions[own], self._actions[other])
        self._opponent.update_history(self._actions[other], self._actions[own])


def as_bot(player: OpenSpielPlayer | AxelrodPlayer) -> Callable[[Sequence[tuple[str, ...]], random.Random], str]:
    """Both libraries expect to be asked for one move a round, and then told what was played."""
    chosen: list[str] = []

    def bot(history: Sequence[tuple[str, ...]], rng: random.Random) -> str:
        # A resumed match runs this loop once for each stored round. After a void round it does not run at all.
        while len(chosen) <= len(history):
            if chosen:
                player.record(*history[len(chosen) - 1])
            chosen.append(player.choose(rng))
        return chosen[-1]

    return bot
