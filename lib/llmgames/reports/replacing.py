"""Putting a new report in the place of the last, in a folder that may hold anything else.

A report's manifest lists its files, and no other file is ever replaced or removed.
"""

import glob
import json
import os
import shutil
import subprocess
import sys
import tempfile
from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any

from filelock import FileLock

from llmgames.errors import StudyError

MANIFEST = "run.json"
_FINISHED = ".finished-report"  # a whole new report, whose files have yet to be moved


def read_manifest(folder: Path) -> dict[str, Any]:
    try:
        manifest = json.loads((folder / MANIFEST).read_bytes())
    except (OSError, ValueError):
        manifest = None
    match manifest:
        case {"notebooks": {**notebooks}, "versions": {"llmgames": _}, "files": [*files]} if (
            notebooks
            and all(isinstance(p, dict) for p in notebooks.values())
            and all(isinstance(f, str) for f in files)
        ):
            return manifest
    raise StudyError(
        f"{folder / MANIFEST} is missing, or is not as a report of llmgames wrote it. "
        "Undo any edit to it, or name another folder."
    )


def files_in(folder: Path) -> list[str]:
    return sorted(path.relative_to(folder).as_posix() for path in folder.rglob("[!.]*") if path.is_file())


def _listed(report: Path, out: Path) -> set[Path]:
    """The places in `out` that a report's manifest claims."""
    names = [*read_manifest(report)["files"], MANIFEST] if os.path.lexists(report / MANIFEST) else []
    return {out / name for name in names if (out / name).resolve().is_relative_to(out.resolve())}


def refuse_clashes(out: Path, patterns: Iterable[str]) -> None:
    """Raise unless files that match these glob patterns can be written, at the cost of only an earlier report's."""
    nearest = next(place for place in (out, *out.absolute().parents) if os.path.lexists(place))
    if not nearest.is_dir() or not os.access(nearest, os.W_OK):
        raise StudyError(f"{nearest} is not a folder that can be written. Give --out another.")
    ours = _listed(out, out) | _listed(out / _FINISHED, out)
    clashes: set[Path] = set()
    for pattern in patterns:
        clashes.update(path for path in out.glob(pattern) if path not in ours or path.is_dir())
        clashes.update(out / folder for folder in Path(pattern).parents if (out / folder).is_file())
    if clashes:
        names = ", ".join(path.relative_to(out).as_posix() for path in sorted(clashes))
        raise StudyError(
            f"{out} holds {names}, which no report wrote and this one could replace. "
            "Give --out a folder of its own, or move them."
        )


@contextmanager
def draft_for(out: Path) -> Iterator[Path]:
    """An empty folder to write a report in. If all goes well, that report then replaces the one in `out`."""
    with FileLock(out / ".report.lock"):
        _move_in(out)
        for abandoned in out.glob(".draft-" + "[a-z0-9_]" * 8):
            shutil.rmtree(abandoned, ignore_errors=True)
        with tempfile.TemporaryDirectory(prefix=".draft-", dir=out) as scratch:
            (draft := Path(scratch, "report").resolve()).mkdir()
            yield draft
            refuse_clashes(out, map(glob.escape, files_in(draft)))
            draft.rename(out / _FINISHED)
        # Many files cannot be moved at one stroke. A process of its own finishes the job even if this one is killed.
        command = [sys.executable, "-P", "-m", __name__, str(out)]
        subprocess.Popen(command, start_new_session=True, stderr=subprocess.DEVNULL).wait()
        _move_in(out)  # raises whatever stopped it


def _move_in(out: Path) -> None:
    """May be stopped anywhere and run again. A folder in between has no first page, and so passes for no report."""
    new = out / _FINISHED
    if (new / MANIFEST).exists():
        if (new / "index.html").exists():
            (out / "index.html").unlink(missing_ok=True)
        for stale in filter(Path.is_file, _listed(out, out) - _listed(new, out)):
            stale.unlink()
        for name in sorted(files_in(new), key=lambda name: (name == MANIFEST, name == "index.html")):
            (out / name).parent.mkdir(parents=True, exist_ok=True)
            (new / name).replace(out / name)
    shutil.rmtree(new, ignore_errors=True)


if __name__ == "__main__":
    _move_in(Path(sys.argv[1]))
