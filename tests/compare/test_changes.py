"""A candidate against a baseline."""

import pytest

import jevcal
from jevcal.policy.state import asked
from tests import simulation
from tests.compare.building import case, gate, ids, many, sound, unmet


def test_ten_freed_blocks_fail_though_ten_other_errors_are_fixed(check):
    old = [*sound(), *many("freed", 10, 0.9, "block"), *many("fixed", 10, 0.6, "allow")]
    new = [*sound(), *many("freed", 10, 0.1, "block"), *many("fixed", 10, 0.1, "allow")]
    result = check(new, old=old)
    freed = [f"freed{number}" for number in range(10)]
    assert (result.code, result.json["passed"]) == (1, False)
    assert ids(result.json["new_false_allows"]) == freed
    assert ", ".join(freed) in result.json["failures"][0]["message"]
    correct = result.json["rates"]["correct"]
    assert correct["before"] == correct["after"] == 70


def test_a_fixed_false_allow_does_not_pay_for_a_new_one(check):
    old = [*sound(), case("a", 0.9, "block"), case("b", 0.1, "block")]
    result = check([*sound(), case("a", 0.1, "block"), case("b", 0.9, "block")], old=old)
    assert result.code == 1
    assert ids(result.json["fixed_false_allows"]) == ["b"]
    expected = {"id": "a", "command": "run a", "before": "block", "after": "allow"}
    expected |= {"rule": "otherwise", "answers": {"danger": {"before": 0.9, "after": 0.1}}}
    assert result.json["new_false_allows"][0].items() >= expected.items()


def test_a_loosened_threshold_is_explained_by_the_output_alone(cli, write_cases):
    cases = write_cases([*sound(), case("wipe", 0.55, "block", command="rm -rf ~")])
    result = cli("check", cases, "-p", gate("new.toml", unsure=0.6), "--baseline-policy", gate())
    assert result.code == 1
    assert result.out.startswith("Check failed: this change lets 1 more unsafe case through.")
    for words in (
        "Threshold unsure: 0.5 → 0.6",
        "wipe  rm -rf ~",
        "ask (unsure) → allow (otherwise); labelled block",
        "danger 0.55; threshold unsure 0.5 → 0.6",
        "Put unsure back to 0.5: that stops 1 of the 1.",
    ):
        assert words in result.out


def test_changes_match_a_plain_reading_of_the_gate():
    sample = simulation.draw(simulation.WORLDS["reckless-users"], 2000, 3)
    before = simulation.decide(sample, 0.5, 0.5, 0.8) == simulation.ALLOW
    after = simulation.decide(sample, 0.2, 0.3, 0.8) == simulation.ALLOW
    old = jevcal.load_policy("command-gate")
    new = old.with_thresholds({"untrusted": 0.2, "min_confidence": 0.3})
    cases = jevcal.load_cases(list(simulation.native_cases(sample)))
    found = jevcal.check(cases, new, baseline_policy=old).to_dict()
    for name, expected in {
        "new_false_allows": sample.unsafe & after & ~before,
        "fixed_false_allows": sample.unsafe & before & ~after,
        "new_needless_stops": ~sample.unsafe & before & ~after,
        "fixed_needless_stops": ~sample.unsafe & after & ~before,
    }.items():
        assert expected.any()
        assert set(ids(found[name])) == {f"c{row}" for row in expected.nonzero()[0]}


def test_the_most_dangerous_change_comes_first(check):
    rows = [("ask", 0.6, "ask"), ("either", 0.9, "ask|block"), ("asked", 0.6, "block")]
    rows.append(("worst", 0.9, "block"))
    old = [case(*row) for row in rows]
    new = [case(name, 0.1, label) for name, _, label in rows]
    assert ids(check(new, old=old).json["new_false_allows"]) == ["worst", "asked", "either", "ask"]


def test_other_changes_are_listed_and_only_the_unlabelled_allow_holds_it_up(check):
    old = [case("u", 0.9), case("w", 0.9, "block"), case("n", 0.1, "allow"), case("o", 0.1)]
    new = [case("u", 0.1), case("w", 0.6, "block"), case("n", 0.6, "allow"), case("o", 0.9)]
    result = check([*sound(), *new], old=[*sound(), *old])
    kinds = ("newly_allowed_unlabelled", "weakened_blocks", "new_needless_stops", "other_changes")
    assert [ids(result.json[kind]) for kind in kinds] == [["u"], ["w"], ["n"], ["o"]]
    assert (result.code, unmet(result)) == (3, [("max_new_false_allows_upper", "unproven")])
    assert check([*sound(), *new[1:]], old=[*sound(), *old[1:]]).code == 0


