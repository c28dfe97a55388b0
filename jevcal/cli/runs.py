"""`jevcal runs`."""

from typing import TYPE_CHECKING, Annotated

import typer

from jevcal.cli import output
from jevcal.cli.options import DEFAULT_DATABASE, AsJson, Database
from jevcal.models import model_name
from jevcal.text import listed

if TYPE_CHECKING:
    from jevcal.store.runs import StoredRun


def command(
    dataset: Annotated[
        str | None, typer.Argument(help="List only this dataset.", show_default=False)
    ] = None,
    db: Database = DEFAULT_DATABASE,
    as_json: AsJson = False,
) -> None:
    """List the store's datasets and runs, oldest first.

    Example: jevcal runs
    """
    from jevcal.store.store import Store

    runs: list[StoredRun] = []
    if db.exists() or dataset is not None:
        with Store.open(db) as store:
            runs = store.runs() if dataset is None else store.runs_of(dataset)
    if as_json:
        output.print_json([run.to_dict() for run in runs])
    elif not runs:
        output.say(f"Nothing is stored in {db} yet. Start with: jevcal import FILE")
    else:
        output.table(
            ["source", "from", ">cases", "answered by", ">cost", "saved (UTC)"], map(_row, runs)
        )


def _row(run: "StoredRun") -> list[str]:
    cost = run.details.get("cost_usd")
    return [
        run.source,
        run.kind if run.subset is None else f"{run.kind}, partial ({run.subset.kind})",
        f"{run.cases:,}" + ("" if run.subset is None else f" of {run.subset.of:,}"),
        listed(map(model_name, run.models), 3) or "no answers",
        "" if run.kind == "import" else "unknown" if cost is None else f"${cost:,.4f}",
        f"{run.saved:%Y-%m-%d %H:%M}",
    ]
