"""The moves table of experiments that have been replayed."""

import hashlib
from collections.abc import Iterator, Sequence
from typing import Any

import pandas as pd

from llmgames import table
from llmgames.experiments import players
from llmgames.experiments.prompter import ten_digits
from llmgames.experiments.rehearsal import uses
from llmgames.storage.replay import ExperimentState, stored_seats


def moves_of(states: Sequence[ExperimentState]) -> pd.DataFrame:
    named = iter(players.told_apart([seat for state in states for seat in _seated(state)]))
    parts = [_moves(state, [next(named) for _ in state.experiment.players]) for state in states]
    moves = pd.concat(parts, ignore_index=True)
    # Stata has no place for a column of text that holds none.
    return moves.astype({name: "category" for name in moves.select_dtypes("str") if moves[name].isna().all()})


def _seated(state: ExperimentState) -> Iterator[tuple[players.Player, dict[str, Any]]]:
    for player in state.experiment.players:
        yield player, {}


def _moves(state: ExperimentState, seated: list[tuple[str, str]]) -> pd.DataFrame:
    experiment, ids = state.experiment, [player_id for player_id, _ in seated]
    columns = ["match", "round", "seat", "move", "payoff", "draw", "void", "attempts", "other_move"]
    played = pd.DataFrame(_rows(state, ids), columns=columns)
    rounds = len(played) // len(ids)
    played = played.assign(
        game=experiment.rules.name, condition=experiment.title, player=[name for _, name in seated] * rounds,
        prompt=experiment.prompt_names * rounds, sample=experiment.identity.get("sample"), seed=experiment.seed,
        player_id=ids * rounds,
    )  # fmt: skip
    played = played[[*table.COLUMNS, "prompt", "sample", "seed", *table.ORIGIN]]
    played = table.typed(played.astype({"prompt": "str", "sample": "str", "attempts": "Int64"}), experiment.rules)
    played["other_move"] = played["other_move"].astype(played["move"].dtype)
    if numbered := {seat for seat, prompt in experiment.seat_prompts.items() if uses(prompt, "number")}:
        draws = played[["match", "round", "seat"]].to_numpy().tolist()
        numbers = [ten_digits("number", experiment.identity, *d) if d[2] in numbered else None for d in draws]
        played["number"] = pd.Series(numbers, dtype="str")
    return played.assign(**experiment.factors)


def _rows(state: ExperimentState, ids: list[str]) -> Iterator[tuple[Any, ...]]:
    game, key = state.experiment.rules, state.experiment.key
    for match in state.matches:
        attempts: dict[tuple[int, int], int] = {}
        for row in (row for seat in stored_seats(match) for row in seat.used if row["endpoint"] != "bot"):
            attempts[row["round"], row["seat"]] = max(row["attempt"], attempts.get((row["round"], row["seat"]), 0))
        past = f"{key} {match.number}"
        for number, moves in enumerate(match.rounds, 1):
            void = None in moves
            payoffs = [None] * len(moves) if void else game.score([str(move) for move in moves])
            for seat, (move, payoff) in enumerate(zip(moves, payoffs, strict=True), 1):
                draw, other = _hash(f"{past} {seat} {ids[seat - 1]}"), moves[2 - seat] if len(moves) == 2 else None
                yield match.number, number, seat, move, payoff, draw, void, attempts.get((number, seat)), other
            past = _hash(f"{past} {moves}")


def _hash(text: str) -> str:
    """With a letter first, so that pd.read_csv never takes one for a number."""
    return "d" + hashlib.blake2b(text.encode(), digest_size=8).hexdigest()
