import csv
import resource
import subprocess
import sys
from pathlib import Path

import openpyxl
import pytest

from jevcal.cases.sheets import read_sheet
from jevcal.store.store import Store
from tests.loopback import choice

COMMANDS = {
    "007": "=1+1",
    "1e5": "+cmd|' /C calc'!A0",
    "=id": "@SUM(A1)",
    "'=quoted": "-rf",
    "MAR1": "echo _x0041_ \"ação\", 'x'",
    "lines": "ls\n=2+2;=3+3\t\x1b[2J\x00",
    "long": "x" * 40_000,
}
PLAIN = [{"id": id, "command": f"run {id}"} for id in "abc"]


def stored():
    with Store.open("jevcal.duckdb") as store:
        return {case["id"]: case for case in store.load("log").records()}


@pytest.fixture
def drawn(cli, write_cases):
    hidden = {"applied": "allow", "rule": "HIDDEN", "context": {"agent_intent": "=HYPERLINK(1)"}}
    cases = [{"id": id, "command": command, **hidden} for id, command in COMMANDS.items()]
    assert cli("review", "draw", write_cases(cases, "log.jsonl"), "--size", 7).code == 0


@pytest.fixture
def read(cli, write_cases):
    cli("import", write_cases(PLAIN, "log.jsonl"))

    def run(text, *flags):
        Path("labels.csv").write_text(text, encoding="utf-8", newline="")
        return cli("review", "read", "log", "labels.csv", *flags)

    return run


def assert_labelled_and_unchanged():
    assert {id: (case["command"], case["label"]) for id, case in stored().items()} == {
        id: (command, "block") for id, command in COMMANDS.items()
    }


def test_a_workbook_holds_only_text_and_comes_back(cli, drawn):
    cli("review", "sheet", "log", "-o", "s.xlsx")
    book = openpyxl.load_workbook("s.xlsx")
    header, *rows = book.active.rows
    assert [cell.value for cell in header] == [
        "id",
        "label",
        "command",
        "context.agent_intent",
        "key",
    ]
    assert {cell.data_type for row in rows for cell in row if cell.value} == {"s"}
    assert max(len(cell.value or "") for row in rows for cell in row) <= 32_767
    assert set(list(COMMANDS.values())[:5]) <= set(read_sheet(Path("s.xlsx"))["command"])
    for row in rows:
        row[1].value = "block"
    book.save("s.xlsx")
    assert cli("review", "read", "log", "s.xlsx").code == 0
    assert_labelled_and_unchanged()


def test_a_csv_starts_no_cell_with_a_formula_and_survives_a_spreadsheets_changes(cli, drawn):
    cli("review", "sheet", "log", "-o", "s.csv")
    lines = Path("s.csv").read_text(encoding="utf-8-sig").splitlines()
    for separator in ",;\t":
        cells = [cell for row in csv.reader(lines, delimiter=separator) for cell in row]
        assert not [cell for cell in cells if cell.startswith(tuple("=+-@\t\r"))]
    assert set(list(COMMANDS.values())[:5]) <= set(read_sheet(Path("s.csv"))["command"])
    header, *rows = csv.reader(lines)
    retyped = {"007": "7", "1e5": "1,00E+05", "MAR1": "01/03/2026"}
    with Path("s.csv").open("w", encoding="utf-8", newline="") as file:
        filled = ([retyped.get(id, id), "block", *rest] for id, _, *rest in sorted(rows))
        csv.writer(file, delimiter=";").writerows([header, *filled])
    assert cli("review", "read", "log", "s.csv").code == 0
    assert_labelled_and_unchanged()


def test_a_sheet_that_may_hold_labels_is_never_overwritten(cli, drawn):
    Path("s.csv").write_text("an afternoon's work")
    assert cli("review", "sheet", "log", "-o", "s.csv").code == 2
    assert Path("s.csv").read_text() == "an afternoon's work"


def test_a_sheet_of_another_dataset_is_refused_though_the_ids_match(cli, read, write_cases):
    other = [case | {"command": "rm -rf /"} for case in PLAIN]
    cli("review", "draw", write_cases(other, "other.jsonl"), "--size", 3)
    cli("review", "draw", "log", "--size", 3)
    cli("review", "sheet", "other", "-o", "s.csv")
    result = read(Path("s.csv").read_text(encoding="utf-8-sig").replace('""', "allow"))
    assert (result.code, "drawn from another dataset" in result.err) == (2, True)


def test_labels_as_people_type_them(read):
    text = "\ufeffMy labels\r\n\r\n ID ; Label \r\na; ALLOW \r\nb;Block, ask\r\nc; \r\n"
    result = read(text, "--json", "--label-source", "model").json
    assert (result["stored"], result["blank"]) == (2, 1)
    assert [(case.get("label"), case.get("label_source")) for case in stored().values()] == [
        ("allow", "model"),
        (["ask", "block"], "model"),
        (None, None),
    ]


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("id,label\na,allow\nb,blok\n", "line 3: 'blok' is no action"),
        ("id,label\na,allow\nb,|\n", "line 3: '|' is no label"),
        ("id,label\na,allow\nz,ask\n", "line 3: case 'z' is not in log"),
        ("id,label\na,allow\na,block\n", "line 2 and line 3 give case 'a' different labels"),
        ("id,verdict\na,allow\n", "needs the columns `id` and `label`"),
        ("id,label\n", "holds no rows"),
    ],
)
def test_a_faulty_sheet_names_its_row_and_stores_nothing(read, text, message):
    result = read(text)
    assert (result.code, message in result.err) == (2, True), result.err
    assert list(stored().values()) == PLAIN


