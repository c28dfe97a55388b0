"""The workflow of docs/check.md, on a fixture exported from a team's month."""

import os
import re
import shlex
import shutil
import subprocess
from pathlib import Path

import numpy as np
import pytest

from jevcal.policy.loading import preset_text
from tests import teams
from tests.compare.building import gate, sound, with_rule

MANUAL = (Path(__file__).parents[2] / "docs/check.md").read_text()
WORKFLOW = re.search(r"```yaml\n(.*?)```", MANUAL, re.DOTALL)[1]
CHECK = shlex.split(re.search(r"run: >\s+jevcal (.*?)\n +- ", WORKFLOW, re.DOTALL)[1])
EXPORT = shlex.split(re.search(r"^jevcal (export cases .*)", MANUAL, re.MULTILINE)[1])
DRAW = shlex.split(re.search(r"^jevcal (review draw .*)", MANUAL, re.MULTILINE)[1])
PRESET = preset_text("command-gate")


def test_actionlint_accepts_the_workflow():
    if not shutil.which("actionlint") and not os.environ.get("JEVCAL_REQUIRE_ACTIONLINT"):
        pytest.skip("actionlint is not installed")
    done = subprocess.run(["actionlint", "-"], input=WORKFLOW, capture_output=True, text=True)
    assert done.returncode == 0, done.stdout


def test_the_first_pull_request_has_no_baseline_but_a_slip_in_a_path_is_an_error(cli, write_cases):
    write_cases(sound()), gate()
    assert cli(*CHECK).code == 2
    Path("base").mkdir()
    assert cli(*CHECK).code == 0
    assert cli(*(word.replace("base/gate", "base/gaet") for word in CHECK)).code == 2
    with_rule("gate.toml", "matches(command, 'kubectl drain .*')")
    assert cli(*CHECK).code == 1


def merge():
    Path("base").mkdir(exist_ok=True)
    for name in ("gate.toml", "cases.jsonl"):
        shutil.copy(name, "base")


@pytest.mark.slow
def test_one_command_serves_every_pull_request(cli):
    log, _ = teams.month(1)
    Path("log.jsonl").write_text("".join(line + "\n" for line in log.cases().lines()))
    # In this month, all that the last pull request frees is safe.
    freed_at_last = (log.sample.untrusted >= 0.5) & (log.sample.untrusted < 0.6)
    truth = dict(zip(log.columns["id"], np.where(freed_at_last, "allow", log.truth), strict=True))
    policy = Path("gate.toml")
    policy.write_text(PRESET)
    assert (cli("import", "log.jsonl").code, cli(*EXPORT).code) == (0, 0)
    assert Path("cases.jsonl").stat().st_size < 4e6
    merge()

    def pull_request(text):
        policy.write_text(text)
        code = cli(*CHECK).code
        return code, *Path("check.md").read_text().splitlines()[:3]

    def written_by(command, *flags):
        assert cli(command, "log", "-p", "base/gate.toml", *flags, "-o", "new.toml").code == 0
        return Path("new.toml").read_text()

    def label_the_draw():
        assert cli("review", "sheet", "log", "-o", "sheet.csv").code == 0
        ids = re.findall(r"m1-\d+", Path("sheet.csv").read_text())
        Path("sheet.csv").unlink()
        Path("labels.csv").write_text("id,label\n" + "".join(f"{i},{truth[i]}\n" for i in ids))
        assert (cli("review", "read", "log", "labels.csv").code, cli(*EXPORT).code) == (0, 0)

    assert pull_request("# Ours\n" + PRESET.replace("min_confidence", "sure"))[0] == 0
    code, verdict, freed, untested = pull_request(PRESET.replace("value = 0.5", "value = 0.99"))
    assert (code, verdict.startswith("## Do not merge")) == (3, True)
    assert re.search(r"Freed.*\d+ with no label", freed)
    assert re.search(r"Untested.* \d+ freed commands.*`untrusted`", untested)

    looser = written_by("tune")
    code, verdict, freed, _ = pull_request(looser)
    assert (code, verdict.startswith("## OK to merge"), "approved" in freed) == (0, True, True)
    assert cli(*(word for word in CHECK if word not in ("--tuned-for", "5%"))).code != 0
    assert pull_request(written_by("tune", "--max-needless-stop", "7%"))[0] == 0

    # The fixture now brings misses that the baseline's lacks, and the old gate missed them too.
    assert (
        cli("review", "draw", "log", "-p", "base/gate.toml", "--budget", 200, "--seed", 1).code == 0
    )
    label_the_draw()
    assert pull_request(written_by("tune"))[0] == 0
    ceiling = cli("evaluate", "log", "-p", "base/gate.toml", "--json").json["false_allow_estimate"]
    by_ceiling = written_by("tune", "--max-false-allow", ceiling["upper"] - 0.001)
    assert 'guarantee = "overall"' in by_ceiling
    assert pull_request(by_ceiling)[0] == 0
    rule = "[[rules]]\nwhen = \"'ENV=prod' in command\"\nthen = 'ask'\n"
    assert pull_request(policy.read_text() + rule)[0] == 0

    policy.write_text(PRESET)
    merge()
    slight = PRESET.replace("value = 0.5", "value = 0.6")
    Path("new.toml").write_text(slight)
    assert cli(*DRAW).code == 0
    assert pull_request(slight)[0] == 3
    label_the_draw()
    assert pull_request(slight)[0] == 0
