"""The page of a large log with few labels, against the truth of the simulation behind it."""

import re
from pathlib import Path

import numpy as np
import pandas as pd
import pytest

import jevcal
from tests import months, simulation
from tests.report.pages import chosen, colour, first_screen, move, row
from tests.simulation import ASK, BLOCK

pytestmark = pytest.mark.usefixtures("no_figures")

ROWS, OCTOBER, DAY = 8000, 1_790_812_800, 86_400


def number(text):
    return float(re.match(r"[\d.,]+", text)[0].replace(",", ""))


@pytest.fixture(scope="module")
def month():
    return months.month(1, ROWS).reviewed(not_now=0.05).after_draw(400, 1)[0]


@pytest.mark.slow
def test_every_row_costs_what_it_truly_does_on_all_traffic_in_table_and_tiles(open_report, month):
    page = open_report(month.cases())
    today = simulation.decide(month.sample, **months.TODAY)
    dangers = month.sample.unsafe & month.columns["label"].notna().to_numpy()
    denied = (month.columns["review"] == "denied").to_numpy() & month.columns["label"].isna()
    assert "only adds asks" in first_screen(page)
    assert colour(page) == "warn"  # Its few confirmed dangers promise no number.
    assert not re.search("Safe (commands )?stopped", page.inner_text("main"))

    buttons, stops = page.locator("#limits button.row").all(), set()
    for button in buttons:
        button.click()
        allowed = months.allows(month.sample, chosen(page).threshold_values)
        cells = page.locator("#limits tr:has([aria-pressed=true]) td").all_inner_texts()
        tiles = [page.inner_text(f"[data-rate={key}] b") for key in ("asked", "blocked", "missed")]
        assert tiles == cells[:3]
        prompts, blocks, misses = map(number, tiles)
        assert prompts + blocks == pytest.approx(100 * (~allowed).mean(), abs=0.101)
        assert misses == (dangers & allowed).sum()
        assert number(page.inner_text("[data-rate=denied] b")) == (denied & allowed).sum()
        if (more := int((~allowed).sum() - (today != simulation.ALLOW).sum())) > 0:
            assert f"more than today ({more:,} in all)" in page.inner_text("[data-rate=asked]")
        stops.add(int((~allowed).sum()))
    assert len(stops) == len(buttons) > 4

    # A click is counted apart from the labels, and is never called right or wrong.
    expected = [str((denied & (today == action)).sum()) for action in range(3)]
    assert row(page, "[data-gate=now]", "denied") == expected
    assert number(row(page, "[data-gate=now]", "approved")[ASK]) > 100
    labels = page.locator("[data-gate=now] button:not(.none) b").all_inner_texts()
    assert sum(map(number, labels)) == month.columns["label"].notna().sum()


@pytest.mark.slow
def test_on_a_log_a_gain_is_lost_by_loosening_and_new_stops_ask(open_report):
    # A smaller month holds too few misses for any gain to be promised.
    month = months.month(1, 3 * ROWS).reviewed(not_now=0.05).after_draw(400, 1)[0]
    page = open_report(month.cases())
    suggested = jevcal.tune(month.cases(), months.GATE)
    assert (chosen(page).text, colour(page)) == (suggested.policy.text, "good")
    assert page.inner_text("[data-rate=blocked] small") == "same as today"
    move(page, "requested", 0.8)
    assert re.match(r"\W*The promise of at least .* is gone", page.inner_text("#coverage"))
    assert (colour(page), chosen(page).evidence["guarantee"]) == ("warn", "none")
    assert "gain" not in chosen(page).evidence
    move(page, "requested", 0.5)
    assert colour(page) == "bad"
    page.click("#controls [data-preset=now]")
    assert chosen(page).text == months.GATE.text


def markdown(cases, title):
    jevcal.report(cases, months.GATE, "report.md")
    return Path("report.md").read_text().partition(f"## {title}")[2].partition("\n## ")[0]


