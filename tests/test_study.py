"""lg.Study: its parameters, the paper's design, and an export folder that holds one run."""

import json

import pandas as pd
import pytest

import llmgames as lg
from command import CHECKOUT, contents
from llmgames.reports import cells, inputs
from llmgames.reports.parameters import SETTINGS

DEFAULT = {"model": "local:HuggingFaceTB/SmolLM2-360M-Instruct", "size": "paper"}
TABLE = pd.DataFrame({"a": [1]})


def played(server, folder, **parameters):
    study = lg.Study({"model": "one", "base_url": server.url, "root": folder, "out": folder / "out"} | parameters)
    study.play(study.paper_design("one-shot PD", ["PD1"], matches=1))
    return study


def exported(folder):
    return {path.name for path in folder.glob("[!.]*.*")}


@pytest.mark.parametrize("name", ["model", "label", "system", "endpoint"])
@pytest.mark.parametrize("number", [1.1, 7])
def test_text_that_arrives_as_a_number_is_refused(name, number):
    with pytest.raises(lg.StudyError, match=f"use -r {name}"):
        lg.Study({"model": "m", name: number})


def test_other_models_share_a_server_and_its_key_unless_they_name_their_own_place():
    ours = {"base_url": "http://127.0.0.1:9/v1", "api_key_env": "LAB_KEY", "top_p": 0.9, "temperature": 0.5}
    study = lg.Study({"model": "one", "label": "first", "others": "mistral:7b, local:a/b"} | ours)
    assert study.models() == [study.model, lg.Model("mistral:7b", **ours), lg.Model("local:a/b", temperature=0.5)]
    study = lg.Study({"model": "one", "api_key_env": "LAB_KEY", "others": ["one", "mistral:small"]})
    assert study.models() == [study.model, lg.Model("mistral:small")]
    assert lg.Study({"model": "one", "others": "None"}).models() == [lg.Model("one")]


def test_other_models_take_nothing_that_is_one_models_alone():
    priced = {"model": "one", "price": {"input": 1, "output": 2}, "others": "two"}
    assert lg.Study(priced).models()[1] == lg.Model("two")
    for first in lg.Model("one", chat=repr), lg.Model("local:a/b", endpoint="tuned-1"):
        assert lg.Study({"model": first, "others": "two"}).models()[1] == lg.Model("two")


def test_no_model_hides_another_of_the_same_name():
    study = lg.Study({"model": "local:a/b", "system": "Be random.", "others": "local:a/b"})
    assert [model.system for model in study.models()] == ["Be random."]
    with pytest.raises(lg.StudyError, match="both be called big.* set label"):
        lg.Study({"model": "groq:big", "others": "together:big"}).models()
    assert len(lg.Study({"model": "groq:big", "label": "fast", "others": "together:big"}).models()) == 2


def test_what_is_no_table_or_figure_is_refused(tmp_path):
    study = lg.Study(DEFAULT | {"root": tmp_path})
    with pytest.raises(lg.StudyError, match="not a Styler"):
        study.table("mine", TABLE.style, "Mine.")
    with pytest.raises(lg.StudyError, match="a figure or its axes"):
        study.figure("mine", TABLE, "Mine.")


def test_settings_need_no_line_in_the_parameters_cell():
    injected = "# Parameters\n" + "".join(f"{name} = None\n" for name in SETTINGS)
    study = lg.Study({"In": ["model = 'm'", injected], "model": "m", "top_p": "0.5", "headers_env": '{"X-A": "B"}'})
    assert (study.model.top_p, study.model.headers_env, study.model.timeout) == (0.5, {"X-A": "B"}, 600)
    with pytest.raises(lg.StudyError, match="Did you mean 'max_tokens'"):
        lg.Study({"In": ["model = 'm'\n%colors nocolor", "# Parameters\nmax_token = 3\n"]})


