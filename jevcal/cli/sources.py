"""From the arguments that a user has `Given` to cases and a policy."""

from dataclasses import replace
from pathlib import Path
from typing import TYPE_CHECKING

from jevcal.cli import output
from jevcal.errors import InputError
from jevcal.files import refuse_overwrite
from jevcal.present.steps import Given
from jevcal.store.names import dataset_name as dataset_name
from jevcal.store.names import named_run
from jevcal.store.names import names_files as names_files
from jevcal.text import counted, listed

if TYPE_CHECKING:
    from jevcal.cases.table import Cases
    from jevcal.policy.model import Policy
    from jevcal.store.runs import StoredRun
    from jevcal.store.store import Store


def open_source(given: Given) -> "Cases":
    """One or more files; failing that, one or more of DATASET or DATASET@RUN."""
    if names_files(given.source, given.db):
        from jevcal.present.account import account_lines

        cases = read_files(given)
        if cases.account and cases.account.logs:
            output.note("\n".join(account_lines(cases.account)))
        cases.warnings += _stored_labels(cases, given.db)
        return cases
    from jevcal.store.store import Store

    with Store.open(given.db) as store:
        return _load_runs(store, given)[1]


def open_baseline(given: Given, cases: "Cases", source: list[str] | None) -> "Cases | None":
    """It is read as SOURCE was, which gave `cases`."""
    if source == given.source:
        return cases
    return open_source(replace(given, source=source)) if source else None


def open_traffic(given: Given, traffic: list[str] | None) -> "Cases | None":
    """--map and --labels are SOURCE's, so a log that needs a map is imported first."""
    return open_source(replace(given, source=traffic, map=None, labels=None)) if traffic else None


def protect(out: Path | None, given: Given, *read: "Cases | Policy | None") -> None:
    """Refuse an output that would replace something that the command reads."""
    files = (file for each in read if each is not None for file in each.files)
    refuse_overwrite(out, [*files, given.map, given.labels, given.db])
    if out is not None and out.resolve() == given.db.resolve():
        raise InputError(f"{out} is the store. Write to another file.")


def load_stored(store: "Store", given: Given) -> tuple["StoredRun", "Cases"]:
    if len(given.source) > 1:
        raise InputError(
            f"This command takes one dataset. Run it for each of {listed(given.source)}."
        )
    (run,), cases = _load_runs(store, given)
    return run, cases


def _load_runs(store: "Store", given: Given) -> tuple[list["StoredRun"], "Cases"]:
    runs = [named_run(store, source) for source in given.source]
    if given.map is not None or given.labels is not None:
        raise InputError(
            f"{runs[0].source} is stored, and --map and --labels are for files. Give them to "
            "`jevcal import`, or store labels with `jevcal review read`."
        )
    for source, run in zip(given.source, runs, strict=True):
        if "@" not in source and len(store.runs(run.dataset)) > 1:
            output.note(f"Using {run.source}, the latest whole run of {run.dataset}.")
    cases = store.load_several(runs, skip_invalid=given.skip_invalid)
    cases.assume_fair = given.assume_fair
    return runs, cases


def read_files(given: Given) -> "Cases":
    from jevcal.cases.loading import load_cases

    with output.progress("Reading cases") as advance:
        cases = load_cases(
            given.source,
            map=given.map,
            labels=given.labels,
            skip_invalid=given.skip_invalid,
            on_progress=advance,
        )
    cases.assume_fair = given.assume_fair
    return cases


def _stored_labels(cases: "Cases", db: Path) -> list[str]:
    if not db.is_file():
        return []
    from jevcal.store.file import StoreError
    from jevcal.store.store import Store

    try:
        with Store.open(db, patient=False) as store:
            return [
                f"The store holds {counted(count, 'label')} for {cases.name} that the file does "
                "not. To use the stored labels, give "
                f"{store.source_of(store.default_run(dataset))} as SOURCE."
                for dataset, count in store.labels_beyond(cases).items()
            ]
    except StoreError as error:  # A file can be analysed whatever state the store is in.
        return [f"Labels in the store were not looked for. {error}"]


def optional_policy(name: str | None, cases: "Cases") -> "Policy | None":
    """The policy that was named, else the preset that the cases fit, if any."""
    from jevcal.cases.loading import fitting_preset
    from jevcal.policy.loading import load_policy

    return fitting_preset(cases) if name is None else load_policy(name)


def policy_for(name: str | None, cases: "Cases") -> "Policy":
    policy = optional_policy(name, cases)
    if policy is None:
        found = f"answers to {listed(cases.questions)}" if cases.questions else "no answers"
        raise InputError(
            f"No preset fits {cases.name}, which holds {found}. "
            "Name a policy with --policy; `jevcal init` writes one to edit."
        )
    return policy
