"""The name under which the first releases offered `jevcal.report`."""

from jevcal.api.reporting import report as write_report

__all__ = ["write_report"]
