"""What a study has spent: a line for each paid request, shared by every notebook and process under one root."""

import json
import math
import os
import threading
from collections.abc import Sequence
from pathlib import Path

from filelock import FileLock

from llmgames.errors import StudyError
from llmgames.models.backend import Backend
from llmgames.models.model import PYTHON, Model
from llmgames.models.wire import PRICED_TOKENS
from llmgames.playing import command
from llmgames.storage.store import Row, responses_folder, writing_to

FREE_HAND = 1.0  # dollars that one play may spend without a budget
_BILLED = ("time", *PRICED_TOKENS, "cost")
_HOW = "budget=DOLLARS in Python or a notebook, or --budget DOLLARS"


def require_budget(dollars: float, budget: float | None) -> None:
    if budget is None and dollars > FREE_HAND:
        raise StudyError(f"This play is estimated at ${dollars:,.2f}. Above $1 it needs a budget first: set {_HOW}.")


class Ledger:
    """It also keeps, whole, each paid reply that is no draw: a probe's, or one that was set aside.

    So it does a reply whose settings later play should follow, with the `identity` of its model.
    """

    def __init__(self, root: Path, budget: float | None, backends: Sequence[Backend]) -> None:
        self._path = responses_folder(root) / "_ledger.jsonl"  # readers of a parquet folder skip names with _
        self._budget = budget
        self._prices = {backend.model.place: backend.pricing for backend in backends}
        self._account = command.current.account if command.current else os.environ.get("LLMGAMES_ACCOUNT")
        self._counting = threading.Lock()
        self._writing = threading.Lock()
        self._lock = FileLock(self._path.parent / ".locks" / "_ledger.lock", thread_local=False)
        self._bytes_read, self._spent, self._spent_now = 0, 0.0, 0.0
        self._paid_now = 0  # requests
        self._unmetered: Model | None = None
        self._notes: dict[tuple[str, ...], list[Row]] = {}

    def check_writable(self) -> None:
        if not all(pricing.free for pricing in self._prices.values()):
            self._write("")

    def enter(self, model: Model, answer: Row, **notes: object) -> None:
        if answer["cost"] == 0 and not notes:
            return
        entry: Row = {"model": model.bare_name, "endpoint": model.place[1], "account": self._account}
        entry |= {**answer, "tokens": None, **notes} if notes else {name: answer[name] for name in _BILLED}
        with self._counting:
            if answer["cost"] is None:
                self._unmetered = model
            else:
                self._spent_now += answer["cost"]
                self._paid_now += 1
        self._write(f"{json.dumps(entry)}\n")

    def _write(self, line: str) -> None:
        """Windows and NFS promise no atomic append, and NFS finds the end of a file only on opening it."""
        with (
            self._writing,
            writing_to(self._path),
            self._lock.acquire(poll_interval=0.002),
            self._path.open("ab") as file,
        ):
            file.write(f"\n{line}".encode())  # the break ends a line that a crash left open

    def check(self) -> None:
        """Raise if no further request may be paid for."""
        if self._budget is None:
            if self._spent_now > FREE_HAND:
                raise StudyError(f"This play has cost ${self._spent_now:,.2f}, more than estimated. Set {_HOW}.")
            return
        if self._unmetered:
            if self._prices[self._unmetered.place].known:
                raise StudyError(
                    f"The server of {self._unmetered} reports no usage, so no budget can be kept. Set none."
                )
            raise StudyError(
                f"The price of {self._unmetered} is unknown and its replies state no cost, so no budget can be kept. "
                'Give price={"input": ..., "output": ...} in dollars per million tokens, or set no budget.'
            )
        if self.spent() >= self._budget:
            raise StudyError(
                f"This study has spent ${self._spent:,.4f} of its ${self._budget:g} budget, earlier runs included. "
                "Raise the budget."
            )

    def has_room(self, in_flight: int) -> bool:
        """Whether money will be left once these requests are billed, at this play's average cost. Follows `check`."""
        left = FREE_HAND - self._spent_now if self._budget is None else self._budget - self._spent
        return not in_flight or in_flight * self._spent_now / max(1, self._paid_now) < left

    def spent(self) -> float:
        self._catch_up()
        return self._spent

    def notes(self, model: Model, kind: str) -> list[Row]:
        self._catch_up()
        return self._notes.get(_shelf(kind, *model.place, model.identity), [])

    def _catch_up(self) -> None:
        try:
            with self._path.open("rb") as file:
                file.seek(self._bytes_read)
                *lines, unfinished = file.read().split(b"\n")
                self._bytes_read = file.tell() - len(unfinished)
        except (FileNotFoundError, NotADirectoryError):
            return
        except OSError as error:
            raise StudyError(f"Cannot read {self._path}: {error.strerror}. Check the permissions.") from None
        for line in filter(None, lines):
            try:
                self._count(json.loads(line))
            except (ValueError, LookupError, TypeError):
                if not _cut_short(line):
                    raise StudyError(
                        f"{self._path} is damaged, at {line[:80].decode(errors='replace')!r}. "
                        "Mend that line, or move the file away to count from zero."
                    ) from None

    def _count(self, entry: Row) -> None:
        cost, pricing = entry["cost"], self._prices.get((entry["model"], entry["endpoint"]))
        tokens = [entry.get(name) or 0 for name in PRICED_TOKENS]
        if not all(0 <= number < math.inf for number in [cost or 0, *tokens]):
            raise ValueError
        if cost is None and pricing:  # played before the model had a price
            cost = pricing.dollars(*tokens)
        if self._account in (entry["account"], None):
            self._spent += cost or 0
        for kind in entry.keys() & {"probe", "identity"}:
            sent, size = dict(json.loads(entry["settings"])), int(entry["prompt_characters"])
            shelf = _shelf(kind, entry["model"], entry["endpoint"], entry.get("identity"))
            self._notes.setdefault(shelf, []).append(entry | {"settings": sent, "prompt_characters": size})


def _shelf(kind: str, name: str, endpoint: str, identity: object) -> tuple[str, ...]:
    """What a server refuses depends on the other settings. A context, and a Python object, go with the name alone."""
    return kind, name, endpoint, "" if kind == "probe" or endpoint == PYTHON else json.dumps(identity, sort_keys=True)


def _cut_short(line: bytes) -> bool:
    """A crash leaves the start of a line, or zeros. Its request was in flight."""
    line = line.rstrip(b"\0").strip()
    return not line or (line.startswith(b"{") and (line.count(b"{") > line.count(b"}") or line[-1:] != b"}"))
