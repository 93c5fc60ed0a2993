"""What a run has played: who played each table's rows, whether they were forced, and the first match in full."""

from collections.abc import Iterable, Sequence
from functools import cached_property
from itertools import accumulate
from os.path import commonprefix
from textwrap import shorten
from typing import Any

import pandas as pd

from llmgames.asks.identity import Draw
from llmgames.models.model import ROUNDED, Model, sampling_variant
from llmgames.phrases import joined
from llmgames.playing.judge import Judging
from llmgames.replay.moves import moves_table, settings_by_seat
from llmgames.replay.policy import legal_share
from llmgames.replay.states import ExperimentState
from llmgames.replay.transcripts import HEADINGS, replies_of, transcript_of

FORCED = 0.1  # with less probability than this on legal answers, the grammar made the move
_PLACE = ["condition", "match", "round", "seat"]
_MOST_REPLIES = 2_000  # in a transcript: the paper's longest match
_OWN_ROLES = ("assistant", "reasoning", "bot")
_LEAST_OMITTED = 60  # characters
_LONGEST_NAMES = 80  # characters, which fit above a figure


class PlayedExperiments:
    """Some finished experiments. Each table of them is made when it is first wanted, and once."""

    def __init__(self, states: Iterable[ExperimentState]) -> None:
        self.states = _without_repeats(states)
        self.design = [state.experiment for state in self.states]
        games = [experiment for experiment in self.design if not isinstance(experiment, Judging)] or self.design
        self.models = [model for experiment in games for model in experiment.models.values()]  # a judge is no player

    @cached_property
    def moves(self) -> pd.DataFrame:
        return moves_table(self.states)

    @cached_property
    def replies(self) -> pd.DataFrame:
        """The models' replies, without those of recorded bots."""
        return replies_of(self.states).query("endpoint != 'bot'").drop_duplicates(["key", *Draw._fields])

    @cached_property
    def rows(self) -> pd.DataFrame:
        """More about each row of `moves`.

        `experiment` is its place in `design`, with that one's `key` and number of `seats`. A model's row has the
        `model`, its `precision`, whether a grammar `held` it, and its probability on `legal` answers.
        """
        seats = []
        for state, seat, settings in settings_by_seat(self.states):
            one = state.experiment
            model = one.models.get(seat)
            precision = sampling_variant(model.identity, settings).get("precision") if model and settings else None
            held = bool(model and model.is_local and "grammar" not in (model.extra_body or {}))
            seats.append((state, one.key, seat, len(one.players), model and str(model), precision, held))
        about = pd.DataFrame(seats, columns=["experiment", "key", "seat", "seats", "model", "precision", "held"])
        about["experiment"] = pd.factorize(about["experiment"])[0]
        rows = self.moves[[*_PLACE, "player_id", "player", "attempts", "void", "draw"]].assign(
            experiment=[place for place, state in enumerate(self.states) for _ in state.lines],
            legal=[legal_share(line) for state in self.states for line in state.lines],
        )
        return rows.merge(about)

    def rows_among(self, moves: pd.DataFrame) -> pd.DataFrame:
        """The `rows` of models that are in a moves table, or in any part of one."""
        keys = ["draw"] if "draw" in moves else [name for name in [*_PLACE, "player_id"] if name in moves]
        if not (self.models and keys):
            return pd.DataFrame(columns=["condition", "player_id", "held", "legal"])
        return self.rows.dropna(subset="model").merge(moves[keys].drop_duplicates().astype(self.rows[keys].dtypes))

    def models_of(self, table: pd.DataFrame) -> list[str]:
        """The models that a table's rows name, or else those that this run played."""
        table = table.loc[:, ~table.columns.duplicated()]
        if {"player", "attempts"} <= {*table}:
            return _model_rows(table)["player"].unique().tolist()
        models = self.models
        conditions = {*table.get("condition", [])}
        if conditions and conditions <= {experiment.title for experiment in self.design}:
            models = [model for one in self.design if one.title in conditions for model in one.models.values()]
        # Players with one name are told apart in brackets.
        players = {str(name).partition(" (")[0] for name in table.get("player", []) if pd.notna(name)}
        if "file" in table or players - {name.partition(" (")[0] for one in self.design for name in one.player_names}:
            return []
        return names_of([model for model in models if str(model).partition(" (")[0] in players] or models)


def _without_repeats(states: Iterable[ExperimentState]) -> list[ExperimentState]:
    """Leave out an experiment that another one holds whole, as a larger run holds its pilot."""

    def holds(one: ExperimentState, other: ExperimentState) -> bool:
        ours, theirs = ({Draw.of(row) for row in state.replies()} for state in (one, other))
        return ours >= theirs and len(one.lines) >= len(other.lines)

    kept: dict[tuple[str, str | None], list[ExperimentState]] = {}
    for state in states:
        alike = kept.setdefault((state.experiment.key, state.experiment.condition), [])
        if not any(holds(other, state) for other in alike):
            alike[:] = [other for other in alike if not holds(state, other)] + [state]
    return [state for alike in kept.values() for state in alike]


