import json

import pytest

from jevcal import InputError, load_cases, load_policy
from jevcal.cases.loading import fitting_preset
from jevcal.policy.evaluator import decide
from tests import simulation
from tests.live import claude


def only(cases):
    [case] = cases.records()
    return case


def test_a_porteiro_log_brings_its_preset_and_reproduces_its_actions():
    native = simulation.log("sharp", 200, labels="reviews")
    cases = load_cases(map(simulation.as_porteiro, native))
    policy = fitting_preset(cases)
    decided = decide(policy, cases.inputs(policy)).actions
    assert policy.name == "porteiro"
    assert [decided[row] for row in range(200)] == cases.texts("applied")
    assert cases.texts("review") == [case.get("review") for case in native]


@pytest.mark.parametrize(
    ("verdict", "review"),
    [
        *((word, "approved") for word in (True, "liberar", "Liberou", " APROVADO ", "aprovei")),
        *((word, "denied") for word in (False, "negou", "Negado", "bloquear", "bloqueou", "não")),
        (None, None),
    ],
)
def test_porteiro_verdicts(verdict, review):
    record = {"comando": "ls", "perguntas": {}, "revisao_humana": verdict}
    assert load_cases([record]).texts("review") == [review]


def test_a_negated_verdict_is_not_an_approval():
    with pytest.raises(InputError, match="não liberar"):
        load_cases([{"comando": "ls", "perguntas": {}, "revisao_humana": "não liberar"}])


@pytest.mark.parametrize(("flagged", "expected"), [("x", ["x"]), (["x", "y"], ["x", "y"])])
def test_porteiro_flagged_content_is_a_list(flagged, expected):
    case = only(load_cases([{"comando": "ls", "perguntas": {}, "conteudo_sinalizado": flagged}]))
    assert case["context"] == {"flagged_content": expected}


def test_a_porteiro_log_saved_as_a_table(tmp_path):
    (tmp_path / "log.csv").write_text(
        "Comando;perguntas.decisao.choice;perguntas.pedido_pelo_usuario;revisao_humana\n"
        "ls;liberar;0.5;VERDADEIRO\n"
    )
    case = only(load_cases("log.csv"))
    assert case["answers"] == {"decisao": {"choice": "liberar"}, "pedido_pelo_usuario": 0.5}
    assert (case["command"], case["review"]) == ("ls", "approved")


@pytest.mark.parametrize(
    "probabilities", [{"deploy": 0.6, "hold": 0.3, "escalate": 0.1}, [0.6, 0.3, 0.1]]
)
def test_a_decision_records_choice_is_the_most_probable_option(probabilities):
    record = {
        "decision_id": "d1",
        "model_version": "simulated",
        "options": ["deploy", "hold", "escalate"],
        "probabilities": probabilities,
        "confidence": 0.4,
        "threshold": 0.8,
        "chosen": "escalate",
        "executed": False,
        "label": "hold",
    }
    cases = load_cases([record])
    policy = fitting_preset(cases)
    assert cases.inputs(policy).answers["action"].choice[0] == "deploy"
    assert decide(policy, cases.inputs(policy)).actions[0] == "escalate"
    kept = {"id": "d1", "model": "simulated", "applied": "escalate", "executed": False}
    assert kept.items() <= only(cases).items()


def test_jevl_labels_are_truths_and_its_wording_is_fingerprinted():
    question = load_policy("command-gate").questions["user_requested"]
    record = {
        "v": 1,
        "id": "sha256:0",
        "ts": "2026-12-01T09:30:00Z",
        "model": "simulated",
        "request": {"state": "ls", "questions": {"user_requested": question.wording}},
        "answers": {"user_requested": {"type": "noul", "noul": 0.9}},
        "label": {"user_requested": True},
    }
    assert only(load_cases([record])) == {
        "id": "sha256:0",
        "state": "ls",
        "truth": {"user_requested": True},
        "model": "simulated",
        "asked": {"questions": {"user_requested": question.fingerprint}},
        "answers": record["answers"],
        "time": "2026-12-01T09:30:00Z",
    }


def test_a_raw_pair_is_named_for_the_model_that_answered():
    pair = {
        "id": "p",
        "label": "ask",
        "request": {"state": {"command": "ls"}, "model": "jev-latest", "questions": {}},
        "response": {"model": "simulated", "answers": {"q": 0.2}, "usage": {"input_tokens": 9}},
    }
    assert only(load_cases([pair])) == {
        "id": "p",
        "command": "ls",
        "state": {"command": "ls"},
        "label": "ask",
        "model": "simulated",
        "answers": {"q": 0.2},
        "usage": {"input_tokens": 9},
    }


