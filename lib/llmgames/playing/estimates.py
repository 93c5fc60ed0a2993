"""What a design will still cost. Nothing is sent."""

import json
import math
import re
import sys
from collections import Counter, defaultdict
from collections.abc import Iterable, Iterator, Sequence
from contextlib import suppress
from functools import cache
from itertools import islice
from pathlib import Path
from statistics import fmean
from typing import Any, NamedTuple

import numpy as np
import pandas as pd

from llmgames import store
from llmgames.asks.ask import Ask
from llmgames.errors import StudyError
from llmgames.experiments.experiment import Experiment
from llmgames.models.client import Client, client_for
from llmgames.models.completions import Row
from llmgames.models.model import Model
from llmgames.playing.budget import Ledger
from llmgames.replay.states import ExperimentState, MatchForecast, replay
from llmgames.store import Files

ASSUMPTIONS = (
    "The estimate takes one request a draw, with no follow-up question and no discount for cached prompts. It counts "
    "tokens by rule of thumb, and takes a reply to be as long as this model's stored ones at the same effort, or "
    "else 2 tokens for a move and 200 for free text. A model that reasons or explains will cost more. "
    "A budget counts real usage."
)
# Tokenizers split text this way before they merge, and the pieces of a game's prompt are nearly all single tokens.
_PIECES = re.compile(r" ?[A-Za-z]{1,10}|\d{1,3}| ?[!-/:-@\[-`{-~]{1,3}|\s+|.")
_MEASURED = 7
_REPLY_SECONDS = 1.0
_USUAL_TOKENS = {"move": 2, "weights": 30, "fields": 100, "text": 200}
_MOST_FILES = 5  # of other experiments, for each model
_REHEARSED, _REAL = "a rehearsal with stand-in answers", "the matches that were played"


class _Load(NamedTuple):
    """What one seat is still asked in one form, in matches that are alike."""

    client: Client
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
        reported = self.priced and not self.client.pricing.known
        return "the cost of its stored replies" if reported else self.client.pricing.source


class _Need(NamedTuple):
    """What one experiment has yet to ask."""

    loads: list[_Load]
    most_requests: float = 0.0  # if every match lasts all of its rounds
    most_dollars: float = 0.0
    basis: str = ""  # of a rough estimate
    stopped: str | None = None  # why a rehearsal did not reach its end


def count_tokens(text: str) -> int:
    """A rule of thumb that needs no tokenizer's files."""
    return len(_PIECES.findall(text))


def estimate(design: Sequence[Experiment], root: str | Path | None = None) -> pd.DataFrame:
    """Estimate what playing a design would still cost. Nothing is sent.

    For a game that is a function it is rough. A match is taken to go as this experiment's real ones did, or until
    one has ended, as it does with stand-in answers.

    Parameters
    ----------
    design : list of Experiment
        What would be played.
    root : str or Path, optional
        The study's folder. Replies that are stored there cost nothing.

    Returns
    -------
    DataFrame
        A row for each experiment, with its `draws`, `tokens` and `dollars`, and the source of the `price`. The
        dollars at an unknown price are NaN. `most_draws` and `most_dollars` are for matches that last all their
        rounds, each as full as the fullest seen. `stopped` says where and why a rehearsal failed, if one did.

    Examples
    --------
    >>> haiku = lg.Model("anthropic:claude-haiku-4-5")
    >>> lg.estimate([lg.Experiment("rps", [haiku, haiku], "P1", matches=50)])["draws"].tolist()
    [100]
    """
    return Estimate.of(replay(design, root)).table()


