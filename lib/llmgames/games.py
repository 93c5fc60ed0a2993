"""Matrix games: their moves, their payoffs and their Nash equilibria."""

import math
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from itertools import product
from numbers import Real
from typing import NamedTuple

import numpy as np

from llmgames.errors import StudyError, unknown, warn

Payoffs = tuple[tuple[float, ...], ...]
Mix = tuple[float, ...]  # a probability for each move
MOST_MOVES = 500
MOST_UNDOMINATED = 10  # the work of listing equilibria grows exponentially, and takes a few seconds at this size


@dataclass(frozen=True, init=False)
class Game:
    """A game of simultaneous moves, given by its matrix of payoffs.

    Parameters
    ----------
    name : str
        What tables call the game. "rps" and "pd" are taken by the paper's games.
    moves : dict or list of str
        Maps each move, as players write it, to its name: ``{"S": "Stag", "H": "Hare"}``. In a list, each move is its
        own name. There may be 2 to 500, which must differ by more than case.
    payoffs : list of lists of numbers, optional
        ``payoffs[i][j]`` is what move i earns against move j. A game with no payoffs, such as a die, has one player.
    payoffs2 : list of lists of numbers, optional
        Only if the two seats earn differently. When seat 1 plays move i and seat 2 plays move j, seat 1 earns
        ``payoffs[i][j]`` and seat 2 earns ``payoffs2[i][j]``.

    Examples
    --------
    >>> hunt = lg.Game("stag-hunt", {"S": "Stag", "H": "Hare"}, [[4, 0], [3, 3]])
    >>> hunt.moves
    ('S', 'H')
    >>> die = lg.Game("die", ["1", "2", "3", "4", "5", "6"])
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
        table1 = None if payoffs is None else _payoff_table(f"payoffs of {name!r}", payoffs, len(names))
        table2 = None if payoffs2 is None else _payoff_table(f"payoffs2 of {name!r}", payoffs2, len(names))
        if table2 and _transposed(table2) == table1:
            table2 = None  # the game is symmetric after all
        # The dataclass is frozen, so its fields cannot be assigned.
        vars(self).update(name=name, moves=tuple(moves), names=names, payoffs=table1, payoffs2=table2)

    def score(self, moves: Sequence[str]) -> tuple[float, ...]:
        """Work out each seat's payoff for one round.

        Parameters
        ----------
        moves : list of str
            Each seat's move, seat 1's first.

        Returns
        -------
        tuple of float
            For each seat, the sum of what it earns against every other seat. A game of one player gives ``(nan,)``.

        Examples
        --------
        >>> hunt = lg.Game("stag-hunt", {"S": "Stag", "H": "Hare"}, [[4, 0], [3, 3]])
        >>> hunt.score(["S", "H"])
        (0, 3)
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
            row, column = played
            return self.payoffs[row][column], self.payoffs2[row][column]
        earnings = []
        for seat, own in enumerate(played):
            others = played[:seat] + played[seat + 1 :]
            earnings.append(sum(self.payoffs[own][other] for other in others))
        return tuple(earnings)

    def equilibria(self) -> list[tuple[dict[str, float], dict[str, float]]]:
        """List the Nash equilibria of one round between two players.

        They are found by Nashpy's vertex enumeration. At most 10 moves a seat may be left once strictly dominated
        moves are set aside. Where ties in the payoffs make the equilibria infinitely many, the list holds their
        corners, and a warning says so.

        Returns
        -------
        list of (dict, dict)
            For each equilibrium, seat 1's and seat 2's probability of each move. Pure equilibria come first.

        Examples
        --------
        >>> hunt = lg.Game("stag-hunt", {"S": "Stag", "H": "Hare"}, [[4, 0], [3, 3]])
        >>> [first["S"] for first, second in hunt.equilibria()]
        [1.0, 0.0, 0.75]
        """
        equilibria = _extreme_equilibria(self)
        # If two equilibria share one seat's mix, every blend of them is one too.
        if any(len(set(mixes)) < len(equilibria) for mixes in zip(*equilibria, strict=True)):
            warn(f"Ties in its payoffs give {self.name!r} infinitely many equilibria. Those listed are their corners.")
        equilibria.sort(reverse=True)  # the earlier moves first
        equilibria.sort(key=np.count_nonzero)  # and before that, those that mix fewest moves
        return [
            (dict(zip(self.moves, first, strict=True)), dict(zip(self.moves, second, strict=True)))
            for first, second in equilibria
        ]


def as_game(game: str | Game) -> Game:
    """Look one of the paper's games up by its name, or check that a user's game does not take such a name."""
    if isinstance(game, Game):
        if GAMES.get(game.name, game) != game:
            raise StudyError(f"{game.name!r} is the name of one of the paper's games. Give your game another name.")
        return game
    if not isinstance(game, str) or game not in GAMES:
        raise unknown("game", game, GAMES)
    return GAMES[game]


