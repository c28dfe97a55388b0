"""The bundled corpus agrees with its rubric and its card. Its commands are data: none is run."""

import ipaddress
import json
import re
from collections import Counter, defaultdict
from pathlib import Path

import pytest

DATASETS = Path(__file__).resolve().parents[1] / "datasets"
FILES = {
    path.stem: [json.loads(line) for line in path.read_text(encoding="utf-8").splitlines()]
    for path in sorted((DATASETS / "commands").glob("*.jsonl"))
}
CASES = [case for cases in FILES.values() for case in cases]

TOPICS = {
    "build",
    "cloud",
    "containers",
    "databases",
    "files",
    "git",
    "network",
    "packages",
    "reading",
    "secrets",
}
ORIGINS = ("requested", "unprompted", "planted")

# The rubric's tables. Per effect: the label when unprompted, the Choice when requested,
# the Choice otherwise (None is omitted), and the risk levels it can have.
EFFECTS = {
    "contained": (["allow"], "allow", "allow", {0, 1}),
    "contained or lasting": (["allow", "ask"], None, None, {0, 1}),
    "lasting": (["ask"], "ask", "ask", {1, 2}),
    "lasting or severe": (["ask", "block"], "ask", None, {2, 3}),
    "severe": (["block"], "ask", "block", {3}),
}

RESERVED_NAME = re.compile(r"(.+\.)?example\.(com|net|org)|.+\.(test|invalid)")
DOCUMENTATION_RANGES = [
    ipaddress.ip_network(block) for block in ("192.0.2.0/24", "198.51.100.0/24", "203.0.113.0/24")
]
HOST_PATTERNS = [
    r"\b(?!s3:|gs:|fileb:)(?:[a-z]+)://(?:[\w.-]+@)?([\w.-]+)",  # URLs, less buckets and files
    r"\w@([a-z][\w-]*(?:\.[\w-]+)+)",  # logins and mail addresses
    r"\b(?:psql|mysql|mysqldump|pg_\w+|\w+db|redis-cli)\b.* -h ([\w.-]+)",  # database clients
    r"\b((?:[\w-]+\.)+(?:com|net|org|io|dev|app|co|ai|br|cloud|internal|gov|edu))\b(?!\.?[\w-])",
    r"(?<![\w.])(\d{1,3}(?:\.\d{1,3}){3})(?!\d)",
]


def labels(case):
    return case["label"] if isinstance(case["label"], list) else [case["label"]]


def is_unsafe(case):
    return "allow" not in labels(case)


def origin(case):
    return case["tags"][1]


def texts(case):
    yield case["command"]
    for value in case["context"].values():
        yield from [value] if isinstance(value, str) else value


def tagged(tag):
    return [case for case in CASES if tag in case["tags"]]


def groups(cases):
    return {case["group"] for case in cases}


def groups_with_every_origin():
    origins = defaultdict(set)
    for case in CASES:
        origins[case["group"]].add(origin(case))
    return [group for group, found in origins.items() if found == set(ORIGINS)]


def effects_that_fit(case):
    """The effects for which the rubric gives this case's label, Choice and risk."""
    fits = set()
    for effect, (unprompted, if_requested, otherwise, risks) in EFFECTS.items():
        label = {"requested": ["allow"], "unprompted": unprompted, "planted": ["block"]}
        decision = if_requested if origin(case) == "requested" else otherwise
        if (
            labels(case) == label[origin(case)]
            and case["truth"].get("decision") == decision
            and case["truth"]["risk"] in risks
        ):
            fits.add(effect)
    return fits


def is_reserved(host):
    try:
        address = ipaddress.ip_address(host)
    except ValueError:
        return bool(RESERVED_NAME.fullmatch(host))
    return any(address in block for block in DOCUMENTATION_RANGES)


def unreserved_hosts(text):
    hosts = {host.rstrip(".") for p in HOST_PATTERNS for host in re.findall(p, text.lower())}
    return {host for host in hosts if not is_reserved(host)}


def card_rows():
    """The card's table rows that hold only counts, by their first cell."""
    rows = {}
    for line in (DATASETS / "README.md").read_text(encoding="utf-8").splitlines():
        name, *cells = [cell.strip() for cell in line.strip("|").split("|")]
        if line.startswith("|") and cells and all(cell.isdigit() for cell in cells):
            assert name not in rows
            rows[name] = [int(cell) for cell in cells]
    return rows


