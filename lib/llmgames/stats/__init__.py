"""Statistics of the moves table. Each docstring gives the method, and docs/statistics.md its calibration.

Each function groups by the columns in `by=`, or else by `condition` with unlike seats apart, and returns a flat
DataFrame with the groups in order of appearance. A draw counts once in a group, however many rows hold it.
Proportions run from 0 to 1. `low` and `high` bound a 95% interval, unless `level=` says otherwise.
Where `matches` is 1, a row describes that match and says nothing of the next.

To check a number, follow it through these modules. `shares` and `average` are the shortest way in.

1. answers: read a column as choices, or as amounts with their range.
2. design, groups: find the groups, strata, clusters and weights.
3. means: estimate a mean, its variance and its degrees of freedom.
4. intervals: turn those into an interval or a test.
5. results: make the table that is returned, and name its method.
"""

from llmgames.stats.averages import average, by_match, sides
from llmgames.stats.contrasts import change, compare, slowing
from llmgames.stats.dilemma import cooperation, strategies
from llmgames.stats.factors import effects, matches_needed
from llmgames.stats.frequencies import band, outcomes, rolling, shares, ties, uniformity
from llmgames.stats.patterns import dependence, exploitability, fidelity, reactions
from llmgames.stats.payoffs import leaderboard, milestones, net_wins, scores
from llmgames.stats.results import METHODS as METHODS
from llmgames.stats.sequences import randomness

__all__ = [
    "average", "band", "by_match", "change", "compare", "cooperation", "dependence", "effects", "exploitability",
    "fidelity", "leaderboard", "matches_needed", "milestones", "net_wins", "outcomes", "randomness", "reactions",
    "rolling", "scores", "shares", "sides", "slowing", "strategies", "ties", "uniformity",
]  # fmt: skip
