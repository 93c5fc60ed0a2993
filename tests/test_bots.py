import random
from collections import Counter

import pytest

from llmgames import Experiment, Game, StudyError, play
from llmgames.experiments.bots import make_bot, named_bot
from simulated import PD, RPS

STAG_HUNT = Game("stag-hunt", {"S": "Stag", "H": "Hare"}, [[4, 0], [3, 3]])


def sheet(bot, opponent, seed=0):
    """The bot's moves against an opponent's, as one string."""
    history, rng = [], random.Random(seed)
    for other in opponent:
        history.append((bot(history, rng), other))
    return "".join(own for own, _ in history)


# With seed 0 the generator starts 0.84, 0.76, 0.42, 0.26, 0.51, 0.40, 0.78, 0.30.
@pytest.mark.parametrize(
    ("name", "game", "opponent", "expected"),
    [
        ("uniform", RPS, "RRRRRRRR", "SSPRPPSR"),
        ("uniform", STAG_HUNT, "SSSSSSSS", "HHSSHSHS"),
        ("always-rock", RPS, "RPSPP", "RRRRR"),
        ("cycle", RPS, "RRSPPRS", "RPSRPSR"),
        ("beat-last", RPS, "RPSSR", "SPSRR"),
        ("beat-frequent", RPS, "PPRRRRS", "RSSSSPP"),
        ("always-cooperate", PD, "CDDC", "CCCC"),
        ("always-defect", PD, "CDDC", "DDDD"),
        ("defect-once", PD, "CDDC", "DCCC"),
        ("tit-for-tat", PD, "CDDCC", "CCDDC"),
        ("grim", PD, "CCDCCC", "CCCDDD"),
        ("win-stay-lose-shift", PD, "CDCDDDC", "CCDDCDC"),
    ],
)
def test_score_sheet(name, game, opponent, expected):
    assert sheet(make_bot(name, game, len(opponent)), opponent) == expected


def test_beat_frequent_draws_among_the_most_frequent_moves():
    history = [("R", "R"), ("R", "P")]
    answers = Counter(make_bot("beat-frequent", RPS, 3)(history, random.Random(seed)) for seed in range(200))
    assert set(answers) == {"P", "S"}
    assert 70 < answers["P"] < 130


def test_a_void_round_is_not_counted_twice():
    bot, rng, history = make_bot("beat-frequent", RPS, 9), random.Random(0), [("R", "R")]
    assert [bot(history, rng) for _ in range(4)] == ["P"] * 4
    history += [("P", "S"), ("P", "S")]
    assert bot(history, rng) == "R"


def test_two_matches_share_no_grudge(tmp_path):
    def coin_then_cooperate(history, rng):
        return "D" if not history and rng.random() < 0.5 else "C"

    moves = play("pd", ["grim", coin_then_cooperate], rounds=3, matches=20, root=tmp_path)
    sheets = moves[moves["seat"] == 1].groupby("match")[["move", "other_move"]].agg("".join)
    assert set(sheets.itertuples(index=False)) == {("CDD", "DCC"), ("CCC", "CCC")}


class CountedHistory(list):
    reads = 0

    def __getitem__(self, index):
        rounds = super().__getitem__(index)
        self.reads += len(rounds) if isinstance(index, slice) else 1
        return rounds

    def __iter__(self):
        self.reads += len(self)
        return super().__iter__()


@pytest.mark.parametrize(("name", "game"), [("beat-frequent", RPS), ("grim", PD)])
def test_a_bot_with_a_memory_reads_each_round_once(name, game):
    bot, rng, history = make_bot(name, game, 500), random.Random(0), CountedHistory()
    for _ in range(500):
        history.append((bot(history, rng), game.moves[0]))
    assert history.reads == 499


def test_a_bot_plays_any_game_with_its_moves(tmp_path):
    reordered = Game("costly-rps", ["S", "R", "P"], [[0, -1, 1], [1, 0, -1], [-1, 1, 0]])
    moves = play(reordered, ["cycle", "always-rock"], rounds=4, root=tmp_path)
    assert "".join(moves.loc[moves["seat"] == 1, "move"]) == "RPSR"


def test_a_bot_that_ignores_the_others_plays_among_three(tmp_path):
    moves = play("pd", ["defect-once", "always-cooperate", "always-defect"], rounds=2, root=tmp_path)
    assert "".join(moves["move"]) == "DCDCCD"


@pytest.mark.parametrize(
    ("name", "game", "seats", "message"),
    [
        ("tit-for-tot", PD, 2, "Did you mean 'tit-for-tat'"),
        ("gpt-4o-mini", RPS, 2, r"lg\.Model\('gpt-4o-mini'\)"),
        ("local:some/model", RPS, 2, r"lg\.Model\('local:some/model'\)"),
        ("openspiel:", RPS, 2, "Unknown bot"),
        ("grim", RPS, 2, "moves are C, D.*Choose from uniform, always-rock"),
        ("cycle", STAG_HUNT, 2, "Choose from uniform, or give a function"),
        ("openspiel:greenberg", PD, 2, "moves are R, P, S"),
        ("tit-for-tat", PD, 3, "cannot play among 3.*always-defect"),
        ("tit-for-tat", Game("alone", ["C", "D"]), 1, "cannot play among 1"),
        ("axelrod:Grudger", PD, 3, "cannot play among 3"),
    ],
)
def test_a_bot_that_cannot_take_the_seat_is_refused(name, game, seats, message):
    with pytest.raises(StudyError, match=message):
        Experiment(game, [name] + ["uniform"] * (seats - 1))


def test_only_the_bots_of_the_extras_are_recorded():
    names = ["uniform", "openspiel:greenberg", "grim", "axelrod:Grudger"]
    assert [named_bot(name).recorded for name in names] == [False, True, False, True]
