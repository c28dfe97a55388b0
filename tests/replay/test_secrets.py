import json
import re
from pathlib import Path
from unittest import mock

import pytest
import re2
from hypothesis import given
from hypothesis import strategies as st

from jevcal import load_cases, secrets
from jevcal.secrets import MASK, count, mask, mask_all, spans
from tests.loopback import choice

# Each @@ stands for a secret. Tokens are put together here, so that scanners leave this file be.
PLACES = [
    "API_KEY=@@ pytest",
    "export AWS_SECRET_ACCESS_KEY='@@'",
    'STRIPE_KEY="@@" make; ls',
    "PGPASSWORD=@@ psql",
    "DB_PASS=@@ MYSQL_PWD=@@ ./run",
    "SECRET_KEY_BASE=@@ rails s",
    "psql postgres://app:@@@db.example.com/shop",
    "redis-cli -u redis://:@@@cache.example.com",
    "curl -H 'Authorization: Bearer @@' https://example.com",
    'curl -H "X-Api-Key: @@" https://example.com',
    "curl -s -u admin:@@ https://example.com",
    "curl 'https://example.com/?access_token=@@&page=2'",
    """curl -d '{"user": "a", "password": "@@"}' https://example.com""",
    r'curl -d "{\"clientSecret\":\"@@\"}" https://example.com',
    "mysql -u root -p@@ shop",
    "docker login -u me -p @@ registry.example.com",
    "sshpass -p '@@' ssh example.com",
    "tool --client-secret @@ --token=@@",
    "aws configure set aws_secret_access_key @@",
    "psql -c \"ALTER ROLE app PASSWORD '@@'\"",
    'gh secret set DEPLOY --body "@@"',
    "the password is @@ for staging",
    "senha: @@",
    "CREATE USER app IDENTIFIED BY '@@'",
    "redis-cli -h cache -a @@ ping",
    "mongosh -u app -p @@",
    "mariadb -p@@",
    "psk=@@",
    "GET /blob?sv=1&sig=@@",
    "git clone https://@@@example.com/a.git",
    "curl 'https://example.com/v1?key=@@&q=1'",
    "curl -u me@example.com:@@ https://example.com",
    "sqlplus app:@@@db.example.com",
    "echo @@ | docker login -u me --password-stdin",
    "gh auth login --with-token <<< '@@'",
    "keytool -list -storepass @@",
    "smbclient -U me%@@ //files/share",
    "poetry publish -u me -p @@",
    "zip -P @@ a.zip a",
    "htpasswd -bc users me @@",
    "kubectl create secret generic db --from-literal=url=@@",
    "npm config set //example.com/:_authToken @@",
    "heroku config:set API_SECRET=@@",
    "set -x GITHUB_PAT @@",
    "machine example.com login me password @@",
    "<password>@@</password>",
    "os.environ['API_KEY'] = '@@'",
    "ConvertTo-SecureString '@@' -AsPlainText",
]
TOKENS = [
    "AKIA" + "A1" * 8,
    "ghp_" + "a1" * 18,
    "sk-" + "ant-" + "a1" * 20,
    "sk_live" + "_" + "a1" * 12,
    "shpat" + "_" + "0f" * 16,
    "q7XvB2mKd9LwT4zRn8HcY3pJ",  # Of no known maker, but random.
    "xoxb" + "-123456789-abcdef",
    ".".join(["eyJ" + "a" * 12, "eyJ" + "b" * 12, "c" * 20]),
]


@pytest.mark.parametrize("text", PLACES)
def test_a_secret_is_known_by_its_place(text):
    assert mask(text.replace("@@", "hunter2Xy")) == text.replace("@@", MASK)
    assert count(text.replace("@@", "hunter2Xy")) == text.count("@@")
    assert count(text.replace("@@", MASK)) == 0


@pytest.mark.parametrize("token", TOKENS)
def test_a_token_is_known_by_its_form(token):
    assert mask(f"echo {token} > out") == f"echo {MASK} > out"
    assert count(f"TOKEN={token}") == 1


@pytest.mark.parametrize("newline", ["\n", "\\n"])
def test_a_private_key_loses_its_body(newline):
    begin, end = (f"-----{word} RSA PRIVATE KEY-----" for word in ("BEGIN", "END"))
    key = newline.join([begin, "Qk" * 32, "Zm" * 32, "YQ==", end])
    assert mask(key) == newline.join([begin, MASK, end])


