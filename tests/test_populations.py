import ast
import random
import statistics
import sys
from importlib.util import find_spec
from pathlib import Path

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from llmgames import Experiment, Game, StudyError
from llmgames.experiments.bots import make_bot
from simulated import PD, RPS
from test_bots import sheet

TABLE = Path(__file__).parents[2] / "shared" / "data" / "roshambo_table.txt"

pytestmark = [pytest.mark.slow, pytest.mark.filterwarnings("ignore:invalid escape sequence")]  # in Axelrod's source
needs_openspiel = pytest.mark.skipif(not find_spec("pyspiel"), reason="the openspiel extra is not installed")
needs_axelrod = pytest.mark.skipif(not find_spec("axelrod"), reason="the axelrod extra is not installed")

RANDOM_BOTS = [
    pytest.param("openspiel:greenberg", RPS, marks=needs_openspiel),
    pytest.param("openspiel:switchalot", RPS, marks=needs_openspiel),
    pytest.param("axelrod:Stochastic WSLS", PD, marks=needs_axelrod),
]


@pytest.mark.parametrize(
    ("name", "game", "module"), [("openspiel:pibot", RPS, "pyspiel"), ("axelrod:APavlov", PD, "axelrod")]
)
def test_a_missing_extra_stops_play_but_not_the_check(monkeypatch, name, game, module):
    monkeypatch.setitem(sys.modules, module, None)
    Experiment(game, [name, "uniform"])
    with pytest.raises(StudyError, match=rf'pip install "\.\[{name.partition(":")[0]}\]"'):
        make_bot(name, game, 10)


@pytest.mark.parametrize(
    ("name", "game", "message"),
    [
        pytest.param("openspiel:greenburg", RPS, "Did you mean 'greenberg'", marks=needs_openspiel),
        pytest.param("axelrod:grudger", PD, "Did you mean 'Grudger'", marks=needs_axelrod),
        pytest.param("axelrod:ZD-Extort-2", PD, "not defined for the payoffs of 'pd'", marks=needs_axelrod),
        pytest.param("axelrod:Meta Majority", PD, "not defined for the payoffs of 'pd'", marks=needs_axelrod),
    ],
)
def test_a_strategy_that_cannot_play_is_refused_before_its_first_move(name, game, message):
    with pytest.raises(StudyError, match=message):
        make_bot(name, game, 10)


@pytest.mark.parametrize(
    ("name", "game", "opponent", "expected"),
    [
        pytest.param("openspiel:rotatebot", RPS, "RRRRR", "RPSRP", marks=needs_openspiel),
        pytest.param("openspiel:freqbot2", RPS, "SSRRRR", "RRRRRP", marks=needs_openspiel),
        pytest.param("axelrod:Tit For 2 Tats", PD, "DCDDCC", "CCCCDC", marks=needs_axelrod),
        pytest.param("axelrod:TitFor2Tats", PD, "DCDDCC", "CCCCDC", marks=needs_axelrod),
        # It defects in the last two rounds of a match whose length it knows.
        pytest.param("axelrod:BackStabber", PD, "CCCCCC", "CCCCCC", marks=needs_axelrod),
    ],
)
def test_score_sheet(name, game, opponent, expected):
    assert sheet(make_bot(name, game, len(opponent)), opponent) == expected


def opponent_moves(game, rounds=80):
    return random.Random(7).choices(game.moves, k=rounds)


@pytest.mark.parametrize(("name", "game"), RANDOM_BOTS)
def test_the_seed_decides_a_match_whatever_is_interleaved_with_it(name, game):
    opponent = opponent_moves(game)
    alone = [sheet(make_bot(name, game, 80), opponent, seed) for seed in (0, 1)]
    matches = [(make_bot(name, game, 80), [], random.Random(seed)) for seed in (0, 1)]
    for other in opponent:
        for bot, history, rng in matches:
            history.append((bot(history, rng), other))
    assert ["".join(own for own, _ in history) for _, history, _ in matches] == alone
    assert alone[0] != alone[1]


