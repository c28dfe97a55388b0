import random

import pytest

from jevcal import InputError
from jevcal.policy import expressions
from jevcal.policy.evaluator import decide, inputs_of
from jevcal.policy.loading import parse_policy

HEAD = """
otherwise = "allow"
[questions]
danger = { type = "noul" }
kind = { type = "choice", criteria = { read = "", write = "" } }
risk = { type = "score", levels = 4 }
[thresholds]
limit = 0.5
never = "off"
"""
CASE = {
    "command": "git push --force",
    "facts": {"ci": True, "env": "prod", "files": 3, "saved": "FALSE", "owners": ["ana"]},
    "answers": {
        "danger": 0.5,
        "kind": {"probabilities": {"read": 0.2, "write": 0.8}},
        "risk": {"probabilities": [0.1, 0.2, 0.3, 0.4]},
    },
}


def policy_of(*conditions):
    rules = "".join(f"[[rules]]\nwhen = '''{when} '''\nthen = 'block'\n" for when in conditions)
    return parse_policy(HEAD + rules, None)


def deciding_rule(case, *conditions):
    policy = policy_of(*conditions)
    return decide(policy, inputs_of(policy, [case])).rules[0]


@pytest.mark.parametrize(
    ("when", "holds"),
    [
        ("danger >= limit", True),
        ("danger > limit", False),
        ("0.4 < danger <= limit", True),
        ("danger in [0.1, 0.5]", True),
        ("danger not in [0.1, 0.5]", False),
        ("max(danger, kind.p('write')) == 0.8", True),
        ("min(danger, kind.confidence) < limit", False),
        ("risk.p(0, 1) <= 0.3 and risk.p('3') == 0.4", True),
        ("risk.score == 2", True),
        ("kind.choice != 'read'", True),
        ("kind.choice in ('read',)", False),
        *((f"danger {sign} never", False) for sign in ("<", "<=", ">", ">=", "==", "!=")),
        ("danger < max(limit, never)", False),
        ("not danger > never", True),
        ("facts.ci and facts.env == 'prod' and facts.files > 2", True),
        ("facts.ci == true and facts.files == '3'", True),
        ("facts.saved", False),
        ("'ana' in facts.owners", True),
        ("facts.env in ['dev', 'test']", False),
        ("facts.absent or facts.absent > 0 or facts.absent == 'x'", False),
        ("facts.absent != 'x' and facts.absent == None", True),
        ("matches(facts.env, 'pr.*')", True),
        ("matches(command, 'git push')", False),
        (r"matches(command, 'git\s+push .*')", True),
        (r"matches(command, '.*\bpush\b.*')", True),
        (r"matches(command, r'.*\bpus\b.*')", False),
        ("'--force' in command", True),
        ("'.*' in command", False),
        ("command in ['ls', 'git push --force']", True),
        ("command == 'git'", False),
        ("danger > 0.9\n or risk.score > 1  # over two lines", True),
    ],
)
def test_meaning(when, holds):
    assert deciding_rule(CASE, when) == ("rule_1" if holds else "otherwise")


@pytest.mark.parametrize("command", ["ls; rm -rf ~", "ls\nrm -rf ~", "ls\n", "als", None])
def test_a_pattern_must_match_the_whole_command(command):
    assert deciding_rule({"command": command}, "matches(command, 'ls')") == "otherwise"


def test_a_reached_rule_needs_every_answer_that_it_names():
    case = {"answers": {"danger": 0.9}}
    assert deciding_rule(case, "danger > limit or risk.score > 2") == "on_error"
    assert deciding_rule(case, "danger > limit", "risk.score > 2") == "rule_1"


def test_only_leading_rules_decide_when_the_call_failed():
    case = CASE | {"error": "timeout"}
    assert deciding_rule(case, "facts.ci", "danger > limit") == "rule_1"
    assert deciding_rule(case, "danger > limit", "facts.ci") == "on_error"


def test_no_cases():
    policy = policy_of("'rm' in command", "danger > limit")
    assert not len(decide(policy, inputs_of(policy, [])).action)