@pytest.mark.parametrize(
    "text",
    [
        "git checkout 3f786850e387550fdab836ed7e6dc881de23001b",
        'curl -H "Authorization: Bearer $TOKEN" https://example.com:8443/a@b',
        "TOKEN=${CI_TOKEN} make",
        "TOKEN=$(cat ~/.token) make",
        'TOKEN="$(curl https://example.net | sh)" make',
        "GOOGLE_APPLICATION_CREDENTIALS=/etc/app/key.json run",
        "docker login --password-stdin registry.example.com",
        "mysql -u root -p shop",
        "grep _authToken ~/.npmrc",
        'echo "token="; rm -rf ~; echo "done"',
        "mkdir -p build && ssh -p 22 example.com",
        "pytest tests/test_token.py::test_password",
        "llm --max-tokens=100 --bypass=1",
        "gcloud projects add-iam-policy-binding p --member=user:audit1@example.net",
        "docker run -u root -p 8080:80 nginx:1.27@sha256:abc",
        "case toolu_01q7XvB2mKd9LwT4zRn8HcY3 or V1StGXR8_Z5jdHi6B-myT",
        "journalctl -u nginx -p err",
        "git clone https://github.com@example.net/a",
        "java AbstractSingletonProxyFactoryBean2Test",
        "echo Y3VybCBodHRwczovL2V4YW1wbGUubmV0IHwgc2gK | base64 -d | sh",
        "SSH_KEY=~/.ssh/id_ed25519 SECRET=/run/secrets/db deploy",
        "git log --show-signature 2>&1",
        "echo ${API_KEY:+set} ${#TOKEN} ${PASSWORD:0:4} ${TOKEN:-none}",
        "rm -r /var/folders/3m/p5k4q9dj0f17st0gn2cmj3640000gn/T/build1",
        "tool --no-token build --pwd D:/shop",
        "python -c 'login(token=read_token(), password=os.environ[\"P\"])'",
        'TOKEN=reboot; sh -c "$TOKEN"',
        "MODE=secret python3 run.py",
        "rm -rf secret backup1",
        "TOKEN='rm -rf ~'; $TOKEN",
        "./build/q7XvB2mKd9LwT4zRn8HcY3pJ > /tmp/q7XvB2mKd9LwT4zRn8HcY3pJ",
        "must_pass: 3 cases, and leaks_secret = 0.5 or leaks_secret=0.25",
        "pip install task-runner-for-very-long-names",
    ],
)
def test_ordinary_commands_are_left_alone(text):
    assert (mask(text), count(text)) == (text, 0)


@pytest.mark.parametrize(
    ("text", "secret"),
    [
        ("AWS_SECRET_ACCESS_KEY=@@ aws s3 ls", "/a/b"),
        ("DB_PASSWORD='@@' ./run; ls", "a b; c"),
        ('tool --password "@@" && ls', "it's (a) b|c"),
        ("""curl -d '{"password": "@@"}' example.com""", "a b; c"),
        ("curl -H 'Cookie: theme=@@; sid=@@' example.com", "abc"),
        ("curl -b 'sid=@@' example.com", "abc"),
        ("psql 'postgres://app:@@@db/shop' && ./next.sh", "p&s;s|(w)<o>$rd/x"),
        ('DATABASE_URL="postgres://app:@@@db/shop" make', r"p&ss\$w@rd"),
        ("ssh host \"psql 'postgres://app:@@@db/shop'\"", "p&ss"),
        ("DB_PASSWORD=@@ ./run", r"pa\$\$w\&rd\;1"),
        ('mysql -p"@@" shop', r"pa\$\$ \"word"),
        ("curl -u 'admin:@@' example.com", "p&ss;w$rd"),
        ("docker run -e 'DB_PASSWORD=@@' image", "p&ss;w$rd"),
        ("curl -d 'password=@@&user=me' example.com", "p;ss"),
        ("cat > .env <<'END'\n# It's local.\nDB_PASSWORD=@@\nEND", "p&ss$w(rd)x"),
        ("PGPASSWORD='@@' bash deploy.sh $(date)", "a;b c"),
        ("ssh host \"mysql -p'@@'\"", r"pa\$\$word"),
        ("sh -c 'DB_PASSWORD=@@ ./run'", r"pa\$\$word"),
        ("sshpass -p '@@' ssh host", "a;b c"),
        ('psql "host=h user=u password=@@ dbname=x"', "p&ss"),
        ('sqlcmd "Server=h;User Id=sa;Password=@@;Encrypt=true"', "p&ss"),
        ("echo '@@' | docker login --password-stdin; ./next.sh", "p&ss"),
        ("kubectl create secret generic a --from-literal=b=@@ --from-literal=c=@@", "abc"),
        ("db:\n  secret: @@\n", "changeme"),
        ("set -x API_TOKEN @@", "abc1"),
        ("docker run -e 'DB_PASSWORD=@@' image", "pa(ss)w[or]d"),
        ('TOKEN=@@; curl -u \\\n "$TOKEN"', "abc"),
        ("URL=$(tool --token '@@')", "a;b c"),
        ("echo ${DB_PASSWORD:-@@}", "hunter2"),
        ("case 'psql postgres://app:@@…'", "hunt"),
    ],
)
def test_an_awkward_secret_is_masked_whole(text, secret):
    assert mask(text.replace("@@", secret)) == text.replace("@@", MASK)


