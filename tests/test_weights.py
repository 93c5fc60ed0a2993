"""Conversion, dates, revisions and split files, on a tiny model and a Hub on loopback."""

import json
import multiprocessing
import time
from concurrent.futures import ProcessPoolExecutor
from datetime import datetime
from functools import partial

import gguf
import huggingface_hub
import pytest

import llmgames as lg
from llmgames.models.local import engine, weights
from tiny import BYTE_LEVEL, HEADS, TEMPLATE, WIDTH, Hub, tiny_files, write

pytestmark = pytest.mark.slow
OTHER_MODEL = "One player must be one model"


@pytest.fixture(autouse=True)
def own_conversions(monkeypatch, tmp_path):
    monkeypatch.setattr(huggingface_hub.constants, "HF_ASSETS_CACHE", str(tmp_path / "assets"))


def play(source, root, matches=1):
    """The stored replies after play by a fresh engine, as in a new process."""
    engine._running.pop((f"local:{source}", None), None)
    weights.unchanged.cache_clear()
    design = [lg.Experiment("rps", [lg.Model(f"local:{source}")] * 2, "P1", matches=matches, identifier=False)]
    lg.play_all(design, root)
    return lg.responses(root, design)


def chances(source, root):
    return dict(json.loads(play(source, root)["logprobs"][0]))


