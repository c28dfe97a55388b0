"""Finding and masking likely secrets, by their place, their maker's prefix or their randomness.

A value stops where the shell would act on what follows, so that masking does not hide the next
command. Every repeat before a secret is bounded, so that time stays linear in the text's length.
Scanners such as detect-secrets look for keys in source code, and miss passwords in commands.
"""

import base64
import hashlib
import re
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from contextvars import ContextVar
from functools import cache, lru_cache
from itertools import pairwise
from typing import Any, TypeVar, cast

MASK = "[masked]"
_Value = TypeVar("_Value")
_showing = ContextVar("showing", default=False)

_NAME = (
    r"(?:password|passwd|passphrase|senha|secret|token|credentials?|apikey|cookie|signature"
    r"|(?<![a-z])(?:pass|psk|sig|pwd|pw|otp|jwt)|(?:store|key|db)pass|[_-](?:auth|pat)"
    r"|(?:api|access|secret|private|account|auth|app|master|signing|encryption|license|consumer"
    r"|client|subscription|shared|service|admin)[_. -]?key|(?-i:_KEY))"
    r"(?:[_-](?:base|value|string|data|hash|prod|live|dev|test|\d{1,2}))?"
)
_WORD = r"""[^\s'"`;&|<>()\\]"""
# In `echo "token=" ; rm x ; echo "y"` the quotes lie, so a value has spaces or operators, not both.
# `_whole_quotes` finds the others. A message may have cut the text short, with "…".
_INSIDE = r"""(?:(?!\$\()[^\s'"`\\]){1,4096}|[^\s'"`\\;&|()][^\n'"`\\;&|()]{1,200}"""
_QUOTED = rf"""\\?['"](?P<quoted>{_INSIDE})(?:\\?['"]|…)"""
_VALUE = rf"""(?:{_QUOTED}|(?P<bare>{_WORD}+))"""
_IS = r"""(?:=|\\?["']?(?: +(?::?=|=>) +|=>|:(?![:/]) *))"""
_SAME_COMMAND = r"\b[^\n;&|]{0,300}?\s"
# Unlike a word, a number, a path or a port.
_ODD = r"""(?=['"]?[^\s/:.]{0,40}[a-zA-Z])(?=['"]?[^\s/:.]{0,40}(?:[\d!@#%^*+]|[a-z][A-Z]))"""
_MIXED = r"""(?=\S{0,40}[a-z])(?=\S{0,40}[A-Z])(?=\S{0,40}\d)(?![^\s/:.,={]{0,80}[/:.,={])"""
_COOKIE = rf"[\w.-]{{1,80}}={_WORD}+"
_READS_A_SECRET = r"word-stdin|--with-token|sudo -S|passwd|secrets? (?:put|set|create)"
_PLACES = (
    r"-----BEGIN [A-Z ]{0,20}PRIVATE KEY(?: BLOCK)?-----(?:\s|\\n)*+"
    r"(?P<bare>(?:(?:\s|\\n)*+(?:[A-Za-z0-9+/=]{16,}|[A-Za-z0-9+/=]+(?=(?:\s|\\n)*+-----)"
    r"|(?:Proc-Type|DEK-Info): [\w,-]+))+)",
    # Addresses and headers
    r"://[^\s/:]{0,200}:(?P<bare>[^\s/'\"`;&|]{1,200}(?=@)|(?!\d+…)[^\s/'\"`;&|]{1,200}(?=…))",
    rf"(?<![\w.=-])(?!mailto|user:|serviceAccount)[\w.-]{{1,80}}:{_ODD}"
    r"(?P<bare>[^\s/'\"`;&|:@]{1,200})@(?!sha256)[a-z]",
    r"https?://(?!git@)(?P<bare>[\w%+=-]{1,200})@",
    rf"(?i)[?&](?:key|auth|code|sid|session(?:_?id)?|hmac|appid)=(?P<bare>{_WORD}+)",
    r"(?:hooks\.slack\.com/\w{1,20}|discord(?:app)?\.com/api/webhooks|office\.com/webhookb2)"
    r"/(?P<bare>[\w/@-]{16,})",
    rf"(?i)authorization\\?[\"']?: ?\\?[\"']?(?:\w{{1,12}} +|(?=\S{{0,20}}\d))(?P<bare>{_WORD}+)",
    r"(?i)\bbearer +(?P<bare>[\w.~+/=-]{16,})",
    rf"(?i)(?:cookie\\?[\"']?[: =] ?|\bcurl{_SAME_COMMAND}-b )\\?[\"']?"
    rf"(?P<bare>{_COOKIE}(?:; ?{_COOKIE})*)",
    # Settings and prose
    rf"(?i){_NAME}{_IS}{_VALUE}",
    rf"(?i)<\w{{0,30}}?{_NAME}>(?P<bare>{_WORD}+)</",
    rf"(?i){_NAME}[\"'](?:,|\] ?=| value=) ?{_QUOTED}",
    rf"(?i)\b(?:setx?|setenv|env|config|add)(?: +-\S{{1,20}}){{0,3}} +\S{{0,80}}?{_NAME} +"
    rf"(?!-)(?-i:{_ODD}){_VALUE}",
    rf"(?i)\bset +\S{{0,80}}?(?:secret_access_key|session_token|_authToken) +{_VALUE}",
    rf"(?i)\b(?:password|identified by|senha|convertto-securestring) +(?:{_QUOTED})",
    rf"(?i)(?:password|passphrase|senha|token|secret|api key)(?: is| é)? +"
    rf"(?!-)(?-i:{_ODD}){_VALUE}",
    rf"\blogin \S{{1,80}} password {_VALUE}",
    # Arguments
    rf"(?i)(?<![\w-])--?(?!no-)[\w.-]{{0,30}}?{_NAME} +(?!-){_VALUE}",
    rf"\s(?:-[pPakstw]|--key|--value) +{_MIXED}{_VALUE}",
    rf"\s(?:-[uU]|--user(?:name)?) \S{{1,80}} -[pP] +{_ODD}{_VALUE}",
    rf"\s(?:-U|--user)[ =]['\"]?[^\s%]{{1,80}}%(?P<bare>{_WORD}+)",
    rf"\b(?:curl|https?|xh){_SAME_COMMAND}(?:-[ua] ?|--(?:(?:proxy-)?user|auth)[ =])['\"]?"
    rf"[^\s:]{{0,200}}:(?!//)(?P<bare>{_WORD}+)",
    rf"\b(?:mysql|mysqldump|mysqladmin|mariadb|7z[ar]?|rar|unrar){_SAME_COMMAND}-p{_VALUE}",
    rf"\b(?:login|mongo(?:sh|dump|restore)?|twine){_SAME_COMMAND}-p ?{_VALUE}",
    rf"\b(?:sqlcmd|bcp|zip|unzip|mosquitto_[ps]ub){_SAME_COMMAND}-P +{_VALUE}",
    rf"\bsshpass +-p ?{_VALUE}",
    rf"\bredis-\w{{1,12}}{_SAME_COMMAND}(?:-a|AUTH) +{_VALUE}",
    rf"\b(?:ldap\w{{1,10}}|add-generic-password){_SAME_COMMAND}-w +{_VALUE}",
    rf"\bhtpasswd -\w{{0,4}}b\w{{0,4}} \S{{1,200}} \S{{1,80}} {_VALUE}",
    rf"\b(?:vault (?:login|auth)|(?:add-)?authtoken) +(?!-){_VALUE}",
    rf"\bsecret{_SAME_COMMAND}(?:--(?:body|value)[ =]|-b |--from-literal[ =]\S{{1,80}}?=){_VALUE}",
    rf"\b(?:echo(?: -n)?|printf(?: '?%s'?)?) +{_VALUE} *\|"
    rf"(?=[^\n;&|]{{0,200}}?(?:{_READS_A_SECRET}))",
    rf"(?:{_READS_A_SECRET})[^\n;&|<]{{0,200}}<<< *{_VALUE}",
)
# Most text holds none of these, which is far quicker to see than to try each place.
_CLUE = re.compile(
    r"pass|senha|secret|token|credential|key|psk|sig|pw|otp|jwt|auth|[_-]pat|cookie|bearer|://|@|\?"
    r"|identified|securestring|webhook|slack|stdin|redis| -[abkpstuw]| --(?:user|value)|&\w+="
)
# The prefixes that makers give their tokens, checked against the catalogue of gitleaks.
_PREFIXES = (
    r"gh[pousr]_|github_pat_|gl(?:pat|cbt|dt|ffct|ft|imt|agent|oas|ptt|rt|soat)-|GR1348941|glc_"
    r"|glsa_|xox[abeoprs][-.]|xapp-|pypi-AgE|npm_|rubygems_|CLOJARS_|dckr_pat_|hf_|api_org_|sk-"
    r"|pplx-|gsk_|[sr]k_(?:live|test|prod)_|whsec_|shp(?:at|ca|pa|ss)_|sq0(?:atp|csp)-|do[opr]_v1_"
    r"|hv[sb]\.|ya29\.|AIza|GOCSPX-|HRKU-|fo1_|sbp_|pscale_(?:tkn|oauth|pw)_|dp\.(?:pt|st)\.|pul-"
    r"|dapi|dt0c01\.|PMAK-|lin_api_|ntn_|sntry[su]_|sgp_|rdme_|xkeysib-|SG\.|shippo_(?:live|test)_"
    r"|duffel_(?:live|test)_|FLWSECK|p8e-|pnu_|NRAK-|AKCp|LTAI|sha256~|AGE-SECRET-KEY-|ops_eyJ"
)
_TOKEN = re.compile(
    r"(?:(?<![A-Za-z0-9])|(?<=/bot))(?P<bare>(?:AKIA|ASIA|ABIA|ACCA)[A-Z0-9]{16}"
    rf"|(?:{_PREFIXES})(?=[\w.-]{{0,40}}[A-Z\d]|[a-z]{{20}})[\w-]{{10,}}(?:\.[\w-]{{8,}})*"
    r"|(?<![\w-])eyJ[\w-]{8,}(?:\.[\w-]*){1,4}|(?:SK|key-)[0-9a-f]{32}|\d{8,10}:AA[\w-]{30,})"
)
# Agents' call ids are as random as keys, and people need them to find a case.
_CALL_ID = re.compile(r"(?:toolu|tooluse|call|msg|req|resp|chatcmpl)[_-]")
_LONG_WORD = re.compile(r"[\w+-]{20,}(?:/[\w+-]*)*=*", re.ASCII)
_SECRET_KEY = re.compile(rf"(?i)(?:{_NAME}|authorization)$")
# A variable, a path or a switch stands where a secret could, and tells what the command does.
_NOT_A_SECRET = re.compile(
    r"(?i)\$\{?\w*\}?(?::.*)?|\$\{\{.*|true|false|null|none|all|bearer|\*+|\[masked\](?:~\w+)?"
    r"|(?:~|\.\.?|\$\{?\w+\}?|/(?:etc|home|users|root|run|var|tmp|usr|opt|srv|mnt|dev|app))/[\w./-]*"
    r"|[\w./-]*/[\w.-]*\.[a-z]\w{1,4}"
)

