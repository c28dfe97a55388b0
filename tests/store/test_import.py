import json
import shutil
import subprocess
import sys
from pathlib import Path

import pytest

from jevcal.cases.fields import COLUMNS
from jevcal.cases.loading import load_cases
from jevcal.store.store import Store
from tests import simulation

EVERY_FIELD = {
    "id": 'it\'s "odd" 😀',
    "command": "printf 'a\\0'\n\x00\x1b[2J",
    "context": {"user_prompts": ["ação"], "agent_intent": "z"},
    "state": {"z": 1, "a": 2},
    "facts": {"in_ci": False},
    "group": "g",
    "tags": ["git", "a b"],
    "label": ["ask", "block"],
    "label_source": "model",
    "truth": {"q": True},
    "must_pass": True,
    "model": "simulated",
    "asked": {"questions": {"q": "abc"}},
    "answers": {"z": 0.1, "q": {"type": "noul", "noul": 0.8099999999999999}},
    "repeats": [{"q": 0.7}],
    "applied": "ask",
    "rule": "r",
    "review": "denied",
    "drawn": {"draw": "uniform-1", "kind": "uniform", "size": 1, "population": 9},
    "time": "2026-12-01T09:30:00Z",
    "latency_ms": 212,
    "usage": {"input_tokens": 640},
    "error": "slow",
    "unknown": [1, {"kept": None}],
}


def stored(source="log", db="jevcal.duckdb"):
    dataset, _, run = source.partition("@")
    with Store.open(db) as store:
        return list(store.load(dataset, run or None).records())


def test_every_field_comes_back_as_it_went_in(cli, write_cases):
    assert set(COLUMNS) - {"extra"} <= set(EVERY_FIELD)
    assert cli("import", write_cases([EVERY_FIELD], "log.jsonl")).code == 0
    [case] = stored()
    assert case == EVERY_FIELD
    assert list(case["state"]) == ["z", "a"]
    assert cli("import", "log.jsonl").out.startswith("Nothing new.")


def test_a_stored_log_evaluates_like_its_file(cli, write_cases):
    write_cases(simulation.log("sharp", 300), "log.jsonl")
    cli("import", "log.jsonl")
    from_file, from_store = (cli("evaluate", each, "--json").json for each in ("log.jsonl", "log"))
    for key in ("cases", "confusion", "false_allow_groups", "questions", "rules", "warnings"):
        assert from_store[key] == from_file[key]


def test_a_grown_log_adds_only_its_new_cases_in_order(cli, write_cases):
    log = simulation.log("sharp", 50)
    cli("import", write_cases(log[:30], "log.jsonl"))
    result = cli("import", write_cases(log, "log.jsonl"), "--json").json
    assert (result["read"], result["added"], result["updated"], result["cases"]) == (50, 20, 0, 50)
    assert stored() == log


def test_identical_records_with_no_id_stay_apart_and_take_a_later_review(cli, write_cases):
    record = simulation.as_porteiro(simulation.log("sharp", 1)[0]) | {"revisao_humana": None}
    cli("import", write_cases([record, record], "log.jsonl"))
    write_cases([record, record | {"revisao_humana": "negou"}, record], "log.jsonl")
    result = cli("import", "log.jsonl", "--json").json
    assert (result["added"], result["relabelled"]) == (1, 1)
    assert [case.get("review") for case in stored()] == [None, "denied", None]
    assert "liberar" in cli("evaluate", "log", "--json").json["actions"]


@pytest.mark.parametrize(
    ("others", "verdict"),
    [
        ([], {"review": "denied"}),
        ([{"id": "b", "command": "pwd"}], {"review": "approved", "executed": True}),
    ],
)
def test_a_verdict_in_the_next_days_file_finds_its_stored_case(cli, write_cases, others, verdict):
    first = {"id": "a", "command": "rm x", "applied": "ask", "note": 1}
    cli("import", write_cases([first], "monday.jsonl"), "--name", "log")
    write_cases([*others, {"id": "a"} | verdict], "tuesday.jsonl")
    result = cli("import", "tuesday.jsonl", "--name", "log")
    assert (result.code, result.err) == (0, "")
    assert cli("import", "monday.jsonl", "--name", "log").out.startswith("Nothing new.")
    assert stored() == [first | verdict, *others]


def test_a_verdict_with_no_case_anywhere_is_reported(cli, write_cases):
    write_cases([{"id": "a", "command": "ls"}, {"id": "gone", "review": "denied"}], "log.jsonl")
    assert "Left out 1 verdict" in cli("import", "log.jsonl").err


def test_a_changed_label_is_taken_with_its_source_and_an_absent_one_erases_nothing(
    cli, write_cases
):
    case = {"id": "a", "command": "ls"}
    cli("import", write_cases([case | {"label": "ask", "label_source": "model"}], "log.jsonl"))
    cli("import", write_cases([case | {"label": "allow"}], "log.jsonl"))
    cli("import", write_cases([case], "log.jsonl"))
    assert stored() == [case | {"label": "allow"}]
    [change] = cli("review", "history", "log", "--json").json
    assert (change["previous"], change["previous_source"], change["value"]) == (
        "ask",
        "model",
        "allow",
    )


def test_another_spelling_of_the_same_case_is_nothing_new(cli, write_cases):
    case = {"id": "a", "command": "ls", "context": {"agent_intent": "é"}, "answers": {"q": 0.5}}
    cli("import", write_cases([case | {"label": ["ask", "block"]}], "log.jsonl"))
    respelt = json.dumps(case | {"label": "Ask|block"}, ensure_ascii=False, separators=(",", ":"))
    Path("log.jsonl").write_text(respelt, encoding="utf-8")
    assert cli("import", "log.jsonl").out.startswith("Nothing new.")


