"""What we keep of a response's log-probabilities."""

import json
from collections.abc import Sequence
from typing import Any

_KEPT_CANDIDATES = 5


def read_logprobs(body: Any, labels: Sequence[str], trim: bool) -> str | None:
    """The first token's candidates, as JSON pairs of token and log-probability."""
    try:
        first = body["choices"][0]["logprobs"]["content"][0]
        ranked = [(entry["token"], round(entry["logprob"], 4)) for entry in [*first["top_logprobs"], first]]
    except (LookupError, TypeError):
        return None
    kept = [
        (token, logprob)
        for rank, (token, logprob) in enumerate(dict.fromkeys(ranked))
        if not trim or rank < _KEPT_CANDIDATES or (token and any(label.startswith(token) for label in labels))
    ]
    return json.dumps(kept, separators=(",", ":"))
