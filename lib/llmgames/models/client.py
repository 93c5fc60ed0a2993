"""Requests to an OpenAI-compatible server, through langchain-openai."""

import math
import socket
import ssl
import threading
import time
from collections import Counter
from collections.abc import Iterator, Mapping
from contextlib import contextmanager, suppress
from functools import cached_property
from typing import Any
from urllib.parse import urlsplit

import httpx2
import openai
from langchain_openai import ChatOpenAI
from pydantic import SecretStr

from llmgames.errors import StudyError
from llmgames.models.failures import TimedOut, TransientFailure
from llmgames.models.model import Model
from llmgames.models.question import Message
from llmgames.models.services import service_at, without_secrets

_PLAIN_HEADERS = {"host", "accept", "accept-encoding", "connection", "content-length", "content-type", "user-agent"}
_WATCH_EVERY = 0.1  # seconds
_clients: dict[str, "Client"] = {}
_users: Counter[str] = Counter()
_counting = threading.Lock()


@contextmanager
def client_for(url: str) -> Iterator["Client"]:
    """The one client of a server, which all its models share. The last to leave closes it."""
    with _counting:
        client = _clients[url] = _clients.get(url) or Client(url)
        _users[url] += 1
    try:
        yield client
    finally:
        with _counting:
            _users[url] -= 1
            if not _users[url]:
                _clients.pop(url).close()


class Client:
    """Safe to share between threads. It has as many connections as it has had requests in flight."""

    def __init__(self, url: str) -> None:
        self._url = url
        self._connections: list[_Connection] = []
        self._idle: list[_Connection] = []
        self._closed = threading.Event()
        threading.Thread(target=self._watch, daemon=True).start()

    def _watch(self) -> None:
        """One thread for all deadlines, since starting a timer for each request delays it."""
        while not self._closed.wait(_WATCH_EVERY):
            for connection in self._connections:
                connection.cut_if_late()

    @cached_property
    def _tls(self) -> ssl.SSLContext:
        """Loading the certificates takes as long as ten requests, and plain HTTP needs none."""
        plain = urlsplit(self._url).scheme == "http"
        return ssl.SSLContext(ssl.PROTOCOL_TLS_CLIENT) if plain else httpx2.create_ssl_context()

    def close(self) -> None:
        self._closed.set()
        for connection in self._connections:
            connection.http.close()

    def post(
        self, model: Model, secrets: dict[str, str], messages: list[Message], fields: dict[str, Any]
    ) -> tuple[int, Mapping[str, str], str]:
        """The response's status, its headers if it is a failure, and its text.

        `secrets` are headers, whose values appear in nothing that is returned.
        """
        try:
            connection = self._idle.pop()
        except IndexError:
            self._connections.append(connection := _Connection(self._url, self._tls))
        connection.secrets, hidden = secrets, [value.removeprefix("Bearer ") for value in secrets.values()]
        try:
            with connection.deadline(model.timeout):
                text = connection.post(
                    {"messages": messages, "model": model.bare_name, "stream": False, **fields}, model.timeout
                )
            if connection.expired and not text.rstrip().endswith("}"):  # a body of no stated length ends at the cut
                raise _timed_out(model)
            return 200, {}, without_secrets(text, hidden)
        except openai.APIStatusError as error:
            return error.status_code, error.response.headers, without_secrets(error.response.text, hidden)
        except openai.APIConnectionError as error:
            raise _failure(model, error, connection.expired) from None
        finally:
            self._idle.append(connection)


class _Connection:
    """One request at a time, since a shared pool looks through all its connections at every request."""

    def __init__(self, url: str, tls: ssl.SSLContext) -> None:
        self.secrets: dict[str, str] = {}
        self.expired = False
        self._url, self._takes_sdk_headers = url, service_at(url).get("sdk_headers")
        self._socket: socket.socket | None = None
        self._due, self._cutting = math.inf, threading.Lock()
        self.http = openai.DefaultHttpxClient(
            event_hooks={"request": [self._prepare]},
            follow_redirects=False,
            verify=tls,
            trust_env=urlsplit(url).hostname not in ("127.0.0.1", "localhost", "::1"),  # no proxy for loopback
        )
        self._chat = ChatOpenAI(
            model="set by each request",
            base_url=url,
            api_key=SecretStr("set in _prepare"),  # so that no trace or log of LangChain's can hold the key
            http_client=self.http,
            openai_proxy=None,
            max_retries=0,  # two retry loops would multiply
        )

    def post(self, body: dict[str, Any], timeout: float) -> str:
        """Not `invoke`, which renames or drops fields for some models, loses the reasoning and doubles the CPU time."""
        options: Any = {"timeout": openai.Timeout(timeout, connect=min(10, timeout))}
        return self._chat.root_client.post(f"{self._url}/chat/completions", body=body, cast_to=str, options=options)

    @contextmanager
    def deadline(self, seconds: float) -> Iterator[None]:
        """The library's time-out starts again with every byte, so the client's watch cuts the socket."""
        self.expired, self._due = False, time.monotonic() + seconds
        try:
            yield
        finally:
            with self._cutting:  # it must not cut the next request
                self._due = math.inf

    def cut_if_late(self) -> None:
        with self._cutting:
            if time.monotonic() > self._due:
                self._expire()

    def _expire(self) -> None:
        self.expired = True
        if self._socket:
            with suppress(OSError):
                socket.socket.shutdown(self._socket, socket.SHUT_RDWR)  # beneath TLS, which another thread is reading

    def _prepare(self, request: httpx2.Request) -> None:
        """The SDK adds an organisation, a project and more from the environment, which are OpenAI's alone."""
        if not self._takes_sdk_headers:
            request.headers = httpx2.Headers([pair for pair in request.headers.items() if pair[0] in _PLAIN_HEADERS])
        request.headers.update(self.secrets)
        request.extensions["trace"] = self._trace

    def _trace(self, event: str, details: dict[str, Any]) -> None:
        if event.endswith(("connect_tcp.complete", "start_tls.complete")):
            self._socket = details["return_value"].get_extra_info("socket")
            if self.expired:
                self._expire()


def _timed_out(model: Model) -> TimedOut:
    return TimedOut(f"no whole answer came within {model.timeout:g} s. Raise timeout.")


def _failure(model: Model, error: openai.APIConnectionError, expired: bool) -> StudyError:
    kind = type(error.__cause__.__cause__ or error.__cause__ if error.__cause__ else error).__name__
    if "Connect" in kind and "Reset" not in kind:
        message = f"cannot connect to {model.address}. Check base_url, and that the server is running."
        return TransientFailure(message, unreachable=True)
    if expired or isinstance(error, openai.APITimeoutError):
        return _timed_out(model)
    return TransientFailure("the server keeps dropping the connection. Check the server.")