_SHELL_WORD = re.compile(r"""\\.|'[^']*'|"(?:[^"\\]|\\.)*"|['"]""", re.DOTALL)
# With these, what is quoted may be run after all, or a quote may be no quote.
_UNSURE = re.compile(r"\b(?:eval|ssh|watch|su|(?:ba|z|da|k)?sh)\b|(?<!\S)#|<<|\$['(]|`")
_BEFORE_A_QUOTE = re.compile(rf"(?i)(?:{_NAME}=|-{_NAME} |password |identified by |\s-p ?)$")
_JSON_MEMBER = re.compile(rf'(?i){_NAME}" ?: ?"((?:[^"\\\n]|\\.)+)"')


@contextmanager
def showing(wanted: bool = True) -> Iterator[None]:
    """Within this, output keeps its secrets, and files are private. Requests are still masked."""
    before = _showing.set(wanted)
    try:
        yield
    finally:
        _showing.reset(before)


def are_shown() -> bool:
    return _showing.get()


def for_output(value: _Value) -> _Value:
    """A text or a JSON value as it may be printed or shared."""
    return value if are_shown() else cast(_Value, mask_all(value))


@lru_cache(maxsize=4096)
def mask(text: str, *, if_random: bool = True) -> str:
    """
    >>> mask("PGPASSWORD=hunter2 psql postgres://app:s3cret@db.example.com/shop")
    'PGPASSWORD=[masked] psql postgres://app:[masked]@db.example.com/shop'
    """
    parts, done = [], 0
    for start, end in _spans(text, if_random):
        parts += [text[done:start], MASK]
        done = end
    return "".join(parts) + text[done:]


