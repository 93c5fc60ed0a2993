"""The examples of docs/designing.md, and the reference model's draws against its own probabilities."""

import contextlib
import io
import re
from pathlib import Path

import pytest
from matplotlib import pyplot

import llmgames as lg
from llmgames.reports.notebooks import Notebook

pytestmark = pytest.mark.slow
CHECKOUT = Path(__file__).parents[1]
PAGE = (CHECKOUT / "docs" / "designing.md").read_text(encoding="utf-8")
# Each example, and the output that the page prints below it, if any.
EXAMPLES = re.findall(r"```python\n(.*?)```(?:\n\n```text\n(.*?)```)?", PAGE, re.DOTALL)


@pytest.fixture(scope="module")
def page(tmp_path_factory):
    """The folder in which the examples ran, and what each printed and left in its variables."""
    folder, variables, results = tmp_path_factory.mktemp("designing"), {}, []
    with contextlib.chdir(folder), pytest.MonkeyPatch.context() as patch:
        patch.delenv("LLMGAMES_REFERENCE_ONLY", raising=False)
        for code, _ in EXAMPLES:
            with contextlib.redirect_stdout(io.StringIO()) as printed:
                exec(code, variables)
            results.append((printed.getvalue(), dict(variables)))
    pyplot.close("all")
    return folder, results


def test_the_how_to_plays_and_plots_a_stag_hunt_in_under_25_lines(page):
    folder, results = page
    moves = results[0][1]["moves"]
    assert len(EXAMPLES[0][0].splitlines()) < 25
    assert moves["match"].nunique() == 2
    for _, match in moves.groupby("match"):
        hunter, bot = (match[match["seat"] == seat] for seat in (1, 2))
        assert bot["move"].tolist() == ["H", *hunter["move"][:-1]]
        pairs = zip(hunter["move"], bot["move"], strict=True)
        assert hunter["payoff"].tolist() == [{"SS": 4, "SH": 0, "HS": 3, "HH": 3}[own + other] for own, other in pairs]
    assert pyplot.imread(folder / "stag_hunt.png").std() > 0


def test_the_examples_print_what_the_page_says(page):
    shown = [(printed, output) for (printed, _), (_, output) in zip(page[1], EXAMPLES, strict=True) if output]
    assert len(shown) == PAGE.count("```text")
    assert [printed.strip() for printed, _ in shown] == [output.strip() for _, output in shown]


def test_a_model_writes_the_labels_and_the_table_keeps_the_moves(page):
    variables = next(variables for _, variables in page[1] if "neutral" in variables)
    written = variables["replies"]["reply"].map({"J": "C", "F": "D"})
    assert written.tolist() == variables["moves"].query("seat == 1")["move"].tolist()


@pytest.fixture
def draws():
    """The 500 draws of one prompt that notebook 07 plays, replayed from the recording."""
    notebook, variables = Notebook(CHECKOUT / "notebooks/07_inside_the_policy.ipynb", {}), {}
    notebook.inject({"root": str(CHECKOUT), "size": "quick"})
    exec("\n".join(cell.source for cell in notebook.cells_to_design() if cell.cell_type == "code"), variables)
    check = [experiment for experiment in variables["design"] if experiment.title == "temperature 1"]
    lg.play_all(check, root=CHECKOUT, offline=True)
    return lg.policy(check, root=CHECKOUT)


def test_500_draws_of_the_embedded_model_agree_with_their_probabilities(draws):
    fit = lg.stats.fidelity(draws)
    assert fit["n"].tolist() == [500] * 3
    assert fit["expected"].between(0.05, 0.9).all()  # near 0 or 1, any sampler would pass
    errors = (fit["observed"] - fit["expected"]) / (fit["expected"] * (1 - fit["expected"]) / 500) ** 0.5
    assert errors.abs().max() < 3
    assert (fit[["p_holm", "p_serial", "p_seats"]] > 0.01).all(axis=None)


def test_the_same_draws_do_not_agree_with_the_probabilities_of_half_the_temperature(draws):
    sharper = draws.assign(**draws[["p_R", "p_P", "p_S"]] ** 2)
    assert lg.stats.fidelity(sharper)["p_holm"].min() < 0.01
