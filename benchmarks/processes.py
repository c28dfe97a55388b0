"""Timing whole processes, and the simulated logs that they read."""

import json
import os
import statistics
import subprocess
import sys
import time
from collections.abc import Callable, Mapping
from pathlib import Path
from typing import NamedTuple

from tests import simulation

JEVCAL = [sys.executable, "-m", "jevcal"]
# Nothing measured here has a reason to call a service, and none could.
OFFLINE = {"TYPESAFE_BASE_URL": "http://127.0.0.1:9", "TYPESAFE_API_KEY": ""}


class Cost(NamedTuple):
    seconds: float
    mebibytes: float
    cpu_seconds: float


def run(command: list[str], folder: Path) -> Cost:
    with (folder / "stderr.txt").open("w+") as errors:
        started = time.perf_counter()
        process = subprocess.Popen(
            command, cwd=folder, env=os.environ | OFFLINE, stdout=subprocess.DEVNULL, stderr=errors
        )
        _, status, usage = os.wait4(process.pid, 0)
        seconds = time.perf_counter() - started
        process.returncode = os.waitstatus_to_exitcode(status)
        if process.returncode:
            errors.seek(0)
            sys.exit(f"{' '.join(command)} exited {process.returncode}:\n{errors.read()}")
    mebibytes = usage.ru_maxrss / (2**20 if sys.platform == "darwin" else 2**10)
    return Cost(seconds, mebibytes, usage.ru_utime + usage.ru_stime)


def measure(
    commands: Mapping[str, list[str]],
    folder: Path,
    rounds: int,
    before_round: Callable[[], None] = lambda: None,
) -> dict[str, Cost]:
    """Median time and peak memory. The commands take turns, so that noise hits them alike."""
    costs = {name: [] for name in commands}
    for _ in range(rounds):
        before_round()
        for name, command in commands.items():
            costs[name].append(run(command, folder))
    return {
        name: Cost(
            statistics.median(c.seconds for c in each),
            max(c.mebibytes for c in each),
            statistics.median(c.cpu_seconds for c in each),
        )
        for name, each in costs.items()
    }


def write_log(path: Path, size: int, seed: int, world: str = "sharp") -> None:
    """Labelled cases. Logs of different seeds share no id or command."""
    if path.exists():
        return
    cases = simulation.native_cases(simulation.draw(simulation.WORLDS[world], size, seed))
    unfinished = path.with_suffix(".part")
    with unfinished.open("w") as file:
        for number, case in enumerate(cases, seed * size):
            case |= {"id": f"c{number}", "command": f"tool --job {number}"}
            file.write(json.dumps(case) + "\n")
    unfinished.rename(path)
