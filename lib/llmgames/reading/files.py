"""From a file to a table of text, indexed by the file's own row numbers. Nothing here knows of games."""

import csv
import re
import struct
import zipfile
from collections.abc import Callable, Collection, Iterable, Iterator, Sequence
from contextlib import closing
from dataclasses import dataclass, replace
from functools import partial
from itertools import islice
from os import PathLike
from pathlib import Path
from typing import TypeAlias
from unicodedata import normalize

import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.compute as pc
import pyarrow.parquet as pq
from charset_normalizer import CharsetMatch, from_bytes

from llmgames import table
from llmgames.errors import StudyError, unknown

MAX_ROWS = 5_000_000
MAX_BYTES = 500_000_000
HEADER_WITHIN = 100  # rows from the top
_ROWS_AT_ONCE = 20_000  # as Python strings, a whole file would take ten times its size

_ZTREE = re.compile(rb"\d{6}_\d{4}\t\d+\t\w+\t(Period|Subject)\t")  # the session, the treatment, the table, a heading
_json = partial(pd.read_json, dtype=False, convert_axes=False, encoding="utf-8-sig")
_BY_ENDING: dict[str, Callable[[Path], pd.DataFrame]] = {
    "json": _json,
    "jsonl": partial(_json, lines=True),
    "dta": pd.read_stata,
}

Source: TypeAlias = str | PathLike[str] | pd.DataFrame


@dataclass(frozen=True)
class Sheet:
    """Every heading of a file, and the columns that were asked for, each under its position in `header`."""

    header: list[str]
    text: pd.DataFrame  # trimmed, and "" where blank
    originals: pd.DataFrame | None = None  # the same cells, from a source that has types of its own
    kind: str = ""  # the file's format, or the separator of a text file
    name: str | None = None  # in a workbook

    @property
    def keys(self) -> set[str]:
        return {heading_key(heading) for heading in self.header}


def heading_key(heading: object) -> str:
    return re.sub(r"[\s_]", "", str(heading)).casefold()


def as_text(cell: object) -> str:
    if isinstance(cell, list | tuple | np.ndarray):
        return str([as_text(item) for item in cell])
    if pd.isna(cell) is True:
        return ""
    # One blank turns a column of 1 and 0 into 1.0 and 0.0.
    return normalize("NFC", str(int(cell) if isinstance(cell, float) and cell.is_integer() else cell)).strip()


def read_sheet(source: Source, wanted: Collection[str], sheet: str | None = None) -> Sheet:
    """Read the columns whose `heading_key` is in `wanted`. The header is the row that holds most of them."""
    if isinstance(source, pd.DataFrame):
        return _from_frame(source, wanted)
    if not isinstance(source, str | PathLike):
        raise StudyError(f"Give the path of a file, or a DataFrame, not a {type(source).__name__}.")
    path = Path(source).expanduser()
    ending = path.suffix[1:].lower().replace("ndjson", "jsonl")
    try:
        with path.open("rb") as file:
            start = file.read(100)
        check_size(path.stat().st_size, MAX_BYTES, "bytes")
        if start.startswith(b"PAR1"):
            check_size(pq.read_metadata(path).num_rows, MAX_ROWS, "rows")
            return replace(_from_frame(pd.read_parquet(path), wanted), kind="parquet")
        if start.startswith(b"PK\x03\x04"):
            return _from_workbook(path, wanted, sheet)
        if start.startswith(b"\xd0\xcf\x11\xe0"):
            raise StudyError(f"{path} is an old or password-protected workbook. Save it as plain .xlsx, or as CSV.")
        if ending in _BY_ENDING:
            return replace(_from_frame(_BY_ENDING[ending](path), wanted), kind=ending)
        return (_from_ztree if _ZTREE.match(start) else _from_delimited)(path, wanted)
    except OSError as error:
        raise StudyError(f"Cannot read {path.absolute()}: {error.strerror or error}. Check the path.") from error
    # SyntaxError is the base of both XML parsers' errors.
    except (pa.ArrowException, zipfile.BadZipFile, KeyError, SyntaxError, ValueError, struct.error) as error:
        raise StudyError(
            f"{path} is damaged, or is not a table in CSV, .xlsx, parquet, Stata's .dta, .json (a list of records) or "
            f".jsonl (a record a line), with its name ending so ({str(error)[:200]}). Save it as one."
        ) from error


