"""The response store: a parquet file for each experiment, and a journal while it is being played.

Each reply is added to the journal as it arrives, and the journal is merged into the parquet file when play ends. The
two share a *stem*, their name without its suffix, which ends in the experiment's *key*. Any other file with that key,
such as a colleague's, is a *copy*, from which play takes the matches that it lacks.
"""

import json
import os
import re
import threading
from collections import defaultdict
from collections.abc import Iterable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from io import FileIO
from itertools import pairwise
from pathlib import Path
from tempfile import TemporaryFile
from typing import Any

import pyarrow as pa
import pyarrow.parquet as pq
from filelock import FileLock, Timeout

from llmgames.asks.identity import Draw
from llmgames.errors import StudyError
from llmgames.models.completions import Row, encodable

FORMAT = 4
_TEXT, _COUNT = pa.string(), pa.int64()
# docs/store.md explains each column. Three are easily misread: `question` is a follow-up question, `reading` says
# whether that only asked what was chosen, and `move` holds any kind of answer.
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
        **dict.fromkeys(["past", "past_before", "last_round"], _TEXT),
        "design": pa.dictionary(pa.int32(), _TEXT),  # it can be megabytes, and is the same in every row
        **dict.fromkeys(["step", "move_token"], _COUNT),
        **dict.fromkeys(["weights", "provider"], _TEXT),
        **dict.fromkeys(["question", "unread", "ask", "text", "answers"], _TEXT),
        **dict.fromkeys(["reading", "told_seat"], pa.bool_()),
        "messages": _TEXT,
        "own_reader": pa.bool_(),
    }
)
_COLUMNS = frozenset(SCHEMA.names)
_TYPED_COLUMNS = frozenset(SCHEMA)
# Each format added columns at the end. By format, the values that an older file's rows get for them:
_LATER_COLUMNS = {
    version: dict.fromkeys(SCHEMA.names[SCHEMA.names.index(first_lacking) :])
    for version, first_lacking in {1: "step", 2: "question", 3: "messages"}.items()
}
_LATER_COLUMNS[1]["step"] = 1

_KEY_IN_NAME = re.compile(r".*_([0-9a-f]{16})(?![0-9a-f])")
_HEADER_COLUMNS = ["format", "key", "design"]  # those that say whose file it is
_JOURNAL_START = b'{"format": '
_TRIAL_BYTES = 65_536

Files = Mapping[Path, Mapping[str, list[str]]]  # by folder and key, the stems of an experiment's files


class Recording:
    """One experiment's stored replies, in `rows`. Anyone may read them. To add to them, `open` it first."""

    def __init__(self, root: Path, stem: str, files: Files) -> None:
        self.files = files
        self._stem = stem
        self._folder = responses_folder(root)
        self.journal = self._folder / f"{stem}.journal"
        self._lock: FileLock | None = None  # against other processes
        self._mutex = threading.Lock()  # against other threads
        self._journal_file: FileIO | None = None
        self._journal_size = 0
        self._load()

    def check_writable(self) -> None:
        """Write to the store's folder, so that a failure comes before any reply is paid for."""
        with writing_to(self.journal), TemporaryFile(dir=self._folder, prefix=".") as trial:
            trial.write(bytes(_TRIAL_BYTES))
            trial.flush()
            os.fsync(trial.fileno())

    def open(self) -> bool:
        """Take the lock, and catch up with what its last holder added. Returns False if another process has it."""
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
            from_copies = self._load()
            self._merge_journal(from_copies)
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
        """Put a reply in the journal, and return its whole row. A later line for the same draw takes its place."""
        row = {name: columns.get(name) for name in SCHEMA.names} | {"format": FORMAT}
        try:
            with self._mutex:
                journal = self._append(row)
            os.fsync(journal.fileno())  # outside the mutex, so that replies wait for the disk together
        except OSError as error:
            raise _cannot_write(self.journal, error) from None
        return row

    def close(self) -> None:
        """Merge the journal into the parquet file, and give up the lock."""
        with self._mutex:
            lock, journal = self._lock, self._journal_file
            self._lock = self._journal_file = None
        if lock:
            try:
                if journal:
                    journal.close()
                self._merge_journal()
            finally:
                lock.release()

    def _load(self) -> list[Row]:
        """Read `rows` from disk, and return those that came from copies."""
        key = self._stem.rpartition("_")[2]
        self.rows, from_copies = _read_with_copies(self.files, self._stem, key)
        return from_copies

    def _append(self, row: Row) -> FileIO:
        """Add a line in one system call. Each further one would wait for the interpreter lock, holding the mutex."""
        if self._lock is None:
            raise StudyError("The reply came after play had ended.")
        if self._journal_file is None:
            self._journal_file = self.journal.open("ab", buffering=0)
            self._journal_size = 0  # `open` merged any earlier journal
        if self._journal_size:
            row = row | {"design": None}  # only the first line has it
        line = json.dumps(row).encode() + b"\n"
        written = 0
        try:
            while written < len(line):
                written += self._journal_file.write(line[written:])
        except OSError:
            self._journal_file.truncate(self._journal_size)  # on a full disk, leave no half record
            raise
        self._journal_size += written
        return self._journal_file

    def _merge_journal(self, from_copies: Sequence[Row] = ()) -> None:
        """Write the journal's replies, and any that came from copies, into the parquet file. Then drop the journal."""
        if from_copies or self.journal.exists():
            rows = [*read(self._folder, self._stem).values(), *from_copies]
            if rows:
                write(self._folder / f"{self._stem}.parquet", rows)
            self.journal.unlink(missing_ok=True)


