"""What every shipped notebook keeps to, read from its saved cells."""

import ast
import re

import nbformat
import pytest

from command import CHECKOUT

each_notebook = pytest.mark.parametrize("path", sorted(CHECKOUT.glob("notebooks/*.ipynb")), ids=lambda path: path.stem)


def cells_of(path, kind):
    return [cell for cell in nbformat.read(path, 4).cells if cell.cell_type == kind]


def tags(cell):
    return cell.metadata.get("tags", [])


def names(node, context):
    return {one.id for one in ast.walk(node) if isinstance(one, ast.Name) and isinstance(one.ctx, context)}


def read_before_set(statements):
    """The variables that these statements take from elsewhere."""
    needed, own = set(), set()
    for statement in statements:
        if isinstance(statement, ast.FunctionDef):
            own.add(statement.name)
        elif isinstance(statement, ast.For):
            needed |= names(statement.iter, ast.Load) - own
            own |= names(statement.target, ast.Store)
            needed |= read_before_set(statement.body) - own
        elif isinstance(statement, ast.If):
            needed |= (names(statement.test, ast.Load) | read_before_set(statement.body + statement.orelse)) - own
        else:
            loops = [one.target for one in ast.walk(statement) if isinstance(one, ast.comprehension)]
            needed |= names(statement, ast.Load) - own - {name for one in loops for name in names(one, ast.Store)}
        own |= names(statement, ast.Store)
    return needed


def stale_names(sources):
    """What a finding's cell, or a function that it calls, reads from another cell below the one that plays."""
    trees = [ast.parse(source) for source in sources]
    plays = next(n for n, source in enumerate(sources) if re.search(r"study\.play\(|read_moves\(", source))
    statements = [statement for tree in trees[plays + 1 :] for statement in tree.body]
    results = {name for one in statements if not isinstance(one, ast.FunctionDef) for name in names(one, ast.Store)}
    results = {name for name in results if not name.isupper()}
    functions = {one.name: one for tree in trees for one in tree.body if isinstance(one, ast.FunctionDef)}
    findings = [tree for tree, source in zip(trees, sources, strict=True) if "study.finding(" in source]
    needed = [name for tree in findings for name in read_before_set(tree.body)]
    for name in needed:
        if function := functions.pop(name, None):
            needed += read_before_set(function.body) - {argument.arg for argument in function.args.args}
    return results & {*needed}


def test_a_result_of_another_cell_is_seen_to_be_stale():
    above = ["moves = study.play(design)", "ties = tied(moves)", "def top(): return ties.head(1)"]
    assert stale_names([*above, "study.finding(ties, moves)"]) == {"ties"}
    assert stale_names([*above, "ties = ties.head(1)\nstudy.finding(ties, moves)"]) == {"ties"}
    assert stale_names([*above, "study.finding(top(), moves)"]) == {"ties"}
    assert stale_names([*above, "ties = tied(moves)\nstudy.finding(ties, moves)"]) == set()


@each_notebook
def test_a_findings_cell_computes_what_it_says_from_the_play(path):
    assert stale_names([cell.source for cell in cells_of(path, "code")]) == set()


@each_notebook
def test_the_prose_has_methods_and_speaks_to_the_reader(path):
    prose = [cell for cell in cells_of(path, "markdown") if "remove-cell" not in tags(cell)]
    assert sum("methods" in tags(cell) for cell in prose) == 1
    assert not re.findall(
        r"Run All|## Parameters|\b(?:[Rr]aise|[Ss]et) `|`lg\.", "".join(cell.source for cell in prose)
    )


@each_notebook
def test_the_saved_outputs_are_of_one_clean_run_and_name_no_folder(path):
    cells = cells_of(path, "code")
    assert [cell.execution_count for cell in cells] == list(range(1, len(cells) + 1))
    outputs = [output for cell in cells for output in cell.outputs]
    assert not [output for output in outputs if output.output_type == "error" or output.get("name") == "stderr"]
    text = "".join(output.get("text") or output.data.get("text/plain", "") for output in outputs)
    assert not re.findall(r"(?<![\w~.])/(?:home|Users|tmp|work|var|root)/\S*", text)
