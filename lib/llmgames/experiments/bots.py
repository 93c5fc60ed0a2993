"""Players that follow a rule. A bot is a function of the past rounds and a random generator.

Brockbank and Vul's are written here from their rules. OpenSpiel's and Axelrod's come from optional extras.
"""

import ctypes
import importlib
import math
import os
import random
from collections import Counter, defaultdict
from collections.abc import Callable, Sequence
from functools import cached_property
from types import ModuleType
from typing import Any, Literal, NamedTuple

from llmgames.asks.answers import Choices, Text
from llmgames.asks.ask import Answer, Ask
from llmgames.errors import StudyError, unknown
from llmgames.games import PD, RPS, Game, payoffs_of

# The match's rounds that were not void, oldest first. In each, the bot's own move comes first.
History = Sequence[tuple[str, ...]]
Bot = Callable[[History, random.Random], str]

BEATEN_BY = {"R": "P", "P": "S", "S": "R"}

TOURNAMENT_THROWS = 1000

# For Brockbank and Vul's bots a move is a number, and a shift is the difference of two: UP is to the move that beats,
# and DOWN to the one that loses. An outcome is likewise one's own move less the other's.
MOVES = "RPS"
STAY, UP, DOWN = range(3)
TIE, WIN, LOSS = range(3)
Past = Sequence[tuple[int, int]]  # the latest rounds: the bot's move, and its opponent's

# The shift from its own last move after a win, a tie and a loss. The last bot has a row for each previous shift.
_FIXED = {
    "prev_move_positive": (UP, UP, UP),
    "prev_move_negative": (DOWN, DOWN, DOWN),
    "opponent_prev_move_positive": (STAY, UP, DOWN),
    "opponent_prev_move_nil": (DOWN, STAY, UP),
    "win_nil_lose_positive": (STAY, DOWN, UP),
    "win_positive_lose_negative": (UP, STAY, DOWN),
}
_DUAL = {UP: (DOWN, UP, STAY), STAY: (UP, STAY, DOWN), DOWN: (STAY, DOWN, UP)}
_DUAL_NAME = "outcome_transition_dual_dependency"

# The rounds that it needs, the context in which it counts, and the move that it counts shifts from (Rock: none).
_ADAPTIVE: dict[str, tuple[int, Callable[[Past], object], Callable[[Past], int]]] = {
    "opponent_transitions": (1, lambda past: None, lambda past: past[-1][1]),
    "opponent_courn_transitions": (1, lambda past: None, lambda past: past[-1][0]),
    "opponent_prev_move": (1, lambda past: past[-1][1], lambda past: 0),
    "bot_prev_move": (1, lambda past: past[-1][0], lambda past: 0),
    "opponent_outcome_transitions": (1, lambda past: _outcome(past), lambda past: past[-1][1]),
    "opponent_bot_prev_move": (1, lambda past: past[-1], lambda past: 0),
    "opponent_prev_two_moves": (2, lambda past: (past[-2][1], past[-1][1]), lambda past: 0),
    "opponent_outcome_prev_transition_dual": (
        2,
        lambda past: (_outcome(past), (past[-1][1] - past[-2][1]) % 3),
        lambda past: past[-1][1],
    ),
}
BROCKBANK_NAMES = [*_FIXED, _DUAL_NAME, *_ADAPTIVE]


def _pick(moves: Sequence[str], rng: random.Random) -> str:
    # Of the generator's methods, only random() is promised to give the same stream in every Python.
    return moves[int(rng.random() * len(moves))]


def _beat_last(history: History, rng: random.Random) -> str:
    return BEATEN_BY[history[-1][1]] if history else _pick(RPS.moves, rng)


def _beat_frequent(*_: object) -> Bot:
    counts: Counter[str] = Counter()

    def bot(history: History, rng: random.Random) -> str:
        counts.update(other for _, other in history[counts.total() :])
        most = max(counts[move] for move in RPS.moves)
        return BEATEN_BY[_pick([move for move in RPS.moves if counts[move] == most], rng)]

    return bot


def _grim(*_: object) -> Bot:
    seen, betrayed = 0, False

    def bot(history: History, rng: random.Random) -> str:
        nonlocal seen, betrayed
        betrayed = betrayed or any(other == "D" for _, other in history[seen:])
        seen = len(history)
        return "D" if betrayed else "C"

    return bot


