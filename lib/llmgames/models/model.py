"""A model as a frozen description. Making one sends nothing and needs no key."""

import json
import os
import re
from collections.abc import Mapping
from dataclasses import KW_ONLY, dataclass
from functools import partial
from typing import Any
from urllib.parse import urlsplit

from llmgames.errors import StudyError, amount, unknown, whole_number

OPENAI = "https://api.openai.com/v1"
LOCAL = "local:"
_RATES = ("input", "cached", "output")
_RESERVED = {
    "model": "the model's name is the first argument",
    "messages": "the experiment writes the prompt, and system= adds to it",
    "stream": "replies are stored whole",
    "n": "every draw is a request of its own",
    "seed": "one seed would make every draw the same. Use the experiment's seed, or {'seed': None} to send none",
}


@dataclass(frozen=True)
class Model:
    """A language model, where it is served and how it is sampled.

    `name` is the endpoint's name for the model, or `local:` and a Hub repository, GGUF file or folder.
    A setting of None is not sent, here or in `extra_body`. `endpoint` is a stable name for a server whose address
    moves. `price` is dollars per million tokens: `{"input": 0.15, "cached": 0.075, "output": 0.6}`.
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

    def __post_init__(self) -> None:
        if not isinstance(self.name, str) or not self.name.removeprefix(LOCAL).strip():
            raise StudyError(f"A model needs a name, such as 'gpt-4o-mini', not {self.name!r}.")
        if self.is_local and self.base_url:
            raise StudyError(f"{self.name} runs on this computer. To use base_url, set model to the server's model.")
        # The message does not repeat the value, which may be a key.
        if self.api_key_env is not None and not re.fullmatch(r"[A-Z_][A-Z0-9_]*", str(self.api_key_env)):
            raise StudyError("api_key_env takes the name of an environment variable in capitals, never the key itself.")
        if not amount("timeout", self.timeout):
            raise StudyError("timeout must be more than 0 seconds.")
        # Settings are brought to one form, since 1 and 1.0 must find the same stored replies.
        forms: dict[str, Any] = {
            "base_url": _address,
            "temperature": partial(amount, "temperature"),
            "top_p": partial(amount, "top_p", most=1),
            "max_tokens": partial(whole_number, "max_tokens"),
            "extra_body": _extra_fields,
            "price": _rates,
            **dict.fromkeys(("system", "endpoint", "label"), lambda text: str(text) or None),
        }
        for field, form in forms.items():
            if getattr(self, field) is not None:
                object.__setattr__(self, field, form(getattr(self, field)))

    def __hash__(self) -> int:
        return hash((self.name, self.base_url))

    def __str__(self) -> str:
        return self.label or (re.split(r"[/\\]", self.name.rstrip("/\\"))[-1] if self.is_local else self.name)

    @property
    def is_local(self) -> bool:
        return self.name.startswith(LOCAL)

    @property
    def address(self) -> str:
        return "local" if self.is_local else self.base_url or OPENAI

    @property
    def is_openai(self) -> bool:
        address = urlsplit(self.address)
        return address.scheme == "https" and f".{address.hostname}".endswith(".api.openai.com")

    def api_key(self) -> str | None:
        """The key for this endpoint, from the environment. OpenAI's goes to no other unless api_key_env names it."""
        if self.is_local:
            return None
        for redirect in ("OPENAI_BASE_URL", "OPENAI_API_BASE"):
            if not self.base_url and os.environ.get(redirect, "").rstrip("/") not in ("", OPENAI):
                raise StudyError(f"{redirect} is set, so it is unclear who serves {self}. Set base_url, or unset it.")
        variable = self.api_key_env or ("OPENAI_API_KEY" if self.is_openai else None)
        if variable is None:
            return None
        key = os.environ.get(variable, "").strip()
        if not key:
            raise StudyError(f"{self} needs a key, and {variable} is not set. Set it, or choose a local: model.")
        if not (key.isascii() and key.isprintable()):
            raise StudyError(f"{variable} holds a line break or another character that no key has. Copy the key again.")
        return key

    @property
    def identity(self) -> dict[str, Any]:
        """What can change this model's answers. Unset settings are left out, so that a new one rekeys nothing."""
        settings = ("temperature", "top_p", "max_tokens", "system", "extra_body")
        chosen = {name: getattr(self, name) for name in settings if getattr(self, name) is not None}
        return {"model": self.name, "endpoint": self.endpoint or self.address, **chosen}


def _address(base_url: object) -> str:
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


def _extra_fields(fields: Any) -> dict[str, Any] | None:
    try:
        copy = json.loads(json.dumps({**fields}, allow_nan=False))
    except (TypeError, ValueError):
        raise StudyError("extra_body must be a dict of JSON values, such as {'top_k': 0}.") from None
    for field, reason in _RESERVED.items():
        if field in copy and (field, copy[field]) != ("seed", None):
            raise StudyError(f"extra_body may not set {field!r}: {reason}.")
    return copy or None


def _rates(price: object) -> dict[str, float]:
    if not isinstance(price, Mapping) or not {"input", "output"} <= set(price):
        raise StudyError('Give price in dollars per million tokens, as {"input": 0.15, "output": 0.6}.')
    for rate in price:
        if rate not in _RATES:
            raise unknown("rate in price", rate, _RATES)
    return {rate: amount(f"The {rate} price", price.get(rate, price["input"])) for rate in _RATES}
