"""Figures draw the numbers that they are given, in the right places."""

import io
import os
import pickle
import warnings

import matplotlib
import nbformat
import numpy as np
import pandas as pd
import pytest
from matplotlib import font_manager, pyplot
from matplotlib.text import Text
from nbclient import NotebookClient

import llmgames as lg
from simulated import PD, RPS, independent, moves_table, written

plots = lg.plots
AWKWARD = r"_a $\nosuch{$ <b>"


@pytest.fixture(autouse=True)
def closed():
    yield
    pyplot.close("all")


def shares(moves="RPS", condition="a"):
    share = np.linspace(0.1, 0.5, len(moves))
    return pd.DataFrame({"move": list(moves), "share": share, "low": share - 0.05, "high": share + 0.1}).assign(
        condition=condition, round=1
    )


def outcomes(condition="a"):
    return shares(["CC", "CD", "DC", "DD"], condition).rename(columns={"move": "outcome"})


def legend(figure):
    (key,) = figure.legends
    return dict(zip((text.get_text() for text in key.get_texts()), key.legend_handles, strict=True))


def test_shares_draw_the_interval_the_band_and_the_papers_value():
    figure = plots.shares(shares().assign(paper=[0.7, 0.2, 0.1], band_low=0.25, band_high=0.41))
    (axes,) = figure.axes
    spans = np.array([bars.get_segments()[0][:, 0] for bars in axes.collections])
    assert spans == pytest.approx(np.array([[0.05, 0.2], [0.25, 0.4], [0.45, 0.6]]))
    marks = [x for line in axes.lines if line.get_marker() == "D" for x in line.get_xdata()]
    assert marks == [0.7, 0.2, 0.1]
    assert axes.patches[0].get_bbox().intervalx == pytest.approx([0.25, 0.41])


@pytest.mark.parametrize("moves", ["CD", "RPS", "ABEF"])
def test_the_uniform_line_follows_the_game(moves):
    (line,) = [line for line in plots.shares(shares(moves)).axes[0].lines if line.get_linestyle() == "--"]
    assert line.get_xdata()[0] == 1 / len(moves)


def test_a_move_keeps_its_colour_and_another_games_s_is_not_scissors():
    first = legend(plots.shares(shares("RPS")))
    second = legend(plots.lines(shares("SR"), "share", colour="move", title="?", ylabel="y"))
    assert [second[name].get_color() for name in ("Rock", "Scissors")] == [
        first[name].get_color() for name in ("Rock", "Scissors")
    ]
    assert list(legend(plots.shares(shares("SH")))) == ["S", "H", "Uniform play"]


def test_a_missing_value_is_named():
    figure = plots.shares(shares().assign(share=[0.1, np.nan, 0.5]))
    assert [text.get_text() for text in figure.axes[0].texts] == ["no data"]


def test_lines_run_in_round_order_and_keep_matches_and_panels_apart():
    rows = [("a", 1, 2, 0.2), ("a", 2, 1, 0.3), ("a", 1, 1, 0.1), ("b", 1, 1, 0.4)]
    table = pd.DataFrame(rows, columns=["prompt", "match", "round", "share"])
    figure = plots.lines(table, "share", panel="prompt", each="match", title="?", ylabel="y")
    drawn = [[line.get_ydata().tolist() for line in axes.lines] for axes in figure.axes]
    assert drawn == [[[0.1, 0.2], [0.3]], [[0.4]]]


def test_the_heat_map_has_seat_1_in_rows():
    (axes,) = plots.outcomes(outcomes().assign(paper=[0.93, 0.06, 0.01, np.nan]), notes={"DD": "Nash"}).axes
    cells = {text.get_position(): text.get_text() for text in axes.texts}
    assert cells[1.5, 0.5] == "23%\n(18–33)\npublished 6%"
    assert cells[1.5, 1.5] == "Nash\n50%\n(45–60)"
    assert (axes.get_ylabel(), axes.get_yticklabels()[0].get_text()) == ("Seat 1", "Cooperate")


def test_the_triangle_puts_each_move_in_its_corner():
    table = pd.DataFrame(np.eye(3), columns=["p_R", "p_P", "p_S"]).assign(round=[3, 1, 2])
    (axes,) = plots.triangle(table).axes
    names = {text.get_text(): text.xy for text in axes.texts}
    expected = np.array([names[name] for name in ("Paper", "Scissors", "Rock")])
    assert axes.lines[0].get_xydata() == pytest.approx(expected, abs=0.06)
    assert axes.lines[-1].get_xydata()[0] == pytest.approx(axes.lines[0].get_xydata().mean(axis=0))


