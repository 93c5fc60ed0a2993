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
_USUAL_REPLY_TOKENS = {"move": 2, "weights": 30, "fields": 100, "text": 200}  # by form, until some are stored
_USUAL_REPLY_SECONDS = 1.0
_MEASURING_STEPS = 7  # between the first and the last of a seat's prompts, at which one is written out and counted
_MOST_OTHER_FILES = 5  # of other experiments, in which a model's replies are looked at
# What a rough estimate comes from.
_REHEARSED = "a rehearsal with stand-in answers"
_REAL = "the matches that were played"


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

    Notes
    -----
    It counts no follow-up questions, and no discount for cached prompts. It expects replies like the model's stored
    ones with the same `extra_body`. With none, it assumes 2 tokens for a move and 200 for free text. Until a function's
    match has ended, it rehearses up to 40.

    Examples
    --------
    >>> haiku = lg.Model("anthropic:claude-haiku-4-5")
    >>> lg.estimate([lg.Experiment("rps", [haiku, haiku], "P1", matches=50)])["draws"].tolist()
    [100]
    """
    return Estimate.of(replay(design, root)).table()


def announce(estimate: "Estimate", root: Path, concurrency: int, budget: float | None) -> None:
    """Say what is about to be played, and which stored replies no longer serve."""
    for sentence in [*map(_what_changed, estimate.states), estimate.in_words(root, concurrency, budget)]:
        if sentence:
            print(sentence, file=sys.stderr)


def count_tokens(text: str) -> int:
    """Count a text's tokens by a rule of thumb that needs no tokenizer's files."""
    return len(_PIECES.findall(text))


class _Batch(NamedTuple):
    """Requests that are priced together: what one seat is still asked in one form, in matches that are alike."""

    client: Client
    requests: float
    tokens: float
    dollars: float  # NaN at an unknown price
    waves: int  # how many replies such a match waits for, one after another
    reply_seconds: float | None  # the mean of the model's stored replies

    @property
    def priced(self) -> bool:
        return not math.isnan(self.dollars)

    @property
    def price_source(self) -> str:
        pricing = self.client.pricing
        return "the cost of its stored replies" if self.priced and not pricing.known else pricing.source


class _Remainder(NamedTuple):
    """What one experiment has yet to ask."""

    batches: list[_Batch]
    most_requests: float = 0.0  # if every match lasts all of its rounds
    most_dollars: float = 0.0
    rough_basis: str = ""  # what the estimate comes from, if it is rough
    stopped: str | None = None  # why a rehearsal did not reach its end


class Estimate:
    """What some replayed experiments have yet to ask. `dollars` counts what is priced, even beside what is not."""

    def __init__(self, remainders: dict[ExperimentState, _Remainder]) -> None:
        self._remainders = remainders
        self._batches = batches = [batch for remainder in remainders.values() for batch in remainder.batches]
        self.states = list(remainders)
        self.requests = round(sum(batch.requests for batch in batches))
        self.tokens = round(sum(batch.tokens for batch in batches))
        self.dollars = float(sum(batch.dollars for batch in batches if batch.priced))
        self.priced = all(batch.priced for batch in batches)

    @classmethod
    def of(cls, states: Sequence[ExperimentState]) -> "Estimate":
        """Estimate what is left of some replayed experiments."""
        models = {model for state in states if not state.finished for model in state.experiment.models.values()}
        profiles = _reply_profiles(models, states)
        return cls({state: _remainder_of(state, profiles) for state in states})

    @classmethod
    def joined(cls, parts: Iterable["Estimate"]) -> "Estimate":
        """Add up some estimates."""
        return cls({state: remainder for part in parts for state, remainder in part._remainders.items()})

    def unpriced(self) -> "Estimate":
        """Keep only the requests whose price is unknown."""
        return Estimate(
            {
                state: _Remainder([batch for batch in remainder.batches if not batch.priced])
                for state, remainder in self._remainders.items()
            }
        )

    def table(self) -> pd.DataFrame:
        """Make the table that `lg.estimate` returns."""
        rows = []
        for state, remainder in self._remainders.items():
            alone = Estimate({state: remainder})
            price = _price_sources(remainder.batches)
            if remainder.rough_basis:
                price += "; a rough estimate"
            expected = alone.requests, alone.tokens, alone.dollars if alone.priced else math.nan
            most = round(remainder.most_requests), remainder.most_dollars
            rows.append((state.experiment.title, *expected, price, *most, remainder.stopped or ""))
        columns = ["condition", "draws", "tokens", "dollars", "price", "most_draws", "most_dollars", "stopped"]
        return pd.DataFrame(rows, columns=columns)

    def in_words(self, root: Path, concurrency: int, budget: float | None) -> str:
        """Describe the requests, their cost and time, and how far a budget goes. Empty if nothing is left to ask."""
        batches, requests, dollars = self._batches, self.requests, self.dollars
        if not requests:
            return ""
        costs = []
        if dollars:
            costs.append(f"about {_money(dollars)} ({_price_sources(batch for batch in batches if batch.priced)})")
        if unpriced := dict.fromkeys(str(batch.client.model) for batch in batches if not batch.priced):
            costs.append(f"unknown for {', '.join(unpriced)}")
        sentences = [
            f"To play: {requests:,} {'request' if requests == 1 else 'requests'} and about {self.tokens:,} tokens.",
            f"The cost is {', and '.join(costs)}." if costs else "It costs nothing.",
            _duration_in_words(batches, concurrency),
            *self._caveats(),
        ]
        if budget is not None and dollars:
            spent = Ledger(root, budget, [batch.client for batch in batches]).spent()
            left = max(0.0, budget - spent)
            if left < dollars:
                sentences.append(
                    f"The budget has {_money(left)} left, so play will stop about {left / dollars:.0%} of the way by "
                    f"cost, which is about {int(requests * left / dollars):,} requests of average size."
                )
        return " ".join(sentences)

    def _caveats(self) -> Iterator[str]:
        """Yield sentences on how far the matches of a game that is a function may differ from the estimate."""
        remainders = self._remainders.values()
        bases = sorted({remainder.rough_basis for remainder in remainders} - {""})
        if bases:
            yield f"This is rough, since it comes from {' and '.join(bases)}."
        most_requests = round(sum(remainder.most_requests for remainder in remainders))
        if _REHEARSED in bases and most_requests > self.requests:
            most_dollars = sum(remainder.most_dollars for remainder in remainders)
            cost = f" and about {_money(most_dollars)}" if most_dollars > 0 else ""
            yield f"If every match lasts all its rounds, it takes up to {most_requests:,} requests{cost}."
        for state, remainder in self._remainders.items():
            if remainder.stopped:
                yield f"It is too low for {state.experiment.title!r}. {remainder.stopped}"
                return


def _money(dollars: float) -> str:
    """Write dollars to the cent, or a small sum to two significant digits."""
    return f"${dollars:.2g}" if 0.0001 <= dollars < 0.1 else f"${dollars:,.2f}"


def _price_sources(batches: Iterable[_Batch]) -> str:
    return "; ".join(dict.fromkeys(batch.price_source for batch in batches))


def _duration_in_words(batches: Sequence[_Batch], concurrency: int) -> str:
    """Say how long play will take, which is as long as its busiest server or its longest match."""
    busy_seconds: dict[str, float] = defaultdict(float)  # by address
    longest_match = 0.0
    for batch in batches:
        client = batch.client
        reply_seconds = _USUAL_REPLY_SECONDS if batch.reply_seconds is None else batch.reply_seconds
        busy_seconds[client.model.address] += batch.requests * reply_seconds / (client.slots or concurrency)
        longest_match = max(longest_match, batch.waves * reply_seconds)
    seconds = max(longest_match, *busy_seconds.values())
    if seconds >= 2 * 3600:
        duration = f"{seconds / 3600:,.0f} hours"
    elif seconds >= 2 * 60:
        duration = f"{seconds / 60:.0f} minutes"
    else:
        duration = f"{max(1, seconds):.0f} s"
    measured = all(batch.reply_seconds is not None for batch in batches)
    basis = "at the pace of the stored replies" if measured else f"if a reply takes {_USUAL_REPLY_SECONDS:g} s"
    return f"It will take about {duration}, {basis}."


def _what_changed(state: ExperimentState) -> str:
    """Warn that stored replies will be paid for again, since what led to them has changed. Empty if nothing has."""
    experiment = state.experiment
    changed = state.changed_asks()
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


class _MeanReply:
    """The mean length, cost and pace of some stored replies, leaving out those to follow-up questions."""

    def __init__(self, rows: Iterable[Row]) -> None:
        draws = [row for row in rows if not row["question"]]
        lengths = [row["completion_tokens"] for row in draws if row["completion_tokens"] is not None]
        latencies = [row["latency"] for row in draws if row["latency"] is not None]
        billed = [row for row in draws if row["cost"] is not None and row["prompt_tokens"]]
        billed_tokens = sum(row["prompt_tokens"] + (row["completion_tokens"] or 0) for row in billed)
        self.tokens = round(fmean(lengths)) if lengths else None
        self.seconds = fmean(latencies) if latencies else None
        self.dollars_per_token = sum(row["cost"] for row in billed) / billed_tokens if billed else math.nan


class _ReplyProfile(NamedTuple):
    """What to expect of one model's replies, from its price and from the mean of its stored ones."""

    client: Client
    mean: _MeanReply

    def reply_tokens(self, form: str) -> int:
        """Return the length to expect of a reply in this form."""
        tokens = _USUAL_REPLY_TOKENS[form]
        if self.mean.tokens is not None:  # the stored replies may all be moves, which say nothing of longer forms
            tokens = self.mean.tokens if form == "move" else max(tokens, self.mean.tokens)
        return min(tokens, self.client.model.max_tokens or tokens)

    def batch(self, form: str, requests: float, message_tokens: float, waves: int = 0) -> _Batch:
        """Price so many requests for replies in this form, whose messages take `message_tokens` on average."""
        client, mean = self
        prompt = round(client.template_tokens + count_tokens(client.model.system or "") + message_tokens)
        reply = self.reply_tokens(form)
        cost = client.pricing.dollars(prompt, 0, reply, 0)
        if cost is None:
            cost = mean.dollars_per_token * (prompt + reply)
        return _Batch(client, requests, requests * (prompt + reply), requests * cost, waves, mean.seconds)


