"""An experiment's matches, played as far as the store takes them. What it lacks is left wanted."""

from collections import defaultdict
from collections.abc import Callable, Iterator, Sequence
from itertools import islice
from pathlib import Path

from llmgames.errors import StudyError
from llmgames.experiments.bot_seat import BotSeat
from llmgames.experiments.cast import Cast
from llmgames.experiments.course import Answerer, Course
from llmgames.experiments.digests import digest
from llmgames.experiments.experiment import Experiment, as_design
from llmgames.experiments.match import Ask, Line
from llmgames.experiments.prompter import needs_telling
from llmgames.experiments.rehearsal import StandIn
from llmgames.experiments.slips import refuse_slips
from llmgames.storage.draws import Request, StoredSeat
from llmgames.storage.recording import Recording, files_under
from llmgames.storage.store import Row, find_root

_MOST_REHEARSED, _ENOUGH_ASKS = 40, 5_000  # of the matches that have not begun


def wanted(course: Course) -> list[Request]:
    return [seat.wanted for seat in course.answerers if isinstance(seat, StoredSeat) and seat.wanted]


class ExperimentState:
    """Making one replays the experiment. It sends nothing and writes nothing."""

    def __init__(self, experiment: Experiment, recording: Recording, told_seat: bool) -> None:
        self.experiment, self.recording, self.told_seat = experiment, recording, told_seat
        self.cast = Cast(experiment, told_seat)
        self._outlooks: dict[tuple[int, int], list[tuple[float, list[Ask]]]] = {}
        self.courses = [self.course(number) for number in range(1, experiment.matches + 1)]
        self.advance(self.courses)

    def course(
        self, number: int, stand_in: StandIn | None = None, listen: Callable[[Request, Row], object] | None = None
    ) -> Course:
        """A match from its start. `listen` is shown each stored reply that it uses."""

        def stored(bot: BotSeat | None) -> Answerer:
            return StoredSeat(self.experiment, self.recording, number, bot, stand_in, listen)

        return self.cast.course(number, stored)

    def advance(self, courses: Sequence[Course]) -> None:
        def again() -> None:
            for course in courses:
                self.course(course.number).advance()

        with self.cast.chance.in_play(again):
            for course in courses:
                course.advance()

    def requests(self, match: Course) -> list[Request]:
        """Store what the recorded bots of a match answer, and return the requests that it has for models."""
        while bots := [(request, request.seat.bot) for request in wanted(match) if request.seat.bot]:
            for request, bot in bots:
                self.recording.add(request.read_reply({"reply": bot.answer(request.ask).value, "finish_reason": None}))
            self.advance([match])
        return wanted(match)

    @property
    def finished(self) -> bool:
        return all(course.finished for course in self.courses)

    @property
    def lines(self) -> list[Line]:
        """One for each row of the moves table, once the experiment is finished."""
        return [line for course in self.courses for line in course.lines]

    def outlook(self, words: int) -> list[tuple[float, list[Ask]]]:
        """What models will yet be asked in some rehearsed matches, each with how many matches it stands for."""
        stage = words, len(self.recording.rows)
        if stage not in self._outlooks:
            self._outlooks[stage] = [pair for alike in self._alike() for pair in self._rehearsed(alike, words)]
        return self._outlooks[stage]

    def _alike(self) -> Iterator[list[int]]:
        """Matches that have as much left. Those of a function may have taken different turns, once they have begun."""
        groups = defaultdict(list)
        for course in (course for course in self.courses if not course.finished):
            own_way = self.experiment.matrix is None and any(line.replies for line in course.lines)
            waits = tuple(request.draw[1:4] for request in wanted(course))
            groups[waits, own_way and course.number].append(course.number)
        return iter(groups.values())

    def _rehearsed(self, numbers: list[int], words: int) -> list[tuple[float, list[Ask]]]:
        tried: list[list[Ask]] = []
        for number in numbers[: 1 if self.experiment.matrix else _MOST_REHEARSED]:
            stand_in = StandIn(number, words, longest=True)
            stand_in.play(self.course(number, stand_in))
            tried.append([ask for ask, _ in stand_in.answered if ask.seat in self.experiment.models])
            if sum(map(len, tried)) > _ENOUGH_ASKS:
                break
        return [(len(numbers) / len(tried), asks) for asks in tried]

    def seats_needed(self) -> list[int]:
        """The models' seats that may yet be asked."""
        waiting = [course for course in self.courses if not course.finished]
        if self.experiment.matrix and all(len(course.rounds) + 1 == self.experiment.rounds for course in waiting):
            asked = {request.draw.seat for course in waiting for request in wanted(course)}
            return [seat for seat in self.experiment.models if seat in asked]
        return list(self.experiment.models) if waiting else []

    def changed_asks(self) -> list[Ask]:
        """The wanted asks whose places hold replies to other messages."""
        stored = {draw[:-1] for draw in self.recording.rows}
        return [request.ask for course in self.courses for request in wanted(course) if request.draw[:-1] in stored]

    def replies(self) -> list[Row]:
        """The stored replies that these matches used, those that were followed up included."""
        return [row for line in self.lines for row in line.replies]

    def require_finished(self) -> None:
        for course in self.courses:
            if not course.finished:
                raise StudyError(
                    f"{self.experiment.where(course.number, len(course.rounds) + 1)} is not in the store, and play is "
                    "offline. Check the model, seed, size and root, or turn offline off to play it."
                )


def _told_seats(design: Sequence[Experiment], recordings: Sequence[Recording]) -> list[bool]:
    """A model whose stored seats were not told who they are goes on so, or a new cell would be confounded."""
    stored = {
        experiment.key: bool(row["told_seat"])
        for experiment, recording in zip(design, recordings, strict=True)
        if needs_telling(experiment.identity)
        for row in islice(recording.rows.values(), 1)
    }
    players = {experiment.key: digest(experiment.identity["players"][0]) for experiment in design}
    untold = {players[key] for key, told in stored.items() if not told}
    return [
        stored.get(each.key, not needs_telling(each.identity) or players[each.key] not in untold) for each in design
    ]


def replay(
    design: Experiment | Sequence[Experiment], root: str | Path | None, *, whole: bool = False
) -> list[ExperimentState]:
    """With `whole`, a reply that the store lacks is an error."""
    folder, design = find_root(root), as_design(design)
    files = files_under(folder)
    recordings = [Recording(folder, experiment.file_stem, files) for experiment in design]
    states = [ExperimentState(*each) for each in zip(design, recordings, _told_seats(design, recordings), strict=True)]
    for state in states:
        if whole:
            state.require_finished()
        if not (state.finished and state.recording.rows):
            state.cast.check()
    refuse_slips(design, {state.experiment.key for state in states if not state.recording.rows})
    return states
