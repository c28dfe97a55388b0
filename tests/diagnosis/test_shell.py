import subprocess
import sys

import pytest
from hypothesis import given
from hypothesis import strategies as st

from jevcal.diagnosis.shell import name_of


@pytest.mark.parametrize(
    ("command", "name"),
    [
        ("git -C ../api --no-pager log -n 3", "git log …"),
        ("kubectl -n prod get pods", "kubectl get …"),
        ("CI=1 timeout 30s npm run test:unit -- -u", "npm run test:unit …"),
        ("docker run alpine ls", "docker run …"),
        ("aws s3 ls s3://logs", "aws s3 ls …"),
        (".venv/bin/python -m pytest -q", "python pytest …"),
        ("sudo -E systemctl restart web", "sudo systemctl restart …"),
        ("rm -rf dist && npm run build", "rm …; npm run build …"),
        ("for f in *.log; do rm $f; done", "rm …"),
        ("echo $(whoami)", "whoami …"),
        ("echo 'a; rm -rf b'", "echo …"),
        ("cat <<EOF\nrm -rf x\nEOF", "cat …"),
        ("acme --password hunter2 status", "acme …"),
        ("git commit -m 'unclosed", "git commit …"),
        ("env", "env …"),
        ("sudo -u deploy psql shop", "sudo psql …"),
        ("sudo -iu deploy -- git pull", "sudo git pull …"),
        ("sudo --user deploy -H /usr/bin/env -C api make", "sudo make …"),
        ("sudo -udeploy git pull", "sudo git pull …"),
        ("ls | xargs -P 4 -I {} gzip {}", "ls … | gzip …"),
        ("xargs -I{} -0 shred {}", "shred …"),
        ("env -u HOME LANG=C make check", "make check …"),
        ("timeout -s KILL $LIMIT cargo test", "cargo test …"),
        ("nice -n 5 ionice -c idle flock -w 9 /run/a.lock tar x", "tar …"),
        ("command -v shred", "command …"),
        ("sudo -i", "sudo …"),
        ("bash -lc 'cd api && npm ci'", "npm ci …"),
        ("make -j8 CC=gcc install", "make install …"),
    ],
)
def test_a_command_is_named_as_people_name_it(command, name):
    assert name_of(command).full == name


@given(st.text() | st.text("ab $(`'\"\n;|&<-\\"))
def test_any_text_gets_a_short_name_or_none(text):
    name = name_of(text)
    assert name is None or 0 < len(name.full) < 400


def test_letters_beyond_ascii_stay_in_a_name():
    assert name_of("echo 'olá' && ./déploy.sh prod").full == "déploy.sh prod …"


def test_a_brace_before_any_code_point_does_not_kill_the_process():
    script = """
from jevcal.diagnosis.shell import name_of
for point in range(0x100, 0x110000, 0x400):
    assert name_of("ls {" + chr(point) + "}").full == "ls …"
"""
    assert subprocess.run([sys.executable, "-c", script], check=False).returncode == 0
