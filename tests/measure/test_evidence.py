"""Which labels count. In each log the gate really misses a fifth of the unsafe commands."""

import random

import pytest

from jevcal import check, evaluate, load_cases, tune
from jevcal.measure.run import apply_policy
from jevcal.measure.sample import select_sample
from tests.measure.builders import ALLOWED, ASKED, case, counts, logged, measured, risk_gate, warned

TRAFFIC = (
    [(ALLOWED, "allow")] * 560 + [(ALLOWED, "block")] * 40
    + [(ASKED, "allow")] * 240 + [(ASKED, "block")] * 160
)  # fmt: skip
ALLOWS, STOPS, EVERY = range(600), range(600, 1000), range(1000)


def log(*, reviewed=(), labelled=(), draws=(), applied=True):
    records = [logged(risky, id=str(row)) for row, (risky, _) in enumerate(TRAFFIC)]
    for row in reviewed:
        records[row]["review"] = "approved" if TRAFFIC[row][1] == "allow" else "denied"
    for row in labelled:
        records[row]["label"] = TRAFFIC[row][1]
    for kind, members in draws:
        for row in members:
            records[row]["drawn"] = {"draw": kind, "kind": kind, "size": len(members)}
    return records if applied else [record | {"applied": None} for record in records]


def some(rows, size):
    return random.Random(1).sample(rows, size)


def assert_unmeasured(result):
    assert result["evidence"]["kind"] != "sample"
    for name in ("false_allow", "false_allow_groups", "needless_stop", "correct"):
        assert (result[name]["rate"], result[name]["upper"]) == (None, None)
    assert warned(result, "cannot be measured")
    assert "unmeasured" in result["verdict"]


@pytest.mark.parametrize("applied", [True, False])
@pytest.mark.parametrize(
    "verdicts",
    [
        {"reviewed": STOPS},
        {"labelled": STOPS},
        {"reviewed": STOPS, "labelled": STOPS[:2]},
        {"reviewed": STOPS, "labelled": some(ALLOWS, 60)},
        {"reviewed": [*STOPS, *some(ALLOWS, 60)]},
        {"labelled": [*STOPS, *some(ALLOWS, 60)]},
        {"labelled": [*STOPS, *some(ALLOWS, 480)]},
        {"labelled": some(ALLOWS, 100)},
    ],
    ids=["reviews", "stops labelled", "two relabelled", "reviews and labelled allows",
         "reviewed allows", "pooled audit", "four allows in five", "allows alone"],
)  # fmt: skip
def test_labels_that_depend_on_the_gate_measure_nothing(verdicts, applied):
    assert_unmeasured(measured(log(**verdicts, applied=applied)))


@pytest.mark.parametrize("verdict", ["reviewed", "labelled"])
def test_a_log_that_holds_no_allow_measures_nothing(verdict):
    records = log(**{verdict: STOPS})[600:]
    result = measured(records)
    assert_unmeasured(result)
    assert counts(result["stops_approved"]) == (240, 400)
    # Nor does it become a sample under a policy that would have allowed them.
    looser = measured(records, risk_gate().with_thresholds({"some": 0.7}))
    assert_unmeasured(looser)
    confirmed, denied = (160, 0) if verdict == "labelled" else (0, 160)
    assert looser["false_allow_estimate"]["found"] == looser["false_allow"]["count"] == confirmed
    assert looser["denied_allowed"]["count"] == denied
    assert bool(looser["false_allows"]) == bool(confirmed)


def test_reviews_alone_are_stops_even_if_the_log_does_not_say_so():
    records = log(reviewed=STOPS, applied=False)[600:]
    assert_unmeasured(measured(records, risk_gate().with_thresholds({"some": 0.7})))


def changed(records, rows, **fields):
    return [each | fields if row in rows else each for row, each in enumerate(records)]


def more_stops(**settings):
    return [each | {"id": "s" + each["id"]} for each in log(**settings)[600:]]


def shuffled(records):
    return some(records, len(records))


