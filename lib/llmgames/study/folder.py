"""A report's folder. It is written elsewhere as a draft, and takes the place of nothing but an earlier report."""

import hashlib
import json
import os
import re
import shutil
import tempfile
from contextlib import suppress
from datetime import datetime
from pathlib import Path, PurePosixPath
from typing import Any

from llmgames import store
from llmgames.errors import StudyError
from llmgames.study.parameters import affecting_results

MANIFEST = "run.json"
_RESERVED = ".llmgames"  # this file marks a folder in which a notebook may replace files
# What a file browser, JupyterLab or an earlier release leaves in any folder.
_CLUTTER = {".DS_Store", "Thumbs.db", "desktop.ini", ".ipynb_checkpoints", ".report.lock", _RESERVED}


def file_name(text: str) -> str:
    """Turn any text into the stem of a file's name."""
    return re.sub(r"[^\w-]+", "-", text)[:80].strip("-") or "unnamed"


def files_in(folder: Path) -> list[str]:
    """List each file and link below a folder, as a path from it. Clutter is left out."""
    paths = (path.relative_to(folder) for path in folder.rglob("*") if path.is_symlink() or not path.is_dir())
    return sorted(path.as_posix() for path in paths if _CLUTTER.isdisjoint(path.parts))


def reserve_for_exports(out: Path) -> None:
    """Mark a new or empty folder as one in which notebooks may replace files. Any other is refused.

    Notebooks do not count, since papermill saves its own before the first cell runs, and a study writes none.
    """
    marker = out / _RESERVED
    if marker.exists():
        return
    if not all(name.endswith(".ipynb") for name in files_in(out)):
        raise StudyError(f"{out} holds files that this notebook could replace. Set out to a new or empty folder.")
    with store.writing_to(marker):
        marker.touch()


def read_manifest(report: Path) -> dict[str, Any]:
    """Read a report's `run.json`: the parameters of its `notebooks`, the `versions`, and the list of its `files`."""
    with suppress(OSError, ValueError):
        manifest = json.loads((report / MANIFEST).read_bytes())
        match manifest:
            case {"notebooks": {**notebooks}, "versions": {"llmgames": _}, "files": list()}:
                if notebooks and all(isinstance(parameters, dict) for parameters in notebooks.values()):
                    return manifest
    raise StudyError(
        f"{report / MANIFEST} is missing, or is not as a report of llmgames wrote it. "
        "Undo any edit to it, or name another folder."
    )


def require_replaceable(out: Path) -> None:
    """Refuse a folder that cannot be written, or that holds anything but an earlier report."""
    existing_parent = next(filter(os.path.lexists, out.parents))
    if out.is_file() or not existing_parent.is_dir() or not os.access(existing_parent, os.W_OK):
        raise StudyError(f"{out} is not a folder that can be written. Choose another --out.")
    if Path.cwd().is_relative_to(out):
        raise StudyError(f"A report would replace {out}, which you are in. Give --out a folder of its own.")
    report_files = [MANIFEST, *read_manifest(out)["files"]] if (out / MANIFEST).exists() else []
    if others := [name for name in files_in(out) if name not in report_files]:
        more = f" and {len(others) - 3:,} more" if len(others) > 3 else ""
        raise StudyError(
            f"{out} holds {', '.join(others[:3])}{more}, which no report put there. Give --out a folder of its own."
        )


def merge(exports: Path, draft: Path) -> None:
    """Move one notebook's files into the draft. Notebooks may share an experiment, but not a table's name."""
    for name in files_in(exports):
        source = exports / name
        target = draft / name
        if not target.exists():
            os.renames(source, target)
        elif target.parent == store.reference_folder(draft):
            rows = store.read(target.parent, target.stem) | store.read(source.parent, source.stem)
            store.write(target, rows.values())
        elif source.read_bytes() != target.read_bytes():
            raise StudyError(
                f"{exports.name} and another notebook both write {name}. Rename it in one, or give each its own "
                "report. The replies are stored."
            )


def default_name(draft: Path) -> str:
    """Name a report, so that only one with the same notebooks, parameters, tables and replies shares the name."""
    manifest = read_manifest(draft)
    by_notebook = {name: affecting_results(parameters) for name, parameters in manifest["notebooks"].items()}
    digest = hashlib.sha256(json.dumps([by_notebook, manifest["files"]], sort_keys=True).encode())
    for file in manifest["files"]:
        if file.endswith((".csv", ".parquet")):
            digest.update((draft / file).read_bytes())

    # It is called after the first notebook, or after that notebook's model if any replies were used.
    name, parameters = next(iter(by_notebook.items()))
    if parameters.get("model") and store.reference_folder(draft).exists():
        model = parameters.get("label") or PurePosixPath(parameters["model"]).name
        name = f"{model}-seed{parameters.get('seed', 0)}"
    return f"{file_name(name)}-{digest.hexdigest()[:6]}"


def publish(draft: Path, out: Path) -> None:
    """Make a finished draft the report in `out`, by a rename."""
    require_replaceable(out)  # again, since play may have taken hours
    with store.writing_to(out), tempfile.TemporaryDirectory(prefix=".draft-", dir=out.parent) as beside:
        new = shutil.move(draft, Path(beside, "new"))  # a rename needs both on one disk
        if out.exists():
            out.rename(Path(beside, "old"))
        Path(new).rename(out)


def archive_loose_report(reports: Path) -> Path | None:
    """Move a report that lies in `reports` itself, as earlier releases left one, to a folder in its `runs`.

    Where it lay, it could pass for the latest. Only the files that it lists are moved. Returns their new folder.
    """
    try:
        report_files = read_manifest(reports)["files"]
    except StudyError:
        return None
    made = datetime.fromtimestamp((reports / MANIFEST).stat().st_mtime)
    archive = reports / "runs" / f"earlier-{made:%Y-%m-%d-%H%M%S}"
    present = [name for name in files_in(reports) if name in report_files]
    for name in [*present, MANIFEST]:
        os.renames(reports / name, archive / name)
    return archive
