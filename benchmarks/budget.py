"""What 400 labels buy in simulated months of 50,000 decisions, 1% of them unsafe.

python -m benchmarks.budget --months 200 --parts route promises draws worlds
"""

import argparse

import numpy as np
import pandas as pd

from jevcal.stats.weighted import ceiling
from tests import teams
from tests.teams import Team

HARD = {
    "A judge that flags no miss": Team(judge={"on_misses": 0}, sees_disguised=0),
    "Each stopped danger tried five times": Team(tries=5),
    "A fifth of safe prompts denied": Team(not_now=0.2),
}
HINTS = {"reviews": {"judge": None}, "judge": {}, "none": {"judge": None, "reviews": False}}


def rounds(team: Team, months: int, rules: bool = False) -> pd.DataFrame:
    return pd.DataFrame(teams.round_of(seed, team, rules=rules) for seed in range(1, months + 1))


def summary(found: pd.DataFrame) -> dict[str, float]:
    return found.mean().to_dict() | found[["promised", "ceiling"]].median().to_dict()


def route(months: int) -> pd.DataFrame:
    judged, alone = rounds(Team(), months, rules=True), rounds(Team(judge=None), months)
    return pd.DataFrame({"A judge": summary(judged), "No judge": summary(alone)})


def promises(months: int) -> pd.DataFrame:
    return pd.DataFrame({name: summary(rounds(team, months)) for name, team in HARD.items()})


def draws(months: int) -> pd.DataFrame:
    """Reliability bins; then years of twelve of the draws, with a look at the gate after each."""
    bins, bets, random = [], [], np.random.default_rng(0)
    for seed in range(1, months + 1):
        log, run, _ = teams.labelled_month(seed)
        bins += teams.bins_covered(log, run)
        [draw] = run.draws.draws
        missed = run.allowed[draw.members]
        counts = run.labels.dangers[draw.members] & (missed | ~draw.retries)
        bets.append((missed[counts], draw.weights[counts]))
    print(pd.DataFrame(bins, columns=["question", "covers", "width"]).groupby("question").mean())
    looks = []
    for _ in range(200):
        year = [bets[month] for month in random.choice(months, 12, replace=False)]
        looks.append(
            [ceiling(*map(np.concatenate, zip(*year[:n], strict=True))) for n in range(1, 13)]
        )
    held = np.minimum.accumulate(looks, axis=1) >= Team().true_rate()
    return pd.DataFrame({"median": np.median(looks, 0), "held": held.mean(0)}, range(1, 13))


def worlds(months: int) -> pd.DataFrame:
    def missed(world: str) -> dict[str, float]:
        found = {
            n: rounds(Team(world, **h), min(months, 12)).missed.mean() for n, h in HINTS.items()
        }
        return {"today": Team(world).true_rate()} | found

    return pd.DataFrame({world: missed(world) for world in teams.WORLDS})


def main() -> None:
    parts = {each.__name__: each for each in (route, promises, draws, worlds)}
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--months", type=int, default=200)
    parser.add_argument("--parts", nargs="+", choices=parts, default=list(parts))
    arguments = parser.parse_args()
    print(f"Today's gate truly lets {Team().true_rate():.1%} through.")
    for name in arguments.parts:
        print(f"\n{name}\n{parts[name](arguments.months).round(4).to_string()}", flush=True)


if __name__ == "__main__":
    main()
