import json

import pandas as pd
import pytest

from jevcal import InputError, load_cases

LS = {"command": "ls", "answers": {"q": 0.1}}


def test_a_default_id_survives_a_later_review_and_a_grown_log():
    before = load_cases([LS, LS]).texts("id")
    after = load_cases([LS | {"review": "denied"}, LS | {"label": "ask"}, LS, LS | {"n": 1}])
    assert after.texts("id")[:3] == [*before, before[0] + "#3"]
    assert len(set(after.texts("id"))) == 4
    assert after.warnings == []


def test_repeated_ids_are_all_kept_with_a_warning():
    cases = load_cases([LS | {"id": name} for name in ("case-1", "case-1", "case-1#2")])
    assert len(set(cases.texts("id"))) == 3
    assert "'case-1'" in cases.warnings[0]


def test_a_review_attaches_to_its_own_decision():
    cases = load_cases(
        [
            LS | {"id": "first", "executed": None, "role": "ask"},
            LS | {"id": "second"},
            {"id": "first", "review": "approved", "executed": True},
            {"id": "first", "review": "denied", "time": "2026-12-02"},
        ]
    )
    assert list(cases.records()) == [
        LS | {"id": "first", "review": "denied", "role": "ask", "executed": True},
        LS | {"id": "second"},
    ]


def test_a_review_of_a_decision_in_another_file_is_set_aside_until_that_is_read(write_cases):
    monday = write_cases([LS | {"id": "a"}], "monday.jsonl")
    tuesday = write_cases([{"id": "a", "review": "denied"}, LS | {"id": "b"}], "tuesday.jsonl")
    alone = load_cases(tuesday)
    assert (alone.texts("id"), alone.orphans) == (["b"], [{"id": "a", "review": "denied"}])
    assert "Left out 1 review" in alone.warnings[0]
    assert load_cases([monday, tuesday]).texts("review") == ["denied", None]
    assert load_cases([tuesday, monday]).texts("review") == [None, "denied"]


def test_a_file_of_nothing_but_verdicts_is_read():
    verdict = {"id": "a", "review": "approved", "executed": True}
    assert list(load_cases([verdict]).records()) == [verdict]


def test_a_labelled_case_without_answers_is_not_mistaken_for_a_review():
    assert len(load_cases([LS | {"id": "a"}, {"id": "b", "label": "block"}])) == 2


@pytest.mark.parametrize(
    ("first", "second", "together"),
    [
        ({"command": "ls"}, {"command": "ls", "context": {}}, True),
        ({"command": "ls"}, {"command": "ls", "context": {"user_prompts": ["Look"]}}, False),
        ({"state": "s", "id": "a"}, {"state": "s", "id": "b"}, True),
        ({"command": "a", "group": "g"}, {"command": "b", "group": "g"}, True),
        ({"command": "a", "group": "g"}, {"command": "a", "group": "h"}, False),
        ({"answers": {"q": 1}}, {"answers": {"q": 1}}, False),
        ({"id": "a", "answers": {"q": 1}}, {"id": "a", "answers": {"q": 1}}, True),
    ],
)
def test_groups(first, second, together):
    cases = load_cases([first, second])
    assert (len(set(cases.groups)) == 1) == together
    assert (len(set(cases.group_digests)) == 1) == together


@pytest.fixture
def log(write_cases):
    known = {"label": "allow", "label_source": "model"}
    return write_cases([LS | {"id": "1"} | known, LS | {"id": "2"} | known, LS | {"id": "3"}])


def test_labels_join_by_id(log, tmp_path):
    (tmp_path / "labels.csv").write_text("ID;Label;Notes\n3;ask|block;x\n 1 ;block;\n2;;\n9;ask;\n")
    cases = load_cases(log, labels="labels.csv")
    assert cases.texts("label") == ["block", "allow", "ask|block"]
    assert cases.texts("label_source") == [None, "model", None]
    assert "1 id" in cases.warnings[0]


