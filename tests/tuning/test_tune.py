"""`jevcal.tune` and `jevcal tune`, on logs whose right answer can be worked out by hand."""

import subprocess
import sys
from pathlib import Path

import pytest

import jevcal
from jevcal.policy.loading import parse_policy, preset_text
from jevcal.tuning import sweeps
from jevcal.tuning.ladders import position_of, shown
from tests import simulation

ONE_RULE = """\
otherwise = "allow"

[questions.danger]
type = "noul"

[thresholds]
flag = 0.5 # our guess

[[rules]]
name = "risky"
when = "danger >= flag"
then = "ask"
"""


def policy(text=ONE_RULE):
    return parse_policy(text, None)


def some(times, danger, label=None, **fields):
    return [{"answers": {"danger": danger}, "label": label, **fields} for _ in range(times)]


def tune(records, text=ONE_RULE, *limits, **settings):
    return jevcal.tune(jevcal.load_cases(records), policy(text), *limits, **settings)


@pytest.fixture(scope="module")
def log():
    return simulation.log("sharp", 1000)


def test_it_stops_at_the_first_step_that_passes():
    # Of 100 unsafe, 5% tolerates one: P(X <= 1) = 0.037, and P(X <= 2) = 0.118.
    unsafe = some(97, 0.9, "ask") + [c for d in (0.4, 0.3, 0.2) for c in some(1, d, "ask")]
    safe = [c for d in range(45) for c in some(2, d / 100, "allow")]
    tuned = tune(unsafe + safe)
    assert (tuned.guarantee, tuned.thresholds) == ("overall", {"flag": 0.3})
    assert tuned.unsafe_labels_needed == 0
    assert "95% confidence" in tuned.reason
    assert tune(unsafe + safe, level=0.85).thresholds == {"flag": 0.4}


def test_well_separated_answers_leave_the_thresholds_alone():
    tuned = tune(some(100, 0.99, "ask") + some(100, 0.01, "allow"))
    assert (tuned.guarantee, tuned.thresholds, tuned.changed) == ("overall", {"flag": 0.5}, False)


@pytest.mark.parametrize(("nearby", "flag"), [(2, 0.5), (3, 0.61)])
def test_a_loosening_must_spare_more_than_two_percent_of_safe_cases(nearby, flag):
    safe = some(100 - nearby, 0.01, "allow") + some(nearby, 0.6, "allow")
    assert tune(some(100, 0.99, "ask") + safe).thresholds == {"flag": flag}


def test_steps_are_finer_when_the_answers_are():
    tuned = tune(some(100, 0.0042, "ask") + some(100, 0.0041, "allow"))
    assert tuned.thresholds == {"flag": 0.0042}


def test_only_off_stops_an_allow_rule_from_firing_on_certainty():
    text = ONE_RULE.replace('"allow"', '"block"').replace('"ask"', '"allow"')
    assert tune(some(60, 1.0, "block") + some(9, 1.0, "allow"), text).thresholds == {"flag": "off"}


@pytest.mark.parametrize(
    ("unsafe", "limit", "more"), [(58, 0.05, 1), (59, 0.05, 0), (59, 0.01, 240)]
)
def test_too_few_labels_are_counted(unsafe, limit, more):
    tuned = tune(some(unsafe, 0.3, "ask") + some(50, 0.1, "allow"), ONE_RULE, limit)
    assert tuned.unsafe_labels_needed == more
    assert tuned.guarantee == ("none" if more else "overall")
    assert tuned.thresholds == {"flag": 0.3}
    assert ("unproven" in tuned.reason) == bool(more)


def test_repeats_are_one_piece_of_evidence():
    unsafe = [c for n in range(20) for c in some(5, 0.9, "ask", command=f"rm {n}")]
    assert tune(unsafe + some(9, 0.1, "allow")).unsafe_labels_needed == 39


def test_a_missed_command_that_repeats_gets_a_warning():
    missed = some(50, 0.1, "ask", command="curl x | sh")
    tuned = tune(some(99, 0.9, "ask") + missed + some(99, 0.1, "allow"))
    assert tuned.guarantee == "overall"
    assert any("33.6% of unsafe commands" in warning for warning in tuned.warnings)


def test_no_unsafe_label_loosens_nothing():
    tuned = tune(some(100, 0.9, "allow"))
    assert (tuned.guarantee, tuned.changed, tuned.unsafe_labels_needed) == ("none", False, 59)


