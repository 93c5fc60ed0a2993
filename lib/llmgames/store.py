"""The response store: a parquet file for each experiment, and a journal while it is being played."""

import json
import os
import re
import threading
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
_COLUMNS, _FIELDS = frozenset(SCHEMA.names), frozenset(SCHEMA)
# Each format added columns at the end. These are the values that an older file's rows get for them.
_FIRST_LACKING = {1: "step", 2: "question", 3: "messages"}
_LACKING = {old: dict.fromkeys(SCHEMA.names[SCHEMA.names.index(name) :]) for old, name in _FIRST_LACKING.items()}
_LACKING[1]["step"] = 1
_KEY = re.compile(r".*_([0-9a-f]{16})(?![0-9a-f])")
_ABOUT = ["format", "key", "design"]
_JOURNAL_START = b'{"format": '

_TRIAL_BYTES = 65_536
Files = Mapping[Path, Mapping[str, list[str]]]  # by folder and key, the stems of an experiment's files


def reference_only() -> bool:
    """Set for nbval, which must neither go live nor read the user's replies."""
    return os.environ.get("LLMGAMES_REFERENCE_ONLY") == "1"


def find_root(root: str | Path | None) -> Path:
    """The study's folder, which holds data/."""
    if not isinstance(root, str | os.PathLike | None):
        raise StudyError(f"root must be a folder's path, not a {type(root).__name__}. Pass other arguments by name.")
    if root is not None:
        return Path(root).expanduser().resolve()
    return Path(os.environ["LLMGAMES_ROOT"]) if os.environ.get("LLMGAMES_ROOT") else working_root()


def working_root() -> Path:
    """The working folder, or from a study's notebooks/ the one above."""
    here = Path.cwd()
    above = _holding_notebooks(here)
    # Any folder may have one called notebooks, so that alone does not make the folders beside or below it one study.
    within = here.is_relative_to(above / "notebooks") and reference_folder(above).is_dir()
    return above if within or here == above / "notebooks" else here


def _holding_notebooks(here: Path) -> Path:
    return next((folder for folder in (here, *here.parents) if (folder / "notebooks").is_dir()), here)


def legacy_files(root: Path) -> Iterator[tuple[str, Path]]:
    """Formats 1 and 2 were stored in any folder above that held notebooks/. Gives each file's key and stem."""
    above = _holding_notebooks(root)
    for folder in readable_folders(above) if above != root and root == working_root() else []:
        for key, stems in files_by_key(folder).items():
            old = [stem for stem in stems if _first_reply(folder / stem).get("format", 1) < 3]
            yield from ((key, folder / stem) for stem in old)


def reference_folder(root: Path) -> Path:
    return root / "data" / "reference"


def responses_folder(root: Path) -> Path:
    return root / "data" / "responses"


def readable_folders(root: Path) -> list[Path]:
    """On a clash, the later folder wins."""
    return [reference_folder(root)] if reference_only() else [responses_folder(root), reference_folder(root)]


def files_by_key(folder: Path) -> dict[str, list[str]]:
    """The stems of each experiment's files under a folder, as paths from it. The likeliest original comes first."""
    found: dict[str, set[str]] = {}
    for parent, subfolders, names in os.walk(folder, followlinks=True):
        subfolders[:] = [name for name in subfolders if not name.startswith(".")]
        below = os.path.relpath(parent, folder).removeprefix(".")
        for stem, _, suffix in (name.rpartition(".") for name in names if not name.startswith(".")):
            if suffix in ("parquet", "journal"):
                named = _KEY.match(stem)
                if key := named[1] if named else _first_reply(Path(parent, stem)).get("key"):
                    found.setdefault(key, set()).add(f"{below}/{stem}" if below else stem)
    return {key: sorted(stems, key=lambda s: (not s.endswith(key), len(s), s)) for key, stems in found.items()}


def identity_in(stem: Path) -> dict[str, Any] | None:
    """The identity of the experiment in a file, unless that cannot be read."""
    try:
        identity = json.loads(_first_reply(stem)["design"])
        return identity if all(isinstance(player, dict) for player in identity["players"]) else None
    except (LookupError, TypeError, ValueError):
        return None


def _first_reply(stem: Path) -> Row:
    """Only its format, key and identity. It is empty for a file that is not the store's, or is damaged."""
    try:
        if not (path := Path(f"{stem}.parquet")).exists():
            with Path(f"{stem}.journal").open("rb") as journal:
                row = json.loads(journal.readline())
        else:
            with path.open("rb") as file:
                row = next(pq.ParquetFile(file).iter_batches(1, columns=_ABOUT, use_threads=False)).to_pylist()[0]
        return {name: row[name] for name in _ABOUT}
    except (OSError, LookupError, StopIteration, TypeError, ValueError, pa.ArrowException):
        return {}


def read(folder: Path, stem: str) -> dict[Draw, Row]:
    """One experiment's replies in one folder. No lock is needed: a fold drops the journal last, so it is read first."""
    rows = [*_read_journal(folder / f"{stem}.journal"), *_read_parquet(folder / f"{stem}.parquet")]
    return {Draw.of(row): row for row in rows}


def as_table(rows: Sequence[Row]) -> pa.Table:
    """Rows in the store's schema."""
    try:
        return _as_table(rows)
    except UnicodeEncodeError:  # a journal's JSON can hold a lone surrogate, and parquet cannot
        return _as_table([{name: encodable(v) if isinstance(v, str) else v for name, v in r.items()} for r in rows])


