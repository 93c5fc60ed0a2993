"""Hosted services, as loopback servers that act as each one's documentation says. No service is called."""

import json
import random

import pytest

import llmgames as lg
from llmgames.models.client import client_for
from llmgames.models.completions import refused_fields
from llmgames.models.services import NEUTRAL
from server import Raw, answer, failure, in_turn, refusing, seeded_move, tokens

KEY = "made-up-0123456789"
HOSTED = {
    "openai": ("https://api.openai.com/v1", "OPENAI_API_KEY"),
    "anthropic": ("https://api.anthropic.com/v1", "ANTHROPIC_API_KEY"),
    "google": ("https://generativelanguage.googleapis.com/v1beta/openai/", "GOOGLE_API_KEY"),
    "mistral": ("https://api.mistral.ai/v1", "MISTRAL_API_KEY"),
    "deepseek": ("https://api.deepseek.com/v1", "DEEPSEEK_API_KEY"),
    "groq": ("https://api.groq.com/openai/v1", "GROQ_API_KEY"),
    "together": ("https://api.together.xyz/v1", "TOGETHER_API_KEY"),
    "openrouter": ("https://openrouter.ai/api/v1", "OPENROUTER_API_KEY"),
}


def anthropic(request):
    return failure(400, "`temperature` and `top_p` cannot both be specified for this model. Please use only one.")


def google(message):
    return Raw(400, [{"error": {"code": 400, "message": message, "status": "INVALID_ARGUMENT"}}])


def mistral(request):
    detail = {"type": "extra_forbidden", "loc": ["body", "seed"], "msg": "Extra inputs are not permitted"}
    return Raw(422, {"object": "error", "message": {"detail": [detail | {"input": "top_p"}]}})


ANTHROPIC = refusing("temperature", "top_p", together=True, say=anthropic)


def design(model, **changes):
    return [lg.Experiment("rps", [model] * 2, **{"prompt": "P1", "matches": 10} | changes)]


@pytest.mark.parametrize("prefix", HOSTED)
def test_a_prefix_is_the_long_form_and_takes_only_its_own_key(prefix, monkeypatch):
    for _, variable in HOSTED.values():
        monkeypatch.setenv(variable, f"value-of-{variable}")
    url, variable = HOSTED[prefix]
    short, long = design(lg.Model(f"{prefix}:a/b:c"))[0], design(lg.Model("a/b:c", url, api_key_env=variable))[0]
    assert (short.key, short.file_stem) == (long.key, long.file_stem)
    assert client_for(short.players[0]).secrets() == {"authorization": f"Bearer value-of-{variable}"}
    for lookalike in (url.replace("https", "http"), url.replace("://", "://not"), "https://example.org/v1"):
        assert client_for(lg.Model(f"{prefix}:a", lookalike)).secrets() == {}
    assert client_for(lg.Model("ollama:a")).secrets() == {}


def test_a_prefix_is_part_of_the_name_where_a_server_is_named(server, tmp_path):
    lg.play_all(design(server.model("mistral:7b", endpoint="lab")), tmp_path)
    assert server.requests[0].body["model"] == "mistral:7b"
    lg.play_all(design(lg.Model("mistral:7b", endpoint="lab")), tmp_path, offline=True)
    for unclear in (lg.Model("mistral:7b", endpoint="lab"), lg.Model("antropic:claude")):
        with pytest.raises(lg.StudyError, match="unclear who serves.*anthropic:"):
            client_for(unclear).check()


def test_headers_come_from_the_environment_and_reach_no_file_or_message(server, tmp_path, monkeypatch):
    model = server.model(headers_env={"X-Team": "TEAM_TOKEN"})
    with pytest.raises(lg.StudyError, match="TEAM_TOKEN is not set"):
        lg.play_all(design(model), tmp_path)
    monkeypatch.setenv("TEAM_TOKEN", KEY)
    server.script = in_turn(f"R\n\n{KEY}", failure(403, f"No team {KEY}"))
    with pytest.raises(lg.StudyError, match=r"No team \[key\]"):
        lg.play_all(design(model), tmp_path)
    assert server.requests[0].headers["x-team"] == KEY
    assert KEY not in lg.responses(tmp_path).to_csv() + (tmp_path / "data/responses/_ledger.jsonl").read_text()
    assert model.identity == server.model().identity
    with pytest.raises(lg.StudyError, match="never the key") as error:
        server.model(headers_env={"X-Team": KEY})
    assert KEY not in str(error.value)


