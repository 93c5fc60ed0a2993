"""Do the intervals cover, and do the tests keep to their level? Measured on simulated players whose truth is known.

python benchmarks/calibration.py [TRIALS]

Exits non-zero if a figure misses its target. Figures with no target show where a method is weak or cautious.
"""

import sys
import time
from concurrent.futures import ProcessPoolExecutor
from functools import partial
from itertools import chain
from pathlib import Path
from typing import NamedTuple

import numpy as np
import pandas as pd

sys.path.insert(0, str(Path(__file__).parents[1] / "tests"))
import simulated
from llmgames import stats
from llmgames.games import PD
from simulated import UNIFORM, independent, moves_table

ROUNDS = 100
SKEWED = (0.80, 0.15, 0.05)
PLAYERS = {
    "independent": independent,
    "streaky 0.5": partial(simulated.streaky, keep=0.5),
    "streaky 0.8": partial(simulated.streaky, keep=0.8),
    "lockstep": simulated.lockstep,
    "cycling": simulated.cycling,
    "reacting": simulated.reacting,
}


class Figure(NamedTuple):
    players: str
    measure: str
    value: float
    least: float = -np.inf
    most: float = np.inf

    def met(self, slack=0.0):
        return self.least - slack <= self.value <= self.most + slack


def covers(rows, truth):
    return ((rows["low"] <= truth) & (truth <= rows["high"])).mean()


def worst(rows, column, truths):
    """The coverage of whichever move or measure is covered least."""
    return min(covers(rows[rows[column] == name], truth) for name, truth in truths.items())


def share_coverage(moves, shares=UNIFORM):
    return worst(stats.shares(moves), "move", dict(zip("RPS", shares, strict=True)))


def alarms(p_values):
    return (p_values < 0.05).mean()


def trials_of(play, matches=1, **options):
    return moves_table(play, per_condition=matches, **options)


def shares_and_uniformity(random, trials):
    for name, players in PLAYERS.items():
        moves, hard = trials_of(players(random, trials, ROUNDS)), name == "streaky 0.8"
        shares = stats.shares(moves)
        yield Figure(name, "shares cover", worst(shares, "move", dict.fromkeys("RPS", 1 / 3)), 0.88 if hard else 0.92)
        false_alarms = alarms(stats.uniformity(moves)["p_value"])
        yield Figure(name, "uniformity: false alarms", false_alarms, most=0.14 if hard else 0.08)
        outside = ~shares["share"].between(*stats.band(2 * ROUNDS))
        yield Figure(name, "the paper's band: false alarms", outside.groupby(shares["condition"]).any().mean())
        if name == "independent":
            binomial = 2 * 1.96 * np.sqrt(2 / 9 / (2 * ROUNDS))
            yield Figure(
                name, "width over the binomial's", (shares["high"] - shares["low"]).mean() / binomial, most=1.35
            )
    biased = trials_of(independent(random, trials, ROUNDS, (0.5, 0.25, 0.25)))
    yield Figure("50/25/25", "uniformity: detects", alarms(stats.uniformity(biased)["p_value"]), 0.80)


def hard_shares(random, trials):
    cases = {
        "80/15/5": (independent(random, trials, ROUNDS, SKEWED), 1, SKEWED, 0.90),
        "80/15/5, 20 one-shot games": (independent(random, trials * 20, 1, SKEWED), 20, SKEWED, 0.90),
        "ten locked matches": (simulated.locked(random, trials * 10, 20), 10, UNIFORM, 0.90),
        "ten locked matches, 80/15/5": (simulated.locked(random, trials * 10, 20, SKEWED), 10, SKEWED, 0.90),
        "streaky 0.5, 10 rounds": (simulated.streaky(random, trials, 10, 0.5), 1, UNIFORM, 0.90),
        "streaky 0.8, 80/15/5": (simulated.streaky(random, trials, ROUNDS, 0.8, SKEWED), 1, SKEWED, -np.inf),
        "streaky 0.95": (simulated.streaky(random, trials, ROUNDS, 0.95), 1, UNIFORM, -np.inf),
    }
    for name, (play, matches, shares, target) in cases.items():
        yield Figure(name, "shares cover", share_coverage(trials_of(play, matches), shares), target)