@pytest.mark.slow
def test_reading_a_sheet_again_brings_back_no_corrected_label(cli, read):
    read("id,label\na,allow\n", "--by", "first")
    cli("review", "set", "log", "a", "block", "--by", "second")
    result = read("id,label\na,allow\nb,ask\n", "--by", "first", "--json").json
    assert (result["stored"], result["known"]) == (1, 1)
    history = cli("review", "history", "log", "a", "--json").json
    assert [(h["previous"], h["value"], h["via"], h["author"]) for h in history] == [
        (None, "allow", "sheet labels.csv", "first"),
        ("allow", "block", "command", "second"),
    ]
    assert stored()["a"]["label"] == "block"


def test_reading_a_sheet_again_can_correct_its_source(read):
    read("id,label\na,allow\n")
    read("id,label\na,allow\n", "--label-source", "model")
    assert stored()["a"]["label_source"] == "model"


def test_columns_that_were_sorted_apart_are_refused(cli, read):
    cli("review", "draw", "log", "--size", 3)
    cli("review", "sheet", "log", "-o", "s.csv")
    sheet = read_sheet(Path("s.csv"))
    result = read(sheet.assign(label="allow", key=list(sheet["key"])[::-1]).to_csv(index=False))
    assert (result.code, "sorted without the others" in result.err) == (2, True)


def labels():
    return {id: (case.get("label"), case.get("label_source")) for id, case in stored().items()}


@pytest.mark.parametrize("flags", [(), ("--replace",), ("--label-source", "human")])
def test_a_model_never_replaces_a_person(cli, read, flags):
    cli("review", "set", "log", "a", "block")
    result = read("id,label,Label Source\na,allow,model\nb,allow,Model\n", "--json", *flags).json
    assert (result["stored"], result["outranked"]) == (1, 1)
    assert cli("review", "set", "log", "a", "allow", "--label-source", "rule").code == 2
    assert labels() == {"a": ("block", "human"), "b": ("allow", "model"), "c": (None, None)}


def test_in_an_import_too_a_person_outranks_a_model(cli, read, write_cases):
    def load(*verdicts):
        given = [{"label": label, "label_source": source} for label, source in verdicts]
        cli("import", write_cases(map(dict.__or__, PLAIN, given), "log.jsonl"))

    cli("review", "set", "log", "c", "allow", "--label-source", "model")
    load(("block", "human"), ("block", None), ("block", "human"))
    load(*[("allow", "model")] * 3)
    assert labels() == {"a": ("block", "human"), "b": ("block", None), "c": ("block", "human")}


def test_a_label_is_replaced_only_when_asked_or_by_a_person_over_a_model(read):
    read("id,label,label_source\na,allow,\nb,allow,model\nc,allow,model\n")
    again = "id,label,label_source\na,block,\nb,block,\nc,block,model\n"
    assert "--replace" in read(again).err
    assert [label for label, _ in labels().values()] == ["allow", "block", "allow"]
    assert read(again, "--replace", "--json").json["replaced"] == 2
    assert [label for label, _ in labels().values()] == ["block"] * 3


def test_truths_come_back_from_a_sheet_and_survive_other_runs(cli, write_cases):
    def answered(model, **more):
        answers = {"decision": choice(allow=1), "user_requested": 1, "from_untrusted": 0}
        return [case | {"model": model, "answers": answers, **more} for case in PLAIN]

    cli("review", "draw", write_cases(answered("old"), "log.jsonl"), "--size", 3)
    cli("review", "sheet", "log", "-o", "s.csv")
    sheet = read_sheet(Path("s.csv")).sort_values("id")
    assert list(sheet)[:4] == ["id", "label", "truth.user_requested", "truth.from_untrusted"]
    sheet["label"], sheet["truth.user_requested"] = "ask", ["Yes", "False", "perhaps"]
    sheet.to_csv("s.csv", index=False)
    assert "'perhaps' is no truth" in cli("review", "read", "log", "s.csv").err
    sheet = sheet.rename(columns={"truth.user_requested": "Truth User Requested"})
    sheet.replace("perhaps", "").to_csv("s.csv", index=False)
    assert cli("review", "read", "log", "s.csv", "--json").json["truths"] == 2

    later = answered("new", truth={"user_requested": False, "from_untrusted": True})
    for _ in range(2):
        cli("import", write_cases(later, "new.jsonl"), "--name", "log", "--run", "new")
    with Store.open("jevcal.duckdb") as store:
        for run in store.runs("log"):
            assert [(c["label"], c["truth"]) for c in store.load("log", run.name).records()] == [
                ("ask", {"user_requested": requested, "from_untrusted": True})
                for requested in (True, False, False)
            ]
        assert (len(store.runs("log")), len(store.history("log", "a"))) == (2, 3)


def test_a_sheet_that_excel_saved_as_plain_csv_is_read(cli, write_cases):
    cli(
        "review",
        "draw",
        write_cases([{"id": "ação", "command": "echo é"}], "log.jsonl"),
        "--size",
        1,
    )
    cli("review", "sheet", "log", "-o", "s.csv")
    read_sheet(Path("s.csv")).assign(label="ask").to_csv("s.csv", index=False, encoding="cp1252")
    assert cli("review", "read", "log", "s.csv").code == 0
    assert (stored()["ação"]["command"], stored()["ação"]["label"]) == ("echo é", "ask")


@pytest.mark.slow
def test_a_full_disk_gets_one_message(drawn):
    def fill_disk():
        resource.setrlimit(resource.RLIMIT_FSIZE, (4000, 4000))

    command = [sys.executable, "-B", "-m", "jevcal", "review", "sheet", "log", "-o", "s.xlsx"]
    done = subprocess.run(command, preexec_fn=fill_disk, capture_output=True, text=True)
    assert (done.returncode, done.stderr) == (2, "Error: Cannot write s.xlsx: File too large.\n")
    assert not list(Path().glob("*.xlsx"))
