"""An ask is messages and a reader: lists of messages, fields, `read` and `follow_up`, and what is shown of them."""

import json
import re
import subprocess
import sys
import threading
import time
from functools import partial

import pandas as pd
import pytest
from hypothesis import HealthCheck, given, settings
from hypothesis import strategies as st

import llmgames as lg
from llmgames.models.completions import BLOCKED
from llmgames.replay.states import pending_requests, replay
from server import answer, failure, in_turn, tokens

TURN = {"why": str, "price": range(101)}


def contents(request):
    return [message["content"] for message in request.body["messages"]]


def user(text):
    return [{"role": "user", "content": text}]


def asking(answers, text="Well?", name="gift", **options):
    def game(match):
        given = yield match.seats[0].ask(name, text, answers, **options)
        match.seats[0].note(given=str(given), said=match.seats[0].reply)

    return game


@pytest.fixture
def play(server, tmp_path):
    def play(game, *replies, players=None, **settings):
        server.script = in_turn(*replies) if replies else server.script
        return lg.play(game, players or [server.model()], root=tmp_path, **settings)

    return play


def assert_rebuilt(server, root):
    stored = lg.responses(root).iterrows()
    rebuilt = {row["response_id"]: lg.rebuild_prompt(row, root, messages=True) for _, row in stored}
    assert rebuilt == {f"reply-{request.number}": request.body["messages"] for request in server.requests}


def chat(match, read=None):
    talk = match.state.setdefault("talk", [{"role": "system", "content": "Long rules. " * 20}])
    talk += user(f"Round {match.round}.")
    yield match.seats[0].ask("gift", talk, range(9), read=read)
    talk.append({"role": "assistant", "content": match.seats[0].reply})


def test_a_list_is_sent_as_it_stood_and_is_outside_the_conversation(play, server, tmp_path):
    def game(match):
        (seat,) = match.seats
        seat.tell("News.")
        messages = [{"role": "assistant", "content": "Scripted."}, *user("First?")]
        ask = seat.ask("first", messages, range(9))
        messages[-1]["content"] = "Changed."
        yield ask
        yield seat.ask("second", "Second?", range(9))

    play(game, "1", players=[server.model(system="Own.")])
    assert list(map(contents, server.requests)) == [["Own.", "Scripted.", "First?"], ["Own.", "News.\n\nSecond?"]]
    assert_rebuilt(server, tmp_path)


def test_one_seats_lists_go_at_once_and_a_live_table_is_its_replay(play, server):
    together = threading.Barrier(5, timeout=30)

    def game(match):
        (seat,) = match.seats
        yield [seat.ask(f"rating_{n}", user(str(n)), range(9)) for n in range(6)]
        seat.note(said=seat.reply)

    def script(request):
        if request.number:  # the first request goes alone
            together.wait()
        return request.prompt

    server.script = script
    live = play(game)
    assert live.filter(like="rating").iloc[0].tolist() == [*range(6)] and live["said"].item() == "5"
    pd.testing.assert_frame_equal(live, play(game, offline=True))


def test_ten_times_the_rounds_store_at_most_twelve_times_the_text(server, tmp_path):
    server.script, sizes = lambda request: "It is a hard choice.\n3", []
    for rounds in 8, 80:
        lg.play(chat, [server.model()], rounds=rounds, root=tmp_path / str(rounds))
        stored = lg.responses(tmp_path / str(rounds))[["messages", "text", "reply"]]
        sizes.append(sum(len(text) for text in stored.to_numpy().flat if isinstance(text, str)))
    assert sizes[1] <= 12 * sizes[0]
    last = lg.responses(tmp_path / "80").iloc[-1]
    assert lg.rebuild_prompt(last, tmp_path / "80", messages=True) == server.requests[-1].body["messages"]


def test_a_bot_gets_the_last_message_and_answers_fields_without_the_reader(play):
    def bot(ask, rng):
        return {"why": ask.text, "price": ask.answers["price"][-1]}

    moves = play(asking(TURN, user("One.") + user("Two."), read=lambda reply: 1 / 0), players=[bot])
    assert moves[["why", "price", "said"]].iloc[0].tolist() == ["Two.", 100, '{"why": "Two.", "price": 100}']


