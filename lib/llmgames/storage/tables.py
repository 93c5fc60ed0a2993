"""The moves table of experiments that have been replayed."""

import hashlib
import json
from collections.abc import Iterator, Sequence
from functools import lru_cache
from typing import Any

import pandas as pd

from llmgames import table
from llmgames.experiments import players
from llmgames.experiments.answers import Answers, Choices
from llmgames.experiments.match import Line
from llmgames.experiments.prompter import ten_digits
from llmgames.games import Game
from llmgames.models.manner import manner_of
from llmgames.storage.replay import ExperimentState


def moves_of(states: Sequence[ExperimentState]) -> pd.DataFrame:
    named = iter(players.told_apart([seat for state in states for seat in _seated(state)]))
    parts = [_moves(state, [next(named) for _ in state.experiment.players]) for state in states]
    moves = pd.concat(parts, ignore_index=True)
    # Stata has no place for a column of text that holds none.
    return moves.astype({name: "category" for name in moves.select_dtypes("str") if moves[name].isna().all()})


def _seated(state: ExperimentState) -> Iterator[tuple[players.Player, dict[str, Any]]]:
    settings = {row["seat"]: row["settings"] for row in state.recording.rows.values() if row["attempt"] == 1}
    for seat, player in enumerate(state.experiment.players, 1):
        model = state.experiment.models.get(seat)
        yield player, manner_of(model.identity, json.loads(settings.get(seat) or "{}")) if model else {}


def _moves(state: ExperimentState, seated: list[tuple[str, str]]) -> pd.DataFrame:
    experiment, ids = state.experiment, [player_id for player_id, _ in seated]
    lines = [line for course in state.matches for played in course.rounds for line in played.lines]
    played = pd.DataFrame(_rows(state, ids), columns=["match", "round", "seat", "payoff", "draw", "void", "attempts"])
    rounds, moves = len(played) // len(ids), [line.values.get("move") for line in lines]
    played = played.assign(
        game=experiment.game_name, condition=experiment.title, player=[name for _, name in seated] * rounds, move=moves,
        prompt=experiment.prompt_names * rounds, sample=experiment.identity.get("sample"), seed=experiment.seed,
        player_id=ids * rounds, other_move=[moves[at ^ 1] for at in range(len(moves))] if len(ids) == 2 else None,
    )  # fmt: skip
    played = played[[*table.COLUMNS, "prompt", "sample", "seed", *table.ORIGIN]]
    played = played.astype({"prompt": "str", "sample": "str", "attempts": "Int64", "payoff": "float64"})
    played = table.typed(played, experiment.matrix) if experiment.matrix else _with_answers(played, lines, len(ids))
    played["other_move"] = played["other_move"].astype(played["move"].dtype)
    if numbered := {seat for seat, script in experiment.scripts.items() if "number" in script.uses}:
        draws = played[["match", "round", "seat"]].to_numpy().tolist()
        numbers = [ten_digits("number", experiment.identity, *d) if d[2] in numbered else None for d in draws]
        played["number"] = pd.Series(numbers, dtype="str")
    return played.assign(**experiment.factors)


def _rows(state: ExperimentState, ids: list[str]) -> Iterator[tuple[Any, ...]]:
    for course in state.matches:
        past = f"{state.experiment.key} {course.number}"
        for number, (lines, void) in enumerate(course.rounds, 1):
            for seat, line in enumerate(lines, 1):
                attempts = max((row["attempt"] for row in line.replies if row["endpoint"] != "bot"), default=None)
                draw = _hash(f"{past} {seat} {ids[seat - 1]} {line.pasts}")
                yield course.number, number, seat, line.payoff, draw, void, attempts
            past = _hash(f"{past} {[line.values[name] for line in lines for name in line.forms]}")


def _hash(text: str) -> str:
    """With a letter first, so that pd.read_csv never takes one for a number."""
    return "d" + hashlib.blake2b(text.encode(errors="replace"), digest_size=8).hexdigest()


def _with_answers(played: pd.DataFrame, lines: list[Line], seats: int) -> pd.DataFrame:
    """Add a column for each name that a function asked or noted, and each row's legal answers."""
    asked: dict[str, dict[Answers, None]] = {}
    for line in lines:
        for name, form in line.forms.items():
            asked.setdefault(name, {})[form.answers] = None
    columns = {}
    for name in dict.fromkeys(["move", *(name for line in lines for name in line.values)]):
        column = pd.Series([line.values.get(name) for line in lines], dtype=object)
        kinds = {answers.dtype for answers in asked.get(name, ())}
        noted = any(name in line.values and name not in line.forms for line in lines)
        if len(kinds) == 1 and not noted:
            columns[name] = column.astype(kinds.pop())
        else:
            columns[name] = column.astype("str") if column.isna().all() else _inferred(column)
    played = played.assign(**columns)
    legal = [_legal(tuple((name, form.answers) for name, form in line.forms.items())) for line in lines]
    played["legal_answers"] = pd.Categorical(legal)
    return _with_game(played, asked, seats)


def _inferred(column: pd.Series) -> pd.Series:
    kind = pd.api.types.infer_dtype(column, skipna=True)
    numbers = dict.fromkeys(["floating", "mixed-integer-float"], "float64")
    return column.astype(({"integer": "Int64", "boolean": "boolean", "string": "str"} | numbers).get(kind, object))


@lru_cache(maxsize=4096)
def _legal(asked: tuple[tuple[str, Answers], ...]) -> str:
    return json.dumps({name: answers.as_json for name, answers in asked}, ensure_ascii=False)


def _with_game(played: pd.DataFrame, asked: dict[str, dict[Answers, None]], seats: int) -> pd.DataFrame:
    """A `move` column keeps the statistics of the game whose moves it holds, whether it was asked or noted."""
    seen = set(played["move"].dropna().map(str))
    offered = asked.get("move") or [answers for each in asked.values() for answers in each]
    fitting = [answers for answers in offered if isinstance(answers, Choices) and seen <= {*answers.values}]
    if not (fitting and (seen or "move" in asked)) or len(fitting[0].values) < 2:
        return played
    game = fitting[0].game or Game("moves", fitting[0].values)
    played = table.typed(played, game)
    if _scored_by(game, played, seats):
        return played
    game_type = table.ONE_PLAYER if seats == 1 else table.ASYMMETRIC if game.payoffs2 else table.SYMMETRIC
    return played.assign(game_type=game_type).drop(columns="game_payoffs")


def _scored_by(game: Game, played: pd.DataFrame, seats: int) -> bool:
    """Whether every round paid just what the game's matrix says."""
    if game.payoffs is None or seats < 2 or (game.payoffs2 and seats > 2):
        return False
    rounds = pd.DataFrame(played[["move", "payoff"]].to_numpy(object).reshape(-1, 2 * seats))
    rounds = rounds[~played["void"].to_numpy()[::seats]].drop_duplicates()
    return rounds.notna().all(axis=None) and all(game.score(row[::2]) == tuple(row[1::2]) for row in rounds.to_numpy())
