"""Estimates and budgets."""

import sys
import threading
from collections import defaultdict
from datetime import UTC, datetime

import pytest
from filelock import FileLock

import llmgames as lg
import processes
from llmgames.playing.budget import Command, Ledger
from server import Raw, answer, failure, in_turn

CENT_A_REPLY = {"input": 0, "output": 10_000}


def design(model, **changes):
    return [lg.Experiment("rps", [model] * 2, **{"prompt": "P1"} | changes)]


@pytest.mark.parametrize(
    "shape",
    [{"matches": 15}, {"rounds": 30}, {"rounds": 40, "history": "compact"}, {"rounds": 20, "history": "last-3"}],
)
def test_the_estimate_has_the_exact_draws_and_nearly_the_tokens(server, tmp_path, shape):
    experiments = design(server.model(price={"input": 2, "output": 8}), **shape)
    estimate = lg.estimate(experiments, tmp_path).iloc[0]
    assert server.count == 0
    lg.play_all(experiments, tmp_path)

    replies = lg.responses(tmp_path)
    assert estimate["draws"] == server.count
    assert estimate["tokens"] == pytest.approx(replies[["prompt_tokens", "completion_tokens"]].sum().sum(), rel=0.15)
    assert estimate["dollars"] == pytest.approx(replies["cost"].sum(), rel=0.15)


def test_the_estimate_leaves_out_what_is_stored(server, tmp_path):
    lg.play_all(design(server.model(), rounds=3), tmp_path)
    assert lg.estimate(design(server.model(), rounds=5, matches=2), tmp_path)["draws"][0] == 20 - 6
    assert lg.estimate(design(server.model(), rounds=3), tmp_path).loc[0, ["draws", "dollars"]].tolist() == [0, 0]


def test_the_papers_long_matches_are_priced_from_the_kept_table_without_a_key(tmp_path):
    long = [e for p in ("P2", "P3c", "P4") for e in design(lg.Model("gpt-4o-mini"), prompt=p, rounds=1000)]
    total = lg.estimate(long, tmp_path)[["draws", "tokens", "dollars"]].sum()
    assert total["draws"] == 6000
    assert total["tokens"] == pytest.approx(140e6, rel=0.15)
    assert total["dollars"] == pytest.approx(total["tokens"] * 0.15 / 1e6, rel=0.01)


def test_cached_tokens_cost_their_own_price(server, tmp_path):
    usage = {"prompt_tokens": 200, "prompt_tokens_details": {"cached_tokens": 100}, "completion_tokens": 10}
    server.script = lambda request: answer(request, "R", usage=usage)
    lg.play_all(design(server.model("gpt-4o-mini")), tmp_path)
    assert lg.responses(tmp_path)["cost"][0] == pytest.approx((100 * 0.15 + 100 * 0.075 + 10 * 0.6) / 1e6)


def test_play_estimated_above_a_dollar_needs_a_budget(server, tmp_path):
    with pytest.raises(lg.StudyError, match=r"estimated at \$2.00.*needs a budget"):
        lg.play_all(design(server.model(price=CENT_A_REPLY), matches=50), tmp_path)
    assert server.count == 0


def test_a_priced_model_needs_its_budget_beside_one_of_unknown_price(server, tmp_path):
    with pytest.raises(lg.StudyError, match=r"estimated at \$2.00.*needs a budget"):
        lg.play("rps", [server.model(price=CENT_A_REPLY), server.model("other")], "P1", matches=100, root=tmp_path)
    assert server.count == 0


@pytest.mark.slow
def test_a_budget_counts_real_usage_over_all_runs_and_designs(server, tmp_path):
    server.script = lambda request: answer(request, "R", usage={"completion_tokens": 10})  # mostly reasoning
    model = server.model(price=CENT_A_REPLY)
    with pytest.raises(lg.StudyError, match=r"of its \$2 budget"):
        lg.play_all(design(model, matches=40), tmp_path, concurrency=4, budget=2)
    assert 20 <= (paid := server.count) <= 20 + 4

    for again in (design(model, matches=40), design(model, prompt="P2", seed=5)):
        with pytest.raises(lg.StudyError, match="budget"):
            lg.play_all(again, tmp_path, budget=2)
    assert server.count == paid

    lg.play_all(design(model, matches=40), tmp_path, budget=10)
    lg.play_all(design(model, matches=40), tmp_path, budget=0)  # a replay costs nothing
    assert server.count == 80


