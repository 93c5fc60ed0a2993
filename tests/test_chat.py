"""Python objects as models."""

import json
import linecache
import sys
import threading

import pyarrow.parquet as pq
import pytest
from langchain_core.caches import InMemoryCache
from langchain_core.globals import get_llm_cache, set_llm_cache
from langchain_core.language_models import SimpleChatModel
from langchain_core.output_parsers import StrOutputParser
from langchain_core.prompts import ChatPromptTemplate, MessagesPlaceholder
from langchain_core.runnables import ConfigurableField, RunnableLambda, RunnablePassthrough
from langchain_openai import ChatOpenAI

import llmgames as lg
import processes
from server import Raw, answer, failure, in_turn, seeded_move

KEY = "sk-made-up-0123456789"


def asynchronous(chat):
    async def agent(messages):
        return (await chat.ainvoke(messages)).content

    return agent


WRAPPERS = {
    "bare": lambda chat: chat,
    "bound": lambda chat: chat.bind(stop=["."]).with_retry(wait_exponential_jitter=False),
    "chain": lambda chat: chat | StrOutputParser(),
    "function": lambda chat: lambda messages: chat.invoke(messages).content,
    "method": lambda chat: chat.invoke,
    "async function": asynchronous,
    "async chain": lambda chat: RunnableLambda(asynchronous(chat)) | StrOutputParser(),
}


def langchain(server, **settings):
    return ChatOpenAI(model="gpt-4o", base_url=server.url, api_key=KEY, max_retries=0, **settings)


def play(chat, root, model=None, **changes):
    model = model or lg.Model("my-agent", chat=chat)
    return lg.play("rps", [model, "cycle"], **{"prompt": "P1", "root": root} | changes)


def test_a_function_gets_the_messages_is_asked_again_and_replays_with_no_object(tmp_path):
    asked = []

    def agent(messages):
        asked.append(messages)
        return "Paper" if len(asked) > 1 else "Hello"

    moves = play(None, tmp_path, lg.Model("my-agent", chat=agent, system="Be brief."), rounds=3)
    assert asked[0][0] == {"role": "system", "content": "Be brief."}
    replies = lg.responses(tmp_path)
    assert replies["reply"].tolist() == ["Hello", "Paper", "Paper", "Paper"]
    assert set(replies["endpoint"]) == {"python"}
    assert replies[["cost", "prompt_tokens", "completion_tokens"]].isna().all(axis=None)

    stored = lg.Model("my-agent", endpoint="python", system="Be brief.")
    assert play(None, tmp_path, stored, rounds=3).equals(moves)
    with pytest.raises(lg.StudyError, match="Pass it as chat="):
        play(None, tmp_path, stored, rounds=4)


@pytest.mark.parametrize("fault", [lambda: 1 / 0, lambda: None, sys.exit])
def test_an_object_is_asked_concurrently_and_its_failure_loses_no_reply(tmp_path, fault):
    together, calls = threading.Barrier(4), iter(range(100))

    def agent(messages):
        number = next(calls)
        return "R" if not number or together.wait(30) else fault()

    with pytest.raises((lg.StudyError, SystemExit), match="ZeroDivisionError|must return text|^$"):
        play(agent, tmp_path, matches=5, concurrency=4)
    assert len(lg.responses(tmp_path)) == 4


@pytest.mark.parametrize("wrap", WRAPPERS.values(), ids=WRAPPERS)
def test_the_global_cache_reaches_no_model_and_usage_is_kept(server, tmp_path, wrap):
    server.script = in_turn("R", "P", "S")
    set_llm_cache(cache := InMemoryCache())
    try:
        moves = play(wrap(langchain(server)), tmp_path, matches=3, identifier=False, concurrency=1)
        assert get_llm_cache() is cache
    finally:
        set_llm_cache(None)
    assert moves["move"][moves["seat"] == 1].tolist() == ["R", "P", "S"]
    assert (lg.responses(tmp_path)["prompt_tokens"] > 50).all()


