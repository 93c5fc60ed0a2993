"""Figures draw the numbers that they are given, in the right places."""

import matplotlib
import numpy as np
import pandas as pd
import pytest
from matplotlib import pyplot
from matplotlib.text import Text

import llmgames as lg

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
    "lines": lambda **more: plots.lines(shares(condition=AWKWARD), "share", colour="condition", ylabel="y", **more),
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