def check_size(size: int, limit: int, unit: str) -> None:
    if size > limit:
        raise StudyError(f"The data has {size:,} {unit}, and the limit is {limit:,}. Split it, and read each part.")


def _from_frame(frame: pd.DataFrame, wanted: Collection[str]) -> Sheet:
    check_size(len(frame), MAX_ROWS, "rows")
    if levels := [name for name in frame.index.names if name is not None and name not in frame.columns]:
        frame = frame.reset_index(levels)
    header = [as_text(heading) for heading in frame.columns]
    positions = _positions(header, wanted)
    originals = frame.iloc[:, positions].set_axis(positions, axis=1).set_axis(pd.RangeIndex(1, len(frame) + 1))
    text = pd.DataFrame(index=originals.index)
    for position in positions:
        try:
            codes, cells = pd.factorize(originals[position], use_na_sentinel=False)
        except (TypeError, NotImplementedError):  # lists cannot be hashed
            codes, cells = np.arange(len(frame)), originals[position]
        text[position] = pd.array([as_text(cell) for cell in cells], dtype="str").take(codes)
    return Sheet(header, text, originals)


def _from_workbook(path: Path, wanted: Collection[str], sheet: str | None) -> Sheet:
    import openpyxl  # slow to import, and most files are not workbooks

    def rows(name: str) -> Iterator[list[str]]:
        book[name].reset_dimensions()  # some programs record a wrong size, which would cut the sheet short
        return ([] if row == (None,) else list(map(as_text, row)) for row in book[name].iter_rows(values_only=True))

    with zipfile.ZipFile(path) as archive:
        check_size(sum(part.file_size for part in archive.infolist()), MAX_BYTES, "bytes once unpacked")
    with path.open("rb") as file, closing(openpyxl.load_workbook(file, read_only=True, data_only=True)) as book:
        names = [page.title for page in book.worksheets]
        if sheet is not None and sheet not in names:
            raise unknown("sheet", sheet, names)
        headers = {name: _best_header(rows(name), wanted) for name in ([sheet] if sheet else names)}
        enough = 2 if max(headers.values())[0] > 1 else 1  # headings, to look like play
        if len(rivals := [name for name, header in headers.items() if header[0] >= enough]) > 1:
            raise StudyError(f"The sheets {rivals} all look like play. Choose one, as in sheet={rivals[0]!r}.")
        name = max(headers, key=headers.__getitem__)
        return replace(_from_rows(rows(name), -headers[name][-1], wanted), kind="xlsx", name=name)


def _from_delimited(path: Path, wanted: Collection[str]) -> Sheet:
    encoding = _encoding(path)
    csv.field_size_limit(MAX_BYTES)  # a model's reasoning can outgrow the default

    def rows(separator: str, titles: int) -> Iterator[list[str]]:
        with path.open(encoding=encoding, newline="") as file:
            # Files joined end to end have a byte-order mark at each join, and a Mac may store é as e and ´.
            lines = (
                line.lstrip(" ") if line.isspace() else normalize("NFC", line.removeprefix("\ufeff")) for line in file
            )
            yield from islice(csv.reader(lines, delimiter=separator, skipinitialspace=True), titles)
            # A title may quote as it likes. Below it, a quote left open would swallow rows without a sign.
            yield from csv.reader(lines, delimiter=separator, skipinitialspace=True, strict=True)

    # Excel's `sep=` line needs no rule of its own: it is one more row above the header.
    headers = {separator: _best_header(rows(separator, titles=HEADER_WITHIN), wanted) for separator in ",;\t|"}
    separator = max(headers, key=headers.__getitem__)
    header_row = -headers[separator][-1]
    sheet = _from_rows(rows(separator, titles=header_row), header_row, wanted)
    for position, cells in sheet.text.items():
        if cells.str.startswith("'").any():  # as an export marks text that a spreadsheet would run as a formula
            sheet.text[position] = cells.str.replace(r"^'([=+\-@])", r"\1", regex=True)
    return replace(sheet, kind=separator)


