"""Finding and masking likely secrets, by their place, their maker's prefix or their randomness.

A place says where a secret starts, and `quoting` how far it can reach without hiding what a command
does. Patterns are compiled only once a text holds a clue to them, since the hook starts anew for
each command, and every repeat is bounded, so that time stays linear in the text's length.
Scanners such as detect-secrets look for keys in source code, and miss passwords in commands.
"""

import base64
import hashlib
import json
import re
from collections.abc import Iterator, Mapping
from contextlib import contextmanager, suppress
from contextvars import ContextVar
from functools import cache, lru_cache
from itertools import pairwise
from typing import Any, TypeVar, cast

import re2

MASK = "[masked]"
Span = tuple[int, int]
_Value = TypeVar("_Value")
_showing = ContextVar("showing", default=False)

_NAME = (
    r"(?:password|passwd|passphrase|senha|secret|token|credentials?|apikey|cookie|signature"
    r"|(?<![a-z])(?<!must[_-])(?:pass|psk|sig|pwd|pw|otp|jwt)|(?:store|key|db)pass|[_-](?:auth|pat)"
    r"|(?:api|access|secret|private|account|auth|app|master|signing|encryption|license|consumer"
    r"|client|subscription|shared|service|admin)[_. -]?key|(?-i:_KEY))"
    r"(?:[_-](?:base|value|string|data|hash|prod|live|dev|test|\d{1,2}))?"
)
_NAME_CLUES = (
    *("pass", "senha", "secret", "token", "credential", "key", "cookie", "sig", "psk", "pw"),
    *("otp", "jwt", "auth", "_pat", "-pat"),
)
_QUOTE = r"""\\?['"]"""
# Unlike a word, a number, a path or a port.
_ODD = r"""(?=[^\s/:.]{0,40}[a-zA-Z])(?=[^\s/:.]{0,40}[\d!@#%^*+])"""
_MIXED = r"""(?=\S{0,40}[a-z])(?=\S{0,40}[A-Z])(?=\S{0,40}\d)(?![^\s/:.,={]{0,80}[/:.,={]\S)"""
_LONG = r"(?=[\w-]{0,40}\d)(?=[\w-]{16})"
_LAST_WORD = r"(?=[a-z]{8,80}\r?(?:\n|$))"
# A call or a look-up in source code, unlike a password with a bracket in it.
_NO_CODE = r"""(?![*&!]?[A-Za-z_.]{1,80}(?:[(\[{][\\'"\n]|\([\w.]{0,80}(?:, |\)(?![\w!@#]))))"""
_SET_TO = rf"(?:{_QUOTE})?(?: +(?::?=|=>) +|:(?![:/]) *)"
# What stands between the name of a secret and its value.
_AFTER_ANY_NAME = (
    rf"=(?![=~]){_NO_CODE}|:[-=]{_ODD}|{_SET_TO}(?! )(?:(?={_QUOTE})|{_ODD}{_NO_CODE}|{_LAST_WORD})"
    rf"""|["'](?:\] ?=| value=|,(?= ?["']{_ODD})) ?(?={_QUOTE})"""
    rf"| +(?:is |é )?(?!-)(?:{_MIXED}|{_LONG}){_NO_CODE}"
)
_AFTER_PASSWORD = (
    rf"{_SET_TO}(?! |str(?:ing)?\b|\S{{0,40}}(?i:pass)|[{{\[]){_NO_CODE}"
    rf"| +(?:is |é )?(?!-)(?:(?={_QUOTE})|{_ODD}{_NO_CODE})"
)
_ENDS_A_VALUE = r"""\w=(?:\w+ |"[\w ]+")$"""  # In `MODE=secret python3`, a program comes next.
_A_FLAG = r"(?<![\w-])--?+(?!no-|pwd)[\w.-]{0,60}$"
_SAME_COMMAND = r"\b[^\n;&|]{0,300}?\s"
_READS_A_SECRET = r"word-stdin|--with-token|sudo -S|passwd|secrets? (?:put|set|create)"
# Clues, of which a text must match one in any letter case, and what comes before a secret. Where
# the secret ends sooner than its word, the pattern has it as a group.
_PLACES = {
    # Addresses and headers
    "://": r"""://(?:[^\s/:@'"]{0,200}:(?!\d+[/?#'",;])(?=[^\s@]{1,200}@(?!sha256))"""
    r"""|[^\s/:'"]{0,200}:(?=[^\s/]{1,200}@))([^\s@]+(?:@[^\s/@'"?]{0,200})*)(?=@)""",
    "…": r"""://[^\s/:]{0,200}:(?!\d+…)([^\s/'"@]{1,200})…""",  # Cut short before it was logged.
    "@": rf"(?<![\w.=-])(?!mailto|user:|serviceAccount|npm:)[\w.-]{{1,80}}:{_ODD}"
    r"([^\s/'\"`:@]{1,200})@(?!sha256)[a-z]",
    "http": r"https?://([\w%+=-]{8,200})@",
    "key= auth= code= id= session= hmac=": r"(?i)[?&](?:key|auth|code|sid|session(?:_?id)?|hmac"
    r"|appid)=",
    "slack discord webhook": r"(?:hooks\.slack\.com/\w{1,20}|discord(?:app)?\.com/api/webhooks"
    r"|office\.com/webhookb2)/([\w/@-]{16,})",
    "authorization": rf"(?i)authorization(?:{_QUOTE})?: ?(?:{_QUOTE})?"
    r"(?:\w{1,12} +|(?=\S{0,20}\d))",
    "bearer": r"(?i)\bbearer +(?=[\w.~+/=-]{16})",
    # Settings and prose
    "_access_key session_token _authtoken": r"(?i)\bset +\S{0,80}?"
    r"(?:secret_access_key|session_token|_authToken) +",
    r"(token|secret|key|_pat)\s": r"(?i)\b(?:setx?|setenv|config)(?: +-\S{1,20}){0,3} +\S{0,80}?"
    rf"(?:token|secret|key|_pat) +(?![-$]){_ODD}",
    "identified securestring": rf"(?i)\b(?:identified by|convertto-securestring) +(?={_QUOTE})",
    "password": r"\blogin \S{1,80} password ",
    # Arguments
    r"-[pakstw]\s --key --value": rf"\s(?:-[pPakstw]|--key|--value) +{_MIXED}",
    r"-u[\s=] --user": rf"\s(?:-[uU]|--user(?:name)?) \S{{1,80}} -[pP] +{_ODD}"
    r"|\s(?:-U|--user)[ =]['\"]?[^\s%]{1,80}%",
    r"curl http xh\b": rf"\b(?:curl|https?|xh){_SAME_COMMAND}"
    r"(?:-[ua] ?|--(?:(?:proxy-)?user|auth)[ =])['\"]?[^\s:]{0,200}:(?!//)",
    r"mysql mariadb 7z rar\b": r"\b(?:mysql|mysqldump|mysqladmin|mariadb|7z[ar]?|rar|unrar)"
    rf"{_SAME_COMMAND}-p",
    "login mongo twine": rf"\b(?:login|mongo(?:sh|dump|restore)?|twine){_SAME_COMMAND}-p ?",
    r"(sqlcmd|bcp|zip)\b mosquitto": r"\b(?:sqlcmd|bcp|zip|unzip|mosquitto_[ps]ub)"
    rf"{_SAME_COMMAND}-P +",
    "sshpass": r"\bsshpass +-p ?",
    "redis": rf"\bredis-\w{{1,12}}{_SAME_COMMAND}(?:-a|AUTH) +",
    "ldap generic-password": rf"\b(?:ldap\w{{1,10}}|add-generic-password){_SAME_COMMAND}-w +",
    "htpasswd": r"\bhtpasswd -\w{0,4}b\w{0,4} \S{1,200} \S{1,80} ",
    "vault authtoken": r"\b(?:vault (?:login|auth)|(?:add-)?authtoken) +(?!-)",
    "secret": rf"\bsecret{_SAME_COMMAND}(?:--(?:body|value)[ =]|-b )"
    r"|--from-literal[ =]\S{1,80}?=",
    "stdin with-token sudo passwd secret": r"\b(?:echo(?: -n)?|printf(?: '?%s'?)?) +"
    r"""(?=(?:'[^']{1,200}'|"[^"]{1,200}"|\S{1,200}) *\|"""
    rf"[^\n;&|]{{0,200}}?(?:{_READS_A_SECRET}))|(?:{_READS_A_SECRET})[^\n;&|<]{{0,200}}<<< *",
}
_COOKIES = rf"(?i)(?:cookie(?:{_QUOTE})?[: =] ?|\bcurl{_SAME_COMMAND}-b )(?:{_QUOTE})?(?=[\w.-]+=)"
_COOKIE = r"""(?:; ?)?[\w.-]{1,80}=([^\s'"`;]+)"""
_PRIVATE_KEY = (
    r"-----BEGIN [A-Z ]{0,20}PRIVATE KEY(?: BLOCK)?-----(?:\s|\\n)*+"
    r"((?:(?:\s|\\n)*+(?:[A-Za-z0-9+/=]{16,}|[A-Za-z0-9+/=]+(?=(?:\s|\\n)*+-----)"
    r"|(?:Proc-Type|DEK-Info): [\w,-]+))+)"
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
_TOKEN = (
    r"(?:(?<![A-Za-z0-9])|(?<=/bot))(?:(?:AKIA|ASIA|ABIA|ACCA)[A-Z0-9]{16}"
    rf"|(?:{_PREFIXES})(?=[\w.-]{{0,40}}[A-Z\d]|[a-z]{{20}})[\w-]{{10,}}(?:\.[\w-]{{8,}})*"
    r"|(?<![\w-])eyJ[\w-]{8,}(?:\.[\w-]*){1,4}|(?:SK|key-)[0-9a-f]{32}|\d{8,10}:AA[\w-]{30,})"
)
_NAMED = rf"""(?i){_NAME}(?=[\\"'=: ])"""
_ELEMENT = rf"(?i)<\w{{0,30}}?{_NAME}>([^\s<>;&|()`$'\"/]+)</"
_MAYBE_RANDOM = r"[\w+-]{20,}(?:/[\w+-]*)*=*"
# For each slow search, what any text that it can match holds. RE2 looks for them all in one pass.
_CLUE_TO = {
    **{place: f"(?i:{clues.replace(' ', '|')})" for clues, place in _PLACES.items()},
    _NAMED: f"(?i:{re.sub(r'[(][?]<![^)]*[)]', '', _NAME)})" + r"""[\\"'=: ]""",
    _COOKIES: "(?i:cookie|-b )",
    _PRIVATE_KEY: "PRIVATE KEY",
    _ELEMENT: "</",
    _TOKEN: f"{_PREFIXES}|A[BKS]IA|ACCA|eyJ|:AA|(?:SK|key-)[0-9a-f]",
    _MAYBE_RANDOM: r"[\w+-]{20}",
}
_SEARCHES = list(_CLUE_TO)
# A text, or JSON text, that does not match this has nothing to mask. It suits RE2.
ANY_CLUE = "|".join([*_CLUE_TO.values(), f"(?i:{'|'.join(_NAME_CLUES)})", r"\\u(?:00[2-7]|2026)"])
# Every token and random key lies within such a run of characters.
_LONG_RUN = re.compile(r"[\w.~:+/=-]{13,}", re.ASCII)
# Agents' call ids and sessions' folders are as random as keys, and people need to see them.
_CALL_ID = re.compile(r"(?:toolu|tooluse|call|msg|req|resp|chatcmpl)[_-]|/[\da-f]{8}-[\da-f]{4}-")
# A variable, a path, a switch or a threshold stands where a secret could, and tells what happens.
_NOT_A_SECRET = (
    r"(?is)|\$\{?\w*\}?(?::.*)?|\$?\{\{.*|\[masked\].*|\[m?a?s?k?e?d?…?|(?:true|false|yes|no|on|off"
    r"|null|nil|none|all|allow|ask|block|bearer|[01]\.\d+)[,.]?|[*/.~,:{\[]+"
    r"|(?:~|\.\.?|\$\{?\w+\}?|/(?:etc|home|users|root|run|var|tmp|usr|opt|srv|mnt|dev|app))/[\w./-]*"
    r"|[\w./-]*/[\w.-]*\.[a-z]\w{1,4}"
)
# Nothing runs what a person typed to the agent, so there a value ends only with its word or quote.
_PROSE = "user_prompts"
_PROSE_VALUE = (
    r"""\\?(['"`])([^\n]{1,80}?)\\?\1(?!\w)"""
    r"""|(?!\$\()((?:(?!&&|[&;] ?[\w.-]+=|['"`;,.)]{0,4}(?:\s|$))\S)+)"""
)
_NAMES_A_CASE = ("id", "group", "session")
_MAY_HOLD_JSON = ("context", "state", "facts", "extra")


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


@lru_cache(maxsize=4096)  # One prompt stands in the context of many commands.
def mask(text: str, *, if_random: bool = True, prose: bool = False) -> str:
    """
    >>> mask("PGPASSWORD=hunter2 psql 'postgres://app:s3&cret@db.example.com/shop' 2>&1")
    "PGPASSWORD=[masked] psql 'postgres://app:[masked]@db.example.com/shop' 2>&1"
    """
    parts, done = [], 0
    for start, end in spans(text, if_random=if_random, prose=prose):
        parts += [text[done:start], MASK]
        done = end
    return "".join(parts) + text[done:]


@lru_cache(maxsize=4096)
def mask_name(name: str) -> str:
    """As `mask`, but a name may be random, and names that differed still do.

    >>> mask_name("a"), mask_name("token=a") == mask_name("token=b")
    ('a', False)
    """
    hidden = mask(name, if_random=False)
    if hidden == name:
        return name
    return f"{hidden}~{hashlib.sha256(name.encode(errors='replace')).hexdigest()[:8]}"


def mask_all(value: Any, key: object = None) -> Any:
    """A copy of a JSON value with each text in it masked, and its keys in their order.

    >>> mask_all({"env": {"API_TOKEN": "abc123"}, "argv": ["--password", "abc123"]})
    {'env': {'API_TOKEN': '[masked]'}, 'argv': ['--password', '[masked]']}
    """
    if isinstance(value, str) and key in _MAY_HOLD_JSON and value.startswith(("{", "[")):
        with suppress(ValueError, RecursionError):
            held = json.loads(value)
            if (hidden := mask_all(held)) == held:
                return value
            return json.dumps(hidden, ensure_ascii=False, indent=2 if "\n" in value else None)
    if isinstance(value, str):
        return mask_name(value) if key in _NAMES_A_CASE else mask(value, prose=key == _PROSE)
    if isinstance(value, dict | Mapping):  # The first is much quicker to test for.
        return {
            mask_name(name) if isinstance(name, str) else name: (
                MASK if is_named_secret(name, inner) else mask_all(inner, name)
            )
            for name, inner in value.items()
        }
    if isinstance(value, list | tuple):
        return [
            MASK if _is_secret_argument(flag, inner) else mask_all(inner, key)
            for flag, inner in pairwise([None, *value])
        ]
    return value


def mask_case(case: Mapping[str, Any]) -> dict[str, Any]:
    """As `mask_all`. A part of the context that was cut from a secret goes too.

    >>> mask_case({"command": "login --token abc123", "context": {"span": "abc123"}})["context"]
    {'span': '[masked]'}
    """
    hidden: dict[str, Any] = mask_all(case)
    if hidden != case and isinstance(hidden.get("context"), dict):
        before, after = (json.dumps(each, default=str) for each in (case, hidden))
        for key, part in hidden["context"].items():
            text = json.dumps(part)[1:-1] if isinstance(part, str) else ""
            if len(text) > 3 and after.count(text) < before.count(text):
                hidden["context"][key] = MASK
    return hidden


def count(value: Any) -> int:
    """How many places `mask_all` would mask in a text or a JSON value."""
    if (hidden := mask_all(value)) == value:
        return 0
    before, after = (json.dumps(each, default=str).count(MASK) for each in (value, hidden))
    return after - before


def is_named_secret(key: object, value: object) -> bool:
    return (
        isinstance(value, str)
        and _names_a_secret(str(key))
        and not re.fullmatch(_NOT_A_SECRET, value)
    )


@lru_cache(maxsize=4096)
def _names_a_secret(key: str) -> bool:
    """A key such as `has_secret` names a fact about one, which a rule may read."""
    has_clue = any(clue in key.lower() for clue in _NAME_CLUES)
    has_clue &= not key.startswith(("has_", "is_", "reads_", "uses_", "leaks_", "touches_"))
    return has_clue and bool(re.search(rf"(?i)(?:{_NAME}|authorization)$", key))


def _is_secret_argument(flag: object, value: object) -> bool:
    is_flag = isinstance(flag, str) and flag.startswith("--") and not flag.startswith("--no-")
    return is_flag and is_named_secret(flag, value) and not str(value).startswith("-")


def spans(text: str, *, if_random: bool = True, prose: bool = False) -> list[Span]:
    """Where the secrets are, in order, with overlapping finds joined."""
    if not (worthwhile := _worthwhile(text)):
        return []
    places, found = list(_places(text, worthwhile)), list(_forms(text, worthwhile, if_random))
    if not (places or found):
        return []
    from jevcal.quoting import ShellText

    shell = None if prose else ShellText(text)
    found = [span for span in found if not (shell and shell.is_a_name(*span))]
    reached = 0
    for start, limit in sorted(places, key=lambda place: place[0]):
        if start >= reached:
            parts = list(
                shell.value_at(start, limit) if shell else _prose_value(text, start, limit)
            )
            reached = max((end for _, end in parts if limit is None), default=reached)
            found += parts
    joined: list[Span] = []
    for start, end in sorted(found):
        if start >= end or re.fullmatch(_NOT_A_SECRET, text[start:end]):
            continue
        if joined and start <= joined[-1][1]:
            start, end = joined[-1][0], max(end, joined.pop()[1])
        joined.append((start, end))
    return joined


def _worthwhile(text: str) -> list[str]:
    """The searches to which the text holds a clue."""
    found = _clues().Match(text.encode(errors="replace"))
    return [_SEARCHES[number] for number in sorted(found)] if found else []


@cache
def _clues() -> Any:
    clues = re2.Set.SearchSet()
    for clue in _CLUE_TO.values():
        clues.Add(clue)
    clues.Compile()
    return clues


def _places(text: str, worthwhile: list[str]) -> Iterator[tuple[int, int | None]]:
    """Where secrets start and, if their place says so, where they end at the latest."""
    for pattern in worthwhile:
        for found in re.finditer(pattern, text) if pattern in _PLACES.values() else ():
            yield found.span(1) if found.lastindex else (found.end(), None)
    if _NAMED in worthwhile:
        for name in re.finditer(_NAMED, text):
            if re.compile(_ENDS_A_VALUE).search(text, max(name.start() - 80, 0), name.end() + 1):
                continue
            after = [_AFTER_ANY_NAME]
            if re.match("(?i)pass[wp]|senha", name[0]):
                after.append(_AFTER_PASSWORD)
            if re.compile(_A_FLAG).search(text, max(name.start() - 32, 0), name.end()):
                after.append(" +(?![ -])")
            if value := re.compile("|".join(after)).match(text, name.end()):
                yield value.end(), None
    for header in re.finditer(_COOKIES, text) if _COOKIES in worthwhile else ():
        at = header.end()
        while cookie := re.compile(_COOKIE).match(text, at):
            yield cookie.span(1)
            at = cookie.end()


def _forms(text: str, worthwhile: list[str], if_random: bool) -> Iterator[Span]:
    """The secrets that show for what they are, wherever they stand."""
    for pattern in (_PRIVATE_KEY, _ELEMENT):
        if pattern in worthwhile:
            yield from (found.span(1) for found in re.finditer(pattern, text))
    tokens, keys = _TOKEN in worthwhile, if_random and _MAYBE_RANDOM in worthwhile
    for run in _LONG_RUN.finditer(text) if tokens or keys else ():
        if tokens:
            yield from (token.span() for token in re.compile(_TOKEN).finditer(text, *run.span()))
        if keys:
            words = re.compile(_MAYBE_RANDOM).finditer(text, *run.span())
            yield from (word.span() for word in words if _is_random(word[0]))


def _prose_value(text: str, start: int, limit: int | None) -> Iterator[Span]:
    if limit is not None:
        yield start, limit
    elif value := re.compile(_PROSE_VALUE).match(text, start):
        yield value.span(value.lastindex or 0)


def _is_random(word: str) -> bool:
    """Random letters and digits change kind at most steps, and names in CamelCase at few."""
    body = re.sub(r"[^A-Za-z0-9]", "", word)
    kinds = re.sub("[a-z]", "a", re.sub("[A-Z]", "A", re.sub(r"\d", "0", body)))
    changes = sum(a != b and a + b != "Aa" for a, b in pairwise(kinds))
    has_both_cases = min(kinds.count("A"), kinds.count("a")) >= len(body) / 8
    is_mixed = has_both_cases and "0" in kinds and changes >= 0.28 * len(body)
    if len(body) < 24 or not is_mixed or _CALL_ID.search(word):
        return False
    # Encoded text, in UTF-16 or gzipped too, may be a command that is about to be run.
    whole = word.rstrip("=")
    decoded = base64.b64decode(whole[: len(whole) // 4 * 4] + "===", b"-_")
    return not re.fullmatch(rb"(?s)[ -~\s\0]*|\x1f\x8b.*", decoded)
