"""The part of a file that was read, as a file of the same kind. A report holds that, and none of the rest."""

from collections import defaultdict
from collections.abc import Iterable
from pathlib import Path

import pandas as pd

from llmgames.reading.files import Sheet, heading_key, read_sheet

# A report cannot know beforehand which columns a notebook will ask for, so each reading is noted: by file and sheet.
_READ: dict[Path, dict[str | None, set[str]]] = defaultdict(dict)


def note(path: Path, sheet: str | None, headings: Iterable[str]) -> None:
    """Record that these columns of a file were read."""
    _READ[path.resolve()].setdefault(sheet, set()).update(map(heading_key, headings))


def was_read(path: Path) -> bool:
    """Whether `read_moves` has read this file in this process."""
    return path.resolve() in _READ


def write(source: Path, target: Path) -> None:
    """Write the columns of `source` that this process has read, so that the same calls read `target` alike."""
    sheets = [read_sheet(source, wanted, name) for name, wanted in _READ[source.resolve()].items()]
    cells = _cells(sheets[0])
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
            as_text = cells.replace(r"^([=+@]|-.*[^\d.,])", r"'\1", regex=True)
            as_text.to_csv(target, sep=separator, index=False, lineterminator="\r\n")


def _cells(sheet: Sheet) -> pd.DataFrame:
    """The columns that were read, under their headings."""
    cells = sheet.text if sheet.originals is None else sheet.originals
    return cells.set_axis([sheet.header[position] for position in sheet.text], axis=1)


def _write_workbook(sheets: list[Sheet], target: Path) -> None:
    with target.open("wb") as file, pd.ExcelWriter(file, engine="openpyxl") as book:
        for sheet in sheets:
            _cells(sheet).to_excel(book, sheet_name=str(sheet.name), index=False)
            for row in book.sheets[sheet.name].iter_rows():
                for cell in row:
                    cell.data_type = "s"  # and not a formula, whatever it starts with
