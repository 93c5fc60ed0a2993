"""Failed requests: which are worth another try, when, and what to tell the user about the rest."""

import re
import sys
import time
from collections import Counter
from collections.abc import Callable, Collection, Iterator, Mapping, Sequence
from email.utils import parsedate_to_datetime
from random import SystemRandom
from threading import Event
from typing import Any

from tqdm import tqdm

from llmgames.errors import StudyError
from llmgames.models.completions import CAPS
from llmgames.models.question import Row
from llmgames.models.services import DIALECTS, FAILURES

CONTEXT_FIX: str = FAILURES["context"]["fix"]
_MOST_WAITING, _LONGEST_BACKOFF, _WORTH_SAYING = 3600, 30, 3  # seconds


class Failure(StudyError):
    """A request that gave no reply.

    `kind` names its row in services.toml. The server asked for `wait` seconds, and pointed to these `fields`.
    """

    def __init__(self, message: str, kind: str, wait: float = 0, fields: Sequence[str] = ()) -> None:
        super().__init__(message)
        self.kind, self.wait, self.fields = kind, wait, fields


class Retries:
    """The one retry loop, which a model's requests share."""

    def __init__(self, name: object, stopping: Event) -> None:
        self._name, self._stopping = name, stopping
        self._reached = False  # whether the server has answered anything
        self._quiet_until = 0.0

    def call(self, request: Callable[[], Row]) -> Row:
        """Repeat a request while its failure may pass, with growing waits."""
        failed: Counter[str] = Counter()
        waited = 0.0
        while True:
            try:
                row = request()
            except Failure as failure:
                self._reached |= failure.kind != "unreachable"
                restarting = failure.kind == "unreachable" and self._reached
                kind = "server" if restarting else failure.kind
                failed[kind] += 1
                backoff = min(_LONGEST_BACKOFF, 2 ** min(failed.total(), 10) / 8)
                wait = failure.wait + SystemRandom().uniform(0, backoff)
                waited += wait
                if failed[kind] >= FAILURES[kind].get("tries", 1) or waited > _MOST_WAITING:
                    raise
                self._tell(failure, wait)
                if self._stopping.wait(wait):
                    raise
            else:
                self._reached = True
                return row

    def _tell(self, failure: Failure, wait: float) -> None:
        """Many requests wait out one limit together, and the first speaks for them."""
        now = time.monotonic()
        if wait > _WORTH_SAYING and now + wait / 2 > self._quiet_until:
            self._quiet_until = now + wait
            tqdm.write(f"Waiting {wait:,.0f} s for {self._name}: {failure}", sys.stderr)


def diagnose(status: int, headers: Mapping[str, str], body: Any, sent: Collection[str]) -> Failure:
    """The failure of a response that holds no reply. `body` is its JSON or its text, and `sent` names our fields."""
    if isinstance(body, list) and body:
        body = body[0]
    error = (body.get("error") or body) if isinstance(body, dict) else body
    if status == 200 and isinstance(error, dict) and isinstance(error.get("code"), int):
        status = error["code"]  # some gateways put the real status in the body
    words = " ".join(" / ".join(_texts(error)).split())
    is_empty = status == 200 and isinstance(body, str)  # whatever its words, it reports no error
    kind = kind_of(status, "" if is_empty else words)
    known = FAILURES[kind]

    fields = [name for name in CAPS if name in sent and known.get("cap_counts")]
    if kind == "request" and (fields := _fields_named(words, sent)):
        known = FAILURES["setting"]
    cause = known["cause"].format(fields=" or ".join(fields))
    wait = _wait_asked(headers, error)
    asks = f", which asks for a wait of {wait:,.0f} s" if wait >= 1 else ""
    return Failure(f"{cause} (HTTP {status}{asks}: {words[:400]}). {known['fix']}", kind, wait, fields)


def kind_of(status: int, words: str) -> str:
    """The first row of services.toml whose words the server says, or else whose status it gives."""
    rows = {kind: row for kind, row in FAILURES.items() if status not in row.get("never_at", [])}
    for kind, row in rows.items():
        if "words" in row and re.search(row["words"], words, re.IGNORECASE):
            return kind
    for kind, row in rows.items():
        if status in row.get("statuses", []):
            return kind
    return "server" if status >= 500 else "redirect" if status < 400 else "other"


def _texts(error: Any) -> Iterator[str]:
    """All the text in an error, however it is nested, but for its echo of our request."""
    if isinstance(error, dict):
        error = [value for name, value in error.items() if name not in ("input", "flagged_input")]
    if isinstance(error, list):
        for item in error:
            yield from _texts(item)
    elif isinstance(error, str):
        yield error


def _fields_named(words: str, sent: Collection[str]) -> list[str]:
    """In the server's order, since it may go on to list the fields that it does take."""
    mentions = {name: re.search(rf"\b{re.escape(name)}\b", words, re.IGNORECASE) for name in sent}
    places = {name: mention.start() for name, mention in mentions.items() if mention}
    return sorted(places, key=places.__getitem__)


def _wait_asked(headers: Mapping[str, str], error: Any) -> float:
    """The seconds that the server asks us to wait, in a header or in the error itself."""
    for name, unit in (("retry-after-ms", 0.001), ("retry-after", 1)):
        if re.fullmatch(r"\d+(\.\d+)?", headers.get(name, "")):
            return float(headers[name]) * unit
    if found := re.search(DIALECTS["wait_in_body"], str(error)):
        return float(found[1])
    try:
        return max(0, parsedate_to_datetime(headers.get("retry-after", "")).timestamp() - time.time())
    except ValueError:
        return 0
