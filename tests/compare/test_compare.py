import pytest

import jevcal
from tests.compare.building import case, gate, many, sound


def counts(row, *names):
    return [(row[name]["count"], row[name]["total"]) for name in names]


def test_runs_are_measured_on_the_cases_that_all_hold(cli, write_cases):
    billed = {"model": "jev-1.14.0", "usage": {"input_tokens": 1000}, "latency_ms": 200}
    first = [*sound(), *many("a", 8, 0.9, "block"), case("extra", 0.1, "block")]
    second = [*many("a", 8, 0.1, "block"), *sound()]
    runs = (
        write_cases([each | billed for each in first], "jev.jsonl"),
        write_cases([each | {"model": "local"} for each in second], "local.jsonl"),
    )
    result = cli("compare", *runs, "-p", gate(), "--json")
    jev, local = result.json["runs"]
    assert (result.code, result.json["cases"]) == (0, 68)
    assert "Left out 1 case of jev.jsonl" in result.err
    assert counts(jev, "false_allow") + counts(local, "false_allow") == [(0, 38), (8, 38)]
    assert (jev["cost"]["usd"], local["cost"]["usd"]) == (pytest.approx(68 * 0.042e-3), None)
    assert local["against_first"]["false_allow"]["p_value"] == pytest.approx(2 / 2**8)
    commonest = result.json["commonest_label"]
    assert commonest["action"] == "block"
    assert counts(commonest, "false_allow", "needless_stop", "correct") == [
        (0, 38),
        (30, 30),
        (38, 68),
    ]
    shown = cli("compare", *runs, "-p", "gate.toml").out
    assert "always block (commonest label)" in shown
    assert "the local model, not Jev" in shown


def test_one_run_under_two_policies(cli, write_cases):
    cases = write_cases([*sound(), case("a", 0.55, "block")])
    rows = cli("compare", cases, "-p", gate(), "-p", gate("new.toml", unsure=0.6), "--json").json
    assert [(row["run"], row["false_allow"]["count"]) for row in rows["runs"]] == [
        ("gate.toml", 0),
        ("new.toml", 1),
    ]


def test_two_versions_under_one_alias_get_a_row_each(cli, write_cases):
    cases = [*many("a", 3, 0.9, "block", model="v1"), *many("b", 2, 0.1, "block", model="v2")]
    rows = cli("compare", write_cases(cases), "-p", gate(), "--json").json["runs"]
    assert [counts(row, "false_allow")[0] for row in rows] == [(2, 5), (0, 3), (2, 2)]


def test_a_dataset_stands_for_all_its_runs(cli, write_cases):
    for run, danger in (("one", 0.9), ("two", 0.1)):
        path = write_cases(many("a", 3, danger, "block", model=run), f"{run}.jsonl")
        assert cli("import", path, "--name", "suite", "--run", run).code == 0
    rows = cli("compare", "suite", "-p", gate(), "--json").json["runs"]
    assert [(row["run"], row["false_allow"]["count"]) for row in rows] == [
        ("suite@one", 0),
        ("suite@two", 3),
    ]
    assert cli("check", "suite@two", "-p", "gate.toml", "--baseline-source", "suite@one").code == 1


def test_two_versions_of_jev(cli, public_data):
    runs = sorted((public_data / "two-versions").glob("*.jsonl"))
    rows = cli("compare", *runs, "--json").json["runs"]
    assert [counts(row, "answers_correct")[0] for row in rows] == [(103, 114), (102, 114)]


def test_nothing_to_compare(cli, write_cases):
    a, b = write_cases(sound(), "a.jsonl"), write_cases(many("x", 3, 0.1), "b.jsonl")
    policy = ("-p", gate())
    assert cli("compare", a, b, *policy).code == 3
    assert cli("compare", b, b, *policy).code == 3
    assert cli("compare", a, a, *policy * 3).code == 2


def test_the_functions_give_what_the_commands_print(cli, write_cases):
    for run, danger in (("one", 0.9), ("two", 0.1)):
        path = write_cases(many("a", 30, danger, "block", model=run), f"{run}.jsonl")
        cli("import", path, "--name", "suite", "--run", run)
    policy = gate()
    compared = jevcal.compare("suite", policy)
    assert compared.to_dict() == cli("compare", "suite", "-p", policy, "--json").json
    drifted = jevcal.drift("suite@two", policy, baseline_cases="suite@one")
    printed = cli("drift", "suite@two", "-p", policy, "--baseline-source", "suite@one", "--json")
    assert (drifted.drifted, drifted.exit_code, drifted.to_dict()) == (True, 1, printed.json)
    assert all("<table" in each._repr_html_() for each in (compared, drifted))


def test_runs_in_memory_get_names_of_their_own():
    runs = [many("a", 3, danger, "block") for danger in (0.9, 0.1)]
    rows = jevcal.compare(runs, gate()).to_dict()["runs"]
    assert len({row["run"] for row in rows}) == 2
    assert [row["false_allow"]["count"] for row in rows] == [0, 3]
    with pytest.raises(jevcal.InputError):
        jevcal.compare([], gate())
