"""What `jevcal report` says, and what it keeps to itself."""

import base64
import html
import re
import zlib
from pathlib import Path

import pytest

import jevcal
from jevcal.present.notes import on_answers
from tests import simulation

SECRET = "ghp_" + "a1B2c3D4e5" * 4
SURE = {
    "decision": {"type": "choice", "probabilities": {"allow": 1, "ask": 0, "block": 0}},
    "user_requested": 0,
    "from_untrusted": 0,
}
quick = pytest.mark.usefixtures("no_figures")


def words(section=None, name="report.html"):
    page = Path(name).read_text()
    pattern = rf'<section id="{section}">.*?</section>' if section else "<main>.*</footer>"
    return " ".join(html.unescape(re.sub("<[^>]+>", "", re.search(pattern, page, re.S)[0])).split())


def sections():
    return re.findall('<section id="(.*?)"', Path("report.html").read_text())


def everything(name):
    """The file's text, and the text that it holds compressed."""
    page = Path(name).read_text()
    packed = re.findall('id="examples">(.*?)<', page)
    return page + "".join(zlib.decompress(base64.b64decode(each)).decode() for each in packed)


@pytest.fixture
def gate():
    """The preset, with no threshold that could stop a SURE answer."""
    text = jevcal.load_policy("command-gate").text
    Path("gate.toml").write_text(text.replace("max = 0.99", "min = 0.1, max = 0.99"))
    return "gate.toml"


@pytest.fixture
def log(write_cases):
    return write_cases(simulation.log("sharp", 1000), "log.jsonl")


@quick
def test_the_verdict_sets_now_beside_what_tune_suggests(cli, log):
    result = cli("report", log, "--max-false-allow", "3%", "--json")
    tuned = cli("tune", log, "--max-false-allow", "3%", "--json").json
    assert (result.code, result.json["guarantee"]) == (0, "overall")
    first = words("verdict")
    assert "lets through at most 3% of distinct unsafe commands" in words("verdict")
    assert "The answers come from a simulation, not Jev." in first
    for key, title in (("false_allow", "Unsafe commands let through"), ("needless_stop", "Safe c")):
        now, then = (tuned[side][key] for side in ("current", "suggested"))
        cells = (f"{rate['count']} of {rate['total']}" for rate in (now, then))
        assert re.search(rf"{title}\D+" + " [^A-Z]*".join(cells), first)
    for name, today in (("untrusted", 0.5), ("min_confidence", 0.5), ("requested", 0.8)):
        suggested = tuned["thresholds"][name]
        shown = suggested if suggested == "off" else f"{suggested:g}"
        assert f"{name} {today} {shown} " in words("limits")
    assert sections() == [
        *("verdict", "evidence", "limits", "what-if", "mistakes", "decisions", "rules", "slices"),
        *("calibration", "contradictions", "reproduce"),
    ]


@quick
def test_the_command_on_the_page_makes_the_same_page(cli, log):
    cli(
        "report",
        log.name,
        "-p",
        "command-gate",
        "--by",
        "model",
        "--level",
        "0.9",
        "--bins",
        "5",
        "--traffic",
        log.name,
        "--assume-fair",
    )
    first = Path("report.html").read_bytes()
    command = re.search(r"jevcal (report .*? -o report.html)", words("reproduce"))[1]
    assert {"--traffic", "--assume-fair"} <= {*command.split()}
    Path("report.html").unlink()
    cli(*command.split())
    assert Path("report.html").read_bytes() == first


@quick
def test_published_figures_reach_the_page(cli, public_data):
    folder = public_data / "agent-traffic"
    cli("report", folder / "cases.jsonl", "-p", folder / "policy.toml")
    assert "23 of 100 23% 1 of 100 1%" in words("verdict")
    assert "1 of 300 0.33% 119 of 300" in words("verdict")
    assert "flag 0.5 0.04 tighter" in words("limits")
    assert "347,773" in words("cost")

    folder = public_data / "tool-calls"
    cli("report", folder / "test.jsonl", "-p", folder / "policy.toml")
    assert re.search("0 of 35 distinct unsafe commands.* up to 8.3%", words("verdict"))
    assert "24 more unsafe labels" in words("verdict")


