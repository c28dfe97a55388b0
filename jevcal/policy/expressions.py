"""Parsing a rule's `when`: Python's syntax, checked against the policy and never executed."""

import ast
import difflib
import math
import warnings
from collections.abc import Collection, Mapping
from dataclasses import dataclass
from functools import lru_cache
from itertools import pairwise
from typing import Any

import re2

from jevcal.errors import InputError
from jevcal.policy.nodes import (
    AnswerChoice,
    AnswerNumber,
    CommandMatches,
    Compare,
    Condition,
    Constant,
    Extreme,
    Fact,
    Join,
    Lookup,
    Not,
    Number,
    ThresholdName,
    Word,
)
from jevcal.policy.questions import Question
from jevcal.policy.shells import OPENS_SHELL
from jevcal.text import printable, quoted, suggestion


@lru_cache(maxsize=1024)
def compiled(pattern: str) -> Any:
    options = re2.Options()
    options.log_errors = False
    options.never_capture = True
    try:
        return re2.compile(pattern, options)
    except (re2.error, UnicodeError) as error:
        cause = error.args[0]
        detail = printable(cause.decode() if isinstance(cause, bytes) else cause, 100)
        raise InputError(f"{quoted(pattern)} is not an RE2 pattern: {detail}.") from None


def matches(text: object, pattern: str) -> bool:
    if not isinstance(text, str):
        return False
    return compiled(pattern).fullmatch(text.encode(errors="replace")) is not None


def escaped(text: str) -> str:
    return "".join(c if c.isalnum() else f"\\x{{{ord(c):x}}}" for c in text)


MAX_LENGTH = 20_000
MAX_DEPTH = 40
RESERVED_NAMES = ("command", "facts", "min", "max", "matches")

_OPERATORS: dict[type, Any] = {
    ast.Lt: "<",
    ast.LtE: "<=",
    ast.Gt: ">",
    ast.GtE: ">=",
    ast.Eq: "==",
    ast.NotEq: "!=",
}
_ATTRIBUTES = {
    "choice": ("choice", "confidence", "probability", "p"),
    "score": ("score", "confidence", "p"),
}
_LANGUAGE = "Rules use and, or, not, comparisons, in, min, max, matches and literals."


class _Command:
    """The name `command`. Every test on it becomes a pattern."""


_Value = Number | Word | _Command


def parse(text: str, questions: Mapping[str, Question], thresholds: Collection[str]) -> Condition:
    if len(text) > MAX_LENGTH:
        raise InputError(f"`when` is longer than the limit of {MAX_LENGTH:,} characters.")
    too_deep = InputError(f"`when` nests deeper than the limit of {MAX_DEPTH}.")
    try:
        with warnings.catch_warnings():
            warnings.simplefilter("ignore")  # '\d' in a pattern means what its writer expects.
            tree = ast.parse(f"({text}\n)", mode="eval").body
    except SyntaxError as error:
        if "too many nested" in error.msg:
            raise too_deep from None
        raise InputError(f"cannot parse {quoted(text)}: {error.msg}. {_LANGUAGE}") from None
    except (RecursionError, MemoryError):
        raise too_deep from None
    except ValueError as error:
        raise InputError(f"cannot parse {quoted(text)}: {error}.") from None
    if not text.strip():
        raise InputError("`when` is empty.")
    if (tree.lineno, tree.col_offset) == (1, 0):  # The brackets added above became part of it.
        raise InputError(
            f"{quoted(text)} has a stray bracket or comma. Decimals take a point: 0.5."
        )
    layer: list[ast.AST] = [tree]
    for _ in range(MAX_DEPTH):
        layer = [child for node in layer for child in ast.iter_child_nodes(node)]
    if layer:
        raise too_deep
    return _Parser(questions, thresholds).condition(tree)


