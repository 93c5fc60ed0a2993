"""lg.judge: a model codes texts, and each different text is paid for once."""

import json

import pandas as pd
import pytest

import llmgames as lg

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
