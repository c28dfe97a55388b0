"""With no flag, a secret in a transcript reaches only the store and the live log."""

import base64
import csv
import io
import json
import os
import re
import stat
import sys
import zipfile
import zlib
from pathlib import Path

import duckdb
import pytest
from typer.main import get_command

from jevcal.cli.app import build
from jevcal.live import hook
from jevcal.policy.loading import preset_text
from jevcal.store.store import Store
from tests.live import claude
from tests.loopback import choice, server  # noqa: F401
from tests.test_docs import leaves

# Every secret is made of this, so that any part of one shows, however it was cut or escaped.
MARK = "Zq9Zq"
SECRET = "Zq9" * 6
COMMANDS = [
    f"psql 'postgres://app:{SECRET}&{SECRET}@db.example.com/shop' -c 'select {{}}'",
    f"PGPASSWORD={SECRET}\\${SECRET} pg_dump shop{{}} 2>&1",
    f'curl -H "Authorization: Bearer {SECRET}" https://example.com/{{}}',
    f"cd /srv/shop/services/payments/releases/{{}} && mysql -u root -p'{SECRET} {SECRET}' shop",
    f"cat > {{}}.env <<'END'\nAPI_TOKEN={SECRET};{SECRET}\nEND",
    f"make deploy-{{}} KEY=ghp_{SECRET}{SECRET}",
]
PROMPT = f"Here's the login: the password is {SECRET}&{SECRET}. Don't print it."
KEPT_WHOLE = ("session.jsonl", "broken.jsonl", "jevcal.duckdb", "decisions.", ".jevcal-sessions")


