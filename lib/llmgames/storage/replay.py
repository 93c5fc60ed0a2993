"""An experiment's matches, played as far as the store takes them. What it lacks is left wanted."""

import json
from collections.abc import Iterator, Sequence
from functools import cached_property, partial
from itertools import islice
from pathlib import Path

from llmgames.errors import StudyError
from llmgames.experiments import bots, follow_up, functions
from llmgames.experiments.digests import digest
from llmgames.experiments.experiment import Experiment, as_design
from llmgames.experiments.match import BotSeat, Match, Seat, Wait
from llmgames.experiments.prompter import Prompter, needs_telling, steps
from llmgames.experiments.replies import moves_of, place_of_move
from llmgames.experiments.slips import refuse_slips
from llmgames.models.model import Model
from llmgames.models.question import Question
from llmgames.storage.recording import Files, Recording, files_under
from llmgames.storage.store import Draw, Row, find_root

ATTEMPTS = 3
_RECENT = 30


class StoredSeat:
    """A seat whose moves come from the store: a model's, or a bot's that cannot be replayed from a seed."""

    def __init__(self, state: "ExperimentState", match: int, seat: int) -> None:
        self.state, self._match, self.number = state, match, seat
        self.player = state.experiment.players[seat - 1]
        self.wanted: Draw | None = None
        self.used: list[Row] = []
        self.said: dict[int, list[str]] = {}  # by round, for a template
        self.prompt = state.experiment.seat_prompts.get(seat, "")
        self.steps = steps(self.prompt)
        self._this_round: list[Row] = []

    def move(self, match: Match) -> str | Wait | None:
        self.wanted, replies = self._follow(match)
        # Each is replaced whole, since the thread that asks this seat's model may be reading it.
        self._this_round = replies if self.wanted else []
        if not isinstance(self.prompt, str):
            self.said[len(match.rounds) + 1] = [row["reply"] for row in replies if self.accepts(row)]
        if self.wanted:
            return Wait.WAIT
        self.used += replies
        return replies[-1]["move"]

    def _follow(self, match: Match) -> tuple[Draw | None, list[Row]]:
        """The first draw of this round that the store lacks, and the replies before it."""
        replies: list[Row] = []
        for step in range(1, self.steps + 1):
            for attempt in range(1, ATTEMPTS + 1):
                draw = Draw(match.number, len(match.rounds) + 1, self.number, step, attempt, match.past)
                if (row := self.state.recording.rows.get(draw)) is None:
                    return draw, replies
                replies.append(row)
                if self.accepts(row):
                    break
                if row["unread"] == "declined":
                    return None, replies
            else:
                break  # no reply to this step would do, so the seat has no move
        return None, replies

    def accepts(self, row: Row) -> bool:
        """The last step needs a move, and an earlier one any text."""
        return row["move"] is not None if row["step"] == self.steps else bool(row["reply"].strip())

    def question(self, match: Match, draw: Draw) -> Question:
        """What this seat is asked in a draw, now or earlier."""
        question = self._prompter.question(match.rounds[: draw.round - 1], self.said, draw.step)
        if draw.attempt == 1:
            return question._replace(locate=partial(self.locate, draw))
        attempts = self._attempts(draw)
        question = question._replace(messages=follow_up.continued(question.messages, attempts))
        if not any(row["question"] for row in attempts):
            return question._replace(locate=partial(self.locate, draw))
        reading = bool(attempts[-1]["reading"])
        return question._replace(
            labels=[*question.labels, *[self._form.escape] * reading],
            wants="weights" if self._form.stated else "move",
            reading=reading,
        )

    def _attempts(self, draw: Draw) -> list[Row]:
        """Those at one answer, up to this one. If that is not stored, it has only how it will be asked."""
        rows = self.state.recording.rows
        earlier = [rows[draw._replace(attempt=attempt)] for attempt in range(1, draw.attempt)]
        if draw in rows:
            return [*earlier, rows[draw]]
        if not earlier or draw.step < self.steps:
            return [*earlier, {"question": None, "reading": False}]
        return [
            *earlier,
            follow_up.after(self._form, earlier[-1], digest("order", self.state.experiment.key, *draw.name)),
        ]

    @cached_property
    def _form(self) -> follow_up.Form:
        moves = moves_of(self.state.experiment.as_shown)
        if isinstance(self.prompt, str):
            return follow_up.Form(moves)
        return follow_up.Form(moves, pattern=self.prompt.pattern, stated=self.prompt.stated)

    def locate(self, draw: Draw, answer: Row) -> int | None:
        """Where a reply states its move. None if it has none, or if a stored move is not the one read today."""
        experiment = self.state.experiment
        label_of = dict(zip(experiment.rules.moves, experiment.as_shown.moves, strict=True))

        def label(reply: str) -> str | None:
            columns = self.read(draw, {"refused": False} | answer | {"reply": reply})
            return None if columns.get("weights") else label_of.get(columns["move"])

        found = label(answer["reply"])
        if found is None or label_of.get(answer.get("move", ""), found) != found:
            return None
        return place_of_move(answer["reply"], found, moves_of(experiment.as_shown), label)

    def yardsticks(self) -> list[Row]:
        """The recent replies that a new one's token count is set against: the longest, and the latest."""
        earlier = self.used[-_RECENT:] + self._this_round
        return [max(earlier, key=lambda row: row["prompt_tokens"] or 0), earlier[-1]] if earlier else []

    def read(self, draw: Draw, answer: Row) -> Row:
        """The store's `move` and `weights` for an answer."""
        experiment = self.state.experiment
        if draw.step < self.steps:
            return {"move": None, "unread": None}
        move_of = dict(zip(experiment.as_shown.moves, experiment.rules.moves, strict=True))
        followed = any(row["question"] for row in self._attempts(draw))
        seed, truncated = digest("stated", experiment.key, *draw.name), answer["finish_reason"] == "length"
        (label, unread), shares = follow_up.read(self._form, answer["reply"], truncated, followed, seed)
        if answer["refused"] and label is not None:
            label, unread, shares = None, "unclear", None
        weights = json.dumps(shares and {move_of[shown]: share for shown, share in shares.items()})
        return {"move": move_of.get(label), "unread": unread, "weights": weights if self._form.stated else None}

    @cached_property
    def _prompter(self) -> Prompter:
        return Prompter(self.state.experiment.identity, self._match, self.number, self.state.told_seat)

    @cached_property
    def bot(self) -> BotSeat:
        return self.state.bot_seat(self._match, self.number)

    def columns(self, match: Match, draw: Draw) -> Row:
        """What the store keeps of a draw besides its answer. It is enough to rebuild the prompt."""
        experiment = self.state.experiment
        identity = experiment.identity["players"][self.number - 1]
        return {
            **draw._asdict(),
            "key": experiment.key,
            "game": experiment.rules.name,
            "prompt": experiment.prompt_names[self.number - 1],
            "sample": experiment.identity.get("sample"),
            "seed": experiment.seed,
            "model": identity.get("model", self.player),
            "endpoint": identity.get("endpoint", "bot"),
            "past_before": match.past_before,
            "last_round": json.dumps(match.rounds[-1]) if match.rounds else None,
            "design": json.dumps(experiment.identity),
            "told_seat": self.state.told_seat if needs_telling(experiment.identity) else None,
            **self._attempts(draw)[-1],
        }


