"""Drawing from one model: the checks before the first request, then one stored reply at a time."""

import threading
from collections.abc import Iterator, Sequence
from contextlib import closing, contextmanager
from functools import partial

from llmgames.errors import StudyError
from llmgames.experiments.digests import number
from llmgames.experiments.experiment import Experiment
from llmgames.experiments.match import Match
from llmgames.experiments.prompts import window
from llmgames.experiments.rehearsal import rehearse
from llmgames.models import wire
from llmgames.models.failures import CONTEXT_FIX
from llmgames.models.model import Model
from llmgames.models.question import Question
from llmgames.playing import guards
from llmgames.playing.estimates import count_tokens
from llmgames.playing.ledger import Ledger
from llmgames.storage.replay import ExperimentState, StoredSeat
from llmgames.storage.store import Draw, Row

_PROBE_ABOVE = 4000  # tokens
_PROBE_REVIEW_ROUND = 6  # by then the match shows how many tokens a round takes


class LiveModel:
    """Making one does the checks that need no request."""

    def __init__(self, model: Model, states: Sequence[ExperimentState], ledger: Ledger) -> None:
        self.model, self._ledger = model, ledger
        self.readability = guards.Readability()
        self._served: dict[str, str] = {}  # by experiment: the model that its stored replies came from
        self._probe: Row | None = None
        # Of all that this model will be asked, the longest question and whose it is.
        finals = [
            (state.experiment, seat, self._final_question(state.experiment, seat))
            for state in states
            for seat, seated in state.experiment.models.items()
            if seated == model
        ]
        self._longest, self._longest_seat, self._final = max(finals, key=lambda final: count_tokens(final[2].text))
        for state in states:
            self.catch_up(state)
        if model.is_local:
            self._check_engine(states)

    def _final_question(self, experiment: Experiment, seat: int) -> Question:
        """A free reply is taken at its cap where the engine must make room for it, and else at the least it can be."""
        cap = wire.settings(self.model, Question([], ["?"], "text"), 0).get("max_tokens") if self.model.is_local else 1
        return rehearse(experiment.identity, seat, experiment.rounds, cap or 1)[-1]

    @contextmanager
    def connected(self, stopping: threading.Event) -> Iterator[None]:
        from llmgames.models.client import Client  # a replay never pays for this import

        with closing(Client(self.model, stopping, partial(self._ledger.enter, self.model))) as self._client:
            self._send_probe()
            yield

    def catch_up(self, state: ExperimentState) -> None:
        seats = [seat for seat, model in state.experiment.models.items() if model.identity == self.model.identity]
        stored = (row["served_model"] for row in state.recording.rows.values() if row["seat"] in seats)
        if served := next(filter(None, stored), None):
            self._served[state.experiment.key] = served

    def _check_engine(self, states: Sequence[ExperimentState]) -> None:
        from llmgames.models.engine import engine_for

        engine, experiment = engine_for(self.model.name), self._longest
        for state in states:
            try:
                guards.check_same_model(self._served.get(state.experiment.key), engine.served_model)
            except StudyError as error:
                raise StudyError(f"Cannot extend {state.experiment.title!r}: {error}") from None
        needed = engine.count_tokens(wire.messages(self.model, self._final))
        needed += wire.settings(self.model, self._final, 0).get("max_tokens", 0) + 1
        if needed > engine.longest_context:
            raise StudyError(
                f"Round {experiment.rounds} of {experiment.title!r} needs {needed:,} tokens, and the context of "
                f"{self.model} holds {engine.longest_context:,}. {CONTEXT_FIX}"
            )
        engine.make_room(needed)

    def _send_probe(self) -> None:
        """Send one prompt of the final length, so that a small context fails now and not hours from now."""
        experiment = self._longest
        if self.model.is_local or experiment.rounds == 1 or count_tokens(self._final.text) <= _PROBE_ABOVE:
            return
        prompt = self._final.text
        if any(
            p["probe"] == "passed" and p["prompt_characters"] >= len(prompt) for p in self._ledger.probes(self.model)
        ):
            return
        self._ledger.check()
        try:
            probe = self._client.ask(self._final, number(2**31, "probe", experiment.key))
            self._ledger.enter(self.model, probe, probe="sent")
            guards.check_read_whole(self._final, probe)
        except StudyError as error:
            where = f"A trial of round {experiment.rounds} of {experiment.title!r} ({experiment.rules.name})"
            raise StudyError(f"{where} failed for {self.model}: {error}") from None
        self._probe = probe

    def draw(self, match: Match, seat: StoredSeat, draw: Draw) -> Row:
        """Ask, check and store. Runs on a thread of its own."""
        state, experiment = seat.state, seat.state.experiment
        question, columns = seat.question(match, draw), seat.columns(match, draw)
        try:
            answer = self._client.ask(question, number(2**31, "seed", experiment.key, *draw.name))
            try:
                self._check(match, seat, draw, question, answer)
            except StudyError as error:
                self._ledger.enter(self.model, answer, set_aside=str(error), key=experiment.key, **draw._asdict())
                raise
        except StudyError as error:
            raise StudyError(f"{state.where(draw.match, draw.round)} failed for {self.model}: {error}") from None
        row = columns | answer | seat.read(draw, answer)
        try:
            self._ledger.enter(self.model, answer)
        finally:
            state.recording.add(row)
        return row

    def _check(self, match: Match, seat: StoredSeat, draw: Draw, question: Question, answer: Row) -> None:
        experiment = seat.state.experiment
        if answer["served_model"]:
            stored = self._served.setdefault(experiment.key, answer["served_model"])
            guards.check_same_model(stored, answer["served_model"])
        guards.check_read_whole(question, answer)
        due = experiment is self._longest and seat.number == self._longest_seat and draw.round >= _PROBE_REVIEW_ROUND
        probe = self._probe if due else None
        if isinstance(seat.prompt, str):
            # The paper's entries are nearly all frame, and so alike in tokens. Compact ones vary with the labels.
            step_tolerance, probe_tolerance = (0.9, 0.5) if experiment.history == "compact" else (0.25, 0.15)
            shown = window(experiment.history)
            if shown is None or (seat.used and seat.used[-1]["round"] <= shown):  # a full window grows no more
                guards.check_growth(seat.used, answer, step_tolerance)
            if probe:
                guards.check_growth(seat.used, probe, probe_tolerance)
        else:
            for row in seat.yardsticks():
                guards.check_additions(seat.question(match, Draw.of(row)), row, question, answer)
            if probe:
                guards.check_additions(question, answer, self._final, probe)
        if probe:
            self._probe = None
            self._ledger.enter(self.model, probe | {"cost": 0.0}, probe="passed")
