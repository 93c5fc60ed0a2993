"""A notebook's parameters, from its own cell, from papermill or from a sweep's file.

papermill passes most values as text, and here they come to mean what they say.
"""

import ast
import json
import re
import sys
import tomllib
from collections.abc import Mapping, Sequence
from contextlib import suppress
from copy import deepcopy
from dataclasses import dataclass, replace
from difflib import get_close_matches
from functools import lru_cache
from itertools import product
from numbers import Real
from pathlib import Path
from typing import Any

from llmgames.asks.identity import digest
from llmgames.errors import StudyError, read_text, unknown, whole_number
from llmgames.models.model import Model

INJECTED = "# Parameters\n"  # how papermill opens the cell that it adds
USUAL = {"model", "base_url", "size", "temperature", "seed", "budget", "offline", "root", "out"}
# Every study reads these, so a parameters cell need not list them.
SETTINGS = (
    "top_p", "max_tokens", "system", "extra_body", "logprobs", "api_key_env", "headers_env", "endpoint", "label",
    "price", "timeout", "concurrency",
)  # fmt: skip
# How and where a run is made. Its results are the same whatever these are.
_INCIDENTAL = ("root", "out", "offline", "budget", "concurrency", "timeout", "price", "api_key_env", "headers_env")
_FLAGS = {"true": True, "yes": True, "1": True, "false": False, "no": False, "0": False}

_EXAMPLE = 'A sweep needs at least a line such as: models = ["anthropic:NAME"]'


def deciding(parameters: Mapping[str, Any]) -> dict[str, str]:
    """The parameters that can change a result, as text, so that 2 in a cell and "2" on a command line are equal."""
    return {name: str(value) for name, value in parameters.items() if name not in _INCIDENTAL and value is not None}


def survives_json(value: object) -> bool:
    """Whether a report can record a value. A tuple, or a dict with numbers for keys, would be changed by a rebuild."""
    try:
        return bool(json.loads(json.dumps(value, allow_nan=False)) == value)
    except (TypeError, ValueError):
        return False


@lru_cache(maxsize=2048)
def assignments(source: str) -> dict[str, ast.expr]:
    """The names that a cell sets, each with what stands after its equals sign.

    papermill's own reader skips any line with two equals signs, such as `a = b = None`.
    """
    from IPython.core.inputtransformer2 import TransformerManager

    try:
        statements = ast.parse(TransformerManager().transform_cell(source)).body
    except SyntaxError:
        return {}  # running the cell says what is wrong with it
    return {
        target.id: node.value
        for node in statements
        if isinstance(node, ast.Assign | ast.AnnAssign) and node.value
        for target in (node.targets if isinstance(node, ast.Assign) else [node.target])
        if isinstance(target, ast.Name)
    }


def _runs_of_parameters_cell(history: Sequence[str]) -> list[int]:
    """Where the parameters cell stands among the cells that ran. A kernel sees no tags, so its names identify it."""
    counts = []
    for cell in history:
        may_be = not cell.startswith(INJECTED) and re.search(r"\b(model|root) *[=:]", cell)  # spares parsing the rest
        usual = USUAL & assignments(cell).keys() if may_be else set()
        counts.append(len(usual) if "model" in usual or len(usual) > 2 else 0)
    most = max(counts, default=0)
    return [place for place, count in enumerate(counts) if 2 * count > most]


