"""The engine of a `local:` model: llama.cpp's server on loopback, inside this process."""

import atexit
import json
import os
import re
import secrets
import sys
import threading
from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any
from urllib.request import ProxyHandler, Request, build_opener

import psutil
import xllamacpp

from llmgames.errors import StudyError
from llmgames.models.local import weights
from llmgames.models.model import path_of, split_precision, tuning_in

# A chat template that writes today's date would give an experiment another prompt each day, so all are told this one.
# Stored replies were given on it, so it never changes.
DATE = "2025-07-01"
DATE_VARIABLES = {"date_string": "01 Jul 2025", "datetime": "Jul 01 2025"}  # through which llama.cpp tells the date
# Spelt out, since Python's strftime depends on the system and its language.
_DAY = {"F": DATE, "Y": "2025", "y": "25", "m": "07", "-m": "7", "d": "01", "-d": "1", "e": " 1"}
_WORDS = {"B": "July", "b": "Jul", "A": "Tuesday", "a": "Tue"}
_NOON = {"T": "12:00:00", "H": "12", "I": "12", "M": "00", "S": "00", "p": "PM"}

# A context is allocated whole, and some models allow tens of gigabytes, so it grows only when a request needs more.
_USUAL_CONTEXT = 8192
_running: dict[tuple[str, str | None], "Engine"] = {}
atexit.register(_running.clear)  # dropping a server stops it


def engine_for(name: str, precision: str | None = None) -> "Engine":
    """This process's one engine for a `local:` name, at the precision that the name asks for unless one is given."""
    key = name, precision or split_precision(name)[1]
    if key not in _running or _running[key].tuning != tuning_in(path_of(name)):
        print(f"Loading {name}. The first time, this downloads it.", file=sys.stderr)
        _running[key] = Engine(*key)
    return _running[key]


class Engine:
    """A running model. `settings` are what its replies depend on that no request states."""

    def __init__(self, name: str, precision: str | None = None) -> None:
        self._name, self.tuning, self.slots = name, tuning_in(path_of(name)), _chosen("LLMGAMES_SLOTS") or 1
        self._path, self._revision, precision = weights.fetch(name, precision)
        self.served_model = f"{name}@{self._revision}"  # llama.cpp's own name for it is a path
        self.key = secrets.token_urlsafe()  # without one, any web page could call the server
        self.settings: dict[str, str | int] = {"precision": precision, "gpu": _gpu()}
        if self.slots > 1:
            self.settings["slots"] = self.slots
        self._template = ""  # the model's own
        self._admitting, self._free_slots = threading.Lock(), threading.Semaphore(self.slots)
        self._start(_USUAL_CONTEXT // self.slots)
        template = self._call("/props")["chat_template"]
        if re.search(rf"\b(strftime_now|{'|'.join(DATE_VARIABLES)})\b", template):
            self._template, self.settings["template_date"] = with_fixed_date(template), DATE
            self._start(self._context)
        self.longest: int = self._call("/v1/models")["data"][0]["meta"]["n_ctx_train"]

    @property
    def url(self) -> str:
        return f"{self._server.listening_address}/v1"

    def same_weights(self, served_model: str) -> bool:
        """Whether a stored reply's `served_model` has these weights, and this tokenizer and template."""
        name, _, revision = served_model.rpartition("@")
        return name == self._name and weights.unchanged(split_precision(name)[0], revision, self._revision)

    def count_tokens(self, messages: list[dict[str, str]]) -> int:
        """The length of the prompt that the chat template makes of `messages`."""
        with self.slot(0):
            return self._call("/v1/chat/completions/input_tokens", {"messages": messages})["input_tokens"]

    @contextmanager
    def slot(self, tokens: int) -> Iterator[None]:
        """Hold a slot for one request. If `tokens` do not fit, first wait for the others and restart with more room."""
        with self._admitting:
            if self._context < tokens and self._context < self.longest:
                for _ in range(self.slots):
                    self._free_slots.acquire()
                try:
                    self._start(min(2 * tokens, self.longest))
                finally:
                    self._free_slots.release(self.slots)
            self._free_slots.acquire()
        try:
            yield
        finally:
            self._free_slots.release()

    def _start(self, context: int) -> None:
        """Start the server, in place of any that is running, with a context of this size for each slot."""
        self._server: Any = None  # dropping the old one stops it, and frees its memory
        settings = xllamacpp.CommonParams()
        settings.model.path = str(self._path)
        settings.hostnames, settings.port, settings.api_keys = ["127.0.0.1"], 0, [self.key]
        settings.chat_template = self._template
        settings.default_template_kwargs = {name: json.dumps(value) for name, value in DATE_VARIABLES.items()}
        settings.n_ctx = context * self.slots
        settings.n_parallel, settings.flash_attn_type = self.slots, 0  # on a CPU, flash attention is slower
        settings.cache_ram_mib = 2048
        settings.cpuparams.n_threads = settings.cpuparams_batch.n_threads = _threads()
        settings.verbosity = 0  # its log would land in notebook cells
        try:
            self._server = xllamacpp.Server(settings)
        except RuntimeError:
            raise StudyError(
                f"llama.cpp could not load {self._name}. Check that it is a whole GGUF file and fits in memory."
            ) from None
        self._context = context
        self._call("/slots")  # answered by the server's loop. Dropped before that loop begins, a server never stops

    def _call(self, route: str, body: dict[str, Any] | None = None, timeout: float | None = 60) -> Any:
        content = None if body is None else json.dumps(body).encode()
        request = Request(self._server.listening_address + route, content, {"Authorization": f"Bearer {self.key}"})
        with build_opener(ProxyHandler({})).open(request, timeout=timeout) as response:
            return json.load(response)


def with_fixed_date(template: str) -> str:
    """A chat template with a strftime_now of its own, which hides llama.cpp's."""
    filters = "".join(f" | replace('%{code}', '{text}')" for code, text in (_DAY | _WORDS | _NOON).items())
    return "{% macro strftime_now(format) %}{{ format" + filters + " }}{% endmacro %}\n" + template


def _gpu() -> str | bool:
    """The GPUs that this build can use, and so does, or False. They sum in another order than a CPU."""
    found = [device["description"] for device in xllamacpp.get_device_info() if device["type"].name.endswith("GPU")]
    return ", ".join(found) or False


def _chosen(variable: str) -> int:
    return int(text) if (text := os.environ.get(variable, "")).isdecimal() else 0


def _threads() -> int:
    """llama.cpp's threads spin while they wait, so more threads than free cores is many times slower."""
    if chosen := _chosen("LLMGAMES_THREADS"):
        return chosen
    cores = psutil.cpu_count(logical=False) or 1
    return min(cores, len(os.sched_getaffinity(0))) if hasattr(os, "sched_getaffinity") else cores