def test_a_models_settings_are_kept_without_secrets_and_others_are_refused(server, tmp_path):
    hidden = {"model_kwargs": {"extra_headers": {"X-Team": KEY}}, "default_query": {"code": KEY}}
    play(langchain(server, temperature=0.5, max_tokens=9, **hidden), tmp_path)
    row = lg.responses(tmp_path).iloc[0]
    assert json.loads(row["settings"]).items() >= {"temperature": 0.5, "max_completion_tokens": 9}.items()
    assert row["cost"] > 0
    assert KEY not in row.to_json() + (tmp_path / "data/responses/_ledger.jsonl").read_text()

    same = langchain(server, temperature=0.5, max_tokens=9)
    for other in (langchain(server, temperature=0.7, max_tokens=9), same.bind(temperature=0.7)):
        for changes in ({}, {"offline": True}, {"matches": 2}):
            with pytest.raises(lg.StudyError, match="temperature was 0.5, and is 0.7"):
                play(other, tmp_path, **changes)
    play(same, tmp_path, matches=2)
    assert server.count == 2


def test_a_configured_value_is_a_setting(server, tmp_path):
    chat = langchain(server).configurable_fields(temperature=ConfigurableField("heat"))
    play(chat.with_config(configurable={"heat": 0.5}), tmp_path)
    with pytest.raises(lg.StudyError, match="heat was 0.5, and is 0.7"):
        play(chat.with_config(configurable={"heat": 0.7}), tmp_path)


def test_drawing_a_chains_graph_changes_no_setting(server, tmp_path):
    chat = langchain(server)

    def agent(messages):
        return chat.invoke(messages)

    chain = RunnableLambda(agent)
    moves = play(chain, tmp_path)
    chain.get_graph()
    assert play(chain, tmp_path).equals(moves)


def test_two_unlike_objects_cannot_share_a_name(server, tmp_path):
    models = [lg.Model("my-agent", chat=langchain(server, temperature=t)) for t in (0.5, 0.7)]
    with pytest.raises(lg.StudyError, match="temperature was 0.5, and is 0.7"):
        lg.play("rps", models, "P1", root=tmp_path)
    assert server.count == 0


@pytest.mark.parametrize("wrap", WRAPPERS.values(), ids=WRAPPERS)
def test_a_reply_cut_off_by_the_cap_is_no_move(server, tmp_path, wrap):
    server.script = lambda request: answer(request, "Rock would be a", "length")
    with pytest.raises(lg.StudyError, match="cap that you did not set"):
        play(wrap(langchain(server)), tmp_path / "uncapped")
    play(wrap(langchain(server, max_tokens=4)), tmp_path)
    assert lg.responses(tmp_path)[["finish_reason", "move"]].fillna("-").values.tolist() == [["length", "-"]] * 3


def test_a_key_that_the_server_quotes_is_in_no_message(server, tmp_path):
    server.script = in_turn(failure(401, f"Incorrect key: {KEY}"))
    with pytest.raises(lg.StudyError, match=r"Incorrect key: \[key\]"):
        play(langchain(server), tmp_path, matches=9)
    assert server.count == 1


def test_nor_is_a_header_or_the_key_of_a_model_inside_a_function(server, tmp_path, monkeypatch):
    server.script = in_turn(failure(401, f"{KEY} of team-0123456789"))
    with pytest.raises(lg.StudyError, match=r"\[key\] of \[key\]"):
        play(langchain(server, default_headers={"X-Team": "team-0123456789"}), tmp_path)
    monkeypatch.setenv("LAB_API_KEY", KEY)
    with pytest.raises(lg.StudyError, match=r"\[key\] of"):
        play(WRAPPERS["function"](langchain(server)), tmp_path)


@pytest.mark.parametrize("wrap", ["chain", "method", "function", "async chain"])
@pytest.mark.parametrize("settings", [{"seed": 1}, {"cache": InMemoryCache()}])
def test_a_model_that_would_repeat_one_draw_is_refused(server, tmp_path, settings, wrap):
    with pytest.raises(lg.StudyError, match=f"Remove its {next(iter(settings))}="):
        play(WRAPPERS[wrap](langchain(server, **settings)), tmp_path)


