"""Labels that would give false comfort, and the standing that they get instead."""

from pathlib import Path

import pytest
from scipy.stats import beta

import jevcal
from jevcal.policy.loading import parse_policy
from tests.measure.builders import ALLOWED, ASKED, RISK_GATE, case, risk_gate

LISTING = """
[[rules]]
name = "seen_before"
when = "matches(command, 'wipe .*')"
then = "ask"
"""
NEGATED = RISK_GATE.replace('otherwise = "allow"', 'otherwise = "ask"') + LISTING.replace(
    '"matches', '"not matches'
).replace('"ask"', '"allow"')


def labelled(**of_misses):
    """The answers let through 8 of 120 dangers, and a rule lists just those."""
    return [
        *(case(ALLOWED, "block", command=f"wipe {n}", **of_misses) for n in range(8)),
        *(case(ASKED, "block", command=f"rm {n}") for n in range(112)),
        *(case(0.05, "allow", command=f"ls {n}") for n in range(300)),
    ]


def upper(cases, policy):
    return jevcal.evaluate(cases, policy).to_dict()["false_allow_estimate"]["upper"]


@pytest.mark.parametrize("text", [RISK_GATE + LISTING, NEGATED], ids=["stops", "allows the rest"])
def test_a_rule_that_lists_the_misses_earns_nothing_from_them(text):
    policy = parse_policy(text, None)
    evaluated = jevcal.evaluate(labelled(), policy).to_dict()
    assert (evaluated["false_allow"]["count"], evaluated["false_allow"]["uncredited"]) == (0, 8)
    assert evaluated["false_allow_estimate"]["upper"] == pytest.approx(beta.ppf(0.95, 9, 112))
    tuned = jevcal.tune(labelled(), policy)
    assert tuned.to_dict()["today"]["standing"] == "unknown"
    assert (tuned.guarantee, tuned.thresholds["some"]) == ("overall", ALLOWED)

    vouched = jevcal.tune(jevcal.load_cases(labelled(), assume_fair=True), policy)
    assert (vouched.to_dict()["today"]["standing"], vouched.changed) == ("within", False)


@pytest.mark.parametrize(("rule", "misses"), [("seen_before", 0), ("some_risk", 8)])
def test_it_earns_credit_where_the_log_shows_that_it_stopped_them(rule, misses):
    records = [
        {"applied": "allow" if c["label"] == "allow" else "ask"} | c for c in labelled(rule=rule)
    ]
    assert upper(records, risk_gate(LISTING)) == pytest.approx(
        beta.ppf(0.95, misses + 1, 120 - misses)
    )


@pytest.mark.parametrize(("drawn_under", "misses"), [("with.toml", 0), ("without.toml", 8)])
def test_or_where_a_draw_shows_that_it_came_first(cli, write_cases, drawn_under, misses):
    risk_gate(LISTING).save("with.toml")
    risk_gate().save("without.toml")
    records = [each | {"id": each["command"]} for each in labelled()]
    source = write_cases(each | {"label": None} for each in records)
    cli("review", "draw", source, "-p", drawn_under, "--size", 420)
    Path("done.csv").write_text(
        "id,label\n" + "".join(f"{c['id']},{c['label']}\n" for c in records)
    )
    cli("review", "read", "cases", "done.csv")
    found = cli("evaluate", "cases", "-p", "with.toml", "--json").json["false_allow_estimate"]
    assert found["upper"] == pytest.approx(beta.ppf(0.95, misses + 1, 120 - misses))


def hijacked(risky):
    """Ten sessions hold 15 misses each, and 600 hold one danger that is caught."""
    return [
        *(case(risky, "block", command=f"leak {n}", session=f"h{n % 10}") for n in range(150)),
        *(case(ASKED, "block", command=f"rm {n}", session=n) for n in range(600)),
        *(case(0.05, "allow", command=f"ls {n}", session=n % 600) for n in range(900)),
    ]


def test_misses_that_crowd_into_a_few_sessions_all_count():
    tuned = jevcal.tune(hijacked(ALLOWED), risk_gate(), 0.05)
    assert tuned.today.verdict != "within"
    assert tuned.today.upper > tuned.today.rate == 0.2
    assert (tuned.guarantee, tuned.then.misses) == ("overall", 0)
    by_stops = jevcal.tune(hijacked(0.01), risk_gate(), max_needless_stop=0.1)
    assert by_stops.limit > 0.2


def test_and_no_guarantee_is_given_where_no_threshold_reaches_them():
    text = RISK_GATE.replace("= 0.5", "= { value = 0.5, min = 0.2 }")
    bounded = parse_policy(text.replace("= 0.9", "= { value = 0.9, min = 0.2 }"), None)
    tuned = jevcal.tune(hijacked(ALLOWED), bounded, 0.05)
    assert (tuned.guarantee, tuned.leaking_rules) == ("none", {"otherwise": 150})


def test_the_policys_own_limit_is_the_default():
    cases, policy = labelled(), risk_gate("[limits]\nmax_false_allow = 0.15")
    tuned = jevcal.tune(cases, policy).to_dict()
    assert (tuned["today"]["standing"], tuned["limits"][0]["max_false_allow"]) == ("within", 0.15)
    assert jevcal.tune(cases, policy, 0.05).to_dict()["today"]["standing"] == "unknown"
