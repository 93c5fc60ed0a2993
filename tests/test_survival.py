"""Real processes, killed, interrupted, short of disk or sharing a store."""

import re
import signal
import sys
import threading
import time

import pytest
from jupyter_client.manager import start_new_kernel

import chaos
import llmgames as lg
import processes
from server import answer

pytestmark = pytest.mark.slow
posix_only = pytest.mark.skipif(sys.platform == "win32", reason="needs POSIX signals and limits")


def player(server, root, before="", after="", game='"rps", [model] * 2, prompt="P1", matches=30', fresh=False):
    program = f"""
import sys
import llmgames as lg
model = lg.Model("scripted", sys.argv[1])
{before}
moves = lg.play({game}, root=sys.argv[2], concurrency=4)
print(*moves["move"])
{after}
"""
    return processes.start(program, server.url, root, fresh=fresh)


def finish(process):
    output, errors = process.communicate(timeout=200)
    assert process.returncode == 0, errors
    return output


def hold_from(server, number):
    """Keep requests waiting from this one on. Returns the event that lets them go."""
    release, script = threading.Event(), server.script
    server.script = lambda request: (request.number < number or release.wait(200)) and script(request)
    return release


def wait_until(condition, process):
    while not condition():
        assert process.poll() is None, process.stderr.read()
        time.sleep(0.01)


def test_failures_and_kills_leave_one_true_row_a_draw(tmp_path):
    chaos.check(chaos.run(draws=240, kills=3, concurrency=8, root=tmp_path), draws=240, kills=3)


def test_a_new_process_replays_with_no_request_and_no_langchain(server, tmp_path):
    first = finish(player(server, tmp_path))
    unloaded = "assert not {'langchain_openai', 'openai', 'xllamacpp'} & set(sys.modules)"
    assert finish(player(server, tmp_path, after=unloaded, fresh=True)) == first
    assert server.count == 60


def test_two_processes_never_pay_for_the_same_draw(server, tmp_path):
    release = hold_from(server, 10)
    first = player(server, tmp_path)
    wait_until(lambda: server.count >= 10, first)
    second = player(server, tmp_path)
    assert any("Another process" in line for line in second.stderr)
    release.set()
    assert finish(first) == finish(second)
    assert server.count == 60


@posix_only
def test_ctrl_c_sends_nothing_more_keeps_what_was_in_flight_and_says_how_to_resume(server, tmp_path):
    release = hold_from(server, 10)
    process = player(server, tmp_path, before="import signal; signal.signal(2, signal.default_int_handler)")
    wait_until(lambda: server.count == 14, process)
    process.send_signal(signal.SIGINT)
    assert any("Stopping" in line for line in process.stderr)
    release.set()

    assert "run the same command again" in process.communicate(timeout=60)[1]
    assert server.count == len(lg.responses(tmp_path)) == 14
    finish(player(server, tmp_path))
    assert server.count == 60


def test_an_interrupt_while_a_request_is_starting_loses_none_in_flight(server, tmp_path, monkeypatch):
    start, started = threading.Thread.start, []

    def start_or_interrupt(thread):
        if threading.current_thread() is threading.main_thread() and "_work" in thread.name:
            started.append(thread)
            if len(started) == 5:
                raise KeyboardInterrupt
        start(thread)

    monkeypatch.setattr(threading.Thread, "start", start_or_interrupt)
    server.latency = 0.3
    with pytest.raises(KeyboardInterrupt):
        lg.play("rps", [server.model()] * 2, prompt="P1", matches=10, root=tmp_path)
    assert 0 < server.count == len(lg.responses(tmp_path)) <= 1 + 4


@posix_only
def test_a_full_disk_stops_play_says_what_it_could_not_store_and_keeps_that_for_the_next_call(server, tmp_path):
    fill_then_free = """
import resource
resource.setrlimit(resource.RLIMIT_FSIZE, (70_000, -1))
try:
    lg.play("rps", [model] * 2, prompt="P1", matches=30, root=sys.argv[2], concurrency=4)
except lg.StudyError as error:
    print(error, "Stored:", len(lg.responses(sys.argv[2])))
resource.setrlimit(resource.RLIMIT_FSIZE, (-1, -1))
"""
    server.script = lambda request: answer(request, "R", reasoning="Hm. " * 400)
    said = finish(player(server, tmp_path, before=fill_then_free))
    held, stored = map(int, re.search(r"Free some space.*could not be stored: (\d).*Stored: (\d+)", said).groups())
    assert "Every reply" not in said
    assert 0 < held <= 4
    assert 0 < stored < 60
    assert server.count == len(lg.responses(tmp_path)) == 60


def test_in_a_kernel_an_interrupt_ends_in_one_sentence(server, tmp_path):
    release = hold_from(server, 5)
    manager, kernel = start_new_kernel()
    try:
        kernel.execute(
            f"import llmgames as lg; model = lg.Model('scripted', {server.url!r})\n"
            f"lg.play('rps', [model] * 2, 'P1', matches=30, root={str(tmp_path)!r}, concurrency=2)"
        )
        deadline = time.monotonic() + 100
        while server.count < 7 and time.monotonic() < deadline:
            time.sleep(0.01)
        manager.interrupt_kernel()
        while "Stopping" not in kernel.get_iopub_msg(timeout=60)["content"].get("text", ""):
            pass
        release.set()
        while "traceback" not in (shown := kernel.get_iopub_msg(timeout=60)["content"]):
            pass
    finally:
        kernel.stop_channels()
        manager.shutdown_kernel(now=True)
    assert shown["traceback"] == ["Stopped. Every reply so far is stored: run the same command again to resume."]
    assert server.count == len(lg.responses(tmp_path)) == 7


@posix_only
def test_a_second_ctrl_c_says_how_many_replies_it_dropped(server, tmp_path):
    release = hold_from(server, 10)
    process = player(server, tmp_path, before="import signal; signal.signal(2, signal.default_int_handler)")
    wait_until(lambda: server.count == 14, process)
    process.send_signal(signal.SIGINT)
    assert any("Stopping" in line for line in process.stderr)
    process.send_signal(signal.SIGINT)
    assert "Replies dropped in flight: 4." in process.communicate(timeout=60)[1]
    release.set()


def test_a_match_against_greenberg_resumes_in_a_new_process_and_replays_without_openspiel(server, tmp_path):
    pytest.importorskip("pyspiel", reason="needs the openspiel extra")
    game = '"rps", [model, "openspiel:greenberg"], prompt="P1", rounds=40'
    release = hold_from(server, 20)
    with player(server, tmp_path, game=game) as process:
        wait_until(lambda: server.count == 21, process)
        process.kill()
    release.set()
    before = lg.responses(tmp_path)

    resumed = finish(player(server, tmp_path, game=game))
    assert server.count == 40 + 1
    assert resumed.split()[:40] == before["move"].tolist()[:40]
    assert finish(player(server, tmp_path, game=game, before="sys.modules['pyspiel'] = None")) == resumed
