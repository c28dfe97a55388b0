"""What answers cost in money and time."""

from dataclasses import asdict, dataclass
from typing import TYPE_CHECKING, Any

import numpy as np

from jevcal.columns import Bools, Coded, Floats, count
from jevcal.models import price_of
from jevcal.policy.model import Policy

if TYPE_CHECKING:
    from jevcal.cases.table import Cases


@dataclass(frozen=True)
class Cost:
    """None means unknown."""

    calls: int  # Cases that needed the model.
    calls_with_usage: int
    input_tokens: int | None  # Over the calls that record them.
    usd: float | None  # Known only when every call that was answered has tokens and a price.
    usd_per_decision: float | None

    def to_dict(self) -> dict[str, Any]:
        return asdict(self)


@dataclass(frozen=True)
class Latency:
    """Milliseconds, over the calls that record them."""

    calls: int
    median: float
    p95: float
    p99: float
    max: float

    def to_dict(self) -> dict[str, Any]:
        return asdict(self)


def cost_of(
    cases: "Cases",
    models: Coded[str | None],
    called: Bools,
    failed: Bools,
    policy: Policy | None = None,
    decisions: int | None = None,
) -> Cost:
    """What the `called` cases cost, also spread over `decisions` (by default, all cases).

    A `failed` call that records no usage is taken as unbilled.
    """
    tokens = cases.numbers("usage.input_tokens")
    known = called & _is_amount(tokens)
    if not known.any():
        free = None if called.any() or not len(called) else 0.0
        return Cost(count(called), 0, None, free, free)
    paid = cases.numbers("usage.cost_usd")  # Replay records it where it knows the price.
    usd, unpriced = float(paid[known & _is_amount(paid)].sum()), known & ~_is_amount(paid)
    # Only Jev's answers are free. Other back ends write theirs, and are paid for that too.
    writes = unpriced & cases.column("asked").where(
        lambda how: isinstance(how, dict) and how.get("backend")
    )
    written = (
        np.nan_to_num(cases.numbers("usage.output_tokens")) if writes.any() else np.zeros(len(paid))
    )
    for code in np.flatnonzero(np.bincount(models.codes[unpriced])).tolist():
        rows = unpriced & (models.codes == code)
        price = price_of(models.values[code], policy, writes=bool(writes[rows].any()))
        usd += price.of(tokens[rows].sum(), written[rows].sum()) if price else np.nan
    total = round(float(tokens[known].sum()))
    if np.isnan(usd) or (called & ~known & ~failed).any():
        return Cost(count(called), count(known), total, None, None)
    return Cost(
        count(called), count(known), total, float(usd), float(usd) / (decisions or len(called))
    )


def latency_of(cases: "Cases", called: Bools) -> Latency | None:
    times = cases.numbers("latency_ms")
    times = times[called & _is_amount(times)]
    if not len(times):
        return None
    return Latency(len(times), *np.percentile(times, [50, 95, 99, 100]).tolist())


def _is_amount(values: Floats) -> Bools:
    # The ceiling keeps a sum of absurd values finite.
    return (values >= 0) & (values < 1e15)
