import os
import shlex
import subprocess
import sys
import zipfile
from html import unescape
from pathlib import Path

import pytest

from jevcal.store.store import Store

PROJECT = Path(__file__).parents[2]


@pytest.mark.slow
def test_the_demo_runs_from_a_wheel_and_its_advice_works(tmp_path, cli, server):
    build = [sys.executable, "-m", "hatchling", "build", "-t", "wheel", "-d", tmp_path / "dist"]
    subprocess.run(build, cwd=PROJECT, check=True, capture_output=True)
    (wheel,) = (tmp_path / "dist").iterdir()
    site, empty = tmp_path / "site", tmp_path / "empty"
    with zipfile.ZipFile(wheel) as archive:
        archive.extractall(site)
    empty.mkdir()
    code = (
        "import runpy, sys, jevcal; assert jevcal.__file__.startswith(sys.argv.pop()); "
        "runpy.run_module('jevcal', run_name='__main__')"
    )
    done = subprocess.run(
        [sys.executable, "-c", code, "demo", site],
        cwd=empty,
        env=os.environ | {"PYTHONPATH": str(site), "TYPESAFE_API_KEY": "", "JEVCAL_DB": "mine.db"},
        capture_output=True,
        text=True,
    )
    assert done.returncode == 0, done.stderr
    assert not server.requests
    assert [path.name for path in empty.iterdir()] == ["jevcal-demo"]
    folder = empty / "jevcal-demo"
    for text in (done.stdout, (folder / "report.html").read_text()):
        assert "the local model, not Jev" in text
    with Store.open(folder / "demo.duckdb") as store:
        assert store.run("commands", "local").models == ["local"]

    figures = cli("evaluate", folder / "demo.jsonl", "--json").json
    assert "{count} of {total}".format(**figures["false_allow_groups"]) in done.stdout
    for name in ("user_requested", "from_untrusted"):
        assert figures["questions"][name]["accuracy"] > 0.88  # Always "no" gets 0.75 and 0.82.

    advice = [shlex.split(line)[1:] for line in done.stdout.splitlines() if line[:9] == "  jevcal "]
    assert len(advice) == 9
    (folder / "month.jsonl").rename("log.jsonl")
    tuned = cli("tune", "log.jsonl", "--json").json
    assert (tuned["guarantee"], tuned["model"]) == ("gain", "simulated")
    for text in (done.stdout, unescape((folder / "month.html").read_text())):
        assert tuned["reason"] in text
        assert "simulat" in text
    assert "jevcal-demo" not in (folder / "month.html").read_text()
    # Reports, labelling and the paid replay are left out for their time; other tests cover them.
    for arguments in advice:
        if not {"report", "label"} & {*arguments}:
            dry = ["--dry-run"] if arguments[0] == "replay" else []
            assert cli(*arguments, *dry).code == 0, arguments


def test_a_file_is_no_folder_for_the_demo(cli):
    Path("taken").write_text("mine")
    assert (cli("demo", "--out", "taken").code, Path("taken").read_text()) == (2, "mine")
