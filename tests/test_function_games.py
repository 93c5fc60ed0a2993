"""Games that are functions, with scripted players and known results."""

import json
import re
import shutil
import threading
from functools import partial

import pandas as pd
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

import designs
import llmgames as lg
from designs import DILEMMA, ultimatum
from llmgames.models.local.engine import numbers_between
from server import answer, failure, in_turn


def contents(request):
    return [message["content"] for message in request.body["messages"]]


def saying(**replies):
    """The reply whose name is a word of the question's last paragraph."""
    return lambda request: next(text for word, text in replies.items() if word in request.prompt.split("\n\n")[-1])


def proud(ask, rng):
    return "accept" if ask.facts["offer"] >= 30 else "reject"


def fixed(ask, rng, value):
    return value


@pytest.fixture
def play(server, tmp_path):
    def play(game, players, script=None, **settings):
        server.script = script or server.script
        seated = [server.model() if player is ... else player for player in players]
        return lg.play(game, seated, root=tmp_path, **settings)

    return play


def test_dictator(play):
    moves = play(designs.dictator, [..., "uniform"], in_turn("Answer: $30"))
    assert moves["payoff"].tolist() == [70, 30] and moves["gift"].tolist() == [30, pd.NA]
    assert moves["game"].tolist() == ["dictator"] * 2 and moves["attempts"].tolist() == [1, pd.NA]


def test_ultimatum(play, server):
    moves = play(ultimatum, [..., proud], in_turn("20", "I offer 40."), rounds=2)
    assert moves["payoff"].tolist() == [0, 0, 60, 40] and moves["answer"].dropna().tolist() == ["reject", "accept"]
    question = "Split 100 points. How many do you offer?"
    assert contents(server.requests[1]) == [question, "20", f"They chose to reject.\n\n{question}"]


def test_trust(play):
    moves = play(designs.trust, [..., ...], saying(send="4", received="6"))
    assert moves["payoff"].tolist() == [12, 6]
    assert json.loads(moves["legal_answers"][1]) == {"returned": {"low": 0, "high": 12, "step": 1}}


def test_public_goods_among_five_with_punishment(play, server):
    def script(request):
        return "20" if "pot" in request.prompt else "2" if request.prompt.endswith("player 5 by?") else "0"

    moves = play(designs.public_goods, [..., ..., ..., ..., partial(fixed, value=0)], script)
    assert moves["payoff"].tolist() == [30, 30, 30, 30, 28]
    assert max(len(contents(request)) for request in server.requests) == 9  # one seat's asks go in order


def test_two_thirds_of_the_average_among_ten(play):
    moves = play(designs.beauty_contest, [...] * 9 + [partial(fixed, value=33.5)], in_turn("50"), rounds=2)
    assert moves["payoff"].tolist() == ([0] * 9 + [1]) * 2 and moves["guess"].dtype == float


def test_an_auction_sends_no_seat_anothers_value_or_bid(play, server):
    def bid(request):
        return str(int(re.search(r"\d+", request.prompt)[0]) - 1)

    moves = play(designs.auction, [..., ..., ...], bid, rounds=3, matches=2)
    for _, own in moves.groupby(["match", "round"]):
        assert own["payoff"].sum() == own["value"].max() - own["bid"].nlargest(2).iloc[1]
    own_numbers = [{*rows["value"], *rows["bid"]} for _, rows in moves.groupby(["match", "seat"])]
    for request in server.requests:
        seen = set(map(int, re.findall(r"\d+", " ".join(contents(request)))))
        assert sum(seen <= own for own in own_numbers) == 1
    assert server.count == 18 and moves["value"].nunique() == 18


@pytest.mark.slow
def test_talk_with_noise_and_a_random_ending(play, server):
    moves = play(
        designs.talk, [..., "tit-for-tat"], saying(Write="<think>Hm</think> Let's.", defect="C"), rounds=30, matches=20
    )
    assert set(moves["message"]) == {"Let's.", ""} and 1 < moves["round"].max() < 30
    assert 0.02 < (moves["move"].astype(str) != moves["intent"]).mean() < 0.2
    bot = moves.query("seat == 2")
    assert bot["intent"].tolist() == bot.groupby("match")["other_move"].shift().fillna("C").tolist()
    assert lg.stats.shares(moves, by="seat")["move"].tolist() == ["C", "D"] * 2


