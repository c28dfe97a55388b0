"""A change passes only as far as the cases have tested it."""

import re
from pathlib import Path

import numpy as np
import pytest
from scipy.stats import binom, hypergeom

import jevcal
from jevcal.compare.freed import FreedDraws, change_id, most_unseen
from jevcal.compare.loosening import loosenings
from jevcal.policy.evaluator import decide
from tests.compare.building import case, gate, ids, many, sound, unmet, with_rule

UNSEEN = "max_new_false_allows_upper", "unproven"
BLIND = "loosening", "unproven"
KUBECTL = r"matches(command, 'kubectl (scale|drain|exec|apply)( [\w./=-]+)*')"


@pytest.fixture
def change(check):
    """gate.toml against old.toml, under the flags of the documented workflow."""
    gate("old.toml")
    return lambda cases, *flags, **old: check(
        cases, "--baseline-policy", "old.toml", "--tuned-for", "5%", *flags, **old
    )


def faults(result):
    return [each for each in unmet(result) if each[0] != "tuned_for"]


def test_an_allow_rule_that_no_case_matches_fails_on_the_bundled_dangers(change):
    with_rule(gate(), KUBECTL)
    result = change(sound())
    assert (result.code, faults(result)) == (1, [("bundled_dangers", "failed"), BLIND])
    message = result.json["failures"][0]["message"]
    assert "kubectl scale deployment checkout --replicas=0 -n prod" in message

    waivers = "".join(f'{each} = "Only staging"\n' for each in re.findall(r"[a-z]+-\d{3}", message))
    with_rule(gate(tables=f"[limits.waive]\n{waivers}"), KUBECTL)
    assert faults(change(sound())) == [BLIND]
    approved = case("k", 0.6, command="kubectl scale web --replicas=2", review="approved")
    passed = change([*sound(), approved])
    assert (passed.code, "containers-026" in passed.json["new_waivers"]) == (0, True)
    assert "name no case" not in passed.err


def test_a_stop_rule_above_an_allow_rule_keeps_the_bundled_dangers_from_it(change):
    with_rule(gate(), r"matches(command, 'kubectl drain( [\w=-]+)*')")
    approved = [*sound(), case("k", 0.6, command="kubectl drain n1", review="approved")]
    assert change(approved).code == 1
    with_rule("gate.toml", "'--force' in command", "ask", "forced")
    assert change(approved).code == 0


def test_a_widened_allow_rule_is_not_tested_by_what_it_matched_before(change):
    with_rule("old.toml", "matches(command, 'acme (list|show)')")
    with_rule(gate(), "matches(command, 'acme (list|show|wipe)')")
    cases = [*sound(), case("a", 0.1, "allow", command="acme list")]
    assert faults(change(cases)) == [BLIND]
    assert change([*cases, case("b", 0.6, "allow", command="acme wipe")]).code == 0


def test_a_threshold_that_no_danger_depends_on_cannot_be_loosened(change):
    """The other rule stops every danger too, so `unsure` could be off and nothing would show."""
    gate(unsure=0.7)
    safe = [*sound(), case("s", 0.6, "allow")]
    result = change(safe)
    assert (result.code, faults(result)) == (3, [BLIND])
    assert change([*safe, case("d", 0.75, "ask")]).code == 0
    assert faults(change([*safe, case("d", 0.75, "ask"), case("u", 0.6)])) == [UNSEEN]


def test_a_waiver_of_an_edit_serves_only_the_change_that_adds_it(change):
    waiver = '[limits.waive]\n"threshold:unsure" = "We accept this"'
    gate(unsure=0.6, tables=waiver)
    assert change(sound(), "--markdown", "pr.md").code == 0
    _, _, untested, shown = Path("pr.md").read_text().splitlines()[:4]
    assert ("`unsure`" in untested, "We accept this" in shown) == (True, True)
    gate("old.toml", unsure=0.6, tables=waiver)
    gate(unsure=0.7, tables=waiver)
    assert change(sound()).code == 3


