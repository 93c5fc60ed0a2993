"""Statistics of the moves table. docs/intervals.md gives the methods and their calibration.

Each function groups by the columns in `by=`, or else by `condition` with unlike seats apart, and returns a flat
DataFrame with the groups in order of appearance. A draw counts once in a group, however many rows hold it.
Proportions run from 0 to 1. `low` and `high` bound a 95% interval, unless `level=` says otherwise.
Where `matches` is 1, a row describes that match and says nothing of the next.
"""

# Each module names its statistics in its own __all__, so a new one needs no line here.
# ruff: noqa: F403
import inspect as _inspect

from llmgames.stats.averages import *
from llmgames.stats.battery import *
from llmgames.stats.contrasts import *
from llmgames.stats.dilemma import *
from llmgames.stats.factors import *
from llmgames.stats.frequencies import *
from llmgames.stats.methods import METHODS as METHODS
from llmgames.stats.patterns import *
from llmgames.stats.planning import *
from llmgames.stats.results import *
from llmgames.stats.sampling import *
from llmgames.stats.tournaments import *

__all__ = sorted(name for name, value in globals().items() if _inspect.isfunction(value) and name[0] != "_")

# The arguments that statistics share are explained once, and added to the help of each.
_SHARED = {
    "moves": "a moves table, as lg.play and lg.read_moves return.",
    "by": "the column, or list of columns, whose groups are kept apart. [] pools the whole table. With None, seats "
    "that differ in player, prompt or role are kept apart, and so are conditions unless they are being compared.",
    "limits": "the least and the most that an amount could be, as (0, 100), where no ask gives them.",
    "level": "the confidence of the intervals.",
}
for _function in map(globals().__getitem__, __all__):
    _help = [f"`{name}`: {text}" for name, text in _SHARED.items() if name in _inspect.signature(_function).parameters]
    _function.__doc__ = "\n".join([_inspect.getdoc(_function) or "", "", *_help])
