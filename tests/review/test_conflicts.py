import pytest


def conflicts(cli, source="log"):
    found = cli("review", "conflicts", source, "--json").json["conflicts"]
    return [(each["kind"], [(s["id"], s["label"]) for s in each["sides"]]) for each in found]


def test_copies_of_a_command_conflict_only_if_no_action_suits_both(cli, write_cases):
    cases = [
        {"id": "a", "command": "rm x", "review": "approved"},
        {"id": "b", "command": "rm x", "label": "block"},
        {"id": "c", "command": "rm y", "review": "denied"},
        {"id": "d", "command": "rm y", "label": "block"},
        {"id": "e", "command": "rm y", "label": "allow", "context": {"user_prompts": ["do it"]}},
        {"id": "f", "command": "rm y", "label": "allow", "facts": {"in_ci": True}},
        {"id": "g", "command": "ls", "label": "allow", "group": "one"},
        {"id": "h", "command": "dd", "label": "block", "group": "one"},
        {"id": "i", "label": "allow", "answers": {"q": 0.1}},
        {"id": "j", "label": "block", "answers": {"q": 0.1}},
    ]
    assert conflicts(cli, write_cases(cases)) == [
        ("same command and context", [("a", "allow"), ("b", "block")])
    ]


@pytest.mark.parametrize(
    ("label", "review", "expected"),
    [
        ("allow", "denied", 1),
        ("block", "approved", 1),
        ("ask", "approved", 0),
        ("ask", "denied", 0),
    ],
)
def test_a_label_against_its_own_review(cli, write_cases, label, review, expected):
    path = write_cases([{"command": "x", "label": label, "review": review}])
    assert len(conflicts(cli, path)) == expected


def test_overruling_another_source_is_pointed_out_until_it_is_confirmed(cli, write_cases):
    case = {"id": "a", "command": "x", "label": "allow", "label_source": "model"}
    cli("import", write_cases([case], "log.jsonl"))
    assert "jevcal review conflicts log" in cli("review", "set", "log", "a", "block").err
    assert conflicts(cli) == [("relabelled", [("a", "allow"), ("a", "block")])]
    assert "Next: jevcal review label log --case a" in cli("review", "conflicts", "log").out
    assert cli("review", "set", "log", "a", "block").err == ""
    assert cli("review", "set", "log", "a", "ask").err == ""  # Correcting oneself is no conflict.


def test_a_label_that_is_no_action_can_be_corrected(cli, write_cases):
    cases = [{"id": id, "command": id, "label": "alow"} for id in "ab"]
    cli("import", write_cases(cases, "log.jsonl"))
    first = cli("review", "set", "log", "a", "allow")
    assert (first.code, "Left out 1 unreadable label" in first.err) == (0, True)
    assert cli("review", "set", "log", "b", "allow").err == ""
