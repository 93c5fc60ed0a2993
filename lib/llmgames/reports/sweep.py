"""A grid of runs, on this computer or on a Dask cluster."""

import os
import shlex
import subprocess
import sys
from collections import deque
from collections.abc import Iterator
from concurrent.futures import Executor, ThreadPoolExecutor, as_completed
from contextlib import contextmanager
from io import TextIOWrapper
from pathlib import Path

from llmgames.errors import StudyError, whole_number
from llmgames.reports import run
from llmgames.reports.grid import Cell, read_grid

# A cell ends with the process that started it, so that a killed worker leaves nothing behind that spends.
_CELL = """
import os, sys, threading, time, psutil
def end_with(starter):
    try:
        while starter.is_running() and starter.status() != psutil.STATUS_ZOMBIE:
            time.sleep(0.1)
    finally:
        os._exit(1)
threading.Thread(target=end_with, args=[psutil.Process(int(sys.argv.pop(1)))], daemon=True).start()
import llmgames.__main__
"""


def sweep(file: Path, root: Path, out: Path, estimate_only: bool, jobs: int, scheduler: str | None) -> None:
    cells, jobs = read_grid(file), whole_number("jobs", jobs)
    failures: dict[str, str] = {}
    parts: list[run.Part] = []
    for cell in cells:
        try:
            plans = run.plan_all(cell.notebooks, cell.parameters, root)
            parts += [part._replace(name=cell.name) for part in run.parts_of(plans)]
        except StudyError as error:
            failures[cell.name] = str(error)
    if estimate_only:
        print(run.estimate(parts, jobs))
    elif len(failures) < len(cells):
        if parts:
            run.approve(parts, jobs)
        with _executor(jobs, scheduler) as executor:
            failures |= _run_cells([cell for cell in cells if cell.name not in failures], executor, root, out)
    if failures:
        causes = "".join(f"\n  {name}: {cause}" for name, cause in failures.items())
        raise StudyError(f"{len(failures)} of {len(cells)} cells failed. Mend the cause and run this again.{causes}")
    if not estimate_only:
        compare = ["llmgames", "run", "09", "-p", "sweep", file, "--root", root]
        print(f"To set the models side by side: {shlex.join(map(str, compare))}")


@contextmanager
def _executor(jobs: int, scheduler: str | None) -> Iterator[Executor]:
    if scheduler is None:
        with ThreadPoolExecutor(jobs) as threads:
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


def _run_cells(cells: list[Cell], executor: Executor, root: Path, out: Path) -> dict[str, str]:
    futures, failures = {}, {}
    for cell in cells:
        settings = [word for name, value in cell.parameters.items() for word in ("-p", name, value)]
        arguments = ["run", *cell.notebooks, "--root", str(root), "--out", str(out / cell.name), *settings]
        futures[executor.submit(_run_cell, arguments, cell.account)] = cell
    try:
        for future in as_completed(futures):
            name = futures[future].name
            if error := future.exception():
                failures[name] = str(error)
            print(f"{name}: {'failed' if error else out / name / 'index.html'}", flush=True)
    finally:
        for future in futures:
            future.cancel()
    return failures


def _run_cell(arguments: list[str], account: str) -> None:
    """Runs on a worker, and takes its keys from that worker's environment."""
    environment = os.environ | {"LLMGAMES_ACCOUNT": account, "PYTHONIOENCODING": "utf-8"}
    with subprocess.Popen(
        [sys.executable, "-P", "-c", _CELL, str(os.getpid()), *arguments],
        env=environment,
        stdin=subprocess.DEVNULL,
        stdout=subprocess.DEVNULL,
        stderr=subprocess.PIPE,
    ) as process:
        assert process.stderr
        last_line: deque[str] = deque(["its process was killed"], maxlen=1)
        for line in TextIOWrapper(process.stderr, "utf-8", newline=""):  # so that a progress bar stays on its line
            print(line, end="", file=sys.stderr, flush=True)
            last_line.append(line)
        if process.wait():
            raise StudyError(last_line[0].strip().removeprefix("llmgames: "))