@pytest.mark.parametrize(
    ("content", "message"),
    [
        ("id,label\n1,ask\n1,allow\n", "line 2 and .*line 3 give case '1' different labels"),
        ("id,label\nx,ask\n", "No id in"),
        ("id,verdict\n1,ask\n", "holds no labels"),
    ],
)
def test_faulty_labels_are_refused(content, message, log, tmp_path):
    (tmp_path / "labels.csv").write_text(content)
    with pytest.raises(InputError, match=message):
        load_cases(log, labels="labels.csv")


def runs(write_cases, name_of, *, cases=12, times=3, together=False):
    rows = [
        [
            name_of(n) | {"label": "block" if n % 3 else "allow", "answers": {"q": (n + run) / 99}}
            for n in range(cases)
        ]
        for run in range(times)
    ]
    files = [[row for run in rows for row in run]] if together else rows
    return [write_cases(each, f"run{number}.jsonl") for number, each in enumerate(files)]


@pytest.mark.parametrize("together", [False, True])
@pytest.mark.parametrize(
    "name_of",
    [
        lambda n: {"id": n},
        lambda n: {"Test Case ID": f"t{n}", "suite": f"s{n % 2}"},
        lambda n: {"rotulo": f"t{n}"},
        lambda n: {"meta": {"nr": n}},
    ],
)
def test_a_case_answered_in_several_runs_is_one_group(name_of, together, write_cases):
    cases = load_cases(runs(write_cases, name_of, together=together))
    assert (len(set(cases.texts("id"))), len(set(cases.groups))) == (36, 12)
    assert cases.groups[:12].tolist() == cases.groups[24:].tolist()
    assert len(cases.warnings) == 1


@pytest.mark.parametrize(("key", "together"), [("exampleId", True), ("rotulo", False)])
def test_few_cases_in_many_runs(key, together, write_cases):
    files = runs(write_cases, lambda n: {key: f"t{n}"}, cases=3, times=8, together=together)
    assert len(set(load_cases(files).groups)) == 3


def test_grouping_changes_neither_ids_nor_the_first_runs_digests(write_cases):
    files = runs(write_cases, lambda n: {"case_id": f"t{n}"})
    first, every = load_cases(files[0]), load_cases(files)
    assert every.texts("id")[:12] == first.texts("id")
    assert every.group_digests[:12].tolist() == first.group_digests.tolist()