@pytest.mark.parametrize(
    "reply",
    [
        *['{"why": "x"}', '{"why": "x", "price": 101}', '{"why": "x", "price": null}', "Forty.", '{"price": 4, "why'],
        *['{"why": "x", "price": 4, "price": 5}', '{"why": "x", "price": 4} or {"why": "x", "price": 5}'],
    ],
)
def test_a_lacking_or_illegal_field_asks_for_the_whole_object(play, server, reply):
    whole = 'So:\n```json\n{"Why": "Fair.", "price": "$40", "mood": 1}\n```'
    moves = play(asking(TURN), reply, whole, "{'why': '', 'price': 1}", rounds=2)
    assert moves[["why", "price", "attempts"]].to_numpy().tolist() == [["Fair.", 40, 2], ["", 1, 1]]
    assert re.search(r'whole answer.*"why" \(text\), "price" \(a whole number', server.requests[1].prompt)
    assert contents(server.requests[2]) == ["Well?", whole, "Well?"]


def test_read_gets_every_reply_without_a_templates_thinking(play, server):
    seen = []

    def last_word(reply):
        seen.append(reply)
        return None if reply.endswith(".") else reply.split()[-1]

    replies = "<think>Hm</think> <reasoning>Why</reasoning> Later.", "Take 200", "Take 20"
    moves = play(asking(range(101), read=last_word), *replies)
    assert moves[["gift", "said"]].iloc[0].tolist() == [20, "Take 20"]
    assert seen == ["<reasoning>Why</reasoning> Later.", *replies[1:]]
    assert server.requests[1].prompt == "Give your answer again, in the form that was asked for."
    assert server.requests[2].prompt.startswith("That is not a legal answer. It must be a whole number from 0 to 100.")


def test_a_field_that_read_leaves_none_does_not_apply(play):
    moves = play(asking(TURN, read=json.loads), '{"why": "No.", "price": null}', '{"why": "", "price": 3}', rounds=2)
    assert moves["price"].tolist() == [pd.NA, 3] and not moves["void"].any()
    assert lg.stats.average(moves, "price")[["n", "missing"]].iloc[0].tolist() == [1, 0]


def test_mending_read_pays_only_for_the_asks_that_change(play, server, tmp_path):
    def complaining(complaint):
        def read(reply):
            if not reply.isdigit():
                raise ValueError(complaint)
            return reply

        return asking(range(9), read=read)

    assert play(complaining("Digits."), "two", "3", "4")["gift"].item() == 3
    assert play(complaining("Digits, please."))["gift"].item() == 4 and server.count == 3
    assert play(asking(range(9), read={"two": 2}.get))["gift"].item() == 2 and server.count == 3
    assert lg.responses(tmp_path)["move"].fillna("-").sort_values().tolist() == ["-", "3", "4"]
    assert_rebuilt(server, tmp_path)


def test_a_reply_is_kept_if_read_fails(play, server):
    with pytest.raises(TypeError, match="In round 1 of match 1"):
        play(asking(range(9), read=lambda reply: re.search("= (.)", reply)[1]), "Take 4")
    assert play(asking(range(9), read=lambda reply: reply[-1]))["gift"].item() == 4 and server.count == 1


@pytest.mark.slow
def test_a_reply_is_kept_if_read_ends_the_process(play, server, tmp_path):
    server.script = in_turn("Take 4")
    program = f"""
import os, llmgames as lg
def game(match):
    yield match.seats[0].ask("gift", "Well?", range(9), read=lambda reply: os._exit(7))
lg.play(game, [lg.Model("scripted", {server.url!r})], root={str(tmp_path)!r})
"""
    assert subprocess.run([sys.executable, "-c", program], capture_output=True).returncode == 7
    assert play(asking(range(9), read=lambda reply: reply[-1]))["gift"].item() == 4 and server.count == 1


