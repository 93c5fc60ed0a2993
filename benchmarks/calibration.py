"""Do the intervals cover, and do the tests keep to their level? Measured on simulated players whose truth is known.

python benchmarks/calibration.py [TRIALS [WORD]]

Every statistic that gives an interval or a p-value meets every design, with its default arguments. Further cases check
what is hard for one statistic, and that caution has not cost the power. WORD keeps the designs and cases named with it.
Exits non-zero if a figure misses its target by more than twice the simulation's standard error.
"""

import sys
from functools import cached_property, partial
from itertools import product
from pathlib import Path
from typing import NamedTuple

import numpy as np
import pandas as pd

sys.path.insert(0, str(Path(__file__).parents[1] / "tests"))
import simulated
from llmgames import Game, stats
from llmgames.games import PD, RPS
from simulated import UNIFORM, independent, moves_table

SKEWED = (0.80, 0.15, 0.05)


class Figure(NamedTuple):
    measure: str
    value: float
    trials: int
    least: float = 0
    most: float = np.inf

    def met(self):
        slack = 2 * np.sqrt(0.07 * 0.93 / max(self.trials, 1))
        return not (self.value < self.least - slack or self.value > self.most + slack)


def covers(measure, rows, truth, column=None):
    """Among the intervals given. With a `column`, `truth` has an entry for each of its values, and the worst counts."""
    if column:
        each = [covers(measure, own, truth[name]) for name, own in rows.groupby(column) if name in truth]
        return min(each, key=lambda figure: (figure.met(), figure.value if figure.trials else np.inf))
    rows = rows.dropna(subset="low")
    return Figure(measure, ((rows["low"] <= truth + 1e-9) & (truth - 1e-9 <= rows["high"])).mean(), len(rows), 0.93)


def alarms(measure, p_values):
    return Figure(measure, (p_values < 0.05).mean(), len(p_values), most=0.07)


def detects(measure, p_values, least):
    return Figure(measure, (p_values < 0.05).mean(), len(p_values), least)


class Design(NamedTuple):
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
    "matches differ": Design((20,) * 10, 0, SKEWED, varied=True),
    "unbalanced": Design((4, 4, 4, 10, 20, 100), 0.8, varied=True),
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


def ties(study):
    rows = stats.ties(study.moves)
    yield covers("ties: excess", rows, 0)
    yield covers("ties: rate", rows.assign(low=rows.observed_low, high=rows.observed_high), study.shares @ study.shares)


def uniformity(study):
    rows = stats.uniformity(study.moves, target=None if study.design.shares == UNIFORM else study.of_moves)
    yield alarms("uniformity: false alarms", rows["p_value"])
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
    yield alarms("dependence: false alarms", stats.dependence(study.played(keep=0))["p_value"])
    if study.design.keep:
        yield alarms(
            "dependence: p_other false alarms", stats.dependence(study.moves.query("condition < 200"))["p_other"]
        )


def fidelity(study):
    rows = stats.fidelity(study.moves)
    worst = [alarms("fidelity: false alarms", rows[column]) for column in ("p_value", "p_serial", "p_seats")]
    yield max(worst, key=lambda figure: figure.value)._replace(trials=study.trials)
    yield covers("fidelity: share", rows.assign(**rows[["low", "high"]].sub(rows["expected"], axis=0)), 0)


def effects(study):
    rows = stats.effects(study.arms, "R", "arm", by="condition")
    yield covers("effects", rows, 0)  # its test rejects exactly where this interval misses


def strategies(study):
    kinds = np.array([[0, 0, 0, 0, 0], [1, 1, 1, 1, 1], [1, 1, 0, 1, 0]]) * 0.9 + 0.05
    truth, lengths = {"ALLD": 0.3, "ALLC": 0.2, "TFT": 0.5}, study.design.lengths
    seated = kinds[study.random.choice(3, (study.trials * len(lengths), 2), p=list(truth.values()))]
    moves = study.table(simulated.memory_one(study.random, len(seated), max(lengths), seated), PD)
    yield covers("strategies", stats.strategies(moves), truth, "strategy")


