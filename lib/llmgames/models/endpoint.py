"""A model behind an OpenAI-compatible server."""

import json
import os
import re
import sys
import time
from collections.abc import Iterator
from contextlib import closing, contextmanager
from threading import Event
from typing import Any
from urllib.parse import urlsplit

from tqdm import tqdm

from llmgames.errors import StudyError
from llmgames.models import failures, wire
from llmgames.models.backend import Answer, Backend, OnBilledFailure
from llmgames.models.model import Model
from llmgames.models.question import Question
from llmgames.models.services import OPENAI, SERVICES, secret, service_at


class Endpoint(Backend):
    may_cut_prompts = True

    def __init__(self, model: Model) -> None:
        super().__init__(model)
        self._dropped: dict[str, object] = {}  # the fields that the server has refused, in order

    def follow(self, identity: dict[str, Any], settings: dict[str, Any]) -> None:
        if identity == self.model.identity:
            self._dropped |= dict.fromkeys(wire.dropped(identity, settings))

    def check(self) -> None:
        self.secrets()

    def secrets(self) -> dict[str, str]:
        """Headers from the environment. A service's key goes to no other address, unless api_key_env names it."""
        model = self.model
        if not model.base_url:
            _check_meant_for_openai(model)
        headers = {name: secret([variable], model) for name, variable in (model.headers_env or {}).items()}
        variables = [model.api_key_env] if model.api_key_env else service_at(model.address).get("keys")
        if variables and "authorization" not in map(str.lower, headers):
            headers["authorization"] = f"Bearer {secret(variables, model)}"
        return headers

    @property
    def _url(self) -> str:
        return self.model.address

    @contextmanager
    def connected(self, stopping: Event, on_billed_failure: OnBilledFailure) -> Iterator[None]:
        from llmgames.models.client import Client  # a replay never pays for this import

        self._retries, self._on_billed_failure = failures.Retries(self.model, stopping), on_billed_failure
        with closing(Client(self.model, self._url, self.secrets())) as self._client:
            yield

    def fields(self, question: Question, seed: int) -> dict[str, Any]:
        """Every field of the request but the model's name and the messages. One that is None is not sent."""
        model, host = self.model, urlsplit(self.model.address).hostname or ""
        # OpenAI's reasoning models reject max_tokens, and Ollama ignores its successor.
        cap = "max_completion_tokens" if host.endswith((".openai.com", ".azure.com")) else "max_tokens"
        fields = {"temperature": model.temperature, "top_p": model.top_p, "seed": seed, cap: model.max_tokens}
        logprobs = {"logprobs": True, "top_logprobs": 20} if model.logprobs else {}
        return {**fields, **logprobs, **(model.extra_body or {})}

    def ask(self, question: Question, seed: int) -> Answer:
        fields, dropped = self.fields(question, seed), list(self._dropped)
        while True:
            sent = {name: value for name, value in fields.items() if value is not None and name not in dropped}
            try:
                answer = self._retries.call(self._request, question, sent)
            except failures.RefusedFields as refusal:
                ours = [name for name in wire.defaults(self.model.identity) if name in refusal.fields]
                if not ours:
                    raise
                dropped.append(ours[0])
            else:
                self._keep_dropping(dropped)
                return answer

    def _keep_dropping(self, fields: list[str]) -> None:
        mine = object()  # of several threads that found the same field, one says so
        if news := [name for name in fields if self._dropped.setdefault(name, mine) is mine]:
            self.lesson = list(self._dropped)
            said = f"The server of {self.model} refused our default {' and '.join(news)}, so play goes on without."
            tqdm.write(f"{said} Each reply keeps the settings that were sent.", sys.stderr)

    def _request(self, question: Question, sent: dict[str, Any]) -> Answer:
        started = time.perf_counter()
        status, headers, text = self._client.post(wire.messages(self.model, question), sent)
        try:
            body = json.loads(text)
        except ValueError:
            body = text
        if status != 200 or not isinstance(body, dict) or body.get("error"):
            raise failures.diagnose(status, headers, body, sent)
        try:
            return self._answer(body, question, sent, started)
        except wire.NoAnswer as error:
            if (bill := self._bill(body))["prompt_tokens"] or bill["cost"]:
                self._on_billed_failure(bill)
            raise failures.diagnose(status, headers, error.args[0], sent) from None


def _check_meant_for_openai(model: Model) -> None:
    for redirect in ("OPENAI_BASE_URL", "OPENAI_API_BASE"):
        if os.environ.get(redirect, "").rstrip("/") not in ("", OPENAI):
            raise StudyError(f"{redirect} is set, so it is unclear who serves {model}. Set base_url, or unset it.")
    if re.match(r"(?!ft:)[\w.-]+:", model.name):  # of OpenAI's names, only a tuned model's has a colon
        raise StudyError(
            f"It is unclear who serves {model.name}. Set base_url, or leave endpoint unset and start the name with "
            f"one of {', '.join(f'{prefix}:' for prefix in [*SERVICES, 'local'])}"
        )