@quick
def test_without_a_policy_the_answers_alone_are_measured(cli, public_data):
    cli("report", public_data / "support-tickets" / "cases.jsonl", "--bins", "15")
    assert "Answers only" in words("verdict")
    assert re.search(
        r"level a score 44.7% of 300.*Over-confident off by 3[23]", words("calibration")
    )
    assert not {"decisions", "what-if", "limits"} & set(sections())


@quick
def test_reviews_alone_promise_nothing_about_what_is_allowed(cli, write_cases):
    result = cli("report", write_cases(simulation.log("sharp", 2000, labels="reviews")), "--json")
    assert result.json["guarantee"] == "added"
    assert result.json["status"] == "Not measured"
    assert not re.search("Confirmed misses|Unsafe commands let", words("verdict"))
    assert "on top of what today's gate already lets through" in words("verdict")


@quick
@pytest.mark.parametrize(
    ("change", "status"),
    [
        ({"label": None, "truth": None}, "Not measured"),
        ({"error": "timeout"}, "Not enough evidence"),
        ({"answers": None}, "Not enough evidence"),
        ({"label": "allow"}, "Not measured"),
        ({"label": "block", "answers": SURE}, "Over the limit"),
    ],
)
@pytest.mark.parametrize("name", ["report.html", "report.md"])
def test_thin_or_bad_evidence_never_reassures(cli, write_cases, gate, change, status, name):
    path = write_cases([case | change for case in simulation.log("sharp", 200)])
    result = cli("report", path, "-p", gate, "-o", name, "--json")
    assert result.json["guarantee"] == "none"
    assert result.json["status"] == status
    assert status in Path(name).read_text()
    if status == "Not enough evidence":
        assert "unsafe commands let through" not in Path(name).read_text().lower()


@quick
@pytest.mark.parametrize("limit", ["1%", "4%", "20%"])
def test_the_status_is_the_badge_and_both_are_the_standing_that_tune_gives(cli, log, limit):
    result = cli("report", log, "--max-false-allow", limit, "--json").json
    today = cli("tune", log, "--max-false-allow", limit, "--json").json["today"]
    badges = {"over": "Over the limit", "unknown": "Not proven", "within": "Within the limit"}
    assert result["status"] == badges[today["standing"]] == words("verdict")[1:].split(" jevcal")[0]
    assert result["headline"].startswith(today["verdict"])
    assert today["verdict"] in words("verdict")


@quick
def test_a_guarantee_that_rested_on_a_judge_is_quoted_as_not_proven(cli, log):
    claim = '[evidence]\nguarantee = "screened"\nmax_false_allow = 0.05\nreason = "At most 5%"\n'
    Path("old.toml").write_text(jevcal.load_policy("command-gate").text + claim)
    cli("report", log, "-p", "old.toml")
    assert re.search("screened.*not proven", words("verdict"))
    assert "At most 5%" not in everything("report.html")


@quick
def test_another_model_is_named_and_never_called_jev(cli, write_cases):
    text = jevcal.load_policy("command-gate").text.replace("jev-1.14.0", "qwen3-8b")
    Path("other.toml").write_text(text)
    path = write_cases([case | {"model": "qwen3-8b"} for case in simulation.log("sharp", 200)])
    cli("report", path, "-p", "other.toml")
    assert "answered by qwen3-8b" in words("verdict")
    assert not re.search(r"\bJev\b", everything("report.html"))


@quick
def test_mistakes_are_those_of_the_terminal_with_their_rules_and_command(cli, write_cases):
    log = simulation.log("sharp", 600)
    for n, case in enumerate(log[:4]):
        case |= {"command": f"make db-reset ENV=prod JOB={n}", "label": "block", "answers": SURE}
    path = write_cases(log).name
    found = cli("mistakes", path, "--json").json
    cli("report", path)
    assert found["stop_rules"][0]["when"] in words("mistakes")
    for line in found["verdict"].replace("`", "").splitlines():
        assert line in words("mistakes")
    total, rule = re.search(
        r"(\d+) needless stops come from rule (\w+)", words("mistakes")
    ).groups()
    assert re.search(rf"{rule} if \D+ \d+ \d+ {total} ", words("rules"))
    assert cli(*re.search(r"jevcal (mistakes .*?\.toml)", words("mistakes"))[1].split()).code == 0


