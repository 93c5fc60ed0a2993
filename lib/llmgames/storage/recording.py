"""One experiment's replies, from all of its files."""

import json
import os
import threading
from collections.abc import Mapping, Sequence
from io import FileIO
from pathlib import Path
from tempfile import TemporaryFile

from filelock import FileLock, Timeout

from llmgames.errors import StudyError
from llmgames.storage import store
from llmgames.storage.store import FORMAT, SCHEMA, Draw, Row, cannot_write, writing_to

_TRIAL_BYTES = 65_536
Files = Mapping[Path, Mapping[str, list[str]]]  # by folder and key, the stems of an experiment's files


def files_under(root: Path) -> Files:
    """Find every experiment's files in a study."""
    files = {folder: store.files_by_key(folder) for folder in store.readable_folders(root)}
    for key, stem in store.inherited(root):  # each is read as a colleague's copy is
        next(iter(files.values())).setdefault(key, []).append(str(stem))
    return files


def gather(files: Files, stem: str, key: str) -> tuple[dict[Draw, Row], list[Row]]:
    """The replies that play uses, and those of them that came from copies of the file `stem`."""
    *others, reference = (store.read(folder, stem) for folder in files)
    rows, pooled = {draw: row for own in (*others, reference) for draw, row in own.items()}, []
    for folder in reversed(list(files)):
        for copy in files[folder].get(key, []):
            if copy != stem:
                pooled += _pool(rows, reference, store.read(folder, copy), folder / copy)
    return rows, pooled


def _pool(rows: dict[Draw, Row], reference: Mapping[Draw, Row], copy: Mapping[Draw, Row], path: Path) -> list[Row]:
    """Add to `rows` each match of a copy that they lack, or hold only the start of. Returns the replies added."""
    whole, ours = {**reference, **copy}, {draw.match for draw in rows}
    own_course = {draw.match for draw, row in rows.items() if not _same(row, whole.get(draw))}
    begun = ours | {draw.match for draw in copy if draw.round == 1}
    added = {draw: row for draw, row in copy.items() if draw not in rows and draw.match in begun - own_course}
    served = {(row["seat"], row["served_model"]) for row in rows.values() if row["served_model"]}
    for row in added.values():
        if row["served_model"] and row["seat"] in dict(served) and (row["seat"], row["served_model"]) not in served:
            raise StudyError(
                f"The replies in {path} came from {row['served_model']}, and this experiment's others from "
                f"{dict(served)[row['seat']]}. One player must be one model, so move one of the files away."
            )
    rows |= added
    return list(added.values())


def _same(row: Row, other: Row | None) -> bool:
    return other is not None and all(row[name] == other[name] for name in ("reply", "time", "response_id"))


class Recording:
    """One experiment's stored replies. Anyone may read; only the holder of the lock adds to them."""

    def __init__(self, root: Path, stem: str, files: Files) -> None:
        self._stem, self._folder, self.files = stem, store.responses_folder(root), files
        self.journal = self._folder / f"{stem}.journal"
        self._lock: FileLock | None = None
        self._file: FileIO | None = None
        self._size = 0
        self._writing = threading.Lock()
        self._load()

    def _load(self) -> list[Row]:
        """Returns the replies that came from copies."""
        self.rows, pooled = gather(self.files, self._stem, self._stem.rpartition("_")[2])
        return pooled

    def check_writable(self) -> None:
        """Write to the store's folder, so that a failure comes before any reply is paid for."""
        with writing_to(self.journal), TemporaryFile(dir=self._folder, prefix=".") as trial:
            trial.write(bytes(_TRIAL_BYTES))
            trial.flush()
            os.fsync(trial.fileno())

    def open(self) -> bool:
        """Take the lock and catch up with what its last holder added. False if another process has it."""
        path = self._folder / ".locks" / f"{self._stem}.lock"
        lock = FileLock(path, thread_local=False)
        with writing_to(path):
            try:
                lock.acquire(blocking=False)
            except Timeout:
                return False
        try:
            # A crash may have left half a record, which nothing may follow. And play must not continue, in this
            # file, a match whose start only a copy holds.
            self._fold(self._load())
        except BaseException:
            lock.release()
            raise
        self._lock = lock
        return True

    def add(self, columns: Row) -> None:
        """Put a reply on disk, and only then let play see it."""
        row = self.write(columns)
        self.rows[Draw.of(row)] = row

    def write(self, columns: Row) -> Row:
        """Put a reply in the journal. A later line for the same draw takes its place."""
        row = {name: columns.get(name) for name in SCHEMA.names} | {"format": FORMAT}
        try:
            with self._writing:
                journal = self._append(row)
            os.fsync(journal.fileno())  # outside the mutex, so that replies wait for the disk together
        except OSError as error:
            raise cannot_write(self.journal, error) from None
        return row

    def _append(self, row: Row) -> FileIO:
        """One system call a reply: each further one would wait for the interpreter lock while holding the mutex."""
        if self._lock is None:
            raise StudyError("The reply came after play had ended.")
        if self._file is None:
            self._file, self._size = self.journal.open("ab", buffering=0), 0  # `open` folded any earlier journal
        line, written = json.dumps(row | {"design": None} if self._size else row).encode() + b"\n", 0
        try:
            while written < len(line):
                written += self._file.write(line[written:])
        except OSError:
            self._file.truncate(self._size)  # on a full disk, leave no half record for a later one to follow
            raise
        self._size += written
        return self._file

    def close(self) -> None:
        """Fold the journal into the parquet file, and give up the lock."""
        with self._writing:
            lock, file, self._lock, self._file = self._lock, self._file, None, None
        if lock:
            try:
                if file:
                    file.close()
                self._fold()
            finally:
                lock.release()

    def _fold(self, pooled: Sequence[Row] = ()) -> None:
        if pooled or self.journal.exists():
            if rows := [*store.read(self._folder, self._stem).values(), *pooled]:
                store.write(self._folder / f"{self._stem}.parquet", rows)
            self.journal.unlink(missing_ok=True)