@pytest.mark.slow
@pytest.mark.parametrize(
    ("script", "dropped"),
    [
        (ANTHROPIC, ["top_p"]),
        (refusing("seed", say=lambda _: google('Invalid JSON payload received. Unknown name "seed".')), ["seed"]),
        (refusing("seed", say=mistral), ["seed"]),
        (refusing("seed", "temperature", "top_p"), ["top_p", "temperature", "seed"]),
    ],
)
def test_a_refused_default_is_dropped_and_stays_so_for_its_design(server, tmp_path, capsys, script, dropped):
    server.script = script
    for experiments in (design(server.model()), design(server.model(), matches=15)):
        assert lg.play_all(experiments, tmp_path)["move"].notna().all()
    assert server.count == 30 + len(dropped)
    assert capsys.readouterr().err.count("refused our default") == 1
    for settings in lg.responses(tmp_path)["settings"].map(json.loads):
        assert settings.keys() - NEUTRAL.keys() == {"temperature", "top_p", "seed"} - set(dropped)
        assert refused_fields(server.model().identity, settings) == dropped

    lg.play_all(design(server.model(), seed=1), tmp_path)  # another design learns it again, for nothing
    assert server.count == 50 + 2 * len(dropped)


@pytest.mark.parametrize("chosen", [{"top_p": 0.9}, {"extra_body": {"top_p": 1}}])
def test_a_value_that_the_user_chose_is_never_dropped(server, tmp_path, chosen):
    server.script = refusing("top_p")
    with pytest.raises(lg.StudyError, match="rejected a setting, top_p"):
        lg.play_all(design(server.model(**chosen)), tmp_path)
    assert server.count == 1


@pytest.mark.slow
def test_of_two_fields_refused_together_the_users_stays(server, tmp_path):
    server.script = ANTHROPIC
    for chosen in ({}, {"top_p": 0.9}, {"temperature": 0.5}):
        lg.play_all(design(server.model(**chosen)), tmp_path)
        sent = {name: value for name, value in server.requests[-1].body.items() if name in ("top_p", "temperature")}
        assert sent == (chosen or {"temperature": 1})
    with pytest.raises(lg.StudyError, match="temperature or top_p"):
        lg.play_all(design(server.model(top_p=0.9, temperature=0.5)), tmp_path)


def test_each_models_first_request_goes_alone(server, tmp_path):
    server.latency = 0.05
    server.script = lambda request: failure(404) if request.body["model"] == "misspelt" else "R"
    with pytest.raises(lg.StudyError, match="no such model"):
        lg.play_all([*design(server.model(), matches=30), *design(server.model("misspelt"), matches=30)], tmp_path)
    assert [request.body["model"] for request in server.requests].count("misspelt") == 1


@pytest.mark.parametrize(
    ("fault", "cause"),
    [
        (failure(400, "Your credit balance is too low to access the Anthropic API."), "has no credit"),
        (failure(402, "Insufficient Balance"), "has no credit"),
        (failure(429, "Your prepayment credits are depleted."), "has no credit"),
        (failure(429, "Quota exceeded for metric: requests, limit: 0, model: gemini-2.5-pro"), "Raise the limit"),
        (failure(400, "You have reached your specified API usage limits."), "Raise the limit"),
        (failure(403, "Key limit exceeded (total limit)."), "Raise the limit"),
        (failure(400, "Input validation error: `inputs` tokens + `max_new_tokens` must be <= 8193"), "does not fit"),
        (google("API key not valid. Please pass a valid API key."), "refused the key"),
        (failure(400, "Incorrect API key provided"), "refused the key"),
        (google("The input token count (9) exceeds the maximum number of tokens allowed (8)."), "does not fit"),
        (failure(404, "No endpoints found that can handle the requested parameters."), "no provider.*require_param"),
        (failure(400, "Model Not Exist"), "does not know this model"),
        (failure(429, headers={"retry-after": "86400"}), "wait of 86,400 s"),
    ],
)
def test_a_refusal_costs_one_request_and_is_given_its_own_cause(server, tmp_path, fault, cause):
    server.script = in_turn(fault)
    with pytest.raises(lg.StudyError, match=cause) as error:
        lg.play_all(design(server.model()), tmp_path)
    assert "rejected a setting" not in str(error.value)
    assert server.count == 1


@pytest.mark.parametrize(
    "fault",
    [
        lambda request: failure(498, "Flex tier capacity exceeded"),
        lambda request: failure(402, "Insufficient credits", metadata={"reason": "in_flight_budget_exhausted"}),
        lambda request: answer(request, "R", "insufficient_system_resource"),
        lambda request: answer(request, "R", "aborted"),
    ],
)
def test_a_lack_of_capacity_passes_and_a_broken_reply_is_not_stored(server, tmp_path, fault):
    server.script = lambda request: "P" if request.number else fault(request)
    lg.play_all(design(server.model(), matches=1), tmp_path)
    assert lg.responses(tmp_path)["reply"].tolist() == ["P", "P"]


@pytest.mark.slow
def test_a_long_wait_is_shown_once_with_its_length(server, tmp_path, capsys):
    server.latency = 0.1
    server.script = lambda r: failure(429, headers={"retry-after": "4"}) if 1 <= r.number <= 5 else "R"
    lg.play_all(design(server.model()), tmp_path)
    assert capsys.readouterr().err.count("Waiting 4 s for scripted: the server limits our rate") == 1


def test_googles_two_spellings_of_a_name_are_one_model_with_one_price(server, tmp_path):
    names = ["models/gemini-2.5-flash", "gemini-2.5-flash"]
    server.script = lambda request: answer(request, "R", model=names[request.number % 2])
    lg.play_all(design(server.model(names[0]), matches=2), tmp_path)
    assert (lg.responses(tmp_path)["cost"] > 0).all()