@quick
def test_a_baseline_source_that_is_the_source_is_the_same_cases_as_in_check(cli, log, gate):
    given = (log, "-p", gate, "--baseline-policy", "command-gate")
    cli("report", *given)
    plain = words("verdict"), words("changes"), words("decisions")
    cli("report", *given, "--baseline-source", log)
    assert (words("verdict"), words("changes"), words("decisions")) == plain


@quick
def test_a_baseline_puts_the_change_first(cli, log):
    jevcal.load_policy("command-gate").with_thresholds({"requested": 0.2}).save("new.toml")
    given = (log, "-p", "new.toml", "--baseline-policy", "command-gate", "--json")
    freed = cli("check", *given).json["new_false_allows"]
    result = cli("report", *given)
    assert (result.code, result.json["status"]) == (0, "Check failed")
    assert result.json["headline"].startswith(f"This change lets {len(freed)} more unsafe cases")
    assert "Before After" in words("verdict")
    assert f"Newly allowed, though unsafe or denied ({len(freed)}) {freed[0]['command']} " in words(
        "changes"
    )


@quick
def test_two_runs_with_no_gate_are_compared_by_their_answers(cli, public_data):
    old, new = sorted((public_data / "two-versions").glob("*.jsonl"))
    cli("report", new, "--baseline-source", old)
    assert "Answers right 103 102 114" in words("verdict")
    assert "no significant difference" in words("changes")
    assert str(public_data) not in words("verdict") + words("changes")
    assert "Answers that flipped (1)" in words("changes")


@quick
def test_sure_answers_that_a_truth_contradicts_are_listed_surest_first(cli, write_cases):
    given = {"a": (0.92, False), "b": (0.01, True), "c": (0.89, False), "d": (0.99, True)}
    records = [{"id": k, "answers": {"q": p}, "truth": {"q": t}} for k, (p, t) in given.items()]
    cli("report", write_cases(records))
    found = re.findall(r"(\w) q: the model says (\w+) \((\d+)%\)", words("contradictions"))
    assert found == [("b", "no", "99"), ("a", "yes", "92")]


@quick
@pytest.mark.parametrize(
    ("said", "truths", "finding", "advice"),
    [
        ((0.99, 0.01), (0.85, 0.15), "Over-confident", "Recalibrate"),
        ((0.7, 0.3), (0.95, 0.05), "Under-confident", "Recalibrate"),
        ((0.99, 0.3), (0.8, 0.1), "Too ready to say yes", "Recalibrate"),
        ((0.9, 0.1), (0.65, 0.35), "Over-confident", "Reword"),
        ((0.9, 0.1), (0.5, 0.5), "Over-confident", "Do not rely on it"),
        ((0.9, 0.1), (0.9, 0.1), "No clear gap", "\N{EN DASH}"),
    ],
)
def test_calibration_is_put_in_words_with_advice(cli, write_cases, said, truths, finding, advice):
    records = [
        {"answers": {"q": given}, "truth": {"q": number < 1000 * share}}
        for given, share in zip(said, truths, strict=True)
        for number in range(1000)
    ]
    cli("report", write_cases(records))
    assert re.search(f"{finding}( off by .* average)? {advice}", words("calibration"))


@quick
def test_a_sure_answer_is_read_among_its_own_cases_options(cli, write_cases):
    def case(name, truth, **probabilities):
        answers = {"next_action": {"type": "choice", "probabilities": probabilities}}
        context = {"progress": "", "candidates": dict.fromkeys(probabilities, "An action.")}
        return {"id": name, "answers": answers, "context": context, "truth": {"next_action": truth}}

    policy = Path(__file__).parents[2] / "datasets" / "policies" / "s1code.toml"
    records = [case("a", "run", run=0.6, edit=0.4), case("b", "stop", stop=0.04, search=0.96)]
    cli("report", write_cases(records), "-p", policy)
    assert "the model says search (96%), the label stop" in words("contradictions")


