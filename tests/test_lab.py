"""Notebook 01 in a real kernel, used as people use JupyterLab: out of order, interrupted and mistyped."""

import re
import threading

import nbformat
import pandas as pd
import pytest
from jupyter_client import KernelManager
from jupyter_client.kernelspec import KernelSpecManager
from nbformat.v4 import new_code_cell, new_notebook

import llmgames as lg
from command import CHECKOUT, contents, llmgames, write_notebook
from server import Server

CELLS = [
    c.source for c in nbformat.read(CHECKOUT / "notebooks/01_one_shot_rps.ipynb", 4).cells if c.cell_type == "code"
]
PARAMETERS, DESIGN, PLAY, TIES, SAVE_TIES, PLOT, SAVE_PLOT = (
    next(cell for cell in CELLS if text in cell)
    for text in ("base_url =", "lg.Study(", "study.play(", "stats.ties(", '"ties1"', "plots.shares(", "study.figure(")
)
pytestmark = pytest.mark.slow
MOVES = {"rocky": "R", "papery": "P", "slow": "S"}


class Lab:
    def __init__(self, client, server, folder):
        self.client, self.server, self.folder = client, server, folder

    def run(self, *cells):
        """The error of the last cell, if any. `outputs` keeps what they all showed."""
        self.outputs = []
        for cell in cells:
            reply = self.client.execute_interactive(
                cell, output_hook=self.outputs.append, stop_on_error=False, timeout=180
            )
            error = reply["content"].get("ename", "") and f"{reply['content']['ename']}: {reply['content']['evalue']}"
            assert not error or cell is cells[-1], error
        return error

    def parameters(self, model, more=""):
        chosen = f"model = {model!r}\nbase_url = {self.server.url!r}\nroot = {str(self.folder)!r}\nout = root + '/out'"
        return f"{PARAMETERS}\n{chosen}\nprompts = 'P1'\nmatches = 3\n{more}"

    def exports(self):
        return contents(self.folder / "out", "[!.]*")

    def shown(self):
        return "\n".join(output["content"].get("data", {}).get("text/plain", "") for output in self.outputs)

    def pictures(self):
        return sum("image/png" in output["content"].get("data", {}) for output in self.outputs)


@pytest.fixture(scope="module")
def kernel(tmp_path_factory):
    manager = KernelManager(kernel_spec_manager=KernelSpecManager(kernel_dirs=[]))
    with pytest.MonkeyPatch.context() as environment:
        for name in ("MPLBACKEND", "LLMGAMES_REFERENCE_ONLY"):
            environment.delenv(name, raising=False)
        manager.start_kernel(cwd=tmp_path_factory.mktemp("lab"))
    client = manager.client()
    client.start_channels()
    client.wait_for_ready(120)
    yield manager, client
    client.stop_channels()
    manager.shutdown_kernel(now=True)


@pytest.fixture
def lab(kernel, tmp_path):
    """A finished run of the model `rocky`. The first request to `slow` presses the stop button."""
    manager, client = kernel
    pressed = threading.Lock()

    def script(request):
        if request.body["model"] == "slow" and pressed.acquire(blocking=False):
            manager.interrupt_kernel()
        return MOVES[request.body["model"]]

    with Server(script, latency=0.05) as server:
        lab = Lab(client, server, tmp_path)
        assert not lab.run(lab.parameters("rocky"), DESIGN, PLAY, TIES, SAVE_TIES)
        yield lab


def test_what_cells_out_of_order_show_and_save_is_under_its_own_model(lab):
    assert not lab.run(PLOT, SAVE_PLOT)
    assert lab.pictures() == 1
    assert "model has changed" in lab.run(lab.parameters("papery"), PLAY)

    assert not lab.run(DESIGN, TIES, SAVE_TIES, SAVE_PLOT)  # of the old moves
    assert lab.shown().count("Model: rocky.") == 3 and "Model: papery" not in lab.shown()
    assert set(pd.read_csv(lab.folder / "out/ties1.csv")["model"]) == {"rocky"}
    assert "played nothing yet" in lab.run("study.show_run('run1')")

    finding = "study.finding('Ties?', 'Yes.', 'They are {observed}.', ties, one_shot)"
    assert "not computed from these moves" in lab.run(PLAY, finding)
    assert not lab.run(TIES, SAVE_TIES, finding)
    assert "Ties? Yes. They are 100% (29–100). papery, in both seats." in lab.shown()
    assert set(pd.read_csv(lab.folder / "out/ties1.csv")["model"]) == {"papery"}
    assert set(lg.responses(lab.folder / "out")["move"]) == {"P"}