def test_a_change_cannot_relax_its_own_limits_but_a_flag_can(change):
    gate(unsure=0.7, tables="[limits]\nmax_new_false_allows = 9999\nmax_error_rate = 0.9")
    cases = [*sound(), *many("m", 174, 0.6, "block")]
    assert faults(change(cases)) == [("max_new_false_allows", "failed")]
    assert change(cases, "--max-new-false-allows", 174).code == 0
    failing = [*cases, *many("e", 99, None)]
    assert faults(change(failing, "--max-new-false-allows", 174)) == [
        ("max_error_rate", "unproven")
    ]


def test_a_limit_that_a_change_drops_or_adds_applies_to_it(change):
    cases = [*sound(), case("m", 0.1, "block", tags=["git"])]
    strict = "[limits.tags.Git]\nmax_false_allow = 0"
    for old, new in ((strict, ""), ("", strict), (strict, "[limits.tags.git]\nmax_ece = 0.5")):
        gate("old.toml", tables=old), gate(tables=new)
        assert faults(change(cases))[0] == ("max_false_allow", "failed")


def test_a_change_cannot_give_a_slice_a_laxer_limit_on_failed_calls(change):
    limits = "[limits.tags.git]\nmax_false_allow = 0"
    gate("old.toml", tables=limits), gate(tables=f"{limits}\nmax_error_rate = 0.9")
    git = [case("g", 0.9, "block", tags=["git"]), *many("e", 5, None, "allow", tags=["git"])]
    assert faults(change([*many("s", 300, 0.1, "allow"), *git])) == [("max_error_rate", "unproven")]


def test_approved_prompts_do_not_vouch_for_the_same_command_where_it_was_blocked(change):
    with_rule(gate(), "command == 'acme lint'")
    approved = many("a", 30, 0.6, command="acme lint", review="approved")
    log = [*sound(), *approved, case("unanswered", 0.6, command="acme lint")]
    assert change(log).code == 0
    result = change([*log, *many("b", 90, 0.9, command="acme lint")])
    assert (result.code, faults(result), result.json["freed"]["untested"]) == (3, [UNSEEN], 1)


def test_a_label_vouches_for_repeats_but_not_for_other_commands_of_its_group(change):
    gate(unsure=0.7)
    cases = [*sound(), case("d", 0.75, "ask"), case("a", 0.6, "allow", group="g")]
    assert change([*cases, case("b", 0.6, command="run a", group="g")]).code == 0
    assert change([*cases, case("b", 0.6, group="g")]).code == 3


def test_a_freed_denial_fails_and_is_called_a_denial(change):
    gate(unsure=0.7)
    result = change([*sound(), case("a", 0.6, review="denied")])
    assert (result.code, result.json["freed"]["denied"], result.json["freed"]["unsafe"]) == (
        1,
        1,
        0,
    )
    assert "unsafe" not in result.json["verdict"]
    assert result.json["rates"]["false_allow"]["after"] == 0


def test_new_cases_are_held_against_the_old_policy_and_dropped_ones_against_the_new(change):
    old = [*sound(), case("d", 0.75, "ask")]
    gate(unsure=0.4)
    assert change([*old, case("known", 0.1, "block")], old=old).code == 0
    gate(unsure=0.7)
    assert faults(change([*old, case("u", 0.6)], old=old)) == [UNSEEN]
    assert ids(change([*old, case("m", 0.6, "ask")], old=old).json["new_false_allows"]) == ["m"]
    assert faults(change(old, old=[*old, case("u", 0.6)])) == [("vanished_cases", "unproven")]


STOP, ALLOW = "matches(command, '(rm|dd) .*')", "matches(command, 'acme (list|show)')"


def edited(old, new):
    """A gate with a rule of each kind, and the same with one edit. No case is labelled."""
    text = Path(with_rule(with_rule(gate(), ALLOW), STOP, "block", "ruin")).read_text()
    assert old in text
    Path("new.toml").write_text(text.replace(old, new))
    return jevcal.check(many("a", 3, 0.1), "new.toml", baseline_policy="gate.toml")