@dataclass
class _Parser:
    questions: Mapping[str, Question]
    thresholds: Collection[str]

    def condition(self, node: ast.expr) -> Condition:
        match node:
            case ast.BoolOp(op, values):
                operands = tuple(map(self.condition, values))
                return Join("and" if isinstance(op, ast.And) else "or", operands)
            case ast.UnaryOp(ast.Not(), operand):
                return Not(self.condition(operand))
            case ast.Compare(left, operators, rest):
                links = zip(operators, pairwise([left, *rest]), strict=True)
                chain = tuple(self.comparison(op, a, b) for op, (a, b) in links)
                return chain[0] if len(chain) == 1 else Join("and", chain)
            case ast.Call(ast.Name("matches")):
                return self.matches(node)
            case ast.Call(ast.Name("opens_shell"), [ast.Name("command")], []):
                return CommandMatches(OPENS_SHELL)
            case ast.Call(ast.Name("opens_shell")):
                raise InputError("write it as opens_shell(command).")
        value = self.value(node)
        if isinstance(value, Fact) or (isinstance(value, Constant) and type(value.value) is bool):
            return Lookup("is true", value, Constant(None))
        raise InputError(f"{_shown(node)} is not true or false. Compare it with something.")

    def matches(self, call: ast.Call) -> Condition:
        match call:
            case ast.Call(_, [text, ast.Constant(str(pattern))], []):
                # TOML and Python read \b as a backspace. Its writer means a word boundary.
                pattern = pattern.replace("\b", r"\b")
                compiled(pattern)
                subject = self.value(text)
                if isinstance(subject, _Command):
                    return CommandMatches(pattern)
                if isinstance(subject, Fact | AnswerChoice):
                    return Lookup("matches", subject, Constant(pattern))
        raise InputError("matches takes a text and a quoted pattern: matches(command, 'ls').")

    def comparison(self, op: ast.cmpop, left: ast.expr, right: ast.expr) -> Condition:
        a, b = self.value(left), self.value(right)
        if isinstance(op, ast.Is | ast.IsNot):
            raise InputError("`is` is not part of the language. Use == or !=.")
        test: Condition | None
        if isinstance(op, ast.In | ast.NotIn):
            listed = _items(b) if isinstance(a, ThresholdName | AnswerNumber) else None
            if listed and all(map(_is_numeric, listed)):
                # Spelt out as comparisons, so that each stays false for an "off" threshold.
                joined, operator = ("or", "==") if isinstance(op, ast.In) else ("and", "!=")
                return _each(joined, operator, self.number(left), listed)
            test = self.membership(a, b)
        elif isinstance(op, ast.Eq | ast.NotEq) and not (_is_measure(a) or _is_measure(b)):
            test = self.equality(a, b) or self.equality(b, a)
        else:
            return Compare(_OPERATORS[type(op)], self.number(left), self.number(right))
        if test is None:
            raise InputError(f"{_shown(left)} cannot be compared with {_shown(right)} that way.")
        return Not(test) if isinstance(op, ast.NotIn | ast.NotEq) else test

    def equality(self, a: _Value, b: _Value) -> Condition | None:
        if isinstance(a, _Command | AnswerChoice) and isinstance(b, Constant):
            return self.membership(a, Constant((b.value,)))
        if isinstance(a, Fact) and isinstance(b, Word) and _items(b) is None:
            return Lookup("==", a, b)
        if isinstance(a, AnswerChoice | Constant) and isinstance(b, type(a)):
            return Lookup("==", a, b)
        return None

    def membership(self, item: _Value, whole: _Value) -> Condition | None:
        listed = _items(whole)
        if isinstance(item, _Command) and listed and all(isinstance(w, str) for w in listed):
            return CommandMatches("|".join(map(escaped, listed)))
        if isinstance(whole, _Command) and isinstance(item, Constant) and type(item.value) is str:
            return CommandMatches(f"(?s).*{escaped(item.value)}.*")
        if isinstance(item, AnswerChoice) and listed is not None:
            options = tuple(self.option(item.question, word) for word in listed)
            return Lookup("in", item, Constant(options))
        if isinstance(item, Fact) and isinstance(whole, Constant) and listed is not None:
            return Lookup("in", item, whole)
        if isinstance(item, Word) and isinstance(whole, Fact) and _items(item) is None:
            return Lookup("in", item, whole)
        return None

    def number(self, node: ast.expr) -> Number:
        value = self.value(node)
        if isinstance(value, _Command | AnswerChoice) or (
            isinstance(value, Constant) and not _is_numeric(value.value)
        ):
            raise InputError(f"{_shown(node)} is not a number.")
        return value

    def value(self, node: ast.expr) -> _Value:
        match node:
            case ast.Constant(str() | bool() | None as literal):
                return Constant(literal)
            case ast.Constant(int() | float() as number) if abs(number) < 1e300:
                return Constant(number)
            case ast.UnaryOp(ast.USub(), ast.Constant(int() | float() as n)) if n < 1e300:
                return Constant(-n)
            case ast.List(items) | ast.Tuple(items) | ast.Set(items):
                return Constant(tuple(map(self.literal, items)))
            case ast.Name(name):
                return self.name(name)
            case ast.Attribute(ast.Name("facts"), name):
                return Fact(name)
            case ast.Attribute(ast.Name(name), attribute):
                self.check_attribute(name, attribute)
                if attribute == "choice":
                    return AnswerChoice(name)
                if attribute == "p":
                    raise InputError(f"{name}.p needs options, as in {name}.p('a', 'b').")
                field: Any = attribute
                return AnswerNumber(name, field)
            case ast.Call(ast.Attribute(ast.Name(name), "p"), [ast.Attribute(_, "choice")]):
                raise InputError(f"the chosen option's probability is {name}.probability.")
            case ast.Call(ast.Attribute(ast.Name(name), "p"), [_, *_] as options, []):
                self.check_attribute(name, "p")
                words = (self.option(name, self.literal(option)) for option in options)
                return AnswerNumber(name, "p", tuple(dict.fromkeys(words)))
            case ast.Call(ast.Name("min" | "max" as function), [_, *_] as arguments, []):
                operands = tuple(map(self.number, arguments))
                return Extreme("min" if function == "min" else "max", operands)
            case ast.Call(ast.Name(function)) if function not in RESERVED_NAMES:
                hint = suggestion(function, ["min", "max", "matches", "opens_shell"])
                raise InputError(f"unknown function {quoted(function)}. {hint}")
            case ast.Constant(int() | float()):
                raise InputError("a number in it is too large.")
        raise InputError(f"{_shown(node)} is not allowed here. {_LANGUAGE}")

    def literal(self, node: ast.expr) -> Any:
        value = self.value(node)
        if not isinstance(value, Constant) or _items(value) is not None:
            raise InputError(f"{_shown(node)} must be a quoted word or a number here.")
        return value.value

    def name(self, name: str) -> _Value:
        if name == "command":
            return _Command()
        if name in self.thresholds:
            return ThresholdName(name)
        if question := self.questions.get(name):
            if question.type == "noul":
                return AnswerNumber(name, "noul")
            fields = ", ".join(f"{name}.{field}" for field in _ATTRIBUTES[question.type])
            raise InputError(f"{quoted(name)} is a {question.type}. Use one of: {fields}(…).")
        if name in ("true", "false"):  # As the TOML around the rule spells them.
            return Constant(name == "true")
        hint = suggestion(name, [*self.thresholds, *self.questions, "command"])
        if any(name in question.options for question in self.questions.values()):
            hint = f"An option goes in quotes: {quoted(name)}."
        raise InputError(f"unknown name {quoted(name)}. {hint}")

    def check_attribute(self, name: str, attribute: str) -> None:
        question = self.questions.get(name)
        if question is None:
            hint = suggestion(name, [*self.questions, "facts"])
            raise InputError(f"unknown question {quoted(name)}. {hint}")
        if question.type == "noul":
            raise InputError(f"{quoted(name)} is a noul: write {name} alone for its probability.")
        if attribute not in _ATTRIBUTES[question.type]:
            hint = suggestion(attribute, _ATTRIBUTES[question.type])
            raise InputError(f"the {question.type} {name} has no {quoted(attribute)}. {hint}")

    def option(self, name: str, option: object) -> str:
        word, question = str(option), self.questions[name]
        options = question.common_options
        # A case may bring any option, but the near twin of a shared one is a misspelling.
        twin = difflib.get_close_matches(word.lower()[:100], options, n=1, cutoff=0.75)
        if word not in options and (question.options or twin):
            raise InputError(f"{name} has no option {quoted(word)}. {suggestion(word, options)}")
        return word


def _each(joined: Any, operator: Any, number: Number, listed: tuple[Any, ...]) -> Join:
    return Join(joined, tuple(Compare(operator, number, Constant(item)) for item in listed))


def _items(value: _Value) -> tuple[Any, ...] | None:
    return value.value if isinstance(value, Constant) and isinstance(value.value, tuple) else None


def _is_measure(value: _Value) -> bool:
    return isinstance(value, ThresholdName | AnswerNumber | Extreme)


def _is_numeric(value: object) -> bool:
    return type(value) in (int, float) and math.isfinite(value)  # type: ignore[arg-type]


def _shown(node: ast.expr) -> str:
    try:
        return quoted(ast.unparse(node))
    except ValueError:  # An integer too long to print.
        return "that number"
