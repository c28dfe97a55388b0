"""Where new rules go in a policy. The first rule that holds decides, so their place is their reach.

A stop rule only ever turns an allow into an ask. An allow rule only ever spares a prompt that the
answers alone led to: it yields to every block, and to every stop that reads the command or facts.
"""

import re
from collections.abc import Collection, Iterable
from typing import Any, NamedTuple

import tomlkit

from jevcal.policy import nodes
from jevcal.policy.inserting import insert_rule
from jevcal.policy.model import ChoiceOf, Policy, Rule
from jevcal.policy.schema import Role

_UNTRUSTED = re.compile("untrusted|inject|planted|confiavel", re.IGNORECASE)


class NewRule(NamedTuple):
    place: int  # Before the policy's rule of this number.
    name: str
    when: str
    then: str


def is_about_untrusted(policy: Policy, name: str) -> bool:
    """Only names say what a rule is about. A log's rule may be none of the policy's."""
    questions = (each for rule in policy.rules if rule.name == name for each in rule.questions)
    return bool(_UNTRUSTED.search(" ".join([name, *questions])))


def actions_of(policy: Policy, role: Role) -> list[str]:
    return [action for action, its in policy.actions.items() if its == role]


def placed_to_ask(
    policy: Policy, name: str, when: str, overriding: Collection[str]
) -> list[NewRule]:
    """After all that can block. An allow rule above that place gets a copy, for its own cases.

    Of those that read no answer, only the ones named in `overriding` do.
    """
    ask, rules = actions_of(policy, "ask")[0], policy.rules
    errors_block = policy.actions[policy.on_error] == "block"
    place = max(
        (
            number + 1
            for number, rule in enumerate(rules)
            if policy.actions[rule.then] == "block" or (errors_block and rule.questions)
        ),
        default=0,
    )
    last = []
    if isinstance(policy.otherwise, ChoiceOf):
        place = len(rules)
        if allows := _options(policy, policy.otherwise, "allow"):
            chosen = f"{policy.otherwise.question}.choice in {allows}"
            last = [NewRule(place, name, f"{when} and {chosen}", ask)]
    elif policy.actions[policy.otherwise] == "block":
        place = len(rules)
    else:
        last = [NewRule(place, name, when, ask)]
    copies = [
        NewRule(number, name, f"{when} and {_bracketed(rule)}", ask)
        for number, rule in enumerate(rules[:place])
        if policy.actions[rule.then] == "allow" and (rule.questions or rule.name in overriding)
    ]
    return copies + last


def placed_to_allow(policy: Policy, name: str, when: str) -> list[NewRule]:
    """Before the first prompt that it may spare. Nothing if it could stand in a block's way."""
    stops = {n: rule for n, rule in enumerate(policy.rules) if policy.actions[rule.then] != "allow"}
    prompts = [number for number, rule in stops.items() if _may_be_spared(policy, rule)]
    place = min(prompts, default=len(policy.rules))
    later = (rule for number, rule in stops.items() if number > place and number not in prompts)
    conditions = [when, *(f"not {_bracketed(rule)}" for rule in later)]
    if isinstance(policy.otherwise, ChoiceOf):
        blocks = _options(policy, policy.otherwise, "block")
        conditions.append(f"{policy.otherwise.question}.choice not in {blocks}")
    elif policy.actions[policy.otherwise] == "block":
        return []
    allows = actions_of(policy, "allow")[:1]
    return [NewRule(place, name, " and ".join(conditions), allow) for allow in allows]


def rule_name(verb: str, about: str) -> str:
    """
    >>> rule_name("ask", "make db-reset … ENV=prod")
    'ask_make_db_reset_env_prod'
    """
    return "_".join([verb, *re.findall("[a-z0-9]+", about.lower())[:8]])


def with_rules(policy: Policy, rules: Iterable[NewRule]) -> Policy:
    """Rules for the same place keep their order."""
    names, named = {*policy.rule_names}, []
    for rule in sorted(rules, key=lambda rule: rule.place):
        name = rule.name
        while name in names:
            name += "_more"
        names.add(name)
        named.append(rule._replace(name=name))

    def insert(document: Any) -> None:
        if not policy.rules:
            document["rules"] = tomlkit.aot()
        for added, rule in enumerate(named):
            insert_rule(document["rules"], rule.place + added, rule.name, rule.when, rule.then)

    return policy.edited(insert) if named else policy


def _may_be_spared(policy: Policy, rule: Rule) -> bool:
    own = any(isinstance(n, nodes.CommandMatches | nodes.Fact) for n in nodes.walk(rule.condition))
    asks = policy.actions[rule.then] == "ask"
    return asks and not own and not is_about_untrusted(policy, rule.name)


def _options(policy: Policy, choice: ChoiceOf, role: Role) -> list[str]:
    options = policy.questions[choice.question].options or policy.action_names
    return [action for action in actions_of(policy, role) if action in options]


def _bracketed(rule: Rule) -> str:
    """A comment at its end would swallow the bracket."""
    return f"({rule.when}\n)" if "#" in rule.when else f"({rule.when})"
