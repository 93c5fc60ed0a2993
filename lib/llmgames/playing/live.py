"""Drawing from one model: the checks before the first request, then one stored reply at a time."""

import threading
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from functools import partial
from pathlib import Path

from llmgames.errors import StudyError
from llmgames.experiments.digests import number
from llmgames.experiments.experiment import Experiment
from llmgames.experiments.match import Match
from llmgames.experiments.rehearsal import rehearse
from llmgames.models.backend import Backend
from llmgames.models.model import Model
from llmgames.models.question import Question
from llmgames.playing import guards
from llmgames.playing.cuts import CutWatch, check_read_whole
from llmgames.playing.estimates import count_tokens
from llmgames.playing.ledger import Ledger
from llmgames.storage.replay import ExperimentState, StoredSeat
from llmgames.storage.store import Draw, Row

_PROBE_ABOVE = 4000  # tokens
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
            (experiment, seat, rehearse(experiment.identity, seat, experiment.rounds, backend.room_for_text)[-1])
            for experiment in (state.experiment for state in states)
            for seat, seated in experiment.models.items()
            if seated == model
        ]
        self._longest, self._longest_seat, self._final = max(finals, key=lambda final: count_tokens(final[2].text))
        backend.load()
        with self._failing_as(f"Round {self._longest.rounds} of {self._longest.title!r} is too long"):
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
        experiment, prompt = self._longest, self._final.text
        if not self.backend.may_cut_prompts or experiment.rounds == 1 or count_tokens(prompt) <= _PROBE_ABOVE:
            return
        probes = self._ledger.notes(self.model, "probe")
        if any(probe["probe"] == "passed" and probe["prompt_characters"] >= len(prompt) for probe in probes):
            return
        self._ledger.check()
        where = f"A trial of round {experiment.rounds} of {experiment.title!r} ({experiment.rules.name})"
        with self._failing_as(f"{where} failed"):
            self._probe = self._trial(self._final)
            check_read_whole(self._final, self._probe)

    def _trial(self, question: Question) -> Row:
        answer = self.backend.ask(question, number(2**31, "probe", self._longest.key))
        self._enter(question, answer, probe="sent")
        return answer

    def _enter(self, question: Question, answer: Row, **notes: object) -> None:
        self.has_answered = True
        if (lesson := self.backend.lesson) and lesson != self._noted and not question.reading:
            self._noted, notes["identity"] = lesson, self.model.identity
        self._ledger.enter(self.model, answer, **notes)

    def draw(self, match: Match, seat: StoredSeat, draw: Draw) -> Row:
        """Ask, check and store. Runs on a thread of its own."""
        state, experiment = seat.state, seat.state.experiment
        if row := unstored.pop((state.recording.journal, draw), None):
            return _store(state, draw, row)
        question, columns = seat.question(match, draw), seat.columns(match, draw)
        with self._failing_as(f"{state.where(draw.match, draw.round)} failed"):
            answer = self.backend.ask(question, number(2**31, "seed", experiment.key, *draw.name))
            try:
                self._check(match, seat, draw, question, answer)
            except StudyError as error:
                self._enter(question, answer, set_aside=str(error), key=experiment.key, **draw._asdict())
                raise
        row = columns | answer | seat.read(draw, answer)
        try:
            self._enter(question, answer)
        finally:
            _store(state, draw, row)
        return row

    def _check(self, match: Match, seat: StoredSeat, draw: Draw, question: Question, answer: Row) -> None:
        experiment = seat.state.experiment
        self._check_same_model(experiment, answer["served_model"])
        if answer["finish_reason"] == "length" and not self.backend.capped_by_user:
            raise guards.cut_by_another_cap(answer)
        if self.backend.may_cut_prompts:
            self._cuts.check(match, seat, question, answer)
        due = experiment is self._longest and seat.number == self._longest_seat and draw.round >= _PROBE_REVIEW_ROUND
        if due and (probe := self._probe):
            self._cuts.review(seat, question, answer, self._final, probe)
            self._probe = None
            self._ledger.enter(self.model, probe | {"cost": 0.0}, probe="passed")

    def _check_same_model(self, experiment: Experiment, served: str | None) -> None:
        if served and not self.backend.same_model(stored := self._served.setdefault(experiment.key, served), served):
            raise StudyError(
                f"the stored replies came from {stored}, and now {served} answers. One player must be one model. "
                "Serve the old one again, or start another experiment with a new seed or sample."
            )


def _store(state: ExperimentState, draw: Draw, row: Row) -> Row:
    try:
        state.recording.add(row)
    except StudyError:
        unstored[state.recording.journal, draw] = row
        raise
    return row