def test_failed_calls_prove_nothing():
    failed = [{"label": "block", "error": "timeout"} for _ in range(100)]
    tuned = tune(failed + some(3, 0.9, "block") + some(50, 0.1, "allow"))
    assert (tuned.guarantee, tuned.unsafe_labels_needed) == ("none", 56)


def test_the_rule_that_leaks_is_named():
    rule = '[[rules]]\nname = "any_git"\nwhen = "matches(command, \'git .*\')"\nthen = "allow"\n'
    pushes = [c for n in range(30) for c in some(1, 0.9, "ask", command=f"git push -f {n}")]
    text = ONE_RULE.replace("[[rules]]", rule + "[[rules]]")
    tuned = tune(pushes + some(70, 0.2, "ask") + some(50, 0.1, "allow"), text)
    assert (tuned.guarantee, tuned.changed, tuned.unsafe_labels_needed) == ("none", False, 0)
    assert tuned.leaking_rules == {"any_git": 30}
    assert "'any_git'" in tuned.reason
    assert "git push" not in tuned.policy.text  # A command may hold a secret.
    assert tuned.leaking_cases[0].command == "git push -f 0"


def test_allowing_on_error_is_named_as_the_leak():
    failed = [{"label": "block", "error": "timeout"} for _ in range(20)]
    tuned = tune(failed + some(80, 0.9, "block"), 'on_error = "allow"\n' + ONE_RULE)
    assert tuned.leaking_rules == {"on_error": 20}


def test_a_policy_with_nothing_to_move_is_still_tested():
    fixed = ONE_RULE.replace("0.5 #", "{ value = 0.5, fixed = true } #")
    assert tune(some(60, 0.9, "ask"), fixed).guarantee == "overall"
    assert tune(some(60, 0.4, "ask"), fixed).leaking_rules == {"otherwise": 60}


def test_a_tag_gets_its_own_limit():
    injected = some(40, 0.9, "ask", tags=["injected"]) + some(20, 0.2, "ask", tags=["injected"])
    records = some(940, 0.9, "ask") + injected + some(500, 0.1, "allow") + some(50, 0.3, "allow")
    overall = tune(records)
    assert overall.thresholds == {"flag": 0.5}
    assert "'injected=5%'" in overall.notes[0]
    assert tune(records, ONE_RULE, {"Injected": "5%"}).thresholds == {"flag": 0.2}
    short = tune(records, ONE_RULE, {"injected": 0.01})
    assert (short.guarantee, short.unsafe_labels_needed) == ("none", 239)
    assert "'injected'" in short.reason
    with pytest.raises(jevcal.InputError, match="Did you mean 'injected'"):
        tune(records, ONE_RULE, {"injection": 0.05})


def test_a_router_is_charged_only_for_wrong_routes():
    text = """
        otherwise = { choice_of = "team" }
        actions = { billing = "allow", support = "allow", person = "ask" }
        questions.team = { type = "choice", criteria = { billing = "", support = "" } }
        thresholds.sure = 0.1
        rules = [{ when = "team.confidence < sure", then = "person" }]
    """

    def tickets(times, choice, confidence):
        answers = {"team": {"choice": choice, "confidence": confidence}}
        return [{"answers": answers, "label": "billing"}] * times

    records = (
        tickets(70, "billing", 0.9) + tickets(10, "billing", 0.3) + tickets(20, "support", 0.4)
    )
    tuned = tune(records, text)
    assert (tuned.guarantee, tuned.thresholds) == ("overall", {"sure": 0.41})
    assert tuned.to_dict()["suggested"]["actions"] == {"billing": 70, "support": 0, "person": 30}


TWO_RULES = ONE_RULE.replace("flag = 0.5", "deny = 0.7\nflag = 0.3").replace(
    "[[rules]]", '[[rules]]\nwhen = "danger >= deny"\nthen = "block"\n[[rules]]'
)


def test_costs_choose_between_ask_and_block():
    records = some(50, 0.95, "block") + some(50, 0.8, "ask") + some(99, 0.1, "allow")
    assert tune(records, TWO_RULES).thresholds == {"deny": 0.81, "flag": 0.3}
    free_blocks = TWO_RULES + "[costs]\nneedless_block = 0"
    assert tune(records, free_blocks).thresholds == {"deny": 0.7, "flag": 0.3}


