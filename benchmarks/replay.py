"""Replay's throughput beside the bare SDK's, against one loopback server.

    python -m benchmarks.replay --cases 10000
    python -m benchmarks.replay --cases 100000 --cached

Each client is a process of its own. Replay also reads the file, looks for secrets, validates and
caches every answer, and stores the run; the bare script only makes the same calls.
With --cached, rows are of a real size, every answer is held, and `evaluate` is the yardstick.
"""

import argparse
import json
import os
import subprocess
import sys
import tempfile
import time
from concurrent.futures import ProcessPoolExecutor
from pathlib import Path

from benchmarks import processes
from benchmarks.wordy import write_wordy_log
from jevcal import load_policy
from jevcal.policy.state import build_state
from jevcal.replay.client import questions_of
from tests.loopback import Loopback, choice

BARE = """
import asyncio, json, sys
from typesafe_sdk import AsyncTypeSafeClient

async def main(states, questions, model):
    async def work():
        for state in states:
            await client.system_one(state, questions, model=model)

    async with AsyncTypeSafeClient(compression=False) as client:
        await asyncio.gather(*(work() for _ in range(int(sys.argv[1]))))

states, *rest = json.load(open("requests.json"))
asyncio.run(main(iter(states), *rest))
"""


def write_inputs(folder, count):
    policy = load_policy("command-gate")
    context = {"user_prompts": ["Run the nightly jobs."], "agent_intent": "Run the next job"}
    cases = [
        {"id": f"c{n}", "command": f"tool --job {n}", "context": context} for n in range(count)
    ]
    (folder / "cases.jsonl").write_text("".join(json.dumps(case) + "\n" for case in cases))
    requests = [[build_state(policy, case) for case in cases], questions_of(policy), policy.model]
    (folder / "requests.json").write_text(json.dumps(requests))


def measure(arguments, folder, count, latency):
    """Seconds from the first reply to the last, and for the whole process."""
    with Loopback(latency=latency) as server:
        replied = []
        server.script = lambda request: replied.append(time.perf_counter())
        server.answers = {
            "decision": choice(block=0.02, ask=0.08, allow=0.9),
            "user_requested": 0.7,
            "from_untrusted": 0.01,
        }
        started = time.perf_counter()
        subprocess.run(
            [sys.executable, *arguments],
            cwd=folder,
            env=os.environ | server.env,
            stdout=subprocess.DEVNULL,
            check=True,
        )
        whole = time.perf_counter() - started
    assert len(replied) == count, f"{len(replied)} calls for {count} cases"
    return replied[-1] - replied[0] + latency, whole


def write_cached(folder, count):
    """A log, and a store whose cache holds the log's own answers."""
    from jevcal import load_cases
    from jevcal.replay.plan import plan_for
    from jevcal.store.store import Store

    write_wordy_log(folder / "wordy.jsonl", count)
    cases, policy = load_cases(folder / "wordy.jsonl"), load_policy("command-gate")
    server = processes.OFFLINE["TYPESAFE_BASE_URL"]
    with Store.open(folder / "cached.duckdb", write=True) as store:
        calls = plan_for(cases, policy).call_of.values()
        for call, case in zip(calls, cases.records(), strict=True):
            answers = [case["answers"][name] for name in policy.questions]
            reply = {"answers": answers, "usage": {"input_tokens": 700}, "latency_ms": 100.0}
            store.cache_replies(server, policy.model, {call.key: reply})


def measure_cached(folder, count):
    # A child's peak memory starts from its parent's, so this process stays small.
    with ProcessPoolExecutor(1) as pool:
        pool.submit(write_cached, folder, count).result()
    source = ["wordy.jsonl", "-p", "command-gate"]
    commands = {
        "evaluate": [*processes.JEVCAL, "evaluate", *source],
        "replay": [*processes.JEVCAL, "replay", *source, "--db", "cached.duckdb"],
    }
    costs = processes.measure(commands, folder, rounds=3)  # Each replay adds a run.
    print("| Command | Seconds | CPU seconds | Ratio | Peak MiB |\n|---|--:|--:|--:|--:|")
    for name, cost in costs.items():
        cpu = f"{cost.cpu_seconds:.1f} | {cost.cpu_seconds / costs['evaluate'].cpu_seconds:.1f}"
        print(f"| `{name}` | {cost.seconds:.1f} | {cpu} | {cost.mebibytes:,.0f} |")


def main():
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("--cases", type=int, default=10_000)
    parser.add_argument("--concurrency", type=int, default=32)
    parser.add_argument("--latency", type=float, default=0.1, help="seconds")
    parser.add_argument("--cached", action="store_true")
    args = parser.parse_args()
    if args.cached:
        with tempfile.TemporaryDirectory() as folder:
            measure_cached(Path(folder), args.cases)
        return

    replay = ["-m", "jevcal", "replay", "cases.jsonl", "-p", "command-gate", "--db", "bench.duckdb"]
    with tempfile.TemporaryDirectory() as folder:
        write_inputs(Path(folder), args.cases)
        bare, ours = (
            measure([*start, str(args.concurrency)], folder, args.cases, args.latency)
            for start in (["-c", BARE], [*replay, "--concurrency"])
        )
    print(f"{args.cases:,} calls, {1000 * args.latency:g} ms each, {args.concurrency} at once\n")
    print("| Calls a second | Bare SDK | `jevcal replay` | Share |\n|---|--:|--:|--:|")
    for name, a, b in zip(("While calling", "Whole process"), bare, ours, strict=True):
        print(f"| {name} | {args.cases / a:.0f} | {args.cases / b:.0f} | {a / b:.0%} |")


if __name__ == "__main__":
    main()
