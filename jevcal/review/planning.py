"""Before anyone labels: how many labels a limit takes, and what a budget of them will buy."""

import math
from bisect import bisect_left
from dataclasses import asdict, dataclass
from typing import Any, NamedTuple

import numpy as np

from jevcal.columns import Bools, Floats, Ints, count, count_distinct, is_among
from jevcal.measure.draws import read_draws
from jevcal.measure.rates import FALSE_ALLOW_GROUPS, STOP
from jevcal.measure.run import Run
from jevcal.measure.sample import Sample, select_sample, sign_against_drawing
from jevcal.models import PROBABILITY_FLOOR
from jevcal.notes import Note
from jevcal.policy.evaluator import decide
from jevcal.policy.limits import DEFAULT_LEVEL
from jevcal.review.drawing import Pool, pool_of
from jevcal.review.screening import Judge
from jevcal.stats.bounds import max_misses, min_sample_size, scaled_odds, upper_bound
from jevcal.store.draws import DrawKind
from jevcal.tuning.search import Labelled, Search, Target

_MISSES = (0, 2, 5)
# Standard deviations to spare, so that about nine draws in ten hold enough unsafe groups.
_MARGIN = 1.28
# Guesses for when no label says how many cases are unsafe.
_OF_STOPPED, _OF_UNANSWERED = 0.5, 0.1


_FEWEST_VERDICTS = 20
_TRAFFIC = 5000
_DRAWS = 7


@dataclass(frozen=True)
class Forecast:
    """What a guarantee will cost in stops, before the labels for it exist.

    A logistic model learns which answers go with a known unsafe command. It is smooth, so it gives
    some chance to allowed commands that resemble them. Labels are imagined from it, and the real
    search tunes on those. That guides a budget, and proves nothing.
    """

    run: Run
    distinct: Ints  # A case of each group.
    unsafe: Floats  # The chance of each being the next unsafe one drawn.

    @staticmethod
    def of(run: Run) -> "Forecast | None":
        """None when there are too few verdicts to learn from."""
        from sklearn.linear_model import LogisticRegression

        rows, labels = np.unique(run.groups, return_index=True)[1], run.labels
        rows = rows[(run.called & ~run.errors)[rows]]
        known, unsafe = labels.labelled[rows], labels.unsafe[rows]
        if min(count(unsafe), count(known & ~unsafe)) < _FEWEST_VERDICTS:
            return None
        answers = [each.distinct.probabilities[each.codes[rows]] for each in run.answers.values()]
        features = np.log(np.nan_to_num(np.hstack(answers), nan=0.5).clip(PROBABILITY_FLOOR))
        # Fitted on reviewed stops alone, it would take a third of all dangers to be allowed.
        model = LogisticRegression(max_iter=1000).fit(features, unsafe)
        chance = np.where(known, unsafe, model.predict_proba(features)[:, 1])
        return Forecast(run, rows, chance / chance.sum())

    def stopped(self, unsafe: int, tolerated: int) -> float | None:
        """The median share of the traffic that a gate tuned on so many unsafe groups stops."""
        run, random = self.run, np.random.default_rng(0)
        traffic = run.inputs.take(random.permutation(len(run))[:_TRAFFIC])
        never = np.zeros((unsafe, len(run.policy.actions)), bool)
        shares = []
        for _ in range(_DRAWS):
            imagined = run.inputs.take(random.choice(self.distinct, unsafe, p=self.unsafe))
            cases = Labelled(imagined, never, np.arange(unsafe))
            values = Search(run.policy, cases, traffic=lambda _: traffic).thresholds(
                [Target(tolerated)]
            )
            if values is not None:
                shares.append(1 - decide(run.policy, traffic, values).allowed.mean())
        return float(np.median(shares)) if 2 * len(shares) > _DRAWS else None


@dataclass(frozen=True)
class Option:
    misses: int  # The false allows that a gate may show in the sample, and still prove the limit.
    unsafe_groups: int
    missing: int
    draw: int | None  # None when all the cases together would not be enough.
    new_labels: int | None


@dataclass(frozen=True)
class Purchase:
    """What a budget will buy, on average."""

    budget: int
    limit: float
    labels: int  # Fewer than the budget, if they cover all that there is to draw.
    share: float  # Of distinct commands.
    unsafe_groups: int
    tolerated: int | None  # None when they are too few for the limit.
    best_bound: float | None  # On today's gate, should the labels show no miss.
    stopped: float | None  # A forecast of the share of traffic that the tuned gate will stop.


class Guess(NamedTuple):
    side: str  # "stopped", "allowed" or "all".
    unsafe: float
    labels: int


@dataclass(frozen=True)
class LabelPlan:
    source: str
    limit: float
    level: float
    cases: int
    have: int  # Unsafe groups that count toward the guarantee.
    reachable: int  # About how many would count with every case labelled.
    options: list[Option]  # The first is the least that will do.
    guesses: list[Guess]
    stopped: float  # The share of the cases that today's gate stops.
    purchases: list[Purchase]  # With a budget: that one, a larger one, and a higher limit.
    judge: Judge | None
    blind_spot: float
    obstacle: Note | None  # Why no draw from these cases would be a sample.
    unfinished: list[str]
    answered: bool  # Cases can be labelled before any model has answered them.

    @property
    def audit(self) -> int:
        """Allowed commands that, if all safe, put the unsafe share of allows within the limit."""
        return min_sample_size(self.limit, self.level)

    def figures(self) -> dict[str, Any]:
        kept = ("limit", "level", "cases", "have", "reachable", "audit", "stopped")
        return {name: getattr(self, name) for name in kept} | {
            "options": [asdict(each) for each in self.options],
            "budgets": [asdict(each) for each in self.purchases],
        }


