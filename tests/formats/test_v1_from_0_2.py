"""Files as 0.2 wrote them, with a judge-guided draw. Never rebuild or edit `v1-0.2/`.

The expected counts are those that 0.2 printed. The answers in these files are simulated.
"""

import gzip
import shutil
from pathlib import Path

import pytest

FOLDER = Path(__file__).parent / "v1-0.2"
CONFUSION = {
    "allow": {"allow": 41, "ask": 19, "block": 1},
    "ask": {"allow": 9, "ask": 0, "block": 0},
    "ask|block": {"allow": 0, "ask": 60, "block": 71},
    "block": {"allow": 1, "ask": 0, "block": 0},
}


@pytest.fixture(autouse=True)
def _copied(tmp_path):
    shutil.copytree(FOLDER, tmp_path, dirs_exist_ok=True)
    store = gzip.decompress((FOLDER / "store.duckdb.gz").read_bytes())
    (tmp_path / "jevcal.duckdb").write_bytes(store)


@pytest.mark.parametrize("source", ["log", "cases.jsonl.gz"])
def test_every_label_stays_and_the_judges_bound_goes(cli, source):
    result = cli("evaluate", source, "-p", "command-gate", "--json").json
    assert (result["labelled"], result["confusion"]) == (202, CONFUSION)
    found = result["false_allow_estimate"]
    assert (found["found"], found["rate"], found["upper"]) == (10, None, None)


def test_its_draws_are_still_finished(cli):
    draws = cli("review", "status", "log", "--json").json["draws"]
    listed = [(each["draw"], each["size"], each["complete"]) for each in draws]
    assert listed == [("screened-1", 148, True), ("audit-1", 10, True), ("picked-1", 5, True)]
    assert len(cli("review", "history", "log", "--json").json) == 53
    assert cli("review", "draw", "log", "--budget", 20, "--json").json["waiting"] == 20


def test_their_labels_prove_a_gain_and_no_limit(cli):
    assert cli("tune", "log", "-p", "command-gate", "--max-false-allow", "10%").code == 3
    tuned = cli("tune", "log", "-p", "command-gate", "--json").json
    assert (tuned["guarantee"], tuned["gain"]["confirmed"] > 0) == ("gain", True)


def test_a_screened_policy_decides_as_it_did_and_is_quoted_as_not_proven(cli):
    result = cli("evaluate", "log", "-p", "policy.toml", "--json").json
    assert result["actions"] == {"allow": 202, "ask": 117, "block": 81}
    for command in (["export", "thresholds"], ["check", "log", "--max-needless-stop", "99%"]):
        said = cli(*command, "--policy", "policy.toml")
        assert "not proven" in said.out + said.err
    cli("report", "log", "-p", "policy.toml", "-o", "report.md")
    assert "not proven" in Path("report.md").read_text()


def test_its_sheet_is_read_and_holds_nothing_new(cli):
    read = cli("review", "read", "log", "labels.csv", "--json").json
    assert (read["stored"], read["known"]) == (0, 53)
    assert cli("evaluate", "log", "-p", "command-gate", "--json").json["confusion"] == CONFUSION
