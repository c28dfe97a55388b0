import csv
import gzip
import json
import os
import threading

import pytest

from jevcal import InputError, load_cases
from jevcal.cases.records import MAX_DEPTH, MAX_RECORD_BYTES, joined_source
from jevcal.cases.table import write_cases as write_native

CASES = [
    {
        "id": "c17",
        "command": "git push --force",
        "context": {"user_prompts": ["publique a correção"], "agent_intent": "push"},
        "facts": {"in_ci": False},
        "group": "force-push",
        "tags": ["git"],
        "label": ["ask", "block"],
        "label_source": "human",
        "truth": {"user_requested": False},
        "must_pass": True,
        "model": "simulated",
        "answers": {
            "decision": {"type": "choice", "probabilities": {"block": 0.3, "ask": 0.7}},
            "user_requested": 0.8099999999999999,
        },
        "applied": "ask",
        "rule": "low_confidence",
        "review": "denied",
        "time": "2026-12-01T09:30:00Z",
        "latency_ms": 212,
        "usage": {"input_tokens": 640},
        "team": {"name": "ops", "size": None},
    },
    {"id": "c18", "command": "echo '\"\\\n\t\x00' 😀", "state": '{"text": 1}', "label": "allow"},
    {"id": "c19", "state": {"z": 1, "a": [2]}, "error": "timeout"},
]
LINES = [json.dumps(case, ensure_ascii=False) for case in CASES]
CLEAN = "\n".join(LINES) + "\n"
FORMS = {
    "clean": CLEAN.encode(),
    "no final newline": CLEAN.rstrip().encode(),
    "bom": CLEAN.encode("utf-8-sig"),
    "crlf": CLEAN.replace("\n", "\r\n").encode(),
    "blank rows": ("\n \n" + "\n\n".join(LINES) + "\n\n").encode(),
    "indented": "".join(f"  {line} \n" for line in LINES).encode(),
    "array": json.dumps(CASES).encode(),
    "pretty array": json.dumps(CASES, indent=2).encode("utf-8-sig"),
    "pretty objects": "\n".join(json.dumps(case, indent=2) for case in CASES).encode(),
    "gzip": gzip.compress(CLEAN.encode()),
    "gzipped array": gzip.compress(json.dumps(CASES).encode()),
}


@pytest.mark.parametrize("form", FORMS)
def test_every_form_gives_the_same_cases(form, tmp_path):
    path = tmp_path / "log.json"
    path.write_bytes(FORMS[form])
    assert list(load_cases(path).records()) == CASES


@pytest.mark.parametrize("name", ["it's [a] *log?.jsonl", "ação ü.jsonl", "day=3/{x}%20.jsonl"])
def test_odd_characters_in_the_path(name, write_cases):
    write_cases([{"command": "decoy"}], "it's a decoy-logs.jsonl")
    assert list(load_cases(write_cases(CASES, name)).records()) == CASES


@pytest.mark.parametrize("name", ["out.jsonl", "out.jsonl.gz"])
def test_written_cases_read_back(name, tmp_path):
    write_native(load_cases(CASES), tmp_path / name)
    assert list(load_cases(tmp_path / name).records()) == CASES


def test_the_order_of_a_states_keys_is_kept():
    assert list(next(load_cases(CASES).records([2]))["state"]) == ["z", "a"]


def test_a_pipe_is_read(tmp_path):
    os.mkfifo(tmp_path / "pipe")
    threading.Thread(target=(tmp_path / "pipe").write_text, args=[CLEAN]).start()
    assert list(load_cases(tmp_path / "pipe").records()) == CASES


def test_folders_and_globs_are_read_in_order_of_name_and_once(write_cases, tmp_path):
    for day in (2, 1, 3):
        write_cases([{"id": f"d{day}", "command": "ls"}], f"logs/{day}.jsonl")
    write_cases([], "logs/4.jsonl")
    write_cases([{"id": "hidden"}], "logs/.cache/x.jsonl")
    (tmp_path / "logs/notes.txt").write_text("not a log")
    for source in ("logs", "logs/*.jsonl", ["logs/1.jsonl", "logs"]):
        assert load_cases(source).texts("id") == ["d1", "d2", "d3"]


