"""A run: estimate what some notebooks will play, run each once in a fresh kernel, and make their report.

A sweep is a run for each cell of its grid, on this computer or on a Dask cluster.
"""

import json
import os
import shlex
import sys
import tempfile
from collections.abc import Iterator, Mapping, Sequence
from concurrent.futures import Executor, ThreadPoolExecutor, as_completed
from contextlib import contextmanager
from dataclasses import dataclass, field, replace
from functools import partial
from pathlib import Path
from typing import Any, Self
from uuid import uuid4

import nbformat

from llmgames.asks.identity import digest
from llmgames.errors import StudyError, whole_number
from llmgames.reports import notebooks, pages
from llmgames.reports.kernel import Kernel, fresh_kernel, passing_on_interrupts
from llmgames.reports.notebooks import Notebook
from llmgames.study import folder
from llmgames.study.parameters import Parameters, SweepCell, affecting_results, read_sweep

_MOST_KERNELS = 4


@dataclass
class Run:
    """The notebooks of one report, and the terms of their play."""

    notebooks: list[Notebook]
    root: Path
    budget: float | None = None
    offline: bool = False
    rebuilding: bool = False  # then `root` is a report
    id: str = field(default_factory=lambda: uuid4().hex)  # with no budget, one id may spend $1
    approved: list[str] | None = None  # the unfinished experiments, once their estimate is accepted
    name: str = ""  # in a sweep, its report's folder
    account: str | None = None  # in a sweep, what its spending is counted under

    @classmethod
    def from_names(cls, names: Sequence[str], chosen: Mapping[str, Any], root: Path) -> Self:
        """Make a run of the named notebooks, or else of the paper's, with the `chosen` parameters."""
        paths = [notebooks.find(name, root) for name in names or notebooks.PAPER_NOTEBOOKS]
        parameters = Parameters(chosen)
        return cls(notebooks.load(paths, chosen), root, parameters.number("budget"), parameters.flag("offline"))

    @classmethod
    def from_report(cls, report: Path, trusted: Sequence[str], root: Path, out: Path | None) -> Self:
        """Make the run that rebuilds a report, from the user's own notebooks and the `trusted` ones.

        A notebook is code, so none of the report's is run unless the user names it.
        """
        recorded = folder.read_manifest(report)["notebooks"]
        own_paths = {
            name: path for name, path in notebooks.in_study(root).items() if report.resolve() not in path.parents
        }
        trusted_paths = {path.stem: path for path in (notebooks.find(name, root) for name in trusted)}
        if others := trusted_paths.keys() - recorded.keys():
            raise StudyError(f"--from takes only the report's notebooks, {', '.join(recorded)}, and not {min(others)}.")
        paths = own_paths | trusted_paths
        if lacking := [str(report / f"{name}.ipynb") for name in recorded if name not in paths]:
            out_option = ["--out", str(out)] if out else []
            command = shlex.join(["llmgames", "run", "--from", str(report), *trusted, *lacking, *out_option])
            raise StudyError(
                f"You have no notebook like {' or '.join(lacking)}. A notebook is code, so read it first. "
                f"If you trust it, run: {command}"
            )
        loaded = []
        try:
            for name, parameters in recorded.items():
                loaded += notebooks.load([paths[name]], parameters | {"offline": True})
        except StudyError as error:
            raise StudyError(f"With the parameters in {report / folder.MANIFEST}: {error}") from None
        return cls(loaded, report.resolve(), offline=True, rebuilding=True)

    @property
    def only_replays(self) -> bool:
        """Whether it is offline, or the store holds all of its designs."""
        return self.offline or self.approved == []

    @property
    def needs_approval(self) -> bool:
        """Whether it may pay, with no budget to stop it."""
        return self.budget is None and not self.offline


def estimate(runs: Sequence[Run], only_print: bool, sweep_jobs: int | None = None) -> dict[str, str]:
    """Print what some runs have yet to play, or else have it approved. One kernel does it all, and cannot send.

    A sweep gives the number of jobs that it runs at once. It gets back why each of its runs that failed did so.
    """
    from llmgames.playing.budget import require_consent  # slow to load, and not needed offline

    failures = {}
    with passing_on_interrupts(), fresh_kernel(runs[0].root, runs[0].rebuilding) as kernel:
        for run in runs:
            try:
                for notebook in run.notebooks:
                    _add_to_estimate(kernel, run, notebook)
            except StudyError as error:
                if not sweep_jobs:
                    raise
                failures[run.name] = str(error)
        result = kernel.call("describe_estimate" if only_print else "check_estimate", sweep_jobs=sweep_jobs)
    if only_print:
        print(result)
    else:
        require_consent(result["requests"], result["tokens"])
        for run in runs:
            run.approved = result["unfinished"]
    return failures


def write_report(run: Run, out: Path, in_subfolder: bool = False) -> Path:
    """Run the notebooks, and put their report in `out`, or in a subfolder that is named for what the report holds.

    Until all has worked, an earlier report stays as it is. Returns the report's folder.
    """
    with tempfile.TemporaryDirectory() as temporary:
        exports = Path(temporary, "exports").resolve()
        draft = exports.with_name("draft")
        with passing_on_interrupts(), ThreadPoolExecutor(min(os.cpu_count() or 1, _MOST_KERNELS)) as threads:
            # Notebooks that play run one by one, so that a failure stops the spending.
            mapper: Any = threads.map if run.only_replays else map
            executed = list(mapper(partial(_run_notebook, run, exports), run.notebooks))
        for page in executed:
            folder.merge(exports / page.name, draft)
        pages.write(executed, draft)
        manifest = {
            "notebooks": {page.name: page.parameters for page in executed},
            "versions": executed[0].play["versions"],
            "files": folder.files_in(draft),
        }
        (draft / folder.MANIFEST).write_text(json.dumps(manifest, indent=1), "utf-8")
        if in_subfolder:
            out /= folder.default_name(draft)
        folder.publish(draft, out)
    return out