# Where the files are


def find_root(root: str | Path | None) -> Path:
    """Find the study's folder, which holds data/: the one given, or else $LLMGAMES_ROOT, or else the working one."""
    if not isinstance(root, str | os.PathLike | None):
        raise StudyError(f"root must be a folder's path, not a {type(root).__name__}. Pass other arguments by name.")
    if root is not None:
        return Path(root).expanduser().resolve()
    from_environment = os.environ.get("LLMGAMES_ROOT")
    return Path(from_environment) if from_environment else working_root()


def working_root() -> Path:
    """Return the working folder, or from a study's notebooks/ the one above."""
    here = Path.cwd()
    study = _nearest_with_notebooks(here)
    notebooks = study / "notebooks"
    # Any folder may have one called notebooks, so that alone does not make the folders beside or below it one study.
    is_below_notebooks = here.is_relative_to(notebooks) and reference_folder(study).is_dir()
    return study if here == notebooks or is_below_notebooks else here


def reference_folder(root: Path) -> Path:
    """Name the folder of the replies that came with the project, or with a report."""
    return root / "data" / "reference"


def responses_folder(root: Path) -> Path:
    """Name the folder that play writes to."""
    return root / "data" / "responses"


def reference_only() -> bool:
    """Say whether only the reference replies may be used, as under nbval, which must not go live or read a user's."""
    return os.environ.get("LLMGAMES_REFERENCE_ONLY") == "1"


def files_under(root: Path) -> Files:
    """Find every experiment's files in a study."""
    folders = _readable_folders(root)
    files = {folder: _stems_by_key(folder) for folder in folders}
    for key, stem in _legacy_files(root):  # each is read as a colleague's copy is
        files[folders[0]].setdefault(key, []).append(str(stem))
    return files


def _readable_folders(root: Path) -> list[Path]:
    """List the folders that replies are read from. If both hold a draw, the later folder wins."""
    return [reference_folder(root)] if reference_only() else [responses_folder(root), reference_folder(root)]


def _nearest_with_notebooks(here: Path) -> Path:
    return next((folder for folder in (here, *here.parents) if (folder / "notebooks").is_dir()), here)


def _legacy_files(root: Path) -> Iterator[tuple[str, Path]]:
    """Yield the key and stem of each file in format 1 or 2, which went to any folder above that held notebooks/."""
    old_root = _nearest_with_notebooks(root)
    if old_root == root or root != working_root():
        return
    for folder in _readable_folders(old_root):
        for key, stems in _stems_by_key(folder).items():
            for stem in stems:
                if _read_header(folder / stem).get("format", 1) < 3:
                    yield key, folder / stem


def _stems_by_key(folder: Path) -> dict[str, list[str]]:
    """List the stems of each experiment's files under a folder, as paths from it. The likeliest original is first."""
    stems = defaultdict(set)
    for parent, subfolders, names in os.walk(folder, followlinks=True):
        subfolders[:] = [name for name in subfolders if not name.startswith(".")]
        subfolder = os.path.relpath(parent, folder).removeprefix(".")
        for name in names:
            stem, _, suffix = name.rpartition(".")
            if name.startswith(".") or suffix not in ("parquet", "journal"):
                continue
            named = _KEY_IN_NAME.match(stem)
            key = named[1] if named else _read_header(Path(parent, stem)).get("key")
            if key:
                stems[key].add(f"{subfolder}/{stem}" if subfolder else stem)
    return {key: sorted(stems[key], key=lambda stem: (not stem.endswith(key), len(stem), stem)) for key in stems}


# Reading


def read(folder: Path, stem: str) -> dict[Draw, Row]:
    """Read one experiment's replies in one folder. It needs no lock: the journal is read first, and dropped last."""
    rows = [*_read_journal(folder / f"{stem}.journal"), *_read_parquet(folder / f"{stem}.parquet")]
    return {Draw.of(row): row for row in rows}


