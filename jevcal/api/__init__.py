"""The functions that `import jevcal` offers, and what they accept as cases and as a policy.

Each module joins an analysis to the words for its result. They are apart so that a command imports
only its own.
"""

import os
from collections.abc import Mapping
from os import PathLike
from pathlib import Path
from typing import Any, TypeAlias

from jevcal.cases import loading
from jevcal.cases.loading import Source, fitting_preset
from jevcal.cases.reading import OnProgress
from jevcal.cases.table import Cases
from jevcal.errors import InputError
from jevcal.files import PathName, as_path
from jevcal.policy.loading import load_policy
from jevcal.policy.model import Policy
from jevcal.present.steps import DEFAULT_DATABASE
from jevcal.store.names import named_run, names_files

GivenCases: TypeAlias = "Cases | Source"
GivenPolicy: TypeAlias = Policy | str | PathLike[str]


def load_cases(
    source: Source,
    *,
    map: PathName | Mapping[str, Any] | None = None,
    labels: "Source | None" = None,
    skip_invalid: bool = False,
    on_progress: OnProgress | None = None,
    assume_fair: bool = False,
    db: PathName | None = None,
) -> Cases:
    """Read files, folders, globs, `builtin:commands`, a DataFrame, dicts, or a stored DATASET@RUN.

    `map` names the fields of another layout: a TOML file, or a dict of the same shape. `labels`
    holds verdicts to join by id. A record that cannot be read raises `InputError`, unless
    `skip_invalid` is set. `on_progress` is called with the bytes read and the bytes in all. The
    store is `db`, else `JEVCAL_DB`, else `jevcal.duckdb`.
    """
    names: Any = source if isinstance(source, list | tuple) else [source]
    are_words = names and all(isinstance(name, str) for name in names)
    if not are_words or names_files(names, store_path(db)):
        cases = loading.load_cases(
            source, map=map, labels=labels, skip_invalid=skip_invalid, on_progress=on_progress
        )
    else:
        from jevcal.store.store import Store

        with Store.open(store_path(db)) as store:
            runs = [named_run(store, name) for name in names]
            if map is not None or labels is not None:
                raise InputError(f"{runs[0].source} is stored, and map and labels are for files.")
            cases = store.load_several(runs, skip_invalid=skip_invalid)
    cases.assume_fair = bool(assume_fair)
    return cases


def store_path(db: PathName | None) -> Path:
    return as_path(os.environ.get("JEVCAL_DB") or DEFAULT_DATABASE if db is None else db)


def as_cases(given: GivenCases, db: PathName | None = None) -> Cases:
    return given if isinstance(given, Cases) else load_cases(given, db=db)


def as_policy(given: GivenPolicy) -> Policy:
    return given if isinstance(given, Policy) else load_policy(given)


def opened(
    cases: GivenCases, policy: GivenPolicy | None, db: PathName | None = None
) -> tuple[Cases, Policy | None]:
    """Without a policy, the preset that the answers fit, if any."""
    named = None if policy is None else as_policy(policy)  # First, as it fails the sooner.
    loaded = as_cases(cases, db)
    return loaded, named or fitting_preset(loaded)


def opened_gate(
    cases: GivenCases, policy: GivenPolicy | None, db: PathName | None = None
) -> tuple[Cases, Policy]:
    loaded, found = opened(cases, policy, db)
    if found is None:
        raise InputError(f"No preset fits the answers of {loaded.name}. Give a policy.")
    return loaded, found


def opened_baseline(
    policy: GivenPolicy | None, cases: "GivenCases | None"
) -> tuple[Policy | None, Cases | None]:
    return None if policy is None else as_policy(policy), None if cases is None else as_cases(cases)
