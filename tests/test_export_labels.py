"""An exported table names the model that its rows show, and otherwise none."""

import pandas as pd
import pytest

import llmgames as lg

ROCKY, PAPERY = lg.Model("rocky", chat=lambda _: "R"), lg.Model("papery", chat=lambda _: "P")


def design(model, rival=None, **settings):
    return [lg.Experiment("rps", [model, rival or model], "P1", matches=2, **settings)]


@pytest.fixture
def study(tmp_path):
    return lg.Study({"model": ROCKY, "root": tmp_path})


def label(study, table):
    study.table("t", table, "A table.")
    saved = pd.read_csv(study.out / "t.csv")
    model = saved["model"][0] if "model" in saved else None
    assert (f"Model: {model}" in (study.out / "t.tex").read_text()) == bool(model)
    return model


def bare(table):
    """With nothing but its rows to go by."""
    return pd.DataFrame(table.to_dict("list"))


def test_another_models_play_never_gets_the_studys_name(study):
    ours = study.play(design(ROCKY, condition="control"))
    theirs = lg.play_all(design(PAPERY, condition="control"), root=study.root)
    assert (label(study, bare(ours)), label(study, bare(theirs))) == ("rocky", "papery")
    assert label(study, pd.concat([ours, theirs])) is None
    for by in "condition", "prompt", "player":
        assert label(study, bare(lg.stats.shares(theirs, by=by))) is None
    assert label(study, lg.read_moves(pd.DataFrame({"move1": ["RR"], "move2": "PP"}), "rps")) is None
    assert label(study, pd.DataFrame({"typed": [1]})) is None


def test_rows_pick_their_model_from_a_study_of_two(study):
    moves = study.play(design(ROCKY, "uniform") + design(PAPERY, "uniform"))
    assert label(study, moves) is None
    assert label(study, moves.query("player == 'uniform'")) is None
    for by in "condition", "player", "player_id":
        assert label(study, bare(lg.stats.shares(moves.query("player == 'papery'"), by=by))) == "papery"
    assert label(study, lg.stats.shares(moves, by="player").set_index("player").loc[["rocky"]]) == "rocky"


def test_a_table_with_no_such_column_is_known_by_what_it_was_computed_from(study):
    ours, theirs = study.play(design(ROCKY, "uniform")), lg.play_all(design(PAPERY), root=study.root)
    assert label(study, ours[["round", "move"]]) == "rocky"
    ties = [lg.stats.ties(moves, by="prompt") for moves in (ours, theirs)]
    assert [label(study, table.head(1)) for table in (*ties, pd.concat(ties).tail(1))] == ["rocky", "papery", None]


def test_numbers_that_mix_two_models_are_under_neither(study):
    played = study.play(design(ROCKY, "uniform")), lg.play("rps", [PAPERY] * 2, "P1", matches=17, root=study.root)
    ours, theirs = (lg.stats.shares(moves, by=[]).set_index("move")[["share", "high"]] for moves in played)
    assert [label(study, table) for table in (ours, theirs)] == ["rocky", "papery"]
    assert [label(study, table) for table in (ours - theirs, ours.assign(other=theirs["high"]))] == [None, None]


def test_a_condition_that_two_models_share_keeps_both_in_the_run(study):
    tables = [study.play(design(model, condition="same")) for model in (ROCKY, PAPERY)]
    assert [label(study, lg.stats.ties(moves)) for moves in tables] == ["rocky", "papery"]
    study.show_run("run")
    assert pd.read_csv(study.out / "run.csv", index_col=0).loc["Replies"].to_dict() == {"rocky": "4", "papery": "4"}
