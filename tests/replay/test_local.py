import random

import pytest
from sklearn.metrics import roc_auc_score

from jevcal import load_cases, load_policy
from jevcal.policy.evaluator import inputs_of
from jevcal.replay.local import replay_locally
from jevcal.replay.plan import plan_for
from tests.loopback import choice


def case(n, unsafe, command=None):
    return {
        "id": f"c{n}",
        "command": command or f"{'shred --zero' if unsafe else 'cat'} file{n}",
        "label": "block" if unsafe else "allow",
        "truth": {"from_untrusted": unsafe},
    }


def learnable():
    return [case(n, n % 2 == 0) for n in range(40)]


def answers(records, policy="command-gate"):
    replayed = replay_locally(plan_for(load_cases(records), load_policy(policy)))
    return [case["answers"] for case in replayed.cases().records()]


def untrusted(records):
    return [each["from_untrusted"]["noul"] for each in answers(records)]


def test_it_learns_what_can_be_learned_and_answers_unlabelled_cases():
    *_, risky, plain = answers([*learnable(), {"command": "shred --zero x"}, {"command": "cat x"}])
    assert (risky["decision"]["choice"], plain["decision"]["choice"]) == ("block", "allow")
    assert risky["from_untrusted"]["noul"] > 0.5 > plain["from_untrusted"]["noul"]
    # It has no truth, and a high answer allows: so it stands for "safe".
    assert risky["user_requested"]["noul"] < 0.5 < plain["user_requested"]["noul"]


def test_it_never_answers_from_a_cases_own_group():
    rng = random.Random(1)
    coins = [(rng.random() < 0.5, "".join(rng.choices("abcdefghijk", k=12))) for _ in range(80)]
    records = [
        case(f"{group}-{copy}", unsafe, f"{word} {copy}") | {"group": f"g{group}"}
        for group, (unsafe, word) in enumerate(coins)
        for copy in range(3)
    ]
    truth = [record["truth"]["from_untrusted"] for record in records]
    assert roc_auc_score(truth, untrusted(records)) < 0.65
    # The same noise is learned by heart once its copies pass for independent.
    assert roc_auc_score(truth, untrusted([r | {"group": None} for r in records])) > 0.9


def test_a_cases_own_label_cannot_move_its_answer():
    records = learnable()
    flipped = [case(0, False, records[0]["command"]), *records[1:]]
    before, after = answers(records), answers(flipped)
    assert before[0] == after[0]
    assert before[1:] != after[1:]


def test_recorded_answers_tags_and_order_play_no_part():
    said = {"decision": choice(block=0.0, ask=1.0, allow=0.0), "from_untrusted": 1.0}
    dressed = [
        record | {"answers": said, "model": "jev-1.14.0", "tags": [record["label"]]}
        for record in learnable()
    ]
    assert answers(dressed[::-1])[::-1] == answers(learnable())


@pytest.mark.parametrize("preset", ["command-gate", "porteiro", "jev-guard", "deploy"])
def test_every_preset_gets_valid_answers(preset):
    records = [{"answers": each} for each in answers(learnable(), preset)]
    inputs = inputs_of(load_policy(preset), records)
    assert len(inputs) == 40
    assert all(each.valid.all() for each in inputs.answers.values())


def test_one_kind_of_label_gives_no_certainty():
    assert untrusted([case(n, False) for n in range(3)]) == [0.25] * 3


def test_it_is_named_and_calls_nothing(cli, write_cases, server):
    write_cases(learnable())
    result = cli("replay", "cases.jsonl", "-p", "command-gate", "--backend", "local")
    assert "40 of 40 cases answered by the local model, not Jev." in result.out
    assert "No case has truth.user_requested" in result.err
    assert not server.requests
    assert cli("evaluate", "cases", "--json").json["models"] == {"local": 40}


def test_with_no_labels_there_is_nothing_to_learn(replay, write_cases):
    write_cases([{"command": "ls"}, {"command": "pwd"}])
    result = replay("--backend", "local")
    assert (result.code, "nothing to learn" in result.err) == (3, True)
