"""Seating an experiment's players, and rehearsing its matches with stand-ins, whose answers never reach a table."""

import random
from collections import defaultdict
from collections.abc import Callable, Collection, Hashable, Iterator, Sequence
from typing import NamedTuple

import numpy as np

from llmgames.asks.answers import Text
from llmgames.asks.ask import Answer, Ask
from llmgames.asks.identity import digest
from llmgames.asks.match import Answerer, MatchRules, MatchState
from llmgames.errors import StudyError
from llmgames.experiments import bots
from llmgames.experiments.bots import BotSeat
from llmgames.experiments.copier import BotCopier
from llmgames.experiments.experiment import Experiment
from llmgames.experiments.procedures import MatrixProcedure
from llmgames.models import functions

_MATCHES_CHECKED = 3  # for a function's mistakes
_MATCHES_COMPARED = 30  # before two experiments are taken to send the same
_SALT = "one for all cells"
_ADVICE_ON_CHANCE = (
    "so it would pay again at every run. Take all chance from match.rng, or in a bot from rng, and keep what changes "
    "in match.state."
)


class StandIn:
    """Invents an answer for any seat. Free text takes `words`, and a matrix game's history may be the `longest`."""

    def __init__(self, seed: int = 0, words: int = 3, longest: bool = False) -> None:
        self._rng = random.Random(seed)
        self._words = words
        self._longest = longest
        self.asks: list[Ask] = []

    def answer(self, ask: Ask) -> Answer:
        self.asks.append(ask)
        text = "word " * (self._words - 1) + str(len(self.asks))  # a game may look texts up, so each is different
        return ask.invent(self._rng, text, self._longest)

    def play(self, match: MatchState) -> str | None:
        """Play a match to its end. If the function fails on what was invented, say where it stopped and why.

        A model's real text might not make it fail, and only a user's `read` keeps a joint rule, such as a sum.
        """
        try:
            match.advance()
        except Exception as error:
            has_own_reader = any(ask.reader.own_read for ask in self.asks)
            columns = (column for ask in self.asks for column in ask.reader.columns().values())
            invented_text = match.used_a_reply or any(isinstance(column.answers, Text) for column in columns)
            if not (has_own_reader or (invented_text and not isinstance(error, StudyError))):
                raise
            return (
                f"The rehearsal stopped in round {len(match.rounds) + 1}, after the ask {self.asks[-1].name!r}, since "
                f"the function failed on invented answers ({type(error).__name__}: {str(error)[:200]})."
            )
        return None


class Rehearsal(NamedTuple):
    """A match in which no reply is a model's."""

    match: MatchState
    asks: list[Ask]  # of all its seats
    stopped: str | None  # why it did not reach its end


