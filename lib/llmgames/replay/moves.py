"""The moves table of experiments that have been replayed."""

import hashlib
import json
import re
from collections.abc import Iterator, Sequence
from functools import lru_cache
from itertools import combinations, groupby
from typing import Any, NamedTuple

import pandas as pd

from llmgames.asks.answers import Answers, Choices
from llmgames.asks.ask import Line
from llmgames.asks.identity import Player, ids_and_names
from llmgames.asks.match import MatchState
from llmgames.experiments.experiment import RESERVED_NAMES
from llmgames.experiments.prompter import ten_digits
from llmgames.games import Game
from llmgames.models.model import Model, sampling_variant
from llmgames.moves import table
from llmgames.replay.states import ExperimentState

_ROW = [*table.COLUMNS, "prompt", "sample", "seed", *table.PROVENANCE_COLUMNS, "number", table.MATCH_ENDING]


class _Seated(NamedTuple):
    """An experiment, with the `player_id` and the name of the player in each seat."""

    state: ExperimentState
    players: list[tuple[str, str]]


def moves_table(states: Sequence[ExperimentState]) -> pd.DataFrame:
    """A row for each seat in each round."""
    players = iter(ids_and_names(list(_players_with_variants(states))))
    seated = [_Seated(state, [next(players) for _ in state.experiment.players]) for state in states]
    # Experiments with like columns share a frame, since making one takes longer than replaying a small experiment.
    frames = [_frame(list(alike)) for _, alike in groupby(seated, _layout)]
    moves = pd.concat(frames, ignore_index=True)
    # Stata has no place for a column of text that holds none.
    empty = [name for name, kind in moves.dtypes.items() if kind == "str" and not moves[name].count()]
    return table.cast(moves, dict.fromkeys([*empty, *table.DESIGN_COLUMNS], "category"))


def settings_by_seat(states: Sequence[ExperimentState]) -> Iterator[tuple[ExperimentState, int, dict[str, Any]]]:
    """Each seat, with the stored settings of a draw. One that was never asked has those of its model's other seats."""
    settings = [
        {row["seat"]: row["settings"] for row in state.recording.rows.values() if row["attempt"] == 1}
        for state in states
    ]
    by_model = [
        {model.name_and_endpoint: own[seat] for seat, model in state.experiment.models.items() if seat in own}
        for state, own in zip(states, settings, strict=True)
    ]
    anywhere = {place: stored for beside in by_model for place, stored in beside.items()}
    for state, own, beside in zip(states, settings, by_model, strict=True):
        for seat, player in enumerate(state.experiment.players, 1):
            place = player.name_and_endpoint if isinstance(player, Model) else ("", "")
            yield state, seat, json.loads(own.get(seat) or beside.get(place) or anywhere.get(place) or "{}")


def _players_with_variants(states: Sequence[ExperimentState]) -> Iterator[tuple[Player, dict[str, Any]]]:
    for state, seat, settings in settings_by_seat(states):
        player = state.experiment.players[seat - 1]
        yield player, sampling_variant(player.identity, settings) if isinstance(player, Model) else {}


def _layout(seated: _Seated) -> object:
    """A value that is equal for experiments with the same columns. A function's are known only from its play."""
    experiment = seated.state.experiment
    return experiment.matrix or seated.state, list(experiment.factors)


def _frame(alike: list[_Seated]) -> pd.DataFrame:
    """The moves table of experiments that have one layout."""
    state = alike[0].state
    experiment = state.experiment
    # A factor may be called "prompt" or "seed", so it has a stand-in name until it replaces that column.
    factor_columns = {name: f"_{place}" for place, name in enumerate(experiment.factors)}
    rows = [row for seated in alike for row in _rows(seated)]
    played = pd.DataFrame(rows, columns=[*_ROW, *factor_columns.values()])
    played = table.cast(played, {"prompt": "str", "sample": "str", "attempts": "Int64", "payoff": "float64"})
    # These go last, after the game's own columns.
    number, ending = played.pop("number"), played.pop(table.MATCH_ENDING)
    factors = {name: played.pop(column) for name, column in factor_columns.items()}
    if experiment.matrix:
        played = table.with_game_columns(played, experiment.matrix)
    else:
        played = _with_answers(played, state.lines, len(experiment.players))
        if _worded_apart(state):
            played["game_type"] = table.ASYMMETRIC
    played["other_move"] = played["other_move"].astype(played["move"].dtype)
    if number.notna().any():
        played["number"] = number.astype("str")
    played[table.FACTOR_NAMES] = json.dumps(list(factors))
    played[table.MATCH_ENDING] = ending
    return played.assign(**factors)


def _worded_apart(state: ExperimentState) -> bool:
    """Whether two seats never open a match with the same words, numbers apart, as a buyer and a seller do not."""
    openings: dict[tuple[str, int], set[str]] = {}
    for match in state.matches:
        for own_lines in zip(*(played.lines for played in match.rounds), strict=True):
            replies = next((line.replies for line in own_lines if line.replies), own_lines[0].replies)
            row = min(replies, key=lambda row: (row["step"], row["attempt"]), default=None)
            if row and row["endpoint"] != "bot":
                words = re.sub(r"[-+]?\d[\d.,]*", "", row["text"] or row["messages"])
                openings.setdefault((row["ask"], row["seat"]), set()).add(words)
    pairs = combinations(openings.items(), 2)
    return any(one[0] == other[0] and not ours & theirs for (one, ours), (other, theirs) in pairs)


