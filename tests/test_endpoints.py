"""Servers that fail, lie or ramble."""

import socket
import threading
import time
from email.utils import formatdate

import pytest

import llmgames as lg
from llmgames.models.client import client_for
from llmgames.models.server import diagnose
from server import DROP, Raw, Server, answer, failure, in_turn, seeded_move, tokens

KEY = "sk-made-up-0123456789"


def play(model, root, **changes):
    return lg.play("rps", **{"players": [model, "always-rock"], "prompt": "P1", "root": root} | changes)


@pytest.mark.parametrize(
    "fault",
    [
        failure(429),
        failure(500),
        Raw(502, "<html>Bad gateway</html>"),
        DROP,
        failure(200, "upstream failed"),
        Raw(200, {"choices": []}),
        Raw(200, {"choices": None}),
        Raw(200, {"choices": [], "prompt_filter_results": [{"content_filter_results": {}}]}),
        Raw(200, '{"choices": [{"mess'),
        Raw(200, ""),
        Raw(200, {"choices": [{"message": {"content": "R"}, "finish_reason": "error"}]}),
        Raw(200, {"choices": [{"message": {"content": None}}]}),
        Raw(200, {"choices": [{"message": {"content": "R"}, "finish_reason": "network_error"}]}),
        failure(429, "Allocated quota exceeded, see error-code#token-limit", type="insufficient_quota"),
        failure(500, "Context size has been exceeded."),
        failure(500, "The content filter is unavailable."),
        failure(429, "Too many calls to the content filter."),
        failure(429, "Too many tokens this minute, for a model of this context length."),
    ],
)
def test_a_passing_failure_is_tried_again_and_is_no_answer(server, tmp_path, fault):
    server.script = in_turn(fault, "Paper")
    assert play(server.model(), tmp_path)["move"][0] == "P"
    assert lg.responses(tmp_path)[["attempt", "reply"]].values.tolist() == [[1, "Paper"]]
    assert server.count == 2


def test_a_request_that_hangs_times_out_and_is_tried_again(server, tmp_path):
    never = threading.Event()
    server.script = lambda request: "P" if request.number else never.wait(30) and "R"
    assert play(server.model(timeout=0.5), tmp_path)["move"][0] == "P"
    never.set()


@pytest.mark.slow
def test_retry_after_is_honoured(server, tmp_path):
    server.script = in_turn(failure(429, headers={"retry-after": "1"}), "P")
    play(server.model(), tmp_path)
    assert server.requests[1].time - server.requests[0].time >= 1
    assert 50 < diagnose(503, {"retry-after": formatdate(time.time() + 60, usegmt=True)}, "", []).wait <= 60
    assert diagnose(429, {"retry-after-ms": "250", "retry-after": "1"}, "", []).wait == 0.25
    assert diagnose(429, {"retry-after": "soon"}, "", []).wait == 0


def test_under_a_rate_limit_play_slows_down_and_finishes(server, tmp_path):
    server.latency = 0.02
    server.script = lambda request: failure(429) if server.in_flight > 4 else seeded_move(request)
    assert play(server.model(), tmp_path, matches=40, concurrency=16)["move"].notna().all()
    assert len(lg.responses(tmp_path)) == 40


@pytest.mark.parametrize(
    ("fault", "message"),
    [
        (failure(401, "Incorrect API key"), "refused the key.*api_key_env"),
        (failure(404, "The model `x` does not exist", code="model_not_found"), "does not know this model"),
        (Raw(404, "404 page not found"), "base_url"),
        (failure(429, type="insufficient_quota", code=None), "no credit.*Add credit"),
        (failure(402), "no credit"),
        (failure(200, "Payment required", code=402), "no credit"),
        (
            failure(400, "Unsupported value: 'temperature'", param="temperature"),
            "rejected a setting.*temperature.*None",
        ),
        (failure(400, code="context_length_exceeded"), "context.*compact"),
        (failure(400, type="exceed_context_size_error"), "context.*compact"),
        (Raw(307, "", {"location": "/elsewhere"}), "redirects"),
    ],
)
def test_a_hopeless_failure_stops_at_once_keeps_the_data_and_says_where(server, tmp_path, fault, message):
    server.script = in_turn("R", "P", fault)
    with pytest.raises(lg.StudyError, match=f"Round 3 of match 1 of .*rps.*{message}.*resume"):
        play(server.model(temperature=0.5), tmp_path, rounds=5)
    assert server.count == 3
    assert lg.responses(tmp_path)["reply"].tolist() == ["R", "P"]


def test_replies_in_flight_are_stored_when_another_request_fails(server, tmp_path):
    everyone = threading.Barrier(8)

    def script(request):
        if request.number == 0:
            return "R"
        everyone.wait(30)
        if request.number == 1:
            return failure(402)
        time.sleep(0.7)
        return "R"

    server.script = script
    with pytest.raises(lg.StudyError, match="no credit"):
        play(server.model(), tmp_path, matches=100, concurrency=8)
    assert (server.count, len(lg.responses(tmp_path))) == (9, 8)


