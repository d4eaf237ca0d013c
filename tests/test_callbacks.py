"""scikit-learn's callbacks, which it has from version 1.9 on."""

import inspect

import pytest

import fastml
from tests.estimators import each
from tests.support import D, W, Y, problem_for

callback = pytest.importorskip("sklearn.callback")


def accuracy_monitor():
    """Version 1.10 calls the parameter scoring_train."""
    name = next(iter(inspect.signature(callback.ScoringMonitor).parameters))
    return callback.ScoringMonitor(**{name: "accuracy"})


def accuracies(monitor):
    log = monitor.get_logs()
    return [row["accuracy"] for row in (log.data if hasattr(log, "data") else log.train_scores)]


class Recorder(callback.FitCallback):
    def __init__(self, stops_after=None):
        self.events, self.stops_after = [], stops_after

    def setup(self, estimator, context):
        self.events.append("setup")

    def teardown(self, estimator, context):
        self.events.append("teardown")

    def on_fit_task_begin(self, estimator, context):
        self.events.append(f"begin {context.task_name}")

    def on_fit_task_end(self, estimator, context, *, X, fitted_estimator):
        self.events.append(f"end {context.task_name}")
        assert len(fitted_estimator.predict(X)) == len(X)
        return self.events.count("end epoch") == self.stops_after


@each()
def test_callbacks_see_the_fit(model):
    recorder = Recorder()
    model.set_callbacks(recorder).fit(*problem_for(model))
    assert [event for event in recorder.events if "epoch" not in event] == [
        "setup",
        "begin fit",
        "end fit",
        "teardown",
    ]


def test_a_callback_can_watch_and_stop_the_epochs():
    monitor = accuracy_monitor()
    model = fastml.MLPClassifier().set_callbacks(Recorder(stops_after=3), monitor).fit(D, Y)
    assert model.n_iter_ == 3
    assert len(accuracies(monitor)) == 4


def test_a_callback_scores_each_epoch_with_the_weights():
    monitor = accuracy_monitor()
    model = fastml.MLPClassifier(random_state=0).set_callbacks(Recorder(stops_after=1), monitor)
    is_right = model.fit(D, Y, sample_weight=W).predict(D) == Y
    assert is_right.mean() != W @ is_right / W.sum()
    assert accuracies(monitor) == [W @ is_right / W.sum()] * 2
