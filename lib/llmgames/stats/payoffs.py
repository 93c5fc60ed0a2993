"""What players earn: scores, wins, and the ranking of a tournament."""

from collections.abc import Iterator
from dataclasses import replace

import numpy as np
import pandas as pd

from llmgames.errors import StudyError, warn, whole_number
from llmgames.games import RPS
from llmgames.moves import table
from llmgames.moves.codes import Arrays, codes_of, first_rows, joint_codes, varies_within
from llmgames.stats import design
from llmgames.stats.answers import Limits, amounts_of, as_moves_table, checked_limits, known_range, with_range
from llmgames.stats.averages import match_totals
from llmgames.stats.design import By, Codes, column_names, columns_of
from llmgames.stats.groups import MISSING, Grid, Group, for_each_group, groups, split_rows, whole_numbers
from llmgames.stats.intervals import amount_interval, share_interval, tail_probability
from llmgames.stats.means import equal_totals, mean_of
from llmgames.stats.results import ResultRow, result_table, with_games, with_labels, with_method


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
    columns = _by_and(by, "seat")
    moves = _validate_with_payoffs(moves)
    payoffs = amounts_of(moves, "payoff", limits, may_be_empty=True)
    rows = []
    games = []
    for labels, group in groups(moves, columns_of(moves, columns), any_seats=True, values=payoffs["value"]):
        mean = mean_of(group, group.payoffs, group.scored)
        earned = group.payoffs[group.scored]
        ends = known_range(payoffs, group.table_rows[group.scored])
        is_share = ends == (0, 1, True) and np.isin(earned, (0, 1)).all()
        interval = share_interval(mean, level) if is_share else amount_interval(mean, ends, level)

        row: ResultRow = {}
        if "player" not in columns:
            players = moves["player"].iloc[group.table_rows[group.in_group]].dropna().unique()
            row["player"] = ", ".join(map(str, players)) if len(players) <= 3 else f"{len(players)} players"
        row |= {
            "total": earned.sum(),
            **interval.as_columns("mean"),
            "rounds": mean.n,
            "void": int((group.in_group & group.void).sum()),
            "matches": mean.matches,
        }
        rows.append(with_labels(labels, row))
        games.append((group.game, group.legal_moves))
    methods = ["scores", "shares"] if 1 in payoffs["most"] else ["scores"]  # a payoff of 0 or 1 is a share
    return with_method(with_games(result_table(rows), games), *methods)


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

    Notes
    -----
    The column `match_ending` says whether play decided a match's length. In a table without it, matches of unequal
    length are taken to show that, unless the game is a matrix.

    Examples
    --------
    >>> played = lg.play("pd", ["always-cooperate", "always-defect"], rounds=5, matches=3)
    >>> lg.stats.leaderboard(played)[["player", "mean", "per"]]
                 player  mean    per
    0     always-defect  10.0  round
    1  always-cooperate   0.0  round
    """
    tail_probability(level)
    moves = _validate_with_payoffs(moves)
    if design.is_unnamed(moves).any():
        raise StudyError("A leaderboard needs a name on every row. Fill the player column.")
    labels = columns_of(moves, by)
    rows = []
    for tournament, members in split_rows(labels, codes_of(labels)):
        standings = _standings(moves if len(members) == len(moves) else moves.iloc[members], limits, level)
        best_first = sorted(standings, key=lambda row: np.nan_to_num(-row["mean"], nan=np.inf))
        rows += [with_labels(tournament, row) for row in best_first]
    result = pd.DataFrame(rows)
    if partial := result.loc[result["not_met"] != "", "player"].unique().tolist():
        warn(f"{_first_few(partial)} met only some opponents, so the ranks may be the schedule's doing. See not_met.")
    return with_method(result, "leaderboard")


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

    def rows(group: Group) -> Iterator[ResultRow]:
        group.require_opponent()
        lead = np.sign(group.payoffs - group.payoffs[:, ::-1])
        # With a tie as half a win, the mean is a share, and has a share's interval.
        win_share = mean_of(group, (lead + 1) / 2, group.in_group & ~np.isnan(lead))
        net = share_interval(win_share, level).as_net()
        void_rounds = (group.void | (group.table_rows == MISSING)).any(axis=1)
        void = int(group.in_group[void_rounds].sum())
        yield net.as_columns("net") | {"rounds": win_share.n, "void": void, "matches": win_share.matches}

    return with_method(for_each_group(moves, _by_and(by, "seat"), rows, of_payoffs=True), "net_wins")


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
    step = whole_number("step", step)
    moves = table.validate(moves)
    columns = _by_and(by, "condition", "match", "seat")
    parts = []
    for _, group in groups(moves, columns_of(moves, _by_and(by)), values=table.scored_payoffs(moves)):
        # Take the rows seat by seat, each in order of play, and count the wins so far.
        rounds, seats = np.nonzero(group.in_group)
        order = np.lexsort((seats, group.match[rounds]))
        rounds = rounds[order]
        seats = seats[order]
        match_seat = group.match[rounds] * 2 + seats
        won = pd.Series(wins_of(group)[rounds, seats])
        wins = won.groupby(match_seat).cumsum()
        round_number = pd.Series(group.round[rounds], dtype="Int64")

        reached = won & (wins % step == 0)
        last_reached = round_number.where(reached).groupby(match_seat).shift().groupby(match_seat).ffill()
        before_first_round = round_number.groupby(match_seat).transform("first") - 1
        increment = round_number - last_reached.fillna(before_first_round)
        rows = moves[columns].iloc[group.table_rows[rounds, seats]].reset_index(drop=True)
        rows = rows.assign(wins=wins, round=round_number, increment=increment)

        is_last = ~pd.Series(match_seat).duplicated(keep="last")
        never_reached = rows[is_last].assign(wins=(wins[is_last] // step + 1) * step, round=pd.NA, increment=pd.NA)
        parts.append(pd.concat([rows[reached], never_reached.astype(rows.dtypes)]).sort_index(kind="stable"))
    return pd.concat(parts, ignore_index=True)


def wins_of(group: Group) -> Grid:
    """For each round and seat: did the seat earn more than the other?"""
    if all(rules.built_in is RPS for rules in group.rules):  # its payoff alone tells, so one seat will do
        return group.payoffs > 0
    group.require_opponent()
    return group.payoffs > group.payoffs[:, ::-1]


def _standings(moves: pd.DataFrame, limits: Limits | None, level: float) -> Iterator[ResultRow]:
    """Yield the leaderboard's row for each player of one tournament."""
    if moves["game"].nunique() > 1:
        raise StudyError("The table mixes games, whose payoffs are not alike. Pass by='game', or filter it.")
    per, earnings = _earnings(moves, limits)
    player, names = pd.factorize(moves["player"].astype(str))
    match = table.match_codes(moves)
    seat = whole_numbers(moves, "seat", least=1)

    # A seat that is never scored, such as one that only summarises, is nobody's opponent.
    is_scored = ~np.isnan(earnings["value"])
    competes = np.bincount(seat, is_scored)[seat] > 0
    if competes.any() and not competes.all():
        yield from _standings(design.keep_rows(moves, competes), limits, level)
        return

    # Play against itself counts only for a player who met nobody else, or if every player had some.
    self_play = ~varies_within(player, match)
    met_others = np.bincount(player, ~self_play) > 0
    counted = ~self_play | ~met_others[player] | np.bincount(player, self_play).all()

    opponents = design.opponent_codes(player, joint_codes(match, seat), match)
    setting = _setting_codes(moves, seat)

    # Where a game has two roles, a player should have met each opponent from both.
    roles = {"": slice(None)}
    if design.has_unlike_roles(moves, match).any() and seat.max() == 2:
        roles = {" (from seat 1)": slice(0, 1), " (from seat 2)": slice(1, 2)}

    labels = pd.DataFrame({"player": np.where(counted, player, MISSING)})
    for key, group in groups(moves, labels, any_seats=True, values=earnings["value"]):
        code = key["player"]
        if code == MISSING:
            continue
        mean = mean_of(_balance_opponents(group, opponents, setting), group.payoffs, group.scored)
        interval = amount_interval(mean, known_range(earnings, group.table_rows[group.scored]), level)
        not_met = []
        for suffix, seats in roles.items():
            rows = group.table_rows[group.scored[:, seats].any(axis=1)]
            met = player[rows[rows != MISSING]]
            not_met += [name + suffix for name in names.delete(np.r_[code, met])]
        yield {
            "player": names[code],
            **interval.as_columns("mean"),
            "per": per,
            "matches": mean.matches,
            "void": int((group.in_group & group.void).any(axis=1).sum()),
            "not_met": _first_few(not_met) if seat.max() > 1 else "",
        }


