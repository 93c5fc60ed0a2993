"""The services that a prefix names: what they are known to do, the keys that go to them, and their prices."""

import math
import os
import re
import tomllib
from collections.abc import Iterable, Mapping
from datetime import UTC, datetime
from functools import cached_property, lru_cache
from pathlib import Path
from typing import Any
from urllib.parse import urlsplit

from llmgames.errors import StudyError

# services.toml says what each of these tables holds. Those that are left in SERVICES are the services, by prefix.
SERVICES = tomllib.loads(Path(__file__).with_suffix(".toml").read_text(encoding="utf-8"))
NEUTRAL: dict[str, list[int]] = SERVICES.pop("neutral")
DIALECTS: dict[str, Any] = SERVICES.pop("dialects")
FAILURES: dict[str, dict[str, Any]] = SERVICES.pop("failures")
DEFAULT = SERVICES["openai"]  # it serves a model with no prefix and no address
CONTEXT_FIX: str = FAILURES["context"]["fix"]

_SHORTEST_SECRET = 8  # characters. A shorter key is a placeholder, and may well be a word


def service_at(url: str) -> dict[str, Any]:
    """Find the hosted service that owns this address. Returns an empty dict if none does."""
    address = urlsplit(url)
    for service in SERVICES.values():
        hosts = [urlsplit(service["url"]).hostname, *service.get("also", [])]
        domains = tuple(f".{host}" for host in hosts)
        if address.scheme == "https" and service["keys"] and f".{address.hostname}".endswith(domains):
            return service
    return {}


def maker_of(name: str) -> dict[str, Any]:
    """Find the one service that can host a model of this name. Returns an empty dict if anyone can."""
    for service in SERVICES.values():
        if "own_models" in service and re.match(service["own_models"], name):
            return service
    return {}


def plain_name(name: str) -> str:
    """Strip from a model's name any prefix that its service writes only at times, such as Google's "models/"."""
    for service in SERVICES.values():
        name = name.removeprefix(service.get("name_prefix", ""))
    return name


def cap_field(url: str) -> str:
    """Return the name under which the server at this address takes `max_tokens`."""
    host = urlsplit(url).hostname or ""
    for service in SERVICES.values():
        if host.endswith(tuple(service.get("cap_field_at", ()))):
            return service["cap_field"]
    return "max_tokens"


def failure_kind(status: int, words: str) -> str:
    """Name a failure: the first kind in services.toml whose words the server says, or else whose status it gives."""
    possible = {kind: row for kind, row in FAILURES.items() if status not in row.get("never_at", [])}
    for kind, row in possible.items():
        if "words" in row and re.search(row["words"], words, re.IGNORECASE):
            return kind
    for kind, row in possible.items():
        if status in row.get("statuses", []):
            return kind
    if status >= 500:
        return "server"
    return "redirect" if status < 400 else "other"


def require_honoured(service: dict[str, Any], name: str, fields: Mapping[str, Any]) -> None:
    """Refuse a setting that `service`, or the maker of the model `name`, would ignore or change with no error."""
    name = name.rpartition("/")[2]  # a gateway puts the maker first
    makers_limits = [limit for limit in maker_of(name).get("limits", []) if not limit.get("route_only")]
    for limit in service.get("limits", []) + makers_limits:
        lifted = any(fields.get(field) == value for field, value in limit.get("unless", {}).items())
        if lifted or not re.match(limit.get("models", ""), name):
            continue
        for field in limit["fields"]:
            value = fields.get(field)
            if "range" not in limit and value:
                raise StudyError(f"{name} would not play with {field}: {limit['say']}")
            if "range" in limit and isinstance(value, int | float):
                least, most = limit["range"]
                if not least <= value <= most:
                    raise StudyError(f"{name} would not play at {field} {value:g}: {limit['say']}")


def require_meant_for_default(name: str) -> None:
    """Refuse a model with no address, if it may be meant for another server than the default service's."""
    for redirect in DEFAULT["redirects"]:
        if os.environ.get(redirect, "").rstrip("/") not in ("", DEFAULT["url"]):
            raise StudyError(f"{redirect} is set, so it is unclear who serves {name}. Set base_url, or unset it.")
    if re.match(r"[\w.-]+:", name) and not re.match(DEFAULT["own_models"], name):
        raise StudyError(
            f"It is unclear who serves {name}. Set base_url, or leave endpoint unset and start the name with "
            f"one of {', '.join(f'{prefix}:' for prefix in [*SERVICES, 'local'])}"
        )