@pytest.mark.parametrize(("name", "game"), RANDOM_BOTS)
def test_a_resumed_and_extended_match_with_void_rounds_goes_on_as_an_unbroken_one(name, game):
    opponent = opponent_moves(game)
    whole = list(zip(sheet(make_bot(name, game, 80), opponent), opponent, strict=True))
    bot, rng, history = make_bot(name, game, 200), random.Random(0), whole[:40]
    for other in opponent[40:]:
        bot(history, rng)  # a void round
        history.append((bot(history, rng), other))
    assert history == whole


@pytest.mark.parametrize(
    ("name", "game", "history", "move"),
    [
        pytest.param("openspiel:copybot", RPS, [("S", "R"), ("S", "P")], "S", marks=needs_openspiel),
        pytest.param("axelrod:Alternator", PD, [("C", "C"), ("C", "C")], "D", marks=needs_axelrod),
    ],
)
def test_a_bot_catches_up_on_the_moves_that_were_played_and_not_those_it_would_choose(name, game, history, move):
    assert make_bot(name, game, 5)(history, random.Random(0)) == move


@needs_openspiel
def test_a_match_may_be_longer_than_the_tournament():
    assert sheet(make_bot("openspiel:rotatebot", RPS, 1200), "R" * 1200) == "RPS" * 400


def wins_less_losses(names, seed):
    bots, rng = [make_bot(f"openspiel:{name}", RPS, 1000) for name in names], random.Random(seed)
    first, second = [], []
    for _ in range(1000):
        moves = bots[0](first, rng), bots[1](second, rng)
        first.append(moves)
        second.append(moves[::-1])
    return sum(won - lost for won, lost in map(RPS.score, first))


@needs_openspiel
@pytest.mark.skipif(not TABLE.exists(), reason="roshambo_table.txt is public data that the repository does not carry")
@pytest.mark.parametrize(
    "names",
    [
        ("inocencio", "addshiftbot3"),
        ("granite", "copybot"),
        ("freqbot2", "r226bot"),
        ("markov5", "switchalot"),
        ("iocainebot", "driftbot"),
    ],
)
def test_pairings_agree_with_the_published_table(names):
    published = {row[:2]: row[2] for row in map(ast.literal_eval, TABLE.read_text().strip().splitlines())}[names]
    returns = [wins_less_losses(names, seed) for seed in range(10)]
    mean, error = statistics.mean(returns), statistics.stdev(returns) / len(returns) ** 0.5
    print(f"{names}: {mean:.1f} ± {error:.1f}, published {published:.1f}")
    assert abs(mean - published) <= 3 * error


@needs_axelrod
@pytest.mark.parametrize(
    ("ours", "theirs"),
    [
        ("always-cooperate", "Cooperator"),
        ("always-defect", "Defector"),
        ("tit-for-tat", "Tit For Tat"),
        ("grim", "Grudger"),
        ("win-stay-lose-shift", "Win-Stay Lose-Shift"),
    ],
)
@settings(derandomize=True, deadline=None, max_examples=30)
@given(opponent=st.text("CD", min_size=1, max_size=30))
def test_the_built_in_bots_agree_with_axelrod(ours, theirs, opponent):
    assert sheet(make_bot(ours, PD, 30), opponent) == sheet(make_bot(f"axelrod:{theirs}", PD, 30), opponent)


@needs_axelrod
def test_axelrod_is_given_the_payoffs_of_the_game():
    # Adaptive tries C six times and D five times, then plays whichever has earned more in all.
    mild = Game("mild", ["C", "D"], [[10, 0], [11, 1]])
    assert sheet(make_bot("axelrod:Adaptive", PD, 12), "C" * 12) == "CCCCCCDDDDDD"
    assert sheet(make_bot("axelrod:Adaptive", mild, 12), "C" * 12) == "CCCCCCDDDDDC"
