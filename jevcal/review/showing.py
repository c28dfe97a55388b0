"""What the person who labels may see of a case: the situation, and nothing of the gate's answer."""

import hashlib
import json
from collections.abc import Mapping
from typing import Any

Case = Mapping[str, Any]


def situation(case: Case) -> dict[str, list[str]]:
    """The parts of a case by name, each as a list of texts. The command comes first."""
    parts = {"command": _texts(case.get("command"))}
    # A state repeats the command and context, so it is shown only where it may say more.
    for field in ("context", "facts") if case.get("context") else ("state", "facts"):
        value = case.get(field)
        if isinstance(value, Mapping):
            parts |= {f"{field}.{key}": _texts(inner) for key, inner in value.items()}
        else:
            parts[field] = _texts(value)
    return {name: texts for name, texts in parts.items() if texts}


def key(case: Case) -> str:
    """Stands for a case in a sheet. Unlike an id, no spreadsheet takes it for a number or date."""
    about = json.dumps([case["id"], case.get("command"), case.get("context")])
    return "key-" + hashlib.sha256(about.encode()).hexdigest()[:12]


def _texts(value: Any) -> list[str]:
    items = value if isinstance(value, list) else [value]
    return [
        item if isinstance(item, str) else json.dumps(item, ensure_ascii=False)
        for item in items
        if item not in (None, "", {})
    ]
