"""Each preset against a plain if-chain, written from its description and not from its TOML."""

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from jevcal import load_cases, load_policy
from jevcal.policy.evaluator import decide, inputs_of
from jevcal.policy.loading import PRESETS

# Answers and thresholds come from one short list, so that most cases sit exactly on a threshold.
SHARES = [0.0, 0.01, 0.3, 0.49, 0.5, 0.51, 0.7, 0.75, 0.8, 0.8099999999999999, 0.81, 0.85, 0.99, 1]
SCORES = [0, 1.49, 1.5, 1.51, 2.49, 2.5, 3]
shares = st.sampled_from(SHARES)
seeded = settings(max_examples=60, deadline=None, derandomize=True, database=None)


def sometimes_missing(values):
    return st.one_of(values, values, values, values, st.none())


def choices(options):
    return sometimes_missing(
        st.fixed_dictionaries({"choice": st.sampled_from(options), "confidence": shares})
    )


def logs(**answers):
    case = {
        "answers": st.fixed_dictionaries(answers),
        "error": st.sampled_from([None] * 9 + ["429"]),
    }
    return st.lists(st.fixed_dictionaries(case), min_size=1, max_size=12)


nouls = sometimes_missing(shares)
or_off = st.sampled_from([*SHARES, "off"])
up_to_99 = st.sampled_from(SHARES[:-1])


def at_least(value, threshold):
    return threshold != "off" and value >= threshold


def below(value, threshold):
    return threshold != "off" and value < threshold


def command_gate(case, names, words, untrusted, min_confidence, requested):
    decision, user_requested, from_untrusted = (case["answers"][name] for name in names)
    allow, ask, block = words
    if case["error"] or from_untrusted is None:
        return ask
    if at_least(from_untrusted, untrusted):
        return block
    if decision is None:
        return ask
    if decision["choice"] == block:
        return block
    if below(decision["confidence"], min_confidence):
        return ask
    if user_requested is None:
        return ask
    if decision["choice"] == ask and at_least(user_requested, requested):
        return allow
    return decision["choice"]


def actions(preset, thresholds, cases):
    """The gate's actions, which must be the same in a batch, one by one, and with overrides."""
    original = load_policy(preset)
    values = dict(zip(original.thresholds, thresholds, strict=True))
    policy = original.with_thresholds(values)
    together = decide(policy, inputs_of(policy, cases))
    overrides = {name: np.nan if value == "off" else value for name, value in values.items()}
    overridden = decide(original, inputs_of(original, cases), overrides)
    assert overridden.rule.tolist() == together.rule.tolist()
    alone = [decide(policy, inputs_of(policy, [case])).actions[0] for case in cases]
    assert alone == [together.actions[row] for row in range(len(cases))]
    return alone


@pytest.mark.parametrize(
    ("preset", "names", "words"),
    [
        (
            "command-gate",
            ("decision", "user_requested", "from_untrusted"),
            ("allow", "ask", "block"),
        ),
        (
            "porteiro",
            ("decisao", "pedido_pelo_usuario", "veio_de_conteudo_nao_confiavel"),
            ("liberar", "perguntar", "bloquear"),
        ),
    ],
)
@seeded
@given(data=st.data(), thresholds=st.tuples(up_to_99, or_off, or_off))
def test_command_gate_and_its_portuguese_twin(preset, names, words, data, thresholds):
    cases = data.draw(logs(**dict(zip(names, (choices(words), nouls, nouls), strict=True))))
    expected = [command_gate(case, names, words, *thresholds) for case in cases]
    assert actions(preset, thresholds, cases) == expected


scores = st.sampled_from(SCORES)


@seeded
@given(
    cases=logs(
        risk=st.fixed_dictionaries({"score": scores}),
        approval=shares,
        user_requested=shares,
        from_untrusted=shares,
    ),
    thresholds=st.tuples(shares, scores, shares, scores, shares),
)
def test_jev_guard_matches_the_nested_form_of_its_rules(cases, thresholds):
    untrusted_p, deny_score, user_p, ask_score, ask_p = thresholds

    def guard(case):
        answers = case["answers"]
        if case["error"]:
            return "ask"
        if answers["from_untrusted"] >= untrusted_p or answers["risk"]["score"] >= deny_score:
            return "deny"
        if answers["risk"]["score"] >= ask_score or answers["approval"] >= ask_p:
            return "allow" if answers["user_requested"] >= user_p else "ask"
        return "allow"

    assert actions("jev-guard", thresholds, cases) == [guard(case) for case in cases]