def test_after_an_interrupt_the_old_moves_keep_their_model(lab):
    assert not lab.run(lab.parameters("slow", "matches = 200"), DESIGN)
    assert "400 requests" in lab.shown()
    assert "Interrupt" in lab.run(PLAY) or "Stopped" in str(lab.outputs)
    assert not lab.run(TIES, SAVE_TIES)
    assert set(pd.read_csv(lab.folder / "out/ties1.csv")["model"]) == {"rocky"}
    assert not lab.run(lab.parameters("slow"), DESIGN, PLAY, TIES, SAVE_TIES)
    assert set(pd.read_csv(lab.folder / "out/ties1.csv")["model"]) == {"slow"}


@pytest.mark.parametrize(
    ("slip", "cells", "message"),
    [
        ("temperature = 'hot'", [DESIGN], "temperature must be a number"),
        ("matches = 'many'", [DESIGN], "matches must be a whole number"),
        ("temprature = 0.5", [DESIGN, PLAY], "Did you mean 'temperature'"),
        ("sede = 3", [DESIGN, PLAY], "Did you mean 'seed'"),
        ("round = 5", [DESIGN, PLAY], "Unknown parameter 'round'"),
        ("rounds = 5", [DESIGN, PLAY], "Unknown parameter 'rounds'"),  # which other notebooks take
        ("colour = 'red'", [DESIGN, PLAY], "Unknown parameter 'colour'"),
    ],
)
def test_a_mistyped_parameter_plays_and_exports_nothing(lab, slip, cells, message):
    before, requests = lab.exports(), lab.server.count
    assert message in lab.run(lab.parameters("papery", slip), *cells)
    assert lab.exports() == before
    lab.run(PLAY)
    assert lab.server.count == requests


def test_a_parameter_that_only_a_cell_below_takes_is_found_in_the_saved_notebook(lab):
    path = write_notebook(lab.folder / "mine.ipynb", "colour = 'red'", DESIGN, "print(colour)")
    session = f"import os; os.environ['JPY_SESSION_NAME'] = {str(path)!r}"
    assert not lab.run(
        session, lab.parameters("rocky", "colour = 'red'"), DESIGN, PLAY, "del os.environ['JPY_SESSION_NAME']"
    )


def test_a_loop_over_models_may_use_the_first_studys_size(lab):
    design = f"""{DESIGN}
games = study.count("matches", 2, 4)
def small():
    return study.paper_design("one-shot RPS", ["P1"], matches=games)"""
    loop = "for model in ('rocky', 'papery'):\n    study = lg.Study(globals())\n    study.play(small())"
    assert not lab.run(design, loop, loop)


def test_a_changed_parameter_gets_its_own_default_folder(lab):
    for matches in 3, 4, 3:
        assert not lab.run(lab.parameters("rocky", f"out = None\nmatches = {matches}"), DESIGN, PLAY, TIES, SAVE_TIES)
    assert len({*contents(lab.folder / "reports", "ties1.csv").values()}) == len([*lab.folder.glob("reports/*")]) == 2


def test_the_settings_in_force_are_shown_and_a_deleted_line_ends_one(lab):
    lab.run(lab.parameters("rocky", "top_p = 0.5"), DESIGN)
    assert re.search("Settings in force: model = rocky;.* top_p = 0.5", lab.shown())
    assert "top_p has changed" in lab.run(lab.parameters("rocky"), PLAY)
    assert not lab.run(DESIGN, "assert study.model.top_p == 1", "del top_p")
    assert "top_p" not in re.search("Settings in force.*", lab.shown())[0]
    assert re.search(r"not a setting: [\w, ]*top_p", str(lab.outputs))


