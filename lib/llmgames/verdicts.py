"""The paper's claims, each judged by a stated rule. A verdict is about the model that was run, not the paper's.

Each function finds the paper's prompts in the `prompt` column, and returns a row per claim: `claim`, `verdict`
("holds", "does not hold" or "cannot tell"), `evidence` and `rule`. docs/verdicts.md explains the rules.
"""

from llmgames.paper.verdicts import dilemma, long, one_shot, repeated

__all__ = ["dilemma", "long", "one_shot", "repeated"]
