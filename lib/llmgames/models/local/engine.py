"""A `local:` model: llama.cpp's server on loopback inside this process, and the client that asks it.

llama.cpp and the Hub's client are imported on first use, since a replay needs neither.
"""

import atexit
import json
import math
import os
import re
import secrets
import sys
import threading
import warnings
from collections.abc import Iterator
from contextlib import contextmanager
from fractions import Fraction
from functools import lru_cache
from typing import Any
from urllib.request import ProxyHandler, Request, build_opener

import numpy as np
import psutil

from llmgames.errors import StudyError
from llmgames.models.client import Connections
from llmgames.models.completions import Query, Row, without_constraints
from llmgames.models.model import ROUNDED, TUNED, Model, path_of, sampling_variant, split_precision, tuning_in
from llmgames.models.server import ServerClient
from llmgames.models.services import CONTEXT_FIX, Pricing

# llama.cpp's own defaults delete rare moves.
_NEUTRAL = {"top_k": 0, "min_p": 0, "repeat_penalty": 1}
# A constrained model's moves can rank far below the words that it would rather say.
_CANDIDATES = {"logprobs": True, "top_logprobs": 200}
# A small model may never end a reply, so free ones have a cap, and one that reaches it stops play.
_FREE_TOKENS = 2048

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

Digits = list[tuple[str, str]]  # the least and the most that each digit may be


class EmbeddedClient(ServerClient):
    """Starts the model's engine when it connects, so that a replay needs no weights."""

    slots = 1  # until the engine says otherwise
    may_cut_prompts = False
    template_tokens = 30  # SmolLM2's template adds a system message

    def __init__(self, model: Model) -> None:
        super().__init__(model)
        self.pricing = Pricing(model.price or {"input": 0, "output": 0})
        self.pricing.source = "your price" if model.price else "free, on this computer"
        self._overrides = {}
        self._precision: str | None = None  # if stored replies fix it

    def follow(self, played: Model, settings: dict[str, Any]) -> None:
        super().follow(played, settings)
        if sampling_variant(played.identity, settings).get("precision") == ROUNDED:
            self._precision = ROUNDED

    def departures(self) -> list[str]:
        if self._precision == split_precision(self.model.name)[1] or not self._precision:
            return []
        return [f"rounded to {ROUNDED}, where new studies have the published precision"]

    def check(self) -> None:
        """It needs no key. A tuned model's folder must still hold the model that was named."""
        named, found = self.model.endpoint or "", tuning_in(path_of(self.model.name))
        if named != (found or "") and (found or named.startswith(TUNED)):
            raise StudyError(
                f"The folder of {self.model.name} holds {found or 'no tuned model'}, not {named or 'the one named'}, "
                "so only stored replies can be replayed. To play more, tune a model and make a new lg.Model of it."
            )

    def connect(self, connections: Connections) -> None:
        self._engine = engine_for(self.model.name, self._precision)
        self.served_model, self.slots = self._engine.served_model, self._engine.slots
        super().connect(connections)

    @property
    def _url(self) -> str:
        return self._engine.url

    def secrets(self) -> dict[str, str]:
        return {"authorization": f"Bearer {self._engine.key}"}

    def same_model(self, stored: str, served: str) -> bool:
        return self._engine.same_weights(stored)

    def require_room(self, query: Query) -> None:
        self._prompt_tokens(query)

    def _prompt_tokens(self, query: Query) -> int:
        """The length of the question's prompt. Raises if the model's context cannot hold it."""
        tokens, most = self._engine.count_tokens(self._messages(query)), self._engine.longest
        if tokens >= most:
            raise StudyError(f"it needs {tokens:,} tokens, and the model's context holds {most:,}. {CONTEXT_FIX}")
        return tokens

    def ask(self, query: Query, seed: int) -> Row:
        reply_tokens = self.fields(query, seed)["max_tokens"] or _FREE_TOKENS
        with self._engine.slot(self._prompt_tokens(query) + reply_tokens + 1):
            return super().ask(query, seed)

    def fields(self, query: Query, seed: int) -> dict[str, Any]:
        model, extra = self.model, dict(self.model.extra_body or {})
        if query.asks_what_was_chosen:
            extra = without_constraints(extra)
        elif query.form == "text":
            extra.pop("grammar", None)  # it describes the last reply
        is_ours = "grammar" not in extra  # the user's own grammar, or None for free replies, replaces ours
        has_grammar = is_ours and query.form in ("move", "weights")
        grammar, longest = grammar_for(query) if has_grammar else (None, _FREE_TOKENS)
        return {
            "temperature": model.temperature,
            "top_p": None if query.asks_what_was_chosen else model.top_p,
            "seed": seed,
            "max_tokens": longest if query.asks_what_was_chosen else model.max_tokens or longest,
            **_NEUTRAL,
            **(_CANDIDATES if query.form == "move" and not query.asks_what_was_chosen else {}),
            "grammar": grammar,
            "json_schema": query.schema if is_ours and query.form == "fields" else None,
            "chat_template_kwargs": {"enable_thinking": False} if is_ours else None,  # thinking would use the cap
            **extra,
        }

    def _row(self, response: Any, usage: Row, query: Query, settings: dict[str, Any], started: float) -> Row:
        row = super()._row(response, usage, query, settings | self._engine.settings, started)
        return row | {"served_model": self.served_model, "fingerprint": None}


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
        with warnings.catch_warnings():  # in Jupyter, the Hub's client asks for widgets
            warnings.filterwarnings("ignore", "IProgress not found")
            import tqdm.auto  # noqa: F401
        from llmgames.models.local import weights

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
        from llmgames.models.local import weights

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
        import xllamacpp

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
    import xllamacpp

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


