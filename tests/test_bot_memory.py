"""Each match gets a fresh copy of a bot's memory, wherever the bot keeps it."""

import enum
import itertools
from dataclasses import dataclass
from functools import partial

import pytest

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


@pytest.mark.parametrize(
    "bot", [partial(in_a_global), in_an_iterator, Parent().move, InAMethodsGlobal(), InItsParentsBody(), InASlot([])]
)
def test_no_memory_reaches_another_match_or_the_users_variables(tmp_path, bot):
    moves = lg.play("rps", [bot, "cycle"], rounds=4, matches=3, root=tmp_path).query("seat == 1")
    assert "".join(moves["move"]) == "PSRP" * 3
    assert SEEN == Parent.seen == []
