"""The first match of each experiment, for a report's page of transcripts."""

from collections.abc import Iterator, Sequence
from itertools import accumulate, groupby
from os.path import commonprefix
from pathlib import Path
from typing import NamedTuple

from llmgames.experiments.experiment import Experiment
from llmgames.reports.display import result_of
from llmgames.storage import store
from llmgames.storage.replay import ExperimentState, replay
from llmgames.storage.transcripts import HEADINGS, transcript_of

MOST_REPLIES = 2_000  # the paper's longest match
_LEAST_OMITTED = 60  # characters


class Message(NamedTuple):
    seat: int
    heading: str
    own: bool
    text: str
    opens_alike: bool = False
    ends_alike: bool = False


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


def held_in(folder: Path, design: Sequence[Experiment]) -> list[ExperimentState]:
    """The experiments of `design` in which a model has replies under `folder`."""
    stems = {path.stem for path in store.reference_folder(folder).glob("*.parquet")}
    held = [one for one in design if one.models and one.file_stem in stems]
    return replay(held, folder) if held else []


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
    for row in transcript_of(state, 1, range(1, rounds + 1)).itertuples():
        message = Message(row.seat, HEADINGS[row.role], row.role in ("assistant", "reasoning"), row.text)
        if row.role == "user":
            before, last[row.seat] = last.get(row.seat, ""), row.text
            start = _alike(before, row.text)
            end = _alike(before[start:][::-1], row.text[start:][::-1])
            text = row.text[start : len(row.text) - end]
            message = message._replace(text=text, opens_alike=bool(start), ends_alike=bool(end))
        yield row.round, message


def _alike(one: str, other: str) -> int:
    """How many characters to leave out at the start: those that both begin with, back to a break between words."""
    same = len(one) - 1 if other.startswith(one[:-1]) and one else len(commonprefix([one, other]))
    same = max(other.rfind(" ", 0, same), other.rfind("\n", 0, same)) if one != other else len(one)
    return same if same >= _LEAST_OMITTED else 0
