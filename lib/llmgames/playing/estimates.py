"""What a design will still cost. Nothing is sent."""

import math
import re
from collections import defaultdict
from collections.abc import Iterable, Iterator, Sequence
from pathlib import Path
from typing import NamedTuple

import numpy as np
import pandas as pd

from llmgames.experiments.asks import Ask
from llmgames.experiments.experiment import Experiment
from llmgames.models.backend import Backend
from llmgames.models.kinds import backend_for
from llmgames.models.model import Model
from llmgames.playing.experience import Experience, experience_of
from llmgames.playing.ledger import Ledger
from llmgames.storage.replay import ExperimentState, replay

ASSUMPTIONS = (
    "The estimate takes one request a draw, with no follow-up question and no discount for cached prompts. It counts "
    "tokens by rule of thumb, and takes a reply to be as long as this model's stored ones, to any prompt, or else 2 "
    "tokens for a move and 200 for free text. A model that reasons or explains will cost more. "
    "A budget counts real usage."
)
# Tokenizers split text this way before they merge, and the pieces of a game's prompt are nearly all single tokens.
_PIECES = re.compile(r" ?[A-Za-z]{1,10}|\d{1,3}| ?[!-/:-@\[-`{-~]{1,3}|\s+|.")
_MEASURED = 7
_REPLY_SECONDS = 1.0


class _Load(NamedTuple):
    """What one seat is still asked in one form, in matches that are alike."""

    backend: Backend
    requests: float
    tokens: float
    dollars: float  # NaN at an unknown price
    in_a_row: int  # the requests in such a match, each of which waits for the last
    pace: float | None  # the seconds that its stored replies took

    @property
    def priced(self) -> bool:
        return not math.isnan(self.dollars)

    @property
    def source(self) -> str:
        reported = self.priced and not self.backend.pricing.known
        return "the cost of its stored replies" if reported else self.backend.pricing.source


def count_tokens(text: str) -> int:
    """A rule of thumb that needs no tokenizer's files."""
    return len(_PIECES.findall(text))


def estimate(design: Sequence[Experiment], root: str | Path | None = None) -> pd.DataFrame:
    """What playing `design`, a list of experiments, would still cost. Nothing is sent.

    It has a row an experiment, with the draws, tokens and dollars that the store under `root` does not hold.
    An unknown price is NaN. For a game that is a function it is rough, since it is rehearsed with stand-in answers.
    """
    return Estimate.of(replay(design, root)).table()


class Estimate:
    """What some replayed experiments have yet to ask. `dollars` counts what is priced, even beside what is not."""

    def __init__(self, loads: dict[ExperimentState, list[_Load]]) -> None:
        self._by_state, self.states = loads, list(loads)
        self._loads = [load for own in loads.values() for load in own]
        self.requests = round(sum(load.requests for load in self._loads))
        self.tokens = round(sum(load.tokens for load in self._loads))
        self.dollars = float(sum(load.dollars for load in self._loads if load.priced))
        self.priced = all(load.priced for load in self._loads)

    @classmethod
    def of(cls, states: Sequence[ExperimentState]) -> "Estimate":
        wanted = {model for state in states if not state.finished for model in state.experiment.models.values()}
        backends = {model: backend_for(model) for model in wanted}
        experience = experience_of(backends.values(), states)
        return cls({state: list(_loads_of(state, backends, experience)) for state in states})

    @classmethod
    def joined(cls, parts: Iterable["Estimate"]) -> "Estimate":
        return cls({state: loads for part in parts for state, loads in part._by_state.items()})

    def unpriced(self) -> "Estimate":
        return Estimate({state: [load for load in own if not load.priced] for state, own in self._by_state.items()})

    def table(self) -> pd.DataFrame:
        rows = []
        for state, loads in self._by_state.items():
            own, rough = Estimate({state: loads}), "; a rough estimate" if loads and not state.experiment.matrix else ""
            dollars = own.dollars if own.priced else math.nan
            rows.append((state.experiment.title, own.requests, own.tokens, dollars, _sources(loads) + rough))
        return pd.DataFrame(rows, columns=["condition", "draws", "tokens", "dollars", "price"])

    def in_words(self, root: Path, concurrency: int, budget: float | None) -> str:
        """Nothing, if nothing is left to ask."""
        loads, requests, dollars = self._loads, self.requests, self.dollars
        if not requests:
            return ""
        costs = [f"about {_money(dollars)} ({_sources([load for load in loads if load.priced])})"] if dollars else []
        if unpriced := dict.fromkeys(str(load.backend.model) for load in loads if not load.priced):
            costs.append(f"unknown for {', '.join(unpriced)}")
        sentences = [
            f"To play: {requests:,} request{'s' * (requests > 1)} and about {self.tokens:,} tokens.",
            f"The cost is {', and '.join(costs)}." if costs else "It costs nothing.",
            _time(loads, concurrency),
        ]
        if any(not (state.experiment.matrix or state.finished) for state in self.states):
            sentences.append("This is rough, since it comes from a rehearsal with stand-in answers.")
        if budget is not None and dollars:
            left = max(0.0, budget - Ledger(root, budget, [load.backend for load in loads]).spent())
            if left < dollars:
                sentences.append(
                    f"The budget has {_money(left)} left, so play will stop about {left / dollars:.0%} of the way by "
                    f"cost, which is about {int(requests * left / dollars):,} requests of average size."
                )
        return " ".join(sentences)


