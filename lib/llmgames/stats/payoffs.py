"""What players earn: scores, wins, and the ranking of a tournament."""

from collections.abc import Iterator
from dataclasses import replace

import numpy as np
import pandas as pd

from llmgames.errors import StudyError, warn, whole_number
from llmgames.games import RPS
from llmgames.moves import table
from llmgames.moves.codes import Arrays, codes_of, first_rows, joint_codes, varies_within
from llmgames.stats import design, intervals
from llmgames.stats.answers import Limits, amounts_of, as_moves_table, checked_limits, known_range, with_range
from llmgames.stats.averages import match_totals
from llmgames.stats.design import By, columns_of, names
from llmgames.stats.groups import (
    MISSING,
    Group,
    ResultRow,
    counted_from,
    framed,
    groups,
    labelled,
    of_games,
    split,
    tabulate,
    with_seat,
)
from llmgames.stats.intervals import Interval
from llmgames.stats.means import mean
from llmgames.stats.results import with_method


def scores(
    moves: pd.DataFrame, by: By | None = None, *, limits: Limits | None = None, level: float = 0.95
) -> pd.DataFrame:
    """What each seat earns.

    The mean and its interval are those of `average`. The range is what a matrix can pay, so a large loss that never
    came up still widens the interval. A function's range runs from 0 to the furthest payoffs of the condition, and the
    interval is then no narrower than Student's. A matrix that pays 0 or 1 gives the interval of `shares`. A single
    match gets a t interval on the variance that `shares` gives it, with room for a rare value at either end.

    Rounds in which a function pays nothing are not scored. So if it pays only at its end, `mean` is the match's total,
    and a match that never pays scores 0. A seat that is never paid has no mean.

    Parameters
    ----------
    moves : DataFrame
        A moves table, as `lg.play` and `lg.read_moves` return.
    by : str or list of str, optional
        Columns whose groups are kept apart, as the seats always are. By default, the condition.
    limits : (float, float), optional
        The least and the most that a round can pay.
    level : float
        The confidence of the intervals.

    Returns
    -------
    DataFrame
        A row for each group and `seat`: `player`, `total`, the `mean` a round with `low` and `high`, the `rounds`
        scored, the `void` rounds, which are not, and `matches`.

    Examples
    --------
    >>> lg.stats.scores(dilemma)["rounds"].tolist()
    [120, 120]
    """
    columns, moves = with_seat(by), table.validate(as_moves_table(moves))
    _require_paid(moves)
    paid, rows, games = amounts_of(moves, "payoff", limits, every=True), [], []
    for label, play in groups(moves, columns_of(moves, columns), any_seats=True, values=paid["value"]):
        scored = play.own & ~np.isnan(play.payoffs)
        payoff, within = mean(play, play.payoffs, scored), known_range(paid, play.source[scored])
        is_share = within == (0, 1, True) and np.isin(play.payoffs[scored], (0, 1)).all()
        interval = intervals.share(payoff, level) if is_share else intervals.amount(payoff, within, level)
        players = moves["player"].iloc[play.source[play.own]].dropna().unique()
        player = ", ".join(map(str, players)) if len(players) <= 3 else f"{len(players)} players"
        row: ResultRow = {} if "player" in columns else {"player": player}
        row |= {"total": play.payoffs[scored].sum()} | interval.named("mean")
        row |= {"rounds": payoff.n, "void": int((play.own & play.void).sum()), "matches": payoff.matches}
        rows.append(labelled(label, row))
        games.append((play.game, play.legal))
    has_shares = bool(np.isin(paid["most"], 1).any())
    return with_method(of_games(framed(rows), games), "scores", *["shares"] * has_shares)


def leaderboard(
    moves: pd.DataFrame, by: By | None = None, *, limits: Limits | None = None, level: float = 0.95
) -> pd.DataFrame:
    """The players of a tournament, ranked by what they earn.

    That is the mean payoff a round. Where play decides how long a match lasts, it is the mean total for a match, and
    matches that ended in a void round are left out, with the others weighted as in `average`.

    Each opponent weighs the same, however often the pair met. Against it, so does each level of a recorded factor,
    and each seat unless the game is a symmetric matrix. Play against itself counts only if every player had some.
    The interval is that of `scores`, with each match measured against its like. It holds for this field of opponents.

    Parameters
    ----------
    moves : DataFrame
        A moves table, as `lg.play` and `lg.read_moves` return.
    by : str or list of str, optional
        Columns whose groups are separate tournaments, such as "game". By default, the table is one.
    limits : (float, float), optional
        The least and the most that a round can pay, or a match if `per` is "match".
    level : float
        The confidence of the intervals.

    Returns
    -------
    DataFrame
        A row for each `player`, best first: `mean`, `low`, `high`, `per` ("round" or "match"), `matches`, `void`
        rounds, and `not_met`. That names the opponents that the player never met, or never met in one of two roles.
        Its mean then cannot be compared with the others'.

    Examples
    --------
    >>> played = lg.play("pd", ["always-cooperate", "always-defect"], rounds=5, matches=3)
    >>> lg.stats.leaderboard(played)[["player", "mean", "per"]]
                 player  mean    per
    0     always-defect  10.0  round
    1  always-cooperate   0.0  round
    """
    intervals.tail_of(level)
    moves = table.validate(as_moves_table(moves))
    _require_paid(moves)
    if design.unnamed(moves).any():
        raise StudyError("A leaderboard needs a name on every row. Fill the player column.")
    labels, rows = columns_of(moves, by), []
    for label, at in split(labels, codes_of(labels)):
        board = _standings(moves if len(at) == len(moves) else moves.iloc[at], limits, level)
        board.sort(key=lambda row: np.nan_to_num(-row["mean"], nan=np.inf))
        rows += [labelled(label, row) for row in board]
    found = pd.DataFrame(rows)
    if short := found.loc[found["not_met"] != "", "player"].unique().tolist():
        warn(f"{_listed(short)} met only some opponents, so the ranks may be the schedule's doing. See not_met.")
    return with_method(found, "leaderboard")


