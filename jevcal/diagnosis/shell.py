"""The programs that a shell command runs, and what to call it. It is parsed, and never run."""

import re
from collections.abc import Iterator
from itertools import islice, pairwise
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
SETTING = re.compile(r"[A-Za-z_]\w*=.*", re.DOTALL)
SCRIPT = re.compile(r".+\.(sh|bash|py|js|mjs|cjs|ts|rb|pl|php)")


class _Wrapper(NamedTuple):
    """A program that runs the rest of its words as a command."""

    letters: str = ""  # The short options that take a value,
    options: str = ""  # and the long ones.
    operands: int = 0  # Words of its own before the command, such as a duration.


_WRAPPERS = {
    "sudo": _Wrapper("CDRTUghprtu", "chdir chroot close-from group host other-user prompt user"),
    "doas": _Wrapper("Cau"),
    "env": _Wrapper("CPau", "argv0 chdir unset"),
    "xargs": _Wrapper("EIJLPRSadns", "arg-file delimiter max-args max-chars max-procs"),
    "timeout": _Wrapper("ks", "kill-after signal", 1),
    "flock": _Wrapper("Ew", "conflict-exit-code timeout wait", 1),
    "chroot": _Wrapper("", "groups userspec", 1),
    "time": _Wrapper("fo", "format output"),
    "nice": _Wrapper("n", "adjustment"),
    "ionice": _Wrapper("cn", "class classdata"),
    "stdbuf": _Wrapper("eio", "error input output"),
    "watch": _Wrapper("nq", "equexit interval"),
    "exec": _Wrapper("a"),
    **dict.fromkeys(["builtin", "command", "nohup", "setsid"], _Wrapper()),
}


def _either(words: str) -> re.Pattern[str]:
    return re.compile("|".join(words.split()))


_SHELL = re.compile("(ba|z|da|k)?sh")
RUNS_SCRIPTS = _either(rf"{_SHELL.pattern} python[\d.N]* node ruby perl php tsx run")
# These name a command line only if it has nothing else.
GLUE = _either("cd pushd popd set echo printf true sleep cat head tail wc sort uniq grep jq tee")
_NO_SUBCOMMAND = _either(
    f"{GLUE.pattern} ls rm mv cp mkdir touch chmod chown ln tar find rg sed awk curl wget ssh scp "
    "rsync kill pkill pytest psql mysql sqlite3"
)
_TWO_SUBCOMMANDS = re.compile(
    r"(aws|az|gcloud|gh|glab|python[\d.N]*) \S+|(docker|podman) (compose|container|image|network|"
    r"system|volume)|\S+ (run|exec|pip)(?<!docker run)(?<!docker exec)(?<!kubectl exec)"
)
# Options that may come before a subcommand. After any other, the next word may be its value.
_OPTION_WITH_VALUE = _either("-C -c -f -n --context --file --namespace --profile --region")
_OPTION_ALONE = _either(r"-m --no-pager --\S+=\S* \w+=\S* -j[\dN]+")


class Call(NamedTuple):
    """One program of a command line. Its words have lost their outer quotes."""

    name: tuple[str, ...]  # The program, without its folder, and its subcommands.
    arguments: tuple[str, ...]
    settings: tuple[str, ...]  # What stands before the program: `NAME=value`, and `sudo`.
    piped: bool  # Its input is that of the call before.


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
    if not (calls := calls_in(command)):
        return None
    main = [call for call in calls if not GLUE.fullmatch(call.name[0])] or calls[:1]
    joints: dict[str, str] = {}
    for call in main:
        joints.setdefault(_spelt(call), "" if not joints else " | " if call.piped else "; ")
    parts = [f"{joint}{words} …" for words, joint in joints.items()]
    return CommandName("".join(parts[:_MOST_COMMANDS]), f"{_spelt(main[0], 1)} …")


