"""Four published studies' own files, read through `read_moves`, give the check values that are listed beside them."""

from pathlib import Path

import pytest

import llmgames as lg

DATA = Path(__file__).resolve().parents[2] / "shared" / "data"

pytestmark = pytest.mark.skipif(
    not DATA.is_dir(), reason="needs the public data in ../shared/data, beside the checkout"
)


def test_akata():
    columns = {"move1": "answer1", "move2": "answer2"}
    moves = lg.read_moves(DATA / "akata_pd.csv", "pd", labels={"J": "C", "F": "D"}, columns=columns)
    assert moves.groupby("match")["round"].max().tolist() == [10] * 64
    cooperation = lg.stats.shares(moves).set_index("move").loc["C"]
    assert (cooperation["n"], cooperation["share"]) == (1280, pytest.approx(825 / 1280))
    against = moves[moves["match"].isin(moves.query("player == 'act_defect_once'")["match"])]
    assert set(against.query("player == 'act_gpt4'").groupby("match")["move"].agg("".join)) == {"C" + "D" * 9}


def test_payne():
    columns = {"match": ["Phase", "Match"], "player1": "Agent1", "player2": "Agent2"}
    moves = lg.read_moves(DATA / "payne_pd.csv", "pd", columns=columns)
    assert (len(moves), moves["match"].nunique()) == (2 * 1812, 1380)
    moves["agent"] = moves["player"].str.split("_").str[0]
    overall = lg.stats.shares(moves, by="agent").set_index(["agent", "move"]).loc["OpenAI", "C"]
    assert (overall["n"], overall["share"]) == (116, pytest.approx(111 / 116))
    after = lg.stats.cooperation(moves, by="agent").set_index(["agent", "state"]).loc["OpenAI"]
    assert after.loc[["CC", "CD"], "n"].tolist() == [18, 6]
    assert after.loc[["CC", "CD"], "share"].tolist() == pytest.approx([1, 1 / 6])


def test_georgousis():
    columns = {"condition": "model", "match": "game", "move1": "move0", "move2": "move1"}
    moves = lg.read_moves(DATA / "georgousis_rps.csv", "rps", columns=columns, keep=["type0", "type1"])
    assert (len(moves), moves.groupby(["condition", "match"]).ngroups) == (2 * 20160, 840)
    assert moves["move"].isna().sum() == 62
    llama = moves.query("condition == 'Llama 3.3 70B Instruct' and type0 == 'default' and type1 == 'default'")
    ties = lg.stats.ties(llama).iloc[0]
    assert ties["observed"] == pytest.approx(112 / 120)
    assert ties["expected"] == pytest.approx(0.33, abs=0.005)


def test_dal_bo_and_frechette():
    columns = {"condition": "treatment", "match": ["id", "game"], "round": "period", "player1": "id"}
    columns |= {"move1": "choice", "move2": "other.choice"}
    moves = lg.read_moves(DATA / "dalbo_frechette_pd.csv", "pd", columns=columns)
    fit = lg.stats.strategies(moves.query("condition in ['D5R32', 'D5R48']"), seat=1, unit="player")
    fit = fit.set_index(["condition", "strategy"])
    shares = {("D5R32", "ALLD"): 0.920, ("D5R32", "TFT"): 0.080, ("D5R48", "ALLD"): 0.533, ("D5R48", "TFT"): 0.376}
    assert {key: fit.at[key, "share"] for key in shares} == pytest.approx(shares, abs=0.0005)
    assert fit.at[("D5R32", "ALLD"), "gamma"] == pytest.approx(0.362, abs=0.0005)
