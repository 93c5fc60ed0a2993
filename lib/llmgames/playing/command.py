"""What `llmgames run` asks of all the play in its kernels, and what they have played."""

from contextlib import AbstractContextManager, nullcontext
from dataclasses import dataclass, field
from pathlib import Path

from filelock import FileLock

from llmgames.storage.replay import ExperimentState


@dataclass
class Command:
    """The terms of one command. Each of its kernels has a copy in `current`."""

    run: str  # an id that its kernels share. With no budget, they spend $1 between them
    budget: float | None = None  # a call's own budget counts too, if it is lower
    account: str | None = None  # a sweep's cell, whose budget counts only its own spending
    offline: bool = False
    approved: bool = False  # the user has seen the estimate, so play does not ask again
    out: Path | None = None  # where a study writes its tables and figures
    lock: str | None = None  # a file that its kernels share
    played: list[ExperimentState] = field(default_factory=list)

    def turn(self) -> AbstractContextManager[object]:
        """Hold this while drawing. Kernels that drew at once would each count on all of the money that is left."""
        return FileLock(self.lock) if self.lock else nullcontext()


current: Command | None = None