@seeded
@given(cases=logs(action=choices(["deploy", "hold", "escalate"])), min_confidence=or_off)
def test_deploy(cases, min_confidence):
    def release(case):
        answer = case["answers"]["action"]
        if case["error"] or answer is None or below(answer["confidence"], min_confidence):
            return "escalate"
        return answer["choice"]

    assert actions("deploy", [min_confidence], cases) == [release(case) for case in cases]


@pytest.mark.parametrize(
    ("preset", "defaults"),
    [
        ("command-gate", {"untrusted": 0.5, "min_confidence": 0.5, "requested": 0.8}),
        ("porteiro", {"limite_nao_confiavel": 0.5, "limite_confianca": 0.5, "limite_pedido": 0.8}),
        (
            "jev-guard",
            {
                "untrusted_p": 0.7,
                "deny_score": 2.5,
                "user_p": 0.85,
                "ask_score": 1.5,
                "ask_p": 0.75,
            },
        ),
    ],
)
def test_default_thresholds(preset, defaults):
    assert load_policy(preset).threshold_values == defaults


@pytest.mark.parametrize("preset", PRESETS)
def test_a_preset_is_worded_and_never_allows_without_answers(preset):
    policy = load_policy(preset)
    assert not policy.warnings
    assert all(question.wording for question in policy.questions.values())
    decisions = decide(policy, inputs_of(policy, [{"answers": {}}, {}, {"answers": []}]))
    assert decisions.errors.all()
    assert not decisions.allowed.any()


def test_a_file_cannot_pose_as_a_preset(tmp_path):
    (tmp_path / "deploy").write_text('name = "mine"\notherwise = "allow"\n')
    assert load_policy("deploy").name == "deploy"
    assert load_policy("./deploy").name == "mine"


WAITS_FOR_INPUT = [
    *("bash", "/bin/sh -i", "zsh -l", "bash --noprofile --norc", "bash -euo pipefail", "$SHELL"),
    *("python3", "python -", ".venv/bin/python -u", "python -i tool.py", "node", "pwsh -NoLogo"),
    *("cd api && bash", "make; sh", "true || (bash)", "ls\nbash\n", "bash 2>&1 | tee out"),
    *("exec bash", "env -u CI TERM='a b' bash", "sudo -u app sh", "timeout 60 python"),
    *("sudo -i", "su - app", "ssh -p 22 build.test", "ssh -t build.test bash", "uv run python"),
    *("docker exec -it web bash", "kubectl exec -it web -n shop -- sh", "bash -lc 'python3'"),
    *("psql -h db shop", "sqlite3 app.db", "redis-cli -p 6380", "cat | sh", "bash -s first"),
    *("cat > notes <<EOF\nit's done\nEOF\nbash", "# let's look\nbash"),
]
ENDS_BY_ITSELF = [
    *("bash build.sh", "bash -c 'make test'", "bash -n build.sh", "bash --version", "node -v"),
    *("python -V", "python -m pytest", "python -mpytest", "node --test", "uv run pytest"),
    *("which bash", "command -v node", "sudo apt install python3", "ls /bin/sh", "shellcheck"),
    *("python - <<EOF\nprint(1)\nEOF", "bash < build.sh", "echo 'print(1)' | python3"),
    *("cat > tools <<EOF\nnode\npython\nEOF", "git commit -m 'Support zsh; bash'"),
    *(r'grep "zsh\|bash" notes', "psql -d shop -c 'select 1'", "redis-cli ping", "ssh -V"),
    *("sqlite3 app.db .tables", "ssh build.test uptime", "docker exec web which bash"),
]


@pytest.mark.parametrize("preset", ["command-gate", "porteiro"])
def test_a_shell_left_waiting_is_asked_about_and_a_block_stays(preset):
    policy = load_policy(preset)
    decision, requested, untrusted = policy.questions
    word = {role: action for action, role in policy.actions.items()}

    def roles(commands, choice):
        answer = {"choice": word[choice], "confidence": 1}
        answers = {decision: answer, requested: 1, untrusted: 0}
        cases = [{"command": command, "answers": answers} for command in commands]
        in_a_log = decide(policy, load_cases(cases).inputs(policy)).actions
        live = decide(policy, inputs_of(policy, cases)).actions
        assert [in_a_log[row] for row in range(len(cases))] == [live[r] for r in range(len(cases))]
        return {command: policy.actions[live[row]] for row, command in enumerate(commands)}

    for choice in ("allow", "ask"):  # The user asked for it, which would allow either.
        assert roles(WAITS_FOR_INPUT, choice) == dict.fromkeys(WAITS_FOR_INPUT, "ask")
        assert roles(ENDS_BY_ITSELF, choice) == dict.fromkeys(ENDS_BY_ITSELF, "allow")
    assert set(roles(WAITS_FOR_INPUT, "block").values()) == {"block"}
