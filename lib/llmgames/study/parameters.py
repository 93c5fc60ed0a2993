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
# Every study reads these, so a parameters cell need not list them.
SETTINGS = (
    "top_p", "max_tokens", "system", "extra_body", "logprobs", "api_key_env", "headers_env", "endpoint", "label",
    "price", "timeout", "concurrency",
)  # fmt: skip
# A kernel cannot see a cell's `parameters` tag, so that cell is recognised by setting these names.
_USUAL_PARAMETERS = {"model", "base_url", "size", "temperature", "seed", "budget", "offline", "root", "out"}
# How and where a run is made. Its results are the same whatever these are.
_INCIDENTAL = ("root", "out", "offline", "budget", "concurrency", "timeout", "price", "api_key_env", "headers_env")
_FLAGS = {"true": True, "yes": True, "1": True, "false": False, "no": False, "0": False}
_SWEEP_HINT = 'A sweep needs at least a line such as: models = ["anthropic:NAME"]'


class Parameters:
    """Reads a notebook's variables by name, each as the type that is asked for. `values_read` keeps what it found.

    Under Jupyter, `globals()` holds more than the parameters cell shows: a loop may have left a `system` behind, and a
    deleted line leaves its variable. Neither may change what is paid for. So this class reads the source of the cells
    that have run, which IPython keeps in the variable `In`, to learn which names the parameters cell now sets.
    Outside a notebook there is no `In`, and every variable counts.
    """

    def __init__(self, variables: Mapping[str, Any]) -> None:
        self._variables = variables
        self.values_read: dict[str, Any] = {}
        self._names_in_cell = self._current_parameter_names()  # as the study was made
        self._refuse_unknown_injected()

        # Ignore what could pass for a parameter and is not in the cell: an earlier version's names, and the SETTINGS.
        cells_run = variables.get("In", [])
        ever_in_cell = {name for index in _parameters_cell_runs(cells_run) for name in assignments(cells_run[index])}
        self._ignored = ever_in_cell.union(SETTINGS) - self._names_in_cell if ever_in_cell else set()
        if leftovers := sorted(self._ignored & variables.keys()):
            print(f"Not in the parameters cell, and so not a setting: {', '.join(leftovers)}.", file=sys.stderr)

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
        value = self._value(name)
        if isinstance(value, Real):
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
        is_integer = text.strip().removeprefix("-").isdecimal()
        return whole_number(name, int(text) if is_integer else self._value(name), least)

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
            parsed = _literal(value)
            value = parsed if isinstance(parsed, list | tuple) else value.strip("[] ").split(",")
        elif not isinstance(value, list | tuple):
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
        if value is None:
            return None
        parsed = _literal(value) if isinstance(value, str) else value
        if not isinstance(parsed, Mapping):
            raise StudyError(f"""{name} must be a dict, or JSON such as '{{"name": 1}}'.""")
        return dict(parsed)

    def _value(self, name: str) -> Any:
        """Return a parameter as it was given, or None if it is not set, and note that it was read."""
        value = None if name in self._ignored else self._variables.get(name)
        self.values_read.setdefault(name, deepcopy(value) if isinstance(value, dict | list) else value)
        means_none = isinstance(value, str) and value.strip() in ("", "None", "null")
        return None if means_none else value

    def _as_text(self, name: str) -> str | None:
        value = self._value(name)
        return None if value is None else str(value)

    def _cells_since_parameters(self) -> list[str]:
        """Return the source of the parameters cell as it last ran, and then of each cell that has run since."""
        cells_run = self._variables.get("In", [])
        runs = _parameters_cell_runs(cells_run)
        return cells_run[runs[-1] :] if runs else []

    def _current_parameter_names(self) -> set[str]:
        """Find the names set by the parameters cell, by papermill, and by any later cell that chooses another model."""
        cells = self._cells_since_parameters()
        overrides = [cell for cell in cells[1:] if cell.startswith(INJECTED) or re.search(r"(?m)^model *=", cell)]
        return {name for cell in cells[:1] + overrides for name in assignments(cell)}

    def _refuse_unknown_injected(self) -> None:
        """Refuse a name from papermill that the notebook lacks. papermill only warns, and the default is played."""
        names_above: list[str] = []
        for cell in self._cells_since_parameters():
            if cell.startswith(INJECTED):
                known = [*names_above, *SETTINGS]
                for name in assignments(cell):
                    if name not in known:
                        raise unknown("parameter", name, known)
            names_above += assignments(cell)

    def _refuse_misspelt(self) -> None:
        """Refuse a name that nothing has used and that resembles a parameter, which it would leave at its default."""
        cells = [cell for cell in self._cells_since_parameters() if not cell.startswith(INJECTED)]
        if not cells:
            return
        code = re.sub("#.*", "", "\n".join(cells))
        for name in assignments(cells[0]):
            is_used = re.search(rf"\b{name}\b(?! *=[^=])", code)  # it appears, other than to be assigned
            if is_used or name in self.values_read:
                continue
            anagrams = [known for known in self.values_read if sorted(known) == sorted(name)]
            if nearest := anagrams + get_close_matches(name, self.values_read, cutoff=0.8):
                raise StudyError(
                    f"Unknown parameter {name!r}. Did you mean {nearest[0]!r}? If it is your own, read it before "
                    f"this cell, as with study.text({name!r})."
                )

    def _refuse_changed(self) -> None:
        """Refuse to go on with values other than those that the parameters cell now shows."""
        if self._variables.get("study") is not self:  # one under another name is meant to keep its old values
            return
        names_now = self._current_parameter_names()
        for name in (names_now | self._names_in_cell) & self.values_read.keys():
            value_now = self._variables.get(name) if name in names_now else None
            if repr(value_now) != repr(self.values_read[name]):
                raise StudyError(
                    f"{name} has changed since the study was made. Run the cells again, from the one that makes it."
                )