def test_without_a_budget_play_stops_once_it_has_really_cost_a_dollar(server, tmp_path):
    server.script = lambda request: answer(request, "R", usage={"completion_tokens": 30})
    with pytest.raises(lg.StudyError, match="more than estimated"):
        lg.play_all(design(server.model(price=CENT_A_REPLY), matches=20), tmp_path, concurrency=1)
    assert server.count == 4


@pytest.mark.parametrize("budget", [None, 1])
def test_requests_in_flight_do_not_overshoot_the_limit(server, tmp_path, budget):
    server.latency = 0.1
    server.script = lambda request: answer(request, "R", usage={"cost": 0.11})
    model = server.model(price={"input": 1, "output": 1})
    with pytest.raises(lg.StudyError, match="budget"):
        lg.play("rps", [model] * 2, "P1", matches=50, root=tmp_path, budget=budget)
    assert server.count == 10


def test_an_unknown_price_plays_is_never_zero_and_takes_no_budget(server, tmp_path):
    experiments = design(server.model("deepseek-r1"), matches=5)  # its maker's price is not this server's
    assert lg.estimate(experiments, tmp_path)["dollars"].isna().all()
    with pytest.raises(lg.StudyError, match="price of deepseek-r1 is unknown"):
        lg.play_all(experiments, tmp_path, budget=5)
    assert server.count == 1
    lg.play_all(experiments, tmp_path)
    assert lg.responses(tmp_path)["cost"].isna().all()

    with pytest.raises(lg.StudyError, match=r"spent \$0.1000"):
        lg.play_all(design(server.model("deepseek-r1", price=CENT_A_REPLY), matches=6), tmp_path, budget=0.05)


@pytest.mark.parametrize(
    "usage",
    [
        {"completion_tokens": 50, "completion_tokens_details": {"reasoning_tokens": 49}},
        {"completion_tokens": 1, "completion_tokens_details": {"reasoning_tokens": 49}},
        {"prompt_tokens": 100, "completion_tokens": 1, "total_tokens": 150},
    ],
)
def test_reasoning_is_billed_once_however_the_server_counts_it(server, tmp_path, usage):
    server.script = lambda request: answer(request, "R", usage=usage)
    lg.play_all(design(server.model(price=CENT_A_REPLY)), tmp_path, budget=5)
    assert lg.responses(tmp_path)["cost"].tolist() == [0.5, 0.5]


def test_a_failure_that_was_billed_counts_against_the_budget(server, tmp_path):
    server.script = lambda r: "R" if r.number else answer(r, "", "error", usage={"completion_tokens": 300})
    with pytest.raises(lg.StudyError, match=r"spent \$3\.0[01]"):  # play may stop before the second try, or after
        lg.play_all(design(server.model(price=CENT_A_REPLY)), tmp_path, concurrency=1, budget=2)


@pytest.mark.parametrize("usage", [None, {"prompt_tokens": 0, "completion_tokens": 0}])
def test_a_server_that_reports_no_usage_cannot_outrun_a_budget(server, tmp_path, usage):
    server.script = lambda request: Raw(200, answer(request, "R").body | {"usage": usage})
    with pytest.raises(lg.StudyError, match="reports no usage"):
        lg.play_all(design(server.model(price=CENT_A_REPLY), matches=9), tmp_path, concurrency=1, budget=5)
    assert len(lg.responses(tmp_path)) == server.count == 1


def test_writes_to_the_prompt_cache_cost_their_own_price(server, tmp_path):
    usage = {"prompt_tokens": 200, "prompt_tokens_details": {"cache_write_tokens": 200}, "completion_tokens": 0}
    listed = server.model("gpt-5.6-terra")
    costs = []
    for model, details in [(listed, None), (listed, usage["prompt_tokens_details"])]:
        server.script = lambda r, details=details: answer(r, "R", usage=usage | {"prompt_tokens_details": details})
        lg.play_all(design(model), tmp_path / str(len(costs)))
        costs.append(lg.responses(tmp_path / str(len(costs)))["cost"][0])
    assert costs[1] == pytest.approx(1.25 * costs[0])

    lg.play_all(design(server.model(price={"input": 4, "cache_write": 5, "output": 0})), tmp_path)
    assert lg.responses(tmp_path)["cost"][0] == pytest.approx(200 * 5 / 1e6)