def _money(dollars: float) -> str:
    return f"${dollars:.2g}" if 0.0001 <= dollars < 0.1 else f"${dollars:,.2f}"


def _sources(loads: Sequence[_Load]) -> str:
    return "; ".join(dict.fromkeys(load.source for load in loads))


def _time(loads: Sequence[_Load], concurrency: int) -> str:
    """Play lasts as long as its busiest endpoint, or its longest match."""
    busy: dict[str, float] = defaultdict(float)
    longest = 0.0
    for load in loads:
        model = load.backend.model
        each = _REPLY_SECONDS if load.pace is None else load.pace
        busy[model.address] += load.requests * each / (load.backend.slots or concurrency)
        longest = max(longest, load.in_a_row * each)
    seconds = max(longest, *busy.values())
    size, unit = (3600, "hours") if seconds >= 7200 else (60, "minutes") if seconds >= 120 else (1, "s")
    measured = all(load.pace is not None for load in loads)
    basis = "at the pace of the stored replies" if measured else f"if a reply takes {_REPLY_SECONDS:g} s"
    return f"It will take about {max(1, seconds / size):,.0f} {unit}, {basis}."


def _loads_of(
    state: ExperimentState, backends: dict[Model, Backend], experience: dict[Model, Experience]
) -> Iterator[_Load]:
    models = {} if state.finished else state.experiment.models
    words = max((experience[model].reply_tokens(model, "text") for model in models.values()), default=1)
    for matches, asks, *_ in state.outlook(words):
        alike, in_a_row = defaultdict(list), len({ask.turn for ask in asks})
        for ask in asks:
            alike[ask.seat, ask.reader.wants, ask.step if state.experiment.matrix else 0].append(ask)
        for (seat, wants, _), own in alike.items():
            model, requests = models[seat], matches * len(own)
            backend, past = backends[model], experience[model]
            reply = past.reply_tokens(model, wants)
            prompt = round(backend.template_tokens + count_tokens(model.system or "") + _mean_tokens(own))
            known = backend.pricing.known
            cost = backend.pricing.dollars(prompt, 0, reply) if known else past.rate * (prompt + reply)
            dollars = math.nan if cost is None else requests * cost
            yield _Load(backend, requests, requests * (prompt + reply), dollars, in_a_row, past.pace)


def _mean_tokens(asks: list[Ask]) -> float:
    """A few are written out and counted. The others lie on the straight lines through those."""
    measured = sorted({round(len(asks) ** (step / _MEASURED)) - 1 for step in range(_MEASURED + 1)})
    sizes = [count_tokens("\n\n".join(message["content"] for message in asks[at].messages())) for at in measured]
    return float(np.interp(range(len(asks)), measured, sizes).mean())
