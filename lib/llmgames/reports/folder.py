"""A report's folder: executed notebooks, their pages, and all that is needed to rebuild them."""

import filecmp
import glob
import json
import logging
import os
import shlex
import shutil
import sys
from collections.abc import Sequence
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path
from typing import Any

from llmgames.errors import StudyError
from llmgames.reports import inputs, notebooks, outputs, provenance, runs
from llmgames.reports.notebooks import Plan
from llmgames.reports.outputs import MANIFEST
from llmgames.storage import store

_MOST_KERNELS = 4
_CHECK = "from llmgames.reports.notebooks import require_as_planned\nrequire_as_planned(design, {!r})"
_COPY = "from llmgames.reports.inputs import copy\ncopy({!r}, {!r})"
# As in the command's own process. A kernel's last collection, as it ends, would take half a second.
_COLLECT_SELDOM = "import atexit, gc; gc.set_threshold(100_000); atexit.register(gc.freeze); del atexit, gc"
KERNEL_OPTIONS = ("--log-level=CRITICAL", f"--IPKernelApp.code_to_run={_COLLECT_SELDOM}")  # its log would bury ours
_PLACES = ("root", "out")  # they describe one computer, so no report holds them


def check_room(plans: Sequence[Plan], out: Path) -> None:
    """Refuse, before anything is paid for, a report that could not be written."""
    names = ["index.html", "methods.txt"]
    for plan in plans:
        if f"{plan.path.stem}.html" in names:
            raise StudyError(f"The page of {plan.path} would have the name of another. Rename the notebook.")
        names += [f"{plan.path.stem}.{kind}" for kind in ("html", "prompts.html", "ipynb")]
        names += [f"data/reference/{experiment.file_stem}.parquet" for experiment in plan.design]
    copies = [f"inputs/{glob.escape(plan.path.stem)}/*/*" for plan in plans]
    exports = [pattern for plan in plans for pattern in notebooks.export_patterns(plan.path)]
    outputs.refuse_clashes(out, [*map(glob.escape, names), *copies, *exports])


def build(plans: Sequence[Plan], out: Path, keep: bool = False) -> Path:
    """Write the report and return its first page. Until all has worked, the last report stays as it is.

    With `keep`, it also gets a folder of its own inside `out`, and so does the last report if it has none.
    """
    from llmgames.reports import pages  # slow to load, and a refusal should be quick

    with store.writing_to(out / MANIFEST), outputs.draft_for(out) as draft:

        def page(plan: Plan) -> pages.Page:
            exports = draft.with_name("exports") / plan.path.name
            return pages.Page(plan, _execute(plan, exports), exports)

        with ThreadPoolExecutor(min(os.cpu_count() or 1, _MOST_KERNELS)) as threads:
            # A notebook with no design may still play, and Ctrl-C reaches its kernel only from the main thread.
            each: Any = threads.map if all(plan.priced for plan in plans) else map
            executed = list(each(page, plans))
        for one in executed:
            _merge(one.exports, draft)
        pages.write(executed, draft)
        recorded = {plan.path.stem: _portable(plan)[0] for plan in plans}
        manifest = {"notebooks": recorded, "versions": provenance.versions(), "files": outputs.files_in(draft)}
        (draft / MANIFEST).write_text(json.dumps(manifest, indent=1), "utf-8")
        if keep and (out / MANIFEST).exists() and not ((last := runs.report_folder(out, out)) / MANIFEST).exists():
            runs.keep(out, last)
        if keep:
            runs.keep(draft, own := runs.report_folder(draft, out))
    return (own if keep else out) / "index.html"


def _merge(exports: Path, draft: Path) -> None:
    """Add one notebook's files to the report. Notebooks may share an experiment, but not a table's name."""
    for name in outputs.files_in(exports):
        source, target = exports / name, draft / name
        if not target.exists():
            target.parent.mkdir(parents=True, exist_ok=True)
            shutil.copyfile(source, target)
        elif target.parent == store.reference_folder(draft):
            rows = store.read(target.parent, target.stem) | store.read(source.parent, source.stem)
            store.write(target, rows.values())
        elif not filecmp.cmp(source, target, shallow=False):
            raise StudyError(
                f"{exports.stem} and another notebook both write {name}. Rename it in one, or give each its own "
                "report. The replies are stored."
            )