def names_of(models: Sequence[Model]) -> list[str]:
    """One name for each model, whatever the settings that a design plays it with."""
    labels: dict[tuple[str, str | None], set[str]] = {}
    for model in models:
        labels.setdefault((model.name.removesuffix(f":{ROUNDED}"), model.base_url), set()).add(str(model))
    return [own.pop() if len(own) == 1 else str(Model(*place)) for place, own in labels.items()]


def model_line(models: Sequence[str]) -> str:
    """What a table or a figure says of its models. Of several, it may show only some."""
    if len(models) > 1:
        names = joined(models)
        return f"From a study of {names if len(names) <= _LONGEST_NAMES else f'{len(models)} models'}"
    return f"Model: {models[0]}" if models else ""


def _model_rows(moves: pd.DataFrame) -> pd.DataFrame:
    """A bot or a person makes no attempts."""
    rows = moves.reindex(columns=["player_id", "player", "attempts"])
    return rows.dropna(subset=["player", "attempts"])


def credit(moves: pd.DataFrame, rows: pd.DataFrame) -> str:
    """Who played some moves: the models, or else their file. Their `rows` in this run add precisions and seats."""
    models = _model_rows(moves)
    if len(rows) and {*models["player_id"]} <= {*rows["player_id"]}:
        seats = rows.drop_duplicates(["experiment", "seat"])
        return "; ".join(_described(model, own) for model, own in seats.groupby("model", sort=False))
    if len(models):
        return joined(models["player"].unique())
    others = map(str, moves["file" if "file" in moves else "player"].dropna().unique()[:5])
    return f"The play {'in' if 'file' in moves else 'of'} {joined(others)}"


def _described(model: str, seats: pd.DataFrame) -> str:
    """A model with its precision, and with its seat if that is the same in all its games of several players."""
    parts = [model, *(precision for precision in seats["precision"].dropna().unique() if precision not in model)]
    shared = seats[seats["seats"] > 1]
    takes_all = shared.groupby("experiment")["seat"].transform("size") == shared["seats"]
    if len(shared) and takes_all.all():
        parts.append("in both seats" if shared["seats"].max() == 2 else "in every seat")
    elif shared["seat"].nunique() == 1:
        parts.append(f"in seat {shared['seat'].iloc[0]}")
    return ", ".join(parts)


def result_of(state: ExperimentState, number: int) -> str:
    """How a round of the first match ended, such as "R v P pays 0 to 1"."""
    lines, void = state.matches[0].rounds[number - 1]
    if void:
        return "void"
    if state.experiment.matrix:
        result = " v ".join(str(line.values["move"]) for line in lines)
    else:
        answers = (", ".join(f"{name} {_quoted(value)}" for name, value in line.values.items()) for line in lines)
        result = " v ".join(shorten(text, 80, placeholder="…") or "nothing" for text in answers)
    payoffs = [f"{line.payoff:g}" for line in lines if line.payoff is not None]
    return f"{result} pays {' to '.join(payoffs)}" if payoffs else result


def _quoted(value: object) -> str:
    return f"“{value}”" if isinstance(value, str) and " " in value else str(value)


def first_match(state: ExperimentState) -> dict[str, Any]:
    """An experiment's first match, as data for the page of transcripts."""
    experiment, played = state.experiment, state.matches[0].rounds
    replies = accumulate(sum(len(line.replies) for line in lines) for lines, _ in played)
    shown = range(1, 1 + max(1, sum(count <= _MOST_REPLIES for count in replies)))
    rounds: dict[int, Any] = {number: {"result": result_of(state, number), "messages": []} for number in shown}
    last_sent: dict[int, str] = {}
    for said in transcript_of(state, 1, shown).itertuples():
        text, start, end = said.text, 0, 0
        if said.role == "user":  # each prompt may repeat a whole history, so a page would grow as its square
            before, last_sent[said.seat] = last_sent.get(said.seat, ""), text
            start = _shared_start(before, text)
            end = _shared_start(before[start:][::-1], text[start:][::-1])
        message = {"seat": said.seat, "heading": HEADINGS[said.role], "own": said.role in _OWN_ROLES}
        message |= {"text": text[start : len(text) - end], "starts_alike": start > 0, "ends_alike": end > 0}
        rounds[said.round]["messages"].append(message)
    return {
        "title": title_of(state),
        "players": " v ".join(experiment.player_names),
        "file": f"{experiment.file_stem}.parquet",
        "rounds": list(rounds.values()),
        "more": len(played) - len(shown),
    }


def title_of(state: ExperimentState) -> str:
    """An experiment's condition, without the digest that ends one that llmgames named."""
    experiment = state.experiment
    return experiment.title.rpartition(" [")[0] if experiment.condition is None else experiment.title


def _shared_start(before: str, text: str) -> int:
    """How many characters to leave out of `text`: those that `before` also starts with, back to a break in words."""
    if text == before:
        length = len(text)
    else:
        same = len(before) - 1 if before and text.startswith(before[:-1]) else len(commonprefix([before, text]))
        length = max(text.rfind(" ", 0, same), text.rfind("\n", 0, same))
    return length if length >= _LEAST_OMITTED else 0