def differences(random, trials):
    no_change = dict.fromkeys(["R", "P", "S", "ties", "distance"], 0)
    gaps = {"R": 1 / 6, "P": -1 / 12, "S": -1 / 12, "ties": 0.375 - 1 / 3, "distance": 1 / 6}
    for name in ("independent", "streaky 0.5"):
        first, second = (PLAYERS[name](random, trials, ROUNDS, shares=s) for s in (UNIFORM, (0.5, 0.25, 0.25)))
        moves = trials_of(first)
        both = pd.concat([moves.assign(side=1), trials_of(second, side=2).assign(match=0)])
        compared = stats.compare(both, "side", 1, 2, by="condition")
        yield Figure(name, "compare covers", worst(compared, "measure", gaps), 0.90)
        yield Figure(name, "change covers", worst(stats.change(moves, 50), "measure", no_change), 0.90)
        yield Figure(name, "slowing covers", covers(stats.slowing(moves), 0), 0.90)
        ties = stats.ties(moves)
        yield Figure(name, "tie excess covers", covers(ties, ties["excess"].mean()), 0.90)
    ties = stats.ties(trials_of(independent(random, trials * 100, 1, SKEWED), 100))
    yield Figure("80/15/5, 100 one-shot games", "tie excess covers", covers(ties, ties["excess"].mean()), 0.90)


