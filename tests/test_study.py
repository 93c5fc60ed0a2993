"""lg.Study: its parameters, the paper's design, and its folder `out`."""

from contextlib import nullcontext

import pandas as pd
import pytest

import llmgames as lg
from command import CHECKOUT, contents
from llmgames.study.parameters import SETTINGS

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


def test_a_model_object_takes_the_usual_cell_and_refuses_a_setting_that_cannot_reach_it(tmp_path):
    model = lg.Model("m", chat=lambda _: "C")
    cell = {"model": model, "base_url": None, "temperature": 1.0, "root": tmp_path}
    study = lg.Study(cell | {"In": ["".join(f"{name} = ...\n" for name in cell)]})
    assert len(study.play(study.paper_design("one-shot PD", ["PD1"], matches=1))) == 2
    with pytest.raises(lg.StudyError, match="temperature = 0.2 cannot reach"):
        lg.Study(cell | {"temperature": 0.2})


def test_a_template_file_is_found_and_noted_for_the_report(tmp_path):
    (tmp_path / "mine.j2").write_text("Play {{ moves | join(' or ') }}.")
    study = lg.Study({"model": "m", "root": tmp_path, "prompts": "P1,mine.j2"})
    conditions = [experiment.title for experiment in study.paper_design("one-shot RPS", study.prompts())]
    assert conditions == ["P1, one-shot", "mine.j2, one-shot"]
    assert study.files == {"prompts": ["P1", tmp_path / "mine.j2"]}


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
    assert [(mark["role"], "quick run" in mark["text"]) for mark in marks] == [("caution", True)]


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


def test_text_parameters_mean_what_they_say():
    study = lg.Study(
        {"model": "m", "base_url": "None", "offline": "false", "temperature": "1e-3", "top_p": "None", "seed": "7"}
        | {"extra_body": "{'top_k': 0, 'seed': None}", "a": "P2, P4", "b": '["P2", "P4"]', "c": "[P2,P4]"}
    )
    assert study.model == lg.Model("m", temperature=0.001, top_p=None, extra_body={"top_k": 0, "seed": None})
    assert (study.offline, study.seed) == (False, 7)
    assert study.words("a") == study.words("b") == study.words("c") == ["P2", "P4"]


@pytest.mark.parametrize(
    ("given", "message"),
    [
        ({"size": "huge"}, "Unknown size 'huge'"),
        ({"prompts": "P1,P9"}, "Unknown prompt 'P9'"),
        ({"prompts": "P1,P1"}, "each once"),
        ({"rounds": "0"}, "rounds must be a whole number of at least"),
        ({"temperature": "0,7"}, "temperature must be a number"),
        ({"extra_body": "top_k=0"}, "extra_body must be a dict"),
    ],
)
def test_a_bad_value_is_refused_by_its_name(given, message):
    with pytest.raises(lg.StudyError, match=message):
        study = lg.Study({"model": "m", "prompts": "P1"} | given)
        study.paper_design("repeated RPS", study.prompts(), rounds=study.whole("rounds"))


@pytest.mark.parametrize(
    ("line", "below", "refused"),
    [
        ("lables = {'J': 'C'}", "", True),
        ("lables = {'J': 'C'}  # lables are ours", "lables = 3", True),
        ("sede = 3", "", True),
        ("seeds = [1, 2]", "print(seeds)", False),
        ("colour = 'red'", "", False),
        ("count = 3", "", False),
    ],
)
def test_an_unused_name_that_resembles_a_parameter_is_refused_at_the_first_table(line, below, refused):
    cell = f"model = 'm'\nseed = 0\nlabels = None\n{line}"
    exec(cell, variables := {"In": ["", cell, below]})
    study = lg.Study(variables)
    study.mapping("labels")
    with pytest.raises(lg.StudyError, match="Did you mean '(labels|seed)'") if refused else nullcontext():
        study.table("a", TABLE, "A table.")


def test_with_no_out_nothing_but_the_store_is_written(server, tmp_path):
    study = played(server, tmp_path, out=None)
    study.table("a", TABLE, "A table.")
    study.figure("a", TABLE.plot(), "A figure.")
    assert study.out is None
    assert {name.parts[:2] for name in contents(tmp_path)} == {("data", "responses")}


def test_in_its_own_folder_a_study_replaces_files_by_name(server, tmp_path):
    first = played(server, tmp_path)
    first.table("a", TABLE, "First.")
    first.table("b", TABLE, "First.")
    (tmp_path / "out/notes.txt").write_text("mine")
    played(server, tmp_path, model="two").table("a", TABLE, "Second.")
    assert exported(tmp_path / "out") == {"a.csv", "a.tex", "b.csv", "b.tex", "notes.txt"}
    assert "Second. Model: two." in (tmp_path / "out/a.tex").read_text()
    assert set(lg.responses(tmp_path / "out")["model"]) == {"one", "two"}


def test_papermill_may_save_its_notebook_in_the_folder(server, tmp_path):
    (tmp_path / "out").mkdir()
    (tmp_path / "out/ran.ipynb").write_text("{}")
    played(server, tmp_path).table("ran", TABLE, "A table.")
    assert exported(tmp_path / "out") == {"ran.ipynb", "ran.csv", "ran.tex"}


@pytest.mark.parametrize("name", ["a.tex", "run.json", ".exports.json"])
def test_a_folder_that_holds_anything_else_is_refused_before_play(server, tmp_path, name):
    (tmp_path / "out").mkdir()
    (tmp_path / "out" / name).write_text("mine")
    with pytest.raises(lg.StudyError, match="new or empty folder"):
        played(server, tmp_path)
    assert (server.count, list(contents(tmp_path).values())) == (0, [b"mine"])
