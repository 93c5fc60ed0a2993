"""Statistics of tables that say where their rows came from: whose play it is, and which rows are one draw."""

from functools import partial

import numpy as np
import pandas as pd
import pytest
from pytest import approx

import llmgames as lg
from llmgames import StudyError, phrases, stats
from simulated import PD, crossed, independent, moves_table, written

pytestmark = pytest.mark.filterwarnings("error::UserWarning")


@pytest.fixture
def play(tmp_path):
    return partial(lg.play, root=tmp_path)


def always(history, random, move):
    return move


def share_of(move, rows, label):
    return rows[rows["move"] == move].set_index(label)["share"].to_dict()


@pytest.mark.slow
def test_a_model_is_not_pooled_with_its_bot_unless_by_says_so(server, play):
    server.script = lambda request: "R"
    moves = play("rps", [server.model(), "uniform"], "P1", matches=10)
    assert share_of("R", stats.shares(moves), "player")["scripted"] == 1
    assert stats.shares(moves, by="condition")["n"].tolist() == [20] * 3
    with pytest.raises(StudyError, match="against itself"):
        lg.paper.by_prompt(moves, "table1")


def test_labels_are_added_only_where_they_tell_seats_apart(play):
    sexes = lg.Game("sexes", ["C", "D"], [[10, 0], [0, 7]], [[7, 0], [0, 10]])
    alike, unlike = (play(game, ["uniform"] * 2, matches=4, condition=game.name) for game in (PD, sexes))
    assert list(stats.shares(alike))[:2] == ["condition", "move"]
    rows = stats.shares(pd.concat([alike, unlike])).query("move == 'C'")
    assert rows[["condition", "seat", "n"]].astype(str).fillna("").to_numpy().tolist() == [
        ["pd", "", "8"], ["sexes", "1", "4"], ["sexes", "2", "4"],
    ]  # fmt: skip


def test_one_model_under_two_system_prompts_is_two_players_even_from_separate_calls(server, play):
    calls = []
    for move in "CD":
        server.script = lambda request, move=move: move
        calls.append(play("pd", [server.model(system=f"Play {move}.")] * 2, "PD1", matches=3))
    found = share_of("C", stats.shares(pd.concat(calls), by="player"), "player")
    assert [*found.values()] == [1, 0] and all(name.startswith("scripted [") for name in found)
    assert stats.scores(pd.concat(calls))["player"].unique().tolist() == [*found]


def test_a_player_is_one_group_under_the_names_that_two_designs_gave_it(play):
    kind, harsh = (partial(always, move=move) for move in "CD")
    moves = pd.concat([play("pd", [kind, harsh], matches=2), play("pd", [kind, "uniform"], matches=3)])
    assert stats.shares(moves, by="player").query("move == 'C'")["n"].tolist() == [5, 2, 3]


def test_a_files_many_people_are_one_group_and_the_bot_that_they_all_meet_is_another():
    rows = pd.DataFrame({"match": range(6), "move1": "R", "move2": "P", "player1": [*"abcdef"], "player2": [*"uvwxyz"]})
    for people in rows, rows.drop(columns=["player1", "player2"]):
        assert stats.shares(lg.read_moves(people, "rps"))["n"].tolist() == [12] * 3
    against_bot = stats.shares(lg.read_moves(rows.assign(player2="bot"), "rps"))
    assert share_of("R", against_bot, "player") == {"(others)": 1, "bot": 0}


