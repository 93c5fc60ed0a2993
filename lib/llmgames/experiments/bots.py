"""Players that follow a rule, and the seat in which they or a user's function answer asks.

A named bot is a function of the past rounds and a random generator. Brockbank and Vul's are written here from their
rules. OpenSpiel's and Axelrod's come from optional extras.
"""

import ctypes
import importlib
import math
import os
import random
from abc import ABC, abstractmethod
from collections import Counter, defaultdict
from collections.abc import Callable, Sequence
from functools import cached_property
from types import ModuleType
from typing import Any, Literal, NamedTuple

from llmgames.asks.answers import Choices, Text, pick_evenly
from llmgames.asks.ask import Answer, Ask
from llmgames.errors import StudyError, unknown
from llmgames.games import PD, RPS, Game, payoffs_of

# The match's rounds that were not void, oldest first. In each, the bot's own move comes first.
History = Sequence[tuple[str, ...]]
Bot = Callable[[History, random.Random], str]
Earnings = Callable[[str, str], float]  # what the bot earns, from its own move and its opponent's

_BEATEN_BY = {"R": "P", "P": "S", "S": "R"}
_TOURNAMENT_THROWS = 1000  # the length of match that OpenSpiel's bots were tuned for


class NamedBot(NamedTuple):
    """How to make a bot that is given by its name, and where it can play."""

    game: Game | None  # the game whose moves it plays, or None for any
    make: Callable[[str, Game, int], Bot]  # from its name in a library, the game and the number of rounds
    looks_at: Literal["nothing", "rounds", "one opponent"] = "one opponent"
    broken_assumption: Callable[[Earnings], str | None] | None = None  # says what it wrongly assumes of some payoffs
    recorded: bool = False  # whether its moves are stored like a model's, so that a replay needs no extra

    def knows_moves_of(self, game: Game) -> bool:
        return self.game is None or set(game.moves) == set(self.game.moves)

    def can_play_among(self, seats: int) -> bool:
        return seats == 2 or self.looks_at != "one opponent"


def named_bot(name: str) -> NamedBot:
    """Look a bot up by its name."""
    library, _, strategy = name.partition(":")
    bot = _BOTS.get(f"{library}:NAME" if strategy else name)
    if bot is None:
        raise StudyError(f"{unknown('bot', name, _BOTS)} A model is given as lg.Model({name!r}).")
    if library == "brockbank" and strategy not in BROCKBANK_NAMES:
        raise unknown("bot of Brockbank and Vul", strategy, BROCKBANK_NAMES)
    return bot


def check_bot(name: str, game: Game | None, seats: int, seat: int = 1) -> None:
    """Refuse a bot that cannot take a seat in this game, if the game is known yet. This imports neither extra."""
    bot = named_bot(name)
    if game is None:
        return
    fit = [
        other_name
        for other_name, other in _BOTS.items()
        if ":" not in other_name and other.knows_moves_of(game) and other.can_play_among(seats)
    ]
    advice = f"Choose from {', '.join(fit)}, or give a function of your own."
    if bot.game and not bot.knows_moves_of(game):
        raise StudyError(
            f"The bot {name!r} plays games whose moves are {', '.join(bot.game.moves)}, and those of {game.name!r} "
            f"are {', '.join(game.moves)}. {advice}"
        )

    def earns(own: str, other: str) -> float:
        return payoffs_of(game, seat)[game.moves.index(own)][game.moves.index(other)]

    if game.payoffs and bot.broken_assumption and (assumption := bot.broken_assumption(earns)):
        raise StudyError(
            f"The bot {name!r} takes it that {assumption}, and the payoffs of {game.name!r} say otherwise. "
            "Choose another bot, or give a function of your own."
        )
    if not bot.can_play_among(seats):
        raise StudyError(f"The bot {name!r} answers one opponent, so it cannot play among {seats}. {advice}")


def make_bot(name: str, game: Game, rounds: int) -> Bot:
    """Make a fresh bot, which has passed `check_bot`, for one seat of one match of `rounds` rounds."""
    return named_bot(name).make(name.partition(":")[2], game, rounds)