class Lineup:
    """An experiment's game and players, ready for any of its matches.

    `salt` replaces the key as the source of all chance, so that two experiments can be compared.
    """

    def __init__(self, experiment: Experiment, told_seat: bool = True, salt: str | None = None) -> None:
        self._experiment = experiment
        self._rules = MatchRules(
            game=experiment.procedure.function(told_seat),
            key=salt or experiment.key,
            rounds=experiment.rounds,
            keeps_conversations=experiment.history != "none",
            void_ends_match=experiment.matrix is None,
            reserved_names=experiment.reserved_names | {*experiment.factors},
        )
        self._copiers = {}  # by seat, for each bot that is the user's function
        self._recorded = {}  # by seat, the name of each bot whose moves are stored
        for seat, player in enumerate(experiment.players, 1):
            if callable(player):
                self._copiers[seat] = BotCopier(player)
            elif isinstance(player, str) and bots.named_bot(player).recorded:
                self._recorded[seat] = player

    def new_match(
        self, number: int, stored_seat: Callable[[BotSeat | None], Answerer], log: list[Ask] | None = None
    ) -> MatchState:
        """Seat the players of a match. `stored_seat` makes the answerer for a model, or for a recorded bot."""
        answerers = []
        for seat, name in enumerate(self._experiment.player_names, 1):
            if seat in self._experiment.models:
                answerers.append(stored_seat(None))
            else:
                function = self._copiers[seat].fresh_copy() if seat in self._copiers else None
                bot = BotSeat(name, function, seed=digest("bot", self._rules.key, number, seat))
                answerers.append(stored_seat(bot) if seat in self._recorded else bot)
        return MatchState(self._rules, number, answerers, log)

    def rehearse(self, number: int, seed: int | None = None) -> Rehearsal:
        """Play a match with a stand-in for each model."""
        stand_in = StandIn(number if seed is None else seed)
        asks: list[Ask] = []
        match = self.new_match(number, lambda bot: stand_in, asks)
        return Rehearsal(match, asks, stand_in.play(match))

    def fingerprint(self, number: int) -> str:
        """Write down all that the function does in a rehearsed match.

        A match that stopped might have gone on in any way, so its fingerprint is like no other experiment's.
        """
        match, asks, stopped = self.rehearse(number)
        facts = [ask.facts for ask in asks if ask.seat in self._experiment.models]
        lines = [(line.values, line.ask_digests, line.payoff) for line in match.lines]
        return functions.without_addresses(repr([facts, lines, stopped and self._experiment.key]))

    def check(self) -> None:
        """Rehearse the user's game and bots for mistakes, and twice for chance that a replay would not repeat."""
        may_pay_again = self._copiers and self._experiment.models
        if self._experiment.matrix and not may_pay_again:
            return
        first, *others = self._experiment.match_numbers[:_MATCHES_CHECKED]
        fingerprint = self.play_without_global_chance(lambda: self.fingerprint(first))
        if self.fingerprint(first) != fingerprint:
            raise StudyError(
                f"{self._experiment.game_name}, or a bot in it, played differently when it was run again on the same "
                f"answers, {_ADVICE_ON_CHANCE}"
            )
        self.play_without_global_chance(lambda: [self.rehearse(number) for number in others])

    def play_without_global_chance(self, play: Callable[[], object]) -> object:
        """Call `play` and return its result. Raise if a game's function, or a bot in one, used a global generator.

        Another thread might have drawn, so `play` is refused only if the generator moves on a second call too.
        """
        for _ in range(2):
            before = _global_states()
            result = play()
            moved = [name for name, state in _global_states().items() if state != before[name]]
            if not moved:
                return result
        raise StudyError(f"{self._experiment.game_name}, or a bot in it, uses {moved[0]}, {_ADVICE_ON_CHANCE}")

    def check_bots(self) -> None:
        """Fail now if a bot's extra is not installed."""
        for name in self._recorded.values():
            game = self._experiment.matrix or bots.named_bot(name).game
            if game:
                bots.make_bot(name, game, self._experiment.rounds)


def refuse_idle_factors(design: Sequence[Experiment], new: Collection[str]) -> None:
    """Refuse cells that would be sent the same messages, and so be paid for and measure nothing.

    `new` has the keys of the experiments with no stored reply. The others were paid for, and must replay.
    """
    played = [experiment for experiment in design if experiment.models]
    for experiment in played:
        if experiment.key in new:
            for seat_prompt in experiment.seat_prompts.values():
                seat_prompt.check_braces()
    # Each group of experiments that are alike so far is split by its next fingerprint, so unlike ones part at once.
    fingerprints = {experiment.key: _fingerprints(experiment) for experiment in played}
    alike = [played]
    while alike:
        groups = defaultdict(list)
        for experiment in alike.pop():
            groups[next(fingerprints[experiment.key], None)].append(experiment)
        for fingerprint, group in groups.items():
            if len(group) == 1 or not any(experiment.key in new for experiment in group):
                continue
            if fingerprint is None:  # they were alike to the end
                raise StudyError(
                    f"{group[0].title!r} and {group[1].title!r} have the same players, rules and messages, "
                    "so any difference between them would be chance. Use every factor in what is sent: in a "
                    "template, as {{ name }}. To repeat an experiment, give each its own seed= or sample=."
                )
            alike.append(group)


def _fingerprints(experiment: Experiment) -> Iterator[Hashable]:
    """Give values that are equal for two experiments that send the same: their settings, then invented matches."""
    identity, procedure = experiment.identity, experiment.procedure
    settings = experiment.rounds, experiment.seed, identity.get("sample"), identity.get("labels")
    yield digest(identity["players"], settings)
    if isinstance(procedure, MatrixProcedure):
        yield from procedure.fingerprints(_MATCHES_COMPARED, _SALT)
    else:
        yield from map(Lineup(experiment, salt=_SALT).fingerprint, range(1, _MATCHES_COMPARED + 1))


def _global_states() -> dict[str, object]:
    _, key, *rest = np.random.get_state()
    return {
        "the global generator of random": random.getstate(),
        "NumPy's global generator": (np.asarray(key).tobytes(), rest),
    }
