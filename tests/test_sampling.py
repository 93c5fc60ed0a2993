"""No default of a server, or of ours, bends the sample. The servers are on loopback, and act as the real ones do."""

import json
import random
from dataclasses import replace

import pyarrow as pa
import pyarrow.parquet as pq
import pytest

import llmgames as lg
from llmgames.replay.states import replay
from llmgames.study import methods
from llmgames.study.played import PlayedExperiments
from server import Raw, answer, failure, refusing, seeded_move
from tiny import tiny_files, write

GROQ = "https://api.groq.com/openai/v1"
PROSE = "There is much to weigh, and in the end the flat one has it."


def cell(model, **changes):
    return lg.Experiment("rps", [model, "cycle"], **{"prompt": "P1"} | changes)


def stored(root, design=None):
    return [json.loads(settings) for settings in lg.responses(root, design)["settings"]]


def reported(design, root):
    states = replay(design, root)
    return methods.what_was_run(PlayedExperiments(states)).iloc[:, 0], " ".join(
        methods.differences(PlayedExperiments(states))
    )


def as_released(root, keep, **changes):
    """Give the stored replies the settings that the last release stored."""
    for path in (root / "data/responses").glob("*.parquet"):
        table = pq.read_table(path)
        rows = table.to_pylist()
        for row in rows:
            kept = {name: value for name, value in json.loads(row["settings"]).items() if keep(name)}
            row["settings"] = json.dumps(kept | changes)
        pq.write_table(pa.Table.from_pylist(rows, table.schema), path)


def plain(name):
    return name in ("temperature", "top_p", "seed")


def with_own_min_p(request):
    """Scissors has 7%, which the server's own min_p deletes."""
    weights = [60, 33, 0 if request.body.get("min_p", 0.15) else 7]
    return random.Random(request.body["seed"]).choices("RPS", weights)[0]


def thinks_before_scissors(request):
    move = seeded_move(request)
    if move == "S" and request.body.get("max_tokens", 2048) < 3000:
        return answer(request, "", "length", usage={"completion_tokens": 2048}, reasoning="Hm. " * 9)
    return move


@pytest.mark.slow
def test_a_rare_move_survives_a_servers_own_samplers(server, tmp_path):
    server.script = with_own_min_p
    design = [cell(server.model(), matches=150)]
    assert "S" in lg.play_all(design, tmp_path).query("seat == 1")["move"].tolist()
    neutral = {"top_k": 0, "min_p": 0, "repeat_penalty": 1, "repetition_penalty": 1, "presence_penalty": 0}
    assert server.requests[0].body.items() >= neutral.items()
    assert reported(design, tmp_path)[0]["Left to the server"] == "no sampler"


@pytest.mark.parametrize(
    ("script", "left"),
    [
        (refusing("min_p"), "min_p"),
        (refusing("top_k", "min_p", say=lambda _: failure(400, "Invalid request")), "top_k, min_p, repeat_penalty"),
        (lambda r: failure(400, "top_k must be -1 (disable), or at least 1") if r.body["top_k"] == 0 else "R", None),
        (refusing("min_p", say=lambda _: failure(422, "unknown field `min_p`, expected `top_k` or `seed`")), "min_p"),
    ],
)
def test_a_server_that_refuses_a_sampler_still_plays_and_the_report_says_so(server, tmp_path, capsys, script, left):
    server.script = script
    for matches in (5, 8):
        design = [cell(server.model(), matches=matches)]
        lg.play_all(design, tmp_path)
    assert server.count == 8 + 1
    assert "start afresh" not in capsys.readouterr().err
    facts, _ = reported(design, tmp_path)
    assert facts["Left to the server"] == (left or "no sampler")
    assert ("min_p" in facts.get("Refused, and dropped", "")) == bool(left)


def test_a_refusal_that_names_nothing_takes_no_sampler_from_a_model_in_play(server, tmp_path):
    server.script = lambda request: failure(400, "Invalid request") if request.number == 1 else "R"
    with pytest.raises(lg.StudyError, match="refused the request"):
        lg.play_all([cell(server.model(), rounds=3)], tmp_path)
    assert all("min_p" in request.body for request in server.requests)


def test_the_report_names_the_samplers_that_ollama_ignores(server, tmp_path):
    server.script = lambda request: Raw(200, answer(request, "R").body | {"system_fingerprint": "fp_ollama"})
    lg.play_all(design := [cell(server.model())], tmp_path)
    facts, notes = reported(design, tmp_path)
    assert facts["Left to the server"] == "top_k, min_p, repeat_penalty"
    assert "no request can set" in notes