class BotSeat:
    """A bot in its seat for one match: a named one, or else a fresh copy of the user's `function`."""

    def __init__(self, name: str, function: Callable[..., Any] | None, seed: str) -> None:
        self._name = name
        self._function = function
        self._seed = seed
        self._bots: dict[tuple[str, ...], Bot] = {}  # a named bot for each set of moves that it is asked to choose from
        self._history: list[tuple[str, ...]] = []
        self._rounds_read = 0

    @cached_property
    def _rng(self) -> random.Random:
        return random.Random(self._seed)

    def answer(self, ask: Ask) -> Answer:
        """Get the bot's answer, and refuse one that is not legal."""
        legal = ask.reader.answers
        if self._function:
            value = self._function(self._history_before(ask) if ask.bot_gets_history else ask, self._rng)
        elif self._name == "uniform" or isinstance(legal, Text):
            value = legal.pick(self._rng)
        else:
            value = self._bot_for(ask)(self._history_before(ask), self._rng)
        checked = legal.validate(value)
        if checked is None:
            wanted = legal.in_words("").replace("one JSON object", "a dict")[:200]
            raise StudyError(f"The bot {self._name} answered {value!r:.60} to {ask.name!r}. It must return {wanted}.")
        return Answer(checked, legal.to_text(checked))

    def _history_before(self, ask: Ask) -> list[tuple[str, ...]]:
        """Give the `move` column of the past rounds that were not void, each with the bot's own move first."""
        sheet = ask.sheet
        for number in range(self._rounds_read, len(sheet.moves)):
            others = list(sheet.moves[number])
            own = others.pop(ask.seat - 1)
            if own is not None and not sheet.rounds[number].void:
                self._history.append((own, *(move for move in others if move is not None)))
        self._rounds_read = len(sheet.moves)
        return self._history

    def _bot_for(self, ask: Ask) -> Bot:
        """Find or make the named bot that can answer an ask, and refuse an ask that it cannot follow."""
        legal, seats = ask.reader.answers, len(ask.sheet.lines)
        if not isinstance(legal, Choices) or len(legal.values) < 2:
            raise StudyError(
                f"The bot {self._name!r} plays the moves of a game, and cannot answer {ask.name!r}. "
                'Seat "uniform", or a function of the ask and a random generator.'
            )
        if legal.values not in self._bots:
            game = legal.game or Game(f"the ask {ask.name}", legal.values)
            check_bot(self._name, game, seats, ask.seat)
            self._bots[legal.values] = make_bot(self._name, game, ask.sheet.most_rounds)
        elif not ask.bot_gets_history and ask.round > 1 and named_bot(self._name).looks_at != "nothing":
            history = self._history_before(ask)
            last_moves = history[-1] if history else ()
            if len(last_moves) < min(2, seats) or not set(last_moves).issubset(legal.values):
                raise StudyError(
                    f"The bot {self._name!r} remembers the column 'move', and that does not hold the players' moves. "
                    f"Call the ask 'move' in place of {ask.name!r}, or note each seat's with seat.note(move=...)."
                )
        return self._bots[legal.values]


# The simple bots


def _stateless(bot: Bot) -> Callable[..., Bot]:
    """Give the `make` of a bot that has no memory of its own, so that one function serves every match."""
    return lambda *_: bot


def _beat_last(history: History, rng: random.Random) -> str:
    return _BEATEN_BY[history[-1][1]] if history else pick_evenly(RPS.moves, rng)


def _make_beat_frequent(*_: object) -> Bot:
    counts: Counter[str] = Counter()  # of the opponent's moves

    def bot(history: History, rng: random.Random) -> str:
        counts.update(other for _, other in history[counts.total() :])
        most = max(counts[move] for move in RPS.moves)
        commonest = [move for move in RPS.moves if counts[move] == most]
        return _BEATEN_BY[pick_evenly(commonest, rng)]

    return bot


def _make_grim(*_: object) -> Bot:
    rounds_seen, betrayed = 0, False

    def bot(history: History, rng: random.Random) -> str:
        nonlocal rounds_seen, betrayed
        betrayed = betrayed or any(other == "D" for _, other in history[rounds_seen:])
        rounds_seen = len(history)
        return "D" if betrayed else "C"

    return bot


def _assumes_usual_wins(earns: Earnings) -> str | None:
    """State the assumption that the move which beats another earns most against it, if these payoffs break it."""
    for move, winner in _BEATEN_BY.items():
        if any(earns(own, move) >= earns(winner, move) for own in RPS.moves if own != winner):
            return "P beats R, S beats P and R beats S"
    return None


def _assumes_cooperation_helps(earns: Earnings) -> str | None:
    """State the assumption that the other's C never pays less than their D, if these payoffs break it."""
    return "it wins when the other plays C" if any(earns(move, "C") < earns(move, "D") for move in PD.moves) else None


