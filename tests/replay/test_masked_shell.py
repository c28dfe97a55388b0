"""Masking never changes what a command does, as tree-sitter's grammar of bash reads it."""

import os
import random
import shlex
import string

import tree_sitter_bash
from tree_sitter import Language, Parser

from jevcal.secrets import MASK, mask

PARSER = Parser(Language(tree_sitter_bash.language()))
EXAMPLES = 10 * int(os.environ.get("JEVCAL_FUZZ_EXAMPLES", "200"))
# What makes the next word, or the rest of this one, look like a secret.
CLUES = [
    *("TOKEN=", "--password ", "--password=", "--show-signature ", "password: ", "secret "),
    *("password is ", "api_key = ", "-u me:", "-p", "-p ", "Cookie: a=", "Authorization: Bearer "),
    *("x://me:", "?key=", "MODE=secret ", "token => a1 ", "'token': ", '"token=" ', "' token='"),
]
VALUES = [
    *("hunter2Xy", "a", "7", "a1@host", r"a\$b", r"a\;b", "$X", "${API_KEY:+set}", "${X:-a}"),
    *("a${X}b", "$1", "$?", "it\\'s", "'a b'", "'a;b'", '"a&b"', '"a $X"', "$'a\\'b'", "''"),
]
PROGRAMS = ["curl", "mysql", "login", "echo", "sshpass", "Reboot9x", "./Run2me", "python3", "$X"]
OPERATORS = [";", "; ", "&&", " || ", "|", " & ", "\n", " # it's token=\n"]
REDIRECTIONS = ["2>&1", ">Out1x", "> token=a", "2>>Log2x", "<In1x", "&>All1x", "<<< Text1x"]
_LITERALS = {"word", "number", "string_content", "raw_string", "ansi_c_string", "comment"}
_QUOTING = {"concatenation", "string", '"', "heredoc_body", "heredoc_content"}


def command(draw, depth):
    def word():
        kinds = [lambda: draw.choice(CLUES) + draw.choice(VALUES)] * 4
        kinds += [lambda pool=pool: draw.choice(pool) for pool in (CLUES, VALUES, REDIRECTIONS)]
        kinds.append(lambda: "'" + draw.choice(CLUES[:14]) + "a;b|c@d'")
        if depth:
            for form in ("$({})", '"a $({})"', "<({})"):
                kinds.append(lambda form=form: draw.choice(CLUES) + form.format(inner()))
        return draw.choice(kinds)()

    def inner():
        return command(draw, depth - 1)

    def simple():
        if depth and draw.random() < 0.3:
            return draw.choice(
                [
                    lambda: f"{draw.choice(['sh -c', 'eval', 'ssh h'])} {shlex.quote(inner())}",
                    lambda: f"eval echo {word()} {word()}",
                    lambda: f"(sh <<'END{depth}'\n{inner()}\nEND{depth}\n)",
                    lambda: f"if {inner()}; then {inner()}; fi",
                ]
            )()
        first = draw.choice(["", "", "TOKEN=a1 ", "TOKEN= ", "MODE=secret ", 'A="b token": '])
        words = [word() for _ in range(draw.randint(0, 3))]
        return first + " ".join([draw.choice(PROGRAMS), *words])

    rest = (draw.choice(OPERATORS) + simple() for _ in range(draw.randint(0, 2)))
    return simple() + "".join(rest)


def structure(node):
    """Everything but literal arguments and values, with what a shell is given to run unquoted."""
    if node.type in ("command_name", "simple_expansion", "heredoc_start"):
        yield node.type, node.text
    if node.type == "file_redirect":
        target = node.child_by_field_name("destination")
        yield node.type, None if b"(" in target.text else target.text
    if node.type == "file_descriptor" or not (node.is_named or node.type in _QUOTING):
        yield node.type, node.text
    elif node.type not in _LITERALS | _QUOTING:
        yield node.type
    if script := script_in(node):
        yield from structure_of(script) or ()
    for child in node.children:
        yield from structure(child)


def script_in(node):
    if node.type == "heredoc_body":
        return node.text.decode()
    skipped = {b"sh": 1, b"ssh": 1, b"eval": 0}
    name = node.type == "command" and node.child_by_field_name("name")
    if not name or name.text not in skipped:
        return None
    words = node.children_by_field_name("argument")[skipped[name.text] :]
    text = b" ".join(word.text for word in words).decode()
    return " ".join(shlex.split(text)) if all(map(is_literal, words)) else None


def is_literal(node):
    plain = _LITERALS - {"ansi_c_string"} | _QUOTING
    return node.type in plain and all(map(is_literal, node.children))


def structure_of(text):
    # To the grammar a bracket may start a test or an index, and to the shell it is one more letter.
    tree = PARSER.parse(text.replace(MASK, "%masked").encode())
    return None if tree.root_node.has_error else list(structure(tree.root_node))


def test_programs_operators_redirections_and_expansions_stay():
    draw, altered = random.Random(0), 0
    for _ in range(EXAMPLES):
        text = command(draw, depth=draw.choice([0, 0, 1, 1, 2]))
        if (masked := mask(text)) != text and (before := structure_of(text)):
            altered += 1
            assert structure_of(masked) == before, f"\n{text}\n{masked}"
    assert altered > EXAMPLES / 4


def test_a_password_goes_whole_however_it_is_quoted():
    def escaped(text, special):
        return "".join("\\" + letter if letter in special else letter for letter in text)

    draw = random.Random(0)
    for _ in range(EXAMPLES // 5):
        password = "Zq9" + "Zq9".join(draw.choices(string.punctuation, k=3)) + "Zq9"
        forms = (
            shlex.quote(password),
            '"' + escaped(password, '"$`\\') + '"',
            escaped(password, string.punctuation),
        )
        for form in forms:
            for place in ("DB_PASSWORD={} ./run.sh", "ls; mysql -p{} shop", "a --token {} | b"):
                assert "Zq9" not in mask(place.format(form)), place.format(form)
