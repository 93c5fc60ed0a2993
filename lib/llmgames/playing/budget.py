"""What play may spend: the terms of a command, the ledger of paid requests, and consent to an unknown cost."""

import builtins
import json
import math
import os
import sys
import threading
from collections.abc import Collection, Iterable
from contextlib import AbstractContextManager, nullcontext
from dataclasses import dataclass, field
from datetime import datetime
from pathlib import Path
from typing import ClassVar
from uuid import uuid4

from filelock import FileLock

from llmgames.errors import StudyError
from llmgames.models.client import Client
from llmgames.models.completions import PRICED_TOKENS, Row
from llmgames.models.model import Model
from llmgames.replay.states import ExperimentState
from llmgames.store import responses_folder, writing_to

DEFAULT_LIMIT = 1.0  # dollars that one call or command may spend without a budget
_LEDGER_COLUMNS = ("time", *PRICED_TOKENS, "cost")
_HOW_TO_BUDGET = "budget=DOLLARS in Python or a notebook, or --budget DOLLARS"
# Above either of these, play at an unknown cost needs the user's consent.
_MANY_REQUESTS = 1000
_MANY_TOKENS = 1_000_000


@dataclass
class Command:
    """What one `llmgames` command allows its notebooks to spend, and what they have played.

    Each of its kernels has a copy in `Command.current`, which is None outside a command.
    """

    current: ClassVar["Command | None"] = None

    run: str  # an id that its kernels share. With no budget, they spend $1 between them
    budget: float | None = None  # a call's own budget counts too, if it is lower
    account: str | None = None  # a sweep's cell, whose budget counts only its own spending
    offline: bool = False
    approved: Collection[str] = ()  # what the accepted estimate counted, by `name_with_size`
    out: Path | None = None  # where a study writes its tables and figures
    lock: str | None = None  # a file that its kernels share
    played: list[ExperimentState] = field(default_factory=list)

    def covers(self, states: Iterable[ExperimentState]) -> bool:
        """Whether the user has accepted an estimate of these experiments, so that play need not ask again."""
        return all(name_with_size(state) in self.approved for state in states)

    def spending_lock(self) -> AbstractContextManager[object]:
        """Return the lock to hold while drawing. Kernels that drew at once would each count on all the money left."""
        return FileLock(self.lock) if self.lock else nullcontext()


def name_with_size(state: ExperimentState) -> str:
    """Name an experiment and its size, in a form that is the same in every kernel."""
    experiment = state.experiment
    return f"{experiment.key} {experiment.matches}x{experiment.rounds}"


class LimitReached(Exception):
    """No further request may be paid for. `Ledger.why_stopped` says why, once those in flight are counted."""


def require_budget(dollars: float, budget: float | None) -> None:
    """Refuse play that is estimated at so many `dollars`, if it needs a budget and has none."""
    if budget is None and dollars > DEFAULT_LIMIT:
        raise StudyError(
            f"This play is estimated at ${dollars:,.2f}. Above $1 it needs a budget first: set {_HOW_TO_BUDGET}."
        )


def require_consent(requests: int, tokens: int) -> None:
    """Refuse much play at an unknown cost and with no budget, unless a person at a terminal says yes."""
    if requests <= _MANY_REQUESTS and tokens <= _MANY_TOKENS:
        return
    # A notebook may be run with nobody there, so it is refused and not asked.
    in_notebook = hasattr(builtins, "get_ipython") and getattr(builtins.get_ipython(), "kernel", None) is not None
    if not in_notebook:
        if not _person_at_terminal():
            return
        print("Nothing limits an unknown cost. Play? [y/N] ", end="", file=sys.stderr, flush=True)
        if sys.stdin.readline().strip().casefold() in ("y", "yes"):
            return
    raise StudyError(
        "Nothing was sent, since this is much play at an unknown cost. Give the model a price, which is "
        '{"input": 0, "output": 0} if it is free, or set a budget if its server reports each cost.'
    )


