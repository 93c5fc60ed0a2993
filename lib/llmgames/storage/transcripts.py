"""A match as a conversation: as it would be sent, or as it was."""

import html
from collections.abc import Iterable, Iterator, Sequence
from pathlib import Path
from typing import Any

import pandas as pd

from llmgames.errors import StudyError, whole_number
from llmgames.experiments.cast import Cast
from llmgames.experiments.experiment import Experiment, as_design
from llmgames.experiments.match import Ask
from llmgames.experiments.rehearsal import StandIn
from llmgames.storage.draws import Request
from llmgames.storage.replay import ExperimentState, replay
from llmgames.storage.store import Row

_COLUMNS = ["condition", "match", "round", "seat", "role", "text"]
HEADINGS = {"system": "system prompt", "user": "is sent", "reasoning": "thinks", "assistant": "replies"}
# Okabe and Ito's. Only the edge and a faint tint have colour, so that the text suits a light theme and a dark one.
_COLOURS = ("#0072B2", "#E69F00", "#009E73", "#CC79A7", "#56B4E9", "#D55E00")
_Said = tuple[int, int, str, str]  # round, seat, role and text


class Transcript(pd.DataFrame):
    """A table that a notebook shows as a conversation, for as long as it keeps its columns."""

    @property
    def _constructor(self) -> Any:
        return Transcript

    def _repr_html_(self) -> str | None:
        if list(self) != _COLUMNS or self.empty:
            return super()._repr_html_()
        parts, place = [], None
        for condition, match, number, seat, role, text in self.itertuples(index=False):
            if place != (place := (condition, match, number)):
                parts.append(f"<p><b>{_escaped(f'Round {number} of match {match}')}</b> {_escaped(condition)}</p>")
            parts.append(_bubble(seat, role, text))
        return f'<div style="max-width:60em">{"".join(parts)}</div>'


def _bubble(seat: int, role: str, text: str) -> str:
    """A report's page drops the style, and has its own for the two data attributes."""
    shade, own = (seat - 1) % len(_COLOURS), role in ("assistant", "reasoning")
    colour = _COLOURS[shade]
    box = f"margin:.4em 0 .4em {2 * own}em;padding:.3em .7em;border-left:4px solid {colour}"
    words = "white-space:pre-wrap;overflow-wrap:anywhere;word-break:normal;margin:0;padding:0;background:none"
    return (
        f'<div data-colour="{shade}" data-own="{own:d}" style="{box};background:{colour}{"30" if own else "0c"}">'
        f"<small><b>Seat {seat}</b> "
        f'{_escaped(HEADINGS.get(role, role))}</small><pre style="{words}">\n{html.escape(str(text))}</pre></div>'
    )


def _escaped(text: object) -> str:
    # JupyterLab typesets what stands between two dollar signs, unless they are in different elements.
    return html.escape(str(text)).replace("$", "<span>$</span>")


def preview(design: Experiment | Sequence[Experiment]) -> Transcript:
    """The first match of each experiment in `design`, with stand-in answers that are marked so. Nothing is sent.

    It has a row for each new message to a model or from one, and a notebook shows it as a conversation.
    """
    rows = []
    for experiment in as_design(design):
        cast, stand_in = Cast(experiment), StandIn()
        cast.check()
        cast.rehearsed(1, stand_in)
        exchanges = [
            (ask, ask._messages()[-1]["content"], {"reply": f"{answer.reply} [stand-in]"})
            for ask, answer in stand_in.answered
            if ask.seat in experiment.models
        ]
        rows += [(experiment.title, 1, *message) for message in _messages(experiment, exchanges)]
    return Transcript(rows, columns=_COLUMNS)


def transcript(design: Experiment | Sequence[Experiment], root: str | Path | None = None, match: int = 1) -> Transcript:
    """What was really sent and replied in one `match` of each experiment in `design`, from the store under `root`.

    It has a row for each new message, whole, follow-up questions included. A notebook shows it as a conversation.
    """
    match = whole_number("match", match)
    found = [transcript_of(state, match) for state in replay(design, root) if match <= state.experiment.matches]
    if not any(map(len, found)):
        raise StudyError(f"No model's reply in match {match} of this design is stored. Play it, or use lg.preview.")
    return Transcript(pd.concat([each for each in found if len(each)], ignore_index=True))


def transcript_of(state: ExperimentState, match: int, rounds: range | None = None) -> Transcript:
    rows = [(state.experiment.title, match, *said) for said in said_in(state, match, rounds)]
    return Transcript(rows, columns=_COLUMNS)


def said_in(state: ExperimentState, match: int, rounds: range | None = None) -> Iterator[_Said]:
    heard: list[tuple[Request, Row]] = []
    state.course(match, listen=lambda *pair: heard.append(pair)).advance()
    exchanges = (
        (request.ask, request.question().messages[-1]["content"], row)
        for request, row in heard
        if not request.seat.bot and (rounds is None or row["round"] in rounds)
    )
    return _messages(state.experiment, exchanges)


def _messages(experiment: Experiment, exchanges: Iterable[tuple[Ask, str, Row]]) -> Iterator[_Said]:
    systems = {seat: model.system for seat, model in experiment.models.items()}
    for ask, sent, row in exchanges:
        before = {"system": systems.pop(ask.seat, None), "user": sent, "reasoning": row.get("reasoning")}
        yield from ((ask.round, ask.seat, role, text) for role, text in before.items() if text)
        yield ask.round, ask.seat, "assistant", row["reply"]
