"""Adding a rule to a policy's TOML, in the layout that its writer chose."""

from typing import Any

import tomlkit
from tomlkit.items import AoT, Comment, Whitespace


def insert_rule(rules: Any, place: int, name: str, when: str, then: str) -> None:
    """Into a document's `rules`, before the one of number `place`."""
    table = tomlkit.table() if isinstance(rules, AoT) else tomlkit.inline_table()
    # In ''' a pattern's backslashes stand as they are.
    raw = "\\" in when and "'''" not in when and when.isprintable()
    text = tomlkit.string(when, literal=raw, multiline=raw)
    table.update({"name": name, "when": text, "then": then})
    if isinstance(rules, AoT):
        # Comments above the next table are parsed as the end of the last, and must stay above it.
        body = rules[place - 1].value.body if place else []
        trailing: list[Any] = []
        while body and isinstance(body[-1][1], Comment | Whitespace):
            trailing.insert(0, body.pop()[1])
        for item in trailing or [tomlkit.nl()]:
            table.add(item)
        table.trivia.indent = "\n" if place else ""
    rules.insert(place, table)
