"""The `jevcal` command."""

import gc
import os
import sys


def main() -> None:
    # Imports and parsed answers make many objects and no garbage, so collecting often only costs.
    gc.set_threshold(200_000)
    # Our matrices are small, and OpenBLAS's idle threads spin on the cores that DuckDB needs.
    os.environ.setdefault("OPENBLAS_NUM_THREADS", "1")
    arguments = sys.argv[1:]
    if arguments[:1] == ["hook"] and arguments[1:] not in (["-h"], ["--help"]):
        # The hook runs before every command of an agent, so it skips typer and rich.
        from jevcal.live import hook

        hook.main(arguments[1:])

    from jevcal.cli.app import run

    try:
        run()
    finally:
        # On a full disk openpyxl fails once more as it is collected, after we have said why.
        sys.unraisablehook = lambda failure: None


if __name__ == "__main__":
    main()
