"""What each model's stored replies, to any prompt, say of the length and the cost of its next ones."""

import json
import math
from collections import defaultdict
from collections.abc import Collection, Sequence
from contextlib import suppress
from functools import cache
from itertools import islice
from pathlib import Path
from statistics import fmean
from typing import Any

from llmgames.errors import StudyError
from llmgames.models.backend import Backend
from llmgames.models.model import Model
from llmgames.storage import store
from llmgames.storage.recording import Files
from llmgames.storage.replay import ExperimentState
from llmgames.storage.store import Row

_USUAL_TOKENS = {"move": 2, "weights": 30, "text": 200}
_MOST_FILES = 5  # of other experiments, for each model
Place = tuple[str, str]


class Experience:
    """Of one model, from some stored `rows`."""

    def __init__(self, rows: list[Row]) -> None:
        rows = [row for row in rows if not row.get("question")]
        self._tokens = _reply_tokens([row for row in rows if row["completion_tokens"] is not None])
        billed = [row for row in rows if row["cost"] is not None and row["prompt_tokens"]]
        tokens = sum(row["prompt_tokens"] + (row["completion_tokens"] or 0) for row in billed)
        self.rate = sum(row["cost"] for row in billed) / tokens if billed else math.nan  # dollars a token, as reported
        latencies = [row["latency"] for row in rows if row["latency"] is not None]
        self.pace = fmean(latencies) if latencies else None  # seconds a reply

    def reply_tokens(self, model: Model, form: str) -> int:
        return min(self._tokens[form], model.max_tokens or self._tokens[form])


def experience_of(backends: Collection[Backend], states: Sequence[ExperimentState]) -> dict[Model, Experience]:
    """`extra_body` sets how much a model thinks, so replies with the same one come first, and of those the design's."""
    own: dict[Place, dict[str, list[Row]]] = defaultdict(lambda: defaultdict(list))
    for state in states:
        shelves = {seat: own[model.place][_effort(model.identity)] for seat, model in state.experiment.models.items()}
        for row in (row for row in state.recording.rows.values() if row["seat"] in shelves):
            shelves[row["seat"]].append(row)
    stored = cache(lambda: _files_by_model(states[0].recording.files))

    def files(place: Place, free: bool) -> dict[str, list[Path]]:
        return {} if free else stored()[place]  # a search is slow, and only a cost needs one

    @cache
    def at_any_effort(place: Place, free: bool) -> Experience:
        if rows := [row for alike in own[place].values() for row in alike]:
            return Experience(rows)
        others = islice(files(place, free).items(), _MOST_FILES)
        return Experience([row for effort, stems in others for row in _rows_in(stems[:1], place, effort)])

    @cache
    def experience(place: Place, effort: str, free: bool) -> Experience:
        rows = own[place][effort] or _rows_in(files(place, free).get(effort, []), place, effort)
        return Experience(rows) if rows else at_any_effort(place, free)

    return {one.model: experience(one.model.place, _effort(one.model.identity), one.pricing.free) for one in backends}


def _effort(identity: dict[str, Any]) -> str:
    return json.dumps(identity.get("extra_body"), sort_keys=True)


def _reply_tokens(rows: list[Row]) -> dict[str, int]:
    """By the form of the reply. One that has not been seen takes its usual length, after the model's thinking."""
    if not rows:
        return _USUAL_TOKENS
    last_steps: dict[tuple[str, int], int] = {}
    for row in rows:
        last_steps[row["key"], row["seat"]] = max(row["step"], last_steps.get((row["key"], row["seat"]), 1))
    lengths = defaultdict(list)
    for row in rows:
        earlier = row["answers"] == '"text"' if row["ask"] else row["step"] < last_steps[row["key"], row["seat"]]
        lengths["text" if earlier else "weights" if row["weights"] else "move"].append(row["completion_tokens"])
    # Not every server counts thinking apart. What is billed beyond a token for each character cannot be the reply.
    thinking = fmean(row["reasoning_tokens"] or max(0, row["completion_tokens"] - len(row["reply"])) for row in rows)
    return {form: round(fmean(lengths.get(form, [usual + thinking]))) for form, usual in _USUAL_TOKENS.items()}


def _files_by_model(files: Files) -> dict[Place, dict[str, list[Path]]]:
    found: dict[Place, dict[str, list[Path]]] = defaultdict(lambda: defaultdict(list))
    for stem in (folder / stems[0] for folder, keys in files.items() for stems in keys.values()):
        for place, effort in dict.fromkeys(_players_in(stem)):
            found[place][effort].append(stem)
    return found


@cache  # a file's name holds its key, so its players never change
def _players_in(stem: Path) -> list[tuple[Place, str]]:
    players = (store.identity_in(stem) or {}).get("players", [])
    return [((player.get("model"), player.get("endpoint")), _effort(player)) for player in players]


def _rows_in(stems: list[Path], place: Place, effort: str) -> list[Row]:
    rows: list[Row] = []
    for stem in stems[:_MOST_FILES]:
        seats = {seat for seat, player in enumerate(_players_in(stem), 1) if player == (place, effort)}
        with suppress(StudyError):  # a damaged file is named when its own experiment is played
            rows += [row for row in store.read(stem.parent, stem.name).values() if row["seat"] in seats]
    return rows
