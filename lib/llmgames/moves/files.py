"""From a file to a table of text, indexed by the file's own row numbers. Nothing here knows of games.

pandas reads the formats whose rows are records: parquet, Stata and JSON. Text files and workbooks are read a row at a
time. pandas' quick parsers join rows at a quotation mark left open, its slow one refuses a row that ends in spare
separators, and its reader of workbooks makes a blank of an error cell.
"""

import csv
import json
import re
import struct
import zipfile
from collections import defaultdict
from collections.abc import Collection, Iterable, Iterator, Sequence
from contextlib import closing
from dataclasses import dataclass, replace
from itertools import islice
from os import PathLike
from pathlib import Path
from typing import NamedTuple, TypeAlias
from unicodedata import normalize

import numpy as np
import pandas as pd
import pyarrow as pa

from llmgames.errors import StudyError, encoding_of, unknown
from llmgames.moves import table

MAX_ROWS = 5_000_000
MAX_BYTES = 500_000_000
HEADER_WITHIN = 100  # rows from the top
ROWS_AT_ONCE = 20_000  # as Python strings, a whole file would take ten times its size

_SEPARATORS = ",;\t|"
_ZTREE = re.compile(rb"\d{6}_\d{4}\t\d+\t\w+\t(Period|Subject)\t")  # the session, the treatment, the table, a heading

Source: TypeAlias = str | PathLike[str] | pd.DataFrame

# A report cannot know beforehand which columns a notebook will ask for, so each reading is noted: by file and sheet.
_COLUMNS_READ: dict[Path, dict[str | None, set[str]]] = defaultdict(dict)


@dataclass(frozen=True)
class Sheet:
    """A file that has been read: all its headings, and the wanted columns, each under its position in `header`."""

    header: list[str]
    text: pd.DataFrame  # trimmed, and "" where blank
    originals: pd.DataFrame | None = None  # the same cells, from a source that has types of its own
    kind: str = ""  # the file's format, or the separator of a text file
    name: str | None = None  # in a workbook

    @property
    def keys(self) -> set[str]:
        return {heading_key(heading) for heading in self.header}

    def position(self, name: str) -> int:
        """Find where the column of this name stands. Its exact spelling wins over another case."""
        alike = [position for position, heading in enumerate(self.header) if heading_key(heading) == heading_key(name)]
        if not alike:
            raise unknown("column", name, filter(None, self.header))
        exact = [position for position in alike if self.header[position] == name]
        first, *others = exact or alike
        for other in others:
            if not self.text[other].equals(self.text[first]):
                raise StudyError(f"Columns {first + 1} and {other + 1} are both called {name!r}. Rename one.")
        return first

    def column(self, name: str) -> pd.Series:
        """Give the text of a column, named as the file spells it."""
        position = self.position(name)
        return self.text[position].rename(self.header[position])


def read_sheet(source: Source, wanted: Collection[str], sheet: str | None = None) -> Sheet:
    """Read the columns whose `heading_key` is in `wanted`. The header is the row that holds most of them."""
    if isinstance(source, pd.DataFrame):
        return _from_frame(source, wanted)
    if not isinstance(source, str | PathLike):
        raise StudyError(f"Give the path of a file, or a DataFrame, not a {type(source).__name__}.")
    path = Path(source).expanduser()
    try:
        return _from_file(path, wanted, sheet)
    except OSError as error:
        raise StudyError(f"Cannot read {path.absolute()}: {error.strerror or error}. Check the path.") from error
    # SyntaxError is the base of both XML parsers' errors.
    except (pa.ArrowException, zipfile.BadZipFile, KeyError, SyntaxError, ValueError, struct.error) as error:
        raise StudyError(
            f"{path} is damaged, or is not a table in CSV, .xlsx, parquet, Stata's .dta, .json (a list of records) or "
            f".jsonl (a record a line), with its name ending so ({str(error)[:200]}). Save it as one."
        ) from error