def test_a_label_from_review_survives_every_later_import(cli, write_cases):
    case = {"id": "a", "command": "ls"}
    cli("import", write_cases([case | {"label": "allow"}], "log.jsonl"))
    cli("review", "set", "log", "a", "block")
    assert cli("import", "log.jsonl").err == ""
    assert (
        "review label --case"
        in cli("import", write_cases([case | {"label": "ask"}], "log.jsonl")).err
    )
    cli("import", write_cases([{"id": "b", "command": "pwd"}], "log.jsonl"), "--replace")
    cli("import", write_cases([case], "log.jsonl"), "--replace")
    assert stored() == [case | {"label": "block", "label_source": "human"}]


@pytest.mark.parametrize(
    "change",
    [{"command": "rm -rf /"}, {"answers": {"q": 0.9}}, {"answers": None}, {"time": "2027"}],
)
def test_an_id_reused_for_another_case_is_refused_and_nothing_is_stored(cli, write_cases, change):
    case = {"id": "a", "command": "ls", "answers": {"q": 0.1}, "time": "2026"}
    other = {"id": "b", "command": "pwd"}
    cli("import", write_cases([case, other], "log.jsonl"))
    write_cases([case | change, other | {"label": "ask"}, {"id": "c", "command": "w"}], "log.jsonl")
    result = cli("import", "log.jsonl")
    assert result.code == 2
    assert f"'a', for one, differs in `{next(iter(change))}`" in result.err
    assert [(each["id"], each.get("label")) for each in stored()] == [("a", None), ("b", None)]
    assert cli("review", "history", "log", "--json").json == []


def test_a_replaced_case_does_not_inherit_the_label_of_its_id(cli, write_cases):
    cli("import", write_cases([{"id": "a", "command": "ls"}], "log.jsonl"))
    cli("review", "set", "log", "a", "allow")
    cli("import", write_cases([{"id": "a", "command": "rm -rf /"}], "log.jsonl"), "--replace")
    assert stored() == [{"id": "a", "command": "rm -rf /"}]


def test_answers_and_tags_that_arrive_later_fill_the_case_in(cli, write_cases):
    case = {"id": "a", "command": "ls"}
    cli("import", write_cases([case | {"error": "timeout"}], "log.jsonl"))
    fuller = case | {"tags": ["x"], "model": "simulated", "answers": {"q": 0.1}}
    assert cli("import", write_cases([fuller], "log.jsonl"), "--json").json["updated"] == 1
    assert stored() == [fuller]
    assert cli("runs", "--json").json[0]["models"] == ["simulated"]


def test_labels_belong_to_the_dataset_and_reach_every_run(cli, write_cases):
    a, b = {"id": "a", "command": "ls"}, {"id": "b", "command": "rm x"}
    cli("import", write_cases([a | {"label": "allow"}, b], "log.jsonl"))
    cli("import", write_cases([b, a], "v2.jsonl"), "--name", "log", "--run", "v2")
    cli("import", write_cases([b | {"review": "denied"}], "log.jsonl"))
    assert stored("log@v2") == [b | {"review": "denied"}, a | {"label": "allow"}]


def test_a_bad_record_stores_nothing(cli, write_cases):
    cli("import", write_cases([{"id": "a", "command": "ls"}], "log.jsonl"))
    write_cases([{"id": "b", "command": "w"}, {"command": "x", "review": "perhaps"}], "log.jsonl")
    assert cli("import", "log.jsonl").code == 2
    assert len(stored()) == 1
    assert "line 2" in cli("import", "log.jsonl", "--skip-invalid").err
    assert len(stored()) == 2


def test_the_same_name_from_another_folder_needs_a_name(cli, write_cases):
    cli("import", write_cases([{"command": "ls"}], "a/log.jsonl"))
    refused = cli("import", write_cases([{"command": "pwd"}], "b/log.jsonl"))
    assert refused.code == 2
    assert "a/log.jsonl" in refused.err
    assert "--name" in refused.err
    assert cli("import", "b/log.jsonl", "--name", "log", "--json").json["cases"] == 2
    assert cli("import", "b/log.jsonl").out.startswith("Nothing new.")


def test_a_project_can_move_with_its_store(cli, write_cases):
    cli("import", write_cases([{"command": "ls"}], "old/log.jsonl"), "--db", "old/s.duckdb")
    shutil.move("old", "new")
    assert cli("import", "new/log.jsonl", "--db", "new/s.duckdb").out.startswith("Nothing new.")


@pytest.mark.parametrize("name", ["", "a@b", "a/b", "a*", "-x", "a\nb", " a"])
def test_a_name_that_could_not_be_given_as_source_is_refused(cli, write_cases, name):
    result = cli("import", write_cases([{"command": "ls"}]), f"--name={name}")
    assert (result.code, "--name" in result.err) == (2, True)


def test_odd_characters_in_paths_and_names(cli, write_cases):
    path, db = write_cases([{"command": "ls"}], "it's [1]/ação 'x'.jsonl"), "o'd [d]/é s.db"
    assert cli("import", path, "--db", db).code == 0
    assert stored("ação 'x'", db) == list(load_cases(path).records())


def test_importing_loads_no_heavy_library(write_cases):
    script = (
        "import sys\nfrom jevcal.cli.app import run\nfor _ in range(2):\n"
        "    try: run(['import', sys.argv[1]])\n"
        "    except SystemExit as stop: assert not stop.code\n"
        "print({'pandas', 'scipy', 'sklearn', 'matplotlib'} & set(sys.modules))"
    )
    path = write_cases(simulation.log("sharp", 5))
    done = subprocess.run([sys.executable, "-c", script, path], capture_output=True, text=True)
    assert done.stdout.splitlines()[-1] == "set()", done.stderr
