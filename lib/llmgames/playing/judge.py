"""A model as a coder of texts, such as the reasons that players gave."""

from collections.abc import Generator, Iterable, Sequence
from dataclasses import dataclass
from functools import cached_property, partial
from pathlib import Path
from textwrap import shorten
from typing import Any

import pandas as pd

from llmgames.asks.answers import Fields, answers_of
from llmgames.asks.identity import digest_below
from llmgames.asks.match import Match
from llmgames.errors import StudyError
from llmgames.experiments.experiment import Experiment
from llmgames.models.model import Model
from llmgames.playing.runner import play_to_end
from llmgames.store import find_root

_MATCH_NUMBER_LIMIT = 2**53  # a float holds each number below it exactly


@dataclass(frozen=True)
class Judging(Experiment):
    """An experiment with a match for each text. The text gives the match its number, and so names its draws."""

    question: str = ""  # for a report's methods
    numbers: Sequence[int] = ()
    matches_alike = False
    reserved_names = frozenset()  # its answers go into a table of their own, so a field may be called "payoff"

    @property
    def match_numbers(self) -> Sequence[int]:
        return self.numbers

    @cached_property
    def title(self) -> str:
        return f"{self.condition} [{self.key[:8]}]"


def judge(
    texts: pd.Series | Iterable[str | None],
    model: Model,
    question: str,
    answers: Any,
    *,
    root: str | Path | None = None,
    offline: bool = False,
    concurrency: int = 32,
    budget: float | None = None,
) -> pd.Series | pd.DataFrame:
    """Have a model answer one question about each of some texts.

    The model is sent the question, a blank line and one text. Each different text is asked about once, so adding or
    reordering rows pays only for new texts. It is play like any other: stored, budgeted and reported, and an unclear
    reply gets a follow-up question.

    Parameters
    ----------
    texts : Series or list of str
        Such as the column "reason" of a moves table. Missing and blank ones are not sent.
    model : Model
        The judge.
    question : str
        It should say what the legal answers are, since nothing is added to it.
    answers : list, range, Number, str or dict
        The legal answers, as for `seat.ask`. A dict asks for several fields in one JSON object.
    root, offline, concurrency, budget
        As for `lg.play_all`.

    Returns
    -------
    Series or DataFrame
        The answers, with the index of `texts`; for fields, a column each. A missing text, or a reply with no legal
        answer, gives a missing answer.

    Examples
    --------
    >>> lg.judge(["I trust them.", None], model, "Does this cooperate (C) or defect (D)?", ["C", "D"]).tolist()
    ['C', nan]
    """
    if not isinstance(model, Model):
        raise StudyError(f"The judge must be an lg.Model, not {model!r:.80}.")
    if not isinstance(question, str) or not question.strip():
        raise StudyError(f"The question must be text, not {question!r:.80}.")
    column = _as_series(texts)
    legal = answers_of(answers)
    kinds = dict(legal.kinds) if isinstance(legal, Fields) else {"answer": legal}
    numbers = [_match_number(text) for text in column]
    text_by_number = {number: text for number, text in zip(numbers, column, strict=True) if number >= 0}

    codes = pd.DataFrame(columns=list(kinds))
    if text_by_number:
        experiment = Judging(
            partial(_judging_game(text_by_number, answers), question=question, answers=legal.as_json),
            [model],
            question=question,
            numbers=tuple(text_by_number),
            matches=len(text_by_number),
            condition=f"judge: {shorten(question, 80, placeholder='…')} ({model})",
        )
        (state,) = play_to_end([experiment], find_root(root), offline, concurrency, budget)
        codes = pd.DataFrame([line.values for line in state.lines], index=list(text_by_number), dtype=object)
    codes = codes.reindex(numbers).set_axis(column.index).astype({name: kind.dtype for name, kind in kinds.items()})
    return codes if isinstance(legal, Fields) else codes["answer"]


def _match_number(text: object) -> int:
    """Number the match that asks about a text. A missing or blank text gets -1, which no match has."""
    return digest_below(_MATCH_NUMBER_LIMIT, "text", text) if isinstance(text, str) and text.strip() else -1


def _as_series(texts: Any) -> pd.Series:
    if isinstance(texts, str | pd.DataFrame) or not isinstance(texts, Iterable):
        raise StudyError(f"texts must be a Series or a list, such as moves['reason'], not a {type(texts).__name__}.")
    column = texts if isinstance(texts, pd.Series) else pd.Series(list(texts), dtype=object)
    for text in column.dropna():
        if not isinstance(text, str):
            raise StudyError(f"A judge reads text, and {text!r:.80} is none.")
    return column


def _judging_game(texts: dict[int, str], legal: Any) -> Any:
    """Make the game in which a match asks about one of the `texts`, which are by match number.

    The function's name and its last two arguments enter the experiment's key. The texts do not, so more can be added.
    """

    def judge(match: Match, question: str, answers: Any) -> Generator[Any, Any, None]:
        yield match.seats[0].ask("answer", f"{question}\n\n{texts[match.sheet.match]}", legal)

    return judge