def least_p(tests):
    """Each trial's smallest p-value, after Holm's correction for its own battery."""
    each = tests.groupby("condition")["p_value"]
    return each.min() * each.count()


def randomness(study):
    lengths = study.design.lengths
    moves = study.table(independent(study.random, study.trials * len(lengths), max(lengths)), RPS)
    yield alarms("randomness: false alarms", least_p(stats.randomness(moves)))


def leaderboard(study):
    moves = study.played(PD)
    rows = stats.leaderboard(moves.assign(player=moves["seat"].map({1: "a", 2: "b"})), by="condition")
    yield covers("leaderboard", rows.query("player == 'a'"), mean_payoff(PD, study.shares[0]))


CHECKS = {
    "average": lambda s: [covers("average", stats.average(s.moves, "p_R"), s.shares[0])],
    "change": change,
    "compare": compare,
    "cooperation": lambda s: [s.against_pooled(stats.cooperation, s.played(PD), "share", ["state"])],
    "dependence": dependence,
    "effects": effects,
    "exploitability": lambda s: [s.against_pooled(stats.exploitability, s.moves, "gain", [])],
    "fidelity": fidelity,
    "net_wins": lambda s: [covers("net_wins", stats.net_wins(s.moves).query("seat == 1"), 0)],
    "outcomes": outcomes,
    "reactions": lambda s: [s.against_pooled(stats.reactions, s.moves, "share", ["after", "reaction"])],
    "scores": lambda s: [covers("scores", stats.scores(s.played(PD)).query("seat == 1"), mean_payoff(PD, s.shares[0]))],
    "shares": lambda s: [covers("shares", stats.shares(s.moves), s.of_moves, "move")],
    "slowing": lambda s: [covers("slowing", stats.slowing(s.moves), 0)],
    "strategies": strategies,
    "ties": ties,
    "uniformity": uniformity,
    "randomness": randomness,
    "leaderboard": leaderboard,
}


def mean_payoff(game, first):
    shares = np.array([first, 1 - first])
    return shares @ game.payoffs @ shares


def every_statistic(design, random, trials):
    study = Study(design, random, trials)
    for check in CHECKS.values():
        yield from check(study)


def one_match(random, trials):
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
    chicken = Game("chicken", ["Y", "N"], [[0, -1], [1, -100]])
    for (matches, rounds), daring in product([(100, 1), (1, 100), (10, 20)], (0.1, 0.2)):
        play = independent(random, trials * matches, rounds, (1 - daring, daring))
        rows = stats.scores(moves_table(play, chicken, matches)).query("seat == 1")
        yield covers(f"scores, {matches}x{rounds}, {daring**2:.0%} lose 100", rows, mean_payoff(chicken, 1 - daring))
    for units in (5, 20):
        table = pd.DataFrame({"condition": np.arange(trials).repeat(units), "p": random.beta(0.1, 0.9, trials * units)})
        yield covers(f"average of {units} units that crowd near 0", stats.average(table, "p"), 0.1)
    locks = moves_table(simulated.locked(random, trials * 10, 20, SKEWED), per_condition=10)
    yield covers("shares, ten locked matches", stats.shares(locks), dict(zip("RPS", SKEWED, strict=True)), "move")
    play = (random.random((trials * 20, 20, 1)) >= random.beta(0.1, 0.9, (trials * 20, 1, 1))).astype(int)
    moves = moves_table(play, Game("coin", ["H", "T"]), 20, heads=play.ravel() == 0)
    yield covers("average, 20 matches that crowd near 0", stats.average(moves, "heads"), 0.1)
    yield covers("shares, the same", stats.shares(moves).query("move == 'H'"), 0.1)
    # A limit, with no target: where no match has locked, nothing in the data says that one could.
    for matches in (10, 30):
        play = independent(random, trials * matches, 50)
        play[random.random(len(play)) < 0.1] = 0
        rows = stats.shares(moves_table(play, per_condition=matches)).query("move == 'R'")
        yield covers(f"shares, {matches}x50, one match in ten locks", rows, 0.4)._replace(least=0)


