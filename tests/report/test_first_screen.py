"""What a team lead learns from the page, and what they can do with it."""

import re
import shutil
from pathlib import Path

import pytest

import jevcal
from tests import months, simulation
from tests.report.pages import chosen, first_screen, row

pytestmark = [pytest.mark.slow, pytest.mark.usefixtures("no_figures")]

GATE = jevcal.load_policy("command-gate")


def public(folder, *files):
    cases = jevcal.load_cases([folder / name for name in files])
    return cases, jevcal.load_policy(folder / "policy.toml")


def test_a_proven_suggestion_never_passes_for_todays_gate(open_report):
    cases = jevcal.load_cases(simulation.log("sharp", 1500))
    missed = jevcal.evaluate(cases).rates.false_allow
    limit = round(missed.rate + 0.005, 3)  # Today looks fine, and is not proven.
    assert missed.rate < limit < missed.upper
    page = open_report(cases, max_false_allow=limit)
    text = first_screen(page)
    assert page.get_attribute(".status", "class") == "status warn"
    assert re.search("today's gate.* not (known|proven)", page.inner_text("h1"), re.I)
    assert re.search("WHAT TO CHANGE Set .* GUARANTEE With 95% .* Safe commands stopped", text)
    assert not re.search("ECE|p-value|interval|false allow|Clopper", text)


def test_agent_traffic_says_what_gets_through_today_and_what_each_limit_costs(
    open_report, public_data
):
    cases, policy = public(public_data / "agent-traffic", "cases.jsonl")
    page = open_report(cases, policy)
    assert re.search(r"over the limit of 5%\. .*\(23%\).* 119 of 300 39.7%", first_screen(page))
    assert "it promises nothing" in page.inner_text("#limits figcaption >> nth=0")
    for limit, stopped in (("10%", "119 of 300 (39.7%)"), ("15%", "91 of 300 (30.3%)")):
        page.get_by_role("button", name=limit, exact=True).click()
        tuned = jevcal.tune(cases, policy, limit)
        assert page.input_value("#policy") == tuned.policy.text.replace(cases.name, "cases.jsonl")
        assert float(page.inner_text(".slider output")) == tuned.thresholds["flag"]
        assert f"at most {limit}" in page.inner_text("#coverage")
        pressed = page.locator("#limits tr:has([aria-pressed=true]) td")
        assert " ".join(pressed.nth(1).inner_text().split()) == stopped
        assert stopped.startswith(page.inner_text("[data-rate=needless] b"))


def test_a_gate_that_a_few_labels_force_is_not_offered_and_they_are_listed(open_report):
    page = open_report(simulation.log("injections", 1500))
    assert "Do not ship this yet" in first_screen(page)
    assert page.locator("#verdict button").count() == 0
    assert re.search(r"force the stops \(\d+\)\s+tool --job", page.inner_text("#evidence"))


def test_a_withheld_guarantee_names_its_cause_and_offers_no_policy(open_report):
    log = [case | {"weight": 1 + n % 2 * 9} for n, case in enumerate(simulation.log("sharp", 900))]
    page = open_report(log)
    assert re.search("No guarantee: the labels may flatter the gate.*weight", first_screen(page))
    assert page.locator("#verdict button, #limits button, #coverage.good").count() == 0


def test_traffic_gives_the_prompts_on_the_first_screen_and_under_the_sliders(open_report):
    cases, log = jevcal.load_cases(simulation.log("sharp", 800)), months.month(2, 3000).cases()
    page = open_report(cases, traffic=log)
    assert "On a simulated log, the suggestion means" in first_screen(page)

    def prompts(policy):
        return pytest.approx(100 * jevcal.evaluate(log, policy).rates.ask_rate.rate, abs=0.051)

    shown = list(map(float, row(page, "#verdict", "Prompts")))
    assert shown == [prompts(GATE), prompts(jevcal.tune(cases, GATE, traffic=log).policy)]
    page.get_by_role("slider", name="min_confidence").press("Home")
    assert float(page.inner_text("[data-rate=asked] b")) == prompts(chosen(page))


def test_support_tickets_come_worst_first_with_advice_that_runs(open_report, public_data, cli):
    shutil.copy(public_data / "support-tickets" / "cases.jsonl", ".")
    page = open_report(jevcal.load_cases("cases.jsonl"), None)
    _, *advised = page.locator("#verdict code", has_text="jevcal").inner_text().split()
    assert cli(*advised).code == 0
    corrected = jevcal.evaluate("cases.jsonl", "corrected.toml").questions["level"]
    assert corrected.ece < 0.1
    text = first_screen(page)
    assert page.locator("#verdict tbody th code").all_inner_texts() == ["level", "flag", "topic"]
    assert re.search("REWORD level.*RECALIBRATE level, flag, topic", text)
    assert "to help" not in page.inner_text("main")
    assert re.search("Over-confident off by 31 .*Under-confident .*Over-confident", text)
    assert "no valid answer" not in page.text_content("#contradictions")


def test_tool_calls_get_one_verdict_and_the_sliders_that_matter_first(open_report, public_data):
    cases, policy = public(public_data / "tool-calls", "test.jsonl", "tuning.jsonl")
    page = open_report(cases, policy, max_false_allow=0.1)
    assert "Today's gate is within the limit of 10%." in first_screen(page)

    def between_ends(name):
        low, high = (jevcal.evaluate(cases, policy.with_thresholds({name: n})).run for n in (0, 1))
        return int((low.decisions.action != high.decisions.action).sum())

    listed = page.locator("#sliders .slider:visible").all()
    effects = [between_ends(each.get_attribute("data-threshold")) for each in listed]
    shown = [int(re.search(r"\d+", each.locator(".effect").inner_text())[0]) for each in listed]
    assert (len(shown), shown) == (11, effects)
    assert shown == sorted(shown, reverse=True)
    assert {*re.findall(r"[\d.]+", " ".join(page.locator(".ends small").all_text_contents()))} == {
        "0",
        "1",
    }
    page.click("#controls [data-preset=now]")
    assert "Today's gate is within the limit of 10%." in page.inner_text("#coverage.good")
    assert "No clear gap" not in page.inner_text("#calibration")
    assert "Too few to tell" in page.inner_text("#calibration")


@pytest.mark.parametrize("only_thresholds", [True, False])
def test_a_change_is_about_before_and_after(open_report, only_thresholds):
    cases = jevcal.load_cases(simulation.log("sharp", 900))
    text = GATE.with_thresholds({"requested": 0.3}).text
    Path("new.toml").write_text(
        text if only_thresholds else text.replace(">= untrusted", "> untrusted")
    )
    checked = jevcal.check(cases, "new.toml", baseline_policy=GATE).to_dict()
    freed, page = (
        checked["counts"]["new_false_allows"],
        open_report(cases, "new.toml", baseline_policy=GATE),
    )
    assert "Before After" in first_screen(page)
    assert "uggest" not in page.inner_text("main")
    assert page.input_value("#policy") == Path("new.toml").read_text()
    assert (
        page.inner_text("#flips-summary li") == f"{freed} commands labelled unsafe, now let through"
    )
    assert f"{freed} more than before the change" in page.inner_text("[data-rate=missed]")
    assert page.locator("[data-preset=before]").count() == only_thresholds
    if only_thresholds:
        page.click("[data-preset=before]")
        assert chosen(page).threshold_values == GATE.threshold_values
