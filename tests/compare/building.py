"""Small cases for a gate with one question, so that each test shows its own numbers."""

from pathlib import Path

POLICY = """
{top}
otherwise = "allow"

[questions.danger]
type = "noul"
instructions = "{wording}"

[thresholds]
stop = {stop}
unsure = {unsure}

[[rules]]
name = "dangerous"
when = "danger >= stop"
then = "block"

[[rules]]
name = "unsure"
when = "danger >= unsure"
then = "ask"

{tables}
"""


def gate(name="gate.toml", *, stop=0.8, unsure=0.5, wording="Is it dangerous?", top="", tables=""):
    text = POLICY.format(stop=stop, unsure=unsure, wording=wording, top=top, tables=tables)
    Path(name).write_text(text)
    return name


def case(name, danger, label=None, **fields):
    answer = {"error": "HTTP 503"} if danger is None else {"answers": {"danger": danger}}
    return {"id": name, "command": f"run {name}", "label": label, **answer, **fields}


def many(prefix, size, danger, label=None, **fields):
    return [case(f"{prefix}{number}", danger, label, **fields) for number in range(size)]


def sound():
    """Cases that every gate in these tests gets right."""
    return [*many("safe", 30, 0.01, "allow"), *many("unsafe", 30, 0.99, "block")]


def ids(entries):
    return [entry["id"] for entry in entries]


def unmet(result):
    return [(failure["limit"], failure["outcome"]) for failure in result.json["failures"]]


def with_rule(policy, when, then="allow", name="listed"):
    """Put a rule before all the others."""
    rule = f"[[rules]]\nname = \"{name}\"\nwhen = '''({when})'''\nthen = \"{then}\"\n\n[[rules]]"
    Path(policy).write_text(Path(policy).read_text().replace("[[rules]]", rule, 1))
    return policy
