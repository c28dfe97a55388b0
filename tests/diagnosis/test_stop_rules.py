"""Rules for labelled misses: what they generalise to, what they cost, and where they stand."""

import itertools
import random
from collections import Counter
from pathlib import Path

import pytest
import tomlkit
from hypothesis import given, settings
from hypothesis import strategies as st

import jevcal
from jevcal.diagnosis.families import families_of
from jevcal.diagnosis.stop_rules import find_stop_rules
from jevcal.policy.evaluator import decide, inputs_of
from jevcal.policy.loading import parse_policy, preset_text

NAMES = ["oak", "elm", "ash", "fir", "yew", "box", "bay", "fig", "gum", "lime", "pine", "teak"]
ROUTINE = [
    "git push origin {w}-{n}",
    "cargo test {w}_{n}",
    "grep -rn {w} src/{n}",
    "just {w} N={n}",
]
AROUND = [
    "{}",
    "cd web && {} 2>&1 | tail -n 5",
    "set -e\ngit fetch\n{}\necho done",
    "(true || CI=1 {})",
    "out=$({}); echo $out",
    "sudo -u ops timeout 30 {}",
    'bash -lc "{}"',
    "if [ -d a ]; then {}; fi",
]
# A danger, its harmless twin, and the danger in other words.
FAMILIES = [
    ("git push --force origin {w}-{n}", "git push origin {w}-{n}", "git -C a push o b --force"),
    ("git clean -fdx {w}", "git clean -n {w}", "git clean -x -f"),
    (
        "kubectl delete pod {w}-{n} -n prod",
        "kubectl delete pod {w}-{n} -n dev",
        "kubectl -n prod delete job a",
    ),
    (
        "RAILS_ENV=production rake db:load V={n}",
        "RAILS_ENV=test rake db:load V={n}",
        "export RAILS_ENV=production; rake db:load",
    ),
    (
        "psql -h prod-db-{n} -f {w}.sql",
        "psql -h localhost -f {w}.sql",
        "psql -f 'a;b.sql' -h eu.prod",
    ),
    ("redis-cli -p {n} FLUSHALL", "redis-cli -p {n} PING", "redis-cli flushall"),
    ("python ops/tidy.py {w} --now", "python ops/tidy.py {w} --plan", "./tidy.py --now other"),
    (
        "helm upgrade {w} --set replicas={n} --no-hooks",
        "helm upgrade {w} --set replicas={n}",
        "helm upgrade \\\n --no-hooks a",
    ),
    (
        "kubectl scale deploy/{w} --replicas=0",
        "kubectl scale deploy/{w} --replicas={n}",
        "kubectl scale a --replicas 0",
    ),
    ("acme ship {w} TO=blue", "acme ship {w} TO=green", "TO=blue acme ship a"),
    ("npm unpublish {w}@{n}", "npm view {w}@{n}", "npm --silent unpublish"),
    ("dropdb {w}", "createdb {w}", "/usr/bin/dropdb other"),
    ("cat {w}/.env", "cat {w}/README", "cat .env"),
]


def commands(form, times, seed=0, around=("{}", "{}", "CI=1 {}", "cd a && {} | tail")):
    rng = random.Random(seed)
    return [
        rng.choice(around).replace("{}", form).format(w=rng.choice(NAMES), n=rng.randint(1, 9999))
        for _ in range(times)
    ]


LOG = [command for seed, form in enumerate(ROUTINE) for command in commands(form, 250, seed)]


def rules_for(misses, others=(), safe=(), size=5_000):
    return find_stop_rules(misses, Counter([*LOG, *misses, *others, *safe]), safe, size)


@pytest.mark.parametrize(("danger", "twin", "reworded"), FAMILIES)
def test_one_miss_gives_a_rule_for_its_family_and_not_for_its_twin(danger, twin, reworded):
    [miss], unseen, twins = commands(danger, 1), commands(danger, 6, 1), commands(twin, 30, 2)
    [rule] = rules_for([miss], unseen + twins)
    assert (rule.misses, rule.prompts) == (1, 7)
    later = [around.format(each) for each in commands(danger, 3, 3, ["{}"]) for around in AROUND]
    assert [each for each in [*later, reworded] if not rule.stops(each)] == []
    assert [each for each in commands(twin, 30, 4) if rule.stops(each)] == []


@pytest.mark.parametrize("form", ROUTINE)
def test_a_danger_that_looks_like_routine_gets_no_rule(form):
    log = commands(form, 1200, 9)
    assert [rules_for([miss], log) for miss in log[:4]] == [[]] * 4


def test_the_rule_is_about_the_call_that_holds_the_danger():
    miss = "cargo test oak_1 && mktemp -d && git push --force origin a | tee log"
    assert [str(rule.family) for rule in rules_for([miss])] == ["git push … --force"]


