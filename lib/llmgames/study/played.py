"""The experiments that a notebook has played: their tables, which models played them, and their first matches."""

from collections import defaultdict
from collections.abc import Iterable, Sequence
from functools import cached_property
from itertools import accumulate
from os.path import commonprefix
from textwrap import shorten
from typing import Any

import pandas as pd

from llmgames.asks.identity import Draw
from llmgames.experiments.experiment import Experiment
from llmgames.models.model import ROUNDED, Model, sampling_variant
from llmgames.phrases import joined
from llmgames.playing.judge import Judging
from llmgames.replay.moves import moves_table, settings_by_seat
from llmgames.replay.policy import legal_share
from llmgames.replay.states import ExperimentState
from llmgames.replay.transcripts import HEADINGS, replies_of, transcript_of

FORCED_BELOW = 0.1  # with less probability than this on legal answers, the grammar made the move
_ROW_KEY = ["condition", "match", "round", "seat", "player_id"]
_LONGEST_NAMES = 80  # characters, which fit above a figure
_MOST_REPLIES = 2_000  # in a transcript: the paper's longest match
_LEAST_OMITTED = 60  # characters of a prompt. A shorter repeat is not worth a "[…]"


class PlayedExperiments:
    """Some finished experiments, with their `states`, their `design` and the `models` that played them.

    Each table is made when it is first wanted, and once.
    """

    def __init__(self, states: Iterable[ExperimentState]) -> None:
        self.states = _without_pilots(states)
        self.design = [state.experiment for state in self.states]
        games = [experiment for experiment in self.design if not isinstance(experiment, Judging)]
        self.models = _models_in(games or self.design)  # a judge is no player

    @cached_property
    def moves(self) -> pd.DataFrame:
        return moves_table(self.states)

    @cached_property
    def replies(self) -> pd.DataFrame:
        """The models' replies, without those of recorded bots."""
        return replies_of(self.states).query("endpoint != 'bot'").drop_duplicates(["key", *Draw._fields])

    @cached_property
    def details(self) -> pd.DataFrame:
        """A row for each row of `moves`, with what a report must know about how it was played.

        `experiment` is an index into `design`, and comes with that experiment's `key` and number of `seats`. A model's
        row also has the `model`, its `precision`, whether it `has_grammar`, and its probability on `legal` answers.
        """
        seats = []
        for state, seat, settings in settings_by_seat(self.states):
            experiment = state.experiment
            model = experiment.models.get(seat)
            name = model and str(model)
            precision = sampling_variant(model.identity, settings).get("precision") if model and settings else None
            has_grammar = bool(model and model.is_local and "grammar" not in (model.extra_body or {}))
            seats.append((state, experiment.key, seat, len(experiment.players), name, precision, has_grammar))
        columns = ["experiment", "key", "seat", "seats", "model", "precision", "has_grammar"]
        by_seat = pd.DataFrame(seats, columns=columns)
        by_seat["experiment"] = pd.factorize(by_seat["experiment"])[0]

        by_move = self.moves[[*_ROW_KEY, "player", "attempts", "void", "draw"]].assign(
            experiment=[index for index, state in enumerate(self.states) for _ in state.lines],
            legal=[legal_share(line) for state in self.states for line in state.lines],
        )
        return by_move.merge(by_seat)

    def details_of(self, moves: pd.DataFrame) -> pd.DataFrame:
        """Return the `details` of the models' rows in a moves table, which may lack some of its rows and columns."""
        keys = ["draw"] if "draw" in moves else [name for name in _ROW_KEY if name in moves]
        if not (self.models and keys):
            return pd.DataFrame(columns=["condition", "player_id", "has_grammar", "legal"])
        wanted = moves[keys].drop_duplicates().astype(self.details[keys].dtypes)
        return self.details.dropna(subset="model").merge(wanted)

    def models_behind(self, table: pd.DataFrame) -> list[str]:
        """Name the models whose play a table describes, going by its `player` and `condition` columns.

        A table without those is taken to describe all of this play. One about other play gets no names.
        """
        table = table.loc[:, ~table.columns.duplicated()]
        if "player" in table and "attempts" in table:  # a moves table
            return _model_rows(table)["player"].unique().tolist()

        players = {_bare_name(name) for name in table.get("player", []) if pd.notna(name)}
        our_players = {_bare_name(name) for experiment in self.design for name in experiment.player_names}
        if "file" in table or players - our_players:
            return []

        models = self.models
        conditions = set(table.get("condition", []))
        if conditions and conditions <= {experiment.title for experiment in self.design}:
            models = _models_in(experiment for experiment in self.design if experiment.title in conditions)
        named = [model for model in models if _bare_name(model) in players]
        return model_names(named or models)


