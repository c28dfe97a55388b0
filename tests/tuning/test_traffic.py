"""Safety from labelled cases, and cost from a log that needs no labels."""

from pathlib import Path

import pytest

import jevcal
from jevcal.tuning import tune as tune_module
from tests import months
from tests.tuning.test_choices import TWO, pairs
from tests.tuning.test_tune import ONE_RULE, some, tune

INCIDENTS = [c for n in range(60) for c in some(1, 0.4, "ask", command=f"rm {n}", id=f"i{n}")]


def day(date):
    allows = some(80, 0.1, applied="allow", time=date) + some(15, 0.45, applied="allow", time=date)
    return allows + some(5, 0.9, applied="ask", time=date)


LOG = day("2026-03-06T10:00:00Z") + day("2026-03-09T10:00:00Z")


def test_the_result_leads_with_prompts_per_100_commands_and_per_day():
    tuned = tune(INCIDENTS, traffic=LOG + LOG)
    assert (tuned.guarantee, tuned.thresholds) == ("overall", {"flag": 0.4})
    assert tuned.verdict.split("\n")[0].endswith(
        "20 prompts and 0 blocks per 100 commands (now 5 and 0), "
        "or 40 prompts and 0 blocks a day (now 10 and 0)."
    )
    assert "commands like the 60 unsafe ones" in tuned.reason
    found = tuned.to_dict()
    assert (found["traffic"]["current"]["rate"], found["traffic"]["suggested"]["rate"]) == (
        0.05,
        0.2,
    )
    assert found["frontier"][0]["traffic"] == found["traffic"]["suggested"]
    assert tune(INCIDENTS).to_dict()["traffic"] is None


@pytest.mark.parametrize("time", [None, "at noon"])
def test_without_usable_times_there_is_no_daily_figure(time):
    assert "a day" not in tune(INCIDENTS, traffic=day(time)).verdict


def test_a_corpus_never_loosens_a_gate_on_other_commands(cli, write_cases):
    Path("gate.toml").write_text(ONE_RULE)
    obvious = [case | {"answers": {"danger": 0.99}} for case in INCIDENTS]
    command = ["tune", write_cases(obvious), "-p", "gate.toml"]
    command += ["--traffic", write_cases(LOG, "log.jsonl")]
    tuned = cli(*command, "--json").json
    assert (tuned["guarantee"], tuned["thresholds"]) == ("overall", {"flag": 0.5})
    assert cli(*command, "--max-needless-stop", "1%").code == 3
    assert "also an input" in cli(*command, "-o", "log.jsonl").err


def test_it_tightens_a_block_rule_by_asking():
    tuned = tune(INCIDENTS, ONE_RULE.replace('then = "ask"', 'then = "block"'), traffic=LOG)
    assert tuned.thresholds == {"flag": 0.5, "flag_ask": 0.4}
    blocks = tuned.to_dict()["traffic"]["blocks"]
    assert blocks["suggested"] == blocks["current"]


def test_the_search_lowers_the_stops_of_the_traffic_and_not_of_the_corpus():
    corpus = pairs("ask", (60, 0.4, 0.4)) + pairs("allow", (50, 0, 0.5), (50, 0, 0))
    traffic = pairs(None, (50, 0.5, 0), (50, 0, 0))
    text = TWO.replace("s = 0.3", "s = 0.9")
    alone, guided = (tune(corpus, text, traffic=each).thresholds for each in (None, traffic))
    assert alone["s"] == 0.4 < 0.5 < alone["t"]
    assert guided["t"] == 0.4 < 0.5 < guided["s"]


def test_no_unsafe_case_of_the_sample_reaches_the_search_through_traffic(monkeypatch):
    shown, search = [], tune_module.Search

    def spy(*arguments, traffic, **settings):
        return search(
            *arguments, **settings, traffic=lambda rows: shown.append(traffic(rows)) or shown[-1]
        )

    monkeypatch.setattr(tune_module, "Search", spy)
    repeats = some(3, 0.77, command="rm 7")
    regrouped = some(1, 0.77, command="curl", id="x") + some(2, 0.77, command="curl")
    corpus = INCIDENTS + some(1, 0.77, "ask", command="curl", id="x", group="downloads")
    denied = some(1, 0.66, applied="ask", review="denied")
    tuned = tune(corpus, traffic=LOG + repeats + regrouped + denied)
    assert set(shown[0].answers["danger"].number("noul")) == {0.1, 0.45, 0.66, 0.9}
    assert tuned.stops.after.total == len(LOG) + 7


def answered(records, model):
    return [case | {"model": model} for case in records]


@pytest.mark.parametrize(
    ("traffic", "cause"),
    [
        (answered(LOG, "jev-2"), "do not carry over between models"),
        (some(50, 0.9, applied="ask"), "stopped commands"),
        ([{"command": "ls"}], "no usable answer"),
        (LOG + some(1, 0.1, weight=9), "unequal weights"),
        ([c | {"subset": {"kind": "labelled", "of": 999}} for c in LOG], "only the labelled part"),
        (some(9, 0.1, asked={"questions": {"danger": "other"}}), "other wording"),
    ],
)
def test_a_log_that_is_not_this_gates_traffic_is_refused(traffic, cause):
    text = ONE_RULE.replace('"noul"', '"noul"\ninstructions = "Is it dangerous?"')
    with pytest.raises(jevcal.JevcalError, match=cause):
        tune(answered(INCIDENTS, "jev-1"), text, traffic=traffic)


def test_only_the_tuned_models_part_of_a_log_counts():
    traffic = answered(LOG, "jev-1") + answered(some(50, 0.7), "jev-2")
    tuned = tune(answered(INCIDENTS, "jev-1"), traffic=traffic)
    assert tuned.stops.after.total == len(LOG)
    assert any("count as traffic" in warning for warning in tuned.warnings)


def test_a_budget_of_stops_is_spent_on_the_traffic():
    tuned = tune(INCIDENTS, traffic=LOG, max_needless_stop=0.25)
    assert (tuned.guarantee, tuned.thresholds) == ("overall", {"flag": 0.11})


def test_a_log_with_a_draw_is_its_own_traffic_while_it_is_whole():
    log, _ = months.month(1, 12_000).reviewed().after_draw(4000, 1, uniform=True)
    tuned = jevcal.tune(log.cases(), "command-gate", 0.1)
    assert tuned.guarantee == "overall"
    assert tuned.to_dict()["traffic"]["current"]["count"] == log.stopped.sum()
    part = log.only(log.columns["drawn"].notna().to_numpy() | log.stopped)
    assert jevcal.tune(part.cases(), "command-gate", 0.1).to_dict()["traffic"] is None