def heading_key(heading: object) -> str:
    """Reduce a heading to what is compared: no case, spaces or underscores."""
    return re.sub(r"[\s_]", "", str(heading)).casefold()


def is_moves_table(keys: Iterable[str]) -> bool:
    """Say whether these headings are those of a table that this package wrote."""
    return set(keys) >= set(table.COLUMNS)


def as_text(cell: object) -> str:
    """Convert a cell of any type to trimmed text, which is "" for a blank."""
    if isinstance(cell, list | tuple | np.ndarray):
        return str([as_text(item) for item in cell])
    if pd.isna(cell) is True:
        return ""
    if isinstance(cell, float) and cell.is_integer():  # one blank turns a column of 1 and 0 into 1.0 and 0.0
        cell = int(cell)
    return normalize("NFC", str(cell)).strip()


def check_size(size: int, limit: int, unit: str) -> None:
    """Refuse data that is over a limit."""
    if size > limit:
        raise StudyError(f"The data has {size:,} {unit}, and the limit is {limit:,}. Split it, and read each part.")


# A reader for each format


def _from_file(path: Path, wanted: Collection[str], sheet: str | None) -> Sheet:
    """Read a file in the format that its first bytes show, or else its name."""
    with path.open("rb") as file:
        start = file.read(100)
    check_size(path.stat().st_size, MAX_BYTES, "bytes")
    ending = path.suffix.lower()
    if start.startswith(b"PAR1"):
        from pyarrow import parquet  # play imports this module, and never needs it

        check_size(parquet.read_metadata(path).num_rows, MAX_ROWS, "rows")
        return _from_frame(pd.read_parquet(path), wanted, "parquet")
    if start.startswith(b"PK\x03\x04"):
        return _from_workbook(path, wanted, sheet)
    if start.startswith(b"\xd0\xcf\x11\xe0"):
        raise StudyError(f"{path} is an old or password-protected workbook. Save it as plain .xlsx, or as CSV.")
    if ending == ".dta":
        return _from_frame(pd.read_stata(path), wanted, "dta")
    if ending == ".json":
        return _from_frame(_read_json(path, lines=False), wanted, "json")
    if ending in (".jsonl", ".ndjson"):
        return _from_frame(_read_json(path, lines=True), wanted, "jsonl")
    if _ZTREE.match(start):
        return _from_ztree(path, wanted)
    return _from_delimited(path, wanted)


def _from_frame(frame: pd.DataFrame, wanted: Collection[str], kind: str = "") -> Sheet:
    """Read a DataFrame, whose cells are kept with their own types as well as in text."""
    check_size(len(frame), MAX_ROWS, "rows")
    named_levels = [name for name in frame.index.names if name is not None and name not in frame.columns]
    if named_levels:
        frame = frame.reset_index(named_levels)
    header = [as_text(heading) for heading in frame.columns]
    positions = _positions(header, wanted)
    originals = frame.iloc[:, positions].set_axis(positions, axis=1)
    originals.index = pd.RangeIndex(1, len(frame) + 1)
    further_rows = _qualtrics_rows(header, frame.head(2).to_numpy(object).tolist())
    originals = originals.iloc[further_rows:]

    text = pd.DataFrame(index=originals.index)
    for position in positions:
        try:  # to convert each distinct cell once
            codes, distinct = pd.factorize(originals[position], use_na_sentinel=False)
        except (TypeError, NotImplementedError):  # lists cannot be hashed
            codes, distinct = np.arange(len(originals)), originals[position]
        text[position] = pd.array([as_text(cell) for cell in distinct], dtype="str").take(codes)
    return Sheet(header, text, originals, kind)


