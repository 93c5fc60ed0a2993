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

import llmgames as lg
from llmgames.experiments.prompts import PAPER_PROMPTS
from llmgames.models import dates
from llmgames.models.convert import convert
from llmgames.models.engine import engine_for

try:
    import torch
    import transformers
except ImportError:
    print("Conversion: skipped, since it needs torch and transformers. Install both to run it.")
    sys.exit()

# In points. Q8_0's rounding should stay well below this.
TOLERANCE = 10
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
        convert(folder, Path(scratch) / "model.gguf")
    return resource.getrusage(resource.RUSAGE_SELF).ru_maxrss * (1 if sys.platform == "darwin" else 1024) / 1e9


def their_tokens(tokenizer, text):
    with mock.patch("transformers.utils.chat_template_utils.datetime") as clock:
        clock.now.return_value = date.fromisoformat(dates.DATE)
        chat = tokenizer.apply_chat_template([{"role": "user", "content": text}], add_generation_prompt=True)
    return chat["input_ids"]


def our_tokens(engine, text):
    prompt = engine._call("/apply-template", {"messages": [{"role": "user", "content": text}]})["prompt"]
    return engine._call("/tokenize", {"content": prompt, "add_special": True})["tokens"]


def compare_prompt(name, model, tokenizer, original):
    """Whether the counts of tokens agree, and the largest differences in points: outright, and among legal moves."""
    design = [lg.Experiment(PAPER_PROMPTS[name]["game"], [model] * 2, name, identifier=False)]
    with tempfile.TemporaryDirectory() as root:
        lg.play_all(design, root)
        reply, policy = lg.responses(root).iloc[0], lg.policy(design, root).iloc[0]
        tokens = their_tokens(tokenizer, lg.rebuild_prompt(reply, root))
    moves = [column.removeprefix("p_") for column in policy.index if column.startswith("p_")]
    with torch.inference_mode():
        chances = original(torch.tensor([tokens]), logits_to_keep=1).logits[0, -1].softmax(0).numpy()
    theirs = chances[tokenizer.convert_tokens_to_ids(moves)]
    ours = policy[[f"p_{move}" for move in moves]].to_numpy(float) * policy["legal"]
    pairs = ", ".join(f"{move} {a:.2%} / {b:.2%}" for move, a, b in zip(moves, ours, theirs, strict=True))
    print(f"  {name}: {reply['prompt_tokens']} / {len(tokens)} tokens; {pairs}", flush=True)
    among_legal = abs(ours / ours.sum() - theirs / theirs.sum()).max()
    return reply["prompt_tokens"] == len(tokens), 100 * abs(ours - theirs).max(), 100 * among_legal


def compare(model, folder):
    transformers.logging.disable_progress_bar()
    engine, tokenizer = engine_for(model.name), transformers.AutoTokenizer.from_pretrained(folder)
    texts = AWKWARD + [prompt["text"] for prompt in PAPER_PROMPTS.values()]
    same = [our_tokens(engine, text) == their_tokens(tokenizer, text) for text in texts]
    print(f"The same tokens for {sum(same)} of {len(texts)} texts. Converted / transformers:", flush=True)
    original = transformers.AutoModelForCausalLM.from_pretrained(folder, dtype=torch.float32)
    results = [compare_prompt(name, model, tokenizer, original) for name in PAPER_PROMPTS]
    counted, outright, among_legal = zip(*results, strict=True)
    print(f"The largest difference is {max(outright):.1f} points, and {max(among_legal):.1f} among the legal moves.")
    if not all([*same, *counted]) or max(outright) > TOLERANCE:
        sys.exit("The converted model does not agree with transformers.")


def main(repository):
    model = lg.Model(f"local:{repository}")
    folder = Path(huggingface_hub.snapshot_download(repository, allow_patterns=["*.json", "model*.safetensors"]))
    with ProcessPoolExecutor(1, multiprocessing.get_context("spawn")) as pool:
        print(f"Conversion of {model}: {pool.submit(convert_afresh, folder).result():.1f} GB at its peak", flush=True)
    compare(model, folder)


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("repository", nargs="?", default="ibm-granite/granite-3.3-2b-instruct")
    main(parser.parse_args().repository)
