"""A seat whose answers come from the store, and the request for each that it lacks."""

import json
from bisect import bisect_right
from collections import deque
from contextlib import suppress
from itertools import accumulate

from llmgames.asks.answers import Text
from llmgames.asks.ask import Answer, Ask
from llmgames.asks.identity import Draw, digest, digest_after_question
from llmgames.asks.match import Answerer
from llmgames.asks.reader import Reader, follow_up_messages
from llmgames.asks.replies import Reading, without_template_thinking
from llmgames.errors import StudyError
from llmgames.experiments.bots import BotSeat
from llmgames.experiments.experiment import Experiment
from llmgames.models.completions import Query, Row
from llmgames.store import Recording

ATTEMPTS = 3
_RECENT = 30
_KEPT_CANDIDATES = 5
_FIRST_ATTEMPT = {"question": None, "reading": False}


class Request:
    """One attempt at one ask: the question that it sends, the row that keeps its reply, and the attempt after it.

    `earlier` has the replies to the attempts before it. `follow_up` has the store's `question` and `reading`.
    """

    def __init__(self, seat: "StoredSeat", ask: Ask, draw: Draw, follow_up: Row = _FIRST_ATTEMPT) -> None:
        self.seat, self.ask, self.draw, self._follow_up = seat, ask, draw, follow_up
        self.experiment, self.recording, self.name = seat.experiment, seat.recording, ask.name
        self.earlier = ask.replies
        # A bot gives a bare answer, which the user's `read` would not know.
        self._reader = ask.reader._replace(function=None) if seat.bot and ask.reader.function else ask.reader
        self._reading: Reading | None = None

    def query(self) -> Query:
        """What is sent, or was."""
        row = self.recording.rows.get(self.draw)
        this = row or self._follow_up
        messages = self.ask.messages(row) + follow_up_messages([*self.earlier, this])
        return self._reader.query(messages, self._followed(this), bool(this["reading"]))

    def _followed(self, this: Row) -> bool:
        """Whether this attempt answers a follow-up question."""
        return any(row["question"] for row in (*self.earlier, this))

    def row_for(self, reply: Row) -> Row:
        """Read a client's reply, and give the row that the store keeps of it. An error in a user's `read` waits."""
        reader, model = self._reader, self.experiment.models.get(self.draw.seat)
        row = self._columns() | self._follow_up | reply
        row |= _kept_logprobs(row, reader, trim=bool(model and model.is_local))
        if reader.function is None:
            seed = digest("stated", self.experiment.key, *self.draw.seed_parts) if reader.stated else ""
            return row | reader.to_store(reader.read(row, self._followed(row), seed))
        # The user's function may fail, hang or crash, and the reply is paid for. So it goes to disk first.
        row |= {"own_reader": True, "move": None, "unread": "refused" if row.get("refused") else None}
        with suppress(StudyError):  # a failure to write is met again when the row is added
            self.recording.write(row)
        reading = self._tried(row)
        return row | reader.to_store(reading) if reading else row

    def _columns(self) -> Row:
        """Those that say which draw this is, and from which its prompt can be rebuilt."""
        experiment, seat = self.experiment, self.draw.seat
        player = experiment.identity["players"][seat - 1]
        return {
            **self.draw._asdict(),
            "key": experiment.key,
            "game": experiment.game_name,
            "prompt": experiment.procedure.stored_prompt(seat),
            "sample": experiment.identity.get("sample"),
            "seed": experiment.seed,
            "model": player.get("model", player.get("bot")),
            "endpoint": player.get("endpoint", "bot"),
            "design": experiment.identity_as_json,
            **self.ask.to_store(),
        }

    def reading(self, row: Row) -> Reading:
        """What this attempt's reply is taken to say. A user's function is run once in each replay."""
        self._reading = self._reading or self._reader.from_store(row, self._followed(row))
        return self._reading

    def _tried(self, row: Row) -> Reading | None:
        """None if the user's function fails. The match then meets that error, and says where."""
        try:
            return self.reading(row)
        except Exception:
            return None

    def is_last(self, row: Row) -> bool:
        """Whether no further attempt follows this reply."""
        reading = self._tried(row)
        if reading is None or reading.value is not None or reading.unread in ("declined", "blocked"):
            return True
        return self.draw.attempt == ATTEMPTS or not self._reader.follow_up

    def went_unread(self, row: Row) -> bool | None:
        """Whether this reply held no answer. None if that says nothing of the model, as when any reply would do."""
        reading = self._tried(row)
        if reading is None or reading.unread == "blocked":
            return None
        if reading.value is None:
            return True if self._reader.follow_up else None
        return None if self._reader.before_move else False

    def next_attempt(self, row: Row) -> "Request":
        """The request that follows this attempt's unread reply."""
        draw = self.draw._replace(attempt=self.draw.attempt + 1)
        seed = digest("order", self.experiment.key, *draw.seed_parts)
        follow_up = self._reader.next_question(row, self.reading(row), seed)
        if self._reader.function:  # a mended function may ask something else
            draw = draw._replace(past=digest_after_question(draw.past, follow_up["question"]))
        return Request(self.seat, self.ask, draw, follow_up)


