"""Allow rules for commands that people keep approving.

A rule lists the very commands that were approved. Only a number may vary, in a command that reads,
where several were seen. So no rule can match a character that means anything to a shell.
"""

import math
import re
from collections import defaultdict
from collections.abc import Iterable, Sequence
from dataclasses import dataclass, replace
from typing import Literal

import numpy as np

from jevcal import secrets
from jevcal.columns import Bools, Coded, Ints, count
from jevcal.diagnosis.placing import is_about_untrusted, placed_to_allow, rule_name, with_rules
from jevcal.measure.run import Run
from jevcal.policy.evaluator import decide
from jevcal.policy.nodes import CommandMatches

FEWEST_APPROVALS, FEWEST_SESSIONS = 10, 3
_SESSIONS_FOR_A_COMMAND = 2
_VALUES_FOR_ANY_NUMBER = 3
_MOST_COMMANDS, _MOST_CHARACTERS = 40, 200
_PLAIN = re.compile(r"[\w./-]+( [\w./:=@,+-]+)*", re.ASCII)
_NUMBER = re.compile(r"(?<=[ =])[0-9]+(?= |$)")
# Elsewhere a number may say what to act on, as in `acme refund 12`.
_READS = re.compile(r"(^| )(logs?|show|view|get|list|ls|ps|status|diff|describe|head|tail) ")
# The same words may be harmless on one day and ruinous on the next: they act on whatever the
# files, the remote or the cluster then hold. No such list is complete, which is why a rule spares
# only the prompt.
_RISKY = re.compile(
    r"""(?<![a-z])(
    rm|rmi|rmdir|mv|cp|dd|ln|shred|unlink|truncate|mkfs|u?mount|ch(mod|own|grp)|p?kill(all)?|tee
    |sed|find|xargs|tar|unzip|patch|crontab|shutdown|reboot|poweroff|halt|sudo|su|doas|eval|exec|source
    |(ba|z|da|k|fi|pw)?sh|perl|ruby|node|python[0-9.]*(?![0-9.]*\ -m\ )|npx|bunx|uvx|dlx
    |curl|wget|ssh|scp|sftp|rsync|nc|psql|mysql|mongosh|redis|sqlite|dropdb|ansible|iptables
    |push|pull|commit|reset|clean|checkout|restore|rebase|merge|stash|revert|clear|purge|prune
    |del(ete)?|remove|destroy|drop|wipe(fs)?|rb|flush(all|db)?|terminate|down|stop|restart|scale|drain
    |apply|deploy|(un)?publish|release|rollout|rollback|migrate|sync|upload|send|create|set|put|edit
    |(un)?install|add|update|upgrade|force|prod(uction)?|(docker|podman|kubectl|compose)\ run
    |close|cancel|approve|(en|dis)able|grant|revoke|rotate|import|git\ (config|switch|tag|gc)
    |(print)?env|secrets?|tokens?|passwords?|credentials?|keys?|login|auth
    )(?![a-z])|^(npm|pnpm|bun)\ i\b|^git\ .*\ -[a-z]*[df]\b""",
    re.IGNORECASE | re.VERBOSE,
)

Refusal = Literal[
    "part_of_log", "denied", "untrusted", "blocked", "own_rule", "risky", "few_sessions", "varied"
]


@dataclass(frozen=True)
class AllowRule:
    name: str
    regex: str
    approvals: int  # Of the commands that it lists, as are the sessions.
    sessions: int
    prompts: int  # What it would have saved in these cases.
    calls: int  # Only in a policy that never blocks: elsewhere the model is still asked.

    @property
    def when(self) -> str:
        return f"matches(command, '{self.regex}')"


def stopped_as_untrusted(run: Run) -> Bools:
    """By the policy or by the log's own gate. Only names say what a rule is about."""

    def by(rules: Coded[str] | Coded[str | None]) -> Bools:
        return rules.where(lambda rule: is_about_untrusted(run.policy, rule or ""))

    logged = by(run.cases.column("rule")) & ~run.was_allowed
    return by(run.decisions.rules) & ~run.allowed | logged


