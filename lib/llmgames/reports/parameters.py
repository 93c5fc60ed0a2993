"""A notebook's parameters. papermill passes most values as text, and here they come to mean what they say."""

import ast
import json
import sys
from collections.abc import Mapping
from copy import deepcopy
from difflib import get_close_matches
from numbers import Real
from pathlib import Path
from typing import Any

from llmgames.errors import StudyError, unknown, whole_number
from llmgames.models.model import Model
from llmgames.reports import cells

# Every study reads these, so a parameters cell need not list them.
SETTINGS = (
    "top_p", "max_tokens", "system", "extra_body", "logprobs", "api_key_env", "headers_env", "endpoint", "label",
    "price", "timeout", "concurrency",
)  # fmt: skip
# How and where a run is made. Its results are the same whatever these are.
_INCIDENTAL = ("root", "out", "offline", "budget", "concurrency", "timeout", "price", "api_key_env", "headers_env")
_FLAGS = {"true": True, "yes": True, "1": True, "false": False, "no": False, "0": False}


def deciding(parameters: Mapping[str, Any]) -> dict[str, str]:
    """Those that can change a result, as text, so that 2 in a cell and "2" on a command line are one setting."""
    return {name: str(value) for name, value in parameters.items() if name not in _INCIDENTAL and value is not None}


class Parameters:
    """Reads a notebook's variables by name. Each reader gives None for a parameter that is None or absent."""

    def __init__(self, variables: Mapping[str, Any]) -> None:
        self._variables = variables
        self._read: dict[str, Any] = {}  # each parameter that was asked for, as it first was
        cells.refuse_injected(history := variables.get("In", []), SETTINGS)
        # A kernel also holds what a loop left behind, and what a line set before it was deleted.
        recent = cells.since_parameters(history)
        self._listed = cells.names_set(recent) if recent else {*variables}
        self._strays = sorted(({*SETTINGS} - self._listed | cells.deleted(history)) & variables.keys())
        if self._strays:
            print(f"Not in the parameters cell, and so not a setting: {', '.join(self._strays)}.", file=sys.stderr)

    def _has(self, name: str) -> bool:
        return name in self._variables and name not in self._strays

    def _in_force(self) -> dict[str, Any]:
        """The plain values of the parameters."""
        plain = str | int | float | list | tuple | dict | Path
        names = (self._listed | cells.USUAL).difference(self._strays)
        listed = {name: self._variables[name] for name in self._variables if name in names}
        return {name: value for name, value in listed.items() if isinstance(value, plain) and name[:1] != "_"}

    def _require_as_read(self) -> None:
        """Before play, which would otherwise pay for something other than what the parameters cell shows."""
        recent = cells.since_parameters(self._variables.get("In", []))
        if not recent or self._variables.get("study") is not self:  # one that is kept under another name is meant
            return
        listed_now = cells.names_set(recent)
        for name in listed_now & self._read.keys() | {*SETTINGS} & self._listed:
            now = self._variables.get(name) if name in listed_now else None
            if now is not self._read.get(name) and repr(now) != repr(self._read.get(name)):
                raise StudyError(
                    f"{name} has changed since the study was made. Run the cells again, from the one that makes it."
                )

    def _refuse_untaken(self) -> None:
        """A misspelt name would leave the right one at its default."""
        parameters, *later = cells.since_parameters(self._variables.get("In", [])) or [""]
        by_papermill = any(cell.startswith(cells.INJECTED) for cell in later)
        run = [cell for cell in later if not cell.startswith(cells.INJECTED)]
        for name in cells.untaken(parameters, run + cells.saved_cells(), self._read):
            # papermill does not show a kernel the cells below, which may take any name that is not like one of ours.
            if not by_papermill or get_close_matches(name, self._read, cutoff=0.75):
                raise untaken_error(name, self._read)

    def _value(self, name: str) -> Any:
        value = None if name in self._strays else self._variables.get(name)
        self._read.setdefault(name, deepcopy(value) if isinstance(value, dict | list) else value)
        return None if isinstance(value, str) and value.strip() in ("", "None", "null") else value

    def _written(self, name: str) -> str | None:
        value = self._value(name)
        return None if value is None else str(value)

    def text(self, name: str) -> str | None:
        """The parameter called `name`, as text. A number is refused, since 1.10 has by then become 1.1."""
        if isinstance(value := self._value(name), Real):
            raise StudyError(
                f"{name} must be text, and arrived as {value!r}, which may not be what was typed. "
                f"Put it in quotes, or with papermill use -r {name} in place of -p {name}."
            )
        return self._written(name)

    def flag(self, name: str) -> bool:
        """The parameter called `name`, as true or false. One that is not set is false."""
        word = (self._written(name) or "false").strip().casefold()
        if word not in _FLAGS:
            raise StudyError(f"{name} must be true or false, not {self._value(name)!r}.")
        return _FLAGS[word]

    def number(self, name: str) -> float | None:
        """The parameter called `name`, as a number."""
        text = self._written(name)
        try:
            return None if text is None else float(text)
        except ValueError:
            raise StudyError(f"{name} must be a number, such as 2 or 0.5, not {text!r}.") from None

    def whole(self, name: str, least: int = 1) -> int | None:
        """The parameter called `name`, as a whole number of at least `least`."""
        text = self._written(name)
        if text is None:
            return None
        return whole_number(name, int(text) if text.strip().removeprefix("-").isdecimal() else self._value(name), least)

    def words(self, name: str) -> list[str]:
        """The parameter called `name`, as a list of text. It may be a list, or its items with commas between them."""
        value = self._value(name)
        if isinstance(value, str):
            listed = _literal(value)
            value = listed if isinstance(listed, list | tuple) else value.strip("[] ").split(",")
        items = value if isinstance(value, list | tuple) else [] if value is None else [value]
        words = [str(item).strip() for item in items if str(item).strip()]
        if not words or len(set(words)) < len(words):
            raise StudyError(f"{name} must list at least one item, and each once, with commas between them.")
        return words

    def mapping(self, name: str) -> dict[Any, Any] | None:
        """The parameter called `name`, as a dict. It may be written as JSON."""
        value = self._value(name)
        parsed = _literal(value) if isinstance(value, str) else value
        if value is not None and not isinstance(parsed, Mapping):
            raise StudyError(f"""{name} must be a dict, or JSON such as '{{"name": 1}}'.""")
        return None if parsed is None else dict(parsed)


def untaken_error(name: str, known: Mapping[str, Any]) -> StudyError:
    return StudyError(f"{unknown('parameter', name, known)} If a cell below is to use it, save the notebook first.")


def read_model(given: Parameters) -> Model:
    readers: dict[str, Any] = {
        **dict.fromkeys(["base_url", "system", "api_key_env", "endpoint", "label"], given.text),
        **dict.fromkeys(["temperature", "top_p", "timeout"], given.number),
        **dict.fromkeys(["extra_body", "price", "headers_env"], given.mapping),
        "max_tokens": given.whole,
        "logprobs": given.flag,
    }
    settings = {name: read(name) for name, read in readers.items()}
    settings = {name: settings[name] for name in settings if given._has(name)}
    if not isinstance(model := given._value("model"), Model):
        return Model(given.text("model") or "", **settings)
    for name, value in settings.items():
        if value not in (None, getattr(model, name), Model.__dataclass_fields__[name].default):
            raise StudyError(f"model is an lg.Model, which {name} = {value!r} cannot reach. Give it to lg.Model.")
    return model


def _literal(text: str) -> Any:
    for parse in (json.loads, ast.literal_eval):
        try:
            return parse(text.strip())
        except (ValueError, SyntaxError):
            continue
    return None
