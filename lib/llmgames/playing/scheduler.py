"""Keeps every server busy with the requests that matches wait for, until the matches end or something says stop.

One thread owns the matches and decides what to send. Worker threads only send requests and store replies.
"""

import heapq
import math
import sys
import threading
import time
from collections import Counter, defaultdict
from collections.abc import Callable, Sequence
from contextlib import ExitStack
from dataclasses import dataclass
from itertools import count
from queue import Empty, SimpleQueue

from llmgames.asks.identity import Draw
from llmgames.asks.match import MatchState
from llmgames.models.completions import Row
from llmgames.models.model import Model
from llmgames.playing.budget import Ledger
from llmgames.playing.live import ConnectedModel
from llmgames.replay.draws import Request
from llmgames.replay.states import ExperimentState

_MOST_OPEN = 64  # an open experiment holds two files, and some systems allow a process 256
_POLL_SECONDS = 0.2


@dataclass(eq=False)
class _Job:
    """One request, from when it is wanted until its reply is used."""

    priority: tuple[int, int, int]  # the lowest goes first: its experiment's rank, its match, its order of arrival
    player: ConnectedModel
    state: ExperimentState
    match: MatchState
    request: Request

    def __lt__(self, other: "_Job") -> bool:
        return self.priority < other.priority


class Scheduler:
    """Plays some experiments to their end. `on_answer` is called as each ask is settled."""

    def __init__(
        self,
        players: dict[Model, ConnectedModel],
        ledger: Ledger,
        concurrency: int,
        stopping: threading.Event,
        on_answer: Callable[[], object],
    ) -> None:
        self._players = players
        self._ledger = ledger
        self._concurrency = concurrency
        self._stopping = stopping
        self._on_answer = on_answer
        self._open: dict[ExperimentState, set[MatchState]] = {}  # the unfinished matches of each locked experiment
        self._wanted: set[tuple[ExperimentState, Draw]] = set()  # queued or in flight
        self._queues: dict[ConnectedModel, list[_Job]] = defaultdict(list)  # heaps, none of them empty
        self._arrival_order = count()
        self._in_flight: dict[_Job, float] = {}  # each with the dollars of the budget that are reserved for it
        self._in_flight_at: Counter[str] = Counter()  # by address
        self._workers: list[threading.Thread] = []
        self._outbox: SimpleQueue[_Job | None] = SimpleQueue()  # to the workers, whom None tells to end
        self._inbox: SimpleQueue[tuple[_Job, Row | BaseException]] = SimpleQueue()

    def run(self, states: Sequence[ExperimentState]) -> None:
        """Send and receive until every match has ended. However it stops, the replies in flight are stored."""
        # The longest matches go first, since nothing can shorten them.
        waiting = sorted(states, key=lambda state: -state.experiment.rounds)
        self._rank = {state: rank for rank, state in enumerate(waiting)}
        with ExitStack() as cleanup:
            for state in waiting:
                cleanup.callback(state.recording.close)
            cleanup.callback(self._stop)
            waiting = [state for state in waiting if not self._try_to_open(state)]
            if len(waiting) == len(states):
                print("Another process is playing these experiments. Waiting for it.", file=sys.stderr)
            while waiting or self._open or self._in_flight:
                self._start_jobs()
                self._receive()
                if len(self._open) < _MOST_OPEN:
                    waiting = [state for state in waiting if not self._try_to_open(state)]

    @property
    def unanswered(self) -> int:
        """Once play has stopped, how many requests are still waiting for their replies."""
        return sum(worker.is_alive() for worker in self._workers) if self._in_flight else 0

    def _try_to_open(self, state: ExperimentState) -> bool:
        """Lock an experiment and queue its requests. False if too many are open, or another process has this one."""
        if len(self._open) >= _MOST_OPEN or not state.recording.open():
            return False
        # Another process may have stored replies meanwhile.
        for model in self._players.keys() & state.experiment.models.values():
            self._players[model].resume(state)
        self._open[state] = set(state.matches)
        for match in state.matches:
            match.advance()
        for match in state.matches:
            self._queue_requests(state, match)
        return True

    def _queue_requests(self, state: ExperimentState, match: MatchState) -> None:
        """Queue what a match now waits for. If it was the last of its experiment to end, unlock that."""
        for request in state.requests(match):
            if (state, request.draw) not in self._wanted:
                self._wanted.add((state, request.draw))
                player = self._players[state.experiment.models[request.draw.seat]]
                # One match at a time keeps its prompt in the server's prefix cache.
                priority = self._rank[state], match.number, next(self._arrival_order)
                heapq.heappush(self._queues[player], _Job(priority, player, state, match, request))
        if match.finished and state in self._open:
            self._open[state].discard(match)
            if not self._open[state]:
                del self._open[state]
                state.recording.close()

    def _start_jobs(self) -> None:
        """Start as many of the queued requests as the endpoints and the budget have room for."""
        all_free = all(player.client.pricing.free for player in self._queues)
        dollars_left = math.inf if all_free else self._ledger.dollars_left()
        while ready := [queue[0] for queue in self._queues.values() if self._may_start(queue[0], dollars_left)]:
            player = min(ready).player
            job = heapq.heappop(self._queues[player])
            if not self._queues[player]:
                del self._queues[player]
            self._in_flight[job] = player.dollars_to_reserve(job.request)
            self._in_flight_at[player.model.address] += 1
            player.in_flight.append(job.request.ask_name)
            self._outbox.put(job)
            if len(self._workers) < len(self._in_flight):
                # A daemon, so that a request that hangs cannot keep the process from ending.
                self._workers.append(threading.Thread(target=self._work, daemon=True))
                self._workers[-1].start()

    def _may_start(self, job: _Job, dollars_left: float) -> bool:
        """Whether a job's server has a free slot, its model need not wait, and some of the budget is unreserved."""
        client = job.player.client
        if self._in_flight_at[client.model.address] >= (client.slots or self._concurrency):
            return False
        if job.player.must_wait(job.request):
            return False
        return client.pricing.free or sum(self._in_flight.values()) < dollars_left

    def _work(self) -> None:
        """Run on a worker's thread: send each job of the outbox, and put its reply or its error in the inbox."""
        while (job := self._outbox.get()) and not self._stopping.is_set():
            try:
                self._inbox.put((job, job.player.send_and_store(job.request)))
            except BaseException as error:
                self._inbox.put((job, error))

    def _receive(self) -> None:
        """Wait briefly for a reply, then take all that have come, so that a failure is seen before more is sent."""
        try:
            arrivals = [self._inbox.get(timeout=_POLL_SECONDS)]
        except Empty:
            return
        arrivals += [self._inbox.get() for _ in range(self._inbox.qsize())]
        for job, result in arrivals:
            player, request = job.player, job.request
            del self._in_flight[job]
            self._in_flight_at[player.model.address] -= 1
            player.in_flight.remove(request.ask_name)
            if isinstance(result, BaseException):
                raise result
            if request.is_last(result):
                self._on_answer()
            player.learn_from(request, result)
            self._wanted.remove((job.state, request.draw))
            job.match.advance()
            self._queue_requests(job.state, job.match)

    def _stop(self) -> None:
        """Send nothing more, and let the requests in flight reach the store, since they are paid for."""
        self._stopping.set()
        for _ in self._workers:
            self._outbox.put(None)
        # Workers are polled and not joined, since an interrupt can come while one is starting.
        for polls in count():
            if not self.unanswered:
                return
            if polls == 1:
                print("\nStopping. Waiting for the replies in flight; interrupt again to drop them.", file=sys.stderr)
            time.sleep(_POLL_SECONDS)
