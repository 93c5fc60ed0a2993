"""An experiment's matches, played as far as the store takes them, and a forecast of what they have yet to ask."""

import math
from collections import defaultdict
from collections.abc import Iterator, Sequence
from functools import partial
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

# A forecast for the matches that have not begun rests on a sample of so many, or on fewer once they hold enough asks.
_FEWEST_SAMPLED = 10
_MOST_SAMPLED = 40
_ENOUGH_ASKS = 5_000


def replay(
    design: Experiment | Sequence[Experiment],
    root: str | Path | None,
    *,
    require_finished: bool = False,
    logged_match: int | None = None,
) -> list["ExperimentState"]:
    """Play a design as far as the store takes it, and check what is still to be paid for. Nothing is sent or written.

    With `require_finished`, a reply that the store lacks is an error. Each experiment's `logged_match`, counted from 1,
    keeps its asks, so that `asks_of` need not play it again.
    """
    folder = find_root(root)
    design = as_design(design)
    files = files_under(folder)
    recordings = [Recording(folder, experiment.file_stem, files) for experiment in design]
    settings = zip(design, recordings, _may_tell_seats(design, recordings), strict=True)
    states = [ExperimentState(*setting, logged_match) for setting in settings]
    for state in states:
        if require_finished:
            state.require_finished()
        if not (state.finished and state.recording.rows):
            state.lineup.check()
    unplayed = {state.experiment.key for state in states if not state.recording.rows}
    refuse_idle_factors(design, unplayed)
    return states


def pending_requests(match: MatchState) -> list[Request]:
    """List the requests whose replies a match is waiting for."""
    return [request for seat in match.answerers if isinstance(seat, StoredSeat) for request in seat.pending.values()]


class MatchForecast(NamedTuple):
    """What models may yet be asked in one match, which stands for so many `matches`."""

    asks: list[Ask]
    rounds_left: int  # at the most
    matches: float = 1
    rehearsed: bool = True  # and not taken from a real match
    stopped: str | None = None  # why a rehearsal did not reach its end


