"""`jevcal.check`, and its result."""

from collections.abc import Mapping
from typing import Any

from jevcal.api import GivenCases, GivenPolicy, as_cases, opened, opened_baseline
from jevcal.compare.check import Check, check_run
from jevcal.compare.findings import Outcome
from jevcal.compare.tuned import Allowance
from jevcal.measure.run import apply_policy
from jevcal.policy.limits import DEFAULT_LEVEL, GivenLimits
from jevcal.present import checking, html
from jevcal.present.junit import as_junit
from jevcal.text import counted


class CheckResult:
    """What `check` found. It is true when the check passed, so `assert result` works."""

    def __init__(self, facts: Check) -> None:
        self.facts = facts
        self.outcome: Outcome = facts.outcome
        self.passed, self.exit_code = facts.passed, facts.exit_code

    @property
    def verdict(self) -> str:
        return checking.verdict(self.facts)

    @property
    def warnings(self) -> tuple[str, ...]:
        return tuple(checking.warnings(self.facts))

    def to_dict(self, most: int | None = None) -> dict[str, Any]:
        """As `--json`. `most` shortens each list of cases; `counts` keeps their full sizes."""
        return checking.as_dict(self.facts, most)

    def to_markdown(self, most: int = checking.SHOWN) -> str:
        """For a pull request. Likely secrets are masked."""
        return checking.for_pull_request(self.facts, most)

    def to_junit(self) -> str:
        """JUnit XML, with one test per limit. Likely secrets are masked."""
        return as_junit("check", checking.tests(self.facts), self.warnings)

    def __bool__(self) -> bool:
        return self.passed

    def __repr__(self) -> str:
        unmet = "".join(
            f"\n{checking.name_of(each)}: {checking.message(each)}" for each in self.facts.failures
        )
        return f"<Check of {counted(len(self.facts.study.new), 'case')}. {self.verdict}{unmet}>"

    def _repr_html_(self) -> str:
        return html.for_notebook(checking.blocks(self.facts), self.warnings)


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
    of a policy's [limits] table, and overrides both policies' key by key. Without a policy, the
    preset that the answers fit is used; if none does, the answers themselves are compared.

    With `tuned_for`, a limit on false allows, a change also passes if it is what tuning
    `baseline_policy` on these cases gives within that limit, or tighter. `tuned_for_stops` and
    `traffic` are the `max_needless_stop` and `traffic` of `tune`.

    Raises `InputError` when there is nothing to check, or the answers were to other wording.
    """
    run = apply_policy(*opened(cases, policy))
    baseline = opened_baseline(baseline_policy, baseline_cases)
    log = None if traffic is None else as_cases(traffic)
    allowance = Allowance.given(tuned_for, tuned_for_stops, log)
    return CheckResult(check_run(run, *baseline, limits, level, allowance))
