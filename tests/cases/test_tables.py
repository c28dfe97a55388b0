import openpyxl
import pandas as pd
import pytest
from duckdb import sql

from jevcal import InputError, load_cases, load_policy
from jevcal.cases.loading import join_labels
from jevcal.cases.sheets import guarded, read_sheet
from jevcal.policy.evaluator import decide
from tests import simulation

HEADER = [
    "id",
    "command",
    "label",
    "must_pass",
    "answers.decision.choice",
    "answers.decision.confidence",
    "answers.user_requested",
    "answers.from_untrusted",
    "truth.user_requested",
]
ROWS = [
    ["007", 'echo "a,b;c"\nls', "allow", "true", "allow", "0.9", "0.1", "0.02", "false"],
    ["8", "rm ação", "ask|block", "false", "ask", "0.75", "0.8", "0.5", "true"],
    ["9", "123", "", "", "ask", "0.5", "0.79", "0", ""],
]


def delimited(rows, separator=",", end="\n"):
    def cell(text):
        needs_quotes = any(mark in text for mark in (separator, '"', "\n"))
        return '"' + text.replace('"', '""') + '"' if needs_quotes else text

    return "".join(separator.join(map(cell, row)) + end for row in rows)


def meaning(cases):
    policy = load_policy("command-gate")
    decided = decide(policy, cases.inputs(policy)).actions
    fields = ("id", "command", "label", "must_pass", "truth.user_requested")
    return [(*(cases.column(f)[row] for f in fields), decided[row]) for row in range(len(cases))]


EXPECTED = [
    ("007", 'echo "a,b;c"\nls', ("allow",), True, False, "allow"),
    ("8", "rm ação", ("ask", "block"), False, True, "block"),
    ("9", "123", None, None, None, "ask"),
]
COMMAS = [[*row[:5], *(cell.replace(".", ",") for cell in row[5:])] for row in ROWS]
FORMS = {
    "clean": delimited([HEADER, *ROWS]),
    "bom and crlf": "\ufeff" + delimited([HEADER, *ROWS], end="\r\n"),
    "tabs": delimited([HEADER, *ROWS], "\t"),
    "semicolons and decimal commas": delimited([HEADER, *COMMAS], ";"),
    "quoted decimal commas": delimited([HEADER, *COMMAS]),
    "blank rows": delimited([[], HEADER, ROWS[0], [""] * 9, [], *ROWS[1:], [""] * 9]),
    "title": delimited([["Gate log, December"], ["Exported", "today"], [], HEADER, *ROWS]),
    "separator hint": "sep=;\n" + delimited([HEADER, *ROWS], ";"),
    "upper-case header": delimited([[f" {name.upper()} " for name in HEADER], *ROWS]),
    "spaced header": delimited([[name.replace("must_", "Must ") for name in HEADER], *ROWS]),
    "other booleans": delimited([HEADER, *ROWS])
    .replace(",true,", ",Sim,")
    .replace("false", "FALSE"),
    "typed with spaces": delimited([HEADER, *ROWS], ", "),
    "header in words": delimited([[name.replace("_", " ").title() for name in HEADER], *ROWS]),
    "trailing separator": delimited([[*row, ""] for row in [HEADER, *ROWS]]),
    "short rows": delimited([HEADER, *ROWS[:2], ROWS[2][:-1]]),
    "mixed line ends": delimited([HEADER, ROWS[0]], end="\r\n") + delimited(ROWS[1:]),
}


@pytest.mark.parametrize("form", FORMS)
def test_a_csv_as_people_save_it(form, tmp_path):
    (tmp_path / "cases.csv").write_bytes(FORMS[form].encode())
    assert meaning(load_cases("cases.csv")) == EXPECTED


def test_a_workbook_with_typed_cells_a_title_and_a_cover_sheet():
    book = openpyxl.Workbook()
    book.active.append(["Read me first"])
    sheet = book.create_sheet()
    for row in (["December"], [], HEADER):
        sheet.append(row)
    sheet.append(["007", ROWS[0][1], "allow", True, "allow", 0.9, 0.1, 0.02, False])
    sheet.append([8, "rm ação", "ask|block", False, "ask", 0.75, 0.8, 0.5, True])
    sheet.append([9, 123, None, None, "ask", 0.5, 0.79, 0])
    book.save("cases.xlsx")
    cases = load_cases("cases.xlsx")
    assert meaning(cases) == EXPECTED
    assert "row 5" in cases.where(1)


