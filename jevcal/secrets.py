"""Finding and masking likely secrets. Patterns catch the usual forms, and cannot catch all."""

import re
from collections.abc import Iterator, Mapping
from typing import Any

MASK = "[masked]"

# Every repeat before a secret is bounded, so that the time stays linear in the text's length.
_NAME = (
    r"(?:password|passwd|passphrase|senha|secret|token|credentials?|apikey"
    r"|(?<![a-z])(?:pass|psk|sig)|pgpassword|[_-]pwd|signature"
    r"|(?:api|access|secret|private|account|auth|app|master|signing|encryption|license)[_-]?key"
    r"|(?-i:_KEY))(?:[_-](?:base|value|prod|live|dev|test|\d{1,2}))?"
)
# A value stops where the shell would act on what follows: masking never hides a command.
_WORD = r"""[^\s'"`;&|<>()\\]"""
# In `echo "token=" ; rm x ; echo "y"` the quotes lie, so a value has spaces or operators, not both.
_INSIDE = r"""(?:(?!\$\()[^\s'"`\\]){1,4096}|[^\s'"`\\;&|()][^\n'"`\\;&|()]{1,200}"""
_QUOTED = rf"""\\?['"](?P<quoted>{_INSIDE})\\?['"]"""
_VALUE = rf"""(?:{_QUOTED}|(?P<bare>{_WORD}+))"""
_SAME_COMMAND = r"\b[^\n;&|]{0,300}?\s"
_TOKENS = (
    r"(?:AKIA|ASIA)[A-Z0-9]{16}",
    r"gh[pousr]_[A-Za-z0-9]{20,}",
    r"(?:github_pat_|glpat-|xox[abeprs]-|pypi-AgE|dop_v1_|hvs\.|ya29\.)[\w-]{10,}",
    r"(?:npm|hf)_[A-Za-z0-9]{30,}",
    r"sk-[\w-]{20,}",
    r"(?:[sr]k_(?:live|test)|whsec)_\w{10,}",
    r"AIza[\w-]{30,}",
    r"SG\.[\w-]{16,64}\.[\w-]{16,}",
    r"eyJ[\w-]{8,}\.[\w-]{8,}\.[\w-]*",
)
_TOKEN = re.compile(rf"(?<![\w-])(?P<bare>{'|'.join(_TOKENS)})")
_PATTERNS = tuple(
    re.compile(pattern)
    for pattern in (
        r"-----BEGIN [A-Z ]{0,20}PRIVATE KEY(?: BLOCK)?-----(?:\s|\\n)*+"
        r"(?P<bare>(?:(?:\s|\\n)*+(?:[A-Za-z0-9+/=]{16,}|[A-Za-z0-9+/=]+(?=(?:\s|\\n)*+-----)"
        r"|(?:Proc-Type|DEK-Info): [\w,-]+))+)",
        _TOKEN,
        r"://[^\s/:@]{0,200}:(?P<bare>[^\s/'\"`;&|]{1,200})@",
        r"hooks\.slack\.com/services/(?P<bare>[\w/]{16,})",
        rf"(?i)authorization\\?[\"']?: ?\\?[\"']?(?:bearer|basic|token|apikey) +(?P<bare>{_WORD}+)",
        r"(?i)\bbearer +(?P<bare>[\w.~+/=-]{16,})",
        rf"(?i){_NAME}(?:=|\\?[\"']?(?: = |:(?![:/]) ?)){_VALUE}",
        rf"(?i)(?<![\w-])--(?!no-)[\w-]{{0,30}}?{_NAME} +(?!-){_VALUE}",
        rf"(?i)\bset +\S{{0,80}}?(?:secret_access_key|session_token|_authToken) +{_VALUE}",
        rf"(?i)\b(?:password|identified by|senha) +(?:{_QUOTED})",
        rf"(?i)\b(?:password is|senha é) +(?=\S{{0,40}}\d){_VALUE}",
        rf"\bcurl{_SAME_COMMAND}(?:-u ?|--user[ =])['\"]?[^\s:]{{0,200}}:(?P<bare>{_WORD}+)",
        rf"\b(?:mysql|mysqldump|mysqladmin|mariadb){_SAME_COMMAND}-p{_VALUE}",
        rf"\b(?:(?:docker|podman|az) login|mongosh){_SAME_COMMAND}-p ?{_VALUE}",
        rf"\bsshpass +-p ?{_VALUE}",
        rf"\bredis-cli{_SAME_COMMAND}-a +{_VALUE}",
        rf"\bgh secret set{_SAME_COMMAND}(?:--body[ =]|-b ){_VALUE}",
    )
)
# Most text holds none of these, which is far quicker to see than to try each pattern.
_CLUE = re.compile(
    r"pass|senha|secret|token|credential|key|psk|sig|pwd|authorization|bearer|identified|://|slack"
    r"|curl|mysql|mariadb|login|mongosh|redis-cli"
)
_SECRET_KEY = re.compile(rf"(?i)(?:{_NAME}|authorization)$")
# A variable, a path or a switch stands where a secret could, and tells what the command does.
_NOT_A_SECRET = re.compile(
    rf"(?i)\$\{{?\w*\}}?(?::.*)?|\$\{{\{{.*|~?\.{{0,2}}/[\w.-]+/[\w./-]*|true|false|null|none|all"
    rf"|\*+|{re.escape(MASK)}"
)