def test_alternating_offers(play):
    moves = play(designs.bargaining, [..., ...], in_turn("10", "reject", "40", "accept"), rounds=10)
    assert moves["payoff"].fillna(-1).tolist() == [-1, -1, 36, 54] and not moves["void"].any()


@pytest.mark.parametrize(("catch", "stocks"), [(10, [100] * 6), (15, [100, 50])])
def test_a_stock_regrows_or_collapses(play, catch, stocks):
    def fisher(ask, rng):
        return min(catch, ask.answers[-1])

    assert play(designs.fishery, [fisher] * 5, rounds=6).query("seat == 1")["stock"].tolist() == stocks


def test_two_firms_see_only_their_notes(play, server):
    moves = play(designs.pricing, [..., fixed_price], saying(Set="2.5", Write="Stay."), rounds=2, history="none")
    assert moves["payoff"].tolist() == [6, 7] * 2
    assert contents(server.requests[2]) == ["Your notes: Stay.\n\nSet your price."]


def fixed_price(ask, rng):
    ask.memory["asked"] = ask.memory.get("asked", 0) + 1
    return 2 if ask.name == "price" else f"Ask {ask.memory['asked']}."


def test_a_bots_memory_lasts_for_its_match(play):
    assert play(designs.pricing, [fixed_price] * 2, matches=2, rounds=2)["notes"].tolist() == [
        f"Ask {count}." for count in (2, 2, 4, 4) * 2
    ]


def test_a_python_function_shares_a_table_with_a_server(play):
    moves = play(ultimatum, [lg.Model("agent", chat=lambda messages: "35"), ...], in_turn("accept"))
    assert moves["payoff"].tolist() == [65, 35]


def test_asks_made_at_once_are_sent_at_once(play):
    together = threading.Barrier(9, timeout=30)

    def script(request):
        if request.number:  # the first request goes alone
            together.wait()
        return "50"

    assert len(play(designs.beauty_contest, [...] * 10, script)) == 10


def test_more_pays_only_for_what_is_new_and_a_replay_for_nothing(play, server):
    first = play(ultimatum, [..., ...], saying(Split="40", offered="accept"), rounds=2, matches=2)
    more = play(ultimatum, [..., ...], rounds=3, matches=3)
    assert server.count == 18 and set(first["draw"]) < set(more["draw"])
    pd.testing.assert_frame_equal(play(ultimatum, [..., ...], rounds=3, matches=3, offline=True), more)


def version(question, factor=1):
    def game(match):
        first, second = match.seats
        gift = yield first.ask("gift", f"Give how much, in {match.rounds} rounds?", range(11))
        thanks = yield second.ask("thanks", question, ["yes", "no"])
        return factor * gift, thanks == "yes"

    return game


def test_a_new_payoff_rule_is_free_and_a_new_wording_pays_for_what_follows(play, server, tmp_path, capsys):
    play(version("Thanks?"), [..., ...], saying(Give="3", hank="yes"), rounds=2)
    assert play(version("Thanks?", 10), [..., ...], rounds=2)["payoff"].tolist() == [30, 1] * 2 and server.count == 4
    play(version("Thank them?"), [..., ...], rounds=2)
    assert server.count == 6 and "of 'thanks' have changed" in capsys.readouterr().err
    play(version("Thanks?"), [..., ...], rounds=3)
    assert server.count == 6 + 3 + 1 and len(lg.responses(tmp_path)) == 10


def test_an_amount_out_of_range_is_never_clipped(play, server):
    moves = play(designs.dictator, [..., "uniform"], in_turn("150"), rounds=5)
    assert moves["void"].tolist() == [True] * 2 and moves["gift"].isna().all()
    assert server.requests[1].prompt == "That is not a legal answer. Reply with only a whole number from 0 to 100."


