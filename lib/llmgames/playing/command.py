"""What `llmgames run` asks of all the play in its kernels, and what they have played."""

from collections.abc import Collection, Iterable
from contextlib import AbstractContextManager, nullcontext
from dataclasses import dataclass, field
from pathlib import Path

from filelock import FileLock

from llmgames.storage.replay import ExperimentState


def name_of(state: ExperimentState) -> str:
    """An experiment at its size, in a form that every kernel gives it."""
    experiment = state.experiment
    return f"{experiment.key} {experiment.matches}x{experiment.rounds}"


@dataclass
class Command:
    """The terms of one command. Each of its kernels has a copy in `current`."""

    run: str  # an id that its kernels share. With no budget, they spend $1 between them
    budget: float | None = None  # a call's own budget counts too, if it is lower
    account: str | None = None  # a sweep's cell, whose budget counts only its own spending
    offline: bool = False
    approved: Collection[str] = ()  # what the accepted estimate counted, by `name_of`
    out: Path | None = None  # where a study writes its tables and figures
    lock: str | None = None  # a file that its kernels share
    played: list[ExperimentState] = field(default_factory=list)

    def covers(self, states: Iterable[ExperimentState]) -> bool:
        """Whether the user has accepted an estimate of these experiments, so that play need not ask again."""
        return all(name_of(state) in self.approved for state in states)

    def turn(self) -> AbstractContextManager[object]:
        """Hold this while drawing. Kernels that drew at once would each count on all of the money that is left."""
        return FileLock(self.lock) if self.lock else nullcontext()


current: Command | None = None
