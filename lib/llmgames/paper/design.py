"""The paper's experiments, stated once for every notebook that plays them, and how a run departs from them."""

from collections.abc import Collection, Sequence
from pathlib import Path
from typing import Any, NamedTuple

from llmgames.errors import unknown, whole_number
from llmgames.experiments.experiment import Experiment
from llmgames.experiments.prompts import PAPER_PROMPTS
from llmgames.models.model import Model

MODEL = "gpt-4o-mini-2024-07-18"


class PaperPart(NamedTuple):
    game: str
    kind: str
    sample: str
    prompts: tuple[str, ...]
    sized: str  # what the size sets
    quick: int
    paper: int


_SEVEN = ("P1", "P2", "P2-paper", "P2-scissors", "P3a", "P3b", "P3c")
PARTS = {
    "one-shot RPS": PaperPart("rps", "one-shot", "table-1", _SEVEN, "matches", 20, 100),
    "larger check": PaperPart("rps", "larger check", "large-check", ("P2",), "matches", 50, 1000),
    "repeated RPS": PaperPart("rps", "repeated", "table-2", _SEVEN, "rounds", 10, 100),
    "long RPS": PaperPart("rps", "long", "tables-3-6", ("P2", "P3c", "P4"), "rounds", 100, 1000),
    "one-shot PD": PaperPart("pd", "one-shot", "table-7", ("PD1", "PD2"), "matches", 20, 100),
    "repeated PD": PaperPart("pd", "repeated", "table-7", ("PD1", "PD2"), "rounds", 10, 100),
}


def experiments(
    part: str, player: Model, size: str, prompts: Sequence[str | Path] | None, settings: dict[str, Any], named: bool
) -> list[Experiment]:
    """An experiment for each prompt. A `named` player is also in each condition, to stand beside others."""
    if part not in PARTS:
        raise unknown("part of the paper", part, PARTS)
    paper = PARTS[part]
    shape: dict[str, Any] = {"sample": paper.sample, paper.sized: getattr(paper, size)}
    if paper.kind == "long" and player.is_local:  # the paper's history is too long, or too slow, on a CPU
        shape["history"] = "compact"
    shape |= settings
    whole_number(paper.sized, shape[paper.sized], least=2 if paper.sized == "rounds" else 1)
    design = []
    for prompt in paper.prompts if prompts is None else prompts:
        name = getattr(prompt, "name", prompt)
        condition = f"{player}, seed {shape['seed']}, {name}, {part}" if named else f"{name}, {paper.kind}"
        design.append(Experiment(paper.game, [player] * 2, prompt, condition=condition, **shape))
    return design


def differences(
    design: Sequence[Experiment], others: Collection[str], constrained: bool, resized: Sequence[str]
) -> list[str]:
    """`others` names the models that are not the paper's, and `resized` the counts."""
    models = [model for experiment in design for model in experiment.models.values()]
    histories = sorted({experiment.history for experiment in design if experiment.rounds > 1} - {"paper"})
    prompts = {experiment.prompt_name for experiment in design if experiment.models}
    rebuilt = [name for name, prompt in PAPER_PROMPTS.items() if name in prompts and "reconstructed" in prompt]
    notes = {
        f"Another model: {', '.join(others)}. The paper's is {MODEL}, so no result here tests its numbers.": others,
        "Constrained replies: a grammar or schema limited them. The paper's model answered freely.": constrained,
        "A local model's chat template may add a system message of its own, as SmolLM2's does.": any(
            model.is_local and not model.system for model in models
        ),
        "Other settings than the paper's temperature of 1 with no system prompt.": any(
            (model.temperature, model.top_p, model.system) != (1, 1, None) or model.extra_body for model in models
        ),
        f"Another history ({', '.join(histories)}). That changes play, so these matches cannot be compared with "
        "those played on the paper's full history.": histories,
        f"Another size: {'; '.join(resized)}.": resized,
        "Prompts that are not the paper's.": prompts - PAPER_PROMPTS.keys(),
        f"Rebuilt from the paper's description: {', '.join(rebuilt)}.": rebuilt,
        "One-shot games without the identifier.": any(e.rounds == 1 and not e.identifier for e in design),
    }
    return [note for note, applies in notes.items() if applies]
