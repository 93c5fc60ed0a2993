"""The statistics of amounts, sequences and tournaments on a million rows, against the processor time of `shares`.

python benchmarks/amounts.py

Exits non-zero if one takes over ten times as long, or if the process ever holds over 1 GB.
"""

import json
import resource
import sys
import time
from pathlib import Path

import numpy as np
import pandas as pd

sys.path.insert(0, str(Path(__file__).parents[1] / "tests"))
from llmgames import stats
from simulated import independent, moves_table

ASKED = json.dumps({"move": [*"RPS"], "offer": {"low": 0, "high": 100, "step": 1}, "answer": ["accept", "reject"]})
STATISTICS = {
    "average": lambda moves: stats.average(moves, "offer"),
    "effects on an amount": lambda moves: stats.effects(moves, "offer", "pie"),
    "matches_needed": lambda moves: stats.matches_needed(moves.assign(player="one", player_id="p"), "offer", 5),
    "shares of a column": lambda moves: stats.shares(moves, column="answer"),
    "shares of 101 amounts": lambda moves: stats.shares(moves, column="offer"),
    "effects on a choice": lambda moves: stats.effects(moves, "accept", "pie", column="answer"),
    "randomness": stats.randomness,
    "leaderboard": stats.leaderboard,
}


def played(matches):
    """Two seats, two conditions, and three players who all meet."""
    random = np.random.default_rng(0)
    moves = moves_table(independent(random, matches, 500_000 // matches))
    pie, player = moves["match"] % 2, ((moves["match"] + moves["seat"]) % 3).astype("str")
    answer = pd.Series(random.choice(["accept", "reject"], len(moves)), dtype="str")
    offer = pd.array(random.integers(0, 101, len(moves)), "Int64")
    return moves.assign(
        condition=pie.astype("str"), pie=pie, player=player, player_id=player, offer=offer, answer=answer
    )


def seconds(statistic, moves):
    start = time.process_time()
    statistic(moves)
    return time.process_time() - start


def main():
    worst = 0
    for statistic in STATISTICS.values():  # so that no import is timed
        statistic(as_asked(played(5_000).head(2_400)))
    for matches in (10, 5_000, 500_000):
        moves = played(matches)
        base = seconds(stats.shares, moves)  # of a matrix game, which is its quickest
        print(f"{matches:,} matches: shares takes {base:.2f} s")
        moves = as_asked(moves)
        for name, statistic in STATISTICS.items():
            ratio = seconds(statistic, moves) / base
            worst = max(worst, ratio)
            print(f"  {name:22}{ratio:4.1f} times", flush=True)
    peak = resource.getrusage(resource.RUSAGE_SELF).ru_maxrss * (1 if sys.platform == "darwin" else 1024) / 1e9
    print(f"The process held at most {peak:.2f} GB, the table included.")
    return worst > 10 or peak > 1


def as_asked(moves):
    return moves.assign(void=False, legal_answers=pd.Categorical.from_codes(np.zeros(len(moves), int), [ASKED]))


if __name__ == "__main__":
    sys.exit(main())
