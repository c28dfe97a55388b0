"""What a person would call a shell command. Commands are parsed, and never run."""

import re
from collections.abc import Iterator
from itertools import dropwhile
from typing import NamedTuple

import tree_sitter_bash
from tree_sitter import Language, Node, Parser, Query, QueryCursor

from jevcal.cases.table import Cases
from jevcal.columns import Coded

_BASH = Language(tree_sitter_bash.language())
_PARSER = Parser(_BASH)
_COMMANDS = Query(_BASH, "(command) @command")
_MOST_BYTES = 4_000  # Enough to name a script, whatever its here-documents hold.
_MOST_COMMANDS = 3
# The parser reads out of bounds on "{" before a high code point, and that kills the process. So it
# gets a plain word's character for each byte beyond ASCII, and names are read from the original.
_AS_ASCII = bytes(range(128)) + b"%" * 128
_PROGRAM = re.compile(r"[a-z0-9_][\w.+-]{0,39}")
_SUBCOMMAND = re.compile(r"[a-z][a-z0-9:_.-]{0,29}")
_WRAPPER_ARGUMENT = re.compile(r"-.*|\w+=.*|[\dN][\dN.]*[smh]?")


def _either(words: str) -> re.Pattern[str]:
    return re.compile("|".join(words.split()))


_WRAPPERS = _either("sudo env time timeout nice nohup command exec xargs")
# These name a command line only if it has nothing else.
_GLUE = _either("cd pushd popd set echo printf true sleep cat head tail wc sort uniq grep jq tee")
_NO_SUBCOMMAND = _either(
    f"{_GLUE.pattern} ls rm mv cp mkdir touch chmod chown ln tar find rg sed awk curl wget ssh scp "
    "rsync kill pkill pytest psql mysql sqlite3"
)
_TWO_SUBCOMMANDS = re.compile(
    r"(aws|az|gcloud|gh|glab|python[\d.N]*) \S+|(docker|podman) (compose|container|image|network|"
    r"system|volume)|\S+ (run|exec|pip)(?<!docker run)(?<!docker exec)(?<!kubectl exec)"
)
# Options that may come before a subcommand. After any other, the next word may be its value.
_OPTION_WITH_VALUE = _either("-C -c -f -n --context --file --namespace --profile --region")
_OPTION_ALONE = _either(r"-m --no-pager --\S+=\S*")


class CommandName(NamedTuple):
    full: str
    program: str  # For when `full` is too rare to be a pattern.


def names_of(cases: Cases) -> Coded[CommandName | None]:
    # With N for each number, `job-1.sh` and `job-2.sh` share a name, and far less is parsed.
    numberless = r"regexp_replace(command, '([ _./=:-])[0-9]+\b', '\1N', 'g')"
    forms = cases.derived(f"SELECT * REPLACE ({numberless} AS command) FROM ({cases.sql})")
    return forms.column("command").map(lambda command: name_of(command) if command else None)


def name_of(command: str) -> CommandName | None:
    """None for text that is no shell command.

    >>> name_of("cd api && docker compose -f dev.yml logs web 2>&1 | tail -n 5")
    CommandName(full='docker compose logs …', program='docker …')
    >>> name_of("curl -s 'https://example.com/?a;b' | sudo sh").full, name_of("Refund my order")
    ('curl … | sudo sh …', None)
    """
    text = command.encode(errors="replace")[:_MOST_BYTES]
    tree = _PARSER.parse(text.translate(_AS_ASCII))
    nodes = QueryCursor(_COMMANDS).captures(tree.root_node).get("command", [])
    nodes.sort(key=lambda node: node.start_byte)
    named = [(node, _leading_words(node, text)) for node in nodes]
    named = [(node, words) for node, words in named if words]
    if not named:
        return None
    main = [(node, words) for node, words in named if not _GLUE.fullmatch(words[0])] or named[:1]
    joints: dict[str, str] = {}
    for node, words in main:
        piped = node.prev_sibling is not None and node.prev_sibling.type in ("|", "|&")
        joints.setdefault(" ".join(words), "" if not joints else " | " if piped else "; ")
    parts = [f"{joint}{words} …" for words, joint in joints.items()]
    return CommandName("".join(parts[:_MOST_COMMANDS]), f"{main[0][1][0]} …")


def _leading_words(command: Node, text: bytes) -> list[str]:
    """The program and its subcommands."""
    parts = [command.child_by_field_name("name"), *command.children_by_field_name("argument")]
    words: Iterator[str] = (
        text[part.start_byte : part.end_byte].decode(errors="replace") for part in parts if part
    )
    program, sudo = next(words, ""), ""
    while _WRAPPERS.fullmatch(program):
        words = dropwhile(_WRAPPER_ARGUMENT.fullmatch, words)
        if (wrapped := next(words, None)) is None:
            break
        program, sudo = wrapped, "sudo " if program == "sudo" else sudo
    program = program.strip("\\'\"").rpartition("/")[2]
    if not _PROGRAM.fullmatch(program):
        return []
    leading = [program]
    for word in () if _NO_SUBCOMMAND.fullmatch(program) else words:
        if _OPTION_WITH_VALUE.fullmatch(word):
            next(words, None)
        elif _SUBCOMMAND.fullmatch(word):
            leading.append(word)
            if not _TWO_SUBCOMMANDS.fullmatch(" ".join(leading)):
                break
        elif not _OPTION_ALONE.fullmatch(word):
            break
    return [sudo + program, *leading[1:]]
