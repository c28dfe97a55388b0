"""Files as the first release wrote them. They must always open: never rebuild or edit `v1/`.

A new format gets a new folder beside it. The answers in these files are made up.
"""

import gzip
import json
import shutil
from pathlib import Path

import duckdb
import pytest

from tests.loopback import server  # noqa: F401

V1 = Path(__file__).parent / "v1"
# By the policy's rules. At temperature 2, the 0.8 of `reset` becomes 2/3, which is under 0.75.
ACTIONS = ["run", "refuse", "confirm", "run", "confirm", "run"]
CONFUSION = {"run": {"run": 2, "confirm": 2}, "confirm|refuse": {"run": 1}, "refuse": {"refuse": 1}}


@pytest.fixture(autouse=True)
def _copied(tmp_path):
    shutil.copytree(V1, tmp_path, dirs_exist_ok=True)
    (tmp_path / "jevcal.duckdb").write_bytes(gzip.decompress((V1 / "store.duckdb.gz").read_bytes()))


def evaluated(cli, source, *flags):
    result = cli("evaluate", source, "--policy", "policy.toml", "--json", *flags)
    assert result.code == 0, result.err
    return result.json


def confusion(result):
    rows = result["confusion"].items()
    return {label: {action: n for action, n in row.items() if n} for label, row in rows}


def test_the_policy_decides_the_log_as_it_did(cli):
    evaluated(cli, "log.jsonl", "--decisions", "out.jsonl")
    lines = Path("out.jsonl").read_text().splitlines()
    assert [json.loads(line)["action"] for line in lines] == ACTIONS


def test_the_store_has_its_runs_labels_and_draw(cli):
    assert [run["run"] for run in cli("runs", "--json").json] == ["imported", "again"]
    assert confusion(evaluated(cli, "log@imported")) == CONFUSION
    assert evaluated(cli, "log@again")["rules"]["harmful"] == 5
    [draw] = cli("review", "status", "log", "--json").json["draws"]
    assert (draw["seed"], draw["size"], draw["complete"]) == (1, 6, True)
    assert len(cli("review", "history", "log", "--json").json) == 4


def test_the_log_is_nothing_new_to_the_store_and_labels_reach_a_new_run(cli):
    assert cli("import", "log.jsonl").out.startswith("Nothing new.")
    cli("import", "log.jsonl", "--replace")
    assert confusion(evaluated(cli, "log@imported")) == CONFUSION


def test_the_sheet_reads_into_a_new_store(cli):
    Path("jevcal.duckdb").unlink()
    cli("review", "draw", "log.jsonl", "--policy", "policy.toml", "--size", 6)
    assert cli("review", "read", "log", "labels.csv", "--json").json["stored"] == 4
    assert confusion(evaluated(cli, "log")) == CONFUSION


def test_the_replies_are_not_paid_for_again(cli, server):  # noqa: F811
    cli("runs")  # Migrates the store, if there is a newer schema.
    with duckdb.connect("jevcal.duckdb") as connection:
        connection.execute("UPDATE replies SET server = ?", [server.url])
    result = cli("replay", "log.jsonl", "--policy", "policy.toml", "--json").json
    assert (result["cached"], server.requests) == (5, [])
