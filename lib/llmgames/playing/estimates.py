"""What a design will still cost. Nothing is sent."""

import re
from collections.abc import Sequence
from pathlib import Path
from statistics import fmean

import pandas as pd

from llmgames.experiments.experiment import Experiment
from llmgames.experiments.prompts import Prompter, window
from llmgames.models import prices
from llmgames.models.model import Model
from llmgames.storage.replay import ExperimentState, replay

ASSUMPTIONS = (
    "The estimate takes one request a draw and no discount for cached prompts. It counts tokens by rule of thumb, and "
    "takes a reply to be as long as this model's stored ones, or else 2 tokens. A model that reasons or explains "
    "will cost more. A budget counts real usage."
)
# Tokenizers split text this way before they merge, and the pieces of a game's prompt are nearly all single tokens.
_PIECES = re.compile(r" ?[A-Za-z]{1,10}|\d{1,3}| ?[!-/:-@\[-`{-~]{1,3}|\s+|.")
_TEMPLATE_TOKENS, _LOCAL_TEMPLATE_TOKENS = 7, 30  # SmolLM2's chat template adds a system message
_SHORT_REPLY_TOKENS = 2


def count_tokens(text: str) -> int:
    """A rule of thumb that needs no tokenizer's files."""
    return len(_PIECES.findall(text))


def prompt_at(experiment: Experiment, round_number: int) -> str:
    """A prompt as long as that round's can be, with an invented history. It never yields a move."""
    game, seats = experiment.rules, len(experiment.players)
    labels = dict(zip(game.moves, experiment.as_shown.moves, strict=True))
    rounds = [(own, *[other] * (seats - 1)) for own in game.moves for other in game.moves]
    longest = max(rounds, key=lambda moves: len(f"{game.score(moves)}{[labels[move] for move in moves]}"))
    return Prompter(experiment.identity, 1, 1).write([longest] * (round_number - 1))


def estimate(design: Sequence[Experiment], root: str | Path | None = None) -> pd.DataFrame:
    """A row an experiment: the draws, tokens and dollars that the store does not hold. An unknown price is NaN."""
    return estimate_rest(replay(design, root))


def estimate_rest(states: Sequence[ExperimentState]) -> pd.DataFrame:
    lengths: dict[str, list[int]] = {}
    for row in (row for state in states for row in state.recording.rows.values()):
        if row["completion_tokens"] is not None:
            lengths.setdefault(row["model"], []).append(row["completion_tokens"])
    reply_tokens = {model: round(fmean(counts)) for model, counts in lengths.items()}
    return pd.DataFrame([_estimate_one(state, reply_tokens) for state in states]).astype({"dollars": float})


def _estimate_one(state: ExperimentState, reply_tokens: dict[str, int]) -> dict[str, object]:
    experiment = state.experiment
    shown = window(experiment.history)
    entries: dict[Model, list[int]] = {}  # for each draw, the rounds of history in its prompt
    for model, rounds in state.still_to_draw():
        entries.setdefault(model, []).extend(n - 1 if shown is None else min(n - 1, shown) for n in rounds)
    tokens, costs = 0, []
    for model, counts in entries.items():
        bare, sample = count_tokens(prompt_at(experiment, 1)), min(shown or 10, 10)
        per_entry = (count_tokens(prompt_at(experiment, sample + 1)) - bare) / sample
        template = _LOCAL_TEMPLATE_TOKENS if model.is_local else _TEMPLATE_TOKENS
        prompt = round(template + count_tokens(model.system or "") + bare + per_entry * fmean(counts))
        reply = reply_tokens.get(model.name, _SHORT_REPLY_TOKENS)
        cost = prices.dollars(model, prompt, 0, reply)
        tokens += len(counts) * (prompt + reply)
        costs.append(float("nan") if cost is None else len(counts) * cost)
    return {
        "condition": experiment.title,
        "draws": sum(map(len, entries.values())),
        "tokens": tokens,
        "dollars": sum(costs),
        "price": "; ".join(dict.fromkeys(map(prices.source, entries))),
    }
