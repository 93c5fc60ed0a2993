"""The moves table of experiments that have been replayed."""

import hashlib
import json
import re
from collections import defaultdict
from collections.abc import Iterator, Sequence
from functools import lru_cache
from itertools import combinations, groupby
from typing import Any, NamedTuple

import pandas as pd

from llmgames.asks.answers import Answers, Choices
from llmgames.asks.ask import Line
from llmgames.asks.identity import ids_and_names
from llmgames.asks.match import MatchState
from llmgames.experiments.experiment import RESERVED_NAMES
from llmgames.experiments.prompter import ten_digits
from llmgames.games import Game
from llmgames.models.completions import Row
from llmgames.models.model import Model, sampling_variant
from llmgames.moves import table
from llmgames.replay.states import ExperimentState

_ROW_COLUMNS = [*table.COLUMNS, "prompt", "sample", "seed", *table.PROVENANCE_COLUMNS, "number", table.MATCH_ENDING]
_DTYPES = {  # for what pandas infers of a column of Python values
    "integer": "Int64",
    "floating": "float64",
    "mixed-integer-float": "float64",
    "boolean": "boolean",
    "string": "str",
}
_NUMBER = re.compile(r"[-+]?\d[\d.,]*")

_Offered = dict[str, dict[Answers, None]]  # by an ask's name, the distinct legal answers that it had, in order


class _SeatedExperiment(NamedTuple):
    """A replayed experiment, with the `player_id` and the name of the player in each seat."""

    state: ExperimentState
    players: list[tuple[str, str]]


def moves_table(states: Sequence[ExperimentState]) -> pd.DataFrame:
    """Build the moves table of finished experiments: a row for each seat in each round."""
    # Experiments with like columns share a frame, since making one takes longer than replaying a small experiment.
    frames = [_frame(list(alike)) for _, alike in groupby(_with_players(states), _layout)]
    moves = pd.concat(frames, ignore_index=True)
    return table.cast(moves, dict.fromkeys([*table.empty_text_columns(moves), *table.DESIGN_COLUMNS], "category"))


def settings_by_seat(states: Sequence[ExperimentState]) -> Iterator[tuple[ExperimentState, int, dict[str, Any]]]:
    """Yield each seat of each experiment, with the settings that were stored with its draws.

    A seat that was never asked gets those of its model in another seat, of the same experiment if possible.
    """
    stored = {}  # by experiment, and then by seat or by model
    anywhere = {}  # by model
    for state in states:
        by_seat = {row["seat"]: row["settings"] for row in state.recording.rows.values() if row["attempt"] == 1}
        models = state.experiment.models
        by_model = {model.name_and_endpoint: by_seat[seat] for seat, model in models.items() if seat in by_seat}
        stored[state] = by_seat | by_model
        anywhere.update(by_model)
    for state in states:
        for seat, player in enumerate(state.experiment.players, 1):
            model = player.name_and_endpoint if isinstance(player, Model) else ("", "")
            settings = stored[state].get(seat) or stored[state].get(model) or anywhere.get(model)
            yield state, seat, json.loads(settings or "{}")


def _with_players(states: Sequence[ExperimentState]) -> list[_SeatedExperiment]:
    """Name the players of all the experiments together, so that namesakes are told apart."""
    players = []
    for state, seat, settings in settings_by_seat(states):
        player = state.experiment.players[seat - 1]
        variant = sampling_variant(player.identity, settings) if isinstance(player, Model) else {}
        players.append((player, variant))
    named = iter(ids_and_names(players))
    return [_SeatedExperiment(state, [next(named) for _ in state.experiment.players]) for state in states]


def _layout(seated: _SeatedExperiment) -> object:
    """Give a value that is equal for experiments with the same columns. A function's are known only from its play."""
    experiment = seated.state.experiment
    return experiment.matrix or seated.state, list(experiment.factors)


