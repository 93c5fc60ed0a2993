"""Stored experiments that differ from a new one in a single thing, which may be a slip that is about to be paid for."""

import json
import os
from bisect import bisect
from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import Any

from llmgames.storage import store
from llmgames.storage.recording import files_under
from llmgames.storage.replay import ExperimentState

_OPTIONAL = ("sample", "labels", "temperature", "top_p", "max_tokens", "system", "extra_body")
_AROUND = 25  # characters shown on each side of a difference


def near_misses(states: Sequence[ExperimentState], root: Path) -> list[str]:
    """A sentence for each thing in which experiments with no reply yet differ, alone, from stored ones."""
    new = [state.experiment for state in states if not state.recording.rows and state.experiment.models]
    own = {state.experiment.key for state in states}
    # Each stored experiment is filed under all of its settings but one, so no two are compared in vain.
    stored: dict[tuple[str, int], list[str]] = {}
    for folder, keys in files_under(root).items() if new else []:
        for key, stems in keys.items():
            if key not in own and (identity := store.identity_in(folder / stems[0])):
                for name, value, rest in _all_but_one(_settings(identity)):
                    stored.setdefault((name, rest), []).append(value)
    # The likest text is a neighbour in the order of the alphabet, read forwards or backwards.
    indexes = {place: [sorted(old[::way] for old in olds) for way in (1, -1)] for place, olds in stored.items()}
    found: dict[str, list[tuple[str, str, str]]] = {}
    for experiment in new:
        near = [
            (name, old[::way], value)
            for name, value, rest in _all_but_one(_settings(experiment.identity))
            for way, olds in zip((1, -1), indexes.get((name, rest), ()), strict=False)
            for old in _beside(olds, value[::way])
        ]
        if near := [(name, old, value) for name, old, value in near if old != value]:
            name, old, value = min(near, key=lambda change: sum(map(len, _parting(*change[1:])[1:])))
            found.setdefault(name, []).append((experiment.title, old, value))
    return [_sentence(name, *changes[0], len(changes) - 1) for name, changes in found.items()]


def _beside(ordered: list[str], text: str) -> list[str]:
    at = bisect(ordered, text)
    return ordered[max(0, at - 1) : at + 1]


def _settings(identity: dict[str, Any]) -> dict[str, str]:
    """As JSON, in which 0 and 0.0 differ as they do in a key. A setting of all the players is one thing."""
    players = identity["players"]
    settings = dict.fromkeys(_OPTIONAL) | {name: value for name, value in identity.items() if name != "players"}
    for name in {name for player in players for name in player}:
        values = [player.get(name) for player in players if name in player or "model" in player]
        settings[name] = values[0] if all(value == values[0] for value in values) else values
    settings["seating"] = ["model" in player for player in players]
    return {name: json.dumps(value, sort_keys=True, ensure_ascii=False) for name, value in settings.items()}


def _all_but_one(settings: dict[str, str]) -> Iterator[tuple[str, str, int]]:
    for name, value in settings.items():
        yield name, value, hash(frozenset(item for item in settings.items() if item[0] != name))


def _parting(old: str, new: str) -> tuple[int, str, str]:
    """Where two texts part, and what each has before they meet again."""
    start = len(os.path.commonprefix([old, new]))
    end = len(os.path.commonprefix([old[start:][::-1], new[start:][::-1]]))
    return start, old[start : len(old) - end], new[start : len(new) - end]


def _sentence(name: str, title: str, old: str, new: str, more: int) -> str:
    start = max(0, _parting(old, new)[0] - _AROUND)
    end = start + 2 * _AROUND
    old, new = ("unset" if t == "null" else "…" * (start > 0) + t[start:end] + "…" * (len(t) > end) for t in (old, new))
    others = f" So do {more:,} more." if more > 1 else " So does one more." if more else ""
    return f"{title!r} is new, and differs from a stored experiment only in {name}: {new} here, {old} there.{others}"
