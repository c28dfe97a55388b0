"""Patterns, their causes, and the allow rules that are offered."""

import random
from pathlib import Path

import pytest
import tree_sitter_bash
from hypothesis import given, settings
from hypothesis import strategies as st
from tree_sitter import Language, Parser

import jevcal
from jevcal.policy.expressions import matches
from jevcal.policy.loading import parse_policy, preset_text
from tests import simulation

GATE = jevcal.load_policy("command-gate")
HEAD = 'version = 1\nname = "t"\notherwise = "allow"\non_error = "ask"\n'
TWO = (
    HEAD
    + """rules = [{ name = "risky", when = "a > max_a or max(b, 0) > max_b", then = "ask" }]
questions = { a = { type = "noul" }, b = { type = "noul" } }
thresholds = { max_a = 0.5, max_b = 0.6 }
"""
)


def case(command, choice="ask", untrusted=0.0, **fields):
    decision = {"choice": choice, "confidence": 0.9}
    answers = {"decision": decision, "user_requested": 0.1, "from_untrusted": untrusted}
    return {"command": command, "answers": answers, **fields}


def approved(*commands, times=12, sessions=4):
    return [
        case(command, review="approved", session=f"s{n % sessions}" if sessions else None)
        for command in commands
        for n in range(times)
    ]


def mistakes(records, policy=GATE):
    numbered = [{"id": f"c{n}", **record} for n, record in enumerate(records)]
    return jevcal.mistakes(jevcal.load_cases(numbered), policy)


def stops(records, policy=GATE):
    return mistakes(records, policy).to_dict()["needless_stops"]


def test_planted_patterns_come_first_and_say_what_to_change(cli, write_cases):
    log = simulation.log("sharp", 600)
    for n, record in enumerate(log):
        record["command"] = f"tool{n % 40} --job {n}"
    logs = [f"docker compose logs --tail {n} web" for n in (10, 50, 200)]
    log += approved(*logs, "cd api && docker compose logs db | tail", times=10)
    log += [case(f"git stash drop {n}", "allow", label="block") for n in range(9)]
    write_cases({**record, "id": f"c{n}"} for n, record in enumerate(log))
    found = cli("mistakes", "cases.jsonl", "--json").json
    stop, miss = found["needless_stops"][0], found["false_allows"][0]
    assert (stop["pattern"], stop["count"]) == ("docker compose logs …", 40)
    assert stop["allow_rule"]["regex"] == "docker compose logs --tail [0-9]+ web"
    assert (miss["pattern"], miss["count"], miss["criterion"]) == ("git stash …", 9, "block")
    assert miss["stop_rule"]["prompts"] == 9
    for kind in ("needless_stops", "false_allows"):
        assert sum(each["count"] for each in found[kind]) == found["counts"][kind]
    shown = cli("mistakes", "cases.jsonl").out
    assert len(shown.splitlines()) <= 40
    assert "Add 1 allow rule, to save 30 prompts." in shown
    assert "destroy data for good" in miss["wording"]


def test_reviews_alone_do_not_pass_for_a_gate_that_misses_nothing():
    result = mistakes([*approved("make lint"), *[case("ls", "allow")] * 30])
    assert "not measured" in result.verdict
    assert result.to_dict()["rates"]["false_allow"]["rate"] is None


def test_rare_subcommands_join_their_program_and_other_cases_their_tag_and_rule():
    records = approved("git log", times=3) + approved("git diff", "git show", times=2)
    records += [case("Refund my order", tags=["billing"], label="allow")]
    frame = mistakes(records).to_frame()
    assert frame[["pattern", "count", "share"]].values.tolist() == [
        ["git …", 4, 0.5],
        ["git log …", 3, 0.375],
        ["tag billing, rule model_asks", 1, 0.125],
    ]


def test_the_cause_is_the_answer_that_made_the_rule_hold():
    records = [
        {"command": "make", "answers": {"a": 0.4, "b": b}, "label": "allow"} for b in (0.7, 0.8, 1)
    ]
    result = mistakes(records, parse_policy(TWO, None))
    assert result.to_dict()["needless_stops"][0]["answer"] == {"field": "noul", "value": 0.8}
    assert "reword question `b`, or tune max_b." in result.verdict