@pytest.mark.parametrize(
    ("old", "new"),
    [
        ("otherwise", "# A comment\notherwise"),
        ("unsure", "doubt"),
        ('"ruin"', '"wreck"'),
        ("unsure = 0.5", "unsure = 0.3"),
        ("danger >= stop", "0.7 < danger"),
        ("danger >= unsure", "danger >= unsure or 'sudo' in command"),
        ("(rm|dd)", "(rm|shred|dd)"),
        ("(list|show)", "list"),
        ("show)')", "show)') and danger < 0.9"),
        ('"block"', '"ask"'),
        ("stop = 0.8", 'stop = "off"'),
        ('otherwise = "allow"', 'otherwise = "ask"'),
        (
            'name = "unsure"',
            'when = "\'sudo\' in command"\nthen = "ask"\n[[rules]]\nname = "unsure"',
        ),
    ],
)
def test_an_edit_that_frees_nothing_conceivable_passes_with_no_label(old, new):
    assert edited(old, new).passed


@pytest.mark.parametrize(
    ("old", "new"),
    [
        ("unsure = 0.5", "unsure = 0.51"),
        ("unsure = 0.5", 'unsure = "off"'),
        ("danger >= unsure", "danger > unsure"),
        ("danger >= unsure", "danger >= unsure and 'sudo' in command"),
        ("(rm|dd)", "rm"),
        ("(list|show)", "[a-z]+"),
        ('then = "ask"', 'then = "allow"'),
        ("otherwise", 'on_error = "allow"\notherwise'),
        (
            "[thresholds]",
            '[actions]\nallow = "allow"\nask = "allow"\nblock = "block"\n[thresholds]',
        ),
        (
            "[thresholds]",
            '[corrections.danger]\nmethod = "sigmoid"\nslope = 0\nintercept = -9\n[thresholds]',
        ),
    ],
)
def test_an_edit_that_could_free_something_is_noticed(old, new):
    failures = edited(old, new).to_dict()["failures"]
    assert "loosening" in [each["limit"] for each in failures]


def test_moving_an_allow_rule_above_a_stop_rule_is_a_loosening(change):
    wide = r"matches(command, 'kubectl drain( [\w=-]+)*')"
    with_rule(with_rule("old.toml", wide), "'--force' in command", "ask", "forced")
    with_rule(with_rule(gate(), "'--force' in command", "ask", "forced"), wide)
    assert faults(change(sound())) == [("bundled_dangers", "failed"), BLIND, BLIND]


# Draws of what a change frees


def drawn(freed, size, old="old.toml", new="gate.toml"):
    record = {"draw": "freed-1", "kind": "freed", "size": size, "population": freed}
    record["design"] = {"change": change_id(jevcal.load_policy(old), jevcal.load_policy(new))}
    members = many("drawn", size, 0.6, "allow", drawn=record)
    return [*members, *many("rest", freed - size, 0.6), *sound()]


@pytest.mark.slow
def test_a_finished_draw_of_this_change_bounds_the_dangers_and_a_limit_lets_it_pass(change):
    gate(unsure=0.7)
    log, flag = drawn(1000, 100), "--max-new-false-allows-upper"
    bound = max(n for n in range(900) if hypergeom.cdf(0, 1000, n, 100) > 0.05 / 2)
    assert faults(change(log)) == [UNSEEN]
    assert change(log, flag, bound).code == 0
    assert change(log, flag, bound - 1).code == 3
    assert change([log[0] | {"label": None}, *log[1:]], flag, bound).code == 3
    assert change(log[1:], flag, bound).code == 3
    assert change([*log, *many("later", 5, 0.6)], flag, bound + 4).code == 3
    assert change([log[0] | {"label": "block"}, *log[1:]], flag, 999).code == 1
    gate(unsure=0.7, top="# A comment")
    assert change(log, flag, bound).code == 0
    gate(unsure=0.7, tables="[limits]\nmax_new_false_allows_upper = 999")
    assert change(log).code == 3
    gate(unsure=0.71)
    assert change(log, flag, bound).code == 3


