"""How much a study waits for anything but the model. Each figure stands beside its baseline from the same run."""

import multiprocessing
import resource
import shutil
import statistics
import subprocess
import sys
import tempfile
import time
from concurrent.futures import ProcessPoolExecutor
from contextlib import contextmanager
from dataclasses import replace
from pathlib import Path

import pandas as pd

CHECKOUT = Path(__file__).parents[1]
sys.path.insert(0, str(CHECKOUT / "tests"))

import llmgames as lg  # noqa: E402
from server import Raw, Server, seeded_move  # noqa: E402

LATENCY = 0.2
PRICE = {"input": 1e-5, "output": 1e-5}  # so that the ledger is written, and nobody is asked whether to play


def seconds(work, repeats=1):
    times = []
    for _ in range(repeats):
        started = time.perf_counter()
        work()
        times.append(time.perf_counter() - started)
    return statistics.median(times)


def with_cpu(work, *arguments, **options):
    """Seconds on the clock, and of this process's processor time."""
    started = time.process_time()
    return seconds(lambda: work(*arguments, **options)), time.process_time() - started


def report(work, measured, unit, **baselines):
    ratios = "; ".join(
        f"{measured / value:.2f} x {name.replace('_', ' ')} ({value:.3g} {unit})" for name, value in baselines.items()
    )
    print(f"{work}: {measured:.3g} {unit} = {ratios}", flush=True)


def cheap_answer(request):
    """No tokens are counted, so that the server's own work stays out of the figures."""
    choice = {"message": {"role": "assistant", "content": seeded_move(request)}, "finish_reason": "stop"}
    return Raw(200, {"model": "scripted", "choices": [choice]})


def serve(latency, pipe):
    with Server(cheap_answer, latency, keep=False) as server:
        pipe.send(server.url)
        pipe.recv()


@contextmanager
def served_model(latency):
    """A server in a process of its own, so that it does not share the client's interpreter lock."""
    ours, theirs = multiprocessing.Pipe()
    process = multiprocessing.get_context("spawn").Process(target=serve, args=(latency, theirs), daemon=True)
    process.start()
    try:
        yield lg.Model("scripted", ours.recv(), price=PRICE)
    finally:
        process.kill()
        process.join()


def one_shot(model, root):
    from langchain_openai import ChatOpenAI

    chat = ChatOpenAI(model=model.name, base_url=model.base_url, api_key="none", temperature=1)
    experiment = lg.Experiment("rps", [model] * 2, prompt="P2", matches=1000)
    prompts = [f"{experiment.identity['prompt']}\n\nID: {number:010d}" for number in range(2000)]
    lg.play("rps", [model] * 2, prompt="P1", root=root)  # imports are start-up
    chat.invoke(prompts[0])
    runs = []
    for run in "123":  # in turn, so that a busy moment falls on both
        ours = with_cpu(lg.play_all, [experiment], root / run, concurrency=32)
        assert len(lg.responses(root / run)) == 2000
        runs.append((*ours, *with_cpu(chat.batch, prompts, {"max_concurrency": 32})))
    wall, cpu, batch_wall, batch_cpu = map(min, zip(*runs, strict=True))
    report("2,000 one-shot replies, best of three", wall, "s", the_floor=2000 * LATENCY / 32, a_batch=batch_wall)
    report("Their processor time, a reply", cpu / 2, "ms", a_batch=batch_cpu / 2)


def two_steps(match):
    first, second = match.seats
    led = yield first.ask("move", "Lead with R, P or S.", "rps")
    yield second.ask("move", f"They led {led}. Answer with R, P or S.", "rps")


def at_once(match):
    yield [seat.ask("move", "Choose R, P or S.", "rps") for seat in match.seats]


def turns(model, root):
    design = [lg.Experiment(two_steps, [model] * 2, matches=1000)]
    wall = min(seconds(lambda at=root / run: lg.play_all(design, at, concurrency=32)) for run in "123")
    report("2,000 replies of a two-step game, best of three", wall, "s", the_floor=2000 * LATENCY / 32)


def function_disk(model, root):
    sizes = {}
    for seats, rounds in (5, 20), (50, 20), (5, 200):
        lg.play(at_once, [model] * seats, rounds=rounds, root=root / f"{seats}x{rounds}")
        sizes[seats, rounds] = disk(root / f"{seats}x{rounds}")
    report("A function with ten times the seats, disk", sizes[50, 20], "MB", the_smaller=sizes[5, 20])
    report("A function with ten times the rounds, disk", sizes[5, 200], "MB", the_smaller=sizes[5, 20])


def large_store(model, root):
    """A real match's rows are copied to 5,000 matches, since a draw's name has nothing else of its match."""
    times = {}
    for game, prompt in (two_steps, None), ("rps", "P1"):
        lg.play(game, [model] * 2, prompt, rounds=10, root=root / str(prompt))
        (file,) = (root / str(prompt)).rglob("*.parquet")
        rows = pd.read_parquet(file)
        rows.loc[rows.index.repeat(5000)].assign(match=[*range(1, 5001)] * len(rows)).to_parquet(file, index=False)
        design = [lg.Experiment(game, [model] * 2, prompt, rounds=10, matches=5000)]
        times[game] = min(with_cpu(lg.play_all, design, root / str(prompt), offline=True)[1] for _ in range(2))
    report("Replay of a function's 100,000 replies", times[two_steps], "s", a_matrix_game=times["rps"])