def _as_table(rows: Sequence[Row]) -> pa.Table:
    designs: dict[str, int] = {}
    codes = pa.array([designs.setdefault(row["design"], len(designs)) for row in rows], pa.int32())
    at = SCHEMA.get_field_index("design")
    design = pa.DictionaryArray.from_arrays(codes, pa.array(list(designs), _TEXT))
    return pa.Table.from_pylist(rows, SCHEMA.remove(at)).add_column(at, SCHEMA.field(at), design)


def _as_rows(table: pa.Table) -> list[Row]:
    """Rows share the texts that they have in common, which is most of them."""
    columns = []
    for column in table.columns:
        if column.null_count == len(column):
            columns.append([None] * len(column))
        elif pa.types.is_dictionary(column.type) or pa.types.is_string(column.type):
            coded = column.dictionary_encode().combine_chunks()
            texts = [*coded.dictionary.to_pylist(), None]
            columns.append([texts[-1 if code is None else code] for code in coded.indices.to_pylist()])
        else:
            columns.append(column.to_pylist())
    names = table.column_names
    return [dict(zip(names, values, strict=True)) for values in zip(*columns, strict=True)]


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


@contextmanager
def writing_to(path: Path) -> Iterator[None]:
    """Make the folder of `path`, and turn a failure to write into an error that names it."""
    try:
        path.parent.mkdir(parents=True, exist_ok=True)
        yield
    except OSError as error:
        raise cannot_write(path, error) from None


def cannot_write(path: Path, error: OSError) -> StudyError:
    return StudyError(f"Cannot write {path}: {error.strerror or error}. Free some space, or check the permissions.")


def _read_parquet(path: Path) -> list[Row]:
    try:
        with path.open("rb") as file:
            stored = pq.ParquetFile(file, page_checksum_verification=True, read_dictionary=["design"])
            table = stored.read(use_threads=False)
            rows = _as_rows(table)
    except (FileNotFoundError, NotADirectoryError):
        return []
    except (OSError, KeyError, ValueError, pa.ArrowException) as error:
        raise _damaged(path, str(error).splitlines()[0]) from None
    rows = _checked(path, rows, in_our_types={*table.schema} <= _FIELDS)
    # Taking one of each pair would stitch matches together, and the next fold would drop the other for good.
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
    if not _JOURNAL_START.startswith(unfinished.rstrip(b"\0")[: len(_JOURNAL_START)]) and not rows:
        raise _damaged(path, "it is not a journal")
    for before, row in pairwise(rows):
        if isinstance(before, dict) and isinstance(row, dict) and row.get("design", "") is None:
            row["design"] = before.get("design")  # only the first line has it
    return _checked(path, rows)


def _checked(path: Path, rows: list[Any], in_our_types: bool = False) -> list[Row]:
    """The rows in today's columns, once they are known to be one experiment's and to fit the schema."""
    for version in (row.get("format") for row in rows if isinstance(row, dict)):
        if isinstance(version, int) and version > FORMAT:
            raise StudyError(f"{path} has format {version}, and this llmgames reads up to {FORMAT}. Upgrade llmgames.")
    try:
        for row in rows:
            row |= _LACKING.get(row["format"], {})
        keys = {row["key"] for row in rows} | set(_KEY.findall(path.name))
        if len(keys) > 1 or not all(row.keys() >= _COLUMNS for row in rows):
            raise TypeError
        if not in_our_types:
            as_table(rows)
    except (AttributeError, LookupError, TypeError, ValueError, OverflowError):
        raise _damaged(path, "it holds something other than this experiment's replies") from None
    return rows


def _damaged(path: Path, reason: str) -> StudyError:
    return StudyError(
        f"{path} is damaged ({reason}), and was left as it is. "
        "Restore it from a copy, or move it away to pay for its replies again."
    )


def files_under(root: Path) -> Files:
    """Find every experiment's files in a study."""
    files = {folder: files_by_key(folder) for folder in readable_folders(root)}
    for key, stem in legacy_files(root):  # each is read as a colleague's copy is
        next(iter(files.values())).setdefault(key, []).append(str(stem))
    return files


def read_with_copies(files: Files, stem: str, key: str) -> tuple[dict[Draw, Row], list[Row]]:
    """The replies that play uses, and those of them that came from copies of the file `stem`."""
    *others, reference = (read(folder, stem) for folder in files)
    rows, pooled = {draw: row for own in (*others, reference) for draw, row in own.items()}, []
    for folder in reversed(list(files)):
        for copy in files[folder].get(key, []):
            if copy != stem:
                pooled += _pool(rows, reference, read(folder, copy), folder / copy)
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
        self._stem, self._folder, self.files = stem, responses_folder(root), files
        self.journal = self._folder / f"{stem}.journal"
        self._lock: FileLock | None = None
        self._file: FileIO | None = None
        self._size = 0
        self._writing = threading.Lock()
        self._load()

    def _load(self) -> list[Row]:
        """Returns the replies that came from copies."""
        self.rows, pooled = read_with_copies(self.files, self._stem, self._stem.rpartition("_")[2])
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
            if rows := [*read(self._folder, self._stem).values(), *pooled]:
                write(self._folder / f"{self._stem}.parquet", rows)
            self.journal.unlink(missing_ok=True)
