"""What to make of a reply: its answer, or else the question that comes next in the same conversation.

Drawing again would lose the answers that tend to come with prose, and so bend the sample.
"""

import json
import random
import re
from collections.abc import Mapping, Sequence
from typing import Literal, NamedTuple

from llmgames.experiments import replies
from llmgames.experiments.answers import Answers, Choices, Text
from llmgames.experiments.replies import Reading
from llmgames.experiments.stated import shares_in
from llmgames.experiments.thinking import without_thinking
from llmgames.models.question import Message, Question, Row


class Form(NamedTuple):
    """How the answer is wanted. `pattern` and `stated` are those of a Prompt."""

    answers: Answers
    name: str = "move"
    pattern: str | None = None
    stated: bool = False
    meanings: Mapping[str, str] | None = None  # the move that each label stands for

    @property
    def wants(self) -> Literal["move", "weights", "text"]:
        return "text" if isinstance(self.answers, Text) or self.pattern else "weights" if self.stated else "move"

    @property
    def escape(self) -> str:
        """The word for having chosen nothing, which no legal answer may be."""
        return next(word for word in ("none", "no choice", "no choice made") if self.answers.named(word) is None)


def read(form: Form, answer: Row, followed: bool, seed: str) -> Row:
    """The store's `move`, `unread` and `weights`. A `followed` reply answers a follow-up question."""
    (value, unread), shares = _reading(form, answer["reply"], answer["finish_reason"] == "length", followed, seed)
    if answer.get("refused") and value is not None:
        value, unread, shares = None, "unclear", None
    meant = form.meanings or {}
    move = None if value is None else form.answers.written(meant.get(value, value))
    weights = json.dumps(shares and {meant[label]: share for label, share in shares.items()}) if form.stated else None
    return {"move": move, "unread": unread, "weights": weights}


def locate(form: Form, answer: Row) -> int | None:
    """Where a reply states its move. None if it has none, or if a stored move is not the one read today."""

    def label(reply: str) -> str | None:
        return _reading(form, reply, answer["finish_reason"] == "length", False, "")[0].value

    if form.stated or not isinstance(form.answers, Choices) or (found := label(answer["reply"])) is None:
        return None
    if answer.get("move") not in (None, (form.meanings or {}).get(found, found)):
        return None
    return replies.place_of_move(answer["reply"], found, form.answers, label)


def _reading(
    form: Form, reply: str, truncated: bool, followed: bool, seed: str
) -> tuple[Reading, dict[str, float] | None]:
    """The reading, and any stated shares that it was drawn from."""
    if not (text := without_thinking(reply)):
        return Reading(unread="empty"), None
    if isinstance(form.answers, Text):
        return Reading(unread="cut") if truncated else Reading(text), None
    if followed and replies.read(text, Choices((form.escape,), (form.escape,))).value:
        return Reading(unread="declined"), None
    if form.pattern and not followed:
        found = re.findall(form.pattern, text)
        # In a reply that was cut off, the last match need not be the model's last word.
        text = found[-1] if found and (not truncated or found[-1] == text) else ""
    if form.stated and isinstance(form.answers, Choices):
        if shares := shares_in(text, form.answers, truncated):
            return Reading(random.Random(seed).choices(list(shares), list(shares.values()))[0]), shares
        return Reading(unread="unclear"), None
    if form.pattern and not followed:
        value = None if truncated and form.answers.could_go_on(text) else form.answers.named(text.strip())
        return Reading(value, "unclear" if value is None else None), None
    return replies.read(text, form.answers, form.name, truncated), None


def after(form: Form, earlier: Sequence[Row], seed: str) -> Row:
    """The store's `question` and `reading` for the attempt that follows these unread replies."""
    if not earlier or isinstance(form.answers, Text):
        return {"question": None, "reading": False}
    last, legal = earlier[-1], form.answers.listed(seed)
    # Older formats did not say why a reply went unread.
    unread = last["unread"] or ("unclear" if without_thinking(last["reply"]) else "empty")
    if unread == "empty":
        return {"question": None, "reading": bool(last["reading"])}
    if unread == "illegal" and not last["reading"]:
        return {"question": f"That is not a legal answer. Reply with only {legal}.", "reading": False}
    if form.stated:
        asked = f"What weights did you give? Reply with only a JSON object that has a number for each {legal}."
    else:
        asked = f"What did you choose in your reply above? Reply with only {legal}."
    return {"question": f"{asked} If you did not choose, reply: {form.escape}", "reading": True}


def question(form: Form, messages: Sequence[Message], attempts: Sequence[Row] = ()) -> Question:
    """The request for the last of these attempts at one answer."""
    if not any(row["question"] for row in attempts):
        return Question(messages, form.answers.labels, form.wants, numbers=form.answers.grammar)
    reading = bool(attempts[-1]["reading"])
    labels, wants = [*form.answers.labels, *[form.escape] * reading], form._replace(pattern=None).wants
    return Question(continued(messages, attempts), labels, wants, reading=reading, numbers=form.answers.grammar)


def continued(messages: Sequence[Message], attempts: Sequence[Row]) -> list[Message]:
    """The messages for the last of these attempts at one answer."""
    sent = list(messages)
    for before, row in zip(attempts, attempts[1:], strict=False):
        if row["question"]:
            sent += [{"role": "assistant", "content": before["reply"]}, {"role": "user", "content": row["question"]}]
    return sent
