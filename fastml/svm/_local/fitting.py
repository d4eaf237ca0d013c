"""One call of `fit` on a local machine, from its checked input to its attributes."""

from collections.abc import Sequence
from time import perf_counter
from typing import Any

import numpy as np

from fastml._models.attributes import Attributes
from fastml._validation import seed_from
from fastml.svm._classifiers import SVC
from fastml.svm._kernel_fitting import calibrates
from fastml.svm._local import sizes
from fastml.svm._local.calibration import calibrate
from fastml.svm._local.cells import Partition
from fastml.svm._local.machines import Fitter, Machine
from fastml.svm._local.tree import Tree
from fastml.svm._pairs import Pairing
from fastml.svm._regressors import SVR
from fastml.svm._subsamples import grow, subsample

# Rows of the first sample, which takes some hundredths of a second.
_SAMPLE_ROWS = 2000
# Up to this product of the rows and their support vectors, one machine takes about a second.
_EXACT_WORK = 1e9
# Under max_time the sample grows, which makes a better stand-in for the cells that time does not
# reach. It may have this share of the time, and that share of the rows.
_SAMPLE_TIME, _SAMPLE_SHARE = 1 / 4, 1 / 32


def _fit_sample(fitter: Fitter, rng: np.random.Generator, **options: Any) -> SVC | SVR:
    """A machine for random rows of every class."""
    training, labels = fitter.training, np.full(len(fitter.y), -1)
    labels[fitter.rows] = fitter.y[fitter.rows] if len(fitter.classes) else 0
    pairing, machines = Pairing(labels, max(len(fitter.classes), 1), 0), list[SVC | SVR]()

    def fit(size: int) -> None:
        machine = fitter.fit_one(subsample(pairing, size, rng), **options)[0]
        if not (machines and training.timed_out):
            machines.append(machine)

    if (seconds := _SAMPLE_TIME * (training.deadline - perf_counter())) < np.inf:
        grow(fit, _SAMPLE_ROWS, int(_SAMPLE_SHARE * len(fitter.rows)), seconds, training)
    if not machines:
        fit(_SAMPLE_ROWS)
    return machines[-1]


def _attributes(tree: Tree, machines: Sequence[Machine], size: int, stopped: bool) -> Attributes:
    fitted = {id(machine): machine for machine in machines if not isinstance(machine, int)}.values()
    return {
        "estimators_": list(machines),
        "cell_size_": int(size),
        "n_iter_": int(sum(np.sum(machine.n_iter_) for machine in fitted)),
        "fit_status_": int(stopped or any(machine.fit_status_ for machine in fitted)),
        "_tree": tuple(tree),
    }


def _sigmoids(machine: SVC | SVR) -> Attributes:
    return {name: vars(machine)[name] for name in ("probA_", "probB_") if name in vars(machine)}


def fit_local(fitter: Fitter) -> Attributes:
    training, n_rows = fitter.training, len(fitter.rows)
    state = vars(training.estimator)
    earlier = state.get("estimators_", []) if state["warm_start"] else []
    seed = seed_from(0 if state.get("random_state") is None else state["random_state"])
    options = {"probability": True, "random_state": seed} if calibrates(training.estimator) else {}
    is_auto = state["cell_size"] == "auto"
    size = sizes.SMALLEST_SIZE if is_auto else state["cell_size"]

    def as_one_cell(machine: SVC | SVR) -> Attributes:
        one = _attributes(Tree.of_one_cell(), [machine], n_rows, training.timed_out)
        return one | _sigmoids(machine)

    def exact() -> Attributes:
        start = earlier[0] if len(earlier) == 1 else None
        machine, complaint = fitter.fit_one(fitter.rows, start, **options)
        training.complain(complaint)
        return as_one_cell(machine)

    if n_rows <= size * (sizes.GROWTH if is_auto else 1):
        return exact()
    for_sample, for_sizes, for_sigmoids = (np.random.default_rng([seed, i]) for i in range(3))
    stand_in = _fit_sample(fitter, for_sample, **options)
    # The share of support vectors falls as rows are added, so this errs on the high side.
    work = n_rows**2 * len(stand_in.support_) / stand_in.shape_fit_[0]
    if is_auto and work <= _EXACT_WORK and training.has_time():
        return exact()
    partition = Partition(fitter.X, fitter.rows, size, seed, training)
    if is_auto and training.has_time():
        size = sizes.choose_size(fitter, partition.root, stand_in, for_sizes)
    if not training.has_time():
        return as_one_cell(stand_in)
    if len(cells := partition.root.leaves(size)) == 1:
        return exact()
    tree = partition.tree(size)
    found = fitter.fit_each([c.rows for c in cells], earlier if len(earlier) == len(cells) else ())
    machines = [stand_in if machine is None else machine for machine in found]
    sigmoids = _sigmoids(stand_in)
    if options and training.has_time():
        guess = np.array(list(sigmoids.values()))
        sigmoids = dict(zip(sigmoids, calibrate(fitter, cells, guess, for_sigmoids)))
    return _attributes(tree, machines, size, training.timed_out) | sigmoids