class Ledger:
    """The file of paid requests under `root`, which all processes share, and the money that is left.

    A `budget` covers all play that is in the file. With none, the default limit covers this call or command alone.
    The file also keeps, whole, each paid reply that was set aside.
    """

    def __init__(self, root: Path, budget: float | None, clients: Iterable[Client] = ()) -> None:
        self._path = responses_folder(root) / "_ledger.jsonl"  # readers of a parquet folder skip names with _
        self._budget = budget
        self._pricings = {client.model.name_and_endpoint: client.pricing for client in clients}
        command = Command.current or Command(run=uuid4().hex[:12])
        self._account = command.account
        self._run = command.run
        self._thread_lock = threading.Lock()
        self._file_lock = FileLock(self._path.parent / ".locks" / "_ledger.lock", thread_local=False)
        self._bytes_read = 0
        self._spent = 0.0  # in the lines that have been read
        self._model_without_cost: Model | None = None  # a model whose reply had no known cost

    def check_writable(self) -> None:
        """Raise, before anything is paid for, if a cost could not be recorded."""
        if not all(pricing.free for pricing in self._pricings.values()):
            self._append("")

    def enter(self, model: Model, row: Row) -> None:
        """Record what a request cost."""
        if row["cost"] != 0:
            self._write(model, {name: row[name] for name in _LEDGER_COLUMNS})

    def set_aside(self, model: Model, row: Row, reason: str) -> None:
        """Record a reply that is not used, with its cost."""
        self._write(model, row | {"tokens": None, "set_aside": reason})

    def _write(self, model: Model, columns: Row) -> None:
        if columns["cost"] is None:
            self._model_without_cost = model
        name, endpoint = model.name_and_endpoint
        entry = {"model": name, "endpoint": endpoint, "account": self._account, "run": self._run, **columns}
        self._append(f"{json.dumps(entry)}\n")

    def _append(self, line: str) -> None:
        """Add a line under a lock, opening the file each time.

        Windows and NFS promise no atomic append, and NFS finds the end of a file only on opening it.
        """
        with (
            self._thread_lock,
            writing_to(self._path),
            self._file_lock.acquire(poll_interval=0.002),
            self._path.open("ab") as file,
        ):
            file.write(f"\n{line}".encode())  # the break ends a line that a crash left open

    def dollars_left(self) -> float:
        """Work out what may still be spent. Raises if that is nothing, or cannot be known."""
        model = self._model_without_cost
        if model and self._budget is not None:
            if self._pricings[model.name_and_endpoint].known:
                raise StudyError(f"The server of {model} reports no usage, so no budget can be kept. Set none.")
            raise StudyError(
                f"The price of {model} is unknown and its replies state no cost, so no budget can be kept. "
                'Give price={"input": ..., "output": ...} in dollars per million tokens, or set no budget.'
            )
        limit = DEFAULT_LIMIT if self._budget is None else self._budget
        left = limit - self.spent()
        if left <= 0:
            raise LimitReached
        return left

    def why_stopped(self) -> str:
        """Tell the user which limit was reached, and how to go on."""
        if self._budget is None:
            return f"This play has cost ${self.spent():,.2f}, more than estimated. Set {_HOW_TO_BUDGET}."
        return (
            f"This study has spent ${self.spent():,.4f} of its ${self._budget:g} budget, earlier runs included. "
            "Raise the budget."
        )

    def spent(self) -> float:
        """Total the dollars that count against the limit, reading the lines that any process has added since."""
        try:
            with self._path.open("rb") as file:
                file.seek(self._bytes_read)
                *lines, unfinished = file.read().split(b"\n")
                self._bytes_read = file.tell() - len(unfinished)
        except (FileNotFoundError, NotADirectoryError):
            return self._spent
        except OSError as error:
            raise StudyError(f"Cannot read {self._path}: {error.strerror}. Check the permissions.") from None
        for line in filter(None, lines):
            try:
                self._spent += self._dollars_of(json.loads(line))
            except (ValueError, LookupError, TypeError):
                if not _is_cut_short(line):
                    raise StudyError(
                        f"{self._path} is damaged, at {line[:80].decode(errors='replace')!r}. "
                        "Mend that line, or move the file away to count from zero."
                    ) from None
        return self._spent

    def _dollars_of(self, entry: Row) -> float:
        """Return what one line counts against the limit. Raises ValueError if its numbers cannot be true."""
        cost = entry["cost"]
        pricing = self._pricings.get((entry["model"], entry["endpoint"]))
        tokens = [entry.get(name) or 0 for name in PRICED_TOKENS]
        if not all(0 <= number < math.inf for number in [cost or 0, *tokens]):
            raise ValueError
        counts = entry.get("run") == self._run if self._budget is None else entry["account"] in (self._account, None)
        if not counts:
            return 0
        if cost is None and pricing:  # played before the model had a price
            prompt, cached, completion, written = tokens
            cost = pricing.dollars(prompt, cached, completion, written, when=datetime.fromisoformat(entry["time"]))
        return cost or 0


def _is_cut_short(line: bytes) -> bool:
    """Whether a line is what a crash leaves: the start of one, or zeros. Its request was in flight."""
    line = line.rstrip(b"\0").strip()
    return not line or (line.startswith(b"{") and (line.count(b"{") > line.count(b"}") or line[-1:] != b"}"))


def _person_at_terminal() -> bool:
    """Whether somebody is there to answer a question on stdin."""
    if os.environ.get("CI"):
        return False
    try:
        # A job in the background would be suspended for reading.
        return sys.stdin.isatty() and sys.stderr.isatty() and (os.name == "nt" or os.tcgetpgrp(0) == os.getpgrp())
    except (AttributeError, OSError, ValueError):  # a stream is missing or closed
        return False