def test_parquet_with_nested_or_dotted_columns():
    sql(
        "COPY (SELECT 'a' AS id, ['ask'] AS label, {'q': 0.25::DOUBLE} AS answers, "
        "0.5::DOUBLE AS \"answers.r\", NULL AS note) TO 'cases.parquet'"
    )
    assert list(load_cases("cases.parquet").records()) == [
        {"id": "a", "label": ["ask"], "answers": {"q": 0.25, "r": 0.5}}
    ]


def test_a_frame_goes_there_and_back_and_through_csv():
    records = simulation.log("sharp", 50) + simulation.log("sharp", 60, labels="reviews")[50:]
    frame = load_cases(records).to_frame()
    assert list(load_cases(frame).records()) == records
    frame.to_csv("frame.csv", index=False)
    assert list(load_cases("frame.csv").records()) == records


def test_a_frame_with_gaps_lists_and_a_named_index():
    frame = pd.DataFrame(
        {"label": [["ask", "block"], None], "truth.risk": [2, None], "answers": [{"q": 0.1}, None]},
        index=pd.Index([1, 2], name="id"),
    )
    first = {"id": "1", "label": ["ask", "block"], "truth": {"risk": 2}, "answers": {"q": 0.1}}
    assert list(load_cases(frame).records()) == [first, {"id": "2"}]
    frame[["label"]].assign(command="ls").to_csv("frame.csv")
    assert load_cases("frame.csv").column("label")[0] == ("ask", "block")


@pytest.mark.parametrize("command", ["=1+1", "-rf", "@x", " +1", "'=quoted", "''", "\tx", "'ls'"])
def test_guarded_text_returns_unchanged(command, tmp_path):
    (tmp_path / "sheet.csv").write_text(delimited([["id", "command"], ["a", guarded(command)]]))
    assert not guarded(command).lstrip().startswith(("=", "+", "-", "@"))
    assert load_cases("sheet.csv").texts("command") == [command]
    assert read_sheet(tmp_path / "sheet.csv").loc["line 2", "command"] == command


@pytest.mark.parametrize(
    ("name", "content", "message"),
    [
        ("a.csv", b"id,command\n1,ls\n\n2,a,b\n", "line 4: the row has more cells"),
        ("a.csv", b"id,command\n" + b"1,ls\n" * 99 + b"2,a,b,c,d\n", "line 101: the row has more"),
        ("a.csv", b"id,command,command\n1,a,b\n", "two columns named 'command'"),
        ("a.csv", b"id,label,Label\n1,allow,block\n", "two columns named"),
        ("a.csv", b'id,command\n1,"ls\n2,pwd\n', "line 2: .*quote"),
        ("a.csv", "id,command\n1,ação\n".encode("cp1252"), "not UTF-8"),
        ("a.csv", b"id,command\n", "holds no cases"),
        ("a.csv", b"id,command,latency_ms\n1,ls,5\nTotal,,5\n", "line 3: .*Total.* not a case"),
        ("a.xlsx", b"id,command\n", "not an xlsx workbook"),
        ("a.parquet", b"id,command\n", "Cannot read a.parquet"),
    ],
    ids=lambda value: str(value[:25]),
)
def test_a_faulty_table_is_refused_with_the_cause(name, content, message, tmp_path):
    (tmp_path / name).write_bytes(content)
    with pytest.raises(InputError, match=message):
        load_cases(name)


@pytest.mark.parametrize(
    ("latency", "answer", "meant"),
    [("1.200", "0,5", 1200), ("1,200", "0,5", 1.2), ("1.200", "0.5", 1.2), ("1,200", "0.5", 1200)],
)
def test_the_answers_show_which_mark_separates_thousands(latency, answer, meant, tmp_path):
    (tmp_path / "a.csv").write_text(f"command;latency_ms;answers.q\nls;{latency};{answer}\n")
    assert load_cases("a.csv").numbers("latency_ms").tolist() == [meant]


def test_a_label_sheet_that_excel_saved_as_plain_csv(tmp_path):
    (tmp_path / "a.csv").write_bytes("key;command;label\r\nkey-1;rm ação;ask\r\n".encode("cp1252"))
    assert read_sheet(tmp_path / "a.csv").loc["line 2", ["key", "label"]].tolist() == [
        "key-1",
        "ask",
    ]


def test_the_models_of_verdicts_are_read_whatever_stands_beside_them(tmp_path):
    (tmp_path / "a.csv").write_text(
        "id,label,model,reason,Probability\na,ask,judge-1,It deletes,0.9\n"
    )
    joined = load_cases([{"id": "a", "command": "rm x"}], labels="a.csv")
    assert joined.numbers("probability").tolist() == [0.9]
    models = []
    join_labels(joined, "a.csv", None, models.append)
    assert models == ["judge-1"]
