"""The client for an OpenAI-compatible server, with its retries and what it tells the user of a failure."""

import asyncio
import json
import re
import sys
import time
from collections import Counter
from collections.abc import Callable, Collection, Iterator, Mapping, Sequence
from email.utils import parsedate_to_datetime
from functools import partial
from random import SystemRandom
from threading import Event
from typing import Any
from urllib.parse import urlsplit

from tqdm import tqdm

from llmgames.errors import StudyError
from llmgames.models import services
from llmgames.models.client import Client, Connections
from llmgames.models.completions import CAPS, NoReply, Query, Row, default_fields, read_usage, without_constraints
from llmgames.models.model import Model, sampling_variant, schema_order
from llmgames.models.services import DIALECTS, FAILURES, NEUTRAL, failure_kind

_PLAIN_HEADERS = {"host", "accept", "accept-encoding", "connection", "content-length", "content-type", "user-agent"}

_MOST_WAITING = 3600  # seconds, over all the tries of one request
_LONGEST_BACKOFF = 30  # seconds
_WAIT_WORTH_SAYING = 3  # seconds


class ServerClient(Client):
    """Sends the user's settings as they are, and gives up any default of ours that the server refuses.

    Our defaults are a seed, a temperature and top_p of 1, and the *neutral fields*, such as `top_k=0`, which turn
    off the server's own samplers and cap so that they cannot bias the replies. A *fallback* is what is sent in place of
    a default that the server refused.
    """

    may_cut_prompts = True

    def __init__(self, model: Model) -> None:
        super().__init__(model)
        self._service = services.service_at(model.address) or services.service_at(model.endpoint or "")
        self._cap_field = services.cap_field(model.address)
        self._neutral_fields = self._neutral_fields_to_try()
        self._fallbacks: dict[str, Any] = {}  # what is sent in place of our defaults. None leaves a field out
        self._refused: list[str] = []  # the neutral fields that are left out since the server refused them
        self._has_answered = False  # whether the server has ever answered a draw with these fields
        self._takes_temperature_zero = True  # at which a model is asked what it chose

    def _neutral_fields_to_try(self) -> dict[str, list[int]]:
        """Choose the neutral fields for this server, each with the values to try in turn."""
        fields = {} if self._service else dict(NEUTRAL)
        if "caps" in self._service and not self.capped_by_user:
            fields[self._cap_field] = self._service["caps"]
        return {name: values for name, values in fields.items() if name not in self._extra_body}

    def adopt_stored_settings(self, stored_model: Model, settings: dict[str, Any]) -> None:
        set_by_user = stored_model.identity.keys() | (stored_model.extra_body or {}).keys()
        if "neutral_samplers" in sampling_variant(stored_model.identity, settings):
            stored = {name: settings.get(name) for name in NEUTRAL if name not in set_by_user}
        else:
            stored = dict.fromkeys(NEUTRAL)
        self._refused = [name for name in settings.get("refused", []) if name in self._neutral_fields]
        # A higher cap changes no reply that was whole, so the lack of one is followed only if ours was refused.
        if set_by_user.isdisjoint(CAPS) and self._cap_field in (*settings, *self._refused):
            stored[self._cap_field] = settings.get(self._cap_field)
        self._fallbacks |= {name: value for name, value in stored.items() if name in self._neutral_fields}
        self._has_answered = True
        if stored_model == self.model:
            self._require_same_schema(settings)
            self._fallbacks |= {name: None for name in default_fields(stored_model.identity) if name not in settings}

    def _require_same_schema(self, settings: dict[str, Any]) -> None:
        """Raise if a JSON schema's properties are in another order than in the `settings` of a stored reply."""
        shared = self._extra_body.keys() & settings.keys()
        then = schema_order({name: settings[name] for name in shared})
        now = schema_order({name: self._extra_body[name] for name in shared})
        if then != now:
            raise StudyError(
                f"The stored replies of {self.model} had a JSON schema's properties in the order {then}, and now it "
                f"is {now}. A model writes them in that order, so it plays differently. Restore the order, or give "
                "the experiment a new sample or seed."
            )

    def describe_old_settings(self) -> list[str]:
        left_out = [name for name in self._neutral_fields if self._fallbacks.get(name, 0) is None]
        unsent = ", ".join(name for name in left_out if name not in self._refused)
        return [f"with the server's own {unsent}, which new studies override"] if unsent else []

    def check(self) -> None:
        services.require_honoured(self._service, self.model.bare_name, self.fields(Query([], []), seed=0))
        self.secrets()  # which raises if a key is missing

    def secrets(self) -> dict[str, str]:
        """Read the headers that hold secrets from the environment.

        A service's key goes to no other address, unless api_key_env names it.
        """
        model = self.model
        if not model.base_url:
            services.require_meant_for_default(model.name)
        headers = {name: services.secret([variable], model) for name, variable in (model.headers_env or {}).items()}
        variables = [model.api_key_env] if model.api_key_env else services.service_at(model.address).get("keys")
        if variables and "authorization" not in map(str.lower, headers):
            headers["authorization"] = f"Bearer {services.secret(variables, model)}"
        return headers

    def connect(self, connections: Connections) -> None:
        super().connect(connections)
        self._secrets = self.secrets()
        self._retries = Retries(self.model, connections.stopping)
        # Models with one address and one key share their connections.
        url_and_secrets = self._url, *self._secrets.items()
        if url_and_secrets not in connections.sdk_clients:
            sdk = connections.sdk_clients[url_and_secrets] = _sdk_client(self._url, self._secrets)
            connections.callback(lambda: connections.wait_for(sdk.close()))
        self._sdk = connections.sdk_clients[url_and_secrets]

    def fields(self, query: Query, seed: int) -> dict[str, Any]:
        """Choose every field of a request but the model's name and the messages. One that is None is not sent."""
        model = self.model
        fields = {
            "temperature": model.temperature,
            "top_p": model.top_p,
            "seed": seed,
            self._cap_field: model.max_tokens,
            **{name: values[0] for name, values in self._neutral_fields.items()},
            **({"logprobs": True, "top_logprobs": 20} if model.logprobs else {}),
            **self._extra_body,
            **self._fallbacks,
        }
        return without_constraints(fields) if query.asks_what_was_chosen else fields

    def ask(self, query: Query, seed: int) -> Row:
        """Get one reply, and on the way find out which of our default fields the server takes.

        `Retries` repeats a request that may yet succeed as it is. This loop is for one that the server rejects: each
        pass gives up something that we added, and sends it again. The user's own settings are never given up.

        A follow-up that asks what was chosen goes at temperature 0, unless the server rejects that too.
        """
        fields = self.fields(query, seed)
        try_temperature_zero = query.asks_what_was_chosen and self._takes_temperature_zero
        new_fallbacks: dict[str, Any] = {}  # they are kept for later requests only if the server then answers
        while True:
            sent = {name: value for name, value in (fields | new_fallbacks).items() if value is not None}
            lowered_to_zero = try_temperature_zero and sent.get("temperature")
            if lowered_to_zero:
                sent["temperature"] = 0

            # The store keeps what was sent and what was refused, so that a later run sends the same.
            newly_refused = [name for name in new_fallbacks if name in self._neutral_fields and name not in sent]
            refused = list(dict.fromkeys(self._refused + newly_refused))
            settings = sent | {"refused": refused} if refused else sent

            try:
                row = self._retries.call(partial(self._request, query, sent, settings))
                break
            except Failure as failure:
                if failure.kind == "filter":
                    return self._blocked_row(query, settings)
                blamed = failure.blamed_fields
                if not blamed and failure.kind != "request":  # such as a wrong key, which no field of ours can mend
                    raise
                if lowered_to_zero and ("temperature" in blamed or not blamed):
                    try_temperature_zero = False
                elif fallback := self._next_fallback(sent, blamed):
                    new_fallbacks |= fallback
                else:
                    raise

        # Such a follow-up has fields of its own, so it says nothing of what the server takes in other requests.
        if query.asks_what_was_chosen:
            self._takes_temperature_zero = try_temperature_zero
        else:
            self._keep_fallbacks(new_fallbacks, refused)
        return row

    def _next_fallback(self, sent: dict[str, Any], blamed: Sequence[str]) -> dict[str, Any]:
        """Choose what to change in a refused request, whose error names the `blamed` fields.

        Returns new values for some of our defaults, where None leaves a field out. An empty dict means that only the
        user's settings are left to blame.
        """
        # A neutral field takes its next value, and after the last is left out.
        for name in blamed:
            values = [*self._neutral_fields.get(name, []), None]
            if sent[name] in values:
                return {name: values[values.index(sent[name]) + 1]}
        # A strict server need not say which field it does not know, so all the neutral ones go.
        if not blamed and not self._has_answered:
            return {name: None for name in self._neutral_fields if name in sent}
        # Last go top_p, temperature and seed, unless the user set them.
        for name in default_fields(self.model.identity):
            if name in blamed:
                return {name: None}
        return {}

    def _keep_fallbacks(self, fallbacks: dict[str, Any], refused: list[str]) -> None:
        """Send later draws with the fallbacks that the server has just accepted, and tell the user."""
        self._has_answered = True
        if fallbacks:
            self._fallbacks = self._fallbacks | fallbacks  # a new dict, since other threads are reading the old one
            self._refused = refused
        if dropped := [name for name, value in fallbacks.items() if value is None]:
            self._connections.say_once(
                f"The server of {self.model} refused our default {', '.join(dropped)}, so play goes on without. "
                "Each reply keeps the settings that were sent."
            )

    def _request(self, query: Query, sent: dict[str, Any], settings: dict[str, Any]) -> Row:
        """Send a request once, with the fields `sent`. Returns its row, which keeps `settings`, or raises Failure."""
        started = time.perf_counter()
        body = {"messages": self._messages(query), "model": self.model.bare_name, "stream": False, **sent}
        status, headers, text = self._post(body)
        text = services.without_secrets(text, [value.removeprefix("Bearer ") for value in self._secrets.values()])
        try:
            response = json.loads(text)
        except ValueError:
            response = text
        if status != 200 or not isinstance(response, dict) or response.get("error"):
            raise diagnose(status, headers, response, sent)
        usage = read_usage(response.get("usage"))
        try:
            return self._row(response, usage, query, settings, started)
        except NoReply as error:
            if usage["prompt_tokens"] or usage["cost"]:
                self._connections.bill(self.model, self._with_cost(usage))
            raise diagnose(status, headers, error.args[0], sent) from None

    @property
    def _url(self) -> str:
        """Where requests go. The client of a `local:` model gives the address of the server that it started."""
        return self.model.address

    def _post(self, body: dict[str, Any]) -> tuple[int, Any, str]:
        """Post a request. Returns the response's status, its headers if it is a failure, and its text."""
        import openai  # a replay never pays for this import

        seconds = self.model.timeout
        # Not LangChain's `invoke`, which renames or drops fields for some models and loses the reasoning.
        posting = self._sdk.post(f"{self._url}/chat/completions", body=body, cast_to=str)
        try:
            # The SDK's own time-out starts again with every byte.
            return 200, {}, self._connections.wait_for(asyncio.wait_for(posting, seconds))
        except openai.APIStatusError as error:
            return error.status_code, error.response.headers, error.response.text
        except TimeoutError:
            raise Failure(f"no whole answer came within {seconds:g} s. Raise timeout.", "timeout") from None
        except openai.APIConnectionError as error:
            if type(error.__cause__).__name__.startswith("Connect"):
                message = f"cannot connect to {self.model.address}. Check base_url, and that the server is running."
                raise Failure(message, "unreachable") from None
            raise Failure("the server keeps dropping the connection. Check the server.", "server") from None


