"""Play matrix games and a game of turns on a failing server, kill the player at random, and audit the store."""

import json
import random
import sys
import tempfile
import time
from collections import Counter
from pathlib import Path

sys.path.insert(0, str(Path(__file__).parents[1] / "tests"))

import llmgames as lg
import processes
from server import DROP, Raw, Server, failure, seeded_move

PLAYER = """
import sys
import llmgames as lg
url, root, draws, concurrency = sys.argv[1], sys.argv[2], int(sys.argv[3]), int(sys.argv[4])
model = lg.Model("scripted", url)
def turns(match):
    first, second = match.seats
    led = yield first.ask("move", f"Lead, in game {match.rng.random()}.", "rps")
    first.tell(f"They answered {(yield second.ask('move', f'They led {led}.', 'rps'))}.")
design = [lg.Experiment("rps", [model] * 2, prompt="P1", matches=draws // 4),
          lg.Experiment("pd", [model] * 2, prompt="PD1", rounds=10, matches=draws // 80),
          lg.Experiment(turns, [model] * 2, rounds=10, matches=draws // 80)]
lg.play_all(design, root, concurrency=concurrency)
"""
FAULTS = [
    failure(429, headers={"retry-after-ms": "20"}),
    failure(500),
    Raw(503, "<html>R</html>"),
    DROP,
    failure(200, "Rock"),
    Raw(200, {"choices": []}),
    Raw(200, '{"choices": [{"message": {"content": "R'),
]


def run(draws, kills, concurrency, root, seed=0):
    """`draws` is a multiple of 80."""
    chance, answered = random.Random(seed), Counter()
    answers = {}

    def script(request):
        if chance.random() < 0.2:
            return chance.choice(FAULTS)
        answered[request.body["seed"], hash(request.prompt)] += 1
        answers[request.body["seed"], len("\n\n".join(sent["content"] for sent in request.body["messages"]))] = move = (
            seeded_move(request)
        )
        return move

    killed = 0
    with Server(script, keep=False) as server:
        command = [PLAYER, server.url, root, draws, concurrency]
        for moment in sorted(chance.sample(range(1, draws * 9 // 10), kills)):
            with processes.start(*command) as player:
                already = server.count
                try:
                    while (len(answered) < moment or server.count == already) and player.poll() is None:
                        time.sleep(0.002)
                    killed += player.poll() is None
                finally:
                    player.kill()  # this child alone, and only if it has not been reaped, so its id is still its own
        with processes.start(*command) as player:
            _, errors = player.communicate()
        assert player.returncode == 0, errors
    replies = lg.responses(root)
    sent = [answers[json.loads(row.settings)["seed"], row.prompt_characters] for row in replies.itertuples()]
    return {
        "kills": killed,
        "failed requests": server.count - answered.total(),
        "stored rows": len(replies),
        "distinct draws": len(replies.drop_duplicates(["key", "match", "round", "seat"])),
        "rows that are not the server's answer": int((replies["reply"] != sent).sum()),
        "draws paid again": answered.total() - len(answered),
        "most that can have been in flight": killed * concurrency,
    }


def check(audit, draws, kills):
    assert audit["kills"] == kills
    assert audit["failed requests"] > draws / 10
    assert audit["stored rows"] == audit["distinct draws"] == draws
    assert audit["rows that are not the server's answer"] == 0
    assert audit["draws paid again"] <= audit["most that can have been in flight"]


if __name__ == "__main__":
    with tempfile.TemporaryDirectory() as folder:
        audit = run(draws=10_000, kills=20, concurrency=32, root=folder)
    for name, value in audit.items():
        print(f"{name}: {value:,}")
    check(audit, draws=10_000, kills=20)