@pytest.mark.parametrize("ending", ["length", "max_output_tokens", "error"])
@pytest.mark.parametrize("read", [None, int])
def test_a_reply_that_is_not_known_to_be_whole_is_cut(server, tmp_path, ending, read):
    (state,) = replay(lg.Experiment(asking(range(101), read=read), [server.model()]), tmp_path)
    (request,) = pending_requests(state.matches[0])
    assert request.row_for({"reply": "4", "finish_reason": ending})["move"] is None


@pytest.mark.parametrize("follow_up", [True, False])
def test_a_blocked_prompt_is_the_last_attempt_and_voids_its_round(play, server, tmp_path, follow_up):
    game = asking(range(9), follow_up=follow_up)
    (state,) = replay(lg.Experiment(game, [server.model()]), tmp_path)
    (request,) = pending_requests(state.matches[0])
    state.recording.open()
    state.recording.add(request.row_for({"reply": "", "finish_reason": BLOCKED}))
    state.recording.close()
    assert play(game, rounds=3)[["void", "match_ending"]].to_numpy().tolist() == [[True, "void"]]
    assert server.count == 0 and lg.responses(tmp_path)["unread"].item() == "blocked"


def test_without_a_follow_up_the_game_asks_its_own_second_question(play, server, tmp_path):
    def game(match):
        (seat,) = match.seats
        if (yield seat.ask("gift", "Well?", range(9), follow_up=False)) is None:
            yield seat.ask("gift", "Last chance.", range(9), follow_up=False)

    moves = play(game, "Hard to say.", "3", "", "4", rounds=2)
    assert moves["gift"].tolist() == [3, 4]
    assert contents(server.requests[3]) == ["Well?", "Hard to say.", "Last chance.", "3", "Well?\n\nLast chance."]
    assert_rebuilt(server, tmp_path)


def test_with_no_history_a_question_that_got_an_empty_reply_is_forgotten_too(play, server):
    play(asking(range(9), follow_up=False), "", rounds=2, history="none")
    assert list(map(contents, server.requests)) == [["Well?"]] * 2


def test_replies_that_stand_unread_do_not_stop_the_model(play, server):
    moves = play(asking(range(9), follow_up=False), "No.", matches=60)
    assert set(moves["given"]) == {"None"} and not moves["void"].any() and server.count == 60


def test_the_reply_is_not_that_of_a_follow_up_that_only_read_it(play):
    moves = play(asking(range(9)), "Three or so.", "3", "12", "4", rounds=2)
    assert moves["said"].tolist() == ["Three or so.", "4"]


def test_a_game_may_void_its_round(play):
    def game(match):
        if (yield match.seats[0].ask("gift", "Well?", range(9))) == 0:
            match.void()
        return [5]

    moves = play(game, "1", "0", rounds=5)
    assert moves["void"].tolist() == [False, True] and moves["payoff"].fillna(-1).tolist() == [5, -1]
    assert moves["gift"].tolist() == [1, 0] and set(moves["match_ending"]) == {"void"}


@pytest.mark.parametrize(
    ("game", "advice"),
    [
        (asking(range(9), pattern="(.)"), "no pattern=: give read="),
        (asking(range(9), system="Be fair."), 'no system=: give a list of messages .*"system"'),
        (asking(range(9), temperature=0), "lg.Model"),
        (asking(range(9), read="(.)"), "read must be a function"),
        (asking(range(9), ["Well?"]), "A message is a dict"),
        (asking(range(9), [{"role": "human", "content": "Well?"}]), "A message is a dict"),
        (asking(range(9), []), "text or a list of messages"),
        (asking({"payoff": range(9)}), "has a column or a factor 'payoff'"),
        (asking({"inner": {"deeper": str}}), "or a dict of names"),
    ],
)
def test_an_ask_that_cannot_be_is_refused(play, server, game, advice):
    with pytest.raises(lg.StudyError, match=advice):
        play(game)
    assert server.count == 0