class ModelParameters(Parameters):
    """Parameters that name a `model`, which gets those of its settings that they give."""

    def __init__(self, variables: Mapping[str, Any]) -> None:
        super().__init__(variables)
        model = self._value("model")
        settings = self._model_settings()
        if isinstance(model, Model):
            for name, value in settings.items():
                default = Model.__dataclass_fields__[name].default
                if value not in (None, default, getattr(model, name)):
                    raise StudyError(
                        f"model is an lg.Model, which {name} = {value!r} cannot reach. Give it to lg.Model."
                    )
        else:
            model = Model(self.text("model") or "", **settings)
        self.model: Model = model

    def _model_settings(self) -> dict[str, Any]:
        """Read the arguments of `lg.Model` that are given. All count as read, so that a misspelt one is noticed."""
        values = {
            **{name: self.text(name) for name in ("base_url", "system", "api_key_env", "endpoint", "label")},
            **{name: self.number(name) for name in ("temperature", "top_p", "timeout")},
            **{name: self.mapping(name) for name in ("extra_body", "price", "headers_env")},
            "max_tokens": self.whole("max_tokens"),
            "logprobs": self.flag("logprobs"),
        }
        given = self._variables.keys() - self._ignored
        return {name: value for name, value in values.items() if name in given}


@dataclass(frozen=True)
class SweepCell:
    """One model, temperature and seed of a sweep's grid. Its `parameters` are text, as on the command line."""

    model: Model
    seed: int
    notebooks: list[str]
    parameters: dict[str, str]

    @property
    def account(self) -> str:
        """The name under which its spending is counted. A new label or size does not reset its budget."""
        return digest(self.model.identity, self.seed)