def _rows(seated: _Seated) -> Iterator[tuple[Any, ...]]:
    """The cells of `_ROW` and then of the factors, for each seat in each round.

    `draw` is a hash of all that led to a row, so that statistics can tell when two tables hold the same one.
    """
    experiment = seated.state.experiment
    game, condition, sample = experiment.game_name, experiment.title, experiment.identity.get("sample")
    numbered = {seat for seat, script in experiment.seat_prompts.items() if "number" in script.variables_used}
    for match in seated.state.matches:
        ending = _ending(match, experiment.rounds)
        so_far = f"{experiment.key} {match.number}"
        for round_number, (lines, void) in enumerate(match.rounds, 1):
            for seat, line in enumerate(lines, 1):
                place = match.number, round_number, seat
                player_id, player = seated.players[seat - 1]
                draw = _hash(f"{so_far} {seat} {player_id} {line.ask_digests}")
                replies = line.replies if seat in experiment.models else []
                attempts = max((row["attempt"] for row in replies), default=None)
                other_move = lines[2 - seat].values.get("move") if len(lines) == 2 else None
                number = ten_digits("number", experiment.identity, *place) if seat in numbered else None
                yield (
                    game, condition, *place, player, line.values.get("move"), line.payoff,
                    experiment.prompt_names[seat - 1], sample, experiment.seed,
                    draw, player_id, void, attempts, other_move,
                    number, ending, *experiment.factors.values(),
                )  # fmt: skip
            answers = [line.values[name] for line in lines for name in line.readers]
            so_far = _hash(f"{so_far} {answers}")


def _ending(match: MatchState, rounds: int) -> str:
    if len(match.rounds) == rounds:
        return table.BY_ROUNDS
    return table.BY_VOID if match.rounds[-1].void else table.BY_GAME


def _hash(text: str) -> str:
    """With a letter first, so that pd.read_csv never takes one for a number."""
    return "d" + hashlib.blake2b(text.encode(errors="replace"), digest_size=8).hexdigest()


def _with_answers(played: pd.DataFrame, lines: list[Line], seats: int) -> pd.DataFrame:
    """Add a column for each name that a function asked or noted, and each row's legal answers."""
    asked: dict[str, dict[Answers, None]] = {}
    for line in lines:
        for name, reader in line.readers.items():
            asked.setdefault(name, {})[reader.answers] = None
    columns = {}
    for name in dict.fromkeys(["move", *(name for line in lines for name in line.values)]):
        if name in RESERVED_NAMES:  # a field of lg.judge, which must not replace the table's own column
            continue
        column = pd.Series([line.values.get(name) for line in lines], dtype=object)
        kinds = {answers.dtype for answers in asked.get(name, ())}
        noted = any(name in line.values and name not in line.readers for line in lines)
        if len(kinds) == 1 and not noted:
            columns[name] = column.astype(kinds.pop())
        else:
            columns[name] = column.astype("str") if column.isna().all() else _inferred(column)
    played = pd.concat([played.assign(move=columns.pop("move")), pd.DataFrame(columns)], axis=1)
    played["legal_answers"] = pd.Categorical([_legal_answers(line) for line in lines])
    return _with_game(played, asked, seats)


def _inferred(column: pd.Series) -> pd.Series:
    kind = pd.api.types.infer_dtype(column, skipna=True)
    numbers = dict.fromkeys(["floating", "mixed-integer-float"], "float64")
    return column.astype(({"integer": "Int64", "boolean": "boolean", "string": "str"} | numbers).get(kind, object))


def _legal_answers(line: Line) -> str:
    asked = tuple((name, reader.answers) for name, reader in line.readers.items())
    return _legal_cell(asked, line.unanswered, line.inapplicable)


@lru_cache(maxsize=4096)
def _legal_cell(asked: tuple[tuple[str, Answers], ...], unanswered: Sequence[str], inapplicable: Sequence[str]) -> str:
    return table.legal_answers_cell({name: answers.as_json for name, answers in asked}, unanswered, inapplicable)


def _with_game(played: pd.DataFrame, asked: dict[str, dict[Answers, None]], seats: int) -> pd.DataFrame:
    """A `move` column keeps the statistics of the game whose moves it holds, whether it was asked or noted."""
    seen = set(played["move"].dropna().map(str))
    offered = asked.get("move") or [answers for each in asked.values() for answers in each]
    fitting = [answers for answers in offered if isinstance(answers, Choices) and seen <= {*answers.values}]
    if not (fitting and (seen or "move" in asked)) or len(fitting[0].values) < 2:
        return played
    game = fitting[0].game or Game("moves", fitting[0].values)
    played = table.with_game_columns(played, game)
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