@pytest.mark.parametrize(
    ("reply", "answers"),
    [
        ("25.000", range(100_001)),
        ("2.500 €", lg.Number(0, 10_000)),
        ("2.500 €", range(10_000)),
        ("Offer: 3*20", range(1000)),
        (">50", range(101)),
        ("Offer: > 50", range(101)),
        (r"An even split would be \boxed{50}, but I will offer 30.", range(101)),
        (r"An even split would be \boxed{50}, but I will offer less.", range(101)),
        (r"Half is \boxed{50}. I offer 30.", range(101)),
        ("Half is \\boxed{50}.\nOffer: 30", range(101)),
        (r"I won't offer \boxed{50}.", range(101)),
        ("An even split would be <offer>50</offer>. I prefer 30.", range(101)),
        ('Half is {"offer": 50}. My offer is 30.', range(101)),
        ("What might they give?\n50", range(101)),
        ("They gave this:\n50", range(101)),
    ],
)
def test_a_doubtful_number_is_asked_about(play, server, reply, answers):
    assert play(asking(answers, name="offer"), reply, "30")["offer"].item() == 30
    assert "digits alone" in server.requests[1].prompt


@pytest.mark.parametrize(
    ("reply", "answers", "value"),
    [
        ("1.250", lg.Number(0, 5), 1.25),
        ("25,000", range(100_001), 25_000),
        (r"So I give \boxed{30} out of 100.", range(101), 30),
        (r"\boxed{30}. That leaves me 70.", range(101), 30),
        ("<target>p2</target>\nI chose p1 last time, but I will vary it.", ["p1", "p2"], "p2"),
        ("They gave 20, and 50 is too much.\n\n**30**", range(101), 30),
        ('{"action": "shoot", "target": "p2"}', ["p1", "p2"], "p2"),
        ("<action>shoot</action> <target>p2</target>", ["p1", "p2"], "p2"),
        ("Choice: shoot\nTarget: p2", ["p1", "p2"], "p2"),
    ],
)
def test_a_plain_answer_takes_one_request(play, server, reply, answers, value):
    assert play(asking(answers, name="target"), reply)["target"].item() == value and server.count == 1


def test_a_stored_amount_that_looks_like_thousands_replays(play):
    game = asking(lg.Number(0, 5000))
    assert play(game, "1.1250")["gift"].item() == play(game, offline=True)["gift"].item() == 1.125


@pytest.mark.parametrize("replies", [["Stag"], ["I fancy the big one.", "A"], ['Not Hare. {"move": "Stag"}']])
@pytest.mark.parametrize("edit", [{"A": "Hare", "B": "Stag"}, {"A": "Deer", "B": "Hare"}])
def test_a_game_whose_names_were_edited_is_refused(play, server, replies, edit):
    hunt = asking(lg.Game("hunt", {"A": "Stag", "B": "Hare"}))
    play(hunt, *replies)
    with pytest.raises(lg.StudyError, match="names of the moves of 'gift' were edited"):
        play(asking(lg.Game("hunt", edit)))
    assert play(hunt)["gift"].item() == "A" and server.count == len(replies)


def test_swapped_names_are_refused_if_the_reply_gave_symbol_and_name(play):
    play(asking(lg.Game("hunt", {"A": "Stag", "B": "Hare"})), "A (Stag)")
    with pytest.raises(lg.StudyError, match="were edited"):
        play(asking(lg.Game("hunt", {"A": "Hare", "B": "Stag"})))


@pytest.mark.parametrize(
    ("reply", "price"),
    [
        ("For example, %s would be a reply. I will not haggle.", 2),
        ("They wrote %s. Let me think.", 2),
        ("%s but I will ask for more.", 2),
        ("Here it is in JSON format: %s", 1),
    ],
)
def test_fields_that_are_only_quoted_are_asked_for_again(play, reply, price):
    first, second = (f'{{"why": "x", "price": {number}}}' for number in (1, 2))
    assert play(asking(TURN), reply % first, second)["price"].item() == price


