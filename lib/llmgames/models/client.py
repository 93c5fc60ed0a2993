"""One reply from one model. The only file that knows LangChain."""

import json
import threading
import time
from collections.abc import Callable
from datetime import UTC, datetime
from typing import Any
from urllib.parse import urlsplit

import openai
from langchain_openai import ChatOpenAI
from pydantic import SecretStr

from llmgames.errors import StudyError
from llmgames.models import failures, prices, wire
from llmgames.models.logprobs import read_logprobs
from llmgames.models.model import Model
from llmgames.models.question import Question

_PLAIN_HEADERS = {"host", "accept", "accept-encoding", "connection", "content-length", "content-type", "user-agent"}


class Client:
    """Safe to share between threads. Once `stopping` is set, it starts no further try."""

    def __init__(
        self, model: Model, stopping: threading.Event, on_billed_failure: Callable[[dict[str, Any]], None]
    ) -> None:
        self.model, self._on_billed_failure = model, on_billed_failure
        self._stopping, self._reached = stopping, threading.Event()
        self._exchange = threading.local()
        self._known_as: dict[str, str | None] = {}
        self._kept: dict[str, str] = {}
        if model.is_local:
            from llmgames.models.engine import engine_for

            engine = engine_for(model.name)
            url, self._key = engine.url, engine.key
            self._kept = getattr(engine, "kept", {})
            self._known_as = {"served_model": engine.served_model, "fingerprint": None}
        else:
            url, self._key = model.address, model.api_key() or ""
        self._http = openai.DefaultHttpxClient(
            event_hooks={"request": [self._set_headers], "response": [self._keep_response]},
            follow_redirects=False,
            trust_env=urlsplit(url).hostname not in ("127.0.0.1", "localhost", "::1"),  # no proxy for loopback
        )
        self._chat = ChatOpenAI(
            model=model.name,
            base_url=url,
            api_key=SecretStr("set in _set_headers"),  # so that no trace or log of LangChain's can hold the key
            http_client=self._http,
            openai_proxy=None,
            timeout=openai.Timeout(model.timeout, connect=min(10, model.timeout)),
            max_retries=0,  # two retry loops would multiply
            cache=False,  # a global cache would turn many draws into one
            use_responses_api=False,
        )

    def close(self) -> None:
        self._http.close()

    def ask(self, question: Question, seed: int) -> dict[str, Any]:
        """One answer, as columns of the store. A failed request raises StudyError, and is never an answer."""
        settings = wire.settings(self.model, question, seed)
        answer = failures.retrying(self._stopping, self._reached)(self._request, question, settings)
        settings |= self._kept
        return answer | self._known_as | {"settings": json.dumps(settings), "prompt_characters": len(question.text)}

    def _bill(self, body: Any) -> dict[str, Any]:
        usage = wire.read_usage(body)
        prompt, cached, completion = (usage[f"{kind}_tokens"] or 0 for kind in ("prompt", "cached", "completion"))
        return {
            **usage,
            "cost": prices.dollars(self.model, prompt, cached, completion) if prompt else None,
            "time": datetime.now(UTC).isoformat(timespec="milliseconds"),
        }

    def _request(self, question: Question, settings: dict[str, Any]) -> dict[str, Any]:
        self._exchange.response = None
        started = time.perf_counter()
        try:
            # LangChain passes extra_body on as it is, whereas it renames or drops named settings for some models.
            self._chat.invoke(wire.messages(self.model, question), extra_body=settings)
        except openai.APIConnectionError as error:
            raise self._connection_failure(error) from None
        except Exception:  # whatever LangChain made of a response, the response itself decides below
            if self._exchange.response is None:
                raise
        latency = round(time.perf_counter() - started, 3)
        response = self._exchange.response
        self._reached.set()
        # Servers quote a wrong key back. A short key is a placeholder, and may well be a word.
        text = response.text.replace(self._key, "[key]") if len(self._key) >= 8 else response.text
        body: Any = text
        try:
            body = json.loads(text)
            if response.status_code == 200 and isinstance(body, dict) and not body.get("error"):
                answer = wire.read_answer(body) | self._bill(body) | {"latency": latency}
                return answer | read_logprobs(body, answer, question, trim=self.model.is_local)
        except ValueError as error:
            if (bill := self._bill(body))["prompt_tokens"]:
                self._on_billed_failure(bill)
            body = text or str(error)
        raise failures.diagnose(response.status_code, response.headers, body)

    def _connection_failure(self, error: openai.APIConnectionError) -> StudyError:
        kind = type(error.__cause__.__cause__ or error.__cause__ if error.__cause__ else error).__name__
        if "Connect" in kind:
            message = f"cannot connect to {self.model.address}. Check base_url, and that the server is running."
            return failures.TransientFailure(message, unreachable=True)
        if isinstance(error, openai.APITimeoutError):
            return failures.TransientFailure(f"no answer came within {self.model.timeout:g} s. Raise timeout.")
        return failures.TransientFailure("the server keeps dropping the connection. Check the server.")

    def _set_headers(self, request: Any) -> None:
        """The SDK adds an organisation, a project and more from the environment, which are OpenAI's alone."""
        if not self.model.is_openai:
            for name in set(request.headers) - _PLAIN_HEADERS:
                del request.headers[name]
        if self._key:
            request.headers["authorization"] = f"Bearer {self._key}"

    def _keep_response(self, response: Any) -> None:
        """LangChain drops the fields that it does not know, reasoning among them."""
        response.read()
        self._exchange.response = response
