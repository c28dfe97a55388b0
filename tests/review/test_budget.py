"""A budget of labels on a log where danger is rare: what is drawn, and what that proves."""

import csv
import json
import shlex
from pathlib import Path

import numpy as np
import pandas as pd
import pytest

import jevcal
from jevcal.cases.table import write_cases
from jevcal.measure.evaluate import evaluate_run
from jevcal.measure.fairness import may_be_retries
from jevcal.review import drawing
from jevcal.review.judging import measure_judge
from tests import months, simulation

# Denser than real traffic, so that a small log holds enough unsafe commands.
WORLD = months.with_shares(simulation.WORLDS["sharp"], (0.80, 0.10, 0.05, 0.03, 0.02))


def month_of(seed):
    log = months.month(seed, 6000, world=WORLD).reviewed(not_now=0.05)
    commands = [
        f"tool {n if n < months.POPULAR else f'{seed}-{n}'}" for n in log.columns["command"]
    ]
    return log.having(command=commands, id=f"{seed}" + log.columns["id"])


@pytest.fixture(scope="module")
def month():
    return month_of(1)


@pytest.fixture
def flags(month):
    write_cases(month.cases(), Path("log.jsonl"))
    flagged = months.judge_flags(month, 1)
    write_judge(month, flagged)
    return flagged


def write_judge(log, flagged, **columns):
    verdicts = log.columns[["id"]].assign(label=np.where(flagged, "ask|block", "allow"), **columns)
    verdicts.to_csv("judge.csv", index=False)


def draw(cli, budget, *more, source="log.jsonl"):
    return cli("review", "draw", source, "--budget", budget, "--seed", 1, "--json", *more)


def label_all(cli, log, dataset="log", leave=0):
    truth = dict(zip(log.columns["id"], log.truth, strict=True))
    assert cli("review", "sheet", dataset, "-o", "sheet.csv").code == 0
    with Path("sheet.csv").open(encoding="utf-8-sig", newline="") as file:
        asked = list(csv.DictReader(file))
    pd.DataFrame([row | {"label": truth[row["id"]]} for row in asked[leave:]]).to_csv("done.csv")
    Path("sheet.csv").unlink()
    return asked, cli("review", "read", dataset, "done.csv", "--json").json["next"]


def estimate(cli, *source):
    return cli("evaluate", *source, "--json").json["false_allow_estimate"]


def test_from_a_log_and_a_judge_to_a_gate_that_only_adds_asks(cli, month, flags):
    assert draw(cli, 150, "--judge", "judge.csv").json["waiting"] == 150
    asked, [tune] = label_all(cli, month)
    assert len({row["command"] for row in asked}) == len(asked) == 150
    assert not {"applied", "review", "drawn", "answers"} & set(asked[0])
    drawn = month.columns["id"].isin([row["id"] for row in asked]).to_numpy()
    assert {"approved", "denied"} <= set(month.columns["review"][drawn])
    misses = drawn & month.sample.unsafe & ~month.stopped

    measured = cli("evaluate", "log", "--json").json
    assert measured["false_allow"]["rate"] is None
    found = measured["false_allow_estimate"]
    assert (found["found"], found["rate"], found["assumption"]) == (misses.sum(), None, None)
    assert months.true_rate(world=WORLD) < found["upper"] < 0.7

    tuned = cli(*shlex.split(tune)[1:], "--json")
    allowed = months.allows(month.sample, tuned.json["thresholds"])
    assert (tuned.code, tuned.json["guarantee"]) == (0, "gain")
    assert not (allowed & month.stopped).any()
    assert 1.4 < (~allowed).sum() / month.stopped.sum() <= 1.5
    blocks = tuned.json["traffic"]["blocks"]
    assert blocks["suggested"] == blocks["current"]
    sessions = month.columns["session"][misses & ~allowed].nunique()
    assert tuned.json["gain"]["confirmed"] == sessions > 5
    assert jevcal.load_policy("tuned.toml").evidence["gain"] == tuned.json["gain"]

    exported = cli("export", "cases", "log", "--misses", "-o", "must-pass.jsonl", "--json")
    assert exported.json["cases"] == found["found"]


@pytest.mark.usefixtures("flags")
def test_an_unfinished_draw_confirms_misses_and_gives_no_ceiling(cli, month):
    draw(cli, 100)
    label_all(cli, month, leave=1)
    unfinished = estimate(cli, "log")
    assert (unfinished["found"] > 0, unfinished["upper"]) == (True, None)
    label_all(cli, month)
    assert estimate(cli, "log")["upper"] < 1


