"""A model as a frozen description. Making one sends nothing and needs no key."""

import json
import re
from collections.abc import Mapping
from dataclasses import KW_ONLY, dataclass, field
from functools import partial
from os.path import expanduser
from pathlib import Path
from typing import Any
from urllib.parse import urlsplit

from llmgames.errors import StudyError, non_negative, unknown, whole_number
from llmgames.models.services import DEFAULT, NEUTRAL, SERVICES

LOCAL = "local:"  # how the name of a model that plays on this computer starts
PYTHON = "python"  # the endpoint of a chat= object
ROUNDED = "Q8_0"  # the one precision to which a local model's weights can be rounded
TUNING_NOTE = "tuning.json"  # the file that lg.tune leaves in a model's folder
TUNED = "tuned-"  # how the id of such a model starts
# The fields of a request that hold a reply to some form, under the names that servers give them.
CONSTRAINTS = {
    "grammar", "response_format", "structured_outputs", "json_schema", "format",
    "guided_choice", "guided_json", "guided_regex", "guided_grammar",
}  # fmt: skip

_RATES = ("input", "cached", "output", "cache_write")
_SERVER_SETTINGS = ("base_url", "temperature", "top_p", "max_tokens", "extra_body", "api_key_env", "headers_env")
_SECRET_NAME = re.compile(
    r"(api|access|secret|private|subscription).?key$|secret$|password|authorization|credential"
    r"|(access|api|auth|bearer|hf|refresh|session).?token$|^(key|token)$",
    re.IGNORECASE,
)
# What extra_body may not set, and why.
_RESERVED_FIELDS = {
    "model": "the model's name is the first argument",
    "messages": "the experiment writes the prompt, and system= adds to it",
    "stream": "replies are stored whole",
    "n": "every draw is a request of its own",
    "seed": "one seed would make every draw the same. Use the experiment's seed, or {'seed': None} to send none",
}


