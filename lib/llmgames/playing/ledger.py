"""What a study has spent: a line for each paid request, shared by every notebook and process under one root."""

import json
import math
import threading
from collections.abc import Iterable
from datetime import datetime
from pathlib import Path
from uuid import uuid4

from filelock import FileLock

from llmgames.errors import StudyError
from llmgames.models.client import Client
from llmgames.models.completions import PRICED_TOKENS
from llmgames.models.model import Model
from llmgames.models.question import Row
from llmgames.playing import command
from llmgames.storage.store import responses_folder, writing_to

DEFAULT_LIMIT = 1.0  # dollars that one call or command may spend without a budget
_BILLED = ("time", *PRICED_TOKENS, "cost")
_HOW = "budget=DOLLARS in Python or a notebook, or --budget DOLLARS"


class LimitReached(Exception):
    """No further request may be paid for. `Ledger.why_stopped` says why, once those in flight are counted."""


def require_budget(dollars: float, budget: float | None) -> None:
    """Refuse play that is estimated at so many `dollars`, if it needs a budget and has none."""
    if budget is None and dollars > DEFAULT_LIMIT:
        raise StudyError(f"This play is estimated at ${dollars:,.2f}. Above $1 it needs a budget first: set {_HOW}.")


class Ledger:
    """Counts money against a `budget`, which covers all play under `root`, or else against the default limit.

    It also keeps, whole, each paid reply that was set aside.
    """

    def __init__(self, root: Path, budget: float | None, clients: Iterable[Client] = ()) -> None:
        self._path = responses_folder(root) / "_ledger.jsonl"  # readers of a parquet folder skip names with _
        self._budget = budget
        self._prices = {client.model.place: client.pricing for client in clients}
        self._account = command.current.account if command.current else None
        self._run = command.current.run if command.current else uuid4().hex[:12]
        self._thread_lock = threading.Lock()
        self._file_lock = FileLock(self._path.parent / ".locks" / "_ledger.lock", thread_local=False)
        self._bytes_read, self._spent = 0, 0.0
        self._unmetered: Model | None = None  # a model whose reply had no known cost

    def check_writable(self) -> None:
        if not all(pricing.free for pricing in self._prices.values()):
            self._append("")

    def enter(self, model: Model, row: Row) -> None:
        """Record what a request cost."""
        if row["cost"] != 0:
            self._write(model, {name: row[name] for name in _BILLED})

    def set_aside(self, model: Model, row: Row, reason: str) -> None:
        """Record a reply that is not used, with its cost."""
        self._write(model, row | {"tokens": None, "set_aside": reason})

    def _write(self, model: Model, columns: Row) -> None:
        if columns["cost"] is None:
            self._unmetered = model
        name, endpoint = model.place
        entry = {"model": name, "endpoint": endpoint, "account": self._account, "run": self._run, **columns}
        self._append(f"{json.dumps(entry)}\n")

    def _append(self, line: str) -> None:
        """Windows and NFS promise no atomic append, and NFS finds the end of a file only on opening it."""
        with (
            self._thread_lock,
            writing_to(self._path),
            self._file_lock.acquire(poll_interval=0.002),
            self._path.open("ab") as file,
        ):
            file.write(f"\n{line}".encode())  # the break ends a line that a crash left open

    def dollars_left(self) -> float:
        """What may still be spent. Raises if that is nothing, or cannot be known."""
        if self._budget is not None and (model := self._unmetered):
            if self._prices[model.place].known:
                raise StudyError(f"The server of {model} reports no usage, so no budget can be kept. Set none.")
            raise StudyError(
                f"The price of {model} is unknown and its replies state no cost, so no budget can be kept. "
                'Give price={"input": ..., "output": ...} in dollars per million tokens, or set no budget.'
            )
        left = (DEFAULT_LIMIT if self._budget is None else self._budget) - self.spent()
        if left <= 0:
            raise LimitReached
        return left

    def why_stopped(self) -> str:
        if self._budget is None:
            return f"This play has cost ${self.spent():,.2f}, more than estimated. Set {_HOW}."
        return (
            f"This study has spent ${self.spent():,.4f} of its ${self._budget:g} budget, earlier runs included. "
            "Raise the budget."
        )

    def spent(self) -> float:
        """The dollars that count against the limit, by now and in any process."""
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
                self._spent += self._counted(json.loads(line))
            except (ValueError, LookupError, TypeError):
                if not _is_cut_short(line):
                    raise StudyError(
                        f"{self._path} is damaged, at {line[:80].decode(errors='replace')!r}. "
                        "Mend that line, or move the file away to count from zero."
                    ) from None
        return self._spent

    def _counted(self, entry: Row) -> float:
        """What one line counts against the limit."""
        cost, pricing = entry["cost"], self._prices.get((entry["model"], entry["endpoint"]))
        prompt, cached, completion, written = tokens = [entry.get(name) or 0 for name in PRICED_TOKENS]
        if not all(0 <= number < math.inf for number in [cost or 0, *tokens]):
            raise ValueError
        counts = entry.get("run") == self._run if self._budget is None else entry["account"] in (self._account, None)
        if counts and cost is None and pricing:  # played before the model had a price
            cost = pricing.dollars(prompt, cached, completion, written, when=datetime.fromisoformat(entry["time"]))
        return (cost or 0) if counts else 0


def _is_cut_short(line: bytes) -> bool:
    """A crash leaves the start of a line, or zeros. Its request was in flight."""
    line = line.rstrip(b"\0").strip()
    return not line or (line.startswith(b"{") and (line.count(b"{") > line.count(b"}") or line[-1:] != b"}"))