def _frame(alike: list[_SeatedExperiment]) -> pd.DataFrame:
    """Build the moves table of experiments that have one layout."""
    state = alike[0].state
    experiment = state.experiment
    # A factor may be called "prompt" or "seed", so it has a stand-in name until it replaces that column.
    factor_columns = {name: f"_{position}" for position, name in enumerate(experiment.factors)}
    rows = [row for seated in alike for row in _rows(seated)]
    moves = pd.DataFrame(rows, columns=[*_ROW_COLUMNS, *factor_columns.values()])
    moves = table.cast(moves, {"prompt": "str", "sample": "str", "attempts": "Int64", "payoff": "float64"})

    # These go last, after the game's own columns.
    number = moves.pop("number")
    ending = moves.pop(table.MATCH_ENDING)
    factors = {name: moves.pop(column) for name, column in factor_columns.items()}

    if experiment.matrix:
        moves = table.with_game_columns(moves, experiment.matrix)
    else:
        moves = _with_answers(moves, state.lines, seats=len(experiment.players))
        if _seats_have_different_roles(state):
            moves["game_type"] = table.ASYMMETRIC
    moves["other_move"] = moves["other_move"].astype(moves["move"].dtype)

    if number.notna().any():
        moves["number"] = number.astype("str")
    moves[table.FACTOR_NAMES] = json.dumps(list(factors))
    moves[table.MATCH_ENDING] = ending
    return moves.assign(**factors)


def _rows(seated: _SeatedExperiment) -> Iterator[tuple[Any, ...]]:
    """Yield the cells of `_ROW_COLUMNS`, and then of the factors, for each seat in each round.

    `draw` is a hash of all that led to a row, so that statistics can tell when two tables hold the same one.
    """
    experiment = seated.state.experiment
    game, condition, sample = experiment.game_name, experiment.title, experiment.identity.get("sample")
    shown_a_number = {seat for seat, prompt in experiment.seat_prompts.items() if "number" in prompt.variables_used}
    for match in seated.state.matches:
        ending = _ending(match, experiment.rounds)
        history = f"{experiment.key} {match.number}"
        for round_number, (lines, void) in enumerate(match.rounds, 1):
            for seat, line in enumerate(lines, 1):
                place = match.number, round_number, seat
                player_id, player = seated.players[seat - 1]
                draw = _hash(f"{history} {seat} {player_id} {line.ask_digests}")
                replies = line.replies if seat in experiment.models else []
                attempts = max((row["attempt"] for row in replies), default=None)
                other_move = lines[2 - seat].values.get("move") if len(lines) == 2 else None
                number = ten_digits("number", experiment.identity, *place) if seat in shown_a_number else None
                yield (
                    game, condition, *place, player, line.values.get("move"), line.payoff,
                    experiment.prompt_names[seat - 1], sample, experiment.seed,
                    draw, player_id, void, attempts, other_move,
                    number, ending, *experiment.factors.values(),
                )  # fmt: skip
            answers = [line.values[name] for line in lines for name in line.readers]
            history = _hash(f"{history} {answers}")


def _ending(match: MatchState, rounds: int) -> str:
    """Say what ended a match."""
    if len(match.rounds) == rounds:
        return table.BY_ROUNDS
    return table.BY_VOID if match.rounds[-1].void else table.BY_GAME


def _hash(text: str) -> str:
    """Hash a text. The letter in front stops pd.read_csv from ever taking the result for a number."""
    return "d" + hashlib.blake2b(text.encode(errors="replace"), digest_size=8).hexdigest()


# The columns of a game that is a function


