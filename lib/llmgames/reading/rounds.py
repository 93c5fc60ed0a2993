"""Which round of its match a row is. The file's numbers stay, so that a match that starts late is seen to."""

import numpy as np
import pandas as pd


def from_one(plays: pd.DataFrame) -> np.ndarray:
    """The rounds of `plays`, moved only where the file counts from 0, or counts on from one match into the next."""
    matches = plays.groupby("match").agg(condition=("condition", "min"), first=("round", "min"), last=("round", "max"))
    condition, first = matches["condition"], matches["first"]
    # The matches vote, since one practice round called 0 does not make a file count from 0.
    votes = first.eq(0).astype(int) - first.eq(1)
    own = votes.groupby(condition).transform("sum")
    start = (first + own.where(own != 0, votes.sum()).gt(0)).clip(lower=1)
    ends = pd.MultiIndex.from_arrays([condition, matches["last"] + 1])
    follows = pd.MultiIndex.from_arrays([condition, first]).isin(ends)
    runs_on = (start.eq(1) | follows).groupby(condition).transform("all")
    return (plays["round"] + plays["match"].map(start.mask(runs_on, 1) - first)).to_numpy()
