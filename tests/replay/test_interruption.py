"""A real process is stopped midway, and the next one asks only for the rest."""

import resource
import signal
import subprocess
import sys
import threading

import pytest

from tests.loopback import HANG

CASES, WORKERS = 70, 4
COMMAND = [sys.executable, "-m", "jevcal", "replay", "cases.jsonl", "--policy", "gate.toml"]


def start(**how):
    arguments = [*COMMAND, "--concurrency", str(WORKERS)]
    return subprocess.Popen(arguments, stderr=subprocess.PIPE, text=True, **how)


@pytest.mark.parametrize("stop", [signal.SIGKILL, signal.SIGINT])
def test_only_calls_in_flight_are_repeated(replay, commands, server, stop):
    commands(CASES)
    all_waiting = threading.Event()

    def script(request):
        if request.number == 50 + WORKERS - 1:
            all_waiting.set()
        return HANG if request.number >= 50 else None

    server.script = script
    # A test runner in the background would hand down an ignored SIGINT.
    with start(preexec_fn=lambda: signal.signal(signal.SIGINT, signal.SIG_DFL)) as process:
        reached = all_waiting.wait(120)
        process.send_signal(stop)
        said = process.stderr.read()
    assert reached, said
    if stop == signal.SIGINT:
        assert (process.returncode, "Traceback" in said, "cached" in said) == (130, False, True)
    server.script = lambda request: None
    result = replay()
    assert (result.code, result.json["cached"], result.json["called"]) == (0, 50, CASES - 50)


def test_a_kill_at_full_speed_loses_one_call_per_worker_at_most(replay, commands, server):
    commands(CASES)
    with start() as process:
        server.script = lambda request: process.kill() if request.number == 60 else None
    assert process.returncode == -signal.SIGKILL
    assert replay().json["errors"] == 0
    assert CASES < len(server.requests) <= CASES + WORKERS


@pytest.mark.skipif(not hasattr(resource, "prlimit"), reason="prlimit is Linux's")
def test_a_full_disk_stops_the_spending(replay, commands, server):
    commands(CASES)
    with start() as process:

        def fill_disk(request):
            if request.number == 40:  # From here on, the process cannot write to any file.
                resource.prlimit(process.pid, resource.RLIMIT_FSIZE, (0, 0))

        server.script = fill_disk
        said = process.stderr.read()
    assert (process.returncode, "Traceback" in said, "jevcal.duckdb" in said) == (2, False, True)
    assert len(server.requests) <= 41 + 2 * WORKERS
    server.script = lambda request: None
    assert replay().json["errors"] == 0
    assert len(server.requests) <= CASES + WORKERS