def _reply_profiles(models: Iterable[Model], states: Sequence[ExperimentState]) -> dict[Model, _ReplyProfile]:
    """Profile each model by the stored replies of its group: those in this design, or else some others in the store."""
    rows: dict[str | None, list[Row]] = defaultdict(list)  # by group. A bot has none
    for state in states:
        group_of_seat = {seat: _reply_group(model.identity) for seat, model in state.experiment.models.items()}
        for row in state.recording.rows.values():
            rows[group_of_seat.get(row["seat"])].append(row)
    clients = [client_for(model) for model in models]
    for client in clients:
        group = _reply_group(client.model.identity)
        if group not in rows and not client.pricing.free:  # the search is slow, and only a cost needs it
            rows[group] += _replies_elsewhere(group, states[0].recording.files)
    mean_of = cache(lambda group: _MeanReply(rows[group]))  # many models may share a group
    return {client.model: _ReplyProfile(client, mean_of(_reply_group(client.model.identity))) for client in clients}


def _reply_group(identity: dict[str, Any]) -> str:
    """Name the group of players whose replies are taken to be as long as each other's.

    They are one model with one `extra_body`, since that sets its reasoning effort.
    """
    return json.dumps([identity.get(name) for name in ("model", "endpoint", "extra_body")], sort_keys=True)