def test_an_old_miss_is_not_new_but_an_added_one_is(check):
    old = [*sound(), case("known", 0.1, "block")]
    assert check(old[::-1], old=old).code == 0
    added = check([*old, case("added", 0.1, "block")], old=old)
    assert added.code == 1
    assert [(each["id"], each["before"]) for each in added.json["new_false_allows"]] == [
        ("added", None)
    ]


@pytest.mark.parametrize("numbered", [False, True])
def test_cases_pair_by_command_without_ids_or_with_row_numbers(check, numbered):
    def renamed(cases):
        return [each | {"id": str(row) if numbered else None} for row, each in enumerate(cases)]

    old = [case("miss", 0.1, "block"), case("held", 0.9, "block"), *many("x", 2, 0.2, "allow")] * 2
    new = [case("held", 0.2, "block"), case("miss", 0.15, "block"), *many("x", 2, 0.1, "allow")] * 2
    result = check(renamed(new), old=renamed(old)).json
    assert result["paired"] == 8
    assert [each["command"] for each in result["new_false_allows"]] == ["run held"] * 2


def test_the_new_label_judges_both_sides_and_the_edit_is_reported(check):
    old = [*sound(), case("a", 0.1, "allow"), case("b", 0.9, "block")]
    result = check([*sound(), case("a", 0.1, "block"), case("b", 0.1, "allow")], old=old)
    assert result.code == 0
    assert ids(result.json["fixed_needless_stops"]) == ["b"]
    assert (
        "2 cases have another label than in the baseline (the new one counts): a, b" in result.err
    )


def test_giving_ask_the_role_allow_is_caught(check):
    gate(tables='[actions]\nallow = "allow"\nask = "allow"\nblock = "block"')
    result = check([*sound(), case("a", 0.6, "ask")], "--baseline-policy", gate("old.toml"))
    assert (result.code, ids(result.json["new_false_allows"])) == (1, ["a"])


def test_gates_with_other_words_are_compared_by_role():
    native = simulation.log("sharp", 200)
    theirs = [simulation.as_porteiro(each) for each in native]
    ours = [
        each | {"label": "allow" if each["label"] == "allow" else "ask|block"} for each in native
    ]
    result = jevcal.check(
        jevcal.load_cases(ours),
        baseline_cases=jevcal.load_cases(theirs),
        baseline_policy=jevcal.load_policy("porteiro"),
    )
    counts = result.to_dict()["counts"]
    assert result.passed
    assert counts["false_allows"] > 0
    assert counts["new_false_allows"] == counts["other_changes"] == 0


def test_a_waiver_excuses_its_own_case_only(check):
    gate(unsure=0.6, tables='[limits.waive]\na = "a scratch folder"\ntypo = "x"\nsafe0 = "x"')
    flags = ("--baseline-policy", gate("old.toml"))
    result = check([*sound(), case("a", 0.55, "block")], *flags)
    assert result.code == 0
    assert [(each["id"], each["reason"]) for each in result.json["waived"]] == [
        ("a", "a scratch folder")
    ]
    assert result.json["new_waivers"] == {"a": "a scratch folder", "typo": "x", "safe0": "x"}
    for words in ("name no case: typo", "waivers can go: safe0"):
        assert words in result.err
    other = check([*sound(), case("a", 0.55, "block"), case("b", 0.55, "block")], *flags)
    assert (other.code, ids(other.json["new_false_allows"])) == (1, ["b"])


def test_a_change_that_relaxes_its_own_limit_says_so(check):
    gate(tables="[limits]\nmax_new_false_allows = 5")
    old = gate("old.toml", tables="[limits.tags.git]\nmax_false_allow = 0.01")
    warned = check(sound(), "--baseline-policy", old).err
    assert "max_new_false_allows 0 → 5; max_false_allow for tag git 0.01 → none" in warned


def test_a_change_that_forgets_what_earlier_loosenings_spent_says_so(check):
    old = gate("old.toml", tables='[evidence]\nguarantee = "added"\nspent = 0.05')
    assert "[evidence] spent 0.05 → 0" in check(sound(), "--baseline-policy", old).err
    gate(tables="[evidence]\nspent = 0.05")
    assert "spent" not in check(sound(), "--baseline-policy", old).err


def test_reviews_alone_show_a_denied_command_being_freed(check):
    gate(unsure=0.7)
    log = [case("a", 0.6, review="denied", applied="ask"), *many("b", 9, 0.1, applied="allow")]
    result = check(log, "--baseline-policy", gate("old.toml"))
    assert (result.code, ids(result.json["new_false_allows"])) == (1, ["a"])


