"""A run: estimate what some notebooks will play, run each once in a fresh kernel, and make their report.

A sweep is a run for each of its cells, on this computer or on a Dask cluster.
"""

import json
import os
import shlex
import sys
import tempfile
import uuid
from collections.abc import Iterator, Mapping, Sequence
from concurrent.futures import Executor, ThreadPoolExecutor, as_completed
from contextlib import contextmanager
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import Any

import nbformat

from llmgames.asks.identity import digest
from llmgames.errors import StudyError, whole_number
from llmgames.reports import notebooks, pages
from llmgames.reports.kernel import Kernel, fresh_kernel, passing_on_interrupts
from llmgames.reports.notebooks import Notebook
from llmgames.study import folder
from llmgames.study.parameters import Cell, Parameters, deciding, read_cells

_MOST_KERNELS = 4


@dataclass
class Run:
    """The notebooks of one report, and the terms of their play."""

    notebooks: list[Notebook]
    root: Path
    budget: float | None = None
    offline: bool = False
    rebuilding: bool = False  # then `root` is a report
    id: str = field(default_factory=lambda: uuid.uuid4().hex)  # with no budget, one id may spend $1
    account: str | None = None  # a sweep's cell
    approved: list[str] | None = None  # the unfinished experiments, once their estimate is accepted

    @classmethod
    def of(cls, names: Sequence[str], chosen: Mapping[str, Any], root: Path) -> "Run":
        """The named notebooks, or else the paper's, with the chosen parameters."""
        paths = [notebooks.find(name, root) for name in names or notebooks.OF_PAPER]
        given = Parameters(chosen)
        return cls(notebooks.with_parameters(paths, chosen), root, given.number("budget"), given.flag("offline"))

    @classmethod
    def of_report(cls, report: Path, trusted: Sequence[str], root: Path, out: Path | None) -> "Run":
        """The run that made a report, on the user's own notebooks and the `trusted` ones. Only data is read from it."""
        recorded = folder.read_manifest(report)["notebooks"]
        own = {name: path for name, path in notebooks.known(root).items() if report.resolve() not in path.parents}
        named = {path.stem: path for path in (notebooks.find(name, root) for name in trusted)}
        if others := named.keys() - recorded.keys():
            raise StudyError(f"--from takes only the report's notebooks, {', '.join(recorded)}, and not {min(others)}.")
        paths = own | named
        if lacking := [str(report / f"{name}.ipynb") for name in recorded if name not in paths]:
            place = ["--out", str(out)] if out else []
            command = shlex.join(["llmgames", "run", "--from", str(report), *trusted, *lacking, *place])
            raise StudyError(
                f"You have no notebook like {' or '.join(lacking)}. A notebook is code, so read it first. "
                f"If you trust it, run: {command}"
            )
        try:
            found = [notebooks.with_parameters([paths[name]], recorded[name] | {"offline": True}) for name in recorded]
        except StudyError as error:
            raise StudyError(f"With the parameters in {report / folder.MANIFEST}: {error}") from None
        return cls([notebook for (notebook,) in found], report.resolve(), offline=True, rebuilding=True)

    @property
    def only_replays(self) -> bool:
        """Whether it is offline, or the store holds all of its designs."""
        return self.offline or self.approved == []

    @property
    def needs_approval(self) -> bool:
        """Whether it may pay, with no budget to stop it."""
        return self.budget is None and not self.offline


def estimate(runs: Mapping[str, Run], jobs: int | None, only_print: bool) -> dict[str, str]:
    """Print what some runs have yet to play, or else have it approved. One kernel does it all, and cannot send.

    A sweep names its runs, and runs so many `jobs` at once. Returns why each of its runs that failed did so.
    """
    from llmgames.playing.budget import require_consent  # slow to load, and not needed offline

    first, failures = next(iter(runs.values())), {}
    with passing_on_interrupts(), fresh_kernel(first.root, first.rebuilding) as kernel:
        for name, run in runs.items():
            try:
                for notebook in run.notebooks:
                    _count(kernel, run, notebook, name or notebook.name)
            except StudyError as error:
                if not jobs:
                    raise
                failures[name] = str(error)
        result = kernel.call("estimate" if only_print else "propose", jobs=jobs)
    if only_print:
        print(result)
        return failures
    require_consent(result["requests"], result["tokens"])
    for run in runs.values():
        run.approved = result["unfinished"]
    return failures