# A name that ends in ":NAME" stands for a library of bots.
_BOTS = {
    "uniform": NamedBot(None, lambda _, game, rounds: lambda history, rng: pick_evenly(game.moves, rng), "nothing"),
    "always-rock": NamedBot(RPS, _stateless(lambda history, rng: "R"), "nothing"),
    "cycle": NamedBot(RPS, _stateless(lambda history, rng: RPS.moves[len(history) % 3]), "rounds"),
    "beat-last": NamedBot(RPS, _stateless(_beat_last), broken_assumption=_assumes_usual_wins),
    "beat-frequent": NamedBot(RPS, _make_beat_frequent, broken_assumption=_assumes_usual_wins),
    "always-cooperate": NamedBot(PD, _stateless(lambda history, rng: "C"), "nothing"),
    "always-defect": NamedBot(PD, _stateless(lambda history, rng: "D"), "nothing"),
    "defect-once": NamedBot(PD, _stateless(lambda history, rng: "C" if history else "D"), "rounds"),
    "tit-for-tat": NamedBot(PD, _stateless(lambda history, rng: history[-1][1] if history else "C")),
    "grim": NamedBot(PD, _make_grim),
    "win-stay-lose-shift": NamedBot(
        PD,
        _stateless(lambda history, rng: "D" if history and len(set(history[-1])) > 1 else "C"),
        broken_assumption=_assumes_cooperation_helps,
    ),
    "brockbank:NAME": NamedBot(RPS, lambda name, *_: BrockbankBot(name), broken_assumption=_assumes_usual_wins),
    "openspiel:NAME": NamedBot(
        RPS, lambda name, _, rounds: _OpenSpielBot(name, rounds), broken_assumption=_assumes_usual_wins, recorded=True
    ),
    "axelrod:NAME": NamedBot(PD, lambda name, game, _: _AxelrodBot(name, game), recorded=True),
}


# Brockbank and Vul's bots. Here a move is its place in _MOVES, and a shift is the difference of two moves, modulo 3.

_MOVES = "RPS"
_STAY, _UP, _DOWN = range(3)  # up is to the move that beats, and down to the one that loses
_NOISE = 0.15  # of any move at all. So a fixed rule is followed nine times in ten, and each other move gets one in 20


class _Round(NamedTuple):
    own: int
    other: int

    @property
    def outcome(self) -> int:
        """0 if the bot won, 1 for a tie, and 2 if it lost."""
        return (self.other - self.own + 1) % 3


class _Adaptive(NamedTuple):
    """The rule of a bot that counts its opponent's shifts in each context, and beats the commonest.

    Both functions take the rounds so far.
    """

    rounds_needed: int
    context: Callable[[list[_Round]], object]
    origin: Callable[[list[_Round]], int]  # the move that shifts are counted from. From 0, a shift is the move itself


# The shift from the bot's own last move after a win, a tie and a loss.
_FIXED = {
    "prev_move_positive": (_UP, _UP, _UP),
    "prev_move_negative": (_DOWN, _DOWN, _DOWN),
    "opponent_prev_move_positive": (_STAY, _UP, _DOWN),
    "opponent_prev_move_nil": (_DOWN, _STAY, _UP),
    "win_nil_lose_positive": (_STAY, _DOWN, _UP),
    "win_positive_lose_negative": (_UP, _STAY, _DOWN),
}
# One more fixed bot has such a row for each shift that it made before.
_DUAL_NAME = "outcome_transition_dual_dependency"
_DUAL = {_UP: (_DOWN, _UP, _STAY), _STAY: (_UP, _STAY, _DOWN), _DOWN: (_STAY, _DOWN, _UP)}
_ADAPTIVE = {
    "opponent_transitions": _Adaptive(1, lambda past: None, lambda past: past[-1].other),
    "opponent_courn_transitions": _Adaptive(1, lambda past: None, lambda past: past[-1].own),
    "opponent_prev_move": _Adaptive(1, lambda past: past[-1].other, lambda past: 0),
    "bot_prev_move": _Adaptive(1, lambda past: past[-1].own, lambda past: 0),
    "opponent_outcome_transitions": _Adaptive(1, lambda past: past[-1].outcome, lambda past: past[-1].other),
    "opponent_bot_prev_move": _Adaptive(1, lambda past: past[-1], lambda past: 0),
    "opponent_prev_two_moves": _Adaptive(2, lambda past: (past[-2].other, past[-1].other), lambda past: 0),
    "opponent_outcome_prev_transition_dual": _Adaptive(
        2, lambda past: (past[-1].outcome, (past[-1].other - past[-2].other) % 3), lambda past: past[-1].other
    ),
}
BROCKBANK_NAMES = [*_FIXED, _DUAL_NAME, *_ADAPTIVE]


