"""What a notebook's code says: which names its parameters cell sets, and which of those anything takes."""

import ast
import builtins
import os
import re
import symtable
from collections.abc import Collection, Iterator, Sequence
from contextlib import suppress
from functools import lru_cache
from json import loads
from pathlib import Path

from llmgames.errors import StudyError, unknown

INJECTED = "# Parameters\n"  # how papermill opens its cell
USUAL = {"model", "base_url", "size", "temperature", "seed", "budget", "offline", "root", "out"}
_READERS = ("text", "flag", "number", "whole", "words", "mapping", "count", "file", "prompts", "models", "cells")
_READ_BY_DEFAULT = {"prompts": "prompts", "models": "others", "cells": "sweep"}
Cell = tuple[str, Sequence[str]]  # its code and its tags


def code_of(path: Path) -> list[Cell]:
    try:
        cells = [cell for cell in loads(path.read_bytes())["cells"] if cell["cell_type"] == "code"]
    except (OSError, ValueError, KeyError, TypeError):
        raise StudyError(f"{path} is not a notebook that can be read. Open and save it in JupyterLab.") from None
    tagged = [("".join(cell["source"]), cell["metadata"].get("tags", [])) for cell in cells]
    return [(source, tags) for source, tags in tagged if "injected-parameters" not in tags]


@lru_cache(maxsize=2048)
def _tree(source: str) -> ast.Module:
    from IPython.core.inputtransformer2 import TransformerManager

    with suppress(SyntaxError):
        return ast.parse(source)
    with suppress(SyntaxError):
        return ast.parse(TransformerManager().transform_cell(source))
    return ast.Module([], [])  # running the cell says what is wrong with it


def assignments(source: str) -> dict[str, ast.AST]:
    """The names that a cell sets, each with what stands after its equals sign.

    papermill's own reader skips any line with two equals signs, such as one with an address or `a = b = None`.
    """
    return {
        target.id: node.value
        for node in _tree(source).body
        if isinstance(node, ast.Assign | ast.AnnAssign) and node.value
        for target in (node.targets if isinstance(node, ast.Assign) else [node.target])
        if isinstance(target, ast.Name)
    }


def first_arguments(source: str, methods: Collection[str]) -> Iterator[tuple[str, ast.expr]]:
    """Each call of one of these methods, with its first argument."""
    for node in ast.walk(_tree(source)):
        match node:
            case ast.Call(func=ast.Attribute(attr=method), args=[first, *_]) if method in methods:
                yield method, first
            case ast.Call(func=ast.Name(id="Study"), args=[first]) if "Study" in methods:
                yield "Study", first


def _parameter_cells(history: Sequence[str]) -> list[int]:
    """Each time that the parameters cell was run. A kernel sees no tags, so its names tell it."""
    usual = [set() if cell.startswith(INJECTED) else USUAL & assignments(cell).keys() for cell in history]
    counts = [len(names) if "model" in names or len(names) > 2 else 0 for names in usual]
    most = max(counts, default=0)
    return [place for place, count in enumerate(counts) if 2 * count > most]


def since_parameters(history: Sequence[str]) -> list[str]:
    """The parameters cell as it was last run, and the cells since."""
    return [cell for start in _parameter_cells(history)[-1:] for cell in history[start:]]


def deleted(history: Sequence[str]) -> set[str]:
    """The parameters whose lines have gone. A kernel still holds their values."""
    ever = {name for place in _parameter_cells(history) for name in assignments(history[place])}
    return ever.difference(*map(assignments, since_parameters(history)))


def computed(parameters: str) -> set[str]:
    """The parameters that are not plain values. One may be a key, as from the environment."""
    values = assignments(parameters)
    return {name for name in values if any(isinstance(part, ast.Name) for part in ast.walk(values[name]))}


def names_set(cells: Sequence[str]) -> set[str]:
    """By the parameters cell, which is the first, by papermill, and by any cell that chooses another model."""
    later = [cell for cell in cells[1:] if cell.startswith(INJECTED) or "model" in assignments(cell)]
    return {name for cell in [*cells[:1], *later] for name in assignments(cell)}


def refuse_injected(history: Sequence[str], settings: Collection[str]) -> None:
    """papermill only warns of a name that the notebook lacks, and would then pay for the default."""
    for defaults, injected in zip(history, history[1:], strict=False):
        if injected.startswith(INJECTED) and defaults:
            known = [*assignments(defaults), *settings]
            for name in assignments(injected):
                if name not in known:
                    raise unknown("parameter", name, known)


def untaken(parameters: str, others: Sequence[str], read: Collection[str]) -> list[str]:
    """The names in a parameters cell that the study has not `read`, and that no code takes before setting them."""
    names = [name for name in assignments(parameters) if name not in read and not name.startswith("_")]
    taken = {node.id for node in ast.walk(_tree(parameters)) if isinstance(node, ast.Name) and _is_read(node)}
    replaced: set[str] = set()
    for source in others if names else ():
        taken |= {str(first.value) for _, first in first_arguments(source, _READERS) if isinstance(first, ast.Constant)}
        methods = {node.attr for node in ast.walk(_tree(source)) if isinstance(node, ast.Attribute)}
        taken |= {name for method, name in _READ_BY_DEFAULT.items() if method in methods}
        for statement in _tree(source).body:
            reads, sets = _globals_in(statement)
            taken |= reads - replaced
            replaced |= sets
    return [name for name in names if name not in taken]


def saved_cells() -> list[str]:
    """The code of the notebook that JupyterLab runs in this kernel, as it was last saved."""
    with suppress(StudyError):
        return [
            source for source, tags in code_of(Path(os.environ.get("JPY_SESSION_NAME", ""))) if "parameters" not in tags
        ]
    return []


def _globals_in(statement: ast.stmt) -> tuple[set[str], set[str]]:
    """The notebook's variables that a statement reads, and those that it sets."""
    code, nodes = ast.unparse(statement), list(ast.walk(statement))
    if code.startswith("get_ipython()"):  # a magic, whose code is text
        return {*re.findall(r"\w+", code)}, set()
    tables, reads = [top := symtable.symtable(code.replace("await ", ""), "cell", "exec")], set()
    for table in tables:
        tables += table.get_children()
        reads |= {each.get_name() for each in table.get_symbols() if each.is_referenced() and each.is_global()}
    reads |= {*re.findall(r"@(\w+)", code)}  # as in DataFrame.query
    called = {node.func.id for node in nodes if isinstance(node, ast.Call) and isinstance(node.func, ast.Name)}
    looped = {node.id for loop in nodes if isinstance(loop, ast.For) for node in ast.walk(loop.target)
              if isinstance(node, ast.Name)}  # fmt: skip
    sets = {each.get_name() for each in top.get_symbols() if each.is_assigned()}
    return reads - looped - (called & vars(builtins).keys()), sets


def _is_read(name: ast.Name) -> bool:
    return isinstance(name.ctx, ast.Load)