class Estimate:
    """What some replayed experiments have yet to ask. `dollars` counts what is priced, even beside what is not."""

    def __init__(self, needs: dict[ExperimentState, _Need]) -> None:
        self._by_state, self.states = needs, list(needs)
        self._loads = [load for need in needs.values() for load in need.loads]
        self.requests = round(sum(load.requests for load in self._loads))
        self.tokens = round(sum(load.tokens for load in self._loads))
        self.dollars = float(sum(load.dollars for load in self._loads if load.priced))
        self.priced = all(load.priced for load in self._loads)

    @classmethod
    def of(cls, states: Sequence[ExperimentState]) -> "Estimate":
        wanted = {model for state in states if not state.finished for model in state.experiment.models.values()}
        clients = {model: client_for(model) for model in wanted}
        means = _mean_replies(clients, states)
        return cls({state: _need_of(state, clients, means) for state in states})

    @classmethod
    def joined(cls, parts: Iterable["Estimate"]) -> "Estimate":
        return cls({state: need for part in parts for state, need in part._by_state.items()})

    def unpriced(self) -> "Estimate":
        needs = self._by_state.items()
        return Estimate({state: _Need([load for load in need.loads if not load.priced]) for state, need in needs})

    def table(self) -> pd.DataFrame:
        rows = []
        for state, need in self._by_state.items():
            own, price = Estimate({state: need}), _sources(need.loads) + "; a rough estimate" * bool(need.basis)
            expected = own.requests, own.tokens, own.dollars if own.priced else math.nan
            most = round(need.most_requests), need.most_dollars
            rows.append((state.experiment.title, *expected, price, *most, need.stopped or ""))
        columns = ["condition", "draws", "tokens", "dollars", "price", "most_draws", "most_dollars", "stopped"]
        return pd.DataFrame(rows, columns=columns)

    def _doubts(self) -> Iterator[str]:
        """Sentences on how far a function's matches may differ from the estimate."""
        needs = self._by_state.values()
        if bases := sorted({need.basis for need in needs} - {""}):
            yield f"This is rough, since it comes from {' and '.join(bases)}."
        most = round(sum(need.most_requests for need in needs))
        if _REHEARSED in bases and most > self.requests:
            dollars = sum(need.most_dollars for need in needs)
            cost = f" and about {_money(dollars)}" if dollars > 0 else ""
            yield f"If every match lasts all its rounds, it takes up to {most:,} requests{cost}."
        for state, need in self._by_state.items():
            if need.stopped:
                yield f"It is too low for {state.experiment.title!r}. {need.stopped}"
                return

    def in_words(self, root: Path, concurrency: int, budget: float | None) -> str:
        """Nothing, if nothing is left to ask."""
        loads, requests, dollars = self._loads, self.requests, self.dollars
        if not requests:
            return ""
        costs = [f"about {_money(dollars)} ({_sources([load for load in loads if load.priced])})"] if dollars else []
        if unpriced := dict.fromkeys(str(load.client.model) for load in loads if not load.priced):
            costs.append(f"unknown for {', '.join(unpriced)}")
        sentences = [
            f"To play: {requests:,} request{'s' * (requests > 1)} and about {self.tokens:,} tokens.",
            f"The cost is {', and '.join(costs)}." if costs else "It costs nothing.",
            _time(loads, concurrency),
            *self._doubts(),
        ]
        if budget is not None and dollars:
            left = max(0.0, budget - Ledger(root, budget, [load.client for load in loads]).spent())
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
        model = load.client.model
        each = _REPLY_SECONDS if load.pace is None else load.pace
        busy[model.address] += load.requests * each / (load.client.slots or concurrency)
        longest = max(longest, load.in_a_row * each)
    seconds = max(longest, *busy.values())
    size, unit = (3600, "hours") if seconds >= 7200 else (60, "minutes") if seconds >= 120 else (1, "s")
    measured = all(load.pace is not None for load in loads)
    basis = "at the pace of the stored replies" if measured else f"if a reply takes {_REPLY_SECONDS:g} s"
    return f"It will take about {max(1, seconds / size):,.0f} {unit}, {basis}."


class _MeanReply:
    """The mean length, cost and pace of some stored replies."""

    def __init__(self, rows: Iterable[Row]) -> None:
        draws = [row for row in rows if not row["question"]]
        lengths = [row["completion_tokens"] for row in draws if row["completion_tokens"] is not None]
        latencies = [row["latency"] for row in draws if row["latency"] is not None]
        billed = [row for row in draws if row["cost"] is not None and row["prompt_tokens"]]
        billed_tokens = sum(row["prompt_tokens"] + (row["completion_tokens"] or 0) for row in billed)
        self._tokens = round(fmean(lengths)) if lengths else None
        self.seconds = fmean(latencies) if latencies else None
        self.dollars_a_token = sum(row["cost"] for row in billed) / billed_tokens if billed else math.nan

    def tokens(self, model: Model, wants: str) -> int:
        """The length to expect of a reply in the form that an ask `wants`."""
        tokens = _USUAL_TOKENS[wants]
        if self._tokens is not None:  # the stored replies may all be moves, which say nothing of longer forms
            tokens = self._tokens if wants == "move" else max(tokens, self._tokens)
        return min(tokens, model.max_tokens or tokens)


def _mean_replies(clients: dict[Model, Client], states: Sequence[ExperimentState]) -> dict[Model, _MeanReply]:
    """Of each model's stored replies at the same effort: those in this design, or else some others in the store."""
    rows: dict[str, list[Row]] = defaultdict(list)
    for state in states:
        efforts = {seat: _effort(model.identity) for seat, model in state.experiment.models.items()}
        for row in state.recording.rows.values():
            rows[efforts.get(row["seat"], "")].append(row)
    for model, client in clients.items():
        effort = _effort(model.identity)
        if effort not in rows and not client.pricing.free:  # the search is slow, and only a cost needs it
            rows[effort] += _replies_elsewhere(effort, states[0].recording.files)
    means = {effort: _MeanReply(own) for effort, own in rows.items()}
    return {model: means.get(_effort(model.identity), _MeanReply([])) for model in clients}


def _replies_elsewhere(effort: str, files: Files) -> Iterator[Row]:
    """The replies at this effort in the first few files that have any."""
    stems = (folder / copies[0] for folder, by_key in files.items() for copies in by_key.values())
    for stem in islice((stem for stem in stems if effort in _efforts_in(stem).values()), _MOST_FILES):
        with suppress(StudyError):  # a damaged file is named when its own experiment is played
            stored = store.read(stem.parent, stem.name).values()
            yield from (row for row in stored if _efforts_in(stem)[row["seat"]] == effort)