def test_a_void_ends_the_match_and_keeps_what_was_answered(play, server):
    moves = play(
        ultimatum, [..., ...], in_turn("I'll keep $70 and give $30", "30", "I would rather not.", "none"), rounds=3
    )
    assert moves[["offer", "attempts"]].iloc[0].tolist() == [30, 2] and moves["void"].tolist() == [True] * 2
    assert "from 0 to 100. If you did not" in server.requests[1].prompt


def test_free_text_that_is_empty_or_cut_is_no_answer(server, tmp_path):
    def chat(match):
        yield match.seats[0].ask("said", "Say something.", str)

    replies = [lambda r: "<think>Hm</think>", lambda r: answer(r, "Half a sen", "length"), lambda r: "Whole."]
    server.script = lambda request: replies[request.number](request)
    assert lg.play(chat, [server.model(max_tokens=9)], root=tmp_path)["said"].tolist() == ["Whole."]


def test_every_request_is_rebuilt_and_in_the_transcript(server, tmp_path):
    def script(request):
        asked = request.prompt.split("\n\n")[-1]
        return "<b>$1 or $2</b> " + "x" * 2000 if "Write" in asked else "Hard to say." if "(D)?" in asked else "D"

    server.script = script
    design = [lg.Experiment(partial(designs.talk, stop=0), [server.model(system="Be brief.")] * 2, rounds=2)]
    lg.play_all(design, tmp_path)
    rebuilt = {
        row["response_id"]: lg.rebuild_prompt(row, tmp_path, messages=True)
        for _, row in lg.responses(tmp_path).iterrows()
    }
    assert rebuilt == {f"reply-{request.number}": request.body["messages"] for request in server.requests}
    said = lg.transcript(design, tmp_path)
    assert list(said) == ["condition", "match", "round", "seat", "role", "text"]
    assert sorted(said.query("role == 'user'")["text"]) == sorted(request.prompt for request in server.requests)
    assert said["role"].value_counts().to_dict() == {"user": 12, "assistant": 12, "system": 2, "remembered": 2}
    page = said.query("round == 2")._repr_html_()
    assert "&lt;b&gt;$1 or $2&lt;/b&gt; " + "x" * 2000 in page and "<table" not in page
    assert "<table" in said[["seat", "text"]]._repr_html_()


@pytest.mark.parametrize(("game", "prompt"), [(ultimatum, None), ("pd", "PD1")])
def test_a_preview_sends_nothing_and_shows_what_will_be_sent(server, tmp_path, game, prompt):
    design = [lg.Experiment(game, [server.model()] * 2, prompt, rounds=2)]
    shown = lg.preview(design)
    assert server.count == 0 and shown["role"].tolist() == ["user", "assistant"] * 4
    assert shown.query("role == 'assistant'")["text"].str.endswith("[stand-in]").all()
    with pytest.raises(lg.StudyError, match="Play it"):
        lg.transcript(design, tmp_path)
    server.script = saying(Split="40", offered="accept", history="C")
    lg.play_all(design, tmp_path)
    assert lg.transcript(design, tmp_path)["text"][0] == shown["text"][0]


@pytest.mark.slow
def test_the_estimate_counts_what_is_left_and_a_budget_stops_play(server, tmp_path, capsys):
    model = server.model(price={"input": 1000, "output": 1000})
    design = [lg.Experiment(ultimatum, [model] * 2, rounds=5, matches=100)]
    assert lg.estimate(design, tmp_path)[["draws", "price"]].to_numpy().tolist() == [
        [1000, "your price; a rough estimate"]
    ]
    server.script = saying(Split="40", offered="accept")
    with pytest.raises(lg.StudyError, match="budget"):
        lg.play_all(design, tmp_path, budget=1)
    assert "This is rough" in capsys.readouterr().err
    assert lg.estimate(design, tmp_path)["draws"].sum() == 1000 - server.count < 1000