class Parameters:
    """Reads a notebook's variables by name. Each reader gives None for a parameter that is None or absent."""

    def __init__(self, variables: Mapping[str, Any]) -> None:
        self._variables = variables
        self.values_read: dict[str, Any] = {}
        self._listed = self._names_listed()
        self._refuse_unknown_injected()
        # A kernel also holds what a loop left behind, and what a line set before it was deleted.
        history = variables.get("In", [])
        ever_listed = {name for place in _runs_of_parameters_cell(history) for name in assignments(history[place])}
        self._ignored = ({*SETTINGS} | ever_listed) - self._listed if ever_listed else set()
        if strays := sorted(self._ignored & variables.keys()):
            print(f"Not in the parameters cell, and so not a setting: {', '.join(strays)}.", file=sys.stderr)

    def _cells(self) -> list[str]:
        """The parameters cell as it last ran, and the cells since. Outside a notebook there are none."""
        history = self._variables.get("In", [])
        runs = _runs_of_parameters_cell(history)
        return history[runs[-1] :] if runs else []

    def _names_listed(self) -> set[str]:
        """The names set by the parameters cell, by papermill, and by any later cell that chooses another model."""
        cells = self._cells()
        later = [cell for cell in cells[1:] if cell.startswith(INJECTED) or re.search(r"(?m)^model *=", cell)]
        return {name for cell in cells[:1] + later for name in assignments(cell)}

    def _refuse_unknown_injected(self) -> None:
        """papermill only warns of a name that the notebook lacks, and would then pay for the default."""
        cells = self._cells()
        for place, cell in enumerate(cells):
            if cell.startswith(INJECTED):
                known = [*(name for above in cells[:place] for name in assignments(above)), *SETTINGS]
                for name in assignments(cell):
                    if name not in known:
                        raise unknown("parameter", name, known)

    def _refuse_misspelt(self) -> None:
        """Refuse a name that nothing has used and that resembles a parameter, which it would leave at its default."""
        cells = [cell for cell in self._cells() if not cell.startswith(INJECTED)]
        code = re.sub("#.*", "", "\n".join(cells))
        for name in assignments(cells[0]) if cells else ():
            if name in self.values_read or re.search(rf"\b{name}\b(?! *=[^=])", code):
                continue
            transposed = [known for known in self.values_read if sorted(known) == sorted(name)]
            if nearest := transposed + get_close_matches(name, self.values_read, cutoff=0.8):
                raise StudyError(
                    f"Unknown parameter {name!r}. Did you mean {nearest[0]!r}? If it is your own, read it before "
                    f"this cell, as with study.text({name!r})."
                )

    def _refuse_changed(self) -> None:
        """Refuse to go on with values other than those that the parameters cell now shows."""
        if self._variables.get("study") is not self:  # a study that is kept under another name is meant
            return
        listed = self._names_listed()
        for name in (listed | self._listed) & self.values_read.keys():
            now = self._variables.get(name) if name in listed else None
            if repr(now) != repr(self.values_read[name]):
                raise StudyError(
                    f"{name} has changed since the study was made. Run the cells again, from the one that makes it."
                )

    def _value(self, name: str) -> Any:
        value = None if name in self._ignored else self._variables.get(name)
        self.values_read.setdefault(name, deepcopy(value) if isinstance(value, dict | list) else value)
        return None if isinstance(value, str) and value.strip() in ("", "None", "null") else value

    def _as_text(self, name: str) -> str | None:
        value = self._value(name)
        return None if value is None else str(value)

    def text(self, name: str) -> str | None:
        """Read a parameter as text. A number is refused, since 1.10 has by then become 1.1.

        Parameters
        ----------
        name : str
            The parameter's name.

        Returns
        -------
        str or None
            None if it is not set.

        Examples
        --------
        >>> lg.Study({"model": model, "history": "compact"}).text("history")
        'compact'
        """
        if isinstance(value := self._value(name), Real):
            raise StudyError(
                f"{name} must be text, and arrived as {value!r}, which may not be what was typed. "
                f"Put it in quotes, or with papermill use -r {name} in place of -p {name}."
            )
        return self._as_text(name)

    def flag(self, name: str) -> bool:
        """Read a parameter as true or false. It may be written as true, yes or 1, or as false, no or 0.

        Parameters
        ----------
        name : str
            The parameter's name.

        Returns
        -------
        bool
            False if it is not set.

        Examples
        --------
        >>> lg.Study({"model": model, "identifier": "false"}).flag("identifier")
        False
        """
        word = (self._as_text(name) or "false").strip().casefold()
        if word not in _FLAGS:
            raise StudyError(f"{name} must be true or false, not {self._value(name)!r}.")
        return _FLAGS[word]

    def number(self, name: str) -> float | None:
        """Read a parameter as a number.

        Parameters
        ----------
        name : str
            The parameter's name.

        Returns
        -------
        float or None
            None if it is not set.

        Examples
        --------
        >>> lg.Study({"model": model, "stake": "1e-3"}).number("stake")
        0.001
        """
        text = self._as_text(name)
        try:
            return None if text is None else float(text)
        except ValueError:
            raise StudyError(f"{name} must be a number, such as 2 or 0.5, not {text!r}.") from None

    def whole(self, name: str, least: int = 1) -> int | None:
        """Read a parameter as a whole number.

        Parameters
        ----------
        name : str
            The parameter's name.
        least : int
            A smaller number is refused.

        Returns
        -------
        int or None
            None if it is not set.

        Examples
        --------
        >>> lg.Study({"model": model, "rounds": "20"}).whole("rounds")
        20
        """
        text = self._as_text(name)
        if text is None:
            return None
        return whole_number(name, int(text) if text.strip().removeprefix("-").isdecimal() else self._value(name), least)

    def words(self, name: str) -> list[str]:
        """Read a parameter as a list of text. It may be a list, or its items with commas between them.

        Parameters
        ----------
        name : str
            The parameter's name.

        Returns
        -------
        list of str
            At least one item, and none twice.

        Examples
        --------
        >>> lg.Study({"model": model, "opponents": "cycle, uniform"}).words("opponents")
        ['cycle', 'uniform']
        """
        value = self._value(name)
        if isinstance(value, str):
            listed = _literal(value)
            value = listed if isinstance(listed, list | tuple) else value.strip("[] ").split(",")
        if not isinstance(value, list | tuple):
            value = [] if value is None else [value]
        words = [str(item).strip() for item in value if str(item).strip()]
        if not words or len(set(words)) < len(words):
            raise StudyError(f"{name} must list at least one item, and each once, with commas between them.")
        return words

    def mapping(self, name: str) -> dict[Any, Any] | None:
        """Read a parameter as a dict. It may be written as JSON.

        Parameters
        ----------
        name : str
            The parameter's name.

        Returns
        -------
        dict or None
            None if it is not set.

        Examples
        --------
        >>> lg.Study({"model": model, "labels": '{"J": "C"}'}).mapping("labels")
        {'J': 'C'}
        """
        value = self._value(name)
        parsed = _literal(value) if isinstance(value, str) else value
        if value is not None and not isinstance(parsed, Mapping):
            raise StudyError(f"""{name} must be a dict, or JSON such as '{{"name": 1}}'.""")
        return None if parsed is None else dict(parsed)


