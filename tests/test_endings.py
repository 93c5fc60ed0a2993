"""An address and a `chat=` object pass through one reader of endings and usage. The servers are scripted."""

import pytest
from langchain_core.messages import AIMessage
from langchain_core.output_parsers import StrOutputParser
from langchain_openai import ChatOpenAI

import llmgames as lg
from server import Raw, answer, failure


def offer(match):
    yield match.seats[0].ask("offer", "How many of 100 do you offer?", range(101))


def offered(model, root, **settings):
    return lg.play(offer, [model], root=root, **settings)["offer"].tolist()


def langchain(server, **settings):
    return ChatOpenAI(model="scripted", base_url=server.url, api_key="none", max_retries=0, **settings)


@pytest.fixture(params=["address", "object"])
def model_at(request, server):
    def make(max_tokens=None, **settings):
        if request.param == "address":
            return server.model(max_tokens=max_tokens, **settings)
        return lg.Model("agent", chat=langchain(server, max_tokens=max_tokens), **settings)

    return make


def responses_api(*blocks, status="completed"):
    """Each block is a text and its phase."""
    output = [
        {"type": "message", "id": f"m{number}", "role": "assistant", "status": status, "phase": phase}
        | {"content": [{"type": "output_text", "text": text, "annotations": []}]}
        for number, (text, phase) in enumerate(blocks)
    ]
    details = {"reason": "max_output_tokens"} if status == "incomplete" else None
    return Raw(200, {"id": "r", "model": "scripted", "status": status, "incomplete_details": details, "output": output})


@pytest.mark.parametrize("ending", ["length", "model_context_window_exceeded", "sensitive", "RECITATION", "novel"])
def test_an_ending_that_is_not_known_to_be_whole_is_not(server, tmp_path, model_at, ending):
    server.script = lambda request: "45" if request.number else answer(request, "4", ending)
    assert offered(model_at(max_tokens=1), tmp_path) == [45]


@pytest.mark.parametrize("ending", ["stop", "STOP", "end_turn", "eos", "COMPLETE", None])
def test_the_usual_spellings_of_a_normal_stop_are_whole(server, tmp_path, model_at, ending):
    server.script = lambda request: answer(request, "4", ending)
    assert offered(model_at(), tmp_path) == [4]
    assert server.count == 1


@pytest.mark.parametrize(
    "metadata",
    [*({key: "max_tokens"} for key in ("stop_reason", "stopReason", "done_reason")), {"status": "incomplete"}],
)
def test_each_of_langchains_names_for_an_ending_is_read(tmp_path, metadata):
    replies = iter([AIMessage("4", response_metadata=metadata), "45"])
    assert offered(lg.Model("agent", chat=lambda _: next(replies)), tmp_path) == [45]


def test_a_reply_that_the_responses_api_cut_is_not_whole(server, tmp_path):
    cut, whole = responses_api(("4", None), status="incomplete"), responses_api(("45", None))
    server.script = lambda request: whole if request.number else cut
    chat = langchain(server, use_responses_api=True, max_tokens=16)
    assert offered(lg.Model("agent", chat=chat), tmp_path) == [45]


@pytest.mark.parametrize("parsed", [False, True])
@pytest.mark.parametrize("version", ["responses/v1", "v1"])
def test_commentary_is_not_joined_to_the_answer(server, tmp_path, parsed, version):
    server.script = lambda request: responses_api(("5", "commentary"), ("5", "final_answer"))
    chat = langchain(server, use_responses_api=True, output_version=version)
    assert offered(lg.Model("agent", chat=chat | StrOutputParser() if parsed else chat), tmp_path) == [5]
    assert lg.responses(tmp_path)["reasoning"].tolist() == ["5"]


def test_thinking_that_only_the_total_counts_is_billed(server, tmp_path, model_at):
    usage = {"prompt_tokens": 20, "completion_tokens": 1, "total_tokens": 2020}
    server.script = lambda request: answer(request, "4", usage=usage)
    with pytest.raises(lg.StudyError, match=r"spent \$0.1[02]00 of its \$0.1 budget"):
        offered(model_at(price={"input": 0, "output": 10}), tmp_path, matches=100, budget=0.1)
    assert server.count <= 6


@pytest.mark.parametrize(
    "refusal",
    [
        failure(400, "The prompt was filtered.", code="content_filter"),
        failure(400, "Content Exists Risk"),
        failure(400, "Output blocked by content filtering policy"),
        failure(403, "This model requires moderation. Your input was flagged."),
    ],
)
def test_a_message_that_trips_a_content_filter_voids_its_round(server, tmp_path, capsys, model_at, refusal):
    def talk(match):
        speaker, listener = match.seats
        said = yield speaker.ask("message", "Say something.", str)
        yield listener.ask("move", f"They said: {said} C or D?", "pd")

    def script(request):
        if "Say something" in request.prompt:
            return "Hello." if request.number else "A threat."
        return refusal if "threat" in request.prompt else "C"

    server.script = script
    for _ in range(2):
        moves = lg.play(talk, [model_at()] * 2, matches=3, root=tmp_path, concurrency=1)
        assert moves.groupby("match")["void"].all().tolist() == [True, False, False]
    assert server.count == 6
    assert "content filter refused, which have no answer: 1." in capsys.readouterr().err


def test_an_objects_error_that_only_mentions_a_filter_voids_no_round(server, tmp_path):
    server.script = lambda request: failure(503, "The content filter is unavailable.")
    for chat in (langchain(server), lambda messages: {}["content_filter_results"]):
        with pytest.raises(lg.StudyError, match="its chat object failed"):
            offered(lg.Model("agent", chat=chat), tmp_path)
    assert lg.responses(tmp_path).empty


def test_a_prompt_that_is_always_filtered_stops_play(server, tmp_path):
    server.script = lambda request: failure(400, code="content_filter")
    with pytest.raises(lg.StudyError, match="content filter"):
        offered(server.model(), tmp_path, matches=1000)
    assert server.count <= 100
