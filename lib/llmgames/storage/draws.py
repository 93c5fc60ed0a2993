"""A seat whose answers come from the store, and the request for each that it lacks."""

import json
from collections import deque
from collections.abc import Callable
from typing import NamedTuple

from llmgames.experiments import follow_up
from llmgames.experiments.answers import Text
from llmgames.experiments.bot_seat import BotSeat
from llmgames.experiments.course import Answer, Answerer, Wait
from llmgames.experiments.digests import digest
from llmgames.experiments.experiment import Experiment
from llmgames.experiments.match import Ask
from llmgames.models.question import Question, Row
from llmgames.storage.logprobs import kept_logprobs
from llmgames.storage.recording import Recording
from llmgames.storage.store import Draw

ATTEMPTS = 3
_RECENT = 30


class Request(NamedTuple):
    """One attempt at one ask. `earlier` has the replies to the attempts before it."""

    seat: "StoredSeat"
    ask: Ask
    draw: Draw
    earlier: tuple[Row, ...]

    @property
    def experiment(self) -> Experiment:
        return self.seat.experiment

    @property
    def recording(self) -> Recording:
        return self.seat.recording

    @property
    def name(self) -> str:
        """The name of the ask."""
        return self.ask.name

    def counts_against(self, row: Row) -> bool | None:
        """Whether this reply went unread, towards stopping an unreadable model. None if it counts neither way."""
        unread = self.ask._stored(row) is None
        return unread if unread or self.ask._counts else None

    @property
    def _attempts(self) -> list[Row]:
        """Up to this one. If that is not stored, it has only how it will be asked."""
        if row := self.seat.recording.rows.get(self.draw):
            return [*self.earlier, row]
        seed = digest("order", self.seat.experiment.key, *self.draw.name) if self.earlier else ""
        return [*self.earlier, follow_up.after(self.ask._form, self.earlier, seed)]

    def question(self) -> Question:
        return follow_up.question(self.ask._form, self.ask._messages(), self._attempts)

    def read_reply(self, answer: Row) -> Row:
        """What the store keeps of this answer. It is enough to rebuild the prompt."""
        experiment, attempts = self.seat.experiment, self._attempts
        player = experiment.identity["players"][self.draw.seat - 1]
        kept, followed = self.ask._kept(), any(row["question"] for row in attempts)
        seed = digest("stated", experiment.key, *self.draw.name) if self.ask._form.stated else ""
        answer, model = attempts[-1] | answer, experiment.models.get(self.draw.seat)
        return {
            **self.draw._asdict(),
            "key": experiment.key,
            "game": experiment.game_name,
            "prompt": experiment.prompt_names[self.draw.seat - 1] if experiment.matrix else experiment.game_name,
            "sample": experiment.identity.get("sample"),
            "seed": experiment.seed,
            "model": player.get("model", player.get("bot")),
            "endpoint": player.get("endpoint", "bot"),
            "design": experiment.identity_as_json,
            **kept,
            "answers": json.dumps(kept["answers"], ensure_ascii=False) if "answers" in kept else None,
            **answer,
            **kept_logprobs(answer, self.ask._form, trim=bool(model and model.is_local)),
            **(follow_up.read(self.ask._form, answer, followed, seed) if self.ask._counts else {"move": None}),
        }

    def is_last(self, row: Row) -> bool:
        return self.ask._stored(row) is not None or self.draw.attempt == ATTEMPTS or row.get("unread") == "declined"


class StoredSeat:
    """A model's, or that of a `bot` which cannot be replayed from a seed. Any `stand_in` answers what is not stored."""

    def __init__(
        self, experiment: Experiment, recording: Recording, match: int, bot: BotSeat | None,
        stand_in: Answerer | None = None, listen: Callable[[Request, Row], object] | None = None,
    ) -> None:  # fmt: skip
        self.experiment, self.recording, self.bot = experiment, recording, bot
        self._match, self._stand_in, self._listen = match, stand_in, listen
        self.wanted: Request | None = None
        self.firsts: list[Row] = []  # the first reply to each ask
        self._recent: deque[tuple[Request, Row]] = deque(maxlen=_RECENT)

    def answer(self, ask: Ask) -> Answer | Wait:
        if self.bot and isinstance(ask._form.answers, Text):
            return self.bot.answer(ask)
        past = ask._owner._match._past(ask.round - 1) if self.bot else ask._past  # a bot sees the moves, and no text
        request = self.wanted or Request(self, ask, Draw(self._match, ask.round, ask.seat, ask._step, 1, past), ())
        while (row := self.recording.rows.get(request.draw)) is not None:
            self._recent.append((request, row))
            ask._owner._line.replies += (row,)
            if self._listen:
                self._listen(request, row)
            if request.is_last(row):
                self.wanted = None
                self.firsts.append(next(iter(request.earlier), row))
                return Answer(ask._stored(row), row["reply"])
            draw = request.draw._replace(attempt=request.draw.attempt + 1)
            request = Request(self, ask, draw, (*request.earlier, row))
        if self._stand_in:
            return self._stand_in.answer(ask)
        self.wanted = request
        return Wait.WAIT

    def yardsticks(self) -> list[tuple[Request, Row]]:
        """The recent replies that a new one's token count is set against: the longest, and the latest."""
        recent = list(self._recent)
        return [max(recent, key=lambda pair: pair[1]["prompt_tokens"] or 0), recent[-1]] if recent else []
