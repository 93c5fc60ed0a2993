"""The files of the response store: a parquet file an experiment, and a journal while it is being played."""

import json
import os
import re
from collections.abc import Iterable, Iterator, Sequence
from contextlib import contextmanager
from itertools import pairwise
from pathlib import Path
from typing import Any, NamedTuple

import pyarrow as pa
import pyarrow.parquet as pq

from llmgames.errors import StudyError
from llmgames.experiments.markup import encodable
from llmgames.models.question import Row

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


class Draw(NamedTuple):
    """With the experiment's key, this names one reply.

    `step` counts the seat's asks in the round, and `attempt` the requests for that ask. `past` is a digest of what
    the seat was sent, so that a changed prompt never gets an old reply.
    """

    match: int
    round: int
    seat: int
    step: int
    attempt: int
    past: str

    @classmethod
    def of(cls, row: Row) -> "Draw":
        return cls(row["match"], row["round"], row["seat"], row["step"], row["attempt"], row["past"])

    @property
    def place(self) -> tuple[int, int, int]:
        """Which ask of its match it answers."""
        return self.round, self.seat, self.step

    @property
    def without_past(self) -> "Draw":
        """What it has in common with a reply to other messages at the same point."""
        return self._replace(past="")

    @property
    def name(self) -> tuple[object, ...]:
        """What its seeds are made from. A first step's is as in format 1, which had no steps."""
        name = self.match, self.round, self.seat, self.attempt, self.past
        return (*name, self.step) if self.step > 1 else name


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


def inherited(root: Path) -> Iterator[tuple[str, Path]]:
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