def _false_of_wins(earns: Callable[[str, str], float]) -> str | None:
    usual = all(
        earns(best, move) > earns(own, move) for move, best in BEATEN_BY.items() for own in BEATEN_BY if own != best
    )
    return None if usual else "P beats R, S beats P and R beats S"


def _false_of_cooperation(earns: Callable[[str, str], float]) -> str | None:
    return "it wins when the other plays C" if any(earns(move, "C") < earns(move, "D") for move in PD.moves) else None


class Kind(NamedTuple):
    """One named bot, or a library of them, whose name in `_KINDS` ends in ":NAME"."""

    home: Game | None  # the game whose moves it plays, or None for any
    make: Callable[[str, Game, int], Bot]  # from its name in a library, the game and the number of rounds
    reads: Literal["nothing", "rounds", "one opponent"] = "one opponent"
    false_belief: Callable[[Callable[[str, str], float]], str | None] | None = None  # what it assumes of the payoffs
    recorded: bool = False  # whether its moves are stored like a model's, so that a replay needs no extra


def _rule(bot: Bot) -> Callable[..., Bot]:
    """For a bot with no memory of its own."""
    return lambda *_: bot


_KINDS = {
    "uniform": Kind(None, lambda _, game, rounds: lambda history, rng: _pick(game.moves, rng), "nothing"),
    "always-rock": Kind(RPS, _rule(lambda history, rng: "R"), "nothing"),
    "cycle": Kind(RPS, _rule(lambda history, rng: RPS.moves[len(history) % 3]), "rounds"),
    "beat-last": Kind(RPS, _rule(_beat_last), false_belief=_false_of_wins),
    "beat-frequent": Kind(RPS, _beat_frequent, false_belief=_false_of_wins),
    "always-cooperate": Kind(PD, _rule(lambda history, rng: "C"), "nothing"),
    "always-defect": Kind(PD, _rule(lambda history, rng: "D"), "nothing"),
    "defect-once": Kind(PD, _rule(lambda history, rng: "C" if history else "D"), "rounds"),
    "tit-for-tat": Kind(PD, _rule(lambda history, rng: history[-1][1] if history else "C")),
    "grim": Kind(PD, _grim),
    "win-stay-lose-shift": Kind(
        PD,
        _rule(lambda history, rng: "D" if history and len(set(history[-1])) > 1 else "C"),
        false_belief=_false_of_cooperation,
    ),
    "brockbank:NAME": Kind(RPS, lambda name, *_: BrockbankBot(name), false_belief=_false_of_wins),
    "openspiel:NAME": Kind(
        RPS, lambda name, _, rounds: as_bot(OpenSpielPlayer(name, rounds)), false_belief=_false_of_wins, recorded=True
    ),
    "axelrod:NAME": Kind(PD, lambda name, game, _: as_bot(AxelrodPlayer(name, game)), recorded=True),
}


def kind_of(name: str) -> Kind:
    """Look a bot up by its name."""
    library, _, strategy = name.partition(":")
    if (kind := _KINDS.get(f"{library}:NAME" if strategy else name)) is None:
        raise StudyError(f"{unknown('bot', name, _KINDS)} A model is given as lg.Model({name!r}).")
    if library == "brockbank" and strategy not in BROCKBANK_NAMES:
        raise unknown("bot of Brockbank and Vul", strategy, BROCKBANK_NAMES)
    return kind


def check_bot(name: str, game: Game | None, seats: int, seat: int = 1) -> None:
    """Refuse a bot that cannot take a seat in this game, if that is known yet. Imports neither extra."""
    kind = kind_of(name)
    if game is None:
        return
    fit = [other for other, each in _KINDS.items() if ":" not in other and _plays(each, game) and _sits(each, seats)]
    advice = f"Choose from {', '.join(fit)}, or give a function of your own."
    if kind.home and not _plays(kind, game):
        raise StudyError(
            f"The bot {name!r} plays games whose moves are {', '.join(kind.home.moves)}, and those of {game.name!r} "
            f"are {', '.join(game.moves)}. {advice}"
        )

    def earns(own: str, other: str) -> float:
        return payoffs_of(game, seat)[game.moves.index(own)][game.moves.index(other)]

    if game.payoffs is not None and kind.false_belief and (belief := kind.false_belief(earns)):
        raise StudyError(
            f"The bot {name!r} takes it that {belief}, and the payoffs of {game.name!r} say otherwise. "
            "Choose another bot, or give a function of your own."
        )
    if not _sits(kind, seats):
        raise StudyError(f"The bot {name!r} answers one opponent, so it cannot play among {seats}. {advice}")


