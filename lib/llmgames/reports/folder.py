"""A report's folder: executed notebooks, their pages, and all that is needed to rebuild them."""

import json
import logging
import os
import sys
import tempfile
from collections.abc import Sequence
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path
from typing import Any

from llmgames.errors import StudyError
from llmgames.reports import notebooks, pages, provenance
from llmgames.reports.notebooks import Plan
from llmgames.storage.store import writing_to

_MANIFEST = "run.json"
_MOST_KERNELS = 4
_PLACES = ("root", "out")  # they describe one computer, so no report holds them


def build(plans: Sequence[Plan], out: Path) -> Path:
    """Write the report and return its first page. Until all has worked, the last report stays as it is."""
    with writing_to(out / _MANIFEST), tempfile.TemporaryDirectory(prefix=".draft-", dir=out) as name:
        draft = Path(name).resolve()
        recorded = {plan.path.stem: _portable(plan, draft) for plan in plans}
        with ThreadPoolExecutor(min(os.cpu_count() or 1, _MOST_KERNELS)) as threads:
            # A notebook with no design may still play, and Ctrl-C reaches its kernel only from the main thread.
            each: Any = threads.map if all(plan.study for plan in plans) else map
            executed = dict(each(lambda plan: (plan.path.stem, _execute(plan, draft, recorded[plan.path.stem])), plans))
        models = {plan.path.stem: [str(m) for e in plan.design for m in e.models.values()] for plan in plans}
        pages.write(executed, models, draft)
        files = sorted(path.relative_to(draft).as_posix() for path in draft.rglob("[!.]*") if path.is_file())
        manifest = {"notebooks": recorded, "versions": provenance.versions(), "files": files}
        (draft / _MANIFEST).write_text(json.dumps(manifest, indent=1), "utf-8")
        stale = _files_of_last_report(out) - {out / file for file in files}
        for file in [*files, _MANIFEST]:
            (out / file).parent.mkdir(parents=True, exist_ok=True)
            (draft / file).replace(out / file)
        for path in stale:
            path.unlink(missing_ok=True)
    return out / "index.html"


def plans_from(report: Path, root: Path) -> list[Plan]:
    """The run that made a report, on the user's own notebooks. Only data is read from the report."""
    recorded = _manifest(report).get("notebooks")
    if not isinstance(recorded, dict) or not recorded or not all(isinstance(p, dict) for p in recorded.values()):
        raise StudyError(
            f"{report} is not a report: it has no readable {_MANIFEST}. Name the folder of its index.html."
        )
    places = {"root": str(report.resolve()), "out": None, "offline": True}
    return [notebooks.plan(notebooks.find(Path(name).stem, root), chosen | places) for name, chosen in recorded.items()]


def _manifest(report: Path) -> dict[str, Any]:
    try:
        return {**json.loads((report / _MANIFEST).read_bytes())}
    except (OSError, ValueError, TypeError):
        return {}


def _files_of_last_report(out: Path) -> set[Path]:
    listed = (out / str(file) for file in _manifest(out).get("files", []))
    return {path for path in listed if path.is_file() and path.resolve().is_relative_to(out.resolve())}


def _portable(plan: Plan, draft: Path) -> dict[str, Any]:
    """The parameters as the report records them, with each file that they name copied into it."""
    parameters = {name: value for name, value in plan.parameters.items() if name not in _PLACES}
    if plan.study:
        parameters |= plan.study._copy_files(draft, f"inputs/{plan.path.stem}")
    return parameters


def _execute(plan: Plan, draft: Path, recorded: dict[str, Any]) -> Any:
    import nbformat
    import papermill
    from jupyter_client import AsyncKernelManager
    from jupyter_client.kernelspec import KernelSpecManager
    from papermill.translators import PythonTranslator

    class ThisInterpreter(AsyncKernelManager):
        """With no folder of kernels to search, `python3` is the interpreter that llmgames runs on."""

        def __init__(self, **settings: Any) -> None:
            super().__init__(kernel_spec_manager=KernelSpecManager(kernel_dirs=[]), **settings)

    print(f"Running {plan.path.stem}\n", end="", file=sys.stderr)  # one write, since other threads print too
    logging.getLogger("papermill").setLevel(logging.ERROR)
    try:
        notebook = papermill.execute_notebook(
            plan.path,
            None,
            parameters=plan.parameters | ({"out": str(draft)} if "out" in plan.parameters else {}),
            kernel_name="python3",
            language="python",
            kernel_manager_class=ThisInterpreter,
            progress_bar=False,
            extra_arguments=["--log-level=CRITICAL"],  # its own log would bury ours
            stderr_file=sys.stderr,
            record_timing=False,
        )
    except papermill.PapermillExecutionError as error:
        cause = error.evalue if error.ename == "StudyError" else f"{error.ename}: {error.evalue}"
        raise StudyError(f"{plan.path.stem} failed in cell {error.exec_count}. {cause}") from None
    notebook.metadata.pop("papermill", None)
    for cell in notebook.cells:
        cell.metadata.pop("papermill", None)
        if "injected-parameters" in cell.metadata.get("tags", []):
            cell.source = PythonTranslator.codify(recorded)
        if cell.cell_type == "code":
            cell.outputs = [output for output in cell.outputs if output.get("name") != "stderr"]
    nbformat.write(notebook, draft / plan.path.name)
    return notebook
