"""A finding in its one form: the question, a short answer, the numbers behind it, and who played."""

from string import Formatter
from typing import NamedTuple

import pandas as pd

from llmgames.errors import StudyError, unknown
from llmgames.origin import models_in
from llmgames.phrases.numbers import percent
from llmgames.phrases.sentences import UNDECIDED
from llmgames.phrases.tables import formatted
from llmgames.reports.played import Played

FORCED = 0.1  # with less probability than this on legal answers, the grammar made the move
_WORTH_SAYING = 0.1  # of the conditions
_WHOSE = ("file", "player", "seat")


class Finding(NamedTuple):
    question: str
    answer: str
    evidence: str
    credit: str


def written(
    question: str, answer: str, evidence: str, numbers: pd.DataFrame, moves: pd.DataFrame, played: Played
) -> Finding:
    if not (isinstance(numbers, pd.DataFrame) and isinstance(moves, pd.DataFrame)):
        raise StudyError("A finding takes two DataFrames last: its numbers, and the moves that they came from.")
    moves = _behind(numbers.head(1), moves)
    answer, evidence = UNDECIDED if answer == "cannot tell" else answer, _filled(evidence, numbers.head(1))
    legal = played.legal_shares(moves)
    forced = legal.groupby(level=0).median() < FORCED
    if (median := legal.median()) < FORCED:
        answer = answer if answer == UNDECIDED else f"In forced play: {answer[:1].lower()}{answer[1:]}"
        share = percent(median) if median < FORCED - 0.005 else f"{median:.1%}"
        evidence += (
            f" The model was forced, with only {share} of its probability on legal moves, and may play otherwise when "
            "free."
        )
    elif forced.mean() >= _WORTH_SAYING:
        evidence += (
            f" In {forced.sum():,} of {len(forced):,} conditions the model was forced, with under {FORCED:.0%} of its "
            "probability on legal moves."
        )
    return Finding(question, answer, evidence.strip(), played.credit(moves))


def _behind(numbers: pd.DataFrame, moves: pd.DataFrame) -> pd.DataFrame:
    """The rows of the file, player or seat that the numbers name. After cells run out of order there may be none."""
    for name in _WHOSE:
        if name in moves and name in numbers and numbers[name].notna().any():
            moves = moves[moves[name] == numbers[name].iloc[0]]
    theirs = models_in(numbers).keys()
    if moves.empty or (theirs and "" not in theirs and not models_in(moves).keys() <= theirs):
        raise StudyError("These numbers were not computed from these moves. Run the cells again, in order.")
    return moves


def _filled(evidence: str, numbers: pd.DataFrame) -> str:
    """Nothing, if a number that the sentence needs is missing."""
    fields = {name: spec for _, name, spec, _ in Formatter().parse(evidence) if name}
    for name in fields:
        if name not in numbers:
            raise unknown("column", name, map(str, numbers))
    if fields and (numbers.empty or numbers[list(fields)].isna().any(axis=None)):
        return ""
    text = formatted(numbers)
    source = {name: numbers if spec or text is None or name not in text else text for name, spec in fields.items()}
    return evidence.format_map({name: table[name].iloc[0] for name, table in source.items()})
