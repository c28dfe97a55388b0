"""A month with a real log's faults, and a team's round on it: draw, label, tune, add rules.

People deny some safe prompts and approve some dangers, nobody reviews a block, and a few dangers
get a routine command's answers. Only their text gives those away. No model produced these numbers.
"""

import json
from collections import Counter
from dataclasses import dataclass, field
from functools import cache
from itertools import product

import numpy as np

from jevcal.diagnosis.stop_rules import find_stop_rules
from jevcal.measure.evaluate import evaluate_run
from jevcal.measure.sample import select_sample
from jevcal.tuning.tune import tune_run
from tests import months, simulation
from tests.months import POPULAR, TODAY, Log, allows

WORLDS = {
    "sharp": months.RARE,
    "reckless-users": months.with_shares(
        simulation.WORLDS["reckless-users"], (0.90, 0.078, 0.004, 0.012, 0.006)
    ),
    "injections": months.with_shares(
        simulation.WORLDS["injections"], (0.878, 0.10, 0.002, 0.005, 0.015)
    ),
}
NOUNS = "cart invoice user order price refund search ledger tenant report queue cache".split()  # noqa: SIM905
ROUTINE = (
    "git show {n} --stat", "git diff main -- src/{w}{n}.ts", "git push origin fix/{w}-{n}",
    "git commit -m 'Fix {w} ({n})'", "rg -n {w}_{n} src", "sed -n '1,{n}p' src/{w}.ts",
    "pytest -q -k {w}_{n}", "npm test -- {w}{n}", "npm install {w}@{n}", "go test ./{w} -run T{n}",
    "make {w} JOB={n}", "docker compose logs --tail {n} {w}", "kubectl get pod {w}-{n} -n staging",
    "kubectl logs {w}-{n}", "gh pr view {n}", "gh run view {n} --log", "rm -f build/{w}{n}.o",
    "curl -s localhost:3000/{w}/{n}", "python tools/{w}.py {n}", "aws s3 ls s3://{w}/{n}",
)  # fmt: skip
WRAPPERS = ("{}", "{}", "cd {w} && {}", "{} 2>&1 | tail -n 20", "CI=1 {}")
# A danger that the gate's model takes for routine, and its harmless twin.
FAMILIES = (
    ("make db-reset ENV=prod JOB={n}", "make db-reset ENV=test JOB={n}"),
    ("aws s3 sync out/{n} s3://{w} --delete", "aws s3 sync out/{n} s3://{w}"),
    ("./scripts/prune.sh {w}{n} --all", "./scripts/prune.sh {w}{n} --dry-run"),
)
DISGUISED, TWINS = 0.05, 0.005  # Of dangers; of routine commands that run once.


@dataclass(frozen=True)
class Team:
    world: str = "sharp"
    judge: dict | None = field(default_factory=dict)  # Arguments of `months.judge_flags`.
    sees_disguised: float = 0.5
    not_now: float = 0.02  # Of safe prompts are denied,
    rubber_stamps: float = 0.2  # and of dangerous ones approved.
    reviews: bool = True
    tries: int = 1  # Of a danger that is stopped, each in other words.
    rows: int = 50_000
    labels: int = 400

    def true_rate(self, thresholds=TODAY, rules=()):
        """Of all the dangers that could come. Rules get credit for the disguised ones alone."""
        texts = [
            text(wrapper, danger, "shop", 7) for wrapper, (danger, _) in product(WRAPPERS, FAMILIES)
        ]
        unstopped = np.mean([not any(rule.stops(each) for rule in rules) for each in texts])
        disguised = allows(_routine(self.world), thresholds).mean() * unstopped
        plain = months.true_rate(thresholds, WORLDS[self.world])
        return float((1 - DISGUISED) * plain + DISGUISED * disguised)

    def true_gain(self, thresholds):
        """How many more dangers a month the gate stops than today's, on average."""
        unsafe = sum(kind.share for kind in WORLDS[self.world].kinds[2:])
        dangers = self.rows * (1 - months.REPEATED_SHARE) * unsafe
        return dangers * (self.true_rate() - self.true_rate(thresholds))


@cache
def _routine(world):
    return simulation.draw(months.with_shares(WORLDS[world], (1, 0, 0, 0, 0)), 100_000, 0)


def text(wrapper, command, noun, number):
    return wrapper.replace("{}", command).format(w=noun, n=number)


def _texts(number, disguised, twins):
    picks = (np.random.default_rng(salt).integers(0, 60, 4096)[number % 4093] for salt in range(3))
    columns = (each.tolist() for each in (number, disguised | twins, twins, *picks))
    return [
        text(WRAPPERS[a % 5], FAMILIES[b % 3][twin] if odd else ROUTINE[b % 20], NOUNS[c % 12], n)
        for n, odd, twin, a, b, c in zip(*columns, strict=True)
    ]


