"""Failed requests: which are worth another try, when, and what to tell the user about the rest."""

import re
import sys
import time
from collections.abc import Callable, Collection, Iterator, Mapping, Sequence
from datetime import UTC, datetime, timedelta
from email.utils import parsedate_to_datetime
from threading import Event
from typing import Any

import tenacity
from tqdm import tqdm

from llmgames.errors import StudyError
from llmgames.models.services import DIALECTS, FAILURES
from llmgames.models.wire import CAPS

_ATTEMPTS = 10
_ATTEMPTS_IF_NEVER_REACHED = 3
_TIME_OUTS = 3  # each may be billed
_RATE_LIMIT_PATIENCE = 3600  # seconds
_BACKOFF = tenacity.wait_random_exponential(multiplier=0.25, max=30)
_LONG_WAIT = 3  # seconds

CONTEXT_FIX: str = FAILURES["context"]["fix"]
_SLOW_DOWN = (429, *DIALECTS["no_capacity"])
_BY_STATUS = {failure["status"]: failure for failure in FAILURES.values() if "status" in failure}
_REFUSED = {"cause": "the server refused the request", "fix": "Its own words are all that is known."}
_REDIRECTED = {"cause": "the server redirects elsewhere", "fix": "Set base_url to its real address."}


class TransientFailure(StudyError):
    """A failure that may pass."""

    def __init__(self, message: str, status: int | None = None, wait: float = 0, unreachable: bool = False) -> None:
        super().__init__(message)
        self.status, self.wait, self.unreachable = status, wait, unreachable


class TimedOut(TransientFailure):
    """The whole reply did not come in time."""


class RefusedFields(StudyError):
    """The server refused the request, and points to these of its fields, if to any."""

    def __init__(self, message: str, fields: Sequence[str] = ()) -> None:
        super().__init__(message)
        self.fields = fields


def diagnose(
    status: int,
    headers: Mapping[str, str],
    body: Any,
    sent: Collection[str] = (),
    service: Mapping[str, Any] | None = None,
) -> StudyError:
    """The error for a response that holds no answer. `body` is its JSON or its text, and `sent` our fields."""
    body = body[0] if isinstance(body, list) and body else body
    error = body.get("error") or body if isinstance(body, dict) else body
    details = error if isinstance(error, dict) else {}
    if status == 200 and isinstance(details.get("code"), int):  # some gateways put the real status in the body
        status = details["code"]
    words = " ".join(" / ".join(_words(error)).split())
    said = f"HTTP {status}: {words[:400]}"
    if re.search(DIALECTS["slow_down"], words):
        status = 429
    elif status != 200 or not isinstance(body, str):  # a 200 that reports no error is empty, whatever its words
        for failure in FAILURES.values():
            if "words" in failure and re.search(failure["words"], words, re.IGNORECASE):
                caps = [name for name in CAPS if name in sent and failure.get("cap_counts")]
                message = f"{failure['cause']} ({said}). {failure['fix']}"
                return RefusedFields(message, caps) if caps else StudyError(message)
    wait = _retry_after(headers) or _retry_delay(details)
    if status == 429 and re.search(DIALECTS["daily_quota"], words, re.IGNORECASE):
        when = (service or {}).get("quota_resets") or _reset(wait)
        return StudyError(f"the daily quota is spent ({said}). Resume {when}, or raise the quota.")
    if status in (200, 408, 409, 425, *_SLOW_DOWN) or status >= 500:
        busy = "the server limits our rate" if status == 429 else "the server has no capacity"
        cause = busy if status in _SLOW_DOWN else "the server fails"
        asks = f", and asks for a wait of {wait:,.0f} s" if wait >= 1 else ""
        fix = "Lower concurrency, or wait for the limit to reset." if status == 429 else "Check the server, or wait."
        return TransientFailure(f"{cause}{asks} ({said}). {fix}", status, wait)
    places = {name: re.search(rf"\b{re.escape(name)}\b", words, re.IGNORECASE) for name in sent}
    # In the server's order, since it may go on to list the fields that it does take.
    named = [name for _, name in sorted((place.start(), name) for name, place in places.items() if place)]
    if named and status in (400, 422):
        fix = "Change it, or leave it out by setting it to None, which for logprobs is False."
        return RefusedFields(f"the server rejected a setting, {' or '.join(named)} ({said}). {fix}", named)
    failure = _BY_STATUS.get(status, _REDIRECTED if status < 400 else _REFUSED)
    return (RefusedFields if status in (400, 422) else StudyError)(f"{failure['cause']} ({said}). {failure['fix']}")


