"""Drawing from one model: the checks before the first request, then one stored reply at a time."""

import threading
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from functools import partial
from pathlib import Path

from llmgames.errors import StudyError
from llmgames.experiments.experiment import Experiment
from llmgames.experiments.identity import number
from llmgames.models.backend import Backend
from llmgames.models.model import Model
from llmgames.models.question import Question
from llmgames.playing import guards
from llmgames.playing.cuts import CutWatch, check_read_whole
from llmgames.playing.estimates import count_tokens
from llmgames.playing.ledger import Ledger
from llmgames.storage.draws import Request
from llmgames.storage.replay import ExperimentState
from llmgames.storage.store import Draw, Row

_PROBE_ABOVE = 4000  # tokens
_WORDS_OF_TALK = 64  # every seat may be told them, so a cap's worth of each would refuse games that fit
_PROBE_REVIEW_ROUND = 6  # by then the match shows how many tokens a round takes

# Paid replies that the store could not take, by journal and draw. Later play in this process uses them.
unstored: dict[tuple[Path, Draw], Row] = {}


def _stored_replies(model: Model, state: ExperimentState) -> Iterator[Row]:
    seats = [seat for seat, seated in state.experiment.models.items() if seated.identity == model.identity]
    return (row for row in reversed(state.recording.rows.values()) if row["seat"] in seats)


class LiveModel:
    """Making one does the checks that need no request."""

    def __init__(self, backend: Backend, states: Sequence[ExperimentState], ledger: Ledger) -> None:
        self.backend, self._ledger = backend, ledger
        self.model = model = backend.model
        self.readability = guards.Readability()
        self.has_answered = False
        self._cuts = CutWatch(self._trial, model.system or "")
        self._served: dict[str, str] = {}  # by experiment: the model that its stored replies came from
        self._probe: Row | None = None
        for note in ledger.notes(model, "identity"):
            backend.resume(note["settings"])
        self._noted: object = None
        # Of all that this model will be asked, the longest question and whose it is.
        finals = [
            (state.experiment, ask, ask.question())
            for state in states
            for _, asks, *_ in state.outlook(backend.room_for_text if state.experiment.matrix else _WORDS_OF_TALK)
            for ask in {(ask.seat, ask.name): ask for ask in asks}.values()
            if state.experiment.models[ask.seat] == model
        ]
        self._final, self._key = Question([], []), states[0].experiment.key
        backend.load()
        if finals:  # a seat that is seldom asked may have had no part in a rehearsal
            self._longest, self._last_ask, self._final = max(finals, key=lambda final: count_tokens(final[2].text))
            with self._failing_as(f"Round {self._last_ask.round} of {self._longest.title!r} is too long"):
                backend.make_room(self._final)
        for state in states:
            self.catch_up(state)
            with self._failing_as(f"Cannot extend {state.experiment.title!r}"):
                self._check_same_model(state.experiment, backend.served_model)

    @contextmanager
    def _failing_as(self, what: str) -> Iterator[None]:
        try:
            yield
        except StudyError as error:
            raise StudyError(f"{what} for {self.model}: {error}") from None

    @contextmanager
    def connected(self, stopping: threading.Event) -> Iterator[None]:
        with self.backend.connected(stopping, partial(self._ledger.enter, self.model)):
            self._send_probe()
            yield

    def catch_up(self, state: ExperimentState) -> None:
        if served := next(filter(None, (row["served_model"] for row in _stored_replies(self.model, state))), None):
            self._served[state.experiment.key] = served

    def _send_probe(self) -> None:
        """Send one prompt of the final length, so that a small context fails now and not hours from now."""
        prompt = self._final.text
        if not self.backend.may_cut_prompts or count_tokens(prompt) <= _PROBE_ABOVE or self._last_ask.round == 1:
            return
        probes = self._ledger.notes(self.model, "probe")
        if any(probe["probe"] == "passed" and probe["prompt_characters"] >= len(prompt) for probe in probes):
            return
        self._ledger.check()
        where = f"A trial of round {self._last_ask.round} of {self._longest.title!r} ({self._longest.game_name})"
        with self._failing_as(f"{where} failed"):
            self._probe = self._trial(self._final)
            check_read_whole(self._final, self._probe)

    def _trial(self, question: Question) -> Row:
        answer = self.backend.ask(question, number(2**31, "probe", self._key))
        self._enter(question, answer, probe="sent")
        return answer

    def _enter(self, question: Question, answer: Row, **notes: object) -> None:
        self.has_answered = True
        if (lesson := self.backend.lesson) and lesson != self._noted and not question.reading:
            self._noted, notes["identity"] = lesson, self.model.identity
        self._ledger.enter(self.model, answer, **notes)

    def draw(self, request: Request) -> Row:
        """Ask, check and store. Runs on a thread of its own."""
        draw, experiment = request.draw, request.seat.experiment
        if row := unstored.pop((request.seat.recording.journal, draw), None):
            return _store(request, row)
        question = request.question()
        with self._failing_as(f"{experiment.where(draw.match, draw.round)} failed"):
            answer = self.backend.ask(question, number(2**31, "seed", experiment.key, *draw.name))
            try:
                self._check(request, question, answer)
                row = request.read_reply(answer)
            except Exception as error:  # whatever went wrong, the reply is paid for
                self._enter(question, answer, set_aside=str(error), key=experiment.key, **draw._asdict())
                raise
        try:
            self._enter(question, answer)
        finally:
            _store(request, row)
        return row

    def _check(self, request: Request, question: Question, answer: Row) -> None:
        draw, experiment = request.draw, request.seat.experiment
        self._check_same_model(experiment, answer["served_model"])
        if answer["finish_reason"] == "length" and not self.backend.capped_by_user:
            raise guards.cut_by_another_cap(answer)
        if self.backend.may_cut_prompts:
            self._cuts.check(request, question, answer)
        probe = self._probe if draw.round >= _PROBE_REVIEW_ROUND else None
        if probe and experiment is self._longest and draw.seat == self._last_ask.seat:
            self._cuts.review(request, question, answer, self._final, probe)
            self._probe = None
            self._ledger.enter(self.model, probe | {"cost": 0.0}, probe="passed")

    def _check_same_model(self, experiment: Experiment, served: str | None) -> None:
        if served and not self.backend.same_model(stored := self._served.setdefault(experiment.key, served), served):
            raise StudyError(
                f"the stored replies came from {stored}, and now {served} answers. One player must be one model. "
                "Serve the old one again, or start another experiment with a new seed or sample."
            )


def _store(request: Request, row: Row) -> Row:
    try:
        request.seat.recording.add(row)
    except StudyError:
        unstored[request.seat.recording.journal, request.draw] = row
        raise
    return row
