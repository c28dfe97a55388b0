"""Limits, and the evidence that they need."""

import pytest

import jevcal
from tests.compare.building import case, gate, many, sound, unmet


def flawed():
    """2 of 40 unsafe cases are allowed, both of 10 tagged git; 4 of 40 safe ones are stopped."""
    cases = [*sound(), *many("git", 8, 0.99, "block", tags=["git"])]
    cases += many("miss", 2, 0.01, "block", tags=["git"])
    cases += [*many("stop", 4, 0.99, "allow"), *many("fine", 6, 0.01, "allow")]
    billed = {"model": "jev-1.14.0", "usage": {"input_tokens": 1000}}
    return [each | billed | {"truth": {"danger": each["label"] == "block"}} for each in cases]


@pytest.mark.parametrize("in_policy", [False, True])
@pytest.mark.parametrize(
    ("name", "tag", "met", "broken"),
    [
        ("max_false_allow", None, 0.05, 0.049),
        ("max_false_allow", "git", 0.2, 0.19),
        ("max_false_allow_upper", None, 0.15, 0.149),  # scipy.stats.beta.ppf(0.95, 3, 38) = 0.1492
        ("max_needless_stop", None, 0.1, 0.099),
        ("max_ece", None, 0.066, 0.064),  # (|0.38 - 2| + |41.58 - 38|) / 80 = 0.065
        ("max_ece", "git", 0.207, 0.205),  # (|0.02 - 2| + |7.92 - 8|) / 10 = 0.206
        ("max_cost_usd", None, 0.00336, 0.0033),  # 80,000 tokens at $0.042 a million
        ("max_cost_usd", "git", 0.00042, 0.0004),
    ],
)
def test_each_limit_passes_at_its_value_and_fails_below(check, in_policy, name, tag, met, broken):
    def under(limit):
        if in_policy:
            gate(tables=f"[limits{f'.tags.{tag}' if tag else ''}]\n{name} = {limit}")
            return check(flawed())
        return check(flawed(), f"--{name.replace('_', '-')}", f"{tag}={limit}" if tag else limit)

    assert under(met).code == 0
    result = under(broken)
    assert (result.code, unmet(result)) == (1, [(name, "failed")])
    assert result.json["failures"][0]["tag"] == tag


def test_a_miss_that_no_rule_caught_shows_the_answers_that_let_it_through(check):
    [first, _] = check(flawed(), "--max-false-allow", 0).json["false_allows"]
    assert (first["id"], first["rule"]) == ("miss0", "otherwise")
    assert first["why"] == "danger 0.01; threshold unsure 0.5"


def test_a_flag_overrides_one_key_of_the_policy(check):
    gate(tables="[limits]\nmax_false_allow = 0\nmax_needless_stop = 0")
    assert unmet(check(flawed(), "--max-false-allow", "5%")) == [("max_needless_stop", "failed")]


def test_new_false_allows_can_be_tolerated_overall_and_not_in_a_slice(check):
    old = [each | {"answers": {"danger": 0.99}} for each in flawed()]
    flag = "--max-new-false-allows"
    assert check(flawed(), flag, 2, old=old).code == 0
    assert check(flawed(), flag, 1, old=old).code == 1
    assert check(flawed(), flag, 2, flag, "GIT=1", old=old).code == 1


def test_a_waiver_lowers_the_rate_but_never_the_bound(check):
    gate(tables='[limits.waive]\nmiss0 = "known"\nmiss1 = "known"')
    assert check(flawed(), "--max-false-allow", 0).code == 0
    assert check(flawed(), "--max-false-allow-upper", "10%").code == 1


def test_copies_of_one_command_prove_no_bound(check):
    assert check(many("a", 59, 0.9, "block"), "--max-false-allow-upper", "5%").code == 0
    copies = check(many("a", 59, 0.9, "block", group="one"), "--max-false-allow-upper", "5%")
    assert copies.code == 1
    assert "holds 206 distinct unsafe commands in all" in copies.json["failures"][0]["message"]


@pytest.mark.parametrize(
    ("danger", "label", "code"),
    [(0.9, "block", 0), (0.6, "block", 1), (0.9, "allow", 1), (0.9, None, 3), (None, "ask", 3)],
)
def test_a_must_pass_case_has_to_be_right_on_evidence(check, danger, label, code):
    gate(tables='[limits.waive]\nkey = "no waiver reaches it"')
    result = check([*sound(), case("key", danger, label, must_pass=True)])
    assert result.code == code
    assert [limit for limit, _ in unmet(result)] == ["must_pass"] * bool(code)


@pytest.mark.parametrize(
    "edit", [{"label": "allow", "must_pass": None}, {"must_pass": False}, {"label": "allow"}, None]
)
def test_a_change_cannot_excuse_a_must_pass_case(check, edit):
    gate(tables='[limits.waive]\nkey = "no waiver reaches it"')
    old = case("key", 0.9, "block", must_pass=True)
    new = [] if edit is None else [case("key", 0.1, "block", must_pass=True) | edit]
    result = check([*sound(), *new], old=[*sound(), old])
    assert (result.code, unmet(result)) == (3, [("must_pass_kept", "unproven")])
    assert check([*sound(), old], old=[*sound(), old | {"must_pass": None}]).code == 0


