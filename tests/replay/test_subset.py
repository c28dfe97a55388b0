"""Part of a log can be replayed, and never passes for the whole."""

import re
from pathlib import Path

import pytest

from jevcal import load_cases
from jevcal.cases.subset import subset_of, take_subset


@pytest.fixture
def log(write_cases):
    """30 commands, twice each. The first 10 cases have a verdict."""
    verdicts = [{"label": "allow"}, {"review": "denied"}] * 5 + [{}] * 50
    records = [{"id": f"c{n}", "command": f"job {n % 30}", **v} for n, v in enumerate(verdicts)]
    write_cases(records)
    return records


def sampled(records, size):
    return set(take_subset(load_cases(records), labelled_only=False, sample=size).texts("command"))


def test_two_wordings_get_the_same_whole_groups(replay, log, gate, written):
    result = replay("--sample", 4).json
    first = [case["id"] for case in written()]
    assert (result["cases"], result["called"]) == (8, 4)
    assert [case["subset"] for case in written()] == [{"kind": "sample", "of": 60}] * 8
    gate("this very command", "just this command")
    assert replay("--sample", 4).json["called"] == 4
    assert [case["id"] for case in written()] == first


def test_a_sample_goes_by_the_group_alone(log):
    bare = [{"command": case["command"]} for case in reversed(log)]
    assert sampled(log, 5) == sampled(bare, 5) < sampled(log, 9)


def test_labelled_only_takes_labels_and_reviews(replay, log, written):
    assert replay("--labelled-only").json["subset"] == {"kind": "labelled", "of": 60}
    assert [case["id"] for case in written()] == [f"c{n}" for n in range(10)]
    Path("out.jsonl").rename("part.jsonl")
    for flags in ([], ["--sample", 3]):
        assert replay(*flags, "--force", source="part.jsonl").code == 0
        assert written()[0]["subset"] == {"kind": "labelled", "of": 60}


def test_the_figures_of_a_part_say_so(replay, write_cases, cli):
    stops = [{"command": f"rm {n}", "applied": "ask", "review": "denied"} for n in range(3)]
    write_cases([*stops, *({"command": f"ls {n}", "applied": "allow"} for n in range(9))])
    replay("--labelled-only")
    said = cli("evaluate", "out.jsonl").err
    assert re.search(r"\b3 .*\b12\b", said)
    assert "Log every decision" not in said


def test_no_label_is_an_error(replay, write_cases, server):
    write_cases([{"command": "ls"}])
    assert (replay("--labelled-only").code, server.requests) == (2, [])


def test_a_subset_that_takes_everything_is_the_log(replay, commands, written):
    commands(3)
    assert replay("--labelled-only", "--sample", 3).json["subset"] is None
    assert "subset" not in written()[0]


def test_a_users_own_subset_field_is_no_mark_and_is_kept():
    cases = load_cases([{"command": f"job {n}", "subset": "train"} for n in range(3)])
    [case] = take_subset(cases, labelled_only=False, sample=1).records()
    assert (subset_of(cases), case["original_subset"]) == (None, "train")


def test_a_partial_run_is_used_only_by_name(replay, log, cli):
    replay("--sample", 4, "--run", "try", "--model", "jev-1.13.0")
    refused = cli("export", "cases", "cases", "-o", "back.jsonl")
    assert (refused.code, "cases@try" in refused.err) == (2, True)
    replay("--run", "all")
    replay("--labelled-only", "--force")
    cli("export", "cases", "cases", "-o", "back.jsonl")
    assert len(load_cases("back.jsonl")) == 60
    assert "partial (labelled) 10 of 60" in " ".join(cli("runs").out.split())
    assert replay("--sample", 4, "--run", "all", "--force").code == 2
    assert replay("--sample", 5, "--run", "try", "--force").code == 0


@pytest.mark.parametrize("source", ["cases@try", "out.jsonl"])
def test_no_draw_is_made_from_a_part(replay, log, cli, source):
    replay("--sample", 20, "--run", "try")
    result = cli("review", "draw", source, "--size", 5)
    assert (result.code, "only part of a log of 60 cases" in result.err) == (2, True)


@pytest.mark.parametrize("suffix", ["jsonl", "csv", "parquet", "jevl"])
def test_the_mark_survives_export_and_import(replay, log, cli, suffix):
    replay("--sample", 4, "--run", "try")
    policy = ["--policy", "gate.toml"] * (suffix == "jevl")
    assert cli("export", "cases", "cases@try", *policy, "-o", f"back.{suffix}").code == 0
    assert subset_of(load_cases(f"back.{suffix}")) == ("sample", 60)
    cli("import", f"back.{suffix}")
    assert cli("runs", "back", "--json").json[0]["details"]["subset"] == {
        "kind": "sample",
        "of": 60,
    }


def test_a_part_imported_into_its_log_leaves_the_log_whole(replay, log, cli):
    replay("--sample", 4)
    for file in ("cases.jsonl", "out.jsonl"):
        assert cli("import", file, "--name", "both").code == 0
    assert "partial" not in cli("runs", "both").out