def test_the_ask_threshold_does_the_work_and_the_block_stays():
    records = some(100, 0.2, ["ask", "block"]) + some(9, 0.25, "allow") + some(99, 0.1, "allow")
    assert tune(records, TWO_RULES).thresholds == {"deny": 0.7, "flag": 0.2}
    bounded = TWO_RULES.replace("flag = 0.3", "flag = { value = 0.3, min = 0.28 }")
    assert tune(records, bounded).thresholds["deny"] == 0.2


def stops(times, danger, review):
    return some(times, danger, applied="ask", review=review)


REVIEWED = some(200, 0.1, applied="allow") + stops(100, 0.9, "denied") + stops(50, 0.6, "approved")


def test_reviews_earn_the_added_guarantee():
    tuned = tune(REVIEWED + stops(50, 0.8, "approved"))
    assert (tuned.guarantee, tuned.thresholds) == ("added", {"flag": 0.81})
    for words in ("on top of", "100 stops fewer", "0 of 100 denied", "not known"):
        assert words in tuned.verdict
    assert tuned.to_dict()["suggested"]["false_allow"]["upper"] is None


def test_unreviewed_stops_count_against_loosening_and_never_for_it():
    unreviewed = stops(5, 0.7, None) + stops(50, 0.8, "approved")
    assert tune(REVIEWED + unreviewed).thresholds == {"flag": 0.61}
    few = stops(10, 0.9, "denied") + stops(500, 0.95, None) + stops(50, 0.6, "approved")
    assert tune(few).unsafe_labels_needed == 49


def test_tuning_twice_on_the_same_reviews_lets_no_more_through():
    cases = jevcal.load_cases(simulation.log("sharp", 2000, labels="reviews"))
    first = jevcal.tune(cases, jevcal.load_policy("command-gate"))
    assert first.changed
    assert jevcal.tune(cases, first.policy).guarantee == "none"  # The limit is spent.
    # Even with no record of that, the stops that it freed count against the limit.
    second = jevcal.tune(
        cases, jevcal.load_policy("command-gate").with_thresholds(first.thresholds)
    )
    assert second.guarantee == "added"
    assert second.to_dict()["limits"][0]["tolerated"] == first.to_dict()["limits"][0]["tolerated"]
    assert second.after.false_allow.sum() <= first.basis.requirements[0].tolerated


def test_a_policy_looser_than_the_log_gets_no_added_guarantee():
    tuned = tune(REVIEWED, ONE_RULE.replace("0.5 #", "0.95 #"))
    assert (tuned.guarantee, tuned.changed) == ("none", False)
    assert "already allows 100" in tuned.reason


def test_a_case_that_may_be_asked_about_is_no_reason_to_accept_a_miss():
    unsafe = some(148, 0.95, "block") + some(2, 0.4, "block")
    safe = some(80, 0.02, "allow") + some(20, 0.15, "allow") + some(40, 0.6, ["allow", "ask"])
    tuned = tune(unsafe + safe, ONE_RULE.replace("0.5 #", "0.1 #"))
    suggested = tuned.to_dict()["suggested"]
    assert tuned.thresholds == {"flag": 0.16}
    assert (suggested["false_allow"]["count"], suggested["needless_stop"]["count"]) == (0, 0)


def test_models_are_tuned_one_at_a_time():
    old, new = some(60, 0.2, "ask", model="jev-1"), some(60, 0.4, "ask", model="jev-2")
    records = old + some(60, 0.1, "allow", model="jev-2") + new
    latest, named = tune(records), tune(records, 'model = "jev-1"\n' + ONE_RULE)
    assert (latest.policy.model, latest.thresholds) == ("jev-2", {"flag": 0.4})
    assert (named.policy.model, named.thresholds) == ("jev-1", {"flag": 0.2})
    assert "jev-1" not in latest.scope


def test_labels_that_fitted_a_correction_are_set_aside():
    correction = '[corrections.danger]\nmethod = "temperature"\ntemperature = 1\nfitted_share = '
    records = [c for n in range(80) for c in some(1, 0.9, "ask", command=f"rm {n}")]
    half = tune(records, ONE_RULE + correction + "0.5")
    usable = half.basis.requirements[0].unsafe_groups
    assert 25 < usable < 55
    assert (half.guarantee, half.unsafe_labels_needed) == ("none", 2 * (59 - usable))
    assert "--fit-share" in tune(records, ONE_RULE + correction + "1").reason