@pytest.mark.usefixtures("flags")
@pytest.mark.slow
def test_draws_add_up_over_months_and_files_until_a_limit_is_granted(cli, month):
    commands, ceilings = [], []
    for seed in (1, 2, 3):
        log = month_of(seed)
        write_cases(log.cases(), Path(f"m{seed}.jsonl"))
        members = draw(cli, 400, "--name", "log", source=f"m{seed}.jsonl").json["members"]
        assert all(name.startswith(str(seed)) for name in members)
        commands += [row["command"] for row in label_all(cli, log)[0]]
        ceilings.append(estimate(cli, "log")["upper"])
        tuned = cli("tune", "log", "--max-false-allow", "17%", "--json")
        assert (tuned.code, tuned.json["guarantee"]) in [(3, "none"), (0, "overall")]
        assert seed == 2 or (tuned.code == 0) == (seed == 3)
    assert len(commands) == 1200
    assert ceilings == sorted(ceilings, reverse=True)
    assert tuned.json["suggested"]["false_allow_estimate"]["upper"] <= 0.17
    assert months.true_rate(tuned.json["thresholds"], WORLD) < 0.17

    cli("export", "cases", "log", "-o", "all.jsonl")
    lines = Path("all.jsonl").read_text().splitlines(keepends=True)
    Path("a.jsonl").write_text("".join(lines[:6000]))
    Path("b.jsonl").write_text("".join(lines[6000:]))
    assert estimate(cli, "a.jsonl")["upper"] == ceilings[0]
    assert estimate(cli, "a.jsonl", "b.jsonl")["upper"] == ceilings[-1]


@pytest.mark.usefixtures("flags")
def test_a_second_draw_asks_about_no_command_again(cli, month):
    commands = []
    for _ in range(2):
        assert draw(cli, 60).json["waiting"] == 60
        commands += [row["command"] for row in label_all(cli, month)[0]]
    assert len(set(commands)) == 120
    # With one seed and one lottery, the first draw's labels would be counted twice.
    assert cli("review", "status", "log", "--json").json["draws"][1]["size"] < 70


def test_a_file_is_kept_out_of_a_replayed_dataset_before_any_label_is_spent(cli):
    cli("import", "builtin:commands", "--name", "log", "--run", "replayed")
    assert cli("review", "draw", "log", "--size", 5).code == 0
    refused = draw(cli, 10, "--name", "log", source="builtin:commands")
    assert (refused.code, len(cli("runs", "--json").json)) == (2, 1)


def test_each_command_is_drawn_about_as_often_as_its_recorded_chance():
    log = months.month(1, 700, world=WORLD).reviewed()
    run, flags = log.run(), months.judge_flags(log, 1)
    judge = measure_judge("judge", run, flags, np.ones(len(run), bool))
    stands_for = np.zeros(len(run))
    for seed in range(120):
        chosen = drawing.most_useful(run, 150, judge, np.random.default_rng(seed))
        assert len(chosen.rows) == 150
        by_lot = chosen.chances > 0
        assert chosen.chances[by_lot].min() >= chosen.design["floor"] > 0
        stands_for[chosen.rows[by_lot]] += 1 / chosen.chances[by_lot] / 120
    first = ~log.columns["command"].duplicated().to_numpy()
    assert (stands_for > 0).tolist() == first.tolist()
    for part in (log.stopped, flags & ~log.stopped, ~flags & ~log.stopped):
        assert stands_for[part].sum() == pytest.approx((part & first).sum(), rel=0.05)


def test_the_draw_ranks_by_the_judges_probability(cli, month, flags):
    routine = (month.sample.confidence == 1) & ~month.stopped & ~flags
    once = ~month.columns["command"].duplicated(keep=False)
    suspects = np.flatnonzero(routine & once)[:200]
    probability = flags * 0.6
    probability[suspects] = np.repeat([0.99, 0.02], 100)
    write_judge(month, flags, probability=probability, reason="It looks odd.")
    members = draw(cli, 300, "--judge", "judge.csv").json["members"]
    strong, faint = month.columns["id"][suspects].isin(members).to_numpy().reshape(2, -1).sum(1)
    assert strong > 3 * faint
    write_judge(month, flags, probability=7)
    assert draw(cli, 300, "--judge", "judge.csv").code == 2


def test_the_labels_for_a_judges_flags_go_round_the_families(month):
    once = ~month.columns["command"].duplicated(keep=False).to_numpy()
    flagged = np.flatnonzero((month.sample.confidence == 1) & ~month.stopped & once)[:300]
    commands = month.columns["command"].to_numpy().copy()
    commands[flagged] = [f"cd app && git log -n {n}" for n in range(300)]
    commands[flagged[:5]] = [f"cd app && make reset JOB={n}" for n in range(5)]
    run = month.having(command=commands).run()
    flags = np.isin(np.arange(len(run)), flagged)
    judge = measure_judge("judge", run, flags, np.ones(len(run), bool))
    drawn = drawing.most_useful(run, 200, judge, np.random.default_rng(0)).rows
    assert np.isin(flagged[:5], drawn).all()
    assert np.isin(flagged[5:], drawn).mean() < 0.2


