import json

import pytest

from jevcal import InputError, load_policy
from jevcal.policy.evaluator import decide, inputs_of
from jevcal.policy.loading import preset_text
from jevcal.policy.state import asked, build_state

GATE = preset_text("command-gate")
BARE = 'otherwise = "allow"\n'


@pytest.fixture
def load(tmp_path):
    def load(text, name="gate.toml"):
        path = tmp_path / name
        path.parent.mkdir(exist_ok=True)
        path.write_bytes(text.encode() if isinstance(text, str) else text)
        return load_policy(path)

    return load


def changed(old, new):
    assert old in GATE
    return GATE.replace(old, new, 1)


def requested(value):
    return changed("requested = 0.8", f"requested = {value}")


def many(template, count):
    return "".join(template.format(number) for number in range(count))


FAULTS = {
    "null": (requested("null"), "not valid TOML", "requested = null"),
    "null as text": (requested('"null"'), 'thresholds.requested must be a number or "off"'),
    "nan": (requested("nan"), 'thresholds.requested must be a number or "off"'),
    "infinite": (requested("inf"), "thresholds.requested should be a finite number"),
    "boolean": (requested("false"), 'must be a number or "off"'),
    "too high": (requested(80), "threshold 'requested'", "outside its question's range, 0 to 1"),
    "negative": (requested(-0.1), "outside its question's range"),
    "past its max": (requested("{ value = 0.8, max = 0.7 }"), "min <= value <= max"),
    "no value": (requested("{ max = 0.7 }"), "thresholds.requested.value is missing"),
    "fixed": (requested('{ value = 0.8, fixed = "maybe" }'), "true or false, not 'maybe'"),
    "misspelt threshold": (
        changed("requested = 0.8", "requsted = 0.8"),
        "rule 'user_requested': unknown name 'requested'. Did you mean 'requsted'?",
    ),
    "misspelt twin": (requested("0.8\nrequestd = 0.9"), "Did you mean 'requested'?"),
    "misspelt key": (changed("on_error", "on_eror"), "Did you mean 'on_error'?"),
    "misspelt rule key": (changed("when =", "wen ="), "'rules.1.wen'", "Did you mean 'when'?"),
    "misspelt action": (
        changed('then = "block"', 'then = "blok"'),
        "rule 'untrusted_origin': then: unknown action 'blok'. Did you mean 'block'?",
    ),
    "misspelt limit": (GATE + "[limits.tags.git]\nmax_eec = 1", "Did you mean 'max_ece'?"),
    "misplaced key": (GATE + 'irreversible = ["allow"]', "move irreversible above"),
    "single brackets": (BARE + "[rules]\nwhen = 'true'\nthen = 'ask'", "[[rules]]"),
    "empty": ("# nothing yet", "it is empty"),
    "no otherwise": ("version = 1", "otherwise is missing"),
    "twin rules": (changed('"model_blocks"', '"model_asks"'), "that name is taken"),
    "reserved name": (requested("0.8\ncommand = 1"), "the name 'command' is taken"),
    "newer": (changed("version = 1", "version = 2"), "Upgrade jevcal"),
    "role": (BARE + "[actions]\nallow = 'yes'", "actions.allow should be 'allow', 'ask'"),
    "nowhere to fail": (BARE + "[actions]\nallow = 'allow'", "on_error is missing"),
    "choice of a noul": (
        changed('"allow" #', '{ choice_of = "user_requested" } #'),
        "not a choice question",
    ),
    "score without levels": (BARE + "[questions.q]\ntype = 'score'", "question 'q': a score needs"),
    "question as text": (BARE + "[questions]\nq = 'noul'", "questions.q must be a table"),
    "date as wording": (BARE + "[questions.q]\ntype='noul'\ninstructions=2026-01-01", "as text"),
    "state field": (GATE + "[state.layout]\nc = '$comand'", "unknown field '$comand'"),
    "thousands": (GATE + "[costs]\nfalse_allow = '1,000'", "without a comma"),
    "waiver without a reason": (GATE + "[limits.waive]\nc1 = ' '", "limits.waive.c1"),
    "no wording file": ('questions_from = "q.json"\n' + GATE, "questions_from: Cannot read"),
    "utf-16": (GATE.encode("utf-16"), "Save it as UTF-8"),
    "size": (GATE + "#" * 1_000_000, "limit of 1,000,000 bytes"),
    "rules": (BARE + many("[[rules]]\nwhen='true'\nthen='ask'\n", 1001), "limit is 1,000"),
    "thresholds": (BARE + many("thresholds.t{} = 0\n", 201), "limit is 200"),
    "questions": (BARE + many("questions.q{}.type = 'noul'\n", 201), "limit is 200"),
    "nested lists": (BARE + "evidence.a = " + "[" * 40 + "]" * 40, "limit of 32"),
    "bottomless lists": (BARE + "evidence.a = " + "[" * 900_000, "limit of 32"),
    "dotted key": (BARE + "a." * 400_000 + "a = 1", "limit of 32"),
    "dotted header": (BARE + "[" + "'a' . " * 100_000 + "a]", "limit of 32"),
}