def test_together_has_one_price_under_both_host_names(tmp_path):
    name = "meta-llama/Llama-3-8b-chat-hf"
    models = [lg.Model(f"together:{name}"), lg.Model(name, "https://api.together.ai/v1")]
    first, second = (lg.estimate(design(model), tmp_path)["dollars"][0] for model in models)
    assert first == second > 0


def gateway(named, context=10**6):
    """Three providers, each with its own tokenizer and chat template."""
    chance = random.Random(0)

    def script(request):
        name, scale, added = chance.choice([("a", 1, 7), ("b", 1.1, 40), ("c", 0.95, 0)])
        read = sum(tokens(message["content"]) for message in request.body["messages"])
        reply = answer(request, seeded_move(request), usage={"prompt_tokens": min(context, int(read * scale) + added)})
        return Raw(200, reply.body | ({"provider": name} if named else {}))

    return script


@pytest.mark.slow
@pytest.mark.parametrize("named", [True, False])
@pytest.mark.parametrize(
    ("prompt", "rounds"), [("P1", 100), (lg.Prompt("Play R, P or S. " * 50, turn="They played {{ last.other }}."), 20)]
)
def test_a_gateways_uneven_counts_are_no_cut(server, tmp_path, named, prompt, rounds):
    server.script = gateway(named)
    lg.play("rps", [server.model(), "cycle"], prompt, rounds=rounds, root=tmp_path)
    assert server.count <= rounds + (1 if named else 10)


@pytest.mark.parametrize("named", [True, False])
def test_a_cut_is_still_found_behind_a_gateway(server, tmp_path, named):
    server.script = gateway(named, context=1000)
    with pytest.raises(lg.StudyError, match="silently cuts.*1,000 tokens"):
        lg.play("rps", [server.model(), "cycle"], "P1", rounds=60, root=tmp_path)
    assert (lg.responses(tmp_path)["prompt_tokens"] == 1000).sum() <= 3


def google_quota(quota, delay):
    details = [{"violations": [{"quotaId": f"GenerateRequests{quota}PerProjectPerModel"}]}, {"retryDelay": delay}]
    return Raw(429, [{"error": {"code": 429, "message": "You exceeded your current quota.", "details": details}}])


@pytest.mark.parametrize(
    ("fault", "when"),
    [
        (google_quota("PerDay", "1s"), "midnight Pacific time"),
        (google_quota("PerDay", "7200s"), "wait of 7,200 s"),
        (failure(429, "Rate limit reached on tokens per day (TPD)", {"retry-after": "600"}), "wait of 600 s"),
        (failure(429, "Rate limit exceeded: free-models-per-day"), "Resume when it resets"),
    ],
)
def test_a_spent_daily_quota_stops_at_once_and_says_when_to_resume(server, tmp_path, fault, when):
    server.script = in_turn(fault, failure(402))
    with pytest.raises(lg.StudyError, match=f"daily quota is spent.*{when}"):
        lg.play_all(design(server.model()), tmp_path)
    assert server.count == 1


def test_googles_wait_is_read_from_the_body(server, tmp_path):
    server.script = in_turn(google_quota("PerMinute", "5000s"), failure(402))
    with pytest.raises(lg.StudyError, match="wait of 5,000 s"):
        lg.play_all(design(server.model()), tmp_path)


@pytest.mark.parametrize(
    "extra",
    [{"api_key": KEY}, {"apiKey": KEY}, {"extra_headers": {"Authorization": KEY}}, {"a": [{"b": f"sk-{KEY}"}]}],
)
def test_a_key_in_extra_body_is_refused(extra):
    with pytest.raises(lg.StudyError, match="api_key_env") as error:
        lg.Model("m", extra_body=extra)
    assert KEY not in str(error.value)


def test_fields_that_only_sound_like_a_key_are_taken():
    extra = {"prompt_cache_key": "a", "chat_template_kwargs": {"eos_token": "b"}, "json_schema": {"key": "c"}}
    assert lg.Model("m", extra_body=extra).extra_body == extra


@pytest.mark.parametrize("escaped", [r"made\/up+01234=", r"made/up\u002B01234\u003d", r"made\\\/up\\u002b01234%3D"])
def test_a_key_that_comes_back_escaped_is_hidden(server, tmp_path, monkeypatch, escaped):
    monkeypatch.setenv("MY_KEY", "made/up+01234=")
    reply = '{"choices": [{"message": {"content": "R", "reasoning": "Sent KEY."}, "finish_reason": "stop"}]}'
    bodies = [(200, reply), (401, '{"error": {"message": "Sent KEY."}}')]
    server.script = in_turn(*(Raw(status, body.replace("KEY", escaped)) for status, body in bodies))
    with pytest.raises(lg.StudyError, match=r"Sent \[key\]\."):
        lg.play_all(design(server.model(api_key_env="MY_KEY")), tmp_path)
    assert lg.responses(tmp_path)["reasoning"].tolist() == ["Sent [key]."]