def _reset(wait: float) -> str:
    """A wait of seconds is the server's stock answer, and tells nothing of a day's quota."""
    if not 60 <= wait <= 86_400:
        return "when it resets, by this time tomorrow"
    return f"in {wait / 60:,.0f} minutes, after {datetime.now(UTC) + timedelta(seconds=wait + 60):%H:%M} UTC"


def _words(error: Any) -> Iterator[str]:
    """All the text in an error, however it is nested, but for its echo of our request."""
    if isinstance(error, dict):
        error = [value for name, value in error.items() if name not in ("input", "flagged_input")]
    if isinstance(error, list):
        for item in error:
            yield from _words(item)
    elif isinstance(error, str):
        yield error


class Retries:
    """The one retry loop, shared by a model's requests."""

    def __init__(self, name: object, stopping: Event) -> None:
        self._name, self._stopping = name, stopping
        self._reached = False  # whether the server has answered anything
        self._told_until = 0.0

    def call(self, request: Callable[..., Any], *arguments: Any) -> Any:
        faults = time_outs = 0

        def give_up(state: tenacity.RetryCallState) -> bool:
            nonlocal faults, time_outs
            failure = _failure(state)
            self._reached |= not failure.unreachable
            faults += failure.status not in _SLOW_DOWN
            time_outs += isinstance(failure, TimedOut)
            if time_outs >= _TIME_OUTS:
                return True
            allowed = _ATTEMPTS if self._reached else _ATTEMPTS_IF_NEVER_REACHED
            return self._stopping.is_set() or faults >= allowed or state.idle_for + failure.wait > _RATE_LIMIT_PATIENCE

        answer = tenacity.Retrying(
            retry=tenacity.retry_if_exception_type(TransientFailure),
            wait=lambda state: _failure(state).wait + _BACKOFF(state),
            stop=give_up,
            before_sleep=self._tell,
            sleep=self._sleep,
            reraise=True,
        )(request, *arguments)
        self._reached = True
        return answer

    def _tell(self, state: tenacity.RetryCallState) -> None:
        """Many requests wait out one limit together, and the first speaks for them."""
        seconds, now = state.upcoming_sleep, time.monotonic()
        if seconds > _LONG_WAIT and now + seconds / 2 > self._told_until:
            self._told_until = now + seconds
            tqdm.write(f"Waiting {seconds:,.0f} s for {self._name}: {_failure(state)}", sys.stderr)

    def _sleep(self, seconds: float) -> None:
        if self._stopping.wait(seconds):
            raise StudyError("play was stopped.")


def _failure(state: Any) -> TransientFailure:
    return state.outcome.exception()


def _retry_delay(error: dict[str, Any]) -> float:
    found = re.search(DIALECTS["wait_in_body"], str(error))
    return float(found[1]) if found else 0


def _retry_after(headers: Mapping[str, str]) -> float:
    for name, unit in (("retry-after-ms", 0.001), ("retry-after", 1)):
        if re.fullmatch(r"\d+(\.\d+)?", headers.get(name, "")):
            return float(headers[name]) * unit
    try:
        return max(0, parsedate_to_datetime(headers.get("retry-after", "")).timestamp() - time.time())
    except ValueError:
        return 0