@pytest.mark.parametrize("fault", FAULTS)
def test_a_faulty_policy_is_refused_with_its_file_and_cause(load, fault):
    text, *parts = FAULTS[fault]
    with pytest.raises(InputError) as refusal:
        load(text)
    message = str(refusal.value)
    assert message.count("gate.toml") == 1
    assert "\n" not in message
    for part in parts:
        assert part in message


def test_a_score_threshold_has_the_range_of_its_levels():
    guard = load_policy("jev-guard")
    assert guard.thresholds["deny_score"].scale == (0, 3)
    with pytest.raises(InputError, match="0 to 3"):
        guard.with_thresholds({"deny_score": 3.5})


@pytest.mark.parametrize(
    ("name", "hint"),
    [("comand-gate", "Did you mean 'command-gate'"), ("x" * 5000, "Use one of")],
    ids=["typo", "long"],
)
def test_neither_a_file_nor_a_preset(name, hint):
    with pytest.raises(InputError, match=hint):
        load_policy(name)


SAVED = {
    "bom": "\ufeff" + GATE,
    "crlf": GATE.replace("\n", "\r\n"),
    "no last newline": GATE.rstrip(),
    "quoted version": changed("version = 1", 'version = "1"'),
    "quoted number": requested('" 0.8"'),
    "decimal comma": requested('"0,8"'),
    "percent": requested('"80%"'),
    "capital action": changed('then = "block"', 'then = " Block"'),
    "dotted threshold": changed("requested = 0.8", "requested.value = 0.8"),
}


@pytest.mark.parametrize("form", SAVED)
def test_a_policy_as_people_save_it_reads_and_edits_like_the_clean_one(load, form):
    policy, clean = load(SAVED[form], "política [1] *.toml"), load_policy("command-gate")
    assert policy == clean
    assert asked(policy) == asked(clean)
    values = {"requested": 0.9, "min_confidence": "off"}
    assert policy.with_thresholds(values) == clean.with_thresholds(values)


def test_line_endings_do_not_change_wording(load):
    text = BARE + '[questions.q]\ntype = "noul"\ninstructions = """one\ntwo"""\n'
    assert asked(load(text.replace("\n", "\r\n"))) == asked(load(text))


def test_warnings(load):
    policy = load(requested("0.8\nspare = 1").replace('on_error = "ask"', 'on_error = "allow"'))
    assert "a failed call or a missing answer is allowed" in policy.warnings[0]
    assert policy.warnings[1] == "No rule uses the threshold 'spare'."


def test_an_edit_changes_only_the_values(load, tmp_path):
    before = requested("0.8  # agreed in March")
    load(before).with_thresholds({"requested": 0.9, "untrusted": 0.25}).save(tmp_path / "new.toml")
    after = before.replace("0.8  #", "0.9  #").replace("value = 0.5", "value = 0.25")
    assert (tmp_path / "new.toml").read_text() == after


def test_loaded_wording_keeps_its_order_and_follows_a_saved_policy(load, tmp_path):
    wording = {"type": "choice", "instructions": "?", "criteria": {"ask": None, "block": "b"}}
    (tmp_path / "q.json").write_text(json.dumps({"decision": wording}))
    policy = load('questions_from = "q.json"\n' + GATE)
    assert policy.questions["decision"].options == ("ask", "block")
    assert policy.questions["decision"].wording == wording
    policy.save(tmp_path / "elsewhere" / "gate.toml")
    assert asked(load_policy(tmp_path / "elsewhere" / "gate.toml")) == asked(policy)


def test_fingerprints_follow_wording_and_layout_but_not_thresholds(load):
    original = asked(load(GATE))
    assert asked(load(requested(0.9))) == original
    reworded = asked(load(changed("this very command", "this command")))
    assert [
        q for q in original["questions"] if reworded["questions"][q] != original["questions"][q]
    ] == ["user_requested"]
    assert asked(load(GATE + "[state]\nrecent_prompts = 1"))["state"] != original["state"]


def test_porteiro_state_is_json_text_with_its_accents():
    prompts = [*"123456", "não apague"]
    state = build_state(
        load_policy("porteiro"), {"command": "ls", "context": {"user_prompts": prompts}}
    )
    assert state.startswith('{\n  "comando_a_executar": "ls",')
    assert "não apague" in state
    assert json.loads(state)["prompts_recentes_do_usuario"] == prompts[-5:]
    assert build_state(load_policy("porteiro"), {"command": "ls", "state": "mine"}) == "mine"


def test_the_public_policy_gives_every_recorded_action(public_data):
    folder = public_data / "tool-calls"
    lines = [
        line
        for name in ("test", "tuning")
        for line in (folder / f"{name}.jsonl").read_bytes().splitlines()
    ]
    cases, policy = list(map(json.loads, lines)), load_policy(folder / "policy.toml")
    actions = decide(policy, inputs_of(policy, cases)).actions
    assert [actions[row] for row in range(107)] == [case["applied"] for case in cases]
