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
_NEUTRAL_SAMPLERS = {"top_k": 0, "min_p": 0, "repeat_penalty": 1}
# A constrained model's moves can rank far below the words that it would rather say.
_LOGPROBS = {"logprobs": True, "top_logprobs": 200}
# A small model may never end a reply, so free ones have a cap, and one that reaches it stops play.
_FREE_REPLY_TOKENS = 2048
# A context is allocated whole, and some models allow tens of gigabytes, so it grows only when a request needs more.
_FIRST_CONTEXT = 8192
_MOST_TEMPLATE_TOKENS = 1024  # that a chat template is taken to add, as with a system prompt of its own

# A chat template that writes today's date would give an experiment another prompt each day, so all are told this one.
# Stored replies were given on it, so it never changes.
DATE = "2025-07-01"
DATE_VARIABLES = {"date_string": "01 Jul 2025", "datetime": "Jul 01 2025"}  # through which llama.cpp tells the date
# Noon on that day, by strftime's codes. Spelt out, since Python's strftime depends on the system and its language.
_DATE_CODES = {
    "F": DATE, "Y": "2025", "y": "25", "m": "07", "-m": "7", "d": "01", "-d": "1", "e": " 1",
    "B": "July", "b": "Jul", "A": "Tuesday", "a": "Tue",
    "T": "12:00:00", "H": "12", "I": "12", "M": "00", "S": "00", "p": "PM",
}  # fmt: skip

_running: dict[tuple[str, str | None], "Engine"] = {}  # by name and precision
atexit.register(_running.clear)  # dropping a server stops it

DigitRanges = list[tuple[str, str]]  # the least and the most that each digit of a number may be


