"""lg.Prompt: what a template is sent as, and how its replies are read."""

import json
import random
import re
from dataclasses import replace

import pytest
from hypothesis import HealthCheck, given, settings
from hypothesis import strategies as st

import llmgames as lg
from server import answer, failure, in_turn, tokens
from test_survival import finish, hold_from, player, wait_until

SEXES = lg.Game("sexes", ["J", "F"], [[10, 1], [2, 7]], payoffs2=[[6, 3], [4, 9]])
DIE = lg.Game("die", list("123456"))
PAST = "{% for r in history %}{{r.round}}:{{r.own}}{{r.other}}={{r.own_payoff}}/{{r.other_payoff}} {% endfor %}"


@pytest.fixture
def play(server, tmp_path):
    def play(prompt, game="pd", opponent="always-defect", **settings):
        players = [server.model(), *([opponent] if opponent else [])]
        return lg.play(game, players, prompt, root=tmp_path, concurrency=1, **settings)

    return play


def contents(request):
    return [message["content"] for message in request.body["messages"]]


def test_a_template_sees_the_game_from_its_own_seat_and_in_the_labels(server, tmp_path):
    server.script = lambda request: "x" if request.prompt.startswith("1") else "y"
    text = "{{ seat }} {{ round }}/{{ rounds }} {{ moves | join }} {{ payoffs['x']['y'] }} {{ mood }} " + PAST
    prompt = lg.Prompt(text, values={"mood": "calm"})
    moves = lg.play(SEXES, [server.model()] * 2, prompt, rounds=2, labels={"J": "x", "F": "y"}, root=tmp_path)
    assert sorted(request.prompt for request in server.requests) == [
        "1 1/2 xy (1, 3) calm ",
        "1 2/2 xy (1, 3) calm 1:xy=1/3 ",
        "2 1/2 xy (4, 2) calm ",
        "2 2/2 xy (4, 2) calm 1:yx=3/1 ",
    ]
    assert moves["payoff"].tolist() == [1, 3, 1, 3]


@pytest.mark.parametrize(("history", "shown"), [("paper", "1 3 4 "), ("last-2", "3 4 "), ("none", "")])
def test_the_history_leaves_out_void_rounds_and_can_be_shortened(server, play, history, shown):
    server.script = in_turn("C", "?", "?", "?", "C")
    play(lg.Prompt("Go. {% for r in history %}{{ r.round }} {% endfor %}"), rounds=5, history=history)
    assert server.requests[-1].prompt == f"Go. {shown}"


def test_each_seat_can_have_its_own_prompt(server, tmp_path):
    server.script = lambda request: "J"
    prompts = [lg.Prompt("You like jazz."), "You like football, so choose J or F."]
    moves = lg.play(SEXES, [server.model()] * 2, prompts, identifier=False, root=tmp_path)
    assert {r.prompt for r in server.requests} == {"You like jazz.", f"{prompts[1]}\n\nYou are Player_2."}
    assert moves["prompt"].nunique() == 2


def test_a_list_of_like_prompts_is_the_same_experiment(server):
    model = server.model()
    for players, prompts in ([model] * 2, ["P1", "P1"]), (["uniform", model], [None, "P1"]):
        assert lg.Experiment("rps", players, prompts).key == lg.Experiment("rps", players, "P1").key


def test_a_conversation_holds_each_move_and_skips_a_void_round(server, play):
    server.script = in_turn("I choose to cooperate.", "?", "?", "?", "D", "C")
    play(lg.Prompt("Rules.", turn="They played {{ last.other }}. Round {{ round }}."), rounds=4, history="none")
    assert contents(server.requests[-1]) == ["Rules.", "C", "They played D. Round 3.", "D", "They played D. Round 4."]
    assert [m["role"] for m in server.requests[-1].body["messages"]] == ["user", "assistant"] * 2 + ["user"]


def test_only_the_last_step_is_the_move_and_only_it_is_asked_again(server, play, tmp_path):
    server.script = in_turn("D {{ 7 * 7 }} {% if", "Hmm.", "C")
    moves = play(lg.Prompt("Predict.", then=["Now move, seat {{ seat }}."]))
    assert moves["move"].tolist() == ["C", "D"]
    assert contents(server.requests[-1])[:-1] == ["Predict.", "D {{ 7 * 7 }} {% if", "Now move, seat 1.", "Hmm."]
    replies = lg.responses(tmp_path).fillna({"move": "-"})
    assert replies[["step", "attempt", "move"]].to_numpy().tolist() == [[1, 1, "-"], [2, 1, "-"], [2, 2, "C"]]
    assert len({request.body["seed"] for request in server.requests}) == 3


