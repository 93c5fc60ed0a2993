"""What to make of a reply: its answer, or else the question that comes next in the same conversation.

Sending the same request again would drop the answers that tend to come with prose, and so bias the results.

A reply is *unread* if no answer was found in it. A `Reading` holds the answer, or why there is none. The store's column
`reading` is another thing: it is true of a follow-up question that only asks what was chosen.
"""

import json
import random
import re
from collections.abc import Callable, Mapping, Sequence
from itertools import pairwise
from typing import Any, Literal, NamedTuple

from llmgames.asks import replies
from llmgames.asks.answers import Answers, Choices, Fields, Text, answers_of
from llmgames.asks.replies import Reading, free_text, without_template_thinking, without_thinking
from llmgames.errors import StudyError
from llmgames.models.completions import BLOCKED, Message, Query, Row, encodable, is_whole

_AGAIN = "Give your answer again, in the form that was asked for."
_ILLEGAL = "That is not a legal answer."


class Reader(NamedTuple):
    """How an ask's replies are read. The first four fields come from `seat.ask`, and the rest from a Prompt."""

    answers: Answers
    name: str = "move"
    own_read: Callable[[str], Any] | None = None  # the function that the user gave as `read=`
    may_follow_up: bool = True  # whether a reply with no answer leads to another attempt
    pattern: str | None = None
    stated: bool = False  # whether the reply gives a weight for each move, from which the move is drawn
    move_of_label: Mapping[str, str] | None = None  # in a matrix game, whose `answers` are the labels that models see
    before_move: bool = False  # for a step before the move: any reply will do, and none is read

    @property
    def form(self) -> Literal["move", "weights", "fields", "text"]:
        """The form of reply that a local model is held to."""
        if self.own_read or self.pattern or isinstance(self.answers, Text):
            return "text"
        if isinstance(self.answers, Fields):
            return "fields"
        return "weights" if self.stated else "move"

    @property
    def no_choice_word(self) -> str:
        """What a model is to reply if it chose nothing. It is never a legal answer."""
        return next(word for word in ("none", "no choice", "no choice made") if self.answers.parse(word) is None)

    @property
    def keeps_reply(self) -> bool:
        """Whether a seat remembers its whole reply. A bare answer would teach a model to drop the form."""
        return self.own_read is not None or isinstance(self.answers, Fields)

    def columns(self) -> dict[str, "Reader"]:
        """Give a reader for each column that the answer fills: one, or one for each field, or none before a move."""
        if isinstance(self.answers, Fields):
            return {name: Reader(kind, name) for name, kind in self.answers.kinds}
        return {} if self.before_move else {self.name: self}

    def by_column(self, value: Any) -> dict[str, Any]:
        """Split an answer into the values of the columns that it fills."""
        return value if isinstance(self.answers, Fields) else dict.fromkeys(self.columns(), value)

    def query(
        self, messages: Sequence[Message], after_follow_up: bool = False, asks_what_was_chosen: bool = False
    ) -> Query:
        """Make the query that sends these messages. A pattern is for the first reply only."""
        form = self._replace(pattern=None).form if after_follow_up else self.form
        labels = [*self.answers.labels, self.no_choice_word] if asks_what_was_chosen else self.answers.labels
        schema = self.answers.schema if form == "fields" else None
        return Query(messages, labels, form, asks_what_was_chosen, self.answers.number_range, schema)

    def read(self, row: Row, after_follow_up: bool, seed: str = "") -> Reading:
        """Read a reply afresh. `seed` is for the draw from stated weights."""
        reply = row["reply"]
        if row["finish_reason"] == BLOCKED:
            return Reading(unread="blocked")
        if self.before_move:
            return Reading(reply) if without_template_thinking(reply).strip() else Reading(unread="empty")
        reading = self._read_text(reply, not is_whole(row["finish_reason"]), after_follow_up, seed)
        if reading.value is None:
            return reading
        if row.get("refused") or row.get("unread") == "refused":
            return Reading(unread="refused")
        return reading._replace(value=self.move_of_label[reading.value]) if self.move_of_label else reading

    def next_question(self, last: Row, reading: Reading, seed: str) -> Row:
        """Give the store's `question` and `reading` for the attempt that follows the unread reply `last`.

        With no question, the reply is drawn again. `seed` shuffles the answers that are listed.
        """
        is_text = isinstance(self.answers, Text)
        if reading.unread == "empty" or (is_text and (not self.own_read or reading.unread == "cut")):
            return _follow_up_columns(None, asks_what_was_chosen=bool(last["reading"]))
        legal = self.answers.in_words(seed)
        if self.own_read and reading.unread == "illegal":
            complaint = f"{_ILLEGAL} It must be {legal.replace('one JSON object', 'one')}. {_AGAIN}"
            return _follow_up_columns(reading.complaint or complaint)
        if self.own_read:
            return _follow_up_columns(_AGAIN)
        if isinstance(self.answers, Fields):
            return _follow_up_columns(f"Give your whole answer again. Reply with only {legal}.")
        if reading.unread == "illegal" and not last["reading"]:
            return _follow_up_columns(f"{_ILLEGAL} Reply with only {legal}.")
        if self.stated:
            question = f"What weights did you give? Reply with only a JSON object that has a number for each {legal}."
        elif isinstance(self.answers, Choices):
            question = f"What did you choose in your reply above? Reply with only {legal}."
        else:
            question = f"What did you choose in your reply above? Write digits alone. Reply with only {legal}."
        question += f" If you did not choose, reply: {self.no_choice_word}"
        return _follow_up_columns(question, asks_what_was_chosen=True)

    def to_store(self, reading: Reading) -> Row:
        """Give the store's `move`, `unread` and `weights`."""
        move = None if reading.value is None or self.before_move else self.answers.to_text(reading.value)
        weights = None
        if self.stated and self.move_of_label:
            shares = reading.weights and {self.move_of_label[label]: share for label, share in reading.weights.items()}
            weights = json.dumps(shares)
        return {"move": move, "unread": reading.unread, "weights": weights}

    def from_store(self, row: Row, after_follow_up: bool) -> Reading:
        """Give the reading of a stored reply.

        The answer that was stored is used, so that a change to our parser cannot change an old match. Only a user's
        own `read` is run again.
        """
        reply, move = row["reply"], row["move"]
        if self.own_read or row.get("own_reader"):
            return self.read(row, after_follow_up)
        if self.before_move and reply.strip() and not row["unread"]:
            return Reading(reply)
        if move is None:
            # Older formats did not say why a reply went unread.
            return Reading(unread=row["unread"] or ("unclear" if without_thinking(reply) else "empty"))
        if self.move_of_label:
            return Reading(move)
        value = self.answers.from_text(move)
        if reply != move or row["question"]:
            self._refuse_renamed_moves(row, value, after_follow_up)
        return Reading(value)

    def position_of_move(self, row: Row) -> int | None:
        """Find where a reply states its move. None if it has none, or if a stored move is not the one read today."""
        if self.stated or self.own_read or not isinstance(self.answers, Choices):
            return None

        def read_label(reply: str) -> str | None:
            return self._read_text(reply, truncated=not is_whole(row["finish_reason"])).value

        label = read_label(row["reply"])
        if label is None:
            return None
        move = self.move_of_label[label] if self.move_of_label else label
        if row.get("move") not in (None, move):
            return None
        return replies.position_of_move(row["reply"], label, self.answers, read_label)

    def _read_text(self, reply: str, truncated: bool, after_follow_up: bool = False, seed: str = "") -> Reading:
        """Read the text of a reply in the way that this ask calls for. A move is still its label."""
        answers = self.answers
        if self.own_read:
            return self._call_own_read(self.own_read, without_template_thinking(reply), truncated)
        text = free_text(reply) if isinstance(answers, Text | Fields) else without_thinking(reply)
        if not text:
            return Reading(unread="empty")
        if isinstance(answers, Text):
            return Reading(unread="cut") if truncated else Reading(answers.parse(text))
        if isinstance(answers, Fields):
            return replies.read_fields(text, answers, truncated)
        if after_follow_up and replies.read(text, answers_of([self.no_choice_word])).value:
            return Reading(unread="declined")
        pattern = None if after_follow_up else self.pattern
        if pattern:
            text = _last_match(pattern, text, truncated)
        if self.stated and isinstance(answers, Choices):
            return _draw_from(replies.read_shares(text, answers, truncated), seed)
        if pattern:
            value = None if truncated and answers.could_go_on(text) else answers.parse(text.strip())
            return Reading(value, "unclear" if value is None else None)
        return replies.read(text, answers, self.name, truncated)

    def _call_own_read(self, own_read: Callable[[str], Any], text: str, truncated: bool) -> Reading:
        if not text.strip():
            return Reading(unread="empty")
        if truncated:  # the function could not know that "4" was the start of "45"
            return Reading(unread="cut")
        try:
            returned = own_read(text)
        except ValueError as error:
            return Reading(unread="illegal", complaint=encodable(str(error)).strip() or _AGAIN)
        if returned is None:
            return Reading(unread="unclear")
        value = self.answers.coerce(returned)
        return Reading(value, "illegal" if value is None else None)

    def _refuse_renamed_moves(self, row: Row, value: Any, after_follow_up: bool) -> None:
        """Refuse a stored answer whose move has since been given another name.

        A draw is known by an lg.Game's symbols and not their names, so a stored "Stag" could come to mean Hare.
        """
        for name, column in self.columns().items():
            moves = column.answers
            if not isinstance(moves, Choices) or moves.names == moves.values:
                continue
            stored = self.by_column(value)[name]
            read_today = self.read(row, after_follow_up).value
            if read_today is None:
                agrees = _still_names(row["reply"], stored, moves)
            else:
                agrees = self.by_column(read_today)[name] == stored
            question = row["question"] or ""
            with_name = f"{stored} ({moves.names[moves.values.index(stored)]})"
            listed_with_another_name = f" {stored} (" in question and with_name not in question
            if not agrees or listed_with_another_name:
                raise StudyError(
                    f"The names of the moves of {name!r} were edited: the stored reply {row['reply']!r:.60} was read "
                    f"as {stored}, which is now {with_name}. Put the names back, or give the experiment a new sample=."
                )


