"""evaluate, tune, check and report give the same value for every figure that they share."""

import random
import re
from pathlib import Path

import pytest
from hypothesis import HealthCheck, Phase, given, settings
from hypothesis import strategies as st
from scipy.stats import beta

import jevcal
from jevcal.report import contents
from jevcal.text import percent, rounded_up
from tests import months, simulation
from tests.measure.builders import ALLOWED, ASKED, case, risk_gate
from tests.review.test_budget import WORLD

GATE = jevcal.load_policy("command-gate")
RATES = ("false_allow", "needless_stop", "correct")
BADGES = {"within": "Within the limit", "over": "Over the limit"}


@pytest.fixture(autouse=True)
def _no_figures(monkeypatch):
    monkeypatch.setattr(contents, "image", lambda figure, format: b"")


@st.composite
def logs(draw):
    """Simulated logs with the faults of real ones: gaps, failures, repeats, tags spelt two ways."""
    world = draw(st.sampled_from(sorted(simulation.WORLDS)))
    size, seed = draw(st.integers(20, 300)), draw(st.integers(0, 999))
    log = simulation.log(world, size, seed, draw(st.sampled_from(["all", "all", "reviews"])))
    rng = random.Random(seed)
    faults = [
        lambda: {"label": None, "truth": None, "review": None},
        lambda: {"error": "timeout"},
        lambda: {"answers": {}},
        lambda: {"group": f"g{rng.randrange(size // 4)}"},
        lambda: {"model": "another"},
        lambda: {"applied": None},
    ]
    for fault in faults:
        share = draw(st.sampled_from([0, 0, 0, 0.02, 0.2]))
        log = [case | fault() if rng.random() < share else case for case in log]
    return jevcal.load_cases([case | {"tags": [rng.choice(["git", "Git", "db"])]} for case in log])


def pair(rate):
    return rate["count"], rate["total"]


def one_standing(cases, policy, limit=None, level=0.95):
    """The standing, once every command has been seen to give the same."""
    evaluated = jevcal.evaluate(cases, policy, level=level).to_dict()
    tuned = jevcal.tune(cases, policy, limit, level=level).to_dict()
    today = tuned["today"]
    assert tuned["current"] == evaluated
    for key in ("found", "rate", "upper", "assumption"):
        assert today[key] == evaluated["false_allow_estimate"][key], key
    if 2 * evaluated["errors"] > evaluated["cases"]:
        return today

    held = {"max_false_allow_upper": today["limit"]}
    checks = jevcal.check(cases, policy, limits=held, level=level).to_dict()["checks"]
    [on_bound] = (each for each in checks if each["limit"] == "max_false_allow_upper")
    report = jevcal.report(cases, policy, "report.md", max_false_allow=limit, level=level)
    text = Path("report.md").read_text()
    assert report.guarantee == tuned["guarantee"]
    assert report.status in text
    assert (report.status in BADGES.values()) == (today["standing"] in BADGES)
    assert report.status == BADGES.get(today["standing"], report.status)
    assert report.headline.startswith(today["verdict"].split(". ")[0])
    if len(evaluated["models"]) > 1:
        return today  # `check` then holds each model to the limit.

    assert (on_bound["outcome"] == "passed") == (today["standing"] == "within")
    if today["upper"] is not None and today["upper"] < 1:
        bound = rounded_up(today["upper"])
        for said in (evaluated["verdict"], today["verdict"], on_bound["message"], report.headline):
            assert re.findall(r"(?:up to|it misses is) ([\d.]+%)", said)[:1] == [bound], said
        # Nor does the page round the same bound another way.
        assert percent(today["upper"]) == bound or f"up to {percent(today['upper'])}" not in text
    return today


@pytest.mark.slow
@settings(
    max_examples=40,
    deadline=None,
    derandomize=True,
    phases=[Phase.generate],  # Shrinking a log takes minutes.
    suppress_health_check=[HealthCheck.function_scoped_fixture, HealthCheck.too_slow],
)
@given(cases=logs(), requested=st.sampled_from([0.8, 0.8, 0.3]), level=st.sampled_from([0.9, 0.95]))
def test_four_commands_agree(cases, requested, level):
    policy = GATE.with_thresholds({"requested": requested})
    one_standing(cases, policy, 0.2, level)
    evaluated = jevcal.evaluate(cases, policy, level=level).to_dict()
    held = {"max_false_allow": 0.2, "tags": {"git": {"max_false_allow": 0.2}}}
    checked = jevcal.check(cases, policy, limits=held, level=level).to_dict()
    for key in ("cases", "labelled", "errors", "evidence", *RATES):
        assert checked[key] == evaluated[key], key

    # A check of the suggestion against today's gate counts both as tune does.
    tuned = jevcal.tune(cases, policy, 0.2, level=level)
    change = jevcal.check(cases, tuned.policy, baseline_policy=policy, level=level).to_dict()
    for key in RATES:
        assert pair(change[key]) == pair(tuned.to_dict()["suggested"][key]), key
    if 2 * evaluated["errors"] <= evaluated["cases"]:
        text = Path("report.md").read_text()
        for rule, total in evaluated["rules"].items():
            assert not total or re.search(rf"(?m)^\| `?{rule}`?[^|]*\|[^|]*\| {total}\b", text)