def as_gguf(folder, parts=1, **settings):
    """The tiny model's 11 tensors as GGUF files, by name."""
    write(folder, tiny_files(**settings))
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(gguf, "GGUFWriter", partial(gguf.GGUFWriter, split_max_tensors=-(-11 // parts)))
        weights.convert(folder, folder / "tiny.gguf", "Q8_0")
    return {file.name: file.read_bytes() for file in sorted(folder.glob("*.gguf"))}


def test_granites_four_scales_are_each_applied(tmp_path):
    """Weights that undo the scales make the same model. Powers of two are rounded alike."""
    scales = {
        "attention_multiplier": (WIDTH / HEADS) ** -0.5 / 8,
        "embedding_multiplier": 4,
        "logits_scaling": 1 / 4,
        "residual_multiplier": 1 / 2,
    }
    undone = {"q_proj": 8, "embed_tokens": 1 / 4, "o_proj": 2, "down_proj": 2}
    llama = write(tmp_path / "llama", tiny_files())
    granite = write(tmp_path / "granite", tiny_files(config={"model_type": "granite", **scales}, scaled=undone))
    assert chances(granite, tmp_path) == pytest.approx(chances(llama, tmp_path), abs=0.01)


@pytest.mark.parametrize(("digits", "tokens"), [(False, 3), (True, 2)])
def test_digits_are_split_off_only_where_the_tokenizer_says_so(tmp_path, digits, tokens):
    steps = {"type": "Sequence", "pretokenizers": [{"type": "Digits", "individual_digits": True}, BYTE_LEVEL]}
    folder = write(tmp_path, tiny_files(tokenizer={"pre_tokenizer": steps if digits else BYTE_LEVEL}))
    assert len(engine.Engine(f"local:{folder}")._call("/tokenize", {"content": "\n\n1"})["tokens"]) == tokens


@pytest.mark.parametrize(
    "change",
    [
        {"config": {"model_type": "granitemoe"}},
        {"config": {"rope_scaling": {"rope_type": "llama3"}}},
        {"config": {"hidden_act": "gelu"}},
        {"config": {"head_dim": 128}},
        {"tokenizer": {"pre_tokenizer": None}},
        {"tokenizer": {"pre_tokenizer": BYTE_LEVEL | {"add_prefix_space": True}}},
        {"tokenizer": {"pre_tokenizer": {"type": "Sequence", "pretokenizers": [{"type": "Split"}, BYTE_LEVEL]}}},
        {"tokenizer": {"normalizer": {"type": "NFC"}}},
    ],
)
def test_a_model_that_would_convert_wrongly_is_refused(tmp_path, change):
    with pytest.raises(lg.StudyError, match="can be converted.*GGUF"):
        weights.fetch(f"local:{write(tmp_path, tiny_files(**change))}")


def test_a_folder_with_no_weights_is_refused(tmp_path):
    (write(tmp_path, tiny_files()) / "model.safetensors").unlink()
    with pytest.raises(lg.StudyError, match="no safetensors"):
        weights.fetch(f"local:{tmp_path}")


def prompts_on_two_dates(name):
    """At any moment, these two time zones have different dates."""
    prompts = []
    for zone in ("EAST-14", "WEST+12"):
        with pytest.MonkeyPatch.context() as patch:
            patch.setenv("TZ", zone)
            time.tzset()
            running = engine.Engine(name)
            with running.slot(9000):
                templated = running._call("/apply-template", {"messages": [{"role": "user", "content": "?"}]})
            prompts.append(templated["prompt"])
        time.tzset()
    return prompts


EVERY_CODE = "%F %Y %y %m %-m %d %-d %e %B %b %A %a %T %H %I %M %S %p"


@pytest.mark.parametrize(
    ("writing", "written"),
    [
        ("{{ 'Today: ' + strftime_now('%B %d, %Y') }}", "Today: July 01, 2025"),
        ("{% if strftime_now is defined %}{% set f = '%d %b' %}{{ strftime_now(f) }}{% endif %}", "01 Jul"),
        ("{% if date_string is not defined %}{% set date_string = '' %}{% endif %}{{ date_string }}", "01 Jul 2025"),
        ("\n{{ datetime }}", "\nJul 01 2025"),
        (f"{{{{ strftime_now('{EVERY_CODE}') }}}}", datetime(2025, 7, 1, 12).strftime(EVERY_CODE)),
    ],
)
def test_a_gguf_files_prompt_is_the_same_on_two_dates(tmp_path, monkeypatch, writing, written):
    as_gguf(tmp_path, template=writing + TEMPLATE)
    name = f"local:{tmp_path / 'tiny.gguf'}"
    assert prompts_on_two_dates(name) == [f"{written}<s>?<s>"] * 2
    assert engine.Engine(name).settings["template_date"] == "2025-07-01"

    monkeypatch.setattr(engine, "with_fixed_date", str)
    monkeypatch.setattr(engine, "DATE_VARIABLES", {})
    assert len(set(prompts_on_two_dates(name))) == 2  # left alone, the template does see two dates


@pytest.mark.parametrize(("writing", "kept"), [("{{ strftime_now('%Y') }}", "2025-07-01"), ("", None)])
def test_the_date_is_kept_with_the_replies_that_were_told_it(tmp_path, writing, kept):
    replies = play(write(tmp_path / "model", tiny_files(template=writing + TEMPLATE)), tmp_path)
    assert [json.loads(settings).get("template_date") for settings in replies["settings"]] == [kept] * 2


def test_a_split_file_plays_as_the_whole_and_every_part_counts(tmp_path):
    as_gguf(tmp_path / "whole")
    first, second, last = (tmp_path / "split" / name for name in as_gguf(tmp_path / "split", parts=3))
    assert chances(first, tmp_path) == chances(second, tmp_path) == chances(tmp_path / "whole/tiny.gguf", tmp_path)

    last.write_bytes(last.read_bytes() + b"\0")
    with pytest.raises(lg.StudyError, match=OTHER_MODEL):
        play(first, tmp_path, matches=2)
    last.unlink()
    with pytest.raises(lg.StudyError, match="no file tiny-00003-of-00003.gguf"):
        play(first, tmp_path, matches=2)


def test_replies_that_know_a_split_file_by_its_first_part_resume(tmp_path):
    first = tmp_path / next(iter(as_gguf(tmp_path, parts=2)))
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(weights, "_part_names", lambda file: [file])
        play(first, tmp_path)
    assert len(commits(play(first, tmp_path, matches=2))) == 2


def use_cache(folder):
    huggingface_hub.constants.HF_HUB_CACHE = str(folder)


@pytest.fixture(scope="module")
def hub(tmp_path_factory):
    """A Hub, whose `play` runs in a process that takes it for the real one."""
    with Hub() as server, ProcessPoolExecutor(1, multiprocessing.get_context("spawn")) as process:
        with pytest.MonkeyPatch.context() as patch:
            patch.setenv("HF_ENDPOINT", server.url)
            patch.setenv("HF_HOME", str(tmp_path_factory.mktemp("home")))
            for name in ("HF_HUB_CACHE", "HF_ASSETS_CACHE", "HF_TOKEN", "HF_HUB_OFFLINE"):
                patch.delenv(name, raising=False)
            process.submit(int).result()
        server.play = lambda *arguments: process.submit(play, *arguments).result(timeout=120)
        server.use_cache = lambda folder: process.submit(use_cache, folder).result()
        yield server
        server.shutdown()


def commits(replies):
    return list(replies.sort_values("match")["served_model"].str.rpartition("@")[2].unique())


@pytest.mark.parametrize("computer", ["same", "another"])
def test_play_resumes_after_a_commit_that_left_the_weights_alone(hub, tmp_path, computer):
    old = hub.commit(f"lab/{computer}", tiny_files())
    assert set(hub.play(f"lab/{computer}", tmp_path)["served_model"]) == {f"local:lab/{computer}@{old}"}
    new = hub.commit(f"lab/{computer}", tiny_files() | {"README.md": b"A new card."})
    if computer == "another":
        hub.use_cache(tmp_path / "empty")
    assert commits(hub.play(f"lab/{computer}", tmp_path, 2)) == [old, new]
    assert len(hub.play(f"lab/{computer}", tmp_path, 3)) == 6


CHANGES = {
    "weights": tiny_files(seed=1),
    "config": tiny_files(config={"rope_theta": 500}),
    "tokenizer": tiny_files(tokenizer={"version": "2"}),
    "template": tiny_files(template="Hello." + TEMPLATE),
    "template-file": tiny_files() | {"chat_template.jinja": b"Hello." + TEMPLATE.encode()},
}


@pytest.mark.parametrize("change", CHANGES)
def test_a_commit_that_changes_the_model_stops_play(hub, tmp_path, change):
    hub.commit(f"lab/{change}", tiny_files())
    hub.play(f"lab/{change}", tmp_path)
    hub.commit(f"lab/{change}", CHANGES[change])
    with pytest.raises(lg.StudyError, match=OTHER_MODEL):
        hub.play(f"lab/{change}", tmp_path, 2)
    assert len(lg.responses(tmp_path)) == 2


def test_play_stops_if_the_hub_has_lost_the_stored_commit(hub, tmp_path):
    old = hub.commit("lab/squashed", tiny_files())
    hub.play("lab/squashed", tmp_path)
    hub.commit("lab/squashed", hub.files.pop(old) | {"README.md": b""})
    hub.use_cache(tmp_path / "empty")
    with pytest.raises(lg.StudyError, match=f"Could not compare.*{old}"):
        hub.play("lab/squashed", tmp_path, 2)


def test_a_revision_is_a_commit_or_a_branch(hub, tmp_path):
    pinned = hub.commit("lab/pinned", tiny_files())
    hub.play(f"lab/pinned@{pinned}", tmp_path)
    hub.commit("lab/pinned", tiny_files(seed=1))
    branch = hub.commit("lab/pinned", tiny_files(seed=2), "trial")
    assert commits(hub.play(f"lab/pinned@{pinned}", tmp_path, 2)) == [pinned]
    assert commits(hub.play("lab/pinned@trial", tmp_path)) == [branch]
    with pytest.raises(lg.StudyError, match="Could not download lab/pinned@nothing"):
        hub.play("lab/pinned@nothing", tmp_path)


def test_a_split_file_on_the_hub_resumes_until_one_of_its_parts_changes(hub, tmp_path):
    files = {f"q8/{name}": content for name, content in as_gguf(tmp_path / "model", parts=2).items()}
    first, last = files
    old = hub.commit("lab/split", files)
    hub.play(f"lab/split/{first}", tmp_path)
    new = hub.commit("lab/split", files | {"other.gguf": b"Another quantisation."})
    assert commits(hub.play(f"lab/split/{first}", tmp_path, 2)) == [old, new]

    hub.commit("lab/split", files | {last: files[last] + b"\0"})
    with pytest.raises(lg.StudyError, match=OTHER_MODEL):
        hub.play(f"lab/split/{first}", tmp_path, 3)
    assert commits(hub.play(f"lab/split/{first}@{old}", tmp_path)) == [old]


@pytest.mark.parametrize("source", ["models/mine.gguf", "./a/b", "/a/b", "a/b/c", "a/b@", "mine"])
def test_a_name_that_is_no_path_or_repository_is_refused(source):
    with pytest.raises(lg.StudyError, match="There is no model at"):
        weights.fetch(f"local:{source}")


def test_several_slots_each_hold_the_longest_question(tmp_path, monkeypatch):
    monkeypatch.setenv("LLMGAMES_SLOTS", "4")
    model = lg.Model(f"local:{write(tmp_path / 'model', tiny_files())}")
    moves = lg.play("rps", [model] * 2, "Choose your move. " * 200, matches=4, root=tmp_path)
    assert moves["move"].notna().all()
    slots = engine.engine_for(model.name)._call("/slots")
    assert len(slots) == 4
    assert {json.loads(settings)["slots"] for settings in lg.responses(tmp_path)["settings"]} == {4}
    assert min(slot["n_ctx"] for slot in slots) > 3600