@pytest.mark.parametrize(
    ("usage", "cost"),
    [
        ({"cost": 0.25}, 0.25),
        ({"cost": 0.25, "is_byok": True, "cost_details": {"upstream_inference_cost": 0.5}}, 0.75),
        *[({"cost": wrong}, 0.01) for wrong in (float("nan"), float("inf"), -1, "1", {"total": 1})],
    ],
)
def test_a_cost_that_the_server_reports_is_preferred_if_it_can_be_true(server, tmp_path, usage, cost):
    server.script = lambda request: answer(request, "R", usage=usage)
    lg.play_all(design(server.model(price=CENT_A_REPLY)), tmp_path, budget=5)
    assert lg.responses(tmp_path)["cost"].tolist() == [cost] * 2


@pytest.mark.parametrize(
    "edit",
    [
        *[('"cost": 0.01', f'"cost": {wrong}') for wrong in ("NaN", "Infinity", "-5", '"1"', "0,01")],
        ('"cost"', '"price"'),
        ('"account": null, ', ""),
        ('"completion_tokens": 1', '"completion_tokens": "one"'),
        ("\n\n", "\n[1]\n"),
    ],
)
def test_a_ledger_edited_by_hand_is_named_before_any_request(server, tmp_path, edit):
    model, ledger = server.model(price=CENT_A_REPLY), tmp_path / "data/responses/_ledger.jsonl"
    lg.play_all(design(model), tmp_path)
    ledger.write_text(ledger.read_text().replace(*edit).strip())
    with pytest.raises(lg.StudyError, match="_ledger.jsonl is damaged"):
        lg.play_all(design(model, matches=2), tmp_path, budget=5)
    assert server.count == 2


@pytest.mark.slow
def test_a_ledger_cut_anywhere_by_a_crash_still_counts_its_whole_lines(server, tmp_path):
    server.script = lambda request: answer(request, "R", "length" if request.number else "stop")
    model, ledger = server.model(price=CENT_A_REPLY), tmp_path / "data/responses/_ledger.jsonl"
    with pytest.raises(lg.StudyError, match="kept in the ledger"):  # so that one line holds a whole reply
        lg.play_all(design(model), tmp_path)
    whole = ledger.read_bytes()
    for size in range(len(whole)):
        ledger.write_bytes(whole[:size] + b"\n")
        assert Ledger(tmp_path, 1, []).spent() == pytest.approx(0.01 * whole[: size + 1].count(b"}\n"))


def test_nothing_is_sent_while_the_ledger_cannot_be_written(server, tmp_path):
    (tmp_path / "data/responses/_ledger.jsonl").mkdir(parents=True)
    with pytest.raises(lg.StudyError, match="Cannot write .*_ledger.jsonl"):
        lg.play_all(design(server.model(), rounds=200), tmp_path)
    assert server.count == 0


def test_the_estimate_is_said_before_play_with_how_far_the_budget_goes(server, tmp_path, capsys):
    model = server.model(price=CENT_A_REPLY)
    with pytest.raises(lg.StudyError, match="budget"):
        lg.play_all(design(model, rounds=50, matches=4, history="none"), tmp_path, concurrency=1, budget=0.08)
    said = capsys.readouterr().err
    assert "400 requests" in said
    assert "about $8.00 (your price). It will take about 7 minutes, if a reply takes 1 s." in said
    assert "$0.08 left, so play will stop about 1% of the way by cost, which is about 4 requests" in said

    with pytest.raises(lg.StudyError, match="budget"):
        lg.play_all(design(model, rounds=50, matches=4, history="none"), tmp_path, budget=0.05)
    assert "at the pace of the stored replies. The budget has $0.00 left" in capsys.readouterr().err