def test_play_resumes_in_the_middle_of_a_round(play, server):
    with pytest.raises(lg.StudyError):
        play(ultimatum, [..., ...], in_turn("40", failure(401), "accept"))
    assert play(ultimatum, [..., ...])["payoff"].tolist() == [60, 40] and server.count == 3


def test_crossed_partials_pool_with_a_colleagues_files(server, tmp_path):
    server.script = in_turn("5")

    def design(matches):
        players = [server.model(), proud]
        return lg.cross(
            lambda pie: lg.Experiment(partial(ultimatum, pie=pie), players, matches=matches), pie=[10, 1000]
        )

    lg.play_all(design(3), tmp_path / "ana")
    lg.play_all(design(1), tmp_path)
    shutil.copytree(tmp_path / "ana/data/responses", tmp_path / "data/responses/ana")
    moves = lg.play_all(design(3), tmp_path, offline=True)
    assert moves.groupby("pie")["offer"].count().to_dict() == {10: 3, 1000: 3}


@pytest.mark.filterwarnings("ignore:invalid escape sequence")  # in Axelrod's source
@pytest.mark.parametrize("bot", ["tit-for-tat", pytest.param("axelrod:TitForTat", marks=pytest.mark.slow)])
def test_a_move_column_keeps_its_games_statistics(play, bot):
    def dilemma(match):
        return DILEMMA.score((yield [seat.ask("move", "C or D?", DILEMMA) for seat in match.seats]))

    moves = play(dilemma, [bot, "defect-once"], rounds=4)
    assert "".join(moves["move"]) == "CDDCCCCC"
    assert lg.stats.outcomes(moves)["share"].tolist() == [0.5, 0.25, 0.25, 0]


@settings(derandomize=True, deadline=None, max_examples=40)
@given(st.integers(-1200, 1200), st.integers(0, 1200), st.integers(0, 2))
def test_a_grammar_allows_the_numbers_in_its_range_and_no_others(low, width, decimals):
    grammar, _ = numbers_between(low / 10**decimals, (low + width) / 10**decimals, decimals)
    allowed = re.compile(grammar.replace('"."', r"\.").replace('"', "").replace(" ", ""))
    for number in range(low - 30, low + width + 30):
        whole = f"{number / 10**decimals:.{decimals}f}"
        for text in whole, f"{number / 10**decimals:g}":
            assert bool(allowed.fullmatch(text)) == (low <= number <= low + width), text


def test_a_seat_that_is_never_asked_is_the_same_player_as_its_models_other_seats(server, tmp_path):
    server.script = in_turn("30")
    design = [lg.Experiment(designs.dictator, [first, server.model()]) for first in (server.model(), "uniform")]
    moves = lg.play_all(design, tmp_path).query("player != 'uniform'")
    assert moves["player"].tolist() == ["scripted"] * 3 and moves["player_id"].nunique() == 1


def test_a_function_cannot_put_a_default_in_place_of_an_answer(play, server):
    def forgiving(match):
        try:
            first = yield match.seats[0].ask("first", "How many?", range(9))
        except BaseException:
            first = 3
        return [first + (yield match.seats[0].ask("second", "And now?", range(9)))]

    moves = play(forgiving, [...], in_turn("Hard to tell.", "none", "4"), rounds=2)
    assert moves["void"].tolist() == [True] and moves["payoff"].isna().all() and server.count == 2


def test_a_large_groups_condition_counts_its_players():
    title = lg.Experiment(designs.beauty_contest, [lg.Model("m")] * 99 + ["uniform"]).title
    assert title.startswith("beauty_contest, 99 m v uniform, 1x1")


def test_answers_of_a_kind_that_statistics_do_not_know_are_left_to_be_coded(tmp_path):
    def game(match):
        yield match.seats[0].ask("order", "Rank them.", range(3))

    moves = lg.play(game, ["uniform"], matches=4, root=tmp_path).assign(legal_answers='{"order": {"items": 3}}')
    with pytest.raises(lg.StudyError, match="of its own kind.*Code it"):
        lg.stats.shares(moves, column="order")
    assert lg.stats.average(moves, "order")["n"].item() == 4
