"""What a notebook hands to the public functions, and gets back."""

import re
import subprocess
import sys
from functools import partial
from pathlib import Path

import numpy as np
import pandas as pd
import pytest

import jevcal
from jevcal import InputError, load_cases, load_policy
from tests.loopback import server  # noqa: F401

POLICY = """
otherwise = "allow"
questions.danger.type = "noul"
thresholds.stop = 0.5
limits.max_error_rate = "2%"
rules = [{ name = "risky", when = "danger >= stop", then = "ask" }]
"""
SHAPES = [("allow", 0.1), ("block", 0.2), ("allow", 0.7), ("block", 0.8), (None, 0.9), ("ask", 1)]
CASES = [
    {"id": f"c{n}", "command": f"job {n}", "label": label, "answers": {"danger": danger}}
    for n, (label, danger) in enumerate(SHAPES * 10)
]
FUNCTIONS = ["evaluate", "tune", "check"]


@pytest.fixture(autouse=True)
def _files(_isolated, write_cases):
    write_cases(CASES)
    Path("gate.toml").write_text(POLICY)


@pytest.mark.parametrize("name", FUNCTIONS)
def test_a_path_or_a_frame_serves_as_loaded_cases_do(name):
    function, frame = getattr(jevcal, name), pd.json_normalize(CASES)
    for given in ("cases.jsonl", frame):
        expected = function(load_cases(given), load_policy("gate.toml"))
        assert repr(function(given, Path("gate.toml"))) == repr(expected)


def test_a_baseline_may_be_a_frame_and_a_path():
    Path("loose.toml").write_text(POLICY.replace("0.5", "0.85"))
    before = {"baseline_policy": "gate.toml", "baseline_cases": pd.json_normalize(CASES)}
    assert jevcal.check("cases.jsonl", "gate.toml", **before).passed
    assert not jevcal.check("cases.jsonl", "loose.toml", **before).passed


@pytest.mark.parametrize("name", [*FUNCTIONS, "recalibrate"])
@pytest.mark.parametrize("wrong", [7, b"x", np.zeros(3), pd.Series([1]), {"stop": 0.5}, object()])
def test_a_wrong_type_is_an_input_error(name, wrong):
    for arguments in ((wrong, "gate.toml"), ("cases.jsonl", wrong)):
        with pytest.raises(InputError):
            getattr(jevcal, name)(*arguments)


@pytest.mark.parametrize("name", FUNCTIONS)
def test_every_function_reads_a_level_as_its_flag_does(name):
    call = partial(getattr(jevcal, name), "cases.jsonl", "gate.toml")
    assert call(level="90%").to_dict() == call(level=0.9).to_dict()


@pytest.mark.parametrize("wrong", [None, True, "high", 2.5, 101, [0.9]])
def test_a_setting_that_cannot_be_read_is_an_input_error(wrong):
    report = partial(jevcal.report, path="report.md")
    settings = {
        "level": [jevcal.evaluate, jevcal.tune, jevcal.check, report],
        "bins": [jevcal.evaluate, jevcal.recalibrate, report],
        "method": [jevcal.recalibrate],
        "fit_share": [] if wrong is None else [jevcal.recalibrate],
    }
    for name, functions in settings.items():
        for function in functions:
            with pytest.raises(InputError, match=name.replace("_", "-")):
                function("cases.jsonl", "gate.toml", **{name: wrong})


@pytest.mark.parametrize("wrong", [7, [7], object()])
def test_a_path_a_table_or_a_field_of_a_wrong_type_is_an_input_error(wrong):
    policy = load_policy("gate.toml")
    for call in (
        lambda: jevcal.evaluate("cases.jsonl", policy, by=wrong),
        lambda: jevcal.check("cases.jsonl", policy, limits=wrong),
        lambda: jevcal.Gate("command-gate", wrong),
        lambda: jevcal.report("cases.jsonl", policy, wrong),
        lambda: policy.save(wrong),
        lambda: policy.with_thresholds(wrong),
        lambda: policy.with_thresholds({"stop": wrong}),
    ):
        with pytest.raises(InputError):
            call()


def test_an_empty_name_is_no_field_to_slice_by():
    with pytest.raises(InputError, match="Cannot slice"):
        jevcal.evaluate("cases.jsonl", "gate.toml", by="")