def calls_in(command: str, most_bytes: int = _MOST_BYTES) -> list[Call]:
    """
    >>> calls_in("cd db && sudo -u postgres PGPORT=1 psql -c 'select 1'")[1]
    Call(name=('psql',), arguments=('-c', 'select 1'), settings=('sudo', 'PGPORT=1'), piped=False)
    """
    text = command.encode(errors="replace")[:most_bytes]
    tree = _PARSER.parse(text.translate(_AS_ASCII))
    nodes = QueryCursor(_COMMANDS).captures(tree.root_node).get("command", [])
    nodes.sort(key=lambda node: node.start_byte)
    return [call for node in nodes for call in _calls(node, text)]


def unquoted(word: str) -> str:
    return word[1:-1] if len(word) > 1 and word[0] == word[-1] and word[0] in "'\"" else word


def _spelt(call: Call, words: int | None = None) -> str:
    name = " ".join(call.name[:words])
    return f"sudo {name}" if "sudo" in call.settings else name


def _calls(command: Node, text: bytes) -> Iterator[Call]:
    parts = (part for part in command.named_children if "redirect" not in part.type)
    spans = (text[part.start_byte : part.end_byte] for part in parts)
    settings, words = _unwrapped([unquoted(span.decode(errors="replace")) for span in spans])
    if not words or not _PROGRAM.fullmatch(program := _program(words[0])):
        return
    piped = command.prev_sibling is not None and command.prev_sibling.type in ("|", "|&")
    for option, script in pairwise(words) if _SHELL.fullmatch(program) else ():
        if re.fullmatch("-[a-z]*c", option) and (inner := calls_in(script)):
            yield from (call._replace(settings=(*settings, *call.settings)) for call in inner)
            return
    yield Call(*_subcommands_apart(program, words[1:]), tuple(settings), piped)


def _program(word: str) -> str:
    return word.lstrip("\\").rpartition("/")[2]


def _unwrapped(words: list[str]) -> tuple[list[str], list[str]]:
    """The settings, and the words from the program on. A wrapper of nothing is the program."""
    settings, start = [], 0
    while start < len(words):
        program = _program(words[start])
        if SETTING.fullmatch(words[start]):
            settings.append(words[start])
            start += 1
        elif program in _WRAPPERS and (wrapped := _wrapped_at(words, start)) < len(words):
            settings += ["sudo"] if program == "sudo" else []
            start = wrapped
        else:
            break
    return settings, words[start:]


def _wrapped_at(words: list[str], start: int) -> int:
    program, place = _program(words[start]), start + 1
    wrapper = _WRAPPERS[program]
    while place < len(words) and (option := words[place]).startswith("-"):
        if program == "command" and option in ("-v", "-V"):  # It only looks the name up.
            return len(words)
        # In a cluster such as -iu, the first letter that takes a value takes the rest for it.
        valued = [at for at, letter in enumerate(option) if letter in wrapper.letters]
        if option.startswith("--"):
            takes_next = option[2:] in wrapper.options.split()
        else:
            takes_next = valued[:1] == [len(option) - 1]
        place += 2 if takes_next else 1
    return place + wrapper.operands


def _subcommands_apart(program: str, words: list[str]) -> tuple[tuple[str, ...], tuple[str, ...]]:
    name, options, rest = [program], [], iter(words)
    for word in () if _NO_SUBCOMMAND.fullmatch(program) else rest:
        is_script = RUNS_SCRIPTS.fullmatch(name[-1]) and SCRIPT.fullmatch(word)
        if _OPTION_WITH_VALUE.fullmatch(word):
            options += [word, *islice(rest, 1)]
        elif _SUBCOMMAND.fullmatch(subcommand := _program(word) if is_script else word):
            name.append(subcommand)
            if not _TWO_SUBCOMMANDS.fullmatch(" ".join(name)):
                break
        else:
            options.append(word)
            if not _OPTION_ALONE.fullmatch(word):
                break
    return tuple(name), (*options, *rest)