def every_reply(files: Files, key: str) -> list[Row]:
    """List all of one experiment's replies in order, with the matches that copies add.

    A reply that is in both folders counts once, and two replies to one draw both count.
    """
    stems_by_folder = [stems[key] for stems in files.values() if key in stems]
    if not stems_by_folder:
        return []
    originals = [stems[0] for stems in reversed(stems_by_folder)]
    original = min(originals, key=lambda stem: (not stem.endswith(key), len(stem)))
    rows = [row for folder in files for row in read(folder, original).values()]
    if any(stems != [original] for stems in stems_by_folder):
        _, from_copies = _read_with_copies(files, original, key)
        rows += from_copies
    distinct = {(Draw.of(row), row["time"]): row for row in rows}
    return sorted(distinct.values(), key=Draw.of)


def identity_in(stem: Path) -> dict[str, Any] | None:
    """Read the identity of the experiment in a file, or return None if it cannot be read."""
    try:
        identity = json.loads(_read_header(stem)["design"])
        return identity if all(isinstance(player, dict) for player in identity["players"]) else None
    except (LookupError, TypeError, ValueError):
        return None


def _read_with_copies(files: Files, stem: str, key: str) -> tuple[dict[Draw, Row], list[Row]]:
    """Return the replies that play uses, and those of them that came from copies of the file `stem`."""
    by_folder = [read(folder, stem) for folder in files]
    reference = by_folder[-1]
    rows = {draw: row for replies in by_folder for draw, row in replies.items()}
    from_copies: list[Row] = []
    for folder in reversed(list(files)):
        for copy in files[folder].get(key, []):
            if copy != stem:
                added = _usable_from_copy(read(folder, copy), rows, reference)
                _refuse_another_model(added.values(), rows.values(), folder / copy)
                rows |= added
                from_copies += added.values()
    return rows, from_copies


def _usable_from_copy(copy: dict[Draw, Row], ours: dict[Draw, Row], reference: dict[Draw, Row]) -> dict[Draw, Row]:
    """Select a copy's replies to the matches that `ours` lack, or hold only the start of."""
    theirs = reference | copy  # a colleague's match may go on from the reference replies
    begun = {draw.match for draw in ours} | {draw.match for draw in copy if draw.round == 1}
    diverged = {draw.match for draw, row in ours.items() if not _is_same_reply(row, theirs.get(draw))}
    usable = begun - diverged
    return {draw: row for draw, row in copy.items() if draw not in ours and draw.match in usable}


def _is_same_reply(row: Row, other: Row | None) -> bool:
    return other is not None and all(row[name] == other[name] for name in ("reply", "time", "response_id"))


def _refuse_another_model(added: Iterable[Row], ours: Iterable[Row], path: Path) -> None:
    """Refuse the replies of the copy at `path` if, in some seat, the service gave it another model than it gave us."""
    served = defaultdict(set)  # by seat
    for row in ours:
        if row["served_model"]:
            served[row["seat"]].add(row["served_model"])
    for row in added:
        model, our_models = row["served_model"], served[row["seat"]]
        if model and our_models and model not in our_models:
            raise StudyError(
                f"The replies in {path} came from {model}, and this experiment's others from "
                f"{min(our_models)}. One player must be one model, so move one of the files away."
            )


def _read_header(stem: Path) -> Row:
    """Read the format, key and design of a file's first reply. A foreign or damaged file gives an empty dict."""
    parquet = Path(f"{stem}.parquet")
    try:
        if parquet.exists():
            with parquet.open("rb") as file:
                batches = pq.ParquetFile(file).iter_batches(1, columns=_HEADER_COLUMNS, use_threads=False)
                row = next(batches).to_pylist()[0]
        else:
            with Path(f"{stem}.journal").open("rb") as journal:
                row = json.loads(journal.readline())
        return {name: row[name] for name in _HEADER_COLUMNS}
    except (OSError, LookupError, StopIteration, TypeError, ValueError, pa.ArrowException):
        return {}


def _read_parquet(path: Path) -> list[Row]:
    try:
        with path.open("rb") as file:
            parquet = pq.ParquetFile(file, page_checksum_verification=True, read_dictionary=["design"])
            table = parquet.read(use_threads=False)
            rows = _as_rows(table)
    except (FileNotFoundError, NotADirectoryError):
        return []
    except (OSError, KeyError, ValueError, pa.ArrowException) as error:
        raise _damaged(path, str(error).splitlines()[0]) from None
    _upgrade_and_check(path, rows, types_fit={*table.schema} <= _TYPED_COLUMNS)
    # Taking one of each pair would stitch matches together, and the next merge would drop the other for good.
    times: dict[Draw, str] = {}
    if any(times.setdefault(Draw.of(row), row["time"]) != row["time"] for row in rows):
        raise StudyError(
            f"{path} holds two replies to one draw, as if two files had been joined. To pool replies, put the files "
            "back as they were, one of them in a subfolder."
        )
    return rows


