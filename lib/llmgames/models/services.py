"""The services that a prefix names, what they are known to do, and the secrets that go to an endpoint."""

import os
import re
import tomllib
from collections.abc import Mapping
from functools import lru_cache
from pathlib import Path
from typing import Any
from urllib.parse import urlsplit

from llmgames.errors import StudyError

SERVICES = tomllib.loads(Path(__file__).with_suffix(".toml").read_text(encoding="utf-8"))
NEUTRAL: dict[str, list[int]] = SERVICES.pop("neutral")
DIALECTS: dict[str, Any] = SERVICES.pop("dialects")
FAILURES: dict[str, dict[str, Any]] = SERVICES.pop("failures")
DEFAULT = next(iter(SERVICES.values()))


def service_at(url: str) -> dict[str, Any]:
    """The hosted service that owns this address, or an empty dict."""
    address = urlsplit(url)
    for service in SERVICES.values():
        hosts = tuple(f".{host}" for host in [urlsplit(service["url"]).hostname, *service.get("also", [])])
        if address.scheme == "https" and service["keys"] and f".{address.hostname}".endswith(hosts):
            return service
    return {}


def owner_of(name: str) -> dict[str, Any]:
    """The one service that can host a model of this name, or an empty dict."""
    return next((each for each in SERVICES.values() if "own_models" in each and re.match(each["own_models"], name)), {})


def plain_name(name: str) -> str:
    """Without a prefix that its service writes only at times."""
    for service in SERVICES.values():
        name = name.removeprefix(service.get("name_prefix", ""))
    return name


def cap_field(url: str) -> str:
    host = urlsplit(url).hostname or ""
    named = (each["cap_field"] for each in SERVICES.values() if host.endswith(tuple(each.get("cap_field_at", ()))))
    return next(named, "max_tokens")


def check_honoured(service: dict[str, Any], name: str, fields: Mapping[str, Any]) -> None:
    """Refuse a sampling value that the service of the model `name` would change with no error."""
    name = name.rpartition("/")[2]  # a gateway puts the maker first
    for limit in [*service.get("limits", []), *owner_of(name).get("limits", [])]:
        lifted = any(fields.get(field) == value for field, value in limit.get("unless", {}).items())
        if lifted or not re.match(limit.get("models", ""), name):
            continue
        least, most = limit["range"]
        for field in limit["fields"]:
            if isinstance(value := fields.get(field), int | float) and not least <= value <= most:
                raise StudyError(f"{name} would not play at {field} {value:g}: {limit['say']}")


def secret(variables: list[str], needed_by: object) -> str:
    """The value of the first of these environment variables that is set."""
    for variable in variables:
        if value := os.environ.get(variable, "").strip():
            if not (value.isascii() and value.isprintable()):
                raise StudyError(f"{variable} holds a line break or another character that no key has. Copy it again.")
            return value
    raise StudyError(f"{needed_by} needs a key, and {variables[0]} is not set. Set it, or choose a local: model.")


def without_secrets(text: str, secrets: list[str]) -> str:
    """Servers quote a wrong key back. A short key is a placeholder, and may well be a word."""
    for value in secrets:
        if len(value) >= 8:
            text = _spellings(value).sub("[key]", text)
    return text


@lru_cache(maxsize=256)
def _spellings(value: str) -> re.Pattern[str]:
    """Any character may come back escaped: for JSON, even within JSON, for an address or for a page."""

    def forms(character: str) -> str:
        code = ord(character)
        plain = character if character.isalnum() else rf"\\{{0,7}}{re.escape(character)}"
        return rf"(?:\\{{1,4}}u(?i:{code:04x})|%(?i:{code:02x})|&#(?i:x{code:x}|{code});|{plain})"

    return re.compile("".join(map(forms, value)))
