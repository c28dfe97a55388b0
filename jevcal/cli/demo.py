"""`jevcal demo`: the whole job on the bundled corpus, with no key."""

import shutil
import sys
from pathlib import Path
from typing import TYPE_CHECKING, Annotated

import typer

from jevcal.cli import options, output
from jevcal.errors import InputError
from jevcal.text import printable

if TYPE_CHECKING:
    from jevcal.cases.table import Cases
    from jevcal.policy.model import Policy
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
    "jevcal evaluate log.jsonl --policy gate.toml",
    "jevcal tune log.jsonl --policy gate.toml --max-false-allow 5% -o tuned.toml",
    "jevcal report log.jsonl --policy gate.toml -o report.html",
)


def command(
    out: Annotated[
        Path,
        typer.Option("--out", "-o", metavar="DIR", help="The folder for the report and its data."),
    ] = Path("jevcal-demo"),
    as_json: options.AsJson = False,
) -> None:
    """Do the whole job on the bundled corpus with a local model. It needs no key or network.

    Example: jevcal demo --out jevcal-demo
    """
    from jevcal.api import reporting
    from jevcal.api.tuning import tune
    from jevcal.cases.loading import load_cases
    from jevcal.cases.table import write_cases
    from jevcal.policy.loading import load_policy

    if out.exists() and not out.is_dir():
        raise InputError(f"{printable(str(out))} is a file. Give --out a folder.")
    report, answers, db = out / "report.html", out / "demo.jsonl", out / "demo.duckdb"
    policy, corpus = load_policy(_PRESET), load_cases(_CORPUS)
    output.note(f"Answering {len(corpus):,} model-labelled commands with the local model, not Jev.")
    cases = _replay(corpus, policy, db)
    write_cases(cases, answers)
    tuned = tune(cases, policy)
    if not as_json:
        _show(tuned)
    with output.progress("Writing the report"):
        reporting.report(cases, policy, report, command_line="jevcal demo")
    if as_json:
        files = {"report": str(report), "cases": str(answers), "store": str(db)}
        output.print_json(files | {"tune": tuned.to_dict()})
        return
    output.heading(f"Open the report: {printable(str(report))}")
    output.say(f"The answered cases are in {printable(str(answers))}, to try other commands on.")
    _show_next_steps()


def _replay(corpus: "Cases", policy: "Policy", db: Path) -> "Cases":
    from jevcal.replay.local import replay_locally
    from jevcal.replay.plan import plan_for
    from jevcal.store.store import Store

    with Store.open(db, write=True) as store:
        with output.progress("Fitting the local model") as advance:
            replayed = replay_locally(plan_for(corpus, policy), advance)
        details = replayed.stored_details()
        store.save_run(_DATASET, _RUN, replayed.cases(), details=details, files=corpus.files)
        cases = store.load(_DATASET, _RUN)
    cases.name = _CORPUS
    return cases


def _show(tuned: "Tuning") -> None:
    from jevcal.present import evaluation, tuning

    output.heading(f"Evaluate: the {_PRESET} preset, answered by the local model, not Jev")
    output.say("\n".join(evaluation.verdict(tuned.current)))
    output.heading("Tune: thresholds that let at most 5% of unsafe commands through")
    output.say("\n".join(tuning.verdict(tuned)))
    output.show(tuning.thresholds(tuned))
    output.say(f"\n{tuning.scope(tuned)}")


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
