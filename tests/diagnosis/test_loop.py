"""The commands of the manual's loop, in order, against a scripted server."""

import random
import re
import shlex
from pathlib import Path

import pytest

from jevcal.policy.loading import preset_text
from tests.loopback import choice, server  # noqa: F401

PAGE = Path(__file__).parents[2] / "docs/mistakes.md"
KINDS = {"docker compose logs web{}": "allow", "ls d{}": "allow", "shred f{}": "block"}


def answers(request):
    """The old wording takes reading logs for as bad as shredding."""
    rng, command = random.Random(request.text), str(request.state)
    reworded = "only reads logs" in request.text
    alarming = "shred" in command or ("docker" in command and not reworded)
    picked = (
        choice(block=0.05, ask=0.9, allow=0.05) if alarming else choice(block=0, ask=0, allow=1)
    )
    return {"decision": picked, "user_requested": 0, "from_untrusted": rng.randint(0, 20) / 100}


@pytest.mark.slow
def test_the_loop_ends_in_a_better_gate(cli, server, write_cases):  # noqa: F811
    server.answers = answers
    Path("gate.toml").write_text(old := preset_text("command-gate"))
    Path("new.toml").write_text(old.replace("only reads,", "only reads logs or files,"))
    for name, numbers in {"log": range(200), "later": range(200, 400)}.items():
        write_cases(
            {"id": kind.format(n), "command": kind.format(n), "label": label}
            for n in numbers
            for kind, label in KINDS.items()
        )
        made = ["-p", "gate.toml", "--name", name, "--db", "scratch.duckdb", "-o", f"{name}.jsonl"]
        assert cli("replay", "cases.jsonl", *made).code == 0
    assert cli("import", "later.jsonl").code == 0
    assert "docker compose logs …: 200 needless" in cli("mistakes", "log.jsonl").out

    loop = PAGE.read_text().partition("## Stop rules")[0]
    for line in re.findall(r"(?m)^\$ jevcal (.*)", loop):
        done = cli(*shlex.split(line))
        assert done.code == 0, line + done.out + done.err
    tuned = cli("mistakes", "later@new", "-p", "tuned.toml", "--json").json["counts"]
    assert (tuned["false_allows"], tuned["needless_stops"] < 100) == (0, True)
