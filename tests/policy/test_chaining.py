import itertools
import json
import random
from pathlib import Path

import pytest

from jevcal import load_policy
from jevcal.policy import automata, chaining
from jevcal.policy.evaluator import decide, inputs_of
from jevcal.policy.expressions import matches
from jevcal.policy.loading import PRESETS, parse_policy

EXAMPLES = sorted((Path(__file__).parents[2] / "datasets/policies").glob("*.toml"))


def gate(*rules):
    tables = (f'[[rules]]\nwhen = {json.dumps(when)}\nthen = "{then}"\n' for when, then in rules)
    return parse_policy('otherwise = "ask"\nquestions.harm.type = "noul"\n' + "".join(tables), None)


def like(pattern):
    return f"matches(command, {pattern!r})"


SEPARATOR = like(r"(?s).*[;&|\n`(<>].*")
LEAKY = [
    *map(
        like,
        [
            r"cat(\s+[\w./-]+)*",
            r"git\s+diff",
            "cat .*",
            r"cat \S+",
            r"cat [^;&|<>`(]*",
            r"cat [^;&|<>`\n]*",
            r"cat [^;&|<>(\n]*",
            r"cat [^;&|`(\n]*",
            r"cat [^;|<>`(\n]*",
            r"cat [^;&<>`(\n]*",
            r"cat [ -~]+",
            r"cat [+-=a-z]+",
            r"cat[[:space:]]+\w+",
            r"cat [\pL\pP]+",
            r"cd \w+ && [a-z ]+",
            r"cd \w+\x{3b}r\w+",
            r"\Qcat (\E\w+",
            r'git commit -m "[^"]*"',
            r"git commit -m '.*'",
            r"echo \$'[^']*' '[^']*'",
            r"pwd|(?i)a-rare-tool --with --many --flags=\d{3,5} .+ --end",
        ],
    ),
    "'--dry-run' in command",
    "not " + like("rm .*"),
    like("pwd") + " or 'sudo' not in command",
    like("pwd") + " or " + like("cat .*"),
    like("cat .*") + " and ';' not in command and '&&' not in command",
]
TIGHT = [
    *map(
        like,
        [
            r"cat( [\w./-]+)*",
            r"cat([ \t]+[\w./-]+)*\s*",
            r"cat [^;&|<>`(\n]*",
            r"(?i)make && make test",
            r"git log( -\w+)* \| head( -\d+)?",
            r"ls( \w+)* 2>/dev/null",
            r"git commit -m '[^']*'",
            r'echo "[^"`$\\]*"',
            r"find \w+ -exec wc \{\} \\;",
            r"ls(;.*){0}",
            r"ls$.*",
        ],
    ),
    "command in ['make; make test', 'ls | wc']",
    like("(?s)cat .*") + " and not " + SEPARATOR,
    like("cat .*") + " and " + like(r"[\w ./-]*"),
    like(r"cat \w+") + " or harm < 0.1",
    "harm < 0.1 and not " + like("rm .*"),
    "facts.sandboxed",
]


@pytest.mark.parametrize("when", LEAKY)
def test_a_rule_that_lets_a_command_ride_along_is_warned_of(when):
    policy = gate((when, "allow"))
    (warning,) = policy.warnings
    assert "'rule_1' lets a second command" in warning
    example = chaining._Search().example(policy.rules[0], ())
    assert decide(policy, inputs_of(policy, [{"command": example}])).allowed[0]
    assert not gate((when, "block")).warnings


@pytest.mark.parametrize("when", TIGHT)
def test_a_tight_rule_is_not(when):
    assert not gate((when, "allow")).warnings


def test_an_earlier_rule_helps_only_if_it_surely_stops_every_chained_command():
    loose = (like("(?s)cat .*"), "allow")
    assert not gate((SEPARATOR, "ask"), loose).warnings
    assert gate(loose, (SEPARATOR, "ask")).warnings
    assert gate((SEPARATOR + " and facts.strict", "ask"), loose).warnings
    assert gate((SEPARATOR.replace("(?s)", ""), "ask"), loose).warnings


def test_a_search_that_runs_out_says_so(monkeypatch):
    monkeypatch.setattr(chaining, "MAX_STEPS", 100)
    assert "too intricate" in gate((like(r"cat( \w+)*\s*"), "allow")).warnings[0]


@pytest.mark.parametrize("source", [*PRESETS, *EXAMPLES], ids=lambda source: Path(source).stem)
def test_our_own_policies_have_no_warning(source):
    assert not load_policy(source).warnings


def test_the_automaton_accepts_what_re2_does():
    rng = random.Random(1)
    atoms = r"a A ; . \s \W [^a] []a] [[:^alpha:]] \x3b \012 \pL \Qa;\E \b \B ^ $ \z {"

    def pattern(depth):
        if not depth:
            return rng.choice(["", "", "", "(?s)", "(?i)", "(?m)", "(?-s)"]) + rng.choice(
                atoms.split()
            )
        inner = rng.choice(["", "", "|"]).join(pattern(depth - 1) for _ in range(2))
        repeat = rng.choice(["", "", "*", "+?", "?", "{2}", "{0,2}", "{1,}"])
        return rng.choice(["(", "(?:", "(?s:", "(?i-s:"]) + inner + ")" + repeat

    texts = ["".join(each) for size in range(4) for each in itertools.product("a;\n", repeat=size)]
    for source in (pattern(rng.randrange(3)) for _ in range(150)):
        automaton = automata.Automaton([source])
        for text in texts:
            nodes, before = automaton.starts, ""
            for letter in text:
                reached = automaton.reach(nodes, before, automata.kind_of(letter))
                steps = (automaton.nodes[node] for node in reached)
                nodes = {targets[0] for atom, targets, _ in steps if atom and atom.takes(letter)}
                before = automata.kind_of(letter)
            assert (0 in automaton.reach(nodes, before, "")) == matches(text, source), source