def plans_from(report: Path, trusted: Sequence[str], root: Path, out: Path) -> list[Plan]:
    """The run that made a report, on the user's own notebooks and those that they name. Only data is read from it."""
    recorded = outputs.read_manifest(report)["notebooks"]
    own = {name: path for name, path in notebooks.known(root).items() if report.resolve() not in path.parents}
    named = {path.stem: path for path in (notebooks.find(name, root) for name in trusted)}
    if others := named.keys() - recorded.keys():
        raise StudyError(f"--from takes only the report's notebooks, {', '.join(recorded)}, and not {min(others)}.")
    if lacking := [str(report / f"{name}.ipynb") for name in recorded if name not in own | named]:
        raise StudyError(
            f"You have no notebook like {' or '.join(lacking)}. A notebook is code, so read it first. If you trust it, "
            f"run: {shlex.join(['llmgames', 'run', '--from', str(report), *trusted, *lacking, '--out', str(out)])}"
        )
    plans = []
    for name, chosen in recorded.items():
        path = (own | named)[name]
        try:
            notebooks.refuse_unknown(chosen, [path])
            plans.append(notebooks.plan(path, chosen | {"root": str(report.resolve()), "out": None, "offline": True}))
            for state in plans[-1].states:
                state.require_finished()
        except StudyError as error:
            raise StudyError(f"With the parameters of {name} in {report / MANIFEST}: {error}") from None
    return plans


def _portable(plan: Plan) -> tuple[dict[str, Any], dict[str, str]]:
    """The parameters as the report records them, and the source of each file that they name in it."""
    parameters = {name: value for name, value in plan.parameters.items() if name not in _PLACES}
    copies, sources = inputs.places(plan.study._files if plan.study else {}, f"inputs/{plan.path.stem}")
    return parameters | copies, sources


def _execute(plan: Plan, exports: Path) -> Any:
    import nbformat
    import papermill
    from jupyter_client import AsyncKernelManager
    from jupyter_client.kernelspec import KernelSpecManager
    from nbclient.exceptions import DeadKernelError
    from papermill.translators import PythonTranslator

    class ThisInterpreter(AsyncKernelManager):
        """With no folder of kernels to search, `python3` is the interpreter that llmgames runs on."""

        def __init__(self, **settings: Any) -> None:
            super().__init__(kernel_spec_manager=KernelSpecManager(kernel_dirs=[]), **settings)

    print(f"Running {plan.path.stem}\n", end="", file=sys.stderr)  # one write, since other threads print too
    exports.mkdir(parents=True)
    logging.getLogger("papermill").setLevel(logging.CRITICAL)
    notebook = nbformat.read(plan.path, as_version=4)
    designs = [index for index, cell in enumerate(notebook.cells) if "design" in cell.metadata.get("tags", [])]
    check = _CHECK.format(notebooks.fingerprint(plan.design)) if plan.design else None
    if designs and check:
        notebook.cells.insert(designs[-1] + 1, nbformat.v4.new_code_cell(check))
    recorded, sources = _portable(plan)
    copying = _COPY.format(sources, str(exports))
    if sources:
        notebook.cells.append(nbformat.v4.new_code_cell(copying))
    try:
        notebook = papermill.execute_notebook(
            notebook,
            None,
            parameters=plan.parameters | ({"out": str(exports)} if "out" in plan.parameters else {}),
            kernel_name="python3",
            language="python",
            kernel_manager_class=ThisInterpreter,
            progress_bar=False,
            extra_arguments=list(KERNEL_OPTIONS),
            stderr_file=sys.stderr,
            record_timing=False,
            request_save_on_cell_execute=False,
        )
    except papermill.PapermillExecutionError as error:
        cause = error.evalue if error.ename == "StudyError" else f"{error.ename}: {error.evalue}"
        raise StudyError(f"{plan.path.stem} failed in cell {error.exec_count}. {cause}") from None
    except DeadKernelError:
        raise StudyError(
            f"The kernel of {plan.path.stem} died, which is most often for want of memory. The replies are stored."
        ) from None
    notebook.metadata.pop("papermill", None)
    notebook.cells = [cell for cell in notebook.cells if cell.source not in (check, copying)]
    for cell in notebook.cells:
        cell.metadata.pop("papermill", None)
        if "injected-parameters" in cell.metadata.get("tags", []):
            cell.source = PythonTranslator.codify(recorded)
        if cell.cell_type == "code":
            cell.outputs = [output for output in cell.outputs if output.get("name") != "stderr"]
    nbformat.write(notebook, exports / plan.path.name)
    return notebook
