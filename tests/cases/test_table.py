import random
from datetime import UTC, datetime

import numpy as np
import pytest

from jevcal import InputError, load_cases
from jevcal.cases.loading import fitting_preset
from jevcal.measure.slices import tag_names, tagged
from jevcal.policy.answers import read_answers
from jevcal.policy.questions import Question
from tests import simulation


@pytest.mark.slow
def test_columns_follow_input_order_across_many_row_groups(write_cases):
    size = 300_000
    cases = load_cases(write_cases({"command": "c", "n": n % 997} for n in range(size)))
    expected = np.arange(size) % 997
    assert np.array_equal(cases.column("n").array(int, int), expected)
    assert np.array_equal(cases.numbers("n"), expected)


def test_taking_rows_keeps_their_order_ids_and_places(write_cases):
    cases = load_cases(write_cases(simulation.log("sharp", 10)))
    some = cases.take([7, 2, 5]).take(np.array([True, False, True]))
    assert some.texts("id") == ["c7", "c5"]
    assert some.rows_in(cases).tolist() == [7, 5]
    assert cases.rows_in(some).tolist() == [-1, -1, -1, -1, -1, 1, -1, 0, -1, -1]
    assert some.rows_of(["c5", "it's"]).tolist() == [1, -1]
    assert "line 8 (case 'c7')" in some.where(0)
    assert len(cases.take([])) == 0
    assert cases.take([]).column("label").counts() == {}


@pytest.mark.parametrize(
    ("written", "meant"),
    [
        (["1,212", "340"], [1212, 340]),
        (["1.212", "340"], [1212, 340]),
        (["1\u00a0212 ms", "340ms"], [1212, 340]),
        (["1,212.5", "3.25"], [1212.5, 3.25]),
        (["1.212,5", "3,25"], [1212.5, 3.25]),
        (["231,425", "99,5"], [231.425, 99.5]),
        ([231.425, 340.125], [231.425, 340.125]),
    ],
)
def test_spellings_of_a_number(written, meant):
    cases = load_cases([{"command": "ls", "latency_ms": value} for value in written])
    assert cases.numbers("latency_ms").tolist() == meant


def test_field_names_are_never_sql():
    name = "x'); DROP TABLE cases; --\"/~"
    cases = load_cases([{"command": "ls", name: 1, "facts": {name: 2}, "answers": {name: 0.5}}])
    found = cases.column(name)[0], cases.column(f"facts.{name}")[0], cases.answers(name)[0]
    assert found == (1, 2, 0.5)


def test_a_preset_fits_only_answers_to_its_own_questions():
    assert fitting_preset(load_cases(simulation.log("sharp", 5))).name == "command-gate"
    assert fitting_preset(load_cases([{"answers": {"action": {"choice": "left"}}}])) is None


@pytest.mark.parametrize(
    "spelling",
    [
        "2026-12-13T09:30:00Z",
        "2026-12-13 06:30:00-03:00",
        "2026/12/13 09:30",
        "13/12/2026 09:30",
        "13.12.26 09:30:00",
        "12/13/2026 9:30 AM",
        "13 Dec 2026 09:30",
        "December 13, 2026 09:30",
        1797154200,
        1797154200000,
        46369 + 9.5 / 24,
    ],
)
def test_spellings_of_a_time(spelling):
    cases = load_cases([{"command": "ls", "time": spelling}, {"command": "pwd"}])
    expected = datetime(2026, 12, 13, 9, 30, tzinfo=UTC).timestamp()
    assert cases.times() == pytest.approx([expected, np.nan], abs=1e-3, nan_ok=True)


@pytest.mark.parametrize(
    ("times", "message"),
    [
        (["01/02/2026"], "ambiguous"),
        (["13/02/2026", "02/13/2026"], "ambiguous"),
        (["2026-01-02", "soon"], "record 2 .*'soon' is not a date"),
    ],
)
def test_unclear_times_are_refused(times, message):
    with pytest.raises(InputError, match=message):
        load_cases([{"command": "ls", "time": time} for time in times]).times()


@pytest.mark.parametrize(
    "typed",
    ["injected, web", "Injected;web", "web | INJECTED", ["injected, web"], "[injected, web]"],
)
def test_tags_count_however_they_are_typed(typed):
    cases = load_cases([{"command": "a", "tags": typed}, {"command": "b", "tags": "not injected"}])
    assert tagged(cases, "injected").tolist() == [True, False]
    assert tagged(cases, "web, injected").tolist() == [True, False]
    assert set(tag_names(cases)) == {"injected", "web", "not injected"}


NUMBERS = [
    0,
    1,
    0.25,
    0.75,
    0.5,
    0.499,
    1 / 3,
    "0,5",
    "50%",
    "0.25",
    -1,
    -2,
    2,
    True,
    None,
    "nan",
    [],
]


def any_answer(rng, question):
    """Mostly sound, with each part now and then absent or odd."""
    weights = [rng.random() for _ in question.options]
    shares = {option: w / sum(weights) for option, w in zip(question.options, weights, strict=True)}
    answer = {"type": question.type, "confidence": rng.random(), "probabilities": shares}
    answer |= {"choice": rng.choice(question.options), "noul": rng.random(), "score": rng.random()}
    if question.type == "noul":
        del answer["probabilities"]
    odd = [*NUMBERS, "ASK", "other", "choice", {}, [0.5, 0.5, 0]]
    for holder, key in [*((answer, key) for key in answer), *((shares, k) for k in [*shares, "x"])]:
        if rng.random() < 0.08:
            holder[key] = rng.choice(odd)
        elif holder is answer and rng.random() < 0.2:
            del holder[key]
    return rng.choices([answer, rng.random(), rng.choice(odd)], [18, 1, 1])[0]


@pytest.mark.parametrize("from_json_text", [True, False])
def test_answers_at_full_precision_are_read_as_each_would_be_alone(from_json_text, monkeypatch):
    monkeypatch.setattr("jevcal.cases.table._FIRST_ANSWERS", 100)
    monkeypatch.setattr("jevcal.cases.table._ALL_DIFFER", 50)
    questions = [
        Question("n", "noul", ("false", "true")),
        Question("c", "choice", ("allow", "ask", "a/b")),
        Question("s", "score", ("0", "1", "2")),
    ]
    rng = random.Random(0)
    cases = load_cases(
        [{"answers": {q.id: any_answer(rng, q) for q in questions}} for _ in range(2_000)]
    )
    cases = cases if from_json_text else cases.take(range(1_999, 0, -1))
    for question in questions:
        fast, alone = cases.validated(question), read_answers(question, cases.answers(question.id))
        assert fast.codes.tolist() != alone.codes.tolist()
        assert 0.3 < fast.valid.mean() < 0.95
        for part in ("probabilities", "choice", "confidence", "score"):
            ours, theirs = (getattr(each.distinct, part)[each.codes] for each in (fast, alone))
            np.testing.assert_allclose(ours, theirs, atol=1e-12, rtol=0)
        assert list(fast.problems) == list(alone.problems)