def read_model(given: Parameters) -> Model:
    """The model that the parameters name, with those of its settings that they give."""
    readers: dict[str, Any] = {
        **dict.fromkeys(["base_url", "system", "api_key_env", "endpoint", "label"], given.text),
        **dict.fromkeys(["temperature", "top_p", "timeout"], given.number),
        **dict.fromkeys(["extra_body", "price", "headers_env"], given.mapping),
        "max_tokens": given.whole,
        "logprobs": given.flag,
    }
    model = given._value("model")
    values = {name: read(name) for name, read in readers.items()}
    settings = {name: values[name] for name in values if name in given._variables and name not in given._ignored}
    if not isinstance(model, Model):
        return Model(given.text("model") or "", **settings)
    for name, value in settings.items():
        if value not in (None, getattr(model, name), Model.__dataclass_fields__[name].default):
            raise StudyError(f"model is an lg.Model, which {name} = {value!r} cannot reach. Give it to lg.Model.")
    return model


def _literal(text: str) -> Any:
    for parse in (json.loads, ast.literal_eval):
        with suppress(ValueError, SyntaxError):
            return parse(text.strip())
    return None


@dataclass(frozen=True)
class Cell:
    """One run of a sweep. Its `parameters` are text, as on the command line."""

    model: Model
    seed: int
    notebooks: list[str]
    parameters: dict[str, str]

    @property
    def account(self) -> str:
        """What the cell's budget is kept under. A new label or size does not reset it."""
        return digest(self.model.identity, self.seed)


def read_cells(path: Path) -> list[Cell]:
    """A sweep's cells. Every key but the grid's own is a parameter for all, which a model's table may override."""
    try:
        common = tomllib.loads(read_text(path))
    except tomllib.TOMLDecodeError as error:
        raise StudyError(f"{path} is not TOML: {error}. {_EXAMPLE}") from None
    models = _listed(common.pop("models", []))
    notebooks = [str(name) for name in _listed(common.pop("notebooks", []))]
    temperatures = _listed(common.pop("temperatures", common.pop("temperature", 1.0)))
    seeds = _listed(common.pop("seeds", common.pop("seed", 0)))
    if not (models and temperatures and seeds):
        raise StudyError(f"{path} has no cells. {_EXAMPLE}")
    cells: dict[str, Cell] = {}
    for entry, temperature, seed in product(models, temperatures, seeds):
        own = entry if isinstance(entry, dict) else {"model": entry}
        values = common | {"temperature": temperature, "seed": seed} | own
        for name in ("model", "label", "endpoint", "rival"):
            if not isinstance(values.get(name, ""), str):  # TOML has already made 1.1 of 1.10
                raise StudyError(f"{path} gives {values[name]!r} as a {name}, which is a name. Put it in quotes.")
        parameters = {
            name: value if isinstance(value, str) else json.dumps(value, default=str) for name, value in values.items()
        }
        model = read_model(Parameters(parameters))
        if len(temperatures) > 1:
            model = replace(model, label=f"{model} at {values['temperature']}")
        if any(str(cell.model) == str(model) and cell.model.identity != model.identity for cell in cells.values()):
            model = replace(model, label=f"{model} [{digest(model.identity)[:4]}]")
        cell = Cell(model, whole_number("A seed", values["seed"], 0), notebooks, parameters | {"label": str(model)})
        cells.setdefault(cell.account, cell)  # a model with a temperature of its own comes up once for each
    return list(cells.values())


def _listed(value: Any) -> list[Any]:
    return value if isinstance(value, list) else [value]