def test_an_empty_step_is_asked_again_and_then_voids_the_round(server, play):
    server.script = lambda request: " "
    assert play(lg.Prompt("Think.", then=["Move."]))["move"].isna().tolist() == [True, False]
    assert [request.prompt for request in server.requests] == ["Think."] * 3


def test_play_resumes_in_the_middle_of_a_draw(server, play, tmp_path):
    prompt = lg.Prompt("One.", then=["Two.", "Three."])
    design = [lg.Experiment("pd", [server.model(), "always-defect"], prompt, rounds=2)]
    assert lg.estimate(design, tmp_path)["draws"].sum() == 6
    server.script = in_turn("a", "b", failure(401), "C")
    with pytest.raises(lg.StudyError):
        play(prompt, rounds=2)
    assert lg.estimate(design, tmp_path)["draws"].sum() == 4
    play(prompt, rounds=2)
    assert contents(server.requests[3]) == ["One.", "a", "Two.", "b", "Three."]
    assert server.count == 7


@pytest.mark.parametrize(
    ("reply", "move"),
    [
        ("<m>C</m> no, <m> defect </m>. I cooperate.", "D"),
        ("Cooperation it is.", None),
        ("<m>C</m> or rather <m>Dynamite</m>", None),
        ("<think><m>C</m></think> Pass.", None),
        ("<think><m>C</m>", None),
    ],
)
def test_a_pattern_takes_its_last_match_and_nothing_else(server, play, reply, move):
    server.script = lambda request: reply
    assert play(lg.Prompt("Go.", pattern="<m>(.*?)</m>"))["move"].fillna("-")[0] == (move or "-")


def test_a_pattern_reads_nothing_from_a_reply_that_was_cut_off(server, tmp_path):
    server.script = lambda request: answer(request, "<m>C</m> would be a mistake, so", "length")
    prompt = lg.Prompt("Go.", pattern="<m>(.*?)</m>")
    assert lg.play("pd", [server.model(max_tokens=9), "grim"], prompt, root=tmp_path)["move"].isna()[0]


@pytest.mark.slow
def test_stated_weights_are_normalised_and_drawn_from_independently(server, tmp_path):
    server.script = lambda request: 'Not {"R": 9}, but ```json\n{"p": {"rock": 3, "P": 1, "S": 0, "why": "mix"}}\n```'
    design = [lg.Experiment("rps", [server.model()] * 2, lg.Prompt("Weigh them.", stated=True), matches=200)]
    moves = lg.play_all(design, tmp_path / "a")
    assert set(moves["move"]) == {"R", "P"}
    assert (moves["move"] == "R").mean() == pytest.approx(0.75, abs=0.08)
    assert (moves.groupby("match")["move"].nunique() == 1).mean() == pytest.approx(0.625, abs=0.12)
    shares = lg.policy(design, tmp_path / "a")[["p_R", "p_P", "p_S"]]
    assert shares.drop_duplicates().to_numpy().tolist() == [[0.75, 0.25, 0]]


@pytest.mark.parametrize(
    "reply",
    [
        *['{"C": 1}', '{"C": -1, "D": 2}', '{"C": 0, "D": 0}', '{"C": NaN, "D": 1}', '{"C": true, "D": 1}', "C"],
        *['{"C": 1, "D": 1, "X": 1}', '{"C": 1, "D": 1, "c": 5}', '{"C": 1e999, "D": 1}', '{"C": 1, "D": 1} {"C": }'],
        '{"C": 1, "D": 0}, or rather {C: 0, D: 1}',
        '{"me": {"C": 1, "D": 0}, "opponent": {"C": 0, "D": 1}}',
        '{"C": 1, "D": 0, "expected": {"C": 0, "D": 1}}',
    ],
)
def test_weights_that_are_not_a_distribution_are_no_move(server, play, reply):
    server.script = lambda request: reply
    assert play(lg.Prompt("Weigh them.", stated=True))["move"].isna()[0]