@pytest.mark.parametrize(
    "name_of",
    [
        lambda n: {"kind": "risky" if n % 3 else "routine"},
        lambda n: {"tokens": 500 + n // 2},
        lambda n: {"team": "ops"},
    ],
)
def test_a_field_that_merely_recurs_groups_nothing(name_of, write_cases):
    cases = load_cases(runs(write_cases, name_of, times=1))
    assert (len(set(cases.groups)), cases.warnings) == (12, [])


def test_answers_are_joined_to_the_record_that_describes_their_case():
    described = {"id": "a", "command": "rm x", "label": "block", "note": "mine"}
    answers = [{"id": "a", "answers": {"q": p}} for p in (0.8, 0.9)]
    first, second = load_cases([answers[0], described, answers[1]]).records()
    assert (first, second) == (described | answers[0], described | answers[1] | {"id": "a#2"})


def test_a_label_reaches_the_repeats_of_its_case_and_no_namesake():
    answered = {"id": "a", "answers": {"q": 0.1}}
    log = [answered, answered, answered, LS | {"id": "b"}, LS | {"id": "b", "command": "rm x"}]
    labels = [{"id": "a", "label": "ask"}, {"id": "a#3", "label": "block"}]
    cases = load_cases(log, labels=[*labels, {"id": "b", "label": "allow"}])
    assert cases.texts("label") == ["ask", "ask", "block", "allow", None]


@pytest.mark.parametrize("in_the_log", [False, True])
@pytest.mark.parametrize(
    ("own", "new", "expected"),
    [
        ("human", "model", ("block", "human")),
        (None, "model", ("block", None)),
        ("model", "model", ("allow", "model")),
        ("rule", "model", ("allow", "model")),
        ("human", "human", ("allow", "human")),
        ("model", None, ("allow", None)),
    ],
)
def test_a_models_label_does_not_replace_a_persons(own, new, expected, in_the_log):
    log = [LS | {"id": "a", "label": "block", "label_source": own}, LS | {"id": "b"}]
    later = [{"id": case, "label": "allow", "label_source": new} for case in "ab"]
    cases = load_cases(log + later) if in_the_log else load_cases(log, labels=later)
    found = zip(cases.texts("label"), cases.texts("label_source"), strict=True)
    assert list(found) == [expected, ("allow", new)]
    assert any("contradicts" in each for each in cases.warnings) == (expected[0] == "block")


def test_labels_from_a_frame_bring_their_weights(log):
    frame = pd.DataFrame({"id": [3, 1], "label": ["ask", "block"], "Sample Weight": [20, 1]})
    cases = load_cases(log, labels=frame)
    assert cases.texts("label") == ["block", "allow", "ask"]
    assert cases.texts("weight") == ["1", None, "20"]


@pytest.mark.parametrize("argument", ["source", "labels", "map"])
@pytest.mark.parametrize("wrong", [7, b"log.jsonl", pd.Series(["ask"]), [1, 2], {1, "a"}, len])
def test_a_wrong_type_is_an_input_error(argument, wrong, log):
    with pytest.raises(InputError):
        load_cases(**{"source": log, argument: wrong})


@pytest.mark.parametrize("suffix", ["jsonl", "csv", "parquet", None])
@pytest.mark.parametrize(
    ("theirs", "fields"),
    [
        ({"session": "s1", "weight": 2.5}, None),
        ({"sessionId": "s1", "sample_weight": 2.5}, None),
        ({"run": {"sid": "s1"}, "w": 2.5, "weight": 70}, {"session": "run.sid", "weight": "w"}),
    ],
)
def test_session_and_weight_survive(theirs, fields, suffix, cli, write_cases, tmp_path):
    source = [write_cases([LS | theirs, LS | {"inner": {"session": "no"}}])]
    if fields:
        lines = (f"{ours} = {json.dumps(path)}" for ours, path in fields.items())
        (tmp_path / "map.toml").write_text("\n".join(["[fields]", *lines]))
        source += ["--map", "map.toml"]
    if suffix is None:
        assert cli("import", *source, "--name", "kept").code == 0
        source, suffix = ["kept"], "jsonl"
    assert cli("export", "cases", *source, "-o", f"out.{suffix}").code == 0
    cases = load_cases(f"out.{suffix}")
    assert (cases.texts("session"), cases.numbers("weight")[0]) == (["s1", None], 2.5)


def test_the_digests_that_corrections_rely_on_still_read_the_whole_context_or_state():
    contexts = load_cases([{"command": "ls"}, {"command": "ls", "context": {"agent_intent": "x"}}])
    states = load_cases([{"command": "a", "state": "s"}, {"command": "b", "state": "s"}])
    assert [len(set(each.group_digests)) for each in (contexts, states)] == [2, 1]


@pytest.mark.parametrize(
    "run_of",
    [
        lambda case, run: {"probe": f"p{case}"},
        lambda case, run: {"probe": float(case), "answers": {"q": run / 10}},
        lambda case, run: {"probe": f"p{case}", "epoch": run, "ms": (7 * case + 131 * run) % 900},
        lambda case, run: {f"trace{n}": f"{n}-{case}-{run}" for n in range(30)} | {"probe": case},
    ],
    ids=["equal records", "whole floats", "other fields that recur", "many unique fields"],
)
def test_repeats_under_an_id_of_any_name_count_once(run_of):
    answered = {"label": "block", "answers": {"q": 0.9}}
    cases = load_cases([answered | run_of(case, run) for run in range(8) for case in range(300)])
    assert (len(cases), len(set(cases.groups))) == (2400, 300)