def stored_seats(match: Match) -> list[StoredSeat]:
    return [seat for seat in match.seats if isinstance(seat, StoredSeat)]


class ExperimentState:
    """Making one replays the experiment. It sends nothing and writes nothing."""

    def __init__(self, experiment: Experiment, root: Path, files: Files) -> None:
        self.experiment, self.told_seat = experiment, True
        self.recording = Recording(root, experiment.file_stem, files)
        seats = range(1, len(experiment.players) + 1)
        self._bots = {seat: functions.renewer(bot) for seat, bot in enumerate(experiment.players, 1) if callable(bot)}
        self.matches = [
            Match(number, experiment.rounds, [self._seat(number, seat) for seat in seats])
            for number in range(1, experiment.matches + 1)
        ]
        for match in self.matches:
            match.advance()

    def _seat(self, match: int, seat: int) -> Seat:
        player = self.experiment.players[seat - 1]
        if isinstance(player, Model) or (isinstance(player, str) and bots.is_recorded(player)):
            return StoredSeat(self, match, seat)
        return self.bot_seat(match, seat)

    def bot_seat(self, match: int, seat: int) -> BotSeat:
        experiment = self.experiment
        name = experiment.player_names[seat - 1]
        bot = self._bots[seat]() if seat in self._bots else bots.make_bot(name, experiment.rules, experiment.rounds)
        return BotSeat(name, bot, experiment.rules, seat, digest("bot", experiment.key, match, seat))

    @property
    def finished(self) -> bool:
        return all(match.finished for match in self.matches)

    def still_to_draw(self) -> Iterator[tuple[Model, StoredSeat, range]]:
        """For each model's seat in each unfinished match, the rounds that it has yet to finish."""
        for match in self.matches:
            for seat in stored_seats(match):
                rounds = range(len(match.rounds) + (1 if seat.wanted else 2), match.length + 1)
                if rounds and isinstance(seat.player, Model):
                    yield seat.player, seat, rounds

    def left_a_stored_match(self) -> bool:
        """Whether a wanted draw is stored after other past rounds, so that someone has moved differently."""
        stored = {draw[:-1] for draw in self.recording.rows}
        return any(seat.wanted and seat.wanted[:-1] in stored for match in self.matches for seat in stored_seats(match))

    def replies(self) -> list[Row]:
        """The stored replies that these matches used, those asked again included."""
        return [row for match in self.matches for seat in stored_seats(match) for row in seat.used]

    def require_finished(self) -> None:
        for match in self.matches:
            if not match.finished:
                raise StudyError(
                    f"{self.where(match.number, len(match.rounds) + 1)} is not in the store, and play is offline. "
                    "Check the model, seed, size and root, or turn offline off to play it."
                )

    def where(self, match: int, round_number: int) -> str:
        return f"Round {round_number} of match {match} of {self.experiment.title!r} ({self.experiment.rules.name})"


def _keep_form(states: Sequence[ExperimentState]) -> None:
    """A model whose stored seats were not told who they are goes on so, or a new cell would be confounded."""
    concerned = [state for state in states if needs_telling(state.experiment.identity)]
    stored = {state: row["told_seat"] for state in concerned for row in islice(state.recording.rows.values(), 1)}
    untold = {digest(state.experiment.identity["players"][0]) for state, told in stored.items() if not told}
    for state in concerned:
        state.told_seat = bool(stored.get(state, digest(state.experiment.identity["players"][0]) not in untold))


def replay(design: Sequence[Experiment], root: str | Path | None, *, whole: bool = False) -> list[ExperimentState]:
    """With `whole`, a reply that the store lacks is an error."""
    folder = find_root(root)
    files = files_under(folder)
    states = [ExperimentState(experiment, folder, files) for experiment in as_design(design)]
    _keep_form(states)
    refuse_slips([state.experiment for state in states], {s.experiment.key for s in states if not s.recording.rows})
    if whole:
        for state in states:
            state.require_finished()
    return states