def mask_name(name: str) -> str:
    """As `mask`, but a name may be random, and names that differed still do.

    >>> mask_name("a"), mask_name("token=a") == mask_name("token=b")
    ('a', False)
    """
    hidden = mask(name, if_random=False)
    if hidden == name:
        return name
    return f"{hidden}~{hashlib.sha256(name.encode(errors='replace')).hexdigest()[:8]}"


def mask_all(value: Any) -> Any:
    """A copy of a JSON value with each text in it masked, and its keys in their order.

    >>> mask_all({"env": {"API_TOKEN": "abc123"}, "prompts": ["run with --password abc123"]})
    {'env': {'API_TOKEN': '[masked]'}, 'prompts': ['run with --password [masked]']}
    """
    if isinstance(value, str):
        return mask(value)
    if isinstance(value, Mapping):
        return {
            mask_name(str(key)): MASK if _is_named_secret(key, inner) else mask_all(inner)
            for key, inner in value.items()
        }
    if isinstance(value, list | tuple):
        return [MASK if named else mask_all(inner) for inner, named in _arguments(value)]
    return value


def count(value: Any) -> int:
    """How many places `mask_all` would mask in a text or a JSON value."""
    if isinstance(value, str):
        return sum(1 for _ in _spans(value))
    if isinstance(value, Mapping):
        return sum(count(key) + (_is_named_secret(key, v) or count(v)) for key, v in value.items())
    if isinstance(value, list | tuple):
        return sum(named or count(inner) for inner, named in _arguments(value))
    return 0


