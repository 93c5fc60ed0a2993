"""Games: their moves and what each pays. A game only scores."""

import math
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from numbers import Real

from llmgames.errors import StudyError, unknown


@dataclass(frozen=True, init=False)
class Game:
    """A symmetric game. `payoffs[i][j]` is what move i earns against move j.

    `moves` maps each move, as players write it, to its name: `{"S": "Stag", "H": "Hare"}`.
    A plain list names each move by itself.
    """

    name: str
    moves: tuple[str, ...]
    names: tuple[str, ...]
    payoffs: tuple[tuple[float, ...], ...]

    def __init__(self, name: str, moves: Mapping[str, str] | Sequence[str], payoffs: Sequence[Sequence[float]]) -> None:
        if not isinstance(name, str) or not name.strip():
            raise StudyError(f"A game needs a name, such as 'stag-hunt', not {name!r}.")
        if isinstance(moves, str) or not isinstance(moves, Mapping | Sequence):
            raise StudyError(f"Give the moves of {name!r} as a list, or as a dict such as {{'S': 'Stag'}}.")
        names = tuple(moves.values() if isinstance(moves, Mapping) else moves)
        _check_moves(name, tuple(moves), names)
        object.__setattr__(self, "name", name)
        object.__setattr__(self, "moves", tuple(moves))
        object.__setattr__(self, "names", names)
        object.__setattr__(self, "payoffs", _payoff_table(name, payoffs, len(names)))

    def score(self, moves: Sequence[str]) -> tuple[float, ...]:
        """Each seat's payoff in one round: the sum of what it earns against every other seat."""
        for move in moves:
            if move not in self.moves:
                raise unknown("move", move, self.moves)
        played = [self.moves.index(move) for move in moves]
        return tuple(
            sum(self.payoffs[own][other] for rival, other in enumerate(played) if rival != seat)
            for seat, own in enumerate(played)
        )


def _check_moves(game: str, moves: tuple[str, ...], names: tuple[str, ...]) -> None:
    if len(moves) < 2:
        raise StudyError(f"The game {game!r} needs at least two moves.")
    meanings: dict[str, int] = {}
    for position, spellings in enumerate(zip(moves, names, strict=True)):
        for word in spellings:
            if not isinstance(word, str) or not word or word != word.strip() or not word.isprintable():
                raise StudyError(f"{word!r} cannot be a move of {game!r}. Use text, with no space around it.")
            if meanings.setdefault(word.casefold(), position) != position:
                raise StudyError(f"{word!r} stands for two moves of {game!r}. Moves must differ by more than case.")


def _payoff_table(game: str, payoffs: Sequence[Sequence[float]], size: int) -> tuple[tuple[float, ...], ...]:
    try:
        rows = [list(row) for row in payoffs]
    except TypeError:
        rows = []
    numbers = all(isinstance(cell, Real) and math.isfinite(cell) for row in rows for cell in row)
    if len(rows) != size or any(len(row) != size for row in rows) or not numbers:
        raise StudyError(
            f"The payoffs of {game!r} must be {size} rows of {size} numbers: "
            "row i, column j is what move i earns against move j."
        )
    # 3 and 3.0 are one game, and a history shows both as 3.
    return tuple(tuple(int(cell) if cell == int(cell) else float(cell) for cell in row) for row in rows)


RPS = Game("rps", {"R": "Rock", "P": "Paper", "S": "Scissors"}, [[0, 0, 1], [1, 0, 0], [0, 1, 0]])
PD = Game("pd", {"C": "Cooperate", "D": "Defect"}, [[3, 0], [10, 1]])
GAMES = {game.name: game for game in (RPS, PD)}


def as_game(game: str | Game) -> Game:
    if isinstance(game, Game):
        if GAMES.get(game.name, game) != game:
            raise StudyError(f"{game.name!r} is the name of one of the paper's games. Give your game another name.")
        return game
    if not isinstance(game, str) or game not in GAMES:
        raise unknown("game", game, GAMES)
    return GAMES[game]