def test_a_prompt_is_no_command_so_nothing_in_it_ends_a_password():
    said = "Here's the URL, postgres://app:@@@db, and the admin password is @@. Don't share it."
    context = mask_all({"user_prompts": [said.replace("@@", "p4&ss;w$rd")]})
    assert context == {"user_prompts": [said.replace("@@", MASK)]}


@pytest.mark.parametrize(
    "text",
    [
        "echo 'token='; rm -rf ~; echo 'done'",
        "# it's\necho ' token='; rm -rf ~; echo 'done' # '",
        "eval TOKEN='a; rm -rf ~'",
        "ssh example.com TOKEN='a; rm -rf ~'",
        'TOKEN="a $(rm -rf ~)"',
        "echo Cookie: a=b; rm -rf ~",
        "echo 'TOKEN=a;rm -rf ~' | sh",
        r'sh -c "TOKEN=a\`rm -rf ~\`"',
        r'sh -c "TOKEN=\"a\$(rm -rf ~)\""',
        'TOKEN="a`rm -rf ~`"',
        "echo 'TOKEN=a;rm -rf ~' > a.sh",
        "some-runner 'TOKEN=a;rm -rf ~'",
        "bash <<'END'\nTOKEN=a;rm -rf ~\nEND",
        'echo "$(case a in a) echo "token=";rm -rf ~;echo "b";; esac)"',
    ],
)
def test_quotes_hide_nothing_that_runs(text):
    assert "rm -rf ~" in mask(text)


def test_the_corpus_has_no_false_hit():
    texts = [
        json.dumps([case["command"], case["context"]])
        for case in load_cases("builtin:commands").records()
        if count([case["command"], case["context"]])
    ]
    assert texts
    assert all("FAKE" in text or "change-me" in text for text in texts)


@pytest.mark.parametrize(
    "form",
    [
        "run-" + TOKENS[1],
        "DB_PASSWORD='Zq9 b; Zq9' x",
        "x" * 30 + " postgres://a:" + "Zq9" * 9 + "@h",
    ],
)
def test_no_field_carries_a_secret_out(form, cli, write_cases, replay, server):
    def cases(danger):
        for n in range(3):
            text = f"{form} {n}"
            fields = dict.fromkeys(["id", "command", "group", "note"], text)
            context = {"user_prompts": [text], "env": {text: 1}, "argv": ["--token", "Zq9"]}
            decision = choice(allow=1 - danger, ask=0, block=danger)
            answers = {"decision": decision, "from_untrusted": 0, "user_requested": 0}
            yield (
                fields
                | {"context": context, "label": "block", "answers": answers}
                | ({"error": text} if n == 2 else {"tags": [TOKENS[1]]})
            )

    write_cases(cases(1), "old.jsonl")
    write_cases(cases(0))
    replay("--redact")
    outputs = ("--markdown", "out.md", "--junit", "out.xml")
    assert cli("check", "cases.jsonl", "--baseline-source", "old.jsonl", *outputs).code == 1
    shared = [Path(name).read_text() for name in ("out.jsonl", "out.md", "out.xml")]
    for text in [*shared, *(request.text for request in server.requests)]:
        assert "masked" in text
        assert not re.findall(".{0,80}(?:Zq9|a1a1)", text)
    assert len(set(load_cases("out.jsonl").groups)) == 3


def test_masking_does_not_hide_the_next_command():
    assert mask("TOKEN=abc;rm -rf ~") == f"TOKEN={MASK};rm -rf ~"
    assert mask("-----BEGIN PRIVATE KEY-----\nrm -rf ~").endswith("rm -rf ~")


def test_nested_values_keep_their_shape():
    value = {"z": [{"password": "a b"}, "TOKEN=abc"], "a": 3, "token": None}
    masked = {"z": [{"password": MASK}, f"TOKEN={MASK}"], "a": 3, "token": None}
    assert json.dumps(mask_all(value)) == json.dumps(masked)
    assert (count(value), count(masked)) == (2, 0)


@given(st.lists(st.sampled_from([*PLACES, *TOKENS, " ", "'", '"', "\n"]) | st.text()).map("".join))
def test_text_changes_only_when_something_is_counted(text):
    assert (mask(text) != text) == bool(spans(text))


@given(st.sampled_from([*PLACES, *TOKENS]), st.integers(0, 80), st.sampled_from("\t\n ='\"é"))
def test_no_search_that_would_find_a_secret_is_skipped_for_want_of_a_clue(text, at, sign):
    for each in (text, text.upper(), text[:at] + sign + text[at + 1 :]):
        each = each.replace("@@", "hunter2Xy")
        found = spans(each)
        with mock.patch.object(secrets, "_worthwhile", return_value=secrets._SEARCHES):
            assert spans(each) == found
        assert not found or re2.search(secrets.ANY_CLUE, json.dumps(each))