def _standings(moves: pd.DataFrame, limits: Limits | None, level: float) -> list[ResultRow]:
    if moves["game"].nunique() > 1:
        raise StudyError("The table mixes games, whose payoffs are not alike. Pass by='game', or filter it.")
    per, paid = _earnings(moves, limits)
    player, everyone = pd.factorize(moves["player"].astype(str))
    match, seat = table.match_codes(moves), counted_from(moves, "seat", 1)
    # A seat that is never scored, such as one that only summarises, is nobody's opponent.
    competes = (np.bincount(seat, ~np.isnan(paid["value"])) > 0)[seat] | np.isnan(paid["value"]).all()
    if not competes.all():
        return _standings(design.with_censoring(moves)[competes], limits, level)
    opponents, alone = design.company(player, joint_codes(match, seat), match), ~varies_within(player, match)
    met_others = np.bincount(player, ~alone) > 0
    counted = ~alone | ~met_others[player] | np.bincount(player, alone).all()
    symmetric = all(
        rules.has_matrix and rules.game_type != table.ASYMMETRIC for rules in table.codes_and_rules(moves)[1]
    )
    factors = design.other_factors(moves, ["player", "other players", "condition"])
    setting = joint_codes(seat * (not symmetric), *factors.values())
    two_roles = design.unlike_roles(moves, match).any() and seat.max() == 2
    sides = {" (from seat 1)": slice(0, 1), " (from seat 2)": slice(1, 2)} if two_roles else {"": slice(None)}

    rows = []
    labels = pd.DataFrame({"player": np.where(counted, player, MISSING)})
    for label, play in groups(moves, labels, any_seats=True, values=paid["value"]):
        if (own := label["player"]) == MISSING:
            continue
        scored = play.own & ~np.isnan(play.payoffs)
        payoff = mean(_by_opponent(play, scored, opponents, setting), play.payoffs, scored)
        interval = intervals.amount(payoff, known_range(paid, play.source[scored]), level)
        lacking = []
        for where, seats in sides.items():
            at_table = play.source[scored[:, seats].any(axis=1)]
            met = player[at_table[at_table != MISSING]]
            lacking += [name + where for name in everyone.delete(np.r_[own, met])]
        row = {"player": everyone[own]} | interval.named("mean") | {"per": per, "matches": payoff.matches}
        row["void"] = int((play.own & play.void).any(axis=1).sum())
        rows.append(row | {"not_met": _listed(lacking) if seat.max() > 1 else ""})
    return rows


def _earnings(moves: pd.DataFrame, limits: Limits | None) -> tuple[str, Arrays]:
    """What a tournament is ranked by: the payoff per "round" or per "match", and that for each row, with its range."""
    if not design.open_ended(moves):
        of_whole_matches = "rounds" in moves and (moves["round"] == 1).all()  # as by_match gives
        return "match" if of_whole_matches else "round", amounts_of(moves, "payoff", limits, every=True)
    ends = np.full(2, np.nan) if limits is None else checked_limits(limits)
    return "match", with_range(match_totals(moves), ends, "payoff", np.zeros(len(moves), int))


def _by_opponent(play: Group, scored: np.ndarray, others: np.ndarray, setting: np.ndarray) -> Group:
    """A player's rounds, weighted so that each opponent counts the same, and each setting against it.

    For each row of the table, `others` has a code for its opponents, and `setting` for its role and factors.
    """
    rounds, opponents = np.nonzero(scored)[0], others[play.source[scored]]
    cell = joint_codes(opponents, setting[play.first_rows][rounds])
    settings = np.bincount(opponents[first_rows(cell)])
    weight, stratum = np.zeros(len(scored)), np.zeros(len(scored), int)
    weight[rounds] = design.balanced(play.weight[rounds], cell) / settings[opponents]
    stratum[rounds] = cell
    return replace(play, weight=weight, stratum=stratum)