@dataclass(frozen=True)
class Model:
    """A language model, where it is served and how it is sampled.

    Changing `name`, `base_url`, `endpoint`, `temperature`, `top_p`, `max_tokens`, `system` or `extra_body` makes a new
    experiment, whose replies are paid for afresh. The other settings change no stored reply.

    Parameters
    ----------
    name : str
        The server's name for the model. A prefix such as `anthropic:` or `ollama:` stands for that service's address
        and key. `local:` and a Hub repository, GGUF file or folder plays on this computer, at its published
        precision, or rounded and faster with `:Q8_0` after the name.
    base_url : str, optional
        Any OpenAI-compatible server. With no prefix, the default is OpenAI.
    temperature, top_p : float or None
        Sent with each request, even at 1, unless None.
    max_tokens : int, optional
        The cap on a reply, thinking included.
    system : str, optional
        A system prompt.
    extra_body : dict, optional
        More fields for the request, such as `{"reasoning_effort": "low"}`. None as a value removes a field.
    logprobs : bool
        Ask for log-probabilities, for `lg.policy`. Set it before play, since a stored reply is never asked for again.
    api_key_env : str, optional
        The name of the environment variable that holds the key.
    endpoint : str, optional
        A stable name for a server whose address moves. A model from `lg.tune` has its id here.
    label : str, optional
        What tables call the model.
    price : dict, optional
        Dollars per million tokens, as `{"input": 1, "output": 5}`. Add `cached` and `cache_write` if reading and
        writing the prompt cache have rates of their own. The default is the list price.
    timeout : float
        The most seconds that a server may take over one whole reply.
    headers_env : dict, optional
        More headers, each with the name of the variable that holds its value.
    chat : runnable or callable, optional
        A LangChain chat model or runnable, or a function from a list of `{"role", "content"}` dicts to text, which
        answers in place of a server. `Model(name, endpoint="python")` replays its stored replies.

    Notes
    -----
    Every request has a `seed` of its own, and `temperature` and `top_p` even at 1, since a server's defaults can make a
    model repeat one move. A default that the server refuses is left out, and the report says so. A value that you chose
    never is: to insist on a 1, put it in `extra_body`.

    With `chat`, a function may be `async`, and these rules hold:

    - Set sampling, retries and time-outs on the object. Give it no `cache` or `seed`, which would repeat one reply.
    - If it keeps state, play with `concurrency=1`.
    - Give a `price` to a function, or to a chain of several models. One that calls no LangChain model can keep no
      budget.
    - A design refuses to go on if the object's settings, prompt templates, source or constants have changed. It cannot
      see an address, or what is kept in a list, a dict, an attribute or a file.

    Examples
    --------
    >>> hosted = lg.Model("anthropic:claude-haiku-4-5", temperature=0.7)
    >>> served = lg.Model("my-model", "http://127.0.0.1:8000/v1")
    >>> small = lg.Model("local:HuggingFaceTB/SmolLM2-360M-Instruct")
    """

    name: str
    base_url: str | None = None
    _: KW_ONLY
    temperature: float | None = 1.0
    top_p: float | None = 1.0
    max_tokens: int | None = None
    system: str | None = None
    extra_body: Mapping[str, Any] | None = None
    logprobs: bool = False
    api_key_env: str | None = None
    endpoint: str | None = None
    label: str | None = None
    price: Mapping[str, float] | None = None
    timeout: float = 600.0
    headers_env: Mapping[str, str] | None = None
    chat: Any = field(default=None, repr=False)  # its repr may hold a key
    _prefix: str = field(default="", repr=False)  # a field, so that `replace` can move the model to another server
    _schema_order: str = field(init=False, repr=False)  # a field, so that `==` sees it

    def __post_init__(self) -> None:
        if self.chat is not None:
            self._check_chat()
            self._set("endpoint", PYTHON)
        if self.base_url is not None:
            self._set("base_url", _checked_url(self.base_url))
        if isinstance(self.name, str):
            self._resolve_service()
        if not isinstance(self.name, str) or not self.bare_name.removeprefix(LOCAL).strip():
            raise StudyError(f"A model needs a name, such as 'ollama:llama3.2', not {self.name!r}.")
        if self.is_local:
            if self.base_url:
                raise StudyError(
                    f"{self.name} runs on this computer. To use base_url, set model to the server's model."
                )
            tuned_id = tuning_in(path_of(self.name))
            self._set("endpoint", self.endpoint or tuned_id)  # so that the folder's next model has other keys
        if not non_negative("timeout", self.timeout):
            raise StudyError("timeout must be more than 0 seconds.")
        self._normalise_settings()
        self._set("_schema_order", str(schema_order(self.extra_body)))

    def _set(self, name: str, value: object) -> None:
        """Set a field while the model is being made, though the class is frozen."""
        object.__setattr__(self, name, value)

    def _check_chat(self) -> None:
        """Refuse a `chat` that cannot be called, and any setting that only a server could use."""
        if isinstance(self.chat, type) or not (callable(self.chat) or hasattr(self.chat, "invoke")):
            raise StudyError("chat takes a LangChain chat model or runnable, or a function of the messages.")
        if self.endpoint not in (None, PYTHON) or str(self.name).startswith(LOCAL):
            raise StudyError("With chat=, give the model a plain name and no endpoint.")
        for name in _SERVER_SETTINGS:
            if getattr(self, name) not in (None, getattr(Model, name)):
                raise StudyError(f"{name} cannot reach a chat object. Set it on the object itself.")

    def _resolve_service(self) -> None:
        """Give a service's model both its prefix and its address, so that `name` alone finds the service again."""
        name = self.name
        service, colon, rest = name.partition(":")
        if colon and service in SERVICES:
            service_url = SERVICES[service]["url"]
            if self.base_url is None and not self.endpoint:
                self._set("base_url", service_url)
            # Where another server is named, "mistral:7b" is that server's name for a model.
            if self.base_url == service_url or self._prefix == f"{service}:":
                name = rest
        prefixes = {details["url"]: f"{prefix}:" for prefix, details in SERVICES.items()}
        self._set("_prefix", "" if self.is_local else prefixes.get(self.base_url, ""))
        self._set("name", self._prefix + name)

    def _normalise_settings(self) -> None:
        """Check each setting and bring it to one form, since 1 and 1.0 must find the same stored replies."""
        normalisers: dict[str, Any] = {
            "temperature": partial(non_negative, "temperature"),
            "top_p": partial(non_negative, "top_p", most=1),
            "max_tokens": partial(whole_number, "max_tokens"),
            "extra_body": _checked_extra_body,
            "price": _checked_price,
            "api_key_env": partial(_checked_variable_name, "api_key_env"),
            "headers_env": _checked_headers,
            **dict.fromkeys(("system", "endpoint", "label"), lambda text: str(text) or None),
        }
        for name, normalise in normalisers.items():
            if getattr(self, name) is not None:
                self._set(name, normalise(getattr(self, name)))

    def __hash__(self) -> int:
        settings = (self.temperature, self.top_p, self.max_tokens, self.system, self.endpoint, self.label)
        return hash((self.name, self.base_url, *settings, _hashable(self.extra_body)))

    def __str__(self) -> str:
        """The label, or else the name without its service. Of a local model's name, only the last part."""
        if self.label or not self.is_local:
            return self.label or self.bare_name
        name = re.sub(r"@refs/(\w+)/", r"@\1-", self.name)  # a revision such as refs/pr/1 is no folder
        return re.split(r"[/\\]", name.rstrip("/\\"))[-1]

    @property
    def bare_name(self) -> str:
        """The name without a service's prefix, as the server and the store know it."""
        return self.name.removeprefix(self._prefix)

    @property
    def is_local(self) -> bool:
        """Whether the embedded engine plays this model."""
        return self.name.startswith(LOCAL)

    @property
    def address(self) -> str:
        """Where requests go: a server's URL, "local" or "python"."""
        if self.is_local:
            return "local"
        return self.base_url or (PYTHON if self.endpoint == PYTHON else DEFAULT["url"])

    @property
    def name_and_endpoint(self) -> tuple[str, str]:
        """Which model this is, however it is sampled: the store's `model` and `endpoint`."""
        return self.bare_name, self.endpoint or self.address

    @property
    def identity(self) -> dict[str, Any]:
        """What can change this model's answers. Unset settings are left out, so that a new one rekeys nothing."""
        settings = ("temperature", "top_p", "max_tokens", "system", "extra_body")
        chosen = {name: getattr(self, name) for name in settings if getattr(self, name) is not None}
        return {"model": self.bare_name, "endpoint": self.endpoint or self.address, **chosen}


