"""Do the intervals cover, and do the tests keep to their level? Measured on simulated players whose truth is known.

python benchmarks/calibration.py [TRIALS [WORD]]

Every statistic that gives an interval or a p-value meets every design, with its default arguments. Further cases check
what is hard for one statistic, and that caution has not cost the power. WORD keeps the designs and cases named with it.
A line gives the figure, the median width of the intervals, and both again for the textbook method on the same data:
Student's or Welch's t clustered by match, or Pearson's test. The real amounts need ../shared/data/mei_amounts.csv.
Exits non-zero if a figure misses its target by more than twice the simulation's standard error.
"""

import sys
import warnings
from functools import cached_property, partial
from itertools import combinations, product
from pathlib import Path
from typing import NamedTuple

import numpy as np
import pandas as pd
import scipy.stats

sys.path.insert(0, str(Path(__file__).parents[1] / "tests"))
import simulated
from llmgames import Game, stats
from simulated import PD, RPS, UNIFORM, independent, moves_table

SKEWED = (0.80, 0.15, 0.05)
REAL_AMOUNTS = Path(__file__).parents[2] / "shared" / "data" / "mei_amounts.csv"


class Figure(NamedTuple):
    """One measured figure, with the least and the most that its target allows."""

    measure: str
    value: float
    trials: int
    least: float = 0
    most: float = np.inf
    width: float = np.nan
    textbook: "Figure | None" = None

    def beside(self, textbook):
        return self._replace(textbook=textbook)

    def met(self):
        """Whether the figure is on target, give or take twice the simulation's standard error."""
        slack = 2 * np.sqrt(0.07 * 0.93 / max(self.trials, 1))
        return not (self.value < self.least - slack or self.value > self.most + slack)


def covers(measure, rows, truth, column=None):
    """Measure how often the intervals that were given hold the truth.

    With a `column`, `truth` has an entry for each of its values, and the worst counts.
    """
    if column:
        each = [covers(measure, own, truth[name]) for name, own in rows.groupby(column) if name in truth]
        return min(each, key=lambda figure: (figure.met(), figure.value if figure.trials else np.inf))
    held = ((rows["low"] <= truth + 1e-9) & (truth - 1e-9 <= rows["high"]))[rows["low"].notna()]
    return Figure(measure, held.mean(), len(held), 0.93, width=(rows["high"] - rows["low"]).median())


def covers_beside_t(measure, statistic, truth):
    """The coverage of a `statistic` that takes `method`, beside the plain t interval's, which may have no width."""
    plain = statistic(method="t")
    value = plain.iloc[:, plain.columns.get_loc("low") - 1]
    plain = plain.assign(low=plain["low"].fillna(value), high=plain["high"].fillna(value))
    return covers(measure, statistic(), truth).beside(covers(measure, plain, truth) if plain["low"].count() else None)


def pearson_p(moves, target=UNIFORM):
    """The textbook's p-value for each condition, which takes all its moves for independent."""
    counts = pd.crosstab(moves["condition"], moves["move"]).reindex(columns=[*RPS.moves], fill_value=0).to_numpy()
    return scipy.stats.chisquare(counts, counts.sum(axis=1, keepdims=True) * np.array(target), axis=1)[1]


def false_alarms(measure, p_values):
    """Measure how often a test rejects a true null hypothesis at 5%."""
    return Figure(measure, (p_values < 0.05).mean(), len(p_values), most=0.07)


def detects(measure, p_values, least):
    """Measure the power of a test at 5%, which should be at `least` so much."""
    return Figure(measure, (p_values < 0.05).mean(), len(p_values), least)


class Design(NamedTuple):
    """How the matches of one simulated study are played."""

    lengths: tuple[int, ...]  # of each match
    keep: float = 0  # the chance that a seat keeps its last move
    shares: tuple[float, ...] = UNIFORM
    varied: bool = False  # does each seat of each match have shares of its own, around those?


DESIGNS = {
    "independent": Design((100,)),
    "sticky 0.8": Design((100,), 0.8),
    "sticky 0.95": Design((100,), 0.95),
    "sticky 0.9, skewed": Design((100,), 0.9, SKEWED),
    "locked": Design((20,) * 3, 1),
    "locked, with slips": Design((100,) * 4, 0.998, SKEWED),
    "matches differ": Design((20,) * 10, 0, SKEWED, varied=True),
    "unbalanced": Design((4, 4, 4, 10, 20, 100), 0.8, varied=True),
    "one-shot": Design((1,) * 20),
    "tiny, repeated": Design((4, 4), 0.5),
    "tiny, one-shot": Design((1,) * 4),
}