def _from_ztree(path: Path, wanted: Collection[str]) -> Sheet:
    """The subjects table of z-Tree's own file, in which all tables take turns, each under a header of its own."""
    header: list[str] = []
    rows: dict[int, dict[str, str]] = {}
    for number, line in enumerate(path.read_text(_encoding(path)).split("\n"), 1):
        cells = line.split("\t")
        if cells[2:4] == ["subjects", "Period"]:
            header = ["Session", "Treatment", "Table", *cells[3:]]
        elif cells[2:3] == ["subjects"] and re.fullmatch("[1-9][0-9]*", "".join(cells[3:4])):  # practice is 0 or less
            rows[number] = dict(zip(header, cells, strict=False))
    if not rows:
        raise StudyError(f"{path} is z-Tree's, and has no subjects table. Read the session's own .xls file.")
    found = pd.DataFrame.from_dict(rows, orient="index", dtype="str")
    header = list(found)
    text = found.set_axis(range(len(header)), axis=1)[_positions(header, wanted)]
    # A treatment that lacks some of the columns is another task, such as a questionnaire.
    filled = text.notna().sum(axis=1)
    return Sheet(header, text[filled == filled.max()].fillna("").replace("-", ""), kind="\t")


def decoded(content: bytes) -> CharsetMatch | None:
    matches = from_bytes(content, cp_isolation=["utf_8", "utf_16", "cp1252"], threshold=1)
    return min(matches, key=lambda match: match.encoding != "utf_8", default=None)


def decode(content: bytes) -> str | None:
    match = decoded(content)
    return None if match is None else str(match)


def _encoding(path: Path) -> str:
    content = path.read_bytes()
    check_size(max(content.count(b"\n"), content.count(b"\r")) - 1, MAX_ROWS, "lines")
    if (text := decoded(content)) is None:
        raise StudyError(f"{path} is not text in UTF-8, UTF-16 or Windows-1252. Save it as 'CSV UTF-8'.")
    return text.encoding


def _positions(header: Sequence[str], wanted: Collection[str]) -> list[int]:
    keys = [heading_key(heading) for heading in header]
    whole = set(keys) >= set(table.COLUMNS)  # a moves table keeps all its columns
    return [position for position, key in enumerate(keys) if whole or key in wanted]


def _best_header(rows: Iterable[Sequence[str]], wanted: Collection[str]) -> tuple[int, int, int]:
    """The likeliest header's rank: its wanted headings, else its width, then minus its row, so that the first wins."""
    ranks = [(0, 0, -1)]
    for number, row in enumerate(islice(rows, HEADER_WITHIN), 1):
        found = len({heading_key(row[position]) for position in _positions(row, wanted)})
        ranks.append((found, 0 if found else sum(map(bool, row)), -number))
    return max(ranks)


def _from_rows(rows: Iterator[list[str]], header_row: int, wanted: Collection[str]) -> Sheet:
    header: list[str] = []
    positions: list[int] = []
    parts: list[pd.DataFrame] = []
    numbers: list[int] = []
    cells: list[str] = []  # end to end: keeping a list a row makes the garbage collector the slowest step

    def pack() -> None:
        columns = {at: pa.array(cells[at :: len(header)], pa.large_string()) for at in positions}
        trimmed = {at: pd.array(pc.utf8_trim_whitespace(column), dtype="str") for at, column in columns.items()}
        parts.append(pd.DataFrame(trimmed, index=pd.Index(numbers, dtype="int64")))
        numbers.clear()
        cells.clear()

    number = 0
    try:
        for number, row in enumerate(rows, 1):
            if number == header_row:
                header, positions = row, _positions(row, wanted)
            # A lone "" is how CSV writes a blank in its only column. Files joined end to end repeat their header.
            elif positions and (any(row) or row == [""]) and row != header:
                numbers.append(number)
                cells.extend(row if len(row) == len(header) else _fitted(row, len(header), number))
                if len(numbers) == _ROWS_AT_ONCE:
                    pack()
    except csv.Error as error:
        raise StudyError(
            f"Row {number + 1} has a quotation mark out of place ({error}). "
            "Put quotes around the whole cell, and double any inside it."
        ) from error
    pack()
    return Sheet([heading.strip() for heading in header], pd.concat(parts))


def _fitted(row: list[str], width: int, number: int) -> list[str]:
    if extra := [cell for cell in row[width:] if cell.strip()]:
        raise StudyError(
            f"Row {number} has {extra[0][:60]!r} beyond the header's {width} columns. "
            "Give that column a heading, or put quotes around a cell that holds the separator."
        )
    return row[:width] + [""] * (width - len(row))
