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
        ({"command": "ls"}, {"command": "ls", "context": {"agent_intent": "look"}}, False),
        ({"command": "a", "state": "s"}, {"command": "b", "state": "s"}, True),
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
