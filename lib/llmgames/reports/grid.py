"""A sweep's TOML file, read into its cells."""

import json
import tomllib
from dataclasses import dataclass, replace
from itertools import product
from pathlib import Path
from typing import Any

from llmgames.errors import StudyError, whole_number
from llmgames.experiments.identity import digest
from llmgames.experiments.prompts import read_text
from llmgames.models.model import Model
from llmgames.reports.export import file_name
from llmgames.reports.parameters import Parameters, deciding, read_model

_EXAMPLE = 'A sweep needs at least a line such as: models = ["openai:NAME"]'


@dataclass(frozen=True)
class Cell:
    """One `llmgames run`. `parameters` are text, as on the command line."""

    model: Model
    seed: int
    notebooks: list[str]
    parameters: dict[str, str]

    @property
    def account(self) -> str:
        """What the cell's budget is kept under. A new label or size does not reset it."""
        return digest(self.model.identity, self.seed)

    @property
    def name(self) -> str:
        """Its report's folder, which a sweep with other settings does not share."""
        settings = digest(self.account, self.notebooks, deciding(self.parameters))
        return f"{file_name(str(self.model))}-seed{self.seed}-{settings[:6]}"


def read_grid(path: Path) -> list[Cell]:
    """Every key but the grid's own is a notebook parameter for all cells. A model's table may override it."""
    try:
        common = tomllib.loads(read_text(path))
    except tomllib.TOMLDecodeError as error:
        raise StudyError(f"{path} is not TOML: {error}. {_EXAMPLE}") from None
    models, notebooks = _listed(common.pop("models", [])), [str(n) for n in _listed(common.pop("notebooks", []))]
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
