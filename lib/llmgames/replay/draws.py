"""The path of one reply: from an ask, through a request and the store, back to the game.

1. A match puts an ask to a `StoredSeat`, which looks its draw up in the store.
2. If the store lacks it, the seat keeps a `Request` pending, and the match waits.
3. `playing` sends `Request.query()`, and stores `Request.row_for(reply)`.
4. The match asks again, and now the seat finds the row. If that holds no answer, the next attempt starts at step 2.

So live play and replay are one path: every answer that a game gets from a model is read from the store.
"""

import json
from bisect import bisect_right
from collections import deque
from contextlib import suppress
from itertools import accumulate

from llmgames.asks.answers import Text
from llmgames.asks.ask import Answer, Ask
from llmgames.asks.identity import Draw, digest, digest_after_question
from llmgames.asks.match import Answerer
from llmgames.asks.reader import follow_up_messages
from llmgames.asks.replies import Reading, without_template_thinking
from llmgames.errors import StudyError
from llmgames.experiments.bots import BotSeat
from llmgames.experiments.experiment import Experiment
from llmgames.models.completions import Query, Row
from llmgames.store import Recording

ATTEMPTS = 3  # at one ask
_RECENT_REPLIES = 30
_KEPT_CANDIDATES = 5  # of a local model's likeliest tokens
_NO_FOLLOW_UP = {"question": None, "reading": False}


class StoredSeat:
    """Answers one seat's asks from the store. The seat is a model's, or that of a `bot` that no seed can replay.

    When the cost of a match is forecast, a `stand_in` invents the answers that are not stored.
    """

    def __init__(
        self, experiment: Experiment, recording: Recording, bot: BotSeat | None, stand_in: Answerer | None = None
    ) -> None:
        self.experiment = experiment
        self.recording = recording
        self.bot = bot
        self._stand_in = stand_in
        self.pending: dict[Ask, Request] = {}  # the requests whose replies it waits for
        self.first_replies: list[Row] = []  # of each ask that it has answered, for `TruncationCheck`
        self._recent: deque[tuple[Request, Row]] = deque(maxlen=_RECENT_REPLIES)

    def answer(self, ask: Ask) -> Answer | None:
        """Answer an ask from the store, or else leave the request for its next attempt `pending` and return None."""
        if self.bot and isinstance(ask.reader.answers, Text):
            return self.bot.answer(ask)  # its free text is invented from its seed, so needs no storing
        request = self.pending.get(ask) or self._first_request(ask)
        while row := self.recording.rows.get(request.draw):  # one pass for each stored attempt
            reading = request.reading_of(row)
            ask.add_reply(row)
            self._recent.append((request, row))
            if request.is_last(row):
                self.pending.pop(ask, None)
                self.first_replies.append(ask.replies[0])
                return _final_answer(ask, reading)
            request = request.next_attempt(row)
        if self._stand_in:
            return self._stand_in.answer(ask)
        self.pending[ask] = request
        return None

    def longest_and_latest(self) -> list[tuple["Request", Row]]:
        """Give the longest recent request and the latest, with their replies, for `TruncationCheck` to compare."""
        recent = list(self._recent)
        if not recent:
            return []
        longest = max(recent, key=lambda exchange: exchange[1]["prompt_tokens"] or 0)
        return [longest, recent[-1]]

    def _first_request(self, ask: Ask) -> "Request":
        past = ask.sheet.digest_of_moves(ask.round - 1) if self.bot else ask.past  # a bot sees the moves, and no text
        draw = Draw(ask.sheet.match, ask.round, ask.seat, ask.step, attempt=1, past=past)
        return Request(self, ask, draw, _NO_FOLLOW_UP)