def net_wins(moves: pd.DataFrame, by: By | None = None, *, level: float = 0.95) -> pd.DataFrame:
    """Wins minus losses a round, from -1 to 1, in a game of two players. A win is a higher payoff than the other's.

    With a tie as half a win the mean is a share, so the interval is that of `shares`, rescaled.

    Parameters
    ----------
    moves : DataFrame
        A moves table, as `lg.play` and `lg.read_moves` return.
    by : str or list of str, optional
        Columns whose groups are kept apart, as the seats always are. By default, the condition.
    level : float
        The confidence of the intervals.

    Returns
    -------
    DataFrame
        A row for each group and `seat`: `net`, `low`, `high`, the `rounds` scored, `void` rounds and `matches`.

    Examples
    --------
    >>> lead = lg.stats.net_wins(moves)
    """

    def rows(play: Group) -> Iterator[ResultRow]:
        play.require_opponent()
        lead = np.sign(play.payoffs - play.payoffs[:, ::-1])
        # With a tie as half a win, the mean is a share, and has a share's interval.
        halves = mean(play, (lead + 1) / 2, play.own & ~np.isnan(lead))
        net = Interval(*(2 * bound - 1 for bound in intervals.share(halves, level)))
        void = int(play.own[(play.void | (play.source == MISSING)).any(axis=1)].sum())
        yield net.named("net") | {"rounds": halves.n, "void": void, "matches": halves.matches}

    return with_method(tabulate(moves, with_seat(by), rows, of_payoffs=True), "net_wins")


def milestones(moves: pd.DataFrame, step: int = 20, by: By | None = None) -> pd.DataFrame:
    """When each seat reached every so many wins, counted from the first round in the table.

    The gaps between milestones vary by chance and have no interval. `slowing` tests whether they grow.

    Parameters
    ----------
    moves : DataFrame
        A moves table, as `lg.play` and `lg.read_moves` return.
    step : int
        The wins from one milestone to the next.
    by : str or list of str, optional
        Further columns to carry into the result.

    Returns
    -------
    DataFrame
        A row for each `condition`, `match`, `seat` and `wins`: the `round` of that win, and the `increment` since the
        milestone before. Both are missing in a seat's last row, which is the first milestone that it never reached.

    Examples
    --------
    >>> reached = lg.stats.milestones(moves, step=5)
    """
    step, moves, parts = whole_number("step", step), table.validate(moves), []
    by = names("condition" if by is None else by)
    columns = names([*by, "condition", "match", "seat"])
    for _, play in groups(moves, columns_of(moves, by), values=table.scored_payoffs(moves)):
        # Seat by seat, each in order of play.
        rounds, seats = np.nonzero(play.own)
        order = np.lexsort((seats, play.match[rounds]))
        rounds, seats = rounds[order], seats[order]
        rows = moves[columns].iloc[play.source[rounds, seats]].reset_index(drop=True)
        side = play.match[rounds] * 2 + seats
        win, number = pd.Series(won(play)[rounds, seats]), pd.Series(play.round[rounds], dtype="Int64")
        wins = win.groupby(side).cumsum()
        rows = rows.assign(wins=wins, round=number)
        reached, last = win & (wins % step == 0), ~pd.Series(side).duplicated(keep="last")
        before = number.where(reached).groupby(side).shift().groupby(side).ffill()
        rows["increment"] = number - before.fillna(number.groupby(side).transform("first") - 1)
        never = rows[last].assign(wins=(wins[last] // step + 1) * step, round=pd.NA, increment=pd.NA)
        parts.append(pd.concat([rows[reached], never.astype(rows.dtypes)]).sort_index(kind="stable"))
    return pd.concat(parts, ignore_index=True)


def won(play: Group) -> np.ndarray:
    """Grid: did this seat earn more than the other?"""
    if all(rules.built_in is RPS for rules in play.rules):  # its payoff alone tells, so one seat will do
        return play.payoffs > 0
    play.require_opponent()
    return play.payoffs > play.payoffs[:, ::-1]


def _require_paid(moves: pd.DataFrame) -> None:
    """Refuse a game that has no payoffs. One whose rounds were all void may have them."""
    kind, kinds = table.codes_and_rules(moves)
    paid = np.bincount(kind, table.has_value(moves, "payoff")) > 0
    settled = np.bincount(kind, ~table.cell_equals(moves, "void", True)) > 0
    paying = {kinds[at].game for at in np.flatnonzero(paid)}
    may_not_pay = {
        rules.game
        for rules, ran in zip(kinds, settled, strict=True)
        if rules.game_type == table.ONE_PLAYER or (rules.is_function and ran)
    }
    if never := may_not_pay - paying:
        raise StudyError(
            f"This statistic needs payoffs, and {min(never)!r} has none: it is a game of one player, or never paid. "
            "Leave it out, or use shares or average."
        )


def _listed(players: list[str]) -> str:
    return "; ".join(players[:5]) + f" and {len(players) - 5:,} more" * (len(players) > 5)
