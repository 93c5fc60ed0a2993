"""An experiment's matches, played as far as the store takes them. What it lacks is left wanted."""

import math
from collections import defaultdict
from collections.abc import Iterator, Sequence
from pathlib import Path
from statistics import fmean
from typing import NamedTuple

from llmgames.asks.ask import Ask, Line
from llmgames.asks.identity import Draw, digest
from llmgames.asks.match import MatchState
from llmgames.errors import StudyError
from llmgames.experiments.experiment import Experiment, as_design
from llmgames.experiments.prompter import must_name_seat
from llmgames.experiments.rehearsal import Lineup, StandIn, refuse_idle_factors
from llmgames.replay.draws import Request, StoredSeat
from llmgames.store import Recording, Row, files_under, find_root

_FEWEST_SAMPLED, _MOST_SAMPLED, _ENOUGH_ASKS = 10, 40, 5_000  # of the matches that stand for those that have not begun


class MatchForecast(NamedTuple):
    """What models may yet be asked in one match, which stands for so many `matches`."""

    matches: float
    asks: list[Ask]
    rounds_left: int  # at the most
    rehearsed: bool = True  # and not taken from a real match
    stopped: str | None = None  # why a rehearsal did not reach its end


def pending_requests(match: MatchState) -> list[Request]:
    """The requests that a match is waiting for."""
    return [request for seat in match.answerers if isinstance(seat, StoredSeat) for request in seat.wanted.values()]


class ExperimentState:
    """An experiment's `matches`, each played as far as its `recording` of stored replies goes.

    Making one replays them, and sends and writes nothing. `told_seat` is whether a matrix game's prompt may add
    "You are Player_1" for the sake of its history.
    """

    def __init__(self, experiment: Experiment, recording: Recording, told_seat: bool) -> None:
        self.experiment, self.recording, self.told_seat = experiment, recording, told_seat
        self.lineup = Lineup(experiment, told_seat)
        self.matches: list[MatchState] = []
        self._outlooks: dict[tuple[int, int], list[MatchForecast]] = {}
        self.lineup.refuse_global_chance(self._replay)

    def _replay(self) -> None:
        self.matches = [self._match(number) for number in self.experiment.match_numbers]
        for match in self.matches:
            match.advance()

    def _match(self, number: int, stand_in: StandIn | None = None, log: list[Ask] | None = None) -> MatchState:
        return self.lineup.match(number, lambda bot: StoredSeat(self.experiment, self.recording, bot, stand_in), log)

    def requests(self, match: MatchState) -> list[Request]:
        """Store what the recorded bots of a match answer, and return the requests that it has for models."""
        while bots := [(request, request.seat.bot) for request in pending_requests(match) if request.seat.bot]:
            for request, bot in bots:
                self.recording.add(request.row_for({"reply": bot.answer(request.ask).reply, "finish_reason": None}))
            match.advance()
        return pending_requests(match)

    @property
    def finished(self) -> bool:
        return all(match.finished for match in self.matches)

    @property
    def lines(self) -> list[Line]:
        """One for each row of the moves table, once the experiment is finished."""
        return [line for match in self.matches for line in match.lines]

    def asks_of(self, match: MatchState) -> list[Ask]:
        """Replay one match, and give its asks in order, with their replies and answers."""
        asks: list[Ask] = []
        self._match(match.number, log=asks).advance()
        return asks

    def forecast_asks(self, words: int) -> list[MatchForecast]:
        """What models will yet be asked, if each free text takes so many `words`."""
        stage = words, len(self.recording.rows)
        if stage not in self._outlooks:
            forecasts = self._by_rehearsal(words) if self.experiment.matrix is not None else self._by_sample(words)
            self._outlooks[stage] = [] if self.finished else list(forecasts)
        return self._outlooks[stage]

    def _by_rehearsal(self, words: int) -> Iterator[MatchForecast]:
        """Matches that wait at the same place have the same asks left, so one is rehearsed for all."""
        alike = defaultdict(list)
        for match in self.matches:
            if not match.finished:
                alike[tuple(request.draw.place for request in pending_requests(match))].append(match)
        for matches in alike.values():
            yield self._rehearsed(matches[0], words, 0)[0]._replace(matches=len(matches))

    def _by_sample(self, words: int) -> Iterator[MatchForecast]:
        """Answers decide how a function's match goes on. Real matches show that best, and until one ends, rehearsals.

        Short matches end first, so those in play count too: each as a real one that went further, or as a rehearsal.
        """
        begun: list[MatchState] = []
        waiting: list[MatchState] = []
        for match in self.matches:
            (begun if match.finished or any(line.replies for line in match.lines) else waiting).append(match)
        ended = [match for match in begun if match.finished and self.experiment.matches_alike][:_MOST_SAMPLED]
        real = {match: self._of_models(self.asks_of(match)) for match in ended}
        whole = {match: MatchForecast(1, asks, self.experiment.rounds, rehearsed=False) for match, asks in real.items()}
        for match in (match for match in begun if not match.finished):
            rest, whole[match] = self._continued(match, list(real.values()), words)
            yield rest
        if waiting:
            sample = [whole[match] for match in begun[:_MOST_SAMPLED]] if real else [*self._rehearsals(waiting, words)]
            yield from (forecast._replace(matches=len(waiting) / len(sample)) for forecast in sample)

    def _rehearsals(self, matches: list[MatchState], words: int) -> Iterator[MatchForecast]:
        """Rehearse a sample of matches that have not begun. If they are few, each is tried with several answers."""
        asks, alike = 0, self.experiment.matches_alike
        if alike:
            matches = (matches * math.ceil(_FEWEST_SAMPLED / len(matches)))[:_MOST_SAMPLED]
        for seed, match in enumerate(matches):
            forecast, _ = self._rehearsed(match, words, seed)
            yield forecast
            asks += len(forecast.asks)
            if alike and asks > _ENOUGH_ASKS:
                return

    def _continued(self, match: MatchState, real: list[list[Ask]], words: int) -> tuple[MatchForecast, MatchForecast]:
        """The rest of a match in play, and the whole of it."""
        rows = [row for line in match.lines for row in line.replies if row["seat"] in self.experiment.models]
        unanswered = {request.draw.place for request in pending_requests(match)}
        done = len({Draw.of(row).place for row in rows} - unanswered)
        if not (longer := [asks for asks in real if len(asks) > done]):
            return self._rehearsed(match, words, match.number)
        mean = fmean(map(len, longer))
        typical = min(longer, key=lambda asks: abs(len(asks) - mean))
        whole = MatchForecast(1, typical, self.experiment.rounds, rehearsed=False)
        return whole._replace(asks=typical[done:], rounds_left=whole.rounds_left - len(match.rounds)), whole

    def _rehearsed(self, match: MatchState, words: int, seed: int) -> tuple[MatchForecast, MatchForecast]:
        """The rest of a match as stand-ins play it, and the whole of it."""
        stand_in, rounds = StandIn(seed, words, longest=True), self.experiment.rounds
        asks: list[Ask] = []
        stopped = stand_in.play(self._match(match.number, stand_in, asks))
        rest = MatchForecast(1, self._of_models(stand_in.asks), rounds - len(match.rounds), stopped=stopped)
        return rest, MatchForecast(1, self._of_models(asks), rounds, stopped=stopped)

    def _of_models(self, asks: list[Ask]) -> list[Ask]:
        return [ask for ask in asks if ask.seat in self.experiment.models]

    def seats_needed(self) -> list[int]:
        """The models' seats that may yet be asked."""
        experiment, waiting = self.experiment, [match for match in self.matches if not match.finished]
        if experiment.matrix is not None and all(len(match.rounds) + 1 == experiment.rounds for match in waiting):
            asked = {request.draw.seat for match in waiting for request in pending_requests(match)}
            return [seat for seat in experiment.models if seat in asked]
        return list(experiment.models) if waiting else []

    def changed_asks(self) -> list[Ask]:
        """The wanted asks whose places hold replies to other messages."""
        stored = {draw.without_past for draw in self.recording.rows}
        requests = (request for match in self.matches for request in pending_requests(match))
        return [request.ask for request in requests if request.draw.without_past in stored]

    def replies(self) -> list[Row]:
        """The stored replies that these matches used, those that were followed up included."""
        return [row for line in self.lines for row in line.replies]

    def require_finished(self) -> None:
        """Fail if a reply is lacking, as play does when it is offline."""
        for match in self.matches:
            if not match.finished:
                raise StudyError(
                    f"{self.experiment.where(match.number, len(match.rounds) + 1)} is not in the store, and play is "
                    "offline. Check the model, seed, size and root, or turn offline off to play it."
                )


