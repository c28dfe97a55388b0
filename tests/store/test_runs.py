"""Runs, the reply cache, and what SOURCE means."""

import json
from pathlib import Path

import pytest

from jevcal import evaluate
from jevcal.cases.loading import load_cases
from jevcal.cli.sources import open_source
from jevcal.errors import InputError
from jevcal.present.steps import Given
from jevcal.store.store import Store

DB = Path("jevcal.duckdb")
CASE = {"id": "a", "command": "ls"}


def replay(run, model, answer=0.5, **details):
    answered = load_cases([CASE | {"model": model, "answers": {"q": answer}}])
    with Store.open(DB, write=True) as store:
        return store.save_run("log", run, answered, details=details)


def answer_in(source):
    return open_source(Given([source])).answers("q")[0]


@pytest.fixture
def imported(cli, write_cases):
    assert cli("import", write_cases([CASE], "log.jsonl")).code == 0


def test_a_bare_dataset_is_its_latest_run(imported):
    assert [replay(None, "m", p).name for p in (0.1, 0.2)] == ["run-1", "run-2"]
    assert [answer_in(s) for s in ("log", "log@run-1", "log@imported")] == [0.2, 0.1, None]
    replay("run-1", "m", 0.3)
    assert answer_in("log") == 0.3


def test_runs_of_different_models_must_be_named(imported):
    replay("old", "m1", 0.1)
    replay("new", "m2", 0.2)
    with pytest.raises(InputError, match=r"log@new \(m2\), log@old \(m1\)"):
        open_source(Given(["log"]))
    assert answer_in("log@old") == 0.1


def test_answers_of_no_stated_model_differ_from_a_named_models(cli, write_cases):
    cli("import", write_cases([CASE | {"answers": {"q": 0.1}}], "log.jsonl"))
    replay(None, "m")
    with pytest.raises(InputError, match="different models"):
        open_source(Given(["log"]))


def test_a_file_wins_over_a_dataset_of_its_name(imported, write_cases):
    write_cases([{"id": "other", "command": "w"}], "log")
    assert open_source(Given(["log"])).texts("id") == ["other"]
    assert open_source(Given(["log@imported"])).texts("id") == ["a"]


@pytest.mark.parametrize(
    ("source", "message"),
    [
        ("lg", "no file 'lg', and no dataset 'lg'.*Did you mean 'log'"),
        ("log@importd", "Did you mean 'imported'"),
        ("log@", "has no run ''"),
        ("logs/x.jsonl", "There is no file logs/x.jsonl"),
    ],
)
def test_a_source_that_is_not_there(imported, source, message):
    with pytest.raises(InputError, match=message):
        open_source(Given([source]))


def test_flags_for_files_are_not_ignored_for_a_stored_source(imported):
    with pytest.raises(InputError, match="--labels are for files"):
        open_source(Given(["log"], labels=Path("log.jsonl")))


def test_the_store_is_the_flag_then_the_variable(cli, write_cases, monkeypatch):
    monkeypatch.setenv("JEVCAL_DB", "env.duckdb")
    cli("import", write_cases([CASE], "a.jsonl"))
    flagged = cli("import", write_cases([CASE], "b.jsonl"), "--db", "flag.duckdb")
    assert "--db flag.duckdb" in flagged.out
    assert [run["dataset"] for run in cli("runs", "--json").json] == ["a"]
    assert not DB.exists()


def test_analysing_a_file_makes_no_store_and_changes_none(cli, write_cases):
    open_source(Given([str(write_cases([CASE], "log.jsonl"))]))
    assert cli("runs", "--json").json == []
    assert not DB.exists()
    cli("import", "log.jsonl")
    before = DB.read_bytes()
    assert open_source(Given(["log.jsonl"])).warnings == []
    assert DB.read_bytes() == before


def test_a_file_warns_of_labels_that_only_the_store_holds(cli, write_cases):
    write_cases([CASE | {"label": "allow"}], "monday.jsonl")
    write_cases([{"id": "b", "command": "w"}], "tuesday.jsonl")
    write_cases([{"id": "b", "label": "ask"}], "labels.jsonl")
    cli("import", "monday.jsonl", "tuesday.jsonl", "--labels", "labels.jsonl", "--name", "log")
    assert open_source(Given(["monday.jsonl"])).warnings == []
    assert open_source(Given(["tuesday.jsonl"], labels=Path("labels.jsonl"))).warnings == []
    cli("review", "set", "log", "a", "block")
    for file in ("monday.jsonl", "tuesday.jsonl"):
        [warning] = open_source(Given([file])).warnings
        assert "holds 1 label" in warning
        assert "give log as SOURCE" in warning