def _sdk_client(url: str, secrets: dict[str, str]) -> Any:
    """Make OpenAI's async client as langchain-openai does, with no retries, no redirects and only these secrets."""
    import httpx2
    import openai
    from langchain_openai import ChatOpenAI
    from pydantic import SecretStr

    takes_sdk_headers = services.service_at(url).get("sdk_headers")

    async def set_headers(request: httpx2.Request) -> None:
        # The SDK adds an organisation, a project and more from the environment, which are OpenAI's alone.
        if not takes_sdk_headers:
            request.headers = httpx2.Headers([pair for pair in request.headers.items() if pair[0] in _PLAIN_HEADERS])
        request.headers.update(secrets)

    http = openai.DefaultAsyncHttpxClient(
        event_hooks={"request": [set_headers]},
        follow_redirects=False,
        limits=httpx2.Limits(max_connections=None, max_keepalive_connections=None),  # play has its own limit
        trust_env=urlsplit(url).hostname not in ("127.0.0.1", "localhost", "::1"),  # no proxy for loopback
    )
    chat = ChatOpenAI(
        model="set by each request",
        base_url=url,
        api_key=SecretStr("set by set_headers"),  # so that no trace or log of LangChain's can hold the key
        http_async_client=http,
        openai_proxy=None,
        timeout=openai.Timeout(None, connect=10),
        max_retries=0,  # the SDK would repeat a request that has no credit
    )
    return chat.root_async_client


