"""Keeps every endpoint busy with wanted draws, until the matches end or something says stop.

One thread owns the matches and decides what to send. The workers only ask and store.
"""

import heapq
import sys
import threading
import time
from collections import Counter, defaultdict
from collections.abc import Callable, Sequence
from contextlib import ExitStack
from itertools import count
from queue import Empty, SimpleQueue

from llmgames.experiments.match import MatchState
from llmgames.models.model import Model
from llmgames.playing.ledger import Ledger
from llmgames.playing.live import LiveModel
from llmgames.storage.draws import Request
from llmgames.storage.replay import ExperimentState, wanted
from llmgames.storage.store import Draw, Row

_MOST_OPEN = 64  # an open experiment holds two files, and some systems allow a process 256
_TRIAL_WIDTH = 32  # requests in flight until a model has shown that it gives moves
_POLL = 0.2  # seconds

Job = tuple[ExperimentState, MatchState, Request]


class Scheduler:
    def __init__(self, ledger: Ledger, concurrency: int, stopping: threading.Event) -> None:
        self._ledger, self._concurrency, self._stopping = ledger, concurrency, stopping
        self._unfinished: dict[ExperimentState, set[MatchState]] = {}  # of the experiments whose lock we hold
        self._rank: dict[ExperimentState, int] = {}
        self._queued: dict[LiveModel, list[tuple[tuple[int, ...], Job]]] = defaultdict(list)
        self._asked: set[tuple[ExperimentState, Draw]] = set()
        self._in_flight: Counter[LiveModel] = Counter()
        self._workers: list[threading.Thread] = []
        self._sent: SimpleQueue[Job | None] = SimpleQueue()
        self._arrived: SimpleQueue[tuple[Job, Row | BaseException]] = SimpleQueue()
        self._tiebreak = count()

    def run(
        self, states: Sequence[ExperimentState], live: dict[Model, LiveModel], on_move: Callable[[], object]
    ) -> None:
        self._live, self._on_move = live, on_move
        # The longest matches go first, since nothing can shorten them.
        waiting = sorted(states, key=lambda state: -state.experiment.rounds)
        self._rank = {state: rank for rank, state in enumerate(waiting)}
        with ExitStack() as cleanup:
            for state in waiting:
                cleanup.callback(state.recording.close)
            cleanup.callback(self._stop)
            told = False
            while waiting or self._unfinished or self._in_flight.total():
                if len(self._unfinished) < _MOST_OPEN:
                    waiting = [state for state in waiting if not self._open(state)]
                if waiting and not self._unfinished and len(waiting) == len(states) and not told:
                    print("Another process is playing these experiments. Waiting for it.", file=sys.stderr)
                    told = True
                self._send()
                if waiting or self._in_flight.total():
                    self._receive()

    def _open(self, state: ExperimentState) -> bool:
        if len(self._unfinished) >= _MOST_OPEN or not state.recording.open():
            return False
        for model in set(state.experiment.models.values()) & self._live.keys():
            self._live[model].catch_up(state)
        self._unfinished[state] = set(state.matches)
        state.advance(state.matches)  # another process may have stored replies meanwhile
        for match in state.matches:
            self._queue(state, match)
        return True

    def _queue(self, state: ExperimentState, match: MatchState) -> None:
        while bots := [(request, request.seat.bot) for request in wanted(match) if request.seat.bot]:
            for request, bot in bots:
                state.recording.add(request.read_reply({"reply": bot.answer(request.ask).value, "finish_reason": None}))
            state.advance([match])
        for request in wanted(match):
            if (state, request.draw) not in self._asked:
                self._asked.add((state, request.draw))
                # One match at a time keeps its prompt in the server's prefix cache.
                order, job = (self._rank[state], match.number, next(self._tiebreak)), (state, match, request)
                heapq.heappush(self._queued[self._live_model(job)], (order, job))
        if match.finished and state in self._unfinished:
            self._unfinished[state].discard(match)
            if not self._unfinished[state]:
                del self._unfinished[state]
                state.recording.close()

    def _send(self) -> None:
        if not all(live.backend.pricing.free for live in self._queued):
            self._ledger.check()
        while ready := [live for live in self._queued if self._has_room(live)]:
            live = min(ready, key=lambda live: self._queued[live][0][0])
            self._in_flight[live] += 1
            self._sent.put(heapq.heappop(self._queued[live])[1])
            if not self._queued[live]:
                del self._queued[live]
            if len(self._workers) < self._in_flight.total():
                # A daemon, so that a request that hangs cannot keep the process from ending.
                self._workers.append(threading.Thread(target=self._work, daemon=True))
                self._workers[-1].start()

    def _live_model(self, job: Job) -> LiveModel:
        state, _, request = job
        return self._live[state.experiment.models[request.draw.seat]]

    def _has_room(self, live: LiveModel) -> bool:
        if not (live.backend.pricing.free or self._ledger.has_room(self._paid_in_flight())):
            return False
        # The first request goes alone, so that a mistake costs one.
        trusted = self._concurrency if live.readability.proven else _TRIAL_WIDTH if live.has_answered else 1
        at_endpoint = sum(n for other, n in self._in_flight.items() if other.model.address == live.model.address)
        return self._in_flight[live] < trusted and at_endpoint < (live.backend.slots or self._concurrency)

    def _paid_in_flight(self) -> int:
        return sum(n for live, n in self._in_flight.items() if not live.backend.pricing.free)

    @property
    def abandoned(self) -> int:
        """After play, the requests that are still waiting for their replies."""
        return sum(worker.is_alive() for worker in self._workers) if self._in_flight.total() else 0

    def _work(self) -> None:
        while (job := self._sent.get()) and not self._stopping.is_set():
            try:
                self._arrived.put((job, self._live_model(job).draw(job[2])))
            except BaseException as error:
                self._arrived.put((job, error))

    def _receive(self) -> None:
        """Wait briefly for a reply, then take all that have come, so that a failure is seen before more is sent."""
        try:
            arrivals = [self._arrived.get(timeout=_POLL)]
        except Empty:
            return
        arrivals += [self._arrived.get() for _ in range(self._arrived.qsize())]
        for job, result in arrivals:
            live = self._live_model(job)
            self._in_flight -= Counter([live])  # which forgets a model that has none
            if isinstance(result, BaseException):
                raise result
            state, match, request = job
            if request.is_last(result):
                self._on_move()
            if request.counts_against(result) is not None:
                live.readability.note(result)
            self._asked.remove((state, request.draw))
            state.advance([match])
            self._queue(state, match)

    def _stop(self) -> None:
        """Send nothing more, and let the requests in flight reach the store, since they are paid for."""
        self._stopping.set()
        for _ in self._workers:
            self._sent.put(None)
        # Workers are polled and not joined, since an interrupt can come while one is starting.
        for waits in count():
            if not self.abandoned:
                return
            if waits == 1:
                print("\nStopping. Waiting for the replies in flight; interrupt again to drop them.", file=sys.stderr)
            time.sleep(_POLL)