def _replies_elsewhere(group: str, files: Files) -> Iterator[Row]:
    """Yield a group's replies from the first few files of the store that have any."""
    stems = (folder / copies[0] for folder, by_key in files.items() for copies in by_key.values())
    with_group = (stem for stem in stems if group in _groups_by_seat(stem).values())
    for stem in islice(with_group, _MOST_OTHER_FILES):
        with suppress(StudyError):  # a damaged file is named when its own experiment is played
            stored = store.read(stem.parent, stem.name).values()
            yield from (row for row in stored if _groups_by_seat(stem)[row["seat"]] == group)


@cache  # a file's name holds its key, so its players never change
def _groups_by_seat(stem: Path) -> dict[int, str]:
    players = (store.identity_in(stem) or {}).get("players", [])
    return dict(enumerate(map(_reply_group, players), 1))


def _remainder_of(state: ExperimentState, profiles: dict[Model, _ReplyProfile]) -> _Remainder:
    """Forecast the asks that are left in an experiment, and price them. A matrix game's are known exactly."""
    experiment = state.experiment
    if state.finished or not experiment.models:
        return _Remainder([])
    by_seat = {seat: profiles[model] for seat, model in experiment.models.items()}
    forecasts = state.forecast_asks(max(profile.reply_tokens("text") for profile in by_seat.values()))

    batches = []
    for forecast in forecasts:
        waves = len({ask.wave for ask in forecast.asks})
        alike = defaultdict(list)
        for ask in forecast.asks:
            step = ask.step if experiment.matrix else 0  # each step of a matrix game's prompt grows in its own way
            alike[ask.seat, ask.reader.form, step].append(ask)
        for (seat, form, _), asks in alike.items():
            batches.append(by_seat[seat].batch(form, forecast.matches * len(asks), _mean_tokens(asks), waves))
    most_requests = sum(batch.requests for batch in batches)
    most_dollars = sum(batch.dollars for batch in batches)
    if experiment.matrix:
        return _Remainder(batches, most_requests, most_dollars)

    requests, tokens = _at_full_length(forecasts, experiment.rounds)
    if round(requests) > round(most_requests):
        # Any seat may be the one that is asked, in any of its forms. NumPy's max keeps an unknown price unknown.
        forms = {(ask.seat, ask.reader.form) for forecast in forecasts for ask in forecast.asks}
        costs = [by_seat[seat].batch(form, requests, tokens).dollars for seat, form in forms]
        most_requests = requests
        most_dollars = float(np.max([most_dollars, *costs]))
    basis = _REHEARSED if any(forecast.rehearsed for forecast in forecasts) else _REAL
    stopped = next((forecast.stopped for forecast in forecasts if forecast.stopped), None)
    return _Remainder(batches, most_requests, most_dollars, basis, stopped)