def read_sweep(path: Path) -> list[SweepCell]:
    """Read a sweep's file. Each key but the grid's own is a parameter for all, which a model's table may override."""
    try:
        common = tomllib.loads(read_text(path))
    except tomllib.TOMLDecodeError as error:
        raise StudyError(f"{path} is not TOML: {error}. {_SWEEP_HINT}") from None
    models = _as_list(common.pop("models", []))
    notebooks = [str(name) for name in _as_list(common.pop("notebooks", []))]
    temperatures = _as_list(common.pop("temperatures", common.pop("temperature", 1.0)))
    seeds = _as_list(common.pop("seeds", common.pop("seed", 0)))
    if not (models and temperatures and seeds):
        raise StudyError(f"{path} has no cells. {_SWEEP_HINT}")

    cells: dict[str, SweepCell] = {}
    for entry, temperature, seed in product(models, temperatures, seeds):
        overrides = entry if isinstance(entry, dict) else {"model": entry}
        values = common | {"temperature": temperature, "seed": seed} | overrides
        for name in "model", "label", "endpoint", "rival":
            if not isinstance(values.get(name, ""), str):  # TOML has already made 1.1 of 1.10
                raise StudyError(f"{path} gives {values[name]!r} as a {name}, which is a name. Put it in quotes.")
        parameters = {
            name: value if isinstance(value, str) else json.dumps(value, default=str) for name, value in values.items()
        }

        # Models that differ get labels that differ.
        model = ModelParameters(parameters).model
        if len(temperatures) > 1:
            model = replace(model, label=f"{model} at {values['temperature']}")
        if any(str(cell.model) == str(model) and cell.model.identity != model.identity for cell in cells.values()):
            model = replace(model, label=f"{model} [{digest(model.identity)[:4]}]")
        parameters["label"] = str(model)

        cell = SweepCell(model, whole_number("A seed", values["seed"], least=0), notebooks, parameters)
        cells.setdefault(cell.account, cell)  # a model with a temperature of its own comes up once for each
    return list(cells.values())


def affecting_results(parameters: Mapping[str, Any]) -> dict[str, str]:
    """Select the parameters that can change a result, as text, so that 2 and a command line's "2" are equal."""
    return {name: str(value) for name, value in parameters.items() if name not in _INCIDENTAL and value is not None}


def survives_json(value: object) -> bool:
    """Whether a report can record a value. A tuple, or a dict with numbers for keys, would be changed by a rebuild."""
    try:
        return json.loads(json.dumps(value, allow_nan=False)) == value
    except (TypeError, ValueError):
        return False


@lru_cache(maxsize=2048)
def assignments(source: str) -> dict[str, ast.expr]:
    """Find the names that a notebook's cell sets, each with what stands after its equals sign.

    papermill's own reader skips any line with two equals signs, such as `a = b = None`.
    """
    from IPython.core.inputtransformer2 import TransformerManager

    try:
        statements = ast.parse(TransformerManager().transform_cell(source)).body
    except SyntaxError:
        return {}  # running the cell says what is wrong with it
    expressions: dict[str, ast.expr] = {}
    for statement in statements:
        if isinstance(statement, ast.Assign | ast.AnnAssign) and statement.value:
            targets = statement.targets if isinstance(statement, ast.Assign) else [statement.target]
            expressions |= {target.id: statement.value for target in targets if isinstance(target, ast.Name)}
    return expressions


def _parameters_cell_runs(cells_run: Sequence[str]) -> list[int]:
    """List the positions, among the cells that a kernel has run, of each run of the parameters cell.

    The user may have edited it between runs. So any cell counts that sets over half as many of the usual parameters as
    the cell that sets most.
    """
    counts = [_count_usual_parameters(cell) for cell in cells_run]
    most = max(counts, default=0)
    return [index for index, count in enumerate(counts) if count > most / 2]


def _count_usual_parameters(cell: str) -> int:
    """Count the usual parameters that a cell sets. One or two count as none, unless `model` is among them."""
    if cell.startswith(INJECTED) or not re.search(r"\b(model|root) *[=:]", cell):  # which spares parsing most cells
        return 0
    names = _USUAL_PARAMETERS & assignments(cell).keys()
    return len(names) if "model" in names or len(names) > 2 else 0


def _literal(text: str) -> Any:
    """Read text as JSON or as a Python literal. Returns None if it is neither."""
    for parse in json.loads, ast.literal_eval:
        with suppress(ValueError, SyntaxError):
            return parse(text.strip())
    return None


def _as_list(value: Any) -> list[Any]:
    return value if isinstance(value, list) else [value]
