"""Real processes, killed, interrupted, short of disk or sharing a store."""

import signal
import subprocess
import sys
import threading
import time

import pytest

import chaos
import llmgames as lg

posix_only = pytest.mark.skipif(sys.platform == "win32", reason="needs POSIX signals and limits")


def player(server, root, before="", after="", game='"rps", [model] * 2, prompt="P1", matches=30'):
    program = f"""
import sys
import llmgames as lg
model = lg.Model("scripted", sys.argv[1])
{before}
moves = lg.play({game}, root=sys.argv[2], concurrency=4)
print(*moves["move"])
{after}
"""
    pipes = {"stdout": subprocess.PIPE, "stderr": subprocess.PIPE, "text": True}
    return subprocess.Popen([sys.executable, "-c", program, server.url, str(root)], **pipes)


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
    chaos.check(chaos.run(draws=200, kills=3, concurrency=8, root=tmp_path), draws=200, kills=3)


def test_a_new_process_replays_with_no_request_and_no_langchain(server, tmp_path):
    first = finish(player(server, tmp_path))
    unloaded = "assert not {'langchain_openai', 'openai', 'xllamacpp'} & set(sys.modules)"
    assert finish(player(server, tmp_path, after=unloaded)) == first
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
    server.latency = 1
    with pytest.raises(KeyboardInterrupt):
        lg.play("rps", [server.model()] * 2, prompt="P1", matches=10, root=tmp_path)
    assert 0 < server.count == len(lg.responses(tmp_path)) <= 4


@posix_only
def test_a_full_disk_stops_play_and_costs_only_what_was_in_flight(server, tmp_path):
    process = player(
        server, tmp_path, before="import resource; resource.setrlimit(resource.RLIMIT_FSIZE, (30_000,) * 2)"
    )
    assert "Free some space" in process.communicate(timeout=200)[1]
    assert 0 < len(lg.responses(tmp_path)) < 60

    finish(player(server, tmp_path))
    assert len(lg.responses(tmp_path)) == 60
    assert server.count <= 60 + 4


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