def test_a_model_goes_on_with_the_samplers_of_a_finished_experiment_in_all_of_its_design(server, tmp_path, capsys):
    lg.play_all([old := cell(server.model())], tmp_path)
    as_released(tmp_path, plain)
    design = [old, cell(server.model(temperature=0.5)), cell(server.model(), prompt="P2"), cell(server.model("other"))]
    lg.play_all(design, tmp_path)
    assert [["min_p" in settings for settings in stored(tmp_path, [e])] for e in design] == [[False]] * 3 + [[True]]
    notice = capsys.readouterr().err
    assert "new seed or sample" in notice
    for said in (notice, reported(design, tmp_path)[1]):
        assert "scripted is played as its stored replies were: with the server's own top_k" in said

    lg.play_all([fresh := replace(old, seed=1)], tmp_path)
    assert "min_p" in server.requests[-1].body
    lg.play_all([old, fresh], tmp_path)
    with pytest.raises(lg.StudyError, match="own samplers in .* and with neutral samplers in .*two designs"):
        lg.play_all([old, fresh, replace(old, seed=2)], tmp_path)


def test_a_service_with_a_low_cap_is_sent_the_highest_that_it_takes(server, tmp_path):
    too_high = failure(400, "`max_tokens` must be less than or equal to `8192`, less than the `context_window`")
    server.script = lambda r: too_high if r.body.get("max_tokens", 0) > 8192 else thinks_before_scissors(r)
    moves = lg.play_all([cell(server.model(endpoint=GROQ), matches=30)], tmp_path)
    assert set(moves.query("seat == 1")["move"]) == {"R", "P", "S"}
    assert {settings["max_tokens"] for settings in stored(tmp_path)} == {8192}
    assert server.count == 30 + 1
    assert "min_p" not in server.requests[0].body


def test_a_model_that_was_played_with_no_cap_resumes_with_one_that_does_not_bind(server, tmp_path, capsys):
    lg.play_all([cell(server.model(endpoint=GROQ))], tmp_path)
    as_released(tmp_path, plain)
    lg.play_all([cell(server.model(endpoint=GROQ), matches=2)], tmp_path)
    assert server.requests[-1].body["max_tokens"] == 32_768
    assert "start afresh" not in capsys.readouterr().err


def test_a_reply_cut_by_a_cap_that_the_user_did_not_set_stops_play_and_is_kept(server, tmp_path):
    server.script = thinks_before_scissors
    with pytest.raises(lg.StudyError, match="cut after 2,048 tokens by a cap that you did not set.*max_tokens"):
        lg.play_all([cell(server.model(), matches=30)], tmp_path, concurrency=1)
    assert lg.responses(tmp_path)["move"].notna().all()
    last = json.loads((tmp_path / "data/responses/_ledger.jsonl").read_text().splitlines()[-1])
    assert last["set_aside"] and last["reasoning"].startswith("Hm.")


@pytest.mark.parametrize(
    ("reply", "labels", "whole"),
    [("R", None, True), ('{"move": "R"}', None, True), ("4", {"R": "4", "P": "42", "S": "7"}, False)],
)
def test_a_reply_that_completes_a_grammar_is_whole(server, tmp_path, reply, labels, whole):
    server.script = lambda request: answer(request, reply, "length")
    model = server.model(max_tokens=1, extra_body={"grammar": "root ::= move"})
    lg.play_all([cell(model, prompt="Play a round of the game, and give only your move.", labels=labels)], tmp_path)
    assert lg.responses(tmp_path)["finish_reason"][0] == ("stop" if whole else "length")


@pytest.mark.parametrize(
    ("name", "settings"),
    [
        ("anthropic:claude-haiku-4-5", {"temperature": 1.5}),
        ("anthropic:claude-haiku-4-5", {"extra_body": {"temperature": 2}}),
        ("google:models/gemini-3.6-flash", {"temperature": 0.5}),
        ("openrouter:google/gemini-3.8-flash", {"top_p": 0.5}),
        ("deepseek:deepseek-v4-pro", {"temperature": 0}),
    ],
)
def test_a_value_that_the_service_ignores_or_caps_is_refused_before_play(server, tmp_path, name, settings):
    named = lg.Model(name, **settings)
    with pytest.raises(lg.StudyError, match="would not play at (temperature|top_p)"):
        lg.play_all([cell(replace(named, base_url=server.url, endpoint=named.base_url))], tmp_path)
    assert server.count == 0


