"""What to make of a reply: its answer, or else the question that comes next in the same conversation.

Drawing again would lose the answers that tend to come with prose, and so bend the sample.
"""

import json
import random
import re
from collections.abc import Callable, Mapping, Sequence
from typing import Any, Literal, NamedTuple

from llmgames.asks import replies
from llmgames.asks.answers import Answers, Choices, Fields, Text
from llmgames.asks.replies import Reading, free_text, without_template_thinking, without_thinking
from llmgames.errors import StudyError
from llmgames.models.completions import BLOCKED, Message, Query, Row, encodable, is_whole

_AGAIN = "Give your answer again, in the form that was asked for."
_ILLEGAL = "That is not a legal answer."


class Reader(NamedTuple):
    """How an ask's replies are read. `function` and `follow_up` come from `seat.ask`, the rest from a Prompt."""

    answers: Answers
    name: str = "move"
    function: Callable[[str], Any] | None = None
    follow_up: bool = True
    pattern: str | None = None
    stated: bool = False
    move_of_label: Mapping[str, str] | None = None  # the move that each label stands for
    before_move: bool = False  # for a step before the move: any reply will do, and none is read

    @property
    def form(self) -> Literal["move", "weights", "fields", "text"]:
        """The form of reply that a local model is held to."""
        if self.function or self.pattern or isinstance(self.answers, Text):
            return "text"
        return "fields" if isinstance(self.answers, Fields) else "weights" if self.stated else "move"

    @property
    def no_choice_word(self) -> str:
        """The word for having chosen nothing, which no legal answer may be."""
        return next(word for word in ("none", "no choice", "no choice made") if self.answers.named(word) is None)

    @property
    def keeps_reply(self) -> bool:
        """Whether a seat remembers its whole reply. A bare answer would teach a model to drop the form."""
        return self.function is not None or isinstance(self.answers, Fields)

    def columns(self) -> dict[str, "Reader"]:
        """The columns that its answer fills: one, or one for each field. A step before the move has none."""
        if isinstance(self.answers, Fields):
            return {name: Reader(kind, name) for name, kind in self.answers.kinds}
        return {} if self.before_move else {self.name: self}

    def by_column(self, value: Any) -> dict[str, Any]:
        """An answer as the values of those columns."""
        return value if isinstance(self.answers, Fields) else dict.fromkeys(self.columns(), value)

    def read(self, row: Row, followed: bool, seed: str = "") -> Reading:
        """Read a reply afresh. A `followed` one answers a follow-up question, and `seed` draws from stated weights."""
        if row["finish_reason"] == BLOCKED:
            return Reading(unread="blocked")
        if self.before_move:
            return Reading(row["reply"]) if without_template_thinking(row["reply"]).strip() else Reading(unread="empty")
        reading = self._read(row["reply"], not is_whole(row["finish_reason"]), followed, seed)
        if reading.value is None:
            return reading
        if row.get("refused") or row.get("unread") == "refused":
            return Reading(unread="refused")
        return reading._replace(value=self.move_of_label[reading.value]) if self.move_of_label else reading

    def _read(self, reply: str, cut: bool, followed: bool, seed: str) -> Reading:
        answers = self.answers
        if self.function:
            return self._read_by_function(self.function, without_template_thinking(reply), cut)
        text = free_text(reply) if isinstance(answers, Text | Fields) else without_thinking(reply)
        if not text:
            return Reading(unread="empty")
        if isinstance(answers, Text):
            return Reading(unread="cut") if cut else Reading(answers.named(text))
        if isinstance(answers, Fields):
            return replies.read_fields(text, answers, cut)
        if followed and replies.read(text, Choices((self.no_choice_word,), (self.no_choice_word,))).value:
            return Reading(unread="declined")
        pattern = None if followed else self.pattern
        if pattern:
            found = re.findall(pattern, text)
            # In a reply that was cut off, the last match need not be the model's last word.
            text = found[-1] if found and (not cut or found[-1] == text) else ""
        if self.stated and isinstance(answers, Choices):
            if shares := replies.shares_in(text, answers, cut):
                return Reading(random.Random(seed).choices(list(shares), list(shares.values()))[0], weights=shares)
            return Reading(unread="unclear")
        if pattern:
            value = None if cut and answers.could_go_on(text) else answers.named(text.strip())
            return Reading(value, "unclear" if value is None else None)
        return replies.read(text, answers, self.name, cut)

    def _read_by_function(self, function: Callable[[str], Any], text: str, cut: bool) -> Reading:
        if not text.strip():
            return Reading(unread="empty")
        if cut:  # the function could not know that "4" was the start of "45"
            return Reading(unread="cut")
        try:
            found = function(text)
        except ValueError as error:
            return Reading(unread="illegal", complaint=encodable(str(error)).strip() or _AGAIN)
        if found is None:
            return Reading(unread="unclear")
        value = self.answers.accepted(found)
        return Reading(value, "illegal" if value is None else None)

    def to_store(self, reading: Reading) -> Row:
        """The store's `move`, `unread` and `weights`."""
        move = None if reading.value is None or self.before_move else self.answers.written(reading.value)
        weights = None
        if self.stated and self.move_of_label:
            shares = reading.weights and {self.move_of_label[label]: share for label, share in reading.weights.items()}
            weights = json.dumps(shares)
        return {"move": move, "unread": reading.unread, "weights": weights}

    def from_store(self, row: Row, followed: bool) -> Reading:
        """The reading of a stored reply. A built-in one stands for good, but a user's function is run again."""
        if self.function or row.get("own_reader"):
            return self.read(row, followed)
        if self.before_move and row["reply"].strip() and not row["unread"]:
            return Reading(row["reply"])
        if row["move"] is None:
            # Older formats did not say why a reply went unread.
            return Reading(unread=row["unread"] or ("unclear" if without_thinking(row["reply"]) else "empty"))
        if self.move_of_label:
            return Reading(row["move"])
        value = self.answers.restored(row["move"])
        if row["reply"] != row["move"] or row["question"]:
            self._refuse_renamed_moves(row, value, followed)
        return Reading(value)

    def _refuse_renamed_moves(self, row: Row, value: Any, followed: bool) -> None:
        """A draw's name holds an lg.Game's symbols and not their names, so a stored "Stag" could come to mean Hare."""
        for name, column in self.columns().items():
            moves, stored = column.answers, self.by_column(value)[name]
            if not isinstance(moves, Choices) or moves.names == moves.values:
                continue
            again = self.read(row, followed).value
            if again is None:
                agrees = _still_names(row["reply"], stored, moves)
            else:
                agrees = self.by_column(again)[name] == stored
            question, listed = row["question"] or "", f"{stored} ({moves.names[moves.values.index(stored)]})"
            if not agrees or (f" {stored} (" in question and listed not in question):
                raise StudyError(
                    f"The names of the moves of {name!r} were edited: the stored reply {row['reply']!r:.60} was read "
                    f"as {stored}, which is now {listed}. Put the names back, or give the experiment a new sample=."
                )

    def next_question(self, last: Row, reading: Reading, seed: str) -> Row:
        """The store's `question` and `reading` for the attempt after an unread reply. With no question, it is redrawn.

        `seed` shuffles the answers that are listed.
        """
        is_text = isinstance(self.answers, Text)
        if reading.unread == "empty" or (is_text and (not self.function or reading.unread == "cut")):
            return {"question": None, "reading": bool(last["reading"])}
        legal = self.answers.listed(seed)
        if self.function:
            wrong = f"{_ILLEGAL} It must be {legal.replace('one JSON object', 'one')}. " * (reading.unread == "illegal")
            return {"question": reading.complaint or wrong + _AGAIN, "reading": False}
        if isinstance(self.answers, Fields):
            return {"question": f"Give your whole answer again. Reply with only {legal}.", "reading": False}
        if reading.unread == "illegal" and not last["reading"]:
            return {"question": f"{_ILLEGAL} Reply with only {legal}.", "reading": False}
        if self.stated:
            asked = f"What weights did you give? Reply with only a JSON object that has a number for each {legal}."
        else:
            digits = "" if isinstance(self.answers, Choices) else " Write digits alone."
            asked = f"What did you choose in your reply above?{digits} Reply with only {legal}."
        return {"question": f"{asked} If you did not choose, reply: {self.no_choice_word}", "reading": True}

    def query(self, messages: Sequence[Message], followed: bool = False, reading: bool = False) -> Query:
        """The request that sends these messages. A pattern is for the first reply only."""
        wants = self._replace(pattern=None).form if followed else self.form
        labels = [*self.answers.labels, self.no_choice_word] if reading else self.answers.labels
        schema = self.answers.schema if wants == "fields" else None
        return Query(messages, labels, wants, reading, self.answers.number_range, schema)

    def position_of_move(self, row: Row) -> int | None:
        """Where a reply states its move. None if it has none, or if a stored move is not the one read today."""
        if self.stated or self.function or not isinstance(self.answers, Choices):
            return None

        def label(reply: str) -> str | None:
            return self._read(reply, not is_whole(row["finish_reason"]), False, "").value

        found = label(row["reply"])
        if found is None or row.get("move") not in (None, (self.move_of_label or {}).get(found, found)):
            return None
        return replies.place_of_move(row["reply"], found, self.answers, label)


def _still_names(reply: str, move: str, moves: Choices) -> bool:
    """Whether a reply that is not read today names this move, and does not pair it with another's name: "A (Hare)"."""
    others = "|".join(re.escape(name) for name in moves.names if moves.named(name) != move)
    symbol = re.escape(move)
    paired = re.search(rf"\b(?:{symbol}\W{{1,5}}(?i:{others})|(?i:{others})\W{{1,5}}{symbol})\b", reply)
    return not paired and any(moves.named(word[0]) == move for word in moves.mentions(reply))


def follow_up_messages(attempts: Sequence[Row]) -> list[Message]:
    """What the last of these attempts at one answer is sent after the ask's own messages."""
    messages = []
    for before, row in zip(attempts, attempts[1:], strict=False):
        if row["question"]:
            messages.append({"role": "assistant", "content": sent_back(before["reply"], attempts[-1])})
            messages.append({"role": "user", "content": row["question"]})
    return messages


def sent_back(reply: str, request: Row | None) -> str:
    """An earlier reply, as a request holds it. Services refuse thinking there, but formats 1 to 3 sent it whole."""
    if request is not None and request.get("format", 4) < 4:
        return reply
    return without_template_thinking(reply) or reply