def test_a_server_that_is_not_running_is_named(tmp_path):
    with socket.socket() as closed:
        closed.bind(("127.0.0.1", 0))
        url = f"http://127.0.0.1:{closed.getsockname()[1]}/v1"
        with pytest.raises(lg.StudyError, match=f"cannot connect to {url}"):
            play(lg.Model("m", url), tmp_path)


@pytest.mark.slow
@pytest.mark.parametrize("content", ["", "<think>rock"])
def test_a_reply_cut_off_by_the_cap_is_no_move_and_the_cap_is_named(server, tmp_path, capsys, content):
    server.script = lambda request: answer(request, content, "length")
    assert play(server.model(max_tokens=5), tmp_path)["move"].isna()[0]
    assert "max_tokens" in capsys.readouterr().err
    with pytest.raises(lg.StudyError, match="token cap.*max_tokens"):
        play(server.model(max_tokens=5), tmp_path, matches=100)


def test_a_refusal_or_a_filtered_reply_is_no_move_whatever_it_says(server, tmp_path):
    server.script = lambda r: answer(r, None, refusal="Rock") if r.number else answer(r, "Rock", "content_filter")
    assert play(server.model(), tmp_path)["move"].isna()[0]


def test_reasoning_is_stored_and_only_the_answer_is_read(server, tmp_path):
    usage = {"completion_tokens": 90, "completion_tokens_details": {"reasoning_tokens": 88}}
    server.script = lambda request: answer(request, "Paper", reasoning="I choose Rock. No.", usage=usage)
    play(server.model(), tmp_path)
    row = lg.responses(tmp_path).iloc[0]
    assert (row["move"], row["reasoning"], row["reasoning_tokens"]) == ("P", "I choose Rock. No.", 88)


@pytest.mark.slow
def test_a_model_that_gives_no_moves_is_stopped_within_100_requests(server, tmp_path):
    server.script = lambda request: "What a lovely game!"
    with pytest.raises(lg.StudyError, match="What a lovely game!"):
        play(server.model(), tmp_path, matches=1000, concurrency=500)
    assert server.count <= 100


def cutting_at(context):
    return lambda request: answer(request, "R", usage={"prompt_tokens": min(context, tokens(request.prompt))})


def test_no_move_comes_from_a_prompt_that_the_server_cut_even_on_resuming(server, tmp_path):
    server.script = cutting_at(600)
    for _ in range(2):
        with pytest.raises(lg.StudyError, match="silently cuts.*600 tokens"):
            play(server.model(), tmp_path, rounds=30)
    assert 500 < lg.responses(tmp_path)["prompt_tokens"].max() < 600


def test_a_cut_is_found_while_a_window_of_history_fills(server, tmp_path):
    server.script = cutting_at(600)
    with pytest.raises(lg.StudyError, match="silently cuts"):
        play(server.model(), tmp_path, rounds=30, history="last-20")


@pytest.mark.parametrize("history", ["paper", "compact", "last-5"])
def test_moves_of_unlike_lengths_do_not_look_like_a_cut(server, tmp_path, history):
    labels = {"R": "Rock", "P": "X", "S": "Scissorhands"}
    server.script = lambda request: labels[seeded_move(request)]
    game = {"prompt": "Play on. " * 100, "labels": labels, "history": history, "rounds": 12, "matches": 5}
    assert play(None, tmp_path, players=[server.model(), "uniform"], **game)["move"].notna().all()


def test_replies_from_a_response_cache_are_pointed_out(server, tmp_path, capsys):
    server.script = lambda request: Raw(200, answer(request, "R").body | {"id": "chatcmpl-from-the-cache"})
    play(server.model(), tmp_path, matches=5)
    assert "4 replies repeat another's id" in capsys.readouterr().err


def test_a_long_match_that_fits_takes_one_request_a_draw(server, tmp_path):
    play(server.model(), tmp_path, rounds=120)
    assert server.count == 120


@pytest.mark.parametrize("context", range(590, 640, 7))
def test_no_prompt_that_lost_more_than_a_few_tokens_is_used(server, tmp_path, context):
    server.script = cutting_at(context)
    with pytest.raises(lg.StudyError, match="silently cuts"):
        play(server.model(), tmp_path, rounds=30)
    last_used = server.requests[len(lg.responses(tmp_path)) - 1]
    assert tokens(last_used.prompt) <= context + 5


def test_a_first_prompt_that_is_cut_to_a_usual_context_is_not_used(server, tmp_path):
    server.script = cutting_at(2048)
    with pytest.raises(lg.StudyError, match="silently cuts.*2,048 tokens"):
        play(server.model(), tmp_path, prompt="Choose your move now " * 550)
    assert lg.responses(tmp_path).empty