def table(text):
    lines = (line[2:-2].split(" | ") for line in text.splitlines() if line.startswith("| "))
    return {name: cells for name, *cells in list(lines)[2:]}


def test_calibration_names_its_source_and_what_is_still_to_label(month):
    text = markdown(month.cases(), "Can the probabilities")
    assert "reliability-decision" in text
    assert "a draw of 400 distinct commands" in text
    assert re.search(r"Too few truths to judge .*`from_untrusted` \(about 400 more", text)
    assert re.search(r"`jevcal review draw .* --budget \d+", text)
    assert "unknown" not in text


def test_three_months_show_what_the_gate_did_in_each_and_what_changed():
    gates = [months.TODAY, months.TODAY, months.TODAY | {"requested": 0.95}]
    logs = [months.month(seed, 2000, gate) for seed, gate in enumerate(gates)]
    records = []
    for place, (log, gate) in enumerate(zip(logs, gates, strict=True)):
        start = OCTOBER + (0, 31, 61)[place] * DAY
        for n, case in enumerate(simulation.native_cases(log.sample)):
            case |= {"id": f"{place}-{n}", "command": f"{place}-{n}", "time": start + n * 1200}
            case |= {"applied": log.columns["applied"][n], "policy": "gate", "thresholds": gate}
            records.append(case | {"model": "m-2" if place else "m-1"})
    text = markdown(jevcal.load_cases(records), "Is it getting better")
    shown = table(text)
    assert list(shown) == ["Oct 2026", "Nov 2026 (new model)", "Dec 2026 (new policy)"]
    for cells, log, gate in zip(shown.values(), logs, gates, strict=True):
        actions = simulation.decide(log.sample, **gate)
        true = [100 * (actions == ASK).mean(), 100 * (actions == BLOCK).mean()]
        assert [*map(number, cells[1:3])] == pytest.approx(true, abs=0.051)
        assert number(cells[3]) == (log.sample.unsafe & ~log.stopped).sum()
        untrusted, truth = log.sample.untrusted, log.sample.kind == 4
        bins = np.digitize(untrusted, np.arange(1, 10) / 10, right=True)
        gap = abs(np.bincount(bins, untrusted - truth)).sum() / len(truth)
        assert number(cells[-1]) == pytest.approx(100 * gap, abs=0.06)
    assert "**2026-11-01:** The model went from m-1 to m-2." in text
    assert "**2026-12-01:** The policy changed: `requested` 0.8 → 0.95." in text


def test_each_draw_shows_the_ceiling_as_it_stood_then():
    first = months.month(1, ROWS // 2).reviewed().after_draw(400, 1)[0]
    later = months.month(2, ROWS // 2).reviewed()
    later = later.having(id="later-" + later.columns["id"], command=later.columns["command"] + ROWS)
    columns = pd.concat([first.columns, later.columns], ignore_index=True)
    both = months.Log(months.joined(first.sample, later.sample), columns).after_draw(400, 2)[0]
    shown = table(markdown(both.cases(), "Is it getting better"))
    ceilings = [number(cells[4]) / 100 for cells in shown.values()]
    then = [jevcal.evaluate(log.cases()).to_dict()["false_allow_estimate"] for log in (first, both)]
    assert ceilings == pytest.approx([each["upper"] for each in then], abs=0.0011)
    assert ceilings[0] > ceilings[1] > months.true_rate()


def test_one_month_has_no_trend_and_a_bad_time_costs_only_the_trend(cli, write_cases):
    log = simulation.log("sharp", 60)
    for times in ([OCTOBER + (20 + n // 2) * DAY for n in range(60)], ["soon"] * 60):
        path = write_cases([case | {"time": time} for case, time in zip(log, times, strict=True)])
        assert cli("report", path, "-o", "report.md").code == 0
        assert "getting better" not in Path("report.md").read_text()