class Failure(StudyError):
    """A request that gave no reply.

    `kind` names its row in services.toml. `wait` is the seconds that the server asked us to wait, and
    `blamed_fields` are those of the request that may be the cause.
    """

    def __init__(self, message: str, kind: str, wait: float = 0, blamed_fields: Sequence[str] = ()) -> None:
        super().__init__(message)
        self.kind = kind
        self.wait = wait
        self.blamed_fields = blamed_fields


class Retries:
    """The one retry loop, which a model's requests share."""

    def __init__(self, model: Model, stopping: Event) -> None:
        self._model = model
        self._stopping = stopping
        self._reached = False  # whether the server has answered anything
        self._quiet_until = 0.0

    def call(self, request: Callable[[], Row]) -> Row:
        """Repeat a request while its failure may pass, with growing waits."""
        failures: Counter[str] = Counter()  # by kind
        waited = 0.0
        while True:
            try:
                row = request()
            except Failure as failure:
                kind = failure.kind
                if kind != "unreachable":
                    self._reached = True
                elif self._reached:  # so it is taken to be restarting
                    kind = "server"
                failures[kind] += 1
                # From a quarter of a second, doubling each time, and drawn at random so that requests spread out.
                backoff = min(_LONGEST_BACKOFF, 2 ** min(failures.total(), 10) / 8)
                wait = failure.wait + SystemRandom().uniform(0, backoff)
                waited += wait
                if failures[kind] >= FAILURES[kind].get("tries", 1) or waited > _MOST_WAITING:
                    raise
                self._announce_wait(failure, wait)
                if self._stopping.wait(wait):
                    raise
            else:
                self._reached = True
                return row

    def _announce_wait(self, failure: Failure, wait: float) -> None:
        """Tell the user of a long wait. Many requests wait out one limit together, and the first speaks for them."""
        now = time.monotonic()
        if wait > _WAIT_WORTH_SAYING and now + wait / 2 > self._quiet_until:
            self._quiet_until = now + wait
            tqdm.write(f"Waiting {wait:,.0f} s for {self._model}: {failure}", sys.stderr)