def split_precision(name: str) -> tuple[str, str | None]:
    """Split a `local:` name into the name without `:Q8_0`, and that precision if the name asks for it."""
    source = re.sub(rf":{ROUNDED}(?=@|$)", "", name)
    return source, ROUNDED if source != name else None


def path_of(name: str) -> Path:
    """Return the path that a `local:` model would have, if it is on this computer."""
    source = split_precision(name)[0].removeprefix(LOCAL)
    return Path(expanduser(source))  # noqa: PTH111  Path's own raises for an unknown ~name


def tuning_in(folder: Path) -> str | None:
    """Return the id of the model that `lg.tune` wrote to `folder`, if it holds one."""
    note = folder / TUNING_NOTE
    if not note.is_file():
        return None
    try:
        return str(json.loads(note.read_bytes())["id"])
    except (OSError, ValueError, KeyError, TypeError):
        raise StudyError(f"{note} is not as lg.tune wrote it. Restore it, or tune into a new folder.") from None


def sampling_variant(identity: dict[str, Any], settings: dict[str, Any]) -> dict[str, Any]:
    """Say how a model was played, beyond what its identity fixes: its precision, samplers and schema order.

    They are read from the `settings` of a stored reply, and are equal for all replies that were played alike.
    Replies of two variants come from two different players, though they have one name.
    """
    name = identity.get("model", "")
    extra_body = identity.get("extra_body", {})
    variant: dict[str, Any] = {}
    if order := schema_order(extra_body):
        variant["schema_order"] = order
    if name.startswith(LOCAL):
        if not re.search(r"\.gguf(@|$)", name):  # a GGUF file has one precision
            variant["precision"] = settings.get("precision", ROUNDED)  # replies that name none were all rounded
    elif name and identity.get("endpoint") != PYTHON:
        left_to_us = NEUTRAL.keys() - extra_body.keys()
        if not left_to_us or left_to_us & settings.keys():
            variant["neutral_samplers"] = True
    return variant


