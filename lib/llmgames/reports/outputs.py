"""The one writer of output folders, which may hold anything else. It harms no file that it did not write.

Files are written in a draft, checked against the folder's list of ours, and then moved in. A report's list is in its
manifest. A notebook's exports are listed with their run and checksum, since several runs may share a folder.
"""

import glob
import hashlib
import json
import os
import shutil
import subprocess
import sys
import tempfile
from collections.abc import Iterable, Iterator, Sequence
from contextlib import contextmanager
from pathlib import Path
from typing import Any, NamedTuple

from filelock import FileLock

from llmgames.errors import StudyError

MANIFEST, _LEDGER = "run.json", ".exports.json"
_FINISHED = ".finished-report"  # a whole draft, whose files have yet to be moved


class Run(NamedTuple):
    """One run of a notebook, which exports file by file."""

    name: str
    subject: str | None  # the model, its settings and the seed
    store: Sequence[Path] = ()  # its folders. Only replies that are there may lose their copies


class _Entry(NamedTuple):
    run: str = ""
    subject: str | None = None
    checksum: str | None = None  # a report's files are replaced even if they were edited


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


def require_no_report(folder: Path) -> None:
    if (folder / MANIFEST).exists():
        raise StudyError(f"{folder} holds a report, which this run would mix with. Choose another out.")


def _listed(folder: Path, listing: str) -> dict[str, _Entry]:
    if not os.path.lexists(folder / listing):
        return {}
    if listing == MANIFEST:
        return dict.fromkeys([*read_manifest(folder)["files"], MANIFEST], _Entry())
    try:
        return {name: _Entry(*entry) for name, entry in json.loads((folder / listing).read_bytes()).items()}
    except (ValueError, AttributeError, TypeError):
        raise StudyError(f"{folder / listing} is damaged. Move its folder away, or choose another out.") from None


def _is_ours(out: Path, name: str, listed: dict[str, _Entry]) -> bool:
    path = out / name
    if name not in listed or not path.is_file() or not path.resolve().is_relative_to(out.resolve()):
        return False
    return listed[name].checksum is None or listed[name].checksum == _checksum(path)


def _checksum(path: Path) -> str:
    return hashlib.sha256(path.read_bytes()).hexdigest()


def refuse_clashes(out: Path, patterns: Iterable[str], listing: str = MANIFEST) -> None:
    """Raise unless files that match these glob patterns can be written, at the cost of only our own."""
    nearest = next(place for place in (out, *out.absolute().parents) if os.path.lexists(place))
    if not nearest.is_dir() or not os.access(nearest, os.W_OK):
        raise StudyError(f"{nearest} is not a folder that can be written. Choose another out.")
    listed, clashes = _listed(out, listing) | _listed(out / _FINISHED, listing), set()
    for pattern in patterns:
        names = (path.relative_to(out).as_posix() for path in out.glob(pattern))
        clashes |= {name for name in names if not _is_ours(out, name, listed)}
        clashes |= {folder.as_posix() for folder in Path(pattern).parents if (out / folder).is_file()}
    if clashes:
        raise StudyError(
            f"{out} holds {', '.join(sorted(clashes))}, which this run could replace, and which no run left as they "
            "are. Move them, or choose another out."
        )


@contextmanager
def draft_for(out: Path, run: Run | None = None) -> Iterator[Path]:
    """An empty folder to write in. If all goes well, its files move into `out`, as a report or a `run`'s exports."""
    with FileLock(out / ".report.lock"):
        _move_in(out)
        for abandoned in out.glob(".draft-" + "[a-z0-9_]" * 8):
            shutil.rmtree(abandoned, ignore_errors=True)
        with tempfile.TemporaryDirectory(prefix=".draft-", dir=out) as scratch:
            (draft := Path(scratch, "report").resolve()).mkdir()
            yield draft
            if run:
                (draft / _LEDGER).write_text(json.dumps(_after(run, draft, out)), "utf-8")
            else:
                refuse_clashes(out, map(glob.escape, files_in(draft)))
            draft.rename(out / _FINISHED)
        if not run:  # many files cannot be moved at one stroke, so a process that outlives a kill moves them
            command = [sys.executable, "-P", "-m", __name__, str(out)]
            subprocess.Popen(command, start_new_session=True, stderr=subprocess.DEVNULL).wait()
        _move_in(out)  # raises whatever stopped it


def _after(run: Run, draft: Path, out: Path) -> dict[str, _Entry]:
    """The list once the draft is in. It displaces all of any run whose file it replaces, and any other subject."""
    require_no_report(out)
    listed, names = _listed(out, _LEDGER), files_in(draft)
    exports = [name for name in names if not _holds_replies(name)]  # replies are only ever added to
    refuse_clashes(out, map(glob.escape, exports), _LEDGER)
    replaced = {listed[name].run for name in exports if name in listed} - {run.name}

    def displaced(name: str, entry: _Entry) -> bool:
        foreign = bool(run.subject) and entry.subject not in (None, run.subject) and not entry.run.endswith(run.name)
        if _holds_replies(name):
            return foreign and any((folder / Path(name).name).exists() for folder in run.store)
        return foreign or entry.run in replaced

    kept = {name: entry for name, entry in listed.items() if not displaced(name, entry)}
    if any(entry.run not in replaced for name, entry in listed.items() if name not in kept):
        print(f"Cleared {out} of a run with another model, settings or seed.", file=sys.stderr)
    ours = [name for name in names if name in listed or not (out / name).exists()]
    return kept | {name: _Entry(run.name, run.subject, _checksum(draft / name)) for name in ours}


def _holds_replies(name: str) -> bool:
    return name.endswith(".parquet")


def _move_in(out: Path) -> None:
    """May be stopped anywhere and run again. A report in between has no first page, and so passes for none."""
    new = out / _FINISHED
    for listing in (name for name in (MANIFEST, _LEDGER) if (new / name).exists()):
        if (new / "index.html").exists():
            (out / "index.html").unlink(missing_ok=True)
        before = _listed(out, listing)
        for stale in before.keys() - _listed(new, listing).keys():
            if _is_ours(out, stale, before):
                (out / stale).unlink()
        for name in [*sorted({*files_in(new)} - {listing}, key="index.html".__eq__), listing]:
            (out / name).parent.mkdir(parents=True, exist_ok=True)
            (new / name).replace(out / name)
    shutil.rmtree(new, ignore_errors=True)


if __name__ == "__main__":
    _move_in(Path(sys.argv[1]))
