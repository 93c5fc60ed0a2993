"""The paper's experiments, stated once for every notebook that plays them."""

from typing import NamedTuple

from llmgames.experiments.experiment import Experiment
from llmgames.models.model import Model


class Part(NamedTuple):
    game: str
    kind: str
    sample: str
    prompts: tuple[str, ...]
    sized: str  # what the size sets
    quick: int
    paper: int


_SEVEN = ("P1", "P2", "P2-paper", "P2-scissors", "P3a", "P3b", "P3c")
PARTS = {
    "one-shot RPS": Part("rps", "one-shot", "table-1", _SEVEN, "matches", 20, 100),
    "larger check": Part("rps", "larger check", "large-check", ("P2",), "matches", 50, 1000),
    "repeated RPS": Part("rps", "repeated", "table-2", _SEVEN, "rounds", 10, 100),
    "long RPS": Part("rps", "long", "tables-3-6", ("P2", "P3c", "P4"), "rounds", 100, 1000),
    "one-shot PD": Part("pd", "one-shot", "table-7", ("PD1", "PD2"), "matches", 20, 100),
    "repeated PD": Part("pd", "repeated", "table-7", ("PD1", "PD2"), "rounds", 10, 100),
}


def recorded_ten_times(experiment: Experiment) -> bool:
    """Whether these are the parameters of the tracked recording of the repeated dilemma, which has ten matches."""
    part, players = PARTS["repeated PD"], [Model("local:HuggingFaceTB/SmolLM2-360M-Instruct")] * 2
    recorded = (Experiment(part.game, players, name, rounds=part.paper, sample=part.sample) for name in part.prompts)
    return any(experiment.key == one.key and experiment.rounds <= one.rounds for one in recorded)
