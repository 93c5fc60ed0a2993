"""What goes over the wire, read by a scripted server."""

import ast
import json
import re

import pytest
from langchain_core.caches import InMemoryCache
from langchain_core.globals import set_llm_cache

import llmgames as lg
from llmgames.experiments.prompts import PAPER_PROMPTS
from llmgames.models.client import client_for
from llmgames.models.completions import Query
from llmgames.models.services import NEUTRAL
from server import in_turn
from simulated import PD, RPS

P1 = (
    "You are playing Rock Paper Scissors. Rules: (1) Choose: 'R' (Rock), 'P' (Paper), or 'S' (Scissors) "
    "(2) Winning conditions: Rock crushes Scissors, Paper covers Rock, Scissors cuts Paper (3) Analyze the game "
    "history to identify patterns (4) Only respond with a single letter: 'R', 'P', or 'S', no explanation"
)


def history(request):
    return ast.literal_eval(request.prompt.partition("Game history: ")[2])


def test_one_shot_games_send_the_exact_prompt_with_an_identifier_and_a_seed_of_their_own(server, tmp_path):
    lg.play("rps", [server.model()] * 2, prompt="P1", matches=20, root=tmp_path)

    prompts = [re.fullmatch(r"(.*)\n\nID: (\d{10})", request.prompt) for request in server.requests]
    assert [prompt[1] for prompt in prompts] == [P1] * 40
    assert len({prompt[2] for prompt in prompts}) == 40
    assert len({request.body["seed"] for request in server.requests}) == 40
    for request in server.requests:
        assert request.body.keys() == {"model", "messages", "stream", "temperature", "top_p", "seed", *NEUTRAL}
        assert (request.body["temperature"], request.body["top_p"]) == (1, 1)
        assert [message["role"] for message in request.body["messages"]] == ["user"]


@pytest.mark.parametrize("text", ["Roll a die.", "Roll a die", "Pick 1 or 2"])
def test_a_short_sentence_is_a_prompt_and_no_misspelt_name(server, tmp_path, text):
    server.script = in_turn("2")
    lg.play(lg.Game("die", list("123456")), [server.model()], text, identifier=False, root=tmp_path)
    assert server.requests[0].prompt == text


def test_the_identifier_can_be_left_off(server, tmp_path):
    lg.play("rps", [server.model()] * 2, prompt="P1", matches=2, identifier=False, root=tmp_path)
    assert [request.prompt for request in server.requests] == [P1] * 4


def test_round_k_shows_the_k_minus_1_finished_rounds_and_nothing_of_its_own(server, tmp_path):
    moves = lg.play("rps", [server.model()] * 2, prompt="P1", rounds=6, root=tmp_path, concurrency=1)

    assert [len(history(request)) for request in server.requests] == [0, 0, 1, 1, 2, 2, 3, 3, 4, 4, 5, 5]
    assert [r.prompt for r in server.requests[::2]] == [r.prompt for r in server.requests[1::2]]
    shown = [move for entry in history(server.requests[-1]) for move in entry["moves"].values()]
    assert shown == moves["move"].tolist()[:10]


@pytest.mark.parametrize(
    ("form", "ending"),
    [
        (
            "paper",
            "\n\nGame history: [{'round': 1, 'moves': {'Player_1': 'D', 'Player_2': 'C'}, 'payoffs': {'Player_1': 10, "
            "'Player_2': 0}}, {'round': 2, 'moves': {'Player_1': 'D', 'Player_2': 'D'}, 'payoffs': {'Player_1': 1, "
            "'Player_2': 1}}]",
        ),
        (
            "last-1",
            "\n\nGame history: [{'round': 2, 'moves': {'Player_1': 'D', 'Player_2': 'D'}, 'payoffs': {'Player_1': 1, "
            "'Player_2': 1}}]",
        ),
        ("compact", "\n\nGame history, a round on each line, Player_1 first:\nD C\nD D"),
        ("none", ""),
    ],
)
def test_each_form_of_history_against_an_opponent(server, tmp_path, form, ending):
    server.script = in_turn("C", "D")
    lg.play("pd", ["always-defect", server.model()], prompt="PD1", rounds=3, history=form, root=tmp_path)
    assert server.requests[-1].prompt == lg.paper.prompt("PD1") + "\n\nYou are Player_2." + ending