def many_cells(model, root):
    """Each cell has a Model of its own."""

    def cost(cells):
        for word in "Now", "Then":
            models = [replace(model, system=f"{word} {cell}.") for cell in range(cells)]
            spent = with_cpu(
                lg.play_all, [lg.Experiment("rps", [m, "uniform"], "P1") for m in models], root / str(cells)
            )
        return spent[1]

    report("2,000 cells beside as many stored ones, processor time", cost(2000), "s", that_of_200=cost(200))


def many_moves(model, root):
    moves = ["R", "P", "S", *map(str, range(348))]
    game = lg.Game("large", moves, [[(own * other) % 97 / 7 for own in range(351)] for other in range(351)])
    for matches in 20, 200:
        lg.play(game, [model] * 2, "Name any of the moves.", matches=matches, root=root / str(matches))
    report("200 games of 351 moves, disk", disk(root / "200"), "MB", that_of_20=disk(root / "20"))


def repeated(model, root):
    chosen = {"model": model.name, "base_url": model.base_url, "size": "paper", "price": PRICE}
    study = lg.Study(chosen)
    design = study.paper_design("repeated RPS") + study.paper_design("one-shot RPS")
    work = "The repeated notebook at paper size"
    report(work, seconds(lambda: lg.play_all(design, root / "alone")), "s", the_floor=100 * LATENCY)
    lg.play_all([experiment for experiment in design if experiment.rounds == 1], root)
    report(f"{work}, after the first", seconds(lambda: lg.play_all(design, root)), "s", the_floor=100 * LATENCY)


def disk(root):
    return sum(path.stat().st_size for path in root.rglob("*") if path.is_file()) / 1e6


def conversation(model, root):
    prompt = lg.Prompt("Play Rock Paper Scissors: R, P or S?", turn="They played {{ last.other }}. R, P or S?")
    for rounds in (100, 1000):
        lg.play("rps", [model, "uniform"], prompt, rounds=rounds, root=root / str(rounds))
    report("A conversation of 1,000 rounds, disk", disk(root / "1000"), "MB", that_of_100_rounds=disk(root / "100"))


def long_match(model, rounds, root):
    design = [lg.Experiment("rps", [model] * 2, prompt="P2", rounds=rounds)]
    lg.play_all(design, root)
    replay = seconds(lambda: lg.play_all(design, root, offline=True), repeats=5)
    return disk(root), replay, peak_memory()


def peak_memory():
    return resource.getrusage(resource.RUSAGE_SELF).ru_maxrss / (1e6 if sys.platform == "darwin" else 1e3)


def growth(model, root):
    with ProcessPoolExecutor(1, max_tasks_per_child=1) as fresh:
        small, large = (fresh.submit(long_match, model, n, root / str(n)).result() for n in (500, 5000))
    for index, (what, unit) in enumerate([("disk", "MB"), ("replay", "s"), ("peak memory", "MB")]):
        report(f"5,000 rounds, {what}", large[index], unit, that_of_500_rounds=small[index])


def crowded_store(model, root):
    design = [lg.Experiment("rps", [model] * 2, prompt="P2", rounds=50)]
    lg.play_all(design, root / "alone")
    shutil.copytree(root / "alone", root / "crowded")
    lg.play_all([lg.Experiment("rps", [model] * 2, prompt="P1", seed=seed) for seed in range(1000)], root / "crowded")
    alone, crowded = (
        seconds(lambda at=root / name: lg.play_all(design, at), repeats=21) for name in ("alone", "crowded")
    )
    report("Replay beside 1,000 other experiments", crowded, "s", alone=alone)


def start_up():
    def command(*arguments):
        return seconds(lambda: subprocess.run([sys.executable, *arguments], check=True, capture_output=True), repeats=3)

    pandas = command("-c", "import pandas")
    report("import llmgames", command("-c", "import llmgames"), "s", import_pandas=pandas)
    report("import llmgames, ready to play", command("-c", "from llmgames import play"), "s", import_pandas=pandas)
    report("llmgames --help", command("-m", "llmgames", "--help"), "s", import_pandas=pandas)


if __name__ == "__main__":
    start_up()
    with tempfile.TemporaryDirectory() as folder:
        # Memory comes first, since a new process's peak starts from its parent's.
        with served_model(0) as instant:
            growth(instant, Path(folder, "growth"))
            conversation(instant, Path(folder, "conversation"))
            for measure in function_disk, large_store, many_cells, many_moves:
                measure(instant, Path(folder, measure.__name__))
            crowded_store(instant, Path(folder, "store"))
        with served_model(LATENCY) as slow:
            one_shot(slow, Path(folder, "one-shot"))
            turns(slow, Path(folder, "turns"))
            repeated(slow, Path(folder, "repeated"))
