"""The data that is installed with jevcal."""

from pathlib import Path

BUILTIN = "builtin:"
BUILTIN_COMMANDS = "builtin:commands"


def datasets_folder() -> Path:
    """Inside the package once it is installed from a wheel, and beside it in a checkout."""
    package = Path(__file__).parents[1]
    return package / "datasets" if (package / "datasets").is_dir() else package.parent / "datasets"
