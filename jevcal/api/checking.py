"""`jevcal.check`, and its result."""

from collections.abc import Mapping
from typing import Any

from jevcal.api import GivenCases, GivenPolicy, as_cases, opened, opened_baseline, worded
from jevcal.compare.check import Check, Finding, TunedFor, check_run
from jevcal.measure.run import apply_policy
from jevcal.policy.limits import DEFAULT_LEVEL, GivenLimits
from jevcal.present import checking, html
from jevcal.present.document import with_warnings
from jevcal.present.junit import as_junit
from jevcal.present.markdown import as_markdown
from jevcal.present.notes import say, say_all
from jevcal.text import counted


class WordedFinding(Finding):
    @property
    def name(self) -> str:
        return checking.name_of(self)

    @property
    def message(self) -> str:
        return say(self.note)

    def to_dict(self) -> dict[str, Any]:
        return checking.finding_dict(self)


class CheckResult(Check):
    """What `check` found. It is true when the check passed, so `assert result` works."""

    @staticmethod
    def of(facts: Check) -> "CheckResult":
        findings = tuple(worded(WordedFinding, each) for each in facts.findings)
        return worded(CheckResult, facts, findings=findings)

    @property
    def verdict(self) -> str:
        return checking.verdict(self)

    @property
    def warnings(self) -> tuple[str, ...]:
        return say_all(self.notes)

    @property
    def differences(self) -> list[str]:
        return list(say_all(self.study.differences))

    @property
    def remedies(self) -> list[dict[str, Any]]:
        return self.study.remedies

    def to_dict(self, most: int | None = None) -> dict[str, Any]:
        """As `--json`. `most` shortens each list of cases; `counts` keeps their full sizes."""
        return checking.as_dict(self, most)

    def to_markdown(self, most: int = checking.SHOWN) -> str:
        """For a pull request. Likely secrets are masked."""
        return as_markdown(with_warnings(checking.blocks(self, most, masked=True), self.warnings))

    def to_junit(self) -> str:
        """JUnit XML, with one test per limit. Likely secrets are masked."""
        return as_junit("check", checking.tests(self), self.warnings)

    def __bool__(self) -> bool:
        return self.passed

    def __repr__(self) -> str:
        unmet = "".join(f"\n{checking.name_of(each)}: {say(each.note)}" for each in self.failures)
        return f"<Check of {counted(len(self.study.new), 'case')}. {self.verdict}{unmet}>"

    def _repr_html_(self) -> str:
        return html.for_notebook(checking.blocks(self, masked=True), self.warnings)


def check(
    cases: GivenCases,
    policy: GivenPolicy | None = None,
    *,
    baseline_policy: GivenPolicy | None = None,
    baseline_cases: "GivenCases | None" = None,
    limits: Mapping[str, Any] | None = None,
    level: float = DEFAULT_LEVEL,
    tuned_for: GivenLimits | None = None,
    tuned_for_stops: float | str | None = None,
    traffic: "GivenCases | None" = None,
) -> CheckResult:
    """Check `policy` on `cases` against a baseline, its limits, or both.

    The baseline is another policy, another run of the same cases, or both. `limits` has the shape
    of a policy's [limits] table, and overrides it key by key. Without a policy, the preset that
    the answers fit is used; if none does, the answers themselves are compared.

    With `tuned_for`, the `max_false_allow` that `tune` was given, the policy must be what tuning
    `baseline_policy` on these cases gives, or tighter, and may have the misses that it accepts.
    `tuned_for_stops` and `traffic` are its `max_needless_stop` and `traffic`.

    Raises `InputError` when there is nothing to check, or the answers were to other wording.
    """
    run = apply_policy(*opened(cases, policy))
    baseline = opened_baseline(baseline_policy, baseline_cases)
    tuned = TunedFor(tuned_for, tuned_for_stops, None if traffic is None else as_cases(traffic))
    return CheckResult.of(check_run(run, *baseline, limits, level, tuned))