def test_a_usual_parameter_whose_line_is_commented_out_takes_its_default(lab):
    without = lab.parameters("rocky").replace("\nseed = 0", "\n# seed = 4")
    assert not lab.run(lab.parameters("rocky", "seed = 4"), without, DESIGN, "assert study.seed == 0")


def test_the_settings_in_force_show_no_key(lab):
    chosen = "import os; token = os.sep + 'secret'\nmodel = lg.Model('m', chat=lambda _: 'R')\nbase_url = None"
    assert not lab.run(lab.parameters("rocky"), chosen, "lg.Study(globals())")
    assert "model = m;" in lab.shown() and "secret" not in str(
        [output["content"].get("data") for output in lab.outputs]
    )


def test_a_variable_that_only_has_a_settings_name_is_none(lab):
    checked = "assert (study.model.label, study.model.price) == (None, None); del label, price"
    assert not lab.run(lab.parameters("rocky"), "label, price = 'Figure 1', 10", "price = 10", DESIGN, checked)


def test_dollars_are_never_left_for_jupyterlab_to_typeset(lab):
    crossed = "lg.cross(lambda stakes: lg.Experiment('rps', ['cycle'] * 2, seed=len(stakes)), stakes=['$1', '$100'])"
    lab.run(f"paid = {crossed}", "study.show_design(paid)", "study.play(paid)", "lg.stats.shares(study.play(paid))")
    pages = [output["content"]["data"]["text/html"] for output in lab.outputs if "data" in output["content"]]
    assert len(pages) == 3
    assert all("<span>$</span>100" in page or "mathjax_ignore" in page for page in pages)


@pytest.mark.parametrize("module", ["lg", "lg.stats", "lg.plots", "lg.paper", "lg.verdicts", "phrases"])
def test_tab_offers_nothing_that_the_package_only_imports(lab, module):
    offered = lab.client.complete(f"{module}.", reply=True, timeout=120)["content"]["matches"]
    assert len(offered) > 3
    assert not {name.rpartition(".")[2] for name in offered} & {"np", "pd", "Any", "inspect", "noting", "import_module"}


def test_ordinary_exploration_is_not_refused(lab):
    reuse = "for label, seed in zip(ties.prompt, ties.n): pass"
    assert not lab.run(reuse, "%time mine = ties.head(1)", "study.table('mine', mine, 'Mine.')")
    assert not lab.run(lab.parameters("rocky"), DESIGN, PLAY, "assert study.model.label is None")
    assert not lab.run("study2 = study", lab.parameters("papery", "out = root + '/other'"), DESIGN)
    assert not lab.run("both = lg.stats.shares(moves).merge(lg.stats.shares(study.play(design)), on='move')")
    assert not lab.run("study.table('both', both, 'Two studies, kept on purpose.')", "del study2")
    assert "model" not in pd.read_csv(lab.folder / "other/both.csv")


def test_a_table_shows_once_and_under_its_own_column_names(lab):
    lab.run(TIES, SAVE_TIES)
    table, caption = (output["content"]["data"]["text/html"] for output in lab.outputs if "data" in output["content"])
    assert "<th>observed</th>" in table and "100% (" in table
    assert "<table" not in caption and "ties1.csv" in caption


def test_two_studies_of_one_report_share_a_folder(server, tmp_path):
    loop = """import llmgames as lg
for model in ("one", "two"):
    study = lg.Study(globals())
    study.table(model, study.play(study.paper_design("one-shot PD", matches=1)), "Moves.")"""
    cells = [new_code_cell("base_url = root = out = None", metadata={"tags": ["parameters"]}), new_code_cell(loop)]
    nbformat.write(new_notebook(cells=cells), tmp_path / "two.ipynb")
    (tmp_path / "notebooks").mkdir()
    llmgames("run", "two.ipynb", "--base-url", server.url, "--out", "out", cwd=tmp_path)
    assert {path.name for path in tmp_path.glob("out/*.csv")} == {"one.csv", "two.csv"}
    assert set(lg.responses(tmp_path / "out")["model"]) == {"one", "two"}
