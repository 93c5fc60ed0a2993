"""The first match of each experiment, for a report's page of transcripts."""

from collections.abc import Iterator, Sequence
from itertools import accumulate, groupby
from os.path import commonprefix
from pathlib import Path
from typing import NamedTuple

import pyarrow.parquet as pq

from llmgames.reports.display import result_of
from llmgames.storage import store
from llmgames.storage.replay import ExperimentState
from llmgames.storage.transcripts import HEADINGS, said_in

MOST_REPLIES = 2_000  # the paper's longest match
_LEAST_OMITTED = 60  # characters


class Message(NamedTuple):
    seat: int
    heading: str
    own: bool
    text: str
    opens_alike: bool
    ends_alike: bool


class Round(NamedTuple):
    number: int
    messages: list[Message]
    result: str


class Conversation(NamedTuple):
    title: str
    anchor: str
    players: str
    prompt: str | None
    file: str
    rounds: list[Round]
    more: int  # rounds that are not shown


def held_in(folder: Path, states: Sequence[ExperimentState]) -> tuple[list[ExperimentState], bool]:
    """Those in which a model played, and whose replies are under `folder`; and whether it holds no other replies."""
    sizes = {path.stem: pq.read_metadata(path).num_rows for path in store.reference_folder(folder).glob("*.parquet")}
    used = {state: len(state.replies()) for state in states if state.experiment.models}
    held = [state for state in used if sizes.get(state.experiment.file_stem, -1) >= used[state]]
    return held, sum(map(used.__getitem__, held)) == sum(sizes.values())


def conversations(states: Sequence[ExperimentState]) -> list[Conversation]:
    return [_first_match(state, f"condition-{place}") for place, state in enumerate(states, 1)]


def _first_match(state: ExperimentState, anchor: str) -> Conversation:
    one, played = state.experiment, state.matches[0].rounds
    replies = accumulate(sum(len(line.replies) for line in lines) for lines, _ in played)
    shown = min(max(sum(count <= MOST_REPLIES for count in replies), 1), len(played))
    rounds = [
        Round(number, [message for _, message in messages], result_of(state, number))
        for number, messages in groupby(_messages(state, shown), key=lambda pair: pair[0])
    ]
    title = one.title.rpartition(" [")[0] if one.condition is None else one.title  # without the digest that ends it
    players, file = " v ".join(one.player_names), f"{one.file_stem}.parquet"
    return Conversation(title, anchor, players, one.prompt_name, file, rounds, len(played) - shown)


def _messages(state: ExperimentState, rounds: int) -> Iterator[tuple[int, Message]]:
    """A prompt that repeats a whole history would make a page grow as the square of its rounds."""
    last: dict[int, str] = {}
    for number, seat, role, text in said_in(state, 1, range(1, rounds + 1)):
        start = end = 0
        if role == "user":
            before, last[seat] = last.get(seat, ""), text
            start = _alike(before, text)
            end = _alike(before[start:][::-1], text[start:][::-1])
        own = role in ("assistant", "reasoning")
        yield number, Message(seat, HEADINGS[role], own, text[start : len(text) - end], bool(start), bool(end))


def _alike(one: str, other: str) -> int:
    """How many characters to leave out at the start: those that both begin with, back to a break between words."""
    same = len(one) - 1 if other.startswith(one[:-1]) and one else len(commonprefix([one, other]))
    same = max(other.rfind(" ", 0, same), other.rfind("\n", 0, same)) if one != other else len(one)
    return same if same >= _LEAST_OMITTED else 0
