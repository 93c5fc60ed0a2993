"""What a design will still cost. Nothing is sent."""

import re
from collections.abc import Sequence
from pathlib import Path
from statistics import fmean

import numpy as np
import pandas as pd

from llmgames.experiments.experiment import Experiment
from llmgames.experiments.prompter import wants
from llmgames.experiments.prompts import window
from llmgames.experiments.rehearsal import rehearse
from llmgames.models import prices
from llmgames.storage.replay import ExperimentState, replay

ASSUMPTIONS = (
    "The estimate takes one request a draw and no discount for cached prompts. It counts tokens by rule of thumb, and "
    "takes a reply to be as long as this model's stored ones, or else 2 tokens for a move and 200 for free text. "
    "A model that reasons or explains will cost more. A budget counts real usage."
)
# Tokenizers split text this way before they merge, and the pieces of a game's prompt are nearly all single tokens.
_PIECES = re.compile(r" ?[A-Za-z]{1,10}|\d{1,3}| ?[!-/:-@\[-`{-~]{1,3}|\s+|.")
_TEMPLATE_TOKENS, _LOCAL_TEMPLATE_TOKENS = 7, 30  # SmolLM2's chat template adds a system message
_REPLY_TOKENS = {"move": 2, "weights": 30, "text": 200}
_MEASURED_ROUNDS = (1, 2, 11, 101)


def count_tokens(text: str) -> int:
    """A rule of thumb that needs no tokenizer's files."""
    return len(_PIECES.findall(text))


def estimate(design: Sequence[Experiment], root: str | Path | None = None) -> pd.DataFrame:
    """A row an experiment: the draws, tokens and dollars that the store does not hold. An unknown price is NaN."""
    return estimate_rest(replay(design, root))


def estimate_rest(states: Sequence[ExperimentState]) -> pd.DataFrame:
    lengths: dict[tuple[str, str], list[int]] = {}
    for state in states:
        for row in state.recording.rows.values():
            if row["completion_tokens"] is not None:
                form = wants(state.experiment.seat_prompts[row["seat"]], row["step"])
                lengths.setdefault((row["model"], form), []).append(row["completion_tokens"])
    reply_tokens = {kind: round(fmean(counts)) for kind, counts in lengths.items()}
    return pd.DataFrame([_estimate_one(state, reply_tokens) for state in states]).astype({"dollars": float})


def _estimate_one(state: ExperimentState, reply_tokens: dict[tuple[str, str], int]) -> dict[str, object]:
    experiment = state.experiment
    wanted: dict[tuple[int, int], list[int]] = {}  # by seat and step, the round of each request
    for _, seat, rounds in state.still_to_draw():
        for step in range(1, seat.steps + 1):
            begun = bool(seat.wanted and step < seat.wanted.step)
            wanted.setdefault((seat.number, step), []).extend(rounds[begun:])
    tokens, costs = 0, []
    for (number, step), requests in wanted.items():
        model = experiment.models[number]
        usual = {
            form: reply_tokens.get((model.name, form), min(count, model.max_tokens or count))
            for form, count in _REPLY_TOKENS.items()
        }
        sizes = _prompt_tokens(experiment, number, step, usual["text"], requests)
        template = _LOCAL_TEMPLATE_TOKENS if model.is_local else _TEMPLATE_TOKENS
        prompt = round(template + count_tokens(model.system or "") + sizes.sum() / max(len(requests), 1))
        reply = usual[wants(experiment.seat_prompts[number], step)]
        cost = prices.dollars(model, prompt, 0, reply)
        tokens += len(requests) * (prompt + reply)
        costs.append(float("nan") if cost is None else len(requests) * cost)
    return {
        "condition": experiment.title,
        "draws": sum(map(len, wanted.values())),
        "tokens": tokens,
        "dollars": sum(costs),
        "price": "; ".join(dict.fromkeys(prices.source(experiment.models[number]) for number, _ in wanted)),
    }


def _prompt_tokens(experiment: Experiment, seat: int, step: int, reply_tokens: int, rounds: list[int]) -> np.ndarray:
    """A few rounds are written out and counted. The others lie on the straight lines through those."""
    shown = window(experiment.history) or 0
    measured = sorted({min(n, experiment.rounds) for n in (*_MEASURED_ROUNDS, shown + 1, shown + 2)})
    sizes = [float(count_tokens(rehearse(experiment.identity, seat, n, reply_tokens)[step - 1].text)) for n in measured]
    if experiment.rounds > measured[-1]:
        slope = (sizes[-1] - sizes[-2]) / (measured[-1] - measured[-2])
        sizes.append(sizes[-1] + max(slope, 0) * (experiment.rounds - measured[-1]))
        measured.append(experiment.rounds)
    return np.interp(rounds, measured, sizes)
