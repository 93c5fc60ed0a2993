"""The paper: its printed results beside a run, and its design.

Tables are named "table1" to "table7", and "check" is the 1,000 one-shot games of P2. A run's rows find their published
ones by the `prompt` column.
"""

from llmgames.paper.tables import beside, by_period, by_prompt, dilemma, milestones, pace, printed, prompt, published

__all__ = ["beside", "by_period", "by_prompt", "dilemma", "milestones", "pace", "printed", "prompt", "published"]