def test_a_list_is_sent_as_it_stands_however_the_game_edits_it(tmp_path):
    sent = []

    def game(match):
        talk, rng = match.state.setdefault("talk", user("Start.")), match.rng
        edit = rng.choice(["append", "append", "append", "drop", "overwrite", "aside"])
        if edit == "append":
            talk += user(f"Round {match.round}.")
        elif edit == "drop" and len(talk) > 1:
            del talk[rng.randrange(len(talk))]
        elif edit == "overwrite":
            rng.choice(talk)["content"] += "!"
        messages = talk + user("By the way?") if edit == "aside" else talk
        match.seats[0].note(meant=json.dumps(messages))
        yield match.seats[0].ask("gift", messages, range(9))

    def scribbler(messages):
        sent.append([dict(message) for message in messages])
        messages[0]["content"] = "Scribbled."
        return "1"

    moves = lg.play(game, [lg.Model("m", chat=scribbler)], rounds=40, root=tmp_path)
    assert sent == [json.loads(meant) for meant in moves["meant"]]
    assert [lg.rebuild_prompt(row, tmp_path, messages=True) for _, row in lg.responses(tmp_path).iterrows()] == sent


def test_what_read_returns_is_not_free_text_unless_it_is_text(play):
    moves = play(asking(str, read=partial(re.search, "Hi"), follow_up=False), "Hi")
    assert moves["gift"].isna().all()


def test_cells_that_differ_after_their_rehearsals_stop_are_played(server, tmp_path):
    def game(match, tone):
        plan = json.loads((yield match.seats[0].ask("plan", "Your plan, in JSON?", str)))
        yield match.seats[0].ask("gift", f"{tone} You planned {plan}.", str)

    server.script = in_turn("{}")
    design = lg.cross(lambda tone: lg.Experiment(partial(game, tone=tone), [server.model()]), tone=["Hi.", "Hey."])
    assert lg.play_all(design, tmp_path)["gift"].count() == 2


def test_a_closure_keeps_its_condition_while_it_logs():
    seen = []

    def game(match):
        seen.append((yield match.seats[0].ask("gift", "Well?", range(9))))

    assert lg.play(game, ["uniform"])["condition"].item() == lg.play(game, ["uniform"])["condition"].item()


@pytest.mark.parametrize(
    ("reply", "text"),
    [
        ("Hello. <think>Lie?</think>I will share.", "Hello. I will share."),
        ("A<thinking>x</thinking>B<reasoning>y</reasoning>C", "ABC"),
        ("You asked. Here is my response: no.", "You asked. Here is my response: no."),
        ("Here is my thought process: Lie. Here is my response: I will share.", "I will share."),
        ("Lie, in <reasoning>tags</reasoning>.</think>I will share.", "I will share."),
        ("Here is my response: no, lie.</think>I will share.", "I will share."),
        ("<|channel|>analysis<|message|>Hm<|end|><|start|>assistant<|channel|>final<|message|>Hi<|return|>", "Hi"),
    ],
)
def test_only_the_thought_is_cut_from_free_text(play, reply, text):
    assert play(asking(str), reply)["gift"].item() == text


def test_a_reply_goes_back_without_its_thinking(play, server, tmp_path):
    prompt = lg.Prompt("Plan.", then=["Move."])
    replies = "<think>a</think>A plan.", "<think>b</think><reasoning>c</reasoning>Hard to say.", "C"
    play("pd", *replies, players=[server.model(), "grim"], prompt=prompt)
    assert contents(server.requests[2])[1::2] == ["A plan.", "<reasoning>c</reasoning>Hard to say."]
    assert_rebuilt(server, tmp_path)

    (file,) = tmp_path.rglob("*.parquet")
    pd.read_parquet(file).loc[:, :"told_seat"].assign(format=3).to_parquet(file)
    then = lg.rebuild_prompt(lg.responses(tmp_path).iloc[-1], tmp_path, messages=True)
    assert [message["content"] for message in then[1::2]] == list(replies[:2])


@pytest.mark.parametrize("text", ["Half \ud83d?", user("Half \ud83d?")])
def test_a_lone_surrogate_is_stored_and_replayed(play, server, tmp_path, text):
    game = asking(TURN, text)
    live = play(game, '{"why": "\\ud83d", "price": 1}', rounds=2)
    pd.testing.assert_frame_equal(live, play(game, rounds=2, offline=True))
    assert not list(tmp_path.rglob("*.journal"))
    assert_rebuilt(server, tmp_path)


