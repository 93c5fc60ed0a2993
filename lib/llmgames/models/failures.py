"""Failed requests: which are worth another try, when, and what to tell the user about the rest."""

import math
import re
import sys
import time
from collections import Counter
from collections.abc import Callable, Collection, Iterator, Mapping, Sequence
from datetime import UTC, datetime, timedelta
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
_TRIES = {"throttled": math.inf, "failed": 10, "timed out": 3, "unreachable": 3}  # a time-out may be billed
_MOST_WAITING, _LONGEST_BACKOFF, _WORTH_SAYING = 3600, 30, 3  # seconds


class Passing(StudyError):
    """A failure that may pass. Its `kind` sets the number of tries, and the server asked for `wait` seconds."""

    def __init__(self, message: str, kind: str = "failed", wait: float = 0) -> None:
        super().__init__(message)
        self.kind, self.wait = kind, wait


class Refused(StudyError):
    """The server refused the request, and points to these of its `fields`, if to any."""

    def __init__(self, message: str, fields: Sequence[str] = ()) -> None:
        super().__init__(message)
        self.fields = fields


class Blocked(StudyError):
    """The service's content filter refused the prompt."""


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
            except Passing as failure:
                self._reached |= failure.kind != "unreachable"
                restarting = failure.kind == "unreachable" and self._reached
                kind = "failed" if restarting else failure.kind
                failed[kind] += 1
                backoff = min(_LONGEST_BACKOFF, 2 ** min(failed.total(), 10) / 8)
                wait = failure.wait + SystemRandom().uniform(0, backoff)
                waited += wait
                if failed[kind] >= _TRIES[kind] or waited > _MOST_WAITING:
                    raise
                self._tell(failure, wait)
                if self._stopping.wait(wait):
                    raise
            else:
                self._reached = True
                return row

    def _tell(self, failure: Passing, wait: float) -> None:
        """Many requests wait out one limit together, and the first speaks for them."""
        now = time.monotonic()
        if wait > _WORTH_SAYING and now + wait / 2 > self._quiet_until:
            self._quiet_until = now + wait
            tqdm.write(f"Waiting {wait:,.0f} s for {self._name}: {failure}", sys.stderr)


def is_filtered(words: str) -> bool:
    """Whether an error's words say that a content filter refused the prompt."""
    return bool(re.search(FAILURES["filter"]["words"], words, re.IGNORECASE))


def diagnose(
    status: int, headers: Mapping[str, str], body: Any, sent: Collection[str], service: Mapping[str, Any]
) -> StudyError:
    """The error for a response that holds no reply. `body` is its JSON or its text, and `sent` names our fields."""
    if isinstance(body, list) and body:
        body = body[0]
    error = (body.get("error") or body) if isinstance(body, dict) else body
    if status == 200 and isinstance(error, dict) and isinstance(error.get("code"), int):
        status = error["code"]  # some gateways put the real status in the body
    words = " ".join(" / ".join(_texts(error)).split())
    is_empty = status == 200 and isinstance(body, str)  # whatever its words, it reports no error
    failure = _known_failure(status, "" if is_empty else words)
    said = f"HTTP {status}: {words[:400]}"
    wait = _wait_asked(headers, error)

    if failure is FAILURES["rate"] and re.search(DIALECTS["daily_quota"], words, re.IGNORECASE):
        when = service.get("quota_resets") or _reset_time(wait)
        return StudyError(f"the daily quota is spent ({said}). Resume {when}, or raise the quota.")
    if "passes" in failure:
        asks = f", and asks for a wait of {wait:,.0f} s" if wait >= 1 else ""
        return Passing(f"{failure['cause']}{asks} ({said}). {failure['fix']}", failure["passes"], wait)
    message = f"{failure['cause']} ({said}). {failure['fix']}"
    if failure is FAILURES["filter"]:
        return Blocked(message)
    if failure is FAILURES["request"]:
        if named := _fields_named(words, sent):
            fix = "Change it, or leave it out by setting it to None, which for logprobs is False."
            message = f"the server rejected a setting, {' or '.join(named)} ({said}). {fix}"
        return Refused(message, named)
    caps = [name for name in CAPS if name in sent]
    return Refused(message, caps) if caps and failure.get("cap_counts") else StudyError(message)


def _known_failure(status: int, words: str) -> dict[str, Any]:
    """The first row of services.toml whose words the server says, or else whose status it gives."""
    for failure in FAILURES.values():
        if "words" in failure and re.search(failure["words"], words, re.IGNORECASE):
            return failure
    for failure in FAILURES.values():
        if status in failure.get("statuses", []):
            return failure
    return FAILURES["server" if status >= 500 else "redirect" if status < 400 else "other"]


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


def _reset_time(wait: float) -> str:
    """A wait of seconds is the server's stock answer, and tells nothing of a day's quota."""
    if not 60 <= wait <= 86_400:
        return "when it resets, by this time tomorrow"
    return f"in {wait / 60:,.0f} minutes, after {datetime.now(UTC) + timedelta(seconds=wait + 60):%H:%M} UTC"
