"""The JSON objects in a reply, wherever they stand, and in Python's quotes too."""

import json
import re
from collections.abc import Iterator
from contextlib import suppress
from typing import Any

Fields = tuple[tuple[str, Any], ...]  # pairs and not a dict, which would hide a field that is given twice

OPENING = re.compile(r"\{\s*[\"']")
PART = re.compile(r"""[{}]|"(?:\\.|[^"\\])*+"?|'(?:\\.|[^'\\])*+'?|\w+|,\s*+\}|.""", re.DOTALL)
PYTHON = {"True": "true", "False": "false", "None": "null"}


def objects_in(text: str) -> Iterator[tuple[int, int, Fields]]:
    """The start, end and fields of each outermost object. Numbers are left as text. No character is read twice."""
    end = 0
    while opening := OPENING.search(text, end):
        depth, parts = 0, []
        for part in PART.finditer(text, opening.start()):
            parts.append(_as_json(part[0]))
            depth, end = depth + (parts[-1] == "{") - (parts[-1] == "}"), part.end()
            if not depth:
                break
        with suppress(ValueError, RecursionError):
            fields = json.loads("".join(parts), strict=False, parse_int=str, parse_float=str, object_pairs_hook=tuple)
            yield opening.start(), end, fields


def _as_json(part: str) -> str:
    if part.startswith("'"):
        return json.dumps(part[1:-1].replace("\\'", "'").replace("\\n", "\n"))
    return "}" if part[0] + part[-1] == ",}" else PYTHON.get(part, part)
