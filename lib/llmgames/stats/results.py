"""The table that a statistic returns: its rows, and what its `attrs` say of its games and its method.

`attrs["method"]` holds the method in sentences for a paper.
"""

import re
from typing import Any

import pandas as pd

from llmgames.errors import StudyError, unknown
from llmgames.moves import table

ResultRow = dict[str, Any]
GameMoves = tuple[str, tuple[str, ...]]  # a game's name and its legal moves

_SHARES = (
    "Intervals of shares are Korn and Graubard's (1998), clustered by match, with an effective sample size of at most "
    "the number of matches times one more than the number of rounds that departed from the commonest play."
)
_ONE_MATCH = (
    "Within a single match, the variance is the larger of the equal-weighted cosine estimate (Lazarus, Lewis, Stock "
    "and Watson, 2018) and that of a Markov chain."
)
_AMOUNTS = (
    "Intervals of means are from the Bayesian bootstrap (Rubin, 1981) of matches, or of the units stated, with half a "
    "unit added at each end of the range, and reach at least Student's one-sided bounds. Where the range is "
    "unknown, they are Student's."
)
_DIFFERENCES = (
    "Differences of shares have Newcombe's (1998) hybrid score interval at Korn and Graubard's (1998) effective sample "
    "sizes, clustered by match or by the units stated."
)
_WELCH = (
    "Differences of means have Welch's interval, clustered by match or by the units stated. Where the range is known, "
    "the variances are moderated (Smyth, 2004) by one more unit whose standard deviation is a quarter of the range, "
    "and each bound reaches at least Newcombe's (1998) for the means as shares of the range."
)
_LEVEL = "Intervals are at 95% unless stated."
_HOLM = "P-values have Holm's (1979) correction for the tests of their table."
_CENSORING = "Each round was weighted by the inverse of the share of matches that no void round had yet ended."
_SHARES_METHOD = f"{_SHARES} {_ONE_MATCH}"

METHODS = {
    "average": _AMOUNTS,
    "change": f"{_DIFFERENCES} {_ONE_MATCH}",
    "compare": _DIFFERENCES,
    "cooperation": _SHARES_METHOD,
    "dependence": f"Dependence on the last round was tested by permuting rounds within matches. {_HOLM}",
    "effects": f"{_DIFFERENCES} {_WELCH} {_HOLM}",
    "exploitability": _SHARES_METHOD,
    "fidelity": (
        "Draws were tested against their stored probabilities by Monte Carlo, and their shares have Clopper and "
        f"Pearson's interval. {_HOLM}"
    ),
    "leaderboard": _AMOUNTS,
    "net_wins": _SHARES_METHOD,
    "outcomes": _SHARES_METHOD,
    "randomness": f"Sequences were tested against independent, even draws by binomial, run and Pearson tests. {_HOLM}",
    "reactions": _SHARES_METHOD,
    "scores": f"{_AMOUNTS} {_ONE_MATCH}",
    "shares": _SHARES_METHOD,
    "slowing": f"{_DIFFERENCES} {_ONE_MATCH}",
    "strategies": (
        "Strategies were fitted by the strategy frequency estimation of Dal Bó and Fréchette (2011), with exact "
        "binomial bounds on the players for whom a strategy was certain, and for whom it was possible."
    ),
    "ties": _SHARES_METHOD,
    "uniformity": (
        "Uniformity was tested by Pearson's statistic, with Rao and Scott's (1984) corrections unless the draws were "
        f"independent by construction. {_HOLM}"
    ),
}
_WITHOUT_INTERVALS = ("dependence", "randomness")
METHODS = {name: text if name in _WITHOUT_INTERVALS else f"{_LEVEL} {text}" for name, text in METHODS.items()}
PLAIN_T = f"{_LEVEL} Plain intervals are Student's, with cluster-robust standard errors from statsmodels."
EFFECTS_ON_SHARES = f"{_LEVEL} {_DIFFERENCES} {_HOLM}"
EFFECTS_ON_AMOUNTS = f"{_LEVEL} {_WELCH} {_HOLM}"

# Each sentence that applied to some result in this process, in order of first use, for a report's methods.
METHODS_USED: dict[str, None] = {}


def with_labels(labels: ResultRow, row: ResultRow) -> ResultRow:
    """Put a group's labels before a row of its result. The user names them, so none may replace a column of the row."""
    if clash := labels.keys() & row.keys():
        raise StudyError(f"The result has its own column {min(clash)!r}. Rename yours, or leave it out of by=.")
    return labels | row


def result_table(rows: list[ResultRow]) -> pd.DataFrame:
    """Make a table of a result's rows. Only some groups may have a `seat`, which must not turn seat 1 into 1.0."""
    result = pd.DataFrame(rows)
    return result.astype({"seat": "Int64"}) if "seat" in result and result["seat"].hasnans else result


def with_games(result: pd.DataFrame, games: list[GameMoves]) -> pd.DataFrame:
    """Note whose moves a result names, so that a plot does not take another game's S for Scissors."""
    result.attrs["games"] = [[name, list(legal)] for name, legal in dict.fromkeys(games)]
    return result


def without_needless_cut_short(result: pd.DataFrame, moves: pd.DataFrame) -> pd.DataFrame:
    """Drop a result's column `cut_short`, unless a void ended some match or could have, as in a function's game."""
    if table.has_value(moves, "legal_answers").any() or result["cut_short"].any():
        return result
    return result.drop(columns="cut_short")


def with_method(result: pd.DataFrame, *methods: str, one_match: bool = False) -> pd.DataFrame:
    """Write how a result was computed into its `attrs["method"]`, and note that for the report.

    Each of `methods` is the name of a statistic, or a text. No sentence repeats. The method for a single match is
    named only if some row rests on one. The column `matches` shows that. A result without it says so by `one_match`.
    """
    texts = [METHODS.get(method, method) for method in methods]
    if "cut_short" in result and result["cut_short"].any():
        texts.append(_CENSORING)
    sentences = dict.fromkeys(re.split(r"(?<=\.) ", " ".join(texts)))
    if not (one_match or table.cell_equals(result, "matches", 1).any()):
        sentences.pop(_ONE_MATCH, None)
    result.attrs["method"] = " ".join(sentences)
    METHODS_USED.update(sentences)
    return result


def is_plain_t(method: str | None) -> bool:
    """Whether the user's `method=` asks for the plain t interval. An unknown method is refused."""
    if method not in (None, "t"):
        raise unknown("method", method, ["t"])
    return method == "t"