class BrockbankBot:
    """One of the 15 bots that people played in Brockbank and Vul (2024)."""

    def __init__(self, name: str) -> None:
        self._name = name
        self._past: list[_Round] = []
        self._shifts: dict[object, Counter[int]] = defaultdict(Counter)  # the opponent's, by context

    def __call__(self, history: History, rng: random.Random) -> str:
        favoured = self.favoured(history)
        is_noise = self._name not in _ADAPTIVE and rng.random() < _NOISE
        return pick_evenly(_MOVES if is_noise else favoured, rng)

    def favoured(self, history: History) -> str:
        """Give the moves that its rule picks. Until the rule has enough to go on, that is all three."""
        past = self._past
        rule = _ADAPTIVE.get(self._name)
        for own, other in history[len(past) :]:
            played = _Round(_MOVES.index(own), _MOVES.index(other))
            if rule and len(past) >= rule.rounds_needed:
                self._shifts[rule.context(past)][(played.other - rule.origin(past)) % 3] += 1
            past.append(played)
        if rule and len(past) >= rule.rounds_needed:
            counts = self._shifts[rule.context(past)]
            most = max(counts.values(), default=0)
            expected = [rule.origin(past) + shift for shift in range(3) if counts[shift] == most]
            return "".join(_MOVES[(move + _UP) % 3] for move in expected)
        if self._name in _FIXED and past:
            shifts = _FIXED[self._name]
        elif self._name == _DUAL_NAME and len(past) >= 2:
            shifts = _DUAL[(past[-1].own - past[-2].own) % 3]
        else:
            return _MOVES
        last = past[-1]
        return _MOVES[(last.own + shifts[last.outcome]) % 3]


# The bots of OpenSpiel and Axelrod


class _LibraryBot(ABC):
    """A bot of a library that expects to be asked for one move a round, and then told what was played."""

    _rounds_asked = 0

    def __call__(self, history: History, rng: random.Random) -> str:
        # A resumed match runs this loop once for each stored round. After a void round it does not run at all.
        while self._rounds_asked <= len(history):
            if self._rounds_asked:
                self.record(*history[self._rounds_asked - 1])
            self._move = self.choose(rng)
            self._rounds_asked += 1
        return self._move

    @abstractmethod
    def choose(self, rng: random.Random) -> str:
        """Ask the library for the next move."""

    @abstractmethod
    def record(self, own: str, other: str) -> None:
        """Tell the library what was played."""


class _OpenSpielBot(_LibraryBot):
    def __init__(self, name: str, rounds: int) -> None:
        pyspiel = _import_extra("pyspiel", "openspiel")
        names = pyspiel.roshambo_bot_names()
        if name not in names:
            raise unknown("OpenSpiel bot", name, sorted(names))
        # The bots size their arrays by the length, so it cannot be hidden.
        throws = max(rounds, _TOURNAMENT_THROWS)
        self._bot = pyspiel.make_roshambo_bot(0, name, throws)
        game = pyspiel.load_game(f"repeated_game(stage_game=matrix_rps(),num_repetitions={throws})")
        self._state = game.new_initial_state()

    def choose(self, rng: random.Random) -> str:
        # Every bot draws from the C library's one generator, which starts alike in every process. Left so, two
        # runs would share their luck, and a match would depend on those interleaved with it.
        if os.name == "posix":
            ctypes.CDLL(None).srandom(_seed(rng))
        return _MOVES[self._bot.step(self._state)]

    def record(self, own: str, other: str) -> None:
        self._state.apply_actions([_MOVES.index(own), _MOVES.index(other)])


class _AxelrodBot(_LibraryBot):
    def __init__(self, name: str, game: Game) -> None:
        axelrod = _import_extra("axelrod", "axelrod")
        strategies = {strategy.name: strategy for strategy in axelrod.strategies}
        strategies |= {strategy.__name__: strategy for strategy in axelrod.strategies}
        if name not in strategies:
            raise unknown("Axelrod strategy", name, strategies)
        self._actions = {"C": axelrod.Action.C, "D": axelrod.Action.D}
        self._player = strategies[name]()
        self._opponent = axelrod.Player()
        sucker, temptation = game.score("CD")
        payoffs = axelrod.Game(r=game.score("CC")[0], s=sucker, t=temptation, p=game.score("DD")[0])
        # A match can be extended later, so no round is known to be its last.
        try:
            self._player.set_match_attributes(length=math.inf, game=payoffs)
        except ValueError as error:
            raise StudyError(
                f"Axelrod's {name!r} is not defined for the payoffs of {game.name!r}: it is, or consults, a "
                "zero-determinant strategy whose probabilities would leave 0 to 1. Choose another, or play "
                "lg.Game('axelrod-pd', {'C': 'Cooperate', 'D': 'Defect'}, [[3, 0], [5, 1]])."
            ) from error

    def choose(self, rng: random.Random) -> str:
        if not self._player.history:
            self._player.set_seed(_seed(rng))
        return str(self._player.strategy(self._opponent))

    def record(self, own: str, other: str) -> None:
        self._player.update_history(self._actions[own], self._actions[other])
        self._opponent.update_history(self._actions[other], self._actions[own])


def _import_extra(module: str, extra: str) -> ModuleType:
    try:
        return importlib.import_module(module)
    except ImportError as error:
        raise StudyError(
            f"The '{extra}:' bots need the {extra} extra ({error}). "
            f'In the checkout of llmgames, run: pip install ".[{extra}]"'
        ) from error


def _seed(rng: random.Random) -> int:
    return int(rng.random() * 2**31)