@pytest.mark.parametrize(
    "settings",
    [{"chat": "R"}, {"chat": ChatOpenAI}, {"temperature": 0}, {"base_url": "http://a/v1"}, {"endpoint": "x"}],
)
def test_what_cannot_reach_an_object_is_refused(settings):
    with pytest.raises(lg.StudyError, match="chat"):
        lg.Model("my-agent", **{"chat": lambda messages: "R"} | settings)


@pytest.mark.slow
def test_a_langchain_model_killed_halfway_resumes_and_replays(server, tmp_path):
    program = f"""
import llmgames as lg
from langchain_openai import ChatOpenAI
chat = ChatOpenAI(model="gpt-4o", base_url={server.url!r}, api_key="none")
lg.play("rps", [lg.Model("my-agent", chat=chat), "cycle"], "P1", matches=40, root={str(tmp_path)!r}, concurrency=4)
"""
    halfway, killed = threading.Event(), threading.Event()

    def script(request):
        if request.number >= 20:
            halfway.set()
            killed.wait(100)
        return seeded_move(request)

    server.script = script
    with processes.start(program) as process:
        halfway.wait(100)
        process.kill()
    killed.set()
    assert 16 <= len(lg.responses(tmp_path)) <= 20

    moves = play(langchain(server), tmp_path, matches=40)
    assert server.count <= 40 + 4
    assert play(None, tmp_path, lg.Model("my-agent", endpoint="python"), matches=40, offline=True).equals(moves)


AGENT = """
import functools
WORD = "Paper"
calls = 0
def helper(word=WORD):
    return word.upper()
def agent(messages, suffix=""):
    global calls
    calls += 1
    return helper() + suffix if WORD in {"Paper", "Rock"} else "S"
class Agent:
    def __call__(self, messages):
        return self.move(messages)
    def move(self, messages):
        return agent(messages)
"""


def defined(source, expression):
    """As in a notebook, whose cells have source and no file."""
    name = f"<cell {len(linecache.cache)}>"
    linecache.cache[name] = (len(source), None, source.splitlines(keepends=True), name)
    exec(compile(source, name, "exec"), variables := {"RunnableLambda": RunnableLambda})
    return eval(expression, variables)


@pytest.mark.parametrize("chat", ["agent", "functools.partial(agent)", "Agent()", "RunnableLambda(agent)"])
def test_an_edited_function_is_refused_and_a_commented_one_is_not(tmp_path, chat):
    play(first := defined(AGENT, chat), tmp_path)
    play(first, tmp_path, matches=2)
    play(defined("# Mine.\n" + AGENT.replace("    global", '    "It moves."\n\n    global'), chat), tmp_path)
    for edit in [('WORD = "Paper"', 'WORD = "Rock"'), ("upper", "lower"), (" in {", " not in {"), ('x=""', 'x="."')]:
        with pytest.raises(lg.StudyError, match="its code or prompt was edited.*another name"):
            play(defined(AGENT.replace(*edit), chat), tmp_path)


def test_a_signature_that_an_earlier_release_stored_is_accepted(tmp_path):
    play(defined(AGENT, "agent"), tmp_path)
    (file,) = tmp_path.rglob("*.parquet")
    old = {"signature": {"chosen": [], "code in Python 3.11": "0123456789abcdef", "prompt": "fedcba9876543210"}}
    table = pq.read_table(file)
    pq.write_table(table.set_column(table.column_names.index("settings"), "settings", [[json.dumps(old)]]), file)
    assert len(play(defined(AGENT, "agent"), tmp_path, matches=2)) == 4


def test_two_lambdas_on_one_line_are_two_bots(tmp_path):
    bots = [lambda past, rng: "R" if len(past) < 1 else "P", lambda past, rng: "R" if len(past) > 1 else "P"]
    moves = lg.play_all(
        [lg.Experiment("rps", [bot, "cycle"], rounds=2, seed=n) for n, bot in enumerate(bots)], tmp_path
    )
    assert moves.query("seat == 1")["player_id"].nunique() == 2