def _with_answers(moves: pd.DataFrame, lines: list[Line], seats: int) -> pd.DataFrame:
    """Add a column for each name that a function asked or noted, and each row's legal answers."""
    offered: _Offered = defaultdict(dict)
    for line in lines:
        for name, reader in line.readers.items():
            offered[name][reader.answers] = None
    names = dict.fromkeys(["move", *(name for line in lines for name in line.values)])
    # A field of lg.judge may have a reserved name, and must not replace the table's own column.
    columns = {name: _answer_column(name, lines, offered) for name in names if name not in RESERVED_NAMES}
    moves["move"] = columns.pop("move")
    moves = pd.concat([moves, pd.DataFrame(columns)], axis=1)
    moves["legal_answers"] = pd.Categorical([_legal_answers(line) for line in lines])

    game = _game_of_moves(moves, offered)
    if game is None:
        return moves
    moves = table.with_game_columns(moves, game)
    if _paid_by_matrix(moves, game, seats):
        return moves
    game_type = table.ASYMMETRIC if game.payoffs2 else table.SYMMETRIC
    return moves.assign(game_type=table.ONE_PLAYER if seats == 1 else game_type).drop(columns="game_payoffs")


def _answer_column(name: str, lines: list[Line], offered: _Offered) -> pd.Series:
    """Collect one name's values, in the type of its legal answers if that never varies, or else in their own."""
    column = pd.Series([line.values.get(name) for line in lines], dtype=object)
    dtypes = {answers.dtype for answers in offered.get(name, ())}
    is_noted = any(name in line.values and name not in line.readers for line in lines)
    if len(dtypes) == 1 and not is_noted:
        return column.astype(dtypes.pop())
    if column.isna().all():
        return column.astype("str")
    return column.astype(_DTYPES.get(pd.api.types.infer_dtype(column), object))


def _legal_answers(line: Line) -> str:
    """Write a line's cell of `legal_answers`. Most lines have the same one, so it is cached."""
    asked = tuple((name, reader.answers) for name, reader in line.readers.items())
    return _cached_cell(asked, line.unanswered, line.inapplicable)


@lru_cache(maxsize=4096)
def _cached_cell(asked: tuple[tuple[str, Answers], ...], unanswered: Sequence[str], inapplicable: Sequence[str]) -> str:
    return table.legal_answers_cell({name: answers.as_json for name, answers in asked}, unanswered, inapplicable)


def _game_of_moves(moves: pd.DataFrame, offered: _Offered) -> Game | None:
    """Find the game whose moves the `move` column holds, whether asked or noted, so that its statistics apply."""
    played = set(moves["move"].dropna().map(str))
    if not played and "move" not in offered:
        return None
    candidates = offered.get("move") or [answers for of_name in offered.values() for answers in of_name]
    fitting = [answers for answers in candidates if isinstance(answers, Choices) and played <= {*answers.values}]
    if not fitting or len(fitting[0].values) < 2:
        return None
    return fitting[0].game or Game("moves", fitting[0].values)


def _paid_by_matrix(moves: pd.DataFrame, game: Game, seats: int) -> bool:
    """Say whether every round paid just what the game's matrix says."""
    if game.payoffs is None or seats < 2 or (game.payoffs2 and seats > 2):
        return False
    # A row for each round: seat 1's move and payoff, then seat 2's, and so on.
    rounds = pd.DataFrame(moves[["move", "payoff"]].to_numpy(object).reshape(-1, 2 * seats))
    is_void = moves["void"].to_numpy()[::seats]
    rounds = rounds[~is_void].drop_duplicates()
    return rounds.notna().all(axis=None) and all(game.score(row[::2]) == tuple(row[1::2]) for row in rounds.to_numpy())


def _seats_have_different_roles(state: ExperimentState) -> bool:
    """Say whether two seats never open a match with the same words, numbers apart, as a buyer and a seller do not."""
    openings: dict[str, dict[int, set[str]]] = {}  # by the ask's name, and then by seat
    for match in state.matches:
        for lines_of_seat in zip(*(played.lines for played in match.rounds), strict=True):
            replies: list[Row] = next((line.replies for line in lines_of_seat if line.replies), [])
            first = min(replies, key=lambda row: (row["step"], row["attempt"]), default=None)
            if first and first["endpoint"] != "bot":
                words = _NUMBER.sub("", first["text"] or first["messages"])
                openings.setdefault(first["ask"], defaultdict(set))[first["seat"]].add(words)
    return any(not ours & theirs for by_seat in openings.values() for ours, theirs in combinations(by_seat.values(), 2))