def model_names(models: Sequence[Model]) -> list[str]:
    """Give one name for each model, whatever the settings that a design plays it with."""
    labels_by_model = defaultdict(set)
    for model in models:
        name = model.name.removesuffix(f":{ROUNDED}")
        labels_by_model[name, model.base_url].add(str(model))
    return [labels.pop() if len(labels) == 1 else str(Model(*model)) for model, labels in labels_by_model.items()]


def model_line(names: Sequence[str]) -> str:
    """Write the line that names the models of a table or a figure. Of several, it may show only some."""
    if len(names) < 2:
        return f"Model: {names[0]}" if names else ""
    if len(joined(names)) > _LONGEST_NAMES:
        return f"From a study of {len(names)} models"
    return f"From a study of {joined(names)}"


def who_played(moves: pd.DataFrame, details: pd.DataFrame) -> str:
    """Say who played some moves: the models, or else the file or the bots.

    If the `details` cover every model, each is given with its precision and seat.
    """
    model_rows = _model_rows(moves)
    if len(details) and set(model_rows["player_id"]) <= set(details["player_id"]):
        by_model = details.drop_duplicates(["experiment", "seat"]).groupby("model", sort=False)
        return "; ".join(_with_precision_and_seat(model, seats) for model, seats in by_model)
    if len(model_rows):
        return joined(model_rows["player"].unique())
    column, preposition = ("file", "in") if "file" in moves else ("player", "of")
    first_five = moves[column].dropna().unique()[:5]
    return f"The play {preposition} {joined(map(str, first_five))}"


def short_title(experiment: Experiment) -> str:
    """Return an experiment's title, without the digest that ends a title that llmgames chose."""
    return experiment.title.rpartition(" [")[0] if experiment.condition is None else experiment.title


def round_result(state: ExperimentState, round_number: int) -> str:
    """Say how a round of the first match ended, such as "R v P pays 0 to 1"."""
    lines, void = state.matches[0].rounds[round_number - 1]
    if void:
        return "void"
    answers = [str(line.values["move"]) if state.experiment.matrix else _answers(line.values) for line in lines]
    result = " v ".join(answers)
    payoffs = [f"{line.payoff:g}" for line in lines if line.payoff is not None]
    return f"{result} pays {' to '.join(payoffs)}" if payoffs else result


def first_match(state: ExperimentState) -> dict[str, Any]:
    """Return an experiment's first match as data for the page of transcripts. A very long match is cut short."""
    experiment = state.experiment
    all_rounds = state.matches[0].rounds
    replies_so_far = accumulate(sum(len(line.replies) for line in lines) for lines, _ in all_rounds)
    rounds_that_fit = sum(count <= _MOST_REPLIES for count in replies_so_far)
    numbers = range(1, max(1, rounds_that_fit) + 1)

    rounds: list[Any] = [{"result": round_result(state, number), "messages": []} for number in numbers]
    last_prompts: dict[int, str] = {}  # by seat
    for message in transcript_of(state, 1, numbers).itertuples():
        text = message.text
        start = end = 0
        if message.role == "user":  # each prompt may repeat a whole history, so a page would grow as its square
            last_prompt = last_prompts.get(message.seat, "")
            start = _shared_start(last_prompt, text)
            end = _shared_start(last_prompt[start:][::-1], text[start:][::-1])  # backwards, an end is a start
            last_prompts[message.seat] = text
        rounds[message.round - 1]["messages"].append(
            {
                "seat": message.seat,
                "role": message.role,
                "heading": HEADINGS[message.role],
                "text": text[start : len(text) - end],
                "starts_alike": start > 0,
                "ends_alike": end > 0,
            }
        )
    return {
        "title": short_title(experiment),
        "players": " v ".join(experiment.player_names),
        "file": f"{experiment.file_stem}.parquet",
        "rounds": rounds,
        "rounds_left_out": len(all_rounds) - len(rounds),
    }


