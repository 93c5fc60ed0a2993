"""A fresh kernel in which the command runs a notebook's cells. Its progress is shown, and Ctrl-C reaches it."""

import json
import os
import signal
import sys
import threading
from collections.abc import Iterator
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
_RUNNING: set[AsyncKernelManager] = set()  # the kernels that Ctrl-C must reach
_INTERRUPTED = threading.Event()


class Kernel(NotebookClient):
    """A kernel of this interpreter. It ends by itself if the command is killed, so that nothing goes on spending."""

    def run(self, notebook: str, cells: list[Any]) -> None:
        """Run some cells, which keep their outputs. An error names their `notebook`."""
        self.nb.cells = cells
        self.reset_execution_trackers()
        try:
            for index, cell in enumerate(cells):
                self._execute(cell, index, execution_count=self.code_cells_executed + 1)
        except StudyError as error:
            raise StudyError(f"{notebook} failed in cell {self.code_cells_executed}. {error}") from None

    def call(self, function: str, **arguments: Any) -> Any:
        """Call a function of the module `in_kernel` in the kernel, and return its result. A path arrives as text."""
        # An import statement would leave a name among the notebook's variables.
        module = "__import__('importlib').import_module('llmgames.reports.in_kernel')"
        as_json = json.dumps(arguments, default=str)
        cell = nbformat.v4.new_code_cell(f"{module}.dispatch({function!r}, {as_json!r})")
        self.nb.cells = [cell]
        self._execute(cell, 0, store_history=False)
        displayed = [output.data for output in cell.outputs if "data" in output]
        return displayed[-1]["application/json"]["result"]

    def output(self, outs: Any, msg: dict[str, Any], display_id: str | None, cell_index: int) -> Any:
        """Send progress and notices to the terminal, so that they stay out of the report. nbclient calls this."""
        if msg["content"].get("name") == "stderr":
            print(msg["content"]["text"], end="", file=sys.stderr, flush=True)
            return None
        return super().output(outs, msg, display_id, cell_index)

    def _execute(self, cell: Any, index: int, **options: Any) -> None:
        """Run one cell, and turn its failure into a message of one line, unless Ctrl-C caused it."""
        _require_uninterrupted()
        try:
            self.execute_cell(cell, index, **options)
            return
        except CellExecutionError as error:
            cause = error.evalue if error.ename == "StudyError" else f"{error.ename}: {error.evalue}"
        except DeadKernelError:
            cause = "Its kernel died, which is most often for want of memory. The replies are stored."
        _require_uninterrupted()
        raise StudyError(cause)


@contextmanager
def fresh_kernel(root: Path, rebuilding: bool) -> Iterator[Kernel]:
    """Start a kernel whose cells use the store under `root`. In `rebuilding` a report, they read only its replies."""
    _require_uninterrupted()
    # Any other backend would leave figures out, or open windows.
    environment = {"MPLBACKEND": "module://matplotlib_inline.backend_inline", "LLMGAMES_ROOT": str(root)}
    if rebuilding:
        environment["LLMGAMES_REFERENCE_ONLY"] = "1"
    # With no folder of kernels to search, `python3` is the interpreter that llmgames runs on.
    manager = AsyncKernelManager(kernel_spec_manager=KernelSpecManager(kernel_dirs=[]))
    kernel = Kernel(
        nbformat.v4.new_notebook(),
        manager,
        extra_arguments=list(KERNEL_OPTIONS),
        record_timing=False,
        startup_timeout=300,
    )
    with kernel.setup_kernel(env=os.environ | environment, cleanup_kc=True):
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
    earlier_handler = signal.signal(signal.SIGINT, interrupt)
    try:
        yield
        _require_uninterrupted()
    finally:
        signal.signal(signal.SIGINT, earlier_handler)
        _INTERRUPTED.clear()


def _require_uninterrupted() -> None:
    if _INTERRUPTED.is_set():
        raise KeyboardInterrupt