def _read_journal(path: Path) -> list[Row]:
    try:
        *lines, unfinished = path.read_bytes().split(b"\n")
        rows = [json.loads(line) for line in lines]
    except (FileNotFoundError, NotADirectoryError):
        return []
    except (OSError, ValueError):
        raise _damaged(path, "a line is not JSON") from None
    # A crash leaves the start of a record, or zeros. It was never used, so it is dropped.
    start = unfinished.rstrip(b"\0")[: len(_JOURNAL_START)]
    if not rows and not _JOURNAL_START.startswith(start):
        raise _damaged(path, "it is not a journal")
    for before, row in pairwise(rows):
        if isinstance(before, dict) and isinstance(row, dict) and row.get("design", "") is None:
            row["design"] = before.get("design")  # only the first line has it
    _upgrade_and_check(path, rows, types_fit=False)
    return rows


def _upgrade_and_check(path: Path, rows: list[Any], *, types_fit: bool) -> None:
    """Add today's columns to older rows, and refuse rows that are not one experiment's or do not fit the schema.

    `types_fit` says that the file's own schema vouches for the types, which saves converting the rows to check them.
    """
    for row in rows:
        version = row.get("format") if isinstance(row, dict) else None
        if isinstance(version, int) and version > FORMAT:
            raise StudyError(f"{path} has format {version}, and this llmgames reads up to {FORMAT}. Upgrade llmgames.")
    try:
        for row in rows:
            row |= _LATER_COLUMNS.get(row["format"], {})
        keys = {row["key"] for row in rows} | set(_KEY_IN_NAME.findall(path.name))
        if len(keys) > 1 or not all(row.keys() >= _COLUMNS for row in rows):
            raise TypeError
        if not types_fit:
            as_table(rows)
    except (AttributeError, LookupError, TypeError, ValueError, OverflowError):
        raise _damaged(path, "it holds something other than this experiment's replies") from None


def _as_rows(table: pa.Table) -> list[Row]:
    """Convert a table to rows that share the texts that they have in common, which is most of them."""
    columns = []
    for column in table.columns:
        if column.null_count == len(column):
            columns.append([None] * len(column))
        elif pa.types.is_dictionary(column.type) or pa.types.is_string(column.type):
            coded = column.dictionary_encode().combine_chunks()
            texts = coded.dictionary.to_pylist()
            columns.append([None if code is None else texts[code] for code in coded.indices.to_pylist()])
        else:
            columns.append(column.to_pylist())
    names = table.column_names
    return [dict(zip(names, values, strict=True)) for values in zip(*columns, strict=True)]


def _damaged(path: Path, reason: str) -> StudyError:
    return StudyError(
        f"{path} is damaged ({reason}), and was left as it is. "
        "Restore it from a copy, or move it away to pay for its replies again."
    )


# Writing


def write(path: Path, rows: Iterable[Row]) -> None:
    """Write a parquet file whole or not at all."""
    table = as_table(sorted(rows, key=Draw.of))
    draft = path.with_name(f".{path.name}.part")
    with writing_to(path):
        try:
            with draft.open("wb") as file:
                pq.write_table(
                    table, file, compression="zstd", write_page_checksum=True, dictionary_pagesize_limit=2**28
                )
                file.flush()
                os.fsync(file.fileno())
            draft.replace(path)
        finally:
            draft.unlink(missing_ok=True)


def as_table(rows: Sequence[Row]) -> pa.Table:
    """Convert rows to a table in the store's schema."""
    try:
        return _as_table(rows)
    except UnicodeEncodeError:  # a journal's JSON can hold a lone surrogate, and parquet cannot
        return _as_table(
            [{name: encodable(cell) if isinstance(cell, str) else cell for name, cell in row.items()} for row in rows]
        )


def _as_table(rows: Sequence[Row]) -> pa.Table:
    """Build `design` apart from the other columns, or Arrow would encode its megabytes again for every row."""
    designs: dict[str, int] = {}
    codes = pa.array([designs.setdefault(row["design"], len(designs)) for row in rows], pa.int32())
    design = pa.DictionaryArray.from_arrays(codes, pa.array(list(designs), _TEXT))
    position = SCHEMA.get_field_index("design")
    return pa.Table.from_pylist(rows, SCHEMA.remove(position)).add_column(position, "design", design)


@contextmanager
def writing_to(path: Path) -> Iterator[None]:
    """Make the folder of `path`, and turn a failure to write into an error that names it."""
    try:
        path.parent.mkdir(parents=True, exist_ok=True)
        yield
    except OSError as error:
        raise _cannot_write(path, error) from None


def _cannot_write(path: Path, error: OSError) -> StudyError:
    """Make the error for a file that could not be written."""
    return StudyError(f"Cannot write {path}: {error.strerror or error}. Free some space, or check the permissions.")
