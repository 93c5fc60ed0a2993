"""Sentences that are computed from a table, and so stay true when the data changes."""

from collections.abc import Iterable

import pandas as pd

from llmgames.codes import count
from llmgames.errors import unknown
from llmgames.games import GAMES
from llmgames.phrases.numbers import percent
from llmgames.phrases.tables import formatted
from llmgames.table import matches

UNDECIDED = "This run cannot tell."


def answer(found: pd.Series, every: str, some: str, none: str = UNDECIDED) -> str:
    """One of three sentences, by whether `every` entry of `found` is true, only `some` are, or `none` is."""
    return none if not found.any() else every if found.all() else some


def each(table: pd.DataFrame, column: str, by: str = "prompt") -> str:
    """A `column` of a `table` of `lg.stats`, labelled `by` another: "73% (63–82) for P1 and 43% (33–53) for P2"."""
    text = formatted(table)
    cells = (table if text is None else text)[column]
    return joined(f"{cell} for {name}" for cell, name in zip(cells, table[by], strict=True))


def detected(what: str, table: pd.DataFrame, by: str = "prompt", side: str | None = None) -> str:
    """A sentence on the groups of `table`, named `by` a column, in which `what` is detected.

    That is where `p_holm` is below 0.05, or with `side` "above", "below" or "either", where the interval lies on that
    side of 0. A group with no test is said to have none, and is never counted as a negative.
    """
    tested = table["p_holm" if side is None or "p_holm" in table else "low"].notna()
    found, reverse = _found(table[tested], side)
    if not tested.any():
        return f"{what} could not be tested, so this run cannot tell."
    labels = _labelled(table[by])
    untested = ~labels.isin(labels[tested])
    names = labels[tested].rename(f"tested {by}" if untested.any() else by)
    hits, total = names[found].nunique(), names.nunique()
    if hits:
        claim, doubt = f"is detected for {_among(names, found)}", ", and not ruled out for the rest" * (hits < total)
    else:
        every = names.iloc[0] if total == 1 else f"{'any' if total > 2 else 'either'} of the {total:,} {names.name}s"
        claim, doubt = f"is not detected for {every}", ", which does not rule it out"
    if reverse.any():
        doubt = f". The reverse is detected for {_among(names, reverse)}"
    unknowable = f" With no test, this run cannot tell for {tally(labels, untested)}." if untested.any() else ""
    return f"{what} {claim}{doubt}.{unknowable}"


def _labelled(names: pd.Series) -> pd.Series:
    """A group with no name, such as a bot's among prompts, is still a group."""
    return names.astype(object).fillna(f"no {names.name}")


def _found(table: pd.DataFrame, side: str | None) -> tuple[pd.Series, pd.Series]:
    """The rows that show the thing, and those that show its reverse."""
    never = pd.Series(False, index=table.index)
    if side is None:
        return table["p_holm"] < 0.05, never
    above, below = table["low"] > 0, table["high"] < 0
    sides = {"above": (above, below), "below": (below, above), "either": (above | below, never)}
    if side not in sides:
        raise unknown("side", side, sides)
    return sides[side]


def _among(names: pd.Series, chosen: pd.Series) -> str:
    return tally(names, chosen) if names.nunique() > 1 else names.iloc[0]


def favourites(shares: pd.DataFrame, by: str = "prompt") -> str:
    """A sentence on the most frequent move in each group, named `by` a column, of a table of `lg.stats.shares`."""
    shares = shares.assign(**{by: _labelled(shares[by])})
    top = shares[shares["share"] == shares.groupby(by)["share"].transform("max")]
    top = top.drop_duplicates(by, keep=False)
    if top.empty:
        return "No move was more frequent than all the others."
    games = (game for game in GAMES.values() if {*game.moves} == {*shares["move"]})
    words = next((dict(zip(game.moves, game.names, strict=True)) for game in games), {})
    groups = shares[by].drop_duplicates()
    leads = [
        f"{words.get(move, move)} for {_among(groups, groups.isin(own[by]))}"
        for move, own in top.groupby("move", sort=False, observed=True)
    ]
    return f"The most frequent move was {joined(leads)}." + " No move led for the rest." * (len(top) < len(groups))


def ties(table: pd.DataFrame) -> str:
    """A sentence that sets the tie rate in a table of `lg.stats.ties` against what independent players would give."""
    if table["observed"].isna().all():
        return "No round had valid moves in both seats, so none could tie."
    observed, expected, chance = (percent(table[name].mean()) for name in ("observed", "expected", "chance"))
    return (
        f"{'On average, ties' if table['observed'].count() > 1 else 'Ties'} made up {observed} of the rounds, where "
        f"independent players with the same shares would tie {expected}, and uniform players {chance}."
    )


def judged(verdicts: pd.DataFrame, claim: str, holds: str | None = None, fails: str | None = None) -> str:
    """A sentence that gives the verdict, from a table of `lg.verdicts`, on the claim that starts with these words.

    `holds` and `fails` are sentences of your own for those two verdicts, such as the answers to a question.
    """
    rows = verdicts[verdicts["claim"].str.startswith(claim)]
    if len(rows) != 1:
        raise unknown("claim", claim, verdicts["claim"])
    quoted, verdict = f"paper's claim “{rows['claim'].iloc[0]}”", rows["verdict"].iloc[0]
    if holds and fails:
        return {"holds": holds, "does not hold": fails}.get(verdict, UNDECIDED)
    if verdict == "cannot tell":
        return f"This run cannot tell whether the {quoted} holds."
    return f"The {quoted} {verdict} here."


def joined(items: Iterable[str]) -> str:
    """The `items` as a list in words: "a, b and c"."""
    *others, last = [*items] or ["nothing"]
    return f"{', '.join(others)} and {last}" if others else last


def tally(names: pd.Series, chosen: pd.Series) -> str:
    """How many of a column's names have a `chosen` row: "2 of 7 prompts (P1, P4)". The column's name is the noun."""
    names = _labelled(names)
    found, total, noun = names[chosen].unique(), names.nunique(), names.name
    if len(found) == total > 1:
        return f"all {total:,} {noun}s" if total > 2 else f"both {noun}s"
    separator = "; " if any("," in str(name) for name in found) else ", "
    named = f" ({separator.join(map(str, found))})" if 0 < len(found) <= 6 else ""
    return f"{len(found):,} of {total:,} {noun}{'s' * (total != 1)}{named}"


def scope(moves: pd.DataFrame) -> str:
    """What a sentence about these moves is about: "in this match", or "in these 7 matches"."""
    played = count(matches(moves))
    return "in this match" if played == 1 else f"in these {played:,} matches"
