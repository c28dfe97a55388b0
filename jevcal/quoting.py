"""Which parts of a command are plain data, and so may be masked without hiding what it does.

What is quoted may be run in turn, by `sh -c` or `ssh`, so each quote is read as a command too, one
level deeper. This is no full parser, because it also reads prose and runs inside the hook, where a
crash in native code would let a command through. The tests hold it to tree-sitter's grammar.
"""

import re
from collections.abc import Iterator
from typing import NamedTuple

Span = tuple[int, int]

_DEEPEST = 6
_NEVER = 255
_BETWEEN_WORDS = re.compile(
    r"(?P<blank>(?:[^\S\n]|\\\n)+)|(?P<comment>#[^\n]*)"
    r"|(?P<redirection>\d*(?:<<<|<<-?|[<>]&|>[>|]?|<>?)|&>>?)|(?P<operator>[;&|()`\n])"
)
_EXPANSION = r"\$(?:\w+|[@*#?$!-]|\{[^}\n]{0,500}\})"
_IN_WORD = re.compile(
    rf"""(?P<quote>\$?['"]|\\")|(?P<substitution>\$\()|(?P<expansion>{_EXPANSION})"""
    r"""|[^\s;&|<>()`'"$\\]+|\\.?|\$""",
    re.DOTALL,
)
_EXPANDED = re.compile(rf'(?s)\\.|\$\(|`[^`]*`|{_EXPANSION}|"')
_ESCAPED_EXPANSION = re.compile(r"\\[$`]")
_DEFAULT_VALUE = re.compile(r"""\$\{\w+:?[-=]([^$`'"]*)\}""")
_UP_TO_CLOSING = {
    "'": re.compile("[^']*"),
    "$'": re.compile(r"(?s)(?:[^'\\]|\\.)*+"),
    '\\"': re.compile(r'(?s)(?:[^\\]|\\[^"])*+'),
}
_BEFORE_A_PROGRAM = re.compile(
    r"(?s)\w+(?:\[.*\])?\+?=.*|[!{]|if|then|else|elif|do|while|until"
    r"|(?P<wrapper>sudo|env|time|timeout|nice|nohup|command|exec|eval|xargs)"
)
_RUNS_ARGUMENTS = re.compile(
    r"(?:.*/)?(?:eval|ssh|watch|su|(?:ba|z|da|k|fi)?sh|tmux|screen|parallel|alias|trap)|-\w?c"
)
_PRINTS = ("echo", "printf", "cat", "tee")
_RUNS_INPUT = re.compile(
    r"(?<![\w.])(?:(?:ba|z|da|k|fi|s)?sh|source|eval|crontab|chmod)\b|[\s;&|]\. |> *\S{0,200}\.sh\b"
)
_VARIABLE = re.compile(r'"?\$\{?(\w+)')
_ASSIGNED = re.compile(r"\w+(?==$)")
# A backslash before a letter is far more often a line break than part of a password.
_BARE = re.compile(r"""(?:(?!\$['"])[^\s;&|<>()`'"\\…]|\\[^a-zA-Z\d\s])+""")
_BARE_IF_RUN = re.compile(r"""(?:[^\s;&|<>()`'"\\…$]|\\[!#*?])+""")
# One setting, address or header that fills a quote or a line is data, whatever punctuation it has.
_SETTING_NAME = re.compile(r"\s*(?:export |[\w-]+: +(?:\w+ )?|(?:\w+=\S* ){1,8})?\S*")
_NEXT_SETTING = r"[&;] ?[\w.-]+=|\\[nr]| (?:dbname|host|port|user|sslmode)="
_SETTING_VALUE = re.compile(rf"(?:(?!{_NEXT_SETTING})\S){{1,200}}+(?={_NEXT_SETTING}|\r?\n|$)")
_MOST_SPACES = 5  # With more, a quote is a sentence, which a model may need to read.


class _Quote(NamedTuple):
    """The inside of a quote, a here-document, a comment or a substitution."""

    opening: str
    start: int
    end: int
    level: int  # How many times the shell must read the text to come to it.
    nesting: int
    may_be_run: bool

    def inner(self, opening: str, start: int, end: int, *, may_be_run: bool) -> "_Quote":
        level = self.level if opening in ("$(", "`") else self.level + 1
        too_deep = self.nesting >= _DEEPEST
        return _Quote(opening, start, end, level, self.nesting + 1, may_be_run or too_deep)

    @property
    def after(self) -> int:
        return self.end + len(self.opening.lstrip("$"))


class _Command:
    """What the words so far have shown of a simple command."""

    redirection = ""  # The one that the next word belongs to.
    has_program = False
    is_wrapped = False
    is_run = False  # Its further arguments are.