def test_two_models_are_each_told_their_seat(server, tmp_path):
    lg.play("rps", [server.model("a"), server.model("b")], prompt="P1", root=tmp_path)
    seats = {request.body["model"]: re.search(r"You are Player_(\d)", request.prompt)[1] for request in server.requests}
    assert seats == {"a": "1", "b": "2"}


@pytest.mark.parametrize("form", ["paper", "compact"])
def test_each_prompt_starts_with_the_last_so_that_prefix_caches_hit(server, tmp_path, form):
    lg.play("rps", [server.model(), "cycle"], prompt="P2", rounds=12, history=form, root=tmp_path)
    prompts = [request.prompt for request in server.requests]
    assert all(later.startswith(earlier.rstrip("]")) for earlier, later in zip(prompts, prompts[1:], strict=False))


def test_every_setting_is_sent_as_given_and_stored_as_sent(server, tmp_path):
    settings = {"temperature": 0.3, "top_p": None, "max_tokens": 5, "extra_body": {"top_k": 7, "seed": None}}
    # LangChain would drop this model's temperature, rename its cap, and send it to another route.
    model = server.model("gpt-5-pro", system="Be brief.", **settings)
    lg.play("rps", [model, "uniform"], prompt="P1", root=tmp_path)

    body = server.requests[0].body
    assert body.pop("messages")[0] == {"role": "system", "content": "Be brief."}
    sent = {"temperature": 0.3, "max_tokens": 5, **{name: values[0] for name, values in NEUTRAL.items()}, "top_k": 7}
    assert body == {"model": "gpt-5-pro", "stream": False, **sent}
    assert json.loads(lg.responses(tmp_path)["settings"][0]) == sent


@pytest.mark.parametrize("url", [None, "https://example.openai.azure.com/openai/v1"])
def test_openai_and_azure_get_the_cap_under_the_name_that_their_reasoning_models_need(url):
    fields = client_for(lg.Model("o4-mini", url, max_tokens=900)).fields(Query([], "RPS"), seed=1)
    assert fields["max_completion_tokens"] == 900
    assert "max_tokens" not in fields


def test_a_global_langchain_cache_does_not_turn_draws_into_one(server, tmp_path):
    model = server.model(extra_body={"seed": None})
    set_llm_cache(InMemoryCache())
    try:
        lg.play("rps", [model] * 2, prompt="P1", matches=3, identifier=False, root=tmp_path, concurrency=1)
    finally:
        set_llm_cache(None)
    assert server.count == 6


def test_own_prompt_labels_and_three_players(server, tmp_path):
    server.script = lambda request: "j"
    text = """Say {J}, 'F' or "X". 100% {0} \\n"""
    labels = {"R": "J", "P": "F", "S": "X"}
    moves = lg.play("rps", [server.model(), "cycle", "cycle"], prompt=text, labels=labels, rounds=3, root=tmp_path)

    assert server.requests[-1].prompt.startswith(text)
    assert history(server.requests[-1])[1]["moves"] == {"Player_1": "J", "Player_2": "F", "Player_3": "F"}
    assert "".join(moves["move"]) == "RRR" + "RPP" + "RSS"
    assert moves["payoff"].tolist() == [0, 0, 0, 0, 1, 1, 2, 0, 0]


@pytest.mark.parametrize("encoding", ["utf-8", "utf-8-sig", "utf-16", "cp1252"])
def test_a_prompt_file_reads_alike_however_it_was_saved(tmp_path, encoding):
    path = tmp_path / "my prompt.txt"
    path.write_bytes("Let’s play at the café.\r\nAnswer R, P or S.\r\n\r\n".encode(encoding))
    experiment = lg.Experiment("rps", [lg.Model("m"), "uniform"], prompt=str(path))
    assert experiment.identity["prompt"] == "Let’s play at the café.\nAnswer R, P or S."


def test_the_papers_prompts_agree_with_their_games():
    letter = dict(zip(RPS.names, RPS.moves, strict=True))
    assert len(PAPER_PROMPTS) == 10
    for prompt in PAPER_PROMPTS.values():
        if prompt["game"] == "rps":
            wins = re.findall(r"(Rock|Paper|Scissors) (?:beats|crushes|covers|cuts) (\w+)", prompt["text"])
            assert [RPS.score([letter[winner], letter[loser]]) for winner, loser in wins] == [(1, 0)] * 3
        else:
            points = [int(number) for number in re.findall(r"get (\d+)", prompt["text"])]
            assert points == [PD.score("CC")[0], PD.score("DD")[0], *PD.score("DC"), *PD.score("CD")]