def _earnings(moves: pd.DataFrame, limits: Limits | None) -> tuple[str, Arrays]:
    """Say whether a tournament is ranked by the payoff per "round" or per "match", and give that with its range."""
    if design.is_open_ended(moves):
        ends = np.full(2, np.nan) if limits is None else checked_limits(limits)
        return "match", with_range(match_totals(moves), ends, "payoff", paid_in=np.zeros(len(moves), int))
    rows_are_matches = "rounds" in moves and (moves["round"] == 1).all()  # as by_match gives
    return "match" if rows_are_matches else "round", amounts_of(moves, "payoff", limits, may_be_empty=True)


def _setting_codes(moves: pd.DataFrame, seat: Codes) -> Codes:
    """Give each row a code for its factors other than the players, and its seat unless its matrix is symmetric."""
    _, all_rules = table.codes_and_rules(moves)
    is_symmetric = all(rules.has_matrix and rules.game_type != table.ASYMMETRIC for rules in all_rules)
    factors = design.other_factors(moves, ["player", "other players", "condition"])
    return joint_codes(np.zeros_like(seat) if is_symmetric else seat, *factors.values())


def _balance_opponents(group: Group, opponents: Codes, setting: Codes) -> Group:
    """Weight a player's rounds so that each opponent counts the same, and so does each setting against it.

    `opponents` and `setting` have a code for each row of the table.
    """
    rounds = np.nonzero(group.scored)[0]
    opponent = opponents[group.table_rows[group.scored]]
    cell = joint_codes(opponent, setting[group.row_of_round][rounds])
    settings_of_opponent = np.bincount(opponent[first_rows(cell)])
    weight = np.zeros(len(group.round))
    weight[rounds] = equal_totals(group.weight[rounds], cell) / settings_of_opponent[opponent]
    stratum = np.zeros_like(group.round)
    stratum[rounds] = cell
    return replace(group, weight=weight, stratum=stratum)