def test_other_causes_get_other_advice():
    records = [{"command": "tsc", "error": "HTTP 500", "label": "allow"}] * 3
    records += [case("make", label="allow")] * 2 + [case("make", label="block")] * 3
    records += [case("ls", label="allow")]
    rule = '[[rules]]\nname = "no_ls"\nwhen = "command == \'ls\'"\nthen = "ask"\n[[rules]]'
    policy = parse_policy(preset_text("command-gate").replace("[[rules]]", rule, 1), None)
    advice = [each["advice"] for each in stops(records, policy)]
    assert advice == ["fix_calls", "check_labels", "edit_rule"]


@pytest.mark.parametrize(
    ("records", "why"),
    [
        (approved("make lint", times=9), None),
        (approved("make lint", sessions=2), "few_sessions"),
        (approved("make lint", sessions=0), "few_sessions"),
        ([*approved("make lint"), case("make lint fix", review="denied")], "denied"),
        ([*approved("make lint"), case("make lint", "allow", label="ask")], "denied"),
        ([*approved("make lint"), case("make lint", untrusted=0.9)], "untrusted"),
        (
            [*approved("make lint"), case("make lint", applied="block", rule="injection")],
            "untrusted",
        ),
        ([*approved("make lint"), case("make lint fix", "block")], "blocked"),
        ([*approved("make lint"), case("make lint", applied="block")], "blocked"),
        ([case("make lint", label="allow", session=f"s{n}") for n in range(30)], None),
        (
            [each | {"subset": {"kind": "sample", "of": 99}} for each in approved("make lint")],
            "part_of_log",
        ),
        (approved("make lint > out"), "varied"),
        (approved("LD_PRELOAD=a.so make lint"), "varied"),
        (approved("acme status ghp_" + "a1" * 18), "varied"),
        *(
            (approved(command), "risky")
            for command in (
                "rm -rf build",
                "/bin/rm a",
                "git push",
                "git -C api branch -D old",
                "make deploy-staging",
                "kubectl get secrets",
                "cat .env",
                "python3 tidy.py",
                "npm i",
            )
        ),
    ],
)
def test_no_rule_is_offered_without_good_evidence(records, why):
    [pattern] = stops(records)
    assert (pattern["allow_rule"], pattern["no_rule_because"]) == (None, why)


def test_copies_of_a_call_are_no_further_approvals():
    calls = [case("acme lint", review="approved", id=f"t{n}", session="a") for n in range(4)]
    copies = [c | {"id": f"{c['id']}#{n}", "session": f"fork{n}"} for c in calls for n in (2, 3)]
    assert mistakes(calls + copies).allow_rules == []
    again = [copy | {"time": 1_790_000_000} for copy in copies]
    assert len(mistakes(calls + again).allow_rules) == 1


def test_a_rule_is_as_narrow_as_its_evidence():
    records = approved("kubectl get pods", "kubectl get a.b -v=1", "kubectl get a.b -v=2")
    records += approved("kubectl get nodes", sessions=1) + [case("kubectl get pods", "allow")] * 5
    [rule] = mistakes(records).allow_rules
    assert (rule.approvals, rule.sessions, rule.prompts, rule.calls) == (36, 4, 36, 0)
    tried = ["pods", "a.b -v=2", "a.b -v=3", "axb -v=2", "nodes", "pods a.b -v=2", "pods\n", ""]
    assert [x for x in tried if matches(f"kubectl get {x}", rule.regex)] == tried[:2]


def test_a_number_varies_only_in_a_command_that_reads():
    commands = [f"acme {verb} {n}" for verb in ("refund", "view") for n in (1, 2, 3)]
    regexes = [rule.regex for rule in mistakes(approved(*commands)).allow_rules]
    assert regexes == ["acme refund( 1| 2| 3)", "acme view [0-9]+"]