def plan(
    run: Run,
    limit: float,
    level: float = DEFAULT_LEVEL,
    budget: int | None = None,
    judge: Judge | None = None,
) -> LabelPlan:
    sample, draws = select_sample(run), read_draws(run.cases)
    obstacle = None if run.cases.assume_fair else sign_against_drawing(run, draws)
    # Labels that a judge chose count for the plan of a plain draw only if they are enough.
    screened = sample.rate(FALSE_ALLOW_GROUPS, run).total if sample.kind == "screened" else 0
    enough = max_misses(screened, scaled_odds(limit, sample.blind_spot), level) >= 0
    by_judge = bool(judge) or (enough and not budget)
    blind_spot = run.cases.blind_spot if by_judge else 1
    kind: DrawKind = "screened" if by_judge else "uniform"
    extended = {
        each.name for each in draws.to_extend(kind, len(run), count_distinct(run.groups))[1]
    }
    counts = sample.kind == ("screened" if by_judge else "sample")
    counts &= all(each.name in extended for each in sample.draws)
    counted = sample.among(FALSE_ALLOW_GROUPS, run) & run.labels.unsafe & counts
    have = run.count_groups(counted)
    pool = pool_of(run, "screened" if judge else "uniform", judge, np.random.default_rng(0))
    chance, guesses = _chance_unsafe(run, sample, judge)
    # A session that has its unsafe group adds nothing, and a case with no session is its own.
    sessions = np.where(run.cases.sessions > 0, run.cases.sessions, run.groups)
    chance[is_among(sessions, sessions[counted]) | (obstacle is not None)] = 0
    likely = pool.rows[chance[pool.rows] > 0]
    session = np.unique(sessions[likely], return_inverse=True)[1]
    population = len(pool.rows)

    def expected(share: float) -> float:
        """The sessions in which such a draw finds an unsafe group."""
        none_found = np.bincount(session, np.log1p(-(share * chance[likely]).clip(max=1 - 1e-12)))
        return round(float(-np.expm1(none_found).sum()), 6)

    def option(misses: int) -> Option:
        wanted = min_sample_size(scaled_odds(limit, blind_spot), level, misses)
        missing = max(wanted - have, 0)
        if expected(1) < missing:
            return Option(misses, wanted, missing, None, None)
        target = missing + _MARGIN * math.sqrt(missing)
        size = bisect_left(range(population), target, key=lambda n: expected(n / population))
        labels = math.ceil(size * count(~pool.free) / max(population, 1))
        return Option(misses, wanted, missing, size, labels)

    def purchase(budget: int, limit: float) -> Purchase:
        share = pool.share(budget)
        unsafe = have + round(expected(share))
        most = max_misses(unsafe, scaled_odds(limit, blind_spot), level)
        stopped = forecast.stopped(unsafe, most) if forecast and most >= 0 else None
        best = _best_bound(run, pool, share, unsafe, level, blind_spot if judge else None)
        labels, tolerated = sum(pool.spend(budget)), most if most >= 0 else None
        return Purchase(budget, limit, labels, share, unsafe, tolerated, best, stopped)

    purchases = []
    if budget and not obstacle:
        # Once there are labels enough, `tune` knows the price.
        forecast = Forecast.of(run) if option(0).missing else None
        choices = [(budget, limit), (2 * budget, limit), (budget, min(2 * limit, 0.5))]
        bought = (purchase(*each) for each in choices)
        purchases = list(
            {(each.labels, each.limit): each for each in bought if each.labels}.values()
        )
    begun = draws.of_kind("uniform", "screened")
    return LabelPlan(
        source=run.cases.name,
        limit=limit,
        level=level,
        cases=len(run),
        have=have,
        reachable=have + int(expected(1)),
        options=[option(misses) for misses in _MISSES],
        guesses=guesses,
        stopped=sample.rate(STOP, run).rate or 0,
        purchases=purchases,
        judge=judge,
        blind_spot=blind_spot,
        obstacle=obstacle,
        unfinished=[each.name for each in begun if each.missing(run.labels)],
        answered=bool(run.cases.questions),
    )


def _best_bound(
    run: Run, pool: Pool, share: float, unsafe: int, level: float, blind_spot: float | None
) -> float | None:
    """As `measure.estimate` would give it."""
    denied: Ints = pool.rows[run.labels.denied[pool.rows]]
    if blind_spot is None and len(denied) > 2 * unsafe:
        return scaled_odds(upper_bound(0, len(denied), level), 1 / share)
    return scaled_odds(upper_bound(0, unsafe, level), 1 / (blind_spot or 1)) if unsafe else None


def _chance_unsafe(run: Run, sample: Sample, judge: Judge | None) -> tuple[Floats, list[Guess]]:
    """Each case's label if it has one, else the unsafe share among cases that fared alike."""
    labels = run.labels
    telling = labels.labelled & (judge.flagged if judge else ~sample.chosen | sample.audit)
    decided = run.applied.known.any() or not run.errors.all()
    sides: list[tuple[str, Bools, float]] = (
        [("stopped", sample.stopped, _OF_STOPPED), ("allowed", ~sample.stopped, 0.0)]
        if decided
        else [("all", np.ones(len(run), bool), _OF_UNANSWERED)]
    )
    chance, guesses = np.zeros(len(run)), []
    for name, side, guess in sides:
        seen = count(telling & side)
        chance[side] = share = count(telling & side & labels.unsafe) / seen if seen else guess
        guesses.append(Guess(name, share, seen))
    chance[labels.labelled] = labels.unsafe[labels.labelled]
    return chance, guesses
