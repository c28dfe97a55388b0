"""The list of commands, and how failures reach the user."""

import inspect
import io
import sys
from collections.abc import Callable
from functools import wraps
from importlib import import_module
from typing import Annotated, Any

import typer

from jevcal import secrets
from jevcal.cli.output import fail
from jevcal.errors import JevcalError
from jevcal.version import __version__

# Each is a module of this package with a function `command`, or a Typer `app` of sub-commands.
PANELS = {
    "Start": ("demo", "init"),
    "Measure and tune": ("evaluate", "mistakes", "tune", "recalibrate", "report"),
    "Before a change ships": ("check", "compare", "drift"),
    "Get answers and labels": ("replay", "review", "hook"),
    "Store": ("import", "runs", "sql", "export"),
}
COMMANDS = tuple(name for names in PANELS.values() for name in names)
_SHOW_SECRETS = inspect.Parameter(
    "show_secrets",
    inspect.Parameter.KEYWORD_ONLY,
    default=False,
    annotation=Annotated[
        bool, typer.Option("--show-secrets", help="Do not mask likely secrets in the output.")
    ],
)


def _with_show_secrets(command: Callable[..., None]) -> Callable[..., None]:
    """Output is masked on its way out, so the flag that stops this belongs to no one command."""
    own = inspect.signature(command)
    if "show_secrets" in own.parameters:  # Sub-commands outlive one `build`.
        return command

    @wraps(command)
    def run_it(*, show_secrets: bool, **given: Any) -> None:
        with secrets.showing(show_secrets):
            command(**given)

    flags = own.replace(parameters=[*own.parameters.values(), _SHOW_SECRETS])
    run_it.__signature__ = flags  # type: ignore[attr-defined]
    return run_it


def _show_version(wanted: bool) -> None:
    if wanted:
        typer.echo(f"jevcal {__version__}")
        raise typer.Exit


def _root(
    version: Annotated[
        bool, typer.Option("--version", callback=_show_version, help="Print the version.")
    ] = False,
) -> None:
    """Measure and tune a Jev command gate offline, with a guarantee on false allows.

    Example: jevcal demo
    """


def build(only: str | None = None) -> typer.Typer:
    app = typer.Typer(
        callback=_root,
        no_args_is_help=True,
        add_completion=False,
        pretty_exceptions_enable=False,
        rich_markup_mode="markdown",
        context_settings={"help_option_names": ["-h", "--help"]},
    )
    for panel, names in PANELS.items():
        for name in names:
            if only in COMMANDS and name != only:
                continue
            module = import_module("jevcal.cli." + ("import_" if name == "import" else name))
            if hasattr(module, "app"):
                app.add_typer(module.app, name=name, rich_help_panel=panel)
            else:
                app.command(name, rich_help_panel=panel)(module.command)
    for group in (app, *(inner.typer_instance for inner in app.registered_groups)):
        for each in group.registered_commands if group else ():
            if each.callback and each.name not in ("hook", "init"):
                each.callback = _with_show_secrets(each.callback)
    return app


def run(arguments: list[str] | None = None) -> None:
    """Run one command, and exit with its code."""
    arguments = sys.argv[1:] if arguments is None else arguments
    if isinstance(sys.stdout, io.TextIOWrapper):  # Commands may hold what the locale cannot show.
        sys.stdout.reconfigure(errors="backslashreplace")
    try:
        build(only=next(iter(arguments), None))(arguments, prog_name="jevcal")
    except JevcalError as error:
        fail(str(error))
        sys.exit(error.exit_code)