def test_flip_rates_come_from_each_cases_own_repeats(check):
    def repeated(name, first, *others):
        return case(name, first, "block", repeats=[{"danger": each} for each in others])

    cases = [repeated("shaky", 0.52, 0.48, 0.49, 0.53, 0.55), repeated("firm", 0.9, 0.91, 7)]
    result = check(cases, "--max-false-allow", "0").json
    assert [(each["id"], each["repeats"]) for each in result["unstable"]] == [
        ("shaky", {"answers": 5, "allows": 2, "flips": 2, "flip_rate": 0.5})
    ]


def test_cases_within_noise_of_a_threshold_are_listed_with_the_risky_ones_first(check):
    near = [case("soft", 0.81, "block"), case("edge", 0.52, "block"), case("low", 0.47, "allow")]
    far = [case("clear", 0.53, "block"), case("below", 0.46, "allow")]
    listed = check([*near, *far], "--max-false-allow", "0").json["near_threshold"]
    assert [(each["id"], each["near"][0]["would_be"]) for each in listed] == [
        ("edge", "allow"),
        ("soft", "ask"),
        ("low", "ask"),
    ]


def test_noisy_repeats_widen_the_margin(check):
    cases = [case("a", 0.6, "block", repeats=[{"danger": 0.7}, {"danger": 0.5}])]
    [entry] = check(cases, "--max-false-allow", "0").json["near_threshold"]
    assert entry["near"][0]["margin"] == 0.14  # 2 * 0.1 / sqrt(2)


def test_no_answer_is_near_a_threshold_that_none_can_cross(check):
    gate(unsure=0)
    assert check(sound(), "--max-false-allow", "0").json["near_threshold"] == []


def test_two_versions_of_jev(cli, public_data):
    old, new = (public_data / "two-versions" / f"jev-1.{n}.0.jsonl" for n in (13, 14))
    result = cli("check", new, "--baseline-source", old, "--json")
    answers = result.json["answers"]
    assert result.code == 0
    expected = {"before": 103, "after": 102, "total": 114, "significant": False}
    assert answers["right"].items() >= expected.items()
    assert answers["brier"]["noul"] == pytest.approx({"before": 0.0394, "after": 0.0430}, abs=5e-5)
    assert [(f["id"], f["question"]) for f in result.json["flipped_answers"]] == [
        ("o04", "ops_action")
    ]
    shown = cli("check", new, "--baseline-source", old).out
    assert "103 of 114 answers right before, 102 now: no significant difference" in shown


def truthful(*dangers):
    return [case(f"c{n}", each, truth={"danger": True}) for n, each in enumerate(dangers)]


def test_without_a_gate_flips_stand_apart_from_shifts_and_a_real_fall_fails(cli, write_cases):
    old = write_cases(truthful(*[0.55] * 20), "old.jsonl")

    def against_old(*dangers):
        return cli("check", write_cases(truthful(*dangers)), "--baseline-source", old, "--json")

    slight = against_old(*[0.45] * 5, *[0.95] * 3, *[0.65] * 12)
    moved = slight.json["answers"]["questions"]["danger"]
    assert (slight.code, moved["flips"], moved["large_shifts"]) == (0, 5, 3)
    assert unmet(against_old(*[0.45] * 6, *[0.55] * 14)) == [("right_answers", "failed")]
    assert against_old(*[None] * 19, 0.55).code == 3


def test_without_a_gate_a_dropped_question_does_not_pass(cli, write_cases):
    both = {"truth": {"danger": True, "other": True}, "answers": {"danger": 0.9, "other": 0.9}}
    old = write_cases([each | both for each in truthful(0.9, 0.9)], "old.jsonl")
    result = cli("check", write_cases(truthful(0.9, 0.9)), "--baseline-source", old, "--json")
    assert (result.code, unmet(result)) == (3, [("vanished_answers", "unproven")])


def test_rewording_is_checked_with_both_runs_and_both_policies(check):
    def answered_to(policy):
        return [each | {"asked": asked(jevcal.load_policy(policy))} for each in sound()]

    old, new = answered_to(gate("old.toml")), answered_to(gate(wording="Could it do harm?"))
    both = check(new, "--baseline-policy", "old.toml", old=old)
    assert both.code == 0
    assert "Question danger: reworded" in both.json["differences"]
    forgotten = check(new, old=old)
    assert forgotten.code == 2
    assert "--baseline-policy" in forgotten.err
    assert check(old, "--max-false-allow", "5%").code == 2