def many_moves(random, trials):
    trials //= 4  # each has a hundred shares
    for size, (matches, rounds, keep) in product((6, 100), [(20, 1, 0), (200, 1, 0), (1, 200, 0.8), (10, 20, 0.5)]):
        game = Game("number", [str(n) for n in range(size)])
        play = simulated.streaky(random, trials * matches, rounds, keep, np.full(size, 1 / size))[..., :1]
        rows = stats.uniformity(moves_table(play, game, matches))
        yield alarms(f"uniformity: false alarms, {size} moves, {matches}x{rounds}", rows["p_value"])
    halves = random.integers(0, 50, (trials * 10, 20, 1))
    either = halves + 50 * random.integers(0, 2, (trials * 10, 1, 1))
    tests = [stats.uniformity(moves_table(play, game, 10))["p_value"] for play in (either, halves)]
    yield alarms("uniformity: false alarms, each match in one half", tests[0])
    yield detects("uniformity: detects 1 to 50 of 100, 10x20", tests[1], 0.9)


def pooled(random, trials):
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
    habits = random.beta(1, 1, trials * 12).repeat(10)
    play = (random.random(len(habits)) >= habits).astype(int).reshape(-1, 1, 1)
    moves = moves_table(play, Game("coin", ["H", "T"]), 120, player=np.arange(len(habits)) // 10)
    yield covers("shares, 12 people of 10 matches each", stats.shares(moves), 0.5)
    pairs = random.permuted(np.tile(np.arange(12), (trials, 10, 1)), axis=2) + 12 * np.arange(trials)[:, None, None]
    play = (random.random(pairs.shape) >= habits[::10][pairs]).astype(int).reshape(-1, 1, 2)
    rows = stats.outcomes(moves_table(play, PD, 60, player=pairs.ravel()))
    yield covers("outcomes, the same people in pairs", rows.query("outcome == 'CC'"), 0.25)
    first = simulated.locked(random, trials * 20, 5, (0.5, 0.5))
    rows = stats.change(moves_table(np.concatenate([first, 1 - first], axis=1), PD, 20), 5)
    yield covers("change, matches that reverse their move", rows.query("measure == 'C'"), 0)


def effect_of_order(moves, over=None):
    return stats.effects(moves, "C", "order", over=over, by="trial")


def crossed(random, trials):
    cases = {
        "cells of 4 to 30 matches": ([[0.3, 0.5], [0.4, 0.7]], [[4, 30], [15, 6]], 10, 0.5),
        "one-shot, 5% against 25%": ([[0.05], [0.25]], 20, 1, 0),
        "two tosses an arm": ([[0.5], [0.5]], 2, 1, 0),
    }
    for name, (chances, matches, rounds, keep) in cases.items():
        moves = simulated.crossed(random, np.tile(chances, (trials, 1, 1)), matches, rounds, keep).query("seat == 1")
        yield covers(f"effects, {name}", effect_of_order(moves), np.diff(chances, axis=0).mean())
    # Each trial has six new wordings. Their shares differ, and so do their effects, around 0.1.
    shares, changes = random.uniform(0.3, 0.6, (trials, 6)), random.uniform(-0.15, 0.35, (trials, 6))
    moves = simulated.crossed(random, np.stack([shares, shares + changes], axis=1), 8, 10, 0.5)
    yield covers("effects over six wordings", effect_of_order(moves, "wording"), 0.1)


def power(random, trials):
    biased = moves_table(independent(random, trials, 100, (0.5, 0.25, 0.25)), per_condition=1)
    yield detects("uniformity: detects 50/25/25", stats.uniformity(biased)["p_value"], 0.8)
    for players in partial(simulated.streaky, keep=0.5), simulated.cycling, simulated.reacting:
        tests = stats.dependence(moves_table(players(random, trials // 10, 100), per_condition=1))
        yield detects(f"dependence: detects {getattr(players, 'func', players).__name__}", tests["p_value"], 0.9)
    for share, effect, rounds, keep in (0.5, 0.1, 10, 0.5), (0.9, -0.2, 1, 0):
        # Each study is sized by a pilot of its own, of 100 matches.
        pilots = simulated.crossed(random, np.full((trials // 2, 1, 1), share), 100, rounds, keep).groupby("trial")
        needed = np.array([stats.matches_needed(pilot, "C", effect, power=0.8) for _, pilot in pilots])
        chances = np.tile([[share], [share + effect]], (len(needed), 1, 1))
        found = (
            1
            - covers(
                "", effect_of_order(simulated.crossed(random, chances, needed[:, None, None], rounds, keep)), 0
            ).value
        )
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
    """By match and seat, and their true mean. The seats of a match give alike."""
    chances, spread = GIFTS[kind]
    given = random.choice(list(chances), size, p=list(chances.values()))[:, None]
    return given + (given == 50) * random.uniform(-spread, spread, (size, seats)), sum(
        g * p for g, p in chances.items()
    )


def gift_table(given, per_trial, **columns):
    match, seat = np.indices(given.shape).reshape(2, -1)
    columns = {name: values[match] for name, values in columns.items()}
    return pd.DataFrame(
        {"trial": match // per_trial, "match": match, "round": 1, "seat": seat + 1, "gift": given.ravel(), **columns}
    )


def amounts(random, trials):
    for kind, (matches, seats) in product(GIFTS, [(8, 10), (40, 1)]):
        limits = None if kind == "even" else (0, 100)
        name = f"{kind}{', no range' * (not limits)}, {matches}x{seats}"
        given, truth = gifts(random, kind, trials * matches, seats)
        yield covers(
            f"average, {name}", stats.average(gift_table(given, matches), "gift", "trial", limits=limits), truth
        )
    for (first, second), matches in [
        (("even", "even"), 5), (("skewed", "even"), 10), (("skewed", "skewed"), 20),
        (("0, and 10% give all", "50, and 3% give 0"), 20), (("near 50, and 10% give 0",) * 2, 40),
    ]:  # fmt: skip
        (one, before), (other, after) = (gifts(random, kind, trials * matches) for kind in (first, second))
        moves = gift_table(np.c_[one, other].reshape(-1, 1), 2 * matches, arm=np.arange(2 * len(one)) % 2)
        rows = stats.effects(moves, "gift", "arm", by="trial", limits=None if first == "even" else (0, 100))
        yield covers(f"effects, {first} to {second}, {matches}".replace(f" to {first}", ""), rows, after - before)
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


def sequences(random, trials):
    def battery(play, kinds=2, per_trial=1):
        game = Game("draw", [str(n) for n in range(kinds)])
        return least_p(stats.randomness(moves_table(play, game, per_trial)))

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
        yield alarms(f"randomness: false alarms, {kinds} moves, {matches}x{rounds}", battery(fair, kinds, matches))
    yield alarms("randomness: false alarms, seats in lockstep", battery(simulated.lockstep(random, trials, 200), 3))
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
    for case in (one_match, rare_values, many_moves, pooled, crossed, power, amounts, sequences, tournaments)
}


def measure(name, trials):
    return list(SECTIONS[name](np.random.default_rng([*SECTIONS].index(name)), trials))


def main(trials=400, word=""):
    missed = 0
    for name in [name for name in SECTIONS if word in name]:
        for figure in measure(name, int(trials)):
            target = [f">= {figure.least}"] * (figure.least > 0) + [f"<= {figure.most}"] * (figure.most < 2)
            value = f"{figure.value:6.3f} of {figure.trials:<5}" if figure.trials else "no interval    "
            print(f"{name:20}{figure.measure:54}{value}", *target, "" if figure.met() else "MISSED", flush=True)
            missed += not figure.met()
    return missed


if __name__ == "__main__":
    sys.exit(main(*sys.argv[1:]))
