"""The response store: a parquet file an experiment, and a journal while it is being played."""

import json
import os
import threading
from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from io import FileIO
from pathlib import Path
from typing import Any, NamedTuple

import pyarrow as pa
import pyarrow.parquet as pq
from filelock import FileLock, Timeout

from llmgames.errors import StudyError

FORMAT = 1
Row = dict[str, Any]
_TEXT, _COUNT = pa.string(), pa.int64()
SCHEMA = pa.schema(
    {
        "format": _COUNT,
        **dict.fromkeys(["key", "game", "prompt", "sample"], _TEXT),
        **dict.fromkeys(["seed", "match", "round", "seat", "attempt"], _COUNT),
        **dict.fromkeys(["model", "endpoint", "reply", "move", "reasoning", "finish_reason", "settings"], _TEXT),
        **dict.fromkeys(
            ["prompt_characters", "prompt_tokens", "cached_tokens", "completion_tokens", "reasoning_tokens"], _COUNT
        ),
        **dict.fromkeys(["cost", "latency"], pa.float64()),
        **dict.fromkeys(["logprobs", "served_model", "fingerprint", "response_id", "time"], _TEXT),
        **dict.fromkeys(["past", "past_before", "last_round", "design"], _TEXT),
    }
)
_JOURNAL_START = b'{"format": '


class Draw(NamedTuple):
    """With the experiment's key, this names one reply."""

    match: int
    round: int
    seat: int
    attempt: int
    past: str

    @classmethod
    def of(cls, row: Row) -> "Draw":
        return cls(*(row[field] for field in cls._fields))


def reference_only() -> bool:
    """Set for nbval, which must neither go live nor read the user's replies."""
    return os.environ.get("LLMGAMES_REFERENCE_ONLY") == "1"


def find_root(root: str | Path | None) -> Path:
    if not isinstance(root, str | os.PathLike | None):
        raise StudyError(f"root must be a folder's path, not a {type(root).__name__}. Pass other arguments by name.")
    if root is not None:
        return Path(root).expanduser().resolve()
    here = Path.cwd()
    return next((folder for folder in (here, *here.parents) if (folder / "notebooks").is_dir()), here)


def reference_folder(root: Path) -> Path:
    return root / "data" / "reference"


def responses_folder(root: Path) -> Path:
    return root / "data" / "responses"


def readable_folders(root: Path) -> list[Path]:
    """On a clash, the later folder wins."""
    return [reference_folder(root)] if reference_only() else [responses_folder(root), reference_folder(root)]


def read(folder: Path, stem: str) -> dict[Draw, Row]:
    """One experiment's replies in one folder. No lock is needed: a fold drops the journal last, so it is read first."""
    rows = [*_read_journal(folder / f"{stem}.journal"), *_read_parquet(folder / f"{stem}.parquet")]
    return {Draw.of(row): row for row in rows}


def write(path: Path, rows: Iterable[Row]) -> None:
    """Write a parquet file whole or not at all."""
    table = pa.Table.from_pylist(sorted(rows, key=Draw.of), SCHEMA)
    draft = path.with_name(f".{path.name}.part")
    with writing_to(path):
        try:
            with draft.open("wb") as file:
                pq.write_table(table, file, compression="zstd", write_page_checksum=True)
                file.flush()
                os.fsync(file.fileno())
            draft.replace(path)
        finally:
            draft.unlink(missing_ok=True)


@contextmanager
def writing_to(path: Path) -> Iterator[None]:
    try:
        path.parent.mkdir(parents=True, exist_ok=True)
        yield
    except OSError as error:
        raise cannot_write(path, error) from None


def cannot_write(path: Path, error: OSError) -> StudyError:
    return StudyError(f"Cannot write {path}: {error.strerror or error}. Free some space, or check the permissions.")