def _told_seats(design: Sequence[Experiment], recordings: Sequence[Recording]) -> list[bool]:
    """For each experiment, whether its prompts may add "You are Player_1", which formats 1 and 2 did not.

    A model that was played without it goes on so in the whole design, or a new cell would be confounded.
    """
    stored: dict[str, bool] = {}  # by key
    untold_players = set()
    for experiment, recording in zip(design, recordings, strict=True):
        first_reply = next(iter(recording.rows.values()), None)
        if first_reply and must_name_seat(experiment.identity):
            stored[experiment.key] = bool(first_reply["told_seat"])
            if not first_reply["told_seat"]:
                untold_players.add(digest(experiment.identity["players"][0]))

    told = []
    for experiment in design:
        player = digest(experiment.identity["players"][0])
        follows_untold = must_name_seat(experiment.identity) and player in untold_players
        told.append(stored.get(experiment.key, not follows_untold))
    return told


def replay(
    design: Experiment | Sequence[Experiment], root: str | Path | None, *, require_finished: bool = False
) -> list[ExperimentState]:
    """Play a design as far as the store takes it. With `whole`, a reply that the store lacks is an error."""
    folder, design = find_root(root), as_design(design)
    files = files_under(folder)
    recordings = [Recording(folder, experiment.file_stem, files) for experiment in design]
    states = [ExperimentState(*each) for each in zip(design, recordings, _told_seats(design, recordings), strict=True)]
    for state in states:
        if require_finished:
            state.require_finished()
        if not (state.finished and state.recording.rows):
            state.lineup.check()
    refuse_idle_factors(design, {state.experiment.key for state in states if not state.recording.rows})
    return states
