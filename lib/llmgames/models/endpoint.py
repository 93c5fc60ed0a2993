"""A model behind an OpenAI-compatible server."""

import json
import os
import re
import sys
import time
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from functools import cached_property
from threading import Event, Lock
from typing import Any

from tqdm import tqdm

from llmgames.errors import StudyError
from llmgames.models import failures, wire
from llmgames.models.backend import Backend, OnBilledFailure
from llmgames.models.manner import manner_of, schema_order
from llmgames.models.model import Model
from llmgames.models.question import Question, Row
from llmgames.models.services import DEFAULT, NEUTRAL, SERVICES, cap_field, check_honoured, secret, service_at

_learning = Lock()


class Endpoint(Backend):
    may_cut_prompts = True

    def __init__(self, model: Model) -> None:
        super().__init__(model)
        self._dropped: dict[str, None] = {}  # of temperature, top_p and seed, those that the server has refused
        self._reads_at_zero = True  # until the server refuses that temperature
        self._service = service_at(model.address) or service_at(model.endpoint or "")
        self._cap = cap_field(model.address)

    @cached_property
    def _defaults(self) -> dict[str, list[int]]:
        """The fields that keep the server's own defaults from bending the sample, each with the values to try."""
        fields = dict(NEUTRAL) if not self._service else {}
        if "caps" in self._service and not self.capped_by_user:
            fields[self._cap] = self._service["caps"]
        return {name: values for name, values in fields.items() if name not in (self.model.extra_body or {})}

    def follow(self, settings: dict[str, Any]) -> None:
        super().follow(settings)
        self._require_same_schema(settings)
        identity = self.model.identity
        chosen = identity.keys() | identity.get("extra_body", {}).keys()
        fields = {name: settings.get(name) for name in NEUTRAL if name not in chosen}
        if "neutral_samplers" not in manner_of(identity, settings):
            fields = dict.fromkeys(NEUTRAL)
        # A higher cap changes no reply that was whole, so the want of one is followed only where ours was refused.
        if chosen.isdisjoint(wire.CAPS) and self._cap in (*settings, *settings.get("refused", [])):
            fields[self._cap] = settings.get(self._cap)
        self.way.fields |= fields
        self.way.refused, self.way.proven = settings.get("refused", self.way.refused), True

    def _require_same_schema(self, settings: dict[str, Any]) -> None:
        ours = self.model.extra_body or {}
        shared = ours.keys() & settings.keys()
        then, now = (schema_order({name: fields[name] for name in shared}) for fields in (settings, ours))
        if then != now:
            raise StudyError(
                f"The stored replies of {self.model} had a JSON schema's properties in the order {then}, and now it "
                f"is {now}. A model writes them in that order, so it plays differently. Restore the order, or give "
                "the experiment a new sample or seed."
            )

    def resume(self, settings: dict[str, Any]) -> None:
        names = wire.defaults(self.model.identity)
        self._dropped |= dict.fromkeys(name for name in names if name not in settings)

    def departures(self) -> list[str]:
        unsent = [name for name in self._defaults if self.way.fields.get(name, 0) is None]
        if not (unsent := [name for name in unsent if name not in self.way.refused]):
            return []
        return [f"with the server's own {', '.join(unsent)}, which new studies override"]

    def check(self) -> None:
        check_honoured(self._service, self.model.bare_name, self.fields(Question([], []), 0))
        self.secrets()

    def secrets(self) -> dict[str, str]:
        """Headers from the environment. A service's key goes to no other address, unless api_key_env names it."""
        model = self.model
        if not model.base_url:
            _check_meant_for_the_default(model)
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
        from llmgames.models.client import client_for  # a replay never pays for this import

        self._retries, self._on_billed_failure = failures.Retries(self.model, stopping), on_billed_failure
        self._secrets = self.secrets()
        with client_for(self._url) as self._client:
            yield

    def fields(self, question: Question, seed: int) -> dict[str, Any]:
        """Every field of the request but the model's name and the messages. One that is None is not sent."""
        model = self.model
        fields = {"temperature": model.temperature, "top_p": model.top_p, "seed": seed, self._cap: model.max_tokens}
        ours = {name: self.way.fields.get(name, values[0]) for name, values in self._defaults.items()}
        logprobs = {"logprobs": True, "top_logprobs": 20} if model.logprobs else {}
        fields |= {**ours, **logprobs, **(model.extra_body or {}), **self._dropped}
        return wire.for_reading(fields) if question.reading else fields

    def ask(self, question: Question, seed: int) -> Row:
        fields, at_zero = self.fields(question, seed), question.reading and self._reads_at_zero
        changes: dict[str, Any] = {}  # they are kept only if the server then answers
        while True:
            sent = {name: value for name, value in (fields | changes).items() if value is not None}
            if cooled := at_zero and sent.get("temperature"):
                sent["temperature"] = 0
            left_out = [name for name in changes if name in self._defaults and name not in sent]
            refused = list(dict.fromkeys([*self.way.refused, *left_out]))
            try:
                answer = self._retries.call(self._request, question, sent, {"refused": refused} if refused else {})
            except failures.RefusedFields as refusal:
                if cooled and ("temperature" in refusal.fields or not refusal.fields):
                    at_zero = False
                elif concession := self._concession(sent, refusal.fields):
                    changes |= concession
                else:
                    raise
            else:
                if question.reading:
                    self._reads_at_zero = at_zero
                else:
                    self._keep(changes, refused)
                return answer

    def _concession(self, sent: dict[str, Any], named: Sequence[str]) -> dict[str, Any]:
        """What to change in a refused request, of the fields that the user did not choose."""
        for name in named:
            if sent[name] in (values := self._defaults.get(name, [])):
                return {name: [*values, None][values.index(sent[name]) + 1]}
        if not named and not self.way.proven:  # a strict server need not say which field it does not know
            return {name: None for name in self._defaults if name in sent}
        return next(({name: None} for name in wire.defaults(self.model.identity) if name in named), {})

    def _keep(self, changes: dict[str, Any], refused: list[str]) -> None:
        self.way.proven = True
        if not changes:
            return
        with _learning:  # of several threads that found the same field, one says so
            known = [*self._dropped, *self.way.refused]
            self.way.fields = self.way.fields | {name: changes[name] for name in changes if name in self._defaults}
            self.way.refused = refused
            self._dropped = self._dropped | {name: None for name in changes if name not in self._defaults}
            self.lesson = list(self._dropped)
        if news := [name for name, value in changes.items() if value is None and name not in known]:
            said = f"The server of {self.model} refused our default {', '.join(news)}, so play goes on without."
            tqdm.write(f"{said} Each reply keeps the settings that were sent.", sys.stderr)

    def _request(self, question: Question, sent: dict[str, Any], notes: dict[str, Any]) -> Row:
        started, messages = time.perf_counter(), wire.messages(self.model, question)
        status, headers, text = self._client.post(self.model, self._secrets, messages, sent)
        try:
            body = json.loads(text)
        except ValueError:
            body = text
        if status != 200 or not isinstance(body, dict) or body.get("error"):
            raise failures.diagnose(status, headers, body, sent, self._service)
        try:
            return self._answer(body, question, sent | notes, started)
        except wire.NoAnswer as error:
            if (bill := self._bill(body))["prompt_tokens"] or bill["cost"]:
                self._on_billed_failure(bill)
            raise failures.diagnose(status, headers, error.args[0], sent) from None


def _check_meant_for_the_default(model: Model) -> None:
    for redirect in DEFAULT["redirects"]:
        if os.environ.get(redirect, "").rstrip("/") not in ("", DEFAULT["url"]):
            raise StudyError(f"{redirect} is set, so it is unclear who serves {model}. Set base_url, or unset it.")
    if re.match(r"[\w.-]+:", model.name) and not re.match(DEFAULT["own_models"], model.name):
        raise StudyError(
            f"It is unclear who serves {model.name}. Set base_url, or leave endpoint unset and start the name with "
            f"one of {', '.join(f'{prefix}:' for prefix in [*SERVICES, 'local'])}"
        )