def diagnose(status: int, headers: Mapping[str, str], body: Any, sent: Collection[str]) -> Failure:
    """Work out why a response holds no reply. `body` is its JSON or its text, and `sent` names our fields."""
    if isinstance(body, list) and body:
        body = body[0]
    error = (body.get("error") or body) if isinstance(body, dict) else body
    if status == 200 and isinstance(error, dict) and isinstance(error.get("code"), int):
        status = error["code"]  # some gateways put the real status in the body
    words = " ".join(" / ".join(_texts_in(error)).split())
    is_empty = status == 200 and isinstance(body, str)  # whatever its words, it reports no error
    kind = failure_kind(status, "" if is_empty else words)
    advice = FAILURES[kind]

    if kind == "request":
        blamed = _fields_named(words, sent)
        if blamed:
            advice = FAILURES["setting"]
    else:
        blamed = [name for name in CAPS if name in sent and advice.get("cap_counts")]
    cause = advice["cause"].format(fields=" or ".join(blamed))
    wait = _wait_asked_for(headers, error)
    about_wait = f", which asks for a wait of {wait:,.0f} s" if wait >= 1 else ""
    return Failure(f"{cause} (HTTP {status}{about_wait}: {words[:400]}). {advice['fix']}", kind, wait, blamed)


def _texts_in(error: Any) -> Iterator[str]:
    """Yield all the text in an error, however it is nested, but for its echo of our request."""
    if isinstance(error, dict):
        error = [value for name, value in error.items() if name not in ("input", "flagged_input")]
    if isinstance(error, list):
        for item in error:
            yield from _texts_in(item)
    elif isinstance(error, str):
        yield error


def _fields_named(words: str, sent: Collection[str]) -> list[str]:
    """List the fields that an error names, in its order, since it may go on to list those that the server takes."""
    positions = {}
    for name in sent:
        if mention := re.search(rf"\b{re.escape(name)}\b", words, re.IGNORECASE):
            positions[name] = mention.start()
    return sorted(positions, key=positions.__getitem__)


def _wait_asked_for(headers: Mapping[str, str], error: Any) -> float:
    """Find the seconds that the server asks us to wait, in a header or in the error itself."""
    for name, seconds_per_unit in (("retry-after-ms", 0.001), ("retry-after", 1)):
        if re.fullmatch(r"\d+(\.\d+)?", headers.get(name, "")):
            return float(headers[name]) * seconds_per_unit
    if in_body := re.search(DIALECTS["wait_in_body"], str(error)):
        return float(in_body[1])
    try:  # the header may also be a date
        return max(0, parsedate_to_datetime(headers.get("retry-after", "")).timestamp() - time.time())
    except ValueError:
        return 0
