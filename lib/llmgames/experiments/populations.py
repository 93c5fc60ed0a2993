"""The field's own opponents: Brockbank and Vul's bots, OpenSpiel's RoShamBo bots and Axelrod's strategies.

The first are written here from their rules. The other two are optional extras.
"""

import ctypes
import importlib
import math
import os
import random
from collections import Counter, defaultdict
from collections.abc import Callable, Sequence
from types import ModuleType

from llmgames.errors import StudyError, unknown
from llmgames.games import Game

TOURNAMENT_THROWS = 1000

# For Brockbank and Vul's bots a move is a number, and a shift is the difference of two: UP is to the move that beats,
# and DOWN to the one that loses. An outcome is likewise one's own move less the other's.
MOVES = "RPS"
STAY, UP, DOWN = range(3)
TIE, WIN, LOSS = range(3)
Past = Sequence[tuple[int, int]]  # the latest rounds: the bot's move, and its opponent's

# The shift from its own last move after a win, a tie and a loss. The last bot has a row for each previous shift.
_FIXED = {
    "prev_move_positive": (UP, UP, UP),
    "prev_move_negative": (DOWN, DOWN, DOWN),
    "opponent_prev_move_positive": (STAY, UP, DOWN),
    "opponent_prev_move_nil": (DOWN, STAY, UP),
    "win_nil_lose_positive": (STAY, DOWN, UP),
    "win_positive_lose_negative": (UP, STAY, DOWN),
}
_DUAL = {UP: (DOWN, UP, STAY), STAY: (UP, STAY, DOWN), DOWN: (STAY, DOWN, UP)}
_DUAL_NAME = "outcome_transition_dual_dependency"

# The rounds that it needs, the context in which it counts, and the move that it counts shifts from (Rock: none).
_ADAPTIVE: dict[str, tuple[int, Callable[[Past], object], Callable[[Past], int]]] = {
    "opponent_transitions": (1, lambda past: None, lambda past: past[-1][1]),
    "opponent_courn_transitions": (1, lambda past: None, lambda past: past[-1][0]),
    "opponent_prev_move": (1, lambda past: past[-1][1], lambda past: 0),
    "bot_prev_move": (1, lambda past: past[-1][0], lambda past: 0),
    "opponent_outcome_transitions": (1, lambda past: _outcome(past), lambda past: past[-1][1]),
    "opponent_bot_prev_move": (1, lambda past: past[-1], lambda past: 0),
    "opponent_prev_two_moves": (2, lambda past: (past[-2][1], past[-1][1]), lambda past: 0),
    "opponent_outcome_prev_transition_dual": (
        2,
        lambda past: (_outcome(past), (past[-1][1] - past[-2][1]) % 3),
        lambda past: past[-1][1],
    ),
}
BROCKBANK_NAMES = [*_FIXED, _DUAL_NAME, *_ADAPTIVE]


class BrockbankBot:
    """One of the 15 bots that people played in Brockbank and Vul (2024)."""

    def __init__(self, name: str) -> None:
        self._name = name
        self._rounds: list[tuple[int, int]] = []
        self._counts: dict[object, Counter[int]] = defaultdict(Counter)

    def __call__(self, history: Sequence[tuple[str, ...]], rng: random.Random) -> str:
        favoured = self.favoured(history)
        # A fixed rule is followed nine times in ten, so each of the other two moves gets one in twenty.
        if self._name not in _ADAPTIVE and rng.random() < 0.15:
            favoured = MOVES
        return favoured[int(rng.random() * len(favoured))]

    def favoured(self, history: Sequence[tuple[str, ...]]) -> str:
        """The moves that its rule picks. Until the rule has enough to go on, that is all three."""
        for own, other in history[len(self._rounds) :]:
            if (situation := self._situation()) is not None:
                counts, origin = situation
                counts[(MOVES.index(other) - origin) % 3] += 1
            self._rounds.append((MOVES.index(own), MOVES.index(other)))
        past = self._rounds[-2:]
        if (situation := self._situation()) is not None:
            counts, origin = situation
            most = max(counts.values(), default=0)
            return "".join(MOVES[(origin + shift + UP) % 3] for shift in range(3) if counts[shift] == most)
        if self._name in _FIXED and past:
            shifts = _FIXED[self._name]
        elif self._name == _DUAL_NAME and len(past) == 2:
            shifts = _DUAL[(past[-1][0] - past[-2][0]) % 3]
        else:
            return MOVES
        return MOVES[(past[-1][0] + shifts[(WIN, TIE, LOSS).index(_outcome(past))]) % 3]

    def _situation(self) -> tuple[Counter[int], int] | None:
        """For an adaptive bot: what its opponent has done in the present context, and the move that counts as 0."""
        if self._name not in _ADAPTIVE or len(self._rounds) < _ADAPTIVE[self._name][0]:
            return None
        _, context, origin = _ADAPTIVE[self._name]
        past = self._rounds[-2:]
        return self._counts[context(past)], origin(past)


def _outcome(past: Past) -> int:
    return (past[-1][0] - past[-1][1]) % 3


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
        return MOVES[self._bot.step(self._state)]

    def record(self, own: str, other: str) -> None:
        self._state.apply_actions([MOVES.index(own), MOVES.index(other)])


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
