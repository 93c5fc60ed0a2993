"""Statistics of the moves table. docs/statistics.md gives the methods and their calibration.

Each function groups by `condition`, or by the columns in `by=`, and returns a flat DataFrame with the groups in order
of appearance. Proportions run from 0 to 1. `low` and `high` bound a 95% interval, unless `level=` says otherwise.
Where `matches` is 1, a row describes that match and says nothing of the next.
"""

from llmgames.analysis.stats.contrasts import change, compare, slowing
from llmgames.analysis.stats.dilemma import cooperation, strategies
from llmgames.analysis.stats.factors import effects, matches_needed
from llmgames.analysis.stats.frequencies import band, rolling, shares, uniformity
from llmgames.analysis.stats.patterns import dependence, exploitability, reactions
from llmgames.analysis.stats.results import milestones, outcomes, scores, ties
from llmgames.analysis.stats.sampling import fidelity

__all__ = [
    "band", "change", "compare", "cooperation", "dependence", "effects", "exploitability", "fidelity",
    "matches_needed", "milestones", "outcomes", "reactions", "rolling", "scores", "shares", "slowing", "strategies",
    "ties", "uniformity",
]  # fmt: skip
