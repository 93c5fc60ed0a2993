"""The public interface is docs/interface.md. A line of it may grow, but a program written to it must keep working."""

import argparse
import inspect
import re

import pytest

import llmgames as lg
from command import CHECKOUT
from llmgames import cli
from llmgames.reports.notebooks import Notebook
from public import PUBLIC

PAGE = (CHECKOUT / "docs/interface.md").read_text("utf-8")


def released(name):
    """The lines of a list of what the last release offered."""
    return (CHECKOUT / "tests/released" / f"{name}.txt").read_text("utf-8").splitlines()


def signature(name, function):
    parameters = [p.replace(annotation=p.empty) for p in inspect.signature(function).parameters.values()]
    parameters = [parameter for parameter in parameters if not parameter.name.startswith("_")]
    return f"{name}{inspect.Signature([p for p in parameters if p.name != 'self'])}"


def columns(root):
    rps = lg.play("rps", ["uniform"] * 2, "P2", rounds=30, root=root)
    dilemma = lg.play("pd", ["uniform"] * 2, rounds=30, root=root)
    design = [lg.Experiment("rps", ["uniform"] * 2, rounds=30)]
    tables = {
        "lg.play": rps,
        "lg.policy": lg.policy(design, root),
        "lg.preview": lg.preview(design),
        "lg.estimate": lg.estimate(design, root),
    }
    special = {"compare": (rps, "seat", 1, 2), "fidelity": (tables["lg.policy"],), "change": (rps, 10)}
    special |= dict.fromkeys(["cooperation", "strategies"], (dilemma,))
    special |= {"effects": (rps, "R", ["seat"]), "average": (tables["lg.policy"].assign(p_R=0.5), "p_R")}
    for name in sorted(set(lg.stats.__all__) - {"band", "by_match", "matches_needed", "sides"}):
        tables[f"lg.stats.{name}"] = getattr(lg.stats, name)(*special.get(name, (rps,)))
    tables["lg.verdicts.*"] = lg.verdicts.long(rps, 10)
    return [f"{name}: {' '.join(table.columns)}" for name, table in tables.items()]


def notebook_parameters():
    each = {path.stem: Notebook(path, {}).parameter_names for path in sorted(CHECKOUT.glob("notebooks/*.ipynb"))}
    shared = [name for name in each["01_one_shot_rps"] if all(name in names for names in each.values())]
    own = {stem: [name for name in names if name not in shared] for stem, names in each.items()}
    return [f"{stem}: {' '.join(names)}" for stem, names in ({"all": shared} | own).items()]


def commands():
    (choices,) = (action.choices for action in cli._parser()._actions if isinstance(action, argparse._SubParsersAction))
    for name, parser in choices.items():
        words = (
            action.option_strings[0] if action.option_strings else action.metavar for action in parser._actions[1:]
        )
        yield f"llmgames {name} {' '.join(words)}"


@pytest.mark.parametrize(("name", "offered"), [("parameters", notebook_parameters), ("commands", commands)])
def test_parameters_and_commands_are_as_released(name, offered):
    assert list(offered()) == released(name)


def test_the_page_lists_the_first_line_of_each_docstring():
    listed = dict(re.findall(r"^- `(\S+)`: (.*)", PAGE, re.MULTILINE))
    assert listed == {name: inspect.getdoc(member).partition("\n")[0] for name, member in PUBLIC.items()}


def test_signatures_are_as_released():
    offered = [signature(name, member) for name, member in PUBLIC.items() if member is not lg.StudyError]
    assert offered == released("signatures")


def test_editors_are_told_of_every_name():
    stub = (CHECKOUT / "lib/llmgames/__init__.pyi").read_text("utf-8")
    exec(stub, imported := {})
    assert {name: imported[name] for name in lg.__all__} == {name: getattr(lg, name) for name in lg.__all__}


@pytest.mark.filterwarnings("ignore:.*pool different players")
def test_columns_are_as_released(tmp_path):
    assert columns(tmp_path) == released("columns")


def test_the_attributes_on_the_page_exist(tmp_path):
    study = lg.Study({"model": "m", "root": tmp_path})
    table = lg.paper.by_prompt(lg.play("rps", ["uniform"] * 2, "P2", matches=5, root=tmp_path), "table1")
    game = lg.Game("g", ["a", "b"], [[1, 0], [0, 1]])
    examples = {"Game": game, "Model": study.model, "Experiment": lg.Experiment(game, ["uniform"] * 2)}
    examples |= {"Study": study, "Number": lg.Number(0, 1), "lg.paper's tables": table}
    block = re.search(r"## Attributes\n.*?```text\n(.*?)```", PAGE, re.DOTALL)[1]
    listed = dict(line.split(": ") for line in block.splitlines())
    assert listed.keys() == examples.keys()
    for kind, names in listed.items():
        assert [name for name in names.split() if not hasattr(examples[kind], name)] == []


@pytest.mark.parametrize(
    ("mistake", "advice"),
    [
        (lambda moves: lg.responses([lg.Experiment("rps", ["cycle"] * 2)]), "by name"),
        (lambda moves: lg.rebuild_prompt(moves.iloc[0]), "one row of the store"),
        (lambda moves: lg.rebuild_prompt(moves.assign(design="")), "one row of the store"),
        (lambda moves: lg.paper.beside(moves, "table1"), "a table of shares"),
        (lambda moves: lg.Game("coin", ["H", "T"], [[1, 0], [0, 1]]).score("HX"), "Unknown move 'X'"),
    ],
)
def test_the_wrong_kind_of_argument_gets_advice(tmp_path, mistake, advice):
    moves = lg.play("rps", ["cycle"] * 2, root=tmp_path).assign(prompt="P1")
    with pytest.raises(lg.StudyError, match=advice):
        mistake(moves)