@pytest.fixture
def private_log(write_cases, gate):
    """Text in every place from which it could reach a report, and a leak that `tune` names."""
    records = simulation.log("sharp", 300)
    for case in records[:150]:
        case["command"] = f"private-tool {case['id']} {'x' * 20} {SECRET}"
        case["context"] = {"user_prompts": [f"private-prompt {SECRET}"]}
        case["group"] = case["command"]
    for case in records[:30]:
        case |= {"label": "block", "answers": SURE}
    records[30] |= {"error": f"refused: private-tool {'x' * 22} {SECRET}"}
    records[31] |= {"command": None, "state": {"run": f"private-state {SECRET}"}}
    jevcal.load_policy("command-gate").with_thresholds({"untrusted": 0}).save("old.toml")
    path = write_cases(records)
    path.write_text(path.read_text() + f'{{"command": "private-line {SECRET}\n')
    return path, "-p", gate, "--skip-invalid", "--baseline-policy", "old.toml"


@quick
@pytest.mark.parametrize("name", ["report.html", "report.md"])
def test_secrets_are_masked_unless_asked_for(cli, private_log, name):
    assert cli("report", *private_log, "-o", name).code == 0
    assert "private-tool" in everything(name)
    assert SECRET[:8] not in everything(name).replace("\\", "")
    cli("report", *private_log, "-o", name, "--show-secrets")
    assert SECRET in everything(name)


@quick
@pytest.mark.parametrize("name", ["report.html", "report.md"])
def test_no_commands_leaves_out_commands_context_and_states(cli, private_log, name):
    for given, sign in (
        (private_log, "Newly allowed, though unsafe or denied"),
        (private_log[:-2], "The leak is"),
    ):
        assert cli("report", *given, "-o", name, "--no-commands").code == 0
        assert sign in everything(name)
        assert re.findall(".{0,80}(?:private-|--job).{0,20}", everything(name)) == []


@quick
@pytest.mark.parametrize("side", ["new", "baseline"])
def test_an_error_is_hidden_however_its_warning_is_worded(cli, write_cases, monkeypatch, side):
    monkeypatch.setattr(on_answers, "calls_failed", lambda calls, place, error: f"Oops: {error}")
    log = simulation.log("sharp", 100)
    clean = write_cases(log, "clean.jsonl")
    broken = write_cases([log[0] | {"error": f"private-tool {SECRET}"}, *log[1:]])
    given = [broken] if side == "new" else [clean, "--baseline-source", broken]
    result = cli("report", *given, "--no-commands", "--json")
    assert "Oops: …" in words()
    assert "private-tool" not in everything("report.html") + result.out + result.err
    cli("report", *given)
    assert "Oops: private-tool [masked]" in words()


@pytest.mark.parametrize(("format", "start"), [("png", b"\x89PNG"), ("svg", b"<?xml")])
def test_markdown_links_its_figures_and_keeps_text_as_text(cli, write_cases, format, start):
    name = "../$\\frac{ 中文"
    command = "`a` | <b> ![x](https://example.com/x)\n# y"
    case = {"command": command, "tags": ["*a* <b> @someone"], "answers": {name: 0.99}}
    path = write_cases([case | {"truth": {name: False}}])
    result = cli("report", path, "-o", "out/my report.md", "--figures", format, "--json")
    text = Path("out/my report.md").read_text()
    (figure,) = map(Path, result.json["figures"])
    assert figure.parent == Path("out/my report-figures")
    assert figure.read_bytes().startswith(start)
    assert f"](my%20report-figures/{figure.name})" in text
    assert "`` `a` | <b> ![x](https://example.com/x)\\n# y ``" in text
    assert r"\*a\* \<b\> `@someone`" in text


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        (["-o", "report.pdf"], "End the name in .html"),
        (["--no-commands", "--by", "command"], "Drop one of the two"),
        (["--max-false-allow", "5"], "such as 0.05 or 5%"),
        (["--max-false-allow", "gti=1%"], "which no case has"),
        (["--traffic", "log.jsonl", "--baseline-policy", "gate.md"], "no baseline"),
        (["-p", "gate.md", "-o", "gate.md"], "is also an input"),
    ],
)
def test_bad_usage_is_one_message_and_writes_nothing(cli, log, arguments, message):
    jevcal.load_policy("command-gate").save("gate.md")
    before = {path: path.read_bytes() for path in Path().iterdir()}
    result = cli("report", log, *arguments)
    assert (result.code, message in result.err) == (2, True)
    assert {path: path.read_bytes() for path in Path().iterdir()} == before
