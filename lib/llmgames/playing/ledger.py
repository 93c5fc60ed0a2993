"""What a study has spent: a line for each paid request, shared by every notebook and process under one root."""

import json
import os
import threading
from collections.abc import Sequence
from io import FileIO
from pathlib import Path

from llmgames.errors import StudyError
from llmgames.models import prices
from llmgames.models.model import Model
from llmgames.storage.store import Row, cannot_write, responses_folder, writing_to

FREE_HAND = 1.0  # dollars that one play may spend without a budget
_BILLED = ("time", "prompt_tokens", "cached_tokens", "completion_tokens", "cost")
_HOW = "budget=DOLLARS in Python or a notebook, or --budget DOLLARS"


def require_budget(dollars: float, budget: float | None) -> None:
    if budget is None and dollars > FREE_HAND:
        raise StudyError(f"This play is estimated at ${dollars:,.2f}. Above $1 it needs a budget first: set {_HOW}.")


def require_price(model: Model, budget: float | None) -> None:
    if budget is not None and prices.dollars(model, 1, 0, 1) is None:
        raise StudyError(
            f"The price of {model} is unknown, so no budget can be kept. "
            'Give price={"input": ..., "output": ...} in dollars per million tokens, or set no budget.'
        )


class Ledger:
    """It also keeps, whole, each paid reply that is no draw: a probe's, or one that was set aside."""

    def __init__(self, root: Path, budget: float | None, models: Sequence[Model]) -> None:
        self._path = responses_folder(root) / "_ledger.jsonl"  # readers of a parquet folder skip names with _
        self._budget = budget
        self._models = {(model.name, model.identity["endpoint"]): model for model in models}
        self._account = os.environ.get("LLMGAMES_ACCOUNT")  # each cell of a sweep has a budget of its own
        self._counting = threading.Lock()
        self._file: FileIO | None = None
        self._bytes_read, self._spent, self._spent_now = 0, 0.0, 0.0
        self._unmetered: Model | None = None
        self._probes: list[Row] = []

    def enter(self, model: Model, answer: Row, **notes: object) -> None:
        if model.is_local and not model.price and not notes:
            return
        entry = {"model": model.name, "endpoint": model.identity["endpoint"], "account": self._account}
        entry |= {**answer, **notes} if notes else {name: answer[name] for name in _BILLED}
        with self._counting:
            self._spent_now += answer["cost"] or 0
            if answer["cost"] is None:
                self._unmetered = model
            if self._file is None:
                with writing_to(self._path):
                    self._file = self._path.open("ab", buffering=0)
        try:
            self._file.write(f"\n{json.dumps(entry)}\n".encode())  # the first break ends a line that a crash left open
        except OSError as error:
            raise cannot_write(self._path, error) from None

    def close(self) -> None:
        if self._file:
            self._file.close()

    def check(self) -> None:
        """Raise if no further request may be paid for."""
        if self._budget is None:
            if self._spent_now > FREE_HAND:
                raise StudyError(f"This play has cost ${self._spent_now:,.2f}, more than estimated. Set {_HOW}.")
            return
        if self._unmetered:
            raise StudyError(f"The server of {self._unmetered} reports no usage, so no budget can be kept. Set none.")
        self._catch_up()
        if self._spent >= self._budget:
            raise StudyError(
                f"This study has spent ${self._spent:,.4f} of its ${self._budget:g} budget, earlier runs included. "
                "Raise the budget."
            )

    def probes(self, model: Model) -> list[Row]:
        self._catch_up()
        return [p for p in self._probes if (p["model"], p["endpoint"]) == (model.name, model.identity["endpoint"])]

    def _catch_up(self) -> None:
        if not self._path.exists():
            return
        with self._path.open("rb") as file:
            file.seek(self._bytes_read)
            *lines, unfinished = file.read().split(b"\n")
            self._bytes_read = file.tell() - len(unfinished)
        for line in filter(None, lines):
            try:
                entry = json.loads(line)
            except ValueError:
                if line.rstrip(b"\0")[:1] in (b"{", b""):
                    continue  # cut short by a crash, so its request was in flight
                raise StudyError(f"{self._path} is damaged. Restore it, or move it away to count from zero.") from None
            if "probe" in entry:
                self._probes.append(entry)
            if self._account in (None, entry["account"]):
                self._spent += self._cost(entry)

    def _cost(self, entry: Row) -> float:
        model = self._models.get((entry["model"], entry["endpoint"]))
        if entry["cost"] is None and model:  # played before the model had a price
            return prices.dollars(model, *(entry[name] or 0 for name in _BILLED[1:4])) or 0
        return entry["cost"] or 0