def mask(text: str) -> str:
    """
    >>> mask("PGPASSWORD=hunter2 psql postgres://app:s3cret@db.example.com/shop")
    'PGPASSWORD=[masked] psql postgres://app:[masked]@db.example.com/shop'
    """
    parts, done = [], 0
    for start, end in _spans(text):
        parts += [text[done:start], MASK]
        done = end
    return "".join(parts) + text[done:]


def mask_all(value: Any) -> Any:
    """A copy of a JSON value with each text in it masked, and its keys in their order.

    >>> mask_all({"env": {"API_TOKEN": "abc123"}, "prompts": ["run with --password abc123"]})
    {'env': {'API_TOKEN': '[masked]'}, 'prompts': ['run with --password [masked]']}
    """
    if isinstance(value, str):
        return mask(value)
    if isinstance(value, Mapping):
        return {
            key: MASK if _is_named_secret(key, inner) else mask_all(inner)
            for key, inner in value.items()
        }
    if isinstance(value, list | tuple):
        return [mask_all(inner) for inner in value]
    return value


def count(value: Any) -> int:
    """How many places `mask_all` would mask in a text or a JSON value."""
    if isinstance(value, str):
        return sum(1 for _ in _spans(value))
    if isinstance(value, Mapping):
        return sum(_is_named_secret(key, inner) or count(inner) for key, inner in value.items())
    return sum(map(count, value)) if isinstance(value, list | tuple) else 0


def _is_named_secret(key: object, value: object) -> bool:
    return (
        isinstance(value, str)
        and bool(value and _CLUE.search(str(key).lower()) and _SECRET_KEY.search(str(key)))
        and not _NOT_A_SECRET.fullmatch(value)
    )


def _spans(text: str) -> Iterator[tuple[int, int]]:
    """Where the secrets are, in order, with overlapping finds joined."""
    if not (_CLUE.search(text.lower()) or _TOKEN.search(text)):
        return
    found = sorted(
        match.span(match.lastgroup or 0)
        for pattern in _PATTERNS
        for match in pattern.finditer(text)
        if not _NOT_A_SECRET.fullmatch(match[match.lastgroup or 0])
    )
    if not found:
        return
    start, end = found[0]
    for next_start, next_end in found[1:]:
        if next_start > end:
            yield start, end
            start = next_start
        end = max(end, next_end)
    yield start, end