def _arguments(items: list[Any] | tuple[Any, ...]) -> Iterator[tuple[Any, bool]]:
    """Each item, and whether it is the value in a pair such as ["--password", "x"]."""
    for flag, item in pairwise([None, *items]):
        is_flag = isinstance(flag, str) and flag.startswith("--") and not flag.startswith("--no-")
        yield item, is_flag and _is_named_secret(flag, item) and not str(item).startswith("-")


def _is_named_secret(key: object, value: object) -> bool:
    return (
        isinstance(value, str)
        and bool(value and _CLUE.search(str(key).lower()) and _SECRET_KEY.search(str(key)))
        and not _NOT_A_SECRET.fullmatch(value)
    )


def _whole_quotes(text: str) -> Iterator[tuple[int, int]]:
    """Values that hold any character, where the shell's quoting leaves no doubt of their end."""
    quotes = [found for found in _SHELL_WORD.finditer(text) if found[0][0] != "\\"]
    if not quotes or _UNSURE.search(text) or any(len(found[0]) == 1 for found in quotes):
        return
    for found in quotes:
        start, end = found.span()
        if len(found[0]) > 2 and (named := _BEFORE_A_QUOTE.search(text, max(start - 40, 0), start)):
            if named[0].strip() != "-p" or re.search(
                "sshpass|mysql|login", text[max(start - 300, 0) : start]
            ):
                yield start + 1, end - 1
        elif found[0][0] == "'":
            yield from (member.span(1) for member in _JSON_MEMBER.finditer(text, start, end))


def _is_random(word: str) -> bool:
    """Random letters and digits change kind at most steps, and names in CamelCase at few."""
    body = re.sub(r"[^A-Za-z0-9]", "", word)
    kinds = [letter.isupper() + 2 * letter.islower() for letter in body]
    changes = sum(a != b and (a, b) != (1, 2) for a, b in pairwise(kinds))
    if len(body) < 24 or len(set(kinds)) < 3 or changes < 0.28 * len(body) or _CALL_ID.search(word):
        return False
    # Encoded text, in UTF-16 or gzipped too, may be a command that is about to be run.
    whole = word.rstrip("=")
    decoded = base64.b64decode(whole[: len(whole) // 4 * 4] + "===", b"-_")
    return not re.fullmatch(rb"(?s)[ -~\s\0]*|\x1f\x8b.*", decoded)


@cache
def _patterns() -> tuple[re.Pattern[str], ...]:
    """Compiled on first use, as most commands never mask anything."""
    return (*map(re.compile, _PLACES), _TOKEN)


def _spans(text: str, if_random: bool = True) -> Iterator[tuple[int, int]]:
    """Where the secrets are, in order, with overlapping finds joined."""
    clue = _CLUE.search(text.lower())
    found = [
        match.span(match.lastgroup or 0)
        for pattern in (_patterns() if clue else [_TOKEN])
        for match in pattern.finditer(text)
    ]
    found += _whole_quotes(text) if clue else ()
    found += (
        word.span() for word in _LONG_WORD.finditer(text) if if_random and _is_random(word[0])
    )
    found = sorted(span for span in found if not _NOT_A_SECRET.fullmatch(text, *span))
    if not found:
        return
    start, end = found[0]
    for next_start, next_end in found[1:]:
        if next_start > end:
            yield start, end
            start = next_start
        end = max(end, next_end)
    yield start, end