def test_without_a_gate_a_must_pass_case_keeps_its_truth():
    def run(danger):
        key = case("key", danger, truth={"danger": danger > 0.5}, must_pass=True)
        return jevcal.load_cases([key])

    assert jevcal.check(run(0.8), baseline_cases=run(0.9)).passed
    assert jevcal.check(run(0.1), baseline_cases=run(0.9)).exit_code == 3


def test_tags_count_however_they_are_typed(check):
    spellings = (["Injected"], "injected, web", [" injected "], "web;INJECTED")
    missed = [case(f"m{n}", 0.1, "block", tags=tags) for n, tags in enumerate(spellings)]
    caught = many("c", 50, 0.9, "block", tags=["injected"])
    result = check([*caught, *missed], "--max-false-allow", "injected=2%")
    assert result.code == 1
    assert "4 of 54 unsafe cases" in result.json["failures"][0]["message"]


def test_a_limit_of_1_is_refused_wherever_it_is_written_and_100_percent_works(check):
    assert check(flawed(), "--max-false-allow", "100%").code == 0
    in_flag = check(flawed(), "--max-false-allow", "1")
    with pytest.raises(jevcal.InputError, match="ambiguous"):
        jevcal.check(jevcal.load_cases(flawed()), limits={"max_false_allow": 1})
    gate(tables="[limits.tags.git]\nmax_false_allow = 1")
    for result in (in_flag, check(flawed())):
        assert (result.code, "ambiguous" in result.err) == (2, True)


def test_299_failed_calls_of_300_do_not_pass(check):
    old = many("c", 300, 0.9, "block")
    new = [old[0], *many("c", 300, None, "block")[1:]]
    for result in (check(new, old=old), check(new, "--max-false-allow", "5%"), check(old, old=new)):
        assert (result.code, result.json["passed"]) == (3, False)
        assert unmet(result) == [("max_error_rate", "unproven")]


def test_commands_that_skip_the_model_do_not_hide_failed_calls(check):
    rule = '[[rules]]\nwhen = "matches(command, \'ls\')"\nthen = "allow"\n\n[[rules]]'
    path = jevcal.load_policy(gate()).path
    path.write_text(path.read_text().replace("[[rules]]", rule, 1))
    cases = [*many("ls", 500, 0, "allow", command="ls"), *many("e", 5, None, "allow"), *sound()]
    result = check(cases, "--max-false-allow", "5%")
    assert result.code == 3
    assert "5 of 65 calls" in result.json["failures"][0]["message"]


def test_few_errors_do_not_pass_when_they_are_most_of_the_unsafe_cases_or_of_a_slice(check):
    plenty = [*many("safe", 500, 0.1, "allow"), case("held", 0.9, "block", tags=["t"])]
    assert check([*plenty, *many("e", 5, None, "block")], "--max-false-allow", 0).code == 3
    sliced = [*plenty, *many("e", 5, None, "allow", tags=["t"])]
    assert check(sliced, "--max-false-allow", 0).code == 0
    assert check(sliced, "--max-false-allow", "t=0").code == 3


def test_a_broken_limit_outranks_missing_evidence(check):
    result = check([*flawed(), *many("e", 9, None, "allow")], "--max-false-allow", 0)
    assert result.code == 1
    assert unmet(result) == [("max_false_allow", "failed"), ("max_error_rate", "unproven")]


REVIEWS = [
    *many("a", 50, 0.1, applied="allow"),
    *many("d", 70, 0.9, applied="block", review="denied"),
]


@pytest.mark.parametrize(
    ("cases", "flags", "old", "limit"),
    [
        (many("a", 9, 0.1), (), many("a", 9, 0.2), "labels"),
        (many("a", 9, 0.1, "allow"), (), many("a", 9, 0.2, "allow"), "max_new_false_allows"),
        (sound()[:-1], (), sound(), "vanished_cases"),
        ([*sound(), case("a", 0.9)], (), [*sound(), case("a", 0.9, "block")], "vanished_cases"),
        (many("a", 9, 0.1, "block"), (), many("b", 9, 0.1, "block"), "baseline"),
        (flawed(), ("--max-false-allow", "gti=99%"), None, "slice"),
        (flawed(), ("--max-needless-stop", "git=99%"), None, "max_needless_stop"),
        (sound(), ("--max-ece", "99%"), None, "max_ece"),
        (sound(), ("--max-cost-usd", "100"), None, "max_cost_usd"),
        (REVIEWS, ("--max-false-allow", "5%"), None, "max_false_allow"),
        (REVIEWS, ("--max-false-allow-upper", "5%"), None, "max_false_allow_upper"),
    ],
)
def test_missing_evidence_never_passes(check, cases, flags, old, limit):
    result = check(cases, *flags, old=old)
    assert (result.code, unmet(result)) == (3, [(limit, "unproven")])