def _effort(identity: dict[str, Any]) -> str:
    """Equal for one model with one `extra_body`, which sets how much it thinks."""
    return json.dumps([identity.get(name) for name in ("model", "endpoint", "extra_body")], sort_keys=True)


@cache  # a file's name holds its key, so its players never change
def _efforts_in(stem: Path) -> dict[int, str]:
    players = (store.identity_in(stem) or {}).get("players", [])
    return dict(enumerate(map(_effort, players), 1))


def _need_of(state: ExperimentState, clients: dict[Model, Client], means: dict[Model, _MeanReply]) -> _Need:
    experiment = state.experiment
    if state.finished or not experiment.models:
        return _Need([])

    def load(seat: int, wants: str, requests: float, prompt_tokens: float, in_a_row: int = 0) -> _Load:
        model = experiment.models[seat]
        client, mean = clients[model], means[model]
        reply = mean.tokens(model, wants)
        prompt = round(client.template_tokens + count_tokens(model.system or "") + prompt_tokens)
        known = client.pricing.known
        cost = client.pricing.dollars(prompt, 0, reply, 0) if known else mean.dollars_a_token * (prompt + reply)
        dollars = math.nan if cost is None else requests * cost
        return _Load(client, requests, requests * (prompt + reply), dollars, in_a_row, mean.seconds)

    forecasts = state.forecast_asks(max(means[model].tokens(model, "text") for model in experiment.models.values()))
    predictable, loads = experiment.matrix is not None, []
    for forecast in forecasts:
        alike, in_a_row = defaultdict(list), len({ask.wave for ask in forecast.asks})
        for ask in forecast.asks:
            alike[ask.seat, ask.reader.form, ask.step if predictable else 0].append(ask)
        for (seat, wants, _), own in alike.items():
            loads.append(load(seat, wants, forecast.matches * len(own), _mean_tokens(own), in_a_row))
    need = _Need(loads, sum(each.requests for each in loads), sum(each.dollars for each in loads))
    if predictable:
        return need

    requests, prompt_tokens = _at_full_length(forecasts, experiment.rounds)
    if round(requests) > round(need.most_requests):
        forms = {(ask.seat, ask.reader.form) for forecast in forecasts for ask in forecast.asks}
        dearest = np.max([load(seat, wants, requests, prompt_tokens).dollars for seat, wants in forms])
        need = _Need(loads, requests, float(np.maximum(dearest, need.most_dollars)))
    return need._replace(
        basis=_REHEARSED if any(forecast.rehearsed for forecast in forecasts) else _REAL,
        stopped=next((forecast.stopped for forecast in forecasts if forecast.stopped), None),
    )


def _at_full_length(forecasts: list[MatchForecast], rounds: int) -> tuple[float, float]:
    """The requests if every round is played and is as full as the fullest, and the mean tokens of their prompts.

    Prompts are taken to go on growing as they did in the longest match.
    """
    longest = max((forecast.asks for forecast in forecasts), key=len)
    if not longest:
        return 0, 0
    fullest = max(count for each in forecasts for count in Counter(ask.round for ask in each.asks).values())
    requests = fullest * sum(forecast.matches * forecast.rounds_left for forecast in forecasts)
    first, last = _mean_tokens(longest[:1]), _mean_tokens(longest[-1:])
    growth = max(last - first, 0) / max(len(longest) - 1, 1)
    return requests, first + growth * (fullest * rounds - 1) / 2


def _mean_tokens(asks: list[Ask]) -> float:
    """A few are written out and counted. The others lie on the straight lines through those."""
    measured = sorted({round(len(asks) ** (step / _MEASURED)) - 1 for step in range(_MEASURED + 1)})
    sizes = [count_tokens("\n\n".join(message["content"] for message in asks[at].messages())) for at in measured]
    return float(np.interp(range(len(asks)), measured, sizes).mean())


def announce(estimate: Estimate, root: Path, concurrency: int, budget: float | None) -> None:
    """Say what is about to be played, and which stored replies no longer serve."""
    for sentence in [*map(_what_changed, estimate.states), estimate.in_words(root, concurrency, budget)]:
        if sentence:
            print(sentence, file=sys.stderr)


def _what_changed(state: ExperimentState) -> str:
    experiment, changed = state.experiment, state.changed_asks()
    if changed and experiment.matrix is None:
        names = ", ".join(dict.fromkeys(repr(ask.name) for ask in changed))
        return (
            f"In {experiment.title!r}, the messages or legal answers of {names} have changed since {len(changed):,} "
            "stored replies. Those are asked again, with what follows from them. The old replies stay stored."
        )
    if changed and any(map(callable, experiment.players)):
        return (
            f"A function in {experiment.title!r} moves differently than in the stored match, so later "
            "rounds are paid for again. Unless you changed it, take all its chance from the rng argument."
        )
    return ""