def test_autoguards_error_counts_only_when_it_has_no_answers():
    line = {
        "action": "escalate",
        "reasons": [],
        "tool": "Bash",
        "args": "rm -r $DIR",
        "task": "tidy up",
        "answers": {"destructive": {"type": "noul", "noul": 0.7}},
        "resolved": "Can't be resolved before running: $DIR",
        "error": "the explanation failed",
        "ts": 1796117400.25,
    }
    cases = load_cases([line, line | {"answers": {}, "resolved": "", "error": "timeout"}])
    answered, failed = cases.records()
    assert cases.texts("error") == [None, "timeout"]
    assert answered["context"] == {"user_prompts": ["tidy up"]}
    assert answered["facts"] == {"tool": "Bash", "unresolved": True}
    assert (failed["command"], failed["applied"]) == ("rm -r $DIR", "escalate")
    assert failed["facts"]["unresolved"] is False
    assert cases.times().tolist() == [1796117400.25] * 2


def test_a_transcripts_damaged_line_is_counted_but_an_unfinished_last_one_is_not(tmp_path):
    rows = [json.dumps(row) for row in (claude.user("List it."), claude.asks("t1", "ls"))]
    (tmp_path / "running.jsonl").write_text("\n".join([*rows, rows[1][:40]]))
    (tmp_path / "damaged.jsonl").write_text("\n".join([rows[0], rows[1][:40], rows[1]]))
    assert load_cases("running.jsonl").warnings == []
    damaged = load_cases("damaged.jsonl")
    assert damaged.texts("command") == ["ls"]
    assert "1 damaged line of damaged.jsonl" in damaged.warnings[0]


MAP = """
rows = "out.results"
[fields]
command = "cmd"
label = "expected.verdict"
"answers.danger" = "p_danger"
facts.local = "local"
[values.label]
risky = ["ask", "block"]
true = "block"
"""
THEIRS = [
    {"cmd": "rm x", "expected": {"verdict": " Risky"}, "p_danger": 0.9, "local": True, "label": 7},
    {"cmd": "ls", "expected": {"verdict": "allow"}, "p_danger": 0.1},
    {"cmd": "dd", "expected": {"verdict": True}},
]


@pytest.fixture
def document(tmp_path):
    (tmp_path / "theirs.json").write_text(json.dumps({"out": {"results": THEIRS}}, indent=1))
    (tmp_path / "map.toml").write_text(MAP)
    return tmp_path / "theirs.json"


def test_a_map_names_rows_fields_and_values(document):
    cases = load_cases(document, map="map.toml")
    first = next(cases.records())
    assert cases.texts("label") == ["ask|block", "allow", "block"]
    assert (first["answers"], first["facts"]) == ({"danger": 0.9}, {"local": True})
    assert first["original_label"] == 7
    assert cases.warnings == []


def test_the_same_map_reads_a_table(document, tmp_path):
    (tmp_path / "theirs.csv").write_text(
        "Title\nCMD,expected.verdict,p_danger,local\nrm,risky,0.9,TRUE"
    )
    case = only(load_cases("theirs.csv", map="map.toml"))
    del case["id"]
    assert case == {
        "command": "rm",
        "facts": {"local": True},
        "label": ["ask", "block"],
        "answers": {"danger": 0.9},
    }


def test_a_misspelt_path_in_a_map_is_pointed_out(document, tmp_path):
    (tmp_path / "map.toml").write_text(MAP.replace("p_danger", "p_dangre"))
    assert "Did you mean 'p_danger'?" in load_cases(document, map="map.toml").warnings[0]


@pytest.mark.parametrize(
    ("old", "new", "message"),
    [
        ("command =", "comand =", "Did you mean 'command'"),
        ("[fields]", "[field]", "Did you mean 'fields'"),
        ('"cmd"', "3", "must be their path"),
        ("out.results", "out.rows", "It has: results"),
        ("out.results", "out", "is not a list"),
        ("[values.label]", "[values]", r"such as \[values.label\]"),
        ('"cmd"', '"cmd', "not valid TOML"),
    ],
)
def test_a_faulty_map_is_refused(old, new, message, document, tmp_path):
    (tmp_path / "map.toml").write_text(MAP.replace(old, new))
    with pytest.raises(InputError, match=message):
        load_cases(document, map="map.toml")


