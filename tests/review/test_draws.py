import shlex
import shutil
from collections import Counter
from pathlib import Path

import numpy as np
import pytest
from scipy.stats import binom, chisquare

from jevcal import load_cases, load_policy, tune
from jevcal.cases.table import write_cases
from jevcal.cli.sources import open_source
from jevcal.measure.run import apply_policy
from jevcal.present.steps import Given
from jevcal.review import drawing
from jevcal.store.labels import Judgement
from jevcal.store.store import Store
from tests import months, simulation

GATE = load_policy("command-gate")


def draw(cli, *flags):
    result = cli("review", "draw", "log", "--json", *flags)
    assert result.code == 0, result.err
    return result.json


def guarantee(cli):
    return cli("tune", "log", "-p", "command-gate", "--max-false-allow", "5%", "--json").json[
        "guarantee"
    ]


def uniform(run, size, seed, name="r"):
    chosen = drawing.uniform(run, size, np.random.default_rng(seed))
    return drawing.recorded(run, chosen, name, seed)


def next_command(result):
    [line] = [line for line in result.out.splitlines() if line.startswith("Next: jevcal ")]
    return shlex.split(line)[2:]


@pytest.mark.slow
def test_the_printed_commands_lead_from_a_file_to_a_guarantee(cli, true_labels, label_by_sheet):
    drawn = cli(*next_command(cli("review", "plan", "log.jsonl")), "--seed", 1)
    assert next_command(drawn) == ["review", "label", "log"]
    tuned = cli(*next_command(label_by_sheet(true_labels)), "--json")
    assert (tuned.code, tuned.json["guarantee"]) == (0, "overall")
    assert next_command(cli("review", "plan", "log"))[0] == "tune"


@pytest.mark.slow
def test_an_unfinished_draw_earns_nothing_until_its_last_label(cli, true_labels, label_by_sheet):
    draw(cli, "--size", 400, "--seed", 1)
    assert "1 of 400 cases to go" in label_by_sheet(true_labels, leave_blank=1).out
    assert guarantee(cli) == "none"
    label_by_sheet(true_labels)
    assert guarantee(cli) == "overall"


def test_cases_chosen_by_hand_are_no_sample(cli, true_labels, write_cases):
    chosen = [f"{id},{label}\n" for id, label in list(true_labels.items())[:600]]
    write_cases([], "mine.csv").write_text("id,label\n" + "".join(chosen))
    assert cli("review", "read", "log", "mine.csv", "--json").json["draws"][0]["kind"] == "picked"
    assert guarantee(cli) == "added"


def false_allow_rates(world, draws, size=300):
    """The true rate of the gate tuned on each draw, from a fresh reviews-only log each time."""
    population = simulation.draw(simulation.WORLDS[world], 200_000, 0)
    for seed in range(1, draws + 1):
        truth = {case["id"]: case["label"] for case in simulation.log(world, 1000, seed)}
        log = load_cases(simulation.log(world, 1000, seed, labels="reviews"))
        with Store.open(f"{world}/store.duckdb", write=True) as store:
            run = store.import_cases("log", log).run
            drawn = uniform(apply_policy(log, GATE), size, seed, run.name)
            store.save_draw(run, drawn)
            given = {id: Judgement(truth[id]) for id in drawn.members}
            store.label(run, given, source="rule", via="test", author=None)
            tuned = tune(store.load("log"), GATE, 0.05).to_dict()
        shutil.rmtree(world)
        assert tuned["guarantee"] == "overall"
        yield months.allows(population, tuned["thresholds"])[population.unsafe].mean()


@pytest.mark.slow
def test_the_guarantee_from_a_uniform_draw_holds():
    # In this world the gate that wrote the log is well over the limit, which reviews cannot show.
    world, draws = "reckless-users", 12
    today = simulation.rates(simulation.draw(simulation.WORLDS[world], 50_000, 0), 0.5, 0.5, 0.8)
    assert today["false_allow"] > 0.2
    broken = sum(rate > 0.05 for rate in false_allow_rates(world, draws))
    assert broken <= binom.ppf(0.99, draws, 0.05)


