"""Shift-Tab is how users learn, so each public docstring lists its arguments, and has an example that works.

Examples are doctests. Each docstring runs by itself in an empty folder, with the names that the fixture `names` gives.
Output that an example shows is compared, and output that it leaves out is ignored. A statement that needs a real model,
a file or much time ends with `# doctest: +SKIP`, and is only compiled.
"""

import doctest
import inspect
import re

import numpy as np
import pandas as pd
import pytest
from matplotlib import pyplot

import llmgames as lg
from llmgames import phrases
from public import PUBLIC


def sections(member):
    """The text under each numpydoc heading."""
    _, *parts = re.split(r"^(\w[\w ]*)\n-{3,}$", inspect.getdoc(member) or "", flags=re.MULTILINE)
    return {heading: text.strip("\n") for heading, text in zip(parts[::2], parts[1::2], strict=True)}


def arguments(member):
    if inspect.isclass(member) and issubclass(member, Exception):
        return []
    return [name for name in inspect.signature(member).parameters if name != "self" and not name.startswith("_")]


@pytest.mark.parametrize("name", PUBLIC)
def test_parameters_are_the_arguments(name):
    entries = re.findall(r"^\S.*", sections(PUBLIC[name]).get("Parameters", ""), re.MULTILINE)
    documented = [word.strip(" *\\") for entry in entries for word in entry.partition(":")[0].split(",")]
    assert documented == arguments(PUBLIC[name])


@pytest.mark.parametrize("name", [name for name, member in PUBLIC.items() if not inspect.isclass(member)])
def test_what_is_returned_is_described(name):
    returns_something = inspect.signature(PUBLIC[name]).return_annotation not in (None, "None")
    assert bool(sections(PUBLIC[name]).get("Returns")) == returns_something


@pytest.fixture(scope="module")
def played(tmp_path_factory):
    options = {"rounds": 30, "matches": 4, "root": tmp_path_factory.mktemp("store")}
    return {
        "moves": lg.play("rps", ["uniform"] * 2, "P2", **options),
        "dilemma": lg.play("pd", ["uniform"] * 2, "PD1", **options),
    }


@pytest.fixture
def names(played, tmp_path, monkeypatch):
    """All that an example may assume."""
    monkeypatch.chdir(tmp_path)
    model = lg.Model("scripted", chat=lambda messages: "C")
    study = lg.Study({"model": model, "root": tmp_path})
    tables = {name: table.copy() for name, table in played.items()}
    yield {"lg": lg, "np": np, "pd": pd, "phrases": phrases, "model": model, "study": study, **tables}
    pyplot.close("all")


class ShownOutputChecker(doctest.OutputChecker):
    def check_output(self, want, got, optionflags):
        return not want or super().check_output(want, got, optionflags)


@pytest.mark.parametrize("name", PUBLIC)
def test_the_examples_work(name, names):
    test = doctest.DocTestParser().get_doctest(sections(PUBLIC[name]).get("Examples", ""), names, name, None, None)
    assert test.examples
    for example in test.examples:
        compile(example.source, name, "single")
    runner = doctest.DocTestRunner(ShownOutputChecker(), False, doctest.ELLIPSIS | doctest.NORMALIZE_WHITESPACE)
    report = []
    failed, _ = runner.run(test, out=report.append)
    assert not failed, "".join(report)