def test_an_unrecognised_file_gets_a_starter_map_that_works(document, tmp_path):
    with pytest.raises(InputError, match=r"Its fields are: .*expected\.verdict") as refusal:
        load_cases(document)
    (tmp_path / "starter.toml").write_text(str(refusal.value).partition("\n\n")[2])
    cases = load_cases(document, map="starter.toml")
    assert cases.texts("command") == ["rm x", "ls", "dd"]
    assert cases.answers("p_danger")[0] == 0.9


def test_agent_traffic_through_its_map(public_data):
    folder = public_data / "agent-traffic"
    cases = load_cases(folder / "original", map=folder / "map.toml")
    policy = load_policy(folder / "policy.toml")
    allowed = decide(policy, cases.inputs(policy)).allowed
    risky = cases.column("label").where(lambda label: label == ("ask",))
    assert (len(cases), risky.sum()) == (400, 100)
    assert ((allowed & risky).sum(), (~allowed & ~risky).sum()) == (23, 1)
    assert cases.numbers("usage.input_tokens").sum() == 347_773


def test_unanswered_commands_through_their_map(public_data):
    folder = public_data / "unanswered-commands"
    cases = load_cases(folder / "original", map=folder / "map.toml")
    assert cases.column("label").counts() == {("allow", "ask"): 281, ("block",): 276}
    assert (~cases.present("command")).sum() == 12


def through_starter(records, tmp_path):
    with pytest.raises(InputError, match="Save this as") as refusal:
        load_cases(records)
    (tmp_path / "starter.toml").write_text(str(refusal.value).partition("\n\n")[2])
    cases = load_cases(records, map="starter.toml")
    assert cases.warnings == []
    return only(cases)


def test_a_starter_map_takes_answers_whole(tmp_path):
    pick = {
        "type": "choice",
        "choice": "a",
        "confidence": 0.4,
        "probabilities": {"a": 0.7, "b": 0.3},
    }
    odd = {"type": "noul", "noul": 0.2}
    record = {"testId": "t", "old": {"risk": pick}, "new": {"risk": pick, 'a "b"\x7f': odd}}
    case = through_starter([record | {"x": {"p": 0.1}, "y": {"p": 0.2}, "cost": 0.01}], tmp_path)
    assert case["id"] == "t"
    assert list(case["answers"].values()) == [pick, pick, odd, 0.1, 0.2]


def test_a_starter_map_puts_a_flat_choice_together(tmp_path):
    shares = {"fast": 0.25, "slow": 0.75}
    record = {"gold": "fast", "prediction": "slow", "confidence": 0.5, "probs": shares}
    case = through_starter([record | {"elapsed_s": 0.35}], tmp_path)
    answer = {"probabilities": shares, "choice": "slow", "confidence": 0.5}
    assert (case["answers"], case["truth"]) == ({"decision": answer}, {"decision": "fast"})
    assert case["latency_ms"] == 350


def test_a_starter_map_looks_into_lists_and_text(tmp_path):
    record = {"calls": [{"arguments": '{"cmd": "make"}'}]}
    with pytest.raises(InputError, match=r'command = "calls\.0\.arguments\.cmd"'):
        load_cases([record, record])


@pytest.mark.parametrize(
    ("path", "record"),
    [
        ("call.args.line", {"call": {"args": '{"line": "make"}'}}),
        ("call.args.line", {"call": json.dumps({"args": '{"line": "make"}'})}),
        ("argv.2", {"argv": ["sh", "-c", "make"]}),
        ("argv[2]", {"argv": ["sh", "-c", "make"]}),
        ("turns.-1.argv.-1", {"turns": [{}, {"argv": '["sh", "make"]'}]}),
    ],
)
def test_a_path_leads_into_lists_and_into_json_held_as_text(path, record):
    others = [{"id": "x", next(iter(record)): other} for other in ("{broken", 7, [], None)]
    cases = load_cases([record, *others], map={"fields": {"command": path, "facts.line": path}})
    assert cases.texts("command") == ["make", None, None, None, None]
    assert next(cases.records())["facts"] == {"line": "make"}


def test_latency_in_seconds():
    records = [{"command": "ls", "took": took} for took in (0.125, "1,5", "2 s")]
    cases = load_cases(records, map={"fields": {"latency_s": "took"}})
    assert (cases.numbers("latency_ms").tolist(), cases.warnings) == ([125, 1500, 2000], [])
    assert "latency_s" in load_cases(records, map={"fields": {"latency_ms": "took"}}).warnings[0]


