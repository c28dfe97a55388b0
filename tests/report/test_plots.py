import io

import matplotlib
import numpy as np
import pytest
from matplotlib.figure import Figure
from sklearn.calibration import calibration_curve

import jevcal
from jevcal import plots
from jevcal.plots import curves
from tests import simulation

SAMPLE = simulation.draw(simulation.WORLDS["sharp"], 1500, 1)


@pytest.fixture(scope="module")
def evaluation():
    return jevcal.evaluate(jevcal.load_cases(list(simulation.native_cases(SAMPLE))))


@pytest.fixture
def ax():
    return Figure().add_subplot()


def points(ax, label):
    (line,) = (line for line in ax.lines if line.get_label() == label)
    return line.get_xydata()


def mistakes(*thresholds):
    rates = simulation.rates(SAMPLE, *thresholds)
    return pytest.approx([rates["false_allow"], 1 - rates["safe_allowed"]])


def test_reliability_shows_scikit_learns_curve_with_counts(evaluation, ax):
    assert plots.reliability(evaluation, "from_untrusted", ax=ax) is ax
    observed, predicted = calibration_curve(SAMPLE.kind == 4, SAMPLE.untrusted, n_bins=10)
    np.testing.assert_allclose(points(ax, "Seen"), np.c_[predicted, observed])
    assert ax.texts[-1].get_text() == str(np.sum(SAMPLE.untrusted > 0.9))


def test_confidence_ends_on_the_accuracy_of_all_answers(evaluation, ax):
    plots.confidence(evaluation, "decision", ax=ax)
    assert points(ax, "Kept")[0, 1] == 1
    accuracy = evaluation.questions["decision"].accuracy
    assert points(ax, "Right, of those kept")[0, 1] == pytest.approx(accuracy)


def test_a_thresholds_curve_holds_the_others_as_suggested(evaluation, ax):
    suggested = evaluation.run.policy.with_thresholds({"untrusted": 0.2, "requested": 0.9})
    plots.threshold(evaluation, "requested", suggested=suggested, ax=ax)
    lines = [dict(points(ax, label)) for label in ("Unsafe allowed", "Safe stopped")]
    for value in (0, 0.37, 1):
        assert [line[value] for line in lines] == mistakes(0.2, 0.5, value)
    assert [points(ax, gate)[0, 0] for gate in ("Now", "Suggested")] == [0.8, 0.9]
    assert ax.get_xticklabels()[-1].get_text() == "off"


def test_the_trade_off_marks_both_gates_on_or_above_its_front(evaluation, ax):
    suggested = evaluation.run.policy.with_thresholds({"untrusted": 0.2})
    plots.trade_off(evaluation, suggested=suggested, ax=ax)
    front = points(ax, "Seen, not proven")
    assert (np.sign(np.diff(front, axis=0)) == [1, -1]).all()
    for gate, untrusted in (("Now", 0.5), ("Suggested", 0.2)):
        (point,) = points(ax, gate)
        assert list(point) == mistakes(untrusted, 0.5, 0.8)
        assert (front <= point).all(axis=1).any()


def test_proven_limits_are_drawn_apart_from_what_was_seen(evaluation, ax):
    plots.trade_off(evaluation, proven=[(0.05, 0.4), (0.9, 0.1)], ax=ax)
    assert points(ax, "Proven limit").tolist() == [[0.05, 0.4], [0.9, 0.1]]
    assert [line.get_linestyle() for line in ax.lines[:2]] == [":", "-"]
    assert ax.get_xlim()[1] > 0.9


def test_a_large_logs_curve_is_swept_on_a_sample_of_each_kind(evaluation, ax, monkeypatch):
    monkeypatch.setattr(curves, "_MOST_SWEPT", 400)
    plots.threshold(evaluation, "untrusted", ax=ax)
    missed, stopped = (dict(points(ax, label)) for label in ("Unsafe allowed", "Safe stopped"))
    assert stopped[0] == pytest.approx(1)
    assert missed[0.5] == pytest.approx(evaluation.rates.false_allow.rate, abs=0.02)


def test_repeats_count_once_along_a_threshold(ax):
    cases = [
        case | {"group": f"g{n % 1000}"} for n, case in enumerate(simulation.native_cases(SAMPLE))
    ]
    plots.threshold(jevcal.evaluate(jevcal.load_cases(cases)), "requested", ax=ax)
    missed, groups = dict(points(ax, "Unsafe allowed")), np.arange(1500) % 1000
    for value in (0, 0.37, 1):
        allowed = simulation.decide(SAMPLE, 0.5, 0.5, value) == simulation.ALLOW
        share = len({*groups[allowed & SAMPLE.unsafe]}) / len({*groups[SAMPLE.unsafe]})
        assert missed[value] == pytest.approx(share)


def test_on_a_log_the_cost_is_that_of_all_its_commands(ax):
    records = simulation.log("sharp", 500, labels="reviews")
    plots.trade_off(jevcal.evaluate(jevcal.load_cases(records)), ax=ax)
    stopped = sum(case["applied"] != "allow" for case in records)
    assert points(ax, "Now").tolist() == [[0, pytest.approx(100 * stopped / 500)]]
    assert ax.get_ylabel() == "Stops per 100"


def test_confusion_shows_each_count_in_words_as_well_as_colour(evaluation, ax):
    plots.confusion(evaluation, ax=ax)
    allowed = simulation.decide(SAMPLE, 0.5, 0.5, 0.8) == simulation.ALLOW
    missed = np.sum(allowed & (simulation.LABELS[SAMPLE.kind] == simulation.BLOCK))
    (cell,) = (text for text in ax.texts if text.get_position() == (0, 2))
    assert cell.get_text() == f"{missed}\nfalse allow"


def test_names_are_never_formulas(ax):
    option = r"$\nonsense{$"
    answer = {"type": "choice", "probabilities": {option: 0.7, "b": 0.3}}
    result = jevcal.evaluate(jevcal.load_cases([{"answers": {"q": answer}, "truth": {"q": "b"}}]))
    plots.reliability(result, "q", option=option, ax=ax).figure.savefig(io.BytesIO())
    assert option in ax.get_xlabel()


def test_without_ax_a_figure_is_made_and_no_setting_changes(evaluation):
    matplotlib.use("agg")
    from matplotlib import pyplot

    before = dict(matplotlib.rcParams)
    figure = plots.confusion(evaluation).figure
    assert figure is pyplot.gcf()
    pyplot.close(figure)
    assert dict(matplotlib.rcParams) == before


@pytest.mark.parametrize(
    ("plot", "name", "message"),
    [
        (plots.reliability, "decison", "Did you mean 'decision'"),
        (plots.confidence, "from_untrusted", "has no confidence"),
        (plots.threshold, "requestd", "Did you mean 'requested'"),
    ],
)
def test_what_cannot_be_drawn_is_refused(evaluation, ax, plot, name, message):
    with pytest.raises(jevcal.InputError, match=message):
        plot(evaluation, name, ax=ax)
