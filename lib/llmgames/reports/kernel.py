"""A fresh kernel in which the command runs a notebook's cells. Its progress is shown, and Ctrl-C reaches it."""

import json
import os
import signal
import sys
import threading
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from pathlib import Path
from typing import Any

import nbformat
from jupyter_client import AsyncKernelManager
from jupyter_client.kernelspec import KernelSpecManager
from jupyter_core.utils import run_sync
from nbclient import NotebookClient
from nbclient.exceptions import CellExecutionError, DeadKernelError

from llmgames.errors import StudyError

# Modules and replies are many small objects that last, so collecting garbage often, or at the end, is wasted.
_COLLECT_SELDOM = "import atexit, gc; gc.set_threshold(100_000); atexit.register(gc.freeze); del atexit, gc"
KERNEL_OPTIONS = ("--log-level=CRITICAL", f"--IPKernelApp.code_to_run={_COLLECT_SELDOM}")  # its log would bury ours
_RUNNING: set[AsyncKernelManager] = set()
_INTERRUPTED = threading.Event()


class Kernel(NotebookClient):
    """A kernel of this interpreter. It ends by itself if the command is killed, so that nothing goes on spending."""

    def run(self, name: str, cells: Sequence[Any]) -> None:
        """Run the cells of the notebook `name`, which keep their outputs."""
        self.nb.cells = list(cells)
        self.reset_execution_trackers()
        for place, cell in enumerate(cells):
            try:
                self._execute(cell, place, execution_count=self.code_cells_executed + 1)
            except StudyError as error:
                raise StudyError(f"{name} failed in cell {self.code_cells_executed}. {error}") from None

    def call(self, function: str, **arguments: Any) -> Any:
        """Call a function of `record` in the kernel, unseen by the notebook, and return its result."""
        module = "__import__('importlib').import_module('llmgames.reports.record')"
        cell = nbformat.v4.new_code_cell(f"{module}.answer({function!r}, {json.dumps(arguments, default=str)!r})")
        self.nb.cells = [cell]
        self._execute(cell, 0, store_history=False)
        return next(output.data["application/json"]["result"] for output in cell.outputs[::-1] if "data" in output)

    def _execute(self, cell: Any, place: int, **options: Any) -> None:
        try:
            _require_uninterrupted()
            self.execute_cell(cell, place, **options)
        except CellExecutionError as error:
            _require_uninterrupted()
            raise StudyError(
                error.evalue if error.ename == "StudyError" else f"{error.ename}: {error.evalue}"
            ) from None
        except DeadKernelError:
            _require_uninterrupted()
            raise StudyError(
                "Its kernel died, which is most often for want of memory. The replies are stored."
            ) from None

    def output(self, outs: Any, msg: dict[str, Any], display_id: str | None, cell_index: int) -> Any:
        """Progress and notices go to the terminal, and stay out of the report."""
        if msg["content"].get("name") == "stderr":
            print(msg["content"]["text"], end="", file=sys.stderr, flush=True)
            return None
        return super().output(outs, msg, display_id, cell_index)


@contextmanager
def fresh_kernel(root: Path, rebuilding: bool) -> Iterator[Kernel]:
    """A kernel whose cells use the store under `root`. In `rebuilding` a report, they read only its replies."""
    _require_uninterrupted()
    # Any other backend would leave figures out, or open windows.
    variables = {"MPLBACKEND": "module://matplotlib_inline.backend_inline", "LLMGAMES_ROOT": str(root)}
    if rebuilding:
        variables["LLMGAMES_REFERENCE_ONLY"] = "1"
    # With no folder of kernels to search, `python3` is the interpreter that llmgames runs on.
    manager = AsyncKernelManager(kernel_spec_manager=KernelSpecManager(kernel_dirs=[]))
    options = {"extra_arguments": list(KERNEL_OPTIONS), "record_timing": False, "startup_timeout": 300}
    kernel = Kernel(nbformat.v4.new_notebook(), manager, **options)
    with kernel.setup_kernel(env=os.environ | variables, cleanup_kc=True):
        _RUNNING.add(manager)
        try:
            yield kernel
        finally:
            _RUNNING.discard(manager)


@contextmanager
def passing_on_interrupts() -> Iterator[None]:
    """Make Ctrl-C interrupt the kernels, and not this process, so that they can store the replies in flight."""

    def interrupt(*_: object) -> None:
        _INTERRUPTED.set()
        for manager in list(_RUNNING):
            run_sync(manager.interrupt_kernel)()

    if threading.current_thread() is not threading.main_thread():  # a sweep's cell, whose sweep does this
        yield
        return
    before = signal.signal(signal.SIGINT, interrupt)
    try:
        yield
        _require_uninterrupted()
    finally:
        signal.signal(signal.SIGINT, before)
        _INTERRUPTED.clear()


def _require_uninterrupted() -> None:
    if _INTERRUPTED.is_set():
        raise KeyboardInterrupt