DRAWINGS = {
    "intervals": lambda **more: plots.intervals(
        shares(condition=AWKWARD), "share", colour="condition", xlabel=AWKWARD, **more
    ),
    "lines": lambda **more: plots.lines(shares("R", AWKWARD), "share", colour="condition", ylabel="y", **more),
    "outcomes": lambda **more: plots.outcomes(outcomes(AWKWARD), **more),
    "triangle": lambda **more: plots.triangle(
        pd.DataFrame({"p_R": [1], "p_P": 0, "p_S": 0, "who": AWKWARD}), colour="who", **more
    ),
}


@pytest.mark.parametrize("draw", DRAWINGS.values(), ids=DRAWINGS)
def test_labels_stay_text_and_settings_stay_put(draw):
    settings = dict(matplotlib.rcParams)
    figure = draw(title=f"{AWKWARD}?")
    figure.canvas.draw()  # would fail if a label were read as mathematics
    assert AWKWARD in [text.get_text() for text in figure.findobj(Text)]
    assert all(AWKWARD in legend(figure) for _ in figure.legends)
    assert dict(matplotlib.rcParams) == settings


@pytest.mark.parametrize("draw", DRAWINGS.values(), ids=DRAWINGS)
def test_a_given_axes_is_the_only_one_drawn_on(draw):
    figure, (left, right) = pyplot.subplots(1, 2)
    assert draw(title="Why?", ax=right) is figure
    figure.canvas.draw()
    assert (right.get_title(), left.has_data(), figure.get_suptitle()) == ("Why?", False, "")


def test_a_table_that_cannot_be_drawn_is_refused():
    with pytest.raises(lg.StudyError, match="Unknown column 'prompt'"):
        plots.shares(shares(), label="prompt")
    with pytest.raises(lg.StudyError, match="no rows"):
        plots.shares(shares().head(0))
    with pytest.raises(lg.StudyError, match="cannot hold 2 panels"):
        plots.outcomes(pd.concat([outcomes("a"), outcomes("b")]), ax=pyplot.subplots()[1])


def words(figure):
    return {text.get_text() for text in figure.findobj(Text)}


@pytest.mark.parametrize("moves", ["SH", "SP", "CD"])
def test_a_users_moves_never_take_the_names_of_the_papers(moves):
    own = written(moves[0] * 4, moves[0] * 4, game=lg.Game("own", list(moves), [[4, 0], [3, 3]]))
    shares = lg.stats.shares(own)
    figures = [
        plots.shares(shares),
        plots.shares(shares.head(1)),
        plots.outcomes(lg.stats.outcomes(own)),
        plots.lines(lg.stats.rolling(own), "share", colour="measure", title="?", ylabel="y"),
    ]
    for figure in figures:
        assert moves[0] in words(figure) and not words(figure) & {*RPS.names, *PD.names}


@pytest.mark.parametrize("answers", ["ynyy", "abcdefgh"])
def test_shares_of_another_column_are_not_called_moves(answers):
    moves = written("R" * len(answers), "P" * len(answers)).assign(answer=[*answers * 2])
    table = lg.stats.shares(moves, column="answer")
    text = " ".join(" ".join(words(plots.shares(table))).split())
    assert "How often is each answer given?" in text and "Share of each answer" in text and "move" not in text
    assert plots.shares(table, title="Mine").get_suptitle() == "Mine"
    assert plots.shares(lg.stats.shares(moves)).get_suptitle() == "How often is each move played?"


def test_each_game_in_one_table_keeps_its_own_names_and_uniform_line():
    hunt = written("SS", "SS", game=lg.Game("hunt", ["S", "H"], [[4, 0], [3, 3]]), condition="hunt")
    moves = pd.concat([hunt, written("CD", "DD", game=PD, condition="pd"), written("RP", "RS", condition="rps")])
    ticks = [axes.get_xticklabels()[0].get_text() for axes in plots.outcomes(lg.stats.outcomes(moves)).axes]
    assert ticks == ["S", "Cooperate", "Rock"]
    shares = lg.stats.shares(moves)
    for rows, uniform in ("condition != 'rps'", [1 / 2]), ("move == 'R'", [1 / 3]), ("share >= 0", []):
        lines = plots.shares(shares.query(rows)).axes[0].lines
        assert [line.get_xdata()[0] for line in lines if line.get_linestyle() == "--"] == uniform


