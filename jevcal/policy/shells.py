"""The pattern behind `opens_shell(command)`: a shell or interpreter left waiting for input.

Agents can type into a running command, and no hook sees that. It is RE2, so that DuckDB matches a
whole log as the hook matches one command. No list of programs is complete: the model still judges.
"""

_SHELL = r"(?:(?:ba|z|da|k|t?c|fi|a)?sh|pwsh|powershell)"
_INTERPRETER = r"(?:i?python[\d.]*|node|deno|irb|ruby|perl|php|lua|R|cmd)"
_FOLDER = r"(?:[\w.~$/-]*/)?"
_WORD = r"""[^\s;&|<>()'"-][^\s;&|<>()'"]*"""
_OPTIONS = rf"(?: +-[^\s;&|<>]+(?: +{_WORD})?)*"

# Quotes and comments are stepped over, and a here-document up to a line such as EOF.
_EARLIER = (
    r"""(?:.*\n[A-Z_]+)?"""
    r"""(?:<?(?:[^'"\\<]|\\.|'[^']*'|"(?:[^"\\]|\\.)*")|#[^\n]*|<<<)*(?:[;&\n]|\|\|)"""
)
# After a pipe, the input is in the command, unless `cat` or `tee` passes the agent's own along.
_START = rf"(?:{_EARLIER})?[\s({{]*(?:(?:cat(?: +-)?|tee(?: +{_WORD})?) *\| *)?"
_LAUNCHER = "|".join(
    [
        r"""\w+=(?:[^\s;&|'"]|'[^']*'|"[^"]*")* +""",
        r"(?:then|else|do|command|busybox|(?:uv|poetry|pipenv) run) +",
        rf"{_FOLDER}(?:sudo|doas|env|exec|nohup|time|nice|setsid|stdbuf){_OPTIONS} +",
        rf"(?:timeout|ssh){_OPTIONS} +{_WORD} +",
        rf"(?:docker(?:.compose)?|podman|kubectl) (?:exec|run){_OPTIONS} +{_WORD}{_OPTIONS} +",
        rf"""{_FOLDER}{_SHELL} +-\w*c +['"]?""",
    ]
)
# Not -v, -V or -h, which print and exit, nor -c or -m, which may have the program attached.
_SWITCHES = (
    r"(?: +(?:-[^\WchmvV]*|-\w*o \w+|--(?:login|norc|noprofile|interactive|posix)?|/dev/stdin))*"
)
_CONNECTION = r"(?: +(?:-[hpuUdPn] ?|--(?:host|port|user|username|dbname)[= ])[^\s;&|<>]+)*"
_WAITING = "|".join(
    [
        rf"(?:{_SHELL}|\$SHELL|{_INTERPRETER})(?:\.exe)?{_SWITCHES}",
        rf"(?:{_SHELL} +-s|python[\d.]* +-i)(?: +{_WORD})+",
        rf"(?:psql|mysql|mariadb|sqlite3|duckdb|mongosh){_CONNECTION}(?: +{_WORD})?{_CONNECTION}",
        rf"redis-cli{_CONNECTION}",
        rf"sudo(?: +-u +{_WORD})? +-[is]|su(?: +-l?)?(?: +{_WORD})?",
        rf"ssh(?: +-[46ACqt]+| +-[FJilop] ?{_WORD})* +{_WORD}",
    ]
)
# Its output may be redirected, but not its input.
_END = r"""['"]?(?: *\d?>[>&]? *[\w./-]+)*[ \t\r]*(?:[;&|\n)#].*)?"""

OPENS_SHELL = rf"(?s){_START}(?:{_LAUNCHER})*{_FOLDER}(?:{_WAITING}){_END}"