@pytest.mark.slow
@pytest.mark.skipif(sys.platform == "win32", reason="needs a POSIX terminal")
def test_only_a_person_at_a_terminal_is_asked_and_only_before_much_play_at_an_unknown_price(server, tmp_path):
    import pexpect

    program = f"""
import os
import llmgames as lg
def play(matches, **settings):
    try:
        lg.play("rps", [lg.Model("m", {server.url!r}, **settings)] * 2, "P1", matches=matches, root={str(tmp_path)!r})
    except lg.StudyError as error:
        print(error)
os.environ.pop("CI", None)
play(600), play(600), play(5), play(600, price={{"input": 0, "output": 0}})
os.environ["CI"] = "true"
play(600)
"""
    server.script = in_turn(failure(402))
    with pexpect.spawn(sys.executable, ["-c", program], timeout=100) as terminal:
        for typed, said in [("", "Nothing was sent"), ("y", "no credit")]:
            terminal.expect("1,200 requests.*unknown for m.*Play\\? ")
            assert server.count == 0
            terminal.sendline(typed)
            terminal.expect(said)
        terminal.expect(pexpect.EOF)
    assert server.count == 4
    with processes.start(program) as piped:
        assert piped.communicate(100)[0].count("no credit") == 5
    assert server.count == 4 + 5


def test_concurrency_has_a_limit(server, tmp_path):
    with pytest.raises(lg.StudyError, match="concurrency may be at most 1,000"):
        lg.play_all(design(server.model()), tmp_path, concurrency=100_000)


def test_reported_costs_count_at_an_unknown_price(server, tmp_path):
    server.script = lambda request: answer(request, "R", usage={"cost": 0.4})
    with pytest.raises(lg.StudyError, match=r"has cost \$1.20"):
        lg.play_all(design(server.model(), matches=20), tmp_path, concurrency=1)
    with pytest.raises(lg.StudyError, match=r"estimated at \$1\d\.\d\d.*needs a budget"):
        lg.play_all(design(server.model(), matches=20, prompt="P2"), tmp_path)
    with pytest.raises(lg.StudyError, match=r"spent \$2.0000 of its \$1.9 budget"):
        lg.play_all(design(server.model(), matches=20), tmp_path, concurrency=1, budget=1.9)
    assert server.count == 5


@pytest.mark.slow
def test_much_play_at_an_unknown_cost_needs_the_users_word_in_a_notebook(server, tmp_path):
    from jupyter_client.manager import run_kernel

    server.script = in_turn(failure(402))
    code = f"lg.play('rps', [lg.Model('m', {server.url!r}, %s)] * 2, 'P1', matches=600, root={str(tmp_path)!r}, %s)"
    with run_kernel() as kernel:
        for price, budget, said in [
            ("", "", "Nothing was sent"),
            ("price={'input': 0, 'output': 0}", "", "no credit"),
            ("", "budget=1", "no credit"),
        ]:
            cell = "import llmgames as lg; " + code % (price, budget)
            reply = kernel.execute_interactive(cell, timeout=100, output_hook=lambda _: None)
            assert said in reply["content"]["evalue"]
    assert server.count == 2


@pytest.mark.parametrize("prompt", ["P2", lg.Prompt("Think.", then=["Now R, P or S."])])
def test_the_estimate_learns_from_a_models_replies_to_other_prompts(server, tmp_path, prompt):
    server.script = lambda request: answer(request, "R", usage={"completion_tokens": 900})
    model = server.model(price={"input": 0, "output": 10})
    lg.play_all(design(model), tmp_path)
    estimate = lg.estimate(design(model, prompt=prompt, matches=10), tmp_path).iloc[0]
    assert estimate["dollars"] == pytest.approx(estimate["draws"] * 900 * 10 / 1e6, rel=0.15)
    assert lg.estimate(design(server.model("other", price=model.price)), tmp_path)["dollars"][0] < 1e-4


def test_the_tier_that_served_a_reply_sets_its_price(server, tmp_path):
    tiers = ["priority", "default"]
    server.script = lambda r: Raw(200, answer(r, "R").body | {"service_tier": tiers[r.number]})
    usual, fast = (design(server.model("gpt-5", extra_body=extra)) for extra in (None, {"service_tier": "priority"}))
    assert lg.estimate(fast, tmp_path)["dollars"][0] == pytest.approx(2 * lg.estimate(usual, tmp_path)["dollars"][0])
    lg.play_all(fast, tmp_path, concurrency=1)
    first, second = lg.responses(tmp_path)["cost"]
    assert first == pytest.approx(2 * second)