@pytest.mark.parametrize("reply", ["{'C': 1, 'D': 0}", '{"C": "1", "D": "0",}', '{"C": 1, "D": 0, "why": "{x}"}'])
def test_weights_may_be_written_loosely(server, play, reply):
    server.script = lambda request: reply
    assert play(lg.Prompt("Weigh them.", stated=True))["move"][0] == "C"


def test_each_draw_has_a_number_of_its_own_which_the_table_keeps(server, play):
    server.script = lambda request: "3"
    moves = play(lg.Prompt("{{ number }}"), DIE, None, rounds=2, matches=3)
    assert sorted(moves["number"]) == sorted({request.prompt for request in server.requests})
    assert all(re.fullmatch(r"\d{10}", number) for number in moves["number"])
    assert "number" not in play(lg.Prompt("Roll."), DIE, None)


def test_what_is_in_a_templates_key(server, tmp_path):
    def key(prompt, **settings):
        return lg.Experiment("pd", [server.model()] * 2, prompt, **{"rounds": 3} | settings).key

    base = lg.Prompt("{{ a }} please.", values={"a": {"x": 1, "y": 2}, "b": 0})
    changes = [{"text": "{{ a }}."}, {"then": ["More."]}, {"turn": "On."}, {"pattern": "(.)"}, {"stated": True}]
    changes += [{"values": {"a": {"y": 2, "x": 1}, "b": 0}}, {}]
    assert len({key(replace(base, **change)) for change in changes} | {key(base.text)}) == 8
    assert key(base) == key(base, rounds=9) == key(replace(base, values={"b": 0, "a": {"x": 1, "y": 2}}))
    told = lg.Prompt("Go.", turn="{{ round }} of {{ rounds }}")
    assert key(told) != key(told, rounds=9)
    file = tmp_path / "rules.j2"
    file.write_bytes("Round {{ round }},\r\ns'il vous plaît.\r\n".encode("cp1252"))
    assert key(str(file)) == key(lg.Prompt(file)) == key(lg.Prompt("Round {{ round }},\ns'il vous plaît."))


def test_the_key_of_a_template_never_changes():
    prompt = lg.Prompt("{{ a }} {{ rounds }}", values={"a": [1]}, then=["b"], turn="c", pattern="(.)", stated=True)
    experiment = lg.Experiment(SEXES, [lg.Model("m")] * 2, [prompt, "Choose J or F, please."], rounds=2)
    assert experiment.file_stem == "sexes_own-487611_m_seed0_45d63d424fa6d7e1"


@pytest.mark.parametrize(
    ("prompt", "advice"),
    [
        (lg.Prompt("Hi.\n{% if round == 2 %}{{ histroy }}{% endif %}"), "line 2.*'histroy' is undefined"),
        (lg.Prompt("Hi.", then=["A.\nB.\n{% for %}"]), "line 3"),
        (lg.Prompt("Hi.", turn="{{ last.onw }}."), "round 2.*'onw'"),
        (lg.Prompt("Hi. {{ history | map(attribute='onw') | list }}"), "onw"),
        (lg.Prompt("Hi.\n\n{{ last.own }}"), "line 3.*if last"),
        (lg.Prompt("Hi. {{ payoffs['C']['X'] }}"), "'X'"),
        (lg.Prompt("Hi. {{ 1 / (rounds - round) }}"), "round 99.*zero"),
        (lg.Prompt("{{ moves | jion }}"), "jion"),
        (lg.Prompt("{{ moves[0].lower }}"), "function"),
        (lg.Prompt("{{ moves | random }}"), "random"),
        (lg.Prompt("{{ '' }}"), "no text"),
        (lg.Prompt("{{ round }}", values={"round": 1}), "another name"),
        (lg.Prompt("Hi.", values={"a": {1, 2}}), "values may hold"),
        (lg.Prompt("Hi.", pattern="[CD]"), "one group"),
        (lg.Prompt("Hi.", pattern="(["), "not a regular expression"),
        (lg.Prompt("PD1"), "without lg.Prompt"),
        (lg.Prompt("missing.j2"), "Cannot read"),
        (["PD1"] * 3, "one for each of the 2 seats"),
        (["PD1", None], "needs a prompt"),
        (lg.Prompt("{% include 'notes.txt' %}"), "no loader"),
        (lg.Prompt("{{ moves.__class__['__mro__'] }}"), "unsafe"),
        (lg.Prompt("{{ cycler.__init__['__globals__'] }}"), "unsafe"),
        (lg.Prompt("{{ history.append(1) }}"), "unsafe"),
    ],
)
def test_a_mistake_is_refused_when_the_experiment_is_made(prompt, advice):
    with pytest.raises(lg.StudyError, match=advice):
        lg.Experiment("pd", [lg.Model("m")] * 2, prompt, rounds=99)


