"""The services that a prefix names, and the secrets that go to an endpoint."""

import os
import tomllib
from pathlib import Path
from typing import Any
from urllib.parse import urlsplit

from llmgames.errors import StudyError

SERVICES = tomllib.loads(Path(__file__).with_suffix(".toml").read_text(encoding="utf-8"))
OPENAI = SERVICES["openai"]["url"]


def service_at(url: str) -> dict[str, Any]:
    """The hosted service that owns this address, or an empty dict."""
    address = urlsplit(url)
    for service in SERVICES.values():
        hosts = tuple(f".{host}" for host in [urlsplit(service["url"]).hostname, *service.get("also", [])])
        if address.scheme == "https" and service["keys"] and f".{address.hostname}".endswith(hosts):
            return service
    return {}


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
            text = text.replace(value, "[key]")
    return text
