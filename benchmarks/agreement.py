"""How closely this computer's engine gives the probabilities that a model's recordings store."""

import argparse
import json
import sys
from pathlib import Path

import numpy as np

import llmgames as lg
from llmgames.models.local.engine import engine_for

CHECKOUT = Path(__file__).parents[1]
# An experiment costs about as much as reading its longest prompt, so the default is one of each kind.
USUAL = ["table-1/P2", "table-2/P2", "tables-3-6/P4"]
EARLY_ROUNDS = 100


def among_legal(pairs, labels):
    chances = np.array([sum(np.exp(value) for token, value in pairs if token == label) for label in labels])
    return chances / chances.sum()


def stored_and_fresh(reply):
    engine, design = engine_for(reply["model"], "Q8_0"), json.loads(reply["design"])
    if not engine.same_weights(reply["served_model"]):
        sys.exit(f"The recording is of {reply['served_model']}, and this is {engine.served_model}.")
    messages = lg.rebuild_prompt(reply, CHECKOUT, messages=True)
    body = {"messages": messages, **json.loads(reply["settings"])}
    with engine.slot(int(reply["prompt_tokens"]) + 256):
        answer = engine._call("/v1/chat/completions", body, timeout=None)
    candidates = answer["choices"][0]["logprobs"]["content"][0]["top_logprobs"]
    labels = [design.get("labels", {}).get(move, move) for move in design["game"]["moves"]]
    fresh = [(each["token"], each["logprob"]) for each in candidates]
    return among_legal(json.loads(reply["logprobs"]), labels), among_legal(fresh, labels)


def compare(name, replies):
    """The change of the move that changes most, in points, for each reply."""
    stored, fresh = map(np.array, zip(*(stored_and_fresh(reply) for _, reply in replies.iterrows()), strict=True))
    changes = 100 * np.abs(stored - fresh).max(axis=1)
    then, now = ((chances**2).sum(axis=1).mean() for chances in (stored, fresh))
    print(
        f"  {name}, {len(replies)} prompts: a probability changes by {np.median(changes):.1f} points, and at most "
        f"{changes.max():.1f}. The chance of a tie was {then:.1%} and is {now:.1%}.",
        flush=True,
    )
    return changes


def main(model, size, experiments):
    replies = lg.responses(CHECKOUT).query("model == @model and seat == 1")
    replies = replies.assign(experiment=replies["sample"] + "/" + replies["prompt"])
    if missing := set(experiments) - {"all", *replies["experiment"]} or replies.empty:
        sys.exit(f"{model} has no recording of {missing}. It has {sorted(set(replies['experiment']))}.")
    if "all" not in experiments:
        replies = replies[replies["experiment"].isin(experiments)]
    # Each experiment has an equal share of the sample. In the order of play, the engine reads each history once.
    shuffled = replies.sample(frac=1, random_state=0)
    turns = shuffled.groupby("key").cumcount().to_numpy().argsort(kind="stable")
    sample = shuffled.iloc[turns[:size]].sort_values(["key", "match", "round"])
    late = np.where(sample["round"] > EARLY_ROUNDS, f" after round {EARLY_ROUNDS}", "")
    parts = sample.groupby(["key", sample["experiment"] + late], sort=False)
    changes = np.concatenate([compare(name, part) for (_, name), part in parts])
    print(f"{model}: {(changes <= 2).sum()} of {len(changes)} within 2 points, and the largest is {changes.max():.1f}.")


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("model", nargs="?", default="local:HuggingFaceTB/SmolLM2-360M-Instruct")
    parser.add_argument("--size", type=int, default=100, help="how many of seat 1's prompts to send again")
    parser.add_argument("--experiments", nargs="+", default=USUAL, metavar="SAMPLE/PROMPT", help="or all")
    main(**vars(parser.parse_args()))