@pytest.mark.parametrize(
    ("name", "settings"),
    [
        ("anthropic:claude-haiku-4-5", {}),
        ("google:gemini-2.5-flash", {}),
        ("together:deepseek-ai/deepseek-v4-pro", {}),
        ("deepseek:deepseek-v4-pro", {"extra_body": {"thinking": {"type": "disabled"}}}),
    ],
)
def test_a_value_that_the_service_honours_is_played(server, tmp_path, name, settings):
    named = lg.Model(name, temperature=0.5, **settings)
    lg.play_all([cell(replace(named, base_url=server.url, endpoint=named.base_url))], tmp_path)
    assert (server.requests[0].body["model"], server.requests[0].body["temperature"]) == (name.partition(":")[2], 0.5)


def test_an_effort_that_anthropics_route_ignores_is_refused_and_a_gateways_is_played(server, tmp_path):
    def at(endpoint):
        return [cell(server.model("claude-haiku-4-5", endpoint=endpoint, extra_body={"reasoning_effort": "high"}))]

    with pytest.raises(lg.StudyError, match="would not play with reasoning_effort"):
        lg.play_all(at("https://api.anthropic.com/v1"), tmp_path)
    assert server.count == 0
    lg.play_all(at("https://openrouter.ai/api/v1"), tmp_path)
    assert server.requests[0].body["reasoning_effort"] == "high"


def test_a_reading_has_no_top_p(server, tmp_path):
    def mistral(request):
        if request.body["temperature"] == 0 and request.body.get("top_p", 1) != 1:
            return failure(400, "top_p must be 1 when using greedy sampling.")
        return PROSE if len(request.body["messages"]) == 1 else "P"

    server.script = mistral
    assert lg.play_all([cell(server.model(top_p=0.9))], tmp_path)["move"][0] == "P"
    assert [request.body.get("top_p") for request in server.requests] == [0.9, None]


@pytest.mark.parametrize("name", ["ollama:llama3.2", "ollama:mistral:7b", "groq:a/b", "gpt-4o", "local:a/b:Q8_0"])
def test_a_models_name_finds_its_service_again_and_replace_keeps_its_key(name):
    model = lg.Model(name)
    assert lg.Model(model.name, temperature=0.5).identity == model.identity | {"temperature": 0.5}
    assert lg.Model(model.name, model.base_url) == replace(model) == model
    assert replace(model, name="other").address == ("https://api.openai.com/v1" if model.is_local else model.address)


def schema(*order):
    properties = {name: {"type": "string"} for name in order}
    return {"response_format": {"type": "json_schema", "json_schema": {"schema": {"properties": properties}}}}


def test_a_reordered_schema_is_another_player(server, tmp_path):
    first, second = (server.model(extra_body=schema(*order)) for order in (("why", "move"), ("move", "why")))
    lg.play_all([cell(first)], tmp_path)
    with pytest.raises(lg.StudyError, match="order.*new sample"):
        lg.play_all([cell(second)], tmp_path, offline=True)
    lg.play_all([cell(first, matches=2), cell(second, sample="move first")], tmp_path)
    sent = [list(r.body["response_format"]["json_schema"]["schema"]["properties"]) for r in server.requests]
    assert sorted(order[0] for order in sent) == ["move", "why", "why"]


def test_a_reading_is_cold_and_free_and_is_not_the_players_setting(server, tmp_path):
    server.script = lambda request: PROSE if len(request.body["messages"]) == 1 else "P"
    model = server.model(temperature=0.7, max_tokens=20, extra_body=schema("why", "move"))
    for matches in (1, 2):
        lg.play_all(design := [cell(model, matches=matches)], tmp_path)
    sent = [(r.body["temperature"], r.body["max_tokens"], "response_format" in r.body) for r in server.requests]
    assert sent == [(0.7, 20, True), (0, 256, False)] * 2
    facts, _ = reported(design, tmp_path)
    assert facts["Settings sent"].startswith("temperature 0.7; top_p 1.0; seed one per draw; max_tokens 20;")
    assert facts[["Moves that needed a follow-up question", "Empty replies drawn again"]].tolist() == ["2", "0"]


def test_a_server_that_refuses_a_cold_reading_keeps_the_players_temperature(server, tmp_path):
    def script(request):
        if request.body["temperature"] != 1:
            return failure(400, "Unsupported value: 'temperature'. Only the default (1) is supported.")
        return PROSE if len(request.body["messages"]) == 1 else "P"

    server.script = script
    assert lg.play_all([cell(server.model(), rounds=2)], tmp_path)["move"].notna().all()
    assert [request.body["temperature"] for request in server.requests] == [1, 0, 1, 1, 1]


