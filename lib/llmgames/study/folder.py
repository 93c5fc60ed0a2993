"""A report's folder. It is written elsewhere as a draft, and takes the place of nothing but an earlier report."""

import hashlib
import json
import os
import re
import shutil
import tempfile
from datetime import datetime
from pathlib import Path, PurePosixPath
from typing import Any

from llmgames import store
from llmgames.errors import StudyError
from llmgames.study.parameters import deciding

MANIFEST = "run.json"
_OURS = ".llmgames"  # marks a folder in which a notebook may replace files
# What a file browser, JupyterLab or an earlier release leaves in any folder.
_CLUTTER = {".DS_Store", "Thumbs.db", "desktop.ini", ".ipynb_checkpoints", ".report.lock", _OURS}


def file_name(text: str) -> str:
    """Any text as the stem of a file's name."""
    return re.sub(r"[^\w-]+", "-", text)[:80].strip("-") or "unnamed"


def files_in(folder: Path) -> list[str]:
    """Each file and link below a folder, as a path from it."""
    paths = (path for path in folder.rglob("*") if path.is_symlink() or not path.is_dir())
    names = (path.relative_to(folder).as_posix() for path in paths)
    return sorted(name for name in names if _CLUTTER.isdisjoint(name.split("/")))


def claim(out: Path) -> None:
    """Mark a new or empty folder as one in which notebooks may replace files. Any other is refused.

    Notebooks do not count, since papermill saves its own before the first cell runs, and a study writes none.
    """
    if not (out / _OURS).exists():
        if not all(name.endswith(".ipynb") for name in files_in(out)):
            raise StudyError(f"{out} holds files that this notebook could replace. Set out to a new or empty folder.")
        with store.writing_to(out / _OURS):
            (out / _OURS).touch()


def read_manifest(report: Path) -> dict[str, Any]:
    """A report's `run.json`: the parameters of its `notebooks`, the `versions`, and the list of its `files`."""
    try:
        manifest = json.loads((report / MANIFEST).read_bytes())
    except (OSError, ValueError):
        manifest = None
    match manifest:
        case {"notebooks": {**notebooks}, "versions": {"llmgames": _}, "files": [*_]}:
            if notebooks and all(isinstance(parameters, dict) for parameters in notebooks.values()):
                return manifest
    raise StudyError(
        f"{report / MANIFEST} is missing, or is not as a report of llmgames wrote it. "
        "Undo any edit to it, or name another folder."
    )


def require_room(out: Path) -> None:
    """Refuse a folder that cannot be written, or that holds anything but an earlier report."""
    nearest = next(place for place in out.parents if os.path.lexists(place))
    if out.is_file() or not nearest.is_dir() or not os.access(nearest, os.W_OK):
        raise StudyError(f"{out} is not a folder that can be written. Choose another --out.")
    if Path.cwd().is_relative_to(out):
        raise StudyError(f"A report would replace {out}, which you are in. Give --out a folder of its own.")
    listed = [MANIFEST, *read_manifest(out)["files"]] if (out / MANIFEST).exists() else []
    if others := [name for name in files_in(out) if name not in listed]:
        more = f" and {len(others) - 3:,} more" if len(others) > 3 else ""
        raise StudyError(
            f"{out} holds {', '.join(others[:3])}{more}, which no report put there. Give --out a folder of its own."
        )


def merge(exports: Path, draft: Path) -> None:
    """Move one notebook's files into the draft. Notebooks may share an experiment, but not a table's name."""
    for name in files_in(exports):
        source, target = exports / name, draft / name
        if not target.exists():
            target.parent.mkdir(parents=True, exist_ok=True)
            source.rename(target)
        elif target.parent == store.reference_folder(draft):
            rows = store.read(target.parent, target.stem) | store.read(source.parent, source.stem)
            store.write(target, rows.values())
        elif source.read_bytes() != target.read_bytes():
            raise StudyError(
                f"{exports.name} and another notebook both write {name}. Rename it in one, or give each its own "
                "report. The replies are stored."
            )


def default_name(draft: Path) -> str:
    """A name that only a report with the same notebooks, parameters, tables and replies shares."""
    manifest = read_manifest(draft)
    chosen = {name: deciding(parameters) for name, parameters in manifest["notebooks"].items()}
    code = hashlib.sha256(json.dumps([chosen, manifest["files"]], sort_keys=True).encode())
    for file in manifest["files"]:
        if file.endswith((".csv", ".parquet")):
            code.update((draft / file).read_bytes())
    name, first = next(iter(chosen.items()))
    if first.get("model") and store.reference_folder(draft).exists():
        name = f"{first.get('label') or PurePosixPath(first['model']).name}-seed{first.get('seed', 0)}"
    return f"{file_name(name)}-{code.hexdigest()[:6]}"


def publish(draft: Path, out: Path) -> None:
    """Make a finished draft the report in `out`, by a rename."""
    require_room(out)  # again, since play may have taken hours
    with store.writing_to(out), tempfile.TemporaryDirectory(prefix=".draft-", dir=out.parent) as beside:
        new = shutil.move(draft, Path(beside, "new"))  # a rename needs both on one disk
        if out.exists():
            out.rename(Path(beside, "old"))
        Path(new).rename(out)


def retire(reports: Path) -> Path | None:
    """Move a report that lies in `reports` itself, as earlier releases left one, to a folder in its `runs`.

    There it could pass for the latest. Only the files that it lists are moved. Returns their new folder.
    """
    try:
        listed = read_manifest(reports)["files"]
    except StudyError:
        return None
    made = datetime.fromtimestamp((reports / MANIFEST).stat().st_mtime)
    own = reports / "runs" / f"earlier-{made:%Y-%m-%d-%H%M%S}"
    for name in [*(name for name in files_in(reports) if name in listed), MANIFEST]:
        os.renames(reports / name, own / name)
    return own
