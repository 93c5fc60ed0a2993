"""lg.judge: a model codes texts, and each different text is paid for once."""

import json

import pandas as pd
import pytest

import llmgames as lg
from command import llmgames, write_notebook

QUESTION = "Is this about trust? Say yes or no."


@pytest.fixture
def judge(server, tmp_path):
    server.script = lambda request: "yes" if "trust" in request.prompt.removeprefix(QUESTION) else "no"

    def judge(texts, answers=("yes", "no"), **settings):
        return lg.judge(texts, server.model(), QUESTION, answers, root=tmp_path, **settings)

    return judge


def test_it_sends_the_question_and_one_text_and_keeps_the_index(judge, server):
    coded = judge(pd.Series(["I trust them.", None, "No idea.", "I trust them.", " "], index=[7, 3, 3, 1, 0]))
    assert coded.fillna("-").tolist() == ["yes", "-", "no", "yes", "-"] and coded.index.tolist() == [7, 3, 3, 1, 0]
    assert sorted(json.dumps(request.body["messages"]) for request in server.requests) == [
        json.dumps([{"role": "user", "content": f"{QUESTION}\n\n{text}"}]) for text in ("I trust them.", "No idea.")
    ]


def test_adding_or_reordering_rows_pays_only_for_new_texts(judge, server, tmp_path):
    judge(["a trust", "b", "c"])
    assert judge(["d", "c", "a trust"]).tolist() == ["no", "no", "yes"] and server.count == 4
    assert judge(["b", "d"], offline=True).tolist() == ["no", "no"]
    assert len({request.body["seed"] for request in server.requests}) == 4
    assert len(list(tmp_path.rglob("*.parquet"))) == 1
    rebuilt = {lg.rebuild_prompt(row, tmp_path) for _, row in lg.responses(tmp_path).iterrows()}
    assert rebuilt == {request.prompt for request in server.requests}
    with pytest.raises(lg.StudyError, match="offline"):
        judge(["e"], offline=True)


def test_fields_give_a_table_and_no_legal_answer_a_missing_row(judge, server):
    server.script = lambda r: '{"trust": "Yes", "score": 4}' if r.prompt.endswith("fine") else "I cannot say."
    coded = judge(["fine", "odd", None], {"trust": ["yes", "no"], "score": range(1, 6)})
    assert coded.iloc[0].tolist() == ["yes", 4] and coded.iloc[1:].isna().all(axis=None)
    assert coded.dtypes.astype(str).to_dict() == {"trust": "str", "score": "Int64"}


def test_a_field_may_have_the_name_of_a_column_of_the_moves_table(judge, server):
    names = ["payoff", "round", "game", "player", "match", "move", "void", "draw", "seed", "legal_answers"]
    server.script = lambda request: json.dumps(dict.fromkeys(names, request.prompt.split()[-1]))
    for offline in False, True:
        coded = judge(["no", "yes", "no"], dict.fromkeys(names, ["yes", "no"]), offline=offline)
        assert coded.to_dict("list") == dict.fromkeys(names, ["no", "yes", "no"])


@pytest.mark.slow
def test_such_fields_reach_a_report(server, tmp_path):
    server.script = lambda request: '{"payoff": "yes", "round": 7, "game": "no", "player": "no"}'
    cell = """fields = {"payoff": ["yes", "no"], "round": range(9), "game": ["yes", "no"], "player": ["yes", "no"]}
study.table("codes", lg.judge(["a", "b"], study.model, "Code it.", fields, root=study.root), "The codes.")"""
    design = "import llmgames as lg\nstudy = lg.Study(globals())"
    notebook = write_notebook(tmp_path / "notebooks/coding.ipynb", "model = base_url = root = out = None", design, cell)
    llmgames("run", notebook, "--model", "m", "--base-url", server.model().base_url, cwd=tmp_path)
    (codes,) = tmp_path.rglob("codes.csv")
    assert pd.read_csv(codes)[["payoff", "round"]].to_numpy().tolist() == [["yes", 7]] * 2
    assert "judged 2 texts" in "".join(page.read_text() for page in tmp_path.rglob("*.html"))


@pytest.mark.parametrize("texts", [[], [None, float("nan")]])
def test_nothing_to_judge_sends_nothing(judge, server, texts):
    assert judge(texts, range(3)).isna().tolist() == [True] * len(texts) and server.count == 0


def test_a_budget_stops_it(server, tmp_path):
    server.script, model = lambda request: "no", server.model(price={"input": 10_000, "output": 0})
    with pytest.raises(lg.StudyError, match="budget"):
        lg.judge([f"Text {n}." for n in range(50)], model, QUESTION, ["yes", "no"], root=tmp_path, budget=1)
    assert 0 < server.count < 10


@pytest.mark.parametrize("texts", ["One text.", [1, 2], pd.DataFrame({"reason": ["a"]})])
def test_what_is_not_a_list_of_texts_is_refused(judge, texts):
    with pytest.raises(lg.StudyError, match="texts must be|reads text"):
        judge(texts)
