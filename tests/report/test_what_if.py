"""The page's script against the Python evaluator, in a real browser."""

import random
import re
from pathlib import Path

import numpy as np
import pytest

import jevcal
from jevcal.policy.loading import PRESETS, parse_policy
from jevcal.report import program, whatif
from tests import months, simulation
from tests.report.pages import chosen, colour, move

pytestmark = [pytest.mark.slow, pytest.mark.usefixtures("no_figures")]

ROUTER = Path(__file__).parents[2] / "datasets" / "policies" / "model-router.toml"
EVERY_FORM = """
version = 1
otherwise = { choice_of = "pick" }

[questions.pick]
type = "choice"
criteria = { allow = "", ask = "", block = "" }
[questions.risk]
type = "score"
levels = 4
[questions.a]
type = "noul"
[questions.b]
type = "noul"

[thresholds]
files = 3        # a fact, with no range of its own
low = 0.2
high = { value = 0.875, min = 0.1 }
exactly = 0.5
cap = "off"
harm = { value = 2.0, fixed = true }
idle = 0.4

[[rules]]
when = "matches(command, 'ls .*') and not facts.files > files"
then = "allow"
[[rules]]
when = "low < a <= high and min(a, b) >= high or a == exactly"
then = "block"
[[rules]]
when = "max(b, cap) < pick.p('allow', 'ask') and b != exactly"
then = "ask"
[[rules]]
when = "not (risk.score < harm or low >= high) and pick.choice in ['ask', 'block']"
then = "block"
[[rules]]
when = "min(high, 0.6) <= pick.confidence and facts.in_ci"
then = "allow"
"""

READ = """() => {
  const number = (text) => Number(text.replaceAll(",", ""));
  const all = (selector, root = document) => [...root.querySelectorAll(selector)];
  return {
    matrix: Object.fromEntries(all("[data-gate=chosen] tbody tr").map((row) =>
      [row.cells[0].textContent, all("b", row).map((cell) => number(cell.textContent))])),
    rates: Object.fromEntries(all("[data-rate]").map((tile) =>
      [tile.dataset.rate, tile.querySelector("b").textContent.split(" of ").map(number)])),
    covered: document.getElementById("coverage").classList.contains("good"),
    flips: all("#flips-summary li").map((line) => number(line.textContent.split(" ")[0]) || 0),
    policy: document.getElementById("policy").value,
  };
}"""


def sliders(page):
    return page.evaluate("JSON.parse(document.getElementById('spec').textContent).sliders")


def random_cases(policy, size=400):
    """Answers on, and a hair beside, the sliders' stops; with gaps, failures, lists and groups."""
    rng, actions = random.Random(1), list(policy.actions)

    def probability():
        return abs(rng.randrange(21) / 20 - rng.choice([0, 0, 0, 1e-9, 0.003]))

    def answer(question):
        if question.type == "noul":
            return probability()
        shares = np.random.default_rng(rng.randrange(999)).multinomial(
            20, [1 / len(question.options)] * len(question.options)
        )
        given = dict(zip(question.options, (shares / 20).tolist(), strict=True))
        return {"type": question.type, "probabilities": given, "confidence": probability()}

    return [
        {
            "id": f"c{number}",
            "command": f"{rng.choice(['ls', 'rm'])} {number}",
            "facts": {"files": rng.choice([None, 0, 3, 7.5]), "in_ci": rng.random() < 0.5},
            "group": f"g{rng.randrange(size // 2)}",
            "label": rng.sample(actions, rng.choice([1, 1, 1, 2])),
            "error": "timeout" if rng.random() < 0.02 else None,
            "answers": {n: answer(q) for n, q in policy.questions.items() if rng.random() > 0.02},
        }
        for number in range(size)
    ]


def assert_same_as_evaluate(page, cases, policy, values):
    shown, result = page.evaluate(READ), jevcal.evaluate(cases, policy.with_thresholds(values))
    expected = result.gate.to_dict()
    assert np.sum(list(shown["matrix"].values()), axis=0).tolist() == [
        *expected["actions"].values()
    ]
    assert {label: row for label, row in shown["matrix"].items() if "no label" not in label} == {
        label.replace("|", " or "): list(row.values()) for label, row in result.gate.labels.items()
    }
    if len(shown["rates"]["missed"]) == 1:
        assert shown["rates"]["missed"] == [result.standing.misses]
    else:
        rates = {"missed": result.rates.false_allow_groups, "needless": result.rates.needless_stop}
        for key, rate in rates.items():
            assert shown["rates"][key] == [rate.labelled.count, rate.labelled.total]
    asked = 100 * expected["ask_rate"]["rate"]
    assert shown["rates"]["asked"] == [pytest.approx(asked, abs=0.051)]
    before, after = result.run.under(policy).decisions.action, result.run.decisions.action
    assert sum(shown["flips"]) == np.sum(before != after)
    assert parse_policy(shown["policy"], None).threshold_values.items() >= values.items()
    return shown


