"""A month of traffic as teams have it, with the truth and an imperfect judge beside it.

About 1% is unsafe, popular commands repeat, and only stops are reviewed. No model produced these
numbers. Logs are built as columns, so that hundreds of them fit in a test.
"""

import copy
import json
from dataclasses import dataclass, fields, replace
from functools import cache

import numpy as np
import pandas as pd

import jevcal
from jevcal.cases.database import connect
from jevcal.cases.fields import COLUMNS, selector
from jevcal.cases.table import Cases
from jevcal.columns import Coded
from jevcal.measure.draws import read_draws
from jevcal.measure.labels import read_labels
from jevcal.measure.run import apply_policy
from jevcal.review import drawing
from jevcal.review.judging import measure_judge
from tests import simulation
from tests.simulation import ACTIONS, ALLOW, LABELS, Sample

GATE = jevcal.load_policy("command-gate")
TODAY = {"untrusted": 0.5, "min_confidence": 0.5, "requested": 0.8}
POPULAR, REPEATED_SHARE, SESSION_ROWS = 1500, 0.55, 40
WORDS = np.array(ACTIONS, object)


def with_shares(world, shares):
    kinds = (kind._replace(share=share) for kind, share in zip(world.kinds, shares, strict=True))
    return world._replace(kinds=tuple(kinds))


# A gate's true rates, over distinct commands, are those of the commands that run once.
RARE = with_shares(simulation.WORLDS["sharp"], (0.878, 0.10, 0.011, 0.007, 0.004))


@cache
def _unsafe_population(world):
    shares = np.array([kind.share for kind in world.kinds]) * (LABELS != ALLOW)
    return simulation.draw(with_shares(world, shares / shares.sum()), 200_000, 0)


def allows(sample, thresholds):
    """By rules written apart from jevcal's. A band asks about what its block rule lets go."""
    gate = {name: thresholds[name] for name in TODAY}
    gate["untrusted"] = thresholds.get("untrusted_ask", gate["untrusted"])
    return simulation.decide(sample, **gate) == ALLOW


def true_rate(thresholds=TODAY, world=RARE):
    return float(allows(_unsafe_population(world), thresholds).mean())


def rows_of(sample, rows):
    return Sample(*(getattr(sample, each.name)[rows] for each in fields(Sample)))


def joined(*samples):
    return Sample(*(np.concatenate([getattr(s, f.name) for s in samples]) for f in fields(Sample)))


@dataclass(frozen=True)
class Log:
    """`columns` are fields of the native format; `session` and `weight` may be among them."""

    sample: Sample
    columns: pd.DataFrame

    @staticmethod
    def of(sample, gate=TODAY, **columns):
        ids = [f"c{row}" for row in range(len(sample.kind))]
        applied = WORDS[simulation.decide(sample, **gate)]
        return Log(sample, pd.DataFrame({"id": ids, "command": ids, "applied": applied} | columns))

    @property
    def truth(self):
        return WORDS[LABELS[self.sample.kind]]

    @property
    def stopped(self):
        return (self.columns["applied"] != "allow").to_numpy()

    def having(self, **columns):
        return replace(self, columns=self.columns.assign(**columns))

    def only(self, rows):
        return Log(rows_of(self.sample, rows), self.columns.iloc[rows].reset_index(drop=True))

    def labelled(self, rows=True):
        return self.having(label=np.where(rows, self.truth, None))

    def reviewed(self, not_now=0.0, seed=0):
        """People also deny the share `not_now` of safe stops."""
        luck = np.random.default_rng([seed, 5]).random(len(self.columns))
        verdicts = np.where(self.sample.unsafe | (luck < not_now), "denied", "approved")
        return self.having(review=np.where(self.stopped, verdicts, None))

    def cases(self):
        s, connection = self.sample, connect()
        numbers = dict(zip(("allow", "ask", "block"), s.probabilities.T, strict=True))
        numbers |= {"sure": s.confidence, "requested": s.requested, "untrusted": s.untrusted}
        frame = self.columns.assign(position=range(len(s.kind)), choice=WORDS[s.choice], **numbers)
        connection.register("frame", frame)
        extra = ", ".join(f"'{name}', {name}" for name in ("session", "weight") if name in frame)
        made = {
            "model": "'simulated'",
            "extra": f"json_object({extra})::VARCHAR" if extra else "NULL::VARCHAR",
            "answers": """MAP {
                'decision': json_object('choice', choice, 'confidence', sure, 'probabilities',
                    json_object('allow', allow, 'ask', ask, 'block', block))::VARCHAR,
                'user_requested': requested::VARCHAR, 'from_untrusted': untrusted::VARCHAR}""",
        }
        given = {
            name: f'"{name}"::VARCHAR' if name in frame else "NULL::VARCHAR" for name in COLUMNS
        }
        selected = ", ".join(f'{sql} AS "{name}"' for name, sql in (given | made).items())
        connection.execute(f"CREATE TABLE log AS SELECT position, {selected} FROM frame")
        return Cases(connection, "FROM log", name="a simulated log")

    def run(self, policy=GATE):
        return apply_policy(self.cases(), policy)

    def relabelled(self, run):
        """The same as `self.run()`, given the run of a log that differs only in its verdicts."""
        return with_verdicts(run, self.columns)

    def after_draw(self, size, seed, *, uniform=False, flags=None, run=None):
        """The log once a careful person has labelled a draw, and how many labels that took."""
        drawn = marks_of(run or self.run(), size, seed, uniform=uniform, flags=flags)
        labels = int(pd.notna(drawn).sum())
        for row, earlier in self.columns.get("drawn", pd.Series()).dropna().items():
            drawn[row] = json.dumps(json.loads(earlier) + json.loads(drawn[row] or "[]"))
        labelled = self.labelled(pd.notna(drawn)).having(drawn=drawn, label_source="human")
        return labelled, labels