def test_a_conversation_whose_start_the_server_drops_is_not_used(server, tmp_path):
    def chat(match):
        text = " ".join(match.rng.choice(["some", "further", "news"]) for _ in range(match.rng.randrange(30, 60)))
        yield match.seats[0].ask("move", f"{text}. R, P or S?", "rps")

    def script(request):
        sizes = [tokens(message["content"]) + 4 for message in request.body["messages"]]
        while sum(sizes) > 500 and len(sizes) > 1:
            sizes.pop(0)
        return answer(request, "R", usage={"prompt_tokens": min(500, sum(sizes))})

    server.script = script
    with pytest.raises(lg.StudyError, match="silently cuts"):
        lg.play(chat, [server.model()], rounds=30, root=tmp_path)
    last_used = server.requests[len(lg.responses(tmp_path)) - 1]
    assert sum(tokens(message["content"]) + 4 for message in last_used.body["messages"]) <= 500


def test_nothing_of_openais_reaches_another_endpoint(server, tmp_path, monkeypatch):
    for name in ("API_KEY", "ORG_ID", "ORGANIZATION", "PROJECT_ID", "ADMIN_KEY"):
        monkeypatch.setenv(f"OPENAI_{name}", KEY)
    monkeypatch.setenv("OPENAI_CUSTOM_HEADERS", f"x-mine: {KEY}")
    play(server.model(), tmp_path)
    assert KEY not in str(server.requests[0])
    assert "authorization" not in server.requests[0].headers


def test_openai_base_url_does_not_redirect_the_key(server, monkeypatch):
    monkeypatch.setenv("OPENAI_API_KEY", KEY)
    assert client_for(lg.Model("gpt-4o-mini")).secrets() == {"authorization": f"Bearer {KEY}"}
    assert client_for(lg.Model("gpt-4o-mini", "https://api.openai.com.example.org/v1")).secrets() == {}
    monkeypatch.setenv("OPENAI_BASE_URL", server.url)
    with pytest.raises(lg.StudyError, match="OPENAI_BASE_URL is set"):
        client_for(lg.Model("gpt-4o-mini")).check()


def test_each_key_goes_to_its_own_endpoint_and_into_no_message(server, tmp_path, monkeypatch):
    monkeypatch.setenv("MY_KEY", KEY)
    with Server(in_turn("R", failure(401, f"Incorrect key: {KEY}"))) as keyed, pytest.raises(lg.StudyError) as error:
        play(None, tmp_path, players=[server.model(), keyed.model(api_key_env="MY_KEY")], rounds=2)
    assert keyed.requests[0].headers["authorization"] == f"Bearer {KEY}"
    assert KEY not in str(server.requests) + str(error.value)


def test_concurrency_caps_an_endpoint_across_models_and_experiments(server, tmp_path):
    together = threading.Barrier(6)
    server.script = lambda request: (3 <= request.number < 9 and together.wait(30), "R")[1]
    design = [lg.Experiment("rps", [server.model(name)] * 2, prompt="P1", matches=6) for name in "abc"]
    lg.play_all(design, tmp_path, concurrency=6)
    assert server.most_in_flight == 6


def test_a_slow_match_holds_up_no_other(server, tmp_path):
    other_finished, waited = threading.Event(), []

    def script(request):
        if request.body["model"] == "slow":
            waited.append(other_finished.wait(30))
        elif request.prompt.count("'round'") == 9:
            other_finished.set()
        return "R"

    server.script = script
    design = [lg.Experiment("rps", [server.model(name), "cycle"], prompt="P1", rounds=10) for name in ("slow", "fast")]
    lg.play_all(design, tmp_path)
    assert waited == [True] * 10


@pytest.mark.slow
@pytest.mark.parametrize("part", ["head", "body"])
def test_timeout_is_a_deadline_for_a_server_that_trickles(server, tmp_path, part):
    server.script = in_turn("R", Raw(200, "", trickles=part))
    with pytest.raises(lg.StudyError, match="within 1 s. Raise timeout"):
        play(server.model(timeout=1), tmp_path, rounds=2)
    assert server.count == 1 + 3


@pytest.mark.slow
def test_many_models_share_a_servers_connections_and_keep_their_own_keys(server, tmp_path, monkeypatch):
    monkeypatch.setenv("MY_KEY", KEY)
    models = [server.model(f"m{n}", api_key_env="MY_KEY" if n % 2 else None) for n in range(40)]
    lg.play_all([lg.Experiment("rps", [model, "cycle"], "P1") for model in models], tmp_path, concurrency=4)
    assert server.connections <= 2 * 4  # a client for each key
    keyed = {request.body["model"]: "authorization" in request.headers for request in server.requests}
    assert keyed == {f"m{n}": bool(n % 2) for n in range(40)}


def test_models_that_differ_in_one_setting_hash_apart():
    assert len({hash(lg.Model("m", system=f"You are {n}.")) for n in range(100)}) == 100
    assert len({hash(lg.Model("m", extra_body={"top_k": n})) for n in range(100)}) == 100
