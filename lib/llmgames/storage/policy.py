"""A model's probability for each move, from the log-probabilities stored with its replies."""

import json
import math
from collections.abc import Sequence
from pathlib import Path

import pandas as pd

from llmgames.experiments.experiment import Experiment
from llmgames.games import Game
from llmgames.storage.replay import ExperimentState, replay
from llmgames.storage.store import Row


def policy(design: Sequence[Experiment], root: str | Path | None = None) -> pd.DataFrame:
    """The moves table of a design that has been played, with each draw's probabilities. It sends nothing.

    `p_R` and its like are the first token's probabilities among the legal moves, as at temperature 1, and `legal` is
    the share of all probability that was on those. They are missing for bots, and where the server gave none.
    """
    return policy_of(replay(design, root, whole=True))


def policy_of(states: Sequence[ExperimentState]) -> pd.DataFrame:
    return pd.concat([_with_probabilities(state) for state in states], ignore_index=True)


def _with_probabilities(state: ExperimentState) -> pd.DataFrame:
    experiment, moves = state.experiment, state.moves()
    last_attempts = {(row["match"], row["round"], row["seat"]): row for row in state.replies()}
    columns = [*(f"p_{move}" for move in experiment.rules.moves), "legal"]
    draws = zip(moves["match"], moves["round"], moves["seat"], strict=True)
    values = [_probabilities(last_attempts.get(draw), experiment.as_shown) for draw in draws]
    return moves.join(pd.DataFrame(values, columns=columns, dtype=float))


def _probabilities(row: Row | None, game: Game) -> list[float]:
    unknown = [math.nan] * len(game.moves)
    if row is None or row["logprobs"] is None:
        return [*unknown, math.nan]
    constrained = "grammar" in json.loads(row["settings"])
    mass = dict.fromkeys(game.moves, 0.0)
    shared = 0.0
    for token, logprob in json.loads(row["logprobs"]):
        started = _moves_started(token, game, constrained)
        if len(started) == 1:
            mass[started[0]] += math.exp(logprob)
        elif started:
            shared += math.exp(logprob)
    legal = sum(mass.values()) + shared
    if not legal or shared > 0.01 * legal:  # the first token does not tell these moves apart
        return [*unknown, min(legal, 1)]
    return [*(share / (legal - shared) for share in mass.values()), min(legal, 1)]


def _moves_started(token: str, game: Game, constrained: bool) -> list[str]:
    if constrained:
        return [move for move in game.moves if token and move.startswith(token)]
    # A free reply spreads one move over spellings: "S", " s", "Sc" and "Scissors".
    word = token.strip(" \n'\"*`").casefold()
    spellings = zip(game.moves, game.names, strict=True)
    return [move for move, name in spellings if word and any(s.casefold().startswith(word) for s in (move, name))]
