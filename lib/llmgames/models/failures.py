"""Failed requests: which are worth another try, when, and what to tell the user about the rest."""

import re
import time
from collections.abc import Mapping
from email.utils import parsedate_to_datetime
from threading import Event
from typing import Any

import tenacity

from llmgames.errors import StudyError

_ATTEMPTS = 10
_ATTEMPTS_IF_NEVER_REACHED = 3
_RATE_LIMIT_PATIENCE = 3600  # seconds
_BACKOFF = tenacity.wait_random_exponential(multiplier=0.25, max=30)

CONTEXT_FIX = 'Use history="compact" or "last-K", play fewer rounds, or give the model a larger context.'
_KEY_FIX = "Put the endpoint's key in an environment variable, and name that variable in api_key_env."
# The first that matches the server's words gives the cause and the fix. None is worth another try.
_HOPELESS = [
    (r"insufficient_quota|insufficient credits|billing_hard_limit", "the account has no credit", "Add credit."),
    (
        r"context[_ ](length|size|window)|maximum model length|prompt is too long",
        "the prompt does not fit the model's context",
        CONTEXT_FIX,
    ),
    (
        r"request too large",
        "one request is over the account's rate limit",
        'Raise the limit, or use history="compact".',
    ),
    (r"content_filter", "the service's content filter refused the prompt", "Reword it, or relax the filter."),
    (
        r"model_not_found|not a valid model|model.{0,80}(not found|does not exist)",
        "the server does not know this model",
        "Check the name against the server's list of models.",
    ),
]
_BY_STATUS = {
    401: ("the server refused the key", _KEY_FIX),
    402: ("the account has no credit", "Add credit."),
    403: ("the key may not use this model", _KEY_FIX),
    404: ("the server has no such model or route", "Check the model's name, and that base_url ends as in /v1."),
    413: ("the prompt is too large for the server", CONTEXT_FIX),
}
_REJECTED = ("the server rejected a setting", "Change it, or leave it out by setting it to None, as in top_p=None.")
_REDIRECTED = ("the server redirects elsewhere", "Set base_url to its real address.")


class TransientFailure(StudyError):
    """A failure that may pass."""

    def __init__(self, message: str, status: int | None = None, wait: float = 0, unreachable: bool = False) -> None:
        super().__init__(message)
        self.status, self.wait, self.unreachable = status, wait, unreachable


def diagnose(status: int, headers: Mapping[str, str], body: Any) -> StudyError:
    """The error for a response that holds no answer. `body` is its JSON, or else its text."""
    error = body.get("error", body) if isinstance(body, dict) else body
    details = error if isinstance(error, dict) else {}
    if status == 200 and isinstance(details.get("code"), int):  # some gateways put the real status in the body
        status = details["code"]
    said = f"HTTP {status}: {' '.join(str(details.get('message', error)).split())[:300]}"
    # A 200 that reports no error is only an empty answer, whatever words it holds.
    for pattern, cause, fix in _HOPELESS if status != 200 or error is not body else []:
        if re.search(pattern, str(error), re.IGNORECASE):
            return StudyError(f"{cause} ({said}). {fix}")
    if status in (200, 408, 409, 425, 429) or status >= 500:
        fix = "Lower concurrency, or wait for the limit to reset." if status == 429 else "Check the server."
        return TransientFailure(f"the server keeps failing ({said}). {fix}", status, _retry_after(headers))
    cause, fix = _BY_STATUS.get(status, _REDIRECTED if status < 400 else _REJECTED)
    return StudyError(f"{cause} ({said}). {fix}")


def retrying(stopping: Event, reached: Event) -> tenacity.Retrying:
    """The one retry loop, for one request. `reached` is set once the server has answered anything."""
    faults = 0

    def give_up(state: tenacity.RetryCallState) -> bool:
        nonlocal faults
        failure = _failure(state)
        faults += failure.status != 429  # a rate limit asks us to slow down, and is no fault
        allowed = _ATTEMPTS_IF_NEVER_REACHED if failure.unreachable and not reached.is_set() else _ATTEMPTS
        return stopping.is_set() or faults >= allowed or state.idle_for + failure.wait > _RATE_LIMIT_PATIENCE

    def sleep(seconds: float) -> None:
        if stopping.wait(seconds):
            raise StudyError("play was stopped.")

    return tenacity.Retrying(
        retry=tenacity.retry_if_exception_type(TransientFailure),
        wait=lambda state: _failure(state).wait + _BACKOFF(state),
        stop=give_up,
        sleep=sleep,
        reraise=True,
    )


def _failure(state: Any) -> TransientFailure:
    return state.outcome.exception()


def _retry_after(headers: Mapping[str, str]) -> float:
    for name, unit in (("retry-after-ms", 0.001), ("retry-after", 1)):
        if re.fullmatch(r"\d+(\.\d+)?", headers.get(name, "")):
            return float(headers[name]) * unit
    try:
        return max(0, parsedate_to_datetime(headers.get("retry-after", "")).timestamp() - time.time())
    except ValueError:
        return 0