@pytest.mark.parametrize(
    "thought",
    [
        {"type": "thinking", "thinking": "Not Rock.", "signature": "abc"},
        {"type": "thinking", "thinking": [{"type": "text", "text": "Not Rock."}]},
        {"type": "reasoning_content", "reasoning_content": {"text": "Not Rock.", "signature": "abc"}},
        {"type": "reasoning", "summary": [{"type": "summary_text", "text": "Not Rock."}]},
        {"type": "text", "thought": True, "text": "Not Rock."},
    ],
)
def test_thinking_in_a_content_list_is_stored(server, tmp_path, thought):
    from langchain_core.messages import AIMessage

    content = [thought, {"type": "text", "text": "Paper"}]
    server.script = lambda request: answer(request, content)
    lg.play_all([cell(server.model()), cell(lg.Model("agent", chat=lambda _: AIMessage(content)))], tmp_path)
    assert lg.responses(tmp_path)[["reply", "reasoning"]].values.tolist() == [["Paper", "Not Rock."]] * 2


def test_an_answer_that_is_only_in_the_reasoning_field_is_named(server, tmp_path, capsys):
    server.script = lambda request: answer(request, "", reasoning_content="Paper")
    lg.play_all(design := [cell(server.model())], tmp_path)
    assert "in the reasoning field" in capsys.readouterr().err
    assert reported(design, tmp_path)[0]["Empty replies drawn again"] == "2"


def test_a_token_with_no_candidates_is_no_certainty(server, tmp_path):
    placeholder = {"content": [{"token": "R", "logprob": 0.0, "top_logprobs": []}]}
    server.script = lambda request: answer(request, "R", logprobs=placeholder)
    lg.play_all(design := [cell(server.model(logprobs=True))], tmp_path)
    assert lg.policy(design, tmp_path)["p_R"].isna().all()


@pytest.fixture
def tiny(tmp_path, monkeypatch):
    monkeypatch.setattr("huggingface_hub.constants.HF_ASSETS_CACHE", str(tmp_path / "assets"))
    return f"local:{write(tmp_path / 'tiny', tiny_files())}"


@pytest.mark.slow
def test_the_embedded_model_has_its_published_precision_unless_the_name_rounds_it(tiny, tmp_path):
    design = [cell(lg.Model(name), identifier=False) for name in (tiny, f"{tiny}:Q8_0")]
    lg.play_all(design, tmp_path)
    assert [reported([e], tmp_path)[0][["Precision", "GPU"]].tolist() for e in design] == [
        ["F32", "none"],
        ["Q8_0", "none"],
    ]
    assert lg.responses(tmp_path)["logprobs"].nunique() == 2
    assert set(lg.responses(tmp_path)["finish_reason"]) == {"stop"}


@pytest.mark.slow
def test_replies_that_name_no_precision_were_rounded_and_so_is_the_rest_of_their_design(tiny, tmp_path, capsys):
    from llmgames.models.model import sampling_variant

    lg.play_all([old := cell(lg.Model(tiny))], tmp_path)
    as_released(tmp_path, lambda name: name not in ("precision", "gpu"))
    lg.play_all(design := [old, cell(lg.Model(tiny, temperature=0.5))], tmp_path)
    assert stored(tmp_path, design[1:])[0]["precision"] == "Q8_0"
    assert "rounded to Q8_0" in capsys.readouterr().err
    facts, notes = reported(design, tmp_path)
    assert facts[["Precision", "GPU"]].tolist() == ["Q8_0", "none or not recorded"]
    assert "rounded to Q8_0" in notes

    lg.play_all([fresh := replace(old, seed=1)], tmp_path)
    manners = [sampling_variant(e.players[0].identity, stored(tmp_path, [e])[0]) for e in [*design, fresh]]
    assert manners == [{"precision": "Q8_0"}] * 2 + [{"precision": "F32"}]


@pytest.mark.slow
def test_the_embedded_engines_own_cap_stops_play(tiny, tmp_path):
    endless = lg.Model(tiny, extra_body={"grammar": 'root ::= "a" root', "logprobs": None, "top_logprobs": None})
    with pytest.raises(lg.StudyError, match="cut after 2,048 tokens by a cap that you did not set"):
        lg.play_all([cell(endless)], tmp_path)
    assert lg.responses(tmp_path).empty


@pytest.mark.slow
def test_a_free_embedded_model_is_held_to_the_labels_in_a_reading(tiny, tmp_path):
    lg.play_all([cell(lg.Model(tiny, max_tokens=3, extra_body={"grammar": 'root ::= "hm, well"'}))], tmp_path)
    assert lg.responses(tmp_path)["reply"][1] in ("R", "P", "S", "none")
    assert [settings["temperature"] for settings in stored(tmp_path)] == [1, 0]