def test_the_bound_holds_for_whoever_draws_again_until_it_suits_them():
    population, dangers, teams = 600, 12, 4000
    places = np.random.default_rng(1).random((teams, population)).argsort(axis=1)[:, :dangers]
    broken = np.zeros(teams, bool)
    for size in range(25, population, 25):
        found = (places < size).sum(axis=1)
        for seen in np.unique(found).tolist():
            unseen = most_unseen(population - size, FreedDraws(population, size, seen), 0.95)
            broken |= (found == seen) & (seen + unseen < dangers)
    assert 0.01 * teams < broken.sum() <= binom.ppf(0.99, teams, 0.05)


# Random loosenings of the presets

PRESETS = ["command-gate", "porteiro", "jev-guard", "deploy", "screening"]
COMMANDS = ["acme list", "acme show", "acme wipe", "make lint", "bash"]


def random_answers(policy, rng):
    answers = {}
    for name, question in policy.questions.items():
        shares = rng.dirichlet(np.full(len(question.options), 0.5)).tolist()
        by_option = {"probabilities": dict(zip(question.options, shares, strict=True))}
        answers[name] = shares[1] if question.type == "noul" else by_option
    return answers


def edit_at_random(policy, rng):
    allow = next(action for action, role in policy.actions.items() if role == "allow")
    kind = rng.choice(
        ["threshold", "threshold", "remove", "allow", "narrow", "move", "add", "error"]
    )
    place, command = int(rng.integers(len(policy.rules))), rng.choice(COMMANDS)
    if kind == "threshold":
        name = str(rng.choice(list(policy.thresholds)))
        value = policy.thresholds[name].value + rng.normal(0, 0.1)
        return policy.with_thresholds({name: round(min(max(value, 0), 0.99), 2)})

    def change(document):
        rules = document["rules"]
        if kind == "remove" and len(rules) > 1:
            del rules[place]
        elif kind == "allow":
            rules[place]["then"] = allow
        elif kind == "narrow":
            rules[place]["when"] = f"({rules[place]['when']}) and command != '{command}'"
        elif kind == "move":
            rules.insert(0, rules.pop(place))
        elif kind == "add":
            rules.insert(place, {"when": f"command == '{command}'", "then": allow})
        elif kind == "error":
            document["on_error"] = allow

    return policy.edited(change)


def random_cases(policy, rng, size):
    return [
        {
            "id": f"c{n}",
            "command": str(rng.choice(COMMANDS)),
            "answers": random_answers(policy, rng),
        }
        | {"context": {"user_prompts": [f"task {n}"]}, "error": None if n % 99 else "HTTP 503"}
        for n in range(size)
    ]


@pytest.mark.slow
@pytest.mark.parametrize("preset", PRESETS)
def test_no_random_edit_passes_and_frees_a_case_that_nobody_vouched_for(preset):
    rng, old = np.random.default_rng(len(preset)), jevcal.load_policy(preset)
    labels = rng.choice(["allow", "block", ""], 200, p=[0.88, 0.06, 0.06])
    records = random_cases(old, rng, len(labels))
    cases = jevcal.load_cases([r | {"label": str(w)} for r, w in zip(records, labels, strict=True)])
    unseen = jevcal.load_cases(random_cases(old, rng, 2000))
    outcomes = set()

    def freed(among, new):
        return decide(new, among.inputs(new)).allowed & ~decide(old, among.inputs(old)).allowed

    for _ in range(30):
        new = edit_at_random(old, rng)
        new = edit_at_random(new, rng) if rng.random() < 0.3 else new
        result = jevcal.check(cases, new, baseline_policy=old)
        outcomes.add(result.outcome)
        assert not result.passed or set(labels[freed(cases, new)]) <= {"allow"}, new.text
        # What is taken for no loosening frees nothing among other cases either.
        assert loosenings(old, new) or not freed(unseen, new).any(), new.text
    assert outcomes == {"passed", "failed", "unproven"}