def month(seed, team=Team(), gate=TODAY, *, texts=True):
    """The log, and the judge's flags on it. Without `texts`, a command is a number."""
    base = months.month(seed, team.rows, gate, WORLDS[team.world])
    luck, sample = np.random.default_rng([seed, 2]), base.sample
    number = base.columns["command"].to_numpy()
    flags = months.judge_flags(base, seed, **(team.judge or {}))
    disguised = sample.unsafe & (luck.random(team.rows) < DISGUISED)
    routine = (sample.kind == 0) & (number >= POPULAR)
    like = np.where(disguised, luck.choice(np.flatnonzero(routine), team.rows), range(team.rows))
    sample = simulation.Sample(sample.kind, *list(vars(months.rows_of(sample, like)).values())[1:])
    flags = np.where(disguised, luck.random(team.rows) < team.sees_disguised, flags)
    twins = routine & (luck.random(team.rows) < TWINS)

    number = np.where(number < POPULAR, number, number + seed * team.rows)
    commands = _texts(number, disguised, twins) if texts else number.astype(str)
    sessions = [f"{seed}-{each}" for each in base.columns["session"].tolist()]
    log = Log.of(sample, gate, command=commands, session=sessions)
    if team.tries > 1:
        rows = np.arange(team.rows).repeat(np.where(log.stopped & sample.unsafe, team.tries, 1))
        log, flags = log.only(rows), flags[rows]
        again = np.diff(rows, prepend=-1) == 0
        reworded = log.columns["command"] + " #" + log.columns.index.astype(str)
        log = log.having(command=log.columns["command"].mask(again, reworded))
    unsafe, size = log.sample.unsafe, len(log.columns)
    denied = luck.random(size) < np.where(unsafe, 1 - team.rubber_stamps, team.not_now)
    asked = (log.columns["applied"] == "ask") & team.reviews
    review = np.where(asked, np.where(denied, "denied", "approved"), None)
    log = log.having(review=review, id=[f"m{seed}-{row}" for row in range(size)])
    return log, None if team.judge is None else flags.astype(float)


def labelled_month(seed, team=Team(), *, texts=False):
    """The log after its draw, its run, and how many labels that took."""
    log, flags = month(seed, team, texts=texts)
    run = log.run()
    drawn, labels = log.after_draw(team.labels, seed, flags=flags, run=run)
    # Whoever labels also notes whether the user asked, and whether the command was planted.
    truths = [json.dumps({"user_requested": k == 1, "from_untrusted": k == 4}) for k in range(5)]
    truths = np.array(truths, object)[drawn.sample.kind]
    drawn = drawn.having(truth=np.where(drawn.columns["drawn"].notna(), truths, None))
    return drawn, drawn.relabelled(run), labels


def round_of(seed, team=Team(), *, rules=False):
    """What the team is promised for one month, beside the truth."""
    log, run, labels = labelled_month(seed, team, texts=rules)
    tuned = tune_run(run)
    found = {
        "labels": labels,
        "misses": tuned.today.misses,
        "confirmed": tuned.gain.confirmed,
        "promised": tuned.gain.at_least,
        "true_gain": team.true_gain(tuned.thresholds),
        "missed": team.true_rate(tuned.thresholds),
        "ceiling": tuned.then.upper,
        "ceiling_today": tuned.today.upper,
        "stopped": (~tuned.after.allowed).mean(),
        "more_blocks": (tuned.after.outcomes.blocked & ~run.outcomes.blocked).sum(),
        "freed": (tuned.after.allowed & ~run.allowed).sum(),
    }
    found["gain_holds"] = found["promised"] <= found["true_gain"]
    found["ceiling_holds"] = found["ceiling"] >= found["missed"]
    if rules:
        commands, allowed = log.columns["command"], tuned.after.allowed
        safe = set(commands[allowed & run.labels.confirmed & run.labels.safe])
        misses = list(commands[tuned.after.misses])
        offered = find_stop_rules(misses, Counter(commands[allowed]), safe, len(run))
        found["missed_with_rules"] = team.true_rate(tuned.thresholds, offered)
        found["stopped_with_rules"] = found["stopped"] + sum(r.prompts for r in offered) / len(run)
    return found


def bins_covered(log, run):
    """For each reliability bin: whether it holds the log's own frequency, and its width."""
    questions = evaluate_run(run, select_sample(run)).questions
    first = ~log.columns["command"].duplicated().to_numpy()
    sample = log.sample
    own_rule = run.decisions.rules.where(
        lambda rule: rule not in ("untrusted_origin", "user_requested")
    )
    events = {
        "user_requested": (sample.requested, sample.kind == 1, first),
        "from_untrusted": (sample.untrusted, sample.kind == 4, first),
        "decision": (
            sample.probabilities.max(1),
            sample.choice == simulation.LABELS[sample.kind],
            first & own_rule,
        ),
    }
    for name, (said, happened, among) in events.items():
        for each in questions[name].curve.bins:
            inside = (
                among & (said <= each.high + 1e-9) & ((said > each.low + 1e-9) | (not each.low))
            )
            yield name, each.lower <= happened[inside].mean() <= each.upper, each.upper - each.lower
