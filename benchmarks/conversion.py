"""A converted model against transformers in float32, on the original weights. Granite needs about 14 GB of memory."""

import argparse
import multiprocessing
import resource
import sys
import tempfile
from concurrent.futures import ProcessPoolExecutor
from datetime import date
from pathlib import Path
from unittest import mock

import huggingface_hub
import pandas as pd

import llmgames as lg
from llmgames.experiments.prompts import PAPER_PROMPTS
from llmgames.models.local.engine import DATE, engine_for
from llmgames.models.local.weights import convert

try:
    import torch
    import transformers
except ImportError:
    print("Conversion: skipped, since it needs torch and transformers. Install both to run it.")
    sys.exit()

# Q8_0's rounding moves a probability by so many points that it could hide a fault, so an F16 copy is what must agree.
TOLERANCE = 1  # in points
ROUND = "{'round': 128, 'moves': {'Player_1': 'R', 'Player_2': 'S'}, 'payoffs': {'Player_1': 1, 'Player_2': -0.5}}"
AWKWARD = [
    "ID: 0123456789, or 1,000.50 and 3e-7",
    f"Game history: [{', '.join([ROUND] * 20)}]",
    "A round on each line:" + "\nR P\nS S" * 20,
    "Rules:\n\n1. Choose.\n\n\n2. Wait.\r\n\t3. Score  4   points.\n",
    "| C |  3 |   0 |\n    4 spaces, it's THEY'RE",
    "Schere, Stein, Papier: wähle. 石头剪刀布 ✊✋✌️ ½ ٣ x² “quoted” камень",
]


def convert_afresh(folder):
    """The peak memory of this process in GB, torch's libraries included."""
    with tempfile.TemporaryDirectory() as scratch:
        convert(folder, Path(scratch) / "model.gguf", "Q8_0")
    return resource.getrusage(resource.RUSAGE_SELF).ru_maxrss * (1 if sys.platform == "darwin" else 1024) / 1e9


def their_tokens(tokenizer, text):
    with mock.patch("transformers.utils.chat_template_utils.datetime") as clock:
        clock.now.return_value = date.fromisoformat(DATE)
        chat = tokenizer.apply_chat_template([{"role": "user", "content": text}], add_generation_prompt=True)
    return chat["input_ids"]


def our_tokens(engine, text):
    prompt = engine._call("/apply-template", {"messages": [{"role": "user", "content": text}]})["prompt"]
    return engine._call("/tokenize", {"content": prompt, "add_special": True})["tokens"]


def their_draws(folder, tokenizer):
    """For each of the paper's prompts, its count of tokens and each move's probability."""
    original, draws = transformers.AutoModelForCausalLM.from_pretrained(folder, dtype=torch.float32), {}
    for name, prompt in PAPER_PROMPTS.items():
        tokens = their_tokens(tokenizer, prompt["text"])
        with torch.inference_mode():
            chances = original(torch.tensor([tokens]), logits_to_keep=1).logits[0, -1].softmax(0)
        moves = "RPS" if prompt["game"] == "rps" else "CD"
        draws[name] = len(tokens), {move: chances[tokenizer.convert_tokens_to_ids(move)].item() for move in moves}
    return draws


def our_draw(model, name):
    design = [lg.Experiment(PAPER_PROMPTS[name]["game"], [model] * 2, name, identifier=False)]
    with tempfile.TemporaryDirectory() as root:
        lg.play_all(design, root)
        policy = lg.policy(design, root).iloc[0]
        return lg.responses(root)["prompt_tokens"][0], policy.filter(regex="^p_").astype(float) * policy["legal"]


def compare(precision, model, draws):
    """The largest difference in a move's probability, in points."""
    print(f"{precision} / transformers:")
    outright, among_legal = [], []
    for name, (count, chances) in draws.items():
        our_count, ours = our_draw(model, name)
        theirs = pd.Series(chances).add_prefix("p_")
        pairs = ", ".join(f"{move} {ours[f'p_{move}']:.2%} / {chance:.2%}" for move, chance in chances.items())
        print(f"  {name}: {our_count} / {count} tokens; {pairs}", flush=True)
        if our_count != count:
            sys.exit("The counts of tokens differ.")
        outright.append(100 * (ours - theirs).abs().max())
        among_legal.append(100 * (ours / ours.sum() - theirs / theirs.sum()).abs().max())
    print(f"  The largest difference is {max(outright):.2f} points, and {max(among_legal):.2f} among the legal moves.")
    return max(outright)


def main(repository):
    transformers.logging.disable_progress_bar()
    model = lg.Model(f"local:{repository}")
    folder = Path(huggingface_hub.snapshot_download(repository, allow_patterns=["*.json", "model*.safetensors"]))
    with ProcessPoolExecutor(1, multiprocessing.get_context("spawn")) as pool:
        print(f"Conversion of {model}: {pool.submit(convert_afresh, folder).result():.1f} GB at its peak", flush=True)
    # AutoTokenizer would leave out a step of SmolLM2's tokenizer.json, which this class follows.
    tokenizer = transformers.PreTrainedTokenizerFast.from_pretrained(folder)
    texts = AWKWARD + [prompt["text"] for prompt in PAPER_PROMPTS.values()]
    same = [our_tokens(engine_for(model.name), text) == their_tokens(tokenizer, text) for text in texts]
    print(f"The same tokens for {sum(same)} of {len(texts)} texts.", flush=True)
    draws = their_draws(folder, tokenizer)
    compare("Q8_0", lg.Model(f"{model.name}:Q8_0"), draws)
    if compare("As published", model, draws) > TOLERANCE or not all(same):
        sys.exit("The converted model does not agree with transformers.")


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("repository", nargs="?", default="ibm-granite/granite-3.3-2b-instruct")
    main(parser.parse_args().repository)
