"""An experiment's game and players, made ready for any of its matches."""

from collections.abc import Callable
from typing import Any

from llmgames.experiments import bots
from llmgames.experiments.bot_seat import BotSeat
from llmgames.experiments.chance import Chance
from llmgames.experiments.course import Answerer, Course
from llmgames.experiments.digests import digest
from llmgames.experiments.experiment import TAKEN_COLUMNS, Experiment
from llmgames.experiments.match import Setup
from llmgames.experiments.matrix import Matrix
from llmgames.experiments.rehearsal import StandIn
from llmgames.models import functions


class Cast:
    def __init__(self, experiment: Experiment, told_seat: bool = True, salt: str | None = None) -> None:
        """`salt` replaces the key as the source of all chance, so that two experiments can be compared."""
        self._experiment, self._salt = experiment, salt or experiment.key
        game: Any = experiment.game
        self._game = (
            Matrix(experiment.matrix, experiment.as_shown, experiment.scripts, told_seat) if experiment.matrix else game
        )
        taken = frozenset({*TAKEN_COLUMNS, "prompt", "sample", "seed"} - {"move", "number", "legal"})
        remembers, has_state = experiment.history != "none", experiment.matrix is None
        self._setup = Setup(self._salt, experiment.rounds, remembers, has_state, taken | {*experiment.factors})
        self._renew = {seat: functions.renewer(bot) for seat, bot in enumerate(experiment.players, 1) if callable(bot)}
        named = ((seat, bot) for seat, bot in enumerate(experiment.players, 1) if isinstance(bot, str))
        self._recorded = {seat: bot for seat, bot in named if bots.kind_of(bot).recorded}
        self.chance = Chance(
            experiment.game_name, [] if experiment.matrix else [game, *filter(callable, experiment.players)]
        )

    def course(self, number: int, stored: Callable[[BotSeat | None], Answerer]) -> Course:
        """`stored` makes the seat of a model, or of a bot whose moves are stored."""
        experiment, answerers = self._experiment, []
        for seat, name in enumerate(experiment.player_names, 1):
            if seat in experiment.models:
                answerers.append(stored(None))
                continue
            bot = BotSeat(name, self._renew.get(seat), digest("bot", self._salt, number, seat))
            answerers.append(stored(bot) if seat in self._recorded else bot)
        return Course(self._game, self._setup, number, answerers)

    def rehearsed(self, number: int, stand_in: StandIn) -> Course:
        """A match in which no reply is a model's."""
        stand_in.play(course := self.course(number, lambda bot: stand_in))
        return course

    def check(self) -> None:
        """Find a function's mistakes before any reply is paid for."""
        if self._experiment.matrix is None:
            self.chance.refuse_unrepeatable(self.signs, self._experiment.matches)

    def check_installed(self) -> None:
        """A bot's missing extra fails before any reply is paid for."""
        for name in self._recorded.values():
            if game := self._experiment.matrix or bots.kind_of(name).home:
                bots.make_bot(name, game, self._experiment.rounds)

    def signs(self, number: int) -> str:
        """All that the function does in a rehearsed match."""
        lines = self.rehearsed(number, stand_in := StandIn(number)).lines
        facts = [ask.facts for ask, _ in stand_in.answered]
        return functions.without_addresses(repr([facts, [(line.values, line.pasts, line.payoff) for line in lines]]))
