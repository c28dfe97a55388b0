"""jevcal installs and works with the oldest and the newest of everything. These need an index."""

import json
import os
import shutil
import subprocess
import sys
import tomllib
from pathlib import Path

import pytest
from packaging.requirements import Requirement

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


# Each system's markers and wheel tags. macOS 14 takes every wheel that 13 does.
MANYLINUX = ["manylinux2014_x86_64", *(f"manylinux_2_{n}_x86_64" for n in range(17, 35))]
SYSTEMS = {
    "macOS 13, Intel": ("darwin", "x86_64", ["macosx_13_0_x86_64"]),
    "macOS 13, Arm": ("darwin", "arm64", ["macosx_13_0_arm64"]),
    "Windows": ("win32", "AMD64", ["win_amd64"]),
    "Linux": ("linux", "x86_64", MANYLINUX),
}
PIP = (sys.executable, "-m", "pip", "-q")


def requirements(**markers):
    """Those of the core and of every back end."""
    project = tomllib.loads((ROOT / "pyproject.toml").read_text())["project"]
    extras = [each for name, each in project["optional-dependencies"].items() if name != "dev"]
    listed = map(Requirement, dict.fromkeys(sum(extras, project["dependencies"])))
    applying = (r for r in listed if not r.marker or r.marker.evaluate(markers))
    return [Requirement(f"{each.name}{each.specifier}") for each in applying]


def lowest():
    bounds = ((each.name, bound) for each in requirements() for bound in each.specifier)
    return {name: bound.version for name, bound in bounds if bound.operator == ">="}


def run(*command):
    # The environment under test must find its own packages.
    env = {name: value for name, value in os.environ.items() if name != "PYTHONPATH"}
    done = subprocess.run(command, cwd=ROOT, env=env, capture_output=True, text=True)
    assert done.returncode == 0, done.stdout[-6000:] + done.stderr[-2000:]
    return done.stdout


def install_and_test(python, wanted, tests, folder, warnings):
    pip = (python, "-m", "pip", "install", "-q", "--no-compile")
    run(*pip, "--only-binary=:all:", *wanted, "pytest", "hypothesis")
    run(*pip, "--no-deps", "--editable", ".")
    jevcal = (python, "-W", warnings, "-m", "jevcal")
    for command in (["--help"], ["report", "--help"], ["review", "draw", "--help"]):
        run(*jevcal, *command)
    run(*jevcal, "demo", "--out", folder / "demo")
    run(*jevcal, "recalibrate", folder / "demo/demo.jsonl", "-p", "command-gate")
    quiet = ("-q", "--tb=short", "-W", warnings, "-p", "no:cacheprovider")
    run(python, "-m", "pytest", *quiet, "-m", "not slow", f"--basetemp={folder / 'tests'}", *tests)


def test_every_dependency_states_a_minimum():
    assert {each.name for each in requirements()} == set(lowest())


@pytest.mark.slow
@pytest.mark.skipif(sys.version_info >= (3, 13), reason="the oldest NumPy has no wheel for it")
def test_the_lowest_versions_work(tmp_path):
    run(sys.executable, "-m", "venv", tmp_path / "venv")
    pins = [f"{name}=={version}" for name, version in lowest().items()]
    # Old libraries warn about each other.
    install_and_test(
        tmp_path / "venv/bin/python", pins, TESTS, tmp_path, "ignore::DeprecationWarning"
    )


@pytest.mark.slow
@pytest.mark.skipif(not shutil.which("micromamba"), reason="micromamba fetches the newest Python")
def test_the_newest_python_and_versions_work_without_a_warning(tmp_path):
    run("micromamba", "create", "-yq", "-p", tmp_path / "env", "-c", "conda-forge", "python", "pip")
    python = tmp_path / "env/bin/python"
    run(python, "-c", "import sys; assert sys.version_info >= (3, 14), sys.version")
    tests = [*TESTS, "tests/replay/test_local.py", "tests/replay/test_backends.py::test_a_good_run"]
    install_and_test(python, map(str, requirements()), tests, tmp_path, "error")


@pytest.mark.slow
def test_pip_has_nothing_to_compile(tmp_path):
    """pip takes the newest version even if it has to build it, so that very one needs a wheel."""
    trial = ("install", "--dry-run", "--ignore-installed", "--report", "-")
    uncapped = requirements(sys_platform="linux")
    chosen = json.loads(run(*PIP, *trial, *map(str, uncapped)))["install"]
    newest = {
        each["metadata"]["name"]: f"=={each['metadata']['version']}"
        for each in chosen
        if not each["download_info"]["url"].endswith("-none-any.whl")
    }
    assert "duckdb" in newest
    for platform, machine, tags in SYSTEMS.values():
        own = requirements(sys_platform=platform, platform_machine=machine)
        versions = newest | {each.name: each.specifier for each in own if each not in uncapped}
        only = ("--no-deps", "--only-binary=:all:", *(f"--platform={tag}" for tag in tags))
        run(*PIP, "download", *only, "-d", tmp_path, *(f"{n}{v}" for n, v in versions.items()))
