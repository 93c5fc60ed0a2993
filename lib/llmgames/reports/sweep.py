"""A sweep: a run for each model, temperature and seed in a TOML file, on this computer or on a Dask cluster."""

import json
import shlex
import tomllib
import uuid
from collections.abc import Iterator
from concurrent.futures import Executor, ThreadPoolExecutor, as_completed
from contextlib import contextmanager
from dataclasses import dataclass, replace
from itertools import product
from pathlib import Path
from typing import Any

from llmgames.errors import StudyError, whole_number
from llmgames.experiments.identity import digest
from llmgames.experiments.prompts import read_text
from llmgames.models.model import Model
from llmgames.reports import folder
from llmgames.reports.kernel import passing_on_interrupts
from llmgames.reports.parameters import Parameters, deciding, read_model
from llmgames.reports.run import Run, estimate, report

_EXAMPLE = 'A sweep needs at least a line such as: models = ["anthropic:NAME"]'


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

    @property
    def name(self) -> str:
        """Its report's folder, which a sweep with other settings does not share."""
        settings = digest(self.account, self.notebooks, deciding(self.parameters))
        return f"{folder.file_name(str(self.model))}-seed{self.seed}-{settings[:6]}"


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


def sweep(file: Path, root: Path, out: Path, estimate_only: bool, jobs: int, scheduler: str | None) -> None:
    """Make each cell's report under `out`. A cell that fails stops no other."""
    cells, jobs = read_cells(file), whole_number("jobs", jobs)
    shared_id = uuid.uuid4().hex  # so that the cells with no budget spend $1 between them
    runs = {
        cell.name: replace(Run.of(cell.notebooks, cell.parameters, root), id=shared_id, account=cell.account)
        for cell in cells
    }
    to_estimate = {name: run for name, run in runs.items() if estimate_only or run.needs_approval}
    failures = estimate(to_estimate, jobs, estimate_only) if to_estimate else {}
    if not estimate_only:
        with _executor(jobs, scheduler) as executor:
            failures |= _run_cells({name: run for name, run in runs.items() if name not in failures}, executor, out)
    if failures:
        causes = "".join(f"\n  {name}: {cause}" for name, cause in failures.items())
        raise StudyError(f"{len(failures)} of {len(cells)} cells failed. Mend the cause and run this again.{causes}")
    if not estimate_only:
        compare = ["llmgames", "run", "09", "-p", "sweep", file, "--root", root]
        print(f"To set the models side by side: {shlex.join(map(str, compare))}")


@contextmanager
def _executor(jobs: int, scheduler: str | None) -> Iterator[Executor]:
    if scheduler is None:
        with passing_on_interrupts(), ThreadPoolExecutor(jobs) as threads:
            yield threads
        return
    try:
        from distributed import Client

        client = Client(scheduler, timeout=10)
    except ImportError:
        raise StudyError('--scheduler needs Dask. In the checkout, run: pip install ".[cluster]"') from None
    except (OSError, ValueError):
        raise StudyError(f"No Dask scheduler answers at {scheduler}. Start one with: dask scheduler") from None
    with client:
        yield client.get_executor(pure=False)


def _run_cells(runs: dict[str, Run], executor: Executor, out: Path) -> dict[str, str]:
    """Returns why each cell that failed did so."""
    futures = {executor.submit(_run_cell, run, out / name): name for name, run in runs.items()}
    failures = {}
    try:
        for future in as_completed(futures):
            name, error = futures[future], future.exception()
            if isinstance(error, KeyboardInterrupt):
                raise error
            if error:
                failures[name] = str(error)
            print(f"{name}: {'failed' if error else out / name / 'index.html'}", flush=True)
    finally:
        for future in futures:
            future.cancel()
    return failures


def _run_cell(run: Run, out: Path) -> None:
    """Runs on a worker, whose kernels take their keys from its environment."""
    folder.require_room(out)
    report(run, out)
