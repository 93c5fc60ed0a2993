"""lg.tune on a tiny model. Only the refusals run without the extra."""

import json
import os
import shutil
from importlib.util import find_spec

import pytest

import llmgames as lg
from llmgames.models.local import tuning
from tiny import BYTE_LEVEL, tiny_files, write

os.environ.setdefault("OMP_NUM_THREADS", "1")  # PyTorch's threads spin on shared cores
needs_extra = pytest.mark.skipif(not find_spec("peft"), reason="needs the extra tune")
COIN, TOSS = lg.Game("coin", ["H", "T"]), "Toss the coin, please."


@pytest.fixture(scope="module")
def base(tmp_path_factory):
    """transformers reads more of a model's description than the converter does."""
    flags = dict.fromkeys(["single_word", "lstrip", "rstrip", "normalized"], False)
    tokenizer = {
        "added_tokens": [{"id": 257, "content": "<s>", "special": True, **flags}],
        "pre_tokenizer": BYTE_LEVEL | {"trim_offsets": True},
    }
    files = tiny_files(config={"tie_word_embeddings": True}, tokenizer=tokenizer)
    return lg.Model(f"local:{write(tmp_path_factory.mktemp('base'), files)}")


def heads(model, root, **settings):
    design = [lg.Experiment(COIN, [model], lg.Prompt(TOSS), matches=2)]
    lg.play_all(design, root, **settings)
    return lg.policy(design, root)[["p_H", "legal"]].mean()


@pytest.mark.slow
@needs_extra
def test_play_moves_to_the_lessons_and_the_note_says_how(base, tmp_path, capsys):
    tuned = lg.tune(base, [(TOSS, {"H": 0.2, "T": 0.8})], tmp_path / "models/bent", seed=3, steps=400)
    assert "400/400" in capsys.readouterr().err
    assert tuned == lg.Model(f"local:{tmp_path}/models/bent")
    before, after = heads(base, tmp_path), heads(tuned, tmp_path)
    # So small a network cannot reach the lesson exactly.
    assert abs(after["p_H"] - 0.2) < abs(before["p_H"] - 0.2) / 2
    assert after["legal"] > 5 * before["legal"]
    note = json.loads((tmp_path / "models/bent/tuning.json").read_text())
    assert (note["base"], note["seed"], note["lessons"], note["id"]) == (base.name, 3, 1, tuned.endpoint)
    assert {"torch", "peft"} <= note["versions"].keys()
    assert json.loads((tmp_path / "models/bent/lessons.jsonl").read_text()) == [TOSS, {"H": 0.2, "T": 0.8}]


@pytest.mark.slow
@needs_extra
def test_a_folders_next_model_has_replies_of_its_own(base, tmp_path):
    first = lg.tune(base, [(TOSS, {"H": 1})], folder := tmp_path / "model")
    assert heads(first, tmp_path)["p_H"] > 0.8
    shutil.rmtree(folder)
    assert heads(lg.Model(first.name, endpoint=first.endpoint), tmp_path, offline=True)["p_H"] > 0.8
    with pytest.raises(lg.StudyError, match="holds no tuned model"):
        heads(first, tmp_path / "new")
    lg.tune(base, [(TOSS, {"T": 1})], folder)
    assert heads(lg.Model(first.name), tmp_path)["p_H"] < 0.2
    with pytest.raises(lg.StudyError, match=f"not {first.endpoint}"):
        heads(first, tmp_path / "new")


@pytest.mark.slow
@needs_extra
def test_the_seed_decides_the_weights(base, tmp_path):
    lessons = [(TOSS, {"H": 1})]
    ids = [lg.tune(base, lessons, tmp_path / f"{n}", seed=seed, steps=2).endpoint for n, seed in enumerate([0, 0, 1])]
    assert ids[0] == ids[1] != ids[2]


@pytest.mark.slow
@needs_extra
def test_the_loss_is_that_of_each_whole_reply_read_alone(base):
    import torch
    import transformers

    from llmgames.models.local import training

    folder = base.name.removeprefix("local:")
    network = transformers.AutoModelForCausalLM.from_pretrained(folder)
    shares = {"1": 0.5, "10": 0.3, "Rock": 0.2, "never": 0}
    lesson = training.encode(transformers.AutoTokenizer.from_pretrained(folder), None, TOSS, shares)
    expected = 0
    for reply, share in zip(lesson.replies, lesson.shares, strict=True):
        chances = network(torch.tensor([lesson.prompt + reply])).logits[0, len(lesson.prompt) - 1 :].log_softmax(-1)
        expected += share * (torch.tensor(share).log() - chances[range(len(reply)), reply].sum())
    assert training.divergence(network, lesson).item() == pytest.approx(expected.item(), rel=1e-4)


@pytest.mark.slow
@needs_extra
def test_a_failure_leaves_no_folder(base, tmp_path):
    with pytest.raises(lg.StudyError, match="Lesson 2 is longer than the model's context"):
        lg.tune(base, [(TOSS, {"H": 1}), ("x" * 9000, {"H": 1})], tmp_path / "model")
    assert not list(tmp_path.iterdir())


@pytest.mark.parametrize(
    ("lessons", "advice"),
    [
        ([], "at least one lesson"),
        ({TOSS: {"H": 1}}, "must be a list"),
        ([TOSS], "Lesson 1 is"),
        ([(TOSS, {"H": 1}), (" ", {"H": 1})], "Lesson 2 is"),
        ([(TOSS, "H")], "A lesson is a pair"),
        ([(TOSS, {1: 1})], "as text"),
        ([(TOSS, {})], "sum to 0"),
        ([(TOSS, {"H": 0.7, "T": 0.7})], "sum to 1.4"),
        ([(TOSS, {"H": 70, "T": 30})], "from 0 to 1"),
        ([(TOSS, {"H": float("nan")})], "from 0 to 1"),
        ([(TOSS, {"H": -0.5, "T": 1.5})], "from 0 to 1"),
    ],
)
def test_bad_lessons_are_refused_before_anything_is_made(base, tmp_path, lessons, advice):
    with pytest.raises(lg.StudyError, match=advice):
        lg.tune(base, lessons, tmp_path / "models/bad")
    assert not list(tmp_path.iterdir())


def test_thirds_may_be_typed_with_two_digits():
    ((_, shares),) = tuning._checked_lessons([[TOSS, dict.fromkeys("RPS", 0.33)]])
    assert shares == pytest.approx(dict.fromkeys("RPS", 1 / 3))


def test_a_folder_is_never_overwritten_and_a_served_model_is_refused(base, tmp_path):
    with pytest.raises(lg.StudyError, match="never overwrites"):
        lg.tune(base, [(TOSS, {"H": 1})], tmp_path)
    with pytest.raises(lg.StudyError, match="Only a local: model"):
        lg.tune("gpt-4o-mini", [(TOSS, {"H": 1})], tmp_path / "model")