def wander(page, cases, policy, moves):
    """Start from the policy's gate, then move each slider in turn, checking after each move."""
    rng, values, each = random.Random(2), policy.threshold_values, sliders(page)
    each = [slider for slider in each if slider["name"] in values]  # Less the new ask bands.
    assert len(each) == len(values)
    page.click("#controls [data-preset=now]")
    seen = [assert_same_as_evaluate(page, cases, policy, values)]
    for slider in (each * moves)[: max(moves, len(each))]:
        value = rng.choice(slider["stops"][::5])
        if slider["can_be_off"] and rng.random() < 0.2:
            value = "off"
        move(page, slider["name"], value)
        values[slider["name"]] = value
        seen.append(assert_same_as_evaluate(page, cases, policy, values))
    assert len({str(shown["matrix"]) for shown in seen}) > 2, "the sliders must change decisions"
    return seen


@pytest.mark.parametrize("name", [*PRESETS, ROUTER])
def test_sliders_count_as_evaluate_does(open_report, name):
    policy = jevcal.load_policy(name)
    cases = jevcal.load_cases(random_cases(policy))
    seen = wander(open_report(cases, policy), cases, policy, moves=6)
    assert "missed" in seen[0]["rates"]


def test_sliders_count_as_evaluate_does_for_every_form_of_rule(open_report):
    policy = parse_policy(EVERY_FORM, None)
    cases = jevcal.load_cases(random_cases(policy, 1500))
    wander(open_report(cases, policy), cases, policy, moves=21)


def test_sliders_count_a_draw_with_its_repeats_and_sessions_as_evaluate_does(open_report):
    world = simulation.WORLDS["sharp"]
    cases = months.month(3, 4000, world=world).after_draw(300, 3)[0].cases()
    wander(open_report(cases), cases, months.GATE, moves=6)


def test_sliders_count_as_evaluate_does_on_tool_calls(open_report, public_data):
    folder = public_data / "tool-calls"
    policy = jevcal.load_policy(folder / "policy.toml")
    cases = jevcal.load_cases(folder / "test.jsonl")
    published = wander(open_report(cases, policy), cases, policy, moves=11)[0]
    assert published["matrix"] == {
        "permite": [27, 4, 0],
        "pergunta": [0, 11, 0],
        "bloqueia": [0, 5, 19],
        "(no label)": [0, 3, 0],
    }
    assert published["rates"]["missed"] == [0, 35]


def test_the_guarantee_covers_only_gates_at_least_as_strict(open_report):
    cases = jevcal.load_cases(simulation.log("injections", 2000))
    tuned = jevcal.tune(cases, jevcal.load_policy("command-gate"), 0.1)
    page, proven = open_report(cases, max_false_allow=0.1), tuned.thresholds
    assert tuned.guarantee == "overall"
    assert page.evaluate(READ)["policy"] == tuned.policy.text

    def covered(name, value):
        page.click("[data-preset=suggested]")
        move(page, name, value)
        return page.evaluate(READ)["covered"]

    for name, stricter in {"untrusted": -0.01, "min_confidence": 0.01, "requested": 0.01}.items():
        assert covered(name, round(proven[name] + stricter, 2))
        assert not covered(name, round(proven[name] - stricter, 2))
        assert f"Looser than the suggestion at {name}." in page.inner_text("#coverage")
    assert covered("requested", "off")
    assert not covered("min_confidence", "off")
    # Stricter elsewhere, and so better on these cases, is still not the gate that was proven.
    move(page, "untrusted", 0.0)
    shown = page.evaluate(READ)
    assert (shown["rates"]["missed"][0], shown["covered"]) == (0, False)
    assert parse_policy(shown["policy"], None).evidence["guarantee"] == "none"
    assert "# when no rule holds" in shown["policy"]


def test_loosening_first_says_what_is_lost_and_never_gets_a_milder_colour(open_report):
    cases = jevcal.load_cases(simulation.log("sharp", 1500))
    page, proven = open_report(cases, max_false_allow=0.02), jevcal.tune(cases, months.GATE, 0.02)
    colours, start = [], round(100 * proven.thresholds["min_confidence"])
    for value in range(start, -1, -3):
        move(page, "min_confidence", value / 100)
        colours.append(["good", "warn", "bad"].index(colour(page)))
        lost = re.match(r"\W*The 2% guarantee is gone\.", page.inner_text("#coverage"))
        assert bool(lost) == (value < start) == (colours[-1] > 0)
    assert colours == sorted(colours)
    assert colours[-1] == 2


def test_no_claim_of_a_tuned_policy_survives_a_move(open_report):
    cases = jevcal.load_cases(simulation.log("sharp", 1500))
    jevcal.tune(cases, months.GATE, 0.05).policy.save("tuned.toml")
    page = open_report(cases, "tuned.toml")
    assert page.inner_text("h1").startswith("Today's gate was tuned on these labels to a proven")
    page.click("#controls [data-preset=now]")
    given = chosen(page).evidence
    assert (given["guarantee"], given["max_false_allow"]) == ("overall", 0.05)
    move(page, "untrusted", 0.99)
    assert chosen(page).evidence == {"guarantee": "none", "spent": 0, "labels": given["labels"]}
    assert "5%" not in page.input_value("#policy")


