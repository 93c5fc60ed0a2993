"""Tables as CSV and as LaTeX, which is measured on an article's page, and the model that they name."""

import csv
import random
import re

import pandas as pd
import pytest
from matplotlib.figure import Figure

import llmgames as lg
from command import typeset

ROCKY, PAPERY = lg.Model("rocky", chat=lambda _: "R"), lg.Model("papery", chat=lambda _: "P")


@pytest.fixture
def study(tmp_path):
    return lg.Study({"model": ROCKY, "root": tmp_path, "out": tmp_path / "out"})


def design(model, rival=None, **settings):
    return [lg.Experiment("rps", [model, rival or model], "P1", matches=2, **settings)]


def label(study, table):
    study.table("t", table, "A table.")
    saved = pd.read_csv(study.out / "t.csv")
    model = saved["model"][0] if "model" in saved else None
    assert (f"Model: {model}" in (study.out / "t.tex").read_text()) == bool(model)
    return model


def test_text_stays_text_in_csv_and_latex(study):
    study.play(design(lg.Model("=m", chat=lambda _: "R")))
    table = pd.DataFrame({"=name": ["=1+1", "[a] 5% of $x_1 & <b>\n\n\\input{f}"], "gain": [-0.5, None]})
    study.table("../t", table, "Table 2. 100% {sure}.")
    with (study.out / "t.csv").open(newline="") as file:
        assert list(csv.reader(file))[:2] == [["'=name", "gain", "model"], ["'=1+1", "-0.5", "'=m"]]
    latex = (study.out / "t.tex").read_text()
    assert r"\caption{100\% \{sure\}. Model: =m.}" in latex
    assert r"{[}a] 5\% of \$x\_1 \& $<$b$>$ \textbackslash{}input\{f\} & " in latex and "n/a" in latex


def test_a_models_name_can_be_read_in_the_latex(study):
    study.table("t", pd.DataFrame({"model": ["SmolLM2-360M-Instruct"]}), "One.")
    assert (study.out / "t.tex").read_text().count("SmolLM2-360M-Instruct") == 2


def test_a_table_that_names_its_models_keeps_them(study):
    study.play(design(ROCKY))
    study.table("t", pd.DataFrame({"model": ["a", "b"]}), "Two.")
    assert (study.out / "t.csv").read_text() == "model\na\nb\n"


def test_a_table_is_the_model_that_its_rows_name_or_else_the_one_that_the_run_played(study):
    assert label(study, pd.DataFrame({"typed": [1]})) is None
    ours, theirs = study.play(design(ROCKY, "uniform")), lg.play_all(design(PAPERY), root=study.root)
    assert (label(study, ours), label(study, theirs)) == ("rocky", "papery")
    assert label(study, lg.stats.ties(ours, by="prompt")) == "rocky"
    assert label(study, pd.concat([ours, theirs])) is None
    assert label(study, lg.stats.shares(theirs, by="player")) is None
    assert label(study, lg.read_moves(pd.DataFrame({"move1": ["RR"], "move2": "PP"}), "rps")) is None


def test_rows_pick_their_model_from_a_run_of_two(study):
    moves = study.play(design(ROCKY, "uniform") + design(PAPERY, "uniform"))
    assert label(study, moves) is None
    assert label(study, lg.stats.shares(moves.query("player == 'papery'"), by="prompt")) is None
    for by in "condition", "player":
        assert label(study, lg.stats.shares(moves.query("player == 'papery'"), by=by)) == "papery"
    assert label(study, lg.stats.shares(moves, by="player").set_index("player").loc[["rocky"]]) == "rocky"


def test_a_table_or_figure_from_a_run_of_two_models_names_both_and_is_credited_to_neither(study, monkeypatch):
    shares = lg.stats.shares(study.play(design(ROCKY) + design(PAPERY)), by="prompt")
    assert label(study, shares) is None
    assert "A table. From a study of rocky and papery." in (study.out / "t.tex").read_text()
    assert label(study, shares.assign(model="rocky")) == "rocky"

    drawn = []
    monkeypatch.setattr("llmgames.plots.canvas.supply_letters", lambda texts: drawn.extend(texts))
    study.figure("f", Figure(), "Nothing.")
    assert drawn[0].get_text() == "From a study of rocky and papery"


def test_a_condition_that_two_models_share_keeps_both_in_the_run(study):
    for model in ROCKY, PAPERY:
        study.play(design(model, condition="same"))
    study.show_run("run")
    assert pd.read_csv(study.out / "run.csv", index_col=0).loc["Replies"].to_dict() == {"rocky": "4", "papery": "4"}


@pytest.mark.slow
def test_any_table_fits_the_page_and_keeps_every_cell(study):
    rng = random.Random(0)
    kinds = ["86% (80–90)", "-0.000123", "DD (Nash)", "CCDCDD", "local:Owner/A-Model@a10cc1512eabd3dde888204e902eca88"]
    kinds += ["≥ 5† _^~#\\", "A sentence that says quite a lot about the play, at some length. " * 3]
    kinds += ["a\x00b\x07\x1b[0m\x7f\x9b\u200bc"]
    shapes = [(1, 0), (3, 4), (9, 4), (20, 4), (3, 55), (9, 55), (3, 200), (2, 200), (14, 70), (30, 70)]
    for number, (columns, rows) in enumerate(shapes):
        table = pd.DataFrame({f"head {n}": rng.choice(kinds) for n in range(columns)}, index=range(rows))
        study.table(f"t{number}", table.assign(bell=kinds[-1], last="¶"), "A caption.\x1b " * 20)
        assert (study.out / f"t{number}.tex").read_text().count("¶") == len(table)
    assert typeset(study.out, [rf"\input{{t{number}}}\clearpage" for number in range(len(shapes))]) == []


def test_a_manuscript_may_still_put_the_file_in_its_own_table(study):
    study.table("t", pd.DataFrame({"a": [1]}), "Ours.")
    assert typeset(study.out, [r"\begin{table}\centering\caption{Mine}\input{t}\end{table}", r"\input{t}"]) == []
    assert re.findall(r"ignorespaces (\w+)", (study.out / "article.aux").read_text()) == ["Mine", "Ours"]


def test_a_figure_keeps_its_dollars_as_text_and_its_powers_of_ten_as_mathematics(study):
    axes = Figure().add_subplot(yscale="log", title="$1, $100", ylim=(1, 1000))
    study.figure("f", axes, "Stakes.")
    assert not axes.title.get_parse_math()
    assert {tick.get_parse_math() for tick in axes.get_yticklabels()} == {True}
