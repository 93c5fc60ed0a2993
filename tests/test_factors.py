"""lg.cross, and the limits on an experiment's size."""

import pytest

import llmgames as lg


def make(order, wording):
    prompt = lg.Prompt("Dilemma {{ wording }}: {{ order | join }}.", values={"order": order, "wording": wording})
    return lg.Experiment("pd", [make.model] * 2, prompt, matches=2)


def test_factors_label_the_rows_and_are_not_in_the_key(server, tmp_path):
    make.model = server.model()
    design = lg.cross(make, order=[["C", "D"], ["D", "C"]], wording=[1, None])
    assert design[1].factors == {"order": "C D", "wording": "none"}
    assert design[1].key == make(["C", "D"], None).key
    moves = lg.play_all(design, tmp_path)
    assert moves.groupby(["condition", "order", "wording"], sort=False).size().to_dict() == {
        (f"order={order}, wording={wording}", order, wording): 4
        for order in ("C D", "D C")
        for wording in ("1", "none")
    }
    moves.to_parquet(tmp_path / "moves.parquet")
    assert len(set(design)) == 4


def test_models_games_and_the_papers_prompts_can_be_levels(tmp_path):
    hunt = lg.Game("hunt", ["C", "D"], [[4, 0], [3, 3]])
    design = lg.cross(lambda game, seed: lg.Experiment(game, ["uniform"] * 2, seed=seed), game=["pd", hunt], seed=[5])
    moves = lg.play_all(design, tmp_path)
    assert set(zip(moves["game"], moves["seed"], strict=True)) == {("pd", 5), ("hunt", 5)}
    design = lg.cross(
        lambda model, prompt: lg.Experiment("rps", [model] * 2, prompt), model=[lg.Model("a")], prompt=["P1", "P2"]
    )
    assert [cell.condition for cell in design] == ["model=a, prompt=P1", "model=a, prompt=P2"]


def bots(**levels):
    return lg.Experiment("rps", ["uniform"] * 2, sample=str(levels.get("seat")))


@pytest.mark.parametrize(
    ("mistake", "advice"),
    [
        (lambda: lg.cross(bots, mood=["a", "b"]), "'mood=a' and 'mood=b' are the same experiment"),
        (lambda: lg.cross(bots, seat=[1, 2]), "column 'seat' of its own"),
        (lambda: lg.cross(bots, order="CD"), "as a list"),
        (lambda: lg.cross(bots, order=[]), "as a list"),
        (lambda: lg.cross(bots), "at least one factor"),
        (lambda: lg.cross(lambda a: [bots()], a=[1]), "returned a list"),
        (lambda: lg.cross(bots, a=range(999), b=range(999)), "100,000 cells"),
        (lambda: lg.Experiment("rps", ["uniform"] * 2, rounds=10**9), "at most 2,000,000"),
        (lambda: lg.Experiment("rps", ["uniform"] * 2, matches=10**9), "at most 250,000"),
        (lambda: lg.Experiment("rps", ["uniform"] * 2, matches=10**5, rounds=10**5), "at most 2,000,000"),
    ],
)
def test_a_mistake_gets_advice(mistake, advice):
    with pytest.raises(lg.StudyError, match=advice):
        mistake()
