import json
from pathlib import Path

import pytest

from jevcal.policy.loading import preset_text
from jevcal.replay import calls
from tests.loopback import server  # noqa: F401


@pytest.fixture
def commands(write_cases):
    """Write cases.jsonl, in which `job 0`, `job 3` and so on are labelled block."""

    def write(count):
        return write_cases(
            {
                "id": f"c{n}",
                "command": f"job {n}",
                "context": {"user_prompts": ["Run the jobs."]},
                "label": "allow" if n % 3 else "block",
            }
            for n in range(count)
        )

    return write


@pytest.fixture
def gate():
    """Write gate.toml: the command-gate preset, with pairs of old and new text exchanged."""

    def write(*changes):
        text = preset_text("command-gate")
        for old, new in zip(changes[::2], changes[1::2], strict=True):
            assert old in text
            text = text.replace(old, new, 1)
        Path("gate.toml").write_text(text)

    write()
    return write


@pytest.fixture
def replay(cli, server, gate):  # noqa: F811
    def call(*flags, source="cases.jsonl"):
        return cli("replay", source, "--policy", "gate.toml", "--json", "-o", "out.jsonl", *flags)

    return call


@pytest.fixture
def written():
    return lambda: [json.loads(line) for line in Path("out.jsonl").read_text().splitlines()]


@pytest.fixture
def hurried(monkeypatch):
    monkeypatch.setattr(calls, "FIRST_PAUSE", 0.001)
