"""The 15 bots that people played in Brockbank and Vul (2024), written from their rules.

A move is a number here, and a shift is the difference of two: UP is to the move that beats, DOWN to the one that loses.
An outcome is likewise one's own move less the other's.
"""

import random
from collections import Counter, defaultdict
from collections.abc import Callable, Sequence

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
NAMES = [*_FIXED, _DUAL_NAME, *_ADAPTIVE]


class BrockbankBot:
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