def patterns(random, trials):
    trials //= 2  # shuffling is the slow part
    nulls = {"independent": independent, "lockstep": simulated.lockstep}
    for name, players in (nulls | {"92/5/3": partial(independent, shares=(0.92, 0.05, 0.03))}).items():
        tests = stats.dependence(trials_of(players(random, trials, ROUNDS)))
        yield Figure(name, "dependence: false alarms", alarms(tests["p_value"]), most=0.08)
    for name in ("streaky 0.5", "cycling", "reacting"):
        tests = stats.dependence(trials_of(PLAYERS[name](random, trials // 10, ROUNDS)))
        yield Figure(name, "dependence: detects", alarms(tests["p_value"]), 0.90)
    moves = trials_of(independent(random, trials, ROUNDS))
    yield Figure("independent", "reactions cover", covers(stats.reactions(moves), 1 / 3), 0.90)
    yield Figure("independent", "exploitability covers", covers(stats.exploitability(moves), 0), 0.90)


def dilemma(random, trials):
    trials //= 2
    chances = {"first": 0.9, "CC": 0.9, "CD": 0.2, "DC": 0.7, "DD": 0.1}
    moves = trials_of(simulated.memory_one(random, trials, ROUNDS, list(chances.values())), game=PD)
    yield Figure(
        "noisy reciprocators", "cooperation covers", worst(stats.cooperation(moves).dropna(), "state", chances), 0.90
    )
    scores = stats.scores(moves)
    yield Figure("noisy reciprocators", "scores cover", covers(scores, scores["mean"].mean()))
    kinds = np.array([[0, 0, 0, 0, 0], [1, 1, 1, 1, 1], [1, 1, 0, 1, 0]]) * 0.9 + 0.05
    truth = {"ALLD": 0.3, "ALLC": 0.2, "TFT": 0.5}
    seated = kinds[random.choice(3, (trials * 30, 2), p=list(truth.values()))]
    fitted = stats.strategies(trials_of(simulated.memory_one(random, trials * 30, 10, seated), 30, game=PD))
    yield Figure("30 matches of 10, 5% slips", "strategies cover", worst(fitted, "strategy", truth), 0.90)


def fidelity(random, trials):
    play = simulated.streaky(random, trials // 4, ROUNDS, 0.8)
    chances = 0.8 * np.eye(3)[np.roll(play, 1, axis=1)] + 0.2 / 3
    chances[:, 0] = 1 / 3
    tests = stats.fidelity(trials_of(play, **{f"p_{move}": chances[..., i].ravel() for i, move in enumerate("RPS")}))
    for column in ("p_value", "p_serial", "p_seats"):
        yield Figure("streaky 0.8", f"fidelity {column}: false alarms", alarms(tests[column]), most=0.08)


def effect_of_order(moves, over=None):
    """Each trial's effect of the order. Its wordings are a second factor, unless it is over them."""
    factors = ["order"] if over or moves["wording"].max() == 0 else ["order", "wording"]
    return stats.effects(moves, "C", factors, over=over, by="trial").query("factor == 'order'")


def effects(random, trials):
    trials //= 2
    cases = {
        "streaky 0.8, 10 matches a side": ([[0.4], [0.6]], 10, 20, 0.8),
        "streaky 0.5, cells of 4 to 30": ([[0.3, 0.5], [0.4, 0.7]], [[4, 30], [15, 6]], 10, 0.5),
        "one-shot, 5% against 25%": ([[0.05], [0.25]], 20, 1, 0),
    }
    for name, (chances, matches, rounds, keep) in cases.items():
        moves = simulated.crossed(random, np.tile(chances, (trials, 1, 1)), matches, rounds, keep)
        truth = np.diff(chances, axis=0).mean()
        yield Figure(name, "effects cover", covers(effect_of_order(moves), truth), 0.93, 0.98)


def effects_over_wordings(random, trials):
    trials //= 2
    for name, (matches, rounds, keep) in {"streaky 0.5": (8, 10, 0.5), "one-shot": (20, 1, 0)}.items():
        # Each trial has six new wordings. Their shares differ, and so do their effects, around 0.1.
        shares, changes = random.uniform(0.3, 0.6, (trials, 6)), random.uniform(-0.15, 0.35, (trials, 6))
        moves = simulated.crossed(random, np.stack([shares, shares + changes], axis=1), matches, rounds, keep)
        general, fixed = effect_of_order(moves, "wording"), effect_of_order(moves.assign(wording=0))
        yield Figure(f"six wordings, {name}", "effects over them cover", covers(general, 0.1), 0.93, 0.98)
        yield Figure(f"six wordings, {name}", "effects without over= cover", covers(fixed, 0.1))


def power(random, trials):
    for name, (share, effect, rounds, keep) in {
        "streaky 0.5, 50% to 60%": (0.5, 0.1, 10, 0.5),
        "one-shot, 90% to 70%": (0.9, -0.2, 1, 0),
    }.items():
        # Each study is sized by a pilot of its own, of 100 matches.
        pilots = simulated.crossed(random, np.full((trials // 5, 1, 1), share), 100, rounds, keep).groupby("trial")
        needed = np.array([stats.matches_needed(pilot, "C", effect, power=0.8) for _, pilot in pilots])
        chances = np.tile([[share], [share + effect]], (len(needed), 1, 1))
        found = effect_of_order(simulated.crossed(random, chances, needed[:, None, None], rounds, keep))
        yield Figure(name, "found at the size for 80% power", 1 - covers(found, 0), 0.73, 0.87)


SECTIONS = (
    shares_and_uniformity, hard_shares, differences, patterns, dilemma, fidelity, effects, effects_over_wordings, power
)  # fmt: skip


def time_a_million_rows():
    for matches in (1, 5_000, 500_000):
        moves = moves_table(independent(np.random.default_rng(0), matches, 500_000 // matches))
        start = time.process_time()
        for summary in (stats.shares, stats.ties, stats.uniformity):
            summary(moves)
        seconds = time.process_time() - start
        print(f"A million rows in {matches:,} matches: shares, ties and uniformity in {seconds:.1f} s of CPU")


def measure(seed, trials):
    return list(SECTIONS[seed](np.random.default_rng(seed), trials))


def main(trials=2000):
    missed = 0
    with ProcessPoolExecutor(2) as pool:
        for figure in chain.from_iterable(pool.map(partial(measure, trials=trials), range(len(SECTIONS)))):
            target = " ".join([f">= {figure.least}"] * (figure.least > 0) + [f"<= {figure.most}"] * (figure.most < 2))
            line = f"{figure.players:32}{figure.measure:36}{figure.value:6.3f}  {target}"
            print(line if figure.met() else f"{line}  MISSED", flush=True)
            missed += not figure.met()
    time_a_million_rows()
    return missed


if __name__ == "__main__":
    sys.exit(main(*map(int, sys.argv[1:])))
