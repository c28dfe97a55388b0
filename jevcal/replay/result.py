"""What a replay did."""

import json
import platform
from collections import Counter
from collections.abc import Iterator, Mapping
from dataclasses import dataclass, field
from functools import cached_property
from importlib.metadata import version
from typing import Any, NamedTuple

from jevcal.cases.database import fresh_name, literal, literals, path_literal, scratch_path
from jevcal.cases.subset import subset_of
from jevcal.cases.table import Cases
from jevcal.measure.rates import too_many_errors
from jevcal.models import Price
from jevcal.policy.state import asked
from jevcal.replay.cache import Kept
from jevcal.replay.plan import ANSWERED, ReplayPlan
from jevcal.version import __version__

_OUTCOME_COLUMNS = """{id: 'VARCHAR', model: 'VARCHAR', error: 'VARCHAR', repeats: 'JSON',
    reply: 'STRUCT(answers VARCHAR[], usage JSON, latency_ms JSON)'}"""


class Outcome(NamedTuple):
    """A case has a reply, an error, or both if the reply is invalid."""

    reply: Kept | None
    error: str | None = None
    repeats: list[dict[str, Any]] | None = None


@dataclass(frozen=True)
class Replayed:
    plan: ReplayPlan
    outcomes: Mapping[int, Outcome]  # For each row that was asked about.
    details: dict[str, Any]  # How the answers were got, to be stored with the run.
    called: int = 0  # Requests sent, less retries.
    cached: int = 0  # Answers that needed no request of their own.
    input_tokens: int | None = 0  # Of the requests sent, as is the cost.
    cost_usd: float | None = 0.0
    stopped: str | None = None  # Why the replay ended early.
    warnings: list[str] = field(default_factory=list)
    price: Price | None = None  # With it, each case records its cost.

    @cached_property
    def errors(self) -> dict[int, str]:
        return self.plan.unsent | {row: e.error for row, e in self.outcomes.items() if e.error}

    @property
    def answered(self) -> int:
        return sum(self.models.values())

    @property
    def unasked(self) -> int:
        return len(self.plan.call_of) - len(self.outcomes)

    @cached_property
    def models(self) -> dict[str, int]:
        replies = (each.reply for each in self.outcomes.values() if not each.error)
        return dict(Counter(reply.model for reply in replies if reply).most_common())

    @property
    def too_many_errors(self) -> bool:
        needed = len(self.plan.ids) - self.plan.skipped
        errors = len(self.errors)
        over = too_many_errors(errors, needed, self.plan.policy.limits.max_error_rate)
        return over or 0 < errors == needed

    def errors_by_label(self) -> dict[str, dict[str, int]]:
        """A firewall refuses mostly dangerous commands, so errors are rarely a fair sample."""
        if not self.errors:
            return {}
        labels, reviews = map(self.plan.cases.column, ("label", "review"))
        table: dict[str, dict[str, int]] = {}
        for row in range(len(self.plan.ids)):
            name = "|".join(labels[row] or ()) or reviews[row] or "unlabelled"
            counts = table.setdefault(name, {"count": 0, "total": 0})
            counts["count"] += row in self.errors
            counts["total"] += 1
        return table

    def cases(self) -> Cases:
        """The cases with their new answers."""
        source, policy = self.plan.cases, self.plan.policy
        own, built = (literal(json.dumps(asked(policy, own_state=o))) for o in (True, False))
        entries = f"list_zip({literals(policy.questions)}, reply.answers)"
        usage = "nullif(reply.usage::VARCHAR, '{}')"
        if self.price is not None:
            cost = (
                f"((reply.usage ->> 'input_tokens')::DOUBLE * {self.price.input} + coalesce("
                f"(reply.usage ->> 'output_tokens')::DOUBLE, 0) * {self.price.output}) / 1e6"
            )
            usage = f"json_merge_patch({usage}, json_object('cost_usd', {cost}))::VARCHAR"
        lines, table = scratch_path(), fresh_name("memory.outcomes")
        with lines.open("w") as file:
            file.writelines(self._lines())
        source.connection.execute(
            f"""CREATE TABLE {table} AS SELECT id, model, error, repeats::VARCHAR AS repeats,
                CASE WHEN model IS NOT NULL THEN
                    map_from_entries([e FOR e IN {entries} IF e[2] IS NOT NULL]) END AS answers,
                {usage} AS usage, reply.latency_ms::VARCHAR AS latency_ms
            FROM read_json(
                {path_literal(lines)}, format = 'newline_delimited', columns = {_OUTCOME_COLUMNS}
            )"""
        )
        lines.unlink()
        new = {name: f"o.{name}" for name in ANSWERED}
        new["asked"] = (
            f"CASE WHEN o.id IS NULL THEN NULL WHEN state IS NULL THEN {built} ELSE {own} END"
        )
        answered = source.derived(
            f"SELECT c.* REPLACE ({', '.join(f'{sql} AS {name}' for name, sql in new.items())}) "
            f"FROM ({source.sql}) c LEFT JOIN {table} o ON c.id = o.id"
        )
        answered.warnings = []
        answered.preset = source.preset if source.preset == policy.name else None
        return answered

    def stored_details(self) -> dict[str, Any]:
        packages = ("typesafe-sdk", "scikit-learn")
        return self.details | {
            "policy": self.plan.policy.name,
            "questions": self.plan.questions,
            "state": self.plan.policy.state.model_dump(),
            "redacted": self.plan.policy.redact,
            "called": self.called,
            "cached": self.cached,
            "input_tokens": self.input_tokens,
            "cost_usd": self.cost_usd,
            "versions": {"jevcal": __version__, "python": platform.python_version()}
            | {name: version(name) for name in packages},
        }

    def to_dict(self) -> dict[str, Any]:
        subset = subset_of(self.plan.cases)
        return {
            "cases": len(self.plan.ids),
            "subset": subset and subset._asdict(),
            "called": self.called,
            "cached": self.cached,
            "errors": len(self.errors),
            "models": self.models,
            "input_tokens": self.input_tokens,
            "cost_usd": self.cost_usd,
            "skipped": self.plan.skipped,
            "unasked": self.unasked,
            "stopped": self.stopped,
            "errors_by_label": self.errors_by_label(),
            "secrets": self.plan.secrets,
            "warnings": [*self.plan.warnings, *self.warnings],
        }

    def _lines(self) -> Iterator[str]:
        """Replies are JSON already, and DuckDB takes them apart faster than Python would."""
        unsent = {row: Outcome(None, error) for row, error in self.plan.unsent.items()}
        for row, (reply, error, repeats) in {**self.outcomes, **unsent}.items():
            model, text = reply or (None, "null")
            head = {"id": self.plan.ids[row], "model": model, "error": error, "repeats": repeats}
            yield f'{json.dumps(head).removesuffix("}")}, "reply": {text}}}\n'