def follow_up_messages(attempts: Sequence[Row]) -> list[Message]:
    """Write what the last of these attempts at one answer is sent after the ask's own messages."""
    messages = []
    for before, attempt in pairwise(attempts):
        if attempt["question"]:
            messages.append({"role": "assistant", "content": sent_back(before["reply"], attempts[-1])})
            messages.append({"role": "user", "content": attempt["question"]})
    return messages


def sent_back(reply: str, later: Row | None) -> str:
    """Give an earlier reply as it goes back to the model: without its thinking, which services refuse there.

    `later` is the row of the request that carries it. If that was stored in formats 1 to 3, the thinking was sent.
    """
    if later is not None and later.get("format", 4) < 4:
        return reply
    return without_template_thinking(reply) or reply


def _follow_up_columns(question: str | None, asks_what_was_chosen: bool = False) -> Row:
    return {"question": question, "reading": asks_what_was_chosen}


def _last_match(pattern: str, text: str, truncated: bool) -> str:
    """Give the last match of a user's pattern, or "". In a reply that was cut off, it need not be the last word."""
    matches = re.findall(pattern, text)
    return matches[-1] if matches and (not truncated or matches[-1] == text) else ""


def _draw_from(shares: dict[str, float] | None, seed: str) -> Reading:
    """Draw a move from the shares that a reply stated, if it stated any."""
    if not shares:
        return Reading(unread="unclear")
    [move] = random.Random(seed).choices(list(shares), list(shares.values()))
    return Reading(move, weights=shares)


def _still_names(reply: str, move: str, moves: Choices) -> bool:
    """Whether a reply that is not read today names this move, and does not pair it with another's name: "A (Hare)"."""
    others = "|".join(re.escape(name) for name in moves.names if moves.parse(name) != move)
    symbol = re.escape(move)
    paired = re.search(rf"\b(?:{symbol}\W{{1,5}}(?i:{others})|(?i:{others})\W{{1,5}}{symbol})\b", reply)
    return not paired and any(moves.parse(mention[0]) == move for mention in moves.mentions(reply))
