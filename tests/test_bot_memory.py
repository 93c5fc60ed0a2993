"""Each match gets a fresh copy of a bot's memory, wherever the bot keeps it."""

import enum
import itertools
import random
import sys
from dataclasses import dataclass, field
from functools import partial
from types import SimpleNamespace

import numpy as np
import pandas as pd
import pydantic
import pytest
import scipy.stats

import llmgames as lg

SEEN = []
MOVES = itertools.cycle("PSR")


def counted(seen):
    seen.append(1)
    return "RPS"[len(seen) % 3]


def in_a_global(history, rng):
    return counted(SEEN)


def in_an_iterator(history, rng):
    return next(MOVES)


class Mood(enum.Enum):
    CALM = 1

    def move(self, seen):
        return counted(seen)


class Parent:
    seen = []

    def move(self, history, rng):
        return counted(SEEN)


class InAMethodsGlobal(Parent):
    def __call__(self, history, rng):
        return self.move(history, rng)


class InItsParentsBody(Parent):
    def __init__(self):
        super().__init__()
        self.mood = Mood.CALM

    def __call__(self, history, rng):
        return self.mood.move(self.seen)


@dataclass(slots=True)
class InASlot:
    seen: list

    def __call__(self, history, rng):
        return counted(self.seen)


class ByItsClassName:
    seen = []

    def __call__(self, history, rng):
        return counted(ByItsClassName.seen)


class ByItsType:
    count = 0

    def __call__(self, history, rng):
        type(self).count += 1
        return "RPS"[self.count % 3]


class InAClassMethod:
    @classmethod
    def move(cls, history, rng):
        cls.count = getattr(cls, "count", 0) + 1
        return "RPS"[cls.count % 3]


class ThroughSuper(Parent):
    def __call__(self, history, rng):
        return super().move(history, rng)


class InAProperty:
    @property
    def move(self):
        return self.count()

    @staticmethod
    def count():
        return counted(SEEN)

    def __call__(self, history, rng):
        return self.move


class Notes:
    seen = []


def in_another_class(history, rng):
    return counted(Notes.seen)


def in_a_list_of_functions(history, rng, rules=(in_a_global,)):
    return rules[0](history, rng)


class InAPrivateAttribute(pydantic.BaseModel):
    _move = pydantic.PrivateAttr(default_factory=lambda: in_a_global)

    def __call__(self, history, rng):
        return self._move(history, rng)


def in_a_cell(history, rng, table=pd.DataFrame({"seen": [SEEN]})):  # noqa: B008
    return counted(table.at[0, "seen"])


def in_an_array(history, rng, count=np.zeros(1, int)):  # noqa: B008
    count += 1
    return "RPS"[count[0] % 3]


BOTS = [
    InAPrivateAttribute(),
    in_a_cell,
    in_an_array,
    partial(in_a_global),
    pytest.param(in_an_iterator, marks=pytest.mark.skipif(sys.version_info >= (3, 14), reason="it is refused there")),
    Parent().move,
    InAMethodsGlobal(),
    InItsParentsBody(),
    InASlot([]),
    ByItsClassName(),
    ByItsType(),
    InAClassMethod.move,
    ThroughSuper(),
    InAProperty(),
    in_another_class,
    in_a_list_of_functions,
]


@pytest.mark.parametrize("bot", BOTS)
@pytest.mark.parametrize("against_a_model", [False, True])  # whose matches are played side by side
def test_no_memory_reaches_another_match_or_the_users_variables(server, tmp_path, bot, against_a_model):
    server.script = lambda request: "R"
    rival = server.model() if against_a_model else "cycle"
    moves = lg.play("rps", [bot, rival], "P1", rounds=4, matches=3, root=tmp_path).query("seat == 1")
    assert "".join(moves["move"]) == "PSRP" * 3
    assert SEEN == Parent.seen == ByItsClassName.seen == Notes.seen == []
    assert ByItsType.count == 0
    assert not hasattr(InAClassMethod, "count")


@dataclass(slots=True)
class LuckInASlot:
    own: np.random.Generator = field(default_factory=lambda: np.random.default_rng(0))

    def __call__(self, history, rng):
        return "CD"[self.own.random() < 0.5]


class PrivateLuck(pydantic.BaseModel):
    _own = pydantic.PrivateAttr(default_factory=lambda: random.Random(0))

    def __call__(self, history, rng):
        return self._own.choice("CD")


SETTINGS = SimpleNamespace(own=random.Random(0))
COIN = scipy.stats.bernoulli(0.5)
LUCKY = [
    LuckInASlot(),
    PrivateLuck(),
    lambda history, rng: SETTINGS.own.choice("CD"),
    lambda history, rng: "CD"[COIN.rvs()],
    lambda history, rng: random.choice("CD"),
]


@pytest.mark.parametrize("bot", LUCKY)
def test_a_bots_own_generator_does_not_give_every_match_the_same_luck(bot, tmp_path):
    moves = lg.play("pd", [bot, "always-defect"], matches=60, root=tmp_path).query("seat == 1")
    assert set(moves["move"]) == {"C", "D"}


@pytest.mark.parametrize("bot", LUCKY)
def test_a_bot_whose_luck_would_not_replay_is_refused_before_a_model_is_paid(bot, server, tmp_path):
    with pytest.raises(lg.StudyError, match="pd, or a bot in it, .* pay again"):
        lg.play("pd", [bot, server.model()], "PD1", rounds=40, root=tmp_path)
    assert server.count == 0


def test_a_bot_may_answer_with_a_member_of_an_enum(tmp_path):
    Move = enum.Enum("Move", {"COOPERATE": "C"}, type=str)
    moves = lg.play("pd", [lambda history, rng: Move.COOPERATE, "always-defect"], root=tmp_path)
    assert moves["move"].tolist() == ["C", "D"]


def test_a_bot_that_fails_leaves_its_class_as_it_was(tmp_path):
    class Failing:
        count = 0

        def __call__(self, history, rng):
            Failing.count += 1
            raise ZeroDivisionError

    with pytest.raises(ZeroDivisionError):
        lg.play("rps", [Failing(), "cycle"], root=tmp_path)
    assert Failing.count == 0


def test_a_bot_and_its_game_share_their_classes(tmp_path):
    @dataclass
    class Card:
        rank: int
        dealt = []

    def game(match):
        yield match.seats[0].ask("ace", "Is it an ace?", ["yes", "no"], card=Card(1), mood=Mood.CALM)

    def bot(ask, rng):
        return "yes" if ask.facts["card"] == Card(1) and ask.facts["mood"] is Mood.CALM else "no"

    assert lg.play(game, [bot], root=tmp_path)["ace"].tolist() == ["yes"]