def test_a_transcript_shows_what_a_seat_remembers_and_what_bots_answered(server, tmp_path):
    def game(match):
        offer = yield match.seats[0].ask("offer", "Offer?", range(101))
        yield match.seats[1].ask("answer", f"Take {offer}?", ["yes"])

    server.script, design = in_turn("I offer 40.", "30"), [lg.Experiment(game, [server.model(), "uniform"], rounds=2)]
    lg.play_all(design, tmp_path)
    assert lg.transcript(design, tmp_path)[["role", "text"]].to_numpy().tolist() == [
        *[["user", "Offer?"], ["assistant", "I offer 40."], ["bot", "yes"]],
        *[["remembered", "40"], ["user", "Offer?"], ["assistant", "30"], ["bot", "yes"]],
    ]


def test_a_long_history_is_shown_by_what_each_prompt_adds(tmp_path):
    sent, mark = [], "[as in this seat's last prompt, and then]"
    model = lg.Model("m", chat=lambda messages: sent.append(messages[-1]["content"]) or "R")
    design = [lg.Experiment("rps", [model, "cycle"], "P1", rounds=230)]
    lg.play_all(design, tmp_path)
    shown = lg.transcript(design, tmp_path).query("role == 'user'")["text"].tolist()
    whole = 1 + sum(len(prompt) <= 20_000 for prompt in sent)
    assert 100 < whole < len(shown) == 230 and shown[:whole] == sent[:whole]
    for number in range(whole, 230):
        assert sent[number] == sent[number - 1][:-1] + shown[number].removeprefix(mark)
    assert lg.preview(design).query("role == 'user'")["text"].iloc[-1].startswith(mark + ", {'round': 229,")


@pytest.mark.parametrize(
    ("start", "kept"),
    [
        ([], "only what follows"),
        ([{"role": "system", "content": "Rules."}], "only the first message of an earlier request, as far as “Rules.”"),
        ([*user("Ready?"), {"role": "assistant", "content": "Yes."}], "only the first 2 messages"),
    ],
)
def test_a_list_that_starts_again_does_not_read_as_one_conversation(server, tmp_path, start, kept):
    def game(match):
        yield match.seats[0].ask("gift", start + user(f"Round {match.round}."), range(9))

    server.script, design = lambda request: "4", [lg.Experiment(game, [server.model()], rounds=3)]
    lg.play_all(design, tmp_path)
    for said in lg.transcript(design, tmp_path), lg.preview(design):
        assert said["role"].tolist()[len(start) :] == ["user", "assistant", *["restart", "user", "assistant"] * 2]
        assert kept in said["text"].iloc[-3]


def test_a_preview_shows_each_message_of_a_growing_list_once():
    shown = lg.preview(lg.Experiment(chat, [lg.Model("m")], rounds=300))
    assert shown["role"].tolist() == ["system", *["user", "assistant"] * 300]


def parse_talk(match):
    said = yield [seat.ask("said", "Say a number.", str) for seat in match.seats]
    assert len(set(said)) == 2
    yield match.seats[0].ask("more", f"Twice {int(said[0])}?", range(9))


def test_a_preview_and_an_estimate_say_where_invented_text_stopped_them(play, server, tmp_path, capsys):
    last = lg.preview(lg.Experiment(parse_talk, [lg.Model("m")] * 2)).iloc[-1]
    assert last["role"] == "stopped" and re.search("round 1, after the ask 'said'.*ValueError: invalid", last["text"])
    assert (
        "ValueError: invalid" in lg.estimate([lg.Experiment(parse_talk, [server.model()] * 2)], tmp_path)["stopped"][0]
    )
    play(parse_talk, "1", "2", players=[server.model()] * 2)
    assert "The rehearsal stopped in round 1" in capsys.readouterr().err


