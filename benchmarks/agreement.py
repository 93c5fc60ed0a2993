"""How closely this computer's engine gives the probabilities that the tracked recordings store."""

import json
from pathlib import Path

import numpy as np

import llmgames as lg
from llmgames.models.engine import engine_for

CHECKOUT = Path(__file__).parents[1]
SMALL, LARGE = (lg.Model(f"local:HuggingFaceTB/SmolLM2-{size}-Instruct") for size in ("360M", "1.7B"))
ONE_SHOT = {"prompt": "P2", "matches": 100, "sample": "table-1"}
REPEATED = {"prompt": "P2", "rounds": 100, "sample": "table-2"}
LONG = {"prompt": "P4", "rounds": 1000, "history": "compact", "sample": "tables-3-6"}


def among_legal(pairs):
    chances = np.array([sum(np.exp(value) for token, value in pairs if token == move) for move in "RPS"])
    return chances / chances.sum()


def asked_again(reply):
    messages = [{"role": "user", "content": lg.rebuild_prompt(reply, CHECKOUT)}]
    answer = engine_for(reply["model"])._call(
        "/v1/chat/completions", {"messages": messages, **json.loads(reply["settings"])}
    )
    return [(each["token"], each["logprob"]) for each in answer["choices"][0]["logprobs"]["content"][0]["top_logprobs"]]


def compare(model, settings, split=None):
    replies = lg.responses(CHECKOUT, [lg.Experiment("rps", [model] * 2, **settings)]).query("seat == 1")
    stored = np.array([among_legal(json.loads(pairs)) for pairs in replies["logprobs"]])
    fresh = np.array([among_legal(asked_again(reply)) for _, reply in replies.iterrows()])
    parts = {", early": slice(split), ", late": slice(split, None)} if split else {"": slice(None)}
    for name, part in parts.items():
        change = 100 * np.abs(stored - fresh)[part].max(axis=1)
        then, now = ((chances[part] ** 2).sum(axis=1).mean() for chances in (stored, fresh))
        print(
            f"{model}, {settings['sample']}{name}: a probability changes by {np.median(change):.1f} points, and at "
            f"most {change.max():.1f}. The chance of a tie was {then:.1%} and is {now:.1%}.",
            flush=True,
        )


if __name__ == "__main__":
    compare(SMALL, LONG, split=100)
    for model in (SMALL, LARGE):
        compare(model, ONE_SHOT)
        compare(model, REPEATED)
