"""Each how-to runs on the embedded engine, and does what its page says. Most take tiny weights for the real ones."""

import json
import re

import pytest
from matplotlib import pyplot

import llmgames as lg
from command import CHECKOUT
from llmgames.models.local.engine import engine_for
from tiny import tiny_files, write

PAGES = {path.stem: path.read_text("utf-8") for path in CHECKOUT.glob("docs/how-to/*.md")}
REAL = "local:HuggingFaceTB/SmolLM2-135M-Instruct"
pytestmark = pytest.mark.slow


@pytest.fixture(scope="module")
def tiny(tmp_path_factory):
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr("huggingface_hub.constants.HF_ASSETS_CACHE", str(tmp_path_factory.mktemp("assets")))
        name = f"local:{write(tmp_path_factory.mktemp('tiny'), tiny_files())}"
        engine_for(name)
    return name


@pytest.fixture
def run(tmp_path, monkeypatch, capsys, tiny):
    monkeypatch.chdir(tmp_path)

    def run(name, model=tiny):
        code, shown = re.search(r"```python\n(.*?)```(?:\n\n```text\n(.*?)```)?", PAGES[name], re.DOTALL).groups()
        assert len(code.splitlines()) <= 25
        assert not re.search(r"\._|from llmgames\.", code)
        exec(code.replace(REAL, model), variables := {})
        assert not shown or capsys.readouterr().out == shown
        return variables

    yield run
    pyplot.close("all")


def test_battle_of_the_sexes(run):
    made = run("battle-of-the-sexes")
    assert [side["J"] for side in made["mixed"]] == pytest.approx([10 / 17, 7 / 17])
    for _, played in made["moves"].groupby("round"):
        assert played["payoff"].tolist() == {"JJ": [10, 7], "FF": [7, 10]}.get("".join(played["move"]), [0, 0])
    last = lg.rebuild_prompt(lg.responses().iloc[-1])
    assert re.search(r"prefer football.*On night 9 you.*jazz\), you earn 7", last, re.DOTALL)


def test_a_local_model_writes_freely_before_the_last_step(tmp_path):
    prompt = lg.Prompt("In one sentence, what will your opponent play?", then=["Now answer R, P or S."])
    lg.play("rps", [lg.Model(REAL, max_tokens=24), "cycle"], prompt, rounds=2, root=tmp_path)
    replies = lg.responses(tmp_path)
    assert replies.query("step == 1")["reply"].str.len().max() > 10
    assert replies.query("step == 2")["reply"].isin(list("RPS")).tolist() == [True] * 2


def test_haggle(run):
    turns = run("haggle", REAL)["moves"].dropna(subset="action")
    assert turns["match"].nunique() == 2 and turns["price"].between(0, 100).all() and turns["reason"].notna().all()


def test_board_game(run):
    pytest.importorskip("pyspiel", reason="needs the extra openspiel")
    moves = run("board-game")["moves"]
    assert moves.groupby("match")["square"].nunique().tolist() == moves.groupby("match")["round"].max().tolist()


@pytest.mark.filterwarnings("ignore::RuntimeWarning")  # kappa is undefined if both judges always say the same
def test_judge(run):
    made = run("judge", REAL)
    assert made["first"].isna().tolist() == [False, False, True, False] and made["counts"].sum(axis=None) == 3


def test_personas(run):
    effects = run("personas")["effects"]
    assert effects[["level", "units"]].to_numpy().tolist() == [["a ruthless trader", 6], ["DC", 6]]
    assert pyplot.imread("effects.png").std() > 0


def test_stated_probabilities(run):
    design = run("stated-probabilities")["design"]
    replies, policy = lg.responses(design=design).dropna(subset="move"), lg.policy(design).query("seat == 1")
    stated = [json.loads(reply) for reply in replies["reply"]]
    assert stated
    assert policy["p_R"].dropna().tolist() == pytest.approx([each["R"] / sum(each.values()) for each in stated])


def test_public_goods(run):
    moves = run("public-goods")["moves"]
    totals = moves.groupby("round")[["given", "spent", "payoff"]].sum().astype(float)
    assert totals["payoff"].tolist() == pytest.approx((100 + totals["given"] - 4 * totals["spent"]).tolist())


def test_a_local_model_is_held_to_each_kind_of_answer(tmp_path):
    kinds = {"price": lg.Number(-0.5, 2.25), "count": range(17, 4000), "lot": range(0, 50, 5), "word": ["yes", "no"]}

    def game(match):
        yield [match.seats[0].ask(name, f"Give any {name}.", answers) for name, answers in kinds.items()]

    moves = lg.play(game, [lg.Model(REAL)], matches=4, root=tmp_path)
    assert moves[list(kinds)].notna().all(axis=None) and moves["attempts"].eq(1).all()


def test_auction(run):
    made = run("auction")
    assert made["overbid"]["truthful"] == 0 and made["moves"]["bid"].count() == 12


def test_talk(run):
    made = run("talk")
    assert (
        made["shown"].query("role == 'user'")["text"].iloc[1].startswith("They wrote: (nothing)")
        and 200 < made["cost"]["draws"].item() < 700
    )


def test_flips(run):
    made = run("flips")
    assert lg.stats.randomness(made["long"], column="flip")["p_value"].count() == 11  # one sequence has one first move
    writer = lg.Model("writer", chat=lambda messages: "Here They are: " + "H, T, HT " * 5)
    short = made["flips_in"](lg.play(made["twenty"], [writer], matches=5))
    assert short.groupby("match")["move"].sum().tolist() == ["HT" * 10] * 5
    assert lg.stats.randomness(short).set_index("test").loc["switching", "observed"] == 1


def test_tournament(run):
    board = run("tournament")["board"]
    assert board[["matches", "not_met"]].to_numpy().tolist() == [[9, ""]] * 4
    assert pyplot.imread("leaderboard.png").std() > 0


def test_your_own_agent(run):
    assert run("your-own-agent")["stored"].chat is None


def test_every_page_is_run_here():
    assert {f"test_{name.replace('-', '_')}" for name in PAGES} <= globals().keys()