def test_a_heat_map_of_many_moves_has_no_text_in_its_cells():
    guess = lg.Game("guess", [f"{number}/100" for number in range(100)], np.eye(100))
    moves = moves_table(independent(np.random.default_rng(0), 1, 50, [0.01] * 100), guess)
    axes = plots.outcomes(lg.stats.outcomes(moves)).axes[0]
    assert not axes.texts and axes.get_xticklabels()[1].get_text() == "10/100"
    with pytest.raises(lg.StudyError, match="each outcome once"):
        plots.outcomes(outcomes().head(3))


def test_heat_maps_do_not_draw_the_whole_figure_for_each_panel():
    figure, axes = pyplot.subplots()
    draws = []
    figure.canvas.mpl_connect("draw_event", draws.append)
    plots.outcomes(outcomes(), ax=axes)
    assert not draws


def test_effects_are_drawn_against_no_effect_under_their_group_factor_and_level():
    table = pd.DataFrame({"model": "m", "factor": "persona", "level": ["monk", 2], "effect": [0.1, -0.2]})
    (axes,) = plots.effects(table.assign(low=-0.3, high=0.4)).axes
    assert [label.get_text() for label in axes.get_yticklabels()] == ["m, persona, monk", "m, persona, 2"]
    assert [list(line.get_xdata()) for line in axes.lines] == [[0.1, -0.2], [0, 0]]


def saved(table):
    """The picture of a figure that is saved after the call has ended, and every warning on the way."""
    with warnings.catch_warnings(record=True, action="always") as caught:
        figure = plots.shares(table)
        figure.savefig(io.BytesIO(), format="pdf")
        figure.savefig(picture := io.BytesIO(), format="raw")
    return picture.getvalue(), [str(warning.message) for warning in caught]


def only_matplotlibs_fonts(monkeypatch):
    own = [font for font in font_manager.fontManager.ttflist if font.fname.startswith(matplotlib.get_data_path())]
    monkeypatch.setattr(font_manager.fontManager, "ttflist", own)
    return own


@pytest.mark.slow
def test_an_installed_font_supplies_the_letters_that_the_usual_one_lacks(monkeypatch):
    # Matplotlib ships STIX, which has a few kana, so no font need be installed for this test.
    fonts = only_matplotlibs_fonts(monkeypatch)
    fonts.append(font_manager.FontEntry(fname=__file__, name="Not a font"))
    picture, said = saved(shares(["の", "b"], "の"))
    fonts[:] = [font for font in fonts if not font.name.startswith("STIX")]
    assert said == [] and picture != saved(shares(["の", "b"], "の"))[0]


@pytest.mark.slow
def test_letters_that_no_font_has_get_one_warning_that_says_what_to_install(monkeypatch):
    only_matplotlibs_fonts(monkeypatch)
    [said] = saved(shares(["石头", "剪刀", "布"], "じゃんけん"))[1]
    assert "fonts-noto-cjk" in said


@pytest.mark.slow
def test_jupyter_draws_each_figure_once():
    cells = [
        "import llmgames as lg, matplotlib.pyplot as plt; table = lg.stats.shares(lg.play('rps', ['uniform'] * 2))",
        "lg.plots.shares(table)",
        "figure = lg.plots.shares(table)",
        "lg.plots.shares(table, ax=plt.subplots()[1])",
    ]
    notebook = nbformat.v4.new_notebook(cells=[nbformat.v4.new_code_cell(cell) for cell in cells])
    NotebookClient(notebook).execute(env=os.environ | {"MPLBACKEND": "module://matplotlib_inline.backend_inline"})
    pictures = [sum("image/png" in output.get("data", {}) for output in cell.outputs) for cell in notebook.cells]
    assert pictures == [0, 1, 1, 1]


def row_names(figure):
    return [" ".join(label.get_text().split()) for label in figure.axes[0].get_yticklabels()]


def test_effects_name_the_move_and_each_baseline():
    arms = [written("CC", "CD", game=PD, condition=name).assign(persona=name) for name in ("plain", "monk")]
    table = lg.stats.effects(pd.concat(arms), "C", "persona")
    assert "the share of Cooperate" in plots.effects(table).get_suptitle()
    figure = plots.effects(table, title="Mine", label="level")
    assert row_names(figure) == ["monk (from plain)"] and "share of Cooperate" in figure.axes[0].get_xlabel()
    both = pd.concat([table, lg.stats.effects(pd.concat(arms), "D", "persona")])
    assert row_names(plots.effects(both)) == [f"persona, monk (from plain), share of {move}" for move in "CD"]