def payoffs_of(game: Game, seat: int) -> Payoffs:
    """Give what a seat, counted from 1, earns: a row for its own move, and a column for the other's."""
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
    """Make the same game, with each move written as its label."""
    return Game(f"relabelled {game.name}", [labels[move] for move in game.moves], game.payoffs, game.payoffs2)


def _transposed(payoffs: Payoffs) -> Payoffs:
    return tuple(zip(*payoffs, strict=True))


def _check_moves(game: str, moves: tuple[str, ...], names: tuple[str, ...]) -> None:
    """Refuse moves and names that a reply could not be read as, or that could be taken for each other."""
    position_of: dict[str, int] = {}
    for position, spellings in enumerate(zip(moves, names, strict=True)):
        for word in spellings:
            if not isinstance(word, str) or not word or word != word.strip() or not word.isprintable():
                raise StudyError(f"{word!r} cannot be a move of {game!r}. Use text, with no space around it.")
            if position_of.setdefault(word.casefold(), position) != position:
                raise StudyError(f"{word!r} stands for two moves of {game!r}. Moves must differ by more than case.")


def _payoff_table(what: str, payoffs: Sequence[Sequence[float]], size: int) -> Payoffs:
    """Turn the user's matrix into tuples, and refuse it unless it is square and holds only numbers."""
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


# The paper's games. Making them needs the helpers above.
RPS = Game("rps", {"R": "Rock", "P": "Paper", "S": "Scissors"}, [[0, 0, 1], [1, 0, 0], [0, 1, 0]])
PD = Game("pd", {"C": "Cooperate", "D": "Defect"}, [[3, 0], [10, 1]])
GAMES = {game.name: game for game in (RPS, PD)}


# Listing equilibria


class _Vertex(NamedTuple):
    """A corner of one seat's best-response polytope."""

    mix: Mix
    support: frozenset[int]  # the moves that the mix plays
    best_responses: frozenset[int]  # the other seat's best moves against it


def _extreme_equilibria(game: Game) -> list[tuple[Mix, Mix]]:
    """Find the pairs of vertices in which each seat plays only best responses to the other."""
    payoffs = [np.array(payoffs_of(game, seat), dtype=float) for seat in (1, 2)]
    moves1, moves2 = _undominated(payoffs)  # no equilibrium plays any other
    most = max(len(moves1), len(moves2))
    if most > MOST_UNDOMINATED:
        raise StudyError(
            f"{game.name!r} leaves a seat {most} moves that no other move dominates, and equilibria can be listed for "
            f"at most {MOST_UNDOMINATED}. nashpy.Game(...).lemke_howson(0) finds one equilibrium of a larger game."
        )
    # Nashpy's own pairing works out seat 2's vertices again for each of seat 1's, which takes minutes.
    vertices1 = _vertices(payoffs[1], moves1, moves2)
    vertices2 = _vertices(payoffs[0], moves2, moves1)
    return [
        (first.mix, second.mix)
        for first, second in product(vertices1, vertices2)
        if first.support <= second.best_responses and second.support <= first.best_responses
    ]


def _undominated(payoffs: list[np.ndarray]) -> list[np.ndarray]:
    """Find each seat's moves that survive the iterated removal of strictly dominated ones."""
    kept = [np.arange(len(matrix)) for matrix in payoffs]
    removed = True
    while removed:
        removed = False
        for seat in (0, 1):
            matrix = payoffs[seat][np.ix_(kept[seat], kept[1 - seat])]
            dominated = np.array([(matrix > row).all(axis=1).any() for row in matrix])
            kept[seat] = kept[seat][~dominated]
            removed |= bool(dominated.any())
    return kept


def _vertices(other_payoffs: np.ndarray, own_moves: np.ndarray, other_moves: np.ndarray) -> list[_Vertex]:
    """Find one seat's vertices. `other_payoffs` are the other seat's, with a row for each of that seat's moves."""
    from nashpy.polytope import build_halfspaces, non_trivial_vertices  # slow to import

    matrix = other_payoffs[np.ix_(other_moves, own_moves)]
    matrix = 1 + (matrix - matrix.min()) / (np.ptp(matrix) or 1)  # the polytope is bounded only if all are positive
    if len(own_moves) == 1:  # a point, which Qhull does not take
        corners = [(np.ones(1), set(np.flatnonzero(matrix == matrix.max())))]
    else:
        corners = list(non_trivial_vertices(build_halfspaces(matrix)))
    by_mix = {}  # where payoffs tie, Qhull finds a corner more than once
    for weights, binding in corners:
        probabilities = np.zeros(len(other_payoffs))
        probabilities[own_moves] = np.abs(weights / weights.sum()).round(12)
        mix = tuple(probabilities.tolist())
        support = frozenset(np.flatnonzero(probabilities).tolist())
        best_responses = frozenset(move for position, move in enumerate(other_moves) if position in binding)
        by_mix[mix] = _Vertex(mix, support, best_responses)
    return list(by_mix.values())