def test_one_persons_many_matches_are_not_independent():
    habits = np.array([0, 0, 0, 0, 1, 1, 1, 1, 1, 0]).repeat(30)
    person = np.arange(10).repeat(30)
    moves = moves_table(habits.reshape(-1, 1, 1), lg.Game("coin", ["H", "T"]), player=person, arm=person // 5)
    share, effect = stats.shares(moves).iloc[0], stats.effects(moves, "H", "arm").iloc[0]
    assert share.high - share.low > 0.5 and effect.low < 0 < effect.high and effect.units == 10
    assert stats.average(moves.assign(p=1 - habits), "p")["n"][0] == 10


EVERY = [
    stats.shares, stats.uniformity, stats.ties, stats.outcomes, stats.scores, stats.net_wins, stats.dependence,
    stats.reactions, stats.exploitability, stats.slowing, stats.fidelity, partial(stats.change, split=3),
    partial(stats.rolling, window=2), partial(stats.milestones, step=2), partial(stats.average, column="payoff"),
    partial(stats.compare, column="seat", first=1, second=2), partial(stats.effects, move="R", factors="seat"),
]  # fmt: skip


@pytest.mark.slow
@pytest.mark.parametrize("condition", [None, "same"])
@pytest.mark.parametrize("seed", range(2))
def test_copies_of_draws_change_no_statistic(play, seed, condition):
    random = np.random.default_rng(seed)
    sizes = [(5, 12), *zip(random.integers(1, 6, 2), random.integers(2, 12, 2), strict=True)]
    tables = [
        play("rps", ["uniform"] * 2, "P2", matches=matches, rounds=rounds, seed=seed, condition=condition)
        for matches, rounds in sizes
    ]
    tables = [moves.assign(p_R=0.4, p_P=0.3, p_S=0.3) for moves in tables]
    whole, joined = tables[0], pd.concat(tables[:: 1 - 2 * seed])
    for statistic in EVERY:
        found, expected = (statistic(moves, by="prompt").filter(regex="^(?!p_)") for moves in (joined, whole))
        pd.testing.assert_frame_equal(found, expected)
    assert stats.matches_needed(joined, "R") == stats.matches_needed(whole, "R")
    assert phrases.scope(joined) == "in these 5 matches" and len(lg.paper.pace(joined)) == len(whole)
    pd.testing.assert_frame_equal(lg.verdicts.long(joined, 3), lg.verdicts.long(whole, 3))


def test_forty_games_and_the_fifty_that_begin_with_them_are_fifty(play):
    moves = pd.concat(play("rps", ["uniform"] * 2, matches=matches) for matches in (40, 50))
    assert stats.shares(moves, by="player")[["n", "matches"]].iloc[0].tolist() == [100, 50]
    assert stats.shares(moves)["n"].unique().tolist() == [80, 100]


def test_sides_that_share_draws_are_not_taken_for_independent(play):
    shared = pd.concat(play("rps", ["uniform"] * 2, matches=size).assign(size=size) for size in (40, 50))
    one, other = (stats.compare(moves, "size", 40, 50).iloc[-1] for moves in (shared, shared.drop(columns="draw")))
    assert one.difference == other.difference and one.high - one.low > 1.1 * (other.high - other.low)
    assert stats.effects(shared, "R", "size")["units"][0] == 50


def test_a_draw_that_met_two_opponents_is_one_move_and_two_rounds(play):
    moves = pd.concat(play("pd", ["uniform", partial(always, move=move)], rounds=4, matches=3) for move in "CD")
    own = moves[moves["seat"] == 1]
    assert own["draw"].nunique() == 21
    assert stats.shares(moves, by="seat")["n"][0] == 21
    assert stats.scores(moves, by=[])[["total", "rounds"]].iloc[0].tolist() == [own["payoff"].sum(), 24]
    assert stats.cooperation(moves, by="seat").query("seat == 1")["n"].sum() == 21


def test_runs_of_one_experiment_in_two_stores_are_no_copies(server, tmp_path):
    runs = []
    for lab, moves in {"a": "RR", "b": "RP"}.items():
        server.script = lambda request, moves=moves: moves[request.number % 2]
        runs.append(lg.play("rps", [server.model()] * 2, "P1", matches=5, root=tmp_path / lab, condition=lab))
    assert stats.shares(pd.concat(runs), by=[])["n"][0] == 20
    with pytest.raises(StudyError, match="two rows"):
        stats.shares(pd.concat(runs).assign(condition="one"))


def test_a_files_own_column_named_draw_is_only_a_column():
    assert stats.shares(written("RRP", "RPP", draw=[True, True, False, False, True, True]))["n"][0] == 6


def test_a_factor_that_does_nothing_is_not_credited_with_an_unbalanced_one():
    chances, sizes = np.array([[[0.1, 0.9], [0.1, 0.9]]]), [[100, 20], [20, 100]]
    moves = crossed(np.random.default_rng(0), chances, sizes, rounds=1)
    for row in stats.compare(moves, "order", 0, 1).iloc[0], stats.effects(moves, "C", "order").iloc[0]:
        assert -0.15 < row.low < 0 < row.high < 0.15
    with pytest.warns(UserWarning, match="leaves them out"):
        row = stats.compare(moves.query("order == 0 or wording == 1"), "order", 0, 1).iloc[0]
    assert row["first"] > 0.8 and row.low < 0 < row.high


def test_a_comparison_follows_each_seat_and_not_their_mixture(play):
    moves = pd.concat(
        play("pd", ["tit-for-tat", bot], rounds=5, matches=3).assign(other=bot)
        for bot in ("always-cooperate", "always-defect")
    )
    rows = stats.compare(moves, "other", "always-cooperate", "always-defect").query("measure == 'C'")
    assert rows.set_index("seat")["difference"].to_dict() == approx({1: -0.8, 2: -1})


def test_one_match_on_a_side_gives_a_difference_and_no_interval():
    moves = pd.concat([written("RRRP" * 50, "R" * 200, condition="a"), written("PPPR" * 50, "P" * 200, condition="b")])
    rows = stats.compare(moves, "condition", "a", "b")
    assert rows["difference"][0] == -0.75 and rows[["low", "high"]].isna().all(axis=None)
    assert phrases.detected("A difference", rows, "measure", side="either").endswith("this run cannot tell.")


def test_change_is_within_matches_when_some_end_early():
    short = [written("RR", "RR", match=match) for match in range(1, 21)]
    moves = pd.concat([*short, *(written("PPPP", "PPPP", match=match) for match in range(21, 41))])
    assert stats.change(moves, 2)["difference"].tolist() == [0] * 5


def test_conditions_with_different_shares_show_no_excess_of_ties():
    random = np.random.default_rng(0)
    play = np.concatenate([independent(random, 200, 1, np.roll((0.8, 0.1, 0.1), turn)) for turn in range(3)])
    row = stats.ties(moves_table(play, per_condition=200), by=[]).iloc[0]
    assert row.expected == approx(0.66, abs=0.04) and -0.05 < row.low < 0 < row.high < 0.05


def test_an_average_takes_matches_as_units_and_keeps_those_of_two_conditions_apart():
    table = pd.DataFrame({"condition": [*"aabb"] * 50, "match": [1, 2] * 100, "p": [0.2, 0.4, 0.6, 0.8] * 50})
    found = stats.average(table, "p", by=[])
    assert found["n"][0] == 4 and found["high"][0] - found["low"][0] > 0.4
    pd.testing.assert_frame_equal(stats.average(table, "p", by=[], over="match"), found)


def test_opponents_that_the_design_fixed_are_no_noise_in_a_score(play):
    moves = pd.concat(
        play("pd", ["uniform", bot], rounds=20, matches=10) for bot in ("always-cooperate", "always-defect")
    )
    row = stats.scores(moves, by="player").iloc[0]
    assert row.low < 3.5 < row.high and row.high - row.low < 2


@pytest.mark.parametrize(("wording", "means"), [("You {role}.", [20, 80]), ("Your value is {value}.", [50])])
def test_seats_of_one_model_that_are_asked_alike_in_other_words_stay_apart(tmp_path, wording, means):
    def trade(match):
        roles = {"buy": 20, "sell": 80}
        texts = [wording.format(role=role, value=value + match.rng.random()) for role, value in roles.items()]
        yield [seat.ask("price", text, range(101)) for seat, text in zip(match.seats, texts, strict=True)]

    model = lg.Model(
        "m", chat=lambda sent: "20" if "buy" in sent[0]["content"] or "is 2" in sent[0]["content"] else "80"
    )
    assert stats.average(lg.play(trade, [model] * 2, matches=4, root=tmp_path), "price")["price"].tolist() == means