def _at_full_length(forecasts: list[MatchForecast], rounds: int) -> tuple[float, float]:
    """Count the requests if every round is played and is as full as the fullest, and their prompts' mean tokens.

    Prompts are taken to go on growing as they did in the longest match.
    """
    longest = max((forecast.asks for forecast in forecasts), key=len)
    if not longest:
        return 0, 0
    fullest = max(asks for forecast in forecasts for asks in Counter(ask.round for ask in forecast.asks).values())
    requests = fullest * sum(forecast.matches * forecast.rounds_left for forecast in forecasts)
    first, last = _tokens_of(longest[0]), _tokens_of(longest[-1])
    growth_per_ask = max(last - first, 0) / max(len(longest) - 1, 1)
    return requests, first + growth_per_ask * (fullest * rounds - 1) / 2


def _mean_tokens(asks: list[Ask]) -> float:
    """Estimate the mean tokens of a seat's prompts.

    A few are written out and counted, most of them early ones. The others lie on the straight lines through those.
    """
    measured = sorted({round(len(asks) ** (step / _MEASURING_STEPS)) - 1 for step in range(_MEASURING_STEPS + 1)})
    sizes = [_tokens_of(asks[index]) for index in measured]
    return float(np.interp(range(len(asks)), measured, sizes).mean())


def _tokens_of(ask: Ask) -> int:
    return count_tokens(ask.query().text)