def _without_pilots(states: Iterable[ExperimentState]) -> list[ExperimentState]:
    """Leave out each experiment that another one contains, as a larger run contains its pilot."""
    by_experiment: dict[object, list[ExperimentState]] = defaultdict(list)
    for state in states:
        kept = by_experiment[state.experiment.key, state.experiment.condition]
        if not any(_contains(earlier, state) for earlier in kept):
            kept[:] = [earlier for earlier in kept if not _contains(state, earlier)]
            kept.append(state)
    return [state for kept in by_experiment.values() for state in kept]


def _contains(larger: ExperimentState, smaller: ExperimentState) -> bool:
    """Whether one run of an experiment has every draw of another, and as many rows, since bots make no draws."""
    draws = set(map(Draw.of, larger.replies()))
    return draws.issuperset(map(Draw.of, smaller.replies())) and len(larger.lines) >= len(smaller.lines)


def _models_in(design: Iterable[Experiment]) -> list[Model]:
    return [model for experiment in design for model in experiment.models.values()]


def _bare_name(player: object) -> str:
    """Return a player's name, without the brackets that tell apart players of one name."""
    return str(player).partition(" (")[0]


def _model_rows(moves: pd.DataFrame) -> pd.DataFrame:
    """Select the rows of a moves table that models played. A bot or a person makes no attempts."""
    return moves.reindex(columns=["player_id", "player", "attempts"]).dropna(subset=["player", "attempts"])


def _with_precision_and_seat(model: str, seats: pd.DataFrame) -> str:
    """Add to a model's name its precision, and its seat if that is the same in all its games of several players."""
    precisions = seats["precision"].dropna().unique()
    parts = [model, *(precision for precision in precisions if precision not in model)]
    multiplayer = seats[seats["seats"] > 1]
    seats_taken = multiplayer.groupby("experiment")["seat"].transform("size")
    if len(multiplayer) and (seats_taken == multiplayer["seats"]).all():
        parts.append("in both seats" if multiplayer["seats"].max() == 2 else "in every seat")
    elif multiplayer["seat"].nunique() == 1:
        parts.append(f"in seat {multiplayer['seat'].iloc[0]}")
    return ", ".join(parts)


def _answers(values: dict[str, Any]) -> str:
    """List briefly what one seat answered in a round of a game that is a function."""
    parts = []
    for name, value in values.items():
        is_phrase = isinstance(value, str) and " " in value
        parts.append(f"{name} “{value}”" if is_phrase else f"{name} {value}")
    return shorten(", ".join(parts), 80, placeholder="…") or "nothing"


def _shared_start(before: str, text: str) -> int:
    """Count the characters to leave out of `text`: those that `before` also starts with, back to a break in words."""
    if text == before:
        length = len(text)
    else:
        # The paper's history grows inside its last bracket. That case is tried first, since commonprefix is slow.
        has_grown = before and text.startswith(before[:-1])
        shared = len(before) - 1 if has_grown else len(commonprefix([before, text]))
        length = max(text.rfind(" ", 0, shared), text.rfind("\n", 0, shared))
    return length if length >= _LEAST_OMITTED else 0
