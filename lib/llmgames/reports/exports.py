"""The folder that a notebook exports to. It holds one run of each notebook, all of one model, and harms no other file.

A ledger in the folder lists the files that we wrote, each with its run and its checksum.
"""

import hashlib
import json
import shutil
import sys
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from pathlib import Path
from typing import NamedTuple

from filelock import FileLock

from llmgames.errors import StudyError
from llmgames.storage import store
from llmgames.storage.replay import ExperimentState

_REPLIES = "replies of "  # notebooks share these, so they outlast the run that copied them


class _Entry(NamedTuple):
    run: str
    subject: str | None  # the model, its settings and the seed
    checksum: str


def require_no_report(folder: Path) -> None:
    if (folder / "run.json").exists():
        raise StudyError(f"{folder} holds a report, which this run would mix with. Choose another out.")


class Exports:
    """One run's way into its folder."""

    def __init__(self, folder: Path, root: Path, subject: str | None, run: str) -> None:
        self._folder, self._root, self._subject, self._run = folder, root, subject, run
        self._ledger = folder / ".exports.json"

    def add(self, draft: Path) -> None:
        """Move in the files of `draft`. If they replace any of an earlier run's, the rest of that run's go too."""
        names = [path.name for path in draft.iterdir()]
        with self._opened() as ours:
            for path in (self._folder / name for name in names if name not in ours):
                if path.exists():
                    raise StudyError(f"{path} is not as a notebook wrote it, so it stays. Move it, or set another out.")
            earlier = {ours[name].run for name in names if name in ours} - {self._run}
            for name in [name for name in ours if ours[name].run in earlier]:
                (self._folder / name).unlink()
                del ours[name]
            for name in names:
                ours[name] = _Entry(self._run, self._subject, _checksum(draft / name))
                shutil.move(draft / name, self._folder / name)

    def keep_replies(self, states: Sequence[ExperimentState]) -> None:
        """Copy the replies that were used, beside those that other notebooks used of the same experiments."""
        if self._folder.resolve() == self._root:
            return
        with self._opened() as ours:
            for state in (state for state in states if state.replies()):
                path = store.reference_folder(self._folder) / f"{state.experiment.file_stem}.parquet"
                name = path.relative_to(self._folder).as_posix()
                listed = name in ours or not path.exists()
                rows = store.read(path.parent, path.stem) | {store.Draw.of(row): row for row in state.replies()}
                store.write(path, rows.values())
                if listed:
                    ours[name] = _Entry(_REPLIES + self._run, self._subject, _checksum(path))

    @contextmanager
    def _opened(self) -> Iterator[dict[str, _Entry]]:
        """Our files, under a lock and cleared of another subject's."""
        require_no_report(self._folder)
        with store.writing_to(self._ledger), FileLock(self._folder / ".exports.lock"):
            ours = self._ours()
            earlier = [name for name in ours if not ours[name].run.endswith(self._run)]
            others = [name for name in earlier if self._subject and ours[name].subject not in (None, self._subject)]
            for name in others:
                if not ours.pop(name).run.startswith(_REPLIES) or self._is_stored(Path(name).name):
                    (self._folder / name).unlink()
            if others:
                print(f"Cleared {self._folder} of a run with another model, settings or seed.", file=sys.stderr)
            try:
                yield ours
            finally:
                self._ledger.write_text(json.dumps(ours), "utf-8")

    def _is_stored(self, name: str) -> bool:
        """The only copy of any replies is never removed."""
        return any((folder / name).exists() for folder in store.readable_folders(self._root))

    def _ours(self) -> dict[str, _Entry]:
        """The ledger's entries for the files that nobody has changed since."""
        if not self._ledger.exists():
            return {}
        try:
            listed = {name: _Entry(*entry) for name, entry in json.loads(self._ledger.read_bytes()).items()}
        except (ValueError, AttributeError, TypeError):
            raise StudyError(f"{self._ledger} is damaged. Move its folder away, or choose another out.") from None
        files = [*self._folder.iterdir(), *store.reference_folder(self._folder).glob("*.parquet")]
        found = {path.relative_to(self._folder).as_posix(): path for path in files if path.is_file()}
        return {name: e for name, e in listed.items() if name in found and e.checksum == _checksum(found[name])}


def _checksum(path: Path) -> str:
    return hashlib.sha256(path.read_bytes()).hexdigest()
