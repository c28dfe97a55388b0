"""The manual's commands and examples run, and it leaves no command or flag out."""

import json
import os
import re
import subprocess
import sys
from pathlib import Path

import pytest
from typer.main import get_command

from jevcal.cli.app import COMMANDS, build
from jevcal.policy.loading import preset_text
from tests import simulation

ROOT = Path(__file__).parents[1]
PAGES = [ROOT / "README.md", *sorted((ROOT / "docs").glob("*.md"))]
BLOCK = re.compile(r"^```(sh|python)\n(.*?)^```", re.MULTILINE | re.DOTALL)
# `jevcal …  # exits 1` passes only if the command does exit 1.
EXPECTED_EXIT = re.compile(r"\s+# exits (\d)\b.*$", re.MULTILINE)


def name_of(page):
    return page.name


@pytest.mark.slow
@pytest.mark.parametrize("page", [p for p in PAGES if BLOCK.search(p.read_text())], ids=name_of)
def test_the_examples_run(page, tmp_path, write_cases):
    write_cases(simulation.log("sharp", 3_000), "log.jsonl")
    write_cases(simulation.log("sharp", 3_000, labels="reviews"), "reviews.jsonl")
    (tmp_path / "gate.toml").write_text(preset_text("command-gate"))
    env = os.environ | {"PATH": f"{Path(sys.executable).parent}{os.pathsep}{os.environ['PATH']}"}
    session = ""  # A page's Python blocks build on each other.
    for language, code in BLOCK.findall(page.read_text()):
        if language == "python":
            session += code
            command = [sys.executable, "-c", session]
        else:
            script = EXPECTED_EXIT.sub(r" && exit 99 || test $? -eq \1", code)
            command = ["bash", "-e", "-o", "pipefail", "-c", script]
        done = subprocess.run(
            command, env=env, stdin=subprocess.DEVNULL, capture_output=True, text=True
        )
        assert done.returncode == 0, f"{code}\n{done.stdout[-1500:]}\n{done.stderr[-1500:]}"


@pytest.mark.parametrize("page", PAGES, ids=name_of)
def test_links_lead_somewhere(page):
    for target, anchor in re.findall(r"\]\((?!https?:)([^)#]*)#?([^)]*)\)", page.read_text()):
        linked = page.parent / target if target else page
        assert linked.exists(), target
        if anchor:
            headings = re.findall(r"^#+ (.*)", linked.read_text(), re.MULTILINE)
            assert anchor in [re.sub(r"[^\w -]", "", h).lower().replace(" ", "-") for h in headings]


def test_the_readme_lists_every_page():
    readme = PAGES[0].read_text()
    assert [page.name for page in PAGES[1:] if f"(docs/{page.name})" not in readme] == []


def test_the_manual_is_short():
    assert sum(len(page.read_text().split()) for page in PAGES) <= 15_000


def leaves(command, words=()):
    if not hasattr(command, "commands"):
        yield " ".join(words), command
    for name, inner in getattr(command, "commands", {}).items():
        yield from leaves(inner, (*words, name))


LEAVES = dict(leaves(get_command(build())))


def test_every_command_is_registered():
    assert {name.split()[0] for name in LEAVES} == set(COMMANDS)


@pytest.mark.parametrize("name", LEAVES)
def test_a_command_has_an_example_and_is_documented_with_its_flags(name):
    manual = "".join(page.read_text() for page in PAGES)
    flags = [p.opts for p in LEAVES[name].params if p.opts[0].startswith("-")]
    assert f"jevcal {name}" in LEAVES[name].help
    assert f"`{name}" in (ROOT / "docs/commands.md").read_text()
    assert [f for f in flags if not any(re.search(rf"{s}(?![\w-])", manual) for s in f)] == []


LIGHT = ["pandas", "sklearn", "matplotlib", "scipy.stats"]


@pytest.mark.parametrize(
    ("arguments", "unwanted"),
    [
        (["--help"], [*LIGHT, "scipy", "duckdb"]),
        (["init"], [*LIGHT, "scipy", "duckdb"]),
        (["evaluate", "log.jsonl"], LIGHT),
        (["tune", "log.jsonl", "--max-false-allow", "5%"], LIGHT),
        (["check", "log.jsonl", "--baseline-policy", "command-gate"], LIGHT),
        (["import", "log.jsonl"], [*LIGHT, "scipy"]),
    ],
    ids=lambda value: value[0],
)
def test_a_command_imports_only_what_it_needs(arguments, unwanted, write_cases):
    write_cases(simulation.log("sharp", 1_000), "log.jsonl")
    script = (
        "import atexit, json, sys; from jevcal.__main__ import main; "
        "atexit.register(lambda: print(json.dumps(list(sys.modules)))); main()"
    )
    done = subprocess.run(
        [sys.executable, "-c", script, *arguments], capture_output=True, text=True, check=True
    )
    assert set(json.loads(done.stdout.splitlines()[-1])) & set(unwanted) == set()