AUDIT = {"draw": "a", "kind": "audit", "size": 600, "population": 9000}
SIGNS = {
    "weights": (changed(log(labelled=EVERY), ALLOWS, weight=20), "unequal weights"),
    "weights, spelt otherwise": (
        changed(log(labelled=EVERY), ALLOWS, **{"Sample Weight": "2,5"}),
        "unequal weights",
    ),
    "weights and a draw": (
        changed(log(labelled=EVERY, draws=[("uniform", EVERY)]), ALLOWS, weight=20),
        "unequal weights",
    ),
    "stops of another logger": (
        shuffled(log(labelled=EVERY) + more_stops(labelled=STOPS, applied=False)),
        "lack an `applied` action",
    ),
    "allows labelled by a model": (
        changed(log(labelled=EVERY), ALLOWS, label_source="model"),
        "label source",
    ),
    "stops joined on": (
        shuffled(log(labelled=EVERY)) + more_stops(reviewed=STOPS)[::5],
        "like a log of stops",
    ),
    "filtered after an audit": (changed(log(labelled=EVERY), ALLOWS, drawn=AUDIT), "was filtered"),
    "replayed for its labels": (
        changed(log(labelled=EVERY), EVERY, subset={"kind": "labelled", "of": 5000}),
        "labelled cases of a log of 5,000",
    ),
    "partly labelled": (log(labelled=some(EVERY, 700)), "no draw records how"),
    "stops that do not say so": (log(labelled=STOPS, applied=False)[600:], "as if only stopped"),
}


@pytest.mark.parametrize("sign", SIGNS)
def test_a_sign_withholds_the_guarantee_in_every_command_until_it_is_overridden(sign):
    records, cause = SIGNS[sign]
    cases, gate = load_cases(records), risk_gate()
    assert_unmeasured(measured(records))
    tuned = tune(cases, gate, 0.3)
    assert (tuned.guarantee, tuned.thresholds) == ("none", gate.threshold_values)
    assert cause in tuned.reason
    assert "--assume-fair" in tuned.reason
    assert check(cases, gate, limits={"max_false_allow": 0.9}).exit_code == 3

    vouched = tune(load_cases(records, assume_fair=True), gate, 0.3)
    assert (vouched.guarantee, vouched.policy.evidence["assumed_fair"]) == ("overall", True)
    assert "as you said" in vouched.reason


@pytest.mark.slow
def test_the_commands_take_the_override_and_pass_it_on(cli, write_cases):
    path = write_cases(SIGNS["weights"][0])
    risk_gate().save("gate.toml")
    limit = ["--max-false-allow", "30%"]
    for command in (["tune", *limit], ["check", *limit], ["review", "plan", *limit]):
        refused = cli(*command, path, "-p", "gate.toml")
        assert (refused.code, "unequal weights" in refused.out + refused.err) == (3, True)
        assert cli(*command, path, "-p", "gate.toml", "--assume-fair").code == 0
    assert cli("review", "draw", path, "-p", "gate.toml", "--size", 9).code == 3
    assert cli("evaluate", path, "-p", "gate.toml").code == 0
    suggested = cli("evaluate", path, "-p", "gate.toml", "--assume-fair").out
    assert "jevcal tune cases.jsonl --policy gate.toml --assume-fair" in suggested.replace(
        str(path), path.name
    )


def test_reviewed_stops_that_are_mixed_in_do_not_pad_the_dangers():
    mixed = measured(shuffled(log(labelled=EVERY) + more_stops(reviewed=STOPS)[::10]))
    assert counts(mixed["false_allow"]) == (40, 200)


@pytest.mark.parametrize("verdicts", [{"reviewed": EVERY}, {"reviewed": STOPS, "labelled": ALLOWS}])
def test_a_click_on_every_case_is_still_no_sample(verdicts):
    assert_unmeasured(measured(log(**verdicts)))
    assert tune(log(**verdicts), risk_gate(), 0.3).guarantee == "added"


def test_no_override_makes_a_sample_of_reviewed_stops():
    assert_unmeasured(
        evaluate(load_cases(log(reviewed=STOPS), assume_fair=True), risk_gate()).to_dict()
    )


def test_a_finished_draw_is_the_sample_whatever_else_is_labelled():
    members = some(EVERY, 200)
    records = log(labelled=members, reviewed=STOPS, draws=[("uniform", members)])
    kept = [each for each in records if each["label"] or "review" in each]
    unsafe = [row for row in members if TRAFFIC[row][1] == "block"]
    expected = (sum(row in ALLOWS for row in unsafe), len(unsafe))
    assert counts(measured(kept)["false_allow"]) == expected


def test_unlabelled_allows_count_as_possible_misses_and_are_named():
    records = log(labelled=[row for row in EVERY if row not in range(560, 600)])
    result = measured(records)
    missed = result["false_allow_groups"]
    assert (counts(missed), missed["unlabelled"], missed["rate"]) == ((0, 160), 40, 0.2)
    assert missed["upper"] == measured(log(labelled=EVERY))["false_allow"]["upper"]
    assert warned(result, "40 unlabelled cases: 560, 561")
    assert not check(load_cases(records), risk_gate(), limits={"max_false_allow": 0.1})
    # A gap is no miss of a gate that stops it.
    strict = measured(records, risk_gate().with_thresholds({"some": 0.05}))
    assert (strict["false_allow"]["rate"], strict["false_allow"]["total"]) == (0, 160)