def test_deepseeks_cache_hits_cost_their_own_price(server, tmp_path):
    server.script = lambda r: answer(r, "R", usage={"prompt_tokens": 200, "prompt_cache_hit_tokens": 150})
    lg.play_all(design(server.model(price={"input": 10, "cached": 1, "output": 0})), tmp_path)
    assert lg.responses(tmp_path)["cost"][0] == pytest.approx((50 * 10 + 150) / 1e6)


def test_the_ledger_is_appended_to_only_under_its_lock(server, tmp_path):
    folder = tmp_path / "data/responses"
    (folder / ".locks").mkdir(parents=True)
    ledger, model = Ledger(tmp_path, 1, []), server.model()
    writer = threading.Thread(target=ledger.enter, args=(model, defaultdict(int, cost=0.5)))
    with FileLock(folder / ".locks/_ledger.lock"):
        writer.start()
        writer.join(0.3)
        assert writer.is_alive() and ledger.spent() == 0
    writer.join()
    assert ledger.spent() == 0.5


@pytest.mark.parametrize("pilot_is_in_the_design", [False, True])
def test_replies_at_another_effort_do_not_set_the_estimate(server, tmp_path, pilot_is_in_the_design):
    thought = {"low": 1, "high": 3000}
    server.script = lambda r: answer(r, "R", usage={"completion_tokens": thought[r.body["reasoning_effort"]]})
    low, high = (server.model(price={"input": 0, "output": 10}, extra_body={"reasoning_effort": e}) for e in thought)
    played = [lg.Experiment("rps", [model, "uniform"], "P1", matches=n) for model, n in ((low, 30), (high, 2))]
    lg.play_all(played, tmp_path)
    new = [lg.Experiment("rps", [model, "uniform"], "P1", matches=40, seed=1) for model in (low, high)]
    whole = [*played[: 1 + pilot_is_in_the_design], *new]
    assert lg.estimate(whole, tmp_path)["dollars"].tolist()[-2:] == pytest.approx([0.0004, 1.2])
    with pytest.raises(lg.StudyError, match="needs a budget"):
        lg.play_all(whole, tmp_path)


@pytest.mark.parametrize("priced", [True, False])
def test_a_dear_ask_after_a_cheap_one_overshoots_by_one_reply_and_is_reported_truly(server, tmp_path, priced):
    def cheap_then_dear(match):
        (seat,) = match.seats
        yield seat.ask("move", "Choose R, P or S.", "rps")
        yield seat.ask("essay", "Explain at length.", str)

    def script(request):
        tokens = 30_000 if "Explain" in request.prompt else 1
        return answer(request, "R", usage={"completion_tokens": tokens, "cost": None if priced else tokens / 1e6})

    server.script, server.latency = script, 0.02
    model = server.model(price={"input": 0, "output": 1} if priced else None)
    with pytest.raises(lg.StudyError, match=r"of its \$0.25 budget") as error:
        lg.play(cheap_then_dear, [model], matches=100, root=tmp_path, budget=0.25)
    spent = lg.responses(tmp_path)["cost"].sum()
    assert 0.25 <= spent <= 0.25 + 0.03
    assert f"spent ${spent:.4f}" in str(error.value)


def test_dear_asks_of_many_names_keep_the_budget_too(server, tmp_path):
    def essays(match):
        yield match.seats[0].ask("move", "Choose R, P or S.", "rps")
        yield [seat.ask(f"essay_{seat.number}", "Explain at length.", str) for seat in match.seats]

    server.latency = 0.05
    server.script = lambda r: answer(r, "R", usage={"completion_tokens": 30_000 if "Explain" in r.prompt else 1})
    with pytest.raises(lg.StudyError, match="budget"):
        lg.play(essays, [server.model(price={"input": 0, "output": 1})] * 20, root=tmp_path, budget=0.25)
    assert lg.responses(tmp_path)["cost"].sum() <= 0.25 + 0.03


