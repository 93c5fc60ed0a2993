"""Games: their moves and what each pays. A game only scores."""

import math
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from numbers import Real

from llmgames.errors import StudyError, unknown

Payoffs = tuple[tuple[float, ...], ...]
MOST_MOVES = 500


@dataclass(frozen=True, init=False)
class Game:
    """A game of simultaneous moves.

    `moves` maps each move, as players write it, to its name: `{"S": "Stag", "H": "Hare"}`. A plain list names each
    move by itself. `payoffs[i][j]` is what move i earns against move j. If the two seats earn differently,
    `payoffs[i][j]` is seat 1's and `payoffs2[i][j]` is seat 2's, when seat 1 plays i and seat 2 plays j.
    A game with no payoffs, such as a die, has one player.
    """

    name: str
    moves: tuple[str, ...]
    names: tuple[str, ...]
    payoffs: Payoffs | None
    payoffs2: Payoffs | None

    def __init__(
        self,
        name: str,
        moves: Mapping[str, str] | Sequence[str],
        payoffs: Sequence[Sequence[float]] | None = None,
        payoffs2: Sequence[Sequence[float]] | None = None,
    ) -> None:
        if not isinstance(name, str) or not name.strip():
            raise StudyError(f"A game needs a name, such as 'stag-hunt', not {name!r}.")
        if isinstance(moves, str) or not isinstance(moves, Mapping | Sequence):
            raise StudyError(f"Give the moves of {name!r} as a list, or as a dict such as {{'S': 'Stag'}}.")
        if not 2 <= len(moves) <= MOST_MOVES:
            raise StudyError(f"The game {name!r} needs at least two moves and at most {MOST_MOVES}, not {len(moves)}.")
        if payoffs is None and payoffs2 is not None:
            raise StudyError(f"The game {name!r} has payoffs2, which are seat 2's. Give seat 1's as payoffs.")
        names = tuple(moves.values() if isinstance(moves, Mapping) else moves)
        _check_moves(name, tuple(moves), names)
        first = None if payoffs is None else _payoff_table(f"payoffs of {name!r}", payoffs, len(names))
        second = None if payoffs2 is None else _payoff_table(f"payoffs2 of {name!r}", payoffs2, len(names))
        object.__setattr__(self, "name", name)
        object.__setattr__(self, "moves", tuple(moves))
        object.__setattr__(self, "names", names)
        object.__setattr__(self, "payoffs", first)
        object.__setattr__(self, "payoffs2", None if second and _transposed(second) == first else second)

    def score(self, moves: Sequence[str]) -> tuple[float, ...]:
        """Each seat's payoff for one round's `moves`: the sum of what it earns against every other seat.

        A game of one player pays nothing, and gives `(nan,)`.
        """
        for move in moves:
            if move not in self.moves:
                raise unknown("move", move, self.moves)
        played = [self.moves.index(move) for move in moves]
        if self.payoffs is None:
            check_players(self, len(played))
            return (math.nan,)
        if self.payoffs2 is not None:
            check_players(self, len(played))
            return self.payoffs[played[0]][played[1]], self.payoffs2[played[0]][played[1]]
        return tuple(
            sum(self.payoffs[own][other] for rival, other in enumerate(played) if rival != seat)
            for seat, own in enumerate(played)
        )

    def equilibria(self) -> list[tuple[dict[str, float], dict[str, float]]]:
        """The Nash equilibria of one round between two players: pairs of {move: probability}, seat 1's first.

        Where ties in the payoffs make them infinitely many, the list holds their corners, and a warning says so.
        At most 10 moves a seat may be left once strictly dominated moves are set aside.
        """
        from llmgames.equilibria import solve  # Nashpy is slow to import

        return solve(self.name, self.moves, payoffs_of(self, 1), payoffs_of(self, 2))


def payoffs_of(game: Game, seat: int) -> Payoffs:
    """What a seat, counted from 1, earns: a row for its own move, and a column for the other's."""
    if game.payoffs is None:
        raise StudyError(f"{game.name!r} has one player and no payoffs. Give it payoffs to make it a game for two.")
    return _transposed(game.payoffs2) if seat == 2 and game.payoffs2 else game.payoffs


def check_players(game: Game, players: int) -> None:
    """Refuse a number of players that the game cannot seat."""
    if game.payoffs is None:
        allowed, rule = {1}, "has no payoffs, so it takes one player"
    elif game.payoffs2 is not None:
        allowed, rule = {2}, "has payoffs for each seat, so it takes two players"
    else:
        allowed, rule = {2, 3}, "takes two or three players, such as [model, model] or [model, 'uniform']"
    if players not in allowed:
        raise StudyError(f"The game {game.name!r} {rule}, not {players}.")


def relabelled(game: Game, labels: Mapping[str, str]) -> Game:
    """The same game, with each move written as its label."""
    return Game(f"relabelled {game.name}", [labels[move] for move in game.moves], game.payoffs, game.payoffs2)


def _transposed(payoffs: Payoffs) -> Payoffs:
    return tuple(zip(*payoffs, strict=True))


def _check_moves(game: str, moves: tuple[str, ...], names: tuple[str, ...]) -> None:
    meanings: dict[str, int] = {}
    for position, spellings in enumerate(zip(moves, names, strict=True)):
        for word in spellings:
            if not isinstance(word, str) or not word or word != word.strip() or not word.isprintable():
                raise StudyError(f"{word!r} cannot be a move of {game!r}. Use text, with no space around it.")
            if meanings.setdefault(word.casefold(), position) != position:
                raise StudyError(f"{word!r} stands for two moves of {game!r}. Moves must differ by more than case.")


def _payoff_table(what: str, payoffs: Sequence[Sequence[float]], size: int) -> Payoffs:
    try:
        rows = [list(row) for row in payoffs]
    except TypeError:
        rows = []
    numbers = all(isinstance(cell, Real) and math.isfinite(cell) for row in rows for cell in row)
    if len(rows) != size or any(len(row) != size for row in rows) or not numbers:
        raise StudyError(
            f"The {what} must be {size} rows of {size} numbers: "
            "row i, column j is what is earned when seat 1 plays move i and seat 2 plays move j."
        )
    # 3 and 3.0 are one game, and a history shows both as 3.
    return tuple(tuple(int(cell) if cell == int(cell) else float(cell) for cell in row) for row in rows)


RPS = Game("rps", {"R": "Rock", "P": "Paper", "S": "Scissors"}, [[0, 0, 1], [1, 0, 0], [0, 1, 0]])
PD = Game("pd", {"C": "Cooperate", "D": "Defect"}, [[3, 0], [10, 1]])
GAMES = {game.name: game for game in (RPS, PD)}


def as_game(game: str | Game) -> Game:
    """A user's game, or one of the paper's by its name."""
    if isinstance(game, Game):
        if GAMES.get(game.name, game) != game:
            raise StudyError(f"{game.name!r} is the name of one of the paper's games. Give your game another name.")
        return game
    if not isinstance(game, str) or game not in GAMES:
        raise unknown("game", game, GAMES)
    return GAMES[game]
