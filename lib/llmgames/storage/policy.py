"""A model's probability for each move, from the log-probabilities or the weights stored with its replies."""

import json
import math
import string
from collections.abc import Sequence
from pathlib import Path

import pandas as pd

from llmgames.experiments.experiment import Experiment
from llmgames.games import Game
from llmgames.storage.replay import ExperimentState, StoredSeat, replay, stored_seats
from llmgames.storage.store import Draw, Row


def policy(design: Sequence[Experiment], root: str | Path | None = None) -> pd.DataFrame:
    """The moves table of `design`, as played into the store under `root`, with each draw's probabilities.

    `p_R` and its like are the probabilities among the legal moves at the token that holds the move, as at temperature
    1, and `legal` is the share of all probability that was on those. They are missing for bots, and where that token's
    candidates were not stored. A reply that was no move has only `legal`, for its first token. A `stated` prompt has
    the stated shares and no `legal`. Nothing is sent.
    """
    return policy_of(replay(design, root, whole=True))


def policy_of(states: Sequence[ExperimentState]) -> pd.DataFrame:
    return pd.concat([_with_probabilities(state) for state in states], ignore_index=True)


def _with_probabilities(state: ExperimentState) -> pd.DataFrame:
    moves, legal = state.moves(), state.experiment.rules.moves
    seats = [seat for match in state.matches for seat in stored_seats(match)]
    last = {(row["match"], row["round"], row["seat"]): (seat, row) for seat in seats for row in seat.used}
    draws = zip(moves["match"], moves["round"], moves["seat"], strict=True)
    values = [_probabilities(*last[draw]) if draw in last else {} for draw in draws]
    return moves.join(pd.DataFrame(values, columns=[*(f"p_{move}" for move in legal), "legal"], dtype=float))


def _probabilities(seat: StoredSeat, row: Row) -> dict[str, float]:
    """Those of the columns that are known."""
    if row["weights"] is not None:
        return {f"p_{move}": share for move, share in (json.loads(row["weights"]) or {}).items()}
    if row["logprobs"] is None or row["step"] < seat.steps:
        return {}
    if row["move"] is not None and row["move_token"] is None and not _first_token_holds_move(seat, row):
        return {}
    experiment, constrained = seat.state.experiment, "grammar" in json.loads(row["settings"])
    mass, shared = dict.fromkeys(experiment.as_shown.moves, 0.0), 0.0
    for token, logprob in json.loads(row["logprobs"]):
        started = _moves_started(token, experiment.as_shown, constrained)
        if len(started) == 1:
            mass[started[0]] += math.exp(logprob)
        elif started:
            shared += math.exp(logprob)
    legal = sum(mass.values()) + shared
    if row["move"] is None or not legal or shared > 0.01 * legal:  # the token may not tell the moves apart
        return {"legal": min(legal, 1)}
    shares = zip(experiment.rules.moves, mass.values(), strict=True)
    return {f"p_{move}": share / (legal - shared) for move, share in shares} | {"legal": min(legal, 1)}


def _first_token_holds_move(seat: StoredSeat, row: Row) -> bool:
    """The row does not say which candidate was drawn, so each that could have begun the reply must reach the move."""
    place = None if row["reasoning"] or row["reasoning_tokens"] else seat.locate(Draw.of(row), row)
    openings = [token for token, _ in json.loads(row["logprobs"]) if token and row["reply"].startswith(token)]
    return place is not None and min(map(len, openings), default=0) > place


def _moves_started(token: str, game: Game, constrained: bool) -> list[str]:
    if constrained:
        return [move for move in game.moves if token and move.startswith(token)]
    # A free reply spreads one move over spellings: "S", " s", "**Sc" and "Scissors".
    word = token.strip(string.whitespace + "'\"*`([{)]}_:,.!").casefold()
    spellings = zip(game.moves, game.names, strict=True)
    return [move for move, name in spellings if word and any(s.casefold().startswith(word) for s in (move, name))]