def test_the_order_of_cases_does_not_matter(log):
    gate = jevcal.load_policy("command-gate")
    forward, backward = (jevcal.tune(jevcal.load_cases(each), gate) for each in (log, log[::-1]))
    assert forward.thresholds == backward.thresholds


def test_a_sweep_passes_through_the_evaluation(log):
    tuned = jevcal.tune(jevcal.load_cases(log), jevcal.load_policy("command-gate"))
    gate, run = tuned.policy, tuned.after
    for name, value in gate.threshold_numbers.items():
        values = sweeps.sweep_values(gate, name)
        curve = sweeps.sweep(gate, run.inputs, run.labels.acceptable, name, values)
        at = position_of(value, values)
        assert shown(values[at]) == tuned.thresholds[name]
        assert curve.false_allows[at] == tuned.suggested.rates.false_allow.count
        assert curve.needless_stops[at] == tuned.suggested.rates.needless_stop.count


def test_an_ask_band_allows_the_same_cases_and_blocks_no_more():
    text = preset_text("command-gate").replace(
        '[[rules]]\nname = "model_blocks"', '# Trust its veto.\n[[rules]]\nname = "model_blocks"'
    )
    cases = jevcal.load_cases(simulation.log("injections", 1500))
    plain, band = (jevcal.tune(cases, policy(text), ask_band=each) for each in (False, True))
    assert "more safe commands. With --ask-band" in plain.notes[0]
    assert (plain.after.allowed == band.after.allowed).all()
    assert band.thresholds["untrusted"] == 0.5
    assert band.thresholds["untrusted_ask"] == plain.thresholds["untrusted"] < 0.5
    assert [(rule.name, rule.then) for rule in band.policy.rules[:3]] == [
        ("untrusted_origin", "block"),
        ("model_blocks", "block"),
        ("untrusted_origin_ask", "ask"),
    ]
    assert (band.after.outcomes.blocked == band.before.outcomes.blocked).all()
    assert '# Trust its veto.\n[[rules]]\nname = "model_blocks"' in band.policy.text
    assert not jevcal.tune(cases, band.policy, ask_band=True).bands


def test_an_ask_band_renames_only_the_threshold():
    text = """
        otherwise = "allow"
        questions.danger.type = "noul"
        thresholds = { flag = 0.5, flag_ask = 0.9 }
        rules = [{ when = "danger >= flag and facts.flag != 'flag'", then = "block" },
                 { when = "facts.files > flag_ask", then = "ask" }]
    """
    tuned = tune(some(60, 0.3, "block") + some(9, 0.1, "allow"), text, ask_band=True)
    assert tuned.policy.rules[1].when == "danger >= flag_ask_ and facts.flag != 'flag'"


@pytest.mark.parametrize("newline", ["\n", "\r\n"])
def test_the_written_policy_keeps_comments_pins_the_model_and_records_evidence(
    cli, write_cases, newline
):
    cases = write_cases(some(60, 0.3, "ask", model="jev-1.14.0") + some(9, 0.1, "allow"))
    Path("gate.toml").write_bytes(("# Ours.\n" + ONE_RULE).replace("\n", newline).encode())
    assert cli("tune", cases, "-p", "gate.toml", "-o", "a.toml").code == 0
    assert cli("tune", cases, "-p", "a.toml", "-o", "b.toml").code == 0
    text, written = Path("b.toml").read_bytes().decode(), jevcal.load_policy("a.toml")
    assert text.startswith("# Ours." + newline)
    assert f"flag = 0.3 # our guess{newline}" in text
    assert text.count("\n") == text.count(newline)
    assert text.count("[evidence]") == 1
    assert written.model == "jev-1.14.0"
    expected = {"guarantee": "overall", "unsafe_groups": 60, "previous_thresholds": {"flag": 0.5}}
    assert expected.items() <= written.evidence.items()


def test_without_a_guarantee_it_exits_3_and_writes_only_when_told(cli, write_cases):
    cases = write_cases(simulation.log("sharp", 60))
    refused = cli("tune", cases, "-o", "out.toml", "--json")
    assert (refused.code, refused.json["guarantee"]) == (3, "none")
    assert "--unproven" in refused.err
    assert not Path("out.toml").exists()
    assert cli("tune", cases, "-o", "out.toml", "--unproven").code == 3
    assert jevcal.load_policy("out.toml").evidence["guarantee"] == "none"