def secret(variables: list[str], needed_by: object) -> str:
    """Read a key from the first of these environment variables that is set."""
    for variable in variables:
        if value := os.environ.get(variable, "").strip():
            if not (value.isascii() and value.isprintable()):
                raise StudyError(f"{variable} holds a line break or another character that no key has. Copy it again.")
            return value
    raise StudyError(f"{needed_by} needs a key, and {variables[0]} is not set. Set it, or choose a local: model.")


def without_secrets(text: str, secrets: Iterable[str]) -> str:
    """Replace each secret in a text by "[key]", since servers quote a wrong key back."""
    for value in secrets:
        if len(value) >= _SHORTEST_SECRET:
            text = _pattern_of_secret(value).sub("[key]", text)
    return text


@lru_cache(maxsize=256)
def _pattern_of_secret(value: str) -> re.Pattern[str]:
    """Make a pattern that finds a secret though any of its characters is escaped.

    The escapes are those of JSON, even within JSON, of a URL and of HTML.
    """

    def spellings(character: str) -> str:
        code = ord(character)
        plain = character if character.isalnum() else rf"\\{{0,7}}{re.escape(character)}"
        return rf"(?:\\{{1,4}}u(?i:{code:04x})|%(?i:{code:02x})|&#(?i:x{code:x}|{code});|{plain})"

    return re.compile("".join(map(spellings, value)))


class Pricing:
    """One model's price: its `rates` if it has any, or else the list price of that name at that address and tier.

    An unknown price is None, never zero.
    """

    def __init__(self, rates: Mapping[str, float] | None, name: str = "", address: str = "", tier: Any = None) -> None:
        self._rates = rates
        self._name = plain_name(name)
        self._tier = maker_of(self._name).get("tiers", {}).get(str(tier), tier)
        self._address = service_at(address).get("url", address)
        self.free = rates is not None and not any(rates.values())

    def dollars(
        self, prompt: int, cached: int, completion: int, written: int, tier: Any = None, when: datetime | None = None
    ) -> float | None:
        """Price one request from its token counts, at the `tier` that served it and at a time, by default now.

        The `cached` tokens, which were read from the prompt cache, and those `written` to it are among the prompt's.
        """
        cached = min(cached, prompt)
        written = min(written, prompt - cached)
        if self._rates is not None:
            fresh = prompt - cached - written
            tokens = {"input": fresh, "cached": cached, "cache_write": written, "output": completion}
            cost = sum(self._rates.get(rate, self._rates["input"]) * count for rate, count in tokens.items()) / 1e6
            return cost if math.isfinite(cost) else None
        if not self.known:
            return None
        # Prices change by the hour at most, and whole minutes let the look-up be cached.
        minute = (when or datetime.now(UTC)).replace(second=0, microsecond=0)
        tier = str(tier or self._tier or "")
        listed = _list_price(self._name, self._address, tier, minute, (prompt, cached, completion, written))
        return float(listed.total_price) if listed else None

    @cached_property
    def known(self) -> bool:
        """Whether the model has any price, the user's or a listed one."""
        return self._rates is not None or _list_price(self._name, self._address) is not None

    @cached_property
    def source(self) -> str:
        """Where the price comes from, in words."""
        if self._rates is not None:
            return "your price"
        listed = _list_price(self._name, self._address)
        return "unknown price" if listed is None else f"{listed.provider.name}'s list price, from genai-prices"


@lru_cache(maxsize=4096)  # searching the table is slow, and one-shot replies are much alike
def _list_price(
    name: str, address: str, tier: str = "", when: datetime | None = None, tokens: tuple[int, ...] = (1, 0, 0, 0)
) -> Any:
    """Look up the cost of some tokens in genai-prices. Returns None for a model that it does not list."""
    import genai_prices

    prompt, cached, completion, written = tokens
    usage = genai_prices.Usage(
        input_tokens=prompt, cache_read_tokens=cached, cache_write_tokens=written, output_tokens=completion
    )
    # A proxy passes on the price of a model that only its maker can host. An open model's name tells nothing.
    for url in [address, None] if maker_of(name) else [address]:
        try:
            return genai_prices.calc_price(
                usage, name, provider_api_url=url, genai_request_timestamp=when, price_context={"service_tier": tier}
            )
        except LookupError:
            continue
    return None
