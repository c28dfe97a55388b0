import re
import subprocess
import sys
from pathlib import Path

import pytest

from jevcal import load_policy
from jevcal.policy.loading import PRESETS, parse_policy


@pytest.mark.parametrize("preset", PRESETS)
def test_the_written_policy_is_the_preset(cli, preset):
    assert cli("init", "--preset", preset).code == 0
    assert load_policy("policy.toml") == load_policy(preset)
    assert preset in cli("init", "--help").out


@pytest.mark.parametrize("preset", PRESETS)
def test_the_commented_examples_work_once_switched_on(cli, preset):
    text = cli("init", "--preset", preset, "--risk", "-o", "-").out
    examples = r"(?m)^##.*\n(?:#.*\n)+"
    switched_on = re.sub(examples, lambda block: re.sub(r"(?m)^# ", "", block[0]), text)
    policy = parse_policy(switched_on, None)
    assert policy.limits.max_false_allow == 0.05
    assert policy.questions["risk"].options == ("0", "1", "2", "3")
    assert len(policy.leading_rules) == (preset in ("command-gate", "porteiro"))
    assert not policy.warnings
    assert not list(Path().iterdir())


def test_an_existing_file_is_replaced_only_on_request(cli):
    Path("gate.toml").write_text("mine")
    refused = cli("init", "-o", "gate.toml")
    assert (refused.code, Path("gate.toml").read_text()) == (2, "mine")
    assert "--force" in refused.err
    assert cli("init", "-o", "gate.toml", "--force").code == 0
    assert load_policy("gate.toml").name == "command-gate"


def test_bad_usage_writes_nothing(cli):
    assert "Did you mean 'porteiro'?" in cli("init", "--preset", "portero").err
    assert "is a folder" in cli("init", "-o", ".", "--force").err
    assert not list(Path().iterdir())


def test_init_imports_nothing_heavy():
    command = [sys.executable, "-X", "importtime", "-m", "jevcal", "init"]
    imports = subprocess.run(command, capture_output=True, text=True, check=True).stderr
    packages = set(re.findall(r"\| +(\w+)", imports))
    assert "pydantic" in packages
    assert not packages & {"pandas", "sklearn", "scipy", "matplotlib", "duckdb"}