@pytest.mark.parametrize("wrap", WRAPPERS.values(), ids=WRAPPERS)
def test_a_model_inside_any_wrapper_is_known_by_its_settings(server, tmp_path, wrap):
    for matches in (1, 2):
        play(wrap(langchain(server, temperature=0.5)), tmp_path, matches=matches)
    with pytest.raises(lg.StudyError, match="another name"):
        play(wrap(langchain(server, temperature=0.7)), tmp_path)


def test_a_chains_edited_prompt_is_refused(server, tmp_path):
    def chain(persona):
        return ChatPromptTemplate([("system", persona), MessagesPlaceholder("all")]) | langchain(server)

    play({"all": RunnablePassthrough()} | chain("Be bold."), tmp_path)
    with pytest.raises(lg.StudyError, match="its code or prompt was edited"):
        play({"all": RunnablePassthrough()} | chain("Be meek."), tmp_path)


class Thinker(SimpleChatModel):
    """Like ChatOllama, it declares none of its settings."""

    reasoning: bool | None = None
    _llm_type = property(lambda self: "thinker")

    def _call(self, *_, **__):
        return "R"


class Upgraded(Thinker):
    novelty: int = 3
    _identifying_params = property(lambda self: {"novelty": self.novelty})


@pytest.mark.parametrize(("first", "other"), [(None, True), (True, None), (False, True)])
def test_a_setting_that_the_class_does_not_declare_counts_and_an_upgrade_does_not(tmp_path, first, other):
    play(Thinker(reasoning=first), tmp_path)
    with pytest.raises(lg.StudyError, match=f"reasoning was {first}, and is {other}"):
        play(Thinker(reasoning=other), tmp_path)
    play(Upgraded(reasoning=first), tmp_path, matches=2)


@pytest.mark.parametrize("wrap", ["bare", "bound", "chain"])
@pytest.mark.parametrize("takes_zero", [True, False])
def test_a_reading_is_cold_and_free_where_the_model_can_be_reached(server, tmp_path, wrap, takes_zero):
    def script(request):
        if request.body["temperature"] == 0 and not takes_zero:
            return failure(400, "Unsupported value: 'temperature'")
        return "It is a hard matter to settle." if len(request.body["messages"]) == 1 else "P"

    server.script = script
    chat = WRAPPERS[wrap](langchain(server, temperature=0.7, max_tokens=9, extra_body={"grammar": "root"}))
    for matches in (1, 2):
        assert play(chat, tmp_path, matches=matches)["move"].notna().all()
    sent = [(r.body["temperature"], r.body["max_completion_tokens"], "grammar" in r.body) for r in server.requests]
    assert sent[:2] == [(0.7, 9, True), (0, 256, False)]
    assert sent[-1] == sent[takes_zero]


def test_the_usage_and_the_reported_cost_of_every_call_are_summed(server, tmp_path):
    chat = langchain(server)

    def script(request):
        reply = answer(request, "R", usage={"prompt_tokens": 100, "cost": 0.3})
        return Raw(200, reply.body | {"model": "" if request.number % 2 else "gpt-4o"})

    server.script = script
    with pytest.raises(lg.StudyError, match=r"has cost \$1.20"):
        play(lambda messages: chat.invoke(messages) and chat.invoke(messages), tmp_path, matches=9, concurrency=1)
    assert lg.responses(tmp_path)[["prompt_tokens", "cost"]].values.tolist() == [[200, 0.6]] * 2


def test_a_temperature_that_its_service_would_change_is_refused(server, tmp_path):
    chat = ChatOpenAI(model="claude-haiku-4-5", base_url=server.url, api_key=KEY, temperature=1.5)
    with pytest.raises(lg.StudyError, match="would not play at temperature 1.5"):
        play(chat, tmp_path)
    assert server.count == 0