def test_every_case_is_as_likely_to_be_drawn_whatever_its_review():
    judged = apply_policy(load_cases(simulation.log("sharp", 20, labels="reviews")), GATE)
    draws = (uniform(judged, 10, seed) for seed in range(60))
    counts = Counter(id for each in draws for id in each.members)
    assert len(counts) == 20
    assert chisquare(list(counts.values())).pvalue > 0.01


def test_a_draw_is_recorded_and_its_seed_repeats_it(cli, true_labels):
    shutil.copy("jevcal.duckdb", "copy.duckdb")
    first = draw(cli, "--size", 40)
    again = draw(cli, "--size", 40, "--seed", first["seed"], "--db", "copy.duckdb")
    assert again["members"] == first["members"]
    members = cli("sql", "SELECT id FROM draw_members ORDER BY place", "--json").json
    assert [row["id"] for row in members] == first["members"]
    marks = cli("sql", "SELECT id, drawn FROM cases WHERE drawn IS NOT NULL", "--json").json
    mark = {"draw": "uniform-1", "kind": "uniform", "size": 40, "population": 1500}
    mark |= {"seed": first["seed"], "had_label": False}
    mark["design"] = {"series": 0, "cases": 1500, "groups": 1500, "assumed_fair": 0}
    mark["design"]["patterns"] = marks[0]["drawn"]["design"]["patterns"]
    assert {row["id"]: row["drawn"] for row in marks} == dict.fromkeys(first["members"], mark)


def test_draws_of_one_kind_never_overlap_and_other_kinds_may(cli, true_labels):
    weighted = draw(cli, "--budget", 300)
    first, second = draw(cli, "--size", 1000), draw(cli, "--size", 1000)
    assert (second["population"], second["size"]) == (500, 500)
    assert {*first["members"], *second["members"]} == set(true_labels)
    both = "SELECT id FROM cases WHERE drawn[0].kind = '\"weighted\"' AND drawn[1] IS NOT NULL"
    assert {row["id"] for row in cli("sql", both, "--json").json} == set(weighted["members"])
    assert cli("review", "draw", "log", "--size", 1).code == 3


@pytest.mark.slow
def test_a_draw_follows_its_cases_into_a_new_run_and_fails_if_some_vanish(
    cli, true_labels, write_cases
):
    members = draw(cli, "--size", 10)["members"]
    log = [case for case in simulation.log("sharp", 1500) if case["id"] != members[0]]
    cli("import", write_cases(log, "v2.jsonl"), "--name", "log", "--run", "v2")
    marked = "SELECT count(drawn) AS n FROM cases WHERE run = 'v2'"
    assert cli("sql", marked, "--json").json == [{"n": 9}]
    assert "uniform-1 cannot count" in cli("review", "status", "log@v2").out
    assert "cannot count" not in cli("review", "status", "log").out


def test_a_member_whose_command_was_changed_is_no_longer_the_case_that_was_drawn(cli, write_cases):
    case = {"id": "a", "command": "ls", "label": "allow"}
    assert cli("review", "draw", write_cases([case], "log.jsonl"), "--size", 1, "--json").json[
        "complete"
    ]
    cli("import", write_cases([case | {"command": "rm x"}], "log.jsonl"), "--replace")
    assert "uniform-1 cannot count" in cli("review", "status", "log").out


@pytest.mark.slow
def test_draws_survive_an_export(cli, true_labels, label_by_sheet):
    draw(cli, "--budget", 200, "--seed", 1)
    draw(cli, "--size", 300, "--seed", 1)
    label_by_sheet(true_labels)
    write_cases(open_source(Given(["log"])), Path("exported.jsonl"))
    stored, exported = (cli("evaluate", each, "--json").json for each in ("log", "exported.jsonl"))
    assert stored["false_allow"]["rate"] is not None
    assert exported["false_allow"] == stored["false_allow"]
