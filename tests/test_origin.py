"""A row of the moves table says whose it is, and which draw."""

import io
import itertools
import random
from functools import partial
from random import choice

import pandas as pd
import pytest

import llmgames as lg
from server import in_turn

SEEN = []


def leaning(history, rng, chance):
    return "C" if rng.random() < chance else "D"


def test_two_system_prompts_are_two_players_and_say_so_within_a_design(server, tmp_path):
    kind, mean = (lg.Experiment("pd", [server.model(system=text), "uniform"], "PD1") for text in ("Kind.", "Mean."))
    together = lg.play_all([kind, mean], tmp_path)
    apart = pd.concat([lg.play_all([kind], tmp_path), lg.play_all([mean], tmp_path)], ignore_index=True)
    assert together["player"].tolist() == ["scripted (system=Kind.)", "uniform", "scripted (system=Mean.)", "uniform"]
    assert apart["player"].tolist() == ["scripted", "uniform"] * 2
    assert together["player_id"].nunique() == 3
    assert together[["player_id", "draw"]].equals(apart[["player_id", "draw"]])


def test_long_settings_that_differ_late_still_give_two_names(server, tmp_path):
    players = [server.model(system="Be good. " * 20 + end) for end in "ab"]
    assert lg.play("pd", players, "PD1", root=tmp_path)["player"].nunique() == 2


def test_two_labels_of_one_model_are_kept(server, tmp_path):
    moves = lg.play("pd", [server.model(label="A"), server.model(label="B")], "PD1", root=tmp_path)
    assert moves["player"].tolist() == ["A", "B"] and moves["player_id"].nunique() == 1


def test_partials_are_two_players_under_the_key_that_they_had(tmp_path):
    never, always = partial(leaning, chance=0), partial(leaning, chance=1)
    assert lg.play("pd", [never, always], root=tmp_path)["player"].tolist() == [
        "partial (chance=0)",
        "partial (chance=1)",
    ]
    design = [lg.Experiment("pd", [bot, "uniform"]) for bot in (never, always, partial(leaning, chance=1))]
    assert design[0].key == design[1].key and design[0].title != design[1].title == design[2].title
    ids = [lg.play_all([each], tmp_path)["player_id"][0] for each in design]
    assert ids[0] != ids[1] == ids[2]


def test_lambdas_and_closures_that_differ_are_different_players(tmp_path):
    def always(move):
        return lambda history, rng: move

    bots = [lambda history, rng: "C", lambda history, rng: "D", always("C"), always("D")]
    assert len({lg.play("pd", [bot, "uniform"], root=tmp_path)["player_id"][0] for bot in bots}) == 4


def test_a_draw_keeps_its_name_in_a_larger_experiment_and_no_other_has_it(tmp_path):
    def draws(**settings):
        return lg.play("rps", ["uniform"] * 2, root=tmp_path, **settings)["draw"]

    large = draws(matches=5, rounds=4)
    assert large.is_unique and set(draws(matches=4, rounds=2, condition="small")) < set(large)
    assert not set(draws(matches=5, rounds=4, seed=1)) & set(large)


def test_void_attempts_and_the_other_move(server, tmp_path):
    server.script = in_turn("", "C", "", "", "", "D")
    moves = lg.play("pd", [server.model(), "defect-once"], "PD1", rounds=3, root=tmp_path)
    assert moves["void"].tolist() == [False, False, True, True, False, False]
    assert moves["attempts"].fillna(0).tolist() == [2, 0, 3, 0, 1, 0]
    assert moves["other_move"].fillna("-").tolist() == ["D", "C", "C", "-", "C", "D"]


@pytest.mark.parametrize(
    ("game", "players"),
    [("rps", ["uniform"] * 2), ("rps", ["uniform"] * 3), (lg.Game("coin", ["H", "T"]), ["uniform"])],
)
def test_the_table_goes_to_stata(tmp_path, game, players):
    moves = lg.play(game, players, matches=3, root=tmp_path)
    moves.to_stata(tmp_path / "moves.dta", write_index=False)
    assert pd.read_stata(tmp_path / "moves.dta")["draw"].tolist() == moves["draw"].tolist()
    assert pd.read_csv(io.StringIO(moves.to_csv()))["draw"].tolist() == moves["draw"].tolist()


def opening(seen):
    seen.append(1)
    return "D" if len(seen) == 1 else "C"


def with_a_list():
    seen = []
    return lambda history, rng: opening(seen)


def with_a_count():
    count = 0

    def step():
        nonlocal count
        count += 1

    return lambda history, rng: step() or ("D" if count == 1 else "C")


def with_an_iterator():
    moves = itertools.chain("D", itertools.repeat("C"))
    return lambda history, rng: next(moves)


class WithAClassList:
    seen = []

    def __call__(self, history, rng):
        return opening(self.seen)


@pytest.mark.parametrize(
    "bot",
    [
        with_a_list(), with_a_count(), with_an_iterator(), partial(with_a_list()), WithAClassList(),
        WithAClassList().__call__, lambda history, rng, seen=[]: opening(seen), lambda history, rng: opening(SEEN),
    ],
)  # fmt: skip
def test_a_bots_memory_lasts_for_one_seat_of_one_match(tmp_path, bot):
    for _ in range(2):
        assert "".join(lg.play("pd", [bot, bot], rounds=2, matches=3, root=tmp_path)["move"]) == "DDCC" * 3


def test_a_generator_of_chance_is_not_copied_into_every_match(tmp_path):
    own = random.Random(0)
    moves = lg.play("pd", [lambda *_: own.choice("CD"), lambda *_: choice("CD")], matches=60, root=tmp_path)
    assert moves.groupby("seat")["move"].nunique().tolist() == [2, 2]


def test_a_memory_that_cannot_be_reset_is_refused(tmp_path):
    moves = (move for move in "DCCC")
    with pytest.raises(lg.StudyError, match="holds a generator"):
        lg.play("pd", [lambda history, rng: next(moves), "uniform"], root=tmp_path)


@pytest.mark.parametrize("bot", ["beat-last", "beat-frequent", "brockbank:bot_prev_move", "openspiel:greenberg"])
def test_a_bot_that_knows_what_wins_is_refused_where_something_else_does(bot):
    usual, backwards = [[0, -1, 3], [3, 0, -1], [-1, 3, 0]], [[0, 1, 0], [0, 0, 1], [1, 0, 0]]
    lg.Experiment(lg.Game("costly", list("RPS"), usual), ["uniform", bot])
    with pytest.raises(lg.StudyError, match="P beats R.*say otherwise"):
        lg.Experiment(lg.Game("backwards", list("RPS"), backwards), ["uniform", bot])
