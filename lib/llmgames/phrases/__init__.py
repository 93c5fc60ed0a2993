"""Numbers as people read them: in a cell, a table or a sentence."""

from llmgames.phrases.numbers import p_value, percent, points
from llmgames.phrases.sentences import UNDECIDED as UNDECIDED
from llmgames.phrases.sentences import answer, detected, each, favourites, joined, judged, scope, tally, ties
from llmgames.phrases.tables import formatted as formatted
from llmgames.phrases.tables import holds_amounts as holds_amounts
from llmgames.phrases.tables import readable

__all__ = [
    "answer", "detected", "each", "favourites", "joined", "judged", "p_value", "percent", "points", "readable", "scope",
    "tally", "ties",
]  # fmt: skip