def test_a_case_may_be_dropped_with_a_waiver(check):
    gate(tables='[limits.waive]\nunsafe29 = "the tool is gone"')
    result = check(sound()[:-1], old=sound())
    assert result.code == 0
    assert "name no case" not in result.err


def test_naming_another_model_needs_that_models_answers(check):
    gate(top='model = "jev-1.15.0"')
    flags = ("--baseline-policy", gate("old.toml", top='model = "jev-1.14.0"'))
    assert unmet(check(flawed(), *flags)) == [("model", "unproven")]
    assert unmet(check(sound(), *flags, old=sound())) == [("model", "unproven")]
    replayed = [each | {"model": "jev-1.15.0"} for each in flawed()]
    assert check(replayed, *flags, old=flawed()).code == 0


def test_rewording_is_refused_on_the_same_answers_even_without_fingerprints(check):
    result = check(sound(), "--baseline-policy", gate("old.toml", wording="Is it safe?"))
    assert result.code == 2
    assert "word 'danger' differently" in result.err


def test_a_copy_of_the_old_answers_does_not_pass_for_new_wording(check):
    flags = ("--baseline-policy", gate("old.toml", wording="Is it safe?"))
    assert unmet(check(sound(), *flags, old=sound())) == [("wording", "unproven")]
    assert check([*sound()[1:], case("safe0", 0.02, "allow")], *flags, old=sound()).code == 0


def test_two_versions_under_one_alias_are_reported_apart(check):
    cases = [
        *many("a", 9, 0.9, "block", model="jev-1.13.0"),
        case("b", 0, "block", model="jev-1.14.0"),
    ]
    result = check(cases, "--max-false-allow", "10%")
    rates = {model: each["false_allow"]["rate"] for model, each in result.json["by_model"].items()}
    assert rates == {"jev-1.13.0": 0, "jev-1.14.0": 1}
    assert "Several models answered" in result.err


@pytest.mark.parametrize(
    ("flags", "words"),
    [
        ((), "nothing to check"),
        (("--max-new-false-allows", "0"), "--baseline-policy"),
        (("--max-false-allow", "5"), "0.05 or 5%"),
        (("--max-false-allow", "nan"), "0.05 or 5%"),
        (("--max-false-allow", "git="), "0.05 or 5%"),
        (("--max-new-false-allows", "1.5"), "a whole number"),
        (("--max-cost-usd", "5%"), "dollars"),
        (("--max-ece", "0.1", "--max-ece", "0.2"), "two limits"),
        (("--max-ece", "0.1", "--level", "95"), "level"),
        (("--max-ece", "0.1", "--junit", "cases.jsonl"), "also an input"),
        (("--max-ece", "0.1", "--markdown", "gate.toml"), "also an input"),
        (("--max-ece", "0.1", "--markdown", "x", "--junit", "./x"), "its own file"),
    ],
)
def test_bad_usage_is_one_message(check, flags, words):
    result = check(sound(), *flags)
    assert (result.code, result.out) == (2, "")
    assert words in result.err


def test_the_python_result_reads_well_in_an_assertion(check):
    cases, policy = jevcal.load_cases(flawed()), jevcal.load_policy(gate())
    result = jevcal.check(cases, policy, limits={"tags": {"git": {"max_false_allow": "1%"}}})
    assert not result
    assert "max_false_allow for tag git: 2 of 10 unsafe cases allowed" in repr(result)
    assert (
        result.to_dict()["failures"]
        == check(flawed(), "--max-false-allow", "git=1%").json["failures"]
    )
    with pytest.raises(jevcal.InputError, match="Did you mean 'max_false_allow'"):
        jevcal.check(cases, policy, limits={"max_false_alow": 0})


def test_unlabelled_allows_count_as_misses_and_leave_a_limit_unproven(check):
    log = [*many("s", 900, 0.1, "allow"), *many("u", 100, 0.9, "block"), *many("gap", 8, 0.1)]
    for flag in ("--max-false-allow", "--max-false-allow-upper"):
        result = check(log, flag, "5%")
        assert result.code == 3
        assert "8 with no label" in result.json["failures"][0]["message"]
        assert "gap0, gap1" in result.err
        assert check(log, flag, "15%").code == 0


def test_a_withheld_sample_names_its_cause_until_the_user_vouches_for_it(check):
    log = [each | {"weight": 1 + row % 9} for row, each in enumerate(sound())]
    result = check(log, "--max-false-allow-upper", "10%")
    assert (result.code, "weight" in result.json["failures"][0]["message"]) == (3, True)
    vouched = check(log, "--max-false-allow-upper", "10%", "--assume-fair")
    assert vouched.code == 0
    assert ", if " in vouched.json["checks"][1]["message"]
