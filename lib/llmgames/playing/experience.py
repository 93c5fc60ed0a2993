"""What each model's stored replies, to any prompt, say of the length and the cost of its next ones."""

from collections import defaultdict
from collections.abc import Collection, Iterator, Sequence
from contextlib import suppress
from functools import cache
from pathlib import Path
from statistics import fmean

from llmgames.errors import StudyError
from llmgames.models.model import Model
from llmgames.storage import store
from llmgames.storage.recording import Files
from llmgames.storage.replay import ExperimentState
from llmgames.storage.store import Row

_USUAL_TOKENS = {"move": 2, "weights": 30, "text": 200}
_MOST_FILES = 5  # of other experiments, for each model
Place = tuple[str, str]


class Experience:
    """The design's own replies come first. For a model in `wanted` that has none, those of other experiments do."""

    def __init__(self, states: Sequence[ExperimentState], wanted: Collection[Model]) -> None:
        rows: dict[Place, list[Row]] = defaultdict(list)
        for row in (row for state in states for row in state.recording.rows.values()):
            rows[row["model"], row["endpoint"]].append(row)
        if lacking := {model.place: model for model in wanted if model.place not in rows}:
            for place, stems in _files_of(lacking, states[0].recording.files).items():
                rows[place] = [row for row in _rows_in(stems) if (row["model"], row["endpoint"]) == place]
        self._tokens: dict[Place, dict[str, int]] = {}
        self._rates: dict[Place, float] = {}
        self.pace: dict[Place, float] = {}  # seconds a reply
        for place, own in rows.items():
            own = [row for row in own if not row.get("question")]
            self._tokens[place] = _reply_tokens([row for row in own if row["completion_tokens"] is not None])
            if billed := [row for row in own if row["cost"] is not None and row["prompt_tokens"]]:
                tokens = sum(row["prompt_tokens"] + (row["completion_tokens"] or 0) for row in billed)
                self._rates[place] = sum(row["cost"] for row in billed) / tokens
            if latencies := [row["latency"] for row in own if row["latency"] is not None]:
                self.pace[place] = fmean(latencies)

    def reply_tokens(self, model: Model, form: str) -> int:
        tokens = self._tokens.get(model.place, _USUAL_TOKENS)[form]
        return min(tokens, model.max_tokens or tokens)

    def dollars(self, model: Model, tokens: int) -> float | None:
        """At the rate that its server has reported so far."""
        return self._rates[model.place] * tokens if model.place in self._rates else None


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


def _files_of(models: dict[Place, Model], files: Files) -> dict[Place, list[Path]]:
    """The files in which each model played. Those with its present extra_body, which sets its thinking, if any."""
    alike: dict[Place, list[Path]] = defaultdict(list)
    others: dict[Place, list[Path]] = defaultdict(list)
    for folder, keys in files.items():
        for stem in (folder / stems[0] for stems in keys.values()):
            for place, extra_body in _players_in(stem).items():
                if place in models:
                    (alike if extra_body == models[place].extra_body else others)[place].append(stem)
    return others | alike


@cache  # a file's name holds its key, so its players never change
def _players_in(stem: Path) -> dict[Place, object]:
    players = (store.identity_in(stem) or {}).get("players", [])
    return {(player.get("model"), player.get("endpoint")): player.get("extra_body") for player in players}


def _rows_in(stems: list[Path]) -> Iterator[Row]:
    for stem in stems[:_MOST_FILES]:
        with suppress(StudyError):  # a damaged file is named when its own experiment is played
            yield from store.read(stem.parent, stem.name).values()