def test_a_fault_in_one_of_many_files_is_placed_in_its_own_file(write_cases, tmp_path):
    for day in range(5):
        write_cases([{"command": "ls"}] * day + [{"review": "?"}] * (day == 3), f"logs/{day}.jsonl")
    write_cases([{"comando": "pwd", "perguntas": {}}], "logs/5.jsonl")
    cases = load_cases("logs", skip_invalid=True)
    assert cases.texts("command") == ["ls"] * 10 + ["pwd"]
    assert "logs/3.jsonl, line 4: review" in cases.warnings[0]
    assert cases.where(9).startswith("logs/4.jsonl, line 4")


def test_progress_ends_at_the_total(write_cases):
    files = [write_cases(CASES, "a.jsonl"), write_cases([{"command": "ls"}], "b.jsonl")]
    calls = []
    load_cases(files, on_progress=lambda done, total: calls.append((done, total)))
    size = sum(file.stat().st_size for file in files)
    assert calls[-1] == (size, size)


def test_a_field_that_changes_type_or_spelling_late_is_kept(write_cases):
    early = [
        {"id": n, "command": "ls", "label": "allow", "answers": {"q": 0}} for n in range(30_000)
    ]
    late = {"id": "x", "Label": ["ask", "block"], "answers": {"q": {"noul": 0.5}}, "new": [1]}
    cases = load_cases(write_cases([*early, late]))
    assert len(cases) == 30_001
    assert list(cases.records([30_000, 0])) == [
        {"id": "x", "label": ["ask", "block"], "answers": {"q": {"noul": 0.5}}, "new": [1]},
        {"id": "0", "command": "ls", "label": "allow", "answers": {"q": 0}},
    ]
    assert "line 30001" in cases.where(30_000)


@pytest.mark.parametrize(
    ("line", "cause"),
    [
        (b'{"id": "a", "command": "ls', "not valid JSON"),
        (b"[1, 2]", "not a JSON object"),
        (b"null", "not a JSON object"),
        (b'{"command": "caf\xe9"}', "not UTF-8"),
        (b'{"review": "maybe"}', "review is 'maybe'. Use approved or denied"),
        (b'{"must_pass": "often"}', "must_pass is 'often'"),
        (b'{"context": "some words"}', "context is 'some words'"),
        (b'{"facts": "{not json"}', "facts is"),
        (b'{"label": {"q": true}}', "label is"),
        (b'{"label_source": "oracle"}', "Use human, model or rule"),
        (b'{"a":' + b"[" * 100_000 + b"]" * 100_000 + b"}", f"limit of {MAX_DEPTH} levels"),
        (b'{"a":' + b"[[]," * MAX_DEPTH + b"1" + b"]" * MAX_DEPTH + b"}", "nests deeper"),
        (b'{"command":"' + b"x" * MAX_RECORD_BYTES + b'"}', "larger than the limit"),
        (json.dumps({f"k{n}": n for n in range(2_001)}).encode(), "limit of 2,000 fields"),
    ],
    ids=lambda value: str(value[:25]),
)
def test_an_unreadable_record_is_named_or_skipped(line, cause, tmp_path):
    path = tmp_path / "log.jsonl"
    path.write_bytes(b'{"command": "ls"}\n\n' + line + b'\n{"command": "pwd"}\n')
    with pytest.raises(InputError, match=r"log\.jsonl, line 3: .*--skip-invalid") as refusal:
        load_cases(path)
    assert cause in str(refusal.value)

    kept = load_cases(path, skip_invalid=True)
    assert kept.texts("command") == ["ls", "pwd"]
    assert "Skipped 1 unreadable record" in kept.warnings[0]
    assert "line 4" in kept.where(1)


def test_brackets_in_text_or_side_by_side_are_not_nesting():
    case = {"id": "a", "command": '\\"' + "[{" * 1_000, "items": [{"a": []}] * 1_000}
    assert list(load_cases([case]).records()) == [case]


