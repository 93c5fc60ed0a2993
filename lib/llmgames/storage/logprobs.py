"""What we keep of a response's log-probabilities: the candidates for one token."""

import json
from bisect import bisect_right
from itertools import accumulate

from llmgames.experiments.follow_up import Form, locate
from llmgames.models.question import Row

_KEPT_CANDIDATES = 5


def kept_logprobs(answer: Row, form: Form, trim: bool) -> Row:
    """The store's `logprobs` and `move_token`: of the token that holds the move if that is known, else of the first.

    With `trim`, only the first few candidates are kept, and those that start a legal answer.
    """
    try:
        tokens = answer["tokens"]["content"]
        number = _token_at([token["token"] for token in tokens], answer["reply"], locate(form, answer))
        token = tokens[number - 1 if number else 0]
        if not (entries := token["top_logprobs"]):  # the drawn token alone would pass for a certainty
            raise LookupError
        entries = entries if any(entry["token"] == token["token"] for entry in entries) else [*entries, token]
        ranked = [(entry["token"], round(entry["logprob"], 4)) for entry in entries]
    except (LookupError, TypeError):
        return {"logprobs": None, "move_token": None}
    labels = [*form.answers.labels, *([form.escape] if answer["reading"] else [])]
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
    for spoken in tokens, tokens[:-1]:  # the last may be the one that ended the reply
        text = "".join(spoken).rstrip()
        if text.endswith(rest):
            return bisect_right(list(accumulate(map(len, spoken))), len(text) - len(rest)) + 1
    return None
