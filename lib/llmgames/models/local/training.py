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

_LESSONS_PER_STEP = 8
_FEWEST_STEPS = 100
_RANK = 16
_LEARNING_RATE = 1e-3


class EncodedLesson(NamedTuple):
    """A lesson as token ids, with the probability that each reply should have."""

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
    context = network.config.max_position_embeddings
    for number, lesson in enumerate(encoded, 1):
        if len(lesson.prompt) + max(map(len, lesson.replies)) > context:
            raise StudyError(f"Lesson {number} is longer than the model's context of {context:,} tokens. Shorten it.")
    steps = steps or max(_FEWEST_STEPS, math.ceil(len(encoded) / _LESSONS_PER_STEP))
    perplexity_before = _perplexity(network, tokenizer)
    with torch.random.fork_rng(devices=[]):
        torch.manual_seed(seed)
        network = get_peft_model(network, LoraConfig(r=_RANK, lora_alpha=_RANK, target_modules="all-linear"))
        losses = _optimise(network, encoded, steps)
    network = network.merge_and_unload()
    network.save_pretrained(target)
    return {
        "steps": steps, "rank": _RANK, "learning_rate": _LEARNING_RATE,
        "losses": [round(loss, 4) for loss in losses],
        "perplexity": {"before": perplexity_before, "after": _perplexity(network, tokenizer)},
    }  # fmt: skip


def encode(tokenizer: Any, system: str | None, prompt: str, shares: dict[str, float]) -> EncodedLesson:
    """Tokenize a prompt as the embedded engine will, and each reply whose share is above 0."""
    messages = [{"role": "system", "content": system}] if system else []
    messages.append({"role": "user", "content": prompt})
    text = tokenizer.apply_chat_template(
        messages, tokenize=False, add_generation_prompt=True, enable_thinking=False,
        chat_template=with_fixed_date(tokenizer.get_chat_template()), **DATE_VARIABLES,
    )  # fmt: skip
    wanted = {reply: share for reply, share in shares.items() if share}
    tokens, *replies = tokenizer([text, *wanted], add_special_tokens=False)["input_ids"]
    return EncodedLesson(tokens, [[*reply, tokenizer.eos_token_id] for reply in replies], list(wanted.values()))


def _optimise(network: Any, lessons: list[EncodedLesson], steps: int) -> list[float]:
    """Train the adapter on the lessons, shuffled anew for each pass. Returns the loss of each step."""
    weights = [weight for weight in network.parameters() if weight.requires_grad]
    optimiser = torch.optim.AdamW(weights, _LEARNING_RATE, weight_decay=0)
    schedule = transformers.get_linear_schedule_with_warmup(optimiser, steps // 20, steps)
    batch_size = min(_LESSONS_PER_STEP, len(lessons))
    passes = math.ceil(steps * batch_size / len(lessons))
    order = torch.cat([torch.randperm(len(lessons)) for _ in range(passes)])
    losses = []
    with trange(steps, desc="Tuning", unit="step", mininterval=1, ncols=80) as progress:
        for step in progress:
            losses.append(0.0)
            # One lesson at a time: on a CPU a batch is no faster, and its padding is waste.
            for index in order[step * batch_size : (step + 1) * batch_size]:
                loss = divergence(network, lessons[index]) / batch_size
                loss.backward()
                losses[-1] += loss.item()
            torch.nn.utils.clip_grad_norm_(weights, 1)
            optimiser.step()
            schedule.step()
            optimiser.zero_grad()
            progress.set_postfix(loss=f"{losses[-1]:.3f}", refresh=False)
    return losses


def divergence(network: Any, lesson: EncodedLesson) -> torch.Tensor:
    """Compute the Kullback-Leibler divergence from a lesson's shares to the model's probabilities of its replies.

    The prompt is read once. The replies follow it in one sequence, masked so that each sees only the prompt and itself.
    """
    tokens = list(lesson.prompt)
    start = len(tokens)  # where each reply starts
    positions = list(range(start))
    branches = [0] * start  # for each token, the number of its reply, or 0 in the prompt
    for branch, reply in enumerate(lesson.replies, 1):
        tokens += reply[:-1]
        positions += range(start, start + len(reply) - 1)
        branches += [branch] * (len(reply) - 1)
    branch_of = torch.tensor(branches)
    visible = ((branch_of == 0) | (branch_of == branch_of[:, None])).tril()
    logits = network(
        input_ids=torch.tensor([tokens]), position_ids=torch.tensor([positions]), attention_mask=visible[None, None],
        logits_to_keep=len(tokens) - start + 1, use_cache=False,
    ).logits[0]  # fmt: skip
    # The prompt's last token predicts the first of every reply, and each reply's own tokens predict its rest.
    after_prompt, after_replies = logits.log_softmax(-1).split([1, len(tokens) - start])
    by_reply = after_replies.split([len(reply) - 1 for reply in lesson.replies])
    logprobs = [
        torch.cat([after_prompt, rows])[range(len(reply)), reply].sum()
        for rows, reply in zip(by_reply, lesson.replies, strict=True)
    ]
    return torch.nn.functional.kl_div(torch.stack(logprobs), torch.tensor(lesson.shares), reduction="sum")


@torch.no_grad()
def _perplexity(network: Any, tokenizer: Any) -> float:
    """Measure perplexity on a passage that has nothing to do with games, as a sign of what tuning has cost."""
    text = files(__package__).joinpath("passage.txt").read_text("utf-8")
    tokens = tokenizer(text, return_tensors="pt")["input_ids"][:, : network.config.max_position_embeddings]
    return round(network(input_ids=tokens, labels=tokens).loss.exp().item(), 2)