class Study:
    """Many trials of one design, each a condition. The seats are independent, so the truth follows from the shares."""

    def __init__(self, design, random, trials):
        self.design, self.random, self.trials = design, random, trials
        self.shares = np.array(design.shares)
        self.of_moves = dict(zip(RPS.moves, self.shares, strict=True))
        self.no_change = dict.fromkeys([*RPS.moves, "ties", "distance"], 0)

    def table(self, play, game, **columns):
        """Make the moves table of some play, with each match cut to the design's length."""
        lengths = np.array(self.design.lengths)
        moves = moves_table(play, game, len(lengths), **columns)
        return moves[moves["round"] <= lengths[(moves["match"] - 1) % len(lengths)]]

    def played(self, game=RPS, keep=None):
        """The moves, with the probabilities that they were drawn from."""
        lengths, keep = self.design.lengths, self.design.keep if keep is None else keep
        shares = self.shares if game is RPS else np.array([self.shares[0], 1 - self.shares[0]])
        size = (self.trials * len(lengths), 2)
        own = self.random.dirichlet(3 * shares, size) if self.design.varied else np.tile(shares, (*size, 1))
        play, chances = [], []
        for _ in range(max(lengths)):
            chances.append(keep * np.eye(len(shares))[play[-1]] + (1 - keep) * own if play else own)
            play.append((self.random.random((*size, 1)) > chances[-1].cumsum(axis=2)[..., :-1]).sum(axis=2))
        stored = np.stack(chances, axis=1).reshape(-1, len(shares)).T
        return self.table(
            np.stack(play, axis=1), game, **{f"p_{m}": p for m, p in zip(game.moves, stored, strict=True)}
        )

    @cached_property
    def moves(self):
        return self.played()

    @cached_property
    def arms(self):
        """Two arms that do not differ."""
        second = self.played()
        return pd.concat(
            [self.moves.assign(arm=0), second.assign(arm=1, match=second["match"] + second["match"].max())]
        )

    def against_pooled(self, statistic, moves, value, labels):
        """Where no formula gives the truth, all the trials together do."""
        rows, pooled = (statistic(moves, by=by) for by in (None, []))
        rows["label"], pooled["label"] = (each[labels].sum(axis=1) if labels else "" for each in (rows, pooled))
        return covers(statistic.__name__, rows, pooled.set_index("label")[value].to_dict(), "label")


# The checks that every design meets. Each yields figures.


def ties(study):
    rows = stats.ties(study.moves)
    yield covers("ties: excess", rows, 0)
    yield covers("ties: rate", rows.assign(low=rows.observed_low, high=rows.observed_high), study.shares @ study.shares)


def uniformity(study):
    rows = stats.uniformity(study.moves, target=None if study.design.shares == UNIFORM else study.of_moves)
    yield false_alarms("uniformity: false alarms", rows["p_value"]).beside(
        false_alarms("", pearson_p(study.moves, study.design.shares))
    )
    yield covers("uniformity: distance", rows, 0)


def outcomes(study):
    truth = {first + second: p * q for (first, p), (second, q) in product(study.of_moves.items(), repeat=2)}
    yield covers("outcomes", stats.outcomes(study.moves), truth, "outcome")