def _read_json(path: Path, *, lines: bool) -> pd.DataFrame:
    """Read a list of records, or with `lines` a record on each line."""
    try:
        with path.open(encoding="utf-8-sig") as file:
            return pd.read_json(file, lines=lines, dtype=False, convert_axes=False)
    except ValueError:
        # pandas does not say on which line it failed, and the json module does.
        text = path.read_text("utf-8-sig")
        for lines_above, document in enumerate(text.split("\n") if lines else [text]):
            try:
                if document.strip():
                    json.loads(document)
            except json.JSONDecodeError as error:
                raise StudyError(
                    f"{path} is damaged at line {lines_above + error.lineno}, column {error.colno}: {error.msg}. "
                    "Mend it there. Its name must end in .json (a list of records) or .jsonl (a record a line)."
                ) from None
        raise


def _from_workbook(path: Path, wanted: Collection[str], sheet: str | None) -> Sheet:
    """Read the sheet that was named, or else the only one that looks like play."""
    import openpyxl  # slow to import, and most files are not workbooks

    def rows(name: str) -> Iterator[list[str]]:
        book[name].reset_dimensions()  # some programs record a wrong size, which would cut the sheet short
        for row in book[name].iter_rows(values_only=True):
            yield [] if row == (None,) else [as_text(cell) for cell in row]

    with zipfile.ZipFile(path) as archive:
        check_size(sum(part.file_size for part in archive.infolist()), MAX_BYTES, "bytes once unpacked")
    with path.open("rb") as file, closing(openpyxl.load_workbook(file, read_only=True, data_only=True)) as book:
        names = [page.title for page in book.worksheets]
        if sheet is not None and sheet not in names:
            raise unknown("sheet", sheet, names)
        headers = {name: _find_header(rows(name), wanted) for name in ([sheet] if sheet else names)}
        best = max(headers, key=lambda name: headers[name].rank)
        # A sheet of notes may well hold one of the headings, such as "Round".
        enough = 2 if headers[best].hits > 1 else 1
        like_play = [name for name, header in headers.items() if header.hits >= enough]
        if len(like_play) > 1:
            raise StudyError(f"The sheets {like_play} all look like play. Choose one, as in sheet={like_play[0]!r}.")
        return replace(_from_rows(rows(best), headers[best], wanted), kind="xlsx", name=best)


def _from_delimited(path: Path, wanted: Collection[str]) -> Sheet:
    """Read CSV or the like, with the separator that gives the best header."""
    encoding = _text_encoding(path)
    csv.field_size_limit(MAX_BYTES)  # a model's reasoning can outgrow the default

    def rows(separator: str, strict_after: int) -> Iterator[list[str]]:
        with path.open(encoding=encoding, newline="") as file:
            lines = map(_clean_line, file)
            # A title may quote as it likes. Below it, a quote left open would swallow rows without a sign.
            yield from islice(csv.reader(lines, delimiter=separator, skipinitialspace=True), strict_after)
            yield from csv.reader(lines, delimiter=separator, skipinitialspace=True, strict=True)

    # Excel's `sep=` line needs no rule of its own: it is one more row above the header.
    headers = {separator: _find_header(rows(separator, HEADER_WITHIN), wanted) for separator in _SEPARATORS}
    separator = max(headers, key=lambda separator: headers[separator].rank)
    header = headers[separator]
    sheet = _from_rows(rows(separator, strict_after=header.row), header, wanted)
    for position, cells in sheet.text.items():
        if cells.str.startswith("'").any():  # as an export marks text that a spreadsheet would run as a formula
            sheet.text[position] = cells.str.replace(r"^'([=+\-@])", r"\1", regex=True)
    return replace(sheet, kind=separator)


def _from_ztree(path: Path, wanted: Collection[str]) -> Sheet:
    """Read the subjects table of z-Tree's own file, in which all tables take turns, each under a header of its own."""
    header: list[str] = []
    records: dict[int, dict[str, str]] = {}
    for number, line in enumerate(path.read_text(_text_encoding(path)).split("\n"), 1):
        cells = line.split("\t")  # the session, treatment, table and period, and then the variables
        if len(cells) < 4 or cells[2] != "subjects":
            continue
        if cells[3] == "Period":
            header = ["Session", "Treatment", "Table", *cells[3:]]
        elif re.fullmatch("[1-9][0-9]*", cells[3]):  # a practice period is 0 or less
            records[number] = dict(zip(header, cells, strict=False))
    if not records:
        raise StudyError(f"{path} is z-Tree's, and has no subjects table. Read the session's own .xls file.")
    subjects = pd.DataFrame.from_dict(records, orient="index", dtype="str")
    header = list(subjects)
    text = subjects.set_axis(range(len(header)), axis=1)[_positions(header, wanted)]
    # A treatment that lacks some of the columns is another task, such as a questionnaire.
    filled = text.notna().sum(axis=1)
    text = text[filled == filled.max()]
    return Sheet(header, text.fillna("").replace("-", ""), kind="\t")