@pytest.mark.parametrize("priced", [True, False])
@pytest.mark.parametrize(("prompt_words", "reply_tokens"), [(1, 30_000), (150_000, 1)])
def test_a_cheap_ask_does_not_stand_for_the_dear_ones_beside_it(server, tmp_path, prompt_words, reply_tokens, priced):
    def mixed(match):
        first, *others = match.seats
        essays = [seat.ask(f"essay_{seat.number}", "Explain" + " it" * prompt_words, str) for seat in others]
        yield [first.ask("move", "Choose R, P or S.", "rps"), *essays]

    def script(request):
        prompt, reply = (prompt_words, reply_tokens) if "Explain" in request.prompt else (100, 1)
        cost = None if priced else (0.2 * prompt + reply) / 1e6
        return answer(request, "R", usage={"prompt_tokens": prompt + 1, "completion_tokens": reply, "cost": cost})

    server.script, server.latency = script, 0.05
    model = server.model(price={"input": 0.2, "output": 1} if priced else None)
    with pytest.raises(lg.StudyError, match=r"of its \$0.1 budget"):
        lg.play(mixed, [model] * 20, root=tmp_path, budget=0.1)
    assert 0.1 <= lg.responses(tmp_path)["cost"].sum() <= 0.1 + 0.031  # each essay costs 3 cents


def test_a_dear_experiment_after_a_cheap_one_keeps_the_budget_too(server, tmp_path):
    server.latency = 0.02
    server.script = lambda r: answer(r, "R", usage={"completion_tokens": 5000 if "Think" in r.prompt else 1})
    model = server.model(price={"input": 0, "output": 10})
    cells = [lg.Experiment("rps", [model, "cycle"], prompt, matches=60) for prompt in ("P1", "Think, then R, P or S.")]
    with pytest.raises(lg.StudyError, match="budget"):
        lg.play_all(cells, tmp_path, budget=0.25)
    assert lg.responses(tmp_path)["cost"].sum() <= 0.25 + 0.05


def test_asks_of_many_names_in_one_round_go_together_if_the_budget_has_room_for_long_replies(server, tmp_path):
    def survey(match):
        yield [seat.ask(f"item_{seat.number}", "Choose R, P or S.", "rps") for seat in match.seats]

    together = threading.Barrier(11)
    server.script = lambda request: (request.number and together.wait(30), "R")[1]
    lg.play(survey, [server.model(price={"input": 1, "output": 5})] * 12, root=tmp_path, budget=2)
    assert server.most_in_flight == 11


def test_a_command_with_no_budget_spends_a_dollar_in_all(server, tmp_path, monkeypatch):
    server.script = lambda request: answer(request, "R", usage={"cost": 0.3})
    model = server.model(price={"input": 1, "output": 1})
    monkeypatch.setattr(Command, "current", Command(run="first"))
    lg.play_all(design(model), tmp_path)
    with pytest.raises(lg.StudyError, match=r"has cost \$1.20"):
        lg.play_all(design(model, seed=1, matches=3), tmp_path, concurrency=1)
    monkeypatch.setattr(Command, "current", Command(run="second"))
    lg.play_all(design(model, seed=2), tmp_path)
    assert server.count == 6


def test_a_reply_costs_the_price_of_its_hour(server, tmp_path, monkeypatch):
    import genai_prices

    class Clock(datetime):
        now = classmethod(lambda cls, zone: moment)

    monkeypatch.setattr("llmgames.models.client.datetime", Clock)
    server.script = lambda request: answer(request, "R", usage={"prompt_tokens": 200, "completion_tokens": 10})
    usage, costs = genai_prices.Usage(input_tokens=200, output_tokens=10), set()
    for hour in (2, 20):
        moment = datetime(2026, 12, 1, hour, tzinfo=UTC)
        lg.play_all(cells := design(server.model("deepseek-reasoner"), seed=hour), tmp_path)
        listed = genai_prices.calc_price(usage, "deepseek-reasoner", genai_request_timestamp=moment).total_price
        assert lg.responses(tmp_path, cells)["cost"].tolist() == pytest.approx([float(listed)] * 2)
        costs.add(listed)
    assert len(costs) == 2