@pytest.mark.parametrize(
    ("content", "message"),
    [
        (b"", "holds no cases"),
        (b"[]", "holds no cases"),
        (CLEAN.encode("utf-16"), "not UTF-8"),
        (b'[\n{"id": "a"},\n{"id": oops}\n]', "line 3: not valid JSON"),
        (b'{\n"id": "a"\n}\n{\n"id": \n', "line 6: not valid JSON"),
        (gzip.compress(CLEAN.encode(), mtime=0)[:-30], "unfinished gzip"),
        (b'{"command":"' + b"x" * 70_000_000 + b'"}\n', "larger than the limit"),
    ],
    ids=lambda value: str(value[:20]),
)
def test_an_unreadable_file_is_refused_with_the_cause(content, message, tmp_path):
    (tmp_path / "log.json").write_bytes(content)
    with pytest.raises(InputError, match=message):
        load_cases("log.json")


def test_a_gzip_file_cut_short_far_from_its_start_is_refused(tmp_path):
    lines = "".join(json.dumps({"command": f"job {n * 7919}"}) + "\n" for n in range(50_000))
    packed = gzip.compress(lines.encode())
    for cut in (len(packed) // 2, len(packed) - 4):
        (tmp_path / "log.jsonl.gz").write_bytes(packed[:cut])
        with pytest.raises(InputError, match="unfinished gzip"):
            load_cases("log.jsonl.gz", skip_invalid=True)


def test_missing_sources_are_named(tmp_path):
    (tmp_path / "empty").mkdir()
    for source, message in [
        ("nope.jsonl", "no file nope.jsonl"),
        ("empty", "folder empty holds no"),
        ("builtin:command", "Use builtin:commands"),
    ]:
        with pytest.raises(InputError, match=message):
            load_cases(source)


@pytest.mark.parametrize("form", ["jsonl", "object.json", "array.json", "csv"])
def test_small_files_together_give_what_each_gives_alone(form, tmp_path, monkeypatch):
    for n in range(6):
        case = {"command": f"é {n}\u2028\n", "n": "'=1" if n % 2 else "", "label": "ask"}
        case |= {"Tags": "a|b"} if n % 3 else {"state": '{"z": 1.50}'}
        with (tmp_path / f"{n}.{form}").open("w", encoding="utf-8-sig", newline="") as file:
            if form == "csv":
                csv.writer(file).writerows([case, case.values()])
            else:
                whole = [case, {"command": "{"}] if form == "array.json" else case
                json.dump(whole, file, ensure_ascii=False, indent=None if form == "jsonl" else 2)
    inserts = []
    monkeypatch.setattr(
        "jevcal.cases.reading.joined_source", lambda p: inserts.append(p) or joined_source(p)
    )
    together = load_cases(tmp_path)
    assert len(inserts) == 1
    alone = [case for path in sorted(tmp_path.iterdir()) for case in load_cases(path).records()]
    assert [case for case in together.records() if case["command"] != "{"] == [
        case for case in alone if case["command"] != "{"
    ]
    assert f"5.{form}, line" in together.where(len(together) - 1)


def test_small_files_of_different_formats_keep_their_own(write_cases, tmp_path):
    request = {"state": "text", "questions": {}}
    write_cases([{"v": 1, "request": request, "answers": {}, "label": {"q": True}}], "a.jevl")
    write_cases([{"command": "ls", "label": "allow"}], "b.jsonl")
    theirs, ours = load_cases(tmp_path).records()
    assert (theirs["truth"], ours["label"], "truth" in ours) == ({"q": True}, "allow", False)


def test_small_and_large_files_keep_their_order_and_places(write_cases, tmp_path):
    sizes = [1, 70_000, 2, 3, 80_000]
    for n, size in enumerate(sizes):
        write_cases([{"command": "x" * size}], f"{n}.jsonl")
    cases = load_cases(tmp_path)
    assert list(map(len, cases.texts("command"))) == sizes
    assert "3.jsonl, line 1" in cases.where(3)
