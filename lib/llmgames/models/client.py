"""One request to an OpenAI-compatible server, through langchain-openai."""

from collections.abc import Mapping
from contextlib import suppress
from typing import Any
from urllib.parse import urlsplit

import httpx2
import openai
from langchain_openai import ChatOpenAI
from pydantic import SecretStr

from llmgames.errors import StudyError
from llmgames.models.failures import TransientFailure
from llmgames.models.model import Model
from llmgames.models.question import Message
from llmgames.models.services import SERVICES, service_at, without_secrets

_PLAIN_HEADERS = {"host", "accept", "accept-encoding", "connection", "content-length", "content-type", "user-agent"}


class _RawChat(ChatOpenAI):
    def post(self, messages: list[Message], fields: dict[str, Any]) -> str:
        """The response as it came. LangChain's result doubles the call's CPU time, and lacks the reasoning."""
        # Fields are added afterwards, since LangChain renames or drops them for some models.
        body = self._get_request_payload(messages) | fields
        return self.root_client.post(f"{self.openai_api_base}/chat/completions", body=body, cast_to=str)


class Client:
    """Safe to share between threads. `secrets` are headers, whose values appear in nothing that it returns."""

    def __init__(self, model: Model, url: str, secrets: dict[str, str]) -> None:
        self._model, self._url, self._secrets = model, url, secrets
        self._hidden = [value.removeprefix("Bearer ") for value in secrets.values()]
        self._is_openai = service_at(url) is SERVICES["openai"]
        self._tls = httpx2.create_ssl_context()
        self._connections: list[httpx2.Client] = []
        self._idle: list[_RawChat] = []

    def _take(self) -> _RawChat:
        """A chat with a connection of its own, since a shared pool looks through all of them at every request."""
        with suppress(IndexError):
            return self._idle.pop()
        http = openai.DefaultHttpxClient(
            event_hooks={"request": [self._set_headers]},
            follow_redirects=False,
            verify=self._tls,
            trust_env=urlsplit(self._url).hostname not in ("127.0.0.1", "localhost", "::1"),  # no proxy for loopback
        )
        self._connections.append(http)
        return _RawChat(
            model=self._model.name,
            base_url=self._url,
            api_key=SecretStr("set in _set_headers"),  # so that no trace or log of LangChain's can hold the key
            http_client=http,
            openai_proxy=None,
            timeout=openai.Timeout(self._model.timeout, connect=min(10, self._model.timeout)),
            max_retries=0,  # two retry loops would multiply
            use_responses_api=False,
        )

    def close(self) -> None:
        for http in self._connections:
            http.close()

    def post(self, messages: list[Message], fields: dict[str, Any]) -> tuple[int, Mapping[str, str], str]:
        """The response's status, its headers if it is a failure, and its text."""
        chat = self._take()
        try:
            return 200, {}, without_secrets(chat.post(messages, fields), self._hidden)
        except openai.APIStatusError as error:
            return error.status_code, error.response.headers, without_secrets(error.response.text, self._hidden)
        except openai.APIConnectionError as error:
            raise self._connection_failure(error) from None
        finally:
            self._idle.append(chat)

    def _connection_failure(self, error: openai.APIConnectionError) -> StudyError:
        kind = type(error.__cause__.__cause__ or error.__cause__ if error.__cause__ else error).__name__
        if "Connect" in kind:
            message = f"cannot connect to {self._model.address}. Check base_url, and that the server is running."
            return TransientFailure(message, unreachable=True)
        if isinstance(error, openai.APITimeoutError):
            return TransientFailure(f"no answer came within {self._model.timeout:g} s. Raise timeout.")
        return TransientFailure("the server keeps dropping the connection. Check the server.")

    def _set_headers(self, request: httpx2.Request) -> None:
        """The SDK adds an organisation, a project and more from the environment, which are OpenAI's alone."""
        if not self._is_openai:
            request.headers = httpx2.Headers([pair for pair in request.headers.items() if pair[0] in _PLAIN_HEADERS])
        request.headers.update(self._secrets)
