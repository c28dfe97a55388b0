"""`jevcal hook`: its help. The installed command goes straight to `live.hook`, for speed."""

from typing import Annotated

import typer

from jevcal.live import DEFAULT_DEADLINE, hook


def command(
    policy: Annotated[
        str, typer.Option("--policy", "-p", metavar="POLICY", help="A policy file or a preset.")
    ],
    log: Annotated[str, typer.Option(metavar="FILE", help="Append every decision here.")],
    screen: Annotated[
        str | None,
        typer.Option(
            metavar="POLICY", help="Screen tool results with this policy, such as `screening`."
        ),
    ] = None,
    screen_log: Annotated[
        str | None,
        typer.Option(metavar="FILE", help="Default: NAME.screening.jsonl beside the log."),
    ] = None,
    deadline: Annotated[
        float, typer.Option(metavar="SECONDS", help="How long to wait for the model.")
    ] = DEFAULT_DEADLINE,
    auto_allow: Annotated[
        bool, typer.Option("--auto-allow", help="On allow, skip the agent's own prompt.")
    ] = False,
    shadow: Annotated[
        bool, typer.Option("--shadow", help="Decide and log, but never interfere, even on a fault.")
    ] = False,
) -> None:
    """Run a policy live, as a coding agent's hook.

    Reads one event from stdin. Before a tool runs, it decides and logs the command. Afterwards it
    logs whether the command ran and what a person said, and can screen the result. A failed call
    asks, or denies where the agent cannot ask; a faulty flag or policy blocks.

    Example: jevcal hook --policy gate.toml --log decisions.jsonl --screen screening
    """
    values = {
        "--policy": policy,
        "--log": log,
        "--screen": screen,
        "--screen-log": screen_log,
        "--deadline": deadline,
    }
    arguments = [f"{flag}={value}" for flag, value in values.items() if value is not None]
    switches = {"--auto-allow": auto_allow, "--shadow": shadow}
    raise typer.Exit(hook.run(arguments + [flag for flag, given in switches.items() if given]))