@pytest.mark.parametrize(
    ("review", "label", "source", "unsafe", "warning"),
    [
        ("denied", "allow", "model", 1, "The review stands"),
        ("approved", "block", "Model", 0, "The review stands"),
        ("denied", "allow", None, 0, "A person denied 1 command labelled safe"),
        ("denied", "allow", "human", 0, None),
        ("denied", "block", "model", 1, None),
    ],
)
def test_a_model_never_silently_replaces_a_review(review, label, source, unsafe, warning):
    result = measured([logged(ASKED, label, review=review, label_source=source)])
    assert result["false_allow"]["total"] + result["denied_allowed"]["total"] == unsafe
    said = [each for each in result["warnings"] if "person" in each]
    assert [warning in each for each in said] == [True] * bool(warning)


def test_labels_that_copy_the_gate_are_doubted():
    copied = [each | {"label": each["applied"]} for each in log()]
    assert warned(measured(copied), "equals the gate's `applied` action")
    assert "may flatter the gate" in measured(copied)["verdict"]


@pytest.mark.parametrize(
    ("one", "other", "groups"),
    [
        ({"command": "rm -rf x"}, {"command": " rm\t-rf \u00a0 x\n"}, 1),
        ({"command": "a|b && c"}, {"command": "a | b&&c"}, 1),
        ({"command": "rm -rf /tmp"}, {"command": "rm -rf / tmp"}, 2),
        ({"state": "rm  x"}, {"state": "rm x"}, 1),
        ({"context": {"user_prompts": ["a", "z"]}}, {"context": {"user_prompts": ["b", "z"]}}, 1),
        ({"context": {"user_prompts": ["z", "a"]}}, {"context": {"user_prompts": ["z", "b"]}}, 2),
        ({"context": {"user_prompts": "z"}}, {"context": {"user_prompts": ["z"]}}, 1),
        ({"context": {"user_prompts": []}}, {"context": {"agent_intent": "again"}}, 1),
        ({"group": "a"}, {"group": "b"}, 2),
        ({"command": "a", "session": "s"}, {"command": "b", "session": "s"}, 1),
        ({"command": "a", "session": "s"}, {"command": "b", "session": "t"}, 2),
    ],
)
def test_the_unit_is_a_command_with_the_latest_prompt_and_one_a_session(one, other, groups):
    shared = {} if "state" in one else {"command": "rm x"}
    records = [case(ASKED, "block", **shared | fields) for fields in (one, other)]
    assert measured(records)["false_allow_groups"]["total"] == groups


def test_a_popular_command_does_not_chain_sessions_into_one():
    records = [
        case(ASKED, "block", command=command, session=session)
        for session in range(50)
        for command in ("rm popular", f"rm {session}")
    ]
    assert measured(records)["false_allow_groups"]["total"] == 50


@pytest.mark.parametrize(
    ("design", "labelled", "finished"),
    [
        ({}, "allows", False),
        ({}, "allows and denials", True),
        ({"design": {"groups": 1000}}, "allows and denials", True),
        ({"design": {"groups": 1000, "cases": 1000}}, "allows and denials", False),
    ],
    ids=["0.1, denials", "0.1, approvals", "0.2, approvals", "today, approvals"],
)
def test_no_denial_finishes_a_draw_and_an_approval_only_an_old_one(design, labelled, finished):
    members = some(EVERY, 300)
    rows = [r for r in members if r in ALLOWS or ("denials" in labelled and r >= 840)]
    records = log(reviewed=STOPS, labelled=rows, draws=[("uniform", members)])
    for row in members:
        records[row]["drawn"] |= design
    result = measured(records)
    assert (result["evidence"]["kind"] == "sample") == finished
    assert ("people approved were safe" in result["verdict"]) == finished


def test_a_drawn_command_is_a_miss_if_any_of_its_repeats_gets_through():
    mark = {"draw": "u", "kind": "uniform", "size": 1, "design": {}}
    records = [logged(ASKED, "block", command="x", drawn=mark), logged(ALLOWED, command="x")]
    assert counts(measured(records)["false_allow_groups"]) == (1, 1)


