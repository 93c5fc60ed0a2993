"""The files that a notebook's parameters name, as its report holds them."""

import shutil
import sys
from collections.abc import Mapping
from pathlib import Path
from typing import Any

from llmgames.experiments.prompts import FILE_ENDINGS
from llmgames.reading import extracts


def places(files: Mapping[str, Path | list[str | Path]], folder: str) -> tuple[dict[str, Any], dict[str, str]]:
    """The parameters, naming the copies in a report's `folder`, and the source of each copy."""
    sources: dict[str, str] = {}

    def place(item: str | Path, name: str) -> str:
        if isinstance(item, str):
            return item
        sources[f"{folder}/{name}/{item.name}"] = str(item.resolve())
        return f"{folder}/{name}/{item.name}"

    parameters = {
        name: [place(item, name) for item in value] if isinstance(value, list) else place(value, name)
        for name, value in files.items()
    }
    return parameters, sources


def copy(sources: Mapping[str, str], report: str) -> None:
    """Runs in the kernel after the last cell, when it is known which columns were read."""
    for name, given in sources.items():
        source, target = Path(given), Path(report, name)
        target.parent.mkdir(parents=True, exist_ok=True)
        if extracts.was_read(source):
            extracts.write(source, target)
            continue
        shutil.copyfile(source, target)
        if not name.endswith(FILE_ENDINGS):
            print(f"The report holds the whole of {source.name}, which lg.read_moves did not read.", file=sys.stderr)