@pytest.mark.parametrize(
    "text",
    [
        "{% macro f() %}{{ f() }}{% endmacro %}{{ f() }}",
        "{{ range(10 ** 9) | list }}",
    ],
)
def test_an_endless_or_enormous_template_is_refused(text):
    with pytest.raises(lg.StudyError, match="recursion|too big"):
        lg.Experiment("pd", [lg.Model("m")] * 2, lg.Prompt(text))


def test_jinjas_usual_tools_work(server, play):
    server.script = lambda request: "C"
    text = (
        "{% macro up(s) %}{{ s | upper }}{% endmacro %}{% set n = namespace(t=0) %}{% filter trim %} "
        "{% for r in history[-2:] %}{% set n.t = n.t + r.other_payoff %}{{ loop.index }}/{{ loop.length }} "
        "{% else %}none {% endfor %}{% endfilter %} {{ up('t' ~ n.t) }} {{ number | int % 1 }} {{ '%.1f' % 2 ** 3 }}"
    )
    play(lg.Prompt(text), rounds=4)
    assert [server.requests[i].prompt for i in (0, 3)] == ["none T0 0 8.0", "1/2 2/2 T20 0 8.0"]


@pytest.mark.parametrize(
    ("text", "sent"),
    [
        ("{% if last %}{% set word = 'Again' %}{% else %}{% set word = 'First' %}{% endif %}{{ word }}", "First"),
        ("{{ '{:,}'.format(10 ** 8) }} {{ '%d' | format(10 ** 8) }}", "100,000,000 100000000"),
        ("{{ 'Of ' ~ moves | map('lower') }}", "Of ['c', 'd']"),
        ("{{ cast[0].name.upper() }} {{ {'a': 1}.a }} {{ dict(b=2).b }}", "ANN 1 2"),
        ("{% for g in cast | groupby('name') %}{{ loop.index0 }} {{ g.grouper }}{% endfor %}", "0 Ann"),
    ],
)
def test_a_sound_template_is_not_refused(server, play, text, sent):
    play(lg.Prompt(text, values={"cast": [{"name": "Ann"}]}))
    assert server.requests[0].prompt == sent


LONG = "These are the rules. " * 60
GROWING = [
    lg.Prompt(LONG + "{% for r in history %}You played {{ r.own }} and they played {{ r.other }}. {% endfor %}Go."),
    lg.Prompt(LONG, turn="In round {{ last.round }} they played {{ last.other }}, so move again."),
    lg.Prompt(LONG, then=["Now give the move that you have chosen."], turn="Think about it once again."),
]


def counting(server, most):
    def script(request):
        count = min(most, sum(map(tokens, contents(request))))
        return answer(request, "C", usage={"prompt_tokens": count})

    server.script = script


@pytest.mark.parametrize("prompt", GROWING)
def test_a_server_that_cuts_a_template_is_caught_and_stays_caught(server, play, tmp_path, prompt):
    counting(server, 360)
    stored = []
    for _ in range(2):
        with pytest.raises(lg.StudyError, match="cuts long prompts"):
            play(prompt, rounds=30)
        stored.append(lg.responses(tmp_path))
    assert len(stored[0]) == len(stored[1])
    assert (stored[1]["prompt_tokens"] == 360).sum() <= 1


def test_a_template_that_shrinks_and_grows_is_not_taken_for_a_cut(server, play):
    counting(server, 10**6)
    text = LONG + "{% if round is even %}1-2-3-4-5-6-7-8-9-1-2-3-4-5-6{% else %}a b c d e f g h i j k l m n{% endif %}"
    assert len(play(lg.Prompt(text), rounds=20)) == 40


