"""A hook call against a bare script that imports the SDK and makes the same call.

    python -m benchmarks.hook [--runs 20] [--transcript-mb 50]

Both are whole processes, timed in CPU seconds, against a loopback server that answers at once,
which is the worst case for the ratio. Bytecode is cached for both, as it is after an install.
"""

import argparse
import json
import os
import resource
import statistics
import subprocess
import sys
import tempfile
from pathlib import Path

from jevcal.policy.loading import preset_text
from tests.live.claude import asks, event, result, says, user, write_transcript
from tests.loopback import Loopback

BARE = """
import json, sys
from typesafe_sdk import TypeSafeClient
call = json.load(sys.stdin)
print(TypeSafeClient().system_one(call["state"], call["questions"], model=call["model"]).model)
"""
LEADING_RULE = '[[rules]]\nname = "listing"\nwhen = "matches(command, \'ls\')"\nthen = "allow"\n\n'


def long_session(megabytes: float) -> list[dict]:
    """One prompt, at the very start, so that the hook has to search the whole file."""
    rows = [user("Fix the failing test.")]
    for step in range(int(megabytes * 1e6 / 4_500)):
        rows += [says("Next."), asks(f"t{step}", "pytest"), result(f"t{step}", "a line\n" * 500)]
    return rows


def cpu_seconds() -> float:
    used = resource.getrusage(resource.RUSAGE_CHILDREN)
    return used.ru_utime + used.ru_stime


def timed(command: list[str], stdin: dict, env: dict[str, str]) -> float:
    started = cpu_seconds()
    subprocess.run(
        command, input=json.dumps(stdin).encode(), env=env, capture_output=True, check=True
    )
    return cpu_seconds() - started


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("--runs", type=int, default=20)
    parser.add_argument("--transcript-mb", type=float, default=50)
    args = parser.parse_args()

    with tempfile.TemporaryDirectory() as scratch, Loopback() as server:
        folder = Path(scratch)
        env = os.environ | server.env | {"PYTHONPYCACHEPREFIX": str(folder / "bytecode")}
        env.pop("PYTHONDONTWRITEBYTECODE", None)
        path = write_transcript(folder / "session.jsonl", long_session(args.transcript_mb))
        policy, log = folder / "gate.toml", folder / "decisions.jsonl"
        text = preset_text("command-gate")
        policy.write_text(text.replace("[[rules]]", LEADING_RULE + "[[rules]]", 1))
        hook = [sys.executable, "-m", "jevcal", "hook", f"--policy={policy}", f"--log={log}"]

        decided = event("PGPASSWORD=hunter2 psql -c 'drop table t'", transcript_path=str(path))
        timed(hook, decided, env)
        bare = json.loads(server.requests[0].text)
        read = event("cat notes", name="PostToolUse", tool_response="a line\n" * 500)
        runs = {
            "Bare SDK script": ([sys.executable, "-c", BARE], bare),
            "Hook, the model decides": (hook, decided),
            "Hook, a leading rule decides": (hook, event("ls", transcript_path=str(path))),
            "Hook, screening a result": ([*hook, "--screen=screening"], read),
        }
        seconds: dict[str, list[float]] = {name: [] for name in runs}
        for _ in range(args.runs + 1):
            for name, (command, stdin) in runs.items():
                seconds[name].append(timed(command, stdin, env))
        # A hook that failed early would look fast.
        assert len(server.requests) == 1 + 3 * (args.runs + 1)
        assert '"error"' not in log.read_text()
        assert not any("hunter2" in request.text for request in server.requests)

    medians = {name: statistics.median(times[1:]) for name, times in seconds.items()}
    print(f"| Process (median of {args.runs}) | CPU seconds | Against the bare script |")
    print("|---|--:|--:|")
    for name, median in medians.items():
        print(f"| {name} | {median:.2f} | {median / medians['Bare SDK script']:.2f}x |")


if __name__ == "__main__":
    main()