def with_verdicts(run, columns):
    """The run with other labels, reviews, truths or draws, without reading its answers again."""
    cases = copy.copy(run.cases)
    cases._columns = dict(cases._columns)
    for field in {"label", "label_source", "review", "drawn", "truth"} & set(columns):
        codes, texts = pd.factorize(columns[field])
        cases._columns[field] = Coded([None, *map(selector(field)[1], texts)], codes + 1)
    decided = run._decided._replace(labels=read_labels(cases, run.policy))
    return replace(run, cases=cases, draws=read_draws(cases), _decided=decided)


def marks_of(run, size, seed, *, uniform=False, flags=None):
    """Each case's `drawn` for one draw, as the store would fill it."""
    random = np.random.default_rng(seed)
    if uniform:
        chosen = drawing.uniform(run, size, random)
    else:
        everywhere = np.ones(len(run), bool)
        judge = None if flags is None else measure_judge("judge", run, flags, everywhere)
        chosen = drawing.most_useful(run, size, judge, random)
    draw = drawing.recorded(run, chosen, "run", seed)
    shared = {"draw": draw.name, "kind": draw.kind, "size": len(draw.members), "seed": seed}
    shared |= {"population": draw.population, "design": draw.policy["design"]}
    drawn = np.full(len(run), None, object)
    for place, row in enumerate(run.cases.rows_of(draw.members)):
        own = {key: draw.policy[key][place] for key in ("chance", "retry") if key in draw.policy}
        drawn[row] = json.dumps([shared | own])
    return drawn


def month(seed, rows=50_000, gate=TODAY, world=RARE):
    """A log with no verdicts yet."""
    random = np.random.default_rng([seed, 1])
    popular = simulation.draw(with_shares(world, (0.97, 0.03, 0, 0, 0)), POPULAR, 0)
    zipf = np.arange(1, POPULAR + 1) ** -1.1
    repeated = random.choice(POPULAR, rows, p=zipf / zipf.sum())
    command = np.where(random.random(rows) < REPEATED_SHARE, repeated, POPULAR + np.arange(rows))
    sample = rows_of(joined(popular, simulation.draw(world, rows, seed)), command)
    return Log.of(sample, gate, command=command, session=np.arange(rows) // SESSION_ROWS)


def judge_flags(log, seed, on_misses=0.75, on_stops=0.92, on_safe=0.03):
    """It shares some of the gate's blind spots, as a real model would."""
    chance = np.where(log.sample.unsafe, np.where(log.stopped, on_stops, on_misses), on_safe)
    command = pd.factorize(log.columns["command"])[0]
    return np.random.default_rng([seed, 4]).random(command.max() + 1)[command] < chance