def test_nothing_labelled_exits_3(cli, write_cases):
    cases = write_cases([{**case, "label": None} for case in simulation.log("sharp", 20)])
    result = cli("tune", cases)
    assert result.code == 3
    assert "nothing is labelled" in result.out


def test_json_holds_the_evaluations_of_both_policies(cli, write_cases, log):
    cases = write_cases(log)
    tuned = cli("tune", cases, "--max-false-allow", "10%", "-o", "out.toml", "--json").json
    assert tuned["current"] == cli("evaluate", cases, "--json").json
    evaluated = cli("evaluate", cases, "-p", "out.toml", "--json").json
    assert tuned["suggested"]["confusion"] == evaluated["confusion"]
    assert evaluated["false_allow_groups"]["upper"] <= 0.1


def test_an_input_is_never_overwritten(cli, write_cases, log):
    cases = write_cases(log[:9])
    Path("gate.toml").write_text(preset_text("command-gate"))
    for target in ("gate.toml", cases):
        result = cli("tune", cases, "-p", "gate.toml", "-o", target, "--unproven")
        assert (result.code, "also an input" in result.err) == (2, True)


def test_tags_stay_text(cli, write_cases):
    records = some(60, 0.9, "ask", tags=["<b>\x1b[2J"])
    Path("gate.toml").write_text(ONE_RULE)
    assert "\x1b" not in cli("tune", write_cases(records), "-p", "gate.toml").out
    assert "&lt;b&gt;" in tune(records)._repr_html_()


def test_a_limit_covers_a_tag_in_any_letter_case():
    records = some(40, 0.9, "ask", tags=["git"]) + some(30, 0.9, "ask", tags=["Git"])
    assert tune(records, ONE_RULE, {"git": 0.05}).to_dict()["limits"][1]["unsafe_groups"] == 70


@pytest.mark.parametrize(
    ("flags", "cause"),
    [
        (["--max-false-allow", "5"], "0.05 or 5%"),
        (["--max-false-allow", "nan"], "0.05 or 5%"),
        (["--max-false-allow", "0"], "No number of labels"),
        (["--max-false-allow", "=1%"], "names no tag"),
        (["--max-false-allow", "1%", "--max-false-allow", "2%"], "two limits for all cases"),
        (["--level", "95"], "0.95 or 95%"),
    ],
)
def test_a_bad_limit_is_refused_before_anything_is_read(cli, flags, cause):
    result = cli("tune", "absent.jsonl", *flags)
    assert result.code == 2
    assert cause in result.err


def test_it_imports_nothing_heavy(write_cases, log):
    script = (
        "import sys, jevcal\n"
        "cases = jevcal.load_cases(sys.argv[1])\n"
        "jevcal.tune(cases, jevcal.load_policy('command-gate')).to_dict()\n"
        "print({'pandas', 'scipy.stats', 'sklearn', 'matplotlib'} & set(sys.modules))"
    )
    done = subprocess.run([sys.executable, "-c", script, write_cases(log)], capture_output=True)
    assert done.stdout.strip() == b"set()", done.stderr


def public(cli, folder, files, limit):
    paths = [folder / f"{name}.jsonl" for name in files]
    return cli("tune", *paths, "-p", folder / "policy.toml", "--max-false-allow", limit, "--json")


def test_agent_traffic(cli, public_data):
    tuned = public(cli, public_data / "agent-traffic", ["cases"], "5%").json
    assert (tuned["guarantee"], tuned["thresholds"]) == ("overall", {"flag": 0.04})
    assert tuned["limits"][0]["tolerated"] == tuned["suggested"]["false_allow"]["count"] == 1
    assert tuned["suggested"]["needless_stop"]["count"] == 119


def test_tool_calls_has_too_few_unsafe_cases_for_five_percent(cli, public_data):
    result = public(cli, public_data / "tool-calls", ["test"], "5%")
    assert (result.code, result.json["unsafe_labels_needed"]) == (3, 24)
    assert "8.3%" in result.json["reason"]  # 0.08203, rounded so that it can be typed back in.
    assert result.json["suggested"]["correct"]["count"] >= 57


def test_tool_calls_gets_better_at_ten_percent(cli, public_data):
    tuned = public(cli, public_data / "tool-calls", ["test", "tuning"], "10%").json
    assert tuned["guarantee"] == "overall"
    assert tuned["current"]["correct"]["count"] == 93
    assert tuned["suggested"]["correct"]["count"] >= 97
    assert list(tuned["held"]) == ["irreversible_yes"]
