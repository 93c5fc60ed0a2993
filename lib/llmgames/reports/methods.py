"""A study's methods, as a paragraph to paste into a paper. The study's table of what was run has the rest."""

import json
from collections.abc import Iterator, Sequence
from importlib.metadata import version
from textwrap import shorten

import pandas as pd

from llmgames.experiments.experiment import Experiment
from llmgames.experiments.prompts import PAPER_PROMPTS
from llmgames.models.manner import ROUNDED
from llmgames.phrases import joined
from llmgames.reports import provenance
from llmgames.storage.draws import ATTEMPTS

_GAMES = {"rps": "Rock-Paper-Scissors", "pd": "the Prisoner’s Dilemma"}
_MOST_LISTED = 8
_PLUMBING = ("grammar", "seed", "logprobs", "top_logprobs", "chat_template_kwargs", "slots")


def paragraph(replies: pd.DataFrame, design: Sequence[Experiment] = ()) -> str:
    """From the models' `replies`. Only the `design` knows its factors."""
    players = [sentence for name, own in provenance.by_model(replies) for sentence in _player(name, own)]
    play = [*players, *_sizes(replies), *_factors(design), *_reading(replies)] if players else ["No model was played."]
    analysis = (
        f"We used llmgames {version('llmgames')}, whose 95% intervals take the match as the independent unit unless a "
        "table names another. An interval from one match describes that match alone."
    )
    return " ".join([*play, analysis])


def _player(name: str, replies: pd.DataFrame) -> Iterator[str]:
    facts = provenance.facts(replies)
    local, served = name.startswith("local:"), facts["Served as"].rpartition("@")[2]
    if local:
        place = f"ran in llama.cpp at the precision {facts['Precision']} (revision {served[:7]})"
    else:
        place = "answered " + ("through Python" if facts["Endpoint"] == "python" else f"at {facts['Endpoint']}")
        place += f" as {served}" * (served not in (name, "not reported"))
    called = name.removeprefix("local:").removesuffix(f":{ROUNDED}") if local else name
    yield f"{called} {place}, and gave {facts['Replies']} replies ({facts['Dates (UTC)']})."
    sent = provenance.settings_sent(replies)
    hidden = (*_PLUMBING, *["max_tokens"] * local)  # a grammar's cap only fits its longest reply
    if chosen := [f"{key} {_brief(' or '.join(sent[key]))}" for key in sent if key not in hidden]:
        yield f"Its settings were {joined(chosen)}."
    if "Refused, and dropped" in facts:
        yield f"Refused by the server, and so not sent: {facts['Refused, and dropped']}."
    if facts["Left to the server"] not in ("no sampler", "not known"):
        yield f"Left at the server's defaults: {facts['Left to the server']}."
    if facts["System prompt"] != "none sent":
        yield f"The system prompt was “{_brief(facts['System prompt'])}”."


def _sizes(replies: pd.DataFrame) -> Iterator[str]:
    sizes, parts = pd.DataFrame([_size(own) for _, own in replies.groupby("key")]), []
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


def _reading(replies: pd.DataFrame) -> Iterator[str]:
    yield "Each reply was a request of its own."
    if held := provenance.constrained(replies):
        which = "every reply" if held == len(replies) else f"{held:,} of the {len(replies):,} replies"
        yield f"A grammar or schema held {which} to the legal answers."
    if (replies[replies["ask"].isna()]["step"] > 1).any():
        yield "Where a prompt had several steps, the move was taken from the last."
    if stated := replies["weights"].count():
        yield f"For {_some(stated, 'move')} the model stated probabilities, and llmgames made the draw from them."
    counts = provenance.troubles(replies)
    if counts.asked:
        yield f"For {_some(counts.asked, 'answer')} that could not be read, the model was asked which it had chosen."
    if counts.empty:
        yield f"Empty replies drawn again: {counts.empty:,}."
    if counts.unread:
        yield f"Unreadable replies drawn again, which can bias the shares: {counts.unread:,}."
    if counts.void:
        yield f"Void rounds, with no answer in up to {ATTEMPTS} replies: {counts.void:,} of {counts.rounds:,}."
    else:
        yield "No round was void."


def _some(count: int, noun: str, plural: str = "s") -> str:
    return f"{count:,} {noun}{plural if count != 1 else ''}"


def _listed(names: Sequence[str], noun: str) -> str:
    return joined(names) if len(names) <= _MOST_LISTED else f"{len(names):,} {noun}"


def _brief(text: str) -> str:
    return shorten(text, 200, placeholder=" …")
