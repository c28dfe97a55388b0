"""jevcal beside two other Jev calibration tools, on the same simulated decisions.

    python -m benchmarks.peers [--cases 100000] [--rounds 3] [--folder KEPT]

The other tools are installed from PyPI into an environment of their own. Each reads the same
answers and truths in its own format, and only their offline commands run.
"""

import argparse
import hashlib
import json
import subprocess
import tempfile
import venv
from concurrent.futures import ProcessPoolExecutor
from pathlib import Path

from benchmarks.processes import JEVCAL, measure
from jevcal import load_policy
from tests import simulation

PEERS = ("jev-eval==1.2.0", "jevkit-calibrate==0.1.0")
QUESTIONS = {name: each.wording for name, each in load_policy("command-gate").questions.items()}


def digest(text: str) -> str:
    return hashlib.sha256(text.encode()).hexdigest()


def as_jevl(case: dict) -> dict:
    return {
        "v": 1,
        "id": "sha256:" + digest(case["command"]),
        "ts": "2026-12-01T09:30:00Z",
        "model": case["model"],
        "request": {"state": case["command"], "questions": BRIEF},
        "answers": case["answers"],
        "label": case["truth"],
    }


def as_cache_lines(row: int, case: dict) -> list[dict]:
    call = digest(case["command"])[:16]
    return [
        {
            "model": case["model"],
            "row": row,
            "state_hash": call,
            "id": name,
            "type": question["type"],
            "question_hash": digest(name)[:16],
            "question": question,
            "answer": case["answers"][name],
            "gold": case["truth"][name],
            "meta": {},
            "state_chars": len(case["command"]),
            "call": call,
            "input_tokens": 640,
        }
        for name, question in BRIEF.items()
    ]


# Both formats repeat the questions in every record. Full wording would only slow their readers.
BRIEF = {
    name: {"type": question["type"], "instructions": name}
    | ({"criteria": {o: o for o in question["criteria"]}} if question["type"] == "choice" else {})
    for name, question in QUESTIONS.items()
}


def write_inputs(folder: Path, size: int) -> None:
    cases = simulation.log("sharp", size)
    for case in cases:
        case["truth"]["decision"] = case["label"]
    files = {
        "log.jsonl": cases,
        "log.jevl": map(as_jevl, cases),
        "cache.jsonl": (line for pair in enumerate(cases) for line in as_cache_lines(*pair)),
    }
    for name, records in files.items():
        with (folder / name).open("w") as file:
            file.writelines(json.dumps(record) + "\n" for record in records)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("--cases", type=int, default=100_000)
    parser.add_argument("--rounds", type=int, default=3)
    parser.add_argument("--folder", type=Path, help="keep the environment here for the next run")
    args = parser.parse_args()

    with tempfile.TemporaryDirectory() as scratch:
        folder = (args.folder or Path(scratch)).absolute()
        tools = folder / "peers/bin"
        if not (tools / "jev-eval").exists():
            venv.create(tools.parent, with_pip=True)
            subprocess.run([tools / "pip", "install", "--quiet", *PEERS], check=True)
        # Elsewhere, because a child process starts out with its parent's peak memory.
        with ProcessPoolExecutor(1) as pool:
            pool.submit(write_inputs, folder, args.cases).result()
        peers = {
            "`jevkit-calibrate`": [f"{tools}/jevkit-calibrate", "log.jevl", "--format", "json"],
            "`jev-eval report`": [f"{tools}/jev-eval", "report", "--cache", "cache.jsonl"],
        }
        ours = {
            "`jevcal evaluate`": [*JEVCAL, "evaluate", "log.jsonl", "--json"],
            "`jevcal tune`": [*JEVCAL, "tune", "log.jsonl", "--max-false-allow", "5%", "--json"],
        }
        costs = measure(peers | ours, folder, args.rounds)

    faster_peer = min(costs[name].seconds for name in peers)
    print(f"| {args.cases:,} decisions | Seconds | Speed, the faster peer's as 1 | Peak MiB |")
    print("|---|--:|--:|--:|")
    for name, (seconds, memory, _) in costs.items():
        print(f"| {name} | {seconds:.1f} | {faster_peer / seconds:.1f} | {memory:,.0f} |")


if __name__ == "__main__":
    main()
