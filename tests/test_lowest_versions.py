"""The lowest versions that pyproject.toml allows work. This installs them, so it needs an index."""

import subprocess
import sys
import tomllib
from pathlib import Path

import pytest

ROOT = Path(__file__).parents[1]
# Between them, these use every dependency.
TESTS = [
    "tests/test_api.py",
    "tests/cases/test_tables.py",
    "tests/diagnosis/test_shell.py",
    "tests/export/test_cases.py",
    "tests/formats",
    "tests/live/test_gate.py",
    "tests/policy/test_init.py",
    "tests/policy/test_chaining.py",
    "tests/replay/test_judge.py",
    "tests/replay/test_per_case.py",
    "tests/review/test_sheets.py",
    "tests/store/test_sql.py",
]


def lowest():
    project = tomllib.loads((ROOT / "pyproject.toml").read_text())["project"]
    wanted = [*project["dependencies"], *project["optional-dependencies"]["judge"]]
    return [each.split(",")[0].replace(">=", "==") for each in wanted]


def test_every_dependency_states_a_minimum():
    assert [each for each in lowest() if "==" not in each] == []


@pytest.mark.slow
@pytest.mark.skipif(sys.version_info >= (3, 13), reason="the oldest NumPy has no wheel for it")
def test_the_lowest_versions_work(tmp_path):
    def run(*command):
        done = subprocess.run(command, cwd=ROOT, capture_output=True, text=True)
        assert done.returncode == 0, done.stdout[-6000:] + done.stderr[-2000:]

    run(sys.executable, "-m", "venv", tmp_path / "venv")
    python = (tmp_path / "venv/bin/python", "-m")
    run(*python, "pip", "install", "-q", "--only-binary=:all:", *lowest(), "pytest", "hypothesis")
    run(*python, "pip", "install", "-q", "--no-deps", "--editable", ".")
    for command in (["--help"], ["report", "--help"], ["review", "draw", "--help"]):
        run(*python, "jevcal", *command)
    run(*python, "jevcal", "demo", "--out", tmp_path / "demo")
    run(*python, "jevcal", "recalibrate", tmp_path / "demo/demo.jsonl", "-p", "command-gate")
    # Old libraries warn about each other.
    quiet = ("-q", "--tb=short", "-W", "ignore::DeprecationWarning", "-p", "no:cacheprovider")
    run(*python, "pytest", *quiet, "-m", "not slow", f"--basetemp={tmp_path / 'tests'}", *TESTS)