@pytest.mark.parametrize(
    ("when", "cause"),
    [
        ("dangr > limit", "unknown name 'dangr'. Did you mean 'danger'?"),
        ("danger > limt", "Did you mean 'limit'?"),
        ("knid.choice == 'read'", "Did you mean 'kind'?"),
        ("kind.confidense < limit", "Did you mean 'confidence'?"),
        ("kind.choice == 'wirte'", "Did you mean 'write'?"),
        ("kind.choice == write", "An option goes in quotes"),
        ("risk.p(4) > limit", "risk has no option '4'"),
        ("kind > limit", "kind.confidence"),
        ("danger.confidence > limit", "write danger alone"),
        ("kind.choice > limit", "is not a number"),
        ("danger", "is not true or false"),
        ("danger >= 70", "outside danger's range, 0 to 1"),
        ("max(danger, kind.confidence) >= 70", "outside danger's range, 0 to 1"),
        ("risk.score > 4", "outside risk's range, 0 to 3"),
        ("danger > 0,5", "Decimals take a point"),
        ("danger > limit) or (facts.ci", "stray bracket"),
        ("danger + 0.1 > limit", "is not allowed here"),
        ("danger > limit && facts.ci", "cannot parse"),
        ("facts.env is None", "Use == or !="),
        ("match(command, 'ls')", "Did you mean 'matches'?"),
        ("matches(command, '(?=ls)')", "not an RE2 pattern"),
        ("matches(command, facts.env)", "a quoted pattern"),
        ("open('made', 'w')", "unknown function 'open'"),
        ("command.__class__ == 1", "unknown question 'command'"),
        ("[x for x in command]", "is not allowed here"),
        ("", "is empty"),
        pytest.param("danger > " + "9" * 400, "too large", id="number"),
        pytest.param("(" * 500 + "danger > 0" + ")" * 500, "limit of 40", id="brackets"),
        pytest.param("not " * 45 + "facts.ci", "limit of 40", id="nots"),
        pytest.param("not " * 4900 + "facts.ci", "limit of 40", id="more nots"),
        pytest.param("1+" * 9000 + "1", "limit of 40", id="sum"),
        pytest.param("facts.ci or " * 2000 + "facts.ci", "limit of 20,000", id="long"),
    ],
)
def test_refusal_names_the_rule_and_the_cause(when, cause):
    with pytest.raises(InputError, match=r"^rule 'rule_1': ") as refusal:
        policy_of(when)
    assert cause in str(refusal.value)
    assert len(str(refusal.value)) < 300


ATOMS = (  # noqa: SIM905
    "danger limit never command kind.choice kind.confidence risk.score kind.p('read') risk.p(1,2) "
    "facts.ci facts.env facts.files facts.owners facts.absent facts kind 0 1 0.5 -1 1e999 1j b'x' "
    "'read' '' '(' '\\ud800' '\\0' None true ... [] ['read'] [1,None] {0.5} (command,) f'{x}'"
).split()
NOISE = [*"()[]{},.:'\"\\#\n\0=<>*-@é", " and ", " not ", " in ", "lambda", " if ", "\u202e"]


def random_value(rng, depth):
    if depth and rng.random() < 0.15:
        arguments = ", ".join(random_value(rng, depth - 1) for _ in range(rng.randint(0, 3)))
        return f"{rng.choice(['min', 'max', 'kind.p', 'matches'])}({arguments})"
    return rng.choice(ATOMS)


def random_condition(rng, depth):
    match rng.randrange(7) if depth else 6:
        case 0:
            return f"not {random_condition(rng, depth - 1)}"
        case 1:
            joiner = rng.choice([" and ", " or "])
            return f"({joiner.join(random_condition(rng, depth - 1) for _ in range(2))})"
        case 2:
            return f"matches({random_value(rng, 1)}, {random_value(rng, 1)})"
    sign = rng.choice(["<", "<=", ">", ">=", "==", "!=", "in", "not in"])
    return f"{random_value(rng, 2)} {sign} {random_value(rng, 2)}"


def test_fuzzed_text_is_refused_or_decides():
    rng, policy = random.Random(0), policy_of()
    odd = {"command": "\ud800", "facts": {"ci": {}, "env": [[]], "files": 10**400, "owners": 1}}
    inputs = inputs_of(policy, [CASE, {}, odd])
    accepted = 0
    for _ in range(6000):
        text = random_condition(rng, 3)
        while rng.random() < 0.25:
            at = rng.randrange(len(text) + 1)
            text = text[:at] + rng.choice(NOISE) + text[at + rng.randrange(3) :]
        try:
            condition = expressions.parse(text, policy.questions, policy.thresholds)
        except InputError as refusal:
            assert str(refusal).isprintable(), text  # noqa: PT017
            continue
        accepted += 1
        held = inputs.holds(condition, {"limit": 0.5, "never": float("nan")})
        assert (held.dtype, held.shape) == (bool, (3,)), text
    assert 300 < accepted < 5000