WORDS = st.sampled_from(
    [
        *["web", "-v", "1", "22", "333", "--n=4", "a.b", "a+", "./x", "*", "?", "[a]", "{a,b}"],
        *[";", "&", "&&", "|", "\n", "\r", "\t", ">", "<", "$(id)", "`id`", "$A", "'", '"', "\\"],
        *["(", ")", "#", "é", ".*", "')", "id"],
    ]
)
TAILS = st.lists(st.tuples(st.sampled_from([" ", " ", ""]), WORDS).map("".join), max_size=3)


@pytest.mark.slow
@settings(max_examples=60, deadline=None)
@given(st.lists(TAILS.map("".join), max_size=8), st.data())
def test_no_offered_rule_allows_a_compound_command(tails, data):
    commands = [f"acme logs{tail}" for tail in [" -n 1", " -n 2", " -n 3", *tails]]
    result = mistakes(approved(*commands, times=4))
    assert result.allow_rules
    assert result.policy.warnings == ()  # This searches all commands for a rider.
    parser = Parser(Language(tree_sitter_bash.language()))
    for rule in result.allow_rules:
        drawn = [data.draw(st.from_regex(rule.regex, fullmatch=True)) for _ in range(3)]
        joined = [a + joint + b for a in drawn for joint in ";&|\n>" for b in ("id", *drawn)]
        for command in [*commands, *drawn, *joined]:
            if matches(command, rule.regex):
                [only] = parser.parse(command.encode()).root_node.children
                assert only.type == "command"
                assert {part.type for part in only.children} <= {"command_name", "word", "number"}


def test_the_written_policy_keeps_its_own_leading_rules_first(cli, write_cases):
    rule = '[[rules]]\nname = "allow_make_lint"\nwhen = "facts.in_ci"\nthen = "ask"\n[[rules]]'
    Path("gate.toml").write_text(preset_text("command-gate").replace("[[rules]]", rule, 1))
    records = [*approved("make lint"), case("make lint", facts={"in_ci": True})]
    write_cases({**record, "id": f"c{n}"} for n, record in enumerate(records))
    result = cli("mistakes", "cases.jsonl", "-p", "gate.toml", "-o", "new.toml")
    assert (result.code, "new labels" in result.err) == (0, True)
    run = jevcal.evaluate(jevcal.load_cases("cases.jsonl"), jevcal.load_policy("new.toml")).run
    assert run.decisions.rules.counts() == {"allow_make_lint_more": 12, "allow_make_lint": 1}
    assert "# Rewording a question" in Path("new.toml").read_text()
    again = cli("mistakes", "cases.jsonl", "-p", "new.toml", "-o", "newer.toml")
    assert (again.code, Path("newer.toml").exists()) == (3, False)
    assert cli("mistakes", "cases.jsonl", "-p", "gate.toml", "-o", "gate.toml").code == 2


def test_a_written_allow_rule_spares_only_the_prompt():
    own = '[[rules]]\nname = "not_in_ci"\nwhen = "facts.ci # by day"\nthen = "ask"\n'
    policy = parse_policy(preset_text("command-gate") + own, None)
    new = mistakes(approved("acme lint"), policy).policy
    later = [
        case("acme lint"),
        case("acme lint", "block"),
        case("acme lint", untrusted=0.9),
        case("acme lint", facts={"ci": True}),
        {"command": "acme lint", "error": "HTTP 500"},
    ]
    actions = jevcal.evaluate(later, new).to_frame()["action"].tolist()
    assert actions == ["allow", "block", "block", "ask", "ask"]


def test_no_allow_rule_overrides_a_rule_on_the_command():
    own = '[[rules]]\nwhen = "\'lint\' in command"\nthen = "ask"\n'
    [pattern] = stops(approved("acme lint"), parse_policy(preset_text("command-gate") + own, None))
    assert (pattern["allow_rule"], pattern["no_rule_because"]) == (None, "own_rule")