def test_no_output_overwrites_the_store_it_reads(cli, imported):
    result = cli("evaluate", "log", "-p", "command-gate", "--decisions", DB)
    assert (result.code, "also an input" in result.err) == (2, True)


def test_loaded_cases_keep_their_rows_when_the_store_changes(cli, imported):
    cases = open_source(Given(["log"]))
    some = cases.take([0])
    cli("review", "set", "log", "a", "block")
    with Store.open(DB, write=True) as store:
        store.save_run("log", "copy", cases, details={})
    assert list(cases.records()) == list(some.records()) == [CASE]
    assert open_source(Given(["log@copy"])).texts("label") == ["block"]


def test_a_replay_cannot_take_the_place_of_imported_cases(cli, imported):
    with Store.open(DB) as store, pytest.raises(InputError, match="is for imported cases"):
        store.check_run("log", "imported")
    replay("paid", "m")
    assert "is for a replay" in cli("import", "log.jsonl", "--run", "paid", "--replace").err


def test_runs_lists_models_and_cost(cli, imported):
    replay("free", "local", cost_usd=None)
    replay("paid", "m", cost_usd=0.0123)
    rows = cli("runs").out.splitlines()[1:]
    assert "no answers" in rows[0]
    assert "the local model, not Jev" in rows[1]
    assert "unknown" in rows[1]
    assert "$0.0123" in rows[2]
    assert cli("runs", "log", "--json").json[2]["details"] == {"cost_usd": 0.0123}
    assert cli("runs", "lg").code == 2


def test_replies_are_kept_by_server_and_model_and_the_first_stays():
    reply = {"z": "\x00'é", "a": 0.1}
    with Store.open(DB, write=True) as store:
        store.cache_replies("s", "m1", {"k": reply})
        store.cache_replies("s", "m1", {"k": {"later": 1}})
        store.cache_replies("s", "m2", {"k": {"other": 1}})
    with Store.open(DB) as store:
        found = store.cached_replies("s", "m1", ["k", "absent"])
        assert found == {"k": json.dumps(reply)}
        assert store.cached_replies("another", "m1", ["k"]) == {}
        assert store.cached_models("s") == ["m2", "m1"]


def test_the_bundled_corpus_keeps_its_caveat_when_stored(cli):
    cli("import", "builtin:commands")
    cases = open_source(Given(["commands"]))
    assert "says nothing about your traffic" in str(evaluate(cases, "command-gate").to_dict())


def test_cases_of_one_store_can_go_into_another(imported):
    with Store.open("other.duckdb", write=True) as other:
        other.import_cases("copy", open_source(Given(["log"])))
    assert list(open_source(Given(["copy"], db=Path("other.duckdb"))).records()) == [CASE]


def test_replies_left_in_the_journal_by_a_crash_count_and_then_move_in(tmp_path):
    with Store.open("jevcal.duckdb", write=True):
        pass
    journal = tmp_path / "jevcal.duckdb.replies"
    journal.write_text('\n["s", "m", {"k": 1}]\n["s", "m", {"cut": ')
    with Store.open("jevcal.duckdb") as store:
        assert store.cached_models("s") == ["m"]
        assert store.cached_replies("s", "m", ["k", "cut"]) == {"k": "1"}
    with Store.open("jevcal.duckdb", write=True) as store:
        store.cache_replies("s", "m", {"next": 2})
    assert not journal.exists()
    with Store.open("jevcal.duckdb") as store:
        assert store.cached_replies("s", "m", ["k", "next"]) == {"k": "1", "next": "2"}


def test_several_datasets_are_read_end_to_end(cli, write_cases):
    for name, ids in (("nov", "ab"), ("dec", "bc")):
        cli("import", write_cases([CASE | {"id": each} for each in ids], f"{name}.jsonl"))
    with Store.open(DB) as store:
        cases = store.load_several([store.run("nov"), store.run("dec")])
        with pytest.raises(InputError, match="twice"):
            store.load_several([store.run("nov")] * 2)
    assert cases.texts("id") == ["a", "nov/b", "dec/b", "c"]
    assert cases.rows_of(["c", "nov/b"]).tolist() == [3, 1]
    assert cases.take([3, 0]).texts("id") == ["c", "a"]
    assert cli("export", "cases", "nov", "dec", "-o", "both.jsonl").code == 0
    assert len(Path("both.jsonl").read_text().splitlines()) == 4
