"""LoRA on the divergence from each lesson's probabilities. Only this file needs the extra `tune`."""

import math
from importlib.resources import files
from pathlib import Path
from typing import Any, NamedTuple

import torch
import transformers
from peft import LoraConfig, get_peft_model
from tqdm import trange

from llmgames.errors import StudyError
from llmgames.models.local.engine import DATE_VARIABLES, with_fixed_date

_BATCH, _FEWEST_STEPS, _RANK, _LEARNING_RATE = 8, 100, 16, 1e-3


class Encoded(NamedTuple):
    prompt: list[int]
    replies: list[list[int]]  # each with the token that ends a turn, or "1" would be credited with "10"
    shares: list[float]


def train(
    source: Path, system: str | None, lessons: list[tuple[str, dict[str, float]]], target: Path, seed: int,
    steps: int | None,
) -> dict[str, Any]:  # fmt: skip
    """Write the tuned weights to the folder `target`. Returns the settings and measurements for its note."""
    transformers.logging.disable_progress_bar()
    tokenizer = transformers.AutoTokenizer.from_pretrained(source)
    network: Any = transformers.AutoModelForCausalLM.from_pretrained(source, dtype=torch.float32)
    encoded = [encode(tokenizer, system, *lesson) for lesson in lessons]
    for number, lesson in enumerate(encoded, 1):
        if len(lesson.prompt) + max(map(len, lesson.replies)) > (most := network.config.max_position_embeddings):
            raise StudyError(f"Lesson {number} is longer than the model's context of {most:,} tokens. Shorten it.")
    steps = steps or max(_FEWEST_STEPS, math.ceil(len(encoded) / _BATCH))
    before = _perplexity(network, tokenizer)
    with torch.random.fork_rng(devices=[]):
        torch.manual_seed(seed)
        network = get_peft_model(network, LoraConfig(r=_RANK, lora_alpha=_RANK, target_modules="all-linear"))
        losses = _descend(network, encoded, steps)
    network = network.merge_and_unload()
    network.save_pretrained(target)
    return {
        "steps": steps, "rank": _RANK, "learning_rate": _LEARNING_RATE,
        "losses": [round(loss, 4) for loss in losses],
        "perplexity": {"before": before, "after": _perplexity(network, tokenizer)},
    }  # fmt: skip


def encode(tokenizer: Any, system: str | None, prompt: str, shares: dict[str, float]) -> Encoded:
    """The tokens that the embedded engine will make of this prompt, and those of each reply that has a share."""
    messages = [{"role": "system", "content": system}] * bool(system) + [{"role": "user", "content": prompt}]
    text = tokenizer.apply_chat_template(
        messages, tokenize=False, add_generation_prompt=True, enable_thinking=False,
        chat_template=with_fixed_date(tokenizer.get_chat_template()), **DATE_VARIABLES,
    )  # fmt: skip
    wanted = {reply: share for reply, share in shares.items() if share}
    tokens, *replies = tokenizer([text, *wanted], add_special_tokens=False)["input_ids"]
    return Encoded(tokens, [[*reply, tokenizer.eos_token_id] for reply in replies], list(wanted.values()))


def _descend(network: Any, lessons: list[Encoded], steps: int) -> list[float]:
    weights = [weight for weight in network.parameters() if weight.requires_grad]
    optimiser = torch.optim.AdamW(weights, _LEARNING_RATE, weight_decay=0)
    schedule = transformers.get_linear_schedule_with_warmup(optimiser, steps // 20, steps)
    size, losses = min(_BATCH, len(lessons)), []
    order = torch.cat([torch.randperm(len(lessons)) for _ in range(math.ceil(steps * size / len(lessons)))])
    with trange(steps, desc="Tuning", unit="step", mininterval=1, ncols=80) as progress:
        for step in progress:
            losses.append(0.0)
            # One lesson at a time: on a CPU a batch is no faster, and its padding is waste.
            for index in order[step * size : (step + 1) * size]:
                loss = divergence(network, lessons[index]) / size
                loss.backward()
                losses[-1] += loss.item()
            torch.nn.utils.clip_grad_norm_(weights, 1)
            optimiser.step()
            schedule.step()
            optimiser.zero_grad()
            progress.set_postfix(loss=f"{losses[-1]:.3f}", refresh=False)
    return losses


def divergence(network: Any, lesson: Encoded) -> torch.Tensor:
    """Kullback and Leibler's, from the lesson's shares to the model's probabilities of the whole replies.

    The prompt is read once. The replies follow it in one sequence, masked so that each sees only the prompt and itself.
    """
    tokens, start = list(lesson.prompt), len(lesson.prompt)
    places, branches = list(range(start)), [0] * start
    for branch, reply in enumerate(lesson.replies, 1):
        tokens += reply[:-1]
        places += range(start, start + len(reply) - 1)
        branches += [branch] * (len(reply) - 1)
    branch_of = torch.tensor(branches)
    visible = ((branch_of == 0) | (branch_of == branch_of[:, None])).tril()
    logits = network(
        input_ids=torch.tensor([tokens]), position_ids=torch.tensor([places]), attention_mask=visible[None, None],
        logits_to_keep=len(tokens) - start + 1, use_cache=False,
    ).logits[0]  # fmt: skip
    first, later = logits.log_softmax(-1).split([1, len(tokens) - start])
    own = later.split([len(reply) - 1 for reply in lesson.replies])
    whole = [
        torch.cat([first, rows])[range(len(reply)), reply].sum()
        for rows, reply in zip(own, lesson.replies, strict=True)
    ]
    return torch.nn.functional.kl_div(torch.stack(whole), torch.tensor(lesson.shares), reduction="sum")


@torch.no_grad()
def _perplexity(network: Any, tokenizer: Any) -> float:
    """On a passage that has nothing to do with games, as a sign of what tuning has cost."""
    text = files(__package__).joinpath("passage.txt").read_text("utf-8")
    tokens = tokenizer(text, return_tensors="pt")["input_ids"][:, : network.config.max_position_embeddings]
    return round(network(input_ids=tokens, labels=tokens).loss.exp().item(), 2)
