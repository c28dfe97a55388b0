import io
import json
import os
from dataclasses import dataclass
from pathlib import Path

import pytest

from jevcal.cli.app import run


@pytest.fixture(autouse=True)
def _isolated(tmp_path, monkeypatch):
    """No test may reach the real service, or a developer's key or store."""
    monkeypatch.chdir(tmp_path)
    for service in ("TYPESAFE", "OPENAI", "ANTHROPIC", "GOOGLE_GEMINI"):
        monkeypatch.setenv(f"{service}_BASE_URL", "http://127.0.0.1:9")
    for service in ("TYPESAFE", "OPENAI", "ANTHROPIC", "GEMINI", "GOOGLE"):
        monkeypatch.delenv(f"{service}_API_KEY", raising=False)
    monkeypatch.delenv("JEVCAL_DB", raising=False)


_PUBLIC_DATA = os.environ.get("JEVCAL_PUBLIC_DATA")
_PUBLIC_FOLDER = Path(_PUBLIC_DATA).resolve() if _PUBLIC_DATA else None


@pytest.fixture(scope="session")
def public_data():
    if _PUBLIC_FOLDER is None:
        pytest.skip("JEVCAL_PUBLIC_DATA does not name the folder of public data")
    return _PUBLIC_FOLDER


@dataclass
class Result:
    code: int
    out: str
    err: str

    @property
    def json(self):
        return json.loads(self.out)


@pytest.fixture
def cli(capsys, monkeypatch):
    def call(*arguments, stdin=None):
        if stdin is not None:
            monkeypatch.setattr("sys.stdin", io.TextIOWrapper(io.BytesIO(stdin.encode())))
        with pytest.raises(SystemExit) as stopped:
            run([str(argument) for argument in arguments])
        return Result(stopped.value.code or 0, *capsys.readouterr())

    return call


@pytest.fixture
def write_cases(tmp_path):
    def write(records, name="cases.jsonl"):
        path = tmp_path / name
        path.parent.mkdir(parents=True, exist_ok=True)
        path.write_text("".join(json.dumps(record) + "\n" for record in records))
        return path

    return write