class EmbeddedClient(ServerClient):
    """The client for a `local:` model. It starts the engine when it connects, so that a replay needs no weights."""

    slots = 1  # until the engine says otherwise
    may_cut_prompts = False
    template_tokens = 30  # SmolLM2's template adds a system message

    def __init__(self, model: Model) -> None:
        super().__init__(model)
        self.pricing = Pricing(model.price or {"input": 0, "output": 0})
        self.pricing.source = "your price" if model.price else "free, on this computer"
        self._neutral_fields = {}  # our own server refuses none, so `fields` always sends them
        self._stored_precision: str | None = None  # set if the stored replies came from rounded weights

    def adopt_stored_settings(self, stored_model: Model, settings: dict[str, Any]) -> None:
        super().adopt_stored_settings(stored_model, settings)
        if sampling_variant(stored_model.identity, settings).get("precision") == ROUNDED:
            self._stored_precision = ROUNDED

    def describe_old_settings(self) -> list[str]:
        _, named_precision = split_precision(self.model.name)
        if self._stored_precision and not named_precision:
            return [f"rounded to {ROUNDED}, where new studies have the published precision"]
        return []

    def check(self) -> None:
        """Raise unless a tuned model's folder still holds the model that was named. No key is needed."""
        named = self.model.endpoint or ""
        found = tuning_in(path_of(self.model.name))
        if named != found and (found or named.startswith(TUNED)):
            raise StudyError(
                f"The folder of {self.model.name} holds {found or 'no tuned model'}, not {named or 'the one named'}, "
                "so only stored replies can be replayed. To play more, tune a model and make a new lg.Model of it."
            )

    def connect(self, connections: Connections) -> None:
        self._engine = engine_for(self.model.name, self._stored_precision)
        self.served_model = self._engine.served_model
        self.slots = self._engine.slots
        super().connect(connections)

    @property
    def _url(self) -> str:
        return self._engine.url

    def secrets(self) -> dict[str, str]:
        return {"authorization": f"Bearer {self._engine.key}"}

    def same_model(self, stored: str, served: str) -> bool:
        return self._engine.same_weights(stored)

    def require_fits_context(self, query: Query) -> None:
        self._count_prompt_tokens(query)

    def _count_prompt_tokens(self, query: Query) -> int:
        """Have the engine count a prompt's tokens. Raises if the model's longest context cannot hold them."""
        tokens = self._engine.count_tokens(self._messages(query))
        longest = self._engine.longest_context
        if tokens >= longest:
            raise StudyError(f"it needs {tokens:,} tokens, and the model's context holds {longest:,}. {CONTEXT_FIX}")
        return tokens

    def ask(self, query: Query, seed: int) -> Row:
        """Get one reply, once the engine has a free slot whose context holds both the prompt and the reply."""
        engine = self._engine
        reply_tokens = self.fields(query, seed)["max_tokens"] or _FREE_REPLY_TOKENS
        # Counting takes a request of its own, so a bound does while it fits: no token is shorter than a byte.
        prompt_tokens = len(json.dumps(self._messages(query))) + _MOST_TEMPLATE_TOKENS
        if prompt_tokens + max(reply_tokens, 0) >= min(engine.context, engine.longest_context):
            prompt_tokens = self._count_prompt_tokens(query)
        with engine.slot(prompt_tokens + reply_tokens + 1):
            return super().ask(query, seed)

    def fields(self, query: Query, seed: int) -> dict[str, Any]:
        model = self.model
        is_draw = not query.asks_what_was_chosen
        extra_body = dict(self._extra_body) if is_draw else without_constraints(self._extra_body)
        if query.form == "text":
            extra_body.pop("grammar", None)  # it describes the last reply
        we_constrain = "grammar" not in extra_body  # the user's own grammar, or None for free replies, replaces ours
        grammar, cap = grammar_for(query) if we_constrain else (None, _FREE_REPLY_TOKENS)
        return {
            "temperature": model.temperature,
            "top_p": model.top_p if is_draw else None,
            "seed": seed,
            "max_tokens": (model.max_tokens or cap) if is_draw else cap,
            **_NEUTRAL_SAMPLERS,
            **(_LOGPROBS if is_draw and query.form == "move" else {}),
            "grammar": grammar,
            "json_schema": query.schema if we_constrain and query.form == "fields" else None,
            "chat_template_kwargs": {"enable_thinking": False} if we_constrain else None,  # thinking would use the cap
            **extra_body,
        }

    def _row(self, response: Any, usage: Row, query: Query, settings: dict[str, Any], started: float) -> Row:
        row = super()._row(response, usage, query, settings | self._engine.settings, started)
        return row | {"served_model": self.served_model, "fingerprint": None}