class Request:
    """One attempt at one ask: the query that is sent, the row that keeps its reply, and the attempt after it.

    `follow_up_columns` are two columns of that row: `question`, which is any follow-up question that this attempt asks,
    and `reading`, which is true if that only asks what was chosen. The column has nothing to do with a `Reading`.
    """

    def __init__(self, seat: StoredSeat, ask: Ask, draw: Draw, follow_up_columns: Row) -> None:
        self.seat = seat
        self.ask = ask
        self.draw = draw
        self.ask_name = ask.name
        self.experiment = seat.experiment
        self.recording = seat.recording
        self._follow_up_columns = follow_up_columns
        self._earlier_attempts = ask.replies
        # A bot gives a bare answer, which the user's `read` would not understand.
        self._reader = ask.reader._replace(own_read=None) if seat.bot else ask.reader
        self._reading: Reading | None = None

    def query(self) -> Query:
        """Write what is sent to the model, or what was sent if the reply is stored."""
        stored = self.recording.rows.get(self.draw)
        attempt = stored or self._follow_up_columns
        messages = self.ask.messages(stored) + follow_up_messages([*self._earlier_attempts, attempt])
        return self._reader.query(messages, self._is_followed_up(attempt), bool(attempt["reading"]))

    def row_for(self, reply: Row) -> Row:
        """Read a client's reply, and return the row that the store keeps of it."""
        reader = self._reader
        row = self._draw_columns() | self._follow_up_columns | reply
        row |= self._logprob_columns(row)
        if reader.own_read is None:
            seed = digest("stated", self.experiment.key, *self.draw.seed_parts) if reader.stated else ""
            return row | reader.to_store(reader.read(row, self._is_followed_up(row), seed))

        # The user's `read` may fail, hang or crash, and the reply is paid for. So it goes to disk first, unread.
        row |= {"own_reader": True, "move": None, "unread": "refused" if row.get("refused") else None}
        with suppress(StudyError):  # a failure to write is met again when the row is added
            self.recording.write(row)
        reading = self._try_reading(row)
        return row | reader.to_store(reading) if reading else row

    def reading_of(self, row: Row) -> Reading:
        """Return what this attempt's reply is taken to say. A user's `read` is run once in each replay."""
        self._reading = self._reading or self._reader.from_store(row, self._is_followed_up(row))
        return self._reading

    def is_last(self, row: Row) -> bool:
        """Say whether no further attempt follows this reply."""
        reading = self._try_reading(row)
        if reading is None or reading.value is not None or reading.unread in ("declined", "blocked"):
            return True
        return self.draw.attempt == ATTEMPTS or not self._reader.may_follow_up

    def went_unread(self, row: Row) -> bool | None:
        """Say whether this reply held no answer, so that play can stop a model that seldom gives one.

        None means that the reply counts neither way: the user's `read` failed, a filter blocked the prompt, the game
        allows no answer (`follow_up=False`), or it is a step before the move, where any text will do.
        """
        reading = self._try_reading(row)
        if reading is None or reading.unread == "blocked":
            return None
        if reading.value is None:
            return True if self._reader.may_follow_up else None
        return None if self._reader.before_move else False

    def next_attempt(self, row: Row) -> "Request":
        """Make the request that follows this attempt's unread reply."""
        draw = self.draw._replace(attempt=self.draw.attempt + 1)
        seed = digest("order", self.experiment.key, *draw.seed_parts)
        columns = self._reader.next_question(row, self.reading_of(row), seed)
        if self._reader.own_read:  # if the user edits it, it may ask another question, which needs another reply
            draw = draw._replace(past=digest_after_question(draw.past, columns["question"]))
        return Request(self.seat, self.ask, draw, columns)

    def _is_followed_up(self, attempt: Row) -> bool:
        """Say whether this attempt, or an earlier one, asked a follow-up question."""
        return any(row["question"] for row in (*self._earlier_attempts, attempt))

    def _try_reading(self, row: Row) -> Reading | None:
        """Return the reading, or None if the user's `read` fails. The match then meets that error, and says where."""
        try:
            return self.reading_of(row)
        except Exception:
            return None

    def _draw_columns(self) -> Row:
        """Give the store's columns that say which draw this is, and from which its prompt can be rebuilt."""
        experiment = self.experiment
        player = experiment.identity["players"][self.draw.seat - 1]
        return {
            **self.draw._asdict(),
            "key": experiment.key,
            "game": experiment.game_name,
            "prompt": experiment.procedure.stored_prompt(self.draw.seat),
            "sample": experiment.identity.get("sample"),
            "seed": experiment.seed,
            "model": player.get("model", player.get("bot")),
            "endpoint": player.get("endpoint", "bot"),
            "design": experiment.identity_as_json,
            **self.ask.to_store(),
        }

    def _logprob_columns(self, row: Row) -> Row:
        """Give the store's `logprobs` and `move_token`, for the token that holds the move, or else for the first."""
        reader = self._reader
        try:
            tokens = row["tokens"]["content"]
            move_token = _token_at([token["token"] for token in tokens], row["reply"], reader.position_of_move(row))
            candidates = _candidates(tokens[move_token - 1 if move_token else 0])
        except (LookupError, TypeError):  # a bot, or a server that gives none
            return {"logprobs": None, "move_token": None}

        if self.experiment.models[self.draw.seat].is_local:
            # It gives very many, so keep only the first few, and those that start a legal answer.
            labels = list(reader.answers.labels)
            if row["reading"]:
                labels.append(reader.no_choice_word)
            candidates = [
                (text, logprob)
                for rank, (text, logprob) in enumerate(candidates)
                if rank < _KEPT_CANDIDATES or (text and any(label.startswith(text) for label in labels))
            ]
        return {"logprobs": json.dumps(candidates, separators=(",", ":")), "move_token": move_token}


def _final_answer(ask: Ask, reading: Reading) -> Answer:
    """Make the answer that the game gets, from the `reading` of an ask's last attempt."""
    void = reading.value is None and (ask.reader.may_follow_up or reading.unread == "blocked")
    # Its text is the last reply that did not merely say what an earlier one chose.
    row = next(row for row in reversed(ask.replies) if not row["reading"])
    text = row["reply"] if row["reply"] == row["move"] else without_template_thinking(row["reply"])
    return Answer(reading.value, text, void)


def _candidates(drawn: Row) -> list[tuple[str, float]]:
    """List the text and log-probability of each token that could have been drawn in this one's place, itself too."""
    entries = drawn["top_logprobs"]
    if not entries:  # the drawn token alone would pass for a certainty
        raise LookupError
    if all(entry["token"] != drawn["token"] for entry in entries):
        entries = [*entries, drawn]
    return list(dict.fromkeys((entry["token"], round(entry["logprob"], 4)) for entry in entries))


def _token_at(tokens: list[str], reply: str, position: int | None) -> int | None:
    """Find which token, from 1, holds a character of the reply. Tokens may spell thinking, so count from the end."""
    if position is None:
        return None
    rest = reply[position:].rstrip()
    for written in tokens, tokens[:-1]:  # the last may be the one that ended the reply
        text = "".join(written).rstrip()
        if text.endswith(rest):
            token_ends = list(accumulate(map(len, written)))
            return bisect_right(token_ends, len(text) - len(rest)) + 1
    return None
