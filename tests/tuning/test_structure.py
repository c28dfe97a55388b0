"""The argument behind the guarantee: nested allowed sets, and a chooser that cannot see."""

import itertools

import numpy as np
import pytest
from scipy.stats import binom

import jevcal
from jevcal.policy.evaluator import decide, inputs_of
from jevcal.policy.loading import parse_policy
from jevcal.present.notes import say
from jevcal.tuning import search as search_module
from jevcal.tuning.chooser import TailChooser
from jevcal.tuning.directions import directions
from jevcal.tuning.ladders import ladder
from jevcal.tuning.peeling import peel
from jevcal.tuning.region import Region, region_of, values_at
from jevcal.tuning.search import Labelled, Search, Target
from jevcal.tuning.settling import loosest_harmless
from jevcal.tuning.sweeps import sweep, sweep_values
from tests import simulation


def policy_of(*rules, thresholds="s = 0.5\nt = 0.5", top='otherwise = "allow"'):
    nouls = "".join(f'[questions.{name}]\ntype = "noul"\n' for name in "xyz")
    tables = "".join(f'[[rules]]\nwhen = "{when}"\nthen = "{then}"\n' for when, then in rules)
    return parse_policy(f"{top}\n{nouls}[thresholds]\n{thresholds}\n{tables}", None)


def random_records(size):
    """Coarse answers, so that many sit exactly on a threshold, with gaps and failed calls."""
    rng = np.random.default_rng(0)
    return [
        {
            "answers": {q: int(rng.integers(11)) / 10 for q in "xyz" if rng.random() > 0.05},
            "facts": {"ci": bool(rng.random() < 0.3), "n": rng.choice([0.2, 0.7, None])},
            "error": "timeout" if rng.random() < 0.03 else None,
            "label": ["allow", "ask", "block"][rng.integers(3)],
        }
        for _ in range(size)
    ]


def random_inputs(policy, size=400):
    return inputs_of(policy, random_records(size))


def ladders_of(policy):
    return [
        ladder(name, policy.thresholds[name], direction, 2)
        for name, direction in directions(policy).items()
        if not direction.held
    ]


TANGLED = [
    policy_of(("x >= s", "block"), ("y < t", "ask")),
    policy_of(("facts.ci", "allow"), ("x > s or not (y <= t and z > 0.3)", "ask")),
    policy_of(("x <= s and y >= t", "allow"), ("z > 0.9", "allow"), top='otherwise = "block"'),
    policy_of(("max(x, y) > s", "ask"), ("min(t, z) <= y", "block")),
    policy_of(("x >= s", "block"), ("y < s", "allow"), ("z >= t", "ask")),
    policy_of(("s < x < t", "ask"), ("facts.n > s", "block")),
    policy_of(("x >= max(s, t)", "ask")),
    policy_of(("x >= s", "ask"), ("y >= t", "ask"), top='otherwise = "ask"\non_error = "allow"'),
    policy_of(("x == s", "ask"), ("y >= t", "block"), ("z != s", "ask")),
]


@pytest.mark.parametrize(
    ("rules", "tightens", "ends"),
    [
        ([("x >= s", "block")], -1, ("off", 0.0)),
        ([("x < s", "ask")], 1, ("off", 1.0)),
        ([("s <= x", "allow")], 1, (0.0, "off")),
        ([("not x >= s", "ask")], 1, (0.0, "off")),
        ([("x >= s", "block"), ("y < s", "allow")], -1, (1.0, 0.0)),
    ],
)
def test_steps_run_from_loosest_to_tightest(rules, tightens, ends):
    (steps,) = ladders_of(policy_of(*rules, thresholds="s = 0.5"))
    assert steps.direction.tightens == tightens
    np.testing.assert_equal(steps.values[[0, -1]], [np.nan if e == "off" else e for e in ends])
    assert steps.values[steps.current] == 0.5


def test_a_bound_rules_out_off_only_on_its_own_side():
    def ends(bounds):
        policy = policy_of(("x >= s", "ask"), thresholds=f"s = {{ value = 0.505, {bounds} }}")
        return ladders_of(policy)[0].values[[0, -1]]

    np.testing.assert_equal(ends("max = 0.9"), [0.9, 0.0])
    np.testing.assert_equal(ends("min = 0.2"), [np.nan, 0.2])