@pytest.mark.parametrize(
    ("below", "taken"),
    [
        ("print(most)", True),
        ("def shown(rows):\n    return rows.head(most)", True),
        ("most = most or 12", True),
        ("moves.query('round < @most')", True),
        ("study.whole('most')", True),
        ("%%time\nprint(most)", True),
        ("moves.query('most < 3')", False),
        ("def shown(most):\n    return most", False),
        ("for most in range(3):\n    print(most)", False),
        ("most = 3\nprint(most)", False),
        ("[most for most in range(3)]", False),
    ],
)
def test_a_parameter_is_taken_only_by_code_that_reads_its_value(below, taken):
    assert cells.untaken("model = 'm'\nmost = 5", [below], read=["model"]) == ([] if taken else ["most"])


def test_a_model_object_takes_the_usual_cell_and_refuses_a_setting_that_cannot_reach_it(tmp_path):
    model = lg.Model("m", chat=lambda _: "C")
    cell = {"model": model, "base_url": None, "temperature": 1.0, "root": tmp_path}
    study = lg.Study(cell | {"In": ["".join(f"{name} = ...\n" for name in cell)]})
    assert len(study.play(study.paper_design("one-shot PD", ["PD1"], matches=1))) == 2
    with pytest.raises(lg.StudyError, match="temperature = 0.2 cannot reach"):
        lg.Study(cell | {"temperature": 0.2})


def test_a_later_cell_is_not_taken_for_the_parameters_cell():
    history = ["model = 'm'\nn = 3", "out = study.play(design)\ntotal = 3"]
    assert cells.since_parameters(history) == history


def test_a_template_file_is_found_and_copied(tmp_path):
    (tmp_path / "mine.j2").write_text("Play {{ moves | join(' or ') }}.")
    study = lg.Study({"model": "m", "root": tmp_path, "prompts": "P1,mine.j2"})
    conditions = [experiment.title for experiment in study.paper_design("one-shot RPS", study.prompts())]
    assert conditions == ["P1, one-shot", "mine.j2, one-shot"]
    assert inputs.places(study._files, "in")[0] == {"prompts": ["P1", "in/prompts/mine.j2"]}


@pytest.mark.parametrize("parameters", [{}, {"seed": 1}, {"model": "another"}])
def test_the_recorded_model_gets_as_many_repeated_dilemmas_as_any_other(parameters):
    design = lg.Study(DEFAULT | parameters | {"root": CHECKOUT}).paper_design("repeated PD")
    assert [experiment.matches for experiment in design] == [1, 1]


def test_a_quick_run_says_so_before_anything_else(server, tmp_path, monkeypatch):
    marks = []
    monkeypatch.setattr("IPython.display.display", lambda *_, metadata, raw: marks.append(metadata["llmgames"]))
    played(server, tmp_path, size="paper")
    assert not marks
    played(server, tmp_path, size="quick")
    assert [(mark["role"], "too small" in mark["text"]) for mark in marks] == [("caution", True)]


def test_a_new_run_displaces_all_of_its_notebooks_last_run_and_no_other_notebooks(server, tmp_path):
    first, neighbour = played(server, tmp_path), played(server, tmp_path)
    for study, name in [(first, "a"), (first, "b"), (neighbour, "c")]:
        study.table(name, TABLE, "A table.")
    played(server, tmp_path).table("a", TABLE, "Again.")
    assert exported(tmp_path / "out") == {"a.csv", "a.tex", "c.csv", "c.tex"}


@pytest.mark.parametrize("change", [{"model": "two"}, {"temperature": 0.5}, {"seed": 1}])
def test_another_model_clears_the_folder_but_for_the_users_files(server, tmp_path, change):
    played(server, tmp_path).table("a", TABLE, "A table.")
    (tmp_path / "out/a.tex").write_text("edited for the manuscript")
    (tmp_path / "out/notes.csv").write_text("mine")
    played(server, tmp_path, **change).table("b", TABLE, "A table.")
    assert exported(tmp_path / "out") == {"a.tex", "notes.csv", "b.csv", "b.tex"}
    assert (lg.responses(tmp_path / "out")["key"].nunique(), lg.responses(tmp_path)["key"].nunique()) == (1, 2)


def test_replies_that_the_store_lacks_are_not_cleared(server, tmp_path):
    played(server, tmp_path)
    played(server, tmp_path / "elsewhere", model="two", out=tmp_path / "out")
    assert set(lg.responses(tmp_path / "out")["model"]) == {"one", "two"}