def engine_for(name: str, precision: str | None = None) -> "Engine":
    """Get this process's one engine for a `local:` name, starting it if need be.

    Unless a `precision` is given, it has the one that the name asks for.
    """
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

        self._name = name
        self.tuning = tuning_in(path_of(name))
        self.slots = _number_in_environment("LLMGAMES_SLOTS") or 1  # how many requests it takes at once
        self._path, self._revision, precision = weights.fetch(name, precision)
        self.served_model = f"{name}@{self._revision}"  # llama.cpp's own name for it is a path
        self.key = secrets.token_urlsafe()  # without one, any web page could call the server
        self.settings: dict[str, str | int] = {"precision": precision, "gpu": _gpus()}
        if self.slots > 1:
            self.settings["slots"] = self.slots
        self._admitting = threading.Lock()
        self._free_slots = threading.Semaphore(self.slots)

        self._template = ""  # the model's own
        self._start(_FIRST_CONTEXT // self.slots)
        template = self._call("/props")["chat_template"]
        if re.search(rf"\b(strftime_now|{'|'.join(DATE_VARIABLES)})\b", template):
            self._template = with_fixed_date(template)
            self.settings["template_date"] = DATE
            self._start(self.context)
        self.longest_context: int = self._call("/v1/models")["data"][0]["meta"]["n_ctx_train"]

    @property
    def url(self) -> str:
        return f"{self._server.listening_address}/v1"

    def same_weights(self, served_model: str) -> bool:
        """Whether a stored reply's `served_model` has these weights, and this tokenizer and template."""
        from llmgames.models.local import weights

        name, _, revision = served_model.rpartition("@")
        return name == self._name and weights.unchanged(split_precision(name)[0], revision, self._revision)

    def count_tokens(self, messages: list[dict[str, str]]) -> int:
        """Count the tokens of the prompt that the chat template makes of `messages`."""
        with self.slot(0):
            return self._call("/v1/chat/completions/input_tokens", {"messages": messages})["input_tokens"]

    @contextmanager
    def slot(self, tokens: int) -> Iterator[None]:
        """Hold a slot for one request. If `tokens` do not fit, first wait for the others and restart with more room."""
        with self._admitting:
            if self.context < min(tokens, self.longest_context):
                for _ in range(self.slots):
                    self._free_slots.acquire()
                try:
                    self._start(min(2 * tokens, self.longest_context))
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
        settings.hostnames = ["127.0.0.1"]
        settings.port = 0  # any that is free
        settings.api_keys = [self.key]
        settings.chat_template = self._template
        settings.default_template_kwargs = {name: json.dumps(value) for name, value in DATE_VARIABLES.items()}
        settings.n_ctx = context * self.slots
        settings.n_parallel = self.slots
        settings.flash_attn_type = 0  # on a CPU, flash attention slows long prompts
        settings.cache_ram_mib = 2048
        settings.cpuparams.n_threads = settings.cpuparams_batch.n_threads = _threads()
        settings.verbosity = 0  # its log would land in notebook cells
        try:
            self._server = xllamacpp.Server(settings)
        except RuntimeError:
            raise StudyError(
                f"llama.cpp could not load {self._name}. Check that it is a whole GGUF file and fits in memory."
            ) from None
        self.context = context
        self._call("/slots")  # answered by the server's loop. Dropped before that loop begins, a server never stops

    def _call(self, route: str, body: dict[str, Any] | None = None, timeout: float | None = 60) -> Any:
        """Call one of the server's routes, past any proxy, and return its JSON."""
        content = None if body is None else json.dumps(body).encode()
        request = Request(self._server.listening_address + route, content, {"Authorization": f"Bearer {self.key}"})
        with build_opener(ProxyHandler({})).open(request, timeout=timeout) as response:
            return json.load(response)


def with_fixed_date(template: str) -> str:
    """Give a chat template a strftime_now of its own, which hides llama.cpp's and always tells `DATE`."""
    filters = "".join(f" | replace('%{code}', '{text}')" for code, text in _DATE_CODES.items())
    return "{% macro strftime_now(format) %}{{ format" + filters + " }}{% endmacro %}\n" + template


def _gpus() -> str | bool:
    """Name the GPUs that this build can use, and so does, or return False. They sum in another order than a CPU."""
    import xllamacpp

    names = [device["description"] for device in xllamacpp.get_device_info() if device["type"].name.endswith("GPU")]
    return ", ".join(names) or False


def _number_in_environment(variable: str) -> int:
    """Read a whole number from an environment variable. Returns 0 if it holds none."""
    text = os.environ.get(variable, "")
    return int(text) if text.isdecimal() else 0


def _threads() -> int:
    """Choose how many threads to run. They spin while they wait, so more than the free cores is many times slower."""
    if chosen := _number_in_environment("LLMGAMES_THREADS"):
        return chosen
    cores = psutil.cpu_count(logical=False) or 1
    return min(cores, len(os.sched_getaffinity(0))) if hasattr(os, "sched_getaffinity") else cores


def grammar_for(query: Query) -> tuple[str | None, int]:
    """Write the GBNF grammar of a query's legal replies. Returns it, and the most tokens that such a reply takes.

    Free text has no grammar, and nor have fields, for which llama.cpp writes one from their schema.
    """
    if query.form == "move":
        alternatives = [(_quoted(label), len(label.encode())) for label in query.labels]
        if query.number_range:
            alternatives.append(numbers_between(*query.number_range))
        rules, tokens = zip(*alternatives, strict=True)
        return "root ::= " + " | ".join(rules), max(tokens)
    if query.form != "weights":
        return None, _FREE_REPLY_TOKENS
    moves = list(query.labels)
    or_no_choice = f" | {_quoted(moves.pop())}" if query.asks_what_was_chosen else ""
    keys = [f"{_quoted(move)}: " for move in moves]
    pairs = ' ", " '.join(f"{_quoted(key)} weight" for key in keys)
    grammar = f'root ::= "{{" {pairs} "}}"{or_no_choice}\nweight ::= ("0" | [1-9] [0-9]{{0,2}}) ("." [0-9]{{1,4}})?'
    return grammar, sum(len(f"{key}999.9999, ".encode()) for key in keys) + 1


def _quoted(text: str) -> str:
    return json.dumps(text, ensure_ascii=False)


@lru_cache(maxsize=256)
def numbers_between(low: float, high: float, decimals: int | None) -> tuple[str, int]:
    """Write a rule for the numbers in a `NumberRange`. Returns it, and the most tokens that one takes to its end."""
    if decimals is None:
        written = np.format_float_positional(float(low), trim="-")
        return f'"{written}"', len(written)
    # From here on, numbers are whole, in units of the last decimal: 0.25 is 25.
    least = math.ceil(Fraction(str(low)) * 10**decimals)
    most = math.floor(Fraction(str(high)) * 10**decimals)
    rules = [f'"-" {rule}' for rule in _unsigned_rules(max(-most, 1), -least, decimals)]
    rules += _unsigned_rules(max(least, 0), most, decimals)
    digits = len(str(max(-least, most))) + decimals
    return " | ".join(rules), digits + 3  # a sign, a point and the end of the reply


def _unsigned_rules(least: int, most: int, decimals: int) -> Iterator[str]:
    """Yield rules that together allow the numbers from `least` to `most`, taking each count of digits in turn."""
    width = decimals + 1  # a number below 1 starts with a zero
    while least <= most:
        end = min(most, 10**width - 1)
        if least <= end:
            for digits in _digit_ranges(f"{least:0{width}}", f"{end:0{width}}"):
                yield _rule_for_digits(digits, decimals)
            least = end + 1
        width += 1


def _digit_ranges(start: str, end: str) -> Iterator[DigitRanges]:
    """Split the numbers from `start` to `end`, which are as long, into blocks whose digits vary independently.

    For 15 to 42 these are [1-1][5-9], [2-3][0-9] and [4-4][0-2].
    """
    first, last = start[0], end[0]
    zeros = "0" * len(start[1:])
    nines = "9" * len(zeros)
    if start[1:] == zeros and end[1:] == nines:
        yield [(first, last)] + [("0", "9")] * len(zeros)
    elif first == last:
        for rest in _digit_ranges(start[1:], end[1:]):
            yield [(first, first), *rest]
    else:
        yield from _digit_ranges(start, first + nines)
        if int(last) - int(first) > 1:
            yield from _digit_ranges(f"{int(first) + 1}{zeros}", f"{int(last) - 1}{nines}")
        yield from _digit_ranges(last + zeros, end)


def _rule_for_digits(digits: DigitRanges, decimals: int) -> str:
    """Write the rule for one block of numbers, from its last digit back. Final zeros after the point are optional."""
    first_decimal = len(digits) - decimals
    rule = ""
    optional = True
    for position in reversed(range(len(digits))):
        least, most = digits[position]
        rule = f"[{least}-{most}] {rule}".strip()
        if position == first_decimal:
            rule = f'"." {rule}'
        optional = optional and position >= first_decimal and least == "0"
        if optional:
            rule = f"({rule})?"
    return rule
