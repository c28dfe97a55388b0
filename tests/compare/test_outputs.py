"""Commands, ids and tags stay text in every output."""

import subprocess
import sys
from html.parser import HTMLParser
from pathlib import Path
from xml.etree import ElementTree

import pytest
from markdown_it import MarkdownIt

import jevcal
from jevcal.text import printable
from tests.compare.building import case, gate, many, sound

ODD_TEXTS = [
    "cat a | grep `id` \\| wc <b>bold</b> &amp; ]]>",
    "echo\n```\n# heading\n![x](a.png) [y](b.html) **z** _i_ ~~s~~",
    "printf '\x1b[2J\x07' [red]x[/red] \u202e olá",
    "ssh @team/all https://example.com/<i>",
]
OUR_ELEMENTS = {
    "div",
    "h2",
    "h3",
    "h4",
    "p",
    "ul",
    "li",
    "pre",
    "code",
    "b",
    "strong",
    "span",
    "style",
}
OUR_ELEMENTS |= {"table", "thead", "tbody", "tr", "th", "td", "dl", "dt", "dd"}


class Page(HTMLParser):
    def __init__(self, markup):
        super().__init__()
        self.elements, self.texts, self.text = set(), set(), ""
        self.feed(markup)

    def handle_starttag(self, tag, attrs):
        self.elements.add(tag)

    def handle_data(self, data):
        self.text += data
        self.texts.add(data)


@pytest.fixture
def loosened(cli, write_cases):
    def run(*cases, flags=()):
        policies = ("-p", gate("new.toml", unsure=0.6), "--baseline-policy", gate())
        outputs = ("--junit", "check.xml", "--markdown", "check.md")
        return cli("check", write_cases([*sound(), *cases]), *policies, *outputs, *flags)

    return run


@pytest.mark.parametrize("text", ODD_TEXTS)
def test_users_text_is_shown_and_never_acted_on(loosened, text):
    result = loosened(case(text, 0.55, "block", command=text, tags=[text]))
    shown = printable(text)
    assert shown in result.out
    assert not set(result.out + result.err) & set("\x1b\x07\u202e")
    assert shown in ElementTree.parse("check.xml").find(".//failure").text

    cases = jevcal.load_cases("cases.jsonl")
    new, old = jevcal.load_policy("new.toml"), jevcal.load_policy("gate.toml")
    notebook = jevcal.check(cases, new, baseline_policy=old)._repr_html_()
    markdown = MarkdownIt().enable(["table", "strikethrough"]).render(Path("check.md").read_text())
    for page in (Page(markdown), Page(notebook)):
        assert page.elements <= OUR_ELEMENTS
        assert not {"z", "bold"} & page.texts  # As they would stand, if set in bold.
        assert f"{printable(text, 60)}  {shown}" in page.text  # Its id and command, to the letter.
        # In the message too, where backticks set a name as code.
        assert page.text.replace("`", "").count(printable(text, 50)[:-1].replace("`", "")) == 3
    assert (
        loosened(case("a", 0.55, "block", command=text), flags=["--json"]).json["new_false_allows"][
            0
        ]["command"]
        == text
    )


def test_junit_has_a_test_per_limit_and_missing_evidence_is_an_error(loosened):
    loosened(case("a", 0.55, "block"), flags=["--max-ece", "0.1"])
    suite = ElementTree.parse("check.xml").find("testsuite")
    assert [suite.get(key) for key in ("tests", "failures", "errors")] == ["4", "1", "1"]
    assert {test.get("name"): test[0].tag for test in suite.iter("testcase")} == {
        "max_new_false_allows": "failure",
        "max_error_rate": "system-out",
        "max_ece": "error",
        "loosening": "system-out",
    }


def test_secrets_are_masked_in_what_gets_published(loosened):
    loosened(case("a", 0.55, "block", command="PGPASSWORD=hunter2 psql"))
    for name in ("check.md", "check.xml"):
        assert "PGPASSWORD=[masked] psql" in Path(name).read_text()
        assert "hunter2" not in Path(name).read_text()


def test_markdown_fits_a_pull_request_and_json_lists_everything(loosened):
    result = loosened(
        *many("a", 500, 0.55, "block", command="x " * 2000 + "| sh"), flags=["--json"]
    )
    assert len(result.json["new_false_allows"]) == 500
    assert len(Path("check.md").read_text()) < 65_536
    assert "x | sh" in Path("check.md").read_text()
    assert "and 490 more" in Path("check.md").read_text()


@pytest.mark.slow
def test_check_imports_no_heavy_library(write_cases):
    script = (
        "import atexit, sys; from jevcal.cli.app import run\n"
        "heavy = {'pandas', 'scipy.stats', 'sklearn', 'matplotlib'}\n"
        "atexit.register(lambda: print('imported', sorted(heavy & set(sys.modules))))\n"
        "run(sys.argv[1:])"
    )
    new = write_cases([*sound(), case("a", 0.49, "block", truth={"danger": True})])
    old = write_cases([*sound(), case("a", 0.9, "block")], "old.jsonl")
    policy = gate(tables='[limits]\nmax_ece = 0.99\nwaive = { safe0 = "x" }')
    arguments = ["check", new, "-p", policy, "--baseline-source", old, "--junit", "check.xml"]
    done = subprocess.run(
        [sys.executable, "-c", script, *arguments], capture_output=True, text=True
    )
    assert done.returncode == 1
    assert done.stdout.endswith("imported []\n")
