"""A notebook in a real kernel, used as people use JupyterLab: out of order, interrupted and mistyped."""

import re
import threading

import pytest
from jupyter_client import KernelManager
from jupyter_client.kernelspec import KernelSpecManager

from command import contents
from server import Server

PARAMETERS = "size = 'paper'\ntemperature = 1.0\nseed = 0\nbudget = out = None\noffline = False"
DESIGN = """import llmgames as lg
from llmgames import phrases
study = lg.Study(globals())
design = study.paper_design("one-shot RPS", study.prompts(), matches=study.whole("matches"))
study.show_design(design)"""
PLAY = "moves = study.play(design)"
TIES = "ties = lg.stats.ties(moves, by='prompt')\nties"
SAVE_TIES = "study.table('ties1', ties, 'Ties.')"
PLOT = "study.figure('shares', lg.plots.shares(lg.stats.shares(moves)), 'Shares.')"
FINDING = "study.finding('Ties?', 'Yes.', 'They are {observed}.', lg.stats.ties(moves), moves)"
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
        chosen = f"model = {model!r}\nbase_url = {self.server.url!r}\nroot = {str(self.folder)!r}"
        return f"{PARAMETERS}\n{chosen}\nprompts = 'P1'\nmatches = 3\n{more}"

    def exports(self):
        return [name for name in contents(self.folder) if name.parts[:2] != ("data", "responses")]

    def shown(self):
        return "\n".join(
            output["content"]["data"]["text/plain"] for output in self.outputs if "data" in output["content"]
        )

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


@pytest.mark.parametrize(
    ("slip", "cells", "message"),
    [
        ("temperature = 'hot'", [DESIGN], "temperature must be a number"),
        ("matches = 'many'", [DESIGN], "matches must be a whole number"),
        ("temprature = 0.5", [DESIGN, PLAY], "Did you mean 'temperature'"),
        ("sede = 3", [DESIGN, PLAY], "Did you mean 'seed'"),
        ("prompts = 'P9'", [DESIGN], "Unknown prompt"),  # a new study is made, and the old design stays
    ],
)
def test_a_mistyped_parameter_pays_neither_the_new_model_nor_the_last(lab, slip, cells, message):
    assert not lab.run(lab.parameters("rocky", "matches = 5"), DESIGN)  # which has replies yet to pay for
    requests = lab.server.count
    assert message in lab.run(lab.parameters("papery", slip), *cells)
    assert "StudyError" in lab.run(PLAY)
    assert lab.server.count == requests


def test_a_loop_over_models_may_use_the_first_studys_size(lab):
    design = f"""{DESIGN}
games = study.count("matches", 2, 4)
def small():
    return study.paper_design("one-shot RPS", ["P1"], matches=games)"""
    loop = "for model in ('rocky', 'papery'):\n    study = lg.Study(globals())\n    study.play(small())"
    assert not lab.run(design, loop, loop)


def test_a_usual_parameter_whose_line_is_commented_out_takes_its_default(lab):
    without = lab.parameters("rocky").replace("\nseed = 0", "\n# seed = 4")
    assert not lab.run(lab.parameters("rocky", "seed = 4"), without, DESIGN, "assert study.seed == 0")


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


def test_cells_out_of_order_write_nothing_and_put_no_play_under_another_models_name(lab):
    assert "model has changed" in lab.run(lab.parameters("papery"), PLAY)
    assert not lab.run(DESIGN)
    assert not lab.run(TIES, SAVE_TIES, PLOT, FINDING)  # of the old moves
    assert lab.shown().endswith(". rocky.") and "papery" not in lab.shown().replace("model = papery", "")
    assert "played nothing yet" in lab.run("study.show_run('run1')")

    assert not lab.run(PLAY, FINDING)
    assert lab.shown().endswith(". papery, in both seats.")
    assert lab.exports() == []


def test_after_an_interrupt_the_old_moves_keep_their_model(lab):
    assert not lab.run(lab.parameters("slow", "matches = 200"), DESIGN)
    assert "400 requests" in lab.shown()
    assert "Interrupt" in lab.run(PLAY) or "Stopped" in str(lab.outputs)
    assert not lab.run(FINDING)
    assert lab.shown().endswith(". rocky.")


def test_the_parameters_that_were_read_are_shown_and_a_deleted_line_ends_one(lab):
    lab.run(lab.parameters("rocky", "top_p = 0.5"), DESIGN, PLAY)
    assert re.search("Parameters read: model = rocky;.* top_p = 0.5;.* matches = 3", lab.shown())
    assert "top_p has changed" in lab.run(lab.parameters("rocky"), PLAY)
    assert not lab.run(DESIGN, PLAY, "assert study.model.top_p == 1", "del top_p")
    assert "top_p" not in re.search("Parameters read.*", lab.shown())[0]
    assert re.search(r"not a setting: [\w, ]*top_p", str(lab.outputs))


def test_the_parameters_that_are_shown_hold_no_key(lab):
    chosen = "import os; token = os.sep + 'secret'\nmodel = lg.Model('m', chat=lambda _: 'R')\nbase_url = None"
    assert not lab.run(lab.parameters("rocky", chosen), DESIGN, PLAY)
    assert "model = m;" in lab.shown() and "secret" not in lab.shown()


def test_ordinary_exploration_is_not_refused(lab):
    reuse = "for label, seed in zip(ties.prompt, ties.n): pass"
    assert not lab.run(reuse, "%time mine = ties.head(1)", "study.table('mine', mine, 'Mine.')")
    assert not lab.run(lab.parameters("rocky"), DESIGN, PLAY, "assert study.model.label is None")
    assert not lab.run("kept = design", lab.parameters("papery"), DESIGN, "study.play(kept)")
    assert not lab.run(lab.parameters("papery", "budget = 1\nprice = {'input': 0, 'output': 0}"), DESIGN, PLAY)


def test_each_result_shows_once(lab):
    lab.run(TIES, SAVE_TIES)
    bare, dressed = (output["content"]["data"]["text/html"] for output in lab.outputs if "data" in output["content"])
    assert "<th>observed</th>" in bare and "100% (" in bare
    assert "Ties." in dressed and ">Observed<" in dressed
    for cell in PLOT, "lg.plots.shares(lg.stats.shares(moves))":
        assert not lab.run(cell)
        assert lab.pictures() == 1