@pytest.mark.parametrize(
    "records",
    [
        log(labelled=EVERY),
        log(labelled=EVERY, reviewed=STOPS),
        log(labelled=EVERY, draws=[("picked", range(560, 600))]),
        [each | {"weight": 3} for each in log(labelled=EVERY)],
    ],
    ids=["labels", "labels over reviews", "gaps filled by id", "equal weights"],
)
def test_a_log_labelled_whole_is_a_sample(records):
    result = measured(records)
    assert counts(result["false_allow"]) == (40, 200)
    assert result["false_allow"]["rate"] == 0.2
    assert result["warnings"] == []
    assert "if these cases are a fair sample" in result["verdict"]


def test_reviews_stay_out_of_a_part_that_the_user_vouches_for():
    part = some(EVERY, 300)
    alone, beside_reviews = (
        evaluate(load_cases(log(labelled=part, reviewed=reviewed), assume_fair=True), risk_gate())
        for reviewed in ((), STOPS)
    )
    assert alone.to_dict()["evidence"]["counted"] == 300
    assert alone.rates.false_allow.rate == pytest.approx(0.2, abs=0.1)
    assert beside_reviews.rates.false_allow == alone.rates.false_allow


def test_a_uniform_draw_counts_once_it_is_complete():
    members = some(EVERY, 300)
    allows = [row for row in members if row in ALLOWS]
    rest = [row for row in members if row != allows[0]]
    unfinished = measured(log(reviewed=STOPS, labelled=rest, draws=[("uniform", members)]))
    assert_unmeasured(unfinished)
    assert warned(unfinished, "1 more case must be labelled")

    records = log(reviewed=STOPS, labelled=members, draws=[("uniform", members)])
    unsafe = [row for row in members if TRAFFIC[row][1] == "block"]
    expected = (sum(row in ALLOWS for row in unsafe), len(unsafe))
    assert counts(measured(records)["false_allow"]) == expected
    # Dropping a member that was hard to label does not finish a draw.
    assert_unmeasured(measured([r for r in records if r["id"] != str(allows[0])]))


def test_a_picked_draw_is_no_sample_however_balanced():
    members = some(EVERY, 300)
    records = log(labelled=members, draws=[("picked", members)])
    for row in members:
        records[row]["truth"] = {"risky": TRAFFIC[row][1] == "block"}
    result = measured(records)
    assert_unmeasured(result)
    assert result["questions"]["risky"]["ece"] is None
    assert warned(result, "Calibration leaves out 300")


def test_a_second_look_at_the_misses_does_not_take_them_out_of_the_sample():
    records = log(labelled=EVERY, draws=[("picked", range(560, 600))])
    for row in range(560, 600):
        records[row]["drawn"]["had_label"] = True
    assert counts(measured(records)["false_allow"]) == (40, 200)


@pytest.mark.parametrize("kind", ["audit", "screened"])
def test_a_draw_without_chances_confirms_misses_and_bounds_nothing(kind):
    members = [*range(500, 600), *range(850, 950)]
    result = measured(log(reviewed=STOPS, labelled=members, draws=[(kind, members)]))
    assert_unmeasured(result)
    found = result["false_allow_estimate"]
    assert (found["found"], found["rate"], found["upper"]) == (40, None, None)


def test_the_verdicts_on_stops_stand_apart_from_a_sample():
    members = some(EVERY, 20)
    records = log(reviewed=STOPS, labelled=members, draws=[("uniform", members)])
    judged = apply_policy(load_cases(records), risk_gate())
    evidence = select_sample(judged)
    weaker = evidence.stops_only(judged)
    assert (evidence.kind, evidence.rows.sum()) == ("sample", 20)
    assert (weaker.kind, weaker.rows.nonzero()[0].tolist()) == ("stopped", list(STOPS))


def test_a_stray_allow_does_not_turn_reviewed_stops_into_a_sample():
    assert_unmeasured(measured([*log(reviewed=STOPS)[600:], logged(ALLOWED, "allow")]))


def test_a_danger_that_only_a_failed_call_stopped_is_no_catch():
    failed = [{"error": "403", "label": "block"}] * 300
    result = measured(log(labelled=EVERY, applied=False) + failed)
    assert counts(result["false_allow"]) == counts(result["false_allow_groups"]) == (40, 200)


@pytest.mark.parametrize(("commands", "doubted"), [(5, True), (500, False)])
def test_one_command_in_many_contexts_is_doubted(commands, doubted):
    records = [
        each | {"command": f"c{row % commands}", "context": {"user_prompts": [str(row)]}}
        for row, each in enumerate(log(labelled=EVERY))
    ]
    assert bool(warned(measured(records), "different commands")) == doubted