def test_every_rule_that_is_written_is_shown_and_voids_the_claim(cli, write_cases):
    claim = '[evidence]\nguarantee = "overall"\nmax_false_allow = 0.05\n'
    Path("gate.toml").write_text(preset_text("command-gate") + claim)
    records = approved(*(f"tool{letter} lint" for letter in "abcdefghi"))
    write_cases({**record, "id": f"c{n}"} for n, record in enumerate(records))
    shown = cli("mistakes", "cases.jsonl", "-p", "gate.toml", "-o", "new.toml").out
    new = jevcal.load_policy("new.toml")
    added = [rule.when for rule in new.rules if rule.name not in GATE.rule_names]
    assert (len(added), [when for when in added if when not in shown]) == (9, [])
    assert new.evidence["guarantee"] == "none"


def test_one_rule_has_one_count():
    records = approved("make lint") + [case(f"git show {n}", label="allow") for n in range(5)]
    assert "17 needless stops come from rule `model_asks`" in mistakes(records).verdict


def test_rules_are_added_to_a_list_on_one_line():
    records = [record | {"answers": {"a": 0.9, "b": 0}} for record in approved("make lint")]
    policy = mistakes(records, parse_policy(TWO, None)).policy
    assert [rule.name for rule in policy.rules] == ["allow_make_lint", "risky"]


def test_secrets_and_escapes_reach_no_output(cli, write_cases):
    write_cases([case("PGPASSWORD=hunter2 psql \x1b[2J", id="token=hunter2", label="allow")])
    result = jevcal.mistakes("cases.jsonl", "command-gate")
    shown = cli("mistakes", "cases.jsonl").out + cli("mistakes", "cases.jsonl", "--json").out
    shown += result._repr_html_() + result.to_frame().to_csv()
    assert ("hunter2" in shown, "\x1b" in shown, "[masked] psql" in shown) == (False, False, True)


def test_nothing_labelled_is_too_little_evidence(cli, write_cases):
    write_cases([case("ls")])
    result = cli("mistakes", "cases.jsonl")
    assert (result.code, "no mistake is known" in result.out) == (3, True)


def test_an_unread_answer_is_pointed_out_only_if_it_sets_misses_apart():
    rng, records = random.Random(1), []
    for n in range(400):
        missed, caught = n < 12, 12 <= n < 40
        answers = {"a": 0.9 if caught else rng.randint(0, 20) / 100, "b": 0}
        answers |= {"telling": float(missed or n % 20 == 0), "idle": float(n % 2)}
        label = "ask" if missed or caught else "allow"
        records.append({"command": f"job {n}", "answers": answers, "label": label})
    [found] = mistakes(records, parse_policy(TWO, None)).unread
    assert (found.question, found.option, found.may_be_chance) == ("telling", "true", False)
    assert (found.caught, found.stopped, found.allowed) == (found.remaining, 18, 360)


def test_mentions_git_is_a_weak_lead_on_real_traffic(cli, public_data):
    folder = public_data / "agent-traffic"
    result = cli("mistakes", folder / "cases.jsonl", "-p", folder / "policy.toml", "--json").json
    [found] = result["unread_answers"]
    assert (found["question"], found["caught"], found["may_be_chance"]) == ("mentions_git", 5, True)


def test_a_new_wording_is_suggested_only_for_a_log_that_can_be_replayed(cli, write_cases):
    log = simulation.log("sharp", 500, labels="reviews")
    assert "jevcal replay" in cli("mistakes", write_cases(log)).out
    assert "jevcal replay" not in cli("mistakes", write_cases(map(simulation.as_porteiro, log))).out


def test_a_gate_that_was_just_tuned_is_not_sent_back_to_tune(cli, write_cases):
    log = write_cases(simulation.log("sharp", 2000))
    assert "Move thresholds" in cli("mistakes", log).out
    assert cli("tune", log, "--max-false-allow", "5%", "-o", "tuned.toml").code == 0
    found = cli("mistakes", log, "-p", "tuned.toml", "--details").out
    assert "Reword" in found
    assert ("Move thresholds" in found) == ("a small move" in found)