def _validate_with_payoffs(moves: pd.DataFrame) -> pd.DataFrame:
    """Validate a table, and refuse a game that has no payoffs. One whose rounds were all void may have them."""
    moves = table.validate(as_moves_table(moves))
    rules_code, all_rules = table.codes_and_rules(moves)
    ever_paid = np.bincount(rules_code, table.has_value(moves, "payoff"))
    ever_finished = np.bincount(rules_code, ~table.cell_equals(moves, "void", True))
    paying = {all_rules[code].game for code in np.flatnonzero(ever_paid)}
    may_not_pay = {
        rules.game
        for rules, finished in zip(all_rules, ever_finished, strict=True)
        if rules.game_type == table.ONE_PLAYER or (rules.is_function and finished)
    }
    if unpaid := may_not_pay - paying:
        raise StudyError(
            f"This statistic needs payoffs, and {min(unpaid)!r} has none: it is a game of one player, or never paid. "
            "Leave it out, or use shares or average."
        )
    return moves


def _by_and(by: By | None, *more: str) -> list[str]:
    """List the columns in `by`, which by default is the condition, and then any `more` that are not among them."""
    return column_names([*column_names("condition" if by is None else by), *more])


def _first_few(players: list[str]) -> str:
    """List up to five players in words, and count the rest."""
    listed = "; ".join(players[:5])
    return f"{listed} and {len(players) - 5:,} more" if len(players) > 5 else listed
