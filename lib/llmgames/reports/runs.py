"""The default folders, in which no run takes the place of one with other settings."""

import hashlib
import shutil
import sys
import uuid
from contextlib import suppress
from pathlib import Path, PurePosixPath

from llmgames.experiments.identity import digest
from llmgames.reports import outputs
from llmgames.reports.export import file_name
from llmgames.reports.parameters import deciding
from llmgames.storage.store import writing_to

_MARK = ".settings"
_THIS_PROCESS = uuid.uuid4().hex


def name_of_run(shared: bool) -> str:
    return _THIS_PROCESS if shared else uuid.uuid4().hex


def notebook_folder(plain: Path, settings: str) -> Path:
    """The first settings to export get the `plain` name, and any others a suffix."""
    mine = not plain.exists() or ((plain / _MARK).is_file() and (plain / _MARK).read_text() == settings)
    return plain if mine else plain.with_name(f"{plain.name}-{settings[:6]}")


def claim(plain: Path, settings: str) -> None:
    with writing_to(plain), suppress(FileExistsError):  # of two runs at once, only one makes the folder
        plain.mkdir()
        (plain / _MARK).write_text(settings)
    if not (own := notebook_folder(plain, settings)).exists():
        print(f"Exports go to {own}, so that those of other settings stay.", file=sys.stderr)


def report_folder(report: Path, reports: Path) -> Path:
    """The lasting place of a finished report. Its tables count too, since a notebook's code also holds settings."""
    manifest = outputs.read_manifest(report)
    tables = [path.read_bytes() for path in sorted(report.glob("*.csv")) if path.name in manifest["files"]]
    chosen = {name: deciding(parameters) for name, parameters in manifest["notebooks"].items()}
    code = digest(chosen, manifest["files"], hashlib.sha256(b"".join(tables)).hexdigest())
    name, first = next(iter(chosen.items()))
    if first.get("model") and any(file.startswith("data/reference/") for file in manifest["files"]):
        name = f"{first.get('label') or PurePosixPath(str(first['model'])).name}-seed{first.get('seed') or 0}"
    return reports / "runs" / f"{file_name(name)}-{code[:6]}"


def keep(report: Path, own: Path) -> None:
    """Copy the files of `report`, and no others, to `own`."""
    names = {*outputs.read_manifest(report)["files"], outputs.MANIFEST}
    with writing_to(own / outputs.MANIFEST), outputs.draft_for(own) as draft:
        for name in names.intersection(outputs.files_in(report)):
            (draft / name).parent.mkdir(parents=True, exist_ok=True)
            shutil.copyfile(report / name, draft / name)