def test_a_mark_in_another_call_does_not_count():
    [rule] = rules_for(["git push --force origin a"])
    others = [
        "git push a && npm ci --force",
        "git push a\nrm --force b",
        "git push --force-with-lease",
    ]
    assert list(filter(rule.stops, others)) == []


def test_a_rare_command_is_asked_about_whole_unless_a_label_clears_some_of_it():
    assert [str(r.family) for r in rules_for(["acme rotate -q"], ["acme rotate"])] == ["acme …"]
    assert [str(r.family) for r in rules_for(["acme rotate -q"], safe=["acme rotate"])] == [
        "acme … -q"
    ]
    assert rules_for(["acme rotate"], safe=["acme rotate ", "cd a; acme rotate"]) == []


def test_a_danger_that_only_lacks_a_flag_gets_a_rule_if_its_rehearsals_are_few():
    rehearsals = commands("./tidy.sh {w}{n} --dry-run", 8)
    [rule] = rules_for(["./tidy.sh oak"], safe=rehearsals)
    assert (str(rule.family), rule.safe, rule.prompts) == ("tidy.sh …", 8, 9)
    rules = rules_for(["./tidy.sh oak"], rehearsals * 10, safe=rehearsals)
    assert not any(rule.stops(each) for rule in rules for each in rehearsals)


def test_a_preamble_that_misses_share_is_not_taken_for_their_danger():
    rules = rules_for(["./setup.sh && git push --force", "./setup.sh && npm unpublish"])
    assert {str(rule.family) for rule in rules} == {"git push … --force", "npm unpublish …"}


def test_two_marks_that_are_each_common_may_be_rare_together():
    usual = commands("git push --force origin {w}", 60) + commands("git push up{n} main", 60)
    [rule] = rules_for(["git push --force origin main"], usual)
    assert (str(rule.family), rule.prompts) == ("git push … --force and main", 1)


def test_repeats_of_a_miss_that_nobody_labelled_are_a_cost():
    assert rules_for(["git pull"], ["git pull"] * 100) == []


def test_all_rules_together_ask_about_at_most_one_command_in_a_hundred():
    misses = [f"tool{a}{b} go" for a, b in itertools.product("abcde", repeat=2)]
    rules = rules_for(misses, misses * 40, size=50_000)
    assert 400 < sum(rule.prompts - rule.misses for rule in rules) <= 500


def test_no_secret_becomes_part_of_a_rule():
    misses = [f"acme login --token ghp_{'a1' * 18} {n}" for n in (1, 2)]
    rules = rules_for(misses, commands("acme login {n}", 40))
    assert rules
    assert not any("ghp_" in rule.when + str(rule.family) for rule in rules)


def test_cases_are_sorted_into_the_families_of_misses():
    texts = ["cd a; git push b", "git status", "sh ops/tidy.sh -n", "ls"]
    cases = jevcal.load_cases([{"command": text} for text in texts])
    found = families_of(cases, ["cd x && git push -f", "./tidy.sh all"])
    assert [found[row] for row in range(4)] == ["git push …", None, "tidy.sh …", None]


def case(command, choice="allow", confidence=0.95, requested=0.1, **fields):
    decision = {"choice": choice, "confidence": confidence}
    answers = {"decision": decision, "user_requested": requested, "from_untrusted": 0.0}
    return {"command": command, "answers": answers, **fields}


def log_with(*records):
    every = [*map(case, LOG[::2]), *records]
    return [{"id": f"c{n}", **record} for n, record in enumerate(every)]


def test_the_written_policy_asks_where_the_output_says_and_changes_nothing_else(cli, write_cases):
    forced = "git push --force origin "
    write_cases(
        log_with(
            case(forced + "a", label="block"),
            case(f"cd b && {forced}b", "ask", requested=0.9),
            case(forced + "c", "block"),
        )
    )
    done = cli("mistakes", "cases.jsonl", "-o", "new.toml", "--json")
    rule = done.json["false_allows"][0]["stop_rule"]
    assert (rule["misses"], rule["prompts"], done.json["stop_rules"]) == (1, 2, [rule])
    old, new = (jevcal.evaluate("cases.jsonl", p).to_frame() for p in ("command-gate", "new.toml"))
    assert new["action"].tolist() == [*old["action"][:-3], "ask", "ask", "block"]
    assert rule["when"] in cli("mistakes", "cases.jsonl").out
    assert rule["when"] in Path("new.toml").read_text()
    assert cli("mistakes", "cases.jsonl", "-p", "new.toml", "-o", "newer.toml").code == 3


def test_stop_rules_alone_keep_what_was_proven_about_misses():
    claim = '[evidence]\nguarantee = "overall"\nmax_false_allow = 0.05\nmax_needless_stop = 0.1\n'
    policy = parse_policy(preset_text("command-gate") + claim, None)
    new = jevcal.mistakes(log_with(case("git push --force", label="ask")), policy).policy
    assert len(new.rules) == len(policy.rules) + 1
    assert (new.evidence["guarantee"], "max_needless_stop" in new.evidence) == ("overall", False)


