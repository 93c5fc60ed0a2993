"""Reading a move from a model's reply. A wrong move is far worse than no move."""

import re

from llmgames.games import Game, as_game


def parse_move(reply: str, game: str | Game, *, truncated: bool = False) -> str | None:
    """The one move that `reply` states, or None. `truncated` says that the token cap cut the reply."""
    game = as_game(game)
    moves = {word.casefold(): move for move, name in zip(game.moves, game.names, strict=True) for word in (move, name)}
    answer = reply.rpartition("</think>")[2].casefold().strip(" \n.!*\"'`[]")
    return moves.get(
        re.sub(r"^(?:(?:my|final) )?(?:answer|move|choice)(?::| is) |^i (?:will )?(?:choose|play) ", "", answer)
    )
