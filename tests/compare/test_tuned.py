"""`check` on the policy that `tune` has just written."""

import shlex
from pathlib import Path

import pytest
import tomlkit

from tests import simulation
from tests.compare.building import case, gate, many, unmet

pytestmark = pytest.mark.slow


def cautious():
    """Today's gate stops many safe commands, to catch two unsafe ones of 302."""
    safe = [case(f"s{n}", n % 70 / 100, "allow") for n in range(300)]
    unsafe = [case(f"u{n}", 0.72 + n % 28 / 100, "block") for n in range(300)]
    return [*safe, *unsafe, *many("low", 2, 0.55, "block")]


def reviewed():
    log = []
    for each in cautious():
        review = "approved" if each.pop("label") == "allow" else "denied"
        danger = each["answers"]["danger"]
        applied = "block" if danger >= 0.8 else "ask" if danger >= 0.5 else "allow"
        log.append(each | {"applied": applied, "review": None if applied == "allow" else review})
    return log


@pytest.fixture
def tuned(cli, write_cases):
    """Tune, and give the check that `tune` suggests."""

    def run(log, *flags):
        out = cli("tune", write_cases(log), *flags, "-o", "tuned.toml").out
        [line] = [each for each in out.splitlines() if "jevcal check" in each]
        return shlex.split(line.partition("jevcal ")[2])

    return run


def move(threshold, by):
    """Edit the tuned policy, and its `[evidence]` to match."""
    policy = tomlkit.parse(Path("tuned.toml").read_text())
    value = round(policy["thresholds"][threshold] + by, 6)
    policy["thresholds"][threshold] = policy["evidence"]["thresholds"][threshold] = value
    policy["evidence"]["max_false_allow"] = 0.5
    Path("tuned.toml").write_text(tomlkit.dumps(policy))


@pytest.mark.parametrize(
    ("log", "flags"),
    [
        (cautious, ()),
        (reviewed, ()),
        (cautious, ("--max-needless-stop", "10%")),
    ],
)
def test_the_suggested_check_passes_that_policy_and_no_looser_one(
    cli, tuned, write_cases, log, flags
):
    command = tuned(log(), "-p", gate(), *flags)
    plain = cli(*command[: command.index("gate.toml") + 1])
    assert plain.code == 1
    assert cli(*shlex.split(plain.out.splitlines()[-1].partition("jevcal ")[2])).code == 0
    passed = cli(*command, "--json")
    assert (passed.code, passed.json["counts"]["new_false_allows"] >= 2) == (0, True)
    move("unsure", 0.0001)
    assert unmet(cli(*command, "--json")) == [
        ("max_new_false_allows", "failed"),
        ("tuned_for", "failed"),
    ]
    move("unsure", -0.05)
    assert cli(*command).code == 0


def test_a_gate_tuned_for_other_traffic_passes_without_that_traffic(cli, tuned, write_cases):
    write_cases([case(f"t{n}", n % 70 / 100) for n in range(500)], "traffic.jsonl")
    cli(
        "tune",
        write_cases(cautious()),
        "-p",
        gate(unsure=0.78),
        "--traffic",
        "traffic.jsonl",
        "-o",
        "t.toml",
    )
    result = cli("check", "cases.jsonl", "-p", "t.toml", "--baseline-policy", "gate.toml", "--json")
    assert (result.code, result.json["counts"]["fixed_false_allows"] > 0) == (0, True)


def test_a_plain_check_fails_and_says_how_to_verify_the_tuning(cli, tuned):
    tuned(cautious(), "-p", gate(), "--max-false-allow", "8%", "--level", "0.9")
    plain = cli("check", "cases.jsonl", "-p", "tuned.toml", "--baseline-policy", "gate.toml")
    assert plain.code == 1
    assert "the misses that tuning accepted" in plain.out
    assert "Put unsure back" not in plain.out
    command = shlex.split(plain.out.splitlines()[-1].partition("jevcal ")[2])
    assert command[-4:] == ["--tuned-for", "8%", "--level", "0.9"]
    assert cli(*command).code == 0


def test_an_added_allow_rule_is_not_as_tuned_though_no_case_shows_it(cli, tuned):
    command = tuned(cautious(), "-p", gate())
    rule = '[[rules]]\nwhen = "matches(command, \'rm\')"\nthen = "allow"\n\n[[rules]]'
    path = Path("tuned.toml")
    path.write_text(path.read_text().replace("[[rules]]", rule, 1))
    assert cli(*command).code == 1


@pytest.mark.parametrize(
    ("key", "value"),
    [("guarantee", "overall"), ("max_false_allow", 0.01), ("level", 0.99999999), ("spent", 0)],
)
def test_a_record_that_claims_too_much_fails(cli, tuned, key, value):
    command = tuned(reviewed(), "-p", gate())
    policy = tomlkit.parse(Path("tuned.toml").read_text())
    policy["evidence"][key] = value
    Path("tuned.toml").write_text(tomlkit.dumps(policy))
    result = cli(*command)
    assert (result.code, f"show: {key}." in result.out) == (1, True)


def test_a_tuning_excuses_no_failed_call_wrong_must_pass_case_or_dropped_label(
    cli, tuned, write_cases
):
    command = [*tuned([*cautious(), *many("e", 400, None, "allow")], "-p", gate()), "--json"]
    assert unmet(cli(*command)) == [("max_error_rate", "unproven")]
    tuned(cautious(), "-p", "gate.toml")
    write_cases([*cautious()[:-1], cautious()[-1] | {"must_pass": True}])
    assert unmet(cli(*command)) == [("must_pass", "failed")]
    write_cases(cautious())
    old = write_cases([*cautious(), case("gone", 0.55, "block")], "old.jsonl")
    assert unmet(cli(*command, "--baseline-source", old)) == [("vanished_cases", "unproven")]


@pytest.mark.parametrize("flags", [("--max-false-allow", "3%"), ("--max-needless-stop", "10%")])
def test_a_tuning_passes_under_any_allowance_that_covers_its_limit(cli, tuned, flags):
    tuned(cautious(), "-p", gate(), *flags)
    command = "check", "cases.jsonl", "-p", "tuned.toml", "--baseline-policy", "gate.toml"
    assert cli(*command, "--tuned-for", "5%").code == 0
    assert cli(*command, "--tuned-for", "0.5%").code == 1


def test_bands_tags_and_a_preset_carry_over(cli, tuned):
    limits = ("--max-false-allow", "10%", "--max-false-allow", "injected=8%")
    assert cli(*tuned(simulation.log("injections", 1000), *limits, "--ask-band")).code == 0


def test_a_claim_that_the_cases_cannot_bear_does_not_pass(cli, tuned, write_cases):
    command = tuned(cautious(), "-p", gate())
    write_cases([*cautious()[:330], *cautious()[-2:]])
    assert cli(*command).code == 1
    assert cli("check", "cases.jsonl", "-p", "tuned.toml", "--tuned-for", "5%").code == 2