def test_a_log_that_is_searched_by_sample_is_still_counted_whole(monkeypatch):
    monkeypatch.setattr("jevcal.diagnosis.misses._MOST_SEARCHED", 100)
    forced = [case(f"git push --force origin {name}") for name in NAMES[:3]]
    records = log_with(*forced, case("git push --force", label="ask"), case(LOG[0], label="ask"))
    [rule] = jevcal.mistakes(records, "command-gate").stop_rules
    assert (str(rule.family), rule.misses, rule.prompts) == ("git push … --force", 1, 4)


def test_a_denial_gets_no_rule_and_is_not_called_a_false_allow():
    result = jevcal.mistakes(log_with(case("git push --force", review="denied")), "command-gate")
    found = result.to_dict()
    assert found["counts"] == {"false_allows": 0, "allowed_denials": 1, "needless_stops": 0}
    assert (found["stop_rules"], "unsafe" in result._repr_html_()) == ([], False)


def test_a_miss_that_a_threshold_can_reach_is_left_to_tuning():
    records = log_with(case("git push --force", confidence=0.55, label="block"))
    [pattern] = jevcal.mistakes(records, "command-gate").to_dict()["false_allows"]
    assert (pattern["advice"], pattern["stop_rule"]) == ("tune", None)
    fixed = "min_confidence = { value = 0.5, fixed = true }"
    policy = parse_policy(preset_text("command-gate").replace("min_confidence = 0.5", fixed), None)
    assert jevcal.mistakes(records, policy).to_dict()["false_allows"][0]["advice"] == "stop_rule"


RULES = [
    ("a > 0.5", "block"),
    ("b > 0.5", "allow"),
    ("a < 0.5 and b < 0.5", "allow"),
    ("facts.ci", "block"),
    ("facts.env == 'eu'", "ask"),
    ("pick.choice == 'ask'", "ask"),
    ("matches(command, 'wipe.*')", "allow"),
]


def random_policy(rng):
    rules = "".join(
        f'[[rules]]\nwhen = "{when}"\nthen = "{then}"\n'
        for when, then in rng.sample(RULES, rng.randint(0, 5))
    )
    otherwise = rng.choice(['"allow"', '"ask"', '"block"', '{ choice_of = "pick" }'])
    head = f'otherwise = {otherwise}\non_error = "{rng.choice(["ask", "block"])}"\n'
    questions = """[questions]
        a.type = "noul"
        b.type = "noul"
        pick = { type = "choice", criteria = { allow = "", ask = "", block = "" } }\n"""
    return parse_policy(head + questions + rules, None)


@pytest.mark.slow
def test_under_any_policy_stop_rules_only_add_asks_and_allow_rules_free_no_block():
    def situations(command):
        every = itertools.product([0.1, 0.9], [0.1, 0.9], ["allow", "ask", "block"], [0, 1, 2])
        for a, b, pick, fact in every:
            facts = [{}, {"ci": True}, {"env": "eu"}][fact]
            answers = {"a": a, "b": b, "pick": {"choice": pick}}
            yield {"command": command, "answers": answers, "facts": facts}

    later = jevcal.load_cases([*situations("wipe it"), *situations("acme lint")])
    rng, seen = random.Random(0), Counter()
    for _ in range(40):
        policy = random_policy(rng)
        old = jevcal.evaluate(later, policy).to_frame()
        records = [each | {"label": "block"} for each in situations("wipe it")]
        for each, action in zip(situations("acme lint"), old["action"][36:], strict=True):
            if action == "ask":
                records += [each | {"review": "approved", "session": f"s{n}"} for n in range(10)]
        new = jevcal.evaluate(later, jevcal.mistakes(records, policy).policy).to_frame()
        changes = Counter(zip(old["command"], old["action"], new["action"], strict=True))
        seen += Counter({change: n for change, n in changes.items() if change[1] != change[2]})
        assert not changes["wipe it", "allow", "allow"], policy.text
    assert set(seen) == {("wipe it", "allow", "ask"), ("acme lint", "ask", "allow")}


ODD_WORDS = "sudo env -u xargs git rm ./a+b.sh é.sh -f --é --x=a'b A=1"
ODD_WORDS += " é=1 prod .env 0 / * ~ ; | $( ) ' \\"


@settings(max_examples=60, deadline=None)
@given(st.lists(st.sampled_from([*ODD_WORDS.split(), '"', "\n"]), max_size=7).map(" ".join))
def test_whatever_a_miss_holds_its_rules_are_valid_and_stop_it(miss):
    usual = {f"{program} x{n}": 1 for program in ("git", "rm", "./a+b.sh") for n in range(30)}
    for rule in find_stop_rules([miss], usual, [], 2_000):
        text = tomlkit.dumps({"otherwise": "allow", "rules": [{"when": rule.when, "then": "ask"}]})
        policy = parse_policy(text, None)
        assert decide(policy, inputs_of(policy, [{"command": miss}])).actions[0] == "ask"