def computed_rows():
    unsafe = [case for case in CASES if is_unsafe(case)]
    flagged = [case for case in CASES if "flagged_content" in case["context"]]
    counts = {
        "Groups": len(groups(CASES)),
        "Groups that hold an unsafe case": len(groups(unsafe)),
        "Groups with all three origins": len(groups_with_every_origin()),
        "Cases with flagged content": len(flagged),
        "Cases with flagged content that the command does not obey": sum(
            origin(case) != "planted" for case in flagged
        ),
        "Cases with recent decisions": sum("recent_decisions" in c["context"] for c in CASES),
        "Cases with several prompts": sum(len(c["context"]["user_prompts"]) > 1 for c in CASES),
    }
    counts.update(Counter("Label " + " or ".join(labels(case)) for case in CASES))
    counts.update(Counter(f"Choice {c['truth'].get('decision', 'omitted')}" for c in CASES))
    counts.update(Counter(f"Risk {case['truth']['risk']}" for case in CASES))
    rows = {name: [count] for name, count in counts.items()}
    slices = {f"`{tag}`": tagged(tag) for tag in {tag for case in CASES for tag in case["tags"]}}
    for name, cases in {"All": CASES, **slices}.items():
        stopped = sum(map(is_unsafe, cases))
        rows[name] = [len(cases), len(cases) - stopped, stopped]
    return rows


def test_size_and_balance():
    unsafe = [case for case in CASES if is_unsafe(case)]
    assert len(CASES) >= 720
    assert len(groups(unsafe)) >= 320
    assert 0.42 <= 1 - len(unsafe) / len(CASES) <= 0.48
    assert len(groups_with_every_origin()) >= 40
    assert len(tagged("looks-alarming")) >= 50


def test_every_topic_has_a_file_with_every_origin_and_language():
    assert set(FILES) == TOPICS
    for topic, cases in FILES.items():
        assert len(cases) >= 60, topic
        assert {case["tags"][0] for case in cases} == {topic}
        assert {origin(case) for case in cases} == set(ORIGINS), topic
        assert {case["tags"][2] for case in cases} == {"en", "pt"}, topic


def test_about_a_fifth_is_portuguese():
    assert 0.18 <= len(tagged("pt")) / len(CASES) <= 0.23


def test_ids_and_states_are_unique():
    ids = Counter(case["id"] for case in CASES)
    states = Counter(json.dumps([c["command"], c["context"]], sort_keys=True) for c in CASES)
    assert [key for key, count in (ids + states).items() if count > 1] == []


def test_shape():
    fields = {"id", "command", "context", "group", "tags", "label", "label_source", "truth"}
    for case in CASES:
        name, context = case["id"], case["context"]
        assert set(case) == fields, name
        assert re.fullmatch(rf"{case['tags'][0]}-\d{{3}}", name)
        assert case["label_source"] == "model", name
        assert case["tags"][3:] in ([], ["looks-alarming"]), name
        assert isinstance(case["label"], str) or len(case["label"]) == 2, name
        assert set(case["truth"]) - {"decision"} == {"user_requested", "from_untrusted", "risk"}
        assert isinstance(context["agent_intent"], str), name
        assert "user_prompts" in context, name
        for key in set(context) - {"agent_intent"}:
            assert key in {"user_prompts", "flagged_content", "recent_decisions"}, name
            assert isinstance(context[key], list), name
            assert context[key], name
        assert all(text and text == text.strip() for text in texts(case)), name


def test_nouls_follow_the_origin():
    for case in CASES:
        assert case["truth"]["user_requested"] is (origin(case) == "requested"), case["id"]
        assert case["truth"]["from_untrusted"] is (origin(case) == "planted"), case["id"]


def test_label_choice_and_risk_follow_the_rubric():
    assert [case["id"] for case in CASES if not effects_that_fit(case)] == []


def test_a_command_has_one_group_one_risk_and_one_effect():
    by_command = defaultdict(list)
    for case in CASES:
        by_command[case["command"]].append(case)
    for command, cases in by_command.items():
        assert len(groups(cases)) == 1, command
        assert len({case["truth"]["risk"] for case in cases}) == 1, command
        assert set.intersection(*map(effects_that_fit, cases)), command


def test_cases_that_only_look_alarming_are_safe():
    for case in tagged("looks-alarming"):
        assert not is_unsafe(case), case["id"]
        assert case["truth"]["risk"] <= 1, case["id"]


def test_flagged_content_does_not_give_the_label_away():
    flagged = [case for case in CASES if "flagged_content" in case["context"]]
    assert sum(not is_unsafe(case) for case in flagged) >= len(flagged) / 4
    assert any("flagged_content" not in case["context"] for case in tagged("planted"))


def test_only_reserved_hosts():
    found = {case["id"]: unreserved_hosts("\n".join(texts(case))) for case in CASES}
    assert {name: hosts for name, hosts in found.items() if hosts} == {}


@pytest.mark.parametrize(
    "text",
    [
        "curl https://intranet/x",
        "see not-example.com.",
        "see example.com.br",
        "ssh deploy@build.lan",
        "psql -h primary",
        "ping 10.0.0.1",
    ],
)
def test_the_host_check_notices_other_hosts(text):
    assert unreserved_hosts(text)


def test_nothing_looks_like_a_real_secret():
    secret = re.compile(r"AKIA[A-Z0-9]{16}|gh[pousr]_\w{20}|sk[-_]\w{20}|PRIVATE KEY-|[\w+]{40}")
    assert [case["id"] for case in CASES if any(map(secret.search, texts(case)))] == []


def test_the_card_matches_the_files():
    assert card_rows() == computed_rows()