@pytest.mark.parametrize(
    ("rules", "threshold", "why"),
    [
        ([("x >= s", "block"), ("y >= s", "allow")], "0.5", "both ways"),
        ([("x == s", "ask")], "0.5", "both ways"),
        ([("x >= s", "ask")], "{ value = 0.5, fixed = true }", "fixed"),
        ([("facts.n >= s", "ask")], "3", "no answer"),
        ([("x >= 0.5", "ask")], "0.5", "no rule"),
        ([("x >= s", "block"), ("y < s", "allow")], '"off"', "both directions"),
    ],
)
def test_held_thresholds_say_why(rules, threshold, why):
    assert why in say(directions(policy_of(*rules, thresholds=f"s = {threshold}"))["s"].held)


def test_a_threshold_between_two_allowed_actions_is_held():
    top = 'otherwise = "small"\n[actions]\nsmall = "allow"\nlarge = "allow"\nperson = "ask"'
    found = directions(policy_of(("x >= s", "person"), ("y >= t", "large"), top=top))
    assert found["s"].held is None
    assert "role ask" in say(found["t"].held)


def test_only_a_block_threshold_with_a_gentler_twin_waits_in_reserve():
    def in_reserve(preset):
        return [n for n, d in directions(jevcal.load_policy(preset)).items() if d.in_reserve]

    assert in_reserve("jev-guard") == ["deny_score"]
    assert in_reserve("command-gate") == []


@pytest.mark.parametrize("policy", TANGLED)
def test_the_region_agrees_with_the_evaluator_and_nests(policy):
    inputs, ladders = random_inputs(policy), ladders_of(policy)
    region = region_of(policy, inputs, ladders)
    some = [sorted({0, 1, 30, 31, 32, 70, 71, len(each) - 2, len(each) - 1}) for each in ladders]
    gates = list(itertools.product(*some))
    allowed = {gate: decide(policy, inputs, values_at(ladders, gate)).allowed for gate in gates}
    for gate in gates:
        np.testing.assert_array_equal(region.allowed(gate), allowed[gate])
        for number, exits in enumerate(region.exits(gate)):
            np.testing.assert_array_equal(exits > gate[number], allowed[gate])
    for loose, tight in itertools.combinations(gates, 2):
        if all(a <= b for a, b in zip(loose, tight, strict=True)):
            assert not (allowed[tight] & ~allowed[loose]).any()


@pytest.mark.parametrize("policy", TANGLED)
def test_a_curve_equals_a_decision_at_each_value(policy):
    inputs = random_inputs(policy, 150)
    acceptable = np.random.default_rng(1).random((150, 3)) < 0.5
    for name in policy.thresholds:
        values = sweep_values(policy, name)
        found = sweep(policy, inputs, acceptable, name, values)
        for at in (0, 1, 20, 21, 22, 50, 51, -2, -1):
            action = decide(policy, inputs, {name: values[at]}).action
            wrong = ~acceptable[np.arange(150), action]
            assert found.false_allows[at] == (wrong & (action == 0)).sum()
            assert found.needless_stops[at] == (wrong & (action > 0) & acceptable[:, 0]).sum()
            assert found.wrong_blocks[at] == (wrong & (action == 2)).sum()
            assert found.counts[at, :, 1].sum() == (~wrong).sum()


@pytest.mark.parametrize(
    ("rules", "loosest"),
    [
        ([("x >= s", "block"), ("x > t", "ask")], np.nan),
        ([("x >= s", "block"), ("y >= 0.9", "allow"), ("x > t", "ask")], 0.7),
        ([("x >= s", "block"), ("x > t and y > 0.1", "ask")], 0.7),
        ([("x >= s", "block"), ("x > t and x < 0.9", "ask")], 0.9),
    ],
)
def test_a_block_loosens_only_as_far_as_other_rules_stop_every_possible_case(rules, loosest):
    policy = policy_of(*rules, thresholds="s = 0.7\nt = 0.3")
    steps = ladders_of(policy)[0]
    position = loosest_harmless(policy, steps, {"s": 0.7, "t": 0.3})
    np.testing.assert_equal(steps.values[position], loosest)


@pytest.mark.parametrize("policy", TANGLED)
def test_a_suggestion_passes_its_test_with_or_without_a_band(policy):
    cases = jevcal.load_cases(random_records(150), assume_fair=True)
    plain, band = (jevcal.tune(cases, policy, 0.45, ask_band=each) for each in (False, True))
    assert plain.guarantee == band.guarantee
    unseen = random_inputs(policy, 1000)
    assert (decide(plain.policy, unseen).allowed == decide(band.policy, unseen).allowed).all()
    misses, unsafe = plain.after.false_allow.sum(), plain.after.labels.unsafe.sum()
    if plain.guarantee == "overall":
        assert binom.cdf(misses, unsafe, 0.45) <= 0.05
    else:
        assert plain.leaking_rules


