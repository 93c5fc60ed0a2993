"""What independent, even draws give: the null distributions behind `randomness`."""

from functools import cache

import numpy as np
from scipy import fft, special

LONGEST = 64  # a run is counted up to this length, which chance never reaches
_EXACT_UP_TO = 512  # moves. Beyond them, the chance of no long run falls by the same factor at every move
_SMALLEST_P = 1e-15


def binomial_p(hits: int, n: int, chance: float) -> float:
    """Twice the smaller tail."""
    return min(1, 2 * min(special.bdtr(hits, n, chance), special.bdtrc(hits - 1, n, chance)))


def mean_distance(n: int, kinds: int) -> float:
    """The total variation from even shares that `n` draws have on average, by de Moivre's formula."""
    chance, above = 1 / kinds, n // kinds + 1
    at = special.bdtrc(above - 1, n, chance) - special.bdtrc(min(above, n), n, chance)
    return kinds * above * (1 - chance) * at / n


def uneven_p(counts: np.ndarray, kinds: int) -> float:
    """Are some of so many `kinds` too common? `counts` may leave out those never seen."""
    if kinds == 2:
        return binomial_p(counts.max(), counts.sum(), 0.5)
    return pearson_tail(np.array([counts @ counts]), np.array([counts.sum()]), kinds, upper=True)


def pearson_tail(squares: np.ndarray, sizes: np.ndarray, kinds: float, *, upper: bool) -> float:
    """A tail of Pearson's statistic, summed over samples of these `sizes`, whose squared counts sum to `squares`.

    Chi-squared is far off where most kinds go unseen, so this is the gamma with the exact first three moments.
    """
    n, free = sizes.astype(float), float(kinds - 1)
    excess = (kinds * (squares - n) / n - (n - 1)).sum()
    excess += (-1 if upper else 1) * (kinds / n).mean()  # half a step, since counts are whole
    variance = (2 * free * (n - 1) / n).sum()
    third = (4 * free * (n - 1) * (free - 1 + 2 * (n - 2)) / n**2).sum()
    if not third:  # pairs of coins, which are not skewed
        return special.ndtr((-excess if upper else excess) / variance**0.5)
    shape, scale = 4 * variance**3 / third**2, third / (2 * variance)
    return (special.gammaincc if upper else special.gammainc)(shape, max(shape + excess / scale, 0))


def longest_runs(total: int, lengths: np.ndarray, kinds: int) -> tuple[float, float]:
    """The expected sum of the longest runs in sequences of these `lengths`, and the exact p-value of their `total`."""
    lengths, counts = np.unique(lengths, return_counts=True)
    table, runs = _no_longer_run(kinds), np.arange(LONGEST + 1)
    beyond = (lengths[:, None] - _EXACT_UP_TO).clip(min=0)
    below = table[lengths.clip(max=_EXACT_UP_TO)] * (table[-1] / table[-2].clip(min=1e-300)).clip(0, 1) ** beyond
    each = np.diff(below, prepend=0, append=1)
    means = each @ runs
    expected, variance = counts @ means, counts @ (each @ runs**2 - means**2)
    # The sum's distribution is a convolution. It is taken round a circle that is wide enough to hold both tails.
    half = fft.next_fast_len(int(12 * max(variance, 0) ** 0.5) + LONGEST)
    chances = fft.irfft((fft.rfft(each, 2 * half) ** counts[:, None]).prod(axis=0))
    sums = np.arange(-half, half) + round(expected)
    chances = chances[sums % (2 * half)]
    tail = min(chances[sums <= total].sum(), chances[sums >= total].sum())
    return expected, float(np.clip(2 * tail, _SMALLEST_P, 1))


@cache
def _no_longer_run(kinds: int) -> np.ndarray:
    """By a sequence's length and by r: the chance that no run is longer than r."""
    table, r = np.ones((_EXACT_UP_TO + 1, LONGEST)), np.arange(LONGEST)
    for length in range(1, len(table)):
        # A first run of r + 1 ends here if it follows a shorter sequence with none, and begins with a switch.
        before = length - r - 1
        begins = np.where(before > 0, table[before.clip(min=0), r] * (1 - 1 / kinds), before == 0)
        table[length] = table[length - 1] - begins * float(kinds) ** -r
        table[length, 0] = 0
    return table.clip(0, 1)