def _text_encoding(path: Path) -> str:
    """Find the encoding of a file, and refuse one that is not text or has too many lines."""
    content = path.read_bytes()
    line_ends = max(content.count(b"\n"), content.count(b"\r"))
    check_size(line_ends - 1, MAX_ROWS, "lines")
    encoding = encoding_of(content)
    if encoding is None:
        raise StudyError(f"{path} is not text in UTF-8, UTF-16 or Windows-1252. Save it as 'CSV UTF-8'.")
    return encoding


def _clean_line(line: str) -> str:
    """Remove from a line what an editor does not show."""
    if line.isspace():
        return line.lstrip(" ")
    # Files joined end to end have a byte-order mark at each join, and a Mac may store é as e and ´.
    return normalize("NFC", line.removeprefix("\ufeff"))


# The header and the rows of a text file or a workbook


class _Header(NamedTuple):
    """A row that may be the header."""

    cells: list[str]
    row: int  # from 1
    hits: int  # how many of the wanted headings it holds
    further_rows: int = 0  # of headers, below it

    @property
    def rank(self) -> tuple[int, int, int]:
        """The row with most wanted headings wins, or if there are none the widest. In a tie the first does."""
        width = 0 if self.hits else sum(map(bool, self.cells))
        return self.hits, width, -self.row


def _find_header(rows: Iterable[list[str]], wanted: Collection[str]) -> _Header:
    """Find the header among the top rows, since a title or notes may stand above it."""
    top = list(islice(rows, HEADER_WITHIN)) or [[]]
    candidates = []
    for number, cells in enumerate(top, 1):
        hits = {heading_key(cells[position]) for position in _positions(cells, wanted)}
        candidates.append(_Header(cells, number, len(hits)))
    best = max(candidates, key=lambda header: header.rank)
    next_two = top[best.row : best.row + 2]
    return best._replace(further_rows=_qualtrics_rows(best.cells, next_two))


def _positions(header: Sequence[str], wanted: Collection[str]) -> list[int]:
    """Find where the wanted columns stand. A moves table keeps all its columns."""
    keys = [heading_key(heading) for heading in header]
    if is_moves_table(keys):
        return list(range(len(keys)))
    return [position for position, key in enumerate(keys) if key in wanted]


def _qualtrics_rows(header: Sequence[str], next_two: Sequence[Sequence[object]]) -> int:
    """Count how many of the two rows below a header are Qualtrics' further headers.

    The first has each question's text, and "Response ID" under ResponseId. The second, which a workbook lacks, has
    cells such as {"ImportId":"QID1"}.
    """
    count = 0
    for number, row in enumerate(next_two, 1):
        for heading, cell in zip(header, row, strict=False):
            is_question_text = heading_key(heading) == "responseid" == heading_key(cell)
            is_import_id = re.match(r"""\s*\{["']ImportId["']:""", str(cell))
            if is_question_text or is_import_id:
                count = number
    return count


def _from_rows(rows: Iterator[list[str]], header: _Header, wanted: Collection[str]) -> Sheet:
    """Read the wanted columns of the rows below the header."""
    positions = _positions(header.cells, wanted)
    headings = [cell.strip() for cell in header.cells]
    if not positions:
        return Sheet(headings, pd.DataFrame())
    parts = []
    for numbers, cells in _batches(rows, header):
        columns = {}
        for position in positions:
            column = pa.array(cells[position :: len(headings)], pa.large_string())
            columns[position] = pd.array(column, dtype="str")
        parts.append(pd.DataFrame(columns, index=pd.Index(numbers, dtype="int64")))
    return Sheet(headings, pd.concat(parts).apply(lambda cells: cells.str.strip()))