class ShellText:
    """A text as the shell would read it."""

    def __init__(self, text: str) -> None:
        self.text = text
        # For each character, the outermost level at which the shell acts on it.
        self._acts_at = bytearray([_NEVER]) * len(text)
        self._programs: set[int] = set()
        self._named_files = bytearray(len(text))  # Programs, and what is redirected to or from.
        self._run_again = bytearray(len(text))  # The arguments of `eval` and its like.
        self._expansions: dict[int, int] = {}  # From start to end. Substitutions are among them.
        self._quotes: dict[int, _Quote] = {}  # By where they open.
        self._runs_input = bool(_RUNS_INPUT.search(text))
        self._run_variables: set[str] = set()  # Those that stand for a program.
        self._unsure = False
        whole = _Quote("", 0, len(text), level=0, nesting=0, may_be_run=True)
        self._inside = [whole] * (len(text) + 1)
        self._regions: list[_Quote] = []
        self._read_commands(whole)
        for each in sorted(self._regions, key=lambda each: (each.start, -each.end, each.nesting)):
            self._inside[each.start : each.end] = [each] * (each.end - each.start)

    def is_a_name(self, start: int, end: int) -> bool:
        """Whether this names a variable, or is in the path of a program or a redirection."""
        in_path = self._named_files[start] and "/" in self.text[max(start - 1, 0) : end + 1]
        return bool(in_path) or self.text.endswith(("$", "${"), 0, start)

    def value_at(self, start: int, limit: int | None = None) -> Iterator[Span]:
        """The literal parts of the word that begins at `start`."""
        text, around = self.text, self._inside[start]
        name = _ASSIGNED.search(text, max(start - 80, 0), start)
        if start in self._programs or (name and name[0] in self._run_variables):
            return
        end = min(around.end, limit or around.end)
        if start not in self._quotes and (setting := self._setting(start, end, around)):
            yield from self._literal(*setting.span(), around.level - 1)
            return
        at = start
        while at < end:
            if quote := self._quotes.get(at):
                is_data = not quote.may_be_run and text.count(" ", at, quote.end) <= _MOST_SPACES
                if not is_data or "\n" in text[at : quote.end]:
                    if word := _BARE_IF_RUN.match(text, quote.start, quote.end):
                        yield from self._literal(*word.span(), quote.level)
                    return
                yield from self._literal(quote.start, quote.end, quote.level - 1)
                at = quote.after
                if text.startswith((",", "}", "]", ".", ":"), at):  # JSON, or a sentence.
                    return
            elif word := (_BARE_IF_RUN if self._run_again[at] else _BARE).match(text, at, end):
                yield from self._literal(*word.span(), around.level)
                at = word.end()
            else:
                return

    def _setting(self, start: int, end: int, around: _Quote) -> re.Match[str] | None:
        if around.may_be_run:
            return None
        line = max(around.start, self.text.rfind("\n", max(start - 500, 0), start) + 1, start - 500)
        if not _SETTING_NAME.fullmatch(self.text, line, start):
            return None
        return _SETTING_VALUE.match(self.text, start, end)

    def _literal(self, start: int, end: int, level: int) -> Iterator[Span]:
        """Variables split a value, and whatever else the shell acts on ends it."""
        at = piece = start
        while at < end:
            is_variable = at in self._expansions and not self.text.startswith(("$(", "`"), at)
            if self._acts_at[at] > level:
                at += 1
            elif is_variable and at > start:
                yield piece, at
                at = piece = self._expansions[at]
            else:
                break
        yield piece, min(at, end)

    def _acts(self, start: int, end: int, level: int) -> None:
        self._acts_at[start:end] = bytes(min(level, known) for known in self._acts_at[start:end])

    def _read_commands(self, around: _Quote) -> int:
        """To the end, or to the bracket that closes a substitution. Returns where it stopped."""
        at, brackets, command = around.start, 0, _Command()
        documents: list[tuple[str, bool]] = []
        self._unsure = self._unsure or around.nesting > _DEEPEST
        while at < around.end and around.nesting <= _DEEPEST:
            start = at
            gap = _BETWEEN_WORDS.match(self.text, at, around.end)
            if gap is None:
                at = self._read_word(at, around, command.is_run)
                if command.redirection in ("<<", "<<-"):
                    documents.append((self.text[start:at], command.is_run))
                self._place_word(start, at, around, command)
                continue
            at = gap.end()
            if gap.lastgroup == "comment":
                self._acts(start, start + 1, around.level)
                self._read_commands(around.inner("#", start + 1, at, may_be_run=True))
            elif gap.lastgroup == "redirection":
                self._acts(start, at, around.level)
                command.redirection = gap[0].lstrip("0123456789")
            elif gap.lastgroup == "operator":
                self._acts(start, at, around.level)
                brackets += {"(": 1, ")": -1}.get(gap[0], 0)
                if around.opening == "$(" and brackets < 0:
                    around = around._replace(end=start)
                while gap[0] == "\n" and documents:
                    at = self._read_document(at, around, *documents.pop(0))
                command = _Command()
        self._regions.append(around)
        return around.end

    def _place_word(self, start: int, end: int, around: _Quote, command: _Command) -> None:
        word = self.text[start:end]
        if command.redirection not in ("", "<<<"):
            self._named_files[start:end] = b"\1" * len(word)
            if around.may_be_run:  # In data, `=>` and `<tag>` are commoner than redirections.
                self._acts(start, end, around.level)
        elif not (command.has_program or command.redirection):
            if start > around.start:
                self._programs.add(start)
            if before := _BEFORE_A_PROGRAM.fullmatch(word):
                command.is_wrapped = command.is_wrapped or bool(before["wrapper"])
            elif not (command.is_wrapped and re.match(r"-|\d", word)):
                self._named_files[start:end] = b"\1" * len(word)
                command.has_program = True
                if around.may_be_run and (variable := _VARIABLE.match(word)):
                    self._run_variables.add(variable[1])
                command.is_run = command.is_run or (word in _PRINTS and self._runs_input)
                # Its patterns end in a bracket that closes nothing.
                self._unsure = self._unsure or (word, around.opening) == ("case", "$(")
        command.is_run = command.is_run or bool(_RUNS_ARGUMENTS.fullmatch(word.strip("\\'\"")))
        command.redirection = ""

    def _read_word(self, at: int, around: _Quote, is_run: bool) -> int:
        has_quote = False
        while part := _IN_WORD.match(self.text, at, around.end):
            start, at = part.span()
            if part.lastgroup == "quote" and (part[0] != '\\"' or around.opening == '"'):
                # A script that is joined from several quotes cannot be read one quote at a time.
                self._unsure, has_quote = self._unsure or (is_run and has_quote), True
                self._quotes[start] = self._read_quote(part, around, is_run)
                at = min(self._quotes[start].after, around.end)
            elif part.lastgroup in ("substitution", "expansion"):
                at = self._read_expansion(start, at, around)
            elif is_run:
                self._run_again[start:at] = b"\1" * (at - start)
            else:
                self._read_escapes(start, at, around)
        return at

    def _read_quote(self, opening: re.Match[str], around: _Quote, is_run: bool) -> _Quote:
        kind, start = opening[0].replace('$"', '"'), opening.end()
        if kind == '"':
            end = self._read_expansions(start, around, closing='"')
        else:
            found = _UP_TO_CLOSING[kind].match(self.text, start, around.end)
            end = found.end() if found else around.end
        if kind == '\\"':
            self._read_escapes(start, end, around)
        if is_run and self.text.startswith("$", end - 1):  # It joins what follows the quote.
            self._acts(end - 1, end, around.level + 1)
        quote = around.inner(
            kind, start, end, may_be_run=is_run or self._unsure or end == around.end
        )
        self._read_commands(quote)
        return quote

    def _read_escapes(self, start: int, end: int, around: _Quote) -> None:
        """In `sh -c "…"` the first reading takes the backslash off an expansion."""
        if around.may_be_run and around.opening in ('"', "<<"):
            for escape in _ESCAPED_EXPANSION.finditer(self.text, start, end):
                self._acts(*escape.span(), around.level)

    def _read_document(self, at: int, around: _Quote, word: str, is_run: bool) -> int:
        delimiter = re.sub(r"""['"\\]""", "", word)
        closing = re.compile(rf"(?m)^\t*{re.escape(delimiter)}$").search(self.text, at, around.end)
        end, after = closing.span() if closing else (around.end, around.end)
        if delimiter == word:
            self._read_expansions(at, around._replace(end=end), closing=None)
        opening = "<<" if delimiter == word else "<<'"
        self._read_commands(around.inner(opening, at, end, may_be_run=is_run or not closing))
        self._acts(end, after, around.level)
        return after

    def _read_expansions(self, at: int, around: _Quote, closing: str | None) -> int:
        while part := _EXPANDED.search(self.text, at, around.end):
            start, at = part.span()
            if part[0] == closing:
                return start
            if part[0][0] in "$`":
                at = self._read_expansion(start, at, around)
        return around.end

    def _read_expansion(self, start: int, at: int, around: _Quote) -> int:
        if start not in self._expansions:  # Else an outer level has read it.
            default = _DEFAULT_VALUE.fullmatch(self.text, start, at)
            is_backquote = self.text[start] == "`"
            head = default.start(1) if default else start + 1 if is_backquote else at
            self._acts(start, head, around.level)
            self._acts(at - 1, at, around.level)
            if is_backquote:
                self._read_commands(around.inner("`", head, at - 1, may_be_run=True))
            elif self.text[start:at] == "$(":
                at = self._read_commands(around.inner("$(", at, around.end, may_be_run=True)) + 1
            self._expansions[start] = at
        return min(self._expansions[start], around.end)