def grammar_for(query: Query) -> tuple[str, int]:
    """The grammar for the wanted form of reply, and the most tokens that such a reply can take."""
    if query.form == "move":
        forms = [(_quoted(label), len(label.encode())) for label in query.labels]
        forms += [numbers_between(*query.number_range)] if query.number_range else []
        return "root ::= " + " | ".join(form for form, _ in forms), max(tokens for _, tokens in forms)
    moves = query.labels[: -1 if query.asks_what_was_chosen else None]
    keys, escape = (
        [f"{_quoted(move)}: " for move in moves],
        f" | {_quoted(query.labels[-1])}" * query.asks_what_was_chosen,
    )
    pairs = ' ", " '.join(f"{_quoted(key)} weight" for key in keys)
    grammar = f'root ::= "{{" {pairs} "}}"{escape}\nweight ::= ("0" | [1-9] [0-9]{{0,2}}) ("." [0-9]{{1,4}})?'
    return grammar, sum(len(f"{key}999.9999, ".encode()) for key in keys) + 1


def _quoted(text: str) -> str:
    return json.dumps(text, ensure_ascii=False)


@lru_cache(maxsize=256)
def numbers_between(low: float, high: float, decimals: int | None) -> tuple[str, int]:
    """Alternatives for the numbers with up to so many decimals, and the most tokens that one takes with its ending."""
    if decimals is None:
        written = np.format_float_positional(float(low), trim="-")
        return f'"{written}"', len(written)
    first, last = (Fraction(str(end)) * 10**decimals for end in (low, high))
    least, most = math.ceil(first), math.floor(last)
    forms = [f'"-" {form}' for form in _unsigned(max(-most, 1), -least, decimals)]
    forms += _unsigned(max(least, 0), most, decimals)
    return " | ".join(forms), len(str(max(-least, most))) + decimals + 3


def _unsigned(least: int, most: int, decimals: int) -> Iterator[str]:
    for width in range(decimals + 1, max(len(str(most)), decimals + 1) + 1):
        start, end = max(least, 10 ** (width - 1) if width > decimals + 1 else 0), min(most, 10**width - 1)
        if start <= end:
            yield from (_spelt(digits, decimals) for digits in _spans(f"{start:0{width}}", f"{end:0{width}}"))


def _spans(start: str, end: str) -> Iterator[Digits]:
    zeros, nines = "0" * len(start[1:]), "9" * len(start[1:])
    if (start[1:], end[1:]) == (zeros, nines):
        yield [(start[0], end[0])] + [("0", "9")] * len(zeros)
    elif start[0] == end[0]:
        yield from ([(start[0], start[0]), *rest] for rest in _spans(start[1:], end[1:]))
    else:
        yield from _spans(start, start[0] + nines)
        if int(end[0]) - int(start[0]) > 1:
            yield from _spans(f"{int(start[0]) + 1}{zeros}", f"{int(end[0]) - 1}{nines}")
        yield from _spans(end[0] + zeros, end)


def _spelt(digits: Digits, decimals: int) -> str:
    """Decimals that may be zeros may be left out."""
    whole, rest, optional = len(digits) - decimals, "", True
    for place in reversed(range(len(digits))):
        least, most = digits[place]
        optional = optional and place >= whole and least == "0"
        rest = '"." ' * (place == whole) + f"[{least}-{most}] {rest}".strip()
        rest = f"({rest})?" if optional else rest
    return rest
