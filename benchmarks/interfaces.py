"""Each feature's time through a script, a notebook and the command, on a small and a large input.

All three run the same cells from a cold start, on an empty store unless the feature is replay. The model is a scripted
server that answers at once, so the figures hold nothing but the package's own work. Each is the best of three.
"""

import json
import random
import subprocess
import sys
import tempfile
from pathlib import Path

import nbformat
import pandas as pd
from nbformat.v4 import new_code_cell, new_notebook

from speed import PRICE, Server, seconds

TRUST = """
def trust(match, frame):
    sender, receiver = match.seats
    rules = {"role": "system", "content": f"You play a trust game with {frame}. Reply in JSON."}
    asked = {"role": "user", "content": f"Round {match.round}: how many of 10 do you send?"}
    turn = yield sender.ask("turn", [rules, asked], {"reason": str, "sent": range(11)})
    back = yield receiver.ask("back", f"You got {3 * turn['sent']}. How many of 30 do you return?", range(31))
    return 10 - turn["sent"] + back, 3 * turn["sent"] - back

def cell(frame):
    return lg.Experiment(functools.partial(trust, frame=frame), [study.model] * 2, rounds=2, matches=count // 8)

design = lg.cross(cell, frame=["a friend", "a stranger"])
"""
ANALYSE_TRUST = """
moves = study.play(design)
study.table("effects", lg.stats.effects(moves, "sent", ["frame"]), "Effects.")
study.figure("sent", lg.plots.histogram(moves, "sent"), "Amounts.")
"""
JUDGE = """
texts = [f"I sent {number} since I trust them." for number in range(count)]
codes = lg.judge(texts, study.model, "From 0 to 9, how many would they send?", range(10), root=study.root)
study.table("codes", codes.value_counts().reset_index(), "Codes.")
"""
TOURNAMENT = """
bots = ["tit-for-tat", "grim", "uniform", "win-stay-lose-shift", "always-defect"]
pairs = itertools.combinations(bots, 2)
design = [lg.Experiment("pd", list(pair), rounds=25, matches=count // 500) for pair in pairs]
"""
RANK = 'study.table("ranks", lg.stats.leaderboard(study.play(design)), "Ranks.")'
FILE = """
moves = lg.read_moves(study.file("file"), "rps")
study.table("tests", lg.stats.randomness(moves), "Tests.")
study.figure("shares", lg.plots.shares(lg.stats.shares(moves)), "Shares.")
"""
# Each feature's design cell, the cell after it, and its small and large count.
FEATURES = {
    "play": (TRUST, ANALYSE_TRUST, 40, 4_000),
    "replay": (TRUST, ANALYSE_TRUST, 40, 4_000),
    "judge": ("design = []", JUDGE, 30, 3_000),
    "bots": (TOURNAMENT, RANK, 1_000, 100_000),
    "file": ("design = []", FILE, 200, 200_000),
}


def reply(request):
    amount = random.Random(request.body["seed"]).randrange(10)
    return json.dumps({"reason": "It may pay.", "sent": amount}) if "do you send" in request.prompt else str(amount)


def write_play(path, rows):
    chance = random.Random(0)
    rounds = [(row // 50 + 1, row % 50 + 1, *chance.choices("RPS", k=2)) for row in range(rows // 2)]
    pd.DataFrame(rounds, columns=["match", "round", "move_1", "move_2"]).to_csv(path, index=False)


def time_interfaces(feature, count, url):
    design, analysis, *_ = FEATURES[feature]
    parameters = f"model = 'scripted'\nbase_url = {url!r}\nprice = {PRICE}\nfile = 'play.csv'\ncount = {count}"
    setup = f"import functools, itertools\nimport llmgames as lg\nstudy = lg.Study(globals())\n{design}"
    cells = [new_code_cell(parameters, metadata={"tags": ["parameters"]})]
    cells += [new_code_cell(setup, metadata={"tags": ["design"]}), new_code_cell(analysis)]
    commands = {
        "script": ["study.py"],
        "notebook": ["-m", "papermill", "study.ipynb", "done.ipynb", "--kernel", "python3"],
        "command": ["-m", "llmgames", "run", "study.ipynb"],
    }
    times = {}
    for interface, command in commands.items():
        with tempfile.TemporaryDirectory() as name:
            folder = Path(name)
            (folder / "study.py").write_text("\n".join(cell.source for cell in cells))
            about = {"language_info": {"name": "python"}}
            nbformat.write(new_notebook(cells=cells, metadata=about), folder / "study.ipynb")
            write_play(folder / "play.csv", count if feature == "file" else 2)

            def run(words=command, folder=folder):
                done = subprocess.run([sys.executable, *words], cwd=folder, capture_output=True, text=True)
                assert done.returncode == 0, done.stderr

            if feature == "replay":
                run(commands["script"])
            times[interface] = seconds(run)
    return times


if __name__ == "__main__":
    with Server(reply, keep=False) as server:
        for feature in sys.argv[1:] or FEATURES:
            for count in FEATURES[feature][2:]:
                runs = [time_interfaces(feature, count, server.url) for _ in range(3)]
                script, notebook, command = pd.DataFrame(runs).min()
                print(
                    f"{feature}, {count:,}: a script {script:.1f} s; the notebook {notebook / script:.2f} times that; "
                    f"the command {command / script:.2f}",
                    flush=True,
                )