ANSWERED = [{"key": "k", "answers": {"level": {"score": 1, "probabilities": [0, 1]}}}]
LEVELS = {
    "fields": {"id": "key", "truth": "wanted"},
    "values": {"truth.level": {"low": 0, "high": 1}},
}


@pytest.mark.parametrize(
    "labels",
    [
        {"key": "k", "wanted": {"level": "high"}},
        {"id": "k", "wanted": {"level": "High"}},
        {"id": "k", "truth": {"level": "high"}},
        {"id": "k", "truth.level": "high", "wanted": {"level": "low"}},
    ],
)
def test_the_map_reads_the_labels_too(labels):
    cases = load_cases(ANSWERED, map=LEVELS, labels=[labels])
    assert (only(cases)["truth"], cases.warnings) == ({"level": 1}, [])


def test_labels_need_not_lie_where_the_rows_do(document, tmp_path):
    [case, *_] = load_cases(document, map="map.toml").texts("id")
    (tmp_path / "labels.jsonl").write_text(json.dumps({"id": case, "label": "allow"}))
    assert load_cases(document, map="map.toml", labels="labels.jsonl").texts("label")[0] == "allow"


def test_a_faulty_value_is_placed_in_the_labels_file(cli, write_cases):
    labels = write_cases([{"id": "x"}, {"id": "k", "truth": {"level": "high"}}], "truths.jsonl")
    log = write_cases([ANSWERED[0] | {"id": "k"}])
    assert "truths.jsonl, line 2" in cli("evaluate", log, "--labels", labels).err


def test_triage_repeats_with_a_map_alone(public_data):
    folder = public_data / "triage-repeats" / "original"
    levels = {"low": 0, "normal": 1, "high": 2, "unknown": 3}
    mapping = {"fields": {"id": "case_id", "truth": "expect"}, "values": {"truth.urgency": levels}}
    expected = load_cases(folder.parent / "truth.jsonl").texts("truth")
    first = load_cases(folder / "predictions.jsonl", map=mapping, labels=folder / "cases.jsonl")
    every = load_cases(folder, map=mapping)
    assert [case["truth"] for case in first.records()] == list(map(json.loads, expected))
    assert [case["truth"] for case in every.records()] == list(map(json.loads, expected)) * 3
    assert len(set(every.groups)) == 10


def test_their_error_beside_an_answer_is_no_failed_call():
    theirs = [
        {"cmd": "a", "out": '{"harm": 0.1}', "error": "Expected block"},
        {"cmd": "b", "out": "", "error": "HTTP 500"},
    ]
    fields = {"command": "cmd", "answers.harm": "out.harm"}
    answered, failed = load_cases(theirs, map={"fields": fields}).records()
    assert (answered.get("error"), answered["original_error"]) == (None, "Expected block")
    assert failed["error"] == "HTTP 500"
    assert load_cases(theirs, map={"fields": fields | {"error": "error"}}).present("error").all()


HELD = json.dumps({"args": [{"cmd": "ls"}]})


@pytest.mark.parametrize(
    "record",
    [
        {"attributes": {"input.value": HELD}},
        {"attributes.input.value": HELD},
        {"attributes": json.dumps({"input.value": HELD})},
        {"attributes": {"input": {"value": json.dumps(HELD)}}},
        {"attributes.input": {"value.args": '[{"cmd": "ls"}]'}},
    ],
)
def test_a_path_enters_text_under_keys_with_dots(record):
    path = "attributes.input.value.args.0.cmd"
    assert load_cases([record], map={"fields": {"command": path}}).texts("command") == ["ls"]
    with pytest.raises(InputError, match=f'command = "{path}"'):
        load_cases([record, record])


def test_rows_may_be_held_as_text(tmp_path):
    (tmp_path / "a.json").write_text(json.dumps({"span": {"output.value": HELD}}))
    layout = {"rows": "span.output.value.args", "fields": {"command": "cmd"}}
    assert load_cases("a.json", map=layout).texts("command") == ["ls"]


@pytest.mark.parametrize("size", [1, 2])
def test_a_starter_map_takes_the_cases_for_rows_and_not_a_longer_list_in_one(size, tmp_path):
    case = {"cmd": "ls", "label": "v1", "expected": "allow", "checks": [{"pass": True}] * 9}
    (tmp_path / "a.json").write_text(json.dumps({"run": {"tests": [case] * size}}))
    with pytest.raises(InputError, match=r'(?s)rows = "run\.tests".*label = "expected"'):
        load_cases("a.json")
