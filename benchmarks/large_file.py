"""Read and summarise a CSV file of a million rows, which must take under 30 s of processor time and 1 GB.

python benchmarks/large_file.py [--rows N] [--layout NAME]
"""

import argparse
import multiprocessing
import resource
import sys
import tempfile
import time
from concurrent.futures import ProcessPoolExecutor
from pathlib import Path

import numpy as np
import pandas as pd

import llmgames as lg

MOST_SECONDS = 30
MOST_BYTES = 1e9
LAYOUTS = ("per-round", "per-player", "one-shot", "per-match")


def write(path, layout, rows):
    """Random play in four conditions: matches of 100 rounds, or a match a row for one-shot games.

    The per-match layout holds as many rounds as the others have rows.
    """
    random = np.random.default_rng(0)
    seats = 2 if layout == "per-player" else 1
    match, round_ = np.divmod(np.arange(rows) // seats, 1 if layout == "one-shot" else 100)
    data = pd.DataFrame({"condition": match % 4, "match": match + 1, "round": round_ + 1})
    data["condition"] = "prompt-" + data["condition"].astype("str")
    if layout == "per-player":
        data["seat"] = np.arange(rows) % 2 + 1
    for suffix, seat in {"": data["seat"]}.items() if layout == "per-player" else {"1": 1, "2": 2}.items():
        data[f"player{suffix}"] = "subject-" + pd.Series((2 * match + seat) % 5000).astype("str")
        data[f"move{suffix}"] = random.choice(["Rock", "Paper", "Scissors", ""], rows, p=[0.45, 0.3, 0.24, 0.01])
    if layout == "per-match":
        data = data.groupby(["condition", "match"], as_index=False)[["move1", "move2"]].agg(list)
    data.to_csv(path, index=False)


def measure(path):
    started = time.process_time()
    moves = lg.read_moves(path, "rps")
    read = time.process_time() - started
    for statistic in lg.stats.shares, lg.stats.ties, lg.stats.uniformity:
        statistic(moves)
    total = time.process_time() - started
    peak = resource.getrusage(resource.RUSAGE_SELF).ru_maxrss * (1 if sys.platform == "darwin" else 1024)
    started = time.process_time()
    pd.read_csv(path)
    return read, total, peak, time.process_time() - started


def in_new_process(function, *arguments):
    """Peak memory belongs to a process, so neither writing a file nor another layout may share one."""
    with ProcessPoolExecutor(1, mp_context=multiprocessing.get_context("spawn")) as pool:
        return pool.submit(function, *arguments).result()


def main():
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("--rows", type=int, default=1_000_000)
    parser.add_argument("--layout", choices=LAYOUTS, action="append", help="default: all")
    options = parser.parse_args()
    within_limits = True
    with tempfile.TemporaryDirectory() as folder:
        path = Path(folder) / "play.csv"
        for layout in options.layout or LAYOUTS:
            in_new_process(write, path, layout, options.rows)
            read, total, peak, plain = in_new_process(measure, path)
            print(
                f"{layout}: {path.stat().st_size / 1e6:.0f} MB. "
                f"Read in {read:.1f} s ({read / plain:.1f} times pandas.read_csv), "
                f"read and summarised in {total:.1f} s ({total / plain:.1f} times). Peak memory {peak / 1e6:.0f} MB.",
                flush=True,
            )
            within_limits &= total < MOST_SECONDS and peak < MOST_BYTES
    if not within_limits:
        sys.exit(f"Over the limit of {MOST_SECONDS} s or {MOST_BYTES / 1e9:.0f} GB.")


if __name__ == "__main__":
    main()
