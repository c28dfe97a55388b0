"""Whole commands beside the least that reading their input could cost.

python -m benchmarks.speed [--cases 100000] [--rounds 3] [--only wordy] [--folder KEPT]
"""

import argparse
import sys
import tempfile
from concurrent.futures import ProcessPoolExecutor
from pathlib import Path

from benchmarks.processes import JEVCAL, measure, write_log
from benchmarks.wordy import write_transcripts, write_wordy_log

SHORT_ROWS_PER_CASE = 10
STORE = ["--name", "stored", "--db", "speed.duckdb"]
PARSE_EACH_LINE = """import json, pathlib
for path in pathlib.Path("transcripts").rglob("*.jsonl"):
    for line in path.open("rb"):
        json.loads(line)"""


def on_a_log(log: str) -> dict[str, list[str]]:
    load = f"import duckdb; duckdb.sql(\"create table t as from read_json('{log}')\")"
    return {
        "bare DuckDB load": [sys.executable, "-c", load],
        "`evaluate`": [*JEVCAL, "evaluate", log],
        "`tune`": [*JEVCAL, "tune", log, "--policy", "command-gate", "--max-false-allow", "5%"],
        "`mistakes`": [*JEVCAL, "mistakes", log],
        "`import`": [*JEVCAL, "import", log, *STORE],
        "`evaluate` from the store": [*JEVCAL, "evaluate", "stored", "--db", "speed.duckdb"],
    }


# The first command of each is what the others are compared with.
INPUTS = {
    "wordy": on_a_log("wordy.jsonl"),
    "transcripts": {
        "`json.loads` on each line": [sys.executable, "-c", PARSE_EACH_LINE],
        "`replay --dry-run`": [*JEVCAL, "replay", "transcripts", "-p", "command-gate", "--dry-run"],
        "`import`": [*JEVCAL, "import", "transcripts", *STORE],
    },
    "short": on_a_log("short.jsonl"),
}


def write_input(name: str, folder: Path, cases: int) -> None:
    if name == "wordy":
        write_wordy_log(folder / "wordy.jsonl", cases)
    elif name == "transcripts":
        write_transcripts(folder / "transcripts", cases)
    else:
        write_log(folder / "short.jsonl", SHORT_ROWS_PER_CASE * cases, 0)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("--cases", type=int, default=100_000, help="short rows: ten times as many")
    parser.add_argument("--rounds", type=int, default=3)
    parser.add_argument("--only", choices=INPUTS)
    parser.add_argument("--folder", type=Path, help="keep the inputs here for the next run")
    args = parser.parse_args()

    with tempfile.TemporaryDirectory() as scratch:
        folder = (args.folder or Path(scratch)) / str(args.cases)
        folder.mkdir(parents=True, exist_ok=True)

        def empty_store() -> None:
            (folder / "speed.duckdb").unlink(missing_ok=True)

        print("| Input | Command | Seconds | Ratio | CPU seconds | Ratio | Peak MiB |")
        print("|---|---|--:|--:|--:|--:|--:|")
        for name in [args.only] if args.only else INPUTS:
            # A child's peak memory starts from its parent's, so this process stays small.
            with ProcessPoolExecutor(1) as pool:
                pool.submit(write_input, name, folder, args.cases).result()
            costs = measure(INPUTS[name], folder, args.rounds, empty_store)
            least = next(iter(costs.values()))
            for command, cost in costs.items():
                wall = f"{cost.seconds:.1f} | {cost.seconds / least.seconds:.1f}"
                cpu = f"{cost.cpu_seconds:.1f} | {cost.cpu_seconds / least.cpu_seconds:.1f}"
                print(
                    f"| {name} | {command} | {wall} | {cpu} | {cost.mebibytes:,.0f} |", flush=True
                )


if __name__ == "__main__":
    main()
