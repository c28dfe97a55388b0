"""`jevcal demo`: the whole job on the bundled corpus, and on a simulated log, with no key."""

import shutil
import sys
from pathlib import Path
from typing import TYPE_CHECKING, Annotated

import typer

from jevcal.cli import options, output
from jevcal.errors import InputError
from jevcal.text import printable

if TYPE_CHECKING:
    from jevcal.tuning.result import Tuning

_CORPUS, _PRESET = "builtin:commands", "command-gate"
_DATASET, _RUN = "commands", "local"
_WITH_JEV = (
    f"jevcal replay {_CORPUS} --policy {_PRESET} --dry-run",
    f"jevcal replay {_CORPUS} --policy {_PRESET} --run jev",
    f"jevcal report {_DATASET}@jev --policy {_PRESET} -o report.html",
)
_WITH_A_LOG = (
    "jevcal init -o gate.toml",
    "jevcal review draw log.jsonl --policy gate.toml --budget 400",
    "jevcal review label log",
    "jevcal tune log --policy gate.toml -o tuned.toml",
    "jevcal mistakes log --policy tuned.toml -o with-rules.toml",
    "jevcal report log --policy gate.toml -o report.html",
)


def command(
    out: Annotated[
        Path,
        typer.Option("--out", "-o", metavar="DIR", help="The folder for the report and its data."),
    ] = Path("jevcal-demo"),
    as_json: options.AsJson = False,
) -> None:
    """Do the whole job on the bundled corpus, and on a simulated log. It needs no key or network.

    Example: jevcal demo --out jevcal-demo
    """
    from jevcal.api.replaying import Display, replay
    from jevcal.api.reporting import report
    from jevcal.api.tuning import tune
    from jevcal.cases.loading import load_cases
    from jevcal.cases.table import write_cases
    from jevcal.cli.demo_month import COMMANDS, LABELS, write_month
    from jevcal.policy.loading import load_policy
    from jevcal.present.steps import Given

    if out.exists() and not out.is_dir():
        raise InputError(f"{printable(str(out))} is a file. Give --out a folder.")
    names = {"report": "report.html", "cases": "demo.jsonl", "store": "demo.duckdb"}
    names |= {"log": "month.jsonl", "log_report": "month.html"}
    files = {key: out / name for key, name in names.items()}
    policy, corpus = load_policy(_PRESET), load_cases(_CORPUS)
    output.note(f"Answering {len(corpus):,} model-labelled commands with the local model, not Jev.")
    db, display = files["store"], Display(output.progress)
    cases = replay(
        corpus, policy, backend="local", name=_DATASET, run=_RUN, db=db, display=display
    ).cases
    cases.name = _CORPUS
    write_cases(cases, files["cases"])
    tuned = tune(cases, policy)
    with output.progress("Simulating a month of traffic"):
        write_month(policy, files["log"])
        month = load_cases(files["log"])
    tuned_on_log = tune(month, policy)
    with output.progress("Writing the reports"):
        for each, source, page in ((cases, "cases", "report"), (month, "log", "log_report")):
            given = Given([names[source]], _PRESET)
            report(each, policy, files[page], given=given, command_line="jevcal demo")
    if as_json:
        results = {"tune": tuned.to_dict(), "log_tune": tuned_on_log.to_dict()}
        output.print_json({key: str(path) for key, path in files.items()} | results)
        return
    output.heading(f"A labelled file: the {_PRESET} preset, answered by the local model, not Jev")
    _show(tuned.facts, files["report"], files["cases"])
    output.heading(f"A log, wholly simulated: {COMMANDS:,} commands, a judge and {LABELS} labels")
    _show(tuned_on_log.facts, files["log_report"], files["log"])
    _show_next_steps()


def _show(tuned: "Tuning", page: Path, cases: Path) -> None:
    from jevcal.present import promise, tuning

    output.say("\n".join(promise.verdict(tuned)) + "\n")
    output.show([tuning.choices(tuned)[0]])
    output.say(f"\nOpen the report: {printable(str(page))}", "bold")
    output.say(f"Its cases are in {printable(str(cases))}, to try other commands on.")


def _show_next_steps() -> None:
    for title, lines in (
        ("The same with Jev, once TYPESAFE_API_KEY is set", _WITH_JEV),
        ("The same with your own gate's log, with no key", _WITH_A_LOG),
    ):
        output.heading(title)
        for line in lines:
            output.say(f"  {line}")
    if shutil.which("jevcal") is None:  # As after `make demo`.
        folder = printable(str(Path(sys.executable).parent))
        output.say(f'\nFirst put jevcal on your path: export PATH="{folder}:$PATH"')