def _plays(kind: Kind, game: Game) -> bool:
    return kind.home is None or set(game.moves) == set(kind.home.moves)


def _sits(kind: Kind, seats: int) -> bool:
    return seats == 2 or kind.reads != "one opponent"


def make_bot(name: str, game: Game, rounds: int) -> Bot:
    """A fresh bot, which has passed `check_bot`, for one seat of one match of `rounds` rounds."""
    return kind_of(name).make(name.partition(":")[2], game, rounds)


class BotSeat:
    """A bot in its seat for one match: a named one, or the user's function that `renew` gives a fresh copy of."""

    def __init__(self, name: str, renew: Callable[[], Callable[..., Any]] | None, seed: str) -> None:
        self._name, self._seed, self._function = name, seed, renew and renew()
        self._named: dict[tuple[str, ...], Bot] = {}  # by the moves of the game that it was asked
        self._history: list[tuple[str, ...]] = []
        self._rounds_read = 0

    @cached_property
    def _rng(self) -> random.Random:
        return random.Random(self._seed)

    def answer(self, ask: Ask) -> Answer:
        """The bot's answer, which must be legal."""
        legal = ask.reader.answers
        if self._function:
            value = self._function(self._past(ask) if ask.by_history else ask, self._rng)
        elif self._name == "uniform" or isinstance(legal, Text):
            value = legal.pick(self._rng)
        else:
            value = self._named_bot(ask)(self._past(ask), self._rng)
        if (checked := legal.checked(value)) is None:
            wanted = legal.listed("").replace("one JSON object", "a dict")[:200]
            raise StudyError(f"The bot {self._name} answered {value!r:.60} to {ask.name!r}. It must return {wanted}.")
        return Answer(checked, legal.written(checked))

    def _past(self, ask: Ask) -> list[tuple[str, ...]]:
        """The `move` column of the rounds that were not void, with its own first."""
        sheet, index = ask.sheet, ask.seat - 1
        for number in range(self._rounds_read, len(sheet.moves)):
            moves = sheet.moves[number]
            if not sheet.rounds[number].void and moves[index] is not None:
                others = (move for move in (*moves[:index], *moves[index + 1 :]) if move is not None)
                self._history.append((moves[index], *others))
        self._rounds_read = len(sheet.moves)
        return self._history

    def _named_bot(self, ask: Ask) -> Bot:
        legal, seats = ask.reader.answers, len(ask.sheet.lines)
        if not isinstance(legal, Choices) or len(legal.values) < 2:
            raise StudyError(
                f"The bot {self._name!r} plays the moves of a game, and cannot answer {ask.name!r}. "
                'Seat "uniform", or a function of the ask and a random generator.'
            )
        if legal.values not in self._named:
            game = legal.game or Game(f"the ask {ask.name}", legal.values)
            check_bot(self._name, game, seats, ask.seat)
            self._named[legal.values] = make_bot(self._name, game, ask.sheet.most_rounds)
        elif not ask.by_history and ask.round > 1 and kind_of(self._name).reads != "nothing":
            last = self._past(ask)[-1:]
            if not last or len(last[0]) < min(2, seats) or not {*last[0]} <= {*legal.values}:
                raise StudyError(
                    f"The bot {self._name!r} remembers the column 'move', and that does not hold the players' moves. "
                    f"Call the ask 'move' in place of {ask.name!r}, or note each seat's with seat.note(move=...)."
                )
        return self._named[legal.values]


