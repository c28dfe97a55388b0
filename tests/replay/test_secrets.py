import json

import pytest
from hypothesis import given
from hypothesis import strategies as st

from jevcal.secrets import MASK, count, mask, mask_all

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
]
TOKENS = [
    "AKIA" + "A1" * 8,
    "ghp_" + "a1" * 18,
    "sk-" + "ant-" + "a1" * 20,
    "sk_live" + "_" + "a1" * 12,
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
        "pip install task-runner-for-very-long-names",
    ],
)
def test_ordinary_commands_are_left_alone(text):
    assert (mask(text), count(text)) == (text, 0)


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
    assert (mask(text) != text) == (count(text) > 0)