class ExperimentState:
    """An experiment's `matches`, each played as far as its `recording` of stored replies goes.

    Making one replays them, and sends and writes nothing. `told_seat` is whether a matrix game's prompt may add
    "You are Player_1" for the sake of its history.
    """

    def __init__(self, experiment: Experiment, recording: Recording, told_seat: bool, logged_match: int | None) -> None:
        self.experiment = experiment
        self.recording = recording
        self.told_seat = told_seat
        self.lineup = Lineup(experiment, told_seat)
        self._forecasts: dict[tuple[int, int], list[MatchForecast]] = {}
        if experiment.matrix:  # its stored replies may have met a bot that the user seeds with `random.seed`
            self._replay(logged_match)
        else:
            self.lineup.play_without_global_chance(lambda: self._replay(logged_match))

    def _replay(self, logged_match: int | None) -> None:
        self.matches: list[MatchState] = []
        self._logs: dict[int, list[Ask]] = {}  # by a match's number
        for position, number in enumerate(self.experiment.match_numbers, 1):
            if position == logged_match:
                self._logs[number] = []
            self.matches.append(self._new_match(number, log=self._logs.get(number)))
        for match in self.matches:
            match.advance()

    def _new_match(self, number: int, stand_in: StandIn | None = None, log: list[Ask] | None = None) -> MatchState:
        stored_seat = partial(StoredSeat, self.experiment, self.recording, stand_in=stand_in)
        return self.lineup.new_match(number, stored_seat, log)

    # What has been played

    @property
    def finished(self) -> bool:
        return all(match.finished for match in self.matches)

    @property
    def lines(self) -> list[Line]:
        """A line for each row of the moves table, once the experiment is finished."""
        return [line for match in self.matches for line in match.lines]

    def replies(self) -> list[Row]:
        """List the stored replies that these matches used, those that were followed up included."""
        return [row for line in self.lines for row in line.replies]

    def asks_of(self, match: MatchState) -> list[Ask]:
        """List a match's asks in order, with their replies and answers. Unless it was logged, that takes a replay."""
        asks = self._logs.get(match.number, [])
        if not asks:
            self._new_match(match.number, log=asks).advance()
        return asks

    def require_finished(self) -> None:
        """Fail if a reply is lacking, as play does when it is offline."""
        for match in self.matches:
            if not match.finished:
                raise StudyError(
                    f"{self.experiment.where(match.number, len(match.rounds) + 1)} is not in the store, and play is "
                    "offline. Check the model, seed, size and root, or turn offline off to play it."
                )

    # What is needed next

    def requests(self, match: MatchState) -> list[Request]:
        """Store what the recorded bots of a match answer, and return the requests that it has for models."""
        while True:
            pending = pending_requests(match)
            if not any(request.seat.bot for request in pending):
                return pending
            for request in pending:
                if bot := request.seat.bot:
                    reply = {"reply": bot.answer(request.ask).reply, "finish_reason": None}
                    self.recording.add(request.row_for(reply))
            match.advance()

    def seats_needed(self) -> list[int]:
        """List the models' seats that may yet be asked."""
        experiment = self.experiment
        unfinished = [match for match in self.matches if not match.finished]
        if experiment.matrix and all(len(match.rounds) + 1 == experiment.rounds for match in unfinished):
            # In a matrix game's last round, a seat that has moved is done.
            asked = {request.draw.seat for match in unfinished for request in pending_requests(match)}
            return [seat for seat in experiment.models if seat in asked]
        return list(experiment.models) if unfinished else []

    def changed_asks(self) -> list[Ask]:
        """List the pending asks at whose places the store has replies to other messages, as after an edited prompt."""
        stored = {draw.without_past for draw in self.recording.rows}
        pending = (request for match in self.matches for request in pending_requests(match))
        return [request.ask for request in pending if request.draw.without_past in stored]

    # What is left to ask

    def forecast_asks(self, words: int) -> list[MatchForecast]:
        """Forecast what models will yet be asked, if each free text takes so many `words`."""
        if self.finished:
            return []
        progress = words, len(self.recording.rows)
        if progress not in self._forecasts:
            forecast = self._forecast_matrix_game if self.experiment.matrix else self._forecast_function_game
            self._forecasts[progress] = list(forecast(words))
        return self._forecasts[progress]

    def _forecast_matrix_game(self, words: int) -> Iterator[MatchForecast]:
        """Rehearse one match for all that wait at the same place, since they have the same asks left."""
        by_place = defaultdict(list)
        for match in self.matches:
            if not match.finished:
                places = tuple(request.draw.place for request in pending_requests(match))
                by_place[places].append(match)
        for matches in by_place.values():
            rest, _ = self._rehearse(matches[0], words, seed=0)
            yield rest._replace(matches=len(matches))

    def _forecast_function_game(self, words: int) -> Iterator[MatchForecast]:
        """Forecast a game whose course depends on the answers: from real matches, or until one ends from rehearsals.

        Short matches end first, so those in play count too: each as a real one that went further, or as a rehearsal.
        """
        begun, not_begun = [], []
        for match in self.matches:
            if match.finished or any(line.replies for line in match.lines):
                begun.append(match)
            else:
                not_begun.append(match)

        ended = [match for match in begun if match.finished and self.experiment.matches_alike][:_MOST_SAMPLED]
        real = [self._real_match(match) for match in ended]
        whole = dict(zip(ended, real, strict=True))  # for each match that has begun, a forecast from its start
        for match in begun:
            if not match.finished:
                rest, whole[match] = self._continue(match, real, words)
                yield rest

        if not_begun:
            sample = [whole[match] for match in begun[:_MOST_SAMPLED]] if real else self._sample(not_begun, words)
            for forecast in sample:
                yield forecast._replace(matches=len(not_begun) / len(sample))

    def _real_match(self, match: MatchState) -> MatchForecast:
        """Forecast a new match as one that has ended."""
        return MatchForecast(self._put_to_models(self.asks_of(match)), self.experiment.rounds, rehearsed=False)

    def _sample(self, matches: list[MatchState], words: int) -> list[MatchForecast]:
        """Rehearse a sample of matches that have not begun. If they are few, each is tried with several answers."""
        alike = self.experiment.matches_alike
        if alike:
            matches = (matches * math.ceil(_FEWEST_SAMPLED / len(matches)))[:_MOST_SAMPLED]
        sample = []
        for seed, match in enumerate(matches):
            rest, _ = self._rehearse(match, words, seed)
            sample.append(rest)
            if alike and sum(len(forecast.asks) for forecast in sample) > _ENOUGH_ASKS:
                break
        return sample

    def _continue(
        self, match: MatchState, real: list[MatchForecast], words: int
    ) -> tuple[MatchForecast, MatchForecast]:
        """Forecast the rest of a match in play, and the whole of it, by a typical `real` match that went further."""
        rows = [row for line in match.lines for row in line.replies if row["seat"] in self.experiment.models]
        unanswered = {request.draw.place for request in pending_requests(match)}
        answered = len({Draw.of(row).place for row in rows} - unanswered)
        longer = [forecast for forecast in real if len(forecast.asks) > answered]
        if not longer:
            return self._rehearse(match, words, seed=match.number)
        mean_asks = fmean(len(forecast.asks) for forecast in longer)
        typical = min(longer, key=lambda forecast: abs(len(forecast.asks) - mean_asks))
        rest = typical._replace(asks=typical.asks[answered:], rounds_left=typical.rounds_left - len(match.rounds))
        return rest, typical

    def _rehearse(self, match: MatchState, words: int, seed: int) -> tuple[MatchForecast, MatchForecast]:
        """Forecast the rest of a match, and the whole of it, by letting a stand-in answer what is not stored."""
        stand_in = StandIn(seed, words, longest=True)
        asks: list[Ask] = []
        stopped = stand_in.play(self._new_match(match.number, stand_in, asks))
        rounds = self.experiment.rounds
        rest = MatchForecast(self._put_to_models(stand_in.asks), rounds - len(match.rounds), stopped=stopped)
        whole = MatchForecast(self._put_to_models(asks), rounds, stopped=stopped)
        return rest, whole

    def _put_to_models(self, asks: list[Ask]) -> list[Ask]:
        return [ask for ask in asks if ask.seat in self.experiment.models]


def _may_tell_seats(design: Sequence[Experiment], recordings: Sequence[Recording]) -> list[bool]:
    """Say for each experiment whether its prompts may add "You are Player_1", which formats 1 and 2 did not.

    A model that was played without it goes on so in the whole design, or a new cell would be confounded.
    """
    as_stored: dict[str, bool] = {}  # by key
    untold_players = set()
    for experiment, recording in zip(design, recordings, strict=True):
        first_reply = next(iter(recording.rows.values()), None)
        if first_reply and must_name_seat(experiment.identity):
            as_stored[experiment.key] = bool(first_reply["told_seat"])
            if not first_reply["told_seat"]:
                untold_players.add(digest(experiment.identity["players"][0]))

    may_tell = []
    for experiment in design:
        player = digest(experiment.identity["players"][0])
        follows_untold = must_name_seat(experiment.identity) and player in untold_players
        may_tell.append(as_stored.get(experiment.key, not follows_untold))
    return may_tell