class BrockbankBot:
    """One of the 15 bots that people played in Brockbank and Vul (2024)."""

    def __init__(self, name: str) -> None:
        self._name = name
        self._rounds: list[tuple[int, int]] = []
        self._counts: dict[object, Counter[int]] = defaultdict(Counter)

    def __call__(self, history: Sequence[tuple[str, ...]], rng: random.Random) -> str:
        favoured = self.favoured(history)
        # A fixed rule is followed nine times in ten, so each of the other two moves gets one in twenty.
        if self._name not in _ADAPTIVE and rng.random() < 0.15:
            favoured = MOVES
        return favoured[int(rng.random() * len(favoured))]

    def favoured(self, history: Sequence[tuple[str, ...]]) -> str:
        """The moves that its rule picks. Until the rule has enough to go on, that is all three."""
        for own, other in history[len(self._rounds) :]:
            if (situation := self._situation()) is not None:
                counts, origin = situation
                counts[(MOVES.index(other) - origin) % 3] += 1
            self._rounds.append((MOVES.index(own), MOVES.index(other)))
        past = self._rounds[-2:]
        if (situation := self._situation()) is not None:
            counts, origin = situation
            most = max(counts.values(), default=0)
            return "".join(MOVES[(origin + shift + UP) % 3] for shift in range(3) if counts[shift] == most)
        if self._name in _FIXED and past:
            shifts = _FIXED[self._name]
        elif self._name == _DUAL_NAME and len(past) == 2:
            shifts = _DUAL[(past[-1][0] - past[-2][0]) % 3]
        else:
            return MOVES
        return MOVES[(past[-1][0] + shifts[(WIN, TIE, LOSS).index(_outcome(past))]) % 3]

    def _situation(self) -> tuple[Counter[int], int] | None:
        """For an adaptive bot: what its opponent has done in the present context, and the move that counts as 0."""
        if self._name not in _ADAPTIVE or len(self._rounds) < _ADAPTIVE[self._name][0]:
            return None
        _, context, origin = _ADAPTIVE[self._name]
        past = self._rounds[-2:]
        return self._counts[context(past)], origin(past)


def _outcome(past: Past) -> int:
    return (past[-1][0] - past[-1][1]) % 3


def _extra(module: str, extra: str) -> ModuleType:
    try:
        return importlib.import_module(module)
    except ImportError as error:
        raise StudyError(
            f"The '{extra}:' bots need the {extra} extra ({error}). "
            f'In the checkout of llmgames, run: pip install ".[{extra}]"'
        ) from error


def _seed(rng: random.Random) -> int:
    return int(rng.random() * 2**31)


class OpenSpielPlayer:
    def __init__(self, name: str, rounds: int) -> None:
        pyspiel = _extra("pyspiel", "openspiel")
        if name not in pyspiel.roshambo_bot_names():
            raise unknown("OpenSpiel bot", name, sorted(pyspiel.roshambo_bot_names()))
        # The bots size their arrays by the length, so it cannot be hidden. They were tuned for the tournament's.
        throws = max(rounds, TOURNAMENT_THROWS)
        self._bot = pyspiel.make_roshambo_bot(0, name, throws)
        game = pyspiel.load_game(f"repeated_game(stage_game=matrix_rps(),num_repetitions={throws})")
        self._state = game.new_initial_state()

    def choose(self, rng: random.Random) -> str:
        # Every bot draws from the C library's one generator, which starts alike in every process. Left so, two
        # runs would share their luck, and a match would depend on those interleaved with it.
        if os.name == "posix":
            ctypes.CDLL(None).srandom(_seed(rng))
        return MOVES[self._bot.step(self._state)]

    def record(self, own: str, other: str) -> None:
        self._state.apply_actions([MOVES.index(own), MOVES.index(other)])


class AxelrodPlayer:
    def __init__(self, name: str, game: Game) -> None:
        axelrod = _extra("axelrod", "axelrod")
        strategies = {strategy.name: strategy for strategy in axelrod.strategies}
        strategies |= {strategy.__name__: strategy for strategy in axelrod.strategies}
        if name not in strategies:
            raise unknown("Axelrod strategy", name, strategies)
        self._actions = {"C": axelrod.Action.C, "D": axelrod.Action.D}
        self._player, self._opponent = strategies[name](), axelrod.Player()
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


def as_bot(player: OpenSpielPlayer | AxelrodPlayer) -> Callable[[Sequence[tuple[str, ...]], random.Random], str]:
    """Both libraries expect to be asked for one move a round, and then told what was played."""
    chosen: list[str] = []

    def bot(history: Sequence[tuple[str, ...]], rng: random.Random) -> str:
        # A resumed match runs this loop once for each stored round. After a void round it does not run at all.
        while len(chosen) <= len(history):
            if chosen:
                player.record(*history[len(chosen) - 1])
            chosen.append(player.choose(rng))
        return chosen[-1]

    return bot