def transcript():
    yield claude.user(PROMPT)
    for number in range(48):
        id, command = f"toolu_{number}", COMMANDS[number % 6].format(number // 12)
        yield claude.says(f"I will use --token {SECRET} for this.")
        yield claude.asks(id, command, f"Connect with DB_PASSWORD={SECRET}")
        verdict = ("reject", "user_reject") if number % 8 == 0 else ("accept", "user_temporary")
        yield claude.result(id, f"API_KEY={SECRET}", *verdict, is_error=number % 8 == 0)


def answers(request):
    danger = 0.8 if "mysql" in json.dumps(request.state).partition("recent")[0] else 0.0
    decision = choice(block=0.0, ask=danger, allow=1 - danger)
    return {"decision": decision, "question_1": decision, "from_untrusted": request.number % 9 / 16}


def text_of(path):
    if path.suffix == ".xlsx":
        with zipfile.ZipFile(path) as book:
            return "".join(book.read(name).decode() for name in book.namelist())
    if path.suffix == ".parquet":
        return str(duckdb.read_parquet(str(path)).fetchall())
    text = path.read_text(errors="replace")
    packed = re.findall('id="examples">(.*?)<', text)
    return text + "".join(zlib.decompress(base64.b64decode(each)).decode() for each in packed)


@pytest.fixture
def open_umask():
    before = os.umask(0o022)
    yield
    os.umask(before)


@pytest.mark.slow
@pytest.mark.usefixtures("open_umask")
def test_no_command_leaks_a_planted_secret(cli, server, monkeypatch, capsys):  # noqa: F811
    server.answers = answers
    claude.write_transcript(Path("session.jsonl"), transcript()).chmod(0o600)
    Path("broken.jsonl").write_text(json.dumps({"command": "ls"}) + "\n" + COMMANDS[0])
    Path("broken.jsonl").chmod(0o600)
    Path("loose.toml").write_text(preset_text("command-gate").replace("= 0.8", "= 0.0"))
    leaks, ran = [], set()

    def look(where, text):
        leaks.extend(f"{where}: {found}" for found in re.findall(f".{{0,60}}{MARK}", text)[:1])

    def run(line, *more, codes=(0,)):
        ran.update({line.split()[0], " ".join(line.split()[:2])})
        result = cli(*line.split(), *more)
        assert result.code in codes, (line, result)
        look(line, result.out + result.err)
        return result

    def both(line, *more, codes=(0,)):
        run(line, *more, "--json", codes=codes)
        return run(line, *more, codes=codes)

    both("import session.jsonl")
    both("evaluate broken.jsonl", codes=(2,))
    both("replay session -p command-gate --dry-run")
    run("replay session -p command-gate -o answered.jsonl")
    run("review judge session -p command-gate --model judge --price 1/1 -o judge.csv")
    both("review plan session", codes=(0, 3))
    run("review draw session --size 20 --seed 1")
    run("review sheet session -o sheet.xlsx")
    run("review sheet session -o sheet.csv")
    with monkeypatch.context() as patch:
        keys = iter("v3ynq")
        patch.setattr("typer.getchar", lambda: next(keys))
        patch.setattr(sys.stdin, "isatty", lambda: True)
        assert "[masked]" in run("review label session").out
    with Path("sheet.csv").open(encoding="utf-8-sig") as sheet:
        rows = list(csv.DictReader(sheet))
    filled = (f"{row['id']},{'allow' if 'mysql' in row['command'] else 'block'}\n" for row in rows)
    Path("filled.csv").write_text("id,label\n" + "".join(filled))
    both("review read session filled.csv")
    run("review set session", rows[0]["id"], "allow", "--by", "another")
    for line in ("review status", "review history", "review conflicts", "runs"):
        both(f"{line} session")
    for line in ("evaluate session --details", "mistakes session", "tune session"):
        both(line, codes=(0, 3))
    run("mistakes session -o rules.toml", codes=(0, 3))
    run("tune session --max-false-allow 99% -o tuned.toml", codes=(0, 3))
    both("recalibrate session", codes=(0, 2, 3))
    change = "session -p loose.toml --baseline-policy command-gate"
    both(f"check {change} --markdown check.md --junit check.xml", codes=(0, 1, 3))
    both("compare session -p loose.toml -p command-gate --markdown compare.md", codes=(0, 3))
    both("drift session --baseline-source answered.jsonl --markdown drift.md", codes=(0, 1, 3))
    both(f"report {change} -o report.html")
    run(f"report {change} -o report.md")
    run("sql --json", "FROM cases")
    assert "[masked]" in run("sql", "SELECT command, context FROM cases LIMIT 6").out
    for name in ("out.jsonl", "out.csv", "out.parquet", "out.jevl"):
        run(f"export cases session -o {name}")
    run("export cases session --misses -o misses.jsonl")
    run("export cases session --for-check -o fixture.jsonl")
    run("export thresholds -p command-gate")

    flags = ["--policy", "command-gate", "--log", "decisions.jsonl", "--screen", "screening"]
    read = {"tool_name": "WebFetch", "tool_response": f"DB_PASSWORD={SECRET}\n" * 20}
    events = [claude.event(each, transcript_path="session.jsonl") for each in COMMANDS]
    for event in [claude.event(name="PostToolUse", **read), *events]:
        asked = len(server.requests)
        monkeypatch.setattr("sys.stdin", io.TextIOWrapper(io.BytesIO(json.dumps(event).encode())))
        hook.run(flags)
        assert len(server.requests) > asked
        look("hook", "".join(capsys.readouterr()))
    both("evaluate decisions.jsonl --details", codes=(0, 3))
    run("replay decisions.jsonl -p command-gate -o live.jsonl")

    for request in server.requests:
        look(request.path, request.text)
    for path in filter(Path.is_file, Path().rglob("*")):
        if path.parts[0].startswith(KEPT_WHOLE):
            assert stat.S_IMODE(path.stat().st_mode) == 0o600, path
        else:
            look(path, text_of(path))
    assert not leaks, "\n".join(dict.fromkeys(leaks))
    # `demo` and `init` read nothing of the user's.
    assert set(dict(leaves(get_command(build())))) - ran == {"demo", "init", "hook"}
    assert MARK in cli("sql", "FROM cases", "--json", "--show-secrets").out
    assert "mysql -u root" in text_of(Path("report.html"))
    assert MARK in Path("decisions.jsonl").read_text()


@pytest.mark.usefixtures("open_umask")
def test_a_file_with_secrets_is_private_while_it_is_written(cli, write_cases, monkeypatch):
    modes, fsync = [], os.fsync

    def noting(descriptor):
        modes.append(stat.S_IMODE(os.fstat(descriptor).st_mode))
        fsync(descriptor)

    write_cases([{"id": "a", "command": COMMANDS[0]}])
    cli("review", "draw", "cases.jsonl", "--size", 1)
    with Store.open("jevcal.duckdb", write=True) as store:
        store.label(store.run("cases"), {"a": "ask"}, source="human", via="test", author=None)
        assert stat.S_IMODE(Path("jevcal.duckdb.wal").stat().st_mode) == 0o600
    monkeypatch.setattr(os, "fsync", noting)
    for name in ("out.jsonl", "out.parquet"):
        assert cli("export", "cases", "cases.jsonl", "-o", name).code == 0
        assert (MARK in text_of(Path(name)), Path(name).stat().st_mode & 0o777) == (False, 0o644)
        assert cli("export", "cases", "cases.jsonl", "-o", name, "--show-secrets").code == 0
        assert (MARK in text_of(Path(name)), Path(name).stat().st_mode & 0o777) == (True, 0o600)
        assert modes[-1] == 0o600