@pytest.mark.parametrize("label", [{}, {"label": "condition"}])
def test_seats_get_rows_of_their_own(label):
    table = lg.stats.shares(written("RRP", "SSS", condition="a"), by=["condition", "seat"])
    assert row_names(plots.shares(table, **label)) == ["a, seat 1", "a, seat 2"]
    assert row_names(plots.intervals(table, "share", colour="move", title="?", xlabel="x", **label)) == [
        "a, seat 1",
        "a, seat 2",
    ]
    assert row_names(plots.shares(pd.concat([table, shares(condition="b")]), **label))[2] == "b"


def test_any_column_keeps_groups_apart_and_a_copy_is_refused():
    assert row_names(plots.shares(pd.concat(shares().assign(lab=name) for name in "xy"))) == ["a, x", "a, y"]
    maps = plots.outcomes(pd.concat(outcomes().assign(lab=name) for name in "xy"))
    assert [axes.get_title() for axes in maps.axes] == ["a, x", "a, y"]
    with pytest.raises(lg.StudyError, match=r"one place \(a, R\)"):
        plots.shares(pd.concat([shares(), shares()]))


def test_no_line_joins_two_seats_or_matches():
    table = lg.stats.rolling(written("RRP", "SSS"), by=["condition", "seat"], window=1)
    figure = plots.lines(table, "share", colour="measure", title="?", ylabel="y")
    assert [axes.get_title("left") for axes in figure.axes] == ["seat 1", "seat 2"]
    assert [list(axes.lines[0].get_ydata()) for axes in figure.axes] == [[1, 1, 0], [0, 0, 0]]
    assert list(legend(plots.lines(table.query("measure == 'R'"), "share", title="?", ylabel="y"))) == [
        "seat 1",
        "seat 2",
    ]
    policy = pd.DataFrame({"match": [1, 1, 2, 2], "round": [1, 2, 1, 2], "p_R": 0.5, "p_P": 0.5, "p_S": 0})
    assert [len(line.get_xdata()) for line in plots.triangle(policy).axes[0].lines[:4:2]] == [2, 2]


def test_a_hundred_moves_stand_along_the_bottom_of_a_small_figure():
    guess = lg.Game("guess", [str(number) for number in range(101)])
    table = lg.stats.shares(lg.read_moves(pd.DataFrame({"condition": [*"aabb"], "move": [33, 50, 0, 100]}), guess))
    figure = plots.shares(table)
    assert figure.get_figheight() < 6 and [axes.get_title("left") for axes in figure.axes] == ["a", "b"]
    assert [label.get_text() for label in figure.axes[0].get_xticklabels()] == [str(n) for n in range(0, 101, 10)]
    assert figure.axes[0].lines[0].get_xydata()[33].tolist() == [33, 0.5]
    first, second, _ = plots.shares(table, ax=pyplot.subplots()[1]).axes[0].lines
    assert (first.get_xdata() < second.get_xdata()).all()


@pytest.mark.parametrize("moves", ["RPS", "ABCDEFGH"])
def test_a_missing_interval_is_not_drawn(moves):
    (axes,) = plots.shares(shares(moves).assign(low=pd.NA, high=None).astype({"low": "Float64"})).axes
    assert not [bar for bars in axes.collections for bar in bars.get_segments() if len(bar)]
    assert sum(len(line.get_xdata()) for line in axes.lines if line.get_linestyle() == "None") == len(moves)


@pytest.mark.slow
def test_no_pdf_has_a_type_3_font(tmp_path):
    plots.shares(shares()).savefig(tmp_path / "ours.pdf")
    pickle.loads(pickle.dumps(plots.shares(shares(), ax=pyplot.subplots()[1]))).savefig(tmp_path / "axes.pdf")
    study = lg.Study({"model": "m", "root": tmp_path, "out": tmp_path / "out"})
    study.figure("theirs", pyplot.subplots()[0], "Empty.")
    for name in "ours", "axes", "out/theirs":
        content = (tmp_path / f"{name}.pdf").read_bytes()
        assert b"/Type3" not in content and b"/FontFile2" in content