def _count(kernel: Kernel, run: Run, notebook: Notebook, name: str) -> None:
    """Run a notebook down to its design, and add what that lacks to the kernel's estimate."""
    kernel.call("begin", folder=Path.cwd(), terms={"run": run.id, "offline": True}, out=None)
    notebook.inject(notebook.chosen | {"root": str(run.root), "out": None})
    error = None
    try:
        kernel.run(notebook.name, notebook.cells_to_design())
    except StudyError as failure:  # which is none, if a cell only wanted replies
        error = str(failure)
    kernel.call("count", notebook=notebook.name, name=name, error=error)


def report(run: Run, out: Path | None, reports: Path | None = None) -> Path:
    """Run the notebooks, and put their report in `out`, or else in a folder of its own in `reports`/runs.

    Until all has worked, an earlier report stays as it is. Returns the report's folder.
    """
    with tempfile.TemporaryDirectory() as name:
        scratch = Path(name).resolve()
        with passing_on_interrupts(), ThreadPoolExecutor(min(os.cpu_count() or 1, _MOST_KERNELS)) as threads:
            # Notebooks that play run one by one, so that a failure stops the spending.
            each: Any = threads.map if run.only_replays else map
            executed = list(each(lambda one: _execute(run, one, scratch / "exports" / one.name), run.notebooks))
        draft = scratch / "draft"
        for page in executed:
            folder.merge(scratch / "exports" / page.name, draft)
        pages.write(executed, draft)
        manifest = {
            "notebooks": {page.name: page.parameters for page in executed},
            "versions": executed[0].record["versions"],
            "files": folder.files_in(draft),
        }
        (draft / folder.MANIFEST).write_text(json.dumps(manifest, indent=1), "utf-8")
        if out is None:
            assert reports
            out = reports / "runs" / folder.default_name(draft)
        folder.publish(draft, out)
    return out


def _execute(run: Run, notebook: Notebook, exports: Path) -> pages.Page:
    """Run a notebook from the top. It plays, and writes its files into `exports`."""
    print(f"Running {notebook.name}\n", end="", file=sys.stderr)  # one write, since other threads print too
    exports.mkdir(parents=True)
    terms: dict[str, Any] = {"run": run.id, "budget": run.budget, "account": run.account, "offline": run.offline}
    terms |= {"approved": run.approved or [], "lock": str(exports.with_name(".lock"))}
    notebook.inject(notebook.chosen | {"root": str(run.root), "out": str(exports)})
    with fresh_kernel(run.root, run.rebuilding) as kernel:
        kernel.call("begin", folder=Path.cwd(), terms=terms, out=exports)
        kernel.run(notebook.name, notebook.document.cells)
        record = kernel.call("finish", name=notebook.name, out=exports)
    parameters = notebook.recorded(record["read"]) | record["copies"]
    notebook.inject(parameters)  # with no path of this computer
    nbformat.write(notebook.document, exports / f"{notebook.name}.ipynb")
    page = pages.Page(notebook.name, notebook.document, parameters, record)
    if not (run.only_replays or run.account):  # a first result, while other notebooks still play
        for mark in page.marks("finding"):
            print(mark["text"], flush=True)
    return page


def sweep(file: Path, root: Path, out: Path, estimate_only: bool, jobs: int, scheduler: str | None) -> None:
    """Make each cell's report under `out`. A cell that fails stops no other."""
    cells, jobs = read_cells(file), whole_number("jobs", jobs)
    shared_id = uuid.uuid4().hex  # so that the cells with no budget spend $1 between them
    runs = {
        folder_name(cell): replace(Run.of(cell.notebooks, cell.parameters, root), id=shared_id, account=cell.account)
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


def folder_name(cell: Cell) -> str:
    """The name of a cell's report, which a sweep with other settings does not share."""
    settings = digest(cell.account, cell.notebooks, deciding(cell.parameters))
    return f"{folder.file_name(str(cell.model))}-seed{cell.seed}-{settings[:6]}"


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
