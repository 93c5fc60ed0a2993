"""A study's methods, as a paragraph to paste into a paper. The study's table of what was run has the rest."""

import json
from collections.abc import Iterator, Sequence
from importlib.metadata import version
from textwrap import shorten

import pandas as pd

from llmgames.experiments.experiment import Experiment
from llmgames.experiments.prompts import PAPER_PROMPTS
from llmgames.models.model import LOCAL, PYTHON, ROUNDED
from llmgames.phrases import joined
from llmgames.reports.usage import Usage
from llmgames.storage.draws import ATTEMPTS

_GAMES = {"rps": "Rock-Paper-Scissors", "pd": "the Prisoner’s Dilemma"}
_MOST_LISTED = 8
_OF_SIZE = ["key", "design", "prompt", "match", "round"]
_PLUMBING = frozenset({"grammar", "seed", "logprobs", "top_logprobs", "chat_template_kwargs", "slots"})


def paragraph(replies: pd.DataFrame, design: Sequence[Experiment] = ()) -> str:
    """From the models' `replies`. Only the `design` knows its factors."""
    usage, play = Usage(replies), ["No model was played."]
    if players := [sentence for name, own in usage.by_model() for sentence in _player(name, own)]:
        play = [*players, *_sizes(usage.replies), *_factors(design), *_reading(usage)]
    analysis = (
        f"We used llmgames {version('llmgames')}, whose 95% intervals take the match as the independent unit unless a "
        "table names another. An interval from one match describes that match alone."
    )
    return " ".join([*play, analysis])


def _player(name: str, usage: Usage) -> Iterator[str]:
    served, hidden = usage.served_as.rpartition("@")[2], _PLUMBING
    if usage.is_local:
        name = name.removeprefix(LOCAL).removesuffix(f":{ROUNDED}")
        place = f"ran in llama.cpp at the precision {usage.precision} (revision {served[:7]})"
        hidden |= {"max_tokens"}  # a grammar's cap only fits its longest reply
    else:
        place = "answered " + ("through Python" if usage.endpoint == PYTHON else f"at {usage.endpoint}")
        place += f" as {served}" if served not in (name, "") else ""
    yield f"{name} {place}, and gave {len(usage.replies):,} replies ({usage.dates})."
    if chosen := [f"{key} {_brief(' or '.join(values))}" for key, values in usage.sent.items() if key not in hidden]:
        yield f"Its settings were {joined(chosen)}."
    if usage.dropped:
        yield f"Refused by the server, and so not sent: {usage.dropped}."
    if usage.left_to_server:
        yield f"Left at the server's defaults: {usage.left_to_server}."
    if usage.system_prompts:
        yield f"The system prompt was “{_brief(usage.system_prompts)}”."


def _sizes(replies: pd.DataFrame) -> Iterator[str]:
    sizes, parts = pd.DataFrame([_size(own) for _, own in replies[_OF_SIZE].groupby("key")]), []
    for (rivals, rounds), own in sizes.groupby(["rivals", "rounds"]):
        count, games = own["matches"].sum(), [_GAMES.get(game, f"“{game}”") for game in own["game"].unique()]
        length = f"{'up to ' if own['uneven'].any() else ''}{rounds:,} rounds"
        what = _some(count, "one-shot game") if rounds == 1 else f"{_some(count, 'match', 'es')} of {length}"
        parts.append(f"{what} of {_listed(games, 'games')} {rivals}")
    yield f"We played {joined(parts)}."
    if prompts := sorted(sizes["prompt"].dropna().unique()):
        yield f"Prompts of Vidler and Walsh (2025): {joined(prompts)}."
    if histories := sorted(sizes.loc[sizes["rounds"] > 1, "history"].dropna().unique()):
        yield f"Histories took the form {' or '.join(f'“{history}”' for history in histories)}."


def _size(replies: pd.DataFrame) -> dict[str, object]:
    """Of one experiment."""
    design, lengths = json.loads(replies["design"].iloc[0]), replies.groupby("match")["round"].max()
    seats, prompt = design["players"], replies["prompt"].iloc[0]
    rivals = "in self-play" if all(seat == seats[0] for seat in seats) else "between models"
    plain = isinstance(design.get("prompt"), str)  # a template writes its own history
    return {
        "game": design["game"]["name"],
        "rivals": "alone" if len(seats) == 1 else rivals if all("model" in seat for seat in seats) else "against bots",
        "rounds": lengths.max(),
        "uneven": lengths.nunique() > 1,
        "matches": len(lengths),
        "history": design.get("history") if plain else None,
        "prompt": prompt if prompt in PAPER_PROMPTS else None,
    }


def _factors(design: Sequence[Experiment]) -> Iterator[str]:
    factors = pd.DataFrame([dict(experiment.factors) for experiment in design], dtype=object)
    named = []
    for name in factors:
        if len(levels := factors[name].dropna().map(str).unique()) > 1:
            text = ", ".join(levels)
            named.append(f"{name} ({text if len(text) <= 40 else f'{len(levels):,} levels'})")
    if named:
        yield f"We varied {joined(named)}."


def _reading(usage: Usage) -> Iterator[str]:
    replies = usage.replies
    yield "Each reply was a request of its own."
    if held := usage.constrained:
        which = "every reply" if held == len(replies) else f"{held:,} of the {len(replies):,} replies"
        yield f"A grammar or schema held {which} to the legal answers."
    if (replies[replies["ask"].isna()]["step"] > 1).any():
        yield "Where a prompt had several steps, the move was taken from the last."
    if stated := replies["weights"].count():
        yield f"For {_some(stated, 'move')} the model stated probabilities, and llmgames made the draw from them."
    if usage.asked:
        yield f"For {_some(usage.asked, 'answer')} that could not be read, the model was asked which it had chosen."
    if usage.empty:
        yield f"Empty replies drawn again: {usage.empty:,}."
    if usage.unread:
        yield f"Unreadable replies drawn again, which can bias the shares: {usage.unread:,}."
    if usage.void:
        yield f"Void rounds, with no answer in up to {ATTEMPTS} replies: {usage.void:,} of {usage.rounds:,}."
    else:
        yield "No round was void."


def _some(count: int, noun: str, plural: str = "s") -> str:
    return f"{count:,} {noun}{plural if count != 1 else ''}"


def _listed(names: Sequence[str], noun: str) -> str:
    return joined(names) if len(names) <= _MOST_LISTED else f"{len(names):,} {noun}"


def _brief(text: str) -> str:
    return shorten(text, 200, placeholder=" …")