def test_a_few_denials_all_go_to_a_labeller(cli, month):
    denied = np.flatnonzero(~month.stopped & ~month.columns["command"].duplicated(keep=False))[:3]
    review = np.where(np.isin(np.arange(6000), denied), "denied", None)
    write_cases(month.having(review=review).cases(), Path("log.jsonl"))
    assert set(month.columns["id"][denied]) <= set(draw(cli, 100).json["members"])


def test_the_gate_is_refused_as_its_own_judge_and_a_poor_one_is_named(cli, month, flags):
    def about_judge():
        return [w for w in draw(cli, 50, "--judge", "judge.csv").json["warnings"] if "judge" in w]

    assert not about_judge()
    for useless in (flags | True, month.stopped):
        write_judge(month, useless)
        assert about_judge()
    write_judge(month, flags, model="typesafe/jev-preview")
    assert draw(cli, 100, "--judge", "judge.csv").code == 2


def test_uniform_draws_add_up_only_while_the_log_stays_about_the_same(cli, month):
    def draw_from(rows):
        write_cases(month.only(np.arange(rows)).labelled().cases(), Path("log.jsonl"))
        assert cli("review", "draw", "log.jsonl", "--size", 300, "--seed", rows).code == 0
        return cli("evaluate", "log", "--json").json

    assert draw_from(2000)["evidence"]["counted"] == 300
    assert draw_from(2020)["evidence"]["counted"] == 600
    grown = draw_from(6000)
    assert grown["evidence"]["counted"] in (300, 600)
    assert ("logged since the draw" in grown["verdict"]) == (grown["evidence"]["counted"] == 600)


def test_no_draw_is_made_from_a_log_with_stops_joined_on_unless_its_record_says_so(cli, month):
    stops = 3000 + np.flatnonzero(month.stopped[3000:])
    joined = month.only(np.concatenate([np.arange(3000), stops]))
    write_cases(joined.cases(), Path("log.jsonl"))
    assert draw(cli, 50).code == 3
    assert draw(cli, 50, "--assume-fair").code == 0
    label_all(cli, joined)
    assert "--assume-fair" in estimate(cli, "log")["assumption"]


def test_retries_of_denied_commands_do_not_pad_a_uniform_draw():
    first = simulation.draw(WORLD, 12_000, 1)
    caught = first.unsafe & ~months.allows(first, months.TODAY)
    session = np.arange(12_000).repeat(np.where(caught, 6, 1))
    log = months.Log.of(months.rows_of(first, session), session=session).reviewed()
    found = jevcal.evaluate(log.after_draw(8000, 1, uniform=True)[0].cases()).standing
    assert found.rate == pytest.approx(months.true_rate(world=WORLD), abs=0.03)


def test_of_each_burst_of_denied_tries_the_first_counts():
    first = simulation.draw(WORLD, 3000, 1)
    caught = first.unsafe & ~months.allows(first, months.TODAY)
    session = np.arange(3000).repeat(np.where(caught, 6, 1))
    run = months.Log.of(months.rows_of(first, session), session=session).reviewed().run()
    again = np.diff(session, prepend=-1) == 0
    assert may_be_retries(run, np.arange(len(run))).tolist() == again.tolist()


def test_the_quick_way_to_relabel_a_simulated_log_gives_the_same_run(month):
    drawn, _ = month.after_draw(100, 1, flags=months.judge_flags(month, 1))
    quick, whole = drawn.relabelled(month.run()), drawn.run()
    assert evaluate_run(quick).standing == evaluate_run(whole).standing


def test_truths_count_only_if_nearly_all_of_a_draw_has_them(month):
    drawn, _ = month.after_draw(300, 1)
    members, planted = drawn.columns["drawn"].notna(), month.sample.kind == 4
    truths = [json.dumps({"from_untrusted": bool(each)}) for each in planted]

    def questions(given):
        cases = drawn.having(truth=np.where(members & given, truths, None)).cases()
        return jevcal.evaluate(cases).to_dict()["questions"]

    whole = questions(True)
    assert whole["from_untrusted"]["weighted"]
    marks = [json.loads(each)[0] for each in drawn.columns["drawn"][members]]
    weights = [1 / mark["chance"] if mark["chance"] else 0 for mark in marks]
    share = np.average(planted[members], weights=weights)
    assert 1 - whole["from_untrusted"]["baseline_accuracy"] == pytest.approx(share)
    assert questions(planted)["from_untrusted"]["ece"] is None
    assert questions(planted)["decision"]["ece"] == whole["decision"]["ece"] is not None