class Recording:
    """One experiment's stored replies. Anyone may read; only the holder of the lock adds to them."""

    def __init__(self, root: Path, stem: str) -> None:
        self._root, self._stem, self._folder = root, stem, responses_folder(root)
        self.journal = self._folder / f"{stem}.journal"
        self._lock: FileLock | None = None
        self._file: FileIO | None = None
        self._writing = threading.Lock()
        self._load()

    def _load(self) -> None:
        self.rows: dict[Draw, Row] = {}
        for folder in readable_folders(self._root):
            self.rows |= read(folder, self._stem)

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
            self._fold()  # a journal left by a crash may end in half a record, which nothing may follow
            self._load()
        except BaseException:
            lock.release()
            raise
        self._lock = lock
        return True

    def add(self, columns: Row) -> None:
        """Put a reply on disk, and only then let play see it."""
        row = {name: columns.get(name) for name in SCHEMA.names} | {"format": FORMAT}
        line = json.dumps(row).encode() + b"\n"
        try:
            with self._writing:
                journal = self._append(line)
            os.fsync(journal.fileno())  # outside the mutex, so that replies wait for the disk together
        except OSError as error:
            raise cannot_write(self.journal, error) from None
        self.rows[Draw.of(row)] = row

    def _append(self, line: bytes) -> FileIO:
        """One system call a reply: each further one would wait for the interpreter lock while holding the mutex."""
        if self._lock is None:
            raise StudyError("The reply came after play had ended.")
        if self._file is None:
            self._file, self._size = self.journal.open("ab", buffering=0), 0  # `open` folded any earlier journal
        written = 0
        try:
            while written < len(line):
                written += self._file.write(line[written:])
        except OSError:
            self._file.truncate(self._size)  # on a full disk, leave no half record for a later one to follow
            raise
        self._size += written
        return self._file

    def close(self) -> None:
        with self._writing:
            lock, file, self._lock, self._file = self._lock, self._file, None, None
        if lock:
            try:
                if file:
                    file.close()
                self._fold()
            finally:
                lock.release()

    def _fold(self) -> None:
        if self.journal.exists():
            if rows := read(self._folder, self._stem):
                write(self._folder / f"{self._stem}.parquet", rows.values())
            self.journal.unlink()


def _read_parquet(path: Path) -> list[Row]:
    try:
        with path.open("rb") as file:
            rows = pq.ParquetFile(file, page_checksum_verification=True).read(use_threads=False).to_pylist()
    except (FileNotFoundError, NotADirectoryError):
        return []
    except (OSError, ValueError, pa.ArrowException) as error:
        raise _damaged(path, str(error).splitlines()[0]) from None
    return _checked(path, rows)


def _read_journal(path: Path) -> list[Row]:
    try:
        *lines, unfinished = path.read_bytes().split(b"\n")
        rows = [json.loads(line) for line in lines]
    except (FileNotFoundError, NotADirectoryError):
        return []
    except (OSError, ValueError):
        raise _damaged(path, "a line is not JSON") from None
    # A crash leaves the start of a record, or zeros. It was never used, so it is dropped.
    if not _JOURNAL_START.startswith(unfinished.rstrip(b"\0")[: len(_JOURNAL_START)]) and not rows:
        raise _damaged(path, "it is not a journal")
    return _checked(path, rows)


def _checked(path: Path, rows: list[Any]) -> list[Row]:
    columns = set(SCHEMA.names)
    for row in rows:
        version = row.get("format") if isinstance(row, dict) else None
        if isinstance(version, int) and version > FORMAT:
            raise StudyError(f"{path} has format {version}, and this llmgames reads up to {FORMAT}. Upgrade llmgames.")
        if version != FORMAT or not columns <= row.keys() or not path.stem.endswith(str(row["key"])):
            raise _damaged(path, "it holds something other than this experiment's replies")
    return rows


def _damaged(path: Path, reason: str) -> StudyError:
    return StudyError(
        f"{path} is damaged ({reason}), and was left as it is. "
        "Restore it from a copy, or move it away to pay for its replies again."
    )
