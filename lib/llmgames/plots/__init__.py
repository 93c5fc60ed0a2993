"""Figures. Each takes a table and an optional axes, computes no statistics, and returns the figure.

The title is the question that the figure answers. Where a table has them, `low` and `high` are drawn as the interval
of its value, and `band_low` and `band_high` as a grey band. Whatever a label holds is drawn as text, in any script
that an installed font has. Rows that would be drawn in one place are kept apart, by the columns in which they differ.
"""

from llmgames.plots.frequencies import histogram, outcomes
from llmgames.plots.paths import lines, triangle
from llmgames.plots.points import effects, intervals, shares

__all__ = ["effects", "histogram", "intervals", "lines", "outcomes", "shares", "triangle"]