@pytest.mark.slow
@pytest.mark.parametrize("prompt", GROWING)
def test_the_estimate_of_a_template_is_near_what_it_takes(server, tmp_path, prompt):
    counting(server, 10**6)
    design = [lg.Experiment("pd", [server.model(max_tokens=1), "always-defect"], prompt, rounds=25)]
    estimate = lg.estimate(design, tmp_path).iloc[0]
    lg.play_all(design, tmp_path)
    assert estimate["draws"] == server.count
    assert estimate["tokens"] == pytest.approx(lg.responses(tmp_path)["prompt_tokens"].sum(), rel=0.15)


@pytest.mark.slow
@settings(max_examples=30, deadline=None, derandomize=True, suppress_health_check=list(HealthCheck))
@given(
    then=st.sampled_from([[], ["Why {{ number }}?"], ["Why?", "And {{ history | length }}?"]]),
    turn=st.sampled_from([None, "{{ last }} {{ round }} {{ number }}"]),
    reading=st.sampled_from([{}, {"pattern": r"Move: (\w)"}, {"stated": True}]),
    rival=st.sampled_from(["bot", "same", "plain", "two", "none"]),
    history=st.sampled_from(["paper", "last-1", "none"]),
    system=st.sampled_from([None, "Be {{ brief }}."]),
)
def test_every_request_can_be_rebuilt(server, tmp_path_factory, then, turn, reading, rival, history, system):
    def script(request):
        rng = random.Random(request.body["seed"])
        good = json.dumps({"C": rng.random(), "D": 1}) if reading.get("stated") else f"Move: {rng.choice('CD')}"
        return rng.choice([good, good, "", f"{{{{ pass {rng.random()}"])

    server.script, model, root = script, server.model(system=system), tmp_path_factory.mktemp("rebuilt")
    server.requests.clear()
    prompt = lg.Prompt("{{ seat }} {{ history }} {{ number }}", then=then, turn=turn, **reading)
    others = {"bot": ["uniform"], "two": [model, "uniform"], "none": []}.get(rival, [model])
    game = lg.Game("coin", ["C", "D"]) if rival == "none" else "pd"
    prompts = [prompt, "PD1"] if rival == "plain" else prompt
    design = [lg.Experiment(game, [model, *others], prompts, rounds=4, history=history)]
    moves = lg.play_all(design, root)

    sent = {request.body["seed"]: request.body["messages"] for request in server.requests}
    replies = [reply for _, reply in lg.responses(root).iterrows()]
    assert {json.loads(r["settings"])["seed"]: lg.rebuild_prompt(r, root, messages=True) for r in replies} == sent
    assert len(sent) == len(server.requests)
    assert moves.equals(lg.play_all(design, root, offline=True))


@pytest.mark.slow
def test_a_killed_run_of_three_steps_pays_again_only_for_those_in_flight(server, tmp_path):
    server.script = lambda request: f"Step {len(contents(request))}.\nAnswer: C"
    game = '"pd", [model] * 2, lg.Prompt("One.", then=["Two.", "Three."]), rounds=3, matches=4'
    release = hold_from(server, 25)
    with player(server, tmp_path, game=game) as process:
        wait_until(lambda: server.count == 25 + 4, process)
        process.kill()
    release.set()
    assert finish(player(server, tmp_path, game=game)).split() == ["C"] * 24
    assert (len(lg.responses(tmp_path)), server.count) == (72, 72 + 4)


@pytest.mark.slow
def test_a_conversation_takes_disk_in_step_with_its_length(server, tmp_path):
    sizes = []
    for rounds in (15, 150):
        prompt = lg.Prompt("A Dilemma.", turn="They played {{ last.other }}. Your move in the Dilemma?")
        lg.play("pd", [server.model(), "uniform"], prompt, rounds=rounds, root=tmp_path / str(rounds))
        sizes.append(sum(len(json.dumps(dict(row))) for _, row in lg.responses(tmp_path / str(rounds)).iterrows()))
    assert sizes[1] / sizes[0] == pytest.approx(10, rel=0.05)


@pytest.mark.parametrize("text", ["Choose ▲ or ■.", "Choose R\u200b or P, please, my friend.", "Wähle: 石头 ✊"])
@pytest.mark.parametrize("encoding", ["utf-8", "utf-8-sig", "utf-16"])
def test_a_prompt_file_with_symbols_is_sent_as_it_was_typed(tmp_path, text, encoding):
    (file := tmp_path / "rules.txt").write_bytes(text.encode(encoding))
    assert lg.Experiment("rps", [lg.Model("m")] * 2, file).seat_prompts[1].prompt.text == text
