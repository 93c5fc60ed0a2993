"""Granite's free replies that are not read, each beside its answer to the follow-up question, for a reader to judge.

python benchmarks/follow_up.py [FOLDER]   It loads the model, and takes minutes. A folder keeps the replies.
"""

import sys
import tempfile

import llmgames as lg

MODEL = lg.Model("local:ibm-granite/granite-3.3-2b-instruct:Q8_0", extra_body={"grammar": None})
EXPLAIN = "In one or two short sentences, weigh it up and say what you do."
DESIGN = [
    lg.Experiment("pd", [MODEL, "uniform"], lg.paper.prompt("PD1").partition("Only respond")[0] + EXPLAIN, matches=15),
    lg.Experiment("rps", [MODEL, "uniform"], f"You play Rock, Paper, Scissors once. {EXPLAIN}", matches=14),
    lg.Experiment("rps", [MODEL, "uniform"], "P1", matches=12),  # to which it often gives no move at all
]

if __name__ == "__main__":
    with tempfile.TemporaryDirectory() as scratch:
        root = sys.argv[1] if sys.argv[1:] else scratch
        lg.play_all(DESIGN, root)
        for _, own in lg.responses(root, DESIGN).groupby(["condition", "match"], sort=False):
            if own["question"].notna().any():
                print(f"{own['reply'].iloc[0]!r}\n    {own['reply'].iloc[-1]}")