class StoredSeat:
    """A model's seat, or that of a `bot` that no seed can replay. Any `stand_in` answers what is not stored."""

    def __init__(
        self, experiment: Experiment, recording: Recording, bot: BotSeat | None, stand_in: Answerer | None = None
    ) -> None:
        self.experiment, self.recording, self.bot, self._stand_in = experiment, recording, bot, stand_in
        self.wanted: dict[Ask, Request] = {}
        self.first_replies: list[Row] = []  # one for each ask
        self._recent: deque[tuple[Request, Row]] = deque(maxlen=_RECENT)

    def answer(self, ask: Ask) -> Answer | None:
        """The stored answer. If there is none yet, its next attempt is left in `wanted`."""
        if self.bot and isinstance(ask.reader.answers, Text):
            return self.bot.answer(ask)
        request = self.wanted.get(ask) or self._first_attempt(ask)
        while (row := self.recording.rows.get(request.draw)) is not None:
            reading = request.reading(row)
            ask.add_reply(row)
            self._recent.append((request, row))
            if request.is_last(row):
                self.wanted.pop(ask, None)
                self.first_replies.append(ask.replies[0])
                void = reading.value is None and (ask.reader.follow_up or reading.unread == "blocked")
                return Answer(reading.value, _answering_text(ask.replies), void)
            request = request.next_attempt(row)
        if self._stand_in:
            return self._stand_in.answer(ask)
        self.wanted[ask] = request
        return None

    def _first_attempt(self, ask: Ask) -> Request:
        past = ask.sheet.past(ask.round - 1) if self.bot else ask.past  # a bot sees the moves, and no text
        return Request(self, ask, Draw(ask.sheet.match, ask.round, ask.seat, ask.step, 1, past))

    def longest_and_latest(self) -> list[tuple[Request, Row]]:
        """Of the recent requests and their replies, the two that a new one's token count is set against."""
        recent = list(self._recent)
        return [max(recent, key=lambda pair: pair[1]["prompt_tokens"] or 0), recent[-1]] if recent else []


def _answering_text(attempts: tuple[Row, ...]) -> str:
    """The text that an answer came from: the last reply that did not merely say what an earlier one chose."""
    row = next(row for row in reversed(attempts) if not row["reading"])
    return row["reply"] if row["reply"] == row["move"] else without_template_thinking(row["reply"])


def _kept_logprobs(row: Row, reader: Reader, trim: bool) -> Row:
    """The store's `logprobs` and `move_token`: of the token that holds the move if that is known, else of the first.

    With `trim`, only the first few candidates are kept, and those that start a legal answer.
    """
    try:
        tokens = row["tokens"]["content"]
        number = _token_at([token["token"] for token in tokens], row["reply"], reader.position_of_move(row))
        token = tokens[number - 1 if number else 0]
        if not (entries := token["top_logprobs"]):  # the drawn token alone would pass for a certainty
            raise LookupError
        entries = entries if any(entry["token"] == token["token"] for entry in entries) else [*entries, token]
        ranked = [(entry["token"], round(entry["logprob"], 4)) for entry in entries]
    except (LookupError, TypeError):
        return {"logprobs": None, "move_token": None}
    labels = [*reader.answers.labels, *([reader.no_choice_word] if row["reading"] else [])]
    kept = [
        (text, logprob)
        for rank, (text, logprob) in enumerate(dict.fromkeys(ranked))
        if not trim or rank < _KEPT_CANDIDATES or (text and any(label.startswith(text) for label in labels))
    ]
    return {"logprobs": json.dumps(kept, separators=(",", ":")), "move_token": number}


def _token_at(tokens: list[str], reply: str, place: int | None) -> int | None:
    """Which token, from 1, holds a character of the reply. Tokens may also spell thinking, so count from the end."""
    if place is None:
        return None
    rest = reply[place:].rstrip()
    for written in tokens, tokens[:-1]:  # the last may be the one that ended the reply
        text = "".join(written).rstrip()
        if text.endswith(rest):
            return bisect_right(list(accumulate(map(len, written))), len(text) - len(rest)) + 1
    return None