def _batches(rows: Iterator[list[str]], header: _Header) -> Iterator[tuple[list[int], list[str]]]:
    """Yield the rows of data, a batch at a time: their numbers, and their cells end to end.

    Keeping a list for each row would make Python's garbage collector the slowest step.
    """
    headings, width = header.cells, len(header.cells)
    last_header_row = header.row + header.further_rows
    numbers: list[int] = []
    cells: list[str] = []
    number = 0
    try:
        for number, row in enumerate(rows, 1):
            # Files joined end to end repeat their header. A lone "" is how CSV writes a blank in its only column.
            if number > last_header_row and row != headings and (any(row) or row == [""]):
                numbers.append(number)
                cells.extend(row if len(row) == width else _fit_to_header(row, width, number))
                if len(numbers) == ROWS_AT_ONCE:
                    yield numbers, cells
                    numbers, cells = [], []
    except csv.Error as error:
        raise StudyError(
            f"Row {number + 1} has a quotation mark out of place ({error}). "
            "Put quotes around the whole cell, and double any inside it."
        ) from error
    yield numbers, cells


def _fit_to_header(row: list[str], width: int, number: int) -> list[str]:
    """Pad or cut a row to the header's width. Only blanks may be cut."""
    beyond = [cell for cell in row[width:] if cell.strip()]
    if beyond:
        raise StudyError(
            f"Row {number} has {beyond[0][:60]!r} beyond the header's {width} columns. "
            "Give that column a heading, or put quotes around a cell that holds the separator."
        )
    return row[:width] + [""] * (width - len(row))


# A report's extract of a file: only the columns that were read


def note_read(path: Path, sheet: str | None, headings: Iterable[str]) -> None:
    """Record that these columns of a file were read."""
    _COLUMNS_READ[path.resolve()].setdefault(sheet, set()).update(map(heading_key, headings))


def was_read(path: Path) -> bool:
    """Say whether `read_moves` has read this file in this process."""
    return path.resolve() in _COLUMNS_READ


def write_extract(source: Path, target: Path) -> None:
    """Write the columns of `source` that this process has read, so that the same calls read `target` alike."""
    sheets = [read_sheet(source, wanted, name) for name, wanted in _COLUMNS_READ[source.resolve()].items()]
    cells = _headed_cells(sheets[0])
    match sheets[0].kind:
        case "xlsx":
            _write_workbook(sheets, target)
        case "parquet":
            cells.to_parquet(target, index=False)
        case "dta":
            cells.to_stata(target, write_index=False, version=118)
        case "json" | "jsonl" as kind:
            cells.to_json(target, orient="records", lines=kind == "jsonl", double_precision=15)
        case separator:  # the apostrophe stops a spreadsheet from running a cell, and is dropped in reading
            defused = cells.replace(r"^([=+@]|-.*[^\d.,])", r"'\1", regex=True)
            defused.to_csv(target, sep=separator, index=False, lineterminator="\r\n")


def _headed_cells(sheet: Sheet) -> pd.DataFrame:
    """Give the columns that were read, under their headings."""
    cells = sheet.text if sheet.originals is None else sheet.originals
    return cells.set_axis([sheet.header[position] for position in sheet.text], axis=1)


def _write_workbook(sheets: list[Sheet], target: Path) -> None:
    with target.open("wb") as file, pd.ExcelWriter(file, engine="openpyxl") as book:
        for sheet in sheets:
            _headed_cells(sheet).to_excel(book, sheet_name=str(sheet.name), index=False)
            for row in book.sheets[sheet.name].iter_rows():
                for cell in row:
                    cell.data_type = "s"  # and not a formula, whatever it starts with