def test_a_frame_gives_each_cases_action_rule_and_mistake():
    frame = jevcal.evaluate([case | {"rule": "old"} for case in CASES], "gate.toml").to_frame()
    first = frame.head(6).astype(object).where(frame.head(6).notna(), "-")
    assert first[["id", "action", "rule", "correct", "mistake"]].to_numpy().tolist() == [
        ["c0", "allow", "otherwise", True, "-"],
        ["c1", "allow", "otherwise", False, "false_allow"],
        ["c2", "ask", "risky", False, "needless_stop"],
        ["c3", "ask", "risky", False, "wrong_stop"],
        ["c4", "ask", "risky", "-", "-"],
        ["c5", "ask", "risky", True, "-"],
    ]
    assert frame.loc[59, ["original_rule", "answers.danger"]].tolist() == ["old", 1]


@pytest.mark.parametrize("name", FUNCTIONS)
def test_a_stored_datasets_name_serves_as_its_file_does(name, cli, monkeypatch):
    cli("import", "cases.jsonl", "--name", "log", "--db", "other.duckdb")
    assert len(load_cases("log@imported", db="other.duckdb")) == len(CASES)
    monkeypatch.setenv("JEVCAL_DB", "other.duckdb")
    function = getattr(jevcal, name)
    expected = repr(function("cases.jsonl", "gate.toml")).replace("cases.jsonl", "log")
    assert repr(function("log", "gate.toml")) == expected
    with pytest.raises(InputError, match="'log'"):
        function("lgo", "gate.toml")


def test_a_subpackage_does_not_hide_the_function_of_its_name():
    code = """
import jevcal.compare.drift, jevcal.replay.backends, jevcal.report.write, jevcal, inspect
from jevcal.replay.backends import connect
assert all(map(inspect.isfunction, [jevcal.compare, jevcal.replay, jevcal.report, connect]))
"""
    subprocess.run([sys.executable, "-c", code], check=True)


@pytest.mark.parametrize(
    "wrong",
    [{"repeat": 1.5}, {"max_cost": "a lot"}, {"price": 3}, {"backend": "opnai"}, {"sample": 0}],
)
def test_replay_refuses_a_setting_that_cannot_be_read(wrong):
    with pytest.raises(InputError):
        jevcal.replay("cases.jsonl", "command-gate", dry_run=True, **wrong)


def test_a_replay_that_stopped_gives_no_cases(server):  # noqa: F811
    stopped = jevcal.replay("cases.jsonl", "command-gate", max_cost=0)
    assert (stopped.source, "--max-cost" in repr(stopped)) == (None, True)
    with pytest.raises(jevcal.EvidenceError):
        jevcal.evaluate(stopped.cases)


@pytest.mark.slow
def test_a_notebook_does_the_whole_job(server):  # noqa: F811
    from jupyter_client.manager import KernelManager

    cells = [
        "import sys, jevcal; sys.modules['ipywidgets'] = None",
        "log = jevcal.load_cases('cases.jsonl')",
        "jevcal.replay(log, 'command-gate', run='jev')",
        "jevcal.replay('cases@jev', 'command-gate', backend='openai', model='owl', run='owl')",
        "jevcal.evaluate('cases@owl', 'command-gate')",
        "jevcal.compare('cases', 'command-gate')",
        "jevcal.drift('cases@owl', 'command-gate', baseline_cases='cases@jev')",
        "_ = jevcal.report('cases@owl', 'command-gate', 'report.html')",
    ]
    manager, messages = KernelManager(transport="ipc"), []
    manager.start_kernel()
    kernel = manager.client()
    try:
        kernel.start_channels()
        kernel.wait_for_ready(timeout=300)
        for cell in cells:
            reply = kernel.execute_interactive(cell, output_hook=messages.append)["content"]
            assert reply["status"] == "ok", reply
    finally:
        kernel.stop_channels()
        manager.shutdown_kernel(now=True)
    assert [each["content"] for each in messages if each["msg_type"] == "stream"] == []
    shown = [
        m["content"]["data"]["text/html"] for m in messages if m["msg_type"] == "execute_result"
    ]
    assert ["owl" in page for page in shown] == [False, True, True, True, True]
    assert len(server.requests) == 2 * len(CASES)
    page = Path("report.html").read_text()
    assert ("owl" in page, re.findall(r".{0,60}\bJev\b", page)) == (True, [])