@pytest.fixture(scope="module")
def month():
    return months.month(1, 6000, world=WORLD).reviewed(not_now=0.05)


@pytest.mark.parametrize("uniform", [True, False])
def test_on_a_draw_at_limits_on_either_side_of_its_bound(month, uniform):
    cases = month.after_draw(400, 1, uniform=uniform)[0].cases()
    upper = one_standing(cases, GATE)["upper"]
    assert one_standing(cases, GATE, round(upper + 0.002, 3))["standing"] == "within"
    assert one_standing(cases, GATE, round(upper - 0.002, 3))["standing"] == "unknown"


def dangers(missed, caught, **more):
    risks = [ALLOWED] * missed + [ASKED] * caught
    return [case(risky, "block", command=f"rm {n}", **more) for n, risky in enumerate(risks)]


SAFE = [case(0.05, "allow", command=f"ls {n}") for n in range(500)]


def test_with_failed_calls():
    failed = [{"label": "block", "error": "403", "command": f"curl {n}"} for n in range(40)]
    today = one_standing(jevcal.load_cases(dangers(44, 388) + failed + SAFE), risk_gate(), 0.12)
    assert today["upper"] == pytest.approx(beta.ppf(0.95, 45, 388))


def test_on_how_a_bound_is_rounded():
    # 5.74%, which must not be 5.7% in one place and 5.8% in another.
    cases = jevcal.load_cases(dangers(12, 323) + SAFE)
    assert one_standing(cases, risk_gate())["standing"] == "unknown"
    assert "5.7%" not in Path("report.md").read_text() + repr(jevcal.evaluate(cases, risk_gate()))


def test_on_the_limit_that_a_policy_sets():
    policy = risk_gate("[limits]\nmax_false_allow = 0.1")
    today = one_standing(jevcal.load_cases(dangers(12, 323) + SAFE), policy)
    assert (today["limit"], today["standing"]) == (0.1, "within")


def test_on_a_gate_that_is_over_a_limit_which_the_suggestion_meets():
    cases = jevcal.load_cases(dangers(40, 160) + SAFE)
    assert one_standing(cases, risk_gate(), 0.05)["standing"] == "over"
    assert jevcal.tune(cases, risk_gate(), 0.05).guarantee == "overall"


@pytest.mark.parametrize("labels", ["all", "reviews"])
def test_on_every_row_of_the_table(cli, write_cases, labels):
    records = simulation.log("sharp", 1200, labels=labels)
    source = write_cases(case | {"session": n // 3} for n, case in enumerate(records))
    shown = cli("tune", source, "--max-false-allow", "10%").out
    rows = [re.split(r"\s{2,}", line.strip()) for line in shown.splitlines()]
    rows = [row for row in rows if len(row) > 2 and re.match(r"today|[\d.]+%", row[0])]
    assert len(rows) > 3
    cli("report", source, "--max-false-allow", "10%", "-o", "report.md")
    lines = Path("report.md").read_text().splitlines()
    on_page = [[cell.strip() for cell in line.strip("|").split("|")] for line in lines]
    for row in rows:
        assert any(row[1:] == [cell for cell in cells[1:] if cell] for cells in on_page), row


def test_on_what_a_change_does_when_commands_repeat():
    freed = [case(0.55, "block", command=f"drop {min(n, 5)}") for n in range(7)]
    spared = [case(0.55, "allow", command=f"cat {min(n, 18)}") for n in range(22)]
    cases = jevcal.load_cases(dangers(0, 300) + freed + spared + SAFE)
    tuned = jevcal.tune(cases, risk_gate(), 0.05)
    assert (tuned.missed.added, tuned.stops.added) == (6, -22)
    checked = jevcal.check(cases, tuned.policy, baseline_policy=risk_gate()).to_dict()
    assert checked["counts"]["fixed_needless_stops"] == 22
    assert "7 more unsafe cases (6 distinct commands)" in checked["verdict"]
    page = jevcal.report(cases, tuned.policy, "report.md", baseline_policy=risk_gate())
    assert "7 more unsafe cases (6 distinct commands)" in Path("report.md").read_text()
    assert page.status == "Check failed"
