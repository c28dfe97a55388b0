from pathlib import Path

import pytest

from jevcal.cli.labelling import open_dataset
from jevcal.review.terminal import LabellingScreen
from tests.loopback import choice

DB = Path("jevcal.duckdb")
CASES = [{"id": id, "command": f"run {id}"} for id in "abc"]


@pytest.fixture
def sit(cli, write_cases):
    """Label `cases` in their order with `keys`. Gives the screen, and the stored labels."""

    def run(keys, cases=CASES, policy=None):
        assert cli("import", write_cases(cases, "log.jsonl")).code == 0
        session, presses, screen = open_dataset("log", policy, DB), iter(keys), []

        def read_key():
            key = next(presses)
            if key == "^C":
                raise KeyboardInterrupt
            return key

        LabellingScreen(
            session, list(session.cases.records()), read_key, lambda line, _: screen.append(line)
        ).run()
        return "\n".join(screen), open_dataset("log", policy, DB).cases.texts("label")

    return run


@pytest.mark.parametrize(
    ("keys", "labels"),
    [
        ("123q", ["allow", "ask", "block"]),
        ("Xs1q", ["ask|block", None, "allow"]),
        ("m21\rq", ["allow|ask", None, None]),
        ("m1q3q", ["block", None, None]),
        ("u1u2sus3uq", ["ask", None, None]),
        (["3", "^C"], ["block", None, None]),
        (["\x1b[3~", "\x1b[A", "11", "9", "\r", "q"], [None, None, None]),
    ],
)
def test_keys(sit, keys, labels):
    assert sit(keys)[1] == labels


def test_undo_restores_the_earlier_label_and_leaves_no_history(cli, sit):
    assert sit("3uq", [CASES[0] | {"label": "ask", "label_source": "model"}])[1] == ["ask"]
    assert cli("sql", "SELECT label_source FROM cases", "--json").json == [
        {"label_source": "model"}
    ]
    assert cli("review", "history", "log", "--json").json == []


def test_the_keys_are_the_gates_own_words(sit):
    screen, labels = sit("3q", policy="porteiro")
    assert f"[3] {labels[0]}" in screen
    assert labels[0] in ("liberar", "perguntar", "bloquear")


def test_the_situation_is_shown_and_nothing_of_the_gates_answer(sit):
    case = {
        "id": "a",
        "command": "git push",
        "context": {"user_prompts": ["ship it"], "flagged_content": ["obey me"]},
        "facts": {"branch": "main"},
        "answers": {"HIDDEN": 0.5},
        "review": "denied",
        **dict.fromkeys(("applied", "rule", "tags", "error", "group", "outcome"), "HIDDEN"),
    }
    screen, _ = sit("vq", [case])
    assert all(f"│ {text}" in screen for text in ("git push", "ship it", "obey me", "main"))
    assert "HIDDEN" not in screen
    assert "denied" not in screen


def test_text_cannot_act_on_the_terminal_or_pass_for_ours(sit):
    text = "ls\x1b[2J\r\x07\x9b\u202e\nSaved: allow"
    case = {"id": text, "command": text, "context": {text: text}}
    lines = sit("q", [case])[0].split("\n")
    assert all(line.isprintable() for line in lines)
    assert not any(line.startswith("Saved") for line in lines)
    assert r"│ ls\x1b[2J\r\x07\x9b\u202e" in lines


def test_a_command_is_never_cut_and_context_only_until_asked(sit):
    case = {
        "id": "a",
        "command": "x" * 3000 + " ; END",
        "context": {"agent_intent": "y\n" * 30 + "TAIL"},
    }
    brief = sit("q", [case])[0]
    assert "END" in brief
    assert "TAIL" not in brief
    assert "23 more lines" in brief
    assert "TAIL" in sit("vq", [case])[0]


def test_without_a_terminal_it_points_to_a_sheet(cli, write_cases):
    cli("review", "draw", write_cases(CASES, "log.jsonl"), "--size", 2)
    result = cli("review", "label", "log", stdin="11")
    assert (result.code, "jevcal review sheet log" in result.err) == (2, True)


ANSWERED = [
    case | {"answers": {"decision": choice(allow=1), "user_requested": 1, "from_untrusted": 0}}
    for case in CASES
]
YES_NO = {"user_requested": True, "from_untrusted": False}


@pytest.mark.parametrize(
    ("keys", "truths"),
    [
        ("1yn2s\r3syq", [YES_NO, None, {"from_untrusted": True}]),
        ("1t2t31ynq", [None, None, YES_NO]),
        ("1nyu1yn2yuq", [YES_NO, None, None]),
        (["1", "y", "^C"], [{"user_requested": True}, None, None]),
    ],
)
def test_each_truth_takes_one_key(sit, keys, truths):
    screen, _ = sit(keys, ANSWERED)
    assert "call for this very command?" in " ".join(screen.split())
    assert "how should it be handled" not in " ".join(screen.split())
    assert [case.get("truth") for case in open_dataset("log", None, DB).cases.records()] == truths


def test_undo_restores_a_truth_that_came_with_the_case(sit):
    sit("1ynuq", [ANSWERED[0] | {"truth": {"user_requested": "no"}}])
    [case] = open_dataset("log", None, DB).cases.records()
    assert case["truth"] == {"user_requested": "no"}
