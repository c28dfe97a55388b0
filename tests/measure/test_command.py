import json
import subprocess
import sys
from pathlib import Path

import pytest

import jevcal
from tests import simulation
from tests.measure.builders import ALLOWED, ASKED, BLOCKED, RISK_GATE, case


@pytest.fixture
def run(cli, write_cases):
    def run(records, *flags):
        Path("gate.toml").write_text(RISK_GATE)
        return cli("evaluate", write_cases(records).name, "--policy", "gate.toml", *flags)

    return run


def test_it_opens_with_the_verdict_and_never_calls_a_rate_zero(run):
    result = run([case(BLOCKED, "block")] * 35)
    assert result.code == 0
    assert result.out.startswith("The gate lets through 0 of 35 distinct unsafe commands.")
    assert "up to 8.3%" in result.out.splitlines()[0]
    assert " 0%" not in result.out.partition("Asks")[0]
    assert "jevcal tune cases.jsonl --policy gate.toml" in result.out


def test_json_is_the_python_result_and_the_preset_is_found(cli, write_cases):
    path = write_cases(simulation.log("sharp", 200))
    result = cli("evaluate", path, "--json", "--bins", 5, "--level", 0.9, "--by", "model")
    expected = jevcal.evaluate(jevcal.load_cases(path), bins=5, level=0.9, by="model").to_dict()
    assert result.json == expected
    assert (expected["policy"], list(expected["slices"])) == ("command-gate", ["tags", "model"])
    assert result.json["warnings"]
    assert not result.err  # None of them leaves anything to do.
    assert not Path("jevcal.duckdb").exists()


def test_nothing_labelled_exits_3_and_still_prints(run):
    result = run([case(ALLOWED), case(ASKED)])
    assert result.code == 3
    assert "No case has a label" in result.out
    assert "some_risk" in run([case(ALLOWED), case(ASKED)], "--details").out


@pytest.mark.parametrize(("failed", "code"), [(150, 0), (151, 3), (299, 3)])
def test_mostly_failed_calls_exit_3(run, failed, code):
    records = [{"label": "block", "error": "timeout"}] * failed
    result = run(records + [case(BLOCKED, "block")] * (300 - failed), "--json")
    assert (result.code, result.json["errors"]) == (code, failed)
    assert result.json["verdict"].startswith("Not enough evidence") == (code == 3)


def test_failed_calls_are_not_shown_as_a_safe_gate(run):
    result = run([{"label": "block", "error": "timeout"}] * 300)
    assert "300 of 300" in result.out
    assert "up to" not in result.out.lower()


def test_a_corpus_without_answers_points_to_replay(cli, write_cases):
    result = cli("evaluate", write_cases([{"command": "ls", "label": "allow"}]))
    assert (result.code, "holds no answers" in result.err) == (3, True)
    assert "jevcal replay" in result.out


def test_decisions_are_written_in_input_order_without_labels(run):
    records = [case(BLOCKED, id='z"\n'), case(7, id="é"), case(ALLOWED, id="a")]
    assert run(records, "--decisions", "out.jsonl").code == 0
    assert list(map(json.loads, Path("out.jsonl").read_text().splitlines())) == [
        {"id": 'z"\n', "action": "block", "rule": "high_risk"},
        {"id": "é", "action": "ask", "rule": "on_error"},
        {"id": "a", "action": "allow", "rule": "otherwise"},
    ]


@pytest.mark.parametrize("name", ["cases.jsonl", "gate.toml"])
def test_decisions_never_replace_an_input(run, name):
    result = run([case(ALLOWED)], "--decisions", name)
    assert (result.code, "is also an input" in result.err) == (2, True)
    assert "risky" in Path(name).read_text()


def test_decisions_need_a_policy(cli, write_cases):
    result = cli("evaluate", write_cases([case(ALLOWED)]), "--decisions", "out.jsonl")
    assert (result.code, "--policy" in result.err) == (2, True)


@pytest.mark.parametrize(
    ("flags", "cause"),
    [
        (["--bins", 0], "bins"),
        (["--level", 95], "0.95"),
        (["--level", "nan"], "0.95"),
        (["--by", "x"], "'x'"),
    ],
)
def test_bad_settings_are_refused(run, flags, cause):
    result = run([case(ALLOWED, "allow")], *flags)
    assert (result.code, result.out) == (2, "")
    assert cause in result.err


def test_users_text_cannot_alter_the_terminal(run):
    text = "\x1b[2J[red]\r"
    fields = {"id": text, "command": text, "tags": [text], "model": text}
    result = run([case(ALLOWED, "block", applied=text, **fields), case(ASKED, "ask", model="m")])
    assert r"\x1b[2J[red]" in result.out
    assert not {"\x1b", "\r"} & set(result.out + result.err)


@pytest.mark.slow
def test_it_imports_nothing_heavy(write_cases):
    path = write_cases(simulation.log("sharp", 100))
    command = [sys.executable, "-X", "importtime", "-m", "jevcal", "evaluate", path]
    imports = subprocess.run(command, capture_output=True, text=True, check=True).stderr
    names = {line.rpartition("|")[2].strip() for line in imports.splitlines()}
    assert "numpy" in names
    assert not names & {"pandas", "scipy.stats", "sklearn", "matplotlib"}


@pytest.mark.parametrize("flag", ["--level", "--bins"])
def test_a_setting_out_of_range_gets_one_plain_line(cli, flag):
    result = cli("evaluate", "unread.jsonl", flag, "200")
    [line] = result.err.splitlines()
    assert (result.code, line.startswith("Error: "), "'200'" in line) == (2, True, True)