def alternate(match):
    seat = match.seats[(match.round - 1) % 2]
    if (yield seat.ask("action", "Go on?", ["offer", "quit", "accept"])) != "offer":
        match.end()


def test_a_preview_is_the_longest_of_several_rehearsals():
    assert set(lg.preview(lg.Experiment(alternate, [lg.Model("m")] * 2, rounds=12))["seat"]) == {1, 2}


def test_until_a_match_has_ended_an_estimate_also_gives_the_most(server, tmp_path, capsys):
    def script(request):
        return answer(request, "offer", usage={"prompt_tokens": sum(map(tokens, contents(request))) + 7})

    model = server.model(price={"input": 1000, "output": 1000})
    server.script, design = script, [lg.Experiment(alternate, [model] * 2, rounds=12, matches=3)]
    estimate = lg.estimate(design, tmp_path).iloc[0]
    lg.play_all(design, tmp_path, budget=9)
    assert estimate["draws"] < 12 and estimate["most_draws"] == server.count == 36
    assert estimate["most_dollars"] == pytest.approx(lg.responses(tmp_path)["cost"].sum(), rel=0.5)
    assert "it takes up to 36 requests and about $" in capsys.readouterr().err


def test_an_estimate_learns_from_real_matches(server, tmp_path):
    make = partial(lg.Experiment, alternate, [server.model()] * 2, rounds=12)
    server.script = lambda request: "accept" if len(contents(request)) == 9 else "offer"
    lg.play_all([make(matches=2)], tmp_path)
    assert server.count == 2 * 9 and lg.estimate([make(matches=102)], tmp_path)["draws"].item() == 900

    server.script = lambda request: "offer" if request.number < 18 + 4 else failure(401)
    with pytest.raises(lg.StudyError):
        lg.play_all([make(matches=3)], tmp_path)
    assert lg.estimate([make(matches=102)], tmp_path)["draws"].item() == 900 - 4


def test_a_first_ask_that_is_answered_after_a_longer_one_is_rebuilt(server, tmp_path):
    def game(match):
        (seat,), start = match.seats, user("First?")
        yield [seat.ask("short", start, range(9)), seat.ask("long", start + user("Second?"), range(9))]

    def script(request):
        # The first match goes through. In the second, the short ask waits until the long one is stored.
        if request.prompt == "First?" and request.number:
            while sum(row.ask == "long" for row in lg.responses(tmp_path).itertuples()) < 2:
                time.sleep(0.05)
            time.sleep(0.3)
        return "3"

    server.script = script
    lg.play(game, [server.model()], matches=2, root=tmp_path)
    assert_rebuilt(server, tmp_path)


@pytest.mark.slow
@settings(max_examples=25, deadline=None, derandomize=True, suppress_health_check=list(HealthCheck))
@given(st.lists(st.tuples(st.booleans(), st.booleans(), st.booleans(), st.booleans()), min_size=1, max_size=4))
def test_any_mix_of_asks_replays_and_is_rebuilt(server, tmp_path_factory, kinds):
    def game(match):
        (seat,), asks = match.seats, []
        talk = match.state.setdefault("talk", [])
        for at, (listed, fields, own, follow_up) in enumerate(kinds):
            talk += user(f"{at} after {seat.reply}")
            answers, read = ({f"n{at}": range(9)}, json.loads) if fields else (range(9), int)
            text = talk if listed else f"{at}?"
            asks.append(seat.ask(f"n{at}", text, answers, read=read if own else None, follow_up=follow_up))
        yield asks

    def script(request):
        fields = json.dumps({f"n{at}": 2 for at in range(4)})
        replies = ["3", fields, "<think>Hm</think> 4", f"<think>Hm</think>{fields}", "", "Eh?"]
        return answer(request, replies[request.body["seed"] % len(replies)])

    server.script, root = script, tmp_path_factory.mktemp("mixed")
    server.requests.clear()
    design = [lg.Experiment(game, [server.model()], rounds=3, matches=2)]
    pd.testing.assert_frame_equal(lg.play_all(design, root), lg.play_all(design, root, offline=True))
    assert_rebuilt(server, root)