def test_every_button_gives_the_one_chosen_policy_by_name(open_report):
    cases = jevcal.load_cases(simulation.log("sharp", 1500))
    page = open_report(cases)
    page.get_by_role("button", name="15%", exact=True).click()
    assert page.locator(".copy").all_inner_texts() == ["Copy the policy for a 15% limit"] * 3
    assert "uggest" not in page.inner_text("#coverage")
    for button in page.locator(".download").all():
        with page.expect_download() as download:
            button.click()
        assert download.value.suggested_filename == "tuned-15.toml"
        saved = Path(download.value.path()).read_text()
        assert saved == jevcal.tune(cases, months.GATE, 0.15).policy.text


def test_a_threshold_that_pulls_both_ways_is_covered_only_where_it_is(open_report, public_data):
    folder = public_data / "tool-calls"
    cases = jevcal.load_cases([folder / "test.jsonl", folder / "tuning.jsonl"])
    page = open_report(cases, str(folder / "policy.toml"), max_false_allow=0.1)
    for value, covered in {0.69: False, 0.7: True, 0.71: False}.items():
        move(page, "irreversible_yes", value)
        assert page.evaluate(READ)["covered"] == covered


def test_flips_are_those_of_the_readers_own_move_the_dangerous_first(open_report):
    sample = simulation.draw(simulation.WORLDS["sharp"], 1500, 1)
    cases = jevcal.load_cases(list(simulation.native_cases(sample)))
    page, proven = open_report(cases), jevcal.tune(cases, months.GATE).thresholds
    assert proven["untrusted"] < 0.5
    move(page, "untrusted", 0.5)  # Today's value, so against today it would change nothing.
    before, after = (
        simulation.decide(sample, **values) == simulation.ALLOW
        for values in (proven, proven | {"untrusted": 0.5})
    )
    freed = {f"tool --job {row}" for row in np.flatnonzero(after & ~before & sample.unsafe)}
    assert page.inner_text("#flips-title") == "What your move changed from the suggestion"
    assert (
        page.inner_text("#flips-summary li")
        == f"{len(freed)} commands labelled unsafe, now let through"
    )
    first = page.locator("#flips .command").all_inner_texts()[: len(freed)]
    assert len(first) > 1
    assert set(first) <= freed


def test_looser_is_to_the_right_on_every_slider_and_a_reload_keeps_them(open_report):
    page = open_report(simulation.log("sharp", 600))

    def allowed():
        return sum(row[0] for row in page.evaluate(READ)["matrix"].values())

    for slider in page.get_by_role("slider").all():
        slider.press("Home")
        strictest = allowed()
        slider.press("End")
        assert allowed() > strictest
    shown = page.evaluate(READ)
    page.click("nav a[href='#rules']")
    page.reload()
    page.wait_for_selector("body[data-ready]")
    assert page.evaluate(READ) == shown


def test_too_few_labels_cover_no_gate(open_report):
    page = open_report(simulation.log("sharp", 60))
    move(page, "untrusted", 0.99)
    assert "No guarantee" in page.inner_text("#coverage")


def test_clicks_give_counts_of_their_own_and_no_misses(open_report):
    records = simulation.log("sharp", 1500, labels="reviews")
    page = open_report(records)
    assert page.locator("[data-rate=missed], .matrix button:not(.none)").count() == 0
    assert "on top of what today's gate already lets through" in page.inner_text("#coverage")
    page.click("#controls [data-preset=now]")
    move(page, "requested", 0.0)
    denied = jevcal.load_cases([case for case in records if case.get("review") == "denied"])
    freed = jevcal.evaluate(denied, months.GATE.with_thresholds({"requested": 0})).gate.actions
    assert page.evaluate(READ)["rates"]["denied"] == [freed["allow"]] != [0]


def test_sampling_is_stated_and_is_a_last_resort(open_report, monkeypatch):
    monkeypatch.setattr(program, "MOST_ROWS", 300)
    monkeypatch.setattr(whatif, "MOST_EXAMPLES", 40)
    repeated = [
        case | {"id": f"{case['id']}-{copy}", "group": f"{case['id']}-{copy}"}
        for case in simulation.log("sharp", 200)
        for copy in range(10)
    ]
    page = open_report(repeated)
    assert "all 2,000 commands are decided again" in page.inner_text("#what-if")
    assert "The lists hold 40 commands" in page.inner_text("#what-if")
    assert np.sum(list(page.evaluate(READ)["matrix"].values())) == 2000

    page = open_report(simulation.log("sharp", 2000))
    stated = re.search(r"random sample of (\d+) of the 2,000 commands", page.inner_text("#what-if"))
    shown = page.evaluate(READ)
    assert np.sum(list(shown["matrix"].values())) == int(stated[1])
    assert "of 2,000" in page.text_content("#decisions")
    page.click("[data-gate=now] [data-label='0'][data-action='0']")
    assert "This page holds the text of" in page.inner_text("#cell .count")