def update_list(reports: Path) -> None:
    """Make the first page in `reports` a list of the reports in its `runs`."""
    if archive := folder.archive_loose_report(reports):
        print(f"The report that was in {reports} is now in {archive}.")
    if not pages.write_list(reports):
        print(f"{reports / 'index.html'} is your own page, and was left. Move it to get a list of the reports.")


def sweep(file: Path, root: Path, out: Path, only_estimate: bool, jobs: int, scheduler: str | None) -> None:
    """Write a report under `out` for each cell of the sweep in `file`. A cell that fails stops no other."""
    cells = read_sweep(file)
    whole_number("jobs", jobs)
    shared_id = uuid4().hex  # so that the cells with no budget spend $1 between them
    runs = []
    for cell in cells:
        run = Run.from_names(cell.notebooks, cell.parameters, root)
        runs.append(replace(run, id=shared_id, name=folder_name(cell), account=cell.account))

    to_estimate = [run for run in runs if only_estimate or run.needs_approval]
    failures = estimate(to_estimate, only_estimate, jobs) if to_estimate else {}
    if not only_estimate:
        with _executor(jobs, scheduler) as executor:
            failures |= _write_reports([run for run in runs if run.name not in failures], out, executor)
    if failures:
        causes = "".join(f"\n  {name}: {cause}" for name, cause in failures.items())
        raise StudyError(f"{len(failures)} of {len(runs)} cells failed. Mend the cause and run this again.{causes}")
    if not only_estimate:
        command = shlex.join(["llmgames", "run", "09", "-p", "sweep", str(file), "--root", str(root)])
        print(f"To set the models side by side: {command}")


def folder_name(cell: SweepCell) -> str:
    """Name the report of a sweep's cell. A sweep with other settings does not share the name."""
    settings = digest(cell.account, cell.notebooks, affecting_results(cell.parameters))
    return f"{folder.file_name(str(cell.model))}-seed{cell.seed}-{settings[:6]}"


def _add_to_estimate(kernel: Kernel, run: Run, notebook: Notebook) -> None:
    """Run a notebook offline down to its design, and add what the store lacks of that to the kernel's estimate."""
    kernel.call("start_notebook", folder=Path.cwd(), run=run.id, offline=True)
    notebook.inject(notebook.chosen | {"root": str(run.root), "out": None})
    error = None
    try:
        kernel.run(notebook.name, notebook.cells_to_design())
    except StudyError as failure:  # the kernel decides whether it matters, since a cell may only have lacked replies
        error = str(failure)
    kernel.call("add_to_estimate", notebook=notebook.name, row=run.name or notebook.name, error=error)


def _run_notebook(run: Run, exports: Path, notebook: Notebook) -> pages.Page:
    """Run a notebook from the top, in a fresh kernel, and return what its page is made from.

    Its study writes tables and figures into a folder of its own in `exports`. The outputs of its cells name those files
    in their metadata, which is how `pages` finds them.
    """
    print(f"Running {notebook.name}\n", end="", file=sys.stderr)  # one write, since other threads print too
    out = exports / notebook.name
    out.mkdir(parents=True)
    notebook.inject(notebook.chosen | {"root": str(run.root), "out": str(out)})
    with fresh_kernel(run.root, run.rebuilding) as kernel:
        kernel.call(
            "start_notebook",
            folder=Path.cwd(),
            out=out,
            run=run.id,
            budget=run.budget,
            account=run.account,
            offline=run.offline,
            approved=run.approved or [],
            lock=exports / ".lock",
        )
        kernel.run(notebook.name, notebook.document.cells)
        play = kernel.call("finish_notebook", notebook=notebook.name, out=out)

    parameters = notebook.parameters_to_record(play["parameters_read"]) | play["copies"]
    notebook.inject(parameters)  # so that the saved notebook has no path of this computer
    nbformat.write(notebook.document, out / f"{notebook.name}.ipynb")
    page = pages.Page(notebook.name, notebook.document, parameters, play)
    if not (run.only_replays or run.account):  # a first result, while other notebooks still play
        for finding in page.content("finding"):
            print(finding["text"], flush=True)
    return page


@contextmanager
def _executor(jobs: int, scheduler: str | None) -> Iterator[Executor]:
    """Provide threads on this computer, or the workers of the Dask cluster at the address `scheduler`."""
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


def _write_reports(runs: list[Run], out: Path, executor: Executor) -> dict[str, str]:
    """Write a sweep's reports side by side. Returns why each run that failed did so."""
    names = {executor.submit(_write_on_worker, run, out / run.name): run.name for run in runs}
    failures = {}
    try:
        for future in as_completed(names):
            name = names[future]
            error = future.exception()
            if isinstance(error, KeyboardInterrupt):
                raise error
            if error:
                failures[name] = str(error)
            print(f"{name}: {'failed' if error else out / name / 'index.html'}", flush=True)
    finally:
        for future in names:
            future.cancel()
    return failures


def _write_on_worker(run: Run, out: Path) -> None:
    """Write one report of a sweep. Its kernels take their keys from the worker's environment."""
    folder.require_replaceable(out)
    write_report(run, out)