def ever_blocked(run: Run) -> Bools:
    """By the policy or by the log's own gate."""
    roles = run.policy.actions
    logged = run.applied.meant.where(lambda words: "block" in (roles.get(w, w) for w in words))
    return run.outcomes.blocked | logged


def offer(run: Run, name: str, approved: Ints, objected: Bools) -> AllowRule | Refusal:
    """A rule for the `approved` prompts of one pattern, if it matches none of the `objected`."""
    if _RISKY.search(name):
        return "risky"
    commands = [command or "" for command in run.cases.texts("command", approved)]
    sessions = run.cases.texts("session", approved)
    if len({*sessions} - {None}) < FEWEST_SESSIONS:
        return "few_sessions"
    regex_of = _regexes({*commands})
    seen: dict[str, list[str]] = defaultdict(list)
    for command, session in zip(commands, sessions, strict=True):
        if session and command in regex_of:
            seen[regex_of[command]].append(session)
    repeated = [regex for regex in seen if len({*seen[regex]}) >= _SESSIONS_FOR_A_COMMAND]
    listed = sorted(repeated, key=lambda regex: (-len(seen[regex]), regex))[:_MOST_COMMANDS]
    evidence = [session for regex in listed for session in seen[regex]]
    if len(evidence) < FEWEST_APPROVALS or len({*evidence}) < FEWEST_SESSIONS:
        return "risky" if all(map(_RISKY.search, {*commands})) else "varied"
    rule = AllowRule(
        rule_name("allow", name), _any_of(listed), len(evidence), len({*evidence}), 0, 0
    )
    if np.any(run.inputs.holds(CommandMatches(rule.regex), {}) & objected):
        return "denied"
    policy = with_rules(run.policy, placed_to_allow(run.policy, rule.name, rule.when))
    after = decide(policy, run.inputs)
    prompts, calls = count(after.allowed & ~run.allowed), count(run.called & ~after.needed_model)
    return replace(rule, prompts=prompts, calls=calls) if prompts else "own_rule"


def _regexes(commands: Iterable[str]) -> dict[str, str]:
    """For each command that may be listed. Those that differ only in numbers may share one."""
    alike: dict[tuple[str, ...], list[str]] = defaultdict(list)
    for command in commands:
        if len(command) <= _MOST_CHARACTERS and _PLAIN.fullmatch(command):
            alike[tuple(_NUMBER.split(command))].append(command)
    regex_of = {}
    for around, members in alike.items():
        if _RISKY.search(members[0]) or secrets.count(members[0]):
            continue
        first, *rest = (re.sub(r"[.+]", r"[\g<0>]", text) for text in around)
        numbers = [_NUMBER.findall(command) for command in members]
        fewest = _VALUES_FOR_ANY_NUMBER if _READS.search(around[0] + " ") else math.inf
        free = [len({*values}) >= fewest for values in zip(*numbers, strict=True)]
        for command, values in zip(members, numbers, strict=True):
            places = zip(values, free, rest, strict=True)
            regex_of[command] = first + "".join(
                ("[0-9]+" if varies else value) + after for value, varies, after in places
            )
    return regex_of


def _any_of(regexes: Sequence[str]) -> str:
    """
    >>> _any_of(["make lint -j [0-9]+", "make lint"]), _any_of(["make lint"])
    ('make lint(| -j [0-9]+)', 'make lint')
    """
    split = sorted(regex.split(" ") for regex in regexes)
    shared = 0
    while shared < len(split[0]) and split[0][: shared + 1] == split[-1][: shared + 1]:
        shared += 1
    start = " ".join(split[0][:shared])
    endings = "|".join(" ".join(words)[len(start) :] for words in split)
    return f"{start}({endings})" if endings else start