@pytest.mark.parametrize("files", [["a.tex"], ["a.csv", "a.tex"], ["run.json"]])
def test_files_that_are_not_ours_are_never_overwritten(server, tmp_path, files):
    (tmp_path / "out").mkdir()
    for name in files:
        (tmp_path / "out" / name).write_text("mine")
    with pytest.raises(lg.StudyError, match="another out"):
        played(server, tmp_path).table("a", TABLE, "A table.")
    assert {path.name: path.read_text() for path in tmp_path.glob("out/[!.]*.*")} == dict.fromkeys(files, "mine")
    assert server.count == 0 or files != ["run.json"]


@pytest.mark.parametrize("change", [{"temperature": 0.5}, {"system": "Hi."}, {"size": "paper"}, {"rounds": 3}])
def test_by_default_a_run_with_other_settings_keeps_its_own_folder(server, tmp_path, change):
    first = played(server, tmp_path, out=None)
    first.table("a", TABLE, "First.")
    before = contents(first.out)
    second = played(server, tmp_path, out=None, **change)
    second.table("a", TABLE, "Second.")
    assert first.out == tmp_path / "reports/one-seed0" and contents(first.out) == before
    assert "Second." in (second.out / "a.tex").read_text()
    assert played(server, tmp_path, out=None, offline=True, **change).out == second.out


def test_files_that_no_ledger_lists_are_never_replaced(server, tmp_path):
    played(server, tmp_path).table("a", TABLE, "Old.")
    (tmp_path / "out/.exports.json").unlink()
    with pytest.raises(lg.StudyError, match="no run left as they are"):
        played(server, tmp_path).table("a", TABLE, "New.")


@pytest.mark.parametrize("ledger", ["{", "[]", '{"a.csv": 3}'])
def test_a_damaged_ledger_is_named(server, tmp_path, ledger):
    study = played(server, tmp_path)
    (tmp_path / "out/.exports.json").write_text(ledger)
    with pytest.raises(lg.StudyError, match=r"exports\.json is damaged"):
        study.table("a", TABLE, "A table.")


def test_a_ledger_cannot_reach_outside_its_folder(server, tmp_path):
    played(server, tmp_path).table("a", TABLE, "A table.")
    ledger = json.loads((tmp_path / "out/.exports.json").read_text())
    (tmp_path / "out/a.csv").rename(tmp_path / "kept.csv")
    (tmp_path / "out/.exports.json").write_text(json.dumps(ledger | {"../kept.csv": ledger["a.csv"]}))
    played(server, tmp_path, model="two")
    assert (tmp_path / "kept.csv").exists()


def test_the_exports_of_a_data_file_are_named_for_it(tmp_path):
    (tmp_path / "lab 3.csv").write_text("move1,move2\nR,P\n")
    study = lg.Study({"model": "m", "root": tmp_path, "file": "lab 3.csv", "design": []})
    study.file("file")
    study.table("a", TABLE, "A table.")
    assert contents(tmp_path / "reports", "*.csv").popitem() == (
        study.out.relative_to(tmp_path / "reports") / "a.csv",
        b"a\n1\n",
    )
    assert study.out.name == "lab-3-csv"


def test_a_crossed_design_is_shown_by_its_levels(tmp_path, capsys):
    def bots(rival, seed_number):
        return lg.Experiment("rps", ["uniform", rival], seed=seed_number)

    design = lg.cross(bots, rival=["beat-last"], seed_number=[1, 2, 3])
    lg.Study(DEFAULT | {"root": tmp_path}).show_design(design)
    assert "|rival=beat-last; seed_number=1, 2, 3 (3 in all)" in capsys.readouterr().out


def test_a_design_keeps_the_conditions_that_its_author_named(tmp_path, capsys):
    design = [
        lg.Experiment("rps", [lg.Model("one"), "cycle"], "P1", seed=seed, condition=name, factors={"tagged": False})
        for seed, name in enumerate(["cold", "warm"])
    ]
    lg.Study(DEFAULT | {"root": tmp_path}).show_design(design)
    assert "|cold; warm" in capsys.readouterr().out