def schema_order(value: Any) -> list[list[str]]:
    """List the properties of each JSON schema inside `value`, in their order.

    A model writes them in that order, which changes its answers. But neither a key nor `==` sees a dict's order.
    """
    if isinstance(value, list):
        return [order for item in value for order in schema_order(item)]
    if not isinstance(value, dict):
        return []
    inner_orders = schema_order([value[name] for name in sorted(value)])
    properties = value.get("properties")
    if isinstance(properties, dict) and len(properties) > 1:
        return [list(properties), *inner_orders]
    return inner_orders


def _hashable(value: Any) -> object:
    """Turn the dicts and lists of a JSON value into frozensets and tuples."""
    if isinstance(value, dict):
        return frozenset((name, _hashable(item)) for name, item in value.items())
    return tuple(map(_hashable, value)) if isinstance(value, list) else value


def _checked_url(base_url: object) -> str:
    """Return `base_url` with no final slash, or raise if it is no server's address or may hold a secret."""
    url = str(base_url).strip().rstrip("/")
    if re.search(r"[@?#]", url):
        raise StudyError("base_url is stored, so it may hold no password or query. Give a key through api_key_env.")
    try:
        parts = urlsplit(url)
        valid = parts.scheme in ("http", "https") and parts.hostname and parts.port != 0
    except ValueError:
        valid = False
    if not valid or url.endswith("/chat/completions"):
        raise StudyError(f"base_url must look like http://127.0.0.1:8000/v1, not {url!r}.")
    return url


def _checked_variable_name(setting: str, name: object) -> str:
    if not re.fullmatch(r"[A-Z_][A-Z0-9_]*", str(name)):  # the message does not repeat what may be a key
        raise StudyError(f"{setting} takes the name of an environment variable in capitals, never the key itself.")
    return str(name)


def _checked_headers(headers: object) -> dict[str, str] | None:
    if not isinstance(headers, Mapping) or not all(re.fullmatch(r"[\w-]+", str(name), re.ASCII) for name in headers):
        raise StudyError('headers_env maps a header to the variable that holds its value: {"X-Team": "TEAM_TOKEN"}.')
    return {str(name): _checked_variable_name("headers_env", variable) for name, variable in headers.items()} or None


def _checked_extra_body(fields: Any) -> dict[str, Any] | None:
    """Return a copy of `extra_body` as plain JSON values, or None if it is empty."""
    try:
        copy = json.loads(json.dumps({**fields}, allow_nan=False))
    except (TypeError, ValueError):
        raise StudyError("extra_body must be a dict of JSON values, such as {'top_k': 0}.") from None
    for name, reason in _RESERVED_FIELDS.items():
        if name in copy and (name, copy[name]) != ("seed", None):
            raise StudyError(f"extra_body may not set {name!r}: {reason}.")
    # A schema or a tool may well have a property that is called "key".
    _refuse_secrets({name: value for name, value in copy.items() if name not in {*CONSTRAINTS, "tools"}})
    return copy or None


def _refuse_secrets(value: Any, name: str = "") -> None:
    """Raise if any text inside `value` looks like a key, or lies under a `name` that a key would have."""
    if isinstance(value, str) and (_SECRET_NAME.search(name) or re.match(r"(Bearer |sk-)\S{8}", value)):
        raise StudyError(
            f"extra_body is stored and exported, so its {name!r} may not hold a key. Put the key in an environment "
            "variable, and name that in api_key_env, or in headers_env for another header."
        )
    if isinstance(value, dict):
        for inner_name, item in value.items():
            _refuse_secrets(item, name if _SECRET_NAME.search(name) else inner_name)
    elif isinstance(value, list):
        for item in value:
            _refuse_secrets(item, name)


def _checked_price(price: object) -> dict[str, float]:
    """Return a price's rates as floats. Cached tokens cost as much as other input, unless the price says."""
    if not isinstance(price, Mapping) or not {"input", "output"} <= set(price):
        raise StudyError('Give price in dollars per million tokens, as {"input": 0.15, "output": 0.6}.')
    for rate in price:
        if rate not in _RATES:
            raise unknown("rate in price", rate, _RATES)
    rates = {"cached": price["input"], **price}
    return {rate: non_negative(f"The {rate} price", rates[rate]) for rate in _RATES if rate in rates}