def change(study):
    rows = stats.change(study.moves, max(study.design.lengths[0] // 2, 1))
    yield covers("change", rows, study.no_change, "measure")


def compare(study):
    yield covers("compare", stats.compare(study.arms, "arm", 0, 1, by="condition"), study.no_change, "measure")


def dependence(study):
    # A kept move does depend on the last round, though not on the opponent's part in it.
    yield false_alarms("dependence: false alarms", stats.dependence(study.played(keep=0))["p_value"])
    if study.design.keep:
        yield false_alarms(
            "dependence: p_other false alarms", stats.dependence(study.moves.query("condition < 200"))["p_other"]
        )


def fidelity(study):
    rows = stats.fidelity(study.moves)
    worst = [false_alarms("fidelity: false alarms", rows[column]) for column in ("p_value", "p_serial", "p_seats")]
    yield max(worst, key=lambda figure: figure.value)._replace(trials=study.trials)
    yield covers("fidelity: share", rows.assign(**rows[["low", "high"]].sub(rows["expected"], axis=0)), 0)


def effects(study):
    # Its test rejects exactly where this interval misses.
    yield covers_beside_t("effects", partial(stats.effects, study.arms, "R", "arm", by="condition"), 0)


def shares(study):
    figure = covers("shares", stats.shares(study.moves), study.of_moves, "move")
    yield figure
    if len(study.design.lengths) > 1:
        rock = study.moves.assign(rock=study.moves["move"] == "R")
        plain = covers_beside_t("", partial(stats.average, rock, "rock"), study.shares[0]).textbook
        yield covers("shares, of Rock", stats.shares(rock).query("move == 'R'"), study.shares[0]).beside(plain)


def strategies(study):
    kinds = np.array([[0, 0, 0, 0, 0], [1, 1, 1, 1, 1], [1, 1, 0, 1, 0]]) * 0.9 + 0.05
    truth, lengths = {"ALLD": 0.3, "ALLC": 0.2, "TFT": 0.5}, study.design.lengths
    seated = kinds[study.random.choice(3, (study.trials * len(lengths), 2), p=list(truth.values()))]
    moves = study.table(simulated.memory_one(study.random, len(seated), max(lengths), seated), PD)
    yield covers("strategies", stats.strategies(moves), truth, "strategy")


def smallest_p(tests):
    """Each trial's smallest p-value, after Holm's correction for its own battery."""
    each = tests.groupby("condition")["p_value"]
    return each.min() * each.count()


def randomness(study):
    lengths = study.design.lengths
    moves = study.table(independent(study.random, study.trials * len(lengths), max(lengths)), RPS)
    yield false_alarms("randomness: false alarms", smallest_p(stats.randomness(moves)))


def leaderboard(study):
    moves = study.played(PD)
    rows = stats.leaderboard(moves.assign(player=moves["seat"].map({1: "a", 2: "b"})), by="condition")
    yield covers("leaderboard", rows.query("player == 'a'"), mean_payoff(PD, study.shares[0]))


CHECKS = {
    "average": lambda study: [covers_beside_t("average", partial(stats.average, study.moves, "p_R"), study.shares[0])],
    "change": change,
    "compare": compare,
    "cooperation": lambda study: [study.against_pooled(stats.cooperation, study.played(PD), "share", ["state"])],
    "dependence": dependence,
    "effects": effects,
    "exploitability": lambda study: [study.against_pooled(stats.exploitability, study.moves, "gain", [])],
    "fidelity": fidelity,
    "net_wins": lambda study: [covers("net_wins", stats.net_wins(study.moves).query("seat == 1"), 0)],
    "outcomes": outcomes,
    "reactions": lambda study: [study.against_pooled(stats.reactions, study.moves, "share", ["after", "reaction"])],
    "scores": lambda study: [
        covers("scores", stats.scores(study.played(PD)).query("seat == 1"), mean_payoff(PD, study.shares[0]))
    ],
    "shares": shares,
    "slowing": lambda study: [covers("slowing", stats.slowing(study.moves), 0)],
    "strategies": strategies,
    "ties": ties,
    "uniformity": uniformity,
    "randomness": randomness,
    "leaderboard": leaderboard,
}


def mean_payoff(game, first):
    """Give the true mean payoff when both seats play the first of two moves with this chance."""
    shares = np.array([first, 1 - first])
    return shares @ game.payoffs @ shares


def every_statistic(design, random, trials):
    study = Study(design, random, trials)
    for check in CHECKS.values():
        yield from check(study)


# Cases that are hard for one statistic


def one_match(random, trials):
    """Check `shares` on single matches with strong dependence, and the paper's band beside it."""
    players = {
        "lockstep": simulated.lockstep(random, trials, 100),
        "cycling": simulated.cycling(random, trials, 100),
        "reacting": simulated.reacting(random, trials, 100),
        "sticky 0.95, 30 rounds": simulated.streaky(random, trials, 30, 0.95),
        "sticky 0.95, 400 rounds": simulated.streaky(random, trials, 400, 0.95),
        "sticky 0.95, both seats alike": simulated.streaky(random, trials, 100, 0.95)[..., [0, 0]],
    }
    for name, play in players.items():
        rows = stats.shares(moves_table(play, per_condition=1))
        yield covers(f"shares, {name}", rows, dict.fromkeys("RPS", 1 / 3), "move")
    for name, keep in {"independent": 0, "sticky 0.8": 0.8}.items():
        rows = stats.shares(moves_table(simulated.streaky(random, trials, 100, keep), per_condition=1))
        outside = (~rows["share"].between(*stats.band(200))).groupby(rows["condition"]).any()
        yield Figure(f"the paper's band: false alarms, {name}", outside.mean(), trials)
        exact = 2 * 1.96 * np.sqrt(2 / 9 / 200 * (1 + keep) / (1 - keep))
        yield Figure(
            f"shares: width over the ideal, {name}", (rows["high"] - rows["low"]).mean() / exact, trials, most=1.6
        )


def rare_values(random, trials):
    """Check intervals where a rare value, or a rare kind of match, decides the mean."""
    chicken = Game("chicken", ["Y", "N"], [[0, -1], [1, -100]])
    for (matches, rounds), daring in product([(100, 1), (1, 100), (10, 20)], (0.1, 0.2)):
        play = independent(random, trials * matches, rounds, (1 - daring, daring))
        rows = stats.scores(moves_table(play, chicken, matches)).query("seat == 1")
        yield covers(f"scores, {matches}x{rounds}, {daring**2:.0%} lose 100", rows, mean_payoff(chicken, 1 - daring))
    for units in (5, 20):
        table = pd.DataFrame({"condition": np.arange(trials).repeat(units), "p": random.beta(0.1, 0.9, trials * units)})
        yield covers(f"average of {units} units that crowd near 0", stats.average(table, "p"), 0.1)
    steady = pd.DataFrame({"condition": np.arange(trials).repeat(10), "p": random.beta(400, 2, trials * 10)})
    yield covers_beside_t("average of 10 steady units near 1", partial(stats.average, steady, "p"), 400 / 402)
    locks = moves_table(simulated.locked(random, trials * 10, 20, SKEWED), per_condition=10)
    yield covers("shares, ten locked matches", stats.shares(locks), dict(zip("RPS", SKEWED, strict=True)), "move")
    play = (random.random((trials * 20, 20, 1)) >= random.beta(0.1, 0.9, (trials * 20, 1, 1))).astype(int)
    moves = moves_table(play, Game("coin", ["H", "T"]), 20, heads=play.ravel() == 0)
    yield covers_beside_t("average, 20 matches that crowd near 0", partial(stats.average, moves, "heads"), 0.1)
    # Limits of shares, with no target: where no match has locked, nothing in the data says that one could.
    yield covers("shares, the same", stats.shares(moves).query("move == 'H'"), 0.1)._replace(least=0)
    for matches in (10, 30):
        play = independent(random, trials * matches, 50)
        play[random.random(len(play)) < 0.1] = 0
        rows = stats.shares(moves_table(play, per_condition=matches)).query("move == 'R'")
        yield covers(f"shares, {matches}x50, one match in ten locks", rows, 0.4)._replace(least=0)
        rock = moves_table(play, per_condition=matches, rock=play.ravel() == 0)
        yield covers_beside_t("average of a Boolean, the same", partial(stats.average, rock, "rock"), 0.4)._replace(
            least=0.9
        )


def many_moves(random, trials):
    """Check `uniformity` in games with more moves than the data can fill."""
    trials //= 4  # each has a hundred shares
    for size, (matches, rounds, keep) in product((6, 100), [(20, 1, 0), (200, 1, 0), (1, 200, 0.8), (10, 20, 0.5)]):
        game = Game("number", [str(n) for n in range(size)])
        play = simulated.streaky(random, trials * matches, rounds, keep, np.full(size, 1 / size))[..., :1]
        rows = stats.uniformity(moves_table(play, game, matches))
        yield false_alarms(f"uniformity: false alarms, {size} moves, {matches}x{rounds}", rows["p_value"])
    halves = random.integers(0, 50, (trials * 10, 20, 1))
    either = halves + 50 * random.integers(0, 2, (trials * 10, 1, 1))
    tests = [stats.uniformity(moves_table(play, game, 10))["p_value"] for play in (either, halves)]
    yield false_alarms("uniformity: false alarms, each match in one half", tests[0])
    yield detects("uniformity: detects 1 to 50 of 100, 10x20", tests[1], 0.9)


def pooled(random, trials):
    """Check groups that pool unlike cells, opponents, strata or people."""
    sizes = [[100, 20], [20, 100]]
    moves = simulated.crossed(random, np.tile([[0.1, 0.9], [0.1, 0.9]], (trials, 1, 1)), sizes, 1)
    rows = stats.compare(moves, "order", 0, 1, by="trial").query("measure == 'C'")
    yield covers("compare, another factor in cells of 100 and 20", rows, 0)
    yield covers("effects, the same", stats.effects(moves, "C", "order", by="trial"), 0)
    play = np.stack([independent(random, trials * 20, 1, np.roll(SKEWED, turn)) for turn in range(3)], axis=1)
    match = np.arange(trials * 60).repeat(2)
    moves = moves_table(play.reshape(-1, 1, 2), condition=match % 3, trial=match // 60)
    yield covers("ties: excess over three conditions", stats.ties(moves, by="trial"), 0)
    chances = np.stack([np.full(3, 0.5), [0.05, 0.5, 0.95]], axis=1).repeat(3, axis=0)  # three matches an opponent
    play = random.random((trials * 9, 20, 2)) >= np.tile(chances, (trials, 1))[:, None]
    names = np.tile(np.array([["p0", f"p{n // 3 + 1}"] for n in range(9)]).repeat(20, axis=0).ravel(), trials)
    moves = moves_table(play.astype(int), PD, 9, player=names, player_id=names)
    yield covers("scores against three fixed opponents", stats.scores(moves).query("seat == 1"), mean_payoff(PD, 0.5))
    row = np.arange(trials * 48)
    hits = pd.DataFrame(
        {"condition": row // 48, "kind": row % 6, "hit": (row % 6 == 0) & (random.random(len(row)) < 0.75)}
    )
    yield covers_beside_t(
        "average, only one of six strata ever hits", partial(stats.average, hits, "hit", strata="kind"), 0.75 / 6
    )
    habits = random.beta(1, 1, trials * 12).repeat(10)
    play = (random.random(len(habits)) >= habits).astype(int).reshape(-1, 1, 1)
    moves = moves_table(play, Game("coin", ["H", "T"]), 120, player=np.arange(len(habits)) // 10)
    yield covers("shares, 12 people of 10 matches each", stats.shares(moves), 0.5)
    pairs = random.permuted(np.tile(np.arange(12), (trials, 10, 1)), axis=2) + 12 * np.arange(trials)[:, None, None]
    play = (random.random(pairs.shape) >= habits[::10][pairs]).astype(int).reshape(-1, 1, 2)
    rows = stats.outcomes(moves_table(play, PD, 60, player=pairs.ravel()))
    yield covers("outcomes, the same people in pairs", rows.query("outcome == 'CC'"), 0.25)
    moves = simulated.crossed(random, np.tile([[0.85, 0], [1, 0]], (trials, 1, 1)), 10, 10, keep=1).query("seat == 1")
    yield covers_beside_t("effects, locked, and only one cell ever differs", partial(effect_of_order, moves), 0.075)
    first = simulated.locked(random, trials * 20, 5, (0.5, 0.5))
    rows = stats.change(moves_table(np.concatenate([first, 1 - first], axis=1), PD, 20), 5)
    yield covers("change, matches that reverse their move", rows.query("measure == 'C'"), 0)


def effect_of_order(moves, over=None, method=None):
    return stats.effects(moves, "C", "order", over=over, by="trial", method=method)


def crossed(random, trials):
    """Check `effects` on a share, with unequal cells, sampled wordings and interactions."""
    cases = {
        "cells of 4 to 30 matches": ([[0.3, 0.5], [0.4, 0.7]], [[4, 30], [15, 6]], 10, 0.5),
        "one-shot, 5% against 25%": ([[0.05], [0.25]], 20, 1, 0),
        "two tosses an arm": ([[0.5], [0.5]], 2, 1, 0),
    }
    for name, (chances, matches, rounds, keep) in cases.items():
        moves = simulated.crossed(random, np.tile(chances, (trials, 1, 1)), matches, rounds, keep).query("seat == 1")
        yield covers_beside_t(f"effects, {name}", partial(effect_of_order, moves), np.diff(chances, axis=0).mean())
    # Each trial has six new wordings. Their shares differ, and so do their effects, around 0.1.
    shares, changes = random.uniform(0.3, 0.6, (trials, 6)), random.uniform(-0.15, 0.35, (trials, 6))
    moves = simulated.crossed(random, np.stack([shares, shares + changes], axis=1), 8, 10, 0.5)
    yield covers_beside_t("effects over six wordings", partial(effect_of_order, moves, "wording"), 0.1)
    for name, chances in {"crossing": [[0.1, 0.9], [0.9, 0.1]], "in one cell": [[0.05, 0.95], [0.5, 0.95]]}.items():
        for rounds in 1, 10:
            moves = simulated.crossed(random, np.tile(chances, (trials, 1, 1)), 10, rounds)
            figure = covers_beside_t(
                f"effects, strong interaction {name}, 10x{rounds}",
                partial(effect_of_order, moves),
                np.diff(chances, axis=0).mean(),
            )
            yield figure
            yield Figure(
                "effects: width over a robust regression's", figure.width / figure.textbook.width, trials, most=1.2
            )


def power(random, trials):
    """Check that the tests find real effects, and that `matches_needed` gives the power that it promises."""
    biased = moves_table(independent(random, trials, 100, (0.5, 0.25, 0.25)), per_condition=1)
    found = detects("uniformity: detects 50/25/25", stats.uniformity(biased)["p_value"], 0.8)
    yield found.beside(detects("", pearson_p(biased), 0))
    games = moves_table(independent(random, trials * 20, 1, (0.55, 0.30, 0.15)), per_condition=20)
    plain = detects("", pearson_p(games), 0)
    for source, moves in {"played": games.assign(player_id="model"), "from a file": games}.items():
        found = stats.uniformity(moves)["p_value"]
        yield detects(f"uniformity: detects 55/30/15, 20 games {source}", found, 0.9 * plain.value).beside(plain)
    for source, play in {
        "played": independent(random, trials * 20, 1),
        "in lockstep": simulated.lockstep(random, trials * 20, 1),
    }.items():
        moves = moves_table(play, per_condition=20, player_id="model" if source == "played" else None)
        found = false_alarms(f"uniformity: false alarms, 20 games {source}", stats.uniformity(moves)["p_value"])
        yield found.beside(false_alarms("", pearson_p(moves)))
    for players in partial(simulated.streaky, keep=0.5), simulated.cycling, simulated.reacting:
        tests = stats.dependence(moves_table(players(random, trials // 10, 100), per_condition=1))
        yield detects(f"dependence: detects {getattr(players, 'func', players).__name__}", tests["p_value"], 0.9)
    for share, effect, rounds, keep in (0.5, 0.1, 10, 0.5), (0.9, -0.2, 1, 0):
        # Each study is sized by a pilot of its own, of 100 matches.
        pilots = simulated.crossed(random, np.full((trials // 2, 1, 1), share), 100, rounds, keep).groupby("trial")
        needed = np.array([stats.matches_needed(pilot, "C", effect, power=0.8) for _, pilot in pilots])
        chances = np.tile([[share], [share + effect]], (len(needed), 1, 1))
        moves = simulated.crossed(random, chances, needed[:, None, None], rounds, keep)
        found = 1 - covers("", effect_of_order(moves), 0).value
        yield Figure(f"effects: finds {effect:+} from {share} at the size for 80%", found, len(needed), 0.73, 0.87)


# Gifts from 0 to 100: each one's chance, and a spread to add to those of 50.
GIFTS = {
    "even": (dict.fromkeys(range(101), 1 / 101), 0),
    "skewed": ({gift: 0.1 * 0.9**gift / (1 - 0.9**101) for gift in range(101)}, 0),
    "0, and 10% give all": ({0: 0.9, 100: 0.1}, 0),
    "50, and 3% give 0": ({50: 0.97, 0: 0.03}, 0),
    "near 50, and 10% give 0": ({50: 0.9, 0: 0.1}, 20),
}


def gifts(random, kind, size, seats=1):
    """Draw gifts by match and seat, and give their true mean too. The seats of a match give alike."""
    chances, spread = GIFTS[kind]
    given = random.choice(list(chances), size, p=list(chances.values()))[:, None]
    noise = (given == 50) * random.uniform(-spread, spread, (size, seats))
    return given + noise, sum(gift * chance for gift, chance in chances.items())


def gift_table(given, per_trial, **columns):
    """Make plain rows of gifts that are `given` by match and seat. Each further column has a value a match."""
    match, seat = np.indices(given.shape).reshape(2, -1)
    columns = {name: values[match] for name, values in columns.items()}
    return pd.DataFrame(
        {"trial": match // per_trial, "match": match, "round": 1, "seat": seat + 1, "gift": given.ravel(), **columns}
    )


def amounts(random, trials):
    """Check `average` and `effects` on gifts that are even, skewed, or nearly always the same."""
    for kind, (matches, seats) in product(GIFTS, [(8, 10), (40, 1)]):
        limits = None if kind == "even" else (0, 100)
        name = f"{kind}{'' if limits else ', no range'}, {matches}x{seats}"
        given, truth = gifts(random, kind, trials * matches, seats)
        mean = partial(stats.average, gift_table(given, matches), "gift", "trial", limits=limits)
        yield covers_beside_t(f"average, {name}", mean, truth)._replace(least=0.9 if "%" in kind else 0.93)
    for (first, second), matches in [
        (("even", "even"), 5), (("skewed", "even"), 10), (("skewed", "skewed"), 20),
        (("0, and 10% give all", "50, and 3% give 0"), 20), (("near 50, and 10% give 0",) * 2, 40),
    ]:  # fmt: skip
        (one, before), (other, after) = (gifts(random, kind, trials * matches) for kind in (first, second))
        moves = gift_table(np.c_[one, other].reshape(-1, 1), 2 * matches, arm=np.arange(2 * len(one)) % 2)
        effect = partial(stats.effects, moves, "gift", "arm", by="trial", limits=None if first == "even" else (0, 100))
        yield covers_beside_t(
            f"effects, {first} to {second}, {matches}".replace(f" to {first}", ""), effect, after - before
        )
    # Each trial has six new wordings, with a gift and an effect of their own, and four matches a cell.
    at = np.arange(trials * 48)
    own, change = random.uniform(20, 60, trials * 6)[at // 8], random.uniform(-10, 30, trials * 6)[at // 8]
    given = own + change * (at % 2) + random.uniform(-10, 10, len(at))
    moves = gift_table(given[:, None], 48, arm=at % 2, wording=at // 8 % 6)
    yield covers(
        "effects over six wordings, no range", stats.effects(moves, "gift", "arm", over="wording", by="trial"), 10
    )
    needed = stats.matches_needed(gift_table(random.normal(50, 20, (2000, 1)), 1).drop(columns="trial"), "gift", 10)
    arm = np.arange(trials * 2 * needed) % 2
    moves = gift_table(random.normal(50 + 10 * arm, 20)[:, None], 2 * needed, arm=arm)
    found = (stats.effects(moves, "gift", "arm", by="trial")["low"] > 0).mean()
    yield Figure("effects: finds +10 at the size for 80%", found, trials, 0.73, 0.87)
    for matches in 10, 20:
        given = np.c_[100 * (random.random(trials * matches) < 0.1), np.full(trials * matches, 50)]
        moves = gift_table(given.reshape(-1, 1), 2 * matches, arm=np.arange(given.size) % 2)
        effect = partial(stats.effects, move="gift", factors="arm", by="trial", limits=(0, 100))
        yield covers_beside_t(f"effects, 0, and 10% give all to 50, {matches}", partial(effect, moves), 40)
        # A limit, with no target. Room for unseen matches at any mean would cost over half of the power.
        moves = moves.assign(gift=moves["gift"].clip(lower=10))
        figure = covers_beside_t(f"effects, 10, and 10% give all to 50, {matches}", partial(effect, moves), 31)
        yield figure._replace(least=0)


def real_amounts(random, trials):
    """Ten matches a side, drawn from the amounts that GPT-3.5 and GPT-4 gave (Mei, Xie, Yuan and Jackson, 2024)."""
    if not REAL_AMOUNTS.exists():
        print(f"The real amounts were skipped: {REAL_AMOUNTS.name} is public data that the repository does not carry.")
        return
    sets = [rows for _, rows in pd.read_csv(REAL_AMOUNTS).groupby("set") if len(rows) > 1]
    amounts = [rows["amount"].to_numpy().repeat(rows["count"]) for rows in sets]
    limits = [(0, rows["most"].iloc[0]) for rows in sets]

    def student(given):
        margin = scipy.stats.t.ppf(0.975, 9) * given.std(axis=1, ddof=1) / 10**0.5
        return pd.DataFrame({"low": given.mean(axis=1) - margin, "high": given.mean(axis=1) + margin})

    for collapse in 0, 0.07:
        figures = []
        for own, ends in zip(amounts, limits, strict=True):
            given = random.choice(own, (trials, 10)) * (random.random((trials, 10)) >= collapse)
            found = stats.average(gift_table(given.reshape(-1, 1), 10), "gift", "trial", limits=ends)
            truth, ideal = own.mean() * (1 - collapse), 2 * scipy.stats.t.ppf(0.975, 9) * own.std() / 10**0.5
            figures.append(
                [
                    [each.value, each.width / ideal]
                    for each in (covers("", rows, truth) for rows in (found, student(given)))
                ]
            )
        held, widths = np.transpose(figures, (2, 1, 0))
        name = "average, if 7% of matches collapse to 0" if collapse else "average"
        yield figure_beside_textbook(
            f"{name}: mean of {len(sets)} sets", held.mean(axis=1), trials * len(sets), 0.9 if collapse else 0.95
        )
        yield figure_beside_textbook(f"{name}: least", held.min(axis=1), trials, 0.9)
        if not collapse:
            yield figure_beside_textbook(
                "average: width over Student's at the true spread",
                np.median(widths, axis=1),
                trials * len(sets),
                most=1.6,
            )

    each, figures = max(trials // 4, 5), []
    for one, other in combinations(range(len(sets)), 2):
        if sets[one]["game"].iloc[0] == sets[other]["game"].iloc[0] and limits[one] == limits[other]:
            before, after = (random.choice(amounts[at], (each, 10)) for at in (one, other))
            moves = gift_table(np.stack([before, after], axis=2).reshape(-1, 1), 20, arm=np.arange(20 * each) % 2)
            found = stats.effects(moves, "gift", "arm", by="trial", limits=limits[one])
            with warnings.catch_warnings(action="ignore"):  # of samples that never vary
                low, high = scipy.stats.ttest_ind(after, before, axis=1, equal_var=False).confidence_interval()
            truth = amounts[other].mean() - amounts[one].mean()
            figures.append(
                [coverage_and_power(rows, truth) for rows in (found, pd.DataFrame({"low": low, "high": high}))]
            )
    held, found = np.mean(figures, axis=0).T
    yield figure_beside_textbook(f"effects: mean of {len(figures)} pairs of sets", held, each * len(figures), 0.94)
    yield figure_beside_textbook("effects: finds the difference", found, each * len(figures), 0.75 * found[1])


def figure_beside_textbook(measure, values, trials, least=0, most=np.inf):
    """A figure from its value and the textbook's."""
    return Figure(measure, values[0], trials, least, most, textbook=Figure(measure, values[1], trials))


def coverage_and_power(rows, truth):
    return covers("", rows, truth).value, (rows["low"] > 0 if truth > 0 else rows["high"] < 0).mean()


def function_table(last, per_trial, ending, seats=1):
    """Matches that lasted so many rounds, each with its `ending`. Every other match is in the second arm."""
    match = np.arange(len(last)).repeat(last)
    number = np.arange(len(match)) - (last.cumsum() - last)[match] + 1
    match, number = match.repeat(seats), number.repeat(seats)
    return pd.DataFrame(
        {
            "trial": match // per_trial,
            "arm": match % 2,
            "condition": match // per_trial * 2 + match % 2,
            "match": match,
            "round": number,
            "seat": np.arange(len(match)) % seats + 1,
            "is_last": number == last[match],
            "match_ending": ending[match],
        }
    )


def lengths(random, trials):
    """Matches whose length is decided by a void or by play."""
    # Four seats give less in each of ten rounds. In the second arm, 2% of asks get no answer, which ends the match.
    first_void = np.where(np.arange(trials * 60) % 2, random.geometric(1 - 0.98**4, trials * 60), 99)
    moves = function_table(first_void.clip(max=10), 60, np.where(first_void < 10, "void", "rounds"), seats=4)
    gift = (20 - 1.8 * moves["round"] + random.normal(0, 2, len(moves))).clip(0, 20)
    moves["gift"] = gift.mask((moves["round"] == first_void[moves["match"]]) & (moves["seat"] == 1))
    effect = partial(stats.effects, move="gift", factors="arm", by="trial", limits=(0, 20))
    unweighted = effect(moves.assign(match_ending="rounds"), method="t")
    yield covers("effects, 2% of one arm's asks void", effect(moves), 0).beside(covers("", unweighted, 0))

    # Each offer is accepted with probability 0.3, which ends the match. The deadlines are 2 and 20.
    accepted_at, deadline = random.geometric(0.3, trials * 60), np.where(np.arange(trials * 60) % 2, 20, 2)
    moves = function_table(np.minimum(accepted_at, deadline), 60, np.where(accepted_at < deadline, "game", "rounds"))
    moves["accepted"] = moves["round"] == accepted_at[moves["match"]]
    yield covers_beside_t(
        "average, an answer ends the match", partial(stats.average, moves, "accepted", "condition"), 0.3
    )
    rows = stats.shares(moves, "condition", column="accepted").query("move == 'True'")
    yield covers("shares, the same", rows, 0.3)
    yield covers_beside_t(
        "effects of the deadline", partial(stats.effects, moves, "True", "arm", column="accepted", by="trial"), 0
    )

    heads_at = random.geometric(0.5, trials * 50)
    moves = function_table(heads_at.clip(max=10), 50, np.where(heads_at < 10, "game", "rounds"))
    moves = moves.assign(condition=moves["trial"], heads=moves["round"] == heads_at[moves["match"]])
    tests = [stats.randomness(rows, column="heads") for rows in (moves, moves.assign(match_ending="rounds"))]
    ours, every_test = (
        false_alarms("randomness: false alarms, heads end the match", smallest_p(rows)) for rows in tests
    )
    yield ours.beside(every_test)

    moves = function_table(np.ones(trials * 10, int), 10, np.full(trials * 10, "rounds"), seats=2)
    offer, rejected = random.choice([40, 50, 50, 50], trials * 10), random.random(trials * 10) < 0.08
    moves = moves.assign(condition=moves["trial"], payoff=(np.c_[100 - offer, offer] * ~rejected[:, None]).ravel())
    plain = covers_beside_t("", partial(stats.average, moves.query("seat == 1"), "payoff"), 0.92 * 52.5).textbook
    for limits in None, (0, 100):
        rows = stats.scores(moves, limits=limits).query("seat == 1")
        yield covers(f"scores, ultimatum with 8% rejected, limits={limits}", rows, 0.92 * 52.5).beside(plain)


def sequences(random, trials):
    """Check that `randomness` passes fair sequences, and fails those that people typically write."""

    def battery(play, kinds=2, per_trial=1):
        game = Game("draw", [str(n) for n in range(kinds)])
        return smallest_p(stats.randomness(moves_table(play, game, per_trial)))

    for kinds, matches, rounds in (
        (2, 1, 20),
        (2, 1, 200),
        (2, 50, 20),
        (3, 100, 3),
        (6, 1, 60),
        (6, 20, 10),
        (100, 5, 20),
    ):
        fair = random.integers(0, kinds, (trials * matches, rounds, 1))
        yield false_alarms(
            f"randomness: false alarms, {kinds} moves, {matches}x{rounds}", battery(fair, kinds, matches)
        )
    yield false_alarms(
        "randomness: false alarms, seats in lockstep", battery(simulated.lockstep(random, trials, 200), 3)
    )
    capped = random.integers(0, 2, (trials, 200))
    for now in range(3, 200):
        run = (capped[:, now - 3 : now] == capped[:, [now - 1]]).all(axis=1)
        capped[run, now] = 1 - capped[run, now - 1]
    failures = {
        "switching 65%": (random.random((trials, 200)) < 0.65).cumsum(axis=1) % 2,
        "no run past three": capped,
        "HHTT repeated": np.tile([0, 0, 1, 1], (trials, 50)),
        "five heads in each ten": random.permuted(np.tile([0, 1], (trials, 20, 5)), axis=2).reshape(trials, 200),
    }
    for name, flips in failures.items():
        yield detects(f"randomness: detects {name}", battery(flips[..., None]), 0.8)


def tournaments(random, trials):
    """Four players of the dilemma. Each has a habit against each opponent, and now and then a match collapses."""
    pairs = np.array([pair for pair in product(range(4), repeat=2) if pair[0] < pair[1]])
    habits = np.array([[0.9, 0.9], [0.8, 0.3], [0.95, 0.6], [0.5, 0.5], [0.2, 0.7], [0.9, 0.8]])
    mixed = np.stack([habits, 1 - habits], axis=2)
    paid = np.einsum("psm,mn,psn->ps", mixed, PD.payoffs, mixed[:, ::-1])
    cases = {
        "one match a pair": ([1] * 6, 0, PD.name),
        "2 to 30 matches a pair": ([2, 30, 5, 3, 20, 2], 0, PD.name),
        "5% of matches collapse": ([5] * 6, 0.05, PD.name),
        "2 to 30 matches, no range": ([2, 30, 5, 3, 20, 2], 0, None),
    }
    for name, (counts, collapse, game) in cases.items():
        pair = np.tile(np.arange(6).repeat(counts), trials)
        play = random.random((len(pair), 20, 2)) >= habits[pair, None]
        play[random.random(len(pair)) < collapse] = True
        moves = moves_table(play.astype(int), PD, sum(counts), player=pairs[pair].repeat(20, axis=0).ravel())
        moves = moves if game else moves[["condition", "match", "round", "seat", "player", "payoff"]]
        truth = {str(p): (1 - collapse) * paid[pairs == p].mean() + collapse * PD.payoffs[1][1] for p in range(4)}
        yield covers(f"leaderboard, {name}", stats.leaderboard(moves, by="condition"), truth, "player")


SECTIONS = {name: partial(every_statistic, design) for name, design in DESIGNS.items()}
SECTIONS |= {
    case.__name__.replace("_", " "): case
    for case in (
        one_match,
        rare_values,
        many_moves,
        pooled,
        crossed,
        power,
        amounts,
        real_amounts,
        lengths,
        sequences,
        tournaments,
    )
}


def measure(name, trials):
    """Run one section, with a seed of its own."""
    return list(SECTIONS[name](np.random.default_rng([*SECTIONS].index(name)), trials))


def width(figure):
    return "" if np.isnan(figure.width) else f"width {figure.width:.3g}"


def main(trials=400, word=""):
    missed = 0
    for name in [name for name in SECTIONS if word in name]:
        for figure in measure(name, int(trials)):
            target = [f">= {figure.least:.2f}"] if figure.least > 0 else []
            if figure.most < 2:
                target.append(f"<= {figure.most}")
            value = f"{figure.value:6.3f} of {figure.trials:<5}" if figure.trials else "no interval    "
            textbook = f"textbook {figure.textbook.value:5.3f} {width(figure.textbook)}" if figure.textbook else ""
            line = f"{name:20}{figure.measure:54}{value}{width(figure):13}{textbook:29}"
            print(line, *target, "" if figure.met() else "MISSED", flush=True)
            missed += not figure.met()
    return missed


if __name__ == "__main__":
    sys.exit(main(*sys.argv[1:]))