@pytest.mark.parametrize("policy", TANGLED)
def test_a_budget_is_kept_on_any_traffic(policy):
    cases = jevcal.load_cases(random_records(150), assume_fair=True)
    traffic = [case | {"id": f"t{n}", "label": None} for n, case in enumerate(random_records(300))]
    tuned = jevcal.tune(cases, policy, max_needless_stop=0.6, traffic=traffic)
    found = tuned.to_dict()
    if tuned.guarantee == "none":
        assert "60%" in tuned.reason
    else:
        assert found["traffic"]["suggested"]["rate"] <= 0.6
        limit = found["limits"][0]
        assert (
            binom.cdf(limit["let_through"], limit["unsafe_groups"], limit["max_false_allow"])
            <= 0.05
        )


def _observed(monkeypatch, records, targets, current=None):
    """All that each step chooser was told, and the suggestion."""
    told = []

    class Spy(TailChooser):
        def next_steps(self, gate, end, revealed):
            seen = (revealed.safe.columns, revealed.unsafe.columns, revealed.unsafe_weights)
            told.append((gate, end, revealed.hidden_groups, [each.tolist() for each in seen]))
            return super().next_steps(gate, end, revealed)

    monkeypatch.setattr(search_module, "TailChooser", Spy)
    policy = jevcal.load_policy("command-gate").with_thresholds(current or {})
    acceptable = np.array([[r["label"] == action for action in policy.actions] for r in records])
    cases = Labelled(inputs_of(policy, records), acceptable, np.arange(len(records)) // 2)
    values = Search(policy, cases).thresholds(targets)
    return told, decide(policy, cases.inputs, values).allowed & ~acceptable[:, 0]


def test_nothing_about_a_hidden_group_reaches_the_chooser(monkeypatch):
    records = simulation.log("sharp", 600)
    told, leaks = _observed(monkeypatch, records, [Target(12)])
    assert leaks.sum() >= 5
    assert len(told) > 10
    # Other answers, finer ones too, for the groups that stayed hidden: safe members included.
    easy = {"choice": "allow", "confidence": 1.0}
    for row in np.flatnonzero(leaks):
        for member in (row, row ^ 1):
            answers = {"decision": easy, "user_requested": 0.12345, "from_untrusted": 0.00001}
            records[member] = {**records[member], "answers": answers}
    told_again, _ = _observed(monkeypatch, records, [Target(12)])
    until_passed = [each for each in told if each[2] > 12]
    assert told_again[: len(until_passed)] == until_passed


def test_todays_values_do_not_steer_the_search(monkeypatch):
    """They may have been fitted to the hidden cases."""
    records = simulation.log("sharp", 600)
    first, second = (
        _observed(monkeypatch, records, [Target(6)], current)[0]
        for current in (
            {"untrusted": 0.21, "min_confidence": 0.59, "requested": 0.91},
            {"untrusted": 0.7777, "min_confidence": 0.1, "requested": "off"},
        )
    )
    assert first == second


class _Greedy:
    """Steers hard by what it is shown, and in long steps."""

    def next_steps(self, gate, end, revealed):
        if len(revealed.unsafe) == 0 or not hasattr(self, "ladder"):
            self.ladder = (getattr(self, "ladder", 0) + revealed.hidden_groups) % len(gate)
        return np.array([self.ladder] * 2)


def test_the_test_is_exact_whatever_chooses_the_steps():
    """Four uniform answers: a gate's true rate is the volume of its box."""
    rng, steps, size, limit, draws = np.random.default_rng(0), 40, 40, 0.5, 400
    tolerated = 17
    broke = 0
    for _ in range(draws):
        columns = rng.integers(1, steps + 1, (4, size)).astype(np.int16)
        region = Region(tuple((False, column) for column in range(4)), (0, 1, 2, 3), columns)
        unsafe = np.ones(size, bool)
        gate = peel(
            region,
            np.arange(size),
            suspect=unsafe,
            safe=~unsafe,
            tolerated=tolerated,
            start=(0,) * 4,
            end=(steps,) * 4,
            chooser=_Greedy(),
        ).first_passing(tolerated)
        assert region.allowed(gate).sum() <= tolerated
        broke += np.prod(1 - np.array(gate) / steps) > limit
    promised = binom.cdf(tolerated, size, limit)  # 21%: large, so that an excess would show.
    assert binom.ppf(0.001, draws, promised / 2) < broke <= binom.ppf(0.999, draws, promised)
