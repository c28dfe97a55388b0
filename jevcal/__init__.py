"""Measure and tune a Jev command gate offline."""

import sys
from importlib import import_module
from types import ModuleType
from typing import TYPE_CHECKING, Any

from jevcal.errors import EvidenceError, InputError, JevcalError
from jevcal.version import __version__

if TYPE_CHECKING:
    from jevcal.api import load_cases
    from jevcal.api.checking import check
    from jevcal.api.comparing import compare, drift
    from jevcal.api.diagnosing import mistakes
    from jevcal.api.evaluating import evaluate
    from jevcal.api.recalibrating import recalibrate
    from jevcal.api.replaying import replay
    from jevcal.api.reporting import report
    from jevcal.api.tuning import tune
    from jevcal.live.gate import Gate
    from jevcal.policy.loading import load_policy

__all__ = [
    "EvidenceError",
    "Gate",
    "InputError",
    "JevcalError",
    "__version__",
    "check",
    "compare",
    "drift",
    "evaluate",
    "load_cases",
    "load_policy",
    "mistakes",
    "recalibrate",
    "replay",
    "report",
    "tune",
]

# Imported on first use: the hook and `--help` must not pay for DuckDB or scikit-learn.
_HOMES = {
    "Gate": "live.gate",
    "check": "api.checking",
    "compare": "api.comparing",
    "drift": "api.comparing",
    "evaluate": "api.evaluating",
    "load_cases": "api",
    "load_policy": "policy.loading",
    "mistakes": "api.diagnosing",
    "recalibrate": "api.recalibrating",
    "replay": "api.replaying",
    "report": "api.reporting",
    "tune": "api.tuning",
}


class _Package(ModuleType):
    def __setattr__(self, name: str, value: Any) -> None:
        # Importing the subpackage `compare`, `replay` or `report` would hide that function.
        if not (name in _HOMES and isinstance(value, ModuleType)):
            super().__setattr__(name, value)


sys.modules[__name__].__class__ = _Package

if not TYPE_CHECKING:

    def __getattr__(name: str) -> Any:
        if name not in _HOMES:
            raise AttributeError(f"module 'jevcal' has no attribute {name!r}")
        return getattr(import_module(f"jevcal.{_HOMES[name]}"), name)


def __dir__() -> list[str]:
    return __all__
